"""Counting models written as templates, judged by the exact engine and by their own quoted errors."""

import math

import numpy as np
import pytest
from profile_ratio import binomial_z
from scipy import stats

import refprior as rp

BINS = ([1.0, 2.0, 0.5], [0.2, 0.3, 0.1]), ([3.0, 8.0, 1.0], [0.6, 1.0, 0.4])


def assert_agrees(sampled, exact, largest_error):
    assert sampled.error <= largest_error
    assert abs(sampled - exact) <= 4 * math.hypot(sampled.error, getattr(exact, "error", 0.0))


@pytest.mark.parametrize(
    ("observed", "signal", "background", "prior", "limit"),
    [
        (10, (1, 0.2), (1, 0.2), "method1", 17.3461),
        (28, (0.005, 0), (28, 5), "method1", 2965.98),
        (10, (1, 0), (1, 0), "flat", 15.9622),
        (40_000, (1, 0), (40_000, 1000), "method1", 1973.66),
        (1100, (1, 0.1), (1000, 30), "method2", 180.321),
        (1_791_624, (1, 0), (1_783_000, 26_000), "method1", 56691.5),
        (0, (1, 0.1), (30, 3), "method1", 2.98175),
        (3, (1, 0), (0, 0), "method1", 7.03357),
    ],
)
def test_hard_limits(twins, observed, signal, background, prior, limit):
    sampled = rp.posterior(twins(signal, background)[1], observed, prior).upper_limit()
    assert_agrees(sampled, rp.Estimate(limit, 3e-6 * limit), 0.005 * sampled)


def test_a_very_heavy_tail_is_followed_or_refused(twins):
    model = twins((1, 1.5), (1, 2))[1]
    assert_agrees(rp.posterior(model, 4, tolerance=0.05).upper_limit(), 1808.95, 0.06 * 1808.95)
    with pytest.raises(rp.ImproperPosteriorError, match="reference prior"):
        rp.posterior(model, 4, "flat", tolerance=0.05)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_the_strength_does_not_matter(twins, unit):
    plain, scaled = (rp.posterior(twins((u, 0.2 * u), (3, 1))[1], 6).upper_limit() for u in (1, unit))
    assert scaled * unit == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize("prior", ["method1", "method2", "flat"])
def test_intervals_of_several_bins(twins, prior):
    exact, sampled = (rp.posterior(model, [9, 17, 4], prior, tolerance=0.01) for model in twins(*BINS))
    assert_agrees(sampled.upper_limit(), exact.upper_limit(), 0.0101 * sampled.upper_limit())
    for kind in ("central", "hpd"):
        for ours, theirs in zip(sampled.interval(0.68, kind), exact.interval(0.68, kind), strict=True):
            assert_agrees(ours, theirs, 0.03 * theirs)


@pytest.mark.parametrize(
    "prior", [stats.lognorm(0.5, scale=2), stats.uniform(0, 3), stats.norm(60, 2), stats.norm(5, 1e-3)]
)
def test_a_users_prior_wherever_it_lies(twins, prior):
    exact, sampled = (rp.posterior(model, 10, prior) for model in twins((1, 0.2), (3, 1)))
    assert_agrees(sampled.upper_limit(), exact.upper_limit(), 0.005 * exact.upper_limit())


@pytest.mark.parametrize(
    ("observed", "signal", "background"),
    [(20, (1, 0.2), (1, 0.2)), (14, (1, 0.1), (2, 0.8)), (1400, (1, 0.05), (1000, 40))],
)
def test_tails_and_significances(twins, observed, signal, background):
    exact, sampled = (rp.posterior(model, observed) for model in twins(signal, background))
    for tail in (2.8e-7, 1e-9):
        for name, inverse in (("logsf", exact.isf), ("logcdf", exact.ppf)):
            assert_agrees(getattr(sampled, name)(float(inverse(tail))), math.log(tail), 0.25)
    ours, theirs = (rp.significance(model, observed) for model in twins(signal, background)[::-1])
    assert_agrees(ours.z_hpd, theirs.z_hpd, 0.05)
    assert_agrees(ours.z_pp, theirs.z_pp, 0.05)
    assert ours.brc == pytest.approx(theirs.brc, rel=0.01)


