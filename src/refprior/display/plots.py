"""Pictures of plain arrays. Figures are made without pyplot, so nothing global changes."""

import io
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from refprior.display.writing import write_atomically
from refprior.errors import InputError
from refprior.numerics.arrays import Floats

Destination: TypeAlias = str | os.PathLike[str] | None

# Petroff's palette, which stays distinct under the common colour-vision deficiencies.
BLUE, YELLOW, RED, GREY, PURPLE = "#3f90da", "#ffa90e", "#bd1f01", "#717581", "#832db6"
STRENGTH = "Signal strength σ"
_MOST_LABELS = 150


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


def finish(figure: Figure, path: Destination = None) -> Figure:
    """Give every panel the common look, and save the figure if there is a path."""
    for axes in figure.axes:
        axes.tick_params(which="both", direction="in", top=True, right=True)
    return save(figure.axes[0], path)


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


@dataclass(frozen=True)
class Mark:
    """A strength to point out."""

    label: str
    value: float


@dataclass(frozen=True)
class Region:
    """Stretches of strength to shade."""

    label: str
    pieces: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class PosteriorView:
    """What is drawn of a posterior. Curves are given at ``strengths``, which include the region's ends.

    Attributes
    ----------
    height
        The highest density to show; a pole runs off the top.
    logarithmic
        Whether the axis is logarithmic. Densities are then drawn per unit of ln σ.
    prior
        In any normalisation.
    """

    strengths: Floats
    density: Floats
    height: float
    logarithmic: bool
    region: Region
    limit: Mark
    estimate: Mark | None = None
    prior: Floats | None = None
    prior_label: str = "Prior"
    loss: Floats | None = None
    loss_level: float | None = None


def draw_posterior(view: PosteriorView, path: Destination = None, ax: Axes | None = None) -> Figure:
    """The posterior with its prior, interval and limit; in a figure of its own, above the expected loss."""
    if ax is not None:
        _draw_density(ax, view)
        _strength_axis(ax, view.logarithmic)
        ax.legend(loc="upper right", edgecolor="none", framealpha=0.85, fontsize="small")
        return save(ax, path)
    figure = new_figure(height=4.5 if view.loss is None else 6.4)
    ratios = [2.2] if view.loss is None else [2.2, 1]
    panels = figure.subplots(len(ratios), sharex=True, height_ratios=ratios, squeeze=False)[:, 0]
    inside = _draw_density(panels[0], view)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    if view.loss is not None:
        _draw_loss(panels[1], view, view.loss, inside)
    _strength_axis(panels[-1], view.logarithmic)
    return finish(figure, path)


def _draw_density(top: Axes, view: PosteriorView) -> Any:
    """Returns which of the strengths lie in the region."""
    x = view.strengths
    measure = x if view.logarithmic else 1.0
    inside = np.any([(x >= low) & (x <= high) for low, high in view.region.pieces], axis=0)
    density = np.minimum(view.density * measure, 10 * view.height)
    top.plot(x, density, color=BLUE, lw=2, label="Posterior")
    if view.prior is not None:
        prior = view.prior * measure
        scale = 0.5 * view.height / np.quantile(prior[np.isfinite(prior) & (prior > 0) & inside], 0.75)
        label = f"{view.prior_label}, arbitrary scale"
        top.plot(x, np.minimum(prior * scale, 10 * view.height), color=GREY, ls=":", lw=1.8, label=label)
    top.fill_between(x, density, where=inside, color=BLUE, alpha=0.25, lw=0, label=view.region.label)
    for mark, colour, style in ((view.estimate, PURPLE, "-."), (view.limit, RED, "--")):
        if mark is not None:
            top.axvline(mark.value, color=colour, ls=style, lw=1.3, label=mark.label)
    top.set(
        ylim=(0, 1.08 * view.height), xlim=(x[0] if view.logarithmic else x[0] - 1e-5 * (x[-1] - x[0]), x[-1])
    )
    top.set_ylabel("Density per unit of ln σ" if view.logarithmic else "Probability density")
    return inside


