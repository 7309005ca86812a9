"""Results at every point of a grid of signals."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refprior.cli.inputs import Inputs, grid_options
from refprior.cli.options import Settings, bundled, expected_options, shared_options
from refprior.cli.output import Failure, raise_failures, show
from refprior.cli.plotting import look_options, theory_options
from refprior.cli.publishing import record_options

if TYPE_CHECKING:
    from refprior.scans.theory import Theory


def _masses(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> list[str]:
    """Lists, and ranges that include their end. Decimals keep 0.1 steps exact."""
    from decimal import Decimal

    masses: list[str] = []
    for text in (part.strip() for listed in texts for part in listed.split(",")):
        if ":" not in text:
            masses.append(text)
            continue
        try:
            first, last, step = map(Decimal, text.split(":"))
            count = int((last - first) / step) + 1 if last >= first else 0
        except (ValueError, ArithmeticError):
            count = 0
        if not 0 < count <= 100_000:
            raise click.BadParameter(
                f"write {text!r} as FIRST:LAST:STEP, rising, with at most 100,000 masses"
            )
        masses += [str(first + i * step) for i in range(count)]
    return masses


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
            help="The values of $MASS in datacards and in their paths: 120,125 or 110:150:5.",
        ),
        "signals": click.option(
            "--signals", multiple=True, metavar="NAME", help="A table's signal columns; * matches any text."
        ),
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
    help="A folder that keeps each point as it finishes. Run again, the scan resumes.",
)
@expected_options
@click.option("--significance", is_flag=True, help="Add the local significances.")
@click.option("--look-elsewhere", is_flag=True, help="Add the global significance of the largest excess.")
@click.option("--independent-points", is_flag=True, help="For --look-elsewhere: the points share no data.")
@click.option(
    "--paper",
    is_flag=True,
    help="Everything: --expected, --significance and --look-elsewhere, and then figures, tables, a report "
    "and a HEPData record in --output.",
)
@theory_options
@look_options
@record_options
@shared_options(credibility_of="the limits", scheduler=True)
def scan(
    inputs: Inputs,
    settings: Settings,
    grid: dict[str, Any],
    output: Path | None,
    expected: dict[str, Any] | None,
    significance: bool,
    look_elsewhere: bool,
    independent_points: bool,
    paper: bool,
    theory: Theory | None,
    look: dict[str, Any],
    keywords: dict[str, Any],
) -> None:
    """Set limits on a grid of signals, and make a paper's figures and tables.

    \b
      refprior scan BkgOnly.json --patchset patchset.json --output results/ --paper
      refprior scan card.txt --mass 110:150:5 --expected --plot limits.pdf
      refprior scan cards/mH*.txt
      refprior scan regions.csv --signals 'm*'
    """
    from refprior.scans.analysis import Analysis
    from refprior.scans.grids import grid_of
    from refprior.scans.running import run_scan
    from refprior.studies.limits import is_blind

    if paper:
        if output is None:
            raise click.UsageError("--paper writes files; name their folder with --output")
        significance, look_elsewhere = True, look_elsewhere or not is_blind(expected)
    if independent_points and not look_elsewhere:
        raise click.UsageError(
            "--independent-points applies to the global significance; add --look-elsewhere"
        )
    result = run_scan(
        grid_of(inputs.files, **grid, **inputs.reading),
        Analysis(
            settings.prior, settings.credibility, settings.tolerance, settings.seed, expected, significance
        ),
        {"independent": independent_points} if look_elsewhere else None,
        theory,
        output,
        settings.workers,
        settings.executor,
        settings.progress,
        Path(settings.prior_text).name,
    )
    show(result.report(), result.as_dict(), settings)
    if len(result.failures) < len(result.points):
        if settings.plot:
            from refprior.paper import plots

            plots.draw(result, settings.plot, **look)
        if paper and output is not None:
            from refprior.paper.bundle import write_paper

            write_paper(result, output, **look, **keywords)
    raise_failures(result.points)
    if faults := result.faults():
        raise Failure("\n  ".join(["part of the scan failed:", *faults[:10]]), bad_input=False)
