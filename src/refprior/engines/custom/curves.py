"""Smooth fits through costly, noisy values, with nodes placed where the posterior needs them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from refprior.errors import ComputationError, InputError
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.axis import Unbounded
from refprior.numerics.lagrange import end_slopes, interpolate, interpolation_error

BATCHES = 12
"""A sampled value is an array: the estimate from all the batches, then with each left out in turn."""

Evaluator: TypeAlias = Callable[[float], Floats | None]
"""The sampled value at a position, or None where it is beyond reach."""

_SIGNS = np.append(0, (-1.0) ** np.arange(BATCHES)) / math.sqrt(BATCHES - 1)
# Nodes lie on a binary lattice, so that data sets share them. The offset keeps them off round numbers.
_ORIGIN = 1 / 3
_FARTHEST = 24.0
_MOST_NODES = 600
_AHEAD = np.array([1e-6, 1e-4, 0.01, 0.3, 2.0])
_FAR = np.array([32.0, 34.0])


def with_bias(values: Floats, bias: Floats | float) -> Floats:
    """Spread the replicas so that their jackknife error also holds a systematic error."""
    return np.asarray(values + np.multiply.outer(_SIGNS, bias))


def error_of(values: Floats) -> Floats:
    """The jackknife error of sampled values."""
    return np.asarray(math.sqrt(BATCHES - 1) * values[1:].std(axis=0))


@dataclass(frozen=True)
class Fit:
    """A function of position on an axis, by [replica, node]. It is a power law beyond its nodes.

    Attributes
    ----------
    gentle
        The function changes slowly, so the slope between close nodes is mostly noise and is not followed far.
    """

    axis: Unbounded
    nodes: Floats
    values: Floats
    gentle: bool = False

    def __call__(self, positions: Floats) -> Floats:
        """The values by [replica, position]. The replicas' spread includes the error of the fit."""
        ends = self.nodes[[0, -1]]
        inside = np.clip(positions, *ends)
        values = interpolate(self.nodes, self.values, inside)
        bias = interpolation_error(self.nodes, self.values[0], inside)
        if (positions != inside).any():
            slopes = end_slopes(self.nodes, self.values)
            doubts = slopes[0] - end_slopes(self.nodes, self.values[0], 1)
            side, lengths = continuation(self.axis, self.nodes, slopes[0], 2 * error_of(slopes), positions)
            gaps = np.diff(self.nodes)[[0, -1]][side]
            if self.gentle:
                lengths = np.where(gaps < 0.2, np.clip(lengths, -8 * gaps, 8 * gaps), lengths)
            values = values + slopes[:, side] * lengths
            bias = bias + doubts[side] * np.clip(lengths, -30, 30)
        return with_bias(values, bias)


def continuation(
    axis: Unbounded, nodes: Floats, slopes: Floats, slack: Floats | float, positions: Floats
) -> tuple[Integers, Floats]:
    """The end that each position lies beyond, and the length to multiply the last slope there by.

    A function that levels off toward a finite end is continued as a straight line in the strength,
    so that it has a finite value on the end.
    """
    beyond = np.clip(positions, -800, 800) - np.clip(positions, nodes[0], nodes[-1])
    side, gaps = (beyond > 0).astype(int), np.diff(nodes)[[0, -1]]
    level = np.isfinite([axis.low, axis.high]) & (abs(slopes) < 0.05 + slack) & (gaps > 0.1)
    levelled = -np.sign(beyond) * np.expm1(-abs(beyond)) * (gaps / np.expm1(gaps))[side]
    return side, np.where(level[side], levelled, beyond)


@dataclass(frozen=True)
class Coverage:
    """Where a fit must hold.

    Attributes
    ----------
    seeds
        The position and width of each peak.
    depth
        Nodes go on until the posterior has fallen by this many nats.
    span
        A range of positions to cover whatever the posterior is there.
    tolerance
        The absolute error allowed in the bulk.
    gentle
        As in `Fit`.
    """

    seeds: Sequence[tuple[float, float]]
    depth: float
    tolerance: float
    span: tuple[float, float] = (math.inf, -math.inf)
    gentle: bool = False


def fit_curve(
    evaluate: Evaluator,
    axis: Unbounded,
    coverage: Coverage,
    log_mass: Callable[[Floats, Floats], Floats],
    affordable: Callable[[float], bool] = lambda position: True,
) -> Fit:
    """Fit a sampled function. ``log_mass(positions, values)`` is the posterior that it implies."""
    table = _Table(evaluate, axis, log_mass)
    for centre, width in coverage.seeds:
        step = lattice_step(width)
        offsets = np.array([0, 1, -1, 2, -2, 3, -3])
        for node in _ORIGIN + step * (round((centre - _ORIGIN) / step) + offsets):
            table.add(node)
    if len(table.known) < 4:
        strength = float(axis.value(coverage.seeds[0][0]))
        raise ComputationError(
            f"the model cannot be resolved near theta={strength:g}: logpdf hardly changes with theta there, "
            "or is too noisy; check it, or give the model its information"
        )
    for side in (0, 1):
        _extend(table, side, coverage, affordable)
    while _refine(table, coverage):
        if len(table.tried) > _MOST_NODES:
            raise ComputationError(
                f"{_MOST_NODES} values of theta do not give a smooth fit; narrow the "
                "support or raise the tolerance"
            )
    return replace(table.fit(), gentle=coverage.gentle)


