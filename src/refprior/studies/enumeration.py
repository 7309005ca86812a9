"""Quantiles over experiments with few events, where a few data sets carry most of the probability.

Each of those is analysed once, and weighted by its Poisson probability averaged over the nuisances. Toys
stand for all the other data sets. So every quantile is the figure of an actual data set.

This is stratified sampling with a take-all stratum.
"""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import erf

from refprior.inference.toys import TOY_TOLERANCE, Each, Toy
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator
from refprior.studies.ensembles import Toys
from refprior.studies.outcomes import MEDIAN_TOLERANCE, Quantiles, stack

# The most data sets that are listed. Beyond _SMALL nuisances an analysis is costly, and few must do.
_MOST_LISTED, _FEW_LISTED, _SMALL = 150, 16, 20
# The probability that they must carry. Binned models need more, because a surrogate can rank their toys.
_BINNED_SHARE, _UNBINNED_SHARE, _AMPLE_SHARE = 0.985, 0.45, 0.997
_GLANCE, _UNBINNED_SURVEY, _UNBINNED_OTHERS, _SURVEYED_BLOCKS = 30, 200, 16_000, 3
_BINNED_DRAWS, _UNBINNED_DRAWS, _BATCH, _MOST_DOUBLINGS = 4000, 1000, 50, 4
_FIRST_OTHERS, _MOST_OTHERS = 4, 512
_OUTER_TOLERANCE = 1.5
_REPLICAS = 1000
_SIGMAS = np.array([1.0, 2.0, 3.0])


def enumerated_quantiles(
    toys: Toys, each: Each, strength: float, levels: Sequence[float]
) -> Quantiles | None:
    """Quantiles of a positive figure; None unless few data sets are common."""
    if toys.population.model.as_process() is None or not (common := _common(toys, strength)):
        return None
    table, tolerance = _Table(toys, each, strength, common, np.array(levels)), toys.sampling.tolerance
    full, allowed = (
        tolerance / MEDIAN_TOLERANCE,
        tolerance * np.where(table.levels == 0.5, 1, _OUTER_TOLERANCE),
    )
    while True:
        values = table.figures[table.holders(), 0]
        loose = table.errors(others=True) > allowed * values
        if not (
            table.refine(full)
            or ((table.errors(weights=True) > full * values).any() and table.weigh_further())
            or (loose.any() and table.add_others())
        ):
            break
    if loose[table.levels == 0.5].any() and not _is_binned(toys):
        return None  # The median lies among the toys, and plain ones can be stratified.
    errors = table.errors(weights=True, others=True, figures=True)
    listed = f"Each of the {len(common)} commonest data sets" if common[1:] else "The commonest data set"
    share = table.batches.mean(axis=0).sum()
    method = (
        f"{listed} is analysed once and weighted by its probability, {share:.1%} in all, and toys stand for "
        "the others; errors are one standard deviation."
    )
    return Quantiles(tuple(map(Estimate, values, errors)), len(table.datasets), method)


def _is_binned(toys: Toys) -> bool:
    return toys.population.model.as_bins() is not None


def _key(data: Any) -> Hashable:
    return tuple(map(_key, data)) if isinstance(data, tuple) else bytes(data.tobytes())


def _survey(toys: Toys, strength: float, number: int) -> Iterator[Floats]:
    """Binned data sets, of which each number gives others."""
    for block in range(_SURVEYED_BLOCKS):
        yield from toys.block(strength, _SURVEYED_BLOCKS * number + block)


def _common(toys: Toys, strength: float) -> list[Any]:
    """The data sets that recur most among simulated ones, if they are enough of them."""
    binned, held = _is_binned(toys), toys.population.held
    # A single count that varies leaves gaps between the limits, which toys are slow to resolve.
    is_cheap = len(toys.population.model.nuisance_names) <= _SMALL or (held and (~held[0]).sum() == 1)
    most = _MOST_LISTED if binned and is_cheap else _FEW_LISTED
    stream = (
        _survey(toys, strength, 0) if binned else (toys.dataset(strength, i) for i in range(_UNBINNED_SURVEY))
    )
    seen, examples = Counter[Hashable](), {}
    for number, data in enumerate(stream, start=1):
        seen[key := _key(data)] += 1
        examples[key] = data
        if number == len(seen) == (4 * most if binned else _GLANCE):
            return []
    recurring = [(key, count) for key, count in seen.most_common(most) if count > 1]
    shares = np.cumsum([0, *(count for _, count in recurring)]) / seen.total()
    if shares[-1] < (_BINNED_SHARE if binned else _UNBINNED_SHARE):
        return []
    return [examples[key] for key, _ in recurring[: np.searchsorted(shares, _AMPLE_SHARE)]]


