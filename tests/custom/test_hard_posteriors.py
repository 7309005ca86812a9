"""Posteriors that are hard to find, and functions that misbehave."""

import math

import numpy as np
import pytest
from custom.problems import LIFETIMES, assert_agrees, count, exponential, grid_quantile, normal, uniform
from scipy import special, stats

import refprior as rp

LINE = (-math.inf, math.inf)


def test_narrow_and_distant():
    limit = rp.posterior(normal(1e-3), -1234567.0).upper_limit()
    assert limit + 1234567 == pytest.approx(1e-3 * stats.norm.ppf(0.95), rel=1e-3)


def test_two_narrow_peaks_close_together():
    model = rp.CustomModel(
        lambda x, t: -0.5 * ((x - (t - 1000) ** 2) / 0.01) ** 2,
        lambda t, rng: rng.normal((t - 1000) ** 2, 0.01),
    )
    post = rp.posterior(model, 25.0)
    assert post.cdf(1000.0) == pytest.approx(0.5, abs=1e-3)
    assert len(post.interval(0.68, "hpd").pieces) == 2


def test_a_coupling_that_enters_quadratically():
    model = rp.CustomModel(
        lambda n, g: n * math.log(g * g + 1) - g * g, lambda g, rng: rng.poisson(g * g + 1), LINE, null=0
    )
    post = rp.posterior(model, 10)
    assert_agrees(
        post.upper_limit(), math.sqrt(special.gammainccinv(10.5, 0.1 * special.gammaincc(10.5, 1)) - 1)
    )
    # The criterion is invariant, so it is that of the first row of the 2009 talk's table.
    assert rp.significance(model, 10).brc == pytest.approx(7.20, abs=0.03)


def test_a_narrow_resonance_among_a_flat_background():
    def logpdf(x, mass):
        return np.log(0.9 / 60 + 0.1 * np.exp(-0.5 * ((x - mass) / 0.01) ** 2) / 0.0250663).sum()

    def sample(mass, rng):
        return np.where(rng.random(100) < 0.1, rng.normal(mass, 0.01, 100), rng.uniform(100, 160, 100))

    data = sample(131.3, np.random.default_rng(2))
    truth = grid_quantile(lambda masses: np.array([logpdf(data, m) for m in masses]), 131.2, 131.4, size=2001)
    limit = rp.posterior(rp.CustomModel(logpdf, sample, (101, 159)), data).upper_limit()
    assert limit == pytest.approx(truth, abs=1e-4)


def test_a_sliver_of_support_away_from_the_data():
    model = rp.CustomModel(
        lambda x, t: -200 * math.log(t) if 2 * t <= x.min() and x.max() <= 3 * t else -math.inf,
        lambda t, rng: rng.uniform(2 * t, 3 * t, 200),
    )
    data = np.random.default_rng(1).uniform(2e3, 3e3, 200)
    truth = grid_quantile(lambda t: -201 * np.log(t), data.max() / 3, data.min() / 2)
    assert rp.posterior(model, data).upper_limit() == pytest.approx(truth, abs=1e-3)


def test_rounding_noise_at_extreme_values_is_not_taken_for_a_peak():
    def logpdf(x, lifetime):
        return stats.exponnorm.logpdf(x, lifetime / 0.3, scale=0.3).sum()

    def sample(lifetime, rng):
        return rng.exponential(lifetime, 20) + rng.normal(0, 0.3, 20)

    data = sample(1.5, np.random.default_rng(1))
    truth = grid_quantile(lambda ts: np.array([logpdf(data, t) for t in ts]), 0.3, 9, size=1501)
    limit = rp.posterior(rp.CustomModel(logpdf, sample), data, prior="flat").upper_limit()
    assert limit == pytest.approx(truth, rel=1e-4)


def test_a_narrow_prior_far_from_the_data():
    post = rp.posterior(exponential(), LIFETIMES, prior=stats.norm(30, 0.01))
    assert post.median() == pytest.approx(30, abs=1e-4)


def draw(mean, rng):
    return rng.exponential(mean, 5)


def sound(x, mean):
    return -5 * math.log(mean) - x.sum() / mean


