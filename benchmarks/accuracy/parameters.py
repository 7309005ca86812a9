"""Random models with up to three parameters of interest, against sums on a grid.

python benchmarks/accuracy/parameters.py [--seeds FIRST END]
"""

import argparse
import sys
from pathlib import Path

from tally import Tally

import refprior as rp

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from interest_oracle import quantiles, random_case

PROBABILITIES = (0.025, 0.16, 0.84, 0.975)


def check(seed, tally):
    case, prior = random_case(seed), "flat" if seed % 5 == 4 else "method1"
    # Far out, a coupling's rate is large, and the data then measure a nuisance to a fraction of its prior.
    step = 0.1 if case.kind == "couplings" else 0.4
    edges, masses = case.grid(prior, step=step)
    # Cells of twice the width show the grid's own error, which falls as their square.
    rough = case.grid(prior, len(edges[0]) // 2, step)
    for k, name in enumerate(case.ranges):
        region = f"{len(case.ranges)} of interest, {case.kind}"
        with tally.attempt(region, seed):
            post = rp.posterior(case.model().of(name), case.counts, prior, seed=seed, workers=1)
            pairs = (quantiles(*grid, k, PROBABILITIES) for grid in ((edges, masses), rough))
            for probability, truth, other in zip(PROBABILITIES, *pairs, strict=True):
                tally.add(
                    region,
                    f"seed {seed}, {name} at {probability}",
                    post.ppf(probability),
                    truth,
                    truth_error=abs(other - truth) / 3,
                    scale=post.marginal.guess[1],
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 70))
    tally = Tally(sampled=True)
    for seed in range(*parser.parse_args().seeds):
        check(seed, tally)
    tally.finish()
