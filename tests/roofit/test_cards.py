"""Datacards that use RooWorkspaces, against Combine's models as fixtures/generate_cards.py recorded them."""

import gzip
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from roofit.recorded import spread

import refprior as rp
from refprior.cli.application import main
from refprior.models.priors import Fixed, Free, Normal
from refprior.scans.fingerprints import fingerprint

FIXTURES = Path(__file__).parent / "fixtures"
RECORDS = json.loads((FIXTURES / "cards.json").read_text())
KINDS = dict.fromkeys(RECORDS, "UnbinnedModel") | {
    "two_workspaces": "JointModel",
    "with_a_count": "JointModel",
}
KINDS |= dict.fromkeys(("histograms", "histogram_pdfs", "free_bins", "imported"), "TemplateModel")
EITHER = RECORDS["events"]["card"].replace("w:falling", "w:either") + "pdfindex discrete\n"


@pytest.fixture
def load(write):
    shutil.copy(FIXTURES / "cards.root", "cards.root")

    def load(card, old="", new="", more="", mass=124, **options):
        text = RECORDS[card]["card"] if card in RECORDS else card
        assert old in text
        return rp.load(write("card.txt", text.replace(old, new) + more), mass=mass, **options)

    return load


def with_short_names(record, norm="falling_norm"):
    """Combine renames every free yield, and we only those whose names would clash."""
    points = [
        {**point, "values": {norm: point["values"].get("shapeBkg_bkg_a__norm"), **point["values"]}}
        for point in record["points"]
    ]
    return {**record, "points": points}


@pytest.mark.parametrize("name", RECORDS)
def test_a_card_has_combines_likelihood(load, name):
    model, observed = load(name)
    assert type(model).__name__ == KINDS[name]
    assert len(model.nuisance_names) + 1 == len(RECORDS[name]["points"][0]["values"])
    # Combine keeps a morphed RooDataHist in single precision.
    tolerance = 1e-6 if " shape " in RECORDS[name]["card"] else 1e-7
    assert spread(model, observed, with_short_names(RECORDS[name])) < tolerance


def test_priors_follow_the_card_and_the_workspace(load):
    assert load("events")[0].parameters == {
        "lumi": Normal(),
        "scale": Normal(0, 1, -4, 4),
        "width": Normal(2, 0.3, 1, 4, sd_below=0.2),
        "falling_norm": Free(55, 0, 200),
        "slope": Free(-0.02, -0.1, 0, power=0),
    }
    parameters = load("free_bins")[0].parameters
    assert (parameters["b1"], parameters["transfer"]) == (Free(25, 0, 100), Normal())


def test_squared_parameters_are_taken_as_positive(load):
    model, _ = load("squares")
    assert model.parameters["p"] == Free(0.8, 0, 3, power=0)
    assert any("'p', 'q'" in note for note in model.notes)


def test_workspaces_that_disagree_are_reported(load):
    assert any("disagree on 'shift'" in note for note in load("two_workspaces")[0].notes)


def test_morphing_unequal_bins_keeps_their_contents(load):
    model, _ = load("histograms", " v:", " w:")
    assert model.yields(model.central_nuisances())[0] == pytest.approx([1, 4, 0.5])
    assert any("unequal widths" in note for note in model.notes)


def test_a_constant_can_be_set_or_released(load):
    def likelihood(**options):
        model, observed = load("events", **options)
        return model.log_likelihood(observed, 1.0, model.central_nuisances())

    assert likelihood(freeze={"shift": 0.5, "MH": 124}) == pytest.approx(likelihood(), abs=1e-9)
    assert likelihood(freeze={"MH": 126}) == pytest.approx(likelihood(mass=126), abs=1e-9)
    assert abs(likelihood(freeze={"shift": 2}) - likelihood()) > 0.1
    assert "shift" in load("events", priors={"shift": "normal:0.5+-0.1"})[0].nuisance_names


def test_groups_and_edits_reach_a_workspaces_parameters(load):
    more = "theory group = lumi scale\nnuisance edit freeze slope\n"
    model, _ = load("events", more=more, freeze=["theory"])
    assert set(model.nuisance_names) == {"width", "falling_norm"}
    assert model.parameters["slope"] == Fixed(-0.02)


def test_an_index_chooses_a_function(load):
    assert (
        spread(*load(EITHER, freeze={"pdfindex": 0}), with_short_names(RECORDS["events"], "either_norm"))
        < 1e-7
    )
    names = load(EITHER, freeze={"pdfindex": 1})[0].nuisance_names
    assert {"p", "q"} < set(names)
    assert "slope" not in names


