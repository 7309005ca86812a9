"""Exclusion contours and significances in a plane."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.tri import Triangulation

from refprior.display.plots.figures import Destination
from refprior.display.plots.lines import cls_lines, diamonds
from refprior.display.plots.style import (
    GREY,
    RED,
    SHIFTED,
    Entries,
    Look,
    add_legend,
    canvas,
    font_size,
    line_width,
    name_axis,
    number_short_logarithms,
    with_data_named,
)
from refprior.numerics.arrays import Floats

_BAND, _EXPECTED = "#ffe45c", "#1a2a6c"
_SHADES = 48


class Plane(Protocol):
    """Points in a plane, by [point, axis]. Figures are linear in their positions."""

    @property
    def coordinates(self) -> Floats: ...
    @property
    def positions(self) -> Floats: ...
    @property
    def logarithmic(self) -> tuple[bool, ...]: ...
    def coordinates_at(self, positions: Floats) -> Floats: ...


class Mesh(Protocol):
    """Triangles over a plane, as `scans.contours.Mesh` describes them."""

    @property
    def plane(self) -> Plane: ...
    @property
    def nodes(self) -> Floats: ...
    def spread(self, values: Floats) -> Floats: ...
    def known(self, values: Floats) -> Any: ...
    def contours(self, values: Floats, /) -> Sequence[Floats]: ...


def draw_contours(
    mesh: Mesh,
    curves: Mapping[str, Floats],
    limits: tuple[Floats, str] | None,
    grid: bool,
    labels: Sequence[str],
    legend: str,
    path: Destination,
    look: Look,
    shifted: Any = False,
    data: str = "observed",
) -> Axes:
    """Where each curve's ln(limit / theory) is zero, over a map of any limits with their title.

    With the ``grid``, the ``shifted`` points get a diamond.
    """
    plane, colour = mesh.plane, limits is not None
    main = "observed" if "observed" in curves else "expected"
    with canvas(path, look, (1.12 if colour else 1.0, 1.0)) as axes:
        _name_axes(axes, labels, plane)
        width, entries = line_width(), Entries()

        def line(*names: str, **style: Any) -> Line2D:
            pieces = [piece for name in names for piece in mesh.contours(curves[name])]
            return _line(axes, pieces, gid=names[0], **style)

        if limits is not None:
            _limit_map(axes, mesh, *limits)
        if "observed" in curves:
            entries["Observed"] = line("observed", color=RED, lw=1.5 * width, zorder=2.4)
        if "observed_theory_up" in curves:
            sides = "observed_theory_down", "observed_theory_up"
            entries["Observed, theory ±1σ"] = line(*sides, color=RED, lw=0.8 * width, ls=":", zorder=2.3)
        if "expected" in curves:
            median = line("expected", color=_EXPECTED, lw=width, ls="--", zorder=2.2)
            sides = "expected_minus1", "expected_plus1"
            if colour:
                entries["Expected"] = median
                entries["Expected ±1σ"] = line(*sides, color=_EXPECTED, lw=0.5 * width, ls="--", zorder=2.1)
            else:
                entries["Expected ±1σ"] = (_band(axes, mesh, *(curves[side] for side in sides)), median)
        if "cls_observed" in curves:
            entries |= cls_lines(lambda k, **style: line(("cls_observed", "cls_expected")[k], **style))
        if grid and limits is not None and not curves:
            entries |= _marks(axes, plane, {"Signal point": ~np.isnan(limits[0])}, np.isnan(limits[0]))
        elif grid:
            logs = curves[main]
            excluded = "Excluded point" if main == "observed" else "Expected to be excluded"
            entries |= _marks(
                axes, plane, {excluded: logs < 0, "Point not excluded": logs >= 0}, np.isnan(logs)
            )
            if np.any(shifted):
                x, y = plane.coordinates[shifted].T
                entries[SHIFTED] = diamonds(axes, x, y, 2.4 * _mark_size(len(logs)))
        add_legend(axes, with_data_named(entries, data), legend)
        number_short_logarithms(axes.yaxis)
    return axes


def draw_significance(
    axes: Axes, mesh: Mesh, values: Floats, title: str, labels: Sequence[str], legend: str
) -> None:
    """The local significance as a colour map, with a line at each whole σ."""
    plane = mesh.plane
    _name_axes(axes, labels, plane)
    top = max(np.ceil(np.nanmax(np.abs(values))), 2.0)
    low = min(np.floor(np.nanmin(values)), 0.0)
    colours = mpl.colormaps["RdBu_r"](0.5 + 0.42 * np.linspace(low, top, 256) / top)
    _colour_map(axes, mesh, values, np.linspace(low, top, _SHADES), Normalize(low, top), colours, title)
    entries = Entries()
    for level, dashes in ((1, ":"), (2, "--"), (3, "-."), (5, "-")):
        if pieces := mesh.contours(level - values):
            entries[f"{level}σ"] = _line(axes, pieces, color="black", lw=0.7 * line_width(), ls=dashes)
    entries |= _marks(axes, plane, {"Signal point": ~np.isnan(values)}, np.isnan(values))
    peak = plane.coordinates[np.nanargmax(values)]
    star: dict[str, Any] = {
        "ms": 7 * line_width(),
        "mec": "black",
        "mfc": _BAND,
        "zorder": 3,
    }
    (entries["Largest"],) = axes.plot(*peak, "*", **star)
    add_legend(axes, entries, legend)
    number_short_logarithms(axes.yaxis)


def _name_axes(axes: Axes, labels: Sequence[str], plane: Plane) -> None:
    for axis, label, logarithmic in zip((axes.xaxis, axes.yaxis), labels, plane.logarithmic, strict=True):
        name_axis(axis, label, logarithmic)
    low, high = plane.positions.min(axis=0), plane.positions.max(axis=0)
    margin = 0.025 * (high - low)
    start, end = plane.coordinates_at(np.array([low - margin, high + margin]))
    # A mass's axis doesn't go below zero.
    start = np.maximum(start, np.minimum(plane.coordinates.min(axis=0), 0))
    axes.set(xlim=(start[0], end[0]), ylim=(start[1], end[1]))
    number_short_logarithms(axes.xaxis)


def _line(axes: Axes, pieces: Sequence[Floats], **style: Any) -> Line2D:
    gap = np.full((1, 2), np.nan)
    joined = np.vstack([gap, *(part for piece in pieces for part in (piece, gap))])
    return axes.plot(*joined.T, **style)[0]


def _mark_size(points: int) -> float:
    return min(2.0, 30 / math.sqrt(points)) * line_width()


def _marks(axes: Axes, plane: Plane, groups: Mapping[str, Any], missing: Any) -> Entries:
    size = _mark_size(len(missing))
    style: dict[str, Any] = {"color": "0.25", "mew": 0.2 * size, "zorder": 2.05}
    entries = {
        text: axes.plot(*plane.coordinates[chosen].T, "o", ms=size, mfc=fill, **style)[0]
        for (text, chosen), fill in zip(groups.items(), ("0.25", "white"), strict=False)
        if chosen.any()
    }
    if missing.any():
        (entries["No result"],) = axes.plot(*plane.coordinates[missing].T, "x", ms=1.6 * size, **style)
    return entries


def _filled(axes: Axes, mesh: Mesh, values: Floats, levels: Any) -> list[list[Floats]]:
    """For each step between levels, the outlines of the region where the figure lies in it."""
    if not len(triangles := mesh.known(values)):
        return [[] for _ in levels[1:]]
    triangulation = Triangulation(mesh.nodes[:, 0], mesh.nodes[:, 1], triangles)
    filled = axes.tricontourf(triangulation, np.nan_to_num(mesh.spread(values)), levels=levels)
    filled.remove()
    rings = [np.split(p.vertices, np.flatnonzero(p.codes == Path.MOVETO)[1:]) for p in filled.get_paths()]
    return [[mesh.plane.coordinates_at(ring) for ring in step if len(ring)] for step in rings]


def _patch(axes: Axes, rings: Sequence[Floats], **style: Any) -> None:
    if rings:
        outline = Path.make_compound_path(*(Path(ring, closed=True) for ring in rings))
        axes.add_artist(PathPatch(outline, zorder=0.4, **style))


def _band(axes: Axes, mesh: Mesh, wide: Floats, narrow: Floats) -> Patch:
    """Fill what the stronger limit excludes and the weaker one doesn't."""
    wide = np.where(np.isnan(narrow), np.nan, wide)
    (outer,), (inner,) = (_filled(axes, mesh, logs, [-1e4, 0]) for logs in (wide, narrow))
    _patch(axes, [*outer, *(ring[::-1] for ring in inner)], color=_BAND, lw=0, gid="expected_band")
    return Patch(color=_BAND, lw=0)


