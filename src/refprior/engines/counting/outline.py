"""Rough scales of a counting model and its data. They steer the adaptive fits, and fix no result."""

import math

from refprior.engines.counting.bins import MEAN, SCALE
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel


@kernel
def outline(yields: Floats, counts: Floats) -> tuple[float, float, float, float, float, bool]:
    """Scales of the strength, from a weighted least-squares fit to bins that have signal.

    Returns
    -------
    centre, width
        The fitted strength and its error.
    smooth_below
        Method 2's prior is nearly constant below this strength; zero if it has a pole.
    total_shape
        The sum of the signals' gamma shapes, which sets the posterior's tail.
    factor_smooth_below
        The same as ``smooth_below``, for Method 1's factor with these counts.
    scattered
        Whether some bin disagrees strongly with the fit.
    """
    signal_sum = background_sum = total_shape = 0.0
    nearest = factor_nearest = math.inf
    for i in range(len(counts)):
        signal, spread = yields[i, 0, MEAN], yields[i, 0, SCALE]
        background, variance = _background(yields[i])
        signal_sum, background_sum = signal_sum + signal, background_sum + background
        total_shape += signal / spread if spread > 0 else math.inf
        # A wide prior on the background leaves it a good chance of being about one event or less.
        least = min(background, 1.0) if background * background < 8 * variance else background
        blurred = math.sqrt((background + variance) / (signal * spread)) if spread > 0 else math.inf
        nearest = min(nearest, least / (signal + spread), blurred)
        # Given the count, and little signal, it has no such chance.
        least = max(least, min(background, 0.1 * counts[i]))
        smooth = background > 0 and counts[i] + background * background / variance > 4
        factor_nearest = min(factor_nearest, least / (signal + spread), blurred) if smooth else 0.0
    centre, width, scattered = 0.0, 0.0, False
    for round_number in range(6):
        precision = pull = 0.0
        scattered = False
        for i in range(len(counts)):
            signal = yields[i, 0, MEAN] / signal_sum
            background, variance = _background(yields[i])
            events = centre * signal
            variance += events * events * yields[i, 0, SCALE] / yields[i, 0, MEAN]
            variance += background + events + (1 + width) * signal + counts[i] * (round_number == 0)
            precision += signal * signal / variance
            pull += signal * (counts[i] - background) / variance
            scattered |= len(counts) > 1 and (counts[i] - background - events) ** 2 > 30 * variance
        centre, width = max(0.0, pull / precision), precision**-0.5
    typical = 0.5 * background_sum / signal_sum
    return (
        centre / signal_sum,
        width / signal_sum,
        min(math.sqrt(nearest * typical), 3 * nearest),
        total_shape,
        min(math.sqrt(factor_nearest * typical), 3 * factor_nearest),
        scattered,
    )


@kernel
def _background(yields: Floats) -> tuple[float, float]:
    mean = variance = 0.0
    for k in range(1, len(yields)):
        mean, variance = mean + yields[k, MEAN], variance + yields[k, MEAN] * yields[k, SCALE]
    return mean, variance
