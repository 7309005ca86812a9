"""The priors of the cards' parameters, which all cards share by name."""

import dataclasses
import math
from collections.abc import Sequence

from refprior.io.datacard import card as cards
from refprior.io.datacard.card import Card, Place, Row, Variable
from refprior.io.datacard.formulas import Term, operations_in, parse_formula
from refprior.models.template.spec import Fixed, Free, GammaPrior, Normal, NuisancePrior, Uniform

UNIT_NORMAL = Normal(0.0, 1.0, -7.0, 7.0)
_SHAPE_NORMAL = Normal(0.0, 1.0, -4.0, 4.0)
_FREE_KINDS = ("extArg", "rateParam", "flatParam")
_MOST_NESTED_FORMULAS = 64
_MOST_OPERATIONS_IN_ALL = 1_000_000


class Parameters:
    """Every parameter and formula that the cards declare.

    Attributes
    ----------
    starts
        Each parameter's value before any fit, at which ``nuisance edit freeze`` holds it.
    declared
        The names that any line declares, even to no effect.
    """

    def __init__(self, deck: Sequence[Card], mass: float | None) -> None:
        self.priors: dict[str, NuisancePrior] = {}
        self.starts: dict[str, float] = {}
        self.places: dict[str, Place] = {}
        self.notes: list[str] = []
        self._operations = 0
        self._formulas: dict[str, cards.Formula] = {}
        self._terms: dict[str, Term] = {} if mass is None else {"MH": mass}
        for card in deck:
            for row in card.rows:
                if row.entries:
                    self._constrain(row.name, *_row_prior(row), row.place)
        variables = [variable for card in deck for variable in card.variables]
        for variable in (variable for variable in variables if variable.kind == "param"):
            below, above = variable.widths
            prior = Normal(variable.value, above, *variable.bounds, None if below == above else below)
            self._constrain(variable.name, prior, variable.value, variable.place)
        self._release([variable for variable in variables if variable.kind != "param"])
        for card in deck:
            for formula in card.formulas:
                self._define(formula)
            for name in card.frozen & self.priors.keys():
                self.priors[name] = Fixed(self.starts[name])
        self.declared = dict.fromkeys(self.priors)
        for card in deck:
            self.declared |= dict.fromkeys([*(row.name for row in card.rows), *card.flat_names])

    def term(self, name: str, place: Place, depth: int = 0) -> Term:
        """What a name stands for: a parameter, a number, or a formula written out in parameters."""
        if name == "r":
            raise place.error(
                "r is the signal strength, and only scales signals; number the process 0 or below"
            )
        if name in self.priors:
            return name
        if name not in self._terms:
            if name not in self._formulas:
                remedy = (
                    "give a mass (--mass)" if name == "MH" else "declare it with rateParam, param or extArg"
                )
                raise place.error(f"{name} is not a parameter of the model; {remedy}")
            formula = self._formulas[name]
            if depth > _MOST_NESTED_FORMULAS:
                raise formula.place.error(
                    f"{name} depends on itself, or on formulas over {_MOST_NESTED_FORMULAS} deep; "
                    "break the chain"
                )
            arguments = [(given, self.term(given, formula.place, depth + 1)) for given in formula.arguments]
            self._terms[name] = parse_formula(formula.text, arguments, formula.place)
        self._operations += operations_in(self._terms[name])
        if self._operations > _MOST_OPERATIONS_IN_ALL:
            raise place.error(
                f"the formulas have over {_MOST_OPERATIONS_IN_ALL} operations in all; simplify them"
            )
        return self._terms[name]

    def _constrain(self, name: str, prior: NuisancePrior, start: float, place: Place) -> None:
        known = self.priors.get(name, prior)
        if isinstance(known, Normal) and isinstance(prior, Normal):
            low, high = max(known.low, prior.low), min(known.high, prior.high)
            known, prior = (dataclasses.replace(normal, low=low, high=high) for normal in (known, prior))
        if known != prior:
            raise place.error(
                f"{name} has another prior at {self.places[name]}; make them agree, or rename one"
            )
        self.priors[name], self.starts[name] = prior, start
        self.places.setdefault(name, place)

    def _release(self, variables: list[Variable]) -> None:
        """Declare the free parameters. One that also has a constraint keeps it, and its range."""
        first: dict[str, Variable] = {}
        factors = {variable.name for variable in variables if variable.kind == "rateParam"}
        # Combine makes the kinds in this order, and keeps the first that it makes under a name.
        for variable in sorted(variables, key=lambda variable: _FREE_KINDS.index(variable.kind)):
            if variable.name not in self.priors:
                kept = first.setdefault(variable.name, variable)
                if kept.bounds != variable.bounds and variable.kind == "extArg":
                    raise variable.place.error(
                        f"{variable.name} has another value or range at {kept.place}; keep one"
                    )
                if kept.bounds != variable.bounds and math.isfinite(variable.bounds[0]):
                    self.notes.append(
                        f"{variable.place}: {variable.name} keeps the range of {kept.place}, as in Combine."
                    )
        for name, variable in first.items():
            low, high = variable.bounds
            if low == high:
                self.priors[name] = Fixed(variable.value)
            elif low >= 0 or (name in factors and variable.value >= 0 and high > 0):
                self.priors[name] = Free(variable.value, max(low, 0.0), high)
            else:
                self.priors[name] = Free(variable.value, low, high, power=0.0)
            self.starts[name], self.places[name] = variable.value, variable.place

    def _define(self, formula: cards.Formula) -> None:
        known = self._formulas.setdefault(formula.name, formula)
        if formula.name in self.priors or (known.text, known.arguments) != (formula.text, formula.arguments):
            other = self.places.get(formula.name, known.place)
            raise formula.place.error(f"{formula.name} is defined otherwise at {other}; rename one")


def _row_prior(row: Row) -> tuple[NuisancePrior, float]:
    sizes = [entry for entry in row.entries.values() if isinstance(entry, float)]
    match row.kind:
        case "shape":
            return _SHAPE_NORMAL, 0.0
        case "lnU" | "shapeU" | "shapeU?":
            return Uniform(-1.0, 1.0), 0.0
        case "unif":
            return Uniform(*row.arguments), sum(row.arguments) / 2
        case "trG":
            low = max([UNIT_NORMAL.low] + [-1 / size for size in sizes if size > 0])
            high = min([UNIT_NORMAL.high] + [-1 / size for size in sizes if size < 0])
            return Normal(0.0, 1.0, low, high), 0.0
        case "gmN":
            return GammaPrior(row.arguments[0] + 1, 1.0), row.arguments[0] + 1
        case "gmM":
            if min(sizes) != max(sizes):
                raise row.place.error(
                    f"{row.name} has several sizes, and gmM allows one; write a row for each"
                )
            width = sizes[0]
            return GammaPrior(width**-2, width**-2, max(0.01, 1 - 5 * width), 1 + 5 * width, centre=1.0), 1.0
    return UNIT_NORMAL, 0.0
