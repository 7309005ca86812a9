"""How far a curve between two grid points could be from the one drawn."""

import numpy as np
from numpy.polynomial import Polynomial

from refprior.numerics.arrays import Floats

SAFETY = 1.5
"""An interpolation's error is this many times its distance from the farthest rival."""


def rivals(x: Floats, y: Floats, left: int) -> list[Polynomial]:
    """The parabolas and cubics through the points ``left`` and ``left + 1`` and their finite neighbours."""
    windows = [
        slice(start, start + size)
        for size in (3, 4)
        for start in range(max(left + 2 - size, 0), min(left, len(x) - size) + 1)
    ]
    return [Polynomial.fit(x[w], y[w], w.stop - w.start - 1) for w in windows if np.isfinite(y[w]).all()]
