"""Limits in the user's own quantity, for one measurement or for a scan."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result
from refprior.engines.protocol import PRIOR_TITLES
from refprior.errors import InputError
from refprior.inference.decision import Search
from refprior.io.measurands import Measurand, PowerLaw
from refprior.models.protocol import Model
from refprior.scans.quoted import finding_of, quoted
from refprior.scans.results import Scan
from refprior.studies.limits import BAND_NAMES, Limits

ONE_LIMIT = (
    "a quantity converts the upper limit on one parameter that isn't signed; leave it out, or write the "
    "formulas of --scale in that quantity"
)


def check_convertible(model: Model) -> None:
    """Refuse a quantity unless the model's one limit converts to it."""
    if len(model.parameters_of_interest) > 1 or model.is_two_sided:
        raise InputError(ONE_LIMIT)


def laws_of(quantity: Measurand, points: Iterable[Mapping[str, Any]]) -> list[PowerLaw]:
    """The conversion at each point. Raises `InputError` if one has none."""
    laws = [quantity.at(values) for values in points]
    if len({law.power > 0 for law in laws}) > 1:
        raise InputError(f"{quantity.name} rises with r at some points and falls at others; scan them apart")
    return laws


def with_quantity(scan: Scan, quantity: Measurand | str) -> Scan:
    """The scan with its limits converted to a quantity, such as ``"half-life [yr] = 1e26 / r"``.

    A strength of 1 is then only a unit, so nothing is excluded. Any theory that the scan had is dropped.
    """
    quantity = quantity if isinstance(quantity, Measurand) else Measurand(quantity)
    if scan.parameters or any(point.is_two_sided for point in scan.points):
        raise InputError(ONE_LIMIT)
    scan, laws = on_strength(scan), laws_of(quantity, (point.values for point in scan.points))
    findings = {**scan.findings, "quantity": finding_of(quantity, laws[0])}
    convert = quoted(findings).converted
    points = tuple(
        replace(point, figures={**point.figures, **convert(point.figures, law)})
        for point, law in zip(scan.points, laws, strict=True)
    )
    return replace(scan, points=points, findings=findings)


def on_strength(scan: Scan) -> Scan:
    """The scan without what a theory or a quantity added to it, and without what it excludes."""

    def own(figures: Mapping[str, Any]) -> dict[str, Any]:
        return {
            k: v
            for k, v in figures.items()
            if not any(w in k for w in ("theory", "cross_section", "quantity"))
        }

    findings = {key: finding for key, finding in own(scan.findings).items() if key != "exclusion"}
    return replace(
        scan, points=tuple(replace(p, figures=own(p.figures)) for p in scan.points), findings=findings
    )


class Conversion(NamedTuple):
    """A quantity, with its law for one measurement."""

    quantity: Measurand
    law: PowerLaw

    def added(self, figures: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of the limits on the strength, and those of the quantity."""
        finding = {"quantity": finding_of(*self)}
        return {**figures, **quoted(finding).converted(figures, self.law), **finding}

    def rows(self, figures: Mapping[str, Any], credibility: float) -> list[tuple[str, str]]:
        """The limits on the strength among these figures, as labelled limits on the quantity."""
        shown = quoted(figures := self.added(figures))
        first = f"{format_credibility(credibility)} {shown.side} limit"
        rows = []
        for title, key in zip(
            (first, "Expected", "CLs limit", "CLs expected"), shown.keys.values(), strict=True
        ):
            if isinstance(value := figures.get(key), list):
                rows += [(f"{title}, {name}", x) for name, x in zip(BAND_NAMES, value, strict=True)]
            elif value is not None:
                rows.append((title, value))
        return [(title, f"{format_number(value)} {shown.unit}".rstrip()) for title, value in rows]

    def named_rows(self, figures: Mapping[str, Any], credibility: float) -> list[tuple[str, str]]:
        """The same, to stand among figures on the strength."""
        return [(f"{self.quantity.name}: {title}", text) for title, text in self.rows(figures, credibility)]

    @property
    def note(self) -> str:
        """What the quantity is, for a result that is otherwise on the strength."""
        return f"{finding_of(*self)['summary']} Figures that don't name {self.quantity.name} are on r."


@dataclass(frozen=True, repr=False)
class QuantityLimits(Result):
    """One measurement's limits on a quantity, above those on the strength."""

    limits: Limits
    conversion: Conversion

    def as_dict(self) -> dict[str, Any]:
        """The keys of the limits on the strength, and those of the quantity."""
        return self.conversion.added(self.limits.as_dict())

    def report(self) -> Report:
        figures, report = self.as_dict(), self.limits.report()
        shown, cells = quoted(figures), self.conversion.rows(figures, figures["credibility"])
        if (limit := figures["upper_limit"]) is not None:
            cells.append(
                (f"Upper limit on {figures.get('parameter', 'the strength r')}", format_number(limit))
            )
        return replace(
            report,
            title=f"{shown.side.capitalize()} limit on {shown.noun} ({PRIOR_TITLES[self.limits.prior]})",
            rows=cells,
            notes=[figures["quantity"]["summary"], *report.notes],
        )


@dataclass(frozen=True, repr=False)
class QuantitySearch(Result):
    """A search, with its limit in a quantity too."""

    search: Search
    conversion: Conversion

    def as_dict(self) -> dict[str, Any]:
        """The keys of the search, and those of the quantity."""
        return self.conversion.added(self.search.as_dict())

    def report(self) -> Report:
        report = self.search.report()
        rows = self.conversion.named_rows(self.search.as_dict(), self.search.limit_credibility)
        return replace(report, rows=[*report.rows, *rows], notes=[self.conversion.note, *report.notes])
