"""A template model's posterior in normal scores, and its modes. Only yields and priors come from refprior.

Every parameter is a function of a standard normal score. The likelihood is ``exp(-r @ r / 2)``, where
``r`` holds the bins' signed deviance residuals, so a mode is the solution of a least-squares problem.
"""

import math
from typing import NamedTuple

import numba
import numpy as np
from scipy import special

from refprior.models.priors import Free, GammaPrior, Normal, Uniform

_REACH, _SPACING = 12.0, 0.02
_SCORES = np.linspace(-_REACH, _REACH, round(2 * _REACH / _SPACING) + 1)
_STEP = 1e-5


def _quantiles(prior, low, high):
    """A proper prior's quantiles at `_SCORES`. Each half is computed from its own tail."""
    below, above = special.ndtr(_SCORES), special.ndtr(-_SCORES)
    match prior:
        case Normal(sd_below=None):
            under, over = special.ndtr(np.array([low - prior.mean, prior.mean - high]) / prior.sd)
            mass = 1 - under - over
            lower = prior.mean + prior.sd * special.ndtri(under + mass * below)
            upper = prior.mean - prior.sd * special.ndtri(over + mass * above)
        case GammaPrior(shape=shape, rate=rate):
            under, over = special.gammainc(shape, rate * low), special.gammaincc(shape, rate * high)
            mass = 1 - under - over
            lower = special.gammaincinv(shape, under + mass * below) / rate
            upper = special.gammainccinv(shape, over + mass * above) / rate
        case Uniform():
            lower = upper = low + (high - low) * below
        case _:
            raise NotImplementedError(f"the oracle doesn't know the prior {prior}")
    return np.clip(np.where(_SCORES < 0, lower, upper), low, high)


@numba.njit
def _look_up(table, scores):
    values = np.empty((len(scores), len(table)))
    for row in range(len(scores)):
        for j in range(len(table)):
            place = (min(max(scores[row, j], -_REACH), _REACH - 1e-9) + _REACH) * (1 / _SPACING)
            cell = int(place)
            values[row, j] = table[j, cell] + (place - cell) * (table[j, cell + 1] - table[j, cell])
    return values


def _free(scores, scale, low, high, power):
    """Values from a wide proper density, and the logarithm of the prior ``x**power`` over that density.

    The logarithm lacks a constant that depends on the other arguments. A signed parameter is flat.
    """
    share = special.ndtr(np.clip(scores, -30, 7))
    if low < 0:
        first, last = math.atan(low / scale - 1), math.atan(high / scale - 1)
        offset = np.tan(first + share * (last - first))
        return scale * (1 + offset), np.log1p(offset**2)
    # The prior is flat in t = (x / scale)**(power + 1), which gets the density 1 / (1 + t)**2.
    first, last = (1 - 1 / (1 + (end / scale) ** (power + 1)) for end in (low, high))
    share = first + share * (last - first)
    return scale * (share / (1 - share)) ** (1 / (power + 1)), -2 * np.log1p(-share)


class Priors:
    """Maps rows of scores to nuisances. A free parameter's score is zero near its starting value."""

    def __init__(self, model, flat):
        self.table, self.free = np.zeros((len(model.priors), len(_SCORES))), {}
        for j, (prior, (low, high)) in enumerate(zip(model.priors, model.bounds, strict=True)):
            if isinstance(prior, Free):
                power = (0.0 if flat or low < 0 else -0.5) if prior.power is None else prior.power
                self.free[j] = (abs(prior.start) or 1.0, float(low), float(high), power)
            else:
                self.table[j] = _quantiles(prior, low, high)

    def nuisances(self, scores):
        """The nuisances, and the logarithm of their prior over the density that normal scores give them."""
        values, log_ratio = _look_up(self.table, scores), np.zeros(len(scores))
        for j, law in self.free.items():
            values[:, j], term = _free(scores[:, j], *law)
            log_ratio += term
        return values, log_ratio


@numba.njit(error_model="numpy")
def _compare(counts, clipped, strengths, signal, background):
    """Residuals, which are always finite; the log likelihood; and the strength's Fisher information."""
    residuals = np.empty(signal.shape)
    logs, information = np.zeros(len(signal)), np.zeros(len(signal))
    for row in range(len(signal)):
        for i, count in enumerate(counts):
            mean = strengths[row] * signal[row, i] + background[row, i]
            if 0 < mean < 1e100:
                information[row] += signal[row, i] ** 2 / mean
            else:
                if count > 0 or not (mean == 0 or (mean < 0 and clipped[i])):
                    logs[row] = -np.inf
                mean = 1e-30
            half = mean - count - count * math.log(mean / count) if count else mean
            residuals[row, i] = math.copysign(math.sqrt(2 * max(half, 0.0)), mean - count)
            logs[row] -= half
    return residuals, logs, information


