"""What multiplies each process: the formulas of ``--scale``, Combine's maps, and tables of coefficients."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from refprior.errors import InputError
from refprior.io.options import LoadOptions, as_list, is_set
from refprior.models.formulas import Term, fold, names_in, parse_formula, product
from refprior.models.names import alternatives, fitting, listed
from refprior.models.rescaling import Process
from refprior.models.wording import Change

_MOST_SHOWN = 6


@dataclass
class Scaling:
    """The factors that the user gives.

    Attributes
    ----------
    factors
        By process and bin; None where there is none.
    terms, names
        Every formula, and their parameters in the order given.
    typed
        The formulas of ``--scale``.
    starts, ranges
        What the formulas state about their parameters.
    sentences, remarks
        What is scaled by what, in words; and further notes.
    """

    factors: dict[Process, list[Term | None]] = field(default_factory=dict)
    terms: list[Term] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    typed: list[Term] = field(default_factory=list)
    starts: dict[str, float] = field(default_factory=dict)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    sentences: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    with_priors: Collection[str] = ()

    def multiply(self, process: Process, index: int, term: Term) -> None:
        """Give a process a further factor in one bin."""
        own = self.factors.setdefault(process, [None] * process.bins)
        own[index] = term if (known := own[index]) is None else product([known, term])

    def widened(self, name: str) -> tuple[float, float]:
        """A strength's support. A stated range serves a fit, so it counts only where it is wider."""
        return min(self.ranges.get(name, (0.0,))[0], 0.0), math.inf

    def used_once(self) -> list[str]:
        """The names that the typed formulas have in one place only, and not as a whole factor."""
        leaves = Counter(leaf for term in self.typed for leaf in fold(term, lambda x: [x], _joined))
        return [name for name in names_in(*self.typed) if leaves[name] == 1 and name not in self.typed]

    def priors_given(self, name: str) -> bool:
        """Whether the user gives this parameter a prior."""
        return name in self.with_priors

    def notes(self, processes: Sequence[Process], strength: str | None) -> list[str]:
        """What is scaled, and which signals are not."""
        if not self.terms:
            return []
        hidden = len(self.sentences) - _MOST_SHOWN
        note = (
            "Scaled: " + "; ".join(self.sentences[:_MOST_SHOWN]) + f"; and {hidden} more" * (hidden > 0) + "."
        )
        signals = (p for p in processes if p.signal and None in self.factors.get(p, [None]))
        if left := list(dict.fromkeys(process.name for process in signals)):
            fate = f"are scaled by {strength}" if strength else "keep their nominal yields"
            note += f" Where no formula applies, the signals {fate}: {listed(left)}."
        return [Change(note), *self.remarks]


def scaling_of(options: LoadOptions, processes: Sequence[Process]) -> Scaling:
    """The options' factors for these processes. Those that meet in one process multiply."""
    scaling, unique = Scaling(with_priors=tuple(options.priors or ())), list(dict.fromkeys(processes))
    for pattern, given in assignments(options.scale, "--scale", "ggH=a").items():
        try:
            term = term_of(given)
            chosen = chosen_bins(pattern, unique)
        except InputError as error:
            raise InputError(f"--scale {pattern}: {error}") from None
        for process, index in chosen:
            scaling.multiply(process, index, term)
        scaling.terms.append(term)
        scaling.sentences.append(f"{names_of(chosen, unique)} by {str(given).strip():.80}")
    scaling.names, scaling.typed = list(names_in(*scaling.terms)), list(scaling.terms)
    if is_set(options.physics_options):
        _add_maps(scaling, as_list(options.physics_options), unique)
    if is_set(options.coefficients):
        _add_coefficients(scaling, options.coefficients, unique)
    return scaling


