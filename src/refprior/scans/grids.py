"""The signal points of a scan, from a patchset, datacards, tables, a TOML model or a function."""

import itertools
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from refprior.display.report import strict_json
from refprior.errors import InputError
from refprior.io.cells import parse_number
from refprior.io.files import PathLike, read_json
from refprior.io.loading import Loaded, LoadOptions, as_list, changed, flattened, load_options, read
from refprior.io.mass_points import MassScan, variable_name
from refprior.io.measurands import Measurand, chosen_quantity, is_toml
from refprior.io.options import CHANGES
from refprior.io.readers import strength_choice
from refprior.io.signal_names import coordinates
from refprior.io.signals import signal_columns
from refprior.io.sources import Source, identify
from refprior.models.protocol import Model
from refprior.scans.provenance import file_digests
from refprior.scans.slices import split_unit

Measurement: TypeAlias = tuple[Model, Any]
Loader: TypeAlias = Callable[[], Loaded]
Entry: TypeAlias = tuple[str, Mapping[str, Any], Loader]

MOST_POINTS = 1_000_000
_MASSES = ("m", "mh", "mass")
_WORKSPACE_OPTIONS = ("measurement", "accept_digest", "member")


@dataclass(frozen=True)
class Grid(Mapping[str, Measurement]):
    """Each point's model and data by its name. They are read on use and not kept.

    Attributes
    ----------
    coordinates
        Each point's coordinates, under ``labels``.
    inputs
        The digests of the files that were named.
    quantity
        What the limits are quoted in, if not the strength.
    changes
        The options that edit every point's model, or hide or replace its data.
    """

    labels: tuple[str, ...]
    coordinates: Mapping[str, Mapping[str, Any]]
    loaders: Mapping[str, Loader]
    inputs: Mapping[str, str] = field(default_factory=dict)
    quantity: Measurand | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Measurement:
        return self.loaders[name]()[:2]

    def __iter__(self) -> Iterator[str]:
        return iter(self.loaders)

    def __len__(self) -> int:
        return len(self.loaders)

    def of(self, parameter: str) -> "Grid":
        """The models with one of their parameters of interest as the strength."""
        return replace(
            self, loaders={name: _FromFiles(_of, load, parameter) for name, load in self.loaders.items()}
        )


def _of(load: Loader, parameter: str) -> Loaded:
    model, observed, notes = load()
    return Loaded(model.of(parameter), observed, notes)


class _FromFiles(partial[Loaded]):
    """A loader that reads its files before it is sent away, so that a cluster needs no copy of them."""

    def __reduce__(self) -> Any:
        return partial, (Loaded, *self())


def grid_of(
    sources: Sequence[Any],
    *,
    patchset: Any = None,
    masses: Sequence[float | str] = (),
    signals: str | Sequence[str] = (),
    values: Any = None,
    observed: Any = None,
    points: str | Sequence[str] = (),
    labels: str | Sequence[str] = (),
    quantity: Measurand | str | None = None,
    **reading: Any,
) -> Grid:
    """The grid that these sources and keywords of `scan` describe."""
    sources = flattened(sources)
    masses, signals, labels = list(masses), as_list(signals), as_list(labels)
    options = load_options(reading)
    ways = {"--patchset": patchset is not None, "--mass": masses, "--signals": signals}
    has_yields = options.signal_yields is not None
    ways |= {"--signals": False, "--signal-yields": True} if has_yields else {}
    if len(given := [way for way, is_given in ways.items() if is_given]) > 1:
        raise InputError(f"{given[0]} and {given[1]} each make a grid; leave one of them out")
    if not sources:
        raise InputError("there is nothing to scan; give a workspace with its patchset, datacards or a table")
    files = [*sources, patchset, options.covariance, options.coefficients, *_patches(options)]
    if callable(sources[0]):
        if given or len(sources) > 1 or options.given():
            raise InputError("a function makes its own models; give it alone, with values=")
        entries = _of_function(sources[0], values, observed)
    elif values is not None or observed is not None:
        raise InputError("values= and observed= go with a function that returns a model; leave them out")
    elif has_yields:
        entries = _of_signal_yields(sources, signals, options)
        files.append(options.signal_yields)
    elif scanned := _scanned_models(sources, masses, given):
        entries = _of_scanned_models(sources, scanned, masses, options)
        files += [path for scan in scanned.values() for path in scan.paths]
    elif masses:
        entries, files = _of_masses(sources, masses, options)
    elif len(sources) > 1 and not given:
        entries = _of_files(sources, labels, options)
    else:
        entries = _of_one_input([identify(source) for source in sources], patchset, signals, options)
    grid = _assembled(entries, labels, as_list(points), file_digests(files))
    changes = json.loads(json.dumps(options.changes(), default=str))
    return replace(grid, quantity=chosen_quantity(quantity, files), changes=changes)


