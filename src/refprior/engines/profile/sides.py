"""The profile likelihood on each side of a parameter's null, in the form that CLs asks of a strength."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from refprior.engines.profile.fit import converged, lowest
from refprior.engines.profile.interests import InterestLikelihood
from refprior.engines.profile.lines import Lines
from refprior.engines.protocol import Fit
from refprior.engines.select import engine_for
from refprior.models.interests import InterestModel
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import serial_blas

_MARKS, _DISTINCT = 32, 1e-3


class HeldFits:
    """Fits with the model's `parameter` held at a distance from its null. Their nuisances are the model's."""

    def __init__(
        self, model: InterestModel, observed: Any, centres: Mapping[str, float] | None = None
    ) -> None:
        self._model, self._observed, self._centres = model, observed, centres
        self.lines, self._found = Lines(model, model.whole), dict[float, Fit]()
        self._likelihood, self._starts = None, list[Floats]()
        if isinstance(model.whole, TemplateModel):
            row = None if centres is None else model.rows(self.lines.stand_in.origin, list(centres.values()))
            self._likelihood = InterestLikelihood(model, observed.clip(0), centres=row)
            self._keep(self._likelihood.null_fit)

    def at(self, strength: float) -> Fit:
        """The lowest of the minima that have been met so far."""
        if strength not in self._found:
            with serial_blas, np.errstate(all="ignore"):
                self._found[strength] = self._fit(strength)._replace(strength=strength)
        return self._found[strength]

    def explore(self, strength: float) -> bool:
        """Search for a lower minimum, and say whether there is one. Each fit of events is itself a search."""
        if self._likelihood is None:
            return False
        known, fit = self.at(strength), self._likelihood.lowest_at(strength)
        if lower := fit.value < known.value - known.error - _DISTINCT:
            self._found = {0.0: self._found[0.0]}
            self._keep(fit)
        return lower

    def _keep(self, fit: Fit) -> None:
        self._starts.append(fit.nuisances)
        self._found[fit.strength] = self._own(fit)

    def _own(self, fit: Fit) -> Fit:
        return fit._replace(nuisances=np.delete(fit.nuisances, self._model.column))

    def _fit(self, strength: float) -> Fit:
        model, value = self._model, self.lines.stand_in.origin + strength
        if self._likelihood is None:
            engine = engine_for(model.whole.freeze({model.parameter: value}), "flat")
            return engine.profile(self._observed, self._centres).null
        nearest = self._found[min(self._found, key=lambda known: abs(known - strength))]
        starts = model.rows(value, nearest.nuisances), *self._starts
        return self._own(converged(lowest(self._likelihood.fit(strength, start) for start in starts)))


class SideProfile:
    """A `Profile`, whose strength is the distance from the null on the side that has this sign.

    Attributes
    ----------
    end
        The greatest distance in the range.
    """

    def __init__(self, fits: HeldFits, model: InterestModel, sign: int) -> None:
        self._fits, self._sign, self.null = fits, sign, fits.at(0.0)
        self._row, self.end = (
            model.rows(model.null or 0.0, self.null.nuisances),
            abs(fits.lines.range[sign > 0]),
        )

    @cached_property
    def marks(self) -> Floats:
        """Rising distances, between which the rates change little."""
        with np.errstate(all="ignore"):
            return np.abs(self._fits.lines.path(self._row, self._sign, _MARKS))

    @cached_property
    def is_straight(self) -> bool:
        """Whether this side is a strength in other units."""
        return self._fits.lines.is_straight(self._sign * self.marks, self._row)

    @cached_property
    def best(self) -> Fit:
        from scipy.optimize import minimize_scalar

        points = [0.0, *([min(self.width / 20, self.end)] if self.is_straight else self.marks.tolist())]
        while self.at(points[-1]).value < self.at(points[-2]).value and points[-1] < self.end:
            points.append(min(2 * points[-1] + self.width, self.end))
        node = int(np.argmin([self.at(point).value for point in points]))
        bounds, options = (
            (points[max(node - 1, 0)], points[node : node + 2][-1]),
            {"xatol": 1e-4 * self.width},
        )
        found = minimize_scalar(lambda s: min(self.at(s).value, 1e300), bounds=bounds, options=options)
        return lowest(map(self.at, (points[node], float(found.x))))

    @property
    def width(self) -> float:
        return min(float(self._fits.lines.units[self._fits.lines.stand_in.column]), self.end)

    def at(self, strength: float) -> Fit:
        return self._fits.at(self._sign * min(strength, self.end) + 0.0)._replace(strength=strength)

    def explore(self, strength: float) -> bool:
        return math.isfinite(strength) and self._fits.explore(self._sign * min(strength, self.end))
