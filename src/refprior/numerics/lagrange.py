"""Interpolation through the few nearest nodes, so that a bad patch cannot ring through a table."""

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.tables import stencils


def interpolate(nodes: Floats, values: Floats, points: Floats, size: int = 6) -> Floats:
    """The polynomial through the ``size`` nodes around each point; a straight line beyond the ends.

    ``nodes`` increase, and index the last axis of ``values``.
    """
    inside = np.clip(points, nodes[0], nodes[-1])
    indices, weights = stencils(np.array(nodes, float), np.array(inside, float), min(size, len(nodes)))
    between, beyond = (values[..., indices] * weights).sum(axis=-1), points - inside
    if not beyond.any():
        return np.asarray(between)
    slopes = end_slopes(nodes, values)
    return np.asarray(between + np.where(beyond < 0, slopes[..., :1], slopes[..., 1:]) * beyond)


def interpolation_error(nodes: Floats, values: Floats, points: Floats) -> Floats:
    """The larger change from using one or two nodes fewer; either alone can vanish by accident."""
    best, fewer, fewest = (interpolate(nodes, values, points, size) for size in (6, 5, 4))
    # The first change keeps its sign between two nodes, so the result is continuous.
    return np.asarray(np.copysign(np.maximum(abs(best - fewer), abs(best - fewest)), best - fewer))


def end_slopes(nodes: Floats, values: Floats, inward: int = 0) -> Floats:
    """The slopes of the first and last intervals, or of those ``inward`` places from the ends."""
    lower = np.array([inward, len(nodes) - 2 - inward])
    return np.asarray((values[..., lower + 1] - values[..., lower]) / (nodes[lower + 1] - nodes[lower]))
