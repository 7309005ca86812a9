"""What every engine of an unbinned model offers, however it integrates the nuisances."""

import math
from typing import Any

import numpy as np

from refprior.engines.protocol import (
    Engine,
    Experiments,
    JointDraws,
    JointPosterior,
    Marginal,
    Sampling,
    TiltedSignal,
)
from refprior.models.unbinned.joint import JointModel
from refprior.models.unbinned.model import UnbinnedModel
from refprior.numerics.arrays import Curve

# The draws are resampled from one pool, and are split only for the diagnostics.
_CHAINS = 4


class EventEngine(Engine):
    """An engine whose model has a layout of channels."""

    model: UnbinnedModel | JointModel

    def joint_posterior(
        self, observed: Any, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointPosterior:
        """The events are put in bins for the yields only."""
        from refprior.engines.unbinned.draws import joint_draws
        from refprior.models.unbinned.spectra import spectra

        data, layout = self.model.events(observed), self.model.layout
        strengths, values = joint_draws(self, data, quantiles(np.array([1e-6, 1 - 1e-6])), size, sampling)
        bins = spectra(layout, self.model.channel_names, data, values)
        columns = strengths, values, bins.signal, bins.background, 0 * values
        joint = JointDraws(
            *(column.reshape(_CHAINS, size // _CHAINS, *column.shape[1:]) for column in columns)
        )
        moments = [(math.nan, math.nan) if prior.is_flat else prior.moments() for prior in layout.priors]
        return JointPosterior(joint, layout.names, moments, bins.names, bins.counts, np.True_)

    def tilted_signal(self, experiments: Experiments, strength: float) -> TiltedSignal:
        from refprior.engines.unbinned.tilting import tilted_events

        flat = self.prior.is_flat and isinstance(self.model, JointModel) and self.model.template is not None
        return tilted_events(self.model, flat, strength, experiments.predictive)
