"""One way in for every supported input. Each reader is imported only when its kind of input is given."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import column_key
from refprior.io.files import PathLike
from refprior.io.quantities import Reading
from refprior.io.sources import Kind, Source, identify
from refprior.io.tables import Table, joint_model, table_of, total_notes
from refprior.models.counting import CountingModel
from refprior.models.protocol import Model

Measurement = tuple[Any, Any]

_BINNED: tuple[Kind, ...] = ("table", "workspace", "datacard", "HEPData record")
# Each option's name on the command line, and the kinds of input it applies to.
_USES: dict[str, tuple[str, ...]] = {
    "estimate": ("--estimate", "table"),
    "columns": ("--column", "table", "HEPData record"),
    "ignore_columns": ("--ignore-column", "table"),
    "components": ("--component", "table", "HEPData record"),
    "events_per": ("--events-per", "table", "HEPData record"),
    "keep_rows": ("--keep-row", "table"),
    "systematics": ("--systematic", "table"),
    "covariance": ("--covariance", "table"),
    "predictions": ("--predictions", "table"),
    "patch": ("--patch", "workspace"),
    "patch_name": ("--patch-name", "workspace"),
    "accept_digest": ("--accept-digest", "workspace"),
    "measurement": ("--measurement", "workspace"),
    "poi": ("--poi", "workspace"),
    "member": ("--member", "workspace"),
    "mass": ("--mass", "datacard"),
    "keywords": ("--keyword", "datacard"),
    "freeze": ("--freeze", *_BINNED, "unbinned model"),
    "priors": ("--nuisance-prior", *_BINNED, "unbinned model"),
    "control_channels": ("--control-channel", *_BINNED),
}
# The types that options take, for those whose readers don't check them.
_FORMS: dict[str, tuple[Any, str]] = {
    "poi": (str, "one name, since a model has one parameter of interest"),
    **dict.fromkeys(("patch_name", "measurement", "member"), (str, "one name")),
    **dict.fromkeys(("columns", "systematics", "keywords", "priors"), (Mapping, "a dictionary by name")),
    **dict.fromkeys(("covariance", "predictions"), (str | os.PathLike, "the path of one file")),
    **dict.fromkeys(
        ("ignore_columns", "components", "keep_rows", "freeze", "control_channels"),
        (Iterable, "a name or a list of names"),
    ),
    "mass": (str | Real, "one number"),
}


@dataclass(frozen=True)
class LoadOptions:
    """The keywords of `load`."""

    estimate: Reading | None = None
    columns: Mapping[str, str] | None = None
    ignore_columns: Sequence[str] | None = None
    components: Sequence[str] | None = None
    events_per: Any = None
    keep_rows: Sequence[str] | None = None
    systematics: Mapping[str, Any] | None = None
    covariance: PathLike | None = None
    predictions: PathLike | None = None
    patch: Any = None
    patch_name: str | None = None
    accept_digest: bool | None = None
    measurement: str | None = None
    poi: str | None = None
    member: str | None = None
    mass: float | str | None = None
    keywords: Mapping[str, str] | None = None
    freeze: Any = None
    priors: Mapping[str, Any] | None = None
    control_channels: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name, (kinds, wanted) in _FORMS.items():
            if _is_set(value := getattr(self, name)) and not isinstance(value, kinds):
                raise InputError(f"{name} is {value!r}; give {wanted}")

    def given(self) -> dict[str, str]:
        """The options that are set, with their names on the command line."""
        return {name: flag for name, (flag, *_) in _USES.items() if _is_set(getattr(self, name))}

    def allow(self, reason: str, *names: str) -> None:
        """Refuse every option but these."""
        for name, flag in self.given().items():
            if name not in names:
                raise InputError(f"{flag} cannot be used with {reason}; leave one of them out")

    def check(self, sources: Sequence[Source]) -> None:
        """Refuse an option that applies to none of the inputs."""
        for name in self.given():
            flag, *kinds = _USES[name]
            if not any(source.kind in kinds for source in sources):
                choices = " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
                raise InputError(
                    f"{flag} ({name}= in Python) applies to a {choices}, "
                    f"but {sources[0].name} is not one; leave the option out"
                )


class Loaded(NamedTuple):
    """A model, its data if the input has any, and what was assumed in reading them."""

    model: Model
    observed: Any
    notes: Sequence[str]


def load(*sources: Any, **options: Any) -> tuple[Model, Any]:
    """Read a model and its data. Several inputs make one measurement, with nuisances shared by name.

    Parameters
    ----------
    *sources
        Paths of counting tables (CSV, JSON, TOML, YAML), HistFactory workspaces (JSON, XML, .tar.gz),
        Combine datacards, HEPData simplified likelihoods or unbinned TOML models; a `pyhf.Workspace`;
        or a table as a dictionary of columns or a list of rows.
    estimate : {"mean", "mode"}
        What a table's yields are. Needed where a background's error exceeds its value.
    columns : dict
        The table's own name for a column, as in ``{"signal": "m500"}``.
    ignore_columns : list of str
        Columns to leave out.
    components : list of str
        The columns, or a HEPData record's variables, whose sum is the background.
    events_per : "bin", float or dict
        The width that densities are per, or "bin" for counts; by part, as in ``{"background": 50}``.
    keep_rows : list of str
        Rows that look like totals, but are bins like the others.
    systematics : dict
        Relative errors common to all bins of a table, as in ``{"lumi": 0.017, "jes": {"signal": 0.03}}``.
    covariance : path
        The covariance matrix of a table's backgrounds, which makes it a simplified likelihood.
    predictions : path
        Sampled predictions of the yields, as their prior. The one source, if any, then holds only counts.
    patch : path, list or dict
        A JSON patch or a patchset. A list of them applies in order to one workspace, or holds one for
        each of several.
    patch_name, measurement, poi, member : str
        The patch of a patchset, the measurement, the normfactor that is the strength, and the
        workspace inside an archive.
    accept_digest : bool
        Use a patchset that was made for another workspace.
    mass : float or str
        A datacard's ``$MASS``. ``keywords`` gives any other ``$NAME``.
    freeze : list or dict
        Names, groups or wildcards of parameters to fix; in a dictionary, with their values.
    priors : dict
        Other priors for nuisances, as in ``{"k": "gamma:1+-0.3"}`` or ``{"k": Gamma(1, 0.3)}``.
    control_channels : list of str
        Channels that are no signal regions.

    Returns
    -------
    model, observed
        ``observed`` is None if the input holds no data.
    """
    return read(flattened(sources), load_options(options))[:2]


def load_options(keywords: Mapping[str, Any]) -> LoadOptions:
    """A user's keywords for reading files."""
    if unknown := [name for name in keywords if name not in _USES]:
        raise InputError(f"there is no option {unknown[0]!r}; those for reading are {', '.join(_USES)}")
    return LoadOptions(**keywords)


