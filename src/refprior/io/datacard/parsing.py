"""A card's text as a `Card`."""

import fnmatch
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from refprior.io.datacard import fields
from refprior.io.datacard.card import ROW_KINDS, Card, Formula, Place, Row, StatisticsRule, Variable
from refprior.io.datacard.edits import apply_edit
from refprior.io.datacard.header import Line, check_count, read_header

_ENTRY = re.compile(r"[-−–—]+|[-−+]?[\d.,]*\d\.?([eE][-−+]?\d+)?(/[\d.,]+)?")
_DELIMITED = re.compile(r"(?i)(bin|process|rate|observation)[,;](\S| +[-\d])")
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff]")
_UNSUPPORTED = {
    "constr": "'constr' terms are not supported; constrain parameters with 'param' lines",
    "dFD": "the dFD prior is not supported; use lnN, lnU, trG or unif",
    "dFD2": "the dFD2 prior is not supported; use lnN, lnU, trG or unif",
}
# Other names for the same morphing, from when Combine had several implementations.
_SYNONYMS = {
    old + mark: new + mark for old, new in (("shape2", "shape"), ("shapeN2", "shapeN")) for mark in ("", "?")
}


def is_datacard(text: str) -> bool:
    """Whether the text has the lines that every datacard has, even if it is saved as a spreadsheet."""

    def has(keyword: str, gap: str, lines: int = 1) -> bool:
        found = re.finditer(rf"(?mi)^[^\S\n]*+{keyword}{gap}", text)
        return len(list(itertools.islice(found, lines))) == lines

    spaces, any_gap = r"[^\S\n]++[^,;|\s]", r"[\s,;]"
    return (has("process", spaces) and has("rate", spaces)) or (
        has("process", any_gap, 2) and has("rate", any_gap)
    )


def parse_card(text: str, path: Path) -> Card:
    """Read every line, and carry out the card's ``nuisance edit`` lines."""
    lines = _lines(text, path)
    card, declared_count = read_header(lines, path)
    for place, words in lines:
        if len(words) < 2:
            raise place.error(f"{words[0]!r} stands alone; give its kind and values, or put # before it")
        kind = _SPELLINGS.get(words[1].lower(), words[1])
        # Combine puts "theta" before numeric names. [nofloat] concerns frequentist toys only.
        name = words[0].removesuffix("[nofloat]")
        if kind == "edit":
            apply_edit(card, words[2:], place)
            declared_count = None
        elif kind in ROW_KINDS:
            card.rows.append(_row(card, _parameter_name(name), kind, words[2:], place))
        elif kind in _DIRECTIVES:
            _DIRECTIVES[kind](
                card, name if kind == "autoMCStats" else _parameter_name(name), words[2:], place
            )
        elif kind in _UNSUPPORTED:
            raise place.error(f"{name}: {_UNSUPPORTED[kind]}")
        else:
            raise place.error(
                f"{name} has the unknown kind {kind!r}; use one of {', '.join([*ROW_KINDS, *_DIRECTIVES])}, "
                "or put # before a comment"
            )
    if declared_count:
        count = len(card.rows) + sum(variable.kind == "param" for variable in card.variables)
        check_count(declared_count, "kmax", count, "nuisances")
    return card


def _lines(text: str, path: Path) -> Iterator[Line]:
    for number, line in enumerate(text.split("\n"), start=1):
        line = line.partition("#")[0]
        words = (line if line.isascii() else _INVISIBLE.sub("", line)).split()
        if _DELIMITED.match(line):
            raise Place(path, number).error("the columns are parted by commas or semicolons; use spaces")
        if words and not words[0].startswith("--") and any(word.strip("-=_*~+–—") for word in words):
            yield Place(path, number), words


def _parameter_name(name: str) -> str:
    return f"theta{name}" if name[:1].isdigit() else name


def _row(card: Card, name: str, kind: str, words: list[str], place: Place) -> Row:
    leading = {"gmN": 1, "unif": 2}.get(kind, 0)
    end = leading + len(card.columns)
    surplus = words[end:]
    if len(words) < end or (
        surplus and all(map(_ENTRY.fullmatch, surplus)) and "".join(surplus).strip("-−–—")
    ):
        raise place.error(
            f"{name} has {max(len(words) - leading, 0)} entries for {len(card.columns)} columns; "
            "give one for each, with - for no effect, and put comments after #"
        )
    if surplus and surplus[0].startswith(("±", "%", "+-", "+/-")):
        raise place.error(f"{name} has a ± or a %; write plain numbers, with 1.05 for an lnN error of 5%")
    if surplus and _ENTRY.fullmatch(surplus[0]):
        card.notes.append(
            f"{place}: '{' '.join(surplus):.40}' follows the last column and is read as a comment."
        )
    row = Row(place, name, kind, tuple(fields.number(word, place) for word in words[:leading]))
    if kind == "gmN" and fields.whole_number(words[0], place) < 0:
        raise place.error(f"{name} has {words[0]} events in its control sample; give a count")
    if kind == "unif" and row.arguments[0] >= row.arguments[1]:
        raise place.error(f"the range of {name} is empty; write the lower end first")
    for column in itertools.compress(itertools.count(), map("-".__ne__, words[leading:end])):
        row.set(column, fields.entry(words[leading + column], kind, place))
    return row


def _declare(card: Card, variable: Variable) -> None:
    low, high = variable.bounds or (-math.inf, math.inf)
    if not low <= variable.value <= high:
        raise variable.place.error(
            f"{variable.name} is {variable.value:g}, outside its range [{low:g},{high:g}]; change one of them"
        )
    card.variables.append(variable)


