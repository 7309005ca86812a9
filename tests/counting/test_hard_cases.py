"""Inputs on which other tools crash or give a wrong number, and inputs that must be refused."""

import math
import pickle

import cloudpickle
import numpy as np
import pytest
from profile_ratio import assert_between, table_roots
from scipy import optimize, special, stats

import refprior as rp
from refprior.inference.evidence import significance_of
from refprior.inference.limits import limit_of

TALK = rp.CountingModel(rp.Gamma(1, 0.2), rp.Gamma(1, 0.2))


def test_events_without_background():
    found = rp.search(rp.CountingModel(1, 0), 3)
    evidence = found.significance
    assert evidence.brc == pytest.approx(3.5, rel=1e-6)
    assert (evidence.d1, evidence.z_hpd, evidence.z_pp) == (math.inf,) * 3


def test_a_deficit_gives_an_interval_that_is_not_empty():
    low, high = rp.search(rp.CountingModel(rp.Gamma(1, 0.1), rp.Gamma(30, 3)), 0).interval
    assert 0 < low < high


def test_a_small_loss_still_gives_an_intrinsic_interval():
    # The posterior is exponential and the loss quadratic, so the interval is centred on the mean.
    half = math.asinh(0.68 * math.e / 2)
    assert list(rp.search(rp.CountingModel(1, 1e6), 0).interval) == pytest.approx(
        [1 - half, 1 + half], abs=1e-3
    )


def test_many_bins_with_wide_backgrounds():
    rng = np.random.default_rng(1)
    background, signal = rng.gamma(1, 3, 100), rng.gamma(0.5, 0.02, 100)
    model = rp.CountingModel(
        rp.Gamma(signal, 0.3 * signal), rp.Gamma(background, background * rng.uniform(0, 1.5, 100))
    )
    post = rp.posterior(model, rng.poisson(background))
    assert post.mode() == 0
    assert post.pdf(0) == math.inf


def test_wide_priors_have_infinite_moments_and_no_flat_posterior():
    model = rp.CountingModel(rp.Gamma(1, 1.5), rp.Gamma(1, 2))
    evidence = rp.significance(model, 4)
    assert evidence.d1 == evidence.posterior.mean() == evidence.posterior.std() == math.inf
    assert math.isfinite(evidence.brc)
    with pytest.raises(rp.ImproperPosteriorError, match=r"signal_error.*reference prior"):
        rp.posterior(model, 4, "flat")


def test_a_users_prior_that_makes_the_posterior_improper():
    with pytest.raises(rp.ImproperPosteriorError):
        rp.posterior(rp.CountingModel(rp.Gamma(1, 0.5), 1), 3, lambda strength: strength**3)


def test_a_users_prior_with_an_edge_or_a_distant_spike():
    model, law = rp.CountingModel(1, 0), stats.gamma(4)
    for box in (stats.uniform(0, 5), lambda strength: 1.0 * (strength < 5)):
        assert rp.posterior(model, 3, box).upper_limit() == pytest.approx(
            law.ppf(0.95 * law.cdf(5)), rel=1e-8
        )
    assert rp.posterior(model, 3, stats.norm(40, 0.01).pdf).median() == pytest.approx(
        40 - 1e-4 * 37 / 40, abs=1e-6
    )


def test_mode_and_hpd_at_a_priors_jump_or_kink():
    model, law = rp.CountingModel(1, 2.5), stats.gamma(5, loc=-2.5)
    distant = rp.posterior(model, 4, lambda s: 1.0 * ((s > 100) & (s < 110)))
    high = law.isf(law.sf(100) - 0.68 * (law.sf(100) - law.sf(110)))
    assert (distant.mode(), *distant.interval(0.68, "hpd")) == pytest.approx((100, 100, high), rel=1e-9)
    mode = rp.posterior(model, 4, lambda s: max(0, 1 - abs(s - 3) / 2)).mode()
    assert abs(mode - 3) <= mode.error < 1e-3
    steps = rp.significance(model, 4, stats.rv_histogram(([1, 0, 3, 2, 0, 5], range(7))))
    assert [low for low, _ in steps.posterior.interval(0.68, "hpd").pieces] == pytest.approx([2, 5])


