"""The records of a ROOT file, unpacked within a limit. uproot reads the directory."""

import lzma
import struct
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

from refprior.errors import InputError
from refprior.io.files import MOST_BYTES
from refprior.io.histograms import reading_root

_MOST_LAYOUT_BYTES = 16 * 2**20
_BLOCK_HEADER = 9
_LZ4_CHECKSUM = 8
# A key begins with its packed size, version, unpacked size, date and own length.
_KEY = struct.Struct(">ihiIh")


class Contents(NamedTuple):
    """What a ROOT file's top directory holds.

    Attributes
    ----------
    version
        Of the ROOT that wrote it, as in 63804.
    workspaces
        The position of each workspace's record, by name.
    layouts
        The position of the record that describes the classes.
    """

    version: int
    workspaces: dict[str, int]
    layouts: int


class Record(NamedTuple):
    """A key followed by its unpacked object, which begins at ``start``. Pointers count from the key."""

    content: bytes | bytearray
    start: int


def contents_of(path: Path, folder: str = "") -> Contents:
    """The workspaces in a folder of a file. Of one written twice, the version that ROOT would read."""
    import uproot

    # An open file, so that uproot takes no part of the name for an address or an object.
    with reading_root(path), path.open("rb") as file, uproot.open(file, use_threads=False) as top:
        found: dict[str, int] = {}
        if not folder or (folder in top and top.key(folder).fClassName.startswith("TDirectory")):
            directory = top[folder] if folder else top
            for entry, kind in directory.iterclassnames(recursive=False):
                if kind == "RooWorkspace":
                    found.setdefault(entry.rpartition(";")[0], directory.key(entry).fSeekKey)
        return Contents(top.file.fVersion % 1_000_000, found, top.file.fSeekInfo)


def read_records(path: Path, workspace: int, layouts: int) -> tuple[Record, Record]:
    """The records at these two positions."""
    with reading_root(path), path.open("rb") as file:
        return _record(file, workspace, MOST_BYTES, path), _record(file, layouts, _MOST_LAYOUT_BYTES, path)


def _record(file: BinaryIO, position: int, limit: int, path: Path) -> Record:
    file.seek(position)
    packed_size, _, size, _, start = _KEY.unpack(file.read(_KEY.size))
    if max(size, packed_size) > limit:
        raise InputError(f"{path} holds an object of more than {limit >> 20} MiB, which is the limit")
    if not _KEY.size <= start <= packed_size or size < 0:
        raise ValueError("a record has impossible sizes")
    file.seek(position)
    packed = file.read(packed_size)
    if len(packed) < packed_size:
        raise ValueError("it is cut short")
    if size == packed_size - start:
        return Record(packed, start)
    content, at = bytearray(packed[:start]), start
    while len(content) < start + size:
        header = packed[at : at + _BLOCK_HEADER]
        length, expected = (int.from_bytes(header[k : k + 3], "little") for k in (3, 6))
        at += _BLOCK_HEADER + length
        block = _unpacked(header[:2], packed[at - length : at], expected) if expected else b""
        if not block or len(block) != expected:
            raise ValueError("a compressed block has the wrong size")
        content += block
    return Record(content, start)


def _unpacked(method: bytes, block: bytes, size: int) -> bytes | bytearray:
    """Not by uproot, whose decompressors take the size as a hint, and would unpack a bomb in full."""
    if method == b"ZL":
        return zlib.decompressobj().decompress(block, size + 1)
    if method == b"XZ":
        return lzma.LZMADecompressor(memlimit=MOST_BYTES).decompress(block, size + 1)
    import cramjam

    if method == b"ZS":
        out = bytearray(size)
        return out[: cramjam.zstd.decompress_into(block, out)]
    if method == b"L4":
        return bytes(cramjam.lz4.decompress_block(block[_LZ4_CHECKSUM:], output_len=size))
    raise ValueError("it is compressed by an unknown method")
