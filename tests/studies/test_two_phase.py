"""Bands and expected significances from a cheap surrogate, against exact sums and known distributions."""

import math

import numpy as np
import pytest
from profile_ratio import binomial_z
from scipy import stats
from studies.study_oracles import BANDS, count_probabilities, weighted_quantiles, within
from studies.test_correlated import EQUIVALENT, controlled, on_off

import refprior as rp
from refprior.engines.protocol import Rough, Sampling
from refprior.engines.select import engine_for
from refprior.studies.ensembles import Toys
from refprior.studies.excess import expected_excess
from refprior.studies.outcomes import Outcomes
from refprior.studies.populations import population_for
from refprior.studies.two_phase import two_phase_quantiles

# Two independent counts so large that each is a normal score.
SCORES = rp.CountingModel([1, 1], [1e8, 1e8])


def scores(counts):
    return (np.transpose(counts) - 1e8) / 1e4


def two_phase(figure, seed, indicators=lambda x, y: 0 * x, strays=lambda x, y: (), quicker=None):
    """The surrogate is exp(0.4 x), and the figure a function of x and y."""
    engine = engine_for(SCORES)
    toys = Toys(engine, population_for(engine), None, Sampling(0.02, seed, workers=1))

    def surrogate(counts, sampling):
        return Rough(
            np.exp(0.4 * scores(counts)[0]), indicators(*scores(counts)), quicker, strays(*scores(counts))
        )

    return two_phase_quantiles(toys, lambda data, _: [math.exp(figure(*scores(data)))], surrogate, 0.0, BANDS)


def true_bands(figure):
    return np.exp(np.quantile(figure(*np.random.default_rng(0).standard_normal((2, 2_000_000))), BANDS))


def pulls_of(figure, **surrogate):
    truths = true_bands(figure)
    found = [two_phase(figure, seed, **surrogate).values for seed in range(12)]
    return np.array([[(v - t) / v.error for v, t in zip(own, truths, strict=True)] for own in found])


def test_strays_count_by_their_own_figures():
    def figure(x, y):
        return np.where(y > 1.7, 0.9 + 0.5 * x, 0.4 * x)

    pulls = pulls_of(figure, strays=lambda x, y: np.flatnonzero(y > 1.7))
    assert np.abs(pulls).max() < 4 and np.sqrt(np.mean(pulls**2, axis=0)).max() < 1.5


def test_a_quicker_analysis_that_errs_is_dropped():
    def quicker(data, _):
        x, y = scores(data)
        return [math.exp(0.4 * x + 0.3 * y**2)]

    assert np.abs(pulls_of(lambda x, y: 0.4 * x, quicker=quicker)).max() < 4


def test_a_biased_bent_and_noisy_surrogate_gives_honest_errors():
    def figure(x, y):
        return 0.3 + 0.45 * x + 0.02 * x**2 + (0.04 + 0.01 * x) * y

    truth = true_bands(figure)
    found = [two_phase(figure, seed) for seed in range(12)]
    pulls = np.array([[(v - t) / v.error for v, t in zip(f.values, truth, strict=True)] for f in found])
    assert 0.6 < pulls.std() < 1.3 and (np.abs(pulls.mean(axis=0)) < 1).all()
    assert all(f.values[2].error <= 0.02 * f.values[2] and f.analysed < 150 for f in found)


def test_rare_failures_of_the_surrogate_enter_the_error():
    def figure(x, y):
        return 0.4 * x - 0.45 * (y > 2.2)

    lowest = two_phase(figure, 0, indicators=lambda x, y: y).values[0]
    assert lowest.error > math.hypot(two_phase(lambda x, y: 0.4 * x, 0).values[0].error, 0.025 * lowest)
    assert within(lowest, true_bands(figure)[0])


@pytest.mark.parametrize(
    ("figure", "seeds"),
    [
        (lambda x, y: 0.3 * x + 0.3 * y, 8),
        (lambda x, y: 0.3 * y, 8),
        (lambda x, y: 0.4 * x - 1.5 * (y > 2.2), 24),
    ],
    ids=["loose", "unrelated", "rarely far off"],
)
def test_a_poor_surrogate_costs_toys_but_not_honesty(figure, seeds):
    truth, found = (
        true_bands(figure),
        [two_phase(figure, seed, indicators=lambda x, y: y) for seed in range(seeds)],
    )
    pulls = np.array([[(v - t) / v.error for v, t in zip(f.values, truth, strict=True)] for f in found])
    assert pulls.std() < 1.3 and (np.abs(pulls.mean(axis=0)) < 3.4 / math.sqrt(seeds)).all()
    assert all(f.values[2].error <= 0.02 * f.values[2] for f in found)
    assert np.median([f.analysed for f in found]) > 80


