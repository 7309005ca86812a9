"""Several inputs as one measurement of one strength."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.models.interests import InterestModel
from refprior.models.names import listed, sharing_notes
from refprior.models.parts import template_of
from refprior.models.priors import Fixed, Free, GammaPrior, Normal, NuisancePrior
from refprior.models.template.modifiers import renamed
from refprior.models.template.spec import BinScale, Channel, PooledError, Sample, Spec

_APART = (
    "the inputs' parameters of interest are {}; combine the inputs as they are read, and then choose the "
    "parameters with refprior.parametrise"
)


def combine(*measurements: tuple[Any, Any]) -> tuple[Any, Any]:
    """Join independent data sets that measure the same strength.

    Nuisances of the same name are one parameter, whose prior counts once. The statistical errors of
    single bins are never shared.

    Parameters
    ----------
    *measurements
        Pairs ``(model, observed)`` of any models, as `load` returns them.

    Returns
    -------
    model, observed
        Counting models alone give a counting model. ``observed`` is None if every input's is.
        With other than binned inputs it is a list: all the binned counts first, then each other input's data.
    """
    if not measurements or any(not isinstance(m, tuple | list) or len(m) != 2 for m in measurements):
        raise InputError("combine takes pairs, as in combine((model_a, observed_a), (model_b, observed_b))")
    missing = [number for number, (_, observed) in enumerate(measurements, start=1) if observed is None]
    if 0 < len(missing) < len(measurements):
        raise InputError(f"input {missing[0]} has no observed data but others have; give it its data")
    names = {getattr(model, "parameter", "") for model, _ in measurements} - {""}
    if any(getattr(model, "parameters_of_interest", ()) for model, _ in measurements):
        return _combined_interests(measurements)
    if len(names) > 1:
        raise InputError(_APART.format(listed(sorted(names))))
    model, observed = _combined(measurements, bool(missing))
    return model.with_parameter_name(*names) if names else model, observed


def _combined_interests(measurements: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Parameters of interest are shared by name, like nuisances."""
    nulls: dict[str, float | None] = {}
    for model, _ in measurements:
        if not isinstance(model, InterestModel) and getattr(model, "has_signal", True):
            raise InputError(_APART.format("a plain strength and others"))
        for name, null in getattr(model, "nulls", {}).items():
            if nulls.setdefault(name, null) != null:
                raise InputError(f"the inputs have different nulls for {name}; give them the same one")
    wholes = [(m.whole if isinstance(m, InterestModel) else m, observed) for m, observed in measurements]
    whole, observed = combine(*wholes)
    return InterestModel(whole, nulls), observed


def _combined(measurements: Sequence[tuple[Any, Any]], missing: bool) -> tuple[Any, Any]:
    if averages := [k for k, (model, _) in enumerate(measurements) if getattr(model, "alternatives", None)]:
        return _combined_average(measurements, averages)
    binned: list[tuple[Any, Any]] = []
    others: list[tuple[Any, Any]] = []
    for number, (model, observed) in enumerate(measurements, start=1):
        if not hasattr(model, "validate"):
            raise InputError(f"input {number} is a {type(model).__name__}, not a model")
        try:
            pair = model, None if missing else model.validate(observed)
            if not missing and hasattr(model, "whole_data"):
                pair = model, model.whole_data(observed)
        except InputError as error:
            raise InputError(f"input {number}: {error}") from None
        (binned if isinstance(model, CountingModel) or hasattr(model, "spec") else others).append(pair)
    if len(binned) > 1:
        counts = None if missing else np.concatenate([observed for _, observed in binned])
        binned = [(_merge_models([model for model, _ in binned]), counts)]
    if len(parts := binned + others) == 1:
        return parts[0]
    models = [model for model, _ in parts]
    return _joined(models), None if missing else [observed for _, observed in parts]


def _combined_average(measurements: Sequence[tuple[Any, Any]], places: list[int]) -> tuple[Any, Any]:
    """Each alternative is combined with the other inputs, whose data then bear on the weights too."""
    if len(places) > 1:
        raise InputError(
            f"inputs {places[0] + 1} and {places[1] + 1} are both averages; make one alternative of each "
            "pair of their functions, or freeze the index of one"
        )
    (average, observed), data = measurements[k := places[0]], []

    def combined(alternative: Any) -> Any:
        model, own = combine(*measurements[:k], (alternative, observed), *measurements[k + 1 :])
        data.append(own)
        return model

    return average.with_each(combined), data[0]


