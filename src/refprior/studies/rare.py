"""The probability of a rare outcome without a signal, by importance sampling.

Toys are simulated at a mixture of strengths, where the outcome is common, and each is weighted by
p(toy | no signal) / p(toy | mixture). The mixture includes no signal, so weights are bounded. It
may also include a tilted signal, shaped like the background's own large fluctuations.

This is defensive mixture sampling: Hesterberg, Technometrics 37, 185 (1995). Where heavy weights
could have been missed, their tail is judged by the Pareto k̂ of `diagnostics.pareto_k`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from refprior.engines.protocol import Engine, Sampling, TiltedSignal
from refprior.errors import ComputationError
from refprior.inference.posteriors import Posterior
from refprior.inference.toys import TOY_TOLERANCE, Known
from refprior.numerics.arrays import Floats
from refprior.numerics.diagnostics import RELIABLE_K, pareto_k
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator
from refprior.studies.ensembles import Toys
from refprior.studies.outcomes import ToyPosterior
from refprior.studies.populations import null_of

Weighting: TypeAlias = Literal["marginal", "conditional"]

# Fractions of the way from no signal to the strength at which the outcome has even odds. The small
# ones catch outcomes that come from an unlucky nuisance rather than from an excess like a signal's.
_MIXTURE = np.array([0.0, 1.0, 0.8, 1.2, 0.6, 0.9, 0.35, 1.05])
_BESIDE_TILTED = np.array([0.0, 1.0, 0.75, 0.45])
_TILTED_MIXTURE = np.array([1.0, 0.85, 1.15, 0.7, 0.95, 1.05])
_SAME_SHAPE = 0.1  # A divergence below which the real signal serves as well as the tilted one.
_FIRST_TOYS = 240
_AIMS, _AIMING_DRAWS = 4, 200
_FEWEST_EFFECTIVE, _ENOUGH_EFFECTIVE = 10, 25
_ENOUGH_FOR_A_TAIL = 100  # The fewest draws for which Vehtari et al. trust a k̂ of up to 1/2.
# Toys that resemble the outcome are about 10% effective. Far fewer means that its main source is missed.
_LEAST_EFFICIENCY = 0.015
# Ranges of ln weight shared by toys with and without the outcome; see `_checked_overlap`.
_SLIGHT_OVERLAP, _MOST_OVERLAP = 1.0, 5.0


@dataclass(frozen=True)
class WeightDiagnostics:
    """Whether the weights can be trusted.

    Attributes
    ----------
    weighting
        Which likelihood ratio gave the weights.
    effective_toys
        The effective number of toys with the outcome.
    largest_share
        The part of the result that its heaviest toy carries.
    mean_weight
        Over all toys; 1 within its error if the weights are right.
    pareto_k
        The shape of the tail of the weights with the outcome; None where that needed no check.
    """

    weighting: Weighting
    toys: int
    effective_toys: float
    largest_share: float
    mean_weight: Estimate
    pareto_k: float | None = None

    def note(self) -> str:
        """The diagnostics as a sentence."""
        return (
            f"Importance sampling with {self.toys:,} toys and {self.weighting} weights: "
            f"{self.effective_toys:.0f} effective toys in the tail, the heaviest carrying "
            f"{self.largest_share:.0%}; mean weight {self.mean_weight:.2f} ± {self.mean_weight.error:.2f}"
            + ("." if self.pareto_k is None else f"; Pareto k̂ {self.pareto_k:.2f}.")
        )


class _Mixture(Toys):
    """Toys that take the mixture's components in turn: real strengths, then sizes of the tilted signal."""

    def __init__(self, toys: Toys, typical: Sequence[float]) -> None:
        super().__init__(toys.engine, toys.population, toys.fixed_size, toys.sampling, toys.executor)
        if self.population.held and not self.population.predictive:
            typical = np.multiply(typical, _held_scale(toys, typical[0])).tolist()
        self._tilted = _tilted_signal(toys, typical[0])
        marginal = self._tilted.marginal if self._tilted else self.population.predictive
        self.weighting: Weighting = "marginal" if marginal else "conditional"
        fractions = _BESIDE_TILTED if self._tilted else _MIXTURE
        self._sizes: Floats = _TILTED_MIXTURE if self._tilted else np.empty(0)
        if marginal and not self.population.predictive:
            fractions, self._sizes = (
                _MIXTURE[:1],
                _MIXTURE[1:],
            )  # Only the tilted signal has the right likelihood.
        null, (low, high) = null_of(self.engine.model), self.engine.model.support
        strengths = null + np.outer(np.subtract(typical, null), fractions)
        self._strengths = np.clip(
            strengths.ravel(), (low + min(null, *typical)) / 2, (high + max(null, *typical)) / 2
        )
        self.components = self._strengths.size + self._sizes.size
        self.marginal_ratios = partial(_marginal_ratios, self._strengths, self._tilted, self._sizes)

    def plan(self, index: int) -> tuple[float, int]:
        component = index % self.components
        return float(self._strengths[component if component < self._strengths.size else 0]), index

    def simulate(self, strength: float, index: int) -> tuple[Any, Floats]:
        data, nuisances = super().simulate(strength, index)
        if self.population.held:
            # With no signal the control counts are as observed, so toys with any others would weigh nothing.
            data = np.where(*self.population.held, data)
        if self._tilted and (which := index % self.components - self._strengths.size) >= 0:
            rng = generator(self.sampling.seed, 4, index)
            data = self._tilted.simulate(self._sizes[which], data, nuisances, rng)
        return data, nuisances

    def conditional_ratios(self, strength: float, index: int) -> Floats:
        """ln of each component's likelihood over that of no signal, at the toy's true nuisances."""
        data, nuisances = self.simulate(strength, index)
        logs = np.array([self._log_likelihood(data, other, nuisances) for other in self._strengths])
        tilted = self._tilted.conditional_ratios(data, self._sizes, nuisances) if self._tilted else ()
        return np.append(_over_null(logs), tilted)

    def _log_likelihood(self, data: Any, strength: float, nuisances: Floats) -> float:
        if self.population.held:
            return float(self.population.log_probabilities(data[None], strength, nuisances[None])[0, 0])
        return self.engine.model.log_likelihood(data, strength, nuisances)


