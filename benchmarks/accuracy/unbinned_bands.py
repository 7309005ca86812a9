"""Bands of unbinned models against plain toys: python benchmarks/accuracy/unbinned_bands.py [--data DIR]

The oracle simulates the events of each experiment one by one, and analyses every experiment in full.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import stats
from tally import Tally

import refprior as rp
from refprior.studies.expectations import BAND_NAMES

DIPHOTON = "roofit/combine/tutorials/CAT23001/datacard-3-parametric-analysis.txt"
XENON_MASSES = (4, 5, 6, 8, 10, 14, 20, 30)


def xenon(data, mass):
    """XENON1T's 73 training events in S2. Recoils fall exponentially, and a power law completes its model."""

    def table(name):
        return np.genfromtxt(data / "unbinned/xenon1t_s2only" / name, delimiter=",", skip_header=1)

    response, bins = table("s2_response_nr.csv"), table("s2_binning_info.csv")
    edges, known = np.append(bins[:, 1], bins[-1, 2]), table("er_and_cevns_background.csv")[:, 1:].sum(axis=1)
    typical = 0.55 * (mass / 6) ** 2 / (1 + mass / 122) ** 2  # In keV.
    signal = (np.exp(-response[:, 0] / typical) * (response[:, 2] - response[:, 1])) @ response[:, 3:]
    model = rp.UnbinnedModel(
        rp.Gamma(1, 0.15),
        {"known": rp.Gamma(known.sum(), 0.15 * known.sum()), "cathode": rp.Gamma(60, 15)},
        (edges[0], edges[-1]),
        (signal, edges),
        {"known": (known, edges), "cathode": rp.shapes.power_law(-2)},
    )
    return model, model.select(table("events_after_cuts_training.csv")[:, 0])


def random_peak(rng):
    """A peak on 3 to 3,000 events, whose number and slope are known well, badly or not at all."""
    size, vague = 10 ** rng.uniform(0.5, 3.5), rng.integers(3)
    signal = rp.shapes.gaussian(stats.norm(rng.uniform(108, 150), 0.5), rng.uniform(0.7, 5))
    background = rp.priors.Free(size) if vague == 2 else rp.Gamma(size, size * (0.05, 0.3)[vague])
    slope = rp.shapes.exponential(stats.norm(-0.03, (0.002, 0.01, 0.02)[vague]))
    model = rp.UnbinnedModel(rp.Gamma(1, rng.choice([0.03, 0.2])), background, (100, 160), signal, slope)
    return model, model.simulate(0.0, model.central_nuisances(), rng)


def check(tally, case, model, observed, prior, options):
    with tally.attempt("", case):
        truths = rp.expected_limits(model, observed, prior=prior, toys=options.toys, seed=99, workers=1)
        for seed in range(options.seeds):
            start = time.process_time()
            found = rp.expected_limits(model, observed, prior=prior, seed=seed, workers=1)
            ratios = np.round(np.divide(found.limits, truths.limits), 3)
            print(case, f"{time.process_time() - start:.1f} s, {found.toys} analysed:", ratios, flush=True)
            for name, limit, truth in zip(BAND_NAMES, found.limits, truths.limits, strict=True):
                tally.add(name, (case, seed), limit, truth, truth_error=truth.error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("first", 0), ("models", 20), ("toys", 2000), ("seeds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--data", type=Path)
    given, results = parser.parse_args(), Tally(sampled=True)
    for number in range(given.first, given.first + given.models):
        measurement = random_peak(np.random.default_rng(number))
        check(results, number, *measurement, "flat" if number % 4 == 3 else "method1", given)
    if given.data:
        check(results, "H → γγ", *rp.load(given.data / DIPHOTON, mass=125), "method1", given)
        check(results, "XENON1T", *xenon(given.data, 6), "method1", given)
    results.finish()
