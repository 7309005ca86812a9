"""A signal whose position is unknown, which makes the p-value a global one.

The best fit is then the highest of many peaks. Each data set is first filtered with the signal at every
position, and the fit sets out from the best few. Toys are tilted toward a signal at a random position, and
weighted by the mixture over all of them, so that no position depends on a pilot run to be found.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from refprior.engines.null_test.fitter import FINE, ROUGH, Deviates, Fits, Fitter
from refprior.engines.null_test.poisson import PoissonEnsemble
from refprior.engines.null_test.protocol import Tangents, Toys
from refprior.numerics.arrays import Floats, Integers

# The filters are for signals with these roots. Between two of them the gain is at most 11% too low.
_FILTER_ROOTS = np.array([1.5, 3.0, 6.0])
# Fits start at up to so many peaks, if their gains are within this much, plus this share, of the highest.
_MOST_PEAKS, _MARGIN, _SHARE = 4, 0.5, 0.2
# Signals belong to one peak if the cosine between them is above this.
_SAME_PEAK = 0.6
_STEP = 1e-5


class Positions(NamedTuple):
    """Values of the nuisances at ``columns``, in rows, so close that neighbouring signals overlap.

    Attributes
    ----------
    penalties
        The constraint terms of each row.
    """

    columns: Integers
    values: Floats
    penalties: Floats

    def applied_to(self, nuisances: Floats, rows: Integers | slice = slice(None)) -> Floats:
        """One row of nuisances, or one for each of these positions, with the signal moved there."""
        values = self.values[rows]
        moved = np.broadcast_to(nuisances, (len(values), nuisances.shape[1])).copy()
        moved[:, self.columns] = values
        return moved


class ScanFitter:
    """A `Fitter` whose rough best fits search all positions. A fine fit only polishes its start."""

    def __init__(self, local: Fitter, positions: Positions) -> None:
        self._local, self.positions, self.yields = local, positions, local.yields
        self.counts, self.null, self.best = local.counts, local.null, local.best
        self.quantiles, self.one_minimum, self.roaming = local.quantiles, local.one_minimum, local.roaming
        self.signals = np.nan_to_num(local.yields(positions.applied_to(local.null.nuisances))[0])
        background = local.null.means[0] + 1e-290
        ratios = np.minimum(self.signals / background, 1e100)
        self._strengths, weights, self._costs = _filters(self.signals, ratios, background, self._mimics())
        self._weights = weights.reshape(-1, len(background))
        shapes = (self.signals - self.signals.min(axis=0)) ** 0.5
        shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-300
        self._same_peak = shapes @ shapes.T > _SAME_PEAK
        if local.null.values[0] < np.inf:
            self.best.improve(
                np.zeros(1, int), self.fit(self.counts[None], self.null.nuisances, np.ones(1), ROUGH)
            )

    def fit(self, counts: Floats, starts: Floats, strengths: Floats | None, tolerance: float) -> Fits:
        if strengths is None or tolerance <= FINE or not len(counts):
            return self._local.fit(counts, starts, strengths, tolerance)
        best = self._local.fit(counts, starts, None, tolerance)
        owners, starts, strengths = self.peaks(counts, best)
        best.improve(owners, self._local.fit(counts[owners], starts, strengths, tolerance))
        return best

    def peaks(self, counts: Floats, null: Fits) -> tuple[Integers, Floats, Floats]:
        """Starts for best fits, given the null fits: each one's data set, nuisances and strength."""
        gains = (np.nan_to_num(counts - null.means) @ self._weights.T).reshape(-1, *self._costs.shape)
        gains -= self._costs
        levels, gains = gains.argmax(axis=1), gains.max(axis=1) - self.positions.penalties
        highest, rows, found = gains.max(axis=1), np.arange(len(counts)), []
        for _ in range(_MOST_PEAKS):
            places = gains.argmax(axis=1)
            kept = gains[rows, places] >= highest - _MARGIN - _SHARE * abs(highest)
            found.append([rows[kept], places[kept]])
            gains[self._same_peak[places]] = gains[rows, places] = -np.inf
        owners, places = np.hstack(found)
        starts = self.positions.applied_to(null.nuisances[owners], places)
        return owners, starts, self._strengths[levels[owners, places], places]

    def strengths_for(self, root: float) -> Floats:
        """By position, roughly the strength that has this root."""
        return np.asarray(self._strengths[1] * root / _FILTER_ROOTS[1])

    def _mimics(self) -> Floats:
        """Orthonormal changes of the counts, in standard deviations, shrunk by what their priors allow."""
        deviates, null = Deviates(self._local), self._local.null
        here = deviates.of(null.nuisances)
        steps = np.full(null.nuisances.shape[1], _STEP)
        steps[deviates.columns] = (deviates.nuisances(here + _STEP) - deviates.nuisances(here))[
            0, deviates.columns
        ]
        backgrounds = self.yields(null.nuisances + np.vstack([0 * steps, np.diag(steps)]))[1]
        slopes = np.nan_to_num((backgrounds[1:] - backgrounds[0]) / _STEP / np.sqrt(backgrounds[0] + 1e-290))
        priors = np.eye(len(steps))[:, deviates.columns]
        _, sizes, directions = np.linalg.svd(np.hstack([slopes, priors]), full_matrices=False)
        return np.asarray(directions[sizes > 1e-9 * sizes.max(), : slopes.shape[1]])


