"""Pdfs that are made of no others, as terms or as shapes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refprior.io.roofit.building.functions import FORMULAS, Functions
from refprior.io.roofit.building.private import bound, definition_of, function_of
from refprior.io.roofit.graph import (
    Density,
    Expression,
    Histogram,
    Lookup,
    Private,
    Spline,
    Standard,
    Variable,
)
from refprior.models.algebra import NotLinearError, split
from refprior.models.formulas import (
    Term,
    apply,
    evaluate,
    names_in,
    parse_formula,
    substitute,
)
from refprior.models.unbinned import shapes
from refprior.models.unbinned.functions import UserFunction
from refprior.numerics.arrays import Floats

_MOST_MARKS = 10_000


class Curve(NamedTuple):
    """A density that is proportional to a term of observables, tables and parameters."""

    axes: tuple[str, ...]
    term: Term
    functions: Functions


class Shaped(NamedTuple):
    """A density as one of the shapes of `UnbinnedModel`, and the terms that it depends on."""

    axes: tuple[str, ...]
    shape: Any
    terms: tuple[Term, ...]


def curve_of(functions: Functions, name: str, node: Density | Histogram) -> Curve:
    """A pdf that is proportional to a function, or to a histogram's contents over their volumes."""
    if isinstance(node, Density):
        term = functions.function(f"{name} (density)", Expression(node.term))
        return Curve(functions.axes(term), term, functions)
    contents = node.contents
    volumes = functools.reduce(np.multiply.outer, map(np.diff, contents.edges))
    if isinstance(contents, Lookup):
        if contents.values.min() < 0:
            functions.context.note(f"The negative bins of {name} are taken as empty.")
        term = functions.function(name, contents._replace(values=np.maximum(contents.values, 0) / volumes))
        if contents.order:
            functions.context.note(f"{name} is normalised by the integral of its interpolation between bins.")
            term = apply("max", term, 0.0)
    else:
        per_volume = Lookup(contents.arguments, contents.edges, 1 / volumes)
        term = apply(
            "*", functions.function(name, contents), functions.function(f"{name} (widths)", per_volume)
        )
    return Curve(functions.axes(term), term, functions)


def standard_of(functions: Functions, name: str, node: Standard) -> Curve | Shaped:
    """One of RooFit's standard pdfs."""
    x, coefficients = functions.term(node.x), [functions.term(each) for each in node.coefficients]
    given = {key: functions.term(term) for key, term in node.parameters.items()}
    if node.family == "poisson":
        raise functions.error(name, "is a Poisson pdf inside another pdf; give it as a factor of the model")
    if node.family in ("gaussian", "breit_wigner", "voigt") and not functions.axes(x):
        x, given["mean"] = given["mean"], x
    if "mean" in given and len(axes := functions.axes(x)) == 1 and (shift := _shift(x, axes[0])) is not None:
        x, given["mean"] = axes[0], apply("-", given["mean"], shift)
    terms = (*given.values(), *coefficients)
    is_plain = isinstance(x, str) and x in functions.observables and not functions.axes(*terms)
    if node.family in FORMULAS and not (is_plain and hasattr(shapes, node.family)):
        term = substitute(parse_formula(FORMULAS[node.family]), {"x": x, **given})
        return Curve(functions.axes(term), term, functions)
    if not is_plain:
        raise functions.error(name, "is not a pdf of one plain observable; write it as a RooGenericPdf")
    if node.parameters:
        return Shaped((str(x),), getattr(shapes, node.family)(**given), terms)
    if len(coefficients) <= (node.family == "bernstein"):
        return Curve((str(x),), 1.0, functions)
    positive = all(functions.context.is_never_negative(each, {}) for each in coefficients)
    bernstein = shapes.bernstein if positive else shapes.signed_bernstein
    return Shaped(
        (str(x),), (bernstein if node.family == "bernstein" else shapes.chebyshev)(coefficients), terms
    )


def private_of(functions: Functions, name: str, node: Private) -> Curve | Shaped:
    """A pdf of a private class, as the user defines it."""
    classes = functions.context.choices.classes
    given = definition_of(node, name, functions.graph, classes)
    functions.context.note(
        f"{node.class_name} is taken as {given if isinstance(given, str) else 'a Python function'}."
    )
    if isinstance(given, str):
        term = functions.function(name, function_of(node, name, functions.graph, classes))
        return Curve(functions.axes(term), term, functions)
    function, terms = bound(given, node, lambda term: functions.without_tables(functions.term(term)))
    axes = functions.axes(*terms)
    names = tuple(each for each in names_in(*terms) if each not in axes)
    starts = [
        functions.context.priors[n].nominal
        if n in functions.context.priors
        else functions.context.variables[n].value
        for n in names
    ]
    user = UserFunction(functools.partial(_by_name, function, axes), node.class_name, names, np.array(starts))
    edges = [_marks(functions.observables[axis]) for axis in axes]
    shape = shapes.ComputedShape(functools.partial(_by_draw, user), {n: n for n in names}, edges, opaque=True)
    return Shaped(axes, shape, names)


def tabulated(functions: Functions, name: str) -> Shaped | None:
    """Straight lines between many points, as a kernel estimate has, which would make a long formula."""
    node = functions.graph.node(name)
    if not (isinstance(node, Spline) and node.kind == "linear" and node.argument in functions.observables):
        return None
    function = functools.partial(_between_points, node.knots, node.values)
    return Shaped((str(node.argument),), shapes.ComputedShape(function, {}, [node.knots]), ())


def _marks(variable: Variable) -> Floats:
    """The edges of an observable's own bins, at which a user's function may jump."""
    return variable.bin_edges() if variable.bins <= _MOST_MARKS else np.empty(0)


def _between_points(knots: Floats, values: Floats, points: Floats) -> Floats:
    return np.maximum(np.interp(points[:, 0], knots, values), 0.0)


def _shift(x: Term, axis: str) -> Term | None:
    try:
        offset, slope = split(x, axis)
    except NotLinearError:
        return None
    return offset if slope == 1 else None


def _by_name(function: Callable[..., Any], axes: Sequence[str], /, *coordinates: Any, **values: Any) -> Any:
    return function(**dict(zip(axes, coordinates, strict=True)), **values)


def _by_draw(function: UserFunction, points: Floats, *values: Any) -> Floats:
    columns = np.broadcast_arrays(np.empty((1, 1)), *map(np.atleast_2d, values))
    return function(points, np.hstack(columns)[:, 1:])


def formula_in(term: Term, axes: Sequence[str], marks: Mapping[str, Floats]) -> shapes.ComputedShape:
    """A term of several observables as a shape."""
    names = [name for name in names_in(term) if name not in axes]
    function = functools.partial(_evaluated, term, [*axes, *names])
    edges = [marks.get(axis, np.empty(0)) for axis in axes]
    return shapes.ComputedShape(function, {name: name for name in names}, edges, opaque=True)


def _evaluated(term: Term, names: Sequence[str], points: Floats, *values: Any) -> Any:
    return evaluate(term, dict(zip(names, [*points.T, *values], strict=True)))
