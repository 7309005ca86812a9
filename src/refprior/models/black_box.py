"""Models that only their likelihood and simulator describe: a user's own class, and combinations with one."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from refprior.errors import InputError
from refprior.models.adjustable import Adjustable
from refprior.models.caches import Uncached
from refprior.models.custom import CustomModel, read_prior
from refprior.models.masking import mask_notes
from refprior.models.parts import Combination, stacked
from refprior.numerics.array_probe import ArrayProbe
from refprior.numerics.arrays import Floats

_METHODS = ("validate", "simulate", "log_likelihood")
_ATTRIBUTES = ("support", "null", "nuisance_names")
_AT_ONCE = 256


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


def _has_rates(part: Any) -> bool:
    """Whether it is a template or an unbinned model, which have `cell_rates` and `log_likelihoods`."""
    return isinstance(part, Adjustable)


def _has_information(part: Any) -> bool:
    return _has_rates(part) or (isinstance(part, CustomModel) and part.information is not None)


class BlackBox(Uncached, Combination, CustomModel):
    """One model, or the product of the likelihoods of several, as the engine of custom models takes it.

    The data of several are a list with an item for each.

    Parameters
    ----------
    names
        For each part, what its nuisances are called in the whole model. Equal names are one nuisance.
    priors
        By those names.
    masked
        The parts that are only predicted, as ``"part 2"``.
    """

    def __init__(
        self,
        parts: Sequence[Any],
        names: Sequence[Sequence[str]],
        priors: Mapping[str, Any],
        notes: Sequence[str] = (),
        masked: Collection[str] = (),
    ) -> None:
        self.every_part = {f"part {number}": part for number, part in enumerate(parts, start=1)}
        self.masked_parts, self._given, self._sharing = tuple(masked), dict(priors), tuple(notes)
        self._wholes = {
            label: dict(zip(part.nuisance_names, own, strict=True))
            for (label, part), own in zip(self.every_part.items(), names, strict=True)
        }
        self.parts = parts = tuple(part for label, part in self.every_part.items() if label not in masked)
        self._names = tuple(
            own for label, own in zip(self.every_part, names, strict=True) if label not in masked
        )
        used = {name for own in self._names for name in own}
        priors = {name: prior for name, prior in priors.items() if name in used}
        self._known: dict[str, float] = {}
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
            information=self._information if all(map(_has_information, parts)) else None,
            guess=[guess for guess in guesses if support[0] < guess < support[1]],
        )
        self.has_control_channels = any(getattr(part, "has_control_channels", False) for part in parts)
        self.notes = (*(note for part in parts for note in getattr(part, "notes", ())), *notes)
        self.notes = self._notes_of_parts = (*self.notes, *mask_notes(self.masked_parts))

    def validate(self, observed: Any) -> Any:
        """The validated data of each part."""
        return self._own_form(super().validate(observed))

    def whole_data(self, observed: Any) -> Any:
        return self._own_form(super().whole_data(observed))

    def expected_data(self, strength: float, nuisances: Floats) -> Any:
        return self._own_form(super().expected_data(strength, nuisances))

    def data_by_part(self, observed: Any) -> list[Any]:
        return super().data_by_part(observed) if len(self.every_part) > 1 else [observed]

    def with_parts(self, parts: Mapping[str, Any], masked: Collection[str]) -> Self:
        names = [[self.name_in_whole(k, name) for name in part.nuisance_names] for k, part in parts.items()]
        added = {name: prior for name, prior in self.masked_priors.items() if name not in self._given}
        priors = {**self._given, **added, **self.priors, **self._known}
        other = type(self)(list(parts.values()), names, priors, self._sharing, masked)
        other._wholes = self._wholes
        return other.with_notes(*(note for note in self.notes if note not in self._notes_of_parts))

    def name_in_whole(self, label: str, name: str) -> str:
        return self._wholes[label].get(name, name)

    def held_values(self) -> Mapping[str, float]:
        return self._known

    def _adopt(self, nuisances: Mapping[str, Any]) -> None:
        super()._adopt(nuisances)
        held = {name: read_prior(given, name) for name, given in nuisances.items() if name not in self.priors}
        self._known = self._known | {name: prior.value for name, prior in held.items()}

    @functools.cached_property
    def _probes(self) -> list[tuple[ArrayProbe, ArrayProbe]]:
        return [(ArrayProbe(), ArrayProbe()) for _ in self.parts]

    def _logpdf(self, data: Any, strength: Any, /, **nuisances: Any) -> Any:
        """It takes arrays of parameters, and passes them on whole to the parts that do too."""
        strengths = np.array(strength, float, ndmin=1)
        rows, total = self._rows(nuisances, len(strengths)), np.zeros(len(strengths))
        for part, own, values, probes in zip(
            self.parts, self._by_part(data), rows, self._probes, strict=True
        ):
            total += _log_likelihoods(part, own, strengths, values, probes[0])
        return total if np.ndim(strength) else float(total[0])

    def _information(self, strength: Any, /, **nuisances: Any) -> Any:
        strengths = np.array(strength, float, ndmin=1)
        parts = zip(self.parts, self._rows(nuisances, len(strengths)), self._probes, strict=True)
        total = np.sum(
            [_information(part, strengths, values, probes[1]) for part, values, probes in parts], 0
        )
        return total if np.ndim(strength) else float(total[0])

    def _sample(self, strength: float, rng: np.random.Generator, /, **nuisances: float) -> Any:
        rows = zip(self.parts, self._rows(nuisances, 1), strict=True)
        return self._own_form(tuple(part.simulate(strength, row, rng) for part, (row,) in rows))

    def _own_form(self, data: Sequence[Any]) -> Any:
        return data if len(self.every_part) > 1 else data[0]

    def _by_part(self, data: Any) -> Sequence[Any]:
        return data if len(self.every_part) > 1 else [data]

    def _rows(self, nuisances: Mapping[str, Any], size: int) -> list[Floats]:
        """Each part's nuisances by [row, nuisance]."""
        return [stacked(nuisances, own, size) for own in self._names]

    def __repr__(self) -> str:
        return " and ".join(map(repr, self.parts))


