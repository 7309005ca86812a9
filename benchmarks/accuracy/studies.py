"""Exact sums against brute force, and toys against exact sums: python benchmarks/accuracy/studies.py

The brute force analyses every count of a random one-bin model, so it assumes nothing about their order,
and weighs them by SciPy's negative binomial distributions. bands.py covers expected limits of workspaces.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import optimize, stats
from tally import Tally

import refprior as rp

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "studies"))
from study_oracles import BANDS, count_probabilities, one_bin, two_bin_p_value, weighted_quantiles

TAIL = 1e-13
LONGEST = 4000


def random_model(rng):
    """Backgrounds of 0 to 100 with errors up to 60%, and signal errors up to 30%."""
    background = 10 ** rng.uniform(-1.5, 2) * (rng.random() > 0.1)
    errors = rng.uniform(0.02, [0.6 / (1 + background / 15), 0.3]) * (rng.random(2) > 0.25)
    signal = 10 ** rng.uniform(-2, 2)
    return one_bin(background, background * errors[0], signal, signal * errors[1])


def exact_sums(tally, seed):
    rng = np.random.default_rng(seed)
    model, prior = random_model(rng), str(rng.choice(["method1", "method2", "flat"]))
    signal, background = model.means[0, 0], model.means[0, 1:].sum()
    strength = rng.uniform(0, 6) * np.sqrt(background + 1) / signal
    size = int(np.argmax(np.cumsum(count_probabilities(model, strength, LONGEST)[::-1])[::-1] < TAIL))
    null, weights = (count_probabilities(model, s, size) for s in (0, strength))
    level = rng.choice([0.9, 0.95])
    searches = [rp.search(model, n, prior, 1 - 1.35e-3, limit_credibility=level) for n in range(size)]

    def add(region, found, truth, scale=None):
        tally.add(region, seed, found, truth, truth_error=10 * TAIL + 1e-10 * abs(truth), scale=scale)

    truths = weighted_quantiles([s.upper_limit for s in searches], null, BANDS)
    for found, truth in zip(rp.expected_limits(model, None, level, prior).limits, truths, strict=True):
        add("Expected limits", found, truth)
    test = {"prior": prior, "discovery_credibility": 1 - 1.35e-3}
    expected, claims = rp.expected_significance(model, strength, **test), [s.discovery for s in searches]
    add("Discovery probability", expected.discovery_probability, weights @ claims, 1)
    truths = weighted_quantiles([s.significance.brc for s in searches], weights, BANDS)
    for found, truth in zip(expected.brc, truths, strict=True):
        add("Expected BRC", found, truth)

    whole = rp.coverage(model, [strength], "search", level, **test)
    held = [strength in s.interval if s.discovery else strength <= s.upper_limit for s in searches]
    add("Coverage of the search", whole.coverage[0], weights @ held, 1)
    add("False-discovery rate", whole.false_discovery_rate, null @ claims, 1)
    (found,) = rp.coverage(model, [strength], "upper", level, prior).coverage
    add("Coverage of limits", found, weights @ [strength <= s.upper_limit for s in searches], 1)
    for kind in ("central", "hpd", "intrinsic"):
        held = [strength in s.posterior.interval(0.68, kind) for s in searches]
        add(
            "Coverage of intervals",
            rp.coverage(model, [strength], kind, 0.68, prior).coverage[0],
            weights @ held,
            1,
        )

    count = int(rng.choice(size, p=weights / weights.sum()))

    def below(s):
        return count_probabilities(model, s, count + 1).sum()

    for found, base in ((rp.cls_limit(model, count), below(0)), (rp.classical_limit(model, count), 1)):
        if found is not None:
            root = optimize.brentq(lambda s, b=base: below(s) / b - 0.05, 0, 1e4 / signal, xtol=1e-14)
            add("CLs and classical limits", found, root)


def toy_studies(tally, seeds):
    large, small = one_bin(1000, 30), one_bin(5, 1, 1, 0.1)
    studies = {
        "Median limit, plain toys": lambda **o: rp.expected_limits(large, **o).median,
        "+2σ limit, plain toys": lambda **o: rp.expected_limits(large, **o).limits[4],
        "Coverage": lambda **o: rp.coverage(large, [90], "central", 0.68, **o).coverage[0],
        "Strength for a discovery": lambda **o: rp.discovery_strength(small, probability=0.9, **o).strength,
    }
    for name, study in studies.items():
        truth = study()
        for seed in seeds:
            tally.add(name, seed, study(toys=256, seed=seed, workers=1), truth)
    truth = rp.discovery_strength(rp.CountingModel(1, 60), rule="calibrated").strength
    for seed in seeds:
        found = rp.discovery_strength(
            rp.CountingModel([0.5, 0.5], [30, 30]), rule="calibrated", seed=seed, workers=1
        )
        tally.add("Strength for a discovery, calibrated rule in two bins", seed, found.strength, truth)
    for name, signal, background, observed in (
        ("uncertain yields", rp.Gamma([1, 2], [0.1, 0.3]), rp.Gamma([4, 2], [1, 0.4]), (11, 16)),
        ("very different purity", [1, 1], [0.1, 5], (7, 12)),
    ):
        model = rp.CountingModel(signal, background)
        truth = stats.norm.isf(two_bin_p_value(model, observed))
        for seed in seeds:
            found = rp.calibrate(model, observed, seed=seed, workers=1).z
            tally.add(f"Calibrated Z, two bins of {name}", seed, found, truth)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=20, help="for each toy study")
    options, exact, toys = parser.parse_args(), Tally(), Tally(sampled=True)
    for number in range(options.first, options.first + options.models):
        with exact.attempt("Expected limits", number):
            exact_sums(exact, number)
    print(exact.table(), end="\n\n", flush=True)
    if options.seeds:
        toy_studies(toys, range(options.first, options.first + options.seeds))
    toys.faults += exact.faults
    toys.finish()
