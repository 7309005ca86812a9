"""Climbs to the nearest maximum of the nuisances' posterior, in their standard normal deviates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.numerics.arrays import Floats

_TRIALS = np.array([2.0, 1.0, 0.5, 0.2, 0.05, 0.01, 0.001])
_MOST_STEPS = 60
_AT_ONCE = 200_000
_ROOMY = 0.05
"""A clearance from which a climb can start."""
_HOME = 4.0
"""Within this squared distance of a known peak, a climb has come to it."""


@dataclass(frozen=True)
class Peak:
    """A normal approximation to the nuisances' posterior.

    Attributes
    ----------
    log_mass
        The logarithm of the integral under it.
    strength, spread
        The strength there, and the standard deviation of its logarithm.
    narrowing
        How many times better the strength would be known if the nuisances were.
    height
        The log density at the centre.
    """

    centre: Floats
    precision: Floats
    log_mass: float = 0.0
    strength: float = 0.0
    spread: float = 1.0
    narrowing: float = 1.0
    height: float = -math.inf

    def distance(self, deviates: Floats) -> float:
        """The squared distance from the centre, in standard deviations."""
        return float((deviates - self.centre) @ self.precision @ (deviates - self.centre))


def climb(
    likelihood: EventLikelihood, start: Floats, strength: float, free: bool, steps: int = _MOST_STEPS
) -> Peak | None:
    """The nearest maximum over the nuisances and, if ``free``, over the strength's logarithm.

    A climb that meets a wall, where a shape turns negative, could stick there far from the maximum. It is
    repeated with a logarithmic barrier that weakens to one event's weight (Fiacco and McCormick).
    """
    walled = bool(likelihood.layout.wall_columns)
    start = _inside_walls(likelihood, start) if walled else start
    (peak,), (blocked,) = _ascend(likelihood, start[None], strength, free, steps)
    if walled and blocked and steps:
        for power in range(math.ceil(math.log10(likelihood.counts.sum() + 1)), -1, -1):
            if found := _ascend(likelihood, start[None], strength, free, steps, 10.0**power)[0][0]:
                peak, start, strength = found, found.centre, found.strength
    return peak


def climb_all(
    likelihood: EventLikelihood, starts: Floats, strength: float, free: bool, known: Sequence[Peak]
) -> list[Peak]:
    """Where climbs from many starts end, unless they fail or come to a known peak. Walls may stop them."""
    size = (2 * starts.shape[1] + len(_TRIALS)) * (len(likelihood.counts) + starts.shape[1])
    parts = np.array_split(starts, min(len(starts), 1 + len(starts) * size // _AT_ONCE))
    ends = (_ascend(likelihood, part, strength, free, _MOST_STEPS, known=known)[0] for part in parts)
    return [peak for peaks in ends for peak in peaks if peak]


def _inside_walls(likelihood: EventLikelihood, start: Floats) -> Floats:
    """The start if it is allowed; otherwise an allowed point, if one is found."""
    from scipy.optimize import minimize

    places, point = np.searchsorted(likelihood.active, likelihood.layout.wall_columns), start.copy()

    def shortfall(deviates: Floats) -> float:
        point[places] = deviates
        return -min(float(likelihood.layout.clearance(likelihood.values(point[None]))[0]), _ROOMY)

    if shortfall(start[places]) >= 0:
        simplex = start[places] + 0.5 * np.eye(len(places) + 1, len(places), -1)
        options = {"initial_simplex": simplex, "xatol": np.inf, "fatol": 1e-6}
        point[places] = minimize(shortfall, start[places], method="Nelder-Mead", options=options).x
    return point


def _ascend(
    likelihood: EventLikelihood,
    starts: Floats,
    strength: float,
    free: bool,
    steps: int,
    barrier: float = 0.0,
    known: Sequence[Peak] = (),
) -> tuple[list[Peak | None], NDArray[np.bool_]]:
    """Each start's summit, and whether a wall blocked its last step. The barrier acts as so many more events.

    The curvature is that of the events' scores (Berndt, Hall, Hall and Hausman), which is positive definite
    and costs no more than a gradient.
    """
    count, size = starts.shape
    counts = np.append(likelihood.counts, barrier) if barrier else likelihood.counts
    points = np.hstack([starts, np.zeros((count, int(free)))])
    widths, axes = np.full(points.shape, 0.02), np.eye(size + free)
    stencil = 0.05 * np.vstack([np.zeros((1, len(axes))), axes, -axes])
    peaks: list[Peak | None] = [None] * count
    active, blocked = np.arange(count), np.zeros(count, bool)
    homes = np.reshape([peak.centre for peak in known], (len(known), 1, size))
    metrics = np.reshape([peak.precision for peak in known], (len(known), size, size))

    def evaluate(places: Floats) -> tuple[Floats, Floats]:
        rows = places.reshape(math.prod(places.shape[:2]), len(axes))
        strengths = strength * np.exp(rows[:, size] if free else np.zeros(len(rows)))
        terms = likelihood.terms(rows[:, :size])
        logs = np.log(strengths[:, None] * terms.signal + terms.background + 1e-300)
        if barrier:
            clearance = likelihood.layout.clearance(likelihood.values(rows[:, :size]))
            logs = np.column_stack([logs, np.log(np.maximum(clearance, 1e-300))])
        heights = logs @ counts - strengths * terms.signal_total - terms.background_total
        heights += rows[:, size:].sum(axis=1) - 0.5 * np.square(rows[:, :size]).sum(axis=1)
        heights[np.isnan(heights)] = -np.inf
        return heights.reshape(places.shape[:2]), logs.reshape(*places.shape[:2], len(counts))

    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(steps + 1):
            if known:
                offsets = points[active, :size] - homes
                active = active[((offsets @ metrics) * offsets).sum(axis=2).min(axis=0) > _HOME]
            if not active.size:
                break
            heights, logs = evaluate(points[active, None] + stencil * widths[active, None])
            cramped = active[:0]
            if not (valid := np.isfinite(heights).all(axis=1)).all():
                blocked[active[~valid]] = True
                cramped = active[~valid & np.isfinite(heights[:, 0]) & (barrier > 0)]
                widths[cramped] /= 10
                active, heights, logs = active[valid], heights[valid], logs[valid]
            slopes, precisions = _differences(heights, logs, counts, 0.05 * widths[active])
            moves = np.linalg.solve(precisions, slopes[..., None])[..., 0]
            measured = precisions.diagonal(0, 1, 2) ** -0.5
            resolved, widths[active] = (0.05 * widths[active] < 0.5 * measured).all(axis=1), measured
            ended = (step == steps) | (resolved & ((moves * slopes).sum(axis=1) < 0.05))
            if (going := np.flatnonzero(~ended)).size:
                moves = moves[going] / np.maximum(1, np.abs(moves[going]).max(axis=1, initial=0) / 2)[:, None]
                trials = points[active[going], None] + _TRIALS[:, None] * moves[:, None]
                outcomes = evaluate(trials)[0]
                blocked[active[going]] = np.isneginf(outcomes[:, _TRIALS <= 1]).any(axis=1)
                better = outcomes.max(axis=1) > heights[going, 0] + 1e-3
                points[active[going[better]]] = trials[better, outcomes.argmax(axis=1)[better]]
                ended[going] = resolved[going] & ~better
            for k in np.flatnonzero(ended):
                height = heights[k, 0] - (barrier and barrier * logs[k, 0, -1])
                peaks[active[k]] = _described(points[active[k]], precisions[k], height, strength, free)
            active = np.append(active[~ended], cramped)
    return peaks, blocked


def _differences(heights: Floats, logs: Floats, counts: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """Gradients and precisions, from values at each point, a step ahead on each axis, and a step behind."""
    size = steps.shape[1]
    ahead, behind, axes = heights[:, 1 : size + 1], heights[:, size + 1 :], np.arange(size)
    scores = (logs[:, 1 : size + 1] - logs[:, size + 1 :]) / (2 * steps[..., None])
    precisions = (scores * counts) @ scores.mT
    diagonal, bends = precisions[:, axes, axes] + 1, (2 * heights[:, :1] - ahead - behind) / steps**2
    precisions[:, axes, axes] = np.maximum(bends, diagonal) + 1e-12 * diagonal
    return (ahead - behind) / (2 * steps), precisions


def _described(point: Floats, precision: Floats, height: float, strength: float, free: bool) -> Peak:
    """If the strength is ``free``, the last coordinate is the logarithm of its factor."""
    log_mass = height - 0.5 * np.linalg.slogdet(precision)[1]
    if not free:
        return Peak(point, precision, log_mass, strength, height=height)
    marginal = precision[:-1, :-1] - np.outer(precision[-1, :-1], precision[-1, :-1]) / precision[-1, -1]
    spread = math.sqrt(np.linalg.inv(precision)[-1, -1])
    narrowing = spread * math.sqrt(precision[-1, -1])
    return Peak(point[:-1], marginal, log_mass, strength * math.exp(point[-1]), spread, narrowing, height)
