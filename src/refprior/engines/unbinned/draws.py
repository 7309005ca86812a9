"""Draws of the nuisances of unbinned models, resampled from a weighted pool."""

import math
from collections.abc import Sequence

import numpy as np

from refprior.engines.protocol import Prior, Sampling
from refprior.engines.resampling import Strata, require_effective
from refprior.engines.unbinned.free import FreeRanges
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.engines.unbinned.proposal import find_peaks
from refprior.engines.unbinned.sampled import Pool
from refprior.models.unbinned.channel import Events
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.importance import resample
from refprior.numerics.lagrange import interpolate
from refprior.numerics.parallel import generator, serial_blas

_MOST_DRAWS = 2**16
_MOST_ROUNDS = 5


def conditional_draws(
    layout: Layout,
    data: Sequence[Events],
    prior: Prior,
    strata: Strata,
    sampling: Sampling,
    other_information: Floats | None = None,
) -> tuple[Floats, Integers]:
    """The nuisances given each strength, by [draw, nuisance], and the draw of the pool that each copies.

    Parameters
    ----------
    other_information
        For each draw, the Fisher information of further channels, which Method 1 adds under its root.
    """
    likelihood = FreeRanges(layout, prior.is_flat).likelihood_of(data, factored=False)
    rng = generator(sampling.seed, 3)
    with serial_blas:
        pool = _pool_for(likelihood, strata, sampling)
        values = likelihood.values(pool.deviates, rng)
        information = _information(pool, values, prior)
    sources = np.empty(len(strata.members), np.int64)
    for node, weights in enumerate(pool.weights.T):
        members = np.flatnonzero(strata.members == node)
        if other_information is None or not prior.is_conditional:
            sources[members] = resample(weights * np.sqrt(information[:, node]), len(members), rng)
            continue
        for k in members:
            sources[k] = resample(weights * np.sqrt(information[:, node] + other_information[k]), 1, rng)[0]
    return values[sources], sources


def _pool_for(likelihood: EventLikelihood, strata: Strata, sampling: Sampling) -> Pool:
    """A pool at the nodes that is worth as many independent draws as will be made from it."""
    pool = Pool(likelihood, find_peaks(likelihood, likelihood.guess()[0], free=True), sampling)
    shares, size = strata.shares, len(strata.members)
    while True:
        pool.draw_checked(strata.nodes)
        # Adapting costs less than growing while the pool is small. A large one need only serve each node.
        weak = pool.effective < shares * (len(pool.logs) if len(pool.logs) <= size else size / 4)
        if pool.rounds > _MOST_ROUNDS or not weak.any():
            break
        pool.adapt(np.flatnonzero(weak), shares)
    while (effective := 1 / np.square(pool.weights @ shares).sum()) < size and len(pool.logs) < _MOST_DRAWS:
        pool.grow(min(2 ** math.ceil(math.log2(size / effective)), _MOST_DRAWS // len(pool.logs)))
    require_effective(effective)
    return pool


def _information(pool: Pool, values: Floats, prior: Prior) -> Floats:
    """By [draw, strength]. It is smooth enough for a few strengths to give it."""
    if not prior.is_conditional:
        return np.ones((1, len(pool.strengths)))
    points = np.log(pool.strengths)
    nodes = np.linspace(points[0], points[-1], 4 + int(np.ptp(points) / 1.5))
    logs = np.log(pool.likelihood.information(values, np.exp(nodes), prior.partners) + 1e-300)
    return np.asarray(np.exp(interpolate(nodes, logs, points, 4)))