def _add_maps(scaling: Scaling, options: Sequence[str], processes: Sequence[Process]) -> None:
    from refprior.io.physics_options import read_maps

    maps, groups = read_maps(options, processes), dict[tuple[Term, str], list[tuple[Process, int]]]()
    for (process, index), (term, name) in maps.factors.items():
        scaling.multiply(process, index, term)
        groups.setdefault((term, name), []).append((process, index))
    used = names_in(*(term for term, _ in groups))
    scaling.terms += [term for term, _ in groups]
    scaling.names += [name for name in (*maps.ranges, *used) if name in used]
    scaling.sentences += [f"{names_of(chosen, processes)} by {name}" for (_, name), chosen in groups.items()]
    scaling.starts, scaling.ranges = maps.starts, maps.ranges


def _add_coefficients(scaling: Scaling, given: Any, processes: Sequence[Process]) -> None:
    from refprior.io.coefficients import read_coefficients

    table = read_coefficients(given, processes)
    for (process, index), term in table.factors.items():
        scaling.multiply(process, index, term)
    scaling.terms += table.factors.values()
    scaling.names += table.names
    where = names_of(list(table.factors), processes)
    scaling.sentences.append(f"{where} by 1 plus the terms in {listed(table.names)} of {table.source}")
    scaling.remarks += [f"Columns of {table.source} not used: {', '.join(table.unused)}."] * bool(
        table.unused
    )


def names_mentioned(options: LoadOptions) -> list[str]:
    """The words in the formulas, any of which may be one of a file's constants."""
    texts = [*assignments(options.scale, "--scale", "ggH=a").values(), *as_list(options.physics_options)]
    return [word for text in texts for word in re.findall(r"[^\W\d]\w*", str(text))]


def chosen_bins(pattern: str, processes: Sequence[Process]) -> list[tuple[Process, int]]:
    """The bins of the processes that ``PROCESS`` or ``CHANNEL/PROCESS`` names. Commas separate several."""
    names = list(dict.fromkeys(process.name for process in processes))
    places = list(dict.fromkeys(place for p in processes for place in (p.channel, *p.rows) if place))
    chosen: dict[tuple[Process, int], None] = {}
    for own in [pattern] if pattern in names else pattern.split(","):
        where, _, what = ("", "", own) if own in names else (part.strip() for part in own.rpartition("/"))
        if not (wanted := {what} if what in names else set(fitting(what, names))):
            raise InputError(f"no process matches {what!r}; {alternatives(what, names)}")
        if not (within := set(fitting(where or "*", [*places, ""]))):
            raise InputError(f"no channel matches {where!r}; {alternatives(where, places)}")
        found = [
            (process, index)
            for process in processes
            if process.name in wanted
            for index, place in enumerate(process.places)
            if place in within or process.channel in within
        ]
        if not found:
            raise InputError(f"no channel that matches {where!r} has the process {what!r}; name another")
        chosen |= dict.fromkeys(found)
    return list(chosen)


def names_of(chosen: Sequence[tuple[Process, int]], processes: Sequence[Process]) -> str:
    """Some bins of processes, in words."""
    names = list(dict.fromkeys(process.name for process, _ in chosen))
    everywhere = len(chosen) == sum(process.bins for process in processes if process.name in names)
    places = list(dict.fromkeys(process.places[index] for process, index in chosen))
    return listed(names, 4) + ("" if everywhere else f" in {listed(places, 3)}")


def assignments(given: Any, flag: str, example: str) -> dict[str, Any]:
    """A dictionary, or texts that are each ``NAME=VALUE``."""
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    pairs: dict[str, Any] = {}
    for text in as_list(given):
        name, _, value = (part.strip() for part in str(text).partition("="))
        if not name or not value:
            raise InputError(f"{flag} is {text!r}; give a name and its value, as in {example}")
        if name in pairs:
            raise InputError(f"{flag} {name} is given twice; keep one")
        pairs[name] = value
    return pairs


def _joined(_: Term, *parts: list[Term]) -> list[Term]:
    return [leaf for part in parts for leaf in part]


def term_of(given: Any) -> Term:
    """A formula that is given as text or as a number."""
    if not isinstance(given, str | Real):
        raise InputError(f"the factor is {given!r:.60}; give a formula as text, such as 'c^2'")
    return parse_formula(str(given))
