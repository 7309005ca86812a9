"""Asymptotic CLs with the statistic q̃ (Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71, 1554)."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.profile.ensembles import fittable
from refprior.engines.profile.fit import Fit, Likelihood, converged, lowest
from refprior.errors import ComputationError, InputError
from refprior.models.combination import as_spec
from refprior.models.counting import CountingModel
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.roots import bracketed_root

_BANDS = (-2, -1, 0, 1, 2)
# Random starts in a round at each limit. The minima that one limit finds serve the next.
_STARTS = 12


@dataclass(frozen=True, repr=False)
class CLs(Result):
    """An observed value, and those expected without signal from −2σ to +2σ. Errors are the fits'."""

    title: str
    observed: Estimate
    expected: tuple[Estimate, ...]

    def report(self) -> Report:
        """The six values."""
        labels = ["observed", *(f"expected {band:+d}σ" if band else "expected median" for band in _BANDS)]
        values = map(format_number, (self.observed, *self.expected))
        return Report(self.title, list(zip(labels, values, strict=True)))

    def as_dict(self) -> dict[str, Any]:
        """The values and their errors."""
        return with_errors(observed=self.observed, expected=self.expected)


class AsymptoticCLs:
    """CLs values and limits for one data set, as pyhf and Combine compute them.

    Expected values use the Asimov data of the background-only fit to the observed counts.
    """

    def __init__(self, model: TemplateModel | CountingModel, observed: Any) -> None:
        counts = model.validate(observed)
        model = TemplateModel(as_spec(model)) if isinstance(model, CountingModel) else fittable(model)
        model.require_signal()
        self._observed = Likelihood(model, counts)
        self._null = self._observed.null_fit
        if self._null.value == math.inf:
            raise InputError("a bin has events but no background, so CLs is undefined; give it a background")
        background = model.expected_counts(0.0, self._null.nuisances).clip(0)
        self._asimov = Likelihood(model, background, self._null.nuisances)

    def at(self, strength: float) -> CLs:
        """The CLs values of one strength."""
        if not 0 < strength < math.inf:
            raise InputError(f"strength is {strength}; give a positive number")
        statistics = self._statistic(), _Statistic(self._asimov)
        q, q_asimov = (statistic(strength, explore=True) for statistic in statistics)

        def expected(band: int) -> Estimate:
            return _propagated(lambda q_a: math.exp(_log_cls(-band, math.sqrt(q_a))), q_asimov)

        observed = _propagated(lambda *both: math.exp(_observed_log_cls(*both)), q, q_asimov)
        return CLs(f"Asymptotic CLs at strength {strength:g}", observed, tuple(map(expected, _BANDS)))

    def limits(self, credibility: float = 0.95) -> CLs:
        """The strengths at which CLs falls to ``1 - credibility``."""
        expected = self.expected_limits(credibility)
        wanted = math.sqrt(-math.log1p(-credibility))

        def excess(q: float, q_asimov: float) -> float:
            return math.sqrt(max(-_observed_log_cls(q, q_asimov), 0.0)) - wanted

        observed = _limit(
            excess, [self._statistic(), _Statistic(self._asimov)], expected[2] + self._best.strength
        )
        title = f"Asymptotic CLs upper limits at {format_credibility(credibility)} confidence"
        return CLs(title, observed, expected)

    def expected_limits(self, credibility: float = 0.95) -> tuple[Estimate, ...]:
        """The limits expected without signal, from −2σ to +2σ."""
        if not 0 < credibility < 1:
            raise InputError(f"credibility is {credibility}; give a fraction between 0 and 1, such as 0.95")
        normal, limits = NormalDist(), []
        width, statistic = self._asimov.strength_error(self._null), _Statistic(self._asimov)
        for band in _BANDS:
            wanted = band - normal.inv_cdf((1 - credibility) * normal.cdf(band))

            def excess(q_asimov: float, wanted: float = wanted) -> float:
                return math.sqrt(q_asimov) - wanted

            limits.append(_limit(excess, [statistic], width * wanted))
            width = limits[-1] / wanted
        return tuple(limits)

    @functools.cached_property
    def _best(self) -> Fit:
        return self._observed.best_fit()

    def _statistic(self) -> "_Statistic":
        return _Statistic(self._observed, self._best)


