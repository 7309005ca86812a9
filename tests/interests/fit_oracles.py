"""Small models with parameters of interest, and their fits by SciPy from a grid of starts."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np
from scipy import optimize, special

from refprior.models.formulas import evaluate, parse_formula
from refprior.models.interests import InterestModel
from refprior.models.priors import Free, Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, LogNormal, Sample, Scale, Spec


@dataclass
class Rates:
    """background × κ_b^t + Σ formula × yields × κ_s^u, with unit normal t and u. A κ of 1 has no nuisance."""

    background: list
    terms: dict
    nulls: dict
    kappas: tuple = (1.1, 1.15)
    ranges: dict = field(default_factory=dict)

    def __post_init__(self):
        self.formulas = [(parse_formula(text), np.array(own, float)) for text, own in self.terms.items()]
        self.bounds = {name: self.ranges.get(name, (-math.inf, math.inf)) for name in self.nulls}

    def _samples(self, signal=False):
        errors = [[LogNormal(n, k, 1 / k)] * (k != 1) for n, k in zip("tu", self.kappas, strict=True)]
        samples = [Sample("b", self.background, errors[0])]
        for k, (formula, yields) in enumerate(self.formulas):
            factors = [Scale(formula)] * (not signal)
            samples.append(Sample(f"s{k}", yields, [*factors, *errors[1]], signal=signal))
        priors = {name: Normal() for name, kappa in zip("tu", self.kappas, strict=True) if kappa != 1}
        return [Channel("SR", samples)], priors

    @property
    def model(self):
        channels, priors = self._samples()
        priors |= {name: Free(min(max(1.0, a), b), a, b, 0.0) for name, (a, b) in self.bounds.items()}
        return InterestModel(TemplateModel(Spec(channels, priors)), self.nulls)

    @property
    def with_strength(self):
        """One strength in place of every formula."""
        return TemplateModel(Spec(*self._samples(signal=True)))

    def means(self, values, t=0.0, u=0.0):
        signal = sum(np.multiply.outer(evaluate(f, values), yields) for f, yields in self.formulas)
        return np.multiply.outer(self.kappas[0] ** t, self.background) + (signal.T * self.kappas[1] ** u).T

    def profile(self, counts, held, starts=(-3.0, -0.7, 0.7, 3.0)):
        """The least −ln L, measured from a perfect fit, and the parameters of interest there."""
        names = [name for name in self.nulls if name not in held]

        def value(x):
            means = self.means(held | dict(zip(names, x[2:], strict=True)), *x[:2])
            wall = 1e4 * np.maximum(1e-9 - means, 0).sum()
            return special.kl_div(counts, np.maximum(means, 1e-9)).sum() + x[:2] @ x[:2] / 2 + wall

        bounds = [(-30, 30)] * 2 + [self.bounds[name] for name in names]
        options = {"ftol": 1e-13, "gtol": 1e-8}
        points = {
            tuple(np.clip([0, 0, *x], *np.transpose(bounds)))
            for x in itertools.product(starts, repeat=len(names))
        }
        fits = [optimize.minimize(value, x, bounds=bounds, options=options) for x in sorted(points)]
        best = min(fits, key=lambda fit: fit.fun)
        return best.fun, held | dict(zip(names, best.x[2:].tolist(), strict=True))

    def divergence(self, truth, estimate, others=None):
        return self.profile(self.means((others or {}) | truth), estimate)[0]


SIGNED = Rates([100.0, 40.0], {"c": [10.0, 8.0]}, {"c": 0.0})
SQUARE = Rates([30.0, 8.0, 2.0], {"c^2": [2.0, 3.0, 2.5]}, {"c": 0.0})
INTERFERING = Rates([120.0, 40.0, 9.0], {"c": [6.0, 3.0, 1.0], "c^2": [3.0, 3.0, 2.0]}, {"c": 0.0})
KAPPA = Rates([50.0, 20.0], {"k^2": [20.0, 25.0], "k": [-6.0, -3.0]}, {"k": 1.0})
TWO_STRENGTHS = Rates(
    [60.0, 25.0, 8.0],
    {"a": [12.0, 5.0, 1.0], "b": [2.0, 5.0, 6.0]},
    {"a": 0.0, "b": 0.0},
    ranges={"a": (0.0, math.inf), "b": (0.0, math.inf)},
)
TWO_COUPLINGS = Rates(
    [150.0, 60.0, 25.0, 10.0],
    {
        "a": [9.0, 4.0, 1.0, 0.5],
        "b": [-3.0, 2.0, 3.0, 1.0],
        "a^2": [4.0, 3.0, 1.0, 0.5],
        "b^2": [1.0, 1.0, 2.0, 3.0],
        "a*b": [1.0, -1.0, 0.5, 0.5],
    },
    {"a": 0.0, "b": 0.0},
)


def rough_bulk(rates, counts, others=None):
    """Sixteen quantiles of the first parameter under a flat prior, with everything else held."""
    name = next(iter(rates.nulls))
    values = np.unique(np.linspace(-8, 8, 801).clip(*rates.bounds[name]))
    logs = -special.kl_div(counts, rates.means((others or {}) | {name: values})).sum(axis=1)
    sums = np.cumsum(np.exp((logs - logs.max()) / 1.5))
    return np.interp((np.arange(16) + 0.5) / 16, sums / sums[-1], values)


def grid_roots(rates, counts, grid, nulls):
    """√q0 of rows of counts in a model without nuisances, from the best of many values of the parameters."""

    def highest(values):
        means = rates.means(values).reshape(-1, counts.shape[1])
        means = means[(means > 0).all(axis=1)]
        parts = np.array_split(counts, 1 + counts.size * len(means) // 10**7)
        return np.concatenate([(own @ np.log(means).T - means.sum(axis=1)).max(axis=1) for own in parts])

    return np.sqrt(2 * (highest(grid) - highest(nulls)).clip(0))


def bump(bins, level, width):
    """A peak of rate r and mass m on a known, falling background."""
    unit = np.eye(bins)
    terms = {f"r*exp(-0.5*((m-{k})/{width})^2)": unit[k] for k in range(bins)}
    ranges = {"r": (0.0, math.inf), "m": (0.0, bins - 1.0)}
    return Rates(level * np.exp(-2 * np.arange(bins) / bins), terms, {"r": 0.0, "m": None}, (1, 1), ranges)
