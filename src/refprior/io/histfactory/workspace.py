"""From a workspace's JSON document to a model and its counts."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.histfactory.fields import by_name, member, number, numbers, only_keys, typed
from refprior.io.histfactory.parameters import BinRule, Family, ParameterSet
from refprior.models.names import alternatives, listed
from refprior.models.priors import Fixed
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import BinScale, Channel, LogNormal, Modifier, Morph, Sample, Scale, Spec
from refprior.numerics.arrays import Floats

_FAMILIES: dict[str, Family] = {
    "normsys": "normsys or histosys",
    "histosys": "normsys or histosys",
    "normfactor": "normfactor",
    "lumi": "lumi",
    "shapefactor": "shapefactor",
    "staterror": "staterror",
    "shapesys": "shapesys",
}
# The part of a bin's statistical error that a floor may cut from a variation without a note.
_NOTICEABLE = 0.2
_NOTES = {
    "no signal": "No sample has the parameter of interest {}, so the workspace is background only.",
    "repeated": "A modifier given twice in a sample counts once, with its last values, as in pyhf: {}.",
    "vanishing": "A normsys factor that is not positive is read as 0 from one standard deviation on: {}.",
    "empty": "A relative error has no effect in a bin whose yield is 0: {}.",
    "signed": "A background whose nominal yields are all 0 is a correction of either sign: {}.",
    "floored": "A variation takes a sample's yield well below 0, where it is floored as in ROOT. That cuts "
    "a large part of the nuisance's prior on one side: {}. To make it two-sided, give the variation to a "
    "sample of its own whose nominal yields are 0 in every channel.",
    "freed": 'As in pyhf, "fixed": false gives a bin without an error one of 100%: {}.',
    "unused settings": "The measurement has settings for parameters that no sample uses: {}.",
    "unused observations": "These observations belong to no channel and are not used: {}.",
}


class Choices(NamedTuple):
    """How to read a document: the user's measurement and strength, the notes so far, and what XML adds.

    A tuple as ``poi`` holds parameters of any kind. Only a single normfactor then replaces the strength.
    """

    measurement: str | None = None
    poi: str | tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    rules: Mapping[str, BinRule] = {}
    edges: Mapping[str, Floats | None] = {}
    stated: tuple[str, ...] = ()

    def with_stated(self, names: Sequence[str], place: str) -> "Choices":
        """With the parameters of interest of a format that may have any number. The first is the strength."""
        given = (self.poi,) if isinstance(self.poi, str) else self.poi
        if not names and given is None:
            raise InputError(f"{place} has no parameter of interest; choose one with --poi")
        return self._replace(stated=tuple(names or given or ("",)))


def chosen_measurement(names: list[str], wanted: str | None, place: str) -> tuple[str, tuple[str, ...]]:
    """The measurement to use, and a note if there was a choice."""
    if wanted is None and names:
        return names[0], (f"The first of the measurements {listed(names)} is used.",) * (len(names) > 1)
    if wanted is None or wanted not in names:
        raise InputError(f"{place} has no measurement {wanted or ''!r}; {alternatives(wanted or '', names)}")
    return wanted, ()


def build(document: Any, place: str, choices: Choices, patched: bool) -> tuple[TemplateModel, Floats]:
    """The model of one measurement, and the counts in the order of the channels."""
    channels = by_name(member(document, "channels", list, place), "channel", place)
    observations = by_name(member(document, "observations", list, place), "observation", place)
    only_keys(document, ("channels", "observations", "measurements", "version"), place)
    if not str(document.get("version", "1.0.0")).startswith("1.0"):
        raise InputError(f"{place}: version {document['version']!r} is not supported; give version 1.0.0")
    measurements = by_name(member(document, "measurements", list, place), "measurement", place)
    measurement, notes = chosen_measurement(list(measurements), choices.measurement, place)
    notes, poi = choices.notes + notes, choices.poi
    config_place = f"{place}, measurement {measurement!r}"
    config = member(measurements[measurement], "config", dict, config_place)
    only_keys(config, ("poi", "parameters"), config_place)
    settings = by_name(typed(config.get("parameters", []), list, config_place), "parameter", config_place)

    if isinstance(poi, tuple):
        poi = poi[0] if len(poi) == 1 and _is_normfactor(poi[0], channels) else None
    reader = _Reader(member(config, "poi", str, config_place) if poi is None else poi)
    # pyhf numbers the bins of a staterror that spans channels in the order of their names.
    read = {
        name: reader.channel(name, channels[name], f"{place}, channel {name!r}") for name in sorted(channels)
    }
    read = reader.with_signed_corrections(read)
    reader.check_strength(place, required=poi is not None)
    parameters = reader.priors(settings, choices.rules, config_place)
    reader.found["floored"] += [
        f"{name} in sample {sample}"
        for channel in read.values()
        for name, sample in _floored(channel)
        if type(parameters[name]) is not Fixed
    ]
    # Patches remove validation regions by their channels alone.
    reader.found["unused observations"] += [n for n in observations if n not in channels and not patched]

    counts = []
    for name in channels:
        if name not in observations:
            raise InputError(f"{place}: channel {name!r} has no entry in 'observations'; add its counts")
        own_place = f"{place}, observation {name!r}"
        values = member(observations[name], "data", list, own_place)
        counts += numbers(values, np.size(read[name].samples[0].nominal), own_place)
        if min(values) < 0:
            raise InputError(f"{own_place} has the count {min(values):g}; counts can't be negative")
    notes += tuple(
        _NOTES[kind].format(listed(list(dict.fromkeys(n)), 3)) for kind, n in reader.found.items() if n
    )
    groups = {name: each.names for name, each in reader.sets.items() if each.names != [name]}
    try:
        ordered = [_with_edges(read[name], choices.edges.get(name)) for name in channels]
        several = choices.stated if poi is None and len(choices.stated) > 1 else ()
        model = TemplateModel(Spec(ordered, parameters, groups, notes, (), [reader.strength], several))
        # Without a signal yet, a bin may well expect nothing.
        return model, model.validate(counts) if model.has_signal else np.array(counts, float)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _is_normfactor(name: str, channels: Mapping[str, Any]) -> bool:
    """The channels are yet to be checked."""

    def items(document: Any, key: str) -> list[Any]:
        found = document.get(key) if isinstance(document, dict) else None
        return found if isinstance(found, list) else []

    modifiers = (m for c in channels.values() for s in items(c, "samples") for m in items(s, "modifiers"))
    return any(
        isinstance(m, dict) and (m.get("name"), m.get("type")) == (name, "normfactor") for m in modifiers
    )


def _with_edges(channel: Channel, edges: Floats | None) -> Channel:
    """A patch may have rebinned the channel."""
    fits = edges is not None and len(edges) == np.size(channel.samples[0].nominal)
    return replace(channel, edges=edges) if fits else channel


class _Reader:
    """Reads channels, and gathers their parameters and what deserves a note."""

    def __init__(self, strength: str) -> None:
        self.strength = strength
        self.sets: dict[str, ParameterSet] = {}
        self.found: dict[str, list[str]] = defaultdict(list)
        self._offsets: dict[str, int] = {}

    def channel(self, name: str, document: dict[str, Any], place: str) -> Channel:
        samples = by_name(member(document, "samples", list, place), "sample", place)
        only_keys(document, ("name", "samples"), place)
        if not samples:
            raise InputError(f"{place} has no samples; give it one, or remove it")
        self._offsets = {}
        read: list[Sample] = []
        for key, sample in samples.items():
            bins = np.size(read[0].nominal) if read else None
            read.append(self._sample(key, sample, bins, f"{place}, sample {key!r}"))
        return Channel(name, read)

    def with_signed_corrections(self, channels: dict[str, Channel]) -> dict[str, Channel]:
        """Take the floor from each background whose nominal yields are zero in every channel."""
        samples = [sample for channel in channels.values() for sample in channel.samples]
        ordinary = {sample.name for sample in samples if sample.signal or np.any(sample.nominal)}
        self.found["signed"] += [
            s.name for s in samples if s.name not in ordinary and any(type(m) is Morph for m in s.modifiers)
        ]
        return {
            name: replace(
                c, samples=[s if s.name in ordinary else replace(s, floor=False) for s in c.samples]
            )
            for name, c in channels.items()
        }

    def check_strength(self, place: str, required: bool) -> None:
        chosen = self.sets.get(self.strength)
        factors = [name for name, each in self.sets.items() if each.family == "normfactor"]
        remedy = f"name a normfactor as the strength (--poi): {alternatives(self.strength, factors)}"
        if chosen is None:
            # A workspace that awaits its signal patch names a strength that it doesn't have yet.
            if required or _plain(self.strength) in map(_plain, factors):
                raise InputError(f"{place} has no parameter {self.strength!r}; {remedy}")
            self.found["no signal"].append(self.strength)
        if chosen is not None and chosen.family != "normfactor":
            raise InputError(
                f"{place}: the parameter of interest {self.strength!r} is a {chosen.family} parameter, "
                f"so the counts are not linear in it; {remedy}"
            )

    def priors(
        self, settings: dict[str, dict[str, Any]], rules: Mapping[str, BinRule], place: str
    ) -> dict[str, Any]:
        priors: dict[str, Any] = {}
        for name, each in self.sets.items():
            if name != self.strength:
                own = each.priors(settings.get(name, {}), rules.get(name), f"{place}, parameter {name!r}")
                if clash := own.keys() & priors.keys():
                    raise InputError(f"{place}: two modifiers make the parameter {clash.pop()!r}; rename one")
                priors |= own
                if not settings.get(name, {}).keys() & {"sigmas", "factors"}:
                    bins = zip(own.items(), each.variances, strict=False)
                    self.found["freed"] += [
                        n for (n, p), variance in bins if not variance and type(p) is not Fixed
                    ]
            if any(
                variance and not total for total, variance in zip(each.yields, each.variances, strict=True)
            ):
                self.found["empty"].append(name)
        if unused := [name for name in settings if name not in self.sets and name != self.strength]:
            unset = {_plain(name): name for name in self.sets if name not in settings}
            for name in unused:
                if meant := unset.get(_plain(name)):
                    raise InputError(
                        f"{place} has settings for {name!r}, which no sample uses, and none for {meant!r}; "
                        "correct the name, or remove them"
                    )
            self.found["unused settings"] += unused
        return priors

    def _sample(self, name: str, document: dict[str, Any], bins: int | None, place: str) -> Sample:
        nominal = numbers(member(document, "data", list, place), bins, f"{place}, data")
        entries = member(document, "modifiers", list, place)
        only_keys(document, ("name", "data", "modifiers"), place)
        unique: dict[tuple[str, str], Any] = {}
        for position, entry in enumerate(entries, start=1):
            key = _modifier_key(entry, position, place)
            if key in unique:
                self.found["repeated"].append(key[0])
            unique[key] = entry.get("data")
        modifiers = [self._modifier(*key, data, nominal, place) for key, data in unique.items()]
        signal = (self.strength, "normfactor") in unique
        return Sample(name, nominal, [modifier for modifier in modifiers if modifier is not None], signal)

    def _modifier(self, name: str, kind: str, data: Any, nominal: list[float], place: str) -> Modifier | None:
        family, each, bins = _FAMILIES[kind], self.sets.get(name), len(nominal)
        place = f"{place}, {kind} {name!r}"
        if each is None:
            per_bin = kind in ("shapefactor", "staterror", "shapesys")
            each = self.sets[name] = ParameterSet(family, [] if per_bin else [name])
        elif each.family != family or kind == "shapesys":
            raise InputError(f"{place}: the name already belongs to a {each.family} modifier; rename one")
        if kind == "normsys":
            return self._normsys(name, data, place)
        if kind == "histosys":
            up, down = _sides(data, "hi_data", "lo_data", place)
            if up == down == nominal:
                return None
            return Morph(
                name, numbers(up, bins, f"{place}, hi_data"), numbers(down, bins, f"{place}, lo_data")
            )
        if kind in ("staterror", "shapesys"):
            return self._errors(name, each, numbers(data, bins, f"{place}, data"), nominal)
        if data is not None:
            raise InputError(f"{place} has data, which a {kind} doesn't take; give null")
        if kind != "shapefactor":
            return None if name == self.strength else Scale(name)
        each.names = each.names or [f"{name}[{i}]" for i in range(bins)]
        if len(each.names) != bins:
            raise InputError(f"{place} has {bins} bins here but {len(each.names)} elsewhere; rename one")
        return BinScale(each.names)

    def _normsys(self, name: str, data: Any, place: str) -> LogNormal:
        up, down = _sides(data, "hi", "lo", place)
        up, down = number(up, f"{place}, hi"), number(down, f"{place}, lo")
        if up <= 0 or down <= 0:
            self.found["vanishing"].append(name)
        return LogNormal(name, max(up, 0.0), max(down, 0.0), "histfactory")

    def _errors(self, name: str, each: ParameterSet, errors: list[float], nominal: list[float]) -> BinScale:
        if name not in self._offsets:
            self._offsets[name] = len(each.names)
            each.names += [f"{name}[{len(each.names) + i}]" for i in range(len(nominal))]
            each.yields += [0.0] * len(nominal)
            each.variances += [0.0] * len(nominal)
        for index, (value, error) in enumerate(zip(nominal, errors, strict=True), self._offsets[name]):
            each.yields[index] += value
            each.variances[index] += error * error
        return BinScale(each.names[self._offsets[name] :])


def _floored(channel: Channel) -> Iterator[tuple[str, str]]:
    """The parameters and backgrounds whose floor matters at one standard deviation."""
    backgrounds = [sample for sample in channel.samples if not sample.signal]
    errors = np.sqrt(np.maximum(sum(np.asarray(sample.nominal) for sample in backgrounds), 1))
    for sample in backgrounds:
        morphs = [modifier for modifier in sample.modifiers if type(modifier) is Morph]
        if sample.floor and morphs:
            lowest = np.array([(morph.up, morph.down) for morph in morphs]).min(axis=1)
            cut = (lowest < -_NOTICEABLE * errors) & np.greater_equal(sample.nominal, 0)
            yield from ((morphs[k].parameter, sample.name) for k in np.flatnonzero(cut.any(axis=1)))


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def _modifier_key(entry: Any, position: int, place: str) -> tuple[str, str]:
    if type(entry) is dict and len(entry) == 3 and "data" in entry:
        name, kind = entry.get("name"), entry.get("type")
        if type(name) is type(kind) is str and kind in _FAMILIES:
            return name, kind
    place = f"{place}, modifier {position}"
    name, kind = member(entry, "name", str, place), member(entry, "type", str, place)
    only_keys(entry, ("name", "type", "data"), place)
    if kind not in _FAMILIES:
        raise InputError(f"{place} ({name!r}) has the type {kind!r}; {alternatives(kind, list(_FAMILIES))}")
    return name, kind


def _sides(data: Any, up: str, down: str, place: str) -> tuple[Any, Any]:
    if type(data) is not dict or len(data) != 2 or up not in data or down not in data:
        raise InputError(f"{place}: its data must be an object with exactly the keys {up!r} and {down!r}")
    return data[up], data[down]
