import copy
import hashlib
import io
import json
import pickle
import tarfile
import zipfile

import pytest

import refprior as rp
from refprior.errors import InputError
from refprior.io import archives
from refprior.io.histfactory import patches
from refprior.io.histfactory.reader import read_histfactory, read_patchset


@pytest.fixture
def background(workspace):
    del workspace["channels"][0]["samples"][0]
    return workspace


def signal_patch(size):
    sample = {
        "name": "signal",
        "data": [size, 1.0],
        "modifiers": [{"name": "mu", "type": "normfactor", "data": None}],
    }
    return [{"op": "add", "path": "/channels/0/samples/0", "value": sample}]


def patchset(document):
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
    entries = [{"metadata": {"name": f"m{m}", "values": [m]}, "patch": signal_patch(m)} for m in (2, 3)]
    return {"metadata": {"digests": {"sha256": digest}, "labels": ["mass"]}, "patches": entries}


def first_signal(loaded):
    return loaded[0].yields(loaded[0].central_nuisances())[0][0]


def write_archive(path, members):
    with tarfile.open(path, "w:gz") as file:
        for name, document in members.items():
            content = json.dumps(document).encode()
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            file.addfile(entry, io.BytesIO(content))
    return path


def test_background_alone_is_refused_only_for_inference(background):
    model, _ = read_histfactory(background)
    with pytest.raises(InputError, match=r"no signal in 'search', 'control'.*patch"):
        model.require_signal()


def test_patches_apply_in_order_and_leave_their_inputs_alone(background, tmp_path):
    first, second = signal_patch(2.0), [{"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 5}]
    before = copy.deepcopy((background, first))
    (tmp_path / "second.json").write_text(json.dumps(second))
    assert first_signal(read_histfactory(background, first)) == 2
    assert first_signal(read_histfactory(background, [first, tmp_path / "second.json"])) == 5
    assert first_signal(read_histfactory(background, first + second)) == 5
    assert (background, first) == before


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "remove", "path": "/channels/7"},
        {"op": "add", "path": "/channels/7/samples/0", "value": 1},
        {"op": "add", "path": "/channels/0/name/x/y", "value": 1},
        {"op": "add", "path": "channels", "value": 1},
        {"op": "add", "path": "/version"},
        {"op": "test", "path": "/version", "value": 2},
        {"op": "copy", "path": "/a", "from": "/b"},
        {"op": "rename", "path": "/version"},
        {"op": "add"},
    ],
)
def test_misfitting_operations_are_located(background, operation):
    with pytest.raises(InputError, match="the patch, operation 2") as caught:
        read_histfactory(background, [*signal_patch(1.0), operation])
    assert len(str(caught.value)) < 250


def test_runaway_copies_are_refused(background, monkeypatch):
    monkeypatch.setattr(patches, "MOST_COPIED_BYTES", 2**20)
    with pytest.raises(InputError, match="copies more than 1 MiB"):
        read_histfactory(background, [{"op": "copy", "from": "/channels", "path": "/channels/-"}] * 60)


def test_patchset(background):
    grid = patchset(background)
    assert first_signal(read_histfactory(background, grid, "m3")) == 3
    with pytest.raises(InputError, match="2 patches; choose from 'm2', 'm3'"):
        read_histfactory(background, grid)
    with pytest.raises(InputError, match="no patch 'm4'"):
        read_histfactory(background, grid, "m4")
    with pytest.raises(InputError, match="single patch"):
        read_histfactory(background, signal_patch(1.0), "m3")
    loaded = pickle.loads(pickle.dumps(read_patchset(background, grid)))
    assert (loaded.names, loaded.labels, loaded.values["m3"]) == (("m2", "m3"), ("mass",), (3,))
    assert [first_signal(loaded.load(name)) for name in ("m2", "m3", "m2")] == [2, 3, 2]


def test_digest_mismatch_is_refused_unless_accepted(background):
    grid = patchset(background)
    background["observations"][0]["data"][0] += 1
    for read in (
        lambda **kw: read_histfactory(background, grid, "m2", **kw),
        lambda **kw: read_patchset(background, grid, **kw).load("m2"),
    ):
        with pytest.raises(InputError, match=r"digest does not match.*--accept-digest"):
            read()
        assert "digest" in read(accept_digest=True)[0].notes[0]


def test_a_patch_leaves_its_arguments_alone():
    document = {"a": [{"b": [1]}, {"b": [2]}, {"b": [3]}]}
    operations = [
        {"op": "replace", "path": "/a/2", "value": {"b": [4]}},
        {"op": "add", "path": "/a/2/b/-", "value": 5},
        {"op": "remove", "path": "/a/1/b/0"},
        {"op": "move", "from": "/a/0", "path": "/a/1/c"},
        {"op": "copy", "from": "/a/1/b", "path": "/a/1/c/b"},
        {"op": "add", "path": "/a/1/c/b/0", "value": 6},
    ]
    before = copy.deepcopy([document, operations])
    patched = patches.apply_patch(document, operations, "patch")
    assert patched == {"a": [{"b": []}, {"b": [4, 5], "c": {"b": [6, 4, 5]}}]}
    assert [document, operations] == before


def test_archive(background, tmp_path):
    members = {
        "./A/BkgOnly.json": background,
        "./A/._BkgOnly.json": "channels",
        "./A/patchset.json": patchset(background),
        "./B/BkgOnly.json": background,
        "./B/patch.heavy.json": signal_patch(7.0),
        "README.md": "text",
    }
    path = write_archive(tmp_path / "record.tar.gz", members)
    assert first_signal(read_histfactory(path, patch_name="m3", member="A/")) == 3
    assert first_signal(read_histfactory(path, "patch.heavy.json", member="B/BkgOnly.json")) == 7
    assert read_patchset(path, member="A/").names == ("m2", "m3")
    assert first_signal(read_patchset(path, member="B/").load("heavy")) == 7
    with pytest.raises(InputError, match=r"--member, from 'A/BkgOnly\.json', 'B/BkgOnly\.json'$"):
        read_histfactory(path)
    assert [file.name for file in tmp_path.iterdir()] == ["record.tar.gz"]


def test_zipped_workspace(background, tmp_path):
    with zipfile.ZipFile(tmp_path / "record.ZIP", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("submission.yaml", "comment: the workspace is a resource of this record")
        file.writestr("A/BkgOnly.json", "\ufeff" + json.dumps(background))
        file.writestr("A/patchset.json", json.dumps(patchset(background)))
    assert first_signal(rp.load(tmp_path / "record.ZIP", patch_name="m3")) == 3


def test_bad_archives(background, tmp_path, monkeypatch):
    path = write_archive(tmp_path / "record.tar.gz", {"BkgOnly.json": background})
    monkeypatch.setattr(archives, "MOST_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="past the limits"):
        read_histfactory(path)
    monkeypatch.undo()
    path.write_bytes(path.read_bytes()[:-150])
    with pytest.raises(InputError, match="not a complete archive"):
        read_histfactory(path)
