"""A distribution that follows a curved ridge.

One coordinate t runs along the ridge and has a tabulated density. Given t, the others are normal, with a mean
and a precision that are interpolated between stations. That is a triangular transport map, so draws are
independent and their density is exact (Marzouk, Moselhy, Parno and Spantini, "Sampling via measure
transport: an introduction", 2016).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from refprior.numerics.arrays import Floats
from refprior.numerics.lagrange import interpolate

ORDER = 4
"""The number of stations that each interpolation uses."""
_CELLS = 16  # Between two stations, for the density of t.


@dataclass(frozen=True, eq=False)
class BentNormal:
    """In the coordinates ``point @ basis``, of which t is the last.

    Attributes
    ----------
    stations, log_densities
        Rising values of t, beyond which there is no mass, and its log density there up to a constant.
    centres, precisions
        Of the other coordinates, by station.
    """

    basis: Floats
    stations: Floats
    log_densities: Floats
    centres: Floats
    precisions: Floats

    def tempered(self, factor: float) -> "BentNormal":
        """Wider: what it adds to the precision of a standard normal is divided by this factor."""
        unit = np.eye(self.centres.shape[1])
        precisions = unit + (self.precisions - unit) / factor
        return replace(self, log_densities=self.log_densities / factor, precisions=precisions)

    def draw(self, uniform: Floats) -> Floats:
        """The images of rows of points in the unit cube."""
        from scipy.special import ndtri

        edges, sums = self._distribution
        along = np.interp(uniform[:, 0], sums, edges)
        centres, roots = self._across(along)
        offsets = np.linalg.solve(roots.mT, ndtri(uniform[:, 1:, None]))[..., 0]
        return np.asarray(np.column_stack([centres + offsets, along]) @ self.basis.T)

    def log_density(self, points: Floats) -> Floats:
        """Plus ½ ln 2π for each coordinate, as for a standard normal whose value is −½|x|²."""
        (edges, sums), rotated = self._distribution, points @ self.basis
        logs, inside = (
            np.full(len(points), -np.inf),
            (edges[0] < rotated[:, -1]) & (rotated[:, -1] < edges[-1]),
        )
        across, along = rotated[inside, :-1], rotated[inside, -1]
        centres, roots = self._across(along)
        with np.errstate(divide="ignore"):
            heights = np.log(np.diff(sums) / np.diff(edges) * math.sqrt(math.tau))[
                edges.searchsorted(along) - 1
            ]
        squares = np.square(np.einsum("ki,kij->kj", across - centres, roots)).sum(axis=1)
        logs[inside] = heights + np.log(abs(roots.diagonal(0, 1, 2))).sum(axis=1) - squares / 2
        return logs

    @cached_property
    def _distribution(self) -> tuple[Floats, Floats]:
        """The edges of cells in t, and the probability below each."""
        count = len(self.stations)
        edges = np.interp(np.arange((count - 1) * _CELLS + 1) / _CELLS, np.arange(count), self.stations)
        logs = np.interp((edges[1:] + edges[:-1]) / 2, self.stations, self.log_densities)
        sums = np.append(0.0, np.cumsum(np.exp(logs - logs.max()) * np.diff(edges)))
        return edges, sums / sums[-1]

    @cached_property
    def _roots(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self.precisions)).reshape(len(self.stations), -1)

    def _across(self, along: Floats) -> tuple[Floats, Floats]:
        """The centres, and the Cholesky factors of the precisions."""
        centres, roots = (
            interpolate(self.stations, own.T, along, ORDER).T for own in (self.centres, self._roots)
        )
        return centres, roots.reshape(*centres.shape, centres.shape[1])
