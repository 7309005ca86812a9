"""Theory cross sections, which turn limits on the strength into limits on cross sections."""

import hashlib
import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refprior.display.report import with_errors
from refprior.errors import InputError
from refprior.io.files import read_bytes
from refprior.io.measurands import PowerLaw
from refprior.io.quantities import Error, parse_amount, parse_quantity
from refprior.io.sheets import Sheet, read_sheet
from refprior.models.names import listed
from refprior.numerics.estimate import Estimate
from refprior.scans.cross_sections import (
    HEADER_NAMES,
    NAME,
    CrossSections,
    Prediction,
    cross_sections_of,
    parse_cross_section,
    prediction_of,
    required_unit,
)
from refprior.scans.exclusion import with_exclusion
from refprior.scans.interpolation import SAFETY, rivals
from refprior.scans.points import Point
from refprior.scans.quantities import on_strength
from refprior.scans.quoted import CROSS_SECTION
from refprior.scans.results import Scan
from refprior.scans.slices import as_number, describe, same

Source: TypeAlias = str | os.PathLike[str] | Mapping[Any, Any] | Callable[..., Any]
Grid: TypeAlias = Mapping[str, Mapping[str, Any]]
"""Each point's coordinates by label, under its name."""

_NOTABLE_ERROR = 0.01
NOT_PROPORTIONAL = (
    "a theory's cross sections need one plain strength, to which the signal is proportional; leave the "
    "theory out, or convert one upper limit with --quantity"
)


@dataclass(frozen=True)
class Theory:
    """Predicted cross sections, and what a strength of 1 means in the scan's models.

    Attributes
    ----------
    source
        A table's file; a dict or DataFrame of its columns; a dict from a point's name or coordinates to
        its cross section; or a function of the coordinates. A cross section is a number,
        ``(value, error)``, ``(value, up, down)`` or text such as ``"46 +- 9%"``.
    normalised_to
        ``"theory"`` if each model's signal is the theory's prediction, or the cross section that it stands
        for, such as ``"1 pb"``. Required, unless the table has a column of this name.
    unit
        Such as ``"pb"`` or ``"fb"``. Required, unless the column's name holds it.
    """

    source: Source
    normalised_to: str | None = None
    unit: str | None = None


TheoryLike: TypeAlias = Theory | Source


class _Applied(NamedTuple):
    """The prediction at each point, by its name, and the scan's finding."""

    predictions: dict[str, Prediction]
    finding: dict[str, Any]


def check_theory(theory: TheoryLike, labels: Sequence[str], grid: Grid) -> None:
    """Raise `InputError` unless the theory gives a cross section at every point of the grid."""
    _apply(theory, labels, grid)


def with_theory(scan: Scan, theory: TheoryLike) -> Scan:
    """The scan with limits on cross sections, and with the masses that this theory has excluded.

    A table is interpolated in the logarithm of the cross section along one coordinate, and never
    extrapolated. Any theory or quantity that the scan had is replaced.
    """
    if scan.parameters or any(p.figures.get("model", {}).get("interests") for p in scan.points):
        raise InputError(NOT_PROPORTIONAL)
    scan = on_strength(scan)
    grid = {point.name: point.values for point in scan.points if not point.failure}
    predictions, finding = _apply(theory, scan.labels, grid)
    points = tuple(
        point if point.failure else _with_prediction(point, predictions[point.name]) for point in scan.points
    )
    ratios = [p.upper_limit / p.figures["theory_strength"] for p in points if p.upper_limit is not None]
    if ratios:
        excluded = sum(ratio < 1 for ratio in ratios)
        finding["summary"] += f" {excluded} of {len(ratios)} points have a limit below the theory."
    return with_exclusion(replace(scan, points=points, findings={**scan.findings, "theory": finding}))


def unit_strength(finding: Mapping[str, Any]) -> str:
    """What a strength of 1 means, from a scan's finding ``theory``."""
    meanings = {"theory": "the theory's cross section", "table": "each point's reference cross section"}
    return meanings.get(stated := str(finding["normalised_to"]), stated)


