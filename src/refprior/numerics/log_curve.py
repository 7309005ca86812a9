"""A sampled function of a positive variable, and the replicas that carry its error."""

import math
from dataclasses import dataclass, replace

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.stencil import Stencil

# The blend of two fits is typically off by this share of their difference.
INTERPOLATION_ERROR = 0.3


@dataclass(frozen=True)
class LogCurve:
    """The logarithm of a function, interpolated between nodes and continued as powers beyond them.

    Attributes
    ----------
    powers
        The powers below the first node and above the last.
    lean
        Shifts the interpolation and the continuations by this many times their errors.
    zigzag
        The same for the interpolation, with a sign that changes at each node, as its errors' often does.
    settled
        A shallow power above the last node is known to be the final one.
    """

    stencil: Stencil
    values: Floats
    powers: tuple[float, float]
    lean: float = 0.0
    settled: bool = True
    zigzag: float = 0.0

    @classmethod
    def through(cls, stencil: Stencil, values: Floats) -> "LogCurve":
        """The curve that continues along its tangents."""
        nodes = stencil.nodes
        steps = 1e-3 * np.array([nodes[1] - nodes[0], nodes[-2] - nodes[-1]])
        inner = stencil.weights(nodes[[0, -1]] + steps)[0] @ values
        tangents = (inner - values[[0, -1]]) / steps
        # Noise swings a tangent at the end of a fit much more than it does the last chord.
        chords = (np.diff(values) / np.diff(nodes))[[0, -1]]
        low, high = np.clip(tangents, *np.sort([0.7 * chords, 2 * chords], axis=0))
        return cls(stencil, values, (float(low), float(high)))

    def changed(self, values: Floats, lean: float, zigzag: float = 0.0) -> "LogCurve":
        """With this much added to the nodes' values."""
        return replace(self, values=self.values + values, lean=lean, zigzag=zigzag)

    def __call__(self, points: Floats) -> Floats:
        logs = np.log(np.maximum(points, 1e-300))
        curve = self.of_logs(logs)
        if self.powers[0] and not points.all():
            curve[points == 0] = -math.inf * self.powers[0]
        return curve

    def of_logs(self, logs: Floats) -> Floats:
        """The curve at the logarithms of points."""
        nodes = self.stencil.nodes
        inside = np.minimum(np.maximum(logs, nodes[0]), nodes[-1])
        weights, errors = self.stencil.weights(inside)
        low, high = self.powers
        if self.lean or self.zigzag:
            signs = 1 - 2 * (np.searchsorted(nodes, inside) % 2)
            weights += (self.lean + self.zigzag * signs[:, None]) * INTERPOLATION_ERROR * errors
            # Powers that make an integral converge must still do so.
            low = (low + 1) * math.exp(0.3 * self.lean) - 1 if low > 1 else low
            high = (high + 1) * math.exp(0.3 * self.lean) - 1 if high < -4 or not self.settled else high
        return np.asarray(weights @ self.values + (logs - inside) * np.where(logs < inside, low, high))


def replica_offsets(sources: int) -> Floats:
    """Multiples of independent one-sigma errors, by [replica, source], whose jackknife returns those errors.

    They are the corners of a regular simplex, which is the fewest replicas that can.
    """
    count = sources + 1
    angles = np.outer(np.arange(count) + 0.5, np.arange(1, count)) * (math.pi / count)
    return np.cos(angles) * math.sqrt(2 / sources)