class _Table:
    """The common data sets, and then toys drawn from the others.

    Attributes
    ----------
    figures
        By [data set, value or error].
    batches
        The common data sets' probabilities, by [batch of nuisances, data set].
    """

    def __init__(self, toys: Toys, each: Each, strength: float, common: list[Any], levels: Floats) -> None:
        self._toys, self._each, self._strength, self._listed = toys, each, strength, len(common)
        self.datasets, self.levels, self._refined = list(common), levels, set[int]()
        self._others = self._uncommon({_key(data) for data in common})
        self.figures = self._analysed(range(len(common)), TOY_TOLERANCE)
        self.batches, self._doublings = np.empty((0, len(common))), 0
        self.weigh_further()
        self.add_others()

    def _uncommon(self, common: set[Hashable]) -> Iterator[Any]:
        """Not those that chose the common data sets, which lack whatever happened to recur."""
        toys, strength = self._toys, self._strength
        numbers = range(_UNBINNED_SURVEY, _UNBINNED_OTHERS)
        stream = (
            _survey(toys, strength, 1) if _is_binned(toys) else (toys.dataset(strength, i) for i in numbers)
        )
        return (data for data in stream if _key(data) not in common)

    def _analysed(self, rows: Sequence[int], tolerance: float) -> Floats:
        chosen = [Toy(self.datasets[row], self._strength, row) for row in rows]
        return np.hstack(stack(self._toys.analyse(self._each, chosen, tolerance)))

    def add_others(self) -> bool:
        """Double the toys that stand for the other data sets. False if there are to be no more."""
        start, present = len(self.datasets), len(self.datasets) - self._listed
        self.datasets += itertools.islice(self._others, min(present or _FIRST_OTHERS, _MOST_OTHERS - present))
        if new := range(start, len(self.datasets)):
            self.figures = np.vstack([self.figures, self._analysed(new, TOY_TOLERANCE)])
        return bool(new)

    def weigh_further(self) -> bool:
        """Double the draws of the nuisances that give the probabilities. False if there are to be no more."""
        if self._doublings > _MOST_DOUBLINGS:
            return False
        population, strength, binned = self._toys.population, self._strength, _is_binned(self._toys)
        size = _BATCH * len(self.batches) or (_BINNED_DRAWS if binned else _UNBINNED_DRAWS)
        draws = population.nuisances(strength, size, generator(self._toys.sampling.seed, 7, self._doublings))
        common, likelihood = self.datasets[: self._listed], population.model.log_likelihood

        def probabilities(rows: Floats) -> Floats:
            if binned:
                return np.exp(population.log_probabilities(np.array(common), strength, rows))
            # A data set that recurs has no unbinned event, so its likelihood is its probability.
            return np.exp([[likelihood(data, strength, row) for row in rows] for data in common])

        means = [probabilities(rows).mean(axis=1) for rows in np.split(draws, size // _BATCH)]
        self.batches, self._doublings = np.vstack([self.batches, means]), self._doublings + 1
        return True

    def refine(self, tolerance: float) -> bool:
        """Analyse the data sets that hold the quantiles to this tolerance. False if all have been."""
        values, errors = self.figures.T
        rows = sorted({int(k) for k in self.holders() if errors[k] > tolerance * values[k]} - self._refined)
        if rows:
            self.figures[rows] = self._analysed(rows, tolerance)
            self._refined.update(rows)
        return bool(rows)

    def holders(self) -> Integers:
        """For each level, the data set whose figure is the quantile."""
        others = np.ones((1, len(self.datasets) - self._listed))
        weights = _with_others(self.batches.mean(axis=0, keepdims=True), others)
        return np.asarray(_ranked(self.figures[None, :, 0], weights, self.levels)[0])

    def errors(self, weights: bool = False, others: bool = False, figures: bool = False) -> Floats:
        """The quantiles' errors from the chosen sources, by repeating the sum with those varied.

        A step that lies k standard errors from a level is within k errors of its quantile.
        """
        (values, errors), count = self.figures.T, len(self.batches)
        # A stream for each source, so that it varies alike whichever others do.
        weighing, sharing, measuring = (generator(0, source) for source in range(3))
        listed = np.tile(self.batches.mean(axis=0), (_REPLICAS, 1))
        if weights:
            root = np.linalg.qr(self.batches - listed[0]).R / math.sqrt(count * (count - 1))
            listed = np.maximum(listed + weighing.standard_normal((_REPLICAS, len(root))) @ root, 0.0)
        # A Bayesian bootstrap. Half a toy at each extreme stands for what the toys may have missed.
        shapes = np.append(np.ones(len(values) - self._listed), [0.5 * others] * 2)
        shares = (
            sharing.gamma(shapes, size=(_REPLICAS, shapes.size))
            if others
            else np.tile(shapes, (_REPLICAS, 1))
        )
        varied = values + figures * errors * measuring.standard_normal((_REPLICAS, values.size))
        varied = np.column_stack([varied, varied.min(axis=1), varied.max(axis=1)])
        found = np.take_along_axis(varied, _ranked(varied, _with_others(listed, shares), self.levels), axis=1)
        shifts = np.quantile(np.abs(found - values[self.holders()]), erf(_SIGMAS / math.sqrt(2)), axis=0)
        return np.asarray((shifts / _SIGMAS[:, None]).max(axis=0))


def _with_others(listed: Floats, shares: Floats) -> Floats:
    """Rows of probabilities, extended by the rest of each in these shares."""
    rest = np.maximum(1 - listed.sum(axis=1, keepdims=True), 0.0)
    return np.hstack([listed, rest * shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)])


def _ranked(values: Floats, weights: Floats, levels: Floats) -> Integers:
    """By [row, level], the place of the least value whose cumulative weight reaches the level."""
    order = np.argsort(values, axis=1, kind="stable")
    cumulative = np.cumsum(np.take_along_axis(weights, order, axis=1), axis=1)
    ranks = (cumulative[:, :-1, None] < levels - 1e-12).sum(axis=1)
    return np.take_along_axis(order, ranks, axis=1)
