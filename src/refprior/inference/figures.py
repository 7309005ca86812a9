"""Choose the strengths at which a posterior or a prior is drawn, and evaluate it there."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from refprior.display import plots
from refprior.display.numbers import format_credibility
from refprior.engines.protocol import Prior
from refprior.errors import InputError, RefpriorError
from refprior.inference.intervals import Interval, UpperLimit, limit_of
from refprior.inference.marginal_prior import MarginalPrior
from refprior.inference.posteriors import Posterior
from refprior.inference.prior_range import typical_strengths
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TAIL = 0.001
_POINTS = 240


def plot_posterior(
    posterior: Posterior,
    path: plots.Destination = None,
    interval: Interval | None = None,
    limit: UpperLimit | None = None,
    ax: "Axes | None" = None,
) -> "Figure":
    """Draw the posterior, the prior, an interval, an upper limit and the expected loss.

    Parameters
    ----------
    interval, limit
        By default the 68% intrinsic interval and the 95% limit. A model whose loss cannot be computed
        gets the central interval, and no panel for the loss.
    ax
        Axes to draw on, in place of a new figure. The loss is then left out.
    """
    interval = _default_interval(posterior) if interval is None else interval
    limit = limit_of(posterior) if limit is None else limit
    marks = [*np.ravel(interval.pieces), interval.estimate, limit.upper_limit]
    strengths, logarithmic = _strengths(posterior, marks)
    density = posterior.pdf(strengths)
    shown = density * strengths if logarithmic else density
    # A pole at an end would flatten the rest, so it may run off the top.
    edge = 0.0 if logarithmic else 0.01 * np.ptp(strengths)
    height = min(
        shown.max(), 2 * shown[(strengths >= strengths[0] + edge) & (strengths <= strengths[-1] - edge)].max()
    )
    (name, _), (estimate, _) = interval.rows()
    ends = " and ".join(
        f"[{_rounded(low, interval)}, {_rounded(high, interval)}]" for low, high in interval.pieces
    )
    loss = None if ax else _loss_curve(posterior, strengths, interval.loss)
    level = None if loss is None or not interval.loss else np.interp(list(interval), strengths, loss).max()
    view = plots.PosteriorView(
        strengths,
        density,
        height,
        logarithmic,
        plots.Region(f"{name} {ends}", interval.pieces),
        plots.Mark(
            f"{format_credibility(limit.credibility)} upper limit {_rounded(limit.upper_limit, interval)}",
            limit.upper_limit,
        ),
        plots.Mark(f"{estimate} {_rounded(interval.estimate, interval)}", interval.estimate),
        _prior_shape(posterior, strengths),
        _prior_label(posterior.engine.prior),
        loss,
        level,
    )
    return plots.draw_posterior(view, path, ax)


def plot_prior(
    marginal_prior: MarginalPrior,
    path: plots.Destination = None,
    strengths: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Figure":
    """Draw a marginal prior, by default over the strengths that the experiment is sensitive to."""
    points = (
        typical_strengths(marginal_prior, 81)
        if strengths is None
        else np.sort(np.array(strengths, float).ravel())
    )
    if points.size < 2:
        raise InputError("a curve needs at least two strengths")
    logs, errors = marginal_prior.log_density(points)
    if not np.isfinite(logs).any():
        raise InputError("the prior is zero at all of these strengths; give others")
    density = np.exp(logs - logs[np.isfinite(logs)].max())
    density[np.isinf(density)] = math.nan
    logarithmic = bool(points[0] > 0 and points[-1] > 10 * np.median(points))
    return plots.draw_prior(
        points, density, density * errors, _prior_label(marginal_prior.engine.prior), logarithmic, path, ax
    )


def _prior_label(prior: Prior) -> str:
    return prior.title.capitalize()


def _default_interval(posterior: Posterior) -> Interval:
    try:
        return posterior.interval()
    except RefpriorError:
        return posterior.interval(kind="central")


def _loss_curve(posterior: Posterior, strengths: Floats, loss: Any) -> Floats | None:
    try:
        return np.asarray(posterior.expected_loss(strengths, loss)) if posterior.tells_apart(loss) else None
    except RefpriorError:
        return None


def _rounded(value: Estimate, interval: Interval) -> str:
    """A legend's number: three digits, or more to place it against the interval, as its error allows."""
    span = max(interval.high, value) - min(interval.low, value)
    step = max(min(span, abs(value)) / 100, 3 * value.error)
    if not (value and 0 < step < math.inf):
        return f"{value:.3g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(step)) + 1
    rounded = float(f"{value:.{min(max(digits, 1), 4 if abs(value) < 1e3 * step else 15)}g}")
    return f"{rounded:.12g}" if 1e-4 <= abs(rounded) < 1e10 else np.format_float_scientific(rounded, trim="-")


def _strengths(posterior: Posterior, marks: list[float]) -> tuple[Floats, bool]:
    """Points that cover the bulk and every mark, and whether a heavy tail calls for a logarithmic axis."""
    tail = max(_TAIL, posterior.marginal.smallest_tail)
    bulk = posterior.ppf(np.linspace(tail, 1 - tail, _POINTS // 2 + 1))
    low, high = min(bulk[0], *marks), max(bulk[-1], *marks)
    start, end = posterior.model.support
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


def _prior_shape(posterior: Posterior, strengths: Floats) -> Floats | None:
    """The prior up to a factor, or None where it cannot be computed."""
    try:
        logs, _ = MarginalPrior(posterior.engine, posterior.sampling).log_density(strengths)
    except RefpriorError:
        return None
    return np.asarray(np.exp(logs - logs[np.isfinite(logs)].max()))
