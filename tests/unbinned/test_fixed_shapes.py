import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from unbinned import oracles
from unbinned.oracles import WINDOW, assert_within_error

import refprior as rp
from refprior.engines.select import as_prior
from refprior.engines.unbinned.engine import UnbinnedEngine
from refprior.engines.unbinned.sums import condense
from refprior.inference.evidence import significance_of

PEAK, FALLING, FLAT = stats.norm(125, 2), stats.expon(0, 40), stats.uniform(100, 60)


def alike(signal, background):
    return rp.UnbinnedModel(signal, background, WINDOW, FLAT, FLAT)


def general_posterior(model, events, prior="method1"):
    """Without the short cut that equal shapes take to the counting engine."""
    return rp.Posterior(UnbinnedEngine(model, as_prior(prior)), events)


@pytest.mark.parametrize(
    ("count", "signal", "background", "prior", "limit"),
    [
        (10, (1, 0.2), (1, 0.2), "method1", 17.34610843),
        (10, (1, 0.2), (1, 0.2), "flat", 18.94196603),
        (0, (1, 0.1), (30, 3), "method1", 2.981751953),
        (3, (1, 0), (0, 0), "method1", 7.033570225),
        (28, (0.005, 0), (28, 5), "method1", 2965.981474),
        (1100, (1, 0.1), (1000, 30), "flat", 182.4291042),
        (5, (1e6, 3e5), (2, 0.5), "method1", 9.653703169e-06),
        (4, (1, 1.5), (1, 2), "method1", 1808.94705),
    ],
)
def test_equal_shapes_give_the_single_count_by_quadrature(count, signal, background, prior, limit):
    post = general_posterior(alike(rp.Gamma(*signal), rp.Gamma(*background)), np.full(count, 120.0), prior)
    assert post.upper_limit() == pytest.approx(limit, rel=2e-8)


def test_equal_shapes_give_all_of_the_counting_engines_answers():
    yields = rp.Gamma(1, 0.2), rp.Gamma(1, 0.2)
    ours = rp.significance(alike(*yields), np.linspace(101, 159, 10), "method2")
    theirs = rp.significance(rp.CountingModel(*yields), 10, "method2")
    for name in ("brc", "d1", "d2", "z_brc", "z_hpd", "z_pp"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-9)


@pytest.mark.parametrize(
    ("count", "background", "limit"), [(10, (1, 0.2), 17.34225857), (0, (1, 0.2), 2.709440981)]
)
def test_simulated_method2_prior_gives_the_exact_limit(count, background, limit):
    post = general_posterior(alike(rp.Gamma(1, 0.2), rp.Gamma(*background)), np.full(count, 120.0), "method2")
    assert_within_error(post.upper_limit(), limit)
    assert post.upper_limit().error < 0.0055 * limit


@pytest.mark.parametrize(
    ("background", "brc", "z_hpd", "z_pp"), [((1, 0.2), 6.12, 4.50, 4.94), ((1, 0.8), 6.01, 3.17, 3.456)]
)
def test_significances_match_the_talks_table(background, brc, z_hpd, z_pp):
    found = significance_of(
        general_posterior(alike(rp.Gamma(1, 0.2), rp.Gamma(*background)), np.full(10, 120.0))
    )
    assert found.brc == pytest.approx(brc, rel=0.025)
    assert found.z_hpd == pytest.approx(z_hpd, abs=0.006)
    assert_within_error(found.z_pp, z_pp)


@pytest.mark.parametrize("prior", ["method1", "flat"])
def test_peak_on_two_backgrounds_in_a_window_with_a_gap(prior):
    ranges = [(100, 122), (124, 160)]
    shapes = {"falling": FALLING, "bump": stats.norm(130, 8)}
    yields = {"falling": rp.Gamma(12, 2), "bump": rp.Gamma(4, 1)}
    model = rp.UnbinnedModel(rp.Gamma(1, 0.1), yields, ranges, PEAK, shapes)
    events = model.select(oracles.toy_events(1, 17, (4, 125, 2)))
    nodes, weights = oracles.product_rule(*(oracles.gamma_rule(*y, 14) for y in [(1, 0.1), (12, 2), (4, 1)]))
    points, point_weights = oracles.simpson_rule(ranges, 121)

    def rates(x):
        signal, *backgrounds = (oracles.truncated(shape, ranges)(x) for shape in (PEAK, *shapes.values()))
        return np.outer(nodes[0], signal), nodes[1:].T @ backgrounds

    informed = (rates(points), point_weights) if prior == "method1" else ()
    strengths = oracles.grid(45, 61)
    logs = oracles.log_posterior(
        strengths, weights, (nodes[0], nodes[1:].sum(axis=0)), rates(events), *informed
    )
    assert rp.posterior(model, events, prior).upper_limit() == pytest.approx(
        oracles.quantile(strengths, logs), rel=2e-6
    )


