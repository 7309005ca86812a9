"""A likelihood known on a ladder of strengths, continued to every strength."""

import functools
import math

import numpy as np

from refprior.engines.unbinned.integral import Integral, stratified
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.lagrange import interpolate

_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(4)
_SAMPLES = np.cos(np.pi * (np.arange(6) + 0.5) / 6) / 2 + 0.5
_TO_POWERS = np.linalg.inv(np.vander(_SAMPLES)).T


def rungs(centre: float, spread: float, low: float, high: float) -> Floats:
    """Logarithms of strengths from low to high, closest together within ``spread`` of the centre."""
    sides = []
    for sign, end, widest in ((-1, low, 1.5), (1, high, 1.0)):
        offsets = [0.0]
        while offsets[-1] < sign * (end - centre) or len(offsets) < 6:
            offsets.append(offsets[-1] + min(widest, max(min(0.35, 0.6 * spread), 0.2 * offsets[-1])))
        sides.append(centre + sign * np.array(offsets))
    return np.concatenate([sides[0][:0:-1], sides[1]])


class Ladder(Integral):
    """Sampled values of ln L and of ln(L √information), as piecewise polynomials in ln(strength × G).

    G is a gamma factor of mean 1 on the signal, over which the results are averaged.
    """

    def __init__(
        self, nodes: Floats, logs: Floats, powers: Floats, scale_shape: float, accuracy: float
    ) -> None:
        self._nodes, self._logs, self._powers = nodes, logs, powers
        self._scale_shape, self.accuracy = scale_shape, accuracy

    @classmethod
    def through(cls, nodes: Floats, logs: Floats, scale_shape: float, accuracy: float) -> "Ladder":
        """From values by [all draws and then each replica, curve, zero and then each rung]."""
        values = np.maximum(logs[..., 1:], -1e200)
        samples = interpolate(nodes, values, (nodes[:-1, None] + np.outer(np.diff(nodes), _SAMPLES)).ravel())
        powers = np.zeros((*logs.shape, len(_SAMPLES)))
        powers[..., 1:-1, :] = (
            samples.reshape(*logs.shape[:2], -1, len(_SAMPLES)) - values[..., :-1, None]
        ) @ _TO_POWERS
        powers[..., 0, -1], powers[..., 1:, -1] = values[..., 0], values
        # Towards zero a curve goes as a whole or half power, and beyond the last rung it does not rise.
        slopes = np.diff(values) / np.diff(nodes)
        powers[..., 0, -2], powers[..., -1, -2] = (
            np.round(2 * slopes[..., 0]) / 2,
            np.minimum(slopes[..., -1], 0),
        )
        central, *replicas = (
            cls(nodes, *own, scale_shape, accuracy) for own in zip(logs, powers, strict=True)
        )
        central.replicas = replicas
        return central

    def log_likelihood(self, strengths: Floats) -> Floats:
        return self._mean(0, strengths, 0)

    def log_weighted(self, strengths: Floats) -> Floats:
        return self._mean(-1, strengths, 1)

    def root_distribution(self, strength: float) -> tuple[Floats, Floats]:
        """Its spread with G. The sampled nuisances enter through their mean root at each G."""
        if self._scale_shape == math.inf:
            return np.ones(1), np.ones(1)
        point = math.log(strength)
        ends = np.union1d(_gamma_panels(self._scale_shape)[0], np.minimum(self._nodes - point, 600.0))
        halves = np.diff(ends)[:, None] / 2
        log_scales = (ends[:-1, None] + halves * (1 + _GAUSS_NODES)).ravel()
        plain, weighted = (_values(self._nodes, self._powers[k], point + log_scales) for k in (0, -1))
        heights = plain + self._scale_shape * (log_scales - np.expm1(log_scales))
        felt = heights >= heights.max() - 40
        log_roots = (weighted - plain + log_scales)[felt]
        weights = np.exp(heights - heights.max()) * (halves * _GAUSS_WEIGHTS).ravel()
        roots, weights = stratified(np.exp(log_roots - log_roots.max()), weights[felt])
        return roots / (weights @ roots), weights

    def _mean(self, curve: int, strengths: Floats, power: int) -> Floats:
        """ln E[G^power f(strength × G)]. The power only shifts G's shape and mean."""
        powers, positive = self._powers[curve], strengths > 0
        logs = np.full(len(strengths), self._logs[curve, 0] if powers[0, -2] >= 0 else math.inf)
        points = np.log(np.minimum(strengths[positive], 1e300)) + math.log1p(power / self._scale_shape)
        if (shape := self._scale_shape + power) == math.inf:
            logs[positive] = _values(self._nodes, powers, points)
        else:
            cuts, log_norm = _gamma_panels(shape)
            logs[positive] = (
                _averages(self._nodes, powers, points, shape, cuts, _GAUSS_NODES, _GAUSS_WEIGHTS) - log_norm
            )
        return logs


