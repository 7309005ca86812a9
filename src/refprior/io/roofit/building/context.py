"""What all the workspaces of one model share: the user's choices, and the parameters by name."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from refprior.io.roofit.choices import Choices
from refprior.io.roofit.graph import Variable
from refprior.models.algebra import is_never_negative, names_that_are_no_factors, names_with_sign
from refprior.models.formulas import Term, names_in
from refprior.models.names import listed
from refprior.models.priors import Fixed, Free, NuisancePrior
from refprior.models.template.spec import LogNormal


class Context:
    """Gathers the parameters and the notes as a model is built.

    Attributes
    ----------
    strength
        The parameter of interest, if a workspace has it.
    states
        The choice among alternative functions that is being built, by index.
    is_averaged
        Whether the alternatives of an index, given with whether it is constant, are to be averaged.
    declared
        What a datacard makes of a name, if it knows it.
    priors
        Those that constraints or cards state.
    fractions
        The parameters that are a pdf's share of a sum.
    rates, shapes
        Every term that sets a yield, and every one that sets a parametric shape.
    integrates_bins
        Whether a pdf of the channel being built has asked to be integrated over the data's bins.
    log_normals
        The factors that template models have a modifier for, by their identity.
    """

    def __init__(self, choices: Choices, strength: str | None, states: Mapping[str, int]) -> None:
        self.choices, self.strength, self.states = choices, strength, states
        self.is_averaged: Callable[[str, bool], bool] = lambda _, constant: not constant
        self.declared: Callable[[str, object], Term | None] = lambda *_: None
        self.priors: dict[str, NuisancePrior] = {}
        self.variables: dict[str, Variable] = {}
        self.indices: dict[str, NuisancePrior] = {}
        self.fractions: set[Term] = set()
        self.integrates_bins = False
        self.rates: list[Term] = []
        self.shapes: list[Term] = []
        self.log_normals: dict[int, tuple[Term, LogNormal]] = {}
        self.notes: dict[str, None] = {}
        self._places: dict[str, str] = {}
        self._overridden: dict[str, str] = {}

    def note(self, sentence: str) -> None:
        """Show this with every result, once."""
        self.notes[sentence] = None

    def parameter(self, name: str, variable: Variable, place: str) -> Term:
        """A variable's name, or its value if it is constant. All workspaces share it by name."""
        variable = variable._replace(constant=False) if name in self.choices.interests else variable
        first, origin = self.variables.setdefault(name, variable), self._places.setdefault(name, place)
        if name == self.strength or self.choices.names(name):
            return name
        if first.constant != variable.constant or (
            first.constant and not _close(first.value, variable.value)
        ):
            self._overridden.setdefault(
                name, f"{name} is {_in_words(first)} as in {origin}, not {_in_words(variable)} as in {place}"
            )
        elif not first.constant and (first.low, first.high) != (variable.low, variable.high):
            self._overridden.setdefault(name, f"{name} has the range that it has in {origin}, not in {place}")
        return float(first.value) if first.constant else name

    def is_never_negative(self, term: Term, lows: Mapping[str, float]) -> bool:
        """Whether a term's form and its parameters' ranges show this. ``lows`` are those of observables."""

        def lowest(name: str) -> float:
            if name in lows or name in self.choices.released or name in self.choices.interests:
                return lows.get(name, -math.inf)
            if self.choices.freezes(name) and name in self.variables:
                return self.choices.value(name, self.variables[name].value)
            if name in self.variables and name not in self.priors:
                return self.variables[name].low
            return self.priors[name].support()[0] if name in self.priors else -math.inf

        return is_never_negative(term, lowest)

    def final_priors(self, names: Iterable[str], in_events: Collection[str]) -> dict[str, NuisancePrior]:
        """The stated priors, and those of the free parameters. ``in_events`` are the yields' names there."""
        shaping = set(names_in(*self.shapes)) | names_that_are_no_factors(self.rates)
        signed = names_with_sign([*self.rates, *self.shapes])
        priors: dict[str, NuisancePrior] = {}
        folded, cut = [], []
        for name in names:
            if name in self.priors:
                priors[name] = self.priors[name]
                continue
            value, low, high, constant, _, _, error = self.variables[name]
            if constant or low == high:
                priors[name] = Fixed(value)
                continue
            power = 0.0 if name in shaping or low < 0 else None
            if name not in shaping and value > 0 and (low, high) == (-math.inf, math.inf):
                low, power = 0.0, None
            elif (
                name in self.fractions
                and name in in_events
                and high > 0
                and low < 1
                and (low < 0 or high > 1)
            ):
                low, high, power = max(low, 0.0), min(high, 1.0), 0.0
                cut.append(name)
            elif name not in shaping and name in in_events and low < 0 < high:
                low = 0.0
                cut.append(name)
            elif name not in signed and low == -high and not self.choices.names(name):
                # Each sign would be a mode of its own.
                value, low = abs(value), 0.0
                folded.append(name)
            start = min(max(value, low), high)
            priors[name] = Free(start, low, high, power, step=error if math.isfinite(error) else 0.0)
        if self._overridden:
            self.note(
                f"The workspaces disagree on {listed(list(self._overridden))}. As in Combine the first "
                "holds for "
                f"all: {next(iter(self._overridden.values()))}. Rename those that are meant to differ."
            )
        self._note_on(folded, "Only their magnitudes matter, so these parameters are taken as positive: {}.")
        self._note_on(
            cut, "A yield of events can't be negative, so the ranges of {} are cut where one would be."
        )
        return priors

    def _note_on(self, names: Sequence[str], sentence: str) -> None:
        if names:
            self.note(sentence.format(listed(names, 5)))


def _close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-12)


def _in_words(variable: Variable) -> str:
    return f"{variable.value:.8g}" if variable.constant else "free"
