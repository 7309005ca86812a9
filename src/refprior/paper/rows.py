"""One line of a picture for each point or region."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from refprior.display.plots.figures import Destination
from refprior.display.plots.lines import GREEN_BAND, YELLOW_BAND
from refprior.display.plots.rows import Series, draw_rows
from refprior.display.plots.style import BLUE, GREY, PURPLE, RED, SHIFTED, STRENGTH, YELLOW
from refprior.numerics.arrays import Floats
from refprior.scans.listing import SIGNIFICANCES, interval_title, limit_title
from refprior.scans.points import Point
from refprior.scans.results import column_of, shifted

_SIGNIFICANCE = "Significance"


def draw_points(points: Sequence[Point], path: Destination, reference: float | None = None) -> None:
    """Draw the limits, bands and intervals that the points have, or else their significances."""
    if all(point.failure for point in points):
        return
    draw_rows([point.name for point in points], *series_of(points), path, reference)


def draw_parameters(points: Sequence[Point], path: Destination) -> None:
    """The same with a line for each parameter of interest."""
    series, quantity = series_of(points)
    draw_rows([p.name for p in points], series, quantity if quantity == _SIGNIFICANCE else "Value", path)


def series_of(points: Sequence[Point], side: str = "upper") -> tuple[list[Series], str]:
    """What there is to draw of the points, and the name of its quantity."""
    column = partial(column_of, points)
    first = next(point.figures for point in points if point.figures)
    series = []
    if column("expected_limits").ndim == 2:
        series += _bands(column("expected_limits"), "95% expected", "68% expected", "Median expected limit")
    if (lower_bands := column("expected_lower_limits")).ndim == 2:
        series += _bands(lower_bands, "", "", "")
    if "interval" in first:
        # Without an excess a search's interval lies above zero too, and would look like a signal.
        plain = [p.upper_limit is None or "lower_limit" in p.figures for p in points]
        shown = np.where(np.logical_or(plain, [p.excess > 1 for p in points]), 1.0, np.nan)
        if not np.isnan(shown).all():
            title = interval_title(first) + " of an excess above 1σ" * (not all(plain))
            series.append(
                Series(title, BLUE, shown * column("estimate"), shown[:, None] * column("interval"))
            )
    if first.get("upper_limit") is not None:
        marker = "<" if side == "upper" else ">"
        series.append(Series(limit_title(first), RED, column("upper_limit"), marker=marker))
    if not np.isnan(lower := column("lower_limit")).all():
        series.append(Series("", RED, lower, marker=">"))
    if (marked := shifted(points)).any() and first.get("upper_limit") is not None:
        series.append(Series(SHIFTED, BLUE, np.where(marked, column("upper_limit"), np.nan), marker="D"))
    if any("cls_limit" in point.figures for point in points):
        series.append(Series("CLs limit", PURPLE, column("cls_limit"), marker="x"))
    quantity = first.get("parameter", STRENGTH) if series else _SIGNIFICANCE
    styles = zip(SIGNIFICANCES.items(), (RED, GREY, BLUE, YELLOW), "^xos", strict=True)
    # Z_BRC is about 1 even for a deficit.
    values = {key: column(key) for key in SIGNIFICANCES}
    values["z_brc"][[point.excess <= 0 for point in points]] = np.nan
    series = series or [
        Series(title, colour, values[key], marker=m) for (key, title), colour, m in styles if key in first
    ]
    return series, quantity


def _bands(bands: Floats, outer: str, inner: str, median: str) -> list[Series]:
    return [
        Series(outer, YELLOW_BAND, spans=bands[:, ::4]),
        Series(inner, GREEN_BAND, spans=bands[:, 1:4:2]),
        Series(median, "black", bands[:, 2], marker="|"),
    ]
