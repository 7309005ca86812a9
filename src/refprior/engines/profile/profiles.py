"""The `Profile` of a template model, and that of two measurements which share only the strength."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from refprior.engines.profile.fit import Likelihood, converged, lowest
from refprior.engines.protocol import Fit, Profile
from refprior.errors import InputError
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats

# Random starts in a round at each strength. The minima that one search finds serve the next.
_STARTS = 12
_PERFECT = 1e-10


class CountsProfile:
    """Of a template model."""

    def __init__(
        self, model: TemplateModel, counts: Floats, centres: Mapping[str, float] | None = None
    ) -> None:
        if model.discrete.size:
            name = model.nuisance_names[model.discrete[0]]
            raise InputError(f"{name!r} picks a member of an ensemble, which can't be fitted here; freeze it")
        pairs = zip(model.nuisance_names, model.central_nuisances(), strict=True)
        own = np.array([centres.get(name, value) for name, value in pairs]) if centres else None
        self._likelihood, self._centred = Likelihood(model, counts.clip(0), own), centres is not None
        self._starts: list[Floats | None] = [None]

    @cached_property
    def null(self) -> Fit:
        return self._perfect or self._likelihood.null_fit

    @cached_property
    def best(self) -> Fit:
        if self._perfect:
            return self._perfect
        self._starts.append((best := self._likelihood.best_fit()).nuisances)
        return best

    @property
    def width(self) -> float:
        return self._likelihood.strength_error(self.null)

    def at(self, strength: float) -> Fit:
        return converged(self._followed(strength))

    def explore(self, strength: float) -> bool:
        fit = self._followed(strength)
        if found := (lower := self._likelihood.explore(fit, _STARTS)) is not fit:
            self._starts.append(lower.nuisances)
        return found

    @cached_property
    def _perfect(self) -> Fit | None:
        """The model's own Asimov data need no search."""
        fit = self._likelihood.fit(0.0) if self._centred else None
        return fit._replace(value=0.0, error=0.0) if fit and fit.value < _PERFECT else None

    def _followed(self, strength: float) -> Fit:
        # Coming by way of a smaller step keeps to the minimum that the best fit continues into.
        halfway = self._likelihood.fit((self.best.strength + strength) / 2, self._starts[-1]).nuisances
        return lowest(self._likelihood.fit(strength, start) for start in (halfway, *self._starts))


class SummedProfile:
    """Its nuisances are the parts', in order."""

    def __init__(self, *parts: Profile) -> None:
        self._parts = parts

    @cached_property
    def null(self) -> Fit:
        return _summed(*(part.null for part in self._parts))

    @cached_property
    def best(self) -> Fit:
        """Its strength lies between the parts' own."""
        from scipy.optimize import minimize_scalar

        strengths = [part.best.strength for part in self._parts]
        if (low := min(strengths)) == (high := max(strengths)):
            return _summed(*(part.best for part in self._parts))
        while True:
            options = {"xatol": 1e-4 * min(high - low, self.width)}
            found = minimize_scalar(lambda s: self.at(s).value, bounds=(low, high), options=options)
            if not self.explore(float(found.x)):
                return lowest([self.at(float(found.x)), self.null])

    @cached_property
    def width(self) -> float:
        return float(sum(part.width**-2 for part in self._parts) ** -0.5)

    def at(self, strength: float) -> Fit:
        return _summed(*(part.at(strength) for part in self._parts))

    def explore(self, strength: float) -> bool:
        return bool(sum(part.explore(strength) for part in self._parts))


def _summed(*fits: Fit) -> Fit:
    values, errors, strengths, nuisances = zip(*fits, strict=True)
    return Fit(sum(values), sum(errors), strengths[0], np.concatenate(nuisances))
