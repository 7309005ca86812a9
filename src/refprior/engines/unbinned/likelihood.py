"""The likelihood of the events at many strengths and many values of the nuisances.

The logarithm of the intensity is smooth within each panel of a channel's quadrature. So where events are
many, a Gauss rule for those of each panel takes their place, and the cost hardly grows with their number.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from refprior.engines.unbinned.partners import joint_information
from refprior.engines.unbinned.sums import condense, information_sums, log_sums
from refprior.errors import ComputationError, InputError
from refprior.models.unbinned.channel import Channel, Events
from refprior.models.unbinned.functions import describe
from refprior.models.unbinned.layout import Layout
from refprior.models.unbinned.window import ORDER
from refprior.numerics.arrays import Floats
from refprior.numerics.discrete_gauss import gauss_rules

_CHUNK = 100_000
_IN_CACHE = 30_000
_MANY = 3000
# A weighted node costs a logarithm at every strength, which a single event doesn't.
_LEAST_SAVING = 3


class Terms(NamedTuple):
    """By draw: the signal at unit strength and the background, at each event and in total."""

    signal: Floats
    background: Floats
    signal_total: Floats
    background_total: Floats


class EventLikelihood:
    """A function of the standard normal deviates of those nuisances on which the events bear.

    If every signal yield has its own gamma prior, these yields are one gamma variable G times
    independent fractions. With ``factored``, G is left out: the strengths here stand for strength × G.

    Attributes
    ----------
    active
        The positions of the nuisances that have deviates.
    fixed
        For each channel whose shapes no nuisance changes, their values at the events, and the weights.
    scale_shape
        The shape of G, whose mean is 1; infinite if there is none.
    nodes
        For each channel, its events or the fewer weighted points that stand for them.
    cost
        Of one draw, in that of a single event.
    searches
        The peaks that have been found, by the starting strength and whether it was free.
    """

    def __init__(self, layout: Layout, data: Sequence[Events], factored: bool) -> None:
        self.layout, self.data = layout, data
        self._scales = layout.signal_scales if factored else {}
        self.scale_shape = sum(self._scales.values()) or math.inf
        active: set[int] = set()
        for channel, columns, events in zip(layout.channels, layout.columns, data, strict=True):
            active.update(columns if len(events.counts) else columns[channel.yield_columns])
        self.active = sorted(active - (set(self._scales) if len(self._scales) == 1 else set()))
        self._idle = sorted(set(range(len(layout.names))) - active)
        self.fixed = [
            _at_events(channel, events) for channel, events in zip(layout.channels, data, strict=True)
        ]
        self._halvings = 0
        self._place_nodes()
        signal, background = (
            sum(y[part].sum() for y in layout.central_yields) for part in (0, slice(1, None))
        )
        self.event = 1 / signal if signal else 1.0
        self._balance = max(background, 1.0) * self.event

    def _place_nodes(self) -> None:
        self.searches: dict[tuple[float, bool], Any] = {}
        triples = zip(self.layout.channels, self.data, self.fixed, strict=True)
        self.nodes = [own if fixed else _nodes_for(c, own, self._halvings) for c, own, fixed in triples]
        counts = np.concatenate(
            [(fixed or own)[1] for fixed, own in zip(self.fixed, self.nodes, strict=True)]
        )
        self._order = slice(None) if (counts == 1).all() else np.argsort(counts != 1, kind="stable")
        self.counts, self._singles = counts[self._order], int(np.count_nonzero(counts == 1))
        pairs = zip(self.nodes, self.data, strict=True)
        self.cost = len(counts) + _LEAST_SAVING * sum(
            len(own.counts) for own, events in pairs if own is not events
        )

    def finer(self) -> "EventLikelihood":
        """This likelihood with its `nodes` in panels half as wide. In the end they are the events."""
        other = copy.copy(self)
        other._halvings += 1
        other._place_nodes()
        return other

    def node_errors(self, deviates: Floats, strengths: Floats) -> Floats:
        """For each draw and its strength, how much the `nodes` change the log-likelihood of the events."""
        errors, layout = np.zeros(len(deviates)), self.layout
        for k, (nodes, events) in enumerate(zip(self.nodes, self.data, strict=True)):
            if nodes is not events:
                both = Events(
                    np.vstack([nodes.points, events.points]), np.append(nodes.counts, -events.counts)
                )
                errors += _log_rates(
                    layout.channels[k], both, strengths, self.values(deviates)[:, layout.columns[k]]
                )
        return errors

    def values(self, deviates: Floats, rng: np.random.Generator | None = None) -> Floats:
        """All the nuisances. Those without deviates are central, or drawn from their priors."""
        layout = self.layout
        values = np.repeat(layout.centre, len(deviates), axis=0)
        columns = self.active
        if rng is not None:
            columns = columns + self._idle
            deviates = np.hstack(
                [deviates, rng.standard_normal((len(deviates), len(self._idle))).clip(-4.9, 4.9)]
            )
        for column, row in zip(columns, deviates.T, strict=True):
            values[:, column] = layout.coordinates[column].at_deviates(row)
        if len(self._scales) > 1:
            scaled, shapes = list(self._scales), np.array(list(self._scales.values()))
            values[:, scaled] /= (values[:, scaled] / layout.centre[:, scaled] @ (shapes / shapes.sum()))[
                :, None
            ]
        return values

    def terms(self, deviates: Floats) -> Terms:
        """The intensities that make up the likelihood."""
        values = self.values(deviates)
        signals, backgrounds = [np.empty((len(values), 0))], [np.empty((len(values), 0))]
        totals = np.zeros((2, len(values)))
        layout = self.layout
        for channel, columns, events, fixed in zip(
            layout.channels, layout.columns, self.nodes, self.fixed, strict=True
        ):
            if fixed is None:
                signal, background, yields = channel.rates(events.points, values[:, columns])
                signals.append(signal)
                backgrounds.append(background)
            else:
                yields = channel.yields(values[:, columns])
                if len(events.counts):
                    signals.append(yields[:, :1] * fixed[0][0])
                    backgrounds.append(yields[:, 1:] @ fixed[0][1:])
            totals += yields[:, 0], yields[:, 1:].sum(axis=1)
        joined = (parts[1] if len(parts) == 2 else np.hstack(parts) for parts in (signals, backgrounds))
        return Terms(next(joined)[:, self._order], next(joined)[:, self._order], totals[0], totals[1])

    def curves(self, deviates: Floats, strengths: Floats) -> Floats:
        """The log-likelihood by [draw, strength]; minus infinity where a remote draw is invalid."""

        def curves(rows: slice) -> Floats:
            terms = self.terms(deviates[rows])
            if 2 * self._singles < len(self.counts):
                logs = _weighted_log_sums(terms.signal, terms.background, strengths, self.counts)
            else:
                logs = self._mixed(log_sums, terms.signal, terms.background, strengths, self.counts)
            logs -= np.outer(terms.signal_total, strengths) + terms.background_total[:, None]
            return np.where(np.isnan(logs), -np.inf, logs)

        return self._in_chunks(curves, len(deviates), len(self.counts))

    def information(self, values: Floats, strengths: Floats, partners: Sequence[str] = ()) -> Floats:
        """The conditional Fisher information by [draw, strength], for all the nuisances' `values`.

        With ``partners``, it is the determinant of that of the strength and those nuisances.
        """
        if partners:
            shared = [self.layout.names.index(name) for name in partners]
            return self._in_chunks(
                lambda rows: joint_information(self.layout, values[rows], strengths, shared),
                len(values),
                sum(channel.cells for channel in self.layout.channels),
            )
        total = np.zeros((len(values), len(strengths)))
        for channel, columns in zip(self.layout.channels, self.layout.columns, strict=True):

            def information(
                rows: slice, channel: Channel = channel, own: Floats = values[:, columns]
            ) -> Floats:
                signal, background, _ = channel.rates(None, own[rows])
                return self._mixed(information_sums, signal, background, strengths)

            total += self._in_chunks(information, len(values), channel.cells)
        return np.nan_to_num(total / self._balance**2, posinf=1e300)

    def _mixed(
        self,
        sums: Callable[..., Floats],
        signal: Floats,
        background: Floats,
        strengths: Floats,
        *counts: Floats,
    ) -> Floats:
        shapes, yields = (
            np.empty((len(signal), 2, signal.shape[1])),
            np.ones((len(signal), len(strengths), 2)),
        )
        np.multiply(signal, self._balance, out=shapes[:, 0])
        shapes[:, 1], yields[..., 0] = background, strengths / self._balance
        return sums(shapes, *counts, yields)

    @staticmethod
    def _in_chunks(function: Callable[[slice], Floats], draws: int, width: int) -> Floats:
        step = max(1, _CHUNK // max(width, 1))
        with np.errstate(over="ignore", invalid="ignore"):
            return np.vstack([function(slice(start, start + step)) for start in range(0, draws, step)])

    def guess(self) -> tuple[float, float]:
        """The strength of greatest posterior mass per logarithm at the central nuisances, and its width."""
        terms = self.terms(np.zeros((1, len(self.active))))
        signal, background = terms.signal[0], terms.background[0]
        total = float(terms.signal_total[0]) or 1 / self.event
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            odds = np.nan_to_num(background / signal, nan=np.inf, posinf=np.inf)
        # The slope in ln(strength) is concave in the strength, so Newton's method descends to its zero.
        strength = (self.counts.sum() + 1) / total
        for _ in range(100):
            shares = strength / (strength + odds)
            excess, curvature = strength * total - 1 - self.counts @ shares, 1 + self.counts @ shares**2
            strength *= 1 - excess / (excess + curvature)
            if excess**2 < 0.01 * curvature:
                break
        return float(strength), float(strength / math.sqrt(curvature))

    def explain_impossible(self, deviates: Floats) -> None:
        """Raise if, at these nuisances, no component has any density at some event."""
        values = self.values(deviates[None])
        for channel, columns, events in zip(
            self.layout.channels, self.layout.columns, self.data, strict=True
        ):
            _require_density(
                np.add(*channel.rates(events.points, values[:, columns])[:2])[0], channel, events
            )


def _weighted_log_sums(signal: Floats, background: Floats, strengths: Floats, counts: Floats) -> Floats:
    """Σ counts × ln(intensity) by [draw, strength]. NumPy's logarithm is vectorised, unlike a kernel's."""
    sums, step = np.empty((len(signal), len(strengths))), 1 + _IN_CACHE // (len(strengths) * len(counts))
    with np.errstate(divide="ignore"):
        for rows in (slice(start, start + step) for start in range(0, len(signal), step)):
            rates = signal[rows, None] * strengths[:, None]
            rates += background[rows, None]
            sums[rows] = np.log(rates, out=rates) @ counts
    return sums


def _nodes_for(channel: Channel, events: Events, halvings: int) -> Events:
    size = len(events.counts)
    if channel.is_binned or events.points.shape[1] > 1 or events.counts.min() <= 0:
        return events
    (panels,) = channel.rule.panels
    if size < _LEAST_SAVING * ORDER * 2**halvings:
        return events
    starts = panels[:, :1] + np.diff(panels) * np.arange(2**halvings) / 2**halvings
    points, counts = gauss_rules(events.points[:, 0], events.counts, starts.ravel(), ORDER)
    return Events(points[:, None], counts) if _LEAST_SAVING * len(counts) < size else events


def _log_rates(channel: Channel, events: Events, strengths: Floats, values: Floats) -> Floats:
    """Σ counts × ln(intensity), for each strength and its row of the channel's nuisances."""
    sums, step = np.empty(len(values)), 1 + _CHUNK // len(events.counts)
    for rows in (slice(start, start + step) for start in range(0, len(values), step)):
        signal, background, _ = channel.rates(events.points, values[rows])
        sums[rows] = np.log(strengths[rows, None] * signal + background + 1e-300) @ events.counts
    return sums


