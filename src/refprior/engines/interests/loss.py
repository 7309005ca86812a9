"""The profile loss of one parameter of interest, with the others profiled as free nuisances.

It differs from a strength's in three ways. The range may have two sides. The divergence may vanish between
distinct values, such as c and −c, so the square of its slope is interpolated. And a rate may turn negative:
the Asimov data of such a value are made with the nearest nuisances that leave none below zero.
"""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from refprior.engines.profile.asimov import TemplateFits
from refprior.engines.profile.fit import Likelihood
from refprior.engines.profile.interests import InterestLikelihood, fitted_whole
from refprior.engines.profile.loss import TabulatedLoss, logarithmic, one_sigma, slow
from refprior.models.interests import InterestModel
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import serial_blas
from refprior.numerics.roots import bisected

# The likelihood's peaks that get nodes of their own: at most, and how far above the best they may lie.
_MOST_PEAKS, _DEPTH = 4, 15.0
# Squared slopes are interpolated as they stand below this, and as logarithms above it.
_KNEE = 0.3
# The nodes close in on a vanishing rate down to this share of its distance from the bulk.
_CLOSEST = 0.01
# A rate that a fit leaves this far below zero, as a share of where it began, can't be mended.
_UNMENDED = 1e-3
# A rate below this share of the null's is zero.
_EMPTY = 1e-4


def interest_loss(model: InterestModel, counts: Floats, bulk: Floats) -> "InterestLoss":
    """The profile loss of the model's `parameter`, whose posterior has these rising quantiles.

    The Asimov data have free nuisances and the other parameters of interest at their best fit to ``counts``.
    """
    with serial_blas, np.errstate(all="ignore"):
        whole = fitted_whole(model, [model.parameter], clipped=False)
        return InterestLoss(_InterestFits(InterestLikelihood(model, counts, whole)), bulk)


class _InterestFits(TemplateFits):
    def __init__(self, observed: InterestLikelihood) -> None:
        self.observed, self.best = observed, observed.best_fit()
        super().__init__(observed, self.best.nuisances)
        self.spreads[observed.stand_in.column] = 0.0
        if not observed.is_linear:
            # The table must see where another parameter of interest has jumped to its other solution.
            others = [j for j in observed.columns if j != observed.stand_in.column]
            self.widths[others] = np.minimum(self.widths, observed.units)[others]
        self._mended = dict[float, Floats | None]()

    def least_rates(self, strengths: Floats) -> Floats:
        """With the nuisances at the centre."""
        rates = self.observed.rates(strengths, self.centre)
        return np.asarray(np.where(self._model.clipped_bins, np.inf, rates).min(axis=1))

    def mended(self, strength: float) -> Floats | None:
        """The nearest nuisances to the centre that leave no rate negative, if there are any."""
        if strength not in self._mended:
            found: Floats | None = self.centre
            if not (least := self.least_rates(np.array([strength]))[0]) >= 0:
                found = self._likelihood(strength, self.centre).fit(strength).nuisances
                rates = self._model.expected_counts(0.0, found)
                found = found if rates.min() >= _UNMENDED * least else None
            self._mended[strength] = found
        return self._mended[strength]

    def _likelihood(self, strength: float, centre: Floats) -> Likelihood:
        counts, standard = np.nan_to_num(self.observed.rates(np.array([strength, 0.0]), centre))
        # What rounding leaves of a rate at a wall would make the fits' frame too stiff to move.
        counts[counts < _EMPTY * np.abs(standard)] = 0.0
        return Likelihood(self._model, counts, centre, rough=True, stand_in=self.observed.stand_in)

    def _asimov(self, strength: float) -> Likelihood:
        centre = self.mended(strength)
        return self._likelihood(strength, self.centre if centre is None else centre)

    def fit(
        self, strengths: Floats, estimates: Floats, starts: Floats, rivals: Floats
    ) -> tuple[Floats, Floats]:
        column, origin = self.observed.stand_in
        starts, possible = starts.copy(), np.ones(len(starts), bool)
        for estimate in np.unique(estimates).tolist():
            rows = np.flatnonzero(estimates == estimate)
            if (centre := self.mended(estimate)) is None:
                possible[rows] = False
            elif centre is not self.centre:
                starts[rows, column] = origin + estimate
                stuck = rows[~(self._model.expected_counts(0.0, starts[rows]) > 0).all(axis=1)]
                starts[stuck] = centre + 0.05 * (centre - self.centre)
        for strength in np.unique(strengths).tolist():
            possible[strengths == strength] &= self.mended(strength) is not None
        values = np.full(len(starts), np.inf)
        values[possible], starts[possible] = super().fit(
            strengths[possible], estimates[possible], starts[possible], rivals[possible]
        )
        return values, starts

    def valleys(self, strength: float, estimate: float, point: Floats, value: float) -> Floats:
        return self.observed.mirrored(point, [self.observed.stand_in.column])


