"""Priors for the chains to run under, where a flat one would be improper and the wanted one is not.

Draws are weighted by the wanted prior over the guide, so a guide changes only the cost of a result. Rates in
1/Λ⁴ level off, and a flat prior has infinite weight out there. Rates in a and a·b leave it infinite weight
where a vanishes and b grows.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from refprior.engines.interests.sensitivity import Sensitivity
from refprior.models.priors import Free, NuisancePrior
from refprior.models.priors.distribution import Distribution
from refprior.numerics.arrays import Floats

# Closer together than the points at which summits are sought, so that no peak hides between them.
_OFFSETS, _ACROSS = 2.0 ** np.arange(-50, 80.1, 0.125), 1000
# Counts this close to their limit, relative to it, have slopes that rounding begins to spoil.
_SETTLED = 1e-9


@dataclass(frozen=True)
class _Cauchy:
    """Cut to a range, in the form that `Distribution` takes."""

    centre: float
    width: float
    low: float
    high: float

    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def _angles(self) -> Floats:
        return np.asarray(np.arctan2(self.width, np.array([self.high, self.low]) - self.centre))

    def logpdf(self, values: ArrayLike) -> Floats:
        squares = ((np.asarray(values) - self.centre) / self.width) ** 2
        return np.asarray(-np.log1p(squares) - math.log(self.width * np.ptp(self._angles())))

    def isf(self, tails: Floats) -> Floats:
        first, last = self._angles()
        return np.asarray(self.centre + self.width / np.tan(first + tails * (last - first)))

    def ppf(self, tails: Floats) -> Floats:
        return -_Cauchy(-self.centre, self.width, -self.high, -self.low).isf(tails)


class Plateau(NamedTuple):
    """Of a parameter whose rates level off toward an end of its range.

    Attributes
    ----------
    guide
        Its bulk lies where the counts are about one standard deviation from their limit.
    horizon
        The range without the ends in which the counts equal their limit. A reference prior measures how far
        the counts move, so it has no weight there.
    """

    guide: NuisancePrior
    horizon: tuple[float, float]


def find_plateau(sensitivity: Sensitivity, k: int) -> Plateau | None:
    """For the k-th parameter of interest; None if its rates never level off."""
    (low, high), standard = sensitivity.bounds[k].tolist(), sensitivity.standard[k]
    anchors = [x for x in (low, standard, high) if math.isfinite(x)]
    values = np.add.outer(anchors, np.append(-_OFFSETS, _OFFSETS)).ravel()
    if math.isfinite(high - low):
        values = np.append(values, np.linspace(low, high, _ACROSS))
    values = np.unique(values[(values > low) & (values < high)])

    def counts(points: ArrayLike) -> Floats:
        # At its null another parameter may hide this one.
        rows = sensitivity.rows_at(np.tile(sensitivity.generic_values(1)[0], (np.size(points), 1)))
        rows[:, sensitivity.columns[k]] = points
        return np.nan_to_num(sensitivity.counts(rows), nan=1e100).clip(-1e100, 1e100)

    marks, horizon = [], [low, high]
    for side, inward in enumerate((values, values[::-1])):
        start = inward[-1] if math.isfinite(high - low) else standard
        limit, tenth = counts([inward[0], 0.9 * start + 0.1 * inward[0]])
        # An end that is near has no room for a plateau, and most rates are soon seen to have none.
        if (math.isinf(high - low) and math.isfinite(horizon[side])) or np.abs(limit).max() == 1e100:
            continue
        if _distances(tenth, limit) >= 1:
            continue
        along = counts(inward)
        distances = _distances(along, limit)
        level = min(1.0, distances.max() / 4)
        knee, foot = (inward[np.argmax(distances > x)] for x in (level, 3 * level))
        if not level or abs(knee - inward[0]) < 0.9 * abs(start - inward[0]):
            continue
        marks += [knee, foot, inward[np.argmax(distances > level) - 1]]
        moved = (np.abs(along - limit) > _SETTLED * np.maximum(limit, 1.0)).any(axis=1)
        if moved.any() and abs((last := inward[np.argmax(moved) - 1]) - inward[0]) > abs(last - knee):
            horizon[side] = float(last)
    if not marks:
        return None
    guide = _Cauchy(float(np.mean(marks)), float(np.ptp(marks)), low, high)
    return Plateau(Distribution.of(guide), (horizon[0], horizon[1]))


def _distances(counts: Floats, limit: Floats) -> Floats:
    """In standard deviations."""
    return np.asarray(np.sqrt((counts - limit) ** 2 @ (1 / np.maximum(limit, 1.0))))


def power_guide(sensitivity: Sensitivity, k: int, prior: Free) -> Free | None:
    """The prior θᵖ, if the rates' Jacobian has this factor. It is flat in the products within the rates."""
    if prior.low < 0:
        return None
    values = sensitivity.generic_values(3).repeat(2, axis=0)
    values[::2, k] = (values[::2, k] + prior.low) / 2
    rows = sensitivity.rows_at(values)
    counts = sensitivity.counts(rows)
    # With the same weights in every row, only the slopes differ.
    scores = sensitivity.scores(rows, counts) * np.sqrt(counts.clip(0) / np.maximum(counts[0], 1.0))[:, None]
    with np.errstate(all="ignore"):
        logs = np.log(np.linalg.det(scores @ scores.swapaxes(1, 2))) / 2
        powers = np.diff(logs)[::2] / np.diff(np.log(values[:, k]))[::2]
        is_factor = np.ptp(powers) < 0.01 < powers[0]
    return replace(prior, power=round(float(powers[0]), 2)) if is_factor else None
