"""The coverage of 95% central intervals of a quadratic coupling, under the reference and the flat prior.

Each count is analysed once, and the coverage is the sum of the Poisson probabilities of those that cover.
"""

import numpy as np
from scipy import stats

import refprior as rp

# The count's mean is background + linear·c + c², and the true couplings reach about five standard deviations.
CASES = {"5 + c²": (5.0, 0.0, (0, 4.5)), "20 + 4c + c²": (20.0, 4.0, (-7.5, 3.5))}


def intervals(background, linear, counts, prior):
    """By [count, end]."""
    formula = f"{background} + {linear}*c + c^2"
    model = rp.parametrise(rp.CountingModel(1.0, 0.0), scale={"signal": formula})
    found = (rp.posterior(model, n, prior, tolerance=0.002).interval(0.95, "central") for n in counts)
    return np.array([(own.low, own.high) for own in found])


if __name__ == "__main__":
    print("| Mean | Prior | Least coverage | Mean coverage | Mean length at c = 0 |\n|---|---|---|---|---|")
    for title, (background, linear, ends) in CASES.items():
        couplings = np.linspace(*ends, 901)
        means = background + linear * couplings + couplings**2
        counts = np.arange(stats.poisson.isf(1e-6, means.max()))
        for prior in ("method1", "flat"):
            low, high = intervals(background, linear, counts, prior).T
            covers = (low <= couplings[:, None]) & (couplings[:, None] <= high)
            coverage = (stats.poisson.pmf(counts, means[:, None]) * covers).sum(axis=1)
            least = f"{coverage.min():.3f} at c = {couplings[coverage.argmin()]:.1f}"
            length = stats.poisson.pmf(counts, background) @ (high - low)
            print(f"| {title} | {prior} | {least} | {coverage.mean():.3f} | {length:.2f} |", flush=True)
