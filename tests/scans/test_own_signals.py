"""Scans of signal yields and of a TOML model, and limits in the user's own quantity."""

import json
import math
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

import refprior as rp
from refprior.cli import main
from refprior.paper.hepdata.submission import submission_files
from refprior.scans.grids import grid_of
from refprior.scans.quantities import with_quantity

GRID = Path(__file__).parents[2] / "examples" / "grid"
# No events and no background: under a flat prior the 90% limit is ln 10 events.
DECAY = """quantity = "T [yr] = 1e26 / r"
window = [0, 1]
events.values = []
scan = { "mass [keV]" = [1, 2, 4] }
signal = { yield = "mass", shape = "uniform" }
background = { yield = 1.5, shape = "uniform" }
"""
OPTIONS = {"prior": "flat", "credibility": 0.9, "workers": 1}
LIVES = [1e26 * mass / math.log(10) for mass in (1, 2, 4)]


def run(line, code=0):
    result = CliRunner().invoke(
        main, line if isinstance(line, list) else line.split(), catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result


def test_each_point_has_its_rows_of_the_table(write):
    grid = grid_of([GRID / "BkgOnly.json"], signal_yields=GRID / "signal_yields.csv", freeze="top_rate")
    assert grid.coordinates["mass [GeV]=400"] == {"mass [GeV]": 400} and len(grid) == 3
    assert set(grid.inputs) == {"BkgOnly.json", "signal_yields.csv"}
    model, _ = grid["mass [GeV]=400"]
    assert model.yields(model.central_nuisances())[0] == pytest.approx([0, 2.2, 4.1, 4.6, 3.1])
    assert "top_rate" not in model.nuisance_names

    wide = write("wide.csv", "channel,T2_500_100,T2_600_150\nCR,1,2")
    assert grid_of([GRID / "BkgOnly.json"], signal_yields=wide).coordinates["T2_600_150"] == {
        "x1": 600,
        "x2": 150,
    }
    with pytest.raises(rp.InputError, match="no channel 'VR'"):
        grid_of([GRID / "BkgOnly.json"], signal_yields={"VR": 1})


def test_a_half_life_has_lower_limits_everywhere(write):
    scan = rp.scan(write("decay.toml", DECAY), expected=True, output="results", **OPTIONS)
    assert scan.column("quantity_limit") == pytest.approx(LIVES, rel=1e-5)
    bands = scan.column("expected_quantity_limits")
    assert bands == pytest.approx(1e26 / scan.column("expected_limits")[:, ::-1])
    assert (bands[:, 0] < bands[:, 4]).all()
    assert repr(rp.load_scan("results")) == repr(scan)
    assert repr(scan).startswith("Lower limits on T [yr]") and "xcluded" not in repr(scan)
    assert "90% lower limits on T" in (text := rp.table_text(scan)) and "4.34e25" in text
    with pytest.raises(rp.InputError, match="no theory"):
        rp.exclusion(scan)

    record = yaml.safe_load(submission_files(scan, {})["lower_limits.yaml"])["dependent_variables"]
    assert record[0]["header"] == {"name": "Limit on T, observed", "units": "yr"}
    assert [entry["value"] for entry in record[1]["values"]] == pytest.approx(bands[:, 0], rel=0.05)

    axes = rp.plots.limits(scan)
    assert axes.get_ylabel() == "90% lower limit on T [yr]"
    assert axes.lines[0].get_ydata() == pytest.approx(LIVES, rel=1e-5) and len(axes.lines) == 2

    theory = rp.with_theory(scan, rp.Theory(lambda *_: 2.0, "theory", "pb"))
    assert "quantity" not in theory.findings and "quantity_limit" not in theory.points[0].figures
    again = with_quantity(theory, "g = mass * r^0.5")
    assert again.column("quantity_limit") == pytest.approx(
        [math.sqrt(m * math.log(10)) for m in (1, 2, 4)], rel=1e-5
    )
    assert again.findings.keys() == scan.findings.keys()


def test_the_limit_command_takes_the_files_quantity_or_the_options(write):
    line = f"limit {write('decay.toml', DECAY)} --mass 2 --prior flat --credibility 0.9 --json"
    found = json.loads(run(line).stdout)
    assert (found["quantity_limit"], found["quantity"]["side"]) == (
        pytest.approx(LIVES[1], rel=1e-5),
        "lower",
    )
    found = json.loads(run([*line.split(), "--quantity", "events = mass * r"]).stdout)
    assert found["quantity_limit"] == pytest.approx(math.log(10), rel=1e-5)
    assert "power of r" in run("limit -n 1 -b 1 --quantity T=r+1", code=2).stderr
    assert "give one" in run("scan decay.toml --quantity T=r --theory decay.toml", code=2).stderr
