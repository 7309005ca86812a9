"""Significances and verdicts for parameters that may lie on either side of their null."""

import pytest
from interests.fit_oracles import SIGNED, SQUARE, Rates

import refprior as rp

NEARLY_SQUARE = Rates(SQUARE.background, {"c": [1e-3, 1e-3, 0], **SQUARE.terms}, {"c": 0.0})


@pytest.mark.parametrize("rates", [SQUARE, NEARLY_SQUARE], ids=["pure", "nearly pure"])
def test_a_prior_that_vanishes_at_the_null_is_no_evidence(rates):
    found = rp.search(rates.model, rates.background, tolerance=0.02)
    assert found.significance.z_hpd is None
    assert "the prior itself is low at the null" in str(found)
    assert found.verdict.startswith("No discovery claim")
    assert "Z_" not in found.verdict


def test_a_pure_square_has_the_evidence_of_a_strength():
    found, expected = (rp.search(model, [45, 25, 15]) for model in (SQUARE.model, SQUARE.with_strength))
    assert found.discovery
    for name in ("brc", "d1", "d2", "z_brc"):
        ours, theirs = (getattr(own.significance, name) for own in (found, expected))
        assert ours == pytest.approx(theirs, abs=3 * (ours.error + theirs.error))
    low, high = (end**0.5 for end in expected.interval)
    assert sum(found.interval.pieces, ()) == pytest.approx((-high, -low, low, high), abs=0.02)
    assert found.interval.estimate == pytest.approx(expected.interval.estimate**0.5, abs=0.02)
    assert found.interval.estimate.error < 0.02


def test_a_deficit_shows_as_one():
    found = rp.search(SIGNED.model, [70, 20], tolerance=0.02)
    assert found.verdict.startswith("Deficit, but no discovery claim: the significance against c = 0 is 3.")
    assert f"is between {found.lower_limit:.3g} and {found.upper_limit:.3g}" in found.verdict
    figures = found.as_dict()
    assert figures["departure"] == "deficit"
    assert figures["lower_limit"] < figures["upper_limit"] < 0


def test_agreement_with_a_two_sided_null_is_not_written_as_a_deficit():
    found = rp.significance(SIGNED.model, [101, 41], tolerance=0.02)
    assert found.z_pp == 0 < found.z_profile
