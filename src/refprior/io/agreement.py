"""What the observed counts say about which columns make up the background."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import xlogy

from refprior.io.sums import CLEAR_GAIN, Series, added, is_acceptable, parts_of
from refprior.numerics.arrays import Floats

# Five and two standard deviations, in χ².
_DISCOVERY = 25
_SLIGHT_GAIN = 4


@np.errstate(all="ignore")
def deviance(observed: Floats, expected: Floats, errors: Floats) -> float:
    """−2 ln λ of the counts, with each error read as that of a subsidiary count. It holds for few events."""
    expected = np.maximum(expected, 1e-9)
    count = np.minimum((expected / errors) ** 2, 1e12 * (1 + expected))
    pull = (observed + count) * np.log1p((observed - expected) / (expected + count))
    return float(2 * np.sum(xlogy(observed, observed / expected) - pull))


def known_parts(total: Series, columns: Sequence[Series]) -> list[Series]:
    """The columns that add up to a total. One that equals it alone would do so with any small number."""
    return parts_of(total, [column for column in columns if not column.equals(total)])


def missing_columns(observed: Floats, background: Series, columns: Sequence[Series]) -> list[Series]:
    """Columns that would remove a significant excess, as further components or one as the total.

    They must take away half of its χ², or leave less than a discovery: any small number lessens a large
    excess a little.
    """

    def misfit(values: Floats) -> float:
        return deviance(observed, values, background.errors)

    if not columns:
        return []
    bins, before = len(observed), misfit(background.values)
    values, after = background.values, before
    taken: list[Series] = []
    for column in sorted(columns, key=lambda column: misfit(background.values + column.values)):
        if (lower := misfit(values + column.values)) < after - 1:
            values, after, taken = values + column.values, lower, [*taken, column]
    if before - after > CLEAR_GAIN and after - bins < max((before - bins) / 2, _DISCOVERY):
        return taken
    return [
        column
        for column in columns
        if before - misfit(np.maximum(column.values, background.values)) > CLEAR_GAIN
        and is_acceptable(misfit(column.values), bins)
    ][:1]


def surplus_columns(
    observed: Floats, columns: Sequence[Series], may_overlap: Callable[[Series, Series], bool]
) -> list[Series]:
    """Columns without which the background agrees with counts that lie far below the sum of all.

    Far is three standard deviations, or two if each of those columns may overlap with one that is kept.
    """

    def misfit(kept: Sequence[int]) -> float:
        whole = added([columns[k] for k in kept])
        return deviance(observed, whole.values, whole.errors)

    every = list(range(len(columns)))
    whole, before = added(columns), misfit(every)
    if before - deviance(observed, np.minimum(observed, whole.values), whole.errors) <= _SLIGHT_GAIN:
        return []
    subsets, rest = [[k] for k in every], every
    while len(rest) > 2:
        fewer = sorted(([k for k in rest if k != out] for out in rest), key=misfit)
        if misfit(fewer[0]) >= misfit(rest):
            break
        subsets, rest = subsets + fewer, fewer[0]
    for after, kept in sorted((misfit(kept), kept) for kept in subsets):
        if before - after <= _SLIGHT_GAIN or not is_acceptable(after, len(observed)):
            break
        dropped = [columns[k] for k in every if k not in kept]
        suspect = all(any(may_overlap(column, columns[k]) for k in kept) for column in dropped)
        if suspect or before - after > CLEAR_GAIN:
            return dropped
    return []
