"""The tables of a HEPData record, in its YAML format."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io import files
from refprior.io.archives import members
from refprior.io.cells import column_key, is_number, parse_number, parse_numbers, plain_text
from refprior.io.densities import Bins, bins_of_labels
from refprior.io.matrices import Matrix, label_of, matrix_of_pairs, matrix_of_rows
from refprior.io.quantities import Error, Quantity, stacked
from refprior.numerics.arrays import Floats

_WHOLE_ERROR = re.compile(r"(total|tot|stat_(\+_|oplus_)?syst?)(_(unc|uncertainty|err|error))?")


class Qualifier(NamedTuple):
    """A condition that a variable's values are for, such as a mass."""

    name: str
    value: str
    units: str


class Variable(NamedTuple):
    """A column of a table."""

    source: str
    header: str
    units: str
    qualifiers: Sequence[Qualifier]
    cells: Sequence[Mapping[str, Any]]

    @property
    def name(self) -> str:
        """The header, followed by the qualifiers' values."""
        return " ".join([self.header, *(qualifier.value for qualifier in self.qualifiers)])

    def place(self, row: int) -> str:
        """How messages refer to a cell."""
        return f"{self.source}, {self.name}, value {row + 1}"

    def numbers(self) -> Floats:
        """The values, with NaN for HEPData's marks of a missing one."""
        given = [cell.get("value") for cell in self.cells]
        rows = [row for row, value in enumerate(given) if value not in ("-", "", "–", "—")]
        values = np.full(len(given), np.nan)
        values[rows] = parse_numbers([given[row] for row in rows], lambda i: self.place(rows[i]))
        return values

    def labels(self) -> list[str]:
        """The bins' edges, or else the values, as text."""
        return [
            f"{label_of(str(cell['low']))} to {label_of(str(cell.get('high')))}"
            if "low" in cell
            else label_of(str(cell.get("value")))
            for cell in self.cells
        ]

    def bins(self) -> Bins | None:
        """An independent variable's bins, from edges, ranges in text or evenly spaced centres."""
        found = bins_of_labels([label.replace("-inf to", "<") for label in self.labels()])
        if found is None and self.units and all(map(is_number, self.labels())):
            steps = np.abs(np.diff(self.numbers()))
            if steps.size and steps[0] > 0 and np.allclose(steps, steps[0]):
                found = Bins(np.full(len(self.cells), steps[0]))
        return found and found._replace(unit=self.units)

    def errors(self) -> Floats:
        """The standard deviation that a value's errors make together; one labelled total stands for all."""
        quantities = []
        for row, (cell, value) in enumerate(
            zip(self.cells, np.nan_to_num(self.numbers()).tolist(), strict=True)
        ):
            listed = _mappings(cell.get("errors") or [], self.place(row), "errors")
            whole = [e for e in listed if _WHOLE_ERROR.fullmatch(column_key(str(e.get("label"))))]
            quantities.append(
                Quantity(value, tuple(_error(e, value, self.place(row)) for e in whole[:1] or listed))
            )
        return stacked(quantities).sd


class Table(NamedTuple):
    """One table. ``title`` is its name in the record."""

    source: str
    title: str
    description: str
    independent: Sequence[Variable]
    dependent: Sequence[Variable]

    def labels(self) -> list[str] | None:
        """The rows' names, from the independent variables."""
        return _labels(self.independent) or None

    def bins(self) -> Bins | None:
        """The rows' widths, if just one independent variable has them."""
        found = [bins for variable in self.independent if (bins := variable.bins())]
        return found[0] if len(found) == 1 else None

    def holds_pairs(self) -> bool:
        """Whether it has one value for each pair of bins: the same variables twice, and one dependent."""
        return len(self.dependent) == 1 and len(self.independent) in (2, 4, 6)

    def is_square(self) -> bool:
        """Whether it has a dependent variable for each row."""
        return bool(self.dependent) and len(self.dependent) == len(self.dependent[0].cells)

    def matrix(self) -> Matrix:
        """The table as a matrix."""
        if self.holds_pairs():
            half = len(self.independent) // 2
            first, second = _labels(self.independent[:half]), _labels(self.independent[half:])
            return matrix_of_pairs(self.source, first, second, self.dependent[0].numbers())
        if not self.is_square():
            raise InputError(
                f"{self.source}: not a matrix; give a dependent variable for each bin, "
                "or two independent variables and one dependent"
            )
        values = np.column_stack([variable.numbers() for variable in self.dependent])
        return matrix_of_rows(self.source, values, self.labels())


def read_table(path: files.PathLike) -> Table:
    """A data file of a record."""
    return _table(_documents(files.read_bytes(path), path)[-1], str(path), {"name": Path(path).name})


