"""The engine for an `InterestModel` of counts in bins."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from refprior.engines.free_parameters import priors_note
from refprior.engines.interests.controls import InterestControls
from refprior.engines.interests.draws import joint_draws
from refprior.engines.interests.ladder import Ladder
from refprior.engines.interests.marginal import InterestMarginal, Shared
from refprior.engines.interests.method2 import MarginalInformation
from refprior.engines.interests.sensitivity import Sensitivity
from refprior.engines.interests.summits import find_summits
from refprior.engines.interests.target import UNIT, InterestTarget
from refprior.engines.protocol import (
    BackgroundTail,
    Controls,
    Engine,
    JointDraws,
    Marginal,
    NullTest,
    Prior,
    Sampling,
)
from refprior.engines.sampled.engine import SampledEngine, without_idle
from refprior.engines.sampled.modes import Modes
from refprior.engines.sampled.problem import Problem
from refprior.engines.sampled.propriety import Propriety
from refprior.engines.sampled.target import Target
from refprior.engines.select import engine_for
from refprior.errors import ImproperPosteriorError, InputError
from refprior.models.interests import InterestModel
from refprior.models.priors import Free
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator, serial_blas

# Evaluations times their size that the marginal prior may take, which is about a second.
_PRIOR_WORK = 1e9


class InterestEngine(Engine):
    """Holds one parameter of interest at a ladder of values, and samples the others with the nuisances."""

    model: InterestModel

    def __init__(self, model: InterestModel, prior: Prior, joint: "_Joint | None" = None) -> None:
        self.model, self.prior = model, prior
        self._joint = joint or _Joint(model, prior)
        self._held = model.parameters_of_interest.index(model.parameter)

    def of(self, name: str) -> Self:
        return type(self)(self.model.of(name), self.prior, self._joint)

    def _known(self, values: Floats) -> Floats:
        """The factor of the prior that depends on this parameter alone."""
        if not self.model.without_prior[self._held]:
            return self.model.parameters[self.model.parameter].logpdf(values)
        return self.prior.log_density(values) if self.prior.log_density else np.zeros(values.size)

    def _information(self, counts: Floats, sampling: Sampling) -> MarginalInformation | None:
        if not (self.prior.is_of_marginal_model and self.model.without_prior[self._held]):
            return None
        return MarginalInformation(self._joint.target(counts), self.model.parameter, sampling)

    def marginal(self, observed: Floats, sampling: Sampling) -> InterestMarginal:
        counts = np.ascontiguousarray(observed, float)
        summits = self._joint.summits(counts.tobytes(), sampling.seed)
        summits = summits.with_target(self._joint.weighted(summits.target, self._held))
        problem = Problem(summits.target, self.prior, sampling)
        ladder = Ladder(self.model, problem, summits, self._known, self._information(counts, sampling))

        def loss() -> Any:
            from refprior.engines.interests.loss import interest_loss

            bulk = np.array([ladder.curves.quantile(p) for p in (np.arange(16) + 0.5) / 16])
            return interest_loss(self.model, counts, bulk)

        def tail() -> BackgroundTail | None:
            return None if self.model.null is None else self.null_test(counts).tail(sampling)

        def bounds() -> Sequence[str]:
            from refprior.engines.interests.toys import interest_bounds

            return interest_bounds(self.model, counts)

        return InterestMarginal(ladder, Shared(loss, tail, bounds), self._joint.notes)

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        """With the other parameters of interest at their standard values, and free ones at nominal ones."""
        if not (self.prior.is_reference and self.model.without_prior[self._held]):
            return self._known(strengths), np.zeros(strengths.size)
        nominal = np.maximum(
            self.model.expected_counts(
                self.model.standard_values[self._held], self.model.central_nuisances()
            ),
            0.0,
        )
        if information := self._information(nominal, sampling):
            return information.log_prior(strengths)
        sensitivity, whole, rng = self._joint.sensitivity, self.model.whole, generator(sampling.seed, 3)
        work = whole.workspace().size * (1 + sensitivity.columns.size) * max(strengths.size, 1)
        size = int(max(min(0.1 / sampling.tolerance**2, _PRIOR_WORK / work), 40))
        rows = sensitivity.drawn_rows(size, rng)
        logs, errors = np.empty((2, strengths.size))
        for index, value in enumerate(strengths):
            rows[:, self.model.column] = value
            roots = np.sqrt(sensitivity.determinant(rows, sensitivity.counts(rows))) + 1e-300
            logs[index], errors[index] = (
                math.log(roots.mean()),
                (roots / roots.mean()).std() / math.sqrt(size),
            )
        return logs, errors

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """With every parameter of interest at its standard value."""
        return self._with_standard_values(self._joint.standard.null_nuisances(observed, size, rng))

    def controls(self) -> Controls | None:
        standard = self._joint.standard.controls()
        return standard and InterestControls(self.model, standard, self._with_standard_values)

    def _with_standard_values(self, draws: Floats) -> Floats:
        model = self.model
        rows = self._joint.sensitivity.rows_at(np.tile(model.standard_values, (len(draws), 1)))
        rows[:, np.isin(np.arange(rows.shape[1]), model.columns, invert=True)] = draws
        return np.delete(rows, model.column, axis=1)

    def joint_posterior(
        self, observed: Floats, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointDraws:
        summits = self._joint.summits(np.ascontiguousarray(observed, float).tobytes(), sampling.seed)
        known = None
        if self.prior.is_of_marginal_model and isinstance(marginal, InterestMarginal):
            curves = marginal.ladder.curves
            known = lambda values: curves.logs(values) - curves.logs(values, with_prior=False)  # noqa: E731
        target = self._joint.weighted(summits.target, None, known).unpadded()
        rows = joint_draws(summits.with_target(target), size, generator(sampling.seed, 6))
        values, others = rows[..., self.model.column], np.delete(rows, self.model.column, axis=2)
        return JointDraws(values, others, np.zeros(others.shape), values)

    def pair_loss(self, observed: Floats, names: tuple[str, str], points: Floats) -> Any:
        from refprior.engines.interests.pair_loss import pair_loss

        return pair_loss(self.model, np.ascontiguousarray(observed, float), names, points)

    def null_test(self, observed: Floats, mesh: None = None) -> NullTest:
        from refprior.engines.interests.toys import interest_test

        return interest_test(self.model, np.ascontiguousarray(observed, float))

    def asymptotic_cls(self, observed: Floats, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        from refprior.engines.profile.cls import AsymptoticCLs

        found = AsymptoticCLs(self.model, observed).limits(confidence)
        return found.observed, found.expected

    def asymptotic_lower_cls(self, observed: Any, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        from refprior.engines.profile.cls import AsymptoticCLs

        found = AsymptoticCLs(self.model, observed).lower_limits(confidence)
        return found.observed, found.expected


class _Joint:
    """What the engines of all the parameters of interest share."""

    def __init__(self, model: InterestModel, prior: Prior) -> None:
        self._model, self._prior, self._free = model, prior, np.flatnonzero(model.without_prior)
        self.sensitivity = sensitivity = Sensitivity(model)
        if prior.is_of_marginal_model and len(model.columns) > 1:
            raise InputError("Method 2 is for one parameter of interest; use Method 1, or freeze the others")
        if prior.is_reference:
            sensitivity.require_measurable()
        whole = without_idle(model.whole, keep=model.parameters_of_interest)
        self._proper = whole
        signed = [k for k in self._free if sensitivity.bounds[k, 0] < 0]
        self._whole = whole.in_units({int(model.columns[k]): UNIT * sensitivity.scales[k] for k in signed})
        free = {name: own for name, own in whole.named_priors().items() if isinstance(own, Free)}
        others = {name: own for name, own in free.items() if name not in model.parameters_of_interest}
        self.notes = (*whole.notes, *priors_note(others, prior.is_flat), *model.prior_notes(prior.title))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "summits"}

    @functools.cached_property
    def standard(self) -> SampledEngine:
        """The engine of the model with every parameter of interest at its standard value."""
        values = dict(zip(self._model.nulls, self._model.standard_values.tolist(), strict=True))
        return SampledEngine(self._model.whole.freeze(values), self._prior)

    def target(self, counts: Floats) -> InterestTarget:
        """The joint density under flat priors."""
        whole, flat = self._whole, self._prior.is_flat
        return InterestTarget(whole, flat, counts, unheld=whole, sensitivity=self.sensitivity)

    @functools.cached_property
    def _propriety(self) -> Propriety:
        return Propriety(self._proper, self._prior.is_flat)

    @functools.cached_property
    def summits(self) -> Callable[[bytes, int], Modes]:
        """The joint modes for some counts and a seed."""
        return functools.lru_cache(2)(self._summits)

    def _summits(self, data: bytes, seed: int) -> Modes:
        counts = np.frombuffer(data).copy()
        try:
            self._propriety.check(counts, strength_is_held=True)
        except ImproperPosteriorError:
            # One parameter's own prior may bound it, which its ladder will show.
            if self._prior.is_flat or len(self._model.columns) > 1:
                raise
            self.standard.target(counts)
        with serial_blas:
            return find_summits(self.target(counts).padded(), generator(seed, 7, 0))

    def weighted(self, target: Target, held: int | None, log_density: Curve | None = None) -> InterestTarget:
        """The target with the part of the prior that weights draws, while one parameter is held or none."""
        assert isinstance(target, InterestTarget)
        log_density = log_density or self._prior.log_density
        columns = [self._model.columns[k] for k in self._free if k != held]

        def squares(rows: Floats, counts: Floats) -> Floats:
            assert log_density is not None
            return np.asarray(np.exp(2 * np.sum([log_density(rows[:, j]) for j in columns], axis=0)))

        if self._prior.is_conditional and self._free.size:
            return replace(target, square_prior=self.sensitivity.determinant)
        return replace(target, square_prior=squares if log_density and columns else None)


def make_engine(model: InterestModel, prior: Prior) -> Engine:
    """The engine for a model of counts, or the general one for parametric shapes."""
    if model.as_bins() is not None:
        return InterestEngine(model, prior)
    from refprior.engines.interests.shapes import shape_engine

    return shape_engine(model, prior, engine_for)
