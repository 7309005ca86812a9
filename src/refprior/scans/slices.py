"""The points of a scan that lie along a line or in a plane."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.errors import InputError
from refprior.models.names import alternatives, listed
from refprior.numerics.arrays import Floats
from refprior.scans.points import Point
from refprior.scans.results import Scan

_UNIT = re.compile(r"(.+?)\s*\[([^][]+)\]|(.+?)[\s_/(]+([kmgt]?ev)\)?", re.IGNORECASE)
_DIGITS = 9
_LEAST_LOGARITHMIC_SPAN = 30


@dataclass(frozen=True)
class Slice:
    """Points at distinct coordinates, in their order along the first axis.

    Attributes
    ----------
    where
        The value of each label that is the same at all of them.
    coordinates
        By [point, axis].
    logarithmic
        For each axis, whether the grid is spaced by factors. It is then interpolated and drawn so.
    """

    axes: tuple[str, ...]
    where: Mapping[str, Any]
    points: tuple[Point, ...]
    coordinates: Floats
    logarithmic: tuple[bool, ...]

    @property
    def positions(self) -> Floats:
        """The coordinates in which figures are interpolated."""
        return np.log(self.coordinates, out=self.coordinates.copy(), where=self.logarithmic)

    def coordinates_at(self, positions: Floats) -> Floats:
        """The inverse of `positions`."""
        return np.exp(positions, out=np.array(positions), where=self.logarithmic)


def slice_of(
    scan: Scan, x: str | None = None, y: str | None = None, where: Mapping[str, Any] | None = None
) -> Slice:
    """The points at the values ``where``, along ``x`` and ``y``: by default the labels that vary there."""
    points = select(scan, where or {})
    if len(points) < 2:
        raise InputError("a curve needs at least two points")
    columns = {label: [point.values.get(label) for point in points] for label in scan.labels}
    fixed = {label: column[0] for label, column in columns.items() if same(column, column[0]).all()}
    varying = [label for label in scan.labels if label not in fixed]
    if y is not None and x is None:
        x = next((label for label in varying if label != y), y)
    axes = [axis for axis in (x, y) if axis is not None] or _natural_axes(varying, columns)
    coordinates = np.column_stack([_coordinate(axis, columns) for axis in axes])
    if y is None and x is not None and len(np.unique(coordinates)) < len(points):
        # A plane with one axis named has the other label as its second.
        others = [label for label in varying if label != x]
        if len(others) == 1 and _numbers(columns[others[0]]) is not None:
            return slice_of(scan, x, others[0], where)
    if len(axes) == 2 and _rank(coordinates) < 2:
        if y is not None:
            raise InputError(f"the points lie on a line in {axes[0]} and {axes[1]}; leave y out")
        axes, coordinates = axes[:1], coordinates[:, :1]
    kept = _distinct(points, coordinates, axes, [label for label in varying if label not in axes])
    if len(kept) < 2:
        raise InputError(f"all points have the same {axes[0]}; choose another axis")
    logarithmic = tuple(_is_geometric(column) for column in coordinates.T)
    return Slice(tuple(axes), fixed, tuple(points[k] for k in kept), coordinates[kept], logarithmic)


def as_number(value: Any) -> float | None:
    """A coordinate as a finite number, even if it is stored as text; otherwise None."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def same(column: Sequence[Any], value: Any) -> NDArray[np.bool_]:
    """Which coordinates equal the value, numbers but for rounding."""
    if (number := as_number(value)) is None:
        return np.array([str(entry) == str(value) for entry in column])
    return np.asarray(np.abs(_floats(column) - number) <= 10.0**-_DIGITS * abs(number))


def describe(values: Mapping[str, Any]) -> str:
    """Such as ``m1 = 300, m2 = 50 GeV``."""
    texts = (f"{value:.{_DIGITS}g}" if isinstance(value, float) else value for value in values.values())
    parts = zip(map(split_unit, values), texts, strict=True)
    return ", ".join(f"{name} = {text} {unit}".rstrip() for (name, unit), text in parts)


def split_unit(label: str) -> tuple[str, str]:
    """``m [GeV]`` or ``m_GeV`` as its name and its unit, which may be empty."""
    match = _UNIT.fullmatch(label.strip())
    return (match[1] or match[3], match[2] or match[4]) if match else (label, "")


def terms_of(axis: str, labels: Sequence[str]) -> list[str]:
    """The label that an axis is, or the two whose difference it is."""
    return [axis] if axis in labels else [term.strip() for term in re.split("[-−]", axis, maxsplit=1)]


