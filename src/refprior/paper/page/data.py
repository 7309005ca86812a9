"""The section of a report that sets the data beside the model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from refprior.display.report import Report
from refprior.errors import RefpriorError
from refprior.inference.fit import FitSummary, fit_summary
from refprior.inference.fit.yields import Stage
from refprior.inference.posteriors import Posterior
from refprior.models.counting import CountingModel
from refprior.paper import plots
from refprior.paper.cells import Column, Measured, Sheet
from refprior.paper.page.layout import Section
from refprior.paper.pictures import picture_of

_STAGES: tuple[Stage, ...] = ("prefit", "posterior")
_MOST_CHANNELS, _MOST_COUNTS = 6, 200


def data_section(
    post: Posterior, look: Mapping[str, Any], groups: Mapping[str, Any] | None = None
) -> Section:
    """The counts beside their priors, and the fit wherever it says more than those."""
    given = [_counts(post.model, post.observed.tolist())] if isinstance(post.model, CountingModel) else []
    if groups:
        # What the user asked for must not fail quietly.
        section = fit_section(fit_summary(post), look, groups)
        return replace(section, tables=[*given, *section.tables])
    if given and not (1 < len(post.observed) <= _MOST_COUNTS and post.model.nuisance_names):
        return Section("Data", tables=given)
    if post.model.as_process() is None and not post.model.nuisance_names:
        return Section("Data")
    try:
        section = fit_section(fit_summary(post), look)
    except RefpriorError as error:
        return Section("Data and fit", [f"There is no summary of the fit: {error}."], tables=given)
    return replace(section, tables=[*given, *section.tables])


def fit_section(fit: FitSummary, look: Mapping[str, Any], groups: Mapping[str, Any] | None = None) -> Section:
    """The yields before and after a fit, its parameters and, with a signal, the impacts and the breakdown."""
    pictures, tables = [], []
    for stage in _STAGES if fit.yields else ():
        table = fit.sample_yields(stage)
        pictures.append(
            picture_of(
                f"The counts against the {table.title.lower()}.", plots.yields(fit, stage=stage, **look)
            )
        )
        tables.append(table.report())
    shapes = (
        [own.name for own in table.channels if own.edges is not None and len(own.labels) > 1]
        if tables
        else []
    )
    for name in shapes[:_MOST_CHANNELS] if shapes and len(table.channels) > 1 else ():
        pictures.append(
            picture_of(f"The posterior yields in {name}.", plots.yields(fit, channels=[name], **look))
        )
    tables.append(replace(fit.report(len(fit.names)), title="Parameters", conclusion=""))
    if fit.names:
        caption = "The nuisance parameters of largest " + ("impact or pull." if fit.posterior else "pull.")
        pictures.append(picture_of(caption, plots.pulls(fit, **look)))
    if len(fit.draws) > 1:
        pictures.append(picture_of("The largest correlations.", plots.correlations(fit, most=12, **look)))
    if groups or (fit.names and fit.posterior):
        tables += [fit.impacts_report(), fit.breakdown(groups).report()]
    return Section("Data and fit", [fit.conclusion], pictures, tables)


def _counts(model: CountingModel, observed: list[float]) -> Report:
    columns = [
        Column("", "Bin", list(map(model.bin_name, range(model.bins)))),
        Column("", "Observed", observed),
    ]
    for name, means, sds in zip(model.component_names, model.means.T, model.sds.T, strict=True):
        title = name.capitalize() if name in ("signal", "background") else name
        columns.append(Column("", title, list(map(Measured, means.tolist(), sds.tolist()))))
    return Sheet("Counts and yields", columns, notes=["The signal is that for a strength of 1."]).report()
