"""Custom models with nuisances, against the exact engine and plain quadrature."""

import math
import pickle

import cloudpickle
import numpy as np
import pytest
from custom.problems import assert_agrees, count, grid_quantile
from scipy import special, stats

import refprior as rp
from refprior.engines.custom.fisher import log_jeffreys
from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.regularity import Regularity
from refprior.engines.custom.trials import Section, Stream
from refprior.numerics.estimate import Estimate
from refprior.numerics.jackknife import error_of


@pytest.mark.parametrize("prior", ["method1", "method2", "flat"])
@pytest.mark.parametrize(
    ("observed", "signal", "background"),
    [
        (0, (1, 0.2), (1, 0.2)),
        (10, (1, 0.2), (1, 0.2)),
        (1100, (1, 0.1), (1000, 30)),
        (1_791_624, (1, 0.2), (1_783_000, 26_000)),
    ],
)
def test_counting_model_gives_the_exact_engines_limit(prior, observed, signal, background):
    exact = rp.posterior(rp.CountingModel(rp.Gamma(*signal), rp.Gamma(*background)), observed, prior)
    assert_agrees(rp.posterior(count(signal, background), observed, prior).upper_limit(), exact.upper_limit())


def test_arrays_are_used_if_they_work_and_change_nothing():
    calls = []

    def limit(log):
        calls.append(0)

        def counted(mean):
            calls[-1] += 1
            return log(mean)

        return rp.posterior(count(log=counted), 10, "flat").upper_limit()

    assert limit(np.log) == pytest.approx(limit(math.log), rel=1e-8)
    assert 20 * calls[0] < calls[1]


def test_a_function_that_mixes_up_arrays_is_called_singly():
    model = count(log=lambda mean: np.log(np.max(mean)))
    assert_agrees(rp.posterior(model, 10, "flat").upper_limit(), 18.94196603)


def test_search_reproduces_the_talks_table():
    result = rp.search(count(information=lambda t, eff, bkg: eff**2 / (eff * t + bkg)), 10)
    found = result.significance
    assert (found.brc, found.d1, found.d2) == pytest.approx((6.12, 14.93, 6.12), rel=0.01)
    assert (found.z_brc, found.z_hpd) == pytest.approx((3.46, 4.50), abs=0.02)
    assert_agrees(found.z_pp, stats.norm.isf(stats.nbinom.sf(9, 25, 25 / 26)))
    assert not result.discovery


def test_a_proper_conditional_prior_is_normalised():
    model = rp.CustomModel(
        lambda k, t, eff: k * np.log(t * eff) + (10 - k) * np.log1p(-t * eff),
        lambda t, rng, eff: rng.binomial(10, t * eff),
        support=(0, 1),
        nuisances={"eff": stats.beta(2, 2)},
    )
    eff = (np.arange(1000) + 0.5) / 1000

    def median(normalisation):
        def log_density(angles):
            p = np.sin(angles)[:, None] ** 2 * eff
            weights = p**2.5 * (1 - p) ** 6.5 * eff / normalisation * eff * (1 - eff)
            return np.log(weights.sum(axis=1) * np.sin(2 * angles))

        return math.sin(grid_quantile(log_density, 0, math.pi / 2, 0.5, size=2001)) ** 2

    post = rp.posterior(model, 3)
    assert_agrees(post.median(), median(np.arcsin(np.sqrt(eff))))
    assert abs(post.median() - median(1.0)) > 10 * post.median().error
    assert "normalised for each value" in post.notes[0]


@pytest.mark.parametrize(
    ("sets", "power"),
    [(lambda size, eff, bkg: (0, size), 0.5), (lambda size, eff, bkg: (0, size / eff), 1.0)],
    ids=["fixed", "scale invariant"],
)
def test_compact_sets_give_both_of_the_talks_priors(sets, power):
    quantiles = stats.gamma(25, scale=0.04).ppf((np.arange(60) + 0.5) / 60)
    eff, weights = special.roots_genlaguerre(40, 24)
    eff = eff / 25

    def log_density(strengths):
        means = strengths[:, None, None] * eff[:, None] + quantiles
        return np.log((means**9.5 * np.exp(-means)).sum(axis=2) @ (weights * eff**power))

    post = rp.posterior(count(compact_sets=sets), 10)
    assert_agrees(post.upper_limit(), grid_quantile(log_density, 0, 80, size=2001))
    assert "compact sets" in post.notes[0]


