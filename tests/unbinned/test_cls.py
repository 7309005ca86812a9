"""Asymptotic CLs and Z_profile of unbinned models, against fits written out with SciPy."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

import refprior as rp
from refprior.models.priors import Free, GammaPrior, Normal

NODES = (np.arange(400) + 0.5) / 40
EVENTS = np.append(
    stats.truncexpon.ppf((np.arange(40) + 0.5) / 40, 2.5, 0, 4), [4.4, 4.9, 5.2, 5.3, 5.6, 6.1]
)
BOUNDS = [(0.1, 200), (-0.4, -0.2), (4.8, 6)]


def _model(count):
    """A lopsided prior, one whose range cuts it near its peak, and a Poisson constraint."""
    priors = {
        "n": GammaPrior(count + 1, 0.1),
        "slope": Normal(-0.22, 0.05, *BOUNDS[1]),
        "mass": Normal(5, 0.4, *BOUNDS[2], sd_below=0.1),
    }
    shapes = rp.shapes.gaussian("mass", 0.5), rp.shapes.exponential("slope")
    return rp.UnbinnedModel(2.0, "n", (0, 10), *shapes, nuisances=priors)


def _rates(x, strength, n, slope, mass):
    return 2 * strength * stats.norm.pdf(x, mass, 0.5) + n * slope * np.exp(slope * x) / np.expm1(10 * slope)


def _fit(x, weights, measured, strengths):
    def minus(p):
        strength, n, slope, mass = p
        pulls = (slope - measured[1]) / 0.05, (mass - measured[2]) / (0.4 if mass > measured[2] else 0.1)
        constraints = special.kl_div(0.1 * measured[0], 0.1 * n) + np.square(pulls).sum() / 2
        return 2 * strength + n - weights @ np.log(_rates(x, *p)) + constraints

    start = [strengths[0], 40, -0.25, 5.1]
    return optimize.minimize(minus, start, bounds=[strengths, *BOUNDS], method="SLSQP", tol=1e-12)


@pytest.mark.parametrize("count", [0, 3])
def test_limits_and_significance_read_the_priors_as_roofit_does(count):
    data = EVENTS, np.ones(len(EVENTS)), (10 * count, -0.22, 5)
    null, best = _fit(*data, (0, 0)), _fit(*data, (0, 50))
    asimov = NODES, _rates(NODES, *null.x) / 40, null.x[1:]

    def root(data, strength, least):
        return math.sqrt(2 * (_fit(*data, (strength, strength)).fun - least))

    model = _model(count)
    limits, perfect = rp.AsymptoticCLs(model, EVENTS).limits(), _fit(*asimov, (0, 0)).fun
    assert root(asimov, limits.expected[2], perfect) == pytest.approx(1.95996, abs=1e-3)
    observed, separation = root(data, limits.observed, best.fun), root(asimov, limits.observed, perfect)
    assert stats.norm.sf(observed) / stats.norm.cdf(separation - observed) == pytest.approx(0.05, rel=2e-3)
    found = rp.significance(model, EVENTS, tolerance=0.02, workers=1)
    assert found.z_profile == pytest.approx(root(data, 0, best.fun), abs=2e-3)


def test_events_beside_a_template_give_the_limits_of_the_same_bins_in_one_template():
    edges, counts = np.linspace(0, 10, 6), np.array([21.0, 14, 15, 6, 5])
    signal, background = (np.diff(shape.cdf(edges)) for shape in (stats.norm(5, 1), stats.expon(0, 5)))

    def workspace(name, signal, background, modifier, data):
        samples = [
            {
                "name": "s",
                "data": list(signal),
                "modifiers": [{"name": "mu", "type": "normfactor", "data": None}],
            },
            {"name": "b", "data": list(background), "modifiers": [modifier]},
        ]
        document = {
            "channels": [{"name": name, "samples": samples}],
            "observations": [{"name": name, "data": list(data)}],
            "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
            "version": "1.0.0",
        }
        return rp.load(document)

    other = workspace(
        "a", [4.0], [9.0], {"name": "t", "type": "normsys", "data": {"hi": 1.2, "lo": 0.8}}, [10]
    )
    free = {"name": "k", "type": "normfactor", "data": None}
    binned = workspace("b", 3 * signal / signal.sum(), 60 * background, free, counts)
    shaped = rp.UnbinnedModel(3.0, Free(60), (0, 10), stats.norm(5, 1), stats.expon(0, 5), bins=edges)
    found = rp.AsymptoticCLs(rp.JointModel([shaped, other[0]]), [counts, other[1]]).limits()
    wanted = rp.AsymptoticCLs(*rp.combine(binned, other)).limits()
    assert [found.observed, *found.expected] == pytest.approx([wanted.observed, *wanted.expected], rel=2e-4)
