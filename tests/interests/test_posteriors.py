"""Marginal posteriors of any parameter of interest, against sums on a grid and closed forms."""

import math

import numpy as np
import pytest
from interest_oracle import LINE, POSITIVE, Case, quantiles, random_case
from scipy import optimize, stats

import refprior as rp
from refprior.models.template.spec import Channel, LogNormal, Sample, Spec

PROBABILITIES = (0.025, 0.16, 0.84, 0.975)


def posterior(case, prior="method1", name=None, **options):
    model = case.model()
    return rp.posterior(model.of(name) if name else model, case.counts, prior, workers=1, **options)


def assert_agree(found, truth, slack=0.0):
    error = math.hypot(found.error, getattr(truth, "error", 0.0))
    assert abs(found - truth) < 4 * error + slack


@pytest.mark.parametrize(
    ("seed", "prior"), [(0, "method1"), (1, "flat"), (2, "method1"), (3, "method1"), (5, "method1")]
)
def test_random_models_agree_with_sums_on_a_grid(seed, prior):
    case = random_case(seed)
    edges, masses = case.grid(prior, cells=(1500, 160)[len(case.ranges) - 1])
    for k, name in enumerate(case.ranges):
        post = posterior(case, prior, name, seed=seed)
        for probability, truth in zip(PROBABILITIES, quantiles(edges, masses, k, PROBABILITIES), strict=True):
            assert_agree(post.ppf(probability), truth, slack=0.05 * np.diff(edges[k]).mean())


@pytest.mark.parametrize(
    ("count", "factors"), [(0, (1.2, 1.2)), (0, (1.3, 1.1)), (1, (1.3, 1.1)), (80, (1.05, 1.1))]
)
def test_a_signed_strength_in_one_bin_has_a_gamma_distributed_mean(count, factors):
    background = 100.0 if count > 10 else 3.0
    post = posterior(Case({"r": LINE}, {(0,): [background], (1,): [1.0]}, [count], [factors]))
    pulls = np.linspace(-8, 8, 4001)
    weights, (b, s) = stats.norm.pdf(pulls) * (pulls[1] - pulls[0]), np.c_[factors].T ** pulls

    def below(r, probability):
        return weights @ stats.gamma.cdf(background * b + r * s, count + 0.5) - probability

    for found, probability in ((post.lower_limit(), 0.025), (post.upper_limit(), 0.975)):
        assert_agree(found, optimize.brentq(below, -100, 100, (probability,)), slack=1e-6)


@pytest.mark.parametrize("prior", ["method1", "method2"])
@pytest.mark.parametrize("seed", range(2))
def test_the_limit_on_a_pure_square_is_the_root_of_the_strengths(prior, seed):
    rng = np.random.default_rng(seed)
    background, signal = rng.uniform(2, 20, 2), rng.uniform(1, 5, 2)
    counts = rng.poisson(background + 3 * seed * signal)
    square = Case({"c": LINE}, {(0,): background, (2,): signal}, counts, [(1.2, 1.1)])
    samples = [
        Sample("signal", signal, [LogNormal("t", 1.1, 1 / 1.1)], signal=True),
        Sample("background", background, [LogNormal("t", 1.2, 1 / 1.2)]),
    ]
    plain = rp.TemplateModel(Spec([Channel("bins", samples)], {"t": rp.priors.Normal(0, 1)}))
    limit = rp.posterior(plain, counts, prior, tolerance=0.015, workers=1).upper_limit()
    root = rp.Estimate(limit**0.5, 0.5 * limit.error / limit**0.5)
    post = posterior(square, prior, tolerance=0.015)
    assert_agree(post.upper_limit(), root)
    assert_agree(post.lower_limit(), rp.Estimate(-root, root.error))


def test_strengths_on_separate_bins_give_their_separate_results():
    terms = {(0, 0): [4.0, 30.0], (1, 0): [2.0, 0.0], (0, 1): [0.0, 5.0]}
    joint = rp.joint_posterior(Case({"a": POSITIVE, "b": POSITIVE}, terms, []).model(), [3, 52], workers=1)
    for name, count, background, signal in (("a", 3, 4.0, 2.0), ("b", 52, 30.0, 5.0)):
        mean = stats.gamma(count + 0.5)
        assert_agree(joint[name].upper_limit(), (mean.isf(0.05 * mean.sf(background)) - background) / signal)
    assert_agree(joint.correlation("a", "b"), 0.0)


def test_two_solutions_give_an_interval_in_two_pieces():
    post = posterior(Case({"c": LINE}, {(0,): [50.0], (1,): [10.0], (2,): [5.0]}, [150]))
    (a, b), (c, d) = post.interval(0.95, "hpd").pieces
    assert a < -1 - math.sqrt(21) < b < 0 < c < -1 + math.sqrt(21) < d
    assert_agree(post.cdf(-1.0), 0.5)


def test_a_users_prior_multiplies_the_likelihood_of_each_parameter():
    case = Case(
        {"a": LINE, "b": LINE}, {(0, 0): [90.0, 80.0], (1, 0): [9.0, 3.0], (0, 1): [4.0, 8.0]}, [120, 95]
    )
    edges, masses = case.grid("flat")
    prior = stats.norm(0, 1.5)
    masses = masses * np.outer(*(prior.pdf(0.5 * (e[1:] + e[:-1])) for e in edges))
    (truth,) = quantiles(edges, masses / masses.sum(), 1, [0.975])
    assert_agree(posterior(case, prior, "b").upper_limit(), truth, slack=1e-3)


def test_a_direction_that_the_data_cannot_measure_is_named():
    case = Case({"a": LINE, "b": LINE}, {(0, 0): [9.0, 8.0], (1, 0): [1.0, 2.0], (0, 1): [2.0, 4.0]}, [9, 9])
    with pytest.raises(rp.InputError, match=r"can't measure a and b separately.*1 : -0\.5"):
        posterior(case)


def test_an_improper_posterior_is_refused():
    model = Case({"c": POSITIVE}, {(0,): [5.0], (-1,): [3.0]}, [], null=1.0).model()
    with pytest.raises(rp.ImproperPosteriorError, match=r"\bc\b"):
        rp.posterior(model, [6], "flat", workers=1)