def _param(card: Card, name: str, words: list[str], place: Place) -> None:
    words = re.sub(r"^(\S+?) ?(±|\+/-) ?", r"\1 ", " ".join(words)).split()
    fields.expect(words, 2, math.inf, "NAME param MEAN SD [low,high]", place)
    mean, halves = fields.number(words[0], place), words[1].split("/", 1)
    below, above = fields.number(halves[0], place), fields.number(halves[-1], place)
    below = -below if len(halves) == 2 else below
    if below <= 0 or above <= 0:
        raise place.error(f"{name} has the width {words[1]}; give a positive number, or -below/+above")
    # Free text may follow the width.
    rest = words[2:] if words[2:] and words[2][0] in "[(0123456789" else []
    bounds = fields.bounds(rest, place)
    if len(rest) > 1:
        raise place.error(
            f"the range of {name} has a space in it, so Combine ignores it; write {''.join(rest)} to keep "
            "it, or remove it"
        )
    _declare(card, Variable(place, name, "param", mean, bounds, (below, above)))


def _imports(card: Card, name: str, words: list[str], place: Place) -> bool:
    """Whether the words are ``FILE:WORKSPACE``, from which the parameter or function is then taken."""
    if found := len(words) == 1 and ":" in words[0]:
        card.imports.setdefault(name, (place, words[0]))
    return found


def _rate_param(card: Card, name: str, words: list[str], place: Place) -> None:
    form = "NAME rateParam BIN PROCESS VALUE [low,high]' or 'NAME rateParam BIN PROCESS FORMULA ARGUMENTS"
    fields.expect(words, 3, math.inf, form, place)
    channel, process, *definition = words
    channels, processes = _matches(channel, card.channels), _matches(process, card.processes)
    if not channels or not processes:
        missing = f"process {process}" if channels else f"bin {channel}"
        raise place.error(f"{name} is for {missing}, which the card does not have; check the spelling")
    declared = [card.rate_params.setdefault((c, p), []) for p in processes for c in channels]
    if _imports(card, name, definition, place):
        pass
    elif len(definition) == 1 or definition[1].startswith("["):
        bounds = fields.bounds(definition[1:], place)
        _declare(card, Variable(place, name, "rateParam", fields.number(definition[0], place), bounds))
        for variables in declared:
            variables.append(card.variables[-1])
    else:
        fields.expect(definition, 2, 2, form, place)
        arguments = tuple(map(_parameter_name, definition[1].split(",")))
        card.formulas.append(Formula(place, name, definition[0], arguments))
    scaled = card.columns_of(channels, set(processes))
    if not scaled:
        card.notes.append(f"{place}: bin {channel} has no process {process}, so this line scales nothing.")
    for column in scaled:
        if name in card.factors.setdefault(column, []):
            raise place.error(
                f"{name} already scales {card.columns[column]}, and Combine would apply it twice; "
                "remove one line, or write the square as a formula"
            )
        card.factors[column].append(name)


def _matches(pattern: str, names: Collection[str]) -> list[str]:
    return [pattern] if pattern in names else [name for name in names if fnmatch.fnmatchcase(name, pattern)]


def _external_argument(card: Card, name: str, words: list[str], place: Place) -> None:
    fields.expect(words, 1, math.inf, "NAME extArg VALUE [low,high]", place)
    if _imports(card, name, words, place):
        return
    value = fields.number(words[0], place)
    bounds = (value, value) if words[1:] == ["[const]"] else fields.bounds(words[1:], place)
    _declare(card, Variable(place, name, "extArg", value, bounds))


def _flat_param(card: Card, name: str, words: list[str], place: Place) -> None:
    card.flat_names[name] = place
    if words and _ENTRY.fullmatch(words[0]):
        value = fields.number(words[0], place)
        _declare(card, Variable(place, name, "flatParam", value, fields.bounds(words[1:], place)))


def _discrete(card: Card, name: str, words: list[str], place: Place) -> None:
    card.discrete[name] = place


def _group(card: Card, name: str, words: list[str], place: Place) -> None:
    if words[:1] not in (["="], ["+="]):
        raise place.error(f"write '{name} group = NAME NAME ...', or += to add to a group")
    if (words[0] == "=") == (name in card.groups):
        fault = "is already defined; add to it with +=" if words[0] == "=" else "is not defined yet; use ="
        raise place.error(f"the group {name} {fault}")
    card.groups.setdefault(name, {}).update(dict.fromkeys(map(_parameter_name, words[1:]), place))


def _statistics(card: Card, channel: str, words: list[str], place: Place) -> None:
    fields.expect(words, 1, 3, "BIN autoMCStats THRESHOLD [INCLUDE_SIGNAL] [MODE]", place)
    threshold, include_signal, mode = (
        fields.number(word, place) for word in words + ["", "0", "1"][len(words) :]
    )
    if include_signal not in (0, 1) or mode not in (1, 2):
        raise place.error("after autoMCStats' threshold come include-signal, 0 or 1, and hist-mode, 1 or 2")
    if not (channels := _matches(channel, card.channels)):
        raise place.error(
            f"autoMCStats is for bin {channel}, which the card does not have; check the spelling"
        )
    card.statistics |= dict.fromkeys(
        channels, StatisticsRule(place, threshold, bool(include_signal), mode == 1)
    )


_DIRECTIVES: dict[str, Callable[[Card, str, list[str], Place], None]] = {
    "param": _param,
    "rateParam": _rate_param,
    "extArg": _external_argument,
    "flatParam": _flat_param,
    "discrete": _discrete,
    "group": _group,
    "autoMCStats": _statistics,
}
_SPELLINGS = {kind.lower(): kind for kind in (*ROW_KINDS, *_DIRECTIVES, *_UNSUPPORTED, "edit")} | {
    old.lower(): new for old, new in _SYNONYMS.items()
}
