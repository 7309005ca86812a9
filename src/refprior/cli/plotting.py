"""Pictures for a paper, drawn from a scan."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refprior.cli.options import PICTURE, Settings, bundled, quantity_option, refuse_given
from refprior.cli.output import emit, show

if TYPE_CHECKING:
    from refprior.scans.results import Scan
    from refprior.scans.theory import Theory

TWO_MEANINGS = "and --theory both say what the strength stands for; give one"


def _theory(theory: str | None, normalised_to: str | None, theory_unit: str | None) -> Theory | None:
    if theory is None:
        if normalised_to or theory_unit:
            raise click.UsageError("--normalised-to and --theory-unit describe a theory; add --theory FILE")
        return None
    from refprior.scans.theory import Theory

    return Theory(theory, normalised_to, theory_unit)


theory_options = bundled(
    "theory",
    _theory,
    {
        "theory": click.option("--theory", metavar="FILE", help="A table of predicted cross sections."),
        "normalised_to": click.option(
            "--normalised-to",
            "--normalized-to",
            "normalised_to",
            metavar="WHAT",
            help="What a strength of 1 means in the models: theory, or a cross section such as 1pb.",
        ),
        "theory_unit": click.option(
            "--theory-unit", metavar="UNIT", help="pb, fb or the like, if the table doesn't say."
        ),
    },
)
"""Gives a command ``theory``: a `Theory`, or None."""


def _look(**given: Any) -> dict[str, Any]:
    look = {key: value for key, value in given.items() if value is not None}
    if look:
        from refprior.display.plots.style import check_look

        # A mistake here must not cost a computation.
        check_look(**look)
    return look


look_options = bundled(
    "look",
    _look,
    {
        "style": click.option(
            "--style", metavar="NAME", help="The pictures' style: ATLAS, CMS, LHCb, ALICE, DUNE or ROOT."
        ),
        "experiment": click.option(
            "--experiment", metavar="TEXT", help="A label above the frame, such as 'ATLAS Internal'."
        ),
        "caption": click.option(
            "--caption", metavar="TEXT", help="Text above the frame's right; LaTeX goes between dollar signs."
        ),
    },
)
"""Gives a command ``look``: keywords for any function of `refprior.plots`."""


def chosen_scan(scan: Scan, names: Sequence[str]) -> Scan:
    """A stored scan, or that of the one parameter of interest that ``--poi`` names."""
    if len(names) > 1:
        raise click.UsageError(
            "a stored scan is shown for one parameter of interest at a time; give one --poi"
        )
    scan = scan.of(names[0]) if names else scan
    scan.require_one()
    return scan


def _where(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    where = {label.strip(): value.strip() for label, _, value in pairs if value}
    if len(where) < len(pairs):
        raise click.BadParameter("write each as LABEL=VALUE, and give a label only once")
    return where


@click.command()
@click.argument("folder", metavar="SCAN")
@click.option("-o", "--output", type=PICTURE, help="The picture: .pdf, .png or .svg.")
@click.option(
    "--kind",
    type=click.Choice(["limits", "contours", "map", "significance", "points"], case_sensitive=False),
    help="By default limits along a line, contours in a plane, and otherwise one row for each point.",
)
@click.option("-x", "--x", metavar="LABEL", help="The horizontal axis: a coordinate of the scan.")
@click.option("-y", "--y", metavar="LABEL", help="The vertical axis; a difference such as m1-m2 also serves.")
@click.option(
    "--where", multiple=True, callback=_where, metavar="LABEL=VALUE", help="Only the points at this value."
)
@click.option(
    "--xlabel", metavar="TEXT", help="The horizontal axis's label; LaTeX goes between dollar signs."
)
@click.option("--ylabel", metavar="TEXT", help="The vertical axis's label.")
@click.option("--no-grid", is_flag=True, help="Don't mark the signal points among the contours.")
@click.option(
    "--poi", multiple=True, metavar="NAME", help="The parameter of interest, if the scan has several."
)
@theory_options
@quantity_option
@look_options
@click.option("--json", is_flag=True, help="Print the ranges or contours as one JSON value.")
def plot(
    folder: str,
    output: Path | None,
    kind: str | None,
    poi: Sequence[str],
    theory: Theory | None,
    quantity: str | None,
    look: dict[str, Any],
    no_grid: bool,
    json: bool,
    xlabel: str | None,
    ylabel: str | None,
    **part: Any,
) -> None:
    """Draw a finished scan, and say what it excludes.

    SCAN is the folder that `refprior scan --output` wrote, or its scan.json. It is not changed.

    \b
      refprior plot results/ -o limits.pdf --style CMS --theory xsec.csv --normalised-to 1pb
      refprior plot results/ -o contours.pdf --y m1-m2 --xlabel '$m_1$ [GeV]'
    """
    from refprior.display.report import Report
    from refprior.scans.exclusion import exclusion
    from refprior.scans.folder import load_scan
    from refprior.scans.quantities import with_quantity
    from refprior.scans.theory import with_theory

    scan = chosen_scan(load_scan(folder), poi)
    if theory is not None:
        refuse_given(["quantity"], TWO_MEANINGS)
        scan = with_theory(scan, theory)
    elif quantity is not None:
        scan = with_quantity(scan, quantity)
    if output is None and (kind or look or xlabel or ylabel or no_grid):
        raise click.UsageError("name the picture, as in -o figure.pdf")
    if output is not None:
        from refprior.paper import plots

        kind = kind or next(iter(plots.available(scan, **part)), "points")
        grid = {"grid": False} if no_grid and kind in ("contours", "map") else {}
        plots.draw(scan, output, kind=kind, xlabel=xlabel, ylabel=ylabel, **part, **grid, **look)
    if kind in ("significance", "points"):
        caption = plots.available(scan, **part).get(kind, "The limits at each point.")
        notes = [] if part["where"] else scan.findings.get("exclusion", {}).get("notes", [])
        return show(Report(caption, notes=notes), {"caption": caption, "notes": notes}, Settings(json=json))
    if "quantity" in scan.findings or any(point.is_two_sided for point in scan.points):
        return show(scan.report(), scan.as_dict(), Settings(json=json))
    emit(exclusion(scan, **part), Settings(json=json), scan.findings.get("theory", {}).get("notes", ()))


COMMANDS = (plot,)
