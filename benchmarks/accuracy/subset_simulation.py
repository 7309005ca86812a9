"""Small background-only p-values from toys without weights (Au and Beck, Probab. Eng. Mech. 16, 263).

A toy is a function of standard normal numbers. Those toys that pass one threshold start Markov chains that
stay beyond it, and the share of these that pass the next threshold is the next factor of the p-value.
"""

import math
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import logsumexp, ndtr

from refprior.numerics.estimate import Estimate

_SURVIVORS, _SWEEPS, _MOST_LEVELS = 0.25, 3, 60


class _Inversion:
    """Stands in for a generator while toys are made, so that their counts follow from given numbers."""

    def __init__(self, numbers, rng):
        self.blocks, self._rng = list(numbers), rng

    def __getattr__(self, name):
        return getattr(self._rng, name)

    def _next(self):
        return ndtr(self.blocks.pop()).clip(1e-15, 1 - 1e-15)

    def random(self, size):
        if not self.blocks:
            return self._rng.random(size)
        self._group = self._next()
        return self._group[:, -1]

    def multinomial(self, totals, chances):
        counts, rest = np.zeros(chances.shape), np.cumsum(chances[:, ::-1], axis=1)[:, ::-1]
        for i, share in enumerate((chances / np.maximum(rest, 1e-300)).T):
            counts[:, i] = stats.binom.ppf(self._group[:, i], totals - counts.sum(axis=1), share.clip(0, 1))
        return counts

    def poisson(self, means):
        self.blocks = self.blocks[:1]
        fractions = self._next()[:, : means.shape[1]]
        large = np.round(means + np.sqrt(means) * stats.norm.ppf(fractions))
        return np.where(means < 1e4, stats.poisson.ppf(fractions, means.clip(0, 1e4)), large)


class _Toys:
    """The toys of a seeded `PoissonEnsemble`, from rows of numbers: first the deviates, then the counts'."""

    def __init__(self, ensemble, rng):
        self._ensemble, self._rng = ensemble, rng
        self._drawn, self._cells = ensemble.truths.size, len(ensemble.fitter.counts)
        self._blocks = 1 + sum(quantile is None for quantile in ensemble.fitter.quantiles)
        self.width = self._drawn + self._blocks * (self._cells + 1)

    def roots(self, numbers, threshold, doubt=None):
        """Those that come within ``doubt`` of the threshold, or pass it, have their fits confirmed."""
        # The Poisson counts are made last, and so take the first block.
        source = _Inversion(np.split(numbers[:, self._drawn :], self._blocks, axis=1), self._rng)
        toys = self._ensemble.simulate(
            numbers[:, : self._drawn], np.zeros((len(numbers), self._cells)), source
        )
        found = toys.statistics(np.arange(len(numbers)), threshold)
        if doubt is not None and (rows := np.flatnonzero(found >= threshold - doubt)).size:
            found[rows] = toys.confirmed(rows)
        return found

    def rough_count(self, cell, numbers, _):
        """A function of the numbers that rises with one cell's count, and needs no fit."""
        truths = self._ensemble.truths
        means = truths.backgrounds(truths.nuisances(numbers[:, : self._drawn]))[:, cell]
        return np.sqrt(means) + numbers[:, self._drawn + cell] / 2


def subset_log_p(ensemble, size, repeats, rng, cell=None):
    """ln P(root ≥ the observed one). The error is the spread of the repeats.

    Where the root has many local maxima the chains stick in them. The levels can then be those of one
    ``cell``'s count, and the toys between each two levels are a stratum in which the root is tested.
    """
    toys, target = _Toys(ensemble, rng), ensemble.observed * (1 - 1e-3)
    run = _by_root if cell is None else partial(_by_count, cell)
    logs = np.array([run(toys, target, size, rng) for _ in range(repeats)])
    mean = logsumexp(logs) - math.log(repeats)
    return Estimate(mean, float(np.exp(logs - mean).std(ddof=1)) / math.sqrt(repeats))


def _by_root(toys, target, size, rng):
    for log_p, level, passed, _ in _levels(toys.roots, toys.width, target, size, rng):
        if level == target:
            share = np.mean(toys.roots(rng.permutation(passed)[:50], target, 0.0) >= target)
            return log_p + math.log(share) if share else -math.inf
    return -math.inf


def _by_count(cell, toys, target, size, rng):
    total, before = 0.0, 1.0
    for log_p, _, _, rest in _levels(partial(toys.rough_count, cell), toys.width, math.inf, 12 * size, rng):
        roots = toys.roots(rng.permutation(rest)[:size], target, 0.1)
        total += (before - math.exp(log_p)) * np.mean(roots >= target)
        if (before := math.exp(log_p)) < 0.02 * total:
            break
    return math.log(total) if total else -math.inf


def _levels(function, width, target, size, rng):
    """For each level: ln P(function ≥ level), the level, and the numbers of the toys above and below it."""
    numbers, log_p, level, step = rng.standard_normal((size, width)), 0.0, 0.1, 0.5
    values = function(numbers, level)
    numbers, values = numbers[~np.isnan(values)], values[~np.isnan(values)]
    for _ in range(_MOST_LEVELS):
        level = min(max(np.quantile(values, 1 - _SURVIVORS), level + 0.02), target)
        # A root is only sure to be on the right side of the threshold that it was asked about.
        values[values >= level] = function(numbers[values >= level], level)
        if not (above := values >= level).any():
            return
        log_p += math.log(above.mean())
        yield log_p, level, numbers[above], numbers[~above]
        here, reached, states = numbers[above], values[above], []
        for _ in range(round(size / len(here))):
            for _ in range(_SWEEPS):
                # Preconditioned Crank–Nicolson steps keep the normal density, so only the level rejects.
                there = math.sqrt(1 - step**2) * here + step * rng.standard_normal(here.shape)
                found = function(there, level)
                moved = found >= level
                here, reached = np.where(moved[:, None], there, here), np.where(moved, found, reached)
                step = min(step * math.exp(moved.mean() - 0.35), 0.9)
            states.append((here, reached))
        numbers, values = map(np.concatenate, zip(*states, strict=True))
