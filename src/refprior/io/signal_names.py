"""Which columns of a table are signals, and the coordinates in their names."""

import bisect
import re
from collections.abc import Sequence

from refprior.errors import InputError
from refprior.io.cells import column_key, plain_text
from refprior.io.column_words import PERCENT, SPREADS, STEMS, error_columns, resembles_error
from refprior.io.columns import OBSERVED, REGION
from refprior.io.grids import Grid
from refprior.io.processes import extends, means_no_yield
from refprior.models.names import listed, matching

_NUMBER = r"(?:(?<![^\W_])-)?\d+(?:[.p]\d+)?(?:e-?\d+)?"
_COORDINATE = re.compile(
    # A word before its number, with one digit of its own if any (m1_500); or a word run into it (m500).
    rf"(?<![^\W_])(?:(?P<word>[^\W\d_][^\W_]*?(?<!\d\d))[\s_:=(]+|(?P<joined>[^\W\d_]+?))?"
    rf"(?P<number>{_NUMBER})(?:\s?(?:[kMGT]eV|[nmc]m|[np]s))?(?![^\W_])"
)


def signals_among(grid: Grid, chosen: Sequence[str], patterns: Sequence[str]) -> dict[str, list[str]]:
    """Each signal's column, with the columns of the other signals, which are left out when it is read.

    ``chosen`` holds the columns that have other uses. Without ``patterns`` the signals are the columns named
    ``signal...``, or else the one family of columns whose names differ only in their numbers.
    """
    without_numbers = grid.without_numbers()
    errors = error_columns(list(grid.columns))
    taken = {*map(column_key, chosen), *(column_key(e) for own in errors.values() for e in own)}
    free = [n for n in grid.columns if n not in without_numbers and column_key(n) not in taken]
    names = [name for name in free if not _is_other_use(name)]
    named = [name for name in names if is_named_signal(name)]
    wanted = {name for pattern in patterns for name in matching(pattern, names, f"column of {grid.source}")}
    signals = [name for name in names if name in wanted] or named or _family(names, grid.source)
    every = list(dict.fromkeys([*signals, *named]))
    _check_variances(grid.source, signals, [n for n in every if n not in patterns and not errors[n]])
    if len(signals) > 1:
        _check_common_error(grid, every, errors)
    return {name: [c for n in every if n != name for c in (n, *errors[n])] for name in signals}


def is_named_signal(name: str) -> bool:
    """Whether a word of the name says "signal"."""
    return not {"signal", "sig"}.isdisjoint(column_key(name).split("_"))


def coordinates(name: str) -> dict[str, float]:
    """The numbers in a name, each under the word before it, or else as ``x1``, ``x2`` and so on."""
    text = re.sub(r"(?i)(?<![^\W_])(signal|sig)(?![^\W\d_])", " ", plain_text(name).replace("$", ""))
    found = list(_COORDINATE.finditer(text))
    labels = [match["word"] or match["joined"] for match in found]
    # In TChiHH_300_1 the word names the model, not the first number.
    if not all(labels) or len(set(labels)) < len(labels):
        labels = [f"x{number}" for number in range(1, len(found) + 1)]
    numbers = (float(match["number"].replace("p", ".")) for match in found)
    return {label: int(x) if x.is_integer() else x for label, x in zip(labels, numbers, strict=True)}


def _is_other_use(name: str) -> bool:
    """A background, a row's label, or a stray error, which the table's reader then refuses."""
    key = column_key(name)
    words = key.split("_")
    # Before a number, as in delta_10, such a word labels it.
    return (
        words[-1] in SPREADS
        or key in (*REGION, *OBSERVED, "third_moment")
        or any(
            STEMS.get(word) == "background" or (resembles_error(word) and word != "sigma") for word in words
        )
    )


def _family(names: Sequence[str], source: str) -> list[str]:
    families: dict[str, list[str]] = {}
    for name in names:
        if coordinates(name) and not means_no_yield(name):
            families.setdefault(re.sub(_NUMBER, "*", name), []).append(name)
    if len(families) == 1 and len(family := next(iter(families.values()))) > 1:
        return family
    raise InputError(
        f"{source}: it is not clear which columns are signal yields; name them as in signal_500, or choose "
        f"them with --signals PATTERN. The other columns of numbers are: {listed(names) or 'none'}"
    )


def _check_variances(source: str, signals: Sequence[str], doubtful: Sequence[str]) -> None:
    """A column that is named after a signal may be its variance, and no point of its own."""
    ranked = sorted(signals, key=column_key)
    for name in doubtful:
        position = bisect.bisect_left(ranked, column_key(name), key=column_key)
        for signal in ranked[max(position - 3, 0) : position + 3]:
            if extends(name, signal):
                raise InputError(
                    f"{source}: the column {name!r} may be a signal, or the error or the variance of "
                    f"{signal!r}. End its name in _error or _variance, name it in full with --signals, or "
                    "leave it out with --ignore-column"
                )


def _check_common_error(grid: Grid, signals: Sequence[str], errors: dict[str, dict[str, str]]) -> None:
    """One error in events cannot suit signals of different sizes."""
    own = {name for signal in signals for name in errors[signal]}
    for name, words in error_columns(["signal", *grid.columns])["signal"].items():
        relative = PERCENT.intersection(words.split("_")) or all("%" in str(c) for c in grid.columns[name])
        if name not in own and not relative:
            raise InputError(
                f"{grid.source}: {name} would be the same number of events for every signal; give it in "
                f"percent, or give each signal its own column, such as {signals[0]}_error"
            )
