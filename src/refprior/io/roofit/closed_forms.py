"""Pdfs and functions that are a standard family or a short formula. HS3 names the same ones."""

from collections.abc import Mapping, Sequence

from refprior.errors import InputError
from refprior.io.roofit.graph import FAMILIES, Density, Interpolation, Rule, Standard, Variation
from refprior.models.formulas import Term, apply, names_in, parse_formula, product, substitute, total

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
    "crystal_ball_left": f"x < x0 ? {_LEFT_SIDE} : exp(-{_RIGHT}^2 / 2)",
    "crystal_ball_right": f"x < x0 ? exp(-{_LEFT}^2 / 2) : {_RIGHT_SIDE}",
    "dstar_background": "dm > dm0 ? max((1 - exp((dm0 - dm) / C)) * (dm / dm0)^A"
    " + B * (dm / dm0 - 1), 0) : 0",
    "gauss_exp": "(x - p0) / p1 < p2 ? exp(-((x - p0) / p1)^2 / 2) : exp(p2^2 / 2 - p2 * (x - p0) / p1)",
    "johnson": "mass < massThreshold ? 0 : delta / (lambda * sqrt(2 * pi * (1 + ((mass - mu) / lambda)^2)))"
    " * exp(-(gamma + delta * asinh((mass - mu) / lambda))^2 / 2)",
    "novosibirsk": "abs(tail) < 1e-7 ? exp(-((x - peak) / width)^2 / 2) : "
    f"{_NOVOSIBIRSK_BASE} < 1e-7 ? 0 : "
    f"exp(-(log({_NOVOSIBIRSK_BASE}) / {_NOVOSIBIRSK_WIDTH})^2 / 2 - {_NOVOSIBIRSK_WIDTH}^2 / 2)",
    "power": "x^c",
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


def log_normals(nominal: float, kappas: Sequence[tuple[Term, float, float]]) -> Interpolation:
    """Combine's product of log-normal factors, each given by its parameter and its κ down and up."""
    return Interpolation(
        nominal, tuple(Variation(t, nominal * down, nominal * up, "combine") for t, down, up in kappas)
    )
