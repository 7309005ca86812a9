from pathlib import Path

import numpy as np
import pytest

import refprior as rp
from refprior.models.priors import Normal, Uniform

TABLE = {"region": ["SR", "CR"], "observed": [4, 20], "background": ["3+-1", "18+-2"], "signal": [2, 0]}


def test_a_workspace_loads_from_a_file_a_dictionary_or_pyhf(write, workspace, signal_patch):
    pyhf = pytest.importorskip("pyhf")
    patch = write("patch.json", signal_patch(3))
    for source in (
        write("w.json", workspace),
        write("no_suffix", workspace),
        workspace,
        pyhf.Workspace(workspace, validate=False),
    ):
        model, observed = rp.load(source, patch=patch)
        assert observed.tolist() == [7]
        assert model.expected_counts(2.0, model.central_nuisances()) == pytest.approx([11])


def test_different_kinds_combine_and_share_systematics_by_name(write, workspace, signal_patch, card):
    sources = write("w.json", workspace), write("card.txt", card), write("t.json", TABLE)
    model, observed = rp.load(*sources, patch=signal_patch(3), systematics={"lumi": "signal:2%"})
    assert observed.tolist() == [7, 6, 4, 20]
    assert model.nuisance_names.count("lumi") == 1
    shifted = model.central_nuisances() + [name == "lumi" for name in model.nuisance_names]
    assert model.yields(shifted)[0] == pytest.approx([3, 1.1, 2.04, 0])


def test_a_combination_does_not_guess_a_signal(write, card):
    with pytest.raises(rp.InputError, match="need a signal yield"):
        rp.load(write("card.txt", card), {"observed": 3, "background": 2})


def test_an_unbinned_model_is_told_from_a_table_in_toml(write):
    shapes = "".join(f'[{name}]\nyield = 2\nshape = "uniform"\n' for name in ("signal", "background"))
    model, events = rp.load(write("m.toml", f"window = [0, 1]\nevents.values = [0.2, 0.7]\n{shapes}"))
    assert isinstance(model, rp.UnbinnedModel)
    assert np.ravel(events).tolist() == [0.2, 0.7]


def test_several_workspaces_take_a_patch_each(write, workspace, signal_patch):
    sources = write("a.json", workspace), write("b.json", workspace)
    patches = [write("p.json", signal_patch(3)), write("q.json", signal_patch(4))]
    model, _ = rp.load(*sources, patch=patches)
    assert model.yields(model.central_nuisances())[0] == pytest.approx([3, 4])
    with pytest.raises(rp.InputError, match="one --patch for each"):
        rp.load(*sources, patch=patches[0])


@pytest.mark.parametrize("sizes", ["signal:3%,background:-0.05", {"signal": 0.03, "background": -0.05}])
def test_common_errors_move_all_bins(sizes):
    model, _ = rp.load(TABLE, systematics={"jes": sizes}, control_channels="CR", freeze={"jes": 1})
    signal, background = model.yields(model.central_nuisances())
    assert (signal, background) == (pytest.approx([2.06, 0]), pytest.approx([2.85, 17.1]))
    assert model.control_bins.tolist() == [False, True]


def test_priors_are_replaced_and_parameters_frozen(write, card):
    path = write("card.txt", card)
    assert rp.load(path, freeze="lu*")[0].nuisance_names == ("rate_error",)
    model, _ = rp.load(path, priors={"lumi": "normal:-0.5+-2", "rate_error": "uniform:-1,1"})
    assert model.priors == (Normal(-0.5, 2), Uniform(-1, 1))


def test_a_covariance_matrix_makes_a_simplified_likelihood(write):
    model, _ = rp.load(TABLE, covariance=write("c.csv", "1,1.2\n1.2,4"))
    slopes = np.array([model.yields(step)[1] - [3, 18] for step in np.eye(2)])
    assert slopes.T @ slopes == pytest.approx(np.array([[1, 1.2], [1.2, 4]]))


def test_counts_follow_the_order_of_the_predictions(write):
    path = write("draws.csv", "signal_A,signal_B,background_A,background_B\n1,2,3,4\n1,2,5,6")
    assert rp.load({"region": ["B", "A"], "observed": [7, 2]}, predictions=path)[1].tolist() == [2, 7]
    assert rp.load(predictions=path)[1] is None
    with pytest.raises(rp.InputError, match="only the columns observed and region"):
        rp.load(TABLE, predictions=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mass": 0}, "--mass .* applies to a datacard"),
        ({"patch": "p.json"}, "--patch .* applies to a workspace"),
        ({"accept_digest": True}, "--accept-digest"),
        ({"pach": "p.json"}, "no option 'pach'"),
        ({"estimate": "median"}, "choose 'mean' or 'mode'"),
        ({"ignore_columns": ["absent"]}, "no column is named 'absent'"),
        ({"columns": {"signal": "absent"}}, "no column is named 'absent'"),
        ({"columns": {"mass": "signal"}}, "--column mass"),
        ({"systematics": {"lumi": "2"}}, "percent sign"),
        ({"systematics": {"lumi": "top:2%"}}, "no background 'top'"),
        ({"freeze": ["absent"]}, "absent"),
        ({"priors": {"*": "__import__('os')"}}, "is not known"),
    ],
)
def test_an_option_is_used_or_refused(options, message):
    with pytest.raises(rp.InputError, match=message):
        rp.load(TABLE, **options)


def test_files_that_are_no_input_say_what_to_give(write, signal_patch):
    for name, content, message in [
        ("p.json", signal_patch(1), "--patch p.json"),
        ("t.xlsx", "x", "save the spreadsheet as CSV"),
        ("t.yaml", "dependent_variables: []", "submission.yaml"),
        ("t.json", [1, 2], "not a table"),
    ]:
        with pytest.raises(rp.InputError, match=message):
            rp.load(write(name, content))


@pytest.mark.parametrize("options", [{"freeze": {"back*": 3}}, {"priors": {"background[SR]": "gamma:3+-1"}}])
def test_a_value_meant_as_events_never_multiplies_a_table_s_yield(options):
    with pytest.raises(rp.InputError, match="is a yield of the table"):
        rp.load(TABLE, **options)
    assert rp.load(TABLE, freeze="background[SR]")[0].nuisance_names == ("background[CR]",)


def test_a_prior_for_a_frozen_parameter_is_refused(write, card):
    with pytest.raises(rp.InputError, match="'lumi' is both frozen and given a prior"):
        rp.load(write("card.txt", card), freeze="*", priors={"lumi": "normal:0+-2"})


def test_an_unbinned_model_s_nuisances_are_not_passed_over(write, card):
    sources = write("card.txt", card), Path(__file__).parents[2] / "examples" / "peak.toml"
    assert rp.load(*sources, freeze="*")[0].nuisance_names == ()
    assert "rate_error" not in rp.load(*sources, freeze="rate_error")[0].nuisance_names
