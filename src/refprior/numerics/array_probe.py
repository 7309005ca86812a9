"""Calling a user's function once for many arguments, if it allows that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refprior.numerics.arrays import Floats


class ArrayProbe:
    """Learns whether a function takes arrays, by comparing one such call with single calls."""

    def __init__(self) -> None:
        self._works: bool | None = None

    def is_worth_trying(self, size: int) -> bool:
        return self._works is not False and size >= 3

    def __call__(self, together: Callable[[], Any], singly: Callable[[], Floats], size: int) -> Floats:
        if not self.is_worth_trying(size):
            return singly()
        try:
            values = np.array(together(), float)
        except Exception:  # Whatever went wrong, the single calls either work or explain it.
            values = np.empty(0)
        if self._works and values.shape == (size,):
            return values
        truth = singly()
        finite = np.isfinite(truth)
        if self._works is None and values.shape != (size,):
            self._works = False if finite.any() else None
        elif self._works is None and len(np.unique(truth[finite])) > 2:
            self._works = np.allclose(values[finite], truth[finite], 1e-12, 1e-12)
        return truth