@functools.lru_cache(maxsize=64)
def _gamma_panels(shape: float) -> tuple[Floats, float]:
    """Values of ln G between which its density is nearly a polynomial, and ln ∫ exp(shape (ln G − G + 1))."""
    cuts = np.sinh(np.arange(-12, 13) / 4) * 5.6 / math.sqrt(shape)
    cuts = np.unique(np.minimum(cuts, math.log1p(200 / shape) + 40 / math.sqrt(shape)))
    if shape < 10:
        cuts = np.union1d(cuts[cuts < -8], np.append(np.arange(-8, math.log(60 / shape), 0.5), -60 / shape))
    if shape > 1e6:
        return cuts, math.log(math.tau / shape) / 2
    return cuts, math.lgamma(shape) - shape * (math.log(shape) - 1)


@kernel(inline=True)
def _value(nodes: Floats, powers: Floats, piece: int, point: float) -> float:
    """The polynomial of the piece that has this many rungs below it."""
    along = point - nodes[max(piece - 1, 0)]
    if 0 < piece < len(nodes):
        along /= nodes[piece] - nodes[piece - 1]
    total = 0.0
    for k in range(powers.shape[1]):
        total = total * along + powers[piece, k]
    return total


@kernel
def _values(nodes: Floats, powers: Floats, points: Floats) -> Floats:
    values = np.empty(len(points))
    for i in range(len(points)):
        piece = 0
        while piece < len(nodes) and nodes[piece] < points[i]:
            piece += 1
        values[i] = _value(nodes, powers, piece, points[i])
    return values


@kernel
def _averages(
    nodes: Floats, powers: Floats, points: Floats, shape: float, cuts: Floats, roots: Floats, weights: Floats
) -> Floats:
    """Gauss panels in ln G between the cuts and the rungs, which between them resolve both factors."""
    averages, size = np.empty(len(points)), len(nodes) + len(cuts)
    ends, heights, pieces = np.empty(size), np.empty(size), np.empty(size, np.int64)
    for i in range(len(points)):
        rung = cut = 0
        top = -math.inf
        for k in range(size):
            if cut == len(cuts) or (rung < len(nodes) and nodes[rung] - points[i] < cuts[cut]):
                ends[k] = nodes[rung] - points[i]
                rung += 1
            else:
                ends[k] = cuts[cut]
                cut += 1
            pieces[k] = rung
            heights[k] = _value(nodes, powers, rung, points[i] + ends[k])
            # Bounds on the gamma density spare most ends their exponential.
            bound = 1 + ends[k] if ends[k] < 0 else -0.5 * ends[k] ** 2
            if heights[k] + shape * min(bound, 0.0) > top - 16:
                bound = ends[k] - math.expm1(min(ends[k], 600.0))
            heights[k] += shape * min(bound, 0.0)
            top = max(top, heights[k])
        total = 0.0
        for k in range(size - 1):
            if max(heights[k], heights[k + 1]) > top - 13:
                half = (ends[k + 1] - ends[k]) / 2
                for j in range(len(roots)):
                    at = ends[k] + half * (1 + roots[j])
                    height = _value(nodes, powers, pieces[k], points[i] + at) - top
                    height += shape * (at - math.expm1(min(at, 600.0)))
                    total += half * weights[j] * math.exp(min(height, 300.0))
        averages[i] = top + math.log(total + 1e-300)
    return averages
