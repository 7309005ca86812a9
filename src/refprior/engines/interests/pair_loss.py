"""The profile loss of two parameters of interest, for hundreds of thousands of pairs of points.

Only a few hundred pairs can be fitted. A formula gives the rest: the Poisson divergence at the central
nuisances, less the share that linearised nuisances absorb. Kriging of the fits' ratios to it corrects the
formula, as in multi-fidelity emulation (Kennedy and O'Hagan, Biometrika 87, 1). Fits that it has not yet seen
measure its accuracy.
"""

import math
from typing import NamedTuple

import numpy as np

from refprior.engines.profile.asimov import asimov_centre
from refprior.engines.profile.fit import Likelihood
from refprior.engines.profile.interests import InterestLikelihood, fitted_whole
from refprior.errors import ComputationError
from refprior.models.interests import InterestModel
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator, serial_blas

# The pairs that each round adds, in both directions. A large model ends sooner.
_ROUNDS = (48, 24, 72, 144)
_WANTED, _WANTED_IF_LARGE, _TOLERATED = 0.015, 0.03, 0.25
# Misses are relative to the loss plus this, which is the least that an expected loss can be.
_FLOOR = 0.5
# Every so many pairs has the null as its estimate.
_NULL_EVERY = 4
_PRECISION = 2e-4
# Lengths of the kernel, in spreads of the points, and noise variances to choose from.
_LENGTHS, _NOISES = (1.5, 4.0, 10.0), np.geomspace(1e-9, 1e-1, 9)
_MOST_DIMENSIONS = 8


def pair_loss(model: InterestModel, counts: Floats, names: tuple[str, str], points: Floats) -> "KrigedLoss":
    """The loss for these two parameters, whose posterior has the given draws in rows.

    The Asimov data have free nuisances and the other parameters of interest at their best fit to ``counts``.
    """
    with serial_blas, np.errstate(all="ignore"):
        return KrigedLoss(_PairFits(model, counts, names), np.asarray(points, float))


class _PairFits:
    """Direct fits. A point is a row of the two parameters."""

    def __init__(self, model: InterestModel, counts: Floats, names: tuple[str, str]) -> None:
        whole = fitted_whole(model, names, clipped=False)
        self.observed = observed = InterestLikelihood(model.of(names[0]), counts, whole)
        self.columns = [whole.nuisance_names.index(name) for name in names]
        self.centre = asimov_centre(whole, observed.minima[0].nuisances)
        self.null = model.standard_values[[model.parameters_of_interest.index(name) for name in names]]
        self._likelihood = Likelihood(whole, counts, self.centre, rough=True)
        self._starts = observed.mirrored(self.centre, self.columns)

    def rows(self, points: Floats, nuisances: Floats) -> Floats:
        rows = np.tile(nuisances, (len(points), 1))
        rows[:, self.columns] = points
        return rows

    def rates(self, points: Floats) -> Floats:
        return self.observed.model.expected_counts(0.0, self.rows(points, self.centre))

    def divergences(self, truths: Floats, estimates: Floats) -> Floats:
        """By row, the least KL(truth ‖ estimate) over the latter's nuisances."""
        counts = np.nan_to_num(self.rates(truths)).clip(0)
        values = [
            self._likelihood.refit(counts, self.rows(estimates, start), None, _PRECISION, False, self.columns)
            for start in (self.centre, *self._starts)
        ]
        return np.asarray(np.min([own[0] for own in values], axis=0))


class _Embedded(NamedTuple):
    """By point: its rates, 2√rate, and what the nuisances leave of that, in a few principal components."""

    rates: Floats
    roots: Floats
    places: Floats


