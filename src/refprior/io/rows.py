"""Rows of a table that may be the totals of others."""

import bisect
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from refprior.io.cells import column_key
from refprior.io.sums import rounding
from refprior.numerics.arrays import Floats

_TOTAL = re.compile(r"\W*(totals?|sum|(grand|sub)[\W_]*total)\W*", re.IGNORECASE)
_TOTAL_WORD = re.compile(r"totals?|subtotal|sum|tot|all|incl(usive)?|combined|overall")
_RARE = 1e-3


class SummedRow(NamedTuple):
    """A row whose numbers are the sums of others'. It is ``evident`` if chance would rarely give that."""

    row: int
    parts: list[int]
    evident: bool


def is_named_total(label: str, adds_up: bool) -> bool:
    """A name such as "sum pT > 500" may be a region's, so it takes the counts to tell."""
    if adds_up:
        return any(map(_TOTAL_WORD.fullmatch, column_key(label).split("_")))
    return _TOTAL.fullmatch(label) is not None


@np.errstate(all="ignore")
def summed_rows(labels: Sequence[str], counts: Floats, signal: Floats, background: Floats) -> list[SummedRow]:
    """Rows of any name that are the sum of all others, or of those whose names begin with theirs."""
    found = []
    for row, parts in _groups(labels, counts):
        # In rows that are multiples of one another, one chance sum would make all three.
        alike = np.allclose(signal[parts] * background[row], background[parts] * signal[row])
        if len(parts) < 2 or alike or not counts[row] == counts[parts].sum() > 0:
            continue
        windows = [_window(values[row], values[parts]) for values in (signal, background)]
        if np.isfinite(windows).all():
            # Once the backgrounds add up, the signal is confined by the parts' ratios of the two.
            spread = np.fmin(np.ptp(signal[parts] / background[parts]) * background[row], signal[row])
            chances = np.fmin(np.divide(windows, [spread, background[row]]), 1)
            # The difference of two counts of mean n has the variance 2n.
            chance = chances.prod() / np.sqrt(4 * np.pi * counts[row])
            found.append(SummedRow(row, parts, bool(chance < _RARE)))
    return found


def _groups(labels: Sequence[str], counts: Floats) -> Iterator[tuple[int, list[int]]]:
    for row in np.flatnonzero(2 * counts == counts.sum())[:2].tolist():
        yield row, [other for other in range(len(counts)) if other != row]
    ranked = sorted((label, row) for row, label in enumerate(labels))
    for position, (label, row) in enumerate(ranked):
        end = bisect.bisect(ranked, (f"{label}\uffff",), position)
        if end - position > 2 and not label[-1].isdigit():
            yield row, sorted(other for _, other in ranked[position + 1 : end])


def _window(total: float, parts: Floats) -> float:
    """The range of printed values that would be as near to the sum; infinite if it is beyond rounding."""
    slack, miss = rounding(np.append(parts, total)), abs(total - parts.sum())
    return 2 * float(miss + slack.min()) if miss <= min(slack.sum(), total / 20) else np.inf
