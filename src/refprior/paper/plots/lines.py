"""Limits and significances against one coordinate."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from refprior.display.plots import BLUE, GREY, RED, Destination
from refprior.errors import InputError
from refprior.numerics.arrays import Floats
from refprior.paper.plots import wording
from refprior.paper.plots.style import (
    Entries,
    Look,
    add_legend,
    canvas,
    line_width,
    name_axis,
    number_short_logarithms,
)
from refprior.scans.results import Scan, column_of
from refprior.scans.slices import Slice, slice_of

_GREEN, _YELLOW = "#00cc00", "#ffdf00"
# CMS asks for bands that colour-blind readers can tell apart.
_CMS_GREEN, _CMS_YELLOW = "#607641", "#f5bb54"
_MOST_MARKERS = 60


def limits(
    scan: Scan,
    path: Destination = None,
    *,
    x: str | None = None,
    where: Mapping[str, Any] | None = None,
    **look: Unpack[Look],
) -> Axes:
    """The observed limit against a mass, with the expected bands and the theory.

    The limits are on the cross section if the scan has a theory, and on the strength otherwise.
    """
    line = slice_of(scan, x, None, where)
    if len(line.axes) > 1:
        label, value = line.axes[1], line.points[0].values.get(line.axes[1])
        raise InputError(
            f"the points fill a plane; draw contours, or choose a line as in --where {label}={value} "
            f"(in Python, where={{{label!r}: {value!r}}})"
        )
    has_theory = "theory" in scan.findings
    keys = ("upper_limit", "expected_limits")
    keys = ("cross_section_limit", "expected_cross_section_limits") if has_theory else keys
    observed, bands = (_finite(column_of(line.points, key)) for key in keys)
    if np.isnan(observed).all() and np.isnan(bands).all():
        raise InputError("none of these points has a limit to draw")
    masses = line.coordinates[:, 0]
    with canvas(path, look) as axes:
        entries: Entries = {}
        if not np.isnan(observed).all():
            entries["Observed"] = _observed(axes, masses, observed)
        if bands.ndim == 2:
            entries |= _expected(axes, masses, bands, str(look.get("style")).upper() == "CMS")
        shown = [observed, bands]
        if has_theory:
            theory = column_of(line.points, "theory_cross_section")
            entries |= _theory(axes, masses, theory, column_of(line.points, "theory_band"))
            # A steep theory curve may leave the frame, so that the limits keep their room.
            every = np.concatenate([observed, bands.ravel()])
            shown.append(np.clip(theory, np.nanmin(every) / 10, np.nanmax(every) * 30))
        else:
            entries["Nominal signal"] = axes.axhline(1, color=RED, lw=0.8 * line_width(), zorder=2.2)
            shown.append(np.ones(1))
        values = np.concatenate([np.ravel(part) for part in shown])
        _name_x(axes, scan, line)
        name_axis(axes.yaxis, wording.limit_title(scan), logarithmic=True)
        low, high = np.nanmin(values), np.nanmax(values)
        margin = max((high / low) ** 0.06, 1.15)
        axes.set_ylim(low / margin, high * margin**0.5)
        add_legend(axes, entries, wording.legend_title(scan, line))
        number_short_logarithms(axes.yaxis)
    return axes


def draw_significance(axes: Axes, scan: Scan, line: Slice, observed: Floats, title: str) -> None:
    """The local significance along a line, with the median expected of each point's signal."""
    masses, expected = line.coordinates[:, 0], _finite(column_of(line.points, "expected_z"))
    entries: Entries = {}
    if not np.isnan(observed).all():
        entries["Observed"] = _observed(axes, masses, observed)
    if not np.isnan(expected).all():
        (entries[wording.expected_signal(scan)],) = axes.plot(
            masses, expected, "--", color=BLUE, lw=line_width()
        )
    values = np.concatenate([observed, expected, [0.0, 1.0]])
    low, high = np.nanmin(values), np.nanmax(values)
    for level in range(min(int(high), 5) + 1):
        axes.axhline(level, color=GREY, lw=0.4 * line_width(), ls=":" if level else "-", zorder=1)
    _name_x(axes, scan, line)
    name_axis(axes.yaxis, title)
    axes.set_ylim(low - 0.06 * (high - low), high + 0.04 * (high - low))
    add_legend(axes, entries, wording.on_slice(line, wording.global_significance(scan)))


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _name_x(axes: Axes, scan: Scan, line: Slice) -> None:
    name_axis(axes.xaxis, wording.axis_title(scan, line.axes[0]), line.logarithmic[0])
    axes.set_xlim(line.coordinates[0, 0], line.coordinates[-1, 0])
    number_short_logarithms(axes.xaxis)


def _observed(axes: Axes, masses: Floats, values: Floats) -> Any:
    marker, width = "o" if len(masses) <= _MOST_MARKERS else "", line_width()
    return axes.plot(masses, values, color="black", lw=width, marker=marker, ms=2.8 * width, zorder=2.4)[0]


def _expected(axes: Axes, masses: Floats, bands: Floats, cms: bool) -> Entries:
    inner, outer = (_CMS_GREEN, _CMS_YELLOW) if cms else (_GREEN, _YELLOW)
    (median,) = axes.plot(masses, bands[:, 2], color="black", ls="--", lw=line_width(), zorder=2.1)
    two = axes.fill_between(masses, bands[:, 0], bands[:, 4], color=outer, lw=0, zorder=0.3)
    one = axes.fill_between(masses, bands[:, 1], bands[:, 3], color=inner, lw=0, zorder=0.4)
    return {"Median expected": median, "68% expected": one, "95% expected": two}


def _theory(axes: Axes, masses: Floats, values: Floats, band: Floats) -> Entries:
    (curve,) = axes.plot(masses, values, color=RED, lw=line_width(), zorder=2.3)
    if band.ndim == 1:
        return {"Theory": curve}
    shade = axes.fill_between(masses, band[:, 0], band[:, 1], color=RED, alpha=0.3, lw=0, zorder=2.2)
    return {"Theory ±1σ": (shade, curve)}
