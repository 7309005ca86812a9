"""Whole scans by the clock on two cores, beside NumPyro's NUTS on one point."""

import harness  # isort: skip

import sys
import tempfile
from pathlib import Path

import likelihoods

MANY_POINTS = """import numpy as np, refprior as rp
edges = np.linspace(0, 1, 200)
def model_at(mass):
    signal = np.exp(-0.5 * ((edges - mass) / 0.03) ** 2)
    counting = rp.CountingModel(signal, rp.Gamma(np.full(200, 20.0), np.full(200, 2.0)))
    return rp.with_systematics(counting, [rp.Systematic("lumi", signal=0.05)]), np.full(200, 20)
masses = {{"mass": np.linspace(0, 1, {})}}
assert not rp.scan(model_at, values=masses, tolerance=0.05, output={!r}, workers=2).failures
"""


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--warmup", type=int, default=300)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--paper", action="store_true", help="add the slow row: the tutorial's whole paper")
    options = parser.parse_args()
    three, one = options.data / "pyhf/atlas_3L_eRJR", options.data / "pyhf/atlas_1Lbb_simplified"
    leptons = three / "BkgOnly.json", "--patchset", three / "patchset.json"
    higgs = one / "simplified_BkgOnly.json", "--patchset", one / "simplified_patchset.json", "--accept-digest"

    def scan(*arguments):
        return harness.wall_and_memory(*harness.COMMAND, "scan", *arguments)[0]

    with tempfile.TemporaryDirectory() as folder:
        nuts = likelihoods.nuts(options, leptons[0], likelihoods.plain_patch(leptons[2], folder))
        harness.use_cores(2)
        scan(*leptons, "--point", "ERJR_100p0_20p0", "--expected", "--significance")  # Fills the caches.
        kept = "--output", Path(folder, "3L")
        seconds = scan(*leptons, "--tolerance", 0.01, *kept)
        harness.row("3L eRJR, 64 limits to 1%", seconds, "30 s, 1×", nuts.get("to_one_percent"))
        harness.row("The same, resumed", scan(*leptons, "--tolerance", 0.01, *kept), "")
        for work, arguments, target in (
            ("3L eRJR, 64 limits to 1%", (*leptons, "--tolerance", 0.01), "1.8×"),
            ("3L eRJR, 64 limits to 0.5%", leptons, "1.8×"),
            ("1Lbb, 125 limits", higgs, "1.8×"),
            ("1Lbb, 125 limits with bands", (*higgs, "--expected"), "1.8×, 2 min"),
        ):
            two, alone = (scan(*arguments, "--workers", workers) for workers in (2, 1))
            harness.row(f"{work}; against one worker", two, target, alone)
        if options.paper:
            paper = "--paper", "--control-channel", "CR*", "--output", Path(folder, "paper")
            harness.row("3L eRJR, `--paper`", scan(*leptons, *paper), "")
        for count in (100, 1000):
            script = MANY_POINTS.format(count, str(Path(folder, str(count))))
            seconds, memory = harness.wall_and_memory(sys.executable, "-c", script)
            harness.row(f"{count} generated points of 200 bins: {memory:.0f} MB", seconds, "flat memory")


if __name__ == "__main__":
    main()
