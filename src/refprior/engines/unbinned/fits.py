"""Maximum-likelihood fits of an unbinned model to many sets of counts in its cells, by Gauss–Newton steps.

The value is half the deviance, Σ n ln(n/ν) − n + ν, plus the priors read as auxiliary measurements.
A flat prior measures nothing, and only bounds its nuisance.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from refprior.engines.unbinned.fisher import STEP, linearised
from refprior.models.unbinned.coordinates import Coordinate, Measured, Unconstrained, measured
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.batch_newton import minimise

_MOST_STEPS = 200
# The numbers that one batch may hold, for its memory's sake.
_AT_ONCE = 4_000_000
# A direction that neither the data nor a prior measures gets this curvature, so that it has a Newton step.
_SLIGHT = 1e-9
# In events. A fit ends about this far above a minimum on a wall, so they go on down to the tolerance.
_BARRIERS = (0.2, 3e-3, 1e-4)
# This share of the expected information keeps steps finite where no event has been seen.
_SPARSE = 0.05
_DEVIATES = np.array([-6, -4, -2.5, -1.5, -0.8, -0.3, 0.3, 0.8, 1.5, 2.5, 4, 6])


def for_fits(layout: Layout, centres: Mapping[int, float]) -> Layout:
    """The layout with every nuisance `Measured` or `Unconstrained`, about its given centre or its own."""
    changed: dict[int, Coordinate] = {}
    for k, prior in enumerate(layout.priors):
        if prior.is_flat:
            # A shape was integrated for the range that its coordinate has, and a yield needs no such care.
            ranged = layout.coordinates[k].prior
            ends = (ranged if k in layout.shape_columns else prior).support()
            changed[k] = Unconstrained(ranged, float(centres.get(k, layout.centre[0, k])), *ends)
        else:
            changed[k] = measured(prior, centres.get(k))
    return layout.with_coordinates(changed) if changed else layout


class CellFits:
    """Fits on a layout that `for_fits` has made.

    A point holds the natural coordinates of the nuisances at the positions ``moving``, and then the strength.

    Parameters
    ----------
    unit
        The rough error of a fitted strength.

    Attributes
    ----------
    scales
        The rough widths of a point's coordinates.
    walls
        The places in a point that can make a shape negative.
    bounds
        By [low or high, place in a point].
    edges
        Where each channel's cells end.
    width
        About how many numbers one fit holds at a time.
    """

    def __init__(self, layout: Layout, moving: Sequence[int], unit: float = 1.0) -> None:
        self.layout, self.moving = layout, list(moving)
        self.scales = np.append(np.ones(len(moving)), unit)
        self.bounds = np.tile([[-np.inf], [np.inf]], len(self.scales))
        self.bounds[0, -1] = 0.0
        for place, column in enumerate(moving):
            if isinstance(coordinate := layout.coordinates[column], Measured):
                # Derivatives are taken a step upward, which must stay inside.
                self.bounds[:, place] = coordinate.ends - [0, STEP]
        self.walls = [place for place, column in enumerate(moving) if column in layout.wall_columns]
        self.edges = np.cumsum([channel.cells for channel in layout.channels])
        self.width = len(self.scales) ** 2 + max(c.cells * (4 + len(c.names)) for c in layout.channels)

    def fit(
        self,
        counts: Floats,
        starts: Floats,
        free: bool,
        tolerance: float,
        relative: float = 1e-11,
        rivals: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """For each row of counts, the nearest minimum and its point. The strength moves only if ``free``.

        Fits that will clearly end above their ``rivals`` are left unfinished.
        """
        values, points = np.empty(len(starts)), starts.copy()
        rivals = np.full(len(starts), np.inf) if rivals is None else rivals
        size = max(1, _AT_ONCE // self.width)
        for first in range(0, len(starts), size):
            rows = np.arange(first, min(first + size, len(starts)))
            batch = _Batch(self, counts[rows], starts[rows], free, rivals[rows])
            values[rows], points[rows] = batch.minimise(tolerance, relative)
            # A fit that meets a wall, where a shape turns negative, would stick there. A barrier that weakens
            # lets it slide along instead (Fiacco and McCormick).
            if (rows := rows[batch.blocked]).size:
                ends = points[rows]
                for barrier in (own for own in _BARRIERS if own >= tolerance):
                    batch = _Batch(self, counts[rows], ends, free, np.full(len(rows), np.inf), barrier)
                    ends = batch.minimise(barrier / 10, relative)[1]
                lower = (reached := self.values(counts[rows], ends)) < values[rows]
                values[rows[lower]], points[rows[lower]] = reached[lower], ends[lower]
        return values, points

    def lines(self) -> dict[int, Floats]:
        """By place in a point, coordinates close enough to show every minimum along that nuisance.

        A gamma yield has none, since the value is convex in it.
        """
        layout, lines = self.layout, dict[int, Floats]()
        for channel, columns in zip(layout.channels, layout.columns, strict=True):
            for own in sorted({*channel.factor_columns, *channel.probes}):
                if (column := int(columns[own])) in self.moving:
                    deviates, place = (
                        np.union1d(channel.probes.get(own, []), _DEVIATES),
                        self.moving.index(column),
                    )
                    if len(deviates) > len(lines.get(place, ())):
                        lines[place] = (
                            layout.coordinates[column].natural(deviates).clip(*self.bounds[:, place])
                        )
        return lines

    def rates(self, points: Floats) -> tuple[Floats, Floats]:
        """The signal at unit strength and the background, by [point, cell]."""
        with np.errstate(all="ignore"):
            return self.layout.cell_rates(self.layout.values_at(self.natural(points)))

    def values(self, counts: Floats, points: Floats) -> Floats:
        """Row by row; infinite where the point is invalid."""
        signal, background = self.rates(points)
        with np.errstate(all="ignore"):
            values = half_deviance(counts, points[:, -1:] * signal + background)
            values += self.layout.penalty(self.natural(points))[0].sum(axis=1)
        return np.where(np.isnan(values), np.inf, values)

    def expansion(self, counts: Floats, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The `values`, their gradients, and positive-definite Hessians."""
        return self.cell_expansion(counts, points, sparse=bool((counts == np.rint(counts)).all()))

    def cell_expansion(self, counts: Floats, points: Floats, sparse: bool) -> tuple[Floats, Floats, Floats]:
        """The curvature Σ n ∂ν∂ν / ν² is exact where ν is linear. Cells with a deficit get more.

        Where counts are ``sparse``, most deficits are noise that the other cells make up for.
        """
        layout, natural, last = self.layout, self.natural(points), len(self.moving)
        penalties, slopes, curvatures = layout.penalty(natural)
        values, (gradients, diagonals) = penalties.sum(axis=1), np.zeros((2, *points.shape))
        gradients[:, :last], diagonals[:, :last] = slopes[:, self.moving], curvatures[:, self.moving]
        hessians = (diagonals + _SLIGHT / self.scales**2)[..., None] * np.eye(last + 1)
        channels = linearised(layout, natural, points[:, -1], self.moving)
        for own, (means, signal, places, slopes) in zip(
            np.hsplit(counts, self.edges), channels, strict=False
        ):
            values += half_deviance(own, means)
            slopes, places = np.concatenate([slopes, signal[:, None]], axis=1), np.append(places, last)
            means += 1e-290
            ratios = (own + 1e-290) / means
            gradients[:, places] += (slopes @ (1 - ratios)[..., None])[..., 0]
            weights = (ratios + (_SPARSE if sparse else 1.0) * np.maximum(1 - ratios, 0)) / means
            hessians[:, places[:, None], places] += (slopes * weights[:, None]) @ slopes.mT
        return np.where(np.isnan(values), np.inf, values), gradients, hessians

    def natural(self, points: Floats) -> Floats:
        """The coordinates of all the nuisances, by point."""
        natural = np.zeros((len(points), len(self.layout.names)))
        natural[:, self.moving] = points[:, :-1]
        return natural


