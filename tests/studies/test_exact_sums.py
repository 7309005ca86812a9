"""One bin: each study against a plain loop over every count."""

import functools

import numpy as np
import pytest
from scipy import stats
from studies.study_oracles import BANDS, count_probabilities, one_bin, weighted_quantiles, yield_counts

import refprior as rp
from refprior.studies.calibration import calibrated_search
from refprior.studies.discovery import discovery_strength, expected_significance

MODEL = one_bin(2, 0.5, 1, 0.1)
COUNTS = 90


@functools.cache
def searches():
    return [rp.search(MODEL, n) for n in range(COUNTS)]


@pytest.mark.parametrize("prior", ["method1", "method2", "flat"])
@pytest.mark.parametrize(("background", "error"), [(0, 0), (6, 2), (1, 2)])
def test_expected_limits_are_the_quantiles_over_all_counts(background, error, prior):
    model = one_bin(background, error)
    limits = [rp.posterior(model, n, prior).upper_limit() for n in range(40)]
    expected = weighted_quantiles(limits, count_probabilities(model, 0, 40), BANDS)
    found = rp.expected_limits(model, prior=prior)
    assert found.limits == pytest.approx(expected, rel=1e-9)
    assert found.toys is None


def test_expected_limits_for_millions_of_events():
    model = one_bin(1_783_000, 26_000, 1, 0)
    expected = [rp.posterior(model, n).upper_limit() for n in yield_counts(1_783_000, 26_000).ppf(BANDS)]
    assert rp.expected_limits(model).limits == pytest.approx(expected, rel=1e-8)


def test_postfit_and_fixed_ensembles_draw_the_counts_they_state():
    model = one_bin(10, 5)
    postfit = stats.nbinom(4 + 30, 1.4 / 2.4)
    for ensemble, counts in (("postfit", postfit), ("fixed", stats.poisson(10))):
        expected = [rp.posterior(model, n).upper_limit() for n in counts.ppf(BANDS)]
        assert rp.expected_limits(model, 30, ensemble=ensemble).limits == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("kind", ["upper", "central", "hpd", "intrinsic", "search"])
def test_coverage_is_the_sum_over_covering_counts(kind):
    def covers(found, strength):
        if kind == "upper" or (kind == "search" and not found.discovery):
            return strength <= found.upper_limit
        return strength in (found.interval if kind == "search" else found.posterior.interval(0.95, kind))

    strengths = [0, 0.7, 5, 17, 24]
    found = rp.coverage(MODEL, strengths, kind)
    for strength, value in zip(strengths, found.coverage, strict=True):
        weights = count_probabilities(MODEL, strength, COUNTS)
        assert value == pytest.approx(weights @ [covers(s, strength) for s in searches()], abs=1e-9)


def test_discovery_and_false_discovery_rates():
    claims = [s.discovery for s in searches()]
    found = rp.coverage(MODEL, [20], "search")
    assert found.discovery[0] == pytest.approx(count_probabilities(MODEL, 20, COUNTS) @ claims, rel=1e-8)
    rate = count_probabilities(MODEL, 0, COUNTS) @ claims
    assert 0 < rate < 2.8e-7
    assert found.false_discovery_rate == pytest.approx(rate, rel=1e-4, abs=0)


def test_the_calibrated_rule_spends_its_false_discovery_rate():
    tails = np.cumsum(count_probabilities(MODEL, 0, COUNTS)[::-1])[::-1]
    rate = rp.coverage(MODEL, [1], "search", rule="calibrated").false_discovery_rate
    assert rate == pytest.approx(tails[tails < 2.8e-7][0], rel=1e-6)


@pytest.mark.parametrize(("kind", "credibility"), [("upper", 0.9), ("central", 0.68), ("intrinsic", 0.68)])
def test_coverage_averaged_over_a_proper_prior_is_the_credibility(kind, credibility):
    prior = stats.gamma(3, scale=1.5)
    strengths = prior.ppf((np.arange(3000) + 0.5) / 3000)
    found = rp.coverage(MODEL, strengths, kind, credibility, prior)
    assert np.mean(found.coverage) == pytest.approx(credibility, abs=3e-4)


def test_coverage_at_given_nuisances():
    found = rp.coverage(MODEL, [6], nuisances={"background[bin 1]": 0.5})
    covering = [s.upper_limit >= 6 for s in searches()]
    assert found.coverage[0] == pytest.approx(stats.poisson.pmf(np.arange(COUNTS), 6.5) @ covering, abs=1e-10)


