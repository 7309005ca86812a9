"""The section of a report that sets the data beside the model."""

from collections.abc import Mapping
from typing import Any

from refprior.display.report import Report
from refprior.errors import RefpriorError
from refprior.inference.fit import FitSummary, fit_summary
from refprior.inference.posteriors import Posterior
from refprior.models.counting import CountingModel
from refprior.paper import plots
from refprior.paper.cells import Cell, Column, Measured, Sheet
from refprior.paper.page.layout import Section
from refprior.paper.pictures import picture_of

_YIELD_TITLES = ("Bin", "Observed", "Signal", "Background", "Its width", "Total", "Its width")


def data_section(post: Posterior, look: Mapping[str, Any]) -> Section:
    """The counts beside their priors or, where nuisances are shared, beside the fit."""
    if isinstance(post.model, CountingModel):
        return Section("Data", tables=[_counts(post.model, post.observed.tolist())])
    if post.model.as_process() is None and not post.model.nuisance_names:
        return Section("Data")
    try:
        fit = fit_summary(post)
    except RefpriorError as error:
        return Section("Data and fit", [f"There is no summary of the fit: {error}."])
    pictures, tables = [], []
    if fit.yields:
        pictures.append(picture_of("The counts against the posterior yields.", plots.yields(fit, **look)))
        columns = zip(_YIELD_TITLES, zip(*fit.yields, strict=True), strict=True)
        tables.append(
            Sheet("Posterior yields", [Column("", name, cells) for name, cells in columns]).report()
        )
    if fit.names:
        caption = "The nuisance parameters of largest impact on the strength, and their pulls."
        pictures.append(picture_of(caption, plots.pulls(fit, **look)))
        tables.append(_pulls(fit))
    return Section("Data and fit", [fit.report().conclusion], pictures, tables)


def _counts(model: CountingModel, observed: list[float]) -> Report:
    columns = [
        Column("", "Bin", list(map(model.bin_name, range(model.bins)))),
        Column("", "Observed", observed),
    ]
    for name, means, sds in zip(model.component_names, model.means.T, model.sds.T, strict=True):
        title = name.capitalize() if name in ("signal", "background") else name
        columns.append(Column("", title, list(map(Measured, means.tolist(), sds.tolist()))))
    return Sheet("Counts and yields", columns, notes=["The signal is that for a strength of 1."]).report()


def _pulls(fit: FitSummary) -> Report:
    order = sorted(range(len(fit.names)), key=lambda k: -abs(fit.impacts[k]))

    def ranked(values: Any) -> list[Cell]:
        return ["free" if values[k] is None else values[k] for k in order]

    columns = [
        Column("", "Parameter", ranked(fit.names)),
        Column("", "Mean", ranked(fit.means)),
        Column("", "Width", ranked(fit.sds)),
        Column("", "Pull", ranked(fit.pulls), decimals=2),
        Column("", "Constraint", ranked(fit.constraints), decimals=2),
        Column("", "Impact", ranked(fit.impacts), digits=2),
    ]
    notes = [
        "The pull is the shift of the mean, and the constraint the width, over the prior's width. The impact "
        "is the change of the strength's mean for one posterior width of the parameter.",
        "The fit has {draws:,.0f} draws; its largest R-hat is {r_hat:.3f}.".format(**fit.diagnostics),
    ]
    return Sheet("Pulls and impacts", columns, notes=notes).report()
