"""The search for probability that chains at a mode would rarely reach: other modes, and shelves.

With yields linear in the nuisances there is none. It comes from one-sided uncertainties, which act alike
at either sign, and from yields that meet their floor, beyond which the data no longer hold a nuisance.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from refprior.engines.sampled.target import Gait, Peak, Target
from refprior.models.template.spec import Choice, Free, Normal
from refprior.numerics.arrays import Floats, Integers

# The rest is in widths of the prior. A nuisance's effect is judged for linearity this far out.
_PROBE = 4.0
_SPACING = 0.7
_OFFSETS = _SPACING * np.outer([-1, 1], np.arange(1, 17))
_SLICE = 10.0
_MOST_SUSPECTS = 6
_MOST_LINES = 4
# Chains reach this many widths of the mode by themselves: anywhere, and down a tail that only steepens.
_NEAR, _FAR = 3.0, 4.5
_FLIPS = 4
_VALLEY = 5.0


class Rival(NamedTuple):
    """A second mode: its log density over the first's, the nuisance that was flipped, and its place."""

    gain: float
    flipped: int
    point: Floats


class Terrain(NamedTuple):
    """A mode, and how chains reach whatever else has probability.

    Attributes
    ----------
    lines
        All that were searched, for chains that turn out to need help.
    rival
        The best other mode beyond a deep valley.
    """

    peak: Peak
    gait: Gait
    lines: Floats
    rival: Rival | None = None


