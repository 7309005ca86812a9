"""Bracketing root finders. Importing SciPy's would take longer than most analyses."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from refprior.numerics.arrays import Floats


def bisected(is_beyond: Callable[[Floats], NDArray[np.bool_]], near: Floats, far: Floats) -> Floats:
    """For each pair of ends, the last point on the way from the near one at which a test still fails."""
    for _ in range(64):
        middle = (near + far) / 2
        beyond = is_beyond(middle)
        near, far = np.where(beyond, near, middle), np.where(beyond, middle, far)
    return near


def bracketed_root(function: Callable[[float], float], low: float, high: float, tolerance: float) -> float:
    """A point between low and high where the function is within tolerance of zero, or jumps past it.

    Chandrupatla's method (Adv. Eng. Software 28, 145): inverse quadratic steps where they are safe.
    """
    newest, other = (low, function(low)), (high, function(high))
    fraction = 0.5
    for _ in range(200):
        best = min(newest, other, key=lambda pair: abs(pair[1]))
        point = newest[0] + fraction * (other[0] - newest[0])
        if abs(best[1]) <= tolerance or point in (newest[0], other[0]):
            break
        value = function(point)
        dropped, other = (newest, other) if (value > 0) == (newest[1] > 0) else (other, newest)
        newest = point, value
        (a, fa), (b, fb), (c, fc) = newest, other, dropped
        spread, rise = (a - b) / (c - b), (fa - fb) / (fc - fb)
        fraction = 0.5
        if rise * rise < spread and (1 - rise) * (1 - rise) < 1 - spread:
            fraction = fa / (fb - fa) * fc / (fb - fc) + (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
            fraction = min(max(fraction, 1e-9), 1 - 1e-9)
    return best[0]
