"""A mixture of exponential tilts of the background-only toys, as a proposal for importance sampling.

Each component tilts the data, and gives each deviate z the density exp(slope × z − precision × z²/2). The
slope may differ between the two sides of zero, because a variation whose up and down sides act alike
imitates a signal on either. One component then covers the 2^k modes that k such nuisances make.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from refprior.engines.null_test.protocol import Tangents, Toys
from refprior.numerics.arrays import Floats

# Tangents within these distances, in standard deviations, are pooled. Pooling averages out their noise, and
# keeping them apart follows separate modes, so components are made at each.
_RADII = (np.inf, 3.0, 1.5)
# Clusters at one radius end once they hold this share of the weight.
_COVERED = 0.95
# A deviate's own mean and width replace its slope if they gain this much log-likelihood. Chance does so for
# one deviate in fifty.
_SIGNIFICANT = 4.0
# With fewer effective toys than this, a mean and a width would only follow those toys.
_FEWEST = 10
# A proposal that is too narrow costs far more than one that is too wide.
_WIDENING, _NARROWEST, _STEEPEST = 1.2, 0.05, 6.0


class Components(NamedTuple):
    """In rows: each deviate's slopes above and below zero and its precision, and the tilts of the data."""

    above: Floats
    below: Floats
    precisions: Floats
    tilts: Floats

    def take(self, rows: Any) -> "Components":
        """Those at these positions, or where this mask is true."""
        return Components(*(part[rows] for part in self))

    def scaled(self, factors: Sequence[float] | Floats) -> "Components":
        """Every component times each factor, factor by factor. Deviates of another width stay as they are."""
        own = self.precisions != 1
        scales = [(np.where(own, 1.0, factor), factor) for factor in factors]
        return joined(
            *(Components(s * self.above, s * self.below, self.precisions, f * self.tilts) for s, f in scales)
        )

    def draw(self, rows: Any, rng: np.random.Generator) -> Floats:
        """One row of deviates from each of the components at these positions."""
        upper, lower = self._log_masses()
        is_above = rng.random(upper[rows].shape) < np.exp(upper - np.logaddexp(upper, lower))[rows]
        # On its side, the size of the deviate is a shifted normal one that is cut at zero.
        widths = self.precisions**-0.5
        above, below = self.above * widths, -self.below * widths
        shifts, cuts = (np.where(is_above, f(above)[rows], f(below)[rows]) for f in (np.positive, log_ndtr))
        sizes = shifts - ndtri_exp(cuts - rng.standard_exponential(shifts.shape))
        return np.asarray(np.where(is_above, sizes, -sizes) * widths[rows])

    def log_ratios(self, deviates: Floats, toys: Toys) -> Floats:
        """By [toy, component], the logarithm of the component's density over that without a tilt."""
        logs = np.maximum(deviates, 0.0) @ self.above.T + np.minimum(deviates, 0.0) @ self.below.T
        logs -= 0.5 * deviates**2 @ (self.precisions - 1).T + np.logaddexp(*self._log_masses()).sum(axis=1)
        return np.asarray(logs + toys.log_ratios(self.tilts))

    def refined(self, deviates: Floats, shares: Floats) -> "Components":
        """With the normal density of weighted toys, for the deviates that it suits significantly better.

        That follows what a tangent can't: narrow ridges, heavy tails, flat priors and discrete choices.
        ``shares`` has a row of the toys' weights for each component.
        """
        effective, means = 1 / (shares**2).sum(axis=1, keepdims=True), shares @ deviates
        squares = shares @ deviates**2
        # As if two more toys had the prior's width, which a few toys can then hardly narrow.
        variances = (effective * np.maximum(squares - means**2, 0.0) + 2) / (effective + 1)
        old = self.above * (shares @ np.maximum(deviates, 0.0)) + self.below * (
            shares @ np.minimum(deviates, 0.0)
        )
        old -= 0.5 * squares + np.logaddexp(*self._log_masses())
        better = effective * (-0.5 * (1 + np.log(variances)) - old) > _SIGNIFICANT
        better &= effective >= _FEWEST
        precisions = 1 / np.maximum(_WIDENING**2 * variances, _NARROWEST**2)
        above, below = (np.where(better, means * precisions, slopes) for slopes in (self.above, self.below))
        return Components(above, below, np.where(better, precisions, 1.0), self.tilts)

    def bent(self, secants: Floats, masses: Floats) -> "Components":
        """With the mean secants of each component's toys as slopes, except on the side of a strong pull."""
        above, below = masses / masses.sum(axis=1, keepdims=True) @ secants.clip(-_STEEPEST, _STEEPEST)
        return self._replace(
            above=np.where(self.above > 1, self.above, above),
            below=np.where(self.below < -1, self.below, below),
        )

    def _log_masses(self) -> tuple[Floats, Floats]:
        widths = self.precisions**-0.5
        upper, lower = (
            0.5 * x**2 + log_ndtr(x) + np.log(widths) for x in (self.above * widths, -self.below * widths)
        )
        return upper, lower


def joined(*parts: Components) -> Components:
    """All the components, in order."""
    return Components(*map(np.concatenate, zip(*parts, strict=True)))


def components_of(tangents: Tangents, weights: Floats, metric: Floats) -> tuple[Components, Floats]:
    """Weighted means of clusters of tangents, found by the leader algorithm, and the weights in each."""
    points = np.hstack([tangents.slopes, tangents.tilts * metric])
    squares = np.einsum("ij,ij->i", points, points)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0.0))
    clusters: dict[bytes, Floats] = {}
    for radius in _RADII:
        pending, near = weights.copy(), distances < radius
        while pending.sum() > (1 - _COVERED) * weights.sum():
            members = near[np.argmax(near @ pending)]
            clusters[members.tobytes()] = members * weights
            pending[members] = 0.0
    masses = np.array(list(clusters.values()))
    shares = masses / masses.sum(axis=1, keepdims=True)
    # A side on which a cluster has next to no members takes the slope of the other.
    sides = [(tangents.deviates * sign > 0) + 0.02 for sign in (1, -1)]
    above, below = (shares @ (side * tangents.slopes) / (shares @ side) for side in sides)
    return Components(above, below, np.ones(above.shape), shares @ tangents.tilts), masses
