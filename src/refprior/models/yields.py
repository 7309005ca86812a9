"""Each sample's yields beside the counts, channel by channel, to show and to judge a fit."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refprior.models.names import listed
from refprior.models.priors import NuisancePrior
from refprior.numerics.arrays import Floats

_NEARLY_ALL = 0.9


class SampleYields(NamedTuple):
    """One process in one channel. Its yields are by [draw, bin], and a signal's are for unit strength."""

    name: str
    signal: bool
    yields: Floats


class ChannelYields(NamedTuple):
    """The bins of one channel, table or category of events.

    Attributes
    ----------
    edges
        By [bin, low or high], if the input has them. An open end is infinite.
    counts
        NaN where they are not given, or blinded.
    masked
        The bins that are predicted, but left out of the likelihood.
    clipped
        Whether a negative total counts as zero.
    notes
        Why any yields are NaN.
    is_scaled
        The signals' yields are already those at each draw's parameters of interest.
    """

    name: str
    labels: Sequence[str]
    edges: Floats | None
    counts: Floats
    masked: NDArray[np.bool_]
    samples: Sequence[SampleYields]
    clipped: bool = False
    notes: Sequence[str] = ()
    is_scaled: bool = False

    def factors(self, strengths: Floats) -> Floats:
        """What multiplies the signals, for draws with these strengths."""
        return np.ones(strengths.shape) if self.is_scaled else strengths

    @property
    def signal(self) -> Floats:
        """The whole signal at unit strength, by [draw, bin]."""
        return self._sum(signal=True)

    @property
    def background(self) -> Floats:
        """The whole background, by [draw, bin]."""
        return self._sum(signal=False)

    def _sum(self, signal: bool) -> Floats:
        chosen = (sample.yields for sample in self.samples if sample.signal == signal)
        return sum(chosen, np.zeros_like(self.samples[0].yields))


def signal_is_masked(channels: Sequence[ChannelYields]) -> bool:
    """Whether masked bins hold nearly all of the signal, both by its events and by Σ s²/(s + b)."""
    if not channels:
        return False
    masked = np.concatenate([channel.masked for channel in channels])
    signal = np.abs(np.nan_to_num(np.concatenate([channel.signal[0] for channel in channels])))
    background = np.abs(np.nan_to_num(np.concatenate([channel.background[0] for channel in channels])))
    information = signal**2 / np.maximum(signal + background, 1e-300)
    return all(own[masked].sum() > _NEARLY_ALL * own.sum() for own in (signal, information))


def with_masked_nuisances(
    evaluate: Callable[[Floats], list[ChannelYields]],
    fitted: Floats,
    priors: Mapping[str, NuisancePrior],
    rng: np.random.Generator | None,
) -> list[ChannelYields]:
    """The yields, with the nuisances that only masked bins have drawn from these priors, or held.

    ``evaluate`` takes rows of the ``fitted`` nuisances followed by those.
    """
    columns = [
        prior.draw(len(fitted), rng) if rng and prior.is_proper else np.full(len(fitted), prior.nominal)
        for prior in priors.values()
    ]
    rows = np.column_stack([fitted, *columns])
    channels = evaluate(rows)
    free = {name: k for k, name in enumerate(priors, start=fitted.shape[1]) if not priors[name].is_proper}
    if not free:
        return channels
    # Moving each free parameter in turn shows which yields it has a part in.
    probes = np.repeat(rows[:1], 1 + len(free), axis=0)
    for probe, (name, k) in zip(probes[1:], free.items(), strict=True):
        step, (low, high) = 0.1 * max(abs(probe[k]), 1.0), priors[name].support()
        probe[k] = min(probe[k] + step, high) if probe[k] < high else max(probe[k] - step, low)
    return [_unpredicted(*pair, list(free)) for pair in zip(channels, evaluate(probes), strict=True)]


def _unpredicted(channel: ChannelYields, probed: ChannelYields, free: Sequence[str]) -> ChannelYields:
    moved = np.array([s.yields[1:] != s.yields[0] for s in probed.samples]) & channel.masked
    if not moved.any():
        return channel
    samples = [
        sample._replace(yields=np.where(own.any(axis=0), np.nan, sample.yields))
        for sample, own in zip(channel.samples, moved, strict=True)
    ]
    names = [sample.name for sample, own in zip(samples, moved, strict=True) if own.any()]
    causes = [name for name, matters in zip(free, moved.any(axis=(0, 2)), strict=True) if matters]
    note = (
        f"In {channel.name or 'the masked bins'} there is no prediction for {listed(names)}, since only "
        f"masked data measure the free {listed(causes)}. Give a prior, or freeze the parameter."
    )
    return channel._replace(samples=samples, notes=[note])
