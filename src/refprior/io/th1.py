"""The bins in the record of a TH1, TH2 or TH3.

Every part of a record begins with its length, so all but the few members that matter are skipped. That is
many times quicker than uproot, which builds them all, and a card can name 100,000 histograms.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from refprior.io.root_records import Record
from refprior.numerics.arrays import Floats

_TYPES = {"C": ">i1", "S": ">i2", "I": ">i4", "L": ">i8", "F": ">f4", "D": ">f8"}
_INTEGER, _HEADER, _RANGE, _ZOOM = map(struct.Struct, (">i", ">Ih", ">idd", ">ii"))
_LENGTH_MASK = 0x3FFFFFFF
# TH1 has had these members in this order since ROOT 3.
_OLDEST_VERSION = 4
# Two short integers for the style of bars, then eight doubles of statistics and limits.
_STATISTICS_BYTES = 2 * 2 + 8 * 8


class Histogram(NamedTuple):
    """Bin contents and their variances, without underflow and overflow; from CSV, also the bins' labels.

    Attributes
    ----------
    edges
        By [bin, low or high], for a ROOT histogram of one dimension.
    """

    values: Floats
    variances: Floats
    labels: Sequence[str | float] = ()
    edges: Floats | None = None


def parse_histogram(record: Record, dimension: int, letter: str) -> tuple[Histogram, bool, bool]:
    """Also whether its saved zoom hides events, and whether entries still wait in its buffer.

    The ``letter`` ends the class's name. Damage raises a `ValueError`, an `IndexError` or a `struct.error`.
    """
    content, base = record.content, record.start + _HEADER.size
    values = _array(content, _after(content, base), _TYPES[letter])[0]
    at = base + _HEADER.size * (dimension > 1)
    if _HEADER.unpack_from(content, at)[1] < _OLDEST_VERSION:
        raise ValueError("a histogram is older than ROOT 3")
    # Past the name, three styles and the number of cells.
    at, axes = _after(content, at + _HEADER.size, 4) + _INTEGER.size, []
    for _ in range(dimension):
        axes.append(_after(content, at + _HEADER.size, 2))
        at = _after(content, at)
    at = _array(content, _after(content, at, 3 - dimension) + _STATISTICS_BYTES)[1]  # The contours.
    squares, at = _array(content, at)
    # Past the option, a text whose length takes five bytes if it is long, and the fitted functions.
    at += 1 + content[at] if content[at] < 255 else 5 + _INTEGER.unpack_from(content, at + 1)[0]
    at = _after(content, at)
    # The buffer has a size, one byte, and then first its number of entries.
    buffered = (
        _INTEGER.unpack_from(content, at)[0] > 0
        and struct.unpack_from(">xd", content, at + _INTEGER.size)[0] >= 1
    )

    shape = [_INTEGER.unpack_from(content, axis)[0] + 2 for axis in reversed(axes)]
    inner = (slice(1, -1),) * dimension
    values = values.reshape(shape)[inner].astype(float).ravel()
    variances = squares.reshape(shape)[inner].astype(float).ravel() if squares.size else np.abs(values)
    if dimension > 1:
        return Histogram(values, variances), False, buffered
    at = _array(content, axes[0] + _RANGE.size)[1]
    first, last = _ZOOM.unpack_from(content, at)
    zoomed = last > 0 and bool(values[: max(first - 1, 0)].any() or values[last:].any())
    return Histogram(values, variances, edges=_edges(bytes(content[axes[0] : at]))), zoomed, buffered


def _after(content: bytes | bytearray, at: int, parts: int = 1) -> int:
    for _ in range(parts):
        at += _INTEGER.size + (_INTEGER.unpack_from(content, at)[0] & _LENGTH_MASK)
    return at


def _array(content: bytes | bytearray, at: int, kind: str = ">f8") -> tuple[np.ndarray, int]:
    """A TArray, and where it ends."""
    if (size := _INTEGER.unpack_from(content, at)[0]) < 0:
        raise ValueError("an array has a negative size")
    values = np.frombuffer(content, kind, size, at + _INTEGER.size)
    return values, at + _INTEGER.size + values.nbytes


@lru_cache(maxsize=4)
def _edges(axis: bytes) -> Floats:
    """The variations of a channel all have one axis."""
    (bins, low, high), edges = _RANGE.unpack_from(axis), _array(axis, _RANGE.size)[0].astype(float)
    if len(edges) != bins + 1:
        edges = np.linspace(low, high, bins + 1)
    pairs = np.column_stack([edges[:-1], edges[1:]])
    pairs.flags.writeable = False
    return pairs
