"""The profile loss: half the profile-likelihood ratio on Asimov data, auxiliary measurements included."""

import itertools
import math
import threading

import numpy as np

from refprior.engines.profile.continuation import AsimovFits, FitTable, is_lower
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import serial_blas
from refprior.numerics.tables import interpolation_matrix

_SPACING = 0.5
_WANTED, _TOLERATED = 4e-3, 0.1
# Each lattice has about twice the nodes of the last, and is accepted at this accuracy. The finest are for
# the kinks where one minimum takes over from another, and are too dear to chase a small error.
_REFINEMENTS = {0: _WANTED, 1.5: _WANTED, 5: 0.03, 12: 0.08, 25: _TOLERATED}
_STENCIL = 6
# Nodes are added in batches of one size, so that results don't depend on the order of requests.
_GROWTH = 3
# Random starts at each pair of strengths. What one pair finds serves them all.
_STARTS = 12
# Below this a slope is interpolated as it stands, and above it as a logarithm.
_SMALL_SLOPE = 0.03
# Where the strengths are equal the divergence vanishes, so its slope is taken this many spacings aside.
_ASIDE = 1e-3


class PoissonFits(AsimovFits):
    """The fits of a model of Poisson counts, whose strength runs from zero upward.

    Attributes
    ----------
    best, width
        A strength in the posterior's bulk, and the rough width of the bulk.
    signal, background
        In each cell at the centre. The signal is for unit strength.
    costly
        Whether fits are so slow that the loss should make do with a third of its accuracy.
    neglected
        The relative error from any nuisances that the fits leave out.
    """

    best: float
    width: float
    signal: Floats
    background: Floats
    costly: bool = False
    neglected: float = 0.0


