"""Events in ROOT files, as uproot presents them."""

import awkward as ak
import numpy as np
import pytest
import uproot

from refprior import InputError
from refprior.io.events import EventFiles

COLUMNS = {
    "mass": np.array([125.5, np.nan, 91.25], np.float32),
    "cut": np.array([0.1, 0.2, 0.1], np.float32),
    "good": np.array([True, False, True]),
    "channel": ak.Array(["ee", "mm", "ee"]),
    "jets": ak.Array([[1.0], [], [2.0, 3.0]]),
    "vector": np.ones((3, 2)),
}


@pytest.fixture(params=["mktree", "mkrntuple"])
def read(request, tmp_path):
    path = tmp_path / "a:b.ROOT"
    with path.open("w+b") as raw, uproot.recreate(raw) as file:
        for columns in ({"mass": np.array([1.0])}, COLUMNS):
            getattr(file.mkdir("run"), request.param)("events", columns)
    return lambda name, tree=None, **where: EventFiles().read(path, [name], tree, where).ravel().tolist()


@pytest.mark.parametrize("where", [{"cut": 0.1}, {"good": True}, {"channel": "ee"}])
def test_only_selected_events_need_a_value(read, where):
    assert read("mass", **where) == read("mass", "run/events", **where) == [125.5, 91.25]


def test_an_earlier_cycle_can_be_named(read):
    assert read("mass", "run/events;1") == [1]


@pytest.mark.parametrize(
    ("name", "tree", "message"),
    [
        ("mass", None, "entry 1, branch mass: nan"),
        ("jets", None, "several values for an event"),
        ("vector", None, "several values for an event"),
        ("channel", None, "holds no numbers"),
        ("m", None, "the branches are .*mass"),
        ("mass", "run/events;3", "its trees are run/events$"),
    ],
)
def test_faults(read, name, tree, message):
    with pytest.raises(InputError, match=message):
        read(name, tree)


def test_a_text_file_s_unselected_events_need_no_value(write, tmp_path):
    files, path = EventFiles(), tmp_path / write("e.csv", "channel,mass\nee,125.5\n\nmm,\n")
    assert files.read(path, ["mass"], None, {"channel": "EE"}).tolist() == [[125.5]]
    assert files.unselected() == ["Left out by where: 1 of e.csv, the first at line 4."]