def test_the_functions_of_a_discrete_index_are_averaged(load):
    model, observed = load(EITHER)
    assert (list(model.alternatives), model.index, model.penalty) == (
        ["falling", "polynomial"],
        "pdfindex",
        0.5,
    )
    record = with_short_names(RECORDS["events"], "either_norm")
    assert spread(model.alternatives["falling"], observed, record) < 1e-7
    assert isinstance(load(EITHER, more="nuisance edit freeze pdfindex")[0], rp.UnbinnedModel)


def test_a_card_may_be_gzipped_or_lack_its_observation(load, write):
    card = RECORDS["events"]["card"]
    model, observed = rp.load(write("card.txt.gz", gzip.compress(card.encode())), mass=124)
    assert spread(model, observed, with_short_names(RECORDS["events"])) < 1e-7
    assert load("events", "observation -1\n")[1] is None
    with pytest.raises(rp.InputError, match="cut short"):
        rp.load(write("short.txt.gz", gzip.compress(card.encode())[:-20]))


@pytest.mark.parametrize(
    ("card", "old", "new", "message"),
    [
        ("events", "w:falling", "w:faling", "line 3: .*did you mean 'falling'"),
        ("events", "w:falling", "w:slope", "'slope' is a variable where a pdf is needed"),
        ("events", "w:data_obs", "w:peak", "line 1: peak is no data set"),
        ("events", "w:falling", "w:data_obs", "RooDataSet, which Combine would smooth"),
        ("events", "observation -1", "observation 70", "observation 70 but its data hold 60"),
        ("events", "rate 2 1", "rate -1 1", "a pdf has no total"),
        ("events", "slope flatParam", "jes shape 1 -", "has no jesUp for process sig"),
        ("events", "slope flatParam", "a autoMCStats 0", "autoMCStats needs TH1"),
        (
            "events",
            "slope flatParam",
            "falling_norm param 55 5",
            "Combine calls the yield shapeBkg_bkg_a__norm",
        ),
        ("events", "slope flatParam", "mean param 125 1", "'mean' is a function there"),
        ("events", "cards.root w:falling", "FAKE", "lacks the data's bins"),
        ("histograms", "v:s_$SYSTEMATIC", "v:s_pdf_$SYSTEMATIC", "both RooDataHists or both RooHistPdfs"),
        ("imported", "k extArg cards.root:w", "k extArg cards.root:u", "has no workspace 'u'"),
    ],
)
def test_a_faulty_card_is_refused(load, card, old, new, message):
    with pytest.raises(rp.InputError, match=message):
        load(card, old, new)


def test_the_mass_must_be_given(load):
    with pytest.raises(rp.InputError, match="depends on MH, which is 125 there; give a mass"):
        load("events", mass=None)


def test_a_stored_scan_can_tell_models_apart(load):
    digests = [fingerprint(*load("binned", mass=mass)) for mass in (124, 124, 126)]
    assert digests[0] == digests[1] != digests[2]


def test_a_limit_from_the_command_line_equals_a_sum_over_a_grid(load):
    frozen = ["lumi", "scale", "width", "slope"]
    model, observed = load("binned", freeze=frozen)
    strengths, yields = np.meshgrid((np.arange(250) + 0.5) / 40, np.arange(15.0, 100, 2), indexing="ij")
    logs = model.log_likelihoods(observed, strengths.ravel(), yields.reshape(-1, 1)).reshape(yields.shape)
    masses = np.exp(logs - logs.max()).sum(axis=1).cumsum()
    expected = np.interp(0.95, masses / masses[-1], (np.arange(250) + 1) / 40)
    arguments = ["limit", "card.txt", "--mass=124", "--prior=flat", "--json"]
    result = CliRunner().invoke(main, [*arguments, *(f"--freeze={name}" for name in frozen)])
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)
    assert math.isclose(found["upper_limit"], expected, abs_tol=4 * found["upper_limit_error"] + 2e-3)


@pytest.mark.parametrize(
    ("card", "mass", "published"),
    [
        ("tutorials/CAT23001/datacard-3-parametric-analysis.txt", 125, 2.56729),
        ("test/inputs/hzz4l_datacard.txt", 120, 4.19851),
    ],
)
def test_combines_published_significances(public_data, card, mass, published):
    model, observed = rp.load(public_data / "roofit/combine" / card, mass=mass)
    assert rp.significance(model, observed).z_profile == pytest.approx(published, abs=0.002)


def test_combines_published_cls_limits(public_data):
    model, observed = rp.load(public_data / "roofit/combine/benchmarks/summer11/hgg/hgg_8cats.txt", mass=115)
    cls = rp.AsymptoticCLs(model, observed)
    # That is 0.5% in the limit.
    assert cls.at(3.164).observed == pytest.approx(0.05, rel=0.02)
