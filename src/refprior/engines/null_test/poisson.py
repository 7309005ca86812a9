"""Background-only toys of Poisson cells, for any model that can fit many sets of their counts.

A toy's tangent comes from its own two fits. The gradient of q0/2 in the counts is ln(best means / null
means), and that tilt turns the null's means into the best fit's. What the nuisances must do is the
difference between their two fitted values.
"""

import copy
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from refprior.engines.null_test.conditioning import Conditioning, Events
from refprior.engines.null_test.fitter import FINE, ROUGH, Deviates, Fits, Fitter, roots
from refprior.engines.null_test.minima import Minima
from refprior.engines.null_test.protocol import Tangents, Toys
from refprior.engines.null_test.runaway import Truths
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator

LEAST_ROOT = 0.03
"""A smaller root counts as none."""

# Data sets with a signal, whose null fits show the ways to imitate it, and how many of those are kept.
_SIGNAL_TOYS, _SEEDS = 12, 32
# A minimum this far above the lowest has a thousandth of its density.
_RIVAL = 7.0
_LARGEST_TILT = 60.0
# Two fits of the free parameters differ if they move a cell's background by this factor.
_MOVED = 1.2


class PoissonEnsemble:
    """An `Ensemble` from a `Fitter`."""

    def __init__(self, fitter: Fitter) -> None:
        self.fitter, self.deviates, counts = fitter, Deviates(fitter), fitter.counts[None]
        null, best = fitter.null, fitter.best
        if 0 < roots(null, best)[0] < math.inf:
            # The observed data get at least as thorough a search as any toy.
            minima, rng = Minima(fitter, self.deviates, counts, null, best), generator(0)
            for _ in range(3):
                minima.search(counts, null, best, rng)
            minima.polish(counts, null, best, np.zeros(1, int))
        self._find_centre()
        self.observe(float(roots(null, best)[0]))

    def _find_centre(self) -> None:
        self._centre = self.deviates.nuisances(np.zeros((1, self.deviates.size)))
        self._background = np.nan_to_num(self.fitter.yields(self._centre)[1])[0]

    def at_best_fit(self) -> "PoissonEnsemble | None":
        """The normalisations whose events are kept stay as they are."""
        held, kept = self.fitter.best.nuisances.copy(), self._conditioning.columns
        held[:, kept] = self.fitter.null.nuisances[:, kept]
        other = copy.copy(self)
        for name in ("truths", "_conditioning", "_weighted_sum"):
            vars(other).pop(name, None)
        other.deviates = Deviates(self.fitter, held)
        other._find_centre()
        less, more = np.sort([self._background, other._background], axis=0)
        # A fit can empty a cell that has no events, but that is no background to draw from.
        return other if (more > _MOVED * less).any() and (less > 0)[more > 0].all() else None

    def observe(self, root: float) -> None:
        """Take this for the root of the observed data, which may be known better than their counts say."""
        self.observed = float(self.order(self.fitter.counts[None])[0]) if root < LEAST_ROOT else root

    @cached_property
    def truths(self) -> Truths:
        """How the toys' nuisances are drawn."""
        fitter, truths = self.fitter, Truths(self.fitter, self.deviates)
        if truths.confined.any():
            # The fits of data without an excess coincide, and so give no line.
            truths.confine(*((fitter.null, fitter.best) if self.observed > 2 else self._asimov(2.0)[1:]))
        return truths

    @cached_property
    def _conditioning(self) -> Conditioning:
        fitter = self.fitter
        held = [j for j, quantile in enumerate(fitter.quantiles) if not quantile]
        return Conditioning(self.truths.backgrounds, held, fitter.null.nuisances[0], fitter.counts)

    def order(self, counts: Floats) -> Floats:
        """The statistic of data that favour no signal: a weighted sum, mapped to the negative numbers."""
        weights, offset = self._weighted_sum
        sums = counts @ weights - offset
        return np.asarray((sums - np.hypot(sums, 1.0)) / 2)

    @cached_property
    def _weighted_sum(self) -> tuple[Floats, float]:
        """The gradient of the root for a small signal, so that the sum has about unit variance."""
        _, null, best = self._asimov(2.0)
        weights = self._tilts(null, best)[0] / max(roots(null, best)[0], LEAST_ROOT)
        return weights, float(weights @ self._background)

    def _asimov(self, root: float) -> tuple[Floats, Fits, Fits]:
        """The expected counts of a signal that has about this root, if any has, and their fits."""
        starts = np.vstack([self._centre, self.fitter.null.nuisances])
        # A signal whose place is unknown is put where the data have it, in case the centre has none.
        signals, backgrounds = np.nan_to_num(
            self.fitter.yields(np.vstack([self._centre, self.fitter.best.nuisances]))
        )
        signal, background = signals[int(not signals[0].any())], backgrounds[0]
        strength = root / math.sqrt(signal**2 @ (1 / (background + 1)) + 1e-300)
        low, high = 0.0, math.inf
        for step in range(24):
            counts = np.maximum(strength * signal + background, 0.0)[None] * (background > 0)
            best = self.fitter.fit(counts, self._centre, np.array([strength]), FINE)
            null = self.fitter.fit(counts.repeat(2, axis=0), starts, None, FINE)
            null = null.take([null.values.argmin()])
            factor = root / max(roots(null, best)[0], 1e-9)
            if not factor > 0 or 0.97 < factor < 1.03:
                break
            low, high = (strength, high) if factor > 1 else (low, strength)
            # The root may grow only as the strength's logarithm, so the steps lengthen.
            strength *= min(max(factor ** (1 + step / 4), 0.01), 5.0)
            strength = strength if low < strength < high else math.sqrt(low * high)
        return counts, null, best

    def seeds(self, root: float, rng: np.random.Generator) -> Tangents | None:
        """From the minima that the null fit has for data with a signal."""
        expected, asimov, signal = self._asimov(root)
        if roots(asimov, signal)[0] < LEAST_ROOT:
            return None
        self.metric, self.allowed = (asimov.means[0] * signal.means[0]).clip(0) ** 0.25, self._allowed(rng)
        self.minima = Minima(self.fitter, self.deviates, expected, asimov, signal)
        truths = self.truths.nuisances(rng.standard_normal((_SIGNAL_TOYS, self.truths.size)))
        signals, backgrounds = self.fitter.yields(truths)
        means = signal.strengths * np.geomspace(0.8, 2.0, _SIGNAL_TOYS)[:, None] * signals + backgrounds
        means = np.where((means >= 0).all(axis=1, keepdims=True), means * (backgrounds > 0), expected)
        # A deficit looks like a signal too, if another minimum has less background.
        deficit = np.maximum(2 * self._background - expected, 0.0)
        counts = np.vstack([expected, deficit, rng.poisson(np.minimum(means, 1e15))])
        null, best = self.minima.quick(counts, np.vstack([self._centre, self._centre, truths]), 0.0)
        found, owners = self.minima.search(counts, null, best, rng)
        sizes = roots(null, best)
        with np.errstate(invalid="ignore"):
            gaps = found.values - null.values[owners]
            logs = np.where(gaps < _RIVAL, -gaps / 2 - ((sizes - root) ** 2 / 2)[owners], -np.inf)
        if not (chances := np.exp(np.nan_to_num(logs, nan=-np.inf)) * (sizes > root / 3)[owners]).any():
            return self.tangents(asimov, signal, roots(asimov, signal))
        picked = rng.choice(len(chances), _SEEDS, p=chances / chances.sum())
        typical = self.tangents(found.take(picked), best.take(owners[picked]), sizes[owners[picked]])
        if not root / 2 < self.observed < math.inf:
            return typical
        # An added signal moves the free parameters' fits. The observed one leaves them where they are held.
        rows = np.zeros(_SEEDS // 4, int)
        own = self.tangents(self.fitter.null.take(rows), self.fitter.best.take(rows), rows + self.observed)
        return Tangents(*map(np.concatenate, zip(typical, own, strict=True)))

    def _allowed(self, rng: np.random.Generator) -> Estimate:
        """The share of the priors' draws that have a density, to 2%."""
        allowed = np.empty(0, bool)
        while allowed.size < 200_000:
            deviates = rng.standard_normal((min(max(allowed.size, 128), 4096), self.truths.size))
            backgrounds = self.truths.backgrounds(self.truths.nuisances(deviates))
            allowed = np.append(allowed, ~np.isnan(backgrounds).any(axis=1))
            share = allowed.mean()
            if (error := math.sqrt(share * (1 - share) / allowed.size)) < 0.02 * share:
                return Estimate(share, error)
        raise ComputationError(
            "too few draws from the priors leave the background positive for background-only toys; narrow "
            "the priors that can make it negative"
        )

    def tangents(self, nulls: Fits, bests: Fits, sizes: Floats) -> Tangents:
        """From the fits of data sets whose roots have these sizes."""
        deviates = self.truths.deviates(nulls.nuisances)
        slopes = (deviates - self.truths.deviates(bests.nuisances)) / sizes[:, None]
        # A flat prior costs a fit nothing up to its end, where the deviate is infinite.
        slopes /= np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True) / 1.5, 1.0)
        return Tangents(deviates, slopes, self._tilts(nulls, bests) / sizes[:, None])

    def secants(self, deviates: Floats, tilts: Floats) -> Floats | None:
        """A tilt's mean events favour nuisances as data would, by Σ (extra events) × ln(background)."""
        if self.fitter.one_minimum or not self.truths.size:
            return None
        found = np.empty((2, *deviates.shape))
        for row, (here, moved) in enumerate(self.truths.each_moved(deviates, [-1.0, 0.0, 1.0])):
            with np.errstate(all="ignore"):
                changes = np.nan_to_num(np.log(np.maximum(moved / here, 1e-3)), posinf=0.0)
                found[::-1, row] = np.diff(changes @ np.nan_to_num(here * np.expm1(tilts[row])), axis=0)
        return found

    def _tilts(self, null: Fits, best: Fits) -> Floats:
        """A fit can empty a cell that has no events, but toys won't leave it so."""
        floor = 0.05 * self._background + 1e-200
        ratios = np.maximum(best.means, floor) / np.maximum(null.means, floor)
        return np.asarray(np.log(ratios).clip(-_LARGEST_TILT, _LARGEST_TILT))

    def simulate(self, deviates: Floats, tilts: Floats, rng: np.random.Generator) -> Toys:
        truths = self.truths.nuisances(deviates)
        return _Toys(self, truths, self._conditioning.simulate(truths, tilts, rng), rng)

    def given(self, data: Sequence[Floats], rng: np.random.Generator) -> "_Toys":
        counts = np.array(data, float)
        events = Events(counts, np.ones(len(counts), bool), counts, [])
        return _Toys(self, self._centre.repeat(len(counts), axis=0), events, rng)


