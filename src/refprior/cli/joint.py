"""The command for several parameters of interest together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from refprior.cli.inputs import Inputs, input_options, repeated
from refprior.cli.options import (
    FRACTION,
    PICTURE,
    OutputFile,
    Settings,
    bundled,
    refuse_given,
    shared_options,
)
from refprior.cli.output import show
from refprior.cli.plotting import look_options
from refprior.cli.publishing import origin_of, record_options, spare_inputs

if TYPE_CHECKING:
    from refprior.inference.joint import JointPosterior
    from refprior.inference.regions import Region, RegionKind
    from refprior.numerics.estimate import Estimate

_PLACEHOLDER = "{pair}"


class Files(NamedTuple):
    """What is to be written, beside the regions' picture."""

    plot_corner: Path | None
    plot_intervals: Path | None
    save_draws: Path | None
    report: Path | None
    hepdata: Path | None


_file_options = bundled(
    "files_out",
    Files,
    {
        "plot_corner": click.option(
            "--plot-corner", type=PICTURE, help="Draw every posterior and every pair."
        ),
        "plot_intervals": click.option(
            "--plot-intervals", type=PICTURE, help="Draw every parameter's intervals."
        ),
        "save_draws": click.option(
            "--save-draws", type=OutputFile([".npz"]), help="Keep the draws, by [chain, draw], for ArviZ."
        ),
        "report": click.option("--report", type=OutputFile([".html", ".htm"]), help="Write one HTML page."),
        "hepdata": click.option(
            "--hepdata",
            type=click.Path(path_type=Path),
            help="Write a HEPData record: a folder, .tar.gz or .zip.",
        ),
    },
)


class _Pair(NamedTuple):
    """Two parameters' regions, and their joint BRC if they have one."""

    regions: Sequence[Region]
    brc: Estimate | None


@click.command()
@input_options
@repeated(
    "--pair", "pairs", metavar="X,Y", help="Two parameters to give regions for; by default the first two."
)
@click.option(
    "--kind",
    type=click.Choice(["intrinsic", "hpd"], case_sensitive=False),
    help="The points of least expected loss (intrinsic, the default for bins) or highest density (hpd).",
)
@click.option(
    "--credibility",
    "credibilities",
    type=FRACTION,
    multiple=True,
    default=(0.68, 0.95),
    show_default=True,
    help="The credibility of a region. The option may be repeated.",
)
@repeated(
    "--standard", metavar="NAME=VALUE", help="Where pictures put the standard model, if not at the null."
)
@_file_options
@record_options
@look_options
@shared_options(credibility=None)
def joint(
    inputs: Inputs,
    settings: Settings,
    pairs: Sequence[str],
    kind: RegionKind | None,
    credibilities: Sequence[float],
    standard: Mapping[str, str],
    files_out: Files,
    keywords: dict[str, Any],
    look: dict[str, Any],
) -> None:
    """Give the correlations and regions of several parameters.

    --plot draws a pair's regions, or with {pair} in its name those of each.

    \b
      refprior joint card.txt --scale ggH=a --scale qqH=b --plot regions.pdf --standard '*=1'
      refprior joint card.txt --coefficients terms.csv --pair cG,cW --plot-corner corner.pdf
    """
    from refprior.inference.joint import joint_posterior

    if not (drawn := settings.plot or files_out.plot_corner or files_out.plot_intervals):
        refuse_given(["standard"], "applies to --plot, --plot-corner and --plot-intervals")
    if not (drawn or files_out.report or files_out.hepdata):
        refuse_given(look, "applies to figures; add --plot, --plot-corner, --plot-intervals or --report")
    if not files_out.hepdata:
        refuse_given(keywords, "applies to the HEPData record; add --hepdata")
    if settings.plot and len(pairs) > 1 and _PLACEHOLDER not in settings.plot.name:
        name = settings.plot.with_stem(f"{settings.plot.stem}_{_PLACEHOLDER}")
        raise click.UsageError(f"each pair gets a picture; name it {name}")
    spare_inputs(files_out.hepdata, inputs)
    posterior = joint_posterior(*inputs.load(), settings.prior, **settings.sampling)
    chosen, point = _pairs(posterior, pairs), _standard(posterior, standard)
    found = {pair: _regions(posterior, pair, sorted(set(credibilities)), kind) for pair in chosen}
    _print(posterior, found, inputs.notes(), settings)
    if drawn:
        from refprior.display.writing import file_words
        from refprior.paper import plots

        both: dict[str, Any] = {"standard": point, "credibilities": credibilities, **look}
        for (x, y), word in zip(chosen, file_words(list(map("_".join, chosen))), strict=True):
            if path := settings.plot:
                own = path.with_name(path.name.replace(_PLACEHOLDER, word))
                plots.regions(posterior, own, x=x, y=y, kind=kind, **both)
        if files_out.plot_corner:
            plots.corner(posterior, files_out.plot_corner, kind=kind or "hpd", **both)
        if files_out.plot_intervals:
            plots.intervals(posterior, files_out.plot_intervals, standard=point, **look)
    _write(posterior, files_out, inputs, settings, keywords, look)