def test_the_improper_posterior_of_fixed_compact_sets_is_detected():
    talks = {"signal": (0.5, math.sqrt(0.5)), "information": lambda t, eff, bkg: eff**2 / (eff * t + bkg)}
    with pytest.raises(rp.ImproperPosteriorError, match="compact sets"):
        rp.posterior(count(compact_sets=lambda size, eff, bkg: (0, size), **talks), 10, tolerance=0.03)
    exact = rp.posterior(rp.CountingModel(rp.Gamma(*talks["signal"]), rp.Gamma(1, 0.2)), 10)
    invariant = count(compact_sets=lambda size, eff, bkg: (0, size / eff), **talks)
    assert_agrees(rp.posterior(invariant, 10, tolerance=0.03).median(), exact.median(), largest=0.03)


@pytest.mark.parametrize(
    "sets", [lambda size, **_: (0, 10), lambda size, **_: (0, math.inf), lambda size: (0, size)]
)
def test_sets_that_are_not_compact_or_do_not_grow_are_refused(sets):
    with pytest.raises(rp.InputError, match="compact_sets"):
        rp.posterior(count(compact_sets=sets, information=lambda t, eff, bkg: eff**2 / (eff * t + bkg)), 10)


def test_a_prior_that_depends_on_the_strength():
    model = rp.CustomModel(
        lambda x, t, mean: -0.5 * (x - mean) ** 2,
        lambda t, rng, mean: rng.normal(mean),
        support=(-math.inf, math.inf),
        null=0,
        nuisances={"mean": lambda t: stats.norm(t, 2)},
    )
    with pytest.raises(rp.InputError, match="use prior='method2'"):
        rp.posterior(model, 5.0)
    post = rp.posterior(model, 5.0, "method2")
    assert_agrees(post.upper_limit(), stats.norm(5, math.sqrt(5)).ppf(0.95))
    assert_agrees(post.expected_loss(0.0), 0.5 + 25 / 10, largest=0.02)


def test_an_edge_that_moves_with_a_nuisance():
    model = rp.CustomModel(
        lambda x, t, scale: np.where(max(x) <= t * scale, -3 * np.log(t * scale), -np.inf),
        lambda t, rng, scale: rng.uniform(0, t * scale, 3),
        nuisances={"scale": stats.lognorm(0.2)},
    )
    scales = np.exp(0.2 * stats.norm.ppf((np.arange(4000) + 0.5) / 4000))
    post = rp.posterior(model, [1.0, 2.0, 3.0], prior=lambda t: 1 / t)
    assert_agrees(post.cdf(3.0), np.maximum(0, 1 - scales**-3.0).mean(), largest=0.03)
    with pytest.raises(rp.InputError, match="needs a regular model"):
        rp.posterior(model, [1.0, 2.0, 3.0], "method2")


def test_nuisances_of_the_background_only_posterior():
    post = rp.posterior(count(), 10, "flat")
    draws = post.engine.null_nuisances(10, 4000, np.random.default_rng(1))
    assert draws.mean(axis=0) == pytest.approx([1, 35 / 26], abs=0.015)
    assert post.model.central_nuisances() == pytest.approx([1, 1], abs=1e-3)


def test_significances_far_beyond_five_sigma():
    counting = rp.CountingModel(rp.Gamma(1, 0.2), rp.Gamma(1, 0.2))
    exact, found = rp.significance(counting, 60, loss="profile"), rp.significance(count(), 60)
    for name in ("brc", "z_brc", "z_hpd", "z_pp"):
        assert getattr(found, name) == pytest.approx(getattr(exact, name), abs=0.04)


def unknown_sign(width):
    """One measurement of theta + a, and one of a squared."""
    return rp.CustomModel(
        lambda x, t, a: -0.5 * ((x[0] - t - a) / 0.5) ** 2 - 0.5 * ((x[1] - a * a) / width) ** 2,
        lambda t, rng, a: rng.normal([t + a, a * a], [0.5, width]),
        support=(-math.inf, math.inf),
        nuisances={"a": stats.norm(0.3, 2)},
    )


@pytest.mark.parametrize(("width", "prior"), [(0.02, "method1"), (0.002, "flat")])
def test_both_signs_of_a_nuisance_are_found(width, prior):
    a = np.add.outer([-2, 2], width * np.linspace(-2, 2, 41)).ravel()
    weights = stats.norm.pdf(a * a, 4, width) * stats.norm.pdf(a, 0.3, 2)
    truth = grid_quantile(lambda t: np.log(stats.norm.pdf(t[:, None] + a, 0, 0.5) @ weights), -7, 7)
    assert_agrees(rp.posterior(unknown_sign(width), [0, 4.0], prior).upper_limit(), truth)


