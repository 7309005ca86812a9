"""Maximum-likelihood fits of independent counts with gamma yields, for the background-only test.

A prior of mean m and scale s is read as a Poisson measurement. At the minimum each of a bin's yields is
m / (1 − λ s), where λ = count / mean − 1, and −ln L = count ln(1 + λ) + Σ (m / s) ln(1 − λ s). So one
equation in each bin profiles all its yields, and only the strength is left to search.
"""

import math

import numpy as np

from refprior.engines.counting.bins import MEAN, SCALE
from refprior.engines.null_test.fitter import Fits
from refprior.models.cells import from_deviates
from refprior.models.priors import GammaPrior
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.compiled import kernel

# Bins that disagree can give an uncertain signal several minima, so strengths are tried in these steps.
_STEP, _MOST_STEPS = 3.0, 40


class CountFitter:
    """A `Fitter`, whose nuisances are the uncertain backgrounds. ``yields`` is as `bin_yields` gives it."""

    one_minimum = True

    def __init__(self, yields: Floats, counts: Floats) -> None:
        self.counts, self._yields, self._uncertain = counts, yields, yields[:, 1:, SCALE] > 0
        self.null, self.best = (self.fit(counts[None], counts, start, 0.0) for start in (None, np.ones(1)))
        self.roaming = np.zeros(self._uncertain.sum())

    @property
    def quantiles(self) -> list[Curve | None]:
        pairs = self._yields[:, 1:][self._uncertain].tolist()
        return [from_deviates(GammaPrior(mean / scale, 1 / scale), mean) for mean, scale in pairs]

    def yields(self, nuisances: Floats) -> tuple[Floats, Floats]:
        parts = np.tile(self._yields[..., MEAN], (len(nuisances), 1, 1))
        parts[..., 1:][:, self._uncertain] = nuisances
        return parts[..., 0], parts[..., 1:].sum(axis=2)

    def fit(self, counts: Floats, starts: Floats, strengths: Floats | None, tolerance: float) -> Fits:
        found, parts = np.empty((2, len(counts))), np.empty((len(counts), *self._yields.shape[:2]))
        _fit_rows(self._yields, np.array(counts, float, order="C"), strengths is not None, found, parts)
        return Fits(found[0], found[1], parts[..., 1:][:, self._uncertain], parts.sum(axis=2))


@kernel(allocates=False)
def _pull(yields: Floats, count: float, strength: float, parts: Floats) -> float:
    """A bin's λ, which is infinite if nothing can give its count. Fills the fitted yields."""
    widest = strength * yields[0, SCALE]
    for k in range(1, len(yields)):
        widest = max(widest, yields[k, SCALE])
    pull, pole = 0.0 if count else -1.0, 1 / widest if widest else math.inf
    for _ in range(100):
        mean = slope = 0.0
        for k in range(len(yields)):
            factor = 1.0 if k else strength
            growth = 1 / (1 - pull * factor * yields[k, SCALE])
            parts[k] = factor * yields[k, MEAN] * growth
            mean, slope = mean + parts[k], slope + parts[k] * factor * yields[k, SCALE] * growth
        if not count:
            break
        if not mean:
            return math.inf
        # Newton's method on count / mean − 1 − λ, which is linear for one yield.
        step = (count / mean - 1 - pull) / (1 + count * slope / (mean * mean))
        if step * step * (slope + mean / (1 + pull)) < 1e-16:
            break
        pull = min(max(pull + step, -1 + 0.01 * (pull + 1)), pull + 0.99 * (pole - pull))
    return pull


@kernel(allocates=False)
def _value(yields: Floats, counts: Floats, strength: float, parts: Floats) -> float:
    """−ln L, profiled over the yields."""
    value = 0.0
    for i in range(len(counts)):
        pull = _pull(yields[i], counts[i], strength, parts[i])
        if pull == math.inf:
            return math.inf
        value += counts[i] * math.log1p(pull) if counts[i] else 0.0
        for k in range(yields.shape[1]):
            own, scale = pull * (1.0 if k else strength), yields[i, k, SCALE]
            value += yields[i, k, MEAN] * (math.log1p(-own * scale) / scale if scale else -own)
    return value


@kernel(allocates=False)
def _slope(yields: Floats, counts: Floats, strength: float, parts: Floats) -> float:
    """The derivative of `_value` in the strength."""
    slope = 0.0
    for i in range(len(counts)):
        pull = _pull(yields[i], counts[i], strength, parts[i])
        if pull == math.inf:
            return -math.inf
        slope -= pull * yields[i, 0, MEAN] / (1 - pull * strength * yields[i, 0, SCALE])
    return slope


@kernel(allocates=False)
def _best_strength(yields: Floats, counts: Floats, parts: Floats) -> float:
    """Steps down from the largest strength that any bin prefers, and solves wherever the slope turns."""
    high, least, convex = 0.0, math.inf, True
    for i in range(len(counts)):
        excess = counts[i]
        for k in range(1, yields.shape[1]):
            excess -= yields[i, k, MEAN]
        high, convex = max(high, excess / yields[i, 0, MEAN]), convex and not yields[i, 0, SCALE]
        # Below this strength the bin's likelihood is as good as linear.
        least = min(least, 0.1 * max(counts[i] - excess, 1e-3) / (yields[i, 0, MEAN] + yields[i, 0, SCALE]))
    best, null_slope = 0.0, _slope(yields, counts, 0.0, parts)
    if high <= 0 or (convex and null_slope >= 0):
        return best
    high *= 1.001
    high_slope = _slope(yields, counts, high, parts)
    for step in range(_MOST_STEPS + 1):
        low = high / _STEP if high > least and step < _MOST_STEPS else 0.0
        low_slope = _slope(yields, counts, low, parts) if low else null_slope
        if low_slope < 0 <= high_slope:
            strength = _solve(yields, counts, parts, low, high, low_slope, high_slope)
            only = not best and null_slope < 0
            if only or _value(yields, counts, strength, parts) < _value(yields, counts, best, parts):
                best = strength
        if not low or (convex and low_slope < 0):
            break
        high, high_slope = low, low_slope
    return best


@kernel(allocates=False)
def _solve(
    yields: Floats, counts: Floats, parts: Floats, low: float, high: float, falling: float, rising: float
) -> float:
    """The minimum between two strengths with these slopes, by the Illinois method."""
    strength, side = high, 0
    for _ in range(200):
        strength = low + (high - low) * (falling / (falling - rising) if falling > -math.inf else 0.1)
        slope = _slope(yields, counts, strength, parts)
        # Twice the gain that is left, if the smaller of the two slopes sets the curvature.
        if slope * slope * (high - low) <= 1e-10 * min(rising, -falling):
            break
        if slope < 0:
            low, falling, rising, side = strength, slope, rising * (0.5 if side < 0 else 1.0), -1
        else:
            high, rising, falling, side = strength, slope, falling * (0.5 if side > 0 else 1.0), 1
    return strength


@kernel(allocates=False)
def _fit_rows(yields: Floats, counts: Floats, with_signal: bool, found: Floats, parts: Floats) -> None:
    for row in range(len(counts)):
        found[1, row] = _best_strength(yields, counts[row], parts[row]) if with_signal else 0.0
        found[0, row] = _value(yields, counts[row], found[1, row], parts[row])
