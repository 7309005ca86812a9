"""Formulas as expression graphs: the graph, its parser, and its evaluation over arrays.

Datacards' rateParams and `refprior.shapes.formula` both use them. Text is parsed and never executed.
"""

import ast
import keyword
import math
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np

from refprior.errors import InputError

Operation: TypeAlias = Literal[
    "*", "+", "-", "/", "pow", "min", "max",
    "exp", "log", "sqrt", "abs", "erf", "erfc", "sin", "cos", "atan", "tanh",
]  # fmt: skip


class Formula(NamedTuple):
    """An operation on one or two arguments, each a parameter's name, a number or a formula."""

    operation: Operation
    arguments: tuple["Formula | str | float", ...]


Term: TypeAlias = Formula | str | float

MOST_CHARACTERS = 20_000
MOST_DEPTH = 200
MOST_OPERATIONS = 20_000
"""The limit once formulas that use other formulas are written out."""


def _special(name: str) -> Callable[[Any], Any]:
    def function(argument: Any) -> Any:
        from scipy import special

        return getattr(special, name)(argument)

    return function


_BINARY: dict[Operation, Callable[..., Any]] = {
    "*": np.multiply,
    "+": np.add,
    "-": np.subtract,
    "/": np.divide,
    "pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
}
_UNARY: dict[Operation, Callable[..., Any]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "tanh": np.tanh,
}
_RULES = _BINARY | _UNARY

ARITIES = dict.fromkeys(_BINARY, 2) | dict.fromkeys(_UNARY, 1)
"""The number of arguments of each operation. Compiled code numbers the operations in this order."""

# Further functions, in terms of the operations. Gaus is ROOT's, which is 1 at its peak.
_DEFINITIONS: dict[str, tuple[tuple[str, ...], str]] = {
    "log10": (("a",), f"log(a) / {math.log(10)}"),
    "log2": (("a",), f"log(a) / {math.log(2)}"),
    "sq": (("a",), "a^2"),
    "tan": (("a",), "sin(a) / cos(a)"),
    "sinh": (("a",), "(exp(a) - exp(-a)) / 2"),
    "cosh": (("a",), "(exp(a) + exp(-a)) / 2"),
    "gaus": (("x", "mean", "sigma"), "exp(-0.5 * ((x - mean) / sigma)^2)"),
}
_SIGNATURES: dict[str, tuple[str, ...]] = {
    **{name: ("a", "b")[:arity] for name, arity in ARITIES.items() if name.isalpha()},
    **{name: arguments for name, (arguments, _) in _DEFINITIONS.items()},
}
_ALIASES = {"power": "pow", "fabs": "abs", "fmin": "min", "fmax": "max", "ln": "log", "arctan": "atan"}
_OPERATORS: dict[type, Operation] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "pow"}
_SPELLINGS = str.maketrans("−×·\n\r", "-**  ")
_NAMESPACE = re.compile(r"\b(?:(?:TMath|std)::|(?:np|numpy|math)\.)")
# What Python's grammar has no name for: @0 and x[0], TF1's [0] and [slope], and keywords such as lambda.
_SPECIAL_NAME = re.compile(rf"@(\d+)|\bx\[(\d+)\]|(?<![\w\])])\[(\w+)\]|\b({'|'.join(keyword.kwlist)})\b")


def parse_formula(text: str, arguments: Mapping[str, Term] | None = None, *, cpp: bool = False) -> Term:
    """The graph of a formula in ROOT's or Python's notation.

    Parameters
    ----------
    arguments
        What each name stands for, with ``"@0"`` for ``@0`` and ``x[0]``. If None, any name is a parameter.
    cpp
        Whether the text was written for C++, where ``1/2`` is 0. Such a quotient is then refused.
    """
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"the formula is longer than {MOST_CHARACTERS} characters; split it into several")
    translator = _Translator(arguments, cpp)
    try:
        with warnings.catch_warnings(action="error"):
            tree = ast.parse(translator.as_python(text), mode="eval")
        term = translator.term(tree.body)
        operations_in(term)
    except (SyntaxError, MemoryError):
        remedy = "use no spaces" if cpp else "write every product with *"
        raise InputError(
            f"the formula {text:.80} can't be parsed; check its brackets, and {remedy}"
        ) from None
    except RecursionError:
        raise InputError(
            f"the formula is over {MOST_DEPTH} deep or has over {MOST_OPERATIONS} operations; simplify it"
        ) from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"in the formula {text:.80}, {error}") from None
    return term


def names_in(term: Term) -> tuple[str, ...]:
    """The parameters that a formula uses, in the order in which they first appear."""
    if isinstance(term, Formula):
        return tuple(dict.fromkeys(name for argument in term.arguments for name in names_in(argument)))
    return (term,) if isinstance(term, str) else ()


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


def evaluate(term: Term, values: Mapping[str, Any]) -> Any:
    """The value of a formula, for numbers or arrays that broadcast; not finite where it has none."""
    with np.errstate(all="ignore"):
        return _value(term, values)


def _value(term: Term, values: Mapping[str, Any]) -> Any:
    if isinstance(term, Formula):
        return _RULES[term.operation](*(_value(argument, values) for argument in term.arguments))
    return values[term] if isinstance(term, str) else term


