import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
from profile_ratio import event_roots
from scipy import special, stats
from unbinned import oracles
from unbinned.oracles import WINDOW, assert_within_error

import refprior as rp
from refprior.engines.select import engine_for
from refprior.numerics.normal import z_value

FALLING = stats.expon(0, 40)
EXAMPLES = Path(__file__).parents[2] / "examples"


def moving_peak(mass, sigma=1.0, signal=1.0, background=30.0):
    return rp.UnbinnedModel(
        signal, background, WINDOW, rp.shapes.gaussian("mass", sigma), FALLING, nuisances={"mass": mass}
    )


def moving_peak_posterior(strengths, events, masses, weights, sigma, background, informed=True):
    def rates(x):
        return stats.norm.pdf(x, masses[:, None], sigma), background * oracles.truncated(FALLING)(
            x
        ) + 0 * masses[:, None]

    offsets, point_weights = oracles.simpson_rule([(-7 * sigma, 7 * sigma)], 41)
    information = (rates(masses[:, None] + offsets), point_weights) if informed else ()
    return oracles.log_posterior(strengths, weights, (1, background), rates(events), *information)


@pytest.mark.parametrize(
    ("prior", "peaks", "sigma", "top"),
    [
        pytest.param(stats.norm(125, 1), [(6, 126, 1)], 1.0, 40, id="ordinary"),
        pytest.param(stats.uniform(110, 40), [], 0.1, 25, id="no signal anywhere"),
        pytest.param(stats.uniform(110, 40), [(12, 147.3, 0.05)], 0.05, 50, id="narrow"),
        pytest.param(stats.norm(120, 2), [(40, 133, 0.5)], 0.5, 100, id="distant"),
        pytest.param(stats.uniform(110, 40), [(30, 114, 0.3), (28, 143, 0.3)], 0.3, 85, id="two peaks"),
    ],
)
def test_an_unknown_peak_position_is_integrated_out(prior, peaks, sigma, top):
    events = oracles.toy_events(7, 30, *peaks)
    masses, strengths = np.arange(110 + sigma / 20, 150, sigma / 10), oracles.grid(top, 41)
    logs = moving_peak_posterior(strengths, events, masses, prior.pdf(masses), sigma, 30)
    limit = rp.posterior(moving_peak(prior, sigma), events).upper_limit()
    assert_within_error(limit, oracles.quantile(strengths, logs))
    assert limit.error < 0.005 * limit


def test_a_posterior_with_two_peaks_in_the_strength():
    """Either the small cluster at the expected mass is the signal, or the large one far from it."""
    prior, events = stats.norm(120, 2), oracles.toy_events(8, 30, (3, 120, 0.3), (15, 135.8, 0.3))
    masses, strengths = np.arange(110, 150, 0.03), oracles.grid(60, 81)
    logs = moving_peak_posterior(strengths, events, masses, prior.pdf(masses), 0.3, 30, informed=False)
    assert ((logs[1:-1] > logs[:-2]) & (logs[1:-1] > logs[2:]) & (logs[1:-1] > logs.max() - 4)).sum() == 2
    post = rp.posterior(moving_peak(prior, 0.3), events, "flat")
    for probability in (0.1, 0.95):
        assert_within_error(post.ppf(probability), oracles.quantile(strengths, logs, probability))


def test_far_tails_and_the_way_to_the_null():
    prior, events = stats.norm(125, 1.5), oracles.toy_events(9, 30, (22, 127, 1))
    masses, strengths = np.arange(115, 135, 0.05), np.array([0.0, 0.5, 3, 22, 60, 85])
    logs = moving_peak_posterior(strengths, events, masses, prior.pdf(masses), 1.0, 30, informed=False)
    assert logs[3] - logs[0] > 25
    post = rp.posterior(moving_peak(prior), events, "flat").resolved
    ratios = post.measure(lambda s: [(v, 1e-3) for v in np.diff(s.marginal.log_likelihood(strengths))])
    for ratio, expected in zip(ratios, np.diff(logs), strict=True):
        assert_within_error(ratio, expected)


def three_nuisances(signal_shape=None):
    return rp.UnbinnedModel(
        rp.Gamma(1, 0.3),
        12,
        WINDOW,
        signal_shape or rp.shapes.gaussian("mass", "width"),
        rp.shapes.exponential("slope"),
        nuisances={"mass": stats.norm(125, 1), "width": rp.Gamma(2, 0.3), "slope": stats.norm(-0.03, 0.01)},
    )


