"""Delimited text, as people and spreadsheets save it."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import (
    DecimalMark,
    column_key,
    decimal_mark_of,
    find_column,
    is_number,
    is_quantity,
    parse_numbers,
)
from refprior.io.files import PathLike, read_text
from refprior.numerics.arrays import Floats

MOST_CELLS = 30_000_000
"""Of a file that has to be read cell by cell."""

Names: TypeAlias = Collection[str] | re.Pattern[str]
"""Columns' names, or a pattern for their keys."""

_DELIMITERS = ",;\t| "
_HEAD_LINES, _HEAD_CHARACTERS = 200, 200_000
_RULE = re.compile(r"[-=_:+` ]*|```\w*")


class Record(NamedTuple):
    """A row's cells, and the line of the file on which it starts."""

    line: int
    cells: list[str]


class Sheet:
    """Named columns of text.

    Attributes
    ----------
    rows
        The cells below the header; every row has the same length.
    lines
        The line on which each row starts.
    """

    def __init__(
        self,
        source: str,
        header: Sequence[str],
        rows: Sequence[Sequence[str]],
        lines: Sequence[int],
        delimiter: str,
    ) -> None:
        self.source, self.header, self.rows, self.lines, self._delimiter = (
            source,
            header,
            rows,
            lines,
            delimiter,
        )

    def __len__(self) -> int:
        return len(self.rows)

    def index(self, name: str) -> int:
        """The position of a column, as `find_column` finds it."""
        return find_column(self.header, name, self.source)

    def line(self, row: int) -> int:
        """The line on which a row starts."""
        return self.lines[row]

    def place(self, row: int, column: int) -> str:
        """How messages refer to a cell."""
        return f"{self.source}, line {self.line(row)}, column {self.header[column] or column + 1}"

    def cells(self, column: int) -> list[str]:
        """The cells of a column, as they are written."""
        return [row[column] for row in self.rows]

    def numbers(self, name: str | int) -> Floats:
        """The finite numbers of a column, given by its name or position."""
        column = self.index(name) if isinstance(name, str) else name
        return parse_numbers(self.cells(column), lambda row: self.place(row, column), self.decimal_mark)

    @cached_property
    def decimal_mark(self) -> DecimalMark | None:
        """The mark that the unambiguous numbers use."""
        return _mark(self.rows, self._delimiter)


