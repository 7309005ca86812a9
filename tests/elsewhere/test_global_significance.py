"""Global p-values against exact sums and plain toys."""

import math
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from elsewhere import grid_oracles as oracles
from scipy import stats

import refprior as rp
from refprior.models.priors import Choice, GammaPrior, Normal, Uniform
from refprior.models.template.spec import Ensemble, LogNormal, Scale


def p_values(grid, **options):
    return rp.look_elsewhere(grid, **{"bayes_factor": False, "workers": 1, **options})


def assert_agrees(result, local, overall):
    assert abs(result.local_p - local) < 4 * result.local_p.error
    assert abs(result.global_p - overall) < 4 * result.global_p.error
    assert abs(result.trials_factor - overall / local) < 4 * result.trials_factor.error
    assert result.local_z.error <= 0.05
    assert result.global_z.error <= 0.05 or "can't tell from the least" in result.notes[-1]


REGIONS = {
    "equal regions, whose ties count": ([1.0] * 10, [0.0] * 10, [9] + [1] * 9),
    "a near tie that is none": ([1.0, 4.0, 5.0, 100.0], [0.0] * 4, [4, 4, 5, 90]),
    "uncertain backgrounds": ([1, 2, 5, 10, 30, 100], [0.5, 0.4, 1, 5, 3, 30], [1, 14, 5, 9, 31, 90]),
    "eleven sigma": ([1, 2, 100], [2, 0.4, 30], [1, 2, 900]),
    "no excess, and p-values that are equal to 0.4%": ([3.0, 8.0], [1.0, 0.0], [3, 7]),
}


@pytest.mark.parametrize("case", REGIONS.values(), ids=REGIONS)
def test_both_routes_give_the_exact_trials_factor_of_independent_regions(case):
    shared, separate, local, overall = oracles.regions(*case)
    exact = p_values(separate, independent=True)
    assert (exact.local_p, exact.global_p) == pytest.approx((local, overall), rel=1e-8)
    assert exact.toys == 0
    assert_agrees(p_values(shared), local, overall)


def test_identical_points_are_one_trial():
    background = rp.Gamma([3, 5], [1, 1])
    result = p_values({k: (rp.CountingModel([k, 2 * k], background), [9, 17]) for k in (1, 2, 30)})
    assert result.trials_factor == pytest.approx(1, abs=1e-9)
    z_pp = rp.significance(rp.CountingModel([1, 2], background), [9, 17]).z_pp
    assert abs(result.local_z - z_pp) < 4 * result.local_z.error


SIGNALS = [[1, 0, 0], [1, 1, 0], [0.2, 1, 0.5], [0, 0.1, 1]]


@pytest.mark.parametrize("counts", [[4, 6, 2], [9, 16, 3]])
def test_overlapping_signals_against_enumeration(counts):
    grid, *exact = oracles.overlapping_counts(SIGNALS, [1.5, 3, 2], [0.3, 0.6, 0], counts, most=45)
    assert_agrees(p_values(grid), *exact)


