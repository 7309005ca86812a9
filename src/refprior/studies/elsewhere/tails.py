"""Local and global p-values from one set of weighted toys.

Every point's statistic is turned into a p-value by the toys themselves, so no point gains from having
a wider distribution. The global p-value is the chance that the least of them is as small as the data's.

This is the min-p adjustment of Westfall and Young, Resampling-Based Multiple Testing (1993), with
errors from the Poisson bootstrap.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats, Integers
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
# An outcome that this many toys share is a discrete one.
_DISCRETE = 5
# Statistics that are kept, at four bytes each.
_MOST_STORED = 2e8
# An error is trusted once this many toys of equal weight would give it, and every point has its own few.
_EFFECTIVE, _EACH = 30, 150


class Batch(NamedTuple):
    """Statistics by [toy, point], rounded so that ties are exact, and each toy's log weight.

    Attributes
    ----------
    scores
        By [toy, direction], the change of that log weight if the nuisances that keep their fit move by one
        standard deviation of it.
    """

    statistics: NDArray[np.float32]
    log_weights: Floats
    scores: NDArray[np.float32]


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

    def map(
        self, function: Callable[[int], Outcome], items: Sequence[int], description: str
    ) -> list[Outcome]:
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
    toys, patience = effort.simulate(proposal, size, ensemble.batch, _MOST_PILOTS), 4 * size
    most = min(ensemble.most_toys, _MOST_STORED // (len(observed) + toys.scores.shape[1]))
    while True:
        done = len(toys.log_weights)
        found = _measure(toys, observed, effort.seed, lenient=False)
        if (shortfall := _shortfall(found, effort)) <= 1 and found:
            return _with_doubts(found)
        # Where a near tie makes most of the error, more toys may never settle it.
        tied = _measure(toys, observed, effort.seed, lenient=True) if done >= patience else None
        if tied and _shortfall(tied, effort) <= min(1.0, shortfall / 3):
            return _with_doubts(tied)
        if effort.toys or done >= most:
            remedy = "ask for more toys, or for none in particular" if effort.toys else "raise the tolerance"
            rough = found and found.effective > 3 and f" (about {z_value(found.tails.log_global):.1f}σ)"
            raise ComputationError(f"{done} toys don't settle the global significance{rough or ''}; {remedy}")
        size = int(min(done * min(max(1.2 * shortfall - 1, 0.5), 3), most - done))
        toys = _joined([toys, effort.simulate(proposal, size, ensemble.batch, done)])


def _with_doubts(found: "_Measured") -> Tails:
    """Add the errors that no toys reduce. Two of them reach the value that near ties would give if none."""
    tails, doubt = found.tails, found.doubt
    assert tails.log_trials is not None
    logs, ties = (tails.log_local, tails.log_global, tails.log_trials), (0.0, doubt / 2, doubt / 2)
    local, overall, trials = (
        Estimate(x, math.hypot(x.error, *more)) for x, *more in zip(logs, ties, found.drifts, strict=True)
    )
    return Tails(tails.best, local, overall, trials, tails.toys, doubt > tails.log_global.error)


def _joined(batches: list[Batch]) -> Batch:
    return Batch(*map(np.concatenate, zip(*batches, strict=True)))


def _shortfall(found: "_Measured | None", effort: Effort) -> float:
    """How many times more toys are needed. Without an excess, p need only be as precise as at Z = 0."""
    if found is None:
        return math.inf
    ratios = [_EFFECTIVE / found.effective]
    for log_p in () if effort.toys else (found.tails.log_local, found.tails.log_global):
        z = z_value(log_p)
        error = z.error / max(1.0, z / 8) if z > 0 else 2.5 * math.exp(log_p) * log_p.error
        ratios.append((error / effort.tolerance) ** 2)
    return max(ratios)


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


class _Measured(NamedTuple):
    """``effective`` toys give the local p-value, and ``doubt`` is the part of ln p that near ties add.

    ``drifts`` are the changes of the three logarithms in `Tails` within the error of the nuisances' fit.
    """

    tails: Tails
    effective: float
    doubt: float
    drifts: list[float]


def _measure(toys: Batch, observed: NDArray[np.float32], seed: int, lenient: bool) -> _Measured | None:
    """The p-values with the bootstrap's errors; None if no toy is as extreme as the data.

    No number of toys shows that a discrete outcome at another point has exactly the least p-value. One
    whose p-value they can't tell from it counts as a tie if its statistic is equal too, or if ``lenient``.
    """
    statistics, size = toys.statistics, len(toys.log_weights)
    logs = _log_tails(toys, observed)
    best = int(logs.argmin())
    if logs[best] == -math.inf:
        return None
    # Weights are in units of the least tail. The first column has every toy once; the others resample.
    repeats = generator(seed, 0).poisson(1.0, (size, _REPLICAS + 1)).astype(np.uint8)
    repeats[:, 0] = 1
    normalised = toys.log_weights - logsumexp(toys.log_weights)
    weights = np.exp(np.minimum(normalised - logs[best], 100.0))

    def mass(chosen: NDArray[np.bool_]) -> Floats:
        return np.asarray(np.einsum("t,tr->r", weights[chosen], repeats[chosen]))

    local = {k: mass(statistics[:, k] >= observed[k]) for k in np.flatnonzero(logs < logs[best] + 1)}
    least = np.min(list(local.values()), axis=0)
    local = {k: own for k, own in local.items() if (own == least).any()}
    beyond, surely = np.zeros(repeats.shape, bool), np.zeros(size, bool)
    for column in statistics.T:
        order = _tail_of(column, weights)
        ranked = column[order]
        ends = np.searchsorted(-ranked, -ranked, "right") - 1
        tails = np.cumsum(weights[order, None] * repeats[order], axis=0)[ends]
        reached, doubtful = tails <= least * (1 + 1e-9), np.zeros(len(order), bool)
        nearest = ranked[np.abs(tails[:, 0] - least[0]).argmin()]
        for leader, own in local.items():
            rival = nearest if lenient else observed[leader]
            if np.count_nonzero(tied := ranked == rival) >= _DISCRETE:
                gaps = tails[tied][0] - own
                if abs(gaps[0]) < 4 * gaps[1:].std():
                    reached[ranked >= rival] |= own == least
                    doubtful |= tied & (rival != observed[leader])
        beyond[order] |= reached
        surely[order] |= reached[:, 0] & ~doubtful
    surely |= statistics[:, best] >= observed[best]
    totals = np.einsum("t,tr->r", np.exp(normalised), repeats)
    overall = np.einsum("t,tr->r", weights, repeats * beyond)

    def error(values: Floats) -> float:
        return math.hypot(values[1:].std(ddof=1) / values[0], 1 / size)

    # No grid has more trials than points.
    log_trials = math.log(min(overall[0] / least[0], len(observed)))
    log_local, log_global = (
        Estimate(value if value < -1e-9 else 0.0, error(own / totals))
        for value, own in ((logs[best], least), (logs[best] + log_trials, overall))
    )
    trials = Estimate(log_trials, error(overall / np.maximum(least, 1e-3)))
    extreme = statistics[:, best] >= observed[best]
    effective = 1 / np.sum(weights[extreme] ** 2)
    shares = [weights * tail / (weights @ tail) for tail in (extreme, beyond[:, 0] | surely)]
    drifts = [_drift(own, toys.scores) for own in (*shares, shares[1] - shares[0])]
    doubt = max(math.log(overall[0] / weights[surely].sum()), 0.0) if lenient else 0.0
    return _Measured(Tails(best, log_local, log_global, trials, size), float(effective), doubt, drifts)


def _drift(shares: Floats, scores: NDArray[np.float32]) -> float:
    """The length of a weighted sum of the scores, less what their noise adds to it."""
    terms = shares[shares != 0, None] * scores[shares != 0]
    return math.sqrt(max(np.sum(terms.sum(axis=0) ** 2) - np.sum(terms**2), 0.0))


def _tail_of(statistics: NDArray[np.float32], weights: Floats) -> Integers:
    """The toys in falling order of the statistic, down to well below the threshold."""
    order = np.argsort(-statistics)
    last = min(int(np.searchsorted(np.cumsum(weights[order]), 4.0)), len(order) - 1)
    return order[: np.count_nonzero(statistics >= statistics[order[last]])]
