"""Regions in which a curve is lowest, and their probability under a density."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from refprior.errors import ComputationError
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.density import Density
from refprior.numerics.roots import bracketed_root
from refprior.numerics.tables import COARSE, FINE, crossings, graded, interpolate, minimum_near

_MOST_ROUNDS = 60
_Table: TypeAlias = tuple[Floats, Floats]  # Points on the axis, and the curve at each.


class Region(NamedTuple):
    """The ends of a region's pieces in ascending order, with errors, and ln of the probability outside."""

    ends: Floats
    errors: Floats
    log_outside: float
    log_outside_error: float


class LevelSets:
    """A curve tabulated on a density's axis. The table grows where a question needs it to.

    Parameters
    ----------
    exact
        The curve at any points of the axis.
    tolerance
        The error allowed in an end, in units of the density's width.
    accuracy
        The curve's own error: an absolute and a relative part.
    kinks
        The part of the relative error that kinks cause. It varies quickly, and the curve's bend may then
        jump between nodes, which only further nodes can show.
    cheap
        ``exact`` costs so little that each end is checked against it.
    """

    def __init__(
        self,
        density: Density,
        grid: Floats,
        values: Floats,
        exact: Curve,
        tolerance: float,
        accuracy: tuple[float, float],
        kinks: float = 0.0,
        cheap: bool = False,
    ) -> None:
        self._density, self._table, self._exact = density, (grid, values), exact
        self._tolerance, self._accuracy = tolerance * density.axis.unit, accuracy
        self._kinks, self._kinked, self._cheap = kinks, kinks > 0, cheap

    def lowest(self) -> tuple[float, float]:
        """Where the curve is least, and the error. That is an end of the support if it never rises there."""
        axis, (grid, values) = self._density.axis, self._table
        for end, bound in ((0, axis.low), (-1, axis.high)):
            if math.isfinite(bound) and values[end] <= values.min() + 4 * self._accuracy[0]:
                return bound, 0.0
        before = math.inf
        for rounds in range(_MOST_ROUNDS):
            node = self._lowest_node(grid, values)
            point, other = (minimum_near(grid, values, node, size) for size in (FINE, COARSE))
            step = 0.1 * (grid[min(node + 1, len(grid) - 1)] - grid[max(node - 1, 0)])
            left, least, right = (interpolate(grid, values, point + k * step, FINE) for k in (-1, 0, 1))
            curvature = (left + right - 2 * least) / step**2
            # The curve's error tilts the minimum. It varies over the density's width, in part faster.
            error = self._error_at(least) + 9 * (self._accuracy[0] + self._kinks * abs(least))
            tilt = error / axis.unit / curvature if curvature > 0 else 10 * step
            doubt, before = max(abs(point - other), abs(point - before) if self._kinked else 0.0), point
            if doubt <= self._tolerance + tilt:
                if rounds > 1 + 3 * self._kinked:
                    tilt += 10 * step  # A kink, which only the nodes themselves locate.
                break
            grid, values = self._extended((grid, values), [_midpoints_near(grid, point)])
        position, shift = np.array([point]), 4 * doubt + tilt + self._density.error * axis.unit
        return float(axis.to_x(position)[0]), float(shift * math.exp(axis.log_slope(position)[0]))

    def _lowest_node(self, grid: Floats, values: Floats) -> int:
        """Of separate minima that are equal within the curve's error, as at c and −c, the last."""
        node = int(values.argmin())
        error, inner = self._error_at(values[node]), values[1:-1]
        dips = np.flatnonzero((inner < values[:-2]) & (inner <= values[2:])) + 1
        others = [k for k in dips.tolist() if k > node and values[node:k].max() > values[k] + 10 * error]
        if not others:
            return node
        least, *rest = (
            interpolate(grid, values, minimum_near(grid, values, k, FINE), FINE) for k in (node, *others)
        )
        return max((k for k, own in zip(others, rest, strict=True) if own <= least + error), default=node)

    def holding(self, credibility: float) -> Region:
        """The region of lowest values that has this probability."""
        target, table = math.log1p(-credibility), self._table
        for _ in range(_MOST_ROUNDS):
            table = self._with_minimum(table)
            finite = table[1][np.isfinite(table[1])]
            least, most = finite.min(), finite.max()

            def surplus(root: float, table: _Table = table, least: float = least) -> float:
                return max(
                    self._log_outside(self._ends(table, least + root * root, FINE), target) - target, -50
                )

            high = min(math.sqrt(2 - 2 * target), math.sqrt(most - least))
            while surplus(high) > 0 and high * high < most - least:
                high *= 2
            level = least + (bracketed_root(surplus, 0.0, high, 1e-11) if surplus(high) <= 0 else high) ** 2
            if (better := self._improved(table, level, target, None)) is None:
                region = self._region(table, level, by_mass=True)
                if abs(region.log_outside - target) > 1e-6 + region.log_outside_error:
                    raise ComputationError(
                        "the curve is flat at the region's edge, so no one region has that credibility"
                    )
                return region
            table = better
        raise ComputationError("the ends of the region could not be resolved")

    def through(self, point: float, level: float, may_turn: bool = False) -> Region:
        """The region in which the curve is at most ``level``, its value at the point.

        With ``may_turn`` the curve may pass the level on its way to a point at an end, and come back.
        """
        table = self._with_minimum(self._table)
        position = self._density.axis.to_u(np.array([point]))
        anchor = None if math.isfinite(position[0]) else int(position[0] > 0)
        if may_turn and anchor is not None:
            table = self._followed(table, level, anchor)
        for _ in range(_MOST_ROUNDS):
            outside = self._log_outside(self._ends(table, level, FINE, anchor), 0.0)
            if (better := self._improved(table, level, outside, anchor)) is None:
                return self._region(table, level, anchor)
            table = better
        raise ComputationError("the ends of the region could not be resolved")

    def _followed(self, table: _Table, level: float, side: int) -> _Table:
        """The table continued toward an end, until too little mass is left to matter."""
        axis, (grid, values) = self._density.axis, table
        gap = abs(grid[-side] - grid[-2 if side else 1])
        steps = np.cumsum(np.minimum(gap * 1.4 ** np.arange(1, 120), 0.8))
        points = grid[-side] + (2 * side - 1) * steps
        points = points[(steps < 25) & (points > axis.reach[0]) & (points < axis.reach[1])]
        if abs(values[-side] - level) <= 4 * self._error_at(level) or not len(points):
            return table
        return self._extended(table, [points])

    def _error_at(self, value: float) -> float:
        return self._accuracy[0] + self._accuracy[1] * abs(value)

    @staticmethod
    def _with_minimum(table: _Table) -> _Table:
        """Move the lowest node onto the minimum, so that even a small region holds a node."""
        grid, values = table
        node = int(values.argmin())
        point = minimum_near(grid, values, node, FINE)
        value = interpolate(grid, values, point, FINE)
        if 0 < node < len(grid) - 1 and value < values[node]:
            grid, values = grid.copy(), values.copy()
            grid[node], values[node] = point, value
        return grid, values

    def _ends(self, table: _Table, level: float, size: int, anchor: int | None = None) -> Floats:
        grid, values = table
        if anchor is not None:
            # Beside the anchoring end the curve equals the level, to within its error.
            order = slice(None, None, -1 if anchor else 1)
            values = values.copy()
            near = np.logical_and.accumulate(np.abs(values[order] - level) <= 4 * self._error_at(level))
            values[order][near] = np.minimum(values[order][near], level)
        ends = crossings(grid, values, level, size)
        first, last = [-math.inf] * int(values[0] <= level), [math.inf] * int(values[-1] <= level)
        return np.concatenate((first, ends, last)) if first or last else ends

    def _log_outside(self, ends: Floats, target: float) -> float:
        if not len(ends):
            return 0.0
        tail = self._density.rough_log_tail if target > -7 and target else self._density.log_tail
        if len(ends) == 2:
            return float(np.logaddexp(tail(ends[:1], 0)[0], tail(ends[1:], 1)[0]))
        below, above = tail(ends, 0), tail(ends, 1)
        pairs = np.where(
            below[2::2] < above[1:-1:2], (below[2::2], below[1:-1:2]), (above[1:-1:2], above[2::2])
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            gaps = np.nan_to_num(
                pairs[0] + np.log(-np.expm1(np.minimum(pairs[1] - pairs[0], 0))), nan=-np.inf, neginf=-np.inf
            )
        return float(np.logaddexp.reduce([below[0], above[-1], *gaps]))

    def _improved(self, table: _Table, level: float, log_outside: float, anchor: int | None) -> _Table | None:
        """The table with the points that this level needs, or None if it has them."""
        axis, (grid, values) = self._density.axis, table
        wanted = []
        for side, bound in enumerate((axis.low, axis.high)):
            edge, sign = grid[-side], 2 * side - 1
            if values[-side] > level + 1e-9 * (1 + abs(level)) or side == anchor or edge == axis.reach[side]:
                continue
            inner = -2 if side else 1
            gap = abs(edge - grid[inner])
            # Toward a finite end the curve flattens. Follow it while it may reach the level, or mass is left.
            if (
                math.isinf(bound)
                or 10 * (values[-side] - values[inner])
                > gap * (level - values[-side] + self._error_at(level))
                or self._density.rough_log_tail(np.array([edge]), side)[0] > log_outside - 14
            ):
                steps = max(gap, 0.05 * axis.unit) * np.cumsum(1.25 ** np.arange(1, 11))
                wanted.append(np.clip(edge + sign * steps, *axis.reach))
        fine, coarse = self._ends(table, level, FINE, anchor), self._ends(table, level, COARSE, anchor)
        for end, other in zip(fine, coarse, strict=True):
            if math.isfinite(end) and abs(end - other) > self._tolerance + self._shift(table, end, level):
                wanted.append(_midpoints_near(grid, end))
        return self._extended(table, wanted) if wanted else None

    def _extended(self, table: _Table, wanted: list[Floats]) -> _Table:
        grid, values = table
        merged = graded(np.unique(np.concatenate((grid, *wanted))))
        fresh = ~np.isin(merged, grid)
        filled = np.empty(len(merged))
        filled[~fresh], filled[fresh] = values, self._exact(merged[fresh])
        return merged, filled

    def _shift(self, table: _Table, end: float, level: float, miss: float = 0.0) -> float:
        """How far the curve's own error, and a known miss of the level, move an end."""
        grid, values = table
        node = min(max(int(np.searchsorted(grid, end)), 1), len(grid) - 1)
        step = 0.01 * (grid[node] - grid[node - 1])
        rise = abs(interpolate(grid, values, end + step, FINE) - interpolate(grid, values, end - step, FINE))
        return float(step * (min(100, 2 * (self._error_at(level) + miss) / rise) if rise > 0 else 100))

    def _region(
        self, table: _Table, level: float, anchor: int | None = None, by_mass: bool = False
    ) -> Region:
        axis = self._density.axis
        ends = self._ends(table, level, FINE, anchor)
        finite = np.isfinite(ends)
        shifts, errors = np.zeros((2, len(ends)))
        shifts[finite] = np.abs(ends[finite] - self._ends(table, level, COARSE, anchor)[finite])
        # Both stencils can be off by the same amount.
        inner = ends[finite]
        misses = np.abs(self._exact(inner) - level) if self._cheap else np.zeros(len(inner))
        shifts[finite] += [self._shift(table, end, level, m) for end, m in zip(inner, misses, strict=True)]
        outside = self._log_outside(ends, 0.0)

        def mass_moved(by: Floats) -> float:
            return abs(outside - self._log_outside(np.sort(ends + by * np.resize([-1, 1], len(ends))), 0.0))

        # The bulk's fit, which `holding` uses for all but small tails, leaves out about this much.
        error = mass_moved(shifts) + self._density.error + 2e-11 * math.exp(-max(outside, -7))
        if by_mass:
            # The level takes up the error in the mass, and each end follows it by its own slope.
            paces = np.zeros(len(ends))
            paces[finite] = [self._shift(table, end, level) for end in inner]
            shifts += np.maximum(shifts, paces * (error / max(mass_moved(paces), 1e-15)))
        errors[finite] = (shifts[finite] + self._density.error * axis.unit) * np.exp(axis.log_slope(inner))
        return Region(axis.to_x(ends), errors, outside, error if outside > -math.inf else 0.0)


def _midpoints_near(grid: Floats, point: float) -> Floats:
    node = min(int(np.searchsorted(grid, point)), len(grid) - 1)
    around = grid[max(node - 3, 0) : node + 3]
    return 0.5 * (around[1:] + around[:-1])
