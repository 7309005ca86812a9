"""Formulas as expression graphs: the graph, its parser, and its evaluation over arrays.

Datacards' rateParams, RooFit's functions and `refprior.shapes.formula` all use them. Text is parsed and never
executed. Formulas may share their parts, which are then walked once.
"""

import ast
import keyword
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from refprior.errors import InputError

Operation: TypeAlias = Literal[
    "*", "+", "-", "/", "pow", "min", "max",
    "exp", "log", "sqrt", "abs", "erf", "erfc", "sin", "cos", "atan", "tanh",
    "<", "==", "if", "floor",
]  # fmt: skip
"""A comparison is 1 or 0. "if" is its second argument where the first is not 0, and 0 elsewhere."""


class Formula(NamedTuple):
    """An operation on one or two arguments, each a parameter's name, a number or a formula."""

    operation: Operation
    arguments: tuple["Formula | str | float", ...]


Term: TypeAlias = Formula | str | float
Result = TypeVar("Result")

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
_LOGICAL: dict[Operation, Callable[..., Any]] = {
    "<": lambda left, right: np.less(left, right) * 1.0,
    "==": lambda left, right: np.equal(left, right) * 1.0,
    "if": lambda condition, value: np.where(condition, value, 0.0)[()],
}
_RULES: dict[Operation, Callable[..., Any]] = _BINARY | _UNARY | _LOGICAL | {"floor": np.floor}

ARITIES = {name: 2 if name in _BINARY or name in _LOGICAL else 1 for name in _RULES}
"""The number of arguments of each operation. Compiled code numbers the operations in this order."""

# Further functions, in terms of the operations. Gaus is ROOT's, which is 1 at its peak.
_DEFINITIONS: dict[str, tuple[tuple[str, ...], str]] = {
    "log10": (("a",), f"log(a) / {math.log(10)}"),
    "log2": (("a",), f"log(a) / {math.log(2)}"),
    "sq": (("a",), "a^2"),
    "tan": (("a",), "sin(a) / cos(a)"),
    "sinh": (("a",), "(exp(a) - exp(-a)) / 2"),
    "cosh": (("a",), "(exp(a) + exp(-a)) / 2"),
    "asinh": (("a",), "log(abs(a) + sqrt(a^2 + 1)) * (a < 0 ? -1 : 1)"),
    "gaus": (("x", "mean", "sigma"), "exp(-0.5 * ((x - mean) / sigma)^2)"),
}
_SIGNATURES: dict[str, tuple[str, ...]] = {
    **{name: ("a", "b")[:arity] for name, arity in ARITIES.items() if name.isalpha() and name != "if"},
    **{name: arguments for name, (arguments, _) in _DEFINITIONS.items()},
}
_ALIASES = {"power": "pow", "fabs": "abs", "fmin": "min", "fmax": "max", "ln": "log", "arctan": "atan"}
_OPERATORS: dict[type, Operation] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "pow"}
_COMPARISONS: dict[type, Callable[[Term, Term], Term]] = {
    ast.Lt: lambda left, right: Formula("<", (left, right)),
    ast.Gt: lambda left, right: Formula("<", (right, left)),
    ast.Eq: lambda left, right: Formula("==", (left, right)),
    ast.GtE: lambda left, right: _negation(Formula("<", (left, right))),
    ast.LtE: lambda left, right: _negation(Formula("<", (right, left))),
    ast.NotEq: lambda left, right: _negation(Formula("==", (left, right))),
}
# These have C's precedence in Python. "c ? a : b" becomes "c if a else b", and is read in that order.
_C_LOGIC = {"&&": " and ", "||": " or ", "!=": "!=", "!": "~", "?": " if ", ":": " else "}
_C_OPERATOR = re.compile("|".join(map(re.escape, _C_LOGIC)))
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


def fold(term: Term, leaf: Callable[[Any], Result], step: Callable[..., Result]) -> Result:
    """Work up from the names and numbers, with one ``step(formula, *its arguments' results)`` for each."""
    known: dict[int, Result] = {}

    def result(part: Term) -> Result:
        if not isinstance(part, Formula):
            return leaf(part)
        if id(part) not in known:
            known[id(part)] = step(part, *map(result, part.arguments))
        return known[id(part)]

    try:
        return result(term)
    finally:
        known.clear()  # The closure is in a cycle, which would keep large arrays until it is collected.


