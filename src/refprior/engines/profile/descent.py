"""Quasi-Newton descent on a template model's likelihood, within bounds.

Floors on yields put corners in the likelihood, and minima often lie on them. BFGS with a weak Wolfe
line search converges there too (Lewis and Overton, Math. Program. 141, 135).
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from refprior.models.template.kernels import exp_excess, poisson_term
from refprior.models.template.layout import Column, Layout, Map, Size, Whole, Work
from refprior.models.template.quantiles import quantile_at
from refprior.models.template.yields import evaluate, pull_back
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.lanes import section
from refprior.numerics.whitening import dot, stretch

STEPS = 120
NEGLIGIBLE = 1e-8
"""Tolerances are relative to the value plus this, so that a perfect fit ends too."""
# A slope steep enough to act as the constraint that an empty bin's total is not negative.
_WALL = 1e3


class Objective(NamedTuple):
    """Half the deviance of counts and auxiliary measurements, in the nuisances and then the strength.

    Attributes
    ----------
    terms
        One column for each variable, with the rows of `Term`.
    """

    counts: Floats
    terms: Floats


class Term(IntEnum):
    """A variable's constraint. With a positive ``COUNT`` the variable is ln(x / centre), and otherwise x.

    Under a tabulated prior the variable and its ``CENTRE`` are deviates, measured with unit error.
    """

    LOW = 0
    HIGH = 1
    CENTRE = 2
    PRECISION_ABOVE = 3
    PRECISION_BELOW = 4
    COUNT = 5
    SLOPE = 6


@kernel(allocates=False)
def deviance(layout: Layout, objective: Objective, work: Floats, point: Floats, gradient: Floats) -> float:
    """The objective's value, and its gradient where that is finite."""
    index, counts, terms = layout.index, objective.counts, objective.terms
    slots, slopes = section(work, index, Work.SLOTS), section(work, index, Work.MAP_SLOPES)
    size, bins = index[Size.NUISANCES], index[Size.BINS]
    value = 0.0
    for j in range(size):
        count = terms[Term.COUNT.value, j]
        if layout.priors[j, Column.MAP] == Map.TABULATED.value:
            slots[j], slopes[j] = quantile_at(layout.priors, j, point[j])
            gradient[j] = point[j] - terms[Term.CENTRE.value, j]
            value += 0.5 * gradient[j] ** 2
        elif count > 0:
            ratio = math.exp(point[j])
            slots[j] = slopes[j] = terms[Term.CENTRE.value, j] * ratio
            value += count * exp_excess(point[j], ratio)
            gradient[j] = count * (ratio - 1.0)
        else:
            slots[j], slopes[j] = point[j], 1.0
            offset = point[j] - terms[Term.CENTRE.value, j]
            above, below = terms[Term.PRECISION_ABOVE.value, j], terms[Term.PRECISION_BELOW.value, j]
            pull = offset * (above if offset > 0 else below)
            value += offset * (0.5 * pull + terms[Term.SLOPE.value, j])
            gradient[j] = pull + terms[Term.SLOPE.value, j]
    evaluate(layout, work)
    totals, d_totals = section(work, index, Work.TOTALS), section(work, index, Work.D_TOTALS)
    clipped = section(index, index, Whole.CLIPPED)
    gradient[size] = 0.0
    for i in range(bins):
        mean = point[size] * totals[i] + totals[bins + i]
        if counts[i] == 0:
            weight = 1.0 if mean >= 0 else 0.0 if clipped[i] else -_WALL
            value += weight * mean
        elif mean > 0:
            weight = 1.0 - counts[i] / mean
            value += poisson_term(counts[i], mean)
        else:
            return math.inf
        d_totals[i], d_totals[bins + i] = point[size] * weight, weight
        gradient[size] += weight * totals[i]
    pull_back(layout, work)
    d_slots, check = section(work, index, Work.D_SLOTS), value
    for j in range(size):
        gradient[j] += d_slots[j] * slopes[j]
        check += gradient[j]
    return value if math.isfinite(check) else math.inf


