"""Placing the nodes of a `NoisyCurve` where the posterior needs them, one costly value at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from refprior.errors import ComputationError, InputError
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.jackknife import error_of
from refprior.numerics.lagrange import interpolate, interpolation_error
from refprior.numerics.noisy_curve import NoisyCurve, abrupt

BATCHES = 12
"""A sampled value is an array: the estimate from all the batches, then with each left out in turn."""

Evaluator: TypeAlias = Callable[[float], Floats | None]
"""The sampled value at a position, or None where it is beyond reach."""

# Nodes lie on a binary lattice, so that data sets share them. The offset keeps them off round numbers.
_ORIGIN = 1 / 3
_FARTHEST = 24.0
_MOST_NODES = 600
_AHEAD = np.array([1e-6, 1e-4, 0.01, 0.3, 2.0])
_FAR = np.array([32.0, 34.0])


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
        As in `NoisyCurve`.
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
) -> NoisyCurve:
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

    def fit(self) -> NoisyCurve:
        nodes = sorted(self.known)
        return NoisyCurve(self.axis, np.array(nodes), np.array([self.known[node] for node in nodes]).T)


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


def _seems_to_diverge(table: _Table, fit: NoisyCurve, positions: Floats, top: float) -> bool:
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
