"""A settled ladder, in the form that inference asks for."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from refprior.engines.protocol import BackgroundTail, Loss, Marginal
from refprior.engines.sampled.cautions import binding_bounds, cautions
from refprior.engines.sampled.ladder import Ladder
from refprior.numerics.arrays import Floats
from refprior.numerics.log_curve import LogCurve, replica_offsets

if TYPE_CHECKING:
    from refprior.engines.profile.loss import ProfileLoss

_MOST_SOURCES = (6, 14)


class SampledPrior(NamedTuple):
    """The logarithm of a prior found by simulation, and independent one-sigma changes of its nodes."""

    curve: LogCurve
    sources: Floats


class Shared:
    """What a marginal, its replicas and its resolved form have in common; computed when first needed."""

    def __init__(
        self, ladder: Ladder, tail: Callable[[], BackgroundTail | None], loss: Callable[[], "ProfileLoss"]
    ) -> None:
        self._target, self._tail, self._loss = ladder.problem.target, tail, loss

    @cached_property
    def loss(self) -> "ProfileLoss":
        """The profile loss."""
        return self._loss()

    @cached_property
    def bounds(self) -> Sequence[str]:
        """The declared bounds that hold the background-only fit back."""
        return binding_bounds(self._target.model, self._target.counts)

    @cached_property
    def tail(self) -> BackgroundTail | None:
        """The prior-predictive p-value."""
        return self._tail()


class SampledMarginal(Marginal):
    """The curves through a ladder's rungs. Replicas move them along the principal axes of their error."""

    losses = ("profile",)
    accuracy = 1e-4

    def __init__(self, ladder: Ladder, shared: Shared, prior: SampledPrior | None = None) -> None:
        self.ladder, self._shared, self._prior = ladder, shared, prior
        posterior = ladder.posterior
        self._curves, self._log_prior = posterior.curves, ladder.problem.log_prior
        low, middle, high = (math.exp(posterior.quantile(p)) for p in (0.16, 0.5, 0.84))
        self.guess = middle, min(0.5 * (high - low), middle)
        self.landmarks = posterior.other_peaks()
        self.smallest_tail = 0.0 if ladder.tails else 9e-4
        far = posterior.log_density(posterior.nodes[-1] + np.array([30.0, 31.0]))
        self.tail_index = 1 + float(far[0] - far[1]) if np.isfinite(far).all() else math.inf

    def log_density(self, strengths: Floats) -> Floats:
        log_prior = self._log_prior(strengths) if self._log_prior else 0.0
        return self._curves[0](strengths) + self.ladder.problem.other_likelihood(strengths) + log_prior

    def log_likelihood(self, strengths: Floats) -> Floats:
        return self._curves[-1](strengths) + self.ladder.problem.other_likelihood(strengths)

    def divergences(self, strengths: Floats, estimates: Floats, loss: Loss) -> tuple[Floats, Floats]:
        return self._shared.loss.divergences(strengths, estimates)

    def background_tail(self) -> BackgroundTail | None:
        return self._shared.tail

    def binding_bounds(self) -> Sequence[str]:
        return self._shared.bounds

    def with_tails(self) -> "SampledMarginal":
        return self if self.ladder.tails else self._resolved

    @cached_property
    def _resolved(self) -> "SampledMarginal":
        return SampledMarginal(
            self.ladder.continued(self.ladder.problem, tails=True), self._shared, self._prior
        )

    @property
    def loss_accuracy(self) -> float:  # type: ignore[override]
        return self._shared.loss.accuracy

    @cached_property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        return cautions(self.ladder)

    @cached_property
    def diagnostics(self) -> Mapping[str, float]:  # type: ignore[override]
        return self.ladder.diagnostics()

    @cached_property
    def replicas(self) -> Sequence["SampledMarginal"]:  # type: ignore[override]
        bridges, posterior, tails = self.ladder.bridges, self.ladder.posterior, self.ladder.tails
        heights = posterior.log_density(bridges.nodes) - posterior.peak
        importance = np.maximum(np.exp(0.25 * heights), 0.5 if tails else 0.05)
        importance[: bridges.below] /= math.sqrt(max(bridges.below, 1))
        importance[0] = max(importance[0], 0.5)
        sources = bridges.sources(int(np.argmin(posterior.drops())), importance, _MOST_SOURCES[tails])
        replicas = []
        for offsets in replica_offsets(2 + len(sources) + (len(self._prior.sources) if self._prior else 0)):
            lean, own, others = np.split(offsets, [2, 2 + len(sources)])
            changes = np.tensordot(own, sources, 1)
            replica = copy.copy(self)
            replica._curves = [
                c.changed(change, *lean) for c, change in zip(self._curves, changes, strict=True)
            ]
            if self._prior:
                replica._log_prior = self._prior.curve.changed(others @ self._prior.sources, *lean)
            vars(replica)["replicas"] = ()
            replicas.append(replica)
        return replicas
