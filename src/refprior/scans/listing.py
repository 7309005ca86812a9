"""Many results side by side as text: the rows of a table, or the points of a scan."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from refprior.display.by_parameter import shared_notes
from refprior.display.numbers import format_credibility, format_number, interval_digits
from refprior.display.report import Report
from refprior.inference.decision import discovery_threshold
from refprior.scans.points import Point

_DIGITS = 4
SIGNIFICANCES = {"z_pp": "Z_PP", "z_profile": "Z_profile", "z_brc": "Z_BRC", "z_hpd": "Z_HPD"}
SHIFT_MARK = "†"
LEGEND = (
    "Z_PP is the significance to quote, from background-only experiments, and Z_profile is the asymptotic "
    "one. BRC is the Bayesian reference criterion. Z_BRC and Z_HPD are posterior tails, not calibrated "
    "significances: Z_BRC can exceed 1 with no excess."
)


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
    legend = [LEGEND] * ("Z_PP" in names)
    notes = [*notes, *legend, *point_notes(points, notes), *shift_legend(points)]
    return Report(title, rows, [*leading, *names], conclusion, notes)


def shift_legend(points: Sequence[Point]) -> list[str]:
    """What `SHIFT_MARK` means, with the nuisances that are named most often; empty if no point has it."""
    shifts = [point.mean_shift for point in points if point.mean_shift]
    named = Counter(name for shift in shifts for name in shift["parameters"])
    sentence = (
        f"{SHIFT_MARK} At {len(shifts)} of the {len(points)} points the nuisances move the yields' prior "
        "means, so that averaging over them gives a markedly different limit from profiling them, as CLs "
        f"does. Those most often responsible are {', '.join(name for name, _ in named.most_common(5))}."
    )
    return [sentence] * bool(shifts)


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


def _ends(low: float, high: float) -> str:
    digits = interval_digits(low, high)
    return f"[{_number(low, digits)}, {_number(high, digits)}]"


def _cells(point: Point) -> dict[str, str]:
    figures, cells = point.figures, {}
    if "discovery" in figures:
        cells["Verdict"] = _short_verdict(point)
        cells |= _significances(figures, "z_pp", "z_profile")
    if figures.get("lower_limit") is not None:
        cells[f"{limit_title(figures)}s"] = _ends(figures["lower_limit"], figures["upper_limit"])
    elif figures.get("upper_limit") is not None:
        cells[limit_title(figures)] = _number(figures["upper_limit"]) + f" {SHIFT_MARK}" * bool(
            point.mean_shift
        )
    if "expected_lower_limits" in figures:
        lows, highs = figures["expected_lower_limits"], figures["expected_limits"]
        for k, name in enumerate(("Expected", "Wider by 1σ", "Wider by 2σ")):
            cells[name] = _ends(lows[2 - k], highs[2 + k])
    elif "expected_limits" in figures:
        names = ("−2σ", "−1σ", "Expected", "+1σ", "+2σ")
        cells |= dict(zip(names, map(_number, figures["expected_limits"]), strict=True))
    if "cls_limit" in figures:
        cells["CLs limit"] = _number(figures["cls_limit"])
        cells["CLs expected"] = _number(figures["cls_expected_limits"][2])
    if "interval" in figures:
        low, high = figures["interval"]
        digits = interval_digits(low, high)
        pieces = (f"[{_number(a, digits)}, {_number(b, digits)}]" for a, b in figures["pieces"])
        cells[interval_title(figures)] = " and ".join(pieces)
        if "discovery" not in figures:
            cells["Estimate"] = _number(figures["estimate"], digits)
    if "brc" in figures:
        cells |= _significances(figures, "z_pp", "z_profile")
    if "expected_z" in figures:
        cells["Expected Z"] = _number(figures["expected_z"], 3)
    if "brc" in figures:
        cells["BRC"] = _number(figures["brc"], 3)
        if "upper_limit" not in figures:
            cells |= {"Evidence": figures["evidence"], **{d: _number(figures[d], 3) for d in ("d1", "d2")}}
        cells |= _significances(figures, "z_brc", "z_hpd")
    return cells


def _significances(figures: Mapping[str, Any], *keys: str) -> dict[str, str]:
    found = {SIGNIFICANCES[key]: figures[key] for key in keys if key in figures}
    return {t: f"{z:.2f}" if z is not None and z.error < 0.005 else _number(z, 3) for t, z in found.items()}


def _short_verdict(point: Point) -> str:
    figures = point.figures
    threshold = discovery_threshold(figures["discovery_credibility"])
    confirmed = (figures["z_pp"] or 0) > threshold
    if figures["discovery"]:
        kind = "" if figures.get("departure") in (None, "excess") else f" of a {figures['departure']}"
        return f"discovery{kind}" if confirmed else f"discovery{kind} by the rule alone"
    if not confirmed and (figures["z_brc"] or 0) > threshold:
        return "not confirmed"
    return str(figures["verdict"]).partition(",")[0].lower() if point.notable else "no claim"


def point_notes(points: Sequence[Point], said: Sequence[str] = ()) -> list[str]:
    """Each note once, with the names of the points it concerns unless it concerns all."""

    def own(point: Point) -> list[str]:
        marked = point.mean_shift and point.mean_shift["summary"]
        notes = (note for note in point.figures.get("notes", ()) if note not in said and note != marked)
        return [note for note in notes if not note.startswith("Convergence:")]

    return shared_notes([(point.name, own(point)) for point in points if not point.failure])
