"""What can be told of a data set without knowing its model."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from refprior.numerics.arrays import Floats


def fingerprint(data: Any) -> Hashable | None:
    """A key that is equal for equal data, if they are a few numbers."""
    if isinstance(data, int | float | np.number):
        return (float(data),)
    if isinstance(data, np.ndarray) and data.size <= 64 and data.dtype.kind in "biuf":
        return data.shape, data.dtype.str, data.tobytes()
    return None


def numbers_in(data: Any) -> Floats:
    """The finite numbers in a data set, as far as they can be told."""
    if isinstance(data, dict | tuple | list):
        parts = data.values() if isinstance(data, dict) else data
        return np.concatenate([np.empty(0), *map(numbers_in, parts)])
    array = np.asarray(data)
    return array[np.isfinite(array)].astype(float) if array.dtype.kind in "biuf" else np.empty(0)


def as_counts(data: Any) -> tuple[float, ...] | None:
    """A data set that is a whole number, or a row of them, as a tuple; otherwise None."""
    values = data.tolist() if isinstance(data, np.ndarray | np.number) else data
    values = values if isinstance(values, list | tuple) else [values]
    whole = all(isinstance(value, int | float | np.number) and float(value).is_integer() for value in values)
    return tuple(map(float, values)) if whole else None
