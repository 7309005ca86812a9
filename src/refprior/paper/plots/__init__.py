"""Figures for a paper. Each function draws one, saves it if it is given a path, and returns its Axes.

They all take the keywords of `Look`, and those of a scan also ``x``, ``y`` and ``where``, as
`refprior.exclusion` does.
"""

from refprior.display.plots.style import Look
from refprior.paper.plots.choice import available, draw, points, significance
from refprior.paper.plots.fits import correlations, profile, pulls, yields
from refprior.paper.plots.joint import corner, intervals, regions
from refprior.paper.plots.lines import limits
from refprior.paper.plots.planes import contours

__all__ = [
    "Look",
    "available",
    "contours",
    "corner",
    "correlations",
    "draw",
    "intervals",
    "limits",
    "points",
    "profile",
    "pulls",
    "regions",
    "significance",
    "yields",
]