class Scaled(NamedTuple):
    """The number ``factor * exp(exponent)``, which may lie far outside the range of floats."""

    factor: Any
    exponent: Any = 0.0


def evaluate_scaled(term: Term, values: Mapping[str, Any]) -> Scaled:
    """`evaluate`, with exponentials and powers kept as logarithms so that none underflows."""
    with np.errstate(all="ignore"):
        return _scaled(term, values)


def _scaled(term: Term, values: Mapping[str, Any]) -> Scaled:
    match term:
        case Formula("exp", (argument,)):
            return Scaled(1.0, _value(argument, values))
        case Formula("erfc", (argument,)):
            return Scaled(2.0, _special("log_ndtr")(-math.sqrt(2) * _value(argument, values)))
        case Formula("sqrt", (base,)):
            return _power(_scaled(base, values), 0.5)
        case Formula("pow", (base, power)):
            return _power(_scaled(base, values), _value(power, values))
        case Formula("*" | "/" as operation, (left, right)):
            first, second = _scaled(left, values), _scaled(right, values)
            exponent = _RULES["+" if operation == "*" else "-"](first.exponent, second.exponent)
            return Scaled(_RULES[operation](first.factor, second.factor), exponent)
        case Formula("+" | "-" | "min" | "max" | "abs" as operation, arguments):
            # These commute with a positive scale, so the largest exponent is taken out.
            parts = [_scaled(argument, values) for argument in arguments]
            exponent = np.maximum(parts[0].exponent, parts[-1].exponent)
            return Scaled(_RULES[operation](*(f * np.exp(e - exponent) for f, e in parts)), exponent)
    return Scaled(_value(term, values))


def _power(base: Scaled, power: Any) -> Scaled:
    # The floor stands for ln 0, and keeps 0^0 at 1.
    exponent = power * np.maximum(np.log(np.abs(base.factor)) + base.exponent, -1e200)
    if np.min(base.factor) >= 0:
        return Scaled(1.0, exponent)
    return Scaled(np.where(base.factor < 0, np.power(-1.0, power), 1.0), exponent)


class _Translator:
    """From text to Python's syntax tree, and from that to a `Formula`."""

    def __init__(self, arguments: Mapping[str, Term] | None, cpp: bool) -> None:
        self._arguments, self._cpp = arguments, cpp
        self._special_names: dict[str, str] = {}

    def as_python(self, text: str) -> str:
        def identifier(found: re.Match[str]) -> str:
            position, name = found[1] or found[2], found[3] or found[4]
            stand_in = f"__{len(self._special_names)}_"
            self._special_names[stand_in] = f"@{position}" if position else "p" * name.isdigit() + name
            return stand_in

        plain = _NAMESPACE.sub("", text).translate(_SPELLINGS).replace("^", "**")
        return _SPECIAL_NAME.sub(identifier, plain).strip()

    def term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(int() | float() as value) if math.isfinite(value):
                return float(value)
            case ast.Name(name):
                return self._named(self._special_names.get(name, name))
            case ast.Call(ast.Name("Pi"), [], []):
                return math.pi
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.term(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return Formula("*", (-1.0, self.term(operand)))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                formula = Formula(_OPERATORS[type(operator)], (self.term(left), self.term(right)))
                whole = self._cpp and formula.operation == "/" and _is_integer(node)
                if whole and not evaluate(formula, {}).is_integer():
                    raise ValueError(
                        f"ROOT rounds {self._text(node)} to a whole number; write it with a point"
                    )
                return formula
            case ast.Call(ast.Name(name), operands, []):
                return self._call(self._special_names.get(name, name), operands)
        raise ValueError(f"{self._text(node):.60} is not supported; use + - * / ^ and functions")

    def _named(self, name: str) -> Term:
        if self._arguments is not None and name in self._arguments:
            return self._arguments[name]
        if name == "pi":
            return math.pi
        if self._arguments is not None:
            raise ValueError(f"{name} is not among the arguments; list it after the formula")
        if name.startswith("@"):
            raise ValueError(f"{name} stands for nothing, as there is no list of arguments; write its name")
        return name

    def _call(self, name: str, operands: list[ast.expr]) -> Term:
        function = _ALIASES.get(name.lower(), name.lower())
        if function not in _SIGNATURES or len(_SIGNATURES[function]) != len(operands):
            known = ", ".join(f"{known}({','.join(names)})" for known, names in _SIGNATURES.items())
            raise ValueError(f"{name} of {len(operands)} arguments is not supported; use {known}")
        terms = tuple(map(self.term, operands))
        if function not in _DEFINITIONS:
            return Formula(cast(Operation, function), terms)
        names, definition = _DEFINITIONS[function]
        inner = _Translator(dict(zip(names, terms, strict=True)), cpp=False)
        return inner.term(ast.parse(inner.as_python(definition), mode="eval").body)

    def _text(self, node: ast.expr) -> str:
        return re.sub(r"__\d+_", lambda found: self._special_names.get(found[0], found[0]), ast.unparse(node))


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
