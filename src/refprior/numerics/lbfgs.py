"""Local maxima by L-BFGS (Liu and Nocedal, Math. Program. 45, 503), in whitened coordinates.

``density`` is as for `refprior.numerics.hmc`.
"""

import math
from typing import Any

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.hmc import Density
from refprior.numerics.whitening import Frame, copy, dot, place, whiten_gradient

_MEMORY = 12
_BACKTRACKS = 25
# The gain in log density that is not worth a further step.
_PRECISION = 0.002
# The first step is no longer than this many standard deviations in each coordinate.
_FIRST_STEP = 5.0


@kernel(inline=True)
def climb(
    density: Density,
    arguments: Any,
    frame: Frame,
    point: Floats,
    extras: Floats,
    iterations: int,
    known: float,
) -> tuple[float, float]:
    """Move a whitened point uphill. Returns its log density before and after, and leaves its extras.

    The climb ends early within the squared distance ``known`` of the frame's centre. A start whose
    gradient overflows counts as forbidden.
    """
    size = point.size
    vectors, moves, changes = np.empty((7, size)), np.empty((_MEMORY, size)), np.empty((_MEMORY, size))
    gradient, trial, trial_gradient, direction = vectors[0], vectors[1], vectors[2], vectors[3]
    position, slopes, spare = vectors[4], vectors[5], vectors[6]
    place(frame, point, position)
    first = value = density(arguments, position, slopes, extras)
    whiten_gradient(frame, slopes, spare, gradient)
    if not dot(gradient, gradient) < np.inf:
        value = -np.inf
    longest, current = _FIRST_STEP * math.sqrt(size), True
    for stored in range(iterations if value > -np.inf else 0):
        _ascent(gradient, moves, changes, stored, direction)
        slope = dot(gradient, direction)
        if not slope > 2 * _PRECISION or dot(point, point) < known:
            break
        length, found = min(1.0, longest / math.sqrt(dot(direction, direction))), -np.inf
        for attempt in range(_BACKTRACKS):
            for j in range(size):
                trial[j] = point[j] + length * direction[j]
            place(frame, trial, position)
            found = density(arguments, position, slopes, extras)
            if found > value + 0.01 * length * slope:
                longest *= 2.0 if attempt == 0 and length < 1 else 1.0
                break
            length *= 0.35
        if not found > value:
            current = False
            break
        whiten_gradient(frame, slopes, spare, trial_gradient)
        # Where the density is convex there is no curvature to learn, so the next step is made longer.
        damping = min(1.0, 0.75 * slope / max(dot(trial_gradient, direction), 1e-300))
        for j in range(size):
            moves[stored % _MEMORY, j] = trial[j] - point[j]
            changes[stored % _MEMORY, j] = gradient[j] - damping * trial_gradient[j]
        gain, value = found - value, found
        copy(trial, point)
        copy(trial_gradient, gradient)
        if gain < 0.02 * _PRECISION:
            break
    if not current:
        place(frame, point, position)
        density(arguments, position, slopes[:0], extras)
    return first, value


@kernel
def _ascent(gradient: Floats, moves: Floats, changes: Floats, stored: int, direction: Floats) -> None:
    """The two-loop recursion."""
    count = min(stored, _MEMORY)
    weights, products = np.empty(_MEMORY), np.empty(_MEMORY)
    copy(gradient, direction)
    for back in range(count):
        k = (stored - 1 - back) % _MEMORY
        products[k] = dot(moves[k], changes[k])
        weights[k] = dot(moves[k], direction) / products[k]
        for j in range(direction.size):
            direction[j] -= weights[k] * changes[k, j]
    for back in range(count - 1, -1, -1):
        k = (stored - 1 - back) % _MEMORY
        weight = weights[k] - dot(changes[k], direction) / products[k]
        for j in range(direction.size):
            direction[j] += weight * moves[k, j]
