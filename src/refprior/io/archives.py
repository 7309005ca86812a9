"""The files inside tar and zip archives, read in memory and within limits."""

import io
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from refprior.errors import InputError
from refprior.io.files import MOST_BYTES, PathLike, read_bytes

MOST_UNPACKED_BYTES = 4 * MOST_BYTES
MOST_MEMBERS = 50_000

_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


def members(path: PathLike, suffixes: tuple[str, ...], most: int = MOST_BYTES) -> Iterator[tuple[str, bytes]]:
    """The name of each file with one of the suffixes, and the first ``most`` bytes of its content."""
    content, unpacked = io.BytesIO(read_bytes(path)), 0
    try:
        entries = _zip_entries(content) if str(path).lower().endswith(".zip") else _tar_entries(content)
        for count, (given, size, opened) in enumerate(entries):
            unpacked += size
            if size > MOST_BYTES or unpacked > MOST_UNPACKED_BYTES or count >= MOST_MEMBERS:
                break
            name = posixpath.normpath(given)
            # macOS adds a hidden companion, which is not text, to every file.
            wanted = name.lower().endswith(suffixes) and not posixpath.basename(name).startswith("._")
            if wanted and (file := opened()):
                yield name, file.read(min(most, size))
        else:
            return
    except _DAMAGE:
        raise InputError(f"{path}: not a complete archive; download it again, or unpack it") from None
    raise InputError(
        f"{path}: the archive is past the limits of {MOST_BYTES >> 20} MiB for a file, "
        f"{MOST_UNPACKED_BYTES >> 20} MiB in all and {MOST_MEMBERS} files; unpack what you need"
    )


_Entries = Iterator[tuple[str, int, Callable[[], IO[bytes] | None]]]


def _tar_entries(content: IO[bytes]) -> _Entries:
    with tarfile.open(fileobj=content) as archive:
        for entry in archive:
            yield (
                entry.name,
                entry.size,
                partial(archive.extractfile, entry) if entry.isfile() else lambda: None,
            )


def _zip_entries(content: IO[bytes]) -> _Entries:
    with zipfile.ZipFile(content) as archive:
        for entry in archive.infolist():
            yield entry.filename, entry.file_size, partial(archive.open, entry)