def test_categories_and_a_counting_bin_share_the_strength():
    events = oracles.toy_events(2, 8, (3, 125, 2))
    unbinned = rp.UnbinnedModel(rp.Gamma(1, 0.15), rp.Gamma(9, 2), WINDOW, PEAK, FALLING)
    model, observed = rp.combine((rp.CountingModel(0.5, rp.Gamma(3, 1)), 4), (unbinned, events))
    (signal, background, other), weights = oracles.product_rule(
        *(oracles.gamma_rule(*y, 14) for y in [(1, 0.15), (9, 2), (3, 1)])
    )
    points, point_weights = oracles.simpson_rule(size=201)

    def rates(x, bins):
        own = (
            np.outer(signal, oracles.truncated(PEAK)(x)),
            np.outer(background, oracles.truncated(FALLING)(x)),
        )
        counted = np.full((len(weights), bins), 0.5), np.outer(other, np.ones(bins))
        return [np.hstack(pair) for pair in zip(own, counted, strict=True)]

    strengths, totals = oracles.grid(40, 61), (signal + 0.5, background + other)
    logs = oracles.log_posterior(
        strengths, weights, totals, rates(events, 4), rates(points, 1), np.append(point_weights, 1)
    )
    assert rp.posterior(model, observed).upper_limit() == pytest.approx(
        oracles.quantile(strengths, logs), rel=2e-6
    )


def test_a_narrow_signal_among_1000_events_follows_the_data():
    narrow = stats.norm(125, 0.02)
    model = rp.UnbinnedModel(1, rp.Gamma(1000, 100), WINDOW, narrow, FALLING)
    events = oracles.toy_events(3, 1000, (40, 125, 0.02))
    nodes = np.linspace(800, 1200, 81)
    points, point_weights = oracles.simpson_rule([(124.8, 125.2)], 201)

    def rates(x):
        return np.tile(narrow.pdf(x), (len(nodes), 1)), np.outer(nodes, oracles.truncated(FALLING)(x))

    strengths, weights = oracles.grid(100, 81), stats.gamma(100, scale=10).pdf(nodes)
    logs = oracles.log_posterior(strengths, weights, (1, nodes), rates(events), rates(points), point_weights)
    central = [oracles.quantile(strengths, logs, p) for p in (0.16, 0.84)]
    assert list(rp.posterior(model, events).interval(0.68, "central")) == pytest.approx(central, rel=2e-6)
    assert central[0] < 40 < central[1]


def test_every_form_of_a_shape_gives_the_same_limit():
    events = oracles.toy_events(4, 30, (5, 125, 2))
    forms = [
        PEAK,
        stats.Normal(mu=125, sigma=2),
        rp.shapes.gaussian(125, 2),
        lambda x: 7 * np.exp(-((x - 125) ** 2) / 8),
        lambda x: math.exp(-((x - 125) ** 2) / 8),
        PEAK.pdf,
    ]
    limits = [
        rp.posterior(rp.UnbinnedModel(1, rp.Gamma(30, 3), WINDOW, form, FALLING), events).upper_limit()
        for form in forms
    ]
    assert limits == pytest.approx([limits[0]] * len(forms), rel=1e-8)


def test_histogram_shapes_with_known_yields_are_a_binned_model():
    import hist

    edges, signal, background = np.array([0.0, 1, 3, 7]), np.array([1.0, 2, 1]), np.array([6.0, 3, 0.5])
    uhi = hist.Hist(hist.axis.Variable(edges))
    uhi[:] = background
    model = rp.UnbinnedModel(signal.sum(), background.sum(), (0, 7), (signal, edges), uhi)
    events = [0.1, 0.5, 0.9, 0.3, 1.0, 2, 2.5, 2.9, 1.2, 3.5, 7.0]
    ours, theirs = (
        rp.significance(model, events),
        rp.significance(rp.CountingModel(signal, background), [4, 5, 2]),
    )
    assert (ours.brc, ours.d1, ours.z_hpd) == pytest.approx((theirs.brc, theirs.d1, theirs.z_hpd), rel=1e-5)


