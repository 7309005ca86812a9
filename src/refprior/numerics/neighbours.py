"""Points for central differences within a range."""

import numpy as np

from refprior.numerics.arrays import Floats

_STEP = 1e-6


def beside(rows: Floats, column: int, support: tuple[float, float]) -> tuple[Floats, Floats]:
    """The rows with one column a little lower, and a little higher. Neither leaves the support."""
    step = _STEP * np.maximum(np.abs(rows[:, column]), min(support[1] - support[0], 1.0))
    below, above = rows.copy(), rows.copy()
    below[:, column], above[:, column] = (np.clip(rows[:, column] + own, *support) for own in (-step, step))
    return below, above