@pytest.mark.parametrize("prior", [rp.Gamma(5, 1), stats.uniform(4, 2), stats.norm(30, 0.01)])
def test_a_users_prior_cannot_make_a_discovery_by_itself(prior):
    model = rp.CountingModel(1, rp.Gamma(3, 1))
    found = rp.search(model, 3, prior)
    assert found.significance.z_brc > 5
    assert not found.discovery
    assert rp.search(model, 40, prior).discovery


def test_a_background_whose_error_dwarfs_its_mean():
    found = rp.significance(rp.CountingModel(1, rp.Gamma(0.001, 0.5)), 3).z_pp
    assert found == pytest.approx(stats.norm.isf(special.betainc(3, 4e-6, 250 / 251)), abs=1e-7)


def test_z_pp_of_a_fraction_of_an_event():
    found = rp.significance(rp.CountingModel([3.75, 2.08], [0.228, 0.339]), [0, 0.1])
    # Any whole event favours a signal, and this fraction does not.
    assert_between(found.z_pp, [stats.norm.isf(-math.expm1(-0.567))] * 2)


@pytest.mark.parametrize("prior", ["method1", "method2", "flat"])
@pytest.mark.parametrize("bins", [400, 10_000])
def test_many_bins_do_not_underflow(bins, prior):
    counts = np.random.default_rng(0).poisson(3.0, bins)
    limit = rp.posterior(rp.CountingModel(np.full(bins, 0.5), 3.0), counts, prior).upper_limit()
    order = counts.sum() + (1 if prior == "flat" else 0.5)
    total = special.gammainccinv(order, 0.05 * special.gammaincc(order, 3.0 * bins))
    assert limit == pytest.approx((total - 3 * bins) / (0.5 * bins), rel=1e-8)


def test_an_hpd_interval_that_touches_zero():
    post = rp.posterior(TALK, 0)
    assert list(post.interval(0.9, "hpd")) == pytest.approx([0, post.upper_limit(0.9)], rel=1e-8)


def test_a_pole_at_zero_splits_the_hpd_region():
    post = rp.posterior(rp.CountingModel([1, 0.01], [3, 0]), [9, 0])
    (start, first), (second, last) = post.interval(0.8, "hpd").pieces
    assert start == post.mode() == 0
    assert post.pdf(0) == math.inf
    assert post.pdf(first) == pytest.approx(post.pdf(last), rel=1e-6) == post.pdf(second)
    assert post.cdf(first) + post.cdf(last) - post.cdf(second) == pytest.approx(0.8, abs=1e-8)


def test_an_hpd_interval_ends_above_zero_however_little_lies_below():
    post = rp.posterior(rp.CountingModel(rp.Gamma(1, 1.629), rp.Gamma(0.047, 0.076)), 10, "method2")
    low, high = post.interval(0.95, "hpd")
    assert post.cdf(low) < 1e-7
    assert post.logpdf(low) == pytest.approx(post.logpdf(high), abs=1e-5)


def test_an_hpd_region_holds_a_spike_of_little_mass():
    post = rp.posterior(rp.CountingModel(rp.Gamma(1, 0.002), rp.Gamma(52_069, 83_500)), 838_600, "method2")
    (zero, end), (low, high) = post.interval(0.95, "hpd").pieces
    assert zero == 0 and post.cdf(end) < 1e-4
    assert post.logpdf([end, low]) == pytest.approx(post.logpdf(high), abs=1e-5)


