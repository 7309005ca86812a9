"""Exponential tilting of unbinned backgrounds: the surplus rate is b(x) (exp(slope × purity(x)) − 1).

That is wider than a real peak, as the background's imitations of one are.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import kl_div

from refprior.engines.protocol import Engine, Sampling
from refprior.engines.select import engine_for
from refprior.engines.tilting import likelihood_ratios
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.models.unbinned.channel import Factor
from refprior.models.unbinned.densities import Shape
from refprior.models.unbinned.joint import JointModel
from refprior.models.unbinned.layout import Layout
from refprior.models.unbinned.model import UnbinnedModel
from refprior.numerics.arrays import Floats
from refprior.numerics.roots import bracketed_root


@dataclass(frozen=True)
class TiltedEvents:
    """The model with other signal shapes and yields. For conditional weights it has the same nuisances."""

    engine: Engine
    unit: float
    marginal: bool
    divergence: float

    def marginal_ratios(self, data: Any, sizes: Floats, sampling: Sampling) -> Floats:
        return likelihood_ratios(self.engine, data, self.unit * sizes, sampling)

    def simulate(self, size: float, background: Any, nuisances: Floats, rng: np.random.Generator) -> Any:
        if self.marginal:
            nuisances = self.engine.model.draw_nuisances(size * self.unit, rng)
        return self.engine.model.simulate(size * self.unit, nuisances, rng)

    def conditional_ratios(self, data: Any, sizes: Floats, nuisances: Floats) -> Floats:
        logs = [self.engine.model.log_likelihood(data, size * self.unit, nuisances) for size in (0.0, *sizes)]
        return np.array([log - logs[0] for log in logs[1:]])


def tilted_events(
    model: UnbinnedModel | JointModel, flat: bool, strength: float, marginal: bool
) -> TiltedEvents:
    """The tilted signal that is fitted as this strength. ``flat`` is for the free normalisations."""
    signal, background = model.layout.central_cells * [[strength], [1.0]]
    purity = _purity(signal, background)

    def surplus(slope: float) -> float:
        return float(np.arcsinh(purity @ (background * np.expm1(slope * purity) - signal)))

    slope = bracketed_root(surplus, 0.0, 30.0, 1e-6)
    divergence = kl_div(background * np.exp(slope * purity), signal + background).sum()
    engine = engine_for(_widened(model, strength, slope, marginal), "flat" if flat else "method1")
    return TiltedEvents(engine, strength, marginal, float(divergence))


def _purity(signal: Floats, background: Floats) -> Floats:
    return signal / (signal + background + 1e-300)


def _widened(model: Any, strength: float, slope: float, marginal: bool) -> Any:
    if isinstance(model, JointModel):
        return JointModel(
            {label: _widened(part, strength, slope, marginal) for label, part in model.parts.items()}
        )
    if isinstance(model, CountingModel) and marginal and model.means[:, 1:].sum(axis=1).all():
        signal, background = strength * model.means[:, 0], model.means[:, 1:].sum(axis=1)
        variance = (model.sds[:, 1:] ** 2).sum(axis=1)
        tilt = slope * _purity(signal, background + variance)
        yields = background * np.expm1(np.minimum(tilt + np.expm1(tilt) * variance / background, 50))
        yields = np.minimum(yields, 3 * signal) / strength
        return CountingModel(Gamma(yields, 0.4 * yields), model.backgrounds)
    if not isinstance(model, UnbinnedModel):
        return model
    channel, real = model.channel, model.channel.components[0]

    def extra(points: Floats | None, values: Floats) -> Floats:
        nuisances = np.repeat(channel.centre, len(values), axis=0)
        nuisances[:, channel.shape_columns[0]] = values
        signal, background, _ = channel.rates(points, nuisances)
        return np.nan_to_num(background * np.expm1(slope * _purity(strength * signal, background)))

    events = float(extra(None, channel.centre[:, channel.shape_columns[0]]).sum())
    if not events:
        return model
    opaque = any(component.shape.opaque for component in channel.components)
    scale = events / (strength * channel.central_rates[0].sum())
    imitation = replace(
        real,
        shape=Shape("the tilted signal", extra, real.shape.names, channel.marks, opaque),
        factors=[*real.factors, Factor(lambda values: np.full(len(values), scale), ())],
    )
    other, priors = copy.copy(model), dict(zip(channel.names, channel.priors, strict=True))
    other.channel = type(channel)([imitation, *channel.components[1:]], channel.window, priors)
    other.layout = Layout([other.channel], [channel.names])
    return other
