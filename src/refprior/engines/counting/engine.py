"""Exact marginalisation for counting models (Demortier, Jain and Prosper, Phys. Rev. D 82, 034002)."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from refprior.engines.counting.bins import MEAN, SCALE, bin_yields
from refprior.engines.counting.outline import outline
from refprior.engines.counting.pmf import log_likelihoods
from refprior.engines.protocol import (
    BackgroundTail,
    Engine,
    ExactCounts,
    Experiments,
    JointDraws,
    Loss,
    Marginal,
    NullTest,
    Prior,
    Sampling,
    TiltedSignal,
)
from refprior.errors import ImproperPosteriorError
from refprior.models.counting import CountingModel
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.smooth import SmoothCurve

if TYPE_CHECKING:
    from refprior.engines.counting.nuisances import YieldPosterior
    from refprior.engines.profile.loss import ProfileLoss

_REACH = 14  # The first fit of a posterior spans about this many widths.
_METHOD1_ACCURACY = 5e-8
_INDEPENDENT = (
    "The bins' errors are taken as independent. One that they share, such as the luminosity's, "
    "must be given as a systematic."
)


def make_engine(model: CountingModel, prior: Prior) -> "CountingEngine":
    """The engine for a counting model."""
    return CountingEngine(model, prior)


class CountingEngine(Engine):
    """A counting model with a prior. Bins without signal say nothing about the strength and are dropped."""

    model: CountingModel

    def __init__(self, model: CountingModel, prior: Prior) -> None:
        self.model, self.prior = model, prior
        self.with_signal = slice(None) if model.bins == 1 else model.means[:, 0] > 0
        self.yields = bin_yields(model)[self.with_signal]
        expected = outline(self.yields, self.yields[:, 1:, MEAN].sum(axis=1))
        _, self.unit, self._smooth_below, self.total_shape, _, _ = expected

    def marginal(self, observed: Floats, sampling: Sampling) -> "CountingMarginal":
        """Integrate the yields out."""
        if self.prior.is_flat and self.total_shape <= 1 + 1e-12:
            raise ImproperPosteriorError(
                "signal_error: under a flat prior the posterior is improper, because the signal's error "
                "is as large as the signal (the sum over bins of (signal / error)² is "
                f"{self.total_shape:.3g}, not above 1); use a reference prior, method1 or method2"
            )
        return CountingMarginal(self, observed, sampling)

    @cached_property
    def method2_accuracy(self) -> float:
        """The absolute error of `log_method2_prior`."""
        if self.yields[:, 1:, MEAN].max() >= 2e4:
            return 1e-7
        return 2e-9 * min(1.0, max(self.total_shape, 0.25))  # A heavy tail magnifies a limit's error.

    @cached_property
    def log_method2_prior(self) -> Curve:
        """ln of Jeffreys' prior for the marginal model. It does not depend on the data."""
        from refprior.engines.counting.information import log_informations

        least = 1e-30 * self._smooth_below
        return SmoothCurve(
            lambda strengths: 0.5 * log_informations(self.yields, np.maximum(strengths, least)),
            _REACH * self.unit,
            self._smooth_below,
            self.method2_accuracy,
        )

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        """The marginal prior and its error."""
        if not self.prior.is_reference:
            zeros = np.zeros(len(strengths))
            return zeros if self.prior.log_density is None else self.prior.log_density(strengths), zeros
        if self.prior.is_of_marginal_model:
            curve, error = self.log_method2_prior, max(3 * self.method2_accuracy, 3e-8)
        else:
            from refprior.engines.counting.nuisances import YieldPosterior

            # With no counts and a vanishing exposure the yields' posterior is their prior.
            exposure = 1e-12 / max(
                1.0, strengths.max(initial=0) * self.yields[:, 0].max(), self.yields[:, 1:].max()
            )
            rules = YieldPosterior(exposure * self.yields, np.zeros(len(self.yields)))
            error = _METHOD1_ACCURACY

            def curve(points: Floats) -> Floats:
                return rules.log_mean_root_information(points) - 0.5 * math.log(exposure)

        return _through_zero(curve, strengths, self.unit), np.full(len(strengths), error)

    def null_nuisances(self, observed: Floats, size: int, rng: np.random.Generator) -> Floats:
        """Draws from the background-only posterior."""
        from refprior.engines.counting.null_draws import null_nuisances

        return null_nuisances(self.model, observed, size, rng)

    def joint_posterior(
        self, observed: Floats, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointDraws:
        """From the sampler, with the model written as a template."""
        from refprior.engines.sampled.engine import SampledEngine
        from refprior.models.combination import as_spec
        from refprior.models.template.model import TemplateModel

        prior = self.prior
        if prior.is_of_marginal_model:
            prior = Prior("user", lambda strengths: self.log_prior(strengths, sampling)[0])

        sampler = SampledEngine(TemplateModel(as_spec(self.model)), prior)
        return sampler.joint_posterior(observed, marginal, quantiles, size, sampling)

    def asymptotic_cls(self, observed: Floats, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        from refprior.engines.profile.cls import AsymptoticCLs

        found = AsymptoticCLs(self.model, observed).limits(confidence)
        return found.observed, found.expected

    def null_test(self, observed: Floats, mesh: None = None) -> NullTest:
        from refprior.engines.counting.background import counting_test

        names = list(map(self.model.bin_name, range(self.model.bins)))
        return counting_test(bin_yields(self.model), observed, names)

    def data_key(self, data: Floats) -> bytes:
        return data.tobytes()

    def exact_counts(self) -> ExactCounts:
        from refprior.engines.counting.exact import GammaPoissonCounts

        return GammaPoissonCounts(self.model)

    def tilted_signal(self, experiments: Experiments, strength: float) -> TiltedSignal | None:
        from refprior.engines.counting.tilting import tilted_signal

        return tilted_signal(self.model, experiments, strength)


class CountingMarginal(Marginal):
    """The marginal posterior of a counting model."""

    losses = ("marginal", "conditional", "profile")

    def __init__(self, engine: CountingEngine, observed: Floats, sampling: Sampling) -> None:
        self._engine, self._observed, self._sampling = engine, observed, sampling
        self._yields, self._counts = yields, counts = engine.yields, observed[engine.with_signal]
        centre, width, _, _, smooth_below, scattered = outline(yields, counts)
        self.guess = centre, width
        prior = engine.prior
        self.accuracy = 2e-10 + 2e-14 * math.sqrt(counts.sum())
        if yields.shape[1] > 2:
            # Among several backgrounds, one with a very wide prior costs the contour integral digits.
            widest = float(np.max(yields[..., SCALE] / np.maximum(yields[..., MEAN], 1e-300)))
            self.accuracy += 3e-10 + 1e-12 * widest
        self.loss_accuracy = 2e-7
        self.tail_index = math.inf if prior.is_users else engine.total_shape + prior.is_reference
        if self.tail_index <= 2 + 1e-12:
            self.infinite_d1 = ("marginal",)  # The divergence grows at least as fast as the strength.
        if engine.model.bins > 1:
            self.notes = (_INDEPENDENT,)
        if scattered:
            self.landmarks = _bin_estimates(yields, counts)
        self._log_factor: Curve | None = engine.prior.log_density
        self._effective = yields, counts
        if prior.is_of_marginal_model:
            self._log_factor = engine.log_method2_prior
            self.accuracy += engine.method2_accuracy
        elif prior.is_conditional and len(counts) > 1:
            factor, least = self._yield_posterior.log_mean_root_information, 1e-30 * smooth_below
            self._log_factor = SmoothCurve(
                lambda strengths: factor(np.maximum(strengths, least)),
                centre + _REACH * width,
                smooth_below,
                _METHOD1_ACCURACY,
            )
            self.accuracy += _METHOD1_ACCURACY
        elif prior.is_conditional:
            # The prior ε / √(εσ + μ) raises the signal's shape by one and lowers the count by a half.
            raised = yields.copy()
            raised[0, 0, MEAN] += raised[0, 0, SCALE]
            self._effective = raised, counts - 0.5

    @cached_property
    def _yield_posterior(self) -> "YieldPosterior":
        from refprior.engines.counting.nuisances import YieldPosterior

        return YieldPosterior(self._yields, self._counts)

    def log_density(self, strengths: Floats) -> Floats:
        return _through_zero(self._log_density, strengths, self.guess[1])

    def _log_density(self, strengths: Floats) -> Floats:
        logs = log_likelihoods(*self._effective, strengths)
        return logs if self._log_factor is None else logs + self._log_factor(strengths)

    def log_likelihood(self, strengths: Floats) -> Floats:
        return log_likelihoods(self._yields, self._counts, np.array(strengths, float))

    def divergences(self, strengths: Floats, estimates: Floats, loss: Loss) -> tuple[Floats, Floats]:
        if loss == "marginal":
            from refprior.engines.counting.divergences import marginal_divergences

            return marginal_divergences(self._yields, strengths, estimates)
        if loss == "conditional":
            method1 = self._engine.prior.is_conditional
            return self._yield_posterior.conditional_divergences(strengths, estimates, method1)
        return self._profile_loss.divergences(strengths, estimates)

    @cached_property
    def _profile_loss(self) -> "ProfileLoss":
        from refprior.engines.profile.asimov import template_loss
        from refprior.models.combination import as_spec
        from refprior.models.template.model import TemplateModel

        return template_loss(TemplateModel(as_spec(self._engine.model)), self._observed)

    def loss_accuracy_of(self, loss: Loss) -> float:
        return self._profile_loss.accuracy if loss == "profile" else self.loss_accuracy

    def background_tail(self) -> BackgroundTail:
        return self._tail

    @cached_property
    def _tail(self) -> BackgroundTail:
        from refprior.engines.counting.background import background_tail

        return background_tail(self._yields, self._counts, self._sampling)


def _through_zero(log_function: Curve, strengths: Floats, scale: float) -> Floats:
    """A function of positive strengths, continued to zero, where it may vanish or have a pole."""
    if strengths.all():
        return log_function(strengths)
    positive = strengths > 0
    values = log_function(np.append(strengths[positive], (1e-80 * scale, 1e-100 * scale)))
    rise = values[-1] - values[-2] if math.isfinite(values[-1]) else 0.0
    settled = abs(rise) < 1e-4 + 1e-12 * abs(values[-1])
    logs = np.full(len(strengths), values[-1] if settled else math.copysign(math.inf, rise))
    logs[positive] = values[:-2]
    return logs


def _bin_estimates(yields: Floats, counts: Floats) -> list[float]:
    """The strengths that single bins prefer. Where bins disagree the posterior can peak near several."""
    estimates = np.sort((counts - yields[:, 1:, MEAN].sum(axis=1)) / yields[:, 0, MEAN])
    estimates = estimates[estimates > 0]
    return list(estimates[np.linspace(0, len(estimates) - 1, min(len(estimates), 12)).astype(int)])
