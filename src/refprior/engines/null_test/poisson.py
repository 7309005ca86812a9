"""Background-only toys of Poisson cells, for any model that can fit many sets of their counts.

A toy's tangent comes from its own two fits. The gradient of q0/2 in the counts is ln(best means / null
means), and that tilt turns the null's means into the best fit's.
"""

import math
from functools import cached_property

import numpy as np

from refprior.engines.null_test.conditioning import Conditioning
from refprior.engines.null_test.fitter import FINE, ROUGH, Deviates, Fits, Fitter, roots
from refprior.engines.null_test.minima import Minima
from refprior.engines.null_test.protocol import Tangents
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator

# A smaller root counts as none.
_LEAST_ROOT = 0.03
# Data sets with a signal, whose null fits show the ways to imitate it, and how many of those are kept.
_SIGNAL_TOYS, _SEEDS = 12, 32
# A minimum this far above the lowest has a thousandth of its density.
_RIVAL = 7.0
# In the deviates. A short step would miss the next member of an ensemble of predictions.
_STEP = 0.25
_LARGEST_TILT = 60.0


class PoissonEnsemble:
    """An `Ensemble` from a `Fitter`."""

    def __init__(self, fitter: Fitter) -> None:
        self.fitter, self.deviates, counts = fitter, Deviates(fitter), fitter.counts[None]
        null, best = fitter.null, fitter.best
        if 0 < roots(null, best)[0] < math.inf:
            # The observed data get at least as thorough a search as any toy.
            minima, rng = Minima(fitter, self.deviates, null, best), generator(0)
            for _ in range(3):
                minima.search(counts, null, best, rng)
            minima.polish(counts, null, best, np.zeros(1, int))
        held = [j for j, quantile in enumerate(fitter.quantiles) if not quantile]
        self.conditioning = Conditioning(self._backgrounds, held, null.nuisances[0], fitter.counts)
        self._centre = self.deviates.nuisances(np.zeros((1, self.deviates.size)))
        self.observed = float(roots(null, best)[0])
        if self.observed < _LEAST_ROOT:
            self.observed = float(self.order(counts)[0])

    def _backgrounds(self, nuisances: Floats) -> Floats:
        return self.fitter.yields(nuisances)[1]

    def order(self, counts: Floats) -> Floats:
        """The statistic of data that favour no signal: a weighted sum, mapped to the negative numbers."""
        weights, offset = self._weighted_sum
        sums = counts @ weights - offset
        return np.asarray((sums - np.hypot(sums, 1.0)) / 2)

    @cached_property
    def _weighted_sum(self) -> tuple[Floats, float]:
        """The gradient of the root for a small signal, so that the sum has about unit variance."""
        (null, best), background = self._asimov(2.0), np.nan_to_num(self._backgrounds(self._centre))
        weights = _tilts(null, best, background)[0] / max(roots(null, best)[0], _LEAST_ROOT)
        return weights, float(weights @ background[0])

    def _asimov(self, root: float) -> tuple[Fits, Fits]:
        """The fits to the expected counts of a signal that has about this root, if any has."""
        starts = np.vstack([self._centre, self.fitter.null.nuisances])
        # A signal whose place is unknown is put where the data have it, in case the centre has none.
        signals, backgrounds = np.nan_to_num(
            self.fitter.yields(np.vstack([self._centre, self.fitter.best.nuisances]))
        )
        signal, background = signals[int(not signals[0].any())], backgrounds[0]
        strength = root / math.sqrt(signal**2 @ (1 / (background + 1)) + 1e-300)
        for _ in range(16):
            counts = np.maximum(strength * signal + background, 0.0)[None]
            best = Fits(np.zeros(1), np.array([strength]), self._centre, counts)
            null = self.fitter.fit(counts.repeat(2, axis=0), starts, None, FINE)
            null = null.take(null.values.argmin(keepdims=True))
            factor = root / max(roots(null, best)[0], 1e-9)
            if not factor > 0 or 0.9 < factor < 1.1:
                break
            strength *= min(factor, 5.0)
        return null, best

    def seeds(self, root: float, rng: np.random.Generator) -> Tangents | None:
        """From the minima that the null fit has for data with a signal."""
        asimov, signal = self._asimov(root)
        if roots(asimov, signal)[0] < _LEAST_ROOT:
            return None
        self.metric, self.allowed = (asimov.means[0] * signal.means[0]).clip(0) ** 0.25, self._allowed(rng)
        self.minima = Minima(self.fitter, self.deviates, asimov, signal)
        truths = self.deviates.nuisances(rng.standard_normal((_SIGNAL_TOYS, self.deviates.size)))
        signals, backgrounds = self.fitter.yields(truths)
        means = signal.strengths * signals + backgrounds
        means = np.where((means >= 0).all(axis=1, keepdims=True), means, signal.means)
        counts = np.vstack([signal.means, rng.poisson(np.minimum(means, 1e15))])
        null, best = self.minima.quick(counts, np.vstack([self._centre, truths]), 0.0)
        found, owners = self.minima.search(counts, null, best, rng)
        self.minima.learn(counts, null)
        self.minima.polish(counts, null, best, np.arange(len(counts)))
        sizes = roots(null, best)
        with np.errstate(invalid="ignore"):
            gaps = found.values - null.values[owners]
            chances = np.where((gaps < _RIVAL) & (sizes > root / 3)[owners], np.exp(-gaps / 2), 0.0)
        if not chances.any():
            return self.tangents(self.deviates.of(asimov.nuisances), asimov, signal, roots(asimov, signal))
        picked = np.unique(rng.choice(len(chances), _SEEDS, p=chances / chances.sum()))
        own = owners[picked]
        found = self.fitter.fit(counts[own], found.nuisances[picked], None, FINE)
        return self.tangents(self.deviates.of(found.nuisances), found, best.take(own), sizes[own])

    def _allowed(self, rng: np.random.Generator) -> Estimate:
        """The share of the priors' draws that have a density, to 2%."""
        allowed = np.empty(0, bool)
        while allowed.size < 200_000:
            deviates = rng.standard_normal((min(max(allowed.size, 128), 4096), self.deviates.size))
            backgrounds = self._backgrounds(self.deviates.nuisances(deviates))
            allowed = np.append(allowed, ~np.isnan(backgrounds).any(axis=1))
            share = allowed.mean()
            if (error := math.sqrt(share * (1 - share) / allowed.size)) < 0.02 * share:
                return Estimate(share, error)
        raise ComputationError(
            "too few draws from the priors leave the background positive for background-only toys; narrow "
            "the priors that can make it negative"
        )

    def tangents(self, deviates: Floats, nulls: Fits, bests: Fits, sizes: Floats) -> Tangents:
        """At rows of deviates, from the fits of data sets whose roots have these sizes."""
        steps = np.where(deviates < 0, -_STEP, _STEP)
        here, there = self.deviates.nuisances(deviates), self.deviates.nuisances(deviates + steps)
        backgrounds = self._backgrounds(here)
        tilts, slopes = _tilts(nulls, bests, np.nan_to_num(backgrounds)), np.empty(deviates.shape)
        for row, (start, end) in enumerate(zip(here, there, strict=True)):
            rises = self._backgrounds(self.deviates.each_moved(start, end)) - backgrounds[row]
            slopes[row] = rises @ np.expm1(tilts[row]) / steps[row]
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0).clip(-1e100, 1e100) / sizes[:, None]
        # The deviates alone can't cost more than the whole excess.
        slopes /= np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1.0)
        return Tangents(deviates, slopes, tilts / sizes[:, None])

    def simulate(
        self, deviates: Floats, tilts: Floats, threshold: float, rng: np.random.Generator
    ) -> "_Toys":
        return _Toys(self, deviates, tilts, threshold, rng)


