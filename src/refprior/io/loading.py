"""One way in for every supported input."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from refprior.engines.select import as_model
from refprior.errors import InputError
from refprior.io.files import PathLike
from refprior.io.options import INTEREST_OPTIONS, is_set
from refprior.io.options import LoadOptions as LoadOptions
from refprior.io.options import as_list as as_list
from refprior.io.options import load_options as load_options
from refprior.io.readers import READERS, Measurement, kept_rows, read_counting, tables_of, with_named_errors
from refprior.io.sources import Kind, Source, identify
from refprior.io.tables import Table, total_notes
from refprior.models.counting import CountingModel
from refprior.models.names import listed
from refprior.models.protocol import Model

_EDITS = {"rename", "decorrelate", "symmetrise", "prune", "prune_below"}
_FOR_BINS = {*_EDITS, "signal_yields", "control_channels"}
_ON_DATA = {"mask", "blind_window", "asimov", "toy"}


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
        Combine datacards, RooFit models (RooWorkspace files, HS3), HEPData simplified likelihoods or
        unbinned TOML models; a `pyhf.Workspace` or a RooWorkspace; or a table as a dictionary of columns
        or a list of rows.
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
    patch_name, measurement, member : str
        The patch of a patchset, the measurement, and the workspace inside an archive.
    workspace, config, data : str
        Of a RooFit model: the workspace in the file, the ModelConfig, pdf or HS3 analysis, and the data set.
    classes : dict
        For each private RooFit class, its formula or a Python function, in the names of its members.
    accept_digest : bool
        Use a patchset that was made for another workspace.
    mass : float or str
        A datacard's ``$MASS``, or a point of a TOML model's scan.
        ``keywords`` gives any other ``$NAME``.
    signal_yields : path or dict
        The signal of a workspace or datacard as a table of yields, or as in ``{"SR": [2.1, 0.4]}``.
    rename : dict
        New names of nuisances. Two that get the same name are one parameter.
    decorrelate : list or dict
        Nuisances to split by channel; in a dictionary, each with ``"channel"`` or ``"sample"``.
    symmetrise : list of str
        Nuisances whose variations are made symmetric. ``"same-side"`` takes all those on one side.
    prune : list of str
        Nuisances to remove. ``prune_below`` removes the variations that are smaller than a fraction.
    poi : str or list of str
        The parameters of interest, in place of the strength, which is then free unless it is frozen. By
        default they are the new names in the next three options.
    scale : dict
        Formulas that multiply processes in place of the strength, as in ``{"ggH": "a", "SR*/quad": "c^2"}``.
        Other signals keep their nominal yields, unless ``poi`` names the strength.
    physics_options : list of str
        The same as Combine's maps, as in ``"map=.*/ggH:r_ggH[1,0,10]"``.
    coefficients : path or dict
        A table by bin of the terms in 1 + A c + B c² + ..., which multiplies the signals or named processes.
    range, null : dict
        A parameter's support, as in ``{"r": (-math.inf, math.inf)}``, and the value that is tested, if not 0.
    freeze : list or dict
        Names, groups or wildcards of parameters to fix; in a dictionary, with their values.
    priors : dict
        Other priors for nuisances, as in ``{"k": "gamma:1+-0.3"}`` or ``{"k": Gamma(1, 0.3)}``.
    control_channels : list of str
        Channels that are no signal regions.
    mask : list of str
        Channels, rows of a table or parts to leave out of the likelihood, and still predict.
    blind_window : (low, high)
        A range of an unbinned model in which no event is read.
    asimov, toy : float or dict
        Replace the data by their expectation, or by a toy with the seed ``toy_seed``. Give the strength, or
        values by name, as in ``{"r": 1, "jes": 0.5}``.

    Returns
    -------
    model, observed
        ``observed`` is None if the input holds no data. It still holds the counts of masked channels.
    """
    return read(flattened(sources), load_options(options))[:2]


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
    tables = tables_of(kinds.get("table", ()), options)
    if len(kinds) > 1 and (bare := [table.source for table in tables if table.signal is None]):
        raise InputError(f"{bare[0]}: inputs that are combined need a signal yield; add the column signal")
    parts: list[Measurement] = []
    # Common errors wait for a signal that is yet to come.
    own = options if options.signal_yields is None else replace(options, systematics=None)
    for kind, group in kinds.items():
        parts += [read_counting(tables, own)] if kind == "table" else READERS[kind](group, options)
    if not any(_is_binned(model) for model, _ in parts) and (
        unused := [flag for name, flag in options.given().items() if name in _FOR_BINS]
    ):
        raise InputError(
            f"{unused[0]} applies to counts in bins, but {sources[0].name} has parametric shapes"
        )
    model, observed = _as_one(parts, options, _yield_names(tables))
    notes = [note for table in tables for note in (*table.notes, *total_notes(table, kept_rows(options)))]
    # The counting engine says this itself.
    if sum(map(len, tables)) > 1 and options.covariance is None and not isinstance(model, CountingModel):
        notes.append(
            "The errors in a table's rows are taken as independent; only named systematics are shared."
        )
    if "datacard" in kinds and not options.scales_processes:
        model = model.with_notes(*_on_several_signals(parts))
    return _finished(model, observed, options, notes)


