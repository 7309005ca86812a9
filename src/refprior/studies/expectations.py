"""The upper limits that an experiment expects when there is no signal."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, naming, titled, with_errors
from refprior.engines.protocol import Sampling
from refprior.engines.select import PriorLike, as_model
from refprior.engines.truncation import truncation_notes
from refprior.inference.intervals import check_credibility
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate
from refprior.studies.ensembles import Toys, ensemble_for, method_note
from refprior.studies.outcomes import Goal, Measure, Outcomes, Quantiles, ToyPosterior
from refprior.studies.populations import EnsembleName, experiments_for, null_of
from refprior.studies.quantiles import limit_levels, limit_surrogate, quantile_measure

BAND_NAMES = ("−2σ", "−1σ", "median", "+1σ", "+2σ")
BAND_LEVELS = tuple(NormalDist().cdf(z) for z in range(-2, 3))


@dataclass(frozen=True, repr=False)
class ExpectedLimits(Result):
    """The distribution of the upper limit over background-only experiments.

    Attributes
    ----------
    limits
        Its quantiles at −2σ, −1σ, the median, +1σ and +2σ.
    toys
        How many toys were analysed in full; None for an exact sum.
    lower_limits
        For a two-sided parameter, the same quantiles of the lower limit, also in rising order.
    """

    limits: tuple[Estimate, ...]
    credibility: float
    ensemble: EnsembleName
    toys: int | None
    notes: tuple[str, ...]
    lower_limits: tuple[Estimate, ...] = ()
    parameter: str = ""

    @property
    def median(self) -> Estimate:
        """The median expected limit."""
        return self.limits[2]

    def rows(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        sides = {"lower, ": self.lower_limits, "upper, " * bool(self.lower_limits): self.limits}
        return [
            (side + name, format_number(limit))
            for side, limits in sides.items()
            for name, limit in zip(BAND_NAMES, limits, strict=False)
        ]

    def report(self) -> Report:
        kind = "two-sided limits at the null" if self.lower_limits else "upper limits without a signal"
        title = titled(f"Expected {format_credibility(self.credibility)} {kind}", self.parameter)
        return Report(title, self.rows(), notes=self.notes)

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        return {
            **naming(self.parameter),
            **with_errors(expected_limits=self.limits),
            **(with_errors(expected_lower_limits=self.lower_limits) if self.lower_limits else {}),
            "credibility": self.credibility,
            "ensemble": self.ensemble,
            "toys": self.toys,
            "notes": self.notes,
        }


def expected_limits(
    model: Model,
    observed: Any = None,
    credibility: float = 0.95,
    prior: PriorLike = "method1",
    *,
    ensemble: EnsembleName | None = None,
    blind: bool = False,
    toys: int | None = None,
    tolerance: float = 0.02,
    seed: int = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: Callable[[str, float], None] | None = None,
) -> ExpectedLimits:
    """The median and the ±1σ and ±2σ upper limits of experiments with no signal.

    Parameters
    ----------
    observed
        Needed only by the post-fit ensemble and by control channels.
    ensemble
        Where each experiment's nuisances come from: their priors (``"prior"``), the
        background-only posterior (``"postfit"``) or their central values (``"fixed"``). The default
        is ``"prior"``, or ``"postfit"`` for a model with free parameters and no control channels. A
        parameter whose flat prior the data far outweigh counts as free.
    blind
        Refuse any ensemble that reads a count outside the control channels.
    toys
        A fixed number of toys. By default one bin is summed exactly, data sets with few events
        are listed with their probabilities, and other models run until
        the median's relative error is below ``tolerance``.
    workers, executor
        Toys are shared between this many local processes, or sent to a `concurrent.futures` executor
        or a Dask client. The results are the same either way.
    """
    check_credibility(credibility)
    sampling, null = Sampling(tolerance, seed, workers, progress), null_of(as_model(model))
    engine, population = experiments_for(model, prior, observed, ensemble, blind=blind, seed=seed)
    # The upper limit comes first, and only a two-sided parameter has a second figure.
    levels = [level for level in limit_levels(engine.model, credibility)[::-1] if level]
    data, measure = (
        ensemble_for(engine, population, toys, sampling, executor),
        quantile_measure(engine, levels),
    )
    few = isinstance(data, Toys) and toys is None and len(levels) == 1 and not null
    lower: tuple[Estimate, ...] = ()
    used: int | None
    if few and isinstance(data, Toys) and (found := _from_few_analyses(data, measure, credibility)):
        limits, used, method = found.values, found.analysed, found.method
    else:

        def error(_: float, outcomes: Outcomes) -> float:
            return max(outcomes.relative_error(0.5, null, column) for column in range(len(levels)))

        (outcomes,) = data.outcomes(measure, np.array([null]), Goal(error, levels=BAND_LEVELS))
        limits, used, method = (
            tuple(map(outcomes.quantile, BAND_LEVELS)),
            outcomes.toys,
            method_note([outcomes]),
        )
        lower = tuple(outcomes.quantile(level, 1) for level in BAND_LEVELS if len(levels) > 1)
    notes: tuple[str, ...] = (
        *engine.model.changes,
        population.description,
        method,
        *truncation_notes(engine.prior, model.support),
    )
    if used and not toys and limits[2].error > tolerance * abs(limits[2] - null):
        notes += ("The median lies at a gap between possible limits, so its error exceeds the tolerance.",)
    return ExpectedLimits(limits, credibility, population.name, used, notes, lower, engine.model.parameter)


def _from_few_analyses(toys: Toys, measure: Measure, credibility: float) -> Quantiles | None:
    """The bands from a list of the common data sets, or from a surrogate; None where plain toys serve."""
    from refprior.studies.enumeration import enumerated_quantiles

    if (found := enumerated_quantiles(toys, measure.each, 0.0, BAND_LEVELS)) or measure.together:
        return found
    from refprior.studies.two_phase import limit_quantiles_of_events, two_phase_quantiles

    engine = toys.engine

    def limit(data: Any, sampling: Sampling) -> list[float]:
        return [ToyPosterior(engine, data, sampling).upper_limit(credibility)]

    if (surrogate := limit_surrogate(engine, credibility)) is None:
        return limit_quantiles_of_events(toys, limit, credibility, BAND_LEVELS)
    return two_phase_quantiles(toys, limit, surrogate, 0.0, BAND_LEVELS)
