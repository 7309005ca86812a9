"""What the background-only test asks of a model.

The statistic is the root r = √q0 of the profile likelihood ratio of the best strength to none (Cowan,
Cranmer, Gross and Vitells, Eur. Phys. J. C 71, 1554). Data that favour no signal get negative values instead,
which only put them in order. A toy draws the nuisances as standard normal deviates, and then the data.

A tilt is a row of numbers that makes toy data more like a signal's. A row of zeros changes nothing, and
multiples of a tilt must be tilts too. For Poisson cells it is the logarithm of a factor on each mean.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.estimate import Estimate


class Tangents(NamedTuple):
    """Ways for the background to imitate a signal, one in each row, scaled to a root of one.

    Attributes
    ----------
    deviates
        Those of the null fit.
    slopes
        The same less those of the best fit, which is how far the toys' deviates must shift.
    tilts
        What must happen to the data besides.
    """

    deviates: Floats
    slopes: Floats
    tilts: Floats


class Toys(Protocol):
    """A batch of simulated data sets."""

    def statistics(self, rows: Integers, threshold: float) -> Floats:
        """Of some toys, each only on the right side of the threshold. NaN marks no prior density."""

    def confirmed(self, rows: Integers) -> Floats:
        """The same for a few of those toys that count most, after a search for lower minima of their fits."""

    def data(self, rows: Integers) -> Sequence[Any]:
        """The data sets of some toys. None marks no prior density."""

    def log_ratios(self, tilts: Floats) -> Floats:
        """By [toy, tilt], ln p(data | nuisances, tilt) / p(data | nuisances)."""

    def tangents(self, rows: Integers) -> Tangents:
        """The ways in which some of those toys, whose roots are positive, came about."""


class Ensemble(Protocol):
    """The background-only experiments of one model, with any free parameters fitted to the observed data.

    Attributes
    ----------
    observed
        The statistic of those data.
    allowed
        The probability that the deviates give nuisances with a prior density.
    metric
        For each number in a tilt, the standard deviations of the data that a unit of it stands for.
    """

    observed: float
    allowed: Estimate
    metric: Floats

    def seeds(self, root: float, rng: np.random.Generator) -> Tangents | None:
        """All the likely ways to reach about this root; None if the nuisances can imitate any signal.

        It is called once, before anything but ``observed`` is read.
        """

    def at_best_fit(self) -> "Ensemble | None":
        """The experiments with the free parameters at the best fit; None if they would hardly differ."""

    def secants(self, deviates: Floats, tilts: Floats) -> Floats | None:
        """By [side, toy, deviate], the slopes that the tilts ask for from 0 to 1, and from −1 to 0.

        A fit leaves a nuisance at zero if it lowers the background on both sides, so its tangent does not
        show that toys must stay near there. None if the tangents say it all.
        """

    def simulate(self, deviates: Floats, tilts: Floats, rng: np.random.Generator) -> Toys:
        """One toy for each row of deviates and of tilts."""

    def given(self, data: Sequence[Any], rng: np.random.Generator) -> Toys:
        """Data sets from another ensemble with this background, of which only `statistics` may be asked."""
