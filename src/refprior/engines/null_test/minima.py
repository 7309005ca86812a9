"""The lowest minima of many data sets' likelihoods.

A null fit that stops in the wrong minimum looks like a signal, and even one in a thousand would swamp a small
p-value. Fits therefore start from several places, and those of the toys that count most from many.
"""

from functools import cached_property

import numpy as np

from refprior.engines.null_test.fitter import FINE, ROUGH, Deviates, Fits, Fitter, roots
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.multistart import random_starts

# Each nuisance alone is tried at these deviates, since random starts rarely move the one that matters so far.
_AXIS = np.array([-5.0, -3.5, -2.0, -1.0, 1.0, 2.0, 3.5, 5.0])
# In a search of one data set: the starts along an axis, and the random ones.
_AXIS_STARTS, _RANDOM_STARTS = 4, 8
# The starts that every toy gets are added to while they miss a known minimum by this much.
_MISSED, _MOST_STARTS = 0.05, 4


class Minima:
    """Starts for the fits of data sets that resemble ``best``, a fit with a signal, and its ``null`` fit."""

    def __init__(self, fitter: Fitter, deviates: Deviates, null: Fits, best: Fits) -> None:
        self._fitter, self._deviates, self._best = fitter, deviates, best
        self._starts = [null.nuisances]

    def quick(self, counts: Floats, truths: Floats, least: float) -> tuple[Fits, Fits]:
        """Null and best fits. More starts are tried only where they could move the root past ``least``."""
        null = self._nulls(counts, self._starts[0])
        best, needed = null.take(np.arange(len(counts))), 0.5 * least**2
        # The best fit's value is never negative, so a low null fit settles the matter.
        rows = np.flatnonzero(null.values > 0.5 * needed)
        best.improve(rows, self._bests(counts[rows], self._best.nuisances))
        if self._fitter.one_minimum:
            return null, best
        rows = np.flatnonzero((roots(null, best) < least) & (null.values > needed))
        best.improve(rows, self._bests(counts[rows], truths[rows]))
        for start in (*self._starts[1:], best.nuisances, truths):
            rows = np.flatnonzero(~(roots(null, best) < least))
            null.improve(rows, self._nulls(counts[rows], np.broadcast_to(start, truths.shape)[rows]))
        return null, best

    def search(
        self, counts: Floats, null: Fits, best: Fits, rng: np.random.Generator
    ) -> tuple[Fits, Integers]:
        """Lower the given fits from many starts. Returns all the null's minima, and the row that each is for."""
        rows = np.arange(len(counts))
        if self._fitter.one_minimum or not self._deviates.size:
            return null, rows
        known, ones = self._deviates.of(null.nuisances), np.ones(self._deviates.size)
        random = self._deviates.nuisances(
            random_starts(known, 0 * ones, ones, _RANDOM_STARTS * len(rows), rng)
        )
        starts = np.vstack([null.nuisances, best.nuisances, *self._along_axes(counts), random])
        owners = np.arange(len(starts)) % len(rows)
        found = self._nulls(counts[owners], starts)
        null.improve(owners, found)
        chosen = np.arange(len(rows) * _AXIS_STARTS) + 2 * len(rows)
        starts = np.vstack([null.nuisances, starts[chosen], random[: 2 * len(rows)]])
        best.improve(owners[: len(starts)], self._bests(counts[owners[: len(starts)]], starts))
        null.improve(rows, self._nulls(counts, best.nuisances))
        return found, owners

    def learn(self, counts: Floats, null: Fits) -> None:
        """Keep starts that lead to these lowest null fits."""
        reached = np.full(len(counts), np.inf)
        while not self._fitter.one_minimum and len(self._starts) < _MOST_STARTS:
            reached = np.minimum(reached, self._nulls(counts, self._starts[-1]).values)
            missed = np.where(null.values < np.inf, reached, 0.0) - np.nan_to_num(null.values)
            if missed.max() < _MISSED:
                break
            self._starts.append(null.nuisances[None, missed.argmax()])

    def polish(self, counts: Floats, null: Fits, best: Fits, rows: Integers) -> None:
        """Take some fits to the fine tolerance."""
        null.improve(rows, self._fitter.fit(counts[rows], null.nuisances[rows], None, FINE))
        best.improve(rows, self._fitter.fit(counts[rows], best.nuisances[rows], best.strengths[rows], FINE))

    def _nulls(self, counts: Floats, starts: Floats) -> Fits:
        return self._fitter.fit(counts, np.broadcast_to(starts, (len(counts), starts.shape[1])), None, ROUGH)

    def _bests(self, counts: Floats, starts: Floats) -> Fits:
        starts = np.broadcast_to(starts, (len(counts), starts.shape[1]))
        return self._fitter.fit(counts, starts, self._best.strengths.repeat(len(counts)), ROUGH)

    def _along_axes(self, counts: Floats) -> Floats:
        """By [start, data set, nuisance]: the single moves that best explain each data set."""
        centre, places, logs, spreads = self._axes
        seen = np.log1p(counts)
        precisions = 1 / (spreads**2 + 1 / (counts + 1))
        costs = precisions @ (logs**2).T - 2 * (precisions * seen) @ logs.T
        costs = costs.reshape(len(counts), len(_AXIS), -1) + _AXIS[:, None] ** 2
        chosen = np.resize(
            np.argsort(costs.min(axis=1), axis=1).T[:_AXIS_STARTS], (_AXIS_STARTS, len(counts))
        )
        starts, rows = np.tile(centre, (*chosen.shape, 1)), np.arange(len(counts))
        for start, own in zip(starts, chosen, strict=True):
            columns = np.take(self._deviates.columns, own)
            start[rows, columns] = places[costs[rows, :, own].argmin(axis=1), columns]
        return starts

    @cached_property
    def _axes(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The central nuisances, the moved ones, ln(1 + background) after each move, and its typical spread."""
        deviates = self._deviates
        centre, *places = deviates.nuisances(np.repeat(np.append(0.0, _AXIS)[:, None], deviates.size, axis=1))
        backgrounds = [self._fitter.yields(deviates.each_moved(centre, place))[1] for place in places]
        logs = np.log1p(np.nan_to_num(backgrounds).clip(0, 1e30))
        # The other nuisances can make up for a misfit of about this size.
        spreads = np.linalg.norm(logs[4] - logs[3], axis=0) / 2
        return centre, np.array(places), logs.reshape(-1, logs.shape[2]), spreads
