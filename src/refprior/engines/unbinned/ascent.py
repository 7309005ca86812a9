"""Climbs to the nearest maximum of the nuisances' posterior, in their standard normal deviates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.batch_newton import minimise
from refprior.numerics.bent_normal import BentNormal
from refprior.numerics.boxed_normal import BoxedNormal

_MOST_STEPS, _MOST_SHRINKS, _CORRECTIONS = 60, 12, 3
# A fifth of a standard deviation from the summit is near enough to centre a proposal.
_TOLERANCE = 0.025
# In units of a prior's width. The first differences must not step over a narrow peak.
_FIRST_WIDTH = 0.02
_AT_ONCE = 200_000
# The density of ln(strength) rises up to one signal event. A climb that strays far below is slow to return.
_FEWEST_EVENTS = 1e-4
# A curvature that is too small by less than this factor still makes Newton's method converge quickly.
_MISSED = 1.3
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
    ridge
        A curved ridge through the centre, which a proposal follows in place of the normal distribution.
    """

    centre: Floats
    precision: Floats
    log_mass: float = 0.0
    strength: float = 0.0
    spread: float = 1.0
    narrowing: float = 1.0
    height: float = -math.inf
    ridge: BentNormal | BoxedNormal | None = None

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
    (peak,), blocked = _ascend(likelihood, start[None], strength, free, steps)
    if walled and blocked and steps:
        for power in range(math.ceil(math.log10(likelihood.counts.sum() + 1)), -1, -1):
            if found := _ascend(likelihood, start[None], strength, free, steps, 10.0**power)[0][0]:
                peak, start, strength = found, found.centre, found.strength
    return peak


def climb_all(
    likelihood: EventLikelihood, starts: Floats, strength: float, free: bool, known: Sequence[Peak]
) -> list[Peak]:
    """Where climbs from many starts end, unless they fail or come to a known peak. Walls may stop them."""
    size = (2 * starts.shape[1] + 1) * (len(likelihood.counts) + starts.shape[1])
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
) -> tuple[list[Peak | None], bool]:
    """Each start's summit, and whether a wall blocked the last step."""
    count, size = starts.shape
    depth = Depth(likelihood, strength, count, size + free, barrier)
    homes = np.reshape([peak.centre for peak in known], (len(known), 1, size))
    metrics = np.reshape([peak.precision for peak in known], (len(known), size, size))

    def at_home(points: Floats) -> NDArray[np.bool_]:
        offsets = points[:, :size] - homes
        return np.asarray((((offsets @ metrics) * offsets).sum(axis=2) <= _HOME).any(axis=0))

    bounds = np.full((2, size + free), [[-np.inf], [np.inf]])
    bounds[0, size:] = math.log(min(_FEWEST_EVENTS * likelihood.event / strength, 1.0)) if free else 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        found = minimise(
            depth.values,
            np.hstack([starts, np.zeros((count, int(free)))]),
            np.ones(size + free),
            _TOLERANCE,
            expansion=depth.expansion,
            widths=np.full(size + free, _FIRST_WIDTH),
            bounds=bounds,
            hopeless=(lambda _, points, __: at_home(points)) if known else None,
            correction=depth.corrected,
            steps=steps,
        )
    reached = np.isfinite(depth.heights) & ~at_home(found.points)
    return [
        _described(found.points[k], depth.precisions[k], depth.heights[k], strength, free) if valid else None
        for k, valid in enumerate(reached)
    ], depth.blocked


