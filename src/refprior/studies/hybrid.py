"""CLs for any model, from toys, with the ratio of marginal likelihoods as the statistic.

Junk, Nucl. Instrum. Meth. A 434, 435 (1999); Read, J. Phys. G 28, 2693 (2002).
"""

import math
from typing import Any

import numpy as np
from scipy.special import logsumexp

from refprior.engines.protocol import Sampling
from refprior.errors import ComputationError, InputError
from refprior.inference.posteriors import Posterior
from refprior.inference.toys import Known
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate, jackknife_error
from refprior.studies.ensembles import Toys
from refprior.studies.populations import null_of, population_for

_BATCHES = 20
_TOLERANCE = 0.02
# Strengths as fractions of the Bayesian limit: those tested, and those that toys are simulated at.
_TESTED = np.geomspace(0.4, 2.5, 13)
_SIMULATED = np.array([0.0, 0.0, 0.5, 1.0])


def toy_cls_limit(post: Posterior, confidence: float, executor: Any = None) -> tuple[Estimate, str]:
    """The CLs limit, to 2%, and which toys it is from. One set of toys is reweighted to every strength."""
    null, top = null_of(post.model), post.model.support[1]
    population = population_for(post.engine, post.observed, seed=post.sampling.seed)
    if population.held and not population.predictive:
        raise InputError("CLs from toys needs control channels that hold no signal")
    sampling = Sampling(_TOLERANCE, post.sampling.seed, post.sampling.workers, post.sampling.progress)
    toys, reach = Toys(post.engine, population, None, sampling, executor), post.upper_limit(confidence) - null
    if reach <= 0:
        raise ComputationError("the data lie so far below the null that no strength above it can be tested")
    tested = reach * _TESTED[null + reach * _TESTED < top]
    simulated = null + reach * _SIMULATED
    engine, strengths = post.engine, np.concatenate((simulated, null + tested))

    def log_ratios(data: Any, sampling: Sampling) -> list[float]:
        logs = engine.marginal(data, sampling).with_tails().log_likelihood(strengths)
        return list(logs - logs[0])

    observed, rows, limit = np.array(log_ratios(post.observed, post.sampling)), [], Estimate(math.nan)

    conditional: list[Floats] = []
    known: Known = {}

    def conditional_ratios(strength: float, index: int) -> Floats:
        data, nuisances = toys.simulate(strength, index)
        logs = np.array([engine.model.log_likelihood(data, other, nuisances) for other in strengths])
        return np.asarray(logs - logs[0])

    def add(done: int, size: int) -> float:
        nonlocal limit
        plan = [(float(simulated[i % simulated.size]), i) for i in range(done, done + size)]
        rows.extend(toys.measure(log_ratios, plan, known))
        # Post-fit toys don't follow the marginal likelihood, so that at their true nuisances weights them.
        conditional.extend(conditional_ratios(*toy) for toy in plan if not population.predictive)
        statistics, number = np.array(rows)[:, simulated.size :], np.arange(len(rows))
        ratios = np.array(conditional or rows)
        shares = np.bincount(number % simulated.size) / len(rows)
        mixture = logsumexp(ratios[:, : simulated.size], axis=1, b=shares, keepdims=True)
        ratios, seen = ratios[:, simulated.size :], observed[simulated.size :]
        weights = np.where(statistics <= seen + 1e-7, -mixture, -np.inf)
        batch = number // simulated.size % _BATCHES
        value, *replicas = (
            _crossing(tested, ratios[batch != k], weights[batch != k], confidence)
            for k in range(-1, _BATCHES)
        )
        limit = Estimate(null + value, jackknife_error(replicas))
        if done and not math.isfinite(value):
            raise ComputationError("CLs does not cross its threshold near the Bayesian limit")
        return limit.error / value if math.isfinite(value) else 2 * _TOLERANCE

    toys.grow(add, 400)
    return limit, f"{len(rows):,} {'post-fit' if population.name == 'postfit' else 'a-priori'} toys"


def _crossing(strengths: Floats, log_ratios: Floats, log_weights: Floats, confidence: float) -> float:
    """CLs is the mean likelihood ratio of the background-only toys that are no more signal-like."""
    with np.errstate(invalid="ignore"):
        log_cls = logsumexp(log_ratios + log_weights, axis=0) - logsumexp(log_weights, axis=0)
    surplus = log_cls - math.log1p(-confidence)
    falls = np.flatnonzero((surplus[:-1] > 0) & (surplus[1:] <= 0))
    if not falls.size:
        return math.inf
    i = falls[-1]
    return float(np.interp(0.0, surplus[[i + 1, i]], strengths[[i + 1, i]]))
