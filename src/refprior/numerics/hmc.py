"""Hamiltonian Monte Carlo and mode finding, for a density that is close to a standard normal.

``density(arguments, point, gradient, extras)`` is a kernel that returns the log density and fills the
gradient, and whatever else should be recorded with a draw. Callers wrap these functions in a kernel
of their own, which fixes ``density`` and lets the machine code be cached.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.compiled import kernel

Density: TypeAlias = Callable[[Any, Floats, Floats, Floats], float]

_QUARTER_TURN = math.pi / 2
# Long trajectories settle for less.
_ACCEPTANCE = (0.8, 0.65)
_MANY_STEPS = 8
_MOST_STEPS = 100
_LARGEST_STEP = 1.5
# A trajectory whose energy changes by more than this is tried again, with steps this many times finer.
_FAILED = 4.0
_FINER = 4
_DIVERGENT = 1000.0
CLIFF = 1e4
"""A fall of the log density that counts as a wall. Densities may leave such terms out of the gradient."""
_MEMORY = 8


class Moves(NamedTuple):
    """What a chain does in each iteration.

    Attributes
    ----------
    step, reach
        The first step size, and the density's largest width, which sets the longest trajectories.
    hop
        The way from one mode to another, tried in either direction after each trajectory; or empty.
    lines
        Stretches along which to slice-sample, which cross valleys and don't mind walls.
    discrete
        Coordinates with a standard normal prior in which the rest of the density is a step function.
    """

    step: float
    reach: float
    hop: Floats
    lines: Floats
    discrete: Integers


class Dice(NamedTuple):
    """Random numbers by [chain, iteration].

    Attributes
    ----------
    points, uniforms
        A standard normal for each coordinate, replaced by the draw, and five uniforms.
    cuts
        For each slice: three uniforms, and one for each point that may be tried.
    leaps
        For each attempt: a normal proposal for each discrete coordinate, then the logarithm of a uniform.
    """

    points: Floats
    uniforms: Floats
    cuts: Floats
    leaps: Floats


@kernel(inline=True)
def run_chains(
    density: Density,
    arguments: Any,
    plan: Moves,
    dice: Dice,
    states: Floats,
    warm_up: int,
    log_densities: Floats,
    extras: Floats,
) -> tuple[float, int, int]:
    """Advance chains that share a step size, which adapts during the first ``warm_up`` iterations.

    The normal part of the motion is an exact rotation, and only the remainder is integrated (Shahbaba,
    Lan, Johnson and Neal's split method), so directions that stay normal cost no acceptance. A trajectory
    that fails is repeated with finer steps, and then counts only if the coarse one would also fail on the
    way back, which keeps the chain reversible.

    Parameters
    ----------
    states
        The starting points by [chain, coordinate], replaced by the last. A start of very low density
        is first drawn in toward the origin.

    Returns
    -------
    The step size, and the numbers of evaluations and of divergent trajectories after warm-up.
    """
    (step, reach, hop, lines, discrete), (points, uniforms, cuts, leaps) = plan, dice
    chains, length, size = points.shape
    gradients, kept = np.empty((chains, size)), np.empty((chains, extras.shape[2]))
    point, gradient, extra = np.zeros(size), np.empty(size), np.empty(extras.shape[2])
    values, moves = np.empty(chains), np.ones(size)
    for j in discrete:
        moves[j] = 0.0
    typical = density(arguments, point, gradient, extra) - size
    least, cliff = typical - 20.0 if warm_up else -np.inf, typical - CLIFF
    for chain in range(chains):
        for attempt in range(12):
            values[chain] = density(arguments, states[chain], gradients[chain], kept[chain])
            if values[chain] > least:
                break
            for j in range(size):
                states[chain, j] *= 0.6 if attempt < 10 else 0.0

    evaluations = divergences = 0
    momentum, end, end_gradient, end_extra = (
        np.empty(size),
        np.empty(size),
        np.empty(size),
        np.empty(extra.size),
    )
    for iteration in range(length):
        for chain in range(chains):
            chance, state = uniforms[chain, iteration], states[chain]
            # An occasional fine trajectory gets out of corners that are too stiff even for a second try.
            widest = step / _FINER if chance[0] < 0.04 else step
            turn = _QUARTER_TURN * (0.7 + (reach - 0.4) * chance[1])
            coarse = min(math.ceil(turn / widest), _MOST_STEPS)
            angle = min(turn / coarse, widest)
            value, log_odds, end_value = 0.0, 0.0, 0.0
            # The trajectory; if it fails badly, a finer one; then the first as it would be from there.
            for stage in range(3):
                if stage < 2:
                    value = values[chain]
                    _copy(state, point)
                    _copy(gradients[chain], gradient)
                    _copy(points[chain, iteration], momentum)
                steps = _FINER * coarse if stage == 1 else coarse
                time = (angle, angle / _FINER, -angle)[stage]
                change = 0.5 * _dot(momentum, momentum) - value
                strain = 0.0
                for index in range(steps):
                    _kick(momentum, point, gradient, moves, time if index else time / 2)
                    _rotate(momentum, point, moves, time)
                    value = density(arguments, point, gradient, extra)
                    evaluations += iteration >= warm_up
                    if not value > -np.inf:
                        # Coast through forbidden ground; only ending there is refused.
                        value = -np.inf
                        for j in range(size):
                            gradient[j] = -point[j]
                    elif iteration < warm_up and value > cliff:
                        strain = change + value - 0.5 * _dot(momentum, momentum)
                _kick(momentum, point, gradient, moves, time / 2)
                change += value - 0.5 * _dot(momentum, momentum)
                change = change if change > -np.inf else -np.inf
                if stage < 2:
                    end_value = value
                    _copy(point, end)
                    _copy(gradient, end_gradient)
                    _copy(extra, end_extra)
                if stage == 0:
                    log_odds = change
                    if iteration < warm_up:
                        # Smaller steps are no remedy for a wall that was met in good order.
                        walled = steps >= _MANY_STEPS and not value > cliff
                        accepted = math.exp(min(strain if walled else change, 0.0))
                        gain = 1.2 / math.sqrt(2 + iteration * chains + chain)
                        step *= math.exp(gain * (accepted - _ACCEPTANCE[int(steps >= 2 * _MANY_STEPS)]))
                        step = min(max(step, 1e-4), _LARGEST_STEP)
                    if abs(change) < _FAILED or (change > 0 and iteration < warm_up):
                        break
                elif stage == 1:
                    log_odds = change
                    divergences += iteration >= warm_up and value > cliff and change < -_DIVERGENT
                    if iteration < warm_up or not change > math.log(chance[2]):
                        break
                elif abs(change) < _FAILED:
                    log_odds = -np.inf
            if log_odds > math.log(chance[2]):
                values[chain] = end_value
                _copy(end, state)
                _copy(end_gradient, gradients[chain])
                _copy(end_extra, kept[chain])

            for attempt in range(cuts.shape[2]):
                cut = cuts[chain, iteration, attempt]
                line, level = lines[int(cut[0] * len(lines))], values[chain] + math.log(cut[1])
                low, high = -cut[2], 1 - cut[2]
                for shrink in range(3, cut.size):
                    along = low + cut[shrink] * (high - low)
                    for j in range(size):
                        point[j] = state[j] + along * line[j]
                    evaluations += iteration >= warm_up
                    if density(arguments, point, gradient[:0], extra) > level:
                        _copy(point, state)
                        values[chain] = density(arguments, state, gradients[chain], kept[chain])
                        break
                    low, high = (along, high) if along < 0 else (low, along)

            for attempt in range(-1 if hop.size else 0, leaps.shape[2]):
                _copy(state, point)
                change = -values[chain]
                if attempt < 0:
                    threshold = math.log(chance[3])
                    for j in range(size):
                        point[j] += hop[j] if chance[4] < 0.5 else -hop[j]
                else:
                    leap = leaps[chain, iteration, attempt]
                    threshold = leap[-1]
                    for k in range(discrete.size):
                        change += 0.5 * (leap[k] ** 2 - point[discrete[k]] ** 2)
                        point[discrete[k]] = leap[k]
                value = density(arguments, point, gradient, extra)
                if change + value > threshold:
                    values[chain] = value
                    _copy(point, state)
                    _copy(gradient, gradients[chain])
                    _copy(extra, kept[chain])
            log_densities[chain, iteration] = values[chain]
            _copy(state, points[chain, iteration])
            _copy(kept[chain], extras[chain, iteration])
    return step, evaluations, divergences


@kernel(inline=True)
def climb(density: Density, arguments: Any, point: Floats, extras: Floats, precision: float) -> float:
    """Move a point uphill by L-BFGS until less than ``precision`` is to gain; return its log density."""
    size = point.size
    gradient, trial, new_gradient, direction = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    moves, changes = np.empty((_MEMORY, size)), np.empty((_MEMORY, size))
    value, stored = density(arguments, point, gradient, extras), 0
    for _ in range(40 if value > -np.inf else 0):
        _ascent(gradient, moves, changes, stored, direction)
        slope = _dot(gradient, direction)
        if not slope > 2 * precision:
            break
        length, found = min(1.0, 5 * math.sqrt(size / _dot(direction, direction))), -np.inf
        for _ in range(20):
            for j in range(size):
                trial[j] = point[j] + length * direction[j]
            found = density(arguments, trial, new_gradient, extras)
            if found > value + 0.01 * length * slope:
                break
            length *= 0.35
        if not found > value:
            break
        if _dot(gradient, direction) > 1.001 * _dot(new_gradient, direction):
            for j in range(size):
                moves[stored % _MEMORY, j] = trial[j] - point[j]
                changes[stored % _MEMORY, j] = gradient[j] - new_gradient[j]
            stored += 1
        gain, value = found - value, found
        _copy(trial, point)
        _copy(new_gradient, gradient)
        if gain < 0.02 * precision:
            break
    return value


@kernel
def _ascent(gradient: Floats, moves: Floats, changes: Floats, stored: int, direction: Floats) -> None:
    """The two-loop recursion."""
    count = min(stored, _MEMORY)
    weights = np.empty(_MEMORY)
    _copy(gradient, direction)
    for back in range(count):
        k = (stored - 1 - back) % _MEMORY
        weights[k] = _dot(moves[k], direction) / _dot(moves[k], changes[k])
        for j in range(direction.size):
            direction[j] -= weights[k] * changes[k, j]
    for back in range(count - 1, -1, -1):
        k = (stored - 1 - back) % _MEMORY
        weight = weights[k] - _dot(changes[k], direction) / _dot(moves[k], changes[k])
        for j in range(direction.size):
            direction[j] += weight * moves[k, j]


@kernel
def _kick(momentum: Floats, point: Floats, gradient: Floats, moves: Floats, time: float) -> None:
    for j in range(point.size):
        momentum[j] += time * moves[j] * (gradient[j] + point[j])


@kernel
def _rotate(momentum: Floats, point: Floats, moves: Floats, angle: float) -> None:
    cosine, sine = math.cos(angle) - 1, math.sin(angle)
    for j in range(point.size):
        place, speed = point[j], momentum[j]
        point[j] += moves[j] * (cosine * place + sine * speed)
        momentum[j] += moves[j] * (cosine * speed - sine * place)


@kernel(reorder=True)
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for j in range(first.size):
        total += first[j] * second[j]
    return total


@kernel
def _copy(source: Floats, target: Floats) -> None:
    for j in range(source.size):
        target[j] = source[j]