def _log_likelihoods(part: Any, data: Any, strengths: Floats, rows: Floats, probe: ArrayProbe) -> Floats:
    if _has_rates(part):
        return np.asarray(part.log_likelihoods(data, strengths, rows))

    def singly() -> Floats:
        return np.array([part.log_likelihood(data, *at) for at in zip(strengths.tolist(), rows, strict=True)])

    if not isinstance(part, CustomModel):
        return singly()
    return probe(lambda: part.logpdf(data, strengths.copy(), **part.named(rows.copy())), singly, len(rows))


def _information(part: Any, strengths: Floats, rows: Floats, probe: ArrayProbe) -> Floats:
    """A Poisson process has Σ signal² / mean. A custom model has its own."""
    if isinstance(part, CustomModel):
        function = cast(Any, part.information)
        return probe(
            lambda: function(strengths.copy(), **part.named(rows.copy())),
            lambda: np.ravel(
                [function(s, **part.named(row)) for s, row in zip(strengths, rows, strict=True)]
            ),
            len(rows),
        )
    sums = []
    for some in np.array_split(np.arange(len(rows)), 1 + len(rows) // _AT_ONCE):
        signal, background = part.cell_rates(rows[some])
        means = strengths[some, None] * signal + background
        sums.append(np.divide(signal**2, means, out=np.zeros(means.shape), where=means > 0).sum(axis=1))
    return np.concatenate(sums)


def as_black_box(model: Any) -> BlackBox:
    """A user's own class, which has a likelihood, a simulator and `priors`."""
    priors = priors_by_name(model)
    return BlackBox([model], [list(priors)], priors)
