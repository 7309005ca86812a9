"""Priors that state only where a parameter may lie: in a range, anywhere, at one value, or among a few."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from refprior.errors import InputError
from refprior.models.priors.base import NuisancePrior, range_in_words, smaller_tails
from refprior.numerics.arrays import Floats


@dataclass(frozen=True)
class Uniform(NuisancePrior):
    """A proper flat prior that is part of the evidence, on a finite range."""

    low: float
    high: float

    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def moments(self) -> tuple[float, float]:
        return self.nominal, (self.high - self.low) / math.sqrt(12)

    @property
    def nominal(self) -> float:
        return (self.low + self.high) / 2

    @property
    def is_flat(self) -> bool:
        return True

    def logpdf(self, values: ArrayLike) -> Floats:
        return self._within_support(values, -math.log(self.high - self.low))

    def cdf(self, values: ArrayLike) -> Floats:
        return np.asarray(np.clip(np.subtract(values, self.low) / (self.high - self.low), 0, 1))

    def at_deviates(self, deviates: Floats) -> Floats:
        inside = (self.high - self.low) * smaller_tails(deviates)
        return np.where(deviates < 0, self.low + inside, self.high - inside)

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(self.low, self.high, size)

    def describe(self) -> tuple[str, str]:
        return "uniform", range_in_words(self.low, self.high)

    def _has_valid_parameters(self) -> bool:
        return self.low < self.high


@dataclass(frozen=True)
class Free(NuisancePrior):
    """A parameter that only the data constrain, with prior ``x**power`` on a range.

    By default it is a normalisation, whose power is −1/2 under the reference priors and 0 under the flat one.
    If the range includes negative values it is signed, and flat on that range. A negative start makes the
    default range the whole line.
    In place of a signed parameter's prior, the default range becomes the whole line, unless ``keeps_range``.
    Searches move a signed parameter by half its start at first, or by ``step`` if that is more.
    If it ``allows_deficit``, it may make a parametric shape's yield negative, though never the total density.
    """

    start: float = 1.0
    low: float = 0.0
    high: float = math.inf
    power: float | None = None
    step: float = field(default=0.0, compare=False, repr=False)
    keeps_range: bool = field(default=False, compare=False, repr=False)
    allows_deficit: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        if self.start < 0 and (self.low, self.high) == (0, math.inf):
            object.__setattr__(self, "low", -math.inf)
        if self.low < 0 and self.power is None:
            object.__setattr__(self, "power", 0.0)

    def exponent(self, flat: bool = False) -> float:
        """The power, given whether the strength's prior is the flat one."""
        return self.power if self.power is not None else 0.0 if flat else -0.5

    def under(self, flat: bool) -> "Free":
        """This prior with its power settled."""
        return replace(self, power=self.exponent(flat))

    def deviate_of(self, value: float, farthest: float = 4.0) -> float:
        """The inverse of `at_deviates`, kept off the ends of the range."""
        from scipy.special import ndtri

        return float(np.clip(ndtri(self.cdf(value)), -farthest, farthest))

    def on_finite_range(self, below: int = 0, above: int = 0, shun_zero: bool = False) -> "Free":
        """The same density about the start, on a range that has quantiles and widens with each step.

        Without steps its median is near the start. With ``shun_zero``, an endless positive range takes three
        steps to reach zero, where a parameter such as a width makes no sense.
        """
        (low, high), start = self.support(), self.nominal
        if self.has_quantiles:
            return self
        if low < 0:
            unit = max(abs(start) / 2, self.step) or 1.0
            low = low if math.isfinite(low) else start - unit * 2.0**below
            return replace(self, low=low, high=high if math.isfinite(high) else start + unit * 2.0**above)
        start = start or min(1.0, high / 2)
        if low == 0 and (self.exponent() <= -1 or (shun_zero and below < 3)):
            low = start / 4.0 ** (below + 1)
        return replace(self, low=low, high=high if math.isfinite(high) else start * 4.0 ** (above + 1))

    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def moments(self) -> tuple[float, float]:
        return math.nan, math.nan

    @property
    def nominal(self) -> float:
        return self._clipped(self.start)

    @property
    def is_proper(self) -> bool:
        return False

    @property
    def is_flat(self) -> bool:
        return True

    @property
    def has_quantiles(self) -> bool:
        """Whether the density has a finite integral over the range."""
        low, high = self.support()
        return math.isfinite(high - low) and (low > 0 or self.exponent() > -1)

    def logpdf(self, values: ArrayLike) -> Floats:
        from scipy.special import xlogy

        return self._within_support(values, xlogy(self.exponent(), values))

    def cdf(self, values: ArrayLike) -> Floats:
        from scipy.special import boxcox

        inside, order = np.clip(values, *self.support()), self.exponent() + 1
        return self._integral().cdf(inside if order == 1 else boxcox(inside / self.high, order))

    def at_deviates(self, deviates: Floats) -> Floats:
        from scipy.special import inv_boxcox, log_ndtr

        integrals, order = self._integral().at_deviates(deviates), self.exponent() + 1
        if order == 1:
            return integrals
        if self.support()[0] == 0:  # The general formula would round the lower tail away.
            return np.asarray(self.high * np.exp(np.maximum(log_ndtr(deviates) / order, -600)))
        return np.asarray(np.clip(self.high * inv_boxcox(integrals, order), *self.support()))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        raise InputError(f"{self} is not a proper prior")

    def describe(self) -> tuple[str, str]:
        form = {0: "flat", -0.5: "1/√k"}.get(self.exponent(), f"k^{self.exponent():g}")
        return "free", f"{form}, {range_in_words(*self.support())}"

    def _has_valid_parameters(self) -> bool:
        return math.isfinite(self.exponent()) and self.low < self.high and (self.low >= 0 or not self.power)

    def _integral(self) -> Uniform:
        """The distribution of the density's integral, which is the parameter's Box–Cox transform."""
        from scipy.special import boxcox

        if not self.has_quantiles:
            raise InputError(f"{self} is not a proper prior")
        (low, high), order = self.support(), self.exponent() + 1
        return Uniform(low, high) if order == 1 else Uniform(float(boxcox(low / high, order)), 0.0)


