"""Contours of a figure that is known at scattered points of a plane."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from refprior.numerics.arrays import Floats
from refprior.scans.slices import Slice

Indices = NDArray[np.intp]

# A long side of the grid's hull that its triangle sees under more than this angle spans a bay.
_BAY_ANGLE = math.radians(125)
_BAY_SIDE = 1.5


@dataclass(frozen=True)
class Mesh:
    """Triangles over a slice, within which a figure is linear.

    A linear figure can't overshoot, so a contour always passes between an excluded point and another.

    Attributes
    ----------
    nodes
        The slice's positions, and then the centre of each cell.
    frame
        The nodes as they were triangulated.
    cells
        The corners of each rectangle, or other polygon that has no preferred diagonal.
    triangles
        Anticlockwise, by [triangle, corner].
    """

    plane: Slice
    nodes: Floats
    frame: Floats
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
        return [self.plane.coordinates_at(line) for line in lines]


def mesh_of(plane: Slice) -> Mesh:
    """Triangulate the plane, leaving out bays in its outline."""
    from scipy.spatial import Delaunay

    positions = plane.positions
    unit = _frame(plane)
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
    nodes, frame = (np.vstack([p, *(p[cell].mean(axis=0) for cell in cells)]) for p in (positions, unit))
    return Mesh(plane, nodes, frame, cells, np.array([*(p for p in polygons if len(p) == 3), *fans]))


def _frame(plane: Slice) -> Floats:
    """Coordinates along the lines on which the grid was laid out, each scaled to its range.

    Grids of two masses often follow the difference, as the limit does. Triangles that cut across those
    lines would make a staircase of the contour.
    """
    x, y = plane.positions.T
    # Each of these keeps the sense of rotation.
    frames = [(x, y)] if any(plane.logarithmic) else [(x, y), (x, y - x), (x - y, y)]
    units = [np.column_stack([(c - c.min()) / np.ptp(c) for c in frame]) for frame in frames]
    return min(units, key=lambda unit: sum(len(np.unique(c)) for c in unit.round(9).T))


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
