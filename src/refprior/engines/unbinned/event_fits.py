"""Maximum-likelihood fits to the events themselves, with the steps of `CellFits`."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from refprior.engines.protocol import Fit
from refprior.engines.unbinned.fisher import linearised
from refprior.engines.unbinned.fits import CellFits, for_fits
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.engines.unbinned.proposal import find_peaks
from refprior.errors import ComputationError
from refprior.models.unbinned.channel import Events
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats

# In −ln L. It leaves an error of 0.002 in a significance of zero, and far less in a larger one.
_TOLERANCE = 2e-6
# The posterior's peaks are ranked by their masses, so the highest may not be the first.
_MOST_PEAKS = 8
# In −ln L: a gain that ends the repeats of a fit, one that makes another minimum, and what a wall leaves.
_SETTLED, _DISTINCT, _WALL_ERROR = 1e-3, 2e-3, 2e-4
_MOST_REPEATS = 10


class EventFits(CellFits):
    """The value is minus the extended log-likelihood, plus the constraints. No counts are read."""

    def __init__(self, layout: Layout, moving: Sequence[int], unit: float, data: Sequence[Events]) -> None:
        super().__init__(layout, moving, unit)
        self._data = data
        self.width += sum(len(events.counts) for events in data) * (2 + len(moving))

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


def peak_starts(
    likelihood: EventLikelihood, fits: CellFits, free: bool, strength: float | None = None
) -> Floats:
    """The points at the posterior's peaks. The strength is ``free``, or held at zero unless it is given."""
    peaks = find_peaks(likelihood, likelihood.guess()[0] * free if strength is None else strength, free)
    peaks = peaks[:_MOST_PEAKS]
    deviates = np.zeros((len(peaks), len(fits.layout.names)))
    deviates[:, likelihood.active] = [peak.centre for peak in peaks]
    return np.column_stack([fits.layout.natural(deviates)[:, fits.moving], [peak.strength for peak in peaks]])


class EventProfile:
    """A `Profile`. Each minimum is followed from the nearest strengths at which it is known."""

    def __init__(self, likelihood: EventLikelihood, centres: Mapping[str, float]) -> None:
        self._likelihood, names = likelihood, likelihood.layout.names
        layout = for_fits(likelihood.layout, {k: centres[n] for k, n in enumerate(names) if n in centres})
        self._fits = EventFits(layout, range(len(names)), likelihood.guess()[1], likelihood.data)
        self._centred = bool(centres)
        self._branches: list[dict[float, Floats]] = []
        self._found: dict[float, Fit] = {}

    @cached_property
    def null(self) -> Fit:
        return self._branched(self._starts(0.0, free=False), free=False)

    @cached_property
    def best(self) -> Fit:
        starts = self._starts(self._likelihood.guess()[0], free=True)
        return self._branched(starts, free=True)

    @cached_property
    def width(self) -> float:
        return float(self._fits.scales[-1])

    def at(self, strength: float) -> Fit:
        if strength not in self._found:
            self.best  # noqa: B018 (the first branch)
            starts = np.array([_predicted(branch, strength) for branch in self._branches])
            self._found[strength], points = self._lowest(starts, free=False)
            for branch, point in zip(self._branches, points, strict=True):
                branch[strength] = point
        return self._found[strength]

    def explore(self, strength: float) -> bool:
        known, layout = self.at(strength), self._fits.layout
        if not layout.shape_columns and not layout.nonlinear_columns:
            return False
        found = self._branched(self._starts(strength, free=False), free=False)
        if not (lower := found.value < known.value - known.error - _DISTINCT):
            self._branches.pop()
        else:
            self._found = {}
        return lower

    def _starts(self, strength: float, free: bool) -> Floats:
        """Asimov data are fitted best at the centres, unless another model has made them."""
        starts = peak_starts(self._likelihood, self._fits, free, strength)
        centre = np.append(0 * starts[0, :-1], 0.0 if free else strength)
        return np.vstack([starts, centre]) if self._centred else starts

    def _branched(self, starts: Floats, free: bool) -> Fit:
        fit, points = self._lowest(starts, free)
        self._branches.append({fit.strength: points[self._fits.values(points[:, :0], points).argmin()]})
        return fit

    def _lowest(self, starts: Floats, free: bool) -> tuple[Fit, Floats]:
        """The best fit and every start's end. A fit is repeated until that gains nothing."""
        fits, none = self._fits, np.zeros((len(starts), 0))
        values, points = fits.fit(none, starts, free, _TOLERANCE, 1e-14)
        row, gain = [int(values.argmin())], 0.0
        for _ in range(_MOST_REPEATS if values.min() < np.inf else 0):
            before = values.min()
            values[row], points[row] = fits.fit(none[:1], points[row], free, _TOLERANCE, 1e-14)
            if (gain := float(before - values.min())) < _SETTLED:
                break
        if gain >= _SETTLED:
            raise ComputationError(
                f"the fit at strength {points[row[0], -1]:.4g} did not converge; look for free parameters "
                "that the data can't tell apart, and freeze one of them"
            )
        nuisances = fits.layout.values_at(fits.natural(points[row]))
        walls = (
            _WALL_ERROR
            * sum(len(c.walls) for c in fits.layout.channels)
            * (fits.layout.clearance(nuisances)[0] < 1e-2)
        )
        error = 10 * max(gain, _TOLERANCE) + walls
        return Fit(float(values.min()), float(error), float(points[row[0], -1]), nuisances[0]), points


def _predicted(branch: Mapping[float, Floats], strength: float) -> Floats:
    """On the line through the two nearest points, unless that goes far beyond them."""
    near, *others = sorted(branch, key=lambda known: abs(known - strength))
    point = branch[near].copy()
    if others and abs(share := (strength - near) / (others[0] - near)) < 1:
        point += share * (branch[others[0]] - point)
    point[-1] = strength
    return point


def best_nuisances(likelihood: EventLikelihood, with_signal: bool = True) -> Floats:
    """The nuisances at the best fit of the events."""
    profile = EventProfile(likelihood, {})
    return (profile.best if with_signal else profile.null).nuisances
