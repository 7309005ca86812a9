"""The ``nuisance edit`` lines. Processes, bins and most names are regular expressions."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from refprior.io.datacard import fields
from refprior.io.datacard.card import LINEAR, LOGARITHMIC, SHAPES, Card, Entry, Place, Row
from refprior.io.datacard.patterns import selected


@dataclass(frozen=True)
class _Edit:
    card: Card
    place: Place
    options: Collection[str]

    def rows(self, pattern: str) -> list[Row]:
        names = selected(pattern, {row.name for row in self.card.rows}, self.place)
        return [row for row in self.card.rows if row.name in names]

    def columns(self, process: str, channel: str) -> list[int]:
        processes = selected(process, self.card.processes, self.place)
        channels = selected(channel.replace("+", r"\+"), self.card.channels, self.place)
        found = self.card.columns_of(channels, processes)
        if not found:
            self.found_nothing(f"process {process} in bin {channel}", fatal=channel != "*")
        return found

    def cells(self, process: str, channel: str, name: str) -> Iterator[tuple[Row, int]]:
        """The selected entries that have an effect."""
        rows = self.rows(name)
        if not rows:
            self.found_nothing(f"row named {name}", fatal=channel != "*")
        columns = self.columns(process, channel) if rows else []
        return ((row, column) for row in rows for column in columns if column in row.entries)

    def found_nothing(self, sought: str, fatal: bool = True) -> None:
        """Where Combine carries on, so that published cards may rely on it, this leaves a note."""
        if fatal and "ifexists" not in self.options:
            raise self.place.error(f"the edit finds no {sought}; check the spelling, or add 'ifexists'")
        self.card.notes.append(f"{self.place}: the edit finds no {sought}, and changes nothing.")

    def row(self, name: str, kind: str, arguments: tuple[float, ...] = ()) -> Row:
        """The row of this name and kind, made if need be."""
        for row in self.card.rows:
            if (row.name, row.kind) == (name, kind):
                return row
        self.card.rows.append(Row(self.place, name, kind, arguments))
        return self.card.rows[-1]

    def put(self, row: Row, column: int, entry: Entry, options: Collection[str]) -> None:
        if column in row.entries and "addq" in options:
            entry = self._in_quadrature(row, row.entries[column], entry)
        elif column in row.entries and "overwrite" not in options:
            raise self.place.error(
                f"{row.name} already affects {self.card.columns[column]}; add 'overwrite' or 'addq'"
            )
        row.set(column, entry)

    def _in_quadrature(self, row: Row, first: Entry, second: Entry) -> Entry:
        if row.kind not in LOGARITHMIC:
            raise self.place.error(f"{row.name} is {row.kind}; only lnN and lnU can be added in quadrature")
        sums = []
        for one, other in zip(_pair(first), _pair(second), strict=True):
            logs = math.log(one), math.log(other)
            if logs[0] * logs[1] < 0:
                raise self.place.error(
                    f"{first} and {second} of {row.name} move the yield in opposite directions, "
                    "and can't be added in quadrature; flip one"
                )
            sums.append(math.exp(math.copysign(math.hypot(*logs), sum(logs))))
        return (sums[0], sums[1]) if isinstance(first, tuple) or isinstance(second, tuple) else sums[1]


def _pair(entry: Entry) -> tuple[float, float]:
    return entry if isinstance(entry, tuple) else (1 / entry, entry)


def _add(edit: _Edit, process: str, channel: str, name: str, kind: str, value: str) -> None:
    kinds = (*LOGARITHMIC, "gmM", "trG", *SHAPES)
    existing = [row for row in edit.card.rows if row.name == name]
    if existing and all(row.kind != kind for row in existing):
        raise edit.place.error(
            f"{name} is already {existing[0].kind}, not {kind}; use that kind or another name"
        )
    if not existing and kind not in kinds:
        raise edit.place.error(f"a {kind} nuisance can't be added by an edit; use one of {', '.join(kinds)}")
    row, entry = edit.row(name, kind), fields.entry(value, kind, edit.place)
    if entry == 0 or entry == 1:
        # Combine passes over these values whatever the kind, even a shape's usual 1.
        if entry == 1 and kind not in LOGARITHMIC:
            raise edit.place.error(f"Combine ignores an added value of 1; write {name} as a row of the card")
        edit.card.notes.append(f"{edit.place}: adding the value {value} changes nothing.")
        return
    for column in edit.columns(process, channel):
        edit.put(row, column, entry, edit.options)


def _drop(edit: _Edit, process: str, channel: str, name: str) -> None:
    for row, column in edit.cells(process, channel, name):
        del row.entries[column]


def _rename(edit: _Edit, process: str, channel: str, old: str, new: str) -> None:
    rows = [row for row in edit.card.rows if row.name == old]
    if not rows:
        edit.found_nothing(f"row named {old}")
    for row in rows if old != new else ():
        target = edit.row(new, row.kind, row.arguments)
        for column in edit.columns(process, channel):
            # Combine overwrites the entry, even with the absence of one.
            if column in target.entries:
                raise edit.place.error(
                    f"{new} already affects {edit.card.columns[column]}, and Combine would lose that entry; "
                    "drop it first, narrow the edit, or merge"
                )
            if column in row.entries:
                target.entries[column] = row.entries.pop(column)
                target.template_names[column] = row.template_names.get(column, old)


def _rename_everywhere(edit: _Edit, old: str, new: str) -> None:
    card = edit.card
    rows = [row for row in card.rows if row.name == old]
    variables = [variable for variable in card.variables if variable.name == old]
    if not rows and not variables:
        edit.found_nothing(f"nuisance named {old}")
    for row in rows:
        row.name, row.template_names = new, dict.fromkeys(row.entries, old) | row.template_names
    for variable in variables:
        variable.name = new
        if variable.kind == "param":
            card.renamed = {first: new if last == old else last for first, last in card.renamed.items()} | {
                old: new
            }

    def renamed(name: str) -> str:
        return new if name == old else name

    card.factors = {column: list(map(renamed, names)) for column, names in card.factors.items()}
    card.formulas = [f._replace(arguments=tuple(map(renamed, f.arguments))) for f in card.formulas]
    card.groups = {group: {renamed(n): at for n, at in names.items()} for group, names in card.groups.items()}
    card.flat_names = {renamed(name): place for name, place in card.flat_names.items()}
    card.frozen = set(map(renamed, card.frozen))


def _change_kind(edit: _Edit, name: str, kind: str) -> None:
    rows = edit.rows(name)
    if not rows:
        edit.found_nothing(f"row named {name}", fatal=False)
    for row in (row for row in rows if row.kind != kind):
        family = SHAPES if row.kind in SHAPES else (*LOGARITHMIC, "trG")
        if kind not in family or row.kind not in (*family, "unif"):
            raise edit.place.error(f"{row.name} can't be changed from {row.kind} to {kind}; rewrite its row")
        for column, entry in row.entries.items():
            if isinstance(entry, tuple):
                if kind not in LOGARITHMIC and not kind.endswith("?"):
                    raise edit.place.error(f"{row.name} is asymmetric, which {kind} does not allow")
            elif (row.kind in LINEAR) != (kind in LINEAR):
                row.entries[column] = math.log(entry) if kind in LINEAR else math.exp(min(entry, 700))
        row.kind, row.arguments = kind, ()


def _merge(edit: _Edit, process: str, channel: str, kept: str, absorbed: str) -> None:
    for row, column in edit.cells(process, channel, absorbed):
        if row.name != kept:
            if row.kind not in LOGARITHMIC:
                raise edit.place.error(f"{row.name} is {row.kind}; only lnN and lnU can be merged")
            edit.put(edit.row(kept, row.kind), column, row.entries.pop(column), ["addq"])


def _split(edit: _Edit, process: str, channel: str, old: str, *names_and_values: str) -> None:
    for row, column in edit.cells(process, channel, old):
        if row.kind not in (*LOGARITHMIC, "gmM", "trG"):
            raise edit.place.error(f"{row.name} is {row.kind}, which can't be split; write two rows")
        del row.entries[column]
        for name, value in zip(names_and_values[:2], names_and_values[2:], strict=True):
            edit.row(name, row.kind).set(column, fields.entry(value, row.kind, edit.place))


def _freeze(edit: _Edit, name: str) -> None:
    card = edit.card
    free = [*card.flat_names, *card.imports, *card.discrete]
    free += [variable.name for variable in card.variables if variable.kind != "param"]
    every = [*(variable.name for variable in card.variables), *(row.name for row in card.rows)]
    # As in Combine, a pattern that matches a free parameter leaves the constrained ones alone.
    matched = selected(name, {*free, *every}, edit.place)
    found = matched.intersection(free) or matched
    if not found:
        edit.found_nothing(f"parameter named {name}")
    if spared := sorted(matched - found):
        card.notes.append(
            f"{edit.place}: only free parameters are frozen, as in Combine, not {', '.join(spared)}."
        )
    card.frozen |= found


def _flip(edit: _Edit, process: str, channel: str, name: str) -> None:
    if "p2n" not in edit.options and "n2p" not in edit.options:
        raise edit.place.error("say which entries to flip: p2n for those that raise the yield, n2p, or both")
    for row, column in edit.cells(process, channel, name):
        if row.kind != "lnN":
            raise edit.place.error(f"{row.name} is {row.kind}; only lnN can be flipped")
        entry = row.entries[column]
        down, up = _pair(entry)
        if down != 1 and ("p2n" if down < 1 else "n2p") in edit.options:
            row.entries[column] = (1 / down, 1 / up) if isinstance(entry, tuple) else down


_VERBS: dict[str, tuple[Callable[..., None], str, tuple[str, ...]]] = {
    "add": (_add, "PROCESS BIN NAME KIND VALUE", ("addq", "overwrite")),
    "drop": (_drop, "PROCESS BIN NAME", ()),
    "rename": (_rename, "PROCESS BIN OLD NEW", ()),
    "changepdf": (_change_kind, "NAME KIND", ()),
    "merge": (_merge, "PROCESS BIN KEPT ABSORBED", ()),
    "split": (_split, "PROCESS BIN OLD NEW1 NEW2 VALUE1 VALUE2", ()),
    "freeze": (_freeze, "NAME", ()),
    "flip": (_flip, "PROCESS BIN NAME", ("p2n", "n2p")),
}


def apply_edit(card: Card, words: list[str], place: Place) -> None:
    """Carry out the words that follow ``nuisance edit`` on the lines read so far."""
    if not words or words[0].lower() not in _VERBS:
        raise place.error(f"{' '.join(words[:1])!r} is not an edit; use one of {', '.join(_VERBS)}")
    verb, words = words[0].lower(), words[1:]
    action, form, options = _VERBS[verb]
    if verb == "rename" and len(words) < 4:
        action, form = _rename_everywhere, "OLD NEW"
    count, options = len(form.split()), (*options, "ifexists")
    fields.expect(words, count, math.inf, f"nuisance edit {verb} {form}", place)
    for option in words[count:]:
        if option not in options:
            raise place.error(f"{option!r} is not an option of {verb}; it takes {', '.join(options)}")
    action(_Edit(card, place, words[count:]), *words[:count])
