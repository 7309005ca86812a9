"""Maximum-likelihood values, errors, impacts, yields and breakdowns, against SciPy's minimiser."""

import functools

import numpy as np
import pytest
from fitting import two_regions as oracle
from scipy import stats

import refprior as rp

EXCESS, DEFICIT = (21, 44), (6, 44)


@functools.cache
def fit_of(kind, counts, **options):
    data = np.repeat([0.5, 1.5], counts) if kind == "events" else list(counts)
    return rp.fit_summary(rp.posterior(getattr(oracle, kind)(), data, "flat", tolerance=0.05), 400, **options)


def in_order(fit, values):
    return [values[fit.names.index(name)] for name in oracle.NAMES]


@pytest.mark.parametrize(
    ("kind", "counts"), [("template", EXCESS), ("template", DEFICIT), ("events", DEFICIT), ("custom", EXCESS)]
)
def test_values_errors_and_impacts(kind, counts):
    fit, point = fit_of(kind, counts), oracle.best(counts)[1]
    found, covariance = fit.likelihood, oracle.covariance(counts)
    widths = np.sqrt(covariance.diagonal())
    assert found.strength.value == pytest.approx((counts[0] - 11) / 4, abs=found.strength.value.error)
    assert found.strength[1:] == pytest.approx(oracle.crossings(counts, 0), rel=1e-3)
    expected = np.column_stack([point, widths, widths])[1:]
    assert np.array(in_order(fit, found.parameters)) == pytest.approx(expected, abs=1e-3)
    assert in_order(fit, found.correlations[0, 1:]) == pytest.approx(
        covariance[0, 1:] / widths[0] / widths[1:], abs=1e-3
    )
    for k, after in enumerate(in_order(fit, found.impacts), start=1):
        moved = [oracle.best(counts, {k: point[k] + side * widths[k]})[1][0] for side in (1, -1)]
        assert after == pytest.approx(moved - point[0], abs=1e-3)
    _, theory, free = in_order(fit, found.prefit_impacts)
    assert free is None and theory == pytest.approx([11 * (1 - 1.3) / 4, 11 * (1 - 1 / 1.3) / 4], abs=1e-3)


def test_minos_errors_shift_the_nuisances_as_in_combine():
    found, point = fit_of("template", EXCESS, minos=True).likelihood, oracle.best(EXCESS)[1]
    above, below = oracle.crossings(EXCESS, 3)
    assert above > 1.05 * below and found.parameters[2][1:] == pytest.approx([above, below], rel=1e-3)
    moved = [oracle.best(EXCESS, {3: point[3] + offset})[1][0] for offset in (above, -below)]
    assert found.impacts[2] == pytest.approx(moved - point[0], abs=1e-3)


def test_the_strength_stays_above_a_bound_that_is_asked_for_or_needed():
    bounded = fit_of("template", DEFICIT, lowest_strength=0.0).likelihood
    assert (bounded.strength.value, bounded.strength.below) == (
        0,
        0,
    ) and "rests on its bound" in bounded.notes[0]
    assert [value for value, *_ in bounded.parameters] == pytest.approx(
        oracle.best(DEFICIT, {0: 0})[1][1:], abs=1e-3
    )
    empty = rp.fit_summary(
        rp.posterior(rp.CountingModel(2, rp.Gamma(3, 1)), 0, tolerance=0.05), 200
    ).likelihood
    assert "from going negative" in empty.notes[0]
    assert empty.strength == pytest.approx([0, 0.25, 0], abs=1e-3)


def test_yields_carry_the_correlations():
    fit = fit_of("template", EXCESS)
    after, before = (fit.sample_yields(stage) for stage in ("likelihood", "prefit"))
    # With as many free parameters as bins, each total is its count, with a count's error.
    assert (after["CR"].total.values[0], after["CR"].total.sds[0]) == pytest.approx((44, 44**0.5), rel=1e-3)
    assert (after["SR"].total.values[0], after["SR"].total.sds[0]) == pytest.approx((21, 21**0.5), rel=0.01)
    assert [sample.values[0] for sample in after["SR"].samples] == pytest.approx([11, 10], rel=1e-3)
    errors = 5 * (1.3 - 1 / 1.3), 2 * (1.2 - 1 / 1.2)
    assert (before["SR"].total.values[0], before["SR"].total.sds[0]) == pytest.approx((14, np.hypot(*errors)))


@pytest.mark.parametrize("kind", ["template", "events"])
def test_the_breakdown_freezes_each_group(kind):
    counts = EXCESS if kind == "template" else DEFICIT
    parts = fit_of(kind, counts).breakdown(None if kind == "template" else {"theory": "t*"})
    total, statistical, rest = (
        np.array(oracle.crossings(counts, 0, held)) for held in ({}, {1: 0.0, 2: 0.0}, {2: 0.0})
    )
    assert parts.statistical[3:] == pytest.approx(statistical, rel=2e-3)
    assert parts.systematic[3:] == pytest.approx(np.sqrt(total**2 - statistical**2), rel=5e-3)
    assert parts.groups["theory"][3:] == pytest.approx(np.sqrt(total**2 - rest**2), rel=5e-3)
    assert sorted(parts.systematic.parameters) == ["e", "t"]


def test_an_unknown_group_member_lists_the_names():
    with pytest.raises(rp.InputError, match=r"no nuisance or group matches 'thory'.*'theory'"):
        fit_of("template", EXCESS).breakdown({"mine": ["e", "thory"]})


def test_a_gamma_prior_is_a_count_for_every_kind_of_model():
    shape = stats.uniform(0, 1)
    events = rp.UnbinnedModel(1, rp.Gamma(9, 3), (0, 1), shape, shape)
    for model, data in ((events, [0.5] * 25), (rp.CountingModel(1, rp.Gamma(9, 3)), 25)):
        found = rp.background_fit(model, data, draws=200).likelihood
        # Nine subsidiary events and 25 of the same mean.
        assert (found.pulls[0], found.constraints[0]) == pytest.approx((8 / 3, 34**0.5 / 6), rel=1e-3)


@pytest.mark.parametrize(("kind", "counts"), [("template", EXCESS), ("events", DEFICIT)])
def test_the_profile_likelihood(kind, counts):
    curve, least = fit_of(kind, counts).profile, oracle.best(counts)[0]
    truth = [2 * (oracle.best(counts, {0: strength})[0] - least) for strength in curve.strengths[-1:-22:-4]]
    assert curve.values[-1:-22:-4] == pytest.approx(truth, abs=2e-3) and truth[0] > 4
