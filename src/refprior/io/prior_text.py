"""Priors described in a few words, such as ``uniform:0,10`` or ``gamma:1+-0.5``. Nothing is evaluated."""

import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from refprior.engines.protocol import Prior
from refprior.errors import InputError
from refprior.io.cells import parse_number, plain_text
from refprior.io.files import is_present
from refprior.io.quantities import parse_quantity
from refprior.io.sheets import read_sheet
from refprior.models.gamma import Gamma
from refprior.models.priors import Free, GammaPrior, LogNormal, Normal, NuisancePrior, Uniform
from refprior.numerics.arrays import Floats

_FORMS = "method1, method2, flat, gamma:MEAN+-SD, normal:MEAN+-SD, lognormal:MEAN+-SD, exponential:MEAN, "
_FORMS += "uniform:LOW,HIGH, loguniform:LOW,HIGH or power:EXPONENT"
_NUISANCE_KINDS = ("normal", "lognormal", "gamma", "uniform", "free", "flat", "power")
NUISANCE_FORMS = (
    "gamma:MEAN+-SD, normal:MEAN+-SD, lognormal:MEAN+-SD, uniform:LOW,HIGH, free, flat or power:EXPONENT"
)


def strength_prior(text: str) -> Any:
    """A rule's name as it is, or the prior that a description or a file gives."""
    rule = text.strip().lower().replace("-", "").replace("_", "")
    if rule in ("method1", "method2", "flat"):
        return rule
    if is_present(text) and not Path(text).is_dir():
        if Path(text).suffix.lower() != ".json":
            return _tabulated(text)
        from refprior.io.priors import load_prior

        return load_prior(text)
    name, _, arguments = text.partition(":")
    name, place = name.strip().lower(), f"the prior {text}"
    if name == "power":
        from scipy.special import xlogy

        return Prior("user", partial(xlogy, parse_number(arguments, place)), (0.0, math.inf))
    from scipy import stats

    if name in ("uniform", "loguniform"):
        low, high = _range(arguments, place)
        if name == "loguniform" and low <= 0:
            raise InputError(f"{place}: the range must start above 0")
        return stats.uniform(low, high - low) if name == "uniform" else stats.loguniform(low, high)
    if name == "exponential":
        return stats.expon(scale=_moments(f"{arguments}+-100%", place)[0])
    if name in ("gamma", "normal", "lognormal"):
        mean, sd = _moments(arguments, place, signed=name == "normal")
        if name == "normal":
            return stats.norm(mean, sd)
        if name == "gamma":
            return stats.gamma((mean / sd) ** 2, scale=sd * sd / mean)
        prior = LogNormal.from_moments(mean, sd)
        return stats.lognorm(prior.spread, scale=prior.median)
    raise InputError(f"{place} is neither a file nor a known prior; choose {_FORMS}")


def signal_hypothesis(text: str, place: str) -> Any:
    """One strength, the gamma prior of a prediction with its error, or what `strength_prior` reads."""
    if ":" in text or is_present(text):
        return strength_prior(text)
    mean, sd = parse_quantity(text, place).moments("mean", place, ask=False)
    return Gamma(mean, sd) if sd else mean


def is_nuisance_prior(text: str) -> bool:
    """Whether the text begins with the name of a nuisance's prior."""
    return re.split(r"[:\[]", text)[0].strip().lower() in _NUISANCE_KINDS


