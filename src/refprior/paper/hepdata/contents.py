"""Which tables a HEPData record holds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from refprior.display.numbers import format_credibility
from refprior.inference.joint import JointPosterior
from refprior.paper import scan_sheets
from refprior.paper.cells import Column, Sheet
from refprior.paper.joint import correlations_sheet, intervals_sheet, pairs_of, regions_of
from refprior.paper.regions import ModelIndependentTable
from refprior.scans.exclusion import CURVE_TITLES
from refprior.scans.listing import shift_legend
from refprior.scans.quoted import quoted, unconverted
from refprior.scans.results import Scan

_SPELLED_OUT = {
    "events_limit": "Observed limit on signal events",
    "expected_events_limit": "Expected limit on signal events",
    "visible_cross_section": "Observed limit on the visible cross section",
    "cls_limit": "Observed limit on signal events, asymptotic CLs",
    "cls_expected_limit_median": "Expected limit on signal events, asymptotic CLs",
    "observed": "Observed events",
    "background": "Background events",
    "p_value": "Background-only p-value",
    "z_pp": "Significance Z",
    "z_profile": "Asymptotic significance",
}


@dataclass(frozen=True)
class RecordTable:
    """One table of a record.

    Attributes
    ----------
    name
        Ours, never a user's: it names the file too, and must be unique and within 64 characters.
    independent
        How many of the leading columns are independent variables.
    pictures
        The kinds of figure that could go with it, the best first.
    of_limits
        Whether the credibility applies to it.
    of_cls
        Whether its limits are those of CLs, which have a confidence level and no prior.
    """

    name: str
    sheet: Sheet
    independent: int
    observable: str = ""
    pictures: Sequence[str] = ()
    of_limits: bool = True
    of_cls: bool = False


def region_tables(table: ModelIndependentTable) -> list[RecordTable]:
    """The one table of the regions."""
    sheet = table.sheet()
    columns = [Column(c.key, _SPELLED_OUT.get(c.key, c.title), c.cells, c.unit) for c in sheet.columns]
    sheet = Sheet(sheet.title, columns, notes=sheet.notes)
    return [
        RecordTable("Model-independent limits", sheet, 1, "SIG" if table.luminosity else "N", ["regions"])
    ]


def joint_tables(joint: JointPosterior) -> Iterator[RecordTable]:
    """The intervals, the correlations, and each closed edge of the first pairs' regions."""
    yield RecordTable(
        "Credible intervals", intervals_sheet(joint), 1, pictures=["intervals"], of_limits=False
    )
    yield RecordTable("Correlations", correlations_sheet(joint), 2, pictures=["corner"], of_limits=False)
    for number, pair in enumerate(pairs_of(joint), start=1):
        for region in regions_of(joint, pair):
            errors = " and ".join(
                f"{error:.1g} in {name}" for name, error in zip(pair, region.edge_error, strict=True)
            )
            notes = [
                "An anticlockwise edge encloses a piece, and a clockwise one a hole.",
                f"Its numerical error is about {errors}.",
            ]
            for index, edge in enumerate(region.edges, start=1):
                columns = [
                    Column(name, name, np.round(values, 1 - math.floor(math.log10(error))).tolist())
                    for name, values, error in zip(pair, edge.T, region.edge_error, strict=True)
                ]
                part = f", edge {index} of {len(region.edges)}" * (len(region.edges) > 1)
                sheet = Sheet(f"{region.title} of {pair[0]} and {pair[1]}{part}", columns, notes=notes)
                name = f"Pair {number}, {region.title.replace('%', ' percent')}{part}"
                yield RecordTable(name, sheet, 1, pictures=[f"regions_{number}"], of_limits=False)


def scan_tables(scan: Scan) -> list[RecordTable]:
    """The limits and significances at each point, and what follows from them for the grid."""
    tables = list(_point_tables(scan))
    if ranges := scan_sheets.ranges_sheet(scan):
        tables.append(RecordTable("Excluded ranges", ranges, 1, pictures=["limits"]))
    tables += _contours(scan)
    if excess := scan_sheets.global_sheet(scan):
        tables.append(
            RecordTable("Global significance", excess, 1, pictures=["significance"], of_limits=False)
        )
    return tables


