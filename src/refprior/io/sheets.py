"""Delimited text and the numbers in it, as people and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from refprior.errors import InputError
from refprior.io.files import PathLike, read_text
from refprior.numerics.arrays import Floats

DecimalMark: TypeAlias = Literal[".", ",", "unknown"]

_DELIMITERS = (",", ";", "\t", "|", " ")
_HEAD_CHARACTERS = 200_000
_DASHES = str.maketrans("−–‒", "---")
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<gap>[., '’])\d{3}((?P=gap)\d{3})*((?!(?P=gap))[.,]\d*)?")
_NUMERIC_CELL = re.compile(r"[-+−±/%\d\s.,eE]+")
_WORD = re.compile(r"(?:(?<![^\W_])-(?=\d))?[^\W_]+(?:(?<=\d)\.\d[^\W_]*)*|[%±+]")
_RULE = re.compile(r"[-=_:+` ]*")


@lru_cache(maxsize=2**14, typed=True)
def column_key(name: Hashable) -> str:
    """A column's name without differences of case, spaces and punctuation, but for that of its numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", str(name)))
    return "_".join(_WORD.findall(spaced.translate(_DASHES).casefold()))


def find_column(names: Sequence[str], wanted: str, source: str) -> int:
    """The position of the column of this name, matched exactly or else by `column_key`."""
    found = [i for i, name in enumerate(names) if name == wanted]
    found = found or [i for i, name in enumerate(names) if column_key(name) == column_key(wanted)]
    if len(found) != 1:
        fault = "several columns are" if found else "no column is"
        raise InputError(f"{source}: {fault} named {wanted!r}; the columns are {', '.join(names):.400}")
    return found[0]


def plain_text(text: str) -> str:
    """Text with full-width characters, unusual spaces and minus signs in their ASCII forms."""
    if text.isascii():
        return text.strip()
    # Normalising would turn 10³ into 103.
    kept = (c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in text)
    return "".join(kept).translate(_DASHES).strip()


def parse_number(value: Any, place: str, decimal_mark: DecimalMark | None = None) -> float:
    """A finite number, given as one or as text; errors begin with ``place``.

    ``decimal_mark`` settles forms such as 1,234. Without it a point is decimal and that form is refused.
    """
    if isinstance(value, str):
        text = _with_decimal_point(plain_text(value), place, decimal_mark)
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


@dataclass(frozen=True)
class Sheet:
    """The cells of a delimited file. Every row has the same length.

    Attributes
    ----------
    header
        The columns' names as written; empty if the file was read without them.
    lines
        The line of the file on which each row starts.
    """

    source: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    lines: Sequence[int]
    delimiter: str

    def index(self, name: str) -> int:
        """The position of a column, as `find_column` finds it."""
        return find_column(self.header, name, self.source)

    def place(self, row: int, column: int) -> str:
        """How messages refer to a cell."""
        name = self.header[column] if self.header else ""
        return f"{self.source}, line {self.lines[row]}, column {name or column + 1}"

    def texts(self, name: str) -> list[str]:
        """The cells of a column."""
        column = self.index(name)
        return [row[column].strip() for row in self.rows]

    def numbers(self, name: str | int) -> Floats:
        """The finite numbers of a column, given by its name or position."""
        column = self.index(name) if isinstance(name, str) else name
        cells = [row[column] for row in self.rows]
        if self.decimal_mark in (None, "."):
            try:
                values = np.array(cells, float)
                if np.isfinite(values).all():
                    return values
            except ValueError:
                pass
        return np.array(
            [parse_number(cell, self.place(row, column), self.decimal_mark) for row, cell in enumerate(cells)]
        )

    def matrix(self) -> Floats:
        """Every cell as a number, by [row, column]."""
        return np.column_stack([self.numbers(column) for column in range(len(self.rows[0]))])

    @cached_property
    def decimal_mark(self) -> DecimalMark | None:
        """The mark that the file's unambiguous numbers use, as `parse_number` takes it."""
        if self.delimiter != ";" and not any("," in "".join(row) for row in self.rows):
            return None
        marks = {
            _evident_mark(digits)
            for row in self.rows
            for cell in row
            if _NUMERIC_CELL.fullmatch(cell)
            for digits in re.findall(r"\d[\d.,]*\d[eE]?", cell)
        } - {""}
        if len(marks) == 1:
            return "." if "." in marks else ","
        return "unknown" if marks or self.delimiter == ";" else None


