"""Random custom models, written as users would, each with its posterior from a formula or quadrature."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special, stats

import refprior as rp

LINE, POSITIVE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)


@dataclass
class Case:
    """A model in its natural parameter t, and what is known about it.

    ``log_posterior`` and ``divergence`` take arrays. A counting model in ``exact`` replaces them.
    """

    name: str
    logpdf: Callable[..., Any]
    sample: Callable[..., Any]
    support: tuple[float, float]
    data: Any
    log_posterior: Callable[..., Any] | None = None
    divergence: Callable[..., Any] | None = None
    null: float | None = None
    z_pp: float | None = None
    possible: tuple[float, float] | None = None
    prior: str = "method1"
    nuisances: dict[str, Any] = field(default_factory=dict)
    exact: rp.CountingModel | None = None
    cells: int = 40_000


def between(rng, low, high):
    return float(math.exp(rng.uniform(math.log(low), math.log(high))))


def two_sided(z):
    return stats.norm.isf(2 * stats.norm.sf(z))


def summed(term, data):
    return lambda ts: sum(term(x, ts) for x in data)


def location(rng):
    name = rng.choice(["normal", "cauchy", "laplace", "gumbel", "logistic"])
    size, true = int(between(rng, 1, 100_000 if name == "normal" else 300)), rng.uniform(0, 8)
    term, draw, divergence = {
        "normal": (lambda z: -z * z / 2, "standard_normal", lambda d: d * d / 2),
        "cauchy": (lambda z: -np.log1p(z * z), "standard_cauchy", lambda d: np.log1p(d * d / 4)),
        "laplace": (lambda z: -abs(z), "laplace", lambda d: abs(d) + np.expm1(-abs(d))),
        "gumbel": (lambda z: -z - np.exp(-z), "gumbel", lambda d: d + np.expm1(-d)),
        "logistic": (lambda z: -2 * np.logaddexp(z / 2, -z / 2), "logistic", None),
    }[name]

    def sample(t, rng):
        return t + getattr(rng, draw)(size=size)

    data = sample(true / math.sqrt(size), rng)
    case = Case(f"{name} of {size}", lambda x, t: term(x - t).sum(), sample, LINE, data)
    case.log_posterior = summed(lambda x, t: term(x - t), data)
    if name == "normal":
        case.log_posterior = lambda t: -size * (t - data.mean()) ** 2 / 2
        case.z_pp = two_sided(abs(data.mean()) * math.sqrt(size))
    if divergence and (name != "cauchy" or size > 10):
        case.divergence, case.null = lambda t, other: size * divergence(t - other), 0.0
    return case


def scale(rng):
    size, shape, power = int(between(rng, 1, 30_000)), between(rng, 0.5, 5), rng.choice([1.0, 1.0, 2.0, 0.7])
    total = size * shape

    def sample(t, rng):
        return t * rng.gamma(shape, size=size) ** (1 / power)

    def divergence(t, other):
        logs = power * np.log(t / other)
        return total * (np.expm1(logs) - logs)

    data = sample(math.exp(rng.uniform(0, 5) / power / math.sqrt(total + 4)), rng)
    moment = (data**power).sum()
    return Case(
        f"generalised gamma of {size}, shape {shape:.2f}, power {power}",
        lambda x, t: -total * power * math.log(t) - ((x / t) ** power).sum(),
        sample,
        POSITIVE,
        data,
        lambda t: -(total * power + 1) * np.log(t) - moment / t**power,
        divergence,
        null=1.0,
    )


def rate(rng):
    background = between(rng, 1e-3, 1e7)
    count = int(rng.poisson(background + rng.choice([0, rng.uniform(0, 8)]) * math.sqrt(background + 2)))
    return Case(
        f"{count} on {background:.4g}",
        lambda n, t: n * math.log(t + background) - t,
        lambda t, rng: rng.poisson(t + background),
        POSITIVE,
        count,
        lambda t: (count - 0.5) * np.log1p(t / background) - t,
        lambda t, other: (t + background) * np.log1p((t - other) / (other + background)) - t + other,
        null=0.0,
        z_pp=stats.norm.isf(stats.poisson.sf(count - 1, background)) if count > background else None,
    )


def binomial(rng):
    trials, true = int(between(rng, 1, 1e7)), special.expit(rng.normal(0, 4))
    passed = int(rng.binomial(trials, true))
    null = special.expit(special.logit(true) - rng.uniform(0, 5) / math.sqrt(trials * true * (1 - true) + 9))
    return Case(
        f"{passed} of {trials}",
        lambda k, t: special.xlogy(k, t) + special.xlog1py(trials - k, -t),
        lambda t, rng: rng.binomial(trials, t),
        UNIT,
        passed,
        lambda t: (passed - 0.5) * np.log(t) + (trials - passed - 0.5) * np.log1p(-t),
        lambda t, other: trials * (special.rel_entr(t, other) + special.rel_entr(1 - t, 1 - other)),
        null=null,
    )


def _fraction(rng):
    size, mean, width = int(between(rng, 3, 1000)), rng.uniform(0.5, 3), rng.uniform(0.3, 0.9)

    def ratio(x):
        return np.exp(x * x / 2 - ((x - mean) / width) ** 2 / 2) / width

    def sample(t, rng):
        return np.where(rng.random(size) < t, rng.normal(mean, width, size), rng.normal(0, 1, size))

    def logpdf(x, t):
        return np.log(1 - t + t * ratio(x)).sum()

    data, grid = sample(rng.uniform(0, 0.7), rng), np.linspace(-9, 12, 300)

    def log_posterior(t):
        information = summed(
            lambda x, t: math.exp(-x * x / 2) * (ratio(x) - 1) ** 2 / (1 - t + t * ratio(x)), grid
        )
        return summed(lambda x, t: np.log(1 - t + t * ratio(x)), data)(t) + np.log(information(t)) / 2

    return Case(f"fraction of {size}", logpdf, sample, UNIT, data, log_posterior, cells=8000)


def _correlation(rng):
    size = int(between(rng, 2, 3000))

    def sample(t, rng):
        x, y = rng.standard_normal((2, size))
        return x, t * x + math.sqrt(1 - t * t) * y

    def logpdf(data, t):
        x, y = data
        return -size / 2 * np.log1p(-t * t) - (x @ x + y @ y - 2 * t * (x @ y)) / (2 - 2 * t * t)

    data = sample(math.tanh(rng.normal()), rng)
    return Case(
        f"correlation of {size}",
        logpdf,
        sample,
        (-1.0, 1.0),
        data,
        lambda t: logpdf(data, t) + np.log1p(t * t) / 2 - np.log1p(-t * t),
    )


def _asymmetry(rng):
    size = int(between(rng, 3, 1000))

    def sample(t, rng):
        x = rng.uniform(-1, 1, size)
        return np.where(rng.random(size) < (1 + t * x) / 2, x, -x)

    data = sample(rng.uniform(-0.9, 0.9), rng)

    def log_posterior(t):
        information = np.where(abs(t) < 1e-3, 1 / 3 + t * t / 5, (np.arctanh(t) - t) / t**3)
        return summed(lambda x, t: np.log1p(t * x), data)(t) + np.log(information) / 2

    return Case(
        f"asymmetry of {size}", lambda x, t: np.log1p(t * x).sum(), sample, (-1.0, 1.0), data, log_posterior
    )


def shape(rng):
    return rng.choice([_fraction, _correlation, _asymmetry])(rng)


def moving(rng):
    name, size = rng.choice(["uniform", "threshold", "box", "square"]), int(between(rng, 2, 500))
    support, sample, ends, log_likelihood, log_prior = {
        "uniform": (
            POSITIVE,
            lambda t, rng: rng.uniform(0, t, size),
            lambda x: (x.max(), math.inf),
            lambda t: -size * np.log(t),
            lambda t: -np.log(t),
        ),
        "threshold": (
            LINE,
            lambda t, rng: t + rng.exponential(1, size),
            lambda x: (-math.inf, x.min()),
            lambda t: size * t,
            np.zeros_like,
        ),
        "box": (
            LINE,
            lambda t, rng: rng.uniform(t - 1, t + 1, size),
            lambda x: (x.max() - 1, x.min() + 1),
            np.zeros_like,
            np.zeros_like,
        ),
        "square": (
            (1.0, math.inf),
            lambda t, rng: rng.uniform(t, t * t, size),
            lambda x: (math.sqrt(x.max()), x.min()),
            lambda t: -size * np.log(t * (t - 1)),
            lambda t: np.log((2 * t - 1) / (t * (t - 1))) + special.digamma(2 * t / (2 * t - 1)),
        ),
    }[name]

    def logpdf(x, t):
        low, high = ends(x)
        return float(log_likelihood(t)) if low <= t <= high else -math.inf

    data = sample(1 + between(rng, 0.3, 10), rng)
    case = Case(f"{name} of {size}", logpdf, sample, support, data, possible=ends(data))
    case.log_posterior = lambda t: log_likelihood(t) + log_prior(t)
    if name in ("uniform", "threshold"):
        case.divergence = lambda t, other: abs(log_likelihood(t) - log_likelihood(other))
    return case


def step(rng):
    """A density on (0, 1) that falls by a fixed factor at t. The prior is the density there."""
    size, ratio = int(between(rng, 10, 500)), between(rng, 2, 30)

    def sample(t, rng):
        areas = rng.random(size) * (1 + (ratio - 1) * t)
        return np.where(areas < ratio * t, areas / ratio, areas - (ratio - 1) * t)

    data = np.sort(sample(rng.uniform(0.1, 0.8), rng))
    return Case(
        f"{size} events, step of {ratio:.3g}",
        lambda x, t: np.count_nonzero(x < t) * math.log(ratio) - size * math.log1p((ratio - 1) * t),
        sample,
        UNIT,
        data,
        lambda t: data.searchsorted(t) * math.log(ratio) - (size + 1) * np.log1p((ratio - 1) * t),
        cells=400_000,
    )


def _count(rng, backgrounds, errors):
    background, known = between(rng, *backgrounds), rng.random() < 0.3
    signal = rp.Gamma(1.0, 0.0 if known else min(between(rng, *errors), 1.0))
    error = background * between(rng, *errors)
    share = 0.0 if known or rng.random() < 0.6 else rng.uniform(0.2, 0.8)
    # Gamma variables of one scale add up to another, so two backgrounds have an exact answer too.
    parts = {"b": 1 - share, "c": share}
    nuisances = {k: rp.Gamma(part * background, math.sqrt(part) * error) for k, part in parts.items() if part}
    nuisances |= {} if known else {"eff": signal}
    excess = rng.choice([0, rng.uniform(0, 6)]) * math.sqrt(background + error**2 + 2)
    count, prior = int(rng.poisson(background + excess)), rng.choice(["method1", "method1", "method2"])
    if errors[0] >= 0.5:
        prior = "method1"  # Method 2 can take minutes on these.
    return Case(
        f"{count} on {background:.4g} ± {error:.3g}, signal error {signal.sd.item():.3g}, {len(nuisances)}",
        lambda n, t, b, c=0.0, eff=1.0: n * np.log(eff * t + b + c) - eff * t - b - c,
        lambda t, rng, b, c=0.0, eff=1.0: rng.poisson(eff * t + b + c),
        POSITIVE,
        count,
        null=0.0,
        prior=str(prior) if rng.random() < 0.8 or signal.sd > 0.6 else "flat",
        nuisances=nuisances,
        exact=rp.CountingModel(signal, rp.Gamma(background, error)),
    )


def count(rng):
    return _count(rng, (0.1, 1000), (0.02, 0.4))


def large_count(rng):
    return _count(rng, (1e4, 1e7), (0.003, 0.6))


def vague_count(rng):
    return _count(rng, (0.3, 300), (0.5, 1.5))


def offset(rng):
    """A normal measurement of t plus up to three normal offsets."""
    widths = [between(rng, 0.1, 30) for _ in range(rng.integers(1, 4))]
    variance = 1 + sum(width**2 for width in widths)
    data = rng.uniform(0, 7) * math.sqrt(variance)
    return Case(
        f"offsets of {np.round(widths, 2)}",
        lambda x, t, **offsets: -((x - t - sum(offsets.values())) ** 2) / 2,
        lambda t, rng, **offsets: rng.normal(t + sum(offsets.values())),
        LINE,
        data,
        lambda t: -((t - data) ** 2) / (2 * variance),
        lambda t, other: (t - other) ** 2 / (2 * variance),
        null=0.0,
        z_pp=two_sided(data / math.sqrt(variance)),
        prior=str(rng.choice(["method1", "method2"])),
        nuisances={f"a{k}": stats.norm(0, width) for k, width in enumerate(widths)},
    )


def bump(rng):
    """A fraction of the events in a narrow peak, whose place is the nuisance."""
    size, width = int(between(rng, 20, 200)), between(rng, 2e-5, 1e-2)

    def peak(x, mass):
        return np.exp(-(((x - mass) / width) ** 2) / 2) / (width * math.sqrt(math.tau))

    def sample(t, rng, mass):
        return np.where(rng.random(size) < t, rng.normal(mass, width, size), rng.random(size))

    data = sample(rng.uniform(0, 6) / size, rng, rng.uniform(0.15, 0.85))
    # Away from the events the likelihood is level, so the grid need be fine only near them.
    masses = np.round((data[:, None] / width + np.arange(-8, 8.1, 0.125)) * 8) * width / 8
    masses = np.union1d(np.clip(masses, 0.1, 0.9), [0.1, 0.9])
    peaks = np.sort(peak(data, masses[:, None]), axis=1)
    peaks = peaks[:, peaks.max(axis=0) > 1e-9]

    def log_posterior(ts):
        sums = [np.log1p(t / (1 - t) * peaks).sum(axis=1) for t in ts]
        logs = [s.max() + math.log(np.trapezoid(np.exp(s - s.max()), masses)) for s in sums]
        return logs + size * np.log1p(-ts)

    return Case(
        f"{size} events, width {width:.2g}",
        lambda x, t, mass: np.log(1 - t + t * peak(x, mass)).sum(),
        sample,
        UNIT,
        data,
        log_posterior,
        prior="flat",
        nuisances={"mass": stats.uniform(0.1, 0.8)},
        cells=600,
    )


FAMILIES = {
    "Location": location,
    "Scale": scale,
    "Poisson rate": rate,
    "Binomial": binomial,
    "Fraction, correlation, asymmetry": shape,
    "Moving support": moving,
    "Jump inside the support": step,
    "Count, errors of 2 to 40%": count,
    "Count of 1e4 to 1e7": large_count,
    "Count, errors of 50 to 150%": vague_count,
    "Normal with offsets": offset,
    "Bump at an unknown place": bump,
}
