"""An HS3 analysis as a graph with one configuration and one data set."""

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.io.histfactory.fields import by_name, member, number, numbers, only_keys, typed
from refprior.io.roofit.graph import (
    Category,
    Configuration,
    Data,
    Graph,
    Node,
    OnDemand,
    Product,
    Simultaneous,
    Standard,
    Variable,
)
from refprior.io.roofit.hs3.document import Document, binned, variable_of
from refprior.io.roofit.hs3.types import Entry
from refprior.io.roofit.variables import UnsupportedError, end_to_end

NAME = "likelihood (whole)"
"""Of the pdf, the configuration and the data."""

_CHANNEL = "channel (of the likelihood)"


def graph_of(document: Document) -> Graph:
    """The graph, whose only configuration and data set are `NAME`."""
    entries = document.parts["functions"] | document.parts["distributions"]
    own: dict[str, Node] = {name: v for name, v in document.variables.items() if name not in entries}

    def convert(name: str) -> Node:
        is_pdf = name in document.parts["distributions"]
        place = f"{document.place}, {'distribution' if is_pdf else 'function'} {name!r}"
        return Entry(entries[name], document, own, place).node(is_pdf)

    nodes = ChainMap(own, OnDemand(list(entries), convert))  # type: ignore[arg-type]
    channels: dict[str, Data] = {}
    values: dict[str, tuple[str, float]] = {}
    axes: dict[str, Variable] = {}
    if len(set(names := document.likelihood.distributions)) < len(names):
        raise InputError(f"{document.place}: the likelihood has a distribution twice; merge its data sets")
    for name, given in zip(names, document.likelihood.data, strict=True):
        if isinstance(given, float) or given.get("type") == "point":
            values[name] = _point(given, nodes[name], f"{document.place}, the data of {name!r}")
            continue
        channels[name], ranges = _data(given, document)
        for axis, variable in ranges.items():
            if not _same(axes.setdefault(axis, variable), variable):
                raise InputError(
                    f"{document.place}: data sets give {axis!r} different bins or ranges; rename one"
                )
    if clash := (axes.keys() | {x for x, _ in values.values()}) & entries.keys():
        raise InputError(f"{document.place}: the observable {clash.pop()!r} is a function; give a variable")
    own |= axes
    for x, value in values.values():
        own[x] = document.variables.get(x, Variable(value, -np.inf, np.inf))._replace(
            value=value, constant=True
        )
    # Single values are constraints' global observables, unless they are the only counts.
    counts = [] if channels else [name for name in values if _is_poisson(nodes[name])] or list(values)
    if counts:
        data = Data({values[name][0]: np.array([values[name][1]]) for name in counts})
        factors = counts
    elif len(channels) == 1:
        data, factors = next(iter(channels.values())), list(channels)
    else:
        data, factors = _joined(channels, own, document.place), [f"{NAME} by channel"]
        own[factors[0]] = Simultaneous(_CHANNEL, {name: name for name in channels})
    constraints = [name for name in values if name not in counts]
    factors = [*factors, *constraints, *document.likelihood.constraints]
    if len(factors) > 1:
        own[NAME] = Product(tuple(dict.fromkeys(factors)))
    prior = document.analysis.get("prior")
    if prior is not None:
        document.entry("distributions", prior, f"{document.place}, the analysis's prior")
    configuration = Configuration(
        NAME if len(factors) > 1 else factors[0],
        NAME,
        document.parameters_of_interest,
        tuple(data.columns),
        (*document.global_observables, *(values[name][0] for name in constraints)),
        prior=prior,
    )
    tags = dict.fromkeys(nodes, frozenset[str]()) | document.tags
    return Graph(document.place, nodes, {NAME: data}, {NAME: configuration}, tags, notes=document.notes)


def _is_poisson(node: Node) -> bool:
    return isinstance(node, Standard) and node.family == "poisson"


def _same(first: Variable, second: Variable) -> bool:
    same_range = (first.low, first.high, first.bins) == (second.low, second.high, second.bins)
    return same_range and np.array_equal(first.edges, second.edges)  # type: ignore[arg-type]


def _point(given: dict[str, Any] | float, pdf: Node, place: str) -> tuple[str, float]:
    """The variable that a single value belongs to, and the value."""
    if not (isinstance(pdf, Standard) and isinstance(pdf.x, str)):
        raise InputError(f"{place} are one value, which needs a simple distribution; give unbinned data")
    if isinstance(given, float):
        return pdf.x, given
    only_keys(given, ("name", "type", "value", "axes"), place)
    return pdf.x, number(member(given, "value", object, place), place)


def _data(entry: dict[str, Any], document: Document) -> tuple[Data, dict[str, Variable]]:
    """A data set, and its variables."""
    place = f"{document.place}, data {entry['name']!r}"
    if (kind := member(entry, "type", str, place)) == "binned":
        edges, contents = binned_data(entry, place)
        centres = np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in edges.values()), indexing="ij")
        columns = {name: grid.ravel() for name, grid in zip(edges, centres, strict=True)}
        variables = {name: variable_of({"edges": each.tolist()}, place) for name, each in edges.items()}
        return Data(columns, contents.ravel(), edges), variables
    if kind != "unbinned":
        raise InputError(f"{place} has the type {kind!r:.60}; give binned, unbinned or point data")
    only_keys(entry, ("name", "type", "axes", "entries", "weights"), place)
    variables = dict(_axes(entry, document, place))
    rows = member(entry, "entries", list, place)
    table = [numbers(row, len(variables), f"{place}, entry {k}") for k, row in enumerate(rows, start=1)]
    columns = dict(zip(variables, np.array(table, float).reshape(len(rows), len(variables)).T, strict=True))
    weights = typed(entry.get("weights", []), list, f"{place}, weights")
    given = np.array(numbers(weights, len(rows), f"{place}, weights"), float) if weights else None
    if given is not None and len(given) != len(rows):
        raise InputError(f"{place} has weights but no entries; remove them")
    return Data(columns, given), variables


def binned_data(entry: dict[str, Any], place: str) -> tuple[dict[str, Any], Any]:
    """A binned data set's edges and counts."""
    only_keys(entry, ("name", "type", "axes", "contents"), place)
    return binned(entry, place)


def _axes(entry: dict[str, Any], document: Document, place: str) -> Iterator[tuple[str, Variable]]:
    """An axis takes from the domain what it doesn't say itself."""
    axes = by_name(member(entry, "axes", list, place), "axis", place)
    if not axes:
        raise InputError(f"{place} has no axes; name its variables")
    for name, axis in axes.items():
        known = document.variables.get(name)
        ends = {"min": known.low, "max": known.high} if known else {}
        yield name, variable_of(ends | axis | {"const": False}, f"{place}, axis {name!r}")


def _joined(channels: dict[str, Data], own: dict[str, Node], place: str) -> Data:
    own[_CHANNEL] = Category({name: state for state, name in enumerate(channels)}, 0)
    try:
        return end_to_end(enumerate(channels.values()), _CHANNEL)
    except UnsupportedError as error:
        raise InputError(f"{place}: {error}") from None
