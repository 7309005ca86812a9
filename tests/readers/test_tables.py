import re

import numpy as np
import pytest
from scipy import stats

import refprior as rp
from refprior.io.loading import LoadOptions, read, read_tables
from refprior.io.signals import signal_columns
from refprior.io.sources import identify

HEADER = "region,observed,background,background_error,signal,signal_error\n"
ROWS = [
    dict(zip(HEADER.strip().split(","), row, strict=True))
    for row in [("A", 3, 2.5, 0.5, 1, 0.1), ("B", 0, 4, 1, 2, 0.2)]
]
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
SAME_TABLE = {
    "plain.csv": HEADER + "A,3,2.5,0.5,1,0.1\nB,0,4,1,2,0.2\n",
    "spelled.csv": "Signal region;N obs;Bkg;Bkg unc. [%];Signal;signalError\n"
    "A;3;2,5;20;1;10%\nB;0;4;25;2;0,2",
    "inline.tsv": "region\tobserved\tbackground\tsignal\n"
    "A\t3\t$2.5 \\pm 0.5$\t1+-10%\nB\t0\t4 ± 1\t2 +/- 0.2",
    "parts.txt": "region observed background background_stat background_syst_error signal signal_error\n"
    "A 3 2.5 0.3 0.4 1 0.1\nB 0 4 0.6 0.8 2 0.2",
    "sides.csv": "region,observed,background,background_error_up,background_error_down,signal,signal_error\n"
    "A,3,2.5,+0.5,-0.5,1,0.1\nB,0,4,1,1,2,0.2",
    "rows.json": ROWS,
    "columns.json": {"name": "A search", "authors": ["x", "y", "z"], **COLUMNS},
    "held.json": {"title": "A search", "regions": ROWS},
    "held_columns.json": {"table": COLUMNS},
    "named.yaml": "A: {observed: 3, background: {value: 2.5, error: 5e-1}, signal: 1 +- 0.1}\n"
    "B: {observed: 0, background: {value: 4, error: 1}, signal: 2 +- 0.2}",
    "rows.toml": 'signal_error = "10%"\n[[bins]]\nregion = "A"\nobserved = 3\n'
    'background = "2.5+-0.5"\nsignal = 1\n[[bins]]\nregion = "B"\nobserved = 0\n'
    'background = "4 ± 0.6 (stat) ± 0.8 (syst)"\nsignal = 2',
}
DOUBTFUL = """
background_eror backgroud_error backgrounderror background_errr bkgerr bgError2 error err uncertainty
syst stat_error b_err db sigma sigma_b background_var background_up background_rel_error
background_syst_jes background_error_up background_width background_stdev signal_eror singal sig s
sig_err signal_error background_top background_count uncertanty b_sd delta_background
backgroud_err dB Db ΔB δb σ_b σ(B) sigmaB dS dbkg dSig ebkg bkgsig b_rel Fehler erreur stdev rms
covariance background_dev ± errbar
"""
HARMLESS = "s95_observed s95_expected mass mass_error sigma_vis lumi p_value significance year notes eff run"


@pytest.mark.parametrize("name", SAME_TABLE)
def test_every_format_and_layout_gives_one_model(write, name):
    model, observed = rp.load(write(name, SAME_TABLE[name]))
    assert (model.labels, observed.tolist()) == (("A", "B"), [3, 0])
    assert model.means == pytest.approx(np.array([[1, 2.5], [2, 4]]), rel=1e-15)
    assert model.sds == pytest.approx(np.array([[0.1, 0.5], [0.2, 1]]), rel=1e-15)


def test_missing_errors_are_known_values_and_one_row_needs_no_signal():
    model, _ = rp.load({"observed": 3, "background": 2})
    assert (model.means.tolist(), model.sds.tolist()) == ([[1, 2]], [[0, 0]])


def test_components_and_subsidiary_counts():
    row = {"observed": 9, "background_top": 2, "background_top_error": 1, "background_fakes_count": 17}
    model, _ = rp.load(row | {"background_fakes_scale": 0.25}, estimate="mean")
    top, fakes = model.backgrounds["top"], model.backgrounds["fakes"]
    assert (top.mean, top.sd) == (2, 1)
    assert (fakes.mean, fakes.sd**2) == pytest.approx(stats.gamma(17.5, scale=1 / 4).stats())


