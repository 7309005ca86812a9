import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refprior as rp

PRIORS = st.sampled_from(["method1", "method2", "flat"])
RELATIVE_ERRORS = st.one_of(st.just(0.0), st.floats(0.01, 0.6))
BINS = st.tuples(st.integers(0, 40), st.floats(0.1, 5), RELATIVE_ERRORS, st.floats(0.1, 30), RELATIVE_ERRORS)
TABLES = st.lists(BINS, min_size=1, max_size=4)


def posterior(rows, prior="method1", unit=1.0):
    counts, signal, signal_error, background, background_error = np.array(rows, float).T
    model = rp.CountingModel(
        rp.Gamma(unit * signal, unit * signal * signal_error),
        rp.Gamma(background, background * background_error),
    )
    return rp.posterior(model, counts, prior)


def agree(first, second):
    return abs(first - second) <= first.error + second.error


@given(TABLES, PRIORS, st.sampled_from([1e-9, 0.37, 1e9]))
def test_a_change_of_unit_scales_the_limit(rows, prior, unit):
    scaled = posterior(rows, prior, unit).upper_limit()
    assert unit * scaled == pytest.approx(posterior(rows, prior).upper_limit(), rel=1e-10)


@given(TABLES, st.sampled_from([1e-9, 1e9]))
def test_a_change_of_unit_leaves_the_significance(rows, unit):
    first, second = (
        rp.significance(p.model, p.observed) for p in (posterior(rows), posterior(rows, unit=unit))
    )
    for name in ("brc", "d1", "d2", "z_brc", "z_hpd", "z_pp"):
        one, other = getattr(first, name), getattr(second, name)
        assert other is None if one is None else other == pytest.approx(one, rel=1e-6, abs=1e-6)


@given(TABLES, PRIORS)
def test_the_order_of_bins_is_immaterial(rows, prior):
    assert agree(posterior(rows, prior).upper_limit(), posterior(rows[::-1], prior).upper_limit())


@given(st.integers(0, 30), st.integers(0, 30), st.floats(0.1, 0.9), st.floats(0.1, 30), PRIORS)
def test_splitting_a_bin_with_known_yields_changes_nothing(first, second, share, background, prior):
    parts = np.array([share, 1 - share])
    whole = rp.search(rp.CountingModel(2.0, background), first + second, prior)
    split = rp.search(rp.CountingModel(2 * parts, background * parts), [first, second], prior)
    assert agree(whole.upper_limit, split.upper_limit)
    assert agree(whole.interval.high, split.interval.high)
    assert agree(whole.significance.brc, split.significance.brc)
    exact, sampled = whole.significance, split.significance
    assert exact.z_profile == pytest.approx(sampled.z_profile, abs=1e-4)
    if exact.z_profile > 12:
        assert sampled.z_pp == pytest.approx(exact.z_profile)
    else:
        assert exact.z_pp == sampled.z_pp or abs(exact.z_pp - sampled.z_pp) < 4 * sampled.z_pp.error


@given(TABLES, PRIORS, st.sampled_from([1e-6, 1e-9, 1e-13]))
def test_a_vanishing_uncertainty_gives_the_known_value(rows, prior, error):
    known, nearly = ([(n, s, e, b, e) for n, s, _, b, _ in rows] for e in (0.0, error))
    assert posterior(nearly, prior).upper_limit() == pytest.approx(
        posterior(known, prior).upper_limit(), rel=1e-8
    )


@given(BINS, PRIORS, st.floats(0.01, 3))
def test_the_limit_rises_with_the_count(row, prior, more):
    assert posterior([(row[0] + more, *row[1:])], prior).upper_limit() > posterior([row], prior).upper_limit()


@given(TABLES, st.sampled_from(["intrinsic", "central", "hpd"]), st.sampled_from([0.1, 0.68, 0.95, 1 - 1e-7]))
def test_intervals_hold_their_credibility(rows, kind, credibility):
    post = posterior(rows)
    interval = post.interval(credibility, kind)
    edges = [0.0, *(end for piece in interval.pieces for end in piece)]
    outside = post.sf(interval.high) + sum(
        post.cdf(b) - post.cdf(a) for a, b in zip(edges[::2], edges[1::2], strict=False)
    )
    assert outside == pytest.approx(1 - credibility, rel=1e-5)
    assert interval.estimate in interval


@given(BINS, PRIORS, st.floats(0.1, 0.9))
def test_backgrounds_of_one_scale_add_up(row, prior, share):
    count, signal, signal_error, background, error = row
    parts = [rp.Gamma(f * background, np.sqrt(f) * background * error) for f in (share, 1 - share)]
    model = rp.CountingModel(rp.Gamma(signal, signal * signal_error), parts)
    assert rp.posterior(model, count, prior).upper_limit() == pytest.approx(
        posterior([row], prior).upper_limit(), rel=1e-8
    )


@given(BINS)
def test_a_bin_without_signal_changes_nothing(row):
    assert agree(posterior([row]).upper_limit(), posterior([row, (7, 0, 0, 3, 0.2)]).upper_limit())


@given(BINS)
def test_the_route_for_several_bins_meets_the_route_for_one(row):
    faint = (0, 1e-12, 0, 1, 0)
    assert posterior([row, faint]).upper_limit() == pytest.approx(posterior([row]).upper_limit(), rel=1e-7)


def test_an_interval_that_leaves_out_zero_for_a_deficit_says_that_this_is_no_evidence():
    post = rp.posterior(rp.CountingModel(1, 3), 1)
    warned = {
        kind: "no evidence" in str(post.interval(0.68, kind)) for kind in ("intrinsic", "central", "hpd")
    }
    assert warned == {"intrinsic": True, "central": True, "hpd": False}
