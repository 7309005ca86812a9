"""Any continuous distribution of either generation of SciPy's, as a prior."""

import functools
import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refprior.models.priors.base import NuisancePrior, smaller_tails
from refprior.numerics.arrays import Floats

# The median, one standard deviation either way, and a point in each tail.
_LEVELS = np.array([0.01, 0.1586552539314571, 0.5, 0.8413447460685429, 0.99])


@dataclass(frozen=True)
class Distribution(NuisancePrior):
    """An object with ``logpdf``, ``support``, and ``ppf`` or ``icdf``.

    Two are equal if a few of their quantiles are.
    """

    distribution: Any = field(compare=False, repr=False)
    quantiles: tuple[float, ...]

    @classmethod
    def of(cls, distribution: Any) -> "Distribution":
        """The prior that a distribution states."""
        try:
            with np.errstate(all="ignore"):
                quantiles = np.asarray(quantile_functions(distribution)[0](_LEVELS), float)
        except (TypeError, ValueError):
            quantiles = np.empty(0)
        single = quantiles.shape == _LEVELS.shape and np.ndim(distribution.support()[0]) == 0
        return cls(distribution, tuple(quantiles.tolist()) if single else ())

    @property
    def family(self) -> str:
        """SciPy's name for it."""
        return str(
            getattr(getattr(self.distribution, "dist", None), "name", type(self.distribution).__name__)
        )

    def support(self) -> tuple[float, float]:
        low, high = self.distribution.support()
        return float(low), float(high)

    def moments(self) -> tuple[float, float]:
        """Where the tails are too heavy for a variance, the median and half the central 68% stand in."""
        return _moments(self)

    @property
    def nominal(self) -> float:
        return self.quantiles[2]

    @property
    def is_flat(self) -> bool:
        return self.family in ("loguniform", "reciprocal")

    def logpdf(self, values: ArrayLike) -> Floats:
        return np.asarray(self.distribution.logpdf(values))

    def cdf(self, values: ArrayLike) -> Floats:
        """NaN if the distribution doesn't say."""
        known = hasattr(self.distribution, "cdf")
        return np.asarray(self.distribution.cdf(values)) if known else np.full(np.shape(values), math.nan)

    def ppf(self, probabilities: ArrayLike) -> Floats:
        return np.asarray(quantile_functions(self.distribution)[0](probabilities))

    def at_deviates(self, deviates: Floats) -> Floats:
        tails, values = smaller_tails(deviates), np.empty(np.shape(deviates))
        with np.errstate(all="ignore"):
            sides = deviates < 0, ~(deviates < 0)
            for inverse, side in zip(quantile_functions(self.distribution), sides, strict=True):
                if side.any():
                    values[side] = inverse(tails[side])
        return values

    def describe(self) -> tuple[str, str]:
        low, median, high = self.ppf(np.array([0.16, 0.5, 0.84]))
        family = self.family if hasattr(self.distribution, "dist") else "user-defined"
        return family, f"median {median:.6g}, central 68% from {low:.6g} to {high:.6g}"

    def _has_valid_parameters(self) -> bool:
        return bool(self.quantiles) and self.quantiles[0] < self.quantiles[-1]


@functools.lru_cache(maxsize=256)
def _moments(prior: Distribution) -> tuple[float, float]:
    """By the trapezoid rule in the deviate, as far out as an inverse of 1 − p can see."""
    deviates = np.linspace(-8, 8, 201)
    values, weights = far_quantiles(prior, deviates), np.exp(-(deviates**2) / 2)
    with np.errstate(all="ignore"):
        mean = np.average(values, weights=weights)
        squares = weights * (values - mean) ** 2
    if squares[0] + squares[-1] < 1e-4 * squares.sum() < math.inf:
        return float(mean), math.sqrt(squares.sum() / weights.sum())
    return prior.nominal, (prior.quantiles[3] - prior.quantiles[1]) / 2


def far_quantiles(prior: NuisancePrior, deviates: Floats) -> Floats:
    """`at_deviates`, without SciPy's warnings where its inverses give out in a far tail."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return prior.at_deviates(deviates)


def quantile_functions(distribution: Any) -> tuple[Any, Any]:
    """The inverses of both tails, under the names of either generation of SciPy's distributions."""
    lower = distribution.ppf if hasattr(distribution, "ppf") else distribution.icdf
    upper = getattr(distribution, "isf", None) or getattr(distribution, "iccdf", None)
    return lower, upper or (lambda tails: lower(1 - tails))