class _Batch:
    """Some fits as `minimise` takes them. The ``barrier`` is the weight of −ln(clearance) in their values."""

    def __init__(
        self, fits: CellFits, counts: Floats, starts: Floats, free: bool, rivals: Floats, barrier: float = 0.0
    ) -> None:
        self._fits, self._counts, self._starts, self._rivals = fits, counts, starts, rivals
        self._varied, self._barrier = slice(None if free else -1), barrier
        self.blocked = np.zeros(len(starts), bool)

    def minimise(self, tolerance: float, relative: float) -> tuple[Floats, Floats]:
        """The values and the points. Without a barrier, a fit that meets a wall ends there as ``blocked``."""
        with np.errstate(all="ignore"):
            found = minimise(
                self._values,
                self._starts[:, self._varied],
                self._fits.scales[self._varied],
                tolerance,
                relative=relative,
                expansion=self._expansion,
                bounds=self._fits.bounds[:, self._varied],
                hopeless=lambda problems, _, lowest: (
                    (lowest > self._rivals[problems]) | self.blocked[problems]
                ),
                steps=_MOST_STEPS,
            )
        return found.values, self._whole(np.arange(len(self._starts)), found.points)

    def _values(self, problems: Integers, points: Floats) -> Floats:
        rows = problems.repeat(points.shape[1])
        whole = self._whole(rows, points.reshape(len(rows), -1))
        values = self._fits.values(self._counts[rows], whole)
        if self._barrier:
            values -= self._barrier * self._log_clearances(whole)
        elif self._fits.walls:
            self.blocked[rows[np.isinf(values)]] = True
        return values.reshape(points.shape[:2])

    def _expansion(self, problems: Integers, points: Floats, _: Floats) -> tuple[Floats, Floats, Floats]:
        whole, varied = self._whole(problems, points), self._varied
        values, gradients, hessians = self._fits.expansion(self._counts[problems], whole)
        if self._barrier:
            logs, slopes = self._log_clearances(whole), np.zeros(whole.shape)
            for place in self._fits.walls:
                moved = whole + STEP * np.eye(whole.shape[1])[place]
                slopes[:, place] = np.expm1(self._log_clearances(moved) - logs) / STEP
            values, gradients = values - self._barrier * logs, gradients - self._barrier * slopes
            hessians += self._barrier * slopes[:, :, None] * slopes[:, None]
        return values, gradients[:, varied], hessians[:, varied, varied]

    def _log_clearances(self, points: Floats) -> Floats:
        layout = self._fits.layout
        return np.log(np.maximum(layout.clearance(layout.values_at(self._fits.natural(points))), 1e-300))

    def _whole(self, problems: Integers, points: Floats) -> Floats:
        whole = self._starts[problems]
        whole[:, self._varied] = points
        return whole


def half_deviance(counts: Floats, means: Floats) -> Floats:
    """Σ n ln(n/ν) − n + ν over the last axis. Tails that underflow count for nothing."""
    excess = (counts - means) / (means + 1e-290)
    terms = counts * np.log1p(np.maximum(excess, -1 + 1e-16)) - means * excess
    return np.where(((means == 0) & (counts > 1e-30)).any(axis=-1), np.inf, terms.sum(axis=-1))
