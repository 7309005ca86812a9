"""What a scan excludes: ranges of one coordinate, or regions of a plane."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, with_errors
from refprior.errors import InputError
from refprior.models.names import listed
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.scans.contours import mesh_of
from refprior.scans.points import Point
from refprior.scans.ranges import End, Range, excluded_ranges
from refprior.scans.reach import reach_of
from refprior.scans.results import Scan
from refprior.scans.slices import Slice, as_number, describe, slice_of, split_unit

CURVE_TITLES = {
    "observed": "Observed",
    "observed_theory_down": "Observed, theory −1σ",
    "observed_theory_up": "Observed, theory +1σ",
    "expected": "Expected",
    "expected_minus2": "Expected limit −2σ",
    "expected_minus1": "Expected limit −1σ",
    "expected_plus1": "Expected limit +1σ",
    "expected_plus2": "Expected limit +2σ",
    "cls_observed": "CLs, observed",
    "cls_expected": "CLs, expected",
}
_BANDS = ("expected_minus2", "expected_minus1", "expected", "expected_plus1", "expected_plus2")
_OPEN_ENDS = {"crossing": "", "edge": " (the grid's edge)", "gap": " (next to a point with no result)"}


@dataclass(frozen=True, repr=False, eq=False)
class Exclusion(Result):
    """Where the limits lie below the theory, or without one below a strength of 1.

    The mappings hold the curves that the scan has: ``observed``, ``observed_theory_down``,
    ``observed_theory_up``, ``expected``, ``expected_minus2`` to ``expected_plus2``, ``cls_observed`` and
    ``cls_expected``.

    Attributes
    ----------
    where
        The coordinates that are the same at all points.
    ranges
        With one axis, the excluded stretches.
    contours
        With two, lines by [vertex, axis] that have the excluded side on their left. They stop at the
        grid's outline.
    reach
        With two, the largest excluded value of each axis; empty where nothing is excluded.
    stand_in
        As `Scan.stand_in`.
    """

    axes: tuple[str, ...]
    where: Mapping[str, Any]
    credibility: float
    ranges: Mapping[str, tuple[Range, ...]] = field(default_factory=dict)
    contours: Mapping[str, Sequence[Floats]] = field(default_factory=dict)
    reach: Mapping[str, Mapping[str, End]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    stand_in: str = ""

    @property
    def summary(self) -> str:
        """The observed and the expected exclusion in a sentence."""
        names = {"observed": "observed", "expected": "expected", "cls_observed": "by CLs"}
        curves = [curve for curve in names if curve in (self.ranges or self.reach)]
        clauses = "; ".join(f"{names[curve]}, {self._extent(curve)}" for curve in curves)
        return f"{self._title()}: {clauses}."

    def report(self) -> Report:
        rows = [(CURVE_TITLES[curve], self._extent(curve)) for curve in self.ranges or self.reach]
        return Report(self._title(), rows, notes=self.notes)

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        found: dict[str, Any] = {"axes": list(self.axes), "where": dict(self.where)}
        if self.ranges:
            found["ranges"] = {
                curve: [
                    {**with_errors(low=a.value, high=b.value), "low_end": a.kind, "high_end": b.kind}
                    for a, b in ranges
                ]
                for curve, ranges in self.ranges.items()
            }
        else:
            found["contours"] = {c: [line.tolist() for line in lines] for c, lines in self.contours.items()}
            found["reach"] = {
                curve: {axis: {**with_errors(value=end.value), "end": end.kind} for axis, end in ends.items()}
                for curve, ends in self.reach.items()
            }
        return {**found, "summary": self.summary, "notes": list(self.notes)}

    def _title(self) -> str:
        at = f" for {describe(self.where)}" if self.where else ""
        unreal = f", with {self.stand_in} in place of the observed" * bool(self.stand_in)
        return f"Excluded at {format_credibility(self.credibility)} credibility{at}{unreal}"

    def _extent(self, curve: str) -> str:
        if self.ranges:
            name, unit = split_unit(self.axes[0])
            spans = [f"from {_text(low, unit)} to {_text(high, unit)}" for low, high in self.ranges[curve]]
            return f"{name} {' and '.join(spans)}" if spans else "nothing"
        ends = [(*split_unit(axis), end) for axis, end in self.reach[curve].items()]
        parts = " and ".join(f"{name} = {_text(end, unit)}" for name, unit, end in ends)
        return f"a region that reaches {parts}" if ends else "nothing"


def exclusion(
    scan: Scan, x: str | None = None, y: str | None = None, where: Mapping[str, Any] | None = None
) -> Exclusion:
    """The excluded ranges or contours, from the logarithm of the limit over the theory.

    Parameters
    ----------
    x, y
        The axes: labels, or differences such as ``"m1-m2"``. By default the labels that vary.
    where
        Values of other labels, which choose a slice of the grid.
    """
    if "quantity" in scan.findings:
        raise InputError("the scan has no theory to exclude: its limits are on a quantity; give it a theory")
    part = slice_of(scan, x, y, where)
    if any(point.is_two_sided for point in part.points):
        raise InputError("two-sided limits have no nominal signal to exclude; draw the limits or the points")
    curves = log_ratios(part.points)
    if not curves:
        raise InputError("no point of the scan has a limit")
    found = Exclusion(
        part.axes,
        part.where,
        scan.settings["credibility"],
        notes=_notes(part, curves),
        stand_in=scan.stand_in,
    )
    if len(part.axes) == 1:
        return replace(found, ranges={name: excluded_ranges(part, *curve) for name, curve in curves.items()})
    mesh = mesh_of(part)
    reach = {name: reach_of(mesh, *curve) for name, curve in curves.items()}
    contours = {name: mesh.contours(logs) for name, (logs, _) in curves.items()}
    return replace(found, contours=contours, reach=reach)


def with_exclusion(scan: Scan) -> Scan:
    """The scan with the finding ``exclusion``, if its points have coordinates and limits."""
    findings = {key: finding for key, finding in scan.findings.items() if key != "exclusion"}
    places = {tuple(as_number(p.values.get(label)) for label in scan.labels) for p in scan.points}
    if len(places) > 1 and log_ratios(scan.points):
        try:
            findings["exclusion"] = exclusion(scan).as_dict()
        except InputError as error:
            notes = [f"No excluded region is given, since {error}. `refprior plot` takes such options."]
            findings["exclusion"] = {"axes": [], "where": {}, "summary": "", "notes": notes}
    return replace(scan, findings=findings)


def log_ratios(points: Sequence[Point]) -> dict[str, tuple[Floats, Floats]]:
    """For each curve that the points have, ln(limit/theory) and its error; NaN where a point has none."""
    table = {curve: np.full((2, len(points)), math.nan) for curve in CURVE_TITLES}
    banded = any(point.figures.get("theory_band") for point in points)
    for index, point in enumerate(points):
        if point.is_two_sided:
            continue
        strength = point.figures.get("theory_strength", Estimate(1.0))
        limits = {
            curve: (limit, 1.0) for curve, limit in zip(_BANDS, point.expected_limits or (), strict=False)
        }
        if point.upper_limit is not None:
            limits["observed"] = point.upper_limit, 1.0
            if banded:
                theory = point.figures["theory_cross_section"]
                down, up = point.figures["theory_band"] or (theory, theory)
                limits["observed_theory_down"] = point.upper_limit, down / theory
                limits["observed_theory_up"] = point.upper_limit, up / theory
        if "cls_limit" in point.figures:
            limits["cls_observed"] = point.figures["cls_limit"], 1.0
            limits["cls_expected"] = point.figures["cls_expected_limits"][2], 1.0
        for curve, (limit, factor) in limits.items():
            if 0 < limit < math.inf:
                error = math.hypot(limit.error / limit, strength.error / strength)
                table[curve][:, index] = math.log(limit / (strength * factor)), error
    return {curve: (logs, errors) for curve, (logs, errors) in table.items() if np.isfinite(logs).any()}


def _notes(part: Slice, curves: Mapping[str, tuple[Floats, Floats]]) -> tuple[str, ...]:
    logs, errors = curves.get("observed") or curves["expected"]
    names = np.array([point.name for point in part.points])
    sentences = {
        "Nothing is excluded next to the points that have no finite limit": np.isnan(logs),
        "Whether these points are excluded is within twice their numerical error": np.abs(logs) < 2 * errors,
    }
    if "cls_observed" in curves:
        sentences["CLs disagrees on whether these points are excluded"] = logs * curves["cls_observed"][0] < 0
    return tuple(f"{text}: {listed(names[k].tolist(), 4)}." for text, k in sentences.items() if k.any())


def _text(end: End, unit: str) -> str:
    value, error = end.value, end.value.error
    number = format_number(value) if error else f"{value:.9g}"
    if end.between:
        number = "somewhere between {:.9g} and {:.9g}".format(*end.between)
    elif 100 <= error < 1e5:
        # Masses read better without a power of ten.
        number = f"{round(value, 2 - len(f'{error:.0f}')):.0f} ± {float(f'{error:.2g}'):.0f}"
    return f"{number} {unit}".rstrip() + _OPEN_ENDS[end.kind]