def names_in(*terms: Term) -> tuple[str, ...]:
    """The parameters that formulas use, in the order in which they first appear."""
    names: dict[str, None] = {}
    waiting, seen = list(reversed(terms)), set()
    while waiting:
        if isinstance(part := waiting.pop(), str):
            names[part] = None
        elif isinstance(part, Formula) and id(part) not in seen:
            seen.add(id(part))
            waiting += reversed(part.arguments)
    return tuple(names)


def operations_in(term: Term, most: int = MOST_OPERATIONS) -> int:
    """The size of a formula written out. Raises `RecursionError` past the limits."""

    def step(_: Formula, *parts: tuple[int, int]) -> tuple[int, int]:
        return 1 + sum(size for size, _ in parts), 1 + max(depth for _, depth in parts)

    size, depth = fold(term, lambda _: (0, 0), step)
    if size > most or depth > MOST_DEPTH + 1:
        raise RecursionError
    return size


def apply(operation: Operation, *arguments: Term) -> Term:
    """An operation on terms, carried out at once if they are numbers or it changes nothing."""
    if not any(isinstance(argument, Formula | str) for argument in arguments):
        with np.errstate(all="ignore"):
            return float(_RULES[operation](*map(np.float64, cast(Any, arguments))))
    match operation, *arguments:
        case ("*", 0, _) | ("*", _, 0) | ("/", 0, _) | ("if", 0, _) | ("if", _, 0):
            return 0.0
        case ("*", 1, kept) | ("+", 0, kept) | ("if", float(), kept):
            return kept
        case ("*" | "/" | "pow", kept, 1) | ("+" | "-", kept, 0):
            return kept
        case ("pow", 1, _) | ("pow", _, 0):
            return 1.0
    return Formula(operation, arguments)


def total(terms: Iterable[Term]) -> Term:
    """The sum, as a shallow formula."""
    return _joined("+", terms, 0.0)


def product(terms: Iterable[Term]) -> Term:
    """The product, as a shallow formula."""
    return _joined("*", terms, 1.0)


