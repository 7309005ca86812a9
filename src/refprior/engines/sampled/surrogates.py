"""Results for thousands of binned data sets, from one ladder for their mean counts.

Its draws are reweighted to every data set, which gives rough limits. Where the data sets differ too much for
that, Laplace's method gives them. The draws also start short chains for the few data sets whose limits must
be free of either approximation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from refprior.engines.protocol import Rough, Sampling
from refprior.engines.sampled.expansions import expanded_limits, expanded_ratios
from refprior.engines.sampled.ladder import Ladder
from refprior.engines.sampled.nominal import Nominal
from refprior.engines.sampled.pool import unmeasured
from refprior.engines.sampled.slopes import Slope
from refprior.engines.sampled.target import Target
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator, serial_blas
from refprior.numerics.stencil import WIDTH, Stencil

_LADDER_TOLERANCE, _LENGTH = 0.04, 100
# The ladder grows until it reaches this far beyond the limits of all but these few data sets.
_HEADROOM, _UNREACHED, _MOST_EXTENSIONS, _GLANCE = 1.5, 0.02, 8, 600
# Below the lowest rung, nodes go on until the signal is this share of every bin, or for so many e-folds.
_SLIGHT, _DESCENT = 0.03, 12.0
_DIVISIONS = np.arange(6) / 6
_OUTSIDE = np.geomspace(0.03, 25, 24)
# The density of ln(strength) is continued at least this steeply at both ends.
_LEAST_FALL = 0.45
_SHORTEST, _LONGEST_MEMORY = 4, 30.0
# A rung is not sampled if a unit of its slope changes the limit by less than this.
_IDLE = 1e-3
# The work on a data set is the square of its spread over the tolerance.
_MOST_SPREAD, _SLIGHT_SPREAD = 1.3, 1.2
# Reweighting is poor if it goes under this share of the way to a tenth of the data sets.
_FAR = 0.22
# In units of the typical distance in reweighting. Poisson noise takes no data set to the first. If a large
# factor does, then all beyond the second may have modes of their own.
_WILD, _ASTRAY = 6.0, 2.4


@dataclass(frozen=True)
class LadderSurrogates:
    """An engine's surrogates, from its posterior of the nuisances and its ladder for some counts."""

    target: Callable[[Floats], Target]
    ladder: Callable[[Floats, Sampling], Ladder]

    def limits(self, credibility: float, counts: Floats, sampling: Sampling) -> Rough:
        """Each data set's rough upper limit."""
        loose = replace(sampling, tolerance=_LADDER_TOLERANCE, progress=None)
        # One toy from the far tail of a large factor would drag the plain mean away from all the others.
        typical = np.minimum(counts, np.quantile(counts, 1 - _UNREACHED, axis=0) + 1).mean(axis=0)
        ladder = self.ladder(typical, loose)
        family, expanded = _Family(ladder, credibility), None
        if np.quantile(family.predicted(counts[:_GLANCE])[2].mean(axis=1), 0.1) < _FAR:
            target = ladder.rungs[0].target.at(math.exp(ladder.posterior.quantile(0.5)))
            expanded = expanded_limits(target, ladder.problem.prior, credibility, counts)
        for _ in range(_MOST_EXTENSIONS):
            glance = expanded or family.reweighted(counts[:_GLANCE])
            highest = np.quantile(np.delete(glance.values, list(glance.strays)), 1 - _UNREACHED)
            if (covered := ladder.rungs[-1].strength > _HEADROOM * highest) or not ladder.raise_top():
                break
            family = _Family(ladder, credibility, family.slopes)
        rough = expanded or family.reweighted(counts)
        return (
            rough._replace(analyse=partial(_limit, family)) if covered and family.is_sound(ladder) else rough
        )

    def excess_scores(self, strength: float, counts: Floats) -> Floats:
        """For each data set, a number that rises with its significance when this signal is there."""
        target = self.target(counts.mean(axis=0))
        with serial_blas:
            if not unmeasured(target):
                nominal = Nominal(target)
                # Z_PP's weights, and in control bins those with which a signal there raises the background.
                return np.asarray(counts @ nominal.at(nominal.scale)[1].influence)
            return expanded_ratios(target.at(strength), counts)


