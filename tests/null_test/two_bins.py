"""Two-bin models whose Z_PP is an exact sum over all counts, with every fit made on a dense grid."""

from functools import cached_property

import numpy as np
from scipy import special, stats

import refprior as rp
from refprior.models.priors import Choice, Free, GammaPrior, Normal, Uniform
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, Ensemble, LogNormal, Sample, Scale, Shift, Spec

KINDS = ("log-normal", "long tail", "same side", "flat range", "gamma factor", "ensemble", "free", "table")
COUNTS = np.arange(100.0)
DEVIATES = np.linspace(-9, 9, 1201)


class TwoBins:
    """A random model of one kind. ``roots`` and ``chances`` are by [first count, second count]."""

    def __init__(self, kind, seed):
        rng = np.random.default_rng([KINDS.index(kind), seed])
        self.kind, self.rng, self.size = kind, rng, rng.uniform(0.3, 1.0)
        self.signal = np.array([1.0, rng.uniform(0, 0.6) * (rng.random() < 0.7)])
        self.base = 10 ** rng.uniform([-0.7, 0], [0.8, 1.1])
        self.part = self.base * rng.uniform(0.1, 1, 2)

    @cached_property
    def model(self):
        base, part, size = self.base, self.part, self.size
        if self.kind == "table":
            return rp.CountingModel(self.signal + np.array([0, 0.05]), rp.Gamma(base, 0.4 * size * base))
        prior, fixed, varied = {
            "log-normal": (Normal(), 0 * base, Sample("b", base, [self._factor(0.25 * size)])),
            "long tail": (Normal(), base, Sample("b", part / 100, [self._factor(1.0 + size / 2)])),
            "same side": (
                Normal(),
                base,
                Sample("b", 0 * base, [Shift("t", part)], floor=False, curvature=size / part / 3),
            ),
            "flat range": (Uniform(1 - size / 2, 1 + size / 2), base, Sample("b", part, [Scale("t")])),
            "gamma factor": (GammaPrior.from_moments(1, size / 2), base, Sample("b", part, [Scale("t")])),
            "ensemble": (Choice(2), 0 * base, Sample("b", base, [Ensemble("t", [base, base + part / 3])])),
            "free": (Free(), 0 * base, Sample("b", base, [Scale("t")])),
        }[self.kind]
        samples = [Sample("s", self.signal, signal=True), Sample("known", fixed), varied]
        return TemplateModel(Spec([Channel("both", samples)], {"t": prior}))

    @staticmethod
    def _factor(spread):
        return LogNormal("t", np.exp(spread), np.exp(-spread))

    def _nuisance(self):
        """On a grid: the backgrounds, the constraint term, and the prior probabilities."""
        base, part, size, t = self.base, self.part, self.size, DEVIATES[:, None]
        weights = np.exp(-(DEVIATES**2) / 2)
        penalty = DEVIATES**2 / 2
        if self.kind == "log-normal":
            means = base * np.exp(0.25 * size * t)
        elif self.kind == "long tail":
            means = base + part / 100 * np.exp((1.0 + size / 2) * t)
        elif self.kind == "same side":
            means = base + part * (t + size / 3 * t * t)
            weights = weights * (means >= 0).all(axis=1)
        elif self.kind == "flat range":
            means, penalty, weights = base + part * (1 + size * t / 18), 0 * penalty, np.ones(t.size)
            weights[[0, -1]] = 0.5
        elif self.kind == "gamma factor":
            logs, shape = np.linspace(-7, 3.3, t.size), 4 / size**2
            means, penalty = base + part * np.exp(logs)[:, None], shape * (np.expm1(logs) - logs)
            weights = np.exp(-penalty)
        elif self.kind == "ensemble":
            # Fits see the normal distribution of the members' mean and variance.
            t = np.arange(-600, 601)[:, None] / 66
            means, penalty, weights = (
                base + part * (1 + t) / 6,
                t[:, 0] ** 2 / 2,
                1.0 * (np.abs(t[:, 0]) == 1),
            )
        else:
            means, penalty = base * np.geomspace(0.01, 100, t.size)[:, None], 0 * penalty
        kept = (means > 0).all(axis=1)
        return means[kept], penalty[kept], weights[kept] / weights[kept].sum()

    @cached_property
    def _tables(self):
        if self.kind == "table":
            return self._independent_tables()
        means, penalty, weights = self._nuisance()
        (b1, b2), (s1, s2), second = means.T, self.signal, COUNTS[:, None]
        roots = np.empty((COUNTS.size, COUNTS.size))
        for row, first in enumerate(COUNTS):
            # The best strength solves Σ n s / (σ s + b) = Σ s, a quadratic equation.
            square, total = s1 * s2 * (s1 + s2), s1 + s2
            linear = total * (s1 * b2 + s2 * b1) - s1 * s2 * (first + second)
            constant = total * b1 * b2 - first * s1 * b2 - second * s2 * b1
            with np.errstate(all="ignore"):
                best = -2 * constant / (linear + np.sqrt(linear**2 - 4 * square * constant))
            values = []
            for strength in (0.0, np.where(constant < 0, best, 0.0)):
                m1, m2 = strength * s1 + b1, strength * s2 + b2
                values.append((m1 + m2 - first * np.log(m1) - second * np.log(m2) + penalty).min(axis=1))
            roots[row] = np.sqrt(2 * np.maximum(values[0] - values[1], 0))
        one, other = (stats.poisson.pmf(COUNTS[:, None], b) for b in (b1, b2))
        return roots, (one * weights) @ other.T

    def _independent_tables(self):
        shape, signals = (0.4 * self.size) ** -2, self.signal + np.array([0, 0.05])
        strengths, logs = np.append(0, np.geomspace(0.02, 150, 400)), np.linspace(-2.5, 3, 400)
        profiles = []
        for signal, base in zip(signals, self.base, strict=True):
            means = strengths[:, None] * signal + base * np.exp(logs)
            rest, log_means = means + shape * (np.expm1(logs) - logs), np.log(means)
            profiles.append(np.array([(rest - count * log_means).min(axis=1) for count in COUNTS]))
        values = profiles[0][:, None] + profiles[1]
        chances = [stats.nbinom.pmf(COUNTS, shape, 1 / (1 + base / shape)) for base in self.base]
        return np.sqrt(2 * (values[..., 0] - values.min(axis=2))), np.outer(*chances)

    def z(self, counts):
        """The root and Z_PP. The second is a range, since roots within the grid's precision may be ties."""
        roots, chances = self._tables
        if self.kind == "free":
            total = sum(counts)
            chances = stats.binom.pmf(COUNTS, total, self.base[0] / self.base.sum())[:, None]
            chances = chances * (COUNTS[:, None] + COUNTS == total)
        root = roots[counts]
        # Counts beyond the table are taken as in the tail for one end, and as outside it for the other.
        lost = max(1 - chances.sum(), 0.0) * (1 - chances.sum() > 1e-14)
        most, least = chances[roots >= 0.997 * root - 0.003].sum() + lost, chances[roots >= root].sum()
        return root, (-special.ndtri(most), -special.ndtri(least))

    def counts_near(self, z):
        """Counts with a signal, whose root is about this large."""
        roots, means = self._tables[0], np.outer(np.geomspace(0.3, 60, 200), self.signal) + self.base
        first, second = np.minimum(self.rng.poisson(means), COUNTS.size - 1).T
        best = np.abs(roots[first, second] - z).argmin()
        return int(first[best]), int(second[best])


def miss(estimate, ends):
    """How far an estimate lies outside a range."""
    return float(estimate - np.clip(estimate, *ends))
