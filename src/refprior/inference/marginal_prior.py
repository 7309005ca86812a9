"""The marginal prior of the strength."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refprior.engines.protocol import Engine, Sampling
from refprior.engines.select import PriorLike, engine_for
from refprior.inference.posteriors import checked_strengths
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate


@dataclass(frozen=True)
class MarginalPrior:
    """The strength's prior with the nuisances integrated out. Call it for the density.

    Reference priors are mostly improper, so only ratios of the density have a meaning.
    """

    engine: Engine
    sampling: Sampling

    def log_density(self, strengths: ArrayLike) -> tuple[Floats, Floats]:
        """The logarithm of the density and its absolute error."""
        points = checked_strengths(self.engine.model, strengths)
        logs, errors = self.engine.log_prior(points, self.sampling)
        return logs.reshape(np.shape(strengths)), errors.reshape(np.shape(strengths))

    def __call__(self, strengths: ArrayLike) -> Any:
        logs, errors = self.log_density(strengths)
        density = np.exp(logs)
        if np.ndim(strengths):
            return density
        return Estimate(float(density), float(density * errors) if np.isfinite(density) else 0.0)

    def plot(
        self, path: str | PathLike[str] | None = None, strengths: ArrayLike | None = None, *, ax: Any = None
    ) -> Any:
        """Draw the density, on ``ax`` if that is given; returns the Matplotlib figure."""
        from refprior.inference.views import plot_prior

        points = None if strengths is None else checked_strengths(self.engine.model, strengths)
        return plot_prior(self.engine, self.sampling, points, path, ax)


def prior(model: Model, prior: PriorLike = "method1", **sampling: Any) -> MarginalPrior:
    """The model's marginal prior. Further keywords are those of `posterior`."""
    return MarginalPrior(engine_for(model, prior), Sampling(**sampling))
