"""Diagnostics of importance weights, and of Markov chains whose draws are indexed by [chain, draw].

Those of chains follow Vehtari, Gelman, Simpson, Carpenter and Bürkner, Bayesian Analysis 16, 667
(2021).
"""

import functools
import math
from statistics import NormalDist

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel

# Vehtari et al. (2024): weights have a variance below the first k̂, and a usable mean below the second.
FINITE_VARIANCE_K = 0.5
RELIABLE_K = 0.7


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


def pareto_k(log_weights: Floats) -> float:
    """The shape k̂ of a generalised Pareto distribution fitted to the largest importance weights.

    Weights with that tail have moments below the order 1/k. The diagnostic is that of Vehtari, Simpson,
    Gelman, Yao and Gabry, JMLR 25, 72 (2024), and the fit is that of Zhang and Stephens, Technometrics 51,
    316 (2009). It is −∞ if the largest weights are equal, and +∞ if fewer than five stand above the rest.
    It ignores scale: weights that hardly differ can have a large k̂ and a harmless tail.
    """
    ordered = np.sort(np.ravel(log_weights))
    length = math.ceil(min(ordered.size / 5, 3 * math.sqrt(ordered.size)))
    if length < 5 or not math.isfinite(ordered[-1]):
        return math.inf
    largest = np.exp(ordered[-length - 1 :] - ordered[-1])
    excesses = largest[largest > largest[0]] - largest[0]
    if (size := len(excesses)) < 5:
        return math.inf if size else -math.inf
    # The posterior mean of θ = −k/σ on a grid of its prior's quantiles, by the profile likelihood.
    nodes = 30 + math.isqrt(size)
    quartile = max(excesses[int(size / 4 + 0.5) - 1], 1e-300)
    thetas = 1 / excesses[-1] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    thetas = thetas[thetas != 0]
    shapes = np.log1p(-np.outer(thetas, excesses)).mean(axis=1)
    log_likelihoods = size * (np.log(-thetas / shapes) - shapes - 1)
    theta = np.average(thetas, weights=np.exp(log_likelihoods - log_likelihoods.max()))
    # The weak prior of Vehtari et al. is worth ten weights at k = 1/2.
    return float((np.log1p(-theta * excesses).sum() + 5) / (size + 10))


def slowest_ess(draws: Floats) -> float:
    """For draws by [chain, draw, coordinate], the effective size of the one with the largest split R-hat."""
    halves = _split(draws)
    ratios = halves.mean(axis=1).var(axis=0) / np.maximum(halves.var(axis=1).mean(axis=0), 1e-300)
    return _effective_size(np.ascontiguousarray(halves[..., ratios.argmax()]))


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
