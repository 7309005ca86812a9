"""Which of a HEPData record's variables are the parts of a simplified likelihood.

A name proposes the background, and the record's other variables may object. Where one does, or where
several fit, the record is refused with the choices.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io import processes, sums
from refprior.io.agreement import known_parts, missing_columns
from refprior.io.cells import column_key
from refprior.io.column_words import ERROR, KINDS
from refprior.io.densities import Bins
from refprior.io.files import PathLike
from refprior.io.hepdata import Table, Variable
from refprior.io.matrices import order_of
from refprior.io.sums import Series

_FIRST_MOMENT = r"m_?1|first_moments?"
_BACKGROUND = r"backgrounds?|bkgd?s?|prediction"
_ROLES = {
    "observed": r"data(?!_driven)|observed|obs|observations?",
    "background": _BACKGROUND,
    "signal": r"signals?(?!_regions?)",
    "third_moment": r"m_?3|third_moments?",
}
_MATRIX_WORDS = (r"covariances?|second_moments?|m_?2", r"correlations?")
# These say how the background was obtained, not what it leaves out.
_FITS = re.compile(r"(?<![^_])(post_?fit|pre_?fit|fitted|fit|only)(?![^_])")
_MOST_CHOICES_SHOWN = 12
_MOST_RIVALS = 100


class Entry(NamedTuple):
    """A variable with its table. ``own_name`` leaves out what all the table's variables share."""

    table: Table
    variable: Variable
    own_name: str

    @property
    def name(self) -> str:
        """As ``TABLE/NAME``."""
        return f"{self.table.title}/{self.variable.name}"

    def series(self, labels: Sequence[str] | None) -> Series:
        """The values in the order of these labels, with 0 for a missing one."""
        order = self._order(labels)
        return sums.series(
            self.name, np.nan_to_num(self.variable.numbers())[order], self.variable.errors()[order]
        )

    def bins(self, labels: Sequence[str] | None) -> Bins | None:
        """The table's bins in the order of these labels."""
        bins = self.table.bins()
        return bins and bins._replace(widths=bins.widths[self._order(labels)])

    def _order(self, labels: Sequence[str] | None) -> list[int]:
        return order_of(self.table.labels(), labels, self.table.source) or list(
            range(len(self.variable.cells))
        )