def read_sheet(path: PathLike, columns: Collection[str] = (), *, header: bool = True) -> Sheet:
    """Read cells separated by commas, semicolons, tabs, bars or spaces.

    Blank lines, rules, ``#`` comments and empty columns are dropped.

    Parameters
    ----------
    columns
        Names of which the header holds at least one. Titles above that line are passed over.
        Without a match, the header is the first line.
    header
        Whether the file names its columns.
    """
    return parse_sheet(read_text(path), path, columns, header=header)


def parse_sheet(text: str, path: PathLike, columns: Collection[str] = (), *, header: bool = True) -> Sheet:
    """`read_sheet` for text that has been read from ``path``."""
    keys = {column_key(name) for name in columns}
    delimiter, start = _layout(text[:_HEAD_CHARACTERS], keys)
    records = []
    for line, cells in _records(text, delimiter, str(path)):
        if line == start or (line > start and not _is_comment(cells)):
            records.append((line, cells))
        elif not _is_comment(cells) and _holds_data(cells):
            raise InputError(
                f"{path}, line {line}: numbers stand above the header on line {start}; "
                "keep one table in the file, or start this line with #"
            )
    if not records:
        raise InputError(f"{path}: the file holds no rows")
    first = records[0][1]
    width = max(i for i, cell in enumerate(first) if cell.strip()) + 1
    for line, cells in records:
        if len(cells) != width:
            if len(cells) < width or "".join(cells[width:]).strip():
                raise InputError(
                    f"{path}, line {line}: the row has {len(cells)} cells but line {records[0][0]} has "
                    f"{width}; give every column a value, and quote any value that holds {delimiter!r}"
                )
            del cells[width:]
    for column in reversed(range(width)):
        if not any(cells[column].strip() for _, cells in records):
            for _, cells in records:
                del cells[column]
    names = [name.strip().removeprefix("#").strip() for name in records.pop(0)[1]] if header else []
    return Sheet(str(path), names, [cells for _, cells in records], [n for n, _ in records], delimiter)


def _layout(head: str, keys: set[str]) -> tuple[str, int]:
    """The delimiter, and the line of the header if one of the keys shows it."""
    best, layout = (0, False, False), (",", 0)
    lines = [(n, line) for n, line in enumerate(head.split("\n")[:200], start=1) if line.strip()]
    for delimiter in _DELIMITERS:
        split = [(n, next(_reader(line[: csv.field_size_limit()], delimiter))) for n, line in lines]
        widths = [len(cells) for _, cells in split if not _is_comment(cells)] or [1]
        usual = max(set(widths), key=widths.count)
        matches, _, start = max(
            (len(keys.intersection(map(column_key, cells))), not _is_comment(cells), -n)
            for n, cells in [(0, [""]), *split]
            # A sentence may mention a column, but has not the rows' length.
            if delimiter != " " or n == 0 or len(cells) - (cells[0] == "#") == usual
        )
        even = usual > 1 and min(widths) == max(widths)
        # Where commas and another mark both divide the lines evenly, the commas are decimal.
        score = (matches, even, even and delimiter in ";\t|")
        if score > best:
            best, layout = score, (delimiter, -start if matches else 0)
    return layout


def _reader(text: str, delimiter: str, strict: bool = False) -> Any:
    if delimiter == " ":
        text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))
        text = re.sub(r"(?m)^# +", "#", text)
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _records(text: str, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    # A quotation mark in a comment must not open a cell.
    text = re.sub(r"(?m)^#.*", lambda comment: comment[0].replace('"', ""), text) if "#" in text else text
    reader, line = _reader(re.sub(r'(?m)" +$', '"', text), delimiter, strict=True), 1
    try:
        for cells in reader:
            if cells and not (_RULE.fullmatch(cells[0].strip()) and _is_rule(cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: {error}; check the quotation marks") from None


def _holds_data(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return 2 * sum(_NUMERIC_CELL.fullmatch(cell) is not None for cell in filled) > len(filled)


def _is_rule(cells: list[str]) -> bool:
    joined = "".join(cells).strip()
    return not joined or (len(joined) > 2 and _RULE.fullmatch(joined) is not None)


def _is_comment(cells: list[str]) -> bool:
    """``#1`` may be a label, and ``#N/A`` or ``#REF!`` is a spreadsheet's error."""
    if not cells or not cells[0].startswith(("#", "sep=")):
        return False
    return not re.match(r"#(\d|N/A|[A-Z/0]+[!?])", cells[0])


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
