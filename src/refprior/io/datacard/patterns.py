"""The regular expressions of ``nuisance edit`` lines and physics options, matched in bounded time."""

import math
import re
import warnings
from collections.abc import Collection
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from refprior.errors import InputError
from refprior.io.datacard.card import Place

MOST_WAYS = 10**8
"""The limit on the ways in which an expression could be tried against one name."""


def selected(pattern: str, names: Collection[str], place: Place) -> set[str]:
    """The names that match in full."""
    if pattern == "*":
        return set(names)
    if re.escape(pattern) == pattern:
        return {pattern} if pattern in names else set()
    with place.located():
        expression = compiled(pattern, max(map(len, names), default=0))
    found = set(filter(expression.fullmatch, names))
    # Combine takes the first match that it finds, and only then asks whether that is the whole name.
    for name in sorted(found):
        if (first := expression.match(name)) and first[0] != name:
            raise place.error(
                f"{pattern} matches {name}, but Combine stops at {first[0]!r} and passes it over; "
                f"write ({pattern})$ to include it"
            )
    return found


def compiled(pattern: str, longest: int) -> re.Pattern[str]:
    """The expression, if it is quick to match against names of up to this length."""
    try:
        with warnings.catch_warnings(action="ignore"):
            expression, tree = re.compile(pattern), _parser.parse(pattern)
        ways = _bound(tree, longest)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(
            f"{pattern!r:.80} is not a regular expression ({error}); use .* for any text"
        ) from None
    if ways > MOST_WAYS:
        raise InputError(f"{pattern!r:.80} could take too long to match; use fewer repeats, and nest none")
    return expression


def _bound(tree: Any, length: int) -> float:
    choices, repeats = _freedom(tree, length)
    return choices * math.comb(length + repeats, repeats) if repeats < 100 else math.inf


def _freedom(tree: Any, length: int) -> tuple[float, int]:
    """The alternatives in an expression, and the repeats whose ends can lie anywhere in a name."""
    choices, repeats = 1.0, 0
    for operation, argument in tree:
        own: tuple[float, int] = 1.0, 0
        if operation.name == "BRANCH":
            branches = [_freedom(branch, length) for branch in argument[1]]
            own = sum(branch[0] for branch in branches), max(branch[1] for branch in branches)
        elif operation.name.endswith("_REPEAT"):
            least, most, inner = argument[0], argument[1], _freedom(argument[2], length)
            times = max(least, min(most, length), 1)
            own = inner[0] ** min(times, 30) * max(least, 1), inner[1] * times
            own = (own[0] + 1, own[1]) if (least, most) == (0, 1) else (own[0], own[1] + (least < most))
        elif operation.name == "SUBPATTERN":
            own = _freedom(argument[-1], length)
        elif operation.name.startswith("ASSERT"):
            # A look-ahead is tried once, and never returned to.
            own = (1.0 if _bound(argument[1], length) <= math.sqrt(MOST_WAYS) else math.inf), 0
        elif operation.name in ("ATOMIC_GROUP", "GROUPREF_EXISTS"):
            own = math.inf, 0
        choices, repeats = choices * own[0], repeats + own[1]
    return choices, repeats
