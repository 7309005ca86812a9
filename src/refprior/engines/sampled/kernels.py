"""The compiled density of the nuisances in whitened coordinates, and the samplers bound to it.

``problem`` is the tuple that `Target` builds. ``yields`` holds each bin's signal, then its background.
"""

import math
from typing import Any

import numpy as np

from refprior.models.template.kernels import backward, forward
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.hmc import Dice, Moves, climb, run_chains
from refprior.numerics.whitening import stretch


@kernel
def bend(coordinate: float, offset: float) -> tuple[float, float, float]:
    """ln k = offset + 2 ln softplus(coordinate), its derivative, and that of the derivative's logarithm."""
    small = math.exp(-abs(coordinate))
    root = max(coordinate, 0.0) + math.log1p(small)
    rise = (1.0 if coordinate > 0 else small) / (1 + small)
    return offset + 2 * math.log(root), 2 * rise / root, 1 - rise - rise / root


@kernel
def _density(problem: Any, point: Floats, gradient: Floats, yields: Floats) -> float:
    """An empty ``gradient`` asks for the value alone."""
    layout, work, terms, cliff, bends, centre, scale, basis, shrink, scratch = problem
    size, bins = point.size, terms.shape[1]
    position, slopes = scratch[:size], scratch[size : 2 * size]
    turns = scratch[2 * size : 4 * size]
    by_signal, by_background = scratch[4 * size : 4 * size + bins], scratch[4 * size + bins :]
    stretch(basis, shrink, point, position)
    for j in range(size):
        position[j] = centre[j] + scale[j] * position[j]
    value = 0.0
    for k in range(bends.shape[0]):
        j = int(bends[k, 0])
        position[j], turns[2 * k], turns[2 * k + 1] = bend(position[j], bends[k, 1])
        value += math.log(turns[2 * k])
    value += forward(layout, position, work, yields[:bins], yields[bins:])
    for i in range(bins):
        count, exposure, strength = terms[0, i], terms[1, i], terms[2, i]
        mean = strength * yields[i] + yields[bins + i]
        if mean < 0 and terms[3, i]:
            mean = exposure = 0.0
        if not mean >= 0 or (mean == 0 and count > 0):
            return -np.inf
        value -= exposure * (mean - count)
        by_background[i] = -exposure
        if count > 0:
            value += count * math.log(mean / count)
            by_background[i] += count / mean
        if exposure * (mean - 10 * count) > cliff:
            # Chains pass through such a wall under the other forces, but can't stay in it.
            by_background[i] = 0.0
        by_signal[i] = strength * by_background[i]
    if not abs(value) < np.inf:
        return -np.inf
    if gradient.size:
        backward(layout, work, by_signal, by_background, slopes)
        for k in range(bends.shape[0]):
            j = int(bends[k, 0])
            slopes[j] = slopes[j] * turns[2 * k] + turns[2 * k + 1]
        for j in range(size):
            slopes[j] *= scale[j]
        stretch(basis, shrink, slopes, gradient)
    return value


@kernel
def sample(
    problem: Any, moves: Moves, dice: Dice, states: Floats, warm_up: int, values: Floats, yields: Floats
) -> tuple[float, int, int]:
    """See `run_chains`."""
    return run_chains(_density, problem, moves, dice, states, warm_up, values, yields)


@kernel
def ascend(problem: Any, point: Floats, yields: Floats) -> tuple[float, float]:
    """Move a point to the mode. Returns the log density before and after, and the yields after."""
    nothing = np.empty(0)
    before = _density(problem, point, nothing, yields)
    climb(_density, problem, point, yields, 0.002)
    return before, _density(problem, point, nothing, yields)


@kernel
def evaluate(problem: Any, points: Floats, log_densities: Floats, gradients: Floats, yields: Floats) -> None:
    """The log density and the yields at each row, and the gradient if there are columns for it."""
    for row in range(points.shape[0]):
        log_densities[row] = _density(problem, points[row], gradients[row], yields[row])


@kernel
def information(yields: Floats, strength: float) -> Floats:
    """The conditional Fisher information on the strength, for each row of yields."""
    bins = yields.shape[1] // 2
    totals = np.zeros(yields.shape[0])
    for row in range(yields.shape[0]):
        for i in range(bins):
            mean = strength * yields[row, i] + yields[row, bins + i]
            if mean > 0:
                totals[row] += yields[row, i] * (yields[row, i] / mean)
    return totals


@kernel
def log_likelihood_change(yields: Floats, counts: Floats, clipped: Floats, old: float, new: Floats) -> Floats:
    """By [new strength, row of yields], the gain in log-likelihood when only the strength changes."""
    bins = counts.size
    totals = np.zeros((new.size, yields.shape[0]))
    for row in range(yields.shape[0]):
        for i in range(bins):
            signal, background = yields[row, i], yields[row, bins + i]
            before = max(old * signal + background, 0.0)
            for k in range(new.size if signal else 0):
                after = new[k] * signal + background
                totals[k, row] += -np.inf if after < 0 and not clipped[i] else before - max(after, 0.0)
                if counts[i] > 0:
                    totals[k, row] += counts[i] * math.log(max(after, 0.0) / before)
    return totals
