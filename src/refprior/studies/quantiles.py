"""Posterior quantiles of toys, one at a time or many at once from a table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from refprior.engines.protocol import Engine, ExactCounts, Rough, Sampling
from refprior.inference.posteriors import Posterior
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.grid_quantiles import grid_quantiles
from refprior.studies.outcomes import Measure, stack

Surrogate: TypeAlias = Callable[[Floats, Sampling], Rough]

_CELLS = 256
_ACCURACY = 1e-4


def quantile_measure(engine: Engine, levels: Sequence[float]) -> Measure:
    """The posterior's quantiles at these levels. Level 0 is the lower end of the support."""

    def each(data: Any, sampling: Sampling) -> list[float]:
        post = Posterior(engine, data, sampling)
        return [post.ppf(level) if level else Estimate(engine.model.support[0]) for level in levels]

    exact = engine.exact_counts()
    if exact is None or exact.bins == 1 or not engine.prior.is_smooth_factor:
        return Measure(each)

    def together(datasets: Sequence[Floats]) -> tuple[Floats, Floats]:
        values, errors = tabulated_quantiles(engine, exact, np.array(datasets), np.array(levels))
        for i in np.flatnonzero(~(errors <= _ACCURACY * values).all(axis=1)):
            values[i : i + 1], errors[i : i + 1] = stack([each(datasets[int(i)], Sampling())])
        return values, errors

    return Measure(each, together)


def limit_levels(model: Model, credibility: float) -> list[float]:
    """The levels of the lower and the upper limit. Only a two-sided parameter's first is not 0."""
    tail = (1 - credibility) / 2
    return [tail, 1 - tail] if model.is_two_sided else [0.0, credibility]


def limit_surrogate(engine: Engine, credibility: float) -> Surrogate | None:
    """The function from counts, by [data set, bin], to rough limits; None if the engine has none."""
    if engine.prior.has_error:
        return None  # Two-phase sampling would leave that error out.
    if (exact := engine.exact_counts()) and exact.bins > 1:
        return partial(_tabulated_limits, engine, exact, credibility)
    surrogates = engine.surrogates()
    return partial(surrogates.limits, credibility) if surrogates else None


def _tabulated_limits(
    engine: Engine, exact: ExactCounts, credibility: float, counts: Floats, _: Sampling
) -> Rough:
    """With Method 1's marginal prior in place of its conditional one, which unusual backgrounds change."""
    limits = tabulated_quantiles(engine, exact, counts, np.array([credibility]))[0][:, 0]
    signal, means = exact.means[:, 0], counts.mean(axis=0) + 0.5
    return Rough(limits, np.abs((np.sqrt((counts + 0.5) / means) - 1) @ (signal**2 / means)))


def tabulated_quantiles(
    engine: Engine, exact: ExactCounts, counts: Floats, levels: Floats
) -> tuple[Floats, Floats]:
    """Independent bins add their log-probabilities, so one table for each bin serves every toy."""
    score = counts @ (exact.means[:, 0] / np.maximum(counts.mean(axis=0), 1.0))
    lowest, highest = (Posterior(engine, counts[i], Sampling()) for i in (score.argmin(), score.argmax()))
    # Even steps in v, with strength = scale · sinh² v, remove the pole at zero and reach far tails.
    scale = float(lowest.median())
    ends = np.array([lowest.ppf(1e-9), highest.isf(1e-9)], float) * [0.8, 1.25]
    start, stop = np.arcsinh(np.sqrt(ends / scale))
    nodes = np.linspace(start, stop, _CELLS + 1)
    strengths = scale * np.sinh(nodes) ** 2

    logs = np.tile(engine.log_prior(strengths, Sampling())[0] + np.log(np.sinh(2 * nodes)), (len(counts), 1))
    for column in np.flatnonzero(exact.means[:, 0]):
        distinct, which = np.unique(counts[:, column], return_inverse=True)
        table = exact.only(int(column)).log_probability(distinct, strengths)
        logs += np.ascontiguousarray(table.T)[which]
    density = np.exp(logs - logs.max(axis=1, keepdims=True))

    fine, coarse = (
        scale * np.sinh(grid_quantiles(nodes[::step], density[:, ::step], levels)) ** 2 for step in (1, 2)
    )
    errors = np.abs(fine - coarse) + fine * (1e-7 + density[:, [0, -1]].max(axis=1, keepdims=True) / 100)
    return np.where(levels > 0, fine, 0.0), np.where(levels > 0, errors, 0.0)