def select(scan: Scan, where: Mapping[str, Any]) -> list[Point]:
    """The points at these values of some labels."""
    scan.require_one()
    points = list(scan.points)
    for label, value in where.items():
        if label not in scan.labels:
            raise InputError(f"the scan has no coordinate {label!r}; {alternatives(label, scan.labels)}")
        column = [point.values.get(label) for point in points]
        points = [point for point, match in zip(points, same(column, value), strict=True) if match]
        if not points:
            known = list(dict.fromkeys(map(str, column)))
            raise InputError(f"no point has {describe({label: value})}; choose from {listed(known, 20)}")
    return points


def _floats(column: Sequence[Any]) -> Floats:
    """NaN for whatever is no number."""
    try:
        return np.array(column, float).reshape(len(column))
    except (TypeError, ValueError, OverflowError):
        return np.array([as_number(value) for value in column], float)


def _numbers(column: Sequence[Any]) -> Floats | None:
    numbers = _floats(column)
    return numbers if np.isfinite(numbers).all() else None


def _natural_axes(varying: Sequence[str], columns: Mapping[str, Sequence[Any]]) -> list[str]:
    numeric = [label for label in varying if _numbers(columns[label]) is not None]
    if not numeric:
        raise InputError("the points differ in no coordinate that is a number")
    free = _not_tied(numeric, columns) if len(numeric) > 2 else numeric
    if spare := [label for label in varying if label not in numeric] or free[2:]:
        raise InputError(
            f"the points differ in {listed(varying)}; {_how_to_slice(spare[-1], columns[spare[-1]][0])}"
        )
    return free


def _not_tied(labels: Sequence[str], columns: Mapping[str, Sequence[Any]]) -> list[str]:
    """Without those that are linear in earlier ones, such as a mass midway between two others."""
    table = np.column_stack([_floats(columns[label]) for label in labels])
    ranks = [0, *(_rank(table[:, : k + 1]) for k in range(len(labels)))]
    free = [label for label, rise in zip(labels, np.diff(ranks), strict=True) if rise]
    # Any two points lie on a line, and any three in a plane.
    return free if len(np.unique(table, axis=0)) > len(free) + 1 else list(labels)


def _how_to_slice(label: str, value: Any) -> str:
    return f"choose a slice, as in --where {label}={value} (in Python, where={{{label!r}: {value!r}}})"


def _coordinate(axis: str, columns: Mapping[str, Sequence[Any]]) -> Floats:
    """The values of a label, or of the difference of two, such as ``m1-m2``."""
    parts = []
    for term in terms_of(axis, list(columns)):
        if term not in columns:
            raise InputError(f"the scan has no coordinate {term!r}; {alternatives(term, list(columns))}")
        if (numbers := _numbers(columns[term])) is None:
            raise InputError(f"{term} is not a number at every point, so it cannot be an axis")
        parts.append(numbers)
    return np.array([float(f"{value:.{_DIGITS + 3}g}") for value in np.subtract.reduce(parts)])


def _rank(coordinates: Floats) -> int:
    offsets = coordinates - coordinates[0]
    return int(np.linalg.matrix_rank(offsets / np.maximum(np.ptp(offsets, axis=0), 1e-300), tol=1e-6))


def _distinct(
    points: Sequence[Point], coordinates: Floats, axes: Sequence[str], others: Sequence[str]
) -> list[int]:
    """One point for each place. A point may be there twice only if it has the same limit."""
    kept: dict[tuple[float, ...], int] = {}
    for index in sorted(range(len(points)), key=lambda k: points[k].failure is not None):
        place, point = tuple(coordinates[index].tolist()), points[index]
        first = points[kept.setdefault(place, index)]
        label = next((k for k in others if not same([first.values.get(k)], point.values.get(k))[0]), None)
        if label is not None or not _agree(first, point):
            remedy = _how_to_slice(label, first.values.get(label)) if label else "leave one out of the scan"
            raise InputError(
                f"{first.name} and {point.name} differ, but are both at "
                f"{describe(dict(zip(axes, place, strict=True)))}; {remedy}"
            )
    return [kept[place] for place in sorted(kept)]


def _agree(first: Point, second: Point) -> bool:
    pairs = zip(*([p.upper_limit, *(p.expected_limits or ())] for p in (first, second)), strict=False)
    return all(
        a is None or b is None or a == b or abs(a - b) <= 4 * math.hypot(a.error, b.error) for a, b in pairs
    )


def _is_geometric(column: Floats) -> bool:
    values = np.unique(column)
    if values[0] <= 0 or values[-1] < _LEAST_LOGARITHMIC_SPAN * values[0]:
        return False
    linear, logarithmic = (np.diff(v).max() / np.ptp(v) for v in (values, np.log(values)))
    return bool(logarithmic < linear)
