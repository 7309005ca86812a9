"""Discrete profiling (Dauncey, Kenzie, Wardle and Davies, JINST 10, P04015), and its weights."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from refprior.engines.protocol import Fit, Profile
from refprior.errors import ComputationError, InputError
from refprior.models.averaged import AveragedModel
from refprior.numerics.arrays import Floats

FIT_ERROR = 1e-4
"""How far a fit usually ends above its minimum at most, in −ln L."""


class Envelope:
    """A `Profile`: at each strength the best alternative's, with the penalty for its free parameters."""

    def __init__(self, model: AveragedModel, profiles: Mapping[str, Profile]) -> None:
        self._model, self._profiles = model, list(profiles.items())

    @cached_property
    def nulls(self) -> list[Fit]:
        """Each alternative's fit without a signal."""
        return [self._fit(k, lambda own: own.null) for k in range(len(self._profiles))]

    @cached_property
    def bests(self) -> list[Fit]:
        """Each alternative's best fit."""
        return [self._fit(k, lambda own: own.best) for k in range(len(self._profiles))]

    @property
    def null(self) -> Fit:
        return min(self.nulls, key=lambda fit: fit.value)

    @property
    def best(self) -> Fit:
        return min(self.bests, key=lambda fit: fit.value)

    @property
    def width(self) -> float:
        return self._profiles[int(self.best.nuisances[0])][1].width

    def at(self, strength: float) -> Fit:
        return min(self._rivals(strength), key=lambda fit: fit.value)

    def explore(self, strength: float) -> bool:
        numbers = [int(fit.nuisances[0]) for fit in self._rivals(strength)]
        return bool(sum(self._profiles[k][1].explore(strength) for k in numbers))

    def _rivals(self, strength: float) -> list[Fit]:
        """The fits at this strength of all but the alternatives whose best fits already lose."""
        fits: list[Fit] = []
        for k in np.argsort([fit.value for fit in self.bests]).tolist():
            if all(self.bests[k].value < fit.value for fit in fits):
                fits.append(self._fit(k, lambda own: own.at(strength)))
        return fits

    def _fit(self, number: int, choose: Callable[[Profile], Fit]) -> Fit:
        """With the penalty, and with the nuisances of the whole model."""
        name, profile = self._profiles[number]
        with naming(name):
            fit = choose(profile)
        nuisances = np.array([prior.nominal for prior in self._model.named_priors().values()])
        nuisances[0], nuisances[self._model.columns[number]] = number, fit.nuisances
        return fit._replace(value=fit.value + self._model.penalties[number], nuisances=nuisances)


def log_weights_of(fits: list[Fit]) -> Floats:
    """The logarithms of the weights that these fits give their alternatives."""
    logs = -np.array([fit.value for fit in fits])
    if not np.isfinite(logs.max()):
        raise ComputationError("no alternative can be fitted to the data")
    return np.asarray(logs - np.logaddexp.reduce(logs))


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Let an error say which alternative it concerns."""
    try:
        yield
    except (ComputationError, InputError) as error:
        raise type(error)(f"with the alternative {name}: {error}") from error
