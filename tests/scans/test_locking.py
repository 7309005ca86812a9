"""Two scans that are given one folder."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cluster import wait_for

import refprior as rp

# It stops after its first point, with a forked child that outlives it, as the workers of a user's pool do.
FIRST = """
import os, sys, time
from pathlib import Path
import refprior as rp

def pause(*_):
    if not Path("child").exists():
        if not (child := os.fork()):
            time.sleep(120)
            os._exit(0)
        Path("child").write_text(f"{child}\\n")
        sys.stdin.readline()

rp.scan("table.csv", output="out", workers=1, progress=pause, points=sys.argv[1:])
"""


@pytest.fixture
def table(write):
    return write("table.csv", "observed,background,signal_100,signal_200,signal_300\n4,3,1,2,3")


@pytest.fixture
def first_scan(table, tmp_path, request):
    child = tmp_path / "child"
    with subprocess.Popen(
        [sys.executable, "-c", FIRST, *getattr(request, "param", ())], stdin=subprocess.PIPE
    ) as scan:
        wait_for(lambda: scan.poll() is not None or (child.exists() and child.read_text().endswith("\n")))
        yield scan
        os.kill(int(child.read_text()), signal.SIGKILL)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_second_scan_is_refused_and_the_first_loses_nothing(first_scan, table, tmp_path):
    before = contents(tmp_path / "out")
    line = [sys.executable, "-m", "refprior", "scan", table, "--output", tmp_path / "out", "--prior", "flat"]
    second = subprocess.run(line, capture_output=True, text=True, timeout=60)
    assert second.returncode == 2 and "another scan is writing its results to" in second.stderr
    assert contents(tmp_path / "out") == before
    first_scan.communicate(b"\n")
    assert rp.load_scan("out").as_dict() == rp.scan(table, workers=1).as_dict()


def test_a_killed_scan_leaves_no_lock(first_scan, table):
    with pytest.raises(rp.InputError, match="another scan"):
        rp.scan(table, output="out", workers=1)
    first_scan.kill()
    first_scan.wait()
    assert rp.scan(table, output="out", workers=1).as_dict() == rp.scan(table, workers=1).as_dict()
    assert [path.name for path in Path("out").glob(".*")] == [".refprior-lock"]


@pytest.mark.parametrize("first_scan", [["*100", "*200"]], indirect=True)
def test_the_jobs_of_an_array_share_a_folder(first_scan, table):
    for options, conflict in (
        ({}, "its results"),
        ({"points": ["*200", "*300"]}, "the point signal_200"),
        ({"points": ["*300"], "prior": "flat"}, "points with other settings"),
    ):
        with pytest.raises(rp.InputError, match=f"another scan is writing {conflict}"):
            rp.scan(table, output="out", workers=1, **options)
    line = [sys.executable, "-m", "refprior", "scan", table, "--output", "out", "--point", "*300"]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
    first_scan.communicate(b"\n")
    files = {path: path.stat().st_ino for path in Path("out").glob("points/*")}
    assert len(rp.scan(table, output="out", workers=1).points) == len(files) == 3
    assert files == {path: path.stat().st_ino for path in files}


def test_a_scan_that_raises_frees_its_folder(table):
    with pytest.raises(rp.InputError, match="another scan"):
        rp.scan(table, output="out", workers=1, progress=lambda *_: rp.scan(table, output="out"))
    assert not rp.scan(table, output="out", workers=1).failures


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_gets_a_warning(table, monkeypatch, code):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.warns(rp.RefpriorWarning, match="has no locks"):
        assert not rp.scan(table, output="out", workers=1).failures
