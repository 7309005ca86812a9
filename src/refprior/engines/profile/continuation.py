"""Fits between all pairs of some strengths, with numerical continuation from one pair to the next.

Where the likelihood has several minima, a lower one that turns up at any pair starts the fits of its
neighbours, and so spreads for as long as it is the lower there too. The table is then the continuous lower
envelope of all the minima that were met.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.multistart import THOROUGH, multistart
from refprior.numerics.parallel import generator

# Another minimum is far enough away for its constraints alone to cost more than this.
_NEAREST_MINIMUM = 0.1
# A minimum replaces another for this relative gain, a quarter of the error that the loss aims at, plus this
# absolute one, which is the loosest of the fits' own tolerances.
_LOWER, _NEGLIGIBLE = 1e-3, 1e-4
# Minima within the first of these of the lowest keep a search going, if their values differ by the second.
_RIVAL, _DISTINCT = 2.0, 0.1
# Pulls whose squares are below this share of the value point in directions that mean nothing.
_FAINT_PULLS = 0.05
_SIDES = np.array([[-1, 1, 0, 0], [0, 0, -1, 1]])


class AsimovFits(ABC):
    """What a kind of model supplies for the profile loss. Points are the nuisances, in any coordinates.

    Attributes
    ----------
    centre
        The point that makes the Asimov data and their auxiliary measurements.
    widths
        Those of the priors; infinite for a free parameter.
    spreads
        Those of random starts; zero for a coordinate that can't make another minimum.
    """

    centre: Floats
    widths: Floats
    spreads: Floats

    @abstractmethod
    def fit(
        self, strengths: Floats, estimates: Floats, starts: Floats, rivals: Floats
    ) -> tuple[Floats, Floats]:
        """By row, the nearest minimum of KL(strength ‖ estimate) over the latter's nuisances, and its point.

        A fit may be left unfinished once it is clear that it ends above its rival.
        """

    def valleys(self, strength: float, estimate: float, point: Floats, value: float) -> Floats:
        """Given one minimum, starts for others that are too narrow for random starts to find."""
        return np.empty((0, len(point)))


class FitTable:
    """By [row, column], the fit at the column's strength to Asimov data of the row's strength.

    Attributes
    ----------
    strengths
        In rising order.
    values, points
        Of the lowest minima so far.
    """

    def __init__(self, fits: AsimovFits, strengths: Floats) -> None:
        self._fits, self._rng = fits, generator(0)
        self.strengths, self.values, self.points = strengths[:1], np.zeros((1, 1)), fits.centre[None, None]
        self.extend(strengths[1:])

    def extend(self, strengths: Floats) -> None:
        """Add rows and columns at either end, whose fits start from the nearest old ones.

        Those stay as they are, so that results don't depend on how far the table has grown.
        """
        below = strengths < self.strengths[0]
        added = int(below.sum()), int((~below).sum())
        self._is_open = np.pad(np.zeros(len(self.strengths), bool), added, constant_values=True)
        self.strengths = np.concatenate((strengths[below], self.strengths, strengths[~below]))
        self.values = np.pad(self.values, added, constant_values=np.nan)
        self.points = np.pad(self.points, (added, added, (0, 0)), mode="edge")
        np.fill_diagonal(self.values, 0.0)
        rows, columns = np.nonzero(np.isnan(self.values))
        self.offer(rows, columns, self.points[rows, columns])

    def offer(self, rows: Integers, columns: Integers, starts: Floats) -> None:
        """Fit from these starts, and pass on each minimum that is the lowest at its pair so far."""
        while (is_open := (rows != columns) & (self._is_open[rows] | self._is_open[columns])).any():
            rows, columns, starts = rows[is_open], columns[is_open], starts[is_open]
            old = self.values[rows, columns]
            values, points = self._fit(rows, columns, starts, np.nan_to_num(old, nan=np.inf, posinf=np.inf))
            if (failed := np.isnan(old) & np.isinf(values) & (starts != self._fits.centre).any(axis=1)).any():
                centres = np.tile(self._fits.centre, (failed.sum(), 1))
                values[failed], points[failed] = self._fit(rows[failed], columns[failed], centres, np.inf)
            order = values.argsort(kind="stable")
            kept = order[np.unique((rows * len(self.values) + columns)[order], return_index=True)[1]]
            kept = kept[np.isnan(old[kept]) | is_lower(values[kept], old[kept])]
            rows, columns = rows[kept], columns[kept]
            self.values[rows, columns], self.points[rows, columns] = values[kept], points[kept]
            rows, columns, starts = self._consequences(rows, columns, starts[kept], np.isnan(old[kept]))

    def explore(self, pairs: Iterable[tuple[float, float]], first: int, thorough: bool) -> None:
        """Seek lower minima near these pairs of strengths, along `valleys` and by `multistart`.

        A first round has so many starts. A ``thorough`` search goes on while it finds minima that are
        nearly the lowest, and any other only while it finds lower ones.
        """
        places = {tuple(self.nearest(np.array(pair)).tolist()) for pair in pairs}
        found = [
            (row, point)
            for row, column in sorted(places)
            if row != column and np.isfinite(self.values[row, column])
            for point in self._minima(row, column, first, _RIVAL * thorough)
        ]
        if not found:
            return
        # A ridge can keep the fits of nearer pairs from any of these, so each is tried along its whole row.
        size, (rows, points) = len(self.strengths), map(np.array, zip(*found, strict=True))
        known = self.values[rows]
        columns = np.tile(np.arange(size), len(rows))
        values = self._fit(rows.repeat(size), columns, points.repeat(size, axis=0), known.ravel())[0]
        values, everywhere = values.reshape(known.shape), np.indices((size, size)).reshape(2, -1)
        for k in values.sum(axis=1).argsort():
            if is_lower(values[k] + _NEAREST_MINIMUM / 10, self.values[rows[k]]).any():
                self.offer(everywhere[0], everywhere[1], np.tile(points[k], (size * size, 1)))

    def adopt(self, other: "FitTable") -> None:
        """Try the minima of a table of other strengths, where they differ from this one's."""
        rows, columns = self.nearest(other.strengths)[np.indices(other.values.shape)]
        apart = self._apart(
            other.values, other.points, self.values[rows, columns], self.points[rows, columns]
        )
        self.offer(rows[apart], columns[apart], other.points[apart])

    def nearest(self, strengths: Floats) -> Integers:
        """The places of the table's strengths that are closest to these."""
        return np.asarray(np.abs(strengths[:, None] - self.strengths).argmin(axis=1))

    def around(self, strengths: Floats, estimates: Floats) -> Floats:
        """By [corner, pair], the points of the fits that enclose each pair of strengths."""
        rows, columns = (self.strengths[:-1].searchsorted(own).clip(1) for own in (strengths, estimates))
        return np.array([self.points[rows - i, columns - j] for i in (0, 1) for j in (0, 1)])

    def _fit(
        self, rows: Integers, columns: Integers, starts: Floats, rivals: Floats | float
    ) -> tuple[Floats, Floats]:
        strengths, estimates = self.strengths[rows], self.strengths[columns]
        return self._fits.fit(strengths, estimates, starts, np.broadcast_to(rivals, len(rows)))

    def _minima(self, row: int, column: int, first: int, depth: float) -> Floats:
        """The points of the table's minimum at one pair, of lower ones, and of any this near the lowest."""
        fits = self._fits
        values, points = self.values[row, [column]], self.points[row, [column]]

        def fit(starts: Floats) -> Floats | None:
            nonlocal values, points
            known, highest = len(values), max(values[0], values.min() + depth)
            if len(starts):
                found, ends = self._fit(
                    np.full(len(starts), row), np.full(len(starts), column), starts, highest
                )
                for k in found.argsort():
                    distinct = (abs(found[k] - values) > _DISTINCT + _LOWER * values).all()
                    if is_lower(found[k], values.min()) or (distinct and found[k] < highest):
                        values, points = np.append(values, found[k]), np.vstack([points, ends[k]])
            return points[values <= values.min() + depth] if len(values) > known else None

        scanned = -1
        while scanned != (scanned := int(values.argmin())):
            fit(fits.valleys(self.strengths[row], self.strengths[column], points[scanned], values[scanned]))
        multistart(fit, points[[scanned]], fits.centre, fits.spreads, THOROUGH // 2, self._rng, first)
        return points

    def _consequences(
        self, rows: Integers, columns: Integers, starts: Floats, new: NDArray[np.bool_]
    ) -> tuple[Integers, Integers, Floats]:
        """The next offers, once these pairs have been given minima.

        A lower minimum goes to the neighbours that got none. A first one is exchanged with those that may lie
        in another minimum.
        """
        size, own = len(self.values), np.arange(len(rows)).repeat(4)
        beside = (np.array([rows, columns])[..., None] + _SIDES[:, None]).reshape(2, -1)
        inside = ((beside >= 0) & (beside < size)).all(axis=0)
        inside[inside] = ~np.isnan(self.values[*beside[:, inside]])
        own, beside = own[inside], beside[:, inside]
        here = np.array([rows[own], columns[own]])
        ours, theirs = self.points[*here], self.points[*beside]
        apart = self._apart(self.values[*here], ours, self.values[*beside], theirs)
        stale = ~np.isin(beside[0] * size + beside[1], rows * size + columns)
        given, taken = (~new[own] & stale) | apart, new[own] & apart & (theirs != starts[own]).any(axis=1)
        rows, columns = np.hstack([beside[:, given], here[:, taken]])
        return rows, columns, np.vstack([ours[given], theirs[taken]])

    def _apart(self, values: Floats, points: Floats, others: Floats, places: Floats) -> NDArray[np.bool_]:
        """Whether neighbouring fits may be in different minima.

        Along one minimum the pulls grow about as the root of the value, and so that ratio changes little.
        """
        with np.errstate(all="ignore"):
            ours, theirs = (
                (own - self._fits.centre) / self._fits.widths / np.sqrt(value)[..., None]
                for own, value in ((points, values), (places, others))
            )
            gap, *pulls = (np.square(each).sum(axis=-1) for each in (ours - theirs, ours, theirs))
        far = 3 * gap > np.maximum(np.maximum(*pulls), _FAINT_PULLS)
        return np.asarray(far & (np.minimum(values, others) > _NEAREST_MINIMUM))


def is_lower(values: Floats, others: Floats | float) -> NDArray[np.bool_]:
    """Whether minima are lower than others by enough to matter."""
    return np.asarray(values + _LOWER * abs(values) + _NEGLIGIBLE < others)
