"""The model-independent table: limits on the number of signal events in each region."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from refprior.display.numbers import format_credibility, magnitude
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import PRIOR_TITLES, BackgroundTail, Sampling
from refprior.engines.select import PriorLike, as_prior, engine_for
from refprior.errors import InputError
from refprior.inference.evidence import refusal_of
from refprior.inference.intervals import check_credibility
from refprior.inference.posteriors import posterior
from refprior.io.loading import LoadOptions, as_list, flattened
from refprior.io.regions import Region, read_regions
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator
from refprior.paper.cells import Band, Cell, Column, Measured, Sheet
from refprior.paper.luminosity import Luminosity, parse_luminosity
from refprior.scans.description import model_summary
from refprior.scans.listing import SHIFT_MARK, point_notes, shift_legend
from refprior.scans.points import Point, attempt
from refprior.scans.provenance import file_digests, package_versions
from refprior.studies.frequentist import p_and_z
from refprior.studies.limits import CLS_CAVEAT, limits_of
from refprior.studies.populations import EnsembleName, population_for

# A smaller p-value underflows, and only its Z is known.
_SMALLEST_P = 1e-300
_BATCHES, _DRAWS = 20, 1000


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
        backgrounds = [_background(point.values) for point in points]
        columns = [
            Column("region", "Region", [point.name for point in points]),
            Column("observed", "Observed", [_count(point.values["observed"]) for point in points]),
            Column("background", "Background", backgrounds),
            Column("events_limit", "S obs", figure("upper_limit"), latex=rf"$S^{{{raised}}}_\mathrm{{obs}}$"),
            Column("expected_events_limit", "S exp", expected, latex=rf"$S^{{{raised}}}_\mathrm{{exp}}$"),
            Column("p_value", "p", figure("p_value"), latex="$p(s=0)$", digits=2),
            Column("z_pp", "Z", figure("z_pp"), latex="$Z$", decimals=2),
        ]
        if any(point.mean_shift for point in points):
            columns.insert(4, Column("mean_shift", "Note", [SHIFT_MARK * bool(p.mean_shift) for p in points]))
        if any(profiled := [point.figures.get("cls_expected_limits") for point in points]):
            medians: list[Cell] = [band[2] if band else None for band in profiled]
            columns += [
                Column("cls_limit", "CLs S obs", figure("cls_limit")),
                Column("cls_expected_limit_median", "CLs S exp", medians),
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
            "p is the probability of a profile likelihood ratio at least as signal-like as the observed one "
            "without a signal"
            if "tolerance" in self.settings
            else "p is the probability of at least the observed count without a signal, averaged over the "
            "background's prior"
        ) + ", and Z its one-sided significance. They are local, and not capped at p = 0.5."
        failures = [f"{point.name} failed: {point.failure}." for point in self.failures]
        return Sheet(
            f"Model-independent {level} upper limits ({PRIOR_TITLES[self.settings['prior']]})",
            columns,
            notes=[
                *failures,
                meaning,
                significance,
                *self.notes,
                *shift_legend(points),
                *point_notes(points),
            ],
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


def _count(count: float) -> float:
    """Asimov counts are not whole, and their last digits are those of a fit."""
    return round(count, max(4 - magnitude(count), 1)) if count % 1 else count


def _background(values: Mapping[str, Any]) -> Cell:
    """As it was given; or, if it was sampled, to two digits of its uncertainty."""
    if "background" not in values:
        return None
    mean, sd = values["background"], values["background_sd"]
    if isinstance(mean, Estimate) and sd:
        mean, sd = (round(float(number), 1 - magnitude(sd)) for number in (mean, sd))
    return Measured(mean, sd)


def model_independent_table(
    *sources: Any,
    regions: str | Sequence[str] = (),
    luminosity: str | None = None,
    prior: PriorLike = "method1",
    credibility: float = 0.95,
    ensemble: EnsembleName | None = None,
    cls: bool = False,
    tolerance: float = 0.005,
    seed: int = 0,
    workers: int | None = None,
    progress: Callable[[str, float], None] | None = None,
    **reading: Any,
) -> ModelIndependentTable:
    """Limits on the number of signal events and on the visible cross section, with each region on its own.

    Parameters
    ----------
    *sources
        Counting tables, whose rows are the regions; or workspaces and datacards. There, each region is one
        count, fitted with the control channels and without the other regions. No signal yield is used.
    regions
        For a workspace or datacard: names of channels or bins, with wildcards, or sums of them such as
        ``"SR=SR_low,SR_high"``. By default, every channel that is not among the ``control_channels``.
    luminosity
        With its unit and optionally its error, as in ``"139/fb"`` or ``"139+-1.7%/fb"``.
    prior
        On the number of signal events.
    ensemble
        That of the expected limits, as in `expected_limits`.
    cls
        Add the limits of asymptotic CLs.
    **reading
        The options of `load`.
    """
    check_credibility(credibility)
    Sampling(tolerance, seed)
    name, exposure = as_prior(prior).name, None if luminosity is None else parse_luminosity(luminosity)
    if unknown := reading.keys() - LoadOptions.__dataclass_fields__.keys():
        raise InputError(f"the model-independent table has no option {min(unknown)!r}")
    options, sources = LoadOptions(**reading), tuple(flattened(sources))
    found, notes = read_regions(sources, options, as_list(regions))
    sampling = {"tolerance": tolerance, "seed": seed, "workers": workers}
    points: list[Point] = []
    for region in found:
        if progress:
            progress("Regions", len(points) / len(found))
        analyse = partial(_figures, region, exposure, prior, credibility, ensemble, cls, sampling)
        point = attempt(region.name, region.values, analyse)
        figures = dict(point.figures)
        points.append(replace(point, values={**point.values, **figures.pop("values", {})}, figures=figures))
    sampled = {"tolerance": tolerance} if "background" not in found[0].values else {}
    return ModelIndependentTable(
        tuple(points),
        exposure,
        {"prior": name, "credibility": credibility, "seed": seed, **sampled},
        tuple(dict.fromkeys(notes)),
        package_versions(),
        file_digests([*sources, *flattened([options.patch])]),
    )


def _figures(
    region: Region,
    luminosity: Luminosity | None,
    prior: PriorLike,
    credibility: float,
    ensemble: EnsembleName | None,
    cls: bool,
    sampling: Mapping[str, Any],
) -> dict[str, Any]:
    model, counts = region.model(0.0), region.counts
    expected = {"ensemble": ensemble, "blind": False}
    limits = limits_of(model, counts, prior, credibility, expected, cls=cls, **sampling)
    assert limits.observed and limits.expected
    limit, tail = limits.observed.upper_limit, limits.observed.posterior.marginal.background_tail()
    figures = with_errors(upper_limit=limit, **_significance(tail)) | limits.expected.as_dict()
    if limits.cls:
        figures |= limits.cls.as_dict() | {"notes": [*figures["notes"], CLS_CAVEAT]}
    if "background" not in region.values:
        figures = limits.as_dict() | figures | {"notes": list(limits.report().notes)}
        figures |= with_errors(z_profile=tail and tail.root) | {"z_pp_refusal": refusal_of(tail)}
        figures["notes"] += [f"Z has no value: {reason}." for reason in [refusal_of(tail)] if reason]
        figures["values"] = _prediction(model, counts, prior, sampling["seed"])
    if luminosity:
        if luminosity.sd:
            # The strength stays in events at the nominal luminosity, so that a user's prior means the same.
            uncertain = region.model(luminosity.sd / luminosity.value)
            limit = posterior(uncertain, counts, prior, **sampling).upper_limit(credibility)
        visible = Estimate(limit / luminosity.value, limit.error / luminosity.value)
        figures |= with_errors(visible_cross_section=visible)
    return figures | {"model": model_summary(model), "statistic": tail and tail.statistic}


def _significance(tail: BackgroundTail | None) -> dict[str, Estimate | None]:
    if tail is None or tail.refusal:
        return {"p_value": None, "z_pp": None}
    p_value, z = p_and_z(tail.log_p)
    underflows = p_value < _SMALLEST_P and math.isfinite(z)
    return {"p_value": Estimate(0.0, _SMALLEST_P) if underflows else p_value, "z_pp": z}


def _prediction(model: Model, counts: Any, prior: PriorLike, seed: int) -> dict[str, float]:
    """The region's background as the control channels predict it, without its own count."""
    population = population_for(engine_for(model, prior), counts, "prior", seed=seed)
    yields = population.means(0.0, population.nuisances(0.0, _BATCHES * _DRAWS, generator(seed, 1)))[:, -1]
    batches = yields.reshape(_BATCHES, _DRAWS)
    mean, sd = (
        Estimate(whole, each.std(ddof=1) / math.sqrt(_BATCHES))
        for whole, each in ((yields.mean(), batches.mean(axis=1)), (yields.std(), batches.std(axis=1)))
    )
    # The table's own background_error is the uncertainty, so these errors need another name.
    return {"background": mean, "background_sd": sd, "background_numerical_error": mean.error}
