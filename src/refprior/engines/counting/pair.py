"""A count from two gamma components, as one integral whose cost does not grow with the count.

Write the components as x = qRw and y = rR(1 - w), with q and r their scales over one plus their
scales. Given the count, R is a gamma variable independent of w, so only w needs a rule. Every term
is a deviance or a ratio to the mode, which keeps the digits that n ln n would cancel.
"""

import math

import numpy as np

from refprior.engines.counting.bins import shape_of
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.elementary import log1p

MOST_NODES = 8192
WEIGHT, FIRST, SECOND = 0, 1, 2
_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(8)
# The rule's error is read at a frequency just below the highest. At the highest it can vanish by chance.
_TURN = complex(math.cos(0.95 * math.pi), math.sin(0.95 * math.pi))


@kernel(allocates=False)
def pair_rule(
    count: float, mean_a: float, scale_a: float, mean_b: float, scale_b: float, nodes: Floats
) -> tuple[float, float, int, float]:
    """Integrate over both components, whose means are positive.

    Returns ln p(count), its derivative in ln of the first component's size, the number of nodes and
    the shape of R. ``nodes`` gets each node's posterior weight and both components' means there.
    """
    if scale_a == 0 and scale_b == 0:
        nodes[0, WEIGHT], nodes[0, FIRST], nodes[0, SECOND] = 1.0, mean_a, mean_b
        total = mean_a + mean_b
        return _log_poisson(count, total, total - count), mean_a * (count - total) / total, 1, 1e25
    a, b = shape_of(mean_a, scale_a, count), shape_of(mean_b, scale_b, count)
    first_shape, first_mean = a, mean_a
    # Work with the component of the smaller share, whose w has full relative precision.
    w, gap = _mode(count, a, mean_a / a, b, mean_b / b)
    column = FIRST
    if w > 0.5:
        a, b, mean_a, mean_b, column = b, a, mean_b, mean_a, SECOND
        w, gap = _mode(count, a, mean_a / a, b, mean_b / b)
    radial = count + a + b
    ratio_a, ratio_b = radial * w / (a + mean_a), radial * (1 - w) / (b + mean_b)
    x, y = mean_a * ratio_a, mean_b * ratio_b
    total = x + y
    # Three equal forms of the mode's excess over the count; take the one that rounds least.
    excess, size = total - count, max(total, count)
    if a * total < size * x:
        excess, size = a * (1 - ratio_a) * (total / x), a * (total / x)
    if b * total < size * y:
        excess = b * (1 - ratio_b) * (total / y)
    height = _log_poisson(count, total, excess) - _log_stirling(radial)
    height += _log_gamma(a, ratio_a, mean_a / a * excess / total) + _log_gamma(
        b, ratio_b, mean_b / b * excess / total
    )
    integral, used = _integrate(count, a, b, w, gap, x / total, y / total, nodes)
    slope = 0.0
    direct = first_shape < (x if column == FIRST else y)
    for j in range(used):
        own, other = x * nodes[j, FIRST], y * nodes[j, SECOND]
        nodes[j, column], nodes[j, FIRST + SECOND - column] = own, other
        nodes[j, WEIGHT] /= integral
        factor = first_shape / first_mean if direct else count / (own + other) - 1
        slope += nodes[j, WEIGHT] * nodes[j, FIRST] * factor
    return height + math.log(integral), slope - first_shape if direct else slope, used, radial


@kernel
def _mode(count: float, a: float, scale_a: float, b: float, scale_b: float) -> tuple[float, float]:
    """The mode in logit w, as a w; and the excess over it of the first component's share of the mean."""
    q, r = scale_a / (1 + scale_a), scale_b / (1 + scale_b)
    larger = max(q, r)
    difference = (scale_a - scale_b) / (1 + scale_a) / (1 + scale_b) / larger
    q, r = q / larger, r / larger
    radial = count + a + b
    linear = ((a + count) * difference - (a + b) * r) / radial
    root = math.sqrt(max(0.0, linear * linear + 4 * difference * r * (a / radial)))
    w = (linear + root) / (2 * difference) if linear > 0 else 2 * r * (a / radial) / (root - linear)
    return w, w * (1 - w) * difference / (q * w + r * (1 - w))


@kernel
def _log_ratios(
    w: float, gap: float, share: float, rest: float, growth: float, rise: float
) -> tuple[float, float]:
    """ln of 1 - w and of the mean over the mode's, where w's odds have grown by ``growth = 1 + rise``."""
    change = gap * rise / (1 + w * rise)
    mean = log1p(change) if change > -0.5 else math.log((rest + share * growth) / (1 + w * rise))
    return -log1p(w * rise), mean


