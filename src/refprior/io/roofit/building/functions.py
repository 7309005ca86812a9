"""A workspace's functions as terms of its parameters and observables."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.roofit.building.context import Context
from refprior.io.roofit.building.private import function_of
from refprior.io.roofit.graph import (
    Category,
    Density,
    Expression,
    Function,
    Graph,
    Interpolation,
    Lookup,
    PerBin,
    Private,
    Standard,
    Variable,
    Variation,
    inputs_of,
)
from refprior.io.roofit.lowering import as_term
from refprior.models.formulas import (
    MOST_DEPTH,
    Formula,
    Term,
    apply,
    fold,
    names_in,
    parse_formula,
    product,
    substitute,
)
from refprior.models.template.spec import LogNormal
from refprior.numerics.arrays import Floats

MOST_OPERATIONS = 500_000
"""Of one function, written out in full."""

# The values that RooFit gives these pdfs where nothing normalises them, and shapes for the others' events.
FORMULAS = {
    "exponential": "exp(slope * x)",
    "gaussian": "gaus(x, mean, sigma)",
    "gamma": "x > location ? (x - location)^(shape - 1) * exp((location - x) / scale) : 0",
    "lognormal": "x > 0 ? gaus(log(x / median), 0, log(kappa)) / x : 0",
}


class Table(NamedTuple):
    """A function that is flat in bins of observables. Terms refer to it by name, so that it stays an array.

    Attributes
    ----------
    node
        With terms of parameters, observables and other tables as its inputs.
    edges
        By observable.
    """

    node: Lookup | PerBin | Interpolation
    edges: Mapping[str, Floats]


class Functions:
    """Writes out the functions of one workspace, for data that hold some of its variables.

    Attributes
    ----------
    observables
        The variables that the data hold.
    labels
        The names of the functions that have been written out, by the identity of their terms.
    """

    def __init__(
        self, graph: Graph, context: Context, observables: Mapping[str, Variable], known: Mapping[str, Term]
    ) -> None:
        self.graph, self.context, self.observables = graph, context, observables
        self.tables: dict[str, Table] = {}
        self.labels: dict[int, str] = {}
        self._terms: dict[str, Term] = {**{name: name for name in observables}, **known}
        self._sizes: dict[str, tuple[int, int]] = {}
        self._open: set[str] = set()

    def error(self, name: str, fault: str) -> InputError:
        """An error in one of the workspace's objects."""
        return InputError(f"{self.graph.place}: {name!r} {fault}")

    def term(self, term: Term) -> Term:
        """A term of the graph, with every function in it written out."""
        return substitute(term if isinstance(term, str | Formula) else float(term), self._inputs(term))

    def _inputs(self, term: Term) -> dict[str, Term]:
        return {name: self.named(name) for name in names_in(term)}

    def named(self, name: str) -> Term:
        """One variable or function."""
        if name not in self._terms:
            if name in self._open or len(self._open) > MOST_DEPTH // 2:
                raise self.error(name, "depends on itself, or on too long a chain of functions; simplify it")
            self._open.add(name)
            self._terms[name] = term = self._converted(name)
            self._open.remove(name)
            if isinstance(term, Formula):
                self.labels[id(term)] = name
        return self._terms[name]

    def _converted(self, name: str) -> Term:
        node = self.graph.node(name)
        if (declared := self.context.declared(name, self.graph)) is not None:
            if not isinstance(node, Variable):
                raise self.error(name, "is a function there, but the card declares it too; rename one")
            return declared
        match node:
            case Variable():
                return self.context.parameter(name, node, self.graph.place)
            case Category():
                return float(node.value)
            case Private(is_pdf=False):
                return self.function(name, function_of(node, name, self.graph, self.context.choices.classes))
            case Standard("exponential" | "gaussian" as family, x, parameters):
                term = substitute(parse_formula(FORMULAS[family]), {"x": x, **parameters})
                return self._unnormalised(name, term)
            case Density(term):
                return self._unnormalised(name, term)
        if not isinstance(node, Function):
            raise self.error(name, "is a pdf that is used as a function; write it as a RooFormulaVar")
        return self.function(name, node)

    def _unnormalised(self, name: str, term: Term) -> Term:
        if self.axes(value := self.function(name, Expression(term))):
            raise self.error(name, "is a pdf of the data that is used as a function; use a RooFormulaVar")
        return value

    def function(self, name: str, node: Function) -> Term:
        """A function, which need not be one of the graph's own."""
        inputs = {each: self.named(each) for each in inputs_of(node)}
        if table := self._table(node, inputs):
            self.tables[name] = table
            self._sizes[name] = 1 + sum(self._sizes.get(each, (0, 0))[0] for each in inputs), 1
            self._check_size(name)
            return name
        if isinstance(node, Interpolation) and (term := self._log_normals(node, inputs)) is not None:
            self._sizes[name] = 60 * len(node.variations), 30
            return term
        plain = as_term(node)
        self._sizes[name] = fold(plain, lambda leaf: self._sizes.get(leaf, (0, 0)), _size)
        term = substitute(plain, inputs)
        if not isinstance(term, Formula):
            del self._sizes[name]
        self._check_size(name)
        if isinstance(term, float) and not math.isfinite(term):
            raise self.error(
                name, "has no finite value; check the mass, and the constants that it depends on"
            )
        return term

    def _check_size(self, name: str) -> None:
        size, depth = self._sizes.get(name, (0, 0))
        if size > MOST_OPERATIONS or depth > MOST_DEPTH:
            raise self.error(name, f"is over {MOST_DEPTH} deep or has over {MOST_OPERATIONS} operations")

    def _table(self, node: Function, inputs: Mapping[str, Term]) -> Table | None:
        def own(term: Term) -> Term:
            return substitute(term, inputs)

        if isinstance(node, Interpolation):
            names = names_in(*inputs.values())
            if not (edges := self.edges(*names)) or any(name in self.observables for name in names):
                return None
            variations = tuple(
                Variation(own(t), own(down), own(up), rule) for t, down, up, rule in node.variations
            )
            return Table(Interpolation(own(node.nominal), variations, node.floor), edges)
        if not isinstance(node, Lookup | PerBin) or (isinstance(node, Lookup) and node.order):
            return None
        arguments = tuple(map(own, node.arguments))
        edges = {x: e for x, e in zip(arguments, node.edges, strict=True) if x in self.observables}  # type: ignore[misc]
        if not edges or sum(not isinstance(x, float) for x in arguments) > len(edges):
            return None
        if isinstance(node, Lookup):
            return Table(node._replace(arguments=arguments), edges)
        values = tuple(map(own, node.values))
        return None if self.axes(*values) else Table(PerBin(arguments, node.edges, values), edges)

    def _log_normals(self, node: Interpolation, inputs: Mapping[str, Term]) -> Term | None:
        """A product of factors that template models have a modifier for; None if it is not one."""
        nominal, modifiers = substitute(node.nominal, inputs), []
        factors = [nominal]
        for variation in node.variations:
            t, down, up = (substitute(term, inputs) for term in variation[:3])
            numbers = [x for x in (nominal, down, up) if isinstance(x, float) and x > 0]
            if (
                variation.rule not in ("combine", "polynomial factor")
                or len(numbers) < 3
                or isinstance(t, Formula)
            ):
                return None
            rule = "combine" if variation.rule == "combine" else "histfactory"
            modifiers.append((t, LogNormal(str(t), numbers[2] / numbers[0], numbers[1] / numbers[0], rule)))  # type: ignore[arg-type]
        for t, modifier in modifiers:
            factors.append(factor := factor_of(modifier, t))
            if isinstance(factor, Formula):
                self.context.log_normals[id(factor)] = factor, modifier
        return product(factors)

    def axes(self, *terms: Term) -> tuple[str, ...]:
        """The observables that terms depend on."""
        names = names_in(*terms)
        return tuple(
            dict.fromkeys([*(name for name in names if name in self.observables), *self.edges(*names)])
        )

    def edges(self, *names: str) -> dict[str, Floats]:
        """By observable, all the edges of the tables among these names."""
        return joined_edges([self.tables[name].edges for name in names if name in self.tables])

    def is_flat_in_bins(self, term: Term) -> bool:
        """Whether observables enter a term only through tables."""
        return not any(name in self.observables for name in names_in(term))

    def without_tables(self, term: Term) -> Term:
        """The term with its tables written out as conditions on the observables."""
        names = [name for name in names_in(term) if name in self.tables]
        return substitute(
            term, {name: self.without_tables(as_term(self.tables[name].node)) for name in names}
        )

    def in_cells(self, term: Term, centres: Mapping[str, Floats]) -> list[Term]:
        """A term that `is_flat_in_bins`, at each of some points."""
        size = len(next(iter(centres.values())))

        def leaf(part: str | float) -> Term | list[Term]:
            return self._table_in_cells(self.tables[part].node, centres) if part in self.tables else part

        def step(formula: Formula, *parts: Term | list[Term]) -> Term | list[Term]:
            if not any(isinstance(part, list) for part in parts):
                return formula
            columns = (part if isinstance(part, list) else [part] * size for part in parts)
            return [apply(formula.operation, *row) for row in zip(*columns, strict=True)]

        found = fold(term, leaf, step)
        return found if isinstance(found, list) else [found] * size

    def _table_in_cells(
        self, node: Lookup | PerBin | Interpolation, centres: Mapping[str, Floats]
    ) -> list[Term]:
        if isinstance(node, Interpolation):
            sides = [[self.in_cells(term, centres) for term in each[:3]] for each in node.variations]

            def in_cell(k: int, nominal: Term) -> Term:
                pairs = zip(sides, node.variations, strict=True)
                variations = tuple(
                    Variation(t[k], down[k], up[k], each.rule) for (t, down, up), each in pairs
                )
                return as_term(Interpolation(nominal, variations, node.floor))

            return [in_cell(*pair) for pair in enumerate(self.in_cells(node.nominal, centres))]
        places = np.broadcast_arrays(*(centres[x] if isinstance(x, str) else x for x in node.arguments))
        bins, inside = bins_of(places, node.edges)
        values = node.values.ravel().tolist() if isinstance(node, Lookup) else node.values
        return [values[k] if held else 0.0 for k, held in zip(bins.tolist(), inside.tolist(), strict=True)]


