"""The contents of a published table, apart from its format, and the rounding of its numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from refprior.display.numbers import magnitude, round_to_error
from refprior.display.report import Report
from refprior.numerics.estimate import Estimate

_FILE_DIGITS = 6
_BRACKETS = "Digits in brackets are the numerical error of the last digits shown."


class Measured(NamedTuple):
    """An input with its standard deviation."""

    value: float
    sd: float


class Band(NamedTuple):
    """A median between its −1σ and +1σ quantiles."""

    low: Estimate
    median: Estimate
    high: Estimate


Cell: TypeAlias = str | float | Estimate | Measured | Band | None
"""A plain float is an input, and is shown as given. An `Estimate` is rounded."""


class Written(NamedTuple):
    """A number's parts as text: ``value`` ± ``sd``, or +``up`` −``down``, times ten to the ``power``."""

    value: str
    power: int = 0
    sd: str = ""
    up: str = ""
    down: str = ""

    def text(self) -> str:
        """On one line."""
        spread = f" ± {self.sd}" if self.sd else f" +{self.up} −{self.down}" if self.up else ""
        body = self.value.replace("-", "−") + spread
        return body if not self.power else f"({body})e{self.power}" if spread else f"{body}e{self.power}"


@dataclass(frozen=True)
class Column:
    """One quantity in every row.

    Attributes
    ----------
    key
        Its name for programs.
    latex
        Its title in LaTeX, if that is more than the title as text.
    digits, decimals
        How many significant digits people are shown, or else how many after the point.
    """

    key: str
    title: str
    cells: Sequence[Cell]
    unit: str = ""
    latex: str = ""
    digits: int = 3
    decimals: int | None = None

    @property
    def heading(self) -> str:
        """The title with the unit."""
        return f"{self.title} [{self.unit}]" if self.unit else self.title

    @property
    def is_text(self) -> bool:
        """Whether it is aligned as text rather than as numbers."""
        return any(isinstance(cell, str) for cell in self.cells)

    def written(self) -> list[str | Written]:
        """The cells as people are shown them."""
        return [self._written(cell) for cell in self.cells]

    def _written(self, cell: Cell) -> str | Written:
        if cell is None:
            return "–"
        if isinstance(cell, str):
            return cell
        if isinstance(cell, Measured):
            return _measured(cell)
        if isinstance(cell, Band):
            return _band(cell, self.digits)
        if not math.isfinite(cell):
            return "–" if math.isnan(cell) else Written("∞" if cell > 0 else "-∞")
        if not isinstance(cell, Estimate) or cell == cell.error == 0:
            return _as_given(cell)
        return _rounded(cell, _place(cell, self.digits) if self.decimals is None else -self.decimals)


@dataclass(frozen=True)
class Sheet:
    """A table with the sentences that belong to it.

    Attributes
    ----------
    cautions
        For the author, not for print.
    breaks
        The columns at which a table too wide for a page may go on. Those before the first are repeated.
    """

    title: str
    columns: Sequence[Column]
    conclusion: str = ""
    notes: Sequence[str] = ()
    cautions: Sequence[str] = ()
    breaks: Sequence[int] = ()

    def rows(self) -> list[tuple[str | Written, ...]]:
        """The cells as people are shown them."""
        return list(zip(*(column.written() for column in self.columns), strict=True))

    def report(self) -> Report:
        """The table as plain text."""
        rows = self.rows()
        bracketed = any(isinstance(cell, Written) and "(" in cell.value for row in rows for cell in row)
        return Report(
            self.title,
            [[cell if isinstance(cell, str) else cell.text() for cell in row] for row in rows],
            [column.heading for column in self.columns],
            self.conclusion,
            [*self.notes, *[_BRACKETS] * bracketed, *self.cautions],
        )


def brief(value: float, digits: int = 3) -> str:
    """One number as a table would show it."""
    (written,) = Column("", "", [value], digits=digits).written()
    return written if isinstance(written, str) else written.text()


def for_files(value: Estimate) -> tuple[float, float]:
    """A value and its error for programs: six digits, or two of the error, which covers the rounding."""
    if not (math.isfinite(value) and math.isfinite(value.error) and (value or value.error)):
        return float(value), value.error
    place = round_to_error(value.error, _place(value, _FILE_DIGITS), error_digits=2).place
    shown = round(float(value), -place)
    error = math.hypot(value.error, 0.5 * 10.0**place) if value.error else 0.0
    return shown + 0.0, float(f"{error:.2g}")


def _as_given(value: float) -> Written:
    digits, _, power = f"{value + 0.0:.12g}".partition("e")
    return Written(digits, int(power or 0))


def _place(value: Estimate, digits: int) -> int:
    """The power of ten of the last digit wanted. Numbers of events stay whole."""
    size = magnitude(float(f"{value or value.error:.{digits}g}") if math.isfinite(value.error) else value)
    return min(size - digits + 1, 0) if size < 7 else size - digits + 1


def _power(value: float, place: int) -> int:
    size = max(magnitude(round(value, -place)) if round(value, -place) else place, place)
    return 0 if -4 < size < 7 else size


def _fixed(value: float, place: int, power: int) -> str:
    return f"{round(float(value), -place) / 10.0**power + 0.0:.{max(power - place, 0)}f}"


def _rounded(value: Estimate, place: int) -> Written:
    """To this place or the error's first digit, with the error in brackets if it touches the last digit."""
    place, shows_error = round_to_error(value.error, place)
    power = _power(value, place)
    text = _fixed(value, place, power)
    if math.isinf(value.error):
        text += "(∞)"
    elif shows_error:
        text += f"({max(round(value.error / 10.0**place), 1) * 10 ** max(place - power, 0)})"
    return Written(text, power)


def _band(band: Band, digits: int) -> Written:
    low, median, high = band
    place = round_to_error(max(part.error for part in band), _place(median, digits)).place
    centre = _rounded(Estimate(median, max(part.error for part in band)), place)
    up, down = (_fixed(size, place, centre.power) for size in (high - median, median - low))
    return centre._replace(up=up, down=down)


def _measured(cell: Measured) -> Written:
    """The decimals that were given; a derived value, such as a sum in quadrature, gets three of its error."""
    value, sd = cell
    if not sd:
        return _as_given(value)
    finest = min(magnitude(sd) - 2, magnitude(value) - 1)
    places = range(0, finest - 1, -1)
    given = (p for p in places if all(math.isclose(x, round(x, -p), rel_tol=1e-12) for x in cell))
    place = next(given, min(finest, 0))
    power = min(_power(max(value, sd), place), 0)
    return Written(_fixed(value, place, power), power, _fixed(sd, place, power))
