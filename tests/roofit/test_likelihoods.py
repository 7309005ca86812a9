"""Models from workspaces and HS3 against ROOT's log-likelihood. fixtures/generate.py recorded it."""

import copy
import json
import math
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from roofit.recorded import spread
from scipy import stats

import refprior as rp
from refprior.cli.application import main
from refprior.models.any_parameter import AnyParameter

FIXTURES = Path(__file__).parent / "fixtures"
RECORDS, HS3, COMBINE = (
    json.loads((FIXTURES / f"{name}.json").read_text()) for name in ("likelihoods", "hs3", "combine")
)
TOLERANCES = {
    # ROOT's Landau is a rational approximation, and its convolution a sum over 20,000 points.
    "landau": 1e-5,
    "convolution": 1e-2,
    # ROOT normalises an interpolated histogram by the sum of its contents, not by the curve's integral.
    "quadratic": 2e-3,
    # Our quadrature does not know where these have a kink.
    "two_widths": 5e-5,
    "generic": 3e-7,
}
REFUSED = {
    "tree": "call convertToVectorStore",
}


@pytest.mark.parametrize("name", [name for name in RECORDS if name not in {*REFUSED, "correlated"}])
def test_a_workspace_has_roots_likelihood(name):
    model, observed = rp.load(FIXTURES / "workspaces.root", workspace=name)
    assert spread(model, observed, RECORDS[name]) < TOLERANCES.get(name, 1e-7)


def test_correlated_nuisances_become_independent_ones():
    model, observed = rp.load(FIXTURES / "workspaces.root", workspace="correlated")
    factor, means = np.linalg.cholesky([[0.09, 0.03], [0.03, 0.04]]), [4.5, 3]
    points = copy.deepcopy(RECORDS["correlated"]["points"])
    for values in (point["values"] for point in points):
        values["both[0]"], values["both[1]"] = np.linalg.solve(
            factor, np.array([values["a"], values["b"]]) - means
        )
    assert spread(model, observed, RECORDS["correlated"] | {"points": points}) < 1e-7


@pytest.mark.parametrize("name", REFUSED)
def test_other_workspaces_are_refused(name):
    with pytest.raises(rp.InputError, match=REFUSED[name]):
        rp.load(FIXTURES / "workspaces.root", workspace=name)


@pytest.mark.parametrize("name", HS3)
def test_hs3_has_roots_likelihood(name):
    assert spread(*rp.load(HS3[name]), RECORDS[name]) < TOLERANCES.get(name, 1e-7)


@pytest.mark.parametrize("name", ["templates", "statistics"])
def test_the_output_of_text2workspace_has_combines_likelihood(name):
    assert spread(*rp.load(FIXTURES / "combine.root", workspace=name), COMBINE[name]) < 1e-7


def test_a_pooled_error_has_combines_variance():
    """Channel b's first bin holds 0.5 signal and 100 background events, each with the error 0.6 √n."""
    model, _ = rp.load(FIXTURES / "combine.root", workspace="statistics")
    centre = model.central_nuisances()
    steps = [
        [name.startswith("prop_binb_bin0") and name == own for name in model.nuisance_names]
        for own in model.nuisance_names
    ]
    shifts = model.expected_counts(3.0, centre + steps) - model.expected_counts(3.0, centre)
    assert (shifts**2).sum() == pytest.approx(0.36 * (100 + 3**2 * 0.5))


def test_a_parameter_that_is_no_strength_keeps_its_range():
    """One event at 1.27 from a unit normal: the mean's posterior is a normal about it."""
    document = {
        "distributions": [{"name": "g", "type": "gaussian_dist", "x": "x", "mean": "mu", "sigma": "width"}],
        "domains": [{"name": "default_domain", "axes": [{"name": "mu", "min": -8, "max": 8}]}],
        "parameter_points": [{"name": "default_values", "parameters": [{"name": "width", "value": 2}]}],
        "data": [
            {
                "name": "d",
                "type": "unbinned",
                "axes": [{"name": "x", "min": -20, "max": 20}],
                "entries": [[1.27]],
            }
        ],
    }
    model, observed = rp.load(document, poi="mu", freeze={"width": 1})
    assert model.support == (-8, 8)
    assert rp.posterior(model, observed, prior="flat").upper_limit() == pytest.approx(
        1.27 + 1.959964, abs=1e-4
    )
    assert AnyParameter(model).information(3.0) == pytest.approx(1, rel=1e-4)
    # A narrow peak far from its stored position needs finer cells than the model has.
    axes = [{"name": "mu", "min": -8, "max": 8}, {"name": "width", "min": 0.02, "max": 1}]
    narrow = {"domains": [{"name": "default_domain", "axes": axes}], "parameter_points": []}
    assert AnyParameter(rp.load(document | narrow, poi="mu")[0]).information(
        -6.9, width=0.03
    ) == pytest.approx(0.03**-2, 1e-3)
    formula = {"name": "g", "type": "generic_dist", "expression": "exp(-((x - mu) / width)^2 / 2)"}
    thin, events = rp.load(document | narrow | {"distributions": [formula]}, poi="mu")
    assert AnyParameter(thin).logpdf(events, 1.27, width=0.03) == pytest.approx(
        -1 - math.log(0.03 * math.tau**0.5), abs=1e-3
    )
    edge = {"name": "g", "type": "generic_dist", "expression": "x < mu ? 2 : 1"}
    assert AnyParameter(rp.load(document | {"distributions": [edge]}, poi="mu")[0]).information is None


