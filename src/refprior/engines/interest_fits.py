"""Fits in which a parameter of interest stands as the strength, from those of the whole model."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from refprior.engines.protocol import LocalMinima, Minimiser
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats

# Minima are separate if the parameter differs by this share of its posterior's width. Further minima are
# remembered up to this height above the lowest, and tied with it within that one.
_SEPARATE, _DEPTH, _TIE = 0.1, 15.0, 1e-4
_MOST_KNOWN = 8


class InterestMinimiser:
    """A `Minimiser`. The whole model's own strength, which scales nothing, is held at zero.

    Parameters
    ----------
    column
        The parameter's place among the whole model's nuisances.
    peaks
        Gives rows of those nuisances at which the likelihood may have a maximum.
    """

    def __init__(self, whole: Minimiser, column: int, peaks: Callable[[], Floats] | None = None) -> None:
        size = whole.bounds.shape[1]
        self._whole, self._peaks = whole, peaks
        self._order = np.append(1 + column, np.delete(np.arange(1, size), column))
        whole.bounds[0, 0] = 0.0
        self.bounds, self._known = whole.bounds[:, self._order], np.empty((0, size - 1))

    def best(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        """Unless the parameter is held, the lowest minimum is followed by those at other values of it."""
        if self._peaks is not None:
            self._known, self._peaks = self._peaks()[:, self._order - 1].clip(*self.bounds), None
        starts = np.vstack([starts, np.where(held, starts[0], self._known)])
        near = self._local(starts, np.tile(held, (len(starts), 1)), covariance)
        if near.values.min() == math.inf:
            raise ComputationError("the search for the maximum did not converge")
        # Of equal minima, as at c and −c, the one at the highest value leads.
        tied = np.flatnonzero(near.values < near.values.min() + _TIE)
        first = near.points[[tied[near.points[tied, 0].argmax()]]]
        found = self._own(self._whole.best(*self._arguments(first, held, covariance)))
        if held[0]:
            return found
        for k in near.values.argsort():
            is_new = (abs(found.points[:, 0] - near.points[k, 0]) > _SEPARATE * covariance[0, 0] ** 0.5).all()
            if is_new and near.values[k] < found.values[0] + _DEPTH:
                found = LocalMinima(*(np.concatenate([a, b[[k]]]) for a, b in zip(found, near, strict=True)))
        self._known = found.points[:1]
        for point in near.points[near.values.argsort()][np.sort(near.values) < found.values[0] + _DEPTH]:
            apart = (abs(self._known - point) > _SEPARATE * covariance.diagonal() ** 0.5).any(axis=1).all()
            self._known = np.vstack([self._known, point])[:_MOST_KNOWN] if apart else self._known
        return found

    def nearest(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        """Where the parameter is held, any of the known minima may be the one that gives its profile."""
        found, rows = self._local(starts, held, covariance), np.flatnonzero(held[:, 0])
        for point in self._known[1:] if rows.size else ():
            other = self._local(np.where(held[rows], starts[rows], point), held[rows], covariance)
            lower = other.values < found.values[rows]
            for column, values in zip(found, other, strict=True):
                column[rows[lower]] = values[lower]
        return found

    def _local(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        return self._own(self._whole.nearest(*self._arguments(starts, held, covariance)))

    def gradients(self, points: Floats, widths: Floats) -> Floats:
        return self._whole.gradients(self._placed(points, 0.0), self._placed(widths, 1.0))[:, self._order]

    def touches_zero(self, point: Floats) -> bool:
        """The parameter's range is the user's, so the fit may go as far as the rates allow."""
        return False

    def _arguments(
        self, starts: Floats, held: NDArray[np.bool_], covariance: Floats
    ) -> tuple[Floats, NDArray[np.bool_], Floats]:
        self._whole.bounds[:, self._order] = self.bounds
        padded = np.eye(len(covariance) + 1)
        padded[np.ix_(self._order, self._order)] = covariance
        return self._placed(starts, 0.0), self._placed(held, 1.0).astype(bool), padded

    def _placed(self, points: NDArray[np.generic], strength: float) -> Floats:
        placed = np.full((*points.shape[:-1], points.shape[-1] + 1), strength)
        placed[..., self._order] = points
        return placed

    def _own(self, found: LocalMinima) -> LocalMinima:
        return found._replace(points=found.points[:, self._order])
