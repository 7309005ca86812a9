"""An integral over the nuisances, with a prior on the strength, as the inference layer sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refprior.engines.profile.loss import ProfileLoss
from refprior.engines.protocol import BackgroundTail, Loss, Marginal
from refprior.engines.unbinned.integral import Integral
from refprior.engines.unbinned.loss import ExactLoss
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.density import Density
from refprior.numerics.estimate import jackknife_error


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

    def divergences(self, strengths: Floats, proxies: Floats, loss: Loss) -> tuple[Floats, Floats]:
        return self._deferred.loss(self.guess).divergences(strengths, proxies)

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


def limit_error(marginal: Marginal, support: tuple[float, float]) -> float:
    """The relative standard error of the 95% limit, from reweighting the posterior to each replica."""
    density = density_of(marginal, support)
    points = density.ppf((np.arange(40) + 0.5) / 40)
    limit = density.ppf(np.array([0.95]))
    central = marginal.log_density(points)
    ratios = np.exp(
        np.clip([replica.log_density(points) - central for replica in marginal.replicas], -50, 50)
    )
    shares = ratios[:, 38:].sum(axis=1) / ratios.sum(axis=1)
    return float(jackknife_error(shares.tolist()) / (limit * np.exp(density.logpdf(limit)))[0])