def _point_tables(scan: Scan) -> Iterator[RecordTable]:
    places, failed = scan_sheets.place_columns(scan), scan_sheets.without_result(scan)
    bands = "Expected limits are the median and the ±1σ and ±2σ quantiles over background-only experiments."
    own, plain = unconverted(scan.findings), "interest" not in scan.findings
    bands = bands if plain else bands.replace("background-only experiments", "experiments at the null")
    subject, word = ("the signal strength", "the strength") if plain else ("the parameter", own.noun)
    notes = [bands] * any(point.expected_limits for point in scan.points) + failed
    limits: tuple[str, ...] = ("limits", "map", "points")
    if columns := scan_sheets.quantity_columns(scan, whole=True, cls=False):
        shown, stated = quoted(scan.findings), scan.findings["quantity"]["summary"]
        columns = [replace(c, title=f"Limit on {shown.symbol}, {_in_lower_case(c.title)}") for c in columns]
        sheet = Sheet(scan_sheets.quoted_title(scan), places + columns, notes=[stated, *notes])
        yield RecordTable(f"{shown.side.capitalize()} limits", sheet, len(places), pictures=limits)
        limits = ()
    if columns := scan_sheets.strength_columns(scan):
        columns = [Column(c.key, f"Limit on {word}, {_in_lower_case(c.title)}", c.cells) for c in columns]
        columns += [
            Column(c.key, "Note", [cell or None for cell in c.cells]) for c in scan_sheets.shift_columns(scan)
        ]
        title, marked = scan_sheets.title_of(scan, own.noun, own.side), shift_legend(scan.points)
        sheet = Sheet(title, places + columns, notes=[*notes, *marked])
        yield RecordTable(f"{own.side.capitalize()} limits on {subject}", sheet, len(places), pictures=limits)
    if columns := scan_sheets.cls_columns(scan, whole=True):
        title = f"{format_credibility(scan.settings['credibility'])} CLs upper limits on {own.noun}"
        sheet = Sheet(title, places + columns, notes=[scan_sheets.cls_meaning(scan), *failed])
        yield RecordTable(f"CLs limits on {subject}", sheet, len(places), pictures=limits, of_cls=True)
    if columns := scan_sheets.cross_section_columns(scan):
        title = scan_sheets.title_of(scan, "the cross section σ") + ", and the theory's prediction"
        sheet = Sheet(title, places + columns, notes=[*notes, *scan.findings["theory"].get("notes", ())])
        yield RecordTable("Upper limits on the cross section", sheet, len(places), "SIG", limits)
    if columns := scan_sheets.significance_columns(scan, whole=True):
        sheet = Sheet("Local significances", places + columns, notes=scan_sheets.meanings(columns) + failed)
        yield RecordTable(
            "Local significances", sheet, len(places), pictures=["significance"], of_limits=False
        )


def _contours(scan: Scan) -> Iterator[RecordTable]:
    found, level = scan.findings.get("exclusion", {}), format_credibility(scan.settings["credibility"])
    where = [f"For {label} = {value}." for label, value in found.get("where", {}).items()]
    notes = ["It is interpolated between the points of the grid.", *where, *found.get("notes", ())]
    for curve, pieces in found.get("contours", {}).items():
        name = f"Contour, {curve.replace('_', ' ').replace('minus', 'minus ').replace('plus', 'plus ')}"
        name = name.replace("cls", "CLs") + " sigma" * curve[-1].isdigit()
        for number, piece in enumerate(pieces, start=1):
            columns = [
                Column(label, label, _to_the_grid(scan, label, values))
                for label, values in zip(found["axes"], zip(*piece, strict=True), strict=True)
            ]
            part = f", piece {number} of {len(pieces)}" * (len(pieces) > 1)
            sheet = Sheet(f"{level} exclusion contour: {CURVE_TITLES[curve]}{part}", columns, notes=notes)
            yield RecordTable(name + part, sheet, 1, pictures=["contours"], of_cls=curve.startswith("cls"))


def _to_the_grid(scan: Scan, label: str, values: Sequence[float]) -> list[float]:
    """Round to about a hundredth of the grid's finest step, which is more than interpolation can give."""
    given = (point.values.get(label) for point in scan.points)
    nodes = sorted({float(node) for node in given if isinstance(node, int | float) and math.isfinite(node)})
    step = min((b - a for a, b in pairwise(nodes)), default=1e-6)
    return [round(float(value), 2 - math.floor(math.log10(step))) for value in values]


def _in_lower_case(title: str) -> str:
    return title.lower().replace("asimov", "Asimov")
