"""Pick names by pattern, and list them in messages."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from refprior.errors import InputError

_MOST_SHARED = 20


def fitting(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that fit a pattern with the wildcards ``*`` and ``?``."""
    # Not fnmatch alone: brackets are part of many parameters' names.
    expression = re.compile(fnmatch.translate(pattern.replace("[", "[[]")))
    return [name for name in names if expression.match(name)]


def matching(pattern: str, names: Sequence[str], kind: str) -> list[str]:
    """The name itself, or else the names that fit it; raises `InputError` if there are none."""
    if found := [pattern] if pattern in names else fitting(pattern, names):
        return found
    raise InputError(f"no {kind} matches {pattern!r}; {alternatives(pattern, names)}")


def alternatives(wanted: str, names: Sequence[str]) -> str:
    """The remedy for a name that was not found."""
    import difflib

    close = difflib.get_close_matches(str(wanted), names) if len(names) > 8 else []
    return (
        f"did you mean {listed(close)}?"
        if close
        else f"choose from {listed(names)}"
        if names
        else "there is none"
    )


class Sharing(str):
    """The note on what several inputs have in common."""


def sharing_notes(inputs: Sequence[Iterable[str]]) -> list[str]:
    """The sentence that says which nuisances several inputs have in common; none for a single input."""
    if len(inputs) < 2:
        return []
    counts = Counter(name for names in inputs for name in set(names))
    if shared := sorted(name for name, count in counts.items() if count > 1):
        return [Sharing(f"The inputs share the strength and {listed(shared, _MOST_SHARED)}.")]
    return [Sharing("The inputs share the strength and no nuisance.")]


def listed(names: Sequence[str], most: int = 8) -> str:
    """The first few names, quoted."""
    return ", ".join(map(repr, names[:most])) + (
        f" and {len(names) - most} more" if len(names) > most else ""
    )