def test_quoted_errors_match_the_scatter_about_brute_force():
    events = oracles.toy_events(10, 12, (3, 125, 2))
    roots, hermite = special.roots_hermitenorm(8)
    (signal, mass, width, slope), weights = oracles.product_rule(
        (
            np.exp(logs := np.linspace(-2.4, 1.2, 25)),
            stats.gamma(1 / 0.09, scale=0.09).pdf(np.exp(logs)) * np.exp(logs),
        ),
        (125 + roots, hermite),
        oracles.gamma_rule(2, 0.3, 4),
        (-0.03 + 0.01 * special.roots_hermitenorm(4)[0], special.roots_hermitenorm(4)[1]),
    )

    def rates(x):
        falling = np.exp(np.outer(slope, x - 100)) * (slope / np.expm1(60 * slope))[:, None]
        return signal[:, None] * stats.norm.pdf(x, mass[:, None], width[:, None]), 12 * falling

    points, point_weights = oracles.simpson_rule([(108, 142)], 69)
    strengths = oracles.grid(110, 61)
    logs = oracles.log_posterior(
        strengths, weights, (signal, 12), rates(events), rates(points), point_weights
    )
    expected, model = oracles.quantile(strengths, logs), three_nuisances()
    limits = [rp.posterior(model, events, seed=seed).upper_limit() for seed in range(24)]
    pulls = np.array([(limit - expected) / limit.error for limit in limits])
    assert abs(pulls.mean()) < 0.7
    assert 0.6 < pulls.std() < 1.5


@pytest.mark.parametrize(
    "shape",
    [
        lambda x, mass, width: np.exp(-0.5 * ((x - mass) / width) ** 2),
        lambda x, width, mass: stats.norm.pdf(x, float(mass), float(width)),
        lambda mass, width: stats.norm(mass, width),
    ],
)
def test_functions_of_nuisances_give_the_standard_shapes_likelihood(shape):
    events, standard, model = (
        oracles.toy_events(11, 12, (3, 125, 2)),
        three_nuisances(),
        three_nuisances(shape),
    )
    values = dict(
        zip(standard.nuisance_names, standard.draw_nuisances(1, np.random.default_rng(0)), strict=True)
    )
    ours, theirs = (
        m.log_likelihood(events, 2.0, [values[n] for n in m.nuisance_names]) for m in (model, standard)
    )
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_a_nuisance_may_move_a_sharp_edge_of_a_distribution():
    events = oracles.toy_events(12, 10, (3, 125, 1))
    box = rp.UnbinnedModel(
        1,
        10,
        WINDOW,
        lambda start: stats.uniform(start, 5),
        FALLING,
        nuisances={"start": stats.norm(122.5, 0.7)},
    )
    starts, weights = oracles.quantile_rule(stats.norm(122.5, 0.7), 4000)
    rates = stats.uniform.pdf(events, starts[:, None], 5), 10 * oracles.truncated(FALLING)(events)
    strengths = oracles.grid(35, 41)
    expected = oracles.quantile(strengths, oracles.log_posterior(strengths, weights, (1, 10), rates))
    assert_within_error(rp.posterior(box, events, "flat").upper_limit(), expected)


def test_partitions_with_a_shared_background_index_are_one_category():
    events, exposures = oracles.toy_events(13, 9, (3, 125, 2)), [0.2, 0.5, 0.3]
    shapes, nuisances = (
        (stats.norm(125, 2), FALLING),
        {"index": rp.Gamma(8, 4), "efficiency": rp.Gamma(1, 0.15)},
    )
    scales = {"signal": "efficiency", "background": "index"}
    parts = [rp.UnbinnedModel(e, e, WINDOW, *shapes, nuisances=nuisances, scales=scales) for e in exposures]
    model, observed = rp.JointModel(parts), [events[:4], events[4:], []]
    whole = rp.UnbinnedModel(nuisances["efficiency"], nuisances["index"], WINDOW, *shapes)
    assert model.nuisance_names == ("efficiency", "index")
    assert_within_error(
        rp.posterior(model, observed).upper_limit(), rp.posterior(whole, events).upper_limit()
    )
    assert_within_error(rp.significance(model, observed).z_hpd, rp.significance(whole, events).z_hpd)


