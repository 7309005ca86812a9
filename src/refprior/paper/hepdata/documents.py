"""Tables and names in the YAML of HEPData's submission format."""

import html
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from refprior.numerics.estimate import Estimate
from refprior.paper.cells import Band, Cell, Column, Measured, for_files

# The site typesets what follows $ or \ in every field, and has no escape for them.
_LOOK_ALIKES = str.maketrans({"$": "＄", "\\": "＼"})
_TAG = re.compile(r"<(?=[A-Za-z/!?])")
# The format refuses a name that reads as a range of numbers.
_RANGE = re.compile(r"(?<=[\d. ])-(?=[\d +.-])")


def yaml_bytes(documents: Sequence[Mapping[str, Any]], compact: bool = True) -> bytes:
    """In ASCII, which every reader takes whatever its locale."""
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.dump_all(
        documents,
        Dumper=dumper,
        sort_keys=False,
        default_flow_style=None if compact else False,
        explicit_start=True,
    )
    return text.encode("ascii")


def inert(text: str) -> str:
    """A name that the site shows as text."""
    printable = "".join(c if c.isprintable() else " " for c in text)
    return _TAG.sub("＜", printable.translate(_LOOK_ALIKES))


def description(sentences: Sequence[str]) -> str:
    """Sentences for a field that the site reads as HTML."""
    return html.escape(inert(" ".join(filter(None, sentences))), quote=False)


def data_document(
    columns: Sequence[Column], independent: int, qualifiers: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """A table's data file. The first ``independent`` columns say what each row is."""
    return {
        "independent_variables": [
            {"header": _header(column), "values": [{"value": _place(cell)} for cell in column.cells]}
            for column in columns[:independent]
        ],
        "dependent_variables": [
            {
                "header": _header(column),
                "qualifiers": [dict(qualifier) for qualifier in qualifiers],
                "values": [_entry(cell) for cell in column.cells],
            }
            for column in columns[independent:]
        ],
    }


def _header(column: Column) -> dict[str, str]:
    return {"name": inert(column.title)} | ({"units": inert(column.unit)} if column.unit else {})


def _value(cell: Any) -> str | float:
    if isinstance(cell, str):
        return inert(cell)
    if cell is None or math.isnan(cell):
        return "-"
    value = float(f"{cell:.12g}")
    return (
        str(value) if math.isinf(value) else int(value) if value.is_integer() and abs(value) < 1e15 else value
    )


def _place(cell: Cell) -> str | float:
    value = _value(cell)
    return (
        _RANGE.sub("–", value) if isinstance(value, str) and re.fullmatch(r"[\d\s.eE+-]+", value) else value
    )


def _entry(cell: Cell) -> dict[str, Any]:
    """Errors that are zero or infinite are left out, as the format demands."""
    errors: list[dict[str, Any]] = []
    if isinstance(cell, Measured):
        errors += [{"symerror": float(f"{cell.sd:.6g}"), "label": "total"}] * (cell.sd > 0)
        cell = cell.value
    elif isinstance(cell, Band):
        low, median, high = (for_files(part)[0] for part in cell)
        sides = {"plus": float(f"{high - median:.6g}"), "minus": float(f"{low - median:.6g}")}
        errors += [{"asymerror": sides, "label": "1 sigma band"}] * any(sides.values())
        cell = cell.median
    if isinstance(cell, Estimate):
        cell, error = for_files(cell)
        errors += [{"symerror": error, "label": "numerical"}] * (0 < error < math.inf)
    value = _value(cell)
    return {"value": value, "errors": errors} if errors and not isinstance(value, str) else {"value": value}