def test_z_hpd_counts_a_dip_between_zero_and_the_peak():
    post = rp.posterior(rp.CountingModel(1, 1), 20, lambda s: 1 / np.sqrt(s + 1e-3))
    level = post.logpdf(0.0)
    low, high = (optimize.brentq(lambda s: post.logpdf(s) - level, *ends) for ends in ((0.01, 9), (20, 200)))
    z = significance_of(post).z_hpd
    assert post.cdf(low) > 0.01 * post.sf(high)
    assert abs(z - stats.norm.isf(post.cdf(low) + post.sf(high))) < z.error < 1e-5


def test_z_pp_of_an_enormous_excess_in_several_bins():
    model = rp.CountingModel([1.75, 0.2], rp.Gamma([110, 41.8], [9.8, 2.6]))
    bins = [[(1.75, 0), (110, 9.8)], [(0.2, 0), (41.8, 2.6)]]
    root = table_roots(bins, [[317_356], [85_596]], np.append(0, np.geomspace(1e5, 4e5, 400))).item()
    found = rp.significance(model, [317_356, 85_596])
    assert (found.z_pp, found.z_profile) == pytest.approx((root, root), rel=1e-4)
    assert "asymptotic" in found.statistic


def test_a_used_method2_prior_can_be_sent_to_another_process():
    prior = rp.prior(TALK, "method2")
    value = prior(3.0)
    assert pickle.loads(cloudpickle.dumps(prior))(3.0) == value


def test_bins_that_disagree():
    model = rp.CountingModel(rp.Gamma([1, 1], [1.2, 0.01]), rp.Gamma([5, 300], [0.1, 900]))
    counts, post = [3, 2000], rp.posterior(model, [3, 2000], "flat")
    strengths = np.linspace(0, 3000, 60_001)
    density = np.exp(post.marginal.log_likelihood(strengths))
    assert post.cdf(1000.0) == pytest.approx(np.trapezoid(density[:20_001]) / np.trapezoid(density), rel=1e-4)
    assert post.observed.tolist() == counts


def test_the_verdict_cannot_hide_a_large_excess():
    found = rp.search(TALK, 20)
    assert not found.discovery
    assert found.verdict.startswith("Large excess")
    assert "8.34" in found.verdict


def test_the_decision_is_whether_the_intrinsic_interval_leaves_out_zero():
    model = rp.CountingModel(rp.Gamma(1, 0.1), rp.Gamma(1, 0.2))
    searches = [rp.search(model, count) for count in range(14, 21)]
    assert {found.discovery for found in searches} == {False, True}
    for found in searches:
        assert found.discovery == (0.0 not in found.posterior.interval(1 - 2.8e-7))
    assert rp.search(model, 8, discovery_credibility=0.99).verdict.startswith("Discovery")


@pytest.mark.parametrize(("count", "scale"), [(1, "no"), (6, "mild"), (9, "strong"), (14, "decisive")])
def test_the_verbal_scale(count, scale):
    assert rp.significance(TALK, count).scale == scale


def test_other_statements_of_a_prior():
    mode = rp.Gamma.from_mode([0, 3], [0.5, 1])
    np.testing.assert_allclose((mode.shape - 1) * mode.sd**2 / mode.mean, [0, 3], atol=1e-12)
    control = rp.Gamma.from_count(17, scale=0.25)
    assert control.shape == pytest.approx(17.5)
    assert rp.posterior(rp.CountingModel(1, control), 9).upper_limit() == pytest.approx(10.9986, abs=5e-5)


