"""What quadrature and sampling both deliver."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from refprior.numerics.arrays import Floats

BATCHES = 16
"""The independent batches of draws behind every sampled result."""
_STRATA_PER_E_FOLD, _OUTERMOST_STRATUM = 10, 40


class Integral(ABC):
    """The likelihood of some events as a function of the strength alone.

    Attributes
    ----------
    accuracy, replicas, diagnostics
        As for `Marginal`.
    """

    accuracy: float
    replicas: Sequence["Integral"] = ()
    diagnostics: Mapping[str, float] = MappingProxyType({})

    @abstractmethod
    def log_likelihood(self, strengths: Floats) -> Floats:
        """The logarithm of the likelihood's mean over the nuisances' priors, up to a constant."""

    @abstractmethod
    def log_weighted(self, strengths: Floats) -> Floats:
        """The same for the likelihood times the square root of the conditional information."""

    def log_root_information(self, strengths: Floats) -> Floats:
        """The logarithm of that root's mean over the nuisances, given the events."""
        return self.log_weighted(strengths) - self.log_likelihood(strengths)

    @abstractmethod
    def root_distribution(self, strength: float) -> tuple[Floats, Floats]:
        """A few values of that root, in units of its mean, and their probabilities given the events."""


def stratified(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A distribution of positive values, with those within 10% of each other merged at their mean.

    That changes the mean of √(constant + value²) by at most 1e-4.
    """
    values, weights = values[weights > 0], weights[weights > 0] / weights.sum()
    values = np.maximum(values, 1e-300)
    strata = np.round(_STRATA_PER_E_FOLD * (np.log(values) - np.log(weights @ values)))
    strata = strata.clip(-_OUTERMOST_STRATUM, _OUTERMOST_STRATUM).astype(np.int64) + _OUTERMOST_STRATUM
    masses, sums = np.bincount(strata, weights), np.bincount(strata, weights * values)
    kept = (masses > 1e-9) | (sums > 1e-9 * sums.sum())
    return sums[kept] / masses[kept], masses[kept]