def nuisance_prior(text: str, place: str) -> NuisancePrior:
    """The prior of a nuisance, as in ``normal:1+-0.5[0,3]``."""
    if not is_nuisance_prior(text):
        raise InputError(f"{place}: {text!r} is not known; choose {NUISANCE_FORMS}")
    head, bracket, ends = plain_text(text).partition("[")
    kind, _, arguments = (part.strip() for part in head.lower().partition(":"))
    prior = _uncut(kind, arguments, place)
    if bracket:
        if not ends.endswith("]") or not isinstance(prior, Normal | GammaPrior | Free):
            raise InputError(f"{place}: a normal, gamma or free prior may end in a range, written [LOW,HIGH]")
        low, high = _range(ends[:-1], place, endless=True)
        prior = replace(prior, low=low, high=high)
        if kind == "power" and prior.support()[0] > low:
            raise InputError(f"{place}: a power law's range must not include negative values")
        if isinstance(prior, Free):
            prior = Free(prior.start, low, high) if kind == "free" else prior
            prior = replace(prior, keeps_range=True)
        if isinstance(prior, Free) and not low <= prior.start <= high:
            if arguments and kind != "power":
                raise InputError(f"{place}: the start, {prior.start:g}, lies outside the range")
            prior = replace(prior, start=(low + high) / 2 if math.isfinite(high - low) else prior.nominal)
    prior.check(place)
    return prior


def _uncut(kind: str, arguments: str, place: str) -> NuisancePrior:
    match kind:
        case "gamma":
            return GammaPrior.from_moments(*_moments(arguments, place))
        case "lognormal":
            return LogNormal.from_moments(*_moments(arguments, place))
        case "normal":
            mean, above, below = _widths(arguments, place, signed=True)
            return Normal(mean, above, sd_below=None if below == above else below)
        case "uniform":
            return Uniform(*_range(arguments, place))
        case "power":
            return Free(power=parse_number(arguments, place))
    start = parse_number(arguments, place) if arguments else 1.0
    return Free(start, power=0.0 if kind == "flat" else None)


def _moments(text: str, place: str, signed: bool = False) -> tuple[float, float]:
    mean, above, below = _widths(text, place, signed)
    if above != below:
        raise InputError(f"{place}: give a mean and its standard deviation, as in 1+-0.5")
    return mean, above


def _widths(text: str, place: str, signed: bool) -> tuple[float, float, float]:
    """A value, and its errors upward and downward."""
    text = plain_text(text)
    negative = signed and text.startswith("-")
    quantity = parse_quantity(text[1:] if negative else text, place)
    above, below = (math.hypot(*(error[side] for error in quantity.errors)) for side in (0, 1))
    if not (above and below and (signed or quantity.value)):
        raise InputError(
            f"{place}: give a {'' if signed else 'positive '}mean and its standard deviation, as in 1+-0.5"
        )
    return -quantity.value if negative else quantity.value, above, below


def _range(text: str, place: str, endless: bool = False) -> tuple[float, float]:
    ends = [
        float(end) if endless and end.strip() in ("inf", "+inf", "-inf") else parse_number(end, place)
        for end in text.split(",")
    ]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"{place}: give the two ends of the range in rising order, as in 0,10")
    return ends[0], ends[1]


class _TabulatedPrior:
    """A density that passes smoothly through tabulated values without overshooting, and is zero beyond."""

    def __init__(self, strengths: Floats, densities: Floats) -> None:
        from scipy.interpolate import PchipInterpolator

        self._ends = float(strengths[0]), float(strengths[-1])
        self._curve = PchipInterpolator(strengths, densities, extrapolate=False)
        self._norm = float(self._curve.integrate(*self._ends))

    def support(self) -> tuple[float, float]:
        return self._ends

    def cdf(self, strength: float) -> float:
        return float(self._curve.integrate(self._ends[0], np.clip(strength, *self._ends))) / self._norm

    def logpdf(self, strengths: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.fmax(self._curve(strengths), 0.0) / self._norm))


def _tabulated(path: str) -> _TabulatedPrior:
    sheet = read_sheet(path, ("strength", "density"))
    strengths, densities = sheet.numbers("strength"), sheet.numbers("density")
    if strengths.size < 2 or not densities.any():
        raise InputError(f"{path}: a prior needs at least two rows, and a density above 0 in one")
    for name, faults, remedy in (
        ("strength", np.diff(strengths, prepend=-np.inf) <= 0, "list the strengths in rising order"),
        ("density", densities < 0, "a density cannot be negative"),
    ):
        if faults.any():
            raise InputError(f"{sheet.place(int(np.argmax(faults)), sheet.index(name))}: {remedy}")
    return _TabulatedPrior(strengths, densities)
