"""Asymptotic CLs for parameters of interest, against a strength's and against direct fits."""

from dataclasses import replace

import numpy as np
import pytest
from interests.fit_oracles import INTERFERING, SIGNED, SQUARE, TWO_STRENGTHS, Rates
from scipy import stats

import refprior as rp
from refprior.models.priors import Free
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Scale
from refprior.studies.limits import cls_limits_of


def six(limits):
    return np.array([limits.observed, *limits.expected])


def asymptotic(q, q_asimov):
    if q <= q_asimov:
        return stats.norm.sf(q**0.5) / stats.norm.cdf(q_asimov**0.5 - q**0.5)
    return np.divide(*stats.norm.sf(q, [-q_asimov, q_asimov], 2 * np.sqrt(q_asimov)))


@pytest.mark.parametrize("counts", [[26, 6, 1], [38, 14, 6]])
def test_limits_on_a_pure_square_are_the_roots_of_a_strengths(counts):
    found, roots = (
        rp.AsymptoticCLs(SQUARE.model, counts),
        six(rp.AsymptoticCLs(SQUARE.with_strength, counts).limits()) ** 0.5,
    )
    assert six(found.limits()) == pytest.approx(roots, rel=1e-3)
    assert six(found.lower_limits()) == pytest.approx(-roots[[0, 5, 4, 3, 2, 1]], rel=1e-3)


def test_a_signed_strength_has_a_strengths_upper_limit_and_a_lower_one():
    found, expected = (
        cls_limits_of(model, [112, 47], 0.95) for model in (SIGNED.model, SIGNED.with_strength)
    )
    assert six(found) == pytest.approx(six(expected), rel=1e-3)
    assert -found.expected[2] < found.as_dict()["cls_expected_lower_limits"][2] < found.lower.observed < 0


def test_another_strength_is_profiled_like_a_free_normalisation():
    spec, counts = TWO_STRENGTHS.with_strength.spec, [80, 40, 18]
    background, first, second = (channel := spec.channels[0]).samples
    second = replace(second, signal=False, modifiers=[*second.modifiers, Scale("b")])
    channels = [replace(channel, samples=[background, first, second])]
    linear = TemplateModel(replace(spec, channels=channels, parameters={**spec.parameters, "b": Free()}))
    found, expected = (rp.AsymptoticCLs(model, counts).limits() for model in (TWO_STRENGTHS.model, linear))
    assert six(found) == pytest.approx(six(expected), rel=1e-3)


def test_the_lower_limit_lies_beyond_a_second_solution():
    rates = Rates([400, 100], {"c": [80, 30], "c^2": [10, 4]}, {"c": 0.0}, (1, 1.1))
    counts = np.array([395.0, 94.0])
    below = rates.profile(counts, {}, starts=(-8.0, -0.1))[0]

    def cls(value):
        best = below if value < 0 else rates.profile(counts, {"c": 0.0})[0]
        q = 2 * (rates.profile(counts, {"c": value})[0] - best)
        return asymptotic(q, 2 * rates.divergence({"c": 0.0}, {"c": value}))

    found = rp.AsymptoticCLs(rates.model, counts)
    lower, upper = found.lower_limits().observed, found.limits().observed
    assert lower < -8 and cls(-4.0) < 1e-3
    assert [cls(lower), cls(upper)] == pytest.approx([0.05, 0.05], rel=2e-3)
    assert found.at(lower).observed == pytest.approx(0.05, rel=1e-3)


def test_a_dip_that_interference_fits_is_measured_from_the_best_fit():
    terms = {"m": [4, 10, 2], "sqrt(m)": [3, -14, -3]}
    rates = Rates([30, 45, 12], terms, {"m": 0.0}, (1, 1.05), {"m": (0.0, np.inf)})
    counts = np.array([30.0, 31, 9])
    upper = rp.AsymptoticCLs(rates.model, counts).limits().observed
    q = 2 * (rates.profile(counts, {"m": upper})[0] - rates.profile(counts, {}, starts=(0.5,))[0])
    assert asymptotic(q, 2 * rates.divergence({"m": 0.0}, {"m": upper})) == pytest.approx(0.05, rel=2e-3)


def test_beside_a_large_excess_the_limit_is_the_one_sided_end_of_the_profile():
    counts = np.array([260.0, 170, 90])
    upper = rp.AsymptoticCLs(INTERFERING.model, counts).limits().observed
    rise = INTERFERING.profile(counts, {"c": upper})[0] - INTERFERING.profile(counts, {})[0]
    assert 2 * rise == pytest.approx(stats.norm.isf(0.05) ** 2, rel=2e-3)
