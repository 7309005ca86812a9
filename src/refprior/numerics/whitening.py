"""Affine coordinates in which a density is close to a standard normal."""

from typing import NamedTuple

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel

# Beyond this ratio of curvatures, rounding would leave nothing of a direction's width.
_STIFFEST = 1e24


class Frame(NamedTuple):
    """The map ``x = centre + scale * (z + basis.T @ (shrink * (basis @ z)))``.

    The rows of ``basis`` are orthonormal. The bracket is a symmetric square root, so similar densities
    get similar maps, and one ``z`` means corresponding points in all of them.
    """

    centre: Floats
    scale: Floats
    basis: Floats
    shrink: Floats

    @property
    def log_volume(self) -> float:
        """The logarithm of the map's determinant."""
        return float(np.log(self.scale).sum() + np.log1p(self.shrink).sum())

    @property
    def widths(self) -> Floats:
        """The standard deviation of each original coordinate."""
        return self.scale * np.sqrt(np.maximum(1 + ((1 + self.shrink) ** 2 - 1) @ self.basis**2, 0.0))

    def stretch(self, vectors: Floats) -> Floats:
        """The symmetric part of the map, applied along the last axis."""
        return vectors + (vectors @ self.basis.T * self.shrink) @ self.basis

    def place(self, points: Floats) -> Floats:
        """The original coordinates of whitened points."""
        return self.centre + self.scale * self.stretch(points)

    def locate(self, positions: Floats) -> Floats:
        """The inverse of `place`."""
        return self._replace(shrink=1 / (1 + self.shrink) - 1).stretch((positions - self.centre) / self.scale)

    def solve(self, vector: Floats) -> Floats:
        """The covariance times a vector."""
        return self.scale * self.stretch(self.stretch(self.scale * vector))


def whiten(centre: Floats, diagonal: Floats, factor: Floats, weakest: float = 0.02) -> Frame:
    """The frame of a normal density with precision ``diag(diagonal) + factor.T @ factor``.

    Directions in which the factor adds less than ``weakest`` times the diagonal aren't worth their cost.
    """
    scale = diagonal**-0.5
    scaled = factor * scale
    wide = scaled.shape[0] < scaled.shape[1]
    values, vectors = np.linalg.eigh(scaled @ scaled.T if wide else scaled.T @ scaled)
    kept = values > max(weakest, 1e-12 * values.max(initial=0.0))
    values, basis = values[kept], vectors.T[kept]
    if wide:
        basis = basis @ scaled / np.sqrt(values)[:, None]
    return Frame(centre, scale, np.ascontiguousarray(basis), (1 + np.minimum(values, _STIFFEST)) ** -0.5 - 1)


@kernel(allocates=False)
def place(frame: Frame, point: Floats, position: Floats) -> None:
    """`Frame.place` of one point, for use in kernels."""
    stretch(frame.basis, frame.shrink, point, position)
    for j in range(point.size):
        position[j] = frame.centre[j] + frame.scale[j] * position[j]


@kernel(allocates=False)
def whiten_gradient(frame: Frame, gradient: Floats, scratch: Floats, out: Floats) -> None:
    """A gradient in the original coordinates, as one in the whitened ones."""
    for j in range(gradient.size):
        scratch[j] = frame.scale[j] * gradient[j]
    stretch(frame.basis, frame.shrink, scratch, out)


@kernel(reorder=True, allocates=False)
def dot(first: Floats, second: Floats) -> float:
    """The scalar product, without the call to BLAS that would dominate for short vectors."""
    total = 0.0
    for j in range(first.size):
        total += first[j] * second[j]
    return total


@kernel(allocates=False)
def copy(source: Floats, target: Floats) -> None:
    """Assign a vector. Numba's slice assignment is slower, and slow to compile."""
    for j in range(source.size):
        target[j] = source[j]


@kernel(reorder=True, allocates=False)
def stretch(basis: Floats, shrink: Floats, vector: Floats, out: Floats) -> None:
    """`Frame.stretch` of one vector, for use in kernels."""
    for j in range(vector.size):
        out[j] = vector[j]
    last = shrink.size - 1
    # Four rows at a time, so that the vectors are read a quarter as often.
    for row in range(0, shrink.size, 4):
        a, b, c, d = (
            basis[row],
            basis[min(row + 1, last)],
            basis[min(row + 2, last)],
            basis[min(row + 3, last)],
        )
        on_a = on_b = on_c = on_d = 0.0
        for j in range(vector.size):
            on_a += a[j] * vector[j]
            on_b += b[j] * vector[j]
            on_c += c[j] * vector[j]
            on_d += d[j] * vector[j]
        on_a *= shrink[row]
        on_b *= shrink[row + 1] if row + 1 <= last else 0.0
        on_c *= shrink[row + 2] if row + 2 <= last else 0.0
        on_d *= shrink[row + 3] if row + 3 <= last else 0.0
        for j in range(vector.size):
            out[j] += on_a * a[j] + on_b * b[j] + on_c * c[j] + on_d * d[j]
