"""Z_PP of many toys from a few runs of the background-only test.

Z_PP rises with the test's statistic, which takes two fits, while its tail takes hundreds of toys. So every
toy is ranked by the statistic, and the tail is run only for those that mark a quantile or the threshold.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refprior.engines.protocol import BackgroundTail, Engine, Sampling
from refprior.inference.evidence import z_pp_of
from refprior.inference.toys import MOST_TOYS, Toy
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.studies.count_sums import CountSum
from refprior.studies.ensembles import Toys
from refprior.studies.outcomes import Outcomes
from refprior.studies.populations import null_of

# It gives a quantile's Z_PP an error of about 0.06.
_TOLERANCE = 0.01
# The strengths of the toys that bracket the threshold, as multiples of a rough guess at it.
_SPAN = np.geomspace(0.4, 4.0, 24)
# Free normalisations are refitted to each toy, so Z_PP follows the rank only to about a third of this.
_CLEAR = 0.3


def rank_of(tail: BackgroundTail | None) -> float:
    """`BackgroundTail.rank`, or NaN without a test."""
    return math.nan if tail is None else tail.rank


def ranked(engine: Engine, data: Any, sampling: Sampling) -> list[float]:
    """A data set's rank."""
    return [rank_of(engine.null_test(data).tail(sampling))]


def _tested(engine: Engine, data: Any, sampling: Sampling) -> list[float]:
    z = z_pp_of(engine.null_test(data).tail(sampling))
    return [math.nan if z is None else z]


def z_pp_at(toys: Toys, rank: Estimate, ranks: Floats, toy_at: Callable[[int], Toy]) -> Estimate | None:
    """Z_PP at a rank, from the toys nearest to it and to the ends of its error. None if the test refuses."""
    if not math.isfinite(rank):
        return None if math.isnan(rank) else Estimate(rank)
    targets = rank + rank.error * np.array([0.0, -1.0, 1.0])
    nearest = np.nanargmin(np.abs(ranks - targets[:, None]), axis=1)
    found = [
        z for (z,) in toys.analyse(partial(_tested, toys.engine), list(map(toy_at, nearest)), _TOLERANCE)
    ]
    if np.isnan(found).any():
        return None
    if not math.isfinite(middle := float(np.median(values := found + (targets - ranks[nearest])))):
        return Estimate(middle)
    # Half the range holds the rank's error, and the scatter between toys of one rank.
    scatter = max(float(np.ptp(values[np.isfinite(values)])) / 2, rank.error)
    return Estimate(middle, math.hypot(scatter, getattr(found[0], "error", 0.0)))


def z_pp_quantile(
    data: Toys | CountSum, outcomes: Outcomes, level: float, column: int = 0
) -> Estimate | None:
    """A quantile of Z_PP, from the outcomes whose column holds the ranks. In an exact sum they are Z_PP."""
    rank = outcomes.quantile(level, column)
    if not isinstance(data, Toys):
        return rank
    plan = outcomes.plan
    return z_pp_at(data, rank, outcomes.values[:, column], lambda i: Toy(data.dataset(*plan[i]), *plan[i]))


class Bracket(NamedTuple):
    """Ranks at which Z_PP was found clearly below the threshold and clearly above it, with its values."""

    low: float = -math.inf
    z_low: float = -math.inf
    high: float = math.inf
    z_high: float = math.inf

    def z_pp(self, tail: BackgroundTail | None) -> float | None:
        """Z_PP itself between the two ranks. Beyond them, a guess on the right side of the threshold."""
        if (rank := rank_of(tail)) < self.low:
            return self.z_low + rank - self.low
        return self.z_high + rank - self.high if rank > self.high else z_pp_of(tail)


def bracket_of(toys: Toys, threshold: float) -> Bracket:
    """Test toys of ever higher and lower rank until Z_PP is clear of the threshold. A side may stay open."""
    engine, null = toys.engine, null_of(toys.engine.model)
    excesses = np.minimum(threshold * toys.width(null) * _SPAN, 0.999 * (engine.model.support[1] - null))
    plan = [(null + float(excess), 2 * MOST_TOYS + i) for i, excess in enumerate(excesses)]
    ranks, ends = np.ravel(toys.measure(partial(ranked, engine), plan)), []
    for side in (-1.0, 1.0):
        distances, least, end = side * (ranks - threshold), _CLEAR, [side * math.inf] * 2
        for i in np.argsort(distances):
            if not least <= distances[i] < math.inf:
                continue
            ((z,),) = toys.measure(partial(_tested, engine), [plan[i]])
            if not side * (z - threshold) < _CLEAR:
                end = end if math.isnan(z) else [float(ranks[i]), float(z)]
                break
            least = distances[i] + _CLEAR - side * (z - threshold)
        ends += end
    return Bracket(*ends)
