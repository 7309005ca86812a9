"""Keeps scans that run at once out of each other's folder, unless they are the jobs of one array.

Each running scan has a claim, which counts only while the operating system holds a lock beside it. That lock
ends with the process, however the process ends.
"""

import contextlib
import errno
import json
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from refprior.display.formats import json_text
from refprior.display.writing import write_atomically
from refprior.errors import InputError, RefpriorWarning
from refprior.io.files import PathLike

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LONGEST_WAIT = 120


@contextlib.contextmanager
def claimed(folder: PathLike, settings: Mapping[str, Any], part: Sequence[str] | None) -> Iterator[None]:
    """Claim a whole folder, or the points of a ``part``; raises `InputError` if a running scan has them."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    claim, path = json_text({"settings": settings, "part": part}), Path(folder, f".{uuid.uuid4().hex}.claim")
    with contextlib.ExitStack() as held:
        with taking_turns(folder) as lockable:
            if lockable:
                for other in _live_claims(Path(folder)):
                    if conflict := _conflict(json.loads(claim), other):
                        raise InputError(
                            f"another scan is writing {conflict} to {folder}; wait until it ends, "
                            "or name another folder"
                        )
                held.callback(_remove, path)
                held.enter_context(_lock(path.with_suffix(".lock"), 0))
                write_atomically(path, claim)
            else:
                message = f"the file system of {folder} has no locks, so see that no other scan writes there"
                warnings.warn(message, RefpriorWarning, stacklevel=5)
        yield


@contextlib.contextmanager
def taking_turns(folder: PathLike) -> Iterator[bool]:
    """A brief step that one scan of a folder takes at a time. Yields whether the file system has locks."""
    with contextlib.ExitStack() as held:
        lockable = True
        try:
            held.enter_context(_lock(Path(folder, ".refprior-lock"), _LONGEST_WAIT))
        except filelock.Timeout:
            raise InputError(f"another scan is stuck in {folder}; end it, or name another folder") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            lockable = False
        yield lockable


def _lock(path: Path, timeout: float) -> filelock.BaseFileLock:
    # A marker file in place of the lock would outlive a killed scan.
    return filelock.FileLock(path, timeout, fallback_to_soft=False)


def _live_claims(folder: Path) -> Iterator[dict[str, Any]]:
    """The claims of running scans. Those of killed ones are removed."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}.claim"):
        try:
            with _lock(path.with_suffix(".lock"), 0):
                pass
        except filelock.Timeout:
            with contextlib.suppress(FileNotFoundError):  # That scan has just ended.
                yield json.loads(path.read_bytes())
        else:
            _remove(path)


def _remove(claim: Path) -> None:
    for path in (claim, claim.with_suffix(".lock")):
        path.unlink(missing_ok=True)


def _conflict(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """What the other scan writes that rules ours out."""
    if ours["part"] is None or theirs["part"] is None:
        return "its results"
    if shared := set(ours["part"]).intersection(theirs["part"]):
        return f"the point {min(shared)}"
    return "points with other settings" if ours["settings"] != theirs["settings"] else None
