"""One line of a picture for each point or region."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from refprior.display.plots.figures import Destination
from refprior.display.plots.lines import GREEN_BAND, YELLOW_BAND
from refprior.display.plots.rows import Series, draw_rows
from refprior.display.plots.style import BLUE, GREY, PURPLE, RED, SHIFTED, STRENGTH, YELLOW
from refprior.scans.listing import SIGNIFICANCES, interval_title, limit_title
from refprior.scans.points import Point
from refprior.scans.results import column_of, shifted


def draw_points(points: Sequence[Point], path: Destination, reference: float | None = None) -> None:
    """Draw the limits, bands and intervals that the points have, or else their significances."""
    if all(point.failure for point in points):
        return
    draw_rows([point.name for point in points], *series_of(points), path, reference)


def series_of(points: Sequence[Point], side: str = "upper") -> tuple[list[Series], str]:
    """What there is to draw of the points, and the name of its quantity."""
    column = partial(column_of, points)
    first = next(point.figures for point in points if point.figures)
    series = []
    if "expected_limits" in first:
        bands = column("expected_limits")
        series.append(Series("95% expected", YELLOW_BAND, spans=bands[:, ::4]))
        series.append(Series("68% expected", GREEN_BAND, spans=bands[:, 1:4:2]))
        series.append(Series("Median expected limit", "black", bands[:, 2], marker="|"))
    if "interval" in first:
        # Without an excess a search's interval lies above zero too, and would look like a signal.
        shown = np.array([1.0 if p.excess > 1 or p.upper_limit is None else np.nan for p in points])
        if not np.isnan(shown).all():
            title = interval_title(first) + " of an excess above 1σ" * ("upper_limit" in first)
            series.append(
                Series(title, BLUE, shown * column("estimate"), shown[:, None] * column("interval"))
            )
    if first.get("upper_limit") is not None:
        marker = "<" if side == "upper" else ">"
        series.append(Series(limit_title(first), RED, column("upper_limit"), marker=marker))
    if (marked := shifted(points)).any() and first.get("upper_limit") is not None:
        series.append(Series(SHIFTED, BLUE, np.where(marked, column("upper_limit"), np.nan), marker="D"))
    if any("cls_limit" in point.figures for point in points):
        series.append(Series("CLs limit", PURPLE, column("cls_limit"), marker="x"))
    quantity = STRENGTH if series else "Significance"
    styles = zip(SIGNIFICANCES.items(), (RED, GREY, BLUE, YELLOW), "^xos", strict=True)
    # Z_BRC is about 1 even for a deficit.
    values = {key: column(key) for key in SIGNIFICANCES}
    values["z_brc"][[point.excess <= 0 for point in points]] = np.nan
    series = series or [
        Series(title, colour, values[key], marker=m) for (key, title), colour, m in styles if key in first
    ]
    return series, quantity
