"""The engines for an `InterestModel` with parametric shapes.

Of several parameters of interest, one that is a plain factor is the strength of an ordinary model, and the
others are among its nuisances. Any other parameter is analysed as a black box. Under Method 1 both ways
weight the nuisances by the root of the determinant of the joint information.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.engines.custom import engine as custom
from refprior.engines.protocol import Engine, JointDraws, Marginal, NullTest, Prior, Profile, Sampling
from refprior.errors import InputError
from refprior.models import rescaling
from refprior.models.any_parameter import AnyParameter, has_deficits, has_information, with_deficits
from refprior.models.interests import InterestModel
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.estimate import Estimate

EngineMaker = Callable[[Any, Prior], Engine]


def shape_engine(model: InterestModel, prior: Prior, make: EngineMaker) -> Engine:
    """For one parameter of interest or several. ``make`` gives the engine of any model."""
    model = with_deficits(model)
    if prior.is_of_marginal_model and has_deficits(model):
        raise InputError(
            "Method 2 simulates data at any nuisances, which a shape's negative yield rules out; use "
            "Method 1, or end the range sooner with --range"
        )
    if len(model.parameters_of_interest) == 1:
        return custom.make_engine(AnyParameter(model), prior)
    if prior.is_of_marginal_model:
        raise InputError("Method 2 is for one parameter of interest; use Method 1, or freeze the others")
    if prior.is_reference and not has_information(model):
        raise InputError(
            "a parameter of interest may move an edge or a step of a shape, so there is no joint Fisher "
            "information; choose one parameter with --poi, or use a flat prior"
        )
    if prior.is_users:
        raise InputError(
            "with parametric shapes your own prior is for one parameter of interest; choose it with --poi, "
            "and give the others theirs with --nuisance-prior"
        )
    return SeveralEngine(model, prior, make)


class SeveralEngine(Engine):
    """Integrates the other parameters of interest out with the nuisances, under the prior of them all."""

    model: InterestModel

    def __init__(self, model: InterestModel, prior: Prior, make: EngineMaker) -> None:
        self.model, self.prior, self._make = model, prior, make
        notes = (*model.notes, *model.prior_notes(prior.title))
        pairs = zip(model.parameters_of_interest, model.without_prior, strict=True)
        shared = replace(prior, partners=tuple(n for n, free in pairs if free and n != model.parameter))
        if linear := _as_strength(model):
            linear.notes = notes
            self._own = make(linear, shared)
        else:
            (box := AnyParameter(model)).notes = notes
            self._own = custom.make_engine(box, shared)
        self.shared_seeds = self._own.shared_seeds

    def of(self, name: str) -> Engine:
        return SeveralEngine(self.model.of(name), self.prior, self._make)

    def marginal(self, observed: Any, sampling: Sampling) -> Marginal:
        return self._own.marginal(observed, sampling)

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        return self._own.log_prior(strengths, sampling)

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """With the other parameters of interest at their standard values."""
        model = self.model
        pairs = zip(model.parameters_of_interest, model.standard_values.tolist(), strict=True)
        held = {name: value for name, value in pairs if name != model.parameter}
        alone = model.freeze(held)
        engine = self._make(_as_strength(alone) or alone, self.prior)
        draws = dict(
            zip(engine.model.nuisance_names, engine.null_nuisances(observed, size, rng).T, strict=True)
        )
        return np.column_stack([np.broadcast_to((held | draws)[name], size) for name in model.nuisance_names])

    def joint_posterior(
        self, observed: Any, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointDraws:
        found = self._own.joint_posterior(observed, marginal, quantiles, size, sampling)
        order = [self._own.model.nuisance_names.index(name) for name in self.model.nuisance_names]
        strengths, nuisances, slopes, drawn_at = found
        return JointDraws(strengths, nuisances[..., order], slopes[..., order], drawn_at)

    def asymptotic_cls(self, observed: Any, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        return self._own.asymptotic_cls(observed, confidence)

    def profile(self, observed: Any, centres: Mapping[str, float] | None = None) -> Profile:
        return self._own.profile(observed, centres)

    def null_test(self, observed: Any, mesh: Any = None) -> NullTest:
        return self._own.null_test(observed, mesh)


def _as_strength(model: InterestModel) -> Any | None:
    """The ordinary model whose strength is the `parameter`, if there is one and its parts share a sampler."""
    name, members = model.parameter, model.whole.alternatives.values() or [model.whole]
    if (
        (model.support, model.null) != ((0, math.inf), 0)
        or model.parameters[name].is_proper
        or has_deficits(model)
        or any(getattr(own, "separate", None) for own in members)
        or not rescaling.is_plain_factor(model.whole, name)
    ):
        return None
    linear = rescaling.with_strength(model.whole, name)
    return linear and linear.with_parameter_name(name)
