"""What a ladder is built for: data, and the factors of the posterior that need no sampling."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from refprior.engines.protocol import Prior, Sampling
from refprior.engines.sampled.bridging import Root
from refprior.engines.sampled.target import Target
from refprior.numerics.arrays import Curve, Floats


class Companion(Protocol):
    """Another measurement, which shares only the strength and has its own nuisances integrated out."""

    def log_likelihood(self, strengths: Floats) -> Floats:
        """ln p(its data | strength), up to a constant."""

    def information(self, strength: float) -> tuple[Floats, Floats]:
        """Values of its Fisher information, and their probabilities."""


@dataclass(frozen=True)
class Problem:
    """One posterior.

    Attributes
    ----------
    log_prior
        The prior of the strength, unless it is flat or depends on the nuisances.
    """

    target: Target
    prior: Prior
    sampling: Sampling
    companion: Companion | None = None
    log_prior: Curve | None = None

    @property
    def root(self) -> Root | None:
        """Method 1's conditional prior, where that is the prior."""
        return self._root if self.prior.is_conditional else None

    def _root(self, strength: float, information: Floats) -> Floats:
        return root_information(strength, information, self.companion)

    def other_likelihood(self, strengths: Floats) -> Floats | float:
        """The companion's log-likelihood."""
        return self.companion.log_likelihood(strengths) if self.companion else 0.0

    def known(self, strengths: Floats) -> Floats | float:
        """The logarithm of every factor that is not sampled with the nuisances."""
        return self.other_likelihood(strengths) + (self.log_prior(strengths) if self.log_prior else 0.0)


def root_information(strength: float, information: Floats, companion: Companion | None) -> Floats:
    """The root of each value of the information, with the companion's added; never quite zero."""
    if companion is None:
        return np.sqrt(np.maximum(information, 1e-200))
    values, weights = companion.information(strength)
    return np.sqrt(np.maximum(information[:, None] + np.ravel(values), 1e-200)) @ np.ravel(weights)
