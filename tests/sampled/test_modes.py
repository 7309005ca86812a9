"""Nuisances with several modes, judged by convolution or quadrature and by the quoted errors."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from profile_ratio import binomial_z, held_test
from sampled.same_side import SameSide
from scipy import signal, special, stats

import refprior as rp
from refprior.engines.profile.fit import Likelihood
from refprior.engines.protocol import Sampling
from refprior.engines.sampled.endings import last_followed
from refprior.engines.select import engine_for
from refprior.models.priors import Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, Formula, LogNormal, Sample, Scale, Spec

CASES = {
    "one": {"seed": 0, "nuisances": 1, "events": 1e5, "excess": 3},
    "a million control events": {"seed": 8, "nuisances": 2, "events": 1e6, "effect": 0.5},
    "sixteen modes": {"seed": 34, "nuisances": 4, "events": 3e3, "background": 6, "excess": 7, "effect": 0.4},
    "sixty-four modes": {"seed": 12, "nuisances": 6, "events": 2e5},
    # Each mode fits the signal region at a strength of its own, and is no mode at the others' strengths.
    "summits": {"seed": 32, "nuisances": 2, "events": 5e3, "background": 4900, "excess": 7, "effect": 0.26},
    "kinks": {"seed": 116, "nuisances": 2, "events": 6e4, "background": 12e3, "excess": 7, "effect": 0.43},
}

TWO_ROOTS = """bin SR CR
observation 210 21000
bin SR SR CR
process s b b
process 0 1 1
rate 50 300 1e5
e rateParam SR b {} [0,1]
f rateParam CR b (@0*(1-@0)) e
"""


def assert_agrees(sampled, exact, largest_error):
    assert abs(sampled - exact) < 4 * sampled.error < 4 * largest_error


def assert_same_test(evidence, root, z_pp, error):
    assert evidence.z_profile == pytest.approx(root, abs=0.01)
    assert abs(evidence.z_pp - z_pp) < 4 * math.hypot(evidence.z_pp.error, error) < 0.25


def test_z_pp_draws_the_nuisance_and_its_control_region():
    case = SameSide(**CASES["one"])
    assert_same_test(rp.significance(case.model, case.observed), case.root, *case.z_pp(200))


@pytest.mark.parametrize("name", CASES)
def test_limit_interval_bayes_factor_and_root(name):
    case = SameSide(**CASES[name])
    post = rp.posterior(case.model, case.observed)
    assert_agrees(post.upper_limit(), case.quantile(0.95), 0.0051 * post.upper_limit())
    assert_agrees(post.interval(0.68, "central")[0], case.quantile(0.16), 0.02 * post.upper_limit())
    assert post.marginal.background_tail().root == pytest.approx(case.root, abs=0.01)
    with_signal, without = case.likelihood([1.0, 0.0])
    factor = rp.bayes_factor(case.model, case.observed, signal=1.0)
    assert_agrees(factor.log_value, math.log(with_signal / without), 0.06)


def test_a_lesser_peak_beyond_a_deep_valley_counts():
    # The two roots of the control region give backgrounds that are twenty standard deviations apart.
    case = SameSide(seed=2, nuisances=1, events=1e6, background=4000, excess=3, effect=0.3)
    values, weights = case.backgrounds
    case.observed[0] = case.count = round(values[weights > 1e-6].max())
    post = rp.posterior(case.model, case.observed)
    assert case.quantile(0.05) < 2 < 12 < case.quantile(0.95)
    assert_agrees(post.cdf(case.quantile(0.05)), 0.05, 0.01)


def test_toys_come_from_every_mode_in_proportion():
    case = SameSide(seed=3, nuisances=3, events=1e5)
    draws = engine_for(case.model).controls().posterior_draws(case.observed, 3000, np.random.default_rng(0))
    for j, column in enumerate(draws.T):
        t, weights = case.given_controls(j)
        share = weights[t > -case.linear[j] / (2 * case.square[j])].sum()
        above = np.count_nonzero(column > -case.linear[j] / (2 * case.square[j]))
        assert 0.2 < share < 0.8
        assert stats.binomtest(above, 3000, share).pvalue > 1e-4


def test_the_fit_averages_over_the_modes():
    case = SameSide(seed=0, nuisances=1, events=1e5)
    t, weights = (values[::20] for values in case.given_controls(0))
    means = case.background * np.exp(case.effects[0] * t)
    # Method 1's integral over the strength is an incomplete gamma function.
    weights = weights * special.gammaincc(case.count + 0.5, means)
    summary = rp.fit_summary(rp.posterior(case.model, case.observed))
    assert_agrees(summary.means[0], np.average(t, weights=weights), 0.05)


def test_the_lowest_minimum_among_sixty_four():
    case = SameSide(seed=5, nuisances=6, events=1e5, background=1.0)
    model = TemplateModel(Spec(case.model.spec.channels[1:], case.model.spec.parameters))
    least = 0.0
    for j, count in enumerate(case.controls):
        t = np.linspace(-3, 3, 600_001)
        means = case.events * (1 + case.linear[j] * t + case.square[j] * t * t)
        least += np.min(t * t / 2 + special.kl_div(count, means))
    assert Likelihood(model, case.controls).null_fit.value == pytest.approx(least, abs=1e-4)


def test_ripples_on_one_shell_are_not_modes():
    rng, names = np.random.default_rng(0), [f"t{k}" for k in range(12)]
    factors = [LogNormal(name, *(1 + rng.uniform(0.03, 0.05, 2)), "histfactory") for name in names]
    samples = [Sample("s", np.array([10.0]), [], True), Sample("b", np.array([100.0]), factors)]
    model = TemplateModel(Spec([Channel("a", samples)], dict.fromkeys(names, Normal(0, 1))))
    posterior = rp.posterior(model, [150], "flat")
    assert max(len(rung.modes.peaks) for rung in posterior.marginal.ladder.rungs) < 200

    backgrounds = np.array([model.yields(own)[1][0] for own in rng.standard_normal((10_000, 12))])
    limit = posterior.upper_limit()
    tails = [
        stats.poisson.cdf(150, backgrounds + 10 * s).mean()
        for s in (0, *(limit + 4 * limit.error * np.array([-1, 1])))
    ]
    assert tails[2] < 0.05 * tails[0] < tails[1]


def test_modes_whose_shapes_differ_widely():
    def held(k):
        tightness = Formula("exp", (Formula("*", (2 * (-1) ** k, "t")),))
        return Sample("b", [100.0], [Scale(Formula("exp", (Formula("*", (f"u{k}", tightness)),)))])

    # Each sign of t holds one of the other parameters tightly, and the two are mirror images.
    channels = [
        Channel("CR", [Sample("b", [1e4], [Scale(Formula("*", ("t", "t")))])]),
        Channel("SR", [Sample("s", [1.0], signal=True), Sample("b", [10.0], [LogNormal("t", 2, 0.5)])]),
        *(Channel(f"c{k}", [held(k)]) for k in range(2)),
    ]
    priors = {"t": Normal(), **{f"u{k}": Normal() for k in range(2)}}
    post = rp.posterior(TemplateModel(Spec(channels, priors)), [1e4, 20, 100, 100])
    above = special.gammaincc(20.5, np.array([20.0, 5.0]) + post.upper_limit()).sum()
    assert above / special.gammaincc(20.5, np.array([20.0, 5.0])).sum() == pytest.approx(0.05, abs=0.004)


def test_a_control_region_with_two_roots_gives_no_discovery(workspace):
    def jes(hi, lo):
        return [("jes", "normsys", {"hi": hi, "lo": lo})]

    model, observed = workspace(
        {
            "SR": ([2297], {"signal": ([500.0], []), "bkg": ([2000.0], jes(1.27, 0.73))}),
            "CR": ([103_600], {"bkg": ([1e5], jes(1.08, 1.15))}),
        }
    )
    search = rp.search(model.with_control_channels("CR"), observed)
    assert not search.discovery
    assert search.significance.z_pp < 1.5
    assert_agrees(rp.bayes_factor(model, observed, signal=1.0).log_value, math.log(0.83), 0.05)


@pytest.mark.parametrize("start", [0.03, 0.3, 0.7])
def test_a_free_parameter_with_two_roots(write, start):
    model, observed = rp.load(write("card.txt", TWO_ROOTS.format(start)))
    e = np.linspace(1e-6, 1 - 1e-6, 20_001)
    weights = stats.poisson.pmf(21_000, 1e5 * e * (1 - e)) / np.sqrt(e)
    # The larger root needs no signal, so only the start could make an excess of these counts.
    evidence = rp.significance(model, observed)
    assert evidence.z_profile < 0.05 and evidence.z_pp < 1
    with_signal, without = (weights @ stats.poisson.pmf(210, 300 * e + s) for s in (50, 0))
    assert_agrees(
        rp.bayes_factor(model, observed, signal=1.0).log_value, math.log(with_signal / without), 0.1
    )
    assert Likelihood(model, observed).null_fit.value < 1e-3


def test_a_product_and_a_sum_of_two_normalisations(workspace):
    first, second = [("k1", "normfactor", None)], [("k2", "normfactor", None)]
    model, observed = workspace(
        {
            "SR": ([240], {"signal": ([50.0], []), "b": ([100.0], first)}),
            "CR1": ([20_000], {"a": ([1e4], first + second)}),
            "CR2": ([34_000], {"b": ([1e4], first), "c": ([1.2e4], second)}),
        }
    )
    search = rp.search(model, observed)
    assert not search.discovery and search.significance.z_profile < 0.05
    k1, k2 = np.meshgrid(np.arange(0.8, 2.6, 0.002), np.arange(0.7, 2.2, 0.002))
    means = np.stack([100 * k1, 1e4 * k1 * k2, 1e4 * k1 + 1.2e4 * k2], axis=-1).reshape(-1, 3)
    excess = [285, *observed[1:]]
    root = held_test(excess, means, np.random.default_rng(0), 2)[0]
    assert engine_for(model).null_test(excess).tail(Sampling()).root == pytest.approx(root, abs=0.01)


def test_z_pp_counts_the_deficits_that_another_root_takes_for_a_signal(write):
    model, _ = rp.load(write("card.txt", TWO_ROOTS.format(0.7)))
    e = np.linspace(1e-6, 1 - 1e-6, 20_001)
    exact = held_test(
        [250, 21_000], np.column_stack([300 * e, 1e5 * e * (1 - e)]), np.random.default_rng(0), 20
    )
    assert_same_test(rp.significance(model, [250, 21_000]), *exact)


def test_a_flat_range_that_the_data_outweigh_gives_the_binomial_test(write):
    card = "bin a b\nobservation 135 900\nbin a a b\nprocess s bkg bkg\nprocess 0 1 1\nrate 1 10 100\n"
    model, observed = rp.load(write("card.txt", card + "norm lnU - 10 10\n"))
    assert rp.significance(model, observed).z_pp == pytest.approx(binomial_z(135, 900, 1 / 11), abs=0.1)


def test_a_prior_that_ends_below_the_lowest_rung(twins):
    exact, sampled = (rp.posterior(model, 6, stats.uniform(0, 1e-3)) for model in twins((1, 0.2), (3, 1)))
    assert sampled.upper_limit() == pytest.approx(exact.upper_limit(), rel=1e-3)
    assert sampled.marginal.diagnostics["r_hat"] < 1.1


def test_the_loss_takes_the_lower_minimum_at_every_pair():
    # The control region is as nominal at t = 2 as at zero, and nowhere between.
    parabola = Formula("+", (1.0, Formula("*", (0.1, Formula("*", ("t", Formula("+", ("t", -2.0))))))))
    channels = [
        Channel("SR", [Sample("s", [10.0], signal=True), Sample("b", [100.0], [LogNormal("t", 1.25, 0.8)])]),
        Channel("CR", [Sample("b", [1e5], [Scale(parabola)])]),
    ]
    marginal = rp.posterior(TemplateModel(Spec(channels, {"t": Normal()})), [150, 1e5]).marginal
    strengths, t = np.array([0.0, 0.7, 2.1, 3.3, 5.2, 7.9]), np.linspace(-1, 3, 40_001)
    true, proxy = np.meshgrid(strengths, strengths, indexing="ij")
    costs = special.kl_div(10 * true[..., None] + 100, 10 * proxy[..., None] + 100 * 1.25**t)
    costs += t * t / 2 + special.kl_div(1e5, 1e5 * (1 + 0.1 * t * (t - 2)))
    assert 5 < np.count_nonzero(t[costs.argmin(axis=2)] > 1) < 15
    found, least = marginal.divergences(strengths, strengths, "profile")[0], costs.min(axis=2)
    used = (proxy == 0) | (true == 0) | (least <= least.T)
    assert marginal.loss_accuracy < 0.03
    assert (np.abs(found - least) < 2 * marginal.loss_accuracy * (least + 0.2))[used].all()


def published(folder, patch, counts, **options):
    change = [{"op": "replace", "path": f"/observations/{k}/data", "value": [n]} for k, n in counts.items()]
    return rp.load(folder / "BkgOnly.json", patch=[folder / patch, change], **options)


def test_an_excess_in_the_stau_search(public_data):
    model, observed = published(public_data / "pyhf/atlas_stau", "patch.DS_200_1_Staus.json", {2: 34, 3: 51})
    # Two independent importance samplers give 12.7 and 13.0. Without the best mode it is 18.
    assert 12.3 < rp.bayes_factor(model, observed, signal=2.0, prior="flat").log_value < 13.5


def test_a_search_answers_when_the_loss_has_several_minima(public_data):
    folder, counts = public_data / "pyhf/atlas_3L_eRJR", {0: 467, 1: 459, 2: 147, 3: 38}
    search = rp.search(*published(folder, "patch.ERJR_300p0_100p0.extracted.json", counts), tolerance=0.02)
    assert not search.discovery
    assert 2 < search.significance.z_brc < 4.5


def test_a_quantile_beside_a_valley_has_an_error_that_reaches_across():
    case = SameSide(**CASES["summits"])
    strengths = np.linspace(0, case.quantile(0.95), 400)
    density = case.likelihood(strengths, -0.5)
    valley = signal.argrelmin(density)[0][0]
    probability = 0.95 * density[:valley].sum() / density.sum() + 0.003
    post = rp.posterior(case.model, case.observed, tolerance=0.02)
    found = post.ppf(probability)
    others = post.ppf(probability + 2.5 * post.cdf(float(found)).error * np.array([-1, 1]))
    assert np.abs(others - found).max() < 3 * found.error
    assert abs(found - case.quantile(probability)) < 4 * found.error


def test_rungs_without_a_signal_are_no_second_peak():
    """The heights of a point of the ATLAS sbottom B grid, which rise again where no draw has a signal."""
    heights = np.array([0.0, -1.7, -3.6, -5.5, -8.1, -8.2, -5.2, -2.2])
    rungs = [
        SimpleNamespace(
            strength=1.0, information=np.full(8, 1.0 * (k < 4)), modes=SimpleNamespace(peaks="ab")
        )
        for k in range(8)
    ]
    posterior = SimpleNamespace(nodes=np.arange(8.0), log_density=lambda nodes: heights)
    problem = SimpleNamespace(root=lambda strength, information: information)
    assert last_followed(problem, rungs, posterior) == (4, "vanishing")
