"""The density of draws in a plane, as a mixture of normal ones.

The mixture is fitted by expectation–maximisation (Dempster, Laird and Rubin, J. R. Stat. Soc. B 39, 1), and
grows for as long as it predicts draws that it has not seen. One component gives the smooth ellipses of a
normal posterior, and many follow several peaks or a thin ring.
"""

import math

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.jackknife import with_bias

_SIZES = (1, 2, 3, 5, 8, 12, 18, 27, 40)
_ITERATIONS, _REFITS = 80, 12
# In mean log density.
_SETTLED = 5e-5
# Each component is given this many draws with the others' mean shape, so that none collapses on a point.
_SHRINKAGE = 2.0


class PlaneDensity:
    """From draws by [batch, draw, axis]. The batches must be nearly independent."""

    def __init__(self, batches: Floats, rng: np.random.Generator) -> None:
        draws = np.concatenate(batches)
        self._mean = draws.mean(axis=0)
        self._whitening = np.linalg.inv(np.linalg.cholesky(np.cov(draws.T))).T
        terms = self._terms(draws).reshape(6, len(batches), -1)
        seen, unseen, every = (
            terms[:, first::step].reshape(6, -1) for first, step in ((0, 2), (1, 2), (0, 1))
        )
        fits, scores = [], []
        for size in _SIZES:
            fits.append(_fitted(seen, _seeded(seen, size, rng), _ITERATIONS))
            scores.append(_shares(fits[-1], unseen)[1].mean())
            if len(fits) > np.argmax(scores) + 2:
                break
        # A simpler mixture is as good if it loses less than one more component would gain by chance.
        best = int(np.argmax(np.array(scores) > max(scores) - 6 / unseen.shape[1]))
        other = best + 1 if best + 1 < len(fits) else best - 1
        central, self._other = (
            _fitted(every, _shares(fits[k], every)[0], _ITERATIONS) for k in (best, other)
        )
        parts = (np.delete(terms, batch, axis=1).reshape(6, -1) for batch in range(len(batches)))
        self._fits = [central, *(_fitted(own, _shares(central, own)[0], _REFITS) for own in parts)]

    def _terms(self, points: Floats) -> Floats:
        x, y = ((points - self._mean) @ self._whitening).T
        return np.array([np.ones(x.size), x, y, x * x, x * y, y * y])

    def __call__(self, points: Floats) -> Floats:
        """The logarithm by [jackknife replica, point], up to a constant.

        The replicas' spread includes the change from a mixture of another size, as the error of smoothing.
        """
        terms = self._terms(points)
        logs = np.array([_shares(fit, terms)[1] for fit in self._fits])
        return with_bias(logs, _shares(self._other, terms)[1] - logs[0])


def _shares(coefficients: Floats, terms: Floats) -> tuple[Floats, Floats]:
    """Each component's share of each point, and the log density. A component's is linear in the terms."""
    logs = coefficients @ terms
    top = logs.max(axis=0)
    shares = np.exp(np.maximum(logs - top, -60.0))
    total = shares.sum(axis=0)
    return shares / total, top + np.log(total)


def _seeded(terms: Floats, size: int, rng: np.random.Generator) -> Floats:
    """First shares, by the nearest of centres that k-means++ picks (Arthur and Vassilvitskii, SODA 2007)."""
    points, distances = terms[1:3], []
    nearest = np.ones(points.shape[1])
    for _ in range(size):
        centre = points[:, rng.choice(nearest.size, p=nearest / nearest.sum()), None]
        distances.append(((points - centre) ** 2).sum(axis=0))
        nearest = np.min(distances, axis=0) + 1e-300
    return np.asarray(1.0 * (np.argmin(distances, axis=0) == np.arange(size)[:, None]))


def _fitted(terms: Floats, shares: Floats, iterations: int) -> Floats:
    """The coefficients of the terms in each component's log density."""
    before = -math.inf
    for _ in range(iterations):
        counts, *sums = terms @ shares.T + 1e-100
        x, y = sums[0] / counts, sums[1] / counts
        scatter = np.array(sums[2:]) - counts * [x * x, x * y, y * y]
        pooled = scatter.sum(axis=1, keepdims=True) / counts.sum()
        xx, xy, yy = (scatter + _SHRINKAGE * pooled) / (counts + _SHRINKAGE)
        determinant = xx * yy - xy * xy
        a, b, c = yy / determinant, -xy / determinant, xx / determinant
        constant = np.log(counts / counts.sum()) - 0.5 * (
            np.log(determinant) + a * x * x + 2 * b * x * y + c * y * y
        )
        coefficients = np.column_stack([constant, a * x + b * y, b * x + c * y, -a / 2, -b, -c / 2])
        shares, logs = _shares(coefficients, terms)
        if (score := logs.mean()) < before + _SETTLED:
            break
        before = score
    return coefficients
