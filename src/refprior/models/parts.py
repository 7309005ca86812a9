"""What combinations of whole models share: masks, blind windows and yields that go part by part."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from refprior.errors import InputError
from refprior.models.masking import parts_with_masked
from refprior.models.names import fitting
from refprior.models.priors import NuisancePrior
from refprior.models.protocol import Capabilities
from refprior.models.yields import ChannelYields
from refprior.numerics.arrays import Floats


class Combination(Capabilities):
    """A model whose data are one data set for each part.

    Attributes
    ----------
    every_part
        By label, masked ones included.
    masked_parts
        The labels of those that are left out of the likelihood as a whole.
    """

    every_part: Mapping[str, Any]
    masked_parts: Collection[str]

    def with_parts(self, parts: Mapping[str, Any], masked: Collection[str]) -> Self:
        """The same combination of other versions of its parts."""
        raise NotImplementedError

    def name_in_whole(self, label: str, name: str) -> str:
        """What a part's nuisance is called in the combination."""
        raise NotImplementedError

    def data_by_part(self, observed: Any) -> list[Any]:
        """An item for each of `every_part`, from a list or a dictionary; None for a masked part without."""
        if isinstance(observed, Mapping):
            for label in [*self.every_part, *observed]:
                if label not in self.every_part or (label not in observed and label not in self.masked_parts):
                    fault = "has no data for" if label in self.every_part else "has data for the unknown part"
                    raise InputError(f"observed {fault} {label!r}; give each part its data, [] for no events")
            observed = [observed.get(label) for label in self.every_part]
        if (data := parts_with_masked(observed, [k in self.masked_parts for k in self.every_part])) is None:
            raise InputError(
                f"observed must be a list of {len(self.every_part)} data sets, or a dictionary by part"
            )
        return data

    def validate(self, observed: Any) -> Any:
        """The validated data of each part that isn't masked, in order."""
        pairs = zip(self.every_part, self.data_by_part(observed), strict=True)
        return tuple(self._checked(k, "validate", data) for k, data in pairs if k not in self.masked_parts)

    def whole_data(self, observed: Any) -> Any:
        return tuple(
            None if data is None and label in self.masked_parts else self._checked(label, "whole_data", data)
            for label, data in zip(self.every_part, self.data_by_part(observed), strict=True)
        )

    def _checked(self, label: str, method: str, data: Any) -> Any:
        part = self.every_part[label]
        try:
            return getattr(part, method, part.validate)(data)
        except InputError as error:
            raise InputError(f"{label}: {error}") from None

    @property
    def maskable_names(self) -> Sequence[str]:
        inner = (_qualified(k, part, name) for k, part in self._own_parts() for name in part.maskable_names)
        return [*self.every_part, *inner]

    def without(self, names: Collection[str]) -> Self | None:
        parts, masked = dict(self.every_part), {*self.masked_parts, *self.every_part.keys() & names}
        for label, part in self._own_parts():
            if own := {name for name in part.maskable_names if _qualified(label, part, name) in names}:
                remaining = part.without(own)
                parts[label] = remaining or part
                masked |= set() if remaining else {label}
        return self.with_parts(parts, [k for k in parts if k in masked]) if len(masked) < len(parts) else None

    def unmasked(self) -> Self:
        return self._with_each(lambda part: part.unmasked(), ())

    def blind(self, low: float, high: float) -> Self:
        """The sidebands of every part with events that the window reaches. Other parts stay as they are."""
        if not self.meets(low, high):
            raise InputError(f"the blind window from {low:g} to {high:g} reaches no part's events; move it")
        other = self._with_each(lambda p: p.blind(low, high) if p.meets(low, high) else p, self.masked_parts)
        return other.without_tallies()

    def meets(self, low: float, high: float) -> bool:
        return any(part.meets(low, high) for _, part in self._own_parts())

    @property
    def is_blinded(self) -> bool:
        return any(part.is_blinded for label, part in self._own_parts() if label not in self.masked_parts)

    @property
    def has_only_sidebands(self) -> bool:
        kept = (part for label, part in self.every_part.items() if label not in self.masked_parts)
        return all(getattr(part, "has_only_sidebands", False) for part in kept)

    def unblinded(self) -> Self:
        return self._with_each(lambda part: part.unblinded(), self.masked_parts)

    def _with_each(self, change: Callable[[Any], Any], masked: Collection[str]) -> Self:
        changed = {label: change(part) for label, part in self._own_parts()}
        if len(masked) == len(self.masked_parts) and all(p is self.every_part[k] for k, p in changed.items()):
            return self
        return self.with_parts({**self.every_part, **changed}, masked)

    def _own_parts(self) -> Iterator[tuple[str, Any]]:
        """All but a user's own classes, which have only a likelihood."""
        return ((label, part) for label, part in self.every_part.items() if hasattr(part, "maskable_names"))

    @property
    def masked_priors(self) -> Mapping[str, NuisancePrior]:
        priors: dict[str, NuisancePrior] = {}
        for label, part in self._own_parts():
            own = {**((label in self.masked_parts and part.named_priors()) or {}), **part.masked_priors}
            priors |= {self.name_in_whole(label, name): prior for name, prior in own.items()}
        taken = {*self.nuisance_names, *self.held_values()}  # type: ignore[attr-defined]
        return {name: prior for name, prior in priors.items() if name not in taken}

    def held_values(self) -> Mapping[str, float]:
        """The parts' nuisances that the combination holds at known values."""
        return {}

    def channel_yields(self, observed: Any, values: Floats, bins: Any) -> list[ChannelYields]:
        data = (
            dict(zip(self.every_part, self.data_by_part(observed), strict=True))
            if observed is not None
            else {}
        )
        named = self._by_name(values, self.masked_priors)
        channels = []
        for label, part in self._own_parts():
            # A custom model has no yields, and once it is masked no values for its nuisances either.
            if part.named_priors() is None and (
                label in self.masked_parts or not isinstance(part, Combination)
            ):
                continue
            names = [self.name_in_whole(label, name) for name in [*part.nuisance_names, *part.masked_priors]]
            rows, wanted = stacked(named, names, len(values)), self._bins_of(label, part, bins)
            for channel in part.channel_yields(data.get(label), rows, wanted):
                masked = channel.masked | (label in self.masked_parts)
                channels.append(_within(label, part, channel._replace(masked=masked)))
        return channels

    def expected_data(self, strength: float, nuisances: Floats) -> Any:
        named, data = self._by_name(np.array([nuisances], float), ()), []
        for label, part in self.every_part.items():
            if label not in self.masked_parts:
                row = stacked(named, [self.name_in_whole(label, name) for name in part.nuisance_names], 1)[0]
                if not hasattr(part, "expected_data"):
                    raise InputError(f"{label} is known only by its likelihood, so it has no Asimov data")
                data.append(part.expected_data(strength, row))
        return tuple(data)

    def default_bins(self) -> int | None:
        """How many bins each part's events get, unless the caller or the part chooses."""
        return None

    def _by_name(self, values: Floats, further: Collection[str]) -> dict[str, Any]:
        names = [*self.nuisance_names, *further]  # type: ignore[attr-defined]
        return {**self.held_values(), **dict(zip(names, values.T, strict=True))}

    def _bins_of(self, label: str, part: Any, bins: Any) -> Any:
        """The bins that are wanted for a part's events, by the names that its channels have in it."""
        if not isinstance(bins, Mapping):
            return self.default_bins() if bins is None else bins
        chosen = dict.fromkeys(getattr(part, "channel_names", ()), self.default_bins())
        for pattern, wanted in bins.items():
            chosen |= {name: wanted for name in chosen if fitting(pattern, [f"{label} {name}".strip()])}
        return chosen


def template_of(part: Any) -> Any:
    """The `TemplateModel` that a part is or holds, if any."""
    return getattr(part, "template", part if hasattr(part, "spec") else None)


def stacked(nuisances: Mapping[str, Any], names: Sequence[str], size: int) -> Floats:
    """Numbers or columns by name, as rows."""
    values = np.empty((size, len(names)))
    for column, name in enumerate(names):
        values[:, column] = nuisances[name]
    return values


def _qualified(label: str, part: Any, name: str) -> str:
    """The channels of a template keep their own names in the whole."""
    template = template_of(part)
    return name if template and name in template.maskable_names else f"{label} {name}"


def _within(label: str, part: Any, channel: ChannelYields) -> ChannelYields:
    if (template := template_of(part)) and channel.name in (c.name for c in template.whole_spec.channels):
        return channel
    name = label if part.as_bins() else f"{label} {channel.name}".strip()
    return channel._replace(name=name, labels=[f"{label} {own}" for own in channel.labels])
