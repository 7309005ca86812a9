"""Figures that keep their own settings. They are made without pyplot, so nothing global changes."""

import io
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from refprior.display.writing import write_atomically
from refprior.errors import InputError

Destination: TypeAlias = str | os.PathLike[str] | None


@contextmanager
def styled(settings: Any) -> Iterator[None]:
    """Hold these rcParams for a while."""

    def matters(record: logging.LogRecord) -> bool:
        # Matplotlib 3.11 draws √s well in the experiments' fonts, yet complains of it each time.
        return "__radical" not in record.getMessage()

    log = logging.getLogger("matplotlib.mathtext")
    log.addFilter(matters)
    try:
        with rc_context(settings):
            yield
    finally:
        log.removeFilter(matters)


class _Picture(Figure):
    """A figure that is always rendered under its own settings, and shows itself in a notebook."""

    settings: Any = None

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with styled(self.settings):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def new_figure(width: float = 7.0, height: float = 4.5, settings: Mapping[str, Any] | None = None) -> Figure:
    """An empty figure, with its size in inches and the rcParams to save it under."""
    figure = _Picture(figsize=(width, height), layout="constrained")
    figure.settings = settings
    return figure


def save(axes: Axes, path: Destination) -> Figure:
    """The whole figure that holds these Axes, saved if there is a path."""
    figure = axes.figure.figure
    if path is not None:
        if (kind := Path(path).suffix[1:].lower()) not in figure.canvas.get_supported_filetypes():
            raise InputError(
                f"cannot tell a picture's format from the name {path}; end it in .pdf, .png or .svg"
            )
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=150)
        write_atomically(path, buffer.getvalue())
    return figure


def plain(text: str) -> str:
    """A user's text without control characters."""
    return "".join(c if c.isprintable() else " " for c in text)


def shortened(name: str) -> str:
    """A user's name, short enough for an axis."""
    text = plain(name)
    return text if len(text) <= 44 else f"{text[:21]}…{text[-22:]}"