def _on_several_signals(parts: Sequence[Measurement]) -> list[str]:
    from refprior.models.rescaling import processes_of

    each = (sorted({p.name for p in processes_of(model) if p.signal}) for model in _models(parts))
    names = max(each, key=len)
    note = (
        f"One strength scales all the signals: {listed(names)}. --scale gives them parameters of their own."
    )
    return [note] * (len(names) > 1)


def read_tables(given: Sequence[Any], options: LoadOptions, use: str = "--each") -> list[Table]:
    """Tables whose rows are to be analysed one by one. ``use`` names that analysis in messages."""
    sources = _identified(given, options)
    for source in sources:
        if source.kind != "table":
            raise InputError(f"{use} takes the rows of a table, but {source.name} is not a table")
    options.allow(
        use, "estimate", "columns", "ignore_columns", "components", "events_per", "asimov", "toy", "toy_seed"
    )
    tables = tables_of(sources, options)
    if is_set(options.asimov) or is_set(options.toy):
        from refprior.io.blinding import with_replaced_counts

        # Each table has its own toy, or equal rows in two of them would fluctuate together.
        seeds = [
            (options.toy_seed or 0) + (k << 32) if is_set(options.toy) else None for k in range(len(tables))
        ]
        return [
            with_replaced_counts(t, replace(options, toy_seed=s)) for t, s in zip(tables, seeds, strict=True)
        ]
    return tables


def changed(model: Any, observed: Any, options: LoadOptions) -> Loaded:
    """A binned model and its data, however they were read, with every option among `CHANGES` applied."""
    own = replace(options, signal_yields=None)
    return _finished(*_as_one([(model, observed)], own), options, ())


def parametrise(
    model: Any,
    poi: str | Sequence[str] | None = None,
    *,
    scale: Mapping[str, str | float] | None = None,
    physics_options: str | Sequence[str] | None = None,
    coefficients: Any = None,
    range: Mapping[str, tuple[float, float]] | None = None,
    null: Mapping[str, float] | None = None,
) -> Model:
    """The model with other parameters of interest: couplings, several strengths, or one of its nuisances.

    It takes the same data. The options are those of `load`. A custom model has no processes, so its
    formula is that of its own parameter, as in ``scale={"theta": "c^2"}``.

    Examples
    --------
    >>> import refprior as rp
    >>> model = rp.CountingModel(signal=2.0, background=rp.Gamma(3, 0.5))
    >>> coupling = rp.parametrise(model, scale={"signal": "c^2"})
    >>> coupling.parameter, coupling.support
    ('c', (-inf, inf))
    """
    options = LoadOptions(
        poi=poi,
        scale=scale,
        physics_options=physics_options,
        coefficients=coefficients,
        range=range,
        null=null,
    )
    if options.interests is not None and hasattr(model := as_model(model), "logpdf"):
        from refprior.io.interests import substituted

        return cast(Model, substituted(model, options))
    return cast(Model, _as_one([(model, None)], options)[0])


