"""The command that fits a model, with or without a signal."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from refprior.cli.inputs import Inputs, input_options
from refprior.cli.options import PICTURE, OutputFile, Settings, bundled, refuse_given, shared_options
from refprior.cli.output import emit, raise_failures
from refprior.cli.parameters import ByParameter, for_each, paths_for, require_each
from refprior.cli.plotting import look_options
from refprior.display.report import Report, titled
from refprior.display.writing import file_words, write_atomically

if TYPE_CHECKING:
    from refprior.inference.fit import FitSummary
    from refprior.models.protocol import Model

NEEDS_SIGNAL = "applies to the strength, which a background-only fit lacks"


def _bins(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> Any:
    wanted: dict[str | None, Any] = {}
    for text in texts:
        channel, named, numbers = text.rpartition("=")
        try:
            values = [float(number) for number in numbers.split(",")]
            wanted[channel if named else None] = values if len(values) > 1 else int(numbers)
        except ValueError:
            raise click.BadParameter(
                f"write {text!r} as a number of bins, or as edges: SR=0,50,100"
            ) from None
    if len(wanted) < len(texts) or (None in wanted and len(wanted) > 1):
        raise click.BadParameter("give it once for all channels, or once for each with its name")
    return wanted.get(None, wanted or None)


def _groups(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> Any:
    groups: dict[str, list[str]] = {}
    for name, named, patterns in (text.partition("=") for text in texts):
        groups.setdefault(name.strip(), []).extend(
            p.strip() for p in (patterns if named else name).split(",")
        )
    return groups or None


@dataclass(frozen=True)
class Views:
    """Which tables and pictures of a fit are wanted."""

    stages: Sequence[Any]
    channels: Sequence[str]
    bins: Any
    most: int
    plot_yields: Path | None
    plot_correlations: Path | None
    profile: bool
    plot_profile: Path | None
    log: bool | None
    log_x: bool
    per_width: bool
    xlabel: str | None
    ylabel: str | None

    def stages_for(self, path: Path, allowed: Sequence[str]) -> list[Any]:
        """Every stage that was asked for if the name has a place for it, and otherwise the last."""
        stages = [stage for stage in self.stages or ("prefit", "posterior") if stage in allowed] or [
            "posterior"
        ]
        return stages if "{stage}" in path.name else stages[-1:]


class NullFit(NamedTuple):
    """What a background-only fit hides, and the notes on why it was made."""

    hide: Sequence[str]
    notes: Sequence[str]


@dataclass(frozen=True)
class Hypothesis:
    """The options that say whether the signal is fitted, and whether a masked signal region is shown."""

    background_only: bool | None
    show_masked: bool

    def null_fit(self, inputs: Inputs) -> NullFit | None:
        """None if the fit has a signal."""
        from refprior.inference.fit.binning import has_masked_signal

        model, hide, masks = inputs.load()[0], inputs.hide, inputs.reading["mask"]
        if len(masks) == len(hide):
            refuse_given(["show_masked"], "applies to the channels of --mask")
        if self.background_only is False:
            refuse_given(["hide"], "makes the fit background-only; leave --with-signal out")
            return None
        unseen, notes = has_masked_signal(model), []
        if not (self.background_only or hide):
            if not unseen and model.has_signal:
                return None
            reason = (
                "The signal lies almost wholly in masked or blinded data"
                if unseen
                else "The model has no signal"
            )
            notes.append(f"{reason}, so the fit is background-only.")
        if unseen and masks and model.has_real_data and not (hide or self.show_masked):
            hide = masks
            notes.append("The masked counts are hidden, as a signal region is among them; see --show-masked.")
        return NullFit(hide, notes)


hypothesis_options = bundled(
    "hypothesis",
    Hypothesis,
    {
        "background_only": click.option(
            "--background-only/--with-signal",
            default=None,
            help="Hold the strength at zero, or fit it. By default it is fitted, unless nearly all of "
            "the signal is masked or blinded.",
        ),
        "show_masked": click.option(
            "--show-masked", is_flag=True, help="Unblind: show the counts of --mask even in a signal region."
        ),
    },
)
"""Gives a command ``hypothesis: Hypothesis``."""
group_option = click.option(
    "--group",
    "groups",
    multiple=True,
    callback=_groups,
    metavar="NAME=PATTERNS",
    help="Break the uncertainty down by these groups, such as 'jets=JES*,JER*', and not by a card's own.",
)
_view_options = bundled(
    "views",
    Views,
    {
        "stages": click.option(
            "--stage",
            "stages",
            multiple=True,
            type=click.Choice(["prefit", "posterior", "likelihood"]),
            help="Whose yields to show; by default prefit and posterior. Pictures show the last one given, "
            "or each if their name holds {stage}.",
        ),
        "channels": click.option(
            "--channel", "channels", multiple=True, metavar="NAME", help="Show only these channels' yields."
        ),
        "bins": click.option(
            "--bins",
            multiple=True,
            callback=_bins,
            metavar="[CHANNEL=]EDGES",
            help="The bins to show yields in: their number, or their edges with commas between them.",
        ),
        "most": click.option(
            "--most",
            type=click.IntRange(1),
            default=20,
            metavar="N",
            help="The nuisances to show; 20 by default.",
        ),
        "plot_yields": click.option(
            "--plot-yields",
            type=PICTURE,
            help="Draw the data against the stacked samples; one picture each if the name holds {channel}.",
        ),
        "plot_correlations": click.option("--plot-correlations", type=PICTURE, help="Draw the correlations."),
        "profile": click.option("--profile", is_flag=True, help="List −2 Δ ln L against the strength."),
        "plot_profile": click.option("--plot-profile", type=PICTURE, help="Draw that profile likelihood."),
        "log": click.option("--log/--linear", default=None, help="The scale of the yields' axis."),
        "log_x": click.option("--log-x", is_flag=True, help="Make the observable's axis logarithmic."),
        "per_width": click.option("--per-width", is_flag=True, help="Draw yields over the bins' widths."),
        "xlabel": click.option(
            "--xlabel", metavar="TEXT", help="The observable; LaTeX goes between dollar signs."
        ),
        "ylabel": click.option("--ylabel", metavar="TEXT", help="The label of the yields' axis."),
    },
)


@click.command()
@input_options
@hypothesis_options
@group_option
@click.option("--minos", is_flag=True, help="Profile errors for every nuisance, as in Combine's impacts.")
@click.option(
    "--lowest-strength",
    type=float,
    default=-math.inf,
    metavar="VALUE",
    help="A bound for the maximum-likelihood fit, whose strength may otherwise be negative.",
)
@click.option(
    "--draws", type=int, default=4000, show_default=True, metavar="N", help="The least number of draws."
)
@click.option("--save-draws", type=OutputFile([".npz"]), help="Keep the draws, by [chain, draw], for ArviZ.")
@_view_options
@look_options
@shared_options(credibility=None)
def fit(
    inputs: Inputs,
    settings: Settings,
    look: dict[str, Any],
    views: Views,
    hypothesis: Hypothesis,
    groups: Mapping[str, Sequence[str]] | None,
    minos: bool,
    lowest_strength: float,
    draws: int,
    save_draws: Path | None,
) -> None:
    """Show the fitted strength, pulls, impacts and yields.

    --plot draws the pulls and impacts.

    \b
      refprior fit workspace.json --plot pulls.pdf --plot-yields yields.pdf --style ATLAS
      refprior fit BkgOnly.json --hide 'SR*' --plot-yields '{channel}_{stage}.pdf'
    """
    from refprior.inference.fit import background_fit, fit_summary

    if not (drawn := settings.plot or views.plot_yields or views.plot_correlations or views.plot_profile):
        refuse_given(
            look, "applies to figures; add --plot, --plot-yields, --plot-correlations or --plot-profile"
        )
    if not views.plot_yields:
        refuse_given(("log", "log_x", "per_width", "xlabel", "ylabel"), "applies to --plot-yields")
    model, observed = inputs.load()
    notes = list(inputs.notes())
    if null := hypothesis.null_fit(inputs):
        refuse_given(("groups", "lowest_strength", "profile", "plot_profile"), NEEDS_SIGNAL)
        notes += null.notes
        fitted = background_fit(
            model, observed, settings.prior, draws, settings.seed, minos=minos, hide=null.hide
        )
        found = ByParameter({"": _tables(fitted, views, groups)}, several=False)
    else:
        require_each(model, settings.plot, views.plot_profile)

        def tables(own: Model) -> _Tables:
            post = settings.posterior(own, observed)
            return _tables(
                fit_summary(post, draws, minos=minos, lowest_strength=lowest_strength), views, groups
            )

        found = for_each(model, tables)
    _print(found, views, notes, settings)
    summaries = [own.summary for own in found.results.values()]
    if save_draws:
        save_arrays(save_draws, summaries[0].draws)
    if drawn:
        pulls, profiles = (
            paths_for(path, found.results) if path else [None] * len(summaries)
            for path in (settings.plot, views.plot_profile)
        )
        for summary, pull, profile in zip(summaries, pulls, profiles, strict=True):
            _draw(summary, replace(views, plot_profile=profile), pull, look)
            views = replace(views, plot_yields=None, plot_correlations=None)
    raise_failures(found.failures)


class _Tables(NamedTuple):
    """A fit, with those of its further tables that are wanted."""

    summary: FitSummary
    most: int
    parts: Any
    profile: Any
    yields: Sequence[Any]
    others: Sequence[FitSummary] = ()

    def report(self) -> Report:
        report = self.summary.report(self.most, self.others)
        return replace(report, notes=[*(self.profile.notes if self.profile else ()), *report.notes])

    def as_dict(self) -> dict[str, Any]:
        return self.summary.as_dict() | {
            "breakdown": self.parts and self.parts.as_dict(),
            "profile": self.profile and self.profile.as_dict(),
            "sample_yields": {own.stage: own.as_dict() for own in self.yields},
        }


def _tables(summary: FitSummary, views: Views, groups: Any) -> _Tables:
    stages: Sequence[Any] = views.stages or (
        ("prefit", "posterior") if summary.yields or views.channels else ()
    )
    yields = [summary.sample_yields(stage, views.channels, views.bins) for stage in dict.fromkeys(stages)]
    parts = summary.breakdown(groups) if summary.posterior and (summary.names or groups) else None
    return _Tables(
        summary, views.most, parts, summary.profile if views.profile or views.plot_profile else None, yields
    )


def _print(found: ByParameter[_Tables], views: Views, notes: Sequence[str], settings: Settings) -> None:
    """The fit and the yields are the same for all parameters of interest, and the impacts are not."""
    if settings.json:
        return emit(found, settings, notes)
    first, *others = found.results.values()
    emit(first._replace(others=[own.summary for own in others]), settings, notes)
    tables = []
    for name, own in found.results.items():
        more = [own.summary.impacts_report(views.most), own.parts.report()] if own.parts else []
        more += [replace(own.profile.report(), notes=())] if own.profile and views.profile else []
        tables += [
            t if t.title.endswith(f" {name}") else replace(t, title=titled(t.title, name)) for t in more
        ]
    for table in (*tables, *(own.report() for own in first.yields)):
        click.echo(f"\n{table.text()}")


def _draw(summary: FitSummary, views: Views, pulls: Path | None, look: dict[str, Any]) -> None:
    from refprior.paper import plots

    for path, draw in ((pulls, plots.pulls), (views.plot_correlations, plots.correlations)):
        for stage in views.stages_for(path, ("posterior", "likelihood")) if path else ():
            draw(summary, _filled(path, stage), most=views.most, stage=stage, **look)
    if views.plot_profile:
        plots.profile(summary, views.plot_profile, **look)
    if not (path := views.plot_yields):
        return
    pictures = {"": views.channels}
    if "{channel}" in path.name:
        names = [channel.name for channel in summary.sample_yields(channels=views.channels).channels]
        pictures = dict(zip(file_words(names), ([name] for name in names), strict=True))
    options = {key: getattr(views, key) for key in ("bins", "log", "log_x", "per_width", "xlabel", "ylabel")}
    for stage in views.stages_for(path, ("prefit", "posterior", "likelihood")):
        for word, channels in pictures.items():
            plots.yields(
                summary, _filled(path, stage, word), stage=stage, channels=channels, **options, **look
            )


def _filled(path: Any, stage: str, channel: str = "{channel}") -> Path:
    return Path(path).with_name(path.name.replace("{stage}", stage).replace("{channel}", channel))


def save_arrays(path: Path, arrays: Any) -> None:
    """As `numpy.savez`, whose own keywords a parameter's name could collide with."""
    import io
    import zipfile

    import numpy as np

    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            # A name must not become a path when the archive is unpacked.
            with archive.open(name.replace("/", "∕").replace("\\", "∖") + ".npy", "w") as member:
                np.save(member, array)
    write_atomically(path, buffer.getvalue())
