"""The contents and variances of histograms in ROOT files."""

import contextlib
import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.models.template.names import listed
from refprior.numerics.arrays import Floats

MOST_HISTOGRAM_BYTES = 64 * 2**20

_CLASS = re.compile(r"TH([123])([CSILFD])")
_CELL_TYPES = {"C": ">i1", "S": ">i2", "I": ">i4", "L": ">i8", "F": ">f4", "D": ">f8"}
_NOTES = {
    "superseded": "Of histograms written twice, the earlier version is read, as ROOT reads it: {}.",
    "zoomed": "All bins are used, though the saved axis range of these histograms hides some events: {}.",
}


class Histogram(NamedTuple):
    """Bin contents and their variances, without underflow and overflow; from CSV, also the bins' labels."""

    values: Floats
    variances: Floats
    labels: Sequence[str | float] = ()


class RootFiles(contextlib.ExitStack):
    """Opens each file once, and closes them all at the end.

    Parameters
    ----------
    flatten
        Read histograms of two or three dimensions too, with x running fastest.
    """

    def __init__(self, flatten: bool = False) -> None:
        super().__init__()
        self._flatten = flatten
        self._files: dict[Path, tuple[Any, Any]] = {}
        self._folders: dict[tuple[Path, str], tuple[Any, dict[str, list[int]]]] = {}
        self._found: dict[str, dict[str, None]] = defaultdict(dict)

    def notes(self) -> list[str]:
        """What deserves a remark among the histograms read."""
        return [_NOTES[kind].format(listed(list(names), 5)) for kind, names in self._found.items()]

    def find(self, path: Path, name: str) -> Histogram | None:
        """The histogram ``folder/name``, or None if the file has none."""
        with _reading(path):
            try:
                key = self._key(path, name)
            except KeyError:
                return None
            kind = _CLASS.fullmatch(key.fClassName)
            if kind is None or (kind[1] != "1" and not self._flatten):
                wanted = "TH1, TH2 and TH3" if self._flatten else "one-dimensional histograms (TH1)"
                raise InputError(
                    f"{name} in {path} is a {key.fClassName}, which can't be read; give {wanted}"
                )
            if key.fObjlen > MOST_HISTOGRAM_BYTES:
                raise InputError(
                    f"{name} in {path} is larger than {MOST_HISTOGRAM_BYTES >> 20} MiB; rebin it"
                )
            record = _decode(_payload(self._files[path][0], key), int(kind[1]), _CELL_TYPES[kind[2]])
        if record.buffered:
            raise InputError(
                f"{name} in {path} was saved before its entries were put in bins; "
                "give it a range, or call BufferEmpty before writing it"
            )
        if not np.isfinite(record.histogram.values).all():
            raise InputError(f"{name} in {path} has a bin that is not a finite number; correct it")
        if record.zoomed:
            self._found["zoomed"][name] = None
        return record.histogram

    def _key(self, path: Path, name: str) -> Any:
        folder, _, leaf = "/".join(filter(None, name.split("/"))).rpartition("/")
        if path not in self._files:
            import uproot

            # An open file, so that uproot takes no part of the name for an address or an object.
            file = self.enter_context(path.open("rb"))
            self._files[path] = file, self.enter_context(uproot.open(file, use_threads=False))
        if (path, folder) not in self._folders:
            top = self._files[path][1]
            if folder and not top.key(folder).fClassName.startswith("TDirectory"):
                raise KeyError(folder)
            directory = top[folder] if folder else top
            cycles: dict[str, list[int]] = defaultdict(list)
            for entry in directory.keys(recursive=False):
                stem, _, cycle = entry.rpartition(";")
                cycles[stem].append(int(cycle))
            self._folders[path, folder] = directory, cycles
        directory, cycles = self._folders[path, folder]
        if leaf not in cycles:
            if not re.fullmatch(r".+;\d+", leaf):
                raise KeyError(leaf)
            return directory.key(leaf)
        # ROOT reads the version listed first. In files from uproot that is the oldest.
        if cycles[leaf][0] != max(cycles[leaf]):
            self._found["superseded"][name] = None
        return directory.key(f"{leaf};{cycles[leaf][0]}")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in uproot and its decompressors.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{path} can't be read as a ROOT file ({reason:.100}); copy it again") from None


def _payload(file: Any, key: Any) -> bytes:
    import uproot

    size = key.fNbytes - key.fKeylen
    file.seek(key.fSeekKey + key.fKeylen)
    data: bytes = file.read(min(size, key.fObjlen))
    if size == key.fObjlen:
        return data
    chunk, cursor = uproot.source.chunk.Chunk.wrap(None, data), uproot.source.cursor.Cursor(0)
    return bytes(uproot.compression.decompress(chunk, cursor, {}, size, key.fObjlen).raw_data)


class _Record(NamedTuple):
    histogram: Histogram
    buffered: bool
    zoomed: bool


def _decode(data: bytes, dimensions: int, cell_type: str) -> _Record:
    """The few members that matter. A card may name 10⁵ histograms, and uproot's full objects are slow.

    Each class's members follow four bytes of length and two of version, so the rest can be skipped.
    """

    def after(start: int, objects: int = 1) -> int:
        for _ in range(objects):
            (word,) = struct.unpack_from(">I", data, start)
            if word >> 30 != 1:
                raise ValueError("a histogram has an unknown layout")
            start += 4 + (word & 0x3FFFFFFF)
        return start

    def array(start: int, kind: str = ">f8") -> tuple[Any, int]:
        values = np.frombuffer(data, kind, struct.unpack_from(">I", data, start)[0], start + 4)
        return values, start + 4 + values.nbytes

    # TH1: name, three styles, the number of cells, and three axes.
    axes = [after(6 * (2 + (dimensions > 1)), 4) + 4]
    axes += [after(axes[0]), after(axes[0], 2)]
    # TAxis: name, style, the number of bins, two ends, the edges, and the first and last bins shown.
    sizes = [after(axis + 6, 2) for axis in axes[:dimensions]]
    shape = [struct.unpack_from(">i", data, size)[0] + 2 for size in reversed(sizes)]
    first, last = struct.unpack_from(">ii", data, array(sizes[0] + 20)[1])
    # Two bar settings, eight statistics, contours, squared weights, option, functions, and the buffer.
    squares, option = array(array(after(axes[2]) + 68)[1])
    length = data[option] if data[option] < 255 else 4 + struct.unpack_from(">I", data, option + 1)[0]
    buffer = after(option + 1 + length)
    buffered = any(data[buffer : buffer + 4]) and struct.unpack_from(">d", data, buffer + 5)[0] > 0

    inner = (slice(1, -1),) * dimensions
    values = array(after(6), cell_type)[0].reshape(shape)[inner].astype(float).ravel()
    variances = squares.reshape(shape)[inner].astype(float).ravel() if squares.size else np.abs(values)
    if values.size != math.prod(size - 2 for size in shape) or not values.size:
        raise ValueError("a histogram has no bins")
    zoomed = dimensions == 1 and last > 0 and (values[: max(first - 1, 0)].any() or values[last:].any())
    return _Record(Histogram(values, variances), buffered, bool(zoomed))
