"""Maximum-likelihood fits to the events themselves, with the steps of `CellFits`."""

from collections.abc import Sequence

import numpy as np

from refprior.engines.unbinned.fisher import linearised
from refprior.engines.unbinned.fits import CellFits, for_fits
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.engines.unbinned.proposal import find_peaks
from refprior.models.unbinned.channel import Events
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats

# In −ln L. It leaves an error of 0.002 in a significance of zero, and far less in a larger one.
_TOLERANCE = 2e-6
# The posterior's peaks are ranked by their masses, so the highest may not be the first.
_MOST_PEAKS = 8


class EventFits(CellFits):
    """The value is minus the extended log-likelihood, plus the constraints. No counts are read."""

    def __init__(self, layout: Layout, moving: Sequence[int], unit: float, data: Sequence[Events]) -> None:
        super().__init__(layout, moving, unit)
        self._data = data
        self.width += sum(len(events.counts) for events in data) * (2 + len(moving))

    def lowest(self, starts: Floats, free: bool) -> tuple[float, Floats]:
        """The least of the minima that these starts lead to, and its point."""
        values, points = self.fit(np.zeros((len(starts), 0)), starts, free, _TOLERANCE, 1e-14)
        return float(values.min()), points[values.argmin()]

    def values(self, counts: Floats, points: Floats) -> Floats:
        layout, natural, strengths = self.layout, self.natural(points), points[:, -1]
        with np.errstate(all="ignore"):
            nuisances, values = layout.values_at(natural), layout.penalty(natural)[0].sum(axis=1)
            for channel, columns, events in zip(layout.channels, layout.columns, self._data, strict=True):
                signal, background, yields = channel.rates(events.points, nuisances[:, columns])
                values += strengths * yields[:, 0] + yields[:, 1:].sum(axis=1)
                values -= np.log(strengths[:, None] * signal + background) @ events.counts
        return np.where(np.isnan(values), np.inf, values)

    def expansion(self, counts: Floats, points: Floats) -> tuple[Floats, Floats, Floats]:
        # Without events the cells give every term but the sum over the events.
        values, gradients, hessians = self.cell_expansion(np.zeros((1, self.edges[-1])), points, sparse=True)
        at_events = [events.points for events in self._data]
        channels = linearised(self.layout, self.natural(points), points[:, -1], self.moving, at_events)
        for events, (rates, signal, places, slopes) in zip(self._data, channels, strict=True):
            scores = np.concatenate([slopes, signal[:, None]], axis=1) / rates[:, None]
            places = np.append(places, len(self.moving))
            values -= np.log(rates) @ events.counts
            gradients[:, places] -= scores @ events.counts
            hessians[:, places[:, None], places] += (scores * events.counts) @ scores.mT
        return np.where(np.isnan(values), np.inf, values), gradients, hessians


def peak_starts(likelihood: EventLikelihood, fits: CellFits, free: bool) -> Floats:
    """The points at the posterior's peaks, with the strength ``free`` or zero."""
    peaks = find_peaks(likelihood, likelihood.guess()[0] * free, free)[:_MOST_PEAKS]
    deviates = np.zeros((len(peaks), len(fits.layout.names)))
    deviates[:, likelihood.active] = [peak.centre for peak in peaks]
    return np.column_stack([fits.layout.natural(deviates)[:, fits.moving], [peak.strength for peak in peaks]])


def fits_of(likelihood: EventLikelihood) -> EventFits:
    """Fits in which every nuisance moves."""
    layout = for_fits(likelihood.layout, {})
    return EventFits(layout, range(len(layout.names)), likelihood.guess()[1], likelihood.data)


def best_nuisances(likelihood: EventLikelihood, with_signal: bool = True) -> Floats:
    """The nuisances at the best fit of the events."""
    fits = fits_of(likelihood)
    point = fits.lowest(peak_starts(likelihood, fits, with_signal), with_signal)[1]
    return np.asarray(fits.layout.values_at(fits.natural(point[None]))[0])
