"""Where signal and background have the same shape, the number of events says all there is to say."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.engines.protocol import Engine, Marginal, NullTest, Prior, Profile, Sampling
from refprior.engines.select import engine_for
from refprior.engines.unbinned.base import EventEngine
from refprior.engines.unbinned.engine import UnbinnedEngine
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.models.unbinned.joint import JointModel
from refprior.models.unbinned.model import UnbinnedModel
from refprior.numerics.arrays import Floats


def as_counting(model: UnbinnedModel | JointModel, prior: Prior) -> Engine | None:
    """The counting engine with its marginal loss and exact Method 2, if it answers for this model."""
    layout = model.layout
    if not layout.is_fixed:
        return None
    for channel in layout.channels:
        signal, *backgrounds = channel.densities(None, channel.centre)
        if max(np.abs(background - signal).sum() for background in backgrounds) > 1e-12:
            return None
    return _CountedEngine(model, prior)


class _CountedEngine(EventEngine):
    def __init__(self, model: UnbinnedModel | JointModel, prior: Prior) -> None:
        self.model, self.prior = model, prior
        layout = model.layout
        means, sds = np.zeros((2, max(map(len, layout.central_yields)), len(layout.channels)))
        self._columns, self._units = [], []
        for k, (channel, yields) in enumerate(zip(layout.channels, layout.central_yields, strict=True)):
            means[: len(yields), k], sds[: len(yields), k] = yields, yields / np.sqrt(channel.gamma_shapes)
            for component, mean, shape in zip(channel.components, yields, channel.gamma_shapes, strict=True):
                if mean > 0 and shape < math.inf:
                    self._columns.append(layout.columns[k][channel.names.index(str(component.amount))])
                    self._units.append(layout.centre[0, self._columns[-1]] / mean)
        signal, *backgrounds = map(Gamma, means, sds)
        self._engine = engine_for(
            CountingModel(signal, backgrounds), Prior(prior.name, prior.log_density, prior.support)
        )

    def _counts(self, observed: Any) -> Floats:
        data = self.model.events(observed)
        EventLikelihood(self.model.layout, data, factored=False)  # Refuses events where the shape is 0.
        return np.array([events.counts.sum() for events in data])

    def marginal(self, observed: Any, sampling: Sampling) -> Marginal:
        marginal = self._engine.marginal(self._counts(observed), sampling)
        note = "Signal and background have the same shape, so only the number of events matters."
        marginal.notes = (*self.model.notes, note)
        return marginal

    def profile(self, observed: Any, centres: Mapping[str, float] | None = None) -> Profile:
        return UnbinnedEngine(self.model, self.prior).profile(observed, centres)

    def null_test(self, observed: Any, mesh: Any = None) -> NullTest:
        """Other points may have other shapes, so the toys are still events."""
        events = UnbinnedEngine(self.model, self.prior).null_test(observed, mesh)
        return replace(events, exact=self._engine.null_test(self._counts(observed)).tail)

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        return self._engine.log_prior(strengths, sampling)

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        values = np.repeat(self.model.layout.centre, size, axis=0)
        values[:, self._columns] = (
            self._engine.null_nuisances(self._counts(observed), size, rng) * self._units
        )
        return values
