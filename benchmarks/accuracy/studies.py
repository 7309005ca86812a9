"""Whether the studies' quoted errors match their scatter: python benchmarks/accuracy/studies.py

Each row repeats a toy study over 30 seeds, and gives the mean and width of its pulls against an exact sum.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

import refprior as rp

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "studies"))
from study_oracles import one_bin, two_bin_p_value

SEEDS = 30


def row(name, study, truth):
    found = [study(seed=seed) for seed in range(SEEDS)]
    pulls = [(value - truth) / value.error for value in found]
    print(
        f"| {name} | {truth:.4g} | {np.mean(found):.4g} | {np.mean(pulls):+.2f} | {np.std(pulls):.2f} |",
        flush=True,
    )


def band(model, index, **options):
    return rp.expected_limits(model, **options).limits[index]


def covered(model, **options):
    return rp.coverage(model, [90], "central", 0.68, **options).coverage[0]


def needed(model, **options):
    return rp.discovery_strength(model, probability=0.9, **options).strength


def calibrated(model, observed, **options):
    return rp.calibrate(model, observed, **options).z


if __name__ == "__main__":
    from scipy.stats import norm

    print("| Study | Exact | Mean of toys | Mean pull | Width |\n| --- | --- | --- | --- | --- |")
    large, small = one_bin(1000, 30), one_bin(5, 1, 1, 0.1)
    for name, study in (
        ("Median limit", partial(band, large, 2)),
        ("+2σ limit", partial(band, large, 4)),
        ("Coverage", partial(covered, large)),
        ("Strength for a discovery", partial(needed, small)),
    ):
        row(name, partial(study, toys=256), study())
    for signal, background, observed in (
        (rp.Gamma([1, 2], [0.1, 0.3]), rp.Gamma([4, 2], [1, 0.4]), (11, 16)),
        ([1, 1], [0.1, 5], (7, 12)),
    ):
        model = rp.CountingModel(signal, background)
        exact = norm.isf(two_bin_p_value(model, observed))
        row(f"Calibrated Z, counts {observed}", partial(calibrated, model, observed), exact)