def _with_prediction(point: Point, prediction: Prediction) -> Point:
    value, up, down, reference, error = prediction
    theory = Estimate(value, error)
    one = theory if reference is None else Estimate(reference)
    strength = Estimate(1.0) if reference is None else Estimate(value / reference, error / reference)

    figures = with_errors(theory_cross_section=theory, theory_strength=strength)
    figures["theory_band"] = [value - down, value + up] if up or down else None
    figures |= CROSS_SECTION.converted(point.figures, PowerLaw(one))
    return replace(point, figures={**point.figures, **figures})


def _apply(theory: TheoryLike, labels: Sequence[str], grid: Grid) -> _Applied:
    theory = theory if isinstance(theory, Theory) else Theory(theory)
    source, digest = theory.source, None
    notes: Sequence[str] = ()
    if callable(source):
        name = "the theory function"
        unit = required_unit(theory.unit, name)
        predictions = {point: _called(source, labels, point, values) for point, values in grid.items()}
    else:
        table = _table(theory, labels, grid)
        name, unit, notes = table.source, table.unit, table.notes
        look_up = cache(partial(_looked_up, table))
        predictions = {
            point: look_up(*(point if label == NAME else values.get(label) for label in table.coordinates))
            for point, values in grid.items()
        }
        if isinstance(source, str | os.PathLike):
            name, digest = Path(source).name, hashlib.sha256(read_bytes(source)).hexdigest()
    predictions, normalised_to = _normalised(predictions, theory.normalised_to, unit)
    if (worst := max((p.error / p.value for p in predictions.values()), default=0)) > _NOTABLE_ERROR:
        notes = [*notes, f"Interpolating the theory costs up to {worst:.0%}; a finer table would cost less."]
    finding = {"unit": unit, "normalised_to": normalised_to, "source": name, "digest": digest}
    summary = f"A strength of 1 is {unit_strength(finding)}."
    return _Applied(predictions, {**finding, "summary": summary, "notes": list(notes)})


def _normalised(
    predictions: dict[str, Prediction], stated: str | None, unit: str
) -> tuple[dict[str, Prediction], str]:
    if any(prediction.reference is not None for prediction in predictions.values()):
        if stated is not None:
            raise InputError("the theory's table has a column normalised_to; leave the option out")
        return predictions, "table"
    if stated is None:
        raise InputError(
            "say what a strength of 1 means in the models: --normalised-to theory if their signal is the "
            "theory's prediction, as is usual in patchsets, or a cross section such as --normalised-to 1pb, "
            "as is usual in datacards (in Python, Theory(..., normalised_to='theory'))"
        )
    if (stated := str(stated).strip()).lower() == "theory":
        return predictions, "theory"
    reference = parse_cross_section(stated, unit, "normalised_to")
    return {name: p._replace(reference=reference) for name, p in predictions.items()}, stated


def _table(theory: Theory, labels: Sequence[str], grid: Grid) -> CrossSections:
    source, name = theory.source, "the theory"
    text = {label for label in labels if any(as_number(v.get(label)) is None for v in grid.values())}
    if isinstance(source, str | os.PathLike):
        return cross_sections_of(read_sheet(source, [*labels, *HEADER_NAMES]), labels, text, theory.unit)
    if hasattr(source, "columns") and hasattr(source, "to_dict"):
        source = source.to_dict("list")
    if not isinstance(source, Mapping) or not source:
        raise InputError(f"{name} must be a table's file, a dict that is not empty, or a function")
    if any(key in labels or key == "name" for key in source):
        columns = [[str(cell) for cell in np.atleast_1d(column)] for column in source.values()]
        if len(set(map(len, columns))) > 1:
            raise InputError(f"{name}: the columns differ in length")
        rows = list(zip(*columns, strict=True))
        sheet = Sheet(name, list(map(str, source)), rows, range(1, len(rows) + 1), ",")
        return cross_sections_of(sheet, labels, text, theory.unit)
    keys = [key if isinstance(key, tuple) else (key,) for key in source]
    names = [NAME] if any(key in grid for key in source) else labels
    if any(len(key) != len(names) for key in keys):
        raise InputError(
            f"{name}: each key must be a point's name or give all of {listed(labels)}; "
            f"or give columns, as in {{{[*labels, 'name'][0]!r}: [...], 'cross_section [pb]': [...]}}"
        )
    coordinates = dict(zip(names, map(list, zip(*keys, strict=True)), strict=True))
    predictions = [_parsed(entry, f"{name} at {key!r}") for key, entry in source.items()]
    return CrossSections(name, required_unit(theory.unit, name), coordinates, predictions)


