"""Scans that are killed, run out of disk, or lose a worker."""

import json
import shutil
import subprocess
import sys

import pytest
from cluster import wait_for

import refprior as rp

POINTS = 120


@pytest.fixture
def table(tmp_path):
    names = [f"signal_{100 + i}" for i in range(POINTS)]
    rows = [f"{4 + b},{3 + b},1," + ",".join(str(1 + b + i / 7) for i in range(POINTS)) for b in range(2)]
    path = tmp_path / "table.csv"
    path.write_text("\n".join([",".join(["observed,background,background_error", *names]), *rows]))
    return path


def command(table, output, *more):
    words = [sys.executable, "-m", "refprior", "scan", table, "--output", output, "--significance", "--json"]
    return [*map(str, words), *more]


def kept(folder):
    """Every file must be whole. Its inode changes if it is written again."""
    files = list(folder.glob("points/*.json"))
    assert all(json.loads(file.read_text())["upper_limit"] > 0 for file in files)
    return {(file.name, file.stat().st_ino, file.stat().st_mtime_ns) for file in files}


def assert_resumes(table, folder):
    before = kept(folder)
    assert 0 < len(before) < POINTS
    with pytest.raises(rp.InputError, match="did not finish"):
        rp.load_scan(folder)
    resumed = rp.scan(table, significance=True, output=folder, workers=1)
    assert before < kept(folder)
    assert resumed.as_dict() == rp.scan(table, significance=True, workers=1).as_dict()


def test_a_killed_scan_resumes(table, tmp_path):
    folder = tmp_path / "out"
    with subprocess.Popen(command(table, folder, "--workers", "2"), stdout=subprocess.DEVNULL) as scan:
        wait_for(lambda: len(list(folder.glob("points/*.json"))) >= 5)
        scan.kill()
    assert_resumes(table, folder)


def test_a_full_disk_stops_the_scan_and_loses_nothing(table, tmp_path):
    disk, copy = tmp_path / "disk", tmp_path / "copy"
    disk.mkdir()
    mounted = ["unshare", "-rm", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=64k tmpfs "$0"'
    if not shutil.which("unshare") or subprocess.run([*mounted, mount, disk], capture_output=True).returncode:
        pytest.skip("a small disk can't be mounted here")
    script = f'{mount} && "$@"; code=$?; cp -r "$0" "$0/../copy"; exit $code'
    result = subprocess.run([*mounted, script, disk, *command(table, disk)], capture_output=True, text=True)
    assert result.returncode == 1
    assert "No space left on device; make room" in result.stderr and "Traceback" not in result.stderr
    assert not list(copy.rglob("*.partial"))
    assert_resumes(table, copy)


def test_a_cluster_that_loses_a_worker_gives_the_same_numbers(table, tmp_path, dask_cluster):
    folder = tmp_path / "out"
    line = command(table, folder, "--scheduler", dask_cluster.address)
    with subprocess.Popen(line, stdout=subprocess.PIPE) as scan:
        wait_for(lambda: any(folder.glob("points/*.json")) or scan.poll() is not None)
        dask_cluster.workers[0].kill()
        assert len(kept(folder)) < POINTS
        printed = json.loads(scan.communicate(timeout=240)[0])
    assert scan.returncode == 0
    rp.scan(table, significance=True, output=tmp_path / "alone", workers=1)
    assert printed == json.loads((tmp_path / "alone" / "scan.json").read_text())
