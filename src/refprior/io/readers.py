"""From the options of `load` to each kind of input's reader, which is imported only when it is needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import column_key
from refprior.io.options import LoadOptions, as_list, is_set
from refprior.io.roofit.choices import Choices
from refprior.io.sources import Source
from refprior.io.tables import Table, joint_model, table_of

Measurement = tuple[Any, Any]


def tables_of(sources: Sequence[Source], options: LoadOptions) -> list[Table]:
    """The sources as tables, with the options on their columns applied."""
    grids = [source.content for source in sources if not isinstance(source.content, Table)]
    if sources and not grids and (options.columns or options.ignore_columns):
        raise InputError("--column and --ignore-column apply to a table in a file; leave them out")
    if sources and not grids and (options.components or options.events_per):
        raise InputError("--component and --events-per apply to a table in a file; leave them out")
    ignored, names = as_list(options.ignore_columns), {column_key(n) for grid in grids for n in grid.columns}
    if absent := [name for name in ignored if column_key(str(name)) not in names]:
        raise InputError(f"{sources[0].name}: no column is named {absent[0]!r}, so it cannot be left out")
    components = [str(name) for name in as_list(options.components)]
    if grids and (absent := [name for name in components if column_key(name) not in names]):
        raise InputError(f"{sources[0].name}: no column is named {absent[0]!r}, so it cannot be a component")
    correlated = options.covariance is not None
    if correlated and options.estimate == "mode":
        raise InputError(
            "a covariance matrix describes the backgrounds about their means; leave --estimate out"
        )
    estimate = "mean" if correlated else options.estimate
    return [
        source.content
        if isinstance(source.content, Table)
        else table_of(
            source.content.without(ignored),
            options.columns or {},
            estimate,
            correlated,
            components,
            options.events_per,
        )
        for source in sources
    ]


def read_counting(tables: Sequence[Table], options: LoadOptions) -> Measurement:
    """The rows of all the tables as one measurement."""
    counting = joint_model(tables, kept_rows(options))
    counts = [table.observed for table in tables if table.observed is not None]
    if 0 < len(counts) < len(tables):
        empty = next(table for table in tables if table.observed is None)
        raise InputError(f"{empty.source}: no column is named observed; add the counts")
    observed = counting.validate(np.concatenate(counts)) if counts else None
    model: Any = counting
    if options.covariance is not None:
        from refprior.io.simplified import with_covariance

        model = with_covariance(counting, tables, options.covariance)
    elif options.control_channels:
        from refprior.io.adjustments import rows_as_channels

        model = rows_as_channels(counting)
    return with_named_errors(model, options), observed


def kept_rows(options: LoadOptions) -> list[str]:
    """The rows that the user says are no totals."""
    return [str(name) for name in as_list(options.keep_rows)]


def with_named_errors(model: Any, options: LoadOptions) -> Any:
    """The model with the errors that ``systematics`` makes common to its bins."""
    if not options.systematics:
        return model
    from refprior.io.adjustments import with_common_errors

    return with_common_errors(model, options.systematics)


def _workspaces(sources: Sequence[Source], options: LoadOptions) -> list[Measurement]:
    from refprior.io.histfactory.reader import read_histfactory

    patch = list(options.patch) if isinstance(options.patch, tuple) else options.patch
    patches = [patch if is_set(patch) else None] * len(sources)
    if len(sources) > 1 and is_set(patch):
        if not isinstance(patch, list) or len(patch) != len(sources):
            raise InputError(
                f"there are {len(sources)} workspaces; give one --patch for each, in their order"
            )
        patches = patch
    found = [
        read_histfactory(
            source.content,
            patch=own,
            patch_name=options.patch_name,
            measurement=options.measurement,
            poi=strength_choice(options),
            accept_digest=bool(options.accept_digest),
            member=options.member,
            name=source.name,
        )
        for source, own in zip(sources, patches, strict=True)
    ]
    # The workspaces share their strength, which must not stand for different factors.
    if len(chosen := strength_choice(options) or ()) == 1:
        has = [chosen[0] in model.spec.strength_names for model, _ in found]
        if any(has) and not all(has):
            raise InputError(
                f"{sources[has.index(False)].name} has no normfactor {chosen[0]!r}, which is the strength of "
                "another workspace; give it that name in both, or name each one's with --poi"
            )
    return found


def strength_choice(options: LoadOptions) -> tuple[str, ...] | None:
    """What may replace a file's own strength. Formulas take that strength's place, so it must stay known."""
    return () if options.scales_processes else options.interests


def _datacards(sources: Sequence[Source], options: LoadOptions) -> list[Measurement]:
    from refprior.io.datacard import read_datacards

    paths, texts = [source.name for source in sources], [source.content for source in sources]
    return [
        read_datacards(
            paths, mass=options.mass, keywords=options.keywords, texts=texts, choices=choices_of(options)
        )
    ]


def _roofit(sources: Sequence[Source], options: LoadOptions) -> list[Measurement]:
    from refprior.io.roofit.reader import read_roofit

    names = {name: getattr(options, name) for name in ("workspace", "config", "data")}
    names["poi"] = strength_choice(options)
    return [read_roofit(source.content, source.name, choices_of(options), **names) for source in sources]


def choices_of(options: LoadOptions) -> Choices:
    """The options that bear on how a RooFit model is built."""
    from refprior.io.adjustments import values_by_name

    released = [*(options.priors or ())]
    if options.interests is not None:
        from refprior.io.scales import names_mentioned

        released += names_mentioned(options)
    return Choices(values_by_name(options.freeze), released, options.classes or {}, options.interests or ())


def _records(sources: Sequence[Source], options: LoadOptions) -> list[Measurement]:
    from refprior.io.simplified import read_hepdata

    components = as_list(options.components)
    return [read_hepdata(s.name, options.columns, s.content, components, options.events_per) for s in sources]


def _unbinned(sources: Sequence[Source], options: LoadOptions) -> list[Measurement]:
    from refprior.io.unbinned import read_unbinned

    return [read_unbinned(source.content, options.mass) for source in sources]


READERS = {
    "workspace": _workspaces,
    "datacard": _datacards,
    "RooFit model": _roofit,
    "HEPData record": _records,
    "unbinned model": _unbinned,
}
