"""What a fit says about the nuisances and the bins."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from refprior.display.plots.figures import Destination, shortened
from refprior.display.plots.style import (
    GREY,
    RED,
    YELLOW,
    Entries,
    Look,
    add_legend,
    canvas,
    font_size,
    line_width,
    name_axis,
    number_short_logarithms,
)
from refprior.numerics.arrays import Floats

_MOST_BIN_NAMES = 50
_PALE_BLUE = "#a9cdee"
_ONE_SIGMA_TAIL = 0.158655


def draw_pulls(
    names: Sequence[str],
    shifts: Floats,
    widths: Floats,
    impacts: Floats,
    texts: Sequence[str],
    path: Destination,
    look: Look,
) -> Axes:
    """Pulls and constraints over bars for the impacts. A row whose shift is NaN gets its text instead."""
    rows = np.arange(len(names))
    span = max(2.0, np.nanmax(np.abs(shifts) + widths, initial=0.0) + 0.2)
    scale = 0.85 * span / (np.abs(impacts).max() or 1.0)
    with canvas(path, look, (1.15, 0.42 + 0.042 * len(names))) as axes:
        size, width, entries = font_size(), line_width(), Entries()
        entries["Pull and posterior width"] = axes.errorbar(
            shifts, rows, xerr=widths, fmt="o", color="black", lw=0.8 * width, ms=3 * width, zorder=3
        )
        entries["Impact of one width higher"] = axes.barh(rows, scale * impacts, 0.7, color=_PALE_BLUE)
        for level in (-1, 0, 1):
            axes.axvline(level, color=GREY, lw=0.5 * width, ls="--" if level else "-", zorder=2)
        for row in rows[np.isnan(shifts)]:
            side = -1 if impacts[row] > 0 else 1
            axes.text(
                0.04 * side, row, texts[row], size=0.8 * size, va="center", ha="left" if side > 0 else "right"
            )
        axes.set_yticks(rows, list(map(shortened, names)), size=0.9 * size, parse_math=False, usetex=False)
        axes.yaxis.set_minor_locator(NullLocator())
        axes.tick_params(axis="y", length=0)
        axes.tick_params(axis="x", which="both", top=False, labelsize=1.1 * size)
        axes.set(xlim=(-span, span), ylim=(len(names) - 0.4, -0.7))
        axes.set_xlabel("(Posterior mean − prior mean) / prior width", size=1.1 * size)
        top = axes.secondary_xaxis(
            "top", functions=(lambda x: np.divide(x, scale), lambda x: np.multiply(x, scale))
        )
        top.set_xlabel("Impact on the signal strength", size=1.1 * size)
        top.xaxis.set_major_formatter(lambda value, _: Formatter.fix_minus(f"{value:g}"))
        top.tick_params(labelsize=1.1 * size)
        top.xaxis.set_major_locator(MaxNLocator(6, symmetric=True, steps=[1, 2, 5, 10]))
        axes.legend(
            list(entries.values()),
            list(entries),
            loc="upper right",
            bbox_to_anchor=(1, 0),
            bbox_transform=offset_copy(axes.transAxes, axes.figure.figure, y=-3.6 * size, units="points"),
            borderaxespad=0,
            borderpad=0,
            ncols=2,
            frameon=False,
            fontsize=0.9 * size,
        )
    return axes


def draw_yields(
    bins: Sequence[str],
    counts: Floats,
    background: Floats,
    total: Floats,
    spread: Floats,
    legend: str,
    path: Destination,
    look: Look,
) -> Axes:
    """Each bin's count against its posterior background and signal, with their ratio below.

    On the user's own Axes the ratio's panel is left out.
    """
    from scipy.special import gammaincinv

    # The central 68% Poisson interval of each count.
    low = np.nan_to_num(gammaincinv(counts, _ONE_SIGMA_TAIL))
    bars = np.array([counts - low, gammaincinv(counts + 1, 1 - _ONE_SIGMA_TAIL) - counts])
    edges = np.arange(0.5, len(bins) + 1, dtype=np.float64)
    named = len(bins) <= _MOST_BIN_NAMES
    with canvas(path, look, (min(max(1.0, len(bins) / 25), 1.6), 1.25)) as axes:
        entries = {"Data": _data(axes, counts, bars)}
        entries["Background"] = axes.stairs(background, edges, fill=True, color=_PALE_BLUE, zorder=0.3)
        entries["Fitted signal"] = axes.stairs(
            total, edges, baseline=background, fill=True, color=YELLOW, zorder=0.4
        )
        entries["Posterior width"] = _hatched(axes, edges, total, spread)
        top, bottom = max((counts + bars[1]).max(), (total + spread).max()), max(total.min(), 0.05)
        name_axis(axes.yaxis, "Events", logarithmic := top > 30 * max(bottom, 0.5))
        least = 0.3 * min(bottom, np.min(low, where=counts > 0, initial=np.inf))
        axes.set(xlim=edges[[0, -1]], ylim=(least, 1.3 * top) if logarithmic else (0, 1.03 * top))
        lowest = (
            axes if look.get("ax") is not None else _ratio_panel(axes, edges, counts, bars, total, spread)
        )
        lowest.xaxis.set_minor_locator(NullLocator())
        if named:
            names = [shortened(name) for name in bins]
            slant: dict[str, Any] = {
                "rotation": 45 if len(bins) <= 25 else 90,
                "ha": "right",
                "va": "center",
                "rotation_mode": "anchor",
            }
            crowded = len(bins) * max(map(len, names)) > 50
            size = font_size() * (0.9 if len(bins) <= 25 else 0.7)
            lowest.set_xticks(
                edges[1:] - 0.5, names, size=size, parse_math=False, usetex=False, **slant if crowded else {}
            )
            lowest.tick_params(axis="x", pad=0.6 * size)
        else:
            name_axis(lowest.xaxis, "Bin")
        # The legend's room depends on what the bins' names leave of the frame.
        if layout := axes.figure.figure.get_layout_engine():
            layout.execute(axes.figure.figure)
        add_legend(axes, entries, legend)
        number_short_logarithms(axes.yaxis)
    return axes


def _data(axes: Axes, values: Floats, bars: Floats) -> Any:
    width = line_width() * (1 if len(values) <= _MOST_BIN_NAMES else 0.5)
    places = np.arange(1, len(values) + 1)
    return axes.errorbar(places, values, bars, fmt="o", color="black", lw=0.7 * width, ms=3 * width, zorder=3)


def _hatched(axes: Axes, edges: Floats, centre: Floats, spread: Floats) -> Any:
    return axes.stairs(
        centre + spread, edges, baseline=centre - spread, hatch="////", ec="0.3", lw=0, zorder=2
    )


def _ratio_panel(
    axes: Axes, edges: Floats, counts: Floats, bars: Floats, total: Floats, spread: Floats
) -> Axes:
    places = axes.figure.add_gridspec(2, height_ratios=(3, 1), hspace=0)
    axes.set_subplotspec(places[0])
    panel = axes.figure.add_subplot(places[1], sharex=axes)
    axes.tick_params(labelbottom=False)
    total = np.where(total > 0, total, np.nan)
    _hatched(panel, edges, np.ones(len(total)), np.nan_to_num(spread / total))
    panel.axhline(1, color=GREY, lw=0.5 * line_width())
    ratios = counts / total
    _data(panel, ratios, bars / total)
    reach = np.clip(np.nanmax(np.abs(ratios - 1) + 0.6 * bars[1] / total, initial=0.0) * 1.15, 1e-3, 2.0)
    if (beyond := np.flatnonzero(ratios > 1 + reach)).size:
        panel.plot(
            beyond + 1, np.full(beyond.size, 1 + 0.88 * reach), "^", color=RED, ms=3 * line_width(), zorder=4
        )
    panel.set_ylim(max(1 - reach, 0), 1 + reach)
    panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], prune="upper"))
    panel.set_ylabel("Data / fit", loc="center")
    return panel
