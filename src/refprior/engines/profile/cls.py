"""Asymptotic CLs with the statistic q̃ (Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71, 1554)."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.profile.ensembles import fittable
from refprior.engines.profile.profiles import CountsProfile
from refprior.engines.protocol import Profile
from refprior.engines.select import engine_for
from refprior.errors import ComputationError, InputError
from refprior.models.combination import as_spec
from refprior.models.counting import CountingModel
from refprior.models.template.model import TemplateModel
from refprior.numerics.estimate import Estimate
from refprior.numerics.roots import bracketed_root

_BANDS = (-2, -1, 0, 1, 2)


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

    Expected values use the Asimov data of the background-only fit to the observed data. Alternative functions
    are profiled, as in Combine.
    """

    def __init__(self, model: Any, observed: Any) -> None:
        if getattr(model, "is_blinded", False):
            raise InputError("CLs would see only the sidebands of a blind window; use the expected limits")
        data = model.validate(observed)
        model = TemplateModel(as_spec(model)) if isinstance(model, CountingModel) else model
        if isinstance(model, TemplateModel):
            (model := fittable(model)).require_signal()
        profile = (
            functools.partial(CountsProfile, model)
            if isinstance(model, TemplateModel)
            else engine_for(model, "flat").profile
        )
        self._observed = profile(data)
        if (null := self._observed.null).value == math.inf:
            raise InputError("there are events where no background is, so CLs is undefined; add one there")
        centres = dict(zip(model.nuisance_names, null.nuisances.tolist(), strict=True))
        self._asimov = profile(model.expected_data(0.0, null.nuisances), centres)

    def at(self, strength: float) -> CLs:
        """The CLs values of one strength."""
        if not 0 < strength < math.inf:
            raise InputError(f"strength is {strength}; give a positive number")
        for profile in (profiles := (self._observed, self._asimov)):
            _explore(profile, strength)
        q, q_asimov = (_statistic(profile, strength) for profile in profiles)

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

        observed = _limit(excess, [self._observed, self._asimov], expected[2] + self._observed.best.strength)
        title = f"Asymptotic CLs upper limits at {format_credibility(credibility)} confidence"
        return CLs(title, observed, expected)

    def expected_limits(self, credibility: float = 0.95) -> tuple[Estimate, ...]:
        """The limits expected without signal, from −2σ to +2σ."""
        if not 0 < credibility < 1:
            raise InputError(f"credibility is {credibility}; give a fraction between 0 and 1, such as 0.95")
        normal, limits, width = NormalDist(), [], self._asimov.width
        for band in _BANDS:
            wanted = band - normal.inv_cdf((1 - credibility) * normal.cdf(band))

            def excess(q_asimov: float, wanted: float = wanted) -> float:
                return math.sqrt(q_asimov) - wanted

            limits.append(_limit(excess, [self._asimov], width * wanted))
            width = limits[-1] / wanted
        return tuple(limits)


def _statistic(profile: Profile, strength: float) -> Estimate:
    """q̃."""
    if strength <= (best := profile.best).strength:
        return Estimate(0.0)
    fit = profile.at(strength)
    return Estimate(2 * max(fit.value - best.value, 0.0), 2 * (fit.error + best.error))


def _explore(profile: Profile, strength: float) -> bool:
    return strength > profile.best.strength and profile.explore(strength)


def _limit(excess: Callable[..., float], profiles: Sequence[Profile], guess: float) -> Estimate:
    """Where a function of the statistics is zero; sought again if a lower minimum turns up there."""
    for _ in range(5):
        guess = limit = _crossing(lambda s: _propagated(excess, *(_statistic(p, s) for p in profiles)), guess)
        if not sum(_explore(profile, limit + 2 * limit.error) for profile in profiles):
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
