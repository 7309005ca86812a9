"""A scan or the model-independent table as text, Markdown, LaTeX or CSV."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from refprior.display.formats import csv_text
from refprior.display.writing import write_atomically
from refprior.errors import InputError
from refprior.io.files import PathLike
from refprior.numerics.estimate import Estimate
from refprior.paper.cells import Band, Column, Measured, Sheet, for_files
from refprior.paper.latex import latex_table
from refprior.paper.regions import ModelIndependentTable
from refprior.scans.results import Scan

SUFFIXES = {".txt": "text", ".md": "markdown", ".tex": "latex", ".csv": "csv"}
# Markup, and what some renderers take for mathematics, an address, an emoji or a list.
_MARKDOWN = re.compile(r"[\\`*_{}\[\]<>|$&~#@^]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")


def table_text(result: Scan | ModelIndependentTable, format: str = "text") -> str:
    """The table as ``"text"``, ``"markdown"``, ``"latex"`` or ``"csv"``."""
    if format not in SUFFIXES.values():
        raise InputError(f"format is {format!r}; choose {', '.join(SUFFIXES.values())}")
    sheet = _sheet_of(result, format)
    if format == "csv":
        return _csv(sheet, [str(point.failure or "") for point in result.points])
    if format == "text":
        return sheet.report().text() + "\n"
    return latex_table(sheet) if format == "latex" else _markdown(sheet)


def write_table(result: Scan | ModelIndependentTable, path: PathLike, format: str | None = None) -> None:
    """Write the table, by default in the format of the name's ending: .txt, .md, .tex or .csv."""
    format = format or SUFFIXES.get(Path(path).suffix.lower())
    if format is None:
        raise InputError(
            f"cannot tell a table's format from the name {path}; end it in {', '.join(SUFFIXES)}"
        )
    write_atomically(path, table_text(result, format))


def _sheet_of(result: Scan | ModelIndependentTable, format: str) -> Sheet:
    if isinstance(result, ModelIndependentTable):
        return result.sheet()
    if not isinstance(result, Scan):
        raise InputError(f"a {type(result).__name__} has no table; give a scan or a model-independent table")
    from refprior.paper.scan_sheets import scan_sheet

    return scan_sheet(result, whole=format == "csv", named=format != "latex")


def _markdown(sheet: Sheet) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", "".join(c if c.isprintable() else " " for c in text).strip())

    report = sheet.report()
    header, *rows = ([escape(cell) for cell in row] for row in (report.header, *report.rows))
    rule = [":--" if column.is_text else "--:" for column in sheet.columns]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    notes = "\n".join(f"- {escape(note)}" for note in report.notes)
    return (
        "\n\n".join(filter(None, [f"**{escape(report.title)}**", table, escape(report.conclusion), notes]))
        + "\n"
    )


def _csv(sheet: Sheet, failures: Sequence[str]) -> str:
    fields: dict[str, Sequence[Any]] = {}
    # The user's coordinates come first, so they keep their names where one of ours is the same.
    for key, cells in [field for column in sheet.columns for field in _fields(column)] + [
        ("failure", failures)
    ]:
        while key in fields:
            key += "_"
        fields[key] = cells
    return csv_text([fields, *zip(*fields.values(), strict=True)])


def _fields(column: Column) -> list[tuple[str, Sequence[Any]]]:
    """A column as plain numbers, with one field for each part of its cells."""
    key = f"{column.key}_{column.unit}" if column.unit else column.key

    def part(index: int) -> list[Any]:
        return [cell[index] if isinstance(cell, tuple) else None for cell in column.cells]

    if any(isinstance(cell, Measured) for cell in column.cells):
        return [(key, _plain(part(0))), (f"{key}_error", _plain(part(1)))]
    if any(isinstance(cell, Band) for cell in column.cells):
        names = enumerate(("minus1", "median", "plus1"))
        return [field for i, name in names for field in _fields(Column(f"{key}_{name}", "", part(i)))]
    if any(isinstance(cell, Estimate) for cell in column.cells):
        pairs = [for_files(cell) if isinstance(cell, Estimate) else (cell, None) for cell in column.cells]
        values, errors = zip(*pairs, strict=True)
        return [(key, _plain(values)), (f"{key}_error", _plain(errors))]
    return [(key, _plain(column.cells))]


def _plain(cells: Sequence[Any]) -> list[Any]:
    def plain(cell: float) -> float | None:
        value = float(f"{cell:.12g}")
        return (
            None if math.isnan(value) else int(value) if value.is_integer() and abs(value) < 1e15 else value
        )

    return [plain(cell) if isinstance(cell, float) else cell for cell in cells]