def _joined(models: Sequence[Any]) -> Any:
    """A `JointModel` where that can hold the parts, and otherwise the product of their likelihoods."""
    from refprior.models.black_box import BlackBox, priors_by_name
    from refprior.models.custom import read_prior
    from refprior.models.template.model import TemplateModel
    from refprior.models.unbinned.joint import JointModel

    parts = [TemplateModel(as_spec(m)) if isinstance(m, CountingModel) else m for m in models]
    given = [priors_by_name(part) for part in parts]
    names = _whole_names(
        given, [own.keys() - _shareable(p, own) for p, own in zip(parts, given, strict=True)]
    )
    priors: dict[str, Any] = {}
    for number, (own, whole) in enumerate(zip(given, names, strict=True), start=1):
        for name, stated in own.items():
            prior = read_prior(stated, name)
            priors[whole[name]] = (
                _agreed(name, priors[name], prior, number) if whole[name] in priors else prior
            )
    if _fit_joint_model(models):
        changes = [
            {name: priors[whole[name]] for name, prior in own.items() if prior != priors[whole[name]]}
            for own, whole in zip(given, names, strict=True)
        ]
        return JointModel(
            [m.with_parameters(new) if new else m for m, new in zip(models, changes, strict=True)]
        )
    rows = [list(whole.values()) for whole in names]
    return BlackBox(parts, rows, priors, sharing_notes(rows))


def _shareable(model: Any, names: Collection[str]) -> set[str]:
    """Those of a model's nuisances that another input may have too."""
    if (template := template_of(model)) is None:
        return set(getattr(model, "shared_names", names))
    return set(template.nuisance_names) - _local_names(template.spec) | getattr(model, "shared_names", set())


def _fit_joint_model(models: Sequence[Any]) -> bool:
    """Whether all have rates, and a template that shares a name with events can be one of their channels."""
    from refprior.models.unbinned.layout import LaidOutModel

    templates = [template for model in models if (template := template_of(model))]
    if len(templates) > 1 or not all(
        isinstance(m, CountingModel | LaidOutModel) or m in templates for m in models
    ):
        return False
    named = {name for m in models for name in m.nuisance_names if name in getattr(m, "shared_names", ())}
    if not templates or not (both := named.intersection(templates[0].nuisance_names)):
        return True
    from refprior.models.unbinned.template_channel import TemplateChannel

    return both.isdisjoint(_local_names(templates[0].spec)) and not TemplateChannel(templates[0]).obstacle()


def _whole_names(names: Sequence[Collection[str]], local: Sequence[Collection[str]]) -> list[dict[str, str]]:
    """What each input's parameters are called in the whole. A local one that is taken gets a number."""
    taken = {name for own, private in zip(names, local, strict=True) for name in own if name not in private}
    wholes = []
    for number, (own, private) in enumerate(zip(names, local, strict=True), start=1):
        wholes.append({name: name for name in own})
        for name in (name for name in own if name in private):
            wholes[-1][name] = _unused(name, taken, number)
            taken.add(wholes[-1][name])
    return wholes


def as_spec(model: CountingModel, split: bool = False) -> Spec:
    """A counting model with a factor of mean 1 on each uncertain yield.

    It has one channel, or with ``split`` one for each bin, so that some can be control channels.
    """
    masked = model.masked if model.whole else np.zeros(model.bins, bool)
    model = model.unmasked()
    labels: dict[str, int] = {}
    for index in range(model.bins):
        labels[_unused(model.bin_name(index), labels, index + 1)] = index
    parameters: dict[str, NuisancePrior] = {}
    names = np.full(model.means.shape, None)
    for label, index in labels.items():
        for column in np.flatnonzero(model.sds[index]):
            name = _unused(f"{model.component_names[column]}[{label}]", parameters, int(column))
            shape = float(model.means[index, column] / model.sds[index, column]) ** 2
            names[index, column], parameters[name] = name, GammaPrior(shape, shape, centre=1.0)
    channels = []
    for name, own in [(label, [label]) for label in labels] if split else [("counts", list(labels))]:
        bins = [labels[label] for label in own]
        samples = [
            Sample(component, model.means[bins, k], [BinScale(names[bins, k].tolist())], signal=k == 0)
            for k, component in enumerate(model.component_names)
        ]
        edges = None if model.edges is None else model.edges[bins]
        channels.append(Channel(name, samples, own, edges=edges, masked=masked[bins].tolist()))
    return Spec(channels, parameters, notes=model.notes, local=list(parameters))


def merge_specs(specs: Sequence[Spec]) -> Spec:
    """The channels of all the specs in order, with parameters shared by name.

    A channel or a local parameter whose name is taken gets its input's number appended.
    """
    channels: dict[str, Channel] = {}
    parameters: dict[str, NuisancePrior] = {}
    groups: dict[str, list[str]] = {}
    local: list[str] = []
    owns = [_local_names(spec) for spec in specs]
    wholes = _whole_names([spec.parameters for spec in specs], owns)
    for number, (spec, own, whole) in enumerate(zip(specs, owns, wholes, strict=True), start=1):
        changed = {name: new for name, new in whole.items() if new != name}
        local += [new for name, new in whole.items() if name in own]
        for old, prior in spec.parameters.items():
            name = whole[old]
            parameters[name] = _agreed(name, parameters[name], prior, number) if name in parameters else prior
        for group, members in spec.groups.items():
            groups[group] = list(dict.fromkeys(groups.get(group, []) + [changed.get(m, m) for m in members]))
        for channel in spec.channels:
            samples = channel.samples
            if changed:
                samples = [replace(s, modifiers=[renamed(m, changed) for m in s.modifiers]) for s in samples]
            name, labels = _unused(channel.name, channels, number), channel.labels
            if name != channel.name and labels is not None:
                labels = [f"{label}#{number}" for label in labels]
            channels[name] = replace(channel, name=name, samples=samples, labels=labels)
    notes = list(dict.fromkeys(note for spec in specs for note in spec.notes))
    notes += sharing_notes(
        [[n for n in whole.values() if not isinstance(parameters[n], Fixed)] for whole in wholes]
    )
    strengths = list(dict.fromkeys(name for spec in specs for name in spec.strength_names))
    return Spec(list(channels.values()), parameters, groups, notes, local, strengths)