def _pairs(posterior: JointPosterior, texts: Sequence[str]) -> list[tuple[str, str]]:
    names = [[name.strip() for name in text.split(",")] for text in texts]
    if any(len(pair) != 2 for pair in names):
        raise click.UsageError(
            f"write --pair as two names with a comma, such as {','.join(posterior.pair())}"
        )
    return list(dict.fromkeys(posterior.pair(*pair) for pair in names)) or [posterior.pair()]


def _standard(posterior: JointPosterior, given: Mapping[str, str]) -> dict[str, float]:
    from refprior.io.cells import parse_number
    from refprior.models.names import matching

    return {
        name: parse_number(value, f"--standard {pattern}")
        for pattern, value in given.items()
        for name in matching(pattern, posterior.names, "parameter of interest")
    }


def _regions(
    posterior: JointPosterior, pair: tuple[str, str], credibilities: Sequence[float], kind: RegionKind | None
) -> _Pair:
    regions = [posterior.region(*pair, credibility, kind) for credibility in credibilities]
    tested = regions[0].kind == "intrinsic" and all(posterior.model.of(n).null is not None for n in pair)
    return _Pair(regions, posterior.brc(*pair) if tested else None)


def _print(
    posterior: JointPosterior,
    found: Mapping[tuple[str, str], _Pair],
    notes: Sequence[str],
    settings: Settings,
) -> None:
    from refprior.display.by_parameter import side_by_side
    from refprior.display.numbers import format_number
    from refprior.display.report import Report, with_errors

    summary = posterior.report()
    summary = replace(summary, notes=list(dict.fromkeys([*summary.notes, *notes])))
    pairs = [
        {"names": pair, "regions": [own.figures() for own in regions], **with_errors(brc=brc)}
        for pair, (regions, brc) in found.items()
    ]
    show(summary, {**posterior.as_dict(), "pairs": pairs, "notes": summary.notes}, settings)
    for (x, y), (regions, brc) in {} if settings.json else found.items():
        table = side_by_side({own.title: Report(f"Regions of {x} and {y}", own.rows()) for own in regions})
        if brc is not None:
            table = replace(
                table, conclusion=f"The joint BRC is {format_number(brc, 3)}; at the nulls it is about 2."
            )
        click.echo(f"\n{table.text()}")


def _write(
    posterior: JointPosterior,
    files: Files,
    inputs: Inputs,
    settings: Settings,
    keywords: Mapping[str, Any],
    look: Mapping[str, Any],
) -> None:
    if files.save_draws:
        from refprior.cli.fitting import save_arrays

        save_arrays(files.save_draws, posterior.draws)
    if files.report:
        from refprior.paper.page.joint import joint_page
        from refprior.paper.page.writing import write_page

        write_page(joint_page(posterior, origin_of(inputs, settings, inputs.notes()), look), files.report)
    if files.hepdata:
        from refprior.paper.hepdata.submission import write_hepdata

        write_hepdata(posterior, files.hepdata, **keywords, **look)
