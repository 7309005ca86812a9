"""What every engine of an unbinned model offers, however it integrates the nuisances."""

from collections.abc import Sequence
from typing import Any

from refprior.engines.protocol import Engine, Experiments, JointDraws, Marginal, Sampling, TiltedSignal
from refprior.engines.resampling import Strata, resampled_posterior
from refprior.models.unbinned.joint import JointModel
from refprior.models.unbinned.model import UnbinnedModel
from refprior.numerics.arrays import Curve
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator


class EventEngine(Engine):
    """An engine whose model has a layout of channels."""

    model: UnbinnedModel | JointModel

    def joint_posterior(
        self, observed: Any, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointDraws:
        """The events are put in bins for the yields only."""
        from refprior.engines.unbinned.draws import conditional_draws

        layout, strata = self.model.layout, Strata.drawn(quantiles, size, generator(sampling.seed, 4))
        values, sources = conditional_draws(layout, self.model.events(observed), self.prior, strata, sampling)
        return resampled_posterior(strata, values, sources)

    def asymptotic_cls(self, observed: Any, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        from refprior.engines.profile.cls import AsymptoticCLs

        found = AsymptoticCLs(self.model, observed).limits(confidence)
        return found.observed, found.expected

    def tilted_signal(self, experiments: Experiments, strength: float) -> TiltedSignal:
        from refprior.engines.unbinned.tilting import tilted_events

        flat = self.prior.is_flat and isinstance(self.model, JointModel) and self.model.template is not None
        return tilted_events(self.model, flat, strength, experiments.predictive)
