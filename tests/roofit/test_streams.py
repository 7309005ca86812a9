"""Workspaces as graphs, and what damaged or hostile ones get."""

import json
import random
import struct
import time
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

from refprior import InputError, shapes
from refprior.io.roofit import graph as nodes
from refprior.io.roofit import streams
from refprior.io.roofit.container import contents_of, read_records
from refprior.io.roofit.lowering import as_term
from refprior.io.roofit.selection import configuration_of, data_of
from refprior.io.roofit.workspaces import read_workspace, workspace_names
from refprior.models.formulas import evaluate, names_in

FIXTURES = Path(__file__).parent / "fixtures"
COMBINE = json.loads((FIXTURES / "combine.json").read_text())["classes"]


@pytest.fixture(scope="module")
def oddities():
    return read_workspace(FIXTURES / "workspaces.root", "oddities")


@pytest.fixture(scope="module")
def combine():
    return read_workspace(FIXTURES / "combine.root", "classes")


def read_all(graph):
    """How many of a graph's items can be read. Nothing but an `InputError` may stop one."""
    count = 0
    for items in (
        graph.nodes,
        graph.data,
        graph.configurations,
        graph.sets,
        graph.snapshots,
        graph.attributes,
    ):
        for name in list(items):
            try:
                items[name]
                count += bool(items is not graph.nodes or graph.used_by(name))
            except InputError:
                pass
    return count


def with_record(folder, change, name="simultaneous"):
    """A file whose one workspace is stored unpacked at its end, after a change to its bytes."""
    source = FIXTURES / "workspaces.root"
    contents = contents_of(source)
    (content, start), _ = read_records(source, contents.workspaces[name], contents.layouts)
    key, body = bytearray(content[:start]), change(bytearray(content), start)[start:]
    return with_key(folder, name, key, body, len(body))


def with_key(folder, name, key, body, size):
    source = FIXTURES / "workspaces.root"
    file, old = bytearray(source.read_bytes()), contents_of(source).workspaces[name]
    # The directory repeats the key, in which the position follows 18 bytes of sizes.
    listed = file.rindex(file[old : old + 22])
    struct.pack_into(">i", file, listed + 18, len(file))
    struct.pack_into(">ihi", key, 0, len(key) + len(body), 4, size)
    (path := folder / "changed.root").write_bytes(file + key + body)
    return path


@pytest.mark.parametrize("method", ["zlib", "lz4", "zstd"])
def test_every_compression_gives_the_same_workspace(method):
    graph = read_workspace(FIXTURES / f"{method}.root")
    assert graph.nodes["a"][:4] == (-0.3, -1, 0, False)
    assert graph.nodes["peak"] == nodes.Standard("gaussian", "x", {"mean": 6.0, "sigma": 0.5})
    assert graph.configurations["ModelConfig"][:4] == ("model", None, ("mu",), ("x",))
    assert graph.data["obsData"].columns["x"].shape == (30,)


@pytest.mark.parametrize(
    ("download", "cause"),
    [
        (lambda whole: b"", "it is empty"),
        (lambda whole: b"<!DOCTYPE html>", "it is of another kind"),
        (lambda whole: whole[:1000], r"it is cut short, with 1000 of its \d+ bytes"),
    ],
)
def test_a_failed_download_is_told_so(tmp_path, download, cause):
    (path := tmp_path / "w.root").write_bytes(download((FIXTURES / "zlib.root").read_bytes()))
    with pytest.raises(InputError, match=cause):
        read_workspace(path)


def test_sets_snapshots_flags_and_categories(oddities):
    assert oddities.sets["pair"] == ("x", "y")
    assert oddities.snapshots["start"] == {"a": 4.0}
    assert "flatParam" in oddities.attributes["a"]
    assert oddities.nodes["index"].states == {"first": 0, "second": 1}
    assert oddities.nodes["either"] == nodes.Alternatives("which", ("g", "e"), 0.5)
    assert oddities.nodes["conditional"].conditional == {"gxy": (False, ("y",))}