@pytest.mark.parametrize(("up", "down"), [(1.5, 1.0), (1.0, 1.5), (2.0, 0.0)])
def test_asymmetric_errors_keep_the_moments_of_two_half_gaussians(up, down):
    def mean_of(function):
        return stats.norm.expect(lambda z: function(8 + z * (up if z > 0 else down)))

    model, _ = rp.load({"observed": 1, "background": f"$8^{{+{up}}}_{{-{down}}}$"})
    mean = mean_of(lambda x: x)
    assert model.means[0, 1] == pytest.approx(mean)
    assert model.sds[0, 1] ** 2 == pytest.approx(mean_of(lambda x: (x - mean) ** 2))


def test_a_background_smaller_than_its_error_needs_a_reading(write):
    path = write("t.csv", "observed,background,background_error\n3,0.001,0.5")
    with pytest.raises(rp.InputError, match=r"t.csv, line 2, column background: .*--estimate mode"):
        rp.load(path)
    assert rp.load(path, estimate="mean")[0].means[0, 1] == 0.001
    prior = rp.load(path, estimate="mode")[0].backgrounds["background"]
    assert ((prior.shape - 1) * prior.sd**2 / prior.mean, prior.sd) == pytest.approx((0.001, 0.5))
    assert rp.load({"observed": 3, "background": "0 ± 0.5"}, estimate="mode")[0].means[0, 1] == 0.5
    with pytest.raises(rp.InputError, match="cannot be its mean"):
        rp.load({"observed": 3, "background": "0 ± 0.5"}, estimate="mean")


@pytest.mark.parametrize(
    "column",
    DOUBTFUL.split(),
)
def test_a_column_that_may_be_an_error_is_never_dropped(column):
    row = {"observed": 3, "background": 2, column: 0.5}
    with pytest.raises(rp.InputError, match=re.escape(column)):
        rp.load(row)
    assert not rp.load(row, ignore_columns=[column])[0].sds.any()


@pytest.mark.parametrize(
    "column",
    HARMLESS.split(),
)
def test_other_columns_are_allowed(column):
    model, _ = rp.load({"observed": 3, "background": 2, "mass": 5, "background_source": "MC", column: 0.5})
    assert model.means.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "A,3,2,1,1,0\nB,-1,2,1,1,0", r"line 3 \(B\), column observed: -1 is negative"),
        (HEADER + "A,3,2,-1,1,0", r"line 2 \(A\), column background_error: -1 is negative"),
        (HEADER + "A,3,2,,1,0", "column background_error: the error is missing; give it, or 0"),
        (HEADER + "A,3,2+-1,1,1,0", "given here and in background_error"),
        (HEADER + "A,3,2+-1+,1,1,0", "cannot read"),
        (HEADER + "A,3,2,1,0,0\nB,3,2,1,0,0", "signal is 0 in every bin"),
        (HEADER + "A,3,2,1,1,0\nB,3,0,0,0,0", "B: observed is 3 but signal and background are both 0"),
        (HEADER + "A,3,2,1,1,0\nTotal,3,2,1,1,0", "a total would count its events twice"),
        (HEADER + "A,3,2,1,1,0\nA,3,2,1,1,0", "line 3 .* repeats an earlier one"),
        (HEADER, "no rows"),
        ("observed,background\n1,2\n3,4", "need a signal yield.* --each"),
        ("observed,signal\n1,2", "no column is named background"),
        ("observed,Background,background\n1,2,3", "given twice"),
        ("observed,background,background_error,background_syst\n1,2,1,1", "whole error or stat and syst"),
        ("observed,background_top,background_total\n1,2,3", "background_total"),
    ],
)
def test_bad_tables_name_their_fault(write, text, message):
    with pytest.raises(rp.InputError, match=message):
        rp.load(write("t.csv", text))


def test_columns_of_unequal_length_and_rows_without_a_key():
    with pytest.raises(rp.InputError, match="observed has 2 values but background has 1"):
        rp.load({"observed": [1, 2], "background": [1], "signal": 1})
    with pytest.raises(rp.InputError, match=r"row 2 \(B\), column signal_error: the error is missing"):
        rp.load([ROWS[0], {name: cell for name, cell in ROWS[1].items() if name != "signal_error"}])


def test_a_nested_key_does_not_pass_for_a_column():
    with pytest.raises(rp.InputError, match="old_signal"):
        rp.load({"observed": 3, "background": 2, "old": {"signal": 5}})


