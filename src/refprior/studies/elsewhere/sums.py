"""Toys for Poisson cells, where each point's statistic is a weighted sum of the counts.

Rare sums are reached by importance sampling. Each component of the proposal shifts the nuisances and
tilts the counts exponentially toward the likeliest background fluctuation that mimics one point's signal.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from refprior.errors import ComputationError, InputError
from refprior.models.cells import FARTHEST
from refprior.models.names import listed
from refprior.numerics.arrays import Floats
from refprior.numerics.roots import bracketed_root
from refprior.studies.elsewhere.sharing import Grid
from refprior.studies.elsewhere.tails import PLAIN, Batch, Proposal, point_shares

# Fractions of the fluctuation aimed at, and their shares of the toys.
_LEVELS, _LEVEL_SHARES = np.array([0.65, 1.0, 1.2]), np.array([0.2, 0.65, 0.15])
# The share of toys in which one nuisance alone goes far out, to catch fluctuations that no aim foresaw.
_JUMPING = 0.1
# In the statistic, a nuisance without a prior has one this many times wider than its own size.
_UNCONSTRAINED = 100.0
# A background runs away beyond this many standard deviations; this share of such draws is too many.
_RUNAWAY, _OFTEN = 30.0, 0.02
_MEMBERS = 64
_LARGEST_MEAN = 1e15
# Entries of the Jacobians that aiming may spend on each of its steps.
_AFFORDABLE = 2e7


class _Fluctuation(NamedTuple):
    tilt: float
    shift: Floats


class WeightedSums:
    """The background-only ensemble of a grid of counting, template or unbinned models.

    Nuisances with priors are drawn from them. The others keep their fit to the data, following the drawn
    ones so as to keep it, and the statistic is built not to depend on them.
    """

    statistic = "a sum of the counts, weighted by the point's signal over the background's covariance"
    least_toys, pilot_toys, most_toys = 20_000, 4_000, 2_000_000

    def __init__(self, grid: Grid) -> None:
        self._cells = cells = grid.cells
        self.notes = list(grid.notes)
        self._centre = np.zeros(len(cells.nuisances))
        jumps = np.vstack([cells.varied(self._centre, step) for step in (-4.0, 4.0)])
        background = self._central()
        self._free = cells.are("free") | cells.are("flat")
        self._drawn = np.flatnonzero(
            ~self._free & (jumps != background).any(axis=1).reshape(2, -1).any(axis=0)
        )
        self._smooth = ~cells.are("discrete")[self._drawn]
        self._fit_free()
        self._background = background = self._central()
        slopes = cells.slopes(self._centre, np.where(self._free, 1e-3, 1.0))
        free, self._slopes = slopes[self._free], slopes[self._drawn]
        relative = free / (background + 1e-300)
        information = _ridged(relative @ free.T)
        self._refit = np.linalg.solve(information, relative).T
        self._scoring = self._refit @ np.linalg.cholesky(information)
        self._following = -self._slopes @ self._refit
        spread = _compact(np.vstack([self._slopes, _UNCONSTRAINED * free, *self._members()]))
        self._slopes = self._slopes + self._following @ free

        empty = (background == 0) & ~(jumps > 0).any(axis=0)
        self.certain = ((grid.signals > 0) & empty & (cells.counts > 0)).any(axis=1)
        weights = grid.weights
        if weights is None:
            weights = np.array([_weights(signal * ~empty, background, spread) for signal in grid.signals])
        self._thorough = len(weights) * (len(self._drawn) ** 2 + self._slopes.size) < _AFFORDABLE
        if self._free.any() and self._thorough and self._smooth.all():
            weights = np.array(
                [self._hardened(own, s * ~empty, free) for own, s in zip(weights, grid.signals, strict=True)]
            )
        variances = weights**2 @ background + ((weights @ spread.T) ** 2).sum(axis=1)
        self._weights = weights / np.sqrt(np.where(variances > 0, variances, 1.0))[:, None]
        self._roots = np.hstack([self._weights * np.sqrt(background), self._weights @ spread.T])
        self._widening = free @ self._weights.T**2
        if grid.weights is None and not self.certain.any():
            self._check_runaways()
        self.observed = self._statistics(cells.counts[None])[0]
        self.batch = int(np.clip(2e6 // (len(background) + len(self._centre) + len(weights)), 50, 2000))
        if names := [n.name for n, free in zip(cells.nuisances, self._free, strict=True) if free]:
            self.notes.append(
                f"Having no prior to draw from, the toys hold {listed(names)} at the background-only fit to "
                "the data. The statistic is built not to depend on that fit, and the errors include what "
                "dependence remains, even beyond the tolerance."
            )

    def aimed(self, z: float, best: int) -> Proposal:
        """Toys that often have an excess of about this Z, at any point and most often at ``best``."""
        size, targets = len(self._drawn), self._representatives(1 - 0.6 / max(z, 2.0) ** 2, best)
        single = z * np.vstack([np.eye(size), -np.eye(size)])
        jumped = np.nan_to_num(self._backgrounds(single))
        exponents, shifts, shares = [np.zeros(len(self._background))], [np.zeros(size)], [PLAIN]
        for point, share in zip(targets, point_shares(len(targets), 0), strict=True):
            weights = self._steepest(point, z)
            found = [self._likeliest(weights, z, np.zeros(size), 6 if self._thorough or point == best else 0)]
            if size and (self._thorough or point == best):
                # A background that one nuisance can multiply many times over is another way to an excess.
                sums = (jumped - self._background) @ weights
                if sums.max() > 0.5 * z and found[0].shift @ single[sums.argmax()] < 0.6 * z * z:
                    found.append(self._likeliest(weights, z, 0.8 * single[sums.argmax()], 6))
            for tilt, shift in found:
                exponents += [level * tilt * weights for level in _LEVELS]
                shifts += [level * shift for level in _LEVELS]
                shares += list(_LEVEL_SHARES * share / len(found))
        mixture = _Mixture(self, np.array(exponents), np.array(shifts), np.array(shares), max(z, 1.0))
        return Proposal(mixture, len(targets))

    def _representatives(self, correlation: float, best: int) -> list[int]:
        """``best``, and then as few points as give every statistic one that it is this correlated with."""
        targets, nearest = [best], self._roots @ self._roots[best]
        nearest[~self._roots.any(axis=1)] = 1.0
        while nearest.min() < correlation:
            targets.append(int(nearest.argmin()))
            nearest = np.maximum(nearest, self._roots @ self._roots[targets[-1]])
        return targets

    def _statistics(self, counts: Floats) -> Floats:
        """Each sum over its standard deviation, at the fit of the free nuisances to these same counts."""
        excesses = counts - self._background
        variances = np.maximum(1 + excesses @ self._refit @ self._widening, 0.1)
        return np.asarray(excesses @ self._weights.T / np.sqrt(variances))

    def _steepest(self, point: int, z: float) -> Floats:
        """A statistic's gradient at its likeliest fluctuation, which also changes its standard deviation."""
        weights = gradient = self._weights[point]
        widening = self._refit @ self._widening[:, point]
        for _ in range(6 if widening.any() else 0):
            tilt, shift = _linear_fluctuation(gradient, self._background, self._slopes, z)
            excess = (self._background + shift @ self._slopes).clip(0) * np.exp(tilt * gradient)
            excess -= self._background
            variance = max(1 + excess @ widening, 0.1)
            gradient = (gradient + weights - excess @ weights / (2 * variance) * widening) / 2
        return np.asarray(gradient)

    def _check_runaways(self) -> None:
        """Warn of priors that can multiply a background many times over, and refuse those that often do.

        Such toys outweigh any signal, so a real excess would come out as none.
        """
        widths = np.sqrt(self._background + 1 + (self._slopes**2).sum(axis=0))
        size, typical = len(self._drawn), 1000
        deviates = [
            np.random.default_rng(0).standard_normal((typical, size)),
            4 * np.eye(size),
            -4 * np.eye(size),
        ]
        beyond = self._backgrounds(np.vstack(deviates)) > self._background + _RUNAWAY * widths
        beyond &= self._weights.any(axis=0)
        worst = self._cells.names[int(beyond.sum(axis=0).argmax())]
        if (share := beyond[:typical].any(axis=1).mean()) > _OFTEN:
            raise ComputationError(
                f"{share:.0%} of the priors' draws multiply a background many times over, most often in "
                f"{worst}, so background-only toys would hide any excess; remove the negligible samples "
                "that have large relative errors there, or freeze their nuisances"
            )
        if beyond.any():
            self.notes.append(
                f"The priors can multiply the background in {worst} many times over, so a large excess may "
                "get a much lower Z here than from a fit."
            )

    def _central(self) -> Floats:
        background = self._cells.backgrounds(self._centre[None])[0]
        for cell in np.flatnonzero(~(background >= 0)).tolist():
            raise InputError(
                f"{self._cells.names[cell]}: the central background is negative; check its yields"
            )
        return np.asarray(background)

    def _backgrounds(self, deviates: Floats) -> Floats:
        coordinates = np.tile(self._centre, (len(deviates), 1))
        coordinates[:, self._drawn] = deviates.clip(-FARTHEST, FARTHEST)
        # For a normalisation this is exponential near the fit, and linear where that would run away.
        coordinates[:, self._free] += np.arcsinh(deviates @ self._following)
        return np.minimum(self._cells.backgrounds(coordinates), _LARGEST_MEAN)

    def _fit_free(self) -> None:
        """Fisher scoring on the nuisances without priors, with the others central."""
        cells, free = self._cells, self._free
        for _ in range(100 if free.any() else 0):
            background, slopes = self._central() + 1e-300, cells.slopes(self._centre)[free]
            seen = cells.counts * (background > 1e-300)
            gradient = slopes @ (seen / background - 1) - self._centre[free] / _UNCONSTRAINED**2
            step = np.linalg.solve(_ridged(slopes / background @ slopes.T), gradient)
            if step @ gradient < 1e-8:
                break
            trials = np.tile(self._centre, (12, 1))
            trials[:, free] += np.outer(0.5 ** np.arange(12), step / max(1.0, np.abs(step).max()))
            means = cells.backgrounds(trials) + 1e-300
            gains = np.nan_to_num(
                (seen * np.log(means / background) - means + background).sum(axis=1), nan=-1
            )
            if gains.max() <= 0:
                break
            self._centre = trials[gains.argmax()]

    def _members(self) -> list[Floats]:
        """For each ensemble of predictions, rows whose products sum to its covariance."""
        rows = []
        for column in np.flatnonzero(self._cells.are("discrete")):
            coordinates = np.tile(self._centre, (_MEMBERS, 1))
            coordinates[:, column] = np.random.default_rng(0).standard_normal(_MEMBERS)
            members = np.nan_to_num(self._cells.backgrounds(coordinates))
            rows.append((members - members.mean(axis=0)) / math.sqrt(_MEMBERS))
        return rows

    def _linearised(self, deviates: Floats) -> tuple[Floats, Floats] | None:
        """The background and its slopes; None where it has no density."""
        size = len(deviates)
        means = self._backgrounds(deviates + 0.05 * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)]))
        slopes = np.nan_to_num(means[1 : size + 1] - means[size + 1 :]) / 0.1
        return (means[0], slopes * self._smooth[:, None]) if np.isfinite(means[0]).all() else None

    def _hardened(self, weights: Floats, signal: Floats, free: Floats) -> Floats:
        """Weights that best tell the signal from its likeliest large fluctuation, not from small ones.

        Control regions then veto a lopsided nuisance as strongly as a fit would let them.
        """
        for _ in range(3 if weights.any() else 0):
            shift = self._likeliest(weights, 4.0, np.zeros(len(self._drawn)), 2).shift
            if (linear := self._linearised(shift)) is not None:
                spread = np.vstack([linear[1], _UNCONSTRAINED * free])
                weights = (weights + _weights(signal, linear[0], spread)) / 2
        return weights

    def _likeliest(self, weights: Floats, z: float, start: Floats, steps: int) -> _Fluctuation:
        """The fluctuation that raises the sum most at a cost of z²/2, by linearising again and again."""
        found = _Fluctuation(0.0, start)
        if not start.any():
            found = _linear_fluctuation(weights, self._background, self._slopes, z)
        for step in range(steps if len(start) else 0):
            here = found.shift
            if (linear := self._linearised(here)) is None:
                return _Fluctuation(found.tilt, 0.7 * here)
            tilt, shift = _linear_fluctuation(weights, *linear, z)
            found = _Fluctuation(tilt, (shift + here) / 2 if step else shift)
            if np.linalg.norm(shift - here) < 0.2:
                break
        return found


