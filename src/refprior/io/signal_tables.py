"""Tables of signal yields by channel and bin: one signal, or one for each column or group of rows."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io import files
from refprior.io.cells import column_key, find_column, plain_text
from refprior.io.column_words import ERROR_WORDS, STEMS
from refprior.io.columns import OBSERVED
from refprior.io.grids import Grid, grid_of_document, grid_of_sheet
from refprior.io.processes import means_no_yield
from refprior.io.sheets import read_sheet
from refprior.io.signal_names import is_named_signal, signals_among
from refprior.io.tables import table_of
from refprior.models.gamma import Gamma
from refprior.models.names import listed

# In order of preference. A datacard calls its channels bins.
CHANNEL = ("channel", "channel_name", "region", "signal_region", "sr", "category", "label", "name", "bin")
BIN = ("bin", "bin_number", "bin_no", "bin_index", "ibin")
_POINT = ("point", "signal_point", "patch", "model", "signal", "name")
_YIELD = ("yield", "yields", "events", "expected", "expected_events", "rate", "value", "values", "s", "n")
_KEYS = (*CHANNEL, *BIN, "signal", "yield", "signal_error", "error")


class Row(NamedTuple):
    """Where a yield belongs, as the table writes it. ``bin`` is empty if it gives none."""

    channel: str
    bin: str
    place: str


class SignalYields(NamedTuple):
    """One signal of a table.

    Attributes
    ----------
    name, values
        What tells it from the table's other signals: a name, and any columns of coordinates.
    """

    name: str
    values: dict[str, float]
    rows: Sequence[Row]
    yields: Gamma
    notes: Sequence[str]


def read_signals(
    given: Any,
    uses: Mapping[str, str] | None = None,
    ignored: Sequence[str] = (),
    patterns: Sequence[str] = (),
) -> list[SignalYields]:
    """Every signal of a table, in its order.

    Parameters
    ----------
    given
        A file; a dictionary of yields by channel; or columns or rows, as for a counting table.
    uses, ignored, patterns
        The columns that the user chose, left out, or named as the signals.
    """
    grid, uses = _grid(given), dict(uses or {})
    for name in ignored:
        find_column(list(grid.columns), name, grid.source)
    if not grid.rows:
        raise InputError(f"{grid.source}: the table has no rows; give one for each bin that has signal")
    grid, rows = _without_places(grid.without(ignored), uses)
    grid, idle = _with_signal_names(grid, uses)
    if "signal" in uses and patterns:
        raise InputError("--signals and --column signal both choose the signal; leave one out")
    signals = {uses["signal"]: list[str]()} if "signal" in uses else _signals(grid, uses, patterns)
    own = {*map(column_key, [*signals, *uses.values(), *(n for others in signals.values() for n in others)])}
    spare = [n for n in grid.columns if column_key(n) not in own and not _concerns_signal(n, grid)]
    labels, groups = _groups(grid, rows, spare)
    found = []
    for (point, values), members in groups.items():
        part = grid.of_rows(members).without(labels)
        for column, others in signals.items():
            # The reader of counting tables knows every way to write a yield and its errors.
            cells = replace(part, columns={**part.without(others).columns, "background": [0] * len(members)})
            table = table_of(cells, {**uses, "signal": column}, None, False)
            assert table.signal is not None
            notes = [*table.notes, *[f"Columns not used: {', '.join(idle)}."] * bool(idle)]
            name = ",".join(filter(None, [column * (len(signals) > 1 or not point), point]))
            found.append(SignalYields(name, dict(values), [rows[i] for i in members], table.signal, notes))
    return found


def document_of(given: Any, name: str) -> tuple[str, Any]:
    """What messages call a table, and its content; NotImplemented for a file of delimited text."""
    if not isinstance(given, str | os.PathLike):
        return name, given.to_dict("list") if hasattr(given, "columns") and hasattr(
            given, "to_dict"
        ) else given
    name, suffix = str(given), Path(given).suffix.lower()
    if suffix in (".yaml", ".yml"):
        documents = files.read_yaml_documents(name)
        return name, documents[0] if len(documents) == 1 else None
    if suffix in (".json", ".toml"):
        return name, files.read_json(name) if suffix == ".json" else files.read_toml(name)
    return name, NotImplemented


def _grid(given: Any) -> Grid:
    name, document = document_of(given, "signal_yields")
    if document is NotImplemented:
        return grid_of_sheet(read_sheet(name, _KEYS))
    first = document[0] if isinstance(document, list) and document else document
    if not isinstance(first, Mapping) or not first:
        raise InputError(f"{name}: give yields by channel, as in {{'SR': [2.1, 0.4]}}, or a table of them")
    if {"op", "patches"} & first.keys():
        raise InputError(f"{name} holds patches, not a table of yields; give it with --patch or --patchset")
    if first is document and not _names_channels(document):
        return _by_channel(document, name)
    return grid_of_document(document, name, _KEYS)


def _names_channels(value: Any) -> bool:
    """Whether there is a column of channels' names, as opposed to keys that are those names."""
    if isinstance(value, list):
        return any(isinstance(row, Mapping) and _names_channels(row) for row in value)
    return isinstance(value, Mapping) and any(
        # SR is the likeliest name of a channel, too.
        (column_key(str(key)) in CHANNEL and key != "SR") or _names_channels(inner)
        for key, inner in value.items()
    )


