"""Local and global p-values from one set of weighted toys.

Every point's statistic is turned into a p-value by the toys themselves, so no point gains from having
a wider distribution. The global p-value is the chance that the least of them is as small as the data's.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value
from refprior.numerics.parallel import Outcome, generator
from refprior.numerics.spreading import spread_map
from refprior.studies.elsewhere.result import Tails

PLAIN = 0.15
"""The share of toys drawn from the background itself, which bounds every weight."""

_FAVOURED = 0.15
_REPLICAS = 48
_MOST_PILOTS = 12
# Statistics that are kept, at four bytes each.
_MOST_STORED = 2e8
# An error is trusted once this many toys of equal weight would give it, and every point has its own few.
_EFFECTIVE, _EACH = 30, 150


class Batch(NamedTuple):
    """Statistics by [toy, point], rounded so that ties are exact, and each toy's log weight."""

    statistics: NDArray[np.float32]
    log_weights: Floats


class Proposal(NamedTuple):
    """Simulates so many weighted toys, which it aims at the excesses of ``targets`` points."""

    simulate: Callable[[int, np.random.Generator], Batch]
    targets: int


class Ensemble(Protocol):
    """Background-only experiments, with a statistic of about unit width at every point.

    Attributes
    ----------
    certain
        The points at which background alone can't give the data.
    batch
        The toys that one task simulates.
    """

    statistic: str
    notes: list[str]
    observed: Floats
    certain: NDArray[np.bool_]
    batch: int
    least_toys: int
    pilot_toys: int
    most_toys: int

    def aimed(self, z: float, best: int) -> Proposal:
        """Toys that often have an excess of about this Z, at any point and most often at ``best``."""


@dataclass(frozen=True)
class Effort:
    """How many toys to simulate, and where.

    Attributes
    ----------
    toys
        A fixed number; or None, to go on until Z has the standard error ``tolerance``.
    """

    toys: int | None
    tolerance: float
    seed: int
    workers: int | None
    executor: Any
    progress: Callable[[str, float], None]

    def simulate(self, proposal: Proposal, size: int, batch: int, stage: int) -> Batch:
        """Toys that depend on the seed and the stage alone."""
        seed = self.seed

        def from_start(start: int) -> Batch:
            return proposal.simulate(min(batch, size - start), generator(seed, stage, start))

        return _joined(self.map(from_start, range(0, size, batch), "Simulating the background"))

    def map(self, function: Callable[[int], Outcome], items: range, description: str) -> list[Outcome]:
        """The function's values in order. It may be pickled, so it must not refer to this object."""
        progress = functools.partial(self.progress, description)
        return spread_map(function, items, self.workers, self.executor, progress)


def point_shares(points: int, best: int) -> Floats:
    """The share of the toys aimed at each point."""
    return np.asarray((1 - PLAIN - _FAVOURED) / points + _FAVOURED * (np.arange(points) == best))


