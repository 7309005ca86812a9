"""The nuisances of background-only toys, where a draw from the priors would not resemble the experiment.

Dozens of variations that each raise a small sample on both sides multiply, until a typical draw predicts many
times a cell's count. The data then far outweigh those priors together, though none alone, and the cell's
background is in effect free. So it is held at the null fit, like any free parameter.

The nuisances that raise it can't simply be held too, since they also move the other cells, and the fits allow
for that. In a linear model the statistic depends on them only along the line through their null and best
fits, so they are drawn from their priors on that line. This is Stein's least favourable family (Proc. Third
Berkeley Symp. 1, 187).
"""

from collections.abc import Iterator, Sequence

import numpy as np

from refprior.engines.null_test.fitter import Deviates, Fits, Fitter
from refprior.models.flat_priors import FAR
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

# Draws from the priors: to find the cells that run away, and the nuisances that raise them.
_DRAWS, _PROBES = 64, 16
# A nuisance raises a cell if its two sides add this much, on average, to the logarithm of the background.
_RISE = 0.05


class Truths:
    """From the toys' deviates to their nuisances and backgrounds. As a rule each nuisance has its own.

    Attributes
    ----------
    cells, confined
        The cells that run away, and the deviates of the nuisances that raise them.
    """

    def __init__(self, fitter: Fitter, deviates: Deviates) -> None:
        self._fitter, self._deviates = fitter, deviates
        self.cells, self.confined = np.zeros(len(fitter.counts), bool), np.zeros(deviates.size, bool)
        draws = np.vstack([np.zeros(deviates.size), generator(0, 2).standard_normal((_DRAWS, deviates.size))])
        backgrounds = np.nan_to_num(self.backgrounds(self.nuisances(draws)))
        if (cells := np.median(backgrounds[1:], axis=0) > FAR * (backgrounds[0] + fitter.counts + 1)).any():
            # Only where a sample has grown can one see what raises it.
            probes = draws[np.argsort(-np.log1p(backgrounds.clip(0)).sum(axis=1))[:_PROBES]]
            logs = (np.log1p(np.nan_to_num(moved)) for _, moved in self.each_moved(probes, [-1.0, 0.0, 1.0]))
            rises = sum(np.diff(own, 2, axis=0)[0] / 2 for own in logs) / _PROBES
            self.cells, self.confined = cells, np.max(rises, axis=1) > _RISE
        self._direction = self._nearest = np.zeros(self.confined.sum())

    @property
    def size(self) -> int:
        """The number of a toy's deviates."""
        return int(np.count_nonzero(~self.confined) + self.confined.any())

    def confine(self, null: Fits, best: Fits) -> None:
        """To the line through the data's null fit that is parallel to the one through these fits."""
        start, end, anchor = (
            self._deviates.of(fits.nuisances)[0, self.confined] for fits in (best, null, self._fitter.null)
        )
        self._direction = (end - start) / max(np.linalg.norm(end - start), 1e-300)
        self._nearest = anchor - (anchor @ self._direction) * self._direction

    def nuisances(self, deviates: Floats) -> Floats:
        """Row by row. The line's deviate comes last."""
        if not self.confined.any():
            return self._deviates.nuisances(deviates)
        whole = np.empty((len(deviates), self._deviates.size))
        whole[:, ~self.confined] = deviates[:, :-1]
        whole[:, self.confined] = self._nearest + deviates[:, -1:] * self._direction
        return self._deviates.nuisances(whole)

    def deviates(self, nuisances: Floats) -> Floats:
        """Those of the toys that come nearest to these rows."""
        whole = self._deviates.of(nuisances)
        along = whole[:, self.confined] @ self._direction
        return np.column_stack([whole[:, ~self.confined], along])[:, : self.size]

    def each_moved(self, deviates: Floats, places: Sequence[float]) -> Iterator[tuple[Floats, Floats]]:
        """For each row, its backgrounds, and by [place, deviate, cell] those with one deviate put there."""
        free = np.flatnonzero(~self.confined)
        columns = np.take(self._deviates.columns, free)
        moving = np.zeros((self.size, len(self._fitter.quantiles)), bool)
        moving[np.arange(len(free)), columns] = True
        moving[len(free) :, np.compress(self.confined, self._deviates.columns)] = True
        theres = self.nuisances(np.outer(places, np.ones(self.size)))
        for here in self.nuisances(deviates):
            rows = np.where(moving, theres[:, None], here).reshape(-1, len(here))
            backgrounds = self.backgrounds(np.vstack([here, rows]))
            yield backgrounds[0], backgrounds[1:].reshape(len(places), self.size, -1)

    def backgrounds(self, nuisances: Floats) -> Floats:
        """By [row, cell]. NaN marks no prior density."""
        backgrounds = self._fitter.yields(nuisances)[1]
        backgrounds[:, self.cells] = self._fitter.null.means[0, self.cells]
        return backgrounds
