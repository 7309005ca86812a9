"""Trajectories that follow a thin, curved ridge: Hamiltonian Monte Carlo by manifold lifting.

A few functions r(x), each in units of its own error, are measured so well that the density lies close to a
level set of r. Straight steps then can't be longer than the ridge is wide. The graph {(x, η): η = r(x)} has
no narrow direction, and on it the density is p(x) / √det(1 + J Jᵀ), with J the Jacobian of r (Au, Graham and
Thiery, J. R. Stat. Soc. B 85, 757). RATTLE (Andersen, J. Comput. Phys. 52, 24) moves on the graph, in steps
that don't shrink as the ridge narrows. A step counts only if it can be retraced (Zappa, Holmes-Cerfon and
Goodman, Commun. Pure Appl. Math. 71, 2609), so the density is left invariant however the projection behaves.

``measure(arguments, indices, position, extras, values, gradient, jacobian)`` is a kernel that returns the
log density, as in `refprior.numerics.hmc`, and fills the values of the functions with these indices. Unless
``gradient`` is empty it fills that and their Jacobian too.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.compiled import kernel
from refprior.numerics.whitening import Frame, copy, dot, place, whiten_gradient

Measure: TypeAlias = Callable[[Any, Integers, Floats, Floats, Floats, Floats, Floats], float]

# A point is on the graph within this many errors of r, and Broyden's method needs about five iterations.
_ON_GRAPH, _MOST_ITERATIONS = 1e-4, 16
# Two solutions of the projection that are this close are the same one.
_RETRACED = 1e-2
_MOST_STEPS = 40


class Ridge(NamedTuple):
    """The precisely measured functions.

    Attributes
    ----------
    indices, errors
        Which they are, and how well each is measured.
    frame
        It whitens the density as that would be without them.
    step
        The step size.
    """

    indices: Integers
    errors: Floats
    frame: Frame
    step: float = 0.5


class Workspace(NamedTuple):
    """Working memory. The first six are vectors (whitened x, η) of the lifted space.

    Attributes
    ----------
    normals, triangle
        The Jacobian of r(x) − η is ``triangle @ normals``, and the rows of ``normals`` are orthonormal.
    inverse, broyden
        The inverse Jacobian of the projection, and two vectors for its update.
    """

    point: Floats
    previous: Floats
    retraced: Floats
    momentum: Floats
    force: Floats
    spare: Floats
    position: Floats
    gradient: Floats
    values: Floats
    jacobian: Floats
    normals: Floats
    triangle: Floats
    inverse: Floats
    broyden: Floats
    extras: Floats


def workspace_for(ridge: Ridge, extras: int) -> Workspace:
    """Memory for the trajectories of one thread."""
    size, count = ridge.frame.centre.size, ridge.indices.size
    shapes = [count, (count, size), (count, size + count), (count, count), (count, count), (2, count), extras]
    return Workspace(*(np.zeros(shape) for shape in [size + count] * 6 + [size] * 2 + shapes))


def ridge_variates(ridge: Ridge, chains: int, length: int, rng: np.random.Generator) -> Floats:
    """By [iteration, chain]: a standard normal for each lifted coordinate, then three uniforms."""
    normals = rng.standard_normal((length, chains, ridge.frame.centre.size + ridge.indices.size))
    return np.concatenate((normals, rng.random((length, chains, 3))), axis=2)


@kernel(inline=True)
def follow_ridge(
    measure: Measure,
    arguments: Any,
    ridge: Ridge,
    variates: Floats,
    moving: Floats,
    work: Workspace,
    start: Floats,
) -> tuple[float, int]:
    """Run one trajectory from a position, and move that to its end if it is accepted.

    Coordinates in which ``moving`` is zero stay as they are. The determinant would need second derivatives
    to give a force, so it enters the acceptance alone.

    Returns
    -------
    The acceptance probability of the integration alone, and the cost in gradients.
    """
    size, count = start.size, ridge.indices.size
    frame = Frame(start, ridge.frame.scale, ridge.frame.basis, ridge.frame.shrink)
    point, momentum = work.point, work.momentum
    steps = min(math.ceil(math.pi / 2 * (0.7 + variates[-3]) / ridge.step), _MOST_STEPS)
    # Shorter steps now and then get round the sharpest bends.
    step = ridge.step * 0.2 ** (variates[-2] ** 4)
    for j in range(point.size):
        point[j], momentum[j] = 0.0, variates[j] * (moving[j] if j < size else 1.0)
    copy(start, work.position)
    passes, energy, first_log_volume, log_volume = 0, 0.0, 0.0, 0.0
    for index in range(steps + 1):
        value = measure(
            arguments, ridge.indices, work.position, work.extras, work.values, work.gradient, work.jacobian
        )
        log_volume = _linearise(ridge, work.gradient, moving, work)
        passes += 2 + count
        if not abs(value + log_volume) < np.inf:
            return 0.0, passes // 2
        _make_tangent(work.normals, momentum)
        if index == 0:
            for i in range(count):
                point[size + i] = work.values[i] / ridge.errors[i]
            energy, first_log_volume = 0.5 * dot(momentum, momentum) - value, log_volume
        else:
            passes += _drift(measure, arguments, ridge, frame, -step, work.retraced, work.spare[:size], work)
            if not _distance(work.retraced, work.previous) < _RETRACED:
                return 0.0, passes // 2
        _subtract(-step * (1.0 if 0 < index < steps else 0.5), work.force, momentum)
        _make_tangent(work.normals, momentum)
        if index < steps:
            copy(point, work.previous)
            passes += _drift(measure, arguments, ridge, frame, step, point, work.position, work)
            if math.isnan(point[0]):
                return 0.0, passes // 2
            for j in range(point.size):
                momentum[j] = (point[j] - work.previous[j]) / step
    change = energy + value - 0.5 * dot(momentum, momentum)
    if change + first_log_volume - log_volume > math.log(variates[-1]):
        copy(work.position, start)
    return math.exp(min(change, 0.0)), passes // 2


@kernel(inline=True)
def _drift(
    measure: Measure,
    arguments: Any,
    ridge: Ridge,
    frame: Frame,
    time: float,
    point: Floats,
    position: Floats,
    work: Workspace,
) -> int:
    """Go from ``work.point`` along the momentum, then along the normals to the graph.

    Fills the point, with NaN if none is found, and its position. Returns the evaluations.
    """
    copy(work.point, point)
    _subtract(-time, work.momentum, point)
    for iteration in range(_MOST_ITERATIONS):
        place(frame, point[: position.size], position)
        value = measure(
            arguments, ridge.indices, position, work.extras, work.values, point[:0], work.jacobian
        )
        if not value > -np.inf:
            break
        if _project(ridge.errors, iteration, point, work):
            return iteration + 1
    point[0] = np.nan
    return iteration + 1


@kernel(allocates=False)
def _linearise(ridge: Ridge, gradient: Floats, moving: Floats, work: Workspace) -> float:
    """Fill the force, and the normals by Gram and Schmidt's method. Returns ln √det(1 + J Jᵀ)."""
    size, log_volume = gradient.size, 0.0
    whiten_gradient(ridge.frame, gradient, work.spare[:size], work.force[:size])
    for j in range(size):
        work.force[j] *= moving[j]
    for i in range(ridge.indices.size):
        normal = work.normals[i]
        whiten_gradient(ridge.frame, work.jacobian[i], work.spare[:size], normal[:size])
        for j in range(normal.size):
            normal[j] = normal[j] / ridge.errors[i] if j < size else -1.0 * (j == size + i)
        for k in range(i):
            work.triangle[i, k] = dot(normal, work.normals[k])
            _subtract(work.triangle[i, k], work.normals[k], normal)
        work.triangle[i, i] = length = math.sqrt(dot(normal, normal))
        for j in range(normal.size):
            normal[j] /= length
        log_volume += math.log(length)
    return log_volume


