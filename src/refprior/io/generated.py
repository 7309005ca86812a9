"""A folder of generated files that is written again: which files are ours, and as we left them."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from refprior.display.writing import write_atomically
from refprior.errors import InputError

PAPER_RECORD, HEPDATA_RECORD = Path(".refprior-paper"), Path("hepdata/submission.yaml")
PARAMETER_FOLDER = "poi_"
"""With a name after it, the folder of one among several parameters of interest."""
"""Where `write_paper` lists its files, within its folder."""

_ENTRY = re.compile(r"^# ([0-9a-f]{16}) (\.?[\w+-][\w.+-]*)\r?\n", re.MULTILINE)
_HEADING = (
    "# Written by refprior. It replaces or removes the files below only while they have these digests.\n"
)


def with_record(files: Mapping[str, bytes], name: str) -> dict[str, bytes]:
    """The files, with comment lines that list them at the head of the one so named, which may be new."""
    files = {**files, name: files.get(name, b"")}
    entries = "".join(f"# {_digest(content)} {own}\n" for own, content in files.items())
    return {**files, name: (_HEADING + entries).encode() + files[name]}


def check_replaceable(files: Mapping[str, bytes], record: Path) -> None:
    """Refuse to lose a file beside the record that was edited, or that we never wrote."""
    ours = _unchanged(record)
    for name, content in files.items():
        if (path := record.with_name(name)).exists() and path not in ours and path.read_bytes() != content:
            raise InputError(
                f"{path} was edited or written by something else, and would be lost; "
                "move it away, or name another folder"
            )


def replace_files(files: Mapping[str, bytes], record: Path) -> None:
    """Write files from `with_record` in place of the earlier ones. If that stops, old and new don't mix."""
    check_replaceable(files, record)
    record.parent.mkdir(parents=True, exist_ok=True)
    remove_files(record)
    # The record goes first, so that it knows whatever part gets written.
    for name in sorted(files, key=lambda name: name != record.name):
        write_atomically(record.with_name(name), files[name])


def remove_files(record: Path) -> list[Path]:
    """Remove the files that are as the record lists them, and return their paths."""
    for path in (paths := _unchanged(record)):
        path.unlink()
    return paths


def _unchanged(record: Path) -> list[Path]:
    """The files beside a record that are still as it lists them."""
    if not record.is_file():
        return []
    text = record.read_bytes().decode(errors="replace")
    body = _ENTRY.sub("", text.removeprefix(_HEADING)).encode()
    paths = [(record.with_name(name), digest) for digest, name in _ENTRY.findall(text)]
    return [
        path
        for path, digest in paths
        if path.is_file() and _digest(body if path == record else path.read_bytes()) == digest
    ]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
