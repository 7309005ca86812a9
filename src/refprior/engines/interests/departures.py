"""A bank of the ways in which the rates can depart from the null, as in a matched-filter search.

A toy whose best fit stops at the wrong peak makes the observed data look rarer than they are. So each data
set is first compared with every member of the bank, and its fits start from the best few.
"""

import math

import numpy as np

from refprior.engines.profile.interests import InterestLikelihood
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.parallel import generator

# The members on each side of the null: if there is one position, and for each of many.
_ALONE, _AMONG_MANY = 48, 12
_POSITIONS = (33, 400)
# Fits start at up to so many peaks, if their gains are within this much, plus this share, of the highest.
_MOST_PEAKS, _MARGIN, _SHARE = 4, 1.0, 0.3
_AT_ONCE = 256


class Departures:
    """Paths of the parameter to each side of its null, at each position of whatever the null leaves open.

    A mass is such a position when its rate is tested, and makes the p-value a global one.

    Attributes
    ----------
    columns
        Those of the parameter and of the positions.
    points, sizes
        By [position, step]: the values of these columns, and roughly the root that each has.
    is_two_sided
        Whether small departures of both signs can be fitted, as they can't for a rate in c².
    """

    def __init__(self, likelihood: InterestLikelihood, null: Floats) -> None:
        column, origin = likelihood.stand_in
        self._likelihood, self._null = likelihood, null
        self._background = np.nan_to_num(likelihood.rates(np.zeros(1), null)[0]).clip(1e-9)
        self._frame = likelihood.blurred(null, [column])
        self.columns, rows = self._positions()
        sides = [side for side, end in zip((-1, 1), likelihood.distinct_range, strict=True) if end]
        self.is_two_sided = len(sides) == 2
        size = _ALONE if len(rows) == 1 else _AMONG_MANY
        strengths = np.array(
            [np.sort([likelihood.path(row, side, size, self._frame) for side in sides], None) for row in rows]
        )
        rates = np.array([likelihood.rates(own, row) for own, row in zip(strengths, rows, strict=True)])
        self.points = rows[:, None, self.columns].repeat(strengths.shape[1], axis=1)
        self.points[..., 0] = origin + strengths
        self._make_filters(rates)

    def _positions(self) -> tuple[list[int], Floats]:
        """The free nuisances that change nothing at the null, and rows of nuisances that cover them."""
        likelihood, null, model = self._likelihood, self._null, self._likelihood.model
        size, lines = int(np.clip(2 * model.bins, *_POSITIONS)), {}
        for j in np.flatnonzero(np.isnan(model.prior_sds)).tolist():
            if math.isfinite(np.ptp(model.bounds[j])):
                line = np.linspace(model.bounds[j, 0], model.bounds[j, 1], size)
            elif j in likelihood.columns:
                line = np.quantile(likelihood.line(j), np.linspace(0, 1, size))
            else:
                continue
            rates = likelihood.along(j, np.append(null[j], line[:: size // 4]), null)
            if j != likelihood.stand_in.column and (rates == rates[0]).all():
                lines[j] = line
        rows, rng = np.tile(null, (size * len(lines) or 1, 1)), generator(0)
        for k, (j, line) in enumerate(lines.items()):
            rows[:, j] = rng.permutation(line.repeat(len(lines))) if k else line.repeat(len(lines))
        return [likelihood.stand_in.column, *lines], rows

    def _make_filters(self, rates: Floats) -> None:
        """With residuals r, ln L gains about r·weights less a cost, after the nuisances' share."""
        background, frame = self._background, self._frame
        possible = (np.where(self._likelihood.model.clipped_bins, rates.clip(0), rates) >= 0).all(axis=2)
        rates = np.maximum(np.nan_to_num(rates), 1e-3 * background)
        logs, changes = np.log(rates / background), 2 * (np.sqrt(rates) - np.sqrt(background))
        shares = np.square(frame.stretch(changes)).sum(axis=2) / (np.square(changes).sum(axis=2) + 1e-300)
        self._costs = np.where(
            possible, shares * (rates - background - background * logs).sum(axis=2), np.inf
        )
        self._weights = frame.stretch(frame.stretch(logs * np.sqrt(background))) / np.sqrt(background)
        self.sizes = np.sqrt(2 * possible * shares * (rates * logs - rates + background).sum(axis=2).clip(0))

    def applied_to(self, nuisances: Floats, points: Floats) -> Floats:
        """Rows of nuisances, or one row, with their `columns` at these points."""
        rows = np.broadcast_to(nuisances, (len(points), nuisances.shape[-1])).copy()
        rows[:, self.columns] = points
        return rows

    def peaks(self, counts: Floats) -> tuple[Integers, Floats]:
        """Starts for the best fits of rows of counts: each one's row, and its point."""
        owners, places = [], []
        for first in range(0, len(counts), _AT_ONCE):
            residuals = counts[first : first + _AT_ONCE] - self._background
            gains = (residuals @ self._weights.reshape(-1, counts.shape[1]).T).reshape(-1, *self._costs.shape)
            gains -= self._costs
            walled = np.pad(gains, [(0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
            gains[(gains < walled[:, 1:-1, :-2]) | (gains <= walled[:, 1:-1, 2:])] = -np.inf
            ridge = np.pad(gains.max(axis=2), [(0, 0), (1, 1)], constant_values=-np.inf)
            gains[(ridge[:, 1:-1] < ridge[:, :-2]) | (ridge[:, 1:-1] <= ridge[:, 2:])] = -np.inf
            gains, rows = gains.reshape(len(gains), -1), np.arange(len(gains))
            highest = gains.max(axis=1)
            for rank in range(_MOST_PEAKS):
                best = gains.argmax(axis=1)
                kept = (gains[rows, best] > highest - _MARGIN - _SHARE * abs(highest)) | (rank == 0)
                owners.append(first + rows[kept])
                places.append(best[kept])
                gains[rows, best] = -np.inf
        return np.concatenate(owners), self.points.reshape(-1, len(self.columns))[np.concatenate(places)]

    def at_root(self, root: float) -> Floats:
        """The points at which paths pass this root, or turn back or end not far short of it."""
        sizes, points = np.pad(self.sizes, [(0, 0), (1, 1)]), self.points
        inner = sizes[:, 1:-1]
        short = (inner > sizes[:, :-2]) & (inner >= sizes[:, 2:]) & (inner < root)
        short &= inner >= min(root, inner.max()) / 2
        row, step = np.nonzero(((inner[:, 1:] < root) != (inner[:, :-1] < root)) & (inner[:, 1:] > 0))
        shares = (root - inner[row, step]) / (inner[row, step + 1] - inner[row, step])
        passing = points[row, step] + shares[:, None] * (points[row, step + 1] - points[row, step])
        found = np.vstack([passing, points[short]])
        return found if len(found) else points[0, [inner[0].argmin()]]
