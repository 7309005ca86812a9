"""Grids whose global p-values can be summed or integrated exactly. The accuracy benchmark uses them too."""

import functools

import numpy as np
from scipy import integrate, special, stats

import refprior as rp
from refprior.models.priors import Free, Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, LogNormal, Sample, Scale, Spec

# Roots this close, relatively, count as equal.
TIE = 1e-3


def count_law(mean, sd):
    shape = (mean / sd) ** 2 if sd else None
    return stats.nbinom(shape, shape / (shape + mean)) if sd else stats.poisson(mean)


def bin_deviance(counts, signal, mean, sd):
    """−ln L from a perfect fit, with the gamma prior read as a count in a sideband and profiled."""
    if not sd:
        return special.kl_div(counts, signal + mean)
    sideband, ratio = (mean / sd) ** 2, mean / sd**2
    half = (counts + sideband - (1 + ratio) * signal) / 2
    fitted = (half + np.sqrt(half**2 + (1 + ratio) * sideband * signal)) / (1 + ratio)
    return special.kl_div(counts, signal + fitted) + special.kl_div(sideband, ratio * fitted)


def regions(means, sds, counts):
    """Independent regions as a grid of disjoint signals, as separate counts, and the latter's p-values."""
    shared, separate, background = {}, {}, rp.Gamma(means, sds)
    for k, signal in enumerate(np.eye(len(means))):
        shared[f"r{k}"] = rp.CountingModel((k + 1) * signal, background), counts
        separate[f"r{k}"] = rp.CountingModel(1.0, rp.Gamma(means[k], sds[k])), counts[k]
    laws = list(map(count_law, means, sds))
    least = min(law.sf(n - 1) for law, n in zip(laws, counts, strict=True))
    tails = [law.sf(np.arange(-1, 60 * (law.mean() + law.var() / law.mean()))) for law in laws]
    chances = np.array([tail[tail <= least * (1 + 1e-9)].max() for tail in tails])
    return shared, separate, least, -np.expm1(np.log1p(-chances).sum()) if least < 1 else 1.0


def largest_root(means, sds, counts):
    """The local and global p-values of those disjoint signals, from the largest excess's root."""

    def root(n, mean, sd):
        return np.sqrt(2 * bin_deviance(n, 0.0, mean, sd).clip(0)) * (n > mean)

    roots, tails = list(map(root, np.array(counts), means, sds)), []
    for mean, sd in zip(means, sds, strict=True):
        law = count_law(mean, sd)
        outcomes = np.arange(200 * (1 + mean + law.var() / mean))
        tails.append(law.sf(np.argmax(root(outcomes, mean, sd) >= max(roots) - TIE * max(*roots, 1)) - 1))
    best = np.argmax(roots)
    return count_law(means[best], sds[best]).sf(counts[best] - 1), -np.expm1(np.log1p(-np.array(tails)).sum())


def enumerated(roots, probabilities, counts):
    """The local and global p-values, from every point's root and the probability, for every outcome."""
    observed = [own[tuple(counts)] for own in roots]
    reached = np.array(roots) >= max(observed) - TIE * max(*observed, 1)
    return probabilities[reached[np.argmax(observed)]].sum(), probabilities[reached.any(axis=0)].sum()


def strengths_for(signal, most):
    return np.append(0, np.geomspace(0.05, 3 * most, 250)) / np.sum(signal)


def overlapping_counts(signals, means, sds, counts, most=70):
    grid = {f"p{k}": (rp.CountingModel(s, rp.Gamma(means, sds)), counts) for k, s in enumerate(signals)}
    outcomes, roots = np.arange(most), []

    def deviances(signal):
        return functools.reduce(np.add.outer, map(bin_deviance, [outcomes] * len(means), signal, means, sds))

    for signal in np.array(signals, float):
        best = functools.reduce(np.minimum, (deviances(mu * signal) for mu in strengths_for(signal, most)))
        roots.append(np.sqrt(2 * (deviances(0 * signal) - best)))
    pmfs = [count_law(mean, sd).pmf(outcomes) for mean, sd in zip(means, sds, strict=True)]
    return grid, *enumerated(roots, functools.reduce(np.multiply.outer, pmfs), counts)


def template(signal, means, modifiers, parameters, names="ABC"):
    """One channel for each bin, each with its own modifiers of the background."""
    channels = [
        Channel(name, [Sample("signal", [s], signal=True), Sample("background", [b], own)])
        for name, s, b, own in zip(names, signal, means, modifiers, strict=False)
    ]
    return TemplateModel(Spec(channels, parameters))


