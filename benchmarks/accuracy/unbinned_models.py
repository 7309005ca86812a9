"""Seeded random searches for a peak, with their own shapes and simulator, and as refprior states them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import refprior as rp

KINDS = ("fixed shapes", "fixed shapes", "one shape nuisance", "two shape nuisances", "categories")


@dataclass
class Category:
    """A peak on an exponential background, and perhaps on a bump. Yields are signal, slope and bump."""

    ranges: np.ndarray
    means: np.ndarray
    shapes: np.ndarray
    tailed: bool
    known: dict
    bump: tuple

    def _peak(self, x, centre, width, tailed):
        low, high = (
            (ends - np.asarray(centre)[..., None]) / np.asarray(width)[..., None] for ends in self.ranges.T
        )
        if tailed:
            return (
                1 / (1 + ((x - centre) / width) ** 2) / (width * (np.arctan(high) - np.arctan(low)).sum(-1))
            )
        masses = np.where(
            low > 0, special.ndtr(-low) - special.ndtr(-high), special.ndtr(high) - special.ndtr(low)
        )
        return np.exp(-0.5 * ((x - centre) / width) ** 2) / (
            math.sqrt(math.tau) * width * (masses.sum(-1) + 1e-200)
        )

    def densities(self, x, given):
        """Every component's density. The nuisances that are given broadcast against x."""
        values, start = self.known | given, self.ranges[0, 0]
        slope = values["slope"]
        mass = sum(
            np.exp(slope * (a - start)) * (b - a) * special.exprel(slope * (b - a)) for a, b in self.ranges
        )
        found = [
            self._peak(x, values["mass"], values["width"], self.tailed),
            np.exp(slope * (x - start)) / mass,
        ]
        return [*found, self._peak(x, *self.bump, False)] if len(self.means) > 2 else found

    def rule(self, given, size):
        """Gauss nodes on each range that crowd around the peak, and their weights."""
        values, (roots, weights) = self.known | given, special.roots_legendre(size)
        centre, scale = np.broadcast_arrays(np.atleast_1d(values["mass"]), 3 * np.asarray(values["width"]))
        parts = []
        for ends in self.ranges:
            low, high = (np.arcsinh((end - centre) / scale) for end in ends)
            angles = low + (high - low) * (1 + roots) / 2
            parts.append(
                [centre + scale * np.sinh(angles), scale * np.cosh(angles) * weights * (high - low) / 2]
            )
        return np.concatenate(parts, axis=-1)

    def simulate(self, yields, given, rng):
        """Many experiments' events, and the experiment of each; yields are by [experiment, component]."""
        events, owners = [], []
        for k, column in enumerate(yields.T):
            pending = np.repeat(np.arange(len(column)), rng.poisson(column))
            while pending.size:
                values = self.known | {name: draws[pending] for name, draws in given.items()}
                if k == 1:
                    span = values["slope"] * np.ptp(self.ranges)
                    x = (
                        self.ranges[0, 0]
                        + np.log1p(rng.random(pending.size) * np.expm1(span)) / values["slope"]
                    )
                else:
                    centre, width = self.bump if k else (values["mass"], values["width"])
                    draw = rng.standard_cauchy if self.tailed and not k else rng.standard_normal
                    x = centre + width * draw(pending.size)
                inside = np.searchsorted(self.ranges.ravel(), x) % 2 == 1
                events.append(x[inside])
                owners.append(pending[inside])
                pending = pending[~inside]
        return np.concatenate([[], *events]), np.concatenate([[], *owners]).astype(int)

    def model(self, priors):
        """The same category for refprior."""
        values = self.known | {name: name for name in priors}
        yields = [
            rp.Gamma(mean, mean / math.sqrt(shape))
            for mean, shape in zip(self.means, self.shapes, strict=True)
        ]
        if not self.tailed:
            peak = rp.shapes.gaussian(values["mass"], values["width"])
        elif "width" in priors:
            peak = lambda x, width, mass=self.known["mass"]: 1 / (width**2 + (x - mass) ** 2)  # noqa: E731
        else:
            peak = rp.shapes.breit_wigner(values["mass"], 2 * values["width"])
        shapes = [rp.shapes.exponential(values["slope"]), stats.norm(*self.bump)][: len(yields) - 1]
        priors = {
            name: rp.Gamma(prior.mean(), prior.std()) if name == "width" else prior
            for name, prior in priors.items()
        }
        return rp.UnbinnedModel(yields[0], yields[1:], self.ranges.tolist(), peak, shapes, nuisances=priors)

    def draw_yields(self, size, rng):
        """Draws from the gamma priors, by [draw, component]."""
        shapes = np.minimum(self.shapes, 1e30)
        return self.means * rng.gamma(shapes, 1 / shapes, (size, len(shapes)))