def _by_channel(document: Mapping[Any, Any], source: str) -> Grid:
    rows, places = list[dict[str, Any]](), list[str]()
    for channel, value in document.items():
        if isinstance(value, Gamma):
            value = {"signal": value.mean, "signal_error": value.sd}
        columns = value if isinstance(value, Mapping) else {"signal": value}
        own = grid_of_document(columns, f"{source}, {channel}", ())
        for row in range(len(own.rows)):
            rows.append({"channel": str(channel), **{n: cells[row] for n, cells in own.columns.items()}})
            places.append(str(channel) + f", value {row + 1}" * (len(own.rows) > 1))
    return replace(grid_of_document(rows, source, _KEYS), rows=places)


def column_among(grid: Grid, keys: Sequence[str], chosen: str | None = None) -> str | None:
    """The column that the user chose, or else the first with one of these keys."""
    names = list(grid.columns)
    if chosen is not None:
        return names[find_column(names, chosen, grid.source)]
    return next((name for key in keys for name in names if column_key(name) == key), None)


def cell_text(cell: Any) -> str:
    """A cell with plain characters and single spaces."""
    return "" if cell is None else " ".join(plain_text(str(cell)).split())


def _without_places(grid: Grid, uses: dict[str, str]) -> tuple[Grid, list[Row]]:
    """Each row's channel and bin, and the other columns. Their entries are taken out of ``uses``."""
    channel = column_among(grid, CHANNEL, uses.pop("channel", uses.pop("region", None)))
    if channel is None:
        raise InputError(
            f"{grid.source}: no column is named channel; add one, or choose it with --column channel=NAME. "
            f"The columns are {', '.join(grid.columns):.400}"
        )
    number = column_among(grid.without([channel]), BIN, uses.pop("bin", None))
    bins = grid.columns[number] if number else [None] * len(grid.rows)
    rows = [
        Row(cell_text(name), cell_text(own), f"{grid.source}, {row}")
        for name, own, row in zip(grid.columns[channel], bins, grid.rows, strict=True)
    ]
    if nameless := [row for row in rows if not row.channel]:
        raise InputError(f"{nameless[0].place}: the channel is missing; name it in every row")
    return grid.without([channel, number or channel]), rows


def _with_signal_names(grid: Grid, uses: dict[str, str]) -> tuple[Grid, list[str]]:
    """The columns as a counting table would name them, and those that the model has its own of.

    A column with a plain name such as ``yield`` is entered in ``uses`` as the signal.
    """
    chosen, texts = set(map(column_key, uses.values())), grid.without_numbers()
    keys = {name: column_key(name) for name in grid.columns if column_key(name) not in chosen}
    idle = [
        name
        for name, key in keys.items()
        if key in OBSERVED[:-1] or "background" in map(STEMS.get, key.split("_"))
    ]
    named = "signal" in uses or any(
        is_named_signal(name) and name not in texts and ERROR_WORDS.isdisjoint(key.split("_"))
        for name, key in keys.items()
    )
    plain = [name for name, key in keys.items() if key in _YIELD and not named]
    if len(plain) > 1:
        raise InputError(f"{grid.source}: {listed(plain)} all look like the yield; name that one signal")
    if plain:
        uses["signal"] = plain[0]
    columns: dict[str, Sequence[Any]] = {}
    for name, cells in grid.without(idle).columns.items():
        words = keys.get(name, "").split("_")
        errors = [word for word in words if word in ERROR_WORDS]
        rest = "_".join(word for word in words if word not in errors)
        # Beside a background, a bare "error" could be of either, and a bare "low" or "high" is an edge.
        is_error = (rest in _YIELD or not (rest or idle)) and not {"low", "high"}.issuperset(errors)
        if name in texts and keys.get(name) == "signal":
            name = "point"
        elif is_error:
            name = "_".join([uses.get("signal", "signal"), *errors])
        if name in columns:
            raise InputError(f"{grid.source}: two columns both stand for {name}; keep one")
        columns[name] = cells
    return replace(grid, columns=columns), idle


