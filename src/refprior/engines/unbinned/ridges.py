"""Tracing a thin, curved ridge of the nuisances' posterior, such as the parameters of a steep spectrum make.

The ridge is followed by predictor–corrector continuation (Allgower and Georg, Numerical Continuation Methods,
1990). At each station the posterior is maximised across the ridge, and Laplace's method gives its mass.
"""

import math
from typing import NamedTuple

import numpy as np

from refprior.engines.unbinned.ascent import Depth, Peak, without_strength
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.batch_newton import minimise
from refprior.numerics.bent_normal import ORDER, BentNormal
from refprior.numerics.boxed_normal import BoxedNormal

# Two standard deviations from its peak a normal log density has fallen by 2. So far below that, it is bent.
_BENT = 6.0
# The ridge is followed until its log mass has fallen by the first, and is of no use short of the second.
_DEPTH, _LEAST_DEPTH = 14.0, 6.0
# A step is lengthened if its predicted end lies less than the first below the crest, and retried beyond the
# second. Interpolation misses the crest by about a twentieth of the distance that prediction does.
_CLOSE, _LOST = 0.5, 30.0
_MOST_STEPS = 60
# A twentieth of a standard deviation.
_TOLERANCE = 1e-3


class _Station(NamedTuple):
    """``across`` holds the other coordinates and any free ln(strength), and ``steps`` suit differences."""

    along: float
    across: Floats
    precision: Floats
    log_mass: float
    steps: Floats


def is_bent(likelihood: EventLikelihood, peak: Peak, free: bool) -> bool:
    """Whether the posterior turns away from an axis of a peak's normal approximation."""
    size = len(peak.centre)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        return size > 1 and bool(
            _bent_axis(Depth(likelihood, peak.strength, 1, size + free, 0.0), peak, free)
        )


def straight_ridge(likelihood: EventLikelihood, peak: Peak) -> BoxedNormal:
    """The ridge through a peak if only the deviates of flat priors bend it, in any number of directions."""
    flat = np.array([likelihood.layout.priors[k].is_flat for k in likelihood.active])
    return BoxedNormal(peak.centre, peak.precision - np.eye(len(flat)), flat)


def trace_ridge(likelihood: EventLikelihood, peak: Peak, free: bool) -> BentNormal | None:
    """The ridge through a peak, along the axis of its normal approximation that bends most, if any does."""
    size = len(peak.centre)
    depth = Depth(likelihood, peak.strength, 1, size + free, 0.0)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        if size < 2 or not (found := _bent_axis(depth, peak, free)):
            return None
        basis, width = found
        section = _Section(depth, basis, free)
        start = np.append(peak.centre @ basis[:, :-1], np.zeros(int(free)))
        if (first := section.crest(float(peak.centre @ basis[:, -1]), start, _steps(peak, free))[0]) is None:
            return None
        stations = _continued(section, _continued(section, [first], -width)[::-1], width)
    along, across, precisions, log_masses, _ = map(np.array, zip(*stations, strict=True))
    # Draws on part of a ridge would look so good that the rest would never be missed.
    if len(stations) < ORDER or log_masses[[0, -1]].max() > log_masses.max() - _LEAST_DEPTH:
        return None
    precisions = without_strength(precisions) if free else precisions
    return BentNormal(basis, along, log_masses, across[:, : size - 1], precisions)


def _bent_axis(depth: Depth, peak: Peak, free: bool) -> tuple[Floats, float] | None:
    """The peak's axes from the stiffest on, but with that one last, and its width."""
    curvatures, axes = (own[..., ::-1] for own in np.linalg.eigh(peak.precision))
    moves = 2 * (axes / np.sqrt(np.maximum(curvatures, 1.0))).T
    centre = np.append(peak.centre, np.zeros(int(free)))
    if free:  # The strength follows the nuisances.
        precision = depth.expansion(np.zeros(1, int), centre[None], _steps(peak, free))[2][0]
        moves = np.column_stack([moves, -moves @ precision[-1, :-1] / precision[-1, -1]])
    values = depth.values(np.zeros(1, int), centre + np.vstack([0 * centre, moves, -moves])[None])[0]
    # A wall or a skew makes one side fall, and a bend makes both.
    falls = np.nan_to_num(values[1:].reshape(2, -1).min(axis=0) - values[0])
    if falls[worst := int(falls.argmax())] < _BENT:
        return None
    order = [*np.delete(np.arange(len(falls)), worst), worst]
    return axes[:, order], max(float(curvatures[worst]), 1.0) ** -0.5


def _steps(peak: Peak, free: bool) -> Floats:
    """For differences: a twentieth of each coordinate's width when the others are held."""
    return 0.05 * np.append(peak.precision.diagonal() ** -0.5, [peak.spread / peak.narrowing] * free)[None]


class _Section:
    """The posterior in a plane across the ridge."""

    def __init__(self, depth: Depth, basis: Floats, free: bool) -> None:
        self._depth, size = depth, len(basis)
        whole = np.eye(size + free)
        whole[:size, :size] = basis
        self._axis, self._plane = whole[:, size - 1], np.delete(whole, size - 1, axis=1)

    def crest(self, along: float, start: Floats, steps: Floats) -> tuple[_Station | None, float]:
        """The highest point of a plane, if a short climb reaches it, and how far below it the start is."""
        depth, plane, origin = self._depth, self._plane, along * self._axis

        def values(problems: Integers, points: Floats) -> Floats:
            return depth.values(problems, origin + points @ plane.T)

        def expansion(problems: Integers, points: Floats, _: Floats) -> tuple[Floats, Floats, Floats]:
            value, gradient, precision = depth.expansion(problems, origin + points @ plane.T, steps)
            seen.append(value[0])
            return value, gradient @ plane, plane.T @ precision @ plane

        seen: list[float] = []
        ones = np.ones(len(start))
        found = minimise(
            values, start[None], ones, _TOLERANCE, expansion=expansion, widths=0 * ones, steps=12
        )
        if not found.converged[0]:
            return None, math.inf
        steps = 0.05 * depth.precisions.diagonal(0, 1, 2) ** -0.5
        precision = plane.T @ depth.precisions[0] @ plane
        log_mass = -found.values[0] - np.linalg.slogdet(precision)[1] / 2
        return _Station(along, found.points[0], precision, log_mass, steps), seen[0] - found.values[0]


def _continued(section: _Section, stations: list[_Station], width: float) -> list[_Station]:
    """With further stations beyond the last, toward the sign of the ridge's ``width``."""
    stations, step = list(stations), width / 8
    for _ in range(_MOST_STEPS):
        ahead = stations[-1].along + step
        station, miss = section.crest(ahead, _extrapolated(stations[-ORDER:], ahead), stations[-1].steps)
        if station is None or miss > _LOST:
            if abs(step := step / 2) < 1e-3 * abs(width):
                break
            continue
        stations.append(station)
        if station.log_mass < max(own.log_mass for own in stations) - _DEPTH:
            break
        step *= 1.4 if miss < _CLOSE and abs(station.log_mass - stations[-2].log_mass) < 2 else 1.0
    return stations


def _extrapolated(stations: list[_Station], along: float) -> Floats:
    """The polynomial through these stations."""
    powers = np.vander([(own.along - along) / (stations[0].along - along) for own in stations])
    return np.asarray(np.linalg.solve(powers, np.array([own.across for own in stations]))[-1])
