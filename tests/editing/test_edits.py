"""Edited models against files that were edited by hand, or by pyhf."""

import copy
import math

import numpy as np
import pytest

import refprior as rp


def modifiers(workspace, name):
    for channel in workspace["channels"]:
        for sample in channel["samples"]:
            yield from ((channel, sample, m) for m in sample["modifiers"] if m["name"] == name)


def assert_same(model, document):
    other = rp.load(document)[0]
    assert model.named_priors() == other.named_priors()
    rng = np.random.default_rng(0)
    values = {
        n: p.nominal + rng.normal(0, np.nan_to_num(p.moments()[1], nan=0.2), 20)
        for n, p in other.named_priors().items()
    }
    ours, theirs = (
        {
            (c.name, s.name): s.yields
            for c in m.sample_yields(None, np.transpose([values[n] for n in m.nuisance_names]))
            for s in c.samples
        }
        for m in (model, other)
    )
    assert ours.keys() == theirs.keys()
    for key, yields in theirs.items():
        np.testing.assert_allclose(ours[key], yields, rtol=1e-12)


def test_same_side_variations_keep_the_larger(workspace):
    model = rp.load(workspace, symmetrise="same-side")[0]
    (_, _, shape), (_, _, factor) = modifiers(workspace, "tilt")
    shape["data"], factor["data"] = {"hi_data": [23, 7], "lo_data": [17, 8.5]}, {"hi": 1.3, "lo": 1 / 1.3}
    assert_same(model, workspace)
    assert model.notes[-1] == "Edit: symmetrised the same-side variations of 'tilt'."
    assert "found no" in model.symmetrise(same_side_only=True).notes[-1]


def test_opposite_variations_get_their_mean_size(workspace):
    model = rp.load(workspace)[0].symmetrise("jes")
    for _, _, modifier in modifiers(workspace, "jes"):
        if modifier["type"] == "histosys":
            modifier["data"] = {"hi_data": [23, 9.5], "lo_data": [17, 6.5]}
        else:
            size = math.sqrt(modifier["data"]["hi"] / modifier["data"]["lo"])
            modifier["data"] = {"hi": size, "lo": 1 / size}
    assert_same(model, workspace)


def test_a_card_is_symmetrised_in_the_logarithm(write):
    card = "imax 1\njmax 1\nkmax 1\nbin a\nobservation 5\nbin a a\n"
    card += "process s b\nprocess 0 1\nrate 1 4\nx lnN - {}\n"
    model = rp.load(write("one.txt", card.format("0.7/0.9")), symmetrise="x")[0]
    assert_same(model, write("two.txt", card.format(f"0.7/{1 / 0.7!r}")))


@pytest.mark.filterwarnings("ignore:jsonschema.RefResolver:DeprecationWarning")
def test_prune_and_rename_as_pyhf_does(workspace):
    pyhf = pytest.importorskip("pyhf")
    model, theirs = rp.load(workspace)[0], pyhf.Workspace(copy.deepcopy(workspace))
    assert_same(
        model.prune("jes", "stat_SR", "k_*"), dict(theirs.prune(modifiers=["jes", "stat_SR", "k_top"]))
    )
    names = {"closure": "tiny", "stat_SR": "mc", "k_top": "k"}
    assert_same(model.rename(names), dict(theirs.rename(modifiers=names)))
    assert "'tiny', 'closure' are now one parameter" in model.rename(names).notes[-1]


def test_prune_below_a_size(workspace):
    model = rp.load(workspace, prune_below="4%")[0]
    for sample in workspace["channels"][2]["samples"]:
        sample["modifiers"] = [m for m in sample["modifiers"] if m["type"] == "normfactor"]
    assert_same(model, workspace)
    assert model.notes[-1] == "Edit: pruned 2 variations below 4%, which removes 'tiny'."


@pytest.mark.parametrize("by", ["channel", "sample"])
def test_decorrelate(workspace, by):
    model = rp.load(workspace, decorrelate={"jes": by})[0]
    for channel, sample, modifier in modifiers(workspace, "jes"):
        modifier["name"] += "_" + (channel if by == "channel" else sample)["name"]
    assert_same(model, workspace)
    assert not any(name.startswith("jes") for name in model.freeze("jes").nuisance_names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"jes": "k_top"}}, "priors differ"),
        ({"rename": {"jse": "x"}}, "no parameter matches 'jse'; choose from"),
        ({"decorrelate": "tiny"}, "acts in only one channel"),
        ({"decorrelate": {"jes": "bin"}}, "choose 'channel' or 'sample'"),
        ({"rename": {"tiny": "jes_SR"}, "decorrelate": "jes"}, "a second parameter 'jes_SR'"),
        ({"prune_below": "5"}, "percent sign"),
        ({"prune_below": 0}, "give a fraction"),
        ({"symmetrise": "tlit"}, "no parameter or group matches 'tlit'"),
    ],
)
def test_refusals(workspace, options, message):
    with pytest.raises(rp.InputError, match=message):
        rp.load(workspace, **options)


def test_other_models_say_that_they_have_no_edits():
    with pytest.raises(rp.InputError, match="CountingModel can't be edited"):
        rp.CountingModel(1, 3).prune("x")
