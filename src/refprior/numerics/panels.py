"""Adaptive fit of a log density on the real line, down to a given depth below its peak."""

import math
from typing import NamedTuple

import numpy as np

from refprior.errors import ComputationError
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.chebyshev import NODES, ORDER, fit_panel, panel_nodes
from refprior.numerics.compiled import kernel

MARGIN = 16.0
"""Full accuracy holds to within this many nats of the depth; below, the tolerance widens."""

_MOST_PANELS = 6000
_WIDEST_RANGE = 60.0
_NOTHING = -1e300


class Panels(NamedTuple):
    """Polynomials for the log density less its ``peak``; straight lines continue them outward.

    ``decays`` are those lines' rates of fall, and ``error`` the fit's absolute error.
    """

    edges: Floats
    coefficients: Floats
    peak: float
    decays: Floats
    error: float


def fit_panels(
    function: Curve, edges: Floats, reach: tuple[float, float], grains: Floats, depth: float, tolerance: float
) -> Panels:
    """Split and add panels, starting from these edges and staying within reach, until all are good.

    ``grains`` are those of `Axis`.
    """
    spans, values = np.empty((0, 2)), np.empty((0, ORDER + 1))
    wanted = np.empty((len(edges) - 1, 2))
    wanted[:, 0], wanted[:, 1] = edges[:-1], edges[1:]
    finest = 1e-12 * (edges[-1] - edges[0])
    while len(wanted):
        if len(spans) + len(wanted) > _MOST_PANELS:
            raise ComputationError(
                "the density is too rough to integrate: it has noise or thousands of kinks"
            )
        fresh = function(panel_nodes(wanted).ravel()).reshape(-1, ORDER + 1)
        spans, values = np.concatenate((spans, wanted)), np.concatenate((values, fresh))
        spans, values, wanted, coefficients, peak, decays, error = _review(
            spans, values, spans[:, 0].argsort(), *reach, grains, depth, tolerance, finest
        )
        if not peak < math.inf:
            raise ComputationError("the density is not a finite number everywhere inside its range")
    error = error + 2e-16 * abs(peak) if peak > -math.inf else 0.0
    return Panels(np.concatenate((spans[:, 0], spans[-1:, 1])), coefficients, peak, decays, error)


@kernel
def _review(
    spans: Floats,
    values: Floats,
    order: np.ndarray,
    lowest: float,
    highest: float,
    grains: Floats,
    depth: float,
    tolerance: float,
    finest: float,
) -> tuple[Floats, Floats, Floats, Floats, float, Floats, float]:
    """Sort the panels into those to keep and those still wanted."""
    count = len(spans)
    peak = -np.inf
    for value in values.flat:
        peak = value if value > peak or math.isnan(value) else peak
    mass = 1e-300
    for panel in range(count):
        for j in range(ORDER):
            height = math.exp(max(values[panel, j], values[panel, j + 1], _NOTHING) - max(peak, _NOTHING))
            mass += 0.5 * (spans[panel, 1] - spans[panel, 0]) * (NODES[j + 1] - NODES[j]) * height
    kept_spans, kept_values = np.empty((count, 2)), np.empty((count, ORDER + 1))
    coefficients, wanted = np.empty((count, ORDER + 1)), np.empty((2 * count + 2, 2))
    kept = asked = 0
    worst = 0.0
    for panel in order:
        low, high = spans[panel, 0], spans[panel, 1]
        grain = 2e-15 * (1 + abs(low)) + grains[0] * math.exp(-low) + grains[1] * math.exp(high)
        # Beside a narrow peak, a wide panel holds much mass although it is low.
        needed = depth + max(0.0, math.log((high - low) / mass))
        error = _judge(values[panel], low, high, grain, peak, needed, tolerance, finest, coefficients[kept])
        if error < np.inf:
            kept_spans[kept, 0], kept_spans[kept, 1] = low, high
            for j in range(ORDER + 1):
                kept_values[kept, j] = values[panel, j]
            kept, worst = kept + 1, max(worst, error)
        else:
            wanted[asked, 0], wanted[asked + 1, 1] = low, high
            wanted[asked, 1] = wanted[asked + 1, 0] = 0.5 * (low + high)
            asked += 2
    decays = np.empty(2)
    for side in range(2):
        panel = order[count - 1] if side else order[0]
        end, inner = (ORDER, ORDER - 2) if side else (0, 2)
        edge, width = spans[panel, side], spans[panel, 1] - spans[panel, 0]
        height = values[panel, end] - peak if peak > -np.inf else 0.0
        decay = (values[panel, inner] - values[panel, end]) / (0.5 * width * (1 + NODES[2]))
        decays[side] = decay if height > -np.inf and peak > -np.inf else np.inf
        # So does a slow fall.
        left = height + depth - (math.log(min(decay * min(mass, 1.0), 1.0)) if decay > 0 else 0.0)
        if edge != (highest if side else lowest) and (left > 0 or (decay <= 0 and height > -2 * depth)):
            step = max(3 * width, 0.5 * (spans[order[count - 1], 1] - spans[order[0], 0]))
            step = min(step, 1.2 * (left + 1) / decay) if decay > 0 else step
            wanted[asked, 1 - side] = edge
            wanted[asked, side] = min(edge + step, highest) if side else max(edge - step, lowest)
            asked += 1
    return kept_spans[:kept], kept_values[:kept], wanted[:asked], coefficients[:kept], peak, decays, worst


@kernel
def _judge(
    values: Floats,
    low: float,
    high: float,
    grain: float,
    peak: float,
    depth: float,
    tolerance: float,
    finest: float,
    coefficients: Floats,
) -> float:
    """Fit one panel. Returns its error, scaled to the full-accuracy region; infinite if it must split."""
    top, bottom, hidden = -np.inf, np.inf, -np.inf
    for j in range(ORDER + 1):
        top, bottom = max(top, values[j]), min(bottom, values[j])
        if 0 < j < ORDER and values[j - 1] <= values[j] > values[j + 1]:
            # A narrow peak may rise between nodes by about as much as they differ.
            hidden = max(hidden, 2 * values[j] - max(min(values[j - 1], values[j + 1]), _NOTHING))
    narrow = high - low < max(finest, 1e-14 * abs(low))
    if top == -np.inf or max(top, hidden) < peak - depth or narrow:
        first, last = max(values[0] - peak, _NOTHING), max(values[ORDER] - peak, _NOTHING)
        for k in range(ORDER + 1):
            coefficients[k] = 0.0
        if min(first, last) > _NOTHING:
            coefficients[0], coefficients[1] = 0.5 * (first + last), 0.5 * (last - first)
        else:
            coefficients[0] = _NOTHING
        return 0.0
    rounding = 2e-15 * abs(top) + grain * (1 + (top - bottom) / (high - low))
    if not top - bottom < _WIDEST_RANGE + 4e-15 * abs(top):
        return np.inf
    error = fit_panel(values, coefficients)
    coefficients[0] -= peak
    weighted = error * math.exp(-max(0.0, peak - top - depth + MARGIN))
    if weighted <= tolerance:
        return weighted
    return error * math.exp(top - peak) if error <= rounding else np.inf
