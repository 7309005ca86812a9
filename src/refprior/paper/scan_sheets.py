"""A scan's results as tables."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from refprior.display.numbers import format_credibility
from refprior.numerics.estimate import Estimate
from refprior.paper.cells import Cell, Column, Sheet
from refprior.scans.exclusion import CURVE_TITLES
from refprior.scans.listing import SHIFT_MARK, shift_legend
from refprior.scans.quoted import quoted, unconverted
from refprior.scans.results import Scan

_BANDS = {"minus2": "−2σ", "minus1": "−1σ", "median": "Expected", "plus1": "+1σ", "plus2": "+2σ"}
_ENDS = {"crossing": "limit", "edge": "edge of the grid", "gap": "missing point"}
_CLS_MEANING = (
    "The CLs limits are frequentist limits on {} from the asymptotic formulas, with the "
    "nuisances profiled. The expected ones assume the background-only fit to the data."
)
_ON_Z = re.compile(r"(^|: )Z_(BRC|HPD) |^Z_PP is the ")
_MEANINGS = {
    "z_pp": "Z_PP is the local significance from the prior-predictive p-value of background only.",
    "z_profile": "Z_profile is the asymptotic significance of the profile likelihood ratio.",
    "z_hpd": "Z_HPD is from the posterior probability outside the widest highest-density region that leaves "
    "out no signal; it has no value where the posterior peaks there.",
    "z_brc": "Z_BRC is the same for intrinsic regions. It is not a calibrated significance.",
    "brc": "BRC is the Bayesian reference criterion.",
    "expected_z": "The expected Z is the median local significance with a signal of strength 1.",
}


def scan_sheet(scan: Scan, whole: bool = False, named: bool = True) -> Sheet:
    """One row for each point. People are spared some columns of the ``whole`` table."""
    scan.require_one()
    main = ("cross_section_limit", "expected_cross_section_limit_median", "theory_cross_section")
    sections = [column for column in cross_section_columns(scan) if whole or column.key in main]
    limits = strength_columns(scan) + shift_columns(scan)
    shown = unconverted(scan.findings)
    beside, title = (
        cls_columns(scan, whole),
        title_of(scan, shown.noun + " and the cross section σ" * bool(sections), shown.side),
    )
    if "quantity" in scan.findings:
        own, title = quantity_columns(scan, whole), quoted_title(scan)
        limits, beside = (own, [*limits, *beside]) if whole else (own + shift_columns(scan), [])
    significances, report = significance_columns(scan, whole), scan.report()
    places = [name_column(scan), *coordinate_columns(scan)] if named else place_columns(scan)
    every = (places, limits, beside, sections, significances)
    groups, legend = [group for group in every if group], limit_meanings(scan)
    failures = [f"{point.name} failed: {point.failure}." for point in scan.failures]
    return Sheet(
        title,
        [column for group in groups for column in group],
        report.conclusion,
        [*without_result(scan), *legend, *meanings(significances)],
        [*failures, *(note for note in report.notes if not _ON_Z.search(note) and note not in legend)],
        list(accumulate(map(len, groups[:-1]))),
    )


def without_result(scan: Scan) -> list[str]:
    """A sentence if any point failed. The reasons name the analyst's files, so they are not for print."""
    return [f"No result was obtained at {len(scan.failures)} of the points."] * bool(scan.failures)


def title_of(scan: Scan, quantity: str, side: str = "upper") -> str:
    """Such as "95% upper limits on the signal strength (flat prior)"."""
    level = format_credibility(scan.settings["credibility"])
    return f"{level} {side} limits on {quantity} ({scan.basis})"


def quoted_title(scan: Scan) -> str:
    """That title, for what the scan quotes its limits as."""
    shown = quoted(scan.findings)
    return title_of(scan, shown.noun, shown.side)


def observed_word(scan: Scan, capital: bool = False) -> str:
    """The word "observed", or "Asimov" or "toy" if the data are not real."""
    word = scan.stand_in.removesuffix(" data") or "observed"
    return word.capitalize() if capital else word


