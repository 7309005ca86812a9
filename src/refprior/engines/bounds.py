"""Declared bounds against which the background-only posterior piles up, for engines that give only draws.

A normal posterior whose peak lies on a bound has a mean distance from it of 1.32 standard deviations. As the
peak moves beyond the bound the posterior becomes exponential, and that ratio falls to one.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from refprior.models.priors import NuisancePrior
from refprior.numerics.arrays import Floats

# The ratio for a peak one standard deviation beyond the bound. So many draws measure it to about 0.02.
_PILED, _DRAWS = 1.18, 2000
# The data, and not the prior's own shape, have put the draws there if the prior has this little beyond them.
_PUSHED = 0.25


def piled_bounds(priors: Mapping[str, Any], draw: Callable[[int], Floats]) -> tuple[str, ...]:
    """See `Marginal.binding_bounds`. ``draw`` gives so many rows of nuisances; a factor may end at zero."""
    ends = [
        (column, name, prior, end)
        for column, (name, prior) in enumerate(priors.items())
        if isinstance(prior, NuisancePrior)
        for end in prior.support()
        if 0 < abs(end) < math.inf
    ]
    draws, found = draw(_DRAWS) if ends else np.empty((0, 0)), []
    for column, name, prior, end in ends:
        values = draws[:, column]
        distances = np.abs(values - end)
        beyond = abs(np.diff(prior.cdf([np.median(values), end]))[0]) if prior.is_proper else 0.0
        if distances.mean() <= _PILED * distances.std() and beyond < _PUSHED:
            found.append(f"{name} at {end:g}")
    return tuple(found)
