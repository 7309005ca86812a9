"""One line of a picture for each point or region."""

from collections.abc import Sequence
from functools import partial

from refprior.display import plots
from refprior.scans.listing import SIGNIFICANCES, interval_title, limit_title
from refprior.scans.points import Point
from refprior.scans.results import column_of


def draw_points(points: Sequence[Point], path: plots.Destination, reference: float | None = None) -> None:
    """Draw the limits, bands and intervals that the points have, or else their significances."""
    if all(point.failure for point in points):
        return
    plots.draw_rows([point.name for point in points], *series_of(points), path, reference)


def series_of(points: Sequence[Point]) -> tuple[list[plots.Series], str]:
    """What there is to draw of the points, and the name of its quantity."""
    column = partial(column_of, points)
    first = next(point.figures for point in points if point.figures)
    series = []
    if "expected_limits" in first:
        bands = column("expected_limits")
        series.append(plots.Series("Expected ±2σ", plots.YELLOW, spans=bands[:, ::4]))
        series.append(plots.Series("Expected ±1σ", plots.BLUE, bands[:, 2], bands[:, 1:4:2], "|"))
    if "interval" in first:
        series.append(plots.Series(interval_title(first), plots.BLUE, column("estimate"), column("interval")))
    if first.get("upper_limit") is not None:
        series.append(plots.Series(limit_title(first), plots.RED, column("upper_limit"), marker="<"))
    quantity = plots.STRENGTH if series else "Significance"
    styles = zip(SIGNIFICANCES.items(), (plots.BLUE, plots.YELLOW, plots.RED), "os^", strict=True)
    series = series or [
        plots.Series(title, colour, column(key), marker=m) for (key, title), colour, m in styles
    ]
    return series, quantity