@kernel(allocates=False)
def _project(errors: Floats, iteration: int, point: Floats, work: Workspace) -> bool:
    """Whether a point is on the graph. If not, it takes a step of Broyden's method along the normals."""
    count, inverse = errors.size, work.inverse
    misses, last, stride = work.values, work.broyden[0], work.broyden[1]
    arrived = True
    for i in range(count):
        misses[i] = misses[i] / errors[i] - point[point.size - count + i]
        arrived &= abs(misses[i]) < _ON_GRAPH
        misses[i] = (misses[i] - dot(work.triangle[i, :i], misses[:i])) / work.triangle[i, i]
    if arrived:
        return True
    if iteration == 0:
        for i in range(count):
            for k in range(count):
                inverse[i, k] = 1.0 * (i == k)
    else:
        # The update of least change to the inverse that explains the last step's effect, ``last``.
        _subtract(1.0, misses, last)
        for i in range(count):
            _subtract((dot(inverse[i], last) - stride[i]) / dot(last, last), last, inverse[i])
    for i in range(count):
        last[i], stride[i] = misses[i], dot(inverse[i], misses)
        _subtract(stride[i], work.normals[i], point)
    return False


@kernel(allocates=False)
def _make_tangent(normals: Floats, vector: Floats) -> None:
    for i in range(len(normals)):
        _subtract(dot(normals[i], vector), normals[i], vector)


@kernel(allocates=False)
def _subtract(multiple: float, vector: Floats, target: Floats) -> None:
    for j in range(vector.size):
        target[j] -= multiple * vector[j]


@kernel(allocates=False)
def _distance(first: Floats, second: Floats) -> float:
    total = 0.0
    for j in range(first.size):
        total += (first[j] - second[j]) ** 2
    return math.sqrt(total)