class _Statistic:
    """q̃ as a function of the strength, fitted from each minimum met so far. Asimov data need no ``best``."""

    def __init__(self, likelihood: Likelihood, best: Fit | None = None) -> None:
        self._likelihood, self._best = likelihood, best or Fit(0.0, 0.0, 0.0, np.empty(0))
        self.starts: list[Floats | None] = [None] if best is None else [None, best.nuisances]

    def __call__(self, strength: float, explore: bool = False) -> Estimate:
        if strength <= self._best.strength:
            return Estimate(0.0)
        # Coming by way of a smaller step keeps to the minimum that the best fit continues into.
        halfway = self._likelihood.fit((self._best.strength + strength) / 2, self.starts[-1]).nuisances
        fits = [self._likelihood.fit(strength, start) for start in (halfway, *self.starts)]
        fit = lowest(fits)
        if explore and (lower := self._likelihood.explore(fit, _STARTS)) is not fit:
            self.starts.append(lower.nuisances)
            fit = lower
        return Estimate(
            2 * max(converged(fit).value - self._best.value, 0.0), 2 * (fit.error + self._best.error)
        )


def _limit(excess: Callable[..., float], statistics: Sequence[_Statistic], guess: float) -> Estimate:
    """Where a function of the statistics is zero; sought again if a lower minimum turns up there."""
    for _ in range(5):
        known = [len(statistic.starts) for statistic in statistics]
        guess = limit = _crossing(lambda s: _propagated(excess, *(q(s) for q in statistics)), guess)
        for statistic in statistics:
            statistic(limit + 2 * limit.error, explore=True)
        if known == [len(statistic.starts) for statistic in statistics]:
            return limit
    raise ComputationError("the fits for CLs keep finding other minima; freeze the most lopsided nuisances")


def _log_cls(statistic: float, separation: float) -> float:
    from scipy.special import log_ndtr

    return float(log_ndtr(-statistic - separation) - log_ndtr(-statistic))


def _observed_log_cls(q: float, q_asimov: float) -> float:
    separation = math.sqrt(q_asimov)
    if q == math.inf or q_asimov == math.inf:
        return -math.inf
    if separation < 1e-6:
        return -0.5 * q
    return _log_cls(
        math.sqrt(q) - separation if q <= q_asimov else (q - q_asimov) / (2 * separation), separation
    )


def _propagated(function: Callable[..., float], *arguments: Estimate) -> Estimate:
    """The function's value, with the sum of the changes that each argument's error makes."""
    value = function(*arguments)
    moved = (
        function(*arguments[:k], argument + argument.error, *arguments[k + 1 :])
        for k, argument in enumerate(arguments)
    )
    return Estimate(value, sum(abs(other - value) for other in moved if other != value))


def _crossing(excess: Callable[[float], Estimate], guess: float) -> Estimate:
    """The strength at which a rising function of order one passes through zero."""
    known = functools.cache(excess)
    near, ratio = guess, 1.1 if known(guess) < 0 else 1 / 1.1
    while (known(near * ratio) < 0) == (known(near) < 0):
        near, ratio = near * ratio, ratio * ratio
        if not 1e-12 < ratio < 1e12:
            raise ComputationError(
                "CLs never reaches the level asked for: the nuisances can absorb any signal; "
                "constrain or freeze those that scale it"
            )
    root = bracketed_root(lambda strength: min(known(strength), 1e6), near, near * ratio, 1e-6)
    slope = (known(1.01 * root) - known(root)) / (0.01 * root)
    return Estimate(root, (abs(known(root)) + known(root).error) / slope if slope > 0 else 0.01 * root)
