"""The test of one parameter of interest against its null, with the others profiled as free nuisances.

The statistic is the root of the profile likelihood ratio of the best value in the whole range to the null.
Toys that reach it count on whichever side they lie, so a given Z is as rare as it is for a strength.
"""

from collections.abc import Sequence

import numpy as np

from refprior.engines.interests.departures import Departures
from refprior.engines.null_test.fitter import FINE, ROUGH, Fits, roots
from refprior.engines.null_test.point import PointTest, SortedBins
from refprior.engines.null_test.poisson import LEAST_ROOT, PoissonEnsemble
from refprior.engines.null_test.protocol import Tangents
from refprior.engines.null_test.sampler import simulated_tail
from refprior.engines.null_test.scan import ScanEnsemble
from refprior.engines.profile.interests import InterestLikelihood, with_free
from refprior.engines.profile.toys import TemplateFitter
from refprior.engines.protocol import BackgroundTail, Departure, Sampling
from refprior.engines.sampled.cautions import binding_bounds
from refprior.errors import InputError
from refprior.models.interests import InterestModel
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import serial_blas

# A departure is an excess or a deficit if bins of that kind hold this share of it.
_CLEAR = 0.8


def interest_test(model: InterestModel, counts: Floats) -> PointTest:
    """The test of the model's `parameter`."""
    if model.null is None:
        raise InputError(f"{model.parameter} has no null value to test; give it one with --null")

    def ensemble() -> _InterestEnsemble:
        with serial_blas, np.errstate(all="ignore"):
            fitter = _InterestFitter(model, counts)
            return (_GlobalEnsemble if len(fitter.departures.columns) > 1 else _LocalEnsemble)(fitter)

    def tail(sampling: Sampling) -> BackgroundTail:
        own = ensemble()
        with np.errstate(all="ignore"):
            return own.tail(sampling)

    return PointTest(ensemble, SortedBins(list(map(model.bin_name, range(model.bins)))), tail)


def interest_bounds(model: InterestModel, counts: Floats) -> Sequence[str]:
    """See `Marginal.binding_bounds`."""
    if model.null is None:
        return ()
    return binding_bounds(model.whole.freeze({model.parameter: model.null}), counts)


class _InterestFitter(TemplateFitter):
    """A `Fitter`. The parameter is among the nuisances, and a strength is its distance from the null."""

    _likelihood: InterestLikelihood

    def __init__(self, model: InterestModel, counts: Floats) -> None:
        likelihood = InterestLikelihood(model, counts)
        super().__init__(with_free(model, [model.parameter]), counts, likelihood)
        self._column, self._origin = likelihood.stand_in
        self.best.strengths[:] = abs(self.best.strengths)
        self.departures = Departures(likelihood, likelihood.null_fit.nuisances)
        self.roaming[self.departures.columns] = 0.0
        self._mirrored = likelihood.mirrored(likelihood.null_fit.nuisances, self.departures.columns)
        self._others = [j for j in likelihood.columns if j not in self.departures.columns]
        typical = self.departures.at_root(3.0)
        rates = self.rates(self.departures.applied_to(self.null.nuisances, typical))
        self._typical = typical[[np.nan_to_num(rates).sum(axis=1).argmax()]]
        found = self.fit(counts[None], self.null.nuisances, np.ones(1), ROUGH)
        self.best.improve(np.zeros(1, int), self._local(counts[None], found.nuisances, False, FINE))

    def rates(self, nuisances: Floats) -> Floats:
        """With the parameter as it stands among these rows."""
        return super().yields(nuisances)[1]

    def yields(self, nuisances: Floats) -> tuple[Floats, Floats]:
        """The signal is a typical departure."""
        signals = self.rates(self.departures.applied_to(nuisances, self._typical.repeat(len(nuisances), 0)))
        nuisances = nuisances.copy()
        nuisances[:, self._column] = self._origin
        backgrounds = self.rates(nuisances)
        return np.nan_to_num(signals - backgrounds), backgrounds

    def fit(self, counts: Floats, starts: Floats, strengths: Floats | None, tolerance: float) -> Fits:
        """It tries every peak that may be the highest, unless it is only to polish a fit."""
        rows = np.arange(len(counts))
        is_fitted = strengths is None or (starts[:, self._column] != self._origin).all()
        if (tolerance <= FINE and is_fitted) or not len(counts):
            return self._local(counts, starts, strengths is None, tolerance)
        owners, trials = rows, starts
        if strengths is not None:
            owners, points = self.departures.peaks(counts)
            trials = self.departures.applied_to(starts[owners], points)
        best = _unfitted(counts, starts)
        best.improve(owners, self._local(counts[owners], trials, strengths is None, tolerance))
        for others in self._mirrored:
            trials = best.nuisances.copy()
            trials[:, self._others] = others[self._others]
            if strengths is not None:
                trials[:, self._column] = 2 * self._origin - trials[:, self._column]
            best.improve(rows, self._local(counts, trials, strengths is None, tolerance))
        if strengths is not None:
            # Where other parameters matter, or the peak's rates are negative, the given start may do better.
            again = rows if len(self._mirrored) else np.flatnonzero(best.values == np.inf)
            best.improve(again, self._local(counts[again], starts[again], False, tolerance))
        return best

    def _local(self, counts: Floats, starts: Floats, is_null: bool, tolerance: float) -> Fits:
        if is_null:
            return super().fit(counts, starts, None, tolerance)
        strengths = starts[:, self._column] - self._origin
        found = _unfitted(counts, starts)
        # A batch shares the frame of its mean, which would lie between the peaks.
        for rows in map(np.flatnonzero, (strengths < 0, strengths >= 0)):
            found.improve(rows, super().fit(counts[rows], starts[rows], strengths[rows], tolerance))
        return found._replace(strengths=abs(found.strengths))

    def departure(self) -> Departure:
        """How the best fit differs from the null at its own nuisances."""
        best, null = self.rates(self.best.nuisances)[0], self.yields(self.best.nuisances)[1][0]
        changes = np.sqrt(np.nan_to_num(best)) - np.sqrt(np.nan_to_num(null))
        share = (changes.clip(0) @ changes) / (changes @ changes)
        return "excess" if share > _CLEAR else "deficit" if share < 1 - _CLEAR else "deviation"


