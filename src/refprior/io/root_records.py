"""One record of a ROOT file, unpacked within a limit."""

import lzma
import struct
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

from refprior.errors import InputError
from refprior.io.files import MOST_BYTES

_BLOCK_HEADER = 9
_LZ4_CHECKSUM = 8
# A key begins with its packed size, version, unpacked size, date and own length.
_KEY = struct.Struct(">ihiIh")


class Record(NamedTuple):
    """A key followed by its unpacked object, which begins at ``start``. Pointers count from the key."""

    content: bytes | bytearray
    start: int


def read_record(file: BinaryIO, position: int, limit: int, path: Path) -> Record:
    """The one at this position. Damage raises a `ValueError`, or an error of the decompressor."""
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
