"""What a fit says about the nuisances: pulls, impacts and correlations."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from refprior.display.plots.figures import Destination, plain
from refprior.display.plots.style import (
    BLUE,
    GREY,
    RED,
    STRENGTH,
    Entries,
    Look,
    add_legend,
    canvas,
    font_size,
    line_width,
    name_axis,
)
from refprior.numerics.arrays import Floats

_LONGEST = 72
_UP, _DOWN = "#a9cdee", "#ffd58a"
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class Pulls(NamedTuple):
    """One fit's pulls by row, which are NaN for free parameters, and their errors by [down or up, row]."""

    label: str
    shifts: Floats
    errors: Floats


class Bars(NamedTuple):
    """Impacts by [up or down, row]: one kind filled, and perhaps another in outline."""

    title: str
    filled: Floats
    outlined: Floats | None
    labels: tuple[str, str]


def told_apart(names: Sequence[str], longest: int = _LONGEST) -> list[str]:
    """Users' names, short enough for an axis, and as different from each other as they were."""
    texts, half = list(map(plain, names)), longest // 2
    short = [text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}" for text in texts]
    labels = list(short)
    for label in (label for label, count in Counter(short).items() if count > 1):
        alike = [k for k, own in enumerate(short) if own == label]
        columns = enumerate(zip(*(texts[k] for k in alike), strict=False))
        start = max(next((place for place, own in columns if len(set(own)) > 1), 0) - half // 2, 0)
        for k in alike:
            labels[k] = f"{texts[k][: half // 2]}…{texts[k][start:][:half]}…{texts[k][-half // 2 :]}"
    counts = Counter(labels)
    return [f"{label} ({k + 1})" if counts[label] > 1 else label for k, label in enumerate(labels)]


def draw_pulls(
    names: Sequence[str],
    fits: Sequence[Pulls],
    bars: Bars | None,
    texts: Sequence[str],
    remark: str,
    path: Destination,
    look: Look,
) -> Axes:
    """Pulls over bars for the impacts. A row without a pull gets its text."""
    rows, labels = np.arange(len(names)), told_apart(names)
    reach = max(np.nanmax(np.abs(fit.shifts) + fit.errors.max(axis=0), initial=0.0) for fit in fits)
    span = max(2.0, reach + 0.2)
    shape = 1.15 + max(max(map(len, labels)) - 30, 0) / 90, 0.5 + 0.048 * len(names)
    with canvas(path, look, shape) as axes:
        size, width, entries = font_size(), line_width(), Entries()
        offsets = (0.0,) if len(fits) == 1 else (-0.17, 0.17)
        for fit, offset, colour, marker in zip(fits, offsets, ("black", RED), "os", strict=False):
            style: dict[str, Any] = {"color": colour, "lw": 0.7 * width, "ms": 2.6 * width, "zorder": 3}
            entries[fit.label] = axes.errorbar(
                fit.shifts, rows + offset, xerr=fit.errors, fmt=marker, **style
            )
        axes.set(xlim=(-span, span), ylim=(len(names) - 0.4, -0.7))
        if bars:
            _impact_bars(axes, bars, entries)
        for level in (-1, 0, 1):
            axes.axvline(level, color=GREY, lw=0.5 * width, ls="--" if level else "-", zorder=2)
        for row in rows[np.isnan(fits[0].shifts)]:
            box = {"fc": "white", "ec": "none", "alpha": 0.8, "pad": 1}
            axes.text(-0.98 * span, row, texts[row], size=0.8 * size, va="center", bbox=box, zorder=4)
        axes.set_yticks(rows, labels, size=0.9 * size, **_AS_TEXT)
        axes.yaxis.set_minor_locator(NullLocator())
        axes.tick_params(axis="y", length=0)
        axes.tick_params(axis="x", which="both", top=not bars, labelsize=1.1 * size)
        axes.set_xlabel("Pull, in widths of the prior", size=1.1 * size)
        axes.legend(
            list(entries.values()),
            list(entries),
            loc="upper right",
            bbox_to_anchor=(1, 0),
            bbox_transform=offset_copy(axes.transAxes, axes.figure.figure, y=-3.6 * size, units="points"),
            borderaxespad=0,
            borderpad=0,
            ncols=3 if bars and bars.outlined is not None else 2,
            title=remark or None,
            title_fontproperties={"size": 0.9 * size, "weight": "bold"},
            columnspacing=1.2,
            frameon=False,
            fontsize=0.9 * size,
        )
    return axes


def _impact_bars(axes: Axes, bars: Bars, entries: Entries) -> None:
    """The bars, and their scale along the top. Each has half of its row, so that neither hides the other."""
    title, impacts, others, labels = bars
    rows, size, span = np.arange(impacts.shape[1]), font_size(), axes.get_xlim()[1]
    scale = (
        0.9 * span / (np.nanmax(np.abs([impacts, impacts if others is None else others]), initial=0.0) or 1.0)
    )
    sides = ("up", -0.19, _UP, BLUE), ("down", 0.19, _DOWN, "#c77f00")
    for own, (side, offset, fill, _) in zip(impacts, sides, strict=True):
        entries[f"{labels[0]}, {side}"] = axes.barh(
            rows + offset, scale * np.nan_to_num(own), 0.38, color=fill
        )
    for own, (side, offset, _, edge) in zip(() if others is None else others, sides, strict=False):
        entries[f"{labels[1]}, {side}"] = axes.barh(
            rows + offset, scale * own, 0.38, fill=False, ec=edge, lw=0.5 * line_width()
        )
    top = axes.secondary_xaxis(
        "top", functions=(lambda x: np.divide(x, scale), lambda x: np.multiply(x, scale))
    )
    top.set_xlabel(title, size=1.1 * size)
    top.xaxis.set_major_formatter(lambda value, _: Formatter.fix_minus(f"{value:g}"))
    top.tick_params(labelsize=1.1 * size)
    top.xaxis.set_major_locator(MaxNLocator(6, symmetric=True, steps=[1, 2, 5, 10]))


def draw_correlations(
    names: Sequence[str], matrix: Floats, title: str, remark: str, path: Destination, look: Look
) -> Axes:
    """A matrix of correlations, with each in per cent where there is room."""
    labels, count = told_apart(names), len(names)
    side = 0.45 + 0.042 * min(count, 40) + max(map(len, labels)) / 80
    with canvas(path, look, (0.75 * side + 0.15, side)) as axes:
        size, places = 0.9 * font_size() * min(1.0, 40 / count), np.arange(count)
        image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
        for (row, column), value in np.ndenumerate(matrix if count <= 40 else matrix[:0]):
            text, colour = (
                Formatter.fix_minus(str(round(100 * value))),
                "white" if abs(value) > 0.6 else "black",
            )
            axes.text(column, row, text, ha="center", va="center", size=0.85 * size, color=colour)
        axes.set_xticks(places, labels, size=size, rotation=90, **_AS_TEXT)
        axes.set_yticks(places, labels, size=size, **_AS_TEXT)
        axes.tick_params(which="both", length=0)
        bar = axes.figure.colorbar(image, axes.inset_axes((1.03, 0, 0.04, 1)), ticks=np.linspace(-1, 1, 5))
        bar.ax.yaxis.set_major_formatter(lambda value, _: Formatter.fix_minus(f"{100 * value:g}"))
        bar.ax.tick_params(labelsize=font_size())
        bar.set_label(f"{title} [%]", size=1.1 * font_size())
        axes.set_xlabel(remark.replace("; ", "\n"), size=0.8 * font_size(), weight="bold")
    return axes


def draw_profile(
    strengths: Sequence[float],
    values: Sequence[float],
    label: str,
    remark: str,
    path: Destination,
    look: Look,
    parameter: str = "",
) -> Axes:
    """A profile likelihood, as far up as three standard deviations."""
    with canvas(path, look) as axes:
        width = line_width()
        (line,) = axes.plot(strengths, values, "o-", color="black", lw=width, ms=1.8 * width)
        for level in (1, 4):
            axes.axhline(level, color=GREY, lw=0.5 * width, ls="--")
        axes.set(xlim=(strengths[0], strengths[-1]), ylim=(0, min(max(*values, 4.5), 10)))
        name_axis(axes.xaxis, parameter or STRENGTH)
        name_axis(axes.yaxis, "−2 Δ ln L")
        add_legend(axes, {label: line}, remark)
    return axes
