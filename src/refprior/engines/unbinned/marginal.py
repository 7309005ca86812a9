"""An integral over the nuisances, with a prior on the strength, as the inference layer sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refprior.engines.profile.loss import ProfileLoss
from refprior.engines.protocol import BackgroundTail, Loss, Marginal
from refprior.engines.tolerance import limit_error
from refprior.engines.unbinned.integral import Integral
from refprior.engines.unbinned.loss import ExactLoss
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.density import Density


@dataclass(frozen=True)
class Deferred:
    """What is computed only if a result asks for it, and then once for a marginal and all its replicas."""

    loss: Callable[[tuple[float, float]], ExactLoss | ProfileLoss]
    tail: Callable[[], BackgroundTail | None]
    bounds: Callable[[], Sequence[str]]


class UnbinnedMarginal(Marginal):
    """The posterior of one data set.

    Parameters
    ----------
    log_prior
        The strength's prior; None for Method 1, whose prior lies inside the integral.
    """

    def __init__(self, integral: Integral, log_prior: Curve | None, deferred: Deferred) -> None:
        self.integral, self._log_prior, self._deferred = integral, log_prior, deferred
        self.resolve: Callable[[], Marginal] | None = None

    def log_density(self, strengths: Floats) -> Floats:
        if self._log_prior is None:
            return self.integral.log_weighted(strengths)
        logs = self.integral.log_likelihood(strengths)
        return logs + np.where(logs > -np.inf, self._log_prior(strengths), 0)

    def log_likelihood(self, strengths: Floats) -> Floats:
        return self.integral.log_likelihood(strengths)

    def divergences(self, strengths: Floats, estimates: Floats, loss: Loss) -> tuple[Floats, Floats]:
        return self._deferred.loss(self.guess).divergences(strengths, estimates)

    @property
    def loss_accuracy(self) -> float:  # type: ignore[override]
        return self._deferred.loss(self.guess).accuracy

    def background_tail(self) -> BackgroundTail | None:
        return self._deferred.tail()

    def binding_bounds(self) -> Sequence[str]:
        return self._deferred.bounds()

    def with_tails(self) -> Marginal:
        return self._resolved

    @cached_property
    def _resolved(self) -> Marginal:
        return self if self.resolve is None else self.resolve()


def density_of(marginal: Marginal, support: tuple[float, float]) -> Density:
    """The marginal's normalised density, where the prior has this support."""
    ends = max(support[0], 0.0), support[1]
    return Density(
        marginal.log_density, ends, marginal.guess, marginal.accuracy, marginal.tail_index, marginal.landmarks
    )


def relative_error(marginal: Marginal, support: tuple[float, float]) -> float:
    """That of the 95% limit."""
    density, rows = density_of(marginal, support), (marginal, *marginal.replicas)
    error = limit_error(density, lambda strengths: np.array([row.log_density(strengths) for row in rows]))
    return float(error / density.ppf(np.array([0.95]))[0])