def test_a_shared_nuisance_against_enumeration():
    grid, *exact = oracles.lognormal_counts(SIGNALS, [1.5, 3, 2], [1.4, 1.2, 0.8], [3, 15, 12], most=60)
    assert_agrees(p_values(grid), *exact)


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (Normal(1, 0.5, 0.2, 3.0), stats.truncnorm(-1.6, 4, 1, 0.5)),
        (Normal(0, 1.0, 0.5, math.inf), stats.truncnorm(0.5, np.inf)),
        (GammaPrior(0.3, 0.3), stats.gamma(0.3, scale=1 / 0.3)),
        (Uniform(0.5, 2), stats.uniform(0.5, 1.5)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_kind_of_prior_reaches_its_far_tail(prior, law):
    model = oracles.template([1], [4.0], [[Scale("k")]], {"k": prior})
    exact = law.expect(lambda k: stats.poisson.sf(24, 4 * k), epsabs=0, epsrel=1e-5, limit=200)
    result = p_values({"only": (model, [25])})
    assert abs(result.local_p - exact) < 4 * result.local_p.error


def test_an_ensemble_of_predictions():
    members = np.array([[2.0], [3.0], [6.0]])
    model = oracles.template([1], [3.0], [[Ensemble("member", members)]], {"member": Choice(3)})
    result = p_values({"only": (model, [19])})
    assert abs(result.local_p - stats.poisson.sf(18, members).mean()) < 4 * result.local_p.error


def test_a_rare_huge_background_is_not_missed():
    """A negligible sample that its nuisance can multiply a millionfold sets the p-value."""
    from refprior.models.template.model import TemplateModel
    from refprior.models.template.spec import Channel, Sample, Spec

    samples = [
        Sample("s", [1], signal=True),
        Sample("b", [5]),
        Sample("rare", [1e-4], [LogNormal("t", 25, 1 / 25)]),
    ]
    result = p_values({"only": (TemplateModel(Spec([Channel("A", samples)], {"t": Normal()})), [25])})
    t = np.linspace(-8, 8, 3201)
    exact = np.trapezoid(stats.norm.pdf(t) * stats.poisson.sf(24, 5 + 1e-4 * 25**t), t)
    assert abs(result.local_p - exact) < 4 * result.local_p.error


def test_priors_that_often_run_away_are_refused():
    errors = [LogNormal(f"t{k}", 5, 1 / 5) for k in range(12)]
    model = oracles.template([1, 1], [0.01, 5], [errors, []], {error.parameter: Normal() for error in errors})
    with pytest.raises(rp.ComputationError, match="most often in A, so background-only toys would hide"):
        p_values({"only": (model, [0, 25])})


@pytest.mark.parametrize(("on", "off", "ratio"), [(25, 17, 4), (30, 3, 1), (140, 100, 1.2)])
def test_a_free_normalisation_gives_the_binomial_test_whatever_its_start(on, off, ratio):
    low, high = stats.norm.isf(stats.binom.sf([on - 1, on], on + off, 1 / (1 + ratio)))
    for start in (1.0, 300.0):
        model = oracles.free_norm([[1, 0]], [start, start * ratio])["p0"]
        result = p_values({"on": (model, [on, off])})
        assert low - 4 * result.local_z.error < result.local_z < high


def test_a_bump_hunt_against_plain_toys():
    grid, local, overall = oracles.bump_hunt(seed=3, excess=12, toys=20_000)
    result = p_values(grid)
    # The oracle's statistic is for a slightly different signal, which moves Z but hardly the ratio.
    assert result.local_z == pytest.approx(stats.norm.isf(local), abs=0.1)
    assert result.trials_factor == pytest.approx(overall / local, rel=0.05)


@pytest.mark.parametrize("spread", [0, 1])
def test_custom_models_at_five_sigma(spread):
    grid, *exact = oracles.gaussian_channels(3, spread, 5.0)
    assert_agrees(p_values(grid), *exact)


def test_a_custom_count_keeps_its_ties():
    def model(k):
        return rp.CustomModel(
            lambda n, theta: float(n[k] * np.log(2 + theta) - theta + (n.sum() - n[k]) * np.log(2)),
            lambda theta, rng: rng.poisson(2 + theta * np.eye(3)[k]),
            null=0,
        )

    local = stats.poisson.sf(9, 2)
    assert_agrees(p_values({k: (model(k), [1, 10, 2]) for k in range(3)}), local, 1 - (1 - local) ** 3)


def test_unbinned_counting_and_template_parts_together():
    shape = stats.uniform(0, 1)

    def joint(signals):
        events = rp.UnbinnedModel(signals[0], 2.0, (0, 1), shape, shape)
        parts = [events, rp.CountingModel(signals[1], 2.0), oracles.template([signals[2]], [2.0], [[]], {})]
        return rp.JointModel(parts), [np.linspace(0.1, 0.9, 4), 5, [6]]

    result = p_values({"sum": joint([1, 1, 1])})
    assert abs(result.local_p - stats.poisson.sf(14, 6)) < 4 * result.local_p.error


def test_events_without_background_need_no_toys():
    grid = {k: (rp.CountingModel(signal, [0.0, 3.0]), [2, 3]) for k, signal in enumerate([[0.1, 1], [1, 1]])}
    for result in (p_values(grid), p_values(grid, independent=True)):
        assert (result.local_z, result.global_z, result.trials_factor) == (math.inf, math.inf, None)
        assert "infinit" in result.summary


def test_too_few_toys_are_refused_not_read_as_zero():
    grid = oracles.regions(*REGIONS["uncertain backgrounds"])[0]
    with pytest.raises(rp.ComputationError, match="100 toys don't settle"):
        p_values(grid, toys=100)


def test_the_tolerance_sets_the_error():
    result = p_values(oracles.regions(*REGIONS["eleven sigma"])[0], tolerance=0.003)
    assert result.toys > 20_000
    assert result.global_z.error <= 0.003 * result.global_z / 8


def test_the_numbers_do_not_depend_on_how_the_work_is_spread():
    grid = {k: (rp.CountingModel(s, rp.Gamma([1.5, 3, 2], 0.4)), [4, 9, 2]) for k, s in enumerate(SIGNALS)}
    alone = rp.look_elsewhere(grid, signal=2, workers=1).as_dict()
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1, get_context("spawn")) as process:
        for executor in (threads, process):
            assert rp.look_elsewhere(grid, signal=2, executor=executor).as_dict() == alone
    assert rp.look_elsewhere(grid, signal=2, seed=1).global_p != alone["global_p"]


