"""``--each``: every row of the tables as a search of its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from refprior.cli.inputs import Inputs
from refprior.cli.options import Settings
from refprior.cli.output import Printable, raise_failures, show
from refprior.display.report import Report, with_errors
from refprior.engines.select import as_prior
from refprior.errors import RefpriorError
from refprior.inference.posteriors import Posterior
from refprior.io.tables import Table
from refprior.models.counting import CountingModel
from refprior.numerics.estimate import Estimate
from refprior.scans.listing import report_of
from refprior.scans.points import Point, attempt
from refprior.studies.limits import is_blind

if TYPE_CHECKING:
    from refprior.studies.elsewhere import GlobalSignificance


class EachOutcome(NamedTuple):
    """What is shown, each row's figures, and the global significance if it was asked for."""

    report: Report
    points: list[Point]
    overall: "GlobalSignificance | None" = None


def each_outcome(
    inputs: Inputs,
    settings: Settings,
    analyse: Callable[[Posterior], Printable],
    look_elsewhere: bool = False,
) -> EachOutcome:
    """What ``analyse`` makes of each row's posterior."""
    tables = _tables(inputs, need_observed=True)
    points = _one_by_one(tables, settings, lambda *row: analyse(settings.posterior(*row)))
    return _outcome(tables, points, settings, overall=_overall(tables, settings) if look_elsewhere else None)


def each_result(
    inputs: Inputs,
    settings: Settings,
    analyse: Callable[[Posterior], Printable],
    look_elsewhere: bool = False,
) -> None:
    """Print `each_outcome`."""
    _finish(each_outcome(inputs, settings, analyse, look_elsewhere), settings)


def each_limit(inputs: Inputs, settings: Settings, expected: dict[str, Any] | None, cls: bool) -> None:
    """Print each row's limits."""
    tables = _tables(inputs, need_observed=not is_blind(expected))
    points = _in_batches(tables, settings) if expected is None and not cls else None
    points = points or _one_by_one(tables, settings, partial(settings.limits, expected=expected, cls=cls))
    _finish(_outcome(tables, points, settings, is_blind(expected)), settings)


def _tables(inputs: Inputs, need_observed: bool) -> list[Table]:
    tables = inputs.tables()
    for table in tables:
        if need_observed and table.observed is None:
            raise replace(inputs, files=[table.source] if inputs.files else ()).no_counts()
        table.separate()  # refuses a faulty row before any is computed
    return tables


def _identities(tables: Sequence[Table]) -> Iterator[tuple[str, dict[str, str]]]:
    for table in tables:
        for row in range(len(table)):
            yield table.label(row), {"file": table.source} if len(tables) > 1 else {}


def _one_by_one(
    tables: Sequence[Table], settings: Settings, analyse: Callable[[CountingModel, Any], Printable]
) -> list[Point]:
    settings.prior  # noqa: B018 (a faulty prior is one error, not one for each row)
    rows = [table.row(row) for table in tables for row in range(len(table))]
    points: list[Point] = []

    def figures(row: Table) -> Mapping[str, Any]:
        return analyse(row.separate(), row.observed).as_dict()

    for row, identity in zip(rows, _identities(tables), strict=True):
        settings.progress("Regions", len(points) / len(rows))
        points.append(attempt(*identity, partial(figures, row)))
    return points


def _in_batches(tables: Sequence[Table], settings: Settings) -> list[Point] | None:
    """All limits at once; None if a row fails, so that the others can be had one by one."""
    from refprior.inference.batch import upper_limits

    try:
        batches = [
            upper_limits(t.separate(), t.observed, settings.credibility, prior=settings.prior) for t in tables
        ]
    except RefpriorError:
        return None
    limits = [Estimate(*pair) for batch in batches for pair in zip(batch.values, batch.errors, strict=True)]
    context = {"credibility": settings.credibility, "prior": batches[0].prior, "notes": batches[0].notes}
    return [
        Point(*identity, with_errors(upper_limit=limit) | context)
        for identity, limit in zip(_identities(tables), limits, strict=True)
    ]