def lattice_step(width: float) -> float:
    """The largest power of two that is at most the width, and at most one."""
    return float(2.0 ** math.floor(math.log2(min(max(width, 1e-14), 1.0))))


def next_node(nodes: Floats, side: int, centre: float) -> float:
    """The lattice point beyond an end. Steps grow with the distance from the bulk."""
    direction, end = 2 * side - 1, nodes[-side]
    step = min(2 * abs(end - nodes[1 - 3 * side]), max(abs(end - centre) / 2.5, 1e-14))
    step = 2.0 if step >= 2 and abs(end - centre) > 6 else lattice_step(step)
    return float(_ORIGIN + step * round((end - _ORIGIN) / step + direction * 0.9))


def abrupt(nodes: Floats) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
    """Intervals so much longer than a neighbour that interpolation would amplify noise."""
    gaps = np.diff(nodes)
    return np.asarray(gaps > 3.1 * np.minimum(np.append(gaps[1:], np.inf), np.append(np.inf, gaps[:-1])))


class _Table:
    def __init__(
        self, evaluate: Evaluator, axis: Unbounded, log_mass: Callable[[Floats, Floats], Floats]
    ) -> None:
        self._evaluate, self.axis, self.log_mass = evaluate, axis, log_mass
        self.known: dict[float, Floats] = {}
        self.tried: set[float] = set()

    def add(self, node: float) -> bool:
        node = float(node)
        if node in self.tried or not self.axis.resolves(node):
            return False
        self.tried.add(node)
        values = self._evaluate(node)
        if values is not None and np.isfinite(values).all():
            self.known[node] = values
        return node in self.known

    def fit(self) -> Fit:
        nodes = sorted(self.known)
        return Fit(self.axis, np.array(nodes), np.array([self.known[node] for node in nodes]).T)


def _extend(table: _Table, side: int, coverage: Coverage, affordable: Callable[[float], bool]) -> None:
    direction = 2 * side - 1
    centre = direction * max(direction * seed for seed, _ in coverage.seeds)
    while True:
        fit = replace(table.fit(), gentle=coverage.gentle)
        end, masses = (
            fit.nodes[-side],
            table.log_mass(fit.nodes, fit.values[0]) + np.log(np.gradient(fit.nodes)),
        )
        # A low floor that is wide can outweigh a narrow peak.
        ahead = table.log_mass(end + direction * _AHEAD, np.full(len(_AHEAD), fit.values[0, -side]))
        drop = masses.max() - max(masses[-side], (ahead + np.log(_AHEAD)).max())
        finished = abs(end - centre) > _FARTHEST or (
            drop > coverage.depth and not _seems_to_diverge(table, fit, end + direction * _FAR, masses.max())
        )
        if finished and direction * (end - coverage.span[side]) >= 0:
            return
        node = next_node(fit.nodes, side, centre)
        try:
            if not (affordable(node) and table.add(node)):
                return
        except InputError:
            # Far from the data, the user's functions may overflow without harm.
            if drop < 7 and abs(end - centre) < 6:
                raise
            return


def _seems_to_diverge(table: _Table, fit: Fit, positions: Floats, top: float) -> bool:
    """On a level likelihood, a prior that is not followed until it falls would pass for improper."""
    if not table.axis.resolves(positions[-1]):
        return False
    near, far = table.log_mass(positions, fit(positions)[0])
    return bool(far > top - 45 and far > near - 0.1)


def _refine(table: _Table, coverage: Coverage) -> bool:
    fit = table.fit()
    nodes, values = fit.nodes, fit.values[0]
    middles = (nodes[1:] + nodes[:-1]) / 2
    errors = interpolation_error(nodes, fit.values, middles)
    at_nodes = table.log_mass(nodes, values)
    masses = np.max(
        [table.log_mass(middles, interpolate(nodes, values, middles)), at_nodes[1:], at_nodes[:-1]], axis=0
    )
    masses = masses + np.log(np.diff(nodes))
    drops = np.minimum(masses.max() - masses, 1e4)
    needed = (drops < coverage.depth) | ((middles > coverage.span[0]) & (middles < coverage.span[1]))
    allowed = np.minimum(coverage.tolerance * np.exp(np.minimum(drops, 50) / 2), 0.02 + 0.002 * drops)
    rough = abs(errors[0]) > np.maximum(allowed, 3 * error_of(abs(errors)))
    # Between close nodes, a misfit no larger than their own errors is noise, which more nodes would chase.
    close = np.diff(nodes) < lattice_step(min(width for _, width in coverage.seeds)) / 3
    rough &= ~close | (abs(errors[0]) > np.interp(middles, nodes, error_of(fit.values)))
    return sum(map(table.add, middles[(needed & rough) | abrupt(nodes)])) > 0
