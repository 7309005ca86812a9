"""Public RooFit models: python benchmarks/accuracy/roofit.py [--root PYTHON] [--limits SECONDS] [PART...]

Each likelihood and datacard under the data's roofit folder is loaded. With --root, a Python that has ROOT,
its log-likelihood is compared with ROOT's at random points. With --limits it must also give an upper limit
within that CPU time. Each PART picks the files whose path holds it.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import refprior as rp
from refprior.io.roofit.workspaces import read_workspace, workspace_names

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("REFPRIOR_DATA", HERE.parents[2] / "shared" / "data")) / "roofit"
sys.path.insert(0, str(HERE.parents[1] / "tests" / "roofit"))
from recorded import spread  # noqa: E402

TOLERANCE = 1e-7
# ROOT normalises this file's gamma constraint over the range of its global observable, the shape.
TOLERANCES = {"counting_lognormal_gamma.root": 1e-3}
MASSES = {"hgg_8cats": 115, "hzz4l_datacard": 120, "hzz4l.145": 145, "H140": 140, "hgg140": 140}
# What the files leave to the user.
OPTIONS = {
    "atlas.mH140": {"data": "asimovData_0"},
    "eft_quadratic": {"poi": "c1"},
    "mass_and_rate": {"poi": "ns"},
    "simultaneous_2poi": {"poi": "muF"},
    "_exp.json": {"poi": "c"},
    "_uniform.json": {"poi": "hi"},
    "combine_long_exercise": {"config": "model_s", "poi": "r"},
}


class TooSlow(BaseException):
    """Not an Exception, which the engines may catch."""


def give_up(*_):
    raise TooSlow


def likelihoods():
    """Workspaces with a whole model, and HS3 files with data."""
    for path in sorted(DATA.rglob("*.root")):
        for name in workspace_names(path):
            graph = read_workspace(path, name)
            if graph.configurations or "model_s" in graph.nodes:
                yield path
    for path in sorted(DATA.rglob("*.json")):
        if json.loads(path.read_text()).keys() >= {"distributions", "data"}:
            yield path


def cards():
    return sorted([*DATA.rglob("*.txt"), *DATA.rglob("*.txt.gz")])


def roots_records(python, paths):
    """One process for each file, since ROOT crashes on some."""
    records = {}
    with tempfile.TemporaryDirectory() as folder:
        for index, path in enumerate(paths):
            out = Path(folder) / f"{index}.json"
            subprocess.run([python, HERE / "roofit_oracle.py", out, path], capture_output=True, timeout=300)
            records |= json.loads(out.read_text()) if out.exists() else {}
    return records


def outcome(path, record, limits):
    """The kind of outcome, and its details."""
    options = next((own for part, own in OPTIONS.items() if part in path.name), {})
    if ".txt" in path.suffixes:
        options = {"mass": next((mass for part, mass in MASSES.items() if part in str(path)), 125)}
    try:
        model, observed = rp.load(path, **options)
        kind, details = "result", []
        if record and record["points"]:
            difference = spread(
                model, observed, record | {"strength": options.get("poi", record["strength"])}
            )
            kind, details = (
                "result" if difference < TOLERANCES.get(path.name, TOLERANCE) else "differs",
                [f"ROOT {difference:.0e}"],
            )
        if limits:
            signal.setitimer(signal.ITIMER_PROF, limits)
            details.append(f"limit {rp.posterior(model, observed, tolerance=0.02, workers=1).upper_limit()}")
        return kind, ", ".join(details)
    except rp.RefpriorError as error:
        return "private" if "formula is not in the file" in str(error) else "refused", str(error).replace(
            str(path), ""
        )
    except TooSlow:
        return "slow", ""
    except Exception as error:
        return "crashed", repr(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--root")
    parser.add_argument("--limits", type=float)
    parser.add_argument("parts", nargs="*", default=[""])
    given = parser.parse_args()
    warnings.simplefilter("ignore", rp.RefpriorWarning)
    signal.signal(signal.SIGPROF, give_up)
    faults = 0
    for group, found in (("likelihoods", likelihoods()), ("cards", cards())):
        paths = [path for path in found if any(part in str(path) for part in given.parts)]
        records = roots_records(given.root, paths) if given.root and group == "likelihoods" else {}
        kinds = Counter()
        for path in paths:
            start = time.process_time()
            kind, details = outcome(path, records.get(str(path)), given.limits)
            kinds[kind] += 1
            print(f"{kind:8} {time.process_time() - start:5.1f} s  {path.name}  {details:.300}", flush=True)
        counted, good = len(paths) - kinds["private"], kinds["result"] + kinds["differs"]
        print(f"\n{good} of {counted} {group} give a result; {dict(kinds)}\n")
        faults += kinds["crashed"] + kinds["differs"]
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
