"""The modes in the parameters of interest and the nuisances together.

A coupling's two solutions, or a mass's many, can lie far apart. Fits therefore start from the peaks along
lines through the best point, before `Modes` searches from random starts.
"""

import math

import numpy as np

from refprior.engines.interests.target import InterestTarget
from refprior.engines.sampled.modes import Modes
from refprior.numerics.arrays import Floats
from refprior.numerics.multistart import THOROUGH

# In scales: a quarter of one apart near the best point, and 12% of the distance far from it.
_OFFSETS = 2 * np.sinh(np.arange(-90, 91) / 8)
# A finite range is scanned evenly too, since a mass has a peak at every fluctuation.
_ACROSS = (np.arange(400) + 0.5) / 400
_MOST_PER_LINE = 12


def find_summits(target: InterestTarget, rng: np.random.Generator) -> Modes:
    """Every mode that matters, in coordinates that suit them."""
    modes = _along_lines(Modes(target, [target.peak()]))
    if (straight := target.straightened(*modes.weighty)) is not target:
        modes = _along_lines(Modes(straight, [straight.peak()]))
    modes = modes.searched(THOROUGH, rng)
    return _along_lines(modes) if len(modes.weighty) > 1 else modes


def _along_lines(modes: Modes) -> Modes:
    """Scan each parameter alone, and all of them along the line through their standard values."""
    target = modes.target
    assert isinstance(target, InterestTarget)
    sensitivity, centre = target.sensitivity, modes.best.frame.centre
    columns, best = sensitivity.columns, target.natural(centre)
    ways = list(np.diag(sensitivity.scales))
    if columns.size > 1 and (outward := best[columns] - sensitivity.standard).any():
        ways.append(outward / np.linalg.norm(outward / sensitivity.scales))
    starts = []
    for k, way in enumerate(ways):
        offsets = _OFFSETS
        if k < columns.size and math.isfinite(span := float(np.ptp(sensitivity.bounds[k]))):
            across = sensitivity.bounds[k, 0] + span * _ACROSS - best[columns[k]]
            offsets = np.union1d(offsets, across / sensitivity.scales[k])
        values = best[columns] + np.outer(offsets, way)
        values = values[
            ((values > sensitivity.bounds[:, 0]) & (values < sensitivity.bounds[:, 1])).all(axis=1)
        ]
        rows = np.tile(best, (len(values), 1))
        rows[:, columns] = values
        positions = np.tile(centre, (len(values), 1))
        positions[:, columns] = target.coordinates(rows)[:, columns]
        starts.append(positions[_highest_peaks(target.evaluate(positions)[0])])
    return modes.joined(modes.reached_from(np.concatenate(starts)))


def _highest_peaks(heights: Floats) -> np.ndarray:
    padded = np.concatenate(([-np.inf], heights, [-np.inf]))
    peaks = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
    return np.asarray(peaks[np.argsort(-heights[peaks])[:_MOST_PER_LINE]])
