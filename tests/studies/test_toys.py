"""Toys against exact sums and closed forms, on every kind of model."""

import math

import numpy as np
import pytest
from scipy import stats
from studies.study_oracles import (
    BANDS,
    count_probabilities,
    one_bin,
    two_bin_p_value,
    weighted_quantiles,
    within,
)

import refprior as rp
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.errors import ComputationError
from refprior.numerics.estimate import Estimate
from refprior.studies.discovery import discovery_strength, expected_significance
from refprior.studies.ensembles import Toys
from refprior.studies.outcomes import Outcomes, stack
from refprior.studies.populations import population_for
from refprior.studies.quantiles import quantile_measure
from refprior.studies.rare import WeightDiagnostics, _doubt, _tail_shape, rare_probability
from refprior.studies.replication import replicate

TWO_BINS = rp.CountingModel(rp.Gamma([1.0, 2.0], [0.1, 0.3]), rp.Gamma([4.0, 2.0], [1.0, 0.4]))


def normal_mean(support=(-math.inf, math.inf)):
    return rp.CustomModel(
        logpdf=lambda x, mean: -0.5 * (x - mean) ** 2,
        sample=lambda mean, rng: rng.normal(mean),
        support=support,
        null=0.0,
    )


def split(model, parts):
    """A bin with known yields, cut into equal parts: the same measurement, but studied by toys."""
    return rp.CountingModel([model.means[0, 0] / parts] * parts, model.means[0, 1] / parts)


@pytest.mark.parametrize("ensemble", ["prior", "postfit", "fixed"])
def test_toy_bands_agree_with_the_exact_sum(ensemble):
    model = one_bin(200, 30)
    exact, toys = (rp.expected_limits(model, 240, ensemble=ensemble, toys=n) for n in (None, 300))
    assert all(map(within, toys.limits, exact.limits))
    assert toys.median.error < 0.03 * exact.median


def test_quoted_errors_match_the_scatter_over_seeds():
    model = one_bin(1000, 30)
    exact, covering = rp.expected_limits(model).median, rp.coverage(model, [90], "central", 0.68).coverage[0]
    medians = [rp.expected_limits(model, toys=40, seed=seed, workers=1).median for seed in range(30)]
    coverages = [
        rp.coverage(model, [90], "central", 0.68, toys=40, seed=seed, workers=1).coverage[0]
        for seed in range(30)
    ]
    for found, truth in ((medians, exact), (coverages, covering)):
        pulls = [(value - truth) / value.error for value in found]
        assert abs(np.mean(pulls)) < 0.6
        assert 0.5 < np.std(pulls) < 1.4


@pytest.mark.parametrize("prior", ["method1", "method2"])
def test_two_bin_bands_agree_with_the_double_sum(prior):
    weights = np.outer(*(count_probabilities(TWO_BINS, 0, size, i) for i, size in enumerate((17, 11))))
    limits = [rp.posterior(TWO_BINS, counts, prior).upper_limit() for counts in np.ndindex(weights.shape)]
    found = rp.expected_limits(TWO_BINS, prior=prior)
    assert all(map(within, found.limits, weighted_quantiles(limits, weights.ravel(), BANDS)))
    assert found.median.error <= 0.02 * found.median


@pytest.mark.parametrize("prior", ["method2", "flat"])
@pytest.mark.parametrize(
    "model",
    [
        TWO_BINS,
        rp.CountingModel([1e-6, 3e-6, 0], [0, 0.1, 5]),
        rp.CountingModel(rp.Gamma([1, 1], 1.1), rp.Gamma([0.5, 3], 1)),
        rp.CountingModel(rp.Gamma([1, 5], 0.1), {"a": rp.Gamma([3e4, 500], [300, 20]), "b": 7.0}),
    ],
)
def test_tabulated_quantiles_equal_the_posterior_s(model, prior):
    rng, measure = np.random.default_rng(0), quantile_measure(engine_for(model, prior), [0, 0.16, 0.95])
    strengths = np.repeat([0, 4 / model.means[:, 0].sum()], 4)
    datasets = [model.simulate(s, model.draw_nuisances(s, rng), rng) for s in strengths]
    values, errors = measure.together(datasets)
    expected, _ = stack([measure.each(data, Sampling()) for data in datasets])
    assert (np.abs(values - expected) <= errors + 1e-6 * expected).all()
    assert (errors <= 1e-4 * values).all()


def test_results_depend_on_the_seed_and_not_on_the_workers(monkeypatch):
    monkeypatch.setattr("refprior.numerics.spreading._FORKED", (0.0, 0.05))
    first, second, other = (
        rp.expected_limits(one_bin(500, 50), toys=30, seed=seed, workers=workers).limits
        for seed, workers in ((1, 1), (1, 3), (2, 1))
    )
    assert first == second != other


