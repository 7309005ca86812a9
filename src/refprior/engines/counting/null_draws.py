"""Draws of a counting model's yields from their background-only posterior."""

import math

import numpy as np

from refprior.engines.counting.bins import MEAN, SCALE
from refprior.engines.counting.contour import RATE, SHAPE
from refprior.engines.counting.mixed_backgrounds import tilted_poles
from refprior.models.counting import CountingModel
from refprior.numerics.arrays import Floats


def null_nuisances(model: CountingModel, counts: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Draws of the uncertain yields given the counts and no signal. The signal keeps its prior."""
    uncertain = model.sds > 0
    scales = model.sds * (model.sds / np.where(uncertain, model.means, 1.0))
    draws = []
    for means, scale, varied, count in zip(model.means, scales, uncertain, counts, strict=True):
        if varied[0]:
            draws.append(rng.gamma(means[0] / scale[0], scale[0], (size, 1)))
        if varied[1:].any():
            parts = np.stack((means[1:], scale[1:]), axis=1)[means[1:] > 0]
            draws.append(_draw_backgrounds(parts, count, size, rng)[:, parts[:, SCALE] > 0])
    return np.concatenate([np.empty((size, 0)), *draws], axis=1)


def _draw_backgrounds(parts: Floats, count: float, size: int, rng: np.random.Generator) -> Floats:
    if len(parts) == 1 or count == 0:
        shapes = parts[:, MEAN] / np.maximum(parts[:, SCALE], 1e-25 * parts[:, MEAN])
        return rng.gamma(shapes + count, parts[:, MEAN] / (shapes + parts[:, MEAN]), (size, len(parts)))
    # Rejection from the priors tilted toward the count: what remains of the likelihood is at most one.
    poles, log_z = tilted_poles(parts, count - 1 + 1e-9, 1.0)
    kept = np.empty((0, len(parts)))
    while len(kept) < size:
        trials = rng.gamma(poles[:, SHAPE], 1 / poles[:, RATE], (max(4 * size, 1000), len(parts)))
        ratios = trials.sum(axis=1) * math.exp(log_z) / count
        kept = np.concatenate(
            (kept, trials[rng.random(len(trials)) < (ratios * np.exp(1 - ratios)) ** count])
        )
    return kept[:size]
