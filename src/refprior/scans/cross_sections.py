"""Read a table of theory cross sections."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import column_key, parse_number
from refprior.io.quantities import Error, parse_errors, parse_quantity
from refprior.io.sheets import Sheet
from refprior.models.names import listed
from refprior.numerics.arrays import Floats
from refprior.scans.slices import split_unit

PICOBARNS = {"mb": 1e9, "ub": 1e6, "nb": 1e3, "pb": 1.0, "fb": 1e-3, "ab": 1e-6}
HEADER_NAMES = [
    f"{name} {unit}" for name in ("cross_section", "xsec", "xs", "sigma", "σ") for unit in ("", *PICOBARNS)
]
NAME = ""
"""The key of the points' own names, among the labels."""

_VALUE = {"cross", "crosssection", "xsec", "xsection", "xs", "sigma", "σ"}
_ERROR = {"error", "errors", "err", "uncertainty", "unc", "uncert", "±"}
_SOURCES = {"scale", "pdf", "alphas", "αs", "stat", "syst"}
_UP, _DOWN = {"up", "plus", "high", "upper", "+"}, {"down", "dn", "minus", "low", "lower"}
_PERCENT, _RELATIVE = {"%", "percent", "pct"}, {"relative", "rel", "fractional"}
_PLAIN = _VALUE | PICOBARNS.keys() | {"section", "in", "theory", "total", "1σ", "1sigma"}
_QUALIFIERS = {"lo", "nlo", "nnlo", "n3lo", "nll", "nnll", "+", "x", "times", "b", "br"}
_REMARKS = {"comment", "comments", "note", "notes", "remark", "remarks", "source"}


class Prediction(NamedTuple):
    """A cross section with its theory errors, in the table's unit.

    Attributes
    ----------
    reference
        The cross section that a strength of 1 stands for, if the table gives it.
    error
        Of the interpolation.
    """

    value: float
    up: float = 0.0
    down: float = 0.0
    reference: float | None = None
    error: float = 0.0


@dataclass(frozen=True)
class CrossSections:
    """A table's rows: the coordinates by label, and the prediction at each."""

    source: str
    unit: str
    coordinates: dict[str, list[Any]]
    predictions: list[Prediction]
    notes: tuple[str, ...] = ()


def cross_sections_of(sheet: Sheet, labels: Sequence[str], text: set[str], unit: str | None) -> CrossSections:
    """Interpret every column. ``text`` holds the labels whose values are not all numbers."""
    keys, roles, notes = _roles(sheet, labels)
    if len(roles["value"]) != 1:
        found = f"{listed([sheet.header[c] for c in roles['value']])} all look like" if roles["value"] else ""
        raise InputError(
            f"{sheet.source}: {found or 'no column holds'} the cross section; "
            "name one column as in 'cross_section [pb]', and its error as 'error [pb]' or 'error [%]'"
        )
    if not keys or not sheet.rows:
        raise InputError(f"{sheet.source}: give rows with a column for {listed([*labels, 'name'])}")
    (column,) = roles["value"]
    stated = _unit_in(sheet.header[column])
    if stated and unit and stated != unit:
        raise InputError(f"{sheet.source}: the file's unit is {stated}, not {unit}; leave the option out")
    unit = required_unit(stated or unit, sheet.source)
    quantities = [
        parse_quantity(row[column], sheet.place(i, column), sheet.decimal_mark)
        for i, row in enumerate(sheet.rows)
    ]
    values = np.array([quantity.value for quantity in quantities])
    if roles["error"] and any(quantity.errors for quantity in quantities):
        raise InputError(f"{sheet.source}: errors stand both in the cross sections' cells and in columns")
    errors = _column_errors(sheet, roles["error"], values, unit)
    references = _references(sheet, roles["reference"], unit)
    predictions = [
        prediction_of(q.value, [*q.errors, *(e[i] for e in errors)], sheet.place(i, column), references[i])
        for i, q in enumerate(quantities)
    ]
    coordinates = {
        label: [row[c].strip() for row in sheet.rows] if label in (NAME, *text) else sheet.numbers(c).tolist()
        for label, c in keys.items()
    }
    return CrossSections(sheet.source, unit, coordinates, predictions, notes)


