"""What a fit was made from, and the further fits that it makes on demand."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from refprior.engines.protocol import Engine, Fitting, JointDraws, Sampling
from refprior.engines.select import engine_for
from refprior.errors import RefpriorError
from refprior.inference.fit.breakdown import half_width
from refprior.inference.fit.maximum import MaximumLikelihood, Settings, correlations_of, maximum_likelihood
from refprior.inference.fit.yields import Draws, Linear, Spread
from refprior.inference.posteriors import Posterior
from refprior.models.names import listed
from refprior.models.priors import Choice
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator, serial_blas

_PRIOR_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class Source:
    """A model with its prior, the data as the user gave them, and the draws of the posterior."""

    engine: Engine
    given: Any
    sampling: Sampling
    fitting: Fitting
    joint: JointDraws
    settings: Settings
    hidden: Mapping[str, Any] = field(default_factory=dict)

    def rows(self) -> Floats:
        """The strength and the nuisances by [draw, parameter], chain after chain."""
        strengths, nuisances = self.joint.strengths.ravel(), self.joint.nuisances
        return np.column_stack([strengths, nuisances.reshape(len(strengths), nuisances.shape[2])])

    @cached_property
    def maximum(self) -> MaximumLikelihood | RefpriorError:
        """The maximum-likelihood fit, or why there is none."""
        fitting = self.fitting
        try:
            minimiser = fitting.minimiser(self.engine.model.validate(self.given))
            with serial_blas:
                return maximum_likelihood(
                    minimiser, fitting.names, fitting.constraints(), self.rows(), self.settings
                )
        except RefpriorError as error:
            return error

    def frozen_width(self, values: dict[str, float]) -> Estimate:
        """The posterior's `half_width` with these nuisances fixed."""
        engine = engine_for(self.fitting.frozen(values), self.engine.prior)
        return half_width(Posterior(engine, self.engine.model.validate(self.given), self.sampling))

    def commonest(self, position: int) -> float | None:
        """The most probable value of a nuisance that picks a member of an ensemble; None for any other."""
        if not isinstance(self.fitting.priors[position], Choice):
            return None
        return float(np.bincount(self.joint.nuisances[..., position].ravel().astype(int)).argmax())

    @property
    def _units(self) -> Floats:
        return np.append(1.0, self.fitting.units)

    def posterior_spread(self) -> Spread:
        """The draws of the posterior."""
        return Draws(np.column_stack([self.joint.drawn_at.ravel(), self.rows()[:, 1:]]) * self._units)

    def prefit_spread(self, strength: float) -> Spread:
        """Independent errors about the nominal values. An ensemble has no slope, and takes draws instead."""
        priors = self.fitting.priors
        centre, errors = np.column_stack([[strength, 0.0], self.fitting.constraints()])
        if any(isinstance(prior, Choice) for prior in priors):
            points, rng = np.tile(centre, (_PRIOR_DRAWS, 1)), generator(self.sampling.seed, 9)
            for k, prior in enumerate(priors, start=1):
                if prior and errors[k] > 0:
                    points[:, k] = prior.draw(_PRIOR_DRAWS, rng)
            return Draws(points * self._units)
        bounds = np.array([p.support() if p else (-math.inf, math.inf) for p in (None, *priors)]).T
        return self._linear(centre, np.nan_to_num(errors), np.eye(len(centre)), bounds, (0.0, 0.0))

    def likelihood_spread(self, fit: MaximumLikelihood) -> Spread:
        """The Hessian's errors about the best fit."""
        found = fit.minimum
        accuracy = math.sqrt(2 * found.error), found.width_errors / np.maximum(found.widths, 1e-300)
        correlations = correlations_of(found.covariance)
        return self._linear(found.point, found.widths, correlations, found.minimiser.bounds, accuracy)

    def masked_spreads(self, fitted: Spread) -> list[Spread]:
        """That of the nuisances which only masked bins have, unless there are none or draws include them."""
        priors, point = list(self.engine.model.masked_priors.values()), fitted.points[0]
        if fitted.is_random or not priors:
            return []
        if any(isinstance(prior, Choice) for prior in priors):
            return [Draws(np.tile(point, (_PRIOR_DRAWS, 1)))]
        centre = np.append(point, [prior.nominal for prior in priors])
        errors = np.append(0 * point, np.nan_to_num(self.fitting.masked_widths()))
        bounds = np.vstack([np.column_stack([point, point]), [prior.support() for prior in priors]]).T
        return [Linear(centre, errors, np.eye(len(centre)), bounds, (0.0, 0.0))]

    def _linear(
        self,
        centre: Floats,
        errors: Floats,
        correlations: Floats,
        bounds: Floats,
        accuracy: tuple[float, Any],
    ) -> Linear:
        return Linear(
            centre * self._units, errors * self._units, correlations, bounds * self._units, accuracy
        )

    def null_notes(self) -> list[str]:
        """The assumptions of a background-only fit."""
        model, flat = self.engine.model, self.engine.prior.is_flat
        pairs = zip(self.fitting.names, self.fitting.priors, model.describe_priors(flat), strict=False)
        free: dict[str, list[str]] = {}
        for name, prior, (_, words) in pairs:
            if prior and not prior.is_proper:
                free.setdefault(words, []).append(name)
        return [
            *model.notes,
            *(f"The prior of the free {listed(own)} is {key}." for key, own in free.items()),
        ]
