"""Free parameters of unbinned models.

The sampler needs proper priors. So for each data set an endless range is cut where the profile likelihood
has fallen by `DEPTH`, both without a signal and with the strength fitted. The density inside the range is
the declared one, so the cut changes nothing but a constant factor of the marginal likelihood.
"""

import copy
import itertools
from collections.abc import Sequence

import numpy as np

from refprior.engines.free_parameters import DEPTH, unbounded
from refprior.engines.unbinned.ascent import Peak, climb
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.engines.unbinned.proposal import find_peaks
from refprior.errors import ComputationError, InputError
from refprior.models.priors import Fixed, Free
from refprior.models.unbinned.channel import Events
from refprior.models.unbinned.coordinates import Coordinate
from refprior.models.unbinned.layout import Layout

# Each step at least doubles a range. A shape is integrated anew for every range, so it gets fewer.
_MOST_STEPS, _MOST_FOR_SHAPES = 30, 10


class FreeRanges:
    """Finds the ranges for one model. Layouts are kept, since toys need the same few."""

    def __init__(self, layout: Layout, flat: bool) -> None:
        self._layout, self._shaping = layout, layout.shape_columns
        self._priors = {k: prior.under(flat) for k, prior in layout.free.items()}
        self._layouts: dict[tuple[Free, ...], Layout] = {}
        self._last: dict[bool, EventLikelihood] = {}

    def likelihood_of(self, data: Sequence[Events], factored: bool) -> EventLikelihood:
        """With ranges for the free parameters that hold all of these data's posterior.

        That of the last data is kept, with the peaks found in it, for the other results that need them.
        """
        last = self._last
        pairs = zip(itertools.chain(*last[True].data), itertools.chain(*data), strict=True) if last else ()
        if not last or not all(np.array_equal(*pair) for pair in pairs):
            self._last = last = {True: self._ranged([Events(*map(np.array, events)) for events in data])}
        if (factored := factored or not last[True].layout.signal_scales) not in last:
            last[factored] = EventLikelihood(last[True].layout, last[True].data, factored)
        return last[factored]

    def _ranged(self, data: Sequence[Events]) -> EventLikelihood:
        if not self._priors:
            return EventLikelihood(self._layout, data, factored=True)
        steps = {k: [0, 0] for k in self._priors}
        likelihood = self._likelihood(steps, data)
        short = self._short_sides(likelihood)
        while short:
            for k, side in short:
                steps[k][side] += 1
                if k in self._layout.wall_columns:
                    # The middle of the range must stay where the shape is positive, as it is at the start.
                    steps[k][1 - side] += (k, 1 - side) not in short
                if steps[k][side] > (_MOST_FOR_SHAPES if k in self._shaping else _MOST_STEPS):
                    raise unbounded(self._layout.names[k])
            try:
                likelihood = self._likelihood(steps, data)
                short = self._short_sides(likelihood)
            except (InputError, ComputationError) as error:
                name = self._layout.names[short[0][0]]
                raise unbounded(name, " within the values at which the model is valid") from error
        return likelihood

    def _likelihood(self, steps: dict[int, list[int]], data: Sequence[Events]) -> EventLikelihood:
        ranges = {
            k: self._priors[k].on_finite_range(below, above, k in self._shaping)
            for k, (below, above) in steps.items()
        }
        if (key := tuple(ranges.values())) not in self._layouts:
            changed = {k: Coordinate(prior) for k, prior in ranges.items()}
            layout = self._layout.with_coordinates(changed, wider=True)
            if not layout.allowed(layout.centre)[0]:
                raise InputError("a shape is negative in the middle of the free parameters' ranges")
            self._layouts[key] = layout
        return EventLikelihood(self._layouts[key], data, factored=True)

    def _short_sides(self, likelihood: EventLikelihood) -> list[tuple[int, int]]:
        """The nuisances and sides at whose cuts the likelihood is not yet negligible."""
        cuts = [
            (k, side, end)
            for k, prior in self._priors.items()
            for side, end in enumerate(likelihood.layout.coordinates[k].prior.support())
            if end != prior.support()[side]
        ]
        if idle := [k for k, _, _ in cuts if k not in likelihood.active]:
            raise unbounded(likelihood.layout.names[idle[0]])
        for fitted in (False, True) if cuts else ():
            peak = find_peaks(likelihood, likelihood.guess()[0] * fitted, fitted)[0]
            if short := [(k, side) for k, side, end in cuts if _reaches(likelihood, peak, fitted, k, end)]:
                return short
        return []


def _reaches(likelihood: EventLikelihood, peak: Peak, fitted: bool, column: int, value: float) -> bool:
    """Whether the posterior is within `DEPTH` of its peak with one nuisance held at a value."""
    held = copy.copy(likelihood)
    held.layout = likelihood.layout.with_coordinates({column: Coordinate(Fixed(value))})
    found = climb(held, peak.centre, peak.strength, fitted)
    return found is not None and found.log_mass > peak.log_mass - DEPTH
