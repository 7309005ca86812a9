"""Pictures for a paper, drawn from a scan."""

import click

COMMANDS: tuple[click.Command, ...] = ()
