"""Results at every point of a grid of signals."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refprior.cli.inputs import Inputs, grid_options
from refprior.cli.options import (
    PICTURE,
    Settings,
    bundled,
    cls_option,
    expected_options,
    quantity_option,
    refuse_given,
    shared_options,
)
from refprior.cli.output import show, warn
from refprior.cli.parameters import for_each_of, is_for_each, paths_for
from refprior.cli.plotting import TWO_MEANINGS, look_options, theory_options
from refprior.cli.publishing import prior_name, raise_faults, record_options
from refprior.errors import InputError

if TYPE_CHECKING:
    from refprior.scans.results import Scan
    from refprior.scans.theory import Theory


def _masses(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> list[str]:
    """Lists, and ranges that include their end."""
    from refprior.io.mass_points import stepped

    parts = (part.strip() for listed in texts for part in listed.split(","))
    try:
        return [mass for text in parts for mass in (stepped(text) if ":" in text else [text])]
    except InputError as error:
        raise click.BadParameter(str(error)) from None


def _picture(ctx: click.Context, param: click.Parameter, name: str | None) -> Path | None:
    """It may go into the scan's folder, which need not exist yet."""
    if name is None:
        return None
    if (folder := Path(name).parent) == ctx.params["output"]:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    return PICTURE.convert(name, param, ctx)


def _pictures(result: Scan, path: Path) -> dict[str, Path]:
    """Only the finished scan shows that several parameters of interest each need a file."""
    names = result.parameters or ("",)
    if result.parameters and not is_for_each(path):
        path = for_each_of(path)
        warn(f"each parameter of interest has a picture of its own, {path.name}")
    return dict(zip(names, paths_for(path, names), strict=True))


_points_options = bundled(
    "grid",
    dict,
    {
        "patchset": click.option(
            "--patchset", metavar="FILE", help="A workspace's signal points; by default those in its archive."
        ),
        "masses": click.option(
            "--mass",
            "masses",
            multiple=True,
            metavar="MASSES",
            callback=_masses,
            help="The values of $MASS in datacards and in their paths, or of a TOML model's scan: "
            "120,125 or 110:150:5.",
        ),
        "signals": click.option(
            "--signals", multiple=True, metavar="NAME", help="A table's signal columns; * matches any text."
        ),
        "quantity": quantity_option,
        "points": click.option(
            "--point", "points", multiple=True, metavar="NAME", help="Only this point; * matches any text."
        ),
        "labels": click.option(
            "--label",
            "labels",
            multiple=True,
            metavar="TEXT",
            help="Another name for each coordinate, in order.",
        ),
    },
)


@click.command()
@grid_options
@_points_options
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    is_eager=True,
    help="A folder that keeps each point as it finishes. Run again, the scan resumes.",
)
@expected_options
@cls_option
@click.option("--significance", is_flag=True, help="Add the local significances.")
@click.option("--look-elsewhere", is_flag=True, help="Add the global significance of the largest excess.")
@click.option("--independent-points", is_flag=True, help="For --look-elsewhere: the points share no data.")
@click.option(
    "--paper",
    is_flag=True,
    help="Everything: --expected, --significance and --look-elsewhere, and then figures, tables, a report "
    "and a HEPData record in --output.",
)
@click.option("--plot", metavar="FILE", callback=_picture, help="Draw the result: .pdf, .png or .svg.")
@theory_options
@look_options
@record_options
@shared_options(credibility_of="the limits", plot=False, scheduler=True)
def scan(
    inputs: Inputs,
    settings: Settings,
    grid: dict[str, Any],
    output: Path | None,
    expected: dict[str, Any] | None,
    cls: bool,
    significance: bool,
    look_elsewhere: bool,
    independent_points: bool,
    paper: bool,
    plot: Path | None,
    theory: Theory | None,
    look: dict[str, Any],
    keywords: dict[str, Any],
) -> None:
    """Set limits on a grid of signals, such as a range of masses.

    \b
      refprior scan BkgOnly.json --patchset patchset.json --output results/ --paper
      refprior scan card.txt --mass 110:150:5 --expected --plot limits.pdf
      refprior scan cards/mH*.txt
      refprior scan regions.csv --signals 'm*'
    """
    from refprior.scans.analysis import Analysis
    from refprior.scans.grids import grid_of
    from refprior.scans.provenance import file_digests
    from refprior.scans.running import run_scan
    from refprior.studies.limits import is_blind

    if paper:
        if output is None:
            raise click.UsageError("--paper writes files; name their folder with --output")
        significance, look_elsewhere = True, look_elsewhere or not is_blind(expected)
    else:
        refuse_given(keywords, "applies to the HEPData record; add --paper")
    if not (plot or paper):
        refuse_given(look, "applies to figures; add --plot or --paper")
    if theory is not None:
        refuse_given(["quantity"], TWO_MEANINGS)
    if not look_elsewhere:
        refuse_given(["independent_points"], "applies to the global significance; add --look-elsewhere")

    def publish(result: Scan) -> None:
        show(result.report(), result.as_dict(), settings)
        if len(result.failures) < len(result.points):
            written = []
            if paper and output is not None:
                from refprior.paper.bundle import write_paper

                written = write_paper(result, output, **look, **keywords)
            # A figure that the paper has too stays as it lists it.
            if plot and plot not in written:
                from refprior.paper import plots

                for name, path in _pictures(result, plot).items():
                    plots.draw(result.of(name) if name else result, path, **look)

    points = grid_of(inputs.files, **grid, **inputs.reading)
    prior_file = file_digests(filter(os.path.isfile, [settings.prior_text]))
    result = run_scan(
        replace(points, inputs={**prior_file, **points.inputs}),
        Analysis(
            settings.prior,
            settings.credibility,
            settings.tolerance,
            settings.seed,
            expected,
            significance,
            cls,
        ),
        {"independent": independent_points} if look_elsewhere else None,
        theory,
        output,
        settings.workers,
        settings.executor,
        settings.progress,
        prior_name(settings),
        redrawn=paper,
        selected=bool(grid["points"]),
        finish=publish,
    )
    raise_faults(result)
