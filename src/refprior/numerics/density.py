"""A probability density on any interval, from its unnormalised logarithm."""

import math
from collections.abc import Sequence

import numpy as np

from refprior.errors import ComputationError, ImproperPosteriorError
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.axis import Axis
from refprior.numerics.chebyshev import piecewise_values
from refprior.numerics.masses import GAUSS_NODES, GAUSS_WEIGHTS, Cells, integrate, log_tails, quantiles
from refprior.numerics.panels import MARGIN, fit_panels

_BULK_DEPTH = 26.0
_TAIL_DEPTH = 50.0
_SERVED_ABOVE = 20.0  # A fit serves the tails that are this many nats above its depth.
_SLOWEST_DECAY = 1e-4


def overlap(*ranges: tuple[float, float]) -> tuple[float, float]:
    """What the ranges have in common. If that is nothing, its ends are not in ascending order."""
    lows, highs = zip(*ranges, strict=True)
    return max(lows), min(highs)


class _Stretch:
    """The fit of the whole density, or of one tail from some point outward."""

    def __init__(
        self,
        function: Curve,
        edges: Floats,
        reach: tuple[float, float],
        grains: Floats,
        depth: float,
        tolerance: float,
        cut_side: int | None = None,
    ) -> None:
        self.panels = panels = fit_panels(function, edges, reach, grains, depth, tolerance)
        for side in (0, 1):
            if side == cut_side:
                panels.decays[side] = math.inf
            elif not panels.decays[side] > _SLOWEST_DECAY:
                if panels.edges[-side] == reach[side]:
                    end = ("lower", "upper")[side]
                    raise ImproperPosteriorError(
                        f"the posterior is improper: its integral diverges at the {end} end of the range; "
                        "use a reference prior or a proper one"
                    )
                panels.decays[side] = math.inf
        self._fit = panels.edges, panels.coefficients, panels.decays
        self.cells = cells = Cells(*integrate(*self._fit))
        total = cells.below[0] + cells.above[0]
        self.log_mass = panels.peak + math.log(total) if total > 0 else -math.inf
        self.floor = self.log_mass - depth + _SERVED_ABOVE

    def log_tails(self, points: Floats, side: int) -> Floats:
        return log_tails(*self._fit, self.cells.edges, self.cells[1 + side], side, points) + self.panels.peak

    def quantiles(self, logs: Floats, side: int) -> Floats:
        return quantiles(*self._fit, self.cells.edges, self.cells[1 + side], side, logs - self.panels.peak)

    def handover(self, side: int) -> float:
        """The point beyond which a tail needs a further fit."""
        return float(self.quantiles(np.array([self.floor]), side)[0])