@pytest.mark.parametrize(
    "signal",
    [
        [PEAK, stats.norm(0.5, 0.1)],
        stats.multivariate_normal([125, 0.5], np.diag([4, 0.01])),
        lambda x, y: PEAK.pdf(x) * np.exp(-50 * (y - 0.5) ** 2),
    ],
)
def test_a_second_axis_that_tells_nothing_changes_nothing(signal):
    events = oracles.toy_events(5, 20, (5, 125, 2))
    yields = rp.Gamma(1, 0.1), rp.Gamma(20, 4)
    plane = rp.UnbinnedModel(*yields, [WINDOW, (0, 1)], signal, [FALLING, stats.norm(0.5, 0.1)])
    line = rp.UnbinnedModel(*yields, WINDOW, PEAK, FALLING)
    points = np.column_stack([events, np.linspace(0.3, 0.7, len(events))])
    assert rp.posterior(plane, points).upper_limit() == pytest.approx(
        rp.posterior(line, events).upper_limit(), rel=1e-7
    )


@given(st.floats(-9, 9), st.floats(-6, 6))
def test_limits_do_not_depend_on_units(signal_decades, axis_decades):
    events, signal, axis = oracles.toy_events(6, 20, (4, 125, 2)), 10**signal_decades, 10**axis_decades

    def limit(signal, axis):
        shapes = rp.shapes.gaussian(125 * axis, 2 * axis), rp.shapes.exponential(-0.025 / axis)
        model = rp.UnbinnedModel(
            rp.Gamma(signal, 0.2 * signal), rp.Gamma(20, 3), np.multiply(WINDOW, axis), *shapes
        )
        return rp.posterior(model, events * axis).upper_limit() * signal

    assert limit(signal, axis) == pytest.approx(limit(1, 1), rel=1e-8)


@given(st.integers(0, 1000), st.floats(-20, 20))
def test_condensed_events_keep_their_log_likelihood(seed, log_odds):
    pairs = np.exp(np.random.default_rng(seed).normal(0, 15, (2, 5000)))
    pairs[0, :50] = pairs[1, 50:60] = 0
    pairs /= pairs.sum(axis=0)
    condensed, weights = condense(pairs, np.ones(5000))
    yields = np.array([np.exp(log_odds), 1])
    assert len(weights) < 900
    assert weights @ np.log(yields @ condensed) == pytest.approx(np.log(yields @ pairs).sum(), abs=1e-7)


def test_marginal_prior_of_equal_shapes_is_the_counting_one():
    yields, strengths = (rp.Gamma(1, 0.3), rp.Gamma(2, 0.7)), np.array([0.0, 0.5, 4, 90])
    ours = UnbinnedEngine(alike(*yields), as_prior("method1")).log_prior(strengths, None)[0]
    theirs = np.log(rp.prior(rp.CountingModel(*yields))(strengths))
    assert ours - ours[0] == pytest.approx(theirs - theirs[0], abs=1e-7)


def test_a_flat_prior_is_refused_where_it_is_improper():
    with pytest.raises(rp.ImproperPosteriorError, match="reference prior"):
        rp.posterior(rp.UnbinnedModel(rp.Gamma(1, 1.5), 3, WINDOW, PEAK, FALLING), [125.0], "flat")


def test_an_event_without_background_is_certain_evidence():
    model = rp.UnbinnedModel(1, rp.Gamma(3, 1), WINDOW, PEAK, stats.uniform(100, 20))
    found = rp.significance(model, [105.0, 126.0])
    assert found.z_pp == found.d1 == np.inf
    assert 0 < found.brc < np.inf


@pytest.mark.parametrize("signal", [rp.Gamma(1, 0.1), rp.Gamma(1, 0.7)], ids=["tight", "vague"])
def test_method2_follows_its_prior_through_decades_without_background(signal):
    """So narrow a peak is one bin, whose background the rest of the window can't improve on."""
    peak = np.histogram([125.0], [100, 124.999, 125.001, 160])
    model = rp.UnbinnedModel(signal, 3, WINDOW, peak, rp.shapes.uniform())
    counting = rp.CountingModel(signal, 3 * 0.002 / 60)
    limit = rp.posterior(model, [110, 140], "method2").upper_limit()
    oracles.assert_within_error(limit, rp.posterior(counting, 0, "method2").upper_limit())
    strengths = np.array([1e-7, 1e-4, 1e-2, 1.0])
    (logs, errors), (exact, _) = (rp.prior(m, "method2").log_density(strengths) for m in (model, counting))
    assert np.abs(np.diff(logs - exact)).max() < 4 * errors.max() + 0.01
