"""Files that are either whole or absent, under names that are only ever names."""

import os
import re
import uuid
from collections.abc import Sequence
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace a file's content in one step. If that fails, the old content stays."""
    path = Path(path)
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # A pipe or a device, which must not be replaced.
        return
    target = path.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def file_words(names: Sequence[str]) -> list[str]:
    """Names as different parts of a file's name, which can't lead to another folder."""
    words = [re.sub(r"[^\w+-]", "_", name)[:100] or "data" for name in names]
    folded = [word.casefold() for word in words]
    return [f"{word}.{k + 1}" if folded.count(folded[k]) > 1 else word for k, word in enumerate(words)]


def safe_name(text: str) -> str:
    """A user's text as part of a file's name. Different texts may give the same name."""
    return re.sub(r"[^A-Za-z0-9_+-]|^-", "_", text)[:100] or "_"
