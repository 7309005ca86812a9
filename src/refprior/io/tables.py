"""Counting experiments from tables: one row for each bin or signal region."""

import contextlib
import itertools
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io import densities, processes, quantities, rows, sums
from refprior.io.cells import Place, column_key, parse_numbers, plain_numbers, plain_text
from refprior.io.column_words import error_columns
from refprior.io.columns import ErrorColumn, Layout, YieldColumns, layout_of
from refprior.io.components import background_columns
from refprior.io.grids import Grid
from refprior.io.quantities import Error, Quantity, Reading
from refprior.io.ranges import edges_of_labels
from refprior.io.sums import Series
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.numerics.arrays import Floats

_MOST_SPARE_COLUMNS = 40


@dataclass(frozen=True)
class Table:
    """The counts and priors of some bins.

    Attributes
    ----------
    labels
        The regions' names, or None if the table gives none.
    places
        How messages refer to each row.
    notes
        What was assumed in reading it.
    third_moments
        Those of the background, for a simplified likelihood.
    edges
        By [row, low or high], if columns or the rows' names give them.
    """

    source: str
    labels: Sequence[str] | None
    places: Sequence[str]
    observed: Floats | None
    signal: Gamma | None
    backgrounds: Mapping[str, Gamma]
    notes: Sequence[str] = ()
    third_moments: Floats | None = None
    edges: Floats | None = None

    def __len__(self) -> int:
        return len(self.places)

    def label(self, row: int) -> str:
        """The region's name, or else its number."""
        return f"bin {row + 1}" if self.labels is None else self.labels[row]

    def row(self, row: int) -> "Table":
        """One row as a table of its own."""
        one = slice(row, row + 1)
        return Table(
            self.places[row],
            None if self.labels is None else self.labels[one],
            self.places[one],
            None if self.observed is None else self.observed[one],
            None if self.signal is None else Gamma(self.signal.mean[one], self.signal.sd[one]),
            {name: Gamma(prior.mean[one], prior.sd[one]) for name, prior in self.backgrounds.items()},
            self.notes,
        )

    def separate(self) -> CountingModel:
        """A model whose bins are each a search of their own. A missing signal is 1."""
        if self.signal is not None and not self.signal.mean.all():
            raise InputError(
                f"{self.places[int(np.argmin(self.signal.mean))]}: the signal is 0, so this row alone says "
                "nothing about it; give its yield, or leave the row out"
            )
        return CountingModel(self.signal or Gamma(np.ones(len(self))), self.backgrounds, self.labels)


def total_notes(table: Table, kept: Collection[str]) -> list[str]:
    """The rows that add up like totals, but may well do so by chance."""
    return [
        f"The row {table.label(row)} is about the sum of {parts}. It is taken as a bin of its own; "
        "remove it if it is their total."
        for row, parts, _ in _summed_rows(table, kept)
    ]


def joint_model(tables: Sequence[Table], kept: Collection[str] = ()) -> CountingModel:
    """The rows of all the tables as the bins of one measurement. Those named in ``kept`` are no totals."""
    for name in kept:
        if not any(table.label(row) == name for table in tables for row in range(len(table))):
            raise InputError(f"{tables[0].source}: no row is named {name!r}, so it cannot be kept")
    if len(tables) == 1 == len(tables[0]) and tables[0].signal is None:
        return tables[0].separate()
    for table in tables:
        _check_bins(table, kept)
    names = dict.fromkeys(name for table in tables for name in table.backgrounds)
    backgrounds = {name: _joined([table.backgrounds.get(name) for table in tables], tables) for name in names}
    labels = [table.label(row) for table in tables for row in range(len(table))]
    if len(set(labels)) < len(labels):
        labels = [place for table in tables for place in table.places]
    signal = _joined([table.signal for table in tables], tables)
    if not signal.mean.any():
        raise InputError(f"{tables[0].source}: the signal is 0 in every bin; give its expected yield")
    return CountingModel(signal, backgrounds, labels, edges=tables[0].edges if len(tables) == 1 else None)


