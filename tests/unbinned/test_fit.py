import numpy as np
import pytest
from scipy import special, stats
from unbinned import oracles
from unbinned.oracles import WINDOW, assert_within_error

import refprior as rp

FALLING = stats.expon(0, 40)


@pytest.mark.parametrize("prior", ["flat", "method1", stats.expon(0, 3)], ids=["flat", "method1", "user"])
def test_means_and_widths_match_brute_force(prior):
    events, peak = oracles.toy_events(3, 12, (7, 126, 2)), rp.shapes.gaussian("mass", 2)
    nuisances = {"mass": stats.norm(125, 1)}
    model = rp.UnbinnedModel(rp.Gamma(1, 0.3), rp.Gamma(10, 4), WINDOW, peak, FALLING, nuisances=nuisances)
    summary = rp.fit_summary(rp.posterior(model, events, prior))
    deviates, shares = special.roots_hermitenorm(16)
    rules = oracles.gamma_rule(1, 0.3, 32), oracles.gamma_rule(10, 4, 20), (125 + deviates, shares)
    nodes, weights = oracles.product_rule(*rules)
    offsets, widths = oracles.simpson_rule([(-14, 14)], 29)

    def rates(x):
        signal, background, mass = nodes[..., None]
        return signal * stats.norm.pdf(x, mass, 2), background * oracles.truncated(FALLING)(x)

    (signal, background), (near, below) = rates(events), rates(nodes[2, :, None] + offsets)
    strengths, joint = np.arange(0.25, 60, 0.5), []
    for s in strengths:
        density = np.sqrt(near**2 / (s * near + below) @ widths) if prior == "method1" else 1
        density = density if isinstance(prior, str) else prior.pdf(s)
        joint.append(density * (s * signal + background).prod(axis=1) * np.exp(-s * nodes[0] - nodes[1]))
    joint = np.array(joint) * weights / (joint @ weights).sum()
    for k, name in enumerate(("signal", "background", "mass")):
        own, mean = summary.names.index(name), joint.sum(axis=0) @ nodes[k]
        assert_within_error(summary.means[own], mean)
        assert_within_error(summary.sds[own], sd := np.sqrt(joint.sum(axis=0) @ (nodes[k] - mean) ** 2))
        assert_within_error(summary.impacts[own], strengths @ joint @ (nodes[k] - mean) / sd)
    assert summary.pulls[own] == pytest.approx(summary.means[own] - 125)
    assert [row.observed for row in summary.yields] == np.histogram(events, 30, WINDOW)[0].tolist()
    assert sum(row.background for row in summary.yields) == pytest.approx(summary.draws["background"].mean())
    inside = stats.norm.cdf(126, nodes[2], 2) - stats.norm.cdf(124, nodes[2], 2)
    assert summary.yields[12].name == "124 to 126"
    assert_within_error(summary.yields[12].signal, strengths @ joint @ (nodes[0] * inside))


def test_a_peak_that_the_model_lacks_is_a_poor_fit_in_a_joint_model():
    part = rp.UnbinnedModel(1, rp.Gamma(100, 30), [(100, 130), (135, 160)], stats.norm(125, 2), FALLING)
    model = rp.JointModel({"muons": part, "control": rp.CountingModel(0.1, rp.Gamma(5, 1))})
    good, poor = (
        rp.fit_summary(rp.posterior(model, [part.select(oracles.toy_events(1, 100, (count, 150, 1))), 4]))
        for count in (0, 30)
    )
    assert poor.p_value < 0.001 < 0.02 < good.p_value
    assert (good.yields[0].name, good.yields[-1].observed) == ("muons 100 to 101.9", 4)
