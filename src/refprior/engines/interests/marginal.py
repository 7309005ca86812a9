"""A settled ladder of one parameter of interest, in the form that inference asks for."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from refprior.engines.interests.ladder import Ladder
from refprior.engines.protocol import BackgroundTail, Loss, Marginal
from refprior.engines.sampled.running import convergence
from refprior.numerics.arrays import Floats


class Shared:
    """What a marginal, its replicas and its resolved form have in common; computed when first needed."""

    def __init__(
        self,
        loss: Callable[[], Any],
        tail: Callable[[], BackgroundTail | None],
        bounds: Callable[[], Sequence[str]],
    ) -> None:
        self._loss, self._tail, self._bounds = loss, tail, bounds

    @cached_property
    def loss(self) -> Any:
        return self._loss()

    @cached_property
    def tail(self) -> BackgroundTail | None:
        return self._tail()

    @cached_property
    def bounds(self) -> Sequence[str]:
        return self._bounds()


class InterestMarginal(Marginal):
    """The curves through a ladder's rungs."""

    losses = ("profile",)
    accuracy = 1e-4

    def __init__(self, ladder: Ladder, shared: Shared, notes: Sequence[str]) -> None:
        self.ladder, self._shared, self._replica, self.notes = ladder, shared, 0, notes
        curves = ladder.curves
        low, middle, high = (curves.quantile(p) for p in (0.16, 0.5, 0.84))
        self.guess = middle, 0.5 * (high - low)
        self.support = curves.parts[0].span[0], curves.parts[-1].span[1]
        self.landmarks = curves.landmarks()
        self.smallest_tail = 0.0 if ladder.tails else 9e-4

    def log_density(self, strengths: Floats) -> Floats:
        return self.ladder.curves.logs(strengths, self._replica)

    def log_likelihood(self, strengths: Floats) -> Floats:
        return self.ladder.curves.logs(strengths, self._replica, with_prior=False)

    def divergences(self, strengths: Floats, estimates: Floats, loss: Loss) -> tuple[Floats, Floats]:
        forward, backward = self._shared.loss.divergences(strengths, estimates)
        return forward, backward

    def background_tail(self) -> BackgroundTail | None:
        return self._shared.tail

    def binding_bounds(self) -> Sequence[str]:
        return self._shared.bounds

    def with_tails(self) -> "InterestMarginal":
        return self if self.ladder.tails else self._resolved

    @cached_property
    def _resolved(self) -> "InterestMarginal":
        return InterestMarginal(self.ladder.with_tails(), self._shared, self.notes)

    @property
    def loss_accuracy(self) -> float:  # type: ignore[override]
        return float(self._shared.loss.accuracy)

    @cached_property
    def diagnostics(self) -> Mapping[str, float]:  # type: ignore[override]
        ladder = self.ladder
        if not ladder.model.nuisance_names:
            return {}
        return convergence(ladder.rungs, ladder.bridges, ladder.curves.rung_drops())

    @cached_property
    def replicas(self) -> Sequence["InterestMarginal"]:  # type: ignore[override]
        replicas = [copy.copy(self) for _ in range(self.ladder.curves.replicas)]
        for index, replica in enumerate(replicas, 1):
            vars(replica).update(_replica=index, replicas=())
        return replicas