@pytest.mark.parametrize("prior", ["method1", "flat", stats.gamma(2, scale=3)])
def test_sampling_agrees_with_quadrature_for_several_uncertain_signal_yields(prior):
    events = [oracles.toy_events(14, 6, (4, 125, 2)), oracles.toy_events(15, 3)]

    def model(**extra):
        yields = [(rp.Gamma(1, 0.6), rp.Gamma(6, 2)), (rp.Gamma(0.5, 0.4), rp.Gamma(3, 2))]
        peak = rp.shapes.gaussian("mass" if extra else 125, 2)
        return rp.JointModel([rp.UnbinnedModel(*pair, WINDOW, peak, FALLING, **extra) for pair in yields])

    sampled = rp.posterior(model(nuisances={"mass": stats.norm(125, 1e-6)}), events, prior, tolerance=0.001)
    exact = rp.posterior(model(), events, prior)
    assert not exact.marginal.replicas
    assert_within_error(sampled.upper_limit(), exact.upper_limit())
    assert_within_error(sampled.isf(1e-6), exact.isf(1e-6))


@pytest.mark.parametrize("prior", ["method1", "flat", "method2"])
def test_a_workspace_combines_like_the_counting_bin_it_holds(prior):
    from refprior.models.combination import as_spec

    counting = rp.CountingModel(rp.Gamma(0.8, 0.1), rp.Gamma(3, 0.6))
    unbinned = rp.UnbinnedModel(rp.Gamma(1, 0.1), rp.Gamma(9, 2), WINDOW, stats.norm(125, 2), FALLING)
    events = oracles.toy_events(16, 9, (3, 125, 2))
    ours, theirs = (
        rp.posterior(*rp.combine((binned, 5), (unbinned, events)), prior).upper_limit()
        for binned in (rp.TemplateModel(as_spec(counting)), counting)
    )
    assert_within_error(rp.Estimate(ours, np.hypot(ours.error, theirs.error)), theirs)


def test_the_same_seed_gives_the_same_limit_on_any_number_of_threads():
    events, model = oracles.toy_events(17, 9000), moving_peak(stats.norm(125, 1), background=9000)
    assert len({float(rp.posterior(model, events, seed=3, workers=n).upper_limit()) for n in (1, 2)}) == 1


def test_background_only_p_value_matches_plain_toys():
    """With the position unknown, the p-value is a global one."""
    model, rng = (
        moving_peak(stats.uniform(110, 40), 2.0, background=rp.Gamma(15, 4)),
        np.random.default_rng(18),
    )
    sizes = rng.poisson(rng.gamma(15**2 / 16, 16 / 15, 600))
    observed = oracles.toy_events(19, 15, (4, 140, 2))
    events = np.append(observed, oracles.toy_events(1, sizes.sum()))
    owners, masses = np.repeat(np.arange(601), [len(observed), *sizes]), np.linspace(110, 150, 51)
    densities = ([stats.norm.pdf(events, mass, 2), oracles.truncated(FALLING)(events)] for mass in masses)
    root, *toys = event_roots(map(np.array, densities), owners, 601, [(15, 15**2 / 16)], 0 * masses)
    found, passed = rp.significance(model, observed), np.sum(toys >= root)
    assert found.z_profile == pytest.approx(root, abs=0.03)
    plain = z_value(rp.Estimate(np.log(passed / 600), passed**-0.5))
    assert plain < root - 0.5
    assert_within_error(rp.Estimate(found.z_pp, np.hypot(found.z_pp.error, plain.error)), plain)


def test_evidence_does_not_depend_on_the_range_of_a_flat_background_prior():
    events = oracles.toy_events(23, 20, (9, 125, 0.5))
    narrow, wide = (
        rp.significance(
            rp.UnbinnedModel(1, stats.uniform(0, top), WINDOW, stats.norm(125, 0.5), FALLING), events
        )
        for top in (80, 20_000)
    )
    assert wide.z_pp > 4
    assert (wide.brc, wide.z_brc, wide.z_pp) == pytest.approx(
        (narrow.brc, narrow.z_brc, narrow.z_pp), rel=0.05
    )


def test_profile_loss_matches_a_direct_minimisation():
    from scipy import optimize

    model, (points, weights) = three_nuisances(), oracles.simpson_rule(size=301)

    def counts(strength, signal, mass, width, slope):
        falling = np.exp(slope * (points - 100)) * slope / np.expm1(60 * slope)
        return (strength * signal * stats.norm.pdf(points, mass, width) + 12 * falling) * weights

    def divergence(strength, other):
        def objective(z):
            penalty = (
                (np.expm1(z[0]) - z[0]) / 0.09
                + (z[1] ** 2 + z[3] ** 2) / 2
                + (np.expm1(z[2]) - z[2]) / 0.0225
            )
            fitted = counts(other, np.exp(z[0]), 125 + z[1], 2 * np.exp(z[2]), -0.03 + 0.01 * z[3])
            return special.kl_div(counts(strength, 1, 125, 2, -0.03), fitted).sum() + penalty

        return optimize.minimize(objective, np.zeros(4)).fun

    marginal = rp.posterior(model, oracles.toy_events(20, 12, (8, 125, 2))).marginal
    strengths, proxies = np.array([2.0, 9.0, 30.0]), np.array([0.0, 8.0])
    forward, backward = marginal.divergences(strengths, proxies, "profile")
    assert marginal.loss_accuracy < 0.01
    assert forward == pytest.approx(
        np.vectorize(divergence)(strengths[:, None], proxies), rel=marginal.loss_accuracy
    )
    assert backward == pytest.approx(
        np.vectorize(divergence)(proxies, strengths[:, None]), rel=marginal.loss_accuracy
    )


