"""Unbinned models in TOML: standard shapes, their priors, and the files that hold the events or counts."""

import difflib
import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import column_key, parse_number, plain_text
from refprior.io.events import EventFiles
from refprior.io.files import PathLike, read_toml
from refprior.io.mass_points import MassScan, Numbers
from refprior.io.prior_text import NUISANCE_FORMS, is_nuisance_prior, nuisance_prior
from refprior.io.quantities import parse_quantity
from refprior.io.spectra import Spectrum, from_rows, read_histogram
from refprior.models.averaged import MOST_ALTERNATIVES, AveragedModel
from refprior.models.gamma import Gamma
from refprior.models.names import listed
from refprior.models.unbinned import shapes
from refprior.models.unbinned.joint import JointModel
from refprior.models.unbinned.model import UnbinnedModel
from refprior.models.unbinned.window import Window
from refprior.models.wording import Tally
from refprior.numerics.arrays import Floats

MOST_CATEGORIES = 5000
_CATEGORY_KEYS = ("window", "bins", "events", "counts", "signal", "background", "backgrounds")
_TOP_KEYS = ("nuisances", "categories", "estimate", "scan", "quantity", "alternatives", "penalty")
_ALTERNATIVE_KEYS = ("signal", "background", "backgrounds", "nuisances", "categories")
_EVENT_KEYS = ("file", "column", "branch", "tree", "where", "values")
_COUNT_KEYS = ("file", "column", "low", "high", "histogram", "where", "values")
_SHAPE_KEYS = {
    **{name: tuple(inspect.signature(getattr(shapes, name)).parameters) for name in shapes.__all__},
    "formula": ("formula", "parameters"),
    "histogram": ("contents", "edges"),
}
_NOT_WHOLE = (
    "Some counts are not whole numbers. They are taken as Poisson counts, which weights and rates are not."
)
_TABLES_OF_NAMES = ("nuisances", "categories", "backgrounds", "where", "parameters", "alternatives")


class ModelPoint(NamedTuple):
    """A TOML model at one point of its scan."""

    path: PathLike
    values: Mapping[str, float]


def scan_in(path: PathLike) -> MassScan | None:
    """The [scan] of a TOML model, if it has one."""
    with _at(str(path), ", "):
        return _scan(read_toml(path), path)


def _scan(document: Mapping[str, Any], path: PathLike) -> MassScan | None:
    sections = [value for key, value in document.items() if column_key(key) == "scan"]
    return MassScan(sections[0], Path(path).parent) if sections else None


def read_unbinned(
    given: PathLike | ModelPoint, mass: float | str | None = None
) -> tuple[UnbinnedModel | JointModel | AveragedModel, Any]:
    """The model in a TOML file, and its events or counts inside the window; None if it names no data.

    ``mass`` chooses a point of the file's scan.
    """
    path, point = given if isinstance(given, ModelPoint) else (given, None)
    document = read_toml(path)
    with _at(str(path), ", "):
        scan = _scan(document, path)
        numbers = scan.numbers(point or scan.point(mass)) if scan else Numbers({})
        document = _respelt(document)
        _check_keys(document, (*_CATEGORY_KEYS, *_TOP_KEYS), "the top level")
        read = _average if document.keys() & {"alternatives", "penalty"} else _one_model
        model, observed = read(Path(path).parent, document, numbers)
        model.notes = (*model.notes, *numbers.notes())
        if mass is not None and scan is None:
            model.notes = (*model.notes, f"{Path(path).name} has no [scan], so it is the same at every mass.")
    return model, observed


def _one_model(folder: Path, document: Mapping[str, Any], numbers: Numbers) -> tuple[Any, Any]:
    declared = _table(document.get("nuisances", {}), "nuisances")
    if both := numbers.names.intersection(declared):
        raise InputError(f"nuisances.{min(both)}: the scan has this name too; rename one")
    document = numbers.filled({k: v for k, v in document.items() if k not in ("scan", "quantity")}, declared)
    reader = _Reader(folder, document, numbers)
    model, observed = reader.categories(document) if "categories" in document else reader.category(document)
    if unused := [name for name in reader.nuisances if name not in reader.used]:
        raise InputError(f"nuisances.{unused[0]}: no shape or yield uses it; check its name or remove it")
    if observed is not None:
        model.notes = (*model.notes, *reader.notes())
    return model, observed


