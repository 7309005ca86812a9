"""The expected information of a prior: the quantity that reference priors maximise.

It is the mutual information of the strength and the data: Lindley, Ann. Math. Statist. 27, 986 (1956);
Bernardo, J. R. Stat. Soc. B 41, 113 (1979).
"""

import math
from typing import Any

import numpy as np

from refprior.engines.protocol import Sampling
from refprior.engines.select import PriorLike, engine_for
from refprior.errors import ImproperPosteriorError, InputError
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.density import Density, overlap
from refprior.numerics.estimate import Estimate
from refprior.numerics.lagrange import interpolate
from refprior.numerics.ranges import as_range


def expected_information(
    model: Model,
    prior: PriorLike = "method1",
    replications: int = 1,
    within: tuple[float, float] | None = None,
    tolerance: float = 0.02,
    seed: int = 0,
) -> Estimate:
    """I_k: the mean Kullback–Leibler divergence of the posterior from the prior, in nats.

    Parameters
    ----------
    model
        A custom model without nuisances.
    replications
        The number k of independent data sets.
    within
        A range to restrict the prior to. An improper prior needs one.
    tolerance
        The absolute error to run to.

    References
    ----------
    Prosper, "Reference priors for high energy physics", BIRS (2010).
    """
    engine, sampling = engine_for(model, prior), Sampling(tolerance, seed)
    if (black_box := engine.black_box()) is None or model.nuisance_names:
        raise InputError(
            "the expected information needs a CustomModel without nuisances; fix them in its functions"
        )
    if replications < 1 or replications != int(replications):
        raise InputError(f"replications is {replications}; give a positive whole number")
    asked = model.support if within is None else as_range(within, "within")
    support = overlap(model.support, engine.prior.support, asked)
    if not support[0] < support[1]:
        raise InputError("the model's support, the prior's and the range given have no values in common")
    axis = Unbounded(*support, scale=1.0)
    log_prior: Any = engine.prior.log_density or np.zeros_like
    if engine.prior.is_reference:
        nodes = np.linspace(-12, 12, 97)
        logs = engine.log_prior(axis.value(nodes), Sampling(seed=seed))[0]

        def log_prior(strengths: Floats) -> Floats:
            return interpolate(nodes, logs, axis.position(strengths))

    grid = np.linspace(-150, 150, 6001)
    peak = grid[np.argmax(log_prior(axis.value(grid)) + axis.log_slope(grid))]
    guess = float(axis.value(peak)), math.exp(axis.log_slope(peak))
    try:
        if abs(peak) == grid[-1]:
            raise ImproperPosteriorError
        density = Density(log_prior, support, guess, accuracy=1e-5)
        if not (abs(axis.position(density.ppf(np.array([0.01, 0.99])))) < abs(peak) + 100).all():
            raise ImproperPosteriorError
    except ImproperPosteriorError:
        raise InputError(
            "the prior is improper, so the information is infinite; give within=(low, high)"
        ) from None
    return black_box.information_gain(density, support, int(replications), sampling)
