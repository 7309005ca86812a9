"""Unbinned parts together with a workspace or datacard, with which they share only the strength."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from refprior.engines.null_test.point import SortedBins
from refprior.engines.profile.profiles import CountsProfile, SummedProfile
from refprior.engines.profile.toys import TemplateFitter
from refprior.engines.protocol import (
    BackgroundTail,
    JointDraws,
    Loss,
    Marginal,
    NullTest,
    Prior,
    Profile,
    Sampling,
)
from refprior.engines.resampling import Strata, in_chains
from refprior.engines.sampled.engine import SampledEngine
from refprior.engines.unbinned.base import EventEngine
from refprior.engines.unbinned.engine import UnbinnedEngine
from refprior.engines.unbinned.integral import BATCHES
from refprior.engines.unbinned.marginal import UnbinnedMarginal, density_of
from refprior.engines.unbinned.method2 import log_prior_of
from refprior.engines.unbinned.quadrature import Quadrature, has_quadrature
from refprior.engines.unbinned.sampled import TAIL_DEPTH
from refprior.models.unbinned.joint import JointModel
from refprior.numerics.arrays import Curve, Floats


@dataclass(frozen=True)
class _Companion:
    """The unbinned parts as the sampled engine takes them.

    Method 1 averages the root of both parts' summed information, so it needs the spread of this part's.
    """

    log_likelihood: Curve
    log_root_information: Curve
    root_distribution: Callable[[float], tuple[Floats, Floats]] | None = None

    def information(self, strength: float) -> tuple[Floats, Floats]:
        strength = max(strength, 1e-300)
        mean = np.exp(np.minimum(self.log_root_information(np.array([strength])), 300))
        roots, weights = self.root_distribution(strength) if self.root_distribution else (1.0, np.ones(1))
        return (mean * roots) ** 2, weights


class CombinedEngine(EventEngine):
    """Integrates the unbinned parts first, and hands the result to the binned part's sampler.

    Parameters
    ----------
    conditional, own
        Engines of the unbinned parts under Method 1 and under this prior.
    """

    model: JointModel

    def __init__(
        self, model: JointModel, prior: Prior, conditional: UnbinnedEngine, own: UnbinnedEngine
    ) -> None:
        self.model, self.prior, self._conditional, self._own = model, prior, conditional, own
        self._binned = SampledEngine(model.template, prior)

    def marginal(self, observed: Any, sampling: Sampling) -> Marginal:
        """Integrate the nuisances of every part out."""
        data, counts = self.model.events(observed), self.model.template_counts(observed)
        beside = partial(TemplateFitter, self.model.template, counts)
        unbinned = self._conditional.integrate(data, sampling, TAIL_DEPTH, beside=beside)
        integral = unbinned.integral
        roots: Sequence[Curve] = [integral.log_root_information]
        if self.prior.is_of_marginal_model and self.model.layout.names:
            curve = self._own.prior_curve(
                density_of(unbinned, (0, math.inf)).ppf(np.array([0.999]))[0], sampling
            )
            roots = [log_prior_of(curve, row) for row in range(BATCHES + 1)]
        spread = integral.root_distribution if self.prior.is_conditional else None
        log_likelihood: Curve = integral.log_likelihood
        if isinstance(integral, Quadrature):
            unbinned.accuracy = max(3 * unbinned.accuracy, 1e-7)
            log_likelihood = integral.tabulated_log_likelihood(sum(unbinned.guess), unbinned.accuracy)
        companion = _Companion(log_likelihood, roots[0], spread)
        binned = self._binned.marginal(counts, sampling, companion)

        def change(k: int) -> Curve:
            """What leaving out one batch of the unbinned draws does, if their information dominates."""
            replica = integral.replicas[k] if integral.replicas else integral
            root = roots[(k + 1) % len(roots)]
            if self.prior.is_conditional:
                return lambda s: _difference(replica.log_weighted, integral.log_weighted, s)
            return lambda s: (
                _difference(replica.log_likelihood, integral.log_likelihood, s)
                + (_difference(root, roots[0], s) if len(roots) > 1 else 0)
            )

        return _Combined(
            binned, unbinned, [change(k) for k in range(max(len(integral.replicas), len(roots) - 1))]
        )

    def profile(self, observed: Any, centres: Mapping[str, float] | None = None) -> Profile:
        counts = CountsProfile(self._binned.model, self.model.template_counts(observed), centres)
        return SummedProfile(self._own.profile(observed, centres), counts)

    def null_test(self, observed: Any, mesh: Any = None) -> NullTest:
        template = self._binned.model
        beside = partial(TemplateFitter, template, self.model.template_counts(observed))
        form = SortedBins(list(map(template.bin_name, range(template.bins))))
        return replace(self._conditional.null_test(observed, mesh, beside), form=form)

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        """The logarithm of the marginal prior and its error."""
        if not self.prior.is_reference:
            return self._own.log_prior(strengths, sampling)
        spread = None
        if self.prior.is_conditional and has_quadrature(self.model.layout):
            spread = Quadrature(self.model.layout, None).root_distribution
        companion = _Companion(np.zeros_like, lambda s: self._own.log_prior(s, sampling)[0], spread)
        logs, errors = self._binned.log_prior(strengths, sampling, companion)
        return logs, np.hypot(errors, self._own.log_prior(strengths, sampling)[1])

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """Without a signal the two parts are independent."""
        binned = self._binned.null_nuisances(self.model.template_counts(observed), size, rng)
        return np.hstack([self._own.null_nuisances(observed, size, rng), binned])

    def joint_posterior(
        self, observed: Any, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointDraws:
        """The binned part's chains draw the strength too. The events' nuisances are drawn given those."""
        from refprior.engines.unbinned.draws import conditional_draws

        if not isinstance(marginal, _Combined):
            marginal = self.marginal(observed, sampling)
        assert isinstance(marginal, _Combined)
        counts, layout = self.model.template_counts(observed), self.model.layout
        binned = self._binned.joint_posterior(counts, marginal.binned, quantiles, size, sampling)
        chains, length = binned.strengths.shape
        strengths, own, controls, _ = (part.reshape(chains * length, *part.shape[2:]) for part in binned)
        signal, background = self.model.template.yields(own)
        means, strata = strengths[:, None] * signal + background, Strata.of(strengths)
        information = np.divide(signal**2, means, out=np.zeros(means.shape), where=means > 0).sum(axis=1)
        data = self.model.events(observed)
        values = conditional_draws(layout, data, self.prior, strata, sampling, information)[0]
        controls, values = np.hstack([0 * values, controls]), np.hstack([values, own])
        return in_chains([strengths, values, controls, strata.nodes[strata.members]], chains)


def _difference(first: Curve, second: Curve, strengths: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(first(strengths) - second(strengths), posinf=0, neginf=0)


class _Combined(Marginal):
    """The binned marginal, which holds the unbinned likelihood, with the losses and errors of both."""

    losses = ("profile",)

    def __init__(
        self,
        binned: Marginal,
        unbinned: UnbinnedMarginal,
        changes: Sequence[Curve] | None,
        change: Curve = np.zeros_like,
    ) -> None:
        self.binned, self._unbinned, self._changes, self._change = binned, unbinned, changes, change
        self.guess, self.tail_index, self.smallest_tail = (
            binned.guess,
            binned.tail_index,
            binned.smallest_tail,
        )
        self.accuracy = max(binned.accuracy, unbinned.accuracy)
        if changes is not None:
            self.notes, self.diagnostics = (*unbinned.notes, *binned.notes), binned.diagnostics
            # The two sets of replicas have independent errors, which a jackknife over both adds up.
            self.replicas = [_Combined(replica, unbinned, None) for replica in binned.replicas]
            self.replicas += [_Combined(binned, unbinned, None, change) for change in changes]

    def log_density(self, strengths: Floats) -> Floats:
        logs, possible = np.full(len(strengths), -math.inf), np.ones(len(strengths), bool)
        # An event that only signal explains outweighs the pole that it gives a reference prior at zero.
        possible[strengths == 0] = self._unbinned.log_likelihood(strengths[strengths == 0]) > -math.inf
        logs[possible] = self.binned.log_density(strengths[possible]) + self._change(strengths[possible])
        return logs

    def log_likelihood(self, strengths: Floats) -> Floats:
        return self.binned.log_likelihood(strengths) + self._change(strengths)

    def divergences(self, strengths: Floats, estimates: Floats, loss: Loss) -> tuple[Floats, Floats]:
        first, second = (
            part.divergences(strengths, estimates, loss) for part in (self.binned, self._unbinned)
        )
        return first[0] + second[0], first[1] + second[1]

    @property
    def loss_accuracy(self) -> float:  # type: ignore[override]
        return max(self.binned.loss_accuracy, self._unbinned.loss_accuracy)

    def background_tail(self) -> BackgroundTail | None:
        return self._unbinned.background_tail()

    def binding_bounds(self) -> Sequence[str]:
        return (*self._unbinned.binding_bounds(), *self.binned.binding_bounds())

    def with_tails(self) -> Marginal:
        return self._resolved

    @cached_property
    def _resolved(self) -> Marginal:
        binned = self.binned.with_tails()
        return (
            self if binned is self.binned else _Combined(binned, self._unbinned, self._changes, self._change)
        )