def _as_one(parts: Sequence[Measurement], options: LoadOptions, yields: Collection[str] = ()) -> Measurement:
    """The inputs as one measurement, with their edits, parameters of interest, priors and frozen values."""
    stated = [model for model, _ in parts if model.parameters_of_interest or _states_several(model)]
    parts = [(model.whole if model.parameters_of_interest else model, data) for model, data in parts]
    binned = [part for part in parts if _is_binned(part[0])]
    others = [part for part in parts if not _is_binned(part[0])]
    if len(binned) > 1 and (options.interests or stated):
        from refprior.io.interests import with_own_strengths

        binned = _with(binned, with_own_strengths(_models(binned), options, stated))
    binned = [_combined(_reconciled(binned, options))] if binned else []
    binned = [_with_signal(*part, options) for part in binned]
    parts = [(_edited(model, options), observed) for model, observed in binned] + others
    if options.interests is None and not stated:
        return _combined(_with(parts, _each_adjusted(_models(parts), options, yields)))
    from refprior.io.interests import Interests

    interests = Interests(_models(parts), options, stated)
    models = interests.settled(_each_adjusted(interests.prepared(), options, yields))
    model, observed = _combined(_with(parts, models))
    return interests.finished(model), observed


def _each_adjusted(models: Sequence[Any], options: LoadOptions, yields: Collection[str]) -> list[Any]:
    """With their priors, frozen values and control channels. Any binned model comes first."""
    binned, others = [m for m in models if _is_binned(m)], [m for m in models if not _is_binned(m)]
    if others and (options.freeze or options.priors):
        from refprior.io.adjustments import adjust_unbinned

        others, freeze, priors = adjust_unbinned(
            others, binned[0] if binned else None, options.freeze, options.priors or {}
        )
        options = replace(options, freeze=freeze, priors=priors)
    return [_adjusted(model, options, yields) for model in binned] + others


def _is_binned(model: Any) -> bool:
    return hasattr(model.whole if model.parameters_of_interest else model, "bins")


def _states_several(model: Any) -> bool:
    return hasattr(model, "spec") and bool(model.spec.interests)


def _models(parts: Sequence[Measurement]) -> list[Any]:
    return [model for model, _ in parts]


def _with(parts: Sequence[Measurement], models: Sequence[Any]) -> list[Measurement]:
    return [(model, observed) for model, (_, observed) in zip(models, parts, strict=True)]


def _with_signal(model: Any, observed: Any, options: LoadOptions) -> Measurement:
    if options.signal_yields is None:
        return model, observed
    from refprior.io.signal_yields import with_signal_yields

    model = with_signal_yields(model, options.signal_yields, options.columns, as_list(options.ignore_columns))
    return with_named_errors(model, options), None if observed is None else model.validate(observed)


def _edited(model: Any, options: LoadOptions) -> Any:
    if _EDITS.isdisjoint(options.given()):
        return model
    from refprior.io.adjustments import edit

    return edit(model, options)


def _finished(model: Any, observed: Any, options: LoadOptions, notes: Sequence[str]) -> Loaded:
    """Studies don't show a model's own notes, so those on what the options changed go with the input's."""
    if not _ON_DATA.isdisjoint(options.given()):
        from refprior.io.blinding import hidden

        model, observed = hidden(model, observed, options)
    return Loaded(model, observed, list(dict.fromkeys([*model.changes, *notes])))


def _adjusted(model: Any, options: LoadOptions, yields: Collection[str] = ()) -> Any:
    """A binned model with its parameters frozen or given other priors, and its control channels named.

    ``yields`` names the components that come from tables.
    """
    if not (options.freeze or options.priors or options.control_channels):
        return model
    from refprior.io.adjustments import adjust

    return adjust(model, options.freeze, options.priors or {}, as_list(options.control_channels), yields)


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


def _ensemble(path: PathLike, given: Sequence[Any], options: LoadOptions) -> Loaded:
    from refprior.io.ensembles import ensemble_counts, read_ensemble

    options.allow(
        "--predictions",
        "predictions",
        "systematics",
        "freeze",
        "priors",
        "mask",
        "asimov",
        "toy",
        "toy_seed",
        *INTEREST_OPTIONS,
    )
    sources = [identify(item) for item in given]
    if len(sources) > 1 or any(source.kind != "table" for source in sources):
        raise InputError(
            "--predictions gives the whole model; give with it only the counts, by -n or in one table"
        )
    model = read_ensemble(path)
    observed = ensemble_counts(model, sources[0].content) if sources else None
    return changed(with_named_errors(model, options), observed, options)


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


def _is_path_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str | os.PathLike) for item in value)
