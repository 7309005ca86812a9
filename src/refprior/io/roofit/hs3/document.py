"""An HS3 document: its named parts, the analysis that is chosen, and that analysis's variables."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.histfactory.fields import by_name, member, number, numbers, only_keys, typed
from refprior.io.roofit.graph import Variable
from refprior.io.roofit.selection import choose, observed_data
from refprior.io.roofit.variables import MOST_BINS
from refprior.models.names import alternatives
from refprior.numerics.arrays import Floats

_PARTS = "distributions", "functions", "data", "likelihoods", "domains", "parameter_points", "analyses"
_DOMAIN_KEYS, _START_KEYS = ("domains", "domain", "parameter_domain"), ("init", "parameter_init")
_POI_KEYS = "parameters_of_interest", "parameter_of_interest"
_ANALYSIS_KEYS = (
    "name",
    "likelihood",
    "prior",
    "aux_likelihood_terms",
    *_POI_KEYS,
    *_DOMAIN_KEYS,
    *_START_KEYS,
)


class Likelihood(NamedTuple):
    """Distributions, each with its data: a data set's entry, or a number. The constraints have none."""

    distributions: tuple[str, ...]
    data: tuple[dict[str, Any] | float, ...]
    constraints: tuple[str, ...]


class Document:
    """One analysis of a document.

    Parameters
    ----------
    config
        The name of an analysis or a likelihood; or, with ``data``, of a distribution.
    data
        A data set to take the place of the likelihood's only one.
    """

    def __init__(self, content: Any, place: str, config: str | None = None, data: str | None = None) -> None:
        only_keys(typed(content, dict, place), (*_PARTS, "metadata", "misc"), place)
        self.place, self.notes = place, list[str]()
        self.parts = {part: self._named(content, part) for part in _PARTS}
        if clash := self.parts["distributions"].keys() & self.parts["functions"].keys():
            raise InputError(f"{place}: {clash.pop()!r} is both a distribution and a function; rename one")
        self.analysis, self.likelihood = self._chosen(config, data)
        self.parameters_of_interest = self._listed(*_POI_KEYS)
        self.tags = _tags(content)
        domains = self._in_use("domains", "default_domain", _DOMAIN_KEYS)
        self.global_observables = tuple(
            axis for name in domains if name.endswith("global_observables") for axis in self._axes(name)
        )
        self.variables = self._variables(domains)

    def entry(self, part: str, name: Any, place: str) -> dict[str, Any]:
        """The entry to which something at ``place`` refers."""
        if typed(name, str, place) not in self.parts[part]:
            known = alternatives(name, list(self.parts[part]))
            raise InputError(f"{place} names {name!r}, which is not among the {part}; {known}")
        return self.parts[part][name]

    def _named(self, content: dict[str, Any], part: str) -> dict[str, dict[str, Any]]:
        place, named = f"{self.place}, {part}", dict[str, dict[str, Any]]()
        for position, item in enumerate(typed(content.get(part) or [], list, place), start=1):
            name = member(item, "name", str, f"{place}, entry {position}")
            # ROOT writes some functions once for each use.
            if named.setdefault(name, item) != item:
                raise InputError(f"{place}: {name!r} is given twice; rename or remove one")
        return named

    def _chosen(self, config: str | None, data: str | None) -> tuple[dict[str, Any], Likelihood]:
        analyses, likelihoods = self.parts["analyses"], self.parts["likelihoods"]
        if config is None and (names := list(analyses or likelihoods)):
            config = choose(observed_data(names), "analyses", "--config", self.place)
        elif config is None:
            self.notes.append("The file has no likelihood, so one was made of its distribution and its data.")
            used = {name for entry in self.parts["distributions"].values() for name in _texts(entry)}
            tops = [name for name in self.parts["distributions"] if name not in used]
            config = choose(tops, "distributions", "--config", self.place)
        analysis = analyses.get(config, {})
        place = f"{self.place}, analysis {config!r}"
        only_keys(analysis, _ANALYSIS_KEYS, place)
        if analysis:
            entry = self.entry("likelihoods", member(analysis, "likelihood", str, place), place)
        elif config in likelihoods:
            entry = likelihoods[config]
        elif config in self.parts["distributions"]:
            data = data or choose(observed_data(list(self.parts["data"])), "data sets", "--data", self.place)
            entry = {"name": config, "distributions": [config], "data": [data]}
        else:
            known = alternatives(config, [*analyses, *likelihoods] or list(self.parts["distributions"]))
            raise InputError(f"{self.place} has no analysis or likelihood {config!r}; {known}")
        return analysis, self._likelihood(entry, analysis.get("aux_likelihood_terms", []), data)

    def _likelihood(self, entry: dict[str, Any], extra: Any, data: str | None) -> Likelihood:
        place = f"{self.place}, likelihood {entry['name']!r}"
        only_keys(entry, ("name", "distributions", "data", "aux_distributions", "aux_data"), place)
        names, given = member(entry, "distributions", list, place), member(entry, "data", list, place)
        if not names or len(names) != len(given):
            raise InputError(
                f"{place} has {len(names)} distributions and {len(given)} data; give one for each"
            )
        if data is not None and len(given) > 1:
            raise InputError(f"{place} has several data sets, which --data can't replace; choose by --config")
        for name in typed(entry.get("aux_data", []), list, f"{place}, aux_data"):
            if typed(name, str, f"{place}, aux_data") in self.parts["data"]:
                raise InputError(f"{place}: aux_data can't be read; make its values constant parameters")
        constraints = typed(entry.get("aux_distributions", []), list, place) + typed(extra, list, place)
        for name in names + constraints:
            self.entry("distributions", name, place)
        sets = (
            self.entry("data", item, place) if isinstance(item, str) else number(item, f"{place}, data")
            for item in (given if data is None else [data])
        )
        return Likelihood(tuple(names), tuple(sets), tuple(dict.fromkeys(constraints)))

    def _listed(self, *keys: str) -> tuple[str, ...]:
        """The analysis's names under any of these keys, as one or as a list."""
        values = [self.analysis[key] for key in keys if key in self.analysis]
        names = (name for value in values for name in (value if isinstance(value, list) else [value]))
        return tuple(typed(name, str, f"{self.place}, the analysis's {keys[0]}") for name in names)

    def _in_use(self, part: str, default: str, keys: tuple[str, ...]) -> list[str]:
        """The default, and then those that the analysis names, which take precedence."""
        names = self._listed(*keys)
        for name in names:
            self.entry(part, name, f"{self.place}, the analysis")
        usual = [name for name in self.parts[part] if name == default or len(self.parts[part]) == 1]
        if self.parts[part] and not usual and not names:
            raise InputError(f"{self.place} has several {part}, and the analysis names none; add {keys[0]!r}")
        return [*usual, *names]

    def _axes(self, domain: str) -> dict[str, dict[str, Any]]:
        entry, place = self.parts["domains"][domain], f"{self.place}, domain {domain!r}"
        if entry.get("type", "product_domain") != "product_domain":
            raise InputError(f"{place} is a {entry['type']!r:.60}; give a product_domain")
        return by_name(typed(entry.get("axes") or [], list, place), "axis", place)

    def _variables(self, domains: list[str]) -> dict[str, Variable]:
        settings: dict[str, dict[str, Any]] = {}
        for domain in domains:
            for name, axis in self._axes(domain).items():
                settings[name] = settings.get(name, {}) | axis
        for point in self._in_use("parameter_points", "default_values", _START_KEYS):
            place = f"{self.place}, parameter point {point!r}"
            entries = member(self.parts["parameter_points"][point], "parameters", list, place)
            for name, entry in by_name(entries, "parameter", place).items():
                ranges = {
                    key: value for key, value in settings.get(name, {}).items() if key in ("min", "max")
                }
                settings[name] = settings.get(name, {}) | entry | ranges
        held = {*self.global_observables, *(name for name, tags in self.tags.items() if "Constant" in tags)}
        return {
            name: variable_of({"const": name in held} | entry, f"{self.place}, variable {name!r}")
            for name, entry in settings.items()
        }


