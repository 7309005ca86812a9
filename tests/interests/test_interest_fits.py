"""Maximum-likelihood fits of parameters of interest, against SciPy's and against published ones."""

import numpy as np
import pytest
from interests.fit_oracles import INTERFERING, SQUARE, TWO_COUPLINGS

import refprior as rp


def fit_of(model, data):
    return rp.fit_summary(rp.posterior(model, data, tolerance=0.03), 1000)


@pytest.fixture(scope="module")
def two_peaks():
    return fit_of(INTERFERING.model, [150, 65, 25])


def test_the_profile_covers_both_peaks(two_peaks):
    counts, curve = np.array([150.0, 65, 25]), two_peaks.profile
    least, best = INTERFERING.profile(counts, {})
    assert two_peaks.likelihood.strength.value == pytest.approx(best["c"], abs=1e-3)
    assert "also peaks at -3.24" in two_peaks.likelihood.notes[0]
    assert curve.strengths[0] < -4 and curve.strengths[-1] > 3.5
    for value, rise in list(zip(curve.strengths, curve.values, strict=True))[::6]:
        assert rise == pytest.approx(2 * (INTERFERING.profile(counts, {"c": value})[0] - least), abs=1e-4)


def test_yields_follow_the_parameter(two_peaks):
    best, (channel,) = two_peaks.likelihood, two_peaks.sample_yields("likelihood").channels
    values = dict(zip(two_peaks.names, (own.value for own in best.parameters), strict=True))
    assert channel.total.values == pytest.approx(INTERFERING.means({"c": best.strength.value}, **values))
    assert [sample.signal for sample in channel.samples] == [False, True, True]
    assert two_peaks.report().rows[0][0] == "c" == next(iter(two_peaks.draws))


@pytest.mark.parametrize("name", ["a", "b"])
def test_errors_are_where_the_profile_over_the_other_coupling_rises_by_one(name):
    counts = np.array([180.0, 80, 40, 25])
    value, above, below = fit_of(TWO_COUPLINGS.model.of(name), counts).likelihood.strength
    least, best = TWO_COUPLINGS.profile(counts, {})
    assert value == pytest.approx(best[name], abs=2e-3)
    for end in (value + above, value - below):
        assert TWO_COUPLINGS.profile(counts, {name: end})[0] - least == pytest.approx(0.5, abs=2e-3)


def test_a_pure_square_without_an_excess_has_the_root_of_a_strengths_error():
    found, expected = (fit_of(m, SQUARE.background).likelihood for m in (SQUARE.model, SQUARE.with_strength))
    value, above, below = found.strength
    assert (value + above, below - value) == pytest.approx([expected.strength.above**0.5] * 2, abs=2e-3)


def test_a_background_only_fit_holds_every_parameter_at_its_null():
    fit = rp.background_fit(TWO_COUPLINGS.model, TWO_COUPLINGS.background, draws=400)
    assert fit.names == ("t", "u")
    assert fit.sample_yields("likelihood")["SR"].total.values == pytest.approx(TWO_COUPLINGS.background, 1e-4)


def test_combines_published_fit_of_two_signals(public_data):
    card = public_data / "roofit/multipoi/combine/tutorials/CAT23001/datacard-5-multi-signal.txt"
    model, data = rp.load(card, mass=125, scale={"ggH*": "r_ggH", "qqH*": "r_qqH"})
    for name, published in {"r_ggH": (0.882, 0.795, 0.749), "r_qqH": (4.683, 3.464, 2.746)}.items():
        assert fit_of(model.of(name), data).likelihood.strength == pytest.approx(published, rel=2e-3)
