"""Limits and significances against one coordinate."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from refprior.display.plots.figures import Destination
from refprior.display.plots.style import (
    BLUE,
    GREY,
    PURPLE,
    RED,
    SHIFTED,
    Entries,
    Look,
    add_legend,
    canvas,
    line_width,
    name_axis,
    number_short_logarithms,
    with_data_named,
)
from refprior.numerics.arrays import Floats

GREEN_BAND, YELLOW_BAND = "#00cc00", "#ffdf00"
# CMS asks for bands that colour-blind readers can tell apart.
_CMS_GREEN, _CMS_YELLOW = "#607641", "#f5bb54"
_MOST_MARKERS = 60


class Line(NamedTuple):
    """The horizontal axis, and the points' places on it."""

    title: str
    coordinates: Floats
    logarithmic: bool


def draw_limits(
    line: Line,
    observed: Floats,
    bands: Floats,
    theory: tuple[Floats, Floats] | None,
    title: str,
    legend: str,
    path: Destination,
    look: Look,
    cls: tuple[Floats, Floats] | None = None,
    shifted: Any = False,
    data: str = "observed",
    nominal: bool = True,
) -> Axes:
    """Limits with their expected bands, against a theory's values and band or else any ``nominal`` signal.

    ``cls`` holds the observed and the median limits of CLs, and the ``shifted`` points get a diamond.
    """
    masses = line.coordinates
    with canvas(path, look) as axes:
        entries: Entries = {}
        if not np.isnan(observed).all():
            entries["Observed"] = _observed(axes, masses, observed)
        if bands.ndim == 2:
            entries |= _expected(axes, masses, bands, str(look.get("style")).upper() == "CMS")
        shown = [observed, bands, *(cls or ())]
        if cls is not None:
            entries |= cls_lines(lambda k, **style: axes.plot(masses, cls[k], **style)[0])
        if np.any(shifted):
            entries[SHIFTED] = diamonds(axes, masses[shifted], observed[shifted], 6 * line_width())
        if theory is not None:
            entries |= _theory(axes, masses, *theory)
            # A steep theory curve may leave the frame, so that the limits keep their room.
            every = np.concatenate([observed, bands.ravel()])
            shown.append(np.clip(theory[0], np.nanmin(every) / 10, np.nanmax(every) * 30))
        elif nominal:
            entries["Nominal signal"] = axes.axhline(1, color=RED, lw=0.8 * line_width(), zorder=2.2)
            shown.append(np.ones(1))
        values = np.concatenate([np.ravel(part) for part in shown])
        _name_x(axes, line)
        name_axis(axes.yaxis, title, logarithmic=True)
        low, high = np.nanmin(values), np.nanmax(values)
        margin = max((high / low) ** 0.06, 1.15)
        axes.set_ylim(low / margin, high * margin**0.5)
        add_legend(axes, with_data_named(entries, data), legend)
        number_short_logarithms(axes.yaxis)
    return axes


def draw_ranges(
    line: Line,
    sides: Sequence[tuple[Floats, Floats]],
    title: str,
    legend: str,
    path: Destination,
    look: Look,
    data: str,
) -> Axes:
    """The upper and the lower limits of a two-sided parameter, each observed and with its bands."""
    with canvas(path, look) as axes:
        entries: Entries = {}
        for observed, bands in sides:
            if not np.isnan(observed).all():
                entries["Observed"] = _observed(axes, line.coordinates, observed)
            if bands.ndim == 2:
                entries |= _expected(axes, line.coordinates, bands, str(look.get("style")).upper() == "CMS")
        values = np.concatenate([np.ravel(part) for side in sides for part in side])
        low, high = np.nanmin(values), np.nanmax(values)
        _name_x(axes, line)
        name_axis(axes.yaxis, title)
        axes.set_ylim(low - 0.06 * (high - low), high + 0.04 * (high - low))
        add_legend(axes, with_data_named(entries, data), legend)
    return axes


def draw_significance(
    axes: Axes,
    line: Line,
    observed: Floats,
    expected: Floats,
    expected_label: str,
    title: str,
    legend: str,
    data: str = "observed",
) -> None:
    """The local significance along a line, with the median expected of each point's signal."""
    masses = line.coordinates
    entries: Entries = {}
    if not np.isnan(observed).all():
        entries["Observed"] = _observed(axes, masses, observed)
    if not np.isnan(expected).all():
        (entries[expected_label],) = axes.plot(masses, expected, "--", color=BLUE, lw=line_width())
    values = np.concatenate([observed, expected, [0.0, 1.0]])
    low, high = np.nanmin(values), np.nanmax(values)
    for level in range(min(int(high), 5) + 1):
        axes.axhline(level, color=GREY, lw=0.4 * line_width(), ls=":" if level else "-", zorder=1)
    _name_x(axes, line)
    name_axis(axes.yaxis, title)
    axes.set_ylim(low - 0.06 * (high - low), high + 0.04 * (high - low))
    add_legend(axes, with_data_named(entries, data), legend)


def cls_lines(draw: Callable[..., Line2D]) -> Entries:
    """The observed and the expected curve of CLs, which ``draw`` is given as 0 and 1 with their style."""
    return {
        text: draw(k, color=PURPLE, lw=0.8 * line_width(), ls=dashes, zorder=2.42)
        for k, (text, dashes) in enumerate((("CLs observed", "-"), ("CLs expected", "-.")))
    }


def diamonds(axes: Axes, x: Floats, y: Floats, size: float) -> Line2D:
    """Marks that go around those of the points."""
    return axes.plot(
        x, y, "D", ms=size, mfc="none", mec=BLUE, mew=0.6 * line_width(), zorder=2.45, clip_on=False
    )[0]


def _name_x(axes: Axes, line: Line) -> None:
    name_axis(axes.xaxis, line.title, line.logarithmic)
    axes.set_xlim(line.coordinates[0], line.coordinates[-1])
    number_short_logarithms(axes.xaxis)


def _observed(axes: Axes, masses: Floats, values: Floats) -> Any:
    marker, width = "o" if len(masses) <= _MOST_MARKERS else "", line_width()
    return axes.plot(masses, values, color="black", lw=width, marker=marker, ms=2.8 * width, zorder=2.4)[0]


def _expected(axes: Axes, masses: Floats, bands: Floats, cms: bool) -> Entries:
    inner, outer = (_CMS_GREEN, _CMS_YELLOW) if cms else (GREEN_BAND, YELLOW_BAND)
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
