"""The formulas of rateParams, parsed into trees and never executed."""

import ast
import functools
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, cast

from refprior.io.cells import plain_text
from refprior.io.datacard.card import Place
from refprior.models.template.spec import Formula, Operation

Term: TypeAlias = Formula | str | float

MOST_CHARACTERS = 20_000
MOST_DEPTH = 200
MOST_OPERATIONS = 20_000
"""The limit once formulas that use other formulas are written out."""

_OPERATORS: dict[type, Operation] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "pow"}
_RULES: dict[Operation, Callable[..., float]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "pow": math.pow,
    "min": min,
    "max": max,
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "abs": abs,
}
_ARITY = {"pow": 2, "min": 2, "max": 2, "exp": 1, "log": 1, "log10": 1, "sqrt": 1, "abs": 1}
_ALIASES = {"power": "pow", "fabs": "abs", "fmin": "min", "fmax": "max", "ln": "log"}
_ARGUMENT = re.compile(r"@(\d+)|\bx\[(\d+)\]")


def parse_formula(text: str, arguments: Sequence[tuple[str, Term]], place: Place) -> Term:
    """The tree of a formula in ROOT's notation. ``arguments`` pairs each name with what it stands for."""
    if len(text) > MOST_CHARACTERS:
        raise place.error(f"the formula is longer than {MOST_CHARACTERS} characters; split it into several")
    names = dict(arguments) | {f"__{index}": term for index, (_, term) in enumerate(arguments)}
    source = _ARGUMENT.sub(lambda found: f"__{found[1] or found[2]}", plain_text(text).strip("'\""))
    source = re.sub(r"\b(TMath|std)::", "", source).replace("^", "**")
    try:
        with warnings.catch_warnings(action="error"):
            tree = ast.parse(source, mode="eval")
        term = _translate(tree.body, names)
        operations_in(term)
    except (SyntaxError, MemoryError):
        raise place.error(
            f"the formula {text:.80} can't be parsed; check its brackets, and use no spaces"
        ) from None
    except RecursionError:
        raise place.error(
            f"the formula is over {MOST_DEPTH} deep or has over {MOST_OPERATIONS} operations; simplify it"
        ) from None
    except (ValueError, OverflowError) as error:
        raise place.error(f"in the formula {text:.80}, {error}") from None
    return term


def evaluate(term: Term, values: Mapping[str, float]) -> float:
    """The value of a formula; NaN where it has none."""
    if not isinstance(term, Formula):
        return values[term] if isinstance(term, str) else term
    try:
        return float(_RULES[term.operation](*(evaluate(argument, values) for argument in term.arguments)))
    except (ArithmeticError, ValueError):
        return math.nan


def names_in(term: Term) -> set[str]:
    """The parameters that a formula uses."""
    if isinstance(term, Formula):
        return set().union(*map(names_in, term.arguments))
    return {term} if isinstance(term, str) else set()


def operations_in(term: Term) -> int:
    """The size of a formula written out. Raises `RecursionError` past the limits."""
    count, level = 0, [term]
    for _ in range(MOST_DEPTH + 2):
        formulas = [part for part in level if isinstance(part, Formula)]
        if not formulas:
            return count
        if (count := count + len(formulas)) > MOST_OPERATIONS:
            break
        level = [argument for formula in formulas for argument in formula.arguments]
    raise RecursionError


def _translate(node: ast.expr, names: Mapping[str, Term]) -> Term:
    inner = functools.partial(_translate, names=names)
    match node:
        case ast.Constant(int() | float() as value) if not isinstance(value, bool) and math.isfinite(value):
            return float(value)
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Name("pi") | ast.Call(ast.Name("Pi"), [], []):
            return math.pi
        case ast.Name(name):
            raise ValueError(
                f"{re.sub('^__', '@', name)} is not among the arguments; list it after the formula"
            )
        case ast.UnaryOp(ast.UAdd(), operand):
            return inner(operand)
        case ast.UnaryOp(ast.USub(), operand):
            return Formula("*", (-1.0, inner(operand)))
        case ast.BinOp(left, ast.Div(), right) if _is_integer(left) and _is_integer(right):
            quotient = Formula("/", (inner(left), inner(right)))
            if not evaluate(quotient, {}).is_integer():
                raise ValueError(f"ROOT rounds {ast.unparse(node)} to a whole number; write it with a point")
            return quotient
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return Formula(_OPERATORS[type(operator)], (inner(left), inner(right)))
        case ast.Call(ast.Name(name), operands, []):
            function = _ALIASES.get(name.lower(), name.lower())
            if _ARITY.get(function) != len(operands):
                known = ", ".join(
                    f"{known}({'a,b' if arity == 2 else 'a'})" for known, arity in _ARITY.items()
                )
                raise ValueError(f"{name} of {len(operands)} arguments is not supported; use {known}")
            if function == "log10":
                return Formula("/", (Formula("log", (inner(operands[0]),)), math.log(10)))
            return Formula(cast(Operation, function), tuple(map(inner, operands)))
    raise ValueError(
        f"{ast.unparse(node).replace('__', '@'):.60} is not supported; use + - * / ^ and functions"
    )


def _is_integer(node: ast.expr) -> bool:
    """Whether C++ gives the expression an integer type."""
    match node:
        case ast.Constant(int()):
            return True
        case ast.UnaryOp(_, operand):
            return _is_integer(operand)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div(), right):
            return _is_integer(left) and _is_integer(right)
    return False
