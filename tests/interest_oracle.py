"""Small models with any parameters of interest, and their posteriors by plain sums on a grid."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import xlogy

from refprior.models.formulas import parse_formula
from refprior.models.interests import InterestModel
from refprior.models.priors import Free, Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, LogNormal, Sample, Scale, Spec

LINE, POSITIVE = (-math.inf, math.inf), (0.0, math.inf)


@dataclass
class Case:
    """Counts that expect a sum of terms, each a product of powers of the parameters times its yields.

    ``terms`` maps the powers to the yields. Each entry of ``systematics`` gives a factor at 1σ for each term.
    """

    ranges: dict
    terms: dict
    counts: list
    systematics: list = field(default_factory=list)
    null: float = 0.0
    kind: str = ""

    def model(self):
        samples = []
        for k, (powers, yields) in enumerate(self.terms.items()):
            text = "*".join(f"{n}^{p}" for n, p in zip(self.ranges, powers, strict=True) if p)
            modifiers = [Scale(parse_formula(text))] if text else []
            modifiers += [LogNormal(f"t{j}", f[k], 1 / f[k]) for j, f in enumerate(self.systematics)]
            samples.append(Sample(f"term{k}", yields, modifiers))
        priors = {
            name: Free(1.0 if low == 0 else 0.0, low, high) for name, (low, high) in self.ranges.items()
        }
        priors |= {f"t{j}": Normal(0.0, 1.0) for j in range(len(self.systematics))}
        whole = TemplateModel(Spec([Channel("bins", samples)], priors))
        return InterestModel(whole, dict.fromkeys(self.ranges, self.null))

    def means(self, points):
        """By [point, bin], at the nominal nuisances."""
        return np.prod(points[:, None] ** np.array(list(self.terms)), axis=2) @ np.array(
            list(self.terms.values())
        )

    def density(self, points, prior="method1", step=0.4):
        """The joint posterior up to a factor, with derivatives by the complex step."""
        counts, yields = np.array(self.counts, float), np.array(list(self.terms.values()), float)
        powers, size = np.array(list(self.terms)), points.shape[1]
        monomials = np.prod(points[:, None] ** powers, axis=2)
        moved = [points + 1e-30j * unit for unit in np.eye(size)]
        slopes = [np.prod(own[:, None] ** powers, axis=2).imag * 1e30 for own in moved]
        total = np.zeros(len(points))
        for pulls in itertools.product(np.arange(-5.6, 5.61, step), repeat=len(self.systematics)):
            scaled = yields * math.prod(np.c_[f] ** t for f, t in zip(self.systematics, pulls, strict=True))
            means = monomials @ scaled
            inside = np.flatnonzero((means > 0).all(axis=1))
            logs = np.log(means[inside]) @ counts - means[inside].sum(axis=1)
            logs -= (xlogy(counts, counts) - counts).sum() + 0.5 * np.dot(pulls, pulls)
            inside, weights = inside[logs > -60], np.exp(logs[logs > -60])
            if prior == "method1":
                scores = np.stack([own[inside] @ scaled for own in slopes], axis=1) / np.sqrt(
                    means[inside, None]
                )
                weights *= np.sqrt(np.abs(np.linalg.det(scores @ scores.swapaxes(1, 2))))
            total[inside] += weights
        return total

    def grid(self, prior="method1", cells=None, step=0.4):
        """The edges of cells that hold the posterior, for each parameter, and the cells' probabilities."""
        size, reach = len(self.ranges), 40.0
        # A weak coupling has its second solution far out, but within where its square swamps the counts.
        turns = np.linspace(0, np.pi / 2 if self.ranges["a"] == POSITIVE else np.pi, 360)
        rays = np.ones((1, 1)) if size == 1 else np.c_[np.cos(turns), np.sin(turns)]
        couplings = size == 1 or (size == 2 and (2, 0) in self.terms)
        while couplings and self.means(reach * rays).sum(axis=1).min() < 10 * (sum(self.counts) + 10):
            reach *= 2
        box = np.clip(list(self.ranges.values()), -reach, reach)
        rough, fine = ((1000, 4000), (90, 260), (28, 64))[size - 1]
        for number, stride in ((rough, 3.5 * step), (rough, 3.5 * step), (cells or fine, step)):
            # The root of a parameter gives the prior a pole at zero, where the cells then crowd.
            power = 1 / min(p for powers in self.terms for p in (*powers, 1) if p)
            edges = [low + (high - low) * np.linspace(0, 1, number + 1) ** power for low, high in box]
            middles = (np.arange(number) + 0.5) / number
            axes = [low + (high - low) * middles**power for low, high in box]
            centres = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
            masses = self.density(centres.reshape(-1, size), prior, stride).reshape(centres.shape[:-1])
            masses *= middles ** (power - 1)
            held = np.nonzero(masses > 1e-8 * masses.max())
            box = [
                (e[max(i.min() - 1, 0)], e[min(i.max() + 2, number)])
                for e, i in zip(edges, held, strict=True)
            ]
        return edges, masses / masses.sum()


def quantiles(edges, masses, k, probabilities):
    """Of the k-th parameter."""
    marginal = np.moveaxis(masses, k, 0).reshape(len(edges[k]) - 1, -1).sum(axis=1)
    steps, fine = np.arange(len(edges[k])), np.linspace(0, len(edges[k]) - 1, 40_001)
    below = PchipInterpolator(steps, np.append(0, np.cumsum(marginal)))(fine)
    return np.interp(probabilities, below, PchipInterpolator(steps, edges[k])(fine))


def random_case(seed):
    """A signed strength, interference, one to three couplings or several strengths, with data to match."""
    rng = np.random.default_rng([seed, 16])
    kind = ("signed", "coupling", "coupling", "interference", "strengths", "couplings", "three")[seed % 7]
    size = {"strengths": 2, "couplings": 2, "three": 3}.get(kind, 1)
    bins = int(rng.integers(size + (size > 1), size + 4))
    background, units = np.exp(rng.uniform(0.5, 5, bins)), np.eye(size, dtype=int)
    terms = {(0,) * size: background}
    if kind in ("signed", "strengths", "three"):
        shapes = rng.random((size, bins)) ** 2 + np.eye(size, bins)
        terms |= {tuple(unit): shape * np.sqrt(background) for unit, shape in zip(units, shapes, strict=True)}
    else:
        # The square of a sum of amplitudes, on top of a background that doesn't interfere.
        amplitudes = background**0.25 * (0.8 * rng.normal(size=(size, bins)) + np.eye(size, bins))
        standard = np.sqrt(background * rng.uniform(0, 0.8, bins) * rng.choice([0.02, 1.0]))
        half = 0.5 if kind == "interference" else 1
        terms |= {tuple(half * unit): 2 * standard * own for unit, own in zip(units, amplitudes, strict=True)}
        for a, b in itertools.combinations_with_replacement(range(size), 2):
            terms[tuple(half * (units[a] + units[b]))] = (1 + (a != b)) * amplitudes[a] * amplitudes[b]
    positive = [kind in ("interference", "strengths") or (kind == "three" and k > 0) for k in range(size)]
    ranges = {"abc"[k]: POSITIVE if own else LINE for k, own in enumerate(positive)}
    systematics = [np.exp(0.1 * rng.normal(size=len(terms))) for _ in range(rng.integers(1, 2 + (size == 1)))]
    case = Case(ranges, terms, [], systematics, kind=kind)
    truth = rng.choice([0.0, 1.0, 2.0]) * rng.uniform(0.5, 1.5, (1, size))
    case.counts = rng.poisson(case.means(truth)[0])
    return case
