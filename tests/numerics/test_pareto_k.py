"""The Pareto k̂ of importance weights, against tails whose shape is known."""

import math

import numpy as np
import pytest

from refprior.numerics.diagnostics import pareto_k


@pytest.mark.parametrize("shape", [-0.5, 0.2, 0.5, 0.9, 3.0])
def test_the_shape_of_a_pareto_tail_is_found(shape):
    uniform = np.random.default_rng(1).random(200_000)
    weights = (uniform**-shape - 1) / shape
    error = (1 + shape) / math.sqrt(3 * math.sqrt(len(weights)))
    assert pareto_k(np.log(weights) + 900) == pytest.approx(shape, abs=4 * error)


def test_weights_without_a_tail_to_fit():
    assert pareto_k(np.zeros(1000)) == -math.inf
    assert pareto_k(np.arange(10.0)) == math.inf
    assert pareto_k(np.full(1000, -math.inf)) == math.inf
    assert pareto_k(np.r_[np.full(997, -math.inf), 0, 1, 2]) == math.inf
    assert pareto_k(np.random.default_rng(2).normal(0, 500, 1000)) > 1
