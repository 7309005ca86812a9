"""Several categories of events, and binned channels, as one measurement of one strength."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from refprior.errors import InputError
from refprior.models.cells import Cells, joined
from refprior.models.counting import CountingModel
from refprior.models.masking import mask_notes
from refprior.models.names import Sharing, sharing_notes
from refprior.models.parts import Combination, template_of
from refprior.models.priors import GammaPrior, NuisancePrior
from refprior.models.scores import Scores, side_by_side
from refprior.models.unbinned.cells import EventMesh
from refprior.models.unbinned.channel import Bin, Channel, Events
from refprior.models.unbinned.layout import LaidOutModel, Layout
from refprior.models.unbinned.model import UnbinnedModel
from refprior.models.unbinned.yields import default_bins
from refprior.numerics.arrays import Floats


class JointModel(LaidOutModel, Combination):
    """Categories, detector partitions and binned channels with a common strength.

    Its data are a list with one item for each part, or a dictionary by the parts' names.

    Parameters
    ----------
    parts
        A dictionary by name, or a list, of `UnbinnedModel`, `CountingModel` and `JointModel`, with
        at most one `TemplateModel`. Parts share the nuisances that they name alike; a `Gamma` given as a
        yield belongs to its part alone.
    masked
        The names of parts that are only predicted; see `mask`.

    Attributes
    ----------
    layout
        The channels of the parts. A `TemplateModel` that shares a nuisance with them is the last.
    template
        The `TemplateModel`, if there is one.
    separate
        The same if it shares nothing. Its nuisances then come after the layout's, and have their own sampler.
    """

    def __init__(self, parts: Mapping[str, Any] | Sequence[Any], masked: Collection[str] = ()) -> None:
        if not isinstance(parts, Mapping | list | tuple) or not parts:
            raise InputError(
                f"parts is {parts!r:.80}; give a list of models, or a dictionary of them by name"
            )
        named = (
            parts if isinstance(parts, Mapping) else {f"part {k}": p for k, p in enumerate(parts, start=1)}
        )
        self.every_part, self.masked_parts = dict(named), tuple(masked)
        self.parts = {label: part for label, part in named.items() if label not in masked}
        self.template = self.separate = _only_template(self.parts)
        self.has_control_channels = bool(self.template and self.template.has_control_channels)
        self.shared_names = frozenset[str]().union(*map(_shared_names, named.values()))
        channels: list[Channel] = []
        names: list[list[str]] = []
        self.channel_names = ()
        for label, part in self.parts.items():
            for name, channel, own in _channels_of(label, part):
                channels.append(channel)
                names.append([_whole_name(label, part, nuisance) for nuisance in own])
                self.channel_names += (f"{label} {name}".strip(),)
        if not channels:
            raise InputError("a JointModel needs an unbinned part; use the TemplateModel itself")
        if self.template and (both := set().union(*names).intersection(self.template.nuisance_names)):
            channels.append(_template_channel(self.template, min(both)))
            names.append(self.template.nuisance_names)
            self.separate = None
        self.layout = Layout(channels, names)
        wholes = [[_whole_name(k, part, n) for n in part.nuisance_names] for k, part in self.parts.items()]
        position = {name: k for k, name in enumerate(self.nuisance_names)}
        self._columns = [np.array([position[name] for name in own], np.int64) for own in wholes]
        self.notes = tuple(dict.fromkeys(n for p in self.parts.values() if _is_unbinned(p) for n in p.notes))
        self.notes += (*(self.template.notes if self.template and not self.separate else ()),)
        # Cards that were read together have already said what they share.
        said = set.intersection(
            *({n for n in p.notes if isinstance(n, Sharing)} for p in self.parts.values())
        )
        self.notes += (*(() if said else sharing_notes(wholes)), *mask_notes(self.masked_parts))
        self._notes_of_parts = self.notes

    def events(self, observed: Sequence[Any]) -> list[Events]:
        events: list[Events] = []
        for part, data in zip(self.parts.values(), observed, strict=True):
            if _is_unbinned(part):
                events += part.events(data)[: len(part.channel_names)]
            elif isinstance(part, CountingModel):
                events += [Events(np.zeros((int(n > 0), 1)), np.full(int(n > 0), n)) for n in data]
        if self.template and not self.separate:
            counts = self.template_counts(observed)
            events.append(Events(np.flatnonzero(counts)[:, None].astype(float), counts[counts > 0]))
        return events

    def template_counts(self, observed: Sequence[Any]) -> Any:
        """The data of the `TemplateModel`."""
        for part, data in zip(self.parts.values(), observed, strict=True):
            if part is self.template:
                return data
            if getattr(part, "template", None) is not None:
                return part.template_counts(data)
        return None

    @property
    def nuisance_names(self) -> tuple[str, ...]:
        """A shared nuisance has its own name; any other also has its part's."""
        return self.layout.names + (self.separate.nuisance_names if self.separate else ())

    @property
    def parameters(self) -> Mapping[str, NuisancePrior]:
        return {whole: prior for _, _, whole, prior in self._parameters_by_part()}

    @property
    def groups(self) -> Mapping[str, Sequence[str]]:
        groups: dict[str, dict[str, None]] = {}
        for part in self.every_part.values():
            for group, names in getattr(part, "groups", {}).items():
                groups.setdefault(group, {}).update(dict.fromkeys(names))
        return {group: list(names) for group, names in groups.items()}

    def with_parameters(self, changes: Mapping[str, NuisancePrior]) -> Self:
        own: dict[str, dict[str, NuisancePrior]] = {}
        for label, name, whole, _ in self._parameters_by_part():
            if whole in changes:
                own.setdefault(label, {})[name] = changes[whole]
        changed = {label: self.every_part[label].with_parameters(new) for label, new in own.items()}
        other = type(self)({**self.every_part, **changed}, self.masked_parts)
        other.notes, other._notes_of_parts = self.notes, self._notes_of_parts
        return other

    def _parameters_by_part(self) -> Iterable[tuple[str, str, str, NuisancePrior]]:
        """For each parameter: its part's label, its names in the part and in the whole, and its prior."""
        for label, part in self.every_part.items():
            for name, prior in getattr(part, "parameters", {}).items():
                yield label, name, _whole_name(label, part, name), prior

    def central_nuisances(self) -> Floats:
        own = super().central_nuisances()
        return np.append(own, self.separate.central_nuisances()) if self.separate else own

    def draw_nuisances(self, strength: float, rng: np.random.Generator) -> Floats:
        own = super().draw_nuisances(strength, rng)
        return np.append(own, self.separate.draw_nuisances(strength, rng)) if self.separate else own

    def draw_many(self, strength: float, size: int, rng: np.random.Generator) -> Floats:
        own = super().draw_many(strength, size, rng)
        return np.hstack([own, self.separate.draw_many(strength, size, rng)]) if self.separate else own

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> tuple[Any, ...]:
        """One data set for each part."""
        parts, values = zip(self.parts.values(), self._columns, strict=True), np.asarray(nuisances, float)
        return tuple(part.simulate(strength, values[columns], rng) for part, columns in parts)

    def log_likelihoods(self, observed: Any, strengths: Floats, nuisances: Floats) -> Floats:
        """The sum of the parts' log-likelihoods."""
        logs = super().log_likelihoods(observed, strengths, nuisances)
        if self.separate:
            own = nuisances[:, len(self.layout.names) :]
            logs += self.separate.log_likelihoods(self.template_counts(observed), strengths, own)
        return logs

    def cell_rates(self, nuisances: Floats) -> tuple[Floats, Floats]:
        parts = [super().cell_rates(nuisances)]
        parts += [self.separate.cell_rates(nuisances[:, len(self.layout.names) :])] if self.separate else []
        signal, background = map(np.hstack, zip(*parts, strict=True))
        return signal, background

    def cells(self, observed: Any, mesh: EventMesh) -> Cells:
        own = super().cells(observed, mesh)
        return (
            joined(own, self.separate.cells(self.template_counts(observed), None)) if self.separate else own
        )

    def with_parts(self, parts: Mapping[str, Any], masked: Collection[str]) -> Self:
        if all(hasattr(part, "spec") for label, part in parts.items() if label not in masked):
            raise InputError(
                "the mask leaves only a workspace or card; load that alone, or keep another part"
            )
        other = type(self)(parts, masked)
        return other.with_notes(*(note for note in self.notes if note not in self._notes_of_parts))

    def name_in_whole(self, label: str, name: str) -> str:
        return _whole_name(label, self.every_part[label], name)

    def named_priors(self) -> Mapping[str, NuisancePrior]:
        return {**super().named_priors(), **(self.separate.named_priors() if self.separate else {})}

    @property
    def changes(self) -> list[str]:
        return [*super().changes, *(self.separate.changes if self.separate else ())]

    def default_bins(self) -> int:
        channels = self.layout.channels[: len(self.channel_names)]
        return default_bins(sum(not isinstance(channel, Bin) for channel in channels))

    def scores(self, controls_only: bool) -> Scores:
        own = super().scores(controls_only)
        return side_by_side(own, self.separate.scores(controls_only)) if self.separate else own

    def describe_priors(self, flat: bool) -> list[tuple[str, str]]:
        return super().describe_priors(flat) + (self.separate.describe_priors(flat) if self.separate else [])

    def __repr__(self) -> str:
        return f"JointModel({len(self.parts)} parts, {len(self.nuisance_names)} nuisances)"


