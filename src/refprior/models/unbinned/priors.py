"""Priors on the nuisances of unbinned models.

Each has two coordinates, both zero at the centre and of unit width: a standard normal *deviate*,
in which draws are made, and a *natural* one, in which likelihoods are nearly quadratic.
"""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.gamma import Gamma
from refprior.numerics.arrays import Floats
from refprior.numerics.lagrange import interpolate

FARTHEST_DEVIATE = 37.0
"""Beyond this a normal tail probability underflows."""

_TABULATED = np.linspace(-8.2, 8.2, 206)


class NuisancePrior:
    """A proper prior on one nuisance. Unless overridden, the two coordinates coincide."""

    @property
    def is_flat(self) -> bool:
        """Whether it states only a range, so that its centre is no prediction."""
        return False

    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation; NaN for a flat prior."""
        weights = np.exp(-(_TABULATED**2) / 2)
        values = self.at(self.natural(_TABULATED)) + (math.nan if self.is_flat else 0)
        mean = float(np.average(values, weights=weights))
        return mean, math.sqrt(np.average((values - mean) ** 2, weights=weights))

    def at(self, natural: Floats) -> Floats:
        """The nuisance's values at natural coordinates."""
        raise NotImplementedError

    def natural(self, deviates: Floats) -> Floats:
        """The natural coordinates that have the deviates' cumulative probabilities."""
        return deviates

    def penalty(self, natural: Floats) -> tuple[Floats, Floats, Floats]:
        """Minus the log density of the natural coordinate, zero at the centre, and its two derivatives."""
        return natural**2 / 2, natural, np.ones_like(natural)


@dataclass(frozen=True)
class Normal(NuisancePrior):
    """A normal prior."""

    mean: float
    sd: float

    def at(self, natural: Floats) -> Floats:
        return self.mean + self.sd * natural


@dataclass(frozen=True)
class LogNormal(NuisancePrior):
    """A prior under which the logarithm is normal, with standard deviation ``spread``."""

    median: float
    spread: float

    def at(self, natural: Floats) -> Floats:
        return self.median * np.exp(np.minimum(self.spread * natural, 300))


@dataclass(frozen=True)
class Uniform(NuisancePrior):
    """A flat prior between two ends."""

    low: float
    high: float

    @property
    def is_flat(self) -> bool:
        return True

    def at(self, natural: Floats) -> Floats:
        from scipy.special import ndtr

        inside = (self.high - self.low) * ndtr(-np.abs(natural))
        return np.asarray(np.where(natural < 0, self.low + inside, self.high - inside))


@dataclass(frozen=True)
class GammaPrior(NuisancePrior):
    """A gamma prior; its natural coordinate is proportional to the logarithm."""

    mean: float
    shape: float

    def at(self, natural: Floats) -> Floats:
        return self.mean * np.exp(np.minimum(natural / math.sqrt(self.shape), 300))

    def natural(self, deviates: Floats) -> Floats:
        if len(deviates) < 2 * len(_TABULATED) or self.shape < 0.1 or np.abs(deviates).max() > 8:
            return self._inverted(deviates)
        return interpolate(_TABULATED, self._table(), deviates)

    @functools.lru_cache(maxsize=1024)  # noqa: B019
    def _table(self) -> Floats:
        """It is good to 1e-8, and many times quicker than SciPy's inverse."""
        return self._inverted(_TABULATED)

    def _inverted(self, deviates: Floats) -> Floats:
        from scipy.special import gammainccinv, gammaincinv, ndtr

        root = math.sqrt(self.shape)
        if self.shape > 1e5:  # The cube root is normal to rounding, and SciPy's inverse is not that precise.
            return np.asarray(
                3 * root * np.log1p(np.maximum(deviates / (3 * root), -0.999) - 1 / (9 * self.shape))
            )
        tails, upper = ndtr(-np.minimum(np.abs(deviates), FARTHEST_DEVIATE)), deviates > 0
        values = np.empty_like(tails)
        values[upper] = gammainccinv(self.shape, tails[upper])
        values[~upper] = gammaincinv(self.shape, tails[~upper])
        natural = root * np.log(np.maximum(values / self.shape, 1e-200))
        if (far := np.abs(deviates) > FARTHEST_DEVIATE).any():
            # Where tails underflow, the two log densities go on falling alike.
            targets = self.penalty(natural[far])[0] + (deviates[far] ** 2 - FARTHEST_DEVIATE**2) / 2
            for _ in range(30):
                penalty, slope, _ = self.penalty(natural[far])
                natural[far] += np.minimum((targets - penalty) / slope, root)
        return np.asarray(natural)

    def penalty(self, natural: Floats) -> tuple[Floats, Floats, Floats]:
        root = math.sqrt(self.shape)
        excess = np.expm1(np.minimum(natural / root, 300))
        return self.shape * excess - root * natural, root * excess, excess + 1