@dataclass
class Case:
    """Categories with shared shape nuisances, their events, and a prior: a name or a distribution."""

    kind: str
    categories: list
    priors: dict
    events: list
    prior: object
    signal_events: float

    def model(self):
        """The model and its data for refprior."""
        parts = [category.model(self.priors) for category in self.categories]
        return (parts[0], self.events[0]) if len(parts) == 1 else (rp.JointModel(parts), self.events)


def _log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_case(seed, kind=None, most=None):
    """A case of this kind, or of one that the seed picks, with a mean background of at most ``most``."""
    rng = np.random.default_rng([seed, 7])
    kind = kind or KINDS[seed % len(KINDS)]
    count = rng.integers(2, 4) if kind == "categories" else 1
    names = rng.permutation(["mass", "width", "slope"]).tolist()[: KINDS.index(kind) - 1 if count == 1 else 0]
    if kind == "fixed shapes" or count > 1:
        names = ["mass"] if count > 1 and rng.random() < 0.4 else []
    most = most or (5000 if not names else 100 if count > 1 else (1000, 150)[len(names) - 1])
    length, unit = _log_uniform(rng, 1e-6, 1e6), _log_uniform(rng, 1e-8, 1e8)
    start = length * rng.choice([0, -0.3, 2, 300])
    width = length * _log_uniform(rng, 2e-3 if names else 1e-4, 0.3)
    mass = start + (length * rng.uniform(0.1, 0.9) if rng.random() < 0.75 else width * rng.uniform(-1, 1))
    slope = rng.uniform(-8, 2) / length
    priors = {
        "mass": stats.norm(mass, min(width, 0.1 * length) * _log_uniform(rng, 0.1, 3)),
        "width": stats.gamma(shape := _log_uniform(rng, 0.05, 0.35) ** -2, scale=width / shape),
        "slope": stats.norm(slope, _log_uniform(rng, 0.1, 3) / length),
    }
    if width > 0.01 * length and count == 1 and rng.random() < 0.5:
        priors["mass"] = stats.uniform(start, length)
    if mass - start < 2 * width and priors["mass"].dist.name == "norm":
        priors["mass"] = stats.norm(mass, min(priors["mass"].std(), 0.3 * width))
    priors = {name: priors[name] for name in names}
    categories = []
    for number in range(count):
        ends = [0, length]
        if rng.random() < 0.35:
            gap = min(0.15 * length, width * rng.uniform(0.5, 3))
            edge = (
                rng.uniform(0.05, 0.8) * length
                if rng.random() < 0.6
                else np.clip(mass - start, gap, 0.8 * length)
            )
            ends = [0, edge, edge + gap, length]
        size = 2 + (count == 1 and len(names) < 2 and rng.random() < 0.35)
        means = np.array(
            [
                rng.uniform(0.3, 1) / unit,
                *(_log_uniform(rng, 0.03, most if size == 2 else 60) for _ in range(size - 1)),
            ]
        )
        errors = np.array([_log_uniform(rng, 0.03, 0.8 if k == 0 else 1.5) for k in range(size)])
        shapes = np.where(rng.random(size) < (0.2, 0.2, 0)[:size], np.inf, errors**-2)
        if size > 2:
            shapes[1:] = np.clip(errors[1:] ** -2, 1.5, 100) * [1, np.inf if names else 1]
        known = {"mass": mass, "width": width * 1.5**number, "slope": slope * 0.5**number}
        bump = start + length * rng.uniform(0.1, 0.9), length * _log_uniform(rng, 0.03, 0.3)
        if names == ["mass"] and width < 0.05 * length:  # Near enough for the signal to hide under it.
            bump = mass + math.copysign(width, start + length / 2 - mass) * rng.uniform(3, 6), width
        ranges = start + np.reshape(ends, (-1, 2))
        categories.append(Category(ranges, means, shapes, rng.random() < 0.25, known, bump))
    under_peak = sum(c.means[1:].sum() for c in categories) * min(1, 4 * width / length)
    signal = rng.choice([0, 0, 1, 3, 6]) * math.sqrt(under_peak + 2)
    signal = min(signal, 20 if names or size > 2 else 300)
    given = {name: prior.ppf(rng.uniform(0.02, 0.98, 1)) for name, prior in priors.items()}
    events = []
    for category in categories:
        yields = np.minimum(category.draw_yields(1, rng), 2 * category.means)
        yields[:, 0] *= signal * unit / count
        events.append(category.simulate(yields, given, rng)[0])
    scale = (signal + 2 * math.sqrt(under_peak + 1)) * unit / count
    choices = ["flat", stats.expon(0, scale), stats.lognorm(0.7, 0, scale), "method1", "method1", "method1"]
    prior = choices[rng.integers(3 if count > 2 or (count > 1 and names) else 6)]
    return Case(kind, categories, priors, events, prior, signal)
