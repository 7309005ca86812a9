"""GERDA Phase II: a limit on the half-life of neutrinoless double-beta decay of germanium-76.

    python examples/gerda.py FOLDER

FOLDER holds events_gerda_pII.json and partitions_gerda_pII.json, from the inputs folder of
github.com/legend-exp/ZeroNuFit.jl (MIT licence), whose documentation gives the likelihood and the
constants. Each of the 408 partitions has its own energy bias and resolution. All share one background
index and one shift of their efficiencies. The strength is the inverse half-life in 1e-26 per year.

The published flat-prior limit includes Phase I. If its two files are in FOLDER too, so does a second result.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np
from scipy import stats

import refprior as rp
from refprior.display.numbers import format_number

Q_VALUE = 2039.06  # keV
DECAYS_PER_KG_YEAR = math.log(2) * 6.022e23 / 75.92e-3 * 1e-26
SHIFT = stats.norm()
INDEX = stats.uniform(0, 0.1)  # background events per keV, kg and year
PUBLISHED = """Published by GERDA (Phys. Rev. Lett. 125, 252502; quoted from L. Pertoldi, thesis, Padua 2021)
  Phases I and II, flat prior    1.4
  Phases I and II, frequentist   1.8
  Phase II, frequentist          1.5"""


def read(folder: Path, phase: str = "II") -> tuple[rp.JointModel, list[list[float]]]:
    """The model of one phase's partitions, and the energies seen in each."""
    document = json.loads((folder / f"partitions_gerda_p{phase}.json").read_text())
    events = json.loads((folder / f"events_gerda_p{phase}.json").read_text())["events"]
    parts, observed = [], []
    for name, partitions in document["partitions"].items():
        for partition in partitions:
            parts.append(model_of(partition, document["fit_groups"][name]))
            observed.append([event["energy"] for event in events if holds(partition, event)])
    if sum(map(len, observed)) != len(events):
        raise SystemExit("some event is in no partition, or in several")
    return rp.JointModel(parts), observed


def holds(partition: dict, event: dict) -> bool:
    """Whether the event was seen by the partition's detector, during its time."""
    in_time = partition["start_ts"] <= event["timestamp"] <= partition["end_ts"]
    return in_time and event["detector"] == partition["detector"]


def model_of(partition: dict, group: dict) -> rp.UnbinnedModel:
    """One detector during one stable period."""
    decays, window = DECAYS_PER_KG_YEAR * partition["exposure"], group["range"]
    efficiency, error = partition["eff_tot"], partition["eff_tot_sigma"]
    return rp.UnbinnedModel(
        signal=lambda shift: decays * np.maximum(efficiency + shift * error, 0),
        background=partition["exposure"] * sum(high - low for low, high in window),
        window=window,
        signal_shape=rp.shapes.gaussian(
            mean=stats.norm(Q_VALUE - partition["bias"], partition["bias_sigma"]),
            sigma=rp.Gamma(partition["width"], partition["width_sigma"]),
        ),
        background_shape=rp.shapes.uniform(),
        nuisances={"shift": SHIFT, group["bkg_name"]: INDEX},
        scales={"background": group["bkg_name"]},
    )


def show_limits(title: str, model: rp.JointModel, observed: list) -> None:
    """Print the 90% limits on the half-life."""
    for prior, name in (("flat", "flat prior"), ("method1", "Method 1")):
        rate = rp.posterior(model, observed, prior, tolerance=0.0005).upper_limit(0.9)
        print(f"  {f'{title}, {name}':30} {format_number(rp.Estimate(1 / rate, rate.error / rate**2))}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Limits on the half-life of germanium-76 from GERDA's events."
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print("Lower limits on the half-life at 90%, in 1e26 years")
    second = read(folder)
    show_limits("Phase II", *second)
    if (folder / "events_gerda_pI.json").exists():
        show_limits("Phases I and II", *rp.combine(read(folder, "I"), second))
    print(PUBLISHED)


if __name__ == "__main__":
    main()
