"""How the rates change along each parameter of interest: its scale and symmetry, and points that cover it."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from refprior.engines.profile.fit import StandIn
from refprior.models.interests import InterestModel
from refprior.numerics.arrays import Floats
from refprior.numerics.whitening import Frame

# A line's points on each side of the standard value, in units, and their number across a finite range.
_OFFSETS, _EVEN = np.geomspace(1e-2, 1e5, 113), 97
# A path halves its coarse steps so many times, and ends so many standard deviations from the null.
_SPLITS, _REACH = 16, 16.0


class Lines:
    """The strength is the distance of the model's `parameter` from its standard value.

    Attributes
    ----------
    columns
        The place of each parameter of interest among the nuisances of ``whole``.
    range
        Of the strength.
    """

    def __init__(self, model: InterestModel, whole: Any) -> None:
        self._whole, self._nominal, priors = whole, whole.central_nuisances(), whole.named_priors().values()
        self._bounds = np.array([prior.support() for prior in priors], float)
        self._widths = np.nan_to_num([prior.moments()[1] for prior in priors], posinf=0.0)
        self.columns = [whole.nuisance_names.index(name) for name in model.parameters_of_interest]
        self._standard = self._nominal.copy()
        self._standard[self.columns] = model.standard_values
        column = whole.nuisance_names.index(model.parameter)
        self.stand_in = StandIn(column, float(self._standard[column]))
        self.range = model.support[0] - self.stand_in.origin, model.support[1] - self.stand_in.origin

    def rates(self, strengths: Floats, nuisances: Floats) -> Floats:
        """The totals by [strength, cell], which may be negative."""
        return self.along(self.stand_in.column, self.stand_in.origin + strengths, nuisances)

    def along(self, column: int, values: Floats, nuisances: Floats) -> Floats:
        """The same for values of any one nuisance."""
        rows = np.tile(nuisances, (len(values), 1))
        rows[:, column] = values
        return np.asarray(self._whole.cell_rates(rows)[1])

    @cached_property
    def units(self) -> Floats:
        """By nuisance, the least step of each parameter of interest that changes the counts by about 1σ."""
        units, steps = np.zeros(len(self._nominal)), np.outer(4.0 ** np.arange(-40, 41), [-1, 1]).ravel()
        for j in self.columns:
            values = (self._standard[j] + np.append(0.0, steps)).clip(*self._bounds[j])
            # The others are at their starts, since a product of couplings vanishes at the null.
            with np.errstate(all="ignore"):
                roots = 2 * np.sqrt(self.along(j, values, self._nominal).clip(0))
                felt = np.linalg.norm(roots[1:] - roots[0], axis=1) > 1
            units[j] = min(abs(steps[felt.argmax()]) if felt.any() else 1.0, np.ptp(self._bounds[j]))
        return units

    def line(self, column: int) -> Floats:
        """Rising values that cover a parameter of interest's range, in steps that suit any scale."""
        low, high = self._bounds[column]
        values = self._standard[column] + self.units[column] * np.concatenate((-_OFFSETS, [0.0], _OFFSETS))
        even = np.linspace(low, high, _EVEN) if math.isfinite(high - low) else np.empty(0)
        return np.unique(np.append(values, even).clip(low, high))

    def path(self, nuisances: Floats, side: int, size: int, frame: Frame | None = None) -> Floats:
        """So many strengths on one side of zero, in even steps of the rates, or of what a frame leaves.

        The steps lengthen with the distance from the null, and shorten again if the rates come back to it.
        """
        column, origin = self.stand_in
        strengths = side * (self.line(column) - origin)
        strengths = np.union1d(0.0, strengths[strengths > 0])
        for last in [False] * _SPLITS + [True]:
            rates = np.nan_to_num(self.rates(side * strengths, nuisances)).clip(0, 1e100)
            places = 2 * (np.sqrt(rates) - np.sqrt(rates[0]))
            places = frame.stretch(places) if frame else places
            sizes = np.linalg.norm(places, axis=1)
            steps = np.linalg.norm(np.diff(places, axis=0), axis=1)
            nearest = np.maximum((sizes[1:] + sizes[:-1] - steps) / 2, 0.0)
            # Between two points the rates may swing through those of the null and out again.
            nearest[1:-1][(sizes[1:-2] <= sizes[:-3]) & (sizes[2:-1] <= sizes[3:])] = 0.0
            lengths = np.minimum(steps / (2 + nearest), 2.0) * (nearest < _REACH)
            if last or not (coarse := np.flatnonzero(lengths > 0.3)).size:
                break
            strengths = np.union1d(strengths, (strengths[coarse] + strengths[coarse + 1]) / 2)
        arcs = np.append(0.0, np.cumsum(lengths))
        # Rates that level off reach their end only at infinity.
        wanted = np.linspace(0, (1 - 1e-3) * arcs[-1], size + 1)[1:]
        return np.asarray(side * np.interp(wanted, arcs, strengths))

    @cached_property
    def is_even(self) -> bool:
        """Whether the rates depend only on the strength's size, as they do for c², and it has both signs."""
        steps = np.where(self.units > 0, self.units, self._widths)
        generic = (self._nominal + 0.5 * steps * np.cos(np.arange(1, len(steps) + 1))).clip(*self._bounds.T)
        sizes = self.units[self.stand_in.column] * np.array([0.01, 0.7, 3.1])
        below, above = self.rates(-sizes, generic), self.rates(sizes, generic)
        return self.range[0] < 0 < self.range[1] and np.allclose(below, above, rtol=1e-12, atol=0)

    @property
    def distinct_range(self) -> tuple[float, float]:
        """The `range`, or its longer side if that gives all the rates."""
        low, high = self.range
        return self.range if not self.is_even else (0.0, high) if high >= -low else (low, 0.0)

    def is_straight(self, strengths: Floats, nuisances: Floats) -> bool:
        """Whether these strengths add ever larger multiples of one signal to the rates."""
        rates = self.rates(np.append(0.0, strengths), nuisances)
        changes = rates[1:] - rates[0]
        shares = changes @ changes[-1] / (changes[-1] @ changes[-1] + 1e-300)
        misses = np.abs(changes - np.outer(shares, changes[-1]))
        return bool(
            (np.diff(shares, prepend=0.0) >= 0).all() and misses.max() <= 1e-6 * np.abs(changes).max()
        )
