"""Summaries of a density of a positive variable, by Gauss–Legendre panels in its logarithm.

The density itself is integrated, where the package fits its logarithm. Answers are (value, error).
"""

import math

import numpy as np
from numpy.polynomial import legendre
from scipy import optimize

NODES, WEIGHTS = legendre.leggauss(16)
TO_SERIES = np.linalg.inv(legendre.legvander(NODES, 15))
_INTEGRAL = legendre.legint(np.eye(16), lbnd=-1)
_FARTHEST = 190.0


def nodes_of(spans):
    """The nodes by [panel, node], and each panel's half width."""
    halves = 0.5 * (spans[:, 1] - spans[:, 0])
    return spans[:, :1] + halves[:, None] * (NODES + 1), halves


def roughness(values):
    """The size of the last Legendre terms through values at the nodes, which are on the last axis."""
    return np.abs(values @ TO_SERIES[-2:].T).sum(axis=-1)


def refine(function, edges, is_rough):
    """Halve panels, with values by [..., panel, node], until none is rough."""
    wanted = np.stack((edges[:-1], edges[1:]), axis=1)
    spans, values = wanted, function(nodes_of(wanted)[0])
    while (rough := is_rough(spans, values)).any() and len(spans) < 400:
        low, high = spans[rough].T
        middle = 0.5 * (low + high)
        wanted = np.stack((np.append(low, middle), np.append(middle, high)), axis=1)
        spans = np.concatenate((spans[~rough], wanted))
        values = np.concatenate((values[..., ~rough, :], function(nodes_of(wanted)[0])), axis=-2)
        order = spans[:, 0].argsort()
        spans, values = spans[order], values[..., order, :]
    return spans, values


