"""The modes of the nuisances at one strength, each with Laplace's approximation.

Yields that are linear in the nuisances give one mode. Variations whose up and down sides act alike, and
large factors, give more. `refprior.numerics.multistart` finds them, and as a `Mixture` they let chains jump
between them and rungs be compared.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from refprior.engines.sampled.ridges import find_ridge
from refprior.engines.sampled.target import Peak, Target, Tuning
from refprior.errors import ImproperPosteriorError
from refprior.models.priors import Free
from refprior.numerics.arrays import Floats
from refprior.numerics.mixture import Mixture, mixture_of
from refprior.numerics.multistart import THOROUGH, multistart

# A mode matters unless its log mass is this far below the highest. That leaves a factor of 100 for the
# error of Laplace's approximation before a mode that is left out could hold a thousandth.
_NEGLIGIBLE = 12.0
# Modes that don't matter are followed to other strengths too, up to this many.
_SPARE = 6
# A point belongs to a mode if the log density there is less than this above that mode's approximation.
_EXPLAINED = 2.0
# A fit from a random start has come home within this squared distance of the best mode.
_HOME = 1.0
_ITERATIONS = 100
# In log density, below the best mode.
_HOPELESS = 1000.0
# The spread of the logarithm of a free normalisation among the starts, before they are widened.
_FREE_SPREAD = 1.0
# A fit has ended once a further climb gains less than this. One that never does has found no mode.
_SETTLED, _MOST_CLIMBS = 0.01, 20
# Chains cross a valley that is shallower than this unaided. It is probed at these shares of the way.
_SHALLOW, _PROBES = 1.0, np.array([0.25, 0.5, 0.75])
# A mode with this share gets a chain of its own, so that chains disagree unless they can cross.
_OCCUPIED = 0.02


class Modes:
    """The distinct ones among some peaks of a target, in the order given.

    Parameters
    ----------
    any_strength
        Modes also matter if they would at another strength.

    Attributes
    ----------
    log_masses
        Of each peak.
    best, weighty
        The peak of greatest mass, and all whose mass is not negligible beside it.
    matter
        Whether each peak is weighty or, with ``any_strength``, could be.
    """

    def __init__(self, target: Target, peaks: Sequence[Peak], any_strength: bool = False) -> None:
        self.target, self._any_strength = target, any_strength
        self._keep(_distinct(peaks))
        if len(self.peaks) > _SPARE:
            promise = np.where(self.matter, math.inf, self._promises()[1])
            most = np.count_nonzero(self.matter) + _SPARE
            self._keep([self.peaks[k] for k in np.sort(np.argsort(-promise)[:most])])

    def _keep(self, peaks: list[Peak]) -> None:
        self.peaks, self.log_masses = peaks, np.array([peak.log_mass for peak in peaks])
        self.best = peaks[int(self.log_masses.argmax())]
        self.matter: NDArray[np.bool_] = self.log_masses > self.best.log_mass - _NEGLIGIBLE
        self.weighty = [peak for peak, kept in zip(peaks, self.matter, strict=True) if kept]
        if len(peaks) > 1 and self._any_strength:
            likely, possible = self._promises()
            self.matter |= possible > likely.max() - _NEGLIGIBLE

    def _promises(self) -> tuple[Floats, Floats]:
        """The log mass that each mode would have at its own best strength, and a generous estimate of it."""
        if not self._any_strength:
            return self.log_masses, self.log_masses
        summits = [self.target.summit(peak) for peak in self.peaks]
        return self.log_masses + [s.gain for s in summits], self.log_masses + [s.most for s in summits]

    @cached_property
    def mixture(self) -> Mixture:
        """The normal approximations of the modes that have weight at this strength."""
        peaks = self.weighty
        return mixture_of([peak.frame for peak in peaks], np.array([peak.log_mass for peak in peaks]))

    def mixture_at(self, strength: float) -> Mixture:
        """The same, with each mode moved along its tangent to a nearby strength."""
        tangents = np.array([peak.tangent for peak in self.weighty])
        return self.mixture._replace(
            centres=self.mixture.centres + (strength - self.target.strength) * tangents
        )

    def turnover(self, strength: float) -> float:
        """Jeffreys' divergence between the modes' weights here and, as predicted, at a nearby strength."""
        if len(self.peaks) == 1:
            return 0.0
        step = strength - self.target.strength
        gains = np.array([step * (self.target.score(p) - 0.5 * step * p.precision) for p in self.peaks])
        logs = self.log_masses + [[0.0], [1.0]] * gains
        old, new = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
        return float((new - old) @ gains)

    def tuning(self) -> Tuning:
        """How chains move before they have learnt better."""
        return Tuning(self.mixture, self.mixture, ridge=find_ridge(self.target, self.mixture))

    def starts(self, chains: int, rng: np.random.Generator, old: Floats | None = None) -> Floats:
        """Positions for chains, shared out among the heaviest modes. ``old`` ones stay if they are there."""
        mixture = self.mixture
        order = np.argsort(-mixture.weights)[: max(np.count_nonzero(mixture.weights > _OCCUPIED), 1)]
        homes = np.resize(order, chains)
        labels = (np.cumsum(mixture.weights) - 0.5 * mixture.weights)[homes]
        fresh = mixture.place(rng.standard_normal((chains, mixture.centres.shape[1])), labels)
        if old is None:
            return fresh
        stays = (mixture.squared_distances(old).argmin(axis=1) == homes) | (order.size == 1)
        return np.where(stays[:, None], old, fresh)

    def carried(self, target: Target, best: Peak | None = None) -> "Modes":
        """These modes followed to a similar target. ``best`` is where the best one went, if that is known."""
        peaks = [best if best and peak is self.best else target.peak(peak) for peak in self.peaks]
        return Modes(target, peaks, self._any_strength)

    def with_target(self, target: Target) -> "Modes":
        """The same modes, of a target that has the same density."""
        return Modes(target, self.peaks, self._any_strength)

    def joined(self, peaks: Sequence[Peak]) -> "Modes":
        """With more peaks, of this target."""
        return Modes(self.target, [*self.peaks, *peaks], self._any_strength) if peaks else self

    def beyond(self, other: "Modes") -> list[Peak]:
        """The peaks that the other lacks."""
        old = set(map(id, other.peaks))
        return [peak for peak in self.peaks if id(peak) not in old]

    def searched(self, starts: int, rng: np.random.Generator) -> "Modes":
        """With the modes that fits from random starts find."""
        modes = self

        def fit(rows: Floats) -> Floats | None:
            nonlocal modes
            old, modes = modes, modes.joined(modes.reached_from(rows))
            fresh = set(map(id, modes.beyond(old)))
            mattering = [peak for peak, kept in zip(modes.peaks, modes.matter, strict=True) if kept]
            return _centres(mattering) if any(id(peak) in fresh for peak in mattering) else None

        multistart(fit, _centres(self.peaks)[self.matter], *self._start_distribution(), starts, rng)
        return modes

    def _start_distribution(self) -> tuple[Floats, Floats]:
        """Means and widths. In the sampler's coordinates every proper prior is about a standard normal."""
        model, centre = self.target.model, self.best.frame.centre
        free = np.array([isinstance(prior, Free) for prior in model.priors], bool)
        positive = free & (model.bounds[:, 0] >= 0)
        # A normalisation is scaled from its best value, and a signed parameter may change its sign.
        sds = np.where(positive, _FREE_SPREAD, np.where(free, np.maximum(np.abs(centre), 1.0), 1.0))
        roots = self.target.bends[:, 0].astype(int)
        sds[roots] *= np.maximum(centre[roots] / 2, 1.0)
        sds[model.discrete] = 0.0
        if model.is_linear_in_free():
            sds[free] = 0.0
        return centre * positive, sds

    def reached_from(self, starts: Floats) -> list[Peak]:
        """The peaks that fits from these starts lead to, unless a known mode explains where they end."""
        target, known = self.target, list(self.peaks)
        ends, (_, values), yields = target.ascend(self.best.frame, starts, _ITERATIONS, _HOME)
        pending = np.flatnonzero(values > -math.inf)
        # With hundreds of modes, stacking their frames costs more than a climb, so it is done once.
        stacks = [_Stack(self.peaks)]
        pending = pending[~stacks[0].explains(ends[pending], values[pending]).any(axis=1)]
        pending = pending[np.argsort(-values[pending])]
        while pending.size:
            first, pending = pending[0], pending[1:]
            try:
                peak = target.describe(ends[first], values[first], *yields[first].reshape(2, -1))
            except ImproperPosteriorError:
                # A climb may stop where a formula overflows. Far below the best mode, that is no runaway.
                if values[first] > self.best.log_density - _HOPELESS:
                    raise
                continue
            # The climb was in another mode's frame, and on a curved ridge it stops short even in its own.
            for _ in range(_MOST_CLIMBS):
                before, peak = peak.log_density, target.peak(peak)
                if any(
                    s.explains(peak.frame.centre[None], np.array([peak.log_density])).any() for s in stacks
                ):
                    break
                if peak.log_density < before + _SETTLED:
                    if _is_stalled(target, peak, known) or _is_ripple(target, peak, known):
                        break
                    known.append(peak)
                    stacks[1:] = [_Stack(known[len(self.peaks) :])]
                    pending = pending[~_Stack([peak]).explains(ends[pending], values[pending])[:, 0]]
                    break
        return known[len(self.peaks) :]


