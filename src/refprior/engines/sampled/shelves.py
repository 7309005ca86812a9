"""Shelves: probability that lies beside a mode, without being one.

Beyond a yield's floor the data no longer hold a nuisance, so its density there is as wide as its prior. No
fit ends on such a shelf, and trajectories scaled to the mode cross it too slowly. The density is therefore
scanned along the nuisances that act least linearly, and chains slice-sample along those that have a shelf.
"""

import math
from typing import NamedTuple

import numpy as np

from refprior.engines.sampled.target import Peak, Target
from refprior.models.priors import Choice, Free, Normal
from refprior.numerics.arrays import Floats

# The rest is in widths of the prior. A nuisance's effect is judged for linearity this far out.
_PROBE = 4.0
_SPACING = 0.7
_OFFSETS = _SPACING * np.outer([-1, 1], np.arange(1, 17))
_SLICE = 10.0
_MOST_SCANNED = 6
_MOST_LINES = 4
# Chains reach this many widths of the mode by themselves: anywhere, and down a tail that only steepens.
_NEAR, _FAR = 3.0, 4.5


class Lines(NamedTuple):
    """Stretches to slice along: those with a shelf, and all that were scanned, for chains that crawl."""

    shelves: Floats
    scanned: Floats


class ShelfScan:
    """Chooses the lines through each mode of one ladder."""

    def __init__(self, target: Target, peak: Peak) -> None:
        priors, frame = target.model.priors, peak.frame
        self._normal = np.array([isinstance(prior, Normal) for prior in priors], bool)
        self._free = np.array([isinstance(prior, Free) for prior in priors], bool)
        # Each nuisance in turn goes to the centre of its prior and far to either side.
        steps = np.diag([0.0 if isinstance(prior, Choice) else 1.0 for prior in priors])
        middles = frame.centre - steps * np.where(self._free, 0.0, frame.centre)
        steps *= _PROBE * self._scales(peak)
        low, middle, high = (target.evaluate(middles + side * steps)[1] for side in (-1, 0, 1))
        self._bends = np.clip(np.nan_to_num(low + high - 2 * middle), -1e50, 1e50)

    def _scales(self, peak: Peak) -> Floats:
        return (
            np.where(self._free, 1.5 * peak.frame.widths, 1.0)
            if self._free.any()
            else np.ones(self._free.size)
        )

    def lines(self, target: Target, peak: Peak, least: float) -> Lines:
        """A shelf counts if it holds more than the share ``least``."""
        lines = self._candidates(target, peak)
        shares = self._far_shares(target, peak, lines)
        best = np.argsort(-shares)[: min(np.count_nonzero(shares > least), _MOST_LINES)]
        return Lines(_SLICE * lines[best], _SLICE * lines)

    def _candidates(self, target: Target, peak: Peak) -> Floats:
        """Steps of a prior's width: each nonlinear nuisance alone, then with the rest, and the tangent."""
        bins, frame = target.counts.size, peak.frame
        bends = target.strength * self._bends[:, :bins] + self._bends[:, bins:]
        scores = bends**2 @ (1 / (np.abs(target.strength * peak.signal + peak.background) + 1))
        nonlinear = np.argsort(-scores)[: min(np.count_nonzero(scores > 0.5), _MOST_SCANNED)]
        alone = np.zeros((nonlinear.size, frame.centre.size))
        if not nonlinear.size:
            return alone
        scales = self._scales(peak)
        alone[np.arange(nonlinear.size), nonlinear] = scales[nonlinear]
        others = np.vstack((frame.solve(alone), peak.tangent))
        lengths = np.linalg.norm(others / scales, axis=1)
        distinct = np.abs(others / scales).max(axis=1) < 0.97 * lengths
        return np.vstack((alone, others[distinct] / lengths[distinct, None]))

    def _far_shares(self, target: Target, peak: Peak, lines: Floats) -> Floats:
        """The probability on each line that trajectories would rarely reach, over that at the mode."""
        frame, moves = peak.frame, lines * self._normal
        # The likelihood can gain little more than the misfit beyond noise, so a steeper prior needs no trial.
        costs = _OFFSETS * (moves @ frame.centre)[:, None, None]
        costs += 0.5 * _OFFSETS**2 * (moves**2).sum(axis=1)[:, None, None]
        worth = np.nonzero(costs < 8 + max(target.deviance(peak) - target.counts.size / 2, 0))
        if not worth[0].size:
            return np.zeros(len(lines))
        places = frame.centre + lines[worth[0]] * _OFFSETS[worth[1:]][:, None]
        found = np.maximum(target.evaluate(places)[0] - peak.log_density, -1e3)
        gains = np.full(costs.shape, -1e3)
        gains[worth] = np.minimum(found, 50)
        steepening = np.minimum.accumulate(np.diff(gains, prepend=0.0), axis=2).cumsum(axis=2)
        lengths = np.linalg.norm(frame.locate(frame.centre + lines), axis=1)
        distances = lengths[:, None, None] * np.abs(_OFFSETS)
        # A skewed prior's long tail leads to a factor of zero, on the way to which the yields hardly change.
        skewed = ~(lines * (self._normal | self._free)).any(axis=1)
        reached = (distances < _FAR) | skewed[:, None, None]
        excess = (np.exp(gains) - np.exp(steepening) * reached) * (distances > _NEAR)
        return np.asarray(excess.sum(axis=(1, 2)) * lengths * _SPACING / math.sqrt(2 * math.pi))
