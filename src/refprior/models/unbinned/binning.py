"""A window divided into bins, and the counts that data put in them."""

from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.counting import LARGEST_COUNT
from refprior.models.gamma import as_amounts
from refprior.models.unbinned.densities import as_histogram
from refprior.models.unbinned.window import Window
from refprior.numerics.arrays import Floats, Integers

MOST_BINS = 20_000
# Edges this close, in units of the narrowest bin, are one: files round them or hold them in single precision.
_SAME_EDGE = 1e-3


class Binning(Window):
    """The bins that fill a one-dimensional window. Those outside it, or in its gaps, are left out.

    Parameters
    ----------
    bins
        Rising edges, a histogram that has them, or a number of equal bins between the window's outer ends.

    Attributes
    ----------
    bins
        The ends by [bin, low or high].
    """

    def __init__(self, window: Window, bins: Any) -> None:
        if window.dimensions != 1:
            raise InputError(
                f"bins are given, but the shapes have {window.dimensions} dimensions; bins need shapes of one"
            )
        self._edges = bin_edges(bins, window.ranges[0])
        nearest, missed = _matched(window.ranges[0], self._edges)
        if missed.size:
            close = self._edges[np.abs(self._edges - missed[0]).argmin()]
            raise InputError(
                f"the window has an end at {missed[0]:.10g}, which is no edge of a bin; "
                f"move it to one, such as {close:.10g}"
            )
        super().__init__(self._edges[nearest], 1)
        self._used = np.concatenate([np.arange(first, last) for first, last in nearest])
        self.bins = np.column_stack([self._edges[self._used], self._edges[self._used + 1]])
        if len(self.bins) > MOST_BINS:
            raise InputError(f"the window has {len(self.bins)} bins; merge them into at most {MOST_BINS}")

    def index(self, x: Floats) -> Integers:
        """The bin of each point of the window. A point on an edge is in the upper bin."""
        return np.searchsorted(self.bins[1:, 0], x, side="right")

    def counts(self, observed: Any) -> Floats:
        """One count for each bin, from such counts, from one for each bin given, or from a histogram."""
        if (histogram := as_histogram(observed)) is not None:
            counts = self._gathered(*histogram)
        else:
            counts = as_amounts(observed, "observed")
            if counts.shape == (len(self._edges) - 1,):
                counts = counts[self._used]
        if counts.shape != (len(self.bins),):
            raise InputError(
                f"observed has {counts.size} values but the window has {len(self.bins)} bins; give a list "
                "with a count for each, or a histogram such as np.histogram(events, edges)"
            )
        if counts.max() > LARGEST_COUNT:
            raise InputError(
                f"observed holds {counts.max():g}; counts above {LARGEST_COUNT:g} are not supported"
            )
        return counts

    def _gathered(self, contents: Floats, edges: list[Floats]) -> Floats:
        """The histogram may reach further, and have finer bins."""
        if contents.ndim != 1 or [own.shape for own in edges] != [(len(contents) + 1,)]:
            raise InputError(
                "observed is no histogram of one axis; give counts, and one more edge than counts"
            )
        nearest, missed = _matched(self.bins, bin_edges(edges[0], self.ranges[0]))
        if missed.size:
            raise InputError(
                f"the observed histogram has no edge at {missed[0]:.10g}, where the model has one; "
                "give the model the histogram's edges, or some of them"
            )
        inside = np.zeros(len(contents), bool)
        for first, last in nearest:
            inside[first:last] = True
        return np.add.reduceat(as_amounts(np.where(inside, contents, 0), "observed"), nearest[:, 0])

    def __str__(self) -> str:
        return f"{super().__str__()} in {len(self.bins)} bins"


def bin_edges(bins: Any, ranges: Floats) -> Floats:
    """Checked edges, from a list, a histogram, or a number of equal bins between the ranges' outer ends."""
    if isinstance(bins, int | np.integer) and not isinstance(bins, bool):
        if not 0 < bins <= MOST_BINS:
            raise InputError(f"bins is {bins}; give a number between 1 and {MOST_BINS}")
        return np.linspace(ranges[0, 0], ranges[-1, 1], bins + 1)
    histogram = as_histogram(bins)
    try:
        edges = np.array(histogram[1][0] if histogram and histogram[0].ndim == 1 else bins, float)
    except (TypeError, ValueError):
        edges = np.empty(0)
    if edges.ndim != 1 or len(edges) < 2 or not np.isfinite(edges).all():
        raise InputError(
            f"bins is {bins!r:.80}; give a list of finite edges, or a whole number of equal bins"
        )
    if (bad := np.flatnonzero(np.diff(edges) <= 0)).size:
        raise InputError(f"the bins' edge {edges[bad[0] + 1]:g} follows {edges[bad[0]]:g}; give rising edges")
    return edges


def _matched(places: Floats, edges: Floats) -> tuple[Integers, Floats]:
    """The index of the edge nearest to each place, and the places that are not on an edge."""
    nearest = np.searchsorted((edges[1:] + edges[:-1]) / 2, places)
    return nearest, places[np.abs(edges[nearest] - places) > _SAME_EDGE * np.diff(edges).min()]
