"""Totals, subtotals and variances are never added to a background, nor a part taken for the whole."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special

import refprior as rp
from refprior.io.agreement import deviance
from refprior.io.ensembles import read_ensemble
from refprior.io.loading import LoadOptions, read, read_tables
from refprior.io.matrices import MOST_BINS, matrix_of_rows, read_matrix
from refprior.io.signals import signal_columns
from refprior.io.sources import identify
from refprior.io.sums import parts_of, rounding, series
from refprior.scans.grids import grid_of

ROW = {"region": "SRA", "observed": 12, "signal": 1.1}
TOP, OTHER, WHOLE = {"bkg_top": "5+-1"}, {"bkg_other": "3.4+-1"}, "8.4+-1.4"


def background(table, **options):
    """The mean and the standard deviation of the first bin's whole background."""
    model, _ = rp.load(table, **options)
    return pytest.approx((model.means[0, 1:].sum(), np.linalg.norm(model.sds[0, 1:])))


def test_rounding_is_half_the_last_digit():
    values = np.array([8.4, 0.05, 12, 5, 1783000, 100, 160.57, 0])
    assert rounding(values) == pytest.approx([0.05, 0.005, 0.5, 0.5, 500, 5, 0.005, 0.005])


@pytest.mark.parametrize("digits", [0, 1, 3])
def test_rounded_parts_are_found_among_other_columns(digits):
    rng = np.random.default_rng(digits)
    for _ in range(20):
        exact = rng.uniform(5, 90, (6, 8))
        columns = [series(str(k), values.round(digits)) for k, values in enumerate(exact)]
        total = series("total", exact[[0, 2, 5]].sum(axis=0).round(digits))
        assert [part.name for part in parts_of(total, columns)] == ["0", "2", "5"]
        assert not parts_of(total, columns[:5])


@pytest.mark.parametrize("name", ["bkg_SM", "background", "Total background"])
def test_a_total_that_its_name_and_its_numbers_agree_on_is_taken(name):
    for order in itertools.permutations([TOP, OTHER, {name: WHOLE}]):
        assert background(ROW | order[0] | order[1] | order[2]) == (8.4, 1.4)
    assert background(ROW | TOP | OTHER | {name: 8.4}) == (8.4, 2**0.5)


@pytest.mark.parametrize("name", ["bkg_gesamt", "bkg_mc", "bkg_x", "bkg_postfit"])
@pytest.mark.parametrize("parts", [TOP | OTHER, TOP, OTHER])
def test_a_total_of_any_name_is_not_added(name, parts):
    table = ROW | {name: WHOLE} | parts
    with pytest.raises(rp.InputError, match=rf"'{name}'.*--column background=NAME.*--component NAME"):
        rp.load(table)
    assert background(table, columns={"background": name}) == (8.4, 1.4)


def test_a_subtotal_is_not_added():
    table = ROW | {"bkg_ttbar": 4.1, "bkg_single_top": 1.0, "bkg_top": 5.2, "bkg_W+jets": 3.2}
    with pytest.raises(rp.InputError, match=r"'bkg_top' equals bkg_ttbar \+ bkg_single_top"):
        rp.load(table)
    assert background(table, components=["bkg_top", "bkg_W+jets"]) == (8.4, 0)
    with pytest.raises(rp.InputError, match="or a part of 'bkg_top'"):
        rp.load(table, ignore_columns=["bkg_single_top"])
    with pytest.raises(rp.InputError, match="'bkg_fakes' equals"):
        rp.load(ROW | {"bkg_W": 4.1, "bkg_QCD": 1.0, "bkg_fakes": 5.1})


@pytest.mark.parametrize("name", ["bkg_sumw2", "bkg_quad", "bkg_v", "bkg_sumw_sq"])
@pytest.mark.parametrize("variance", [0.09, 2.9, 30])
def test_a_variance_of_any_name_is_not_added(name, variance):
    table = ROW | {"bkg_sumw": 8.4, name: variance}
    with pytest.raises(rp.InputError, match="--column background_variance=NAME"):
        rp.load(table)
    chosen = {"background": "bkg_sumw", "background_variance": name}
    assert background(table, columns=chosen) == (8.4, variance**0.5)
    with pytest.raises(rp.InputError, match=name):
        rp.load(ROW | TOP | {name: variance})


def test_a_chosen_yield_does_not_lose_its_variance():
    for table, columns in [
        ({"bkg_sumw": 8.4, "bkg_sumw2": 2.9}, {"background": "bkg_sumw"}),
        ({"background": 8.4, "m500": 2, "m500_quad": 0.1}, {"signal": "m500"}),
        ({"background": 8.4, "sum_w2": 2.9}, {}),
    ]:
        with pytest.raises(rp.InputError, match=list(table)[-1]):
            rp.load({"observed": 3} | table, columns=columns)


