"""A range that a user gave."""

import math
import reprlib
from typing import Any

from refprior.errors import InputError


def as_range(ends: Any, name: str) -> tuple[float, float]:
    """Two numbers in increasing order."""
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise InputError(f"{name} is {reprlib.repr(ends)}; give (low, high) with low below high")
    return low, high