def _unfitted(counts: Floats, starts: Floats) -> Fits:
    return Fits(np.full(len(counts), np.inf), np.zeros(len(counts)), np.array(starts), np.zeros(counts.shape))


class _InterestEnsemble(PoissonEnsemble):
    fitter: _InterestFitter

    def tail(self, sampling: Sampling) -> BackgroundTail:
        is_two_sided = self.fitter.departures.is_two_sided
        tail = simulated_tail(self, sampling)
        if is_two_sided and self.observed < LEAST_ROOT:
            tail = BackgroundTail(Estimate(0.0), tail.statistic, tail.root, 0.0)
        tail.is_two_sided = is_two_sided
        tail.departure = self.fitter.departure() if self.observed >= LEAST_ROOT else tail.departure
        return tail

    def at_best_fit(self) -> None:
        """The parameters of interest are among the held ones, and their best fit is no null."""

    def _expected_fits(self, root: float) -> tuple[Fits, Fits]:
        """The null's and the best fits to the expected counts of each departure that has about this root."""
        fitter, centre = self.fitter, self._centre
        truths = fitter.departures.applied_to(centre, fitter.departures.at_root(root))
        counts = np.nan_to_num(fitter.rates(truths))
        null = fitter.fit(counts, centre.repeat(len(truths), axis=0), None, ROUGH)
        return null, Fits(np.zeros(len(truths)), np.ones(len(truths)), truths, counts)


class _GlobalEnsemble(_InterestEnsemble, ScanEnsemble):
    """Each toy is tilted toward a departure at a random position."""

    def __init__(self, fitter: _InterestFitter) -> None:
        PoissonEnsemble.__init__(self, fitter)


class _LocalEnsemble(_InterestEnsemble):
    def seeds(self, root: float, rng: np.random.Generator) -> Tangents | None:
        """Those of the typical departure, and as many again for all the departures."""
        if (typical := super().seeds(root, rng)) is None:
            return None
        sizes = roots(*(fits := self._expected_fits(root)))
        if len(sizes) < 2 or not (usable := np.flatnonzero(np.isfinite(sizes) & (sizes > LEAST_ROOT))).size:
            return typical
        rows = np.resize(usable, max(len(usable), len(typical.tilts)))
        others = self.tangents(fits[0].take(rows), fits[1].take(rows), sizes[rows])
        return Tangents(*map(np.concatenate, zip(typical, others, strict=True)))
