"""Joint draws of all parameters: chains under flat priors or guides, resampled in order to the joint one."""

import math

import numpy as np

from refprior.engines.interests.target import InterestTarget
from refprior.engines.resampling import require_effective
from refprior.engines.sampled.modes import Modes
from refprior.engines.sampled.pool import tuned
from refprior.engines.sampled.rung import CHAINS
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import serial_blas

# The numbers that one call may hold.
_BLOCK = 1_000_000
# The most steps of a chain for each draw that is kept.
_WIDEST_THINNING = 30


def joint_draws(summits: Modes, size: int, rng: np.random.Generator) -> Floats:
    """At least so many by [chain, draw, parameter], which are worth about half as many independent ones."""
    target = summits.target
    assert isinstance(target, InterestTarget)
    with serial_blas:
        trial, states, effective = tuned(summits, rng)
        efficiency = (
            effective / trial.log_densities.size * _share(_weights(target, trial.positions, trial.yields))
        )
        thinning = min(max(round(0.5 / efficiency), 1), _WIDEST_THINNING)
        length = math.ceil(size / CHAINS)
        block = max(_BLOCK // (CHAINS * thinning * (states.shape[1] + 2 * target.counts.size)), 8)
        parts, shares = [], []
        for done in range(0, length, block):
            run = target.sample(trial.tuning, states, 0, thinning * min(block, length - done), rng)
            parts.append(run.positions.astype(np.float64 if thinning == 1 else np.float32))
            shares.append(_weights(target, run.positions, run.yields))
    positions, weights = np.concatenate(parts, axis=1).reshape(-1, states.shape[1]), np.hstack(shares).ravel()
    require_effective(_share(weights) * weights.size * max(1.0, 2000 / size))
    # Systematic resampling keeps the chains' order, so that errors from batches see the copies.
    marks = (np.arange(CHAINS * length) + rng.random()) * (weights.sum() / (CHAINS * length))
    chosen = np.minimum(np.searchsorted(np.cumsum(weights), marks), weights.size - 1)
    return target.natural(positions[chosen].astype(float)).reshape(CHAINS, length, -1)


def _weights(target: InterestTarget, positions: Floats, yields: Floats) -> Floats:
    squares = target.information(np.concatenate(positions), np.concatenate(yields))
    return np.sqrt(squares).reshape(CHAINS, -1)


def _share(weights: Floats) -> float:
    """Kish's effective sample size, as a share of the draws."""
    return float(weights.mean() ** 2 / np.mean(weights**2))
