"""Every kind of prior in every kind of model, against quadrature."""

import functools

import numpy as np
import pytest
from priors import two_regions
from priors.two_regions import custom, template, unbinned
from scipy import special, stats

import refprior as rp
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.models.priors import Free, GammaPrior, LogNormal, Normal, Uniform
from refprior.numerics.normal import z_value

every_form = pytest.mark.parametrize("form", [template, unbinned, custom])
EXCESS = np.array([21, 5])

# Each with its density, written without the package, and the range that holds its posterior.
KINDS = {
    "normal": (Normal(1, 0.15), stats.norm(1, 0.15).pdf, (0, 3)),
    "cut normal": (stats.truncnorm(-0.4, 1, 1, 0.5), stats.norm(1, 0.5).pdf, (0.8, 1.5)),
    "lopsided": (
        Normal(1, 0.6, 0, sd_below=0.1),
        lambda k: stats.norm.pdf((k - 1) / np.where(k < 1, 0.1, 0.6)),
        (0, 6),
    ),
    "log-normal": (LogNormal(0.8, 0.5), stats.lognorm(0.5, scale=0.8).pdf, (0, 8)),
    "gamma": (rp.Gamma(1, 0.5), stats.gamma(4, scale=0.25).pdf, (0, 8)),
    "cut gamma": (GammaPrior(4, 4, high=1.2), stats.gamma(4, scale=0.25).pdf, (0, 1.2)),
    "uniform": (Uniform(0.5, 1.5), np.ones_like, (0.5, 1.5)),
    "heavy tail": (stats.halfcauchy(0.5, 0.2), stats.halfcauchy(0.5, 0.2).pdf, (0.5, 8)),
    "new SciPy": (stats.make_distribution(stats.weibull_min)(c=2), stats.weibull_min(2).pdf, (0, 8)),
    "free": (Free(), lambda k: k**-0.5, (0, 8)),
    "free in a range": (Free(1, 0.5, 1.5), lambda k: k**-0.5, (0.5, 1.5)),
}


def close(estimate, truth, slack=1e-3):
    return abs(estimate - truth) < 4 * estimate.error + slack * abs(truth)


@every_form
@pytest.mark.parametrize("kind", KINDS)
def test_limit(form, kind):
    prior, density, ends = KINDS[kind]
    limit = rp.posterior(*form(prior), tolerance=0.005).upper_limit()
    assert close(limit, two_regions.upper_limit(density, ends, "method1"))


@functools.cache
def exact_test(kind):
    if kind == "held":
        fitted = EXCESS.sum() / two_regions.BACKGROUND.sum()
        return two_regions.z_pp(EXCESS, np.zeros_like, lambda k: 1.0 * np.isclose(k, fitted))
    if kind == "gamma":
        return two_regions.z_pp(EXCESS, lambda k: special.kl_div(4, 4 * k), stats.gamma(4, scale=0.25).pdf)
    if kind == "normal":
        return two_regions.z_pp(EXCESS, lambda k: ((k - 1) / 0.15) ** 2 / 2, stats.norm(1, 0.15).pdf)
    return two_regions.z_pp(EXCESS, np.zeros_like)


@every_form
@pytest.mark.parametrize("kind", ["normal", "gamma", "free", "wide"])
def test_z_pp(form, kind):
    model, observed = form(Uniform(0, 200) if kind == "wide" else KINDS[kind][0], EXCESS)
    tail = engine_for(model).null_test(model.validate(observed)).tail(Sampling())
    # A simulator can't be told to keep the number of events.
    kind = "held" if form is custom and kind in ("free", "wide") else kind
    (root, exact), z = exact_test(kind), z_value(tail.log_p)
    assert tail.root == pytest.approx(root, abs=0.005)
    assert abs(z - exact) < 4 * z.error < 0.22


@every_form
def test_a_free_parameter_is_flat_under_the_flat_prior(form):
    post = rp.posterior(*form(Free()), prior="flat", tolerance=0.003)
    assert close(post.upper_limit(), two_regions.upper_limit(np.ones_like, (0, 8), "flat"))
    assert "Free parameters: a flat prior from 0 to ∞ for k." in post.notes


@every_form
@pytest.mark.parametrize("prior", [Free(1e-3), Free(300), Free(1, 0, 1e5)])
def test_neither_start_nor_range_of_a_free_parameter_matters(form, prior):
    post = rp.posterior(*form(prior))
    assert close(post.upper_limit(), two_regions.upper_limit(lambda k: k**-0.5, (0, 8), "method1"))


@every_form
def test_the_loss_leaves_a_free_parameter_free_at_its_best_fit(form):
    evidence = rp.significance(*form(Free(30, 0, 1e4)), tolerance=0.02)
    assert close(evidence.brc, two_regions.free_brc(), slack=5e-3)


@every_form
def test_the_loss_takes_a_wide_flat_prior_for_a_free_parameter(form):
    loss = rp.posterior(*form(stats.uniform(0, 200)), tolerance=0.02).expected_loss(0.0)
    assert close(loss, two_regions.free_brc(power=0.0), slack=5e-3)


@every_form
@pytest.mark.parametrize("kind", ["log-normal", "free"])
def test_post_fit_toys_follow_the_background_only_posterior(form, kind):
    prior, density, _ = KINDS[kind]
    post, k = rp.posterior(*form(prior)), np.linspace(0.01, 8, 2000)
    draws = post.engine.null_nuisances(post.observed, 2000, np.random.default_rng(0))
    weights = density(k) * k**22 * np.exp(-10 * k)
    assert draws.mean() == pytest.approx(np.average(k, weights=weights), abs=0.05)


@pytest.mark.parametrize("form", [template, unbinned])
@pytest.mark.parametrize("kind", ["log-normal", "free"])
def test_fit(form, kind):
    prior, density, ends = KINDS[kind]
    summary = rp.fit_summary(rp.posterior(*form(prior)))
    _, k, masses = two_regions.grid_posterior(density, ends, "method1")
    assert close(summary.means[0], masses.sum(axis=0) @ k, slack=5e-3)
    assert (summary.pulls[0] is None) == (kind == "free")


@pytest.mark.parametrize("kind", ["log-normal", "heavy tail"])
def test_the_profile_loss_is_the_same_for_bins_and_events(kind):
    first, second = (rp.significance(*form(KINDS[kind][0])).brc for form in (template, unbinned))
    assert abs(first - second) < 4 * np.hypot(first.error, second.error)


@every_form
def test_a_free_parameter_gives_no_prior_to_simulate_from(form):
    model, observed = form(Free())
    with pytest.raises(rp.InputError, match="free"):
        rp.posterior(model, observed, prior="method2").upper_limit()
    with pytest.raises(rp.InputError, match="no prior to draw from"):
        model.draw_nuisances(0.0, np.random.default_rng(0))


@every_form
def test_a_number_fixes_a_nuisance(form):
    limit = rp.posterior(*form(1.2)).upper_limit()
    assert close(limit, two_regions.upper_limit(np.ones_like, (1.2, 1.2 + 1e-9), "method1"))
