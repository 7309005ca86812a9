"""The distribution of one bin's count, with its yields averaged over their priors."""

import math

import numpy as np

from refprior.engines.protocol import ExactCounts
from refprior.numerics.arrays import Floats
from refprior.numerics.density import Density

_LONGEST_TABLE = 20_000
_HEAD = 1024
ACCURACY = 1e-8
"""The relative error of a tail probability."""
NEGLECTED = 1e-19
"""The probability that may lie beyond the counts considered."""


class CountDistribution:
    """Both tails of the count at each of several strengths.

    Every count is summed while there are few. A wide distribution is smooth above its first
    thousand counts, and there the sum becomes an integral (Euler–Maclaurin).

    Attributes
    ----------
    bottom, top
        Counts outside these have negligible probability at every strength.
    """

    def __init__(self, exact: ExactCounts, strengths: Floats) -> None:
        self._exact = exact
        scaling = np.ones((strengths.size, exact.means.shape[1]))
        scaling[:, 0] = strengths
        means, sds = scaling * exact.means[0], scaling * exact.sds[0]
        mean = means.sum(axis=1)
        sd = np.sqrt(mean + (sds**2).sum(axis=1))
        decay = np.divide(sds**2, means, out=np.zeros_like(means), where=means > 0).max(axis=1)
        tops = np.ceil(mean + 10 * sd + 45 * decay + 30)
        self.bottom, self.top = max(math.floor((mean - 9 * sd).min()), 0), int(tops.max())

        wide = tops > _LONGEST_TABLE
        length = int(np.where(wide, _HEAD, tops).max())
        table = np.exp(self._exact.log_probability(np.arange(length, dtype=float), strengths))
        table[wide, _HEAD:] = 0.0
        self._below, self._from = np.zeros((2, strengths.size, length + 1))
        np.cumsum(table, axis=1, out=self._below[:, 1:])
        self._from[:, :-1] = np.cumsum(table[:, ::-1], axis=1)[:, ::-1]
        self._smooth = {int(i): self._fit(strengths[i : i + 1], mean[i], sd[i]) for i in np.flatnonzero(wide)}

    def _fit(self, strength: Floats, mean: float, sd: float) -> Density:
        def log_probability(counts: Floats) -> Floats:
            return self._exact.log_probability(counts, strength).ravel()

        return Density(log_probability, (_HEAD - 1.0, math.inf), (max(mean, 2.0 * _HEAD), sd), accuracy=1e-9)

    def tails(self, counts: Floats) -> tuple[Floats, Floats]:
        """P(N < count) and P(N ≥ count) for whole counts, each indexed by [strength, count]."""
        columns = np.clip(counts, 0, self._below.shape[1] - 1).astype(int)
        below, above = self._below[:, columns], self._from[:, columns]
        edges = np.append(np.maximum(counts, _HEAD), _HEAD) - 0.5
        for row, density in self._smooth.items():
            mass = math.exp(density.log_norm)
            slope = (np.exp(density.logpdf(edges + 0.5)) - np.exp(density.logpdf(edges - 0.5))) / 24
            lower, upper = np.exp(density.logcdf(edges)) - slope, np.exp(density.logsf(edges)) + slope
            below[row] += mass * (lower[:-1] - lower[-1])
            above[row] += mass * upper[:-1]
        return below, above

    def quantiles(self, levels: Floats) -> Floats:
        """The least counts whose cumulative probability reaches each level, by [strength, level]."""
        counts = np.array([np.searchsorted(row[1:], levels) for row in self._below], float)
        for row, density in self._smooth.items():
            head = self._below[row, -1]
            beyond = levels > head
            rough = np.floor(density.ppf((levels[beyond] - head) / (1 - head)))
            short = sum(self.tails(rough + step)[0][row] < levels[beyond] for step in (0, 1, 2))
            counts[row, beyond] = rough - 1 + short
        return counts
