"""Yields with errors as physicists write them, and the gamma priors they stand for."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import DecimalMark, Place, parse_number, parse_numbers, plain_text
from refprior.numerics.arrays import Floats

Reading: TypeAlias = Literal["mean", "mode"]
"""What the quoted value is, of the prior that it stands for."""

_NUMBER = r"(?:\d[\d., '’]*+|\.\d++)(?:[eE][-+]?\d++)?\s*+%?"
_VALUE = re.compile(rf"\s*([-+]?{_NUMBER})(?=\s*[-+±])")
_ERROR = re.compile(
    rf"\s*(?:±\s*(?P<both>{_NUMBER})|\+\s*(?P<up>{_NUMBER})[\s/]*-\s*(?P<down>{_NUMBER})"
    rf"|-\s*(?P<down_first>{_NUMBER})[\s/]*\+\s*(?P<up_last>{_NUMBER}))\s*(?:\(?(?:stat|syst?)\.?\)?)?"
)
_SKEW_SPREAD = math.sqrt(1 / 4 - 1 / (2 * math.pi))
_MOST_ERRORS = 200
_COUNT = re.compile(r"count:([^x×*]+)[x×*](.+)")


class Error(NamedTuple):
    """One contribution to a yield's error: two numbers, or two arrays with a value for each bin."""

    up: Any
    down: Any


@dataclass(frozen=True)
class Quantity:
    """A quoted yield with its independent errors; or, with arrays in place of numbers, that of each bin.

    An asymmetric error stands for two half-Gaussians of equal weight that meet at the value.

    Attributes
    ----------
    settled
        Whether the value is known to be the mean, as for a subsidiary count.
    """

    value: Any
    errors: tuple[Error, ...] = ()
    settled: Any = False

    @property
    def asymmetric(self) -> bool:
        """Whether any error differs upward and downward."""
        return any(np.any(up != down) for up, down in self.errors)

    @property
    def sd(self) -> Floats:
        """The standard deviation of all errors together."""
        parts = (np.hypot(up / 2 + down / 2, (up - down) * _SKEW_SPREAD) for up, down in self.errors)
        return functools.reduce(np.hypot, parts, np.zeros(np.size(self.value)))

    def scaled(self, factor: Floats | float) -> "Quantity":
        """The same with the value and the errors multiplied."""
        errors = tuple(Error(up * factor, down * factor) for up, down in self.errors)
        return Quantity(self.value * factor, errors, self.settled)

    def moments(self, reading: Reading | None, place: str, ask: bool) -> tuple[float, float]:
        """`bin_moments` for a single yield."""
        means, sds = self.bin_moments(reading, lambda _: place, ask)
        return means.item(), sds.item()

    @np.errstate(over="ignore", invalid="ignore")
    def bin_moments(self, reading: Reading | None, place: Place, ask: bool) -> tuple[Floats, Floats]:
        """The mean and standard deviation of each bin's prior.

        Parameters
        ----------
        ask
            Refuse to guess the reading where the error exceeds the value.
        """
        values, sds = np.atleast_1d(self.value), self.sd
        means = 0.5 * (values + np.hypot(values, 2 * sds)) if reading == "mode" else values
        if reading is None:
            means = values + sum(up - down for up, down in self.errors) / math.sqrt(2 * math.pi)
        undecided = (sds > 0) & np.logical_not(self.settled)
        doubtful = (ask & (sds > values)) | (np.minimum(means, values) <= 0)
        for row in np.flatnonzero(undecided & doubtful & (reading is None)).tolist():
            raise InputError(
                f"{place(row)}: the error of {values[row]:g} ± {sds[row]:g} exceeds its value, so the result "
                "depends on what the value means; give --estimate mode if it is the most likely yield, or "
                "--estimate mean if it is the average (in Python, estimate=...)"
            )
        for row in np.flatnonzero(undecided & (means <= 0)).tolist():
            raise InputError(
                f"{place(row)}: a yield cannot be negative, so 0 ± {sds[row]:g} cannot be its mean; "
                "give --estimate mode if 0 is the most likely value"
            )
        return np.where(undecided, means, values), sds


