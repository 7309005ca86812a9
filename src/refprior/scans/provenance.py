"""What a result was computed from and with."""

import functools
import hashlib
import os
import platform
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any


@functools.cache
def _versions() -> tuple[tuple[str, str], ...]:
    packages = ((name, metadata.version(name)) for name in ("refprior", "numpy", "scipy", "numba"))
    return (*packages, ("python", platform.python_version()))


def package_versions() -> dict[str, str]:
    """Of refprior, the packages that its numbers depend on, and Python."""
    return dict(_versions())


def file_digests(sources: Iterable[Any]) -> dict[str, str]:
    """The SHA-256 digest of each source that is a file, or of a folder's files.

    Names leave out the folder that all share, since results get published.
    """
    paths = [Path(os.path.normpath(Path(s).absolute())) for s in sources if isinstance(s, str | os.PathLike)]
    files = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    files = [file for file in files if file.is_file()]
    shared = os.path.commonpath([file.parent for file in files]) if files else ""
    return {file.relative_to(shared).as_posix(): _digest(file) for file in files}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
