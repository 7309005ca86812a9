"""The chains at one fixed strength."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.engines.sampled import kernels
from refprior.engines.sampled.target import Gait, Peak, Target
from refprior.numerics.arrays import Floats
from refprior.numerics.bridge import Bridge, bridge
from refprior.numerics.parallel import generator
from refprior.numerics.whitening import Frame

CHAINS = 4
# The numbers that one call may hold, which bounds memory however long the run.
_BLOCK = 1_000_000
_SLIGHT_SHARE = 0.02
_FEWEST_MOVES = 20
# Steps this small are kept so by a wall, which slices cross more cheaply.
_CRAWL = 0.15


class Rung:
    """Draws from one target, and the density of other rungs at the corresponding points.

    Attributes
    ----------
    stream
        The seed and the key of this rung's random numbers.
    outpost
        Another mode. Half the chains start there, so that they disagree unless they can cross.
    outpost_share
        Laplace's approximation to the probability of that mode.
    lines
        For the chains to slice along if their steps become very small.
    points
        The whitened draws by [chain, draw], in single precision.
    log_densities, information
        By [chain, draw]. The density is that of the whitened point, so it includes the frame's volume.
    """

    def __init__(self, target: Target, peak: Peak, stream: tuple[int, ...]) -> None:
        self.target, self.peak, self.stream, self.strength = target, peak, stream, target.strength
        self.gait, self._calls = Gait(peak.frame), 0
        self._links: dict[tuple[int, ...], int] = {}
        self.outpost: Floats | None = None
        self.outpost_share, self.lines = 0.0, np.empty((0, 0))
        self._states = np.empty((0, 0))
        self._forget()

    def _forget(self) -> None:
        self.points = np.empty((CHAINS, 0, self.peak.frame.centre.size), np.float32)
        self.log_densities = self.information = np.empty((CHAINS, 0))
        self.evaluations = self.divergences = 0
        self._seen: dict[tuple[int, ...], Floats] = {}

    def copy(self) -> "Rung":
        """A rung that can run on without changing this one."""
        other = copy.copy(self)
        other._seen, other._links, other._states = dict(self._seen), dict(self._links), self._states.copy()
        return other

    @property
    def length(self) -> int:
        """The draws in each chain."""
        return int(self.log_densities.shape[1])

    @property
    def cost(self) -> float:
        """Evaluations for each draw, with those for the two neighbours."""
        return 1.5 + self.evaluations / self.log_densities.size

    @property
    def moved(self) -> NDArray[np.bool_]:
        """Whether each draw but a chain's first differs from the one before."""
        return np.asarray(np.diff(self.log_densities, axis=1) != 0)

    @property
    def neglects_a_mode(self) -> bool:
        """Whether one of two modes has far fewer draws than it should, and the chains can't move in it.

        Steps that suit one mode may all fail in the other. Chains that hop there then hop straight back,
        and agree with each other on the wrong share.
        """
        if self.outpost is None:
            return False
        there = self.points @ self.outpost > 0.5 * self.outpost @ self.outpost
        for inside, share in ((there, self.outpost_share), (~there, 1 - self.outpost_share)):
            stays = inside[:, 1:] & inside[:, :-1]
            if share > _SLIGHT_SHARE and inside.mean() < share / 2:
                return bool(self.moved[stays].sum() < max(0.4 * stays.sum(), _FEWEST_MOVES))
        return False

    def run_to(self, length: int, afresh: bool = False) -> None:
        """Lengthen the chains. Draws so few that they were only a trial become warm-up."""
        if length <= self.length:
            return
        frame, warm_up = self.peak.frame, 0
        rng = generator(*self.stream, self._calls)
        self._calls += 1
        if not self.length:
            self._states = rng.standard_normal((CHAINS, frame.centre.size))
            if self.outpost is not None:
                self._states[CHAINS // 2 :] = self.outpost
        if afresh or length >= 6 * self.length:
            warm_up = min(5 + length // 8, 300)
            if self.length and (afresh or self.gait.strained):
                positions = self.gait.frame.place(self._states)
                self.gait = self.target.learn(self.gait, self.positions(400))
                self._states = self.gait.frame.locate(positions)
                if self.gait.step < _CRAWL and self.lines.size:
                    self.gait = self.gait._replace(lines=self.lines)
            self._forget()
        parts = [(self.points, self.log_densities, self.information)]
        for done in range(self.length, length, self._block):
            run = self.target.sample(self.gait, self._states, warm_up, min(self._block, length - done), rng)
            yields = run.yields.reshape(run.log_densities.size, -1).copy()
            information = kernels.information(yields, self.strength).reshape(CHAINS, -1)
            points = (
                run.points if self.gait.frame is frame else frame.locate(self.gait.frame.place(run.points))
            )
            parts.append((points.astype(np.float32), run.log_densities + self.peak.log_volume, information))
            self.gait, warm_up = run.gait, 0
            self.evaluations += run.evaluations
            self.divergences += run.divergences
        self.points, self.log_densities, self.information = (
            np.concatenate(part, axis=1) for part in zip(*parts, strict=True)
        )

    @property
    def _block(self) -> int:
        return max(_BLOCK // (CHAINS * (self.points.shape[2] + 2 * self.target.counts.size)), 8)

    def seen_by(self, other: "Rung") -> Floats:
        """The other rung's log density, and its information, at the points that match this one's draws."""
        link = self._links.get(other.stream, 0)
        key = (*other.stream, link)
        parts = [self._seen.get(key, np.empty((2, CHAINS, 0)))]
        if parts[0].shape[2] == self.length:
            return parts[0]
        frame, log_volume = self._carried(other, link)
        for points in self._blocks(parts[0].shape[2]):
            values, yields = other.target.evaluate(frame, points)
            information = np.where(values > -math.inf, kernels.information(yields, other.strength), 0.0)
            parts.append(np.array([values + log_volume, information]).reshape(2, CHAINS, -1))
        self._seen[key] = np.concatenate(parts, axis=2)
        return self._seen[key]

    def _carried(self, other: "Rung", link: int) -> tuple[Frame, float]:
        """The map of this rung's whitened draws to the other: its frame, or a plain shift either way."""
        own, theirs = self.peak, other.peak
        if link == 0:
            return theirs.frame, theirs.log_volume
        shift = 0.5 * (own.tangent + theirs.tangent) * (other.strength - self.strength)
        return own.frame._replace(
            centre=theirs.frame.centre if link == 1 else own.frame.centre + shift
        ), own.log_volume

    def bridge_to(self, other: "Rung", batches: Any = slice(None), size: int = CHAINS) -> Bridge:
        """The ratio of the other's integral to this one's, from some of ``size`` batches of draws."""
        forward, backward = (
            (own.seen_by(seer)[0] - own.log_densities).reshape(size, -1)[batches].ravel()
            for own, seer in ((self, other), (other, self))
        )
        return bridge(forward, np.ones(forward.size), backward, np.ones(backward.size))

    def link_to(self, other: "Rung") -> None:
        """Choose how draws are carried. Where a mode jumps, its frame is a poor guide to the density."""
        if other.stream in self._links:
            return
        overlaps: list[float] = []
        while len(overlaps) < 3 and not max(overlaps, default=0.0) > 0.7:
            self._links[other.stream] = other._links[self.stream] = len(overlaps)
            overlaps.append(np.nan_to_num(self.bridge_to(other).overlap))
        self._links[other.stream] = other._links[self.stream] = int(np.argmax(overlaps))

    def yields(self) -> Floats:
        """Each bin's signal and then its background, with one row for each draw, chain after chain."""
        parts = [self.target.evaluate(self.peak.frame, points)[1] for points in self._blocks(0)]
        width = parts[0].shape[1]
        return np.concatenate([part.reshape(CHAINS, -1, width) for part in parts], axis=1).reshape(-1, width)

    def positions(self, most: int | None = None) -> Floats:
        """The last draws of each chain in the model's unconstrained coordinates, one in each row."""
        points = self.points[:, -(most or self.length) :].astype(float)
        return self.peak.frame.place(points.reshape(CHAINS * points.shape[1], -1))

    def _blocks(self, start: int) -> Iterator[Floats]:
        size = self.points.shape[2]
        for first in range(start, self.length, self._block):
            points = self.points[:, first : first + self._block].astype(float)
            yield points.reshape(CHAINS * points.shape[1], size)
