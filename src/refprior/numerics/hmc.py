"""Hamiltonian Monte Carlo for a density that is close to a mixture of normal ones.

Each iteration of a chain makes these moves, each of which leaves the density invariant:

1. A trajectory, in the frame of a nearby component. The normal part of the motion is an exact rotation, and
   only the remainder is integrated (Shahbaba, Lan, Johnson and Neal, Stat. Comput. 24, 339), so directions
   that stay normal cost no acceptance.
2. Slices along given lines (Neal, Ann. Stat. 31, 705), which reach shelves and don't mind walls.
3. Jumps to the corresponding point of another mode (Pompe, Holmes and Łatuszyński, Ann. Stat. 48, 2930).
4. Fresh draws from the prior for the discrete coordinates.

``density(arguments, position, gradient, extras)`` is a kernel that returns the log density. It fills the
gradient unless that is empty, and whatever else should be recorded with a draw. Callers wrap `run_chains`
in a kernel of their own, which fixes ``density`` and lets the machine code be cached.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.compiled import kernel
from refprior.numerics.mixture import Mixture, component, distances, locate, pick, responsibilities
from refprior.numerics.whitening import Frame, copy, dot, place, whiten_gradient

Density: TypeAlias = Callable[[Any, Floats, Floats, Floats], float]

_QUARTER_TURN = math.pi / 2
# Long trajectories settle for less.
_ACCEPTANCE = (0.8, 0.65)
_MANY_STEPS = 8
_LARGEST_STEP = 1.5
# A trajectory whose energy changes by more than this is tried again, with steps this many times finer.
_FAILED = 4.0
_FINER = 4
_DIVERGENT = 1000.0
CLIFF = 1e4
"""A fall of the log density that counts as a wall. Densities may leave such terms out of the gradient."""
# In each iteration: the slices and the points tried on each, the jumps, and the discrete draws.
_SLICES, _SHRINKS, _JUMPS, _REDRAWS = 3, 9, 2, 6


class Moves(NamedTuple):
    """What a chain does in each iteration.

    Attributes
    ----------
    metric
        The frames that trajectories run in.
    step, reach
        The first step size, and the density's largest width, which sets the longest trajectories.
    modes
        The mixture that jumps are proposed from.
    lines
        Stretches along which to slice-sample.
    discrete
        Coordinates with a standard normal prior in which the rest of the density is a step function.
    most_steps
        In one trajectory.
    """

    metric: Mixture
    step: float
    reach: float
    modes: Mixture
    lines: Floats
    discrete: Integers
    most_steps: int


class Variates(NamedTuple):
    """The random numbers of a run, by [chain, iteration].

    Attributes
    ----------
    momenta, uniforms
        For the trajectory: a standard normal for each coordinate, and four uniforms.
    slices
        For each slice: three uniforms, and one for each point that may be tried.
    jumps
        For each jump: three uniforms.
    redraws
        For each attempt: a normal for each discrete coordinate, then the logarithm of a uniform.
    """

    momenta: Floats
    uniforms: Floats
    slices: Floats
    jumps: Floats
    redraws: Floats


def variates_for(moves: Moves, chains: int, length: int, rng: np.random.Generator) -> Variates:
    """Enough random numbers for chains of this length."""
    shape, discrete = (chains, length), moves.discrete.size
    redraws = rng.standard_normal((*shape, _REDRAWS if discrete else 0, discrete + 1))
    if discrete:
        redraws[..., -1] = -rng.standard_exponential(redraws.shape[:-1])
    return Variates(
        rng.standard_normal((*shape, moves.metric.centres.shape[1])),
        rng.random((*shape, 4)),
        rng.random((*shape, min(len(moves.lines), _SLICES), 3 + _SHRINKS)),
        rng.random((*shape, _JUMPS if moves.modes.weights.size > 1 else 0, 3)),
        redraws,
    )


class _State(NamedTuple):
    """A position with what ``density`` gives there. ``value`` has one element."""

    position: Floats
    gradient: Floats
    extras: Floats
    value: Floats


class Scratch(NamedTuple):
    """Working memory. Chains that allocate none need no reference counts, which cost a third of the time.

    Attributes
    ----------
    gradients, extras, values
        Of each chain's state, in rows.
    moving
        Zero for the discrete coordinates, and one for the rest.
    """

    gradients: Floats
    extras: Floats
    values: Floats
    trial: _State
    end: _State
    point: Floats
    momentum: Floats
    force: Floats
    spare: Floats
    moving: Floats
    shares: Floats


def scratch_for(moves: Moves, chains: int, extras: int) -> Scratch:
    """Memory for chains that record this many extras with each draw."""
    size = moves.metric.centres.shape[1]
    vectors, recorded, values = (np.ones((chains + 9, width)) for width in (size, extras, 1))
    vectors[8, moves.discrete] = 0.0
    trial, end = (_State(vectors[k], vectors[k + 2], recorded[k], values[k]) for k in (0, 1))
    shares = np.empty(max(moves.metric.weights.size, moves.modes.weights.size))
    point, momentum, force, spare, moving = vectors[4:9]
    return Scratch(
        vectors[9:], recorded[9:], values[9:], trial, end, point, momentum, force, spare, moving, shares
    )


@kernel(inline=True)
def run_chains(
    density: Density,
    arguments: Any,
    moves: Moves,
    variates: Variates,
    scratch: Scratch,
    positions: Floats,
    iterations: tuple[int, int],
    warm_up: int,
    log_densities: Floats,
    extras: Floats,
) -> tuple[float, int, int]:
    """Advance chains that share a step size, which adapts during the first ``warm_up`` iterations.

    ``positions`` holds the starts by [chain, coordinate], and is left holding the last draws. Every draw
    replaces its momenta in ``variates``. Only the range ``iterations`` is run, so that a caller can put moves
    of its own in between.

    Returns
    -------
    The step size, and the numbers of evaluations and of divergent trajectories after warm-up.
    """
    chains, (first, end) = len(positions), iterations
    gradients, kept, values = scratch.gradients, scratch.extras, scratch.values
    for chain in range(chains):
        state = _State(positions[chain], gradients[chain], kept[chain], values[chain])
        _start(density, arguments, moves.metric, state, scratch, first == 0 and warm_up > 0)
    step, evaluations, divergences = moves.step, 0, 0
    for iteration in range(first, end):
        warming, settling = iteration < warm_up, 2 * iteration < warm_up
        for chain in range(chains):
            state = _State(positions[chain], gradients[chain], kept[chain], values[chain])
            momentum, uniforms = variates.momenta[chain, iteration], variates.uniforms[chain, iteration]
            spent, diverged, surplus = _trajectory(
                density, arguments, moves, step, momentum, uniforms, warming, state, scratch
            )
            spent += _slices(
                density, arguments, moves.lines, variates.slices[chain, iteration], state, scratch
            )
            # A chain that left its first mode before settling would say nothing about that mode.
            jumps = variates.jumps[chain, iteration, : 0 if settling else _JUMPS]
            spent += _jumps(density, arguments, moves.modes, jumps, state, scratch)
            _redraws(density, arguments, moves.discrete, variates.redraws[chain, iteration], state, scratch)
            if warming:
                step = adapted_step(step, surplus, iteration * chains + chain)
            else:
                evaluations, divergences = evaluations + spent, divergences + diverged
            log_densities[chain, iteration] = state.value[0]
            copy(state.position, momentum)
            copy(state.extras, extras[chain, iteration])
    return step, evaluations, divergences


@kernel
def adapted_step(step: float, surplus: float, count: int) -> float:
    """Robbins and Monro's stochastic approximation, from a trajectory's acceptance less the one aimed at."""
    return min(max(step * math.exp(1.2 * surplus / math.sqrt(2 + count)), 1e-4), _LARGEST_STEP)


@kernel(inline=True)
def _start(
    density: Density, arguments: Any, metric: Mixture, state: _State, scratch: Scratch, draw_in: bool
) -> None:
    """Evaluate a chain's start. If asked, one of very low density is first drawn in toward its mode."""
    position, least = state.position, -np.inf
    centre = metric.centres[_choose_frame(metric, position, scratch, 0.5)]
    for attempt in range(-1 if draw_in else 0, 12):
        at = centre if attempt < 0 else position
        state.value[0] = density(arguments, at, state.gradient, state.extras)
        if attempt < 0:
            least = state.value[0] - position.size - 20.0
        elif state.value[0] > least:
            break
        else:
            for j in range(position.size):
                position[j] = centre[j] + (position[j] - centre[j]) * (0.6 if attempt < 10 else 0.0)


