"""A curve through sampled logarithms, with its error.

Between nodes it is the Lagrange polynomial through the nearest six, and the change from using fewer is taken
for its error. Beyond the nodes it is a power law. Values carry `jackknife` replicas in their first axis.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.axis import Unbounded
from refprior.numerics.jackknife import bias_shifts, error_of
from refprior.numerics.lagrange import end_slopes, interpolate, interpolation_error

Range = tuple[float, float]

_ANY = (-np.inf, np.inf)


@dataclass(frozen=True)
class NoisyCurve:
    """A function of position on an axis, by [replica, node].

    Attributes
    ----------
    gentle
        The function changes slowly, so the slope between close nodes is mostly noise and is not followed far.
    slopes
        The ranges in which the slopes are known to end up, below the nodes and above them. With (0, 0) the
        function levels off.
    """

    axis: Unbounded
    nodes: Floats
    values: Floats
    gentle: bool = False
    slopes: tuple[Range, Range] = (_ANY, _ANY)

    def __call__(self, positions: Floats, rows: slice = slice(None)) -> Floats:
        """The values by [replica, position]. The replicas' spread includes the error of the curve."""
        inside, shifts = np.clip(positions, *self.nodes[[0, -1]]), bias_shifts(len(self.values) - 1)[rows]
        values = interpolate(self.nodes, self.values[rows], inside)
        bias = interpolation_error(self.nodes, self.values[0], inside) if shifts.any() else 0 * inside
        if (positions != inside).any():
            side, lengths = self.continuation(positions)
            outer, inner = (self._end_slopes(inward) for inward in (0, 1))
            values = values + outer[rows][:, side] * lengths
            bias = bias + (outer - inner)[0, side] * np.clip(lengths, -30, 30)
        return np.asarray(values + np.outer(shifts, bias))

    def continuation(self, positions: Floats) -> tuple[Integers, Floats]:
        """The end that each position lies beyond, and the length to multiply the last slope there by.

        A function that levels off toward a finite end is continued as a straight line in the strength,
        so that it has a finite value on the end.
        """
        nodes, slopes = self.nodes, self._end_slopes(0)
        beyond = np.clip(positions, -800, 800) - np.clip(positions, nodes[0], nodes[-1])
        side, gaps = (beyond > 0).astype(int), np.diff(nodes)[[0, -1]]
        level = (abs(slopes[0]) < 0.05 + 2 * error_of(slopes)) & (gaps > 0.1)
        level = np.isfinite([self.axis.low, self.axis.high]) & (level | self._levels)
        levelled = -np.sign(beyond) * np.expm1(-abs(beyond)) * (gaps / np.expm1(gaps))[side]
        lengths = np.where(level[side], levelled, beyond)
        reach = np.where((gaps < 0.2) & self.gentle, 8 * gaps, np.inf)[side]
        return side, np.clip(lengths, -reach, reach)

    @property
    def _levels(self) -> NDArray[np.bool_]:
        return np.array([known == (0, 0) for known in self.slopes])

    def _end_slopes(self, inward: int) -> Floats:
        measured = end_slopes(self.nodes, self.values, inward)
        return np.where(self._levels, measured, np.clip(measured, *np.transpose(self.slopes)))


def abrupt(nodes: Floats) -> NDArray[np.bool_]:
    """Intervals so much longer than a neighbour that interpolation would amplify noise."""
    gaps = np.diff(nodes)
    return np.asarray(gaps > 3.1 * np.minimum(np.append(gaps[1:], np.inf), np.append(np.inf, gaps[:-1])))
