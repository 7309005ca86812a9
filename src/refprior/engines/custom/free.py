"""Free nuisances of custom models: whether the data bound them, and where they fit best."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.free_parameters import DEPTH, unbounded
from refprior.models.flat_priors import outweighed
from refprior.models.priors import Free, as_nuisance_prior
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.axis import Unbounded
from refprior.numerics.batch_newton import minimise

# Each step goes four times as far, to 1e7 widths in all. A profile that is still level after 256 widths is
# a ridge, and is not followed to where rounding would hide it.
_MOST_STEPS, _LEVEL_STEPS = 12, 4


def with_wide_ranges_free(likelihood: Likelihood) -> Likelihood:
    """The model in which each flat prior that the data outweigh is only a free nuisance's range."""
    model = likelihood.model
    wide = [name for name in outweighed(model) if name not in (*model.free, *model.dependent_names)]
    priors = {name: as_nuisance_prior(model.priors[name], name) for name in wide}
    free = {name: Free(own.nominal, *own.support(), power=0.0) for name, own in priors.items()}
    return Likelihood(model.with_priors(free)) if free else likelihood


class _Peak(NamedTuple):
    """A peak's coordinates, minus the logarithm of its height, and each coordinate's standard deviation."""

    point: Floats
    depth: float
    widths: Floats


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
        # On any range but the whole line, a coordinate is a logarithm.
        linear = [name for name, prior in self._model.free.items() if np.isinf(prior.support()).all()]
        self._linear = np.array([False, *(name in linear for name in self._model.nuisance_names)])

    def centred(self, posterior: bool) -> Likelihood:
        """The model with its free nuisances starting at the posterior's peak, or the likelihood's."""
        best = self._fit(self._start, [], posterior)
        values = self._priors.values(best.point[1:])
        steps = np.abs(self._priors.values(best.point[1:] + best.widths[1:]) - values)
        changed = {
            name: replace(self._model.free[name], start=float(value), step=float(step))
            for name, value, step in zip(self._model.nuisance_names, values, steps, strict=True)
            if name in self._model.free
        }
        return Likelihood(self._model.with_priors(changed))

    def check_bounded(self) -> None:
        """Raise unless the posterior falls by `DEPTH` toward each open end, also at the null."""
        fits: list[tuple[Floats, list[int]]] = [(self._start, [])]
        if self._model.null is not None:
            null = np.clip(self._axis.position(self._model.null), -60, 60)
            fits.append((np.append(null, self._start[1:]), [0]))
        for start, held in fits:
            best = self._fit(start, held, posterior=True)
            for name, prior in self._model.free.items() if best.depth < math.inf else ():
                for side in (0, 1):
                    if prior.on_finite_range().support()[side] != prior.support()[side]:
                        self._follow(name, 2 * side - 1, best, held)

    def _follow(self, name: str, direction: int, best: _Peak, held: list[int]) -> None:
        """Profile the posterior outward along one nuisance."""
        column, point = self._model.nuisance_names.index(name) + 1, best.point
        for step in range(1, _MOST_STEPS + 1):
            point = point.copy()
            distance = best.widths[column] * 4.0**step if self._linear[column] else step * math.log(4)
            point[column] = best.point[column] + direction * distance
            point, depth, _ = self._fit(point, [*held, column], posterior=True)
            if depth > best.depth + DEPTH:
                return
            if step >= _LEVEL_STEPS and depth < best.depth + 1:
                break
        raise unbounded(name)

    def _fit(self, start: Floats, held: list[int], posterior: bool) -> _Peak:
        """The peak of the ``posterior``, or else of the likelihood with its constraints."""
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

        point, widths = start.copy(), self._scales.copy()
        if not moving.size:
            return _Peak(point, float(depths(moving, np.empty((1, 1, 0)))[0, 0]), widths)
        # The minimiser sees no width above ten times its scale, so a scale that proves too small grows.
        for _ in range(_MOST_STEPS):
            scales = widths[moving]
            with np.errstate(all="ignore"):
                found = minimise(depths, point[None, moving], scales)
            point[moving], spreads = found.points[0], np.linalg.norm(found.factors[0], axis=1)
            if not (small := (spreads > 5 * scales) & self._linear[moving]).any():
                break
            widths[moving[small]] = spreads[small]
        widths[moving] = np.where(self._linear[moving], spreads, np.minimum(spreads, 1.0))
        return _Peak(point, float(found.values[0]), widths)
