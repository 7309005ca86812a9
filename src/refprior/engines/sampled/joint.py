"""Draws of the strength and the nuisances together, steered by a settled ladder."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from refprior.engines.protocol import DRAW_BATCHES, JointDraws, Sampling
from refprior.engines.sampled import kernels
from refprior.engines.sampled.ladder import Ladder
from refprior.engines.sampled.modes import find_modes
from refprior.engines.sampled.pool import tuned
from refprior.engines.sampled.rung import CHAINS
from refprior.engines.sampled.target import Target, Tuning
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.diagnostics import r_hat
from refprior.numerics.parallel import generator, ordered_map, serial_blas
from refprior.numerics.whitening import Frame

_WARM_UP = 30
_LARGEST_R_HAT = 1.05
# How far a proposal moves the strength's normal score; small moves serve where ridges bend.
_STRIDES = (1.0, 0.95, 0.5, 0.2)


class _Place(NamedTuple):
    """A strength, its best mode's frame, its tuning, and the factors that are free of the nuisances."""

    score: float
    target: Target
    frame: Frame
    tuning: Tuning
    log_weight: float


def joint_posterior(ladder: Ladder, size: int) -> JointDraws:
    """At least so many draws, and more until the chains agree."""
    return _until_mixed(partial(joint_draws, ladder), size, ladder.problem.target.model.nuisance_names)


def null_posterior(target: Target, size: int, sampling: Sampling) -> JointDraws:
    """The same without a signal."""
    target, rng = target.straightened(target.peak()), generator(sampling.seed, 6)
    with serial_blas:
        trial, states, _ = tuned(find_modes(target, rng), rng)

        def draw(length: int) -> JointDraws:
            values = target.natural(target.sample(trial.tuning, states, 0, length, rng).positions)
            zeros = np.zeros(values.shape[:2])
            return JointDraws(zeros, values, 0 * values, zeros)

        return _until_mixed(draw, size, target.model.nuisance_names)


def _until_mixed(draw: Callable[[int], JointDraws], size: int, names: Sequence[str]) -> JointDraws:
    for factor in (1, 4, 16):
        joint = draw(factor * DRAW_BATCHES * math.ceil(size / (CHAINS * DRAW_BATCHES)))
        r_hats = [r_hat(values) for values in joint.series()]
        if max(r_hats) < _LARGEST_R_HAT:
            return joint
    worst = ("the strength", *names)[int(np.argmax(r_hats))]
    raise ComputationError(
        f"the sampler did not converge: R-hat is {max(r_hats):.2f} for {worst}; "
        "ask for more draws, or constrain that parameter"
    )


def joint_draws(ladder: Ladder, length: int) -> JointDraws:
    """Alternate moves of the nuisances with moves of the strength that carry them along."""
    sampling, progress = ladder.problem.sampling, ladder.problem.sampling.progress
    walk = _Walk(ladder)
    with serial_blas:
        chains = ordered_map(
            lambda chain: walk.run(length, generator(sampling.seed, 6, chain)),
            range(CHAINS),
            sampling.workers,
            (lambda done: progress("Drawing", done)) if progress else None,
        )
    strengths, positions, controls = (np.array(part) for part in zip(*chains, strict=True))
    return JointDraws(strengths, ladder.rungs[0].target.natural(positions), controls, strengths)


class _Walk:
    def __init__(self, ladder: Ladder) -> None:
        self._problem, self._rungs = ladder.problem, ladder.rungs
        self._strengths = np.array([rung.strength for rung in ladder.rungs])
        masses, self._grid = ladder.posterior.masses, ladder.posterior.grid
        self._cumulative = np.concatenate(([0.0], np.cumsum(masses[1:] + masses[:-1])))
        self._cumulative /= self._cumulative[-1]

    def _place(self, score: float) -> _Place:
        probability = min(max(NormalDist().cdf(score), 1e-12), 1 - 1e-12)
        cell = int(np.searchsorted(self._cumulative, probability))
        (first, last), (low, high) = self._cumulative[cell - 1 : cell + 1], self._grid[cell - 1 : cell + 1]
        slope = (high - low) / (last - first)
        strength = math.exp(low + slope * (probability - first))
        rung = self._rungs[
            round(float(np.interp(strength, self._strengths, np.arange(self._strengths.size))))
        ]
        modes, metric = rung.modes.mixture_at(min(strength, self._strengths[-1])), rung.tuning.metric
        metric = metric._replace(centres=metric.centres + modes.centres - rung.mixture.centres)
        tuning = rung.tuning._replace(modes=modes, metric=metric)
        log_weight = -math.inf
        if self._problem.prior.support[0] < strength < self._problem.prior.support[1]:
            known = float(np.sum(self._problem.known(np.array([strength]))))
            log_weight = math.log(strength * slope) + known
        return _Place(score, rung.target.at(strength), rung.peak.frame, tuning, log_weight)

    def _root(self, place: _Place, yields: Floats) -> float:
        root, strength = self._problem.root, place.target.strength
        return float(root(strength, kernels.information(yields, strength))[0]) if root else 1.0

    def run(self, length: int, rng: np.random.Generator) -> list[Floats]:
        """One chain's strengths, unconstrained nuisances and controls."""
        place = self._place(rng.standard_normal())
        position = place.tuning.modes.place(rng.standard_normal((1, place.frame.centre.size)), rng.random(1))
        run = place.target.sample(place.tuning, position, 10, 1, rng)
        value = run.log_densities[0, 0]
        root, gradient, draws = self._root(place, run.yields[0]), np.empty(position.shape), []
        for iteration in range(_WARM_UP + length):
            # The chain at a fixed strength leaves out Method 1's root, so that is accepted separately.
            moved = position.copy()
            run = place.target.sample(place.tuning, moved, 0, 1, rng)
            if (new_root := self._root(place, run.yields[0])) > root * rng.random():
                position, value, root = moved, run.log_densities[0, 0], new_root

            stride = _STRIDES[iteration % len(_STRIDES)]
            other = self._place(math.sqrt(1 - stride**2) * place.score + stride * rng.standard_normal())
            point, label, (log_volume,) = place.tuning.modes.whiten(position, rng.random(1))
            moved = other.tuning.modes.place(point, label)
            (new_value,), new_yields = other.target.evaluate(moved)
            gain = new_value + other.log_weight + other.tuning.modes.log_volumes_at(point, moved)[0]
            gain -= value + place.log_weight + log_volume
            if (
                gain > -math.inf
                and gain + math.log((new_root := self._root(other, new_yields)) / root)
                > -rng.standard_exponential()
            ):
                place, position, value, root = other, moved, new_value, new_root
            place.target.evaluate(position, gradient)
            control = place.frame.solve(gradient[0]) / root
            draws.append((place.target.strength, position[0], control))
        return [np.array(part) for part in zip(*draws[_WARM_UP:], strict=True)]
