"""The prior classes against SciPy, and the words that name them."""

import math

import numpy as np
import pytest
from priors.two_regions import template
from scipy import stats

import refprior as rp
from refprior.io.prior_text import nuisance_prior
from refprior.models.priors import Free, GammaPrior, LogNormal, Normal, Uniform, as_nuisance_prior

DEVIATES = np.linspace(-6, 6, 25)


@pytest.mark.parametrize(
    ("prior", "oracle"),
    [
        (Normal(1, 2), stats.norm(1, 2)),
        (Normal(1, 2, 0, 4), stats.truncnorm(-0.5, 1.5, 1, 2)),
        (Normal(0, 1, 50), stats.truncnorm(50, math.inf)),
        (Normal(0, 1, high=-9), stats.truncnorm(-math.inf, -9)),
        (LogNormal(2, 0.7), stats.lognorm(0.7, scale=2)),
        (GammaPrior(0.5, 3), stats.gamma(0.5, scale=1 / 3)),
        (GammaPrior(1, 2, low=20), stats.expon(20, 0.5)),
        (Uniform(-1, 3), stats.uniform(-1, 4)),
        (Free(1, 0, 9), stats.powerlaw(0.5, scale=9)),
        (Free(1, 0.1, 9, -1), stats.loguniform(0.1, 9)),
    ],
)
def test_quantiles_and_densities(prior, oracle):
    tails = stats.norm.sf(np.abs(DEVIATES))
    values = np.where(DEVIATES < 0, oracle.ppf(tails), oracle.isf(tails))
    assert prior.at_deviates(DEVIATES) == pytest.approx(values, rel=1e-5, abs=1e-9)
    assert prior.cdf(values) == pytest.approx(stats.norm.cdf(DEVIATES), abs=1e-9)
    misses = prior.logpdf(values[5:-5]) - oracle.logpdf(values[5:-5])
    assert misses == pytest.approx(0 if prior.is_proper else misses[0], abs=1e-8)


@pytest.mark.parametrize(
    "oracle", [stats.cauchy(1, 0.1), stats.beta(0.5, 3), stats.lognorm(2), stats.triang(0.2)]
)
def test_a_template_model_s_table_of_quantiles(oracle):
    model, deviates = template(oracle)[0], np.linspace(-4, 4, 333)[:, None]
    values = model.to_natural(deviates)
    assert oracle.cdf(values) == pytest.approx(stats.norm.cdf(deviates), abs=2e-5)
    assert model.to_unconstrained(values) == pytest.approx(deviates, abs=1e-6)


def test_a_template_model_refuses_a_prior_with_a_gap():
    with pytest.raises(rp.InputError, match=r"'k': its prior is 0 at 1\.\d+, inside its range"):
        template(stats.rv_histogram(([1, 0, 2], [0, 1, 2, 3]))())


def test_both_generations_of_scipy_give_one_prior():
    assert as_nuisance_prior(stats.Normal(mu=1, sigma=2), "k") == as_nuisance_prior(stats.norm(1, 2), "k")
    assert as_nuisance_prior(stats.Uniform(a=1, b=3), "k") == Uniform(1, 3)


@pytest.mark.parametrize(
    ("text", "prior"),
    [
        ("normal:-1+0.3-0.1", Normal(-1, 0.3, sd_below=0.1)),
        ("Normal: 1 ± 0.5 [0, inf]", Normal(1, 0.5, 0)),
        ("gamma:1+-0.5[0,2]", GammaPrior(4, 4, high=2, centre=1)),
        ("free", Free()),
        ("free:-2", Free(-2, -math.inf, math.inf, 0)),
        ("free[110,150]", Free(130, 110, 150)),
        ("free:0.1[-1,1]", Free(0.1, -1, 1, 0)),
        ("flat:5", Free(5, power=0)),
    ],
)
def test_text(text, prior):
    assert nuisance_prior(text, "k") == prior


def test_a_log_normal_is_written_by_its_moments():
    prior = nuisance_prior("lognormal:2+-1", "k")
    assert stats.lognorm(prior.spread, scale=prior.median).stats() == pytest.approx((2, 1))


@pytest.mark.parametrize(
    "text",
    [
        "gamma:1+0.3-0.1",
        "uniform:0,1[0,1]",
        "free[1",
        "free:5[0,1]",
        "normal:1",
        "gamma:1+-1[-2,-1]",
        "power:2[-1,1]",
    ],
)
def test_bad_text_is_located(text):
    with pytest.raises(rp.InputError, match=r"^the place"):
        nuisance_prior(text, "the place")
