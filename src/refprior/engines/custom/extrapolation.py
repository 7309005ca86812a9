"""Power-law extrapolation of a user's log-density beyond the range where it is numerically reliable.

Formulas that subtract large terms turn to noise at extreme parameters, SciPy's among them, and the
noise can tower over the true peak. Third differences over tiny steps detect it.
"""

import math
from dataclasses import dataclass

import numpy as np

from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.axis import Unbounded

_STEPS = np.concatenate([np.arange(2.0, 40.0, 2.0), np.arange(40.0, 240.0, 10.0)])
_JITTER = 1e-9 * np.arange(4)
_STRIDES = 1e-3 * np.arange(12)


@dataclass(frozen=True)
class ReliableRange:
    """A range of strengths, and the slopes on an axis with which power laws continue the function."""

    axis: Unbounded
    ends: tuple[float, float]
    slopes: tuple[float, float]

    def clip(self, strengths: Floats) -> Floats:
        """The nearest strengths within the range."""
        return np.clip(strengths, *self.ends)

    def continuation(self, strengths: Floats) -> Floats:
        """What to add to the function's values at the clipped strengths."""
        added = np.zeros(len(strengths))
        for end, slope, beyond in zip(self.ends, self.slopes, (np.less, np.greater), strict=True):
            if slope and (outside := beyond(strengths, end)).any():
                added[outside] = slope * (self.axis.position(strengths[outside]) - self.axis.position(end))
        return added


def find_reliable_range(function: Curve, support: tuple[float, float], starts: Floats) -> ReliableRange:
    """Walk outward from the best of some plausible strengths, until the function turns to noise."""
    starts = starts[(starts > support[0]) & (starts < support[1])]
    heights = np.nan_to_num(function(starts), nan=-np.inf, neginf=-np.inf)
    start = float(starts[heights.argmax()])
    axis = Unbounded(*support, scale=abs(start) or 1.0)
    ends, slopes = list(support), [0.0, 0.0]
    for side, direction in enumerate((-1, 1)):
        positions = axis.position(start) + direction * _STEPS
        positions = positions[[axis.resolves(position) for position in positions]]
        strengths = axis.value(positions)
        logs = function(strengths)
        for index in np.flatnonzero(np.isfinite(logs)):
            # Noise does no harm while the function is falling far below its best.
            best = np.nanmax(np.append(logs[:index], heights.max()))
            if index < 3 or (logs[index] < logs[index - 1] - 1 and logs[index] < best - 100):
                continue
            with np.errstate(invalid="ignore", over="ignore"):
                noise = abs(np.diff(function(strengths[index] * (1 + _JITTER)), 3)[0])
                # Rounding, as in 1 - exp(-x), can also break a plateau into steps that are smooth close up.
                if index >= 5 and np.ptp(logs[index - 5 : index - 1]) < 0.003:
                    noise = max(noise, np.ptp(np.diff(function(strengths[index] * (1 + _STRIDES)), 3)))
            if noise > 0.003 + 1e-12 * abs(logs[index]):
                slope = (logs[index - 2] - logs[index - 3]) / (positions[index - 2] - positions[index - 3])
                if math.isfinite(slope) and direction * slope < 0.05:
                    ends[side], slopes[side] = (
                        float(strengths[index - 2]),
                        slope if direction * slope < -0.05 else 0.0,
                    )
                    break
    return ReliableRange(axis, (ends[0], ends[1]), (slopes[0], slopes[1]))