def _tilted_signal(toys: Toys, strength: float) -> TiltedSignal | None:
    """The tilted signal that is fitted as this strength; None where the real signal serves, or has to."""
    found = toys.engine.tilted_signal(toys.population, strength)
    useful = found and (found.divergence > _SAME_SHAPE or found.marginal > toys.population.predictive)
    return found if useful else None


def _held_scale(toys: Toys, strength: float) -> float:
    """The multiple of a strength that is fitted as that strength if it leaves the control counts alone.

    A fit takes some of those counts for signal and lowers the background, so it overstates the excess.
    """
    population, rough = toys.population, Sampling(TOY_TOLERANCE, toys.sampling.seed, workers=1)
    assert population.held
    nuisances = population.nuisances(0.0, _AIMING_DRAWS, generator(rough.seed, 8))
    scale, misses = 1.0, {}
    for _ in range(_AIMS):
        counts = np.where(
            *population.held, population.means(scale * strength, nuisances).mean(axis=0).round()
        )
        ratio = float(np.clip(ToyPosterior(toys.engine, counts, rough).median() / strength, 0.25, 4))
        misses[scale] = abs(math.log(ratio))
        scale /= ratio
    return min(misses, key=misses.__getitem__)


def _marginal_ratios(
    strengths: Floats, imitation: TiltedSignal | None, sizes: Floats, post: Posterior
) -> Floats:
    """ln of each component's likelihood over that of no signal."""
    ratios = _over_null(post.resolved.marginal.log_likelihood(strengths)) if strengths.size > 1 else [0.0]
    return np.append(
        ratios, imitation.marginal_ratios(post.observed, sizes, post.sampling) if imitation else ()
    )


def _outcome(
    engine: Engine,
    happens: Callable[[Posterior], float],
    ratios: Callable[[Posterior], Floats] | None,
    data: Any,
    sampling: Sampling,
) -> list[float]:
    post = ToyPosterior(engine, data, sampling)
    return [float(happens(post)), *(ratios(post) if ratios else ())]


