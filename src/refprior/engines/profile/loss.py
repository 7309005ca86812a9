"""The profile loss: half the profile-likelihood ratio on Asimov data, auxiliary measurements included."""

import itertools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from refprior.engines.profile.continuation import AsimovFits, FitTable, is_lower
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import serial_blas
from refprior.numerics.roots import bisected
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


class TabulatedLoss(ABC):
    """Divergences between strengths, each minimised over the nuisances of the second.

    Fits are made on a lattice that grows on demand. What is interpolated is the slope √(2 KL) / distance,
    which is smooth where KL vanishes. Lopsided modifiers give some likelihoods several minima. They are
    sought between a few pairs of strengths, and a `FitTable` spreads them to the rest.

    Parameters
    ----------
    best, probes
        A strength in the posterior's bulk, and those between which the accuracy is measured.
    pairs
        Where other minima are sought. The first lattice covers these and zero.
    costly, neglected
        See `PoissonFits`.

    Attributes
    ----------
    accuracy
        The largest relative difference from direct fits between the probes.
    """

    _range = (0.0, math.inf)

    def __init__(
        self,
        fits: AsimovFits,
        best: float,
        probes: Floats,
        pairs: Sequence[tuple[float, float]],
        costly: bool,
        neglected: float = 0.0,
    ) -> None:
        self._fits, self._lock = fits, threading.Lock()
        with serial_blas:
            self.accuracy = self._refine(best, probes, pairs, costly) + neglected
        if not self.accuracy <= _TOLERATED:
            raise ComputationError(
                f"the profile loss is good to only {self.accuracy:.0%}, since its fits jump between "
                "minima; the upper limit and the central and HPD intervals don't need it"
            )

    @abstractmethod
    def _place(self, strengths: Floats) -> Floats:
        """The lattice's coordinate at the current ``_refinement``. It is zero at strength zero."""

    @abstractmethod
    def _strengths(self, places: Floats) -> Floats:
        """The inverse of `_place`."""

    @abstractmethod
    def _scaled(self, squares: Floats) -> Floats:
        """The form in which squared slopes are interpolated."""

    @abstractmethod
    def _squares(self, scaled: Floats) -> Floats:
        """The inverse of `_scaled`."""

    def _refine(
        self, best: float, probes: Floats, pairs: Sequence[tuple[float, float]], costly: bool
    ) -> float:
        """Make finer lattices until one agrees with direct fits, and return its accuracy."""
        checks = _DirectFits(self._fits, probes)
        for self._refinement, enough in _REFINEMENTS.items():
            self._ends = np.array([end if math.isinf(end) else self._node(end) for end in self._range])
            covered = self._place(np.append(0.0, pairs)) / _SPACING
            self._nodes = self._nodes_from(math.ceil(covered.min()), math.floor(covered.max()))
            table = FitTable(self._fits, self._strengths(self._nodes * _SPACING))
            if self._refinement:
                table.adopt(self._table)
            else:
                # The evidence for a signal rests on the best strength's divergence from zero.
                table.explore([(best, 0.0)], 4 * _STARTS, thorough=True)
                table.explore([*pairs, *(pair[::-1] for pair in pairs)], _STARTS, thorough=False)
            direct = checks.compared_with(table)
            self._table: FitTable = table
            self._beside = dict[float, float]()
            self._slopes = self._tabulate()
            # A free factor that meets its bound puts a kink in the larger direction, which no result uses.
            found = TabulatedLoss.divergences(self, probes, probes)[0]
            accuracy = _largest_miss(_used(found, probes), _used(direct, probes))
            if accuracy <= max(enough, 3 * _WANTED * costly):
                break
        checks.require_convergence()
        return accuracy

    def _node(self, strength: float) -> float:
        return float(self._place(np.array([strength]))[0]) / _SPACING

    def _nodes_from(self, first: float, last: float) -> Floats:
        """Whole numbers, except that the nearest one moves onto an end of the range."""
        low, high = np.rint(self._ends)
        nodes = np.arange(max(np.rint(first), low), min(np.rint(last), high) + 1)
        return np.select([nodes == low, nodes == high], list(self._ends), nodes)

    def divergences(self, strengths: Floats, estimates: Floats) -> tuple[Floats, Floats]:
        """KL(strength ‖ estimate) and KL(estimate ‖ strength), each indexed by [strength, estimate]."""
        places = [self._place(np.clip(own, *self._range)) / _SPACING for own in (strengths, estimates)]
        both = np.floor(np.concatenate([[0.0], *places]))
        needed = self._nodes_from(
            both.min() - _STENCIL // 2 + 1, max(both.max() + _STENCIL // 2, self._ends[0] + _STENCIL - 1)
        )
        with self._lock, serial_blas:
            known = len(self._nodes)
            while needed[0] < self._nodes[0] or needed[-1] > self._nodes[-1]:
                nodes = self._nodes_from(self._nodes[0] - _GROWTH, self._nodes[-1] + _GROWTH)
                self._table.extend(self._strengths(np.setdiff1d(nodes, self._nodes) * _SPACING))
                self._nodes = nodes
            if len(self._nodes) > known:
                self._slopes = self._tabulate()
            return self._between(*places), self._between(*places[::-1]).T

    def _between(self, rows: Floats, columns: Floats) -> Floats:
        (slopes, infinite), nodes = self._slopes, self._nodes
        size = min(_STENCIL, len(nodes))
        left, right = (interpolation_matrix(nodes, places, size) for places in (rows, columns))
        squares = ((rows[:, None] - columns) * _SPACING) ** 2
        values = 0.5 * self._squares(left @ slopes @ right.T) * squares
        if not infinite.any():
            return values
        # Without background only a strength of exactly zero is infinitely far from the others.
        around = [
            (nodes.searchsorted(own, "right") - 1, nodes.searchsorted(own).clip(max=len(nodes) - 1))
            for own in (rows, columns)
        ]
        corners = [infinite[np.ix_(*corner)] for corner in itertools.product(*around)]
        return np.where(np.all(corners, axis=0) & (squares != 0), np.inf, values)

    def _tabulate(self) -> tuple[Floats, NDArray[np.bool_]]:
        """The scaled slopes between the nodes, and which of them are infinite."""
        table, nodes = self._table, self._nodes
        new = ~np.isin(nodes, list(self._beside))
        aside = nodes[new] + np.where(nodes[new] == self._ends[1], -_ASIDE, _ASIDE)
        found = from_centre(self._fits, table.strengths[new], self._strengths(aside * _SPACING))[0]
        self._beside.update(zip(nodes[new].tolist(), found.tolist(), strict=True))
        divergences = table.values + np.diag([self._beside[node] for node in nodes.tolist()])
        distances = np.maximum(np.abs(nodes[:, None] - nodes), _ASIDE) * _SPACING
        slopes = self._scaled(2 * divergences / distances**2)
        infinite = np.isinf(slopes)
        for row in np.flatnonzero(infinite.any(axis=1)).tolist():
            known = ~infinite[row]
            slopes[row] = np.interp(nodes, nodes[known], slopes[row, known]) if known.any() else 0.0
        return slopes, infinite


