"""Newton's method on many small problems at once.

Each step is −H⁻¹g, cut to a trust radius and to any bounds, and followed by a search along its line
(Nocedal and Wright, Numerical Optimization, chapters 3, 4 and 16.7).
g and H come from central differences, unless the caller has them. A caller's H may be an approximation, such
as Gauss–Newton's; where that converges slowly, damped BFGS updates take over (their procedure 18.2).
In a thin, curved valley they would learn only that it bends. There a caller may instead bring each step back
to the floor, by a second-order correction (their section 15.6).
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from refprior.numerics.arrays import Floats, Integers

Objective: TypeAlias = Callable[[Integers, Floats], Floats]
"""Given problems [k] and points [k, point, coordinate], the values [k, point]; +inf where undefined."""
Expansion: TypeAlias = Callable[[Integers, Floats, Floats], tuple[Floats, Floats, Floats]]
"""Given problems, a point for each and steps that suit differences there: values, gradients and Hessians."""
Hopeless: TypeAlias = Callable[[Integers, Floats, Floats], NDArray[np.bool_]]
"""Given problems, their points, and the values that Newton's step may bring at best: which to give up."""
Correction: TypeAlias = Callable[[Integers, Floats], Floats]
"""Given problems and steps' ends [k, point, coordinate] from their last expansion: ends that are no worse."""

# Differences are taken over this share of a minimum's width, which leaves errors near a part in a thousand.
_STEP = 0.05
_LENGTHS = np.array([1 / 16, 1 / 4, 1.0, 2.5])
# A full step that brings its predicted gain to within this share is near the lowest point of its line.
_AS_PREDICTED = 0.3
# A good approximate Hessian converges in fewer steps than this.
_STEPS_BEFORE_BFGS = 6
# A coordinate lies along a thin valley if freeing the others multiplies its variance by more than this.
_THIN = 1000.0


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


def minimise(
    objective: Objective,
    starts: Floats,
    scales: Floats,
    tolerance: float = 1e-4,
    *,
    relative: float = 1e-11,
    expansion: Expansion | None = None,
    widths: Floats | None = None,
    bounds: Floats | None = None,
    hopeless: Hopeless | None = None,
    correction: Correction | None = None,
    steps: int = 80,
) -> Minima:
    """Minimise functions that change by about one over ``scales``, or over less.

    Parameters
    ----------
    tolerance, relative
        A problem has converged once its predicted gain is below ``tolerance + relative * abs(value)``.
    expansion
        Its Hessians must be positive definite.
    widths
        A first guess of the minima's widths, if they are far below the scales.
    bounds
        By [low or high, coordinate]. Central differences would cross them, so they need an ``expansion``.
    steps
        The most that any problem takes.
    """
    count, size = starts.shape
    low, high = np.full((2, size), [[-np.inf], [np.inf]]) if bounds is None else bounds
    points, values = starts.clip(low, high), np.full(count, np.inf)
    factors, converged = np.tile(np.diag(scales), (count, 1, 1)), np.zeros(count, bool)
    differences = np.tile(_STEP * (scales if widths is None else widths), (count, 1))
    radii, active, updates = np.full(count, 4.0), np.arange(count), _Updates(count, size)
    expand, thin = expansion or partial(derivatives, objective), np.zeros(count, bool)
    for step in range(steps + 1):
        values[active], gradients, hessians = expand(active, points[active], differences[active])
        usable = np.isfinite(hessians).all(axis=(1, 2)) & np.isfinite(gradients).all(axis=1)
        usable &= np.isfinite(values[active])
        active, gradients, hessians = active[usable], gradients[usable], hessians[usable]
        suitable = _STEP * np.maximum(abs(hessians.diagonal(0, 1, 2)), scales**-2.0) ** -0.5
        resolved, differences[active] = (differences[active] < 4 * suitable).all(axis=1), suitable
        if expansion is not None and step >= _STEPS_BEFORE_BFGS - 1:
            if correction is not None:
                variances = np.square(_inverse_roots(hessians, scales, positive=True)).sum(axis=2)
                thin[active] = (variances * hessians.diagonal(0, 1, 2)).max(axis=1, initial=0) > _THIN
            updated = updates.apply(active, points[active], gradients, hessians)
            hessians = np.where(thin[active, None, None], hessians, updated)
        if bounds is not None:
            moving = points[active] != np.where(gradients > 0, low, high)
            gradients = gradients * moving
            hessians = hessians * ((moving[:, :, None] & moving[:, None]) | np.eye(size, dtype=bool))
        factors[active] = roots = _inverse_roots(hessians, scales, positive=expansion is not None)
        whitened = np.einsum("kij,ki->kj", roots, gradients)
        gains = np.square(whitened).sum(axis=1) / 2
        converged[active] = resolved & (gains < tolerance + relative * abs(values[active]))
        going = ~converged[active] & (step < steps)
        if hopeless is not None:
            # Away from a quadratic's reach, a descent can bring several times the predicted gain.
            going &= ~hopeless(active, points[active], values[active] - 8 * gains)
        if not (active := active[going]).size:
            break
        moves = -np.einsum("kij,kj->ki", roots[going], whitened[going])
        lengths = np.maximum(np.linalg.norm(moves / scales, axis=1), 1e-300)
        shares = np.minimum(1, radii[active] / lengths)
        line = _Line(objective, active, points[active], moves * shares[:, None], low, high, thin, correction)
        if expansion is None:  # The differences cost far more than any search.
            ends, outcomes = line.lowest(np.arange(len(active)))
        else:
            ends, outcomes = line.full_step_or_lowest(values[active], gains[going] * shares * (2 - shares))
        better = outcomes < values[active]
        points[active[better]], values[active[better]] = ends[better], outcomes[better]
        radii[active] = np.where(better, 2 * radii[active], np.minimum(lengths, radii[active]) / 64)
        if not (active := active[radii[active] > 1e-9]).size:
            break
    return Minima(points, values, factors, converged)


