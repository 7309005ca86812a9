"""Steep spectra: Gauss rules in place of many events, and proposals that follow curved ridges."""

import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import refprior as rp
from refprior.engines.unbinned import likelihood
from refprior.numerics.bent_normal import BentNormal
from refprior.numerics.boxed_normal import BoxedNormal
from refprior.numerics.discrete_gauss import gauss_rules


def test_gauss_rules_keep_the_sums_of_polynomials_in_each_panel():
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.random(500) ** 3, [1.2, 1.2, 1.7], 2 + rng.random(300).round(2)])
    weights = rng.random(len(points)) + 0.1
    nodes, shares = gauss_rules(points, weights, np.array([0, 1, 2.0]), 5)
    assert len(nodes) == 5 + 2 + 5
    assert (shares > 0).all()
    for low, high in ((0, 1), (1, 2), (2, 4)):
        for power in range(10):
            sums = [
                w @ ((x - low) ** power * (x >= low) * (x < high))
                for x, w in ((nodes, shares), (points, weights))
            ]
            assert sums[0] == pytest.approx(sums[1], rel=1e-10)


def test_a_bent_normal_has_the_density_of_its_draws():
    stations, turn = np.linspace(-5, 5, 21), np.linalg.qr(np.arange(9.0).reshape(3, 3) + np.eye(3))[0]
    centres = np.column_stack([0.1 * stations**2, np.sin(stations)]) / 4
    precisions = np.array([[[0.6, 0.02 * t], [0.02 * t, 0.5 + 0.002 * t * t]] for t in stations])
    bent = BentNormal(turn, stations, -(stations**2) / 4, centres, precisions)
    draws = bent.draw(stats.qmc.Sobol(3, rng=0).random(2**14))
    weights = np.exp(-np.square(draws).sum(axis=1) / 2 - bent.log_density(draws))
    assert weights.mean() == pytest.approx(1, abs=2e-3)
    assert (draws.T * weights) @ draws / len(draws) == pytest.approx(np.eye(3), abs=0.01)


def test_a_boxed_normal_has_the_density_of_its_draws():
    information = np.array([[0.3, 0.2, -0.1], [0.2, 0.4, 0.1], [-0.1, 0.1, 0.3]])
    boxed = BoxedNormal(np.array([0.6, 0.1, -0.4]), information / 4, np.array([True, False, True]))
    draws = boxed.draw(stats.qmc.Sobol(3, rng=0).random(2**14))
    weights = np.exp(-np.square(draws).sum(axis=1) / 2 - boxed.log_density(draws))
    assert weights.mean() == pytest.approx(1, abs=0.01)
    assert weights @ stats.norm.cdf(draws) / len(draws) == pytest.approx([0.5] * 3, abs=0.01)


def _peak_on_a_slope(size):
    shapes = rp.shapes.gaussian(stats.norm(125, 0.5), 2), rp.shapes.exponential(stats.norm(-0.03, 0.005))
    model = rp.UnbinnedModel(1.0, rp.Gamma(size, size / 10), (100, 160), *shapes)
    return model, model.simulate(3 * size**0.5, model.central_nuisances(), np.random.default_rng(1))


@pytest.mark.parametrize("order", [8, 2])
def test_nodes_give_the_limit_of_the_events_even_if_they_start_too_coarse(order, monkeypatch):
    model, events = _peak_on_a_slope(3000)
    monkeypatch.setattr(likelihood, "ORDER", order)
    assert len(likelihood.EventLikelihood(model.layout, model.events(events), True).counts) < 500
    quick = rp.posterior(model, events, tolerance=0.003, workers=1).upper_limit()
    monkeypatch.setattr(likelihood, "_LEAST_SAVING", 10**9)
    exact = rp.posterior(model, events, tolerance=0.003, workers=1).upper_limit()
    assert abs(quick - exact) < 4 * np.hypot(quick.error, exact.error)


@pytest.mark.parametrize("seed", [110, 113])
def test_a_spectrum_on_a_curved_ridge_agrees_with_a_sampler_in_its_linear_parameters(seed, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[2] / "benchmarks" / "accuracy"), *sys.path])
    from spectra import random_case

    case = random_case(seed)
    post = rp.posterior(case.model(), case.counts, case.prior, seed=seed, workers=1)
    limit = post.upper_limit()
    assert abs(limit - case.limit(2.6 * limit, 2048)) < 4 * limit.error < 0.02 * limit
    assert post.marginal.diagnostics["draws"] <= 32768