def _limit_map(axes: Axes, mesh: Mesh, limits: Floats, title: str) -> None:
    logs = np.log(limits)
    logs[~np.isfinite(logs)] = np.nan
    levels = np.linspace(np.nanmin(logs) - 0.01, np.nanmax(logs) + 0.01, _SHADES)
    # Paled, so that the contours stand out on every shade.
    colours = 0.3 + 0.7 * mpl.colormaps["viridis"](np.linspace(0.15, 1, 256))
    _colour_map(axes, mesh, logs, levels, LogNorm(*np.exp(levels[[0, -1]])), colours, title)


def _colour_map(
    axes: Axes, mesh: Mesh, values: Floats, levels: Floats, norm: Normalize, colours: Floats, title: str
) -> None:
    shades = ListedColormap(colours)
    edges = np.concatenate([[levels[0] - 1], levels[1:-1], [levels[-1] + 1]])
    for step, rings in enumerate(_filled(axes, mesh, values, edges)):
        # An outline in the same colour closes the seams that PDF viewers show between shades.
        _patch(axes, rings, color=shades((step + 0.5) / (len(levels) - 1)), lw=0.3, joinstyle="round")
    bar = axes.figure.colorbar(ScalarMappable(norm, shades), ax=axes, pad=0.02, aspect=26)
    bar.set_label(title, size=1.15 * font_size())
    bar.ax.tick_params(which="major", length=0.5 * font_size(), labelsize=1.1 * font_size(), color=GREY)
    bar.ax.tick_params(which="minor", length=0.25 * font_size(), color=GREY)
    number_short_logarithms(bar.ax.yaxis)
