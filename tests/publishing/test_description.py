"""Every kind of nuisance prior is described, in words that match what was given."""

import json
import math

import pytest
from scipy import stats

import refprior as rp
from refprior.models.priors import Free, GammaPrior, Normal, Uniform
from refprior.models.template import spec
from refprior.scans.description import model_summary, nuisance_priors


def described(model, **options):
    json.dumps(model_summary(model), allow_nan=False)
    return {prior.name: prior[1:] for prior in nuisance_priors(model, **options)}


def template(prior):
    samples = [
        spec.Sample("signal", [1.0], signal=True),
        spec.Sample("background", [3.0], modifiers=[spec.Scale("k")]),
    ]
    return rp.TemplateModel(spec.Spec([spec.Channel("SR", samples)], {"k": prior}))


def test_counting():
    model = rp.CountingModel([1, 2], {"top": rp.Gamma([3, 4], [0.5, 0]), "fakes": [1, 1]}, ["A", "B"])
    assert described(model) == {"top[A]": ("gamma", "3 ± 0.5")}
    assert model_summary(model) == {"kind": "CountingModel", "bins": 2, "nuisances": {"gamma": 1}}


@pytest.mark.parametrize(
    ("prior", "flat", "words"),
    [
        (Normal(1, 0.1), False, ("normal", "1 ± 0.1")),
        (Normal(1, 0.1, 0, 2, 0.2), False, ("normal", "1 +0.1 −0.2, from 0 to 2")),
        (GammaPrior(25, 25), False, ("gamma", "1 ± 0.2")),
        (GammaPrior(25, 25, high=3), False, ("gamma", "1 ± 0.2, from 0 to 3")),
        (Uniform(0.5, 2), False, ("uniform", "from 0.5 to 2")),
        (Free(low=-5, high=10), False, ("free", "flat, from -5 to 10")),
        (Free(), True, ("free", "flat, from 0 to ∞")),
        (Free(power=-1.0), True, ("free", "k^-1, from 0 to ∞")),
    ],
)
def test_binned(prior, flat, words):
    assert described(template(prior), flat=flat) == {"k": words}


def test_unbinned_with_a_workspace():
    nuisances = {
        "a": stats.norm(1, 0.1),
        "b": stats.lognorm(0.2),
        "c": stats.uniform(1, 2),
        "d": stats.expon(),
    }
    part = rp.UnbinnedModel(
        rp.Gamma(1, 0.1),
        5.0,
        (0, 1),
        stats.norm(0.5, 0.1),
        stats.uniform(),
        nuisances=nuisances,
        scales={"background": list(nuisances)},
    )
    words = described(rp.JointModel([part, template(Uniform(1, 2))]))
    assert words["a"] == ("normal", "1 ± 0.1")
    assert words["b"] == ("log-normal", "median 1, width of the logarithm 0.2")
    assert words["c"] == ("uniform", "from 1 to 3")
    assert words["d"][1] == "1 ± 1"
    assert words["k"] == ("uniform", "from 1 to 2")
    assert ("gamma", "1 ± 0.1") in words.values()


def test_custom():
    model = rp.CustomModel(
        lambda data, theta, a, b, c: 0.0,
        lambda theta, rng, a, b, c: 0.0,
        support=(0, math.inf),
        nuisances={"a": rp.Gamma(2, 0.5), "b": stats.norm(3, 1), "c": lambda theta: stats.norm(theta, 1)},
    )
    words = described(model)
    assert words["a"] == ("gamma", "2 ± 0.5")
    assert words["b"][0] == "normal" and words["b"][1] == "3 ± 1"
    assert words["c"] == ("user-defined", "depends on the strength")
