"""Two parameters of interest in parametric shapes, against their joint posterior on a grid."""

import numpy as np
import pytest
from scipy import stats

import refprior as rp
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


@pytest.mark.parametrize("options", [{"range": {"r": "-inf,inf"}}, {"scale": {"signal": "c + c^2"}}])
def test_a_range_with_negative_yields_is_refused_and_not_cut(options):
    model = rp.UnbinnedModel(1.0, 20.0, (0, 10), rp.shapes.gaussian(5, 0.7), rp.shapes.uniform())
    with pytest.raises(rp.InputError, match=r"yield of signal is negative at \w = -0.001"):
        rp.posterior(rp.parametrise(model, **options), EVENTS, "flat")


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
