"""A distribution of normal deviates z that is itself normal in some of their probabilities Φ(z).

A parameter with a flat prior is linear in that probability. So a ridge that is straight in such parameters,
and bent in their deviates, is straight again. Each coordinate is drawn given the earlier ones and cut to its
range, which gives an exact density (the simulator of Geweke, Hajivassiliou and Keane).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from refprior.numerics.arrays import Floats
from refprior.numerics.importance import triangular

_EDGE = 1e-15


@dataclass(frozen=True, eq=False)
class BoxedNormal:
    """From a normal approximation to a posterior of deviates whose prior is a standard normal.

    Attributes
    ----------
    information
        Its precision, less that of the prior.
    flat
        The coordinates that are replaced by their probabilities.
    """

    centre: Floats
    information: Floats
    flat: NDArray[np.bool_]

    def tempered(self, factor: float) -> "BoxedNormal":
        """Wider: the information is divided by this factor."""
        return replace(self, information=self.information / factor)

    def draw(self, uniform: Floats) -> Floats:
        """The images of rows of points in the unit cube."""
        from scipy.special import ndtri
        from scipy.stats import truncnorm

        (centre, root), standard = self._normal, ndtri(uniform)
        for k in np.flatnonzero(self.flat):
            means = centre[k] + standard[:, :k] @ root[k, :k]
            standard[:, k] = truncnorm.ppf(uniform[:, k], -means / root[k, k], (1 - means) / root[k, k])
        points = centre + standard @ root.T
        points[:, self.flat] = ndtri(points[:, self.flat].clip(_EDGE, 1 - _EDGE))
        return np.asarray(points)

    def log_density(self, deviates: Floats) -> Floats:
        """Plus ½ ln 2π for each coordinate, as for a standard normal whose value is −½|x|²."""
        from scipy.linalg import solve_triangular
        from scipy.special import log_ndtr, ndtr

        (centre, root), flat = self._normal, self.flat
        points, widths = np.where(flat, ndtr(deviates), deviates), root.diagonal()
        standard = solve_triangular(root, (points - centre).T, lower=True).T
        # Each range's ends in standard deviations, mirrored so that the lower is the farther from the mean.
        means = (points - standard * widths)[:, flat]
        high = np.minimum(means, 1 - means) / widths[flat]
        logs = log_ndtr(high)
        kept = logs + np.log(-np.expm1(log_ndtr(high - 1 / widths[flat]) - logs))
        slopes = -np.square(deviates[:, flat]) / 2 - math.log(math.tau) / 2
        return np.asarray(
            (slopes - kept).sum(axis=1) - np.square(standard).sum(axis=1) / 2 - np.log(widths).sum()
        )

    @cached_property
    def _normal(self) -> tuple[Floats, Floats]:
        """The mean and the lower Cholesky factor of the covariance, in the new coordinates."""
        from scipy.special import ndtr

        slopes = np.where(self.flat, np.exp(-(self.centre**2) / 2) / math.sqrt(math.tau), 1.0)
        # A probability's prior has the variance 1/12.
        priors = np.where(self.flat, 12 * slopes**2, 1.0)
        values, vectors = np.linalg.eigh(self.information + np.diag(priors))
        root = triangular(slopes[:, None] * vectors / np.sqrt(np.maximum(values, priors.min())))
        return np.where(self.flat, ndtr(self.centre), self.centre), root