def _at_events(channel: Channel, events: Events) -> tuple[Floats, Floats] | None:
    """The shapes by [component, event] and the events' weights, unless nuisances change them."""
    if not len(events.counts):
        return np.empty((len(channel.components), 0)), events.counts
    if any(channel.shape_columns):
        return None
    shapes = np.vstack(channel.densities(events.points, channel.centre))
    _require_resolution(shapes, channel, events)
    _require_density((channel.yields(channel.centre)[0] + (not channel.is_fixed)) @ shapes, channel, events)
    return (
        condense(shapes, events.counts)
        if len(shapes) == 2 and shapes.shape[1] > _MANY
        else (shapes, events.counts)
    )


def _require_resolution(shapes: Floats, channel: Channel, events: Events) -> None:
    """An event may lie on a spike of a user's function that is too narrow to have been found."""
    for k, component in enumerate(channel.components):
        if component.shape.opaque and not channel.is_binned:
            highest = (channel.densities(None, channel.centre)[k] / channel.rule.weights).max()
            if shapes[k].max() > 5 * highest:
                place = describe(events.points[shapes[k].argmax()], (), np.empty(0))
                raise ComputationError(
                    f"{component.shape.label} has a spike at {place} that is too narrow to integrate; "
                    "give it as a standard shape or a histogram, or narrow the window"
                )


def _require_density(rates: Floats, channel: Channel, events: Events) -> None:
    if (bad := np.flatnonzero(rates == 0)).size:
        point = events.points[bad[0]].tolist()
        raise InputError(
            f"the event at {point[0] if len(point) == 1 else point}, in the window {channel.window}, "
            "lies where signal and background are both 0; add a background there, or narrow the window"
        )
