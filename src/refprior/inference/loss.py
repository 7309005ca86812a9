"""The posterior expected intrinsic loss (Bernardo, Test 14, 317; Demortier, O-Bayes09)."""

import math
from functools import cached_property

import numpy as np

from refprior.engines.protocol import Loss, Marginal
from refprior.errors import ComputationError, InputError
from refprior.numerics.arrays import Floats
from refprior.numerics.density import Density
from refprior.numerics.estimate import Estimate
from refprior.numerics.level_sets import LevelSets
from refprior.numerics.tables import COARSE, FINE, graded, interpolation_matrix

_TOLERANCE = 3e-6
_WORST_ERROR = 0.05
_MANY_NODES = 140
_FLAT = 1e-5
_SHARP = 1e-4  # A loss this accurate shows the kinks of its minimum.
# Nodes stand at equal steps in the posterior's Gaussian Z, out to a tail of 4e-9.
_LOG_TAILS = np.log([0.5 * math.erfc(z / math.sqrt(2)) for z in np.arange(0.15, 5.9, 0.3)])


class ExpectedLoss:
    """The mean over the posterior of the smaller Kullback–Leibler divergence from an estimate.

    Divergences are costly and smooth, so they are interpolated from a few nodes onto the density's
    own quadrature. The minimum, which has kinks, is taken only there.
    """

    _matrices: list[Floats]
    _scaled_error: float
    _unit = 0.0

    def __init__(self, density: Density, marginal: Marginal, loss: Loss, null: float | None) -> None:
        self._density, self._marginal, self._loss, self._null = density, marginal, loss, null
        lower, upper = (density.rough_tail_points(_LOG_TAILS, side) for side in (0, 1))
        grid = np.unique(np.concatenate((lower, upper)))
        points, weights = density.probabilities()
        within = (points >= grid[0]) & (points <= grid[-1]) & (weights > 1e-13)
        self._points, self._weights = points[within], weights[within]
        self._missing = abs(1 - self._weights.sum())
        self._accuracy = marginal.loss_accuracy_of(loss)
        self._tolerance = max(_TOLERANCE, self._accuracy)
        if self._missing > max(self._tolerance, 10 * density.error):
            raise ComputationError("the posterior's tail is too heavy for the expected loss to be computed")
        self._cusp = False
        self._beyond: dict[bytes, Floats] = {}  # Regions of different credibility ask for the same points.
        self._tabulate(graded(grid))
        while not self.flat and self._scaled_error > self._tolerance:
            self._refine()

    def _refine(self) -> None:
        grid, values = self._grid, self._values
        self._tabulate(np.sort(np.append(grid, 0.5 * (grid[1:] + grid[:-1]))))
        if self._scaled_error > self._tolerance and len(self._grid) > _MANY_NODES:
            # Slow convergence defeats the stencils' error estimate. Quote the last change instead.
            kept = np.append(self._values[: len(self._grid) : 2], self._values[len(self._grid) :])
            finite = np.isfinite(values)
            change = float(np.max(np.abs(kept[finite] - values[finite]) / (_FLAT + kept[finite])))
            if change > 0.3 * _WORST_ERROR:
                self._use_straight_lines()
            self._accuracy += self._scaled_error if self._cusp else change
            self._tolerance = max(self._accuracy, self._scaled_error)
            if self._tolerance > _WORST_ERROR + self._marginal.loss_accuracy_of(self._loss):
                raise ComputationError(
                    f"the expected {self._loss} loss is good to only {self._tolerance:.0%}, since the "
                    "divergence is not smooth; choose another loss, or a central or HPD interval"
                )

    def _use_straight_lines(self) -> None:
        """Polynomials ring at a cusp, as when a known signal shifts a background that has a sharp edge."""
        self._cusp = True
        coarse = np.zeros_like(self._matrices[0])
        coarse[:, ::2] = interpolation_matrix(self._grid[::2].copy(), self._points, 2)
        self._matrices = [interpolation_matrix(self._grid, self._points, 2), coarse]
        self._summarise()

    @property
    def flat(self) -> bool:
        """Whether the loss can't tell strengths apart, as when a free background absorbs any signal."""
        at_null = self._values[len(self._grid) :]
        # Only a fit can absorb a signal. The other losses are small at most, and then limited by rounding.
        least = _FLAT if self._loss == "profile" else 1e-9
        return bool(self._values[len(self._grid) // 2] < least and (at_null < 100 * least).all())

    def _tabulate(self, grid: Floats) -> None:
        self._grid, self._strengths = grid, self._density.axis.to_x(grid)
        self._matrices = [interpolation_matrix(grid, self._points, size) for size in (FINE, COARSE)]
        estimates = self._strengths if self._null is None else np.append(self._strengths, self._null)
        self._roots = self._signed_roots(estimates)
        self._summarise()

    def _summarise(self) -> None:
        self._averages = self._average(self._roots)
        self._values = self._averages[0]
        scaled = np.max(self._averages[1:] / (_FLAT + self._values), axis=1)
        self._scaled_error, self._scaled_kinks, self._scaled_tails = scaled

    def _signed_roots(self, estimates: Floats) -> Floats:
        """asinh(±√KL) passes smoothly through zero, and grows linearly where KL grows exponentially."""
        divergences = np.array(self._marginal.divergences(self._strengths, estimates, self._loss))
        if not self._unit:
            # In a unit well below the divergence across the bulk, that passage would be a step.
            low, high = self._grid.searchsorted(self._density.rough_tail_points(np.log([0.16, 0.84]), 0))
            across = float(divergences[:, low, high].min())
            self._unit = 0.25 * across if 4 < across < math.inf else 1.0
        roots = np.arcsinh(np.sqrt(np.maximum(divergences / self._unit, 0)))
        return np.where(self._strengths[:, None] < estimates, -roots, roots)

    def _average(self, roots: Floats) -> Floats:
        """For each estimate, the mean of the least divergence over the first index.

        Its errors follow in further rows: from interpolation, from kinks between quadrature nodes, and
        from the tails beyond the nodes.
        """
        if self._cusp:
            roots = np.abs(roots).min(axis=0, keepdims=True)
        infinite = np.isinf(roots)
        if partly := infinite.any():
            # A direction that is infinite at some strengths only is taken together with the other.
            smaller = np.take_along_axis(roots, np.abs(roots).argmin(axis=0)[None], axis=0)
            roots = np.where(infinite.any(axis=(0, 1)), smaller, roots)
            infinite = np.asarray(np.isinf(roots).any(axis=(0, 1)))
            roots = np.where(infinite, 0.0, roots)
        fine, coarse = (np.minimum(np.abs(matrix @ roots), 300) for matrix in self._matrices)
        means, others = (self._weights @ np.sinh(both.min(axis=0)) ** 2 for both in (fine, coarse))
        gaps = fine[0] - fine[-1]
        nodes, estimates = np.nonzero(gaps[1:] * gaps[:-1] < 0)
        bends = np.abs(gaps[nodes + 1, estimates] - gaps[nodes, estimates]) * np.sinh(
            2 * fine[:, nodes, estimates].min(axis=0)
        )
        kinks = np.bincount(estimates, self._weights[nodes] * bends / 8, len(means))
        tails = self._missing * np.sinh(fine[:, [0, -1]].min(axis=0).max(axis=0)) ** 2
        values = np.where(infinite, math.inf, means) if partly else means
        return np.asarray(self._unit * np.array([values, np.abs(means - others), kinks, tails]))

    @property
    def _relative_error(self) -> float:
        """What the divergences, the density and the weight missing from the nodes add."""
        return float(self._accuracy + self._density.error + 30 * self._missing + 1e-6)

    def _with_errors(self, averages: Floats) -> tuple[Floats, Floats]:
        # These errors are estimates, so they are doubled to make a bound.
        values = averages[0]
        finite = np.where(np.isfinite(values), values, 0.0)
        return values, 2 * averages[1:].sum(axis=0) + self._relative_error * finite

    def at(self, estimates: Floats) -> tuple[Floats, Floats]:
        """The expected loss of each estimate, and its error."""
        blocks = [
            self._average(self._signed_roots(estimates[i : i + 256])) for i in range(0, len(estimates), 256)
        ]
        return self._with_errors(np.concatenate(blocks, axis=1))

    def _on_axis(self, points: Floats) -> Floats:
        """The expected loss, from the table where that is as good: divergences are smooth in the estimate."""
        grid, roots = self._grid, self._roots[..., : len(self._grid)]
        within = points.size and grid[0] < points.min() and points.max() < grid[-1]
        if within and self._accuracy < _SHARP and np.isfinite(roots).all():
            both = np.vstack([interpolation_matrix(grid, points, size) for size in (FINE, COARSE)])
            fine, coarse = self._average(roots @ both.T)[0].reshape(2, -1)
            if (np.abs(fine - coarse) < _TOLERANCE * fine).all():
                return np.asarray(fine)
        if (key := points.tobytes()) not in self._beyond:
            self._beyond[key] = self.at(self._density.axis.to_x(points))[0]
        return self._beyond[key]

    def at_null(self) -> Estimate:
        """The Bayesian reference criterion."""
        values, errors = self._with_errors(self._averages[:, -1:])
        return Estimate(values[0], errors[0] + _FLAT * self.flat)

    def directed_at_null(self, direction: int) -> Estimate:
        """The mean of KL(strength ‖ null) for direction 0, and of KL(null ‖ strength) for 1."""
        roots = self._roots[direction : direction + 1, :, -1:]
        if np.isinf(roots).any() or (direction == 0 and self._loss in self._marginal.infinite_d1):
            return Estimate(math.inf)
        values, errors = self._with_errors(self._average(roots))
        if self.flat:
            return Estimate(values[0], errors[0] + _FLAT)
        # One direction can grow so fast that the tail beyond the nodes matters, or diverges.
        beyond = (
            10 * self._unit * math.exp(_LOG_TAILS[-1]) * float(np.sum(np.sinh(roots[0, [0, -1], 0]) ** 2))
        )
        if beyond + errors[0] < 3 * self._tolerance * (_FLAT + values[0]):
            return Estimate(values[0], errors[0] + beyond)
        null, floor = np.array([self._null], float), 1e-3 * (0.5 + float(self._values[-1]))

        def log_divergence(strengths: Floats) -> Floats:
            divergences = self._marginal.divergences(strengths, null, self._loss)[direction]
            # It is finite at every node. Farther out it is infinite only past the wall at which an expected
            # count vanishes, and the density there is a mere continuation of no probability.
            return np.log(floor + np.where(np.isinf(divergences[:, 0]), 0.0, divergences[:, 0]))

        mean, error = self._density.expectation(log_divergence, accuracy=0.3 * self._tolerance)
        return Estimate(mean - floor, error + self._accuracy * mean if mean < math.inf else 0.0)

    @cached_property
    def levels(self) -> LevelSets:
        """The regions of least expected loss."""
        values = self._values[: len(self._grid)]
        if self.flat:
            raise InputError(
                f"the {self._loss} loss is zero, as when the nuisances can mimic any strength, so there is "
                "no intrinsic interval; constrain the background, or ask for a central or HPD interval"
            )
        if not np.isfinite(values).any():
            raise ComputationError("the expected loss is infinite for every strength")
        relative = self._scaled_error + self._scaled_kinks + self._scaled_tails + self._relative_error
        return LevelSets(
            self._density,
            self._grid,
            values,
            self._on_axis,
            10 * self._tolerance,
            (_FLAT * self._scaled_error + 1e-12, relative),
            # The smaller direction can change with the estimate. A coarse loss's error already covers that.
            kinks=self._scaled_kinks if self._accuracy < _SHARP else 0.0,
        )