def _size(_: Formula, *parts: tuple[int, int]) -> tuple[int, int]:
    return 1 + sum(size for size, _ in parts), 1 + max(depth for _, depth in parts)


def factor_of(modifier: LogNormal, parameter: Term) -> Term:
    """The formula of a modifier's factor."""
    t, up, down = apply("*", modifier.scale, parameter), max(modifier.up, 1e-200), max(modifier.down, 1e-200)
    if modifier.rule == "histfactory":
        return as_term(Interpolation(1.0, (Variation(t, down, up, "polynomial factor"),), floor=True))
    if abs(math.log(up * down)) < 1e-15:
        return apply("exp", apply("*", math.log(up), t))
    return as_term(Interpolation(1.0, (Variation(t, down, up, "combine"),)))


def joined_edges(grids: Collection[Mapping[str, Floats]]) -> dict[str, Floats]:
    """By observable, the edges of all the grids. Those that differ only by rounding are one."""
    joined: dict[str, Floats] = {}
    for axis in dict.fromkeys(axis for grid in grids for axis in grid):
        edges = np.unique(np.concatenate([grid[axis] for grid in grids if axis in grid]))
        # Edges are often stored in single precision.
        slack = min(
            3e-7 * np.abs(edges).max(), 0.01 * min(np.diff(g[axis]).min() for g in grids if axis in g)
        )
        joined[axis] = edges[np.append(True, np.diff(edges) > slack)]
    return joined


def bins_of(places: Collection[Floats], edges: Collection[Floats]) -> tuple[np.ndarray, np.ndarray]:
    """Each point's bin, with the last axis running fastest, and whether it lies in any."""
    pairs = list(zip(places, edges, strict=True))
    bins = [np.searchsorted(own[1:-1], x, side="right") for x, own in pairs]
    inside = np.all([(x >= own[0]) & (x <= own[-1]) for x, own in pairs], axis=0)
    return np.ravel_multi_index(bins, [len(own) - 1 for own in edges]), inside
