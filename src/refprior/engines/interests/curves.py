"""The marginal posterior of one parameter of interest, between and beyond its rungs.

It is the marginal likelihood times the posterior mean of the prior's factor that weights the draws. Each is
interpolated on an axis that is linear in the bulk, and logarithmic far out and where an end is singular.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refprior.engines.interests.placement import Piece
from refprior.engines.interests.target import InterestTarget
from refprior.engines.sampled.bridging import Bridges
from refprior.engines.sampled.placement import DOWN, UP
from refprior.errors import InputError
from refprior.numerics.arrays import Curve, Floats, Integers
from refprior.numerics.axis import Unbounded
from refprior.numerics.jackknife import bias_shifts
from refprior.numerics.lagrange import interpolate, interpolation_error
from refprior.numerics.log_curve import replica_offsets
from refprior.numerics.noisy_curve import NoisyCurve

# In widths: the axis is about linear this far from the centre.
_LINEAR = 8.0
_DISTANCES = np.geomspace(1e-8, 10, 28)
_DIVISIONS = np.arange(8) / 8
_MOST_SOURCES = (6, 14)
# A factor this far below its neighbours' is the error of a difference quotient, and in truth zero.
_VANISHED = 1e-4
# The density at a limit, times the limit's distance, for the tolerance. A normal's is 0.23.
_LEAST_SLOPE = 0.1


class Coordinate(NamedTuple):
    """The axis of one piece. Within ``softness`` of an end it is linear again, as the density is regular."""

    centre: float
    width: float
    ends: tuple[float, float]
    softness: tuple[float, float]

    @classmethod
    def of(cls, piece: Piece) -> "Coordinate":
        """For the piece as it is now."""
        softness = _softness(piece, DOWN), _softness(piece, UP)
        return cls(piece.centre, piece.width, (piece.ends[DOWN], piece.ends[UP]), softness)

    def __call__(self, values: Floats) -> Floats:
        places = _LINEAR * np.arcsinh((values - self.centre) / (_LINEAR * self.width))
        for sign, end, softness in zip((1, -1), self.ends, self.softness, strict=True):
            if math.isfinite(softness):
                places = places + sign * np.log(np.maximum(sign * (values - end) + softness, 1e-300))
        return np.asarray(places)


def _softness(piece: Piece, side: int) -> float:
    """The distance from an end over which the counts and the prior change by less than a factor of two."""
    site, end = piece.sites[side], piece.ends[side]
    if not abs(end - site.value) < _DISTANCES[-1] * piece.width:
        return math.inf
    target, centre = site.modes.target, site.modes.best.frame.centre
    assert isinstance(target, InterestTarget) and target.held is not None
    distances = piece.width * _DISTANCES[_DISTANCES * piece.width < np.ptp(piece.ends) / 2]
    rows = np.tile(target.natural(centre), (distances.size, 1))
    rows[:, target.sensitivity.columns[target.held]] = end + distances * (1 if side == DOWN else -1)
    counts = target.sensitivity.counts(rows)
    slopes = target.sensitivity.slopes(rows, counts, target.held)
    with np.errstate(all="ignore"):
        logs = np.log(
            np.column_stack((counts, (slopes**2 / np.where(counts > 0, counts, np.inf)).sum(axis=1)))
        )
        changed = (np.abs(logs - logs[0]) > math.log(2)).any(axis=1)
    first = int(np.argmax(changed))
    return math.inf if not first else float(distances[first]) * (first > 3)


@dataclass(frozen=True)
class PieceCurve:
    """Values are by [replica, node].

    Attributes
    ----------
    span
        The values of the parameter that this piece answers for.
    factor
        The logarithm of the prior's sampled factor, or None if there is none.
    """

    axis: Coordinate
    span: tuple[float, float]
    values: Floats
    likelihood: NoisyCurve
    factor: NoisyCurve | None

    @cached_property
    def _squared(self) -> NDArray[np.bool_]:
        """For each cell, whether the factor's square is smoother than its logarithm, as where it vanishes."""
        assert self.factor is not None
        nodes = self.factor.nodes
        middles = 0.5 * (nodes[1:] + nodes[:-1])
        errors = np.abs(interpolation_error(nodes, self.factor.values[0], middles))
        return np.asarray(np.abs(self._from_squares(middles, slice(1))[1]) < errors)

    def _from_squares(self, places: Floats, rows: slice) -> tuple[Floats, Floats]:
        assert self.factor is not None
        nodes, logs = self.factor.nodes, self.factor.values
        squares = np.exp(2 * (logs - logs[0].max()))
        beside = np.maximum(np.append(squares[0, 1:], 0), np.append(0, squares[0, :-1]))
        floor = _VANISHED * np.interp(places, nodes, beside)
        errors = interpolation_error(nodes, squares[0], places)
        values = interpolate(nodes, squares[rows], places) + np.outer(
            bias_shifts(len(logs) - 1)[rows], errors
        )
        values = np.hypot(values, floor) + 1e-300
        return 0.5 * np.log(values) + logs[0].max(), 0.5 * errors / (values[0] + np.abs(errors))

    def log_factor(self, places: Floats, rows: slice) -> Floats:
        """By [replica, place]."""
        if self.factor is None:
            return np.zeros((1, places.size))
        own, logs = self._in_squares(places), np.empty((len(self.factor.values[rows]), places.size))
        if own.any():
            logs[:, own] = self._from_squares(places[own], rows)[0]
        if not own.all():
            logs[:, ~own] = self.factor(places[~own], rows)
        return logs

    def errors(self, places: Floats) -> Floats:
        """Of the interpolation of the log density, between the nodes."""
        errors = np.abs(interpolation_error(self.likelihood.nodes, self.likelihood.values[0], places))
        if self.factor is None:
            return errors
        plain = interpolation_error(self.factor.nodes, self.factor.values[0], places)
        squared = self._from_squares(places, slice(1))[1]
        return np.asarray(errors + np.abs(np.where(self._in_squares(places), squared, plain)))

    def _in_squares(self, places: Floats) -> NDArray[np.bool_]:
        cells = np.searchsorted(self.likelihood.nodes, places) - 1
        inside = (cells >= 0) & (cells < self._squared.size)
        return np.asarray(inside & self._squared[cells * inside])

    @cached_property
    def zeros(self) -> Floats:
        """The nodes at which the prior vanishes."""
        if self.factor is None:
            return self.values[:0]
        logs = self.factor.values[0]
        return np.asarray(
            self.values[1:-1][logs[1:-1] < np.minimum(logs[2:], logs[:-2]) + math.log(_VANISHED)]
        )


