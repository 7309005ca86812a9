"""Coordinates in which the thin, curved valley of each of several objectives is straight.

Newton's method stalls in such a valley, and draws from a normal approximation miss most of it.
"""

from dataclasses import dataclass

import numpy as np

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.batch_newton import Minima, Objective, derivatives, minimise

_THIN = 0.2
_NEGLIGIBLE_RISE = 9.0


@dataclass(frozen=True)
class Valley:
    """The last coordinate is the distance from the floor in the valley's widths, along a fixed line.

    The others are those of each problem's frame, in which the priors' widths are about one. Points
    are by [problem, point, coordinate].
    """

    objective: Objective
    centres: Floats
    frames: Floats

    def straightened(self, problems: Integers, straight: Floats) -> Floats:
        """The objective with the Jacobian, so that its negative exponential keeps its integral."""
        points, log_jacobians = self.place(problems, straight)
        return self.objective(problems, points) - log_jacobians

    def place(self, problems: Integers, straight: Floats) -> tuple[Floats, Floats]:
        """The points with these coordinates, and the logarithm of the Jacobian."""
        framed = _on_plane(straight)
        floors, widths, _ = self._descend(problems, framed)
        framed[..., -1] = floors + widths * straight[..., -1]
        volumes = np.linalg.slogdet(self.frames[problems])[1]
        return self._points(problems, framed), np.log(widths) + volumes[:, None]

    def beside(self, points: Floats) -> Floats:
        """The coordinates of the floor beside each point."""
        return _on_plane(self._framed(points))

    def minima(self, points: Floats) -> Minima:
        """Those that the first problem's valley leads to from each row of points."""

        def place(straight: Floats) -> Floats:
            return self.place(np.zeros(len(straight), int), straight)[0]

        starts, ones = self.beside(points[None])[0], np.ones(points.shape[1])
        found = minimise(
            lambda problems, straight: self.objective(0 * problems, place(straight)), starts, ones
        )
        lowest, near = place(found.points[:, None]), place(found.points[:, None] + 0.01 * found.factors.mT)
        return Minima(lowest[:, 0], found.values, (near - lowest).mT / 0.01, found.converged)

    def _points(self, problems: Integers, framed: Floats) -> Floats:
        return np.asarray(self.centres[problems, None] + framed @ self.frames[problems].mT)

    def _framed(self, points: Floats) -> Floats:
        return np.asarray((points - self.centres[:, None]) @ np.linalg.inv(self.frames).mT)

    def _descend(self, problems: Integers, framed: Floats) -> tuple[Floats, Floats, Floats]:
        """The last coordinate of the nearest floor, the width there, and the objective."""
        rows, owners = framed.reshape(-1, framed.shape[-1]), problems.repeat(framed.shape[1])

        def across(lines: Integers, lasts: Floats) -> Floats:
            moved = rows[lines, None].repeat(lasts.shape[1], axis=1)
            moved[..., -1:] = lasts
            return self.objective(owners[lines], self._points(owners[lines], moved))

        found = minimise(across, rows[:, -1:], np.ones(1), 1e-3)
        floors, widths = found.points[:, 0], abs(found.factors[:, 0, 0])
        # A last Newton step makes the result smooth enough to be differentiated.
        _, slopes, bends = derivatives(across, np.arange(len(rows)), found.points, 0.05 * widths[:, None])
        with np.errstate(all="ignore"):
            steps = slopes[:, 0] / bends[:, 0, 0]
            good = (abs(steps) < widths) & (bends[:, 0, 0] > 0.01)
            floors, widths = np.where(good, [floors - steps, bends[:, 0, 0] ** -0.5], [floors, widths])
        shape = framed.shape[:2]
        return floors.reshape(shape), widths.reshape(shape), found.values.reshape(shape)


def curved_valley(
    objective: Objective, centres: Floats, factors: Floats, scales: Floats, known: Floats
) -> Valley | None:
    """The valleys through minima from `minimise`, if one bends away from its axes where it has mass.

    None also if a line can meet a second floor, as in a ring or at the ``known`` points, which would be lost.
    """
    widths, size = np.linalg.norm(factors / scales[:, None], axis=1), len(scales)
    if size < 2 or widths[:, -1].min() > _THIN:
        return None
    valley, problems = Valley(objective, centres, factors / widths[:, None]), np.arange(len(centres))
    lengths = np.stack(np.broadcast_arrays(1.0, 2.5, 2 * widths[:, :-1]), axis=1)
    feet = np.hstack([lengths, -lengths])[..., None] * np.eye(size)[:-1]
    feet = feet.reshape(len(centres), -1, size)
    ceilings = objective(problems, centres[:, None]) + _NEGLIGIBLE_RISE
    depths = valley._descend(problems, feet)[2]
    if not ((objective(problems, valley._points(problems, feet)) > depths + 2) & (depths < ceilings)).any():
        return None
    last = np.eye(size)[-1]
    spread = [share * feet + aside * last for share in (1, 0.3, 0.05) for aside in (-4, -1.5, 1.5, 4)]
    starts = np.hstack([*spread, valley._framed(known)])
    (others, _, depths), (own, widths, _) = (
        valley._descend(problems, s) for s in (starts, _on_plane(starts))
    )
    if ((abs(others - own) > 3 * widths) & (depths < ceilings)).any():
        return None
    # The minimum's own axes turn erratically along the valley. A reflection follows its direction smoothly.
    normals = valley.frames[..., -1] / scales
    mirrors = normals * np.where(normals @ np.sqrt(np.arange(1, size + 1)) < 0, -1, 1)[:, None] + last
    mirrors /= np.linalg.norm(mirrors, axis=1, keepdims=True)
    return Valley(
        objective, centres, scales[:, None] * (np.eye(size) - 2 * mirrors[..., None] * mirrors[:, None])
    )


def _on_plane(framed: Floats) -> Floats:
    return np.append(framed[..., :-1], np.zeros((*framed.shape[:-1], 1)), axis=-1)