class _Mixture:
    """Components by row: the logarithms of the factors on the means, and the nuisances' shifts."""

    def __init__(
        self, sums: WeightedSums, exponents: Floats, shifts: Floats, shares: Floats, z: float
    ) -> None:
        self._sums, self._exponents, self._shifts, self._reach = sums, exponents, shifts, z
        self._jumping = _JUMPING * bool(shifts.shape[1])
        self._shares = shares / shares.sum()

    def __call__(self, size: int, rng: np.random.Generator) -> Batch:
        shifts, exponents, reach = self._shifts, self._exponents, self._reach
        jumps = np.flatnonzero(rng.random(size) < self._jumping)
        chosen = rng.choice(len(shifts), size, p=self._shares)
        chosen[jumps] = 0
        deviates = rng.standard_normal((size, shifts.shape[1])) + shifts[chosen]
        deviates[jumps, rng.integers(max(shifts.shape[1], 1), size=len(jumps))] *= reach
        means = self._sums._backgrounds(deviates)
        possible = np.isfinite(means).all(axis=1)
        means[~possible] = 0.0
        counts = rng.poisson(np.minimum(means * np.exp(exponents)[chosen], 1e18)).astype(float)
        ratios = counts @ exponents.T - means @ np.expm1(exponents).T + deviates @ shifts.T
        ratios += np.log(self._shares * (1 - self._jumping)) - 0.5 * (shifts**2).sum(axis=1)
        proposal = logsumexp(ratios, axis=1)
        if self._jumping:
            widened = logsumexp(0.5 * deviates**2 * (1 - reach**-2), axis=1)
            proposal = np.logaddexp(proposal, widened + math.log(self._jumping / reach / shifts.shape[1]))
        return Batch(
            self._sums._statistics(counts).astype(np.float32),
            np.where(possible, -proposal, -np.inf),
            ((counts - means) @ self._sums._scoring).astype(np.float32),
        )