@pytest.mark.parametrize(
    ("signal", "background"), [((1, 0.6), (1, 0.2)), ((1, 0.2), (1, 0.8)), ((1, 0.2), (4, 0.8))]
)
def test_the_least_certain_rows_of_the_talks_table(twins, signal, background):
    exact, sampled = (rp.significance(model, 10) for model in twins(signal, background))
    assert sampled.brc == pytest.approx(exact.brc, rel=0.02)
    for name in ("z_brc", "z_hpd", "z_pp"):
        assert getattr(sampled, name) == pytest.approx(getattr(exact, name), abs=0.05)


def test_the_likelihood_reaches_the_null_from_a_huge_excess(twins):
    strengths = np.array([0.0, 10.0, 2000.0, 5000.0])
    exact, sampled = (
        rp.posterior(model, 15_000).resolved.marginal.log_likelihood(strengths)
        for model in twins((1, 0.02), (10_000, 150))
    )
    z = [np.sqrt(2 * (logs[-1] - logs[:-1])) for logs in (exact, sampled)]
    assert z[0][0] > 20
    np.testing.assert_allclose(z[1], z[0], atol=0.05)


def test_no_background(twins):
    result = rp.significance(twins((1, 0.1), (0, 0))[1], 3)
    assert result.z_hpd == result.z_pp == math.inf


@pytest.mark.parametrize("observed", [0, 2, 30])
def test_a_deficit_has_a_negative_significance(twins, observed):
    exact, sampled = (rp.significance(model, observed).z_pp for model in twins((1, 0), (45, 6)))
    assert sampled == exact if observed == 0 else abs(sampled - exact) < 4 * sampled.error < 0.2


@pytest.mark.parametrize("prior", ["method1", "method2"])
def test_the_marginal_prior(twins, prior):
    strengths = np.array([3.0, 0.5, 10.0, 30.0])
    (exact, _), (sampled, errors) = (
        rp.prior(model, prior, tolerance=0.01).log_density(strengths) for model in twins(*BINS)
    )
    assert errors.max() < 0.05
    difference = (sampled - sampled[0]) - (exact - exact[0])
    assert (np.abs(difference) < 4 * np.hypot(errors, errors[0])).all()


def test_a_control_region_is_its_equivalent_prior(sideband):
    model, observed = sideband(9)
    posterior = rp.posterior(model, observed)
    assert_agrees(posterior.upper_limit(), 10.9986, 0.055)
    assert "1/√k" in " ".join(posterior.notes)

    exact = rp.CountingModel(1.0, rp.Gamma(17.5 / 4, math.sqrt(17.5) / 4))
    named = model.with_control_channels("CR")
    plain, controlled = (rp.significance(form, [25, 17]).z_pp for form in (model, named))
    assert_agrees(plain, binomial_z(25, 17, 0.2), 0.05)
    assert plain == controlled
    with pytest.raises(rp.InputError, match=r"k: .* control channels"):
        rp.posterior(model, observed, "method2")
    limits = [
        rp.posterior(*pair, "method2", tolerance=0.01).upper_limit()
        for pair in ((named, observed), (exact, 9))
    ]
    assert_agrees(*limits, 0.11)


def test_quoted_errors_match_the_scatter_over_seeds(twins):
    exact, model = twins(([1.0] * 20, [0.5] * 20), ([4.0] * 20, [2.0] * 20))
    observed = np.random.default_rng(1).poisson(5, 20)
    truth = rp.posterior(exact, observed).upper_limit()
    limits = [rp.posterior(model, observed, tolerance=0.02, seed=seed).upper_limit() for seed in range(100)]
    pulls = np.array([(limit - truth) / limit.error for limit in limits])
    assert 0.7 < np.sqrt(np.mean(pulls**2)) < 1.25