def single_point(sources: Sequence[Any], mass: float | str | None) -> dict[str, float]:
    """The coordinates of inputs that are loaded at one mass, as a scan of them would have them."""
    for scan in _scanned_models(sources, (), ()).values():
        return scan.point(mass)
    return {} if mass is None else {"mass": parse_number(mass, "the mass")}


def _assembled(entries: list[Entry], labels: list[str], patterns: list[str], inputs: dict[str, str]) -> Grid:
    names = [name for name, _, _ in entries]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"the point {repeated[0]} is given twice; give it once")
    own = list(dict.fromkeys(label for _, values, _ in entries for label in values))
    if labels and not len(labels) == len(set(labels)) == len(own):
        raise InputError(
            f"the points have {len(own)} coordinates ({', '.join(own) or 'none'}); "
            "give one distinct label for each"
        )
    renamed = dict(zip(own, labels or own, strict=True))
    wanted = set() if patterns else set(names)
    for pattern in patterns:
        matches = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not matches:
            raise InputError(f"no point is named {pattern!r}; the first are {', '.join(names[:5])}")
        wanted.update(matches)
    chosen = [entry for entry in entries if entry[0] in wanted]
    return Grid(
        tuple(renamed.values()),
        {name: {renamed[label]: value for label, value in values.items()} for name, values, _ in chosen},
        {name: load for name, _, load in chosen},
        inputs,
    )


def _of_function(function: Callable[..., Any], values: Any, observed: Any) -> list[Entry]:
    rows = values
    try:
        if isinstance(values, Mapping):
            rows = (dict(zip(values, row, strict=True)) for row in itertools.product(*values.values()))
        rows = [dict(row) for row in itertools.islice(rows, MOST_POINTS + 1)]
    except (TypeError, ValueError):
        rows = []
    if not (rows and all(rows) and len(rows) <= MOST_POINTS):
        raise InputError(
            f"give the function from 1 to {MOST_POINTS:,} points, as in values={{'mass': [300, 400]}} or "
            "values=[{'m1': 300, 'm2': 50}, {'m1': 400, 'm2': 0}]"
        )
    plain = [{label: _plain(value) for label, value in row.items()} for row in rows]
    return [
        (_name_of(shown), shown, partial(_called, function, row, observed))
        for shown, row in zip(plain, rows, strict=True)
    ]


def _called(function: Callable[..., Any], values: Mapping[str, Any], observed: Any) -> Loaded:
    try:
        made = function(**values)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"your function raised {type(error).__name__}: {error}") from error
    model, observed = made if isinstance(made, tuple) and len(made) == 2 else (made, observed)
    if not hasattr(model, "validate"):
        raise InputError(
            f"your function returned a {type(made).__name__}; return a model, or (model, observed)"
        )
    return Loaded(model, observed, ())


def _plain(value: Any) -> Any:
    value = strict_json(value)
    return value if isinstance(value, int | float | str) else str(value)


