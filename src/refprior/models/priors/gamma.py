"""The gamma prior, which a Poisson subsidiary measurement leaves."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from refprior.models.priors.base import NuisancePrior, moments_in_words, range_in_words, smaller_tails
from refprior.numerics.arrays import Floats


@dataclass(frozen=True)
class GammaPrior(NuisancePrior):
    """The density ``x**(shape - 1) * exp(-rate * x)``, cut to a range.

    A Poisson constraint with ``n`` subsidiary events has ``shape = n + 1``. ``centre`` is the value
    that stands for the nominal prediction: by default the mode, or the mean where ``shape < 1``.
    ``frozen_at`` is where freezing holds the parameter, if not at its centre.
    """

    shape: float
    rate: float
    low: float = 0.0
    high: float = math.inf
    centre: float | None = None
    frozen_at: float | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_moments(cls, mean: float, sd: float) -> "GammaPrior":
        """The gamma prior with this mean, which is also its centre, and this standard deviation."""
        shape = (mean / sd) ** 2
        return cls(shape, shape / mean, centre=mean)

    def support(self) -> tuple[float, float]:
        return max(self.low, 0.0), self.high

    def moments(self) -> tuple[float, float]:
        return self.shape / self.rate, math.sqrt(self.shape) / self.rate

    @property
    def nominal(self) -> float:
        if self.centre is not None:
            return self._clipped(self.centre)
        return self._clipped((self.shape - 1 if self.shape >= 1 else self.shape) / self.rate)

    @property
    def frozen_value(self) -> float:
        return self.nominal if self.frozen_at is None else self.frozen_at

    @property
    def is_cut(self) -> bool:
        """Whether the range is less than the positive numbers."""
        return self.low > 0 or self.high < math.inf

    def logpdf(self, values: ArrayLike) -> Floats:
        from scipy.special import xlogy

        # Measured from the mean, so that the terms of a narrow prior don't cancel.
        shape, mean = self.shape, self.shape / self.rate
        ratios = np.divide(values, mean)
        at_mean = shape * (math.log(shape) - 1) - math.lgamma(shape) - math.log(mean)
        if self.is_cut:
            at_mean -= math.log(max(self._masses()[1], 1e-300))
        return self._within_support(values, xlogy(shape - 1, ratios) - shape * (ratios - 1) + at_mean)

    def cdf(self, values: ArrayLike) -> Floats:
        from scipy.special import gammainc, gammaincc

        (below, inside, above), scaled = self._masses(), self.rate * np.clip(values, *self.support())
        if below < 0.5:
            return np.asarray((gammainc(self.shape, scaled) - below) / inside)
        return np.asarray(1 - (gammaincc(self.shape, scaled) - above) / inside)

    def at_deviates(self, deviates: Floats) -> Floats:
        from scipy.special import gammainccinv, gammaincinv

        (below, inside, above), tails = self._masses(), smaller_tails(deviates)
        lower = below + inside * np.where(deviates > 0, 1 - tails, tails)
        upper = above + inside * np.where(deviates > 0, tails, 1 - tails)
        values, high = np.empty_like(tails), upper < lower
        values[high] = gammainccinv(self.shape, upper[high])
        values[~high] = gammaincinv(self.shape, lower[~high])
        return np.asarray(np.clip(values / self.rate, max(self.low, 1e-300), self.high))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        values = rng.gamma(self.shape, 1 / self.rate, size)
        if (outside := (values < self.low) | (values > self.high)).any():
            values[outside] = super().draw(int(outside.sum()), rng)
        return values

    def describe(self) -> tuple[str, str]:
        cut = f", {range_in_words(*self.support())}" * self.is_cut
        return "gamma", moments_in_words(*self.moments()) + cut

    def _has_valid_parameters(self) -> bool:
        return 0 < self.shape < math.inf and 0 < self.rate < math.inf and max(self.low, 0.0) < self.high

    def _masses(self) -> tuple[float, float, float]:
        """The uncut distribution's probability below the range, inside it, and above it."""
        if not self.is_cut:
            return 0.0, 1.0, 0.0
        from scipy.special import gammainc, gammaincc

        ends = self.rate * np.array(self.support())
        lower, upper = gammainc(self.shape, ends), gammaincc(self.shape, ends)
        return lower[0], lower[1] - lower[0] if lower[0] < 0.5 else upper[0] - upper[1], upper[1]
