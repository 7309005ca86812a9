"""The Fisher information of a strength together with other parameters of interest."""

from collections.abc import Sequence

import numpy as np

from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats
from refprior.numerics.neighbours import beside


def joint_information(layout: Layout, values: Floats, strengths: Floats, columns: Sequence[int]) -> Floats:
    """det Σ ∂ν ∂ν / ν over the cells, by [draw, strength], for the strength and these columns."""
    sides = [own for j in columns for own in beside(values, j, layout.priors[j].support())]
    pairs = zip(layout.channels, layout.columns, strict=True)
    (signal, background), *moved = np.concatenate(
        [c.cell_rates_beside(values[:, own], [side[:, own] for side in sides]) for c, own in pairs], axis=-1
    )
    # Each slope of the rates is a part in proportion to the strength, and the rest.
    slopes = np.zeros((2, len(values), 1 + len(columns), signal.shape[1]))
    slopes[1, :, 0] = signal
    for k, column in enumerate(columns):
        spans = (sides[2 * k + 1] - sides[2 * k])[:, column, None]
        slopes[:, :, k + 1] = (moved[2 * k + 1] - moved[2 * k]) / spans
    determinants = np.empty((len(values), len(strengths)))
    for k, strength in enumerate(strengths):
        rates, own = strength * signal + background, strength * slopes[0] + slopes[1]
        products = (own / np.where(rates > 0, rates, np.inf)[:, None]) @ own.swapaxes(1, 2)
        determinants[:, k] = np.linalg.det(np.nan_to_num(products))
    return determinants.clip(0)