def stacked(quantities: Sequence[Quantity]) -> Quantity:
    """Single yields as those of consecutive bins."""
    values, settled = np.array([q.value for q in quantities]), np.array([q.settled for q in quantities])
    return Quantity(values, stacked_errors([q.errors for q in quantities]), settled)


def stacked_errors(errors: Sequence[Sequence[Error]]) -> tuple[Error, ...]:
    """Each bin's errors as arrays, with zeros where a bin has fewer than others."""
    return tuple(
        Error(*map(np.array, zip(*own, strict=True))) for own in zip_longest(*errors, fillvalue=(0.0, 0.0))
    )


def not_negative(values: Floats, place: Place) -> Floats:
    """The values, if none is negative."""
    for row in np.flatnonzero(values < 0).tolist():
        parse_amount(values[row], place(row))
    return values + 0.0


def parse_amounts(cells: Sequence[Any], place: Place, mark: DecimalMark | None = None) -> Floats:
    """`parse_amount` for each cell."""
    return not_negative(parse_numbers(cells, place, mark), place)


def parse_amount(cell: Any, place: str, mark: DecimalMark | None = None) -> float:
    """A finite number that is not negative."""
    number = parse_number(cell, place, mark)
    if number < 0:
        raise InputError(f"{place}: {number:g} is negative; give a number that is zero or more")
    return number + 0.0


def parse_quantity(cell: Any, place: str, mark: DecimalMark | None = None) -> Quantity:
    """Read ``3``, ``3 ± 1``, ``3+-20%``, ``3 +1.5 -1``, ``3 ± 1 ± 0.5`` or ``count:17x0.25``."""
    if isinstance(cell, str):
        text = _without_markup(cell)
        if counted := _COUNT.fullmatch(text):
            return from_count(parse_amount(counted[1], place, mark), parse_amount(counted[2], place, mark))
        if leading := _VALUE.match(text):
            value = parse_amount(leading[1], place, mark)
            if errors := _errors(text[leading.end() :], value, place, mark):
                return Quantity(value, errors)
            raise InputError(
                f"{place}: cannot read {cell!r:.60}; write a value and its error as 3+-1, 3+-20% or 3+1.5-1"
            )
    return Quantity(parse_amount(cell, place, mark))


def parse_errors(cell: Any, value: float, place: str, mark: DecimalMark | None = None) -> tuple[Error, ...]:
    """Read the error of ``value``: ``1``, ``± 1``, ``20%`` or ``+1.5 -1``."""
    if isinstance(cell, str) and (errors := _errors(_without_markup(cell), value, place, mark)):
        return errors
    size = parse_size(cell, value, place, mark)
    return (Error(size, size),)


def parse_size(cell: Any, value: float, place: str, mark: DecimalMark | None = None) -> float:
    """An amount, or a percentage of ``value``."""
    if isinstance(cell, str) and (text := plain_text(cell)).endswith("%"):
        return parse_amount(text[:-1], place, mark) * value / 100
    return parse_amount(cell, place, mark)


@np.errstate(over="ignore")
def from_count(count: float | Floats, scale: float | Floats) -> Quantity:
    """The yield that a subsidiary count implies, when each of its events stands for ``scale``."""
    sd = np.sqrt(count + 0.5) * scale
    return Quantity((count + 0.5) * scale, (Error(sd, sd),), settled=True)


def _without_markup(cell: str) -> str:
    text = re.sub(r"\+ ?/? ?-|\\pm", "±", plain_text(cell.replace("±", "+-")))
    return re.sub(r"[${}\\]|[_^](?=\{?[-+])", "", text).strip()


def _errors(text: str, value: float, place: str, mark: DecimalMark | None) -> tuple[Error, ...]:
    """The errors that make up the whole of the text; none if it is anything else."""
    errors: list[Error] = []
    position = 0
    while len(errors) < _MOST_ERRORS and (term := _ERROR.match(text, position)):
        up = term["both"] or term["up"] or term["up_last"]
        down = term["both"] or term["down"] or term["down_first"]
        errors.append(Error(parse_size(up, value, place, mark), parse_size(down, value, place, mark)))
        position = term.end()
    return tuple(errors) if position == len(text) else ()
