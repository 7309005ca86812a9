"""The Bayes factor of a signal at one of the points, not known which, against no signal."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from refprior.engines.select import PriorLike
from refprior.errors import ComputationError, InputError, RefpriorError
from refprior.inference.bayes_factor import BayesFactor, ExcludedSignalError, bayes_factor
from refprior.numerics.estimate import Estimate
from refprior.studies.elsewhere.effort import Effort
from refprior.studies.elsewhere.sharing import Measurements, measurement

# The mean of many factors needs each only roughly. Those that add this much to its error are done again.
_ROUGH, _FINE, _TELLING = 0.04, 0.02, 0.02


def prior_probabilities(measurements: Measurements, weights: Mapping[str, float] | None) -> dict[str, float]:
    """The chance that a signal, if there is one, lies at each point that can have it."""
    if weights is None:
        weights = dict.fromkeys(measurements, 1.0)
    if not isinstance(weights, Mapping):
        raise InputError(f"weights is {weights!r:.60}; give a dictionary with a weight for each point's name")
    for name in set(weights) ^ set(measurements):
        fault = "names the unknown point" if name in weights else "leaves out the point"
        raise InputError(f"weights {fault} {name!r}; give one weight for each point")
    for name, weight in weights.items():
        if not (isinstance(weight, int | float | np.number) and 0 <= weight < math.inf):
            raise InputError(f"the weight of {name} is {weight!r}; give a finite number that is not negative")
    if not (total := math.fsum(weights.values())):
        raise InputError("every weight is 0; give at least one point a positive weight")
    return {name: weights[name] / total for name in measurements if weights[name]}


def averaged_factor(
    measurements: Measurements, chances: Mapping[str, float], signal: Any, prior: PriorLike, effort: Effort
) -> BayesFactor:
    """Σ chance × factor. Raises `ComputationError` if a factor that could matter can't be computed."""
    names, seed = list(chances), effort.seed

    def factor_at(tolerance: float, index: int) -> BayesFactor | RefpriorError:
        model, observed = measurement(measurements, names[index])
        if not model.has_signal:
            return BayesFactor(Estimate(0.0), "", ())
        sampling: dict[str, Any] = {"tolerance": tolerance, "seed": seed + 8 * index, "workers": 1}
        try:
            return bayes_factor(model, observed, signal, prior, **sampling)
        except RefpriorError as error:
            return error

    outcomes: dict[int, BayesFactor | RefpriorError] = {}
    pending = list(range(len(names)))
    for tolerance in (_ROUGH, _FINE):
        found = effort.map(functools.partial(factor_at, tolerance), pending, "Bayes factors")
        outcomes |= zip(pending, found, strict=True)
        factors = {k: own for k, own in outcomes.items() if isinstance(own, BayesFactor)}
        logs = np.array([math.log(chances[names[k]]) + own.log_value for k, own in factors.items()])
        total = float(np.logaddexp.reduce(logs, initial=-np.inf))
        shares = np.exp(logs - total) if math.isfinite(total) else np.zeros(len(logs))
        errors = shares * [own.log_value.error for own in factors.values()]
        pending = [k for k, error in zip(factors, errors, strict=True) if error > _TELLING]
    for k, own in outcomes.items():
        negligible = isinstance(own, ExcludedSignalError) and own.log_bound < total - 10
        if isinstance(own, RefpriorError) and not negligible:
            raise ComputationError(f"at {names[k]}, {own}")
    equal = len(set(chances.values())) == 1 and len(names) == len(measurements)
    alternative = max(own.alternative for own in factors.values())
    alternative = f"one of the points ({'equally likely' if equal else 'weighted'}), with {alternative}"
    return BayesFactor(Estimate(total, float(np.linalg.norm(errors))), alternative, ())