def _name_of(values: Mapping[str, Any]) -> str:
    return ",".join(f"{k}={v:.12g}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items())


def _of_signal_yields(sources: Sequence[Any], patterns: Sequence[str], options: LoadOptions) -> list[Entry]:
    """All the inputs, combined, with each signal of the table."""
    from refprior.io.signal_tables import read_signals

    found = [identify(source) for source in sources]
    signals = read_signals(options.signal_yields, options.columns, as_list(options.ignore_columns), patterns)
    named = _coordinates_of([signal.name for signal in signals])
    entries: list[Entry] = [
        (s.name, s.values or own, _FromFiles(_read_at, found, replace(options, signal_yields=s)))
        for s, own in zip(signals, named, strict=True)
    ]
    # All points have the same rows, so a mistake in those is reported once.
    next(
        (load for (*_, load), s in zip(entries, signals, strict=True) if s.yields.mean.any()), entries[0][2]
    )()
    return entries


def _scanned_models(
    sources: Sequence[Any], masses: Sequence[Any], ways: Sequence[str]
) -> dict[int, MassScan]:
    """The [scan] of each TOML model that has one, by its position among the sources."""
    if (ways and not masses) or any("$MASS" in str(source) for source in sources if is_toml(source)):
        return {}
    found = {i: identify(source) for i, source in enumerate(sources) if is_toml(source)}
    models = {i: source.content for i, source in found.items() if source.kind == "unbinned model"}
    if not models:
        return {}
    from refprior.io.unbinned import scan_in

    return {i: scan for i, path in models.items() if (scan := scan_in(path))}


def _of_scanned_models(
    sources: Sequence[Any], scans: Mapping[int, MassScan], masses: Sequence[float | str], options: LoadOptions
) -> list[Entry]:
    """All the inputs, combined, at each point of the first one's scan. A datacard takes it as its mass."""
    from refprior.io.unbinned import ModelPoint

    first, *others = scans.values()
    if any(other.labels != first.labels for other in others):
        raise InputError("the models' scans have different coordinates; give them the same names and units")
    entries: list[Entry] = []
    for point in [first.point(mass) for mass in masses] or first.points():
        mass = next(iter(point.values())) if len(point) == 1 else None
        own = [
            Source("unbinned model", str(source), ModelPoint(source, point))
            if i in scans
            else _at(source, mass)
            for i, source in enumerate(sources)
        ]
        name = _name_of({variable_name(label): value for label, value in point.items()})
        entries.append((name, point, _FromFiles(_read_at, own, options, mass)))
    return entries


def _at(source: Any, mass: float | None) -> Any:
    is_path = isinstance(source, str | Path) and mass is not None
    return str(source).replace("$MASS", f"{mass:.12g}") if is_path else source


def _of_masses(
    sources: Sequence[Any], masses: Sequence[float | str], options: LoadOptions
) -> tuple[list[Entry], list[Any]]:
    """The same cards, combined, at each mass. ``$MASS`` may also stand in their paths."""
    entries, files = list[Entry](), list[Any]()
    for mass in (parse_number(mass, "the mass") for mass in masses):
        name = f"{mass:.12g}"
        paths = [card for source in sources for card in _cards_in(_at(source, mass))]
        files += paths
        entries.append((name, {"mass": mass}, _FromFiles(_read_at, paths, options, mass)))
    if not any("$MASS" in str(source) for source in sources):
        found = [identify(path) for path in paths]
        replace(options, mass=0).check(found)
        if all(source.kind != "datacard" for source in found):
            raise InputError(
                f"{found[0].name} is the same at every mass; give it a [scan], or leave --mass out"
            )
    return entries, files


def _read_at(sources: Sequence[Any], options: LoadOptions, mass: float | None = None) -> Loaded:
    found = [identify(source) for source in sources]
    if mass is not None and any(source.kind == "datacard" for source in found):
        options = replace(options, mass=mass)
    return read(found, options)


def _of_files(paths: Sequence[Any], labels: Sequence[str], options: LoadOptions) -> list[Entry]:
    """Each file or folder of cards is a point; after a workspace, each patch is."""
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("several inputs must be files, whose names name the points; or scan a function")
    if missing := [path for path in paths if not Path(path).exists()]:
        raise InputError(f"{missing[0]}: no such file; check the path")
    patched = Path(paths[1]).suffix.lower() == ".json" and _is_patch(read_json(paths[1]), paths[1])
    workspace, paths = (identify(paths[0]), paths[1:]) if patched else (None, paths)
    full = [Path(os.path.normpath(Path(path).absolute())) for path in paths]
    shared = os.path.commonpath([path.parent for path in full])
    # The end of mH125.5 is no suffix.
    stems = [p.with_suffix("") if p.is_file() and p.suffix[1:2].isalpha() else p for p in full]
    names = [stem.relative_to(shared).as_posix() for stem in stems]
    entries: list[Entry] = []
    for name, values, path in zip(names, _coordinates_of(names), paths, strict=True):
        if workspace is not None:
            own = replace(options, patch=[*_patches(options), path])
            entries.append((name, values, _FromFiles(_read_at, [workspace], own)))
            continue
        named = zip(values, labels or values, strict=False)
        mass = [values[own] for own, label in named if _is_mass(own) or _is_mass(label)]
        load = _FromFiles(_read_at, _cards_in(path), options, mass[0] if len(mass) == 1 else None)
        entries.append((name, values, load))
    return entries


def _is_mass(label: str) -> bool:
    return split_unit(label)[0].lower() in _MASSES


def _is_patch(document: Any, path: PathLike) -> bool:
    if isinstance(document, dict) and "patches" in document:
        raise InputError(f"{path} is a patchset; give it as --patchset {path}")
    return isinstance(document, list) and any(isinstance(item, dict) and "op" in item for item in document)


def _cards_in(source: Any) -> list[Any]:
    """A folder's datacards; anything else as it is."""
    folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    return (sorted(Path(source).glob("*.txt")) if folder else None) or [source]


def _coordinates_of(names: Sequence[str]) -> list[dict[str, float]]:
    """The numbers in which the names differ. A name that is only a number is a mass."""
    found = [
        coordinates(" ".join(f"mass={part}" if _is_number(part) else part for part in name.split("/")))
        for name in names
    ]
    if len({tuple(values) for values in found}) > 1:
        return [{} for _ in names]
    varying = [label for label in found[0] if len({values[label] for values in found}) > 1]
    return [{label: values[label] for label in varying} for values in found]


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()


def _of_one_input(
    sources: Sequence[Source], patchset: Any, signals: Sequence[str], options: LoadOptions
) -> list[Entry]:
    source = sources[0]
    if len(sources) > 1:
        raise InputError(
            f"give one {'table' if signals else 'workspace'}; to combine several, scan a function"
        )
    options.check(sources)
    if source.kind == "workspace" and not signals:
        return _of_patchset(source, patchset, options)
    if patchset is not None:
        raise InputError(f"{source.name} is no workspace, so it takes no patchset")
    if source.kind not in ("table", "HEPData record") and not signals:
        raise InputError(
            f"{source.name} is a single point; give "
            + ("it a [scan]" if source.kind == "unbinned model" else "masses (--mass 120,125)")
            + ", or one file for each point"
        )
    return [
        (column.name, column.values, _FromFiles(_read_at, sources, column.options))
        for column in signal_columns(source, options, signals)
    ]


def _of_patchset(source: Source, patchset: Any, options: LoadOptions) -> list[Entry]:
    from refprior.io.histfactory.reader import read_patchset

    options.allow("a patchset", *_WORKSPACE_OPTIONS, *CHANGES)
    choices: dict[str, Any] = {name: getattr(options, name) for name in _WORKSPACE_OPTIONS} | {
        "poi": strength_choice(options)
    }
    patches = read_patchset(source.content, patchset, name=source.name, **choices)

    def load(name: str) -> Loaded:
        return changed(*patches.load(name), options)

    values = [dict(zip(patches.labels, patches.values[name], strict=False)) for name in patches.names]
    values = values if patches.labels else _coordinates_of(patches.names)
    return [(name, own, _FromFiles(load, name)) for name, own in zip(patches.names, values, strict=True)]


def _patches(options: LoadOptions) -> list[Any]:
    return [] if options.patch is None else flattened([options.patch])
