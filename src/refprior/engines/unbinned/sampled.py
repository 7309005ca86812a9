"""Nuisances integrated out by adaptive importance sampling with quasi-random points.

One pool of draws serves every rung of a ladder of strengths. A rung that matters, but that few
draws carry, gets a member of the mixture to itself; then the pool is drawn afresh. So it is if
the weights fail the Pareto k̂ check.

A pool that is kept for its small error has often just missed its largest weights. So for tails the first pool
to pass is only a pilot, which fixes the size of a new one (Stein, Ann. Math. Stat. 16, 243, 1945).
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from refprior.engines.protocol import Prior, Sampling
from refprior.engines.tolerance import run_to_tolerance
from refprior.engines.unbinned.ascent import Peak, climb
from refprior.engines.unbinned.integral import BATCHES, Integral
from refprior.engines.unbinned.ladder import Ladder, rungs
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.engines.unbinned.proposal import Mixture, find_peaks, with_null_peaks
from refprior.engines.unbinned.ridges import is_bent, straight_ridge, trace_ridge
from refprior.errors import ComputationError, ImproperPosteriorError, InputError
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.boxed_normal import BoxedNormal
from refprior.numerics.estimate import Estimate
from refprior.numerics.importance import has_heavy_tail, resample, sobol_points
from refprior.numerics.jackknife import bias_shifts, error_of, log_means
from refprior.numerics.lagrange import interpolate
from refprior.numerics.parallel import generator, ordered_map

BULK_DEPTH, TAIL_DEPTH = 12.0, 40.0
LOOSE = 0.01
"""Tolerances above this are those of toys, whose errors average out."""
_LEAST_EFFECTIVE = 30
# So far below its peak the posterior is under 0.1% of it, and matters only for tails.
_SLIGHT = 7.0
_MOST_DRAWS = 2**18
_MOST_ROUNDS = 40
# No result claims a smaller error in the logarithm of its density.
_LEAST_ERROR = 3e-5
# Each costs one pass over all the events.
_CHECKS = 5
# Quasi-random points converge faster than independent ones, at best as 1/N.
_RATE = 0.75
_MOST_FOR_NULL = 2**14 * 1000
"""Draws times events, beyond which no more are spent on the null alone."""


def allowed_share(layout: Layout, values_at: Callable[[Floats], Floats], size: int) -> Estimate:
    """The probability that no shape is negative, at the nuisances made from ``size`` normal deviates."""
    from scipy.special import ndtri

    if not layout.wall_columns:
        return Estimate(1.0)
    deviates = ndtri(sobol_points(BATCHES, 1024, size, 0).reshape(-1, size))
    shares = layout.allowed(values_at(deviates)).reshape(-1, BATCHES).mean(axis=0)
    return Estimate(float(shares.mean()), float(shares.std(ddof=1)) / math.sqrt(BATCHES))


def jackknifed(logs: Floats) -> Floats:
    """The log mean of terms given by [draw × batch, column]: of all, and then without each batch."""
    return log_means(logs.reshape(-1, BATCHES, 1, logs.shape[1]).T).T


class Pool:
    """Weighted draws for some strengths, which adapt to those that a caller marks as needed."""

    def __init__(self, likelihood: EventLikelihood, peaks: list[Peak], sampling: Sampling) -> None:
        self.likelihood, self._sampling = likelihood, sampling
        masses = np.exp([peak.log_mass - peaks[0].log_mass if k else 0.0 for k, peak in enumerate(peaks)])
        self.mixture = Mixture(peaks, np.nan_to_num(np.sqrt(masses)) + 0.01)
        self.size, self.is_loose = 16 if sampling.tolerance >= 0.01 else 32, sampling.tolerance > LOOSE
        # Each draw serves only the strengths within its conditional posterior.
        doublings = round(math.log2(peaks[0].narrowing / 2))
        # A few dozen draws to a batch give a skewed error, so more are taken where they cost little.
        cost = likelihood.cost + 20 * len(likelihood.layout.names)
        self.size <<= min(6, max(0 if cost > 600 or self.is_loose else 1 if cost > 200 else 2, doublings))
        self.rounds, self._traced, self._bent_in = 0, False, math.inf
        self._summits = {peaks[0].strength: peaks[0]}

    def draw(self, strengths: Floats) -> None:
        """Start afresh, so that no draw has had a say in its own weight."""
        self.strengths, self.rounds = strengths, self.rounds + 1
        self.deviates, self.logs = np.empty((0, len(self.likelihood.active))), np.empty((0, len(strengths)))
        self.grow(1)

    def grow(self, factor: int) -> None:
        """Multiply the number of draws by a power of two."""
        self.size *= factor
        if self.size * BATCHES > _MOST_DRAWS or self.rounds > _MOST_ROUNDS:
            raise ComputationError(
                f"sampling the nuisances did not converge within {_MOST_DRAWS} draws; ask for a larger "
                "tolerance, or check that their priors cover the data"
            )
        dimension = self.deviates.shape[1] + 1
        uniform = sobol_points(BATCHES, self.size, dimension, self._sampling.seed, self.rounds)
        deviates = self.mixture.draw(uniform.reshape(-1, dimension)[len(self.logs) :])
        progress = self._sampling.progress
        curves = ordered_map(
            lambda part: self.likelihood.curves(part, self.strengths),
            np.array_split(deviates, min(64, 1 + len(deviates) * len(self.likelihood.counts) // 2_000_000)),
            self._sampling.workers,
            progress and (lambda done: progress("sampling the nuisances", done)),
        )
        self.deviates = np.vstack([self.deviates, deviates])
        self.logs = np.vstack([self.logs, np.vstack(curves) + self.mixture.weigh(deviates)[0][:, None]])
        self.possible = self.logs.max(axis=0) > -np.inf
        if not self.possible.any():
            self.likelihood.explain_impossible(self.mixture.peaks[0].centre)
            raise InputError(
                "the events are impossible without a signal; give the model a background for them"
            )
        weights = np.exp(
            np.where(self.possible, self.logs, 0) - np.where(self.possible, self.logs.max(axis=0), 0)
        )
        self.weights = weights / weights.sum(axis=0)
        self.effective = 1 / np.square(self.weights).sum(axis=0)

    def nodes_suffice(self, drops: Floats) -> bool:
        """Whether the likelihood's nodes stand for the events, at the weightiest draws of a few strengths.

        ``drops`` says how far below its peak the posterior lies at each strength; infinite to leave one out.
        """
        columns = np.flatnonzero(self.possible & np.isfinite(drops))
        spread = columns[np.linspace(0, len(columns) - 1, _CHECKS).round().astype(int)]
        columns = np.unique(np.append(spread, columns[drops[columns].argsort()[:2]]))
        draws = self.deviates[self.logs[:, columns].argmax(axis=0)]
        errors = self.likelihood.node_errors(draws, self.strengths[columns])
        return bool((abs(errors) < _LEAST_ERROR * (1 + drops[columns]) ** 2).all())

    def draw_checked(self, strengths: Floats) -> None:
        """`draw`, for strengths whose draws are wanted but not their integrals, which need less care."""
        self.draw(strengths)
        while not self.nodes_suffice(np.full(len(strengths), _SLIGHT)):
            self.likelihood = self.likelihood.finer()
            self.draw(strengths)

    def approximate(self, columns: Integers) -> Floats:
        """Laplace's approximation at some strengths, with replicas that give it an error of a half."""
        first = self.mixture.peaks[0].strength
        for strength in sorted(
            set(self.strengths[columns]) - set(self._summits), key=lambda s: abs(s - first)
        ):
            nearest = self._summits[min(self._summits, key=lambda s: abs(math.log(s / strength)))]
            if peak := climb(self.likelihood, nearest.centre, strength, free=False):
                self._summits[strength] = peak
        masses = [
            self._summits[s].log_mass if s in self._summits else -np.inf for s in self.strengths[columns]
        ]
        return np.asarray(
            np.maximum(masses, jackknifed(self.logs[:, columns])[0]) + bias_shifts(BATCHES)[:, None] / 2
        )

    def adapt(self, columns: Integers, demands: Floats) -> None:
        """Add members for some of these strengths, and share the draws as the strengths demand."""
        if not self._traced and self._bend():
            return
        peaks = list(self.mixture.peaks)
        carried = (self.weights @ demands) @ self.mixture.weigh(self.deviates)[1] / demands.sum()
        # New members follow their ridges in the way that has carried the most weight for its draws.
        ridges = {
            own / share: p.ridge
            for p, own, share in zip(peaks, carried, self.mixture.shares, strict=True)
            if p.ridge
        }
        way = ridges[max(ridges)] if ridges else None
        for column in columns[np.unique(np.linspace(0, len(columns) - 1, 4).round().astype(int))]:
            start, strength = self.deviates[self.logs[:, column].argmax()], self.strengths[column]
            peak = climb(self.likelihood, start, strength, free=False)
            if peak is None or any(
                max(peak.distance(p.centre), p.distance(peak.centre)) < 0.5 for p in peaks
            ):
                # The summit is known, so the trouble is a flank that no normal distribution follows.
                peak = climb(self.likelihood, start, strength, free=False, steps=0)
            elif isinstance(way, BoxedNormal):
                peak = replace(peak, ridge=straight_ridge(self.likelihood, peak))
            elif way:
                peak = replace(peak, ridge=trace_ridge(self.likelihood, peak, free=False))
            peaks += [peak] if peak else []
            if peak and peaks[0].narrowing > 3:
                peaks.append(Peak(peak.centre, peaks[0].precision))
        shares = np.append(carried + 0.2 * self.mixture.shares, np.full(len(peaks) - len(carried), 0.12))
        self.mixture = Mixture(peaks, shares)
        self.size *= 1 + (self.rounds % 3 == 0 and self.size < 512)

    @property
    def has_one_ridge(self) -> bool:
        """Whether a curved ridge has been found, but not yet followed to other strengths."""
        return self._bent_in == self.rounds - 1

    def _bend(self) -> bool:
        """If the first member lies on a curved ridge, add members that follow it."""
        self._traced, first = True, self.mixture.peaks[0]
        if not is_bent(self.likelihood, first, free := bool(first.strength)):
            return False
        ridges = straight_ridge(self.likelihood, first), trace_ridge(self.likelihood, first, free)
        added = [replace(first, ridge=ridge) for ridge in ridges if ridge]
        shares = np.append(self.mixture.shares / 4, np.ones(len(added)))
        self.mixture, self._bent_in = Mixture([*self.mixture.peaks, *added], shares), self.rounds
        return True