@kernel(allocates=False)
def _choose_frame(metric: Mixture, position: Floats, scratch: Scratch, uniform: float) -> int:
    """Draw a component, and leave the probability of each in ``scratch.shares``.

    It falls only as a power of the distance, so that a trajectory may end in another component's domain.
    """
    shares, total = scratch.shares[: metric.weights.size], 0.0
    if shares.size == 1:
        shares[0] = 1.0
        return 0
    distances(metric, position, scratch.spare, shares)
    for k in range(shares.size):
        shares[k] = math.sqrt(metric.weights[k]) / (1.0 + shares[k]) ** 2
        total += shares[k]
    for k in range(shares.size):
        shares[k] /= total
    return pick(shares, uniform)


@kernel(inline=True)
def _trajectory(
    density: Density,
    arguments: Any,
    moves: Moves,
    step: float,
    momentum: Floats,
    uniforms: Floats,
    warming: bool,
    state: _State,
    scratch: Scratch,
) -> tuple[int, bool, float]:
    """Returns the evaluations, whether it diverged, and its acceptance less the one aimed at.

    One that fails is repeated with finer steps, and then counts only if the coarse one would also fail on
    the way back. That is delayed rejection (Modi, Barnett and Carpenter, Bayesian Anal. 19, 815).
    """
    k = _choose_frame(moves.metric, state.position, scratch, uniforms[3])
    frame, chosen_with = component(moves.metric, k), scratch.shares[k]
    # An occasional fine trajectory gets out of corners that are too stiff even for a second try.
    widest = step / _FINER if uniforms[0] < 0.04 else step
    turn = _QUARTER_TURN * (0.7 + (moves.reach - 0.4) * uniforms[1])
    coarse = min(math.ceil(turn / widest), moves.most_steps)
    angle, threshold = min(turn / coarse, widest), math.log(uniforms[2])
    cliff = state.value[0] - CLIFF
    spent, diverged, surplus, log_odds = 0, False, 0.0, 0.0
    # The trajectory; if it fails badly, a finer one; then the first as it would be from there.
    for stage in range(3):
        if stage < 2:
            _assign(state, scratch.trial)
            copy(momentum, scratch.momentum)
            locate(moves.metric, k, state.position, scratch.spare, scratch.point)
        steps = _FINER * coarse if stage == 1 else coarse
        time = (angle, angle / _FINER, -angle)[stage]
        change, before_wall = _leapfrog(density, arguments, frame, time, steps, cliff, scratch)
        spent, walled = spent + steps, not scratch.trial.value[0] > cliff
        if stage == 2:
            log_odds = -np.inf if abs(change) < _FAILED else log_odds
            break
        _assign(scratch.trial, scratch.end)
        _choose_frame(moves.metric, scratch.end.position, scratch, 0.0)
        log_odds = change + math.log(scratch.shares[k] / chosen_with)
        if stage == 0:
            # Smaller steps are no remedy for a wall that was met in good order.
            accepted = math.exp(min(before_wall if walled and steps >= _MANY_STEPS else change, 0.0))
            surplus = accepted - _ACCEPTANCE[int(steps >= 2 * _MANY_STEPS)]
            if abs(change) < _FAILED or (change > 0 and warming):
                break
        else:
            diverged = not walled and change < -_DIVERGENT
            if warming or not log_odds > threshold:
                break
    if log_odds > threshold:
        _assign(scratch.end, state)
    return spent, diverged, surplus


