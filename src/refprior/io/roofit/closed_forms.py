"""Pdfs and functions that are a standard family or a short formula. HS3 names the same ones."""

import itertools
import math
from collections.abc import Mapping, Sequence

from refprior.errors import InputError
from refprior.io.roofit.graph import FAMILIES, Density, Interpolation, Rule, Standard, Variation
from refprior.models.formulas import Term, apply, names_in, parse_formula, product, substitute, total
from refprior.numerics.arrays import Floats

MOST_COEFFICIENTS = 100

_CRYSTAL_TAIL = "exp(-{a}^2 / 2) * (1 + abs({a}) / {n} * ({t} - abs({a})))^(-{n})"
_LEFT, _RIGHT = "((x0 - x) / abs(sigmaL))", "((x - x0) / abs(sigmaR))"
_LEFT_SIDE, _RIGHT_SIDE = (
    f"({t} > abs({a}) ? {_CRYSTAL_TAIL.format(t=t, a=a, n=n)} : exp(-{t}^2 / 2))"
    for t, a, n in ((_LEFT, "alphaL", "nL"), (_RIGHT, "alphaR", "nR"))
)
# The half width at half maximum of a unit normal is sqrt(ln 4).
_NOVOSIBIRSK_WIDTH = "(asinh(tail * sqrt(log(4))) / sqrt(log(4)))"
_NOVOSIBIRSK_BASE = "(1 - (x - peak) * tail / width)"

FORMULAS: Mapping[str, str] = {
    "argus": "m < m0 ? m * (1 - (m / m0)^2)^p * exp(c * (1 - (m / m0)^2)) : 0",
    "chi_square": "x > 0 ? x^(ndof / 2 - 1) * exp(-x / 2) : 0",
    "crystal_ball": f"x < x0 ? {_LEFT_SIDE} : {_RIGHT_SIDE}",
    "dstar_background": "dm > dm0 ? max((1 - exp((dm0 - dm) / C)) * (dm / dm0)^A"
    " + B * (dm / dm0 - 1), 0) : 0",
    "gauss_exp": "(x - p0) / p1 < p2 ? exp(-((x - p0) / p1)^2 / 2) : exp(p2^2 / 2 - p2 * (x - p0) / p1)",
    "generalised_normal": "exp(-(abs(x - mean) / alpha)^beta)",
    "johnson": "mass < massThreshold ? 0 : delta / (lambda * sqrt(2 * pi * (1 + ((mass - mu) / lambda)^2)))"
    " * exp(-(gamma + delta * asinh((mass - mu) / lambda))^2 / 2)",
    "novosibirsk": "abs(tail) < 1e-7 ? exp(-((x - peak) / width)^2 / 2) : "
    f"{_NOVOSIBIRSK_BASE} < 1e-7 ? 0 : "
    f"exp(-(log({_NOVOSIBIRSK_BASE}) / {_NOVOSIBIRSK_WIDTH})^2 / 2 - {_NOVOSIBIRSK_WIDTH}^2 / 2)",
    "power": "x^c",
    "relativistic": "(x^2)^n / ((x^2 - mean^2)^2 + (x^2 / mean^2)^(2 * n) * (mean * width)^2)",
    "threshold": "1 / (1 + exp((cutOff - x) / beta))",
}

_RULES: Mapping[int, Rule] = {
    0: "linear",
    1: "exponential",
    2: "parabolic",
    3: "parabolic",
    4: "polynomial",
    5: "polynomial factor",
    6: "linear factor",
}


def standard(family: str, x: Term, *parameters: Term) -> Standard:
    """A family with its parameters in the order of `FAMILIES`."""
    return Standard(family, x, dict(zip(FAMILIES[family], parameters, strict=True)))


def arguments_of(form: str) -> tuple[str, ...]:
    """The names in one of the `FORMULAS`."""
    return names_in(parse_formula(FORMULAS[form]))


def closed_form(form: str, arguments: Mapping[str, Term]) -> Density:
    """One of the `FORMULAS`."""
    return Density(substitute(parse_formula(FORMULAS[form]), arguments))


