"""A count from any number of gamma components, by steepest descent on its generating function.

For any real n > -1, p(n) = ∮ G(z) z^(-n-1) dz / 2πi with G(z) = Π (1 + (1 - z) / rate)^(-shape). On the
path where the integrand falls as exp(-τ²/2), the trapezoid rule in τ needs a dozen nodes whatever n is.
A component of rate zero and shape one stands for 1 / (1 - z), which turns p(n) into P(N ≤ n).
"""

import cmath
import math

import numpy as np
from numpy.typing import NDArray

from refprior.engines.counting.bins import MEAN, SCALE, shape_of
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.elementary import log1p

SHAPE, RATE, TILTED, BOOST = 0, 1, 2, 3
POINT, MEASURE = 0, 1
MOST_POINTS = 4096
Complexes = NDArray[np.complex128]


@kernel
def as_poles(parts: Floats, count: float, poles: Floats) -> int:
    """Fill in the shape and rate of each component that is present, and return their number."""
    used = 0
    for k in range(len(parts)):
        if parts[k, MEAN] > 0:
            poles[used, SHAPE] = shape_of(parts[k, MEAN], parts[k, SCALE], count)
            poles[used, RATE], poles[used, BOOST] = poles[used, SHAPE] / parts[k, MEAN], 0.0
            used += 1
    return used


@kernel
def saddle(count: float, poles: Floats) -> tuple[float, float, float]:
    """ln(G z^-n) at the saddle point, the curvature there in ln z, and ln z. Fills in the tilted scales."""
    nearest = np.inf
    for k in range(len(poles)):
        nearest = min(nearest, poles[k, RATE])
    # The tilted means are concave in the nearest pole's tilted scale, so Newton's steps never overshoot.
    odds, curvature = 0.0, 0.0
    for _ in range(400):
        shortfall, slope, curvature = count + 1, 0.0, count + 1
        for k in range(len(poles)):
            distance = (poles[k, RATE] - nearest) / (1 + nearest)
            damping = 1 / (1 + distance * (1 + odds))
            poles[k, TILTED] = tilted = odds * damping
            shortfall -= poles[k, SHAPE] * tilted
            slope += poles[k, SHAPE] * damping * ((1 + distance) * damping)
            curvature += poles[k, SHAPE] * tilted * tilted
        if shortfall < 1e-11 * math.sqrt(curvature) + 2e-15 * (count + 1):
            break
        odds += shortfall / slope
    z, gap = (1 + nearest) * (odds / (1 + odds)), (1 + nearest) / (1 + odds)
    drop = gap - nearest if nearest < 1 else 1 - z
    log_z = log1p(-drop) if abs(drop) < 0.5 else math.log(z)
    height = -count * log_z
    for k in range(len(poles)):
        rate = poles[k, RATE]
        if abs(drop) < 0.5 * rate:
            height -= poles[k, SHAPE] * log1p(drop / rate)
        else:
            height -= poles[k, SHAPE] * math.log((gap + (rate - nearest)) / (rate if rate > 0 else 1.0))
    return height, curvature, log_z


@kernel
def log1p_complex(x: float, y: float) -> complex:
    """ln(1 + x + iy), accurate for small arguments too."""
    size = x * x + y * y
    if size < 1e-8:
        w = complex(x, y)
        return w * (1 - w * (0.5 - w * (1 / 3 - 0.25 * w)))
    modulus = log1p(2 * x + size) if size < 0.25 else math.log((1 + x) ** 2 + y * y)
    return complex(0.5 * modulus, math.atan(y / (1 + x)) if x > -0.999 else math.atan2(y, 1 + x))


@kernel
def inverse(w: complex) -> complex:
    """1 / w, without the guards that make complex division slow."""
    return w.conjugate() * (1 / (w.real * w.real + w.imag * w.imag))