@kernel(inline=True)
def _leapfrog(
    density: Density, arguments: Any, frame: Frame, time: float, steps: int, cliff: float, scratch: Scratch
) -> tuple[float, float]:
    """Move ``scratch.trial``. Returns the fall in energy at the end, and at the last point before a wall."""
    trial, point, momentum = scratch.trial, scratch.point, scratch.momentum
    energy, before_wall = 0.5 * dot(momentum, momentum) - trial.value[0], 0.0
    for index in range(steps):
        _kick(frame, scratch, time if index else time / 2)
        _rotate(momentum, point, scratch.moving, time)
        place(frame, point, trial.position)
        trial.value[0] = density(arguments, trial.position, trial.gradient, trial.extras)
        if trial.value[0] > cliff:
            before_wall = energy + trial.value[0] - 0.5 * dot(momentum, momentum)
    _kick(frame, scratch, time / 2)
    change = energy + trial.value[0] - 0.5 * dot(momentum, momentum)
    return change if change > -np.inf else -np.inf, before_wall


@kernel(allocates=False)
def _kick(frame: Frame, scratch: Scratch, time: float) -> None:
    """The force that the rotation leaves out. Forbidden ground has none; only ending there is refused."""
    if scratch.trial.value[0] > -np.inf:
        whiten_gradient(frame, scratch.trial.gradient, scratch.spare, scratch.force)
        for j in range(scratch.point.size):
            scratch.momentum[j] += time * scratch.moving[j] * (scratch.force[j] + scratch.point[j])


