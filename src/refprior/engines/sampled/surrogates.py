"""Surrogates: approximate results for thousands of binned data sets, by Laplace's method.

They only choose which toys to analyse in full. Tierney and Kadane, J. Am. Stat. Assoc. 81, 82 (1986).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refprior.engines.protocol import Engine, Rough, Sampling
from refprior.engines.sampled.nominal import Nominal
from refprior.engines.sampled.pool import unmeasured
from refprior.engines.sampled.target import Peak, Target
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.grid_quantiles import grid_quantiles
from refprior.numerics.parallel import serial_blas

# Even steps in v, with strength = scale · sinh² v.
_STEP, _MOST_NODES = 0.08, 70
_NEGLIGIBLE = 8.0
_MOST_GROUPS = 20
_SLIGHT_STRAIN = 0.05


@dataclass(frozen=True)
class LaplaceSurrogates:
    """An engine's surrogates. ``target`` gives the nuisances' posterior for some counts."""

    engine: Engine
    target: Callable[[Floats], Target]

    def limits(self, credibility: float, counts: Floats) -> Rough:
        """Each data set's rough upper limit."""
        limits, indicators = np.empty((2, len(counts)))
        for group in _groups(self, counts):
            limits[group.rows], indicators[group.rows] = group.limits(credibility), group.indicators
        return Rough(limits, indicators)

    def excess_scores(self, strength: float, counts: Floats) -> Floats:
        """For each data set, a number that rises with its significance when this signal is there."""
        target, scores = self.target(counts.mean(axis=0)), np.empty(len(counts))
        with serial_blas:
            if not unmeasured(target):
                nominal = Nominal(target)
                # Z_PP's weights, and in control bins those with which a signal there raises the background.
                return np.asarray(counts @ nominal.at(nominal.scale)[1].influence)
            for group in _groups(self, counts):
                null, signal = (group.log_density(s, group.peak)[0] for s in (1e-4 * strength, strength))
                scores[group.rows] = signal - null
        return scores


def _groups(source: LaplaceSurrogates, counts: Floats) -> list["_Group"]:
    """Halve the group that its expansion suits least, until all are suited."""
    scale = source.engine.marginal(counts.mean(axis=0), Sampling(0.04, workers=1)).guess[0]
    groups = [_Group(source, counts, np.arange(len(counts)), scale, None)]
    while len(groups) < _MOST_GROUPS:
        worst = max(groups, key=lambda group: group.strain)
        if not worst.strain > len(counts) * _SLIGHT_STRAIN**4 / len(groups):
            break
        groups.remove(worst)
        groups += [_Group(source, counts, rows, scale, worst.peak) for rows in worst.halves()]
    return groups


class _Group:
    """Data sets that share one expansion of the marginal likelihood, about that of their mean counts.

    The ratio of the two is the mean of exp(Σ (count − mean count) ln(expected count)) over the
    nuisances' posterior. In Laplace's approximation its logarithm is quadratic in the counts, so one
    fit at each strength serves the whole group.

    Attributes
    ----------
    indicators
        How far each one's nuisances move the expected counts, relatively, in the bins that matter.
    """

    def __init__(
        self, source: LaplaceSurrogates, counts: Floats, rows: Integers, scale: float, near: Peak | None
    ) -> None:
        typical = counts[rows].mean(axis=0)
        self.rows, self._excess, self._scale = rows, counts[rows] - typical, scale
        self._prior, self._target = source.engine.prior, source.target(typical).at(0.5 * scale)
        self.peak = self._target.peak(near)
        spread, information = _log_means(self._target, self.peak)[1], _information(self.peak)
        self._shifts = self._excess @ spread @ spread.T * np.sqrt(information / information.sum())
        self.indicators = np.linalg.norm(self._shifts, axis=1)
        self.strain = float((self.indicators**4).sum())

    def halves(self) -> tuple[Integers, Integers]:
        """The rows on each side of the mean, in the direction of most strain."""
        weighted = self._shifts * self.indicators[:, None]
        along = self._shifts @ np.linalg.eigh(weighted.T @ weighted)[1][:, -1]
        return self.rows[along < 0], self.rows[along >= 0]

    def log_density(self, strength: float, near: Peak) -> tuple[Floats, Peak]:
        """Each data set's log posterior density, up to a constant of its own, and the fit behind it."""
        target = self._target.at(strength)
        peak = target.peak(near)
        log_means, spread = _log_means(target, peak)
        common, pulls = peak.log_density + peak.log_volume + self._log_prior(peak), self._excess @ spread
        return common + self._excess @ log_means + 0.5 * np.einsum("ij,ij->i", pulls, pulls), peak

    def limits(self, credibility: float) -> Floats:
        """Each data set's rough limit."""
        nodes = _STEP * (np.arange(_MOST_NODES) + 0.01)
        logs: list[Floats] = []
        peak, highest = self.peak, np.full(self.rows.size, -math.inf)
        for node in nodes:
            log, peak = self.log_density(self._scale * math.sinh(node) ** 2, peak)
            logs.append(log + math.log(math.sinh(2 * node)))
            highest = np.maximum(highest, logs[-1])
            if node > 0.5 and np.mean(logs[-1] > highest - _NEGLIGIBLE) < 0.005:
                break
        density = np.exp(np.transpose(logs) - highest[:, None])
        found = grid_quantiles(nodes[: len(logs)], density, np.array([credibility]))[:, 0]
        return np.asarray(self._scale * np.sinh(found) ** 2)

    def _log_prior(self, peak: Peak) -> float:
        if self._prior.log_density is not None:
            return float(self._prior.log_density(np.array([peak.strength]))[0])
        if self._prior.is_flat:
            return 0.0
        information = min(
            _information(peak).sum(), peak.precision if self._prior.is_of_marginal_model else math.inf
        )
        return 0.5 * math.log(max(information, 1e-200))


def _information(peak: Peak) -> Floats:
    """Each bin's conditional information on the strength."""
    means = peak.strength * peak.signal + peak.background
    return np.divide(peak.signal**2, means, out=np.zeros(means.size), where=means > 0)


def _log_means(target: Target, peak: Peak) -> tuple[Floats, Floats]:
    """ln(expected count) at the peak, and a square root of its covariance over the nuisances."""
    size, step = peak.frame.centre.size, 0.01
    yields = target.evaluate(peak.frame.place(step * np.eye(size + 1, size, -1)))[1]
    bins = target.counts.size
    logs = np.log(np.maximum(target.strength * yields[:, :bins] + yields[:, bins:], 1e-9))
    spread = (logs[1:] - logs[0]) / step
    # A bin's own count limits that variance, which the tangent overstates where a yield nearly vanishes.
    spread /= np.maximum(np.sqrt((spread**2).sum(axis=0) * (target.counts + 1) / 1.5), 1.0)
    return logs[0], np.transpose(np.linalg.qr(spread, mode="r") if size > bins else spread)
