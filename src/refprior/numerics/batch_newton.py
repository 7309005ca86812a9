"""Newton's method on many small problems at once, from function values alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from refprior.numerics.arrays import Floats, Integers

Objective: TypeAlias = Callable[[Integers, Floats], Floats]
"""Given problems [k] and points [k, point, coordinate], the values [k, point]; +inf where undefined."""

_STEP = 0.05
_TRIAL_LENGTHS = np.array([1 / 16, 1 / 4, 1.0, 2.5])
_MOST_ITERATIONS = 80


@dataclass(frozen=True)
class Minima:
    """The lowest point found for each problem.

    Attributes
    ----------
    factors
        Matrices F with F Fᵀ the inverse Hessian, made positive definite.
    converged
        Whether the remaining descent is below the tolerance.
    """

    points: Floats
    values: Floats
    factors: Floats
    converged: np.ndarray[tuple[int, ...], np.dtype[np.bool_]]

    def only(self, problems: list[int]) -> "Minima":
        """The minima of some of the problems."""
        return Minima(*(column[problems] for column in vars(self).values()))

    def joined(self, other: "Minima") -> "Minima":
        """These minima followed by the other's."""
        return Minima(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def minimise(objective: Objective, starts: Floats, scales: Floats, tolerance: float = 1e-4) -> Minima:
    """Minimise functions that change by about one over ``scales``, or over less."""
    count, size = starts.shape
    points, values = starts.copy(), np.full(count, np.inf)
    steps = np.tile(_STEP * scales, (count, 1))
    factors = np.tile(np.diag(scales), (count, 1, 1))
    radius, converged = np.full(count, 4.0), np.zeros(count, bool)
    active = np.arange(count)
    for _ in range(_MOST_ITERATIONS):
        values[active], gradient, hessian = derivatives(objective, active, points[active], steps[active])
        usable = np.isfinite(hessian).all(axis=(1, 2))
        active, gradient, hessian = active[usable], gradient[usable], hessian[usable]
        curvatures, directions = np.linalg.eigh(hessian * np.outer(scales, scales))
        factors[active] = scales[:, None] * directions / np.sqrt(np.maximum(abs(curvatures), 0.01))[:, None]
        whitened = np.einsum("kij,ki->kj", factors[active], gradient)
        widths = np.maximum(abs(hessian[:, range(size), range(size)]), scales**-2.0) ** -0.5
        fine = (steps[active] < 4 * _STEP * widths).all(axis=1)
        steps[active] = _STEP * widths
        done = fine & ((whitened**2).sum(axis=1) < 2 * tolerance * (1 + 1e-7 * abs(values[active])))
        converged[active[done]] = True
        active, whitened = active[~done], whitened[~done]
        if not active.size:
            break
        move = -np.einsum("kij,kj->ki", factors[active], whitened)
        length = np.maximum(np.linalg.norm(move / scales, axis=1), 1e-300)
        move *= np.minimum(1, radius[active] / length)[:, None]
        trials = points[active, None] + _TRIAL_LENGTHS[:, None] * move[:, None]
        outcomes = objective(active, trials)
        best = outcomes.argmin(axis=1)
        better = outcomes.min(axis=1) < values[active]
        points[active[better]] = trials[better, best[better]]
        values[active[better]] = outcomes[better, best[better]]
        radius[active] = np.where(better, 2 * radius[active], np.minimum(length, radius[active]) / 64)
        active = active[radius[active] > 1e-9]
        if not active.size:
            break
    return Minima(points, values, factors, converged)


def derivatives(
    objective: Objective, problems: Integers, points: Floats, steps: Floats
) -> tuple[Floats, Floats, Floats]:
    """The value, gradient and Hessian at one point for each problem, by central differences."""
    size = points.shape[1]
    axes, (rows, columns) = np.eye(size), np.triu_indices(size, 1)
    forward = np.concatenate([axes, axes[rows] + axes[columns]])
    offsets = np.concatenate([np.zeros((1, size)), forward, -forward])
    values = objective(problems, points[:, None] + offsets * steps[:, None])
    ahead, behind = np.split(values[:, 1:], 2, axis=1)
    hessian = np.empty((len(points), size, size))
    with np.errstate(invalid="ignore", over="ignore"):
        bends = ahead + behind - 2 * values[:, :1]
        hessian[:, range(size), range(size)] = bends[:, :size]
        mixed = (bends[:, size:] - bends[:, rows] - bends[:, columns]) / 2
        hessian[:, rows, columns] = hessian[:, columns, rows] = mixed
        gradient = (ahead - behind)[:, :size] / (2 * steps)
        return values[:, 0], gradient, hessian / (steps[:, :, None] * steps[:, None, :])