@pytest.mark.parametrize("prior", ["method1", "flat"])
def test_bands_of_a_workspace_equal_the_exact_ones(prior):
    background = rp.Gamma.from_count(8000 + 0.5 * (prior == "flat"), 0.25)
    model, observed = controlled()
    found = rp.expected_limits(model, 100 * observed, prior=prior)
    assert found.toys < 60 and "3,000 toys" in found.notes[1]
    exact = rp.expected_limits(rp.CountingModel(1.0, background), prior=prior)
    assert all(map(within, found.limits, exact.limits))


def test_short_chains_give_the_limits_of_toys_too_varied_for_reweighting():
    def sample(name, yields, *modifiers):
        return {"name": name, "data": yields, "modifiers": list(modifiers)}

    rate = {"name": "rate", "type": "normsys", "data": {"hi": 1.6, "lo": 0.6}}
    signal = sample("signal", [1.0, 4.0, 10.0], {"name": "mu", "type": "normfactor", "data": None})
    model, _ = rp.load(
        {
            "channels": [
                {"name": "c", "samples": [signal, sample("background", [900.0, 200.0, 30.0], rate)]}
            ],
            "observations": [{"name": "c", "data": [900, 200, 30]}],
            "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
            "version": "1.0.0",
        }
    )
    engine = engine_for(model)
    counts = population_for(engine, None, "prior").counts(0.0, 600, np.random.default_rng(0))
    analyse = engine.surrogates().limits(0.95, counts, Sampling(workers=1)).analyse
    for row in counts[np.argsort(counts[:, 0])[[6, 60, 300, 540, 580]]]:
        short = np.array([analyse(row, Sampling(0.04, seed)) for seed in range(6)])
        misses = short / rp.posterior(model, row, workers=1).upper_limit() - 1
        assert math.sqrt(np.mean(misses**2)) < 0.04


def test_bands_of_two_bins_equal_the_double_sum():
    model = rp.CountingModel(rp.Gamma([1, 2], [0.1, 0.3]), rp.Gamma([8, 6], [2, 1]))
    weights = np.outer(*(count_probabilities(model, 0, 23, i) for i in range(2)))
    limits = [rp.posterior(model, counts).upper_limit() for counts in np.ndindex(23, 23)]
    found = rp.expected_limits(model)
    assert found.toys < 60 and "3,000 toys" in found.notes[1]
    assert all(map(within, found.limits, weighted_quantiles(limits, weights.ravel(), BANDS)))


def test_the_expected_excess_is_that_of_the_median_count():
    median = np.searchsorted(np.cumsum(count_probabilities(EQUIVALENT, 15, 100)), 0.5)
    exact = stats.norm.ppf(count_probabilities(EQUIVALENT, 0, median).sum())
    assert expected_excess(EQUIVALENT, strength=15) == pytest.approx(exact, rel=1e-7)
    found = expected_excess(*controlled(), strength=15)
    assert within(found, binomial_z(median, 80, 0.2)) and found.error < 0.15


def test_the_expected_excess_of_a_free_normalisation_is_the_median_binomial_test():
    # The post-fit ensemble draws the background from all 100 events.
    rng = np.random.default_rng(0)
    means = rng.gamma(100.5, size=20_000)
    exact = np.median(binomial_z(rng.poisson(0.2 * means + 15), rng.poisson(0.8 * means), 0.2))
    for toys in (None, 60):
        found = expected_excess(*on_off(), strength=15, toys=toys)
        assert within(found, exact) and (toys or found.error < 0.15)


def test_a_step_just_beyond_two_errors_of_the_level_is_in_the_error():
    size = 8000
    for errors in (2.1, 3.0, 3.9):
        below = round(size * (0.5 - errors * 0.5 / math.sqrt(size)))
        values = np.random.default_rng(0).permutation(np.arange(size) >= below) + 1.0
        median = Outcomes(values[:, None], np.zeros((size, 1))).quantile(0.5)
        assert median == 2 and 1 / median.error == pytest.approx(errors, rel=0.05)
