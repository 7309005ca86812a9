"""One line of a picture for each point or region."""

from collections.abc import Sequence
from functools import partial

from refprior.display.plots.figures import Destination
from refprior.display.plots.rows import Series, draw_rows
from refprior.display.plots.style import BLUE, GREY, RED, STRENGTH, YELLOW
from refprior.scans.listing import SIGNIFICANCES, interval_title, limit_title
from refprior.scans.points import Point
from refprior.scans.results import column_of


def draw_points(points: Sequence[Point], path: Destination, reference: float | None = None) -> None:
    """Draw the limits, bands and intervals that the points have, or else their significances."""
    if all(point.failure for point in points):
        return
    draw_rows([point.name for point in points], *series_of(points), path, reference)


def series_of(points: Sequence[Point]) -> tuple[list[Series], str]:
    """What there is to draw of the points, and the name of its quantity."""
    column = partial(column_of, points)
    first = next(point.figures for point in points if point.figures)
    series = []
    if "expected_limits" in first:
        bands = column("expected_limits")
        series.append(Series("Expected ±2σ", YELLOW, spans=bands[:, ::4]))
        series.append(Series("Expected ±1σ", BLUE, bands[:, 2], bands[:, 1:4:2], "|"))
    if "interval" in first:
        series.append(Series(interval_title(first), BLUE, column("estimate"), column("interval")))
    if first.get("upper_limit") is not None:
        series.append(Series(limit_title(first), RED, column("upper_limit"), marker="<"))
    quantity = STRENGTH if series else "Significance"
    styles = zip(SIGNIFICANCES.items(), (RED, GREY, BLUE, YELLOW), "^xos", strict=True)
    series = series or [
        Series(title, colour, column(key), marker=m) for (key, title), colour, m in styles if key in first
    ]
    return series, quantity
