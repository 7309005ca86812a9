"""A finished scan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.display.by_parameter import side_by_side
from refprior.display.report import Report, Result
from refprior.engines.protocol import PRIOR_TITLES
from refprior.errors import InputError
from refprior.models.names import alternatives, listed
from refprior.numerics.arrays import Floats
from refprior.scans.listing import report_of
from refprior.scans.points import Point, parameter_of
from refprior.scans.quoted import quoted, unconverted

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Scan(Result):
    """The results at every signal point. ``scan["name"]`` is one `Point`.

    Attributes
    ----------
    labels
        The names of the points' coordinates.
    settings
        ``prior``, ``credibility``, ``tolerance``, ``seed`` and the other choices that the figures depend on.
    versions
        Of Python and of the packages that computed the figures.
    inputs
        The SHA-256 digest of each input file, by its name.
    findings
        Results of the grid as a whole, by their JSON key: ``input``, ``interest``, ``theory``, ``quantity``,
        ``exclusion`` and ``look_elsewhere``. Each may have a sentence under ``summary``, and ``notes``. With
        several parameters of interest, ``pois`` holds those of each.
    """

    labels: tuple[str, ...]
    points: tuple[Point, ...]
    settings: Mapping[str, Any]
    versions: Mapping[str, str] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)
    findings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Point:
        for point in self.points:
            if point.name == name:
                return point
        raise InputError(f"no point is named {name!r}; {alternatives(name, [p.name for p in self.points])}")

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameters of interest, if there are several. `of` then gives the scan of each."""
        return tuple(dict.fromkeys(name for point in self.points for name in point.figures.get("pois", ())))

    def of(self, name: str) -> "Scan":
        """The scan of one parameter of interest."""
        if name not in (
            names := self.parameters or [parameter_of(self.points)] * ("interest" in self.findings)
        ):
            raise InputError(f"the scan has no parameter of interest {name!r}; {alternatives(name, names)}")
        findings = {key: finding for key, finding in self.findings.items() if key != "pois"}
        findings |= self.findings.get("pois", {}).get(name, {})
        return replace(self, points=tuple(point.of(name) for point in self.points), findings=findings)

    def require_one(self) -> None:
        """Refuse a scan of several parameters of interest."""
        if names := self.parameters:
            raise InputError(
                f"the scan has the parameters of interest {listed(names)}; choose one with --poi, or in "
                f"Python with scan.of({names[0]!r})"
            )

    @property
    def failures(self) -> list[Point]:
        """The points that have no result."""
        return [point for point in self.points if point.failure]

    @property
    def stand_in(self) -> str:
        """What stands in for real data: "Asimov data", "toy data" or nothing."""
        return "Asimov data" if "asimov" in self.settings else "toy data" if "toy" in self.settings else ""

    @property
    def basis(self) -> str:
        """What every title states: the prior, and any `stand_in`."""
        return ", ".join(filter(None, [PRIOR_TITLES[self.settings["prior"]], self.stand_in]))

    def faults(self) -> list[str]:
        """What failed and why: points, their significances, and results of the whole grid."""
        findings = list(self.findings.get("pois", {}).values())
        pairs = (pair for own in findings or [self.findings] for pair in own.items())
        whole = [f"{key}: {finding['error']}" for key, finding in pairs if "error" in finding]
        parts = [f"{p.name}: {reason}" for p in self.points for reason in p.figures.get("missing", ())]
        return [*(f"{point.name}: {point.failure}" for point in self.failures), *parts, *whole]

    def column(self, key: str) -> Floats:
        """One figure of every point, such as ``"upper_limit"``, as an array; NaN where it is missing."""
        self.require_one()
        return column_of(self.points, key)

    def report(self) -> Report:
        if names := self.parameters:
            return side_by_side({name: self.of(name).report() for name in names})
        # A theory's conclusion is about strengths, so its scan lists those.
        shown = quoted(self.findings) if "quantity" in self.findings else unconverted(self.findings)
        subject = shown.heading if shown.key else shown.noun
        title = f"{shown.side.capitalize()} limits on {subject} ({self.basis})"
        sentences = [self._count(), *(finding.get("summary", "") for finding in self.findings.values())]
        notes = [note for finding in self.findings.values() for note in finding.get("notes", ())]
        digests = [point.digest for point in self.points if point.digest]
        if len(digests) > 1 and len(set(digests)) == 1:
            notes.append(
                "Every point has the same model and data; check that the input depends on the point."
            )
        leading = {"Point": [point.name for point in self.points]}
        return report_of(title, shown.view(self.points), leading, " ".join(filter(None, sentences)), notes)

    def as_dict(self) -> dict[str, Any]:
        """The scan as JSON's keys and values, which is also how it is stored."""
        return {
            "format_version": FORMAT_VERSION,
            "labels": list(self.labels),
            "points": [point.as_dict() for point in self.points],
            **self.findings,
            "settings": dict(self.settings),
            "versions": dict(self.versions),
            "inputs": dict(self.inputs),
        }

    def _count(self) -> str:
        limits = [point.upper_limit for point in self.points if point.upper_limit is not None]
        if not limits or quoted(self.findings).key or any(point.is_two_sided for point in self.points):
            return ""
        close = sum(abs(limit - 1) < 2 * limit.error for limit in limits)
        excluded = sum(limit < 1 for limit in limits)
        return (
            f"{excluded} of {len(limits)} points are excluded: their limit is below 1."
            + f" {close} of all lie within twice their numerical error of 1." * bool(close)
        )


def shifted(points: Sequence[Point]) -> NDArray[np.bool_]:
    """Which points have a `Point.mean_shift`."""
    return np.array([bool(point.mean_shift) for point in points])


def column_of(points: Sequence[Point], key: str) -> Floats:
    """One figure of every point, in rows if it is a list; NaN where it is missing."""
    values = [point.figures.get(key) for point in points]
    gap = np.full(next((np.shape(value) for value in values if value is not None), ()), math.nan)
    return np.array([gap if value is None else value for value in values], float)
