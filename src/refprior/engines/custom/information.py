"""The mutual information between the strength and replicated data, by simulation."""

import math

import numpy as np

from refprior.engines.custom.constructive import local_integral
from refprior.engines.custom.curves import BATCHES
from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.trials import Section, Stream
from refprior.engines.protocol import Sampling
from refprior.engines.tolerance import run_to_tolerance
from refprior.models.custom import CustomModel
from refprior.numerics.arrays import Floats
from refprior.numerics.density import Density
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator

_CELLS = 48


def information_gain(
    model: CustomModel, prior: Density, support: tuple[float, float], replications: int, sampling: Sampling
) -> Estimate:
    """The mean of ln p(data | θ) / m(data), with θ drawn from a proper prior."""
    section, stream = Section(Likelihood(model), np.empty(0)), Stream(sampling.seed)
    axis, rng = section.axis, generator(sampling.seed, 1)
    low, high = map(float, axis.position(support))
    scale = float(np.ptp(axis.position(prior.ppf(np.array([0.25, 0.75])))))
    gains: list[float] = []

    def weight(positions: Floats) -> Floats:
        return np.exp(prior.logpdf(axis.value(positions)) + axis.log_slope(positions))

    def gain(probability: float) -> float:
        position = float(axis.position(prior.ppf(np.array([probability])))[0])
        first = len(gains) * replications
        datasets = section.simulate(position, range(first, first + replications), stream)
        # The likelihood's own peak is integrated finely; the prior's quantiles serve for the rest.
        limits = max(low, position - scale / 4), min(high, position + scale / 4)
        peak, ends = local_integral(section, datasets, position, scale / 16, weight, limits)
        below, above = np.exp(prior.logcdf(axis.value(ends)))
        cells = (np.arange(_CELLS // 2) + 0.5) / (_CELLS // 2)
        others = axis.position(prior.ppf(np.append(below * cells, above + (1 - above) * cells)))
        logs = section.logs(datasets, np.append(others, position)).sum(axis=0)
        rest = np.repeat([below, 1 - above], _CELLS // 2) @ np.exp(logs[:-1] - logs[-1]) / (_CELLS // 2)
        return -math.log(peak + rest)

    def attempt(level: int) -> tuple[Estimate, float]:
        while len(gains) < 16 * BATCHES * 2**level:
            for stratum in range(16):
                gains.append(gain((stratum + rng.random()) / 16))
        means = np.reshape(gains, (-1, 16)).mean(axis=1)
        error = float(means.std(ddof=1)) / math.sqrt(len(means))
        return Estimate(means.mean(), error), error

    return run_to_tolerance(attempt, sampling, "the expected information", "or narrow the range")
