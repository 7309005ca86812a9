"""The options of Combine's physics models for several signals: ``map``, ``turnoff`` and ``modes``."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from refprior.errors import InputError
from refprior.io.cells import parse_number
from refprior.io.datacard.patterns import compiled
from refprior.models.formulas import Term, names_in, parse_formula, product, total
from refprior.models.names import listed
from refprior.models.rescaling import Process

_EXAMPLE = "'map=.*/ggH:r_ggH[1,0,10]'"
_VARIABLE = re.compile(r"([^\W\d]\w*)(?:\[([^\[\]]*)\])?")
_FUNCTION = re.compile(r"(\w+)=(expr|prod|sum)(?:;;|::)\w+\((.*)\)")
_FORMULA = re.compile(r"""\s*(["'])(.*)\1(.*)""")
_ARGUMENT = re.compile(r"[^,{}\[\s]+(?:\[[^\]]*\])?")


@dataclass
class Maps:
    """What the options say.

    Attributes
    ----------
    factors
        By process and bin: the factor, and its name in the options.
    starts, ranges
        Of the parameters, in the order in which they are defined.
    """

    factors: dict[tuple[Process, int], tuple[Term, str]] = field(default_factory=dict)
    starts: dict[str, float] = field(default_factory=dict)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)


def read_maps(options: Sequence[str], processes: Sequence[Process]) -> Maps:
    """As in Combine, a pattern matches the start of ``channel/process``, and the last that matches counts."""
    reader, idle = _Reader(), dict[str, Term]()
    places = {(p, k): f"{place}/{p.name}" for p in processes for k, place in enumerate(p.places)}
    longest = max(map(len, places.values()))
    rules = [(option, *rule) for option in map(str, options) for rule in _rules(option)]
    # A function may use a parameter that a later option defines.
    for option, _, factor in sorted(rules, key=lambda rule: "=" in rule[2]):
        try:
            reader.term(factor)
        except InputError as error:
            raise InputError(f"--PO {option:.80}: {error}") from None
    for option, patterns, factor in rules:
        try:
            expressions = [compiled(pattern, longest) for pattern in patterns]
        except InputError as error:
            raise InputError(f"--PO {option:.80}: {error}") from None
        term, name = reader.term(factor), re.split(r"[\[=]", factor)[0]
        found = [key for key, place in places.items() if any(each.match(place) for each in expressions)]
        reader.maps.factors |= dict.fromkeys(found, (term, name))
        if not found:
            idle[option] = term
    used = names_in(*(term for term, _ in reader.maps.factors.values()))
    for option, term in idle.items():
        # A map that matches nothing is how Combine's users define a parameter for their functions.
        if not (option.startswith("map=") and term in used and "[" in option):
            shown = listed(list(dict.fromkeys(places.values())))
            raise InputError(f"--PO {option:.80} matches no process; they are {shown}")
    return reader.maps


def _rules(option: str) -> list[tuple[list[str], str]]:
    """The patterns and the factor of each map that an option stands for."""
    kind, _, value = option.strip().partition("=")
    if kind == "verbose":
        return []
    if kind == "turnoff" and value:
        return [([f".*/({value.replace(',', '|')})"], "0")]
    if kind == "modes" and value:
        # VH comes first, so that WH or ZH may have its own strength.
        modes = sorted(value.split(","), key=lambda mode: mode != "VH")
        return [([f".*/{'[VWZ]H' if m == 'VH' else re.escape(m)}(_|$)"], f"r_{m}") for m in modes]
    patterns, _, factor = value.partition(":")
    if kind != "map" or not patterns or not factor:
        raise InputError(
            f"--PO {option:.80} is not supported; give a map, as in {_EXAMPLE}, or turnoff= or modes= with "
            "processes, or write the model with --scale"
        )
    return [(patterns.split(","), factor.strip())]


class _Reader:
    """Reads the parts of RooFit's factory language that maps use."""

    def __init__(self) -> None:
        self.maps, self._terms = Maps(), dict[str, Term]()

    def term(self, text: str) -> Term:
        if function := _FUNCTION.fullmatch(text):
            name, kind, inside = function.groups()
            self._terms[name] = self._function(kind, inside)
            return self._terms[name]
        if re.fullmatch(r"[-+.\d][-+.\deE]*", text):
            return parse_number(text, "the factor")
        if not (variable := _VARIABLE.fullmatch(text)):
            raise InputError(
                f"{text!r:.60} can't be read; give 0, 1 or a parameter, as in {_EXAMPLE}, or use --scale"
            )
        name, numbers = variable.groups()
        if numbers is not None and name not in self._terms:
            self._terms[name] = self._defined(name, [parse_number(n, name) for n in numbers.split(",")])
        return self._terms.get(name, name)

    def _defined(self, name: str, numbers: list[float]) -> Term:
        if len(numbers) == 1:
            return numbers[0]
        *start, low, high = numbers
        if len(start) > 1 or not low < high:
            raise InputError(f"give {name} its start, lower end and upper end, as in {name}[1,0,10]")
        self.maps.starts[name] = start[0] if start else min(max(1.0, low), high)
        self.maps.ranges[name] = (low if low > -1e30 else -math.inf, high if high < 1e30 else math.inf)
        return name

    def _function(self, kind: str, inside: str) -> Term:
        if kind != "expr":
            parts = [product(map(self.term, text.split("*"))) for text in _ARGUMENT.findall(inside)]
            return product(parts) if kind == "prod" else total(parts)
        if not (formula := _FORMULA.fullmatch(inside)):
            raise InputError("""the formula needs its quotation marks, as in expr;;a("@0*@0", k[1,0,2])""")
        texts = _ARGUMENT.findall(formula[3])
        arguments = {f"@{k}": self.term(text) for k, text in enumerate(texts)}
        named = {text.partition("[")[0]: self.term(text) for text in texts}
        return parse_formula(formula[2].replace(";", ":"), arguments | named, cpp=True)
