"""Toys from each alternative of an averaged model, analysed with each and with their average."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import Engine, Sampling
from refprior.engines.select import PriorLike, as_model, engine_for
from refprior.errors import InputError
from refprior.inference.intervals import check_credibility
from refprior.models.names import matching
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate
from refprior.studies.ensembles import Toys, method_note
from refprior.studies.outcomes import Goal, Measure, Outcomes, ToyPosterior, format_probability
from refprior.studies.populations import EnsembleName, experiments_for, true_strengths

AVERAGE = "average"
# So many widths above zero, the bound there moves the posterior's median by 0.002 of a width.
_CLEAR_OF_ZERO = 3.0
_FIGURES = 4
_FIRST_TOYS = 100


class BiasRow(NamedTuple):
    """Toys from ``truth`` at one strength, analysed with ``analysis``.

    Attributes
    ----------
    pull
        The mean of (posterior median − true strength) / (half the length of the 68% central interval).
    coverage
        Of the upper limit.
    weight
        The mean weight of that alternative; None for the average.
    """

    truth: str
    strength: float
    analysis: str
    pull: Estimate
    coverage: Estimate
    weight: Estimate | None


@dataclass(frozen=True, repr=False)
class Bias(Result):
    """What the choice of a function does to the fitted strength and to the limit."""

    rows: tuple[BiasRow, ...]
    credibility: float
    notes: tuple[str, ...]

    def report(self) -> Report:
        table = [
            (
                row.truth,
                f"{row.strength:g}",
                row.analysis,
                format_number(row.pull, 2),
                format_probability(row.coverage, 3),
                "" if row.weight is None else format_number(row.weight, 2),
            )
            for row in self.rows
        ]
        averages = [row for row in self.rows if row.weight is None]
        biased, lowest = (
            max(averages, key=lambda row: abs(row.pull)),
            min(averages, key=lambda row: row.coverage),
        )
        conclusion = (
            f"The average's largest mean pull is {format_number(biased.pull, 2)}, with toys from "
            f"{biased.truth}. The lowest coverage of its {format_credibility(self.credibility)} limit is "
            f"{format_probability(lowest.coverage, 3)}, with toys from {lowest.truth}."
        )
        columns = ("toys from", "strength", "analysed with", "mean pull", "coverage", "mean weight")
        return Report("Bias from the choice of function", table, columns, conclusion, self.notes)

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        rows = [
            {"truth": row.truth, "strength": row.strength, "analysis": row.analysis}
            | with_errors(pull=row.pull, coverage=row.coverage, weight=row.weight)
            for row in self.rows
        ]
        return {"rows": rows, "credibility": self.credibility, "notes": self.notes}


def bias(
    model: Model,
    observed: Any = None,
    strengths: ArrayLike | None = None,
    credibility: float = 0.95,
    prior: PriorLike = "method1",
    *,
    truths: Sequence[str] = (),
    ensemble: EnsembleName | None = None,
    blind: bool = False,
    toys: int | None = None,
    tolerance: float = 0.02,
    seed: int = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: Callable[[str, float], None] | None = None,
) -> Bias:
    """The bias and the coverage of each alternative of an `AveragedModel`, and of the average.

    Parameters
    ----------
    observed
        The data to which each alternative is fitted, without a signal, before it makes its toys.
    strengths
        The true strengths; by default one, about three standard deviations above zero. Nearer to zero, that
        bound itself makes the pulls positive.
    truths
        The alternatives that make toys; by default all.
    ensemble, blind
        As for `expected_limits`.
    toys
        A fixed number of toys for each truth and strength. By default they run until the error of the
        average's coverage is below ``tolerance``, and that of its mean pull below five times as much.
    """
    check_credibility(credibility)
    model, sampling = as_model(model), Sampling(tolerance, seed, workers, progress)
    makers = _makers(model, truths)
    engine = engine_for(model.unblinded(), prior)
    measure, names = Measure(partial(_figures, engine, credibility)), [AVERAGE, *model.alternatives]
    rows, results, notes = [], [], []
    for name, maker in makers.items():
        population = experiments_for(maker, prior, observed, ensemble, blind=blind, seed=seed)[1]
        data = Toys(engine, population, toys, sampling, executor)
        if strengths is None:
            strengths = float(f"{_CLEAR_OF_ZERO * data.width(_CLEAR_OF_ZERO * data.width(0.0)):.2g}")
        values = true_strengths(model, strengths)
        for strength, outcomes in zip(
            values.tolist(), data.outcomes(measure, values, Goal(_error, first=_FIRST_TOYS)), strict=True
        ):
            rows += [
                BiasRow(name, strength, own, *_summary(strength, outcomes, k)) for k, own in enumerate(names)
            ]
            results.append(outcomes)
        notes.append(population.description)
    pull = "A pull is the posterior median less the true strength, over half the 68% central interval."
    return Bias(tuple(rows), credibility, (pull, *dict.fromkeys(notes), method_note(results)))


def _makers(model: Model, truths: Sequence[str]) -> dict[str, Model]:
    if not (alternatives := model.alternatives):
        raise InputError(
            "a bias study compares functions, and this model has only one; give an AveragedModel, "
            "a TOML model with [alternatives], or a card with a discrete nuisance"
        )
    patterns = [truths] if isinstance(truths, str) else truths
    chosen = [name for pattern in patterns for name in matching(pattern, list(alternatives), "alternative")]
    return {name: alternatives[name] for name in chosen or alternatives}


def _figures(engine: Engine, credibility: float, data: Any, sampling: Sampling) -> list[float]:
    """For the average and then each alternative: the median, the half-width, the limit and the weight."""
    post, figures = ToyPosterior(engine, data, sampling), []
    for weight, own in [(Estimate(1.0), post), *post.alternatives().values()]:
        low, median, high, limit = own.ppf([0.1587, 0.5, 0.8413, credibility]).tolist()
        figures += [median, (high - low) / 2, limit, weight]
    return figures


def _summary(strength: float, outcomes: Outcomes, number: int) -> tuple[Estimate, Estimate, Estimate | None]:
    medians, widths, limits, weights = outcomes.values[:, _FIGURES * number : _FIGURES * (number + 1)].T
    pull, weight = (
        Estimate(own.mean(), own.std(ddof=1) / math.sqrt(len(own)))
        for own in ((medians - strength) / widths, weights)
    )
    return pull, outcomes.probability(limits >= strength), weight if number else None


def _error(strength: float, outcomes: Outcomes) -> float:
    pull, coverage, _ = _summary(strength, outcomes, 0)
    return max(coverage.error, pull.error / 5)