@np.errstate(over="ignore", invalid="ignore")
def table_of(
    grid: Grid,
    uses: Mapping[str, str],
    estimate: Reading | None,
    correlated: bool,
    components: Sequence[str] = (),
    events_per: Any = None,
) -> Table:
    """Read the cells of a table.

    Parameters
    ----------
    uses
        The columns that the user chose, as in ``{"signal": "m500"}``.
    estimate
        Whether the yields are the means or the modes of their priors. Without it they are means,
        and a background whose error exceeds its value is refused.
    correlated
        Whether a covariance matrix comes with the table, so that ``third_moment`` has a use.
    components
        The columns that the user wants added as the background. Those of other tables are passed over.
    events_per
        The width that the values are per, as `densities.unit_widths` takes it.
    """
    if not grid.rows:
        raise InputError(f"{grid.source}: the table has no rows; give one for each bin")
    keys = set(map(column_key, grid.columns))
    components = [name for name in components if column_key(name) in keys]
    layout = layout_of(list(grid.columns), grid.without_numbers(), grid.source, uses, components)
    labels = None if layout.region is None else _labels(grid, layout.region)
    places = [f"{grid.source}, {row}" for row in grid.rows]
    if labels is not None:
        places = [
            p if name == row else f"{p} ({name})"
            for p, name, row in zip(places, labels, grid.rows, strict=True)
        ]
    cells = _Cells(grid, places)
    observed = None if layout.observed is None else cells.amounts(layout.observed)
    signal = None if layout.signal is None else cells.yields(layout.signal)
    candidates = {name: cells.yields(columns) for name, columns in layout.backgrounds.items()}
    positions = cells.edges(layout)
    bins, edges = densities.bins_of_edges(positions)
    bins = bins or densities.bins_of_labels(labels)
    spare = [column for column in cells.spare(layout) if column.name not in edges]
    backgrounds = _backgrounds(grid.source, layout, candidates, spare, observed, signal)
    notes = _layout_notes(layout, backgrounds, correlated)

    widths = densities.unit_widths(events_per)
    if correlated and (widths.get("background") or widths.get("covariance")):
        raise InputError("with --covariance, give the table and the matrix in events, not per bin width")
    scales = {part: densities.factors(grid.source, bins, widths.get(part)) for part in densities.PARTS}
    if observed is not None and widths.get("observed"):
        observed = densities.counts_of(grid.source, observed, scales["observed"])
    signal = signal and signal.scaled(scales["signal"])
    backgrounds = {name: yields.scaled(scales["background"]) for name, yields in backgrounds.items()}
    possible = [bins] if bins else densities.possible_bins(labels, positions)
    for doubt in itertools.chain(
        _unit_doubts(grid, layout, widths.keys(), bins, backgrounds),
        _number_doubts(widths.keys(), possible, observed, signal, backgrounds),
    ):
        raise densities.refusal(grid.source, doubt)
    notes += densities.conversion_notes(widths)

    table = assemble(grid.source, labels, places, observed, signal, backgrounds, estimate, notes)
    ends = np.column_stack([positions[name] for name in edges]) if len(edges) == 2 else None
    table = replace(table, edges=edges_of_labels(labels or ()) if ends is None else ends)
    if layout.third_moment is None or not correlated:
        return table
    moments = parse_numbers(
        grid.columns[layout.third_moment], cells.place(layout.third_moment), grid.decimal_mark
    )
    return replace(table, third_moments=moments)


class Yields(NamedTuple):
    """The quoted yields of all bins, and the place of each."""

    quoted: Quantity
    place: Place

    def scaled(self, factor: Floats | float) -> "Yields":
        """The same, multiplied."""
        return Yields(self.quoted.scaled(factor), self.place)

    def series(self, name: str) -> Series:
        """The numbers, to be compared with those of other columns."""
        return sums.series(name, self.quoted.value, self.quoted.sd)


def assemble(
    source: str,
    labels: Sequence[str] | None,
    places: Sequence[str],
    observed: Floats | None,
    signal: Yields | None,
    backgrounds: Mapping[str, Yields],
    estimate: Reading | None,
    notes: Sequence[str] = (),
) -> Table:
    """Turn quoted yields into priors, and say how they were read."""
    if estimate not in (None, "mean", "mode"):
        raise InputError(f"estimate is {estimate!r}; choose 'mean' or 'mode'")

    def prior(yields: Yields, ask: bool) -> Gamma:
        return Gamma(*yields.quoted.bin_moments(estimate, yields.place, ask))

    notes = list(notes)
    if signal is None:
        notes.append("No signal yield is given, so the strength is the number of signal events.")
    if estimate == "mode":
        notes.append("Each yield with an error is read as the most likely value of its gamma prior.")
    if any(yields and yields.quoted.asymmetric for yields in (signal, *backgrounds.values())):
        notes.append(
            "An asymmetric error becomes a gamma prior with the standard deviation"
            f"{' and mean' if estimate is None else ''} of two half-Gaussians that meet at the value."
        )
    return Table(
        source,
        labels,
        places,
        observed,
        None if signal is None else prior(signal, ask=False),
        {name: prior(yields, ask=True) for name, yields in backgrounds.items()},
        notes,
    )


