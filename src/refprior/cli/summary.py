"""The command that summarises a model without fitting it."""

from __future__ import annotations

from dataclasses import replace

import click

from refprior.cli.inputs import Inputs, input_options
from refprior.cli.options import each_option


@click.command()
@input_options
@each_option
@click.option("--all", "whole", is_flag=True, help="List every channel, parameter and uneven variation.")
@click.option("--json", is_flag=True, help="Print one JSON value.")
def inspect(inputs: Inputs, each: bool, whole: bool, json: bool) -> None:
    """Summarise a model, and say what looks wrong in it.

    \b
      refprior inspect BkgOnly.json --patch patch.json
      refprior inspect card.txt --all
    """
    from refprior.display.formats import json_text
    from refprior.models.combination import combine
    from refprior.models.inspection import summary

    if each:
        tables = inputs.tables()
        blind = any(table.observed is None for table in tables)
        found = summary.inspect(*combine(*((t.separate(), None if blind else t.observed) for t in tables)))
        notes = [note for table in tables for note in table.notes]
    else:
        found, notes = summary.inspect(*inputs.load(need_observed=False)), list(inputs.notes())
    found = replace(found, notes=tuple(dict.fromkeys([*notes, *found.notes])))
    click.echo(json_text(found.as_dict()) if json else "\n\n".join(r.text() for r in found.reports(whole)))
