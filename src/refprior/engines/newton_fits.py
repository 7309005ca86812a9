"""Maximum-likelihood fits of any model, by Newton's method with gradients from differences."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.engines.protocol import LocalMinima
from refprior.errors import ComputationError
from refprior.models.custom import CustomModel
from refprior.models.priors import GammaPrior, Normal, NuisancePrior
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.batch_newton import minimise

_TOLERANCE = 1e-8
# In widths. Rounding and the third derivative then both leave less than 1e-6 of a gradient.
_STEP = 1e-3
_AT_ONCE = 2048


class NewtonMinimiser:
    """A `Minimiser` for models with events, and for custom ones."""

    def __init__(self, model: Any, observed: Any, priors: Sequence[NuisancePrior]) -> None:
        self._model, self._observed, self._priors = model, observed, priors
        self.bounds = np.array([model.support, *(prior.support() for prior in priors)], float).T
        for k, prior in enumerate(priors, start=1):
            if not prior.is_flat and not np.isfinite(_penalty(prior, self.bounds[:1, k])).all():
                self.bounds[0, k] = max(self.bounds[0, k], prior.at_deviates(np.array([-8.0]))[0])
        self._is_custom = isinstance(model, CustomModel)
        if self._is_custom:
            from refprior.engines.custom.likelihood import Likelihood

            self._log_likelihoods = Likelihood(model).__call__
        else:
            self._log_likelihoods, self.bounds[0, 0] = model.log_likelihoods, -math.inf

    def best(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        found = self.nearest(starts, np.tile(held, (len(starts), 1)), covariance)
        if found.values.min() == math.inf:
            raise ComputationError("the search for the maximum did not converge")
        return LocalMinima(*(column[[found.values.argmin()]] for column in found))

    def nearest(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        widths = np.sqrt(covariance.diagonal())
        metric = np.linalg.inv(covariance / np.outer(widths, widths) + 1e-9 * np.eye(len(widths)))
        metric /= np.outer(widths, widths)

        def objective(problems: Integers, points: Floats) -> Floats:
            return self._values(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])

        def expansion(problems: Integers, points: Floats, _: Floats) -> tuple[Floats, Floats, Floats]:
            moving = ~held[problems]
            coupled = (moving[:, :, None] & moving[:, None]) | np.eye(len(widths), dtype=bool)
            gradients = np.where(moving, self.gradients(points, widths), 0.0)
            return self._values(points), gradients, metric * coupled

        found = minimise(objective, starts, widths, _TOLERANCE, expansion=expansion, bounds=self.bounds)
        errors = 10 * (_TOLERANCE + 1e-11 * np.abs(found.values))
        return LocalMinima(np.where(found.converged, found.values, math.inf), errors, found.points)

    def gradients(self, points: Floats, widths: Floats) -> Floats:
        # Next to a bound the difference is one-sided.
        ends = (points[:, None, None] + _STEP * np.multiply.outer([1, -1], np.diag(widths))).clip(
            *self.bounds
        )
        values = self._values(ends.reshape(-1, len(widths))).reshape(ends.shape[:3])
        with np.errstate(invalid="ignore"):
            slopes = (values[:, 0] - values[:, 1]) / (ends[:, 0] - ends[:, 1]).diagonal(0, 1, 2)
        return np.where(np.isfinite(slopes), slopes, math.nan)

    def touches_zero(self, point: Floats) -> bool:
        return (
            not self._is_custom and not self._is_positive(point[None] * np.append(1.01, point[1:] * 0 + 1))[0]
        )

    def _is_positive(self, points: Floats) -> NDArray[np.bool_]:
        """Whether the rate of events is nowhere negative. Otherwise the likelihood could grow without end."""
        positive, doubtful = np.ones(len(points), bool), points[:, 0] < 0
        if doubtful.any() and not self._is_custom:
            signal, background = self._model.cell_rates(points[doubtful, 1:])
            positive[doubtful] = (points[doubtful, :1] * signal + background >= 0).all(axis=1)
        return positive

    def _values(self, points: Floats) -> Floats:
        values = np.empty(len(points))
        with np.errstate(all="ignore"):
            for first in range(0, len(points), _AT_ONCE):
                own = points[first : first + _AT_ONCE]
                logs = self._log_likelihoods(self._observed, own[:, 0], own[:, 1:])
                values[first : first + _AT_ONCE] = np.where(self._is_positive(own), -logs, math.inf)
            for prior, column in zip(self._priors, points.T[1:], strict=True):
                values += _penalty(prior, column)
        return np.where(np.isfinite(values), values, math.inf)


def _penalty(prior: NuisancePrior, values: Floats) -> Floats:
    """−ln L of the auxiliary measurement that a prior stands for, as `descent.Term` has it for templates."""
    from scipy.special import kl_div, ndtri

    if prior.is_flat:
        return np.zeros(len(values))
    if isinstance(prior, Normal):
        return prior.logpdf(np.clip(prior.mean, *prior.support())) - prior.logpdf(values)
    if isinstance(prior, GammaPrior):
        return np.asarray(kl_div(prior.rate * prior.nominal, prior.rate * values))
    return np.asarray(ndtri(prior.cdf(values)) ** 2 / 2)
