"""A mixture of normal densities, and the map by which it whitens a density with several modes.

This is the Warp-U transformation of Wang, Jones and Meng (J. Am. Stat. Assoc. 117, 835). A position x is
given to component k with probability w_k N_k(x) / Σ w N(x), and whitened in that component's frame. The
point z then has the density φ(z) p(x) / Σ w N(x), which has the same integral as p. If the mixture resembles
p it is close to a standard normal, however many modes p has and however far apart they are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.compiled import kernel
from refprior.numerics.whitening import Frame, dot, stretch


class Mixture(NamedTuple):
    """Weighted frames, stacked so that kernels can read them.

    Attributes
    ----------
    weights
        They add up to one.
    rows
        Component k has the rows ``rows[k]:rows[k + 1]`` of ``bases``, ``shrinks`` and ``swells``.
    swells
        The ``shrink`` of each frame's inverse.
    """

    weights: Floats
    log_volumes: Floats
    centres: Floats
    scales: Floats
    rows: Integers
    bases: Floats
    shrinks: Floats
    swells: Floats

    @property
    def frames(self) -> list[Frame]:
        """Each component's."""
        return [self._frame(k) for k in range(self.weights.size)]

    def squared_distances(self, positions: Floats) -> Floats:
        """By [position, component], in each component's whitened coordinates."""
        squares = np.empty((len(positions), self.weights.size))
        _distance_rows(self, np.ascontiguousarray(positions), squares)
        return squares

    def whiten(self, positions: Floats, uniforms: Floats) -> tuple[Floats, Floats, Floats]:
        """For rows of positions: the points, their labels, and the logarithm of the map's volume there.

        A label is uniform on the stretch of (0, 1) that stands for the chosen component. With the point it
        fixes the position, and it stands for a component of any other mixture too.
        """
        if self.weights.size == 1:
            return self._frame(0).locate(positions), uniforms, np.full(len(positions), self.log_volumes[0])
        squares = self.squared_distances(positions)
        shares, log_densities = self._responsibilities(squares)
        rows, ends = np.arange(len(positions)), np.cumsum(shares, axis=1)
        chosen = np.minimum((ends < uniforms[:, None]).sum(axis=1), self.weights.size - 1)
        spare = np.clip((ends[rows, chosen] - uniforms) / shares[rows, chosen], 1e-6, 1 - 1e-6)
        labels = np.cumsum(self.weights)[chosen] - spare * self.weights[chosen]
        points = np.empty(positions.shape)
        for k in np.unique(chosen):
            points[chosen == k] = self._frame(k).locate(positions[chosen == k])
        return points, labels, -0.5 * squares[rows, chosen] - log_densities

    def place(self, points: Floats, labels: Floats) -> Floats:
        """The inverse of `whiten`."""
        if self.weights.size == 1:
            return self._frame(0).place(points)
        chosen, positions = self.component_of(labels), np.empty(points.shape)
        for k in np.unique(chosen):
            positions[chosen == k] = self._frame(k).place(points[chosen == k])
        return positions

    def log_volumes_at(self, points: Floats, positions: Floats) -> Floats:
        """The logarithm of the map's volume, at points and the positions that `place` gives them."""
        if self.weights.size == 1:
            return np.full(len(points), self.log_volumes[0])
        log_densities = self._responsibilities(self.squared_distances(positions))[1]
        return np.asarray(-0.5 * np.einsum("ij,ij->i", points, points) - log_densities)

    def component_of(self, labels: Floats) -> Integers:
        """The component that each label stands for."""
        return np.searchsorted(np.cumsum(self.weights[:-1]), labels)

    def _frame(self, k: int) -> Frame:
        rows = slice(self.rows[k], self.rows[k + 1])
        return Frame(self.centres[k], self.scales[k], self.bases[rows], self.shrinks[rows])

    def _responsibilities(self, squares: Floats) -> tuple[Floats, Floats]:
        logs = np.log(self.weights) - self.log_volumes - 0.5 * squares
        highest = logs.max(axis=1, keepdims=True)
        shares = np.exp(logs - highest)
        totals = shares.sum(axis=1, keepdims=True)
        return shares / totals, (highest + np.log(totals))[:, 0]


def mixture_of(frames: Sequence[Frame], log_weights: Floats | None = None) -> Mixture:
    """The mixture with weights in these proportions; equal ones by default."""
    weights = np.ones(len(frames)) if log_weights is None else np.exp(log_weights - log_weights.max())
    shrinks = np.concatenate([frame.shrink for frame in frames])
    return Mixture(
        weights / weights.sum(),
        np.array([frame.log_volume for frame in frames]),
        np.array([frame.centre for frame in frames]),
        np.array([frame.scale for frame in frames]),
        np.cumsum([0, *(frame.shrink.size for frame in frames)]),
        np.concatenate([frame.basis for frame in frames]),
        shrinks,
        1 / (1 + shrinks) - 1,
    )


@kernel(inline=True)
def component(mixture: Mixture, k: int) -> Frame:
    """One component's frame."""
    first, end = mixture.rows[k], mixture.rows[k + 1]
    return Frame(mixture.centres[k], mixture.scales[k], mixture.bases[first:end], mixture.shrinks[first:end])


@kernel(allocates=False)
def locate(mixture: Mixture, k: int, position: Floats, scratch: Floats, point: Floats) -> None:
    """Whiten a position in one component's frame."""
    first, end = mixture.rows[k], mixture.rows[k + 1]
    for j in range(position.size):
        scratch[j] = (position[j] - mixture.centres[k, j]) / mixture.scales[k, j]
    stretch(mixture.bases[first:end], mixture.swells[first:end], scratch, point)


@kernel(reorder=True, allocates=False)
def distances(mixture: Mixture, position: Floats, scratch: Floats, squares: Floats) -> None:
    """The squared length of a position in each component's frame."""
    for k in range(squares.size):
        for j in range(position.size):
            scratch[j] = (position[j] - mixture.centres[k, j]) / mixture.scales[k, j]
        square = dot(scratch, scratch)
        for row in range(mixture.rows[k], mixture.rows[k + 1]):
            along = 0.0
            for j in range(position.size):
                along += mixture.bases[row, j] * scratch[j]
            square += along * along * mixture.swells[row] * (2.0 + mixture.swells[row])
        squares[k] = square


@kernel(allocates=False)
def responsibilities(mixture: Mixture, position: Floats, scratch: Floats, shares: Floats) -> float:
    """Fill each component's share of the density at a position, and return that density's logarithm."""
    distances(mixture, position, scratch, shares)
    highest, total = -math.inf, 0.0
    for k in range(shares.size):
        shares[k] = -0.5 * shares[k] - mixture.log_volumes[k]
        highest = max(highest, shares[k])
    for k in range(shares.size):
        shares[k] = mixture.weights[k] * math.exp(shares[k] - highest) if shares[k] > highest - 60 else 0.0
        total += shares[k]
    for k in range(shares.size):
        shares[k] /= total
    return highest + math.log(total)


@kernel(allocates=False)
def pick(shares: Floats, uniform: float) -> int:
    """An index drawn with these probabilities."""
    for k in range(shares.size - 1):
        uniform -= shares[k]
        if uniform < 0:
            return k
    return shares.size - 1


@kernel
def _distance_rows(mixture: Mixture, positions: Floats, squares: Floats) -> None:
    scratch = np.empty(positions.shape[1])
    for row in range(len(positions)):
        distances(mixture, positions[row], scratch, squares[row])
