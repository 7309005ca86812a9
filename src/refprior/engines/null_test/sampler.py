"""The tail probability of the statistic, by adaptive importance sampling from a mixture.

Toys that pass the threshold show how the background does it. Their tangents give new components, and the
components' shares are fitted to those toys as in population Monte Carlo (Cappé, Douc, Guillin, Marin and
Robert, Stat. Comput. 18, 447). The estimate comes from the latest runs, each drawn from a mixture that was
fixed before it. It is accepted on its error, its effective number of toys, and the Pareto k̂ of its weights.

Where Z lies far above the root, the likeliest ways to pass are not those that the fits find cheapest. The
mixture is then learnt anew at a rising series of thresholds, as in the cross-entropy method (Rubinstein, Eur.
J. Oper. Res. 99, 89).

Such a Z may also owe its size to free parameters that the null fit has pulled to absorb the excess. So the
toys are repeated with those at the best fit, and the larger p-value counts. This is the supremum of Berger
and Boos (J. Am. Stat. Assoc. 89, 1012), over two points.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp

from refprior.engines.null_test.proposal import Components, components_of, joined
from refprior.engines.null_test.protocol import Ensemble, Tangents, Toys
from refprior.engines.protocol import IMITATED, BackgroundTail, Sampling
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.diagnostics import pareto_k
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import log_complement, z_value
from refprior.numerics.parallel import generator, serial_blas

STATISTIC = "the profile likelihood ratio"

TIE = 1e-3
"""Statistics this close, relative to their size or to one, count as equal. It covers the fits' precision."""

# The error of Z at the default tolerance.
_GOAL = 0.04
# No decision depends on a larger Z than this, so beyond it the error may grow in proportion.
_DECISIVE = 8.0
# Beyond this root, toys only measure how far the asymptotic formula is off at a decisive one.
_REMOTE = 12.0
# Multiples of the threshold that tangents are scaled to, since Z can differ from the root.
_LEVELS = np.array([0.8, 1.0, 1.25])
# The same in standard deviations for a threshold below a root of one, whose Z may have either sign.
_LADDER = np.array([-16, -11, -8, -5.5, -4, -2.7, -1.7, -0.8, 0.8, 1.7, 2.7])
# The share that the first components keep whatever the fit, and within it that of toys without a tilt
# (Hesterberg, Technometrics 37, 185).
_DEFENSIVE, _PLAIN = 0.1, 0.02
_PILOT, _BATCH, _MOST = 256, 2048, 200_000
# The tail is taken to be out of reach if so many toys don't reach it.
_UNREACHED = 2500
# A Z this far above the root has the mixture learnt in stages. Their first root, step and toys.
_GAP, _LOWEST, _STEP, _STAGE = 0.7, 2.0, 0.5, 768
# A Z within this of the root shows that the statistic hardly depends on the free parameters.
_PIVOTAL = 0.3
# The heaviest toys, whose secants are taken.
_SECANTS = 24
# The toys that a mixture is fitted to: at most, and effectively at least.
_MOST_ELITE, _FEWEST_ELITE = 400, 20
# A toy with this share of its batch's tail has its fits confirmed.
_HEAVY = 0.1
# Vehtari et al.'s limit on k̂. It ignores scale, so it is moot once many toys carry the estimate.
_LARGEST_K, _FEWEST_EFFECTIVE, _MANY_EFFECTIVE = 0.7, 40, 100


def simulated_tail(ensemble: Ensemble, sampling: Sampling) -> BackgroundTail:
    """The probability, with no signal, of a statistic at least as large as the one observed."""
    observed = ensemble.observed
    if observed == math.inf:
        return BackgroundTail(Estimate(-math.inf), STATISTIC, Estimate(math.inf))
    root = Estimate(max(observed, 0.0), TIE * max(observed, 1.0) * (observed > 0))
    statistic = STATISTIC + "; this far out it is the asymptotic one" * (observed >= _REMOTE)
    # The toys run later, and must treat floating-point errors as the caller does.
    return BackgroundTail(partial(_log_p, ensemble, sampling, np.geterr()), statistic, root, observed)


def _log_p(ensemble: Ensemble, sampling: Sampling, errors: Mapping[str, Any]) -> Estimate:
    observed = ensemble.observed
    threshold, rng = observed if observed < _REMOTE else _DECISIVE, generator(sampling.seed, 3)
    with serial_blas, np.errstate(**errors):
        if (seeds := ensemble.seeds(max(threshold, 2.0), rng)) is None:
            raise ComputationError(IMITATED)
        least = cache(partial(_least_log_p, ensemble, threshold, sampling))
        log_p = _Sampler(ensemble, seeds, threshold, sampling, rng).log_p(least=least)
    if observed < _REMOTE:
        return log_p
    z = z_value(log_p)
    return Estimate(float(log_ndtr(-observed)), observed * math.hypot(z - threshold, z.error))


