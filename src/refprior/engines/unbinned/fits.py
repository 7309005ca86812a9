"""Maximum-likelihood fits of an unbinned model to many sets of counts in its cells, by Gauss–Newton steps.

The value is half the deviance, Σ n ln(n/ν) − n + ν, plus the priors read as auxiliary measurements.
A flat prior measures nothing, and only bounds its nuisance.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from refprior.engines.unbinned.fisher import STEP, linearised
from refprior.models.unbinned.coordinates import Unconstrained
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.batch_newton import minimise

_MOST_STEPS = 200
# The numbers that one batch may hold, for its memory's sake.
_AT_ONCE = 4_000_000
# A direction that neither the data nor a prior measures gets this curvature, so that it has a Newton step.
_SLIGHT = 1e-9
# This share of the expected information keeps steps finite where no event has been seen.
_SPARSE = 0.05
_DEVIATES = np.array([-6, -4, -2.5, -1.5, -0.8, -0.3, 0.3, 0.8, 1.5, 2.5, 4, 6])


def for_fits(layout: Layout, centres: Mapping[int, float]) -> Layout:
    """The layout with every flat prior's nuisance `Unconstrained`, about its given centre or its own."""
    changed = {}
    for k, prior in enumerate(layout.priors):
        if prior.is_flat:
            # A shape was integrated for the range that its coordinate has, and a yield needs no such care.
            ranged = layout.coordinates[k].prior
            ends = (ranged if k in layout.shape_columns else prior).support()
            changed[k] = Unconstrained(ranged, float(centres.get(k, layout.centre[0, k])), *ends)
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
    bounds
        By [low or high, place in a point].
    edges
        Where each channel's cells end.
    width
        About how many numbers one fit holds at a time.
    """

    def __init__(self, layout: Layout, moving: Sequence[int], unit: float = 1.0) -> None:
        self.layout, self.moving = layout, list(moving)
        self._scales = np.append(np.ones(len(moving)), unit)
        self.bounds = np.tile([[-np.inf], [np.inf]], len(self._scales))
        self.bounds[0, -1] = 0.0
        for place, column in enumerate(moving):
            if isinstance(coordinate := layout.coordinates[column], Unconstrained):
                # Derivatives are taken a step upward, which must stay inside.
                self.bounds[:, place] = coordinate.ends - [0, STEP]
        self.edges = np.cumsum([channel.cells for channel in layout.channels])
        self.width = len(self._scales) ** 2 + max(c.cells * (4 + len(c.names)) for c in layout.channels)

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
        varied = slice(None if free else -1)
        for first in range(0, len(starts), size):
            rows = slice(first, first + size)
            batch = _Batch(self, counts[rows], None if free else starts[rows, -1], rivals[rows])
            with np.errstate(all="ignore"):
                found = minimise(
                    batch.values,
                    starts[rows, varied],
                    self._scales[varied],
                    tolerance,
                    relative=relative,
                    expansion=batch.expansion,
                    bounds=self.bounds[:, varied],
                    hopeless=batch.hopeless,
                    steps=_MOST_STEPS,
                )
            values[rows], points[rows, varied] = found.values, found.points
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
        hessians = (diagonals + _SLIGHT / self._scales**2)[..., None] * np.eye(last + 1)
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
    """Some rows of counts as `minimise` takes them, with the strengths that they hold, if any."""

    def __init__(self, fits: CellFits, counts: Floats, strengths: Floats | None, rivals: Floats) -> None:
        self._fits, self._counts, self._strengths, self._rivals = fits, counts, strengths, rivals

    def values(self, problems: Integers, points: Floats) -> Floats:
        rows = problems.repeat(points.shape[1])
        whole = self._whole(rows, points.reshape(len(rows), -1))
        return self._fits.values(self._counts[rows], whole).reshape(points.shape[:2])

    def expansion(self, problems: Integers, points: Floats, _: Floats) -> tuple[Floats, Floats, Floats]:
        values, gradients, hessians = self._fits.expansion(
            self._counts[problems], self._whole(problems, points)
        )
        size = points.shape[1]
        return values, gradients[:, :size], hessians[:, :size, :size]

    def hopeless(self, problems: Integers, _: Floats, lowest: Floats) -> NDArray[np.bool_]:
        return lowest > self._rivals[problems]

    def _whole(self, problems: Integers, points: Floats) -> Floats:
        return points if self._strengths is None else np.column_stack([points, self._strengths[problems]])


def half_deviance(counts: Floats, means: Floats) -> Floats:
    """Σ n ln(n/ν) − n + ν over the last axis. Tails that underflow count for nothing."""
    excess = (counts - means) / (means + 1e-290)
    terms = counts * np.log1p(np.maximum(excess, -1 + 1e-16)) - means * excess
    return np.where(((means == 0) & (counts > 1e-30)).any(axis=-1), np.inf, terms.sum(axis=-1))