@pytest.mark.parametrize(
    "parts",
    [
        {"bkg_top": 5, "bkg_other": 3.4},
        {"bkg_ttbar": 4.2, "bkg_Wjets": 2.2, "bkg_Z_nunu": 2.0},
        {"bkg_other": 4.2, "bkg_ttZ": 2.2, "bkg_diboson": 2.0},
        {"bkg_1": 5, "bkg_2": 3.4},
        {"bkg_top": "8+-0", "bkg_gremlins": "0.4+-1e-9"},
        {"bkg_foo": 5, "bkg_bar": 3.4, "total": 8.4},
        {"bkg_foo": 8.4},
    ],
)
def test_plain_components_are_added(parts):
    assert rp.load(ROW | parts | {"mass": 500})[0].means[0, 1:].sum() == pytest.approx(8.4)


@pytest.mark.parametrize(
    "columns",
    [
        {"other_bkg": 20, "Zjets": 80},
        {"other_bkg": 20},
        {"bkg_top": 20, "gesamt": 100},
        {"bkg_top": 15, "bkg_fakes": 5, "xyz": 80},
        {"bkg_top": 10, "abc": 45, "xyz": 45},
        {"bkg_top": 95, "xyz": "5+-1"},
        {"background": 20, "xyz": 80, "total": 100},
        {"background": 20, "fakes": 80},
    ],
)
def test_a_part_is_not_taken_for_the_whole(columns):
    with pytest.raises(rp.InputError, match="--component NAME"):
        rp.load({"observed": 100, "signal": 1} | columns)


def test_components_of_any_name_bring_their_errors():
    table = ROW | {"W+jets": 5, "W+jets error": 3, "xyz": "3.4+-3", "bkg_mc": 7}
    assert background(table, components=["W+jets", "xyz"]) == (8.4, 18**0.5)
    counted = ROW | {"bkg_x_count": 3.5, "bkg_x_scale": 0.5, "bkg_y": 6.4}
    assert background(counted, components=["bkg_x_count", "bkg_y"]) == (8.4, 1)
    (each,) = read_tables([table], LoadOptions(components=["xyz"]))
    assert list(each.backgrounds) == ["xyz"]
    assert "bkg_mc" in each.notes[-1]
    with pytest.raises(rp.InputError, match="no column is named 'absent'"):
        rp.load(table, components=["absent"])


def test_a_scan_tells_signals_from_variances_and_components():
    base = {"observed": 3, "xyz_1": 2, "xyz_2": 1, "signal_500": 4, "signal_600": 6}
    options = LoadOptions(components=["xyz_1", "xyz_2"])

    def errors(columns):
        source = identify(base | columns)
        return [read([source], own.options).model.sds[0, 0] for own in signal_columns(source, options)]

    with pytest.raises(rp.InputError, match="'signal_500_sumw2' may be a signal, or the error"):
        errors({"signal_500_sumw2": 0.25, "signal_600_sumw2": 4})
    assert errors({"signal_500_variance": 0.25, "signal_600_variance": 4}) == [0.5, 2]


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize(("label", "more"), [("gesamt", []), ("A", ["B,9,8.1,0.3"])])
def test_a_row_of_totals_of_any_name(write, position, label, more):
    rows = ["A-low,12,8.4,1.1", "A-high,3,5.7,2.4"]
    rows.insert(position, f"{label},15,14.2,3.5")
    text = "\n".join(["region,observed,background,signal", *rows, *more])
    with pytest.raises(rp.InputError, match=rf"\({label}\): the row is the sum of A-"):
        rp.load(write("t.csv", text))
    assert rp.load(write("t.csv", text.replace("14.2", "12.2")))[0].bins == 3 + len(more)


def test_a_bin_of_totals_in_an_ensemble(write):
    header = "signal_A,signal_B,signal_C,background_A,background_B,background_C\n"
    with pytest.raises(rp.InputError, match="a total would count its events twice"):
        read_ensemble(write("p.csv", header + "1,1,2,1.1,2.5,3.6\n1,1,2,3.1,1.2,4.3"))
    assert read_ensemble(write("p.csv", header + "1,1,2,1.1,2.2,3.3\n1,1,2,2.1,4.2,6.3")).bins == 3


def test_the_largest_matrix(write, monkeypatch):
    with pytest.raises(rp.InputError, match="which is the limit"):
        matrix_of_rows("a record", np.broadcast_to(1.0, (MOST_BINS + 1,) * 2), None)
    monkeypatch.setattr("refprior.io.matrices.MOST_BINS", 2)
    assert len(read_matrix(write("m.csv", ",A,B\nA,2,1\nB,1,2")).values) == 2
    for text in (
        "3,1,0\n1,3,1\n0,1,3",
        "A,B,C\n3,1,0\n1,3,1\n0,1,3",
        "A,A,1\nB,B,1\nC,C,1\nA,B,0\nA,C,0\nB,C,0",
    ):
        with pytest.raises(rp.InputError, match="which is the limit"):
            read_matrix(write("m.csv", text))


