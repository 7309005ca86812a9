"""Normal and log-normal priors."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from refprior.models.priors.base import NuisancePrior, moments_in_words, range_in_words
from refprior.numerics.arrays import Floats

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Normal(NuisancePrior):
    """A normal prior, cut to a range. With ``sd_below`` it has that width below ``mean``."""

    mean: float = 0.0
    sd: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    sd_below: float | None = None

    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def moments(self) -> tuple[float, float]:
        """A lopsided prior is summarised by its peak and the mean of its two widths."""
        return self.mean, (self.sd + self._below) / 2

    @property
    def nominal(self) -> float:
        """The peak."""
        return self._clipped(self.mean)

    def logpdf(self, values: ArrayLike) -> Floats:
        offsets = np.subtract(values, self.mean)
        if self._is_plain:
            return np.asarray(-0.5 * (offsets / self.sd) ** 2 - (math.log(self.sd) + _LOG_ROOT_TWO_PI))
        pulls = offsets / np.where(offsets < 0, self._below, self.sd)
        log_norm = self._log_mass(self.high) + _LOG_ROOT_TWO_PI
        return self._within_support(values, -0.5 * pulls**2 - log_norm)

    def cdf(self, values: ArrayLike) -> Floats:
        return np.asarray(np.exp(self._log_mass(values) - self._log_mass(self.high)))

    def at_deviates(self, deviates: Floats) -> Floats:
        if self._is_plain:
            return self.mean + self.sd * deviates
        from scipy.special import log_ndtr, ndtri_exp

        # Each side of the peak is a stretch of a normal tail, which logarithms keep exact however far out.
        # A value is found from the end of the range on its own side.
        total = self._log_mass(self.high)
        below = log_ndtr(deviates) + total < self._log_mass(self.mean)
        widths, ends = np.where(below, -self._below, self.sd), np.where(below, self.low, self.high)
        inside = log_ndtr(np.where(below, deviates, -deviates)) + total - np.log(np.abs(widths))
        tails = np.minimum(np.logaddexp(log_ndtr((self.mean - ends) / widths), inside), 0.0)
        values = self.mean - widths * ndtri_exp(tails)
        return np.asarray(np.clip(values, self.low, self.high))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        if self.sd_below is not None:
            return super().draw(size, rng)
        values = rng.normal(self.mean, self.sd, size)
        if (outside := (values < self.low) | (values > self.high)).any():
            values[outside] = super().draw(int(outside.sum()), rng)
        return values

    def describe(self) -> tuple[str, str]:
        text = moments_in_words(self.mean, self.sd)
        if self.sd_below is not None:
            text = f"{self.mean:.6g} +{self.sd:.4g} −{self.sd_below:.4g}"
        cut = self.low > -math.inf or self.high < math.inf
        return "normal", text + f", {range_in_words(self.low, self.high)}" * cut

    def _has_valid_parameters(self) -> bool:
        widths = 0 < self.sd < math.inf and 0 < self._below < math.inf
        return widths and math.isfinite(self.mean) and self.low < self.high

    @property
    def _below(self) -> float:
        return self.sd if self.sd_below is None else self.sd_below

    @property
    def _is_plain(self) -> bool:
        return self.sd_below is None and self.low == -math.inf and self.high == math.inf

    def _log_mass(self, ends: ArrayLike) -> Floats:
        """ln ∫ exp(−pull²/2) dx / √2π, from the start of the range to each end."""
        start, stop = self.low - self.mean, np.clip(ends, self.low, self.high) - self.mean
        lower = _log_tail_between(np.maximum(-stop, 0) / self._below, max(-start, 0) / self._below)
        upper = _log_tail_between(max(start, 0) / self.sd, np.maximum(stop, 0) / self.sd)
        return np.asarray(np.logaddexp(lower + math.log(self._below), upper + math.log(self.sd)))


def _log_tail_between(near: Floats | float, far: Floats | float) -> Floats:
    """ln(Φ(−near) − Φ(−far)), for 0 ≤ near ≤ far."""
    from scipy.special import log_ndtr

    with np.errstate(divide="ignore", invalid="ignore"):
        logs = log_ndtr(-near) + np.log(-np.expm1(log_ndtr(-far) - log_ndtr(-near)))
    return np.where(near < far, logs, -np.inf)


@dataclass(frozen=True)
class LogNormal(NuisancePrior):
    """A prior under which the logarithm is normal, with standard deviation ``spread``, cut to a range."""

    median: float
    spread: float
    low: float = field(default=0.0, repr=False)
    high: float = field(default=math.inf, repr=False)

    @classmethod
    def from_moments(cls, mean: float, sd: float) -> "LogNormal":
        """The log-normal prior with this mean and standard deviation."""
        variance = math.log1p((sd / mean) ** 2)
        return cls(mean * math.exp(-variance / 2), math.sqrt(variance))

    def support(self) -> tuple[float, float]:
        return max(self.low, 0.0), self.high

    def moments(self) -> tuple[float, float]:
        with np.errstate(over="ignore"):
            mean = self.median * np.exp(self.spread**2 / 2)
            return float(mean), float(mean * np.sqrt(np.expm1(self.spread**2)))

    def logpdf(self, values: ArrayLike) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(values)
            return np.where(np.greater(values, 0), self._of_logarithm.logpdf(logs) - logs, -np.inf)

    def cdf(self, values: ArrayLike) -> Floats:
        with np.errstate(divide="ignore"):
            return self._of_logarithm.cdf(np.log(np.maximum(values, 0.0)))

    def at_deviates(self, deviates: Floats) -> Floats:
        if self._is_cut:
            return np.clip(np.exp(np.minimum(self._of_logarithm.at_deviates(deviates), 300)), *self.support())
        return self.median * np.exp(np.minimum(self.spread * deviates, 300))

    def describe(self) -> tuple[str, str]:
        cut = f", {range_in_words(*self.support())}" * self._is_cut
        return "log-normal", f"median {self.median:.6g}, width of the logarithm {self.spread:.4g}{cut}"

    def _has_valid_parameters(self) -> bool:
        return self.median > 0 and 0 < self.spread < math.inf and max(self.low, 0.0) < self.high

    @property
    def _is_cut(self) -> bool:
        return self.low > 0 or self.high < math.inf

    @property
    def _of_logarithm(self) -> Normal:
        low = math.log(self.low) if self.low > 0 else -math.inf
        return Normal(math.log(self.median), self.spread, low, math.log(self.high))
