"""Contours of a figure that is known at scattered points of a plane."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.scans.interpolation import SAFETY
from refprior.scans.ranges import End
from refprior.scans.slices import Slice

Indices = NDArray[np.intp]

# A long side of the grid's hull that its triangle sees under more than this angle spans a bay.
_BAY_ANGLE = math.radians(125)
_BAY_SIDE = 1.5
_RIVAL_NEIGHBOURS = 16


@dataclass(frozen=True)
class Mesh:
    """Triangles over a slice, within which a figure is linear.

    A linear figure can't overshoot, so a contour always passes between an excluded point and another.

    Attributes
    ----------
    nodes
        The slice's positions, and then the centre of each cell.
    cells
        The corners of each rectangle, or other polygon that has no preferred diagonal.
    triangles
        Anticlockwise, by [triangle, corner].
    """

    plane: Slice
    nodes: Floats
    cells: list[Indices]
    triangles: Indices

    def spread(self, values: Floats) -> Floats:
        """A figure at every node, from its values at the slice's points."""
        return np.concatenate([values, [values[cell].mean() for cell in self.cells]])

    def known(self, values: Floats) -> Indices:
        """The triangles that touch no point without a result."""
        return self.triangles[np.isfinite(self.spread(values)[self.triangles]).all(axis=1)]

    def contours(self, values: Floats) -> list[Floats]:
        """The lines on which the figure is zero, each by [vertex, axis]; it is negative on their left."""
        return [self.plane.coordinates_at(line) for line in self._zeros(values)]

    def reach(self, values: Floats, errors: Floats, axis: int) -> End | None:
        """The largest coordinate at which the figure is negative; None if there is none."""
        if not (values < 0).any():
            return None
        farthest, crossing = self._farthest(values, axis)
        if not crossing:
            beyond = self.plane.positions[~np.isfinite(values), axis] > farthest
            last = self.plane.coordinates[values < 0, axis].max()
            return End(Estimate(last), "gap" if beyond.any() else "edge")
        moved = [self._farthest(values + shift, axis)[0] for shift in self._shifts(values, errors)]
        error = max(abs(other - farthest) for other in moved)
        error = min(max(error, self._rival_shift(values, axis, farthest)), np.ptp(self.nodes[:, axis]))
        if self.plane.logarithmic[axis]:
            return End(Estimate(math.exp(farthest), math.exp(farthest) * math.expm1(error)), "crossing")
        return End(Estimate(farthest, error), "crossing")

    def _farthest(self, values: Floats, axis: int) -> tuple[float, bool]:
        """The largest position of a negative value, and whether a contour is what ends it."""
        last = self.plane.positions[values < 0, axis].max(initial=-math.inf)
        line = max((line[:, axis].max() for line in self._zeros(values)), default=-math.inf)
        beyond = line > last + 1e-9 * np.ptp(self.nodes[:, axis])
        return (line, True) if beyond else (last, False)

    def _shifts(self, values: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """How far each point's value may be off, up and down, for sampling or for the curvature near it."""
        known = np.isfinite(values)
        sides = self.known(values)[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
        nodes, figure = _unit_square(self.nodes), self.spread(values)
        misses = _smooth(nodes[: len(values)][known], values[known], nodes[sides].mean(axis=1))
        misses = np.abs(misses - figure[sides].mean(axis=1))
        worst = np.zeros(len(nodes))
        np.maximum.at(worst, sides, misses[:, None])
        shift = np.hypot(errors, SAFETY * worst[: len(values)])
        return shift, -shift

    def _rival_shift(self, values: Floats, axis: int, farthest: float) -> float:
        """With too few points to show any curvature, the contour may lie anywhere between them."""
        if np.isfinite(values).sum() >= 9 and len(np.unique(self.plane.positions[:, axis])) > 2:
            return 0.0
        return float(np.abs(self.plane.positions[:, axis] - farthest).max())

    def _zeros(self, values: Floats) -> list[Floats]:
        figure, triangles = self.spread(values), self.known(values)
        below = figure[triangles] < 0
        # A side is named by its negative node and then its other one.
        following = {}
        cut = below.any(axis=1) & ~below.all(axis=1)
        for corners, negative in zip(triangles[cut].tolist(), below[cut].tolist(), strict=True):
            entry = next((corners[k - 1], corners[k]) for k in range(3) if negative[k - 1] > negative[k])
            following[entry] = next(
                (corners[k], corners[k - 1]) for k in range(3) if negative[k] > negative[k - 1]
            )
        lines, continued = [], set(following.values())
        for start in sorted(following, key=lambda side: (side in continued, side)):
            sides = [start]
            while sides[-1] in following:
                sides.append(following.pop(sides[-1]))
            if len(sides) > 1:
                inside, outside = np.array(sides).T
                share = figure[inside] / (figure[inside] - figure[outside])
                lines.append(self.nodes[inside] + share[:, None] * (self.nodes[outside] - self.nodes[inside]))
        return lines


def mesh_of(plane: Slice) -> Mesh:
    """Triangulate the plane with both axes scaled to their range, leaving out bays in its outline."""
    from scipy.spatial import Delaunay

    positions = plane.positions
    unit = _unit_square(positions)
    triangles = Delaunay(unit).simplices.astype(np.intp)
    first, second = (unit[triangles[:, k]] - unit[triangles[:, 0]] for k in (1, 2))
    areas = first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
    triangles = np.where(areas[:, None] > 0, triangles, triangles[:, ::-1])[np.abs(areas) > 1e-12]
    polygons = _without_bays(_polygons(triangles, unit), unit)
    cells = [polygon for polygon in polygons if len(polygon) > 3]
    fans = [
        (cell[k - 1], cell[k], centre)
        for centre, cell in enumerate(cells, len(unit))
        for k in range(len(cell))
    ]
    nodes = np.vstack([positions, *(positions[cell].mean(axis=0) for cell in cells)])
    return Mesh(plane, nodes, cells, np.array([*(p for p in polygons if len(p) == 3), *fans]))


def _unit_square(positions: Floats) -> Floats:
    return np.asarray((positions - positions.min(axis=0)) / np.ptp(positions, axis=0))


def _polygons(triangles: Indices, unit: Floats) -> list[Indices]:
    """Merge triangles whose corners share a circle: Delaunay's choice between their diagonals is chance."""
    corners = unit[triangles]
    squares = (corners**2).sum(axis=2, keepdims=True)
    centres = np.linalg.solve(2 * (corners[:, 1:] - corners[:, :1]), squares[:, 1:] - squares[:, :1])[..., 0]
    # The offset keeps the simple fractions of regular grids away from the rounding's steps.
    keys = np.floor(centres * 1e7 + 1 / math.pi)
    groups: dict[tuple[float, ...], set[int]] = {}
    for key, triangle in zip(keys.tolist(), triangles.tolist(), strict=True):
        groups.setdefault(tuple(key), set()).update(triangle)
    polygons = []
    for group in groups.values():
        members = np.array(sorted(group))
        offsets = unit[members] - unit[members].mean(axis=0)
        polygons.append(members[np.argsort(np.arctan2(offsets[:, 1], offsets[:, 0]))])
    return polygons


def _without_bays(polygons: list[Indices], unit: Floats) -> list[Indices]:
    """Peel off the slivers with which the convex hull spans places where the grid has no points."""
    owner = {
        (int(polygon[k - 1]), int(polygon[k])): (index, int(polygon[k - 2]))
        for index, polygon in enumerate(polygons)
        for k in range(len(polygon))
    }
    points = unit.tolist()
    longest = _BAY_SIDE * np.median([math.dist(points[a], points[b]) for a, b in owner])
    uses = np.bincount(np.concatenate(polygons), minlength=len(unit))
    outline, peeled = [side for side in owner if side[::-1] not in owner], set()
    while outline:
        outline.sort(key=lambda side: math.dist(points[side[0]], points[side[1]]))
        index, opposite = owner[side := outline.pop()]
        polygon, (a, b) = polygons[index], unit[list(side)] - unit[opposite]
        wide = math.dist(a, b) > longest and a @ b < math.cos(_BAY_ANGLE) * math.hypot(*a) * math.hypot(*b)
        if wide and index not in peeled and uses[polygon].min() > 1:
            peeled.add(index)
            uses[polygon] -= 1
            inner = zip(polygon.tolist(), np.roll(polygon, 1).tolist(), strict=True)
            outline.extend(side for side in inner if side in owner)
    return [polygon for index, polygon in enumerate(polygons) if index not in peeled]


def _smooth(points: Floats, values: Floats, places: Floats) -> Floats:
    """A spline through the points, which shares no triangles with the mesh."""
    from scipy.interpolate import RBFInterpolator

    neighbours = None if len(points) <= 500 else 4 * _RIVAL_NEIGHBOURS
    return np.asarray(RBFInterpolator(points, values, neighbors=neighbours, kernel="cubic")(places))
