"""Combine's likelihood in plain NumPy, for cards of lnN, gmN, gmM and shape rows.

It shares no code with the package: it has its own reading of the card, and finds limits by summing over
a grid or over quasi-random draws from the priors.
"""

import io

import numpy as np
import uproot
from scipy import special, stats
from scipy.interpolate import CubicSpline


def step(x):
    x = np.clip(x, -1, 1)
    return (3 * x**5 - 10 * x**3 + 15 * x) / 8


def asymmetric(t, down, up):
    return np.exp(t * (np.log(up / down) + np.log(up * down) * step(2 * t)) / 2)


class PlainCard:
    def __init__(self, path, mass=""):
        lines = [words for line in path.read_text().splitlines() if (words := line.split("#")[0].split())]
        end = next(i for i, words in enumerate(lines) if words[0] == "rate")
        top = lambda key: [words[1:] for words in lines[:end] if words[0].lower() == key]  # noqa: E731
        names, numbers = sorted(top("process"), key=lambda words: words[0].lstrip("-").isdigit())
        self.path, self.mass, self.files = path, str(mass), {}
        self.shapes = {(words[1], words[0]): words[2:] for words in top("shapes")}
        self.columns = list(
            zip(top("bin")[-1], names, map(int, numbers), map(float, lines[end][1:]), strict=True)
        )
        self.channels = list(dict.fromkeys(top("bin")[0]))
        rows = [words for words in lines[end + 1 :] if len(words) > 2 and words[1] != "autoMCStats"]
        self.rows = [("theta" * words[0][0].isdigit() + words[0], words[1], words[2:]) for words in rows]
        self.stated = dict(zip(self.channels, map(float, top("observation")[0]), strict=True))
        self.observed = np.concatenate([self.histogram(channel, "data_obs") for channel in self.channels])

    def histogram(self, channel, process, variation=""):
        keys = [(channel, process), (channel, "*"), ("*", process), ("*", "*")]
        rule = next(self.shapes[key] for key in keys if key in self.shapes) if self.shapes else ["FAKE"]
        if rule == ["FAKE"]:
            return np.array([self.stated[channel] if process == "data_obs" else 1.0])
        file, name = (
            text.replace("$CHANNEL", channel)
            .replace("$PROCESS", process)
            .replace("$SYSTEMATIC", variation)
            .replace("$MASS", self.mass)
            for text in (rule[0], rule[2 if variation else 1])
        )
        if file not in self.files:
            opened = uproot.open(io.BytesIO((self.path.parent / file).read_bytes()))
            # Of several versions, ROOT reads the one listed first.
            self.files[file] = opened, {key.split(";")[0]: key for key in reversed(opened.keys())}
        opened, keys = self.files[file]
        return opened[keys[name]].values().astype(float)

    def priors(self):
        """The distribution of each nuisance, and its range."""
        found = {}
        for name, kind, words in self.rows:
            if kind == "gmN":
                found[name] = stats.gamma(int(words[0]) + 1), 0, np.inf
            elif kind == "gmM":
                sd = max(float(word) for word in words[: len(self.columns)] if word != "-")
                found[name] = stats.gamma(sd**-2, scale=sd**2), 0, np.inf
            else:
                found[name] = stats.norm(), -np.inf, np.inf
        return found

    def yields(self, values):
        """Signal and background by [point, bin], for an array of values of each nuisance."""
        size = len(next(iter(values.values()), [0]))
        totals = {}
        for index, (channel, process, number, rate) in enumerate(self.columns):
            entries = [(n, kind, words[index + (kind == "gmN")]) for n, kind, words in self.rows]
            entries = [(n, kind, word) for n, kind, word in entries if word.strip("-0.")]
            if rate == 0 and all(kind != "gmN" for _, kind, _ in entries):
                continue
            nominal = self.histogram(channel, process)
            factor = np.full(size, nominal.sum() if rate == -1 else rate)
            factor = next((np.full(size, float(w)) for _, kind, w in entries if kind == "gmN"), factor)
            unit = nominal / nominal.sum()
            shape = np.tile(unit, (size, 1))
            region = min([1] + [float(word) for _, kind, word in entries if kind == "shape"])
            for name, kind, word in entries:
                t = values[name]
                if kind in ("gmN", "gmM"):
                    factor *= t
                elif kind == "lnN":
                    factor *= asymmetric(t, *map(float, word.split("/"))) if "/" in word else float(word) ** t
                else:
                    down, up = (self.histogram(channel, process, name + side) for side in ("Down", "Up"))
                    ratios = np.array([down.sum(), up.sum()]) / nominal.sum()
                    if np.abs(ratios - 1).max() >= 1e-3:
                        factor *= asymmetric(t, *ratios ** float(word))
                    down, up, x = down / down.sum() - unit, up / up.sum() - unit, float(word) * t[:, None]
                    shape += x / 2 * (up - down + (up + down) * step(x / region))
            shape = np.maximum(shape, 1e-9)
            total = totals.setdefault(channel, np.zeros((2, size, nominal.size)))
            total[int(number > 0)] += factor[:, None] * shape / shape.sum(axis=1, keepdims=True)
        return np.concatenate([totals[channel] for channel in self.channels], axis=2)

    def limit(self, points=2**14, seed=0, systematics=True, prior="flat", end=None):
        """The 95% upper limit, with the strength cut at ``end`` if given."""
        priors = self.priors()
        if not systematics or not priors:
            values, weights = {name: np.zeros(1) for name in priors}, np.ones(1)
        else:
            cube, weights = unit_cube(len(priors), points, seed)
            values = {
                name: law.ppf(law.cdf(low) + u * (law.cdf(high) - law.cdf(low)))
                for (name, (law, low, high)), u in zip(priors.items(), cube.T, strict=True)
            }
        return upper_limit(*self.yields(values), self.observed, weights, prior, end)


def unit_cube(dimensions, points, seed):
    """Points and weights: a Gauss rule in the normal score for one or two dimensions, else Sobol's."""
    if dimensions > 2:
        return stats.qmc.Sobol(dimensions, seed=seed).random(points), np.ones(points)
    nodes, weights = special.roots_legendre(400 if dimensions == 1 else 70)
    scores, weights = 7 * nodes, weights * stats.norm.pdf(7 * nodes)
    grid = np.stack(np.meshgrid(*[np.arange(nodes.size)] * dimensions), axis=-1).reshape(-1, dimensions)
    return stats.norm.cdf(scores)[grid], weights[grid].prod(axis=1)


def upper_limit(signal, background, observed, weights, prior="flat", end=None):
    """The 95% point of the posterior, for weighted draws of the yields by [draw, bin]."""
    rough = (np.sqrt(observed.sum()) + 1) / np.average(signal.sum(axis=1), weights=weights)
    logs = np.linspace(np.log(rough) - 16, np.log(end or 300 * rough), 260)
    densities = []
    for strength in np.exp(logs):
        means = strength * signal + background
        terms = (special.xlogy(observed, means) - means).sum(axis=1)
        if prior == "method1":
            terms += np.log((signal**2 / means).sum(axis=1)) / 2
        densities.append(special.logsumexp(terms, b=weights) + np.log(strength))
    fine = np.linspace(logs[0], logs[-1], 100_001)
    density = np.exp(CubicSpline(logs, np.maximum(np.array(densities) - max(densities), -200))(fine))
    cumulative = np.cumsum(density) - density / 2
    return float(np.exp(np.interp(0.95 * cumulative[-1], cumulative, fine)))
