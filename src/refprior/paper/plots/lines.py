"""Limits and significances against one coordinate."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from refprior.display.plots import lines
from refprior.display.plots.figures import Destination
from refprior.display.plots.style import (
    Look,
)
from refprior.errors import InputError
from refprior.numerics.arrays import Floats
from refprior.paper.plots import wording
from refprior.paper.scan_sheets import observed_word
from refprior.scans.quoted import quoted
from refprior.scans.results import Scan, column_of, shifted
from refprior.scans.slices import Slice, slice_of


def limits(
    scan: Scan,
    path: Destination = None,
    *,
    x: str | None = None,
    where: Mapping[str, Any] | None = None,
    **look: Unpack[Look],
) -> Axes:
    """The observed limit against a mass, with the expected bands and the theory.

    The limits are on the cross section if the scan has a theory, on its quantity if it has one, and on
    the strength otherwise.
    """
    line = slice_of(scan, x, None, where)
    if len(line.axes) > 1:
        label, value = line.axes[1], line.points[0].values.get(line.axes[1])
        raise InputError(
            f"the points fill a plane; draw contours, or choose a line as in --where {label}={value} "
            f"(in Python, where={{{label!r}: {value!r}}})"
        )
    points = quoted(scan.findings).view(line.points)
    observed, bands = (_finite(column_of(points, key)) for key in ("upper_limit", "expected_limits"))
    if np.isnan(observed).all() and np.isnan(bands).all():
        raise InputError("none of these points has a limit to draw")
    theory = column_of(line.points, "theory_cross_section"), column_of(line.points, "theory_band")
    titles = wording.limit_title(scan), wording.legend_title(scan, line)
    if any(point.is_two_sided for point in points):
        lower = tuple(_finite(column_of(points, key)) for key in ("lower_limit", "expected_lower_limits"))
        sides = [(observed, bands), (lower[0], lower[1])]
        return lines.draw_ranges(_along(scan, line), sides, *titles, path, look, observed_word(scan))
    cls = None
    if (cls_bands := column_of(points, "cls_expected_limits")).ndim == 2:
        cls = column_of(points, "cls_limit"), cls_bands[:, 2]
    return lines.draw_limits(
        _along(scan, line),
        observed,
        bands,
        theory if "theory" in scan.findings else None,
        *titles,
        path,
        look,
        cls,
        shifted(line.points),
        observed_word(scan),
        nominal="quantity" not in scan.findings,
    )


def draw_significance(axes: Axes, scan: Scan, line: Slice, observed: Floats, title: str) -> None:
    """The local significance along a line, with the median expected of each point's signal."""
    expected = _finite(column_of(line.points, "expected_z")), wording.expected_signal(scan)
    legend = wording.on_slice(line, wording.global_significance(scan))
    lines.draw_significance(axes, _along(scan, line), observed, *expected, title, legend, observed_word(scan))


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _along(scan: Scan, line: Slice) -> lines.Line:
    return lines.Line(wording.axis_title(scan, line.axes[0]), line.coordinates[:, 0], line.logarithmic[0])
