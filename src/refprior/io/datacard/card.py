"""What a datacard says, before any histogram is read."""

import contextlib
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

from refprior.errors import InputError

Entry: TypeAlias = float | tuple[float, float]
"""One cell of a nuisance's row: a number, or the pair down/up."""

LOGARITHMIC = ("lnN", "lnU")
LINEAR = ("trG", "unif")
SHAPES = tuple(kind + mark for kind in ("shape", "shapeN", "shapeU") for mark in ("", "?"))
ROW_KINDS = (*LOGARITHMIC, "gmN", "gmM", *LINEAR, *SHAPES)


class Place(NamedTuple):
    """A line of a card."""

    path: Path
    line: int

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"

    def error(self, message: str) -> InputError:
        """An error at this line."""
        return InputError(f"{self}: {message}")

    @contextlib.contextmanager
    def located(self) -> Iterator[None]:
        """Put this line before any `InputError`."""
        try:
            yield
        except InputError as error:
            raise self.error(str(error)) from None


class Column(NamedTuple):
    """One process in one channel."""

    channel: str
    process: str
    is_signal: bool
    rate: float

    def __str__(self) -> str:
        return f"process {self.process} in bin {self.channel}"


@dataclass
class Row:
    """A nuisance's effects on the columns.

    Attributes
    ----------
    arguments
        The numbers between the kind and the entries: gmN's count, or the ends of unif's range.
    entries
        By column, without the entries that have no effect.
    template_names
        By column, the name that the histograms go by where the nuisance has been renamed.
    """

    place: Place
    name: str
    kind: str
    arguments: tuple[float, ...] = ()
    entries: dict[int, Entry] = field(default_factory=dict)
    template_names: dict[int, str] = field(default_factory=dict)

    def set(self, column: int, entry: Entry) -> None:
        """Give a column this entry."""
        if entry == 0 or (entry == 1 and self.kind in LOGARITHMIC):
            self.entries.pop(column, None)
        else:
            self.entries[column] = entry


@dataclass
class Variable:
    """A parameter declared on a line of its own: param, rateParam, extArg or flatParam.

    Attributes
    ----------
    bounds
        None if the line states no range.
    widths
        For a param, the standard deviations below and above its value.
    """

    place: Place
    name: str
    kind: str
    value: float
    bounds: tuple[float, float] | None = None
    widths: tuple[float, float] = (math.inf, math.inf)


class Formula(NamedTuple):
    """A rateParam that is a function of other parameters."""

    place: Place
    name: str
    text: str
    arguments: tuple[str, ...]


class ShapeRule(NamedTuple):
    """Where histograms are found. ``patterns`` are file, nominal and perhaps varied; none for FAKE."""

    place: Place
    patterns: tuple[str, ...]


class StatisticsRule(NamedTuple):
    """The settings of autoMCStats for a channel."""

    place: Place
    threshold: float
    include_signal: bool
    separate_normalisation: bool


@dataclass
class Card:
    """The content of one datacard.

    Attributes
    ----------
    observations
        The line that gives them, and the count of each channel; None if the card has none.
    shape_rules
        By channel and process, either of which may be ``*``.
    factors
        By column, the names of its rateParams.
    rate_params
        By channel and process, in the order that Combine meets them, the free factors declared for them.
    imports
        The rateParams and extArgs that are in workspaces, each with its line and its ``FILE:WORKSPACE``.
    discrete
        The indices that pick among alternative functions.
    renamed
        The new name of each renamed param, which holds in workspaces too.
    floored
        The processes whose histograms turn out to have negative bins.
    """

    path: Path
    channels: list[str]
    columns: list[Column]
    rate_place: Place
    observations: tuple[Place, list[float]] | None
    shape_rules: dict[tuple[str, str], ShapeRule]
    rows: list[Row] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    formulas: list[Formula] = field(default_factory=list)
    factors: dict[int, list[str]] = field(default_factory=dict)
    rate_params: dict[tuple[str, str], list[Variable]] = field(default_factory=dict)
    flat_names: dict[str, Place] = field(default_factory=dict)
    imports: dict[str, tuple[Place, str]] = field(default_factory=dict)
    discrete: dict[str, Place] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    statistics: dict[str, StatisticsRule] = field(default_factory=dict)
    groups: dict[str, dict[str, Place]] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    floored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def processes(self) -> Collection[str]:
        """The names of the processes in any channel, in the order of the columns."""
        return dict.fromkeys(column.process for column in self.columns)

    @property
    def may_use_workspaces(self) -> bool:
        """Whether any line has the form that names an object in a RooWorkspace."""
        patterns = (rule.patterns for rule in self.shape_rules.values() if rule.patterns)
        return bool(self.imports) or any(":" in p[1] and not p[0].lower().endswith(".csv") for p in patterns)

    def columns_of(self, channels: Collection[str], processes: Collection[str]) -> list[int]:
        """The positions of these processes in these channels."""
        found = (i for channel in channels for i in self._by_channel[channel])
        return sorted(i for i in found if self.columns[i].process in processes)

    @cached_property
    def _by_channel(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {channel: [] for channel in self.channels}
        for position, column in enumerate(self.columns):
            positions[column.channel].append(position)
        return positions
