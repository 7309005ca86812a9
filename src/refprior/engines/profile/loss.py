"""The profile loss: half the profile-likelihood ratio on Asimov data, auxiliary measurements included."""

import itertools
import math
import threading

import numpy as np

from refprior.engines.profile.continuation import FitTable, is_lower
from refprior.engines.profile.ensembles import fittable
from refprior.engines.profile.fit import Likelihood, converged, lowest
from refprior.errors import ComputationError
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import serial_blas
from refprior.numerics.tables import interpolation_matrix

_SPACING = 0.5
_WANTED, _TOLERATED = 4e-3, 0.1
# Each lattice has about twice the nodes of the last, and is accepted at this accuracy. The finest are for
# the kinks where one minimum takes over from another, and are too dear to chase a small error.
_REFINEMENTS = {0: _WANTED, 1.5: _WANTED, 5: 0.03, 12: 0.08, 25: _TOLERATED}
_STENCIL = 6
# Random starts in a round, at each pair of strengths. What one pair finds serves them all.
_STARTS = 12
# Below this a slope is interpolated as it stands, and above it as a logarithm.
_SMALL_SLOPE = 0.03
# Where the strengths are equal the divergence vanishes, so its slope is taken this many spacings aside.
_ASIDE = 1e-3


class ProfileLoss:
    """Divergences between strengths, each minimised over the nuisances of the second.

    The Asimov data have the nuisances at their central values, and free ones at their best fit to
    ``counts``. Fits are made on a lattice that is dense near zero and near the best strength, and grows
    on demand. What is interpolated is the slope √(2 KL) / distance, which is smooth where KL vanishes.
    Lopsided modifiers give some likelihoods several minima. They are sought from random starts between a
    few pairs of strengths, and a `FitTable` spreads them to the rest.

    Attributes
    ----------
    accuracy
        The largest relative difference from direct fits between strengths in the posterior's bulk.
    """

    def __init__(self, model: TemplateModel, counts: Floats) -> None:
        self._model = model = fittable(model)
        self._lock = threading.Lock()
        observed = Likelihood(model, counts)
        best = observed.best_fit()
        self._centres = np.where(np.isnan(model.prior_sds), best.nuisances, model.central_nuisances())
        self._signal, self._background = model.yields(self._centres)
        self._best = best.strength
        self._width = self._one_sigma(observed.strength_error(best))
        with_signal = self._signal > 0
        first_felt = np.min(self._background[with_signal] / self._signal[with_signal], initial=math.inf)
        self._reach = self._best + self._width
        self._least = min(max(first_felt / 4, 1e-4 * self._width), self._reach)

        around = self._best + self._width * np.array([-2.2, -1.1, -0.3, 0.5, 1.2, 2.0, 3.1])
        probes = np.append(np.array([0.0, 0.04, 0.14]) * self._reach, around[around > 0.2 * self._reach])
        probes = probes[(probes == 0) | (probes > self._best - 4 * self._width)]
        probes = probes[:: 2 if observed.large else 1]
        far = self._best + self._width * np.array([2.0, 5.0, 15.0])
        for self._refinement, enough in _REFINEMENTS.items():
            fits, self._beside = FitTable(self._asimov, self._centres, model.prior_sds), list[float]()
            for strength in self._strengths(np.arange(self._place(far)[-1] // _SPACING + 1) * _SPACING):
                fits.add(strength)
            if self._refinement:
                fits.adopt(self._fits)
            else:
                self._explore(fits, far)
            self._fits: FitTable = fits
            direct = np.array([self.fitted(strength, probes) for strength in probes])
            self._table = self._tabulate(0)
            interpolated = self.divergences(probes, probes)[0]
            # A free factor that meets its bound puts a kink in the larger direction, which no result uses.
            self.accuracy = _largest_miss(_used(interpolated, probes), _used(direct, probes))
            if self.accuracy <= max(enough, 3 * _WANTED * observed.large):
                break
        if not self.accuracy <= _TOLERATED:
            raise ComputationError(
                f"the profile loss is good to only {self.accuracy:.0%}, since its fits jump between "
                "minima; the upper limit and the central and HPD intervals don't need it"
            )

    def _explore(self, fits: FitTable, far: Floats) -> None:
        # The evidence for a signal rests on the best strength's divergence from zero, so it gets more starts.
        fits.explore(self._best, 0.0, 4 * _STARTS)
        for near, other in itertools.product({0.0, self._best}, far):
            fits.explore(near, other, _STARTS)
            fits.explore(other, near, _STARTS)

    def fitted(self, strength: float, proxies: Floats) -> Floats:
        """KL(strength ‖ proxy) for each proxy, by fits of its own: by a walk, and from the table's."""
        asimov, values = self._asimov(strength), []
        for proxy in proxies:
            fit = lowest(asimov.fit(proxy, near.nuisances) for near in self._fits.around(strength, proxy))
            walked = asimov.fit(proxy, asimov.fit((strength + proxy) / 2, self._centres).nuisances)
            if is_lower(walked, fit):
                fit = walked
                self._fits.offer(self._fits.nearest(strength, proxy), fit.nuisances)
            values.append(converged(fit).value)
        return np.array(values)

    def divergences(self, strengths: Floats, proxies: Floats) -> tuple[Floats, Floats]:
        """KL(strength ‖ proxy) and KL(proxy ‖ strength), each indexed by [strength, proxy]."""
        places = [self._place(np.asarray(values, float)) / _SPACING for values in (strengths, proxies)]
        size = int(max(np.max(own, initial=0.0) for own in places)) + _STENCIL // 2 + 1
        with self._lock, serial_blas:
            if size > len(self._table[0]):
                self._table = self._tabulate(max(size, _STENCIL))
            return self._between(*places), self._between(*places[::-1]).T

    def _between(self, rows: Floats, columns: Floats) -> Floats:
        slopes, infinite = self._table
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
        fits, nodes = self._fits, np.arange(max(size, len(self._fits.strengths)), dtype=float)
        strengths, aside = (self._strengths((nodes + offset) * _SPACING) for offset in (0.0, _ASIDE))
        for strength in strengths[len(fits.strengths) :]:
            fits.freeze()
            fits.add(strength)
        fits.freeze()
        for row in range(len(self._beside), nodes.size):
            self._beside.append(fits.likelihoods[row].fit(aside[row]).value)
        divergences = np.diag(self._beside)
        for pair, fit in fits.fits.items():
            divergences[pair] += fit.value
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
        asimov, step = self._asimov(self._best), guess
        low, high = 0.0, math.inf
        for _ in range(20):
            value = asimov.fit(self._best + step).value
            if 0.35 < value < 0.7:
                return step
            low, high = (low, step) if value > 0.5 else (step, high)
            step = (
                math.sqrt(low * high) if low > 0 and high < math.inf else step * (0.25 if value > 0.5 else 2)
            )
        return step if high < math.inf else guess

    def _asimov(self, strength: float) -> Likelihood:
        return Likelihood(
            self._model,
            np.maximum(strength * self._signal + self._background, 0.0),
            self._centres,
            rough=True,
        )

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
