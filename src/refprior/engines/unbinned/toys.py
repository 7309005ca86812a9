"""An unbinned model as the background-only test sees it.

Toys are Poisson counts at the nodes of the model's quadrature rule, with the weights as volumes. Any smooth
sum over their events then has the cumulants that it has for real events, to the rule's accuracy. The observed
statistic comes from the events themselves.
"""

import copy
import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from refprior.engines.null_test.fitter import FINE, ROUGH, Fits, Fitter, roots
from refprior.engines.null_test.joint import JointFitter, Part
from refprior.engines.null_test.poisson import PoissonEnsemble
from refprior.engines.null_test.scan import Positions, ScanEnsemble, ScanFitter
from refprior.engines.unbinned.event_fits import EventFits, peak_starts
from refprior.engines.unbinned.fits import CellFits, for_fits
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.errors import ComputationError
from refprior.models.unbinned.cells import EventMesh
from refprior.models.unbinned.channel import Channel
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.parallel import serial_blas

# The most of a signal that one cell may hold: always, and where a few events make the whole excess. For a
# normal peak these are cells of 0.6 and 0.1 widths.
_COARSE_SHARE, FINE_SHARE, _MOST_CELLS = 0.25, 0.04, 4000
_FEW_EVENTS = 3.5
# A position whose constraint term is above this has a chance of 3e-4 beside the best one's.
_FAR_POSITION = 8.0
_MOST_POSITIONS = 4096


def events_ensemble(
    likelihood: EventLikelihood, wide: Collection[str], beside: Part | None
) -> PoissonEnsemble:
    """The background-only experiments.

    Parameters
    ----------
    wide
        The nuisances whose flat priors the data outweigh.
    beside
        Another measurement of the strength.
    """
    with serial_blas, np.errstate(all="ignore"):
        layout = for_fits(likelihood.layout, {})
        layout = layout.with_channels([own if own.is_binned else own.rougher() for own in layout.channels])
        layout = refined(layout, _COARSE_SHARE)
        ensemble, (null, best) = _ensemble(layout, likelihood, wide, beside)
        root = float(roots(null, best)[0])
        signal = best.strengths[0] * ensemble.fitter.yields(best.nuisances)[0].sum()
        if 1 < root < math.inf and signal < _FEW_EVENTS:
            # The p-value then rests on the size of the region in which one event does as well as these.
            if (finer := refined(layout, FINE_SHARE)) is not layout:
                ensemble = _ensemble(finer, likelihood, wide, beside)[0]
            # Toys on the nodes must be able to tie with the events, though these lie between them.
            if root - ensemble.observed < ROUGH * root:
                root = min(root, ensemble.observed)
        ensemble.observe(root)
    return ensemble


def ensemble_on(
    mesh: EventMesh, likelihood: EventLikelihood, wide: Collection[str], beside: Part | None
) -> PoissonEnsemble:
    """The same on the nodes that the points of a grid share."""
    with serial_blas, np.errstate(all="ignore"):
        layout = for_fits(likelihood.layout, {})
        return _ensemble(
            layout.with_channels(mesh.with_shared_rules(layout.channels)), likelihood, wide, beside
        )[0]


def _ensemble(
    layout: Layout, likelihood: EventLikelihood, wide: Collection[str], beside: Part | None
) -> tuple[PoissonEnsemble, tuple[Fits, Fits]]:
    """The toys on these cells, and the null and best fits of the events themselves."""

    def joined(part: Part) -> Fitter:
        return part if beside is None else JointFitter([part, beside])

    cells = EventFitter(layout, likelihood, wide)
    if (positions := cells.positions()) is None:
        ensemble = PoissonEnsemble(joined(cells))
    else:
        ensemble = ScanEnsemble(ScanFitter(joined(cells), positions))
    fitter = ensemble.fitter
    if all(channel.is_binned for channel in layout.channels):
        return ensemble, (fitter.null, fitter.best)
    starts, strengths = fitter.best.nuisances, fitter.best.strengths
    if isinstance(fitter, ScanFitter):
        _, others, sizes = fitter.peaks(fitter.counts[None], fitter.null)
        starts, strengths = np.vstack([starts, others]), np.append(strengths, sizes)
    exact, counts = joined(cells.of_events()), np.tile(fitter.counts, (len(starts), 1))
    null, best = exact.null, exact.best
    null.improve(np.zeros(1, int), exact.fit(counts[:1], fitter.null.nuisances, None, FINE))
    best.improve(np.zeros(len(starts), int), exact.fit(counts, starts, strengths, FINE))
    return ensemble, (null, best)