class ProfileLoss(TabulatedLoss):
    """The loss of a strength from zero upward, on a lattice that is dense near zero and near the best one."""

    def __init__(self, fits: PoissonFits) -> None:
        self._best = best = fits.best
        with serial_blas:
            self._width = width = one_sigma(fits, best, fits.width)
        with_signal = fits.signal > 1e-200 * fits.background.clip(0)
        first_felt = np.min(fits.background[with_signal] / fits.signal[with_signal], initial=math.inf)
        self._reach = best + width
        self._least = min(max(first_felt / 4, 1e-4 * width), self._reach)
        around = best + width * np.array([-2.2, -1.1, -0.3, 0.5, 1.2, 2.0, 3.1])
        probes = np.append(np.array([0.0, 0.04, 0.14]) * self._reach, around[around > 0.2 * self._reach])
        probes = probes[(probes == 0) | (probes > best - 4 * width)][:: 1 + fits.costly]
        pairs = list(itertools.product({0.0, best}, best + width * np.array([2.0, 5.0, 15.0])))
        super().__init__(fits, best, probes, pairs, fits.costly, fits.neglected)

    def _scaled(self, squares: Floats) -> Floats:
        return np.arcsinh(np.sqrt(squares) / _SMALL_SLOPE)

    def _squares(self, scaled: Floats) -> Floats:
        return (_SMALL_SLOPE * np.sinh(scaled)) ** 2

    def _place(self, strengths: Floats) -> Floats:
        """Refinement spares the far tail."""
        coarse, bulk = (
            self._coarse_place(strengths),
            self._coarse_place(np.array(self._best + 5 * self._width)),
        )
        return coarse + self._refinement * bulk * np.tanh(coarse / bulk)

    def _coarse_place(self, strengths: Floats) -> Floats:
        near_best = slow((strengths - self._best) / self._width) + slow(self._best / self._width)
        near_zero = logarithmic(strengths, self._least, self._reach)
        return np.where(
            strengths > 0, np.maximum(near_best + near_zero + slow(strengths / self._reach), 0), 0.0
        )

    def _strengths(self, places: Floats) -> Floats:
        low, high = np.full((2, len(places)), [[-30.0], [600.0]])
        logs = bisected(lambda logs: self._place(self._least * np.exp(logs)) > places, low, high)
        return np.where(places > 0, self._least * np.exp(logs), 0.0)


def one_sigma(fits: AsimovFits, best: float, guess: float, side: float = 1.0) -> float:
    """The step from the best strength, up or down, that costs a divergence of about 1/2.

    The information alone misjudges it where bounds or flat priors matter.
    """
    here, step = np.array([best]), guess
    low, high = 0.0, math.inf
    for _ in range(20):
        value = from_centre(fits, here, here + side * step)[0][0]
        if 0.35 < value < 0.7:
            return step
        low, high = (low, step) if value > 0.5 else (step, high)
        step = math.sqrt(low * high) if low > 0 and high < math.inf else step * (0.25 if value > 0.5 else 2)
    return step if high < math.inf else guess


class _DirectFits:
    """Fits between all pairs of some probes, off the lattice. The first walk there from the centre."""

    def __init__(self, fits: AsimovFits, probes: Floats) -> None:
        self._fits, self._size = fits, len(probes)
        self._pairs = strengths, estimates = probes.repeat(len(probes)), np.tile(probes, len(probes))
        halfway = from_centre(fits, strengths, (strengths + estimates) / 2)[1]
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


def from_centre(fits: AsimovFits, strengths: Floats, estimates: Floats) -> tuple[Floats, Floats]:
    """The values and points of fits that start at the centre."""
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


def slow(x: Floats | float) -> Floats:
    """Linear near zero and doubly logarithmic far out, where algebraic tails reach."""
    return np.asarray(2 * np.arcsinh(np.arcsinh(x) / 2))


def logarithmic(x: Floats, least: float, reach: float) -> Floats:
    """Half the logarithm of x between these two sizes, linear below them and constant above."""
    return np.asarray((np.arcsinh(x / least) - np.arcsinh(x / reach)) / 2)
