"""Approximate results for thousands of binned data sets, by Laplace's method.

They only choose which toys to analyse. Tierney and Kadane, J. Am. Stat. Assoc. 81, 82 (1986).
"""

import math
from dataclasses import replace

import numpy as np

from refprior.engines.protocol import Prior, Rough
from refprior.engines.sampled.target import Peak, Target
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.grid_quantiles import grid_quantiles

# Even steps in v, with strength = scale · sinh² v.
_STEP, _MOST_NODES = 0.12, 50
_NEGLIGIBLE = 8.0
_MOST_GROUPS = 20
_SLIGHT_STRAIN = 0.05


def expanded_limits(target: Target, prior: Prior, credibility: float, counts: Floats) -> Rough:
    """Each data set's rough upper limit. The target's strength is a typical one.

    The group that its expansion suits least is halved, until all are suited.
    """
    groups = [_Group(target, prior, counts, np.arange(len(counts)), None)]
    while len(groups) < _MOST_GROUPS:
        worst = max(groups, key=lambda group: group.strain)
        if not worst.strain > len(counts) * _SLIGHT_STRAIN**4 / len(groups):
            break
        groups.remove(worst)
        groups += [_Group(target, prior, counts, rows, worst.peak) for rows in worst.halves()]
    limits, indicators = np.empty((2, len(counts)))
    for group in groups:
        limits[group.rows], indicators[group.rows] = group.limits(credibility), group.indicators
    return Rough(limits, indicators)


def expanded_ratios(target: Target, counts: Floats) -> Floats:
    """For data sets of little spread, the log-likelihood of the target's strength over that of none."""
    group = _Group(target, Prior("flat"), counts, np.arange(len(counts)), None)
    null, signal = (group.log_density(target.strength * share, group.peak)[0] for share in (1e-4, 1.0))
    return signal - null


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
        self, target: Target, prior: Prior, counts: Floats, rows: Integers, near: Peak | None
    ) -> None:
        typical = counts[rows].mean(axis=0)
        self.rows, self._excess, self._scale = rows, counts[rows] - typical, target.strength
        self._prior, self._target = prior, replace(target, counts=typical).at(0.5 * target.strength)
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
    frame, bins = peak.frame, target.counts.size
    spread = frame.stretch(target.log_mean_gradients(frame.centre[None]) * frame.scale).T
    logs = np.log(np.maximum(target.means(peak.signal, peak.background), 1e-9))
    # A bin's own count limits that variance, which the tangent overstates where a yield nearly vanishes.
    spread /= np.maximum(np.sqrt((spread**2).sum(axis=0) * (target.counts + 1) / 1.5), 1.0)
    return logs, np.transpose(np.linalg.qr(spread, mode="r") if len(spread) > bins else spread)
