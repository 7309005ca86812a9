"""Global significances against exact sums: python benchmarks/accuracy/elsewhere.py [SEED] [CASES]"""

import sys
from pathlib import Path

import numpy as np
from scipy import special, stats
from tally import Tally

import refprior as rp

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "elsewhere"))
import grid_oracles as oracles


def disjoint(rng, route):
    size = rng.integers(2, 25)
    means = 10 ** rng.uniform(-1, 3, size if rng.random() < 0.8 else 1) * np.ones(size)
    sds = means * rng.choice([0, 0.05, 0.2, 0.6, 1.2], size if np.ptp(means) else 1)
    counts = np.array(
        [oracles.count_law(*pair).rvs(random_state=rng) for pair in zip(means, sds, strict=True)]
    )
    counts[0] = oracles.count_law(means[0], sds[0]).isf(stats.norm.sf(rng.uniform(1, 7))) + 1
    *grids, local, overall = oracles.regions(means, sds, counts)
    return grids[route], *((local, overall) if route else oracles.largest_root(means, sds, counts))


def few_bins(rng, bins):
    means = 10 ** rng.uniform(-0.5, 0.8, bins)
    signals = rng.random((rng.integers(2, 12), bins)) ** 3
    expected = means + rng.uniform(2, 8) * signals[0] / np.sqrt(signals[0] ** 2 @ (1 / (means + 1)))
    return signals, means, rng.poisson(expected)


def overlapping(rng):
    signals, means, counts = few_bins(rng, 3)
    return oracles.overlapping_counts(signals, means, means * rng.choice([0, 0.1, 0.3], 3), counts)


def lognormal(rng):
    signals, means, counts = few_bins(rng, 2)
    return oracles.lognormal_counts(signals, means, np.exp(rng.uniform(-0.2, 0.4, 2)), counts)


def custom(rng):
    return oracles.gaussian_channels(rng.integers(2, 6), rng.choice([0, 0.3, 1, 5]), rng.uniform(2.5, 7))


REGIONS = {
    "Independent counts, exact route": (lambda rng: disjoint(rng, 1), 1),
    "Disjoint signals, shared toys": (lambda rng: disjoint(rng, 0), 1),
    "Overlapping signals, gamma backgrounds": (overlapping, 0.5),
    "Overlapping signals, a common log-normal": (lognormal, 0.2),
    "Custom models with a common offset": (custom, 0.2),
}


def sweep(seed, cases):
    tally = Tally(sampled=True)
    for number, (region, (make, share)) in enumerate(REGIONS.items()):
        for case in range(int(cases * share)):
            grid, *exact = make(np.random.default_rng([seed, number, case]))
            with tally.attempt(region, case):
                result = rp.look_elsewhere(
                    grid, independent=not number, bayes_factor=False, seed=case, workers=1
                )
                for z, p in zip((result.local_z, result.global_z), exact, strict=True):
                    if p < 0.99:
                        tally.add(region, case, z, stats.norm.isf(p), scale=1)
    for case in range(cases // 3):
        rng, region = np.random.default_rng([seed, len(REGIONS), case]), "ln of the averaged Bayes factor"
        means = 10 ** rng.uniform(-0.5, 2, rng.integers(2, 8))
        counts = rng.poisson(means + np.eye(len(means))[0] * rng.uniform(0, 6) * np.sqrt(means + 1))
        with tally.attempt(region, case):
            grid = oracles.regions(means, 0 * means, counts)[1]
            found = rp.look_elsewhere(grid, independent=True, seed=case, workers=1).bayes_factor.log_value
            exact = np.log(np.mean(list(map(objective_factor, means, counts))))
            tally.add(region, case, found, exact, scale=1)
    return tally


def objective_factor(background, count):
    """The mean, over repeats without signal, of the likelihood ratio under each repeat's posterior."""
    repeats = np.arange(20 * (background + count) + 50)
    # The ratio times the posterior, which goes as mean**(repeat - 1/2) exp(-mean), is a gamma integral.
    shapes = count + repeats + 0.5
    logs = special.gammaln(shapes) - shapes * np.log(2) + stats.gamma.logsf(2 * background, shapes)
    logs -= special.gammaln(repeats + 0.5) + stats.gamma.logsf(background, repeats + 0.5)
    logs += stats.poisson.logpmf(repeats, background) + background - count * np.log(background)
    return np.exp(special.logsumexp(logs))


def calibration(seed, cases):
    """With a free normalisation the toys are approximate, so count false excesses in true experiments."""
    rng, levels = np.random.default_rng(seed), np.array([0.5, 0.16, 0.05, 0.01])
    signals = np.column_stack([np.zeros(6), np.vstack([np.eye(4), [1, 1, 0, 0], [0, 1, 1, 1]])])
    print(
        f"\n| Control region's events | Experiments | Fractions with global p below {levels} |\n|---|---|---|"
    )
    for means in ([400, 40, 20, 10, 5], [15, 4, 3, 2, 1]):
        models, found = oracles.free_norm(signals, means, [1.3, 1.5, 1.4, 1.2, 1.6]), []
        for case in range(cases):
            counts = models["p0"].simulate(0.0, np.array([1.0, rng.normal()]), rng)
            grid = {name: (model, counts) for name, model in models.items()}
            found.append(rp.look_elsewhere(grid, bayes_factor=False, toys=500, seed=case, workers=1).global_p)
        print(
            f"| {means[0]} | {cases} | {(np.array(found)[:, None] < levels).mean(axis=0).round(3)} |",
            flush=True,
        )


if __name__ == "__main__":
    seed, cases = map(int, [*sys.argv[1:], *("0", "200")[len(sys.argv) - 1 :]])
    tally = sweep(seed, cases)
    calibration(seed, 3 * cases)
    print()
    tally.finish()
