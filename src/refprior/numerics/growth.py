"""Room for kernels that can't know their table's length in advance."""

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel


@kernel
def doubled(table: Floats, used: int) -> Floats:
    """A table of twice the rows that starts with the rows in use. Slices would compile far more slowly."""
    larger = np.empty((2 * len(table), table.shape[1]))
    for row in range(used):
        for column in range(table.shape[1]):
            larger[row, column] = table[row, column]
    return larger