def draw_prior(
    strengths: Floats,
    density: Floats,
    errors: Floats,
    title: str,
    logarithmic: bool,
    path: Destination = None,
    ax: Axes | None = None,
) -> Figure:
    """A prior in any normalisation, with a band for its numerical error."""
    axes = ax or new_figure().subplots()
    axes.plot(strengths, density, color=BLUE, lw=2)
    axes.fill_between(strengths, density - errors, density + errors, color=BLUE, alpha=0.25, lw=0)
    axes.set(title=title, ylabel="Prior density, arbitrary scale", xlim=(strengths.min(), strengths.max()))
    if logarithmic:
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, 1.25 * np.quantile(density[np.isfinite(density)], 0.99))
    _strength_axis(axes, logarithmic)
    return save(axes, path) if ax else finish(axes.figure.figure, path)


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
) -> Figure:
    """One line for each region, signal point or parameter, with a rule at ``reference``."""
    figure = new_figure(height=rows_height(len(labels)))
    draw_rows_on(figure.subplots(), labels, series, quantity, reference)
    return finish(figure, path)


def rows_height(count: int) -> float:
    """The inches that a figure of this many rows needs."""
    return 1.6 + 0.2 * min(count, _MOST_LABELS)


def draw_rows_on(
    axes: Axes,
    labels: Sequence[str],
    series: Sequence[Series],
    quantity: str,
    reference: float | None,
    font_size: float = 8.5,
) -> None:
    """`draw_rows` on given Axes."""
    rows = np.arange(1, len(labels) + 1)
    for one in series:
        if one.spans is not None:
            low, high = one.spans.T
            tint = tuple(0.45 + 0.55 * part for part in to_rgb(one.colour))
            axes.barh(rows, high - low, 0.6, low, color=tint, label=one.label)
        if one.points is not None:
            label = one.label if one.spans is None else None
            size: dict[str, Any] = {"ms": 9, "mew": 2} if one.marker == "|" else {"ms": 5}
            axes.plot(one.points, rows, one.marker, color=one.colour, label=label, **size)
    if reference is not None:
        axes.axvline(reference, color=GREY, lw=0.8)
    values = np.concatenate([np.ravel(v) for s in series for v in (s.points, s.spans) if v is not None])
    values = values[np.isfinite(values)]
    positive = values[values > 0]
    axes.use_sticky_edges = False
    if positive.size and values.min() >= 0 and positive.max() > 30 * np.quantile(positive, 0.25):
        axes.set(xscale="log", xlim=(0.5 * positive.min(), 2 * positive.max()))
    elif positive.size and values.min() >= 0:
        axes.set_xlim(0, 1.05 * positive.max())
    if len(labels) <= _MOST_LABELS:
        axes.set_yticks(rows, list(map(shortened, labels)), size=font_size, parse_math=False, usetex=False)
        axes.tick_params(axis="y", which="minor", length=0)
    else:
        axes.set_ylabel("Row")
    axes.set(xlabel=quantity, ylim=(len(labels) + 0.7, 0.3), axisbelow=True)
    axes.grid(color="0.92")
    axes.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize=font_size, borderpad=0
    )


def _draw_loss(axes: Axes, view: PosteriorView, loss: Floats, inside: Any) -> None:
    x = view.strengths
    axes.plot(x, loss, color=PURPLE, lw=2)
    ceiling = float(loss[np.isfinite(loss)].max(initial=0.0))
    if view.loss_level is not None:
        axes.axhline(view.loss_level, color=GREY, lw=0.8)
        axes.fill_between(x, loss, view.loss_level, where=inside, color=BLUE, alpha=0.25, lw=0)
        ceiling = min(ceiling, 8 * view.loss_level)
    axes.set(ylim=(0, 1.08 * ceiling or 1), ylabel="Expected loss")


def _strength_axis(axes: Axes, logarithmic: bool) -> None:
    axes.set_xlabel(STRENGTH)
    if logarithmic:
        axes.set_xscale("log")
    else:
        axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-3, 5))
        axes.locator_params(axis="x", nbins=7)