def refuse_free(names: Sequence[str]) -> None:
    """Raise `InputError` for any free parameters, where all nuisances must be drawn from their priors."""
    if names:
        raise InputError(
            f"{names[0]!r}: a free parameter has no prior to draw from; give it a prior or freeze it"
        )


@dataclass(frozen=True)
class Fixed(NuisancePrior):
    """A parameter held at a value."""

    value: float

    def support(self) -> tuple[float, float]:
        return self.value, self.value

    def moments(self) -> tuple[float, float]:
        return self.value, 0.0

    def logpdf(self, values: ArrayLike) -> Floats:
        return self._within_support(values, 0.0)

    def cdf(self, values: ArrayLike) -> Floats:
        return np.where(np.less(values, self.value), 0.0, 1.0)

    def at_deviates(self, deviates: Floats) -> Floats:
        return np.full(np.shape(deviates), float(self.value))

    def describe(self) -> tuple[str, str]:
        return "fixed", f"{self.value:.6g}"

    def _has_valid_parameters(self) -> bool:
        return True


@dataclass(frozen=True)
class Choice(NuisancePrior):
    """The index of one of ``size`` equally likely alternatives, such as the members of an ensemble."""

    size: int

    def support(self) -> tuple[float, float]:
        return 0, self.size

    def moments(self) -> tuple[float, float]:
        return (self.size - 1) / 2, self.size / math.sqrt(12)

    @property
    def nominal(self) -> float:
        return 0.0

    def logpdf(self, values: ArrayLike) -> Floats:
        return self._within_support(values, -math.log(self.size))

    def cdf(self, values: ArrayLike) -> Floats:
        return np.asarray(np.clip((np.floor(values) + 1) / self.size, 0, 1))

    def at_deviates(self, deviates: Floats) -> Floats:
        return np.minimum(np.floor(Uniform(0, self.size).at_deviates(deviates)), self.size - 1)

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        return rng.integers(self.size, size=size).astype(float)

    def describe(self) -> tuple[str, str]:
        return "discrete", f"one of {self.size} equally likely predictions"

    def _has_valid_parameters(self) -> bool:
        return self.size > 0
