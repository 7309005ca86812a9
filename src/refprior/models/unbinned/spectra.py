"""Events and their expectations in bins, to show and to judge a fit."""

from collections.abc import Sequence

import numpy as np

from refprior.models.spectra import Spectra
from refprior.models.unbinned.binning import Binning
from refprior.models.unbinned.channel import Bin, Channel, Events
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats

_BINS = 30
_MOST_DIVIDED = 6


def event_spectra(layout: Layout, labels: Sequence[str], data: Sequence[Events], values: Floats) -> Spectra:
    """The data's own bins or about 30 along the first axis, for as many channels as have labels.

    Many channels get one bin each.
    """
    divided = sum(not isinstance(channel, Bin) for channel in layout.channels[: len(labels)])
    names, parts = [], []
    for channel, columns, label, events in zip(layout.channels, layout.columns, labels, data, strict=False):
        if isinstance(channel, Bin) or divided > _MOST_DIVIDED:
            yields = channel.yields(values[:, columns])
            names.append(label)
            parts.append(
                np.concatenate([[events.counts.sum()], yields[:, 0], yields[:, 1:].sum(axis=1)])[:, None]
            )
        else:
            window, own = channel.window, values[:, columns]
            wanted = max(10, _BINS // divided)
            bins = window.bins if isinstance(window, Binning) else _bins(window.ranges[0], wanted)
            digits = 3 + int(np.log10(np.abs(bins).max() / np.diff(bins).min()))
            names += [f"{label} {low:.{digits}g} to {high:.{digits}g}".strip() for low, high in bins]
            if channel.is_binned:
                parts.append(np.vstack([channel.cell_counts(events), *channel.rates(None, own)[:2]]))
            else:
                parts.append(_in_bins(channel.cut(bins.ravel()), bins[1:, 0], events, own))
    counts, signal, background = np.split(np.hstack(parts), [1, 1 + len(values)])
    return Spectra(names, counts[0], signal, background, np.ones(len(names), bool))


def _bins(ranges: Floats, count: int) -> Floats:
    width = np.diff(ranges).sum() / count
    edges = [np.linspace(low, high, 1 + max(1, round((high - low) / width))) for low, high in ranges]
    return np.vstack([np.column_stack([own[:-1], own[1:]]) for own in edges])


def _in_bins(channel: Channel, starts: Floats, events: Events, values: Floats) -> Floats:
    """The counts, then each draw's signal, then each draw's background."""
    members = np.eye(len(starts) + 1)[starts.searchsorted(channel.rule.points[:, 0], side="right")]
    parts = np.array_split(values, min(len(values), 1 + len(values) * len(members) // 1_000_000))
    rates = np.concatenate([np.array(channel.rates(None, part)[:2]) @ members for part in parts], axis=1)
    counts = np.bincount(
        starts.searchsorted(events.points[:, 0], side="right"), events.counts, len(starts) + 1
    )
    return np.vstack([counts, *rates])