def _inverse_roots(hessians: Floats, scales: Floats, positive: bool) -> Floats:
    """Matrices F with F Fᵀ the inverse Hessian, whose eigenvalues are first made positive if need be."""
    if positive:
        with suppress(np.linalg.LinAlgError):  # Rounding can spoil a matrix that is nearly singular.
            return np.linalg.inv(np.linalg.cholesky(hessians * (1 + 1e-11 * np.eye(len(scales))))).mT
    curvatures, directions = np.linalg.eigh(hessians * np.outer(scales, scales))
    return np.asarray(scales[:, None] * directions / np.sqrt(np.maximum(abs(curvatures), 0.01))[:, None])


@dataclass(frozen=True)
class _Line:
    """For each problem, the points ``start + length * move``, projected on the bounds."""

    objective: Objective
    problems: Integers
    starts: Floats
    moves: Floats
    low: Floats
    high: Floats
    thin: NDArray[np.bool_]
    correction: Correction | None

    def lowest(self, rows: Integers) -> tuple[Floats, Floats]:
        """For some of the problems, the best of a few points and its value."""
        starts, moves = self.starts[rows], self.moves[rows]
        with np.errstate(divide="ignore", invalid="ignore"):
            room = (np.where(moves > 0, self.high, self.low) - starts) / moves
        # Shorter steps alone would approach a bound for ever, so the last trial ends on the nearest.
        lengths = np.tile(_LENGTHS, (len(rows), 1))
        lengths[:, -1] = np.min(room * (1 + 1e-12), axis=1, where=room > 0, initial=_LENGTHS[-1])
        trials = (starts[:, None] + lengths[..., None] * moves[:, None]).clip(self.low, self.high)
        if self.correction and (thin := self.thin[self.problems[rows]]).any():
            trials[thin] = self.correction(self.problems[rows][thin], trials[thin]).clip(self.low, self.high)
        outcomes = self.objective(self.problems[rows], trials)
        return trials[np.arange(len(rows)), outcomes.argmin(axis=1)], outcomes.min(axis=1)

    def full_step_or_lowest(self, values: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        """The same for all, but without a search where the full step brings the gain that was predicted."""
        ends = (self.starts + self.moves).clip(self.low, self.high)
        outcomes = self.objective(self.problems, ends[:, None])[:, 0]
        if (poor := np.flatnonzero(~(abs(values - outcomes - predicted) < _AS_PREDICTED * predicted))).size:
            ends[poor], outcomes[poor] = self.lowest(poor)
        return ends, outcomes


class _Updates:
    """BFGS updates of each problem's Hessian. Powell's damping keeps them positive definite."""

    def __init__(self, count: int, size: int) -> None:
        self._points, self._gradients = np.full((2, count, size), np.nan)
        self._hessians = np.empty((count, size, size))

    def apply(self, problems: Integers, points: Floats, gradients: Floats, given: Floats) -> Floats:
        """The updated Hessians; the ``given`` ones at first, and after a step that failed."""
        old, moves = self._hessians[problems], points - self._points[problems]
        changes = gradients - self._gradients[problems]
        with np.errstate(all="ignore"):
            predicted = (old @ moves[..., None])[..., 0]
            expected, found = ((moves * each).sum(axis=1, keepdims=True) for each in (predicted, changes))
            share = 0.8 * expected / np.maximum(expected - found, 0.8 * expected)
            changes = share * changes + (1 - share) * predicted
            added = changes[:, :, None] * (changes / (moves * changes).sum(axis=1, keepdims=True))[:, None]
            new = old + added - predicted[:, :, None] * (predicted / expected)[:, None]
        new = np.where(np.isfinite(new).all(axis=(1, 2), keepdims=True), new, given)
        self._points[problems], self._gradients[problems], self._hessians[problems] = points, gradients, new
        return new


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