@dataclass(frozen=True)
class _Cells:
    """Reads a grid's columns as numbers."""

    grid: Grid
    places: Sequence[str]

    def place(self, name: str) -> Place:
        return lambda row: f"{self.places[row]}, column {name}"

    def amounts(self, name: str) -> Floats:
        return quantities.parse_amounts(self.grid.columns[name], self.place(name), self.grid.decimal_mark)

    def yields(self, columns: YieldColumns) -> Yields:
        if columns.count and columns.scale:
            counted = quantities.from_count(self.amounts(columns.count), self.amounts(columns.scale))
            return Yields(counted, self.places.__getitem__)
        cells, place = self.grid.columns[str(columns.value)], self.place(str(columns.value))
        if (plain := plain_numbers(cells, self.grid.decimal_mark)) is not None:
            quoted = Quantity(quantities.not_negative(plain, place))
        else:
            each = [
                quantities.parse_quantity(c, place(row), self.grid.decimal_mark)
                for row, c in enumerate(cells)
            ]
            for row in (row for row, quantity in enumerate(each) if quantity.errors and columns.errors):
                raise InputError(
                    f"{place(row)}: the error is given here and in {columns.errors[0].name}; keep one"
                )
            quoted = quantities.stacked(each)
        errors = list(quoted.errors)
        sides: dict[str, dict[str, Floats]] = {}
        for column in columns.errors:
            own = self._errors(column, quoted.value)
            if column.side:
                sides.setdefault(column.kind, {})[column.side] = own[0].up
            else:
                errors += own
        return Yields(replace(quoted, errors=(*errors, *(Error(**pair) for pair in sides.values()))), place)

    def spare(self, layout: Layout) -> list[Series]:
        """The unused columns that could be background yields."""
        found: list[Series] = []
        for name, errors in _spare_names(layout):
            with contextlib.suppress(InputError):
                column = self.yields(YieldColumns(name)).series(name)
                sizes = [self.yields(YieldColumns(own)).quoted.value for own in errors]
                found.append(column._replace(errors=np.max([column.errors, *sizes], axis=0)))
            if len(found) == _MOST_SPARE_COLUMNS:
                break
        return found

    def edges(self, layout: Layout) -> dict[str, Floats]:
        """The unused columns that could be edges or centres. An end cell that is no number is open."""
        found, mark = {}, self.grid.decimal_mark
        for name, _ in itertools.islice(_spare_names(layout), _MOST_SPARE_COLUMNS):
            cells, place = self.grid.columns[name], self.place(name)
            values = np.full(len(cells), np.nan)
            values[0], values[-1] = -np.inf, np.inf
            for part in (slice(1), slice(1, -1), slice(-1, None)):
                with contextlib.suppress(InputError):
                    values[part] = parse_numbers(cells[part], place, mark)
            if not np.isnan(values).any():
                found[name] = values
        return found

    def _errors(self, column: ErrorColumn, values: Floats) -> tuple[Error, ...]:
        cells, place, mark = self.grid.columns[column.name], self.place(column.name), self.grid.decimal_mark
        if column.squared:
            sizes = np.sqrt(self.amounts(column.name))
            return (Error(sizes, sizes),)
        if (plain := plain_numbers(cells, mark)) is not None and not column.percent:
            sizes = quantities.not_negative(abs(plain) if column.side == "down" else plain, place)
            return (Error(sizes, sizes),)
        errors: list[tuple[Error, ...]] = []
        for row, (cell, value) in enumerate(zip(cells, values.tolist(), strict=True)):
            text = "" if cell is None else plain_text(str(cell))
            if not text:
                raise InputError(
                    f"{place(row)}: the error is missing; give it, or 0 for a value known exactly"
                )
            text += "%" if column.percent and "%" not in text else ""
            if column.side:
                unsigned = text.removeprefix("-") if column.side == "down" else text
                size = quantities.parse_size(unsigned, value, place(row), mark)
                errors.append((Error(size, size),))
            else:
                errors.append(quantities.parse_errors(text, value, place(row), mark))
        return quantities.stacked_errors(errors)


def _spare_names(layout: Layout) -> Iterator[tuple[str, Collection[str]]]:
    """The unused columns that are named neither as signals nor as errors, each with its own errors."""
    signal = str(layout.signal and layout.signal.value)
    errors = error_columns(layout.unused)
    idle = {name for own in errors.values() for name in own}
    for name in layout.unused:
        is_signal = processes.are_alike(name, signal) or "signal" in column_key(name).split("_")
        if name not in idle and not is_signal and not processes.means_no_yield(name):
            yield name, errors[name]


def _labels(grid: Grid, name: str) -> list[str]:
    texts = ("" if cell is None else " ".join(str(cell).split()) for cell in grid.columns[name])
    return [text or row for text, row in zip(texts, grid.rows, strict=True)]


