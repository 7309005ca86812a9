"""Parameters of interest in parametric shapes, against their posterior on a grid."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import kl_div

import refprior as rp
from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.search import survey
from refprior.engines.custom.toys import _ensemble
from refprior.engines.select import engine_for
from refprior.inference.evidence import brc_of
from refprior.models.priors import Free

X = (np.arange(200) + 0.5) / 20
EVENTS = np.append((np.arange(20) + 0.5) / 2, [4.2, 4.6, 4.9, 5.1, 5.2, 5.5, 5.9, 6.3])


def on_a_grid(rates, first, second):
    """The 95% quantile of each and their correlation, under the root of the information's determinant."""
    a, b = (own[..., None] for own in np.meshgrid(first, second, indexing="ij"))
    means = rates(X, a, b)
    da, db = (rates(X, a + 1e-5 * k, b + 1e-5 * (1 - k)) - means for k in (1, 0))
    determinant = (da * da / means).sum(2) * (db * db / means).sum(2) - (da * db / means).sum(2) ** 2
    density = np.sqrt(determinant) * rates(EVENTS, a, b).prod(2) * np.exp(-means.sum(2) / 20)
    density /= density.sum()
    limits = [
        np.interp(0.95, density.sum(1 - k).cumsum(), own + (own[1] - own[0]) / 2)
        for k, own in enumerate((first, second))
    ]
    covariance = np.cov([a.ravel(), b.ravel()], aweights=density.ravel())
    return limits, covariance[0, 1] / np.sqrt(covariance.diagonal().prod())


def agrees(estimate, truth):
    return abs(estimate - truth) < 4 * estimate.error + 1e-3 * abs(truth)


def rate_and_mass(shape):
    model = rp.UnbinnedModel(1.0, 20.0, (0, 10), shape, rp.shapes.uniform(), nuisances={"m": Free(5, 3, 7)})
    return rp.parametrise(model, poi=["r", "m"])


def test_a_moving_edge_has_no_joint_information():
    with pytest.raises(rp.InputError, match="may move an edge"):
        rp.joint_posterior(rate_and_mass(lambda m: stats.uniform(m, 1)), EVENTS)


def with_a_hole(total, hole, background=None, **options):
    """A signed peak on a flat background, and even events without those near the peak."""
    shapes = rp.shapes.gaussian(5, 0.7), rp.shapes.uniform()
    model = rp.UnbinnedModel(1.0, background or float(total), (0, 10), *shapes, **options)
    events = (np.arange(total) + 0.5) * 10 / total
    return rp.parametrise(model, range={"r": "-inf,inf"}), events[abs(events - 5) > hole]


def signed_density(events, level, r, prior):
    """On a flat background of this height; zero where the total is negative."""
    peak, density = stats.norm(5, 0.7).pdf, np.zeros(r.size)
    own = r[(possible := level + r * peak(5) > 0), None]
    density[possible] = np.exp(np.log(level + own * peak(events)).sum(1) - 10 * level - own[:, 0])
    if prior == "method1":
        density[possible] *= np.sqrt((peak(X) ** 2 / (level + own * peak(X))).sum(1))
    return density


def quantiles_of(density, r, probabilities):
    return np.interp(probabilities, density.cumsum() / density.sum(), r + (r[1] - r[0]) / 2)


@pytest.mark.parametrize(("prior", "total"), [("flat", 20), ("method1", 200)])
def test_a_signed_strength_stops_where_the_total_density_vanishes(prior, total):
    model, events = with_a_hole(total, 0.3)
    r = -total / 10 / stats.norm.pdf(0, 0, 0.7) + np.arange(0.005, 70, 0.01)
    post = rp.posterior(model, events, prior, workers=1)
    truths = quantiles_of(signed_density(events, total / 10, r, prior), r, (0.025, 0.975))
    assert agrees(post.lower_limit(), truths[0]) and agrees(post.upper_limit(), truths[1])


