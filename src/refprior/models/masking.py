"""What models share in leaving bins out of their likelihoods."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.errors import InputError
from refprior.models.gamma import as_amounts
from refprior.numerics.arrays import Floats


def counts_with_masked(given: Any, name: str, masked: NDArray[np.bool_]) -> Floats:
    """One count for each bin, from as many or from those of the bins that aren't masked; NaN if unknown."""
    if masked.all() and isinstance(given, tuple) and not given:
        return np.full(len(masked), np.nan)
    counts = as_amounts(given, name).flatten()
    if counts.size == len(masked):
        return counts
    whole = np.full(len(masked), np.nan)
    if counts.size != len(masked) - masked.sum():
        raise InputError(
            f"{name} has {counts.size} values but the model has {len(masked)}; give one for each bin"
        )
    whole[~masked] = counts
    return whole
