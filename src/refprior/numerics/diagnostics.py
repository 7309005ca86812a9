"""Convergence diagnostics of Markov chains, for draws indexed by [chain, draw].

They follow Vehtari, Gelman, Simpson, Carpenter and Bürkner, Bayesian Analysis 16, 667 (2021).
"""

import functools
import math
from statistics import NormalDist

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel


def r_hat(draws: Floats) -> float:
    """The rank-normalised split R-hat: the larger of those for location and for scale."""
    halves = _split(draws)
    folded = np.abs(halves - np.median(halves))
    return max(_variance_ratio(_normal_scores(halves)), _variance_ratio(_normal_scores(folded)))


def bulk_ess(draws: Floats) -> float:
    """The effective sample size of the rank-normalised draws."""
    return _effective_size(_normal_scores(_split(draws)))


def tail_ess(draws: Floats) -> float:
    """The smaller of the effective sample sizes of the 5% and 95% quantiles."""
    return min(mean_ess((draws <= edge).astype(float)) for edge in np.quantile(draws, [0.05, 0.95]))


def mean_ess(draws: Floats) -> float:
    """The effective sample size for the mean."""
    return _effective_size(_split(draws))


def _split(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    return np.ascontiguousarray(np.concatenate([draws[:, :half], draws[:, -half:]]), float)


def _normal_scores(draws: Floats) -> Floats:
    _, inverse, counts = np.unique(draws.ravel(), return_inverse=True, return_counts=True)
    scores = _score_table(draws.size)[2 * np.cumsum(counts) - counts - 1]
    return scores[inverse].reshape(draws.shape)


@functools.lru_cache(maxsize=2)
def _score_table(size: int) -> Floats:
    """For the ranks 1, 1.5, 2 and so on. Importing SciPy's quantile would take longer than a short run."""
    lower = (np.arange(1, size / 2 + 0.75, 0.5) - 0.375) / (size + 0.25)
    scores = np.array(list(map(NormalDist().inv_cdf, lower.tolist())))
    return np.concatenate((scores, -scores[-2::-1]))


def _variance_ratio(draws: Floats) -> float:
    within, between = draws.var(axis=1, ddof=1).mean(), draws.mean(axis=1).var(ddof=1)
    if np.all(draws == draws[:, :1]):
        return 1.0 if np.all(draws == draws[0, 0]) else math.inf
    return math.sqrt(1 - 1 / draws.shape[1] + between / within)


def _effective_size(draws: Floats) -> float:
    means = draws.mean(axis=1)
    offsets = means - means.mean()
    time = _autocorrelation_time(draws - means[:, None], float(offsets @ offsets) / (len(means) - 1))
    return draws.size / max(time, 1 / math.log10(draws.size))


@kernel(reorder=True)
def _autocorrelation_time(centred: Floats, between: float) -> float:
    """Geyer's initial monotone sequence. Few lags are needed, so direct sums beat a transform."""
    chains, length = centred.shape
    within = total = 0.0
    time, last_pair, even = -1.0, np.inf, 1.0
    for lag in range(length):
        covariance = 0.0
        for chain in range(chains):
            for draw in range(length - lag):
                covariance += centred[chain, draw] * centred[chain, draw + lag]
        covariance /= chains * length
        if lag == 0:
            within, total = covariance * length / (length - 1), covariance + between
            if not total > 0:
                return 1.0
            continue
        correlation = 1 - (within - covariance) / total
        if lag % 2 == 0:
            even = correlation
        elif even + correlation <= 0 or lag >= length - 3:
            break
        else:
            last_pair = min(last_pair, even + correlation)
            time += 2 * last_pair
    return time + max(even, 0.0)