def read_record(path: Path) -> list[Table]:
    """A record's tables, from its folder, its archive, its ``submission.yaml`` or its single file."""
    source, content, beside = _opened(path)
    tables = []
    for number, entry in enumerate(_mappings(_documents(content, source), source, "documents"), start=1):
        entry = {"name": f"table {number}", **entry}
        if "dependent_variables" in entry:
            tables.append(_table(entry, f"{source}, {entry['name']}", entry))
        elif "data_file" in entry:
            name = str(entry["data_file"])
            if Path(name).name != name:
                raise InputError(
                    f"{source}, {entry['name']}: data_file is {name!r}; name a file in this folder"
                )
            place, data = beside(name)
            tables.append(_table(_documents(data, place)[-1], place, entry))
    if not tables:
        raise InputError(f"{source}: the record lists no tables; download it from HEPData as YAML")
    return tables


def is_record_archive(path: Path) -> bool:
    """Whether an archive holds a ``submission.yaml``, and no JSON that could be a workspace."""
    found = False
    for name, head in members(path, (".json", "submission.yaml"), most=1000):
        if name.lower().endswith(".json") and b"dependent_variables" not in head:
            return False
        found |= _is_submission(name)
    return found


def _is_submission(name: str) -> bool:
    return posixpath.basename(name).lower() == "submission.yaml"


def _opened(path: Path) -> tuple[str, bytes, Callable[[str], tuple[str, bytes]]]:
    """The name and content of the list of tables, and a function that gives those of a file beside it."""
    if path.name.lower().endswith(files.ARCHIVE_SUFFIXES):
        packed = dict(members(path, (".yaml", ".yml", ".json"), most=files.MOST_MARKUP_BYTES + 1))
        listing = _only(list(filter(_is_submission, packed)), path)

        def unpacked(name: str) -> tuple[str, bytes]:
            member = posixpath.join(posixpath.dirname(listing), name)
            if member not in packed:
                raise InputError(f"{path}: it lacks {name}, which its record lists; download it again")
            return f"{path}: {member}", packed[member]

        return *unpacked(posixpath.basename(listing)), unpacked
    if path.is_dir():
        # Unpacking makes a folder inside the folder.
        tiers = (
            [str(file) for file in path.glob(glob) if _is_submission(file.name)] for glob in ("*", "*/*")
        )
        path = Path(_only(next(filter(None, tiers), []), path))

    def read(name: str) -> tuple[str, bytes]:
        return str(path.parent / name), files.read_bytes(path.parent / name, files.MOST_MARKUP_BYTES)

    return *read(path.name), read


def _only(listings: Sequence[str], path: Path) -> str:
    if len(listings) != 1:
        raise InputError(
            f"{path}: it holds {'several files' if listings else 'no file'} named submission.yaml; "
            "give one HEPData record in YAML, or the file that you mean"
        )
    return listings[0]


def _documents(content: bytes, source: files.PathLike) -> list[Any]:
    return files.parse_yaml_documents(content, source) or [{}]


def _table(document: Any, source: str, entry: Mapping[str, Any]) -> Table:
    if not isinstance(document, Mapping) or "dependent_variables" not in document:
        raise InputError(f"{source}: not a HEPData table, which has dependent_variables; check the file")
    independent, dependent = (
        [_variable(variable, source) for variable in _mappings(document.get(key) or [], source, key)]
        for key in ("independent_variables", "dependent_variables")
    )
    every = [*independent, *dependent]
    for variable in every:
        if len(variable.cells) != len(every[0].cells):
            raise InputError(
                f"{source}: {every[0].name} has {len(every[0].cells)} values but {variable.name} has "
                f"{len(variable.cells)}; give each the same number"
            )
    return Table(source, str(entry["name"]), str(entry.get("description") or ""), independent, dependent)


def _variable(entry: Mapping[str, Any], source: str) -> Variable:
    header = entry.get("header")
    if not isinstance(header, Mapping) or "name" not in header:
        raise InputError(f"{source}: a variable has no header with a name; give it one")
    qualifiers = [
        Qualifier(
            str(qualifier.get("name")), str(qualifier.get("value", "")), str(qualifier.get("units") or "")
        )
        for qualifier in _mappings(entry.get("qualifiers") or [], source, "qualifiers")
    ]
    cells = _mappings(entry.get("values"), source, f"values of {header['name']}")
    return Variable(source, str(header["name"]), str(header.get("units") or ""), qualifiers, cells)


def _labels(variables: Sequence[Variable]) -> list[str]:
    return [", ".join(parts) for parts in zip(*(variable.labels() for variable in variables), strict=True)]


def _error(error: Mapping[str, Any], value: float, place: str) -> Error:
    """``plus`` and ``minus`` are signed shifts of the value, and an empty one is absent."""

    def shift(given: Any) -> float:
        text = plain_text(given) if isinstance(given, str) else given
        if isinstance(text, str) and text.endswith("%"):
            return parse_number(text[:-1], f"{place}, error") * abs(value) / 100
        return 0.0 if text == "" else parse_number(text, f"{place}, error")

    sides = error.get("asymerror")
    if isinstance(sides, Mapping):
        return Error(shift(sides.get("plus")), -shift(sides.get("minus")))
    return Error(shift(error.get("symerror")), shift(error.get("symerror")))


def _mappings(value: Any, source: str, what: str) -> list[Mapping[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"{source}: the {what} are not a list of 'key: value' entries; see HEPData's format")
    return value
