"""Fits of many data sets that resemble one another, such as toys, in one frame and one compiled loop."""

import math

from refprior.engines.profile.descent import Objective, descend, deviance
from refprior.models.template.layout import Layout, Size, Work
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.lanes import section

# A descent stops when a variable meets a bound, or when its memory is full, and is then run again.
_RUNS = 2


@kernel
def descend_rows(
    layout: Layout,
    terms: Floats,
    work: Floats,
    counts: Floats,
    points: Floats,
    scale: Floats,
    basis: Floats,
    shrink: Floats,
    tolerance: float,
    found: Floats,
) -> None:
    """`descend` from each row of ``points``, for that row of ``counts``, to an absolute tolerance.

    Each row of ``found`` gets the value, the gain of the last run if that did not end smoothly, and the
    expected counts.
    """
    bins = layout.index[Size.BINS]
    # At its minimum the value is about a half for each bin.
    relative = tolerance / (1.0 + 0.5 * bins)
    gradient, totals = points[0].copy(), section(work, layout.index, Work.TOTALS)
    for row in range(len(points)):
        objective, gain = Objective(counts[row], terms), 0.0
        value = deviance(layout, objective, work, points[row], gradient)
        for _ in range(_RUNS if value < math.inf else 0):
            reached, smooth = descend(layout, objective, work, points[row], scale, basis, shrink, relative)
            gain, value = 0.0 if smooth else value - reached, reached
            if gain <= tolerance:
                break
        deviance(layout, objective, work, points[row], gradient)
        found[row, 0], found[row, 1] = value, gain
        for i in range(bins):
            found[row, 2 + i] = points[row, -1] * totals[i] + totals[bins + i]
