"""Parts of different kinds that share a nuisance, and users' own classes, against quadrature."""

import math
import subprocess
import sys

import numpy as np
import pytest
from priors.two_regions import BACKGROUND, COUNTS, SIGNAL, custom, template, unbinned, upper_limit
from scipy import special, stats

import refprior as rp
from refprior.models.names import sharing_notes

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


def posterior_of_both(rule):
    """Strengths, values of k and masses. Two experiments with one k are one with twice the yields."""
    k, strengths = np.linspace(0.1, 5, 500), (np.arange(1500) + 0.5) * 0.03
    means = 2 * (strengths[:, None, None] * SIGNAL + k[:, None] * BACKGROUND)
    masses = np.exp(np.log(means) @ (COUNTS + OTHER) - means.sum(axis=2)) * PRIOR.pdf(k)
    masses *= np.sqrt((SIGNAL**2 / means).sum(axis=2)) if rule == "method1" else 1.0
    return strengths, k, masses / masses.sum()


def assert_fit_matches(fit, name, strengths, k, masses):
    own, mean = fit.names.index(name), masses.sum(axis=0) @ k
    sd = np.sqrt(masses.sum(axis=0) @ (k - mean) ** 2)
    for ours, truth in (
        (fit.means, mean),
        (fit.sds, sd),
        (fit.impacts, strengths @ masses @ (k - mean) / sd),
    ):
        assert abs(ours[own] - truth) < 4 * ours[own].error < 0.25 * abs(truth)


@pytest.mark.parametrize(
    ("first", "second", "rule", "bins"),
    [
        (template, template, "method1", 4),
        (unbinned, unbinned, "method1", 30),
        (template, unbinned, "method1", 32),
        (template, custom, "method1", 2),
        (custom, unbinned, "flat", 30),
        (own_class, custom, "flat", 0),
    ],
)
def test_any_two_parts_share_a_nuisance(first, second, rule, bins):
    post = rp.posterior(*rp.combine(first(PRIOR), second(PRIOR, OTHER)), rule, tolerance=0.01)
    limit, (strengths, k, masses) = post.upper_limit(), posterior_of_both(rule)
    expected = np.interp(0.95, masses.sum(axis=1).cumsum(), strengths + 0.015)
    assert abs(limit - expected) < 4 * limit.error + 1e-3 * limit < 0.045 * limit
    assert "The inputs share the strength and 'k'." in post.notes
    fit = rp.fit_summary(post)
    assert_fit_matches(fit, "k", strengths, k, masses)
    assert len(fit.yields) == bins
    assert (fit.p_value is None) == (not bins) == ("no bins" in fit.report().text())
    parts = sum(form in (template, unbinned) for form in (first, second))
    assert sum(row.background for row in fit.yields) == pytest.approx(10 * parts * fit.draws["k"].mean())


@pytest.mark.parametrize("form", ["apart", "custom"])
def test_the_fit_weighs_a_nuisance_by_the_root_of_all_the_information(form):
    efficiency, edges = stats.lognorm(0.6), [0.0, 1.0, 2.0]
    shapes = (SIGNAL, edges), (BACKGROUND, edges)
    events = rp.UnbinnedModel("e", 10.0, (0, 2), *shapes, nuisances={"e": efficiency})
    other = (template if form == "apart" else custom)(1.0, OTHER)
    fit = rp.fit_summary(rp.posterior(*rp.combine(other, (events, np.repeat([0.5, 1.5], COUNTS)))), 8000)
    e, strengths = np.linspace(0.02, 12, 600), (np.arange(400) + 0.5) * 0.06
    signals = np.hstack([np.outer(e, SIGNAL), np.tile(SIGNAL, (len(e), 1))])
    means = strengths[:, None, None] * signals + np.tile(BACKGROUND, 2)
    masses = np.exp(np.log(means) @ np.append(COUNTS, OTHER) - means.sum(axis=2)) * efficiency.pdf(e)
    masses *= np.sqrt((signals**2 / means).sum(axis=2))
    assert_fit_matches(fit, "e", strengths, e, masses / masses.sum())


def test_events_take_a_card_as_a_channel_unless_its_yields_can_be_negative():
    model, observed = rp.combine(template(PRIOR), unbinned(PRIOR, OTHER))
    nested, data = rp.combine((model, observed), unbinned(PRIOR))
    assert isinstance(nested, rp.JointModel)
    assert nested.nuisance_names == ("k",)
    parts = template(PRIOR), unbinned(PRIOR, OTHER), unbinned(PRIOR)
    expected = sum(part.log_likelihood(own, 2.0, np.array([1.3])) for part, own in parts)
    assert nested.log_likelihood(nested.validate(data), 2.0, np.array([1.3])) == pytest.approx(expected)

    wide = stats.norm(1, 0.4)
    events = rp.UnbinnedModel(
        1.0, 5.0, (0, 1), rp.shapes.gaussian("k", 1), stats.uniform(), nuisances={"k": wide}
    )
    assert isinstance(rp.combine(template(wide), (events, [0.5]))[0], rp.CustomModel)
    with pytest.raises(rp.InputError, match="let a yield turn negative in regions bin 1"):
        rp.JointModel([template(wide)[0], events])


def test_two_cards_say_what_they_share(write):
    card = "bin {0}\nobservation 5\nbin {0} {0}\nprocess s b\nprocess 0 1\nrate 1 4\n"
    card += "lumi lnN 1.1 1.1\n{1} lnN - 1.2\n"
    model, _ = rp.load(write("a.txt", card.format("a", "jes")), write("b.txt", card.format("b", "fakes")))
    assert "The inputs share the strength and 'lumi'." in model.notes


def test_parts_that_were_read_together_say_once_what_they_share():
    said = sharing_notes([["lumi"], ["lumi"]])
    parts = [unbinned(PRIOR)[0].with_notes(*said) for _ in range(2)]
    assert [note for note in rp.JointModel(parts).notes if "share" in note] == said
    assert any("share" in note for note in rp.JointModel([unbinned(PRIOR)[0]] * 2).notes)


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


def test_a_cards_nuisance_is_not_taken_for_a_factor():
    with pytest.raises(rp.InputError, match="counts standard deviations"):
        rp.combine(template(rp.priors.Normal()), unbinned(PRIOR))


def test_a_free_parameter_keeps_its_negative_range():
    assert rp.priors.Free(-0.025, -1, 1).support() == (-1, 1)
    assert rp.priors.Free(-0.025).support() == (-math.inf, math.inf)
    script = "import refprior as rp; print(rp.priors.Free(0.5, -1, 1).exponent())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "0.0"
