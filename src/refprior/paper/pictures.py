"""Figures as the bytes of files, each drawn once however many files show it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from refprior.paper.regions import ModelIndependentTable
from refprior.scans.points import Point
from refprior.scans.results import Scan

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DPI = 150
_THUMBNAIL_PIXELS = 240
# Without dates, the same results give the same files.
_METADATA: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


@dataclass(frozen=True)
class Picture:
    """A figure and its caption."""

    caption: str
    figure: "Figure"
    _saved: dict[tuple[str, float], bytes] = field(default_factory=dict)

    def saved(self, format: str, dpi: float = _DPI) -> bytes:
        """The figure as "pdf", "png" or "svg"."""
        import matplotlib

        if (format, dpi) not in self._saved:
            buffer = io.BytesIO()
            with matplotlib.rc_context({"svg.hashsalt": "refprior", "svg.fonttype": "path"}):
                self.figure.savefig(buffer, format=format, dpi=dpi, metadata=_METADATA.get(format))
            self._saved[format, dpi] = buffer.getvalue()
        return self._saved[format, dpi]

    def thumbnail(self) -> bytes:
        """A small PNG."""
        return self.saved("png", _THUMBNAIL_PIXELS / self.figure.get_figwidth())


def picture_of(caption: str, drawn: Any) -> Picture:
    """From a figure, or from the axes that a plot returns."""
    return Picture(caption, drawn.figure)


def pictures_of(result: Scan | ModelIndependentTable, **look: Any) -> dict[str, Picture]:
    """Every figure that a result supports, by its kind. ``look`` holds the keywords of the plots."""
    if len(result.failures) == len(result.points):
        return {}
    if isinstance(result, ModelIndependentTable):
        caption = "The observed and expected limits in each region."
        return {"regions": rows_picture(result.points, caption, look, "Signal events")}
    from refprior.paper import plots

    kinds = plots.available(result).items()
    return {kind: picture_of(caption, plots.draw(result, None, kind=kind, **look)) for kind, caption in kinds}


def rows_picture(points: Sequence[Point], caption: str, look: Any, quantity: str | None = None) -> Picture:
    """One line for each region."""
    from refprior.display.plots.rows import draw_rows
    from refprior.paper.rows import series_of

    series, usual = series_of(points)
    return picture_of(
        caption, draw_rows([point.name for point in points], series, quantity or usual, look=look)
    )
