"""The engine of unbinned models, alone or with counting channels."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from refprior.engines.bounds import piled_bounds
from refprior.engines.free_parameters import priors_note
from refprior.engines.null_test.joint import Part
from refprior.engines.null_test.point import Format, PointTest
from refprior.engines.null_test.protocol import Ensemble
from refprior.engines.profile.loss import ProfileLoss
from refprior.engines.protocol import BackgroundTail, Loss, NodeToys, Prior, Profile, Sampling
from refprior.engines.tolerance import run_to_tolerance
from refprior.engines.unbinned.base import EventEngine
from refprior.engines.unbinned.event_fits import EventProfile, best_nuisances
from refprior.engines.unbinned.free import FreeRanges
from refprior.engines.unbinned.integral import BATCHES, Integral
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.engines.unbinned.loss import ExactLoss, events_loss
from refprior.engines.unbinned.marginal import Deferred, UnbinnedMarginal, density_of, relative_error
from refprior.engines.unbinned.method2 import MarginalInformation, log_prior_of
from refprior.engines.unbinned.quadrature import Quadrature, has_quadrature
from refprior.engines.unbinned.sampled import (
    BULK_DEPTH,
    LOOSE,
    TAIL_DEPTH,
    jackknifed,
    null_draws,
    sample_ladder,
)
from refprior.errors import ImproperPosteriorError, InputError
from refprior.models.flat_priors import outweighed
from refprior.models.priors import Fixed
from refprior.models.unbinned.cells import EventMesh
from refprior.models.unbinned.channel import Events
from refprior.models.unbinned.coordinates import Coordinate
from refprior.models.unbinned.joint import JointModel
from refprior.models.unbinned.model import UnbinnedModel
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.importance import sobol_points
from refprior.numerics.jackknife import error_of
from refprior.numerics.noisy_curve import NoisyCurve
from refprior.numerics.parallel import generator, serial_blas

_SMALLEST_TAIL = 1e-3


def _has_only_shapes(model: Any) -> bool:
    if isinstance(model, JointModel):
        return all(map(_has_only_shapes, model.parts.values()))
    return isinstance(model, UnbinnedModel)


class UnbinnedEngine(EventEngine):
    """Quadrature for fixed shapes with gamma yields, and importance sampling for any other nuisance.

    With ``flat``, free normalisations have the flat prior even if the strength has another.
    """

    def __init__(self, model: UnbinnedModel | JointModel, prior: Prior, flat: bool = False) -> None:
        self.model, self.prior, self._layout = model, prior, model.layout
        flat = flat or prior.is_flat
        self._ranges = FreeRanges(self._layout, flat)
        free = {self._layout.names[k]: own for k, own in self._layout.free.items()}
        self._notes = priors_note(free, flat, prior.partners)
        self._exact, self._is_quick = has_quadrature(self._layout), has_quadrature(self._layout, most=1)
        # Without nuisances the two methods are one.
        self._method2 = prior.is_of_marginal_model and bool(self._layout.names)
        self._method1 = prior.is_reference and not self._method2
        self._losses: dict[float, ExactLoss | ProfileLoss] = {}
        self._event = 1 / (sum(yields[0] for yields in self._layout.central_yields) or 1.0)

    @functools.cached_property
    def _wide(self) -> tuple[str, ...]:
        return outweighed(self.model)

    @functools.cached_property
    def _at_best_fit(self) -> list[int]:
        """The nuisances whose priors predict no value: free, outweighed, or a signal's unknown position."""
        layout = self._layout
        pairs = zip(layout.channels, layout.columns, strict=True)
        positions = {k for channel, own in pairs for k in own[channel.shape_columns[0]]}
        return [
            k
            for k, (name, prior) in enumerate(zip(layout.names, layout.priors, strict=True))
            if name in self._wide or not prior.is_proper or (prior.is_flat and k in positions)
        ]

    @functools.cached_property
    def information(self) -> MarginalInformation:
        """The marginal model's information."""
        return MarginalInformation(self._layout)

    def marginal(self, observed: Any, sampling: Sampling) -> UnbinnedMarginal:
        """Integrate the nuisances out."""
        if self.prior.is_flat and self.prior.support[1] == math.inf and self._tail_index() <= 1:
            raise ImproperPosteriorError(
                "a flat prior gives an improper posterior, because the signal yield's error is as large "
                "as the yield; use a reference prior (method1 or method2)"
            )
        return self.integrate(self.model.events(observed), sampling, BULK_DEPTH)

    def profile(self, observed: Any, centres: Mapping[str, float] | None = None) -> Profile:
        return EventProfile(self.likelihood(self.model.events(observed), factored=False), centres or {})

    @property
    def has_node_toys(self) -> bool:
        return _has_only_shapes(self.model)

    def node_toys(self, draws: Floats) -> NodeToys:
        from refprior.engines.unbinned.surrogates import EventSurrogates

        return EventSurrogates(self.model, self.prior, draws)

    def null_test(
        self, observed: Any, mesh: EventMesh | None = None, beside: Callable[[], Part] | None = None
    ) -> PointTest:
        return self._test(self.likelihood(self.model.events(observed), factored=True), mesh, beside)

    def _test(
        self, likelihood: EventLikelihood, mesh: EventMesh | None, beside: Callable[[], Part] | None
    ) -> PointTest:
        from refprior.engines.unbinned.toys import ensemble_on, events_ensemble

        def own() -> Ensemble:
            return events_ensemble(likelihood, self._wide, beside() if beside else None)

        def shared() -> Ensemble:
            return ensemble_on(mesh, likelihood, self._wide, beside() if beside else None) if mesh else own()

        return PointTest(own, Format(), shared=shared)

    def likelihood(self, data: Sequence[Events], factored: bool) -> EventLikelihood:
        """The likelihood of some events, with ranges for the free parameters that suit them."""
        return self._ranges.likelihood_of(data, factored)

    def integrate(
        self,
        data: Sequence[Events],
        sampling: Sampling,
        depth: float,
        deferred: Deferred | None = None,
        beside: Callable[[], Part] | None = None,
    ) -> UnbinnedMarginal:
        """The marginal, resolved to this depth below its peak. Its Z_PP takes in what is ``beside``."""
        likelihood = self.likelihood(data, factored=True)
        deferred = deferred or self._deferred(likelihood, sampling, beside)
        # To a loose tolerance, sampling is far quicker than a rule in several dimensions.
        if self._is_quick if sampling.tolerance > LOOSE else self._exact:
            centre, width = likelihood.guess()
            guess = centre, math.hypot(width, centre * min(1, likelihood.scale_shape**-0.5))
            return self._assemble(Quadrature(self._layout, likelihood), guess, [], deferred, sampling)
        # Method 2's prior has an error of its own, so the two share the tolerance.
        share = 0.6 if self._method2 else 0.9

        def error(integral: Integral, guess: tuple[float, float]) -> float:
            return (
                relative_error(self._assemble(integral, guess, [], deferred, None), self.prior.support)
                / share
            )

        with serial_blas:
            found = sample_ladder(likelihood, sampling, self.prior, depth, error)
        marginal = self._assemble(*found, deferred, sampling)
        if depth < TAIL_DEPTH:
            marginal.smallest_tail = _SMALLEST_TAIL
            marginal.resolve = lambda: self.integrate(data, sampling, TAIL_DEPTH, deferred)
        return marginal

    def _deferred(
        self, likelihood: EventLikelihood, sampling: Sampling, beside: Callable[[], Part] | None
    ) -> Deferred:
        def loss(guess: tuple[float, float]) -> ExactLoss | ProfileLoss:
            if self._at_best_fit:
                best = best_nuisances(likelihood)
                return events_loss(likelihood.layout, {k: best[k] for k in self._at_best_fit}, guess[0])
            # The loss then depends on the data only through its lattice, so toys can share a few.
            near = self._event * 3.0 ** round(math.log(guess[0] / self._event, 3)) * bool(self._layout.names)
            if near not in self._losses:
                self._losses[near] = events_loss(self._layout, {}, near) if near else ExactLoss(self._layout)
            return self._losses[near]

        def tail() -> BackgroundTail | None:
            return self._test(likelihood, None, beside).tail(sampling)

        def draw(size: int) -> Floats:
            return null_draws(
                self.likelihood(likelihood.data, factored=False), size, generator(sampling.seed, 9)
            )

        def bounds() -> Sequence[str]:
            try:
                return piled_bounds(dict(zip(self._layout.names, self._layout.priors, strict=True)), draw)
            except InputError:
                return ()  # The events are impossible without a signal.

        return Deferred(functools.cache(loss), functools.cache(tail), functools.cache(bounds))

    def _assemble(
        self,
        integral: Integral,
        guess: tuple[float, float],
        landmarks: Sequence[float],
        deferred: Deferred,
        sampling: Sampling | None,
    ) -> UnbinnedMarginal:
        """Without ``sampling``, Method 2 gets a stand-in that falls as its prior does."""
        losses: Sequence[Loss] = (
            ("profile",) if self._layout.names else ("marginal", "conditional", "profile")
        )

        def build(priors: Sequence[Curve | None], accuracy: float = 0.0) -> UnbinnedMarginal:
            count = max(len(integral.replicas), len(priors) - 1)
            integrals = [integral, *(integral.replicas or [integral] * count)]
            marginals = [
                UnbinnedMarginal(own, priors[k % len(priors)], deferred) for k, own in enumerate(integrals)
            ]
            for marginal in marginals:
                marginal.guess, marginal.landmarks, marginal.losses = guess, landmarks, losses
                marginal.accuracy, marginal.tail_index = max(integral.accuracy, accuracy), self._tail_index()
                marginal.notes, marginal.diagnostics = (*self.model.notes, *self._notes), integral.diagnostics
            marginals[0].replicas = marginals[1:]
            return marginals[0]

        if not self._method2:
            return build([None if self._method1 else self.prior.log_density or np.zeros_like])
        stand_in = build([lambda strengths: -np.log(strengths + guess[0])])
        if sampling is None:
            return stand_in
        reach = density_of(stand_in, (0, math.inf)).ppf(np.array([0.999]))[0]

        def attempt(toys: int) -> tuple[UnbinnedMarginal, float]:
            with serial_blas:
                curve = self.information.curve(reach, toys, sampling)
            if curve is None:
                return stand_in, math.inf
            marginal = build([log_prior_of(curve, row) for row in range(BATCHES + 1)], 2e-4)
            marginal.diagnostics = {**integral.diagnostics, "toys_per_strength": toys}
            return marginal, relative_error(marginal, (0, math.inf))

        return self.information.run(attempt, sampling)

    def _tail_index(self) -> float:
        shape = sum(self._layout.signal_scales.values()) or math.inf
        return math.inf if self.prior.is_users else shape + self.prior.is_reference

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        """The logarithm of the strength's marginal prior, up to a constant, and its error."""
        if not self.prior.is_reference:
            return (self.prior.log_density or np.zeros_like)(strengths), np.zeros_like(strengths)
        if self._method1 and self._exact:
            integral = Quadrature(self._layout, None)
            return integral.log_root_information(strengths), np.full_like(strengths, integral.accuracy)
        if self._method2:
            least = strengths.min(initial=math.inf)
            curve = self.prior_curve(strengths.max(initial=self._event), sampling, least)
            logs = curve(curve.axis.position(strengths))
        else:
            logs = self._mean_root_information(strengths, sampling)
        return logs[0], error_of(np.where(np.isfinite(logs[0]), logs, 0))

    def prior_curve(self, reach: float, sampling: Sampling, least: float = math.inf) -> NoisyCurve:
        """Method 2's prior, with errors of three times the tolerance, which is what a limit needs."""
        strengths = np.geomspace(min(self.information.unit, reach) / 3, reach, 12)

        def attempt(toys: int) -> tuple[NoisyCurve | None, float]:
            with serial_blas:
                curve = self.information.curve(reach, toys, sampling, least)
            return curve, np.median(error_of(curve(np.log(strengths)))) / 3 if curve else math.inf

        return cast(NoisyCurve, self.information.run(attempt, sampling))

    def _mean_root_information(self, strengths: Floats, sampling: Sampling) -> Floats:
        from scipy.special import ndtri

        empty = [Events(np.empty((0, c.window.dimensions)), np.empty(0)) for c in self._layout.channels]
        # Without data, free parameters hold their starting values.
        held = {k: Coordinate(Fixed(prior.nominal)) for k, prior in self._layout.free.items()}
        likelihood = EventLikelihood(self._layout.with_coordinates(held), empty, factored=False)
        dimension = len(likelihood.active)

        def attempt(level: int) -> tuple[Floats, float]:
            uniform = sobol_points(BATCHES, 16 << level, max(dimension, 1), sampling.seed)
            deviates = ndtri(uniform.reshape(-1, uniform.shape[2])[:, :dimension]).clip(-4.9, 4.9)
            values = likelihood.values(deviates, generator(sampling.seed, 0))
            with np.errstate(divide="ignore"):  # Draws that make a shape negative count for nothing.
                logs = jackknifed(np.log(likelihood.information(values, strengths, self.prior.partners)) / 2)
            return logs, float(np.median(error_of(logs))) if strengths.size else 0.0

        return run_to_tolerance(attempt, sampling, "the prior", "or narrow the vaguest priors")

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """Draws from the background-only posterior."""
        if not self._layout.names:
            return np.empty((size, 0))
        draws = null_draws(self.likelihood(self.model.events(observed), factored=False), size, rng)
        if self._layout.free.keys() & self._layout.shape_columns:
            # Toys are simulated on the model's own rule, which was made for the starting values.
            for channel, columns in zip(self._layout.channels, self._layout.columns, strict=True):
                channel.check_normalisation(draws[:16, columns])
        return draws
