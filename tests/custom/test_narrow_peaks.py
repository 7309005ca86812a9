"""Peaks that stand on a level floor, so that no climb leads to them."""

import math

import numpy as np
import pytest
from custom.problems import assert_agrees, grid_quantile
from scipy import stats

import refprior as rp


def bump(x, place, width):
    return np.exp(-0.5 * ((x - place) / width) ** 2) / (width * math.sqrt(math.tau))


def unknown_mass(width, size, **others):
    return rp.CustomModel(
        lambda x, f, mass, **_: np.log(1 - f + f * bump(x, mass, width)).sum(),
        lambda f, rng, mass, **_: np.where(
            rng.random(size) < f, rng.normal(mass, width, size), rng.random(size)
        ),
        support=(0, 1),
        nuisances={**others, "mass": stats.uniform(0.1, 0.8)},
    )


@pytest.mark.parametrize(
    ("width", "signals", "others"), [(2e-3, 4, {}), (3e-5, 4, {"idle": stats.norm(3, 2)}), (1e-4, 0, {})]
)
def test_bumps_at_an_unknown_mass_are_all_found(width, signals, others):
    rng = np.random.default_rng(2)
    events = np.concatenate([rng.random(30), *(rng.normal(mass, width, signals) for mass in (0.2, 0.8))])
    masses = np.round(3 * events[:, None] / width + np.arange(-24, 25)) * width / 3
    masses = np.union1d(np.clip(masses, 0.1, 0.9), [0.1, 0.9])
    bumps = bump(events, masses[:, None], width)
    truth = grid_quantile(
        lambda fs: np.log([np.trapezoid(np.prod(1 - f + f * bumps, axis=1), masses) for f in fs]),
        0,
        0.6,
        size=2001,
    )
    limit = rp.posterior(unknown_mass(width, len(events), **others), events, "flat").upper_limit()
    assert_agrees(limit, truth)


def test_a_bump_at_an_unknown_place_in_two_dimensions():
    width, size, rng = 0.008, 15, np.random.default_rng(1)
    events = np.vstack([rng.random((11, 2)), rng.normal([0.15, 0.83], width, (4, 2))])
    model = rp.CustomModel(
        lambda e, f, x, y: np.log(1 - f + f * bump(e[:, :1], x, width) * bump(e[:, 1:], y, width)).sum(
            axis=0
        ),
        lambda f, rng, x, y: np.where(
            rng.random((size, 1)) < f, rng.normal([x, y], width, (size, 2)), rng.random((size, 2))
        ),
        support=(0, 1),
        nuisances={"x": stats.uniform(0.1, 0.8), "y": stats.uniform(0.1, 0.8)},
    )
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(0.102, 0.898, 200)] * 2))
    bumps = bump(events[:, :1], x, width) * bump(events[:, 1:], y, width)
    truth = grid_quantile(
        lambda fs: np.log([np.prod(1 - f + f * bumps, axis=0).sum() for f in fs]), 0, 1, size=501
    )
    assert_agrees(rp.posterior(model, events, "flat").upper_limit(), truth)


def test_a_bump_too_narrow_to_scan_for_is_refused():
    with pytest.raises(rp.ComputationError, match="peaks in mass are too narrow"):
        rp.posterior(unknown_mass(1e-8, 30), np.random.default_rng(1).random(30), "flat")


def squared_mass(width, **options):
    """The data do not show where the peak in the strength is."""
    return rp.CustomModel(
        lambda x, mass: np.log(0.8 / 9 + 0.2 * bump(x, mass**2, width)).sum(),
        lambda mass, rng: np.where(
            rng.random(30) < 0.2, rng.normal(mass**2, width, 30), rng.uniform(4, 13, 30)
        ),
        support=(2.1, 3.5),
        **options,
    )


def test_a_narrow_peak_in_the_strength_away_from_the_datas_values():
    model = squared_mass(2e-4)
    data = model.simulate(2.71828, np.empty(0), np.random.default_rng(1))
    assert rp.posterior(model, data, "flat").median() == pytest.approx(2.71828, abs=1e-4)


def test_a_peak_in_the_strength_too_narrow_to_scan_for_needs_a_guess():
    data = squared_mass(1e-8).simulate(2.71828, np.empty(0), np.random.default_rng(1))
    with pytest.raises(rp.ComputationError, match="guess="):
        rp.posterior(squared_mass(1e-8), data, "flat")
    guided = squared_mass(1e-8, guess=np.sqrt(data[(data > 4.5) & (data < 12)]))
    assert rp.posterior(guided, data, "flat").median() == pytest.approx(2.71828, abs=1e-8)
