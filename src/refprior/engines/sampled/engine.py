"""The engine for template models."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from refprior.engines.protocol import (
    BackgroundTail,
    Controls,
    Engine,
    Experiments,
    JointDraws,
    Marginal,
    NullTest,
    Prior,
    Sampling,
    Surrogates,
    TiltedSignal,
)
from refprior.engines.sampled.ladder import Ladder
from refprior.engines.sampled.marginal import SampledMarginal, Shared
from refprior.engines.sampled.pool import draw_pool, evidence_target
from refprior.engines.sampled.problem import Companion, Problem
from refprior.engines.sampled.propriety import Propriety
from refprior.engines.sampled.target import Target
from refprior.models.caches import Uncached
from refprior.models.flat_priors import outweighed
from refprior.models.priors import Free, Uniform
from refprior.models.template.kernels import jacobian
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.estimate import Estimate

if TYPE_CHECKING:
    from refprior.engines.profile.loss import ProfileLoss

_KEPT_LOSSES = 32


class SampledEngine(Engine, Uncached):
    """Samples the nuisances at a ladder of fixed strengths, and joins the rungs by bridge sampling."""

    model: TemplateModel

    def __init__(self, model: TemplateModel, prior: Prior) -> None:
        self.model, self.prior = model, prior
        self._flat, self._sampled = prior.is_flat, without_idle(model)
        self._propriety = Propriety(self._sampled, self._flat)
        self._loss_counts: bytes | None = None

    def target(self, observed: Any) -> Target:
        """The posterior of the nuisances for these counts, with no signal."""
        counts = np.ascontiguousarray(observed, float)
        self._propriety.check(counts, strength_is_held=True)
        return Target(self._sampled, self._flat, counts)

    def marginal(
        self, observed: Floats, sampling: Sampling, companion: Companion | None = None
    ) -> SampledMarginal:
        """Integrate the nuisances out, alone or together with another measurement of the strength."""
        if companion is None:
            self.model.require_signal()
        target = self.target(observed)
        if companion is None and not self.prior.is_users:
            self._propriety.check(target.counts, strength_is_held=False)
        problem = Problem(target, self.prior, sampling, companion, self.prior.log_density)
        prior = None
        if self.prior.is_of_marginal_model:
            from refprior.engines.sampled.information import MarginalInformation

            information = MarginalInformation(target, sampling, companion)
            ladder = Ladder(replace(problem, log_prior=information.approximate))
            prior = information.prior_for(ladder.posterior)
            ladder = ladder.continued(replace(problem, log_prior=prior.curve), tails=False)
        else:
            ladder = Ladder(problem)

        def loss() -> "ProfileLoss":
            return self._losses(self._loss_counts or target.counts.tobytes())

        def tail() -> BackgroundTail:
            return self.null_test(target.counts).tail(sampling)

        return SampledMarginal(ladder, Shared(ladder, tail, loss), prior)

    def with_loss_near(self, observed: Any) -> Engine:
        # Only parameters that the data must fix make the loss depend on the data.
        if self.model.free_names or outweighed(self.model):
            return self
        other = copy.copy(self)
        other._loss_counts = np.asarray(observed, float).tobytes()
        return other

    @cached_property
    def _losses(self) -> Callable[[bytes], "ProfileLoss"]:
        """The profile loss for some counts. Toys with few events often have the same."""
        return lru_cache(_KEPT_LOSSES)(partial(_loss, self._sampled))

    def log_prior(
        self, strengths: Floats, sampling: Sampling, companion: Companion | None = None
    ) -> tuple[Floats, Floats]:
        """The logarithm of the marginal prior and its error.

        There are no data here, so control channels hold their nominal counts. Under Method 1 free
        parameters that no control channel measures hold their nominal values.
        """
        if not self.prior.is_reference:
            zeros = np.zeros(len(strengths))
            return (self.prior.log_density(strengths) if self.prior.log_density else zeros), zeros
        from refprior.engines.sampled.information import MarginalInformation, mean_root

        nominal = np.maximum(self.model.expected_counts(0.0, self.model.central_nuisances()), 0.0)
        target = Target(self._sampled, False, nominal)
        if self.prior.is_conditional:
            return mean_root(target, strengths, sampling, companion)
        return MarginalInformation(target, sampling, companion).log_prior(strengths)

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """Draws of the nuisances from the background-only posterior, one in each row."""
        return _draws(self.target(observed), size, rng)

    def joint_posterior(
        self, observed: Floats, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointDraws:
        """Steered by the marginal's ladder. One of another kind gets a rough ladder, and as exact draws."""
        from refprior.engines.sampled.joint import joint_posterior

        if not isinstance(marginal, SampledMarginal):
            marginal = self.marginal(observed, replace(sampling, tolerance=max(sampling.tolerance, 0.03)))
        return joint_posterior(marginal.ladder, size)

    def asymptotic_cls(self, observed: Floats, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        from refprior.engines.profile.cls import AsymptoticCLs

        found = AsymptoticCLs(self.model, observed).limits(confidence)
        return found.observed, found.expected

    def null_test(self, observed: Floats, mesh: None = None) -> NullTest:
        from refprior.engines.profile.toys import template_test

        return template_test(self.model, np.ascontiguousarray(observed, float))

    def surrogates(self) -> Surrogates:
        from refprior.engines.sampled.surrogates import LadderSurrogates

        return LadderSurrogates(self.target, lambda counts, sampling: self.marginal(counts, sampling).ladder)

    def controls(self) -> Controls | None:
        return _Controls(self) if self.model.control_bins.any() else None

    def tilted_signal(self, experiments: Experiments, strength: float) -> TiltedSignal | None:
        from refprior.engines.sampled.tilting import tilted_signal

        return tilted_signal(self.model, self._flat, experiments, strength)


class _Controls:
    def __init__(self, engine: SampledEngine) -> None:
        self._engine, model = engine, engine.model
        self.expect_signal = bool(model.yields(model.central_nuisances())[0][model.control_bins].any())

    def posterior_draws(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        return _draws(evidence_target(self._engine.target(observed)), size, rng)

    def prior_draws(self, frozen: Sequence[str], size: int, rng: np.random.Generator) -> Floats:
        return self._engine.model.freeze(*frozen).draw_many(0.0, size, rng)


def _loss(model: TemplateModel, counts: bytes) -> "ProfileLoss":
    from refprior.engines.profile.asimov import template_loss

    return template_loss(model, np.frombuffer(counts).copy())


def _draws(target: Target, size: int, rng: np.random.Generator) -> Floats:
    target = target.straightened(target.peak())
    return target.natural(draw_pool(target, size, rng, for_counts=True).positions)


def without_idle(model: TemplateModel, keep: Sequence[str] = ()) -> TemplateModel:
    """A free parameter that moves no yield can't matter, but its improper prior would stop the sampler."""
    idle = np.array([isinstance(p, Free) and n not in keep for n, p in model.named_priors().items()], bool)
    slopes, curvatures = np.empty((model.bins, idle.size)), np.empty(idle.size)
    for shift in (0.0, 1.0, -1.0):
        if not idle.any():
            return model
        jacobian(model.layout(), model.start() + shift, model.workspace(), 1.0, slopes, curvatures)
        idle &= ~slopes.any(axis=0)
    if not idle.any():
        return model
    pairs = zip(np.array(model.nuisance_names)[idle].tolist(), model.central_nuisances()[idle], strict=True)
    held = {name: Uniform(centre, centre + 1e-9 * max(abs(centre), 1)) for name, centre in pairs}
    note = f"No yield depends on {', '.join(held)}, so nothing constrains it and it keeps its starting value."
    spec = model.spec
    return TemplateModel(replace(spec, parameters={**spec.parameters, **held}, notes=(*spec.notes, note)))


def make_engine(model: TemplateModel, prior: Prior) -> SampledEngine:
    """The engine for a template model."""
    return SampledEngine(model, prior)