def test_background_only_draws_follow_the_conjugate_posterior():
    model = moving_peak(stats.norm(125, 1), signal=rp.Gamma(1, 0.2), background=rp.Gamma(10, 5))
    draws = engine_for(model).null_nuisances(oracles.toy_events(21, 40), 500, np.random.default_rng(0))
    expected = {
        "background": stats.gamma(44, scale=1 / 1.4),
        "signal": stats.gamma(25, scale=0.04),
        "mass": stats.norm(125, 1),
    }
    for name, column in zip(model.nuisance_names, draws.T, strict=True):
        assert stats.kstest(column, expected[name].cdf).pvalue > 1e-3


def example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_gerda_flat_limit_matches_direct_integration(public_data):
    gerda, folder = example("gerda"), public_data / "unbinned" / "gerda"
    model, observed = gerda.read(folder)
    partitions = json.loads((folder / "partitions_gerda_pII.json").read_text())["partitions"]["all_phase_II"]
    roots, hermite = special.roots_hermitenorm(12)
    (shift, index), weights = oracles.product_rule(
        (roots, hermite), oracles.simpson_rule([(1e-9, 2.5e-3)], 101)
    )
    signals = [
        gerda.DECAYS_PER_KG_YEAR * p["exposure"] * np.maximum(p["eff_tot"] + shift * p["eff_tot_sigma"], 0)
        for p in partitions
    ]
    at_events = []
    for partition, signal, energies in zip(partitions, signals, observed, strict=True):
        # No partition has two events near the peak, so each event's shape is averaged on its own.
        spread = stats.gamma((partition["width"] / partition["width_sigma"]) ** 2)
        widths = oracles.quantile_rule(spread, 400)[0] * partition["width"] / spread.mean() if energies else 0
        for energy in energies:
            peak = stats.norm.pdf(
                energy, gerda.Q_VALUE - partition["bias"], np.hypot(widths, partition["bias_sigma"])
            )
            at_events.append((signal * peak.mean(), index * partition["exposure"]))
    totals = sum(signals), index * 240 * sum(p["exposure"] for p in partitions)
    strengths = oracles.grid(8, 61)
    logs = oracles.log_posterior(strengths, weights, totals, np.transpose(at_events, (1, 2, 0)))
    assert_within_error(
        rp.posterior(model, observed, "flat").upper_limit(0.9), oracles.quantile(strengths, logs, 0.9)
    )


def test_the_higgs_example_sees_less_when_the_mass_is_unknown(public_data):
    higgs, folder = example("higgs_four_leptons"), public_data / "unbinned" / "cms_4l"
    known, unknown = (
        higgs.search_for_peak(folder, m).significance for m in (stats.norm(125, 0.4), stats.uniform(110, 50))
    )
    assert 0 < unknown.z_pp < known.z_pp - 0.5


def test_method2_prior_of_an_unknown_position_matches_plain_simulation():
    masses, rng = np.arange(110.25, 150, 0.5), np.random.default_rng(22)

    def squared_scores(strength, toys=6000):
        """Each toy has 16 candidate events of each kind, of which Poisson numbers count."""
        falling = stats.truncexpon(1.5, 100, 40).rvs((toys, 16), random_state=rng)
        events = np.hstack([falling, rng.normal(rng.choice(masses, (toys, 1)), 1.5, (toys, 16))])
        seen = np.hstack([np.arange(16) < rng.poisson(mean, (toys, 1)) for mean in (4, strength)])
        odds = np.exp(-0.5 * ((events[..., None] - masses) / 1.5) ** 2) / (1.5 * np.sqrt(2 * np.pi))
        odds *= (seen / (4 * oracles.truncated(FALLING)(events)))[..., None]
        weights = special.softmax(np.log1p(strength * odds).sum(axis=1), axis=1)
        return (weights * ((odds / (1 + strength * odds)).sum(axis=1) - 1)).sum(axis=1) ** 2

    model, strengths = moving_peak(stats.uniform(110, 40), 1.5, background=4), [0.5, 4.0]
    logs, errors = rp.prior(model, "method2", tolerance=0.01).log_density(strengths)
    for strength, log, error in zip(strengths, logs, errors, strict=True):
        squares = squared_scores(strength)
        assert_within_error(
            rp.Estimate(2 * log, np.hypot(2 * error, stats.sem(squares) / squares.mean())),
            np.log(squares.mean()),
        )


