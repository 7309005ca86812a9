"""Nuisances with several modes give the same answers in custom and unbinned models as in templates."""

import math

import numpy as np
import pytest
from sampled.same_side import SameSide
from sampled.same_side_forms import as_custom, as_unbinned, brc, counted
from scipy import special, stats

import refprior as rp
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.numerics.normal import z_value

EIGHT = {"seed": 3, "nuisances": 3, "events": 1e6, "excess": 3}
SUMMITS = {"seed": 32, "nuisances": 2, "events": 5e3, "background": 4900, "excess": 7, "effect": 0.26}


def assert_agrees(sampled, exact, largest_error):
    assert abs(sampled - exact) < 4 * sampled.error < 4 * largest_error


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        (as_unbinned, EIGHT),
        (as_unbinned, SUMMITS),
        (as_unbinned, {"seed": 12, "nuisances": 6, "events": 2e5}),
        (as_custom, EIGHT),
    ],
)
def test_limit_and_bayes_factor(form, settings):
    case = SameSide(**settings)
    model, data = form(case)
    limit = rp.posterior(model, data).upper_limit()
    assert_agrees(limit, case.quantile(0.95), 0.0051 * limit)
    with_signal, without = case.likelihood([1.0, 0.0])
    assert_agrees(rp.bayes_factor(model, data, signal=1.0).log_value, math.log(with_signal / without), 0.03)


def test_modes_that_only_two_nuisances_together_reach():
    """One control region measures a × b and another a − b, so (a, b) has a twin at (−b, −a)."""
    scales = [
        lambda a, b: np.exp(0.25 * a + 0.1 * b),
        lambda a, b: np.exp(0.1 * a * b),
        lambda a, b: np.exp(0.1 * (a - b)),
    ]
    sizes, counts = [20, 1e5, 1e5], [33, 108_300, 102_000]
    a, b = np.meshgrid(*2 * [np.linspace(-1.5, 1.5, 301)])
    means = [size * scale(a, b) for size, scale in zip(sizes, scales, strict=True)]
    weights = special.softmax(sum(map(stats.poisson.logpmf, counts[1:], means[1:])) - (a * a + b * b) / 2)
    with_signal, without = ((weights * stats.poisson.pmf(counts[0], means[0] + s)).sum() for s in (10, 0))

    def expected(theta, a, b):
        return [s * theta + n * f(a, b) for s, n, f in zip((10, 0, 0), sizes, scales, strict=True)]

    custom = rp.CustomModel(
        lambda n, theta, a, b: -sum(map(special.kl_div, n, expected(theta, a, b))),
        lambda theta, rng, a, b: rng.poisson(expected(theta, a, b)),
        null=0,
        nuisances=dict.fromkeys("ab", stats.norm()),
        information=lambda theta, a, b: 1 / expected(theta, a, b)[0],
    )
    parts = {f"part {k}": counted(10 * (k == 0), sizes[k], scales[k], "ab") for k in range(3)}
    binned = {name: [count] for name, count in zip(parts, counts, strict=True)}
    for model, data in (custom, counts), (rp.JointModel(parts), binned):
        factor = rp.bayes_factor(model, data, signal=1.0)
        assert_agrees(factor.log_value, math.log(with_signal / without), 0.02)


@pytest.mark.parametrize("form", [as_unbinned, as_custom])
def test_null_nuisances_share_the_modes(form):
    case = SameSide(seed=3, nuisances=3, events=1e5, effect=1e-6)
    model, data = form(case)
    draws = engine_for(model).null_nuisances(model.validate(data), 500, np.random.default_rng(0))
    for j, column in enumerate(draws.T):
        (t, weights), vertex = case.given_controls(j), -case.linear[j] / (2 * case.square[j])
        assert np.mean(column > vertex) == pytest.approx(weights[t > vertex].sum(), abs=0.1)


def test_unbinned_loss_takes_the_lowest_minimum():
    case = SameSide(**EIGHT)
    assert rp.search(*as_unbinned(case)).significance.brc == pytest.approx(brc(case), rel=0.005)


def test_custom_loss_takes_the_lowest_minimum():
    case = SameSide(seed=0, nuisances=1, events=1e6, excess=3)
    assert_agrees(rp.search(*as_custom(case)).significance.brc, brc(case), 0.015)


@pytest.mark.parametrize("form", [as_unbinned, as_custom])
def test_z_pp_counts_both_roots_of_a_control_region(form):
    case = SameSide(seed=3, nuisances=1, events=1e4, excess=3)
    model, data = form(case)
    tail = engine_for(model).null_test(model.validate(data)).tail(Sampling())
    z, (exact, error) = z_value(tail.log_p), case.z_pp(400)
    assert tail.root == pytest.approx(case.root, abs=0.01)
    assert_agrees(rp.Estimate(z, math.hypot(z.error, error)), exact, 0.08)