class ProfileLoss:
    """Divergences between strengths, each minimised over the nuisances of the second.

    Fits are made on a lattice that is dense near zero and near the best strength, and grows
    on demand. What is interpolated is the slope √(2 KL) / distance, which is smooth where KL vanishes.
    Lopsided modifiers give some likelihoods several minima. They are sought between a
    few pairs of strengths, and a `FitTable` spreads them to the rest.

    Attributes
    ----------
    accuracy
        The largest relative difference from direct fits between strengths in the posterior's bulk.
    """

    def __init__(self, fits: PoissonFits) -> None:
        self._fits, self._lock, self._best = fits, threading.Lock(), fits.best
        with serial_blas:
            self._width = self._one_sigma(fits.width)
            with_signal = fits.signal > 1e-200 * fits.background.clip(0)
            first_felt = np.min(fits.background[with_signal] / fits.signal[with_signal], initial=math.inf)
            self._reach = self._best + self._width
            self._least = min(max(first_felt / 4, 1e-4 * self._width), self._reach)
            self.accuracy = self._refine() + fits.neglected
        if not self.accuracy <= _TOLERATED:
            raise ComputationError(
                f"the profile loss is good to only {self.accuracy:.0%}, since its fits jump between "
                "minima; the upper limit and the central and HPD intervals don't need it"
            )

    def _refine(self) -> float:
        """Make finer lattices until one agrees with direct fits, and return its accuracy."""
        around = self._best + self._width * np.array([-2.2, -1.1, -0.3, 0.5, 1.2, 2.0, 3.1])
        probes = np.append(np.array([0.0, 0.04, 0.14]) * self._reach, around[around > 0.2 * self._reach])
        probes = probes[(probes == 0) | (probes > self._best - 4 * self._width)][:: 1 + self._fits.costly]
        far = self._best + self._width * np.array([2.0, 5.0, 15.0])
        checks = _DirectFits(self._fits, probes)
        for self._refinement, enough in _REFINEMENTS.items():
            places = np.arange(self._place(far)[-1] // _SPACING + 1) * _SPACING
            table = FitTable(self._fits, self._strengths(places))
            if self._refinement:
                table.adopt(self._table)
            else:
                # The evidence for a signal rests on the best strength's divergence from zero.
                table.explore([(self._best, 0.0)], 4 * _STARTS, thorough=True)
                pairs = list(itertools.product({0.0, self._best}, far))
                table.explore(pairs + [pair[::-1] for pair in pairs], _STARTS, thorough=False)
            direct = checks.compared_with(table)
            self._table: FitTable = table
            self._beside = np.empty(0)
            self._slopes = self._tabulate(0)
            # A free factor that meets its bound puts a kink in the larger direction, which no result uses.
            accuracy = _largest_miss(
                _used(self.divergences(probes, probes)[0], probes), _used(direct, probes)
            )
            if accuracy <= max(enough, 3 * _WANTED * self._fits.costly):
                break
        checks.require_convergence()
        return accuracy

    def divergences(self, strengths: Floats, estimates: Floats) -> tuple[Floats, Floats]:
        """KL(strength ‖ estimate) and KL(estimate ‖ strength), each indexed by [strength, estimate]."""
        places = [self._place(np.asarray(values, float)) / _SPACING for values in (strengths, estimates)]
        size = int(max(np.max(own, initial=0.0) for own in places)) + _STENCIL // 2 + 1
        with self._lock, serial_blas:
            if size > len(self._slopes[0]):
                self._slopes = self._tabulate(max(size, _STENCIL))
            return self._between(*places), self._between(*places[::-1]).T

    def _between(self, rows: Floats, columns: Floats) -> Floats:
        slopes, infinite = self._slopes
        nodes = np.arange(len(slopes), dtype=float)
        left, right = (interpolation_matrix(nodes, places, _STENCIL) for places in (rows, columns))
        roots = _SMALL_SLOPE * np.sinh(left @ slopes @ right.T) * (rows[:, None] - columns) * _SPACING
        # Without background only a strength of exactly zero is infinitely far from the others.
        nearest = [
            np.where(places > 0, np.maximum(np.rint(places), 1), 0).astype(int) for places in (rows, columns)
        ]
        return np.where((infinite[np.ix_(*nearest)] > 0) & (roots != 0), np.inf, 0.5 * roots * roots)

    def _tabulate(self, size: int) -> tuple[Floats, Floats]:
        """The scaled slopes between the first nodes, and which of them are infinite."""
        table = self._table
        while (known := len(table.strengths)) < size:
            table.extend(self._strengths(np.arange(known, known + _GROWTH, dtype=float) * _SPACING))
        nodes = np.arange(known, dtype=float)
        strengths, aside = table.strengths, self._strengths((nodes + _ASIDE) * _SPACING)
        new = slice(len(self._beside), None)
        self._beside = np.append(self._beside, _from_centre(self._fits, strengths[new], aside[new])[0])
        divergences = table.values + np.diag(self._beside)
        distances = np.maximum(np.abs(nodes[:, None] - nodes), _ASIDE) * _SPACING
        slopes = np.arcsinh(np.sqrt(2 * divergences) / distances / _SMALL_SLOPE)
        infinite = np.isinf(slopes)
        for row in np.flatnonzero(infinite.any(axis=1)).tolist():
            known = ~infinite[row]
            slopes[row] = np.interp(nodes, nodes[known], slopes[row, known]) if known.any() else 0.0
        return slopes, infinite.astype(float)

    def _one_sigma(self, guess: float) -> float:
        """The step up from the best strength that costs a divergence of about 1/2.

        The information alone misjudges it where bounds or flat priors matter.
        """
        best, step = np.array([self._best]), guess
        low, high = 0.0, math.inf
        for _ in range(20):
            value = _from_centre(self._fits, best, best + step)[0][0]
            if 0.35 < value < 0.7:
                return step
            low, high = (low, step) if value > 0.5 else (step, high)
            step = (
                math.sqrt(low * high) if low > 0 and high < math.inf else step * (0.25 if value > 0.5 else 2)
            )
        return step if high < math.inf else guess

    def _place(self, strengths: Floats) -> Floats:
        """The lattice's coordinate, which is zero at strength zero. Refinement spares the far tail."""
        coarse, bulk = (
            self._coarse_place(strengths),
            self._coarse_place(np.array(self._best + 5 * self._width)),
        )
        return coarse + self._refinement * bulk * np.tanh(coarse / bulk)

    def _coarse_place(self, strengths: Floats) -> Floats:
        near_best = _slow((strengths - self._best) / self._width) + _slow(self._best / self._width)
        near_zero = (np.arcsinh(strengths / self._least) - np.arcsinh(strengths / self._reach)) / 2
        return np.where(
            strengths > 0, np.maximum(near_best + near_zero + _slow(strengths / self._reach), 0), 0.0
        )

    def _strengths(self, places: Floats) -> Floats:
        low, high = np.full((2, len(places)), [[-30.0], [600.0]])
        for _ in range(64):
            middle = (low + high) / 2
            beyond = self._place(self._least * np.exp(middle)) > places
            low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
        return np.where(places > 0, self._least * np.exp(low), 0.0)


class _DirectFits:
    """Fits between all pairs of some probes, off the lattice. The first walk there from the centre."""

    def __init__(self, fits: AsimovFits, probes: Floats) -> None:
        self._fits, self._size = fits, len(probes)
        self._pairs = strengths, estimates = probes.repeat(len(probes)), np.tile(probes, len(probes))
        halfway = _from_centre(fits, strengths, (strengths + estimates) / 2)[1]
        self._values, self._points = fits.fit(strengths, estimates, halfway, np.full(len(halfway), np.inf))

    def compared_with(self, table: FitTable) -> Floats:
        """The lowest values, once the table's minima have been tried here and any lower ones there."""
        starts, pairs = table.around(*self._pairs), np.arange(len(self._values))
        repeated = (np.tile(each, len(starts)) for each in (*self._pairs, self._values))
        strengths, estimates, rivals = repeated
        values, points = self._fits.fit(strengths, estimates, np.vstack(list(starts)), rivals)
        lowest = values.reshape(len(starts), -1).argmin(axis=0) * len(pairs) + pairs
        values, points = values[lowest], points[lowest]
        missed, better = is_lower(self._values, values), values < self._values
        rows, columns = (table.nearest(each[missed]) for each in self._pairs)
        table.offer(rows, columns, self._points[missed])
        self._values[better], self._points[better] = values[better], points[better]
        return self._values.reshape(self._size, -1)

    def require_convergence(self) -> None:
        """Raise if starting a fit anew from its end lowers it by a part in a thousand."""
        again = self._fits.fit(*self._pairs, self._points, self._values)[0]
        if (bad := np.flatnonzero(again + 1e-3 * (1 + again) < self._values)).size:
            raise ComputationError(
                f"the profile loss's fit at strength {self._pairs[1][bad[0]]:.4g} did not converge; look for "
                "free parameters that the data can't tell apart, and freeze one of them"
            )


def _from_centre(fits: AsimovFits, strengths: Floats, estimates: Floats) -> tuple[Floats, Floats]:
    return fits.fit(
        strengths, estimates, np.tile(fits.centre, (len(estimates), 1)), np.full(len(estimates), np.inf)
    )


def _largest_miss(interpolated: Floats, direct: Floats) -> float:
    finite = np.isfinite(direct)
    return float(np.max(np.abs(interpolated[finite] - direct[finite]) / (direct[finite] + 0.2), initial=1e-4))


def _used(divergences: Floats, strengths: Floats) -> Floats:
    """The smaller direction between two strengths, but each direction where one of them is the null."""
    null = strengths == 0
    return np.where(null[:, None] | null, divergences, np.minimum(divergences, divergences.T))


def _slow(x: Floats | float) -> Floats:
    """Linear near zero and doubly logarithmic far out, where algebraic tails reach."""
    return np.asarray(2 * np.arcsinh(np.arcsinh(x) / 2))
