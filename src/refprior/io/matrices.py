"""A matrix over bins, from the layouts in which covariances are published."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import DecimalMark, column_key, is_number, parse_numbers, plain_text
from refprior.io.files import PathLike
from refprior.io.sheets import Record, read_records
from refprior.numerics.arrays import Floats

MOST_BINS = 5000


class Matrix(NamedTuple):
    """A square matrix, and its rows' labels if the file gives them."""

    source: str
    values: Floats
    labels: Sequence[str] | None

    def ordered(self, names: Sequence[str] | None) -> Floats:
        """The values in the order of ``names``, where the labels are those names; else as they stand."""
        order = order_of(self.labels, names, self.source)
        return self.values if order is None else self.values[np.ix_(order, order)]


def order_of(labels: Sequence[str] | None, names: Sequence[str] | None, source: str) -> list[int] | None:
    """Where each name stands among the labels; None if the two do not name the bins in the same way."""
    if names is None or labels is None or len(names) != len(labels) or list(names) == list(labels):
        return None
    for key in (label_of, column_key):
        position, wanted = {key(label): i for i, label in enumerate(labels)}, list(map(key, names))
        if set(wanted) == set(position) and len(position) == len(wanted):
            return [position[name] for name in wanted]
    # Bin numbers may start from 0 in one place and from 1 in the other.
    if any(own in position and not is_number(name) for own, name in zip(wanted, names, strict=True)):
        missing = next(
            (name for own, name in zip(wanted, names, strict=True) if own not in position), names[0]
        )
        raise InputError(f"{source}: no single row is labelled {missing}; use the names of the bins")
    return None


@functools.lru_cache(maxsize=4 * MOST_BINS)
def label_of(cell: str) -> str:
    """A bin's label, with 1 and 1.0 the same."""
    text = " ".join(plain_text(cell).split())
    return f"{float(text):.12g}" if re.fullmatch(r"[-+.\deE]+", text) and _is_float(text) else text


def matrix_of_rows(source: str, values: Floats, labels: Sequence[str] | None) -> Matrix:
    """A matrix in which NaN marks a blank, to be filled from the other triangle."""
    _check_size(len(values), source)
    values = np.where(np.isnan(values), values.T, values)
    for i, j in np.argwhere(np.isnan(values)):
        pair = f"{labels[i]} and {labels[j]}" if labels else f"row {i + 1}, column {j + 1}"
        raise InputError(f"{source}: the value for {pair} is missing; give it, if only as 0")
    return Matrix(source, values, labels)


