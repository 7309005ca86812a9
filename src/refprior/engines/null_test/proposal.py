"""A mixture of exponential tilts of the background-only toys, as a proposal for importance sampling.

Each component tilts the data, and multiplies the density of each deviate z by exp(slope × z). The slope may
differ between the two sides of zero, because a variation whose up and down sides act alike imitates a signal
on either. One component then covers the 2^k modes that k such nuisances make.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from refprior.engines.null_test.protocol import Tangents, Toys
from refprior.numerics.arrays import Floats

# Tangents within these distances, in standard deviations, are pooled. Pooling averages out their noise, and
# keeping them apart follows separate modes, so components are made at each.
_RADII = (np.inf, 3.0, 1.5)


class Components(NamedTuple):
    """In rows: the slopes above and below zero for each deviate, and the tilts of the data."""

    above: Floats
    below: Floats
    tilts: Floats

    def take(self, rows: Floats) -> "Components":
        """Those at these positions, or where this mask is true."""
        return Components(*(part[rows] for part in self))

    def scaled(self, factors: Sequence[float] | Floats) -> "Components":
        """Every component times each factor, factor by factor."""
        return Components(*(np.concatenate([factor * part for factor in factors]) for part in self))

    def draw(self, rng: np.random.Generator) -> Floats:
        """One row of deviates from each component."""
        upper, lower = self._log_masses()
        is_above = np.log(rng.random(upper.shape)) < upper - np.logaddexp(upper, lower)
        # On its side, the size of the deviate is a shifted normal one that is cut at zero.
        shifts = np.where(is_above, self.above, -self.below)
        sizes = shifts - ndtri_exp(log_ndtr(shifts) - rng.standard_exponential(shifts.shape))
        return np.where(is_above, sizes, -sizes)

    def log_ratios(self, deviates: Floats, toys: Toys) -> Floats:
        """By [toy, component], the logarithm of the component's density over that without a tilt."""
        exponents = np.maximum(deviates, 0.0) @ self.above.T + np.minimum(deviates, 0.0) @ self.below.T
        return np.asarray(
            exponents - np.logaddexp(*self._log_masses()).sum(axis=1) + toys.log_ratios(self.tilts)
        )

    def _log_masses(self) -> tuple[Floats, Floats]:
        return 0.5 * self.above**2 + log_ndtr(self.above), 0.5 * self.below**2 + log_ndtr(-self.below)


def joined(*parts: Components) -> Components:
    """All the components, in order."""
    return Components(*map(np.concatenate, zip(*parts, strict=True)))


def components_of(tangents: Tangents, weights: Floats, metric: Floats) -> tuple[Components, Floats]:
    """Weighted means of clusters of tangents, found by the leader algorithm, and the clusters' weights."""
    points = np.hstack([tangents.slopes, tangents.tilts * metric])
    squares = np.einsum("ij,ij->i", points, points)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0.0))
    clusters: dict[bytes, Floats] = {}
    for radius in _RADII:
        pending = np.ones(len(points), bool)
        while pending.any():
            members = distances[np.argmax(np.where(pending, weights, -1.0))] < radius
            clusters[members.tobytes()] = members * weights
            pending &= ~members
    masses = np.array(list(clusters.values()))
    shares = masses / masses.sum(axis=1, keepdims=True)
    # A side on which a cluster has next to no members takes the slope of the other.
    sides = [(tangents.deviates * sign > 0) + 0.02 for sign in (1, -1)]
    above, below = (shares @ (side * tangents.slopes) / (shares @ side) for side in sides)
    return Components(above, below, shares @ tangents.tilts), masses.sum(axis=1)
