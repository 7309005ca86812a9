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
from refprior.engines.profile.sides import HeldFits, SideProfile
from refprior.engines.protocol import Fit, Profile
from refprior.engines.select import engine_for
from refprior.errors import ComputationError, InputError
from refprior.models.combination import as_spec
from refprior.models.counting import CountingModel
from refprior.models.interests import InterestModel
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
    are profiled, as in Combine, and so are any other parameters of interest.

    A value of a parameter of interest is tested against its null, on either side. The limits are the
    outermost values that are not excluded.
    """

    def __init__(self, model: Any, observed: Any) -> None:
        if getattr(model, "is_blinded", False):
            raise InputError("CLs would see only the sidebands of a blind window; use the expected limits")
        data = model.validate(observed)
        model = TemplateModel(as_spec(model)) if isinstance(model, CountingModel) else model
        if isinstance(model, TemplateModel):
            (model := fittable(model)).require_signal()
        self._null, self._name = model.null, model.parameter or "strength"
        self._sides = (
            _sides(model, data) if isinstance(model, InterestModel) else {1: _only_side(model, data)}
        )

    def at(self, strength: float) -> CLs:
        """The CLs values of one strength."""
        offset = strength - self._null
        side = self._sides.get(1 if offset > 0 else -1)
        if side is None or not (0 < abs(offset) <= side.end and math.isfinite(offset)):
            wanted = f"a value in its range other than {self._null:g}"
            wanted = "a positive number" if self._name == "strength" else wanted
            raise InputError(f"{self._name} is {strength}; give {wanted}")
        for profile in (profiles := (side.observed, side.asimov)):
            side.explore(profile, abs(offset))
        q, q_asimov = (side.statistic(profile, abs(offset)) for profile in profiles)

        def expected(band: int) -> Estimate:
            return _propagated(lambda q_a: math.exp(_log_cls(-band, math.sqrt(q_a))), q_asimov)

        observed = _propagated(lambda *both: math.exp(_observed_log_cls(*both)), q, q_asimov)
        return CLs(f"Asymptotic CLs at {self._name} {strength:g}", observed, tuple(map(expected, _BANDS)))

    def limits(self, credibility: float = 0.95) -> CLs:
        """The strengths at which CLs falls to ``1 - credibility``."""
        return self._limits(credibility, 1)

    def lower_limits(self, credibility: float = 0.95) -> CLs:
        """The same below the null of a two-sided parameter. The expected ones are in rising order."""
        return self._limits(credibility, -1)

    def expected_limits(self, credibility: float = 0.95) -> tuple[Estimate, ...]:
        """The limits expected without signal, from −2σ to +2σ."""
        return self._values(self._expected(credibility, 1), 1)

    def _expected(self, credibility: float, sign: int) -> tuple[Estimate, ...]:
        if not 0 < credibility < 1:
            raise InputError(f"credibility is {credibility}; give a fraction between 0 and 1, such as 0.95")
        return self._sides[sign].expected(credibility) if sign in self._sides else (Estimate(0.0),) * 5

    def _limits(self, credibility: float, sign: int) -> CLs:
        expected, side = self._expected(credibility, sign), self._sides.get(sign)
        (observed,) = self._values([side.limit(credibility, expected[2]) if side else expected[2]], sign)
        kind = "upper" if sign > 0 else "lower"
        title = f"Asymptotic CLs {kind} limits at {format_credibility(credibility)} confidence"
        return CLs(title, observed, self._values(expected, sign))

    def _values(self, distances: Sequence[Estimate], sign: int) -> tuple[Estimate, ...]:
        return tuple(Estimate(self._null + sign * own, own.error) for own in distances[::sign])


class _Side:
    """The tests of strengths up to ``end``, with the statistic q̃."""

    def __init__(self, observed: Profile, asimov: Profile, end: float = math.inf) -> None:
        self.observed, self.asimov, self.end = observed, asimov, end

    def statistic(self, profile: Profile, strength: float) -> Estimate:
        if strength <= (best := profile.best).strength:
            return Estimate(0.0)
        return _ratio(profile.at(strength), best)

    def explore(self, profile: Profile, strength: float) -> bool:
        return strength > profile.best.strength and profile.explore(strength)

    def crossing(self, excess: Callable[[float], Estimate], guess: float) -> Estimate:
        if self.end < math.inf and excess(self.end) < 0:
            return Estimate(self.end)
        return _crossing(excess, guess)

    def expected(self, credibility: float) -> tuple[Estimate, ...]:
        normal, limits, width = NormalDist(), [], self.asimov.width
        for band in _BANDS:
            wanted = band - normal.inv_cdf((1 - credibility) * normal.cdf(band))

            def excess(q_asimov: float, wanted: float = wanted) -> float:
                return math.sqrt(q_asimov) - wanted

            limits.append(self._limit(excess, [self.asimov], width * wanted))
            width = limits[-1] / wanted
        return tuple(limits)

    def limit(self, credibility: float, expected: float) -> Estimate:
        wanted = math.sqrt(-math.log1p(-credibility))

        def excess(q: float, q_asimov: float) -> float:
            return math.sqrt(max(-_observed_log_cls(q, q_asimov), 0.0)) - wanted

        return self._limit(excess, [self.observed, self.asimov], expected + self.observed.best.strength)

    def _limit(self, excess: Callable[..., float], profiles: Sequence[Profile], guess: float) -> Estimate:
        """Where a function of the statistics is zero; sought again if a lower minimum turns up there."""
        for _ in range(5):
            guess = limit = self.crossing(
                lambda s: _propagated(excess, *(self.statistic(p, s) for p in profiles)), guess
            )
            if not sum(self.explore(profile, limit + 2 * limit.error) for profile in profiles):
                return limit
        raise ComputationError(
            "the fits for CLs keep finding other minima; freeze the most lopsided nuisances"
        )


class _CurvedSide(_Side):
    """A side on which the rates do not simply scale a signal, as with interference.

    q̃ is the ratio to the best fit on this side, or zero if that fit lies beyond the value. Rates can come
    back toward those of the null, so the Asimov statistic says which of the two is the farther from it.
    """

    def __init__(self, observed: SideProfile, asimov: SideProfile) -> None:
        super().__init__(observed, asimov, observed.end)
        self._marks = observed.marks.tolist()

    def statistic(self, profile: Profile, strength: float) -> Estimate:
        if profile is self.asimov:
            return self._separation(strength)
        if self._separation((best := profile.best).strength) >= self._separation(strength):
            return Estimate(0.0)
        return _ratio(profile.at(strength), best)

    def _separation(self, strength: float) -> Estimate:
        return _ratio(self.asimov.at(strength), self.asimov.null)

    def explore(self, profile: Profile, strength: float) -> bool:
        return profile.explore(strength)

    def crossing(self, excess: Callable[[float], Estimate], guess: float) -> Estimate:
        marks = [1e-6 * self._marks[0], *self._marks]
        last = next((k for k in reversed(range(len(marks))) if excess(marks[k]) < 0), 0)
        if last == len(marks) - 1:
            return super().crossing(excess, marks[last])
        return _root(functools.cache(excess), marks[last], marks[last + 1])


def _ratio(fit: Fit, better: Fit) -> Estimate:
    return Estimate(2 * max(fit.value - better.value, 0.0), 2 * (fit.error + better.error))


def _only_side(model: Any, data: Any) -> _Side:
    profile = (
        functools.partial(CountsProfile, model)
        if isinstance(model, TemplateModel)
        else engine_for(model, "flat").profile
    )
    observed = profile(data)
    return _Side(observed, profile(*_asimov(model, observed.null)))


def _sides(model: InterestModel, data: Any) -> dict[int, _Side]:
    if model.null is None:
        raise InputError(f"CLs tests against a null, and {model.parameter} has none; give it one with --null")
    if isinstance(model.whole, TemplateModel):
        model = InterestModel(fittable(model.whole), model.nulls).of(model.parameter)
    fits = HeldFits(model, data)
    asimov = HeldFits(model, *_asimov(model, fits.at(0.0)))
    signs = [sign for sign, end in zip((-1, 1), model.support, strict=True) if end != model.null]
    sides = {sign: (SideProfile(fits, model, sign), SideProfile(asimov, model, sign)) for sign in signs}
    return {
        sign: _Side(own, other, own.end) if own.is_straight else _CurvedSide(own, other)
        for sign, (own, other) in sides.items()
    }


def _asimov(model: Any, null: Fit) -> tuple[Any, dict[str, float]]:
    """The data of the fit without a signal, and the values that their auxiliary measurements favour."""
    if null.value == math.inf:
        raise InputError("there are events where no background is, so CLs is undefined; add one there")
    centres = dict(zip(model.nuisance_names, null.nuisances.tolist(), strict=True))
    return model.expected_data(model.null, null.nuisances), centres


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
    return _root(known, near, near * ratio)


def _root(known: Callable[[float], Estimate], low: float, high: float) -> Estimate:
    root = bracketed_root(lambda strength: min(known(strength), 1e6), low, high, 1e-6)
    slope = (known(1.01 * root) - known(root)) / (0.01 * root)
    return Estimate(root, (abs(known(root)) + known(root).error) / slope if slope > 0 else 0.01 * root)
