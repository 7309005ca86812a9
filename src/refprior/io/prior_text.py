"""Priors described in a few words, such as ``uniform:0,10`` or ``gamma:1+-0.5``. Nothing is evaluated."""

import math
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
from refprior.models.priors import Free, Normal, Uniform
from refprior.numerics.arrays import Floats

_FORMS = "method1, method2, flat, gamma:MEAN+-SD, normal:MEAN+-SD, lognormal:MEAN+-SD, exponential:MEAN, "
_FORMS += "uniform:LOW,HIGH, loguniform:LOW,HIGH or power:EXPONENT"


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
        spread = 1 + (sd / mean) ** 2
        return stats.lognorm(math.sqrt(math.log(spread)), scale=mean / math.sqrt(spread))
    raise InputError(f"{place} is neither a file nor a known prior; choose {_FORMS}")


def signal_hypothesis(text: str, place: str) -> Any:
    """One strength, the gamma prior of a prediction with its error, or what `strength_prior` reads."""
    if ":" in text or is_present(text):
        return strength_prior(text)
    mean, sd = parse_quantity(text, place).moments("mean", place, ask=False)
    return Gamma(mean, sd) if sd else mean


def nuisance_prior(text: str, place: str) -> Any:
    """The prior of a nuisance."""
    name, _, arguments = text.partition(":")
    match name.strip().lower():
        case "gamma":
            return Gamma(*_moments(arguments, place))
        case "normal":
            return Normal(*_moments(arguments, place, signed=True))
        case "uniform":
            return Uniform(*_range(arguments, place))
        case "flat" if not arguments:
            return Free(power=0.0)
        case "power":
            return Free(power=parse_number(arguments, place))
    raise InputError(
        f"{place}: {text!r} is not known; choose gamma:MEAN+-SD, normal:MEAN+-SD, uniform:LOW,HIGH, flat "
        "or power:EXPONENT"
    )


def _moments(text: str, place: str, signed: bool = False) -> tuple[float, float]:
    text = plain_text(text)
    negative = signed and text.startswith("-")
    quantity = parse_quantity(text[1:] if negative else text, place)
    sd = math.hypot(*(error.up for error in quantity.errors))
    if sd == 0 or quantity.asymmetric or not (signed or quantity.value):
        raise InputError(
            f"{place}: give a {'' if signed else 'positive '}mean and its standard deviation, as in 1+-0.5"
        )
    return -quantity.value if negative else quantity.value, sd


def _range(text: str, place: str) -> tuple[float, float]:
    ends = [parse_number(end, place) for end in text.split(",")]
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
