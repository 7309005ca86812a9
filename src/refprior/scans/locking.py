"""Only one scan at a time writes to a folder."""

import contextlib
import errno
import warnings
from collections.abc import Iterator
from pathlib import Path

import filelock

from refprior.errors import InputError, RefpriorWarning
from refprior.io.files import PathLike

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def sole_writer(folder: PathLike) -> Iterator[None]:
    """Hold the operating system's lock on a folder, which ends with the process however that ends."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    # A marker file in place of the lock would outlive a killed scan.
    lock = filelock.FileLock(Path(folder, ".refprior-lock"), blocking=False, fallback_to_soft=False)
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(lock)
        except filelock.Timeout:
            raise InputError(
                f"another scan is writing to {folder}; wait until it ends, or name another folder"
            ) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            warnings.warn(
                f"the file system of {folder} has no locks, so see that no other scan writes there meanwhile",
                RefpriorWarning,
                stacklevel=5,
            )
        yield