def flattened(sources: Sequence[Any]) -> list[Any]:
    """The sources, with each list of paths among them taken apart."""
    return [item for source in sources for item in (source if _is_path_list(source) else [source])]


def read(given: Sequence[Any], options: LoadOptions) -> Loaded:
    """`load`, with the notes on how the input was read."""
    if options.predictions is not None:
        return _ensemble(options.predictions, given, options)
    sources = _identified(given, options)
    kinds: dict[Kind, list[Source]] = {}
    for source in sources:
        kinds.setdefault(source.kind, []).append(source)
    tables = _tables(kinds.get("table", ()), options)
    if len(kinds) > 1 and (bare := [table.source for table in tables if table.signal is None]):
        raise InputError(f"{bare[0]}: inputs that are combined need a signal yield; add the column signal")
    parts: list[Measurement] = []
    for kind, group in kinds.items():
        parts += [_counting(tables, options)] if kind == "table" else _READERS[kind](group, options)
    binned = [part for part in parts if hasattr(part[0], "bins")]
    others = [part for part in parts if not hasattr(part[0], "bins")]
    binned = [_combined(_reconciled(binned, options))] if binned else []
    if others and (options.freeze or options.priors):
        from refprior.io.adjustments import adjust_unbinned

        models, data = zip(*others, strict=True)
        changed, freeze, priors = adjust_unbinned(
            models, binned[0][0] if binned else None, options.freeze, options.priors or {}
        )
        others, options = (
            list(zip(changed, data, strict=True)),
            replace(options, freeze=freeze, priors=priors),
        )
    binned = [(adjusted(model, options, _yield_names(tables)), observed) for model, observed in binned]
    model, observed = _combined(binned + others)
    notes = [note for table in tables for note in (*table.notes, *total_notes(table, _kept_rows(options)))]
    # The counting engine says this itself.
    if sum(map(len, tables)) > 1 and options.covariance is None and not isinstance(model, CountingModel):
        notes.append(
            "The errors in a table's rows are taken as independent; only named systematics are shared."
        )
    return Loaded(model, observed, list(dict.fromkeys(notes)))


def read_tables(given: Sequence[Any], options: LoadOptions, use: str = "--each") -> list[Table]:
    """Tables whose rows are to be analysed one by one. ``use`` names that analysis in messages."""
    sources = _identified(given, options)
    for source in sources:
        if source.kind != "table":
            raise InputError(f"{use} takes the rows of a table, but {source.name} is not a table")
    options.allow(use, "estimate", "columns", "ignore_columns", "components", "events_per")
    return _tables(sources, options)


