import math

import numpy as np
import pytest
from scipy import stats
from studies.study_oracles import count_probabilities, one_bin, yield_counts

import refprior as rp
from refprior.engines.select import exact_counts_of
from refprior.studies.counts import CountDistribution
from refprior.studies.frequentist import classical_limit, cls_limit, frequentist_search
from refprior.studies.unified import feldman_cousins


@pytest.mark.parametrize(("count", "background", "ends"), [(0, 0, (0, 2.44)), (6, 3, (0.15, 8.47))])
def test_feldman_cousins_gives_the_published_intervals(count, background, ends):
    assert feldman_cousins(count, background) == pytest.approx(ends, abs=0.005)


def ranked_on_a_grid(count, background, confidence, step=0.002):
    signals, counts = np.arange(0, count + 16, step), np.arange(80)
    probability = stats.poisson.pmf(counts, signals[:, None] + background)
    ratio = probability / stats.poisson.pmf(counts, np.maximum(counts, background))
    outranking = (probability * (ratio > ratio[:, [count]] * (1 + 1e-12))).sum(axis=1)
    accepted = signals[outranking < confidence]
    return accepted[0], accepted[-1]


@pytest.mark.parametrize("confidence", [0.68, 0.95])
@pytest.mark.parametrize(("count", "background"), [(1, 0), (4, 0.3), (7, 4.2), (12, 3), (20, 9.5)])
def test_feldman_cousins_equals_the_construction_on_a_grid(count, background, confidence):
    expected = ranked_on_a_grid(count, background, confidence)
    assert feldman_cousins(count, background, confidence) == pytest.approx(expected, abs=0.0025)


def test_feldman_cousins_upper_end_is_the_largest_at_any_higher_background():
    largest = max(ranked_on_a_grid(0, b, 0.9, 0.005)[1] for b in np.arange(3, 3.7, 0.02))
    assert largest > ranked_on_a_grid(0, 3, 0.9)[1] + 0.1
    assert feldman_cousins(0, 3)[1] == pytest.approx(largest, abs=0.015)
    assert (np.diff([feldman_cousins(1, b)[1] for b in np.arange(0, 10, 0.1)]) < 1e-9).all()


def test_feldman_cousins_is_gaussian_for_many_events():
    low, high = feldman_cousins(10**8, 5)
    assert (high - low) / 2 == pytest.approx(1e4 * stats.norm.isf(0.05), rel=1e-3)


@pytest.mark.parametrize(("count", "background"), [(0, 0), (3, 1.5), (40, 20), (10**6, 10**6)])
def test_classical_limit_is_the_chi_squared_formula(count, background):
    limit = classical_limit(one_bin(background, 0, 2, 0), count, 0.9)
    assert limit == pytest.approx((stats.chi2.ppf(0.9, 2 * count + 2) / 2 - background) / 2, rel=1e-6)


def test_classical_limit_is_empty_on_a_deficit():
    assert classical_limit(one_bin(3.1, 0, 1, 0), 0) is None
    assert "empty" in repr(frequentist_search(one_bin(3.1, 0, 1, 0), 0))


@pytest.mark.parametrize(("count", "background"), [(0, 1000), (5, 3), (500, 2000)])
def test_cls_equals_the_flat_prior_limit_when_the_signal_yield_is_known(count, background):
    model = one_bin(background, 0.02 * background, 1, 0)
    assert cls_limit(model, count) == pytest.approx(
        rp.posterior(model, count, "flat").upper_limit(), rel=1e-6
    )


def test_cls_with_uncertain_yields_meets_its_definition():
    model = one_bin(3, 1, 2, 0.6)
    with_signal, without = (count_probabilities(model, s, 5).sum() for s in (cls_limit(model, 4), 0))
    assert with_signal / without == pytest.approx(0.05, rel=1e-7)


def test_the_standard_search_flips_from_a_limit_to_an_interval():
    model = one_bin(1, 0, 1, 0)
    before, after = frequentist_search(model, 9), frequentist_search(model, 10)
    assert (before.discovery, after.discovery) == (False, True)
    assert after.p_value == pytest.approx(stats.poisson.sf(9, 1), rel=1e-7)
    assert before.interval == pytest.approx((0, stats.gamma.ppf(0.95, 10) - 1))
    assert after.interval == pytest.approx((stats.gamma.ppf(0.16, 10) - 1, stats.gamma.ppf(0.84, 11) - 1))


@pytest.mark.parametrize(("mean", "sd"), [(3, 1), (1000, 2000), (3e4, 0), (1.783e6, 2.6e4), (1e9, 1e7)])
def test_count_distribution_has_the_negative_binomial_tails_and_quantiles(mean, sd):
    exact, levels = yield_counts(mean, sd), np.array([0.02, 0.5, 0.9, 1 - 1e-7])
    distribution, counts = (
        CountDistribution(exact_counts_of(one_bin(mean, sd)), np.zeros(1)),
        exact.ppf(levels),
    )
    below, above = distribution.tails(counts + 1)
    assert below[0] == pytest.approx(exact.cdf(counts), rel=1e-6)
    assert above[0] == pytest.approx(exact.sf(counts), rel=1e-6)
    assert distribution.quantiles(levels[:3])[0] == pytest.approx(counts[:3], abs=1e-8 * mean)


@pytest.mark.parametrize(
    "call",
    [
        lambda: feldman_cousins(2.5, 1),
        lambda: feldman_cousins(math.nan, 1),
        lambda: feldman_cousins(2, -1),
        lambda: cls_limit(one_bin(), 2.5),
        lambda: cls_limit(rp.CountingModel([1, 1], 1), [1, 1]),
        lambda: frequentist_search(one_bin(), 3, limit_confidence=95),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(rp.InputError):
        call()
