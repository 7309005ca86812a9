"""A ring in two nuisances, judged by quadrature in polar coordinates."""

import numpy as np
import pytest
from scipy import special, stats

import refprior as rp
from refprior.engines.sampled import allocation, kernels
from refprior.engines.select import engine_for
from refprior.models.priors import Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, Formula, LogNormal, Sample, Scale, Spec
from refprior.numerics.diagnostics import slowest_ess

# The control region expects EVENTS (1 + x² / 20 + y² / 5), which holds (x, y) on an ellipse 0.005 wide.
EVENTS, CONTROL, COUNT = 4e6, 4.4e6, 45


def ring():
    squares = [Formula("*", (size, Formula("*", (t, t)))) for t, size in (("x", 0.05), ("y", 0.2))]
    control = Sample("b", [EVENTS], [Scale(Formula("+", (1.0, Formula("+", tuple(squares)))))])
    background = Sample("b", [20.0], [LogNormal("x", np.exp(0.2), np.exp(-0.2))])
    channels = [
        Channel("SR", [Sample("s", [1.0], signal=True), background]),
        Channel("CR", [control], control=True),
    ]
    return TemplateModel(Spec(channels, {"x": Normal(), "y": Normal()}))


def given_control():
    """Values of x and y, and their probabilities."""
    angles, radii = np.meshgrid((np.arange(400) + 0.5) * np.pi / 200, np.linspace(0.31, 0.3225, 131))
    x, y = radii * np.cos(angles) / 0.05**0.5, radii * np.sin(angles) / 0.2**0.5
    logs = stats.poisson.logpmf(CONTROL, EVENTS * (1 + radii**2)) - (x * x + y * y) / 2 + np.log(radii)
    return x.ravel(), y.ravel(), special.softmax(logs).ravel()


def test_draws_go_round_a_thin_ring_in_proportion():
    x, y, weights = given_control()
    controls = engine_for(ring()).controls()
    draws = controls.posterior_draws([COUNT, CONTROL], 3000, np.random.default_rng(0))
    sectors = [np.floor(4 * np.arctan2(2 * b, a) / np.pi + 4.5).astype(int) % 8 for a, b in (draws.T, (x, y))]
    assert stats.chisquare(np.bincount(sectors[0]), 3000 * np.bincount(sectors[1], weights)).pvalue > 1e-4


def test_the_limit_and_a_far_tail_on_a_thin_ring():
    x, _, weights = given_control()

    def above(strength):
        """Method 1's integral over the strength is an incomplete gamma function."""
        tails = [weights @ special.gammaincc(COUNT + 0.5, 20 * np.exp(0.2 * x) + s) for s in (strength, 0)]
        return tails[0] / tails[1]

    post = rp.posterior(ring(), [COUNT, CONTROL], tolerance=0.02)
    limit, tail = post.upper_limit(), post.logsf(65.0)
    assert above(limit + 4 * limit.error) < 0.05 < above(limit - 4 * limit.error)
    assert abs(tail - np.log(above(65.0))) < 4 * tail.error < 0.6


def test_chains_that_keep_to_an_arc_are_refused(monkeypatch):
    monkeypatch.setattr(kernels, "follow", lambda *arguments: arguments[-1].fill(1.0) or 0)
    monkeypatch.setattr(allocation, "_LONGEST_UNMIXED", 30)
    with pytest.raises(rp.ComputationError, match="chains disagree"):
        rp.posterior(ring(), [COUNT, CONTROL], tolerance=0.05)


def test_one_slow_coordinate_among_many_is_found():
    draws = np.random.default_rng(0).standard_normal((4, 200, 50))
    assert slowest_ess(draws) > 400
    draws[..., 17] = draws[..., 17].cumsum(axis=1)
    assert slowest_ess(draws) < 20
