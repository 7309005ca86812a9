"""Random unbinned models against brute force: python benchmarks/accuracy/unbinned.py [--seeds FIRST END]"""

import argparse
import math
import sys

import numpy as np
import unbinned_oracle as oracle
from scipy import special
from tally import Tally
from unbinned_models import KINDS, random_case

import refprior as rp
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.inference.evidence import significance_of
from refprior.numerics.normal import z_value


def _z(p):
    return -special.ndtri(p)


class Sweep:
    """Results by quadrature are judged by their bound, and sampled ones by their standard error."""

    def __init__(self):
        self.bounded, self.sampled = Tally(), Tally(sampled=True)

    def _start(self, seed):
        case = random_case(seed)
        post = rp.posterior(*case.model(), case.prior, seed=seed, workers=1)
        return case, post, self.sampled if post.marginal.replicas else self.bounded

    def limits(self, seed):
        """The limit, the central and HPD intervals, and Z_HPD."""
        case, post, tally = self._start(seed)
        truths = [oracle.Posterior(*oracle.log_posterior(case, fineness)) for fineness in (2.0, 1.4)]
        rough = 1e-5 if case.priors else 1e-10

        def add(name, result, function, scale=None):
            fine, coarse = map(function, truths)
            error = abs(fine - coarse) + rough * (scale or fine)
            tally.add(f"{name}, {case.kind}", seed, result, fine, truth_error=error, scale=scale)

        add("95% limit", post.upper_limit(), lambda t: t.quantile(0.95))
        for end, probability in zip(post.interval(0.68, "central"), (0.16, 0.84), strict=True):
            add("Interval ends", end, lambda t, p=probability: t.quantile(p))
        densest = {truth: truth.region(truth.logs - truth.points, 0.68) for truth in truths}
        if all(densest.values()):
            for k, end in enumerate(post.interval(0.68, "hpd")):
                add("Interval ends", end, lambda t, k=k: densest[t][k], scale=densest[truths[0]][1])
        heights = truths[0].logs - truths[0].points
        # The density at zero is read at the grid's first node, and the grid ends far out in the tail.
        if (
            heights.max() > heights[0] + 0.05
            and abs(heights[0] - heights[20]) < 1e-6
            and heights[0] > heights[-1] + 25
        ):
            z = z_value(post.resolved.measure(lambda s: [s.log_p_hpd()])[0])
            rough = max(
                rough, 30 * abs(heights[0] - heights[20]) / (truths[0].points[20] - truths[0].points[0])
            )
            add("Z_HPD", z, lambda t: t.z_beyond(t.logs - t.points, t.logs[0] - t.points[0]), scale=1)

    def losses(self, seed):
        """The BRC; for a single category with fixed shapes, also Z_BRC and the intrinsic interval."""
        case, post, tally = self._start(seed)
        if any(prior.dist.name == "uniform" for prior in case.priors.values()):
            return
        truth, divergence = oracle.Posterior(*oracle.log_posterior(case, 1.4)), oracle.Divergence(case)
        found, (brc, error) = significance_of(post), oracle.brc(truth, divergence)
        tally.add(f"BRC, {case.kind}", seed, found.brc, brc, truth_error=error)
        if case.kind == "fixed shapes" and seed % 3 == 0 and case.categories[0].shapes[0] > 4:
            fine, coarse = (-oracle.expected_loss(truth, divergence, size) for size in (17, 11))
            ends = truth.region(fine, 0.68), truth.region(coarse, 0.68)
            for end, best, other in zip(post.interval(0.68), *ends, strict=True):
                error = abs(best - other) + 1e-4 * ends[0][1]
                tally.add("Intrinsic interval ends", seed, end, best, truth_error=error, scale=ends[0][1])
            if (
                min(fine.max(), coarse.max()) > -0.99 * brc
                and fine[-1] < -brc
                and (z := truth.z_beyond(fine, -brc)) < 5
            ):
                error = abs(z - truth.z_beyond(coarse, -brc - error)) + 1e-4
                tally.add("Z_BRC", seed, found.z_brc, z, truth_error=error, scale=1)

    def p_values(self, seed):
        """Z_PP and Z_profile, against toys and fits of our own."""
        case = random_case(seed, KINDS[1 + seed % 2], most=60)
        tail = (
            engine_for((pair := case.model())[0])
            .null_test(pair[0].validate(pair[1]))
            .tail(Sampling(seed=seed))
        )
        if not 0.7 < tail.root < 8:
            return
        z, strength = z_value(tail.log_p), rp.posterior(*pair, seed=seed, workers=1).median()
        root, p, error, effective = oracle.background_tail(case, strength, np.random.default_rng(seed))
        self.bounded.add("Z_profile", seed, tail.root, root, truth_error=0.01, scale=1)
        if effective > 50 and p + 10 * error < 1 and error and math.isfinite(z):
            error = _z(p) - _z(p + error)
            self.sampled.add(
                f"Z_PP {'above' if _z(p) > 3 else 'below'} 3", seed, z, _z(p), truth_error=error, scale=1
            )

    def method2(self, seed):
        """The Method 2 limit of one category with fixed shapes and a few dozen events at most."""
        case = random_case(seed, "fixed shapes", most=10)
        (category,), case.prior = case.categories, "flat"
        if len(category.means) > 2 or category.shapes[0] < 4:
            return
        nodes, logs = oracle.log_posterior(case)
        top = oracle.Posterior(nodes, logs).quantile(0.99)
        strengths = np.geomspace(0.001 / category.means[0], top, 13)
        squares = oracle.method2_prior(category, strengths, np.random.default_rng(seed))
        limits = []
        for kept in (squares, *(np.delete(squares, k, axis=0) for k in range(len(squares)))):
            prior = oracle.continued(np.log(strengths), 0.5 * np.log(kept.mean(axis=0)), nodes)
            limits.append(oracle.Posterior(nodes, logs + prior).quantile(0.95))
        found = rp.posterior(*case.model(), "method2", seed=seed, workers=1).upper_limit()
        error = np.std(limits[1:]) * math.sqrt(len(squares) - 1)
        if error < 0.01 * limits[0]:
            self.sampled.add("95% limit, Method 2", seed, found, limits[0], truth_error=error)


def main():
    shares = {"limits": 1, "losses": 2, "p_values": 3, "method2": 7}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 200), metavar=("FIRST", "END"))
    parser.add_argument("--only", choices=shares, help="run this part alone, on every seed")
    options, sweep = parser.parse_args(), Sweep()
    for seed in range(*options.seeds):
        for part in [options.only] if options.only else [p for p, step in shares.items() if seed % step == 0]:
            with sweep.bounded.attempt(f"({part})", seed):
                getattr(sweep, part)(seed)
    faults = len(sweep.bounded.faults + sweep.sampled.faults)
    print(f"{sweep.bounded.table()}\n\n{sweep.sampled.table()}\n\nFaults: {faults}")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
