"""Each sample's yields with their uncertainties: before the fit, in the posterior, and at the best fit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from refprior.display.numbers import with_uncertainty
from refprior.display.report import Report, Result
from refprior.errors import InputError
from refprior.inference.fit import batches
from refprior.inference.fit.binning import Choice, chosen_channels
from refprior.models.protocol import Model
from refprior.models.yields import ChannelYields
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

Stage: TypeAlias = Literal["prefit", "posterior", "likelihood"]

STAGE_TITLES = {"prefit": "Pre-fit", "posterior": "Posterior", "likelihood": "Maximum-likelihood"}
_STAGE_NOTES = {
    "prefit": "Before the fit the yields are nominal, any signal has strength 1, and free parameters add no "
    "uncertainty.",
    "posterior": "A ± joins the posterior's mean and its standard deviation.",
    "likelihood": "The uncertainties are propagated linearly, with the fit's correlations.",
}
_MOST_HEAVY = 6


class Prediction(NamedTuple):
    """A sample's yields, or a sum's, by bin: with their uncertainties, and the numerical errors of both."""

    name: str
    signal: bool
    values: Floats
    values_error: Floats
    sds: Floats
    sds_error: Floats


class ChannelFit(NamedTuple):
    """One channel's counts and predictions. A signal's yields include the strength.

    Attributes
    ----------
    edges
        By [bin, low or high]; None if neither the input nor the user gives any.
    counts
        NaN where they are blinded.
    masked
        The bins that are predicted without being fitted.
    """

    name: str
    labels: Sequence[str]
    edges: Floats | None
    counts: Floats
    masked: NDArray[np.bool_]
    samples: tuple[Prediction, ...]
    signal: Prediction
    background: Prediction
    total: Prediction


class Spread(Protocol):
    """Values of the parameters, in rows, from which yields get their uncertainties."""

    @property
    def points(self) -> Floats:
        """The strength and then the model's nuisances."""

    @property
    def is_random(self) -> bool:
        """Whether they are draws."""

    def summary(self, values: Floats) -> Floats:
        """From values by [point, bin]: the four arrays of a `Prediction`."""


class Draws(NamedTuple):
    """The mean and the standard deviation over draws."""

    points: Floats
    is_random: bool = True

    def summary(self, values: Floats) -> Floats:
        """See `Spread`."""
        return np.vstack([batches.mean(values), batches.width(values)])


class Linear:
    """The value at a centre, and half the differences over ± each error, added with their correlations.

    Parameters
    ----------
    accuracy
        The numerical error of the centre in units of the errors, and the relative one of each error.
    """

    is_random = False

    def __init__(
        self,
        centre: Floats,
        errors: Floats,
        correlations: Floats,
        bounds: Floats,
        accuracy: tuple[float, Any],
    ) -> None:
        varied = np.flatnonzero(errors > 0)
        ends = (centre + np.multiply.outer([1, -1], np.diag(errors)[varied])).clip(*bounds)
        self.points = np.vstack([centre, *ends])
        # Where a bound cuts a step short, the slope over the rest stands for the whole.
        self._factors = errors[varied] / (ends[0] - ends[1]).sum(axis=1)
        self._correlations, self._offset = correlations[np.ix_(varied, varied)], accuracy[0]
        self._shares = np.broadcast_to(accuracy[1], len(errors))[varied, None]

    def summary(self, values: Floats) -> Floats:
        """See `Spread`."""
        higher, lower = np.split(values[1:], 2)
        shifts = (higher - lower) * self._factors[:, None]
        parts = shifts * (self._correlations @ shifts)
        sds = np.sqrt(np.maximum(parts.sum(axis=0), 0.0))
        errors = np.sqrt(((parts * self._shares) ** 2).sum(axis=0)) / np.maximum(sds, 1e-300)
        return np.array([values[0], self._offset * sds, sds, errors])


@dataclass(frozen=True, repr=False, eq=False)
class Yields(Result):
    """The yields of every sample at one stage of a fit. ``yields["SR"]`` gives a channel by its name."""

    stage: Stage
    title: str
    channels: tuple[ChannelFit, ...]
    notes: tuple[str, ...]
    has_real_data: bool = True

    def __getitem__(self, name: str) -> ChannelFit:
        (found,) = chosen_channels(self.channels, [name])[:1]
        return found

    def report(self) -> Report:
        names = list(dict.fromkeys((s.signal, s.name) for channel in self.channels for s in channel.samples))
        names.sort(key=lambda pair: pair[0])
        has_signal = any(signal for signal, _ in names)
        sums = (
            ["Total", "Background"]
            if has_signal and sum(not signal for signal, _ in names) > 1
            else ["Total"]
        )
        names = names if len(names) > 1 else []  # A single sample is the total.
        rows = []
        for channel in self.channels:
            own = {(sample.signal, sample.name): sample for sample in channel.samples}
            columns = [*(channel.total, channel.background)[: len(sums)], *map(own.get, names)]
            for k, (label, count) in enumerate(zip(channel.labels, channel.counts, strict=True)):
                cells = (_cell(c.values[k], c.sds[k]) if c else "–" for c in columns)
                observed = "–" if math.isnan(count) else f"{count:.10g}" if count % 1 == 0 else f"{count:.5g}"
                if channel.edges is not None and label.endswith(f" bin {k + 1}"):
                    label += ": {:g} to {:g}".format(*channel.edges[k])
                rows.append([label + " (masked)" * bool(channel.masked[k]), observed, *cells])
        header = ("Bin", "Observed" if self.has_real_data else "Pseudo-data", *sums, *(n for _, n in names))
        return Report(self.title, rows, header, notes=self.notes)

    def as_dict(self) -> dict[str, Any]:
        """The channels, with a list by bin for each figure."""

        def plain(channel: ChannelFit) -> dict[str, Any]:
            fields = {
                k: v._asdict() if isinstance(v, Prediction) else v for k, v in channel._asdict().items()
            }
            return fields | {"samples": [sample._asdict() for sample in channel.samples]}

        return {"stage": self.stage, "channels": list(map(plain, self.channels)), "notes": list(self.notes)}


