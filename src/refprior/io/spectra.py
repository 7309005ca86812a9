"""Counts in the bins of one axis, from the rows of a table or from a ROOT histogram."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.histograms import RootFiles
from refprior.models.unbinned.window import Window
from refprior.numerics.arrays import Floats


class Spectrum(NamedTuple):
    """Counts, and their edges if the source has them. A stretch that a table leaves out has NaN."""

    counts: Floats
    edges: Floats | None = None

    def inside(self, window: Window) -> Any:
        """The data as a model takes them, given that no stretch of its window is left out."""
        if self.edges is None:
            return self.counts
        middles = (self.edges[1:] + self.edges[:-1]) / 2
        if (missing := np.flatnonzero(np.isnan(self.counts) & window.holds(middles[:, None]))).size:
            low, high = self.edges[missing[0] : missing[0] + 2]
            raise InputError(
                f"no row covers {low:.10g} to {high:.10g}; add one, with 0 if it has no events, "
                "or give the window a gap there"
            )
        return self.counts, self.edges


def from_rows(rows: Floats, path: Path) -> Spectrum:
    """From each row's count, alone or with its bin's low and high edges."""
    if not len(rows):
        raise InputError(f"{path}: no row is selected; check the file, and any where")
    if rows.shape[1] == 1:
        return Spectrum(rows[:, 0])
    counts, low, high = rows[rows[:, 1].argsort(kind="stable")].T
    if (bad := np.flatnonzero(low >= high)).size:
        raise InputError(f"{path}: a bin runs from {low[bad[0]]:g} to {high[bad[0]]:g}; give low below high")
    # An edge computed twice, as a centre plus or minus a width, may differ in its last digits.
    high[:-1] = np.where(np.abs(low[1:] - high[:-1]) < 1e-9 * (high - low)[:-1], low[1:], high[:-1])
    if (bad := np.flatnonzero(high[:-1] > low[1:])).size:
        raise InputError(
            f"{path}: two bins overlap at {low[bad[0] + 1]:g}; select one spectrum's rows with where"
        )
    edges = np.union1d(low, high)
    contents = np.full(len(edges) - 1, np.nan)
    contents[edges.searchsorted(low)] = counts
    return Spectrum(contents, edges)


def read_histogram(path: Path, name: str) -> tuple[Spectrum, list[str]]:
    """A one-dimensional histogram of a ROOT file, and any remarks on it."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path")
    with RootFiles() as files:
        if (histogram := files.find(path, name)) is None:
            raise InputError(f"{path} has no histogram {name!r}; check its name and folder")
        assert histogram.edges is not None
        return Spectrum(
            histogram.values, np.append(histogram.edges[:, 0], histogram.edges[-1, 1])
        ), files.notes()