@kernel(allocates=False)
def _integrate(
    count: float, a: float, b: float, w: float, gap: float, share: float, rest: float, nodes: Floats
) -> tuple[float, int]:
    """Fill the nodes, relative to the mode, and return their total weight and number."""
    curvature = a * rest * (1 - w) + b * share * w
    if curvature > 5000:
        total, width = 0.0, curvature**-0.5
        for j in range(len(_HERMITE_NODES)):
            offset = width * _HERMITE_NODES[j]
            rise = math.expm1(offset)
            spare, mean = _log_ratios(w, gap, share, rest, 1 + rise, rise)
            skew = a * offset + (a + b) * spare + count * mean + 0.5 * _HERMITE_NODES[j] ** 2
            nodes[j, WEIGHT] = width * _HERMITE_WEIGHTS[j] * (math.exp(skew) if curvature < 1e12 else 1.0)
            nodes[j, FIRST], nodes[j, SECOND] = (1 + rise) / (1 + w * rise), 1 / (1 + w * rise)
            total += nodes[j, WEIGHT]
        return total, len(_HERMITE_NODES)
    step = math.pi / math.sqrt(28 * curvature + 80)
    while True:
        nodes[0, WEIGHT], nodes[0, FIRST], nodes[0, SECOND] = step, 1.0, 1.0
        total, wave, used = step, complex(step), 1
        for side in range(2):
            signed, fall, turn = (step, b * step, _TURN) if side else (-step, a * step, _TURN.conjugate())
            unit_rise = math.expm1(signed)
            offset, growth, rise, previous, phase = 0.0, 1.0, 0.0, 0.0, complex(1)
            while True:
                offset, rise, growth = offset + signed, rise + growth * unit_rise, growth * (1 + unit_rise)
                phase *= turn
                spare, mean = _log_ratios(w, gap, share, rest, growth, rise)
                log_term = a * offset + (a + b) * spare + count * mean
                term, second = step * math.exp(log_term), 1 / (1 + w * rise)
                nodes[used, WEIGHT], nodes[used, FIRST], nodes[used, SECOND] = term, growth * second, second
                total, wave, used = total + term, wave + phase * term, used + 1
                if used > len(nodes) - 3 or not abs(offset) < 690:
                    return math.nan, 1
                bend, previous = abs(log_term - previous + fall), log_term
                if bend < 0.01 or term < 1e-9 * total:
                    # Score and information are large where the mean is small, so those nodes count for more.
                    relative_mean = (rest + share * growth) * second
                    fading = second * (1 + rest / relative_mean) if side else growth * (w + share / rest)
                    bend = max(0.0, bend - 2e-15 * (1 + abs(offset) * (1 + min(a, b)) + abs(count * mean)))
                    left = term * min(1.0, bend / step + fading) / min(1.0, fall)
                    small = min(1.0, relative_mean)
                    if left * left < 1e-23 * total * total * small * (small if count > 0 else 1.0):
                        break
            if fall < 30:
                # What is left is a geometric series: one node at its centre.
                decay = math.exp(-fall)
                lump = term * decay / -math.expm1(-fall)
                growth *= math.exp(max(-100.0, min(signed / -math.expm1(-fall), 100.0, 700 - offset)))
                second = 1 / (1 - w + w * growth)
                nodes[used, WEIGHT], nodes[used, FIRST], nodes[used, SECOND] = lump, growth * second, second
                wave += phase * term * decay * turn / (1 - decay * turn)
                total, used = total + lump, used + 1
        # This is about the error of twice the step, and the rule's own error is about its square.
        if abs(wave) < 8e-6 * total:
            return total, used
        step *= 0.6


@kernel
def _log_stirling(shape: float) -> float:
    """ln(shape**shape exp(-shape) / Γ(shape))."""
    if shape < 20:
        return shape * (math.log(shape) - 1) - math.lgamma(shape)
    small = 1 / (shape * shape)
    series = (1 / 12 - small * (1 / 360 - small * (1 / 1260 - small / 1680))) / shape
    return 0.5 * math.log(shape / (2 * math.pi)) - series


@kernel
def _deviance(ratio: float, change: float) -> float:
    """ratio - 1 - ln(ratio), given ratio - 1 to full precision."""
    if abs(change) < 1e-3:
        return change * change * (1 / 2 - change * (1 / 3 - change * (1 / 4 - change * (1 / 5 - change / 6))))
    return change - (log1p(change) if change > -0.5 else math.log(ratio))


@kernel
def _log_gamma(shape: float, ratio: float, tilt: float) -> float:
    """ln of a gamma density in ln x, at x = ratio times its mean; at the mode the ratio is 1 / (1 + tilt)."""
    change = -tilt / (1 + tilt) if abs(tilt) < 0.5 else ratio - 1
    return _log_stirling(shape) - shape * _deviance(ratio, change)


@kernel
def _log_poisson(count: float, mean: float, excess: float) -> float:
    if count < 20:
        return count * math.log(mean) - mean - math.lgamma(count + 1)
    return _log_stirling(count) - math.log(count) - count * _deviance(mean / count, excess / count)
