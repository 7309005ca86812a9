"""The posterior that the bridges imply, on a grid fine enough to steer the sampling."""

import math
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from refprior.engines.sampled.bridging import Bridges
from refprior.engines.sampled.problem import Problem
from refprior.errors import InputError
from refprior.numerics.arrays import Floats
from refprior.numerics.log_curve import LogCurve
from refprior.numerics.stencil import Stencil

_CREDIBILITY = 0.95
# The log of the least probability that any tail is resolved to.
_FAINTEST = math.log(1e-12)
_DIVISIONS = np.arange(8) / 8
_BEYOND = np.geomspace(2e-3, 40, 40)

Ending: TypeAlias = Literal["level", "vanishing", "lost"]
# The range of the power with which the tail is continued. A level tail is cut off, and where the signal
# vanishes Method 1's density falls as the inverse square.
_POWERS: dict[Ending | None, tuple[float, float]] = {
    None: (-math.inf, 0.0),
    "level": (-math.inf, -6.0),
    "vanishing": (-2.0, -2.0),
    "lost": (-math.inf, -2.0),
}


class GridPosterior:
    """Everything is in y = ln(strength).

    Attributes
    ----------
    curves
        The sampled factor of the posterior, and last the likelihood.
    grid, heights, masses
        Points, the log density of y below its peak, and the probability of each point's cell.
    weights, errors
        From the nodes' values to the grid's, and to their errors of interpolation.
    sensitivity, influence
        The change of ln(95% limit) with the log density at each point of the grid, and at each node.
    """

    def __init__(self, problem: Problem, bridges: Bridges, ending: Ending | None) -> None:
        self._problem, self.nodes = problem, bridges.nodes
        stencil = Stencil(bridges.nodes)
        self.curves = [self._curve(stencil, values, bridges.below > 0, ending) for values in bridges.values()]
        nodes = bridges.nodes
        grid = (nodes[:-1, None] + np.diff(nodes)[:, None] * _DIVISIONS).ravel()
        grid = np.concatenate((nodes[0] - _BEYOND[::-1], grid, nodes[-1:], nodes[-1] + _BEYOND))
        if problem.prior.is_users or problem.companion:
            grid = self._sharpened(grid)
        self.grid, heights = grid, self.log_density(grid)
        if heights.max() == -math.inf:
            raise InputError("the prior is zero for every strength that the model allows")
        self.peak = float(heights.max())
        self.heights = heights - self.peak
        widths = np.gradient(grid)
        self.masses = np.exp(self.heights) * widths
        total = self.masses.sum()
        self.masses /= total
        self.weights, self.errors = stencil.weights(np.clip(grid, nodes[0], nodes[-1]))
        self._cumulative = np.cumsum(self.masses) - 0.5 * self.masses
        self.limit = self.quantile(_CREDIBILITY)
        density = max(float(np.interp(self.limit, grid, self.masses / widths)), 1e-12)
        below = np.clip((self.limit - grid) / widths + 0.5, 0, 1)
        self.sensitivity = self.masses * (self.masses @ below - below) / density
        self.influence: Floats = self.sensitivity @ self.weights
        self._below = bridges.below

    @staticmethod
    def _curve(stencil: Stencil, values: Floats, grounded: bool, ending: Ending | None) -> LogCurve:
        curve = LogCurve.through(stencil, values)
        low, high = curve.powers
        if grounded:
            # This close to zero the density is level, or else an exact power.
            low = (values[1] - values[0]) / (stencil.nodes[1] - stencil.nodes[0])
            low = low if abs(low) > 1e-3 else 0.0
        return replace(
            curve,
            powers=(low if grounded else max(low, 0.0), float(np.clip(high, *_POWERS[ending]))),
            settled=ending is None,
        )

    def log_density(self, logs: Floats) -> Floats:
        """The log density of y, up to a constant."""
        strengths, (low, high) = np.exp(logs), self._problem.prior.support
        inside = (strengths > low) & (strengths < high)
        heights = np.full(logs.size, -math.inf)
        if inside.any():
            heights[inside] = (self.curves[0].of_logs(logs) + logs)[inside] + self._problem.known(
                strengths[inside]
            )
        return heights

    def _sharpened(self, grid: Floats) -> Floats:
        """Other factors may be narrow, or far from the likelihood."""
        ends = [math.log(end) for end in self._problem.prior.support if 0 < end < math.inf]
        grid = np.union1d(grid, np.linspace(grid[0], grid[-1], 2000))
        grid = np.union1d(grid, [end + offset for end in ends for offset in (-1e-9, 1e-9)])
        for _ in range(3):
            heights = self.log_density(grid)
            first, last = np.flatnonzero(heights >= heights.max() - 12)[[0, -1]]
            grid = np.union1d(
                grid, np.linspace(grid[max(first - 1, 0)], grid[min(last + 1, grid.size - 1)], 101)
            )
        return grid[np.diff(grid, prepend=-math.inf) > 1e-12]

    def quantile(self, probability: float) -> float:
        """The y with this probability below it."""
        return float(np.interp(probability, self._cumulative, self.grid))

    def other_peaks(self) -> list[float]:
        """The strengths of the lesser maxima, which a deep valley may hide from the integration."""
        middle = self.heights[1:-1]
        tops = (
            (middle > self.heights[:-2]) & (middle >= self.heights[2:]) & (middle < 0) & (middle > _FAINTEST)
        )
        return [math.exp(log) for log in self.grid[1:-1][tops]]

    def mass_above(self, log: float) -> float:
        """The probability above a value of y."""
        return float(self.masses[self.grid > log].sum())

    def mass_below(self, log: float) -> float:
        """The probability below a value of y."""
        return float(self.masses[self.grid < log].sum())

    def drops(self) -> Floats:
        """At each node, the least drop from the peak between its two neighbours.

        A valley counts as filled, since the weights of the summits on its two sides depend on it.
        """
        cells = np.clip(np.searchsorted(self.nodes, self.grid) - 1, 0, self.nodes.size - 2)
        highest = np.full(self.nodes.size + 1, -math.inf)
        np.maximum.at(highest, cells + 1, self.heights)
        highest = np.minimum(np.maximum.accumulate(highest), np.maximum.accumulate(highest[::-1])[::-1])
        return np.asarray(-np.maximum(highest[1:], highest[:-1]))

    def rung_drops(self) -> Floats:
        """The same at each rung. The lowest stands for the nodes that its draws are reweighted to."""
        drops = self.drops()
        return np.append(drops[: self._below + 1].min(), drops[self._below + 1 :])

    def drops_per_strength(self, logs: Floats) -> Floats:
        """How far the log density of the strength itself is below its value at the median."""
        points = np.append(logs, self.quantile(0.5))
        heights = np.maximum(self.log_density(points) - points, -1e300)
        return np.asarray(heights[-1] - heights[:-1])

    def tail_functionals(self) -> tuple[Floats, Floats]:
        """See `Outline`."""
        chosen = np.arange(self.nodes.size) >= self._below
        chosen[0] = True
        chosen &= (self.drops() < max(21, self.null_drop())) | (self.nodes < self.limit)
        functionals = np.eye(self.nodes.size)[chosen] - self.masses @ self.weights
        return functionals, self.drops_per_strength(self.nodes)[chosen]

    def null_drop(self) -> float:
        """The same at zero strength; zero if the density there is unknown, zero or infinite."""
        drop = float(self.drops_per_strength(self.nodes[:1])[0])
        return drop if self._below and self.curves[0].powers[0] == 0 and drop < 1e100 else 0.0
