"""What the background-only test asks of a model whose data are counts in Poisson cells."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from refprior.numerics.arrays import Curve, Floats, Integers

ROUGH, FINE = 3e-3, 1e-7
"""Tolerances on −ln L: to tell which side of the threshold a toy is on, and for ties and tangents."""

_NODES = 4 * np.sinh(np.linspace(-2.9, 2.9, 81))


class Fits(NamedTuple):
    """Minima for many data sets, one in each row.

    Attributes
    ----------
    values
        Of −ln L, constraint terms included, measured from a perfect fit. Infinite if there is no fit.
    means
        The fitted counts.
    """

    values: Floats
    strengths: Floats
    nuisances: Floats
    means: Floats

    def take(self, rows: Any) -> "Fits":
        """A copy of those at these positions."""
        return Fits(*(part[rows] for part in self))

    def improve(self, rows: Integers, others: "Fits") -> None:
        """Replace the fits at these positions by the others, where those are lower. Positions may repeat."""
        order = np.argsort(-others.values, kind="stable")
        order = order[others.values[order] < self.values[rows[order]]]
        for own, other in zip(self, others, strict=True):
            own[rows[order]] = other[order]


def roots(null: Fits, best: Fits) -> Floats:
    """√q0 for each pair of fits. A best fit without a signal is only a better null fit."""
    with np.errstate(invalid="ignore"):
        return np.where(best.strengths > 0, np.sqrt(2 * np.maximum(null.values - best.values, 0.0)), 0.0)


class Fitter(Protocol):
    """A model of Poisson cells, and its observed counts.

    Attributes
    ----------
    null, best
        Minima for the observed counts, without a signal and with the best one, as single rows.
    one_minimum
        Whether `fit` finds the lowest minimum from any start, so that none need be sought.
    roaming
        For each held nuisance that may have several minima, how far to look for them; zero for the others.
    """

    counts: Floats
    null: Fits
    best: Fits
    one_minimum: bool
    roaming: Floats

    @property
    def quantiles(self) -> Sequence[Curve | None]:
        """For each nuisance, its value as a rising function of its deviate. None holds it at the null fit."""

    def yields(self, nuisances: Floats) -> tuple[Floats, Floats]:
        """The signals at unit strength and the backgrounds, by [row, cell]. NaN marks no prior density."""

    def fit(self, counts: Floats, starts: Floats, strengths: Floats | None, tolerance: float) -> Fits:
        """Local minima from rows of nuisances and of strengths; without strengths, the null's."""


class Deviates:
    """The map between the drawn nuisances' deviates and all the nuisances, row by row."""

    def __init__(self, fitter: Fitter, held: Floats | None = None) -> None:
        self._quantiles = {j: quantile for j, quantile in enumerate(fitter.quantiles) if quantile}
        self.columns, self.size = list(self._quantiles), len(self._quantiles)
        self._held = fitter.null.nuisances if held is None else held

    def nuisances(self, deviates: Floats) -> Floats:
        """With the others as they are ``held``, which by default is at the null fit."""
        values = np.repeat(self._held, len(deviates), axis=0)
        for column, (j, quantile) in enumerate(self._quantiles.items()):
            values[:, j] = quantile(deviates[:, column])
        return values

    def of(self, nuisances: Floats) -> Floats:
        """Roughly the inverse of `nuisances`."""
        columns = [np.interp(nuisances[:, j], self._tables[:, j], _NODES) for j in self.columns]
        return np.reshape(columns, (self.size, len(nuisances))).T

    def each_moved(self, here: Floats, there: Floats) -> Floats:
        """For each drawn nuisance, one row of nuisances with that one alone taken from another."""
        rows = np.repeat(here[None], self.size, axis=0)
        rows[np.arange(self.size), self.columns] = there[self.columns]
        return rows

    @cached_property
    def _tables(self) -> Floats:
        return self.nuisances(np.repeat(_NODES[:, None], self.size, axis=1))