def sample_ladder(
    likelihood: EventLikelihood,
    sampling: Sampling,
    prior: Prior,
    depth: float,
    error_of_limit: Callable[[Integral, tuple[float, float]], float],
) -> tuple[Integral, tuple[float, float], list[float]]:
    """The integral, a guess at the posterior's bulk, and strengths near further peaks.

    Parameters
    ----------
    depth
        How far below its peak the posterior must be resolved. From `TAIL_DEPTH` on, so is the way to zero.
    error_of_limit
        What must be brought within the tolerance, given an integral and the guess.
    """
    peaks = find_peaks(likelihood, likelihood.guess()[0], free=True)
    best = peaks[0]
    guess = best.strength, best.strength * math.sqrt(best.spread**2 + min(1 / likelihood.scale_shape, 1))
    lowest, highest = 1e-6 * min(likelihood.event, best.strength), 1e3 * best.strength
    nodes = rungs(math.log(best.strength), best.spread, math.log(lowest), math.log(highest))
    pool = Pool(likelihood, with_null_peaks(likelihood, peaks) if depth >= TAIL_DEPTH else peaks, sampling)
    tails, centre = depth >= TAIL_DEPTH, math.log(best.strength)
    if tails:
        pool.draw(np.append(0, np.exp(nodes)))
        nodes, logs, drops, *_ = _settle(pool, nodes, centre, prior, depth, sampling.tolerance)
        pool.size <<= _doublings_for_null(pool, logs, drops, 2 * sampling.tolerance)
    first_size = pool.size

    def attempt(level: int) -> tuple[tuple[Ladder, NDArray[np.bool_]], float]:
        nonlocal nodes
        if tails or not pool.rounds:
            pool.size = max(pool.size, first_size << level)
            pool.draw(np.append(0, np.exp(nodes)))
        else:
            pool.grow(max((first_size << level) // pool.size, 2))
        nodes, logs, drops, needed, accuracy = _settle(pool, nodes, centre, prior, depth, sampling.tolerance)
        ladder = _ladder(pool, nodes, logs, prior, accuracy, generator(sampling.seed, 0))
        least = pool.effective[needed & (tails | (drops <= _SLIGHT))].min()
        ladder.diagnostics = {"draws": len(pool.logs), "least_effective_draws": least}
        return (ladder, needed), error_of_limit(ladder, guess)

    highest = (_MOST_DRAWS // (BATCHES * first_size)).bit_length() - 1
    ladder, needed = run_to_tolerance(
        attempt,
        replace(sampling, progress=None),
        "sampling the nuisances",
        "or check that their priors cover the data",
        ceiling=lambda _: highest,
        rate=_RATE,
    )
    values = likelihood.values(pool.deviates[pool.weights[:, needed].argmax(axis=0)])
    layout = likelihood.layout
    for channel, columns, events in zip(layout.channels, layout.columns, likelihood.data, strict=True):
        if len(events.counts):
            channel.check_normalisation(values[:, columns])
    return (
        ladder,
        guess,
        [peak.strength for peak in peaks[1:] if abs(peak.strength - guess[0]) > 3 * guess[1]],
    )


def _settle(
    pool: Pool, nodes: Floats, centre: float, prior: Prior, depth: float, tolerance: float
) -> tuple[Floats, Floats, Floats, NDArray[np.bool_], float]:
    """Adapt the pool and add rungs until both serve. Gives the nodes, their `_estimates` and the accuracy."""
    while True:
        logs, drops, needed = _estimates(pool, nodes, centre, prior, depth)
        rough, accuracy = _roughness(nodes, logs[:, 1:], drops[1:], depth, tolerance)
        if (weak := _weak_rungs(pool, drops, needed, depth >= TAIL_DEPTH)).any():
            pool.adapt(np.flatnonzero(weak), needed * (np.exp(-drops) + 10 / pool.effective))
        elif needed[-3:].any() and nodes[-1] < centre + 30:
            nodes = np.append(nodes, nodes[-1] + np.arange(1, 9))
        elif drops[-1] < 8:
            raise ImproperPosteriorError(
                "the posterior is improper, or too nearly so to compute, because the nuisances let the "
                "signal vanish; use a reference prior, or priors that keep the signal's yield away from zero"
            )
        elif rough.size and len(nodes) < 400:
            nodes = np.union1d(nodes, rough)
        elif not pool.nodes_suffice(np.where(needed, np.minimum(drops, depth), np.inf)):
            pool.likelihood = pool.likelihood.finer()
        else:
            # Quasi-random batches agree too well when they all miss the same thin tail.
            return nodes, logs, drops, needed, max(accuracy, 0.1 / len(pool.logs))
        pool.draw(np.append(0, np.exp(nodes)))


def _weak_rungs(pool: Pool, drops: Floats, needed: NDArray[np.bool_], tails: bool) -> NDArray[np.bool_]:
    """Those that the mixture serves badly. The first is the null, on which every Bayes factor rests."""
    least = np.where(tails | (drops <= _SLIGHT), _LEAST_EFFECTIVE, 5)
    least[0] = 150 if tails else 0
    weak, bulk = needed & (pool.effective < least), (drops < 3) & pool.possible
    weak |= bulk & (pool.effective < 0.1 * len(pool.logs)) & (pool.rounds < 4)
    # Results rest on two sums of weights: over the whole posterior, and at the null.
    if has_heavy_tail(pool.weights @ (np.exp(-drops) * pool.possible)):
        weak |= bulk
    # A curved ridge moves with the strength, and draws that have missed where it goes look as good as any.
    if pool.has_one_ridge:
        weak |= (np.arange(len(drops)) >= drops.argmin()) & (drops < _SLIGHT) & pool.possible
    weak[0] |= tails and needed[0] and has_heavy_tail(pool.weights[:, 0])
    return np.asarray(weak)


def _doublings_for_null(pool: Pool, logs: Floats, drops: Floats, allowed: float) -> int:
    """How often to double a pilot for about this error in the log ratio of the null to the peak."""
    if not np.isfinite(logs[:, 0]).all():
        return 0
    wanted = (float(error_of(logs[:, drops.argmin()] - logs[:, 0])) / allowed) ** (1 / _RATE)
    affordable = _MOST_FOR_NULL / max(pool.likelihood.cost, 1000) / len(pool.logs)
    return round(math.log2(max(min(wanted, affordable), 1)))


def _estimates(
    pool: Pool, nodes: Floats, centre: float, prior: Prior, depth: float
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """The jackknifed log-likelihoods, the posterior's `_drops`, and the rungs that draws must carry."""
    logs, approximated = jackknifed(pool.logs), np.zeros(len(pool.strengths), bool)
    while True:
        drops = _drops(nodes, logs[0], centre, prior)
        needed = _needed(drops, logs[0], depth) & pool.possible
        # So far below the depth asked for, an error of a half in the logarithm does no harm.
        remote = (drops > 1.5 * depth) & (pool.effective < _LEAST_EFFECTIVE) & (pool.strengths > 0)
        # Interpolation reaches past the last rung needed, where a rung that no draw carries is far too low.
        reached = needed | np.append([False, False], needed[:-2] & (depth >= TAIL_DEPTH))
        reached[1:] |= reached[:-1] & (depth >= TAIL_DEPTH)
        if not (new := reached & remote & ~approximated).any():
            return logs, drops, needed & ~remote
        logs[:, new] = pool.approximate(np.flatnonzero(new))
        approximated |= new


def _drops(nodes: Floats, logs: Floats, centre: float, prior: Prior) -> Floats:
    """How far the posterior of ln(strength) lies below its peak, at zero and at each rung."""
    # A reference prior falls at least as the square root, from zero on or from some strength on.
    volumes = [nodes / 2, nodes if prior.is_flat else nodes - np.logaddexp(nodes, centre) / 2]
    drops = np.minimum(*(h.max() - h for h in (logs + np.append(-np.inf, v) for v in volumes)))
    log_prior = prior.log_density
    if log_prior is not None:
        points = np.linspace(nodes[0], nodes[-1] + 20, 20_000)
        weighted = (
            interpolate(nodes, np.maximum(logs[1:], -1e200), points, 2) + points + log_prior(np.exp(points))
        )
        if weighted.max() > -np.inf:
            np.minimum.at(
                drops, np.minimum(np.searchsorted(nodes, points) + 1, len(nodes)), weighted.max() - weighted
            )
    return np.asarray(drops)


def _needed(drops: Floats, logs: Floats, depth: float) -> NDArray[np.bool_]:
    needed = drops < depth
    if depth >= TAIL_DEPTH:
        # An HPD region that reaches the null extends to where the density is as low again.
        level = logs[0] - 10 if logs[0] > -np.inf else np.inf
        needed[: np.flatnonzero(needed | (logs > level))[-1]] = True
    needed[1:] |= needed[:-1].copy()
    return needed


def _roughness(
    nodes: Floats, logs: Floats, drops: Floats, depth: float, tolerance: float
) -> tuple[Floats, float]:
    """Where rungs must be added, and the mean error of interpolating between them."""
    middles, drops = (nodes[1:] + nodes[:-1]) / 2, np.minimum(drops[1:], drops[:-1])
    changes = np.subtract(*(interpolate(nodes, np.maximum(logs, -1e200), middles, size) for size in (6, 8)))
    # Roughness that differs between the replicas is noise, which their spread accounts for.
    noise = error_of(np.minimum(np.abs(changes - changes[0]), 1))
    errors = np.maximum(np.abs(changes[0]) - 3 * noise, 0)
    allowed = np.minimum(0.1 * tolerance * np.exp(np.minimum(0.5 * drops, 50)), 0.002 * (1 + drops))
    masses = np.exp(-drops) * np.diff(nodes)
    return middles[(errors > allowed) & (drops < depth)], max(
        _LEAST_ERROR, float(masses @ errors / masses.sum())
    )


def _ladder(
    pool: Pool, nodes: Floats, logs: Floats, prior: Prior, accuracy: float, rng: np.random.Generator
) -> Ladder:
    likelihood, curves = pool.likelihood, [logs]
    if prior.is_conditional:
        # The information varies little between draws, so with many cells some of the draws serve.
        cells = sum(channel.cells for channel in likelihood.layout.channels)
        least = max(4, 2000 // cells) if pool.is_loose else max(16, 200_000 // cells)
        some = BATCHES * min(pool.size, max(pool.size // 8, least))
        with np.errstate(divide="ignore", invalid="ignore"):
            values = likelihood.values(pool.deviates[:some], rng)
            roots = 0.5 * np.log(likelihood.information(values, pool.strengths, prior.partners))
            factors = jackknifed(pool.logs[:some] + roots) - jackknifed(pool.logs[:some])
        curves.append(logs + np.nan_to_num(factors, neginf=-np.inf))
    return Ladder.through(nodes, np.stack(curves, axis=1), likelihood.scale_shape, accuracy)


def null_draws(likelihood: EventLikelihood, size: int, rng: np.random.Generator) -> Floats:
    """The nuisances under the background-only posterior, resampled from many more weighted draws."""
    pool = Pool(
        likelihood,
        find_peaks(likelihood, 0.0, free=False),
        Sampling(seed=int(rng.integers(2**62)), workers=1),
    )
    pool.draw_checked(np.zeros(1))
    while pool.effective[0] < min(max(4 * size, 500), _MOST_DRAWS / 16):
        if pool.effective[0] < 0.1 * len(pool.logs) and pool.rounds < 8:
            pool.adapt(np.zeros(1, int), np.ones(1))
            pool.draw_checked(np.zeros(1))
        else:
            pool.grow(2)
    chosen = resample(pool.weights[:, 0], size, rng)
    return likelihood.values(pool.deviates[chosen], rng)