def name_column(scan: Scan) -> Column:
    """The points' names."""
    return Column("name", "Point", [point.name for point in scan.points])


def coordinate_columns(scan: Scan) -> list[Column]:
    """One column for each coordinate, whether its values are numbers or not."""

    def cell(value: Any) -> Cell:
        if isinstance(value, int | float) and not isinstance(value, bool):
            return float(value)
        return None if value is None else str(value)

    return [Column(label, label, [cell(p.values.get(label)) for p in scan.points]) for label in scan.labels]


def place_columns(scan: Scan) -> list[Column]:
    """The coordinates, after the names if they alone don't tell the points apart."""
    places = coordinate_columns(scan)
    distinct = len(set(zip(*(column.cells for column in places), strict=True))) == len(scan.points)
    return places if distinct else [name_column(scan), *places]


def strength_columns(scan: Scan) -> list[Column]:
    """The observed and expected limits on the strength."""
    observed = Column("upper_limit", observed_word(scan, capital=True), _figure(scan, "upper_limit"))
    upper = _filled([observed, *_bands(scan, "expected_limit", _BANDS)])
    observed = replace(observed, key="lower_limit", cells=_figure(scan, "lower_limit"))
    if not (lower := _filled([observed, *_bands(scan, "expected_lower_limit", _BANDS)])):
        return upper
    sides = {"lower": lower, "upper": upper}
    return [replace(c, title=f"{c.title} ({side})") for side, columns in sides.items() for c in columns]


def shift_columns(scan: Scan) -> list[Column]:
    """The mark of the points whose nuisances move the yields' prior means, if there are any."""
    cells = [SHIFT_MARK if point.mean_shift else "" for point in scan.points]
    return [Column("mean_shift", "Note", cells)] * any(cells)


def cls_columns(scan: Scan, whole: bool) -> list[Column]:
    """The observed and the median CLs limits on the strength, and in the ``whole`` table the band too."""
    titles = {key: "CLs expected" + f" {title}" * (key != "median") for key, title in _BANDS.items()}
    bands = _bands(scan, "cls_expected_limit", titles)
    return _filled(
        [
            Column("cls_limit", f"CLs {observed_word(scan)}", _figure(scan, "cls_limit")),
            *(bands if whole else bands[2:3]),
        ]
    )


def cls_meaning(scan: Scan) -> str:
    """What the CLs limits are."""
    return _CLS_MEANING.format(unconverted(scan.findings).noun)


def limit_meanings(scan: Scan) -> list[str]:
    """The sentences that `shift_columns` and `cls_columns` need."""
    return [*shift_legend(scan.points), *[cls_meaning(scan)] * bool(cls_columns(scan, whole=False))]


def quantity_columns(scan: Scan, whole: bool, cls: bool = True) -> list[Column]:
    """The limits on the user's quantity, if the scan has one; with ``cls``, those of CLs too."""
    if "quantity" not in scan.findings:
        return []
    shown = quoted(scan.findings)
    view = replace(scan, points=tuple(shown.view(scan.points)))
    columns = strength_columns(view) + (cls_columns(view, whole) if cls else [])
    return [
        replace(c, key=c.key.replace("upper_", "").replace("limit", "quantity_limit"), unit=shown.unit)
        for c in columns
    ]


def cross_section_columns(scan: Scan) -> list[Column]:
    """The limits on the cross section, and the theory's prediction."""
    unit = scan.findings.get("theory", {}).get("unit") or ""
    titles = {key: "σ expected" + f" {title}" * (key != "median") for key, title in _BANDS.items()}
    return _filled(
        [
            Column(
                "cross_section_limit", f"σ {observed_word(scan)}", _figure(scan, "cross_section_limit"), unit
            ),
            *_bands(scan, "expected_cross_section_limit", titles, unit),
            Column("theory_cross_section", "σ theory", _theory(scan, "theory_cross_section"), unit),
            Column("theory_low", "σ theory, low", _theory(scan, "theory_band", 0), unit),
            Column("theory_high", "σ theory, high", _theory(scan, "theory_band", 1), unit),
        ]
    )