class Curves:
    """The posterior as the rungs so far give it, with replicas that carry its error. It is an `Outline`.

    Parameters
    ----------
    factors
        The logarithm at each rung of a prior that is known only there.

    Attributes
    ----------
    grid, heights, masses
        Values between the rungs, the log density there below its peak, and the probability of each cell.
    places, cells
        For each point of the grid, its coordinate and the index of the rung below it.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        bridges: Bridges,
        known: Curve,
        null: float | None,
        two_sided: bool,
        factors: Floats | None = None,
    ) -> None:
        self._known, self._null, self.nodes = known, null, bridges.nodes
        self._firsts = np.cumsum([0, *(len(piece.sites) for piece in pieces)])
        self._axes = [Coordinate.of(piece) for piece in pieces]
        self._pieces, self._factors = pieces, factors
        self.parts, self.replicas = self._parts(self._values(bridges)[None]), 0
        self._lay_out()
        self.influence = self._influence(two_sided)

    def _values(self, bridges: Bridges) -> Floats:
        """By [with the prior's factor or without, node]."""
        values = bridges.values()
        return values if self._factors is None else np.vstack((values + self._factors, values))

    def replicate(self, bridges: Bridges, tails: bool, factor_sources: Floats | None = None) -> None:
        """Add the replicas, along the principal axes of the bridges' error and those of the ``factors``."""
        drops, central = self.rung_drops(), self._values(bridges)
        importance = np.maximum(np.exp(-0.25 * drops), 0.5 if tails else 0.05)
        sources = bridges.sources(int(np.argmin(drops)), importance, _MOST_SOURCES[tails])
        if factor_sources is not None:
            sources = np.concatenate((sources.repeat(2, axis=1), factor_sources[:, None] * [[1], [0]]))
        # One more direction is left to the error of the interpolation.
        changes = np.tensordot(replica_offsets(len(sources) + 1)[:, :-1], sources, 1)
        self.parts = self._parts(np.concatenate((central[None], central + changes)))
        self.replicas = len(changes)

    def _parts(self, values: Floats) -> list[PieceCurve]:
        parts = []
        for k, (piece, axis) in enumerate(zip(self._pieces, self._axes, strict=True)):
            own, (low, high) = slice(*self._firsts[k : k + 2]), piece.ends
            low = max(low, self.nodes[own.start - 1 : own.start + 1].mean()) if k else low
            high = (
                min(high, self.nodes[own.stop - 1 : own.stop + 1].mean())
                if own.stop < self.nodes.size
                else high
            )
            # Only an end that has been reached can be one at which a curve levels off.
            reached = [-math.inf if piece.is_open(DOWN) else 0.0, math.inf if piece.is_open(UP) else 1.0]
            places, line = axis(self.nodes[own]), Unbounded(*reached)
            likelihood = NoisyCurve(line, places, values[:, -1, own])
            factor = (
                NoisyCurve(line, places, values[:, 0, own] - values[:, 1, own])
                if values.shape[1] > 1
                else None
            )
            parts.append(PieceCurve(axis, (low, high), self.nodes[own], likelihood, factor))
        return parts

    def logs(self, values: Floats, replica: int = 0, with_prior: bool = True) -> Floats:
        """The logarithm of the posterior density or of the marginal likelihood, up to a constant."""
        logs, rows = np.full(values.size, -math.inf), slice(replica, replica + 1)
        for part in self.parts:
            if (own := (values >= part.span[0]) & (values <= part.span[1])).any():
                places = part.axis(values[own])
                logs[own] = part.likelihood(places, rows)[0]
                if with_prior:
                    logs[own] += part.log_factor(places, rows)[0] + self._known(values[own])
                    if (zeros := part.zeros).size:
                        logs[(values[:, None] == zeros).any(axis=1)] = -math.inf
        return logs

    def log_prior(self, values: Floats) -> Floats:
        """The logarithm of the prior, which vanishes outside the pieces."""
        logs = self.logs(values)
        return logs - np.where(logs > -math.inf, self.logs(values, with_prior=False), 0.0)

    def _lay_out(self) -> None:
        grids = []
        for part in self.parts:
            values = part.values
            grid = np.append((values[:-1, None] + np.diff(values)[:, None] * _DIVISIONS).ravel(), values[-1])
            for sign, end, softness in zip((1, -1), part.axis.ends, part.axis.softness, strict=True):
                if softness < part.axis.width:
                    grid = np.append(grid, end + sign * part.axis.width * np.geomspace(1e-8, 0.5, 60))
            grids.append(np.unique(grid[(grid >= values[0]) & (grid <= values[-1])]))
        self.grid = np.concatenate(grids)
        self.places = np.concatenate([part.axis(grid) for part, grid in zip(self.parts, grids, strict=True)])
        self.cells = np.searchsorted(self.nodes, self.grid, side="right") - 1
        self._widths = np.concatenate([np.gradient(grid) for grid in grids])
        logs = self.logs(self.grid)
        if logs.max() == -math.inf:
            raise InputError("the prior is zero wherever the data allow the parameter to lie")
        self._log_norm = float(np.logaddexp.reduce(logs + np.log(self._widths)))
        self.masses = np.exp(logs - self._log_norm) * self._widths
        # Along the axis a pole or a heavy tail has a density that shows where its probability is.
        self._steps = np.concatenate(
            [np.gradient(part.axis(g)) for part, g in zip(self.parts, grids, strict=True)]
        )
        heights = logs + np.log(self._widths / self._steps)
        self.heights = np.maximum(heights - heights.max(), -1e300)
        self._weights = np.zeros((self.grid.size, self.nodes.size))
        for first, part in zip(self._firsts, self.parts, strict=False):
            own, size = (self.cells >= first) & (self.cells < first + part.values.size), part.values.size
            self._weights[own, first : first + size] = interpolate(
                part.likelihood.nodes, np.eye(size), self.places[own]
            ).T

    def quantile(self, probability: float) -> float:
        """Roughly."""
        return float(np.interp(probability, np.cumsum(self.masses) - 0.5 * self.masses, self.grid))

    def _influence(self, two_sided: bool) -> Floats:
        """On each limit, in units of the span of the limits and the null. A strength's is its limit."""
        limits = np.array([self.quantile(p) for p in ((0.025, 0.975) if two_sided else (0.95,))])
        size = np.ptp(limits if self._null is None else np.append(limits, self._null))
        slopes = np.maximum(size * np.interp(limits, self.grid, self.masses / self._widths), _LEAST_SLOPE)
        below = np.clip((limits[:, None] - self.grid) / self._widths + 0.5, 0, 1)
        return np.asarray(
            self.masses * ((below @ self.masses)[:, None] - below) / slopes[:, None] @ self._weights
        )

    def in_doubt(self, allowed: Floats, bridges: Bridges, pulls: Floats) -> Integers:
        """The grid's points where the interpolation's error exceeds this, and these multiples of noise."""
        errors, coarse = np.zeros(self.grid.size), np.zeros(self._weights.shape)
        for first, part in zip(self._firsts, self.parts, strict=False):
            own, size = (self.cells >= first) & (self.cells < first + part.values.size), part.values.size
            curve, places = part.likelihood, self.places[own]
            errors[own] = part.errors(places)
            coarse[own, first : first + size] = interpolate(curve.nodes, np.eye(size), places, 4).T
        suspects = np.flatnonzero(errors > allowed)
        noise = np.sqrt(bridges.variances((self._weights - coarse)[suspects]).sum(axis=1))
        return np.asarray(suspects[errors[suspects] > pulls[suspects] * noise])

    def middle(self, cell: int) -> float:
        """Half-way along the axis from a rung to the next."""
        own = (self.grid >= self.nodes[cell]) & (self.grid <= self.nodes[cell + 1])
        return float(np.interp(self.places[own][[0, -1]].mean(), self.places[own], self.grid[own]))

    def landmarks(self) -> list[float]:
        """The peaks and the pieces' ends, which a deep valley may hide from the integration."""
        heights = np.concatenate(([-math.inf], self.heights, [-math.inf]))
        tops = self.grid[(self.heights > heights[:-2]) & (self.heights >= heights[2:])]
        marks = [part.span[1] for part in self.parts[:-1]]
        return [*tops.tolist(), *marks] if tops.size > 1 else []

    def beyond(self, index: int, side: int) -> float:
        """The probability that the continuation puts beyond a piece's last rung; infinite if it rises."""
        nodes = self.nodes[self._firsts[index] : self._firsts[index + 1]][
            [0, 1] if side == DOWN else [-1, -2]
        ]
        outer, inner = np.searchsorted(self.grid, nodes)
        if self.heights[outer] < -1e200:
            return 0.0
        decay = (self.heights[inner] - self.heights[outer]) / abs(self.places[inner] - self.places[outer])
        return float(self.masses[outer] / self._steps[outer] / decay) if decay > 0 else math.inf

    def rung_drops(self) -> Floats:
        """The least drop between each rung's neighbours. A valley counts as filled, as in `GridPosterior`."""
        highest = np.full(self.nodes.size + 1, -math.inf)
        np.maximum.at(highest, self.cells + 1, self.heights)
        highest = np.minimum(np.maximum.accumulate(highest), np.maximum.accumulate(highest[::-1])[::-1])
        return np.asarray(-np.maximum(highest[1:], highest[:-1]))

    def likelihood_drops(self) -> Floats:
        """At each rung."""
        logs = np.concatenate([part.likelihood.values[0] for part in self.parts])
        return np.asarray(logs.max() - logs)

    def null_drop(self) -> float:
        """The same at the rung that stands for the null; zero if there is none."""
        if self._null is None:
            return 0.0
        nearest = int(np.argmin(np.abs(self.nodes - self._null)))
        close = abs(self.nodes[nearest] - self._null) < 1e-6 * max(axis.width for axis in self._axes)
        return float(self.likelihood_drops()[nearest]) if close else 0.0

    def tail_functionals(self) -> tuple[Floats, Floats]:
        """See `Outline`."""
        drops = self.likelihood_drops()
        chosen = drops <= max(21.0, self.null_drop())
        return np.eye(self.nodes.size)[chosen] - self.masses @ self._weights, drops[chosen]
