"""Global p-values against exact sums and plain toys."""

import math
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from elsewhere import grid_oracles as oracles
from scipy import stats

import refprior as rp


def p_values(grid, **options):
    return rp.look_elsewhere(grid, **{"bayes_factor": False, "workers": 1, **options})


def assert_agrees(result, local, overall):
    assert abs(result.local_p - local) < 4 * result.local_p.error + 1e-7 * local
    assert abs(result.global_p - overall) < 4 * result.global_p.error
    assert abs(result.trials_factor - overall / local) < 4 * result.trials_factor.error
    assert result.global_p >= result.local_p
    assert result.global_z < 0 or result.global_z.error <= 0.051 * max(1, result.global_z / 8)


REGIONS = {
    "equal regions, whose ties count": ([1.0] * 10, [0.0] * 10, [9] + [1] * 9),
    "a near tie that is none": ([1.0, 4.0, 5.0, 100.0], [0.0] * 4, [4, 4, 5, 90]),
    "uncertain backgrounds": ([1, 2, 5, 10, 30, 100], [0.5, 0.4, 1, 5, 3, 30], [1, 14, 5, 9, 31, 90]),
    "eleven sigma": ([1, 2, 100], [2, 0.4, 30], [1, 2, 900]),
    "a slight excess": ([3.0, 8.0], [1.0, 0.0], [4, 7]),
    "an excess that is common only globally": ([20.0] * 40, [0.0] * 40, [30] + [20] * 39),
}


@pytest.mark.parametrize("case", REGIONS.values(), ids=REGIONS)
def test_both_routes_give_the_exact_trials_factor_of_independent_regions(case):
    shared, separate, local, overall = oracles.regions(*case)
    exact = p_values(separate, independent=True)
    assert (exact.local_p, exact.global_p) == pytest.approx((local, overall), rel=1e-8)
    assert exact.toys == 0
    assert_agrees(p_values(shared), *oracles.largest_root(*case))


def test_identical_points_are_one_trial():
    background = rp.Gamma([3, 5], [1, 1])
    grid = {k: (rp.CountingModel([k, 2 * k], background), [9, 17]) for k in (1, 2, 30)}
    result = p_values(grid)
    assert result.trials_factor == 1
    assert result.local_z == rp.significance(*grid[int(result.point)]).z_pp


def test_without_any_excess_the_global_p_value_is_still_above_the_local_one():
    result = p_values(oracles.regions([30.0, 80.0], [0.0, 0.0], [28, 70])[0])
    local = stats.poisson.sf(27, 30)
    assert result.local_p == pytest.approx(local)
    # The other region's deficits are ranked by a weighted sum, so its p-value is only about the same.
    assert result.global_p == pytest.approx(1 - (1 - local) ** 2, abs=0.05)


SIGNALS = [[1, 0, 0], [1, 1, 0], [0.2, 1, 0.5], [0, 0.1, 1]]


@pytest.mark.parametrize("counts", [[4, 6, 2], [9, 16, 3]])
def test_overlapping_signals_against_enumeration(counts):
    grid, *exact = oracles.overlapping_counts(SIGNALS, [1.5, 3, 2], [0.3, 0.6, 0], counts, most=36)
    assert_agrees(p_values(grid), *exact)


def test_a_shared_nuisance_against_enumeration():
    grid, *exact = oracles.lognormal_counts([[1, 0], [1, 1], [0, 1]], [1.5, 3], [1.4, 0.8], [9, 12], most=36)
    result = p_values(grid)
    assert_agrees(result, *exact)
    assert result.local_z == rp.significance(*grid[result.point]).z_pp


def test_a_free_normalisation_keeps_its_events_at_every_point():
    """The last point's bin is too full for any share of five events to reach the root."""
    models = oracles.free_norm(np.eye(3), [1, 1, 20])
    result = p_values({name: (model, [4, 0, 1]) for name, model in models.items()})
    local = stats.binom.sf(3, 5, 1 / 22)
    assert_agrees(result, local, 2 * local)


def test_a_bump_hunt_against_plain_toys():
    grid, local, overall = oracles.bump_hunt(seed=3, excess=12, toys=10_000)
    result = p_values(grid)
    assert result.local_z == pytest.approx(stats.norm.isf(local), abs=4 * result.local_z.error + 0.03)
    assert abs(result.global_p - overall) < 4 * math.hypot(result.global_p.error, math.sqrt(overall / 10_000))


def test_custom_models_at_five_sigma():
    grid, *exact = oracles.gaussian_channels(3, 1.0, 5.0)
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
        return rp.JointModel(parts), [np.linspace(0.1, 0.9, 4), 5, [9]]

    result = p_values({k: joint(signals) for k, signals in enumerate(np.eye(3) + 1e-9)})
    local = stats.poisson.sf(8, 2)
    assert_agrees(result, local, 1 - (1 - local) ** 3)


def test_events_without_background_need_no_toys():
    grid = {k: (rp.CountingModel(signal, [0.0, 3.0]), [2, 3]) for k, signal in enumerate([[0.1, 1], [1, 1]])}
    for result in (p_values(grid), p_values(grid, independent=True)):
        assert (result.local_z, result.global_z, result.trials_factor) == (math.inf, math.inf, None)
        assert "infinit" in result.summary


def test_the_tolerance_or_the_toys_set_the_error():
    grid = oracles.regions(*REGIONS["a near tie that is none"])[0]
    assert p_values(grid, tolerance=0.01).global_z.error <= 0.01
    rough = p_values(grid, toys=100)
    assert 90 < rough.toys <= 100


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


def test_a_remote_excess_takes_its_trials_factor_from_a_decisive_one():
    result = p_values(oracles.regions([1e4] * 3, [0.0] * 3, [13_000, 10_000, 10_000])[0])
    assert abs(result.trials_factor - 3) < 4 * result.trials_factor.error < 2
    assert "that at 8σ" in result.notes[-1]


def test_one_point_has_no_look_elsewhere_effect():
    result = p_values({"on": (oracles.free_norm([[1, 0]], [1.0, 4])["p0"], [25, 17])})
    assert result.global_z == result.local_z
    assert "only one point" in result.summary and "global" not in result.summary
