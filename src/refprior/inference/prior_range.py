"""The strengths at which a prior is worth showing, when there are no data to say."""

import math

import numpy as np

from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.errors import InputError
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats


def typical_strengths(model: Model, sampling: Sampling, count: int) -> Floats:
    """Strengths that span the posterior of a simulated experiment, with central nuisances and no signal."""
    low, high = model.support
    if math.isfinite(high - low):
        return np.linspace(low, high, count + 2)[1:-1]
    if model.null is None:
        raise InputError("the model has no null value to take a scale from; give the strengths")
    nuisances = model.central_nuisances()
    if binned := model.as_bins():
        data = np.round(np.maximum(binned.expected_counts(model.null, nuisances), 0))
    else:
        data = model.simulate(model.null, nuisances, np.random.default_rng(sampling.seed))
    rough = Sampling(0.05, sampling.seed, sampling.workers)
    centre, width = engine_for(model).marginal(model.validate(data), rough).guess
    reach = float(f"{abs(centre - model.null) + 10 * width:.1g}")
    return np.linspace(max(low, model.null - reach), min(high, model.null + reach), count)