def simulated_tails(ensemble: Ensemble, effort: Effort) -> Tails:
    """Aim toys at the largest excess, and simulate until both its significances are precise."""
    if ensemble.certain.any():
        return Tails(int(ensemble.certain.argmax()), Estimate(-math.inf), Estimate(-math.inf), None, 0)
    observed = ensemble.observed.astype(np.float32)
    proposal = _aim(ensemble, observed, effort)
    size = effort.toys or max(ensemble.least_toys, _EACH * proposal.targets)
    most = min(ensemble.most_toys, _MOST_STORED // len(observed))
    toys = effort.simulate(proposal, size, ensemble.batch, _MOST_PILOTS)
    while True:
        tails, effective = _measure(toys, observed, effort.seed)
        shortfall = _EFFECTIVE / max(effective, 1.0)
        if tails and not effort.toys:
            shortfall = max(shortfall, *(_miss(p, effort.tolerance) ** 2 for p in tails[1:3]))
        if tails and shortfall <= 1:
            return tails
        done = len(toys.log_weights)
        if effort.toys or done >= most:
            remedy = "ask for more toys, or for none in particular" if effort.toys else "raise the tolerance"
            reached = f" (it is about {z_value(tails.log_global):.1f})" if tails and effective > 3 else ""
            raise ComputationError(f"{done} toys don't settle the global significance{reached}; {remedy}")
        size = int(min(done * min(max(1.2 * shortfall - 1, 0.5), 7), most - done))
        toys = _joined([toys, effort.simulate(proposal, size, ensemble.batch, done)])


def _joined(batches: list[Batch]) -> Batch:
    return Batch(np.vstack([b.statistics for b in batches]), np.concatenate([b.log_weights for b in batches]))


def _miss(log_p: Estimate, tolerance: float) -> float:
    """The error of Z over that allowed. Without an excess, p itself need only be as good as at Z = 0."""
    z = z_value(log_p)
    return float((z.error / max(1.0, z / 8) if z > 0 else 2.5 * math.exp(log_p) * log_p.error) / tolerance)


def _aim(ensemble: Ensemble, observed: NDArray[np.float32], effort: Effort) -> Proposal:
    """Pilot runs find the largest local significance. They take no part in the result."""
    z, best, low, high = 2.5, int(observed.argmax()), 0.0, math.inf
    for stage in range(_MOST_PILOTS):
        proposal = ensemble.aimed(z, best)
        toys = effort.simulate(
            proposal, max(ensemble.pilot_toys, 20 * proposal.targets), ensemble.batch, stage
        )
        logs = _log_tails(toys, observed)
        best = int(logs.argmin())
        found = max(z_value(Estimate(logs[best])), 1.0)
        if abs(found - z) < 0.3 + 0.03 * z:
            break
        low, high = (z, high) if found > z else (low, z)
        z = found if low < found < high else 1.7 * z if high == math.inf else (low + high) / 2
    return proposal


def _log_tails(toys: Batch, observed: NDArray[np.float32]) -> Floats:
    pairs = zip(toys.statistics.T, observed, strict=True)
    tails = [np.logaddexp.reduce(toys.log_weights[own >= value], initial=-np.inf) for own, value in pairs]
    return np.asarray(np.minimum(tails - np.logaddexp.reduce(toys.log_weights), 0.0))


def _measure(toys: Batch, observed: NDArray[np.float32], seed: int) -> tuple[Tails | None, float]:
    """The p-values, and the effective number of toys in the local one. Errors are the bootstrap's."""
    statistics, size = toys.statistics, len(toys.log_weights)
    logs = _log_tails(toys, observed)
    best = int(logs.argmin())
    if logs[best] == -math.inf:
        return None, 0.0
    # Weights in units of the least tail. The first row holds every toy once, and the others resample them.
    repeats = generator(seed, 0).poisson(1.0, (size, _REPLICAS + 1)).astype(np.uint8)
    repeats[:, 0] = 1
    normalised = toys.log_weights - logsumexp(toys.log_weights)
    weights = np.exp(np.minimum(normalised - logs[best], 100.0))
    totals = np.einsum("t,tr->r", np.exp(normalised), repeats)

    def mass(chosen: Any) -> Floats:
        return np.asarray(weights[chosen] @ repeats[chosen])

    rivals = np.flatnonzero(logs < logs[best] + 1)
    local = np.array([mass(statistics[:, point] >= observed[point]) for point in rivals])
    least, leaders = local.min(axis=0), rivals[local.argmin(axis=0)]
    beyond = np.zeros(repeats.shape, bool)
    for own in statistics.T:
        order = np.argsort(-own)
        last = min(int(np.searchsorted(np.cumsum(weights[order]), 4.0)), size - 1)
        order = order[: np.count_nonzero(own >= own[order[last]])]
        ranked = own[order]
        ends = np.searchsorted(-ranked, -ranked, "right") - 1
        tails = np.cumsum(weights[order, None] * repeats[order], axis=0)[ends]
        reached = tails <= least * (1 + 1e-9)
        # A discrete outcome that equals the observed one has its p-value, which toys alone can't show.
        for leader in np.unique(leaders):
            if np.count_nonzero(tied := ranked == observed[leader]) >= 5:
                gaps = tails[tied][0] - local[np.searchsorted(rivals, leader)]
                if gaps[0] < 4 * gaps[1:].std():
                    reached[ranked >= observed[leader]] |= leaders == leader
        beyond[order] |= reached
    overall = np.einsum("t,tr->r", weights, repeats * beyond)

    def estimate(values: Floats, offset: float) -> Estimate:
        error = math.hypot(values[1:].std(ddof=1) / values[0], 1 / size)
        return Estimate(math.log(values[0]) + offset, error)

    log_local, log_global = (estimate(values / totals, logs[best]) for values in (least, overall))
    log_trials = estimate(overall / np.maximum(least, 1e-3), 0.0)
    # No grid has more trials than points.
    log_trials = Estimate(min(log_trials, math.log(len(observed))), log_trials.error)
    log_local, log_global = (
        Estimate(value if value < -1e-9 else 0.0, own.error)
        for value, own in ((log_local, log_local), (log_local + log_trials, log_global))
    )
    effective = 1 / np.sum(weights[statistics[:, best] >= observed[best]] ** 2)
    return Tails(best, log_local, log_global, log_trials, size), float(effective)
