import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import psutil
import pytest
from cluster import wait_for

import refprior as rp
from refprior.numerics import spreading
from refprior.numerics.spreading import spread, spread_map


@pytest.fixture(params=["forked", "started"])
def local(request, monkeypatch):
    if request.param == "forked" and not spreading._can_fork():
        pytest.skip("this process can't fork safely")
    if request.param == "started":
        monkeypatch.setattr(spreading, "_can_fork", lambda: False)


def test_a_task_that_kills_its_process_fails_alone(local):
    tasks = [lambda i=i: os._exit(9) if i == 2 else 1 / i for i in range(6)]
    outcomes = list(spread(tasks, workers=2))
    assert sorted(position for position, _ in outcomes) == list(range(6))
    results = dict(outcomes)
    assert isinstance(results.pop(0), ZeroDivisionError)
    assert "died" in str(results.pop(2))
    assert results == {i: 1 / i for i in (1, 3, 4, 5)}


def test_what_cannot_be_pickled_still_runs_locally(local):
    lock = threading.Lock()
    assert dict(spread([lock.locked, lock.locked, os.getpid], workers=2)).keys() == {0, 1, 2}
    assert dict(spread([lock.locked, lock.locked], workers=2)) == {0: False, 1: False}


def test_closing_the_generator_ends_the_workers(local):
    outcomes = spread([os.getpid, *[partial(time.sleep, 600)] * 5], workers=2)
    _, pid = next(outcomes)
    outcomes.close()
    assert pid != os.getpid()
    wait_for(lambda: not psutil.pid_exists(pid), 20)


@pytest.mark.parametrize("prelude", ["", "spreading._can_fork = lambda: False"])
def test_workers_end_when_their_parent_is_killed(prelude):
    script = f"""import os, time
from refprior.numerics import spreading
{prelude}
for _, pid in spreading.spread([os.getpid, *[lambda: time.sleep(600)] * 5], workers=2):
    print(pid, flush=True)
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()

    def ended():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(ended, 20)


def test_any_executor_takes_closures_and_keeps_the_order():
    factor = 3
    for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(2, get_context("spawn"))):
        with executor:
            assert spread_map(lambda x: factor * x, range(40), executor=executor) == list(range(0, 120, 3))
            with pytest.raises(ZeroDivisionError):
                spread_map(lambda x: 1 / (x - 30), range(40), executor=executor)
    with pytest.raises(rp.InputError, match="Dask client"):
        spread([int], executor="tcp://host")
