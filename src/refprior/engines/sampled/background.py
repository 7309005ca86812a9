"""The prior-predictive p-value of no signal, by importance sampling of both nuisances and counts."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.special import gammainc, gammaincc, gammaln, logsumexp, xlogy

from refprior.engines.protocol import BackgroundTail, Sampling
from refprior.engines.sampled.nominal import Nominal
from refprior.engines.sampled.pool import unmeasured
from refprior.engines.sampled.rung import CHAINS, Rung
from refprior.engines.sampled.target import Peak, Target
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate, jackknife_error
from refprior.numerics.normal import z_value
from refprior.numerics.parallel import generator, ordered_map, serial_blas

_BATCHES = 4 * CHAINS
_MOST_RUNGS = 24
_LONGEST = 8192
# Beyond this Z a p-value that can't be sampled is estimated, to the fraction _ROUGH of Z.
_REMOTE = 10.0
_ROUGH = 0.1
# With several bins, fluctuations that the chains rarely see scatter Z by about this fraction of it.
_UNSEEN = 0.006
# An error of Z above this is worth a second method.
_GOOD_ENOUGH = 0.035
_TOYS_PER_DRAW = 4
# Other fluctuations are sought from jumps of these multiples of Z, and kept if they cost this much more.
_JUMPS = (-1.2, -1.0, -0.8, -0.6, 0.6, 0.8, 1.0, 1.2)
_STARTS = 4
_RIVAL_COST = 6.0
# Products of large factors can exceed what a Poisson generator takes. Such a draw decides the sum anyway.
_LARGEST_MEAN = 1e15
# Evaluations times their size: a few seconds.
_WORK = 1e9
# This many times more may be spent while Z is not yet good to 0.05.
_PATIENCE = 5


def background_tail(target: Target, sampling: Sampling) -> BackgroundTail | None:
    """The probability, with no signal, of a weighted count at least as large as the one observed."""
    if unmeasured(target):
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
    """The smaller tail of ``weights @ counts``, from a ladder of priors tilted ever further toward it."""

    def __init__(self, nominal: Nominal, weights: Floats, counts: Floats, sampling: Sampling) -> None:
        self._nominal, self._sampling = nominal, sampling
        self._deficit = bool(weights @ counts < weights @ nominal.peak.background)
        self._weights = -weights if self._deficit else weights
        self._threshold = float(self._weights @ counts)
        self._rungs: dict[float, Rung] = {}

    def log_p(self) -> tuple[Estimate, bool]:
        """The logarithm of the p-value, and whether it could be sampled."""
        costs = [self._add(fraction) for fraction in (0.0, 0.4, 0.7, 1.0)]
        z = math.sqrt(2 * max(costs[-1] - costs[0], 0.0))
        remote = z > _REMOTE and not self._deficit
        log_p = self._sample(patient=not remote) if remote or self._deficit else self._cross_checked(z)
        if log_p is None and remote:
            return Estimate(-0.5 * z * z - math.log(z * math.sqrt(2 * math.pi)), _ROUGH * z * z), False
        if log_p is None:
            raise ComputationError("the sampler did not converge on the background-only p-value")
        if self._deficit or np.count_nonzero(self._weights) == 1 or not math.isfinite(log_p):
            return log_p, True
        return Estimate(log_p, math.hypot(log_p.error, _UNSEEN * max(z_value(log_p), 0.0) ** 2)), True

    def _cross_checked(self, z: float) -> Estimate | None:
        """The ladder follows one fluctuation, and can't where a small background grows by large factors."""
        modes = self._modes(z)
        # The tilt is a power of the background, which then outgrows the prior beyond the fluctuation.
        ray = np.outer([1.0, 1.5, 2.0, 3.0, 5.0], modes[0])
        tilted = self._rungs[1.0].target.evaluate(self._nominal.peak.frame, ray)[0]
        plain = len(modes) == 1 and not tilted.max() > tilted[0] + 0.5
        log_p = self._sample(patient=True) if plain else None
        if log_p is not None and z_value(log_p).error <= _GOOD_ENOUGH:
            return log_p
        shifted = self._shifted(modes)
        if not plain and z_value(shifted).error > _GOOD_ENOUGH:
            log_p = self._sample(patient=True)
        if log_p is not None and log_p.error < shifted.error and log_p > shifted - 3 * shifted.error:
            return log_p
        return shifted if z_value(shifted).error < 0.5 else None

    def _modes(self, z: float) -> list[Floats]:
        """The whitened nuisances of the likeliest fluctuations, sought from large jumps of single ones."""
        evidence, peak, weights = self._nominal.evidence, self._nominal.peak, self._weights
        frame = peak.frame
        least, *_, centre = self._likeliest(self._threshold, peak)
        modes = [frame.locate(centre)]
        if not centre.size:
            return modes
        jumps = np.concatenate([max(z, 2) * size * np.diag(frame.widths) for size in _JUMPS]) + frame.centre
        values, yields = evidence.evaluate_at(jumps)
        means = np.clip(np.nan_to_num(yields[:, weights.size :]), 0.0, _LARGEST_MEAN)
        tilts = _tilts(means, weights, self._threshold, np.zeros(len(means)), 0.05)
        costs = tilts * self._threshold - (means * np.expm1(tilts[:, None] * weights)).sum(axis=1) - values
        # A jump that makes most of the excess by itself is beyond the barrier, if there is one.
        excess = self._threshold - weights @ peak.background
        costs[(means - peak.background) @ weights < 0.4 * excess] = math.inf
        costs = costs.reshape(len(_JUMPS), -1)
        for j in np.argsort(costs.min(axis=0))[:_STARTS]:
            if costs[:, j].min() < least + 3 * _RIVAL_COST:
                start = frame._replace(centre=jumps[costs[:, j].argmin() * centre.size + j])
                cost, *_, found = self._likeliest(self._threshold, replace(peak, frame=start))
                point = frame.locate(found)
                if cost < least + _RIVAL_COST and all(np.linalg.norm(point - m) > 1 for m in modes):
                    modes.append(point)
        return modes

    def _shifted(self, modes: list[Floats]) -> Estimate:
        """Importance sampling from copies of the prior moved toward each mode; all have its integral."""
        rung, rng = self._rungs[0.0], generator(self._sampling.seed, 3)
        frame = rung.peak.frame
        shifts = [0 * modes[0], *(part * mode for mode in modes for part in (0.6, 1.0))]
        work = CHAINS * len(shifts) ** 2 * (rung.target.model.workspace().size + 300)
        length = 4 * int(min(max(_WORK / work, 400), 4000 * 0.005 / self._sampling.tolerance + 400, 4400) / 4)
        _run(rung, length)
        sums = []
        for points in rung.points[:, :length].reshape(_BATCHES, length // 4, -1).astype(float):
            terms = []
            for shift in shifts:
                values, yields = rung.target.evaluate(frame, points + shift)
                copies = [rung.target.evaluate(frame, points + shift - other)[0] for other in shifts]
                means = np.maximum(np.nan_to_num(yields[:, self._weights.size :]), 0.0)
                terms.append(values - logsumexp(copies, axis=0) + self._log_tails(means, rng))
            sums.append(logsumexp(terms) - math.log(len(points)))
        total = float(logsumexp(sums)) - math.log(_BATCHES)
        error = np.exp(np.array(sums) - total).std(ddof=1) / math.sqrt(_BATCHES)
        return Estimate(min(total, -1e-300), float(error))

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
            longest = min(max(longest, 400), 5e6 / (CHAINS * self._weights.size))
            if shortfall <= 1 or 2 * length > longest:
                return log_p if shortfall < 25 and not math.isnan(log_p) else None
            length = 4 * int(min(length * min(max(1.2 * shortfall**2, 2), 16), longest) / 4)
        return None

    def _add(self, fraction: float) -> float:
        """Tilt the prior so that its mode is the likeliest background for part of the fluctuation.

        Returns minus the logarithm of that background's density times its Chernoff bound.
        """
        target, peak = self._nominal.evidence, self._nominal.peak
        cost = -peak.log_density
        if fraction:
            peak = self._rungs[max(other for other in self._rungs if other < fraction)].peak
            start = float(self._weights @ self._nominal.peak.background)
            cost, means, slopes, centre = self._likeliest(start + fraction * (self._threshold - start), peak)
            pseudo, exposure = means * np.maximum(slopes, 0), np.maximum(-slopes, 0)
            target = replace(target, counts=target.counts + pseudo, exposure=target.exposure + exposure)
            peak = target.peak(peak, start=centre)
        self._rungs[fraction] = Rung(target, peak, (self._sampling.seed, 1, len(self._rungs)))
        return cost

    def _likeliest(self, threshold: float, near: Peak) -> tuple[float, Floats, Floats, Floats]:
        """The least cost of a fluctuation, its backgrounds, the bound's slopes in them, and its nuisances."""
        from scipy.optimize import minimize

        evidence, frame, weights = self._nominal.evidence, self._nominal.peak.frame, self._weights
        gradient, tilt = np.empty((1, frame.centre.size)), np.zeros(1)

        def describe(point: Floats) -> tuple[float, Floats, Floats]:
            (value,), yields = evidence.evaluate(frame, point[None])
            means = np.maximum(yields[0, weights.size :], 0.0)
            if value == -math.inf:
                return math.inf, means, np.zeros(means.size)
            tilt[:] = _tilts(means[None], weights, threshold, tilt, 1e-7)
            slopes = np.expm1(tilt * weights)
            return float(tilt[0] * threshold - means @ slopes - value), means, slopes

        def objective(point: Floats) -> tuple[float, Floats]:
            cost, _, slopes = describe(point)
            if cost == math.inf:
                return 1e12, np.zeros(point.size)
            replace(evidence, exposure=evidence.exposure - slopes).evaluate(frame, point[None], gradient)
            return cost, -gradient[0]

        point = frame.locate(near.frame.centre)
        if point.size:
            point = minimize(objective, point, jac=True, method="L-BFGS-B", options={"maxfun": 600}).x
        return *describe(point), frame.place(point)

    def _join(self, length: int, most: int) -> list[Rung]:
        """Run every rung to this length, with more where neighbours barely overlap; none if that fails."""
        while True:
            fractions = sorted(self._rungs)
            rungs = [self._rungs[fraction] for fraction in fractions]
            progress = self._sampling.progress
            ordered_map(
                lambda rung: _run(rung, length),
                rungs,
                self._sampling.workers,
                (lambda done: progress("Simulating the background", done)) if progress else None,  # noqa: B023
            )
            overlaps = np.array([lower.bridge_to(upper).overlap for lower, upper in pairwise(rungs)])
            apart = np.flatnonzero(~(overlaps > 0.25))
            if not apart.size or len(rungs) + apart.size > most:
                return rungs if overlaps.min() > 0.03 else []
            for index in apart:
                self._add(0.5 * (fractions[index] + fractions[index + 1]))

    def _estimate(self, rungs: list[Rung]) -> Estimate:
        """Weight each draw by the prior over the mixture of all the rungs."""
        evidence, bins = self._nominal.evidence, self._weights.size
        pseudo = np.array([rung.target.counts for rung in rungs])
        exposure = np.array([rung.target.exposure for rung in rungs])
        # The constants that the sampler leaves out of each rung's density.
        offsets = (exposure * pseudo - xlogy(pseudo, pseudo)).sum(axis=1)
        rng = generator(self._sampling.seed, 2, rungs[0].length)
        tilts, tails = [], []
        for rung in rungs:
            means = np.maximum(rung.yields()[:, bins:], 0.0)
            logs = np.log(np.maximum(means, 1e-300))
            tilts.append(logs @ (pseudo - evidence.counts).T - means @ (exposure - evidence.exposure).T)
            tails.append(self._log_tails(means, rng))
        all_tilts = np.reshape(tilts, (len(rungs), _BATCHES, -1, len(rungs)))
        all_tails = np.reshape(tails, all_tilts.shape[:3])
        if all_tails.max() == -math.inf:
            return Estimate(0.0 if self._deficit else -math.inf)

        def estimate(kept: Floats) -> float:
            steps = [lower.bridge_to(upper, kept > 0, _BATCHES).log_ratio for lower, upper in pairwise(rungs)]
            norms = np.cumsum([0.0, *steps]) - (offsets - offsets[0])
            weights = -logsumexp(all_tilts[:, kept > 0] - norms, axis=-1)
            log_tail = min(float(logsumexp(weights + all_tails[:, kept > 0]) - logsumexp(weights)), -1e-300)
            return math.log1p(-min(math.exp(log_tail), 1 - 1e-16)) if self._deficit else log_tail

        return Estimate(
            estimate(np.ones(_BATCHES)), jackknife_error([estimate(k) for k in 1 - np.eye(_BATCHES)])
        )

    def _log_tails(self, means: Floats, rng: np.random.Generator) -> Floats:
        """For each row of backgrounds, the logarithm of an unbiased estimate of the Poisson tail."""
        used = self._weights != 0
        weights, means, threshold = self._weights[used], means[:, used], self._threshold
        if weights.size == 1 and (weights[0] < 0) == self._deficit:
            return _log_poisson_tail(threshold / weights[0], means[:, 0], self._deficit)
        means = np.minimum(means, _LARGEST_MEAN)
        tilts = _tilts(means, weights, threshold, np.zeros(len(means)), 0.05)
        tilted = means * np.exp(tilts[:, None] * weights)
        sums = np.array([rng.poisson(tilted) @ weights for _ in range(_TOYS_PER_DRAW)])
        slack = 1e-11 * (1 + abs(threshold))
        beyond = sums > threshold + (slack if self._deficit else -slack)
        logs = np.where(beyond, (tilted - means).sum(axis=1) - tilts * sums, -math.inf)
        return np.asarray(np.logaddexp.reduce(logs, axis=0) - math.log(_TOYS_PER_DRAW))


def _run(rung: Rung, length: int) -> None:
    rung.run_to(16)
    rung.run_to(length)


def _tilts(means: Floats, weights: Floats, threshold: float, start: Floats, precision: float) -> Floats:
    """For each row, the t ≥ 0 at which means·exp(t·weights) put the weighted sum at the threshold."""
    tilts = start.copy()
    for _ in range(40):
        tilted = means * np.exp(tilts[:, None] * weights)
        widths = np.sqrt(tilted @ weights**2 + 1e-300)
        steps = np.clip((threshold - tilted @ weights) / widths, -1.5 * widths, 1.5 * widths) / widths
        steps = np.clip(tilts + steps, 0, 30) - tilts
        tilts += steps
        if np.abs(steps * widths).max() < precision and np.abs(steps).max() < precision:
            break
    return tilts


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
