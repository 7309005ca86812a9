"""A folder of generated files that is written again: which files are ours, and as we left them."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

_ENTRY = re.compile(r"^# ([0-9a-f]{16}) ([\w+-][\w.+-]*)\r?\n", re.MULTILINE)
_HEADING = (
    "# Written by refprior. It replaces or removes the files below only while they have these digests.\n"
)


def listing(files: Mapping[str, bytes]) -> bytes:
    """Comment lines that record the files. They may head one of the files themselves."""
    return (_HEADING + "".join(f"# {_digest(content)} {name}\n" for name, content in files.items())).encode()


def unchanged(record: Path) -> list[Path]:
    """The files beside a `listing` that are still as it records them."""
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
