"""Exponential tilting of the background, as a proposal for importance sampling of false excesses.

The BRC follows the fitted strength, and a fit weighs the bins differently from a likelihood ratio.
With few events, most false excesses therefore don't have the signal's shape, and toys with a real
signal would miss them. Weighting background-only data by exp(slope × fitted strength) turns a bin's
mean b into b exp(slope × w), where w is its weight in the fit. The tilted signal is that surplus over b.

Siegmund, Ann. Statist. 4, 673 (1976).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import kl_div, xlog1py

from refprior.engines.protocol import Engine, Experiments, Sampling, TiltedSignal
from refprior.models.protocol import Bins
from refprior.numerics.arrays import Floats
from refprior.numerics.roots import bracketed_root


class Moments(NamedTuple):
    """Of each bin's Poisson means over the nuisances. Covariances are variances if bins are independent."""

    signal: Floats
    background: Floats
    signal_covariance: Floats
    covariance: Floats


def likelihood_ratios(engine: Engine, data: Any, strengths: Floats, sampling: Sampling) -> Floats:
    """ln p(data | strength) / p(data | 0), with the nuisances integrated out."""
    logs = engine.marginal(data, sampling).with_tails().log_likelihood(np.append(0.0, strengths))
    return logs[1:] - logs[0] if logs[0] > -np.inf else np.full(strengths.size, np.inf)


@dataclass(frozen=True)
class _TiltedCounts:
    """Extra events in each bin.

    Attributes
    ----------
    shapes
        For marginal weights the extra events' means have gamma distributions of these shapes.
    earlier
        The counts that the nuisances were fitted to, which the engine takes before the toy's.
    """

    engine: Engine
    model: Bins
    means: Floats
    shapes: Floats
    marginal: bool
    earlier: Floats
    divergence: float

    def marginal_ratios(self, data: Any, sizes: Floats, sampling: Sampling) -> Floats:
        return likelihood_ratios(self.engine, np.append(self.earlier, data), sizes, sampling)

    def simulate(self, size: float, background: Any, nuisances: Floats, rng: np.random.Generator) -> Any:
        factors = rng.gamma(self.shapes) / self.shapes if self.marginal else 1.0
        return background + rng.poisson(size * self.means * factors)

    def conditional_ratios(self, data: Any, sizes: Floats, nuisances: Floats) -> Floats:
        extra = np.outer(sizes, self.means)
        background = np.maximum(self.model.expected_counts(0.0, nuisances), 1e-200)
        return np.asarray((xlog1py(data, extra / background) - extra).sum(axis=1))


def tilted_counts(
    model: Bins,
    population: Experiments,
    moments: Moments,
    marginal: bool,
    with_signal: Callable[[Floats, Floats, bool], Engine],
) -> TiltedSignal | None:
    """The extra counts that are fitted as the signal of these moments; None if there are none.

    Parameters
    ----------
    marginal
        Whether toys can be weighted by their marginal likelihoods.
    with_signal
        Gives the engine whose signal has gamma priors of these means and shapes. If its last argument is
        true, the engine takes earlier counts, without a signal, before the toy's.
    """
    signal, background, signal_covariance, covariance = moments
    varying = (background > 0) & (True if population.held is None else ~population.held[0])
    signal, background = signal * varying, np.where(varying, background, 1.0)
    if not (signal > 0).any():
        return None
    variance = np.maximum(background + signal, 1e-3 * background)
    if covariance.ndim == 1:
        weights = signal / (variance + signal_covariance + covariance)
    else:
        weights = np.linalg.solve(
            np.diag(variance) + (signal_covariance + covariance) * np.outer(varying, varying), signal
        )
    weights /= np.abs(weights).max()
    covariance = covariance * marginal

    def tilted(slope: float) -> Floats:
        """The mean counts of background-only data sets weighted by exp(slope × fitted signal)."""
        pull = np.expm1(slope * weights)
        shift = covariance * pull if covariance.ndim == 1 else covariance @ pull
        return np.asarray(background * np.exp(np.minimum(slope * weights + shift / background, 50)))

    def surplus(slope: float) -> float:
        return float(np.arcsinh(weights @ (tilted(slope) - background - signal)))

    # With negative weights the surplus need not keep rising, so its first root is sought.
    steep = next((slope for slope in np.geomspace(1e-3, 30, 46) if surplus(slope) > 0), None)
    if steep is None or not surplus(0.0) < 0:
        return None
    counts = tilted(bracketed_root(surplus, 0.0, steep, 1e-6))
    means = np.maximum(counts - background, 0) * varying
    if not means.any():
        return None
    # The tilt widens the background too, and a proposal must not be narrower than its target.
    widening = (covariance if covariance.ndim == 1 else np.diag(covariance)) * (
        (counts / background) ** 2 - 1
    )
    shapes = 1 / np.clip(0.03 + widening / np.maximum(means, 1e-100) ** 2, 0.03, 0.5)
    earlier = population.fitted_to if marginal and population.name == "postfit" else np.empty(0)
    divergence = float(kl_div(background + means, variance).sum())
    engine = with_signal(means, shapes, earlier.size > 0)
    return _TiltedCounts(engine, model, means, shapes, marginal, earlier, divergence)
