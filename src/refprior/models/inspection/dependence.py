"""Parameters that the data can say nothing about."""

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from refprior.errors import InputError
from refprior.models.cells import from_deviates
from refprior.models.inspection.rates import Rates, poisson_sd
from refprior.models.priors import Free
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

if TYPE_CHECKING:
    from refprior.models.custom import CustomModel

STRENGTH = "the strength"
_STEP = 1e-4
# The least eigenvalue of a correlation-like matrix that is more than the error of the differences.
_SINGULAR = 1e-11


def acting(rates: Rates) -> set[str]:
    """The nuisances that move any yield. All count where the yields can't be evaluated."""
    if not rates.names:
        return set()
    point, below, above, _, _ = _probe_values(rates)
    with np.errstate(all="ignore"):
        here = np.stack(rates.yields(point[None]), axis=1)[0]
    changes = [np.abs(rates.one_by_one(point, far) - here) > 1e-12 * np.abs(here) for far in (below, above)]
    return set(itertools.compress(rates.names, np.any(changes, axis=(0, 2, 3)) | np.isnan(here).any()))


def degenerate(rates: Rates) -> list[str]:
    """The free parameters of which a combination moves no yield, and last `STRENGTH` if it takes part."""
    free = np.flatnonzero([isinstance(prior, Free) for prior in rates.priors])
    if not free.size:
        return []
    point, _, _, *near = _probe_values(rates)
    here, weights = rates.at(point[None])[0], np.array([rates.sensitivity, 1.0])
    below, above = (weights @ rates.one_by_one(point, values, free) for values in near)
    slopes = np.vstack([above - below, here[0]]) / poisson_sd(weights @ here)
    names, used = [*(rates.names[j] for j in free.tolist()), STRENGTH], slopes.any(axis=1)
    return list(itertools.compress(itertools.compress(names, used), _in_null_space(slopes[used])))


def _probe_values(rates: Rates) -> Floats:
    """The nuisances at `_probes`, by [probe, nuisance]."""
    deviates = _probes(len(rates.priors))
    values = [
        (from_deviates(prior, centre) if isinstance(prior, Free) else prior.at_deviates)(own)
        for prior, centre, own in zip(rates.priors, rates.centre, deviates, strict=True)
    ]
    return np.reshape(values, deviates.shape).T


def _in_null_space(slopes: Floats) -> Any:
    directions = slopes / np.linalg.norm(slopes, axis=1, keepdims=True)
    sizes, vectors = np.linalg.eigh(directions @ directions.T)
    return (vectors[:, sizes < _SINGULAR] ** 2).sum(axis=1) > 1e-6


def idle_in_likelihood(model: "CustomModel", observed: Any) -> list[str]:
    """The nuisances that don't change the likelihood of these data, for a model that has no yields."""
    strength, names = model.typical, model.nuisance_names
    # A fault of the user's function at the central values is raised here, with its arguments.
    model.log_likelihood(observed, strength, model.central_nuisances())
    if not names:
        return []
    point, *others = model.priors_at(strength).at_deviates(_probes(len(names))[:, :3].T)

    def at(values: Floats) -> float:
        try:
            return model.log_likelihood(observed, strength, values)
        except InputError:
            return math.nan

    here, alone = at(point), np.eye(len(names), dtype=bool)
    return [
        name
        for name, own in zip(names, alone, strict=True)
        if np.isfinite(here) and all(at(np.where(own, far, point)) == here for far in others)
    ]


def _probes(size: int) -> Floats:
    """For each nuisance, deviates: one beside its centre, two far from that, and two close to it.

    At the centre itself, a factor of zero or a symmetry could hide a dependence.
    """
    return np.add(generator(0).uniform(0.05, 0.15, (size, 1)), [0.0, -2.0, 2.0, -_STEP, _STEP])