def _least_log_p(ensemble: Ensemble, threshold: float, sampling: Sampling) -> Estimate:
    """With the free parameters at the best fit. So that Z has no jump, it stays `_PIVOTAL` above the root."""
    other, rng = ensemble.at_best_fit() if threshold > _LOWEST else None, generator(sampling.seed, 3, 1)
    if other is None or (seeds := other.seeds(threshold, rng)) is None:
        return Estimate(-math.inf)
    log_p = _Sampler(other, seeds, threshold, sampling, rng).log_p(reached=False)
    return Estimate(min(log_p, float(log_ndtr(-threshold - _PIVOTAL))), log_p.error)


def tail_toys(
    ensemble: Ensemble, seeds: Tangents, threshold: float, sampling: Sampling, rng: np.random.Generator
) -> tuple[Estimate, list[tuple[Toys, Floats]]]:
    """ln P(statistic ≥ threshold), and the last run's toys with log weights, which are −∞ below it.

    No data need have reached this threshold, so the probability is zero if no pilot run does.
    """
    sampler = _Sampler(ensemble, seeds, threshold, sampling, rng)
    return sampler.log_p(reached=False), sampler.last_run


class _Mixture(NamedTuple):
    components: Components
    shares: Floats

    def mixed(self, other: "_Mixture", share: float) -> "_Mixture":
        """With this share of another."""
        shares = np.append((1 - share) * self.shares, share * other.shares)
        return _Mixture(joined(self.components, other.components), shares)

    def scaled(self, factors: Floats) -> "_Mixture":
        """With each component's share split among these multiples of it."""
        return _Mixture(self.components.scaled(factors), np.tile(self.shares, len(factors)) / len(factors))


