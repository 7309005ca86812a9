"""The chains at one fixed strength."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from refprior.engines.sampled.modes import Modes
from refprior.engines.sampled.shelves import Lines
from refprior.numerics.arrays import Floats
from refprior.numerics.bridge import Bridge, bridge
from refprior.numerics.diagnostics import slowest_ess
from refprior.numerics.parallel import generator

CHAINS = 4
# The numbers that one call may hold, which bounds memory however long the run.
_BLOCK = 1_000_000
# Steps this small are kept so by a wall, which slices cross more cheaply.
_CRAWL = 0.15
# The ways in which `Rung._carried` can take draws to another rung.
_LINKS = 4


class Rung:
    """Draws from one target, and the density of other rungs at the corresponding points.

    Attributes
    ----------
    stream
        The seed and the key of this rung's random numbers.
    points, labels
        The draws by [chain, draw], as `Mixture.whiten` gives them. Points are in single precision.
    log_densities, log_volumes, information
        By [chain, draw]. The density is that of the whitened point, so it includes the map's volume.
    """

    def __init__(self, modes: Modes, stream: tuple[int, ...], lines: Lines | None = None) -> None:
        self.target, self.peak, self.mixture = modes.target, modes.best, modes.mixture
        self.stream, self.strength, self.modes, self._lines = stream, modes.target.strength, modes, lines
        self.tuning = modes.tuning()._replace(lines=lines.shelves if lines and lines.shelves.size else None)
        self._calls, self.retuned = 0, False
        self._links: dict[tuple[int, ...], int] = {}
        self._states = np.empty((0, 0))
        self._forget()

    def _forget(self) -> None:
        self.points = np.empty((CHAINS, 0, self.peak.frame.centre.size), np.float32)
        self.labels = self.log_densities = self.log_volumes = self.information = np.empty((CHAINS, 0))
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
    def multimodal(self) -> bool:
        """Whether the chains have more than one mode to cover."""
        return self.mixture.weights.size > 1

    @property
    def winding(self) -> bool:
        """Whether chains can look mixed in the density while they keep to a part of it: a mode or an arc."""
        return self.multimodal or self.tuning.ridge is not None

    @property
    def slowest_ess(self) -> float:
        """The effective sample size of the nuisance on which the chains agree least."""
        return slowest_ess(self.positions().reshape(CHAINS, self.length, -1))

    @property
    def unvisited(self) -> float:
        """The weight of the modes in which no draw lies."""
        return float(np.delete(self.mixture.weights, self.mixture.component_of(self.labels.ravel())).sum())

    def run_to(self, length: int, afresh: bool = False) -> None:
        """Lengthen the chains. Draws so few that they were only a trial become warm-up."""
        if length <= self.length:
            return
        warm_up, rng = 0, generator(*self.stream, self._calls)
        self._calls += 1
        if afresh or length >= 6 * self.length:
            warm_up = min(5 + length // 8, 300)
            if self.length and (afresh or self.tuning.strained):
                self._retune()
            self._states = self.modes.starts(CHAINS, rng, self._states if self.length else None)
            self._forget()
        parts: list[tuple[Any, ...]] = [
            (self.points, self.labels, self.log_densities, self.log_volumes, self.information)
        ]
        for done in range(self.length, length, self._block):
            run = self.target.sample(self.tuning, self._states, warm_up, min(self._block, length - done), rng)
            shape, count = run.log_densities.shape, run.log_densities.size
            positions = run.positions.reshape(count, self.points.shape[2])
            information = self.target.information(positions, run.yields.reshape(count, -1).copy())
            points, labels, log_volumes = self.mixture.whiten(positions, rng.random(count))
            columns = labels, run.log_densities.ravel() + log_volumes, log_volumes, information
            parts.append(
                (points.astype(np.float32).reshape(run.positions.shape), *np.reshape(columns, (4, *shape)))
            )
            self.tuning, warm_up = run.tuning, 0
            self.evaluations += run.evaluations
            self.divergences += run.divergences
        self.points, self.labels, self.log_densities, self.log_volumes, self.information = (
            np.concatenate(part, axis=1) for part in zip(*parts, strict=True)
        )

    def _retune(self) -> None:
        self.tuning, self.retuned = self.target.learn(self.tuning, self.positions(400)), True
        if self.tuning.longest_step < _CRAWL and self._lines and self._lines.scanned.size:
            self.tuning = self.tuning._replace(lines=self._lines.scanned)

    @property
    def _block(self) -> int:
        return max(
            _BLOCK
            // (CHAINS * (self.points.shape[2] + 2 * self.target.counts.size + self.mixture.weights.size)),
            8,
        )

    def seen_by(self, other: "Rung") -> Floats:
        """The other rung's log density, and its information, at the points that match this one's draws."""
        link = self._links.get(other.stream, 0)
        key = (*other.stream, link)
        parts = [self._seen.get(key, np.empty((2, CHAINS, 0)))]
        if parts[0].shape[2] == self.length:
            return parts[0]
        for block in self._blocks(parts[0].shape[2]):
            positions, log_volumes = self._carried(other, link, block)
            values, yields = other.target.evaluate(positions)
            information = np.where(values > -math.inf, other.target.information(positions, yields), 0.0)
            parts.append(np.array([values + log_volumes, information]).reshape(2, CHAINS, -1))
        self._seen[key] = np.concatenate(parts, axis=2)
        return self._seen[key]

    def _carried(self, other: "Rung", link: int, block: slice) -> tuple[Floats, Floats]:
        """Some draws as positions of the other rung, and the logarithm of the map's volume.

        Link 0 keeps the whitened point. The others shift the position: with the best mode, along the
        modes' tangents, or not at all.
        """
        if link == 0:
            points, labels = self._whitened(block)
            positions = other.mixture.place(points, labels)
            return positions, other.mixture.log_volumes_at(points, positions)
        own, theirs = self.peak, other.peak
        along = 0.5 * (own.tangent + theirs.tangent) * (other.strength - self.strength)
        shift = (theirs.frame.centre - own.frame.centre, along, 0.0)[link - 1]
        return self.mixture.place(*self._whitened(block)) + shift, self.log_volumes[:, block].ravel()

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
        while len(overlaps) < _LINKS and not max(overlaps, default=0.0) > 0.7:
            self._links[other.stream] = other._links[self.stream] = len(overlaps)
            overlaps.append(np.nan_to_num(self.bridge_to(other).overlap))
        self._links[other.stream] = other._links[self.stream] = int(np.argmax(overlaps))

    def yields(self) -> Floats:
        """Each bin's signal and then its background, with one row for each draw, chain after chain."""
        parts = [self.target.evaluate(self.mixture.place(*self._whitened(b)))[1] for b in self._blocks(0)]
        width = parts[0].shape[1]
        return np.concatenate([part.reshape(CHAINS, -1, width) for part in parts], axis=1).reshape(-1, width)

    def positions(self, most: int | None = None) -> Floats:
        """The last draws of each chain in the model's unconstrained coordinates, one in each row."""
        return self.mixture.place(*self._whitened(slice(-(most or self.length), None)))

    def _whitened(self, block: slice) -> tuple[Floats, Floats]:
        labels = self.labels[:, block].ravel()
        return self.points[:, block].astype(float).reshape(labels.size, self.points.shape[2]), labels

    def _blocks(self, start: int) -> Iterator[slice]:
        return (slice(first, first + self._block) for first in range(start, self.length, self._block))