def _is_unbinned(part: Any) -> bool:
    return isinstance(part, UnbinnedModel | JointModel)


def _only_template(parts: Mapping[str, Any]) -> Any:
    labels = [label for label, part in parts.items() if template_of(part) is not None]
    if len(labels) > 1:
        raise InputError(f"{labels[1]} holds a second TemplateModel; merge the two with refprior.combine")
    return template_of(parts[labels[0]]) if labels else None


def _shared_names(part: Any) -> frozenset[str]:
    return getattr(part, "shared_names", frozenset())


def _whole_name(label: str, part: Any, name: str) -> str:
    templated = (template := template_of(part)) is not None and name in template.parameters
    return name if templated or name in _shared_names(part) else f"{name}[{label}]"


def _channels_of(label: str, part: Any) -> Iterable[tuple[str, Channel, Sequence[str]]]:
    """Each channel but a template's, with its name and those of its nuisances in the part."""
    if _is_unbinned(part):
        names = ([part.layout.names[k] for k in own] for own in part.layout.columns)
        return zip(part.channel_names, part.layout.channels, names, strict=False)
    if isinstance(part, CountingModel):
        bins = [_bin(part, index) for index in range(part.bins)]
        return [(part.bin_name(index), channel, channel.names) for index, channel in enumerate(bins)]
    if template_of(part) is None:
        raise InputError(f"{label} is a {type(part).__name__}; give an unbinned, counting or template model")
    return []


def _template_channel(template: Any, shared: str) -> Channel:
    from refprior.models.unbinned.template_channel import TemplateChannel

    channel = TemplateChannel(template)
    if obstacle := channel.obstacle():
        raise InputError(
            f"a JointModel can't share {shared!r} with this workspace or card, because {obstacle}; join "
            "the two with refprior.combine, or rename the nuisance in one"
        )
    return channel


def _bin(model: CountingModel, index: int) -> Bin:
    amounts: dict[str, float | str] = {}
    priors = {}
    for component, mean, sd in zip(model.component_names, model.means[index], model.sds[index], strict=True):
        name = f"{component}[{model.bin_name(index)}]"
        amounts[component] = name if sd > 0 else float(mean)
        if sd > 0:
            priors[name] = GammaPrior.from_moments(float(mean), float(sd))
    return Bin(amounts, priors)
