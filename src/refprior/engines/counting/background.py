"""The prior-predictive p-value of the counts under background only."""

import math

import numpy as np

from refprior.engines.counting.bins import MEAN, SCALE
from refprior.engines.counting.pmf import log_likelihoods
from refprior.engines.counting.profiling import CountFitter
from refprior.engines.null_test.fitter import roots
from refprior.engines.null_test.poisson import PoissonEnsemble
from refprior.engines.null_test.sampler import STATISTIC, simulated_tail
from refprior.engines.protocol import BackgroundTail, Sampling
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.density import Density
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import log_complement
from refprior.numerics.roots import bracketed_root


def background_tail(yields: Floats, counts: Floats, sampling: Sampling) -> BackgroundTail:
    """The probability without signal of a likelihood ratio at least as large as that of the counts.

    In one bin the ratio rises with the count, whose tail is computed exactly.
    """
    with_signal = yields[:, 0, MEAN] > 0
    yields, counts = yields[with_signal], counts[with_signal]
    fitter, statistic = CountFitter(yields, counts), "the count" if len(counts) == 1 else STATISTIC
    value = float(roots(fitter.null, fitter.best)[0])
    root = Estimate(value, 1e-6 * (0 < value < math.inf))
    if value == math.inf or not counts.any():
        return BackgroundTail(Estimate(-math.inf if counts.any() else 0.0), statistic, root)
    if len(counts) == 1:
        backgrounds = yields[0, 1:]
        return BackgroundTail(
            _log_count_tail(backgrounds[backgrounds[:, MEAN] > 0], counts[0]), statistic, root
        )
    tail = simulated_tail(PoissonEnsemble(fitter), sampling)
    tail.root = root
    return tail


def statistic_weights(yields: Floats) -> Integers:
    """Whole numbers proportional to ln(1 + σ* s / v), with v the count's variance under background only.

    σ* is the strength at which Σ (σ* s)² / (v + σ* s) is 9: about a 3σ signal. The weights do not
    depend on the data. They are rounded so that the least among the bins that hold 99% of the
    weighted signal is 8, which makes the statistic's distribution exactly computable.
    """
    signal = yields[:, 0, MEAN] / yields[:, 0, MEAN].max()
    variance = (yields[:, 1:, MEAN] * (1 + yields[:, 1:, SCALE])).sum(axis=1)
    weights = np.zeros(len(signal), np.int64)
    signal, variance = signal[used := variance > 0], variance[used]
    if len(signal) < 2:
        return np.asarray(used, np.int64)

    def surplus(log_strength: float) -> float:
        events = math.exp(log_strength) * signal
        return math.log(np.sum(events * events / (variance + events)) / 9)

    exact = np.log1p(math.exp(bracketed_root(surplus, -40, 300, 1e-12)) * signal / variance)
    order = np.argsort(-exact)
    held = np.cumsum((exact * signal)[order])
    weights[used] = np.rint(8 * exact / exact[order[held.searchsorted(0.99 * held[-1])]])
    return weights


def _log_count_tail(backgrounds: Floats, count: float) -> Estimate:
    """ln P(N ≥ count) = ln E[P(count, background)], which also defines it between the integers.

    With every background scaled by t its derivative in t is count · p(count | t) / t, a density.
    """
    counts, no_signal = np.array([count]), np.zeros(1)
    mean, variance = backgrounds[:, MEAN].sum(), backgrounds[:, MEAN] @ backgrounds[:, SCALE]
    padded = np.concatenate((np.zeros((1, 2)), backgrounds))[None]

    def log_density(factors: Floats) -> Floats:
        if len(backgrounds) == 1:
            # In the signal's place, a lone background is scaled by the strength.
            return log_likelihoods(padded[:, ::-1].copy(), counts, factors) - np.log(factors)
        logs = [log_likelihoods(factor * padded, counts, no_signal)[0] for factor in factors]
        return np.asarray(logs - np.log(factors))

    centre = (count + 0.5) / mean
    width = centre * math.sqrt(1 / (count + 0.5) + variance / mean**2)
    # Integrate over the smaller side, unless it falls too slowly: as t^count below 1, and t^-shape above.
    shape = mean * mean / variance if variance else math.inf
    below = count > mean if min(count, shape) > 0.01 else count > shape
    side = Density(log_density, (0, 1) if below else (1, math.inf), (centre, width), accuracy=1e-9)
    log_mass = Estimate(side.log_norm + math.log(count), side.error)
    return log_mass if below else log_complement(log_mass)