def variable_of(entry: dict[str, Any], place: str) -> Variable:
    """A variable or an axis. Without a value, it is 1 if its range allows, and else in the middle."""
    only_keys(
        entry, ("name", "value", "const", "min", "max", "nbins", "edges", "err", "relErr", "kind"), place
    )
    low, high = (_end(entry.get(key), sign, f"{place}, {key}") for key, sign in (("min", -1), ("max", 1)))
    edges, bins = None, entry.get("nbins", 100)
    if "edges" in entry:
        edges = np.array(numbers(entry["edges"], None, f"{place}, edges"), float)
        low, high, bins = float(edges[0]), float(edges[-1]), len(edges) - 1
    if type(bins) is not int or not 0 < bins <= MOST_BINS:
        raise InputError(f"{place} has {bins!r:.20} bins; give a whole number from 1 to {MOST_BINS:,}")
    if low > high or (edges is not None and (np.diff(edges) <= 0).any()):
        raise InputError(f"{place}: its range or edges are not in order; give them from low to high")
    usual = (low + high) / 2 if not low <= 1 <= high and math.isfinite(high - low) else min(max(1, low), high)
    value = number(entry.get("value", usual), f"{place}, value")
    return Variable(value, low, high, typed(entry.get("const", False), bool, f"{place}, const"), bins, edges)


def _end(value: Any, sign: int, place: str) -> float:
    is_open = value is None or (type(value) in (int, float) and sign * value >= 1e30)
    return sign * math.inf if is_open else number(value, place)


def binned(entry: dict[str, Any], place: str) -> tuple[dict[str, Floats], Floats]:
    """The edges of a histogram by axis, and its contents with the last axis running fastest."""
    contents = np.array(numbers(member(entry, "contents", list, place), None, f"{place}, contents"), float)
    given = by_name(member(entry, "axes", list, place), "axis", place)
    axes = {name: variable_of(axis, f"{place}, axis {name!r}") for name, axis in given.items()}
    if len(given) == 1 and next(iter(given.values())).keys() == {"name"}:
        return {next(iter(given)): np.arange(len(contents) + 1.0)}, contents
    for name, axis in axes.items():
        if not given[name].keys() & {"nbins", "edges"} or not 0 < axis.high - axis.low < math.inf:
            raise InputError(f"{place}, axis {name!r} has no bins; give min, max and nbins, or edges")
    if not axes or (size := math.prod(axis.bins for axis in axes.values())) != len(contents):
        raise InputError(
            f"{place} has {len(contents)} contents for {size if axes else 0} bins; give one each"
        )
    edges = {name: axis.bin_edges() for name, axis in axes.items()}
    return edges, contents.reshape([axis.bins for axis in axes.values()])


def _tags(content: dict[str, Any]) -> dict[str, frozenset[str]]:
    """The attributes that ROOT keeps among the miscellany, which may hold anything."""
    found: Any = content
    for key in ("misc", "ROOT_internal", "attributes"):
        found = found.get(key) if isinstance(found, dict) else None
    entries = found.items() if isinstance(found, dict) else ()
    return {name: frozenset(_texts({"": own.get("tags")})) for name, own in entries if isinstance(own, dict)}


def _texts(entry: dict[str, Any]) -> Iterator[str]:
    for key, value in entry.items():
        items = value if isinstance(value, list) else [value]
        yield from (item for item in items if isinstance(item, str) and key not in ("name", "type"))
