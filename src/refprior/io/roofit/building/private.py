"""The user's formula, or Python function, for a class that a file doesn't define."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.io.roofit.graph import Expression, Function, Graph, PerBin, Private, Variable
from refprior.models.formulas import (
    Formula,
    Term,
    apply,
    evaluate,
    names_in,
    parse_formula,
    substitute,
    total,
)
from refprior.numerics.arrays import Floats

_INTEGRAL = re.compile(r"\s*integral\s*\((.*),\s*(\w+)\s*,\s*(\w+)\s*\)\s*", re.DOTALL)
_ORDERS = (4, 6, 8, 12, 16, 24)
_TOLERANCE = 1e-10
_MOST_BINS = 2000
_COORDINATE = "(x)"


def definition_of(node: Private, name: str, graph: Graph, classes: Mapping[str, Any]) -> Any:
    """What the user gave for an object's class. Without it the model is refused."""
    if node.class_name not in classes:
        members = ", ".join(_in_words(key, value) for key, value in node.members.items()) or "none"
        raise InputError(
            f"{graph.place}: {name!r} is a {node.class_name}, a class whose formula is not in the file. Its "
            f"members are {members:.1500}. Give its formula in these (--class "
            f"'{node.class_name}=FORMULA'), or "
            "in Python a formula or a function (classes=)"
        )
    if not isinstance(given := classes[node.class_name], str) and not callable(given):
        raise InputError(
            f"the class {node.class_name} is given as {given!r:.60}; give a formula or a function"
        )
    return given


def _in_words(key: str, value: Any) -> str:
    if type(value) is tuple:
        return f"{key} (a list of {len(value)})"
    return f"{key} = {value:g}" if isinstance(value, float) else key if value == key else f"{key} = {value}"


def function_of(node: Private, name: str, graph: Graph, classes: Mapping[str, Any]) -> Function:
    """The formula of a private class. The items of a list are called ``NAME_0``, ``NAME_1`` and so on.

    ``integral(FORMULA, EDGES, INDEX)`` is the integral of a formula of ``x`` between two neighbouring items
    of the list EDGES, the first of which has the number INDEX, rounded down.
    """
    if not isinstance(text := definition_of(node, name, graph, classes), str):
        raise InputError(
            f"{graph.place}: {name!r} is no pdf, and only a pdf can be a Python function; give the "
            f"formula of {node.class_name}"
        )
    members: dict[str, Any] = {}
    for key, value in node.members.items():
        members |= (
            {f"{key}_{k}": item for k, item in enumerate(value)} if type(value) is tuple else {key: value}
        )
    try:
        if not (found := _INTEGRAL.fullmatch(text)):
            return Expression(parse_formula(text, members))
        integrand = parse_formula(found[1], members | {"x": _COORDINATE})
        return _integrals(integrand, node.members.get(found[2]), node.members.get(found[3]), graph)
    except InputError as error:
        known = ", ".join(node.members)
        raise InputError(f"the class {node.class_name}: {error}. Its members are {known:.500}") from None


def _integrals(integrand: Term, edges: Any, index: Any, graph: Graph) -> PerBin:
    """By Gauss's rule, with as few nodes as give every bin at the stored values of the parameters."""
    if type(edges) is not tuple or not all(isinstance(edge, float) for edge in edges):
        raise InputError("the second argument of integral must be a list of numbers, the edges")
    if not isinstance(index, str) or not isinstance(variable := graph.node(index), Variable):
        raise InputError("the third argument of integral must be the variable that numbers the bins")
    size = int(np.ceil(np.clip(variable.high, 0, len(edges))))
    if not 0 < size < min(len(edges), _MOST_BINS) or (np.diff(edges[: size + 1]) <= 0).any():
        raise InputError(f"{index} reaches {variable.high:g}, but there are not that many rising edges")
    low, half = np.array(edges[:size])[:, None], np.diff(edges[: size + 1])[:, None] / 2
    stored = {n: getattr(graph.node(n), "value", np.nan) for n in names_in(integrand) if n != _COORDINATE}

    def rule(order: int) -> tuple[Floats, Floats, Floats]:
        nodes, weights = np.polynomial.legendre.leggauss(order)
        x, weights = low + half * (1 + nodes), half * weights
        return x, weights, (evaluate(integrand, stored | {_COORDINATE: x}) * weights).sum(axis=1)

    best = rule(2 * _ORDERS[-1])[2]
    for x, weights, sums in map(rule, _ORDERS):
        if (np.abs(sums - best) <= _TOLERANCE * np.abs(best)).all():
            bins = (_sum(integrand, *pair) for pair in zip(x.tolist(), weights.tolist(), strict=True))
            return PerBin((index,), (np.arange(size + 1.0),), tuple(bins))
    raise InputError(
        "its integrand is not finite and smooth in every bin, or uses a function of the workspace"
    )


def _sum(integrand: Term, nodes: Sequence[float], weights: Sequence[float]) -> Term:
    pairs = zip(nodes, weights, strict=True)
    return total(apply("*", weight, substitute(integrand, {_COORDINATE: x})) for x, weight in pairs)


def bound(
    function: Callable[..., Any], node: Private, write_out: Callable[[Term], Term]
) -> tuple[Any, list[Term]]:
    """A Python function as one of values by name, and the terms of the members that it takes by name."""
    try:
        given = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InputError(f"the function for {node.class_name} must name its arguments") from None
    wanted = [
        p.name for p in given if p.kind != p.VAR_KEYWORD and (p.name in node.members or p.default is p.empty)
    ]
    if unknown := [name for name in wanted if name not in node.members]:
        raise InputError(
            f"the function for {node.class_name} takes {unknown[0]}, but its members are "
            f"{', '.join(node.members):.500}"
        )
    wanted = list(node.members) if any(p.kind == p.VAR_KEYWORD for p in given) else wanted
    members = {
        key: list(map(write_out, value)) if type(value := node.members[key]) is tuple else write_out(value)  # type: ignore[arg-type]
        for key in wanted
    }
    terms = [term for value in members.values() for term in (value if isinstance(value, list) else [value])]
    return functools.partial(_call, function, members), terms


def _call(function: Callable[..., Any], members: Mapping[str, Any], /, **values: Any) -> Any:
    def value(member: Any) -> Any:
        if not isinstance(member, list):
            return evaluate(member, values)
        varied = any(isinstance(item, str | Formula) for item in member)
        return [evaluate(item, values) for item in member] if varied else np.array(member)

    return function(**{key: value(member) for key, member in members.items()})
