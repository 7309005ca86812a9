"""The engine of custom models."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.engines.bounds import piled_bounds
from refprior.engines.custom.curves import BATCHES, Coverage
from refprior.engines.custom.divergences import DivergenceTable, tabulate
from refprior.engines.custom.draws import conditional_draws
from refprior.engines.custom.free import JointFit
from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.nuisances import NO_DATA, Conditionals
from refprior.engines.custom.reference import Effort, Reference
from refprior.engines.custom.search import Survey, survey
from refprior.engines.custom.solution import REMEDY, Solution, exact_log_prior
from refprior.engines.custom.toys import custom_test
from refprior.engines.free_parameters import check_method, priors_note
from refprior.engines.null_test.point import PointTest
from refprior.engines.protocol import (
    BackgroundTail,
    BlackBox,
    Engine,
    JointDraws,
    Loss,
    Marginal,
    Prior,
    Sampling,
)
from refprior.engines.resampling import Strata, resampled_posterior
from refprior.engines.tolerance import run_to_tolerance
from refprior.errors import ComputationError, InputError
from refprior.models.custom import CustomModel
from refprior.models.datasets import as_counts
from refprior.models.priors.flat import refuse_free
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.density import Density
from refprior.numerics.estimate import Estimate
from refprior.numerics.importance import resample
from refprior.numerics.jackknife import error_of
from refprior.numerics.parallel import generator


def make_engine(model: CustomModel, prior: Prior) -> "CustomEngine":
    """The engine for a custom model."""
    if prior.is_conditional and model.dependent_names:
        raise InputError(
            f"the prior on {model.dependent_names[0]} depends on theta, which Method 1 does not allow; "
            "use prior='method2'"
        )
    check_method(prior, list(model.free))
    return CustomEngine(model, prior)


class CustomEngine(Engine):
    """Keeps the simulated values of the prior, so that further data sets reuse them."""

    model: CustomModel
    shared_seeds = 8

    def __init__(self, model: CustomModel, prior: Prior) -> None:
        self.model, self.prior = model, prior
        settled = {name: free.under(prior.is_flat) for name, free in model.free.items()}
        self._reference = Reference(Likelihood(model.with_priors(settled) if settled else model), prior)

    def _reference_for(self, observed: Any) -> Reference:
        """The searches set out from the nuisances' medians, so free ones must first be moved to the data."""
        if not self.model.free:
            return self._reference
        likelihood = self._reference.likelihood
        for _ in range(2):  # The first scan of the strength is made with the free nuisances at their starts.
            strength = survey(likelihood, observed).peaks[0].strength
            fit = JointFit(likelihood, observed, strength)
            likelihood = fit.centred(posterior=True)
        fit.check_bounded()
        return Reference(likelihood, self.prior)

    def marginal(self, observed: Any, sampling: Sampling) -> Marginal:
        """Integrate the nuisances out, and simulate the prior where the posterior needs it."""
        reference = self._reference_for(observed)
        found = survey(reference.likelihood, observed)

        @functools.cache
        def bounds() -> Sequence[str]:
            priors = {} if self.model.null is None else self.model.priors
            return piled_bounds(
                priors, lambda size: self.null_nuisances(observed, size, generator(sampling.seed, 9))
            )

        return _CustomMarginal(_Work(reference, self.prior, found, sampling, tails=False, level=0), bounds)

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        """The logarithm of the marginal prior, and its error: at most twice the tolerance where simulated."""
        reference, exact = self._reference, np.zeros(len(strengths))
        if not self.prior.is_reference or not strengths.size:
            return (
                exact.copy() if self.prior.log_density is None else self.prior.log_density(strengths)
            ), exact
        if self.model.free:  # Without data, free nuisances hold their starting values.
            held = self.model.with_priors({name: prior.nominal for name, prior in self.model.free.items()})
            return CustomEngine(held, self.prior).log_prior(strengths, sampling)
        sizes = abs(strengths[strengths != 0])
        axis = Unbounded(*self.model.support, scale=float(np.quantile(sizes, 0.1)) if sizes.size else 1.0)
        positions = axis.position(strengths)
        inner = [position for position in positions if axis.resolves(position)] or [0.0]
        seeds = [(float(np.median(inner)), max(np.ptp(inner) / 4, 0.02))]
        if np.isinf(positions).any():
            inner += list(seeds[0][0] + 14 * np.sign(positions[np.isinf(positions)]))
        regularity = reference.regularity(axis, seeds, sampling.seed)
        if reference.is_exact:
            reference.check_rule(regularity)
            return exact_log_prior(reference, strengths), exact
        coverage = Coverage(seeds, -1.0, sampling.tolerance / 3, (min(inner), max(inner)))

        def attempt(level: int) -> tuple[Floats, float]:
            draws = (
                Conditionals(reference.likelihood, NO_DATA, level, sampling.seed)
                if reference.conditional
                else None
            )
            region = None if draws is None else draws.at(self.model.typical).moments()
            effort = Effort(sampling.seed, level, regularity)
            fitted = reference.fit(axis, coverage, effort, lambda u, _: np.zeros(len(u)), draws, region)
            logs = fitted.fit(positions)
            if reference.check_rule(fitted.regularity) and not reference.conditional:
                # The constructive prior has no scale of its own: its constant grows with the level.
                anchor = reference.value(self.model.typical, replace(effort, regularity=fitted.regularity))
                logs = logs if anchor is None else logs - anchor[:, None]
            simulated = (positions >= fitted.fit.nodes[0]) & (positions <= fitted.fit.nodes[-1])
            return logs, float(np.quantile(error_of(logs)[simulated], 0.8)) / 2 if simulated.any() else 0.0

        logs = run_to_tolerance(attempt, sampling, "the prior", REMEDY)
        return logs[0], error_of(logs)

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """Draws of the nuisances from their posterior at the null, resampled from weighted ones."""
        if not self.model.nuisance_names:
            return np.empty((size, 0))
        if self.model.null is None:
            raise InputError("the model has no null value to draw nuisances at; give it one with null=")
        likelihood = self._reference_for(observed).likelihood
        landscape = survey(likelihood, observed).landscape
        conditionals = Conditionals(likelihood, observed, 4, int(rng.integers(2**32)), landscape)
        if conditionals.log_marginal(self.model.null) is None:
            raise ComputationError("the nuisances cannot be fitted to the data at the null")
        draws = conditionals.at(self.model.null)
        points = draws.points.reshape(draws.weights.size, -1)[resample(draws.weights.ravel(), size, rng)]
        return likelihood.model.sampling_priors_at(self.model.null).values(points)

    def joint_posterior(
        self, observed: Any, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointDraws:
        if not isinstance(marginal, _CustomMarginal):
            marginal = self.marginal(observed, sampling)
        assert isinstance(marginal, _CustomMarginal)
        rng = generator(sampling.seed, 4)
        strata = Strata.drawn(quantiles, size, rng)
        values, sources = conditional_draws(marginal.solution, strata, rng)
        return resampled_posterior(strata, values, sources)

    def data_key(self, data: Any) -> tuple[float, ...] | None:
        return as_counts(data)

    def null_test(self, observed: Any, mesh: None = None) -> PointTest:
        return custom_test(survey(self._reference_for(observed).likelihood, observed))

    def black_box(self) -> BlackBox:
        return _BlackBox(self.model)


class _BlackBox:
    def __init__(self, model: CustomModel) -> None:
        self._model = model

    @functools.cached_property
    def _null_priors(self) -> Any:
        assert self._model.null is not None
        refuse_free(list(self._model.free))
        return self._model.priors_at(self._model.null)

    def null_quantiles(self, chances: Floats) -> Floats:
        return np.asarray(self._null_priors.quantiles(chances))

    def information_gain(
        self, prior: Density, support: tuple[float, float], replications: int, sampling: Sampling
    ) -> Estimate:
        from refprior.engines.custom.information import information_gain

        return information_gain(self._model, prior, support, replications, sampling)


class _Work:
    """What a marginal shares with its replicas. The loss and the tails are computed on demand."""

    def __init__(
        self, reference: Reference, prior: Prior, found: Survey, sampling: Sampling, tails: bool, level: int
    ) -> None:
        def attempt(level: int) -> tuple[Solution, float]:
            solution = Solution(reference, prior, found, sampling, level, tails)
            return solution, solution.error()

        self.solution = run_to_tolerance(
            attempt, sampling, "the posterior", REMEDY, level=level, ceiling=lambda own: own.highest_level
        )

    @functools.cached_property
    def with_tails(self) -> "_Work":
        own = self.solution
        if own.tails or not own.sampled:
            return self
        return _Work(own.reference, own.prior, own.survey, own.sampling, tails=True, level=own.level)

    @functools.cached_property
    def divergences(self) -> tuple[DivergenceTable, float]:
        """The table, and its relative error beyond what the replicas show."""
        solution = self.solution
        strengths = solution.density().ppf((np.arange(16) + 0.5) / 16)

        def attempt(level: int) -> tuple[tuple[DivergenceTable, float], float]:
            table = tabulate(solution, level)
            sampled, interpolated = table.errors(strengths)
            if interpolated > 0.1:
                raise ComputationError(
                    "the loss is too rough to tabulate; use an interval of kind 'central' or 'hpd'"
                )
            # The kink of an irregular model's loss also limits the quadrature over the posterior.
            return (
                table,
                (3e-4 if table.regular else 6e-3) + interpolated + (0 if solution.sampled else sampled),
            ), sampled / 4

        return run_to_tolerance(attempt, solution.sampling, "the loss", REMEDY)

    @functools.cached_property
    def background_tail(self) -> BackgroundTail | None:
        own = self.solution
        return None if own.model.null is None else custom_test(own.survey).tail(own.sampling)


class _CustomMarginal(Marginal):
    def __init__(self, work: _Work, bounds: Callable[[], Sequence[str]], replica: int = 0) -> None:
        self._bounds = bounds
        self._work, self._replica = work, replica
        self.solution = solution = work.solution
        self.guess, self.landmarks, self.support = solution.guess, solution.landmarks, solution.support
        self.accuracy, self.tail_index, self.notes = solution.accuracy, solution.tail_index, solution.notes
        free = priors_note(solution.model.free, False, solution.prior.partners)
        self.notes = (*solution.model.notes, *self.notes, *free)
        self.losses = ("profile",) if solution.model.nuisance_names else ("marginal",)
        self.smallest_tail = 1e-4 if solution.sampled and not solution.tails else 0.0
        if solution.sampled and not replica:
            self.replicas = [_CustomMarginal(work, bounds, index) for index in range(1, BATCHES + 1)]

    @property
    def loss_accuracy(self) -> float:  # type: ignore[override]
        return self._work.divergences[1]

    def log_density(self, strengths: Floats) -> Floats:
        logs = self._work.solution.log_density(strengths)
        return np.asarray(logs[self._replica % len(logs)])

    def log_likelihood(self, strengths: Floats) -> Floats:
        logs = self._work.solution.log_likelihood(strengths)
        return np.asarray(logs[self._replica % len(logs)])

    def divergences(self, strengths: Floats, estimates: Floats, loss: Loss) -> tuple[Floats, Floats]:
        table = self._work.divergences[0]
        return table(self._replica, strengths, estimates), table(self._replica, estimates, strengths).T

    def background_tail(self) -> BackgroundTail | None:
        return self._work.background_tail

    def binding_bounds(self) -> Sequence[str]:
        return self._bounds()

    def with_tails(self) -> Marginal:
        work = self._work.with_tails
        return self if work is self._work else _CustomMarginal(work, self._bounds, self._replica)
