"""The cells of a table by column, whichever format and layout the file has."""

import numbers
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from refprior.errors import InputError
from refprior.io.cells import DecimalMark, column_key, parse_numbers
from refprior.io.columns import HEADER_NAMES, OBSERVED, REGION
from refprior.io.sheets import MOST_CELLS, Sheet
from refprior.numerics.arrays import Floats

_ROW_KEYS = {*OBSERVED, *HEADER_NAMES}


@dataclass(frozen=True)
class Grid:
    """Named columns of equal length.

    Attributes
    ----------
    rows
        How messages refer to each row.
    """

    source: str
    columns: Mapping[str, Sequence[Any]]
    rows: Sequence[str]
    decimal_mark: DecimalMark | None = None

    def without_numbers(self) -> set[str]:
        """The columns in which no cell starts like a number."""
        return {name for name, cells in self.columns.items() if not any(map(_starts_like_number, cells))}

    def without(self, ignored: Collection[str]) -> "Grid":
        """The same without some columns."""
        dropped = {column_key(str(name)) for name in ignored}
        return replace(self, columns={n: c for n, c in self.columns.items() if column_key(n) not in dropped})

    def numbers(self, name: str) -> Floats:
        """The finite numbers of a column."""
        return parse_numbers(
            self.columns[name],
            lambda row: f"{self.source}, {self.rows[row]}, column {name}",
            self.decimal_mark,
        )

    def of_rows(self, rows: Sequence[int]) -> "Grid":
        """Only the rows at these positions."""
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, rows=[self.rows[row] for row in rows])


def grid_of_sheet(sheet: Sheet) -> Grid:
    """The cells of a delimited file."""
    names = [name or f"column {number}" for number, name in enumerate(sheet.header, start=1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{sheet.source}: the column {repeated[0]!r} is given twice; keep one")
    rows = [f"line {line}" for line in sheet.lines]
    return Grid(
        sheet.source, {name: sheet.cells(i) for i, name in enumerate(names)}, rows, sheet.decimal_mark
    )


def grid_of_document(document: Any, source: str, keys: Collection[str] = _ROW_KEYS) -> Grid:
    """The cells of JSON, TOML or YAML: one row, a list of rows, rows by name, or a list for each column.

    A row is known by having one of the ``keys``.
    """
    is_row, rows_of = partial(_is_row, keys=keys), partial(_rows, keys=keys)
    rows, beside = rows_of(document), {}
    if rows is None and isinstance(document, Mapping):
        holders = [key for key, value in document.items() if rows_of(value) is not None]
        holders = holders or [key for key, value in document.items() if is_row(value)]
        if len(holders) > 1 and not all(is_row(document[key]) for key in holders):
            raise InputError(f"{source}: {' and '.join(map(str, holders))} both hold rows; keep one table")
        if any(column_key(str(key)) in OBSERVED[:-2] for key in document):
            holders = [key for key in holders if isinstance(document[key], list)]
        beside = {key: value for key, value in document.items() if key not in holders}
        if not holders:
            return _from_columns(_flat(document, source), source)
        if len(holders) == 1 and is_row(document[holders[0]]):
            return _from_columns(_flat([*document[holders[0]].items(), *_unlabelled(beside)], source), source)
        rows = rows_of(document[holders[0]]) or rows_of({key: document[key] for key in holders})
    if not rows:
        raise InputError(
            f"{source}: not a table; give a list of rows or a list for each column, "
            "with the keys observed, background, background_error, signal and signal_error"
        )
    # What stands beside the rows holds for all of them.
    flat = [_flat([*row.items(), *_unlabelled(beside)], source) for row in rows]
    names = {column_key(name): name for row in flat for name in row}
    if len(names) * len(flat) > MOST_CELLS:
        raise InputError(f"{source}: the table has over {MOST_CELLS:,} cells; give every row the same keys")
    keyed = [{column_key(name): cell for name, cell in row.items()} for row in flat]
    columns = {name: [row.get(key) for row in keyed] for key, name in names.items()}
    return Grid(source, columns, [f"row {number}" for number in range(1, len(rows) + 1)])


def _is_mapping(value: Any) -> bool:
    # The abstract class is slow to ask, and most values are cells.
    return not isinstance(value, (float, int, str)) and isinstance(value, Mapping)


def _is_row(value: Any, keys: Collection[str]) -> bool:
    return isinstance(value, Mapping) and any(column_key(str(key)) in keys for key in value)


def _rows(value: Any, keys: Collection[str]) -> list[Mapping[Any, Any]] | None:
    if isinstance(value, list) and any(_is_row(row, keys) for row in value):
        return [row if isinstance(row, Mapping) else {} for row in value]
    if isinstance(value, Mapping) and value and all(_is_row(row, keys) for row in value.values()):
        if any(isinstance(cell, list) for row in value.values() for cell in row.values()):
            return None
        return [{"region": name, **row} for name, row in value.items()]
    return None


def _unlabelled(beside: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    return [(key, value) for key, value in beside.items() if column_key(str(key)) not in REGION]


def _flat(items: Any, source: str, prefix: str = "") -> dict[str, Any]:
    """Nested keys joined, so that ``background: {top: {error: 1}}`` is ``background_top_error``."""
    flat: dict[str, Any] = {}
    keys = set()
    for key, value in items.items() if isinstance(items, Mapping) else items:
        inner = _flat(value, source, f"{prefix}{key}_") if _is_mapping(value) else None
        for name, cell in (inner or {f"{prefix}{key}": value}).items():
            if column_key(name) in keys:
                raise InputError(f"{source}: the column {name!r} is given twice; keep one")
            keys.add(column_key(name))
            flat[name] = cell
    return flat


def _from_columns(flat: dict[str, Any], source: str) -> Grid:
    flat = {name: cells.tolist() if hasattr(cells, "tolist") else cells for name, cells in flat.items()}
    lists = {name: cells for name, cells in flat.items() if isinstance(cells, list | tuple)}
    # A list of words that labels nothing, such as the authors, is no column.
    sized = [
        name for name in lists if column_key(name) in REGION or any(map(_starts_like_number, lists[name]))
    ]
    size = len(lists[sized[0]]) if sized else 1
    for name in sized:
        if len(lists[name]) != size:
            raise InputError(
                f"{source}: {sized[0]} has {size} values but {name} has {len(lists[name])}; "
                "give one for each bin"
            )
    columns = {
        name: cells if name in sized else [cells] * size
        for name, cells in flat.items()
        if name in sized or size == 1 or column_key(name) not in REGION
    }
    return Grid(source, columns, [f"row {number}" for number in range(1, size + 1)])


def _starts_like_number(cell: Any) -> bool:
    if isinstance(cell, str):
        return re.match(r"[\s$+−±./<~≈(\[-]*(\\pm\s*)?\d", cell) is not None
    if isinstance(cell, list | tuple):
        return any(map(_starts_like_number, cell))
    return isinstance(cell, numbers.Real) and not isinstance(cell, bool)
