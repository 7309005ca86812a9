"""Counts against stacked yields, with an uncertainty band and a ratio below."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import NDArray

from refprior.display.plots.figures import Destination
from refprior.display.plots.fits import told_apart
from refprior.display.plots.style import (
    GREY,
    RED,
    Entries,
    Look,
    add_legend,
    canvas,
    font_size,
    line_width,
    name_axis,
    number_short_logarithms,
)
from refprior.errors import InputError
from refprior.numerics.arrays import Floats

_MOST_BIN_NAMES = 50
_ONE_SIGMA_TAIL = 0.158655
# Petroff's ten colours, but for the red that the signal has.
_COLOURS = ("#3f90da", "#ffa90e", "#92dadd", "#832db6", "#b9ac70", "#e76300", "#a96b59", "#94a4a2", "#717581")


class Stack(NamedTuple):
    """What one picture shows. Every array is by bin.

    Attributes
    ----------
    edges
        By [bin, low or high]. Without them the bins stand side by side, under their labels.
    channels
        The name of each bin's channel.
    outline
        If there is a label here, the signal is not stacked but drawn as a line under that label.
    """

    labels: Sequence[str]
    channels: Sequence[str]
    edges: Floats | None
    counts: Floats
    masked: NDArray[np.bool_]
    backgrounds: dict[str, Floats]
    signal: Floats | None
    total: Floats
    spread: Floats
    outline: str = ""
    data_label: str = "Data"


class Scales(NamedTuple):
    """Whether the axes are logarithmic, and whether yields are divided by the bins' widths."""

    log: bool | None = None
    log_x: bool = False
    per_width: bool = False


class _Bins:
    """Draws steps over bins that may have gaps between them."""

    def __init__(self, stack: Stack, scales: Scales) -> None:
        numbers = np.arange(1.0, len(stack.labels) + 1)
        self.edges = (
            np.column_stack([numbers - 0.5, numbers + 0.5]) if stack.edges is None else _closed(stack.edges)
        )
        if (scales.log_x or scales.per_width) and (stack.edges is None or not np.isfinite(stack.edges).all()):
            raise InputError("a logarithmic x axis, or yields per width, need one channel with finite edges")
        self.units = np.diff(self.edges)[:, 0] if scales.per_width else np.ones(len(numbers))
        if scales.log_x and self.edges.min() < 0:
            raise InputError(f"the first bin starts at {self.edges.min():g}, so x can't be logarithmic")
        if scales.log_x and self.edges[0, 0] == 0:  # The frame cuts such a bin off.
            self.edges[0, 0] = self.edges[0, 1] / 3
        self.centres = np.sqrt(self.edges.prod(axis=1)) if scales.log_x else self.edges.mean(axis=1)

    def fill(self, axes: Axes, low: Floats, high: Floats, **style: Any) -> Any:
        return axes.fill_between(*self._steps(low), self._steps(high)[1], lw=0, **style)

    def line(self, axes: Axes, values: Floats, **style: Any) -> Any:
        return axes.plot(*self._steps(values), **style)[0]

    def _steps(self, values: Floats) -> tuple[Floats, Floats]:
        gaps = 2 * np.flatnonzero(~np.isclose(self.edges[1:, 0], self.edges[:-1, 1], atol=0)) + 2
        return np.insert(self.edges.ravel(), gaps, np.nan), np.insert(np.repeat(values, 2), gaps, np.nan)


