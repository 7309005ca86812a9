"""Models from small graphs against likelihoods written out with SciPy, and private classes."""

import json
import math

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import integrate, stats

import refprior as rp
from refprior.cli.application import main
from refprior.io.roofit.building import build
from refprior.io.roofit.choices import Choices
from refprior.io.roofit.graph import (
    Configuration,
    Convolution,
    Data,
    Expression,
    Graph,
    Histogram,
    Lookup,
    PerBin,
    Private,
    Product,
    Standard,
    Sum,
    Variable,
)
from refprior.models.formulas import parse_formula
from refprior.models.priors import Free

EVENTS = np.array([0.4, 1.1, 1.9, 2.2, 3.7])
DATA = Data({"x": EVENTS})
PEAK = Standard("gaussian", "x", {"mean": 2.0, "sigma": 0.5})
OUTSIDE = Histogram(Lookup(("x",), (np.array([5.0, 6]),), np.ones(1)))
NODES = {
    "x": Variable(1, 0, 4),
    "y": Variable(1, 0, 2),
    "mu": Variable(1, 0, 10),
    "n": Variable(5, 0, 50),
    "a": Variable(1, 0.2, 3),
    "peak": PEAK,
    "shape": Private(
        "RooOwn", {"x": "x", "slope": "a", "terms": (1.0, 0.5), "edges": (1.0, 2.0, 4.0, 5.0, 9.0)}, True
    ),
    "model": Sum(("peak", "shape"), ("mu", "n")),
}
DIJET = "integral((1 - x/sqrts)^p1 / (x/sqrts)^(p2 + p3*log(x/sqrts)), xArray, th1x)"


def built(nodes=(), data=DATA, interest=("mu",), poi=None, **choices):
    graph = Graph("w", NODES | dict(nodes))
    return build(graph, Configuration("model", None, interest), data, poi, Choices(**choices))


def change(model, observed, first, second):
    """Of the log-likelihood, between two sets of values by name."""
    one, other = (
        model.log_likelihood(observed, v["mu"], np.array([v[name] for name in model.nuisance_names]))
        for v in (first, second)
    )
    return one - other


def extended(density, mu, n, a):
    def normalised(function):
        return function(EVENTS) / integrate.quad(function, 0, 4, points=[1, 2, 3], epsabs=1e-13)[0]

    return (
        np.log(mu * normalised(stats.norm(2, 0.5).pdf) + n * normalised(lambda x: density(x, a))).sum()
        - mu
        - n
    )


def falling(x, a):
    return np.exp(-a * x) * (1 + 0.5 * x)


def stepped(x, a):
    edges, bins = np.array([1.0, 2, 4, 5, 9]), np.floor(x).astype(int)
    return edges[bins] ** -a - edges[bins + 1] ** -a


@pytest.mark.parametrize(
    ("given", "density"),
    [
        ("exp(-slope * x) * (terms_0 + terms_1 * x)", falling),
        (lambda x, slope, **others: np.exp(-slope * x) * (1 + others["terms"][1] * x), falling),
        ("integral(x^(-slope - 1), edges, x)", stepped),
    ],
    ids=["formula", "function", "integrals"],
)
def test_a_private_class_takes_a_formula_or_a_function(given, density):
    model, observed = built({"x": Variable(1, 0, 4, bins=4)}, classes={"RooOwn": given})
    first, second = {"mu": 2.0, "n": 4.0, "a": 0.7}, {"mu": 0.5, "n": 6.0, "a": 1.4}
    expected = extended(density, **first) - extended(density, **second)
    assert change(model, observed, first, second) == pytest.approx(expected, abs=1e-7)
    assert any("RooOwn is taken as" in note for note in model.notes)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ({}, r"'shape' is a RooOwn.*x, slope = a, terms \(a list of 2\).*--class 'RooOwn=FORMULA'"),
        ({"RooOwn": "exp(-tau * x)"}, "tau is not among the arguments.*Its members are x, slope"),
        ({"RooOwn": lambda x, tau: x}, "takes tau, but its members are"),
        ({"RooOwn": "integral(x, slope, x)"}, "must be a list of numbers"),
        ({"RooOwn": "integral(x, terms, x)"}, "not that many rising edges"),
        ({"RooOwn": "slope"}, "depends on none of the data's variables"),
        ({"RooOwn": 3}, "give a formula or a function"),
    ],
)
def test_a_private_class_without_a_fit_formula_is_refused(classes, message):
    with pytest.raises(rp.InputError, match=message):
        built(classes=classes)