@dataclass(frozen=True)
class Quantiles(NuisancePrior):
    """Any distribution with SciPy's methods. Two are equal if a few of their quantiles are."""

    distribution: Any = field(compare=False, repr=False)
    quantiles: tuple[float, ...]

    @property
    def is_flat(self) -> bool:
        return _family(self.distribution) in ("loguniform", "reciprocal", "Uniform")

    def at(self, natural: Floats) -> Floats:
        from scipy.special import ndtr

        tails = ndtr(-np.minimum(np.abs(natural), FARTHEST_DEVIATE))
        with np.errstate(all="ignore"):
            lower, upper = quantile_functions(self.distribution)
            return np.asarray(np.where(natural < 0, lower(tails), upper(tails)))


@dataclass(frozen=True)
class Fitted(NuisancePrior):
    """A flat prior's nuisance, with a normal distribution of its deviate that the data suggest."""

    flat: NuisancePrior
    centre: float
    width: float

    def at(self, natural: Floats) -> Floats:
        return self.flat.at(self.centre + self.width * natural)


def _family(distribution: Any) -> str:
    return str(getattr(getattr(distribution, "dist", None), "name", type(distribution).__name__))


def quantile_functions(distribution: Any) -> tuple[Any, Any]:
    """The inverses of both tails, under the names of either generation of SciPy's distributions."""
    if hasattr(distribution, "icdf"):
        return distribution.icdf, distribution.iccdf
    return distribution.ppf, distribution.isf


def as_prior(value: Any, name: str) -> NuisancePrior | float:
    """The prior that a user's value states, or the number if it is known exactly."""
    if isinstance(value, NuisancePrior):
        return value
    if isinstance(value, Gamma):
        if value.mean.size != 1:
            raise InputError(
                f"{name} has {value.mean.size} values; give one, and each category its own model"
            )
        mean, shape = value.mean.item(), value.shape.item()
        return GammaPrior(mean, shape) if math.isfinite(shape) else mean
    if isinstance(value, int | float | np.number) and math.isfinite(value):
        return float(value)
    if hasattr(value, "pdf") and (hasattr(value, "ppf") or hasattr(value, "icdf")):
        return _from_distribution(value, name)
    raise InputError(
        f"{name} is {value!r:.80}; give a finite number, a refprior.Gamma or a continuous SciPy distribution"
    )


def _from_distribution(distribution: Any, name: str) -> NuisancePrior:
    try:
        with np.errstate(all="ignore"):
            levels = np.array([0.01, 0.1586552539314571, 0.5, 0.8413447460685429, 0.99])
            quantiles = np.asarray(quantile_functions(distribution)[0](levels), float)
    except (TypeError, ValueError):
        quantiles = np.empty(0)
    if quantiles.shape != (5,) or not (np.diff(quantiles) > 0).all():
        raise InputError(f"the prior of {name} has no quantiles; give one distribution with valid parameters")
    family = _family(distribution)
    if family == "norm":
        return Normal(float(quantiles[2]), float(distribution.std()))
    if family == "lognorm" and distribution.support()[0] == 0:
        return LogNormal(float(quantiles[2]), math.log(quantiles[3] / quantiles[2]))
    if family == "uniform":
        return Uniform(*map(float, distribution.support()))
    return Quantiles(distribution, tuple(quantiles.tolist()))