def _parsed(entry: Any, place: str) -> Prediction:
    entry = entry.tolist() if isinstance(entry, np.ndarray) else entry
    if isinstance(entry, tuple | list) and len(entry) in (2, 3):
        value, *sizes = (parse_amount(number, place) for number in entry)
        return prediction_of(value, [Error(sizes[0], sizes[-1])], place)
    quantity = parse_quantity(entry, place)
    return prediction_of(quantity.value, quantity.errors, place)


def _called(
    function: Callable[..., Any], labels: Sequence[str], name: str, values: Mapping[str, Any]
) -> Prediction:
    """Pass the coordinates that the function names, or else all of them in order."""
    place = f"the theory function at {name}"
    try:
        parameters = inspect.signature(function).parameters
        named = {label: values[label] for label in labels if label in parameters}
        entry = function(**named) if named else function(*(values[label] for label in labels))
    except Exception as error:
        raise InputError(
            f"{place} raised {type(error).__name__}: {error}. It is given any of {listed(labels)} by name"
        ) from error
    return _parsed(entry, place)


def _looked_up(table: CrossSections, *values: Any) -> Prediction:
    """The row at this point, or a value between rows that differ from it in one coordinate."""
    wanted = dict(zip(table.coordinates, values, strict=True))
    equal = {label: same(column, wanted[label]) for label, column in table.coordinates.items()}
    misses = np.sum([~matches for matches in equal.values()], axis=0)
    at = describe({label or "name": value for label, value in wanted.items()})
    if found := {table.predictions[row] for row in np.flatnonzero(misses == 0)}:
        if len(found) > 1:
            raise InputError(f"{table.source}: several rows give different cross sections at {at}; keep one")
        return found.pop()
    covered = ""
    for label in [] if NAME in wanted or table.predictions[0].reference else wanted:
        rows = np.flatnonzero((misses == 1) & ~equal[label])
        knots = {(as_number(table.coordinates[label][row]), table.predictions[row]) for row in rows}
        line = {x: prediction for x, prediction in knots if x is not None}
        if (x := as_number(wanted[label])) is None or not line:
            continue
        if len(line) < len(knots):
            raise InputError(f"{table.source}: several rows near {at} have the same {label}; keep one")
        if min(line) < x < max(line):
            return _interpolated(line, x)
        covered = f": its {label} runs from {min(line):g} to {max(line):g}, and is never extrapolated"
    raise InputError(f"{table.source} has no cross section at {at}{covered}; add a row, or drop the point")


def _interpolated(line: Mapping[float, Prediction], mass: float) -> Prediction:
    from scipy.interpolate import PchipInterpolator

    knots, rows = np.array(sorted(line)), np.array([line[x][:3] for x in sorted(line)])
    # Cross sections fall nearly as powers of a mass.
    x, at = (np.log(knots), math.log(mass)) if knots[0] > 0 else (knots, mass)
    logs, left = np.log(rows[:, 0]), int(np.searchsorted(x, at)) - 1
    log = float(PchipInterpolator(x, logs)(at))
    share = (at - x[left]) / (x[left + 1] - x[left])
    error = share * (1 - share) * abs(logs[left + 1] - logs[left])
    if len(x) > 3:
        # Rivals can all agree by chance, so a part of the curve's bend and of its fall is added.
        misses = [abs(rival(at) - log) for rival in rivals(x, logs, left)]
        error = SAFETY * max(misses) + abs(np.interp(at, x, logs) - log) / 4 + error / 100
    value = math.exp(log)
    up, down = (value * float(np.interp(at, x, rows[:, side] / rows[:, 0])) for side in (1, 2))
    return Prediction(value, up, down, error=value * float(error))