class _Batch(NamedTuple):
    """Toys, with the logarithms of their weights, and their statistics; NaN for those that don't count."""

    deviates: Floats
    toys: Toys
    log_weights: Floats
    statistics: Floats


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
        self._ensemble, self._seeds, self._sampling, self._rng = ensemble, seeds, sampling, rng
        self._threshold, self._upper = threshold - TIE * max(abs(threshold), 1.0), True
        self._size, self._slight = max(threshold, 1.0), -math.inf
        self._batches: list[_Batch] = []
        first, masses = self._components(seeds, np.ones(len(seeds.tilts)))
        tilted = _Mixture(first, masses.sum(axis=1) / masses.sum())
        plain = _Mixture(first.take([0]).scaled([0.0]), np.ones(1))
        self._first = tilted.scaled(_LEVELS if threshold > 1 else _LADDER).mixed(plain, _PLAIN)

    def log_p(self, reached: bool = True, least: Callable[[], Estimate] | None = None) -> Estimate:
        """Runs that grow until the latest are good enough. The mixture is refitted while it is poor.

        ``least`` gives a lower bound on the result, and is asked only if Z is well above the root.
        """
        mixture, size, spent, runs = self._first, _PILOT, 0, list[Floats]()
        may_climb = self._size > _LOWEST + _STEP
        while spent < _MOST * max(0.005 / self._sampling.tolerance, 1.0):
            runs, spent = [*runs, self._run(mixture, size)], spent + size
            log_p, effective = self._estimate(log_weights := np.concatenate(runs))
            z = z_value(log_p)
            if may_climb and spent > _PILOT and z > self._size + _GAP:
                mixture, size, runs, may_climb = self._climbed(mixture), _STAGE, [], False
                continue
            shortfall = z.error / self._goal(z) if math.isfinite(z) and effective else math.inf
            settled = effective >= _MANY_EFFECTIVE or (
                effective >= _FEWEST_EFFECTIVE and pareto_k(log_weights) < _LARGEST_K
            )
            done = spent > _PILOT and settled and shortfall < 1.25
            # A rough estimate is enough if it is far from the bound that will replace it.
            low = z if done else z - 4 * z.error if effective >= _FEWEST_ELITE / 2 else -math.inf
            if least and spent > _PILOT and low > self._size + _PIVOTAL and low > z_value(least()):
                return least()
            if done:
                return log_p
            if not effective and not self._upper and spent > 3 * _PILOT:
                return Estimate(0.0)  # Not even the strongest tilts give data that are less like a signal.
            if not (reached := reached or effective > 0) and spent >= _UNREACHED:
                return log_p
            self._spare_slight(log_weights, effective)
            factor = max(shortfall**2, _FEWEST_EFFECTIVE / max(effective, 1e-3))
            size = max(2 * _PILOT, spent // 2)
            if factor > 2:
                # The first mixture is far worse than any fitted one, so its toys would only add noise.
                mixture, runs = self._adapted(mixture), runs[-1:] if spent > _PILOT else []
        raise ComputationError(f"the background-only p-value did not converge in {spent} toys")

    def _climbed(self, direct: _Mixture) -> _Mixture:
        """A mixture that is learnt at lower thresholds first, where the toys need little tilt."""
        levels = np.linspace(_LOWEST, self._size, 1 + math.ceil((self._size - _LOWEST) / _STEP))
        learnt = None
        for level, following in pairwise(levels):
            stage = _Sampler(self._ensemble, self._seeds, level, self._sampling, self._rng)
            mixture = stage._first if learnt is None else learnt.mixed(stage._first, _DEFENSIVE)
            stage._run(mixture, _STAGE)
            learnt = stage._adapted(mixture).scaled(np.array([1.0, following / level]))
        assert learnt is not None
        self._slight = -math.inf
        return learnt.mixed(direct, 0.25)

    def _spare_slight(self, log_weights: Floats, effective: float) -> None:
        """Toys far lighter than those that carry the estimate are not worth a fit each."""
        if effective > _FEWEST_ELITE / 4:
            self._slight = float(logsumexp(2 * log_weights) - logsumexp(log_weights)) - math.log(10)

    def _goal(self, z: float) -> float:
        return _GOAL * math.sqrt(self._sampling.tolerance / 0.005) * max(1.0, z / _DECISIVE, -z)

    def _run(self, mixture: _Mixture, size: int) -> Floats:
        """The log weights of toys, which are −∞ outside the tail. It keeps batches to learn from."""
        logs, kept = [], list[_Batch]()
        for done in range(0, size, _BATCH):
            batch = self._batch(mixture, min(_BATCH, size - done))
            if not self._batches and self._threshold < 1:
                self._upper = bool(logsumexp(self._tail(batch, True)) < logsumexp(self._tail(batch, False)))
            logs.append(self._tail(batch, self._upper))
            kept = sorted([*kept, batch], key=lambda batch: -self._tail(batch, self._upper).max())[:3]
            if progress := self._sampling.progress:
                progress("Simulating the background", min((done + _BATCH) / size, 1.0))
        self._batches = [*kept, *self._batches][:4]
        self.last_run = [(batch.toys, self._tail(batch, True)) for batch in kept]
        return np.concatenate(logs)

    def _tail(self, batch: _Batch, upper: bool) -> Floats:
        inside = batch.statistics >= self._threshold if upper else batch.statistics < self._threshold
        return np.where(inside, batch.log_weights, -np.inf)

    def _batch(self, mixture: _Mixture, size: int) -> _Batch:
        components, rng = mixture.components, self._rng
        chosen = rng.choice(len(mixture.shares), size, p=mixture.shares)
        deviates = components.draw(chosen, rng)
        toys = self._ensemble.simulate(deviates, components.tilts[chosen], rng)
        log_weights = -logsumexp(components.log_ratios(deviates, toys) + np.log(mixture.shares), axis=1)
        # Russian roulette: a slight toy is kept by chance, and then stands for those that were not.
        kept = np.flatnonzero(log_weights + rng.standard_exponential(size) > self._slight)
        batch = _Batch(deviates, toys, np.maximum(log_weights, self._slight), np.full(size, np.nan))
        batch.statistics[kept] = toys.statistics(kept, self._threshold)
        unconfirmed = np.ones(size, bool)
        while self._threshold > 1:
            logs = self._tail(batch, True)
            if not (heavy := np.flatnonzero(unconfirmed & (logs > logsumexp(logs) + math.log(_HEAVY)))).size:
                break
            batch.statistics[heavy], unconfirmed[heavy] = toys.confirmed(heavy), False
        return batch

    def _estimate(self, log_weights: Floats) -> tuple[Estimate, float]:
        """The logarithm of the p-value, and the effective number of toys in the tail."""
        if (highest := log_weights.max()) == -np.inf:
            return Estimate(-math.inf if self._upper else 0.0), 0.0
        terms, allowed = np.exp(log_weights - highest), self._ensemble.allowed
        log_tail = min(float(highest + math.log(terms.mean() / allowed)), -1e-3)
        error = math.hypot(terms.std() / terms.mean() / math.sqrt(terms.size), allowed.error / allowed)
        tail = Estimate(log_tail, error)
        return tail if self._upper else log_complement(tail), float(terms.sum() ** 2 / (terms @ terms))

    def _adapted(self, mixture: _Mixture) -> _Mixture:
        """With components from the toys in the tail, and the shares that suit those toys best."""
        batches = self._batches
        statistics = np.concatenate([batch.statistics for batch in batches])
        logs = np.concatenate([self._tail(batch, self._upper) for batch in batches])
        if self._upper and np.isfinite(logs).sum() < 2 * _FEWEST_ELITE:
            # As in the cross-entropy method, the toys that came nearest show the way.
            nearest = np.argsort(-statistics)[
                : min(2 * _FEWEST_ELITE, np.count_nonzero(~np.isnan(statistics)))
            ]
            nearest = nearest[(statistics[nearest] > 0) | (self._threshold < 1)]
            logs[nearest] = np.concatenate([batch.log_weights for batch in batches])[nearest]
        elite = np.sort(np.argsort(-logs)[: min(np.isfinite(logs).sum(), _MOST_ELITE)])
        if not elite.size:
            return mixture
        weights, starts = (
            _tempered(logs[elite]),
            np.cumsum([0] + [len(batch.statistics) for batch in batches]),
        )
        rows = [
            own - start
            for own, start in zip(np.split(elite, elite.searchsorted(starts[1:-1])), starts, strict=False)
        ]
        candidates = joined(self._first.components, mixture.components.take(mixture.shares > 0.02))
        deviates = np.vstack([batch.deviates for batch in batches])[elite]
        if self._threshold > 1:
            parts = [batch.toys.tangents(own) for batch, own in zip(batches, rows, strict=True)]
            tangents = Tangents(*map(np.concatenate, zip(*parts, strict=True)))
            new, masses = self._components(tangents, weights)
            heaviest = np.argsort(-weights)[:_SECANTS]
            secants = self._ensemble.secants(deviates[heaviest], self._size * tangents.tilts[heaviest])
            if secants is not None:
                own = masses[:, heaviest].any(axis=1)
                bent = new.take(own).bent(secants, masses[own][:, heaviest])
                new, masses = joined(new, bent), np.vstack([masses, masses[own]])
            refined = new.refined(deviates, masses / masses.sum(axis=1, keepdims=True))
            changed = (refined.precisions != 1).any(axis=1)
            candidates = joined(candidates, joined(new, refined.take(changed)).scaled(_LEVELS))
        else:
            # Toys without a signal have no tangents, so the nuisances' share of a deep deficit is fitted.
            leading = mixture.components.take([mixture.shares.argmax()])
            candidates = joined(candidates, leading.refined(deviates, weights[None]).scaled(_LEVELS**2))
        ratios = np.vstack([candidates.log_ratios(batch.deviates, batch.toys) for batch in batches])
        shares = (1 - _DEFENSIVE) * _fitted_shares(ratios[elite], weights)
        shares[shares < 2e-3] = 0.0
        shares[: len(self._first.shares)] += _DEFENSIVE * self._first.shares
        return _Mixture(candidates.take(shares > 0), shares[shares > 0] / shares.sum())

    def _components(self, tangents: Tangents, weights: Floats) -> tuple[Components, Floats]:
        scaled = tangents._replace(slopes=self._size * tangents.slopes, tilts=self._size * tangents.tilts)
        return components_of(scaled, weights, self._ensemble.metric)


def _tempered(log_weights: Floats) -> Floats:
    """The weights to the highest power, up to one, that leaves enough toys to learn from."""
    for power in 0.8 ** np.arange(40):
        weights = np.exp(power * (log_weights - log_weights.max()))
        if weights.sum() ** 2 >= min(_FEWEST_ELITE, weights.size / 2) * (weights @ weights):
            break
    return np.asarray(weights / weights.sum())


def _fitted_shares(log_ratios: Floats, weights: Floats) -> Floats:
    """The shares under which weighted toys are likeliest, by expectation–maximisation."""
    ratios = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True))
    shares = np.full(ratios.shape[1], 1 / ratios.shape[1])
    # Stopping early keeps the shares from following single toys.
    for _ in range(5):
        shares = shares * ((weights / (ratios @ shares + 1e-300)) @ ratios)
    return np.asarray(shares / shares.sum())
