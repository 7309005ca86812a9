"""Grids whose global p-values can be summed or integrated exactly. The accuracy benchmark uses them too."""

import functools

import numpy as np
from scipy import integrate, special, stats

import refprior as rp
from refprior.models.priors import Free, Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, LogNormal, Sample, Scale, Spec
from refprior.studies.elsewhere.sharing import shared_grid
from refprior.studies.elsewhere.sums import WeightedSums


def count_law(mean, sd):
    shape = (mean / sd) ** 2 if sd else None
    return stats.nbinom(shape, shape / (shape + mean)) if sd else stats.poisson(mean)


def regions(means, sds, counts):
    """Independent regions as a grid of disjoint signals, as separate counts, and their exact p-values."""
    shared, separate, background = {}, {}, rp.Gamma(means, sds)
    for k, signal in enumerate(np.eye(len(means))):
        shared[f"r{k}"] = rp.CountingModel((k + 1) * signal, background), counts
        separate[f"r{k}"] = rp.CountingModel(1.0, rp.Gamma(means[k], sds[k])), counts[k]
    laws = list(map(count_law, means, sds))
    least = min(law.sf(n - 1) for law, n in zip(laws, counts, strict=True))
    tails = [law.sf(np.arange(-1, 60 * (law.mean() + law.var() / law.mean()))) for law in laws]
    chances = np.array([tail[tail <= least * (1 + 1e-9)].max() for tail in tails])
    return shared, separate, least, -np.expm1(np.log1p(-chances).sum()) if least < 1 else 1.0


def enumerated(grid, probabilities):
    """The local and global p-values, from the probability of every outcome. Only the statistic is shared."""
    weights = WeightedSums(shared_grid(grid, lambda *_: None))._weights
    outcomes = np.indices(probabilities.shape).reshape(probabilities.ndim, -1).T
    observed = np.ravel_multi_index(np.array(next(iter(grid.values()))[1], int), probabilities.shape)
    local = []
    for own in weights:
        values, places = np.unique(np.round(outcomes @ own, 9), return_inverse=True)
        local.append(np.cumsum(np.bincount(places, probabilities.ravel(), len(values))[::-1])[::-1][places])
    least = np.min(local, axis=0)
    return least[observed], probabilities.ravel()[least <= least[observed] * (1 + 1e-9)].sum()


def overlapping_counts(signals, means, sds, counts, most=70):
    grid = {f"p{k}": (rp.CountingModel(s, rp.Gamma(means, sds)), counts) for k, s in enumerate(signals)}
    pmfs = [count_law(mean, sd).pmf(np.arange(most)) for mean, sd in zip(means, sds, strict=True)]
    return grid, *enumerated(grid, functools.reduce(np.multiply.outer, pmfs))


def template(signal, means, modifiers, parameters, names="ABC"):
    """One channel for each bin, each with its own modifiers of the background."""
    channels = [
        Channel(name, [Sample("signal", [s], signal=True), Sample("background", [b], own)])
        for name, s, b, own in zip(names, signal, means, modifiers, strict=False)
    ]
    return TemplateModel(Spec(channels, parameters))


def lognormal_counts(signals, means, factors, counts, most=110):
    """Every bin's background has its own factor to the power of one common normal nuisance."""
    modifiers = [[LogNormal("t", factor, 1 / factor)] for factor in factors]
    grid = {f"p{k}": (template(s, means, modifiers, {"t": Normal()}), counts) for k, s in enumerate(signals)}
    nodes = np.linspace(-9, 9, 361)
    pmfs = [
        stats.poisson.pmf(np.arange(most), b * f ** nodes[:, None])
        for b, f in zip(means, factors, strict=True)
    ]
    first = pmfs[0] * stats.norm.pdf(nodes)[:, None] * (nodes[1] - nodes[0])
    probabilities = np.einsum("ti,tj,tk->ijk", first, *pmfs[1:], optimize=True)
    return grid, *enumerated(grid, probabilities)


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
    """Unbinned models over a mass, and p-values from plain toys with Σ ln(1 + signal/background)."""
    rng, masses, mean = np.random.default_rng(seed), np.arange(1.0, 9.1, 0.5), 150.0
    events = np.append(rng.uniform(0, 10, rng.poisson(mean)), rng.normal(4, 0.25, excess))
    grid = {
        f"m{mass:g}": (
            rp.UnbinnedModel(1.0, mean, (0, 10), stats.norm(mass, 0.25), stats.uniform(0, 10)),
            events,
        )
        for mass in masses
    }
    # Every mass has the same distribution, so the largest statistic has the least p-value.
    size = 12.5 / np.sqrt(2 * np.pi) / 0.25 / (mean / 10)
    fine = np.linspace(0, 10, 4001)
    table = np.log1p(size * np.exp(-8 * (fine[:, None] - masses) ** 2))
    observed = table[np.rint(400 * events).astype(int)].sum(axis=0).max()
    sizes = rng.poisson(mean, toys)
    places, starts = np.rint(rng.uniform(0, 4000, sizes.sum())).astype(int), np.cumsum(sizes) - sizes
    beyond = np.array([np.add.reduceat(column[places], starts) >= observed for column in table.T.copy()])
    return grid, beyond.mean(), beyond.any(axis=0).mean()
