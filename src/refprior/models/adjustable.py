"""Freezing a model's parameters, and giving them other priors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from refprior.models.names import fitting, matching
from refprior.models.priors import Fixed, Free, NuisancePrior, as_nuisance_prior


class Adjustable:
    """A model whose parameters are picked by name, by group, or with the wildcards ``*`` and ``?``.

    Methods that change it return a new model.
    """

    @property
    def parameters(self) -> Mapping[str, NuisancePrior]:
        """The prior of each parameter by name, fixed ones included."""
        raise NotImplementedError

    @property
    def groups(self) -> Mapping[str, Sequence[str]]:
        """Named sets of parameters."""
        return {}

    def with_parameters(self, changes: Mapping[str, NuisancePrior]) -> Self:
        """The model with exactly these priors for the parameters of exactly these names."""
        raise NotImplementedError

    def freeze(self, *patterns: str | Mapping[str, float]) -> Self:
        """Hold parameters at their central values, or at those in a dictionary."""
        known, values = self.parameters, dict[str, float]()
        for pattern in patterns:
            if isinstance(pattern, str):
                values |= {name: known[name].frozen_value for name in self.parameters_matching(pattern)}
            else:
                values |= {n: value for key, value in pattern.items() for n in self.parameters_matching(key)}
        return self.with_parameters({name: Fixed(float(value)) for name, value in values.items()})

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        """Replace priors, by a `Gamma`, one of `refprior.priors`, a number or a SciPy distribution."""
        known = self.parameters
        return self.with_parameters(
            {
                name: _in_place_of(known[name], as_nuisance_prior(prior, f"the prior of {name!r}"))
                for pattern, prior in priors.items()
                for name in self.parameters_matching(pattern)
            }
        )

    def parameters_matching(self, pattern: str) -> list[str]:
        """The parameters, fixed ones included, that a name, a group or a wildcard stands for."""
        known, groups = self.parameters, self.groups
        if pattern in known:
            return [pattern]
        # A wildcard picks groups only where it fits no parameter.
        fitted = [] if pattern in groups else fitting(pattern, known)
        found = matching(pattern, [*known, *groups], "parameter or group")
        return fitted or [name for group in found for name in groups[group] if name in known]

    def has_parameter(self, pattern: str) -> bool:
        """Whether any parameter or group matches."""
        return bool(fitting(pattern, [*self.parameters, *self.groups]))


def _in_place_of(old: NuisancePrior, new: NuisancePrior) -> NuisancePrior:
    """A free parameter that states neither start nor range starts where it was.

    It covers both signs if it was no plain normalisation.
    """
    if not isinstance(new, Free) or new.keeps_range or new not in (Free(), Free(power=0.0)):
        return new
    centre, low = old.nominal, old.support()[0]
    signed = centre <= 0 if isinstance(old, Fixed) else low < 0 and (isinstance(old, Free) or centre <= 0)
    return Free(centre, -math.inf, math.inf) if signed else replace(new, start=centre or 1.0)
