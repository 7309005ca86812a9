"""The workspaces in a ROOT file, and their records. uproot reads the directory."""

from pathlib import Path
from typing import NamedTuple

from refprior.io.files import MOST_BYTES
from refprior.io.histograms import reading_root
from refprior.io.root_records import Record, read_record

_MOST_LAYOUT_BYTES = 16 * 2**20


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
        return read_record(file, workspace, MOST_BYTES, path), read_record(
            file, layouts, _MOST_LAYOUT_BYTES, path
        )