@kernel
def descend(count: float, poles: Floats, curvature: float, path: Complexes) -> int:
    """Fill the path from the saddle with points z / z0 - 1 and their measures; 0 points if it fails.

    The probability is exp(the saddle's height) times the sum of the measures' imaginary parts.
    """
    order, width = count + 1, curvature**-0.5
    weakest, closest, boosted, skew = 0.0, -1.0, False, -order * width**3
    for k in range(len(poles)):
        skew += poles[k, SHAPE] * (poles[k, TILTED] * width) ** 3
        boosted |= poles[k, BOOST] > 0
        if poles[k, TILTED] > closest:
            weakest, closest = poles[k, SHAPE], poles[k, TILTED]
    # Other saddles lie off the path by an amount that the nearest pole's shape sets.
    step = min(0.8, min(weakest, 1.6 * order) / 4.3) * (0.5 if boosted else 1.0)
    slack = 1e-17 if boosted else 1e-11
    point, velocity, acceleration = 0j, complex(0, width), complex(2 / 3 * skew * width, 0)
    path[0, POINT], path[0, MEASURE] = point, 0.5 * step / math.pi * velocity
    total = path[0, MEASURE].imag
    for j in range(1, len(path)):
        time = j * step
        height = math.exp(-0.5 * time * time)
        move, converged = step * (velocity + 0.5 * step * acceleration), order * width > 1e8
        undo = 0j
        if converged:
            point, acceleration = time * velocity, 0j  # Gaussian to better than rounding allows.
        for _ in range(0 if converged else 200):
            while (point + move).imag <= 0:
                move *= 0.5
            point += move
            pull = inverse(1 + point)
            miss = 0.5 * time * time - order * log1p_complex(point.real, point.imag)
            slope, bend, undo, undo_slope = -order * pull, order * pull * pull, 0j, 0j
            for k in range(len(poles)):
                shift = -poles[k, TILTED] * point
                pull = poles[k, TILTED] * inverse(1 + shift)
                log = log1p_complex(shift.real, shift.imag)
                miss, undo = miss - poles[k, SHAPE] * log, undo + poles[k, BOOST] * log
                undo_slope -= poles[k, BOOST] * pull
                slope, bend = slope + poles[k, SHAPE] * pull, bend + poles[k, SHAPE] * pull * pull
            per_slope = inverse(slope * width) * width
            move = -miss * per_slope
            change = move * bend * per_slope
            size = change.real**2 + change.imag**2
            if size < 1:
                move *= inverse(1 + 0.5 * change)
            if size < 1e5 * slack and size * height < slack and abs(miss.real) + abs(miss.imag) < 0.01:
                point, undo = point + move, undo + undo_slope * move
                per_slope *= inverse(1 + move * bend * per_slope)
                velocity = -time * per_slope
                acceleration, converged = -(1 + bend * velocity * velocity) * per_slope, True
                break
        if not converged:
            break
        measure = step / math.pi * velocity * (cmath.exp(undo - 0.5 * time * time) if boosted else height)
        path[j, POINT], path[j, MEASURE], total = point, measure, total + measure.imag
        if abs(measure.real) + abs(measure.imag) < 1e-11 * total * min(1.0, step * time):
            return j + 1
    return 0


@kernel
def contour_pmf(count: float, parts: Floats) -> tuple[float, float]:
    """ln p(count), and its derivative in ln of the first component's size."""
    poles, path = np.empty((len(parts), 4)), np.empty((MOST_POINTS, 2), np.complex128)
    poles = poles[: as_poles(parts, count, poles)]
    first_shape = poles[0, SHAPE]
    # A weak pole would put a corner in the path. Follow a stronger one's path, and undo that in the measure.
    for k in range(len(poles)):
        poles[k, BOOST] = 1.0 if poles[k, SHAPE] < 0.3 else 0.0
        poles[k, SHAPE] += poles[k, BOOST]
    height, curvature, log_z = saddle(count, poles)
    for k in range(len(poles)):
        if poles[k, BOOST]:
            height += log_z - math.log(poles[k, TILTED] * poles[k, RATE])
    total = slope = 0.0
    for j in range(descend(count, poles, curvature, path)):
        point, measure = path[j, POINT], path[j, MEASURE]
        total += measure.imag
        slope += (measure * (point - math.expm1(-log_z)) * inverse(1 - poles[0, TILTED] * point)).imag
    slope *= first_shape * poles[0, TILTED] if parts[0, MEAN] > 0 else 0.0
    return height + math.log(total) if total > 0 else math.nan, slope / total