Z, REST, TOTAL = [80, 48, 16], [20, 12, 4], [100, 60, 20]


def load_record(hepdata_record, variables, **options):
    model, _ = rp.load(hepdata_record({"Data": TOTAL, **variables, "Signal": [1, 3, 10]}), **options)
    return model.spec.channels[0].samples[1].nominal.tolist()


@pytest.mark.parametrize(
    "variables",
    [
        {"Z+jets": Z, "Other backgrounds": REST, "Total": TOTAL},
        {"SM": TOTAL, "abc": Z, "xyz": REST},
        {"Background": TOTAL, "Z+jets": Z, "xyz": REST},
        {"Total background": TOTAL, "Other backgrounds": REST},
        {"Background": TOTAL, "Total background uncertainty": [5, 4, 2], "Gluino": [3, 4, 5]},
        {"Background (CR-only fit)": TOTAL},
        {"Background": TOTAL, "S+B": [101, 63, 30]},
    ],
)
def test_a_record_s_total_is_found(hepdata_record, variables):
    assert load_record(hepdata_record, variables) == TOTAL


@pytest.mark.parametrize(
    "variables",
    [
        {"Z+jets": Z, "Other backgrounds": REST},
        {"Z+jets": Z, "Other backgrounds": REST, "Gesamt": TOTAL},
        {"abc": Z, "xyz background": REST},
        {"abc": REST, "xyz background": Z},
        {"Background": REST, "Gesamt": TOTAL},
        {"Background": Z, "Fakes": REST},
        {"Background": [60, 40, 10], "xyz": [40, 20, 10]},
        {"Total background": Z, "xyz": REST, "Gesamt": TOTAL},
        {"Total background": REST, "Z+jets": Z},
        {"Total MC background": Z, "abc": [70, 40, 10], "def": [10, 8, 6], "xyz": REST},
        {"Z+jets": Z, "T2tt": REST, "Total": TOTAL},
        {"Other backgrounds": REST},
    ],
)
def test_a_record_s_part_is_not_taken_for_the_total(hepdata_record, variables):
    with pytest.raises(
        rp.InputError, match=r"--column background=NAME, or each part .* --component"
    ) as raised:
        load_record(hepdata_record, variables)
    assert all(name in str(raised.value) for name in variables if "ackground" in name)


def test_the_user_settles_a_record_s_background(hepdata_record):
    variables = {"abc": Z, "xyz background": REST, "Gesamt": TOTAL}
    assert load_record(hepdata_record, variables, columns={"background": "Gesamt"}) == TOTAL
    assert load_record(hepdata_record, variables, components=["abc", "xyz background"]) == TOTAL
    path = hepdata_record({"Data": TOTAL, **variables, "Signal 1": [1, 2, 3], "Signal 2": [3, 2, 1]})
    with pytest.raises(rp.InputError, match="may not be the whole background"):
        grid_of([path])
    for model, _ in grid_of([path], components=["abc", "xyz background"]).values():
        assert model.spec.channels[0].samples[1].nominal.tolist() == TOTAL
        assert "Variables not used: Yields/Gesamt." in model.notes


@pytest.mark.parametrize(
    ("observed", "columns"),
    [
        (210, {"bkg_fakes": 100, "Top": 110}),
        (210, {"bkg_fakes": 100, "xyz": 110}),
        (200, {"background": 100, "xyz": 100, "pvalue": 0.02}),
        (250, {"background": 100, "xyz": 150}),
        ([120, 48], {"background": [65, 27], "fakes": [55, 21]}),
        ([120, 48], {"bkg_total": ["65+-5", "27+-2"], "xyz": [120, 48]}),
        (120, {"bkg_top": 40, "bkg_W": 25, "total": 65, "xyz": 55}),
        (4, {"background": 0.02, "xyz": 3.5}),
        (140, {"background": 100, "u": 8.1, "v": 8.2, "w": 8.3, "xyz": 8.4}),
    ],
)
def test_an_unused_column_that_removes_an_excess_stops_the_run(observed, columns):
    table = {"observed": observed, "signal": 50} | columns
    name = "xyz" if "xyz" in columns else list(columns)[-1]
    with pytest.raises(rp.InputError, match=f"'{name}' is not used.*--column background=NAME.*--component"):
        rp.load(table)
    first = next(iter(columns))
    assert len(rp.load(table, columns={"background": first})[0].backgrounds) == 1
    assert len(rp.load(table, components=[first, name])[0].backgrounds) == 2