class _Toys:
    def __init__(
        self, ensemble: PoissonEnsemble, truths: Floats, events: Events, rng: np.random.Generator
    ) -> None:
        self._ensemble, self._minima, self._rng = ensemble, ensemble.minima, rng
        self._truths, self._events, self._counts, size = truths, events, events.counts, len(truths)
        self._null, self._best, self._own = (
            Fits(np.full(size, np.inf), np.zeros(size), self._truths.copy(), self._counts.copy())
            for _ in range(3)
        )

    def statistics(self, rows: Integers, threshold: float) -> Floats:
        possible, least = self._events.possible[rows], max(threshold, LEAST_ROOT)
        order = self._ensemble.order(self._counts[rows]) if threshold < 0 else np.full(len(rows), -1.0)
        # Only toys that may yet be on either side of the threshold are fitted.
        self._fit(rows[possible & (order < threshold)], least)
        found = roots(self._null, self._best)[rows]
        return np.where(possible, np.where(found >= LEAST_ROOT, found, order), np.nan)

    def _fit(self, rows: Integers, least: float) -> None:
        null, best = self._minima.quick(self._counts[rows], self._truths[rows], least)
        close = np.abs(roots(null, best) ** 2 - least**2) < 20 * ROUGH
        self._minima.polish(self._counts[rows], null, best, np.flatnonzero(close & (least > LEAST_ROOT)))
        self._null.improve(rows, null)
        self._best.improve(rows, best)

    def confirmed(self, rows: Integers) -> Floats:
        null, best = self._null.take(rows), self._best.take(rows)
        self._minima.search(self._counts[rows], null, best, self._rng)
        self._null.improve(rows, null)
        self._best.improve(rows, best)
        return roots(null, best)

    def data(self, rows: Integers) -> list[Floats | None]:
        return [self._counts[row].copy() if self._events.possible[row] else None for row in rows]

    def log_ratios(self, tilts: Floats) -> Floats:
        return self._events.log_ratios(tilts)

    def tangents(self, rows: Integers) -> Tangents:
        null, best = self._null.take(rows), self._best.take(rows)
        sizes = np.maximum(roots(null, best), 1.0)
        return self._ensemble.tangents(self._origins(rows), best, sizes)

    def _origins(self, rows: Integers) -> Fits:
        """The null's minima next to the toys' own nuisances.

        The lowest minimum sets the statistic, but it can be so narrow that hardly a toy comes from it.
        """
        fitter = self._ensemble.fitter
        if not fitter.one_minimum:
            new = rows[self._own.values[rows] == np.inf]
            self._own.improve(new, fitter.fit(self._counts[new], self._truths[new], None, ROUGH))
        lost = rows[self._own.values[rows] == np.inf]
        self._own.improve(lost, self._null.take(lost))
        return self._own.take(rows)
