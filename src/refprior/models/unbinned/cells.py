"""Unbinned models gathered in cells that all points share, and that resolve every point's signal."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from refprior.errors import ComputationError
from refprior.models.unbinned.channel import Channel, Events
from refprior.models.unbinned.window import ORDER, Rule
from refprior.numerics.arrays import Floats, Integers

_MOST_NODES = 400_000
_GAUSS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)


class Mesh:
    """Boxes that fill one channel's window, each with two Gauss nodes on every axis.

    Parameters
    ----------
    signal_edges
        For each axis, the edges that the signals ask for, by [edge, position or spacing].
    """

    def __init__(self, channel: Channel, signal_edges: Sequence[Floats]) -> None:
        dimensions, self._boxes = channel.window.dimensions, []
        for panels, wanted in zip(channel.rougher().rule.panels, signal_edges, strict=True):
            own = np.linspace(panels[:, 0], panels[:, 1], 5 if dimensions == 1 else 3)
            edges = np.union1d(own, _thinned(wanted))
            middles = (edges[1:] + edges[:-1]) / 2
            inside = middles < panels[np.searchsorted(panels[:, 0], middles) - 1, 1]
            self._boxes.append(
                np.column_stack([edges[:-1], np.diff(edges)])[inside & (middles > panels[0, 0])]
            )
        self._shape = [len(boxes) for boxes in self._boxes]
        if np.prod(self._shape) * 2**dimensions > _MOST_NODES:
            raise ComputationError(
                f"the signals need {np.prod(self._shape)} cells in {dimensions} dimensions, too many for "
                "toys; bin the events, or write the model as a CustomModel"
            )
        nodes = np.meshgrid(*((b[:, :1] + b[:, 1:] * _GAUSS).ravel() for b in self._boxes), indexing="ij")
        self._points = np.stack(nodes, axis=-1).reshape(-1, dimensions)
        self._volumes = functools.reduce(np.multiply.outer, [boxes[:, 1] for boxes in self._boxes]).ravel()

    def backgrounds(self, channel: Channel, values: Floats) -> Floats:
        """By [draw, cell]."""
        pairs = [n for size in self._shape for n in (size, 2)]
        intensities = channel.rates(self._points, values)[1].reshape(-1, *pairs)
        means = intensities.mean(axis=tuple(range(2, len(pairs) + 1, 2)))
        return np.asarray(means.reshape(len(values), -1) * self._volumes)

    def counts(self, points: Floats) -> Floats:
        """The number of events in each cell."""
        places = [
            np.searchsorted(b[:, 0], x, "right") - 1 for b, x in zip(self._boxes, points.T, strict=True)
        ]
        cells = np.ravel_multi_index(places, self._shape, mode="clip")
        return np.bincount(cells, minlength=len(self._volumes)).astype(float)

    def names(self, channel: str) -> list[str]:
        """How messages refer to each cell."""
        corners = np.stack(np.meshgrid(*(b[:, 0] for b in self._boxes), indexing="ij"), axis=-1)
        return [
            f"{channel}cell {k + 1} (from {', '.join(f'{x:.6g}' for x in corner)})"
            for k, corner in enumerate(corners.reshape(len(self._volumes), -1))
        ]


class EventMesh:
    """The cells of every channel, fine enough for the signals of all these layouts' channels."""

    def __init__(self, layouts: Iterable[Sequence[Channel]]) -> None:
        channels: Sequence[Channel] = ()
        wanted, panels = [], []
        for own_channels in layouts:
            channels = channels or own_channels
            wanted.append([_signal_edges(channel) for channel in own_channels])
            panels.append(list(map(_panel_edges, own_channels, wanted[-1])))
        self._meshes = [
            None if channel.is_binned else Mesh(channel, [np.vstack(a) for a in zip(*own, strict=True)])
            for channel, own in zip(channels, zip(*wanted, strict=True), strict=True)
        ]
        self._rules = [
            None
            if channel.is_binned
            else _shared_rule(channel, [np.vstack(a) for a in zip(*own, strict=True)])
            for channel, own in zip(channels, zip(*panels, strict=True), strict=True)
        ]
        self.names: list[str] = []
        for number, (mesh, channel) in enumerate(zip(self._meshes, channels, strict=True), start=1):
            prefix = f"channel {number}, " * (len(channels) > 1)
            names = mesh.names(prefix) if mesh else [f"{prefix}bin {k + 1}" for k in range(channel.cells)]
            self.names += names if len(names) > 1 else [f"channel {number}"]

    def with_shared_rules(self, channels: Sequence[Channel]) -> list[Channel]:
        """One layout's channels, with quadrature rules that serve all."""
        return [own.on(rule) if rule else own for own, rule in zip(channels, self._rules, strict=True)]

    def backgrounds(self, channels: Sequence[Channel], columns: Sequence[Integers], values: Floats) -> Floats:
        """By [draw, cell]. ``columns`` picks each channel's nuisances."""
        if not len(values):
            return np.empty((0, len(self.names)))
        parts = zip(self._meshes, channels, columns, strict=True)
        return np.hstack(
            [m.backgrounds(c, values[:, k]) if m else c.rates(None, values[:, k])[1] for m, c, k in parts]
        )

    def counts(self, channels: Sequence[Channel], data: Sequence[Events]) -> Floats:
        """The number of events in each cell."""
        parts = zip(self._meshes, channels, data, strict=True)
        return np.concatenate(
            [mesh.counts(own.points) if mesh else channel.cell_counts(own) for mesh, channel, own in parts]
        )


def _signal_edges(channel: Channel) -> list[Floats]:
    """For each axis, quantiles of the signal a fraction of its width apart, and their spacings."""
    from scipy.special import ndtr

    dimensions, edges = channel.window.dimensions, []
    if channel.is_binned or not (signal := channel.central_rates[0][0]).any():
        return [np.empty((0, 2))] * dimensions
    levels = ndtr(np.linspace(-3, 3, (49, 11, 5)[min(dimensions, 3) - 1]))
    for axis in channel.rule.points.T:
        nodes, places = np.unique(axis, return_inverse=True)
        masses = np.bincount(places, signal) / signal.sum()
        quantiles = np.interp(levels, np.cumsum(masses) - masses / 2, nodes)
        edges.append(np.column_stack([quantiles, np.gradient(quantiles)]))
    return edges


def _panel_edges(channel: Channel, signal_edges: Sequence[Floats]) -> list[Floats]:
    """The same for panels: as many nodes as the signal asks for cells, and at least the channel's own."""
    if channel.is_binned:
        return []
    pairs = zip(signal_edges, channel.rougher().rule.panels, strict=True)
    return [np.vstack([fine * [1, ORDER], np.column_stack([own[:, 0], np.diff(own)])]) for fine, own in pairs]


def _shared_rule(channel: Channel, wanted: Sequence[Floats]) -> Rule:
    """It keeps one channel's edges, where the background may have corners."""
    pairs = zip(channel.rougher().rule.panels, wanted, strict=True)
    return Rule.over(channel.window, 1, [np.append(panels, _thinned(own)) for panels, own in pairs])


def _thinned(wanted: Floats) -> Floats:
    """The edges, less those that another already serves."""
    kept = [-np.inf]
    for edge, spacing in wanted[wanted[:, 0].argsort()]:
        if edge - kept[-1] >= 0.7 * spacing:
            kept.append(edge)
    return np.array(kept[1:])
