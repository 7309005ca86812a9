"""XENON1T and GERDA as TOML models, in their own units: python benchmarks/accuracy/rare_events.py FOLDER

FOLDER holds xenon1t_s2only/5a_results_si_nr.csv, from github.com/XENON1T/s2only_data_release, and the two
files of examples/gerda.py in gerda/. XENON1T's table gives, at each mass, the region, its count, its
background, and the signal at the published limit. The oracle integrates that count's flat-prior posterior.
A second argument is a folder that keeps the TOML files.
"""

import csv
import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import optimize, special, stats

import refprior as rp

XENON = """quantity = "σ [cm²] = 1e-45 * r"
window = ["s2_roi_min", "s2_roi_max"]
bins = 1
counts.values = ["n_observed"]
[scan]
"mass [GeV]" = "mass_gev"
table = {table}
[signal]
yield = "n_expected_signal_mean * 1e-45 / limit_cm2 +- n_expected_signal_sigma * 1e-45 / limit_cm2"
shape = "uniform"
[background]
yield = "n_expected_background_mean +- n_expected_background_sigma"
shape = "uniform"
"""
GERDA = """quantity = "half-life [yr] = 1e26 / r"
window = {window}
nuisances = {{ index = "uniform:0,0.1", efficiency = "gamma:1+-{error}" }}
signal = {{ shape = "gaussian", scale = "efficiency" }}
background = {{ shape = "uniform", scale = "index" }}
"""


def flat_limit(row):
    """With a flat prior, the tail of the posterior for a known s and b is Q(n + 1, r s + b) / s."""
    nodes = (np.arange(1500) + 0.5) / 1500
    signal, background = (
        stats.gamma((mean / sd) ** 2, scale=sd**2 / mean).ppf(nodes)
        for part in ("signal", "background")
        for mean, sd in [(row[f"n_expected_{part}_mean"], row[f"n_expected_{part}_sigma"])]
    )

    def tail(r):
        return np.mean(special.gammaincc(row["n_observed"] + 1, r * signal + background[:, None]) / signal)

    whole = tail(0)
    return optimize.brentq(lambda r: tail(r) / whole - 0.1, 0.1, 10, xtol=1e-6) * row["limit_cm2"]


def xenon(folder, scratch):
    table = (folder / "xenon1t_s2only" / "5a_results_si_nr.csv").resolve()
    path = scratch / "xenon.toml"
    path.write_text(XENON.format(table=json.dumps(str(table))), encoding="utf-8")
    with table.open(encoding="utf-8") as file:
        rows = [{key: float(cell) for key, cell in row.items()} for row in csv.DictReader(file)]
    for prior in ("method1", "flat"):
        limits = rp.scan(path, prior=prior, credibility=0.9, workers=1).column("quantity_limit")
        ratios = limits / [row["limit_cm2"] for row in rows]
        print(
            f"XENON1T, {prior}, {len(rows)} masses: {ratios.min():.3f} to {ratios.max():.3f} of the published"
        )
    worst = max(abs(limits[i] / flat_limit(rows[i]) - 1) for i in range(0, len(rows), 9))
    print(f"  largest difference from direct integration: {worst:.1e}")
    return worst < 1e-3


def gerda(folder, scratch):
    """The partitions' efficiencies move together, here by one factor of their mean relative error."""
    document = json.loads((folder / "gerda" / "partitions_gerda_pII.json").read_text())
    events = json.loads((folder / "gerda" / "events_gerda_pII.json").read_text())["events"]
    (group,), (parts,) = document["fit_groups"].values(), document["partitions"].values()
    exposed = [sum(p["exposure"] * p[key] for p in parts) for key in ("eff_tot", "eff_tot_sigma")]
    lines = [GERDA.format(window=group["range"], error=exposed[1] / exposed[0])]
    for number, p in enumerate(parts):
        own = [
            e
            for e in events
            if e["detector"] == p["detector"] and p["start_ts"] <= e["timestamp"] <= p["end_ts"]
        ]
        lines += [
            f"[categories.p{number}]",
            f"events.values = {[event['energy'] for event in own]}",
            f"signal.yield = {math.log(2) * 6.022e23 / 75.92e-3 * 1e-26 * p['exposure'] * p['eff_tot']}",
            f'signal.mean = "normal:{2039.06 - p["bias"]}+-{p["bias_sigma"]}"',
            f'signal.sigma = "gamma:{p["width"]}+-{p["width_sigma"]}"',
            f"background.yield = {p['exposure'] * sum(high - low for low, high in group['range'])}",
        ]
    path = scratch / "gerda.toml"
    path.write_text("\n".join(lines), encoding="utf-8")
    life, found = rp.Measurand("half-life [yr] = 1e26 / r"), {}
    for prior in ("method1", "flat"):
        found[prior] = life.limit(rp.posterior(*rp.load(path), prior, tolerance=0.001).upper_limit(0.9))
        print(f"GERDA Phase II, {prior}: {found[prior]:.4g} ± {found[prior].error:.1g} yr")
    # A direct integration of the same inputs gives 1.184; see docs/models/unbinned.md.
    return abs(found["flat"] / 1.184e26 - 1) < 0.005


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(sys.argv[2] if sys.argv[2:] else scratch)
        passed = [check(Path(sys.argv[1]), scratch) for check in (xenon, gerda)]
    sys.exit(not all(passed))