def _signals(grid: Grid, uses: Mapping[str, str], patterns: Sequence[str]) -> dict[str, list[str]]:
    try:
        return signals_among(grid, list(uses.values()), patterns)
    except InputError:
        if patterns or any(map(is_named_signal, grid.columns)):
            raise
        raise InputError(
            f"{grid.source}: no column is named signal or yield; rename the one of the yields, or choose it "
            f"with --column signal=NAME. The other columns are {listed(list(grid.columns)) or 'none'}"
        ) from None


def _concerns_signal(name: str, grid: Grid) -> bool:
    words = column_key(name).split("_")
    return name not in grid.without_numbers() and ("signal" in words or not ERROR_WORDS.isdisjoint(words))


_Point = tuple[str, tuple[tuple[str, float], ...]]


def _groups(
    grid: Grid, rows: Sequence[Row], spare: Sequence[str]
) -> tuple[list[str], dict[_Point, list[int]]]:
    """The columns that tell signal points apart, and each point's rows under its name and coordinates.

    All points have the same channels and bins. So a column with a value for each row, such as a number of
    simulated events, is never taken for a coordinate.
    """
    texts, where = grid.without_numbers(), [row[:2] for row in rows]
    counts = Counter(where)
    rarest = min(rows, key=lambda row: counts[row[:2]])
    telling = [
        name
        for name in spare
        if (column_key(name) in _POINT or name not in texts)
        and not means_no_yield(name)
        and len(set(cells := list(map(cell_text, grid.columns[name])))) > 1
        and _is_even(cells, where)
    ]
    for name in (n for n in spare if column_key(n) in _POINT or re.match(r"m(ass|\d|_|$)", column_key(n))):
        # Without a column of bins, the rows of several points could otherwise pass for a channel's bins.
        if name not in telling and len(set(map(cell_text, grid.columns[name]))) > 1:
            raise InputError(
                f"{rarest.place}: not every {name} has a row for {rarest.channel!r}"
                f"{f', bin {rarest.bin}' * bool(rarest.bin)}. All points need the same rows, even with the "
                "yield 0; or leave that column out with --ignore-column"
            )
    names = next((grid.columns[name] for name in telling if column_key(name) in _POINT), None)
    coordinates = {name: grid.numbers(name) for name in telling if column_key(name) not in _POINT}
    groups: dict[_Point, list[int]] = defaultdict(list)
    for row in range(len(rows)):
        values = tuple((label, _plain(column[row])) for label, column in coordinates.items())
        name = (
            cell_text(names[row]) if names else ",".join(f"{label}={value:.12g}" for label, value in values)
        )
        groups[name, values].append(row)
    if not _is_even(
        [key for key, own in groups.items() for _ in own], [where[r] for o in groups.values() for r in o]
    ):
        raise InputError(
            f"{grid.source}: the points in {listed(telling)} do not all have the same channels and bins; "
            "add the missing rows with the yield 0"
        )
    return telling, groups


def _is_even(keys: Sequence[Any], where: Sequence[tuple[str, ...]]) -> bool:
    """Whether the rows of each key cover all the channels and bins in the same proportions."""
    overall, sizes, counts = Counter(where), Counter(keys), Counter(zip(keys, where, strict=True))
    return len(counts) == len(sizes) * len(overall) and all(
        count * len(where) == sizes[key] * overall[place] for (key, place), count in counts.items()
    )


def _plain(number: np.floating[Any]) -> float:
    return int(number) if number.is_integer() else float(number)