class Density:
    """Normalisation, tails and quantiles of a density, with no range asked for.

    The logarithm is fitted by adaptive piecewise polynomials on `axis`. A far tail gets a fit of
    its own when it is first needed, so it keeps its relative accuracy however small it is.

    Parameters
    ----------
    log_density
        Up to a constant. It may be minus infinity, jump, or have poles at the ends.
    guess
        A point in the bulk, and the bulk's rough width.
    accuracy
        The absolute error of ``log_density``.
    tail_index
        The power with which the density falls, where it is known.
    landmarks
        Points near which there may be further peaks.

    Attributes
    ----------
    log_norm
        The logarithm of the integral.
    error
        The relative error of the density. `tail_error` gives that of a tail.
    """

    def __init__(
        self,
        log_density: Curve,
        support: tuple[float, float],
        guess: tuple[float, float],
        accuracy: float = 1e-10,
        tail_index: float = math.inf,
        landmarks: Sequence[float] = (),
    ) -> None:
        self._log_density, self._accuracy, self._tail_index = log_density, accuracy, tail_index
        self._landmarks = landmarks
        # A heavy tail magnifies the error of its quantiles.
        self._tolerance = max(accuracy, min(2e-9, 1e-9 * (tail_index - 1)), 1e-10)
        self.axis = axis = Axis(support, *guess)
        unit, (lowest, highest) = axis.unit, axis.reach
        edges = np.array(
            [-9 * unit, -3 * unit, -unit, math.log1p(unit), math.log1p(4 * unit), math.log1p(12 * unit)]
        )
        if len(landmarks) or edges[0] < lowest or edges[-1] > highest:
            edges = np.unique(
                np.clip(np.append(edges, axis.to_u(np.array(landmarks, float))), lowest, highest)
            )
        self._bulk = _Stretch(self._on_axis, edges, axis.reach, axis.grains, _BULK_DEPTH, self._tolerance)
        self._tails: tuple[list[_Stretch], list[_Stretch]] = ([], [])
        self.log_norm = self._bulk.log_mass
        if self.log_norm == -math.inf:
            raise ComputationError(
                "the density is zero wherever it was tried; give a narrow prior as a distribution with logpdf"
            )
        # The tails beyond the fit are extrapolated, and less well where rounding blurs their slope.
        cells = self._bulk.cells
        beyond = (cells.below[0], cells.above[-1])
        blur = sum(mass * (1e-2 if grain else 1e-7) for mass, grain in zip(beyond, axis.grains, strict=True))
        blur /= cells.below[0] + cells.above[0]
        self.error = float(2 * max(self._bulk.panels.error, accuracy) + 1e-10 + blur)

    def _on_axis(self, u: Floats) -> Floats:
        return self._log_density(self.axis.to_x(u)) + self.axis.log_slope(u)

    def logpdf(self, x: Floats) -> Floats:
        """The logarithm of the normalised density."""
        u, panels = self.axis.to_u(x), self._bulk.panels
        fitted = (u > panels.edges[0]) & (u < panels.edges[-1])
        heights = np.full(len(x), -math.inf)
        heights[fitted] = piecewise_values(panels.edges, panels.coefficients, u[fitted])
        fitted = heights > MARGIN - _BULK_DEPTH
        logs = np.where(np.isnan(x), math.nan, -math.inf)
        logs[fitted] = heights[fitted] + panels.peak - self.axis.log_slope(u[fitted])
        direct = ~fitted & (x >= self.axis.low) & (x <= self.axis.high) & np.isfinite(x)
        if direct.any():
            logs[direct] = self._log_density(x[direct])
        return logs - self.log_norm

    def logcdf(self, x: Floats) -> Floats:
        """The logarithm of the probability below x."""
        return self.log_tail(self.axis.to_u(x), 0)

    def logsf(self, x: Floats) -> Floats:
        """The logarithm of the probability above x."""
        return self.log_tail(self.axis.to_u(x), 1)

    def ppf(self, probabilities: Floats) -> Floats:
        """The points with these probabilities below them."""
        return self._inverse(probabilities, 0)

    def isf(self, probabilities: Floats) -> Floats:
        """The points with these probabilities above them."""
        return self._inverse(probabilities, 1)

    def log_tail(self, u: Floats, side: int) -> Floats:
        """The logarithm of the probability below (side 0) or above (side 1) points on the axis."""
        logs = self._bulk.log_tails(u, side)
        sign, end = 2 * side - 1, self.axis.reach[side]
        pending = np.flatnonzero((logs < self._bulk.floor) & np.isfinite(u))
        while pending.size:
            nearest = pending[np.argmin(sign * u[pending])]
            start = u[nearest]
            if self._bulk.log_tails(u[nearest, None], side)[0] > self._bulk.floor - 6:
                start = self._bulk.handover(side)  # So that one fit serves all the near tails.
            tail = self._tail_from(min(start, end - 1) if side else max(start, end + 1), side)
            logs[pending] = tail.log_tails(u[pending], side)
            if sign * (u[nearest] - end) > -1:
                break
            pending = pending[(logs[pending] < tail.floor) & (pending != nearest)]
        return np.minimum(logs - self.log_norm, 0.0)

    def tail_error(self, log_tail: float, side: int) -> float:
        """The relative error of a tail already computed: its fit's own, and what lies below that."""
        log_mass = log_tail + self.log_norm
        fits = [self._bulk] if log_mass >= self._bulk.floor else self._tails[side]
        serving = [
            fit for fit in fits if fit.floor <= log_mass <= fit.log_mass + 1e-3 and log_mass > -math.inf
        ]
        errors = (fit.panels.error + 2 * math.exp(fit.floor - _SERVED_ABOVE - log_mass) for fit in serving)
        return self.error + max(errors, default=0.0)

    def tail_point(self, logs: Floats, side: int) -> Floats:
        """The inverse of `log_tail`, for tails up to about a half."""
        targets, stretch = logs + self.log_norm, self._bulk
        points = stretch.quantiles(targets, side)
        while (pending := (targets < stretch.floor) & (logs > -math.inf)).any():
            start = stretch.handover(side)
            if (2 * side - 1) * (start - self.axis.reach[side]) > -1:
                break
            stretch = self._tail_from(start, side)
            points[pending] = stretch.quantiles(targets[pending], side)
        return points

    def quantile(self, probability: float, side: int = 0) -> tuple[float, float]:
        """The point with this probability below (side 0) or above (side 1) it, and its error."""
        tail, side = (1 - probability, 1 - side) if probability > 0.5 else (probability, side)
        u, panels = self.tail_point(np.array([math.log(tail)]), side), self._bulk.panels
        if abs(u[0]) > 600 or not math.isfinite(point := self.axis.to_x(u)[0]):
            raise ComputationError("the quantile is too large to represent: the posterior is nearly improper")
        error = self.tail_error(math.log(tail), side)
        if tail > 1e-4 and panels.edges[0] < u[0] < panels.edges[-1]:
            height = piecewise_values(panels.edges, panels.coefficients, u)[0] + panels.peak - self.log_norm
            shift = error * math.exp(math.log(tail) - height)
        else:
            before = self.tail_point(np.array([math.log(tail) + 0.1]), side)[0]
            shift = error * 10 * abs(u[0] - before) * (1 + abs(u[0]) / 100)
        shift += 4e-16 * abs(u[0])
        return float(point), float(shift) * math.exp(self.axis.log_slope(u)[0]) + 4e-16 * abs(float(point))

    def _inverse(self, probabilities: Floats, side: int) -> Floats:
        small = probabilities <= 0.5
        u = np.empty(len(probabilities))
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            u[small] = self.tail_point(np.log(probabilities[small]), side)
            u[~small] = self.tail_point(np.log1p(-probabilities[~small]), 1 - side)
            return self.axis.to_x(u)

    def _tail_from(self, start: float, side: int) -> _Stretch:
        sign = 2 * side - 1
        for tail in self._tails[side]:
            inside = sign * (start - tail.panels.edges[side - 1]) >= 0
            if inside and tail.log_tails(np.array([start]), side)[0] > tail.floor + MARGIN:
                return tail
        end = self.axis.reach[side]
        step = min(2 * self.axis.unit, 0.25 * abs(end - start))
        marks = self.axis.to_u(np.array(self._landmarks, float))
        marks = marks[(sign * (marks - start) > 0) & (sign * (end - marks) > 0)]
        edges = np.unique([start, start + sign * step, start + 3 * sign * step, *marks])
        reach = (start, end) if side else (end, start)
        tail = _Stretch(
            self._on_axis, edges, reach, self.axis.grains, _TAIL_DEPTH, self._tolerance, cut_side=1 - side
        )
        self._tails[side].append(tail)
        return tail

    def quadrature(self) -> tuple[Floats, Floats]:
        """Ascending points on the axis, and the logarithm of the normalised density of u at each."""
        panels, cuts = self._bulk.panels, self._bulk.cells.edges
        points = (cuts[:-1, None] + np.diff(cuts)[:, None] * (0.5 * (GAUSS_NODES + 1))).ravel()
        return points, piecewise_values(panels.edges, panels.coefficients, points) + (
            panels.peak - self.log_norm
        )

    def probabilities(self) -> tuple[Floats, Floats]:
        """The points of `quadrature`, and weights that average a smooth function over the bulk."""
        points, logs = self.quadrature()
        return points, np.exp(logs) * np.outer(np.diff(self._bulk.cells.edges), 0.5 * GAUSS_WEIGHTS).ravel()

    def rough_log_tail(self, u: Floats, side: int) -> Floats:
        """`log_tail` from the fit of the bulk alone: its absolute error is as small, its relative one not."""
        return self._bulk.log_tails(u, side) - self.log_norm

    def rough_tail_points(self, logs: Floats, side: int) -> Floats:
        """`tail_point` from the fit of the bulk alone: good enough to place nodes."""
        return np.clip(self._bulk.quantiles(logs + self.log_norm, side), *self.axis.reach)

    def expectation(
        self, log_function: Curve, side_of: tuple[float, int] | None = None, accuracy: float = 0.0
    ) -> tuple[float, float]:
        """The mean of a positive function, given as its logarithm, and the error; infinite if it diverges.

        With ``side_of = (point, side)`` the function counts below (0) or above (1) the point only.
        """
        axis = self.axis
        support, centre = (axis.low, axis.high), axis.centre
        width = axis.unit * math.exp(axis.log_slope(np.zeros(1))[0])
        if side_of is not None:
            point, side = side_of
            support = overlap(support, (point, math.inf) if side else (-math.inf, point))
            if support[0] >= support[1]:
                return 0.0, 0.0
        try:
            weighted = Density(
                lambda x: self._log_density(x) + log_function(x),
                support,
                (centre, width),
                max(accuracy, self._accuracy),
                landmarks=[mark for mark in self._landmarks if support[0] < mark < support[1]],
            )
        except ImproperPosteriorError:
            return math.inf, 0.0
        mean = math.exp(weighted.log_norm - self.log_norm)
        return mean, mean * (self.error + weighted.error)

    def moment(self, order: int, about: float = 0.0) -> tuple[float, float]:
        """The mean of (x - about)**order and its error: infinite, or NaN, if it does not exist."""
        if self._tail_index <= order + 1 and self.axis.low > -math.inf:
            return math.inf, 0.0

        def log_power(x: Floats) -> Floats:
            return order * np.log(np.abs(x - about) + 1e-300)

        low, high = (self.axis.to_x(self.rough_tail_points(np.array([-20.0]), side))[0] for side in (0, 1))
        if not (low < about < high):
            mean, error = self.expectation(log_power)
            return (-1) ** (order * int(about >= high)) * mean, error
        (below, below_error), (above, above_error) = (self.expectation(log_power, (about, s)) for s in (0, 1))
        return above + (-1) ** order * below, above_error + below_error
