"""One point's background-only test, which trades toys with those of other signals on the same background."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.engines.null_test.protocol import Ensemble, Tangents
from refprior.engines.null_test.sampler import TIE, simulated_tail, tail_toys
from refprior.engines.protocol import BackgroundTail, Sampling, ToySample
from refprior.models.cells import numbered
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.estimate import Estimate

_BATCH = 1024


class Format:
    """How an ensemble's toys are written for the other points. By default they need no change."""

    def write(self, data: Sequence[Any], rng: np.random.Generator) -> Sequence[Any]:
        """From the ensemble's own form."""
        return data

    def read(self, data: Sequence[Any]) -> Sequence[Any]:
        """To that form."""
        return data


class SortedBins(Format):
    """Points may list their bins in any order, so the last cells, which have these names, are sorted."""

    def __init__(self, names: Sequence[str]) -> None:
        self._order = np.argsort(numbered(names)) - len(names)

    def write(self, data: Sequence[Floats], rng: np.random.Generator) -> Sequence[Floats]:
        return _reordered(data, self._order)

    def read(self, data: Sequence[Floats]) -> Sequence[Floats]:
        return _reordered(data, self._order.argsort() - len(self._order))


def _reordered(data: Sequence[Floats], last: Integers) -> list[Floats]:
    return [np.append(counts[: len(counts) - len(last)], counts[last]) for counts in data]


@dataclass(frozen=True)
class PointTest:
    """A `NullTest`. An ensemble learns from its toys, so each use starts with a new one.

    Attributes
    ----------
    exact
        The p-value, where a better way to it is known than the ensemble's.
    shared
        The ensemble whose toys are traded, if the points need cells in common for that.
    """

    ensemble: Callable[[], Ensemble]
    form: Format
    exact: Callable[[Sampling], BackgroundTail] | None = None
    shared: Callable[[], Ensemble] | None = None

    @property
    def observed(self) -> float:
        return self.ensemble().observed

    def tail(self, sampling: Sampling) -> BackgroundTail:
        return self.exact(sampling) if self.exact else simulated_tail(self.ensemble(), sampling)

    def toys(self, threshold: float, size: int, sampling: Sampling, rng: np.random.Generator) -> ToySample:
        ensemble, seeds = self._seeded(threshold, rng)
        if seeds is None:
            return ToySample(Estimate(-math.inf), [], np.empty(0))
        if threshold == -math.inf:
            deviates = rng.standard_normal((size, seeds.slopes.shape[1]))
            toys = ensemble.simulate(deviates, np.zeros((size, seeds.tilts.shape[1])), rng)
            data = [own for own in toys.data(np.arange(size)) if own is not None]
            return ToySample(Estimate(0.0), self.form.write(data, rng), np.ones(len(data)))
        log_p, batches = tail_toys(ensemble, seeds, threshold, sampling, rng)
        logs = np.concatenate([log_weights for _, log_weights in batches])
        if logs.max() == -np.inf:
            return ToySample(Estimate(-math.inf), [], np.empty(0))
        # Systematic resampling, after which a toy's weight is how often it was chosen.
        sums = np.append(0.0, np.cumsum(np.exp(logs - logs.max())))
        repeats = np.diff(np.floor(size * sums / sums[-1] + rng.random()))
        parts = np.split(repeats, np.cumsum([len(log_weights) for _, log_weights in batches])[:-1])
        pairs = zip(batches, parts, strict=True)
        data = [own for (toys, _), part in pairs for own in toys.data(np.flatnonzero(part))]
        return ToySample(log_p, self.form.write(data, rng), repeats[repeats > 0])

    def reach(self, data: Sequence[Any], threshold: float, rng: np.random.Generator) -> NDArray[np.bool_]:
        ensemble, seeds = self._seeded(threshold, rng)
        reached, least = np.zeros(len(data), bool), threshold - TIE * max(abs(threshold), 1.0)
        for first in range(0, len(data) if seeds else 0, _BATCH):
            batch = self.form.read(data[first : first + _BATCH])
            statistics = ensemble.given(batch, rng).statistics(np.arange(len(batch)), least)
            reached[first : first + _BATCH] = statistics >= least
        return reached

    def _seeded(self, threshold: float, rng: np.random.Generator) -> tuple[Ensemble, Tangents | None]:
        ensemble = (self.shared or self.ensemble)()
        return ensemble, ensemble.seeds(max(threshold, 2.0), rng)
