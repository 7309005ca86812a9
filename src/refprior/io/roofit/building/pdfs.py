"""A pdf as a sum of pieces, each a weight times a product of densities in different observables."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from refprior.io.roofit.building.densities import Curve, Shaped, curve_of, private_of, standard_of, tabulated
from refprior.io.roofit.building.functions import Functions
from refprior.io.roofit.graph import (
    Alternatives,
    Category,
    Convolution,
    Density,
    Extended,
    Histogram,
    Pdf,
    PerBin,
    Private,
    Product,
    Standard,
    Sum,
    Uniform,
)
from refprior.models.algebra import quotient, without
from refprior.models.formulas import (
    Formula,
    Term,
    apply,
    operands,
    product,
    total,
)
from refprior.models.priors import Fixed

_MOST_PIECES = 2000
_MOST_NESTED = 50
_HISTFACTORY_SUFFIX = re.compile("_(nominal|Hist_alpha)$")


class Composite(NamedTuple):
    """The product or the convolution of sums of pieces, all in one observable."""

    axes: tuple[str, ...]
    parts: tuple[Sequence["Piece"], ...]
    convolved: bool


class Piece(NamedTuple):
    """One summand of a pdf.

    Attributes
    ----------
    normalised
        The weight is its integral. Otherwise the weight multiplies its one `Curve` as that stands.
    """

    name: str
    weight: Term
    factors: tuple[Curve | Shaped | Composite, ...]
    normalised: bool = True


class UndecidedError(Exception):
    """A model has alternative functions, and is to be built for each in turn."""

    def __init__(self, node: Alternatives) -> None:
        self.node = node


def scaled(pieces: Sequence[Piece], factor: Term) -> list[Piece]:
    """The pieces with their weights multiplied."""
    return [piece._replace(weight=apply("*", factor, piece.weight)) for piece in pieces]


def axes_of(pieces: Sequence[Piece]) -> tuple[str, ...]:
    """The observables that any piece depends on. It is flat in the others."""
    return tuple(dict.fromkeys(axis for piece in pieces for factor in piece.factors for axis in factor.axes))


class Pdfs:
    """Takes apart the pdfs of one workspace."""

    def __init__(self, functions: Functions) -> None:
        self._functions, self._graph, self._context = functions, functions.graph, functions.context
        self._shapes: dict[str, list[Piece]] = {}
        self._depth = 0

    def is_extended(self, name: str) -> bool:
        """Whether a pdf expects a number of events."""
        match node := self._graph.node(name):
            case Sum(pdfs, coefficients):
                return len(coefficients) in (0, len(pdfs))
            case Product(pdfs):
                return any(map(self.is_extended, pdfs))
            case Density() | Histogram():
                return node.extended
        return isinstance(node, Extended)

    def rates(self, name: str) -> list[Piece]:
        """An extended pdf, with weights that are numbers of events."""
        match node := self._graph.node(name):
            case Extended(pdf, events):
                # RooFit multiplies the events of a pdf that is extended already.
                pieces = self.rates(pdf) if self.is_extended(pdf) else self.shape(pdf)
                return scaled(pieces, self._number(name, events))
            case Sum(pdfs, ()) if all(map(self.is_extended, pdfs)):
                return self._counted(name, [piece for pdf in pdfs for piece in self.rates(pdf)])
            case Sum(pdfs, coefficients) if coefficients:
                return self._weighted(name, pdfs, [self._number(name, each) for each in coefficients])
            case Product(pdfs):
                return self.product(name, self.factors(name, node), extended=True)
            case Density() | Histogram():
                curve = curve_of(self._functions, name, node)
                terms = operands(curve.term, "+")
                return [Piece(self.label(t, name), 1.0, (curve._replace(term=t),), False) for t in terms]
        raise self._functions.error(name, "is a sum without coefficients of pdfs that are not all extended")

    def shape(self, name: str) -> list[Piece]:
        """A pdf, with weights that add up to one."""
        if name not in self._shapes:
            self._depth += 1
            if self._depth > _MOST_NESTED:
                raise self._functions.error(name, f"contains itself, or lies over {_MOST_NESTED} pdfs deep")
            self._shapes[name] = self._counted(name, self._shape(name))
            self._depth -= 1
        return self._shapes[name]

    def label(self, term: Term, otherwise: str) -> str:
        """What to call the process that is one summand of a function."""
        functions = self._functions
        tables = {
            f: functions.tables[f].node
            for f in operands(term, "*")
            if isinstance(f, str) and f in functions.tables
        }
        # HistFactory names a sample's histograms after it, and gives all samples the same other tables.
        for name in (str(name) for name in tables if not isinstance(tables[name], PerBin)):
            if (stem := _HISTFACTORY_SUFFIX.sub("", name)) != name:
                return stem
        own = term if isinstance(term, str) else functions.labels.get(id(term))
        return own or str(next(iter(tables), otherwise))

    def _shape(self, name: str) -> list[Piece]:
        factor: Curve | Shaped | Composite
        match node := self._graph.node(name):
            case Extended(pdf, _):
                return self.shape(pdf)
            case Alternatives():
                return self.shape(self._chosen(name, node))
            case Sum(pdfs, coefficients) if len(coefficients) == len(pdfs) - 1 and coefficients:
                fractions = [self._number(name, each) for each in coefficients]
                self._context.fractions.update(each for each in fractions if isinstance(each, str))
                return self._weighted(name, pdfs, [*fractions, apply("-", 1.0, total(fractions))])
            case Sum((pdf,), _):
                return self.shape(pdf)
            case Sum(pdfs, coefficients):
                pieces = self.rates(name)
                if not all(piece.normalised for piece in pieces):
                    raise self._functions.error(name, "needs its pdfs' integrals; give it coefficients")
                yields = [self._number(name, c) for c in coefficients] or [piece.weight for piece in pieces]
                return [piece._replace(weight=quotient(piece.weight, total(yields))) for piece in pieces]
            case Product():
                return self.product(name, self.factors(name, node), extended=False)
            case Uniform(variables):
                factor = Curve(
                    self._functions.axes(*map(self._functions.named, variables)), 1.0, self._functions
                )
            case Density(term) if inner := [f for f in operands(term, "*") if self._is_pdf_of_data(f)]:
                # Whatever normalises such a factor cancels.
                rest = curve_of(self._functions, name, Density(product(without(operands(term, "*"), inner))))
                parts = [*(self.shape(str(pdf)) for pdf in inner), [Piece(name, 1.0, (rest,))]]
                factor = self._composite(name, parts[: None if rest.axes else -1], convolved=False)
            case Density(Formula("max", (str(inner_name), 0))) if table := tabulated(
                self._functions, inner_name
            ):
                factor = table
            case Density() | Histogram():
                factor = curve_of(self._functions, name, node)
            case Standard():
                factor = standard_of(self._functions, name, node)
            case Private(is_pdf=True):
                factor = private_of(self._functions, name, node)
            case Convolution(x, first, second):
                factor = self._composite(name, [self.shape(first), self.shape(second)], convolved=True)
                if factor.axes != (x,):
                    raise self._functions.error(name, f"is a convolution in {x}, which the data don't hold")
            case _:
                raise self._functions.error(name, f"is a {type(node).__name__.lower()} where a pdf is needed")
        if not factor.axes:
            held = ", ".join(self._functions.observables)
            raise self._functions.error(
                name, f"depends on none of the data's variables, {held:.200}; rename one"
            )
        return [Piece(name, 1.0, (factor,))]

    def _is_pdf_of_data(self, term: Term) -> bool:
        is_pdf = isinstance(term, str) and isinstance(self._graph.node(term), Pdf)
        return is_pdf and any(name in self._functions.observables for name in self._graph.used_by(str(term)))

    def factors(self, name: str, node: Product) -> Sequence[str]:
        """A product's pdfs, of which none may be conditional on an observable."""
        self._context.integrates_bins |= node.integrated
        for pdf, (is_normalised, names) in node.conditional.items():
            axes = [each for each in self._graph.used_by(pdf) if each in self._functions.observables]
            if given := [axis for axis in axes if (axis in names) != is_normalised]:
                raise self._functions.error(
                    name, f"has the factor {pdf!r}, which is conditional on {given[0]}; that is not supported"
                )
        return node.pdfs

    def product(self, name: str, pdfs: Sequence[str], extended: bool) -> list[Piece]:
        """The product of pdfs, one of which gives the number of events if it is ``extended``."""
        counting = [pdf for pdf in pdfs if extended and self.is_extended(pdf)]
        if len(counting) > 1:
            raise self._functions.error(name, "is a product of several extended pdfs; extend only one")
        sums = [self.rates(pdf) if pdf in counting else self.shape(pdf) for pdf in pdfs]
        if len(sums) == 1:
            return sums[0]
        if not all(piece.normalised for pieces in sums for piece in pieces):
            raise self._functions.error(
                name, "multiplies an extended function by another pdf; use RooExtendPdf"
            )
        axes = [axis for pieces in sums for axis in axes_of(pieces)]
        if len(set(axes)) < len(axes):
            if counting:
                raise self._functions.error(name, "is extended, and has several factors in one observable")
            return [Piece(name, 1.0, (self._composite(name, sums, convolved=False),))]
        self._check_size(name, math.prod(map(len, sums)))
        return [
            Piece(
                name if all(len(pieces) == 1 for pieces in sums) else " × ".join(p.name for p in row),
                product(piece.weight for piece in row),
                tuple(factor for piece in row for factor in piece.factors),
            )
            for row in itertools.product(*sums)
        ]

    def _composite(self, name: str, parts: Sequence[Sequence[Piece]], convolved: bool) -> Composite:
        if len(axes := axes_of([piece for pieces in parts for piece in pieces])) != 1:
            raise self._functions.error(
                name, "joins pdfs that share some of several observables; write its formula"
            )
        return Composite(axes, tuple(parts), convolved)

    def _counted(self, name: str, pieces: list[Piece]) -> list[Piece]:
        self._check_size(name, len(pieces))
        return pieces

    def _check_size(self, name: str, size: int) -> None:
        if size > _MOST_PIECES:
            raise self._functions.error(name, f"has over {_MOST_PIECES} components; simplify it")

    def _weighted(self, name: str, pdfs: Sequence[str], weights: Sequence[Term]) -> list[Piece]:
        if len(pdfs) != len(weights):
            raise self._functions.error(name, f"has {len(weights)} coefficients for {len(pdfs)} pdfs")
        pairs = zip(pdfs, weights, strict=True)
        return self._counted(name, [p for pdf, weight in pairs for p in scaled(self.shape(pdf), weight)])

    def _number(self, name: str, coefficient: Term) -> Term:
        if axes := self._functions.axes(term := self._functions.term(coefficient)):
            raise self._functions.error(name, f"has a coefficient that depends on the observable {axes[0]}")
        return term

    def _chosen(self, name: str, node: Alternatives) -> str:
        context, index = self._context, node.category
        if not isinstance(category := self._graph.node(index), Category):
            raise self._functions.error(name, f"is chosen by {index}, which is no category")
        if context.choices.freezes(index):
            state = context.choices.value(index, category.value)
            context.indices[index] = Fixed(state)
        elif index in context.states:
            state = context.states[index]
        elif context.is_averaged(index, category.constant) and len(node.pdfs) > 1:
            raise UndecidedError(node)
        else:
            state = category.value
            context.note(f"{index} is held at its stored state, {state}.")
        if state not in range(len(node.pdfs)):
            raise self._functions.error(
                name, f"has no function {state:g}; give {index} from 0 to {len(node.pdfs) - 1}"
            )
        return node.pdfs[int(state)]
