"""Expected bands from toys on nodes, against events simulated one by one and integrated on a grid."""

import numpy as np
import pytest
from scipy import stats

import refprior as rp
from refprior.studies.expectations import BAND_LEVELS

TOYS = 1500
PEAK, FALLING = stats.norm(3, 0.5), stats.truncexpon(2.5, 0, 4)
STRENGTHS, BACKGROUND = np.linspace(0, 36, 73), stats.gamma(25, scale=30 / 25)


@pytest.fixture(scope="module")
def plain_limits():
    rng, backgrounds = np.random.default_rng(1), BACKGROUND.ppf((np.arange(16) + 0.5) / 16)
    counts = rng.poisson(BACKGROUND.rvs(TOYS, rng))
    events = FALLING.rvs(counts.sum(), rng)
    limits = []
    for signal, background in np.split([PEAK.pdf(events), FALLING.pdf(events)], counts.cumsum()[:-1], axis=1):
        rates = STRENGTHS[:, None, None] * signal + backgrounds[:, None] * background
        density = (rates.prod(axis=2) * np.exp(-STRENGTHS[:, None] - backgrounds)).sum(axis=1)
        sums = np.append(0, np.cumsum(density[1:] + density[:-1]))
        limits.append(np.interp(0.95 * sums[-1], sums, STRENGTHS))
    return limits


@pytest.mark.parametrize("split", [False, True])
def test_bands_agree_with_plain_toys(plain_limits, split):
    def part(window, **options):
        signal, background = (np.ptp(own.cdf(window)) for own in (PEAK, FALLING))
        shapes = rp.shapes.gaussian(3, 0.5), rp.shapes.exponential(-0.25)
        options |= {"nuisances": {"k": rp.Gamma(30, 6)}, "scales": {"background": "k"}}
        return rp.UnbinnedModel(signal, background, window, *shapes, **options)

    # No signal reaches the second part, so its bins lose nothing.
    model = rp.JointModel([part((0, 6)), part((6, 10), bins=2)]) if split else part((0, 10))
    found = rp.expected_limits(model, prior="flat", workers=1)
    assert found.toys < 150
    for limit, level in zip(found.limits, BAND_LEVELS, strict=True):
        low, truth, high = np.quantile(
            plain_limits, level + np.sqrt(level * (1 - level) / TOYS) * np.r_[-1:2]
        )
        assert abs(limit - truth) < 3.5 * np.hypot(limit.error, (high - low) / 2)
        assert limit.error < 0.05 * limit
