"""The prior-predictive p-value of no signal, by importance sampling of both nuisances and counts.

The p-value is ∫ π(φ) P(φ) dφ, where P is the Poisson tail of the statistic at the nuisances φ. Chernoff's
bound C(φ) ≥ P(φ) has a closed form, so chains can sample π C, whose modes are the likeliest ways for the
background to fake the excess. Then p = ∫ π C dφ · E[P / C]. Bridge sampling gives the integral, and the
weights P / C are bounded by one, so the cost hardly grows with Z.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.special import gammainc, gammaincc, gammaln, logsumexp, xlogy

from refprior.engines.protocol import BackgroundTail, Sampling
from refprior.engines.sampled.modes import Modes
from refprior.engines.sampled.nominal import Nominal
from refprior.engines.sampled.pool import unmeasured
from refprior.engines.sampled.rung import CHAINS, Rung
from refprior.engines.sampled.target import TailBound, Target
from refprior.errors import ComputationError
from refprior.models.flat_priors import unmeasured_ranges
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate, jackknife_error
from refprior.numerics.multistart import THOROUGH
from refprior.numerics.normal import z_value
from refprior.numerics.parallel import generator, ordered_map, serial_blas

_BATCHES = 4 * CHAINS
_MOST_RUNGS = 24
_LONGEST = 8192
# Beyond this Z a p-value that can't be sampled is estimated, to the fraction _ROUGH of Z.
_REMOTE = 10.0
_ROUGH = 0.1
_TOYS_PER_DRAW = 4
# Products of large factors can exceed what a Poisson generator takes. Such a draw decides the sum anyway.
_LARGEST_MEAN = 1e15
# Evaluations times their size: a few seconds.
_WORK = 1e9
# This many times more may be spent while Z is not yet good to 0.05.
_PATIENCE = 5


def background_tail(target: Target, sampling: Sampling) -> BackgroundTail | None:
    """The probability, with no signal, of a weighted count at least as large as the one observed."""
    # A range that the data outweigh is no prediction. With the data near its end, Z would be too large.
    if unmeasured(target) or unmeasured_ranges(target.model):
        return None
    with serial_blas:
        nominal = Nominal(target)
        if not (weights := nominal.weights).any():
            return None
        log_p, sampled = _Tail(nominal, weights, target.counts, sampling).log_p()
    single = np.count_nonzero(weights) == 1
    statistic = (
        "the count" if single else "a sum of the counts, weighted by signal over background covariance"
    )
    given = ", given the control channels" if target.model.control_bins.any() else ""
    rough = "" if sampled else "; this far out it is estimated from the likeliest fluctuation alone"
    return BackgroundTail(log_p, statistic + given + rough)


class _Tail:
    """The smaller tail of ``weights @ counts``.

    Rungs lead from the prior to the prior times the bound. They are keyed by the ``noise`` of `TailBound`,
    which falls from infinity.
    """

    def __init__(self, nominal: Nominal, weights: Floats, counts: Floats, sampling: Sampling) -> None:
        self._nominal, self._sampling = nominal, sampling
        self._deficit = bool(weights @ counts < weights @ nominal.peak.background)
        signed = -weights if self._deficit else weights
        self._bound = TailBound(signed, float(signed @ counts), 0.0)
        # With this much noise the bound is nearly one at every mode of the prior.
        distances = [self._bound.threshold - signed @ peak.background for peak in nominal.modes.weighty]
        self._loosest = 4 * float(np.max(distances, initial=1.0)) ** 2
        self._rng = generator(sampling.seed, 3)
        self._rungs = {math.inf: Rung(nominal.modes, (sampling.seed, 1, 0))}

    def log_p(self) -> tuple[Estimate, bool]:
        """The logarithm of the p-value, and whether it could be sampled."""
        tight = self._modes(0.0, self._nominal.modes)
        self._add(self._loosened(tight))
        z = math.sqrt(2 * max(_highest(self._nominal.modes) - _highest(tight), 0.0))
        remote = z > _REMOTE and not self._deficit
        if (log_p := self._sample(patient=not remote)) is not None:
            return log_p, True
        if remote:
            return Estimate(-0.5 * z * z - math.log(z * math.sqrt(2 * math.pi)), _ROUGH * z * z), False
        raise ComputationError("the sampler did not converge on the background-only p-value")

    def _modes(self, noise: float, near: Modes, *others: Modes) -> Modes:
        """Those of the prior times the bound, from the modes at other noises and from random starts."""
        target = replace(self._nominal.evidence, tail=self._bound._replace(noise=noise))
        modes = near.carried(target).joined([target.peak(peak) for other in others for peak in other.peaks])
        return modes.searched(THOROUGH, self._rng)

    def _loosened(self, tight: Modes) -> Modes:
        """The modes with as much noise as raises the highest by at most a factor e.

        With large counts the tight bound is a wall, beside which chains would crawl.
        """
        tilt = self._bound.at(tight.best.background[None])[0, 0]
        noise = min(tilt**-2 if tilt else math.inf, self._loosest)
        while True:
            modes = self._modes(noise, tight, self._nominal.modes)
            if _highest(modes) < _highest(tight) + 1 or noise < 1e-3:
                return modes
            noise /= 4

    def _add(self, modes: Modes) -> None:
        self._rungs[modes.target.tail.noise] = Rung(modes, (self._sampling.seed, 1, len(self._rungs)))

    def _sample(self, patient: bool) -> Estimate | None:
        """Lengthen the chains until Z is good to about 0.02, or the effort is spent; None if they fail."""
        length, goal = 160, 0.02 * math.sqrt(self._sampling.tolerance / 0.005)
        work = self._nominal.evidence.model.workspace().size + 300
        while rungs := self._join(length, _MOST_RUNGS if patient else _MOST_RUNGS // 3):
            log_p = self._estimate(rungs)
            z = z_value(log_p)
            shortfall = z.error / (goal * max(1.0, abs(z) / 8)) if math.isfinite(z) else 0.0
            allowed = _WORK * (_PATIENCE if patient and shortfall > 1.75 else 1)
            longest = min(allowed / (CHAINS * sum(rung.cost for rung in rungs) * work), _LONGEST)
            longest = min(max(longest, 400), 5e6 / (CHAINS * self._bound.weights.size))
            if shortfall <= 1 or 2 * length > longest:
                return log_p if shortfall < 25 and not math.isnan(log_p) else None
            length = 4 * int(min(length * min(max(1.2 * shortfall**2, 2), 16), longest) / 4)
        return None

    def _join(self, length: int, most: int) -> list[Rung]:
        """Run every rung to this length, with more where neighbours barely overlap; none if that fails."""
        while True:
            noises = sorted(self._rungs, reverse=True)
            rungs = [self._rungs[noise] for noise in noises]
            progress = self._sampling.progress
            ordered_map(
                lambda rung: _run(rung, length),
                rungs,
                self._sampling.workers,
                (lambda done: progress("Simulating the background", done)) if progress else None,  # noqa: B023
            )
            for lower, upper in pairwise(rungs):
                lower.link_to(upper)
            overlaps = np.array([lower.bridge_to(upper).overlap for lower, upper in pairwise(rungs)])
            apart = np.flatnonzero(~(overlaps > 0.25))
            if not apart.size or len(rungs) + apart.size > most:
                return rungs if overlaps.min() > 0.03 else []
            for index in apart:
                looser, tighter = noises[index : index + 2]
                looser = max(self._loosest, 16 * tighter) if looser == math.inf else looser
                self._add(
                    self._modes(math.sqrt(looser * tighter), rungs[index + 1].modes, rungs[index].modes)
                )

    def _estimate(self, rungs: list[Rung]) -> Estimate:
        """The product of the bridges and the mean weight, with a jackknife error over batches of draws."""
        top = rungs[-1]
        means = np.clip(top.yields()[:, self._bound.weights.size :], 0.0, _LARGEST_MEAN)
        log_tails = self._log_tails(means, generator(self._sampling.seed, 2, top.length))
        log_weights = (log_tails - top.target.tail.at(means)[1]).reshape(_BATCHES, -1)
        if log_weights.max() == -math.inf:
            return Estimate(0.0 if self._deficit else -math.inf)

        def estimate(kept: Floats) -> float:
            steps = [lower.bridge_to(upper, kept > 0, _BATCHES).log_ratio for lower, upper in pairwise(rungs)]
            chosen = log_weights[kept > 0]
            log_tail = min(sum(steps) + float(logsumexp(chosen)) - math.log(chosen.size), -1e-300)
            return math.log1p(-min(math.exp(log_tail), 1 - 1e-16)) if self._deficit else log_tail

        # Whole chains show a slow drift, which batches within them hide.
        groups = np.eye(_BATCHES), np.repeat(np.eye(CHAINS), _BATCHES // CHAINS, axis=1)
        error = max(jackknife_error([estimate(kept) for kept in 1 - left_out]) for left_out in groups)
        return Estimate(estimate(np.ones(_BATCHES)), error)

    def _log_tails(self, means: Floats, rng: np.random.Generator) -> Floats:
        """For each row of backgrounds, the logarithm of an unbiased estimate of the Poisson tail."""
        used, tilts = self._bound.weights != 0, self._bound.at(means)[0]
        weights, means, threshold = self._bound.weights[used], means[:, used], self._bound.threshold
        if weights.size == 1 and (weights[0] < 0) == self._deficit:
            return _log_poisson_tail(threshold / weights[0], means[:, 0], self._deficit)
        tilted = means * np.exp(tilts[:, None] * weights)
        sums = np.array([rng.poisson(tilted) @ weights for _ in range(_TOYS_PER_DRAW)])
        slack = 1e-11 * (1 + abs(threshold))
        beyond = sums > threshold + (slack if self._deficit else -slack)
        logs = np.where(beyond, (tilted - means).sum(axis=1) - tilts * sums, -math.inf)
        return np.asarray(np.logaddexp.reduce(logs, axis=0) - math.log(_TOYS_PER_DRAW))


def _run(rung: Rung, length: int) -> None:
    rung.run_to(16)
    rung.run_to(length)


def _highest(modes: Modes) -> float:
    return max(peak.log_density for peak in modes.peaks)


def _log_poisson_tail(count: float, means: Floats, below: bool) -> Floats:
    """ln P(N ≥ count), or ln P(N < count)."""
    if count == 0:
        return np.full(means.size, -math.inf if below else 0.0)
    tails = gammaincc(count, means) if below else gammainc(count, means)
    edge = count - below
    with np.errstate(divide="ignore", invalid="ignore"):
        # Where the tail underflows, its terms fall geometrically.
        ratio = edge / means if below else means / (edge + 1)
        far = xlogy(edge, means) - means - gammaln(edge + 1) - np.log1p(-ratio)
        return np.asarray(np.where(tails > 1e-280, np.log(tails), far))