class _Family:
    """The posteriors of data sets like a ladder's own, in y = ln(strength).

    Each is given by the slope of its marginal likelihood and the logarithm of its mean conditional prior, in
    rows over the nodes: some strengths below the ladder, and then its rungs.
    """

    def __init__(self, ladder: Ladder, credibility: float, known: list[Slope] | None = None) -> None:
        problem, old = ladder.problem, {slope.target.strength: slope for slope in known or ()}
        self._credibility, self._counts, self._prior = credibility, problem.target.counts, problem.prior
        ladder.lengthen(_LENGTH)
        self.slopes = [old.get(rung.strength) or Slope(rung, problem.root) for rung in ladder.rungs]
        nodes = [rung.target.node for rung in ladder.rungs]
        lowest, gap, depths = self.slopes[0].draws, nodes[1] - nodes[0], [0.0]
        largest = float(np.abs(lowest.mean_slopes).mean(axis=0).max())
        while len(depths) + len(nodes) <= WIDTH or (depths[-1] < _DESCENT and largest > _SLIGHT):
            gap = min(1.25 * gap, 1.5)
            depths.append(depths[-1] + gap)
            (lowest,) = self.slopes[0].lowered(np.exp([nodes[0] - depths[-1]]))
            largest = float(np.abs(lowest.mean_slopes).mean(axis=0).max())
        self._below = np.exp(nodes[0] - np.array(depths[:0:-1]))
        self._draws = [*self.slopes[0].lowered(self._below), *(slope.draws for slope in self.slopes)]
        self._lay_out(np.append(np.log(self._below), nodes))
        self._known = np.zeros(self._grid.size) + problem.known(np.exp(self._grid))

    def _lay_out(self, nodes: Floats) -> None:
        """A grid, and the matrices that take the nodes' slopes and roots to the log density on it."""
        inner = np.append((nodes[:-1, None] + np.diff(nodes)[:, None] * _DIVISIONS).ravel(), nodes[-1])
        self._grid = np.concatenate((nodes[0] - _OUTSIDE[::-1], inner, nodes[-1] + _OUTSIDE))
        stencil, widths = Stencil(nodes), np.diff(inner)[:, None]
        self._of_roots, middles = stencil.weights(inner)[0], stencil.weights(inner[:-1] + widths[:, 0] / 2)[0]
        simpson = widths * (self._of_roots[:-1] + 4 * middles + self._of_roots[1:]) / 6
        self._of_slopes = np.vstack((np.zeros(nodes.size), np.cumsum(simpson, axis=0)))
        self._inner = inner

    def predicted(self, counts: Floats) -> Floats:
        """The slopes, the roots and the shares that `Draws.tilt` gives, each by [data set, node]."""
        excess = counts - self._counts
        return np.stack([draws.predicted(excess) for draws in self._draws], axis=2)

    def _masses(self, slopes: Floats, roots: Floats) -> tuple[Floats, Floats]:
        """By [data set, cell of the grid], its probability and the rise of the log density across it."""
        inner = slopes @ self._of_slopes.T + roots @ self._of_roots.T + self._inner
        low = np.maximum((inner[:, 1] - inner[:, 0]) / (self._inner[1] - self._inner[0]), _LEAST_FALL)
        high = np.minimum((inner[:, -1] - inner[:, -2]) / (self._inner[-1] - self._inner[-2]), -_LEAST_FALL)
        ends = inner[:, :1] - np.outer(low, _OUTSIDE[::-1]), inner[:, -1:] + np.outer(high, _OUTSIDE)
        logs = np.hstack((ends[0], inner, ends[1])) + self._known
        logs = np.maximum(logs - logs.max(axis=1, keepdims=True), -80.0)
        rises = np.diff(logs, axis=1)
        rises[np.abs(rises) < 1e-6] = 1e-6
        masses = np.exp(logs[:, :-1]) * np.expm1(rises) / rises * np.diff(self._grid)
        return masses / masses.sum(axis=1, keepdims=True), rises

    def limits(self, slopes: Floats, roots: Floats) -> Floats:
        """The logarithm of each data set's limit."""
        masses, rises = self._masses(slopes, roots)
        cumulative, rows = np.cumsum(masses, axis=1), np.arange(len(masses))
        cells = (cumulative[:, :-1] < self._credibility).sum(axis=1)
        share = 1 - (cumulative[rows, cells] - self._credibility) / masses[rows, cells]
        along = np.log1p(share * np.expm1(rises[rows, cells])) / rises[rows, cells]
        return np.asarray(self._grid[cells] + along * np.diff(self._grid)[cells])

    def reweighted(self, counts: Floats) -> Rough:
        """Each data set's limit from the ladder's own draws."""
        slopes, roots, shares = self.predicted(counts)
        distances = 1 / shares.mean(axis=1)
        far = distances / np.median(distances)
        strays = np.flatnonzero(far > _ASTRAY).tolist() if far.max() > _WILD else []
        return Rough(np.exp(self.limits(slopes, roots)), distances, strays=strays)

    def _influences(self, slopes: Floats, roots: Floats) -> Floats:
        """Of each rung's slope on one data set's log limit."""
        steps = 0.05 * np.eye(slopes.size + 1, slopes.size, -1)
        found = self.limits(slopes + steps, roots[None])
        return np.asarray((found[1 + self._below.size :] - found[0]) / 0.05)

    @cached_property
    def _typical(self) -> tuple[Floats, Floats, Floats, Floats]:
        """For the ladder's counts: slopes, roots, influences, and one draw's variance of the log limit."""
        slopes, roots = np.transpose([draws.averages() for draws in self._draws])
        influences = self._influences(slopes, roots)
        return slopes, roots, influences, influences**2 * [s.variance(self._counts) for s in self.slopes]

    def is_sound(self, ladder: Ladder) -> bool:
        """Whether short chains can be trusted: they mix, and path sampling gives the ladder's own limit."""
        if not (self._prior.is_flat or self._prior.is_conditional):
            return False
        slopes, roots, influences, variances = self._typical
        used = [slope for slope, size in zip(self.slopes, influences, strict=True) if abs(size) > _IDLE]
        variance = variances @ [1 / slope.draws.slopes.size for slope in self.slopes]
        variance += ladder.bridges.variances(ladder.posterior.influence[None]).sum()
        miss = self.limits(slopes[None], roots[None])[0] - ladder.posterior.quantile(self._credibility)
        return abs(miss) < 0.01 + 3 * math.sqrt(variance) and all(s.memory < _LONGEST_MEMORY for s in used)

    def limit(self, counts: Floats, sampling: Sampling) -> float:
        """One data set's limit, from a chain that climbs the rungs until the rest have no influence.

        Its length at each is by Neyman's allocation, for the slopes found below and those foreseen above.
        """
        slopes, roots = np.array(self._typical[:2])
        variances = np.array([slope.variance(counts) for slope in self.slopes])
        costs = np.array([slope.cost for slope in self.slopes])
        # An odd data set lies far from every quantile, so it gets no more work than a few usual ones.
        most = max(_MOST_SPREAD * np.sqrt(self._typical[3] * costs).sum(), _SLIGHT_SPREAD)
        rng, first, offset = generator(sampling.seed), self._below.size, None
        for k, slope in enumerate(self.slopes):
            influences = np.abs(self._influences(slopes, roots)) if k else np.abs(self._typical[2])
            if k > 1 and influences[k:].max() < _IDLE:
                break
            spreads = influences * np.sqrt(variances * costs)
            work = (
                (min(spreads.sum(), most) / sampling.tolerance) ** 2 * spreads[k] / (spreads.sum() + 1e-300)
            )
            length, node = max(math.ceil(work / costs[k]), _SHORTEST), first + k
            draws, own, offset = slope.sampled(counts, slopes[node], length, rng, offset)
            found, root = draws.averages()
            # A normal likelihood's slope changes with the data in proportion to the strength.
            growth = np.array([other.target.strength for other in self.slopes[k:]]) / slope.target.strength
            usual, excess = self._typical[0][node:], found - self._typical[0][node]
            slopes[node:] = usual + excess * (growth if excess > 0 else np.sqrt(growth))
            roots[node:] += root - roots[node]
            if k == 0 and first:
                lowered = slope.lowered(self._below, own)
                slopes[:first], roots[:first] = np.transpose([lower.averages() for lower in lowered])
        # A limit above the top rung is known only to be so, and that is beyond every band.
        return math.exp(min(self.limits(slopes[None], roots[None])[0], self._inner[-1]))


def _limit(family: _Family, counts: Floats, sampling: Sampling) -> list[float]:
    with np.errstate(all="ignore"):
        return [family.limit(counts, sampling)]
