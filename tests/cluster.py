"""A Dask cluster for tests, started as users start one."""

import contextlib
import json
import subprocess
import sys
import time

import pytest


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def __enter__(self):
        distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
        with contextlib.ExitStack() as stack:
            file = self.folder / "scheduler.json"
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            self.scheduler = self._start(stack, "scheduler", *local, "--port", "0", "--scheduler-file", file)
            wait_for(lambda: file.exists() and file.read_text().endswith("}"))
            self.address = json.loads(file.read_text())["address"]
            options = [
                self.address,
                *local,
                "--nthreads",
                "1",
                "--no-nanny",
                "--local-directory",
                self.folder,
            ]
            self.workers = [self._start(stack, "worker", *options) for _ in range(2)]
            with distributed.Client(self.address, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            self.push(stack.pop_all())
        return self

    def _start(self, stack, *arguments):
        command = [sys.executable, "-m", "dask", *map(str, arguments)]
        process = stack.enter_context(subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL))
        stack.callback(process.kill)
        return process