class KrigedLoss:
    """A `PairLoss`.

    Attributes
    ----------
    accuracy
        The relative root-mean-square difference from direct fits, for truths among the draws and for
        estimates around them or at the null. Further out the loss is only roughly right.
    """

    def __init__(self, fits: _PairFits, points: Floats) -> None:
        self._fits, rng = fits, generator(0)
        truths, others, first, second = points[rng.integers(len(points), size=(4, sum(_ROUNDS)))]
        estimates = (others + 0.8 * (first - second)).clip(*fits.observed.model.bounds[fits.columns].T)
        estimates[::_NULL_EVERY] = fits.null
        self._least = np.minimum(fits.rates(points).min(axis=0), 0.0)
        estimates = np.where(self._is_possible(fits.rates(estimates))[:, None], estimates, others)
        self._find_axes(np.vstack([truths[:200], estimates[:200]]))
        pairs, direct = np.empty((0, 2, 2)), np.empty(0)
        for end, size in zip(np.cumsum(_ROUNDS), _ROUNDS, strict=True):
            new = np.stack([truths[end - size : end], estimates[end - size : end]], axis=1)
            both = np.vstack([new, new[:, ::-1]])
            found = fits.divergences(both[:, 0], both[:, 1])
            if len(direct):
                self.accuracy = _miss(
                    np.diag(self._smaller(*new.swapaxes(0, 1))), found.reshape(2, -1).min(0)
                )
            pairs, direct = np.vstack([pairs, both]), np.append(direct, found)
            self._learn(pairs, direct)
            if end > size and self.accuracy < (_WANTED_IF_LARGE if fits.observed.large else _WANTED):
                break
        if not self.accuracy <= _TOLERATED:
            raise ComputationError(
                f"the profile loss of the two parameters is good to only {self.accuracy:.0%}, since its fits "
                "jump between minima; ask for regions of the kind 'hpd', which don't need it"
            )

    def intrinsic(self, truths: Floats, estimates: Floats) -> Floats:
        """By [truth, estimate]. It is infinite for an estimate that no nuisances make a model."""
        with serial_blas, np.errstate(all="ignore"):
            return self._smaller(np.asarray(truths, float), np.asarray(estimates, float))

    def _smaller(self, truths: Floats, estimates: Floats) -> Floats:
        ours, theirs = self._embedded(truths), self._embedded(estimates)
        forward, backward = (
            _formula(a, b) * np.exp(self._kriging.between(a.places, b.places))
            for a, b in ((ours, theirs), (theirs, ours))
        )
        return np.where(self._is_possible(theirs.rates), np.minimum(forward, backward.T), np.inf)

    def _is_possible(self, rates: Floats) -> np.ndarray:
        """Nuisances can lift a negative rate, and the draws show by how much."""
        return np.asarray((rates >= self._least).all(axis=1))

    def _find_axes(self, points: Floats) -> None:
        fits = self._fits
        frame, roots = fits.observed.blurred(fits.centre, fits.columns), _roots(fits.rates(points))
        self._origin = roots.mean(axis=0)
        _, sizes, axes = np.linalg.svd(frame.stretch(roots - self._origin), full_matrices=False)
        self._axes = frame.stretch(axes[sizes >= 1e-4 * sizes[0]][:_MOST_DIMENSIONS]).T

    def _embedded(self, points: Floats) -> _Embedded:
        roots = _roots(rates := self._fits.rates(points)) - self._origin
        return _Embedded(rates, roots, roots @ self._axes)

    def _learn(self, pairs: Floats, direct: Floats) -> None:
        truths, estimates = self._embedded(pairs[:, 0]), self._embedded(pairs[:, 1])
        logs = np.log(direct / np.diag(_formula(truths, estimates)))
        usable = np.isfinite(logs) & (direct > 10 * _PRECISION)
        weights = direct / (direct + _FLOOR)
        self._kriging = _Kriging(*(own[usable] for own in (truths.places, estimates.places, logs, weights)))