def _overall(tables: Sequence[Table], settings: Settings) -> "GlobalSignificance":
    from refprior.studies.elsewhere import look_elsewhere

    measurements: dict[str, tuple[CountingModel, Any]] = {}
    rows = (table.row(row) for table in tables for row in range(len(table)))
    for row, (name, values) in zip(rows, _identities(tables), strict=True):
        name += f" in {values['file']}" if values else ""
        while name in measurements:
            name += f" (row {len(measurements) + 1})"
        measurements[name] = row.separate(), row.observed
    spreading: dict[str, Any] = {
        "seed": settings.seed,
        "workers": settings.workers,
        "progress": settings.progress,
    }
    return look_elsewhere(measurements, settings.prior, independent=True, **spreading)


def _outcome(
    tables: Sequence[Table],
    points: Sequence[Point],
    settings: Settings,
    blind: bool = False,
    overall: "GlobalSignificance | None" = None,
) -> EachOutcome:
    table_of = [table for table in tables for _ in range(len(table))]
    points = [
        replace(e, figures={**e.figures, "notes": [*table.notes, *e.figures.get("notes", ())]})
        if e.figures
        else e
        for e, table in zip(points, table_of, strict=True)
    ]
    leading = {"File": _file_names(table_of)} if len(tables) > 1 else {}
    leading["Region"] = [point.name for point in points]
    if not blind:
        leading["Observed"] = [
            f"{n:.12g}" for table in tables if table.observed is not None for n in table.observed
        ]
    leading["Background"] = [text for table in tables for text in _backgrounds(table)]
    title = f"Each row as a search of its own ({as_prior(settings.prior).title})"
    report = report_of(title, points, leading, _conclusion(points, overall))
    if overall is not None:
        report = replace(report, notes=[*report.notes, *overall.notes])
    return EachOutcome(report, list(points), overall)


def _finish(outcome: EachOutcome, settings: Settings) -> None:
    report, points, overall = outcome
    rows = [{"region": point.name, **point.values, **point.outcome()} for point in points]
    if overall is not None:
        for position, row in enumerate(rows):
            row["look_elsewhere"] = overall.as_dict() if position == overall.tails.best else None
    show(report, rows, settings)
    if settings.plot:
        from refprior.paper.rows import draw_points

        draw_points(points, settings.plot)
    raise_failures(points)


def _file_names(table_of: Sequence[Table]) -> list[str]:
    """Each row's file, without the folder that all share."""
    paths = [Path(table.source) for table in table_of]
    one_folder = len({path.parent for path in paths}) == 1
    return [path.name if one_folder else str(path) for path in paths]


def _backgrounds(table: Table) -> list[str]:
    """The mean and standard deviation of each row's whole background."""
    means = np.sum([prior.mean for prior in table.backgrounds.values()], axis=0)
    sds = np.hypot.reduce([prior.sd for prior in table.backgrounds.values()], axis=0)

    def text(value: float) -> str:
        return f"{value:.0f}" if 1e4 <= value < 1e12 else f"{value:.5g}"

    return [f"{text(mean)} ± {text(sd)}" if sd else text(mean) for mean, sd in zip(means, sds, strict=True)]


def _conclusion(points: Sequence[Point], overall: "GlobalSignificance | None") -> str:
    """The verdicts that say more than that nothing was found, and the global significance."""
    searches = [point for point in points if "verdict" in point.figures]
    notable = [f"{point.name}: {point.figures['verdict']}" for point in searches if point.notable]
    sentences = (notable or ["No region gives a discovery claim."]) if searches else []
    if overall is not None:
        sentences += ["The table's significances are local.", overall.summary]
    elif len(searches) > 1:
        sentences.append("The significances are local: they ignore the number of regions.")
    return " ".join(sentences)
