"""How coverage and the posterior's width behave as a measurement is repeated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, naming, value_in_words, with_errors
from refprior.engines.protocol import Sampling
from refprior.engines.select import PriorLike
from refprior.engines.truncation import truncation_notes
from refprior.errors import InputError
from refprior.inference.intervals import check_credibility
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate
from refprior.studies.ensembles import ensemble_for, method_note
from refprior.studies.outcomes import Goal, Outcomes
from refprior.studies.populations import EnsembleName, experiments_for, for_coverage, true_strengths
from refprior.studies.quantiles import limit_levels, quantile_measure
from refprior.studies.repeated import repeated

_MOST_REPLICATIONS = 1000


@dataclass(frozen=True, repr=False)
class Replication(Result):
    """The joint analysis of several independent repetitions of a measurement.

    Attributes
    ----------
    coverage, central_coverage
        Of the upper limit, and of the 68% central interval.
    low, median, high
        The posterior's 16%, 50% and 84% quantiles: the median of each over the experiments.
    """

    strength: float
    credibility: float
    replications: tuple[int, ...]
    coverage: tuple[Estimate, ...]
    central_coverage: tuple[Estimate, ...]
    low: tuple[Estimate, ...]
    median: tuple[Estimate, ...]
    high: tuple[Estimate, ...]
    notes: tuple[str, ...]
    parameter: str = ""

    def report(self) -> Report:
        columns = self.coverage, self.central_coverage, self.low, self.median, self.high
        limit = f"{format_credibility(self.credibility)} limit covers"
        return Report(
            f"Replication of the measurement at {value_in_words(self.parameter, self.strength)}",
            [(str(k), *(format_number(c[i], 4) for c in columns)) for i, k in enumerate(self.replications)],
            ("repeats", limit, "68% central covers", "16% point", "50% point", "84% point"),
            notes=self.notes,
        )

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        names = "coverage", "central_coverage", "low", "median", "high"
        return {
            **naming(self.parameter),
            "strength": self.strength,
            "credibility": self.credibility,
            "replications": self.replications,
            **with_errors(**{name: getattr(self, name) for name in names}),
            "notes": self.notes,
        }

    def plot(self, path: Any = None) -> Any:
        """Draw the limit's coverage against the number of repetitions; returns the Matplotlib figure."""
        from refprior.display.plots.studies import draw_coverage

        truth = value_in_words(self.parameter, self.strength)
        title = f"Coverage of the {format_credibility(self.credibility)} limit at {truth}"
        return draw_coverage(title, "Repetitions", self.replications, self.coverage, [self.credibility], path)


def replicate(
    model: Model,
    strength: float,
    replications: Sequence[int] = (1, 2, 5, 10, 20),
    credibility: float = 0.95,
    prior: PriorLike = "method1",
    *,
    observed: Any = None,
    ensemble: EnsembleName | None = None,
    blind: bool = False,
    toys: int | None = None,
    tolerance: float = 0.01,
    seed: int = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: Callable[[str, float], None] | None = None,
) -> Replication:
    """Coverage and the posterior's concentration when the measurement is repeated.

    Each repetition has the same true strength and nuisances of its own. Toys run until the error of
    the limit's coverage is below ``tolerance``. The other parameters are as in `coverage`.
    """
    check_credibility(credibility)
    if not len(replications) or not all(1 <= k <= _MOST_REPLICATIONS and k == int(k) for k in replications):
        raise InputError(f"replications is {replications}; give whole numbers from 1 to {_MOST_REPLICATIONS}")
    truth, times = true_strengths(model, [strength]), tuple(map(int, replications))
    sampling = Sampling(tolerance, seed, workers, progress)
    single, once = experiments_for(model, prior, observed, ensemble, blind=blind, seed=seed)
    once = for_coverage(once, seed)

    def covered(outcomes: Outcomes) -> Estimate:
        return outcomes.probability((outcomes.values[:, 3] <= strength) & (strength <= outcomes.values[:, 4]))

    results = []
    for k in times:
        engine, population = repeated(single, once, k)
        measure = quantile_measure(engine, [0.16, 0.5, 0.84, *limit_levels(single.model, credibility)])
        goal = Goal(lambda _, outcomes: covered(outcomes).error, truth, [0.5])
        results += ensemble_for(engine, population, toys, sampling, executor).outcomes(measure, truth, goal)
    central = (
        o.probability(np.logical_and(o.values[:, 0] <= strength, strength <= o.values[:, 2])) for o in results
    )
    low, median, high = (tuple(o.quantile(0.5, column) for o in results) for column in range(3))
    notes = (
        "Each repetition has nuisances of its own. The posterior's points are medians over experiments.",
        once.description,
        method_note(results),
        *truncation_notes(single.prior, model.support),
    )
    return Replication(
        float(strength),
        credibility,
        times,
        tuple(map(covered, results)),
        tuple(central),
        low,
        median,
        high,
        notes,
        single.model.parameter,
    )