class _Kriging:
    """A smooth function of two places and of the direction between them, from its values at some pairs.

    The kernel is a product of three factors, so that all pairs of two sets take a few matrix products. The
    length and the noise are chosen by leaving each value out in turn (Dubrule, Math. Geol. 15, 687).
    """

    def __init__(self, starts: Floats, ends: Floats, values: Floats, weights: Floats) -> None:
        self._starts, self._ends, self._shares = starts, ends, np.zeros(len(values))
        self._range = values.min(initial=0.0) - 0.1, values.max(initial=0.0) + 0.1
        self._directions = (ends - starts) / np.linalg.norm(ends - starts, axis=1, keepdims=True)
        self._length, least = 1.0, np.sum((weights * values) ** 2)
        if least < len(values) * 1e-8:
            self._starts, self._ends, self._directions = starts[:0], ends[:0], starts[:0]
            self._shares = values[:0]
            return
        turning = (1 + (self._directions @ self._directions.T) ** 2) * np.outer(weights, weights)
        for length in np.multiply(_LENGTHS, math.sqrt(starts.var(axis=0).sum())):
            sizes, vectors = np.linalg.eigh(
                _near(starts, starts, length) * _near(ends, ends, length) * turning
            )
            inverses = 1 / (sizes.clip(0)[:, None] + _NOISES)
            shares = vectors @ (inverses * (vectors.T @ (weights * values))[:, None])
            misses = np.square(shares / (vectors**2 @ inverses)).sum(axis=0)
            if misses.min() < least:
                self._length, least, self._shares = length, misses.min(), weights * shares[:, misses.argmin()]

    def between(self, starts: Floats, ends: Floats) -> Floats:
        """By [start, end]."""
        left = _near(starts, self._starts, self._length) * self._shares
        right = _near(ends, self._ends, self._length)
        a, b = starts @ self._directions.T, ends @ self._directions.T
        along = (
            np.hstack([left * a * a, -2 * left * a, left]) @ np.hstack([right, right * b, right * b * b]).T
        )
        return np.asarray((left @ right.T + along / (_squares(starts, ends) + 1e-6)).clip(*self._range))


def _near(first: Floats, second: Floats, length: float) -> Floats:
    """The rational quadratic kernel, whose long reach serves a distant null."""
    return 1 / (1 + _squares(first, second) / length**2)


def _squares(first: Floats, second: Floats) -> Floats:
    """The squared distances between all rows."""
    lengths = [np.einsum("ij,ij->i", own, own) for own in (first, second)]
    return np.asarray((lengths[0][:, None] + lengths[1] - first @ (2 * second.T)).clip(0))


def _roots(rates: Floats) -> Floats:
    return np.asarray(2 * np.sqrt(np.nan_to_num(rates).clip(0)))


def _formula(truths: _Embedded, estimates: _Embedded) -> Floats:
    """By [truth, estimate], the approximate divergence from the first."""
    counts, means = (np.nan_to_num(own.rates).clip(0) for own in (truths, estimates))
    # Logarithms of ratios to a common rate keep the digits of large counts.
    unit = np.maximum(counts.mean(axis=0), 1e-300)
    ours, theirs = (np.log(np.where(own > 0, own / unit, 1.0)) for own in (counts, means))
    poisson = (counts * ours - (counts - unit)).sum(axis=1)[:, None] + (means - unit).sum(axis=1)
    poisson -= counts @ theirs.T
    shares = _squares(truths.places, estimates.places) / (_squares(truths.roots, estimates.roots) + 1e-12)
    values = poisson.clip(0) * shares.clip(max=1.0)
    if (empty := (means == 0).any(axis=0)).any():
        values[counts[:, empty] @ (means[:, empty] == 0).T > 0] = np.inf
    return np.asarray(values)


def _miss(values: Floats, direct: Floats) -> float:
    """The larger of the root-mean-square misses at the null and elsewhere."""
    misses = np.where(values == direct, 0.0, (values - direct) / (direct + _FLOOR)) ** 2
    at_null = np.arange(len(misses)) % _NULL_EVERY == 0
    return math.sqrt(max(misses[at_null].mean(), misses[~at_null].mean())) + _PRECISION
