"""Reference priors and posteriors that are known in closed form, or by plain quadrature."""

import math

import numpy as np
import pytest
from custom.problems import (
    LIFETIMES,
    assert_agrees,
    binomial,
    exponential,
    grid_quantile,
    normal,
    poisson,
    uniform,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import refprior as rp
from refprior.engines.custom.jumps import log_shape_factor


def theta_to_its_square():
    return rp.CustomModel(
        lambda x, t: -len(x) * math.log(t * (t - 1)) if t <= min(x) and max(x) <= t * t else -math.inf,
        lambda t, rng: rng.uniform(t, t * t, 2),
        support=(1, math.inf),
    )


def log_prior_of_theta_to_its_square(t):
    return np.log((2 * t - 1) / (t * (t - 1))) + special.digamma(2 * t / (2 * t - 1))


@pytest.mark.parametrize(
    ("model", "points", "truth"),
    [
        (exponential(), [0.01, 1.0, 300.0], lambda t: -np.log(t)),
        (uniform(), [0.5, 2.0, 5.0], lambda t: -np.log(t)),
        (normal(), [-40.0, 0.0, 3.0], np.zeros_like),
        (binomial(), [1e-4, 0.3, 0.999], stats.beta(0.5, 0.5).logpdf),
        (poisson(2.0), [0.0, 1.0, 100.0], lambda t: -0.5 * np.log(t + 2)),
        (theta_to_its_square(), [1.5, 2.0, 3.0], log_prior_of_theta_to_its_square),
    ],
    ids=["exponential", "uniform", "normal", "binomial", "poisson", "theta to its square"],
)
def test_prior_is_recovered_within_its_error(model, points, truth):
    logs, errors = rp.prior(model, tolerance=0.01).log_density(points)
    offsets = logs - truth(np.array(points))
    assert (abs(offsets - offsets[1]) <= 4 * np.hypot(errors, errors[1]) + 1e-4).all()
    assert errors.max() < 0.03


def test_separate_calls_of_a_prior_share_their_constant():
    for model in (exponential(), uniform()):
        prior = rp.prior(model)
        assert prior(2.0) / prior(8.0) == pytest.approx(4, rel=1e-3)


@settings(max_examples=8)
@given(st.integers(-45, 45))
def test_lifetime_in_any_unit(decade):
    data = LIFETIMES * 10.0**decade
    assert_agrees(
        rp.posterior(exponential(), data).upper_limit(), stats.invgamma(5, scale=data.sum()).ppf(0.95)
    )


@pytest.mark.parametrize("successes", [0, 7, 20])
def test_binomial(successes):
    truth = stats.beta(successes + 0.5, 20.5 - successes)
    assert_agrees(rp.posterior(binomial(), successes).median(), truth.median())


@pytest.mark.parametrize(("count", "background"), [(0, 0.0), (0, 3.0), (10, 1.0), (1_000_500, 1e6)])
def test_poisson(count, background):
    truth = special.gammainccinv(count + 0.5, 0.05 * special.gammaincc(count + 0.5, background)) - background
    assert_agrees(rp.posterior(poisson(background), count).upper_limit(), truth)


def test_uniform_gets_the_constructive_prior_and_a_support_of_its_own():
    post = rp.posterior(uniform(), [0.3, 2.0, 1.1])
    assert_agrees(post.upper_limit(), 2 * 20 ** (1 / 3))
    assert post.pdf(1.99) == 0
    assert "the support of the data moves" in post.notes[0]
    # The loss is 3 |ln(a / b)|, so the best estimate is the median.
    assert_agrees(post.intrinsic_estimate(), 2 * 2 ** (1 / 3), largest=0.02)


def test_uniform_from_theta_to_its_square():
    post = rp.posterior(theta_to_its_square(), [2.9, 4.1])
    truth = grid_quantile(
        lambda t: log_prior_of_theta_to_its_square(t) - 2 * np.log(t * (t - 1)), 4.1**0.5, 2.9
    )
    assert_agrees(post.upper_limit(), truth)
    with pytest.raises(rp.InputError, match="intrinsic loss is infinite"):
        post.interval(0.68)


def test_a_jump_inside_a_fixed_support_is_noticed():
    model = rp.CustomModel(
        lambda x, t: np.log(np.where(x > t, 0.9, 0.1)).sum() - abs(x - t).sum(),
        lambda t, rng: t + rng.exponential(1, 30) * rng.choice([1, -1], 30, p=[0.9, 0.1]),
        support=(-math.inf, math.inf),
    )
    data = model.simulate(3.0, np.empty(0), np.random.default_rng(1))
    post = rp.posterior(model, data)
    assert "density jumps" in post.notes[0]
    truth = grid_quantile(lambda ts: np.array([model.logpdf(data, t) for t in ts]), 1, 5)
    assert post.upper_limit() == pytest.approx(truth, abs=4 * post.upper_limit().error + 2e-4)


def test_a_step_in_the_density_reaches_the_default_tolerance():
    size, ratio = 100, 10.0

    def sample(t, rng):
        areas = rng.random(size) * (1 + (ratio - 1) * t)
        return np.where(areas < ratio * t, areas / ratio, areas - (ratio - 1) * t)

    model = rp.CustomModel(
        lambda x, t: np.count_nonzero(x < t) * math.log(ratio) - size * math.log1p((ratio - 1) * t),
        sample,
        support=(0, 1),
    )
    data = np.sort(sample(0.3, np.random.default_rng(1)))
    # The step's size is fixed, so the prior is proportional to the density at the step.
    truth = grid_quantile(
        lambda t: data.searchsorted(t) * math.log(ratio) - (size + 1) * np.log1p((ratio - 1) * t),
        0,
        1,
        size=10**6,
    )
    assert_agrees(rp.posterior(model, data).upper_limit(), truth)


@pytest.mark.parametrize("jump", [2.0, 4.0, 7.0])
def test_shape_factor_of_a_jump_against_the_limiting_likelihood(jump):
    rng, drift, integrals = np.random.default_rng(1), -math.expm1(-jump), 0.0
    for sign, rate in ((1, 1.0), (-1, math.exp(-jump))):
        waits = rng.exponential(1 / rate, (40_000, 30))
        rises = np.clip(sign * drift * waits, -700, 700)
        starts = np.cumsum(rises - sign * jump, axis=1) - rises + sign * jump
        integrals += (np.exp(starts) * np.expm1(rises)).sum(axis=1) / (sign * drift)
    small_jumps = math.log(2) + 2 * special.digamma(1) - special.digamma(2)
    logs = -np.log(integrals * math.expm1(-jump / 2) ** 2) - small_jumps
    size = np.tanh(jump / 4)
    assert log_shape_factor(size, size**2) == pytest.approx(logs.mean(), abs=0.015)


def test_rounding_in_a_huge_count_does_not_hide_the_information():
    background, observed = 6_525_000.0, 6_522_993
    tail = 0.05 * special.gammaincc(observed + 0.5, background)
    truth = special.gammainccinv(observed + 0.5, tail) - background
    assert_agrees(rp.posterior(poisson(background), observed).upper_limit(), truth)


def test_rounding_to_zero_is_not_a_moving_support():
    model = rp.CustomModel(
        lambda k, t: special.xlogy(k, np.exp(t)) + special.xlog1py(2 - k, -np.exp(t)),
        lambda t, rng: rng.binomial(2, math.exp(t)),
        support=(-math.inf, 0),
    )
    post = rp.posterior(model, 2)
    assert_agrees(post.median(), math.log(stats.beta(2.5, 0.5).median()))
    assert not post.notes


@pytest.mark.parametrize("seed", [8, 9])
def test_the_loss_is_right_where_two_events_are_rare(seed):
    null, model = 0.0025, binomial(106)
    p = stats.beta(1.5, 105.5).ppf((np.arange(200_000) + 0.5) / 200_000)
    both = [special.rel_entr(a, b) + special.rel_entr(1 - a, 1 - b) for a, b in ((p, null), (null, p))]
    found = rp.posterior(model, 1, seed=seed).expected_loss(null)
    assert_agrees(found, 106 * np.minimum(*both).mean(), largest=0.002)


def test_a_kink_keeps_jeffreys_rule():
    model = rp.CustomModel(lambda x, t: -abs(x - t), lambda t, rng: rng.laplace(t), (-math.inf, math.inf))
    post = rp.posterior(model, 3.0)
    assert_agrees(post.upper_limit(), 3 + math.log(10))
    assert not post.notes


def test_constructive_definition_gives_jeffreys_prior_for_a_regular_model():
    logs, errors = rp.prior(exponential(constructive=True)).log_density([1.0, 3.0])
    assert logs[0] - logs[1] == pytest.approx(math.log(3), abs=4 * errors.sum() + 1e-4)


def test_limits_are_invariant_under_reparametrisation():
    truth = stats.invgamma(5, scale=LIFETIMES.sum()).ppf(0.95)
    rate = rp.CustomModel(
        lambda x, r: 5 * math.log(r) - r * x.sum(), lambda r, rng: rng.exponential(1 / r, 5)
    )
    logarithm = rp.CustomModel(
        lambda x, u: -5 * u - x.sum() * math.exp(-u),
        lambda u, rng: rng.exponential(math.exp(u), 5),
        support=(-math.inf, math.inf),
    )
    assert_agrees(rp.posterior(rate, LIFETIMES).upper_limit(0.05), 1 / truth)
    assert_agrees(rp.posterior(logarithm, LIFETIMES).upper_limit(), math.log(truth))
    by_mean, by_rate = (rp.posterior(model, LIFETIMES).interval(0.68) for model in (exponential(), rate))
    assert by_mean.low * by_rate.high == pytest.approx(1, abs=2e-3)


def test_errors_are_honest_where_control_variates_are_not_exact():
    def logpdf(x, t):
        return np.log(2 * t * np.exp(-2 * (x - 2) ** 2) + (1 - t) * np.exp(-x * x / 2)).sum()

    def sample(t, rng):
        return np.where(rng.random(10) < t, rng.normal(2, 0.5, 10), rng.normal(0, 1, 10))

    grid = np.linspace(-8, 8, 801)
    peak, broad = stats.norm(2, 0.5).pdf(grid), stats.norm.pdf(grid)
    data = sample(0.3, np.random.default_rng(3))

    def log_posterior(fractions):
        information = [((peak - broad) ** 2 / (t * peak + (1 - t) * broad)).sum() for t in fractions]
        return np.array([logpdf(data, t) for t in fractions]) + np.log(information) / 2

    truth, model = grid_quantile(log_posterior, 0, 1, size=4001), rp.CustomModel(logpdf, sample, (0, 1))
    limits = [rp.posterior(model, data, seed=seed).upper_limit() for seed in range(12)]
    assert 0.5 < math.sqrt(np.mean([((limit - truth) / limit.error) ** 2 for limit in limits])) < 1.8
    assert max(limit.error for limit in limits) < 0.0055 * truth
    assert rp.posterior(model, data, seed=11).upper_limit() == limits[-1]
    assert rp.posterior(model, data, tolerance=0.001).upper_limit().error < 0.0011 * truth


def test_the_users_information_needs_no_simulation():
    post = rp.posterior(exponential(information=lambda mean: 5 / mean**2), LIFETIMES)
    assert_agrees(post.upper_limit(), stats.invgamma(5, scale=LIFETIMES.sum()).ppf(0.95), largest=1e-7)


def test_heavy_tails():
    assert rp.posterior(exponential(1), [2.0]).mean() == math.inf
    with pytest.raises(rp.ImproperPosteriorError, match="reference prior"):
        rp.posterior(exponential(1), [2.0], prior="flat")


@pytest.mark.parametrize(("replications", "sd"), [(1, 3.0), (5, 0.5)])
def test_expected_information_of_a_normal_prior(replications, sd):
    gain = rp.expected_information(normal(), stats.norm(0, sd), replications, tolerance=0.04)
    assert_agrees(gain, math.log1p(replications * sd**2) / 2, largest=0.1)


def test_expected_information_of_the_binomial_reference_prior():
    p = np.sin((np.arange(2000) + 0.5) * math.pi / 4000)[:, None] ** 2
    pmf = stats.binom.pmf(np.arange(21), 20, p)
    truth = special.xlogy(pmf, pmf / pmf.mean(axis=0)).sum(axis=1).mean()
    assert_agrees(rp.expected_information(binomial(), tolerance=0.04), truth, largest=0.04)


def test_expected_information_needs_a_proper_prior():
    with pytest.raises(rp.InputError, match="within="):
        rp.expected_information(exponential())


def test_constructive_definition_on_a_count():
    model = rp.CustomModel(
        lambda n, mean: n * math.log(mean) - mean, lambda mean, rng: rng.poisson(mean), constructive=True
    )
    assert_agrees(rp.posterior(model, 3).upper_limit(), stats.gamma(3.5).ppf(0.95))


def test_a_lifetime_in_a_window_survives_rounding_at_long_lifetimes():
    times = np.array([0.3, 1.2, 0.7, 2.5, 0.1, 3.3, 0.9, 0.4])
    model = rp.CustomModel(
        lambda x, tau: np.sum(-x / tau - np.log(tau * (1 - np.exp(-5 / tau)))),
        lambda tau, rng: -tau * np.log(1 - rng.random(8) * (1 - np.exp(-5 / tau))),
    )

    def log_density(rate):
        information = rate**-2 - (2.5 / np.sinh(2.5 * rate)) ** 2
        return np.log(information) / 2 + 8 * np.log(-rate / np.expm1(-5 * rate)) - rate * times.sum()

    assert_agrees(rp.posterior(model, times).upper_limit(0.9), 1 / grid_quantile(log_density, 0, 8, 0.1))
