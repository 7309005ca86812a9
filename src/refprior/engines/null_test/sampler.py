"""The tail probability of the statistic, by adaptive importance sampling from a mixture.

Toys that pass the threshold show how the background does it. Their tangents give new components, and the
components' shares are fitted to those toys as in population Monte Carlo (Cappé, Douc, Guillin, Marin and
Robert, Stat. Comput. 18, 447). The estimate comes from a fresh run with the mixture fixed, so it is unbiased.
It is accepted on its error, its effective number of toys, and the Pareto k̂ of its weights.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp

from refprior.engines.null_test.proposal import Components, components_of, joined
from refprior.engines.null_test.protocol import Ensemble, Tangents, Toys
from refprior.engines.protocol import BackgroundTail, Sampling
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.diagnostics import pareto_k
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value
from refprior.numerics.parallel import generator, serial_blas

STATISTIC = "the profile likelihood ratio"

TIE = 1e-3
"""Statistics this close, relative to their size or to one, count as equal. It covers the fits' precision."""

# The error of Z at the default tolerance, and where there is no evidence for a signal.
_GOAL, _GOAL_WITHOUT_EVIDENCE, _EVIDENCE = 0.03, 0.05, 3.0
# No decision depends on a larger Z than this, so beyond it the error may grow in proportion.
_DECISIVE = 8.0
# Beyond this root, toys only measure how far the asymptotic formula is off at a decisive one.
_REMOTE = 12.0
# Multiples of the threshold that tangents are scaled to, since Z can differ from the root.
_LEVELS = np.array([0.7, 0.85, 1.0, 1.2])
# The same in standard deviations for a threshold below a root of one, whose Z may have either sign.
_LADDER = np.array([-16, -11, -8, -5.5, -4, -2.7, -1.7, -0.8, 0.8, 1.7, 2.7])
# The shares that the first components keep whatever the fit, and that of toys without a tilt (Hesterberg,
# Technometrics 37, 185).
_DEFENSIVE, _PLAIN = 0.15, 0.02
_PILOT, _FEWEST, _BATCH, _MOST = 160, 320, 1024, 60_000
_TANGENTS = 32
# A toy with this share of its batch's tail has its fits confirmed.
_HEAVY = 0.05
# Vehtari et al.'s limit on k̂. It ignores scale, so it is moot once many toys carry the estimate.
_LARGEST_K, _FEWEST_EFFECTIVE, _MANY_EFFECTIVE = 0.7, 50, 200


def background_tail(ensemble: Ensemble, sampling: Sampling) -> BackgroundTail | None:
    """The probability, with no signal, of a statistic at least as large as the one observed."""
    observed = ensemble.observed
    root = Estimate(max(observed, 0.0), TIE * max(min(observed, 1e300), 1.0))
    if observed == math.inf:
        return BackgroundTail(Estimate(-math.inf), STATISTIC, Estimate(math.inf))
    threshold, rng = observed if observed < _REMOTE else _DECISIVE, generator(sampling.seed, 3)
    with serial_blas:
        if (seeds := ensemble.seeds(max(threshold, 2.0), rng)) is None:
            return None
        log_p = _Sampler(ensemble, seeds, threshold, sampling, rng).log_p()
    if observed < _REMOTE:
        return BackgroundTail(log_p, STATISTIC, root)
    z = z_value(log_p)
    log_p = Estimate(float(log_ndtr(-observed)), observed * math.hypot(z - threshold, z.error))
    return BackgroundTail(log_p, f"{STATISTIC}; this far out it is the asymptotic one", root)


class _Mixture(NamedTuple):
    components: Components
    shares: Floats


class _Batch(NamedTuple):
    """Toys, with the logarithms of their weights and whether they reach the threshold."""

    deviates: Floats
    toys: Toys
    log_weights: Floats
    beyond: Floats


