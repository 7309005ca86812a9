"""A model's yields as a function of its nuisances, and the scale on which they are judged."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from refprior.models.priors import Choice, NuisancePrior
from refprior.numerics.arrays import Floats, Integers

MATTERS = 0.5
"""A bias can matter from this many standard errors on. It turns a 95% bound into one of 87% or 98%."""

VISIBLE = 0.1
"""A change of a count is too small to mention below this many of its Poisson standard deviations."""


@dataclass(frozen=True)
class Rates:
    """The expected counts in some bins.

    Attributes
    ----------
    centre
        The nuisances' nominal values.
    yields
        From nuisances by [draw, nuisance] to the signal at unit strength and the background, by [draw, bin].
    """

    names: Sequence[str]
    priors: Sequence[NuisancePrior]
    centre: Floats
    yields: Callable[[Floats], tuple[Floats, Floats]]

    def at(self, nuisances: Floats) -> Floats:
        """The yields by [draw, signal or background, bin]."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.stack(self.yields(nuisances), axis=1), posinf=1e100, neginf=-1e100)

    @cached_property
    def nominal(self) -> Floats:
        """The yields at the centre, by [signal or background, bin]."""
        return np.asarray(self.at(self.centre[None])[0])

    @cached_property
    def predicted(self) -> NDArray[np.bool_]:
        """The nuisances whose nominal values are predictions, as those of ranges and ensembles are not."""
        return np.array([not (prior.is_flat or isinstance(prior, Choice)) for prior in self.priors], bool)

    @cached_property
    def sensitivity(self) -> float:
        """The strength that stands about two standard deviations above a known background; else 1."""
        signal, background = self.nominal
        size = math.hypot(*(signal / poisson_sd(background)))
        return 2 / size if size else 1.0

    def one_by_one(self, point: Floats, values: Floats, which: Integers | slice = slice(None)) -> Floats:
        """`at` the point with each nuisance alone moved to its value, by [nuisance, ...]."""
        return self.at(np.where(np.eye(len(point), dtype=bool)[which], values, point))


def poisson_sd(counts: Floats) -> Floats:
    """What a count can resolve. With few events expected that is still about one event."""
    return np.sqrt(np.maximum(counts, 1.0))