@kernel(reorder=True)
def _add(target: Floats, factor: float, vector: Floats) -> None:
    for j in range(len(target)):
        target[j] += factor * vector[j]


@kernel
def _line_search(
    layout: Layout, objective: Objective, work: Floats, value: float, vectors: Floats
) -> tuple[float, bool]:
    """From the rows point, gradient and direction, fill a lower point and its gradient.

    Returns its value, which is the old one if none was found, and whether the full step served.
    """
    point, gradient, direction, trial, trial_gradient = (
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        vectors[4],
    )
    short, long, step = 0.0, math.inf, 1.0
    for attempt in range(62):
        for j in range(len(point)):
            low, high = objective.terms[Term.LOW.value, j], objective.terms[Term.HIGH.value, j]
            trial[j] = min(max(point[j] + step * direction[j], low), high)
        reached = deviance(layout, objective, work, trial, trial_gradient)
        before = after = 0.0
        for j in range(len(point)):
            before += gradient[j] * (trial[j] - point[j])
            if trial[j] == point[j] + step * direction[j]:
                after += trial_gradient[j] * step * direction[j]
        if not reached < value + 1e-4 * min(before, 0.0):
            long = step
        elif after >= 0.9 * before or step == short:
            return reached, attempt == 0
        else:
            short = step
        if short > 0 and (attempt >= 60 or long - short < 1e-6 * short):
            step = short
        else:
            step = 4 * step if long == math.inf else 0.5 * (short + long) if short > 0 else 0.3 * long
    return value, False


@kernel
def descend(
    layout: Layout,
    objective: Objective,
    work: Floats,
    start: Floats,
    scale: Floats,
    basis: Floats,
    shrink: Floats,
    tolerance: float,
) -> tuple[float, bool]:
    """Move ``start`` downhill, with a `Frame` as the first guess of the inverse Hessian.

    Variables whose scale is zero stay where they are. Returns the value, and whether it has converged
    smoothly to within this relative tolerance.
    """
    size = len(start)
    vectors, history, products = np.zeros((8, size)), np.empty((2 * STEPS, size)), np.empty((2, STEPS))
    point, gradient, direction, trial, trial_gradient = (
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        vectors[4],
    )
    moving, inner, outer = vectors[5], vectors[6], vectors[7]
    _add(point, 1.0, start)
    value = deviance(layout, objective, work, point, gradient)
    stored, smooth = 0, True
    for _ in range(STEPS if value < math.inf else 0):
        for j in range(size):
            low, high = objective.terms[Term.LOW.value, j], objective.terms[Term.HIGH.value, j]
            # Once a variable comes to rest on a bound, a new run needs a frame without it.
            held = scale[j] == 0 or point[j] == (low if gradient[j] > 0 else high)
            if held and moving[j] == 1:
                return value, False
            moving[j] = 0.0 if held else 1.0
            direction[j] = -gradient[j] * moving[j]
        for k in range(stored - 1, -1, -1):
            products[1, k] = dot(history[2 * k], direction) / products[0, k]
            _add(direction, -products[1, k], history[2 * k + 1])
        for j in range(size):
            outer[j] = scale[j] * direction[j]
        stretch(basis, shrink, outer, inner)
        stretch(basis, shrink, inner, outer)
        for j in range(size):
            direction[j] = scale[j] * outer[j] * moving[j]
        for k in range(stored):
            _add(
                direction,
                products[1, k] - dot(history[2 * k + 1], direction) / products[0, k],
                history[2 * k],
            )
        if -dot(gradient, direction) <= tolerance * (value + NEGLIGIBLE):
            return value, smooth
        reached, full = _line_search(layout, objective, work, value, vectors)
        if not reached < value:
            break
        smooth = smooth and (full or stored < 3)
        for j in range(size):
            history[2 * stored, j] = trial[j] - point[j]
            history[2 * stored + 1, j] = (trial_gradient[j] - gradient[j]) * moving[j]
            start[j], point[j], gradient[j] = trial[j], trial[j], trial_gradient[j]
        value, products[0, stored] = reached, dot(history[2 * stored], history[2 * stored + 1])
        if products[0, stored] > 0:
            stored += 1
    return value, False
