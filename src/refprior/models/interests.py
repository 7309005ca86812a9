"""A model whose parameters of interest enter the rates in any way: couplings, masses, or several strengths.

Every sample of the `whole` model counts as background, and the parameters of interest are among its
nuisances. One of them at a time stands where the other models have their strength.
"""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refprior.errors import InputError
from refprior.models.adjustable import Adjustable
from refprior.models.caches import Uncached
from refprior.models.names import listed, matching
from refprior.models.priors import Choice, Fixed, Free, NuisancePrior
from refprior.models.protocol import Bins, Capabilities
from refprior.models.scores import Scores
from refprior.models.yields import ChannelYields
from refprior.numerics.arrays import Floats


class InterestModel(Uncached, Adjustable, Capabilities):
    """Rates that are any function of the parameters of interest.

    Parameters
    ----------
    whole
        A template, unbinned, joint or averaged model without a signal. A parameter of interest that is
        `Free` there has that range, and gets the reference prior. One with a proper prior keeps it.
    nulls
        The parameters of interest, each with the value that is tested, or None.

    Attributes
    ----------
    parameter
        The one that stands as the strength. The others are among ``nuisance_names``; `of` picks another.
    columns
        The place of each parameter of interest among the nuisances of ``whole``.
    is_smooth
        The reader has found that no parameter of interest moves an edge or a step of a shape.
    """

    is_smooth = False

    def __init__(self, whole: Any, nulls: Mapping[str, float | None]) -> None:
        for name, null in nulls.items():
            _check(name, whole.parameters.get(name), null)
        # Method 1 supplies their whole prior, so they take none of a free normalisation's.
        flat = {n: replace(p, power=0.0) for n in nulls if isinstance(p := whole.parameters[n], Free)}
        changes = {name: prior for name, prior in flat.items() if prior != whole.parameters[name]}
        self.whole, self.nulls = whole.with_parameters(changes) if changes else whole, dict(nulls)
        if hidden := [name for name in nulls if name not in self.whole.nuisance_names]:
            raise InputError(f"only masked channels depend on {listed(hidden)}; keep a channel that does")
        self.parameters_of_interest, self.parameter = tuple(nulls), next(iter(nulls))
        self.columns = np.array([self.whole.nuisance_names.index(name) for name in nulls])
        self.notes, self.has_control_channels = whole.notes, whole.has_control_channels
        self.free_names = tuple(name for name in whole.free_names if name not in nulls)

    def of(self, name: str) -> Self:
        """The same model with another parameter of interest as its strength."""
        other = copy.copy(self)
        (other.parameter, *_) = matching(name, self.parameters_of_interest, "parameter of interest")
        return other

    @property
    def column(self) -> int:
        """The place of `parameter` among the nuisances of ``whole``."""
        return int(self.whole.nuisance_names.index(self.parameter))

    @property
    def support(self) -> tuple[float, float]:
        return self.parameters[self.parameter].support()

    @property
    def null(self) -> float | None:
        return self.nulls[self.parameter]

    @property
    def is_two_sided(self) -> bool:
        return self.null != self.support[0]

    @property
    def nuisance_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.whole.nuisance_names if name != self.parameter)

    @property
    def without_prior(self) -> NDArray[np.bool_]:
        """Which parameters of interest have no evidence-based prior, and so share the reference prior."""
        return np.array([_is_free(self.parameters[name]) for name in self.nulls])

    @property
    def standard_values(self) -> Floats:
        """Each parameter of interest at its null or, if it has none, at its nominal value."""
        return np.array([self.parameters[n].nominal if x is None else x for n, x in self.nulls.items()])

    def prior_notes(self, title: str) -> list[str]:
        """Sentences on the priors of the parameters of interest, given the title of the shared one."""
        priors = {name: self.parameters[name] for name in self.nulls}
        notes = [f"{n} keeps its own {p.describe()[0]} prior." for n, p in priors.items() if p.is_proper]
        if len(priors) > 1:
            shared = f", under one {title} for them all" * (len(priors) - len(notes) > 1)
            notes.append(f"Each result has the other parameters of interest integrated out{shared}.")
        return notes

    def rows(self, values: ArrayLike, nuisances: ArrayLike) -> Floats:
        """The nuisances of ``whole``, along the last axis, from values of `parameter` and the others."""
        others = np.asarray(nuisances, float)
        shape = np.broadcast_shapes(np.shape(values), others.shape[:-1])
        others = np.broadcast_to(others, (*shape, others.shape[-1]))
        own = np.broadcast_to(values, shape)[..., None]
        return np.concatenate((others[..., : self.column], own, others[..., self.column :]), axis=-1)

    def _others(self, rows: Floats) -> Floats:
        return np.delete(rows, self.column, axis=-1)

    def validate(self, observed: Any) -> Any:
        return self.whole.validate(observed)

    def whole_data(self, observed: Any) -> Any:
        return self.whole.whole_data(observed)

    def central_nuisances(self) -> Floats:
        """The other parameters of interest have their `standard_values`."""
        row = self.whole.central_nuisances()
        row[self.columns] = self.standard_values
        return self._others(row)

    def draw_nuisances(self, strength: float, rng: np.random.Generator) -> Floats:
        return np.asarray(self.draw_many(strength, 1, rng)[0])

    def draw_many(self, strength: float, size: int, rng: np.random.Generator) -> Floats:
        """The other parameters of interest have their `standard_values`."""
        values = dict(zip(self.nulls, self.standard_values.tolist(), strict=True)) | {
            self.parameter: strength
        }
        rows = np.empty((size, len(self.whole.nuisance_names)))
        rows[:, self.columns] = list(values.values())
        drawn = np.isin(np.arange(rows.shape[1]), self.columns, invert=True)
        rows[:, drawn] = self.whole.freeze(values).draw_many(0.0, size, rng)
        return self._others(rows)

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> Any:
        return self.whole.simulate(0.0, self.rows(strength, nuisances), rng)

    def log_likelihood(self, observed: Any, strength: float, nuisances: Floats) -> float:
        return float(self.whole.log_likelihood(observed, 0.0, self.rows(strength, nuisances)))

    def expected_data(self, strength: float, nuisances: Floats) -> Any:
        return self.whole.expected_data(0.0, self.rows(strength, nuisances))

    def as_bins(self) -> Bins | None:
        return None if self.whole.as_bins() is None else self

    @property
    def bins(self) -> int:
        return int(self.whole.bins)

    @property
    def control_bins(self) -> NDArray[np.bool_]:
        return np.asarray(self.whole.control_bins)

    def bin_name(self, index: int) -> str:
        return str(self.whole.bin_name(index))

    def expected_counts(self, strength: float, nuisances: Floats) -> Floats:
        return np.asarray(self.whole.expected_counts(0.0, self.rows(strength, nuisances)))

    def at_standard_values(self) -> Any:
        values = dict(zip(self.nulls, self.standard_values.tolist(), strict=True))
        return self.whole.freeze(values).with_notes(*(n for n in self.notes if n not in self.whole.notes))

    def for_yields(self, points: Floats) -> tuple[Any, Floats, Floats]:
        probes = np.tile(self.whole.central_nuisances(), (4, 1))
        for k, (name, column) in enumerate(zip(self.nulls, self.columns, strict=True)):
            moves = np.cos(k + np.arange(1, 5)) * max(abs(probes[0, column]), 1.0)
            probes[:, column] = np.clip(probes[0, column] + moves, *self.parameters[name].support())
        return self.whole, self.rows(points[:, 0], points[:, 1:]), probes

    def channel_yields(self, observed: Any, values: Floats, bins: Any) -> list[ChannelYields]:
        """At the `standard_values` of `parameter`."""
        standard = self.standard_values[self.parameters_of_interest.index(self.parameter)]
        return list(self.whole.channel_yields(observed, self.rows(standard, values), bins))

    @property
    def parameters(self) -> Mapping[str, NuisancePrior]:
        return dict(self.whole.parameters)

    @property
    def groups(self) -> Mapping[str, Sequence[str]]:
        return dict(self.whole.groups)

    def named_priors(self) -> Mapping[str, NuisancePrior]:
        priors = self.parameters
        return {name: priors[name] for name in self.nuisance_names}

    def scores(self, controls_only: bool) -> Scores | None:
        if (whole := self.whole.scores(controls_only)) is None:
            return None
        of_interest = np.isin(np.arange(whole.flat.size), self.columns)

        def at(place: Floats) -> Floats:
            places = np.full(whole.flat.size, 0.5)
            places[whole.flat & ~of_interest] = place
            rows = whole.at(places[whole.flat])[:, :-1]
            return np.column_stack([self._others(rows), rows[:, self.column]])

        flat, free = (
            np.delete(mask, self.column) for mask in (whole.flat & ~of_interest, whole.free | of_interest)
        )
        return Scores(flat, free, at)

    def describe_priors(self, flat: bool) -> list[tuple[str, str]]:
        described = dict(zip(self.whole.nuisance_names, self.whole.describe_priors(flat), strict=True))
        return [described[name] for name in self.nuisance_names]

    def with_parameters(self, changes: Mapping[str, NuisancePrior]) -> Self:
        """A parameter of interest that is frozen is no longer one."""
        nulls = {n: x for n, x in self.nulls.items() if not isinstance(changes.get(n), Fixed)}
        return self._around(self.whole.with_parameters(changes), nulls or self.nulls)

    def _around(self, whole: Any, nulls: Mapping[str, float | None] | None = None) -> Self:
        other = type(self)(whole, nulls or self.nulls)
        own = (note for note in self.notes if note not in self.whole.notes)
        other.notes, other.is_smooth = tuple(dict.fromkeys((*whole.notes, *own))), self.is_smooth
        return other.of(self.parameter) if self.parameter in other.nulls else other

    @property
    def maskable_names(self) -> Sequence[str]:
        return list(self.whole.maskable_names)

    @property
    def masked_priors(self) -> Mapping[str, NuisancePrior]:
        return dict(self.whole.masked_priors)

    def without(self, names: Collection[str]) -> Self | None:
        whole = self.whole.without(names)
        return None if whole is None else self._around(whole)

    def unmasked(self) -> Self:
        return self._around(self.whole.unmasked())

    def blind(self, low: float, high: float) -> Self:
        return self._around(self.whole.blind(low, high))

    def meets(self, low: float, high: float) -> bool:
        return bool(self.whole.meets(low, high))

    @property
    def is_blinded(self) -> bool:
        return bool(self.whole.is_blinded)

    def unblinded(self) -> Self:
        return self._around(self.whole.unblinded()) if self.is_blinded else self

    def without_tallies(self) -> Self:
        other = super().without_tallies()
        other.whole = self.whole.without_tallies()
        return other

    def __repr__(self) -> str:
        return f"{self.whole!r}, in {listed(self.parameters_of_interest)}"


def _is_free(prior: NuisancePrior) -> bool:
    return isinstance(prior, Free)


def _check(name: str, prior: NuisancePrior | None, null: float | None) -> None:
    if prior is None or isinstance(prior, Fixed | Choice):
        problem = {type(None): "has no effect on the data", Fixed: "is frozen"}.get(
            type(prior), "is discrete"
        )
        raise InputError(f"the parameter of interest {name} {problem}; choose another with --poi")
    low, high = prior.support()
    if null is not None and not (low <= null <= high and math.isfinite(null)):
        raise InputError(f"the null of {name} is {null:g}; give a value in its range, {low:g} to {high:g}")
