"""Channels of counts and of events as one model, and alternative functions as an average of models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.io.roofit.building.context import Context
from refprior.io.roofit.building.events import Category
from refprior.io.roofit.building.pdfs import UndecidedError
from refprior.io.roofit.graph import Alternatives
from refprior.models.averaged import MOST_ALTERNATIVES, AveragedModel
from refprior.models.formulas import Formula, names_in
from refprior.models.names import listed
from refprior.models.priors import NuisancePrior
from refprior.models.template.model import TemplateModel
from refprior.models.template.modifiers import parameters_of
from refprior.models.template.spec import BinScale, Channel, Scale, Spec
from refprior.models.unbinned.asimov import WeightedEvents
from refprior.models.unbinned.joint import JointModel
from refprior.numerics.arrays import Floats

Measurement = tuple[Any, Any]

_COUNTS = "counts"
_NOT_WHOLE = "Some counts or weights are not whole numbers. They are taken as Poisson counts."


def priors_of(
    channels: Sequence[Channel], categories: Sequence[Category], context: Context
) -> dict[str, NuisancePrior]:
    """The prior of every parameter that the channels use."""
    names: dict[str, None] = {}
    for modifier in (m for channel in channels for sample in channel.samples for m in sample.modifiers):
        names |= dict.fromkeys(own := list(parameters_of(modifier)))
        if isinstance(modifier, Scale):
            context.rates.append(modifier.factor)
        elif isinstance(modifier, BinScale):
            context.rates += filter(None, modifier.parameters)
        else:
            context.rates += [Formula("exp", (name,)) for name in own]
    names |= dict.fromkeys(name for each in categories for name in each.names)
    in_events = names_in(
        *(process.rate for each in categories for process in (each.signal, *each.backgrounds))
    )
    return context.final_priors(names, set(in_events))


def assemble(
    spec: Spec, counts: Floats | None, categories: Sequence[Category], held: Mapping[str, NuisancePrior]
) -> Measurement:
    """The model and its data. The spec has the priors and the notes of the categories too.

    ``held`` are parameters that the user has fixed, and that have shaped the model but are no part of it.
    """
    weights = [each.observed.weights for each in categories if isinstance(each.observed, WeightedEvents)]
    notes = [*spec.notes, *([_NOT_WHOLE] if any((own % 1).any() for own in weights) else [])]
    if not categories:
        model = TemplateModel(replace(spec, parameters={**spec.parameters, **held}))
        return model, None if counts is None else model.validate(counts)

    def groups(names: Any) -> dict[str, list[str]]:
        return {group: [name for name in members if name in names] for group, members in spec.groups.items()}

    parts: dict[str, Any] = {}
    observed = []
    for each in categories:
        priors = {**{name: spec.parameters[name] for name in each.names}, **held}
        try:
            parts[each.name], own = each.measurement(priors, notes=notes, groups=groups(priors))
        except InputError as error:
            raise InputError(f"channel {each.name!r}: {error}") from None
        observed.append(own)
    if spec.channels:
        used = {n for c in spec.channels for s in c.samples for m in s.modifiers for n in parameters_of(m)}
        priors = {name: prior for name, prior in spec.parameters.items() if name in used}
        label = _COUNTS if _COUNTS not in parts else f"{_COUNTS} of {spec.channels[0].name}"
        parts[label] = TemplateModel(replace(spec, parameters=priors, groups=groups(used), notes=()))
        observed.append(counts)
    whole = JointModel(parts) if len(parts) > 1 else next(iter(parts.values()))
    if any(data is None for data in observed):
        return whole, None
    return whole, whole.validate(observed if len(parts) > 1 else observed[0])


def averaged(build: Callable[[Mapping[str, int]], Measurement]) -> Measurement:
    """The average of what is built for every state of the indices that pick among alternative functions."""
    indices: dict[str, Alternatives] = {}
    built: dict[str, Measurement] = {}
    waiting: list[dict[str, int]] = [{}]
    while waiting:
        states = waiting.pop(0)
        try:
            label = " + ".join(_label(indices[index], state) for index, state in states.items())
            built[label] = build(states)
        except UndecidedError as undecided:
            node = indices.setdefault(undecided.node.category, undecided.node)
            waiting[:0] = [{**states, node.category: state} for state in range(len(node.pdfs))]
        if len(built) + len(waiting) > MOST_ALTERNATIVES:
            raise InputError(
                f"{listed(list(indices))} pick among over {MOST_ALTERNATIVES} combinations of functions; "
                f"choose some, as in --freeze {next(iter(indices))}=0"
            )
    if not indices:
        return built[""]
    if len(penalties := {node.penalty for node in indices.values()}) > 1:
        raise InputError(f"{listed(list(indices))} have different penalties for a parameter; give them one")
    index = next(iter(indices)) if len(indices) == 1 else "function"
    model = AveragedModel({label: own for label, (own, _) in built.items()}, penalties.pop(), index=index)
    return model, next(iter(built.values()))[1]


def _label(node: Alternatives, state: int) -> str:
    name = node.pdfs[state]
    return name if node.pdfs.count(name) == 1 else f"{name} {state}"


def joined(counts: Sequence[Floats | None]) -> Floats | None:
    """The channels' counts end to end; None if any has none."""
    return None if any(own is None for own in counts) else np.concatenate([[], *counts])
