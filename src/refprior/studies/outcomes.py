"""What a study measures on each data set, and the weighted results over an ensemble."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.display.numbers import format_number
from refprior.inference.posteriors import Posterior
from refprior.inference.summaries import Summaries
from refprior.inference.toys import Each
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.studies.counts import ACCURACY, NEGLECTED

MEDIAN_TOLERANCE = 4
"""The median over experiments runs to this many times the tolerance of one limit."""


@dataclass(frozen=True)
class Measure:
    """The numbers that a study takes from one data set.

    Attributes
    ----------
    each
        The numbers for one data set. Each rises with the count in a single bin, except where
        another of them changes from 0 to 1; one whose quantiles are taken may dip first.
    together
        The values and errors of many data sets by [data set, number], where that is far quicker.
    """

    each: Each
    together: Callable[[Sequence[Any]], tuple[Floats, Floats]] | None = None


class ToyPosterior(Posterior):
    """Skips the replicas: one toy's noise is small beside the scatter between toys."""

    def measure(self, statistic: Callable[[Summaries], Sequence[tuple[float, float]]]) -> list[Estimate]:
        return [Estimate(*pair) for pair in statistic(self._summaries)]

    def _quantile_here(self, probability: float, side: int) -> Estimate:
        return Estimate(*self.density.quantile(probability, side))


def format_probability(probability: Estimate, digits: int = 4) -> str:
    """A probability too small for an exact sum to resolve is shown as a bound."""
    if probability + probability.error < 10 * NEGLECTED:
        return f"below {10 * NEGLECTED:.0e}"
    return format_number(probability, digits)


def stack(rows: Sequence[Sequence[float]]) -> tuple[Floats, Floats]:
    """The rows' values, padded with NaN to one length, and their errors."""
    values = np.full((len(rows), max(map(len, rows))), np.nan)
    errors = np.zeros_like(values)
    for i, row in enumerate(rows):
        values[i, : len(row)] = row
        errors[i, : len(row)] = [getattr(value, "error", 0.0) for value in row]
    return values, errors


