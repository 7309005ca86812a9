"""Draws of the strength and the nuisances together, resampled from a weighted pool.

The pool's strengths stand for strength × G, as in `EventLikelihood`, so the gamma factor G is drawn last.
"""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from refprior.engines.protocol import Engine, Sampling
from refprior.engines.unbinned.free import FreeRanges
from refprior.engines.unbinned.ladder import rungs
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.engines.unbinned.proposal import find_peaks
from refprior.engines.unbinned.sampled import Pool
from refprior.errors import ComputationError
from refprior.models.priors import GammaPrior
from refprior.models.unbinned.channel import Events
from refprior.models.unbinned.coordinates import Logarithmic
from refprior.models.unbinned.layout import LaidOutModel
from refprior.numerics.arrays import Curve, Floats, Integers
from refprior.numerics.lagrange import interpolate
from refprior.numerics.parallel import generator, serial_blas

_DEVIATES = np.linspace(-7, 7, 561)
_CELLS = 128
_MOST_DRAWS = 2**16
_LEAST_EFFECTIVE = 200


class _Scale:
    """The factor G and the strength's prior, which is None for Method 1."""

    def __init__(self, shape: float, log_prior: Curve | None) -> None:
        self._log_prior, self._deviates = log_prior, _DEVIATES if shape < math.inf else np.zeros(1)
        factor = Logarithmic(GammaPrior(shape, shape))
        self.values = factor.at_deviates(_DEVIATES) if shape < math.inf else np.ones(1)

    def log_weights(self, products: Floats) -> Floats:
        """The prior density of ln(strength × G) and G, by [product, value of G]."""
        logs = np.log(products)[:, None] - self._deviates**2 / 2
        if self._log_prior is None:
            return logs  # The information holds a factor G², which cancels the Jacobian.
        return logs + self._log_prior(products[:, None] / self.values) - np.log(self.values)


def joint_draws(
    engine: Engine, data: Sequence[Events], ends: Floats, size: int, sampling: Sampling
) -> tuple[Floats, Floats]:
    """Strengths between the ends, and nuisances by [draw, nuisance]. Repeats of a draw stand together."""
    from scipy.special import softmax

    layout = FreeRanges(cast(LaidOutModel, engine.model).layout, engine.prior.name == "flat").layout_for(data)
    likelihood = EventLikelihood(layout, data, factored=True)
    log_prior = None if engine.prior.name == "method1" else _tabulated_prior(engine, ends, sampling)
    rng, scale = generator(sampling.seed, 3), _Scale(likelihood.scale_shape, log_prior)
    with serial_blas:
        pool, points, below, priors = _steered_pool(likelihood, scale, log_prior is None, sampling)
        while True:
            values = likelihood.values(pool.deviates, rng)
            weights = softmax(pool.logs + priors + _log_roots(pool, values, log_prior is None))
            effective = 1 / np.square(weights.sum(axis=1)).sum()
            if effective >= size or len(values) >= _MOST_DRAWS:
                break
            pool.grow(min(2 ** math.ceil(math.log2(size / effective)), _MOST_DRAWS // len(values)))
    if effective < _LEAST_EFFECTIVE:
        raise ComputationError(
            "the draws of the nuisances did not converge; check that their priors cover the data"
        )
    order = rng.permutation(len(values))
    steps = (np.arange(size) + rng.random(size)) / size
    rows, cells = np.divmod(np.cumsum(weights[order]).searchsorted(steps).clip(max=weights.size - 1), _CELLS)
    products = np.exp(np.interp((cells + rng.random(size)) / _CELLS, below, points))
    parts = np.array_split(products, 1 + size // 4000)
    factors = scale.values[np.concatenate([_choose(scale.log_weights(part), rng) for part in parts])]
    values = values[order[rows]]
    values[:, list(likelihood.layout.signal_scales)] *= factors[:, None]
    return products / factors, values


def _tabulated_prior(engine: Engine, ends: Floats, sampling: Sampling) -> Curve:
    strengths = np.geomspace(ends[0], ends[1], 2000)
    logs = np.maximum(engine.log_prior(strengths, sampling)[0], -1e200)
    return lambda points: np.interp(points, strengths, logs, -1e200, -1e200)


def _steered_pool(
    likelihood: EventLikelihood, scale: _Scale, informed: bool, sampling: Sampling
) -> tuple[Pool, Floats, Floats, Floats]:
    """A pool at the middles of cells of about equal probability; logarithms of strengths and the rough
    probability below each, which define the cells; and each cell's prior weight."""
    peaks = find_peaks(likelihood, likelihood.guess()[0], free=True)
    centre = math.log(peaks[0].strength)
    nodes = rungs(centre, peaks[0].spread, min(centre, math.log(likelihood.event)) - 25, centre + 12)
    points = np.interp(np.arange(0, len(nodes) - 1, 1 / 64), np.arange(len(nodes)), nodes)
    priors = np.logaddexp.reduce(scale.log_weights(np.exp(points)), axis=1)
    pool = Pool(likelihood, peaks, sampling)
    while True:
        pool.draw(np.exp(nodes))
        roots = _log_roots(pool, likelihood.values(pool.deviates), informed)
        logs = interpolate(nodes, np.maximum(np.logaddexp.reduce(pool.logs + roots), -1e200), points, 4)
        density = np.exp(logs + priors - (logs + priors).max())
        below = np.append(0, np.cumsum((density[1:] + density[:-1]) * np.diff(points)))
        demands = np.gradient(np.interp(nodes, points, below / below[-1]))
        weak = (demands > 0.003) & (pool.effective < 0.05 * len(pool.logs))
        if pool.rounds > 5 or not weak.any():
            break
        pool.adapt(np.flatnonzero(weak), demands)
    middles = np.interp((np.arange(_CELLS) + 0.5) / _CELLS, below / below[-1], points)
    pool.draw(np.exp(middles))
    return pool, points, below / below[-1], -np.interp(middles, points, logs)


def _log_roots(pool: Pool, values: Floats, informed: bool) -> Floats | float:
    """ln √information by [draw, strength], which is smooth enough for a few strengths to give it."""
    if not informed:
        return 0.0
    points = np.log(pool.strengths)
    nodes = np.linspace(points[0], points[-1], 4 + int(np.ptp(points) / 1.5))
    return 0.5 * interpolate(
        nodes, np.log(pool.likelihood.information(values, np.exp(nodes)) + 1e-300), points, 4
    )


def _choose(log_weights: Floats, rng: np.random.Generator) -> Integers:
    return np.asarray((log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1))
