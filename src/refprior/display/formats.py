"""Plain values as the text of JSON and CSV files."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

from refprior.display.report import strict_json

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")


def json_text(value: Any) -> str:
    """Strict JSON."""
    return json.dumps(strict_json(value), indent=2, allow_nan=False)


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """CSV in which text that a spreadsheet would run as a formula has a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return buffer.getvalue()
