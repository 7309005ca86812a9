"""Divergences between strengths: exact without nuisances, and profiled over them otherwise."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from refprior.engines.unbinned.fisher import central_information, conditional_divergences, sensitivity
from refprior.engines.unbinned.profiling import Profiler
from refprior.engines.unbinned.sums import condense_cells
from refprior.models.unbinned.coordinates import Coordinate
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats

_MOST_FREE = 40


class Divergences:
    """KL(strength ‖ other), with the other model's nuisances at their best for Asimov data of the first.

    The ratio to the conditional divergence is smooth, so it is tabulated against the logarithm of
    the smaller strength and the logarithmic gap to the larger.

    Parameters
    ----------
    reach
        A strength beyond which the table may grow coarse.
    fitted
        Priors that take the place of flat ones, and are centred on the best fit.
    """

    def __init__(self, layout: Layout, reach: float, fitted: Mapping[int, Coordinate]) -> None:
        self._rough = layout.rough.with_coordinates(fitted) if layout.names else layout
        layout = layout.with_coordinates(fitted)
        self._layout, self._reach = layout, reach
        self._cells = condense_cells(layout.central_cells)
        self._offset = 0.03 * sensitivity(self._cells, 1.0)

    def __call__(self, strengths: Floats, others: Floats) -> Floats:
        conditional = conditional_divergences(self._cells, strengths, others)
        if not self._layout.names:
            return conditional
        first, second = np.broadcast_arrays(
            np.log1p(strengths / self._offset)[:, None], np.log1p(others / self._offset)
        )
        ratios = np.exp(self._log_ratios(first, second))
        return np.where(conditional < math.inf, conditional * ratios, math.inf)

    @cached_property
    def accuracy(self) -> float:
        """The relative error, from pairs that are not in the table and from the nuisances left out."""
        if not self._layout.names:
            return 1e-8
        top = math.log1p(self._reach / self._offset)
        first = top * np.array([0.0, 0.31, 0.52, 0.67, 0.83, 0.93, 0.45, 0.71])
        second = np.roll(first, 2)
        if len(self._profiler.starts) > 1:
            first, second = (
                np.append(first, np.zeros(24)),
                np.append(second, np.linspace(0.02, 0.98, 24) * top),
            )
        errors = self._log_ratios(first, second) - self._exact_log_ratios(first, second)
        return max(1e-3, float(np.abs(errors).max())) + self._free[1]

    def _log_ratios(self, first: Floats, second: Floats) -> Floats:
        logs = np.empty(first.shape)
        for spline, chosen in zip(self._splines, (first <= second, first > second), strict=True):
            given = np.minimum(first, second)[chosen], np.abs(first - second)[chosen]
            ends = [np.minimum(x, knots[-1]) for x, knots in zip(given, spline.get_knots(), strict=True)]
            logs[chosen] = spline.ev(*ends)
            for axis in (0, 1):
                if (far := given[axis] > ends[axis]).any():
                    slopes = spline.ev(ends[0][far], ends[1][far], dx=1 - axis, dy=axis)
                    logs[tuple(i[far] for i in np.nonzero(chosen))] += (
                        slopes * (given[axis] - ends[axis])[far]
                    )
        return logs

    @cached_property
    def _splines(self) -> list[Any]:
        from scipy.interpolate import RectBivariateSpline

        even = math.log1p(self._reach / self._offset)
        # Where one minimum takes over from another, the table has a kink.
        lows = np.arange(0, even + 1, 0.8 if len(self._profiler.starts) == 1 else 0.4)
        lows = np.append(lows, lows[-1] + np.array([1, 2.4, 4.4, 7, 11]))
        gaps = np.append(0.01, lows[1:])
        low, gap = (grid.ravel() for grid in np.meshgrid(lows, gaps, indexing="ij"))
        logs = self._exact_log_ratios(np.append(low, low + gap), np.append(low + gap, low))
        box = [0, lows[-1], 0, gaps[-1]]
        return [RectBivariateSpline(lows, gaps, table, bbox=box) for table in logs.reshape(2, len(lows), -1)]

    @cached_property
    def _free(self) -> tuple[list[int], float]:
        """The nuisances to profile, and the information that the others would take away."""
        layout, size = self._rough, len(self._layout.names)
        if size <= _MOST_FREE:
            return list(range(size)), 0.0
        shares = np.zeros(size)
        for strength in (self._offset, self._reach / 10, self._reach):
            matrix = central_information(layout, strength)
            shares = np.maximum(shares, matrix[-1, :-1] ** 2 / (matrix[-1, -1] * np.diag(matrix)[:-1]))
        in_yields = {
            k for c, own in zip(layout.channels, layout.columns, strict=True) for k in own[c.yield_columns]
        }
        order = [k for k in np.argsort(shares) if k not in in_yields]
        left_out = order[: np.searchsorted(np.cumsum(shares[order]), 2e-3)]
        return sorted(set(range(size)) - set(left_out)), float(shares[left_out].sum())

    @cached_property
    def _profiler(self) -> Profiler:
        return Profiler(
            self._rough, self._free[0], np.geomspace(min(30 * self._offset, self._reach), self._reach, 4)
        )

    def _exact_log_ratios(self, first: Floats, second: Floats) -> Floats:
        return self._profiler.log_ratios(
            *(self._offset * np.maximum(np.expm1(x), 1e-6) for x in (first, second))
        )
