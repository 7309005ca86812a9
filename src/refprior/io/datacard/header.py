"""The top of a card, down to the line of rates."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from refprior.errors import InputError
from refprior.io.cells import is_number
from refprior.io.datacard import fields
from refprior.io.datacard.card import ROW_KINDS, Card, Column, Place, ShapeRule

Line = tuple[Place, list[str]]

_INTEGER = re.compile(r"[-+−–]?\d+")
_KEYWORDS = ("imax", "jmax", "kmax", "shapes", "bin", "observation", "process", "rate")
# Any other line up here is a title, unless it is plainly meant as part of the model.
_MISPLACED = re.compile(
    rf"(?i)\S+ (({'|'.join(map(re.escape, ROW_KINDS))}|param) [-−–+.,\d/]+( |$)|group \+?=)"
    r"|\S+ (rateParam|flatParam|extArg|autoMCStats)( |$)|\S+ discrete$|nuisance edit "
)
_MISSPELT = re.compile(r"(?i)shape\S* \S+ \S+ (FAKE|\S+\.(root|csv))( |$)|obs\S*( [-−+.,\de]+)+$")


def read_header(lines: Iterator[Line], path: Path) -> tuple[Card, Line | None]:
    """Consume the lines down to ``rate``. Returns the card so far, and the line that declares kmax."""
    found: dict[str, list[Line]] = {keyword: [] for keyword in _KEYWORDS}
    other_case: list[Line] = []
    for place, words in lines:
        keyword = words[0].lower()
        if keyword in ("bin", "process") and words[0] != keyword:
            other_case.append((place, words))
        elif keyword in found and (words[0] == keyword or _is_no_title(words)):
            found[keyword].append((place, words[1:]))
            if keyword == "rate":
                break
        elif _MISPLACED.match(" ".join(words)):
            raise place.error(
                f"{words[0]} stands above the 'rate' line, where it has no effect; move it below"
            )
        elif _MISSPELT.match(" ".join(words)):
            raise place.error(f"{words[0]!r} is not a keyword; write 'shapes' or 'observation'")
    else:
        raise InputError(
            f"{path}: the card has no 'rate' line; it needs bin, process, process and rate lines, "
            "with columns parted by spaces, not commas or semicolons"
        )
    _adopt(other_case, found)
    for keyword, most in (
        ("imax", 1),
        ("jmax", 1),
        ("kmax", 1),
        ("observation", 1),
        ("bin", 2),
        ("process", 2),
    ):
        if len(found[keyword]) > most:
            raise found[keyword][most][0].error(f"one '{keyword}' line too many; remove it")
    rate_place = found["rate"][0][0]
    if not found["bin"] or len(found["process"]) < 2:
        raise rate_place.error(
            "above 'rate' a card needs a 'bin' line and two 'process' lines, names and numbers"
        )
    columns = _columns(found["bin"][-1], found["process"], found["rate"][0])
    channels = _channels(found["bin"], columns)
    for line in found["imax"]:
        check_count(line, "imax", len(channels), "bins")
    for line in found["jmax"]:
        check_count(line, "jmax", len({column.process for column in columns}) - 1, "processes, less one")
    observations = None
    for place, words in found["observation"]:
        if len(words) != len(channels):
            raise place.error(f"{len(words)} observations for {len(channels)} bins; give one for each")
        observations = place, [fields.number(word, place) for word in words]
    card = Card(path, channels, columns, rate_place, observations, _shape_rules(found["shapes"]))
    return card, next(iter(found["kmax"]), None)


def _is_no_title(words: list[str]) -> bool:
    """Whether a line that starts with a keyword in capitals goes on as that keyword's lines do."""
    if words[0].lower() == "shapes":
        return _MISSPELT.match(" ".join(words)) is not None
    given = words[1:2] if words[0].lower().endswith("max") else words[1:]
    return bool(given) and all(word == "*" or is_number(word) for word in given)


def _adopt(lines: list[Line], found: dict[str, list[Line]]) -> None:
    """Take the Bin and Process lines that the card needs and that fit it; the others are titles."""
    for place, (keyword, *words) in reversed(lines):
        own = found[keyword.lower()]
        if keyword.lower() == "bin" and own:
            fits = set(words) == set(own[-1][1])
        else:
            fits = len(words) == len(found["rate"][0][1])
        if fits and len(own) < 2:
            own[:] = sorted([*own, (place, words)])


def check_count(line: Line, keyword: str, count: int, counted: str) -> None:
    """Compare imax, jmax or kmax with what the card holds."""
    place, words = line
    fields.expect(words, 1, math.inf, f"{keyword} NUMBER", place)
    if words[0] != "*" and fields.whole_number(words[0], place) != count:
        raise place.error(
            f"{keyword} is {words[0]} but the card has {count} {counted}; "
            f"check for lost lines, or write '{keyword} *'"
        )


def _columns(bins: Line, processes: list[Line], rates: Line) -> list[Column]:
    names, numbers = processes
    if all(map(_INTEGER.fullmatch, names[1])) and not all(map(_INTEGER.fullmatch, numbers[1])):
        names, numbers = numbers, names
    fields.expect(bins[1], 1, math.inf, "bin NAME NAME ...", bins[0])
    for place, words in (names, numbers, rates):
        if len(words) != len(bins[1]):
            raise place.error(
                f"the line has {len(words)} columns but the 'bin' line, {bins[0].line}, has {len(bins[1])}; "
                "give each column a bin, a name, a number and a rate, and put comments after #"
            )
    columns: dict[tuple[str, str], Column] = {}
    is_signal: dict[str, bool] = {}
    for channel, process, number, rate in zip(bins[1], names[1], numbers[1], rates[1], strict=True):
        signal = fields.whole_number(number, numbers[0]) <= 0
        column = Column(channel, process, signal, fields.number(rate, rates[0]))
        if (channel, process) in columns:
            raise names[0].error(f"{column} is given twice; give each column its own name")
        if is_signal.setdefault(process, signal) != signal:
            raise numbers[0].error(
                f"{process} is a signal in one bin and a background in another; "
                "number signals 0 or below, and backgrounds from 1"
            )
        columns[channel, process] = column
    return list(columns.values())


def _channels(bin_lines: list[Line], columns: list[Column]) -> list[str]:
    used = dict.fromkeys(column.channel for column in columns)
    if len(bin_lines) == 1:
        return list(used)
    place, declared = bin_lines[0]
    if len(set(declared)) < len(declared):
        twice = Counter(declared).most_common(1)[0][0]
        raise place.error(f"bin {twice} is declared twice; give each observed bin its own name")
    for name in used.keys() ^ set(declared):
        where = f"line {bin_lines[1][0].line}" if name in used else "this line"
        raise place.error(f"bin {name} is on {where} only; the two 'bin' lines must name the same bins")
    return declared


def _shape_rules(lines: list[Line]) -> dict[tuple[str, str], ShapeRule]:
    rules = {}
    for place, words in lines:
        is_fake = words[2:3] == ["FAKE"]
        fields.expect(words, 3 if is_fake else 4, math.inf, "shapes PROCESS BIN FILE NAME [VARIED]", place)
        process, channel = words[:2]
        if (channel, process) in rules:
            raise place.error(f"shapes for process {process} in bin {channel} are given twice; keep one line")
        rules[channel, process] = ShapeRule(place, () if is_fake else tuple(words[2:5]))
    return rules