def _over_null(logs: Floats) -> Floats:
    return logs - logs[0] if logs[0] > -math.inf else np.full_like(logs, math.inf)


def rare_probability(
    toys: Toys,
    happens: Callable[[Posterior], float],
    typical: Sequence[float],
    error: Callable[[Estimate], float],
    bar: Callable[[Floats, Floats], float] = lambda values, log_weights: 0.0,
) -> tuple[Estimate, WeightDiagnostics]:
    """The logarithm of an outcome's probability when there is no signal.

    Parameters
    ----------
    typical
        A strength at which the outcome happens about half the time, on each side of the null.
    error
        Given the logarithm, the error that must fall below the toys' tolerance.
    bar
        The outcome is that ``happens`` exceeds this, which may be set from all the toys' values and weights.
    """
    mixture = _Mixture(toys, typical)
    marginal = mixture.weighting == "marginal"

    each = partial(_outcome, toys.engine, happens, mixture.marginal_ratios if marginal else None)
    values: list[float] = []
    ratios: list[Any] = []
    found: list[tuple[Estimate, WeightDiagnostics]] = []
    known: Known = {}

    def add(done: int, size: int) -> float:
        plan = [mixture.plan(i) for i in range(done, done + size)]
        for toy, row in zip(plan, mixture.measure(each, plan, known), strict=True):
            values.append(row[0])
            ratios.append(row[1:] if marginal else mixture.conditional_ratios(*toy))
        component = np.arange(done + size) % mixture.components
        log_weights = -np.logaddexp.reduce(ratios + np.log(np.bincount(component) / component.size), axis=1)
        hits = np.array(values) > bar(np.array(values), log_weights)
        log_p, diagnostics = _summary(log_weights, hits, component, mixture.weighting)
        enough = _ENOUGH_EFFECTIVE
        if toys.engine.model.as_process() is None and _checked_overlap(log_weights, hits) > _SLIGHT_OVERLAP:
            diagnostics = replace(diagnostics, pareto_k=_tail_shape(log_weights[hits], toys.sampling.seed))
            enough = _ENOUGH_FOR_A_TAIL
        found.append((log_p, diagnostics))
        if (doubt := _doubt(diagnostics)) is None:
            # A run that has missed its heaviest toys looks precise, so the error alone must not end it.
            return max(error(log_p), toys.sampling.tolerance * math.sqrt(enough / diagnostics.effective_toys))
        if toys.fixed_size or len(hits) > 6 * _FIRST_TOYS:
            raise ComputationError(doubt)
        return 2 * toys.sampling.tolerance

    mixture.grow(add, _FIRST_TOYS)
    log_p, diagnostics = found[-1]
    if abs(diagnostics.mean_weight - 1) > 5 * diagnostics.mean_weight.error + 0.05:
        raise ComputationError(
            f"the importance weights average {diagnostics.mean_weight:.2f}, not 1, so the model's "
            "simulator and its likelihood disagree; check that they describe the same data"
        )
    return log_p, diagnostics


def rare_quantile(
    toys: Toys, figure: Callable[[Posterior], float], log_p: float, typical: Sequence[float]
) -> tuple[Estimate, WeightDiagnostics]:
    """The value that a figure exceeds with this small probability. The tolerance is that of ln p."""
    curves: list[tuple[Floats, Floats]] = []

    def quantile(log: float) -> float:
        values, log_tails = curves[-1]
        return float(values[min(int(np.searchsorted(log_tails, log)), values.size - 1)])

    def bar(values: Floats, log_weights: Floats) -> float:
        order = np.argsort(-values, kind="stable")
        curves.append((values[order], np.logaddexp.accumulate(log_weights[order]) - math.log(values.size)))
        return quantile(log_p)

    found, diagnostics = rare_probability(toys, figure, typical, lambda log: log.error, bar)
    error = (quantile(log_p - 2 * found.error) - quantile(log_p + 2 * found.error)) / 4
    return Estimate(quantile(log_p), error), diagnostics