@pytest.mark.parametrize(
    "columns", [{"njets": 2}, {"mass": 1500}, {"pvalue": 1e-9}, {"ttbar": 12, "Wjets": 8}]
)
def test_an_excess_that_no_column_removes_is_read(columns):
    assert background({"observed": 60, "background": 20, "signal": 9} | columns) == (20, 0)


@pytest.mark.parametrize(
    "others",
    [
        {"xyz": [50, 30, 10]},
        {"Background (post-fit)": TOTAL},
        {"ttbar": [35, 20, 7], "Diboson": [15, 10, 3], "Fakes": [45, 28, 9]},
    ],
)
def test_an_unused_variable_that_removes_an_excess_stops_the_run(hepdata_record, others):
    variables = {"Total background": [50, 30, 10]} | others
    with pytest.raises(rp.InputError, match="would explain an excess"):
        load_record(hepdata_record, variables)
    assert load_record(hepdata_record, variables, columns={"background": "Total background"}) == [50, 30, 10]


@pytest.mark.parametrize(("count", "mean", "error"), [(4, 0.02, 0), (0, 5, 1), (30, 42, 5.8), (9, 2, 3)])
def test_the_deviance_is_that_of_a_fit(count, mean, error):
    def misfit(fitted):
        pairs = [(count, fitted)] + ([((mean / error) ** 2, fitted * mean / error**2)] if error else [])
        return 2 * sum(special.kl_div(*pair) for pair in pairs)

    best = optimize.minimize_scalar(misfit, bounds=(0.01, 50)).fun if error else misfit(mean)
    assert deviance(*np.array([[count], [mean], [error]], float)) == pytest.approx(best)


@pytest.mark.parametrize(
    ("observed", "columns", "kept"),
    [
        ([30, 3], {"bkg_mc": ["12+-5", "5.2+-.5"], "bkg_dd": ["30+-3", "2.4+-.5"]}, ["bkg_dd"]),
        (
            [30, 12],
            {"bkg_Zjets": [20, 8], "bkg_Znunu": [15, 6], "bkg_top": [10, 4]},
            ["bkg_Zjets", "bkg_top"],
        ),
        (
            [300, 99],
            {"bkg_fakes": [210, 60], "bkg_QCD": [150, 45], "bkg_W": [95, 37]},
            ["bkg_fakes", "bkg_W"],
        ),
        ([300, 99], {"bkg_1": [310, 95], "bkg_2": [280, 120], "bkg_3": [250, 70]}, ["bkg_1"]),
    ],
)
def test_estimates_that_the_data_have_no_room_for_are_not_added(observed, columns, kept):
    table = {"observed": observed, "signal": 5} | columns
    with pytest.raises(rp.InputError, match=rf"agree with {' . '.join(kept)}\. .*--component NAME"):
        rp.load(table)
    for chosen in (kept, list(columns)):
        assert len(rp.load(table, components=chosen)[0].backgrounds) == len(chosen)


def test_honest_components_are_rarely_refused():
    rng, refused = np.random.default_rng(11), 0
    for _ in range(300):
        parts = rng.uniform(1, 30, (4, 3)).round(2)
        table = dict(zip(("bkg_ttbar", "bkg_Wjets", "bkg_Zjets", "bkg_other"), parts.tolist(), strict=True))
        try:
            rp.load(table | {"observed": rng.poisson(parts.sum(axis=0)).tolist(), "signal": 1, "njets": 2})
        except rp.InputError:
            refused += 1
    assert refused <= 3


@pytest.mark.parametrize(
    "rows", ["ee,3,2.1,1\nmumu,4,3.0,1.2\nemu,7,5.2,2.3", "SR1,2,1.5,1\nSR2,1,1.0,0.5\nSR3,1,0.5,0.5"]
)
def test_small_rows_that_add_up_by_chance_are_kept_with_a_note(write, rows):
    model, _, notes = read([write("t.csv", f"region,observed,background,signal\n{rows}")], LoadOptions())
    assert model.bins == 3
    assert "is about the sum of" in notes[-1]


@pytest.mark.parametrize("label", ["emu", "Total"])
def test_the_user_keeps_a_row_that_looks_like_a_total(write, label):
    path = write("t.csv", f"region,observed,background,signal\nee,20,15,2\nmumu,10,5,4\n{label},30,20,6")
    with pytest.raises(rp.InputError, match=f"--keep-row {label} "):
        rp.load(path)
    model, _, notes = read([path], LoadOptions(keep_rows=[label]))
    assert (model.bins, notes) == (3, [])
    with pytest.raises(rp.InputError, match="no row is named 'e'"):
        rp.load(path, keep_rows="e")
