"""The tempering oracle of `published.py` against other answers. No inference of refprior's is run.

python benchmarks/accuracy/published_check.py --small 40               # against quadrature
python benchmarks/accuracy/published_check.py --data DIR --modes DIR   # against known values
python benchmarks/accuracy/published_check.py --data DIR --twice 0 2   # against a larger run of itself
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import published_oracle as oracle
import published_quadrature
from published_models import published_case, small_case
from published_target import Target
from tally import Tally

import refprior as rp
from refprior.numerics.estimate import Estimate


def _figures(model, counts, settings, rng, effort=1.0, far=None):
    inputs = model, counts, settings.prior == "flat"
    found, far = oracle.posterior_figures(*inputs, settings.scale, rng, effort, far)
    return found | {"ln B": oracle.log_bayes_factor(*inputs, settings.strength, rng, effort)}, far


def against_quadrature(seed, number, rng):
    model, counts, settings = small_case(seed, number)
    exact, far = published_quadrature.results(model, counts, settings.prior == "flat", settings.strength)
    for name, found in _figures(model, counts, settings, rng, far=far)[0].items():
        yield f"quadrature, {name}", f"small:{number}", found, exact[name]


def against_itself(seed, number, folder, rng):
    case = published_case(seed, number, folder)
    first, far = _figures(*case, rng)
    for name, second in _figures(*case, rng, 2.0, far)[0].items():
        yield f"second run, {name}", f"published:{number}", first[name], second


def against_known(folder, data, rng):
    """The values are by quadrature, to their last digit, but for stau's: two importance samplers'."""
    for file, level, known in (
        ("one_nuisance.json", 0.95, (2.6605, 1e-4)),
        ("four_nuisances.json", 0.95, (2.2243, 1e-4)),
        ("mirror.txt", 0.16, (0.062, 1e-3)),
        ("mirror.txt", 0.84, (0.634, 1e-3)),
    ):
        population = oracle.annealed(Target(*rp.load(folder / file), False, scale=1.0), 1.0, rng)
        found = population and oracle.quantiles(population, {file: level})[file]
        yield "known, quantile", f"{file} at {level}", found, known
    found = oracle.log_bayes_factor(*rp.load(folder / "two_roots.json"), False, 1.0, rng)
    yield "known, ln B", "two_roots.json", found, (np.log(0.83), 0.006)
    stau = data / "pyhf/atlas_stau"
    patches = [stau / "patch.DS_200_1_Staus.json", folder / "stau_counts.json"]
    found = oracle.log_bayes_factor(*rp.load(stau / "BkgOnly.json", patch=patches), True, 2.0, rng)
    yield "known, ln B", "stau", found, (12.85, 0.15)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--small", type=int, default=0, help="the number of small cases")
    parser.add_argument("--data", type=Path, help="the folder of public data files")
    parser.add_argument("--modes", type=Path, help="the folder of inputs with several modes")
    parser.add_argument("--twice", type=int, nargs="+", default=[], help="the numbers of published cases")
    options = parser.parse_args()
    if (options.modes or options.twice) and not options.data:
        parser.error("--modes and --twice need --data")
    if not (options.small or options.modes or options.twice):
        parser.error("give --small, --modes or --twice")

    seed, rng = options.seed, np.random.default_rng(options.seed)
    checks = [against_known(options.modes, options.data, rng)] if options.modes else []
    checks += [against_quadrature(seed, number, rng) for number in range(options.small)]
    checks += [against_itself(seed, number, options.data, rng) for number in options.twice]
    tally, undecided = Tally(sampled=True), Counter()
    for region, label, found, known in (row for check in checks for row in check):
        shown = ("{:.5g} ± {:.2g}".format(*pair) if pair else "undecided" for pair in (found, known))
        print(f"{region}, {label}: {' against '.join(shown)}", flush=True)
        if found and known:
            scale = 1.0 if ", ln " in region else None
            tally.add(region, label, Estimate(*found), known[0], truth_error=known[1], scale=scale)
        undecided[not (found and known)] += 1
    print(f"\nUndecided: {undecided[True]} of {undecided.total()}.\n")
    tally.finish()


if __name__ == "__main__":
    main()
