"""Free parameters of unbinned models, and changes to their priors."""

import math
from pathlib import Path

import numpy as np
import pytest
from priors.two_regions import unbinned
from scipy import stats

import refprior as rp
from refprior.models.priors import Free, LogNormal, Normal

EXAMPLES = Path(__file__).parents[2] / "examples"
PEAK = EXAMPLES / "peak.toml"


def test_a_free_yield_and_slope_against_quadrature():
    rng = np.random.default_rng(3)
    events = np.append(stats.truncexpon(2, scale=0.5).rvs(60, rng), rng.normal(0.5, 0.03, 8))
    slope, peak = Free(1, -math.inf, math.inf), stats.norm(0.5, 0.03)
    model = rp.UnbinnedModel(1, Free(), (0, 1), peak, rp.shapes.exponential(slope))
    limit = rp.posterior(model, events, prior="flat", tolerance=0.003).upper_limit()

    signals, backgrounds = np.arange(0.1, 35, 0.2), np.arange(20.0, 120, 2)
    masses = np.zeros(len(signals))
    for a in np.arange(-5.05, 1, 0.2):
        rates = signals[:, None, None] * peak.pdf(events) + np.outer(
            backgrounds, a * np.exp(a * events) / np.expm1(a)
        )
        masses += np.exp(np.log(rates).sum(axis=2) - signals[:, None] - backgrounds - 200).sum(axis=1)
    truth = np.interp(0.95, masses.cumsum() / masses.sum(), signals + 0.1)
    assert abs(limit - truth) < 4 * limit.error + 0.01


@pytest.mark.parametrize("counts", [(40, 25), (140, 110)])
def test_the_significance_with_a_free_yield_is_that_of_the_binomial_test(counts):
    evidence = rp.significance(*unbinned(Free(), counts))
    tails = stats.binom(sum(counts), 0.4).sf([counts[0] - 1, counts[0]])
    assert evidence.z_pp == pytest.approx(stats.norm.isf(tails).mean(), abs=0.3)


@pytest.mark.parametrize("scaled", ["signal", "background"])
def test_a_factor_that_the_events_don_t_bound_is_refused(scaled):
    shapes = stats.norm(0.5, 0.1), stats.uniform()
    model = rp.UnbinnedModel(1, Free(), (0, 1), *shapes, nuisances={"k": Free()}, scales={scaled: "k"})
    with pytest.raises(rp.ImproperPosteriorError, match="the data don't bound"):
        rp.posterior(model, [0.1, 0.5, 0.7]).upper_limit()


def test_a_custom_nuisance_that_the_data_don_t_bound_is_refused():
    model = rp.CustomModel(
        lambda x, theta, k: -((x - theta - k) ** 2) / 2,
        lambda theta, rng, k: rng.normal(theta + k),
        nuisances={"k": Free(0, -math.inf, math.inf)},
    )
    with pytest.raises(rp.ImproperPosteriorError, match="the data don't bound 'k'"):
        rp.posterior(model, 1.0, prior="flat").upper_limit()


def test_options_change_a_file_s_model_as_editing_it_does(write):
    text = PEAK.read_text().replace("peak_events.csv", str(EXAMPLES / "peak_events.csv"))
    text = text.replace('"50+-15"', '"free:50"').replace('"normal:125+-0.5"', "124")
    edited, events = rp.load(write("edited.toml", text.replace('"1+-10%"', '"lognormal:1+-0.2"')))
    changed = rp.load(
        PEAK, freeze={"peak": 124}, priors={"background": "free", "signal": "lognormal:1+-0.2"}
    )[0]
    assert changed.parameters == edited.parameters and changed.notes == edited.notes
    values = edited.central_nuisances()
    assert changed.log_likelihood(events, 5.0, values) == edited.log_likelihood(events, 5.0, values)


def test_options_reach_the_parts_of_a_combination(write):
    copy = write("copy.toml", PEAK.read_text().replace("peak_events.csv", str(EXAMPLES / "peak_events.csv")))
    table = {"observed": [3], "signal": [1.0], "background": ["2+-1"]}
    model = rp.load(table, PEAK, copy, freeze="peak", priors={"background[part 3]": "free"})[0]
    assert isinstance(model.parts["part 1"], rp.CountingModel) and "peak" not in model.nuisance_names
    assert [name for name, prior in model.parameters.items() if not prior.is_proper] == ["background[part 3]"]
    for sources in ([PEAK], [table, PEAK]):
        with pytest.raises(rp.InputError, match="matches 'paek'"):
            rp.load(*sources, freeze="paek")


def test_a_joint_model_changes_shared_and_own_nuisances():
    def category():
        shape = rp.shapes.gaussian("mass", 0.1)
        return rp.UnbinnedModel(
            1, rp.Gamma(5, 1), (0, 1), shape, stats.uniform(), nuisances={"mass": Normal(0.5, 0.01)}
        )

    joint = rp.JointModel({"a": category(), "b": category(), "card": rp.load(EXAMPLES / "card.txt")[0]})
    own = joint.template.nuisance_names[0]
    changed = joint.freeze("mass", own).with_priors({"background[b]": LogNormal(5, 0.2)})
    assert set(joint.nuisance_names) - set(changed.nuisance_names) == {"mass", own}
    assert changed.parameters["background[b]"] == LogNormal(5, 0.2)
    assert changed.parameters["background[a]"] == joint.parameters["background[a]"]


def test_a_free_slope_keeps_its_sign_unless_a_range_is_stated():
    name = next(name for name in rp.load(PEAK)[0].nuisance_names if "slope" in name)
    for text, low in (("free", -math.inf), ("free[0,inf]", 0)):
        assert rp.load(PEAK, priors={name: text})[0].parameters[name].support() == (low, math.inf)