def _cell(value: float, sd: float) -> str:
    return "unknown" if math.isnan(value) else with_uncertainty(value, sd)


def check_stage(stage: str, stages: Sequence[str] = tuple(STAGE_TITLES)) -> None:
    """Raise `InputError` unless it is one of these."""
    if stage not in stages:
        raise InputError(f"stage is {stage!r}; choose {' or '.join(map(repr, stages))}")


def records_at(model: Model, data: Any, spread: Spread, choice: Choice, seed: int) -> list[ChannelYields]:
    """The model's yields at the points of a spread."""
    whole, rows, probes = model.for_yields(spread.points)
    records = choice.records(whole, data, rows, generator(seed, 8) if spread.is_random else None)
    if probes is None:
        return records
    return list(map(_with_signals, records, choice.records(whole, data, probes, None)))


def _with_signals(record: ChannelYields, probed: ChannelYields) -> ChannelYields:
    """The signals are the samples that the parameters of interest move."""
    moved = (bool(np.ptp(np.nan_to_num(sample.yields), axis=0).any()) for sample in probed.samples)
    samples = [sample._replace(signal=own) for sample, own in zip(record.samples, moved, strict=True)]
    return record._replace(samples=samples, is_scaled=True)


def summarised(records: Sequence[ChannelYields], spread: Spread, with_signal: bool) -> tuple[ChannelFit, ...]:
    """The predictions from records at the points of a spread."""
    channels = []
    for record in records:
        strengths = record.factors(spread.points[:, :1])
        samples = [
            (s.name, s.signal, s.yields * strengths if s.signal else s.yields)
            for s in record.samples
            if with_signal or not s.signal
        ]
        signal, background = (
            strengths * record.signal if with_signal else 0 * record.background,
            record.background,
        )
        total = np.maximum(signal + background, 0.0) if record.clipped else signal + background
        samples += [("signal", True, signal), ("background", False, background), ("total", False, total)]
        figures = np.split(spread.summary(np.hstack([own for *_, own in samples])), len(samples), axis=1)
        found = [Prediction(name, kind, *own) for (name, kind, _), own in zip(samples, figures, strict=True)]
        channels.append(ChannelFit(*record[:5], tuple(found[:-3]), *found[-3:]))
    return tuple(channels)


def sample_yields(
    model: Model,
    data: Any,
    stage: Stage,
    spreads: Sequence[Spread],
    choice: Choice,
    seed: int,
    with_signal: bool,
) -> Yields:
    """The table of one stage. Spreads after the first are independent of it, and add to its uncertainties."""
    records = records_at(model, data, spreads[0], choice, seed)
    if not records:
        raise InputError("a custom model has no bins, so there are no yields")
    channels = summarised(records, spreads[0], with_signal)
    for spread in spreads[1:]:
        others = summarised(records_at(model, data, spread, choice, seed), spread, with_signal)
        channels = tuple(map(_widened, channels, others))
    return table_of(model, stage, channels, records, spreads[0], with_signal)


def table_of(
    model: Model,
    stage: Stage,
    channels: tuple[ChannelFit, ...],
    records: Sequence[ChannelYields],
    spread: Spread,
    with_signal: bool,
) -> Yields:
    """The channels with their title and notes."""
    notes = [_STAGE_NOTES[stage], *(note for record in records for note in record.notes)]
    if stage == "prefit" and model.parameters_of_interest:
        notes[0] = "Before the fit every parameter has its nominal value, and free ones add no uncertainty."
    if spread.is_random and (heavy := [own for record in records for own in _heavy_tails(record, spread)]):
        some = "; ".join(heavy[:_MOST_HEAVY] + ["…"] * (len(heavy) > _MOST_HEAVY))
        notes.append(
            f"Rare draws with huge yields rule the total's mean and width in {len(heavy)} of the bins. "
            f"The median and central 68% interval say more: {some}."
        )
    if any(channel.masked.any() for channel in channels):
        notes.append("Masked bins are predicted from the others, and take no part in the fit.")
    title = f"{STAGE_TITLES[stage]} yields" + ("" if with_signal else ", background only")
    return Yields(stage, title, channels, tuple(notes), model.has_real_data)


def _heavy_tails(record: ChannelYields, spread: Spread) -> list[str]:
    """The quantiles of each total whose standard deviation is over twice what they suggest."""
    totals = record.factors(spread.points[:, :1]) * record.signal + record.background
    low, middle, high = np.quantile(totals, [0.158655, 0.5, 0.841345], axis=0)
    heavy = np.flatnonzero(
        totals.std(axis=0) > high - low + 0.1
    ).tolist()  # Less than that shows in no count.
    return [
        f"{with_uncertainty(middle[k], (high - middle)[k], (middle - low)[k])} in {record.labels[k]}"
        for k in heavy
    ]


def _widened(channel: ChannelFit, other: ChannelFit) -> ChannelFit:
    def added(own: Prediction, more: Prediction) -> Prediction:
        return own._replace(sds=np.hypot(own.sds, more.sds), sds_error=own.sds_error + more.sds_error)

    sums: Mapping[str, Any] = {
        key: added(getattr(channel, key), getattr(other, key)) for key in ("signal", "background", "total")
    }
    return channel._replace(samples=tuple(map(added, channel.samples, other.samples)), **sums)
