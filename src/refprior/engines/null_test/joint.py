"""Measurements that share only the strength, as one `Fitter`.

At a given strength each part is fitted on its own. The sum's slope in the strength is then that of the
likelihoods with the nuisances held (the envelope theorem), and the secant method finds its zero.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from refprior.engines.null_test.fitter import FINE, Fits, Fitter
from refprior.numerics.arrays import Floats

_MOST_STEPS = 40
# An error of ε in a part's value is one of √ε in its slope, so the parts are fitted more finely.
_FINER = 1e-2


class Part(Fitter, Protocol):
    """A `Fitter` that can hold the strength."""

    def fit_at(
        self, counts: Floats, starts: Floats, strengths: Floats, tolerance: float
    ) -> tuple[Fits, Floats]:
        """Local minima at these strengths, and the values' slopes in the strength."""


class JointFitter:
    """Its cells and its nuisances are the parts', in order."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts, self.counts = parts, np.concatenate([part.counts for part in parts])
        self._cells = np.cumsum([len(part.counts) for part in parts])[:-1]
        self._columns = np.cumsum([len(part.quantiles) for part in parts])[:-1]
        self.quantiles = [quantile for part in parts for quantile in part.quantiles]
        self.roaming = np.concatenate([part.roaming for part in parts])
        self.one_minimum = all(part.one_minimum for part in parts)
        self.null, self.best = (_joined([part.null for part in parts]) for _ in range(2))
        signal, background = (own[0] for own in np.nan_to_num(self.yields(self.null.nuisances)))
        self._unit = float(signal**2 @ (1 / (background + 1)) + 1e-300) ** -0.5
        strengths = np.array([part.best.strengths[0] for part in parts])
        starts = _joined([part.best for part in parts]).nuisances.repeat(len(parts), axis=0)
        counts = np.tile(self.counts, (len(parts), 1))
        self.best.improve(np.zeros(len(parts), int), self.fit(counts, starts, strengths, FINE))

    def yields(self, nuisances: Floats) -> tuple[Floats, Floats]:
        found = (
            part.yields(own)
            for part, own in zip(self._parts, np.hsplit(nuisances, self._columns), strict=True)
        )
        signals, backgrounds = map(np.hstack, zip(*found, strict=True))
        return signals, backgrounds

    def fit(self, counts: Floats, starts: Floats, strengths: Floats | None, tolerance: float) -> Fits:
        if strengths is None or not len(counts):
            return _joined(
                [part.fit(own, at, None, tolerance) for part, own, at in self._split(counts, starts)]
            )
        best, slopes = self._at(counts, starts, strengths, tolerance)
        rows, (low, high) = np.arange(len(counts)), np.full((2, len(counts)), [[-np.inf], [np.inf]])
        curvatures = np.full(len(counts), np.nan)
        for _ in range(_MOST_STEPS):
            low, high = np.where(slopes < 0, strengths, low), np.where(slopes < 0, high, strengths)
            with np.errstate(all="ignore"):
                settled = (curvatures > 0) & (slopes**2 < 2 * tolerance * curvatures)
                blind = np.where(slopes < 0, 1.0, -0.5) * np.maximum(strengths / 2, self._unit)
                following = np.maximum(strengths + np.where(curvatures > 0, -slopes / curvatures, blind), 0.0)
                following = np.minimum(following, 4 * strengths + 4 * self._unit)
                inside = (low < following) & (following < high)
                following = np.where(inside, following, (np.maximum(low, 0) + high) / 2)
                going = ~settled & (high - np.maximum(low, 0) > 1e-5 * self._unit) & np.isfinite(following)
            if not going.any():
                break
            rows, low, high, following = rows[going], low[going], high[going], following[going]
            found, new = self._at(counts[rows], best.nuisances[rows], following, tolerance)
            best.improve(rows, found)
            with np.errstate(all="ignore"):
                curvatures = np.nan_to_num((new - slopes[going]) / (following - strengths[going]), posinf=0)
            strengths, slopes = following, new
        return best

    def _at(self, counts: Floats, starts: Floats, strengths: Floats, tolerance: float) -> tuple[Fits, Floats]:
        found = [
            part.fit_at(own, at, strengths, _FINER * tolerance)
            for part, own, at in self._split(counts, starts)
        ]
        fits, slopes = _joined([own[0] for own in found]), np.sum([own[1] for own in found], axis=0)
        # Counts that no fit can give need more signal.
        return fits, np.where(fits.values < np.inf, slopes, -np.inf)

    def _split(self, counts: Floats, starts: Floats) -> list[tuple[Part, Floats, Floats]]:
        return list(
            zip(self._parts, np.hsplit(counts, self._cells), np.hsplit(starts, self._columns), strict=True)
        )


def _joined(parts: Sequence[Fits]) -> Fits:
    values, strengths, nuisances, means = zip(*parts, strict=True)
    return Fits(np.sum(values, axis=0), strengths[0].copy(), np.hstack(nuisances), np.hstack(means))
