"""Time the look-elsewhere effect on one core: python benchmarks/elsewhere.py --data DIR"""

import harness  # isort: skip

import json
import time

import numpy as np
from scipy import stats

import refprior as rp

PATCHSETS = {
    "3L eRJR": ("atlas_3L_eRJR/BkgOnly.json", "atlas_3L_eRJR/patchset.json"),
    "simplified 1Lbb": (
        "atlas_1Lbb_simplified/simplified_BkgOnly.json",
        "atlas_1Lbb_simplified/simplified_patchset.json",
    ),
}


def patched(workspace, patchset):
    patches = json.loads(patchset.read_text(encoding="utf-8"))["patches"]
    return {p["metadata"]["name"]: rp.load(workspace, patch=p["patch"]) for p in patches}


def spectrum(points, bins):
    """A falling spectrum with a bump of about 5σ."""
    means, places = np.geomspace(1000, 2, bins), np.arange(bins)

    def bump(centre):
        return np.exp(-0.5 * ((places - centre) / 3) ** 2).round(9)

    counts = np.random.default_rng(0).poisson(means + 2.2 * np.sqrt(means) * bump(bins / 3))
    background = rp.Gamma(means, 0.03 * means)
    return {f"{c:g}": (rp.CountingModel(bump(c), background), counts) for c in np.linspace(0, bins, points)}


def bump_hunt():
    rng, falling = np.random.default_rng(1), stats.truncexpon(1.5, 100, 40)
    events = np.append(falling.rvs(1000, random_state=rng), rng.normal(125, 2, 80))
    signal, background = rp.Gamma(1, 0.1), rp.Gamma(1000, 100)
    return {
        f"{mass}": (rp.UnbinnedModel(signal, background, (100, 160), stats.norm(mass, 2), falling), events)
        for mass in range(105, 156, 2)
    }


def regions(size):
    means = np.geomspace(0.5, 500, size)
    counts = np.random.default_rng(0).poisson(means)
    return {
        f"{b}": (rp.CountingModel(1, rp.Gamma(b, 0.2 * b)), n) for b, n in zip(means, counts, strict=True)
    }


def time_grid(name, grid, target, **options):
    def once(points, **more):
        start = time.process_time()
        rp.look_elsewhere(points, workers=1, **options, **more)
        return time.process_time() - start

    once(dict([next(iter(grid.items()))]))
    harness.row(f"Global significance, {name}, {len(grid)} points", once(grid, bayes_factor=False), "30 s")
    harness.row("The same with the averaged Bayes factor", once(grid), target)


if __name__ == "__main__":
    folder = harness.parser(__doc__).parse_args().data / "pyhf"
    for name, files in PATCHSETS.items():
        time_grid(name, patched(*(folder / file for file in files)), "2 min")
    time_grid("independent counts", regions(100), "10 s", independent=True)
    time_grid("50 bins", spectrum(50, 50), "10 s")
    time_grid("1,080 events", bump_hunt(), "")
