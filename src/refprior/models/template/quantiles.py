"""Any continuous prior as a table of its quantiles, x = F⁻¹(Φ(z)), which kernels can read.

The deviate z is standard normal under the prior (the probability integral transform). The table holds
y = asinh((x − median) / width), which stays moderate in heavy tails, at even steps of asinh(z / 4). Between
them it is the monotone cubic of Fritsch and Butland, SIAM J. Sci. Stat. Comput. 5, 300 (1984).
"""

import functools
import math

import numpy as np

from refprior.errors import InputError
from refprior.models.priors import NuisancePrior
from refprior.models.priors.base import FARTHEST_DEVIATE
from refprior.models.priors.distribution import far_quantiles
from refprior.models.template.layout import Column
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel

# Steps of 0.023 in the bulk, which give the quantiles of a smooth prior to about 1e-6 of its width.
_INTERVALS = 1024
_STEP = 2 * math.asinh(FARTHEST_DEVIATE / 4) / _INTERVALS
_DEVIATES = 4 * np.sinh(_STEP * (np.arange(_INTERVALS + 1) - _INTERVALS / 2))
# Keeps the product of a few values finite.
_LARGEST = 150.0


@functools.lru_cache(maxsize=256)
def quantile_table(prior: NuisancePrior) -> Floats:
    """Rows for `Layout.priors`: the range, median and width, and then y and its slope at each node."""
    from scipy.interpolate import PchipInterpolator

    below, median, above = prior.at_deviates(np.array([-1.0, 0.0, 1.0]))
    width, middle = (above - below) / 2, _INTERVALS // 2
    with np.errstate(all="ignore"):
        heights = np.arcsinh((far_quantiles(prior, _DEVIATES) - median) / width)
    heights[middle:], heights[middle::-1] = _continued(heights[middle:]), -_continued(-heights[middle::-1])
    nodes = np.arange(_INTERVALS + 1.0)
    curve = PchipInterpolator(nodes, heights)
    # A gap in the density is a jump in the quantiles, which the cubic would fill with probability.
    between = median + width * np.sinh(curve(nodes[np.abs(_DEVIATES) < 4, None] + [0.25, 0.5, 0.75])).ravel()
    low, high = prior.support()
    with np.errstate(all="ignore"):
        inside = between[np.minimum(between - low, high - between) > 1e-9 * width]
        if (empty := inside[prior.logpdf(inside) == -np.inf]).size:
            raise InputError(f"its prior is 0 at {empty[0]:g}, inside its range; give one without a gap")
    table = np.zeros((_INTERVALS + 2, len(Column)))
    table[0, :4] = low, high, median, width
    table[1:, 0], table[1:, 1] = heights, curve(nodes, 1)
    return table


def _continued(heights: Floats) -> Floats:
    """Rising values, in a straight line from where a distribution's inverse gives out."""
    known = heights[np.logical_and.accumulate(np.isfinite(heights))]
    known = np.maximum.accumulate(known)
    further = known[-1] + (known[-1] - known[-2]) * np.arange(1, len(heights) - len(known) + 1)
    return np.minimum(np.append(known, further), _LARGEST)


@kernel(allocates=False)
def quantile_at(priors: Floats, j: int, deviate: float) -> tuple[float, float]:
    """Nuisance ``j`` at a deviate, and its derivative."""
    head = int(priors[j, Column.FIRST])
    place = math.asinh(deviate / 4) / _STEP + _INTERVALS / 2
    inside = 0 < place < _INTERVALS
    place = place if inside else _INTERVALS if place > 0 else 0.0
    k = min(int(place), _INTERVALS - 1)
    t, row = place - k, head + 1 + k
    rise, left, right = priors[row + 1, 0] - priors[row, 0], priors[row, 1], priors[row + 1, 1]
    square, cube = 3 * rise - 2 * left - right, left + right - 2 * rise
    height = priors[row, 0] + t * (left + t * (square + t * cube))
    slope = (left + t * (2 * square + 3 * t * cube)) / (_STEP * math.sqrt(16 + deviate * deviate))
    low, high, median, width = priors[head, 0], priors[head, 1], priors[head, 2], priors[head, 3]
    value = min(max(median + width * math.sinh(height), low), high)
    return value, width * math.cosh(height) * slope if inside else 0.0


@kernel
def deviates_of(priors: Floats, j: int, values: Floats) -> Floats:
    """The inverse of `quantile_at`, by bisection. Where it is level, the deviate nearest to zero."""
    deviates, median = np.empty(len(values)), quantile_at(priors, j, 0.0)[0]
    for i in range(len(values)):
        side = 1.0 if values[i] > median else -1.0
        near, far = 0.0, side * FARTHEST_DEVIATE
        for _ in range(56):
            middle = 0.5 * (near + far)
            if side * (quantile_at(priors, j, middle)[0] - values[i]) < 0:
                near = middle
            else:
                far = middle
        deviates[i] = near
    return deviates
