"""A posterior with its interval, limit and loss, and a prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from refprior.display.plots.figures import Destination, save
from refprior.display.plots.lines import GREEN_BAND, YELLOW_BAND
from refprior.display.plots.style import BLUE, GREY, PURPLE, RED, STRENGTH, own_figure
from refprior.numerics.arrays import Floats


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
class Band:
    """One method's observed limit, and the five that it expects from −2σ to +2σ, if there are any.

    The lower and the upper limit of a two-sided parameter have one label, and so share a row.
    """

    label: str
    observed: float
    expected: Sequence[float] = ()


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
    without_excess
        The data favour no signal. A logarithmic axis then keeps the density per unit of σ, since that per
        unit of ln σ always has a peak.
    remark
        Written inside the frame.
    parameter, lower_limit, null
        The parameter's name, if it has one, and the further marks of a two-sided one.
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
    bands: Sequence[Band] = ()
    without_excess: bool = False
    remark: str = ""
    parameter: str = ""
    lower_limit: Mark | None = None
    null: Mark | None = None


def draw_posterior(view: PosteriorView, path: Destination = None, ax: Axes | None = None) -> Figure:
    """The posterior with its prior, interval and limit; in a figure of its own, above the loss or bands."""
    if ax is not None:
        _draw_density(ax, replace(view, remark=""))
        _strength_axis(ax, view.logarithmic, view.parameter)
        ax.legend(
            loc="upper right", title=view.remark or None, edgecolor="none", framealpha=0.85, fontsize="small"
        )
        return save(ax, path)
    ratios = (
        [2.2, 0.28 * len({band.label for band in view.bands})]
        if view.bands
        else [2.2]
        if view.loss is None
        else [2.2, 1]
    )
    with own_figure(path, height=4.5 + 1.9 * sum(ratios[1:])) as figure:
        panels = figure.subplots(len(ratios), sharex=True, height_ratios=ratios, squeeze=False)[:, 0]
        inside = _draw_density(panels[0], view)
        if view.bands:
            _draw_bands(panels[1], view.bands)
        elif view.loss is not None:
            _draw_loss(panels[1], view, view.loss, inside)
        figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
        _strength_axis(panels[-1], view.logarithmic, view.parameter)
    return figure


def _draw_density(top: Axes, view: PosteriorView) -> Any:
    """Returns which of the strengths lie in the region."""
    x = view.strengths
    per_logarithm = view.logarithmic and not view.without_excess
    measure = x if per_logarithm else 1.0
    inside = np.any([(x >= low) & (x <= high) for low, high in view.region.pieces], axis=0)
    density = np.minimum(view.density * measure, 10 * view.height)
    top.plot(x, density, color=BLUE, lw=2, label="Posterior")
    if view.prior is not None:
        prior = view.prior * measure
        scale = 0.5 * view.height / np.quantile(prior[np.isfinite(prior) & (prior > 0) & inside], 0.75)
        label = f"{view.prior_label}, arbitrary scale"
        top.plot(x, np.minimum(prior * scale, 10 * view.height), color=GREY, ls=":", lw=1.8, label=label)
    top.fill_between(x, density, where=inside, color=BLUE, alpha=0.25, lw=0, label=view.region.label)
    marks = view.estimate, view.lower_limit, view.limit, view.null
    for mark, colour, style in zip(marks, (PURPLE, RED, RED, "black"), ("-.", "--", "--", "-"), strict=True):
        if mark is not None:
            top.axvline(mark.value, color=colour, ls=style, lw=1.3, label=mark.label)
    top.set(
        ylim=(0, 1.08 * view.height), xlim=(x[0] if view.logarithmic else x[0] - 1e-5 * (x[-1] - x[0]), x[-1])
    )
    top.set_ylabel(
        f"Density per unit of ln {view.parameter or 'σ'}" if per_logarithm else "Probability density"
    )
    if view.logarithmic and view.without_excess:
        top.set(ylim=(density[density > 0].min(), 3 * view.height))
        top.set_yscale("log")
    if view.remark:
        box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
        top.text(0.97, 0.95, view.remark, transform=top.transAxes, ha="right", va="top", size=10, bbox=box)
    return inside


def draw_prior(
    strengths: Floats,
    density: Floats,
    errors: Floats,
    title: str,
    logarithmic: bool,
    path: Destination = None,
    ax: Axes | None = None,
    parameter: str = "",
) -> Figure:
    """A prior in any normalisation, with a band for its numerical error."""
    if ax is None:
        with own_figure(path) as figure:
            return draw_prior(
                strengths, density, errors, title, logarithmic, None, figure.subplots(), parameter
            )
    ax.plot(strengths, density, color=BLUE, lw=2)
    ax.fill_between(strengths, density - errors, density + errors, color=BLUE, alpha=0.25, lw=0)
    ax.set(title=title, ylabel="Prior density, arbitrary scale", xlim=(strengths.min(), strengths.max()))
    if logarithmic:
        ax.set_yscale("log")
    else:
        ax.set_ylim(0, 1.25 * np.quantile(density[np.isfinite(density)], 0.99))
    _strength_axis(ax, logarithmic, parameter)
    return save(ax, path)


def _draw_bands(axes: Axes, bands: Sequence[Band]) -> None:
    labels = list(dict.fromkeys(band.label for band in bands))
    for band in bands:
        row = labels.index(band.label)
        first = band is next((other for other in bands if other.expected), None)
        if band.expected:
            for k, colour, share in ((0, YELLOW_BAND, "95%"), (1, GREEN_BAND, "68%")):
                low, high = band.expected[k], band.expected[4 - k]
                axes.barh(
                    row, high - low, 0.6, low, color=colour, label=f"{share} expected" if first else None
                )
            ends = [row - 0.3, row + 0.3]
            axes.plot(
                [band.expected[2]] * 2, ends, "k", ls=(0, (2, 1)), label="Median expected" if first else None
            )
        axes.plot(
            band.observed,
            row,
            "o",
            color=RED,
            mec="white",
            ms=7,
            label="Limit from these data" if band is bands[0] else None,
        )
    axes.set_yticks(range(len(labels)), labels, size=10)
    axes.tick_params(axis="y", which="both", length=0)
    axes.set_ylim(len(labels) - 0.4, -0.6)


def _draw_loss(axes: Axes, view: PosteriorView, loss: Floats, inside: Any) -> None:
    x = view.strengths
    axes.plot(x, loss, color=PURPLE, lw=2)
    ceiling = float(loss[np.isfinite(loss)].max(initial=0.0))
    if view.loss_level is not None:
        axes.axhline(view.loss_level, color=GREY, lw=0.8)
        axes.fill_between(x, loss, view.loss_level, where=inside, color=BLUE, alpha=0.25, lw=0)
        ceiling = min(ceiling, 8 * view.loss_level)
    axes.set(ylim=(0, 1.08 * ceiling or 1), ylabel="Expected loss")


def _strength_axis(axes: Axes, logarithmic: bool, parameter: str) -> None:
    axes.set_xlabel(parameter or STRENGTH, parse_math=False)
    if logarithmic:
        axes.set_xscale("log")
    else:
        axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-3, 5))
        axes.locator_params(axis="x", nbins=7)
