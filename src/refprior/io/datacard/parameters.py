"""The priors of the cards' parameters, which all cards share by name."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from refprior.errors import InputError
from refprior.io.cells import plain_text
from refprior.io.datacard import card as cards
from refprior.io.datacard.card import Card, Place, Row, Variable
from refprior.models.formulas import Term, operations_in, parse_formula
from refprior.models.priors import Fixed, Free, GammaPrior, Normal, NuisancePrior, Uniform

_WHOLE_LINE = (-math.inf, math.inf)
_MOST_NESTED_FORMULAS = 64
_MOST_OPERATIONS_IN_ALL = 1_000_000


def read_formula(text: str, arguments: Sequence[tuple[str, Term]], place: Place) -> Term:
    """A rateParam's formula. ``arguments`` pairs each name, in order, with what it stands for."""
    terms = dict(arguments) | {f"@{index}": term for index, (_, term) in enumerate(arguments)}
    try:
        return parse_formula(plain_text(text).strip("'\""), terms, cpp=True)
    except InputError as error:
        raise place.error(str(error)) from None


class Parameters:
    """Every parameter and formula that the cards declare.

    Attributes
    ----------
    starts
        Each parameter's value before any fit, at which ``nuisance edit freeze`` holds it.
    declared
        The names that any line declares, even to no effect.
    imported
        What a name stands for, if a line takes it from a workspace.
    """

    def __init__(self, deck: Sequence[Card], mass: float | None) -> None:
        self.priors: dict[str, NuisancePrior] = {}
        self.starts: dict[str, float] = {}
        self.places: dict[str, Place] = {}
        self.notes: list[str] = []
        self.imported: Callable[[str], Term | None] = lambda _: None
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
            low, high = variable.bounds or _WHOLE_LINE
            prior = Normal(variable.value, above, low, high, None if below == above else below)
            self._constrain(variable.name, prior, variable.value, variable.place)
        self._release(deck)
        for card in deck:
            for formula in card.formulas:
                self._define(formula)
            for name in card.frozen & self.priors.keys():
                self.priors[name] = Fixed(self.starts[name])
        self.declared = dict.fromkeys(self.priors)
        for card in deck:
            self.declared |= dict.fromkeys([*(row.name for row in card.rows), *card.flat_names])
            self.declared |= dict.fromkeys([*card.imports, *card.discrete])

    def defines(self, name: str) -> bool:
        """Whether a line gives this name a prior or a formula."""
        return name in self.priors or name in self._formulas

    def term(self, name: str, place: Place, depth: int = 0) -> Term:
        """What a name stands for: a parameter, a number, or a formula written out in parameters."""
        if name == "r":
            raise place.error(
                "r is the signal strength, and only scales signals; number the process 0 or below"
            )
        if name in self.priors:
            return name
        if (
            name not in self._terms
            and name not in self._formulas
            and (term := self.imported(name)) is not None
        ):
            self._terms[name] = term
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
            self._terms[name] = read_formula(formula.text, arguments, formula.place)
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

    def _release(self, deck: Sequence[Card]) -> None:
        """Declare the free parameters. One that also has a constraint keeps it."""
        first: dict[str, Variable] = {}
        for variable in _as_combine_makes_them(deck):
            kept = first.setdefault(variable.name, variable)
            if kept.bounds != variable.bounds and variable.kind == "extArg":
                raise kept.place.error(
                    f"{kept.name} has another value or range at {variable.place}; keep one"
                )
            if variable.bounds not in (None, kept.bounds):
                self.notes.append(
                    f"{variable.place}: {variable.name} keeps the range of {kept.place}, as in Combine."
                )
            elif variable.value != kept.value and variable.name not in self.priors:
                self.notes.append(
                    f"{variable.place}: {variable.name} keeps the value of {kept.place}, as in Combine."
                )
        variables = [variable for card in deck for variable in card.variables]
        factors = {variable.name for variable in variables if variable.kind == "rateParam"}
        params = {variable.name for variable in variables if variable.kind == "param"}
        for name, variable in first.items():
            if (constraint := self.priors.get(name)) is None:
                self.priors[name] = _free_prior(variable, name in factors)
                self.starts[name], self.places[name] = variable.value, variable.place
            elif variable.bounds and name in params and isinstance(constraint, Normal):
                self._limit(constraint, variable)

    def _limit(self, constraint: Normal, variable: Variable) -> None:
        """A param line without a range of its own takes that of the line that declares the parameter."""
        assert variable.bounds
        (low, high), name = variable.bounds, variable.name
        if (constraint.low, constraint.high) == _WHOLE_LINE and low < high:
            self.priors[name] = dataclasses.replace(constraint, low=low, high=high)
        elif (constraint.low, constraint.high) != variable.bounds:
            self.notes.append(
                f"{variable.place}: {name} keeps the range of {self.places[name]}, as in Combine."
            )

    def _define(self, formula: cards.Formula) -> None:
        known = self._formulas.setdefault(formula.name, formula)
        if formula.name in self.priors or (known.text, known.arguments) != (formula.text, formula.arguments):
            other = self.places.get(formula.name, known.place)
            raise formula.place.error(f"{formula.name} is defined otherwise at {other}; rename one")


def _as_combine_makes_them(deck: Sequence[Card]) -> list[Variable]:
    """The lines that declare free parameters. Of several for one name, Combine uses the first of these."""
    variables = [variable for card in deck for variable in card.variables]
    ordered = [variable for variable in reversed(variables) if variable.kind == "extArg"]
    for card in deck:
        # combineCards.py sorts each card's rateParams by bin and process.
        keys = sorted(card.rate_params, key="AND".join) if len(deck) > 1 else card.rate_params
        ordered += {id(v): v for key in keys for v in card.rate_params[key]}.values()
    return ordered + [variable for variable in variables if variable.kind == "flatParam"]


def _free_prior(variable: Variable, is_factor: bool) -> NuisancePrior:
    low, high = variable.bounds or (0.0 if is_factor and variable.value >= 0 else -math.inf, math.inf)
    return Fixed(variable.value) if low == high else Free(variable.value, low, high)


def _row_prior(row: Row) -> tuple[NuisancePrior, float]:
    sizes = [entry for entry in row.entries.values() if isinstance(entry, float)]
    match row.kind:
        case "lnU" | "shapeU" | "shapeU?":
            return Uniform(-1.0, 1.0), 0.0
        case "unif":
            return Uniform(*row.arguments), sum(row.arguments) / 2
        case "trG":
            low = max([-math.inf] + [-1 / size for size in sizes if size > 0])
            high = min([math.inf] + [-1 / size for size in sizes if size < 0])
            return Normal(0.0, 1.0, low, high), 0.0
        case "gmN":
            # Combine starts it at the mean, N + 1, and so holds it there if it is frozen.
            mean = row.arguments[0] + 1
            return GammaPrior(mean, 1.0, frozen_at=mean), mean
        case "gmM":
            if min(sizes) != max(sizes):
                raise row.place.error(
                    f"{row.name} has several sizes, and gmM allows one; write a row for each"
                )
            width = sizes[0]
            return GammaPrior(width**-2, width**-2, centre=1.0), 1.0
    # Combine fits it within ±7, or ±4 for a shape, but the card states no such range.
    return Normal(), 0.0
