"""The flat arrays that the kernels read.

A *slot* holds a number: a nuisance, a constant, or the result of one step of a formula. A *cell* is
one bin of one sample. A *target* is a cell or the logarithm of a sample's factor. Modifiers are
sparse matrices from slots to targets, stored by column in dense blocks of `LANES` rows.
"""

from collections.abc import Mapping
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.lanes import LANES


class Layout(NamedTuple):
    """A compiled model.

    Attributes
    ----------
    index
        Starts with the `Size` values and the offset of every `Whole`, `Real` and `Work` section.
    priors
        One row for each nuisance, with the columns of `Column`; then any tables of quantiles.
    """

    index: Integers  # type: ignore[assignment]
    reals: Floats
    priors: Floats


class Size(IntEnum):
    """How many there are of each thing. Targets and factors are padded to whole blocks."""

    BINS = 0
    NUISANCES = auto()
    CONSTANTS = auto()
    STEPS = auto()
    SAMPLES = auto()
    FACTORS = auto()
    TARGETS = auto()
    ADDITIVE = auto()
    POLYNOMIAL = auto()
    RESHAPED = auto()
    ENSEMBLES = auto()
    POOLS = auto()
    WORK = auto()


class Whole(IntEnum):
    """The sections of `Layout.index`."""

    STEPS = max(Size) + 1  # operation, left slot, right slot
    SAMPLES = auto()  # first cell, end cell, first total, slot of its scale
    CELL_SLOTS = auto()  # -1 for a cell without a factor of its own
    ADDITIVE = auto()  # for each column: slot, first block, end block
    ADDITIVE_ROWS = auto()
    POLYNOMIAL = auto()
    POLYNOMIAL_ROWS = auto()
    RESHAPED = auto()  # sample, `Reshape` flags
    ENSEMBLES = auto()  # sample, slot, start in Real.MEMBERS
    POOLS = auto()  # slot, total, first member, end member
    POOL_SAMPLES = auto()
    CLIPPED = auto()


class Real(IntEnum):
    """The sections of `Layout.reals`."""

    CONSTANTS = max(Whole) + 1
    BASE = auto()  # the targets before any modifier
    NOMINAL = auto()
    FLOORS = auto()
    CURVATURES = auto()
    AREAS = auto()
    INVERSE_WIDTHS = auto()  # of each additive column; 0 where it is symmetric
    ODD = auto()
    EVEN = auto()
    COEFFICIENTS = auto()
    LOG_UP = auto()
    LOG_DOWN = auto()
    MEMBERS = auto()
    POOL_VARIANCES = auto()


class Work(IntEnum):
    """The sections of a workspace. ``D_`` marks the derivative with respect to another section."""

    SLOTS = max(Real) + 1
    D_SLOTS = auto()
    TARGETS = auto()
    D_TARGETS = auto()
    UNSCALED = auto()  # the samples' factors before their scales
    FACTORS = auto()
    D_FACTORS = auto()
    TOTALS = auto()  # each bin's signal, then each bin's background
    D_TOTALS = auto()
    LOG_SLOPES = auto()
    CELL_SLOPES = auto()
    POOL_WIDTHS = auto()
    MAP_SLOPES = auto()
    PRIOR_SLOPES = auto()


class Reshape(IntEnum):
    """What is done to a sample's cells after its additive terms."""

    CURVE = 1
    EXPONENTIATE = 2
    RENORMALISE = 4


class Column(IntEnum):
    """How an unconstrained coordinate u becomes a nuisance x.

    Within the edges v = u, and beyond them v bends toward a bound that is ``SOFTNESS`` away. Then
    x = origin + unit v, or origin exp(unit v) for a `Map.LOGARITHMIC` one. A `Map.TABULATED` one is the
    quantile of a standard normal u, from the table that starts in the row ``FIRST``. A `Map.CUBIC` one is
    origin r³, where r is 1 + unit v bent away from zero, for a gamma prior whose shape is ``FIRST``.
    """

    MAP = 0
    LOW_EDGE = auto()
    HIGH_EDGE = auto()
    SOFTNESS = auto()
    ORIGIN = auto()
    UNIT = auto()
    FIRST = auto()  # linear: precision of v above 0; logarithmic: gamma rate times origin
    SECOND = auto()  # linear: precision of v below 0; logarithmic: gamma shape minus FIRST


class Map(IntEnum):
    """The kinds of coordinate."""

    LINEAR = 0
    LOGARITHMIC = auto()
    DISCRETE = auto()
    TABULATED = auto()
    CUBIC = auto()


ROOT_SOFTNESS = 0.2
"""Below about this value the cube root of a `Map.CUBIC` coordinate bends, so that it never reaches zero."""


_HEADER = max(Work) + 1


def padded(size: int) -> int:
    """The size rounded up to whole blocks."""
    return -(-size // LANES) * LANES


def aligned_zeros(size: int, dtype: Any = np.float64) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no block straddles two."""
    room = np.zeros(size + LANES, dtype)
    skip = -room.__array_interface__["data"][0] // room.itemsize % LANES
    return room[skip : skip + size]


def pack(
    sizes: Mapping[Size, int],
    wholes: Mapping[Whole, ArrayLike],
    reals: Mapping[Real, ArrayLike],
    work: Mapping[Work, int],
) -> tuple[Integers, Floats]:
    """Lay the sections end to end, and write their offsets at the start of the index."""
    header = np.zeros(_HEADER, np.int64)
    header[list(sizes)] = list(sizes.values())

    def place(lengths: Mapping[Any, int], start: int) -> int:
        for key, length in lengths.items():
            header[key], start = start, start + padded(length)
        return start

    def join(sections: Mapping[Any, ArrayLike], start: int, dtype: Any) -> NDArray[Any]:
        flat = {key: np.ravel(values) for key, values in sections.items()}
        joined = aligned_zeros(place({key: values.size for key, values in flat.items()}, start), dtype)
        for key, values in flat.items():
            joined[header[key] : header[key] + values.size] = values
        return joined

    header[Size.WORK] = place(work, 0)
    index, numbers = join(wholes, _HEADER, np.int64), join(reals, 0, np.float64)
    index[:_HEADER] = header
    return index, numbers
