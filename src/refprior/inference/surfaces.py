"""The functions of two parameters whose low ground makes a credible region.

Each takes points in rows, and returns its heights by [jackknife replica, point]. Draws come by
[batch, draw, axis].
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.special import ndtri

from refprior.engines.protocol import PairLoss
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.density import Density
from refprior.numerics.jackknife import leave_one_out
from refprior.numerics.plane_density import PlaneDensity

# Nearer an end than this probability, too few draws say how the other parameter is distributed.
_OUTERMOST = 0.004
# Of the draws' range, on each side.
_MARGIN = 0.2
_TRUTHS, _CHECKS = 200, 100
_TABLES = (25, 49, 97, 193)
# Of the table, relative to the loss.
_WANTED, _TOLERATED = 0.004, 0.05


class Surface(Protocol):
    """``accuracy`` is the relative error of the heights, beyond what the replicas show."""

    accuracy: float

    def __call__(self, points: Floats) -> Floats: ...


def grid_lines(draws: Floats, marginal: Density, size: int) -> Floats:
    """Values of one parameter that cover its draws, and lie closer together where they are dense."""
    low, high, ends = draws.min(), draws.max(), (marginal.axis.low, marginal.axis.high)
    low, high = np.clip([low - _MARGIN * (high - low), high + _MARGIN * (high - low)], *ends)
    even = np.union1d(np.linspace(low, high, 8 * size), np.quantile(draws, np.linspace(0, 1, 4 * size)))
    # The density may be infinite on an end.
    even = np.clip(even, *np.array([low, high]) + np.array([1e-9, -1e-9]) * (high - low))
    places = (even - low) / (high - low) + np.exp(marginal.logcdf(even))
    return np.asarray(np.interp(np.linspace(places[0], places[-1], size), places, even))


def on_grid(first: Floats, second: Floats) -> Floats:
    """All pairs of two parameters' values, in rows, with the second changing fastest."""
    return np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1).reshape(-1, 2)


class DensitySurface:
    """Minus the log density. A parameter whose posterior reaches an end is replaced by its normal scores.

    Its exact marginal then carries the jump or the pole on that end, which no smooth fit could follow
    (Geenens, Charpentier and Paindaveine, Bernoulli 23, 1848).
    """

    accuracy = 0.0

    def __init__(self, draws: Floats, marginals: Sequence[Density], rng: np.random.Generator) -> None:
        self._bounded = {
            k: own
            for k, own in enumerate(marginals)
            if min(draws[..., k].min() - own.axis.low, own.axis.high - draws[..., k].max())
            < 0.1 * draws[..., k].std()
        }
        self._density = PlaneDensity(self._scores(np.concatenate(draws), 1e-5)[0].reshape(draws.shape), rng)

    def _scores(self, points: Floats, outermost: float) -> tuple[Floats, Floats]:
        """The points in the coordinates of the fit, and the logarithm of the Jacobian."""
        scores, logs = points.copy(), np.zeros(len(points))
        for k, marginal in self._bounded.items():
            values, places = np.unique(points[:, k], return_inverse=True)
            scores[:, k] = ndtri(np.exp(marginal.logcdf(values)).clip(outermost, 1 - 1e-5))[places]
            if math.isfinite(marginal.axis.high):
                scores[:, k] = np.minimum(scores[:, k], -ndtri(outermost))
            logs += marginal.logpdf(values).clip(-1e6, 1e6)[places] + 0.5 * scores[:, k] ** 2
        return scores, logs

    def __call__(self, points: Floats) -> Floats:
        scores, logs = self._scores(points, _OUTERMOST)
        return -(self._density(scores) + logs)


class LossSurface:
    """The posterior expected intrinsic loss, as a spline through a table that is checked at some draws."""

    def __init__(self, draws: Floats, marginals: Sequence[Density], loss: PairLoss) -> None:
        from scipy.interpolate import RectBivariateSpline
        from scipy.ndimage import distance_transform_edt

        points = np.concatenate(draws)
        truths, weights = _representatives(draws)
        checks = points[len(points) // (2 * _CHECKS) :: len(points) // _CHECKS]
        exact = weights[0] @ loss.intrinsic(truths, checks)
        for size in _TABLES:
            self._lines = [grid_lines(points[:, k], own, size) for k, own in enumerate(marginals)]
            losses = loss.intrinsic(truths, on_grid(*self._lines))
            self._impossible = ~np.isfinite(losses).all(axis=0).reshape(size, size)
            # The root of a loss grows like a distance, and so rings less beside a steep rise.
            table = np.sqrt(weights @ np.nan_to_num(losses, posinf=0.0)).reshape(-1, size, size)
            nearest = distance_transform_edt(self._impossible, return_distances=False, return_indices=True)
            self._splines = [RectBivariateSpline(*self._lines, own[*nearest]) for own in table]
            misses = np.abs(self._splines[0].ev(*checks.T) ** 2 / exact - 1)
            if (error := float(np.quantile(misses[np.isfinite(exact)], 0.7))) < max(_WANTED, loss.accuracy):
                break
        if not error < max(_TOLERATED, loss.accuracy):
            raise ComputationError(
                "the expected loss is too rough to draw; ask for regions of the kind 'hpd'"
            )
        self.accuracy = math.hypot(error, loss.accuracy)

    def __call__(self, points: Floats) -> Floats:
        cells = [np.searchsorted(0.5 * (x[1:] + x[:-1]), points[:, k]) for k, x in enumerate(self._lines)]
        heights = np.array([spline.ev(*points.T) ** 2 for spline in self._splines])
        return np.where(self._impossible[*cells], 1e6, heights)


def _representatives(draws: Floats) -> tuple[Floats, Floats]:
    """The centroids of small cells of draws, and their weights by [jackknife replica, cell]."""
    points = np.concatenate(draws)
    white = np.linalg.solve(np.linalg.cholesky(np.cov(points.T)), (points - points.mean(axis=0)).T).T
    seeds = np.unique(white[:: len(white) // _TRUTHS], axis=0)
    cells = np.argmax(white @ seeds.T - 0.5 * (seeds**2).sum(axis=1), axis=1)
    counts = np.array([np.bincount(own, minlength=len(seeds)) for own in cells.reshape(len(draws), -1)])
    counts, kept = leave_one_out(len(draws)) @ counts, counts.any(axis=0)
    centroids = np.column_stack([np.bincount(cells, own, len(seeds)) for own in points.T])[kept]
    return centroids / counts[0, kept, None], counts[:, kept] / counts.sum(axis=1, keepdims=True)
