"""The global p-value of points that share no data: 1 − Π(1 − pᵢ).

This is Šidák's correction, J. Am. Stat. Assoc. 62, 626 (1967), allowing for the counts' discreteness.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from refprior.engines.protocol import ExactCounts
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value
from refprior.studies.elsewhere.result import Tails


def combined_tails(local: Sequence[Estimate], single_bins: Sequence[ExactCounts | None]) -> Tails:
    """Each pᵢ is the largest p-value that its point can have without exceeding the least observed.

    For a single count that is found exactly. For any other point it is taken to be the least itself.
    """
    best = int(np.argmin(local))
    least = local[best]
    if least == -math.inf:
        return Tails(best, least, least, None, 0)
    attainable = [
        least if model is None or own == least else _attainable(model, least)
        for own, model in zip(local, single_bins, strict=True)
    ]
    shares = np.exp(np.minimum(np.array(attainable) - least, 0.0))
    if least < -40:
        trials, slope = float(shares.sum()), 1.0
    elif least >= 0:
        trials, slope = 1.0, 0.0
    else:
        chances = shares * math.exp(least)
        log_none = float(np.log1p(-np.minimum(chances, 1 - 1e-16)).sum())
        trials = -math.expm1(log_none) / math.exp(least)
        slope = math.exp(log_none) * float(np.sum(chances / (1 - chances + 1e-16))) / -math.expm1(log_none)
    # The other points' errors matter only where they are exact too, and so as small.
    exact = (
        max(p.error for p, model in zip(attainable, single_bins, strict=True) if model)
        if any(single_bins)
        else 0
    )
    log_global = Estimate(min(least + math.log(trials), 0.0), slope * max(least.error, exact))
    log_trials = Estimate(math.log(trials), abs(1 - slope) * least.error + 2 * exact)
    return Tails(best, least, log_global, log_trials, 0)


def _attainable(model: ExactCounts, least: Estimate) -> Estimate:
    """The tail of the smallest whole count whose tail is no more than ``least``."""
    mean, variance = float(model.means[0, 1:].sum()), float(model.sds[0, 1:] @ model.sds[0, 1:])
    tail = functools.cache(lambda count: model.log_background_tail(np.array([float(count)])))
    z = max(z_value(least), -5.0)
    guess = int(
        max(
            mean + z * math.sqrt(mean + variance) + max(z, 0) ** 2 * (1 / 6 + variance / (3 * mean + 1e-300)),
            1,
        )
    )
    # Equal tails may differ by their errors, and ties count.
    count = _first(lambda n: tail(n) <= least + min(2 * (least.error + tail(n).error), 1e-6), guess)
    return tail(count)


def _first(holds: Callable[[int], bool], guess: int) -> int:
    """The smallest count at which a condition holds that then goes on holding."""
    low, high, step = guess - 1, guess, 1
    while not holds(high):
        low, high, step = high, high + step, 2 * step
    while low >= 0 and holds(low):
        low, high, step = max(low - step, -1), low, 2 * step
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
