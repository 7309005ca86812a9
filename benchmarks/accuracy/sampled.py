"""The sampled engine against brute force on random small models, and against long runs on published ones.

python benchmarks/accuracy/sampled.py --cases 1000
python benchmarks/accuracy/sampled.py --data DIR --cases 100
"""

import argparse
import contextlib
import math
import shelve
import tempfile
from pathlib import Path

import numpy as np
from sampled_models import Case
from sampled_oracle import FAR_TAIL, Oracle
from scipy.special import ndtri
from tally import Tally

import refprior as rp
from refprior.inference.evidence import brc_of, z_brc_of
from refprior.numerics.normal import z_value

PUBLISHED = {
    "sbottom": ("pyhf/atlas_sbottom_regionA/BkgOnly.json", "patch.sbottom_1300_205_60.json", None),
    "3L": ("pyhf/atlas_3L_eRJR/BkgOnly.json", "patchset.json", "ERJR_100p0_20p0"),
    "HWW": ("combine/benchmarks/summer11/hwws.130/comb_hww.txt", None, None),
    "2L": ("pyhf/atlas_compressed_2L/EWKinos_bkgonly_SR2lOnly.json", "patch_2018-16.json", None),
    "ttbar": ("pyhf/ttbar/ttbar_ljets_xsec_inclusive_pruned.json", None, None),
}
# The oracle's cloud of nuisances is too thin beyond these Z, in up to three dimensions and in more.
_HIGHEST_Z = (8.0, 6.0)
_ROUGHEST_Z = 0.03


def load(case):
    if case.format == "workspace":
        return rp.load(case.workspace())
    if case.format == "covariance":
        signal, background = (process.nominal for process in case.processes)
        return rp.simplified_likelihood(signal, background, case.covariance), case.counts
    with tempfile.TemporaryDirectory() as folder:
        return rp.load(case.write_card(Path(folder)))


def prior_of(case):
    return "flat" if case.seed % 3 == 0 else "method1"


def truths(case, effort=0):
    """The oracle's results. Z_PP of two bins has its own sweep, z_pp.py."""
    oracle = Oracle(case, prior_of(case) == "flat", effort)
    fits = len(case.laws) < 3 and all(law.family == "normal" for law in case.laws.values())
    found = oracle.results(fits)
    if fits:
        found["Z_profile"] = oracle.z_profile()
    if not case.free and case.counts.size == 1 and case.counts[0] > 0:
        found["Z_PP"] = oracle.z_pp()
    return found


def comparisons(post, truth):
    """Kinds of result, a function that gives ours, the oracle's with its error, and their scale."""
    if "limit" in truth:
        yield "95% limit", post.upper_limit, truth["limit"], None
        for end, name in zip(post.interval(0.68, "central").pieces[0], ("low", "high"), strict=True):
            yield "68% interval", lambda end=end: end, truth[name], truth["high"][0]
    measures = {
        "Z_HPD": lambda: z_value(post.resolved.measure(lambda summaries: [summaries.log_p_hpd()])[0]),
        "Z_PP": lambda: z_value(post.marginal.background_tail().log_p),
        "Z_profile": lambda: post.marginal.background_tail().root,
        "Z_BRC": lambda: z_brc_of(post),
        "Z of a tail of 1e-6": lambda: z_value(post.logsf(truth["far"][0])),
    }
    if "far" in truth:
        truth = truth | {"Z of a tail of 1e-6": (-ndtri(FAR_TAIL), truth["far"][1] * truth["far slope"][0])}
    for name, measure in measures.items():
        value, error = truth.get(name, (math.nan, math.nan))
        if abs(value) < _HIGHEST_Z[len(post.model.priors) > 3] and error < _ROUGHEST_Z:
            yield name, measure, (value, math.hypot(error, 1e-3)), 1.0
    if truth.get("BRC", (math.inf,))[0] < _HIGHEST_Z[0] ** 2 / 2:
        # The least value over a cloud of points is a little above the minimum.
        value = truth["BRC"][0]
        yield "BRC", lambda: brc_of(post), (value, 0.003 + 0.002 * value), 1 + value


def sweep(seeds, cache, tolerance):
    by_result, by_region = Tally(sampled=True), Tally(sampled=True)
    for seed in seeds:
        case = Case(seed)
        size = "large variations" if case.large else "small variations"
        regions = [case.format, case.data, prior_of(case), *["free normalisation"] * case.free]
        with by_result.attempt(f"95% limit, {size}", seed):
            model, observed = load(case)
            if str(seed) not in cache:
                cache[str(seed)] = truths(case)
            post = rp.posterior(model, observed, prior_of(case), tolerance, seed, workers=1)
            for name, measure, (value, error), scale in comparisons(post, cache[str(seed)]):
                with by_result.attempt(f"{name}, {size}", seed):
                    # The oracle's grid of strengths is good to about 1e-4.
                    ours, error = measure(), math.hypot(error, 1e-4 * abs(scale or value))
                    by_result.add(f"{name}, {size}", seed, ours, value, truth_error=error, scale=scale)
                    for region in regions * (name == "95% limit"):
                        by_region.add(f"95% limit, {region}", seed, ours, value, truth_error=error)
    print(by_region.table(), end="\n\n")
    by_result.finish()


def repeat(seeds, folder, names, tolerance):
    tally = Tally(sampled=True)
    for name in names:
        path, patch, patch_name = PUBLISHED[name]
        options = {"patch": (folder / path).with_name(patch), "patch_name": patch_name} if patch else {}
        loaded = rp.load(folder / path, **options)
        limits = {seed: rp.posterior(*loaded, tolerance=tolerance, seed=seed).upper_limit() for seed in seeds}
        typical = np.mean([limit.error / limit for limit in limits.values()])
        # The long run's error shifts every pull alike, so it must be as small as that of their mean.
        long = rp.posterior(*loaded, tolerance=typical / math.sqrt(len(seeds)), seed=seeds.stop).upper_limit()
        for seed, limit in limits.items():
            tally.add(f"{name}: {long:.5g} ± {long.error:.1g}", seed, limit, long, truth_error=long.error)
    tally.finish()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--tolerance", type=float, default=0.005)
    parser.add_argument("--cache", help="a file that keeps the oracle's results between runs")
    parser.add_argument("--data", type=Path, help="the folder of public data files: repeat those instead")
    parser.add_argument("--inputs", nargs="+", choices=PUBLISHED, default=list(PUBLISHED)[:3])
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.cases)
    if options.data:
        repeat(seeds, options.data, options.inputs, options.tolerance)
    with shelve.open(options.cache) if options.cache else contextlib.nullcontext({}) as cache:
        sweep(seeds, cache, options.tolerance)


if __name__ == "__main__":
    main()
