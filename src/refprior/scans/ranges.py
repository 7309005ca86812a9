"""The stretches of one coordinate in which a limit lies below the theory."""

import math
from typing import Literal, NamedTuple

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.scans.interpolation import SAFETY, rivals
from refprior.scans.slices import Slice


class End(NamedTuple):
    """Where an exclusion stops, and why.

    Attributes
    ----------
    kind
        ``crossing`` where the limit meets the theory. At the grid's ``edge``, and at a ``gap`` left by a
        point with no result, the exclusion may go on.
    between
        The two neighbouring points, if the grid says no more of a crossing than that it lies between them.
    """

    value: Estimate
    kind: Literal["crossing", "edge", "gap"]
    between: tuple[float, ...] = ()


class Range(NamedTuple):
    """An excluded stretch."""

    low: End
    high: End


def excluded_ranges(line: Slice, logs: Floats, errors: Floats) -> tuple[Range, ...]:
    """Where ln(limit/theory), joined by straight lines, is negative. NaN is never bridged."""
    steps = np.diff(np.concatenate(([0], logs < 0, [0])))
    firsts, lasts = np.flatnonzero(steps > 0), np.flatnonzero(steps < 0) - 1
    return tuple(
        Range(_end(line, logs, errors, first, first - 1), _end(line, logs, errors, last, last + 1))
        for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True)
    )


def _end(line: Slice, logs: Floats, errors: Floats, inside: int, outside: int) -> End:
    within = 0 <= outside < len(logs)
    if not within or math.isnan(logs[outside]):
        return End(Estimate(line.coordinates[inside, 0]), "gap" if within else "edge")
    x = line.positions[:, 0]
    rise, step = logs[outside] - logs[inside], x[outside] - x[inside]
    share = -logs[inside] / rise
    crossing = x[inside] + share * step
    # Points may share random numbers, so their errors are added, not their squares.
    sampling = abs(step) * ((1 - share) * errors[inside] + share * errors[outside]) / rise
    bracket = abs(step) * max(share, 1 - share)
    shifts = [
        abs(root.real - crossing)
        for rival in rivals(x, logs, min(inside, outside))
        for root in rival.trim(1e-12 * rise).roots()
        if not root.imag and -1e-9 <= (root.real - x[inside]) / step <= 1 + 1e-9
    ]
    shift = SAFETY * max(shifts, default=math.inf)
    value = coordinate_with_error(crossing, math.hypot(sampling, min(shift, bracket)), line.logarithmic[0])
    neighbours = tuple(sorted(line.coordinates[[inside, outside], 0].tolist()))
    return End(value, "crossing", neighbours if shift >= bracket > 10 * sampling else ())


def coordinate_with_error(position: float, error: float, logarithmic: bool) -> Estimate:
    """A position of the interpolation, as the coordinate that it stands for."""
    if not logarithmic:
        return Estimate(position, error)
    return Estimate(math.exp(position), math.exp(position) * math.expm1(min(error, 50)))
