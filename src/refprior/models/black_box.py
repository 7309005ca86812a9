"""Models that only their likelihood and simulator describe: a user's own class, and combinations with one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.adjustable import Adjustable
from refprior.models.custom import CustomModel
from refprior.numerics.arrays import Floats

_METHODS = ("validate", "simulate", "log_likelihood")
_ATTRIBUTES = ("support", "null", "nuisance_names")


def priors_by_name(model: Any) -> dict[str, Any]:
    """The nuisances' priors of a model or a user's own class; raises `InputError` if it doesn't."""
    kind = type(model).__name__
    if missing := [name for name in (*_METHODS, *_ATTRIBUTES) if not hasattr(model, name)]:
        remedy = "build one, or read one with refprior.load"
        if len(missing) < len(_METHODS + _ATTRIBUTES):
            remedy = f"it lacks {', '.join(missing)}"
        raise InputError(f"a {kind} is not a model; {remedy}")
    names, priors = (
        tuple(model.nuisance_names),
        getattr(model, "parameters" if isinstance(model, Adjustable) else "priors", {}),
    )
    if unknown := [name for name in names if not isinstance(priors, Mapping) or name not in priors]:
        raise InputError(f"{kind}.priors has no prior for {unknown[0]!r}; give a dictionary of them by name")
    return {name: priors[name] for name in names}


class BlackBox(CustomModel):
    """One model, or the product of the likelihoods of several, as the engine of custom models takes it.

    The data of several are a list with an item for each.

    Parameters
    ----------
    names
        For each part, what its nuisances are called in the whole model. Equal names are one nuisance.
    priors
        By those names.
    """

    def __init__(
        self,
        parts: Sequence[Any],
        names: Sequence[Sequence[str]],
        priors: Mapping[str, Any],
        notes: Sequence[str] = (),
    ) -> None:
        self.parts, self._names = tuple(parts), tuple(names)
        support = max(part.support[0] for part in parts), min(part.support[1] for part in parts)
        nulls = {part.null for part in parts} - {None}
        if len(nulls) > 1:
            raise InputError(f"the inputs have different nulls, {sorted(nulls)}; give them the same one")
        if not support[0] < support[1]:
            raise InputError("the inputs' supports don't overlap; they must measure the same parameter")
        guesses = [guess for part in parts for guess in np.ravel(getattr(part, "guess", ()))]
        super().__init__(
            self._logpdf,
            self._sample,
            support,
            null=min(nulls, default=None),
            nuisances=priors,
            guess=[guess for guess in guesses if support[0] < guess < support[1]],
        )
        self.notes = (*(note for part in parts for note in getattr(part, "notes", ())), *notes)

    def validate(self, observed: Any) -> Any:
        """The validated data of each part."""
        if len(self.parts) == 1:
            return self.parts[0].validate(observed)
        if not isinstance(observed, list | tuple) or len(observed) != len(self.parts):
            raise InputError(f"observed must be a list of {len(self.parts)} data sets")
        return tuple(part.validate(data) for part, data in zip(self.parts, observed, strict=True))

    def _logpdf(self, data: Any, strength: float, /, **nuisances: float) -> float:
        rows = zip(self.parts, data if len(self.parts) > 1 else [data], self._rows(nuisances), strict=True)
        return float(sum(part.log_likelihood(own, float(strength), row) for part, own, row in rows))

    def _sample(self, strength: float, rng: np.random.Generator, /, **nuisances: float) -> Any:
        rows = zip(self.parts, self._rows(nuisances), strict=True)
        data = tuple(part.simulate(strength, row, rng) for part, row in rows)
        return data if len(data) > 1 else data[0]

    def _rows(self, nuisances: Mapping[str, float]) -> list[Floats]:
        return [np.array([float(nuisances[name]) for name in own]) for own in self._names]

    def __repr__(self) -> str:
        return " and ".join(map(repr, self.parts))


def as_black_box(model: Any) -> BlackBox:
    """A user's own class, which has a likelihood, a simulator and `priors`."""
    priors = priors_by_name(model)
    return BlackBox([model], [list(priors)], priors)