def test_toy_search_coverage_and_false_discovery_rate_agree_with_the_exact_sum():
    model = one_bin(20, 0, 1, 0)
    exact, toys = rp.coverage(model, [35], "search"), rp.coverage(split(model, 2), [35], "search", toys=60)
    assert within(toys.coverage[0], exact.coverage[0])
    assert within(toys.discovery[0], exact.discovery[0])
    assert within(toys.false_discovery_rate, exact.false_discovery_rate)
    assert toys.false_discovery_rate.error <= 0.2 * toys.false_discovery_rate


@pytest.mark.parametrize("probability", [0.5, 0.9])
def test_toy_discovery_strength_agrees_with_the_exact_sum(probability):
    model = one_bin(5, 1, 1, 0.1)
    exact, toys = (discovery_strength(model, probability=probability, toys=n).strength for n in (None, 250))
    assert within(toys, exact)
    assert toys.error < 0.05 * exact


def test_toy_expected_significance_agrees_with_the_exact_sum():
    model = one_bin(50, 5, 1, 0.1)
    exact, toys = (expected_significance(model, 60, toys=n) for n in (None, 100))
    assert within(toys.discovery_probability, exact.discovery_probability)
    assert within(toys.z_brc[2], exact.z_brc[2])
    assert within(toys.z_pp[2], exact.z_pp[2])


@pytest.mark.parametrize(
    ("background", "error", "count", "ensemble"),
    [(1, 0.2, 10, "prior"), (100, 30, 420, "prior"), (10, 2, 50, "fixed"), (10, 2, 9, "prior")],
)
def test_importance_sampling_agrees_with_the_exact_tail(background, error, count, ensemble):
    model = one_bin(background, error)
    exact, sampled = (rp.calibrate(model, count, ensemble=ensemble, toys=n) for n in (None, 240))
    assert within(sampled.p_value, exact.p_value)
    assert sampled.z.error < 0.1 or sampled.p_value.error < 0.1 * sampled.p_value
    assert within(sampled.weights.mean_weight, 1)


def test_calibration_of_two_bins_agrees_with_the_double_sum():
    exact, found = two_bin_p_value(TWO_BINS, (11, 16)), rp.calibrate(TWO_BINS, (11, 16))
    assert found.z > 5
    assert within(found.p_value, exact)


@pytest.mark.parametrize("ensemble", ["prior", "fixed"])
def test_false_excesses_unlike_the_signal_are_counted(ensemble):
    """Toys with a real signal alone give a quarter of this p-value, or none."""
    binned, edges = rp.CountingModel([1, 1], [0.1, 5]), np.arange(3.0)
    events = rp.UnbinnedModel(2, 5.1, (0, 2), (np.ones(2), edges), (np.array([0.1, 5]), edges))
    exact = two_bin_p_value(binned, (7, 12))
    assert within(rp.calibrate(binned, (7, 12), ensemble=ensemble).p_value, exact)
    assert within(rp.calibrate(events, [0.5] * 7 + [1.5] * 12, ensemble=ensemble, toys=300).p_value, exact)


def test_a_simulator_that_contradicts_the_likelihood_is_caught():
    class Shifted(rp.CountingModel):
        def simulate(self, strength, nuisances, rng):
            return super().simulate(strength + 25, nuisances, rng)

    with pytest.raises(rp.ComputationError, match="weights average"):
        rp.calibrate(Shifted(1, 100), 140, toys=600)


def test_a_two_sided_null_counts_both_tails():
    found = rp.calibrate(normal_mean(), 2.5, "flat", toys=160)
    assert within(found.p_value, 2 * stats.norm.sf(2.5))
    assert not within(found.p_value, stats.norm.sf(2.5), 2)


def test_a_custom_normal_mean_has_gaussian_bands_coverage_and_replication():
    model = normal_mean()
    bands = rp.expected_limits(model, prior="flat", toys=100).limits
    assert all(map(within, bands, stats.norm.ppf(0.95) + np.arange(-2, 3)))
    assert within(rp.coverage(model, [3], "central", 0.68, "flat", toys=100).coverage[0], 0.68)
    found = replicate(model, 1.0, [4], prior="flat", toys=60)
    assert found.high[0] - found.low[0] == pytest.approx(stats.norm.ppf(0.84), rel=1e-3)


def test_replication_equals_a_longer_exposure_when_yields_are_known():
    found, longer = replicate(one_bin(1, 0, 1, 0), 2.0, [1, 6], toys=None), one_bin(6, 0, 6, 0)
    assert found.coverage[0] == pytest.approx(rp.coverage(one_bin(1, 0, 1, 0), [2]).coverage[0])
    assert within(found.coverage[1], rp.coverage(longer, [2]).coverage[0])
    assert found.high[1] - found.low[1] < 0.5 * (found.high[0] - found.low[0])