def lognormal_counts(signals, means, factors, counts, most=70):
    """Each of two bins' backgrounds has its own factor to the power of one common normal nuisance."""
    modifiers = [[LogNormal("t", factor, 1 / factor)] for factor in factors]
    grid = {f"p{k}": (template(s, means, modifiers, {"t": Normal()}), counts) for k, s in enumerate(signals)}
    nodes, outcomes, roots = np.linspace(-8, 8, 201), np.arange(most)[:, None], []
    backgrounds = np.array(means)[:, None] * np.array(factors)[:, None] ** nodes

    def deviances(signal):
        first, second = (special.kl_div(outcomes, s + b) for s, b in zip(signal, backgrounds, strict=True))
        return (first[:, None] + (second + nodes**2 / 2)).min(axis=2)

    for signal in np.array(signals, float):
        best = functools.reduce(np.minimum, (deviances(mu * signal) for mu in strengths_for(signal, most)))
        roots.append(np.sqrt(2 * (deviances(0 * signal) - best)))
    first, second = (stats.poisson.pmf(outcomes, own) for own in backgrounds)
    return grid, *enumerated(roots, first * stats.norm.pdf(nodes) * (nodes[1] - nodes[0]) @ second.T, counts)


def free_norm(signals, means, factors=None):
    """Models in which a free factor scales every bin, with a log-normal error on top if asked."""
    modifiers = [[Scale("k"), LogNormal("t", f, 1 / f)] for f in factors or [1.0] * len(means)]
    parameters = {"k": Free(), "t": Normal()}
    return {f"p{k}": template(s, means, modifiers, parameters, "ABCDEFGH") for k, s in enumerate(signals)}


def gaussian_channels(size, spread, z):
    """Custom models of unit normal channels with a common offset of this prior width, and exact p-values.

    The signal is in one channel. The best statistics are then equally correlated normals.
    """

    def model(signal):
        def logpdf(x, theta, offset=0.0):
            return -0.5 * float(np.sum((x - theta * signal - offset) ** 2))

        def sample(theta, rng, offset=0.0):
            return rng.normal(theta * signal + offset)

        nuisances = {"offset": stats.norm(0, spread)} if spread else None
        return rp.CustomModel(logpdf, sample, null=0, nuisances=nuisances)

    precision = np.linalg.inv(np.eye(size) + spread**2)
    data = np.eye(size)[0] * z / np.sqrt(precision[0, 0])
    grid = {f"c{k}": (model(signal), data) for k, signal in enumerate(np.eye(size))}
    # Inclusion and exclusion to second order, which is good to 1e-3 from Z = 2.5 with a few channels.
    correlation = precision[0, 1] / precision[0, 0]
    width = np.sqrt(1 - correlation**2)
    both = integrate.quad(
        lambda x: stats.norm.pdf(x) * special.ndtr((correlation * x - z) / width), z, z + 10
    )[0]
    return grid, special.ndtr(-z), size * special.ndtr(-z) - size * (size - 1) / 2 * both


def bump_hunt(seed, excess, toys):
    """Unbinned models over a mass, and p-values from plain toys of the events in narrow bins."""
    rng, masses, mean = np.random.default_rng(seed), np.arange(3.0, 6.1, 0.5), 150.0
    events = np.append(rng.uniform(0, 10, rng.poisson(mean)), rng.normal(4, 0.25, excess))
    grid = {
        f"m{mass:g}": (
            rp.UnbinnedModel(1.0, mean, (0, 10), stats.norm(mass, 0.25), stats.uniform(0, 10)),
            events,
        )
        for mass in masses
    }

    def gains(counts, ratios):
        """q0 / 2 by data set, from Newton's steps in the signal's yield, which rise to the maximum."""
        yields = np.zeros((len(counts), 1))
        for _ in range(9):
            terms = ratios / (1 + yields * ratios)
            slopes, curvatures = ((counts * terms**k).sum(axis=1, keepdims=True) for k in (1, 2))
            yields = np.maximum(yields + (slopes - 1) / (curvatures + 1e-9), 0)
        return (counts * np.log1p(yields * ratios)).sum(axis=1) - yields[:, 0]

    observed = [gains(np.ones((1, len(events))), stats.norm.pdf(events, m, 0.25) * 10 / mean) for m in masses]
    centres = np.arange(0.05, 10, 0.1)
    counts, beyond = rng.poisson(mean / len(centres), (toys, len(centres))), []
    for mass in masses:
        near = abs(centres - mass) < 1
        ratios = stats.norm.pdf(centres[near], mass, 0.25) * 10 / mean
        beyond.append(gains(counts[:, near], ratios) >= np.max(observed))
    # Every mass has the same distribution.
    return grid, np.mean(beyond), np.any(beyond, axis=0).mean()