class Scout:
    """Looks along lines through each mode of one ladder, in the nuisances that act least linearly."""

    def __init__(self, target: Target, peak: Peak) -> None:
        priors, frame = target.model.priors, peak.frame
        self._normal = np.array([isinstance(prior, Normal) for prior in priors], bool)
        self._free = np.array([isinstance(prior, Free) for prior in priors], bool)
        # Each nuisance in turn goes to the centre of its prior and far to either side.
        steps = np.diag([0.0 if isinstance(prior, Choice) else 1.0 for prior in priors])
        middles = frame.centre - steps * np.where(self._free, 0.0, frame.centre)
        steps *= _PROBE * self._scales(peak)
        low, middle, high = (target.evaluate_at(middles + side * steps)[1] for side in (-1, 0, 1))
        self._bends = np.clip(np.nan_to_num(low + high - 2 * middle), -1e50, 1e50)
        pulls = np.abs(frame.centre) * self._normal
        pulled = np.argsort(-pulls)[: min(np.count_nonzero(pulls > 0.5), _FLIPS)].tolist()
        self._flips = {rival.flipped for rival in _rivals(target, peak, pulled) if rival.gain > -30}

    def _scales(self, peak: Peak) -> Floats:
        return (
            np.where(self._free, 1.5 * peak.frame.widths, 1.0)
            if self._free.any()
            else np.ones(self._free.size)
        )

    def explore(self, target: Target, peak: Peak, least: float) -> Terrain:
        """Find what holds more than the share ``least``, and move to it if it is higher than the mode."""
        for last_try in (False, False, True):
            frame, (suspects, lines) = peak.frame, self._lines(target, peak)
            shares, gain, place = self._search(target, peak, lines)
            flips = suspects[self._normal[suspects] & (np.abs(frame.centre[suspects]) > 0.5)]
            rivals = _rivals(target, peak, sorted(self._flips | set(self._mirrored(target, peak, flips))))
            if rivals and rivals[0].gain > gain:
                gain, place = rivals[0].gain, frame.place(rivals[0].point)
            if gain < 2 or last_try:
                break
            peak = target.peak(peak, start=place)
        best = np.argsort(-shares)[: min(np.count_nonzero(shares > least), _MOST_LINES)]
        # Even a slight mode holds a chain for long, unless it can hop back.
        rival = rivals[0] if rivals and rivals[0].gain > -15 else None
        hop = frame.place(rival.point) - frame.centre if rival else None
        gait = Gait(frame, hop=hop, lines=_SLICE * lines[best] if best.size else None)
        return Terrain(peak, gait, _SLICE * lines, rival)

    def _lines(self, target: Target, peak: Peak) -> tuple[Integers, Floats]:
        """The suspects, and steps of a prior's width: each alone, with the rest following, the tangent."""
        bins, frame = target.counts.size, peak.frame
        bends = target.strength * self._bends[:, :bins] + self._bends[:, bins:]
        scores = bends**2 @ (1 / (np.abs(target.strength * peak.signal + peak.background) + 1))
        suspects = np.argsort(-scores)[: min(np.count_nonzero(scores > 0.5), _MOST_SUSPECTS)]
        alone = np.zeros((suspects.size, frame.centre.size))
        if not suspects.size:
            return suspects, alone
        scales = self._scales(peak)
        alone[np.arange(suspects.size), suspects] = scales[suspects]
        others = np.vstack((frame.solve(alone), peak.tangent))
        lengths = np.linalg.norm(others / scales, axis=1)
        distinct = np.abs(others / scales).max(axis=1) < 0.97 * lengths
        return suspects, np.vstack((alone, others[distinct] / lengths[distinct, None]))

    def _search(self, target: Target, peak: Peak, lines: Floats) -> tuple[Floats, float, Floats]:
        """The far probability on each line over that at the mode, and the highest point's gain and place."""
        frame, moves = peak.frame, lines * self._normal
        # The likelihood can gain little more than the misfit beyond noise, so a steeper prior needs no trial.
        costs = _OFFSETS * (moves @ frame.centre)[:, None, None]
        costs += 0.5 * _OFFSETS**2 * (moves**2).sum(axis=1)[:, None, None]
        worth = np.nonzero(costs < 8 + max(target.deviance(peak) - target.counts.size / 2, 0))
        if not worth[0].size:
            return np.zeros(len(lines)), -math.inf, frame.centre
        places = frame.centre + lines[worth[0]] * _OFFSETS[worth[1:]][:, None]
        found = np.maximum(target.evaluate_at(places)[0] - peak.log_density, -1e3)
        gains = np.full(costs.shape, -1e3)
        gains[worth] = np.minimum(found, 50)
        steepening = np.minimum.accumulate(np.diff(gains, prepend=0.0), axis=2).cumsum(axis=2)
        lengths = np.linalg.norm(frame.locate(frame.centre + lines), axis=1)
        distances = lengths[:, None, None] * np.abs(_OFFSETS)
        excess = (np.exp(gains) - np.exp(steepening) * (distances < _FAR)) * (distances > _NEAR)
        shares = excess.sum(axis=(1, 2)) * lengths * _SPACING / math.sqrt(2 * math.pi)
        return shares, float(found.max()), places[found.argmax()]

    def _mirrored(self, target: Target, peak: Peak, flips: Integers) -> list[int]:
        """Those nuisances whose other sign is not much worse, although zero is."""
        if not flips.size:
            return []
        places = np.tile(peak.frame.centre, (2, flips.size, 1))
        places[:, np.arange(flips.size), flips] *= [[-1.0], [0.0]]
        mirrors, middles = target.evaluate_at(np.concatenate(places))[0].reshape(2, -1)
        return list(flips[(mirrors > middles) & (middles < peak.log_density - _VALLEY)].tolist())


def _rivals(target: Target, peak: Peak, flips: Iterable[int]) -> list[Rival]:
    """The modes that a valley parts from this one, found by flipping these nuisances; the best first."""
    frame, rivals = peak.frame, []
    for index in flips:
        flipped = frame.centre.copy()
        flipped[index] *= -1
        point = frame.locate(flipped)
        value = target.ascend(frame, point)[1]
        if target.evaluate(frame, point[None] / 2)[0][0] < min(value, peak.log_density) - _VALLEY:
            rivals.append(Rival(value - peak.log_density, index, point))
    return sorted(rivals, key=lambda rival: -rival.gain)


def rival_share(target: Target, peak: Peak, rival: Rival) -> float:
    """Laplace's approximation to the rival's part of the two modes' probability."""
    (value,), (yields,) = target.evaluate(peak.frame, rival.point[None])
    other = target.describe(peak.frame.place(rival.point), value, *yields.reshape(2, -1))
    return 0.5 + 0.5 * math.tanh(0.5 * (rival.gain + other.log_volume - peak.log_volume))