def test_a_huge_signal_with_an_uncertain_scale_keeps_its_far_tail():
    """The events fix strength × scale, so the likelihood falls as the scale's prior does."""
    model = rp.UnbinnedModel(stats.lognorm(0.1), rp.Gamma(20, 2), WINDOW, stats.norm(125, 2), FALLING)
    events, strengths = oracles.toy_events(24, 20, (500, 125, 2)), np.array([500.0, 2500, 20_000])
    scales, backgrounds = np.exp(np.arange(-5, 1, 0.01)), np.linspace(8, 40, 17)
    (scale, background), weights = oracles.product_rule(
        (scales, np.ones_like(scales)), (backgrounds, stats.gamma(100, scale=0.2).pdf(backgrounds))
    )
    rates = (
        np.outer(scale, stats.norm.pdf(events, 125, 2)),
        np.outer(background, oracles.truncated(FALLING)(events)),
    )
    penalties = background + np.log(scale) ** 2 / 0.02
    expected = oracles.log_posterior(strengths, weights, (scale, penalties), rates)
    found = rp.posterior(model, events).resolved.marginal.log_likelihood(strengths)
    assert np.diff(found) == pytest.approx(np.diff(expected), abs=1.5)


def test_a_bayes_factor_with_an_unknown_mass_runs_to_twice_the_tolerance():
    rng = np.random.default_rng(3)
    events = np.concatenate([rng.uniform(*WINDOW, 30), rng.normal(141, 0.5, 7)])
    bumps = stats.norm.pdf(events, np.linspace(110, 150, 4001)[:, None], 0.5)
    truth = np.log(np.prod(1 + 5 * bumps / (30 * oracles.truncated(FALLING)(events)), axis=1).mean()) - 5
    factor = rp.bayes_factor(moving_peak(stats.uniform(110, 40), 0.5), events, signal=5).log_value
    assert abs(factor - truth) < 4 * factor.error < 0.05


def test_the_error_allows_for_a_tail_that_every_batch_misses():
    signal, background, prior = 1.0, rp.Gamma(2, 1), {"slope": rp.Gamma(1, 0.3)}
    shapes = [lambda x, slope: 1 + slope * x] * 2
    model = rp.UnbinnedModel(signal, background, (0, 1), *shapes, nuisances=prior)
    truth = rp.posterior(rp.CountingModel(signal, background), 3, "flat").upper_limit()
    limit = rp.posterior(model, [0.1, 0.5, 0.7], "flat").upper_limit()
    assert abs(limit - truth) < 3 * limit.error


def test_method_2_stops_early_if_the_tolerance_is_out_of_reach():
    model = rp.UnbinnedModel(rp.Gamma(1, 0.3), rp.Gamma(3, 2), WINDOW, stats.norm(125, 10), FALLING)
    with pytest.raises(rp.ComputationError, match="Method 2 prior cannot reach the tolerance"):
        rp.posterior(model, [110, 125, 126], "method2", tolerance=1e-6)


def test_the_profile_loss_finds_where_a_signal_hides_under_a_distant_background_peak():
    backgrounds = [rp.shapes.uniform(), stats.norm(145, 2)]
    model = rp.UnbinnedModel(1, [10, 60], WINDOW, rp.shapes.gaussian(stats.norm(130, 8), 1.5), backgrounds)
    x, weights = oracles.simpson_rule()
    background, masses = 10 / 60 + 60 * stats.norm.pdf(x, 145, 2), np.arange(110, 152, 0.02)
    strengths = np.array([3.0, 8.0, 14.0, 25.0])
    direct = [
        special.kl_div(background, background + s * stats.norm.pdf(x, masses[:, None], 1.5)) @ weights
        + (masses - 130) ** 2 / 128
        for s in strengths
    ]
    marginal = rp.posterior(model, np.linspace(128, 132, 14)).marginal
    found = marginal.divergences(strengths, np.zeros(1), "profile")[1][:, 0]
    assert masses[direct[-1].argmin()] > 140
    assert found == pytest.approx(np.min(direct, axis=1), rel=marginal.loss_accuracy)
    assert marginal.loss_accuracy < 0.05
