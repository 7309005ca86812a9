"""The coordinates in which the engine of unbinned models moves a nuisance.

There are two, both zero at the centre and of unit width: a standard normal *deviate*, in which draws
are made, and a *natural* one, in which likelihoods are nearly quadratic.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from refprior.models.priors import Free, GammaPrior, NuisancePrior
from refprior.models.priors.base import FARTHEST_DEVIATE
from refprior.numerics.arrays import Floats
from refprior.numerics.lagrange import interpolate

_TABULATED = np.linspace(-8.2, 8.2, 206)


@dataclass(frozen=True)
class Coordinate:
    """A nuisance whose natural coordinate is its deviate."""

    prior: NuisancePrior

    def at(self, natural: Floats) -> Floats:
        """The nuisance's values at natural coordinates."""
        return self.prior.at_deviates(natural)

    def natural(self, deviates: Floats) -> Floats:
        """The natural coordinates that have the deviates' cumulative probabilities."""
        return deviates

    def at_deviates(self, deviates: Floats) -> Floats:
        """The nuisance's values at deviates."""
        return self.at(self.natural(deviates))

    def penalty(self, natural: Floats) -> tuple[Floats, Floats, Floats]:
        """Minus the log density of the natural coordinate, zero at the centre, and its two derivatives."""
        return natural**2 / 2, natural, np.ones_like(natural)


@dataclass(frozen=True)
class Logarithmic(Coordinate):
    """Under a gamma prior the natural coordinate is √shape × ln(value / mean)."""

    prior: GammaPrior

    def at(self, natural: Floats) -> Floats:
        shape = self.prior.shape
        mean = shape / self.prior.rate
        if self.prior.centre is not None and math.isclose(self.prior.centre, mean, rel_tol=1e-15):
            mean = self.prior.centre  # As the user gave it, without rounding.
        return mean * np.exp(np.minimum(natural / math.sqrt(shape), 300))

    def natural(self, deviates: Floats) -> Floats:
        if len(deviates) < 2 * len(_TABULATED) or self.prior.shape < 0.1 or np.abs(deviates).max() > 8:
            return self._inverted(deviates)
        return interpolate(_TABULATED, self._table(), deviates)

    @functools.lru_cache(maxsize=1024)  # noqa: B019
    def _table(self) -> Floats:
        """It is good to 1e-8, and many times quicker than SciPy's inverse."""
        return self._inverted(_TABULATED)

    def _inverted(self, deviates: Floats) -> Floats:
        shape, root = self.prior.shape, math.sqrt(self.prior.shape)
        # The cube root is then normal to rounding (Wilson and Hilferty), and SciPy's inverse is less precise.
        if shape > 1e5:
            return np.asarray(
                3 * root * np.log1p(np.maximum(deviates / (3 * root), -0.999) - 1 / (9 * shape))
            )
        natural = root * np.log(np.maximum(GammaPrior(shape, shape).at_deviates(deviates), 1e-200))
        if (far := np.abs(deviates) > FARTHEST_DEVIATE).any():
            # Where tails underflow, the two log densities go on falling alike.
            targets = self.penalty(natural[far])[0] + (deviates[far] ** 2 - FARTHEST_DEVIATE**2) / 2
            for _ in range(30):
                penalty, slope, _ = self.penalty(natural[far])
                natural[far] += np.minimum((targets - penalty) / slope, root)
        return np.asarray(natural)

    def penalty(self, natural: Floats) -> tuple[Floats, Floats, Floats]:
        root = math.sqrt(self.prior.shape)
        excess = np.expm1(np.minimum(natural / root, 300))
        return self.prior.shape * excess - root * natural, root * excess, excess + 1


@dataclass(frozen=True)
class Fitted(Coordinate):
    """A flat prior's nuisance, with a normal distribution of its deviate that the data suggest."""

    centre: float
    width: float

    def at(self, natural: Floats) -> Floats:
        return self.prior.at_deviates(self.centre + self.width * natural)


@dataclass(frozen=True)
class Unconstrained(Coordinate):
    """For fits: a flat prior's nuisance, which costs nothing between ``low`` and ``high``.

    The natural coordinate is linear over the prior's range and logarithmic beyond, where a yield may follow
    a far larger strength.
    """

    centre: float
    low: float
    high: float

    @property
    def ends(self) -> Floats:
        """The natural coordinates of the bounds."""
        return self.of(np.array([self.low, self.high]))

    @property
    def _unit(self) -> float:
        return float(np.ptp(self.prior.support())) / math.sqrt(12)

    def of(self, values: Floats) -> Floats:
        """The inverse of `at`."""
        return np.arcsinh((values - self.centre) / self._unit)

    def at(self, natural: Floats) -> Floats:
        return np.clip(self.centre + self._unit * np.sinh(np.minimum(natural, 300)), self.low, self.high)

    def natural(self, deviates: Floats) -> Floats:
        return self.of(self.prior.at_deviates(deviates))

    def penalty(self, natural: Floats) -> tuple[Floats, Floats, Floats]:
        zeros = np.zeros_like(natural)
        return zeros, zeros, zeros


def coordinate_of(prior: NuisancePrior, in_shape: bool = False) -> Coordinate:
    """The coordinates that suit a prior. A free parameter stays near its start until data give a range."""
    if isinstance(prior, Free):
        near = prior.on_finite_range(shun_zero=in_shape)
        return Fitted(near, near.deviate_of(prior.nominal), 1.0)
    return Logarithmic(prior) if isinstance(prior, GammaPrior) and not prior.is_cut else Coordinate(prior)


def central_value(prior: NuisancePrior) -> float:
    """The value at the origin of the coordinates: a gamma prior's mean, a free start, or the median."""
    return float(coordinate_of(prior).at(np.zeros(1))[0])
