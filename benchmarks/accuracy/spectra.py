"""Steep spectra with parameters on thin ridges: python benchmarks/accuracy/spectra.py [--seeds FIRST END]

Each function's logarithm is linear in all its parameters but at most one. The oracle sums over a grid of that
one, and samples the others in their own units, in which the posterior is nearly normal.
"""

import argparse
import math
import sys
import time
from dataclasses import dataclass

import numpy as np
from scipy import interpolate, special, stats
from tally import Tally

import refprior as rp
from refprior.models.priors import Free

ENERGY, EDGES = 13000.0, np.linspace(1500, 7500, 31)
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(4)
NODES = (EDGES[:-1, None] + 100 * (1 + _ROOTS)).ravel() / ENERGY
WEIGHTS = np.tile(_WEIGHTS, 30)
LOG = np.log(NODES)
DIJET = [np.log1p(-NODES), -LOG, -(LOG**2), -(LOG**3)]
RANGES = {"p1": (8.0, -100, 100), "p2": (5.0, -50, 50), "p3": (0.0, -20, 20), "p4": (0.0, -10, 10)}
FORMULAS = {
    "Dijet, four parameters": "(1-x/13000)^p1 / (x/13000)^(p2 + p3*log(x/13000))",
    "Dijet, five parameters": "(1-x/13000)^p1 / (x/13000)^(p2 + p3*log(x/13000) + p4*log(x/13000)^2)",
    "Dijet, not normalised": "(1-x/13000)^p1 / (x/13000)^(p2 + p3*log(x/13000))",
    "Modified exponential": "exp(p1 * (x/13000)^power) / (x/13000)^p2",
}
TRUTH = np.exp(np.array([8, 5.2, 0.05]) @ DIJET[:3]) * WEIGHTS


@dataclass
class Case:
    kind: str
    counts: np.ndarray
    mass: float
    prior: str

    @property
    def ranges(self):
        if self.kind == "Modified exponential":
            return {"p1": (-20.0, -1000, 0), "p2": RANGES["p2"]}
        return dict(list(RANGES.items())[: 3 + ("five" in self.kind)])

    def model(self):
        nuisances, total = {name: Free(*own) for name, own in self.ranges.items()}, float(self.counts.sum())
        background = Free(total)
        if self.kind == "Modified exponential":
            nuisances["power"] = Free(0.5, 0, 3, power=0)
        if self.kind == "Dijet, not normalised":
            nuisances["p0"] = Free(1, 0, 5)

            def background(p0, p1, p2, p3):
                logs = sum(np.multiply.outer(p, own) for p, own in zip((p1, p2, p3), DIJET, strict=False))
                return p0 * total * (np.exp(logs) @ WEIGHTS) / TRUTH.sum()

        shapes = rp.shapes.gaussian(self.mass, 0.05 * self.mass), rp.shapes.formula(FORMULAS[self.kind])
        return rp.UnbinnedModel(1.0, background, EDGES[[0, -1]], *shapes, nuisances=nuisances, bins=EDGES)

    def limit(self, reach, draws):
        """The 95% limit, from a grid of strengths up to ``reach``."""
        strengths = np.linspace(0, reach, 25)
        if self.kind == "Modified exponential":
            size = draws // 32
            powers = 3 * ((np.arange(size) + 0.5) / size) ** 2
            parts = [self._masses([NODES**p, -LOG], strengths, 256) * math.sqrt(p) for p in powers]
        else:
            parts = [self._masses(DIJET[: len(self.ranges)], strengths, draws)]
        fine = np.linspace(0, reach, 4001)
        density = np.exp(interpolate.CubicSpline(strengths, np.log(np.sum(parts, axis=0)))(fine))
        sums = np.append(0, np.cumsum(density[1:] + density[:-1]))
        return float(np.interp(0.95 * sums[-1], sums, fine))

    def _masses(self, features, strengths, draws):
        """The integral over ln(normalisation) and the features' coefficients, at each strength."""
        counts, design = self.counts, np.array([np.ones_like(NODES), *features])
        signal = np.diff(stats.norm.cdf(EDGES, self.mass, 0.05 * self.mass))
        signal, base = signal / signal.sum(), WEIGHTS * counts.sum() / TRUTH.sum()
        point = np.linalg.lstsq((design * np.sqrt(TRUTH)).T, np.log(TRUTH / WEIGHTS) * np.sqrt(TRUTH))[0]
        normals = special.ndtri(stats.qmc.Sobol(len(design), rng=draws).random(draws))
        lows, highs = np.array([own[1:] for own in self.ranges.values()]).T
        masses = []
        for strength in strengths:
            for _ in range(12 if strength == 0 else 4):
                slopes = (design * base * np.exp(point @ design)).reshape(len(design), -1, 4).sum(axis=2)
                means = slopes[0] + strength * signal
                orthogonal, upper = np.linalg.qr((slopes / np.sqrt(means)).T)
                point = point + np.linalg.solve(upper, (counts - means) / np.sqrt(means) @ orthogonal)
            root = 1.2 * np.linalg.inv(upper)
            points = point + normals @ root.T
            background = (base * np.exp(points @ design)).reshape(draws, -1, 4).sum(axis=2)
            means = background + strength * signal
            logs = np.log(means / np.maximum(counts, 1)) @ counts - (means - counts).sum(axis=1)
            weights = np.exp(logs + (normals**2).sum(axis=1) / 2) * abs(root.diagonal().prod())
            weights *= ((lows < points[:, 1:]) & (points[:, 1:] < highs)).all(axis=1)
            scale = background.sum(axis=1)
            if self.kind == "Dijet, not normalised":
                scale = np.exp(points[:, 0]) * (points[:, 0] < math.log(5))
            if self.prior == "method1":
                scale = np.sqrt(scale * (signal**2 / means).sum(axis=1))
            masses.append(np.mean(weights * scale))
        return np.array(masses)


def random_case(seed):
    rng = np.random.default_rng(seed)
    means = 10 ** rng.uniform(4, 7) * TRUTH.reshape(-1, 4).sum(axis=1) / TRUTH.sum()
    kind, prior = list(FORMULAS)[seed % len(FORMULAS)], ["method1", "flat"][rng.integers(2)]
    return Case(kind, rng.poisson(means).astype(float), rng.uniform(2000, 4500), prior)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 40), metavar=("FIRST", "END"))
    parser.add_argument("--verbose", action="store_true", help="print each model's time and pull")
    options, tally = parser.parse_args(), Tally(sampled=True)
    for seed in range(*options.seeds):
        case, start = random_case(seed), time.process_time()
        with tally.attempt(case.kind, seed):
            limit = rp.posterior(case.model(), case.counts, case.prior, seed=seed, workers=1).upper_limit()
            seconds = time.process_time() - start
            fine, coarse = (case.limit(2.6 * limit, draws) for draws in (4096, 2048))
            tally.add(case.kind, seed, limit, fine, truth_error=abs(fine - coarse))
            if options.verbose:
                found = f"{limit:.5g} ± {limit.error:.2g}, oracle {fine:.5g} ± {abs(fine - coarse):.2g}"
                print(seed, case.kind, f"{case.counts.sum():.0e} {found} [{seconds:.1f} s]", file=sys.stderr)
    tally.finish()


if __name__ == "__main__":
    main()
