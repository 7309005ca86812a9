"""Timing on one core, beside a peer in the same run. Import this before NumPy."""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

COMMAND = (sys.executable, "-m", "refprior")


def use_cores(count: int) -> None:
    """Hold this process, and those it starts, to so many cores."""
    if _CORES:
        os.sched_setaffinity(0, _CORES[:count])


use_cores(1)


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that every benchmark takes."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, required=True, help="the folder of public data files")
    options.add_argument("--baselines", type=Path, help="the folder of nuts.py and roostats.py")
    options.add_argument("--peer-python", help="a Python that has pyhf, JAX and NumPyro")
    options.add_argument("--root-python", help="a Python that has ROOT")
    return options


def seconds(work: Callable[[], object], repeats: int = 7) -> float:
    """The median CPU time of a warm call."""
    work()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return sorted(times)[repeats // 2]


def process_seconds(*command: object, repeats: int = 5) -> float:
    """The median CPU time of a whole process, after one run that fills the caches."""
    times = []
    for _ in range(repeats + 1):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([str(word) for word in command], check=True, capture_output=True)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return sorted(times[1:])[repeats // 2]


def wall_and_memory(*command: object) -> tuple[float, float]:
    """The seconds that a whole process takes by the clock, and its largest process's peak memory in MB."""
    start = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def peer(python: str | None, script: Path | None, *arguments: object) -> dict[str, float] | None:
    """The JSON line that a peer's script prints last, or None if the peer was not given."""
    if python is None or script is None:
        return None
    command = [python, str(script), *map(str, arguments)]
    return json.loads(
        subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1]
    )


def duration(value: float) -> str:
    """Seconds in a readable unit."""
    unit, name = next((pair for pair in ((1, "s"), (1e-3, "ms")) if value >= pair[0]), (1e-6, "µs"))
    return f"{value / unit:.3g} {name}"


def row(work: str, ours: float, target: str, theirs: float | None = None) -> None:
    """Print one line of a Markdown table: work, time, the peer's time, the ratio and the target."""
    against = f"{duration(theirs)} | {theirs / ours:.4g}×" if theirs else " | "
    print(f"| {work} | {duration(ours)} | {against} | {target} |", flush=True)
