"""The mean of the square root of a sum of independent positive terms, without sampling."""

import math
from typing import NamedTuple

import numpy as np

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.compiled import kernel
from refprior.numerics.elementary import log1p

_MOMENTS = 14
_SERIES = 8
_STEP = 0.5


class Terms(NamedTuple):
    """Term i is ``values[j]`` with probability ``weights[j]``, for j from ``starts[i]`` to ``starts[i + 1]``,
    times a gamma variable of mean one and shape ``shapes[i]``."""

    values: Floats
    weights: Floats
    starts: Integers
    shapes: Floats


def mean_root(terms: Terms) -> float:
    """E[√ΣX] to about 1e-8: from moments if the sum is narrow, otherwise from its Laplace transform."""
    if math.isnan(mean := _from_moments(*terms)):
        times, logs = _log_transforms(terms)
        mean = float(_integral(times, logs.sum(axis=0)))
    return mean


def root_weights(terms: Terms) -> Floats:
    """The weights that average, under the weight √ΣX, a quantity proportional to its term's gamma factor."""
    times, logs = _log_transforms(terms)
    total = logs.sum(axis=0)
    factors = []
    for i, shape in enumerate(terms.shapes):
        values = terms.values[terms.starts[i] : terms.starts[i + 1]]
        # The factor raises its own gamma shape by one.
        own = -(shape + 1) * np.log1p(times[:, None] * (values / shape))
        factors.append(_integral(times, (total - logs[i])[:, None] + own))
    return np.asarray(terms.weights * np.concatenate(factors) / _integral(times, total))


def _log_transforms(terms: Terms) -> tuple[Floats, Floats]:
    """Values of t, and ln E[exp(-t X)] by [term, t]."""
    values, weights, _, shapes = terms
    mean, roots = float(weights @ values), np.sqrt(values)
    # Below the first t the transform is linear; a node of little weight may be far from it.
    felt = values * np.minimum(1, weights * roots * (1e4 / (weights @ roots)))
    first = math.log(1e-5 / max(mean, float(felt.max() * (1 + 1 / shapes.min()))))
    times = np.exp(np.arange(first, math.log(30 / mean) + _STEP, _STEP))
    logs = _transform(*terms, times)
    while math.exp((total := logs.sum(axis=0))[-1]) >= 1e-9 * math.sqrt(times[-1]) * _integral(times, total):
        further = times[-1] * np.exp(_STEP * np.arange(1, 9))
        times, logs = np.append(times, further), np.hstack((logs, _transform(*terms, further)))
    return times, logs


@kernel
def _transform(values: Floats, weights: Floats, starts: Integers, shapes: Floats, times: Floats) -> Floats:
    """A node enters exactly where t is large for it, and through its moments at every smaller t.

    Once the product is negligible at some t, even without any one factor, later terms are left out there.
    """
    logs, moments = np.empty((len(shapes), len(times))), np.empty((len(times) + 1, _SERIES))
    totals, top = np.empty(len(times)), len(times) - 1
    for t in range(len(times)):
        totals[t] = 0.0
    for i in range(len(shapes)):
        shape = shapes[i]
        while top >= 0 and totals[top] < -36:
            top -= 1
        for t in range(len(times)):
            logs[i, t] = 0.0
        for t in range(len(times) + 1):
            for k in range(_SERIES):
                moments[t, k] = 0.0
        for j in range(starts[i], starts[i + 1]):
            t = top
            while t >= 0 and times[t] * values[j] * (1 + _SERIES / shape) > 0.3:
                logs[i, t] += weights[j] * math.expm1(-shape * log1p(times[t] * values[j] / shape))
                t -= 1
            power = weights[j]
            for k in range(_SERIES if t >= 0 else 0):
                power *= times[t] * values[j]
                moments[t, k] += power
        for t in range(top, -1, -1):
            shrink, factor = 1.0, 1.0
            for k in range(_SERIES):
                shrink, factor = shrink * math.exp(-_STEP), -factor * ((1 + k / shape) / (k + 1))
                moments[t, k] += shrink * moments[t + 1, k]
                logs[i, t] += factor * moments[t, k]
            logs[i, t] = log1p(max(logs[i, t], -1 + 2e-16))
            totals[t] += max(logs[i, t], -10.0)
    return logs


def _integral(times: Floats, logs: Floats) -> Floats:
    """√x = ∫ (1 - exp(-tx)) t^(-3/2) dt / 2√π by the trapezoid rule in ln t, with geometric ends."""
    weights = times**-0.5
    weights[[0, -1]] /= -math.expm1(-0.5 * _STEP)
    return np.asarray(weights @ -np.expm1(logs) * (_STEP / (2 * math.sqrt(math.pi))))


@kernel(reorder=True)
def _from_moments(values: Floats, weights: Floats, starts: Integers, shapes: Floats) -> float:
    """The binomial series about the mean; NaN unless its last terms are negligible."""
    mean = 0.0
    for j in range(len(values)):
        mean += weights[j] * values[j]
    # Moments and cumulants are divided by k!, as in their generating functions.
    moments, own, cumulants = np.empty(_MOMENTS + 1), np.empty(_MOMENTS + 1), np.empty(_MOMENTS + 1)
    for k in range(_MOMENTS + 1):
        cumulants[k] = 0.0
    for i in range(len(shapes)):
        for k in range(_MOMENTS + 1):
            moments[k] = 0.0
        for j in range(starts[i], starts[i + 1]):
            power, ratio = weights[j], values[j] / mean
            for k in range(1, _MOMENTS + 1):
                power *= ratio
                moments[k] += power
        factor = 1.0
        for k in range(1, _MOMENTS + 1):
            factor *= (1 + (k - 1) / shapes[i]) / k
            moments[k] *= factor
            known = 0.0
            for j in range(1, k):
                known += j * own[j] * moments[k - j]
            own[k] = moments[k] - known / k
            cumulants[k] += own[k]
    moments[0], moments[1] = 1.0, 0.0
    total, coefficient, last = 1.0, 0.5, 0.0
    for k in range(2, _MOMENTS + 1):
        moments[k] = 0.0
        for j in range(2, k + 1):
            moments[k] += j * cumulants[j] * moments[k - j] / k
        coefficient *= 1.5 - k
        term = coefficient * moments[k]
        total += term
        if k > 3 and abs(term) + abs(last) < 2e-9:
            return float(math.sqrt(mean) * total)
        last = term
    return math.nan
