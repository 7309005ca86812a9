"""The contents and variances of histograms in ROOT files."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from refprior.errors import InputError
from refprior.io.root_records import read_record
from refprior.io.th1 import Histogram, parse_histogram
from refprior.models.names import listed

MOST_HISTOGRAM_BYTES = 64 * 2**20

_CLASS = re.compile(r"TH([123])([CSILFD])")
_NOTES = {
    "superseded": "Of histograms written twice, the earlier version is read, as ROOT reads it: {}.",
    "zoomed": "All bins are used, though the saved axis range of these histograms hides some events: {}.",
}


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
        self._files: dict[Path, tuple[BinaryIO, Any]] = {}
        self._folders: dict[tuple[Path, str], tuple[Any, dict[str, list[int]]]] = {}
        self._found: dict[str, dict[str, None]] = defaultdict(dict)

    def notes(self) -> list[str]:
        """What deserves a remark among the histograms read."""
        return [_NOTES[kind].format(listed(list(names), 5)) for kind, names in self._found.items()]

    def find(self, path: Path, name: str) -> Histogram | None:
        """The histogram ``folder/name``, or None if the file has none."""
        with reading_root(path):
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
            record = read_record(self._files[path][0], key.fSeekKey, 2 * MOST_HISTOGRAM_BYTES, path)
            histogram, zoomed, buffered = parse_histogram(record, int(kind[1]), kind[2])
        if buffered:
            raise InputError(
                f"{name} in {path} was saved before its entries were put in bins; "
                "give it a range, or call BufferEmpty before writing it"
            )
        if not np.isfinite(histogram.values).all():
            raise InputError(f"{name} in {path} has a bin that is not a finite number; correct it")
        if zoomed:
            self._found["zoomed"][name] = None
        return histogram

    def _key(self, path: Path, name: str) -> Any:
        folder, _, leaf = "/".join(filter(None, name.split("/"))).rpartition("/")
        if path not in self._files:
            import uproot

            # An open file, so that uproot takes no part of the name for an address or an object.
            file = self.enter_context(path.open("rb"))
            self._files[path] = (
                file,
                self.enter_context(uproot.open(file, object_cache=None, use_threads=False)),
            )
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
def reading_root(path: Path) -> Iterator[None]:
    """Around any use of a ROOT file: whatever fails becomes an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in uproot and its decompressors.
        reason = _evident_fault(path) or str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{path} can't be read as a ROOT file ({reason:.100}); copy it again") from None


def _evident_fault(path: Path) -> str:
    """What a file's first bytes and its size show, as after a failed download."""
    try:
        with path.open("rb") as file:
            head, size = file.read(20), path.stat().st_size
    except OSError:
        return ""
    if not head.startswith(b"root"):
        return "it is of another kind, such as a web page or a Git LFS pointer" if head else "it is empty"
    # The header states where the file ends, in eight bytes if its version marks it as large.
    is_large = int.from_bytes(head[4:8]) >= 1_000_000
    end = int.from_bytes(head[12 : 20 if is_large else 16])
    return f"it is cut short, with {size} of its {end} bytes" if size < end else ""