def test_histograms():
    hist = pytest.importorskip("hist")
    data, signal, background = (hist.Hist.new.Regular(2, 0, 2).Weight() for _ in range(3))
    data.fill([0.5, 0.5, 1.5])
    signal.fill([0.5] * 4 + [1.5] * 9, weight=0.25)
    background.fill([0.5] * 16 + [1.5] * 4, weight=0.5)
    same = rp.CountingModel(rp.Gamma([1, 2.25], [0.5, 0.75]), rp.Gamma([8, 2], [2, 1]))
    limit = rp.posterior(rp.CountingModel(signal, background), data).upper_limit()
    assert limit == rp.posterior(same, [2, 1]).upper_limit()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: rp.Gamma([1, -2], 0.1), "mean in bin 2 is -2"),
        (lambda: rp.Gamma(1, math.nan), "sd is nan"),
        (lambda: rp.Gamma(0, 0.5), "from_mode"),
        (lambda: rp.Gamma([1, 2], [1, 2, 3]), "2 values but sd has 3"),
        (lambda: rp.CountingModel([1, 2], [1, 2, 3]), "signal has 2 values but background has 3"),
        (lambda: rp.CountingModel([0, 0], 1), "signal is 0 in every bin"),
        (lambda: rp.CountingModel(1, "many"), "background is 'many'"),
        (lambda: rp.CountingModel(1, 1e200), "background is 1e.200"),
        (lambda: rp.posterior(TALK, [1, 2]), "observed has 2 values"),
        (lambda: rp.posterior(TALK, -1), "observed is -1"),
        (lambda: rp.posterior(TALK, 1e300), "not supported"),
        (lambda: rp.posterior(rp.CountingModel([1, 0], [1, 0]), [1, 2]), "bin 2: observed is 2"),
        (lambda: rp.posterior(TALK, 1, "jeffreys"), "choose 'method1'"),
        (lambda: rp.posterior(TALK, 1, lambda strength: -1.0), "the prior is -1"),
        (lambda: rp.posterior(TALK, 1, lambda strength: math.exp(strength)), "the prior fails at strength"),
        (lambda: rp.posterior(TALK, 1, stats.gamma), "missing or invalid parameters"),
        (lambda: rp.posterior(TALK, 1).expected_loss([1, -2]), "strength is -2"),
        (lambda: rp.prior(TALK)(math.inf), "strength is inf"),
        (lambda: rp.posterior(TALK, 1).upper_limit(95), "fraction"),
        (lambda: rp.posterior(TALK, 1).interval(0.68, "shortest"), "choose 'intrinsic'"),
        (
            lambda: rp.upper_limits(rp.CountingModel(rp.Gamma(1, [0, 2]), 1), [1, 1], prior="flat"),
            "bin 2: signal_error",
        ),
    ],
)
def test_bad_input_is_located(attempt, message):
    with pytest.raises(rp.InputError, match=message):
        attempt()


def test_results_print_in_a_terminal_and_a_notebook():
    limit = limit_of(rp.posterior(TALK, 10))
    assert repr(limit) == "Upper limit (Method 1 reference prior)\n  95% upper limit  17.3461"
    assert "17.3461</td>" in limit._repr_html_()
    named = rp.upper_limits(rp.CountingModel(1, 1, labels=["<b>$x$"]), 3)._repr_html_()
    assert "&lt;b&gt;" in named
    assert "$x$" not in named


def test_an_estimate_keeps_its_error_through_pickling():
    limit = rp.posterior(TALK, 10).upper_limit()
    assert pickle.loads(pickle.dumps(limit)).error == limit.error


@pytest.mark.parametrize("farthest", [1e30, 1e60, 1e76])
def test_a_far_strength_leaves_the_divergences_of_near_ones_alone(farthest):
    marginal = rp.posterior(rp.CountingModel(rp.Gamma(1, 3), 2), 3).marginal
    near = np.array([1e-7, 1.0, 30.0])
    alone = marginal.divergences(near, near, "marginal")[0]
    beside = marginal.divergences(np.append(near, farthest), near, "marginal")[0][:3]
    assert beside == pytest.approx(alone, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("prior", ["method1", "method2", "flat"])
def test_a_peak_whose_tails_underflow(prior):
    signal = 5 * np.exp(-0.5 * np.arange(-45.0, 45.0) ** 2)
    near, counts = signal > 1e-20, np.arange(90) % 7

    def limit(bins):
        model = rp.CountingModel(rp.Gamma(signal[bins], 0.1 * signal[bins]), rp.Gamma(3, 0.5))
        return rp.posterior(model, counts[bins], prior).upper_limit()

    assert limit(slice(None)) == pytest.approx(limit(near), rel=1e-6)
