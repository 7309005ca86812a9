"""What a fit says about the nuisances and the bins."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from refprior.display.numbers import with_uncertainty
from refprior.display.plots.figures import Destination
from refprior.display.plots.fits import Bars, Pulls, draw_correlations, draw_profile, draw_pulls
from refprior.display.plots.stacks import Scales, Stack, draw_stack
from refprior.display.plots.style import Look
from refprior.errors import InputError
from refprior.inference.fit import FitSummary
from refprior.inference.fit.yields import STAGE_TITLES, ChannelFit, Stage, check_stage
from refprior.numerics.arrays import Floats


def pulls(
    summary: FitSummary,
    path: Destination = None,
    *,
    most: int = 20,
    stage: Stage = "posterior",
    **look: Unpack[Look],
) -> Axes:
    """The pulls of the ``most`` nuisances of largest impact, over bars for the impacts up and down.

    Both the posterior's and the maximum-likelihood pulls are drawn, and any beyond 2 are added. ``stage``
    says whose impacts are filled: ``"posterior"``, with the likelihood's in outline, or ``"likelihood"``,
    with the pre-fit ones in outline. A free parameter has no pull; its value is written in its row. A
    background-only fit has no impacts, and the largest pulls come first.
    """
    if not summary.names:
        raise InputError("the model has no nuisance parameter, so there are no pulls to draw")
    if most < 1:
        raise InputError(f"most is {most}; give at least 1")
    order = summary.leading(most, stage)

    def ranked(values: Sequence[Any]) -> Floats:
        return np.array([values[k] for k in order], float)

    def sides(impacts: Sequence[Any]) -> Floats | None:
        return ranked([pair or (None, None) for pair in impacts]).T if impacts else None

    fits = [Pulls("Posterior", ranked(summary.pulls), np.tile(ranked(summary.constraints), (2, 1)))]
    if summary.has_likelihood:
        best = summary.likelihood
        errors = ranked(best.parameters).T[:0:-1]
        shares = errors / np.maximum(errors.mean(axis=0), 1e-300)
        fits.append(Pulls("Maximum likelihood", ranked(best.pulls), shares * ranked(best.constraints)))
    if stage == "posterior":
        impacts, others = (
            sides(summary.up_down_impacts),
            sides(best.impacts if summary.has_likelihood else ()),
        )
        values = [with_uncertainty(summary.means[k], summary.sds[k]) for k in order]
    else:
        impacts, others = sides(best.impacts), sides(best.prefit_impacts)
        values = [with_uncertainty(*best.parameters[k]) for k in order]
    names, texts = [summary.names[k] for k in order], [f"free: {value}" for value in values]
    labels = (
        ("Posterior impact", "Likelihood impact") if stage == "posterior" else ("Impact", "Pre-fit impact")
    )
    kind = "Impact" if stage == "posterior" else "Maximum-likelihood impact"
    title = f"{kind} on {summary.parameter or 'the strength'}"
    bars = None if impacts is None else Bars(title, impacts, others, labels)
    return draw_pulls(names, fits, bars, texts, _remark(summary, len(order)), path, look)


def _remark(summary: FitSummary, shown: int) -> str:
    """What a picture of the parameters must not be read without."""
    count = len(summary.names)
    remarks = ["Pseudo-data, not real data"] * (not summary.engine.model.has_real_data)
    return "; ".join(remarks + [f"{count - shown} of {count} nuisances are not shown"] * (shown < count))


def correlations(
    summary: FitSummary,
    path: Destination = None,
    *,
    most: int = 20,
    stage: Stage = "posterior",
    **look: Unpack[Look],
) -> Axes:
    """The correlations of the strength and of the ``most`` nuisances that have the largest ones.

    ``stage`` is ``"posterior"`` or ``"likelihood"``.
    """
    check_stage(stage, ("posterior", "likelihood"))
    if len(summary.draws) < 2:
        raise InputError("the fit has fewer than two parameters, so there are no correlations to draw")
    if most < 1:
        raise InputError(f"most is {most}; give at least 1")
    matrix = summary.correlations if stage == "posterior" else summary.likelihood.correlations
    names = [summary.parameter or "Signal strength"] * (summary.posterior is not None) + list(summary.names)
    largest, first = np.abs(matrix - np.diag(matrix.diagonal())).max(axis=1), len(names) - len(summary.names)
    shown = [*range(first), *(first + np.argsort(-largest[first:], kind="stable")[:most])]
    title = f"{STAGE_TITLES[stage]} correlation"
    labels, remark = [names[k] for k in shown], _remark(summary, len(shown) - first)
    return draw_correlations(labels, matrix[np.ix_(shown, shown)], title, remark, path, look)


def profile(summary: FitSummary, path: Destination = None, **look: Unpack[Look]) -> Axes:
    """The profile of −2 Δ ln L against the strength, with lines at 1 and 4."""
    curve, best = summary.profile, summary.likelihood.strength
    assert best is not None
    label, remark = f"Best fit: {with_uncertainty(*best)}", _remark(summary, len(summary.names))
    return draw_profile(curve.strengths, curve.values, label, remark, path, look, summary.parameter)


def yields(
    summary: FitSummary,
    path: Destination = None,
    *,
    stage: Stage = "posterior",
    channels: str | Sequence[str] = (),
    bins: Any = None,
    log: bool | None = None,
    log_x: bool = False,
    per_width: bool = False,
    **look: Unpack[Look],
) -> Axes:
    """The counts against the stacked samples, with the total's uncertainty, and their ratio below.

    One channel whose bins have edges is drawn on its own axis; otherwise the bins stand side by side.
    Without an excess of one standard deviation, the fitted signal is only a dashed line. On the user's own
    Axes the ratio's panel is left out.

    Parameters
    ----------
    stage, channels, bins
        As for `FitSummary.sample_yields`.
    log, log_x
        Whether the axes are logarithmic. By default the yields' is where they span more than a factor of 30.
    per_width
        Divide by the bins' widths.
    """
    table = summary.sample_yields(stage, channels, bins)
    everywhere = table if not channels else summary.sample_yields()
    names = [s.name for channel in everywhere.channels for s in channel.samples if not s.signal]
    where = [own.name for own in table.channels if len(everywhere.channels) > 1 == len(table.channels)]
    fit = "" if stage == "prefit" or (stage == "likelihood" and summary.posterior) else f", {summary.title}"
    title = ": ".join([*where, f"{STAGE_TITLES[stage]} yields{fit}"])
    label = "Data" if summary.engine.model.has_real_data else "Pseudo-data"
    stack = _stack(table.channels, names)._replace(outline=_outline(summary, stage), data_label=label)
    return draw_stack(stack, Scales(log, log_x, per_width), title, path, look)


def _outline(summary: FitSummary, stage: Stage) -> str:
    """A posterior's mean is positive even for a deficit, which must not look like a signal."""
    if stage == "prefit" or summary.strength is None or summary.engine.model.parameters_of_interest:
        return ""
    best = summary.likelihood.strength if summary.has_likelihood else None
    if best.value > best.below if best else summary.strength.value > 2 * summary.strength.below:
        return ""
    return "With the posterior's signal" if stage == "posterior" else "With the fitted signal"


def _stack(channels: Sequence[ChannelFit], names: Sequence[str]) -> Stack:
    """The backgrounds are listed by these names, so that each has one colour in all channels."""

    def end_to_end(values_of: Any) -> Any:
        return np.concatenate([values_of(channel) for channel in channels])

    def background(name: str) -> Floats:
        def own(channel: ChannelFit) -> Floats:
            named = (s.values for s in channel.samples if s.name == name and not s.signal)
            return sum(named, np.zeros(len(channel.labels)))

        return np.asarray(end_to_end(own))

    has_signal = any(sample.signal for channel in channels for sample in channel.samples)
    edges = channels[0].edges if len(channels) == 1 else None
    return Stack(
        [label for channel in channels for label in channel.labels],
        [channel.name for channel in channels for _ in channel.labels],
        edges if edges is not None and (edges[1:, 0] >= edges[:-1, 1]).all() else None,
        end_to_end(lambda channel: channel.counts),
        end_to_end(lambda channel: channel.masked),
        {name: background(name) for name in dict.fromkeys(names)},
        end_to_end(lambda channel: channel.signal.values) if has_signal else None,
        end_to_end(lambda channel: channel.total.values),
        end_to_end(lambda channel: channel.total.sds),
    )
