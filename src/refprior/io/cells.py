"""Names and numbers as people type them."""

import contextlib
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from refprior.errors import InputError
from refprior.numerics.arrays import Floats

DecimalMark: TypeAlias = Literal[".", ",", "unknown"]
Place: TypeAlias = Callable[[int], str]
"""How messages refer to a cell of a column, given its row."""

_DASHES = str.maketrans("−–‒‐", "----")
_WORD = re.compile(r"(?:(?<![^\W_])-(?=\d))?[^\W_]+(?:(?<=\d)\.\d[^\W_]*)*|[%±+]")
_PLAIN = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<gap>[., '’])\d{3}((?P=gap)\d{3})*((?!(?P=gap))[.,]\d*)?")
_POWER_OF_TEN = re.compile(r"(?<=\d) ?(?:[×x*·⋅]|\\times|\\cdot) ?10(?:\^\{?([-+]?\d+)\}?|([⁻⁺]?[⁰¹²³⁴-⁹]+))")
_SUPERSCRIPTS = str.maketrans("⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹", "-+0123456789")
_QUANTITY = re.compile(r"[-+−±/%\d\s.,'’eE]+")


@functools.lru_cache(maxsize=2**14)
def column_key(name: str) -> str:
    """A column's name without differences of case, spaces and punctuation, but for that of its numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", name))
    return "_".join(_WORD.findall(spaced.translate(_DASHES).casefold()))


def find_column(names: Sequence[str], wanted: str, source: str) -> int:
    """The position of the column of this name, matched exactly or else by `column_key`."""
    found = [i for i, name in enumerate(names) if name == wanted]
    found = found or [i for i, name in enumerate(names) if column_key(name) == column_key(str(wanted))]
    if len(found) != 1:
        fault = "several columns are" if found else "no column is"
        raise InputError(f"{source}: {fault} named {wanted!r}; the columns are {', '.join(names):.400}")
    return found[0]


def plain_text(text: str) -> str:
    """Text with full-width characters, unusual spaces and minus signs in their ASCII forms."""
    if text.isascii():
        return text.strip()
    # Normalising would turn 10³ into 103.
    kept = (
        c if c in "⁻⁺" or unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in text
    )
    return "".join(kept).translate(_DASHES).strip()


def is_number(cell: str) -> bool:
    """Whether the text is one number, with either decimal mark."""
    text = plain_text(cell)
    return bool(_PLAIN.fullmatch(text.replace(",", ".")) or _GROUPED.fullmatch(text)) and text[-1] != ","


def is_quantity(cell: str) -> bool:
    """Whether the text has only the characters of numbers and their errors."""
    return _QUANTITY.fullmatch(cell) is not None


def parse_number(value: Any, place: str, decimal_mark: DecimalMark | None = None) -> float:
    """A finite number, given as one or as text; errors begin with ``place``.

    ``decimal_mark`` settles forms such as 1,234. Without it a point is decimal and that form is refused.
    """
    if isinstance(value, str):
        text = _with_decimal_point(plain_text(value), place, decimal_mark)
        if "10" in text:
            text = _POWER_OF_TEN.sub(lambda power: f"e{power[1] or power[2].translate(_SUPERSCRIPTS)}", text)
        number = float(text) if _PLAIN.fullmatch(text) else math.nan
    elif isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool):
        number = math.inf if isinstance(value, int) and abs(value) > 1e308 else float(value)
    else:
        number = math.nan
    if math.isfinite(number):
        return number
    if value is None or (isinstance(value, str) and not value.strip()):
        raise InputError(f"{place}: the value is missing; give a number")
    raise InputError(f"{place}: {value!r:.60} is not a finite number; give one, without units or other text")


def parse_numbers(cells: Sequence[Any], place: Place, decimal_mark: DecimalMark | None = None) -> Floats:
    """`parse_number` for each cell."""
    values = plain_numbers(cells, decimal_mark)
    if values is None:
        values = np.array([parse_number(cell, place(row), decimal_mark) for row, cell in enumerate(cells)])
    return values


def plain_numbers(cells: Sequence[Any], decimal_mark: DecimalMark | None) -> Floats | None:
    """All cells at once, if each is a finite number that needs no more than `float`."""
    kinds = set(map(type, cells))
    if kinds == {str}:
        joined = "".join(cells)
        if "_" in joined or decimal_mark == "unknown" or (decimal_mark == "," and "." in joined):
            return None
        cells = [cell.replace(",", ".") for cell in cells] if decimal_mark == "," else cells
    elif not kinds <= {int, float}:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        values = np.fromiter(map(float, cells), float, len(cells))
        if np.isfinite(values).all():
            return values
    return None


def decimal_mark_of(cells: Iterable[str], commas_likely: bool) -> DecimalMark | None:
    """The mark that the unambiguous numbers among the cells use, as `parse_number` takes it."""
    marks, pointed_number = set(), False
    for cell in cells:
        # Once a mark is known, only the other one can add anything.
        if ("," in cell and "," not in marks) or ("." in cell and not pointed_number):
            digits = re.findall(r"\d[\d.,]*\d[eE]?", cell) if is_quantity(cell) else []
            own = set(map(_evident_mark, digits)) - {""}
            marks |= own
            pointed_number |= "." in own and is_number(cell)
    # A spreadsheet rewrites its numbers, but keeps the points of text such as "8.4 ± 1.7".
    if len(marks) > 1 or (commas_likely and marks != {","} and not pointed_number):
        return "unknown"
    return "," if "," in marks else "." if marks else None


def _evident_mark(digits: str) -> str:
    marks = re.findall(r"[.,]", digits)
    if not marks or _EITHER_MARK.fullmatch(digits):
        return ""
    if len(marks) > 1 and len(set(marks)) == 1:
        return {".": ",", ",": "."}[marks[0]] if _GROUPED.fullmatch(digits) else ""
    return str(marks[-1])


def _with_decimal_point(text: str, place: str, mark: DecimalMark | None) -> str:
    if _EITHER_MARK.fullmatch(text):
        if mark == "unknown" or (mark is None and "," in text):
            whole, decimal = re.sub(r"[.,]", "", text), text.replace(",", ".")
            raise InputError(f"{place}: {text} is ambiguous; write {whole} or {decimal}0")
        return text.replace("." if mark == "," else ",", "").replace(",", ".")
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["gap"], "")
    return text.replace(",", ".")
