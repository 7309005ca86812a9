"""The lowest minima of many data sets' likelihoods.

A null fit that stops in the wrong minimum looks like a signal, and even one in a thousand would swamp a small
p-value. Fits therefore start from the earlier minimum that suits their data best. Those that pass the
threshold start from several places, and those of the toys that count most from many.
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
# A best fit gets a second start if the root would pass the threshold were it lower by this much.
_NEAR = 3.0
# The earlier minima that are remembered: at most, and in numbers of cells altogether.
_MOST_KEPT, _MOST_CELLS = 1500, 200_000
_ENORMOUS = 1e12


class _Memory:
    """Earlier minima. Each gives other data a value without any fit, since only the Poisson terms change."""

    def __init__(self, first: Fits) -> None:
        self._fits, self._logs, self._offsets = first.take([]), first.means[:0], np.empty(0)
        self._most = max(min(_MOST_KEPT, _MOST_CELLS // first.means.shape[1]), 100)

    def add(self, counts: Floats, fits: Fits) -> None:
        """Remember fits of these counts. Once it is full, the middle third makes room."""
        # The rounding of enormous counts would spoil the values of all later data.
        is_exact = (counts.sum(axis=1) < _ENORMOUS) | (not len(self._offsets))
        rows = np.flatnonzero((fits.values < np.inf) & is_exact)[: self._most // 3]
        new, logs = fits.take(rows), np.log(np.maximum(fits.means[rows], 1e-300))
        offsets = new.values + (counts[rows] * logs).sum(axis=1) - _saturated(counts[rows])
        kept = np.arange(len(self._offsets))
        kept = np.delete(kept, kept[self._most // 3 :][: max(len(kept) + len(rows) - self._most, 0)])
        self._fits = Fits(
            *(np.concatenate([old[kept], own]) for old, own in zip(self._fits, new, strict=True))
        )
        self._logs, self._offsets = (
            np.vstack([self._logs[kept], logs]),
            np.append(self._offsets[kept], offsets),
        )

    def nearest(self, counts: Floats) -> Fits:
        """For each row of counts, the remembered minimum that fits it best, with its value there."""
        values = self._offsets - counts @ self._logs.T
        return self._fits.take(values.argmin(axis=1))._replace(values=values.min(axis=1) + _saturated(counts))


def _saturated(counts: Floats) -> Floats:
    return np.asarray((counts * (np.log(np.maximum(counts, 1e-300)) - 1)).sum(axis=1))


class Minima:
    """Fits of data sets that resemble ``counts``, whose ``null`` and ``best`` fits are given."""

    def __init__(self, fitter: Fitter, deviates: Deviates, counts: Floats, null: Fits, best: Fits) -> None:
        self._fitter, self._deviates, self._null, self._best = fitter, deviates, null, best
        self._nulls_seen, self._bests_seen = _Memory(null), _Memory(best)
        self._nulls_seen.add(counts, null)
        self._bests_seen.add(counts, best)
        self._near = _NEAR

    def quick(self, counts: Floats, truths: Floats, least: float) -> tuple[Fits, Fits]:
        """Null and best fits, only as good as they must be to tell whether the root reaches ``least``."""
        null, needed = self._nulls_seen.nearest(counts), 0.5 * least**2
        # The best fit's value is never negative, so a low null fit settles the matter.
        rows = np.flatnonzero(null.values > needed - _NEAR)
        # The value from memory is too coarsely rounded to stand in for that of a fit.
        null.values[rows] = np.inf
        null.improve(rows, self._nulls(counts[rows], null.nuisances[rows]))
        best, rows = null.take(np.arange(len(counts))), np.flatnonzero(null.values > needed - _NEAR)
        near = self._bests_seen.nearest(counts[rows])
        best.improve(rows, self._fitter.fit(counts[rows], near.nuisances, near.strengths, ROUGH))
        if not self._fitter.one_minimum:
            with np.errstate(invalid="ignore"):
                gains = null.values - best.values
            again = np.flatnonzero((gains < needed) & (gains > needed - self._near) & (null.values > needed))
            self._improve_best(best, again, self._bests(counts[again], truths[again]))
            for start in (self._null.nuisances, best.nuisances, truths):
                again = np.flatnonzero(~(roots(null, best) < least))
                null.improve(again, self._nulls(counts[again], np.broadcast_to(start, truths.shape)[again]))
            self._nulls_seen.add(counts[rows], null.take(rows))
            self._bests_seen.add(counts[rows], best.take(rows))
        return null, best

    def search(
        self, counts: Floats, null: Fits, best: Fits, rng: np.random.Generator
    ) -> tuple[Fits, Integers]:
        """Lower the given fits from many starts. Returns all the null's minima, and the row of each."""
        rows = np.arange(len(counts))
        roaming, size = self._fitter.roaming, self._deviates.size
        if self._fitter.one_minimum or not (size or roaming.any()):
            return null, rows
        known, number = self._deviates.of(null.nuisances), _RANDOM_STARTS * len(rows)
        random = self._deviates.nuisances(random_starts(known, np.zeros(size), np.ones(size), number, rng))
        if roaming.any():
            random += roaming * rng.uniform(-1, 1, random.shape)
        axes = (
            self._along_axes(counts).reshape(-1, len(roaming)) if size else random[: _AXIS_STARTS * len(rows)]
        )
        starts = np.vstack([null.nuisances, best.nuisances, axes, random])
        owners = np.arange(len(starts)) % len(rows)
        found = self._nulls(counts[owners], starts)
        null.improve(owners, found)
        chosen = np.arange(len(rows) * _AXIS_STARTS) + 2 * len(rows)
        starts = np.vstack([null.nuisances, starts[chosen], random[: 2 * len(rows)]])
        self._improve_best(best, owners[: len(starts)], self._bests(counts[owners[: len(starts)]], starts))
        null.improve(rows, self._nulls(counts, best.nuisances))
        self._nulls_seen.add(counts, null)
        self._bests_seen.add(counts, best)
        return found, owners

    def polish(self, counts: Floats, null: Fits, best: Fits, rows: Integers) -> None:
        """Take some fits to the fine tolerance."""
        null.improve(rows, self._fitter.fit(counts[rows], null.nuisances[rows], None, FINE))
        best.improve(rows, self._fitter.fit(counts[rows], best.nuisances[rows], best.strengths[rows], FINE))

    def _improve_best(self, best: Fits, rows: Integers, others: Fits) -> None:
        """A best fit that stops too high hides a toy of the tail, so learn by how much they do."""
        with np.errstate(invalid="ignore"):
            misses = best.values[rows] - others.values
        self._near = max(self._near, 2 * misses[np.isfinite(misses)].max(initial=0.0))
        best.improve(rows, others)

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
        """The central nuisances, the moved ones, ln(1 + background) after each move, and its spread."""
        deviates = self._deviates
        centre, *places = deviates.nuisances(np.repeat(np.append(0.0, _AXIS)[:, None], deviates.size, axis=1))
        backgrounds = [self._fitter.yields(deviates.each_moved(centre, place))[1] for place in places]
        logs = np.log1p(np.nan_to_num(backgrounds).clip(0, 1e30))
        # The other nuisances can make up for a misfit of about this size.
        spreads = np.linalg.norm(logs[4] - logs[3], axis=0) / 2
        return centre, np.array(places), logs.reshape(-1, logs.shape[2]), spreads
