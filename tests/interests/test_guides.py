"""Rates under which a flat prior is improper and Method 1 is not, against sums in linear parameters."""

import numpy as np
import pytest
from interest_oracle import POSITIVE, Case, quantiles

import refprior as rp
from refprior.models.template.spec import Channel, LogNormal, Sample, Spec


def scaled(background, signals, **options):
    samples = [Sample(name, yields, signal=True) for name, yields in signals.items()]
    samples.append(Sample("background", background, [LogNormal("t", 1.2, 1 / 1.2)]))
    plain = rp.TemplateModel(Spec([Channel("bins", samples)], {"t": rp.priors.Normal()}))
    return rp.parametrise(plain, **options)


def agrees(estimate, truth):
    return abs(estimate - truth) < 4 * estimate.error + 2e-3 * truth


@pytest.mark.parametrize(
    ("counts", "unit", "options"),
    [
        ([9, 4], 1.0, {"range": {"L": (0.3, 60)}, "null": {"L": 3}}),
        ([9, 4], 1.0, {"range": {"L": (0.3, np.inf)}, "null": {"L": 3}}),
        ([3, 0], 2000.0, {}),
    ],
)
def test_a_scale_of_new_physics_has_the_quantiles_of_its_strength(counts, unit, options):
    strength = Case({"a": POSITIVE}, {(0,): [5, 1], (1,): [5, 3]}, counts, [[1.2, 1]])
    truths = unit * quantiles(*strength.grid(), 0, (0.95, 0.05)) ** -0.25
    model = scaled([5, 1], {"s": [5, 3]}, scale={"s": f"{unit**4}/L^4"}, **options)
    post = rp.posterior(model, counts, workers=1).resolved
    assert agrees(post.lower_limit(0.9), truths[0]) and agrees(post.upper_limit(0.9), truths[1])
    assert model.null == options.get("null", {}).get("L")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": {"s": "1/L"}}, "--range L=0,inf"),
        ({"scale": {"s": "1/L^4"}, "range": {"L": (-5, 5)}}, "--range L=0,inf"),
        ({"scale": {"s": "1/L^4"}, "null": {"L": 0}}, "can't be the null"),
        ({"scale": {"s": "1/L^4"}, "null": {"L": 1e4}}, "no longer depend on L"),
    ],
)
def test_a_pole_or_a_plateau_is_no_place_for_a_null(options, message):
    with pytest.raises(rp.InputError, match=message):
        rp.posterior(scaled([5, 1], {"s": [5, 3]}, **options), [9, 4])


def test_a_flat_prior_on_a_scale_is_improper():
    with pytest.raises(rp.ImproperPosteriorError):
        rp.posterior(scaled([5, 1], {"s": [5, 3]}, scale={"s": "1/L^4"}), [9, 4], "flat")


@pytest.mark.parametrize("counts", [[70, 12], [26, 18]])
def test_a_ratio_of_two_strengths_has_the_posterior_that_they_give_it(counts):
    terms = {(0, 0): [20, 10], (1, 0): [10, 1], (0, 1): [1, 4]}
    edges, masses = Case({"a": POSITIVE, "b": POSITIVE}, terms, counts, [[1.2, 1, 1]]).grid(cells=120)
    model = scaled([20, 10], {"x": [10, 1], "y": [1, 4]}, scale={"x": "a", "y": "a*b"})
    first, ratio = (rp.posterior(model.of(name), counts, tolerance=0.02, workers=1) for name in "ab")
    assert agrees(first.upper_limit(), quantiles(edges, masses, 0, 0.95))
    x, below = (edges[0][1:] + edges[0][:-1]) / 2, np.pad(masses.cumsum(axis=1), ((0, 0), (1, 0)))
    ratios = np.geomspace(0.01, 100, 400)
    cdf = sum(np.interp(own * ratios, edges[1], row) for own, row in zip(x, below, strict=True))
    assert agrees(ratio.median(), np.interp(0.5, cdf, ratios))


def test_a_product_of_signed_parameters_is_not_called_improper():
    model = scaled([20, 10], {"x": [10, 1], "y": [1, 4]}, scale={"x": "a^2", "y": "a^2*b^2"})
    with pytest.raises(rp.ComputationError, match="--range a=0,inf"):
        rp.posterior(model, [70, 12])