class EventFitter:
    """A `Part`, whose nuisances are in their natural coordinates."""

    def __init__(self, layout: Layout, likelihood: EventLikelihood, wide: Collection[str]) -> None:
        self._layout, self._likelihood, background = layout, likelihood, _background_columns(layout)
        pairs = zip(layout.channels, likelihood.data, strict=True)
        self.counts = np.concatenate([channel.cell_counts(events) for channel, events in pairs])
        self._unit = likelihood.guess()[1]
        self._nulls, self._bests = (
            CellFits(layout, moving, self._unit) for moving in (background, range(len(layout.names)))
        )
        # What acts only on the signal need not be drawn.
        self.quantiles: Sequence[Curve | None] = [
            own.natural if k in background and layout.priors[k].is_proper and name not in wide else None
            for k, (name, own) in enumerate(zip(layout.names, layout.coordinates, strict=True))
        ]
        self._moving, self.roaming = _far_moving(layout), np.zeros(len(layout.names))
        # A polynomial is linear in its coefficients, however far they move it.
        moving = {k for channel in self._moving for own in channel[1:] for k in own} - set(
            layout.wall_columns
        )
        self.one_minimum = not layout.nonlinear_columns and not moving
        nulls, bests = (peak_starts(likelihood, self._bests, free) for free in (False, True))
        self._fit_observed(np.vstack([nulls, bests])[:, :-1], bests[:, :-1], bests[:, -1])

    def _fit_observed(self, nulls: Floats, bests: Floats, strengths: Floats) -> None:
        found = [
            self.fit(np.tile(self.counts, (len(starts), 1)), starts, own, FINE)
            for starts, own in ((nulls, None), (bests, strengths))
        ]
        self.null, self.best = (own.take([own.values.argmin()]) for own in found)

    def of_events(self) -> "EventFitter":
        """The same fitter for the observed events themselves, whatever counts it is given."""
        other, layout, data = copy.copy(self), for_fits(self._likelihood.layout, {}), self._likelihood.data
        other._nulls, other._bests = (
            EventFits(layout, own.moving, self._unit, data) for own in (self._nulls, self._bests)
        )
        other._fit_observed(self.null.nuisances, self.best.nuisances, self.best.strengths)
        return other

    def yields(self, nuisances: Floats) -> tuple[Floats, Floats]:
        if not len(nuisances):
            return np.empty((0, len(self.counts))), np.empty((0, len(self.counts)))
        return self._bests.rates(np.column_stack([nuisances, np.zeros(len(nuisances))]))

    def fit(self, counts: Floats, starts: Floats, strengths: Floats | None, tolerance: float) -> Fits:
        if strengths is None:
            return self._fit(self._nulls, counts, starts, np.zeros(len(starts)), False, tolerance)
        return self._fit(self._bests, counts, starts, strengths, True, tolerance)

    def fit_at(
        self, counts: Floats, starts: Floats, strengths: Floats, tolerance: float
    ) -> tuple[Fits, Floats]:
        found = self._fit(self._bests, counts, starts, strengths, False, tolerance)
        with np.errstate(all="ignore"):
            gradients = self._bests.expansion(counts, np.column_stack([found.nuisances, strengths]))[1]
        return found, gradients[:, -1]

    def _fit(
        self, fits: CellFits, counts: Floats, starts: Floats, strengths: Floats, free: bool, tolerance: float
    ) -> Fits:
        values, points = fits.fit(
            counts, np.column_stack([starts[:, fits.moving], strengths]), free, tolerance
        )
        nuisances = fits.natural(points)
        signals, backgrounds = self.yields(nuisances)
        return Fits(values, points[:, -1], nuisances, points[:, -1:] * signals + backgrounds)

    def positions(self) -> Positions | None:
        """A grid of the nuisances that move the signal by more than its width, if any does."""
        layout, lines = self._layout, self._bests.lines()
        if not (columns := sorted({k for channel in self._moving for k in channel[0]})):
            return None
        axes = []
        for k in columns:
            line = np.unique(lines[k][layout.coordinates[k].penalty(lines[k])[0] < _FAR_POSITION])
            # Probes are up to a width apart, where a signal between two would lose a tenth of its root.
            axes.append(np.union1d(line, (line[1:] + line[:-1]) / 2) if len(columns) == 1 else line)
        if (size := math.prod(map(len, axes))) > _MOST_POSITIONS:
            raise ComputationError(
                f"the priors of {', '.join(layout.names[k] for k in columns)} allow {size} separate signals, "
                "too many for background-only toys; narrow them, or scan their ranges in pieces"
            )
        values = np.array(list(itertools.product(*axes)))
        penalties = sum(
            layout.coordinates[k].penalty(own)[0] for k, own in zip(columns, values.T, strict=True)
        )
        near = penalties < _FAR_POSITION
        return Positions(np.array(columns), values[near], np.asarray(penalties)[near])


def refined(layout: Layout, share: float) -> Layout:
    """The layout with its cells halved until none holds more than this share of its channel's signal."""

    def is_coarse(channel: Channel) -> bool:
        signal, finer = channel.central_rates[0], channel.cells * 2**channel.window.dimensions
        return not channel.is_binned and finer <= _MOST_CELLS and signal.max() > share * signal.sum()

    while any(map(is_coarse, layout.channels)):
        layout = layout.with_channels([own.finer() if is_coarse(own) else own for own in layout.channels])
    return layout


def _background_columns(layout: Layout) -> list[int]:
    found = set(layout.wall_columns)  # A wall in the signal's shape cuts the joint prior too.
    for channel, columns in zip(layout.channels, layout.columns, strict=True):
        for component in channel.components[1:]:
            own = [component.amount] if isinstance(component.amount, str) else []
            names = [*own, *component.shape.names, *(name for f in component.factors for name in f.names)]
            found.update(columns[channel.columns(names)].tolist())
    return sorted(found)


def _far_moving(layout: Layout) -> list[list[list[int]]]:
    """By [channel, component], the nuisances that move a shape by over a width within two deviates."""
    return [
        [
            [int(columns[k]) for k in own if (np.abs(channel.probes[k]) < 2).sum() > 3]
            for own in channel.shape_columns
        ]
        for channel, columns in zip(layout.channels, layout.columns, strict=True)
    ]
