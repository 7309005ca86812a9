"""Choose the strengths at which a posterior or a prior is drawn, and evaluate it there."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from refprior.display.numbers import format_credibility, format_mark
from refprior.display.plots import posteriors as plots
from refprior.display.plots.figures import Destination
from refprior.engines.protocol import Engine, Loss, Marginal, Sampling
from refprior.errors import InputError, RefpriorError
from refprior.inference.intervals import Interval, IntervalKind
from refprior.inference.prior_range import typical_strengths
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TAIL = 0.001
_POINTS = 240


class Drawable(Protocol):
    """What is asked of a `Posterior` to draw it."""

    engine: Engine
    marginal: Marginal
    sampling: Sampling

    def pdf(self, x: ArrayLike) -> Any: ...
    def ppf(self, probability: ArrayLike) -> Any: ...
    def upper_limit(self, credibility: float) -> Estimate: ...
    def lower_limit(self, credibility: float) -> Estimate: ...
    def interval(self, credibility: float = ..., kind: IntervalKind = ...) -> Interval: ...
    def tells_apart(self, loss: Loss | None) -> bool: ...
    def expected_loss(self, x: ArrayLike, loss: Loss | None) -> Any: ...


def plot_posterior(
    posterior: Drawable,
    path: Destination = None,
    interval: Interval | None = None,
    credibility: float = 0.95,
    ax: "Axes | None" = None,
    keep_interval: bool = False,
) -> "Figure":
    """Draw the posterior, the prior, an interval, an upper limit and the expected loss.

    Data without an excess are drawn as by `plot_limit`: their interval and their estimate lie above zero
    too, and would look like a signal.

    Parameters
    ----------
    interval
        By default the 68% intrinsic interval. A model whose loss cannot be computed gets the central
        interval, and no panel for the loss.
    credibility
        That of the upper limit.
    ax
        Axes to draw on, in place of a new figure. The loss is then left out.
    keep_interval
        Draw the interval even without an excess, with a warning.
    """
    interval = _default_interval(posterior) if interval is None else interval
    view = _limit_view(posterior, credibility, interval)
    (name, _), (estimate, _) = interval.rows()
    ends = " and ".join(
        f"[{format_mark(low, *interval)}, {format_mark(high, *interval)}]" for low, high in interval.pieces
    )
    region, strengths = plots.Region(f"{name} {ends}", interval.pieces), view.strengths
    if not view.without_excess:
        loss = None if ax else _loss_curve(posterior, strengths, interval.loss)
        level = (
            None if loss is None or not interval.loss else np.interp(list(interval), strengths, loss).max()
        )
        mark = plots.Mark(f"{estimate} {format_mark(interval.estimate, *interval)}", interval.estimate)
        view = replace(view, region=region, estimate=mark, loss=loss, loss_level=level)
    elif keep_interval:
        view = replace(view, region=region, remark=f"{view.remark}\nThe interval is no evidence for a signal")
    return plots.draw_posterior(view, path, ax)


def plot_limit(
    posterior: Drawable,
    path: Destination = None,
    credibility: float = 0.95,
    bands: Sequence[plots.Band] = (),
) -> "Figure":
    """Draw the posterior, shaded up to its limit, above any bands of expected limits."""
    return plots.draw_posterior(_limit_view(posterior, credibility, bands=bands), path)


def _limit_view(
    posterior: Drawable,
    credibility: float,
    interval: Interval | None = None,
    bands: Sequence[plots.Band] = (),
) -> plots.PosteriorView:
    """The posterior and its limit, over strengths that also hold an interval and any bands."""
    model, limit = posterior.engine.model, posterior.upper_limit(credibility)
    lower = posterior.lower_limit(credibility) if model.is_two_sided else None
    marks = [limit, *(x for band in bands for x in (band.observed, *band.expected) if math.isfinite(x))]
    marks += [] if interval is None else [*np.ravel(interval.pieces), interval.estimate]
    marks += [] if lower is None else [lower]
    strengths, logarithmic = _strengths(posterior, marks)
    start, null = strengths[0] if lower is None else lower, model.null if lower is not None else None
    density, prior = posterior.pdf(strengths), _prior_shape(posterior, strengths)
    without_excess = _has_no_excess(posterior, strengths, logarithmic, prior)
    shown = density * strengths if logarithmic and not without_excess else density
    # A pole at an end would flatten the rest, so it may run off the top.
    edge = 0.0 if logarithmic else 0.01 * np.ptp(strengths)
    height = min(
        shown.max(), 2 * shown[(strengths >= strengths[0] + edge) & (strengths <= strengths[-1] - edge)].max()
    )
    level, ends = format_credibility(credibility), (start, limit) if interval is None else interval
    remarks = {
        "Not real data": not posterior.engine.model.has_real_data,
        "No excess above 1σ": without_excess,
    }
    return plots.PosteriorView(
        strengths,
        density,
        height,
        logarithmic,
        plots.Region(f"{level} of the probability", [(start, limit)]),
        plots.Mark(f"{level} upper limit {format_mark(limit, *ends)}", limit),
        prior=prior,
        prior_label=posterior.engine.prior.title.capitalize(),
        bands=bands,
        without_excess=without_excess,
        remark="\n".join(text for text, applies in remarks.items() if applies),
        parameter=model.parameter,
        lower_limit=None
        if lower is None
        else plots.Mark(f"{level} lower limit {format_mark(lower, *ends)}", lower),
        null=plots.Mark(f"Null {null:g}", null)
        if null is not None and strengths[0] < null < strengths[-1]
        else None,
    )


def _has_no_excess(posterior: Drawable, strengths: Floats, logarithmic: bool, prior: Floats | None) -> bool:
    """Whether the marginal likelihood at the null is within 1σ of its highest value."""
    null, start = posterior.engine.model.null, posterior.engine.model.support[0]
    if null != start or not (logarithmic or strengths[0] - start < 1e-3 * np.ptp(strengths)):
        return False
    if logarithmic:
        # Under a heavy tail, even the lowest strength drawn may be a large signal.
        strengths = np.append(start + 1e-9 * (strengths[0] - start), strengths)
        prior = _prior_shape(posterior, strengths)
    with np.errstate(all="ignore"):
        logs = posterior.marginal.log_density(strengths) - (0.0 if prior is None else np.log(prior))
    return bool(logs[0] >= logs[np.isfinite(logs)].max(initial=-math.inf) - 0.5 > -math.inf)


def plot_prior(
    engine: Engine, sampling: Sampling, strengths: Floats | None, path: Destination, ax: "Axes | None"
) -> "Figure":
    """Draw a marginal prior, by default over the strengths that the experiment is sensitive to."""
    points = typical_strengths(engine.model, sampling, 81) if strengths is None else np.sort(strengths)
    if points.size < 2:
        raise InputError("a curve needs at least two strengths")
    logs, errors = engine.log_prior(points, sampling)
    if not np.isfinite(logs).any():
        raise InputError("the prior is zero at all of these strengths; give others")
    density = np.exp(logs - logs[np.isfinite(logs)].max())
    density[np.isinf(density)] = math.nan
    logarithmic = bool(points[0] > 0 and points[-1] > 10 * np.median(points))
    return plots.draw_prior(
        points,
        density,
        density * errors,
        engine.prior.title.capitalize(),
        logarithmic,
        path,
        ax,
        engine.model.parameter,
    )


def _default_interval(posterior: Drawable) -> Interval:
    try:
        return posterior.interval()
    except RefpriorError:
        return posterior.interval(kind="central")


def _loss_curve(posterior: Drawable, strengths: Floats, loss: Any) -> Floats | None:
    try:
        return np.asarray(posterior.expected_loss(strengths, loss)) if posterior.tells_apart(loss) else None
    except RefpriorError:
        return None


def _strengths(posterior: Drawable, marks: list[float]) -> tuple[Floats, bool]:
    """Points that cover the bulk and every mark, and whether a heavy tail calls for a logarithmic axis."""
    tail = max(_TAIL, posterior.marginal.smallest_tail)
    bulk = posterior.ppf(np.linspace(tail, 1 - tail, _POINTS // 2 + 1))
    low, high = min(bulk[0], *marks), max(bulk[-1], *marks)
    start, end = posterior.engine.model.support
    logarithmic = bool(start >= 0 and high > 40 * np.median(bulk))
    if logarithmic:
        low = max(bulk[0], 1e-4 * np.median(bulk))
        low = min(low, *(mark for mark in marks if mark > 0))
        grid = np.geomspace(low, min(1.2 * high, end), _POINTS)
    else:
        span = high - low
        low = start if low - start < 0.3 * span else low - 0.03 * span
        high = end if end - high < 0.3 * span else high + 0.03 * span
        grid = np.linspace(low, high, _POINTS)
    points = np.concatenate([grid, bulk, marks])
    # The density may be infinite at an end of the support.
    margin = 0.0 if logarithmic else 1e-6 * (high - low)
    return np.unique(np.clip(points, grid[0] + margin, grid[-1] - margin)), logarithmic


def _prior_shape(posterior: Drawable, strengths: Floats) -> Floats | None:
    """The prior up to a factor, or None where it cannot be computed."""
    try:
        logs, _ = posterior.engine.log_prior(strengths, posterior.sampling)
    except RefpriorError:
        return None
    return np.asarray(np.exp(logs - logs[np.isfinite(logs)].max()))
