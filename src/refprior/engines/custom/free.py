"""Free nuisances of custom models: whether the data bound them, and where they fit best."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.free_parameters import DEPTH, unbounded
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.axis import Unbounded
from refprior.numerics.batch_newton import minimise

# Each step at least doubles the distance from the best fit.
_MOST_STEPS = 30


class JointFit:
    """Fits of the strength's coordinate and the nuisances' together, with any of them held.

    Parameters
    ----------
    strength
        Where the fits start, inside the support.
    """

    def __init__(self, likelihood: Likelihood, observed: Any, strength: float) -> None:
        self._likelihood, self._observed, self._model = likelihood, observed, likelihood.model
        self._axis = Unbounded(*self._model.support, scale=abs(strength) or 1.0)
        self._priors = priors = self._model.priors_at(strength)
        position = np.clip(self._axis.position(strength), -20, 20)
        self._start = np.append(position, priors.positions(priors.medians))
        self._scales = np.append(1.0, priors.widths)

    def centred(self, posterior: bool) -> Likelihood:
        """The model with its free nuisances starting at the posterior's peak, or the likelihood's."""
        values = self._values(self._fit(self._start, [], posterior)[0])
        changed = {name: replace(prior, start=values[name]) for name, prior in self._model.free.items()}
        return Likelihood(self._model.with_priors(changed))

    def check_bounded(self) -> None:
        """Raise unless the posterior falls by `DEPTH` toward each open end, also at the null."""
        fits: list[tuple[Floats, list[int]]] = [(self._start, [])]
        if self._model.null is not None:
            fits.append(
                (np.append(np.clip(self._axis.position(self._model.null), -60, 60), self._start[1:]), [0])
            )
        for start, held in fits:
            best, least, _ = self._fit(start, held, posterior=True)
            for name, prior in self._model.free.items() if least < math.inf else ():
                for side in (0, 1):
                    if prior.on_finite_range().support()[side] != prior.support()[side]:
                        self._follow(name, side, best, held, least + DEPTH)

    def _follow(self, name: str, side: int, point: Floats, held: list[int], enough: float) -> None:
        column = self._model.nuisance_names.index(name)
        prior = replace(self._model.free[name], start=self._values(point)[name])
        for step in range(_MOST_STEPS):
            values = self._priors.values(point[1:])
            values[column] = prior.on_finite_range(step, step).support()[side]
            moved = np.append(point[0], self._priors.positions(values))
            point, depth, converged = self._fit(moved, [*held, column + 1], posterior=True)
            # A fit that has lost a narrow ridge shows a fall that isn't there.
            if depth > enough and (converged or depth == math.inf):
                return
        raise unbounded(name)

    def _values(self, point: Floats) -> dict[str, float]:
        return dict(zip(self._model.nuisance_names, self._priors.values(point[1:]).tolist(), strict=True))

    def _fit(self, start: Floats, held: list[int], posterior: bool) -> tuple[Floats, float, bool]:
        """The peak of the ``posterior`` or the likelihood, minus its logarithm, and whether it was reached."""
        moving, axis, priors = np.delete(np.arange(len(start)), held), self._axis, self._priors

        def depths(_: Integers, points: Floats) -> Floats:
            rows = np.tile(start, (points.shape[1], 1))
            rows[:, moving] = points[0]
            logs = self._likelihood(self._observed, axis.value(rows[:, 0]), priors.values(rows[:, 1:]), False)
            logs += priors.log_density(rows[:, 1:]) if posterior else priors.log_constraints(rows[:, 1:])
            if posterior and not axis.is_whole_line:
                logs += (
                    axis.log_slope(rows[:, 0]) / 2
                )  # As under Jeffreys' prior; it keeps the fit off an end.
            return np.where(np.isnan(logs), np.inf, -logs)[None]

        if not moving.size:
            return start, float(depths(moving, np.empty((1, 1, 0)))[0, 0]), True
        with np.errstate(all="ignore"):
            found = minimise(depths, start[None, moving], self._scales[moving])
        point = start.copy()
        point[moving] = found.points[0]
        return point, float(found.values[0]), bool(found.converged[0])