class Depth:
    """Minus the log posterior, in the deviates and then the logarithm of a free strength's factor.

    The curvature is that of the events' scores (Berndt, Hall, Hall and Hausman), which is positive definite
    and costs no more than a gradient. The barrier acts as so many more events.

    Attributes
    ----------
    heights, precisions
        At each climb's last expansion. The height is without the barrier, and not finite if that failed.
    blocked
        Whether the last step met a wall.
    """

    def __init__(
        self, likelihood: EventLikelihood, strength: float, climbs: int, size: int, barrier: float
    ) -> None:
        self._likelihood, self._strength, self._barrier = likelihood, strength, barrier
        self._counts = np.append(likelihood.counts, barrier) if barrier else likelihood.counts
        self._stencil = np.vstack([np.zeros((1, size)), np.eye(size), -np.eye(size)])
        self.heights, self.precisions = np.empty(climbs), np.empty((climbs, size, size))
        self.blocked = False
        self._tangents: tuple[Integers, Floats, Floats, Floats]

    def values(self, _: Integers, points: Floats) -> Floats:
        heights = self._evaluate(points)[0]
        # Shorter steps are tried only after a full one, whose verdict stands.
        self.blocked = bool(np.isneginf(heights).any()) if points.shape[1] == 1 else self.blocked
        return -heights

    def expansion(self, climbs: Integers, points: Floats, steps: Floats) -> tuple[Floats, Floats, Floats]:
        heights, logs = self._evaluate(points[:, None] + self._stencil * steps[:, None])
        for _ in range(_MOST_SHRINKS if self._barrier else 0):
            if not (cramped := np.isfinite(heights[:, 0]) & np.isneginf(heights).any(axis=1)).any():
                break
            steps = np.where(cramped[:, None], steps / 10, steps)
            heights, logs = self._evaluate(points[:, None] + self._stencil * steps[:, None])
        valid = np.isfinite(heights).all(axis=1)
        self.blocked |= not valid.all()
        slopes, self.precisions[climbs], scores = _differences(heights, logs, self._counts, steps)
        self._tangents = climbs, points, logs[:, :1], scores
        walls = self._barrier * logs[:, 0, -1] if self._barrier else 0.0
        self.heights[climbs] = np.where(valid, heights[:, 0] - walls, -np.inf)
        return -heights[:, 0], -slopes, self.precisions[climbs]

    def corrected(self, climbs: Integers, ends: Floats) -> Floats:
        """Ends of steps, moved so that the events' log intensities change as their scores predicted.

        This takes out the bending that is due to the parametrisation (Bates and Watts, J. R. Stat. Soc. B 42,
        1, 1980), by least squares with the last expansion's scores.
        """
        rows = self._tangents[0].searchsorted(climbs)
        starts, logs, scores = (own[rows] for own in self._tangents[1:])
        wanted = logs + (ends - starts[:, None]) @ scores
        inverses = np.linalg.solve(self.precisions[climbs], scores * self._counts).mT
        best, highest = ends.copy(), np.full(ends.shape[:2], -np.inf)
        for _ in range(_CORRECTIONS + 1):
            heights, reached = self._evaluate(ends)
            if not (higher := heights > highest).any():
                break
            best[higher], highest[higher] = ends[higher], heights[higher]
            ends = np.where(higher[..., None], ends + (wanted - reached) @ inverses, best)
        return best

    def _evaluate(self, places: Floats) -> tuple[Floats, Floats]:
        """The log posterior, and each event's log intensity."""
        likelihood, size = self._likelihood, len(self._likelihood.active)
        rows = places.reshape(math.prod(places.shape[:2]), places.shape[2])
        log_factors = rows[:, size:].sum(axis=1)
        strengths, terms = self._strength * np.exp(log_factors), likelihood.terms(rows[:, :size])
        logs = np.log(strengths[:, None] * terms.signal + terms.background + 1e-300)
        if self._barrier:
            clearance = likelihood.layout.clearance(likelihood.values(rows[:, :size]))
            logs = np.column_stack([logs, np.log(np.maximum(clearance, 1e-300))])
        heights = logs @ self._counts - strengths * terms.signal_total - terms.background_total
        heights += log_factors - 0.5 * np.square(rows[:, :size]).sum(axis=1)
        heights[np.isnan(heights)] = -np.inf
        return heights.reshape(places.shape[:2]), logs.reshape(*places.shape[:2], len(self._counts))


def _differences(heights: Floats, logs: Floats, counts: Floats, steps: Floats) -> tuple[Floats, ...]:
    """Gradients, precisions and scores, from values at each point and a step either way on each axis."""
    size = steps.shape[1]
    ahead, behind, axes = heights[:, 1 : size + 1], heights[:, size + 1 :], np.arange(size)
    scores = (logs[:, 1 : size + 1] - logs[:, size + 1 :]) / (2 * steps[..., None])
    precisions = (scores * counts) @ scores.mT
    diagonal, bends = precisions[:, axes, axes] + 1, (2 * heights[:, :1] - ahead - behind) / steps**2
    # Few events can miss much of the curvature. With many, the two differ by noise, which on the diagonal
    # alone would swamp the slight curvature along a ridge.
    precisions[:, axes, axes] = np.where(bends > _MISSED * diagonal, bends, diagonal) + 1e-14 * diagonal
    return (ahead - behind) / (2 * steps), precisions, scores


def without_strength(precisions: Floats) -> Floats:
    """The precisions of the other coordinates once the last is integrated out."""
    mixed = precisions[..., :-1, -1:]
    return np.asarray(precisions[..., :-1, :-1] - mixed @ mixed.mT / precisions[..., -1:, -1:])


def _described(point: Floats, precision: Floats, height: float, strength: float, free: bool) -> Peak:
    """If the strength is ``free``, the last coordinate is the logarithm of its factor."""
    log_mass = height - 0.5 * np.linalg.slogdet(precision)[1]
    if not free:
        return Peak(point, precision, log_mass, strength, height=height)
    marginal = without_strength(precision)
    spread = math.sqrt(np.linalg.inv(precision)[-1, -1])
    narrowing = spread * math.sqrt(precision[-1, -1])
    return Peak(point[:-1], marginal, log_mass, strength * math.exp(point[-1]), spread, narrowing, height)