def prediction_of(
    value: float, errors: Sequence[Error], place: str, reference: float | None = None
) -> Prediction:
    """Add independent errors in quadrature, and check the result."""
    up, down = (math.hypot(*(error[side] for error in errors)) for side in (0, 1))
    if value <= 0:
        raise InputError(f"{place}: a cross section must be above zero; leave this point out of the scan")
    if down >= value:
        raise InputError(
            f"{place}: the error {down:g} is not smaller than the cross section {value:g}; "
            "if it is a percentage, add % to it or to its column's name"
        )
    return Prediction(value, up, down, reference)


def required_unit(unit: str | None, source: str) -> str:
    """The unit, if it is one of a cross section."""
    if unit is None or unit not in PICOBARNS:
        raise InputError(
            f"{source}: the cross sections need a unit, one of {', '.join(PICOBARNS)}; name the column as "
            "in 'cross_section [pb]', or give --theory-unit (in Python, Theory(..., unit='pb'))"
        )
    return unit


def _words(name: str) -> set[str]:
    # A key has no hyphens, but one that stands alone is a side.
    sided = re.sub(r"(?<!\w)[-−]|[-−](?!\w)", " down ", re.sub(r"\+/?[-−]", "±", name))
    return set(column_key(sided.replace("+", " + ")).replace("μb", "ub").split("_"))


def _unit_in(name: str) -> str | None:
    return next(iter(_words(name) & PICOBARNS.keys()), None)


def _roles(
    sheet: Sheet, labels: Sequence[str]
) -> tuple[dict[str, int], dict[str, list[int]], tuple[str, ...]]:
    """The column of each label; the columns of values, errors and references; and any assumption made."""
    keys: dict[str, int] = {}
    roles: dict[str, list[int]] = {"value": [], "error": [], "reference": [], "remark": [], "unknown": []}
    for column, name in enumerate(sheet.header):
        label = _label_of(name, labels, sheet.source)
        if label is None:
            roles[_role(name)].append(column)
        elif keys.setdefault(label, column) != column:
            raise InputError(f"{sheet.source}: two columns are named {name!r}; remove one")
    unknown = [sheet.header[column] for column in roles["unknown"]]
    if len(labels) == len(unknown) == 1 and not keys:
        _check_same_unit(unknown[0], labels[0], sheet.source)
        note = f"The theory's column {unknown[0]!r} is taken for the scan's {labels[0]!r}."
        return {labels[0]: roles["unknown"][0]}, roles, (note,)
    if unknown:
        raise InputError(
            f"{sheet.source}: cannot tell what the column {unknown[0]!r} is. Name it as one of the scan's "
            f"coordinates ({listed([*labels, 'name'])}), or cross_section, error, error_up, error_down, "
            "normalised_to or comment"
        )
    return keys, roles, ()


def _label_of(name: str, labels: Sequence[str], source: str) -> str | None:
    if name in labels:
        return name
    found = [label for label in labels if _bare(label) == _bare(name)]
    if len(found) == 1:
        _check_same_unit(name, found[0], source)
        return found[0]
    return NAME if column_key(name) in ("name", "point") else None


def _bare(name: str) -> str:
    return column_key(split_unit(name)[0]).replace("_", "")


def _check_same_unit(name: str, label: str, source: str) -> None:
    if len({unit.casefold() for _, unit in map(split_unit, (name, label)) if unit}) > 1:
        raise InputError(f"{source}: the column {name!r} has another unit than {label!r}; convert it")


def _role(name: str) -> str:
    words = _words(name)
    if words & {"normalised", "normalized"}:
        return "reference"
    if words <= _REMARKS:
        return "remark"
    if words & _VALUE and words <= _PLAIN | _QUALIFIERS:
        return "value"
    marks = _ERROR | _SOURCES | _UP | _DOWN
    return "error" if words & marks and words <= _PLAIN | marks | _PERCENT | _RELATIVE else "unknown"