class Record:
    """A record's matrix, and the variables that have a value for each of its rows.

    Parameters
    ----------
    columns, components
        The user's choices, as `simplified.read_hepdata` takes them.
    """

    def __init__(
        self, tables: Sequence[Table], columns: Mapping[str, str], components: Sequence[str], path: str
    ) -> None:
        self._chosen = {role: [str(name)] for role, name in columns.items()}
        for role in columns.keys() - {*_ROLES, "covariance"}:
            raise InputError(
                f"{role!r} is no part of a simplified likelihood; "
                f"choose among {', '.join(_ROLES)}, covariance"
            )
        if components:
            self._chosen["background"] = [*self._chosen.get("background", ()), *map(str, components)]
        self._path = path
        self.matrix_table = _matrix_table(tables, next(iter(self._chosen.get("covariance", ())), None), path)
        self.matrix = self.matrix_table.matrix()
        every = (entry for table in tables if table is not self.matrix_table for entry in _entries(table))
        self._pool = [entry for entry in every if len(entry.variable.cells) == len(self.matrix.values)]

    def parts(self) -> dict[str, list[Entry]]:
        """The variables of each part that the record has. Only the background may have several."""
        parts = {role: found for role in _ROLES if (found := self._found(role))}
        self.check_background(parts["signal"])
        return parts

    def background(self) -> list[Entry]:
        """The variables of the background."""
        return self._found("background")

    def signals(self) -> dict[str, tuple[Entry, bool]]:
        """By ``TABLE/NAME``, each variable that has no other part, and whether it is named as a signal."""
        named = {id(entry) for entry in self._named("signal")}
        found = {}
        for entry in self._rest([]):
            if entry.name in found:
                raise InputError(
                    f"{self._path}: two variables are named {entry.name}; give each its own qualifiers"
                )
            found[entry.name] = entry, id(entry) in named
        return found

    def unused_notes(self, parts: Mapping[str, Sequence[Entry]]) -> list[str]:
        """The variables that are left out, other than further signals."""
        unused = [entry.name for entry in self._no_signals(parts["signal"])]
        return [f"Variables not used: {_choices(unused)}."] if unused else []

    def check_background(self, signals: Sequence[Entry]) -> None:
        """Refuse a background that was found by its name, if it may not be the whole."""
        if "background" in self._chosen:
            return
        (entry,) = self.background()
        rivals = [other for other in self._no_signals(signals) if _may_be_yield(other)]
        for doubt in _objections(entry, rivals[:_MOST_RIVALS], signals[0], self._found("observed")[0]):
            raise self._refusal(
                "background", f"{entry.name} may not be the whole background: {doubt}", [entry, *rivals]
            )

    def _rest(self, signals: Sequence[Entry]) -> list[Entry]:
        taken = {
            *map(id, signals),
            *(id(e) for role in _ROLES if role != "signal" for e in self._found(role)),
        }
        return [entry for entry in self._pool if id(entry) not in taken]

    def _no_signals(self, signals: Sequence[Entry]) -> list[Entry]:
        return [
            entry
            for entry in self._rest([*signals, *self._named("signal")])
            if not processes.are_alike(entry.variable.name, signals[0].variable.name)
        ]

    def _found(self, role: str) -> list[Entry]:
        if role in self._chosen:
            found = [self._one(role, self._matching(name)) for name in self._chosen[role]]
            return list({id(entry): entry for entry in found}.values())
        named = self._named(role)
        return [self._one(role, named)] if named or role != "third_moment" else []

    def _one(self, role: str, found: Sequence[Entry]) -> Entry:
        if len(found) == 1:
            return found[0]
        fault = f"{'several variables' if found else 'no variable'} of the matrix's size can be the {role}"
        raise self._refusal(role, fault, found or self._pool)

    def _matching(self, name: str) -> list[Entry]:
        # Exactly first: signs and points may be all that tells two signals apart.
        tiers = (
            [entry for entry in self._pool if key(name) in map(key, forms(entry.table, entry.variable))]
            for forms in (_whole_names, _qualifier_names)
            for key in (str.strip, column_key)
        )
        return next(filter(None, tiers), [])

    def _named(self, role: str) -> list[Entry]:
        if role == "third_moment":
            return [entry for entry in self._pool if _mentions(_ROLES[role], entry.variable.name)]
        others = "|".join(words for other, words in _ROLES.items() if other != role)
        plain = [e for e in self._pool if not _mentions(others, e.variable.name)]
        if role != "background":
            return [e for e in plain if _mentions(_ROLES[role], e.variable.name) and _may_be_yield(e)]
        plain = [e for e in plain if _may_be_yield(e) and not processes.mentions_process(e.own_name)]
        tiers = (
            [e for e in plain if _mentions(_FIRST_MOMENT, e.variable.name)],
            [e for e in plain if _mentions(rf"total_(\w+_)?({_BACKGROUND}|sm)", e.variable.name)],
            [e for e in plain if _mentions(_BACKGROUND, e.variable.name) and _says_total(e)],
            [e for e in plain if _mentions(_BACKGROUND, e.variable.name) or _says_total(e)],
        )
        return next(filter(None, tiers), [])

    def _refusal(self, role: str, fault: str, choices: Sequence[Entry]) -> InputError:
        adding = ", or each part to add with --component NAME" if role == "background" else ""
        return InputError(
            f"{self._path}: {fault}; choose one with --column {role}=NAME{adding}, among: "
            f"{_choices([entry.name for entry in choices])}"
        )


def _entries(table: Table) -> Iterator[Entry]:
    variables = table.dependent
    if len(variables) > 1:
        shared = set(variables[0].qualifiers).intersection(*(variable.qualifiers for variable in variables))
    else:
        # Conditions such as the energy or the reaction.
        shared = {q for variable in variables for q in variable.qualifiers if re.search(r"\d|->", q.value)}
    one_header = len(variables) > 1 and len({variable.header for variable in variables}) == 1
    for variable in variables:
        own = [qualifier.value for qualifier in variable.qualifiers if qualifier not in shared]
        yield Entry(table, variable, " ".join(own if own and one_header else [variable.header, *own]))