@pytest.mark.parametrize(
    ("logpdf", "sample", "message"),
    [
        (lambda x, t: math.nan, draw, r"logpdf\(data=array\(\[ ?2.1,.*theta=1.0\) returned nan"),
        (lambda x, t: math.nan if t > 4 else sound(x, t), draw, r"theta=4\.\d+\) returned nan"),
        (lambda x, t: -x / t - math.log(t), draw, r"theta=1.0\) returned an array of shape \(5,\)"),
        (lambda x, t: None, draw, "returned None"),
        (lambda x, t: math.inf, draw, "returned inf"),
        (lambda x, t: -math.inf, draw, "every other theta"),
        (lambda x: 0.0, draw, r"called as logpdf\(data, theta"),
        (sound, lambda t: t, r"called as sample\(theta, rng"),
        (sound, lambda t, rng: None, "returned None"),
        (sound, lambda t, rng: np.full(5, math.nan), r"data=array\(\[nan"),
        (sound, lambda t, rng: np.random.default_rng().exponential(t, 5), "every random number from rng"),
        (sound, lambda t, rng: rng.exponential(1 / t, 5), "sample and logpdf disagree"),
        (sound, lambda t, rng: rng.exponential(1.5 * t, 5), "favour a larger theta"),
    ],
)
def test_faulty_functions_are_explained(logpdf, sample, message):
    with pytest.raises(rp.InputError, match=message):
        rp.posterior(rp.CustomModel(logpdf, sample), LIFETIMES)


def test_a_fault_at_some_nuisances_shows_them():
    model = count(log=lambda mean: np.log(mean) if mean > 0 else math.nan)
    broken = rp.CustomModel(
        lambda n, t, eff, bkg: math.nan if eff > 1.3 else model.logpdf(n, t, eff, bkg),
        model.sample,
        nuisances={"eff": rp.Gamma(1, 0.2), "bkg": rp.Gamma(1, 0.2)},
    )
    with pytest.raises(rp.InputError, match=r"data=10, theta=.*, eff=1\.\d+, bkg=.*returned nan"):
        rp.posterior(broken, 10)


def test_information_is_refused_where_the_support_moves():
    with pytest.raises(rp.InputError, match="Jeffreys' rule does not apply"):
        rp.posterior(uniform(information=lambda end: end**-2), [1.0, 2.0, 0.5])


def test_faulty_information_is_explained():
    with pytest.raises(rp.InputError, match=r"information\(theta=.*\) returned -1"):
        rp.posterior(exponential(information=lambda mean: -1.0), LIFETIMES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"support": (1, 0)}, "support is"),
        ({"support": 3}, "support is"),
        ({"null": -1}, "null is -1"),
        ({"guess": "two"}, "guess is"),
        ({"information": 2.0}, "give a function"),
        ({"nuisances": [rp.Gamma(1, 0.1)]}, "dictionary"),
        ({"nuisances": {"a": "wide"}}, "the prior on a"),
        ({"nuisances": {"a": stats.poisson(3)}}, "continuous"),
        ({"nuisances": {"a": stats.norm(0, -1)}}, "invalid parameters"),
        ({"nuisances": {"a": rp.Gamma([1.0, 2.0], 0.1)}}, "standard deviation"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(rp.InputError, match=message):
        exponential(**options)


def test_nan_in_the_data_is_located():
    with pytest.raises(rp.InputError, match=r"observed\[1\] is NaN"):
        rp.posterior(exponential(), [1.0, math.nan])


def test_a_forest_of_peaks():
    def logpdf(x, mass):
        return np.log(1 + np.exp(-0.5 * ((x[:, None] - mass) / 0.02) ** 2) * 20).sum(axis=0)

    data = np.random.default_rng(4).uniform(100, 160, 60)
    model = rp.CustomModel(logpdf, lambda mass, rng: data, (100, 160))
    truth = grid_quantile(lambda masses: logpdf(data, masses), 100, 160, 0.5, size=60001)
    assert rp.posterior(model, data, prior="flat").median() == pytest.approx(truth, abs=1e-3)


def test_the_floor_under_a_narrow_peak_keeps_its_share():
    def sample(mass, rng):
        narrow = rng.random() < 0.01
        return rng.normal(mass, 1e-7) if narrow else rng.exponential(mass)

    def logpdf(x, mass):
        return np.log(
            0.01 * np.exp(-0.5 * ((x - mass) / 1e-7) ** 2) / 2.5066283e-7 + 0.99 * np.exp(-x / mass) / mass
        )

    post = rp.posterior(rp.CustomModel(logpdf, sample), 1.0, prior=lambda mass: 1 / mass)
    assert post.cdf(1 + 1e-6) - post.cdf(1 - 1e-6) == pytest.approx(0.01, rel=1e-3)
