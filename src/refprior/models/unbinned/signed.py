"""Densities that some values of their parameters make negative: polynomials and formulas.

Such values are ruled out, which cuts the parameters' joint prior to the region where the density is
nowhere negative in the window.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from refprior.models.formulas import Scaled
from refprior.numerics.arrays import Floats

SignedFunction: TypeAlias = Callable[[Floats, Floats], Scaled]
"""Takes x by [point] or [draw, point], and nuisances by [draw, name]."""

# Chebyshev's spacing, since polynomials turn fastest near the ends. The ends themselves may be poles.
_GRID = 0.5 - (0.5 - 1e-9) * np.cos(np.linspace(0, np.pi, 33))
_ZOOM = np.linspace(0, 1, 17)
_ROUNDING = 1e-12
# Two zooms place a minimum to 1e-3 of the window, and so miss a smooth dip only if it is shallower than this.
_UNRESOLVED = 1e-4
# An exponent that varies by less than this over a grid can't overflow between its points.
_SAFE_SPREAD = 300.0
_MOST_ZOOMS = 12


class SignedDensity:
    """A function of one coordinate, scaled for each draw so that it neither underflows nor overflows."""

    def __init__(self, function: SignedFunction, ranges: Floats) -> None:
        self._function = function
        self._grid = (ranges[:, :1] + np.diff(ranges) * _GRID).ravel()
        within = np.arange(self._grid.size).reshape(len(ranges), -1)
        self._neighbours = (
            np.maximum(within - 1, within[:, :1]).ravel(),
            np.minimum(within + 1, within[:, -1:]).ravel(),
        )

    def __call__(self, points: Floats, values: Floats) -> Floats:
        """Values by [draw, point]. Draws without `clearance` get the magnitudes, as a harmless stand-in."""
        factor, exponent = self._function(points[:, 0], values)
        shape = len(values), len(points)
        with np.errstate(all="ignore"):
            if not np.min(factor) >= 0:
                factor = self._without_sign(np.broadcast_to(factor, shape), values)
            if np.ndim(exponent):
                factor = factor * np.exp(exponent - self._largest_exponent(values))
        return np.broadcast_to(factor, shape)

    def clearance(self, values: Floats) -> Floats:
        """For each draw, a number from −1 to 1 that is positive if the function is nowhere negative."""
        return self.lowest(values)[0] + _ROUNDING

    def lowest(self, values: Floats) -> tuple[Floats, Floats]:
        """For each draw: the least value of the function's signed factor over its largest size, and where."""
        factors = self._part(0, self._grid, values)
        sides = np.array([factors[:, side] for side in self._neighbours])
        valleys = (factors <= sides).all(axis=0) & (factors < sides).any(axis=0)
        # Between grid points a smooth function dips by far less than its whole range.
        valleys &= (factors.min(axis=1, keepdims=True) >= 0) & (
            factors < np.ptp(factors, axis=1, keepdims=True)
        )
        least, places = factors.copy(), np.tile(self._grid, (len(values), 1))
        if valleys.any():
            rows, points = np.nonzero(valleys)
            ends = tuple(self._grid[side[points]] for side in self._neighbours)
            for _ in range(2):
                heights, places[valleys], ends = _zoom(lambda x: -self._part(0, x, values[rows]), ends)
            least[valleys] = -heights.max(axis=1)
        best = np.arange(len(values)), least.argmin(axis=1)
        return least[best] / (np.abs(factors).max(axis=1) + 1e-300), places[best]

    def _without_sign(self, factors: Floats, values: Floats) -> Floats:
        """A dip too narrow for `clearance` to have seen it stays negative, so that it is refused."""
        sizes = np.abs(self._part(0, self._grid, values)).max(axis=1, keepdims=True)
        unseen = (factors < -_UNRESOLVED * sizes) & (self.clearance(values) > 0)[:, None]
        return np.where(unseen, factors, np.abs(factors))

    def _largest_exponent(self, values: Floats) -> Floats:
        """Roughly, by [draw, 1]. It depends on the draw alone, so normalising cancels it."""
        exponents = self._part(1, self._grid, values)
        largest, rows = exponents.max(axis=1), np.arange(len(values))
        ends = tuple(self._grid[side[exponents.argmax(axis=1)]] for side in self._neighbours)
        for _ in range(_MOST_ZOOMS):
            if not (steep := np.ptp(exponents, axis=1) > _SAFE_SPREAD).any():
                break
            rows, ends = rows[steep], tuple(side[steep] for side in ends)
            exponents, _, ends = _zoom(functools.partial(self._part, 1, values=values[rows]), ends)
            largest[rows] = np.maximum(largest[rows], exponents.max(axis=1))
        return np.asarray(largest[:, None])

    def _part(self, index: int, x: Floats, values: Floats) -> Floats:
        """The factor or the exponent by [draw, point]. The channel reports points that have no value."""
        part = self._function(x, values)[index]
        return np.broadcast_to(np.where(np.isfinite(part), part, 0.0), (len(values), x.shape[-1]))


def _zoom(
    height: Callable[[Floats], Floats], ends: tuple[Floats, ...]
) -> tuple[Floats, Floats, tuple[Floats, ...]]:
    """Heights on an even grid between each draw's ends, the place of the greatest, and its neighbours."""
    x = ends[0][:, None] + (ends[1] - ends[0])[:, None] * _ZOOM
    heights = height(x)
    rows, best = np.arange(len(x)), heights.argmax(axis=1)
    return heights, x[rows, best], tuple(x[rows, (best + step).clip(0, len(_ZOOM) - 1)] for step in (-1, 1))
