"""Draws of the nuisances of custom models, resampled from weighted ones."""

import numpy as np

from refprior.engines.custom.nuisances import Conditionals
from refprior.engines.custom.solution import Solution
from refprior.engines.resampling import Strata, require_effective
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.importance import resample

_HIGHEST_LEVEL = 6


def conditional_draws(
    solution: Solution, strata: Strata, rng: np.random.Generator
) -> tuple[Floats, Integers]:
    """The nuisances given each strength, by [draw, nuisance], and the weighted draw that each copies."""
    model, survey, size = solution.model, solution.survey, len(strata.members)
    values, sources = np.empty((size, len(model.nuisance_names))), np.arange(size)
    if not model.nuisance_names:
        return values, sources
    count = 0
    for node, strength in enumerate(strata.nodes.tolist()):
        members, seed = np.flatnonzero(strata.members == node), int(rng.integers(2**32))
        for level in range(_HIGHEST_LEVEL + 1):
            draws = Conditionals(survey.likelihood, survey.observed, level, seed, survey.landscape).at(
                strength
            )
            if draws.effective > 2 * len(members):
                break
        require_effective(draws.effective * size / len(members))
        if (log_prior := solution.conditional_log_prior(strength, draws)) is None:
            raise ComputationError(
                f"the conditional prior cannot be simulated at theta={strength:g}; give the model its "
                "information, or use another prior"
            )
        logs = (draws.log_weights + log_prior).ravel()
        picks = resample(np.exp(logs - logs.max()), len(members), rng)
        points = draws.points.reshape(logs.size, -1)[picks]
        values[members] = survey.likelihood.model.sampling_priors_at(strength).values(points)
        sources[members], count = count + picks, count + logs.size
    return values, sources