class TextSheet(Sheet):
    """The sheet in delimited text, whose rows are split into cells only if NumPy cannot read them.

    Blank lines, rules, ``#`` comments and empty columns without a name are dropped.

    Parameters
    ----------
    columns
        Names of which the header holds at least one. Titles above that line are passed over.
        Without a match, the header is the first line.
    """

    def __init__(self, text: str, source: PathLike, columns: Names = ()) -> None:
        self.source, self._text = str(source), text
        self._delimiter, self._start = _layout(text, columns)
        first = next(self._records(), None)
        if first is None:
            raise InputError(f"{source}: the file holds no rows")
        names = [name.strip().removeprefix("#").strip() for name in first.cells]
        self._first, self._width = first, len(_trimmed(first.cells))
        empty = self._without_cells({i for i in range(self._width) if not names[i]})
        self._positions = [i for i in range(self._width) if i not in empty]
        self.header = [names[i] for i in self._positions]

    def __len__(self) -> int:
        return len(self._body if self._plain is None else self._plain[0])

    @cached_property
    def rows(self) -> Sequence[Sequence[str]]:  # type: ignore[override]
        if len(self._positions) < self._width:
            return [[cells[i] for i in self._positions] for _, cells in self._body]
        return [cells for _, cells in self._body]

    @cached_property
    def lines(self) -> Sequence[int]:  # type: ignore[override]
        return [record.line for record in self._body]

    def line(self, row: int) -> int:
        if "_body" in vars(self):
            return self._body[row].line
        return next(itertools.islice(self._records(), row + 1, None)).line

    def cells(self, column: int) -> list[str]:
        position = self._positions[column]
        if "_body" not in vars(self) and self._plain and position in self._plain[1]:
            values, texts = self._plain
            return list(map(texts[position].__getitem__, values[:, position].astype(int).tolist()))
        return super().cells(column)

    def numbers(self, name: str | int) -> Floats:
        position = self._positions[self.index(name) if isinstance(name, str) else name]
        if self._plain and position not in self._plain[1] and np.isfinite(self._plain[0][:, position]).all():
            return self._plain[0][:, position]
        return super().numbers(name)

    def _records(self) -> Iterator[Record]:
        for record in _records(self._text, self._delimiter, self.source):
            if record.line == self._start or (record.line > self._start and not _is_comment(record.cells)):
                yield record
            elif not _is_comment(record.cells) and _holds_data(record.cells):
                raise InputError(
                    f"{self.source}, line {record.line}: numbers stand above the header on line "
                    f"{self._start}; keep one table in the file, or start this line with #"
                )

    def _without_cells(self, positions: set[int]) -> set[int]:
        records = self._records()
        while positions and (record := next(records, None)):
            positions = {i for i in positions if not "".join(record.cells[i : i + 1]).strip()}
        return positions

    @cached_property
    def _body(self) -> list[Record]:
        _check_size(self._text, self._delimiter, self.source)
        body = list(itertools.islice(self._records(), 1, None))
        for line, cells in body:
            if len(cells) != self._width and (len(cells) < self._width or len(_trimmed(cells)) > self._width):
                decimal = self._delimiter == "," and len(cells) > self._width
                raise InputError(
                    f"{self.source}, line {line}: the row has {len(cells)} cells but line {self._first.line} "
                    f"has {self._width}; give every column a value, and quote any value that holds "
                    f"{self._delimiter!r}"
                    + ". With decimal commas, use semicolons and start with the line sep=;"
                    * decimal
                )
            del cells[self._width :]
        return body

    @cached_property
    def _plain(self) -> tuple[Floats, dict[int, list[str]]] | None:
        """A long file that has no oddities, read by NumPy; a column of text holds indices into its list."""
        head = list(itertools.islice(self._records(), 1, _HEAD_LINES + 1))
        if len(head) < _HEAD_LINES or len(head[0].cells) < self._width:
            return None
        mark, body = (
            _mark([cells for _, cells in head], self._delimiter),
            self._text.split("\n", head[0].line - 1)[-1],
        )
        commas = mark == "," and self._delimiter != "," and "." not in body
        if "#" in body or not (commas or mark in (None, ".")):
            return None
        codes = {
            position: collections.defaultdict[str, int](itertools.count().__next__)
            for position, cell in enumerate(head[0].cells)
            if position >= self._width or not is_number(cell)
        }
        if len(codes) == len(head[0].cells):
            return None
        try:
            values = np.loadtxt(
                _lines(body.replace(",", ".") if commas else body),
                delimiter=None if self._delimiter == " " else self._delimiter,
                converters={position: known.__getitem__ for position, known in codes.items()},
                quotechar='"',
                comments=None,
                ndmin=2,
            )
        except ValueError:
            return None
        texts = {
            i: [text.replace(".", ",") if commas else text for text in known] for i, known in codes.items()
        }
        # NumPy ends an open quotation with the file, and keeps one that follows a space.
        odd = any(
            re.search('["\n]', text) or (i >= self._width and text.strip())
            for i in texts
            for text in texts[i]
        )
        return None if odd else (values, texts)


def read_sheet(path: PathLike, columns: Names = ()) -> Sheet:
    """The `Sheet` in a file."""
    return TextSheet(read_text(path), path, columns)


def read_records(path: PathLike) -> tuple[list[Record], DecimalMark | None]:
    """The rows of a file, of any lengths and without their last empty cells; and its decimal mark."""
    text = read_text(path)
    delimiter, _ = _layout(text, ())
    _check_size(text, delimiter, str(path))
    records = [record for record in _records(text, delimiter, str(path)) if not _is_comment(record.cells)]
    for _, cells in records:
        if not cells[-1].strip():
            cells[:] = _trimmed(cells)
    return records, _mark([cells for _, cells in records], delimiter)


def _holds_data(cells: Sequence[str]) -> bool:
    """Whether most of a row's filled cells are numbers."""
    filled = [cell for cell in cells if cell.strip()]
    return 2 * sum(map(is_quantity, filled)) > len(filled)


def _mark(rows: Sequence[Sequence[str]], delimiter: str) -> DecimalMark | None:
    if delimiter != ";" and not any("," in "".join(row) for row in rows):
        return None
    return decimal_mark_of(itertools.chain.from_iterable(rows), delimiter == ";")