class InterestLoss(TabulatedLoss):
    """The lattice is dense at each peak of the likelihood, at the null, and wherever a rate nears zero."""

    def __init__(self, fits: _InterestFits, bulk: Floats) -> None:
        self._observed = observed = fits.observed
        best = float(self._folded(fits.best.strength))
        bulk = np.sort(self._folded(bulk - observed.stand_in.origin))
        walls, self._range = _walls(fits, bulk)
        middle, spread = float(np.mean(bulk)), float(np.std(bulk))
        others = [f.strength for f in observed.minima[1:] if f.value < fits.best.value + _DEPTH]
        peaks: list[tuple[float, float]] = []
        for peak in np.clip(self._folded([best, *others]), *self._range).tolist():
            if len(peaks) < _MOST_PEAKS and all(abs(peak - known) > width for known, width in peaks):
                peaks.append((peak, self._width(fits, peak, spread)))
        width = min(width for _, width in peaks)
        self._peaks = [*peaks, (middle, max(spread, abs(middle - np.clip(0.0, *self._range)), width))]
        self._edges = [(wall, _CLOSEST * (reach := abs(wall - middle) + spread), reach) for wall in walls]
        for edge in {0.0, *(end for end in self._range if math.isfinite(end))} - set(walls):
            reach = abs(edge - middle) + spread
            self._edges.append((edge, max(_first_felt(fits, edge, reach), 1e-4 * spread), reach))
        ends = (end for end in self._range if math.isfinite(end))
        self._cusps = [(end, own) for end in ends if _is_cusp(fits, end, own := abs(end - middle) + spread)]

        near = np.clip([peak + k * width for peak, width in peaks for k in (-5, 5)], *self._range)
        covered = self._coarse_place(np.concatenate(([0.0], near, bulk)))
        self._middle, self._half = (covered.max() + covered.min()) / 2, np.ptp(covered) / 2
        probes = [0.0, *bulk[[0, 5, 10, -1]], *(peak + 0.4 * width for peak, width in peaks[1:3])]
        tails = [bulk[0] - 1.2 * width, bulk[-1] + 1.2 * width, 0.1 * middle, bulk[2], bulk[-3]]
        chosen = np.unique([*probes, *(() if observed.large else tails)])
        chosen = chosen[(fits.least_rates(chosen) > 0) | (chosen == 0) | _is_among(chosen, bulk)]
        pairs = list(itertools.product({0.0, best}, {*near.tolist(), *(peak for peak, _ in peaks[1:])}))
        pairs.append((bulk[0], bulk[-1]))
        super().__init__(
            fits,
            best,
            chosen[(chosen >= self._range[0]) & (chosen <= self._range[1])],
            [tuple(np.clip(pair, *self._range)) for pair in pairs],
            observed.large,
        )

    def _folded(self, strengths: ArrayLike) -> Floats:
        """Where c and −c have the same rates, one side of the lattice serves both."""
        observed = self._observed
        return np.asarray(
            np.copysign(strengths, sum(observed.distinct_range)) if observed.is_even else strengths
        )

    def _width(self, fits: _InterestFits, peak: float, guess: float) -> float:
        """Towards the side that has the more room, or else away from the null."""
        below, above = (min(abs(end - peak), 1e3 * guess) for end in self._range)
        side = math.copysign(1.0, (above - below) or peak)
        return min(one_sigma(fits, peak, guess, side), 4 * guess)

    def divergences(self, strengths: Floats, estimates: Floats) -> tuple[Floats, Floats]:
        """KL(value ‖ estimate) and KL(estimate ‖ value), each indexed by [value, estimate]."""
        origin = self._observed.stand_in.origin
        own = self._folded(estimates - origin)
        with np.errstate(all="ignore"):
            forward, backward = super().divergences(self._folded(strengths - origin), own)
        # No model lies beyond the range. A value with some posterior counts as at its end, but no estimate.
        beyond = np.abs(own - own.clip(*self._range)) > 1e-9 * self._peaks[-1][1]
        return np.where(beyond, np.inf, forward), np.where(beyond, np.inf, backward)

    def _scaled(self, squares: Floats) -> Floats:
        return np.arcsinh(squares * self._density**2 / _KNEE)

    def _squares(self, scaled: Floats) -> Floats:
        return np.asarray(np.sinh(scaled.clip(0, 600)) * _KNEE / self._density**2)

    @property
    def _density(self) -> float:
        return 1 + 0.6 * self._refinement

    def _coarse_place(self, strengths: Floats) -> Floats:
        points = np.append(strengths, 0.0)
        terms = [slow((points - peak) / width) for peak, width in self._peaks]
        terms += [logarithmic(points - edge, *sizes) for edge, *sizes in self._edges]
        # The rates are smooth in the root of the distance from a cusp.
        terms += [
            np.copysign(slow(np.sqrt(np.abs(points - end) / reach)), points - end)
            for end, reach in self._cusps
        ]
        places = np.sum(terms, axis=0)
        return np.asarray(places[:-1] - places[-1])

    def _place(self, strengths: Floats) -> Floats:
        """Refinement spares the far tails."""
        coarse, middle, half = self._coarse_place(strengths), self._middle, self._half
        extra = np.tanh((coarse - middle) / half) + np.tanh(middle / half)
        return np.where(strengths == 0, 0.0, coarse + (self._density - 1) * half * extra)

    def _strengths(self, places: Floats) -> Floats:
        unit, ends = 1e-4 * self._peaks[-1][1], np.full((2, len(places)), [[-300.0], [300.0]])
        found = unit * np.sinh(bisected(lambda u: self._place(unit * np.sinh(u)) > places, *ends))
        return np.where(places == 0, 0.0, found.clip(*self._range))


