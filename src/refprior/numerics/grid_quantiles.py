"""Quantiles of tabulated densities, by the trapezoid rule with Euler–Maclaurin's correction."""

import numpy as np

from refprior.numerics.arrays import Floats


def grid_quantiles(nodes: Floats, density: Floats, levels: Floats) -> Floats:
    """Quantiles by [row, level] of densities on an even grid, to fourth order in the step."""
    slope = np.gradient(density, axis=1, edge_order=2)
    cells = (density[:, 1:] + density[:, :-1]) / 2 - np.diff(slope, axis=1) / 12
    cumulative = np.cumsum(cells, axis=1)
    targets = cumulative[:, -1:] * levels
    index = np.stack([(cumulative < targets[:, [k]]).sum(axis=1) for k in range(levels.size)], axis=1)
    left, right, mass, end = (
        np.take_along_axis(array, index, axis=1) for array in (density, density[:, 1:], cells, cumulative)
    )
    rest, square, cube = targets - (end - mass), 3 * mass - 2 * left - right, left + right - 2 * mass
    with np.errstate(all="ignore"):
        x = rest / mass
        for _ in range(4):
            x -= (x * (left + x * (square + x * cube)) - rest) / (left + x * (2 * square + 3 * x * cube))
    return np.asarray(nodes[index] + (nodes[1] - nodes[0]) * np.clip(x, 0, 1))