def significance_columns(scan: Scan, whole: bool) -> list[Column]:
    """Every measure of significance, or only those nearest to a background-only p-value."""
    lacking = any(point.measure == "Z_HPD" for point in scan.points)
    names = ["PP", "profile", *(["HPD", "BRC"] if whole else ["HPD"] * lacking)]
    columns = [
        Column(key, f"Z_{name}", _figure(scan, key), latex=rf"$Z_\mathrm{{{name}}}$", decimals=2)
        for name in names
        for key in [f"z_{name.lower()}"]
    ]
    columns += [Column("brc", "BRC", _figure(scan, "brc"))] if whole else []
    return _filled([*columns, Column("expected_z", "Expected Z", _figure(scan, "expected_z"), decimals=2)])


def meanings(columns: Sequence[Column]) -> list[str]:
    """A sentence for each column of significances."""
    return [_MEANINGS[column.key] for column in columns]


def ranges_sheet(scan: Scan) -> Sheet | None:
    """The excluded ranges of a scan along one coordinate."""
    found = scan.findings.get("exclusion", {})
    rows = [(curve, piece) for curve, pieces in found.get("ranges", {}).items() for piece in pieces]
    if not rows:
        return None
    columns = [Column("curve", "Exclusion", [CURVE_TITLES[curve] for curve, _ in rows])]
    for end, word in (("low", "from"), ("high", "to")):
        ends = [
            _estimate(row, end) if row[f"{end}_end"] == "crossing" else float(row[end]) for _, row in rows
        ]
        columns.append(Column(end, f"{found['axes'][0]}, {word}", ends, digits=4))
        columns.append(Column(f"{end}_end", "Set by", [_ENDS[row[f"{end}_end"]] for _, row in rows]))
    return Sheet("Excluded ranges", columns, found.get("summary", ""), found.get("notes", ()))


def global_sheet(scan: Scan) -> Sheet | None:
    """The largest excess, before and after allowing for the number of points."""
    if "global_z" not in (found := scan.findings.get("look_elsewhere", {})):
        return None
    titles = {"local_p": "Local p", "local_z": "Local Z", "global_p": "Global p", "global_z": "Global Z"}
    titles |= {"trials_factor": "Trials factor", "bayes_factor": "Averaged Bayes factor"}
    columns = [
        Column(key, title, [_estimate(found, key)], digits=2, decimals=2 if key.endswith("_z") else None)
        for key, title in titles.items()
    ]
    columns = _filled([Column("point", "Largest excess", [found.get("point")]), *columns])
    return Sheet("Global significance", columns, found.get("summary", ""), found.get("notes", ()))


def _estimate(found: Mapping[str, Any], key: str) -> Estimate | None:
    return None if found.get(key) is None else Estimate(float(found[key]), float(found[f"{key}_error"] or 0))


def _figure(scan: Scan, key: str, index: int | None = None) -> list[Any]:
    values = [point.figures.get(key) for point in scan.points]
    return [value if value is None or index is None else value[index] for value in values]


def _theory(scan: Scan, key: str, index: int | None = None) -> list[Cell]:
    values = _figure(scan, key, index)
    return [None if value is None else Estimate(value, getattr(value, "error", 0.0)) for value in values]


def _bands(scan: Scan, key: str, titles: Mapping[str, str], unit: str = "") -> list[Column]:
    return [
        Column(f"{key}_{name}", title, _figure(scan, f"{key}s", index), unit)
        for index, (name, title) in enumerate(titles.items())
    ]


def _filled(columns: Sequence[Column]) -> list[Column]:
    def has_value(cell: Cell) -> bool:
        return cell is not None and not (isinstance(cell, float) and math.isnan(cell))

    return [column for column in columns if any(map(has_value, column.cells))]