def test_a_column_can_be_taken_under_another_name():
    model, _ = rp.load({"observed": 3, "background": 2, "signal": 1, "m500": 7}, columns={"signal": "m500"})
    assert model.means[0, 0] == 7


def test_tables_combine_bin_by_bin(write):
    first = write("a.csv", "observed,background_top,signal\n3,2,1")
    second = write("b.json", {"observed": [4, 5], "background": [6, 7], "signal": 2})
    model, observed = rp.load(first, second)
    assert observed.tolist() == [3, 4, 5]
    assert model.means.tolist() == [[1, 2, 0], [2, 0, 6], [2, 0, 7]]
    with pytest.raises(rp.InputError, match="given twice"):
        rp.load([first, f"./{first}"])


@pytest.mark.parametrize("column", ["+/-", "+", "-", "up", "Down", "Sig. yield", "", "Unnamed: 3"])
def test_an_error_under_a_bare_or_missing_heading_is_never_dropped(write, column):
    with pytest.raises(rp.InputError, match="--ignore-column"):
        rp.load(write("t.csv", f"observed,background,{column},mass\n3,2,1,500"))


def test_an_unnamed_index_is_allowed(write):
    assert rp.load(write("t.csv", ",observed,background\n0,3,2"))[1].tolist() == [3]


def test_a_total_is_told_from_a_region_by_its_count(write):
    rows = HEADER + "A,3,2,1,1,0\nB,4,2,1,1,0\n"
    with pytest.raises(rp.InputError, match="a total would count its events twice"):
        rp.load(write("t.csv", rows + "All SRs,7,4,1.4,2,0"))
    assert rp.load(write("t.csv", rows + "sum pT > 500,6,4,1.4,2,0"))[0].bins == 3


def test_a_signal_point_s_column_says_how_to_choose_it():
    with pytest.raises(rp.InputError, match="--column 'signal=signal_m500'"):
        rp.load({"observed": 3, "background": 2, "signal_m500": 7})


@pytest.mark.parametrize("stem", ["background", "signal", "background_top"])
def test_no_slip_of_one_key_hides_an_error(stem):
    name = f"{stem}_error"
    slips = {
        name[:i] + new + name[i + cut :]
        for i in range(len(name))
        for new, cut in (("", 1), ("x", 0), ("x", 1))
    }
    slips |= {name[:i] + name[i + 1] + name[i] + name[i + 2 :] for i in range(len(name) - 1)}
    row = {"observed": 3, "signal": 1, "background" if stem == "signal" else stem: 2}
    for slip in slips - {name}:
        with pytest.raises(rp.InputError, match=slip):
            rp.load(row | {slip: 0.5})


@pytest.mark.parametrize("column", ["bkg_unc", "Background Error", "BKG. Uncertainty", "errors_background"])
def test_other_spellings_are_the_error(column):
    assert rp.load({"observed": 3, "background": 2, column: 0.5})[0].sds[0, 1] == 0.5


def test_a_longer_name_may_be_a_component_s_error():
    with pytest.raises(rp.InputError, match="or the error of 'background_top'"):
        rp.load({"observed": 3, "background_top": 2, "background_top_un": 1})


def test_arrays_are_columns():
    model, observed = rp.load({"observed": np.array([3, 4]), "background": (2, 5), "signal": np.float32(1)})
    assert (observed.tolist(), model.means.tolist()) == ([3, 4], [[1, 2], [1, 5]])


def test_the_public_tables_keep_their_extra_columns(public_data):
    for path in (public_data / "tables").glob("signal_regions/*.csv"):
        (table,) = read_tables([path], LoadOptions(estimate="mode"))
        assert "Columns not used: s95_observed, s95_expected." in table.notes
    path = public_data / "tables/cms_sus_20_004/regions.extracted.csv"
    last = signal_columns(identify(path), LoadOptions(estimate="mean"), ["acc_eff*"])[-1]
    assert list(last.values.values()) == [725, 100, 725, 100]
    assert read([path], last.options).model.means[0, 0] == 0.0001095318


def test_nan_in_yaml_is_refused(write):
    with pytest.raises(rp.InputError, match="column background_error: 'nan' is not a finite number"):
        rp.load(write("t.yaml", "observed: 3\nbackground: 2\nbackground_error: .NaN"))
