"""One measurement in every form of model, with any prior on its background, and its answers by quadrature.

There are two regions. Their background is k × BACKGROUND, and their signal is the strength × SIGNAL.
"""

import functools

import numpy as np
from scipy import optimize, special

import refprior as rp
from refprior.models.template.spec import Channel, Sample, Scale, Spec

SIGNAL, BACKGROUND, COUNTS = np.array([0.9, 0.1]), np.array([4.0, 6.0]), np.array([13, 9])


def template(prior, counts=COUNTS):
    samples = [Sample("signal", SIGNAL, signal=True), Sample("background", BACKGROUND, [Scale("k")])]
    model = rp.TemplateModel(Spec([Channel("regions", samples)], {"k": rp.priors.Free()}))
    return model.with_priors({"k": prior}), counts


def unbinned(prior, counts=COUNTS):
    shapes = [(contents, [0.0, 1.0, 2.0]) for contents in (SIGNAL, BACKGROUND)]
    model = rp.UnbinnedModel(1.0, 10.0, (0, 2), *shapes, nuisances={"k": prior}, scales={"background": "k"})
    return model, np.repeat([0.5, 1.5], counts)


def custom(prior, counts=COUNTS):
    def means(theta, k):
        return [theta * s + k * b for s, b in zip(SIGNAL, BACKGROUND, strict=True)]

    model = rp.CustomModel(
        lambda data, theta, k: sum(
            special.xlogy(n, m) - m for n, m in zip(data, means(theta, k), strict=True)
        ),
        lambda theta, rng, k: rng.poisson(means(theta, k)),
        null=0.0,
        nuisances={"k": prior},
        information=lambda theta, k: sum(s**2 / m for s, m in zip(SIGNAL, means(theta, k), strict=True)),
    )
    return model, counts


def z_pp(counts, constraint, density=None):
    """√q0 and Z_PP by a sum over the counts. Without a density, k is free and the total is held."""
    k, every = np.linspace(0.005, 8, 1600), np.indices((60, 60)).reshape(2, -1).T
    null = special.kl_div(every[:, None], k[:, None] * BACKGROUND).sum(axis=2) + constraint(k)
    # At each k the best strength solves a quadratic equation.
    ratios = k[:, None] * BACKGROUND / SIGNAL
    half = (every.sum(axis=1)[:, None] - ratios.sum(axis=1)) / 2
    strengths = half + np.sqrt(np.maximum(half**2 + every @ ratios[:, ::-1].T - ratios.prod(axis=1), 0))
    means = np.maximum(strengths, 0)[..., None] * SIGNAL + k[:, None] * BACKGROUND
    best = special.kl_div(every[:, None], means).sum(axis=2) + constraint(k)
    roots = np.sqrt(2 * np.maximum(null.min(axis=1) - best.min(axis=1), 0))
    root = roots[60 * counts[0] + counts[1]]
    if density is None:
        chances = (every.sum(axis=1) == sum(counts)) * special.binom(sum(counts), every[:, 0])
        chances *= np.prod((BACKGROUND / BACKGROUND.sum()) ** every, axis=1)
    else:
        logs = every @ np.log(k[:, None] * BACKGROUND).T - k * BACKGROUND.sum()
        chances = (
            np.exp(logs - special.gammaln(every + 1).sum(axis=1)[:, None]) @ density(k) / density(k).sum()
        )
    return root, -special.ndtri(chances[roots >= root - 1e-3 * root].sum())


def grid_posterior(density, ends, rule, counts=COUNTS):
    """Strengths, values of k, and the posterior's mass at each pair, by the midpoint rule in √k."""
    edges = np.linspace(*np.sqrt(ends), 801) ** 2
    k, strengths = (edges[1:] + edges[:-1]) / 2, (np.arange(700) + 0.5) * 0.1
    means = strengths[:, None, None] * SIGNAL + k[:, None] * BACKGROUND
    masses = np.exp(np.log(means) @ counts - means.sum(axis=2)) * density(k) * np.diff(edges)
    if rule == "method1":
        masses *= np.sqrt((SIGNAL**2 / means).sum(axis=2))
    return strengths, k, masses / masses.sum()


@functools.cache
def upper_limit(density, ends, rule, counts=COUNTS):
    strengths, _, masses = grid_posterior(density, ends, rule, counts)
    return np.interp(0.95, masses.sum(axis=1).cumsum(), strengths + 0.05)


@functools.cache
def free_brc(counts=COUNTS, power=-0.5):
    """The expected profile loss of no signal under Method 1, with k free."""
    best = np.linalg.solve(np.column_stack([SIGNAL, BACKGROUND]), counts)[1]

    def divergence(true, other):
        asimov = true * SIGNAL + best * BACKGROUND
        return optimize.minimize_scalar(
            lambda k: special.kl_div(asimov, other * SIGNAL + k * BACKGROUND).sum(), bounds=(1e-9, 20)
        ).fun

    strengths, _, masses = grid_posterior(lambda k: k**power, (0, 8), "method1", counts)
    nodes = np.linspace(0, 70, 36)
    roots = np.sqrt([min(divergence(s, 0), divergence(0, s)) for s in nodes])
    return masses.sum(axis=1) @ np.interp(strengths, nodes, roots) ** 2