def test_unbinned_events_with_equal_shapes_give_the_single_count_s_results():
    shape, yields = stats.uniform(0, 1), {"signal": rp.Gamma(1, 0.1), "background": rp.Gamma(40, 5)}
    events = rp.UnbinnedModel(**yields, window=(0, 1), signal_shape=shape, background_shape=shape)
    counted = rp.CountingModel(**yields)
    assert within(rp.expected_limits(events, toys=60).median, rp.expected_limits(counted).median)
    assert within(rp.calibrate(events, np.full(90, 0.5), toys=120).p_value, rp.calibrate(counted, 90).p_value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rp.expected_limits(TWO_BINS, toys=3), "toys is 3"),
        (lambda: rp.expected_limits(TWO_BINS, credibility=95), "credibility"),
        (lambda: rp.expected_limits(TWO_BINS, ensemble="asimov"), "ensemble"),
        (lambda: rp.expected_limits(TWO_BINS, ensemble="postfit"), "observed data"),
        (lambda: rp.expected_limits(TWO_BINS, [1, 2], ensemble="postfit", blind=True), "blind"),
        (lambda: rp.coverage(TWO_BINS, [-1]), "strength is -1"),
        (lambda: rp.coverage(TWO_BINS, [1], "cls"), "one bin"),
        (lambda: rp.coverage(TWO_BINS, [1], "lower"), "kind"),
        (lambda: rp.coverage(TWO_BINS, [1], nuisances={"lumi": 1}), "lumi"),
        (lambda: discovery_strength(TWO_BINS, rule="both"), "rule is"),
        (lambda: replicate(TWO_BINS, 1, [0]), "replications"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(rp.InputError, match=message):
        call()


def test_a_median_at_a_step_ends_the_run_with_an_error_that_spans_the_step():
    background = stats.gamma.ppf(0.5, 4)  # Half of all experiments see three events or fewer.
    # Eight bins have too many data sets to list.
    found = rp.expected_limits(split(one_bin(background, 0, 1, 0), 8), prior="flat")
    assert 1000 < found.toys < 20_000
    for count in (3, 4):
        assert within(
            found.median, rp.posterior(one_bin(background, 0, 1, 0), count, "flat").upper_limit(), 2.1
        )


def test_errors_of_outer_bands_hold_with_few_toys():
    rng, truth = np.random.default_rng(1), 2.0
    samples = rng.normal(size=(400, 40, 1))
    found = [Outcomes(values, 0 * values).quantile(BANDS[4]) for values in samples]
    assert np.mean([within(band, truth, 3) for band in found]) > 0.97


def test_errors_of_bands_hold_where_noisy_toys_share_their_counts():
    rng = np.random.default_rng(2)
    values = rng.choice([2.0, 3.0], (400, 1)) + rng.normal(0, 0.01, (400, 1))
    outcomes = Outcomes(values, np.full_like(values, 0.01))
    assert all(within(outcomes.quantile(level), 2.0, 2) for level in BANDS[:2])


def test_a_custom_model_whose_false_excesses_are_unlike_its_signal_is_refused():
    # The rare outcome is a large fitted strength, which the impure bin can fake alone.
    background = np.array([0.02, 6.0])
    model = rp.CustomModel(
        logpdf=lambda n, s: n[0] * np.log(s + background[0]) + n[1] * np.log(s + background[1]) - 2 * s,
        sample=lambda s, rng: rng.poisson(s + background),
        null=0.0,
    )
    engine = engine_for(model, "flat")
    toys = Toys(engine, population_for(engine), 80, Sampling(workers=1))
    with pytest.raises(ComputationError, match="unlike its signal"):
        rare_probability(toys, lambda post: post.observed.sum() >= 22, [8.0], lambda log_p: log_p.error)


@pytest.mark.parametrize(("shape", "heavy"), [(0.2, False), (1.2, True)])
def test_weights_in_steps_are_doubted_only_for_a_heavy_tail(shape, heavy):
    rng = np.random.default_rng(0)
    log_weights = np.floor(4 * rng.exponential(shape, 5000)) / 4 + rng.normal(0, 1e-4, 5000)
    weights = WeightDiagnostics("marginal", 5000, 200, 0.01, Estimate(1), _tail_shape(log_weights, 0))
    assert ("heavy tail" in str(_doubt(weights))) == heavy


def test_a_custom_count_counts_its_ties():
    model = rp.CustomModel(
        logpdf=lambda n, s: n * np.log(s + 1.0) - s, sample=lambda s, rng: rng.poisson(s + 1.0), null=0.0
    )
    found = rp.calibrate(model, 10, toys=400, workers=1)
    assert within(found.z, stats.norm.isf(stats.poisson.sf(9, 1.0)))