def _joined(operation: Operation, terms: Iterable[Term], number: Term) -> Term:
    parts: list[Term] = []
    for term in terms:
        if isinstance(term, Formula | str):
            parts.append(term)
        else:
            number = apply(operation, number, term)
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [*(Formula(operation, pair) for pair in pairs), *parts[len(parts) // 2 * 2 :]]
    return apply(operation, number, parts[0]) if parts else number


def operands(term: Term, operation: Operation) -> list[Term]:
    """The summands of a sum, or the factors of a product, however it is bracketed."""
    found, waiting = [], [term]
    while waiting:
        if isinstance(part := waiting.pop(), Formula) and part.operation == operation:
            waiting += reversed(part.arguments)
        else:
            found.append(part)
    return found


def where(condition: Term, chosen: Term, otherwise: Term) -> Term:
    """One term where the condition is not 0, and another elsewhere. The unused one may have no value."""
    return apply("+", apply("if", condition, chosen), apply("if", _negation(condition), otherwise))


def _negation(condition: Term) -> Term:
    return apply("==", condition, 0.0)


def substitute(term: Term, terms: Mapping[str, Term]) -> Term:
    """The formula with terms in place of some of its names, and with what is then constant worked out."""

    def step(formula: Formula, *arguments: Term) -> Term:
        return apply(formula.operation, *arguments)

    return fold(term, lambda leaf: terms.get(leaf, leaf), step)


def evaluate(term: Term, values: Mapping[str, Any]) -> Any:
    """The value of a formula, for numbers or arrays that broadcast; not finite where it has none."""
    with np.errstate(all="ignore"):
        return _value(term, values)


def _value(term: Term, values: Mapping[str, Any]) -> Any:
    return fold(
        term,
        lambda leaf: values[leaf] if isinstance(leaf, str) else leaf,
        lambda formula, *arguments: _RULES[formula.operation](*arguments),
    )


class Tape:
    """Formulas as one list of steps, for those that are evaluated often. Equal parts are computed once."""

    def __init__(self, formulas: Sequence[Term], names: Sequence[str]) -> None:
        self.steps: list[tuple[int, Operation, tuple[int, ...]]] = []
        places: dict[object, int] = {name: k for k, name in enumerate(names)}

        def step(formula: Formula, *arguments: int) -> int:
            if (key := (formula.operation, arguments)) not in places:
                self.steps.append((places.setdefault(key, len(places)), *key))
            return places[key]

        self._results = [
            fold(each, lambda leaf: places.setdefault(leaf, len(places)), step) for each in formulas
        ]
        self._numbers = [None if isinstance(key, tuple) else key for key in places][len(names) :]

    def __call__(self, values: Iterable[Any]) -> list[Any]:
        """Each formula's value, from those of the names."""
        if not self._results:
            return []
        slots = [*values, *self._numbers]
        with np.errstate(all="ignore"):
            for place, operation, arguments in self.steps:
                slots[place] = _RULES[operation](*[slots[k] for k in arguments])
        return [slots[k] for k in self._results]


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

        if "~" in text:
            raise ValueError("~ is not supported; use + - * / ^ and functions")
        plain = _NAMESPACE.sub("", text).translate(_SPELLINGS).replace("^", "**")
        return _C_OPERATOR.sub(lambda found: _C_LOGIC[found[0]], _SPECIAL_NAME.sub(identifier, plain)).strip()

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
                if whole and (names_in(formula) or not evaluate(formula, {}).is_integer()):
                    raise ValueError(
                        f"ROOT rounds {self._text(node)} to a whole number; write it with a point"
                    )
                return formula
            case ast.Call(ast.Name(name), given, []):
                return self._call(self._special_names.get(name, name), given)
        return self._logic(node)

    def _logic(self, node: ast.expr) -> Term:
        match node:
            case ast.Compare(left, [operator], [right]) if type(operator) in _COMPARISONS:
                return _COMPARISONS[type(operator)](self.term(left), self.term(right))
            case ast.UnaryOp(ast.Invert(), operand):
                return _negation(self.term(operand))
            case ast.BoolOp(ast.And(), conditions):
                return _negation(total(_negation(self.term(each)) for each in conditions))
            case ast.BoolOp(ast.Or(), conditions):
                return _negation(product(_negation(self.term(each)) for each in conditions))
            case ast.IfExp(chosen, condition, otherwise):
                return where(self.term(condition), self.term(chosen), self.term(otherwise))
        raise ValueError(f"{self._text(node):.60} is not supported; use + - * / ^ and functions")

    def _named(self, name: str) -> Term:
        if self._arguments is not None and name in self._arguments:
            return self._arguments[name]
        if name == "pi":
            return math.pi
        if self._cpp and name in ("true", "kTRUE", "false", "kFALSE"):
            return float(name in ("true", "kTRUE"))
        if self._arguments is not None:
            raise ValueError(f"{name} is not among the arguments; list it after the formula")
        if name.startswith("@"):
            raise ValueError(f"{name} stands for nothing, as there is no list of arguments; write its name")
        return name

    def _call(self, name: str, given: list[ast.expr]) -> Term:
        function = _ALIASES.get(name.lower(), name.lower())
        if function == "gaus" and len(given) == 4:  # The last says whether to normalise it.
            area = apply("*", math.sqrt(2 * math.pi), self.term(given[2]))
            return apply("/", self._call(name, given[:3]), where(self.term(given[3]), area, 1.0))
        if function not in _SIGNATURES or len(_SIGNATURES[function]) != len(given):
            known = ", ".join(f"{known}({','.join(names)})" for known, names in _SIGNATURES.items())
            raise ValueError(f"{name} of {len(given)} arguments is not supported; use {known}")
        terms = tuple(map(self.term, given))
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
        case ast.Constant(int()) | ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Invert()):
            return True
        case ast.IfExp(chosen, _, otherwise):
            return _is_integer(chosen) and _is_integer(otherwise)
        case ast.UnaryOp(_, operand):
            return _is_integer(operand)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div(), right):
            return _is_integer(left) and _is_integer(right)
    return False
