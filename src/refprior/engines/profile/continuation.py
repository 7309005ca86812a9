"""Fits between all pairs of some strengths, by numerical continuation from one pair to the next.

Each fit starts from its neighbour's end, which follows one minimum. Where the likelihood has several, a lower
one that turns up at any pair spreads to its neighbours for as long as it is the lower there too. The table is
then the continuous lower envelope of all the minima that were met.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from refprior.engines.profile.fit import Fit, Likelihood
from refprior.numerics.arrays import Floats

Pair: TypeAlias = tuple[int, int]

# Another minimum is far enough away for its constraints alone to cost more than this.
_NEAREST_MINIMUM = 0.1
# The relative gain for which a minimum replaces another; a quarter of the error that the loss aims at.
_LOWER = 1e-3


class FitTable:
    """By [row, column], the fit at the column's strength to Asimov data of the row's strength.

    Parameters
    ----------
    asimov
        The likelihood of the Asimov data of a strength.
    centres, sds
        The nuisances that made those data, and their priors' widths; NaN for free ones.
    """

    def __init__(self, asimov: Callable[[float], Likelihood], centres: Floats, sds: Floats) -> None:
        self._asimov, self._centres, self._weights = asimov, centres, np.nan_to_num(1 / sds, posinf=0.0)
        self.strengths: list[float] = []
        self.likelihoods: list[Likelihood] = []
        self.fits: dict[Pair, Fit] = {}
        self._first_open = 0

    def add(self, strength: float) -> None:
        """A row and a column for a strength above all the others."""
        last = len(self.strengths)
        self.strengths.append(strength)
        self.likelihoods.append(self._asimov(strength))
        self.fits[last, last] = Fit(0.0, 0.0, strength, self._centres)
        for other in reversed(range(last)):
            self.offer((last, other), self.fits[last, other + 1].nuisances)
            self.offer((other, last), self.fits[other, last - 1].nuisances)

    def freeze(self) -> None:
        """Keep the fits so far, so that results don't depend on how far the table has grown."""
        self._first_open = len(self.strengths)

    def offer(self, pair: Pair, start: Floats) -> None:
        """Fit from this start, and pass on the minimum if it is the lowest there so far."""
        pending = [(pair, start)]
        while pending:
            pair, start = pending.pop()
            if pair[0] == pair[1] or max(pair) < self._first_open:
                continue
            old, fit = self.fits.get(pair), self.likelihoods[pair[0]].fit(self.strengths[pair[1]], start)
            if old is not None and not is_lower(fit, old):
                continue
            self.fits[pair] = fit
            for neighbour, other in self._neighbours(pair):
                if old is not None or self._apart(fit, other):
                    pending.append((neighbour, fit.nuisances))
                    if old is None and other.nuisances is not start:
                        pending.append((pair, other.nuisances))

    def explore(self, strength: float, proxy: float, starts: int) -> None:
        """Seek a lower minimum from random starts, at the nearest pair."""
        row, column = pair = self.nearest(strength, proxy)
        if row != column:
            self.offer(pair, self.likelihoods[row].explore(self.fits[pair], starts).nuisances)

    def adopt(self, other: "FitTable") -> None:
        """Try the minima of a table of other strengths."""
        indices = [self.nearest(strength, strength)[0] for strength in other.strengths]
        for (row, column), fit in other.fits.items():
            self.offer((indices[row], indices[column]), fit.nuisances)

    def nearest(self, strength: float, proxy: float) -> Pair:
        """The pair that is closest to these strengths."""
        row, column = (int(np.abs(np.subtract(self.strengths, own)).argmin()) for own in (strength, proxy))
        return row, column

    def around(self, strength: float, proxy: float) -> list[Fit]:
        """The fits at the corners of the cell that holds these strengths."""
        above = np.searchsorted(self.strengths, [strength, proxy])
        rows, columns = ({max(k - 1, 0), min(k, len(self.strengths) - 1)} for k in above.tolist())
        return [self.fits[row, column] for row in rows for column in columns]

    def _neighbours(self, pair: Pair) -> Iterator[tuple[Pair, Fit]]:
        row, column = pair
        for other in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if other in self.fits:
                yield other, self.fits[other]

    def _apart(self, fit: Fit, other: Fit) -> bool:
        """Whether neighbouring fits may be in different minima: they differ by much of their own pulls."""
        if min(fit.value, other.value) < _NEAREST_MINIMUM:
            return False
        own, theirs = ((each.nuisances - self._centres) * self._weights for each in (fit, other))
        return bool(3 * (own - theirs) @ (own - theirs) > max(own @ own, theirs @ theirs))


def is_lower(fit: Fit, other: Fit) -> bool:
    """Whether the fit is lower by more than rounding and the other's own error."""
    return fit.value < (1 - _LOWER) * other.value - other.error