def test_free_bins_in_two_observables_are_counts():
    edges = np.array([0.0, 1, 4]), np.array([0.0, 0.5, 2])
    nodes = {
        "peak": Histogram(Lookup(("y", "x"), edges[::-1], np.array([[1.0, 2], [3, 4]]))),
        "shape": Histogram(PerBin(("x", "y"), edges, ("n", "scaled", 2.0, "a"))),
        "scaled": Expression(parse_formula("n * a")),
        "all": Expression(parse_formula("a + n + scaled + 2")),
        "model": Sum(("peak", "shape"), ("mu", "all")),
    }
    model, observed = built(nodes, Data({"x": EVENTS, "y": np.array([0.1, 0.2, 1, 1.5, 1.9])}))
    values = np.array([{"n": 6.0, "a": 0.5}[name] for name in model.nuisance_names])
    assert observed.tolist() == [1, 0, 1, 3]
    assert model.expected_counts(10.0, values) == pytest.approx([1 + 6, 3 + 3, 2 + 2, 4 + 0.5])


def test_a_convolution_of_two_normals_is_a_wider_one():
    nodes = {
        "resolution": Standard("gaussian", "x", {"mean": 0.1, "sigma": "a"}),
        "shape": Convolution("x", "peak", "resolution"),
    }
    first, second = {"mu": 2.0, "n": 4.0, "a": 0.7}, {"mu": 0.5, "n": 6.0, "a": 0.3}
    one, other = (
        extended(lambda x, a: stats.norm.pdf(x, 2.1, np.hypot(0.5, a)), **v) for v in (first, second)
    )
    assert change(*built(nodes), first, second) == pytest.approx(one - other, abs=1e-5)


def test_only_yields_are_free_normalisations():
    nodes = {"shape": Standard("exponential", "x", {"slope": "a"}), "n": Variable(5, -math.inf, math.inf)}
    assert built(nodes)[0].parameters == {"n": Free(5), "a": Free(1, 0.2, 3, power=0)}


def test_ranges_are_cut_where_a_yield_would_be_negative():
    nodes = {"shape": Sum(("peak", "slope"), ("a",)), "slope": Standard("exponential", "x", {"slope": -1.0})}
    model, _ = built(nodes | {"n": Variable(5, -10, 50), "a": Variable(0.5, 0.2, 3)})
    assert model.parameters == {"n": Free(5, 0, 50, power=0), "a": Free(0.5, 0.2, 1, power=0)}
    assert any("ranges of 'n', 'a' are cut" in note for note in model.notes)


def test_a_file_keeps_its_parameters_of_interest_unless_others_are_chosen():
    nodes = {"shape": Standard("exponential", "x", {"slope": -1.0})}
    assert built(nodes, interest=("mu", "n"))[0].parameters_of_interest == ("mu", "n")
    assert built(nodes, interest=("mu", "n"), poi=("n",))[0].nuisance_names == ("mu",)
    assert built(nodes, interest=("mu", "n"), frozen={"n": None})[0].nuisance_names == ("n",)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"shape": PEAK, "x": Variable(1, 0, math.inf)}, "x has no finite range"),
        ({"shape": PEAK, "x": Variable(1, 0, 3)}, "1 of the 5 events lie outside"),
        (dict.fromkeys(("peak", "shape"), OUTSIDE), "'peak' is empty in the range of x"),
        ({"shape": PEAK, "model": Sum(("peak", "shape"), ("mu", "x"))}, "depends on the observable x"),
        ({"shape": Product(("peak",), {"peak": (False, ("x",))})}, "conditional on x"),
        ({"shape": Sum(("peak", "model"), (0.5,))}, "depends on itself"),
    ],
)
def test_what_is_not_understood_is_refused(nodes, message):
    with pytest.raises(rp.InputError, match=message):
        built(nodes)


