"""Time the studies: python benchmarks/studies.py --data DIR [--baselines DIR --peer-python PYTHON]"""

import harness  # isort: skip

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import refprior as rp

HERE = Path(__file__).parent


def one_bin(background=1.0, error=0.2):
    return rp.CountingModel(rp.Gamma(1.0, 0.2), rp.Gamma(background, error))


def single_counts():
    strengths = np.linspace(0, 20, 200)
    for name, yields, target in (("", (), True), (", 1.8 million events", (1.783e6, 2.6e4), False)):
        scale = 1 if target else 5000
        for work, call, goal, repeats in (
            ("Expected bands", lambda y=yields: rp.expected_limits(one_bin(*y)), "5 ms", 21),
            (
                "200 coverages of limits",
                lambda y=yields, s=scale: rp.coverage(one_bin(*y), s * strengths),
                "0.1 s",
                3,
            ),
            (
                "200 coverages of intrinsic intervals",
                lambda y=yields, s=scale: rp.coverage(one_bin(*y), s * strengths, "intrinsic"),
                "1 s",
                1,
            ),
        ):
            harness.row(f"{work}, one bin{name}", harness.seconds(call, repeats), goal if target else "")


def fifty_bins(options):
    model, observed = rp.load(options.data / "counting" / "fifty_bins.csv")
    for work, call, target in (
        ("10,000 Method-2 toys", lambda: rp.expected_limits(model, prior="method2", toys=10_000), "5 s"),
        ("Method-1 expected bands to 2%", lambda: rp.expected_limits(model), ""),
        (
            "Calibrated BRC, Z to 0.05",
            lambda: rp.calibrate(model, np.round(observed + 6 * model.means[:, 0])),
            "",
        ),
    ):
        harness.row(f"{work}, fifty bins", harness.seconds(call, 1), target)


def sbottom(options):
    folder = options.data / "pyhf" / "atlas_sbottom_regionA"
    workspace, patch = folder / "BkgOnly.json", folder / "patch.sbottom_1300_205_60.json"
    model, observed = rp.load(workspace, patch=patch)
    nuts = harness.peer(
        options.peer_python, options.baselines and options.baselines / "nuts.py", workspace, patch
    )
    ours = harness.seconds(lambda: rp.expected_limits(model, observed), 1)
    harness.row(
        "Expected bands to 2%, sbottom A, against one NUTS limit", ours, "1×", nuts and nuts["seconds"]
    )


def grids(options):
    from refprior.io.histfactory.reader import read_patchset

    for name, folder, files, target in (
        (
            "simplified 1Lbb",
            "atlas_1Lbb_simplified",
            ("simplified_BkgOnly.json", "simplified_patchset.json"),
            "0.8 s",
        ),
        ("3L eRJR", "atlas_3L_eRJR", ("BkgOnly.json", "patchset.json"), ""),
    ):
        grid = read_patchset(*(options.data / "pyhf" / folder / file for file in files), accept_digest=True)
        points = [grid.load(point) for point in grid.names[::10]]
        ours = harness.seconds(lambda p=points: [rp.expected_limits(*one, workers=1) for one in p], 1)
        harness.row(f"Expected bands, one point of {name}", ours / len(points), target)


def gallery():
    with tempfile.TemporaryDirectory() as folder:
        script = shutil.copytree(HERE.parent / "docs" / "gallery", Path(folder) / "gallery")
        harness.row("The whole gallery", harness.process_seconds(sys.executable, script, repeats=1), "120 s")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--no-gallery", action="store_true", help="leave out the slowest row")
    arguments = parser.parse_args()
    single_counts()
    fifty_bins(arguments)
    sbottom(arguments)
    grids(arguments)
    if not arguments.no_gallery:
        gallery()