class _Sampler:
    """Sums the smaller tail, which has the smaller error."""

    def __init__(
        self,
        ensemble: Ensemble,
        seeds: Tangents,
        threshold: float,
        sampling: Sampling,
        rng: np.random.Generator,
    ) -> None:
        self._ensemble, self._sampling, self._rng = ensemble, sampling, rng
        self._threshold, self._upper = threshold - TIE * max(abs(threshold), 1.0), True
        self._size = max(threshold, 1.0)
        first, masses = self._components(seeds, np.ones(len(seeds.tilts)))
        levels = _LEVELS if threshold > 1 else _LADDER
        shares = np.tile(masses / masses.sum(), len(levels)) / len(levels)
        self._first = _Mixture(
            joined(first.scaled(levels), first.take(np.zeros(1, int)).scaled([0.0])),
            np.append((1 - _PLAIN) * shares, _PLAIN),
        )

    def log_p(self) -> Estimate:
        """Pilot runs while the mixture improves, and then runs that grow until one is good enough."""
        mixture, size, spent, earlier = self._first, _PILOT, 0, math.nan
        while True:
            log_weights, batches = self._run(mixture, size, spent == 0)
            spent += size
            log_p, effective = self._estimate(log_weights)
            z = z_value(log_p)
            shortfall = z.error / self._goal(z) if math.isfinite(z) and effective else math.inf
            settled = effective >= _MANY_EFFECTIVE or (
                effective >= _FEWEST_EFFECTIVE and pareto_k(log_weights) < _LARGEST_K
            )
            if size > _PILOT and settled and shortfall < 1.25:
                return log_p
            if not effective and not self._upper and spent > 4 * _PILOT:
                return Estimate(0.0)  # Not even the strongest tilts give data that are less like a signal.
            if spent > _MOST * max(0.005 / self._sampling.tolerance, 1.0):
                raise ComputationError(
                    f"the background-only p-value did not converge in {spent} toys; ask for a larger tolerance"
                )
            needed = 1.2 * size * max(shortfall**2, _FEWEST_EFFECTIVE / max(effective, 1e-3))
            # A better mixture may need fewer toys than this one would, so grow in stages.
            size = int(
                np.clip(
                    needed,
                    max(_FEWEST, 1.5 * size * (size > _PILOT)),
                    max(spent * 2, 4 * _FEWEST * (effective > 10)),
                )
            )
            mixture = self._adapted(mixture, batches)

    def _goal(self, z: float) -> float:
        goal = _GOAL if z > _EVIDENCE else _GOAL_WITHOUT_EVIDENCE
        return goal * math.sqrt(self._sampling.tolerance / 0.005) * max(1.0, z / _DECISIVE, -z)

    def _run(self, mixture: _Mixture, size: int, choose_side: bool) -> tuple[Floats, list[_Batch]]:
        """The log weights of toys, which are −∞ outside the tail, and the batches that carry most weight."""
        logs, kept = [], list[tuple[float, _Batch]]()
        for done in range(0, size, _BATCH):
            batch = self._batch(mixture, min(_BATCH, size - done))
            if choose_side and self._threshold < 1:
                tails = [
                    logsumexp(np.where(batch.beyond == side, batch.log_weights, -np.inf)) for side in (1, 0)
                ]
                self._upper = bool(tails[0] < tails[1])
            logs.append(np.where(batch.beyond == self._upper, batch.log_weights, -np.inf))
            kept = sorted([*kept, (logs[-1].max(), batch)], key=lambda pair: -pair[0])[:3]
            if progress := self._sampling.progress:
                progress("Simulating the background", min((done + _BATCH) / size, 1.0))
        return np.concatenate(logs), [batch for _, batch in kept]

    def _batch(self, mixture: _Mixture, size: int) -> _Batch:
        chosen = mixture.components.take(self._rng.choice(len(mixture.shares), size, p=mixture.shares))
        deviates = chosen.draw(self._rng)
        toys = self._ensemble.simulate(deviates, chosen.tilts, self._threshold, self._rng)
        log_densities = logsumexp(
            mixture.components.log_ratios(deviates, toys) + np.log(mixture.shares), axis=1
        )
        log_weights = np.where(np.isnan(toys.statistics), -np.inf, -log_densities)
        unconfirmed = np.ones(size, bool)
        while self._threshold > 1:
            logs = np.where(toys.statistics >= self._threshold, log_weights, -np.inf)
            if not (heavy := np.flatnonzero(unconfirmed & (logs > logsumexp(logs) + math.log(_HEAVY)))).size:
                break
            toys.confirm(heavy)
            unconfirmed[heavy] = False
        return _Batch(deviates, toys, log_weights, toys.statistics >= self._threshold)

    def _estimate(self, log_weights: Floats) -> tuple[Estimate, float]:
        """The logarithm of the p-value, and the effective number of toys in the tail."""
        if (highest := log_weights.max()) == -np.inf:
            return Estimate(-math.inf if self._upper else 0.0), 0.0
        terms, allowed = np.exp(log_weights - highest), self._ensemble.allowed
        log_tail = min(float(highest + math.log(terms.mean() / allowed)), -1e-3)
        error = math.hypot(terms.std() / terms.mean() / math.sqrt(terms.size), allowed.error / allowed)
        if not self._upper:
            tail = math.exp(max(log_tail, -700))
            log_tail, error = math.log1p(-tail), error * tail / (1 - tail)
        return Estimate(log_tail, error), float(terms.sum() ** 2 / (terms @ terms))

    def _adapted(self, mixture: _Mixture, batches: list[_Batch]) -> _Mixture:
        """With components from the toys in the tail, and the shares that suit those toys best."""
        statistics = np.concatenate([batch.toys.statistics for batch in batches])
        inside = np.concatenate([batch.beyond == self._upper for batch in batches]) & ~np.isnan(statistics)
        if self._upper and inside.sum() < _TANGENTS / 2:
            # As in the cross-entropy method, the toys that came nearest show the way.
            inside = statistics >= np.nanquantile(statistics, 0.9)
        if not inside.any():
            return mixture
        weights = np.zeros(len(inside))
        weights[inside] = _tempered(np.concatenate([batch.log_weights for batch in batches])[inside])
        candidates = joined(self._first.components, mixture.components.take(mixture.shares > 0.01))
        if self._threshold > 1 and (usable := weights * (statistics >= 1)).any():
            new = self._components(*self._tangents(batches, usable))[0]
            candidates = joined(candidates, new.scaled(_LEVELS))
        ratios = np.vstack([candidates.log_ratios(batch.deviates, batch.toys) for batch in batches])
        shares = (1 - _DEFENSIVE) * _fitted_shares(ratios[inside], weights[inside])
        shares[shares < 1e-3] = 0.0
        shares[: len(self._first.shares)] += _DEFENSIVE * self._first.shares
        return _Mixture(candidates.take(shares > 0), shares[shares > 0] / shares.sum())

    def _tangents(self, batches: list[_Batch], weights: Floats) -> tuple[Tangents, Floats]:
        """Those of toys picked by systematic resampling, and how often each was picked."""
        places = (np.arange(_TANGENTS) + self._rng.random()) / _TANGENTS * weights.sum()
        picked, times = np.unique(np.searchsorted(np.cumsum(weights), places), return_counts=True)
        starts = np.cumsum([0] + [len(batch.beyond) for batch in batches])
        parts = [
            batch.toys.tangents(rows - start)
            for batch, start, end in zip(batches, starts, starts[1:], strict=False)
            if (rows := picked[(picked >= start) & (picked < end)]).size
        ]
        return Tangents(*map(np.concatenate, zip(*parts, strict=True))), times.astype(float)

    def _components(self, tangents: Tangents, weights: Floats) -> tuple[Components, Floats]:
        scaled = tangents._replace(slopes=self._size * tangents.slopes, tilts=self._size * tangents.tilts)
        return components_of(scaled, weights, self._ensemble.metric)


def _tempered(log_weights: Floats) -> Floats:
    """The weights to the highest power, up to one, that leaves enough toys to learn from."""
    for power in 0.8 ** np.arange(40):
        weights = np.exp(power * (log_weights - log_weights.max()))
        if weights.sum() ** 2 >= min(_TANGENTS / 2, weights.size / 3) * (weights @ weights):
            break
    return np.asarray(weights / weights.sum())


def _fitted_shares(log_ratios: Floats, weights: Floats) -> Floats:
    """The shares under which weighted toys are likeliest, by expectation–maximisation."""
    ratios = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True))
    shares = np.full(ratios.shape[1], 1 / ratios.shape[1])
    # Stopping early keeps the shares from following single toys.
    for _ in range(8):
        shares = shares * ((weights / (ratios @ shares + 1e-300)) @ ratios)
    return np.asarray(shares / shares.sum())
