"""Every command on every kind of small input: CPU seconds on one core, without the start-up.

A dash is an input that the command refuses; its reason goes to standard error.
"""

import argparse
import os
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import harness  # noqa: F401 (one core)

from refprior.cli.application import main as refprior

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
FILES = {
    "table.csv": "region,observed,background,background_error,signal\n"
    "a,12,8.4,1.7,3\nb,3,5.7,0.8,2.5\nc,2,3.0,1.5,2\nd,0,0.6,0.2,1\n",
    "covariance.csv": ",a,b,c,d\na,2.89,0.5,0.6,0\nb,0.5,0.64,0.3,0\nc,0.6,0.3,2.25,0.1\nd,0,0,0.1,0.04\n",
}
INPUTS = {
    "Typed count": ["-n", "10", "-b", "3+-1"],
    "Table": ["table.csv"],
    "Covariance": ["table.csv", "--covariance", "covariance.csv"],
    "Workspace": [
        *(EXAMPLES / "grid/BkgOnly.json", "--patch", EXAMPLES / "grid/patchset.json"),
        *("--patch-name", "signal_500_150"),
    ],
    "Datacard": [EXAMPLES / "card.txt"],
    "Unbinned": [EXAMPLES / "peak.toml"],
}
# By default these run to a tolerance, which takes some hundreds of toys.
STUDIES = ("expected --strength 3", "coverage --strength 1", "replicate --strength 1 --repeats 2")
COMMANDS = (
    *("limit", "limit --prior method2", "limit --expected", "interval", "significance", "search", "report"),
    *("prior", "fit", "bayes-factor", "compare", "losses", "frequentist", "calibrate"),
    *(f"{study} --toys 20" for study in STUDIES),
)
GRID = [EXAMPLES / "grid/BkgOnly.json", "--patchset", EXAMPLES / "grid/patchset.json", "--workers", 1]
ON_A_GRID = {
    "scan": GRID,
    "scan --expected --output scan": GRID,
    **dict.fromkeys(("plot -o figure.pdf", "table", "report", "hepdata", "paper"), ("scan",)),
}


def run(words):
    """The command's exit code."""
    try:
        refprior.main([str(word) for word in words])
    except SystemExit as end:
        return end.code


def timed(words, most):
    """One cell of the table, from a copy of this process that may use so many seconds."""
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_CPU, (most, most + 1))
            os._exit(run(words))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    _, status, usage = os.wait4(child, 0)
    seconds = f"{usage.ru_utime + usage.ru_stime:.2g}"
    cells = {0: seconds, 2: "–", -signal.SIGXCPU: f"over {most}"}
    return cells.get(os.waitstatus_to_exitcode(status), "failed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--most", type=int, default=10, help="CPU seconds for each; five times that on a grid"
    )
    parser.add_argument("--input", action="append", choices=INPUTS, help="only this kind")
    parser.add_argument("commands", nargs="*", help="only these")
    options = parser.parse_args()
    inputs = {name: INPUTS[name] for name in options.input or INPUTS}
    table, sys.stdout = sys.stdout, Path(os.devnull).open("w")  # noqa: SIM115
    print("| Command |", " | ".join(inputs), "|\n|" + " --- |" * (len(inputs) + 1), file=table, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, text in FILES.items():
            Path(name).write_text(text)
        for words in inputs.values():
            run(["search", *words, "--workers", 1])  # Loads the modules and the compiled code.
        for command in options.commands or COMMANDS:
            cells = [
                timed([*command.split(), *words, "--workers", 1], options.most) for words in inputs.values()
            ]
            print(f"| `{command}` |", " | ".join(cells), "|", file=table, flush=True)
        if not options.commands:
            print("\n| Command | 40 points |\n| --- | --- |", file=table)
            for command, words in ON_A_GRID.items():
                cell = timed([*command.split(), *words], 5 * options.most)
                print(f"| `{command}` | {cell} |", file=table, flush=True)


if __name__ == "__main__":
    main()
