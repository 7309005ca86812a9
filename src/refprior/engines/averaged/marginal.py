"""The mixture of the alternatives' posteriors: p(θ | data) = Σ w_k p_k(θ | data)."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from refprior.display.findings import Finding
from refprior.engines.averaged.null_test import carrying_weight, least_tail
from refprior.engines.averaged.profile import FIT_ERROR, Envelope
from refprior.engines.protocol import BackgroundTail, Component, Engine, Loss, Marginal
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.density import Density, overlap
from refprior.numerics.estimate import Estimate
from refprior.numerics.jackknife import bias_shifts

# An alternative with less weight sets no landmark, and its loss is left out where its share is as small.
_SLIGHT = 1e-6
SHOWN_WEIGHT = 5e-4
"""Notes leave out the alternatives with less."""


class AveragedMarginal(Marginal):
    """Its n-th replica mixes the n-th replicas of the alternatives.

    Parameters
    ----------
    note
        What says how the alternatives were weighted; None for a replica.
    """

    def __init__(
        self,
        engines: Mapping[str, Engine],
        marginals: Sequence[Marginal],
        fits: Envelope,
        log_weights: Floats,
        note: Finding | None,
    ) -> None:
        self._engines, self._marginals, self._fits, self._note = engines, marginals, fits, note
        self.log_weights, heaviest = log_weights, marginals[int(log_weights.argmax())]
        self.guess, self.diagnostics = heaviest.guess, heaviest.diagnostics
        centre, width = self.guess
        places = (x for own in self._weighty() for x in (own.guess[0], *own.landmarks))
        self.landmarks = [place for place in places if abs(place - centre) > 2 * width]
        self.accuracy = max(1e-8, *(own.accuracy for own in marginals))
        self.tail_index = min(own.tail_index for own in marginals)
        self.smallest_tail = max(own.smallest_tail for own in marginals)
        self.losses = [loss for loss in heaviest.losses if all(loss in own.losses for own in marginals)]
        self.infinite_d1 = [loss for own in marginals for loss in own.infinite_d1]
        parts = zip(engines.items(), marginals, np.exp(log_weights).tolist(), strict=True)
        self.components = {name: Component(weight_of(w), engine, own) for (name, engine), own, w in parts}
        if note is not None:
            noted = zip(engines, marginals, log_weights > math.log(SHOWN_WEIGHT), strict=True)
            self.notes = (note, *_merged_notes({name: own for name, own, shown in noted if shown}))
            self.replicas = self._replicas()

    def _weighty(self) -> list[Marginal]:
        return [
            own for own, log in zip(self._marginals, self.log_weights, strict=True) if log > math.log(_SLIGHT)
        ]

    def _replicas(self) -> list["AveragedMarginal"]:
        """They also carry the error of the weights, by turns for one alternative or another."""
        count, replicas = max(2, *(len(own.replicas) for own in self._marginals)), []
        for number, shift in enumerate(bias_shifts(count)[1:]):
            marginals = [
                own.replicas[number] if number < len(own.replicas) else own for own in self._marginals
            ]
            shifts = FIT_ERROR * shift * (-1.0) ** (np.arange(len(marginals)) >> (number // 2 % 3))
            replicas.append(
                AveragedMarginal(self._engines, marginals, self._fits, self.log_weights + shifts, None)
            )
        return replicas

    @cached_property
    def densities(self) -> list[Density]:
        """Each alternative's posterior."""
        densities = []
        for engine, own in zip(self._engines.values(), self._marginals, strict=True):
            support = overlap(engine.model.support, engine.prior.support, own.support)
            densities.append(
                Density(own.log_density, support, own.guess, own.accuracy, own.tail_index, own.landmarks)
            )
        return densities

    def _terms(self, strengths: Floats) -> Floats:
        """ln(w_k p_k) by [alternative, strength]."""
        pairs = zip(self._marginals, self.densities, strict=True)
        logs = [own.log_density(strengths) - density.log_norm for own, density in pairs]
        return np.asarray(logs + self.log_weights[:, None])

    def log_density(self, strengths: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(self._terms(strengths)))

    def log_likelihood(self, strengths: Floats) -> Floats:
        """A mixture's Bayes factor is the mean of its members', with their weights at the null."""
        logs = np.array([own.log_likelihood(np.append(0.0, strengths)) for own in self._marginals])
        nulls = self._fits.best.value - np.array([fit.value for fit in self._fits.nulls])
        if not np.isfinite(logs[:, 0] + nulls).all():
            raise ComputationError(
                "with one alternative the data need a signal, so the average has no Bayes factor"
            )
        return np.asarray(np.logaddexp.reduce(logs[:, 1:] - logs[:, :1] + nulls[:, None]))

    def divergences(self, strengths: Floats, estimates: Floats, loss: Loss) -> tuple[Floats, Floats]:
        """The mean of the alternatives' own, with their posterior weights at the true strength."""
        terms = np.maximum(self._terms(strengths), -1e300)
        shares = np.exp(terms - np.logaddexp.reduce(terms))
        total = np.zeros((2, len(strengths), len(estimates)))
        for own, share in zip(self._marginals, shares, strict=True):
            if share.max() > _SLIGHT:
                total += np.maximum(share, 1e-300)[:, None] * own.divergences(strengths, estimates, loss)
        return total[0], total[1]

    def loss_accuracy_of(self, loss: Loss) -> float:
        return max(_SLIGHT, *(own.loss_accuracy_of(loss) for own in self._weighty()))

    def background_tail(self) -> BackgroundTail | None:
        return self._tail

    @cached_property
    def _tail(self) -> BackgroundTail | None:
        return least_tail(self._fits, list(self._engines), lambda k: self._marginals[k].background_tail())

    def binding_bounds(self) -> Sequence[str]:
        bounds = (own for k in carrying_weight(self._fits) for own in self._marginals[k].binding_bounds())
        return list(dict.fromkeys(bounds))

    def with_tails(self) -> Marginal:
        return self._resolved

    @cached_property
    def _resolved(self) -> Marginal:
        resolved = [own.with_tails() for own in self._marginals]
        if all(new is old for new, old in zip(resolved, self._marginals, strict=True)):
            return self
        return AveragedMarginal(self._engines, resolved, self._fits, self.log_weights, self._note)


def weight_of(value: float) -> Estimate:
    """A weight, with the error that the fits leave in it."""
    return Estimate(value, 2 * FIT_ERROR * value * (1 - value))


def _merged_notes(marginals: Mapping[str, Marginal]) -> list[str]:
    """A note that not every alternative has begins with the name of the one that does."""
    common = set.intersection(*(set(own.notes) for own in marginals.values()))
    notes = (n if n in common else f"With {name}: {n}" for name, own in marginals.items() for n in own.notes)
    return list(dict.fromkeys(notes))
