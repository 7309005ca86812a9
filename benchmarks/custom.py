"""User-defined models: the time to a limit. benchmarks/accuracy/custom.py checks the limits."""

import math

import harness  # isort: skip
import numpy as np
from scipy import stats

import refprior as rp

Problem = tuple[rp.CustomModel, object, str]
YIELDS = {"eff": rp.Gamma(1, 0.2), "bkg": rp.Gamma(1, 0.2)}


def simulated(model: rp.CustomModel, strength: float, prior: str = "method1") -> Problem:
    return model, model.simulate(strength, model.central_nuisances(), np.random.default_rng(1)), prior


def lifetime(size: int) -> Problem:
    model = rp.CustomModel(
        lambda x, t: -size * math.log(t) - x.sum() / t, lambda t, rng: rng.exponential(t, size)
    )
    return simulated(model, 2.0)


def lifetime_with_scipy() -> Problem:
    model = rp.CustomModel(
        lambda x, t: stats.expon.logpdf(x, scale=t).sum(),
        lambda t, rng: stats.expon.rvs(scale=t, size=10, random_state=rng),
    )
    return simulated(model, 2.0)


def fraction() -> Problem:
    model = rp.CustomModel(
        lambda x, t: np.log(2 * t * np.exp(-2 * (x - 2) ** 2) + (1 - t) * np.exp(-x * x / 2)).sum(),
        lambda t, rng: np.where(rng.random(10) < t, rng.normal(2, 0.5, 10), rng.normal(0, 1, 10)),
        (0, 1),
    )
    return simulated(model, 0.3)


def count(prior: str) -> Problem:
    model = rp.CustomModel(
        lambda n, t, eff, bkg: n * math.log(eff * t + bkg) - eff * t - bkg,
        lambda t, rng, eff, bkg: rng.poisson(eff * t + bkg),
        nuisances=YIELDS,
    )
    return model, 10, prior


def bins_with_scipy(prior: str) -> Problem:
    signal, background = np.array([1.0, 2, 1]), np.array([5.0, 3, 1])
    model = rp.CustomModel(
        lambda n, t, eff, bkg: stats.poisson.logpmf(n, eff * t * signal + bkg * background).sum(),
        lambda t, rng, eff, bkg: rng.poisson(eff * t * signal + bkg * background),
        nuisances=YIELDS,
    )
    return model, [6, 8, 3], prior


def moving_support() -> Problem:
    model = rp.CustomModel(
        lambda x, t: -2 * math.log(t * (t - 1)) if t <= min(x) and max(x) <= t * t else -math.inf,
        lambda t, rng: rng.uniform(t, t * t, 2),
        support=(1, math.inf),
    )
    return model, [2.9, 4.1], "method1"


def edge() -> Problem:
    model = rp.CustomModel(
        lambda x, t: np.log(0.3 + 0.7 * (x < t) / t).sum(),
        lambda t, rng: rng.random(100) * np.where(rng.random(100) < 0.7, t, 1),
        (0, 1),
    )
    return simulated(model, 0.4)


def main() -> None:
    problems = {
        "Lifetime, 10 events": lifetime(10),
        "Lifetime, 100,000 events": lifetime(100_000),
        "Lifetime, SciPy calls": lifetime_with_scipy(),
        "Fraction of a mixture": fraction(),
        "Count with two nuisances, Method 1": count("method1"),
        "Count with two nuisances, Method 2": count("method2"),
        "Three bins, SciPy calls, Method 1": bins_with_scipy("method1"),
        "Three bins, SciPy calls, Method 2": bins_with_scipy("method2"),
        "Uniform from θ to θ²": moving_support(),
        "Edge over a background": edge(),
    }
    for name, problem in problems.items():
        seconds = harness.seconds(lambda problem=problem: rp.posterior(*problem).upper_limit(), repeats=3)
        harness.row(f"Custom model: {name}", seconds, "2 s")


if __name__ == "__main__":
    main()
