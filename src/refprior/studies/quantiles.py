"""Posterior quantiles of toys, one at a time or many at once from a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refprior.engines.counting.engine import CountingEngine
from refprior.engines.protocol import Engine, Prior, Sampling
from refprior.inference.posteriors import Posterior
from refprior.models.counting import CountingModel
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.studies.outcomes import Measure, stack

_CELLS = 256
_ACCURACY = 1e-4


def quantile_measure(engine: Engine, levels: Sequence[float]) -> Measure:
    """The posterior's quantiles at these levels. Level 0 is the lower end of the support."""

    def each(data: Any, sampling: Sampling) -> list[float]:
        post = Posterior(engine, data, sampling)
        return [post.upper_limit(level) if level else Estimate(engine.model.support[0]) for level in levels]

    model = engine.model
    # Method 1 couples the bins, and a user's prior may be rough.
    if (
        not isinstance(model, CountingModel)
        or model.bins == 1
        or engine.prior.name not in ("method2", "flat")
    ):
        return Measure(each)

    def together(datasets: Sequence[Floats]) -> tuple[Floats, Floats]:
        values, errors = tabulated_quantiles(engine, model, np.array(datasets), np.array(levels))
        for i in np.flatnonzero(~(errors <= _ACCURACY * values).all(axis=1)):
            values[i : i + 1], errors[i : i + 1] = stack([each(datasets[int(i)], Sampling())])
        return values, errors

    return Measure(each, together)


def tabulated_quantiles(
    engine: Engine, model: CountingModel, counts: Floats, levels: Floats
) -> tuple[Floats, Floats]:
    """Independent bins add their log-probabilities, so one table for each bin serves every toy."""
    score = counts @ (model.means[:, 0] / np.maximum(counts.mean(axis=0), 1.0))
    lowest, highest = (Posterior(engine, counts[i], Sampling()) for i in (score.argmin(), score.argmax()))
    # Even steps in v, with strength = scale · sinh² v, remove the pole at zero and reach far tails.
    scale = float(lowest.median())
    ends = np.array([lowest.ppf(1e-9), highest.isf(1e-9)], float) * [0.8, 1.25]
    start, stop = np.arcsinh(np.sqrt(ends / scale))
    nodes = np.linspace(start, stop, _CELLS + 1)
    strengths = scale * np.sinh(nodes) ** 2

    logs = np.tile(engine.log_prior(strengths, Sampling())[0] + np.log(np.sinh(2 * nodes)), (len(counts), 1))
    for column in np.flatnonzero(model.means[:, 0]):
        distinct, which = np.unique(counts[:, column], return_inverse=True)
        table = CountingEngine(model.only(int(column)), Prior("method1")).log_probability(distinct, strengths)
        logs += np.ascontiguousarray(table.T)[which]
    density = np.exp(logs - logs.max(axis=1, keepdims=True))

    fine, coarse = (
        scale * np.sinh(grid_quantiles(nodes[::step], density[:, ::step], levels)) ** 2 for step in (1, 2)
    )
    errors = np.abs(fine - coarse) + fine * (1e-7 + density[:, [0, -1]].max(axis=1, keepdims=True) / 100)
    return np.where(levels > 0, fine, 0.0), np.where(levels > 0, errors, 0.0)


def grid_quantiles(nodes: Floats, density: Floats, levels: Floats) -> Floats:
    """Quantiles by [row, level] of densities on an even grid, to fourth order in the step."""
    slope = np.gradient(density, axis=1, edge_order=2)
    cells = (density[:, 1:] + density[:, :-1]) / 2 - np.diff(slope, axis=1) / 12
    cumulative = np.cumsum(cells, axis=1)
    targets = cumulative[:, -1:] * levels
    index = np.stack([(cumulative < targets[:, [k]]).sum(axis=1) for k in range(levels.size)], axis=1)
    left, right, mass, end = (
        np.take_along_axis(array, index, axis=1) for array in (density, density[:, 1:], cells, cumulative)
    )
    rest, square, cube = targets - (end - mass), 3 * mass - 2 * left - right, left + right - 2 * mass
    with np.errstate(all="ignore"):
        x = rest / mass
        for _ in range(4):
            x -= (x * (left + x * (square + x * cube)) - rest) / (left + x * (2 * square + 3 * x * cube))
    return np.asarray(nodes[index] + (nodes[1] - nodes[0]) * np.clip(x, 0, 1))
