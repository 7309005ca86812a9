"""One measurement as three kinds of model, and its likelihood written out for SciPy to minimise.

The signal region expects 4·σ·1.2^e + 10·k·1.3^t events and the control region 40·k, where e and t are unit
normal and k is free.
"""

import numpy as np
from scipy import optimize, special, stats

import refprior as rp
from refprior.models.priors import Free, Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, LogNormal, Sample, Scale, Spec

NAMES = ("e", "t", "k")


def means(strength, e, t, k):
    return np.array([4 * strength * 1.2**e + 10 * k * 1.3**t, 40 * k + 0 * t])


def template(signal=True):
    samples = [Sample("top", [10.0], [Scale("k"), LogNormal("t", 1.3, 1 / 1.3)])]
    samples += [Sample("stop", [4.0], [LogNormal("e", 1.2, 1 / 1.2)], signal=True)] * signal
    channels = [Channel("SR", samples), Channel("CR", [Sample("top", [40.0], [Scale("k")])])]
    return TemplateModel(
        Spec(channels, {"e": Normal(), "t": Normal(), "k": Free()}, groups={"theory": ["t"]})
    )


def custom():
    def logpdf(data, theta, e, t, k):
        return sum(special.xlogy(n, mean) - mean for n, mean in zip(data, means(theta, e, t, k), strict=True))

    def sample(theta, rng, e, t, k):
        return rng.poisson(means(theta, e, t, k))

    return rp.CustomModel(logpdf, sample, null=0, nuisances={"e": Normal(), "t": Normal(), "k": Free()})


def events():
    """The two regions are the halves of a window."""
    left, right = stats.uniform(0, 1), stats.uniform(1, 1)
    return rp.UnbinnedModel(
        lambda e: 4 * 1.2**e,
        {"near": lambda k, t: 10 * k * 1.3**t, "far": lambda k: 40 * k},
        (0, 2),
        left,
        {"near": left, "far": right},
        nuisances={"e": Normal(), "t": Normal(), "k": Free()},
    )


def half_deviance(point, counts):
    return special.kl_div(counts, means(*point)).sum() + (point[1] ** 2 + point[2] ** 2) / 2


def best(counts, held=None):
    """The least value and its point, with some parameters held, by position."""
    held = held or {}
    point, moving = np.array([1.0, 0.0, 0.0, 1.0]), [k for k in range(4) if k not in held]
    point[list(held)] = list(held.values())

    def at(values):
        point[moving] = values
        return min(half_deviance(point, counts), 1e3)

    found = optimize.minimize(at, point[moving], method="SLSQP", jac="3-point", tol=1e-14)
    return at(found.x), point


def crossings(counts, position, held=None):
    """How far above and below its best value a parameter's profile rises by a half."""
    least, point = best(counts)

    def excess(offset):
        return best(counts, {**(held or {}), position: point[position] + offset})[0] - least - 0.5

    reach = 0.3 if position == 3 else 3.0
    return [abs(optimize.brentq(excess, 0, side * reach, xtol=1e-6)) for side in (1, -1)]


def covariance(counts):
    point, steps = best(counts)[1], 1e-3 * np.eye(4)

    def second(a, b):
        return sum(s * t * half_deviance(point + s * a + t * b, counts) for s in (1, -1) for t in (1, -1))

    return np.linalg.inv([[second(a, b) / 4e-6 for a in steps] for b in steps])
