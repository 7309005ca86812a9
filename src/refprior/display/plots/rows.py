"""One line for each region, signal point or parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from refprior.display.plots.figures import Destination, shortened
from refprior.display.plots.style import GREY, STRENGTH, Look, canvas, font_size, name_axis
from refprior.numerics.arrays import Floats

_MOST_LABELS = 150
# A diamond goes around another series' marker.
_SIZES: dict[str, dict[str, Any]] = {"|": {"ms": 9, "mew": 2}, "D": {"ms": 9, "mfc": "none"}}


@dataclass(frozen=True)
class Series:
    """One kind of result for every row; NaN where a row has none.

    Attributes
    ----------
    points
        Drawn as markers.
    spans
        By [row, end]; drawn as bars.
    """

    label: str
    colour: str
    points: Floats | None = None
    spans: Floats | None = None
    marker: str = "o"


def draw_rows(
    labels: Sequence[str],
    series: Sequence[Series],
    quantity: str = STRENGTH,
    path: Destination = None,
    reference: float | None = None,
    look: Look | None = None,
) -> Axes:
    """One line for each label, with a rule at ``reference``."""
    height = 1.6 + 0.2 * min(len(labels), _MOST_LABELS)
    with canvas(path, look or {}, (1.0, height / 5)) as axes:
        _draw(axes, labels, series, quantity, reference, 0.85 * font_size())
    return axes


def _draw(
    axes: Axes,
    labels: Sequence[str],
    series: Sequence[Series],
    quantity: str,
    reference: float | None,
    text_size: float,
) -> None:
    rows = np.arange(1, len(labels) + 1)
    for one in series:
        if one.spans is not None:
            low, high = one.spans.T
            tint = tuple(0.45 + 0.55 * part for part in to_rgb(one.colour))
            axes.barh(rows, high - low, 0.6, low, color=tint, label=one.label)
        if one.points is not None:
            label = one.label if one.spans is None else None
            size: dict[str, Any] = _SIZES.get(one.marker, {"ms": 5})
            axes.plot(one.points, rows, one.marker, color=one.colour, label=label, **size)
    if reference is not None:
        axes.axvline(reference, color=GREY, lw=0.8)
    values = np.concatenate([np.ravel(v) for s in series for v in (s.points, s.spans) if v is not None])
    values = values[np.isfinite(values)]
    positive = values[values > 0]
    axes.use_sticky_edges = False
    # Far from 1, a linear axis would print its power of ten over the label.
    if (
        positive.size
        and values.min() >= 0
        and not 1e-4 < positive.max() <= min(30 * np.quantile(positive, 0.25), 1e6)
    ):
        axes.set(xscale="log", xlim=(0.5 * positive.min(), 2 * positive.max()))
    elif positive.size and values.min() >= 0:
        axes.set_xlim(0, 1.05 * positive.max())
    if len(labels) <= _MOST_LABELS:
        axes.set_yticks(rows, list(map(shortened, labels)), size=text_size, parse_math=False, usetex=False)
        axes.tick_params(axis="y", which="minor", length=0)
    else:
        axes.set_ylabel("Row")
    name_axis(axes.xaxis, quantity)
    axes.set(ylim=(len(labels) + 0.7, 0.3), axisbelow=True)
    axes.grid(color="0.92")
    axes.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize=text_size, borderpad=0
    )
