"""Counts and their expectations in bins, to show and to judge a fit."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refprior.models.cells import numbered
from refprior.numerics.arrays import Floats


class Spectra(NamedTuple):
    """Yields are by [draw, bin], the signal's for unit strength.

    Attributes
    ----------
    clipped
        The bins in which a negative total counts as zero.
    """

    names: list[str]
    counts: Floats
    signal: Floats
    background: Floats
    clipped: NDArray[np.bool_]


def no_spectra(draws: int) -> Spectra:
    """Those of a model without bins."""
    return Spectra([], np.empty(0), np.empty((draws, 0)), np.empty((draws, 0)), np.empty(0, bool))


def end_to_end(parts: Iterable[Spectra]) -> Spectra:
    """The bins of several parts, for the same draws."""
    names, *arrays = zip(*parts, strict=True)
    return Spectra(numbered(name for own in names for name in own), *map(np.hstack, arrays))