def draw_stack(stack: Stack, scales: Scales, title: str, path: Destination, look: Look) -> Axes:
    """On the user's own Axes the ratio's panel is left out."""
    from scipy.special import gammaincinv

    bins, counts, number = _Bins(stack, scales), stack.counts, len(stack.counts)
    # The central 68% Poisson interval of each count.
    low = np.nan_to_num(gammaincinv(counts, _ONE_SIGMA_TAIL))
    bars = np.array([counts - low, gammaincinv(counts + 1, 1 - _ONE_SIGMA_TAIL) - counts])
    total, spread = stack.total / bins.units, stack.spread / bins.units
    named = stack.edges is None and number <= _MOST_BIN_NAMES
    slanted = max(map(len, stack.labels)) / 150 if named and number > 4 else 0.0
    wide = 1.0 if stack.edges is not None else min(max(1.0, number / 25), 1.6)
    with canvas(path, look, (wide, 1.25 + min(slanted, 0.35))) as axes:
        entries = _data(axes, bins, counts / bins.units, bars / bins.units, stack)
        entries |= _samples(axes, bins, stack)
        entries["Uncertainty"] = _band(axes, bins, total, spread)
        top = np.nanmax([(counts + bars[1]) / bins.units, total + spread, total * 0], initial=0.0) or 1.0
        bottom = np.min(np.fmax(stack.total, 0.05) / bins.units)
        # Among several regions the smallest is usually the signal region, which must stay readable.
        span = 10 if stack.edges is None else 30
        logarithmic = top > span * max(bottom, 0.5 / bins.units.max()) if scales.log is None else scales.log
        name_axis(axes.yaxis, _yields_label(stack, scales, look.get("xlabel")), logarithmic)
        least = 0.2 * min(bottom, np.min(low / bins.units, where=low > 0.1, initial=np.inf))
        axes.set(xscale="log" if scales.log_x else "linear", xlim=(bins.edges.min(), bins.edges.max()))
        axes.set_ylim((least, 1.3 * top) if logarithmic else (0, 1.03 * top))
        panels = [axes] if look.get("ax") is not None else [axes, _ratio_panel(axes, bins, stack, bars)]
        for panel in panels if stack.masked.any() else ():
            # In the data's own units, so that the shade stays below the legend.
            foot, head = np.multiply.outer(panel.get_ylim(), np.where(stack.masked, 1.0, np.nan))
            entries["Masked: not fitted"] = bins.fill(panel, foot, head, color="0.92", zorder=0.1)
        if stack.edges is None:
            _name_bins(panels, stack, named)
        else:
            name_axis(panels[-1].xaxis, "Observable")
            number_short_logarithms(panels[-1].xaxis)
        # The legend's room depends on what the bins' names leave of the frame.
        if layout := axes.figure.figure.get_layout_engine():
            layout.execute(axes.figure.figure)
        add_legend(axes, entries, title, columns=2 if len(entries) < 7 else 3 if wide < 1.4 else 5)
        for text in axes.get_legend().get_texts():  # type: ignore[union-attr]
            text.set(parse_math=False, usetex=False)
        number_short_logarithms(axes.yaxis)
    return axes


def _closed(edges: Floats) -> Floats:
    """An open end is drawn as wide as the widest other bin."""
    widths = np.diff(edges)[:, 0]
    width = np.max(widths, where=np.isfinite(widths), initial=0.0) or 1.0
    return np.nan_to_num(np.where(np.isfinite(edges), edges, edges[:, ::-1] + [-width, width]))


def _samples(axes: Axes, bins: _Bins, stack: Stack) -> Entries:
    """The backgrounds, the smallest lowest, and the signal on top. Negative yields lower the stack's foot."""
    samples = {name: own / bins.units for name, own in stack.backgrounds.items() if own.any()}
    names = list(samples)
    if len(names) > len(_COLOURS):
        rest = sorted(names, key=lambda name: -np.nansum(samples[name]))[len(_COLOURS) - 1 :]
        samples[f"{len(rest)} others"] = np.sum([samples.pop(name) for name in rest], axis=0)
    order = {
        name: k
        for k, name in enumerate(stack.backgrounds if len(stack.backgrounds) <= len(_COLOURS) else samples)
    }
    level, entries = sum((own.clip(max=0) for own in samples.values()), 0 * bins.units), Entries()
    ranked = sorted(samples, key=lambda name: np.nansum(samples[name]))
    for name, label in zip(ranked, told_apart(ranked, 24), strict=True):
        level, below = level + samples[name].clip(0), level
        label = label.capitalize() if label == "background" else label
        # A space keeps a sample's name apart from ours, and Matplotlib from hiding one like "_top".
        entries = {
            f"\u200a{label}": bins.fill(axes, below, level, color=_COLOURS[order[name]], zorder=0.3)
        } | entries
    if stack.signal is None:
        return entries
    total = level + stack.signal / bins.units
    if stack.outline:
        return {stack.outline: bins.line(axes, total, color=RED, ls="--", lw=line_width())} | entries
    return {"Signal": bins.fill(axes, level, total, color=RED, zorder=0.4)} | entries


