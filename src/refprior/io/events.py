"""Events from the columns of a CSV file or the branches of a ROOT file."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from refprior.errors import InputError
from refprior.io.cells import parse_numbers, plain_text
from refprior.io.sheets import read_sheet
from refprior.numerics.arrays import Floats

MOST_EVENTS = 100_000_000
_Mask: TypeAlias = NDArray[np.bool_]


class EventFiles:
    """Reads events; a file that several categories share is read once."""

    def __init__(self) -> None:
        self._tables: dict[tuple[Path, str | None], _TextEvents | _RootEvents] = {}
        self._selected: dict[tuple[Path, str | None], _Mask] = {}

    def unselected(self) -> list[str]:
        """A sentence on each file of which every reading passed over some events."""
        notes = []
        for (path, tree), kept in self._selected.items():
            if not kept.all():
                if not kept.any():
                    raise InputError(f"events.where: it matches no event of {path}; check the values")
                place = self._tables[path, tree].place(int(kept.argmin()))
                notes.append(f"Left out by where: {(~kept).sum()} of {path.name}, the first at {place}.")
        return notes

    def read(self, path: Path, columns: Sequence[str], tree: str | None, where: Mapping[str, Any]) -> Floats:
        """The values by [event, column] of the events whose columns in ``where`` have the values given there.

        Parameters
        ----------
        tree
            The TTree or RNTuple of a ROOT file; needed only if it holds several.
        """
        if (path, tree) not in self._tables:
            is_root = path.suffix.lower() == ".root"
            if tree is not None and not is_root:
                raise InputError(f"{path}: a tree is named, but this is no .root file; remove the tree")
            self._tables[path, tree] = _RootEvents(path, tree) if is_root else _TextEvents(path, columns)
        table = self._tables[path, tree]
        kept = np.ones(table.size, bool)
        for name, value in where.items():
            kept &= table.equals(name, value)
        self._selected[path, tree] = kept | self._selected.get((path, tree), False)
        return np.column_stack([table.numbers(name, kept) for name in columns])


class _TextEvents:
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._sheet = read_sheet(path, columns)
        self.size = len(self._sheet)

    def place(self, row: int) -> str:
        return f"line {self._sheet.line(row)}"

    def equals(self, name: str, value: Any) -> _Mask:
        if not isinstance(value, str | bool):
            return np.asarray(self._sheet.numbers(name) == value)
        cells, wanted = self._sheet.cells(self._sheet.index(name)), plain_text(str(value)).casefold()
        fitting = {cell for cell in set(cells) if plain_text(cell).casefold() == wanted}
        return np.fromiter(map(fitting.__contains__, cells), bool, self.size)

    def numbers(self, name: str, kept: _Mask) -> Floats:
        sheet, column = self._sheet, self._sheet.index(name)
        try:
            return sheet.numbers(column)[kept]
        except InputError:
            # An event of another category need not have a value.
            cells, rows = sheet.cells(column), np.flatnonzero(kept).tolist()
            return parse_numbers(
                [cells[r] for r in rows], lambda i: sheet.place(rows[i], column), sheet.decimal_mark
            )


class _RootEvents:
    def __init__(self, path: Path, tree: str | None) -> None:
        self._path, self._tree = path, tree
        self._branches: dict[str, Any] = {}
        with self._opened() as table:
            self.size = table.num_entries
        if self.size > MOST_EVENTS:
            raise InputError(
                f"{path}: the tree has more than {MOST_EVENTS:,} entries; select the events first"
            )

    def place(self, row: int) -> str:
        return f"entry {row}"

    def equals(self, name: str, value: Any) -> _Mask:
        cells = self._branch(name)
        if isinstance(value, str) != (cells.dtype.kind in "OU"):
            raise InputError(
                f"{self._path}: the branch {name} holds {cells.dtype}, which never equals {value!r}"
            )
        return np.ma.filled(cells == value, False)

    def numbers(self, name: str, kept: _Mask) -> Floats:
        cells = self._branch(name)
        if cells.dtype.kind not in "fiu":
            raise InputError(f"{self._path}: the branch {name} holds no numbers; give one that does")
        values = np.ma.filled(cells[kept].astype(float, copy=False), np.nan)
        for bad in np.flatnonzero(~np.isfinite(values)):
            entry = np.flatnonzero(kept)[bad]
            raise InputError(
                f"{self._path}, entry {entry}, branch {name}: {cells[entry]} is not a finite number"
            )
        return values

    def _branch(self, name: str) -> Any:
        if name not in self._branches:
            with self._opened() as table:
                names = table.keys()
                # A branch inside another is listed under its whole path.
                found = [name] if name in names else [own for own in names if own.endswith(f"/{name}")]
                if len(found) != 1:
                    fault = "several branches are" if found else "no branch is"
                    raise InputError(
                        f"{self._path}: {fault} named {name!r}; the branches are "
                        f"{', '.join(found or names):.400}"
                    )
                values = table[found[0]].array()
                while len(values.fields) == 1:
                    values = values[values.fields[0]]
                if values.ndim != 1 or values.fields or len(values) != self.size:
                    raise InputError(
                        f"{self._path}: the branch {name} holds several values for an event; "
                        "give one that holds one"
                    )
                self._branches[name] = values.to_numpy()
        return self._branches[name]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        import uproot

        try:
            # An open file, so that uproot takes no part of the name for an address or an object.
            with self._path.open("rb") as file, uproot.open(file, array_cache=None, use_threads=False) as top:
                yield top[self._tree_name(top)]
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(f"{self._path}: no such file; check the path") from None
        except Exception as error:  # A damaged file can fail anywhere in uproot and its decompressors.
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(
                f"{self._path}: not a readable ROOT file ({reason:.100}); copy it again"
            ) from None

    def _tree_name(self, top: Any) -> str:
        """A name without a cycle, as in ``events;2``, means the last one."""
        kinds = top.classnames()
        cycles = [
            name for name in kinds if kinds[name].startswith(("TTree", "TNtuple")) or "RNTuple" in kinds[name]
        ]
        trees = list(dict.fromkeys(name.rpartition(";")[0] for name in cycles))
        if self._tree is None and len(trees) == 1:
            return str(trees[0])
        if self._tree is None or self._tree.lstrip("/") not in (*trees, *cycles):
            fault = "name the tree to read" if self._tree is None else f"no tree is named {self._tree!r}"
            raise InputError(f"{self._path}: {fault}; its trees are {', '.join(trees) or 'none':.400}")
        return self._tree