def _check_size(text: str, delimiter: str, source: str) -> None:
    # Spaces come in runs that separate one pair of cells.
    if (
        len(text) > MOST_CELLS
        and text.count("\n") + text.count(delimiter) // (1 + 3 * (delimiter == " ")) > MOST_CELLS
    ):
        raise InputError(
            f"{source}: the file has over {MOST_CELLS:,} cells. That is the limit, but for events and "
            "predictions in which every row is complete and every number is plain and finite"
        )


def _layout(text: str, columns: Names) -> tuple[str, int]:
    """The delimiter, and the line of the header if one of the names shows it."""
    end = text.find("\n", _HEAD_CHARACTERS)
    head = text[: end if end >= 0 else None].split("\n", _HEAD_LINES)[:_HEAD_LINES]
    lines = [(n, line[: csv.field_size_limit()]) for n, line in enumerate(head, start=1) if line.strip()]
    # Spaces beside another delimiter only pad the cells.
    last = [line for _, line in lines if line[0] != "#" and not _RULE.fullmatch(line)][-2:]
    padded = all(re.search(r'[,;|](["\s]|$)|\s[,;|]', line) for line in last)
    declared = re.match(r'"?sep=([,;\t|])', text)
    choices = declared[1] if declared else _DELIMITERS.strip(" " if padded else "")
    is_known = (
        columns.fullmatch if isinstance(columns, re.Pattern) else set(map(column_key, columns)).__contains__
    )
    fits = {delimiter: _fit(lines, delimiter, is_known if columns else None) for delimiter in choices}
    best = max(fits, key=lambda delimiter: fits[delimiter][0])
    return best, fits[best][1]


def _fit(
    lines: Sequence[tuple[int, str]], delimiter: str, is_known: Callable[[str], object] | None
) -> tuple[tuple[int, ...], int]:
    """How well a delimiter divides some lines, and the header's line or else 0."""
    split = [(n, next(_reader(line, delimiter), None) or [""]) for n, line in lines]
    rows = [(n, cells) for n, cells in split if not _is_comment(cells) and not _is_rule(cells)]
    widths = [len(cells) for _, cells in reversed(rows)] or [1]
    usual = max(widths, key=widths.count)
    matches, _, start = max(
        (_matches(cells, is_known) if is_known else 0, not _is_comment(cells), -n)
        for n, cells in [(0, [""]), *split]
        # A sentence may mention a column, but has not the rows' length.
        if delimiter != " " or n == 0 or len(cells) - (cells[0] == "#") == usual
    )
    start = -start if matches else 0
    even = usual > 1 and len({len(cells) for n, cells in rows if n >= start}) == 1
    digits = sum(
        len(cell.strip()) for _, cells in rows[-3:] if cells[1:] for cell in cells if is_number(cell)
    )
    # Where commas and another mark both divide the lines evenly, the commas are decimal.
    return (matches, even and matches > 0, digits, even, even and delimiter in ";\t|"), start


def _matches(cells: Sequence[str], is_known: Callable[[str], object]) -> int:
    return len(set(filter(is_known, (column_key(cell) for cell in cells if not is_quantity(cell)))))


def _lines(text: str) -> Iterator[str]:
    # StringIO would take four bytes for each character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="\n")


def _reader(text: str, delimiter: str, strict: bool = False) -> Any:
    def tidy(line: str) -> str:
        if delimiter == " ":
            line = re.sub(r"^# +", "#", line.replace("\t", " ").replace("\xa0", " ").strip()) + "\n"
        if '"' not in line:
            return line
        # A quotation mark in a comment must not open a cell.
        return line.replace('"', "") if line[0] == "#" else line.rstrip(" \n") + "\n"

    return csv.reader(map(tidy, _lines(text)), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _records(text: str, delimiter: str, source: str) -> Iterator[Record]:
    reader, line = _reader(text, delimiter, strict=True), 1
    try:
        for cells in reader:
            if cells and (cells[0][-1:].isdigit() or not _is_rule(cells)):
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: {error}; check the quotation marks") from None


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)]


def _is_rule(cells: list[str]) -> bool:
    joined = "".join(cells).strip()
    return not joined or (len(joined) > 2 and _RULE.fullmatch(joined) is not None)


def _is_comment(cells: list[str]) -> bool:
    """``#1`` may be a label, and ``#N/A`` or ``#REF!`` is a spreadsheet's error."""
    return cells[0].startswith(("#", "sep=")) and not re.match(r"#(\d|N/A|[A-Z/0]+[!?])", cells[0])
