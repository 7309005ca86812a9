"""What every prior on a nuisance can do. Methods that SciPy's distributions have too keep SciPy's names."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from refprior.errors import InputError
from refprior.numerics.arrays import Floats

FARTHEST_DEVIATE = 37.0
"""Beyond this a normal tail probability underflows."""


class NuisancePrior(ABC):
    """The prior of one nuisance. Subclasses are frozen dataclasses, so that equal priors compare equal."""

    @abstractmethod
    def support(self) -> tuple[float, float]:
        """The ends of the range."""

    @abstractmethod
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation before any range cuts them; NaN for a free parameter."""

    @abstractmethod
    def logpdf(self, values: ArrayLike) -> Floats:
        """The log density, which is normalised if the prior is proper."""

    @abstractmethod
    def cdf(self, values: ArrayLike) -> Floats:
        """The probability up to each value."""

    @abstractmethod
    def at_deviates(self, deviates: Floats) -> Floats:
        """The quantiles F⁻¹(Φ(z)) of standard normal deviates z, which stay precise in both tails."""

    @abstractmethod
    def describe(self) -> tuple[str, str]:
        """The family's name, and the parameters in words."""

    @abstractmethod
    def _has_valid_parameters(self) -> bool: ...

    @property
    def nominal(self) -> float:
        """The value that stands for the nominal prediction. Unless overridden, it is the median."""
        return float(self.at_deviates(np.zeros(1))[0])

    @property
    def frozen_value(self) -> float:
        """Where the parameter is held if it is frozen without a value."""
        return self.nominal

    @property
    def is_proper(self) -> bool:
        """Whether it is evidence that toys may be drawn from. A free parameter's is not, on any range."""
        return True

    @property
    def is_flat(self) -> bool:
        """Whether it states only a range, so that its centre is no prediction."""
        return False

    def ppf(self, probabilities: ArrayLike) -> Floats:
        """The values below which the prior holds these probabilities."""
        from scipy.special import ndtri

        deviates = np.clip(ndtri(np.ravel(probabilities)), -FARTHEST_DEVIATE, FARTHEST_DEVIATE)
        return self.at_deviates(deviates).reshape(np.shape(probabilities))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Independent values."""
        return self.at_deviates(rng.standard_normal(size))

    def check(self, name: str) -> None:
        """Raise `InputError`, with the parameter's name, unless this is a density."""
        if not (self._has_valid_parameters() and math.isfinite(self.nominal)):
            raise InputError(
                f"{name}: {self} is not a density; widths must be positive and the range not empty"
            )

    def _clipped(self, value: float) -> float:
        low, high = self.support()
        return min(max(value, low), high)

    def _within_support(self, values: ArrayLike, logs: ArrayLike) -> Floats:
        low, high = self.support()
        return np.where(np.less(values, low) | np.greater(values, high), -np.inf, logs)


def smaller_tails(deviates: Floats) -> Floats:
    """Φ(−|z|), the probability beyond each deviate on its own side."""
    from scipy.special import ndtr

    return np.asarray(ndtr(-np.minimum(np.abs(deviates), FARTHEST_DEVIATE)))


def moments_in_words(mean: float, sd: float) -> str:
    """A mean with its standard deviation, as results print it."""
    return f"{mean:.6g} ± {sd:.4g}"


def range_in_words(low: float, high: float) -> str:
    """A range, as results print it."""
    return f"from {low:g} to {high:g}".replace("inf", "∞")
