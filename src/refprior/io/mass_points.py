"""The [scan] of a TOML model: its points, and the numbers that each puts into the model's formulas."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import column_key, parse_number, plain_text
from refprior.io.grids import Grid, grid_of_document, grid_of_sheet
from refprior.io.sheets import read_sheet
from refprior.models.formulas import evaluate, names_in, parse_formula
from refprior.models.names import alternatives, listed
from refprior.numerics.arrays import Floats

MOST_STEPS = 100_000
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")
_BRACES = re.compile(r"\{([^{}]*)\}")
_PRIOR = re.compile(r"\s*\w+:(?!:)")
# What divides a value from its error, and a prior's numbers from each other.
_DIVIDER = re.compile(r"(\+/?-|±|,(?![^()]*\)))")
# Under these keys text is a name, so only what stands in braces is computed.
_NAMES = ("events", "counts", "shape", "estimate")


def stepped(text: str) -> list[str]:
    """The numbers of FIRST:LAST:STEP, with the last included. Decimals keep steps of 0.1 exact."""
    try:
        first, last, step = map(Decimal, text.split(":"))
        count = int((last - first) / step) + 1 if last >= first else 0
    except (ValueError, ArithmeticError):
        count = 0
    if not 0 < count <= MOST_STEPS:
        raise InputError(f"write {text!r} as FIRST:LAST:STEP, rising, with at most {MOST_STEPS:,} masses")
    return [str(first + i * step) for i in range(count)]


def variable_name(label: str) -> str:
    """What a formula calls a coordinate or a column: ``mass [GeV]`` is ``mass``."""
    return re.sub(r"\W+", "_", re.sub(r"\s*[\[(].*", "", label).strip())


class MassScan:
    """The coordinates of a model's points, and tables of numbers that depend on them.

    Attributes
    ----------
    labels
        The coordinates' names, with their units.
    paths
        The files of the tables.
    """

    def __init__(self, section: Any, folder: Path) -> None:
        if not isinstance(section, Mapping):
            raise InputError("scan: give a table, as in [scan] with mass = [120, 125, 130]")
        self._given = {label: value for label, value in section.items() if column_key(label) != "table"}
        self.labels = tuple(self._given)
        names = list(map(variable_name, self.labels))
        if not names or len(set(names)) < len(names) or not all(map(str.isidentifier, names)):
            raise InputError('scan: give each coordinate a name of its own, as in "mass [GeV]" = [120, 125]')
        if reserved := {"x", "r", "pi"}.intersection(names):
            raise InputError(f"scan: {min(reserved)} has another meaning in formulas; rename the coordinate")
        tables: Any = next((value for key, value in section.items() if key not in self._given), [])
        tables = tables if isinstance(tables, list) else [tables]
        self.paths = [folder / table for table in tables if isinstance(table, str)]
        self._tables = [self._table(table, folder) for table in tables]

    def points(self) -> list[dict[str, float]]:
        """Every combination of the listed values. Coordinates that name columns go row by row."""
        columns = {label: value for label, value in self._given.items() if _is_column(value)}
        axes: list[list[dict[str, float]]] = []
        if columns:
            table = next((table for table in self._tables if table.keys.keys() >= columns.keys()), None)
            if table is None:
                known = [name for table in self._tables for name in table.grid.columns]
                raise InputError(
                    f"scan: no table has the column {listed(list(columns.values()))}; "
                    + (alternatives(next(iter(columns.values())), known) if known else 'add table = "FILE"')
                )
            rows = dict.fromkeys(zip(*(table.keys[label].tolist() for label in columns), strict=True))
            axes.append([dict(zip(columns, row, strict=True)) for row in rows])
        for label, value in self._given.items():
            if label not in columns:
                items = value if isinstance(value, list) else [value]
                items = [x for item in items for x in (stepped(item) if ":" in str(item) else [item])]
                axes.append([{label: parse_number(item, f"scan, {label}")} for item in items])
        if not 0 < math.prod(map(len, axes)) <= MOST_STEPS:
            raise InputError(f"scan: give from 1 to {MOST_STEPS:,} points")
        merged = ({k: v for part in parts for k, v in part.items()} for parts in itertools.product(*axes))
        return [{label: point[label] for label in self.labels} for point in merged]

    def point(self, mass: float | str | None) -> dict[str, float]:
        """The one point that a mass chooses."""
        if mass is None and len(points := self.points()) == 1:
            return points[0]
        if len(self.labels) > 1:
            raise InputError(
                f"scan: the points have the coordinates {listed(self.labels)}; run refprior scan on the "
                "file, with --point for some of them"
            )
        if mass is None:
            raise InputError(
                f"scan: the model depends on {self.labels[0]}; choose a value with --mass (in Python, "
                "mass=), or run refprior scan on the file"
            )
        return {self.labels[0]: parse_number(mass, "the mass")}

    def numbers(self, point: Mapping[str, float]) -> "Numbers":
        """What formulas can name at a point."""
        return Numbers(point, self._tables)

    def _table(self, given: Any, folder: Path) -> "_Table":
        wanted = {
            label: value if _is_column(value) else variable_name(label)
            for label, value in self._given.items()
        }
        if isinstance(given, str):
            grid = grid_of_sheet(read_sheet(folder / given, [*wanted, *wanted.values()]))
        elif isinstance(given, Mapping):
            grid = grid_of_document(given, "scan.table", ())
        else:
            raise InputError(f"scan.table: {given!r:.60} is no table; give a file, or a list for each column")
        return _Table(grid, wanted)


def _is_column(value: Any) -> bool:
    return isinstance(value, str) and value.strip()[:1].isalpha()


class _Table:
    """Columns of numbers. ``keys`` holds those that are coordinates, by their labels."""

    def __init__(self, grid: Grid, wanted: Mapping[str, str]) -> None:
        self.grid, self.keys = grid, dict[str, Floats]()
        names = {variable_name(name): name for name in grid.columns}
        self.names = {short.lower(): name for short, name in names.items()} | names
        for label, column in wanted.items():
            for name in grid.columns:
                if column_key(variable_name(column)) == column_key(variable_name(name)):
                    units = (re.findall(r"[\[(](.*)[\])]", text.casefold()) for text in (name, label))
                    if len({unit.strip() for found in units for unit in found}) > 1:
                        raise InputError(
                            f"{grid.source}: the column {name!r} has another unit than {label!r}"
                        )
                    self.keys[label] = grid.numbers(name)
                    self.names = {short: own for short, own in self.names.items() if own != name}

    def at(self, name: str, point: Mapping[str, float]) -> tuple[float | Floats, bool]:
        """A column's numbers in the rows of a point, and whether they had to be interpolated."""
        fitting = np.ones(len(self.grid.rows), bool)
        for label, column in self.keys.items():
            fitting &= np.isclose(column, point[label], rtol=1e-10, atol=0)
        if fitting.any():
            values = self.grid.of_rows(np.flatnonzero(fitting).tolist()).numbers(self.names[name])
            return values.item() if values.size == 1 else values, False
        where = ", ".join(f"{label} = {point[label]:.12g}" for label in self.keys)
        if len(self.keys) == 1:
            ((label, knots),) = self.keys.items()
            if len(set(knots)) == len(knots) > 1 and knots.min() < point[label] < knots.max():
                order, values = np.argsort(knots), self.grid.numbers(self.names[name])
                return float(np.interp(point[label], knots[order], values[order])), True
        raise InputError(
            f"{self.grid.source} has no row at {where}; add one. Only a table with one coordinate and one "
            "row for each value is interpolated, and none is extrapolated"
        )


