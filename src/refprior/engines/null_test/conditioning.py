"""Toy counts that keep the number of events behind each free normalisation.

Given that number, the events are multinomial over the cells, whatever the normalisation is. The test is then
the exact conditional one (Przyborowski and Wilenski, Biometrika 31, 313). Holding the normalisation at its
fit instead would overstate Z where few events measure it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refprior.numerics.arrays import Floats, Integers

# With more events than this, holding the normalisation at its fit is as good, and cheaper.
_FEW = 300.0
_LARGEST_MEAN = 1e17


class Events(NamedTuple):
    """Toy counts by [toy, cell], and what they were drawn from before any tilt.

    Attributes
    ----------
    possible
        Whether the toy's nuisances have a prior density.
    means
        Of the Poisson part of the counts.
    groups
        For each normalisation: the cells that it scales, each toy's events, and their chances by cell.
    """

    counts: Floats
    possible: NDArray[np.bool_]
    means: Floats
    groups: list[tuple[Integers, Floats, Floats]]

    def log_ratios(self, tilts: Floats) -> Floats:
        """See `Toys.log_ratios`."""
        logs = self.counts @ tilts.T - self.means @ np.expm1(tilts).T
        for cells, totals, chances in self.groups:
            logs -= totals[:, None] * np.log(chances @ np.exp(tilts[:, cells]).T)
        return np.asarray(logs)


class Conditioning:
    """Finds the normalisations among the held nuisances, from the background's slopes at the null fit."""

    def __init__(
        self, backgrounds: Callable[[Floats], Floats], held: Sequence[int], fitted: Floats, counts: Floats
    ) -> None:
        self._backgrounds, self._totals = backgrounds, dict[int, float]()
        means = np.nan_to_num(backgrounds(fitted[None]))
        shares = counts / np.where(means[0] > 0, means[0], np.inf)
        for j in held:
            columns = [*self._totals, j]
            *_, part = self._parts(fitted[None], means.copy(), columns)
            if 1e-6 < (total := float(part[0] @ shares)) < _FEW:
                self._totals[j] = round(total, 2)

    @property
    def columns(self) -> list[int]:
        """The normalisations whose events are kept."""
        return list(self._totals)

    def simulate(self, nuisances: Floats, tilts: Floats, rng: np.random.Generator) -> Events:
        """One toy for each row of nuisances and of tilts."""
        means = self._backgrounds(nuisances)
        possible = np.asarray(np.isfinite(means).all(axis=1))
        means[~possible] = 0.0
        counts, groups, factors = np.zeros(means.shape), [], np.exp(tilts)
        parts = self._parts(nuisances, means, self.columns)
        for total, part in zip(self._totals.values(), parts, strict=True):
            if not (cells := np.flatnonzero(part.any(axis=0))).size:
                continue
            # Other samples share the cells, so the number need not be whole. It is rounded at random.
            totals = np.floor(total + rng.random(len(part))) * part.any(axis=1)
            chances = _normalised(part[:, cells] + (totals == 0)[:, None])
            counts[:, cells] += rng.multinomial(totals.astype(int), _normalised(chances * factors[:, cells]))
            groups.append((cells, totals, chances))
        counts += rng.poisson(np.minimum(means * factors, _LARGEST_MEAN))
        return Events(counts, possible, means, groups)

    def _parts(self, nuisances: Floats, means: Floats, columns: Sequence[int]) -> Iterator[Floats]:
        """Take from ``means`` the largest multiple of each column's slope that they hold, and yield it."""
        whole = means.copy()
        for j in columns:
            moved = nuisances.copy()
            moved[:, j] += 1e-3 * np.abs(moved[:, j]) + 1e-6
            slopes = np.nan_to_num(self._backgrounds(moved) - whole) * whole.any(axis=1, keepdims=True)
            slopes *= np.sign(slopes.sum(axis=1, keepdims=True)) * (np.abs(slopes) > 1e-12 * whole)
            # What moves events between cells is no normalisation.
            slopes *= (slopes >= 0).all(axis=1, keepdims=True)
            multiples = np.divide(means, slopes, out=np.full(means.shape, np.inf), where=slopes > 0)
            part = np.minimum(np.nan_to_num(multiples.min(axis=1, keepdims=True), posinf=0) * slopes, means)
            means -= part
            yield part


def _normalised(rows: Floats) -> Floats:
    return np.asarray(rows / rows.sum(axis=1, keepdims=True))