def formula_of(text: str, arguments: Sequence[tuple[str, Term]]) -> Term:
    """One of RooFit's formulas, whose arguments go by name or by position."""
    by_position = {f"@{k}": term for k, (_, term) in enumerate(arguments)}
    return parse_formula(text, dict(arguments) | by_position, cpp=True)


def limited(coefficients: Sequence[Term]) -> tuple[Term, ...]:
    """A polynomial's coefficients."""
    if len(coefficients) > MOST_COEFFICIENTS:
        raise InputError(f"it has more than {MOST_COEFFICIENTS} coefficients, which is the limit")
    return tuple(coefficients)


def polynomial(x: Term, coefficients: Sequence[Term], lowest: int = 0) -> Term:
    """The sum of each coefficient times x to its place, counted from ``lowest``."""
    powers = (apply("pow", x, float(k + lowest)) for k in range(len(coefficients)))
    return total(map(product, zip(limited(coefficients), powers, strict=True)))


def weighted_sum(functions: Sequence[Term], coefficients: Sequence[Term]) -> Term:
    """With one coefficient too few, the last is what the others leave of 1."""
    if len(coefficients) == len(functions) - 1:
        coefficients = [*coefficients, apply("-", 1.0, total(coefficients))]
    if len(coefficients) != len(functions):
        raise InputError(f"it has {len(coefficients)} coefficients for {len(functions)} functions")
    return total(map(product, zip(coefficients, functions, strict=True)))


def interpolation(
    nominal: Term, variations: Sequence[Sequence[Term]], codes: Sequence[int], floor: bool
) -> Interpolation:
    """HistFactory's interpolation, from its parameters, low values and high values, and a code for each."""
    if len({len(codes), *map(len, variations)}) > 1:
        raise InputError("its parameters, variations and interpolation codes differ in number")
    if unknown := [code for code in codes if code not in _RULES]:
        raise InputError(f"it has the interpolation code {unknown[0]}; the codes are 0 to 6")
    rows = zip(*variations, codes, strict=True)
    return Interpolation(
        nominal, tuple(Variation(p, lo, hi, _RULES[code]) for p, lo, hi, code in rows), floor
    )


def log_normals(parameters: Sequence[Term], logarithms: Sequence[Sequence[float]]) -> Interpolation:
    """Combine's product of log-normal factors, from ln κ down and up for each parameter."""
    if len(parameters) != len(logarithms) or any(abs(log) > 700 for pair in logarithms for log in pair):
        raise InputError("its parameters and their factors differ in number, or a factor is not finite")
    rows = zip(parameters, logarithms, strict=True)
    return Interpolation(
        1.0, tuple(Variation(t, math.exp(lo), math.exp(hi), "combine") for t, (lo, hi) in rows)
    )


def two_tails(arguments: Mapping[str, Term]) -> Standard | Density:
    """RooCrystalBall, whose sides may differ in width too."""
    if arguments["sigmaL"] != arguments["sigmaR"]:
        return closed_form("crystal_ball", arguments)
    sigma, low, high = (apply("abs", arguments[name]) for name in ("sigmaL", "alphaL", "alphaR"))
    x, mean = arguments["x"], arguments["x0"]
    return standard("double_crystal_ball", x, mean, sigma, low, arguments["nL"], high, arguments["nR"])


def power_sum(x: Term, coefficients: Sequence[Term], exponents: Sequence[Term]) -> Density:
    """A sum of powers of x."""
    return Density(weighted_sum([apply("pow", x, exponent) for exponent in exponents], coefficients))


def multivariate_normal(x: Sequence[Term], means: Sequence[Term], inverse: Floats) -> Density:
    """A normal density, given the upper triangle of its inverse covariance matrix, row by row."""
    if len(limited(x)) != len(means):
        raise InputError(f"it has {len(means)} means for {len(x)} variables")
    shifts = [apply("-", *pair) for pair in zip(x, means, strict=True)]
    pairs = zip(itertools.combinations_with_replacement(range(len(x)), 2), inverse.tolist(), strict=True)
    terms = (product([entry * (-0.5 if i == j else -1.0), shifts[i], shifts[j]]) for (i, j), entry in pairs)
    return Density(apply("exp", total(terms)))