def test_both_signs_are_found_across_a_narrow_ridge():
    model = rp.CustomModel(
        lambda x, t, a: -0.5 * ((x[0] - t - a) / 0.03) ** 2 - abs(x[1] - a * a) / 0.02,
        lambda t, rng, a: [rng.normal(t + a, 0.03), rng.laplace(a * a, 0.02)],
        support=(-math.inf, math.inf),
        nuisances={"a": stats.norm(0.5, 2)},
    )
    a = np.add.outer([-2, 2], np.linspace(-0.06, 0.06, 301)).ravel()
    weights = np.exp(-abs(4 - a * a) / 0.02) * stats.norm.pdf(a, 0.5, 2)
    truth = grid_quantile(
        lambda t: np.log(stats.norm.pdf(t[:, None] + a, 0, 0.03) @ weights + 1e-300), -3, 3, size=6001
    )
    assert_agrees(rp.posterior(model, [0, 4.0], "flat").upper_limit(), truth)


def test_method_2_refuses_separate_peaks_of_a_nuisance():
    with pytest.raises(rp.ComputationError, match="separate peaks"):
        rp.posterior(unknown_sign(0.02), [0, 4.0], "method2")


def test_nuisances_with_errors_above_their_values():
    signal, background = (1, 1.05), (4.5, 5.5)
    exact = rp.posterior(rp.CountingModel(rp.Gamma(*signal), rp.Gamma(*background)), 3)
    assert_agrees(rp.posterior(count(signal, background), 3, tolerance=0.03).median(), exact.median(), 0.03)


def test_a_tolerance_out_of_reach_is_refused():
    with pytest.raises(rp.ComputationError, match="falls too slowly"):
        rp.posterior(count(), 4, "flat", tolerance=1e-9)


def test_a_huge_count_with_three_vague_nuisances():
    model = rp.CustomModel(
        lambda n, t, eff, b, c: n * np.log(eff * t + b + c) - eff * t - b - c,
        lambda t, rng, eff, b, c: rng.poisson(eff * t + b + c),
        nuisances={"eff": rp.Gamma(1, 0.3), "b": rp.Gamma(1e5, 1e5), "c": rp.Gamma(3e5, math.sqrt(3e10))},
    )
    exact = rp.posterior(rp.CountingModel(rp.Gamma(1, 0.3), rp.Gamma(4e5, 2e5)), 393_505, "flat")
    assert_agrees(rp.posterior(model, 393_505, "flat").upper_limit(), exact.upper_limit())


def test_method_2_follows_a_thin_curved_ridge():
    signal, background, strengths = (1, 0.2), (3e5, 8e4), [1e5, 1e6]
    exact = rp.prior(rp.CountingModel(rp.Gamma(*signal), rp.Gamma(*background)), "method2")
    section = Section(Likelihood(count(signal, background)), None)
    low, high = (log_jeffreys(section, t, 2, Stream(0), Regularity.SMOOTH) for t in strengths)
    found = Estimate((low - high)[0], error_of(low - high))
    assert_agrees(found, math.log(exact(strengths[0]) / exact(strengths[1])), largest=0.15)


def test_a_loose_offset_is_not_taken_for_separate_peaks():
    model = rp.CustomModel(
        lambda x, t, offset: -0.5 * (x - t - offset) ** 2,
        lambda t, rng, offset: rng.normal(t + offset),
        support=(-math.inf, math.inf),
        nuisances={"offset": stats.norm(0, 12)},
    )
    assert_agrees(rp.posterior(model, 5.0, "method2").upper_limit(), stats.norm(5, math.sqrt(145)).ppf(0.95))


def test_both_sides_of_a_ring_are_kept():
    model = rp.CustomModel(
        lambda x, t, a, b: -0.5 * (((x[0] - a * a - b * b) / 0.1) ** 2 + ((x[1] - t - a) / 0.5) ** 2),
        lambda t, rng, a, b: rng.normal([a * a + b * b, t + a], [0.1, 0.5]),
        support=(-math.inf, math.inf),
        nuisances={"a": stats.norm(0, 1), "b": stats.norm(0.4, 1)},
    )
    a, b = np.meshgrid(*[np.linspace(-1.5, 1.5, 301)] * 2, indexing="ij")
    weights = np.exp(-0.5 * (((1 - a * a - b * b) / 0.1) ** 2 + a * a + (b - 0.4) ** 2)).sum(axis=1)
    truth = grid_quantile(
        lambda t: np.log(stats.norm.pdf(t[:, None] + a[:, 0], 0, 0.5) @ weights), -5, 5, size=2001
    )
    assert_agrees(rp.posterior(model, [1.0, 0.0], "flat", tolerance=0.02).upper_limit(), truth, 0.05)


def test_models_and_engines_travel_and_use_leaves_a_model_unchanged():
    model = count()
    before = cloudpickle.dumps(model)
    post = rp.posterior(model, 10)
    model.central_nuisances()
    assert cloudpickle.dumps(model) == before
    engine = pickle.loads(cloudpickle.dumps(post.engine))
    assert type(post)(engine, 10).upper_limit() == post.upper_limit()