class _Toys:
    def __init__(
        self,
        ensemble: PoissonEnsemble,
        deviates: Floats,
        tilts: Floats,
        threshold: float,
        rng: np.random.Generator,
    ) -> None:
        self._ensemble, self._deviates, self._rng = ensemble, deviates, rng
        self._truths = ensemble.deviates.nuisances(deviates)
        self._events = events = ensemble.conditioning.simulate(self._truths, tilts, rng)
        self._order = ensemble.order(events.counts) if threshold < 0 else np.full(len(deviates), -1.0)
        # Only toys that may yet be on either side of the threshold are fitted.
        self._fitted = np.flatnonzero(events.possible & (self._order < threshold))
        self._counts, least = events.counts[self._fitted], max(threshold, _LEAST_ROOT)
        self._null, self._best = ensemble.minima.quick(self._counts, self._truths[self._fitted], least)
        if threshold > 0:
            close = np.abs(roots(self._null, self._best) ** 2 - least**2) < 20 * ROUGH
            ensemble.minima.polish(self._counts, self._null, self._best, np.flatnonzero(close))

    @property
    def statistics(self) -> Floats:
        statistics, found = (
            np.where(self._events.possible, self._order, np.nan),
            roots(self._null, self._best),
        )
        statistics[self._fitted] = np.where(found >= _LEAST_ROOT, found, statistics[self._fitted])
        return statistics

    def log_ratios(self, tilts: Floats) -> Floats:
        return self._events.log_ratios(tilts)

    def confirm(self, rows: Integers) -> None:
        rows = np.flatnonzero(np.isin(self._fitted, rows))
        null, best = self._null.take(rows), self._best.take(rows)
        if rows.size:
            self._ensemble.minima.search(self._counts[rows], null, best, self._rng)
        self._null.improve(rows, null)
        self._best.improve(rows, best)

    def tangents(self, rows: Integers) -> Tangents:
        """The null fit that starts at a toy's own nuisances stays in the mode that the toy came from."""
        ensemble, own, sizes = self._ensemble, np.searchsorted(self._fitted, rows), self.statistics[rows]
        ensemble.minima.polish(self._counts, self._null, self._best, own)
        nulls = ensemble.fitter.fit(self._counts[own], self._truths[rows], None, FINE)
        return ensemble.tangents(self._deviates[rows], nulls, self._best.take(own), sizes)


def _tilts(null: Fits, best: Fits, backgrounds: Floats) -> Floats:
    """A fit can empty a cell that has no events, but toys with these backgrounds won't leave it so."""
    floor = 0.05 * backgrounds + 1e-200
    ratios = np.maximum(best.means, floor) / np.maximum(null.means, floor)
    return np.asarray(np.log(ratios).clip(-_LARGEST_TILT, _LARGEST_TILT))