def disputed(specs: Sequence[Spec]) -> set[str]:
    """The shared parameters whose priors `merge_specs` can't reconcile."""
    agreed: dict[str, NuisancePrior | None] = {}
    for spec in specs:
        for name in spec.parameters.keys() - _local_names(spec):
            known = agreed.get(name, spec.parameters[name])
            agreed[name] = known and _common_prior(known, spec.parameters[name])
    return {name for name, prior in agreed.items() if prior is None}


def _merge_models(models: Sequence[Any]) -> Any:
    if all(isinstance(model, CountingModel) for model in models):
        whole = _merge_counting([model.unmasked() for model in models])
        masked = np.concatenate([m.masked if m.whole else np.zeros(m.bins, bool) for m in models])
        whole = whole.with_notes(*dict.fromkeys(note for m in models for note in m.unmasked().notes))
        return whole.without([name for name, gone in zip(whole.maskable_names, masked, strict=True) if gone])
    from refprior.models.template.model import TemplateModel

    return TemplateModel(
        merge_specs(
            [as_spec(m, split=True) if isinstance(m, CountingModel) else m.whole_spec for m in models]
        )
    )


def _merge_counting(models: Sequence[CountingModel]) -> CountingModel:
    def joined(parts: Sequence[Gamma]) -> Gamma:
        return Gamma(np.concatenate([p.mean for p in parts]), np.concatenate([p.sd for p in parts]))

    components = [(model.backgrounds, Gamma(np.zeros(model.bins))) for model in models]
    names = dict.fromkeys(name for backgrounds, _ in components for name in backgrounds)
    labels: dict[str, None] = {}
    for number, model in enumerate(models, start=1):
        for index in range(model.bins):
            labels[_unused(model.bin_name(index), labels, number)] = None
    return CountingModel(
        joined([model.signal for model in models]),
        {
            name: joined([backgrounds.get(name, absent) for backgrounds, absent in components])
            for name in names
        },
        list(labels) if any(model.labels for model in models) else None,
    )


def _unused(name: str, taken: Collection[str], number: int) -> str:
    while name in taken:
        name = f"{name}#{number}"
    return name


def _local_names(spec: Spec) -> set[str]:
    per_bin = {
        name
        for channel in spec.channels
        for sample in channel.samples
        for modifier in sample.modifiers
        if isinstance(modifier, BinScale | PooledError)
        for name in modifier.parameters
        if isinstance(name, str) and not isinstance(spec.parameters.get(name), Free)
    }
    return per_bin | set(spec.local)


def _agreed(name: str, first: NuisancePrior, second: NuisancePrior, number: int) -> NuisancePrior:
    if (common := _common_prior(first, second)) is not None:
        return common
    if Normal() in (first, second) and not any(isinstance(prior, Fixed) for prior in (first, second)):
        raise InputError(
            f"parameter {name!r} is {second} in input {number} but {first} in an earlier one. In a card or "
            "workspace it counts standard deviations and is no factor, so give it a unit normal prior in the "
            f"other input too, with a factor such as 1.1**{name}; or rename it if the two differ"
        )
    value = next((f"{prior.value:g}" for prior in (first, second) if isinstance(prior, Fixed)), "VALUE")
    raise InputError(
        f"parameter {name!r} is {second} in input {number} but {first} in an earlier one; freeze it in both "
        f"at one value (--freeze {name}={value}), give both one prior (--nuisance-prior {name}=...), or "
        "rename it in one of them if they are different quantities"
    )


def _common_prior(first: NuisancePrior, second: NuisancePrior) -> NuisancePrior | None:
    """Two inputs' priors may differ only in their ranges and starting values."""
    if first == second:
        return first
    if isinstance(first, Free) and isinstance(second, Free):
        first, second = _in_view_of(first, second), _in_view_of(second, first)
    if isinstance(first, Normal | GammaPrior | Free) and isinstance(second, type(first)):
        common: dict[str, Any] = {"low": max(first.low, second.low), "high": min(first.high, second.high)}
        if isinstance(first, Free):
            common["start"] = first.start
        if common["low"] < common["high"] and replace(first, **common) == replace(second, **common):
            return replace(first, **common)
    return None


def _in_view_of(prior: Free, other: Free) -> Free:
    """A factor without a range takes the other's, and a signed one is a normalisation where that is."""
    if prior == Free(prior.start) and other.low < 0:
        return replace(other, start=prior.start)
    if prior.low < 0 and other.power is None and other != Free(other.start):
        return replace(prior, low=0.0, power=None)
    return prior
