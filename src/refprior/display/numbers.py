"""Numbers as text, with no more digits than their error supports."""

import math
from typing import NamedTuple

import numpy as np

_MOST_DIGITS = 6
_FEWEST_BARE_DIGITS = 4
_FINEST_PLACE = -400  # Below that of any float.


class Rounding(NamedTuple):
    """The power of ten of a number's last digit, and whether its error could change that digit."""

    place: int
    shows_error: bool


def magnitude(value: float) -> int:
    """The power of ten of a number's first digit."""
    return math.floor(math.log10(abs(value) or 1.0))


def round_to_error(error: float, finest: int = _FINEST_PLACE, error_digits: int = 1) -> Rounding:
    """Where a number ends: at the finest place wanted, or after so many digits of its error."""
    place = max(finest, magnitude(error) - error_digits + 1) if 0 < error < math.inf else finest
    return Rounding(place, error > 0.3 * 10.0**place)


def format_number(value: float | None, digits: int = _MOST_DIGITS) -> str:
    """Round to ``digits`` significant digits, or fewer if the value carries a larger error.

    An error is shown, to two digits, whenever it leaves fewer than four digits.
    """
    if value is None:
        return "undefined"
    error = getattr(value, "error", 0.0)
    if math.isinf(value):
        return "infinite" if value > 0 else "minus infinity"
    if math.isinf(error):
        return f"{value:.2g} ± infinite"
    size = magnitude(max(abs(value), error))
    for shown in range(digits, min(digits, _FEWEST_BARE_DIGITS) - 1, -1):
        if not round_to_error(error, size - shown + 1).shows_error:
            return f"{value + 0.0:.{shown}g}"
    last = round_to_error(error, error_digits=2).place
    if -4 <= size < 6 and last <= 0:
        return f"{value:.{-last}f} ± {error:.{-last}f}"
    unit, places = 10.0**size, size - last
    return f"({value / unit:.{places}f} ± {error / unit:.{places}f})e{size:+03d}"


def format_on_scale(value: float | None, scale: float, sign: str = "") -> str:
    """A table's entry, rounded at the scale's third digit, and with its error if that shows there."""
    if value is None:
        return "–"
    places, error = max(2 - magnitude(scale), 0), getattr(value, "error", 0.0)
    if places > 8:
        return format_number(value, 3)
    return f"{round(value, places) + 0.0:{sign}.{places}f}" + f" ± {error:.{places}f}" * (
        error >= 10.0**-places
    )


def format_mark(value: float, low: float, high: float) -> str:
    """A legend's number: three digits, or more to place it against an interval, as its error allows."""
    span, error = max(high, value) - min(low, value), getattr(value, "error", 0.0)
    step = max(min(span, abs(value)) / 100, 3 * error)
    if not (value and 0 < step < math.inf):
        return f"{value:.3g}"
    digits = magnitude(value) - round_to_error(step).place + 1
    rounded = float(f"{value:.{min(max(digits, 1), 4 if abs(value) < 1e3 * step else 15)}g}")
    return f"{rounded:.12g}" if 1e-4 <= abs(rounded) < 1e10 else np.format_float_scientific(rounded, trim="-")


def interval_digits(low: float, high: float) -> int:
    """Three significant digits, or as many as tell a narrow interval's ends apart."""
    return max(3, 2 + math.ceil(math.log10(abs(high) / (high - low)))) if high > low and high else 3


def format_credibility(credibility: float) -> str:
    """A fraction as a percentage that never rounds to 100%."""
    return f"{100 * credibility:.12g}%"


def with_uncertainty(value: float, above: float, below: float | None = None) -> str:
    """A measured value to two digits of its uncertainty, which may differ upwards and downwards."""
    sides = [above] if below is None else [above, below]
    if not max(sides) > 1e-9 * abs(value):
        return f"{value + 0.0:.4g}"
    places = max(1 - magnitude(float(f"{max(sides):.1e}")), 0)
    if places > 6:
        digits = 2 + max(magnitude(value) - magnitude(max(sides)), 0)
        centre, *errors = f"{value:.{digits}g}", *(f"{side:.2g}" for side in sides)
    else:
        centre, *errors = (f"{round(own, places) + 0.0:.{places}f}" for own in (value, *sides))
    return f"{centre} ± {errors[0]}" if len(set(errors)) == 1 else f"{centre} +{errors[0]} −{errors[1]}"
