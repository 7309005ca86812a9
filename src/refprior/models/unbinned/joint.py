"""Several categories of events, and binned channels, as one measurement of one strength."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from refprior.errors import InputError
from refprior.models.cells import Cells, joined
from refprior.models.counting import CountingModel
from refprior.models.names import sharing_notes
from refprior.models.priors import GammaPrior, NuisancePrior
from refprior.models.scores import Scores, side_by_side
from refprior.models.unbinned.cells import EventMesh
from refprior.models.unbinned.channel import Bin, Channel, Events
from refprior.models.unbinned.layout import LaidOutModel, Layout
from refprior.models.unbinned.model import UnbinnedModel
from refprior.numerics.arrays import Floats


class JointModel(LaidOutModel):
    """Categories, detector partitions and binned channels with a common strength.

    Its data are a list with one item for each part, or a dictionary by the parts' names.

    Parameters
    ----------
    parts
        A dictionary by name, or a list, of `UnbinnedModel`, `CountingModel` and `JointModel`, with
        at most one `TemplateModel`. Unbinned parts share the ``nuisances`` that they name alike;
        a `Gamma` given as a yield belongs to its part alone.

    Attributes
    ----------
    layout
        Every part but the `TemplateModel`, whose nuisances come after the layout's.
    template
        The `TemplateModel`, if there is one.
    """

    def __init__(self, parts: Mapping[str, Any] | Sequence[Any]) -> None:
        if not isinstance(parts, Mapping | list | tuple) or not parts:
            raise InputError(
                f"parts is {parts!r:.80}; give a list of models, or a dictionary of them by name"
            )
        named = (
            parts if isinstance(parts, Mapping) else {f"part {k}": p for k, p in enumerate(parts, start=1)}
        )
        self.parts = dict(named)
        self.template: Any = None
        self.shared_names: frozenset[str] = frozenset()
        channels: list[Channel] = []
        names: list[list[str]] = []
        self._channel_counts, self.channel_names = [], ()
        for label, part in self.parts.items():
            own, own_names = self._channels_of(label, part)
            shared: frozenset[str] = getattr(part, "shared_names", frozenset())
            self.shared_names |= shared
            channels += own
            names += [[name if name in shared else f"{name}[{label}]" for name in row] for row in own_names]
            self._channel_counts.append(len(own))
            inner = part.channel_names if _is_unbinned(part) else map(part.bin_name, range(len(own)))
            self.channel_names += tuple(f"{label} {name}".strip() for name in inner)
        if not channels:
            raise InputError("a JointModel needs an unbinned part; use the TemplateModel itself")
        self.layout = Layout(channels, names)
        if self.template and (both := self.shared_names.intersection(self.template.nuisance_names)):
            raise InputError(
                f"the nuisance {min(both)!r} occurs in both an unbinned part and the workspace or card, and "
                "a JointModel can't share one; join the two with refprior.combine, or rename it in one"
            )
        self.notes = tuple(dict.fromkeys(n for p in self.parts.values() if _is_unbinned(p) for n in p.notes))
        self.notes += tuple(
            sharing_notes(
                [
                    getattr(p, "shared_names", frozenset()) & set(self.layout.names)
                    for p in self.parts.values()
                ]
            )
        )
        position = {name: k for k, name in enumerate(self.layout.names)}
        rows = iter(names)
        self._columns = [
            np.array(list(dict.fromkeys(position[n] for _ in range(count) for n in next(rows))), np.int64)
            for count in self._channel_counts
        ]

    def _channels_of(self, label: str, part: Any) -> tuple[Sequence[Channel], Sequence[Sequence[str]]]:
        template = getattr(part, "template", part if hasattr(part, "spec") else None)
        if template is not None:
            if self.template is not None:
                raise InputError(f"{label} holds a second TemplateModel; merge the two with refprior.combine")
            self.template = template
        if _is_unbinned(part):
            return part.layout.channels, [[part.layout.names[k] for k in own] for own in part.layout.columns]
        if isinstance(part, CountingModel):
            bins = [_bin(part, index) for index in range(part.bins)]
            return bins, [channel.names for channel in bins]
        if template is None:
            raise InputError(
                f"{label} is a {type(part).__name__}; give an unbinned, counting or template model"
            )
        return [], []

    def validate(self, observed: Any) -> tuple[Any, ...]:
        """The validated data of each part, in order."""
        if isinstance(observed, Mapping):
            for label in [*self.parts, *observed]:
                if label not in observed or label not in self.parts:
                    fault = "has no data for" if label in self.parts else "has data for the unknown part"
                    raise InputError(f"observed {fault} {label!r}; give each part its data, [] for no events")
            observed = [observed[label] for label in self.parts]
        if not isinstance(observed, list | tuple) or len(observed) != len(self.parts):
            raise InputError(
                f"observed must be a list of {len(self.parts)} data sets, or a dictionary by part"
            )
        validated = []
        for (label, part), data in zip(self.parts.items(), observed, strict=True):
            try:
                validated.append(part.validate(data))
            except InputError as error:
                raise InputError(f"{label}: {error}") from None
        return tuple(validated)

    def events(self, observed: Sequence[Any]) -> list[Events]:
        events: list[Events] = []
        for part, data in zip(self.parts.values(), observed, strict=True):
            if _is_unbinned(part):
                events += part.events(data)
            elif isinstance(part, CountingModel):
                events += [Events(np.zeros((int(n > 0), 1)), np.full(int(n > 0), n)) for n in data]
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
        return self.layout.names + (self.template.nuisance_names if self.template else ())

    @property
    def parameters(self) -> Mapping[str, NuisancePrior]:
        return {whole: prior for _, _, whole, prior in self._parameters_by_part()}

    @property
    def groups(self) -> Mapping[str, Sequence[str]]:
        return self.template.groups if self.template else {}

    def with_parameters(self, changes: Mapping[str, NuisancePrior]) -> Self:
        own: dict[str, dict[str, NuisancePrior]] = {}
        for label, name, whole, _ in self._parameters_by_part():
            if whole in changes:
                own.setdefault(label, {})[name] = changes[whole]
        other = type(self)(self.parts | {k: self.parts[k].with_parameters(new) for k, new in own.items()})
        other.notes = self.notes
        return other

    def _parameters_by_part(self) -> Iterable[tuple[str, str, str, NuisancePrior]]:
        """For each parameter: its part's label, its names in the part and in the whole, and its prior."""
        binned = self.template.parameters if self.template else {}
        for label, part in self.parts.items():
            for name, prior in getattr(part, "parameters", {}).items():
                templated = getattr(part, "template", part) is self.template and name in binned
                yield (
                    label,
                    name,
                    name if templated or name in part.shared_names else f"{name}[{label}]",
                    prior,
                )

    def central_nuisances(self) -> Floats:
        own = super().central_nuisances()
        return np.append(own, self.template.central_nuisances()) if self.template else own

    def draw_nuisances(self, strength: float, rng: np.random.Generator) -> Floats:
        own = super().draw_nuisances(strength, rng)
        return np.append(own, self.template.draw_nuisances(strength, rng)) if self.template else own

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> tuple[Any, ...]:
        """One data set for each part."""
        return tuple(part.simulate(strength, own, rng) for part, own in self._with_nuisances(nuisances))

    def log_likelihood(self, observed: Any, strength: float, nuisances: Floats) -> float:
        """The sum of the parts' log-likelihoods."""
        pairs = zip(self._with_nuisances(nuisances), observed, strict=True)
        return float(sum(part.log_likelihood(data, strength, own) for (part, own), data in pairs))

    def cells(self, observed: Any, mesh: EventMesh) -> Cells:
        own = super().cells(observed, mesh)
        return (
            joined(own, self.template.cells(self.template_counts(observed), None)) if self.template else own
        )

    def scores(self, controls_only: bool) -> Scores:
        own = super().scores(controls_only)
        return side_by_side(own, self.template.scores(controls_only)) if self.template else own

    def describe_priors(self, flat: bool) -> list[tuple[str, str]]:
        return super().describe_priors(flat) + (self.template.describe_priors(flat) if self.template else [])

    def _with_nuisances(self, nuisances: Floats) -> Iterable[tuple[Any, Floats]]:
        values = np.asarray(nuisances, float)
        for part, columns in zip(self.parts.values(), self._columns, strict=True):
            templated = self.template is not None and getattr(part, "template", part) is self.template
            yield part, np.append(values[columns], values[len(self.layout.names) :] if templated else [])

    def __repr__(self) -> str:
        return f"JointModel({len(self.parts)} parts, {len(self.nuisance_names)} nuisances)"


def _is_unbinned(part: Any) -> bool:
    return isinstance(part, UnbinnedModel | JointModel)


def _bin(model: CountingModel, index: int) -> Bin:
    amounts: dict[str, float | str] = {}
    priors = {}
    for component, mean, sd in zip(model.component_names, model.means[index], model.sds[index], strict=True):
        name = f"{component}[{model.bin_name(index)}]"
        amounts[component] = name if sd > 0 else float(mean)
        if sd > 0:
            priors[name] = GammaPrior.from_moments(float(mean), float(sd))
    return Bin(amounts, priors)