def test_a_nuisance_moves_the_end_of_a_signed_strength():
    model, events = with_a_hole(20, 0.3, lambda t: 20 * np.exp(0.1 * t), nuisances={"t": rp.priors.Normal()})
    r, pulls = np.arange(-7, 20, 0.01), np.linspace(-4.5, 4.5, 61)
    density = sum(signed_density(events, 2 * np.exp(0.1 * t), r, "flat") * np.exp(-t * t / 2) for t in pulls)
    post, truths = rp.posterior(model, events, "flat", workers=1), quantiles_of(density, r, (0.025, 0.975))
    assert agrees(post.lower_limit(), truths[0]) and agrees(post.upper_limit(), truths[1])
    with pytest.raises(rp.ComputationError, match="there is no loss"):
        post.interval()
    with pytest.raises(rp.InputError, match="use Method 1"):
        rp.posterior(model, events, "method2")


def test_the_loss_of_a_deficit_is_that_of_its_rates():
    model, events = with_a_hole(200, 0.25)
    r = np.arange(-35, 25, 0.02)
    truths = quantiles_of(signed_density(events, 20, r, "flat"), r, (np.arange(2000) + 0.5) / 2000)
    rates = 20 + truths[:, None] * stats.norm.pdf(X, 5, 0.7)
    brc = np.minimum(kl_div(rates, 20).sum(1), kl_div(20, rates).sum(1)).mean() / 20
    assert agrees(brc_of(rp.posterior(model, events, "flat", workers=1)), brc)


def test_tilted_toys_reach_the_deepest_deficits():
    model, events = with_a_hole(40, 0.0)
    found = survey(Likelihood(engine_for(model, "flat").model), np.append(events, np.linspace(4.5, 5.5, 10)))
    ensemble = _ensemble(found, found.peaks[0])
    with np.errstate(all="ignore"):
        tilts = 3.5 * ensemble.seeds(3.5, np.random.default_rng(0)).tilts
    wall = -4 / stats.norm.pdf(0, 0, 0.7)
    assert 1.001 * wall < ensemble.tilted(np.empty(0), tilts)[0].min() < 0.8 * wall


def test_a_rate_and_a_mass():
    model = rate_and_mass(rp.shapes.gaussian("m", 0.7))
    limits, _ = on_a_grid(
        lambda x, r, m: 2 + r * stats.norm.pdf(x, m, 0.7), np.arange(0.15, 30, 0.3), np.arange(3.02, 7, 0.04)
    )
    joint = rp.joint_posterior(model, EVENTS, tolerance=0.01, workers=1)
    assert agrees(joint["r"].upper_limit(), limits[0])
    assert agrees(joint["m"].upper_limit(0.9), limits[1])
    assert not any("flat prior" in note for name in joint for note in joint[name].notes)


def test_two_rates_in_one_sum_and_in_an_average():
    shapes = {"narrow": rp.shapes.gaussian(5, 0.7), "wide": rp.shapes.gaussian(5, 1.2)}
    yields = {"narrow": 1.0, "wide": 1.0, "flat": 20.0}
    whole = rp.UnbinnedModel(0.0, yields, (0, 10), shapes["wide"], shapes | {"flat": rp.shapes.uniform()})
    options = {"scale": {"narrow": "a + 0.5 * b", "wide": "b"}, "range": {"a": (0, np.inf), "b": (0, np.inf)}}
    limits, correlation = on_a_grid(
        lambda x, a, b: 2 + (a + b / 2) * stats.norm.pdf(x, 5, 0.7) + b * stats.norm.pdf(x, 5, 1.2),
        *[np.arange(0.125, 30, 0.25)] * 2,
    )
    for model in (whole, rp.AveragedModel({"one": whole, "the same": whole})):
        joint = rp.joint_posterior(rp.parametrise(model, **options), EVENTS, tolerance=0.01, workers=1)
        assert agrees(joint["a"].upper_limit(), limits[0])
        assert agrees(joint["b"].upper_limit(), limits[1])
        assert agrees(joint.correlation("a", "b"), correlation)