@kernel(allocates=False)
def _rotate(momentum: Floats, point: Floats, moving: Floats, angle: float) -> None:
    cosine, sine = math.cos(angle) - 1, math.sin(angle)
    for j in range(point.size):
        where, speed = point[j], momentum[j]
        point[j] += moving[j] * (cosine * where + sine * speed)
        momentum[j] += moving[j] * (cosine * speed - sine * where)


@kernel(inline=True)
def _slices(
    density: Density, arguments: Any, lines: Floats, variates: Floats, state: _State, scratch: Scratch
) -> int:
    """Slice sampling by shrinkage, each time along a line drawn at random. Returns the evaluations."""
    trial, spent = scratch.trial, 0
    for attempt in range(len(variates)):
        uniforms = variates[attempt]
        line, level = lines[int(uniforms[0] * len(lines))], state.value[0] + math.log(uniforms[1])
        low, high = -uniforms[2], 1 - uniforms[2]
        for shrink in range(3, uniforms.size):
            along = low + uniforms[shrink] * (high - low)
            for j in range(line.size):
                trial.position[j] = state.position[j] + along * line[j]
            spent += 1
            if _accepted(density, arguments, trial, level, state):
                break
            low, high = (along, high) if along < 0 else (low, along)
    return spent


@kernel(inline=True)
def _jumps(
    density: Density, arguments: Any, modes: Mixture, variates: Floats, state: _State, scratch: Scratch
) -> int:
    """Keep the whitened point and change the mode. Returns the evaluations."""
    spent = 0
    for attempt in range(len(variates)):
        log_odds = _propose_jump(modes, state.position, variates[attempt], scratch)
        if log_odds > -np.inf:
            spent += 1
            level = state.value[0] - log_odds + math.log(variates[attempt, 2])
            _accepted(density, arguments, scratch.trial, level, state)
    return spent


@kernel(allocates=False)
def _propose_jump(modes: Mixture, position: Floats, uniforms: Floats, scratch: Scratch) -> float:
    """Fill the trial's position, and return the log odds apart from the density's. No jump has none.

    Modes are proposed as the roots of their weights, so that one whose weight is too low is still tried.
    """
    shares, total = scratch.shares[: modes.weights.size], 0.0
    log_odds = responsibilities(modes, position, scratch.spare, shares)
    old = pick(shares, uniforms[0])
    for k in range(shares.size):
        shares[k] = math.sqrt(modes.weights[k])
        total += shares[k]
    new = pick(shares, uniforms[1] * total)
    if new == old:
        return -np.inf
    log_odds += math.log(shares[new] / shares[old])
    locate(modes, old, position, scratch.spare, scratch.point)
    place(component(modes, new), scratch.point, scratch.trial.position)
    return log_odds - responsibilities(modes, scratch.trial.position, scratch.spare, shares)


@kernel(inline=True)
def _redraws(
    density: Density, arguments: Any, discrete: Integers, variates: Floats, state: _State, scratch: Scratch
) -> None:
    position = scratch.trial.position
    for attempt in range(len(variates)):
        copy(state.position, position)
        level = state.value[0] + variates[attempt, -1]
        for k in range(discrete.size):
            level += 0.5 * (position[discrete[k]] ** 2 - variates[attempt, k] ** 2)
            position[discrete[k]] = variates[attempt, k]
        _accepted(density, arguments, scratch.trial, level, state)


@kernel(inline=True)
def _accepted(density: Density, arguments: Any, trial: _State, level: float, state: _State) -> bool:
    """Move to the trial's position if the log density there is above the level."""
    if not density(arguments, trial.position, trial.gradient[:0], trial.extras) > level:
        return False
    copy(trial.position, state.position)
    state.value[0] = density(arguments, state.position, state.gradient, state.extras)
    return True


@kernel(allocates=False)
def _assign(source: _State, target: _State) -> None:
    copy(source.position, target.position)
    copy(source.gradient, target.gradient)
    copy(source.extras, target.extras)
    target.value[0] = source.value[0]