def deviance_residuals(counts, means):
    """The signed residuals for rows of Poisson means."""
    means = np.ascontiguousarray(means)
    return _compare(counts, np.zeros(len(counts), bool), np.zeros(len(means)), means, means)[0]


class Target:
    """The posterior at a fixed ``strength``, or else jointly with the strength, whose score comes last.

    The strength is then cut to lie ``above`` a value, and exceeds it by ``scale`` at a score of zero.
    The scale bears on the efficiency alone.
    """

    def __init__(self, model, counts, flat, *, strength=None, scale=None, above=0.0):
        self.model, self.counts, self.flat = model, np.asarray(counts, float), flat
        self.strength, self.scale, self.above = strength, scale, above
        self.priors, self.size = Priors(model, flat), len(model.priors) + (strength is None)

    def strengths(self, scores):
        """The strengths, and the logarithm of a flat prior over their reference density."""
        if self.strength is None:
            offsets, log_ratio = _free(scores[:, -1], self.scale, 0.0, math.inf, 0.0)
            return self.above + offsets, log_ratio + math.log(self.scale)
        return np.full(len(scores), float(self.strength)), 0.0

    def evaluate(self, scores):
        """The residuals, and the logarithm of the posterior over the standard normal density."""
        nuisances, log_ratio = self.priors.nuisances(scores)
        strengths, log_flat = self.strengths(scores)
        residuals, logs, information = _compare(
            self.counts, self.model.clipped_bins, strengths, *self.model.yields(nuisances)
        )
        if self.strength is None and not self.flat:
            logs += 0.5 * np.log(information + 1e-300)
        return residuals, logs + log_ratio + log_flat

    def linearise(self, point):
        """The residuals at a point and their slopes, by [bin, score]."""
        residuals = self.evaluate(point + _STEP * np.eye(self.size + 1, self.size, -1))[0]
        return residuals[0], (residuals[1:] - residuals[0]).T / _STEP


class Mode(NamedTuple):
    """A local fit, with the logarithm of its mass in Laplace's approximation."""

    point: np.ndarray
    residuals: np.ndarray
    slopes: np.ndarray
    log_mass: float


def _fit(target, point):
    """Levenberg–Marquardt steps, each the best of several dampings, with a second-order correction."""
    dampings = np.array([1, 1.5, 3, 10, 30, 300, 1e4, 1e6])[:, None]
    for _ in range(40):
        residuals, slopes = target.linearise(point)
        values, vectors = np.linalg.eigh(slopes @ slopes.T)
        rotated, inverse = vectors.T @ slopes, 1 / (values.clip(0) + dampings)
        shrunk = -point / dampings
        steps = shrunk - ((residuals + shrunk @ slopes.T) @ vectors * inverse) @ rotated
        steps *= np.minimum(1, 2 / np.abs(steps).max(axis=1, keepdims=True).clip(1e-9))
        # A precise bin makes a narrow curved valley, which a straight step leaves.
        bend = target.evaluate(point + steps)[0] - residuals - steps @ slopes.T
        trials = point + np.vstack([steps, steps - (bend @ vectors * inverse) @ rotated])
        costs = (target.evaluate(trials)[0] ** 2).sum(axis=1) + (trials**2).sum(axis=1)
        if not costs.min() < residuals @ residuals + point @ point - 2e-3:
            break
        point = trials[costs.argmin()]
    else:
        residuals, slopes = target.linearise(point)
    log_density = target.evaluate(point[None])[1][0] - 0.5 * point @ point
    return Mode(point, residuals, slopes, log_density - 0.5 * np.log1p(values.clip(0)).sum())


def find_modes(target, rng, most=20):
    """The heaviest distinct fits from wide random starts, which go on while they find new ones."""
    modes, fits, last_new = [], 0, 0
    while fits < min(last_new + 50, 150):
        fit = _fit(target, rng.standard_normal(target.size) * (0.0, 1.0, 1.5, 2.0)[fits and 1 + fits % 3])
        fits += 1
        if not math.isfinite(fit.log_mass):
            continue
        gaps = [fit.point - mode.point for mode in modes]
        if all(gap @ gap + min(((fit.slopes @ gap) ** 2).sum() / 50, 1e3) > 0.7 for gap in gaps):
            modes.append(fit)
            if fit.log_mass > max(mode.log_mass for mode in modes) - 5:
                last_new = fits
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes[:most] if mode.log_mass > modes[0].log_mass - 12]