def matrix_of_pairs(source: str, first: Sequence[str], second: Sequence[str], values: Floats) -> Matrix:
    """A matrix from one value for each pair of labels. Numbers and ranges are put in rising order."""
    given = dict.fromkeys([*first, *second])
    _check_size(len(given) // 2, source)
    labels = list(dict.fromkeys(map(label_of, given)))
    _check_size(len(labels), source)
    if all(_is_float(label.partition(" to ")[0]) for label in labels):
        labels.sort(key=lambda label: float(label.partition(" to ")[0]))
    index = {label: i for i, label in enumerate(labels)}
    position = {cell: index[label_of(cell)] for cell in given}
    rows, columns = (np.fromiter(map(position.__getitem__, cells), int) for cells in (first, second))
    for repeated in np.flatnonzero(np.bincount(rows * len(labels) + columns) > 1).tolist():
        pair = " and ".join(labels[i] for i in divmod(repeated, len(labels)))
        raise InputError(f"{source}: the value for {pair} is given twice; keep one")
    matrix = np.full((len(labels),) * 2, np.nan)
    matrix[rows, columns] = values
    return matrix_of_rows(source, matrix, labels)


def read_matrix(path: PathLike) -> Matrix:
    """A square or a triangle, with or without labels above and to the left; or rows of bin, bin and value."""
    records, mark = read_records(path)
    source = str(path)
    # Titles, and perhaps a heading, stand above the first numbers.
    start = next((i for i, (_, cells) in enumerate(records) if _has_values(cells)), None)
    if start is None:
        raise InputError(f"{source}: no matrix is found; give a square, or rows of bin, bin and value")
    heading, body = records[start - 1].cells if start else [], records[start:]
    if not any(cells[0].strip() for _, cells in body):
        heading, body = heading[1:], [Record(line, cells[1:]) for line, cells in body]
    width = max(len(cells) for _, cells in body)
    if width == 3 and len(body) > 3 and len({cells[0] for _, cells in body}) < len(body) - 1:
        first, second, cells = ([(*cells, "", "")[column] for _, cells in body] for column in range(3))
        values = parse_numbers(cells, lambda row: f"{source}, line {body[row].line}, column 3", mark)
        return matrix_of_pairs(source, first, second, values)
    # One row and one column may be labels.
    _check_size(max(width, len(body)) - 1, source)
    shape = f"{source}: {len(body)} rows of {width} cells are no square matrix"
    top = [label_of(cell) for cell in body[0].cells]
    # Bins' numbers above the matrix make it one row taller, or come after a corner that is no number.
    if len(body) > 1 and (
        len(body) > width or (not is_number(top[0]) and _are_bin_numbers(top[1:], len(body) - 1))
    ):
        if len(top) < len(body) - 1 or not _are_labels(top[len(top) - len(body) + 1 :]):
            raise InputError(f"{shape}, and the first row holds no labels; check for lost rows or columns")
        heading, body = top, body[1:]
    _check_size(len(body), source)
    left = width - len(body)
    beside = [label_of(cells[0]) for _, cells in body] if left == 1 else None
    if left not in (0, 1) or (beside and not _are_labels(beside)):
        raise InputError(f"{shape}, with labels above or to the left; check for lost rows or extra columns")
    above = [label_of(cell) for cell in heading[-len(body) :]] if len(heading) >= len(body) else None
    if above and not _are_labels(above):
        raise InputError(f"{source}: the heading does not name each column once; correct or remove it")
    values = np.array([_row(record, left, width, source, mark) for record in body])
    if (order := order_of(beside, above, source)) is not None:
        values = values[order]
    return matrix_of_rows(source, values, above if order is not None else beside or above)


def _row(record: Record, left: int, width: int, source: str, mark: DecimalMark | None) -> Floats:
    line, cells = record
    full = all(map(str.strip, cells[left:]))
    filled = range(left, len(cells)) if full else [i for i in range(left, len(cells)) if cells[i].strip()]
    values = np.full(width, np.nan)
    values[slice(left, len(cells)) if full else filled] = parse_numbers(
        cells[left:] if full else [cells[i] for i in filled],
        lambda i: f"{source}, line {line}, column {filled[i] + 1}",
        mark,
    )
    return values[left:]


def _has_values(cells: Sequence[str]) -> bool:
    """Whether half of a row's cells are numbers, or it ends in one after two labels."""
    filled = [cell for cell in cells if cell.strip()]
    return 2 * sum(map(is_number, filled)) >= len(filled) or (len(cells) == 3 and is_number(cells[-1]))


def _are_bin_numbers(cells: Sequence[str], count: int) -> bool:
    return any(sorted(cells) == sorted(str(start + k) for k in range(count)) for start in (0, 1))


def _are_labels(cells: Sequence[str]) -> bool:
    """Distinct words, or bin numbers; other numbers are values."""
    distinct = all(cells) and len(set(cells)) == len(cells)
    return distinct and (not any(map(is_number, cells)) or _are_bin_numbers(cells, len(cells)))


def _check_size(bins: int, source: str) -> None:
    if bins > MOST_BINS:
        raise InputError(
            f"{source}: the matrix has over {MOST_BINS} bins, which is the limit; check its layout"
        )


def _is_float(text: str) -> bool:
    try:
        return not np.isnan(float(text))
    except ValueError:
        return False