@dataclass(frozen=True)
class Outcomes:
    """A measure's results over the data sets of one true strength.

    Attributes
    ----------
    values, errors
        Indexed by [data set, number].
    weights
        Each data set's probability in an exact sum; None for toys, which weigh the same.
    pool
        Each toy was picked from this many similar ones, and neighbouring toys are alike.
    plan
        The strength and the number of each toy that was measured by itself.
    """

    values: Floats
    errors: Floats
    weights: Floats | None = None
    pool: int = 1
    plan: Sequence[tuple[float, int]] = ()

    @property
    def toys(self) -> int | None:
        """How many toys there are; None for an exact sum."""
        return len(self.values) if self.weights is None else None

    def probability(self, event: NDArray[np.bool_]) -> Estimate:
        """The probability of the marked data sets."""
        if self.weights is None:
            return Estimate(event.mean(), self._standard_error(event))
        inside, outside = float(self.weights @ event), float(self.weights @ ~event)
        return Estimate(inside if inside < 0.5 else 1 - outside, ACCURACY * min(inside, outside) + NEGLECTED)

    def chance(self, event: Callable[[Floats], NDArray[np.bool_]]) -> Estimate:
        """The probability of an event in the values. An exact sum's error includes those it can't decide."""
        happens = event(self.values)
        found = self.probability(happens)
        if self.weights is None:
            return found
        reach = np.nan_to_num(self.errors, posinf=0)
        doubtful = (event(self.values - reach) != happens) | (event(self.values + reach) != happens)
        return Estimate(found, found.error + self.weights @ doubtful)

    def quantile(self, level: float, column: int = 0, farthest: float = 4.0) -> Estimate:
        """The least value whose cumulative probability reaches the level.

        Its error allows for steps of the distribution up to ``farthest`` standard errors from the level.
        """
        values, errors = self.values[:, column], self.errors[:, column]
        order = np.argsort(values, kind="stable")
        if self.weights is not None:
            index = order[np.searchsorted(np.cumsum(self.weights[order])[:-1], level - 1e-12)]
            return Estimate(values[index], errors[index])

        def rank(fraction: float) -> int:
            return min(max(math.ceil(fraction * len(values)) - 1, 0), len(values) - 1)

        value = float(values[order[rank(level)]])
        if not math.isfinite(value):
            return Estimate(value)
        # Many toys may share the value. The end of their run that is nearer the level is the one in doubt.
        nearer = min(values <= value, values < value, key=lambda event: abs(event.mean() - level))
        reach = 2 * self._standard_error(nearer)
        first, last = rank(level - reach), rank(level + reach)
        with np.errstate(invalid="ignore"):
            steps = np.nan_to_num(np.diff(values[order[first : last + 1]]), posinf=math.inf)
        # Where counts are few the quantile may lie on either side of one large step.
        scatter = max(
            float(steps.sum()) * reach * len(values) / max(2 * steps.size, 1), steps.max(initial=0) / 2
        )
        # A step that the toys put k standard errors away is then within k errors.
        around = np.arange(rank(level - farthest * reach / 2), rank(level + farthest * reach / 2))
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(values[order[around + 1]] - values[order[around]], posinf=0)
        distances = np.abs((around + 1) / len(values) - level) / (reach / 2)
        scatter = max(scatter, (gaps / np.maximum(distances, 2)).max(initial=0))
        z = NormalDist().inv_cdf(level)
        if z and scatter and (first == 0 or last == len(values) - 1):
            # Too few toys lie beyond to show the tail's slope, so a normal tail stands in.
            slope = abs((value - float(values[order[rank(0.5)]])) / z) / NormalDist().pdf(z)
            scatter = max(scatter, slope * math.sqrt(level * (1 - level) / len(values)))

        # Each toy's own noise widens the distribution, which moves the outer quantiles.
        noise = float(np.median(errors[order[first : last + 1]]))
        spread = float(values[order[rank(0.8413)]] - values[order[rank(0.1587)]]) / 2
        widening = spread - math.sqrt(max(spread**2 - noise**2, 0.0)) if math.isfinite(spread) else 0.0
        # Toys with the same counts differ by their noise alone, and their true value is their mean.
        alike = values[np.abs(values - value) <= 4 * noise] - value
        shift = math.hypot(alike.mean(), noise / math.sqrt(alike.size)) if alike.size else 0.0
        return Estimate(value, math.hypot(scatter, max(abs(widening * z), shift)) or noise)

    def relative_error(self, level: float, origin: float = 0.0, column: int = 0) -> float:
        """Of a quantile of toys. One at a step of the distribution is never resolved, so its level may do."""
        value = self.quantile(level, column, farthest=2)
        relative = value.error / abs(value - origin) if value != origin else math.inf
        slope = 2 / NormalDist().pdf(NormalDist().inv_cdf(level))
        return min(relative, slope * self.probability(self.values[:, column] <= value).error)

    def _standard_error(self, event: NDArray[np.bool_]) -> float:
        """Of the event's frequency. One extra toy of each kind keeps it above zero."""
        size = event.size
        frequency = (event.sum() + 1) / (size + 2)
        among_all = frequency * (1 - frequency)
        among_neighbours = min((np.count_nonzero(event[1:] != event[:-1]) + 2) / (2 * size), among_all)
        return math.sqrt((among_all / self.pool + among_neighbours * (1 - 1 / self.pool)) / size)


@dataclass(frozen=True)
class Quantiles:
    """A figure's quantiles, how many data sets were analysed in full, and a sentence on the method."""

    values: tuple[Estimate, ...]
    analysed: int
    method: str


@dataclass(frozen=True)
class Goal:
    """What a study will ask of its outcomes, and so which data sets it needs.

    Attributes
    ----------
    error
        The error that toys must bring below the tolerance.
    cuts
        Values with which the measured numbers will be compared.
    levels
        Levels at which their quantiles will be taken.
    compared
        How many of the leading numbers meet the cuts; all by default.
    first
        How many costly toys to begin with.
    """

    error: Callable[[float, Outcomes], float]
    cuts: Sequence[float] | Floats = ()
    levels: Sequence[float] | Floats = ()
    compared: int | None = None
    first: int = 256