def test_the_averaged_bayes_factor():
    means, counts, weights = [2.0, 5.0, 1.0], [8, 4, 1], {"r0": 1, "r1": 3, "r2": 0}
    shared, separate, *_ = oracles.regions(means, [0.0] * 3, counts)
    ratios = stats.poisson.pmf(counts, np.add(means, 4)) / stats.poisson.pmf(counts, means)
    result = rp.look_elsewhere(separate, independent=True, signal=4, weights=weights)
    assert result.bayes_factor.value == pytest.approx(ratios @ [0.25, 0.75, 0], rel=1e-8)

    # The objective factor depends neither on the signals' units nor on the bins that a point leaves empty.
    first, second = (
        rp.look_elsewhere(shared).bayes_factor,
        rp.look_elsewhere(separate, independent=True, seed=5).bayes_factor,
    )
    own = [rp.bayes_factor(*pair).value for pair in separate.values()]
    for factor in (first, second):
        assert abs(factor.value - np.mean(own)) < 4 * math.hypot(factor.value.error, own[0].error / 3)


def on_off(on, off, ratio):
    return p_values({"on": (oracles.free_norm([[1, 0]], [1.0, ratio])["p0"], [on, off])})


@pytest.mark.parametrize(("on", "off", "ratio"), [(5, 0, 1), (25, 0, 0.2), (12, 1, 1)])
def test_the_error_includes_that_of_a_free_normalisation_with_few_events(on, off, ratio):
    n, m = np.ogrid[:150, :150]
    scores = (ratio * n - m) / np.sqrt(np.maximum(n + m, 0.1 * (on + off)))

    def z_if(total):
        means = total / (1 + ratio), total * ratio / (1 + ratio)
        chances = stats.poisson.pmf(n, means[0]) * stats.poisson.pmf(m, means[1])
        return stats.norm.isf(chances[scores >= scores[on, off] - 1e-9].sum())

    z, total = on_off(on, off, ratio).local_z, on + off
    drift = (z_if(total * 0.99) - z_if(total * 1.01)) / 0.02 / math.sqrt(total)
    assert drift > 0.05
    assert z.error == pytest.approx(drift, rel=0.25)
    assert abs(z - z_if(total)) < 0.05


def test_a_huge_excess_over_a_free_normalisation_needs_no_more_toys():
    result = on_off(900, 100, 1)
    assert result.toys < 50_000
    assert abs(result.local_z - stats.norm.isf(stats.binom.sf(899, 1000, 0.5))) < 3 * result.local_z.error


def test_one_point_has_no_look_elsewhere_effect():
    result = on_off(25, 17, 4)
    assert result.global_z == result.local_z
    assert "only one point" in result.summary and "global" not in result.summary
