"""The tail of a sum of gamma-Poisson counts with whole weights, by inverting its generating function."""

import math

import numpy as np

from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.roots import bracketed_root

_MOST_NODES = 1 << 20
_TRUNCATED_NODES = 1 << 16
_NEGLIGIBLE = 22.0


def log_upper_tail(weights: Floats, means: Floats, scales: Floats, threshold: int) -> Estimate:
    """ln P(Σ weight · count ≥ threshold). The smaller of the two tails is computed directly."""
    order = np.argsort(-means * (1 + scales))
    weights, means, scales = weights[order], means[order], np.maximum(scales[order], 1e-30)
    if threshold > weights @ means:
        return _Sum(weights, means, scales).log_tail(threshold)
    return log_complement(_Sum(-weights, means, scales).log_tail(1 - threshold))


def log_complement(log_p: Estimate) -> Estimate:
    """ln(1 - p)."""
    probability = max(math.exp(log_p), 1e-300)
    return Estimate(math.log1p(-probability), log_p.error * probability / (1 - probability))


class _Sum:
    def __init__(self, weights: Floats, means: Floats, scales: Floats) -> None:
        self._weights, self._shapes, self._scales = weights, means / scales, scales
        self._pole = float(np.min(np.log1p(1 / scales) / weights)) if weights[0] > 0 else 30.0

    def _cumulant(self, tilt: float) -> float:
        return -float(self._shapes @ np.log1p(-self._scales * np.expm1(self._weights * tilt)))

    def _tilted_scales(self, tilt: float) -> Floats:
        exponents = self._weights * tilt
        return np.asarray(self._scales * np.exp(exponents) / (1 - self._scales * np.expm1(exponents)))

    def log_tail(self, threshold: int) -> Estimate:
        """The trapezoid rule on a circle through the saddle point, whose only error is aliasing."""

        if threshold == 0:
            return Estimate(self._cumulant(1e3), 1e-14)  # With negative weights: no count at all.

        def tilt_at(logit: float) -> float:
            return self._pole / (1 + math.exp(-logit))

        def surplus(logit: float) -> float:
            tilt = tilt_at(logit)
            mean = (self._weights * self._shapes) @ self._tilted_scales(tilt)
            return math.asinh(mean - threshold - 1 / math.expm1(tilt))

        tilt = tilt_at(bracketed_root(surplus, -60.0, 30.0, 1e-3))
        tilted = self._tilted_scales(tilt)
        height = self._cumulant(tilt) - tilt * threshold
        spread = math.sqrt((self._weights**2 * self._shapes) @ (tilted * (1 + tilted)) + 1 / tilt**2)
        # Chernoff's bound at other tilts says how far away the aliases must be.
        floor = height - math.log1p(3 * tilt * spread) - _NEGLIGIBLE
        period = 16.0
        for room in (-tilt, self._pole - tilt):
            others = tilt + math.copysign(1, room) * np.minimum(
                np.array([3, 7, 20]) / spread, abs(room) * np.array([0.6, 0.8, 0.95])
            )
            period = max(
                period, min((self._cumulant(t) - t * threshold - floor) / abs(t - tilt) for t in others)
            )
        count = 2 * math.ceil(period / 2) + 1
        exact = count <= 2 * _MOST_NODES
        nodes = np.arange(count // 2 + 1 if exact else _TRUNCATED_NODES)
        nodes, terms = self._terms(nodes, count, tilt, tilted, threshold)
        if exact:
            total, error = float(terms.sum()), 1e-8
        else:
            # So wide a sum is smooth: filter out the structure of single counts, and quote its size.
            total, coarser = (
                float(terms @ np.exp(-36 * (k * nodes / _TRUNCATED_NODES) ** 8)) for k in (1, 2)
            )
            error = abs(float(np.divide(coarser, total)) - 1) + abs(self._weights[0]) * tilt
        if not (total > 0 and error < 1e-2 * max(1.0, -0.1 * height)):
            raise ComputationError("the background-only p-value did not converge")
        return Estimate(height + math.log(total), error)

    def _terms(
        self, nodes: np.ndarray, count: int, tilt: float, tilted: Floats, threshold: int
    ) -> tuple[np.ndarray, Floats]:
        """The rule's terms that are not negligible. No factor exceeds one, so the wide counts go first."""
        moduli, phases = np.zeros((2, len(nodes)))
        start = 0
        while start < len(tilted):
            block = slice(start, start := start + max(1, 50_000 // len(nodes)))
            angles = (2 * math.pi / count) * (self._weights[block, None] * nodes)
            scale, falls = tilted[block, None], 2 * np.sin(0.5 * angles) ** 2
            moduli -= 0.5 * self._shapes[block] @ np.log1p(2 * falls * scale * (1 + scale))
            phases += self._shapes[block] @ np.arctan2(scale * np.sin(angles), 1 + scale * falls)
            kept = moduli > -1.5 * _NEGLIGIBLE
            nodes, moduli, phases = nodes[kept], moduli[kept], phases[kept]
        angles = (2 * math.pi / count) * nodes
        terms = np.exp(moduli + 1j * (phases - threshold * angles)) / -np.expm1(-tilt - 1j * angles)
        return nodes, terms.real * np.where(nodes, 2, 1) / count
