"""What the numbers of a table say about its columns: which add up to which, within the printed rounding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refprior.numerics.arrays import Floats

# Every subset of this many columns is tried; of more, the largest.
_MOST_PARTS = 14
_MOST_DIGITS = 7
# Three standard deviations, in χ².
CLEAR_GAIN = 9


class Series(NamedTuple):
    """A column of yields, with their errors and the most that rounding may have moved each."""

    name: str
    values: Floats
    errors: Floats
    slack: Floats

    def exceeds(self, other: "Series") -> bool:
        """Whether it is the larger in some row, and so no part of the other."""
        return bool(np.any(self.values - other.values > self.slack + other.slack))

    def equals(self, other: "Series") -> bool:
        """Whether the two agree in every row."""
        return not (self.exceeds(other) or other.exceeds(self))


def series(name: str, values: Floats, errors: Floats | float = 0.0) -> Series:
    """A column as it is printed."""
    return Series(name, values, np.broadcast_to(errors, values.shape), rounding(values))


@np.errstate(all="ignore")
def rounding(values: Floats) -> Floats:
    """Half a unit of each value's last digit. Zeros at the end may be rounded, from the third digit on."""
    sizes = np.abs(values)
    leading = 10.0 ** np.floor(np.log10(np.where(sizes > 0, sizes, 1.0)))
    unit = leading / 10 ** (_MOST_DIGITS - 1)
    for digits in range(_MOST_DIGITS - 1, 0, -1):
        step = leading / 10 ** (digits - 1)
        fits = np.abs(sizes / step - np.rint(sizes / step)) < 1e-8
        unit = np.where(fits & ((digits > 1) | (sizes < 10)), step, unit)
    # A zero has no digits to tell, and is taken to be printed like its column's finest value.
    unit = np.where(sizes > 0, unit, unit[sizes > 0].min() if sizes.any() else 0.0)
    return unit * (0.5 + 1e-9)


@np.errstate(over="ignore")
def added(columns: Sequence[Series]) -> Series:
    """The sum of some columns, with errors in quadrature."""
    return Series(
        " + ".join(column.name for column in columns),
        np.sum([column.values for column in columns], axis=0),
        np.hypot.reduce([column.errors for column in columns], axis=0),
        np.sum([column.slack for column in columns], axis=0),
    )


@np.errstate(all="ignore")
def parts_of(total: Series, columns: Sequence[Series], including: Series | None = None) -> list[Series]:
    """Two or more columns that add up to ``total`` in every row, the most that do; none if there are none.

    ``including`` is a further column that must be among them.
    """
    fixed = [] if including is None else [including]
    free = [c for c in columns if c is not total and c.values.any() and not c.exceeds(total)]
    if len(fixed + free) < 2 or not total.values.any():
        return []
    if total.equals(added(fixed + free)):
        return fixed + free
    largest = np.argsort([-column.values.sum() for column in free])[:_MOST_PARTS]
    free = [free[i] for i in sorted(largest)]
    values, slack = (np.array(rows) for rows in zip(*((c.values, c.slack) for c in free), strict=True))
    subsets = (np.arange(2 ** len(free))[:, None] >> np.arange(len(free)) & 1).astype(float)
    subsets = subsets[subsets.sum(axis=1) + len(fixed) >= 2]
    rest = total.values - sum(column.values for column in fixed)
    allowed = total.slack + sum(column.slack for column in fixed)
    for row in np.argsort(-total.values):
        subsets = subsets[
            np.abs(subsets @ values[:, row] - rest[row]) <= subsets @ slack[:, row] + allowed[row]
        ]
        if not len(subsets):
            return []
    return fixed + [free[i] for i in np.flatnonzero(subsets[subsets.sum(axis=1).argmax()])]


@np.errstate(all="ignore")
def misfit(observed: Floats, expected: Floats, errors: Floats) -> float:
    """A rough χ² of counts. The 1 in the variance keeps nearly empty bins from ruling it."""
    return float(np.sum((observed - expected) ** 2 / (expected + errors**2 + 1)))


def is_acceptable(chi_squared: float, bins: int) -> bool:
    """Whether a χ² is within three standard deviations of its mean."""
    return bool(chi_squared < bins + 3 * np.sqrt(2 * bins))


def fits_far_better(new: float, old: float, bins: int) -> bool:
    """Whether one `misfit` is acceptable, and clearly better than another."""
    return is_acceptable(new, bins) and old - new > CLEAR_GAIN


def removes_excess(observed: Floats, background: Series, column: Series) -> bool:
    """Whether a column would explain the data far better, as a further component or as the total.

    As a component it need not make the fit good, since others may be missing too.
    """
    before, as_total, as_part = (
        misfit(observed, values, background.errors)
        for values in (background.values, column.values, background.values + column.values)
    )
    return before - as_part > CLEAR_GAIN or fits_far_better(as_total, before, len(observed))
