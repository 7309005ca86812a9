"""What a fit says about the nuisances and the bins."""

from typing import Unpack

import numpy as np
from matplotlib.axes import Axes

from refprior.display.plots.figures import Destination
from refprior.display.plots.fits import draw_pulls, draw_yields
from refprior.display.plots.style import (
    Look,
)
from refprior.errors import InputError
from refprior.inference.fit import FitSummary


def pulls(summary: FitSummary, path: Destination = None, *, most: int = 20, **look: Unpack[Look]) -> Axes:
    """The pulls and constraints of the ``most`` nuisances of largest impact, over bars for the impacts.

    A free parameter has no pull; its mean and width are written in its row.
    """
    if not summary.names:
        raise InputError("the model has no nuisance parameter, so there are no pulls to draw")
    if most < 1:
        raise InputError(f"most is {most}; give at least 1")
    order = sorted(range(len(summary.names)), key=lambda k: -abs(summary.impacts[k]))[:most]
    shifts, widths, impacts = (
        np.array([column[k] for k in order], float)
        for column in (summary.pulls, summary.constraints, summary.impacts)
    )
    texts = [f"free: {summary.means[k]:.3g} ± {summary.sds[k]:.2g}" for k in order]
    return draw_pulls([summary.names[k] for k in order], shifts, widths, impacts, texts, path, look)


def yields(summary: FitSummary, path: Destination = None, **look: Unpack[Look]) -> Axes:
    """Each bin's count against its posterior background and signal, with their ratio below.

    On the user's own Axes the ratio's panel is left out.
    """
    if not (bins := summary.yields):
        raise InputError("a custom model has no bins, so there are no yields to draw")
    counts, background, total, spread = (
        np.array([getattr(row, key) for row in bins], float)
        for key in ("observed", "background", "total", "total_sd")
    )
    legend = f"Posterior yields, {summary.posterior.engine.prior.title}"
    return draw_yields([row.name for row in bins], counts, background, total, spread, legend, path, look)
