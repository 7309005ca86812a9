"""Time expected bands on published models, beside pyhf's asymptotic ones, on one core."""

import harness  # isort: skip

import sys
import tempfile
import time
from pathlib import Path

import refprior as rp

sys.path.insert(0, str(Path(__file__).parent / "accuracy"))
from published_models import SOURCES
from unbinned_bands import DIPHOTON, XENON_MASSES, xenon

ROWS = (*SOURCES, "unbinned", "paper")


def once(work):
    """The CPU time of one call, and its result."""
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def limit_with_bands(model, observed, **options):
    limit = rp.posterior(model, observed, workers=1, **options).upper_limit()
    return limit, rp.expected_limits(model, observed, workers=1, **options)


def published(options, name):
    """Medians of three seeds. A first run has loaded the compiled code."""
    file, reading, _ = SOURCES[name]
    path = options.data / file
    patches = [path.with_name(reading["patch"])] if "patch" in reading else []
    model, observed = rp.load(path, **reading | dict(zip(["patch"], patches, strict=False)))
    limit, _ = limit_with_bands(model, observed, tolerance=0.1)

    def median(work):
        return sorted(once(lambda seed=seed: work(seed))[0] for seed in (1, 2, 3))[1]

    alone = median(lambda seed: rp.posterior(model, observed, tolerance=0.01, seed=seed, workers=1))
    harness.row(f"{name}, a limit to 1%", alone, "2 s")
    ours, peer = median(lambda seed: limit_with_bands(model, observed, tolerance=0.02, seed=seed)), None
    if path.suffix == ".json":
        script = options.baselines and options.baselines / "pyhf_bands.py"
        peer = harness.peer(options.peer_python, script, float(limit), path, *patches)
    harness.row(f"{name}, a limit with bands to 2%", ours, "3×", peer and peer["seconds"])
    if name == "four tops":
        blind = median(lambda seed: rp.expected_limits(model, blind=True, seed=seed, workers=1))
        harness.row(f"{name}, blind bands", blind, "10 s")


def unbinned(options):
    searches = [xenon(options.data, mass) for mass in XENON_MASSES]
    for work, models, target in (
        ("Bands of eight XENON1T masses", searches, "5 s"),
        ("Bands of one H → γγ mass", [rp.load(options.data / DIPHOTON, mass=125)], "1 s"),
    ):
        seconds = harness.seconds(lambda m=models: [rp.expected_limits(*one, workers=1) for one in m], 1)
        harness.row(work, seconds, target)


def paper(options):
    grid = options.data / "pyhf" / "atlas_3L_eRJR"
    with tempfile.TemporaryDirectory() as folder:
        line = ["scan", grid / "BkgOnly.json", "--patchset", grid / "patchset.json", "--output", folder]
        line += ["--paper", "--control-channel", "CR*", "--energy", 13000, "--workers", 1]
        harness.row("The tutorial's `--paper`", harness.wall_and_memory(*harness.COMMAND, *line)[0], "60 s")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    given = parser.parse_args()
    for row in given.rows:
        published(given, row) if row in SOURCES else globals()[row](given)
