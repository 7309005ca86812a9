"""The prior-predictive p-value of the counts under background only."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from refprior.engines.counting.bins import MEAN, SCALE
from refprior.engines.counting.pmf import log_likelihoods
from refprior.engines.counting.profiling import CountFitter
from refprior.engines.null_test.fitter import roots
from refprior.engines.null_test.point import PointTest, SortedBins
from refprior.engines.null_test.poisson import PoissonEnsemble
from refprior.engines.null_test.sampler import STATISTIC, simulated_tail
from refprior.engines.protocol import BackgroundTail, Sampling
from refprior.numerics.arrays import Floats
from refprior.numerics.density import Density
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import log_complement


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


def counting_test(yields: Floats, counts: Floats, names: Sequence[str]) -> PointTest:
    """The same test, for all the bins of a model."""
    own = yields[:, 0, MEAN] > 0
    return PointTest(
        lambda: PoissonEnsemble(CountFitter(yields[own], counts[own])),
        _AllBins(yields, names),
        partial(background_tail, yields, counts),
    )


class _AllBins(SortedBins):
    """The test leaves out the bins without signal. Other points need them, and they are independent."""

    def __init__(self, yields: Floats, names: Sequence[str]) -> None:
        super().__init__(names)
        self._own = yields[:, 0, MEAN] > 0
        self._others = yields[~self._own, 1:]

    def write(self, data: Sequence[Floats], rng: np.random.Generator) -> Sequence[Floats]:
        means, scales = self._others[..., MEAN], self._others[..., SCALE]
        drawn = rng.gamma(means / np.where(scales > 0, scales, 1.0), scales, (len(data), *means.shape))
        counts = np.empty((len(data), len(self._own)))
        counts[:, self._own] = data
        counts[:, ~self._own] = rng.poisson(np.where(scales > 0, drawn, means).sum(axis=2))
        return super().write(list(counts), rng)

    def read(self, data: Sequence[Floats]) -> Sequence[Floats]:
        return [counts[self._own] for counts in super().read(data)]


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
