"""The compiled density of the nuisances, and the sampler and optimiser bound to it.

``arguments`` is the tuple that `Target` builds. ``yields`` holds each bin's signal, then its background.
"""

import math
from typing import Any

import numpy as np

from refprior.models.template.kernels import backward, bin_gradient, forward, softplus
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.compiled import kernel
from refprior.numerics.hmc import Moves, Scratch, Variates, run_chains
from refprior.numerics.lbfgs import climb
from refprior.numerics.manifold import Ridge, Workspace, follow_ridge
from refprior.numerics.whitening import Frame, copy


@kernel
def bend(coordinate: float, offset: float) -> tuple[float, float, float]:
    """ln k = offset + 2 ln softplus(coordinate), its derivative, and that of the derivative's logarithm."""
    root, rise = softplus(coordinate)
    return offset + 2 * math.log(root), 2 * rise / root, 1 - rise - rise / root


@kernel(allocates=False)
def best_multiple(yields: Floats, counts: Floats, strengths: Floats) -> float:
    """The multiple of each bin's strength that maximises the likelihood, by Newton's method."""
    multiple, bins = 1.0, counts.size
    for _ in range(30):
        expected = gain = curvature = 0.0
        for i in range(bins):
            signal = strengths[i] * yields[i]
            mean = multiple * signal + yields[bins + i]
            if mean > 0:
                share = signal / mean
                expected, gain = expected + signal, gain + counts[i] * share
                curvature += counts[i] * share * share
        # Lengthened or shortened so that it is exact for one bin.
        step = (gain - expected) / (curvature + 1e-300) * (gain / expected if gain * expected > 0 else 1.0)
        step = min(max(step, -0.999 * multiple), 1e3 * multiple)
        multiple += step
        if multiple < 1e-5 or not step * step * (curvature + expected * expected) > 1e-8:
            break
    return multiple


@kernel(allocates=False)
def _density(arguments: Any, position: Floats, gradient: Floats, yields: Floats) -> float:
    """An empty ``gradient`` asks for the value alone."""
    layout, work, terms, cliff, profiled, bends, scratch = arguments
    size, bins = position.size, terms.shape[1]
    unbent, turns = scratch[:size], scratch[size : 3 * size]
    by_signal, by_background = scratch[3 * size : 3 * size + bins], scratch[3 * size + bins :]
    copy(position, unbent)
    value = 0.0
    for k in range(bends.shape[0]):
        j = int(bends[k, 0])
        unbent[j], turns[2 * k], turns[2 * k + 1] = bend(position[j], bends[k, 1])
        value += math.log(turns[2 * k])
    value += forward(layout, unbent, work, yields[:bins], yields[bins:])
    multiple = best_multiple(yields, terms[0], terms[2]) if profiled else 1.0
    for i in range(bins):
        count, exposure, strength = terms[0, i], terms[1, i], multiple * terms[2, i]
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
        backward(layout, work, by_signal, by_background, gradient)
        for k in range(bends.shape[0]):
            j = int(bends[k, 0])
            gradient[j] = gradient[j] * turns[2 * k] + turns[2 * k + 1]
    return value


@kernel(allocates=False)
def _log_means(
    arguments: Any,
    bins: Integers,
    position: Floats,
    yields: Floats,
    logs: Floats,
    gradient: Floats,
    jacobian: Floats,
) -> float:
    """The density, with the logarithms of some bins' expected counts; a `manifold.Measure`."""
    value = _density(arguments, position, gradient, yields)
    layout, work, terms, bends, scratch = (
        arguments[0],
        arguments[1],
        arguments[2],
        arguments[-2],
        arguments[-1],
    )
    for row in range(bins.size):
        i = bins[row]
        mean = terms[2, i] * yields[i] + yields[terms.shape[1] + i]
        logs[row] = math.log(mean) if mean > 0 else np.nan
        if gradient.size:
            bin_gradient(layout, work, i, terms[2, i] / mean, 1 / mean, jacobian[row])
            for k in range(bends.shape[0]):
                jacobian[row, int(bends[k, 0])] *= scratch[position.size + 2 * k]
    return value


@kernel(allocates=False)
def follow(
    arguments: Any,
    ridge: Ridge,
    variates: Floats,
    moving: Floats,
    work: Workspace,
    positions: Floats,
    acceptances: Floats,
) -> int:
    """`follow_ridge` from each row of positions. Fills the acceptances, and returns the cost in gradients."""
    spent = 0
    for row in range(len(positions)):
        acceptance, cost = follow_ridge(
            _log_means, arguments, ridge, variates[row], moving, work, positions[row]
        )
        acceptances[row] = acceptance
        spent += cost
    return spent


@kernel(allocates=False)
def sample(
    arguments: Any,
    moves: Moves,
    variates: Variates,
    scratch: Scratch,
    positions: Floats,
    iterations: tuple[int, int],
    warm_up: int,
    values: Floats,
    yields: Floats,
) -> tuple[float, int, int]:
    """See `run_chains`."""
    return run_chains(
        _density, arguments, moves, variates, scratch, positions, iterations, warm_up, values, yields
    )


@kernel
def ascend(
    arguments: Any,
    frame: Frame,
    points: Floats,
    iterations: int,
    known: float,
    values: Floats,
    yields: Floats,
) -> None:
    """`climb` from each row of whitened points. Fills the log densities before and after, and the yields."""
    for row in range(len(points)):
        values[0, row], values[1, row] = climb(
            _density, arguments, frame, points[row], yields[row], iterations, known
        )


@kernel
def evaluate(arguments: Any, positions: Floats, values: Floats, gradients: Floats, yields: Floats) -> None:
    """The log density and the yields at each row, and the gradient if there are columns for it."""
    for row in range(positions.shape[0]):
        values[row] = _density(arguments, positions[row], gradients[row], yields[row])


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