def _average(folder: Path, document: Mapping[str, Any], numbers: Numbers) -> tuple[Any, Any]:
    """Each alternative's tables are laid over the rest of the file."""
    tables, models = _table(document.get("alternatives"), "alternatives"), {}
    if not 2 <= len(tables) <= MOST_ALTERNATIVES:
        raise InputError(f"alternatives: there are {len(tables)}; give between 2 and {MOST_ALTERNATIVES}")
    for name, own in tables.items():
        _check_keys(_table(own, f"alternatives.{name}"), _ALTERNATIVE_KEYS, f"alternatives.{name}")
        for label, category in _table(own.get("categories", {}), f"alternatives.{name}.categories").items():
            place = f"alternatives.{name}.categories.{label}"
            _check_keys(_table(category, place), _ALTERNATIVE_KEYS[:3], place)
        with _at(f"alternative {name}", ", "):
            models[name], observed = _one_model(folder, _merged(document, own), numbers)
    penalty = parse_number(document.get("penalty", 0.5), "penalty")
    return AveragedModel(models, penalty), observed


@contextmanager
def _at(place: str, separator: str = ": ") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}{separator}{error}") from None


def _respelt(value: Any, key: str = "") -> Any:
    """Our keys and words in lower case and with underscores. The user's own names stay as they are."""
    if isinstance(value, list):
        return [_respelt(item, key) for item in value]
    if not isinstance(value, Mapping):
        return column_key(value) if key in ("shape", "estimate") and isinstance(value, str) else value
    if key == "scan":
        return value
    if key in _TABLES_OF_NAMES:
        return {name: _respelt(item) for name, item in value.items()}
    spellings: dict[str, str] = {}
    for name in value:
        if (other := spellings.setdefault(column_key(name), name)) != name:
            raise InputError(f"the keys {other!r} and {name!r} mean the same; keep one")
    return {own: _respelt(value[name], own) for own, name in spellings.items()}