def test_counts_that_are_quadratic_have_their_information():
    def squared(document):
        entry(document, "functions", "total").update(type="generic_function", expression="mu^2 + b")
        del entry(document, "functions", "total")["summands"]

    model, _ = rp.load(changed("on_off", squared))
    assert AnyParameter(model).information(3.0, b=7.0) == pytest.approx(6**2 / 16)


def changed(name, change):
    document = copy.deepcopy(HS3[name])
    change(document)
    return document


def entry(document, part, name):
    return next(each for each in document[part] if each["name"] == name)


def modifier(document, kind):
    samples = entry(document, "distributions", "model_search")["samples"]
    return next(each for sample in samples for each in sample["modifiers"] if each["type"] == kind)


def test_single_values_are_counts_and_global_observables():
    def inline(document):
        names, values = ["count", "ce", "ck", "cg"], [9, 1.02, 1, 11]
        document["likelihoods"][0] |= {"distributions": names, "data": values, "aux_distributions": ["cb"]}
        for each in document["parameter_points"][0]["parameters"]:
            each["value"] += each["name"] in ("n", "e0", "k0", "g0")

    assert spread(*rp.load(changed("constraints", inline)), RECORDS["constraints"]) < 1e-7


def test_bin_counts_are_integrals_over_the_bins():
    def integrated(document, bins=10):
        axes = [{"name": "x", "min": 1, "max": 9, "nbins": bins}]
        document["distributions"] += [
            {"name": "counts", "type": "bincounts_extended_dist", "rate": "mu", "dist": "shape", "axes": axes}
        ]
        document["likelihoods"][0]["distributions"] = ["counts"]

    model, observed = rp.load(changed("binned", integrated))
    shares = -np.diff(np.exp(-0.4 * np.linspace(1, 9, 11)))
    expected = stats.poisson.logpmf(HS3["binned"]["data"][0]["contents"], 35 * shares / shares.sum()).sum()
    assert model.log_likelihood(observed, 35.0, np.array([-0.4])) == pytest.approx(expected, abs=1e-7)
    with pytest.raises(rp.InputError, match="not those of the data"):
        rp.load(changed("binned", lambda document: integrated(document, 5)))


def test_a_document_without_a_likelihood_gets_one():
    document = {key: part for key, part in HS3["gaussian"].items() if key not in ("likelihoods", "analyses")}
    model, observed = rp.load(document, poi="mu")
    assert spread(model, observed, RECORDS["gaussian"]) < 1e-7
    assert any("has no likelihood" in note for note in model.notes)


def test_config_chooses_an_analysis():
    assert rp.load(HS3["histfactory"])[1].sum() == 360
    assert rp.load(HS3["histfactory"], config="simPdf_asimovData")[1].sum() == 271.5


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "gaussian",
            lambda d: entry(d, "distributions", "shape").update(skew=1),
            "'shape' has the key 'skew'",
        ),
        ("gaussian", lambda d: entry(d, "distributions", "shape").pop("mean"), "'shape' has no 'mean'"),
        ("gaussian", lambda d: entry(d, "distributions", "shape").update(mean="aa"), "no object 'aa'"),
        ("gaussian", lambda d: entry(d, "distributions", "shape").update(type="odd_dist"), "odd_dist"),
        ("gaussian", lambda d: d["functions"][0].update(factors=["mu", "signal"]), "depends on itself"),
        ("gaussian", lambda d: d["data"][0]["entries"].append(["1"]), "entry 31"),
        ("gaussian", lambda d: d["data"][0].update(entries_uncertainties=[]), "entries_uncertainties"),
        ("gaussian", lambda d: d["likelihoods"][0].update(data=["obsDat"]), "not among the data"),
        ("binned", lambda d: d["data"][0]["axes"][0].update(nbins=10**9), "whole number from 1"),
        ("binned", lambda d: d["data"][0]["contents"].pop(), "9 contents for 10 bins"),
        (
            "histfactory",
            lambda d: modifier(d, "normsys").update(type="custom"),
            "custom 'scale' can't be read",
        ),
        (
            "histfactory",
            lambda d: modifier(d, "histosys").update(interpolation=0),
            "other than ROOT's default",
        ),
        (
            "histfactory",
            lambda d: modifier(d, "histosys").update(
                data={"hi": {"contents": [-2, 1, 1]}, "lo": {"contents": [1, 0, -0.5]}}
            ),
            "seems to hold shifts",
        ),
        ("histfactory", lambda d: modifier(d, "shapesys").update(parameters=["a"] * 3), "shares 'a'"),
        (
            "histfactory",
            lambda d: entry(d, "distributions", "alpha_scaleConstraint").update(sigma=2.0),
            "not the usual Gaussian",
        ),
    ],
)
def test_nothing_in_hs3_is_passed_over(name, change, message):
    with pytest.raises(rp.InputError, match=message):
        rp.load(changed(name, change))


def test_the_command_takes_a_workspace_and_hs3_alike(write):
    arguments = (
        [
            str(FIXTURES / "workspaces.root"),
            "--workspace",
            "on_off",
            "--config",
            "ModelConfig",
            "--data",
            "obsData",
        ],
        [write("model.json", HS3["on_off"])],
    )
    results = [CliRunner().invoke(main, ["inspect", *own, "--json"]) for own in arguments]
    assert [result.exit_code for result in results] == [0, 0], results[0].output
    assert all('"b"' in result.output for result in results)


def test_options_that_do_not_apply_are_refused():
    with pytest.raises(rp.InputError, match="--workspace chooses among those of a ROOT file"):
        rp.load(HS3["on_off"], workspace="w")
    with pytest.raises(rp.InputError, match="--prune applies to counts in bins"):
        rp.load(HS3["gaussian"], prune=["a"])
