"""The coordinates in which the engine of unbinned models moves a nuisance.

There are two, both zero at the centre and of unit width: a standard normal *deviate*, in which draws
are made, and a *natural* one, in which likelihoods are nearly quadratic.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from refprior.models.priors import Free, GammaPrior, Normal, NuisancePrior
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
        return _poisson_penalty(natural, math.sqrt(self.prior.shape))


@dataclass(frozen=True)
class Fitted(Coordinate):
    """A flat prior's nuisance, with a normal distribution of its deviate that the data suggest."""

    centre: float
    width: float

    def at(self, natural: Floats) -> Floats:
        return self.prior.at_deviates(self.centre + self.width * natural)


@dataclass(frozen=True)
class Measured(Coordinate):
    """For fits: a prior read as an auxiliary measurement that favours ``centre``, the origin.

    Unless the kind of prior says otherwise, it is the deviate that is measured, with unit error.
    """

    centre: float

    @property
    def ends(self) -> Floats:
        """The natural coordinates of the bounds."""
        return self.of(np.array(self.prior.support()))

    def of(self, values: Floats) -> Floats:
        """The inverse of `at`."""
        from scipy.special import ndtri

        return np.asarray(ndtri(self.prior.cdf(values)) - self._offset)

    def at(self, natural: Floats) -> Floats:
        return self.prior.at_deviates(natural + self._offset)

    def natural(self, deviates: Floats) -> Floats:
        return deviates - self._offset

    @functools.cached_property
    def _offset(self) -> float:
        from scipy.special import ndtri

        return float(np.clip(ndtri(self.prior.cdf(self.centre)), -8, 8))


@dataclass(frozen=True)
class NormalMeasured(Measured):
    """The range only bounds the nuisance, as in RooFit. The measurement's result may lie outside it."""

    prior: Normal

    def of(self, values: Floats) -> Floats:
        return (values - self._origin) / self.prior.sd

    def at(self, natural: Floats) -> Floats:
        return np.clip(self._origin + self.prior.sd * natural, self.prior.low, self.prior.high)

    def natural(self, deviates: Floats) -> Floats:
        return self.of(self.prior.at_deviates(deviates))

    def penalty(self, natural: Floats) -> tuple[Floats, Floats, Floats]:
        sd, origin = self.prior.sd, (self._origin - self.centre) / self.prior.sd
        curvatures = np.where(natural + origin < 0, (sd / (self.prior.sd_below or sd)) ** 2, 1.0)
        return curvatures * natural * (natural / 2 + origin), curvatures * (natural + origin), curvatures

    @property
    def _origin(self) -> float:
        return min(max(self.centre, self.prior.low), self.prior.high)


@dataclass(frozen=True)
class PoissonMeasured(Measured):
    """A count of rate × centre. The coordinate is √count × ln(value / centre), or rate × value for none."""

    prior: GammaPrior

    def of(self, values: Floats) -> Floats:
        if not self._root:
            return self.prior.rate * values
        return self._root * np.log(np.maximum(values / self.centre, 1e-200))

    def at(self, natural: Floats) -> Floats:
        if not self._root:
            return np.clip(natural / self.prior.rate, 1e-100, self.prior.high)
        return np.clip(self.centre * np.exp(np.minimum(natural / self._root, 300)), *self.prior.support())

    def natural(self, deviates: Floats) -> Floats:
        return self.of(coordinate_of(self.prior).at_deviates(deviates))

    def penalty(self, natural: Floats) -> tuple[Floats, Floats, Floats]:
        if not (root := self._root):
            return natural, np.ones_like(natural), np.zeros_like(natural)
        return _poisson_penalty(natural, root)

    @property
    def _root(self) -> float:
        count = self.prior.rate * self.centre
        return math.sqrt(count) if count > 1e-9 else 0.0


@dataclass(frozen=True)
class Unconstrained(Measured):
    """A flat prior's nuisance, which costs nothing between ``low`` and ``high``.

    The natural coordinate is linear over the prior's range and logarithmic beyond, where a yield may follow
    a far larger strength.
    """

    low: float
    high: float

    @property
    def ends(self) -> Floats:
        return self.of(np.array([self.low, self.high]))

    @functools.cached_property
    def _unit(self) -> float:
        return float(np.ptp(self.prior.support())) / math.sqrt(12)

    def of(self, values: Floats) -> Floats:
        return np.arcsinh((values - self.centre) / self._unit)

    def at(self, natural: Floats) -> Floats:
        return np.clip(self.centre + self._unit * np.sinh(np.minimum(natural, 300)), self.low, self.high)

    def natural(self, deviates: Floats) -> Floats:
        return self.of(self.prior.at_deviates(deviates))

    def penalty(self, natural: Floats) -> tuple[Floats, Floats, Floats]:
        zeros = np.zeros_like(natural)
        return zeros, zeros, zeros


def _poisson_penalty(natural: Floats, root: float) -> tuple[Floats, Floats, Floats]:
    excess = np.expm1(np.minimum(natural / root, 300))
    return root * (root * excess - natural), root * excess, excess + 1


def measured(prior: NuisancePrior, centre: float | None) -> Measured:
    """The auxiliary measurement that a prior stands for; without a ``centre``, with its own result."""
    if isinstance(prior, Normal):
        return NormalMeasured(prior, prior.mean if centre is None else centre)
    centre = prior.nominal if centre is None else centre
    return PoissonMeasured(prior, centre) if isinstance(prior, GammaPrior) else Measured(prior, centre)


def coordinate_of(prior: NuisancePrior, in_shape: bool = False) -> Coordinate:
    """The coordinates that suit a prior. A free parameter stays near its start until data give a range."""
    if isinstance(prior, Free):
        near = prior.on_finite_range(shun_zero=in_shape)
        return Fitted(near, near.deviate_of(prior.nominal), 1.0)
    return Logarithmic(prior) if isinstance(prior, GammaPrior) and not prior.is_cut else Coordinate(prior)


def central_value(prior: NuisancePrior) -> float:
    """The value at the origin of the coordinates: a gamma prior's mean, a free start, or the median."""
    return float(coordinate_of(prior).at(np.zeros(1))[0])
