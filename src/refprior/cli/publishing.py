"""The commands that write for publication: table, hepdata, report and paper."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refprior.cli.analyses import ONE_STRENGTH, SEARCH_OPTIONS, Procedure, elsewhere_option, search_options
from refprior.cli.fitting import NEEDS_SIGNAL, Hypothesis, group_option, hypothesis_options
from refprior.cli.inputs import Inputs, input_options, table_options
from refprior.cli.options import (
    TOY_OPTIONS,
    OutputFile,
    Settings,
    bundled,
    cls_option,
    each_option,
    quantity_option,
    refuse_given,
    shared_options,
)
from refprior.cli.output import Failure, raise_failures, show
from refprior.cli.plotting import chosen_scan, look_options

if TYPE_CHECKING:
    from refprior.paper.page.searches import Origin
    from refprior.paper.regions import ModelIndependentTable
    from refprior.scans.points import Point
    from refprior.scans.results import Scan

_SCAN_HEAD = 4096
_LOOK = ("style", "experiment", "caption")
_FILE_OPTIONS = ("patch", "covariance", "predictions", "coefficients")


def _keywords(**given: Any) -> dict[str, Any]:
    if any(value is not None for value in given.values()):
        from refprior.paper.hepdata.submission import search_keywords

        # A mistake here must not cost a computation.
        search_keywords(**given)
    return given


record_options = bundled(
    "keywords",
    _keywords,
    {
        "energy": click.option(
            "--energy", type=float, metavar="GEV", help="The centre-of-mass energy, for HEPData: 13000."
        ),
        "reaction": click.option("--reaction", help="The reaction, for HEPData: 'P P --> GLUINO GLUINO X'."),
    },
)
"""Gives a command ``keywords``: those of `write_hepdata`."""
_region_option = click.option(
    "--region",
    "regions",
    multiple=True,
    metavar="[NAME=]PATTERN",
    help="A signal region of a workspace or card: channels or bins, or under a name their sum.",
)
_luminosity_option = click.option(
    "--luminosity",
    metavar="VALUE/UNIT",
    help="For the limit on the visible cross section: 139/fb, or with its error 139+-1.7%/fb.",
)


@click.command()
@table_options
@_region_option
@cls_option
@_luminosity_option
@click.option(
    "--format",
    type=click.Choice(["text", "markdown", "latex", "csv"], case_sensitive=False),
    help="By default that of the output's name, or text.",
)
@click.option(
    "--output",
    type=OutputFile([".txt", ".md", ".tex", ".csv"]),
    help="Write the table instead of printing it.",
)
@TOY_OPTIONS["ensemble"]
@shared_options(credibility_of="the limits", plot=False)
def table(
    inputs: Inputs, settings: Settings, format: str | None, output: Path | None, **choices: Any
) -> None:
    """Make the model-independent table, or that of a stored scan.

    \b
      refprior table regions.csv --luminosity 139/fb --format latex
      refprior table BkgOnly.json --control-channel 'CR*' --region 'SR*'
      refprior table results/ --output limits.md
    """
    from refprior.display.formats import json_text
    from refprior.paper.tables import table_text, write_table

    if settings.json and format and not output:
        raise click.UsageError("--json and --format both choose what is printed; give one")
    spare_inputs(output, inputs)
    result = _stored_scan(inputs, "format", "output", "json") or _regions(inputs, settings, choices)
    settings.progress.clear()
    if output:
        write_table(result, output, format)
    if settings.json:
        click.echo(json_text(result.as_dict()))
    elif not output:
        click.echo(table_text(result, format or "text").replace("\r\n", "\n"), nl=False)
    raise_faults(result)


@click.command()
@table_options
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    default="hepdata",
    show_default=True,
    help="A folder, or an archive to upload: .tar.gz or .zip.",
)
@_region_option
@cls_option
@_luminosity_option
@record_options
@look_options
@TOY_OPTIONS["ensemble"]
@shared_options(credibility_of="the limits", plot=False)
def hepdata(
    inputs: Inputs,
    settings: Settings,
    output: Path,
    keywords: dict[str, Any],
    look: dict[str, Any],
    **choices: Any,
) -> None:
    """Write a HEPData submission of a stored scan or of regions.

    \b
      refprior hepdata results/ --energy 13000 --output submission.tar.gz
      refprior hepdata regions.csv --luminosity 139/fb --output hepdata/
    """
    from refprior.paper.hepdata.submission import write_hepdata

    spare_inputs(output, inputs)
    result = _stored_scan(inputs, "output", "json", *keywords, *_LOOK) or _regions(inputs, settings, choices)
    write_hepdata(result, output, **keywords, **look)
    _announce([output], settings)
    raise_faults(result)


@click.command()
@input_options
@each_option
@elsewhere_option
@click.option(
    "--output", type=OutputFile([".html", ".htm"]), default="report.html", show_default=True, help="The page."
)
@click.option("--title", help="The page's title.")
@hypothesis_options
@cls_option
@group_option
@quantity_option
@search_options
@look_options
@shared_options(credibility_of="the limit", plot=False)
def report(
    inputs: Inputs,
    settings: Settings,
    each: bool,
    look_elsewhere: bool,
    hypothesis: Hypothesis,
    output: Path,
    title: str | None,
    look: dict[str, Any],
    procedure: Procedure,
    cls: bool,
    groups: Mapping[str, Sequence[str]] | None,
    quantity: str | None,
) -> None:
    """Write one HTML page on a search, a fit or a stored scan.

    \b
      refprior report BkgOnly.json --patch patch.json
      refprior report regions.csv --each --output regions.html
      refprior report results/
    """
    from refprior.inference.fit import background_fit
    from refprior.paper.page.searches import fit_page, regions_page, search_page
    from refprior.paper.page.writing import write_page, write_report

    if look_elsewhere and not each and not any(map(_is_scan, inputs.files)):
        raise click.UsageError("--look-elsewhere compares the rows of a table; add --each")
    if each:
        refuse_given(["background_only", "hide", "show_masked"], "fits all bins together; leave --each out")
        refuse_given(["cls", "groups", "quantity"], ONE_STRENGTH)
    points: Sequence[Point] = ()
    if scan := _stored_scan(inputs, "output", "title", "json", *_LOOK):
        write_report(scan, output, title=title, **look)
    elif each:
        from refprior.cli.each import each_outcome

        outcome = each_outcome(inputs, settings, partial(procedure, settings), look_elsewhere)
        points, overall = outcome.points, outcome.overall.as_dict() if outcome.overall else None
        if all(point.failure for point in points):
            raise_failures(points)
        models = [table.row(row).separate() for table in inputs.tables() for row in range(len(table))]
        page = regions_page(outcome.report, points, models, origin_of(inputs, settings), look, overall)
        write_page(page, output, title)
    elif null := hypothesis.null_fit(inputs):
        refuse_given(["cls", "groups", "quantity"], NEEDS_SIGNAL)
        fit = background_fit(*inputs.load(), settings.prior, seed=settings.seed, hide=null.hide)
        write_page(
            fit_page(fit, origin_of(inputs, settings, [*inputs.notes(), *null.notes]), look), output, title
        )
    elif len(inputs.load()[0].parameters_of_interest) > 1:
        from refprior.inference.joint import joint_posterior
        from refprior.paper.page.joint import joint_page

        single = ["cls", "groups", "quantity", "credibility", *SEARCH_OPTIONS]
        refuse_given(single, "applies to the report on one parameter of interest; give one --poi")
        joint = joint_posterior(*inputs.load(), settings.prior, **settings.sampling)
        write_page(joint_page(joint, origin_of(inputs, settings, inputs.notes()), look), output, title)
    else:
        conversion, origin = (
            inputs.conversion(quantity),
            origin_of(inputs, settings, inputs.notes(quoted=True)),
        )
        search = procedure(settings, settings.posterior(*inputs.load()))
        write_page(search_page(search, origin, look, cls, groups, conversion), output, title)
    _announce([output], settings)
    raise_failures(points)
    if scan:
        raise_faults(scan)


@click.command()
@click.argument("scan", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder; by default the scan's own.",
)
@record_options
@look_options
def paper(scan: Path, output: Path | None, keywords: dict[str, Any], look: dict[str, Any]) -> None:
    """Write a stored scan's figures, tables, report and HEPData.

    \b
      refprior paper results/ --style ATLAS --energy 13000
    """
    from refprior.paper.bundle import write_paper
    from refprior.scans.folder import load_scan

    folder = output or (scan if scan.is_dir() else scan.parent)
    result = load_scan(scan)
    _announce(write_paper(result, folder, **keywords, **look), Settings())
    raise_faults(result)


def _stored_scan(inputs: Inputs, *allowed: str) -> Scan | None:
    """The scan, if that is the input. It is not computed again, so only the ``allowed`` options apply."""
    from refprior.scans.folder import load_scan

    if not any(map(_is_scan, inputs.files)):
        return None
    if len(inputs.files) > 1:
        raise click.UsageError("give one stored scan, with no other input")
    refuse_given(
        click.get_current_context().params.keys() - {"files", "poi", *allowed},
        "does not apply to a stored scan, which keeps its own settings; leave it out",
    )
    return chosen_scan(load_scan(inputs.files[0]), inputs.reading["poi"])


def raise_faults(result: Scan | ModelIndependentTable) -> None:
    """End the command with a failure if the result lacks anything, even one stored earlier."""
    from refprior.scans.results import Scan

    raise_failures(result.points)
    if isinstance(result, Scan) and (faults := result.faults()):
        raise Failure("\n  ".join(["part of the scan failed:", *faults[:10]]), bad_input=False)


def _is_scan(name: str) -> bool:
    """A folder may also be a HEPData record, and a JSON file a workspace or a table."""
    path = Path(name)
    if path.is_dir():
        return (path / "scan.json").exists() or (path / "points").is_dir()
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_SCAN_HEAD)
    return path.name == "scan.json" or (b'"labels"' in head and b'"points"' in head)


def _regions(inputs: Inputs, settings: Settings, choices: dict[str, Any]) -> ModelIndependentTable:
    from dataclasses import replace

    from refprior.paper.regions import model_independent_table

    if inputs.background and not (
        inputs.files or inputs.observed or inputs.reading["asimov"] or inputs.reading["toy"]
    ):
        raise inputs.no_counts()
    names = ("prior", "credibility", "tolerance", "seed", "workers", "progress")
    shared = {name: getattr(settings, name) for name in names}
    result = model_independent_table(*inputs.sources(), **shared, **choices, **inputs.reading)
    return replace(result, settings={**result.settings, "prior_text": prior_name(settings)})


def origin_of(inputs: Inputs, settings: Settings, notes: Sequence[str] = ()) -> Origin:
    """Files are named without their folders, since the page gets published."""
    from refprior.paper.page.searches import Origin
    from refprior.scans.provenance import file_digests

    chosen = {"prior_text": prior_name(settings), "tolerance": settings.tolerance, "seed": settings.seed}
    typed = {"observed": inputs.observed, "background": inputs.background, "signal": inputs.signal}
    reading = {key: value for key, value in {**typed, **inputs.reading, "hide": inputs.hide}.items() if value}
    files = [*inputs.files, settings.prior_text]
    for key in _FILE_OPTIONS:
        if value := reading.get(key):
            paths = [value] if isinstance(value, str) else value
            files += paths
            reading[key] = [Path(path).name for path in paths]
    return Origin(chosen | reading, file_digests(name for name in files if Path(name).exists()), notes)


def prior_name(settings: Settings) -> str:
    """The prior as it was given, without a file's folder."""
    return Path(settings.prior_text).name


def spare_inputs(output: Path | None, inputs: Inputs) -> None:
    """Refuse an output that would replace an input."""
    if output and any(Path(name).resolve() == output.resolve() for name in inputs.files):
        raise click.UsageError(f"{output} is the input; give the output another name")


def _announce(paths: list[Path], settings: Settings) -> None:
    from refprior.display.report import Report

    names = list(map(str, paths))
    show(Report("Written:", [[name] for name in names]), {"files": names}, settings)


COMMANDS = (table, report, hepdata, paper)
