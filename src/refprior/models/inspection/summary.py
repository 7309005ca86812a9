"""A model's channels, samples and parameters, and what looks wrong in it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from refprior.display.findings import Finding
from refprior.display.report import Report, Result
from refprior.models.inspection.checks import findings_of, template_channels
from refprior.models.priors import Fixed
from refprior.models.priors.base import range_in_words
from refprior.models.yields import ChannelYields

_MOST_ROWS = 50
# A family with more distinct priors than this gets one line.
_MOST_ALIKE = 6
_NAMES_WIDTH = 50


class ChannelSummary(NamedTuple):
    """The nominal events in a channel, or in a table's row. The signal is for unit strength.

    Attributes
    ----------
    role
        "control", "masked" or empty.
    observed
        None without data, and for masked bins.
    """

    name: str
    role: str
    bins: int | None
    observed: float | None
    background: float
    signal: float


class SampleSummary(NamedTuple):
    """A process, with its nominal events in the likelihood's bins."""

    name: str
    signal: bool
    channels: int
    events: float


class ParameterSummary(NamedTuple):
    """A nuisance, with its prior's family and that prior's values in words."""

    name: str
    prior: str
    values: str


@dataclass(frozen=True, repr=False)
class ModelSummary(Result):
    """What `inspect` finds.

    Attributes
    ----------
    support
        The ends of the strength's range.
    findings
        What looks wrong. Each is a sentence that also has a ``kind`` and ``details``.
    notes
        What was assumed in building the model.
    values
        For a model with parameters of interest, the values of those at which the events are given.
    """

    support: tuple[float, float]
    channels: tuple[ChannelSummary, ...]
    samples: tuple[SampleSummary, ...]
    parameters: tuple[ParameterSummary, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    has_real_data: bool = True
    values: Mapping[str, float] = field(default_factory=dict)

    def report(self) -> Report:
        """What looks wrong."""
        return Report("To check" if self.findings else "Nothing looks wrong.", notes=self.findings)

    def reports(self, whole: bool = False) -> list[Report]:
        """Every table, and last the findings. Unless ``whole``, long lists are cut short."""
        tables = [self._channels(whole), self._samples(whole), self._parameters(whole)]
        tables += [_cases(f) for f in self.findings if whole and "cases" in f.details]
        tables += [Report("Assumptions", notes=self.notes)]
        return [*(table for table in tables if table.rows or table.notes), self.report()]

    def as_dict(self) -> dict[str, Any]:
        """Everything, as JSON's keys and values."""
        lists: dict[str, Any] = {
            key: [row._asdict() for row in getattr(self, key)]
            for key in ("channels", "samples", "parameters")
        }
        findings = [{"kind": finding.kind, **finding.as_dict()} for finding in self.findings]
        lists |= {"values": dict(self.values)} if self.values else {}
        return {"support": list(self.support), **lists, "findings": findings, "notes": list(self.notes)}

    def __repr__(self) -> str:
        return "\n\n".join(report.text() for report in self.reports())

    def _repr_html_(self) -> str:
        return "".join(report.html() for report in self.reports())

    def _channels(self, whole: bool) -> Report:
        rows = [
            (
                f"{c.name} ({c.role})" if c.role else c.name,
                "-" if c.bins is None else str(c.bins),
                *map(_events, (c.observed, c.background, c.signal)),
            )
            for c in self.channels
        ]
        header = (
            "Channel",
            "Bins",
            "Observed" if self.has_real_data else "Pseudo-data",
            "Background",
            "Signal",
        )
        if self.values:
            at = ", ".join(f"{name} = {value:g}" for name, value in self.values.items())
            return Report(
                f"Nominal events at {at}", _cut([row[:4] for row in rows], whole), (*header[:3], "Expected")
            )
        return Report("Nominal events, with the signal at unit strength", _cut(rows, whole), header)

    def _samples(self, whole: bool) -> Report:
        rows = [
            (s.name, "signal" if s.signal else "background", str(s.channels), _events(s.events))
            for s in self.samples
        ]
        if self.values:
            return Report(
                "Samples", _cut([(r[0], *r[2:]) for r in rows], whole), ("Sample", "Channels", "Events")
            )
        return Report("Samples", _cut(rows, whole), ("Sample", "Part", "Channels", "Events"))

    def _parameters(self, whole: bool) -> Report:
        title = f"Parameters other than the strength, which runs {range_in_words(*self.support)}"
        title = "Parameters" if self.values else title
        if whole or not self.parameters:
            return Report(
                title,
                self.parameters or [("none",)],
                ("Parameter", "Prior", "Values") * bool(self.parameters),
            )
        families: dict[str, dict[str, list[str]]] = {}
        for name, family, values in self.parameters:
            families.setdefault(family, {}).setdefault(values, []).append(name)
        rows = []
        for family, alike in families.items():
            if len(alike) > _MOST_ALIKE:
                rare = {values: names for values, names in alike.items() if len(names) <= _MOST_ALIKE}
                alike = {values: names for values, names in alike.items() if values not in rare}
                alike |= {"various": [name for names in rare.values() for name in names]} if rare else {}
            rows += [(str(len(names)), family, values, _first(names)) for values, names in alike.items()]
        return Report(title, rows, ("Number", "Prior", "Values", "Names"))


def inspect(model: Any, observed: Any = None) -> ModelSummary:
    """A model's channels, samples, parameters and priors, and what looks wrong in it. Nothing is fitted.

    Examples
    --------
    >>> import refprior as rp
    >>> [finding.kind for finding in rp.inspect(rp.CountingModel(1, [3, 0])).findings]
    ['no_background']
    """
    if not hasattr(model, "sample_yields"):
        from refprior.models.black_box import as_black_box

        model = as_black_box(model)
    if model.parameters_of_interest:
        return _of_interests(model, observed)
    channels = model.sample_yields(observed, model.central_nuisances())
    parameters = [
        ParameterSummary(name, *words)
        for name, words in zip(model.nuisance_names, model.describe_priors(False), strict=True)
    ]
    # The readers' own constants have names in brackets.
    known = [pair for pair in getattr(model, "parameters", {}).items() if not pair[0].startswith("(")]
    parameters += [
        ParameterSummary(name, *prior.describe()) for name, prior in known if isinstance(prior, Fixed)
    ]
    notes = [*model.notes, *(note for channel in channels for note in channel.notes)]
    if not model.has_signal:
        masked = model.unmasked().has_signal
        notes.append("Only masked channels expect a signal." if masked else "The model has no signal.")
    return ModelSummary(
        model.support,
        tuple(_channel_rows(model, channels)),
        tuple(_sample_rows(channels)),
        tuple(parameters),
        tuple(findings_of(model, observed, channels)),
        tuple(notes),
        model.has_real_data,
    )


def _of_interests(model: Any, observed: Any) -> ModelSummary:
    """With the parameters of interest at 1 where they can be, since a process may vanish at their nulls."""
    priors = {name: model.parameters[name] for name in model.parameters_of_interest}
    values = {n: 1.0 if p.support()[0] <= 1 <= p.support()[1] else p.nominal for n, p in priors.items()}
    frozen = inspect(model.whole.freeze(values), observed)
    own = [ParameterSummary(name, "of interest", range_in_words(*p.support())) for name, p in priors.items()]
    parameters = (*own, *(row for row in frozen.parameters if row.name not in values))
    return replace(frozen, support=model.support, parameters=parameters, notes=model.notes, values=values)


def _channel_rows(model: Any, channels: Sequence[ChannelYields]) -> Iterator[ChannelSummary]:
    """Masked bins get a row of their own, without their counts: a blind analysis may be inspected."""
    controls, binned = template_channels(model), model.as_bins() is not None or model.has_binned_shapes
    for channel in channels:
        parts = [
            (channel.name or "events", np.flatnonzero(channel.masked == masked)) for masked in (False, True)
        ]
        if len(channels) == 1 and model.as_bins():
            parts = [(label, np.array([i])) for i, label in enumerate(channel.labels)]
        signal, background = channel.signal[0], channel.background[0]
        for name, bins in (part for part in parts if part[1].size):
            masked, count = channel.masked[bins[0]], float(channel.counts[bins].sum())
            yield ChannelSummary(
                name,
                "masked" if masked else "control" * controls.get(channel.name, False),
                bins.size if binned or channel.name in controls or not channel.clipped else None,
                None if masked or math.isnan(count) else count,
                float(background[bins].sum()),
                float(signal[bins].sum()),
            )


def _sample_rows(channels: Sequence[ChannelYields]) -> list[SampleSummary]:
    events: dict[tuple[str, bool], list[float]] = {}
    for channel in (channel for channel in channels if not channel.masked.all()):
        for sample in channel.samples:
            events.setdefault((sample.name, sample.signal), []).append(
                sample.yields[0, ~channel.masked].sum()
            )
    rows = [SampleSummary(*key, len(own), math.fsum(own)) for key, own in events.items()]
    return sorted(rows, key=lambda row: (not row.signal, -row.events))


def _cases(finding: Finding) -> Report:
    rows = [
        (
            case["parameter"],
            case["sample"],
            case["bin"],
            *(f"{case[k]:.4g}" for k in ("nominal", "up", "down")),
        )
        for case in finding.details["cases"]
    ]
    title = f"{finding.partition(',')[0]}: the worst case of each nuisance"
    return Report(title, rows, ("Parameter", "Sample", "Bin", "Nominal", "+1σ", "−1σ"))


def _events(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:.0f}" if 1e3 <= value < 1e12 else f"{value:.4g}"


def _cut(rows: Sequence[Sequence[str]], whole: bool) -> Sequence[Sequence[str]]:
    return (
        rows
        if whole or len(rows) <= _MOST_ROWS
        else [*rows[:_MOST_ROWS], [f"and {len(rows) - _MOST_ROWS} more"]]
    )


def _first(names: Sequence[str]) -> str:
    """As many names as fit on a line, and at least one."""
    count = max(1, int((np.cumsum([len(name) + 2 for name in names]) <= _NAMES_WIDTH).sum()))
    return ", ".join([*names[:count], *["…"] * (count < len(names))])
