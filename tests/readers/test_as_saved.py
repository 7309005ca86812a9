"""Every way of saving a delimited file, alone and together, for each reader of one."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refprior as rp
from refprior.io.ensembles import read_ensemble
from refprior.io.events import EventFiles
from refprior.io.prior_text import strength_prior
from refprior.io.simplified import read_covariance

MATRIX = [[1250.5, -3.25, 3e-7], [-3.25, 4.0, 0.5], [3e-7, 0.5, 1.125]]
EVENTS = [[k, "ee" if k % 3 else "mm", 1200.25 - 7.5 * k] for k in range(250)]


def table(path):
    model, observed = rp.load(path)
    return [*(() if observed is None else observed), *model.means.ravel(), *model.sds.ravel()]


def ensemble(path):
    return np.ravel([sample.nominal for sample in read_ensemble(path).spec.channels[0].samples])


def events(path):
    return EventFiles().read(Path(path), ["mass"], None, {"channel": "ee"}).ravel()


def matrix(path):
    return read_covariance(path).ordered(["A", "B", "C"]).ravel()


# The rows, the reader, and what it must give. A pair is a value with its error.
FILES = {
    "table": (
        [
            ["region", "observed", "background", "background_error", "signal"],
            ["A", 1250, 1208.5, 41.25, (11.5, 0.25)],
            ["B", 0, 0.125, 0.0625, (3e-7, 0.0)],
        ],
        table,
        [1250, 0, 11.5, 1208.5, 3e-7, 0.125, 0.25, 41.25, 0, 0.0625],
    ),
    "matrix": (MATRIX, matrix, np.ravel(MATRIX)),
    "labelled matrix": (
        [["", "C", "B", "A"], *([name, *row[::-1]] for name, row in zip("ABC", MATRIX, strict=True))],
        matrix,
        np.ravel(MATRIX),
    ),
    "triangle": ([row[: i + 1] for i, row in enumerate(MATRIX)], matrix, np.ravel(MATRIX)),
    "pairs": (
        [["first", "second", "value"]]
        + [["ABC"[i], "ABC"[j], MATRIX[i][j]] for i in (2, 0, 1) for j in range(i + 1)],
        matrix,
        np.ravel(MATRIX),
    ),
    "ensemble": (
        [["signal_a", "background_a"], [3e-7, 1200.25], [3e-7, 1200.25]],
        ensemble,
        [3e-7, 1200.25],
    ),
    "long events": ([["event", "channel", "mass"], *EVENTS], events, [m for _, c, m in EVENTS if c == "ee"]),
    "prior": (
        [["strength", "density"], [-0.5, 3e-7], [1200.25, 3e-7]],
        lambda path: np.exp(strength_prior(path).logpdf(np.array([1.0]))),
        [1 / 1200.75],
    ),
}
# The delimiter, the decimal mark and the thousands separator.
LOCALES = [
    (",", ".", ""),
    (",", ".", ","),
    (",", ",", ""),
    (";", ",", ""),
    (";", ",", "."),
    (";", ",", "\xa0"),
    (";", ",", "\u202f"),
    (";", ".", "’"),
    ("\t", ",", "."),
    ("\t", ".", ","),
]
HABITS = ["mark", "windows", "upper", "title", "gaps", "trailing", "declared", "padded", "minus", "quoted"]


def saved(rows, locale, habits):
    delimiter, decimal, thousands = locale

    def text(cell):
        if isinstance(cell, tuple):
            return " ± ".join(map(text, cell))
        if isinstance(cell, str):
            return cell.upper() if "upper" in habits else cell
        number = f"{cell:,}".translate({ord(","): thousands, ord("."): decimal})
        return number.replace("-", "−") if "minus" in habits else number

    def field(cell):
        own = f"\xa0{text(cell)} " if "padded" in habits else text(cell)
        return f'"{own}"' if delimiter in own or "quoted" in habits else own

    end = delimiter * 2 if "trailing" in habits else ""
    lines = [delimiter.join(map(field, row)) + end for row in rows]
    if "gaps" in habits:
        lines = [lines[0], "", *lines[1:-1], delimiter * 3, lines[-1], "", ""]
    lines = ["Run 2 inputs, second version" + end, ""] * ("title" in habits) + lines
    lines = [f"sep={delimiter}"] * ("declared" in habits) + lines
    return "\ufeff" * ("mark" in habits) + ("\r\n" if "windows" in habits else "\n").join(lines)


@pytest.mark.parametrize("kind", FILES)
def test_habits_alone_and_together(write, kind):
    rows, read, expected = FILES[kind]
    rng = np.random.default_rng(0)
    for locale in LOCALES:
        mixed = [set(itertools.compress(HABITS, rng.random(len(HABITS)) < 0.5)) for _ in range(3)]
        for habits in [set(), set(HABITS), *({habit} for habit in HABITS), *mixed]:
            path = write("FILE.CSV" if "upper" in habits else "file.csv", saved(rows, locale, habits))
            np.testing.assert_allclose(read(path), expected, rtol=1e-12, err_msg=f"{locale} {habits}")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("kind", FILES)
def test_other_encodings_are_refused_by_name(write, kind, encoding):
    rows, read, _ = FILES[kind]
    text = "Values ± errors\r\n" + saved(rows, ("\t", ".", ""), {"windows"})
    with pytest.raises(rp.InputError, match=r"line 1: not UTF-8 .*CSV UTF-8"):
        read(write("file.txt", text.encode(encoding)))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("T.JSON", '{"Observed": 3, "BACKGROUND": "1 250,5 ± 2,5", "Signal": 3E-7}'),
        ("T.Yml", "# A title\n\nObserved: 3\nBackground: 1250.5\nBackground Error: 2,5\nSIGNAL: 3e-7\n"),
        ("T.TOML", 'OBSERVED = 3\n\nSignal = "3×10⁻⁷"\n[Background]\nValue = 1_250.5\nError = "±\xa02.5"\n'),
        ("t.csv", "observed,background,signal\n3,1250.5 + - 2.5,3 x 10^-7"),
    ],
)
def test_documents(write, name, text):
    assert table(write(name, "\ufeff" + text.replace("\n", "\r\n"))) == [3, 3e-7, 1250.5, 0, 2.5]


def test_points_in_text_do_not_settle_a_spreadsheet_s_numbers(write):
    with pytest.raises(rp.InputError, match=r"1\.300 is ambiguous"):
        rp.load(write("t.csv", "observed;background\n1.300;1250.5 ± 30.5"))


def test_one_column_with_decimal_commas_needs_its_delimiter(write):
    with pytest.raises(rp.InputError, match="sep=;"):
        EventFiles().read(Path(write("a.csv", "mass\n125,5")), ["mass"], None, {})
    assert EventFiles().read(Path(write("b.csv", "sep=;\nmass\n125,5")), ["mass"], None, {}) == 125.5


@pytest.mark.parametrize("last", ["9,ee,1,5", "9,ee", "9,ee,nan", "9,ee,", '9,"ee,5', "9,ee,1_0"])
def test_a_fault_at_the_end_of_a_long_file_is_located(write, last):
    text = saved(FILES["long events"][0], LOCALES[0], ()) + "\n" + last
    with pytest.raises(rp.InputError, match="line 252"):
        events(write("file.csv", text))


def test_a_wide_matrix_with_decimal_commas(write):
    values = np.random.default_rng(0).random((150, 150))
    text = "\n".join(";".join(map(repr, row)) for row in values.tolist()).replace(".", ",")
    np.testing.assert_array_equal(read_covariance(write("file.csv", text)).values, values)


def test_counts_for_an_ensemble(write):
    predictions = write("p.csv", "Signal 1;Bkg 1;Signal 2;Bkg 2\n1;2;3;4\n2;3;4;5")
    counts = write("c.csv", "Bin;N obs;comment\n2;1.200;high\n1;3,5;low")
    assert rp.load(counts, predictions=predictions)[1].tolist() == [3.5, 1200]


WORDS = "0 1e999 1e308 1e-320 1,234 nan null true sep=; count: signal background _error _up observed region"
PIECES = st.sampled_from([*",;\t|\"\n #±+-%.:=[]{}'\xa0−²٣\\*&!", "\r\n", "", "1: 2", "\n- ", *WORDS.split()])
DOCUMENTS = {
    "t.json": '{"regions": [{"region": "A", "observed": 3, "background": {"value": 2, "error": 1}}]}',
    "t.yaml": "signal: 1 +- 10%\nregions:\n  A: {obs: 3, bkg: 2}\n  B: {obs: 1, bkg: 2}",
    "t.toml": 'observed = [3, 4]\nbackground = ["2+1-0.5", "count:3x0.5"]\nsignal = 1\n',
}


@settings(max_examples=400)
@given(
    kind=st.sampled_from([*FILES, *DOCUMENTS]),
    edits=st.lists(st.tuples(st.integers(0, 150), st.integers(0, 6), PIECES), min_size=1, max_size=4),
)
def test_damaged_files_are_read_or_refused(tmp_path_factory, kind, edits):
    text = DOCUMENTS.get(kind) or saved(FILES[kind][0], LOCALES[0], ())
    for at, length, piece in edits:
        at %= len(text) + 1
        text = text[:at] + piece + text[at + length :]
    path = tmp_path_factory.getbasetemp() / (kind if kind in DOCUMENTS else "damaged.csv")
    path.write_bytes(text.encode())
    try:
        values = (rp.load(path)[0].means if kind in DOCUMENTS else FILES[kind][1](str(path)),)
    except rp.InputError:
        return
    assert np.isfinite(values).all()