class BruteDensity:
    """Tails keep their relative accuracy down to ``smallest``. ``marks`` are points that must be edges."""

    def __init__(self, log_density, centre, width, marks=(), smallest=1e-16, noise=1e-12):
        self.log_density, self._smallest, self._noise = log_density, smallest, noise
        steps = np.minimum(min(width / centre, 1.0) * 2.0 ** np.arange(40), _FARTHEST)
        edges = np.unique([*(math.log(centre) + np.concatenate((-steps, [0], steps))), *np.log(marks)])
        heights, known = np.full(len(edges), -math.inf), np.abs(edges - math.log(centre)) <= steps[3]
        known |= (edges >= np.log(marks).min(initial=math.inf)) & (
            edges <= np.log(marks).max(initial=-math.inf)
        )
        heights[known] = self._log_of_u(edges[known])
        for side in (slice(None), slice(None, None, -1)):
            for i in range(np.flatnonzero(known[side])[-1] + 1, len(edges)):
                if heights[side][i - 1] > heights.max() + math.log(smallest) - 24:
                    heights[side][i] = self._log_of_u(edges[side][i : i + 1])[0]
        first, last = np.flatnonzero(heights > heights.max() + math.log(smallest) - 24)[[0, -1]]
        self.spans, logs = refine(self._log_of_u, edges[max(first - 1, 0) : last + 2], self._is_rough)
        self.u, self.halves = nodes_of(self.spans)
        values, masses, errors = self._weigh(self.spans, logs)
        self.log_norm = logs.max() + math.log(masses.sum())
        self.values, self._masses, self._errors = (part / masses.sum() for part in (values, masses, errors))
        self.error = self._errors.sum() + noise

    def _log_of_u(self, u):
        return self.log_density(np.exp(u.ravel())).reshape(u.shape) + u

    def _weigh(self, spans, logs):
        """Values, and the panels' masses and errors between those of a power law beyond each end."""
        (u, halves), values = nodes_of(spans), np.exp(logs - logs.max())
        beyond = []
        for end, inner in ((0, 8), (-1, 7)):
            fall = (logs[end, inner] - logs[end, end]) / abs(u[end, inner] - u[end, end])
            gap = abs(spans[end, end] - u[end, end])
            beyond.append(values[end, end] * math.exp(-fall * gap) / fall if 0 < fall < math.inf else 0.0)
        masses = np.concatenate((beyond[:1], halves * (values @ WEIGHTS), beyond[1:]))
        return values, masses, np.pad(0.1 * halves * roughness(values), 1)

    def _is_rough(self, spans, logs):
        _, masses, errors = self._weigh(spans, logs)
        tails = np.minimum(np.cumsum(masses), np.cumsum(masses[::-1])[::-1]) + self._smallest * masses.sum()
        tolerance = np.maximum(1e-11 + self._noise, np.minimum(1e-9, 1e-14 * masses.sum() / tails))
        return (errors > tolerance * tails)[1:-1]

    def holds(self, x):
        return x > 0 and self.spans[0, 0] < math.log(x) < self.spans[-1, 1]

    def log_pdf(self, x):
        return self.log_density(np.atleast_1d(np.array(x, float))) - self.log_norm

    def depth(self, x):
        """The curve whose lowest values make HPD regions, and its error."""
        return -self.log_pdf(x), np.full(len(x), 10 * self._noise)

    def tail(self, x, side):
        """The probability below (side 0) or above (side 1) x."""
        if not self.holds(x):
            return float((x > math.exp(self.spans[0, 0])) != side), 1e-6 * self._smallest * (0 < x < math.inf)
        panel = int(np.searchsorted(self.spans[:, 1], math.log(x)))
        position = abs(math.log(x) - self.spans[panel, side]) / self.halves[panel] - 1
        series = _INTEGRAL @ (TO_SERIES @ self.values[panel, :: 1 - 2 * side])
        outer = slice(panel + 2, None) if side else slice(panel + 1)
        mass = self._masses[outer].sum() + self.halves[panel] * legendre.legval(position, series)
        own_error = self._errors[panel + 1]
        if own_error > 1e-9 * mass:
            # The panel holds far more than the tail, so the part beyond x gets nodes of its own.
            u, (half,) = nodes_of(np.sort([[math.log(x), self.spans[panel, side]]]))
            values = np.exp(self._log_of_u(u[0]) - self.log_norm)
            mass = self._masses[outer].sum() + half * (values @ WEIGHTS)
            own_error = 0.1 * half * roughness(values)
        error = self._errors[outer].sum() + own_error + 1e-6 * self._smallest
        return mass, error + self.error * mass

    def quantile(self, probability, side, near):
        """One Newton step from a point near it. A point that is far off still shows as wrong."""
        mass, error = self.tail(near, side)
        height = math.exp(self.log_pdf(near)[0])
        return near + (1 - 2 * side) * (probability - mass) / height, error / height + 2e-15 * near

    def mean(self, values):
        """Of a function given at the nodes. With several rows, of the least of them."""
        products = np.reshape(values, (-1, *self.u.shape)) * self.values
        used = (products <= 1.1 * products.min(axis=0)).any(axis=-1)
        bulk = []
        for parts in (8, 16):
            points = ((2 * np.arange(parts)[:, None] + 1 + NODES) / parts - 1).ravel()
            fine = products @ (legendre.legvander(points, 15) @ TO_SERIES).T
            fine = np.where(used[..., None], fine, math.inf).min(axis=0)
            bulk.append(self.halves @ fine @ np.tile(WEIGHTS, parts) / parts)
        error = self.halves @ (roughness(products) * used).max(axis=0) * (1 if len(products) > 1 else 0.1)
        cut = 100 * products.min(axis=0)[[0, -1], [0, -1]].sum()
        return bulk[1], abs(bulk[1] - bulk[0]) + error + cut + self.error * bulk[1]

    def outside(self, ends):
        """The probability outside the pieces with these ends."""
        bounds, mass, error = [0.0, *ends, math.inf], 0.0, 0.0
        for low, high in zip(bounds[::2], bounds[1::2], strict=True):
            side = int(self.tail(high, 0)[0] > self.tail(low, 1)[0])
            (a, a_error), (b, b_error) = self.tail(low, side), self.tail(high, side)
            mass, error = mass + abs(a - b), error + a_error + b_error
        return mass, error

    def region(self, curve, credibility, near):
        """The ends, by one Newton step, of the region of least curve(x) = (values, errors)."""
        ends, errors = np.array(near, float), np.zeros(len(near))
        free = ends > 0
        x, signs = ends[free], np.resize([-1, 1], len(ends))[free]
        steps = 1e-3 * np.minimum(x, ends[-1] - ends[0])
        values, blur = (part.reshape(3, -1) for part in curve(np.concatenate((x, x - steps, x + steps))))
        slopes, heights = (values[2] - values[1]) / (2 * steps), np.exp(self.log_pdf(x))
        outside, error = self.outside(ends)
        rates = signs * heights / slopes
        level = (outside - (1 - credibility) + rates @ values[0]) / rates.sum()
        level_error = (error + 2e-16 + np.abs(rates) @ blur[0]) / abs(rates.sum())
        ends[free] += (level - values[0]) / slopes
        # A lone end is a quantile, whatever the curve.
        shifts = (level_error + blur[0]) / np.abs(slopes) if len(x) > 1 else (error + 2e-16) / heights
        errors[free] = shifts + 2e-15 * x
        return ends, errors, level

    def least(self, curve, near, width):
        """The minimum of a curve, by one Newton step."""
        estimates = []
        for step in min(near, width) * np.array([0.001, 0.003, 0.01, 0.03]):
            values, blur = curve(near + step * np.arange(-2, 3))
            slope, bend = values @ [1, -8, 0, 8, -1] / 12, values @ [0, 1, -2, 1, 0]
            estimates.append((near - step * slope / bend, step * min(blur.max() / abs(bend), 1e-2)))
        points, blurs = np.transpose(estimates)
        errors = np.abs(np.diff(points)) + blurs[:-1]
        return points[errors.argmin()], errors.min()

    def above_level(self, curve, level, level_error, grid):
        """The probability that the curve is above a level, which it meets at zero."""
        values = curve(grid)[0]
        # Near zero the curve can't be told from the level; what follows decides.
        clear = np.abs(values - level) > 10 * level_error + 1e-9
        grid, inside = grid[clear], values[clear] < level
        if not inside.any():
            return 1.0, 0.0
        if inside[-1]:
            return 0.0, self.tail(grid[-1], 1)[0]
        ends, blur = [0.0] * int(inside[0]), 0.0
        for i in np.flatnonzero(inside[1:] != inside[:-1]):
            end = optimize.brentq(lambda x: curve(np.array([x]))[0][0] - level, *grid[i : i + 2], xtol=1e-300)
            (here, there), errors = curve(end * np.array([1, 1 + 1e-6]))
            blur += (
                math.exp(self.log_pdf(end)[0]) * (errors[0] + level_error) * 1e-6 * end / abs(there - here)
            )
            ends.append(end)
        mass, error = self.outside(ends)
        return mass, error + blur
