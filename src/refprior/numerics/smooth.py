"""A table of a costly, smooth function of a positive variable, built where it is asked for."""

import math

import numpy as np

from refprior.errors import ComputationError
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.chebyshev import ORDER, fit_panel, panel_nodes, piecewise_values

_LATTICE = np.array([0, 1.6, 3.4, 5.4, 8, 11, 15, 22, 36, 64, 128, 256, 640])
_BELOW = np.array([-64.0, -36, -22, -13, -7.5, -4, -1.8])
_NARROWEST = 1e-9


class SmoothCurve:
    """Chebyshev panels in ``ln(x + offset)``, on a fixed lattice so that the order of calls is immaterial.

    Parameters
    ----------
    scale
        About the largest x that matters; panels widen with the distance from it.
    offset
        How near to zero the function varies. Zero if it is singular there, and then x must be positive.
    tolerance
        The absolute error allowed.
    """

    def __init__(self, function: Curve, scale: float, offset: float, tolerance: float) -> None:
        self._function, self._offset, self._tolerance = function, offset, tolerance
        self._unit = offset or scale
        if offset:
            first = [min(math.log1p(scale / offset), 1.6)]
            while first[-1] < 0.5:
                first.append(3 * first[-1])
            edges = np.concatenate(([0.0], first[:-1], first[-1] + _LATTICE))
        else:
            edges = np.concatenate((_BELOW, _LATTICE))
        self._table = edges, np.full((len(edges) - 1, ORDER + 1), math.nan)

    def __call__(self, x: Floats) -> Floats:
        points = np.log1p(x / self._unit) if self._offset else np.log(x / self._unit)
        if not self._offset and (tiny := points < _BELOW[0]).any():
            # So near zero the function is asked for a few points only, and a panel would cost more.
            values = np.empty(len(x))
            values[tiny], values[~tiny] = self._function(x[tiny]), self(x[~tiny])
            return values
        # Each table is whole and never changed, so threads at worst repeat each other's work.
        table = self._table
        while (missing := np.isnan(values := piecewise_values(*table, points))).any():
            self._table = table = self._filled(table[0], table[1].copy(), points[missing])
        return values

    def _filled(self, edges: Floats, coefficients: Floats, points: Floats) -> tuple[Floats, Floats]:
        if not (edges[0] <= points.min() and points.max() <= edges[-1]):
            raise ComputationError("a strength is too far from the scale of the problem")
        wanted = np.flatnonzero(np.bincount(edges[1:-1].searchsorted(points, "right")))
        wanted = wanted[np.isnan(coefficients[wanted, 0])]
        nodes = panel_nodes(np.stack((edges[wanted], edges[wanted + 1]), axis=1)).ravel()
        values = self._function(self._unit * (np.expm1(nodes) if self._offset else np.exp(nodes)))
        rough = []
        for panel, row in zip(wanted, values.reshape(-1, ORDER + 1), strict=True):
            width = edges[panel + 1] - edges[panel]
            # A narrow panel may span the small step where the function changes its method.
            if not fit_panel(row, coefficients[panel]) <= self._tolerance * min(max(1, 1e-3 / width), 100):
                if width < _NARROWEST or not np.isfinite(row).all():
                    raise ComputationError("the prior could not be computed to its tolerance")
                coefficients[panel] = math.nan
                rough.append(panel)
        if rough:
            split = np.array(rough)
            edges = np.insert(edges, split + 1, 0.5 * (edges[split] + edges[split + 1]))
            coefficients = np.insert(coefficients, split, math.nan, axis=0)
        return edges, coefficients
