"""Divergences between strengths: exact without nuisances, and profiled over them otherwise."""

import math
from collections.abc import Mapping

import numpy as np

from refprior.engines.profile.loss import PoissonFits, ProfileLoss
from refprior.engines.unbinned.fisher import central_information, conditional_divergences, sensitivity
from refprior.engines.unbinned.fits import CellFits, for_fits
from refprior.engines.unbinned.sums import condense_cells
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats

# Beyond this many nuisances, those that hardly matter are held.
_MOST_MOVING = 40
# They may together take this share of the information away, which is half of what the loss aims at.
_NEGLECTED = 2e-3
# A fit's relative tolerance; the absolute one only ends perfect fits.
_RELATIVE, _ABSOLUTE = 5e-6, 1e-14


class ExactLoss:
    """The divergences of a model that has no nuisances, in the form of a `ProfileLoss`."""

    accuracy = 1e-8

    def __init__(self, layout: Layout) -> None:
        self._cells = condense_cells(layout.central_cells)

    def divergences(self, strengths: Floats, estimates: Floats) -> tuple[Floats, Floats]:
        """KL(strength ‖ estimate) and KL(estimate ‖ strength), each indexed by [strength, estimate]."""
        cells = self._cells
        return conditional_divergences(cells, strengths, estimates), conditional_divergences(
            cells, estimates, strengths
        ).T


def events_loss(layout: Layout, centres: Mapping[int, float], best: float) -> ProfileLoss:
    """The profile loss, with some flat priors' nuisances at these centres, for a posterior near ``best``."""
    return ProfileLoss(_EventFits(for_fits(layout.rough, centres), best))


class _EventFits(PoissonFits):
    """The points are natural coordinates."""

    def __init__(self, layout: Layout, best: float) -> None:
        self.signal, self.background = layout.central_cells
        unit = sensitivity(condense_cells(layout.central_cells), 0.5)
        self.best, self.width = best, math.sqrt(unit**2 + best / self.signal.sum())
        moving, self.neglected = _moving(layout, [0.05 * unit, best, best + 6 * self.width])
        self._fits, self.centre = CellFits(layout, moving), np.zeros(len(moving))
        self.widths = np.array([1.0 if layout.priors[k].is_proper else np.inf for k in moving])
        self.spreads = np.isin(moving, layout.nonlinear_columns).astype(float)
        self._lines = self._fits.lines()

    def fit(
        self, strengths: Floats, estimates: Floats, starts: Floats, rivals: Floats
    ) -> tuple[Floats, Floats]:
        starts = np.column_stack([starts, estimates])
        values, points = self._fits.fit(self._asimov(strengths), starts, False, _ABSOLUTE, _RELATIVE, rivals)
        return np.maximum(values, 0), points[:, :-1]

    def valleys(self, strength: float, estimate: float, point: Floats, value: float) -> Floats:
        """The other minima on each nuisance's line. A signal may hide under a peak of the background."""
        fits, scans = self._fits, [np.empty((0, len(point)))]
        for place, places in self._lines.items():
            # No place can win whose penalty alone exceeds the minimum.
            penalties = fits.layout.coordinates[fits.moving[place]].penalty(places)[0]
            places = np.union1d(places[penalties < value], point[place])
            scan = np.tile(np.append(point, estimate), (len(places), 1))
            scan[:, place] = places
            counts = self._asimov(np.array([strength]))
            parts = np.array_split(scan, 1 + len(scan) * counts.size // 1_000_000)
            line = np.concatenate([[np.inf], *(fits.values(counts, part) for part in parts), [np.inf]])
            low = (line[1:-1] < line[:-2]) & (line[1:-1] <= line[2:]) & (places != point[place])
            scans.append(scan[low, :-1])
        return np.vstack(scans)

    def _asimov(self, strengths: Floats) -> Floats:
        return np.asarray(np.outer(strengths, self.signal) + self.background)


def _moving(layout: Layout, strengths: list[float]) -> tuple[list[int], float]:
    """The nuisances to profile, and the share of the information that the others would take away."""
    size = len(layout.names)
    if size <= _MOST_MOVING:
        return list(range(size)), 0.0
    shares = np.zeros(size)
    for strength in strengths:
        matrix = central_information(layout, strength)
        shares = np.maximum(shares, matrix[-1, :-1] ** 2 / (matrix[-1, -1] * np.diag(matrix)[:-1]))
    in_yields = {
        k for c, own in zip(layout.channels, layout.columns, strict=True) for k in own[c.yield_columns]
    }
    order = [k for k in np.argsort(shares) if k not in in_yields]
    left_out = order[: np.searchsorted(np.cumsum(shares[order]), _NEGLECTED)]
    return sorted(set(range(size)) - set(left_out)), float(shares[left_out].sum())
