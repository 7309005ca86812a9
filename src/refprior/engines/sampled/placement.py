"""Where the rungs go, judged before anything is sampled.

Laplace's approximation at each mode (Tierney and Kadane, J. Am. Stat. Assoc. 81, 82) gives the marginal
density roughly, and the Fisher information its width. A summit is a mode in the strength and the nuisances
together, and a drop is how far the log density lies below its highest value.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from refprior.engines.sampled import kernels
from refprior.engines.sampled.modes import Modes, find_summits
from refprior.engines.sampled.problem import Problem
from refprior.engines.sampled.rung import Rung
from refprior.engines.sampled.shelves import ShelfScan
from refprior.engines.sampled.target import Peak, Target
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.multistart import THOROUGH
from refprior.numerics.parallel import generator
from refprior.numerics.stencil import WIDTH

UP, DOWN = -1, 0
"""The ends of the ladder, as indices of its rungs."""

_MOST_RUNGS = 160
# How far from the first rung the others may be, as a factor.
_REACH = 1e30
# A mode with less than this share of a rung doesn't set the spacing, and needs no new draws when it is found.
_LEADING, _SLIGHT = 0.05, 1e-4


@dataclass(frozen=True)
class _Site:
    """A strength with its modes.

    Attributes
    ----------
    heights
        For each mode, Laplace's approximation to the log density of ln(strength), without a user's prior.
    starts
        The size of the largest round of random starts that found nothing new here.
    """

    modes: Modes
    heights: Floats
    starts: int = 0
    rung: Rung | None = None

    @property
    def strength(self) -> float:
        return self.modes.target.strength

    @property
    def height(self) -> float:
        return float(np.logaddexp.reduce(self.heights))

    @property
    def precision(self) -> float:
        """The curvature in the strength of the narrowest leading mode."""
        least = self.modes.best.log_mass + math.log(_LEADING)
        return max(peak.precision for peak in self.modes.weighty if peak.log_mass >= least)


class Placement:
    """The strengths of one ladder, in ascending order. `search_modes` gives each of them its rung."""

    def __init__(self, problem: Problem, drop: float) -> None:
        self.problem = problem
        self._sites: list[_Site] = []
        self._steady: dict[Modes, bool] = {}
        self._made = self._searches = 0
        self._summits: list[_Site] = []
        tolerance = problem.sampling.tolerance
        # The spacing, in standard deviations. With no nuisances a rung costs nothing, and is exact.
        self._spacing = min(1.15 * (tolerance / 0.01) ** 0.12, 1.5) if problem.target.model.priors else 0.3
        self._origin, peak = self._find_bulk()
        plain = problem.target.at(self._origin)
        self._cover(plain, peak, drop)
        bulk = (site.modes.best for k, site in enumerate(self._sites) if self.drop(k) < 4)
        if (straight := plain.straightened(*bulk)) is not plain:
            peak = straight.peak()
            self._cover(straight, peak, drop)
        self._shelves = ShelfScan(straight, peak)
        if straight.model.has_signal:
            summits = find_summits(straight, peak, generator(problem.sampling.seed, 7, 0))
            self._summits = [self._site(Modes(straight.at(own.strength), [own])) for own in summits]

    @property
    def rungs(self) -> list[Rung]:
        """As of the last `search_modes`."""
        return [site.rung for site in self._sites if site.rung]

    def strength(self, end: int) -> float:
        """At one end."""
        return self._sites[end].strength

    def _cover(self, target: Target, peak: Peak, drop: float) -> None:
        """The first strengths: out to this drop on both sides."""
        self._sites = [self._site(Modes(target, [peak], any_strength=True))]
        self.extend(UP, drop)
        if not self.near_zero():
            self.extend(DOWN, drop)
        while len(self._sites) < (2 if self.near_zero() else WIDTH):
            self.extend(UP, 0.0)

    def copy(self) -> Self:
        """A ladder that can change without changing this one."""
        other = object.__new__(type(self))
        sites = [replace(site, rung=site.rung and site.rung.copy()) for site in self._sites]
        vars(other).update(vars(self), _sites=sites, _steady={})
        return other

    def _find_bulk(self) -> tuple[float, Peak]:
        """Newton's method for the mode of the profile likelihood times the strength."""
        target = self.problem.target
        model, counts = target.model, target.counts
        signal, background = model.yields(model.to_natural(model.start()))
        variances = np.maximum(np.maximum(background, counts), 1.0)
        precision = float(signal**2 @ (1 / variances))
        strength = precision**-0.5 if precision > 0 else 1.0
        if precision > 0:
            strength += max(float(signal @ ((counts - background) / variances)) / precision, 0.0)
        peak = target.at(strength).peak()
        for _ in range(12 if model.has_signal else 0):
            means = strength * peak.signal + peak.background
            score = peak.signal @ (counts / np.where(means > 0, means, 1.0) - (means >= 0))
            slope, curvature = 1 + strength * score, 1 + strength**2 * peak.precision
            if slope**2 < curvature:
                break
            strength *= min(max(1 + slope / curvature, 0.25), 4.0)
            peak = target.at(strength).peak(peak)
        return strength, peak

    def _site(self, modes: Modes, starts: int = 0) -> _Site:
        strength = modes.target.strength
        heights = modes.log_masses + math.log(strength) + self._other_likelihood(strength)
        if root := self.problem.root:
            yields = np.array([np.concatenate((peak.signal, peak.background)) for peak in modes.peaks])
            heights += np.log(root(strength, kernels.information(yields, strength)))
        return _Site(modes, np.maximum(heights, -1e300), starts)

    def _other_likelihood(self, strength: float) -> float:
        companion = self.problem.companion
        return float(companion.log_likelihood(np.array([strength]))[0]) if companion else 0.0

    def _add(self, modes: Modes) -> None:
        if len(self._sites) >= _MOST_RUNGS:
            raise ComputationError("the sampler could not follow the posterior over its range of strengths")
        self._sites = sorted([*self._sites, self._site(modes)], key=lambda site: site.strength)

    def search_modes(self, drop: float, tails: bool, ends: tuple[int, ...]) -> None:
        """Search for modes, and give a rung to each strength that lacks one.

        A mode that is found anywhere is followed along the ladder, and beyond the given ends if it would
        rise there to within ``drop`` of the peak. For the bulk every third strength is searched, and these
        searches share one thorough round with that for summits. In the tails the modes change quickly, so
        each strength is searched, and zero gets a round of its own.
        """
        while True:
            self._admit_summits()
            searches = math.ceil(len(self._sites) / 3)
            share = THOROUGH // 3 if tails else max(2 * THOROUGH // (3 * searches), 12)
            for index, site in enumerate(self._sites):
                if tails and site.starts < (starts := share if index else 2 * THOROUGH):
                    self._search(index, starts)
                elif not any(near.starts for near in self._sites[max(index - 2, 0) : index + 3]):
                    self._search(index, share)
            rising = [end for end in ends if self._hidden_summit(end, drop) and self.can_extend(end)]
            if DOWN in rising and self.near_zero():
                rising.remove(DOWN)
            if not rising:
                break
            self.extend(rising[0], 0.0)
        for index, site in enumerate(self._sites):
            if site.rung is None:
                self._sites[index] = replace(site, rung=self._rung(site, self.drop(index)))

    def _search(self, index: int, starts: int) -> None:
        self._searches += 1
        old = self._sites[index].modes
        modes = old.searched(starts, generator(self.problem.sampling.seed, 7, self._searches))
        self._sites[index] = replace(self._sites[index], starts=starts)
        self._spread(index, modes)

    def _admit_summits(self) -> None:
        """Give each summit that the ladder has reached to the nearest site."""
        low, high = 0.0 if self._summits and self.near_zero() else self.strength(DOWN), self.strength(UP)
        reached: dict[int, list[Peak]] = {}
        for summit in self._summits:
            if low <= summit.strength <= high:
                index = int(np.argmin([abs(site.strength - summit.strength) for site in self._sites]))
                reached.setdefault(index, []).append(summit.modes.best)
        self._summits = [summit for summit in self._summits if not low <= summit.strength <= high]
        for index, peaks in reached.items():
            own = self._sites[index].modes
            self._spread(index, own.joined([own.target.peak(peak) for peak in peaks]))

    def _spread(self, index: int, modes: Modes) -> None:
        """Give a site its new modes, and follow them along the ladder for as long as they are new."""
        found = self._update(index, modes)
        for side in (range(index - 1, -1, -1), range(index + 1, len(self._sites))):
            new = found
            for other in side:
                if new:
                    own = self._sites[other].modes
                    new = self._update(other, own.joined([own.target.peak(peak) for peak in new]))

    def _update(self, index: int, modes: Modes) -> list[Peak]:
        """Give a site its new modes and return those it lacked. Draws that ignored them are void."""
        site = self._sites[index]
        if new := modes.beyond(site.modes):
            slight = max(peak.log_mass for peak in new) < modes.best.log_mass + math.log(_SLIGHT)
            self._sites[index] = replace(self._site(modes, site.starts), rung=site.rung if slight else None)
        return new

    def _rung(self, site: _Site, drop: float) -> Rung:
        sampling, self._made = self.problem.sampling, self._made + 1
        negligible = 0.6 * sampling.tolerance * math.exp(min(drop / 2, 1.0))
        lines = self._shelves.lines(site.modes.target, site.modes.best, negligible)
        return Rung(site.modes, (sampling.seed, 0, self._made), lines)

    def _hidden_summit(self, end: int, drop: float) -> tuple[float, float] | None:
        """The nearest strength beyond an end at which a mode may rise to within this drop, and its width."""
        site, found = self._sites[end], []
        least = max(other.height for other in self._sites) - drop
        for summit in self._summits:
            if summit.height > least and (summit.strength > site.strength) == (end == UP):
                found.append((summit.strength, (summit.precision + 1e-300) ** -0.5))
        for peak, height in zip(site.modes.peaks, site.heights, strict=True):
            strength, gain, most = site.modes.target.summit(peak)
            if gain > 0.5 and (strength > site.strength) == (end == UP):
                other = self._other_likelihood(strength) - self._other_likelihood(site.strength)
                if height + most + max(other, 0.0) + math.log(max(strength / site.strength, 1.0)) > least:
                    found.append((strength, (peak.precision + 1e-300) ** -0.5))
        return min(found, key=lambda summit: abs(summit[0] - site.strength), default=None)

    def drop(self, end: int) -> float:
        """How far the approximate log density at a rung is below the highest."""
        return max(site.height for site in self._sites) - self._sites[end].height

    def can_extend(self, end: int) -> bool:
        """Whether there is room beyond one end."""
        return 1 / _REACH < self.strength(end) / self._origin < _REACH

    def extend(self, end: int, drop: float, most: int = 12) -> None:
        """Add at least one strength at an end, and go on until the density has dropped this far."""
        for _ in range(most):
            edge, fallen = self._sites[end], self.drop(end)
            stride = self._spacing * math.sqrt(1 + (fallen / 8) ** 1.5)
            factor = 1 + self._step(end, stride)
            for _ in range(4):
                strength = edge.strength * factor if end == UP else edge.strength / factor
                target = edge.modes.target.at(strength)
                peak = target.peak(edge.modes.best)
                # The likelihood may turn sharply on the way, as it does where a background runs out.
                if (factor - 1) * min(strength, edge.strength) * math.sqrt(peak.precision) < 1.7 * stride:
                    break
                factor = math.sqrt(factor)
            self._add(edge.modes.carried(target, peak))
            if (
                self.drop(end) >= drop
                or not self._sites[end].modes.best.signal.any()
                or not self.can_extend(end)
                or (end == DOWN and self.near_zero())
            ):
                return

    def _step(self, end: int, stride: float) -> float:
        """The relative step beyond an end that is about ``stride`` standard deviations."""
        edge, count = self._sites[end], len(self._sites)
        steps = [stride / max(edge.strength * math.sqrt(edge.precision), 1e-9)]
        # Far from the bulk the density matters less, and its logarithm is nearly straight.
        steps.append(math.expm1(min(self._spacing * (0.8 + self.drop(end) / 12 + count / 60), 3.0)))
        if count > 2:
            # Interpolation rings where the spacing jumps.
            steps.append(
                math.expm1(1.7 * abs(math.log(edge.strength / self.strength(-2 if end == UP else 1))))
            )
        if (self._summits or len(edge.modes.peaks) > 1) and (summit := self._hidden_summit(end, 30.0)):
            # Another mode's summit is approached in halves, and never stepped over.
            change = max(abs(summit[0] - edge.strength) / 2, self._spacing * summit[1]) / edge.strength
            steps.append(change if end == UP else change / max(1 - change, 1e-9))
        return min(steps)

    def near_zero(self) -> bool:
        """Whether the lowest rung's draws should serve for all lower strengths."""
        site = self._sites[DOWN]
        modes, target = site.modes, site.modes.target
        if site.strength**2 * site.precision >= 0.2 * self._spacing**2 and self.drop(DOWN) <= 4:
            return False
        if modes not in self._steady:
            frame, least = modes.best.frame, np.array([1e-6 * site.strength])
            values, yields = target.evaluate(
                frame.place(generator(0).standard_normal((16, frame.centre.size)))
            )
            (changes,) = target.likelihood_change(yields[values > -math.inf], least)
            changes = np.sort(changes[np.isfinite(changes)])
            # Nor may a mode that the draws rarely visit grow to matter on the way.
            (gains,) = target.likelihood_change(
                np.array([np.append(p.signal, p.background) for p in modes.peaks]), least
            )
            gains = np.nan_to_num(gains - gains[modes.log_masses.argmax()], nan=0.0)
            before, after = (
                np.exp(np.minimum(modes.log_masses + g - modes.best.log_mass, 50)) for g in (0, gains)
            )
            grows = (after - before > _SLIGHT) & ((gains > 1.6) | (before < _LEADING))
            self._steady[modes] = not (grows.any() or (changes.size > 3 and changes[-2] - changes[1] > 1.6))
        return self._steady[modes]

    def split(self, index: int) -> None:
        """Add a strength between one and the next."""
        lower, upper = self._sites[index : index + 2]
        target = lower.modes.target.at((0.5 * (math.sqrt(lower.strength) + math.sqrt(upper.strength))) ** 2)
        near, far = (lower, upper) if lower.height > upper.height else (upper, lower)
        self._add(near.modes.carried(target).joined([target.peak(peak) for peak in far.modes.peaks]))

    def close(self, index: int) -> None:
        """Drop the strengths above one."""
        del self._sites[index + 1 :]

    def far_drop(self, strength: float) -> float:
        """A lower estimate of the drop at a strength far above the rungs."""
        top = self._sites[UP]
        peak = top.modes.target.at(strength).peak(top.modes.best)
        gain = peak.log_density - top.modes.best.log_density + math.log(strength / top.strength)
        return self.drop(UP) - gain - self._other_likelihood(strength) + self._other_likelihood(top.strength)
