"""The exact distribution of a counting model's data: for each bin, a convolution of negative binomials."""

import math
from functools import cached_property

import numpy as np

from refprior.engines.counting.bins import bin_yields
from refprior.engines.counting.pmf import log_probabilities
from refprior.engines.protocol import Prior, Sampling
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate

# A smaller batch would not repay the time to load its kernels.
_SMALLEST_COMPILED_BATCH = 32


class GammaPoissonCounts:
    """A counting model as `ExactCounts`."""

    def __init__(self, model: CountingModel) -> None:
        self.model, self.means, self.sds, self.bins = model, model.means, model.sds, model.bins

    @cached_property
    def _yields(self) -> Floats:
        return bin_yields(self.model)

    def only(self, index: int) -> "GammaPoissonCounts":
        return GammaPoissonCounts(self.model.only(index))

    def repeated(self, times: int) -> "GammaPoissonCounts":
        signal, *backgrounds = map(Gamma, np.tile(self.means, (times, 1)).T, np.tile(self.sds, (times, 1)).T)
        return GammaPoissonCounts(CountingModel(signal, backgrounds))

    def fixed_at(self, nuisances: Floats) -> "GammaPoissonCounts":
        yields = self.means.copy()
        yields[self.sds > 0] = nuisances
        return GammaPoissonCounts(CountingModel(yields[0, 0], yields[0, 1:].sum()))

    def given(self, count: float) -> "GammaPoissonCounts | None":
        means, sds = self.means[0, 1:], self.sds[0, 1:]
        if not sds.any():
            return self
        if np.count_nonzero(means) > 1:
            return None  # The posterior of several backgrounds is a mixture of gammas.
        mean, variance = means.sum(), sds.sum() ** 2
        shape, rate = mean**2 / variance + count, mean / variance + 1
        return GammaPoissonCounts(
            CountingModel(self.model.signal, Gamma(shape / rate, np.sqrt(shape) / rate))
        )

    def log_probability(self, counts: Floats, strengths: Floats) -> Floats:
        return log_probabilities(self._yields[0], np.array(counts, float), np.array(strengths, float))

    def log_background_tail(self, counts: Floats) -> Estimate:
        from refprior.engines.counting.background import background_tail

        return background_tail(self._yields, counts, Sampling()).log_p

    def separate_limits(self, counts: Floats, prior: Prior, credibility: float) -> Floats:
        if prior.is_users or self.bins < _SMALLEST_COMPILED_BATCH or not 0.5 <= credibility <= 0.9999:
            return np.full((self.bins, 2), math.nan)
        return _compiled_limits(self._yields, counts, prior, math.log1p(-credibility))


def _compiled_limits(yields: Floats, counts: Floats, prior: Prior, log_tail: float) -> Floats:
    from refprior.engines.counting.limits import tail_limits

    if not prior.is_of_marginal_model:
        return tail_limits(yields, counts, prior.is_flat, log_tail, True)
    from refprior.engines.counting.method2_limits import method2_limits

    # Both methods have the same tail, so Method 1 tells where the posterior ends.
    tops = tail_limits(yields, counts, False, log_tail - 22.0, False)[:, 0].copy()
    return method2_limits(yields, counts, log_tail, tops)
