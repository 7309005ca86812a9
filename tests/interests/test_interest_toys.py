"""The test of a parameter of interest against its null, against exact sums and plain toys."""

import numpy as np
import pytest
from interests.fit_oracles import SQUARE, TWO_COUPLINGS, Rates, bump, grid_roots
from scipy import stats

from refprior.engines.interests.toys import interest_bounds, interest_test
from refprior.engines.profile.toys import template_test
from refprior.engines.protocol import Sampling
from refprior.numerics.normal import z_value


def tail_of(model, counts, test=interest_test):
    tail = test(model, np.array(counts, float)).tail(Sampling())
    return tail, z_value(tail.log_p)


def mesh(**axes):
    return {name: own.ravel() for name, own in zip(axes, np.meshgrid(*axes.values()), strict=True)}


@pytest.mark.parametrize(
    ("background", "terms", "null", "counts", "departure"),
    [
        ([30, 12], {"c": [3, 4]}, 0, [12, 2], "deficit"),
        ([30, 12], {"c": [3, 4]}, 0, [33, 13], "excess"),
        ([30, 12], {"c": [8, 2], "c^2": [1, 1]}, 0, [55, 32], "excess"),
        ([30, 12], {"c": [8, 2], "c^2": [1, 1]}, 0, [12, 25], "deviation"),
        ([10, 4], {"c^2": [20, 15]}, 1, [12, 3], "deficit"),
    ],
)
def test_two_sided_tails_agree_with_exact_sums(background, terms, null, counts, departure):
    rates = Rates(background, terms, {"c": null}, (1, 1))
    outcomes = np.vstack([counts, np.indices((90, 60)).reshape(2, -1).T]).astype(float)
    observed, *roots = grid_roots(rates, outcomes, mesh(c=np.linspace(-14, 14, 2801)), mesh(c=[null]))
    chances = stats.poisson.pmf(outcomes[1:], rates.means({"c": null})).prod(axis=1)
    tail, z = tail_of(rates.model, counts)
    assert tail.root == pytest.approx(observed, abs=2e-3)
    assert z == pytest.approx(stats.norm.isf(chances[roots >= observed - 1e-3].sum()), abs=3 * z.error)
    assert (tail.departure, tail.is_two_sided) == (departure, True)


@pytest.mark.parametrize("counts", [[28, 6, 1], [45, 25, 15]])
def test_a_pure_square_has_the_significance_of_a_strength(counts):
    tail, z = tail_of(SQUARE.model, counts)
    expected, expected_z = tail_of(SQUARE.with_strength, counts, template_test)
    assert tail.root == pytest.approx(expected.root, abs=1e-3)
    assert z == pytest.approx(expected_z, abs=3 * np.hypot(z.error, expected_z.error))
    assert not tail.is_two_sided


def test_a_small_departure_beside_a_wall_is_not_rare():
    """The strongest tilts give such a model enormous counts."""
    rates = Rates(
        [3.4, 3.6, 0.33, 0.24, 0.6, 0.42], {"c": [1, 1, 0.5, 0.32, 0.85, 0.8]}, {"c": 0}, (1, 1.001)
    )
    grid = mesh(c=np.linspace(-1, 8, 1801))
    assert_agrees_with_plain_toys(rates, np.array([3.0, 6, 0, 0, 1, 0]), grid, mesh(c=[0.0]), {"c": 0.0})


def assert_agrees_with_plain_toys(rates, counts, grid, nulls, truth):
    toys = np.random.default_rng(1).poisson(rates.means(truth), (4000, len(counts)))
    observed, *roots = grid_roots(rates, np.vstack([counts, toys]), grid, nulls)
    tail, z = tail_of(rates.model, counts)
    plain = stats.norm.isf(share := np.mean(roots >= observed))
    error = np.sqrt(share / len(toys)) / stats.norm.pdf(plain)
    assert tail.root == pytest.approx(observed, abs=0.02)
    assert z == pytest.approx(plain, abs=3 * np.hypot(z.error, error))
    return z


def test_a_free_mass_makes_the_significance_global():
    rates = bump(24, 50.0, 1.0)
    counts = np.round(
        rates.means({"r": 19.0, "m": 10.0}) - rates.means({"r": 3.0, "m": 10.0}) + rates.background
    )
    grid = mesh(r=np.geomspace(2, 50, 40), m=np.linspace(0, 23, 93))
    assert_agrees_with_plain_toys(rates, counts, grid, mesh(r=[0.0], m=[1.0]), {"r": 0.0, "m": 1.0})


def test_another_coupling_is_profiled():
    rates = Rates(TWO_COUPLINGS.background, TWO_COUPLINGS.terms, TWO_COUPLINGS.nulls, (1, 1))
    counts, line = np.array([185.0, 75, 45, 35]), np.linspace(-5, 5, 101)
    truth = rates.profile(counts, {"a": 0.0})[1]
    assert_agrees_with_plain_toys(rates, counts, mesh(a=line, b=line), mesh(a=[0.0], b=line), truth)


def test_a_bound_of_another_parameter_that_makes_the_excess_is_named():
    terms, counts = {"a": [10, 2], "b": [5, 10]}, np.array([120.0, 150.0])
    narrow, wide = (Rates([50, 30], terms, {"a": 0, "b": 0}, ranges={"b": (0, end)}) for end in (2, 50))
    assert interest_bounds(narrow.model, counts) == ("b at 2",)
    assert interest_bounds(wide.model, counts) == ()