def adjusted(model: Any, options: LoadOptions, yields: Collection[str] = ()) -> Any:
    """A binned model with its parameters frozen or given other priors, and its control channels named.

    ``yields`` names the components that come from tables.
    """
    if not (options.freeze or options.priors or options.control_channels):
        return model
    from refprior.io.adjustments import adjust

    return adjust(model, options.freeze, options.priors or {}, as_list(options.control_channels), yields)


def _kept_rows(options: LoadOptions) -> list[str]:
    return [str(name) for name in as_list(options.keep_rows)]


def _yield_names(tables: Sequence[Table]) -> set[str]:
    return {name for table in tables for name in ("signal", *table.backgrounds)}


def _identified(given: Sequence[Any], options: LoadOptions) -> list[Source]:
    if not given:
        raise InputError("nothing to load; give at least one file")
    sources = [identify(item) for item in given]
    paths = [Path(item).resolve() for item in given if isinstance(item, str | os.PathLike)]
    if repeated := [path for number, path in enumerate(paths) if path in paths[:number]]:
        raise InputError(f"{repeated[0].name} is given twice, which would count its events twice")
    options.check(sources)
    return sources


def _tables(sources: Sequence[Source], options: LoadOptions) -> list[Table]:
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


def _counting(tables: Sequence[Table], options: LoadOptions) -> Measurement:
    counting = joint_model(tables, _kept_rows(options))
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
    return _with_common_errors(model, options), observed


def _ensemble(path: PathLike, given: Sequence[Any], options: LoadOptions) -> Loaded:
    from refprior.io.ensembles import ensemble_counts, read_ensemble

    options.allow("--predictions", "predictions", "systematics", "freeze", "priors")
    sources = [identify(item) for item in given]
    if len(sources) > 1 or any(source.kind != "table" for source in sources):
        raise InputError(
            "--predictions gives the whole model; give with it only the counts, by -n or in one table"
        )
    model = read_ensemble(path)
    observed = ensemble_counts(model, sources[0].content) if sources else None
    return Loaded(adjusted(_with_common_errors(model, options), options), observed, ())


def _with_common_errors(model: Any, options: LoadOptions) -> Any:
    if not options.systematics:
        return model
    from refprior.io.adjustments import with_common_errors

    return with_common_errors(model, options.systematics)


def _workspaces(sources: Sequence[Source], options: LoadOptions) -> list[Measurement]:
    from refprior.io.histfactory.reader import read_histfactory

    patch = list(options.patch) if isinstance(options.patch, tuple) else options.patch
    patches = [patch if _is_set(patch) else None] * len(sources)
    if len(sources) > 1 and _is_set(patch):
        if not isinstance(patch, list) or len(patch) != len(sources):
            raise InputError(
                f"there are {len(sources)} workspaces; give one --patch for each, in their order"
            )
        patches = patch
    return [
        read_histfactory(
            source.content,
            patch=own,
            patch_name=options.patch_name,
            measurement=options.measurement,
            poi=options.poi,
            accept_digest=bool(options.accept_digest),
            member=options.member,
            name=source.name,
        )
        for source, own in zip(sources, patches, strict=True)
    ]


def _datacards(sources: Sequence[Source], options: LoadOptions) -> list[Measurement]:
    from refprior.io.datacard import read_datacards

    paths, texts = [source.name for source in sources], [source.content for source in sources]
    return [read_datacards(paths, mass=options.mass, keywords=options.keywords, texts=texts)]


def _records(sources: Sequence[Source], options: LoadOptions) -> list[Measurement]:
    from refprior.io.simplified import read_hepdata

    components = as_list(options.components)
    return [read_hepdata(s.name, options.columns, s.content, components, options.events_per) for s in sources]


def _unbinned(sources: Sequence[Source], options: LoadOptions) -> list[Measurement]:
    from refprior.io.unbinned import read_unbinned

    return [read_unbinned(source.content) for source in sources]


_READERS = {
    "workspace": _workspaces,
    "datacard": _datacards,
    "HEPData record": _records,
    "unbinned model": _unbinned,
}


def _reconciled(parts: Sequence[Measurement], options: LoadOptions) -> Sequence[Measurement]:
    if len(parts) == 1 or not (options.freeze or options.priors):
        return parts
    from refprior.io.adjustments import reconcile

    models, counts = zip(*parts, strict=True)
    return list(zip(reconcile(models, options.freeze, options.priors or {}), counts, strict=True))


def _combined(parts: Sequence[Measurement]) -> Measurement:
    if len(parts) == 1:
        return parts[0]
    from refprior.models.combination import combine

    return combine(*parts)


def _is_set(value: Any) -> bool:
    return (
        value is not None
        and value is not False
        and not (isinstance(value, tuple | list | dict) and not value)
    )


def _is_path_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str | os.PathLike) for item in value)


def as_list(names: str | Sequence[str] | None) -> list[str]:
    """An option that takes several names, or one."""
    return [names] if isinstance(names, str) else list(names or ())
