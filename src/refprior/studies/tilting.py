"""Exponential tilting of the background, as a proposal for importance sampling of false excesses.

The BRC follows the fitted strength, and a fit weighs the bins differently from a likelihood ratio.
With few events, most false excesses therefore don't have the signal's shape, and toys with a real
signal would miss them. Weighting background-only data by exp(slope × fitted strength) turns a bin's
mean b into b exp(slope × w), where w is its weight in the fit. The tilted signal is that surplus over b.

Siegmund, Ann. Statist. 4, 673 (1976).
"""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy.special import kl_div, xlog1py

from refprior.engines.protocol import Engine, Sampling
from refprior.engines.select import engine_for
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.models.priors import Free, GammaPrior
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import BinScale, Sample
from refprior.models.unbinned.joint import JointModel
from refprior.models.unbinned.model import UnbinnedModel
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator
from refprior.numerics.roots import bracketed_root
from refprior.studies.event_tilting import likelihood_ratios, tilted_events
from refprior.studies.populations import Population

_DRAWS = 2000
_SAME_SHAPE = 0.1  # A divergence below which the real signal serves as well.


class TiltedSignal(Protocol):
    """A made-up signal, whose size is 1 where it is fitted as the strength that it imitates."""

    @property
    def marginal(self) -> bool:
        """Whether `marginal_ratios` holds for the population, so that it can give the weights."""

    def marginal_ratios(self, data: Any, sizes: Floats, sampling: Sampling) -> Floats:
        """ln p(data | size) / p(data | 0)."""

    def simulate(self, size: float, background: Any, nuisances: Floats, rng: np.random.Generator) -> Any:
        """A data set with the tilted signal, given a background-only one with the same nuisances."""

    def conditional_ratios(self, data: Any, sizes: Floats, nuisances: Floats) -> Floats:
        """ln p(data | size, nuisances) / p(data | 0, nuisances)."""


def tilted_signal_for(engine: Engine, population: Population, strength: float) -> TiltedSignal | None:
    """The tilted signal that is fitted as this strength; None where the real signal has to serve."""
    model = engine.model
    found: tuple[TiltedSignal, float] | None = None
    if isinstance(model, UnbinnedModel | JointModel):
        found = tilted_events(engine, model, strength, population.predictive)
    elif isinstance(model, CountingModel | TemplateModel):
        found = _tilted_counts(engine, model, population, strength)
    if found is None:
        return None
    imitation, divergence = found
    return imitation if divergence > _SAME_SHAPE or imitation.marginal > population.predictive else None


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
    model: CountingModel | TemplateModel
    means: Floats
    shapes: Floats
    marginal: bool
    earlier: Floats

    def marginal_ratios(self, data: Any, sizes: Floats, sampling: Sampling) -> Floats:
        return likelihood_ratios(self.engine, np.append(self.earlier, data), sizes, sampling)

    def simulate(self, size: float, background: Any, nuisances: Floats, rng: np.random.Generator) -> Any:
        factors = rng.gamma(self.shapes) / self.shapes if self.marginal else 1.0
        return background + rng.poisson(size * self.means * factors)

    def conditional_ratios(self, data: Any, sizes: Floats, nuisances: Floats) -> Floats:
        extra = np.outer(sizes, self.means)
        background = np.maximum(self.model.expected_counts(0.0, nuisances), 1e-200)
        return np.asarray((xlog1py(data, extra / background) - extra).sum(axis=1))


def _tilted_counts(
    engine: Engine, model: CountingModel | TemplateModel, population: Population, strength: float
) -> tuple[TiltedSignal, float] | None:
    """The tilted signal, and its divergence from the real signal."""
    signal, background, signal_covariance, covariance = _moments(model, population, strength)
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
    # Control channels and earlier data are not tilted, so the likelihood can be conditioned on them.
    marginal = population.predictive or (isinstance(model, TemplateModel) and population.name != "fixed")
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
    other = engine_for(_with_signal(model, means, shapes, engine.prior.name == "flat", earlier.size > 0))
    imitation = _TiltedCounts(other, model, means, shapes, marginal, earlier)
    return imitation, float(kl_div(background + means, variance).sum())


def _moments(
    model: CountingModel | TemplateModel, population: Population, strength: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """The means of signal and background, then their covariances; variances if the bins are independent."""
    rng = generator(0)
    if isinstance(model, CountingModel):
        background = np.mean(
            [model.expected_counts(0.0, population.draw(0.0, rng)) for _ in range(_DRAWS // 10)], axis=0
        )
        variances = model.sds**2
        return (
            strength * model.means[:, 0],
            background,
            strength**2 * variances[:, 0],
            variances[:, 1:].sum(axis=1),
        )
    signals, backgrounds = model.yields([population.draw(0.0, rng) for _ in range(_DRAWS)])
    signals = strength * signals
    return (
        signals.mean(axis=0),
        backgrounds.mean(axis=0),
        np.atleast_2d(np.cov(signals.T)),
        np.atleast_2d(np.cov(backgrounds.T)),
    )


def _with_signal(
    model: CountingModel | TemplateModel, means: Floats, shapes: Floats, flat: bool, twice: bool
) -> CountingModel | TemplateModel:
    if isinstance(model, CountingModel):
        return CountingModel(Gamma(means, means / np.sqrt(shapes)), model.backgrounds)
    names = [f"\0tilted {i}" if mean else None for i, mean in enumerate(means)]
    parameters = {
        name: replace(prior, power=0.0) if flat and isinstance(prior, Free) and prior.power is None else prior
        for name, prior in model.spec.parameters.items()
    } | {name: GammaPrior(shape, shape) for name, shape in zip(names, shapes, strict=True) if name}
    channels = [
        replace(
            channel,
            samples=[
                *(sample for sample in channel.samples if not sample.signal),
                Sample("\0tilted", means[bins], [BinScale(names[bins])], signal=True),
            ],
        )
        for channel, bins in zip(model.spec.channels, model.channel_slices, strict=True)
    ]
    if twice:
        earlier = [
            replace(
                c,
                name=f"\0{c.name}",
                samples=c.samples[:-1] or [Sample("", 0 * np.array(c.samples[0].nominal))],
            )
            for c in channels
        ]
        channels = earlier + channels
    return TemplateModel(replace(model.spec, channels=channels, parameters=parameters))
