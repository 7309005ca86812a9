"""One use of every dependency. `.ci/run` also runs these with the lowest versions that are allowed."""

import json
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
import uproot
import yaml
from scipy import stats

import refprior as rp
from refprior.display.plots.style import EXPERIMENTS
from refprior.numerics.parallel import serial_blas

EXAMPLES = Path(__file__).parents[1] / "examples"
SHAPE_CARD = """imax 1
jmax 1
kmax 1
shapes * * shapes.root $PROCESS $PROCESS_$SYSTEMATIC
bin a
observation -1
bin a a
process sig bkg
process 0 1
rate -1 -1
scale shape - 1
"""
SHAPES = {"data_obs": [9, 4], "sig": [4, 1], "bkg": [8, 5], "bkg_scaleUp": [8.8, 5.5]}
SHAPES["bkg_scaleDown"] = [8 / 1.1, 5 / 1.1]


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", "refprior", *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def exact_scan(**spreading):
    scan = rp.scan(lambda mass: (rp.CountingModel(1 / mass, 0), 3), values={"mass": [1, 2]}, **spreading)
    assert scan.column("upper_limit") == pytest.approx(stats.gamma(3.5).ppf(0.95) * np.array([1, 2]))
    return scan


def test_a_card_with_root_shapes(write):
    with uproot.recreate("shapes.root", compression=uproot.LZ4(1)) as file:
        for name, counts in SHAPES.items():
            file[name] = np.array(counts, float), np.arange(3.0)
    limit = rp.posterior(*rp.load(write("card.txt", SHAPE_CARD)), "flat").upper_limit()
    strengths, pulls = np.linspace(0, 12, 2401), np.linspace(-6, 6, 121)
    means = np.multiply.outer(strengths, SHAPES["sig"])[:, None] + np.outer(1.1**pulls, SHAPES["bkg"])
    density = stats.poisson.pmf(SHAPES["data_obs"], means).prod(axis=2) @ stats.norm.pdf(pulls)
    areas = np.append(0, np.cumsum(density[1:] + density[:-1]))
    assert limit == pytest.approx(np.interp(0.95 * areas[-1], areas, strengths), abs=4 * limit.error)


def test_a_scan_of_a_patched_workspace_on_two_workers_makes_a_paper(tmp_path):
    grid, folder = EXAMPLES / "grid", tmp_path / "out"
    names = [
        patch["metadata"]["name"] for patch in json.loads((grid / "patchset.json").read_text())["patches"]
    ]
    points = [word for name in names[:2] for word in ("--point", name)]
    files = grid / "BkgOnly.json", "--patchset", grid / "patchset.json"
    command("scan", *files, *points, "--workers", 2, "--tolerance", 0.02, "--output", folder)
    command("paper", folder, "--style", "CMS")
    assert names[1] in (folder / "report.html").read_text()
    with tarfile.open(folder / "hepdata.tar.gz") as archive:
        _, first, *_ = yaml.safe_load_all(archive.extractfile("submission.yaml"))
        table = yaml.safe_load(archive.extractfile(first["data_file"]))
    limits = [cell["value"] for cell in table["dependent_variables"][0]["values"]]
    assert limits == pytest.approx(rp.load_scan(folder).column("upper_limit"), rel=0.02)


def test_a_hepdata_record(write):
    def column(name, values):
        return {"header": {"name": name}, "values": [{"value": value} for value in values]}

    bins = ["low", "high"]
    yields = [column("Data", [6, 3]), column("Total background", [5, 2]), column("Signal", [1, 2])]
    pairs = [column("Bin", np.repeat(bins, 2).tolist()), column("Bin", bins * 2)]
    for name, independent, dependent in (
        ("yields.yaml", [column("Bin", bins)], yields),
        ("covariance.yaml", pairs, [column("Covariance", [1, 0.1, 0.1, 0.25])]),
    ):
        write(name, yaml.safe_dump({"independent_variables": independent, "dependent_variables": dependent}))
    tables = [{"name": name.title(), "data_file": f"{name}.yaml"} for name in ("yields", "covariance")]
    model, observed = rp.load(write("submission.yaml", yaml.safe_dump_all(tables)))
    assert list(observed) == [6, 3]
    assert model.expected_counts(2.0, model.central_nuisances()) == pytest.approx([7, 6])


@pytest.mark.parametrize("style", EXPERIMENTS)
def test_a_plot_in_an_experiments_style(style, tmp_path):
    from refprior.paper import plots

    plots.draw(exact_scan(workers=1), tmp_path / "limits.png", style=style, experiment="Test Internal")
    assert (tmp_path / "limits.png").read_bytes().startswith(b"\x89PNG")


def test_workers_that_cannot_be_forked():
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(exact_scan, workers=2).result()


def test_a_dask_cluster(dask_address):
    from distributed import Client

    with Client(dask_address) as client:
        exact_scan(executor=client)


def test_blas_is_found_and_held_to_one_thread():
    with serial_blas:
        found = [
            pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"
        ]
    assert set(found) == {1} or (not found and sys.platform == "darwin")
