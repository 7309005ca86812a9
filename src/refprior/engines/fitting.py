"""What the fits of each kind of model need: its priors, frozen copies, null draws and a minimiser."""

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from refprior.engines.protocol import Engine, JointDraws, Minimiser, Sampling
from refprior.engines.resampling import Strata, resampled_posterior
from refprior.errors import InputError
from refprior.models.adjustable import Adjustable
from refprior.models.averaged import AveragedModel
from refprior.models.combination import as_spec
from refprior.models.counting import CountingModel
from refprior.models.interests import InterestModel
from refprior.models.priors import Choice, Fixed, GammaPrior, Normal, NuisancePrior
from refprior.models.protocol import Model
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

# The impacts take four fits for each nuisance, so their cost grows as the third power of the number.
_MOST_WITH_GRADIENTS, _MOST_BY_DIFFERENCES = 2000, 100


class ModelFitting:
    """A `Fitting`. A counting model is written as a template, with a factor of mean 1 on each yield."""

    def __init__(self, model: Model) -> None:
        counting = isinstance(model, CountingModel)
        self._model: Any = _as_fitted(model)
        self._masked = model.masked_priors
        self.names = tuple(self._model.nuisance_names)
        self.units = model.central_nuisances() if counting else np.ones(len(self.names))
        adjustable = isinstance(self._model, Adjustable)
        known = self._model.parameters if adjustable else self._model.priors
        self.priors = [p if isinstance(p, NuisancePrior) else None for p in map(known.get, self.names)]
        self.groups = self._model.groups if adjustable else {}
        self._interests = model if isinstance(model, InterestModel) else None
        self._is_template = isinstance(
            self._interests.whole if self._interests else self._model, TemplateModel
        )
        self.nominal_strength = (
            self._interests.parameters[model.parameter].nominal if self._interests else 1.0
        )

    def prior_moments(self) -> Floats:
        # Outside templates a flat prior is a range to search, and no prediction.
        ranges = not self._is_template
        pairs = [(math.nan,) * 2 if not p or (ranges and p.is_flat) else p.moments() for p in self.priors]
        return np.array(pairs, float).reshape(-1, 2).T

    def constraints(self) -> Floats:
        centres = self._model.central_nuisances()
        if self._interests:
            centres = np.delete(self._interests.whole.central_nuisances(), self._interests.column)
        return np.array([centres, [_measured_width(p) for p in self.priors]])

    def masked_widths(self) -> Floats:
        return np.array([_measured_width(prior) for prior in self._masked.values()])

    def frozen(self, values: Mapping[str, float]) -> Model:
        fixed = {name: Fixed(float(value)) for name, value in values.items()}
        change = (
            self._model.with_parameters if isinstance(self._model, Adjustable) else self._model.with_priors
        )
        return cast(Model, change(fixed))

    def null_posterior(self, engine: Engine, observed: Any, size: int, sampling: Sampling) -> JointDraws:
        if isinstance(engine.model, TemplateModel) and self.names:
            from refprior.engines.sampled.engine import SampledEngine
            from refprior.engines.sampled.joint import null_posterior

            return null_posterior(SampledEngine(engine.model, engine.prior).target(observed), size, sampling)
        values, sources = np.empty((size, 0)), np.arange(size)
        if self.names:
            values = engine.null_nuisances(observed, size, generator(sampling.seed, 6)) / self.units
            # Resampling makes copies, which the column with the fewest different values shows best.
            smooth = [k for k, prior in enumerate(self.priors) if not isinstance(prior, Choice)]
            copies = (np.unique(values[:, k], return_inverse=True)[1] for k in smooth)
            sources = min((own for own in copies if own.any()), key=np.max, default=sources)
        null = np.full(size, engine.model.null, float)
        return resampled_posterior(Strata(null, null[:1], np.zeros(size, np.int64)), values, sources)

    def minimiser(self, observed: Any) -> Minimiser:
        if isinstance(self._model, AveragedModel):
            from refprior.engines.averaged.minimiser import EnvelopeMinimiser

            members = [ModelFitting(own).minimiser(observed) for own in self._model.alternatives.values()]
            return EnvelopeMinimiser(self._model, members)
        for name, prior in zip(self.names, self.priors, strict=True):
            if prior is None:
                raise InputError(f"the prior of {name!r} depends on the strength, as no measurement's can")
            if isinstance(prior, Choice):
                raise InputError(f"{name!r} picks a member of an ensemble, so the likelihood has no slope")
        if self._interests:
            return _interest_minimiser(self._interests, observed)
        if len(self.names) > (most := _MOST_WITH_GRADIENTS if self._is_template else _MOST_BY_DIFFERENCES):
            raise InputError(f"it takes at most {most:,} nuisances in a model of this kind; freeze some")
        if self._is_template:
            from refprior.engines.profile.holding import TemplateMinimiser

            return TemplateMinimiser(self._model, observed)
        from refprior.engines.newton_fits import NewtonMinimiser

        return NewtonMinimiser(self._model, observed, [prior for prior in self.priors if prior])


def _interest_minimiser(model: InterestModel, observed: Any) -> Minimiser:
    from refprior.engines.interest_fits import InterestMinimiser
    from refprior.engines.profile.interests import InterestLikelihood

    def peaks() -> Floats:
        return np.array([fit.nuisances for fit in InterestLikelihood(model, observed, model.whole).minima])

    whole, is_template = ModelFitting(model.whole).minimiser(observed), isinstance(model.whole, TemplateModel)
    return InterestMinimiser(whole, model.column, peaks if is_template else None)


def _as_fitted(model: Model) -> Any:
    return TemplateModel(as_spec(model)) if isinstance(model, CountingModel) else model


def _measured_width(prior: NuisancePrior | None) -> float:
    """The error of the auxiliary measurement that a prior stands for."""
    if prior is None or prior.is_flat:
        return math.nan
    if isinstance(prior, GammaPrior):
        return math.sqrt(prior.nominal / prior.rate) or 1 / prior.rate
    if isinstance(prior, Normal | Choice):
        return prior.moments()[1]
    return float(np.ptp(prior.at_deviates(np.array([-1.0, 1.0])))) / 2
