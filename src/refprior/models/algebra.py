"""What can be told of a formula from its form."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from refprior.models.formulas import Formula, Term, apply, fold, operands, product


class NotLinearError(Exception):
    """A formula is not linear in a parameter."""


def split(term: Term, name: str | None) -> tuple[Term, Term]:
    """The terms ``a`` and ``b`` of ``a + b * name``. Parts without that name stay the same objects."""

    def step(formula: Formula, *parts: tuple[Term, Term]) -> tuple[Term, Term]:
        operation, (offsets, slopes) = formula.operation, zip(*parts, strict=True)
        if not any(slopes):
            return formula, 0.0
        if operation in ("+", "-"):
            slope = (
                apply(operation, *slopes) if slopes[0] or operation == "+" else apply("*", -1.0, slopes[1])
            )
        elif operation in ("*", "if") and not slopes[0]:
            slope = apply(operation, offsets[0], slopes[1])
        elif operation in ("*", "/") and not slopes[1]:
            slope = apply(operation, slopes[0], offsets[1])
        else:
            raise NotLinearError
        return apply(operation, *offsets), slope

    return fold(term, lambda leaf: (0.0, 1.0) if leaf == name else (leaf, 0.0), step)


def straight_line(term: Term, name: str) -> tuple[float, float] | None:
    """The numbers ``a`` and ``b`` of ``a + b * name``; None if the term has another form or b is 0."""
    try:
        offset, slope = split(term, name)
    except NotLinearError:
        return None
    return (offset, slope) if isinstance(offset, float) and isinstance(slope, float) and slope else None


def degree(term: Term) -> float:
    """Of a polynomial in all its names, as it is written; infinite for any other formula."""

    def step(formula: Formula, *degrees: float) -> float:
        if formula.operation in ("+", "-"):
            return max(degrees)
        is_product = formula.operation == "*" or (formula.operation == "/" and not degrees[1])
        return sum(degrees) if is_product or not any(degrees) else math.inf

    return fold(term, lambda leaf: float(isinstance(leaf, str)), step)


def without(parts: Sequence[Term], unwanted: Iterable[Term]) -> list[Term]:
    """The parts, less one of each unwanted term that they have."""
    rest = list(parts)
    for term in unwanted:
        if term in rest:
            rest.remove(term)
    return rest


def quotient(term: Term, divisor: Term) -> Term:
    """The ratio, with the divisor cancelled if it is one of the factors, summed in any order."""
    factors, summands = operands(term, "*"), operands(divisor, "+")
    for k, factor in enumerate(factors):
        own = operands(factor, "+")
        if len(own) == len(summands) and not without(own, summands):
            return product([*factors[:k], *factors[k + 1 :]])
    return apply("*", term, apply("/", 1.0, divisor))


def common_factor(terms: Sequence[Term]) -> tuple[Term, list[Term]]:
    """The product of the factors that all the terms have, and what is left of each."""
    factors = [operands(term, "*") for term in terms]
    common = factors[0]
    for own in factors[1:]:
        common = without(common, without(common, own))
    return product(common), [product(without(own, common)) for own in factors]


def is_never_negative(term: Term, lowest: Callable[[str], float]) -> bool:
    """True only where the form shows it, given the least value of each name."""

    def step(formula: Formula, *signs: bool) -> bool:
        match formula:
            case Formula("exp" | "sqrt" | "abs" | "erfc" | "<" | "==", _):
                return True
            case Formula("if", _):
                return signs[1]
            case Formula("max", _):
                return any(signs)
            case Formula("pow", _):
                return signs[0] or _even_argument(formula) is not None
            case Formula("*" | "/" | "+" | "min", _):
                return all(signs) or _even_argument(formula) is not None
        return False

    return fold(term, lambda leaf: (lowest(leaf) if isinstance(leaf, str) else leaf) >= 0, step)


def _even_argument(formula: Formula) -> Term | None:
    """The one argument of a square, an even power or a magnitude."""
    match formula:
        case Formula("*", (left, right)) if left is right or (isinstance(left, str) and left == right):
            return left
        case Formula("pow", (base, float(power))) if power % 2 == 0:
            return base
        case Formula("abs", (argument,)):
            return argument
    return None


def names_with_sign(terms: Iterable[Term]) -> set[str]:
    """The names whose sign may matter, as they occur other than squared."""

    def inner(formula: Formula) -> Sequence[Term]:
        return () if isinstance(_even_argument(formula), str) else formula.arguments

    return {part for part in _reached(terms, inner) if isinstance(part, str)}


def real_range(terms: Iterable[Term], name: str) -> tuple[float, float]:
    """The values of a name that keep the straight lines under roots and logarithms from being negative."""
    low, high = -math.inf, math.inf
    for part in _reached(terms, lambda formula: () if formula.operation == "if" else formula.arguments):
        match part:
            case Formula("sqrt" | "log", (argument,)):
                line = straight_line(argument, name)
            case Formula("pow", (argument, float(power))) if power % 1:
                line = straight_line(argument, name)
            case _:
                continue
        if line:
            zero = 0.0 - line[0] / line[1]
            low, high = (max(low, zero), high) if line[1] > 0 else (low, min(high, zero))
    return low, high


def names_that_are_no_factors(terms: Iterable[Term]) -> set[str]:
    """The names that occur other than in products and quotients, and in sums of those."""

    def inner(formula: Formula) -> Sequence[Term]:
        offset = formula.operation == "+" and any(isinstance(part, float) for part in formula.arguments)
        return formula.arguments if formula.operation in ("*", "/", "+") and not offset else ()

    others = (part for part in _reached(terms, inner) if isinstance(part, Formula) and not inner(part))
    return {part for part in _reached(others, lambda formula: formula.arguments) if isinstance(part, str)}


def _reached(terms: Iterable[Term], inner: Callable[[Formula], Sequence[Term]]) -> list[Any]:
    found: dict[int, Term] = {}
    waiting = list(terms)
    while waiting:
        if id(part := waiting.pop()) not in found:
            found[id(part)] = part
            waiting += inner(part) if isinstance(part, Formula) else ()
    return list(found.values())


def exponent_of(term: Term) -> Term | None:
    """The logarithm of an exponential, or of a power of a positive number."""
    match term:
        case Formula("exp", (exponent,)):
            return exponent
        case Formula("pow", (float(base), exponent)) if base > 0:
            return apply("*", math.log(base), exponent)
    return None
