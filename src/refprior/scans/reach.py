"""How far an excluded region of a plane extends along each axis."""

import math
from collections.abc import Mapping

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.scans.contours import Indices, Mesh
from refprior.scans.interpolation import SAFETY
from refprior.scans.ranges import End, coordinate_with_error

_STEPS = 6
_NEAREST = 20
_FEWEST_POINTS = 9
# No contour is trusted to less than this share of a triangle's size.
_LEAST_SHARE = 0.05


def reach_of(mesh: Mesh, logs: Floats, errors: Floats) -> Mapping[str, End]:
    """The largest coordinates at which ln(limit/theory) is negative, by axis; empty if it nowhere is."""
    if not (logs < 0).any():
        return {}
    return {label: _reach(mesh, logs, errors, axis) for axis, label in enumerate(mesh.plane.axes)}


def _reach(mesh: Mesh, logs: Floats, errors: Floats, axis: int) -> End:
    positions, triangles = mesh.plane.positions[:, axis], mesh.known(logs)

    def farthest(values: Floats) -> float:
        return _farthest(mesh.nodes[:, axis], mesh.spread(values), triangles)

    last, found = positions[logs < 0].max(), farthest(logs)
    corners = mesh.spread(logs)[mesh.triangles]
    blocked = mesh.triangles[np.isnan(corners).any(axis=1) & (corners < 0).any(axis=1)]
    gap = (mesh.nodes[blocked, axis] > found).any()
    if found <= last + 1e-9 * np.ptp(positions):
        return End(Estimate(mesh.plane.coordinates[logs < 0, axis].max()), "gap" if gap else "edge")
    shifts = (max(farthest(logs + sign * errors), positions.min()) - found for sign in (1, -1))
    error = math.hypot(max(map(abs, shifts)), _interpolation_error(mesh, logs, axis, found))
    return End(
        coordinate_with_error(found, error, mesh.plane.logarithmic[axis]), "gap" if gap else "crossing"
    )


def _farthest(positions: Floats, values: Floats, triangles: Indices) -> float:
    """The largest position at which a figure that is linear in each triangle is negative."""
    ends = np.stack([triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()])
    (a, b), below = ends[:, (values[ends[0]] < 0) != (values[ends[1]] < 0)], values[ends[0]] < 0
    crossings = positions[a] + values[a] / (values[a] - values[b]) * (positions[b] - positions[a])
    return float(np.concatenate([crossings, positions[ends[0, below]]]).max(initial=-math.inf))


def _interpolation_error(mesh: Mesh, logs: Floats, axis: int, found: float) -> float:
    """From the reach of smooth surfaces through the same points, and their distance from the mesh's."""
    from scipy.interpolate import RBFInterpolator

    known, positions = np.isfinite(logs), mesh.plane.positions[:, axis]
    if known.sum() < _FEWEST_POINTS or min(len(np.unique(c)) for c in mesh.frame[: len(logs)][known].T) < 3:
        # So few points show no curvature.
        return float(np.abs(positions - found).max())
    figure, triangles = mesh.spread(logs), mesh.known(logs)
    ends, corners = mesh.nodes[triangles, axis].max(axis=1), figure[triangles]
    # Only triangles at the region's tip can move it.
    cut = (corners.min(axis=1) < 0) & (corners.max(axis=1) >= 0) & (ends >= found)
    near = triangles[np.isin(triangles, triangles[cut]).any(axis=1)]
    weights, small = _subdivision()
    places = (mesh.nodes[near, axis] @ weights.T).ravel()
    small = (small + len(weights) * np.arange(len(near))[:, None, None]).reshape(-1, 3)
    samples = (weights @ mesh.frame[near]).reshape(-1, 2)
    linear = (figure[near] @ weights.T).ravel()
    points = mesh.frame[: len(logs)][known]
    distances = np.linalg.norm(points[:, None] - mesh.frame[np.unique(near)], axis=2).min(axis=1)
    chosen = np.argsort(distances)[: np.count_nonzero(distances == 0) + _NEAREST]
    moved = []
    for kernel in ("thin_plate_spline", "cubic"):
        try:
            smooth = RBFInterpolator(points[chosen], logs[known][chosen], kernel=kernel)(samples)
        except np.linalg.LinAlgError:
            return float(np.abs(positions - found).max())
        # A rival that happens to agree at the tip may still show how the mesh errs beside it.
        miss = np.abs(smooth - linear)
        moved += [_farthest(places, linear + sign * miss, small) for sign in (1, -1)]
    shift = max(abs(max(other, places.min()) - found) for other in moved)
    return float(SAFETY * shift + _LEAST_SHARE * np.ptp(mesh.nodes[triangles[cut], axis], axis=1).max())


def _subdivision() -> tuple[Floats, Indices]:
    """The barycentric weights of a lattice in a triangle, and the lattice's own upright triangles."""
    lattice = [(i, j) for i in range(_STEPS + 1) for j in range(_STEPS + 1 - i)]
    weights = np.array([(i, j, _STEPS - i - j) for i, j in lattice]) / _STEPS
    small = [[(i, j), (i + 1, j), (i, j + 1)] for i, j in lattice if i + j < _STEPS]
    return weights, np.array([[lattice.index(corner) for corner in triangle] for triangle in small])
