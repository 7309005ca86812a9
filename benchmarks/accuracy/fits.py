"""Posterior pulls, impacts and yields against sequential Monte Carlo: python benchmarks/accuracy/fits.py DATA

The oracle shares only the model's yields with the sampler, and its errors come from independent islands.
Each line gives the differences in units of the two errors together.
"""

import sys
from pathlib import Path

import numpy as np
from published_oracle import ISLANDS, annealed
from published_target import Target
from scipy.special import softmax

import refprior as rp

WORKSPACES = {
    "sbottom A": (
        "atlas_sbottom_regionA/BkgOnly.json",
        "atlas_sbottom_regionA/patch.sbottom_1400_950_60.json",
    ),
    "compressed 2L": (
        "atlas_compressed_2L/EWKinos_bkgonly_SR2lOnly.json",
        "atlas_compressed_2L/patch_2018-16.json",
    ),
}


def island_draws(target, rng):
    """The strengths and the nuisances by [island, draw], and each island's weight."""
    if not (population := annealed(target, 1.0, rng)):
        raise SystemExit("the oracle's islands disagree")
    rows = []
    for _ in range(14):
        population.move(3)
        scores = population.scores
        rows.append(np.column_stack([target.strengths(scores)[0], target.priors.nuisances(scores)[0]]))
    draws = np.reshape(rows[2:], (12, ISLANDS, population.particles, -1)).swapaxes(0, 1)
    return draws.reshape(ISLANDS, -1, draws.shape[-1]), softmax(population.log_evidence)


def figures(model, draws, weights):
    """By name, each with its error from leaving out one island at a time."""
    strengths, nuisances = draws[..., :1], draws[..., 1:]
    signal, background = model.yields(nuisances)
    totals = strengths * signal + background
    offsets = nuisances - nuisances.mean(axis=(0, 1))
    powers = np.array([(offsets**k).mean(axis=1) for k in range(5)])
    products = np.array([(strengths * offsets**k).mean(axis=1) for k in range(3)])
    yields = np.array([(totals**k).mean(axis=1) for k in (1, 2)])

    def statistics(kept):
        moments, crossed, (total, square) = (
            np.average(a, 1, weights * kept) for a in (powers, products, yields)
        )
        mean, sd = moments[1], np.sqrt(moments[2] - moments[1] ** 2)
        normal = np.array([moments[k : k + 3] for k in range(3)]).transpose(2, 0, 1)
        _, slope, bend = np.linalg.solve(normal, crossed.T[..., None])[..., 0].T
        up, down = (slope * s + bend * ((mean + s) ** 2 - mean**2) for s in (sd, -sd))
        return mean + nuisances.mean(axis=(0, 1)), sd, up, down, total, np.sqrt(square - total**2)

    replicas = zip(*(statistics(np.arange(ISLANDS) != island) for island in range(ISLANDS)), strict=True)
    errors = [np.sqrt((ISLANDS - 1) * np.var(own, axis=0)) for own in replicas]
    names = "means", "widths", "impacts up", "impacts down", "yields", "yields' widths"
    return dict(zip(names, zip(statistics(np.ones(ISLANDS)), errors, strict=True), strict=True))


def compare(title, fit, theirs):
    ours = {"means": fit.means, "widths": fit.sds}
    ours |= dict(zip(("impacts up", "impacts down"), zip(*fit.up_down_impacts, strict=True), strict=False))
    ours |= {
        "yields": [row.total for row in fit.yields],
        "yields' widths": [row.total_sd for row in fit.yields],
    }
    print(title)
    for name, found in ours.items():
        values, errors = theirs[name]
        misses = (np.array(found) - values) / np.hypot([own.error for own in found], errors)
        print(
            f"  {name}: {misses.size}, root mean square {np.mean(misses**2) ** 0.5:.2f}, "
            f"largest {abs(misses).max():.1f}",
            flush=True,
        )


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name, files in WORKSPACES.items():
        workspace, patch = (Path(sys.argv[1], "pyhf", file) for file in files)
        model, counts = rp.load(workspace, patch=patch)
        posterior = rp.posterior(model, counts)
        fits = {
            name: (rp.fit_summary(posterior), {"scale": posterior.upper_limit()}),
            f"{name}, background only": (rp.background_fit(model, counts), {"strength": 0.0}),
        }
        for title, (fit, options) in fits.items():
            compare(title, fit, figures(model, *island_draws(Target(model, counts, False, **options), rng)))
