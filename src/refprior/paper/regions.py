"""The model-independent table: limits on the number of signal events in each region."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from refprior.display.numbers import format_credibility
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import PRIOR_TITLES
from refprior.engines.select import PriorLike, as_prior
from refprior.errors import InputError
from refprior.inference.intervals import check_credibility
from refprior.inference.posteriors import posterior
from refprior.io.loading import LoadOptions, read_tables
from refprior.io.tables import Table
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.numerics.estimate import Estimate
from refprior.paper.cells import Band, Cell, Column, Measured, Sheet
from refprior.paper.luminosity import Luminosity, parse_luminosity
from refprior.scans.description import model_summary
from refprior.scans.points import Point, attempt
from refprior.scans.provenance import file_digests, package_versions
from refprior.studies.expectations import expected_limits
from refprior.studies.frequentist import p_and_z
from refprior.studies.populations import EnsembleName

# A smaller p-value underflows, and only its Z is known.
_SMALLEST_P = 1e-300


@dataclass(frozen=True, repr=False)
class ModelIndependentTable(Result):
    """Limits on signal events and significances, region by region. ``table["name"]`` is one row.

    Attributes
    ----------
    points
        A row's ``values`` are its ``observed`` count, ``background`` and ``background_sd``. Its ``figures``
        hold ``upper_limit`` and ``expected_limits`` (in events), ``visible_cross_section`` (in the
        luminosity's unit), ``p_value`` and ``z_pp``.
    inputs
        The SHA-256 digest of each input file, by its name.
    """

    points: tuple[Point, ...]
    luminosity: Luminosity | None
    settings: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Point:
        for point in self.points:
            if point.name == name:
                return point
        raise InputError(f"no region is named {name!r}; there are {', '.join(p.name for p in self.points)}")

    @property
    def failures(self) -> list[Point]:
        """The regions that have no result."""
        return [point for point in self.points if point.failure]

    def sheet(self) -> Sheet:
        """The table, for any format."""
        points, level = self.points, format_credibility(self.settings["credibility"])
        raised = level.removesuffix("%")

        def figure(key: str) -> list[Cell]:
            return [point.figures.get(key) for point in points]

        bands = [point.expected_limits for point in points]
        expected: list[Cell] = [Band(*band[1:4]) if band else None for band in bands]
        backgrounds = [Measured(p.values["background"], p.values["background_sd"]) for p in points]
        columns = [
            Column("region", "Region", [point.name for point in points]),
            Column("observed", "Observed", [point.values["observed"] for point in points]),
            Column("background", "Background", backgrounds),
            Column("events_limit", "S obs", figure("upper_limit"), latex=rf"$S^{{{raised}}}_\mathrm{{obs}}$"),
            Column("expected_events_limit", "S exp", expected, latex=rf"$S^{{{raised}}}_\mathrm{{exp}}$"),
            Column("p_value", "p", figure("p_value"), latex="$p(s=0)$", digits=2),
            Column("z_pp", "Z", figure("z_pp"), latex="$Z$", decimals=2),
        ]
        meaning = (
            "The limits on the number of signal events S are the observed one, and the median expected one "
            "with the distances to its ±1σ quantiles."
        )
        if self.luminosity:
            key, symbol = (
                "visible_cross_section",
                rf"$\langle\epsilon\sigma\rangle^{{{raised}}}_\mathrm{{obs}}$",
            )
            columns.insert(3, Column(key, "σ vis", figure(key), self.luminosity.unit, symbol))
            meaning += (
                " The limit on the visible cross section (cross section × acceptance × efficiency) is for "
                f"{self.luminosity}{', and includes that error' * bool(self.luminosity.sd)}."
            )
        significance = (
            "p is the probability of at least the observed count without a signal, averaged over the "
            "background's prior, and Z its one-sided significance. They are local, and not capped at p = 0.5."
        )
        ensembles = dict.fromkeys(note for point in points for note in point.figures.get("notes", ()))
        failures = [f"{point.name} failed: {point.failure}." for point in self.failures]
        return Sheet(
            f"Model-independent {level} upper limits ({PRIOR_TITLES[self.settings['prior']]})",
            columns,
            notes=[*failures, meaning, significance, *ensembles, *self.notes],
        )

    def report(self) -> Report:
        return self.sheet().report()

    def as_dict(self) -> dict[str, Any]:
        """The table as JSON's keys and values."""
        return {
            "regions": [{"region": point.name, **point.values, **point.outcome()} for point in self.points],
            "luminosity": self.luminosity and self.luminosity._asdict(),
            "notes": list(self.notes),
            "settings": dict(self.settings),
            "versions": dict(self.versions),
            "inputs": dict(self.inputs),
        }


def model_independent_table(
    *sources: Any,
    luminosity: str | None = None,
    prior: PriorLike = "method1",
    credibility: float = 0.95,
    ensemble: EnsembleName | None = None,
    seed: int = 0,
    progress: Callable[[str, float], None] | None = None,
    **reading: Any,
) -> ModelIndependentTable:
    """Limits on the number of signal events and on the visible cross section, with each row on its own.

    Parameters
    ----------
    *sources
        Counting tables, as `load` takes them. A signal column is not used.
    luminosity
        With its unit and optionally its error, as in ``"139/fb"`` or ``"139+-1.7%/fb"``.
    prior
        On the number of signal events.
    ensemble
        That of the expected limits, as in `expected_limits`.
    **reading
        ``estimate``, ``columns``, ``ignore_columns``, ``components`` and ``events_per``, as in `load`.
    """
    check_credibility(credibility)
    name, exposure = as_prior(prior).name, None if luminosity is None else parse_luminosity(luminosity)
    if unknown := reading.keys() - LoadOptions.__dataclass_fields__.keys():
        raise InputError(f"the model-independent table has no option {min(unknown)!r}")
    tables = read_tables(sources, LoadOptions(**reading), "the model-independent table")
    rows = [row for table in tables for row in _rows(table, len(tables) > 1)]
    analyse = partial(_figures, exposure, prior, credibility, ensemble, seed)
    points: list[Point] = []
    for label, row, count in rows:
        if progress:
            progress("Regions", len(points) / len(rows))
        mean = sum(part.mean.item() for part in row.backgrounds.values())
        sd = math.hypot(*(part.sd.item() for part in row.backgrounds.values()))
        values = {"observed": count, "background": mean, "background_sd": sd}
        points.append(attempt(label, values, partial(analyse, row, count)))
    notes = [note for table in tables for note in table.notes if not note.startswith("No signal yield")]
    if any(table.signal is not None for table in tables):
        notes.append("The signal yields given are not used: these limits are on events, not on a strength.")
    return ModelIndependentTable(
        tuple(points),
        exposure,
        {"prior": name, "credibility": credibility, "seed": seed},
        tuple(dict.fromkeys(notes)),
        package_versions(),
        file_digests(sources),
    )


def _rows(table: Table, several: bool) -> Sequence[tuple[str, Table, float]]:
    if table.observed is None:
        raise InputError(f"{table.source}: no column is named observed; add the counts")
    suffix = f" ({Path(table.source).name})" * several
    return [(table.label(i) + suffix, table.row(i), float(n)) for i, n in enumerate(table.observed)]


def _figures(
    luminosity: Luminosity | None,
    prior: PriorLike,
    credibility: float,
    ensemble: EnsembleName | None,
    seed: int,
    row: Table,
    count: float,
) -> dict[str, Any]:
    model = CountingModel(1.0, row.backgrounds)
    post = posterior(model, count, prior)
    limit, tail = post.upper_limit(credibility), post.marginal.background_tail()
    assert tail is not None  # Gamma priors are proper.
    p_value, z = p_and_z(tail.log_p)
    if p_value < _SMALLEST_P and math.isfinite(z):
        p_value = Estimate(0.0, _SMALLEST_P)
    bands = expected_limits(model, count, credibility, prior, ensemble=ensemble, seed=seed)
    figures = with_errors(upper_limit=limit, p_value=p_value, z_pp=z) | bands.as_dict()
    if luminosity:
        if luminosity.sd:
            # The strength stays in events at the nominal luminosity, so that a user's prior means the same.
            uncertain = CountingModel(Gamma(1.0, luminosity.sd / luminosity.value), row.backgrounds)
            limit = posterior(uncertain, count, prior).upper_limit(credibility)
        visible = Estimate(limit / luminosity.value, limit.error / luminosity.value)
        figures |= with_errors(visible_cross_section=visible)
    return figures | {"model": model_summary(model), "statistic": tail.statistic}
