import math
import os
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refprior import InputError, load
from refprior.io import archives, files, sheets
from refprior.io.cells import parse_number
from refprior.io.matrices import read_matrix
from refprior.io.sheets import read_sheet
from refprior.io.sources import identify

READERS = {"json": files.read_json, "yaml": identify, "toml": files.read_toml}
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12)
)


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("json", '{"a": {"b": 1},\n "b": 2,\n "a": 3}', "line 3: the key 'a' is given twice"),
        ("json", '{"text": "NaN",\n "a": NaN}', "line 2: NaN is not allowed"),
        ("json", "[1,\n-Infinity]", "line 2: Infinity is not allowed"),
        ("json", '{"a": 1,\n}', "line [12], column .* trailing commas"),
        ("json", "[" * 100_000, "nested more than 64"),
        ("json", "1" * 5000, "not valid JSON"),
        ("json", "[1]".encode("utf-16"), "line 1: not UTF-8"),
        ("json", "[1]".encode("utf-16-le"), "line 1: not UTF-8"),
        ("json", " \n", "the file is empty"),
        ("yaml", "a: 1\nb: {a: 2}\na: 3", "line 3: the key 'a' is given twice"),
        ("yaml", "[" * 100_000, "nest"),
        ("yaml", "[" * 100 + "]" * 100, "nested more than 64"),
        ("yaml", ALIAS_BOMB, "aliases expand"),
        ("yaml", "a: &a [*a]", "aliases expand"),
        ("yaml", "a: !!python/name:math.pi", "line 1: not plain YAML"),
        ("yaml", "a: !!int many", "not plain YAML"),
        ("yaml", "a: 1\n---\nb: 2", "2 YAML documents"),
        ("toml", "a = 1\na = 2\n", "line 2"),
        ("toml", "[a]\nb = [1, nan]", "a, b, item 2: nan is not allowed"),
        ("toml", "a = " + "[" * 100_000, "nested more than 64"),
        ("toml", "a." * 100_000 + "a = 1", "nested more than 64"),
    ],
    ids=lambda given: str(given)[:24],
)
def test_faults_are_located(write, suffix, text, message):
    with pytest.raises(InputError, match=f"f.{suffix}.*{message}"):
        READERS[suffix](write(f"f.{suffix}", text))


def test_brackets_in_strings_are_not_nesting():
    assert files.parse_json('["' + "[" * 200 + '"]', "text") == ["[" * 200]


def test_yaml_values_mean_what_they_say(write):
    text = "a: 1e3\nb: no\nc: 010\nd: &d {x: 1}\ne: {<<: *d, y: 2020-01-02}"
    expected = {"a": 1000.0, "b": "no", "c": "010", "d": {"x": 1}, "e": {"x": 1, "y": "2020-01-02"}}
    assert files.read_yaml_documents(write("f.yaml", text)) == [expected]


def test_size_limit_and_missing_file(write):
    assert files.read_text(write("f.txt", "\ufeffa\r\nb\r"), limit=8) == "a\nb\n"
    with pytest.raises(InputError, match="larger than"):
        files.read_text("f.txt", limit=7)
    with pytest.raises(InputError, match=r"absent\.txt: No such file"):
        files.read_text("absent.txt")


@pytest.mark.parametrize(
    "text",
    [
        "name,x\na,1234.5\nb,-0.25\n",
        "name;x\na;1234,5\nb;-0,25\n",
        "name;x\na;1.234,5\nb;−0,25\n",
        "sep=;\nname;x\na;1 234,5\nb;-0,25",
        'name,x\na,"1,234.5"\nb,-.25\n',
        "Name\tX\t\na\t1234.5\t\n\t\t\nb\t-2.5E-1\t\n",
        "# name  x\n  a  1234.5\n  b   -0.25 \n",
        'The x of each name, by "us\n\nname, x\n# a, 1\na, 1234.5\nb, -0.25\n',
        "```\n| name | x |\n|---|--:|\n| a | 1234.5 |\n| b | -0.25 |\n```\n",
    ],
)
def test_sheets_as_people_save_them(write, text):
    sheet = read_sheet(write("f.csv", text), ["name", "x"])
    assert [cell.strip() for cell in sheet.cells(0)] == ["a", "b"]
    assert sheet.numbers("x").tolist() == [1234.5, -0.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,y\n"1,234",2', "line 2, column x: 1,234 is ambiguous"),
        ("x;y\n1.234;2", "line 2, column x: 1.234 is ambiguous"),
        ("x,y\n1,2\n1,5,2", "line 3: the row has 3 cells"),
        ("x,y\n1,2\n1", "line 3: the row has 1 cells"),
        ("x,y\n1,2\n#N/A,2", "line 3, column x: '#N/A' is not a finite number"),
        ("x,y\n1,2\nnan,2", "line 3, column x: 'nan' is not a finite number"),
        ("x,y\n10³,2", "not a finite number"),
        ('x,y\n1,"2\n3,4', "line 2: .*quotation marks"),
        ("a,b\n1,2\nx,y\n3,4", "line 2: numbers stand above the header on line 3"),
        ("x,x\n1,2", "several columns are named 'x'"),
    ],
)
def test_doubtful_sheets_are_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_sheet(write("f.csv", text), ["x"]).numbers("x")


def test_other_numbers_settle_the_decimal_mark(write):
    assert read_sheet(write("a.csv", "x;y\n1.234;0,5")).numbers("x") == 1234
    assert read_sheet(write("b.csv", "x;y\n1.234;0.5")).numbers("x") == 1.234
    assert read_matrix(write("c.csv", "1,5;2\n3;4,5")).values.tolist() == [[1.5, 2], [3, 4.5]]


@given(st.floats(-1e300, 1e300))
def test_numbers_survive_being_written(number):
    assert parse_number(repr(number), "here") == number
    assert parse_number(repr(number).replace(".", ","), "here", ",") == number


@pytest.mark.parametrize("cell", [True, None, [1], math.inf, 10**400, "1e999", "1,2,3", "1 2", "0x10"])
def test_what_is_no_number(cell):
    with pytest.raises(InputError, match=r"^here: "):
        parse_number(cell, "here")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("open.json", '["' + '\\"' * 10**5 + "[" * 100),
        ("name.csv", "observed," + "sd" * 60 + "q\n3,2"),
        ("cell.csv", "observed,background\n3,1+-" + "1 " * 50_000 + "x"),
        ("a\0b", None),
        ("x" * 5000, None),
    ],
    ids=range(5),
)
def test_long_runs_are_refused_without_backtracking(write, name, text):
    with pytest.raises(InputError):
        load(write(name, text) if text else name)


def test_limits_on_archives_and_cells(write, monkeypatch):
    with zipfile.ZipFile("r.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("submission.yaml", " " * 2000)
    monkeypatch.setattr(archives, "MOST_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="past the limits"):
        load("r.zip")
    monkeypatch.setattr(sheets, "MOST_CELLS", 5)
    with pytest.raises(InputError, match="over 5 cells"):
        load(write("t.csv", "observed,background\n" + "1,2\n" * 3))


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="the system does not name its pipes")
def test_pipes_and_devices():
    def piped(text):
        reading, writing = os.pipe()
        os.write(writing, text.encode())
        os.close(writing)
        try:
            return load(f"/dev/fd/{reading}")
        finally:
            os.close(reading)

    assert piped("observed,background\n3,2")[1] == 3
    assert piped("observation 4\nbin a a\nprocess s b\nprocess 0 1\nrate 1 1\n")[1] == 4
    with pytest.raises(InputError, match="larger than"):
        files.read_bytes("/dev/zero", limit=1000)