def _table(value: Any, place: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        fault = "it is missing" if value is None else f"{value!r:.60} is no table"
        raise InputError(f"{place}: {fault}; give a table, as in [{place}]")
    return value


def _check_keys(table: Mapping[str, Any], known: Collection[str], place: str) -> None:
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            remedy = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
            raise InputError(f"{place}: the key {key!r} is not known; {remedy}")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _texts(value: Any, place: str) -> list[str]:
    if not value or not all(isinstance(item, str) and item for item in _listed(value)):
        fault = "it is missing" if value is None else f"{value!r:.60} is no name"
        raise InputError(f"{place}: {fault}; give one in quotes")
    return _listed(value)


def _text(value: Any, place: str) -> str:
    return _texts([value] if value else value, place)[0]


def _where(table: Mapping[str, Any], place: str) -> Mapping[str, Any]:
    where = _table(table.get("where", {}), f"{place}.where")
    if bad := [name for name, value in where.items() if not isinstance(value, str | int | float)]:
        raise InputError(f"{place}.where.{bad[0]}: give the one text or number that the column must hold")
    return where


def _bins(given: Any, counts: Spectrum | None) -> Any:
    """The bins that the file states, or else those that come with the counts."""
    if isinstance(given, list):
        return _numbers(given, "bins")
    if given is not None:
        number = parse_number(given, "bins")
        return int(number) if number.is_integer() else number
    if counts is not None and counts.edges is None:
        raise InputError("counts are given without bins; give their edges, as in bins = [100, 110, 130, 160]")
    return None if counts is None else counts.edges


def _number(model: UnbinnedModel, observed: Floats) -> int:
    return int(model.events(observed)[0].counts.sum())


def _numbers(value: Any, place: str) -> Any:
    return (
        [_numbers(item, place) for item in value] if isinstance(value, list) else parse_number(value, place)
    )


def _histogram(contents: list[Any], edges: list[Any], place: str) -> tuple[Any, Any]:
    """The edges may also be two lists, as a table's columns give them: the low ones and the high ones."""
    if not (len(edges) == 2 and all(np.shape(side) == (len(contents),) for side in edges)) or any(
        isinstance(item, list) for item in contents
    ):
        return contents, edges
    spectrum = from_rows(np.column_stack([contents, *edges]), Path(f"{place}.edges"))
    return np.nan_to_num(spectrum.counts), spectrum.edges


def _sum_inside(shape: Any, window: Any, place: str) -> float:
    """The events of a histogram that lie in the window, each bin being flat."""
    if type(shape) is not tuple or any(isinstance(item, list) for part in shape for item in part):
        raise InputError(f'{place}.yield: "sum" is that of a histogram with one axis; give the yield')
    contents, edges = shape
    if len(edges) != len(contents) + 1:
        raise InputError(
            f"{place}: there are {len(contents)} contents and {len(edges)} edges; give one edge more"
        )
    return float(np.diff(np.interp(Window(window, 1).ranges[0], edges, np.cumsum([0, *contents]))).sum())


class _Reader:
    def __init__(self, folder: Path, document: Mapping[str, Any], numbers: Numbers) -> None:
        self._folder, self._files, self._numbers = folder, EventFiles(), numbers
        self._estimate = document.get("estimate")
        if self._estimate not in (None, "mean", "mode"):
            raise InputError(f'estimate: {self._estimate!r:.60} is not known; choose "mean" or "mode"')
        declared = _table(document.get("nuisances", {}), "nuisances")
        self.nuisances = {name: _prior(value, f"nuisances.{name}") for name, value in declared.items()}
        self.used: set[str] = set()
        self._own: set[str] = set()
        self._read = self._inside = self._in_other_units = 0
        self._has_events = False
        self._count_notes: list[str] = []

    def notes(self) -> list[str]:
        """What became of the data."""
        if self._in_other_units and not self._inside:
            raise InputError(
                "events: none lies inside the window, but some would if 1000 times larger or smaller; "
                "give the model in the events' unit, or write values = [] if there really are none"
            )
        counted = Tally(f"Events read: {self._read}. Inside the window, and so used: {self._inside}.")
        return [*[counted] * self._has_events, *self._files.unselected(), *dict.fromkeys(self._count_notes)]

    def categories(self, document: Mapping[str, Any]) -> tuple[JointModel, list[Floats] | None]:
        """Every category, each with the top level's settings as its defaults."""
        tables = _table(document["categories"], "categories")
        if not 0 < len(tables) <= MOST_CATEGORIES:
            raise InputError(f"categories: there are {len(tables)}; give between 1 and {MOST_CATEGORIES}")
        parts, data = {}, {}
        sources: dict[str, str] = {}
        for name, own in tables.items():
            _check_keys(_table(own, f"categories.{name}"), _CATEGORY_KEYS, f"categories.{name}")
            table = _merged(document, own)
            with _at(f"category {name}", ", "):
                parts[name], data[name] = self.category(table)
            if "file" in (given := table.get("events", table.get("counts", {}))):
                source = repr((sorted(given.items()), [axis.tolist() for axis in parts[name].window.ranges]))
                if (other := sources.setdefault(source, name)) != name:
                    raise InputError(
                        f"categories {other} and {name}: both read the same events, which would count them "
                        "twice; give each its own file, or select its rows with where"
                    )
        if 0 < len(missing := [name for name in data if data[name] is None]) < len(data):
            raise InputError(
                f"category {missing[0]}: it has no events but others do; for none, write values = []"
            )
        return JointModel(parts), None if missing else [
            events for events in data.values() if events is not None
        ]

    def category(self, table: Mapping[str, Any]) -> tuple[UnbinnedModel, Floats | None]:
        """One window's model and data."""
        if "window" not in table:
            raise InputError("window: it is missing; give its ends, as in window = [100, 160]")
        if "background" in table and "backgrounds" in table:
            raise InputError("background and backgrounds are both given; keep one")
        given = _table(table["backgrounds"], "backgrounds") if "backgrounds" in table else None
        places = {"background": "background"} if given is None else {n: f"backgrounds.{n}" for n in given}
        self._own = set()
        window = _numbers(table["window"], "window")
        signal, signal_shape, signal_scale = self._component(table.get("signal"), "signal", window)
        backgrounds = {n: self._component((given or table).get(n), p, window) for n, p in places.items()}
        self.used |= self._own
        if "events" in table and "counts" in table:
            raise InputError("events and counts are both given; keep one")
        counts = self._counts(_table(table["counts"], "counts")) if "counts" in table else None
        with _at("the model"):
            model = UnbinnedModel(
                signal,
                {name: parts[0] for name, parts in backgrounds.items()},
                window,
                signal_shape,
                {name: parts[1] for name, parts in backgrounds.items()},
                nuisances={name: prior for name, prior in self.nuisances.items() if name in self._own},
                scales={"signal": signal_scale, **{name: parts[2] for name, parts in backgrounds.items()}},
                bins=_bins(table.get("bins"), counts),
            )
        if counts is not None:
            with _at("counts"):
                observed = model.validate(counts.inside(model.window))
            if (observed % 1).any():
                self._count_notes.append(_NOT_WHOLE)
            return model, observed
        if "events" not in table:
            return model, None
        events = self._events(_table(table["events"], "events"))
        with _at("events"):
            inside = model.select(events)
        self._has_events = True
        self._read, self._inside = self._read + len(events), self._inside + _number(model, inside)
        if not self._inside:
            self._in_other_units += sum(
                _number(model, model.select(np.multiply(events, k))) for k in (1e-3, 1e3)
            )
        return model, inside

    def _counts(self, table: Mapping[str, Any]) -> Spectrum:
        _check_keys(table, _COUNT_KEYS, "counts")
        if "values" in table:
            if len(table) > 1:
                raise InputError(
                    "counts: values are given together with a file's settings; keep one or the other"
                )
            return Spectrum(np.array([parse_number(n, "counts.values") for n in _listed(table["values"])]))
        path = self._folder / _text(table.get("file"), "counts.file")
        if "histogram" in table or path.suffix.lower() == ".root":
            _check_keys(table, ("file", "histogram"), "counts")
            name = _text(table.get("histogram"), "counts.histogram")
            with _at("counts"):
                spectrum, notes = read_histogram(path, name)
            self._count_notes += notes
            return spectrum
        keys = ("column", "low", "high") if "low" in table or "high" in table else ("column",)
        columns, where = [_text(table.get(key), f"counts.{key}") for key in keys], _where(table, "counts")
        with _at("counts"):
            rows = self._files.read(path, columns, None, where)
            return from_rows(rows, path)

    def _events(self, table: Mapping[str, Any]) -> Any:
        _check_keys(table, _EVENT_KEYS, "events")
        if "values" in table:
            if len(table) > 1:
                raise InputError(
                    "events: values are given together with a file's settings; keep one or the other"
                )
            return _numbers(_listed(table["values"]), "events.values")
        if "column" in table and "branch" in table:
            raise InputError("events: column and branch are both given; keep one")
        columns = _texts(table.get("column", table.get("branch")), "events.column")
        paths = [self._folder / name for name in _texts(table.get("file"), "events.file")]
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError("events.file: a file is given twice, which would count its events twice")
        tree = _text(table["tree"], "events.tree") if "tree" in table else None
        where = _where(table, "events")
        with _at("events"):
            return np.vstack([self._files.read(path, columns, tree, where) for path in paths])

    def _component(self, value: Any, place: str, window: Any) -> tuple[Any, Any, list[Any]]:
        """The yield, the shape and the factors on the yield."""
        table = _table(value, place)
        scales = [self._parameter(scale, f"{place}.scale") for scale in _listed(table.get("scale", []))]
        shape = self._shape(table, place, ("yield", "scale"))
        amount = table.get("yield")
        if isinstance(amount, str) and amount not in self.nuisances and re.match(r"sum\b", amount):
            amount = f"{_sum_inside(shape, window, place):.15g}{amount.removeprefix('sum')}"
        if (
            isinstance(amount, str)
            and (amount in self.nuisances or amount.lstrip()[:1].isalpha())
            and "count:" not in amount
        ):
            return self._parameter(amount, f"{place}.yield"), shape, scales
        quantity = parse_quantity(amount, f"{place}.yield")
        try:
            return Gamma(*quantity.moments(self._estimate, place, ask=place != "signal")), shape, scales
        except InputError:
            raise InputError(
                f'{place}.yield: the error of {amount} exceeds its value; write estimate = "mode" at the '
                'top if yields are most likely values, or estimate = "mean" if they are averages above zero'
            ) from None

    def _shape(self, table: Mapping[str, Any], place: str, beside: tuple[str, ...] = ()) -> Any:
        kind = table.get("shape")
        if isinstance(kind, list) and kind and beside:
            _check_keys(table, ("shape", *beside), place)
            return [self._shape(_table(factor, f"{place}.shape"), f"{place}.shape") for factor in kind]
        if not isinstance(kind, str) or kind not in _SHAPE_KEYS:
            fault = "it is missing" if kind is None else f"{kind!r:.60} is not known"
            raise InputError(f"{place}.shape: {fault}; choose one of {', '.join(_SHAPE_KEYS)}")
        names = _SHAPE_KEYS[kind]
        if kind == "formula":
            return self._formula(table, place, beside)
        _check_keys(table, ("shape", *names, *beside), place)
        if kind == "histogram":
            contents, edges = (_numbers(_listed(table.get(key)), f"{place}.{key}") for key in names)
            return _histogram(contents, edges, place)
        maker = getattr(shapes, kind)
        if names == ("coefficients",):
            with _at(place):
                return maker([self._parameter(c, "coefficients") for c in _listed(table.get("coefficients"))])
        return maker(*(self._parameter(table.get(name), f"{place}.{name}") for name in names))

    def _formula(self, table: Mapping[str, Any], place: str, beside: tuple[str, ...]) -> Any:
        text = plain_text(_text(table.get("formula"), f"{place}.formula"))
        with _at(f"{place}.formula"):
            names = shapes.formula(text).parameters
        if misplaced := [name for name in names if column_key(name) in table.keys() - {"shape", *beside}]:
            raise InputError(f"{place}: give the formula's {misplaced[0]} as parameters.{misplaced[0]}")
        _check_keys(table, ("shape", *_SHAPE_KEYS["formula"], *beside), place)
        given = _table(table.get("parameters", {}), f"{place}.parameters")
        _check_keys(given, names, f"{place}.parameters")
        given = {n: self._numbers[n] for n in names if n in self._numbers.names and n not in given} | dict(
            given
        )
        if missing := [name for name in names if name not in given and name not in self.nuisances]:
            raise InputError(
                f"{place}.formula: {missing[0]} has no value; give it a number or a prior as "
                f"parameters.{missing[0]}, or under [nuisances]"
            )
        parameters = {n: self._parameter(given.get(n, n), f"{place}.parameters.{n}") for n in names}
        return shapes.formula(text, **parameters)

    def _parameter(self, value: Any, place: str) -> Any:
        if isinstance(value, str) and value in self.nuisances:
            self._own.add(value)
            return value
        if (
            isinstance(value, str)
            and value.lstrip()[:1].isalpha()
            and not (":" in value or is_nuisance_prior(value))
        ):
            names = sorted(self._numbers.names)
            others = f", or use the scan's {listed(names)}" * bool(names)
            raise InputError(
                f"{place}: {value!r:.60} is no nuisance; give it a prior under [nuisances]{others}"
            )
        return _prior(value, place)


def _merged(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key; but a new shape drops the default's parameters, and values drop its file."""
    dropped: Collection[str] = (*_EVENT_KEYS, *_COUNT_KEYS) if isinstance(own.get("values"), list) else ()
    if "formula" in own and own["formula"] != defaults.get("formula"):
        dropped = ("parameters",)
    if "shape" in own and own["shape"] != defaults.get("shape"):
        dropped = _SHAPE_KEYS.get(str(defaults.get("shape")), ())
    kept = {key: value for key, value in defaults.items() if key not in dropped}
    for key, value in own.items():
        nested = isinstance(value, Mapping) and isinstance(kept.get(key), Mapping)
        kept[key] = _merged(kept[key], value) if nested else value
    return kept


def _prior(value: Any, place: str) -> Any:
    """A number, or a prior as ``normal:125+-0.5``, ``uniform:110,150`` or ``free``."""
    text = plain_text(value) if isinstance(value, str) else ""
    if not is_nuisance_prior(text):
        if any(mark in text for mark in (":", "+-", "+/-", "±")):
            raise InputError(f"{place}: {value!r:.60} names no prior; write {NUISANCE_FORMS}")
        return parse_number(value, place)
    return nuisance_prior(text, place)
