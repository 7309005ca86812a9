"""Fits of a template model in which any parameters are held, and the strength may be negative."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from refprior.engines.profile.descent import Objective, Term, descend, deviance
from refprior.engines.profile.fit import Fit, Likelihood, converged, lowest
from refprior.engines.protocol import LocalMinima
from refprior.models.template.layout import Work
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import serial_blas
from refprior.numerics.whitening import Frame

# An impact is a small difference of two fits, so these go much further than those behind a limit.
_TOLERANCE = 1e-9
_STARTS, _SHARED_RUNS = 48, 3
# An expected count below this share of the background is as good as zero.
_USED_UP = 1e-3


class TemplateMinimiser(Likelihood):
    """A `Minimiser`. Its points have the strength first, and those of the descent have it last."""

    def __init__(self, model: TemplateModel, counts: Floats) -> None:
        super().__init__(model, counts)
        self.bounds = np.vstack([[-math.inf, math.inf], model.bounds]).T
        signal, background = model.yields(model.central_nuisances())
        if ((signal > 0) & (background == 0) & ~model.clipped_bins).any():
            self.bounds[0, 0] = 0.0
        self._tolerance = _TOLERANCE
        self._holding, self._held_at = np.zeros(len(model.priors) + 1, bool), np.zeros(len(model.priors) + 1)

    def best(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        self._hold(self._variables(starts[0]), held)
        low, high = self._objective(*self.bounds[:, 0]).terms[:2, -1]
        with serial_blas:
            fit = lowest(self._minimise(start[0], low, high, start[1:]) for start in starts)
            fit = converged(self._search(fit, low, high, _STARTS))
            self._frame = None
        error = max(fit.error, _TOLERANCE)  # A perfect fit still has rounding.
        return LocalMinima(np.array([fit.value]), np.array([error]), _as_point(fit)[None])

    def nearest(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        found = LocalMinima(np.empty(len(starts)), np.empty(len(starts)), np.empty(starts.shape))
        variables = self._variables(starts)
        with serial_blas:
            shared = self._whitened(
                self._objective(*self.bounds[:, 0]), variables.mean(axis=0), held[0] & False
            )
            for row, point in enumerate(variables):
                self._hold(point.copy(), held[row])
                fit = self._settled(point, shared._replace(scale=shared.scale * ~self._holding))
                found.values[row], found.errors[row], found.points[row] = *fit[:2], _as_point(fit)
        return found

    def _settled(self, point: Floats, frame: Frame) -> Fit:
        """A frame costs more than a descent, so a fit gets its own only if it doesn't settle in this one."""
        objective, value = self._objective(*self.bounds[:, 0]), math.inf
        tolerance = _TOLERANCE * (10 if self.large else 1)
        for _ in range(_SHARED_RUNS):
            before, (value, smooth) = (
                value,
                descend(self._layout, objective, self._work, point, *frame[1:], tolerance),
            )
            if value < math.inf and (smooth or before - value < 10 * tolerance * value):
                return Fit(value, 10 * tolerance * value, point[-1], self._nuisances(point))
        low, high = objective.terms[:2, -1]
        return self._minimise(point[-1], low, high, self._nuisances(point))

    def gradients(self, points: Floats, widths: Floats) -> Floats:
        gradients, objective = np.empty(points.shape), self._objective(-math.inf, math.inf)
        slopes = self._work[self._layout.index[Work.MAP_SLOPES] :][: points.shape[1] - 1]
        for point, gradient in zip(self._variables(points), gradients, strict=True):
            if deviance(self._layout, objective, self._work, point, gradient) == math.inf:
                gradient[:] = math.nan
            gradient[:-1] /= slopes
        return np.roll(gradients, 1, axis=1)

    def touches_zero(self, point: Floats) -> bool:
        signal, background = self.model.yields(point[1:])
        used_up = (point[0] * signal < 0) & (point[0] * signal + background < _USED_UP * background)
        # Where totals are clipped the fit goes on past zero, for as long as any bin is left to hold it.
        return bool((used_up & ~self.model.clipped_bins).any() or used_up[signal > 0].all())

    def _variables(self, points: Floats) -> Floats:
        return self._point(points[..., 0], points[..., 1:])

    def _hold(self, variables: Floats, held: NDArray[np.bool_]) -> None:
        self._holding, self._held_at = np.append(held[1:], held[0]), variables

    def _objective(self, low: float, high: float) -> Objective:
        objective = super()._objective(low, high)
        objective.terms[: Term.HIGH + 1, self._holding] = self._held_at[self._holding]
        return objective

    def _starts(self, start: Floats | None) -> Iterator[Floats]:
        """Held nuisances keep their values, whichever start serves."""
        for nuisances in super()._starts(start):
            yield nuisances if start is None else np.where(self._holding[:-1], start, nuisances)


def _as_point(fit: Fit) -> Floats:
    return np.append(fit.strength, fit.nuisances)
