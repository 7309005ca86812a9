"""The region in which events are kept, and quadrature over it."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from refprior.errors import ComputationError, InputError
from refprior.numerics.arrays import Floats, Integers

Integrands: TypeAlias = Callable[[Floats], Floats]
"""Takes points by [point, axis] and gives values, none negative, by [function, point]."""

MOST_NODES = 2_000_000
ORDER = 8
_DEEPEST = 120
_PANELS_AT_ONCE = 2048
# A bin with less than this share of an integral holds no event, and is resolved as if it had this share.
_EMPTY_SHARE = 1e-12


def _lobatto(order: int) -> tuple[Floats, Floats]:
    polynomial = legendre.Legendre.basis(order - 1)
    nodes = np.concatenate([[-1], np.real(polynomial.deriv().roots()), [1]])
    weights = 2 / (order * (order - 1) * polynomial(nodes) ** 2)
    nodes[[0, -1]] *= 1 - 1e-9  # A density may jump, or be infinite, exactly at a panel's end.
    return nodes, weights


_GAUSS = legendre.leggauss(ORDER)
# Unlike a second Gauss rule, this one sees a step that lies just inside a panel's end.
_LOBATTO = _lobatto(11)


class Window:
    """On each axis, one range or several with gaps between them.

    Attributes
    ----------
    ranges
        For each axis, the ends by [range, low or high].
    """

    def __init__(self, window: Any, dimensions: int) -> None:
        axes = [window] if dimensions == 1 else window
        if (
            not hasattr(axes, "__len__")
            or len(axes) != dimensions
            or (dimensions > 1 and np.isscalar(axes[0]))
        ):
            raise InputError(
                f"window is {window!r:.80} but the shapes have {dimensions} dimensions; "
                "give a (low, high) pair, or a list of pairs, for each"
            )
        self.ranges = tuple(_ranges(axis) for axis in axes)
        self.dimensions = dimensions

    def holds(self, points: Floats) -> NDArray[np.bool_]:
        """Which of the points, given by [point, axis], are inside. The ends count as inside."""
        inside = np.ones(len(points), bool)
        for values, ranges in zip(points.T, self.ranges, strict=True):
            nearest = np.maximum(np.searchsorted(ranges[:, 0], values, side="right") - 1, 0)
            inside &= (values >= ranges[nearest, 0]) & (values <= ranges[nearest, 1])
        return inside

    def __str__(self) -> str:
        return " by ".join(" and ".join(f"[{a:.10g}, {b:.10g}]" for a, b in axis) for axis in self.ranges)


def _ranges(given: Any) -> Floats:
    try:
        ranges = np.array(given, float, ndmin=2)
    except (TypeError, ValueError):
        ranges = np.empty((0, 0))
    if ranges.ndim == 3 and len(ranges) == 1:
        ranges = ranges[0]
    if ranges.shape[1:] != (2,) or not ranges.size or not np.isfinite(ranges).all():
        raise InputError(f"window is {given!r:.80}; give finite ends as (low, high), or a list of such pairs")
    ranges = ranges[np.argsort(ranges[:, 0])]
    if not (ranges[:, 0] < ranges[:, 1]).all():
        raise InputError(f"window is {given!r:.80}; each range needs its low end below its high end")
    if not (ranges[:-1, 1] <= ranges[1:, 0]).all():
        raise InputError(
            f"window is {given!r:.80}, whose ranges overlap; merge them. "
            "For several dimensions, the shapes must have several dimensions too"
        )
    return ranges


@dataclass(frozen=True, eq=False)
class Rule:
    """A product of composite Gauss rules. Each node stands for a cell whose volume is its weight.

    Attributes
    ----------
    panels
        For each axis, the panels' ends by [panel, low or high], in order.
    """

    panels: tuple[Floats, ...]

    @classmethod
    def over(cls, window: Window, divisions: int, marks: Sequence[Floats]) -> "Rule":
        """Even panels, about ``divisions`` to an axis, cut further at the marks."""
        axes = []
        for ranges, points in zip(window.ranges, marks, strict=True):
            cuts = np.append(np.linspace(ranges[0, 0], ranges[-1, 1], divisions + 1), points)
            edges = [np.unique([low, *cuts[(cuts > low) & (cuts < high)], high]) for low, high in ranges]
            axes.append(np.concatenate([np.column_stack([e[:-1], e[1:]]) for e in edges]))
        return cls(tuple(axes))

    @functools.cached_property
    def points(self) -> Floats:
        """The nodes by [node, axis]."""
        return _product([_nodes(panels, _GAUSS)[0].ravel() for panels in self.panels])

    @functools.cached_property
    def weights(self) -> Floats:
        """The nodes' weights."""
        return np.asarray(
            _product([_nodes(panels, _GAUSS)[1].ravel() for panels in self.panels]).prod(axis=1)
        )

    def halved(self) -> "Rule":
        """The rule with every panel cut in two."""
        return Rule(tuple(_halves(panels) for panels in self.panels))

    def cells(self, points: Floats) -> Integers:
        """The node in whose cell each point of the window lies."""
        indices = []
        for values, panels in zip(points.T, self.panels, strict=True):
            weights = _nodes(panels, _GAUSS)[1]
            starts = panels[:, :1] + np.cumsum(weights, axis=1) - weights
            indices.append(np.maximum(np.searchsorted(starts.ravel(), values, side="right") - 1, 0))
        return np.asarray(np.ravel_multi_index(indices, [ORDER * len(p) for p in self.panels]), np.int64)

    def refined(self, integrands: Integrands, tolerance: float) -> "Rule":
        """Cut panels until none adds more than this relative error to any integral."""
        rule = self
        for axis in range(len(self.panels)):
            rule = rule._with(axis, _refine(rule.panels[axis], rule._along(axis, integrands), tolerance))
        return rule

    def refined_in_bins(self, integrands: Integrands, tolerance: float, cuts: Floats) -> "Rule":
        """`refined` in one dimension, for the integrals between neighbouring cuts, which no panel crosses."""
        return Rule((_refine(self.panels[0], self._along(0, integrands), tolerance, cuts),))

    def thinned(self, integrands: Integrands, tolerance: float, cuts: Floats) -> "Rule":
        """The same panels, each with the fewest nodes that keep the integrals between the cuts."""
        panels, function = self.panels[0], self._along(0, integrands)
        integrals, bins = _sums(panels, function, _GAUSS), np.searchsorted(cuts, panels[:, 0], side="right")
        allowed = tolerance * _scales(_by_bin(integrals, bins, len(cuts) + 1))[:, bins]
        orders = np.full(len(panels), ORDER)
        for order in range(ORDER - 1, 1, -1):
            if (tried := np.flatnonzero(orders == order + 1)).size:
                errors = np.abs(
                    _sums(panels[tried], function, legendre.leggauss(order)) - integrals[:, tried]
                )
                orders[tried[(errors <= allowed[:, tried]).all(axis=0)]] = order
        return _ThinnedRule(self.panels, orders)

    def coarsened(self, integrands: Integrands, tolerance: float) -> "Rule":
        """Merge neighbouring panels wherever that keeps every integral."""
        rule = self
        for axis in range(len(self.panels)):
            rule = rule._with(axis, _coarsen(rule.panels[axis], rule._along(axis, integrands), tolerance))
        return rule

    def _with(self, axis: int, panels: Floats) -> "Rule":
        return Rule((*self.panels[:axis], panels, *self.panels[axis + 1 :]))

    def _along(self, axis: int, integrands: Integrands) -> Callable[[Floats], Floats]:
        """The integrands as functions of one axis, with the others integrated out."""
        if len(self.panels) == 1:
            return lambda values: integrands(values[:, None])
        others = Rule(self.panels[:axis] + self.panels[axis + 1 :])

        def marginal(values: Floats) -> Floats:
            size = len(others.weights)
            _check_size(size * len(values) // 8)
            sums = []
            for part in np.array_split(values, min(len(values), math.ceil(size * len(values) / 100_000))):
                points = np.insert(
                    np.tile(others.points, (len(part), 1)), axis, np.repeat(part, size), axis=1
                )
                sums.append(integrands(points).reshape(-1, len(part), size) @ others.weights)
            return np.concatenate(sums, axis=1)

        return marginal


@dataclass(frozen=True, eq=False)
class _ThinnedRule(Rule):
    """A rule in one dimension whose panels have their own numbers of nodes."""

    orders: Integers

    @functools.cached_property
    def points(self) -> Floats:
        return self._nodes_and_weights[0, :, None]

    @functools.cached_property
    def weights(self) -> Floats:
        return np.asarray(self._nodes_and_weights[1])

    @functools.cached_property
    def _nodes_and_weights(self) -> Floats:
        groups = (
            _nodes(self.panels[0][self.orders == n], legendre.leggauss(n)) for n in np.unique(self.orders)
        )
        both = np.hstack([np.reshape(group, (2, -1)) for group in groups])
        return np.ascontiguousarray(both[:, both[0].argsort()])


def _product(axes: Sequence[Floats]) -> Floats:
    _check_size(math.prod(map(len, axes)))
    return np.column_stack([grid.ravel() for grid in np.meshgrid(*axes, indexing="ij")])


def _check_size(nodes: int) -> None:
    if nodes > MOST_NODES:
        raise ComputationError(
            f"integrating the shapes over the window needs more than {MOST_NODES} points; "
            "use smoother shapes, coarser histograms or fewer dimensions"
        )


def _nodes(panels: Floats, rule: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    half = (panels[:, 1:] - panels[:, :1]) / 2
    inside = np.nextafter(panels, panels[:, ::-1])
    return np.clip(panels[:, :1] + half * (1 + rule[0]), inside[:, :1], inside[:, 1:]), half * rule[1]


def _halves(panels: Floats) -> Floats:
    middles = panels.mean(axis=1)
    return np.column_stack([panels[:, 0], middles, middles, panels[:, 1]]).reshape(-1, 2)


def _integrals(panels: Floats, function: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Each function's integral over each panel, and its error."""
    gauss, lobatto = _sums_of_rules(panels, function, [_GAUSS, _LOBATTO])
    return gauss, np.abs(gauss - lobatto)


def _sums(panels: Floats, function: Callable[[Floats], Floats], rule: tuple[Floats, Floats]) -> Floats:
    return np.asarray(_sums_of_rules(panels, function, [rule])[0])


def _sums_of_rules(
    panels: Floats, function: Callable[[Floats], Floats], rules: Sequence[tuple[Floats, Floats]]
) -> Floats:
    """Integrals by [rule, function, panel]."""
    joined, parts = np.hstack(rules), []
    ends = np.cumsum([0, *(len(rule[0]) for rule in rules)])
    for start in range(0, len(panels), _PANELS_AT_ONCE):
        nodes, weights = _nodes(panels[start : start + _PANELS_AT_ONCE], (joined[0], joined[1]))
        values = function(nodes.ravel()).reshape(-1, *nodes.shape)
        parts.append(
            [np.einsum("fpn,pn->fp", values[..., a:b], weights[:, a:b]) for a, b in itertools.pairwise(ends)]
        )
    return np.concatenate(parts, axis=2)


def _by_bin(integrals: Floats, bins: Integers, size: int) -> Floats:
    """From integrals by [function, panel] and the panels' bins, the integrals by [function, bin]."""
    if size == 1:
        return np.asarray(integrals.sum(axis=1, keepdims=True))
    return np.array([np.bincount(bins, row, size) for row in integrals])


def _scales(totals: Floats) -> Floats:
    """What errors are measured against, from the integrals by [function, bin]."""
    return np.asarray(np.maximum(totals, _EMPTY_SHARE * totals.sum(axis=1, keepdims=True)))


def _refine(
    pending: Floats, function: Callable[[Floats], Floats], tolerance: float, cuts: Floats | tuple[()] = ()
) -> Floats:
    finished: list[Floats] = []
    settled: Floats | float = 0.0
    for depth in range(_DEEPEST + 1):
        integrals, errors = _integrals(pending, function)
        bins = np.searchsorted(cuts, pending[:, 0], side="right")
        totals = _scales(settled + _by_bin(integrals, bins, len(cuts) + 1))[:, bins]
        done = (errors <= tolerance * totals).all(axis=0)
        smallest = (depth == _DEEPEST) | (np.diff(pending)[:, 0] < 1e-13 * np.abs(pending).max(axis=1))
        failed = smallest & (errors > 100 * tolerance * totals).any(axis=0)
        if failed.any() or len(pending) > 100_000:
            raise ComputationError(
                f"a shape can't be integrated near {pending[np.argmax(failed), 0]:g}; "
                "make it smooth there, or leave that point out of the window"
            )
        done |= smallest
        finished.append(pending[done])
        settled = settled + _by_bin(integrals[:, done], bins[done], len(cuts) + 1)
        if done.all():
            break
        pending = _halves(pending[~done])
    panels = np.concatenate(finished)
    return panels[np.argsort(panels[:, 0])]


def _coarsen(panels: Floats, function: Callable[[Floats], Floats], tolerance: float) -> Floats:
    integrals = _integrals(panels, function)[0]
    allowed = tolerance * integrals.sum(axis=1, keepdims=True)
    offset = idle = 0
    while idle < 2 and len(panels) > 1:
        left = np.arange(offset, len(panels) - 1, 2)
        left = left[panels[left, 1] == panels[left + 1, 0]]
        if left.size:
            merged, errors = _integrals(np.column_stack([panels[left, 0], panels[left + 1, 1]]), function)
            errors = np.maximum(errors, np.abs(merged - integrals[:, left] - integrals[:, left + 1]))
            left = left[(errors <= allowed).all(axis=0)]
        panels = panels.copy()
        panels[left, 1] = panels[left + 1, 1]
        integrals[:, left] += integrals[:, left + 1]
        panels, integrals = np.delete(panels, left + 1, axis=0), np.delete(integrals, left + 1, axis=1)
        offset, idle = 1 - offset, 0 if left.size else idle + 1
    return panels
