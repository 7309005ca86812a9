"""The signal points of a table that has a column for each, or of a HEPData record."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from refprior.errors import InputError
from refprior.io.grids import Grid
from refprior.io.loading import LoadOptions, as_list
from refprior.io.signal_names import coordinates, signals_among
from refprior.io.sources import Source
from refprior.models.names import fitting, listed, matching


class SignalColumn(NamedTuple):
    """One signal of a table: its column's name, the numbers in that name, and the options that load it."""

    name: str
    values: dict[str, float]
    options: LoadOptions


def signal_columns(source: Source, options: LoadOptions, patterns: Sequence[str] = ()) -> list[SignalColumn]:
    """The signals of a table or a HEPData record, in its order.

    Parameters
    ----------
    patterns
        Names, with the wildcards ``*`` and ``?``. Without them the signals are the columns named
        ``signal...``, or else the one family of columns whose names differ only in their numbers.
    """
    if "signal" in (options.columns or {}) and patterns:
        raise InputError("--signals and --column signal both choose the signal; leave one out")
    if source.kind == "HEPData record":
        return _of_record(source, options, patterns)
    if not isinstance(source.content, Grid):
        raise InputError(f"{source.name} is no table, so it has no signal columns")
    uses, ignored = dict(options.columns or {}), as_list(options.ignore_columns)
    if "signal" in uses:
        return [SignalColumn(uses["signal"], coordinates(uses["signal"]), options)]
    chosen = [*uses.values(), *as_list(options.components)]
    signals = signals_among(source.content.without(ignored), chosen, patterns)
    return [
        SignalColumn(
            name,
            coordinates(name),
            replace(options, columns={**uses, "signal": name}, ignore_columns=[*ignored, *others]),
        )
        for name, others in signals.items()
    ]


def _of_record(source: Source, options: LoadOptions, patterns: Sequence[str]) -> list[SignalColumn]:
    """The variables named as signals, or those that fit the patterns with or without their table's name."""
    from refprior.io.records import Record

    uses = dict(options.columns or {})
    if "signal" in uses:
        return [SignalColumn(uses["signal"], coordinates(uses["signal"]), options)]
    record = Record(source.content, uses, as_list(options.components), source.name)
    found = record.signals()
    wanted = set() if patterns else {name for name, (_, is_named) in found.items() if is_named}
    for pattern in patterns:
        short = [name for name, (entry, _) in found.items() if fitting(pattern, [entry.variable.name])]
        wanted.update(short or matching(pattern, list(found), f"variable of {source.name}"))
    if not wanted:
        raise InputError(
            f"{source.name}: no variable of the matrix's size is named as a signal; choose them with "
            f"--signals PATTERN, among: {listed(list(found)) or 'none'}"
        )
    signals = {name: entry.variable for name, (entry, _) in found.items() if name in wanted}
    # Checked once, here, where all the signals are known and none can pass for a background.
    record.check_background([found[name][0] for name in signals])
    if not options.components:
        uses.setdefault("background", record.background()[0].name)
    names = [variable.name for variable in signals.values()]
    names = names if len(set(names)) == len(names) else list(signals)
    qualified = [
        {
            q.name if len(numbers) == 1 and label == "x1" else label: value
            for q in variable.qualifiers
            for numbers in [coordinates(q.value)]
            for label, value in numbers.items()
        }
        for variable in signals.values()
    ]
    # A table's own number is no coordinate.
    values = _telling(qualified) or _telling([coordinates(v.name) for v in signals.values()])
    return [
        SignalColumn(name, own, replace(options, columns={**uses, "signal": full}))
        for name, full, own in zip(names, signals, values or [{}] * len(names), strict=True)
    ]


def _telling(rows: Sequence[Mapping[str, float]]) -> list[dict[str, float]]:
    """The coordinates that vary, if all points have them and they tell the points apart."""
    labels = [label for label in rows[0] if len({row.get(label) for row in rows}) > 1]
    points = [{label: row[label] for label in labels if label in row} for row in rows]
    distinct = {tuple(point.values()) for point in points if len(point) == len(labels)}
    return points if len(distinct) == len(rows) else []
