"""The chance that background alone gives, at any point, a likelihood ratio as large as the largest observed.

It is the best point's own p-value, plus the chance that only others reach the ratio. Where that is rare, each
of the others gives toys in which it does, and a toy counts for one over the number of points that it takes
that far (Karp and Luby, FOCS 1983, 56; Owen, Maximov and Chertkov, Electron. J. Stat. 13, 231). No step needs
two points' models at once.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refprior.engines.protocol import IMITATED, BackgroundTail, Sampling, ToySample
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value
from refprior.numerics.parallel import generator
from refprior.studies.elsewhere.effort import Effort
from refprior.studies.elsewhere.result import Tails
from refprior.studies.elsewhere.sharing import Grid

# Plain toys do better above these local and global p-values.
_COMMON_LOCALLY, _COMMON = 0.03, 0.5
# The toys that every point tests: at first, at least from each point, and at most at the default tolerance.
_FIRST, _EACH, _MOST = 1000, 4, 100_000
# As for Z_PP, a root beyond the first of these is too remote for toys, which then go to the second.
_REMOTE, _DECISIVE = 12.0, 8.0


class _Others(NamedTuple):
    """What the other points add to the p-value, and its error, in units of the local p-value.

    Attributes
    ----------
    slope
        The global p-value's derivative in the local one.
    """

    added: float
    error: float
    slope: float
    toys: int


def shared_tails(grid: Grid, effort: Effort) -> tuple[Tails, str, list[str]]:
    """The p-values, the name of their statistic, and notes."""
    statistics = effort.map(grid.observed, grid.signals, "Fitting the points")
    best, root, tail = _largest(grid, statistics, effort.sampling())
    local, notes = tail.log_p, []
    if local == -math.inf:
        notes.append("Background alone can't give these data, so no toys were needed.")
        return Tails(best, local, local, None, 0), tail.statistic, notes
    if len(grid.signals) == 1 or local >= 0:
        return Tails(best, local, local, Estimate(0.0), 0), tail.statistic, notes
    if root >= _REMOTE:
        notes.append(f"The excess is too large for toys, so the trials factor is that at {_DECISIVE:g}σ.")
    tails = _settled(grid, best, root, local, effort)
    method = (
        "The local Z is the Z_PP of the point with the largest profile likelihood ratio. The global p-value "
        f"is the chance of as large a ratio at any point, from {tails.toys} background-only toys that all "
        "points share."
    )
    return tails, "the profile likelihood ratio", [method, *grid.notes, *notes]


def _largest(grid: Grid, statistics: list[float], sampling: Sampling) -> tuple[int, float, BackgroundTail]:
    """The point with the largest statistic among those that have a test, that statistic, and its tail."""
    for place in np.argsort(np.negative(statistics), kind="stable"):
        if (tail := grid.test(grid.signals[place]).tail(sampling)).refusal != IMITATED:
            return grid.signals[place], statistics[place], tail
    raise ComputationError("no point has a signal that the background's free parameters can't imitate")


def _settled(grid: Grid, best: int, root: float, local: Estimate, effort: Effort) -> Tails:
    """Runs that grow until the global Z is precise. Only the last one counts."""
    plain, growth, stage = local > math.log(_COMMON_LOCALLY), 1.0, 0
    first = effort.toys or max(_FIRST * min(0.05 / effort.tolerance, 1.0) ** 2, _EACH * len(grid.signals))
    while True:
        run, size, stage = _Run(grid, best, effort, stage), math.ceil(first * growth), stage + 1
        others = run.plain(root, local, size) if plain else run.rare(root, local, size, growth)
        factor = 1 + others.added
        log_global, own = min(local + math.log(factor), 0.0), others.slope / factor
        if not plain and log_global > math.log(_COMMON):
            plain, growth = True, 1.0
            continue
        error, allowed = others.error / factor, _allowed_error(log_global, effort.tolerance)
        shortfall = error**2 / max(allowed**2 - (own * local.error) ** 2, allowed**2 / 25)
        if shortfall <= 1 or effort.toys:
            overall = Estimate(
                log_global if log_global < -1e-12 else 0.0, math.hypot(error, own * local.error)
            )
            trials = Estimate(math.log(factor), math.hypot(error, (1 - own) * local.error))
            return Tails(best, local, overall, trials, others.toys)
        if size > _MOST * max(0.05 / effort.tolerance, 1.0):
            raise ComputationError(
                f"{size} toys don't settle the global significance (about "
                f"{z_value(Estimate(log_global)):.1f}σ); raise the tolerance"
            )
        growth *= min(max(1.5 * shortfall, 2.0), 30.0)


def _allowed_error(log_p: float, tolerance: float) -> float:
    """That of ln p. Without an excess, p need only be as precise as at Z = 0."""
    z = z_value(Estimate(log_p, 1.0))
    return tolerance * max(1.0, z / _DECISIVE) / z.error if z > 0 else tolerance / (2.5 * math.exp(log_p))


class _Run:
    """One set of toys, which depend on the seed and the stage alone."""

    def __init__(self, grid: Grid, best: int, effort: Effort, stage: int) -> None:
        self._grid, self._best, self._effort, self._stream = grid, best, effort, (effort.seed, 5, stage)

    def plain(self, root: float, local: Estimate, size: int) -> _Others:
        """From the share of plain toys that reach the root elsewhere, if not at the best point."""
        grid, sampling, rng = self._grid, self._effort.sampling(), generator(*self._stream)
        data = grid.test(grid.widest).toys(-math.inf, size, sampling, rng).data
        data = data or grid.test(self._best).toys(-math.inf, size, sampling, rng).data
        by_best, counts = self._reached(data, np.full(len(data), -1), root)
        total, room = max(int(np.sum(~by_best)), 1), math.expm1(-local)
        share = int(np.count_nonzero(counts[~by_best])) / total
        error = math.sqrt((share * (1 - share) + 1 / total) / total)
        return _Others(room * share, room * error, 1 - share, len(data))

    def rare(self, root: float, local: Estimate, size: int, growth: float) -> _Others:
        """From toys in each other point's tail."""
        grid, stream, sampling = self._grid, self._stream, self._effort.sampling(growth)
        points = [k for k in grid.signals if k != self._best]
        threshold, each = root if root < _REMOTE else _DECISIVE, max(size // len(points), 2)

        def sample(k: int) -> ToySample:
            return grid.test(k).toys(threshold, each, sampling, generator(*stream, 0, k))

        samples = self._effort.map(sample, points, "Simulating the background")
        unit = local if threshold == root else sample(self._best).log_p
        data, sizes = [toy for own in samples for toy in own.data], [len(own.data) for own in samples]
        by_best, counts = self._reached(data, np.repeat(points, sizes), threshold)
        parts = np.split(np.where(by_best, 0.0, 1 / counts), np.cumsum(sizes)[:-1])
        terms = [_term(own, part, unit) for own, part in zip(samples, parts, strict=True) if part.size]
        added = math.fsum(terms)
        # An outcome that no toy showed may be about this likely.
        error = math.hypot(*(term.error for term in terms), 1 / len(data) if data else 0.0)
        if threshold == root:
            return _Others(added, error, 1.0, len(data))
        return _Others(added, math.hypot(error, added * unit.error), 1 + added, len(data))

    def _reached(
        self, data: Sequence[Any], owners: NDArray[np.integer], threshold: float
    ) -> tuple[NDArray[np.bool_], Floats]:
        """Whether the best point takes each toy to the threshold and, if not, how many do. Its owner does."""
        grid, stream = self._grid, self._stream
        by_best = grid.test(self._best).reach(data, threshold, generator(*stream, 1))

        def count(k: int) -> NDArray[np.bool_]:
            reached, rows = np.asarray(owners == k), np.flatnonzero(~by_best & (owners != k)).tolist()
            if rows:
                reached[rows] = grid.test(k).reach(
                    [data[j] for j in rows], threshold, generator(*stream, 2, k)
                )
            return reached

        points = [k for k in grid.signals if k != self._best]
        return by_best, np.sum(self._effort.map(count, points, "Testing the toys"), axis=0, dtype=float)


def _term(sample: ToySample, shares: Floats, unit: float) -> Estimate:
    """A point's tail probability times the mean share of its toys, in units of exp(unit)."""
    weights, scale = sample.repeats / sample.repeats.sum(), math.exp(sample.log_p - unit)
    mean = float(weights @ shares)
    variance = np.sum((weights * (shares - mean)) ** 2) * len(shares) / max(len(shares) - 1, 1)
    return Estimate(scale * mean, scale * math.sqrt(variance + (mean * sample.log_p.error) ** 2))