def find_modes(target: Target, rng: np.random.Generator) -> Modes:
    """All the modes of one target."""
    return Modes(target, [target.peak()]).searched(THOROUGH, rng)


def find_summits(target: Target, near: Peak, rng: np.random.Generator) -> list[Peak]:
    """The modes in the strength and the nuisances together, if there are several.

    A mode that lies at one strength need be none at another, so no search at fixed strengths would do. Each
    is given at the strength where the density of ln(strength) should be highest.
    """
    profiled = replace(target, profiled=True)
    start = profiled.describe(near.frame.centre, near.log_density, near.signal, near.background)
    peaks, summits = Modes(profiled, [profiled.peak(start)]).searched(THOROUGH // 3, rng).weighty, []
    for peak in peaks if len(peaks) > 1 else ():
        fixed = target.at(peak.strength).describe(peak.frame.centre, 0.0, peak.signal, peak.background)
        if fixed.precision > 0:
            strength = 0.5 * (peak.strength + math.hypot(peak.strength, 2 * fixed.precision**-0.5))
            summits.append(target.at(strength).peak(fixed))
    return summits


def _is_stalled(target: Target, peak: Peak, known: Sequence[Peak]) -> bool:
    """Whether a climb only met a wall on its way to a higher mode: Newton's step leads well toward it.

    Chains pass through such walls. At a mode on a wall or a kink, that step leads to no other mode.
    """
    centre, gradient = peak.frame.centre, np.empty((1, peak.frame.centre.size))
    target.evaluate(centre[None], gradient)
    ways = [other.frame.centre - centre for other in known if other.log_density > peak.log_density]
    step = peak.frame.solve(gradient[0])
    return any(np.linalg.norm(way - step) < 0.7 * np.linalg.norm(way) for way in ways)


def _is_ripple(target: Target, peak: Peak, known: Sequence[Peak]) -> bool:
    """Whether the density is nearly level all the way to a known mode.

    This is the hill-valley test (Ursem, Proc. CEC 1999, 1633). Without it, k slight same-side variations of
    one yield make 2^k modes out of the ripples on one broad shell.
    """
    level = [other for other in known if abs(other.log_density - peak.log_density) < _SHALLOW]
    if not level:
        return False
    centre = peak.frame.centre
    probes = centre + _PROBES[:, None, None] * (_centres(level) - centre)
    heights = target.evaluate(probes.reshape(-1, centre.size))[0].reshape(_PROBES.size, -1)
    return bool((heights.min(axis=0) > peak.log_density - _SHALLOW).any())


def _centres(peaks: Sequence[Peak]) -> Floats:
    return np.array([peak.frame.centre for peak in peaks])


class _Stack:
    """The normal approximations of some peaks."""

    def __init__(self, peaks: Sequence[Peak]) -> None:
        self._mixture = mixture_of([peak.frame for peak in peaks])
        self._heights = np.array([peak.log_density for peak in peaks])

    def explains(self, positions: Floats, log_densities: Floats) -> NDArray[np.bool_]:
        """By [position, peak], whether the peak accounts for the density there."""
        approximations = self._heights - 0.5 * self._mixture.squared_distances(positions)
        return np.asarray(log_densities[:, None] < approximations + _EXPLAINED)


def _distinct(peaks: Sequence[Peak]) -> list[Peak]:
    """Without those that another explains. Of two that explain each other, the first stays."""
    if len(peaks) == 1:
        return list(peaks)
    explained = _Stack(peaks).explains(_centres(peaks), np.array([peak.log_density for peak in peaks]))
    kept = np.zeros(len(peaks), bool)
    for k in range(len(peaks)):
        if not (explained[k] & kept).any():
            kept &= ~explained[:, k]
            kept[k] = True
    return [peak for peak, own in zip(peaks, kept, strict=True) if own]
