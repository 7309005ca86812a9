"""Pictures of the studies' results."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from refprior.display.plots.figures import Destination
from refprior.display.plots.style import BLUE, GREY, STRENGTH, YELLOW, own_figure
from refprior.numerics.estimate import Estimate

_VISIBLE_ERROR = 1e-4


def draw_coverage(
    title: str,
    label: str,
    positions: Sequence[float],
    coverage: Sequence[Estimate],
    nominal: Sequence[float],
    path: Destination,
) -> Figure:
    """Coverage with its errors, against the levels that it should reach."""
    with own_figure(path) as figure:
        axes = figure.add_subplot()
        x, y, errors = zip(
            *sorted((x, c, c.error) for x, c in zip(positions, coverage, strict=True)), strict=True
        )
        if max(errors) > _VISIBLE_ERROR or len(x) < 50:
            axes.errorbar(x, y, errors, fmt="o", color=BLUE)
        else:
            axes.plot(x, y, color=BLUE)
        for level in nominal:
            axes.axhline(level, color=GREY, linestyle="--", linewidth=1)
        axes.set(title=title, xlabel=label, ylabel="Coverage")
    return figure


def draw_limits(
    title: str,
    names: Sequence[str],
    limits: Sequence[Estimate],
    path: Destination,
    starts: Sequence[float],
    parameter: str,
) -> Figure:
    """One bar from each start to its limit, Bayesian ones in blue."""
    with own_figure(path, height=1.4 + 0.4 * len(names)) as figure:
        axes = figure.add_subplot()
        colours = [YELLOW if name.startswith(("CLs", "Classical", "Feldman")) else BLUE for name in names]
        widths = [limit - start for limit, start in zip(limits, starts, strict=True)]
        axes.barh(names, widths, left=starts, xerr=[limit.error for limit in limits], color=colours)
        axes.invert_yaxis()
        axes.tick_params(axis="y", which="minor", length=0)
        axes.set(title=title, xlabel=parameter or STRENGTH)
    return figure
