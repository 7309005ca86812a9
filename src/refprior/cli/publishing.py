"""Tables, HEPData records and reports."""

import click

COMMANDS: tuple[click.Command, ...] = ()
