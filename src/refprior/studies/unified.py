"""Feldman and Cousins' likelihood-ratio ordered interval for one count on a known background.

Phys. Rev. D 57, 3873 (1998).
"""

import math
from functools import partial

import numpy as np
from scipy.special import gammainc, xlogy

from refprior.errors import InputError
from refprior.numerics.arrays import Floats
from refprior.numerics.roots import bracketed_root

_MOST_EVENTS = 1e10


def feldman_cousins(observed: float, background: float, confidence: float = 0.9) -> tuple[float, float]:
    """The unified confidence interval on the mean number of signal events.

    As in the published tables, the upper end is lengthened where needed so that it never rises
    with the background. The ends are exact to rounding: no grid is used.

    Parameters
    ----------
    observed
        A whole number of events.
    background
        The mean background, taken as known.
    """
    if not 0 <= observed <= _MOST_EVENTS or observed != int(observed):
        raise InputError(f"observed is {observed:g}; the construction needs a whole count from 0 to 1e10")
    if not 0 <= background <= _MOST_EVENTS:
        raise InputError(f"background is {background:g}; give a number from 0 to 1e10")
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence is {confidence:g}; give a fraction from 0.5 up to 1, such as 0.9")
    count = int(observed)
    return _lower_end(count, background, confidence), _monotonic_upper_end(count, background, confidence)


def _monotonic_upper_end(count: int, background: float, confidence: float) -> float:
    """The largest upper end at this background or above: it falls, but for jumps between segments."""
    best, segment = _upper_end(count, background, confidence)
    if count > background + 2:
        return best

    def end(value: float, top: int) -> float:
        return float(_ties(count, np.array([top + 1.0]), value)[0])

    def surplus(value: float, top: int) -> float:
        return float(_between(count + 1, top, end(value, top))) - confidence

    # A segment opens about once for each event of background, and the peaks fall.
    reach = background + 2
    for top in range(segment + 1, _upper_end(count, reach, confidence)[1] + 1):
        if surplus(background, top) * surplus(reach, top) < 0:
            opening = bracketed_root(partial(surplus, top=top), background, reach, 1e-14)
            best = max(best, end(opening, top) - opening)
    return best


def _upper_end(count: int, background: float, confidence: float) -> tuple[float, int]:
    """The largest accepted signal, and the largest count that outranks the observed one there."""
    first = max(count + 1, math.floor(background))
    tops = np.arange(first, first + _reach(max(count, background), confidence), dtype=float)
    ties = np.maximum(_ties(count, tops, background), background)
    mean, index = _last_accepted(np.full_like(tops, count + 1), tops, ties, confidence)
    return max(mean - background, 0.0), int(tops[index])


def _lower_end(count: int, background: float, confidence: float) -> float:
    if count <= background or _between(0, count - 1, background) < confidence:
        return 0.0
    bottoms = np.arange(count - 1, max(count - _reach(count, confidence), -1), -1, dtype=float)
    ties = np.maximum(_ties(count, bottoms, background), background)
    if bottoms[-1] == 0:
        bottoms, ties = np.append(bottoms, 0.0), np.append(ties, background)
    mean, _ = _last_accepted(bottoms, np.full_like(bottoms, count - 1), ties, confidence)
    return max(mean - background, 0.0)


def _last_accepted(bottoms: Floats, tops: Floats, ties: Floats, confidence: float) -> tuple[float, int]:
    """The farthest Poisson mean at which the counts that outrank the observed one fall short.

    Between ``ties[i]`` and ``ties[i + 1]`` those counts run from ``bottoms[i]`` to ``tops[i]``.
    Their probability has one peak, so it is least at an end of the segment.
    """
    at_start = _between(bottoms[:-1], tops[:-1], ties[:-1]) < confidence
    at_end = _between(bottoms[:-1], tops[:-1], ties[1:]) < confidence
    accepted = np.flatnonzero(at_start | at_end)
    if not accepted.size:
        return float(ties[0]), 0
    i = int(accepted[-1])
    if at_end[i]:
        return float(ties[i + 1]), i

    def surplus(mean: float) -> float:
        return float(_between(bottoms[i], tops[i], mean)) - confidence

    return bracketed_root(surplus, float(ties[i]), float(ties[i + 1]), 1e-14), i


def _ties(count: int, others: Floats, background: float) -> Floats:
    """The Poisson means at which each other count has the observed one's likelihood ratio."""
    best, others_best = max(count, background), np.maximum(others, background)
    if best == 0:
        return others / math.e
    gain = xlogy(others, others_best / best) - (others_best - best)
    return np.asarray(best * np.exp(gain / (others - count)))


def _between(bottom: Floats | float, top: Floats | float, mean: Floats | float) -> Floats:
    """The Poisson probability of the counts from bottom to top."""
    from_bottom = np.where(np.equal(bottom, 0), 1.0, gammainc(np.maximum(bottom, 1), mean))
    return np.asarray(from_bottom - gammainc(np.add(top, 1), mean))


def _reach(events: float, confidence: float) -> int:
    """More counts than an acceptance region spans."""
    squared = -2 * math.log1p(-confidence) + 1
    return int(2.5 * math.sqrt(squared * events) + 3 * squared + 10)
