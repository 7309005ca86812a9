"""Models whose nuisances each have two modes, and their answers by convolution on a grid.

Nuisance j has a control region of its own that expects N (1 + a t + b t²) events, so a count above N has two
roots. It scales the signal region's background by exp(k t). The logarithm of that background is then a sum of
independent terms.
"""

from functools import cached_property

import numpy as np
from profile_ratio import region_root, region_test
from scipy import interpolate, special, stats

from refprior.models.priors import Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, Formula, LogNormal, Sample, Scale, Spec

_STEP = 1e-4


class SameSide:
    def __init__(self, seed, nuisances, events, background=20.0, excess=0.0, effect=0.3):
        rng = np.random.default_rng(seed)
        self.events, self.background, self.signal = events, background, background**0.5
        self.linear, self.square = rng.uniform(-0.04, 0.04, nuisances), rng.uniform(0.05, 0.15, nuisances)
        self.effects = effect * rng.uniform(0.3, 1, nuisances) / nuisances**0.5
        truth = rng.uniform(0.4, 1.2, nuisances) * rng.choice([-1, 1], nuisances)
        self.controls = rng.poisson(events * (1 + self.linear * truth + self.square * truth**2))
        self.count = rng.poisson(background * np.exp(self.effects @ truth) + excess * self.signal)
        self.observed = [self.count, *self.controls]

    @property
    def model(self):
        names = [f"t{j}" for j in range(self.effects.size)]
        factors = [LogNormal(t, np.exp(k), np.exp(-k)) for t, k in zip(names, self.effects, strict=True)]
        channels = [
            Channel("SR", [Sample("s", [self.signal], signal=True), Sample("b", [self.background], factors)])
        ]
        for t, a, b in zip(names, self.linear, self.square, strict=True):
            parabola = Formula("+", (1.0, Formula("*", (t, Formula("+", (a, Formula("*", (b, t))))))))
            channels.append(Channel(f"CR {t}", [Sample("b", [self.events], [Scale(parabola)])], control=True))
        return TemplateModel(Spec(channels, dict.fromkeys(names, Normal())))

    def given_controls(self, j):
        """A grid of one nuisance, and its probabilities given its control region."""
        t = np.linspace(-4, 4, 400_001)
        means = self.events * (1 + self.linear[j] * t + self.square[j] * t * t)
        return t, special.softmax(special.xlogy(self.controls[j], means) - means - t * t / 2)

    @cached_property
    def backgrounds(self):
        """Values of the signal region's background, and their probabilities given the control regions."""
        total, first = np.ones(1), 0
        for j, effect in enumerate(self.effects):
            t, weights = self.given_controls(j)
            t, weights = t[weights > 1e-200], weights[weights > 1e-200]
            cells = np.rint(effect * t / _STEP).astype(int)
            total = np.convolve(total, np.bincount(cells - cells[0], weights))
            first += cells[0]
        kept = np.flatnonzero(total)
        return self.background * np.exp((first + kept) * _STEP), total[kept]

    def likelihood(self, strengths, power=0.0):
        """The marginal likelihood; with the power -1/2, times Method 1's prior."""
        values, weights = self.backgrounds
        rows = (values + self.signal * strength for strength in np.atleast_1d(strengths))
        return np.array([weights @ (stats.poisson.pmf(self.count, means) * means**power) for means in rows])

    def quantile(self, probability):
        values, weights = self.backgrounds
        top = (self.count + 8 * self.count**0.5 + 10 - values[weights > 1e-12].min()) / self.signal
        strengths = np.linspace(0, max(top, 8.0), 800)
        masses = interpolate.CubicSpline(strengths, self.likelihood(strengths, -0.5)).antiderivative()
        return masses.solve(probability * masses(strengths[-1]), extrapolate=False)[0]

    def profile(self, controls, cells=200):
        """Backgrounds of the signal region, and the least that the other terms of −ln L charge for each."""
        logs, costs = np.zeros(1), np.zeros(1)
        for count, a, b, effect in zip(controls, self.linear, self.square, self.effects, strict=True):
            # Both roots for each mean near the count, and the stretch between them if it is short.
            means = count + np.sqrt(count) * np.linspace(-9, 9, cells)
            halves = np.sqrt(np.maximum(a * a + 4 * b * (means / self.events - 1), 0)) / (2 * b)
            halves = np.append(halves, np.linspace(0, halves[0] or halves[halves > 0][:3].max(), 10))
            t = np.append(halves, -halves) - a / (2 * b)
            means = self.events * (1 + a * t + b * t * t)
            own = means - count - count * np.log(means / count) + t * t / 2
            logs, costs = np.add.outer(logs, effect * t).ravel(), np.add.outer(costs, own).ravel()
            kept = np.flatnonzero(costs < costs.min() + 40)
            kept = kept[np.argsort(costs[kept])]
            places = np.rint(logs[kept] * cells * self.signal / 4)
            kept = kept[np.unique(places, return_index=True)[1]]
            logs, costs = logs[kept], costs[kept]
        return self.background * np.exp(logs), costs

    @cached_property
    def root(self):
        return region_root(self.count, *self.profile(self.controls, 400))

    def z_pp(self, toys, cells=60):
        """With its error, from plain toys of the nuisances and the control regions."""
        rng = np.random.default_rng(0)
        t = stats.norm.ppf(stats.qmc.LatinHypercube(self.effects.size, seed=0).random(toys))
        controls = rng.poisson(self.events * (1 + self.linear * t + self.square * t * t))
        truths = self.background * np.exp(t @ self.effects)
        return region_test(
            self.root, ((b, *self.profile(n, cells)) for b, n in zip(truths, controls, strict=True))
        )
