"""Bands with few events, against sums over all counts."""

import numpy as np
import pytest
from scipy import optimize, stats
from studies.study_oracles import BANDS, count_probabilities, weighted_quantiles, within
from studies.test_correlated import controlled

import refprior as rp
from refprior.models.combination import as_spec


def test_a_nearly_empty_bin_s_bands_are_the_limits_of_no_event_and_of_one():
    """No event has probability 0.874 and one has 0.110."""
    strength = {"name": "mu", "type": "normfactor", "data": None}
    signal = {"data": [3.8], "modifiers": [strength, {"name": "se", "type": "shapesys", "data": [3.8]}]}
    error = {"name": "be", "type": "normsys", "data": {"hi": 2.0, "lo": 0.001}}
    samples = [{"name": "signal", **signal}, {"name": "background", "data": [0.13], "modifiers": [error]}]
    model, _ = rp.load(
        {
            "version": "1.0.0",
            "channels": [{"name": "SR", "samples": samples}],
            "observations": [{"name": "SR", "data": [0]}],
            "measurements": [{"name": "only", "config": {"poi": "mu", "parameters": []}}],
        }
    )
    found = rp.expected_limits(model)
    assert len(set(found.limits[:4])) == 1 and found.toys < 10
    for limit, truth in zip(found.limits[3:], (0.5917, 1.2530), strict=True):
        assert within(limit, truth) and limit.error <= 0.006 * limit


@pytest.mark.parametrize("form", [lambda model: model, lambda model: rp.TemplateModel(as_spec(model))])
def test_bands_of_two_bins_are_those_of_the_double_sum(form):
    model = rp.CountingModel(rp.Gamma([1, 2], [0.1, 0.3]), rp.Gamma([1.1, 0.4], [0.5, 0.2]))
    weights = np.outer(*(count_probabilities(model, 0, 9, i) for i in range(2)))
    limits = [rp.posterior(model, counts).upper_limit() for counts in np.ndindex(9, 9)]
    found = rp.expected_limits(form(model))
    assert "commonest" in found.notes[1] and np.median([x.error / x for x in found.limits]) < 0.005
    for limit, truth in zip(found.limits, weighted_quantiles(limits, weights.ravel(), BANDS), strict=True):
        assert abs(limit - truth) <= 3.5 * limit.error + 1e-7


def test_held_control_counts_do_not_enter_the_probabilities():
    model, _ = controlled()
    found = rp.expected_limits(model, [6, 0])
    exact = rp.expected_limits(rp.CountingModel(1.0, rp.Gamma.from_count(6, 0.25)))
    assert "commonest" in found.notes[1] and all(map(within, found.limits, exact.limits))


def test_a_level_at_a_step_has_an_error_that_covers_the_step():
    def model(background):
        return rp.CountingModel([1, 1], rp.Gamma([background, 1e-9], [0.5 * background, 0]))

    at_step = optimize.brentq(lambda b: count_probabilities(model(b), 0, 1)[0] - BANDS[3], 0.1, 0.3)
    limit = rp.expected_limits(model(at_step)).limits[3]
    assert all(within(limit, rp.posterior(model(at_step), [n, 0]).upper_limit()) for n in (0, 1))


def test_an_unbinned_model_that_mostly_sees_nothing():
    """The limit of one event rises toward the peak."""
    model = rp.UnbinnedModel(1.0, 0.05, (0, 10), stats.norm(5, 1), stats.uniform(0, 10))
    places = np.linspace(0, 5, 101)[:-1] + 0.025
    none, one = stats.poisson.pmf([0, 1], 0.05)
    limits = [rp.posterior(model, events).upper_limit() for events in ([], *places[:, None])]
    # A data set of two events counts as its one nearer the peak.
    weights = np.append(none, one / 100 + (1 - none - one) * places / places.sum())
    found = rp.expected_limits(model)
    assert found.limits[:4] == pytest.approx([limits[0]] * 4, rel=1e-7)
    assert within(found.limits[4], weighted_quantiles(limits, weights, BANDS)[4])
    assert found.limits[4].error <= 0.03 * found.limits[4]