def _objections(entry: Entry, rivals: Sequence[Entry], signal: Entry, data: Entry) -> Iterator[str]:
    """Why a variable may not be the whole background. The less its name says, the less it takes."""
    labels = entry.table.labels()
    own, every = entry.series(labels), []
    for rival in rivals:
        # What has other bins or holds text is no part of this background.
        with contextlib.suppress(InputError):
            every.append((rival, rival.series(labels)))
    with_signal = sums.added([own, signal.series(labels)])
    others = [
        (rival, column)
        for rival, column in every
        # A process may be as large as the background by chance.
        if processes.mentions_process(rival.own_name)
        or not (column.equals(own) or column.equals(with_signal))
    ]
    columns = [column for _, column in others]
    for column in columns:
        if parts := sums.parts_of(column, columns, including=own):
            yield f"{column.name} equals {sums.added(parts).name}"
    parts = known_parts(own, columns)
    inside = [*parts, *(column for column in columns if sums.parts_of(column, parts))]
    outside = [column for _, column in every if not any(column is part for part in inside)]
    if missing := missing_columns(data.series(labels).values, own, outside):
        yield f"{sums.added(missing).name} would explain an excess of the data over it"
    if _mentions(_FIRST_MOMENT, entry.variable.name):
        return
    # "Total" alone may include a signal, so its parts must be known as backgrounds.
    is_background = _mentions(rf"{_BACKGROUND}|sm|standard_model", entry.variable.name)
    known = [
        c for e, c in others if processes.mentions_process(e.own_name) or _mentions(_BACKGROUND, e.own_name)
    ]
    summed = {id(part) for part in sums.parts_of(own, columns if is_background else known)}
    if not is_background and not summed:
        yield "it is not the sum of variables that are named as backgrounds"
    is_total = is_background and _says_total(entry)
    is_plain = _says_total(entry) or (is_background and not processes.own_words(_without_fits(entry)))
    for rival, column in others:
        beside, is_known = rival.table is entry.table, any(column is other for other in known)
        if id(column) in summed or (summed and sums.parts_of(column, columns) and not column.exceeds(own)):
            continue
        if is_total:
            if beside and processes.mentions_process(rival.own_name) and column.exceeds(own):
                yield f"{column.name} is too large to be a part of it"
        elif is_known or (beside and not is_plain):
            yield f"the numbers do not show that it includes {column.name}"
        elif (beside or not is_plain) and not own.exceeds(column):
            yield f"{column.name} is at least as large in every bin"
        elif sums.removes_excess(data.series(labels).values, own, column):
            yield f"{column.name} would explain an excess of the data over it"


def _without_fits(entry: Entry) -> str:
    return _FITS.sub("", column_key(entry.own_name))


def _says_total(entry: Entry) -> bool:
    return processes.means_total(_without_fits(entry))


def _may_be_yield(entry: Entry) -> bool:
    """Whether it is named neither as an error nor as an efficiency. "± error" only says that it has one."""
    name = re.split(r"±|\\pm|\+/?-", entry.own_name)[0]
    words = set(column_key(name).split("_")) - {"sigma"}
    return words.isdisjoint({*ERROR, *KINDS, "variance"}) and not processes.means_no_yield(name)


def _mentions(words: str, text: str) -> bool:
    return re.search(rf"(^|_)({words})(_|$)", column_key(text)) is not None


def _choices(names: Sequence[str]) -> str:
    return "; ".join(names[:_MOST_CHOICES_SHOWN]) + "; ..." * (len(names) > _MOST_CHOICES_SHOWN) or "none"


def _matrix_table(tables: Sequence[Table], chosen: str | None, path: PathLike) -> Table:
    if chosen is not None:
        found = [
            t for t in tables if column_key(chosen) in (column_key(t.title), column_key(Path(t.source).name))
        ]
    else:
        named = [(t, " ".join([t.title, *(v.header for v in t.dependent[:1])])) for t in tables]
        described = [(t, t.description) for t in tables if t.holds_pairs() or t.is_square()]
        tiers = (
            [t for t, text in texts if _mentions(w, text)]
            for texts in (named, described)
            for w in _MATRIX_WORDS
        )
        found = next(filter(None, tiers), [])
    if len(found) != 1:
        raise InputError(
            f"{path}: {'several tables' if found else 'no table'} can be the covariance matrix; "
            "choose one with --column covariance=TABLE, among: "
            f"{_choices([t.title for t in found or tables])}"
        )
    return found[0]


def _whole_names(table: Table, variable: Variable) -> list[str]:
    name = variable.name
    return [f"{table.title}/{name}", name, variable.header, name.removeprefix(variable.header)]


def _qualifier_names(_: Table, variable: Variable) -> list[str]:
    return [form for _, value, units in variable.qualifiers for form in (value, f"{value} {units}")]
