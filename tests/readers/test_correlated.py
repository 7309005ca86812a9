"""Covariance matrices, HEPData records and ensembles, in the layouts that people publish."""

import numpy as np
import pytest
import yaml

from refprior.errors import InputError
from refprior.io.ensembles import read_ensemble
from refprior.io.simplified import read_covariance, read_hepdata
from refprior.models.simplified import simplified_likelihood

MATRIX = [[9.0, 3.0, -1.0], [3.0, 4.0, 0.5], [-1.0, 0.5, 1.0]]
NAMES = ["A", "B", "C"]
PAIRS = [(NAMES[i], NAMES[j], MATRIX[i][j]) for i in (2, 0, 1) for j in range(i + 1)]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "9,3,-1\n3,4,0.5\n-1,0.5,1",
        "# covariance\n9 3 -1\n3 4 0.5\n-1 0.5 1\n",
        "9;3;-1\n3;4;0,5\n-1;0,5;1",
        "9,3,-1\n,4,0.5\n,,1",
        "A,B,C\n9,3,-1\n3,4,0.5\n-1,0.5,1",
        "A,9,3,-1\nB,3,4,0.5\nC,-1,0.5,1",
        ",0,1,2\n0,9,3,-1\n1,3,4,0.5\n2,-1,0.5,1",
        "region,C,A,B\nA,-1,9,3\nB,0.5,3,4\nC,1,-1,0.5",
        "first,second,covariance\n" + "\n".join(f"{a},{b},{value}" for a, b, value in PAIRS),
    ],
)
def test_matrix_layouts(saved, text):
    np.testing.assert_array_equal(read_covariance(saved(text)).ordered(NAMES), MATRIX)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("9,3,-1\n3,4,0.5", "lost rows"),
        ("9,3,-1\n3,4,x\n-1,0.5,1", "line 2, column 3"),
        ("9,3,-1\n3,,0.5\n-1,0.5,1", "row 2, column 2 is missing"),
        ("A,B,D\n9,3,-1\n3,4,0.5\n-1,0.5,1", "no single row is labelled C"),
        ("\n".join(f"{a},{b},{value}" for a, b, value in [*PAIRS, PAIRS[0]]), "given twice"),
    ],
)
def test_bad_matrices(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_covariance(saved(text)).ordered(NAMES)


def variable(name, values, errors=None, qualifier=None):
    cells = [{"value": value} for value in values]
    for cell, error in zip(cells, errors or (), strict=False):
        cell["errors"] = [error]
    return {
        "header": {"name": name},
        "values": cells,
        "qualifiers": [{"value": qualifier}] if qualifier else [],
    }


@pytest.fixture
def record(saved):
    """A record as experiments write them: one table of yields, and the matrix as a list of pairs."""

    def write(title="Covariance matrix", pairs=PAIRS):
        errors = [{"symerror": "5%"}, {"symerror": 2}, {"asymerror": {"plus": 1, "minus": -1}}]
        yields = [
            variable("Events", [61, 38, 25], qualifier="Data"),
            variable("Top background", [1, 1, 1]),
            variable("Total background", [60, 40, 20], errors),
            variable("Signal", [1, 2, 3], qualifier="500 GeV"),
            variable("Signal", [4, 5, 6], qualifier="600 GeV"),
        ]
        first, second, values = zip(*pairs, strict=True)
        tables = {
            "Yields": ([variable("Region", NAMES)], yields),
            title: ([variable("Region", first), variable("Region", second)], [variable("Value", values)]),
        }
        for number, (independent, dependent) in enumerate(tables.values()):
            table = {"independent_variables": independent, "dependent_variables": dependent}
            saved(yaml.safe_dump(table), f"{number}.yaml")
        listing = [{"name": name, "data_file": f"{number}.yaml"} for number, name in enumerate(tables)]
        return saved(yaml.safe_dump_all([{"comment": "A search"}, *listing]), "submission.yaml")

    return write


@pytest.mark.parametrize("correlations", [False, True])
def test_a_record(record, correlations):
    sds = dict(zip(NAMES, (3, 2, 1), strict=True))
    path = (
        record("Correlations", [(a, b, v / sds[a] / sds[b]) for a, b, v in PAIRS])
        if correlations
        else record()
    )
    model, observed = read_hepdata(path.parent, {"signal": "600 GeV"})
    expected, point = simplified_likelihood([4, 5, 6], [60, 40, 20], MATRIX), [0.3, -1.0, 2.0]
    np.testing.assert_allclose(model.yields(point), expected.yields(point))
    assert (observed.tolist(), model.bin_name(2)) == ([61, 38, 25], "C")
    assert "background from Yields/Total background" in model.notes[0]


def test_a_doubt_is_left_to_the_user(record):
    with pytest.raises(InputError, match=r"several variables.*Yields/Signal 500 GeV; Yields/Signal 600 GeV"):
        read_hepdata(record())
    path = record("Figure 7")
    with pytest.raises(InputError, match="no table can be the covariance"):
        read_hepdata(path, {"signal": "500 GeV"})
    assert read_hepdata(path, columns={"signal": "500 GeV", "covariance": "Figure 7"})[0].bins == 3
    np.testing.assert_array_equal(read_covariance(path.parent / "1.yaml").ordered(NAMES), MATRIX)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: T\ndata_file: ../other.yaml", "in this folder"),
        ("name: T\ndata_file: absent.yaml", "absent.yaml"),
        ("comment: nothing", "lists no tables"),
        ("- 1", "not a list"),
        ("dependent_variables: [{values: []}]", "no header"),
        ("dependent_variables: [{header: {name: x}, values: [1, 2]}]", "values of x"),
    ],
)
def test_bad_records(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_hepdata(saved(text, "submission.yaml"))


def test_the_public_record(public_data):
    model, observed = read_hepdata(public_data / "tables/hepdata_simplified_likelihood")
    assert (model.bins, observed[0]) == (90, 140)
    rng = np.random.default_rng(0)
    first = np.array([model.yields(rng.normal(size=90))[1][0] for _ in range(20_000)])
    # The record's first moments, to four standard errors of these draws.
    assert first.mean() == pytest.approx(139.952, abs=0.4)
    assert first.var() == pytest.approx(202.601, abs=9)
    assert np.mean((first - first.mean()) ** 3) == pytest.approx(727.167, abs=230)


def test_ensembles(saved):
    model = read_ensemble(
        saved("toy,background_SR2,signal_SR1,background_SR1,signal_SR2\n0,1,2,3,4\n1,5,6,7,8")
    )
    np.testing.assert_allclose(model.yields([1]), [[8, 6], [5, 7]])
    assert "Columns not used: toy." in model.notes
    np.testing.assert_allclose(read_ensemble(saved("background\n2\n3\n")).yields([1]), [[1], [3]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("signal,background,weight\n1,2,1\n1,2,3", "no use for the column weight"),
        ("signal_1,background_1,background_2\n1,2,1\n1,2,3", "for each bin"),
        ("sginal_eff,background\n1,2\n1,2", "unclear"),
        ("signal,background\n1,2\n1,-2", "line 3, column background"),
        ("signal,background\n1,2", "at least two rows"),
    ],
)
def test_bad_ensembles(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_ensemble(saved(text))