def _tail_shape(log_weights: Floats, seed: int) -> float:
    """The Pareto k̂, of weights that are first smeared by a uniform factor.

    Counts give weights in steps, which the fit would take for a heavy tail. A bounded factor fills the
    steps and keeps the tail's index: Breiman, Theory Probab. Appl. 10, 323 (1965).
    """
    return pareto_k(log_weights + np.log1p(-generator(seed, 9).random(log_weights.size)))


def _doubt(weights: WeightDiagnostics) -> str | None:
    """Why the scatter of these weights can't be taken for the error."""
    if weights.effective_toys < max(_FEWEST_EFFECTIVE, _LEAST_EFFICIENCY * weights.toys):
        fault = (
            f"only {weights.effective_toys:.1f} of {weights.toys:,} toys effectively carry the probability"
        )
    elif weights.pareto_k is not None and weights.pareto_k > RELIABLE_K:
        fault = f"the weights that carry the probability have a heavy tail (Pareto k̂ {weights.pareto_k:.2f})"
    else:
        return None
    few = weights.toys * _LEAST_EFFICIENCY < _FEWEST_EFFECTIVE
    advice = (
        "ask for more toys" if few else "the background imitates a signal in ways they miss, so quote Z_PP"
    )
    return f"{fault}, so its error is unknown; {advice}"


def _checked_overlap(log_weights: Floats, hits: Any) -> float:
    """How far ln weight overlaps between toys with and without the outcome, where there is no tilted signal.

    If the outcome follows the likelihood ratio, every toy with it is lighter than every toy without,
    and no heavy one can have been missed. The more they overlap, the more of the probability lies in
    data sets unlike a signal. Those are seen only if the outcome is common without a signal.
    """
    heaviest = log_weights[hits].max(initial=-math.inf)
    overlap = heaviest - log_weights[~hits].min(initial=math.inf) if hits.any() else 0.0
    if overlap > _MOST_OVERLAP and heaviest < 0:
        raise ComputationError(
            "this custom model's false excesses are unlike its signal, so toys would understate their "
            "probability; write it as a counting or unbinned model if it is one"
        )
    return max(float(overlap), 0.0)


def _summary(
    log_weights: Floats, hits: Any, component: Any, weighting: Weighting
) -> tuple[Estimate, WeightDiagnostics]:
    mean_weight = _mean(np.exp(log_weights), component)
    shift = float(log_weights[hits].max(initial=-math.inf))
    if shift == -math.inf:
        return Estimate(shift, math.inf), WeightDiagnostics(weighting, hits.size, 0.0, 1.0, mean_weight)
    terms = np.exp(np.where(hits, log_weights - shift, -math.inf))
    total, tail = float(terms.sum()), _mean(terms, component)
    log_p = Estimate(math.log(tail) + shift, tail.error / tail)
    if log_p > math.log(0.5):
        # The rarer of the outcome and its absence is the better measured.
        rest = _mean(np.exp(log_weights) * ~hits, component)
        share = min(rest / mean_weight, 1 - 1e-9) or 1 / hits.size
        log_p = Estimate(math.log1p(-share), max(rest.error, 1 / hits.size) / (1 - share))
    return log_p, WeightDiagnostics(
        weighting, hits.size, total**2 / float(terms @ terms), 1 / total, mean_weight
    )


def _mean(terms: Floats, component: Any) -> Estimate:
    """Each strength gets a set number of toys, so only the scatter within each counts."""
    sizes = np.bincount(component)
    residuals = terms - (np.bincount(component, terms) / sizes)[component]
    return Estimate(terms.mean(), math.sqrt(residuals @ residuals / (terms.size - sizes.size) / terms.size))


def both_sides(post: Posterior, strength: float) -> list[float]:
    """The strength and, if the null has two sides, one as far from it in loss on the other side."""
    null, (low, high) = null_of(post.model), post.model.support
    others = null - (strength - null) * np.geomspace(0.01, 100, 101)
    others = others[(others > low) & (others < high)]
    if not others.size:
        return [strength]
    marginal = post.resolved.marginal
    losses = np.minimum(
        *marginal.divergences(np.append(strength, others), np.array([null]), marginal.losses[0])
    )
    return [strength, float(others[np.abs(losses[1:, 0] - losses[0, 0]).argmin()])]
