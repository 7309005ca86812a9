"""HEPData's submission format, point by point."""

import json
import shutil

import numpy as np
import pytest
import yaml
from scipy import stats

import refprior as rp
from refprior.io.hepdata import Variable
from refprior.scans.grids import grid_of

BINS = [{"low": -np.inf, "high": 90}, {"low": 90, "high": 200.0}, {"low": 200, "high": np.inf}]
MATRIX = np.array([[9.0, 3.0, -1.0], [3.0, 4.0, 0.5], [-1.0, 0.5, 1.0]])


def variable(name, values, units="", **more):
    cells = [dict(value) if isinstance(value, dict) else {"value": value} for value in values]
    return {"header": {"name": name, "units": units}, "values": cells, **more}


def tables(signal=(1, 2, 3), data=(61, 38, 25), units="", matrix=MATRIX, bins=BINS):
    def mass(value):
        return [
            {"name": "SQRT(S)", "value": 13, "units": "TeV"},
            {"name": "m", "value": value, "units": "GeV"},
        ]

    pairs = [(i, j) for i in (2, 0, 1) for j in range(i + 1)]
    return [
        {
            "name": "Table 1",
            "independent_variables": [variable("MET", [b | {"value": 5 * i} for i, b in enumerate(BINS)])],
            "dependent_variables": [
                variable("Data", data, units),
                variable("Total background", [60, 40, 20]),
            ],
        },
        {
            "name": "Table 2",
            "description": "Yields that go with the covariance of Table 3",
            "independent_variables": [variable("MET", BINS[::-1])],
            "dependent_variables": [
                variable("Signal", signal[::-1], qualifiers=mass(500)),
                variable("Signal", [np.nan, 5, 6], qualifiers=mass(600)),
            ],
        },
        {
            "name": "Table 3",
            "description": "Covariance of the backgrounds",
            "independent_variables": [variable("MET", [bins[pair[k]] for pair in pairs]) for k in (0, 1)],
            "dependent_variables": [variable("Value", [float(matrix[pair]) for pair in pairs])],
        },
    ]


def check(path, signal=(1, 2, 3)):
    model, observed = rp.load(path, columns={"signal": "500 GeV"})
    own, background = model.spec.channels[0].samples
    assert (observed.tolist(), own.nominal.tolist()) == ([61, 38, 25], list(signal))
    slopes = np.array([shift.slopes for shift in background.modifiers])
    np.testing.assert_allclose(slopes.T @ slopes, MATRIX)
    return model


@pytest.mark.parametrize(
    "form", ["outer", "outer/Record", "outer/Record/submission.yaml", "zip", "gztar", "tar"]
)
def test_a_record_as_it_is_downloaded(write, tmp_path, form):
    (tmp_path / "outer/Record").mkdir(parents=True)
    listing = [{"comment": "A search"}]
    for table, name in zip(tables(), ["a.yaml", "b.yaml", "c.json"], strict=True):
        data = {key: table.pop(key) for key in ("independent_variables", "dependent_variables")}
        text = json.dumps(data) if name.endswith("json") else yaml.safe_dump(data)
        write(f"outer/Record/{name}", text.replace("Infinity", ".inf"))
        listing.append(table | {"data_file": name})
    write("outer/Record/submission.yaml", yaml.safe_dump_all(listing))
    check(form if "outer" in form else shutil.make_archive("record", form, "outer"))


def test_a_single_file_with_its_matrix_in_any_order(write):
    check(write("1512299.yaml", yaml.safe_dump_all(tables())))
    shifted = [{"low": 10.0**k, "high": 10.0 ** (k + 1)} for k in range(3)]
    check(write("other.yaml", yaml.safe_dump_all(tables(bins=shifted))))


@pytest.mark.parametrize("mark", ["-", ""])
def test_a_missing_signal_is_zero_and_says_so(write, mark):
    model = check(write("r.yaml", yaml.safe_dump_all(tables(signal=(mark, 2, 3)))), (0, 2, 3))
    assert "missing in 1 of the bins" in " ".join(model.notes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": (61, "-", 25)}, "Data, value 2: the value is marked as missing"),
        ({"units": "Events/GeV"}, "may mean a density"),
        ({"units": "fb"}, "cross section"),
        ({"matrix": np.eye(3)}, "as correlations do"),
    ],
)
def test_what_is_no_likelihood(write, changes, message):
    with pytest.raises(rp.InputError, match=message):
        check(write("r.yaml", yaml.safe_dump_all(tables(**changes))))


@pytest.mark.parametrize("units", ["Events / bin", "Events in 139 fb$^{-1}$", "per 139/fb"])
def test_units_that_are_counts(write, units):
    check(write("r.yaml", yaml.safe_dump_all(tables(units=units))))


def sd(*errors):
    return Variable("", "", "", [], [{"value": 20, "errors": list(errors)}]).errors().item()


@pytest.mark.parametrize(
    ("plus", "minus", "up", "down"),
    [(4, -3, 4, -3), (-4, 3, -4, 3), (4, 2, 4, 2), ("", -3, 0, -3), ("10%", "−5 %", 2, -1), ("+4", "", 4, 0)],
)
def test_asymmetric_errors_are_signed_shifts(plus, minus, up, down):
    def mean_of(power):
        return stats.norm.expect(lambda z: (abs(z) * (up if z > 0 else down)) ** power)

    assert sd({"asymerror": {"plus": plus, "minus": minus}}) ** 2 == pytest.approx(
        mean_of(2) - mean_of(1) ** 2
    )


def test_a_total_error_is_not_added_to_its_parts():
    parts = [{"symerror": -3, "label": "stat"}, {"symerror": "20%", "label": "total syst"}]
    assert sd(*parts) == sd(*parts, {"symerror": 5, "label": "Total"}) == 5


def test_a_damaged_archive(write):
    for name in ("r.zip", "r.tar.gz"):
        with pytest.raises(rp.InputError, match="not a complete archive"):
            rp.load(write(name, "PK"))


def saved_record(write, documents):
    return write("record.yaml", yaml.safe_dump_all(documents))


def test_labels_that_share_nothing_are_matched_by_position_with_a_note(write):
    assert "in their order" not in " ".join(check(saved_record(write, tables())).notes)
    notes = check(saved_record(write, tables(bins=[{"value": n} for n in (1, 2, 3)]))).notes
    assert any(note.startswith("Table 3 labels") and "1 is taken for -inf to 90" in note for note in notes)


def test_the_signals_of_a_record_are_a_grid(write):
    documents = tables()
    documents[1]["dependent_variables"][1]["values"][0]["value"] = 4
    documents[1]["dependent_variables"] += [variable(f"T2tt_{m}_1", [m, 2, 1]) for m in (7, 8)]
    path = saved_record(write, documents)
    grid = grid_of([path])
    assert list(grid.coordinates.values()) == [{"m": 500}, {"m": 600}]
    signals = [model.spec.channels[0].samples[0].nominal.tolist() for model, _ in grid.values()]
    assert signals == [[1, 2, 3], [6, 5, 4]]
    chosen = grid_of([path], signals="T2tt*")
    assert chosen.coordinates == {"T2tt_7_1": {"x1": 7}, "T2tt_8_1": {"x1": 8}}
    assert chosen["T2tt_8_1"][0].spec.channels[0].samples[0].nominal.tolist() == [1, 2, 8]
    with pytest.raises(rp.InputError, match=r"no variable of .* matches 'Data'"):
        grid_of([path], signals="Data")
