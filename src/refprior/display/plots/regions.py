"""Credible regions of two parameters, alone or for every pair."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from refprior.display.plots.figures import Destination
from refprior.display.plots.style import (
    BLUE,
    GREY,
    RED,
    Entries,
    Look,
    add_legend,
    canvas,
    font_size,
    line_width,
    name_axis,
)
from refprior.numerics.arrays import Floats

Layers = Mapping[str, Sequence[Floats]]
"""The closed lines of each region by its label, the smallest first."""

_MARKS: tuple[dict[str, Any], ...] = (
    {"marker": "*", "color": RED, "mec": "white"},
    {"marker": "+", "color": "k"},
)


def draw_regions(
    names: Sequence[str], layers: Layers, marks: Mapping[str, Any], title: str, path: Destination, look: Look
) -> Axes:
    """Regions with two marked points by their labels: the standard one, and the estimate."""
    with canvas(path, look) as axes:
        entries = _draw(axes, layers, marks)
        name_axis(axes.xaxis, names[0])
        name_axis(axes.yaxis, names[1])
        axes.margins(0.08)
        add_legend(axes, entries, title)
    return axes


def draw_corner(
    curves: Mapping[str, tuple[Floats, Floats]],
    layers: Mapping[tuple[int, int], Layers],
    standard: tuple[str, Sequence[float]],
    title: str,
    path: Destination,
    look: Look,
) -> Axes:
    """Each parameter's density on the diagonal, and the regions of each pair below it."""
    count, (label, point) = len(curves), standard
    with canvas(path, look, (0.45 + 0.2 * count, 0.55 + 0.27 * count)) as frame:
        frame.set_axis_off()
        side, entries = 1 / count, Entries()
        spans = [
            (np.fmin(x[0], mark), np.fmax(x[-1], mark))
            for (x, _), mark in zip(curves.values(), point, strict=True)
        ]
        for row, (name, (x, density)) in enumerate(curves.items()):
            for column, other in enumerate(list(curves)[: row + 1]):
                box = column * side, 1 - (row + 1) * side, 0.95 * side, 0.95 * side
                axes = frame.inset_axes(box)
                if row == column:
                    axes.plot(x, density, color=BLUE, lw=line_width())
                    _mark_line(axes, point[row], np.nan)
                    axes.set(ylim=(0, 1.1 * min(density.max(), 2 * np.quantile(density, 0.97))), yticks=[])
                else:
                    entries |= _draw(axes, layers[column, row], {label: (point[column], point[row])})
                    axes.set_ylim(spans[row])
                    axes.locator_params(axis="y", nbins=4)
                    name_axis(axes.yaxis, name * (column == 0))
                axes.set_xlim(spans[column])
                axes.locator_params(axis="x", nbins=4)
                axes.tick_params(labelsize=font_size(), labelleft=column == 0, labelbottom=row == count - 1)
                name_axis(axes.xaxis, other * (row == count - 1))
        legend = frame.legend(
            list(entries.values()), list(entries), title=title, loc="upper right", frameon=False
        )
        legend.set_alignment("left")
        legend.get_title().set(size=font_size(), parse_math=False)
    return frame


def _draw(axes: Axes, layers: Layers, marks: Mapping[str, Any]) -> Entries:
    entries = Entries()
    for k, (label, lines) in enumerate(layers.items()):
        outline = Path.make_compound_path(*(Path(line, closed=True) for line in lines))
        tint = 1 - (1 - np.array(to_rgb(BLUE))) * 0.75 * 0.4**k
        entries[label] = axes.add_patch(
            PathPatch(outline, fc=tint, ec=GREY, lw=0.5 * line_width(), zorder=1 - 0.1 * k)
        )
    for (label, (x, y)), style in zip(marks.items(), _MARKS, strict=False):
        if not np.isnan([x, y]).any():
            (entries[label],) = axes.plot(x, y, ls="", ms=1.4 * font_size(), clip_on=False, zorder=3, **style)
        elif line := _mark_line(axes, x, y):
            entries[label] = line
    axes.autoscale_view()
    return entries


def _mark_line(axes: Axes, x: float, y: float) -> Line2D | None:
    """At the coordinate that is not NaN, if there is one."""
    if np.isnan([x, y]).all():
        return None
    draw, value = (axes.axhline, y) if np.isnan(x) else (axes.axvline, x)
    axes.update_datalim([(value, value)], updatex=bool(np.isnan(y)), updatey=bool(np.isnan(x)))
    return draw(value, color=RED, lw=0.5 * line_width(), ls="--")