def test_coverage_is_nominal_for_a_large_gaussian_count():
    found = rp.coverage(one_bin(1e6, 0, 1, 0), [1e4, 3e4], "central", 0.68)
    assert found.coverage == pytest.approx([0.68, 0.68], abs=1e-3)


@pytest.mark.parametrize("kind", ["classical", "cls", "feldman-cousins"])
def test_frequentist_constructions_never_undercover(kind):
    found = rp.coverage(one_bin(3, 0, 1, 0), np.linspace(0, 12, 200), kind, 0.9)
    assert 0.9 <= min(found.coverage) < 0.93
    assert found.empty[0] == pytest.approx(np.exp(-3) * (kind == "classical"), abs=1e-12)


def test_flip_flopping_undercovers():
    found = rp.coverage(
        one_bin(1, 0, 1, 0), np.linspace(0, 20, 200), "frequentist-search", 0.9, interval_credibility=0.9
    )
    assert 0.85 <= min(found.coverage) < 0.89


def test_expected_significance_and_the_strength_for_discovery():
    needed = discovery_strength(MODEL, probability=0.8).strength
    weights = count_probabilities(MODEL, needed, COUNTS)
    assert weights @ [s.discovery for s in searches()] == pytest.approx(0.8, abs=1e-7)
    found = expected_significance(MODEL, needed)
    assert found.discovery_probability == pytest.approx(0.8, abs=1e-7)
    for name in ("brc", "z_brc", "z_pp"):
        values = [getattr(s.significance, name) for s in searches()]
        assert getattr(found, name) == pytest.approx(weighted_quantiles(values, weights, BANDS), rel=1e-7)


def test_calibration_sums_the_counts_with_as_large_a_brc():
    brcs = np.array([s.significance.brc for s in searches()])
    for count in (1, 6, 25):
        expected = count_probabilities(MODEL, 0, COUNTS) @ (brcs >= brcs[count])
        assert rp.calibrate(MODEL, count).p_value == pytest.approx(expected, rel=1e-6, abs=0)


def test_the_calibrated_rule_claims_what_the_intrinsic_one_misses():
    post = rp.posterior(one_bin(), 20)
    plain, calibrated = calibrated_search(post), calibrated_search(post, rule="calibrated")
    assert (plain.discovery, calibrated.discovery) == (False, True)
    assert plain.as_dict()["z_calibrated"] == pytest.approx(8.3, abs=0.05)
    assert "intrinsic rule would not" in calibrated.verdict


def test_studies_claim_what_a_search_claims_under_a_user_s_prior():
    model, prior = one_bin(3, 1, 1, 0.1), stats.gamma(25, scale=0.2)
    claims = np.array([rp.search(model, n, prior).discovery for n in range(45)])
    found = rp.coverage(model, [5], "search", prior=prior)
    assert found.false_discovery_rate == pytest.approx(count_probabilities(model, 0, 45) @ claims, rel=1e-6)
    chance = expected_significance(model, 5, prior=prior).discovery_probability
    assert chance == pytest.approx(count_probabilities(model, 5, 45) @ claims, rel=1e-4)


def test_expected_z_brc_is_ranked_by_itself_where_it_falls_with_the_count():
    model = one_bin(20, 2, 1, 0.6)
    z = [rp.significance(model, n).z_brc for n in range(45)]
    expected = weighted_quantiles(z, count_probabilities(model, 0, 45), BANDS)
    assert expected_significance(model, 0).z_brc == pytest.approx(expected, rel=1e-7)


def test_a_long_curve_at_large_counts_equals_its_points_taken_alone():
    model, strengths = one_bin(40_000, 300), np.linspace(0, 3000, 40)
    curve, alone = (rp.coverage(model, s, "central", 0.68).coverage for s in (strengths, strengths[3::12]))
    assert curve[3::12] == pytest.approx(alone, abs=1e-8)


def test_a_limit_that_ties_with_the_strength_enters_the_coverage_s_error():
    limit = rp.posterior(MODEL, 2).upper_limit()
    (tied,) = rp.coverage(MODEL, [limit]).coverage
    assert tied.error == pytest.approx(count_probabilities(MODEL, limit, 3)[2], rel=1e-5)
