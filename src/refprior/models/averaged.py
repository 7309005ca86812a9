"""Alternative models of the same data, such as several background functions, to be averaged."""

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np

from refprior.errors import InputError
from refprior.models.adjustable import Adjustable
from refprior.models.names import listed
from refprior.models.priors import Choice, Fixed, NuisancePrior
from refprior.models.priors.flat import refuse_free
from refprior.models.protocol import Capabilities
from refprior.models.wording import Change, Tally, prior_words
from refprior.models.yields import ChannelYields
from refprior.numerics.arrays import Floats

MOST_ALTERNATIVES = 64


class AveragedModel(Adjustable, Capabilities):
    """Models that differ in a function whose form is unknown. The posterior is the weighted mean of theirs.

    A model's weight is its greatest likelihood times ``exp(-penalty)`` for each parameter with a free or flat
    prior. Marginal likelihoods would not do, since they depend on such parameters' arbitrary ranges.

    Parameters
    ----------
    alternatives
        A dictionary by name of whole models of the same data: each an `UnbinnedModel` or a `JointModel`, or
        each a `TemplateModel`.
    penalty
        In units of −ln L. The default is Combine's for a RooMultiPdf, and 1 gives Akaike's weights.
    index
        The name of the nuisance that numbers the alternatives from 0. Freezing it chooses one.
    notes
        Sentences to show with every result.

    References
    ----------
    Dauncey, Kenzie, Wardle and Davies, JINST 10, P04015 (2015), for the penalty.
    Buckland, Burnham and Augustin, Biometrics 53, 603 (1997), for the weights.
    """

    support = (0.0, math.inf)
    null = 0.0
    penalty: float
    index: str
    nuisance_names: tuple[str, ...]
    columns: list[list[int]]
    _first: Any
    _members: list[Any]
    _names: list[dict[str, str]]

    def __init__(
        self,
        alternatives: Mapping[str, Any],
        penalty: float = 0.5,
        *,
        index: str = "function",
        notes: Sequence[str] = (),
    ) -> None:
        self._models = _checked(alternatives)
        if not isinstance(penalty, Real) or not 0 <= penalty < math.inf:
            raise InputError(f"penalty is {penalty!r:.60}; give a number that is not negative, such as 0.5")
        self.penalty, self.index, self._first = float(penalty), index, next(iter(self._models.values()))
        self._names = _whole_names(self._models)
        if any(index in names.values() for names in self._names):
            raise InputError(f"a parameter and the index are both named {index!r}; rename one")
        self._members = list(self._models.values())
        self._priors: dict[str, NuisancePrior] = {index: Choice(len(self._members))}
        for model, names in zip(self._members, self._names, strict=True):
            self._priors |= {names[name]: prior for name, prior in model.named_priors().items()}
        self.nuisance_names = tuple(self._priors)
        self.columns = [self._columns(k, self.nuisance_names, m.nuisance_names) for k, m in self._numbered()]
        self.has_signal = all(model.has_signal for model in self._members)
        self.has_control_channels = self._first.has_control_channels
        self.notes = tuple(dict.fromkeys([*notes, *(note for own in self._members for note in own.notes)]))

    @property
    def penalties(self) -> list[float]:
        """What each alternative's free parameters add to its −ln L."""
        return [self.penalty * sum(p.is_flat for p in own.named_priors().values()) for own in self._members]

    def _numbered(self) -> list[tuple[int, Any]]:
        return list(enumerate(self._members))

    def _columns(self, number: int, whole: Sequence[str], own: Sequence[str]) -> list[int]:
        position = {name: k for k, name in enumerate(whole)}
        return [position[self._names[number][name]] for name in own]

    def _chosen(self, nuisances: Floats) -> tuple[Any, Floats]:
        """The alternative that a row of nuisances names, and its own nuisances."""
        number = self._number(nuisances[0] // 1)  # As for any `Choice`, the index is rounded down.
        return self._members[number], np.asarray(nuisances, float)[self.columns[number]]

    def named_by(self, values: Mapping[str, float]) -> tuple[Any, Mapping[str, str]]:
        """The alternative that these nuisances choose, and its parameters' names in the whole."""
        number = self._number(values[self.index] // 1)
        return self._members[number], self._names[number]

    def name_in_whole(self, label: str, name: str) -> str:
        """What an alternative's parameter is called in the average."""
        return self._names[list(self._models).index(label)][name]

    def _number(self, value: float) -> int:
        if value not in range(len(self._members)):
            choices = ", ".join(f"{k} for {name}" for k, name in enumerate(self._models))
            raise InputError(f"{self.index} is {value:g}; give {choices:.400}")
        return int(value)

    @property
    def alternatives(self) -> Mapping[str, Any]:
        return self._models

    @property
    def has_binned_shapes(self) -> bool:
        return bool(self._first.has_binned_shapes)

    def with_each(self, change: Callable[[Any], Any]) -> Self:
        """The average of other versions of the alternatives, with the notes that are its own."""
        inherited = {note for model in self._members for note in model.notes}
        changed = {name: change(model) for name, model in self._models.items()}
        notes = [note for note in self.notes if note not in inherited]
        return type(self)(changed, self.penalty, index=self.index, notes=notes)

    def validate(self, observed: Any) -> Any:
        """The data, as each alternative takes them."""
        return self._first.validate(observed)

    def central_nuisances(self) -> Floats:
        """Those of every alternative, after an index that chooses the first."""
        values = np.zeros(len(self.nuisance_names))
        for model, columns in zip(self._members, self.columns, strict=True):
            values[columns] = model.central_nuisances()
        return values

    def draw_nuisances(self, strength: float, rng: np.random.Generator) -> Floats:
        """Any alternative with the same probability, and a draw from its priors."""
        refuse_free([name for name, prior in self._priors.items() if not prior.is_proper])
        values, number = self.central_nuisances(), int(rng.integers(len(self._members)))
        values[0], values[self.columns[number]] = number, self._members[number].draw_nuisances(strength, rng)
        return values

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> Any:
        """One data set from the alternative that the index names."""
        model, own = self._chosen(nuisances)
        return model.simulate(strength, own, rng)

    def expected_data(self, strength: float, nuisances: Floats) -> Any:
        model, own = self._chosen(nuisances)
        return model.expected_data(strength, own)

    def log_likelihood(self, observed: Any, strength: float, nuisances: Floats) -> float:
        """That of the alternative that the index names."""
        model, own = self._chosen(nuisances)
        return float(model.log_likelihood(observed, strength, own))

    def cell_rates(self, nuisances: Floats) -> tuple[Floats, Floats]:
        """Those of the alternative that the first row names."""
        number = self._number(nuisances[0, 0] // 1)
        return self._members[number].cell_rates(nuisances[:, self.columns[number]])  # type: ignore[no-any-return]

    def channel_yields(self, observed: Any, values: Floats, bins: Any) -> list[ChannelYields]:
        # A spread about the central values moves the index too, and any such row means the nearest one.
        numbers = np.floor(values[:, 0]).clip(0, len(self._members) - 1).astype(int)
        whole, parts = [*self.nuisance_names, *self.masked_priors], []
        for k in np.unique(numbers).tolist():
            model = self._members[k]
            columns = self._columns(k, whole, [*model.nuisance_names, *model.masked_priors])
            parts.append(model.channel_yields(observed, values[numbers == k][:, columns], bins))
        order = np.argsort(np.argsort(numbers, kind="stable"))
        return [_stacked(versions, order) for versions in zip(*parts, strict=True)]

    def named_priors(self) -> Mapping[str, NuisancePrior]:
        return self._priors

    def describe_priors(self, flat: bool) -> list[tuple[str, str]]:
        others = [prior_words(prior, flat) for prior in list(self._priors.values())[1:]]
        return [("discrete", f"one of {listed(list(self._models))}, weighted by its fit"), *others]

    @property
    def parameters(self) -> Mapping[str, NuisancePrior]:
        own = {
            self._names[k][n]: prior for k, model in self._numbered() for n, prior in model.parameters.items()
        }
        return {self.index: self._priors[self.index], **own}

    @property
    def groups(self) -> Mapping[str, Sequence[str]]:
        """Beside those of the alternatives, a name that they give different priors stands for each."""
        groups = {name: list(members) for name, members in self._first.groups.items()}
        for names in self._names:
            for name, whole in names.items():
                if name != whole:
                    groups.setdefault(name, []).append(whole)
        return groups

    def with_parameters(self, changes: Mapping[str, NuisancePrior]) -> Any:
        """With the index fixed, this gives the alternative itself."""
        names = {id(model): own for model, own in zip(self._members, self._names, strict=True)}

        def changed(model: Any) -> Any:
            own = {name: changes[whole] for name, whole in names[id(model)].items() if whole in changes}
            return model.with_parameters(own) if own else model

        other = self.with_each(changed)
        if (choice := changes.get(self.index)) is None:
            return other
        if not isinstance(choice, Fixed):
            raise InputError(
                f"{self.index} numbers the alternatives, so it takes no prior; freeze it to choose one"
            )
        name, chosen = list(other.alternatives.items())[self._number(choice.value)]
        inherited = {note for model in other.alternatives.values() for note in model.notes}
        own = [note for note in other.notes if note not in inherited]
        return chosen.with_notes(*own, Change(f"Of the alternatives, only {name} is used."))

    def without_tallies(self) -> Self:
        other = self.with_each(lambda model: model.without_tallies())
        other.notes = tuple(note for note in other.notes if not isinstance(note, Tally))
        return other

    @property
    def maskable_names(self) -> Sequence[str]:
        return list(self._first.maskable_names)

    @property
    def masked_priors(self) -> Mapping[str, NuisancePrior]:
        own = {
            self._names[k][n]: prior
            for k, model in self._numbered()
            for n, prior in model.masked_priors.items()
        }
        return {name: prior for name, prior in own.items() if name not in self._priors}

    @property
    def is_blinded(self) -> bool:
        return bool(self._first.is_blinded)

    @property
    def has_only_sidebands(self) -> bool:
        return bool(self._first.has_only_sidebands)

    def meets(self, low: float, high: float) -> bool:
        return bool(self._first.meets(low, high))

    def without(self, names: Collection[str]) -> Self | None:
        return self._first.without(names) and self.with_each(lambda model: model.without(names))

    def blind(self, low: float, high: float) -> Self:
        return self.with_each(lambda model: model.blind(low, high)).without_tallies()

    def unmasked(self) -> Self:
        return self.with_each(lambda model: model.unmasked())

    def unblinded(self) -> Self:
        return self.with_each(lambda model: model.unblinded())

    def whole_data(self, observed: Any) -> Any:
        return self._first.whole_data(observed)

    def __repr__(self) -> str:
        return f"AveragedModel({', '.join(self._models):.200})"


def _checked(alternatives: Any) -> dict[str, Any]:
    if not isinstance(alternatives, Mapping) or not 2 <= len(alternatives) <= MOST_ALTERNATIVES:
        raise InputError(
            f"alternatives is {alternatives!r:.80}; give 2 to {MOST_ALTERNATIVES} models in a dictionary"
        )
    models = {str(name): model for name, model in alternatives.items()}
    forms = {name: _data_form(name, model) for name, model in models.items()}
    first = next(iter(forms))
    if other := next((name for name in forms if forms[name] != forms[first]), None):
        raise InputError(
            f"the alternatives {first!r} and {other!r} don't describe the same data, so their likelihoods "
            "can't be compared; give them the same channels, windows and bins"
        )
    # One model under two names must still be two objects, whose parameters can change separately.
    return {name: copy.copy(model) for name, model in models.items()}


def _data_form(name: str, model: Any) -> Any:
    """What must agree for two likelihoods to be those of the same data."""
    if hasattr(model, "spec"):
        return [model.bin_name(k) for k in range(model.bins)]
    if not hasattr(model, "layout"):
        raise InputError(
            f"the alternative {name!r} is a {type(model).__name__}; give an UnbinnedModel, a JointModel or a "
            "TemplateModel"
        )
    channels, separate = model.layout.channels, getattr(model, "separate", None)
    ranges = [getattr(channel.window, "bins", []) for channel in channels]
    return model.windows, [np.ravel(own).tolist() for own in ranges], separate and _data_form(name, separate)


def _whole_names(models: Mapping[str, Any]) -> list[dict[str, str]]:
    """For each model, its parameters' names in the whole. One with several priors gets the model's name."""
    priors = {
        label: {**model.masked_priors, **model.named_priors(), **model.parameters}
        for label, model in models.items()
    }
    first = {name: prior for own in priors.values() for name, prior in own.items()}
    disputed = {name for own in priors.values() for name, prior in own.items() if prior != first[name]}
    return [{n: f"{n}[{label}]" if n in disputed else n for n in own} for label, own in priors.items()]


def _stacked(versions: Sequence[ChannelYields], order: np.ndarray) -> ChannelYields:
    """One channel with the draws of all its versions. A sample that a version lacks is empty there."""
    yields = [{(own.name, own.signal): own.yields for own in version.samples} for version in versions]
    samples = {(own.name, own.signal): own for version in versions for own in version.samples}
    nothing = [0 * version.samples[0].yields for version in versions]
    pairs = list(zip(yields, nothing, strict=True))
    stacked = [
        s._replace(yields=np.vstack([own.get(k, zero) for own, zero in pairs])[order])
        for k, s in samples.items()
    ]
    return versions[0]._replace(samples=stacked)