def _linear_fluctuation(weights: Floats, background: Floats, slopes: Floats, z: float) -> _Fluctuation:
    if not weights.any():
        return _Fluctuation(0.0, np.zeros(len(slopes)))

    def excess(log_tilt: float) -> float:
        exponents = math.exp(log_tilt) * weights
        growth = np.expm1(exponents)
        cost = background @ (exponents * (growth + 1) - growth) + 0.5 * np.sum((slopes @ growth) ** 2)
        return math.log(max(cost, 1e-300) / (0.5 * z * z))

    top = math.log(100 / np.abs(weights).max())
    tilt = math.exp(bracketed_root(excess, top - 30, top, 0.01) if excess(top) > 0 else top)
    return _Fluctuation(tilt, slopes @ np.expm1(tilt * weights))


def _weights(signal: Floats, background: Floats, spread: Floats) -> Floats:
    """ln(1 + σ s / b) for a signal of about 3σ, less the part that the nuisances can mimic."""
    if not (signal > 0).any():
        return np.zeros(len(signal))
    spread = _compact(spread)
    strength = 3 / math.sqrt(signal**2 @ (1 / (background + 1)))
    for _ in range(4):
        events = np.maximum(strength * signal, 0.0)
        ratios = np.clip(events / (background + 1e-300), 1e-12, 1e6)
        variances = np.maximum(background, 1e-6 * events + 1e-100) * ratios / np.log1p(ratios)
        scaled = spread / variances * (variances > 1e-99)
        mimicked = np.linalg.solve(np.eye(len(spread)) + scaled @ spread.T, scaled @ signal)
        weights = signal / variances * (variances > 1e-99) - mimicked @ scaled
        strength = min(3 / math.sqrt(max(float(weights @ signal), 1e-300)), 30 * strength)
    return np.asarray(weights / np.abs(weights).max())


def _compact(spread: Floats) -> Floats:
    """No more rows than cells, with the same covariance."""
    return np.asarray(np.linalg.qr(spread, mode="r")) if len(spread) > spread.shape[1] else spread


def _ridged(information: Floats) -> Floats:
    return information + np.diag(_UNCONSTRAINED**-2 + 1e-12 * np.diag(information))
