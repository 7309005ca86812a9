"""Whole runs of the command, from the interpreter's start to its exit."""

import tempfile
from pathlib import Path

import harness
import numpy as np


def write_regions(path, size):
    rng = np.random.default_rng(1)
    backgrounds = rng.uniform(0.5, 50, size)
    rows = np.column_stack(
        [rng.poisson(backgrounds), backgrounds, backgrounds * rng.uniform(0.05, 0.4, size)]
    )
    np.savetxt(path, rows, "%.5g", ",", header="observed,background,background_error", comments="")


def main():
    options = harness.parser(__doc__).parse_args()
    data, one_bin = options.data, options.data / "counting/one_bin.csv"

    def measure(work, target, *arguments, theirs=None):
        harness.row(work, harness.process_seconds(*harness.COMMAND, *arguments, repeats=3), target, theirs)

    script = options.baselines and options.baselines / "roostats.py"
    roostats = harness.peer(options.root_python, script, one_bin, 100)
    first_answer = roostats and roostats["first_seconds"]
    measure("`--help`", "0.2 s", "--help")
    measure("`limit`, one bin, flat prior", "2×", "limit", one_bin, "--prior", "flat", theirs=first_answer)
    measure("`limit`, one bin, Method 1", "2×", "limit", one_bin, theirs=first_answer)
    regions = sorted(data.glob("tables/signal_regions/*.csv"))
    measure("`search --each`, 114 published regions", "3 s", "search", *regions, "--each")
    with tempfile.TemporaryDirectory() as folder:
        write_regions(table := Path(folder, "regions.csv"), 10_000)
        measure("`limit --each`, 10,000 rows", "", "limit", table, "--each")


if __name__ == "__main__":
    main()