def _filters(
    signals: Floats, ratios: Floats, background: Floats, mimics: Floats
) -> tuple[Floats, Floats, Floats]:
    """By [root, position]: strengths, the weights ln(1 + μs/b) of the cells, and what each signal costs.

    With the null fit's residuals r, ln L gains about r·weights less the cost, which is the divergence of no
    signal from this one, less the part that the nuisances can mimic.
    """
    wanted = _FILTER_ROOTS[:, None] ** 2 / 2
    following = wanted / (signals.sum(axis=1) + 1e-100)
    for _ in range(20):
        strengths, weights = following, np.log1p(following[..., None] * ratios)
        scores = weights * np.sqrt(background)
        mimicked = np.square(scores @ mimics.T).sum(axis=2) / (np.square(scores).sum(axis=2) + 1e-300)
        shares = np.maximum(1 - mimicked, 0.01)
        costs = shares * (strengths * signals.sum(axis=1) - weights @ background)
        # The root is that of the opposite divergence. Both grow as a power of the strength between 1 and 2.
        reached = shares * strengths * (weights * signals).sum(axis=2) - costs
        factors = np.where(reached > 0, wanted / np.maximum(reached, 1e-300), 1.0)
        if abs(np.log(factors)).max() < 0.2:
            break
        following = strengths * np.clip(factors, 1e-6, 1e6) ** 0.55
    return strengths, weights, costs


class ScanEnsemble(PoissonEnsemble):
    """Its tilt is one number: the root of the signal, wherever that lies."""

    def __init__(self, fitter: ScanFitter) -> None:
        super().__init__(fitter)
        self._scan = fitter

    def seeds(self, root: float, rng: np.random.Generator) -> Tangents | None:
        if super().seeds(root, rng) is None:
            return None
        null, best = self._expected_fits(root)
        sizes = np.sqrt(2 * np.maximum(null.values - best.values, 0.0))
        # A position that no strength takes near the root is no way to reach it.
        usable = np.flatnonzero(np.isfinite(sizes) & (sizes >= min(root, sizes.max()) / 2))
        tangents = self.tangents(null.take(usable), best.take(usable), sizes[usable])
        # The chance of a position falls as exp(−penalty). Half of that leaves room for the rest.
        logs = -best.values[usable] / 2
        self.tilts, self.log_chances, self.metric = tangents.tilts, logs - logsumexp(logs), np.ones(1)
        return _with_unit_tilts(tangents)

    def _expected_fits(self, root: float) -> tuple[Fits, Fits]:
        """By position, the fits to the expected counts of the signal that has about this root there."""
        positions, centre = self._scan.positions, self.deviates.nuisances(np.zeros((1, self.deviates.size)))
        truths, wanted = positions.applied_to(centre), np.sqrt(root**2 + 2 * positions.penalties)
        signals, backgrounds = np.nan_to_num(self.fitter.yields(truths))
        following, starts = self._scan.strengths_for(root), centre.repeat(len(truths), axis=0)
        for _ in range(4):
            strengths, counts = following, following[:, None] * signals + backgrounds
            null = self.fitter.fit(counts, starts, None, ROUGH)
            factors = np.clip(wanted / np.sqrt(2 * np.maximum(null.values, 1e-6)), 0.2, 5.0)
            if abs(np.log(factors)).max() < 0.1:
                break
            following, starts = strengths * factors, null.nuisances
        return null, Fits(positions.penalties, strengths, truths, counts)

    def secants(self, deviates: Floats, tilts: Floats) -> None:
        """A tilt does not say where the signal lies."""

    def simulate(self, deviates: Floats, tilts: Floats, rng: np.random.Generator) -> Toys:
        places = rng.choice(len(self.tilts), len(tilts), p=np.exp(self.log_chances))
        return _ScanToys(super().simulate(deviates, _rounded(tilts) * self.tilts[places], rng), self)


class _ScanToys:
    def __init__(self, toys: Toys, ensemble: ScanEnsemble) -> None:
        self._toys, self._ensemble, self._log_ratios = toys, ensemble, dict[float, Floats]()
        self.statistics, self.confirmed, self.data = toys.statistics, toys.confirmed, toys.data

    def log_ratios(self, tilts: Floats) -> Floats:
        sizes = _rounded(tilts)[:, 0].tolist()
        for size in set(sizes) - self._log_ratios.keys():
            logs = self._toys.log_ratios(size * self._ensemble.tilts) + self._ensemble.log_chances
            self._log_ratios[size] = logsumexp(logs, axis=1)
        return np.transpose([self._log_ratios[size] for size in sizes])

    def tangents(self, rows: Integers) -> Tangents:
        return _with_unit_tilts(self._toys.tangents(rows))


def _with_unit_tilts(tangents: Tangents) -> Tangents:
    return tangents._replace(tilts=np.ones((len(tangents.tilts), 1)))


def _rounded(tilts: Floats) -> Floats:
    """So that tilts which differ only by rounding share their sums over the positions."""
    return np.round(tilts, 3)
