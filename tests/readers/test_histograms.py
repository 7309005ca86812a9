"""Histograms of every kind, as uproot writes them."""

import numpy as np
import pytest
import uproot
from uproot.writing.identify import to_TAxis, to_TH1x

from refprior.errors import InputError
from refprior.io.histograms import RootFiles

CELLS = np.array([7, 1, -2, 3, 9])


def histogram(cells=CELLS, squares=None, axis=None, **members):
    axis = to_TAxis("xaxis", "", len(cells) - 2, 0.0, 1.0, **(axis or {}))
    squares = np.array([] if squares is None else squares, float)
    return to_TH1x(None, "A title", cells, 1.0, 1.0, 1.0, 0.0, 0.0, squares, axis, **members)


@pytest.fixture
def find(tmp_path):
    def saved_and_found(item, name="a/b/h", **options):
        with uproot.recreate(tmp_path / "f.root", **options) as file:
            file["a/b/h"] = item
        with RootFiles() as files:
            return files.find(tmp_path / "f.root", name), files.notes()

    return saved_and_found


@pytest.mark.parametrize("kind", ["i1", "i2", "i4", "f4", "f8"])
def test_each_kind_without_its_underflow_overflow_or_squares(find, kind):
    found, notes = find(histogram(CELLS.astype(kind)))
    assert (found.values.tolist(), found.variances.tolist(), notes) == ([1, -2, 3], [1, 2, 3], [])


@pytest.mark.parametrize("compression", [None, uproot.ZLIB(1), uproot.LZMA(1), uproot.LZ4(1), uproot.ZSTD(1)])
def test_uneven_bins_with_every_optional_member(find, compression):
    cells = np.arange(1002.0)
    item = histogram(
        cells, cells / 4, {"fXbins": cells[1:] ** 2}, fContour=np.arange(3.0), fOption="e" * 300, fMaximum=5.0
    )
    found, _ = find(item, compression=compression)
    np.testing.assert_array_equal(found[:2], [cells[1:-1], cells[1:-1] / 4])


@pytest.mark.parametrize(
    ("name", "present"),
    [("/a//b/h", True), ("a/b/h;1", True), ("a/b/h;2", False), ("h", False), ("a/b/h/h", False), ("", False)],
)
def test_names(find, name, present):
    assert (find(histogram(CELLS * 1.0), name)[0] is not None) == present


def test_a_zoomed_axis_is_noted(find):
    found, notes = find(histogram(CELLS * 1.0, axis={"fFirst": 2, "fLast": 3}))
    assert found.values.size == 3
    assert "hides some events: 'a/b/h'" in notes[0]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (histogram(CELLS * 0.0, fBufferSize=3, fBuffer=np.array([1, 1, 0.5], ">f8")), "before its entries"),
        (histogram(CELLS * np.nan), "not a finite number"),
        ((np.ones((2, 2)), np.arange(3.0), np.arange(3.0)), "is a TH2D"),
        ("text", "is a TObjString"),
    ],
)
def test_what_holds_no_counts_is_refused(find, item, message):
    with pytest.raises(InputError, match=message):
        find(item)


def test_a_damaged_histogram_is_read_or_refused(find, tmp_path):
    find(histogram(CELLS * 1.0), compression=None)
    content = (path := tmp_path / "f.root").read_bytes()
    with uproot.open(path) as file:
        key = file["a/b"].key("h")
    refused = 0
    for position in range(key.fSeekKey + key.fKeylen, key.fSeekKey + key.fNbytes, 5):
        path.write_bytes(content[:position] + b"\xfe" + content[position + 1 :])
        try:
            with RootFiles() as files:
                assert files.find(path, "a/b/h").values.size == 3
        except InputError:
            refused += 1
    assert refused > 5


def test_published_files(public_data):
    for path in sorted((public_data / "combine").rglob("*.root")):
        with uproot.open(path) as file, RootFiles() as files:
            for name in file.keys(filter_classname="TH1?")[::100]:
                np.testing.assert_array_equal(files.find(path, name).values, file[name].values())
