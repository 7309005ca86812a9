"""Bayes factors of signal against no signal, for every kind of model.

B = ∫ L(σ) π(σ) dσ / L(null), where L is the marginal likelihood and π the prediction, by quadrature.
Kass and Raftery, J. Am. Stat. Assoc. 90, 773 (1995).
"""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.display.numbers import format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import Marginal, Prior
from refprior.engines.select import PriorLike, as_prior
from refprior.errors import ComputationError, InputError
from refprior.inference.expected_posterior import log_objective_factor
from refprior.inference.posteriors import Posterior, posterior, tested_null
from refprior.models.gamma import Gamma
from refprior.models.priors import as_distribution
from refprior.models.protocol import Model
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.density import Density, overlap
from refprior.numerics.estimate import Estimate, jackknife_error

_FAR_TAIL = 1e-9
_MOST_EXTENSIONS = 4
_BULK = np.array([0.16, 0.5, 0.84])


class ExcludedSignalError(ComputationError):
    """The factor is too small to be sampled. Its logarithm is below about ``log_bound``."""

    log_bound = 0.0


@dataclass(frozen=True, repr=False)
class BayesFactor(Result):
    """p(data | signal) / p(data | no signal), with the nuisances integrated out of both.

    Attributes
    ----------
    log_value
        The natural logarithm, which stays finite where the factor would overflow.
    alternative
        The signal hypothesis, in words.
    """

    log_value: Estimate
    alternative: str
    notes: tuple[str, ...]

    @property
    def value(self) -> Estimate:
        """The factor itself. Above one, the data favour the signal."""
        factor = math.exp(self.log_value) if self.log_value < 709 else math.inf
        return Estimate(factor, factor * self.log_value.error if 0 < factor < math.inf else 0.0)

    def __float__(self) -> float:
        return float(self.value)

    def report(self) -> Report:
        rows = [
            ("Signal hypothesis", self.alternative),
            ("ln Bayes factor", format_number(self.log_value, 5)),
        ]
        if not 700 < abs(self.log_value) < math.inf:
            rows.insert(1, ("Bayes factor", format_number(self.value, 4)))
        if abs(self.log_value) <= 2 * self.log_value.error:
            conclusion = "The data favour neither hypothesis, within the numerical error."
        else:
            conclusion = f"The data favour {'the signal hypothesis' if self.log_value > 0 else 'no signal'}."
        return Report("Bayes factor of signal against no signal", rows, (), conclusion, self.notes)

    def as_dict(self) -> dict[str, Any]:
        """The figures and settings by name."""
        figures = with_errors(bayes_factor=self.value, log_bayes_factor=self.log_value)
        return {**figures, "alternative": self.alternative, "notes": list(self.notes)}


def bayes_factor(
    model: Model, observed: Any, signal: Any = None, prior: PriorLike = "method1", **sampling: Any
) -> BayesFactor:
    """The Bayes factor of a signal against the model's null strength.

    Parameters
    ----------
    signal
        What the signal hypothesis says about the strength: a number; a `Gamma` or a SciPy
        distribution, for a prediction with its uncertainty; or None, for the expected-posterior prior.
    prior
        The prior that the expected-posterior prior is trained from. Its constant never enters.
        With any signal, ``"flat"`` also gives free normalisations a flat prior.
    **sampling
        As for `posterior`.
    """
    null = tested_null(model)
    if signal is None:
        post = posterior(model, observed, prior, **sampling).resolved
        alternative = f"expected-posterior prior from the {post.engine.prior.title}"
        objective, note = log_objective_factor(post)
        return BayesFactor(objective, alternative, (note, *post.notes))
    hypothesis, alternative = read_signal(signal, model)
    flat = as_prior(prior).is_flat
    centre = hypothesis if isinstance(hypothesis, float) else float(hypothesis.ppf(0.5))

    # Only the likelihood is needed. Any broad, proper prior tells the engine where to compute it.
    def broad(strengths: Floats) -> Floats:
        return -2 * np.log(np.hypot(1, (strengths - null) / (abs(centre - null) or 1.0)))

    post = posterior(model, observed, "flat" if flat else Prior("user", broad), **sampling).resolved
    notes = post.notes
    for _ in range(_MOST_EXTENSIONS):
        marginals = [post.marginal, *post.marginal.replicas]
        (value, error, decisive), *replicas = (_log_factor(post, m, hypothesis) for m in marginals)
        if not math.isfinite(value):
            return BayesFactor(Estimate(value), alternative, notes)
        if not replicas or decisive == (edge := float(np.clip(decisive, *_sampled_range(post)))):
            error = math.hypot(error, jackknife_error([replica[0] for replica in replicas]))
            return BayesFactor(Estimate(value, error), alternative, notes)
        bound = max(value, _log_factor(post, post.marginal, edge)[0])
        if flat:
            break
        post = posterior(model, observed, _reaching(post.marginal, decisive, broad), **sampling).resolved
    failure = ExcludedSignalError(
        f"the data exclude a strength of {decisive:g} too strongly for its likelihood to be sampled; "
        "the Bayes factor is far below one"
    )
    failure.log_bound = bound
    raise failure


