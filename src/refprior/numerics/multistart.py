"""The search for all the optima that matter, by local fits from random starts.

Each start is a known optimum with a random share of its coordinates drawn again from their priors. Redrawing
all of them is the plain multistart method. Redrawing a few is basin hopping (Wales and Doye, J. Phys. Chem. A
101, 5111), which reaches the 2^k optima that k separate coordinates make. The search goes on for as long as
it finds new optima (compare Boender and Rinnooy Kan, Math. Program. 37, 59).
"""

import math
from collections.abc import Callable

import numpy as np

from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats

THOROUGH = 96
"""Starts in a round, where one search must do. A mode that draws 5% of them is missed once in 140 times."""
GLANCE = 32
"""Starts that check whether a search of another kind has missed anything."""

# Each further optimum adds this share to a round. Searches of 96 starts in all thus get 8 for each optimum,
# and miss one of several that are about equally easy to find less than once in a thousand.
_PER_OPTIMUM = 1 / 12
# Data that pull a nuisance far make optima out there, so draws are up to this many times too wide.
_WIDEST = 2.5
# A coordinate at the centre of its prior is redrawn as often as one with this pull.
_UNPULLED = 0.1
_MOST_OPTIMA = 1500


def multistart(
    fit: Callable[[Floats], Floats | None],
    optima: Floats,
    means: Floats,
    sds: Floats,
    starts: int,
    rng: np.random.Generator,
    first: int | None = None,
) -> None:
    """Fit from rounds of random starts, until one of them finds nothing new.

    Parameters
    ----------
    fit
        Fits from each row and keeps what it finds. If that includes a new optimum that matters, it
        returns all those that do, in rows; otherwise None.
    optima
        Those known so far.
    means, sds
        Of the priors. A coordinate whose ``sds`` is zero is never redrawn.
    starts
        The size of a round while one optimum is known.
    first
        A smaller size for the first round, where more optima are not expected.
    """
    if not sds.any():
        return
    while len(optima) <= _MOST_OPTIMA:
        size = math.ceil((first or starts) * (1 + _PER_OPTIMUM * (len(optima) - 1)))
        if (found := fit(random_starts(optima, means, sds, size, rng))) is None:
            return
        optima, first = found, None
    raise ComputationError(
        f"the nuisances have more than {_MOST_OPTIMA:,} modes, which come from variations whose up and down "
        "sides act alike; symmetrise or freeze some of them"
    )


def random_starts(optima: Floats, means: Floats, sds: Floats, size: int, rng: np.random.Generator) -> Floats:
    """One round's starts, in rows; see `multistart`."""
    varied = np.flatnonzero(sds)
    starts = optima[rng.integers(len(optima), size=size)]
    # Half of the starts redraw every coordinate, and the rest a number that is uniform in its logarithm.
    numbers = np.where(rng.random(size) < 0.5, math.inf, (varied.size + 1) ** rng.random(size))
    # Those that the data pull come first, since only they have anything to gain on another side.
    pulls = np.minimum(np.abs(starts[:, varied] - means[varied]) / sds[varied], 1.0)
    ranks = (rng.standard_exponential(pulls.shape) / (pulls + _UNPULLED)).argsort(axis=1).argsort(axis=1)
    redrawn = ranks + 1 <= numbers[:, None]
    scores = rng.standard_normal(ranks.shape) * _WIDEST ** rng.random((size, 1))
    starts[:, varied] = np.where(redrawn, means[varied] + sds[varied] * scores, starts[:, varied])
    return starts
