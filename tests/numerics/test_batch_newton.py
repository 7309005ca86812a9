"""The batched optimiser, on problems whose minima are known."""

import numpy as np
import pytest
from scipy import optimize

from refprior.numerics.batch_newton import minimise

SHIFTS = np.array([-1.5, 0.3, 2.0])


def valley(problems, points):
    """Rosenbrock's function, whose minimum is at (shift, shift²)."""
    x, y = np.moveaxis(points, -1, 0)
    return (x - SHIFTS[problems, None]) ** 2 + 100 * (y - x**2) ** 2


def with_a_poor_hessian(problems, points, _):
    x, y = points.T
    gradients = np.column_stack([2 * (x - SHIFTS[problems]) - 400 * x * (y - x**2), 200 * (y - x**2)])
    return valley(problems, points[:, None])[:, 0], gradients, np.tile(50 * np.eye(2), (len(x), 1, 1))


@pytest.mark.parametrize("expansion", [None, with_a_poor_hessian])
def test_each_problem_reaches_its_own_minimum(expansion):
    found = minimise(valley, np.zeros((3, 2)), np.ones(2), 1e-6, expansion=expansion)
    assert found.converged.all()
    np.testing.assert_allclose(found.points, np.column_stack([SHIFTS, SHIFTS**2]), atol=0.02)


def test_bounded_least_squares():
    rng = np.random.default_rng(0)
    matrices, targets = rng.normal(1, 1, (40, 6, 4)), rng.normal(1, 2, (40, 6))

    def residuals(problems, points):
        return points @ matrices[problems].mT - targets[problems, None]

    def values(problems, points):
        return np.square(residuals(problems, points)).sum(axis=-1) / 2

    def expansion(problems, points, _):
        own, rows = matrices[problems], points[:, None]
        return values(problems, rows)[:, 0], (residuals(problems, rows) @ own)[:, 0], own.mT @ own

    bounds = np.array([[0.0] * 4, [0.8] * 4])
    found = minimise(values, np.full((40, 4), 0.4), np.ones(4), 1e-9, expansion=expansion, bounds=bounds)
    exact = [optimize.lsq_linear(*pair, bounds, "bvls").cost for pair in zip(matrices, targets, strict=True)]
    np.testing.assert_allclose(found.values, exact, atol=1e-7)
