"""The local significance that a signal is expected to give, without the cost of a loss.

It is Z_PP at the median rank of toys. Where the engine has surrogates that median is found by two-phase
sampling, with a local linear regression of the rank on the surrogate near its median.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refprior.engines.protocol import Sampling, Surrogates
from refprior.engines.select import PriorLike
from refprior.inference.toys import Each, Toy
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator
from refprior.studies.ensembles import Toys, ensemble_for
from refprior.studies.outcomes import Goal, Measure, Outcomes, stack
from refprior.studies.populations import EnsembleName, experiments_for, null_of, true_strengths
from refprior.studies.ranking import ranked, z_pp_at, z_pp_quantile

_SIMULATED = 4000
_FIRST_TOYS = 48
# The toys analysed lie this close to the median of the score, in its standard deviations.
_REACH = 0.12
_NEIGHBOURS = (5, 12, 30, 80)
# A median is about this much noisier than a mean.
_MEDIAN_NOISE = 1.25


def expected_excess(
    model: Model,
    observed: Any = None,
    prior: PriorLike = "method1",
    *,
    strength: float = 1.0,
    ensemble: EnsembleName | None = None,
    blind: bool = False,
    toys: int | None = None,
    tolerance: float = 0.1,
    seed: int = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: Callable[[str, float], None] | None = None,
) -> Estimate | None:
    """The median of Z_PP, or where that has no value of Z_profile, over experiments with this signal.

    It is None if half of them show no excess at all, so that it has no value. ``tolerance`` is its error up
    to Z = 3, and grows in proportion beyond. The other parameters are as in `expected_limits`.
    """
    null_of(model)
    strengths = true_strengths(model, [strength])
    engine, population = experiments_for(model, prior, observed, ensemble, blind=blind, seed=seed)
    data = ensemble_for(engine, population, toys, Sampling(tolerance, seed, workers, progress), executor)
    each, median = partial(ranked, engine), None
    if isinstance(data, Toys) and toys is None and (surrogates := engine.surrogates()):
        median = _near_the_middle(data, surrogates, each, float(strength))
    if median is None:
        goal = Goal(lambda _, outcomes: _shortfall(outcomes.quantile(0.5)), levels=[0.5], first=_FIRST_TOYS)
        (outcomes,) = data.outcomes(Measure(each), strengths, goal)
        median = _or_root(z_pp_quantile(data, outcomes, 0.5), outcomes.quantile(0.5))
    return median if median > -math.inf else None


def _or_root(z_pp: Estimate | None, rank: Estimate) -> Estimate:
    return Estimate(max(rank, 0.0), rank.error) if z_pp is None else z_pp


def _shortfall(z: Estimate) -> float:
    """The error as the tolerance counts it. Nobody needs the digits of a significance below zero."""
    return z.error / max(1.0, z / 3, 1 - 5 * z) if math.isfinite(z) else 0.0


def _near_the_middle(toys: Toys, surrogates: Surrogates, each: Each, strength: float) -> Estimate | None:
    """The significance of the toys whose score is the median one; None if it doesn't follow the score."""
    counts = toys.population.counts(strength, _SIMULATED, generator(toys.sampling.seed, 5, 0))
    scores = surrogates.excess_scores(strength, counts)
    if not scores.std() > 0:
        return None
    middle = Outcomes(scores[:, None], np.zeros((_SIMULATED, 1))).quantile(0.5)
    distances: Floats = (scores - middle) / scores.std()
    near = np.flatnonzero(np.abs(distances) <= _REACH)
    chosen = [Toy(counts[i], strength, int(i)) for i in near[: _NEIGHBOURS[-1]]]
    rows: list[Any] = []
    for size in _NEIGHBOURS:
        rows += toys.analyse(each, chosen[len(rows) : size])
        values, errors = (column[:, 0] for column in stack(rows))
        centre, finite = float(np.median(values)), np.isfinite(values)
        if not math.isfinite(centre) and (not finite.any() or size == _NEIGHBOURS[-1]):
            return Estimate(centre)
        if not math.isfinite(centre) or finite.sum() < 4:
            continue
        x, z = distances[near[: len(rows)]][finite], values[finite]
        # Z rises by at least about 1 for each standard deviation of the score, which steadies the fit.
        slope = (x @ (z - z.mean()) + _REACH**2) / (x.size * x.var() + _REACH**2)
        values[finite] = z = z - slope * x
        scatter = z.std(ddof=2)
        own = max(abs(float(slope)), 1.0) * middle.error / scores.std()
        # Part of each toy's error is the same in all, and a wide scatter may be lopsided.
        common = math.hypot(0.5 * float(np.median(errors)), 0.3 * scatter**2 / max(1.0, centre / 5))
        noise = _MEDIAN_NOISE * scatter / math.sqrt(z.size)
        median = Estimate(float(np.median(values)), math.hypot(noise, own, common))
        if _shortfall(Estimate(median, noise)) <= toys.sampling.tolerance:
            return _or_root(z_pp_at(toys, median, np.ravel(rows), chosen.__getitem__), median)
    return None
