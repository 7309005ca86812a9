"""Many results side by side as text: the rows of a table, or the points of a scan."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from refprior.display.numbers import format_credibility, format_number, interval_digits
from refprior.display.report import Report
from refprior.inference.decision import discovery_threshold
from refprior.scans.points import Point

_DIGITS = 4
SIGNIFICANCES = {"z_brc": "Z_BRC", "z_hpd": "Z_HPD", "z_pp": "Z_PP"}


def report_of(
    title: str,
    points: Sequence[Point],
    leading: Mapping[str, Sequence[str]],
    conclusion: str = "",
    notes: Sequence[str] = (),
) -> Report:
    """One line for each point: the ``leading`` columns, and then its figures."""
    cells = [_cells(point) for point in points]
    names = list(dict.fromkeys(name for row in cells for name in row))
    rows = [
        [column[i] for column in leading.values()]
        + (["failed"] if point.failure else [row.get(name, "") for name in names])
        for i, (point, row) in enumerate(zip(points, cells, strict=True))
    ]
    return Report(title, rows, [*leading, *names], conclusion, [*notes, *_notes(points, notes)])


def limit_title(figures: Mapping[str, Any]) -> str:
    """Such as "95% limit"."""
    return f"{format_credibility(figures.get('limit_credibility') or figures['credibility'])} limit"


def interval_title(figures: Mapping[str, Any]) -> str:
    """Such as "68% interval"."""
    return f"{format_credibility(figures.get('interval_credibility') or figures['credibility'])} interval"


def _number(value: float | None, digits: int = _DIGITS) -> str:
    if value is None:
        return "-"
    if math.isinf(value):
        return f"{value}"
    # Whole numbers of events read better than 5.669e+04.
    return format_number(value, max(digits, len(f"{abs(value):.0f}")) if abs(value) < 1e7 else digits)


def _cells(point: Point) -> dict[str, str]:
    figures, cells = point.figures, {}
    if figures.get("upper_limit") is not None:
        cells[limit_title(figures)] = _number(figures["upper_limit"])
    if "expected_limits" in figures:
        names = ("−2σ", "−1σ", "Expected", "+1σ", "+2σ")
        cells |= dict(zip(names, map(_number, figures["expected_limits"]), strict=True))
    if "interval" in figures:
        low, high = figures["interval"]
        digits = interval_digits(low, high)
        pieces = (f"[{_number(a, digits)}, {_number(b, digits)}]" for a, b in figures["pieces"])
        cells[interval_title(figures)] = " and ".join(pieces)
        if "discovery" not in figures:
            cells["Estimate"] = _number(figures["estimate"], digits)
    if "brc" in figures:
        cells["BRC"] = _number(figures["brc"], 3)
        if "upper_limit" not in figures:
            cells |= {"Evidence": figures["evidence"], **{d: _number(figures[d], 3) for d in ("d1", "d2")}}
        for key, title in SIGNIFICANCES.items():
            z = figures[key]
            cells[title] = f"{z:.2f}" if z is not None and z.error < 0.005 else _number(z, 3)
    if "expected_z" in figures:
        cells["Expected Z"] = _number(figures["expected_z"], 3)
    if "discovery" in figures:
        cells["Verdict"] = _short_verdict(point)
    return cells


def _short_verdict(point: Point) -> str:
    figures = point.figures
    threshold = discovery_threshold(figures["discovery_credibility"])
    passes = point.excess > threshold
    if figures["discovery"]:
        return "discovery" if passes else "discovery by the rule alone"
    if not passes and (figures["z_brc"] or 0) > threshold:
        return "not confirmed"
    return "large excess" if passes else "no claim"


def _few(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def _notes(points: Sequence[Point], said: Sequence[str]) -> list[str]:
    """Each note once, with the names of the points it concerns unless it concerns all."""
    concerned: dict[str, list[str]] = {}
    for point in points:
        for note in point.figures.get("notes", ()):
            if note not in said and not note.startswith("Convergence:"):
                concerned.setdefault(note, []).append(point.name)
    everyone = sum(not point.failure for point in points)
    return [note if len(names) == everyone else f"{_few(names)}: {note}" for note, names in concerned.items()]
