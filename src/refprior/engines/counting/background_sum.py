"""A short rule over the sum of a bin's backgrounds that serves every strength.

Given n events, the sum y has its prior times exp(-y) (signal + y)^n: a mixture, in positive terms, of the
powers of y up to n. So a rule that is right for each of those powers is right for any signal.
"""

import math

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel

_STEP = 0.4
_GAUSS = 12
_MOST_POWERS = 80
_MOST_WORK = 3e6


def sum_rule(uncertain: Floats, known: float, count: float) -> tuple[Floats, Floats] | None:
    """Values of the sum and ln of their weights, up to a constant; None if the rule would be long."""
    shapes = uncertain[:, 0] / uncertain[:, 1]
    least = float(shapes.min())
    size = 2 + math.ceil(count / (math.sqrt(least + count) + math.sqrt(least)))
    if size > _MOST_POWERS or least < 0.05 or (not known and shapes.sum() + count < 0.5):
        return None
    powers = np.linspace(math.sqrt(least), math.sqrt(least + count), size) ** 2 - least
    values, logs = np.array([known]), np.zeros(1)
    for number, k in enumerate(np.argsort(-shapes), start=1):
        own, own_logs = _gamma_rule(shapes[k], count)
        if len(values) * len(own) * size > _MOST_WORK:
            return None
        values = np.add.outer(values, own * (uncertain[k, 1] / (1 + uncertain[k, 1]))).ravel()
        logs = np.add.outer(logs, own_logs).ravel()
        if number > 1 or number == len(shapes):
            values, logs = _shortened(values, logs, powers)
    return values, logs + values


@kernel
def _gamma_rule(shape: float, count: float) -> tuple[Floats, Floats]:
    """The trapezoid rule for unit scale, with steps in ln y where y is small and in √y where it is large."""
    # The information grows as the inverse root of a small sum, so the rule reaches further than the mass.
    depth = max(25 / shape, 25 / max(shape - 0.5, 0.3))
    low = max(math.sqrt(shape) - 3.7, math.sqrt(shape * math.exp(-1 - depth)))
    first = low + 2 * math.log(-math.expm1(-0.5 * low))
    size = int((math.sqrt(shape + count) + 5 - first) / _STEP) + 1
    values, logs = np.empty(size), np.empty(size)
    for j in range(size):
        half = 0.5 * (first + _STEP * j)
        root = 2 * (max(half, 0.0) + math.log1p(math.exp(-abs(half))))
        values[j] = root * root
        ratio = values[j] / shape
        logs[j] = shape * (math.log(ratio) - (ratio - 1)) - math.log(root * (1 + math.exp(-half)))
    return values, logs


def _shortened(values: Floats, logs: Floats, powers: Floats) -> tuple[Floats, Floats]:
    """Gauss rules in ln y for stretches of the nodes, each halved until it is right for every power."""
    order = values.argsort()
    points = np.log(values[order])
    shares = logs[order] + powers[:, None] * points
    norms = shares.max(axis=1)
    shares = np.exp(shares - norms[:, None])
    totals = shares.sum(axis=1)
    shares, norms = shares / totals[:, None], norms + np.log(totals)
    typical, tolerance = float(shares[0] @ points), 2e-9 + 1e-14 * powers[-1]
    pending, kept = [(0, len(points))], []
    while pending:
        start, stop = pending.pop()
        own, masses = points[start:stop], shares[:, start:stop].sum(axis=1)
        best = masses.argmax()
        importance = min(1.0, masses[best] * math.exp(min(max(0.5 * (typical - own[0]), 0), 35)))
        if importance < 1e-11:
            continue
        if stop - start <= _GAUSS or own[0] == own[-1]:
            kept.append((own, logs[order[start:stop]]))
            continue
        jacobi, roughness = _jacobi_matrix(own, shares[best, start:stop])
        if importance * roughness < 1e-8:
            nodes, vectors = np.linalg.eigh(jacobi)
            weights = np.log(masses[best] * vectors[0] ** 2 + 1e-300) + (norms[best] - powers[best] * nodes)
            found = np.exp(np.minimum(weights + powers[:, None] * nodes - norms[:, None], 1.0)).sum(axis=1)
            if np.abs(found - masses).max() < tolerance:
                kept.append((nodes, weights))
                continue
        middle = start + max(1, int(own.searchsorted(0.5 * (own[0] + own[-1]))))
        pending += [(start, middle), (middle, stop)]
    points, logs = np.concatenate(kept, axis=1)
    return np.exp(points), logs


@kernel(reorder=True)
def _jacobi_matrix(points: Floats, weights: Floats) -> tuple[Floats, float]:
    """By Stieltjes' recurrence; and the Gauss rule's error for a function whose poles are π away."""
    matrix, now, before = np.empty((_GAUSS, _GAUSS)), np.empty(len(points)), np.empty(len(points))
    norm, roughness = 0.0, 1.0
    for j in range(len(points)):
        now[j], before[j], norm = math.sqrt(weights[j]), 0.0, norm + weights[j]
    for k in range(_GAUSS):
        link, centre = math.sqrt(norm), 0.0
        for j in range(len(points)):
            now[j] /= link
            centre += now[j] * now[j] * points[j]
        norm = 0.0
        for j in range(len(points)):
            now[j], before[j] = (points[j] - centre) * now[j] - link * before[j], now[j]
            norm += now[j] * now[j]
        for other in range(_GAUSS):
            matrix[k, other] = centre if other == k else link if other == k - 1 else 0.0
        roughness *= norm / math.pi**2
    return matrix, roughness
