"""The models of `SameSide`, written as a custom model and as unbinned parts."""

import itertools

import numpy as np
from scipy import optimize, special, stats

import refprior as rp


def as_custom(case):
    names = [f"t{j}" for j in range(case.effects.size)]

    def means(theta, **nuisances):
        t = [nuisances[name] for name in names]
        scale = np.exp(sum(k * x for k, x in zip(case.effects, t, strict=True)))
        shapes = zip(case.linear, case.square, t, strict=True)
        return [case.signal * theta + case.background * scale] + [
            case.events * (1 + a * x + b * x * x) for a, b, x in shapes
        ]

    model = rp.CustomModel(
        lambda n, theta, **t: -sum(map(special.kl_div, n, means(theta, **t))),
        lambda theta, rng, **t: rng.poisson(means(theta, **t)),
        null=0,
        nuisances=dict.fromkeys(names, stats.norm()),
        information=lambda theta, **t: 1 / means(theta, **t)[0],
    )
    return model, np.array(case.observed)


def counted(signal, background, scale, names):
    """One bin, whose background is scaled by a function of the nuisances that have these names."""
    flat, nuisances = rp.shapes.uniform(), dict.fromkeys(names, stats.norm())
    return rp.UnbinnedModel(
        signal, background, (0, 1), flat, flat, nuisances=nuisances, scales={"background": scale}, bins=1
    )


def as_unbinned(case):
    names = [f"t{j}" for j in range(case.effects.size)]
    exponent = " + ".join(f"{k} * {t}" for k, t in zip(case.effects, names, strict=True))
    scale = eval(f"lambda {', '.join(names)}: exp({exponent})", {"exp": np.exp})
    parts = {"SR": counted(case.signal, case.background, scale, names)}
    for t, a, b in zip(names, case.linear, case.square, strict=True):
        parts[f"CR {t}"] = counted(0, case.events, eval(f"lambda {t}: 1 + {a} * {t} + {b} * {t}**2"), [t])
    return rp.JointModel(parts), {name: [count] for name, count in zip(parts, case.observed, strict=True)}


def least_divergence(case, strength, other):
    """From Asimov data of one strength to another, by a fit from each combination of the controls' roots."""

    def divergence(t):
        count, background = (
            case.signal * strength + case.background,
            case.background * np.exp(case.effects @ t),
        )
        mean, ratios = case.signal * other + background, 1 + case.linear * t + case.square * t * t
        value = special.kl_div(count, mean) + case.events * special.kl_div(1, ratios).sum() + t @ t / 2
        controls = case.events * (1 - 1 / ratios) * (case.linear + 2 * case.square * t)
        return value, (1 - count / mean) * background * case.effects + controls + t

    corners = itertools.product(*((0.0, -a / b) for a, b in zip(case.linear, case.square, strict=True)))
    return min(optimize.minimize(divergence, corner, jac=True, tol=1e-3).fun for corner in corners)


def brc(case):
    """The posterior mean of the profile loss at the null."""
    nodes, weights = np.polynomial.legendre.leggauss(16)
    strengths = (nodes + 1) * case.quantile(0.95)
    losses = [min(least_divergence(case, s, 0), least_divergence(case, 0, s)) for s in strengths]
    return np.average(losses, weights=weights * case.likelihood(strengths, -0.5))