def read_signal(signal: Any, model: Model) -> tuple[Any, str]:
    """A strength or a proper distribution, and its description."""
    low, high = model.support
    if isinstance(signal, Gamma) and signal.mean.size == 1 and not signal.sd.any():
        signal = signal.mean.item()
    if isinstance(signal, numbers.Real):
        if not (low <= (strength := float(signal)) <= high and math.isfinite(strength)):
            raise InputError(f"signal is {strength:g}; give a finite strength between {low:g} and {high:g}")
        return strength, f"strength {strength:g}"
    if isinstance(signal, str | Prior) or (callable(signal) and not hasattr(signal, "logpdf")):
        raise InputError(
            "signal must be a number or a proper distribution, since an improper prior's constant would set "
            "the Bayes factor; leave it out for the objective factor, and choose its "
            "starting point with prior="
        )
    distribution = as_distribution(signal, "signal")
    start, end = distribution.support()
    if start < low or end > high:
        raise InputError(
            f"signal runs from {start:g} to {end:g}, but the strength from {low:g} to {high:g}; "
            "use refprior.Gamma(mean, sd) or a truncated distribution"
        )
    if isinstance(signal, Gamma):
        return distribution, f"strength {signal.mean.item():g} ± {signal.sd.item():g} (gamma prior)"
    first, median, last = distribution.ppf(_BULK)
    return distribution, f"strength with median {median:.4g} and 68% between {first:.4g} and {last:.4g}"


def _log_factor(post: Posterior, marginal: Marginal, hypothesis: Any) -> tuple[float, float, float]:
    """ln of the factor, its deterministic error, and the strength that contributes most to it."""
    at_null = float(marginal.log_likelihood(np.array([post.model.null], float))[0])
    if isinstance(hypothesis, float):
        signal, error, decisive = float(marginal.log_likelihood(np.array([hypothesis]))[0]), 0.0, hypothesis
    else:
        signal, error, decisive = _log_mean_likelihood(marginal, hypothesis)
    if signal == at_null == -math.inf:
        raise InputError("the data are impossible under both hypotheses; check them and the model")
    return signal - at_null, error + 2 * marginal.accuracy + 1e-15 * abs(signal), decisive


def _log_mean_likelihood(marginal: Marginal, distribution: Any) -> tuple[float, float, float]:
    support = overlap(distribution.support(), marginal.support)
    if not support[0] < support[1]:
        return -math.inf, 0.0, math.nan

    def log_density(strengths: Floats) -> Floats:
        with np.errstate(all="ignore"):
            logs = np.array(distribution.logpdf(strengths), float)
        if (possible := logs > -math.inf).any():
            logs[possible] += marginal.log_likelihood(strengths[possible])
        return logs

    # The product peaks between the prediction and the data, and is no wider than either.
    first, median, last = distribution.ppf(_BULK)
    centre, width = marginal.guess
    marks = np.concatenate(
        [np.linspace(median, centre, 33), [first, last, sum(map(float, support)) / 2], marginal.landmarks]
    )
    marks = marks[(marks > support[0]) & (marks < support[1])]
    if not marks.size:
        marks = np.array(
            [end + side * width for end, side in zip(support, (1, -1), strict=True) if math.isfinite(end)]
        )
    best = float(marks[log_density(marks).argmax()])
    guess = best, min(width, (last - first) / 2)
    landmarks = [x for x in (first, median, last, centre, *marginal.landmarks) if support[0] < x < support[1]]
    density = Density(log_density, support, guess, max(marginal.accuracy, 1e-9), landmarks=landmarks)
    return density.log_norm, density.error, float(density.ppf(np.array([0.5]))[0])


def _sampled_range(post: Posterior) -> tuple[float, float]:
    """The strengths on the way to the null, or short of the posterior's far tails."""
    ends = tested_null(post.model), *post.ppf([_FAR_TAIL]).tolist(), *post.isf([_FAR_TAIL]).tolist()
    return min(ends), max(ends)


def _reaching(marginal: Marginal, strength: float, broad: Curve) -> Prior:
    """A prior that undoes the likelihood's fall as far as a strength, so that sampling goes there."""
    floor = marginal.log_likelihood(np.array([strength]))[0]
    return Prior("user", lambda x: broad(x) - np.logaddexp(marginal.log_likelihood(x), floor))
