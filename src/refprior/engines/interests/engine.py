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
from refprior.engines.interests.guides import Plateau, find_plateau, power_guide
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
from refprior.errors import ComputationError, ImproperPosteriorError, InputError
from refprior.models.interests import InterestModel
from refprior.models.names import listed
from refprior.models.priors import Free, NuisancePrior
from refprior.models.priors.base import range_in_words
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.density import overlap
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

    def _support(self) -> tuple[float, float]:
        """Where this parameter's prior has weight."""
        model, plateau = self.model, self._joint.plateaus.get(self._held)
        if not model.without_prior[self._held]:
            return model.support
        if not (plateau and self.prior.is_reference):
            return overlap(model.support, self.prior.support)
        low, high = plateau.horizon
        if model.null is not None and not low <= model.null <= high:
            raise InputError(
                f"the rates no longer depend on {model.parameter} at its null, {model.null:g}; give a null "
                f"{range_in_words(low, high)}, or write the formula in a parameter such as c = 1/Λ⁴, "
                "which is 0 there"
            )
        return low, high

    def _information(self, counts: Floats, sampling: Sampling) -> MarginalInformation | None:
        if not (self.prior.is_of_marginal_model and self.model.without_prior[self._held]):
            return None
        return MarginalInformation(self._joint.target(counts), self.model.parameter, sampling)

    def marginal(self, observed: Floats, sampling: Sampling) -> InterestMarginal:
        counts = np.ascontiguousarray(observed, float)
        summits = self._joint.summits(counts.tobytes(), sampling.seed)
        summits = summits.with_target(self._joint.weighted(summits.target, self._held))
        problem = Problem(summits.target, self.prior, sampling)
        information = self._information(counts, sampling)
        ladder = Ladder(self.model, problem, summits, self._support(), self._known, information)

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
            known = marginal.ladder.curves.log_prior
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
        self.plateaus = {k: own for k in self._free.tolist() if (own := self._plateau(k))}
        self._guides = {k: guide for k in self._free.tolist() if (guide := self._guide(k))}
        guides = {model.parameters_of_interest[k]: own for k, own in self._guides.items()}
        self._proper = guided = whole.with_parameters(guides) if guides else whole
        signed = [k for k in self._free if sensitivity.bounds[k, 0] < 0 and k not in self._guides]
        self._whole = guided.in_units({int(model.columns[k]): UNIT * sensitivity.scales[k] for k in signed})
        free = {name: own for name, own in whole.named_priors().items() if isinstance(own, Free)}
        others = {name: own for name, own in free.items() if name not in model.parameters_of_interest}
        self.notes = (*whole.notes, *priors_note(others, prior.is_flat), *model.prior_notes(prior.title))

    def _plateau(self, k: int) -> Plateau | None:
        """Only under a prior that is known to have a finite weight on it, where a flat one has not."""
        is_endless = np.isinf(self.sensitivity.bounds[k]).any()
        falls = self._prior.is_reference or (is_endless and self._prior.distribution is not None)
        return find_plateau(self.sensitivity, k) if falls else None

    def _guide(self, k: int) -> NuisancePrior | None:
        if k in self.plateaus:
            return self.plateaus[k].guide
        if not (self._prior.is_conditional and self._free.size > 1):
            return None
        return power_guide(self.sensitivity, k, self._model.whole.priors[self._model.columns[k]])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "summits"}

    @functools.cached_property
    def standard(self) -> SampledEngine:
        """The engine of the model with every parameter of interest at its standard value."""
        values = dict(zip(self._model.nulls, self._model.standard_values.tolist(), strict=True))
        return SampledEngine(self._model.whole.freeze(values), self._prior)

    def target(self, counts: Floats) -> InterestTarget:
        """The joint density under flat priors, or the guides that stand in for them."""
        whole, flat = self._whole, self._prior.is_flat
        has_products = bool(self._guides.keys() - self.plateaus.keys())
        return InterestTarget(
            whole, flat, counts, unheld=whole, sensitivity=self.sensitivity, has_products=has_products
        )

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
                self._refuse_unguided(counts)
                raise
            self.standard.target(counts)
        with serial_blas:
            return find_summits(self.target(counts).padded(), generator(seed, 7, 0))

    def _refuse_unguided(self, counts: Floats) -> None:
        """Method 1 has no weight where the counts stay the same, so such a way stops only the chains."""
        names, _ = self._propriety.open_way(counts, strength_is_held=True) or ([], False)
        if self._prior.is_conditional and names and set(names) <= set(self._model.nulls):
            raise ComputationError(
                f"the sampler can't follow {listed(names)} to where the counts no longer change; keep them "
                f"positive (--range {names[0]}=0,inf), give them finite ranges, or make their products the "
                "parameters of interest"
            ) from None

    def weighted(self, target: Target, held: int | None, log_density: Curve | None = None) -> InterestTarget:
        """The target with the part of the prior that weights draws, while one parameter is held or none."""
        assert isinstance(target, InterestTarget)
        log_density = log_density or self._prior.log_density
        columns = [self._model.columns[k] for k in self._free if k != held]

        def squares(rows: Floats, counts: Floats) -> Floats:
            assert log_density is not None
            return np.asarray(np.exp(2 * np.sum([log_density(rows[:, j]) for j in columns], axis=0)))

        wanted = squares if log_density and columns else None
        if self._prior.is_conditional and self._free.size:
            wanted = self.sensitivity.determinant
        guides = {self._model.columns[k]: own for k, own in self._guides.items() if k != held}

        def over_guides(rows: Floats, counts: Floats) -> Floats:
            assert wanted is not None
            logs = np.sum([guide.logpdf(rows[:, j]) for j, guide in guides.items()], axis=0)
            return np.asarray(wanted(rows, counts) * np.exp(np.minimum(-2 * logs, 300.0)))

        return replace(target, square_prior=over_guides if guides else wanted)


def make_engine(model: InterestModel, prior: Prior) -> Engine:
    """The engine for a model of counts, or the general one for parametric shapes."""
    if model.as_bins() is not None:
        return InterestEngine(model, prior)
    from refprior.engines.interests.shapes import shape_engine

    return shape_engine(model, prior, engine_for)
