"""Any function of the graph as a plain term in the names of its inputs."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from refprior.io.roofit.graph import Expression, Function, Interpolation, Lookup, PerBin, Spline, Variation
from refprior.models.formulas import Term, apply, parse_formula, product, substitute, total, where
from refprior.numerics.arrays import Floats

# Rises from −1 to 1 between t = −1 and 1, with no slope or curvature at the ends.
_STEP = "(abs({0}) < 1 ? {0} * (15 + {0}^2 * (3 * {0}^2 - 10)) / 8 : ({0} < 0 ? -1 : 1))"
_POLYNOMIAL = f"t * ((up - down) + {_STEP.format('t')} * (up + down)) / 2"
# What is added, given the shifts up and down from the nominal value.
_SHIFTS = {
    "linear": "t > 0 ? t * up : -t * down",
    "parabolic": "t > 1 ? (3 * up + down) / 2 * (t - 1) + up : "
    "t < -1 ? down - (up + 3 * down) / 2 * (t + 1) : t * (t * (up + down) + (up - down)) / 2",
    "polynomial": _POLYNOMIAL,
}
# What multiplies, given the ratios up and down to the nominal value.
_FACTORS = {
    "exponential": "t < 0 ? down^(-t) : up^t",
    "linear factor": f"1 + t * ((up - down) + {_STEP.format('t')} * (up + down - 2)) / 2",
    "combine": f"exp(t * (log(up / down) + {_STEP.format('(2 * t)')} * log(up * down)) / 2)",
}
_RULES = {name: parse_formula(text) for name, text in (_SHIFTS | _FACTORS).items()}


def as_term(node: Function) -> Term:
    """A function's formula. A spline is not a number beyond its knots."""
    match node:
        case Expression(term):
            return term
        case Interpolation():
            return _interpolated(node)
        case Spline():
            return _spline(node)
        case Lookup(arguments, edges, values, order) if order:
            return _smoothed(arguments[0], edges[0], values, order)
        case Lookup(arguments, edges, values):
            return _binned(arguments, edges, values.ravel().tolist())
        case PerBin(arguments, edges, terms):
            return _binned(arguments, edges, terms)


def _interpolated(node: Interpolation) -> Term:
    # Runs of shifts and of factors are gathered, so that the formula stays shallow.
    summands, factors = [node.nominal], list[Term]()
    for variation in node.variations:
        if variation.rule not in _SHIFTS:
            factors.append(_factor(variation, node.nominal))
            continue
        if factors:
            summands, factors = [product([total(summands), *factors])], []
        down, up = (apply("-", side, node.nominal) for side in (variation.down, variation.up))
        summands.append(
            substitute(_RULES[variation.rule], {"t": variation.parameter, "down": down, "up": up})
        )
    result = product([total(summands), *factors])
    return apply("max", result, 0.0) if node.floor else result


def _factor(variation: Variation, nominal: Term) -> Term:
    t = variation.parameter
    down, up = (where(nominal, apply("/", side, nominal), 1.0) for side in (variation.down, variation.up))
    if variation.rule != "polynomial factor":
        return substitute(_RULES[variation.rule], {"t": t, "down": down, "up": up})
    # The polynomial 1 + a t + ... + f t⁶ meets each power with its value, slope and curvature.
    ends: list[Term] = []
    for side, sign in ((up, 1.0), (down, -1.0)):
        log = apply("if", apply("<", 0.0, side), apply("log", side))
        ends += [apply("-", side, 1.0), product([sign, side, log]), product([side, log, log])]
    conditions = [
        [math.perm(k, d) * end ** (k - d) for k in range(1, 7)] for end in (1, -1) for d in range(3)
    ]
    coefficients = [
        total(map(product, zip(row, ends, strict=True))) for row in np.linalg.inv(conditions).tolist()
    ]
    outside = substitute(_RULES["exponential"], {"t": t, "down": down, "up": up})
    return where(apply("<", apply("abs", t), 1.0), _horner(t, [1.0, *coefficients]), outside)


def _horner(x: Term, coefficients: Sequence[Term]) -> Term:
    result: Term = 0.0
    for coefficient in reversed(coefficients):
        result = apply("+", coefficient, apply("*", x, result))
    return result


def _piecewise(x: Term, breaks: Floats, piece: Callable[[int], Term], outside: float = 0.0) -> Term:
    """Each piece holds from its break up to the next, and the last one at its end too."""

    def between(first: int, end: int) -> Term:
        if end - first == 1:
            return piece(first)
        below = apply("<", x, float(breaks[middle := (first + end) // 2]))
        if isinstance(below, float):
            return between(first, middle) if below else between(middle, end)
        return where(below, between(first, middle), between(middle, end))

    beyond = apply("+", apply("<", x, float(breaks[0])), apply("<", float(breaks[-1]), x))
    return where(beyond, outside, between(0, len(breaks) - 1))


def _binned(arguments: Sequence[Term], edges: Sequence[Floats], values: Sequence[Term]) -> Term:
    if not arguments:
        return values[0]
    size = len(values) // (len(edges[0]) - 1)
    return _piecewise(
        arguments[0], edges[0], lambda k: _binned(arguments[1:], edges[1:], values[k * size : (k + 1) * size])
    )


def _smoothed(x: Term, edges: Floats, values: Floats, order: int) -> Term:
    """RooFit's interpolation: a polynomial through the nearest centres, which are mirrored at the ends."""
    centres = (edges[1:] + edges[:-1]) / 2
    points, heights = np.pad(centres, order, "symmetric"), np.pad(values, order, "symmetric")
    points[:order], points[-order:] = 2 * edges[0] - points[:order], 2 * edges[-1] - points[-order:]
    breaks = np.concatenate([edges[:1], centres, edges[-1:]])

    def piece(k: int) -> Term:
        near = slice(first := k - 1 - order // 2 + order, first + order + 1)
        scale = float(breaks[k + 1] - breaks[k])
        powers = np.vander((points[near] - breaks[k]) / scale, increasing=True)
        offset = apply("/", apply("-", x, float(breaks[k])), scale)
        return _horner(offset, np.linalg.lstsq(powers, heights[near])[0].tolist())

    return _piecewise(x, breaks, piece)


def _spline(node: Spline) -> Term:
    x, knots, values, kind = node
    if kind == "linear":
        coefficients = np.array([np.diff(values) / np.diff(knots), values[:-1]])
    else:
        from scipy.interpolate import Akima1DInterpolator, CubicSpline

        curve = CubicSpline(knots, values, bc_type="natural") if kind == "cubic" else None
        coefficients = (curve or Akima1DInterpolator(knots, values)).c

    def piece(k: int) -> Term:
        return _horner(apply("-", x, float(knots[k])), coefficients[::-1, k].tolist())

    return _piecewise(x, knots, piece, math.nan)
