"""Events and each component's expectation, in bins along the first axis."""

from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.unbinned.asimov import WeightedEvents
from refprior.models.unbinned.binning import MOST_BINS, Binning, bin_edges
from refprior.models.unbinned.channel import Channel, Events
from refprior.models.yields import ChannelYields, SampleYields
from refprior.numerics.arrays import Floats

_BINS = 30
_MOST_DIVIDED = 6
_CHUNK = 1_000_000


def default_bins(categories: int) -> int:
    """About 30 bins in all, but 10 or more for each category. Many categories get one bin each."""
    return max(10, _BINS // max(categories, 1)) if categories <= _MOST_DIVIDED else 1


def event_yields(
    channel: Channel,
    events: Events | WeightedEvents | None,
    values: Floats,
    bins: Any,
    blinded: tuple[float, float] | None,
) -> ChannelYields:
    """In the data's own bins if they have any, and otherwise in these: a number of them, or their edges.

    No bin reaches over an end of the blind window, and those inside it have no counts.
    """
    window, (low, high) = channel.window, blinded or (np.inf, np.inf)
    if isinstance(window, Binning):
        edges, members = window.bins, None
    else:
        ranges = window.ranges[0]
        pieces = np.vstack([ranges.clip(max=low), ranges.clip(low, high), ranges.clip(min=high)])
        edges = _bins(pieces[pieces[:, 0] < pieces[:, 1]], bins)
        if isinstance(bins, int) and isinstance(events, WeightedEvents) and events.are_counts:
            edges = _between_cells(edges, events.cells, pieces)
        channel = channel.cut(edges.ravel())
        members = _members(edges, channel.rule.points[:, 0])
    masked = (low < edges.mean(axis=1)) & (edges.mean(axis=1) < high)
    counts = (
        np.full(len(edges), np.nan) if events is None else np.where(masked, np.nan, _counts(edges, events))
    )
    parts = np.array_split(values, min(len(values), 1 + len(values) * channel.cells // _CHUNK))
    yields = np.concatenate([_by_component(channel, part, members) for part in parts], axis=1)
    samples = [SampleYields(c.name, k == 0, yields[k]) for k, c in enumerate(channel.components)]
    digits = 3 + int(np.log10(np.abs(edges).max() / np.diff(edges).min()))
    labels = [f"{start:.{digits}g} to {end:.{digits}g}" for start, end in edges]
    return ChannelYields("", labels, edges, counts, masked, samples, clipped=True)


def _between_cells(edges: Floats, cells: Floats, ends: Floats) -> Floats:
    """The bins with each edge moved out of any bin of the data, whose count it would otherwise divide."""
    around = (cells[:, 0] < edges[..., None]) & (edges[..., None] < cells[:, 1])
    moved = np.where(around.any(axis=2) & ~np.isin(edges, ends), cells[around.argmax(axis=2), 0], edges)
    return moved if (np.diff(moved) > 0).all() else edges


def _counts(edges: Floats, events: Events | WeightedEvents) -> Floats:
    """The events in each bin. One on an edge is in the upper bin, if there is one."""
    if isinstance(events, WeightedEvents):
        return events.in_bins(edges)
    index, inside = _places(edges, events.points[:, 0])
    return np.bincount(index, events.counts * inside, len(edges)).astype(float)


def _by_component(channel: Channel, values: Floats, members: Any) -> Floats:
    """By [component, draw, bin]."""
    cells = channel.densities(None, values)
    shapes = cells if members is None else [own @ members for own in cells]
    return np.array(
        [total[:, None] * own for total, own in zip(channel.yields(values).T, shapes, strict=True)]
    )


def _members(edges: Floats, places: Floats) -> Any:
    """A matrix by [place, bin] that adds up the places in each bin."""
    from scipy.sparse import csr_array

    index, inside = _places(edges, places)
    return csr_array((inside.astype(float), (np.arange(len(places)), index)), (len(places), len(edges)))


def _places(edges: Floats, places: Floats) -> tuple[Any, Any]:
    index = edges[1:, 0].searchsorted(places, side="right")
    return index, (edges[index, 0] <= places) & (places <= edges[index, 1])


def _bins(ranges: Floats, wanted: Any) -> Floats:
    """By [bin, low or high]. No bin reaches over an end of a range."""
    given = bin_edges(wanted, ranges)
    if np.ndim(wanted) == 0 and not hasattr(wanted, "axes"):
        width = np.diff(ranges).sum() / wanted
        runs = [np.linspace(low, high, 1 + max(1, round((high - low) / width))) for low, high in ranges]
    else:
        runs = [np.unique(given.clip(low, high)) for low, high in ranges]
    edges = np.vstack([np.column_stack([run[:-1], run[1:]]) for run in runs])
    if not 0 < len(edges) <= MOST_BINS:
        raise InputError(
            f"{len(edges)} of the bins lie in the window, which runs from {ranges[0, 0]:g} to "
            f"{ranges[-1, 1]:g}; give between 1 and {MOST_BINS} there"
        )
    return edges
