"""`inspect` describes every kind of model, and finds the faults that are planted in them."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from scipy import stats

import refprior as rp
from refprior.cli import main
from refprior.models.inspection.summary import inspect
from refprior.models.priors import Free, Normal
from refprior.models.template.spec import Channel, LogNormal, Morph, Sample, Scale, Spec

EXAMPLES = Path(__file__).parents[2] / "examples"


def regions(signal=(), background=(), leak=0.0, **priors):
    """A signal region of two bins, and a control region that measures the free k."""
    shared = [Scale("k"), LogNormal("lumi", 1.02, 1 / 1.02)]
    channels = [
        Channel(
            "SR",
            [Sample("s", [2.0, 4.0], signal, signal=True), Sample("top", [9.0, 4.0], [*shared, *background])],
        ),
        Channel("top_CR", [Sample("s", [leak], signal, signal=True), Sample("top", [100.0], shared)]),
    ]
    return rp.TemplateModel(Spec(channels, {"k": Free(), "lumi": Normal(), **priors}))


def found(*measurement):
    return {finding.kind: finding.details for finding in inspect(*measurement).findings}


def test_a_sound_model_is_described_and_has_no_finding():
    summary = inspect(regions(background=[Morph("jes", [10, 5], [8, 3])], jes=Normal()), [11, 3, 98])
    assert summary.channels == (("SR", "", 2, 14, 13, 6), ("top_CR", "", 1, 98, 100, 0))
    assert summary.samples == (("s", True, 2, 6), ("top", False, 2, 113))
    assert [p[:2] for p in summary.parameters] == [("k", "free"), ("lumi", "normal"), ("jes", "normal")]
    assert not summary.findings and repr(summary).endswith("Nothing looks wrong.")


@pytest.mark.parametrize(
    ("kind", "modifier", "case"),
    [
        ("same_side", Morph("x", [9, 5], [9, 4.5]), ("SR bin 2", 4, 5, 4.5)),
        ("same_side", LogNormal("x", 0.9, 0.8), ("SR bin 1", 9, 8.1, 7.2)),
        ("large", LogNormal("x", 2.5, 0.4), ("SR bin 1", 9, 22.5, 3.6)),
        ("floored", Morph("x", [9, 6.5], [9, 1.5]), ("SR bin 2", 4, 6.5, 1.5)),
    ],
)
def test_an_uneven_variation_is_found_at_its_worst_bin(kind, modifier, case):
    (worst,) = found(regions(background=[modifier], x=Normal()))[kind]["cases"]
    assert (worst["parameter"], worst["sample"], worst["bin"]) == ("x", "top", case[0])
    assert [worst[key] for key in ("nominal", "up", "down")] == pytest.approx(case[1:])


def test_a_variation_that_no_count_could_show_is_not_mentioned():
    assert not found(regions(background=[LogNormal("x", 1.01, 1.01)], x=Normal()))


def test_parameters_that_the_data_cannot_measure():
    assert found(regions(spare=Normal(), k2=Free())) == {"idle": {"parameters": ["spare", "k2"]}}
    with_signal = found(regions(signal=[Scale("c")], c=Free()))
    assert with_signal == {"unconstrained": {"parameters": ["c"], "with_strength": True}}
    assert not found(regions(background=[Scale("c")], c=Free()))
    twice = found(regions(background=[Scale("c"), Scale("d")], c=Free(), d=Free()))
    assert twice == {"unconstrained": {"parameters": ["c", "d"], "with_strength": False}}


def test_signal_in_control_regions_goes_by_their_marks_or_else_their_names():
    assert not found(regions(leak=0.5))
    assert found(regions(leak=10.0)) == {"signal_in_control": {"channels": ["top_CR"]}}
    assert found(regions(leak=10.0).with_control_channels("SR")) == {
        "signal_in_control": {"channels": ["SR"]}
    }


def test_masked_counts_are_never_shown():
    summary = inspect(regions().mask("SR"), [7777, 1, 98])
    assert [(c.role, c.observed) for c in summary.channels] == [("masked", None), ("", 98)]
    assert "777" not in repr(summary) + json.dumps(summary.as_dict())


def test_tables_events_custom_models_and_their_combination():
    table = rp.CountingModel(1, rp.Gamma([3, 0, 1], [1, 0, 2]), ["A", "B", "<C>"])
    assert found(table) == {
        "no_background": {"bins": ["B"]},
        "wide_prior": {"parameters": ["background[<C>]"]},
    }
    assert "<C>" not in inspect(table)._repr_html_()

    events = rp.load(EXAMPLES / "peak.toml")
    assert inspect(*events).channels == (("events", "", None, 60, pytest.approx(50), pytest.approx(1)),)
    assert found(events[0].with_priors({"signal": Free()}))["unconstrained"]["with_strength"]

    custom = rp.CustomModel(
        lambda data, theta, b, unused: stats.poisson.logpmf(data, theta + b).sum(),
        lambda theta, rng, b, unused: rng.poisson(theta + b, 1),
        null=0,
        nuisances={"b": rp.Gamma(2, 0.5), "unused": stats.norm()},
    )
    assert found(custom) == {"idle": {"parameters": ["unused"]}}
    uneven = regions(background=[LogNormal("x", 0.9, 0.9)], x=Normal())
    whole = found(*rp.combine((uneven, [11, 3, 98]), (custom, [3]), events))
    assert (whole["idle"]["parameters"], whole["same_side"]["parameters"]) == (["unused"], ["x"])


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ("grid/BkgOnly.json", "has no signal"),
        ("card.txt --all", "top_rate"),
        ("atlas_sbottom.csv --each", "SRC22"),
    ],
)
def test_the_command(files, said, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    assert said in CliRunner().invoke(main, f"inspect {files}", catch_exceptions=False).stdout
    result = json.loads(CliRunner().invoke(main, f"inspect {files} --json").stdout)
    assert sum(c["background"] for c in result["channels"]) == pytest.approx(
        sum(sample["events"] for sample in result["samples"] if not sample["signal"])
    )


def test_the_same_side_variations_of_a_published_workspace_are_in_its_file(public_data):
    path = public_data / "pyhf" / "atlas_sbottom_regionA" / "BkgOnly.json"
    channels = {c["name"]: c for c in json.loads(path.read_text(encoding="utf-8"))["channels"]}
    cases = found(*rp.load(path))["same_side"]["cases"]
    for case in cases:
        name, _, number = case["bin"].partition(" bin ")
        (sample,) = (s for s in channels[name]["samples"] if s["name"] == case["sample"])
        i, own = int(number) - 1, [m["data"] for m in sample["modifiers"] if m["name"] == case["parameter"]]
        nominal = sample["data"][i]
        ends = [
            (d["hi"] * nominal, d["lo"] * nominal) if "hi" in d else (d["hi_data"][i], d["lo_data"][i])
            for d in own
        ]
        assert pytest.approx((case["up"], case["down"])) in ends
        assert (case["up"] - nominal) * (case["down"] - nominal) > 0
    assert "JET_JER_EffectiveNP_1" in [case["parameter"] for case in cases]