def _is_among(strengths: Floats, bulk: Floats) -> np.ndarray:
    return np.asarray((bulk[0] <= strengths) & (strengths <= bulk[-1]))


def _walls(fits: _InterestFits, bulk: Floats) -> tuple[list[float], tuple[float, float]]:
    """Where a central rate turns negative, and the range within which nuisances can keep it from that."""
    observed = fits.observed
    line = np.union1d(observed.line(observed.stand_in.column) - observed.stand_in.origin, bulk)
    low, high = observed.distinct_range
    line = line[(low <= line) & (line <= high)]
    allowed = fits.least_rates(line) >= 0
    if not (changes := np.flatnonzero(allowed[1:] != allowed[:-1])).size:
        return [], (low, high)
    inside, outside = line[changes + allowed[changes + 1]], line[changes + allowed[changes]]
    walls = bisected(lambda strengths: ~(fits.least_rates(strengths) >= 0), inside, outside)
    # A rate that vanishes at the null makes a wall exactly there.
    walls[np.abs(walls) < 1e-12 * np.ptp(bulk)] = 0.0
    if not allowed[0] and walls[0] <= 0:
        low = max(low, _last_mended(fits, walls[0], -np.ptp(bulk)))
    if not allowed[-1] and walls[-1] >= 0:
        high = min(high, _last_mended(fits, walls[-1], np.ptp(bulk)))
    return walls.tolist(), (low, high)


def _last_mended(fits: _InterestFits, wall: float, unit: float) -> float:
    """How far beyond a wall the nuisances can follow, on the side that has the unit's sign."""
    near, far = 1e-4, 1e2
    if fits.mended(wall + far * unit) is not None:
        return math.copysign(math.inf, unit)
    if fits.mended(wall + near * unit) is None:
        return wall
    while far > 1.2 * near:
        middle = math.sqrt(near * far)
        near, far = (near, middle) if fits.mended(wall + middle * unit) is None else (middle, far)
    return wall + near * unit


def _first_felt(fits: _InterestFits, edge: float, reach: float) -> float:
    """The least distance from a strength, up to ``reach``, at which some rate differs by a quarter."""
    offsets = np.outer(np.geomspace(1e-4 * reach, reach, 28), [-1, 1]).ravel()
    rates = fits.observed.rates(np.append(edge, edge + offsets).clip(*fits.observed.range), fits.centre)
    felt = (np.abs(rates[1:] - rates[0]) > np.abs(rates[0]) / 4).any(axis=1)
    return float(abs(offsets[felt.argmax()])) if felt.any() else reach


def _is_cusp(fits: _InterestFits, end: float, reach: float) -> bool:
    """Whether some rate leaves an end of the range with infinite slope, as an interference in √μ does."""
    steps = (-reach if end == fits.observed.range[1] else reach) * np.array([0.0, 1e-10, 1e-8])
    here, near, far = fits.observed.rates(end + steps, fits.centre)
    near, far = np.abs(near - here), np.abs(far - here)
    return bool(((near > 1e-12 * np.abs(here)) & (far < 30 * near)).any())