def test_an_unknown_class_keeps_its_name_and_members(oddities):
    members = {"x": "x", "Xp": "a", "sigp": 1.0, "xi": 0.1, "rho1": -0.2, "rho2": 0.3}
    assert oddities.nodes["bukin"] == nodes.Private("RooBukinPdf", members, True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("narrowed", "RooGaussian 'narrowed' can't be read: it is normalised in the range 'middle' of 'x'"),
        ("partly", "its events are those in the range 'middle'"),
        ("special", "RooFormulaVar 'special'.*BesselI0"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(oddities, name, message):
    with pytest.raises(InputError, match=message):
        oddities.node(name)


def test_choices_that_are_not_plain_are_left_to_the_user():
    with pytest.raises(InputError, match=r"holds the workspaces 'gaussian'.*--workspace"):
        read_workspace(FIXTURES / "workspaces.root")
    with pytest.raises(InputError, match="no workspace 'gausian'; did you mean 'gaussian'"):
        read_workspace(FIXTURES / "workspaces.root", "gausian")
    graph = read_workspace(FIXTURES / "workspaces.root", "histfactory")
    configuration, _ = configuration_of(graph, None)
    data, (note,) = data_of(graph, configuration, None)
    assert data.weights.sum() == 360
    assert "'obsData', of" in note
    assert data_of(graph, configuration, "asimovData")[0].weights.sum() == pytest.approx(271.5)
    with pytest.raises(InputError, match="no data set 'obs'"):
        data_of(graph, configuration, "obs")
    with pytest.raises(InputError, match="no ModelConfig or pdf 'mu'"):
        configuration_of(graph, "mu")
    with pytest.raises(InputError, match="call convertToVectorStore"):
        read_workspace(FIXTURES / "workspaces.root", "tree").data["obsData"]


def value_of(graph, name, values):
    if name in values:
        return values[name]
    node, scale = graph.node(name), 1.0
    if isinstance(node, nodes.Standard):
        shape = getattr(shapes, node.family)
        given = [evaluate(term, values) for term in (*node.parameters.values(), *node.coefficients)]
        formula = (shape(given) if node.coefficients else shape(*given)).formula
        return formula(values["x"], 0.0, 4.0, *given)
    if isinstance(node, nodes.Histogram):
        node = node.contents
        for axis, edges in zip(node.arguments, node.edges, strict=True):
            scale /= np.diff(edges)[np.searchsorted(edges, values[axis]) - 1]
    term = node.term if isinstance(node, nodes.Density) else as_term(node)
    return scale * evaluate(term, {each: value_of(graph, each, values) for each in names_in(term)})


def test_combines_classes_have_combines_values(combine):
    for name in COMBINE[0]["results"]:
        for point in COMBINE:
            value = value_of(combine, name, point["values"])
            if name.startswith("template"):  # Combine normalises these.
                bins = ((0.5, 1), (2, 2), (3.5, 1))
                value /= sum(size * value_of(combine, name, point["values"] | {"x": x}) for x, size in bins)
            assert value == pytest.approx(point["results"][name], rel=1e-12), name
    assert np.isnan(value_of(combine, "CSPLINE", {"m": 151.0}))


def test_a_cycle_is_refused_and_a_long_chain_is_not():
    chain = {f"f{k}": nodes.Expression(f"f{k + 1}") for k in range(5000)}
    graph = nodes.Graph("here", chain | {"f5000": nodes.Expression(1.0)})
    assert graph.used_by("f0")[:2] == ["f5000", "f4999"]
    with pytest.raises(InputError, match="'f0' depends on itself"):
        nodes.Graph("here", chain | {"f5000": nodes.Expression("f0")}).used_by("f0")


def test_a_truncated_file_is_refused(tmp_path):
    content = (FIXTURES / "zlib.root").read_bytes()
    for size in (0, 3, 60, 300, 1500, len(content) // 2, len(content) - 400):
        (path := tmp_path / "short.root").write_bytes(content[:size])
        with pytest.raises(InputError, match=r"short\.root can't be read"):
            read_workspace(path)


@pytest.mark.parametrize(("claimed", "message"), [(2**31 - 1, "more than 512 MiB"), (1000, "wrong size")])
def test_a_bomb_is_not_unpacked(tmp_path, claimed, message):
    packed = zlib.compress(bytes(40_000_000), 1)
    block = b"ZL\x08" + len(packed).to_bytes(3, "little") + (1000).to_bytes(3, "little") + packed
    source = FIXTURES / "workspaces.root"
    contents = contents_of(source)
    (content, start), _ = read_records(source, contents.workspaces["gaussian"], contents.layouts)
    path = with_key(tmp_path, "gaussian", bytearray(content[:start]), block, claimed)
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        read_workspace(path, "gaussian")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000_000


def test_too_many_values_are_refused(monkeypatch):
    monkeypatch.setattr(streams, "MOST_VALUES", 5000)
    with pytest.raises(InputError, match="more than 5,000 values"):
        graph = read_workspace(FIXTURES / "workspaces.root", "histfactory")
        graph.used_by(graph.configurations["ModelConfig"].pdf)


def damaged(rng):
    def change(content, start):
        for _ in range(rng.choice((1, 3, 10))):
            at = rng.randrange(start, len(content) - 4)
            word = rng.choice((0, 1, 2**32 - 1, 2**31 - 1, 2**30 + at % 999, rng.randrange(len(content))))
            new = struct.pack(">I", word) if rng.random() < 0.5 else rng.randbytes(1)
            content[at : at + len(new)] = new
        return content

    return change


def test_damage_gives_only_clear_errors(tmp_path):
    whole = read_all(read_workspace(with_record(tmp_path, lambda content, _: content), "simultaneous"))
    rng, harmed, start = random.Random(0), 0, time.process_time()
    for _ in range(25):
        try:
            harmed += read_all(read_workspace(with_record(tmp_path, damaged(rng)), "simultaneous")) < whole
        except InputError:
            harmed += 1
    assert whole > 40
    assert harmed > 5
    assert time.process_time() - start < 20


def test_workspaces_of_root_5_keep_their_rows_in_trees(public_data):
    path = public_data / "roofit/combine/lhc-hcg/cms-hgg-1fb/hgg140-shapes-combined-Unbinned.root"
    assert workspace_names(path)[:2] == ["w", "w_cat0"]
    graph = read_workspace(path, "w")
    assert read_all(graph) > 2 * len(graph.nodes)
    assert {len(column) for column in graph.data["data_obs"].columns.values()} == {2446}