def test_functions_that_double_at_each_step_are_refused_at_once():
    nodes = {f"f{k}": Expression(parse_formula(f"f{k + 1} + f{k + 1}")) for k in range(60)}
    nodes |= {"f60": Expression("n"), "shape": PEAK, "model": Sum(("peak", "shape"), ("mu", "f0"))}
    with pytest.raises(rp.InputError, match="operations"):
        built(nodes)


def test_a_dijet_spectrum_with_its_private_class(public_data, write):
    """With 5e8 events the likelihood is normal, so the limit follows from a linear fit."""
    path = public_data / "roofit/analyses/cms_dijet/DijetFitResults_CaloDijet2016_27invfb.root"
    signal = 1e4 * stats.norm.pdf(np.arange(25), 14, 1.5)
    rows = (f"a,sig,nominal,{k},{value},0\n" for k, value in enumerate(signal))
    write("signal.csv", "channel,process,systematic,bin,sum_w,sum_ww\n" + "".join(rows))
    card = write(
        "card.txt",
        f"shapes data_obs a {path} wCaloDijet2016:data_obs\nshapes bkg a {path} "
        "wCaloDijet2016:CaloDijet2016_bkg\n"
        "shapes sig a signal.csv $CHANNEL:$PROCESS\nbin a\nobservation -1\nbin a a\nprocess sig "
        "bkg\nprocess 0 1\n"
        "rate -1 506828191\n",
    )
    model, observed = rp.load(card, classes={"RooDijetBinPdf": DIJET})
    centre = model.central_nuisances()
    background = model.expected_counts(0.0, centre)
    assert ((observed - background) ** 2 / background).sum() < 30  # The file holds the fitted parameters.
    slopes = (model.expected_counts(0.0, centre + 1e-6 * np.eye(4)) - background) / 1e-6
    inverse = np.linalg.pinv(np.vstack([signal, slopes]).T / np.sqrt(background)[:, None])[0]
    mean, sd = inverse @ ((observed - background) / np.sqrt(background)), np.linalg.norm(inverse)
    expected = stats.truncnorm.ppf(0.95, -mean / sd, np.inf, mean, sd)
    result = CliRunner().invoke(
        main, ["limit", card, "--prior=flat", f"--class=RooDijetBinPdf={DIJET}", "--json"]
    )
    assert json.loads(result.stdout)["upper_limit"] == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize(("bins", "sigma", "slope"), [(9, 0.15, -0.05), (8, 0.6, -1.5), (200, 0.15, -0.5)])
def test_wide_bins_fake_no_signal(bins, sigma, slope):
    edges = np.linspace(0, 4, bins + 1)
    counts = np.round(1e6 * np.diff(np.exp(slope * edges)) / np.expm1(4 * slope))
    nodes = {
        "peak": Standard("gaussian", "x", {"mean": 2.0, "sigma": sigma}),
        "shape": Standard("exponential", "x", {"slope": "a"}),
        "a": Variable(-1, -3, -0.01),
        "n": Variable(1e6, 0, 2e6),
    }
    model, observed = built(nodes, Data({"x": (edges[1:] + edges[:-1]) / 2}, counts, {"x": edges}))
    assert any("integrated over them" in note for note in model.notes) == (bins < 200)
    assert rp.posterior(model, observed, workers=1).marginal.background_tail().root < 0.1
    shown = model.channel_yields(observed, model.central_nuisances()[None], None)[0].counts
    assert shown == pytest.approx(shown.round(), abs=1e-6)
