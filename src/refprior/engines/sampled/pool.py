"""Nearly independent draws of the nuisances, as toys need them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refprior.engines.sampled.modes import Modes, find_modes
from refprior.engines.sampled.rung import CHAINS
from refprior.engines.sampled.target import Run, Target
from refprior.errors import ComputationError, InputError
from refprior.models.priors import Free
from refprior.models.template.kernels import jacobian
from refprior.numerics.arrays import Floats
from refprior.numerics.diagnostics import mean_ess, slowest_ess
from refprior.numerics.parallel import serial_blas

_FIRST_TRIAL, _LONGEST_TRIAL, _FEWEST_EFFECTIVE = 26, 5000, 100
_WIDEST_THINNING = 100


class Pool(NamedTuple):
    """By draw: the unconstrained nuisances, and each bin's signal followed by its background."""

    positions: Floats
    yields: Floats


def tuned(modes: Modes, rng: np.random.Generator) -> tuple[Run, Floats, float]:
    """A trial run that has mixed, the chains' last states, and its least effective sample size."""
    target, states, tuning, length = modes.target, modes.starts(CHAINS, rng), modes.tuning(), _FIRST_TRIAL
    while True:
        trial = target.sample(tuning, states, 10 + length // 6, length, rng)
        positions = np.concatenate(trial.positions)
        labels = modes.mixture.whiten(positions, rng.random(len(positions)))[1].reshape(CHAINS, -1)
        series = [
            labels,
            trial.log_densities,
            *np.moveaxis(trial.yields, 2, 0)[:: 1 + target.counts.size // 20],
        ]
        effective = min(mean_ess(values) if np.ptp(values) else values.size for values in series)
        if trial.tuning.ridge:
            effective = min(effective, slowest_ess(trial.positions))
        if effective > _FEWEST_EFFECTIVE and length > _FIRST_TRIAL:
            return trial, states, effective
        if length > _LONGEST_TRIAL:
            raise ComputationError(
                "the sampler did not converge: its chains for the toys' nuisances disagree"
            )
        tuning, length = target.learn(trial.tuning, positions), 3 * length
        states = modes.starts(CHAINS, rng, states)


def draw_pool(target: Target, size: int, rng: np.random.Generator, for_counts: bool = False) -> Pool:
    """Thin the chains by the autocorrelation time that a trial run shows.

    With ``for_counts`` it is that of counts simulated from the draws, whose own noise hides much of it.
    """
    with serial_blas:
        trial, states, effective = tuned(find_modes(target, rng), rng)
        time = _time_in_counts(trial) if for_counts else trial.log_densities.size / effective
        thinning = min(math.ceil(time), _WIDEST_THINNING)
        positions: list[Floats] = []
        yields: list[Floats] = []
        run, missing = trial, max(size, 1)
        while True:
            for kept, part in ((positions, run.positions), (yields, run.yields)):
                part = part[:, thinning - 1 :: thinning].swapaxes(0, 1)
                kept.append(part.reshape(CHAINS * len(part), part.shape[2]).copy())
            if (missing := missing - len(yields[-1])) <= 0:
                return Pool(np.concatenate(positions)[:size], np.concatenate(yields)[:size])
            block = min(max(200 // thinning, 1), math.ceil(missing / CHAINS))
            run = target.sample(trial.tuning, states, 0, block * thinning, rng)


def _time_in_counts(trial: Run) -> float:
    """The thinning after which the mean of any bin's count has under 1.6 times its least variance."""
    backgrounds = np.moveaxis(np.split(trial.yields, 2, axis=2)[1], 2, 0)
    times = [1.0]
    for means in backgrounds[:: 1 + len(backgrounds) // 50]:
        if np.ptp(means):
            share = means.var() / (means.var() + abs(means.mean()))
            times.append(means.size / mean_ess(means) / (1 + 0.6 / share))
    return max(times)


def unmeasured(target: Target) -> list[str]:
    """The free parameters that the control channels don't determine."""
    model = target.model
    if not model.free_names or not model.control_bins.any():
        return list(model.free_names)
    start = model.start()
    slopes = np.empty((model.bins, start.size))
    jacobian(model.layout(), start, model.workspace(), 0.0, slopes, np.empty(start.size))
    slopes = slopes[model.control_bins][:, [isinstance(prior, Free) for prior in model.priors]]
    slopes /= np.maximum(np.abs(slopes).max(axis=1, keepdims=True), 1e-300)
    slopes /= np.maximum(np.linalg.norm(slopes, axis=0), 1e-300)
    values, vectors = np.linalg.eigh(slopes.T @ slopes)
    loose = (vectors[:, values < 1e-10] ** 2).sum(axis=1) > 1e-4
    return [name for name, is_loose in zip(model.free_names, loose, strict=True) if is_loose]


def evidence_target(target: Target) -> Target:
    """The evidence-based prior: the constraint terms, and the control channels with no signal in them."""
    if loose := unmeasured(target):
        raise InputError(
            f"{', '.join(loose[:8])}: a free parameter has no prior to simulate from; give it a prior, "
            "freeze it, or name the control channels that measure it"
        )
    control = target.model.control_bins
    return replace(target, counts=np.where(control, target.counts, 0.0), exposure=1.0 * control, strength=0.0)
