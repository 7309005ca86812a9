"""Expected bands against brute force: python benchmarks/accuracy/bands.py [--first 0 --models 30 --data DIR]

The oracle simulates 40,000 data sets one by one and analyses 500 of them in full, one at random from
each run of 80. The runs follow the surrogate's order, which saves toys but can't bias the result.
"""

import argparse
import zlib
from pathlib import Path

import numpy as np
from tally import Tally

import refprior as rp
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.studies.expectations import BAND_LEVELS, BAND_NAMES
from refprior.studies.outcomes import Outcomes, stack
from refprior.studies.populations import population_for
from refprior.studies.quantiles import limit_surrogate

TOYS, RUN, SEEDS = 500, 80, 3


def random_workspace(rng):
    """1 to 12 bins of 0.3 to 1,000 events, uncertainties up to 50%, and sometimes a free normalisation."""
    bins, size = int(rng.choice([1, 2, 3, 6, 12])), 10 ** rng.uniform(-0.2, 2.7)
    worst, free = rng.choice([0.1, 0.25, 0.5]), rng.random() < 0.3

    def rate(name):
        up, down = 1 + worst * rng.uniform(0.3, 1), 1 - worst * rng.uniform(0.3, 1)
        return {"name": name, "type": "normsys", "data": {"hi": up, "lo": down}}

    def background(k):
        yields = size * 10 ** rng.uniform(-0.6, 0, bins)
        tilt = 0.5 * worst * rng.uniform(-1, 1, bins)
        shape = {"hi_data": list(yields * (1 + tilt)), "lo_data": list(yields * (1 - tilt))}
        modifiers = [rate(f"rate{k}"), {"name": f"shape{k}", "type": "histosys", "data": shape}]
        if k:
            modifiers.append({"name": "stat", "type": "staterror", "data": list(0.5 * worst * yields)})
        elif free:
            modifiers.append({"name": "norm", "type": "normfactor", "data": None})
        return {"name": f"background{k}", "data": list(yields), "modifiers": modifiers}

    strength = {"name": "mu", "type": "normfactor", "data": None}
    signal = {"name": "signal", "data": list(np.sqrt(size) * 10 ** rng.uniform(-1.5, 0, bins))}
    signal["modifiers"] = [strength, *[rate("efficiency")] * bool(worst < 0.5)]
    channels = [{"name": "search", "samples": [signal, background(0), background(1)]}]
    if free:
        sample = {"name": "background0", "data": [5 * size + 10], "modifiers": [{**strength, "name": "norm"}]}
        channels.append({"name": "control", "samples": [sample]})
    totals = [np.sum([s["data"] for s in c["samples"] if s is not signal], axis=0) for c in channels]
    return {
        "channels": channels,
        "observations": [
            {"name": c["name"], "data": rng.poisson(t).tolist()}
            for c, t in zip(channels, totals, strict=True)
        ],
        "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


def published(data):
    for folder, workspace, patches, points in (
        ("atlas_1Lbb_simplified", "simplified_BkgOnly.json", "simplified_patchset.json", POINTS_1L),
        ("atlas_3L_eRJR", "BkgOnly.json", "patchset.json", POINTS_3L),
    ):
        place = data / "pyhf" / folder
        for point in points:
            options = {"patch": place / patches, "patch_name": point, "accept_digest": True}
            yield point, *rp.load(place / workspace, **options)
    place = data / "pyhf" / "atlas_sbottom_regionA"
    yield "sbottom", *rp.load(place / "BkgOnly.json", patch=place / "patch.sbottom_1500_850_60.json")


POINTS_1L = ("C1N2_Wh_hbb_175_25", "C1N2_Wh_hbb_500_350", "C1N2_Wh_hbb_900_250")
POINTS_3L = ("ERJR_110p0_20p0", "ERJR_200p0_100p0")


def brute_force(model, observed, prior, seed):
    engine, rng = engine_for(model, prior), np.random.default_rng(seed)
    population = population_for(engine, observed)
    if population.name == "postfit":
        nuisances = engine.null_nuisances(observed, TOYS * RUN, rng)
    else:
        nuisances = [model.draw_nuisances(0.0, rng) for _ in range(TOYS * RUN)]
    counts = np.array([model.simulate(0.0, row, rng) for row in nuisances])
    order = np.argsort(limit_surrogate(engine, 0.95)(counts, Sampling(seed=seed, workers=1)).values)
    picks = order[RUN * np.arange(TOYS) + rng.integers(RUN, size=TOYS)]
    rows = [[rp.posterior(model, counts[i], prior, 0.01, int(i), 1).upper_limit()] for i in picks]
    return [Outcomes(*stack(rows), pool=RUN).quantile(level) for level in BAND_LEVELS]


def check(tally, region, case, model, observed, prior):
    with tally.attempt(region, case):
        # Like models would otherwise share their fluctuations, which would look like a bias.
        first = zlib.crc32(str(case).encode())
        truths = brute_force(model, observed, prior, first + SEEDS)
        for seed in range(first, first + SEEDS):
            found = rp.expected_limits(model, observed, prior=prior, seed=seed, workers=1)
            for name, limit, truth in zip(BAND_NAMES, found.limits, truths, strict=True):
                tally.add(f"{region}, {name}", (case, seed), limit, truth, truth_error=truth.error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--models", type=int, default=30)
    parser.add_argument("--data", type=Path)
    options, results = parser.parse_args(), Tally(sampled=True)
    for number in range(options.first, options.first + options.models):
        measurement = rp.load(random_workspace(np.random.default_rng(number)))
        check(results, "Random workspaces", number, *measurement, "flat" if number % 4 == 3 else "method1")
    for label, *measurement in published(options.data) if options.data else ():
        check(results, "Published", label, *measurement, "method1")
    results.finish()