def _backgrounds(
    source: str,
    layout: Layout,
    candidates: Mapping[str, Yields],
    spare: Sequence[Series],
    observed: Floats | None,
    signal: Yields | None,
) -> dict[str, Yields]:
    """The candidates that the numbers or the user bear out."""
    headers = {part: columns.names[0] for part, columns in layout.backgrounds.items()}
    columns = {part: candidates[part].series(header) for part, header in headers.items()}
    confirmed = [headers[part] for part in layout.confirmed]
    taken = background_columns(
        source, list(columns.values()), confirmed, spare, observed, signal and signal.series("signal")
    )
    return {part: candidates[part] for part in headers if any(columns[part] is own for own in taken)}


def _unit_doubts(
    grid: Grid,
    layout: Layout,
    settled: Collection[str],
    bins: densities.Bins | None,
    backgrounds: Iterable[str],
) -> Iterator[str]:
    """``settled`` holds the parts whose unit the user gave."""
    headers = [("observed", layout.observed), ("signal", layout.signal and layout.signal.value)]
    for part, name in [*headers, *(("background", layout.backgrounds[own].value) for own in backgrounds)]:
        if name and part not in settled and (doubt := densities.unit_doubt("", name, bins, part == "signal")):
            yield f"the column {name!r} {doubt}"
    for name in (name for name in grid.columns if column_key(name) in ("unit", "units") and not settled):
        for units in dict.fromkeys(str(cell or "") for cell in grid.columns[name]):
            if doubt := densities.unit_doubt(units, "", bins, is_signal=False):
                yield f"by its column {name!r}, the table {doubt}"


def _number_doubts(
    settled: Collection[str],
    possible: Iterable[densities.Bins],
    observed: Floats | None,
    signal: Yields | None,
    backgrounds: Mapping[str, Yields],
) -> Iterator[str]:
    if observed is None or {"observed", "background"} <= set(settled):
        return
    for bins in possible:
        whole = sums.added([yields.series(name) for name, yields in backgrounds.items()])
        shape = None if signal is None else signal.quoted.value
        yield from densities.number_doubts(sums.series("observed", observed), whole, shape, bins)


def _layout_notes(layout: Layout, backgrounds: Collection[str], correlated: bool) -> list[str]:
    notes = []
    if len(backgrounds) > 1:
        notes.append(f"The background is the sum of {', '.join(backgrounds)}.")
    idle = [layout.third_moment] if layout.third_moment and not correlated else []
    idle += [
        name for part, own in layout.backgrounds.items() if part not in backgrounds for name in own.names
    ]
    if unused := [*idle, *layout.unused]:
        notes.append(f"Columns not used: {', '.join(unused)}.")
    return notes


@np.errstate(over="ignore", invalid="ignore")
def _check_bins(table: Table, kept: Collection[str]) -> None:
    if table.signal is None:
        raise InputError(
            f"{table.source}: the bins of one measurement need a signal yield; give one for "
            "each bin, or use --each to make every row a search of its own"
        )
    seen = set()
    counts = np.zeros(len(table)) if table.observed is None else table.observed
    adds_up = ((2 * counts == counts.sum()) & (counts > 0) & (len(table) > 2)).tolist()
    means = [prior.mean.tolist() for prior in (table.signal, *table.backgrounds.values())]
    for row, content in enumerate(zip(table.labels or (), *means, strict=False)):
        if content[0] not in kept and rows.is_named_total(content[0], adds_up[row]):
            raise _total_refusal(table, row, "a total would count its events twice")
        if content in seen:
            raise InputError(f"{table.places[row]}: the row repeats an earlier one; remove or rename it")
        seen.add(content)
    for row, parts, evident in _summed_rows(table, kept):
        if evident:
            raise _total_refusal(
                table, row, f"the row is the sum of {parts}, and a total would count its events twice"
            )


def _summed_rows(table: Table, kept: Collection[str]) -> Iterator[tuple[int, str, bool]]:
    if table.observed is None or table.signal is None or len(table) < 3:
        return
    background = np.sum([prior.mean for prior in table.backgrounds.values()], axis=0)
    found = rows.summed_rows(table.labels or (), table.observed, table.signal.mean, background)
    for row, parts, evident in found:
        if table.label(row) not in kept:
            yield row, f"{', '.join(map(table.label, parts)):.200}", evident


def _total_refusal(table: Table, row: int, fault: str) -> InputError:
    return InputError(
        f"{table.places[row]}: {fault}; remove the row, or give --keep-row {shlex.quote(table.label(row))} "
        "if it is a bin like the others (in Python, keep_rows=)"
    )


def _joined(priors: Sequence[Gamma | None], tables: Sequence[Table]) -> Gamma:
    parts = [prior or Gamma(np.zeros(len(table))) for prior, table in zip(priors, tables, strict=True)]
    return Gamma(np.concatenate([part.mean for part in parts]), np.concatenate([part.sd for part in parts]))
