"""Parts of different kinds that share a nuisance, and users' own classes, against quadrature."""

import math
import subprocess
import sys

import numpy as np
import pytest
from priors.two_regions import BACKGROUND, COUNTS, SIGNAL, custom, template, unbinned, upper_limit
from scipy import special, stats

import refprior as rp

PRIOR = stats.lognorm(0.3)
OTHER = np.array([6, 12])


class Regions:
    support, null, nuisance_names = (0.0, math.inf), 0.0, ("k",)

    def __init__(self, prior):
        self.priors = {"k": prior}

    def validate(self, observed):
        return np.asarray(observed)

    def simulate(self, strength, nuisances, rng):
        return rng.poisson(strength * SIGNAL + nuisances[0] * BACKGROUND)

    def log_likelihood(self, observed, strength, nuisances):
        means = strength * SIGNAL + nuisances[0] * BACKGROUND
        return float(special.xlogy(observed, means).sum() - means.sum())


def own_class(prior, counts=COUNTS):
    return Regions(prior), counts


def limit_of_both(rule):
    """Two experiments with one k are one experiment with twice the yields."""
    k, strengths = np.linspace(0.1, 5, 1000), (np.arange(1500) + 0.5) * 0.03
    means = 2 * (strengths[:, None, None] * SIGNAL + k[:, None] * BACKGROUND)
    masses = np.exp(np.log(means) @ (COUNTS + OTHER) - means.sum(axis=2)) * PRIOR.pdf(k)
    masses *= np.sqrt((SIGNAL**2 / means).sum(axis=2)) if rule == "method1" else 1.0
    return np.interp(0.95, masses.sum(axis=1).cumsum() / masses.sum(), strengths + 0.015)


@pytest.mark.parametrize(
    ("first", "second", "rule"),
    [
        (template, template, "method1"),
        (unbinned, unbinned, "method1"),
        (template, unbinned, "flat"),
        (template, custom, "method1"),
        (custom, unbinned, "flat"),
        (own_class, custom, "flat"),
    ],
)
def test_any_two_parts_share_a_nuisance(first, second, rule):
    post = rp.posterior(*rp.combine(first(PRIOR), second(PRIOR, OTHER)), rule, tolerance=0.01)
    limit = post.upper_limit()
    assert abs(limit - limit_of_both(rule)) < 4 * limit.error + 1e-3 * limit < 0.045 * limit
    assert "The inputs share the strength and 'k'." in post.notes


def test_two_cards_say_what_they_share(write):
    card = "bin {0}\nobservation 5\nbin {0} {0}\nprocess s b\nprocess 0 1\nrate 1 4\n"
    card += "lumi lnN 1.1 1.1\n{1} lnN - 1.2\n"
    model, _ = rp.load(write("a.txt", card.format("a", "jes")), write("b.txt", card.format("b", "fakes")))
    assert "The inputs share the strength and 'lumi'." in model.notes


def test_a_shared_nuisance_needs_one_prior():
    with pytest.raises(rp.InputError, match="parameter 'k' is"):
        rp.combine(template(PRIOR), custom(stats.lognorm(0.4)))


def test_a_parts_own_yield_is_not_shared():
    events = rp.UnbinnedModel(1.0, rp.Gamma(5, 1), (0, 1), rp.shapes.uniform(), rp.shapes.uniform())
    other = rp.CustomModel(
        lambda n, theta, background: 0.0, lambda theta, rng, background: 0, nuisances={"background": PRIOR}
    )
    model, _ = rp.combine((events, [0.5]), (other, 0))
    assert model.nuisance_names == ("background#1", "background")


def test_a_users_class_works_as_a_model():
    model = Regions(PRIOR)
    limit = rp.posterior(model, COUNTS, "flat", tolerance=0.01).upper_limit()
    assert abs(limit - upper_limit(PRIOR.pdf, (0.05, 6), "flat")) < 4 * limit.error + 1e-3 * limit
    ours, theirs = (
        rp.bayes_factor(*pair, signal=5.0).log_value for pair in ((model, COUNTS), template(PRIOR))
    )
    assert abs(ours - theirs) < 4 * math.hypot(ours.error, theirs.error)
    (point,) = rp.scan(
        lambda mass: model, values={"mass": [1]}, observed=COUNTS, prior="flat", tolerance=0.01
    ).points
    assert point.figures["upper_limit"] == pytest.approx(limit, rel=0.03)


def test_an_incomplete_class_is_told_what_it_lacks():
    model = Regions(PRIOR)
    model.priors = {}
    with pytest.raises(rp.InputError, match="no prior for 'k'"):
        rp.posterior(model, COUNTS)
    with pytest.raises(rp.InputError, match="it lacks validate, simulate"):
        rp.posterior(type("Half", (), {"support": (0, 1), "null": 0})(), COUNTS)


@pytest.mark.parametrize("seed", range(3))
def test_one_model_gives_the_same_results_in_every_form(seed):
    rng = np.random.default_rng(seed)
    prior = rp.Gamma(1.0, rng.uniform(0.05, 0.4))
    counts = rng.poisson(BACKGROUND + rng.uniform(3, 15) * SIGNAL)

    def figures(model, observed):
        post = rp.posterior(model, observed, tolerance=0.01)
        factor = rp.bayes_factor(model, observed, signal=4.0, tolerance=0.01).log_value
        intervals = (*post.interval(0.68, "central"), *post.interval(0.68, "intrinsic"))
        return post.upper_limit(), *intervals, post.expected_loss(0.0), factor

    first, *others = (figures(*form(prior, counts)) for form in (template, unbinned, custom))
    for other in others:
        for ours, theirs in zip(first, other, strict=True):
            assert abs(ours - theirs) <= 4 * math.hypot(ours.error, theirs.error)


@pytest.mark.parametrize("form", [template, unbinned, custom])
@pytest.mark.parametrize(("high", "bounds"), [(2.0, ("k at 2",)), (20.0, ())])
def test_every_form_names_a_bound_that_holds_the_background(form, high, bounds):
    # Both regions have five times their nominal background, and no excess over that.
    post = rp.posterior(*form(stats.uniform(0, high), np.array([20, 30])), tolerance=0.02)
    assert tuple(post.marginal.binding_bounds()) == bounds


def test_a_wide_range_gives_a_custom_model_no_z_pp():
    assert rp.posterior(*custom(stats.uniform(0, 200)), tolerance=0.05).marginal.background_tail() is None


def test_a_cards_nuisance_is_not_taken_for_a_factor():
    with pytest.raises(rp.InputError, match="counts standard deviations"):
        rp.combine(template(rp.priors.Normal()), unbinned(PRIOR))


def test_a_free_parameter_keeps_its_negative_range():
    assert rp.priors.Free(-0.025, -1, 1).support() == (-1, 1)
    assert rp.priors.Free(-0.025).support() == (-math.inf, math.inf)
    script = "import refprior as rp; print(rp.priors.Free(0.5, -1, 1).exponent())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "0.0"