def _column_errors(sheet: Sheet, columns: Sequence[int], values: Floats, unit: str) -> list[list[Error]]:
    """For each source of error, its size in each row."""
    sources: dict[frozenset[str], dict[str, Floats]] = {}
    for column in columns:
        name, words = sheet.header[column], _words(sheet.header[column])
        sizes = _sizes(sheet, column, values, unit)
        source = sources.setdefault(frozenset(words & _SOURCES), {})
        # In "PDF+αs" the sign is no side.
        up = words & (_UP - {"+"} if len(words & _SOURCES) > 1 else _UP)
        sides = ["down"] if words & _DOWN else ["up"] if up else ["up", "down"]
        if source.keys() & sides:
            raise InputError(f"{sheet.source}: the column {name!r} repeats another error; keep one")
        source |= {side: sizes[:, int(side == "down")] for side in sides}
    if frozenset() in sources and len(sources) > 1:
        raise InputError(f"{sheet.source}: give either the total error or its parts, not both")
    if any(len(source) < 2 for source in sources.values()):
        raise InputError(f"{sheet.source}: an error has only one side; give both error_up and error_down")
    sizes_by_side = [(source["up"], source["down"]) for source in sources.values()]
    if not any(_words(sheet.header[column]) & (_ERROR | _PERCENT | _RELATIVE) for column in columns):
        sizes_by_side = [_from_ends(up, down, values, sheet.source) for up, down in sizes_by_side]
    return [list(map(Error, up, down)) for up, down in sizes_by_side]


def _from_ends(up: Floats, down: Floats, values: Floats, source: str) -> tuple[Floats, Floats]:
    """Columns such as cross_section_up may hold the ends of the band, which enclose the value."""
    enclosing = (up >= values) & (down <= values)
    if enclosing.all():
        return up - values, values - down
    if enclosing.any():
        raise InputError(f"{source}: cannot tell whether up and down are errors or the ends of the band")
    return up, down


def _sizes(sheet: Sheet, column: int, values: Floats, unit: str) -> Floats:
    """One column of errors, by [row, up or down], in the cross sections' unit."""
    name, words = sheet.header[column], _words(sheet.header[column])
    absolute = PICOBARNS[_unit_in(name) or unit] / PICOBARNS[unit]
    sizes = []
    for i, (row, value) in enumerate(zip(sheet.rows, values, strict=True)):
        cell = row[column].strip()
        if words & (_UP | _DOWN):
            cell = re.sub(r"^[-−+]\s*(?=[^-−+]*$|[\d.,]+[eE][-+]\d+$)", "", cell)
        errors = parse_errors(cell, value, sheet.place(i, column), sheet.decimal_mark)
        scale = value / 100 if words & _PERCENT else value if words & _RELATIVE else absolute
        sizes.append(np.hypot.reduce(errors) * (1.0 if "%" in cell else scale))
    return np.array(sizes)


def _references(sheet: Sheet, columns: Sequence[int], unit: str) -> list[float | None]:
    if not columns:
        return [None] * len(sheet.rows)
    column, own = columns[0], _unit_in(sheet.header[columns[0]])
    values = sheet.numbers(column) * PICOBARNS[own or unit] / PICOBARNS[unit]
    if len(columns) > 1 or not own or values.min() <= 0:
        raise InputError(
            f"{sheet.source}: give one column such as 'normalised_to [pb]', of values above zero"
        )
    return list(values.tolist())


def parse_cross_section(text: str, unit: str, place: str) -> float:
    """A cross section such as ``1 pb``, converted to ``unit``."""
    match = re.fullmatch(rf"(.+?)\s*({'|'.join(PICOBARNS)})", re.sub("[μµ]b", "ub", text.strip().lower()))
    if not match or (value := parse_number(match[1], place)) <= 0:
        raise InputError(f"{place} is {text!r}; give 'theory', or a cross section such as '1 pb'")
    return value * PICOBARNS[match[2]] / PICOBARNS[unit]
