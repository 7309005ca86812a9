"""Studies of one bin as exact sums, which measure only the counts where an answer changes.

Those counts are found by bisection and false position, and each run between them is weighted by its
probability.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from refprior.engines.protocol import ExactCounts, Sampling
from refprior.inference.toys import Each
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.estimate import Estimate
from refprior.numerics.lagrange import interpolate, interpolation_error
from refprior.studies.counts import CountDistribution
from refprior.studies.outcomes import Goal, Measure, Outcomes, stack

_DIP_COUNTS = 64
# Interpolation pays when there are this many cuts, and measured counts are this far apart.
_MANY_CUTS, _WIDE_GAP = 20, 32
_NODES = 6


@dataclass(frozen=True)
class CountSum:
    """Every count of one bin. Runs of counts that the goal can't tell apart are measured once."""

    truth: ExactCounts

    def outcomes(self, measure: Measure, strengths: Floats, goal: Goal) -> list[Outcomes]:
        """The measure's results at each true strength."""
        distribution, cuts = CountDistribution(self.truth, strengths), np.unique(goal.cuts)
        table = _Table(measure.each, may_interpolate=cuts.size >= _MANY_CUTS)
        wanted = set(map(int, distribution.quantiles(np.array(goal.levels)).flat if len(goal.levels) else ()))
        if cuts.size:
            wanted |= {distribution.bottom, distribution.top}
        while wanted:
            counts, values, errors = table.with_counts(wanted)
            compared, reach = values[:, : goal.compared], np.nan_to_num(errors[:, : goal.compared], posinf=0)
            # Counts whose side of a cut is in doubt are told apart too, so that they can enter the error.
            wanted = _near_crossings(counts, np.hstack((compared, compared - reach, compared + reach)), cuts)

        if len(goal.levels) and (dips := values < values[0] - 3 * (errors + errors[0])).any():
            # Z_BRC falls a little with the count in a deficit, so there the counts don't rank it.
            end = counts[min(np.flatnonzero(dips.any(axis=1))[-1] + 1, counts.size - 1)]
            start = distribution.quantiles(np.array([1e-6])).min()
            inside = np.linspace(start, end, _DIP_COUNTS).round()
            if end - start >= _DIP_COUNTS:
                inside = distribution.quantiles(np.linspace(0, 1, _DIP_COUNTS)[1:-1]).ravel()
            counts, values, errors = table.with_counts(set(map(int, inside[inside <= end])))
            if end - start >= _DIP_COUNTS:
                coarse = np.ix_(np.flatnonzero(counts <= end), np.flatnonzero(dips.any(axis=0)))
                errors[coarse] += np.abs(np.gradient(values[coarse], axis=0))

        # A count stands for those between it and the one before; the last, for all above too.
        below, above = distribution.tails(np.append(0.0, counts[:-1] + 1))
        weights = np.where(above < 0.5, -np.diff(above, append=0.0), np.diff(below, append=1.0))
        return [Outcomes(values, errors, row) for row in weights]


class _Table:
    """A measure's results by count. Large counts are interpolated where that is as good as measuring."""

    def __init__(self, each: Each, may_interpolate: bool) -> None:
        self._each, self._may_interpolate = each, may_interpolate
        self._rows: dict[int, Sequence[float]] = {}
        self._measured: dict[int, Sequence[float]] = {}

    def with_counts(self, wanted: set[int]) -> tuple[Floats, Floats, Floats]:
        """All counts so far and these, in order, with their values and errors by [count, number]."""
        while missing := sorted(wanted - self._rows.keys()):
            helpers = self._interpolate(np.array(missing)) if self._may_interpolate else missing
            self._measured |= {n: self._each(np.array([float(n)]), Sampling()) for n in helpers}
            self._rows |= self._measured
        return _columns(self._rows)

    def _interpolate(self, wanted: Integers) -> list[int]:
        """Fill in the counts that interpolate within the measured errors; name those to measure next."""
        if len(self._measured) < 2 or np.diff(sorted(self._measured)).max() <= _WIDE_GAP:
            return list(map(int, wanted))
        nodes, values, errors = _columns(self._measured)
        above = np.clip(np.searchsorted(nodes, wanted), 1, nodes.size - 1)
        wide = (nodes[above] - nodes[above - 1] > _WIDE_GAP) & (nodes[0] < wanted) & (wanted < nodes[-1])
        good = wide & (nodes.size >= _NODES)
        if good.any():
            curve = nodes, values.T, wanted.astype(float)
            with np.errstate(invalid="ignore"):
                found, doubts = interpolate(*curve).T, np.abs(interpolation_error(*curve).T)
            used = np.clip(above[:, None] + np.arange(_NODES) - _NODES // 2, 0, nodes.size - 1)
            # A flag, an end at zero or an absent piece stays exactly as it is.
            level = np.isclose(values[used], values[above, None], 0, 0, equal_nan=True).all(axis=1)
            found[level], doubts[level], allowed = values[above][level], 0.0, errors[used].max(axis=1)
            good &= (doubts <= allowed).all(axis=1)
            for i in np.flatnonzero(good):
                self._rows[int(wanted[i])] = list(map(Estimate, found[i], allowed[i] + doubts[i]))
        helpers = np.where(wide, (nodes[above] + nodes[above - 1]) // 2, wanted)
        return list(map(int, np.unique(helpers[~good])))


def _columns(rows: Mapping[int, Sequence[float]]) -> tuple[Floats, Floats, Floats]:
    counts = sorted(rows)
    return np.array(counts, float), *stack([rows[count] for count in counts])


def _near_crossings(counts: Floats, values: Floats, cuts: Floats) -> set[int]:
    """The counts to measure next, wherever a number crosses a cut between two measured counts."""
    sides = np.searchsorted(cuts, values)
    crossing = (sides[1:] != sides[:-1]) & (np.diff(counts) > 1)[:, None]
    wanted: set[int] = set()
    for i in np.flatnonzero(crossing.any(axis=1)):
        column, (first, last) = int(crossing[i].argmax()), counts[i : i + 2]
        start, end = map(float, values[i : i + 2, column])
        cut = cuts[(sides[i, column] + sides[i + 1, column] - 1) // 2]
        fraction = (cut - start) / (end - start) if math.isfinite(end - start) else 0.5
        guess = math.floor(first + fraction * (last - first))
        wanted |= {int(n) for n in (guess, guess + 1, (first + last) // 2) if first < n < last}
    return wanted