class Numbers:
    """The coordinates of one point, and the tables' columns there."""

    def __init__(self, point: Mapping[str, float], tables: Sequence[_Table] = ()) -> None:
        self._point, self._tables = point, tables
        self._coordinates = {variable_name(label): value for label, value in point.items()}
        self.names = {*self._coordinates, *(name for table in tables for name in table.names)}
        self._used: set[str] = set()
        self._interpolated: dict[str, None] = {}

    def __getitem__(self, name: str) -> Any:
        self._used.add(name)
        if name in self._coordinates:
            return self._coordinates[name]
        table, *others = (table for table in self._tables if name in table.names)
        if others:
            raise InputError(f"{table.grid.source} and {others[0].grid.source} both have {name}; rename one")
        self._used.update(map(variable_name, table.keys))
        value, interpolated = table.at(name, self._point)
        if interpolated:
            self._interpolated[name] = None
        return value

    def notes(self) -> list[str]:
        """What was assumed. Raises `InputError` if the model never asked for a coordinate."""
        if idle := [name for name in self._coordinates if name not in self._used]:
            raise InputError(f"scan: nothing in the model depends on {idle[0]}; use it, or remove it")
        names = list(self._interpolated)
        return [f"Between the rows of the table, {listed(names)} is interpolated linearly."] * bool(names)

    def filled(self, value: Any, nuisances: Collection[str], place: str = "", named: bool = False) -> Any:
        """A part of the model's document, with numbers in place of formulas of these names."""
        if isinstance(value, Mapping):
            return {
                key: item
                if key == "formula"
                else self.filled(
                    item,
                    nuisances,
                    f"{place}.{key}".lstrip("."),
                    key != "values" and (named or _names(key, item)),
                )
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.filled(item, nuisances, place, named) for item in value]
        if not isinstance(value, str) or not self.names or value in nuisances:
            return value
        try:
            if whole := _BRACES.fullmatch(value.strip()):
                return self._value(whole[1])
            text = _BRACES.sub(lambda found: self._text(found[1]), value)
            return text if named or not self._mentions(text) else self._quantity(plain_text(text))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None

    def _mentions(self, text: str) -> bool:
        return not self.names.isdisjoint(_WORD.findall(text[len(_prior_of(text)) :]))

    def _quantity(self, text: str) -> Any:
        """A formula, or several as a value and its errors: in ``a +- b`` the signs are no arithmetic."""
        prior = _prior_of(text)
        parts = _DIVIDER.split(text[len(prior) :])
        if not prior and len(parts) == 1:
            return self._value(text)
        return prior + "".join(self._text(part) if self._mentions(part) else part for part in parts)

    def _text(self, formula: str) -> str:
        if isinstance(value := self._value(formula), list):
            raise InputError(f"{formula.strip()} has {len(value)} values at this point, where one is needed")
        return f"{value:.15g}"

    def _value(self, formula: str) -> Any:
        term = parse_formula(formula)
        if unknown := [name for name in names_in(term) if name not in self.names]:
            raise InputError(
                f"in {formula.strip()!r:.80}, {unknown[0]} is no coordinate or column of the scan; "
                f"{alternatives(unknown[0], sorted(self.names))}"
            )
        values = {name: self[name] for name in names_in(term)}
        if len({np.size(value) for value in values.values()} - {1}) > 1:
            raise InputError(f"the columns in {formula.strip()!r:.80} have different numbers of rows")
        if not np.isfinite(result := evaluate(term, values)).all():
            raise InputError(f"{formula.strip()!r:.80} has no finite value at this point")
        return np.asarray(result).tolist()


def _prior_of(text: str) -> str:
    found = _PRIOR.match(text)
    return found[0] if found else ""


def _names(key: str, item: Any) -> bool:
    """A list of shapes holds a table for each axis."""
    return key in _NAMES and not isinstance(item, list)
