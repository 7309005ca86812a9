"""Which of a table's columns make up the background.

Columns are added only if nothing suggests that one contains another, or is no yield at all. Where a doubt
remains the table is refused, since a background that is too small makes a discovery and one that is too
large makes a limit too strong.
"""

import shlex
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from refprior.errors import InputError
from refprior.io import processes
from refprior.io.agreement import known_parts, missing_columns, surplus_columns
from refprior.io.processes import MIXED, REMAINDER, means_total, own_words, process_of
from refprior.io.sums import Series, added, parts_of, removes_excess
from refprior.numerics.arrays import Floats

# In fewer rows a sum may well hold by chance, so it counts only where the names allow it.
_TELLING_ROWS = 3


def background_columns(
    source: str,
    candidates: Sequence[Series],
    confirmed: Collection[str],
    unused: Sequence[Series],
    observed: Floats | None,
    signal: Series | None,
) -> list[Series]:
    """The candidates whose sum is the background.

    Parameters
    ----------
    candidates
        The columns that are named as backgrounds.
    confirmed
        The names of those that the user chose.
    unused
        Other columns that could be yields.
    """
    if all(column.name in confirmed for column in candidates):
        return list(candidates)
    taken = _total_or_parts(candidates)
    whole = added(taken)
    with_signal = added([whole, signal]) if signal else whole
    is_summed = any(means_total(column.name) and column.equals(whole) for column in unused)
    # A process may be as large as the background by chance.
    others = [
        column
        for column in unused
        if processes.mentions_process(column.name) or not (column.equals(whole) or column.equals(with_signal))
    ]
    for doubt, name in () if is_summed else _overlaps(taken, confirmed):
        raise _refusal(source, doubt, name, candidates)
    for doubt, name in () if is_summed else _omissions(taken, others, observed):
        raise _refusal(source, doubt, name, [*candidates, *others])
    if observed is not None:
        for doubt, name in _excesses(taken, unused, observed):
            raise _refusal(source, doubt, name, [*candidates, *unused])
        for doubt, name in () if is_summed or len(taken) < len(candidates) else _deficits(taken, observed):
            raise _refusal(source, doubt, name, candidates)
    return taken


def _is_whole(name: str) -> bool:
    return means_total(name) or not own_words(name)


def _total_or_parts(columns: Sequence[Series]) -> list[Series]:
    """A column that is named as the total and is the sum of the rest, unless only they have errors."""
    for total in (column for column in columns if _is_whole(column.name)):
        rest = [column for column in columns if column is not total]
        if len(rest) > 1 and total.equals(added(rest)):
            return [total] if total.errors.any() or not added(rest).errors.any() else rest
    return list(columns)


def _overlaps(columns: Sequence[Series], confirmed: Collection[str]) -> Iterator[tuple[str, str]]:
    """Reasons not to add the columns, each with the column that it concerns."""
    doubtful = [column for column in columns if column.name not in confirmed and len(columns) > 1]
    for column in doubtful:
        parts = parts_of(column, [other for other in columns if _may_contain(column, other)])
        family = process_of(column.name)
        # What is left over cannot be the sum of all the rest, other than by chance.
        is_all = len(parts) == len(columns) - 1 and len(column.values) < _TELLING_ROWS
        if parts and not (is_all and family == REMAINDER):
            yield f"equals {added(parts).name}, so it may be their total", column.name
    numbered = processes.are_numbered([column.name for column in columns])
    # The smallest first: of a yield and its variance, that is the likelier to be the variance.
    for column in sorted(doubtful, key=lambda column: (not own_words(column.name), column.values.sum())):
        words, known = own_words(column.name), numbered or process_of(column.name)
        for other in (other for other in columns if other is not column):
            start = own_words(other.name)
            if _is_whole(column.name):
                yield "is named as the whole background, but is not the sum of the others", column.name
            elif not known and not column.errors.any():
                yield f"may be a component, or the variance or the error of {other.name!r}", column.name
            elif not known and not np.any(column.values < other.values / 2):
                yield f"may be a component, or may include {other.name!r} or replace it", column.name
            elif not column.exceeds(other) and (
                (start and words[: len(start)] == start) or processes.is_part_of(column.name, other.name)
            ):
                yield f"may be a component, or a part of {other.name!r}", column.name


def _may_contain(total: Series, part: Series) -> bool:
    family = process_of(total.name)
    if family in ("", MIXED, REMAINDER) or len(total.values) >= _TELLING_ROWS:
        return True
    return process_of(part.name) in ("", family)


def _omissions(
    taken: Sequence[Series], unused: Sequence[Series], observed: Floats | None
) -> Iterator[tuple[str, str]]:
    """Reasons to think that the columns taken are not the whole background."""
    whole = added(taken)
    named_whole = len(taken) == 1 and _is_whole(whole.name)
    for column in unused:
        parts = parts_of(column, unused, including=whole) if np.any(whole.values > 2 * column.slack) else []
        by_name = means_total(column.name) or any(process_of(part.name) for part in parts[1:])
        if parts and (by_name or len(whole.values) >= _TELLING_ROWS):
            yield f"equals {added(parts).name}, so it may be the whole background", column.name
    for column in unused:
        if named_whole:
            if process_of(column.name) and column.exceeds(whole):
                yield f"is named as a process, but is too large to be a part of {whole.name!r}", column.name
        elif (
            processes.mentions_process(column.name)
            or means_total(column.name)
            or column.errors.any()
            or (observed is not None and removes_excess(observed, whole, column))
        ):
            yield "is not used, but may be a component or the whole background", column.name
    if len(taken) == 1 and process_of(whole.name) == REMAINDER:
        yield "is named as a remainder, but no other column is named as a background", whole.name


def _excesses(
    taken: Sequence[Series], unused: Sequence[Series], observed: Floats
) -> Iterator[tuple[str, str]]:
    """Unused columns of any name that would remove an excess, unless the background is their sum."""
    whole = added(taken)
    parts = known_parts(whole, unused) if _is_whole(whole.name) else []
    rest = [column for column in unused if not any(column is part for part in parts)]
    named = [c for c in rest if processes.mentions_process(c.name) and not parts]
    found = (
        missing_columns(observed, whole, rest)
        or [column for column in named if removes_excess(np.maximum(observed, whole.values), whole, column)][
            :1
        ]
    )
    if found:
        company = f"with {added(found[1:]).name} " if found[1:] else ""
        yield (
            f"is not used, but {company}would explain an excess of the data over {whole.name}",
            found[0].name,
        )


def _deficits(taken: Sequence[Series], observed: Floats) -> Iterator[tuple[str, str]]:
    """Columns that the data have no room for, as happens with a second estimate of the same events."""
    numbered = processes.are_numbered([column.name for column in taken])

    def may_overlap(column: Series, other: Series) -> bool:
        return not numbered and processes.may_overlap(column.name, other.name)

    if len(taken) > 1 and (found := surplus_columns(observed, taken, may_overlap)):
        kept = added([column for column in taken if not any(column is own for own in found)])
        yield (
            "may be another estimate or a part of the others: the data lie far below the sum of all, and "
            f"agree with {kept.name}",
            found[0].name,
        )


def _refusal(source: str, doubt: str, name: str, columns: Sequence[Series]) -> InputError:
    names = [shlex.quote(column.name) for column in columns]
    variance = ", and a variance with --column background_variance=NAME" if "variance" in doubt else ""
    return InputError(
        f"{source}: the column {name!r} {doubt}. Choose among {', '.join(names):.400}: the whole background "
        f"with --column background=NAME, or each part to add with --component NAME{variance} "
        "(in Python, columns= and components=)"
    )
