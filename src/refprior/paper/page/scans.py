"""The report on a scan."""

from collections.abc import Mapping
from dataclasses import replace

from refprior.paper import scan_sheets
from refprior.paper.cells import Sheet
from refprior.paper.methods import methods_of
from refprior.paper.page import sections
from refprior.paper.page.layout import Page, Section
from refprior.paper.pictures import Picture
from refprior.scans.exclusion import log_ratios
from refprior.scans.quoted import unconverted
from refprior.scans.results import Scan


def scan_page(scan: Scan, pictures: Mapping[str, Picture]) -> Page:
    """The report on a scan."""
    report, places = scan.report(), [scan_sheets.name_column(scan), *scan_sheets.coordinate_columns(scan)]
    summaries = {key: finding.get("summary", "") for key, finding in scan.findings.items()}
    order = sorted(summaries, key=lambda key: key == "theory")
    count = report.conclusion.removesuffix(" ".join(filter(None, summaries.values()))).strip()
    significances = scan_sheets.significance_columns(scan, whole=False)
    sheets = [scan_sheets.ranges_sheet(scan), scan_sheets.global_sheet(scan)]
    sheets = [replace(sheet, conclusion="", notes=()) for sheet in sheets if sheet]
    if columns := scan_sheets.quantity_columns(scan, whole=False):
        sheets.append(Sheet(scan_sheets.quoted_title(scan), places + columns))
    beside = scan_sheets.shift_columns(scan) + scan_sheets.cls_columns(scan, whole=False)
    if columns := scan_sheets.strength_columns(scan) + beside + significances:
        title = f"{(shown := unconverted(scan.findings)).side.capitalize()} limits on {shown.noun}"
        notes = scan_sheets.limit_meanings(scan) + scan_sheets.meanings(significances)
        sheets.append(Sheet(title, places + columns, notes=notes))
    if columns := [
        c for c in scan_sheets.cross_section_columns(scan) if not c.key.endswith(("_low", "_high"))
    ]:
        sheets.append(Sheet("Upper limits on the cross section", places + columns))
    failed = [f"{len(scan.failures)} of {len(scan.points)} points failed."] * bool(scan.failures)
    theory = scan.findings.get("theory", {})
    inputs = {**scan.inputs, **({theory["source"]: theory["digest"]} if theory.get("digest") else {})}
    return Page(
        "Scan of signal points",
        scan_sheets.quoted_title(scan),
        list(filter(None, [*failed, count, *map(summaries.get, order)])),
        _headlines(scan),
        [
            sections.failures(scan.points, "point"),
            Section("Results", pictures=list(pictures.values()), tables=[s.report() for s in sheets if s]),
            sections.scan_priors(scan.settings, scan.points),
            sections.diagnostics(scan.points, report.notes),
            sections.methods(methods_of(scan)),
            sections.provenance(scan.settings, scan.versions, inputs),
        ],
    )


def _headlines(scan: Scan) -> list[tuple[str, str]]:
    headlines, curves = [("Signal points", f"{len(scan.points)}")], log_ratios(scan.points)
    labels = {
        "observed": "Excluded",
        "expected": "Expected to be excluded",
        "cls_observed": "Excluded by CLs",
    }
    for curve, label in labels.items():
        if curve in curves and "quantity" not in scan.findings:
            headlines.append((label, f"{(curves[curve][0] < 0).sum()}"))
    return headlines + sections.excess_headlines(scan.points, scan.findings.get("look_elsewhere"))
