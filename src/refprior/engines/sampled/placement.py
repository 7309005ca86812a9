"""Where the rungs go, judged from modes alone, before anything is sampled."""

import math
from typing import Self

import numpy as np

from refprior.engines.sampled import kernels
from refprior.engines.sampled.question import Question
from refprior.engines.sampled.rung import Rung
from refprior.engines.sampled.scout import Scout, rival_share
from refprior.engines.sampled.target import Peak, Target
from refprior.errors import ComputationError
from refprior.numerics.parallel import generator
from refprior.numerics.stencil import WIDTH

UP, DOWN = -1, 0
"""The ends of the ladder, as indices of its rungs."""

_MOST_RUNGS = 160
# How far from the first rung the others may be, as a factor.
_REACH = 1e30


class Placement:
    """The rungs of one ladder, in ascending order."""

    def __init__(self, question: Question, drop: float) -> None:
        self.question = question
        self.rungs: list[Rung] = []
        self._heights: dict[tuple[int, ...], float] = {}
        self._steady: dict[tuple[int, ...], bool] = {}
        self._made = 0
        tolerance = question.sampling.tolerance
        # The spacing, in standard deviations. With no nuisances a rung costs nothing, and is exact.
        self._spacing = min(1.15 * (tolerance / 0.01) ** 0.12, 1.5) if question.target.model.priors else 0.3
        self._origin, peak = self._find_bulk()
        plain = question.target.at(self._origin)
        self._cover(plain, peak, drop)
        straight = plain.straightened(*(rung.peak for k, rung in enumerate(self.rungs) if self.drop(k) < 4))
        if straight is not plain:
            self._cover(straight, straight.peak(), drop)

    def _cover(self, target: Target, peak: Peak, drop: float) -> None:
        """The first rungs: out to this drop on both sides."""
        self._target, self.rungs, self._heights = target, [], {}
        self._scout = Scout(target, peak)
        self._add(self._origin, peak)
        self.extend(UP, drop)
        if not self.near_zero():
            self.extend(DOWN, drop)
        while len(self.rungs) < (2 if self.near_zero() else WIDTH):
            self.extend(UP, 0.0)

    def copy(self) -> Self:
        """A ladder that can change without changing this one."""
        other = object.__new__(type(self))
        vars(other).update(
            vars(self), rungs=[r.copy() for r in self.rungs], _heights=dict(self._heights), _steady={}
        )
        return other

    def _find_bulk(self) -> tuple[float, Peak]:
        """Newton's method for the mode of the profile likelihood times the strength."""
        target = self.question.target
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

    def _add(self, strength: float, peak: Peak) -> None:
        if len(self.rungs) >= _MOST_RUNGS:
            raise ComputationError("the sampler could not follow the posterior over its range of strengths")
        question, self._made = self.question, self._made + 1
        target, highest = self._target.at(strength), max(self._heights.values(), default=-math.inf)
        height = self._height(strength, peak)
        drop = max(highest - height, 0.0)
        negligible = 0.6 * question.sampling.tolerance * math.exp(min(drop / 2, 1.0))
        terrain = self._scout.explore(target, peak, negligible)
        rung = Rung(target, terrain.peak, (question.sampling.seed, 0, self._made))
        rung.gait, rung.lines = terrain.gait, terrain.lines
        self._heights[rung.stream] = height if terrain.peak is peak else self._height(strength, terrain.peak)
        self.rungs = sorted([*self.rungs, rung], key=lambda other: other.strength)
        if (rival := terrain.rival) and rival.gain > max(drop - 5, -4):
            rung.outpost, rung.outpost_share = rival.point, rival_share(target, terrain.peak, rival)

    def _height(self, strength: float, peak: Peak) -> float:
        """Laplace's approximation to the log density of ln(strength), without a user's prior."""
        height = peak.log_density + peak.log_volume + math.log(strength)
        if root := self.question.root:
            yields = np.concatenate((peak.signal, peak.background))[None]
            height += math.log(root(strength, kernels.information(yields, strength))[0])
        if self.question.companion:
            height += self.question.companion.log_likelihood(np.array([strength]))[0]
        return max(height, -1e300)

    def drop(self, end: int) -> float:
        """How far the approximate log density at a rung is below the highest."""
        return max(self._heights[rung.stream] for rung in self.rungs) - self._heights[self.rungs[end].stream]

    def can_extend(self, end: int) -> bool:
        """Whether there is room beyond one end."""
        return 1 / _REACH < self.rungs[end].strength / self._origin < _REACH

    def extend(self, end: int, drop: float, most: int = 12) -> None:
        """Add at least one rung at an end, and go on until the density has dropped this far."""
        for _ in range(most):
            edge, fallen = self.rungs[end], self.drop(end)
            width = 1 / max(edge.strength * math.sqrt(edge.peak.precision), 1e-9)
            # Far from the bulk the density matters less, and its logarithm is nearly straight.
            widest = math.expm1(min(self._spacing * (0.8 + fallen / 12 + len(self.rungs) / 60), 3.0))
            if len(self.rungs) > 2:
                # Interpolation rings where the spacing jumps.
                gap = abs(math.log(edge.strength / self.rungs[-2 if end == UP else 1].strength))
                widest = min(widest, math.expm1(1.7 * gap))
            stride = self._spacing * math.sqrt(1 + (fallen / 8) ** 1.5)
            factor = 1 + min(stride * width, widest)
            for _ in range(4):
                strength = edge.strength * factor if end == UP else edge.strength / factor
                peak = edge.target.at(strength).peak(edge.peak)
                # The likelihood may turn sharply on the way, as it does where a background runs out.
                if (factor - 1) * min(strength, edge.strength) * math.sqrt(peak.precision) < 1.7 * stride:
                    break
                factor = math.sqrt(factor)
            self._add(strength, peak)
            if (
                self.drop(end) >= drop
                or not self.rungs[end].peak.signal.any()
                or not self.can_extend(end)
                or (end == DOWN and self.near_zero())
            ):
                return

    def near_zero(self) -> bool:
        """Whether the lowest rung's draws should serve for all lower strengths."""
        rung = self.rungs[DOWN]
        if rung.strength**2 * rung.peak.precision >= 0.2 * self._spacing**2 and self.drop(DOWN) <= 4:
            return False
        if rung.stream not in self._steady:
            frame = rung.peak.frame
            values, yields = rung.target.evaluate(
                frame, generator(0).standard_normal((16, frame.centre.size))
            )
            (changes,) = rung.target.likelihood_change(
                yields[values > -math.inf], np.array([1e-6 * rung.strength])
            )
            changes = np.sort(changes[np.isfinite(changes)])
            self._steady[rung.stream] = not (changes.size > 3 and changes[-2] - changes[1] > 1.6)
        return self._steady[rung.stream]

    def split(self, index: int) -> None:
        """Add a rung between one and the next."""
        lower, upper = self.rungs[index : index + 2]
        strength = (0.5 * (math.sqrt(lower.strength) + math.sqrt(upper.strength))) ** 2
        near = max(lower, upper, key=lambda rung: self._heights[rung.stream])
        self._add(strength, near.target.at(strength).peak(near.peak))

    def far_drop(self, strength: float) -> float:
        """A lower estimate of the drop at a strength far above the rungs."""
        top = self.rungs[UP]
        peak = top.target.at(strength).peak(top.peak)
        gain = peak.log_density - top.peak.log_density + math.log(strength / top.strength)
        if self.question.companion:
            gain += np.diff(self.question.companion.log_likelihood(np.array([top.strength, strength])))[0]
        return self.drop(UP) - gain