def _data(axes: Axes, bins: _Bins, values: Floats, bars: Floats, stack: Stack) -> Entries:
    width, entries = line_width() * (1 if len(values) <= _MOST_BIN_NAMES else 0.5), Entries()
    for remark, face, own in (("", "black", ~stack.masked), (", not fitted", "white", stack.masked)):
        if (own := own & np.isfinite(values)).any():
            style: dict[str, Any] = {"color": "black", "mfc": face, "lw": 0.7 * width, "ms": 3 * width}
            entries[stack.data_label + remark] = axes.errorbar(
                bins.centres[own], values[own], bars[:, own], fmt="o", zorder=3, **style
            )
    return entries


def _band(axes: Axes, bins: _Bins, centre: Floats, spread: Floats) -> Any:
    return bins.fill(axes, centre - spread, centre + spread, fc="none", hatch="////", ec="0.25", zorder=2)


def _name_bins(panels: Sequence[Axes], stack: Stack, named: bool) -> None:
    """Each bin's name or, where there are too many, each channel's."""
    number, lowest = len(stack.labels), panels[-1]
    starts = [k for k in range(number) if k == 0 or stack.channels[k] != stack.channels[k - 1]]
    for panel in panels if len(starts) < number else ():
        for start in starts[1:]:
            panel.axvline(
                start + 0.5, ymax=0.03 if panel is panels[0] else 1, color=GREY, lw=0.5 * line_width()
            )
    lowest.xaxis.set_minor_locator(NullLocator())
    if not named and not 1 < len(starts) <= _MOST_BIN_NAMES:
        return name_axis(lowest.xaxis, "Bin")
    places = np.arange(1, number + 1) if named else (np.add(starts, [*starts[1:], number]) + 1) / 2
    names = told_apart(stack.labels if named else [stack.channels[k] for k in starts], 44)
    slant: dict[str, Any] = {"rotation": 45 if len(names) <= 12 else 90, "ha": "right", "va": "center"}
    style: dict[str, Any] = (
        slant | {"rotation_mode": "anchor"} if len(names) * max(map(len, names)) > 50 else {}
    )
    size = font_size() * (0.9 if len(names) <= 25 else 0.75)
    lowest.set_xticks(places, names, size=size, parse_math=False, usetex=False, **style)
    lowest.tick_params(axis="x", pad=0.6 * size)


def _yields_label(stack: Stack, scales: Scales, xlabel: str | None) -> str:
    """Events / 2 GeV, if the bins are equally wide and the observable's label ends in its unit."""
    unit = re.search(r"\[([^][$\\]+)\]$", xlabel or "")
    if scales.per_width:
        return f"Events / {unit[1]}" if unit else "Events per unit"
    if unit is None or stack.edges is None:
        return "Events"
    widths = np.diff(stack.edges)
    even = np.isfinite(widths).all() and np.allclose(widths, widths[0], atol=0)
    return f"Events / {widths[0, 0]:.3g} {unit[1]}" if even else "Events / bin"


def _ratio_panel(axes: Axes, bins: _Bins, stack: Stack, bars: Floats) -> Axes:
    places = axes.figure.add_gridspec(2, height_ratios=(3, 1), hspace=0)
    axes.set_subplotspec(places[0])
    panel = axes.figure.add_subplot(places[1], sharex=axes)
    axes.tick_params(which="both", labelbottom=False)
    total = np.where(stack.total > 0, stack.total, np.nan)
    _band(panel, bins, np.ones(len(total)), stack.spread / total)
    panel.axhline(1, color=GREY, lw=0.5 * line_width())
    ratios = stack.counts / total
    _data(panel, bins, ratios, bars / total, stack)
    needs = np.fmax(np.abs(ratios - 1) + 0.6 * bars[1] / total, stack.spread / total)
    reach = np.clip(np.nanmax(needs, initial=0.0) * 1.15, 1e-3, 2.0)
    if (beyond := ratios > 1 + reach).any():
        heights = np.full(beyond.sum(), 1 + 0.88 * reach)
        panel.plot(bins.centres[beyond], heights, "^", color=RED, ms=3 * line_width(), zorder=4)
    panel.set_ylim(max(1 - reach, 0), 1 + reach)
    panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], prune="upper"))
    panel.set_ylabel("Data / total", loc="center")
    return panel
