"""Maximum-likelihood fits in which a parameter of interest stands as the strength.

Such a parameter often has several minima, as c and −c are for a rate in c². They are sought along each
parameter's line through the minima that are already known, as in Powell's and other coordinate searches.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from refprior.engines.profile.descent import deviance
from refprior.engines.profile.ensembles import fittable
from refprior.engines.profile.fit import Fit, Likelihood, converged
from refprior.engines.profile.lines import Lines
from refprior.errors import InputError
from refprior.models.interests import InterestModel
from refprior.models.priors import Free
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import serial_blas
from refprior.numerics.whitening import Frame, whiten

# Minima this far above the lowest have no weight in a posterior. At most so many start further searches.
_DEPTH, _MOST_SEARCHED = 25.0, 8
# The starts that one line gives, and the random ones.
_ON_A_LINE, _RANDOM, _STARTS = 4, 8, 48
# The relative precision that ranks minima, and the least barrier between two of them.
_RANKING, _BARRIER = 1e-5, 1e-3
# A free parameter is treated as one whose prior is this many times wider than its measurement.
_LOOSE = 1e3


def with_free(model: InterestModel, names: Sequence[str]) -> TemplateModel:
    """The whole model without any prior of these parameters, since only data count as evidence."""
    priors = model.parameters
    free = {n: Free(priors[n].nominal, *priors[n].support(), 0.0) for n in names if priors[n].is_proper}
    return cast(TemplateModel, model.whole.with_parameters(free) if free else model.whole)


def fitted_whole(model: InterestModel, names: Sequence[str], clipped: bool = True) -> TemplateModel:
    """The same in a form that can be fitted.

    A loss wants it not ``clipped``: were negative totals to count as zero, all large deficits would be alike.
    """
    whole = fittable(with_free(model, names))
    if clipped or not whole.clipped_bins.any():
        return whole
    totals = whole.yields(whole.central_nuisances())[1]
    pairs = zip(whole.spec.channels, whole.channel_slices, strict=True)
    channels = [replace(c, clip=False) if totals[own].min() >= 0 else c for c, own in pairs]
    return TemplateModel(replace(whole.spec, channels=channels))


class InterestLikelihood(Likelihood, Lines):
    """Of ``whole``, which is by default `fitted_whole` for the model's `parameter`."""

    def __init__(
        self,
        model: InterestModel,
        counts: Floats,
        whole: TemplateModel | None = None,
        centres: Floats | None = None,
    ) -> None:
        whole = whole or fitted_whole(model, [model.parameter])
        Lines.__init__(self, model, whole)
        Likelihood.__init__(self, whole, counts, centres, stand_in=self.stand_in)

    @cached_property
    def is_linear(self) -> bool:
        """Whether the rates are linear in the parameters of interest, which then have one minimum."""
        return self.model.is_linear_in_free(10 * self.units)

    def spreads_of_free(self, nuisances: Floats) -> Floats:
        return np.maximum(super().spreads_of_free(nuisances), 2 * self.units * (not self.is_linear))

    @cached_property
    def minima(self) -> list[Fit]:
        """Those that the parameters of interest make, lowest first. Of equal ones the last value leads."""
        found = self._minima(-math.inf, math.inf)
        if found[0].value == math.inf:
            raise InputError(
                "no value of the parameters of interest expects events in every bin that has some; check "
                "the yields and the ranges"
            )
        tied = [fit for fit in found if fit.value < found[0].value + _BARRIER]
        return sorted(tied, key=lambda fit: -fit.strength) + found[len(tied) :]

    @cached_property
    def null_fit(self) -> Fit:
        """The best nuisances and other parameters of interest at the standard value."""
        return converged(self.lowest_at(0.0))

    def lowest_at(self, strength: float) -> Fit:
        """From a search of the other parameters of interest, and then of all the nuisances."""
        return self.explore(self._minima(strength, strength)[0])

    def best_fit(self) -> Fit:
        """The lowest minimum in the whole range."""
        with serial_blas:
            return converged(self._search(self.minima[0], -math.inf, math.inf, _STARTS))

    def mirrored(self, nuisances: Floats, held: Sequence[int]) -> Floats:
        """Starts with the other parameters of interest at each of the `minima`, and with the other signs."""
        if self.is_linear or not (moving := [j for j in self.columns if j not in held]):
            return np.empty((0, len(nuisances)))
        values = np.array([fit.nuisances for fit in self.minima[:_ON_A_LINE]])[:, moving]
        starts = np.tile(nuisances, (2 * len(values), 1))
        starts[:, moving] = np.vstack([values, -values])
        return starts

    def _minima(self, low: float, high: float) -> list[Fit]:
        column, origin = self.stand_in

        def fit_from(start: Floats, tolerance: float = 0.0) -> Fit:
            return self._minimise(min(max(start[column] - origin, low), high), low, high, start, tolerance)

        moving = [j for j in self.columns if j != column or low < high]
        with serial_blas, np.errstate(all="ignore"):
            found, searched = [fit_from(self._start)], list[Fit]()
            while len(searched) < _MOST_SEARCHED * (not self.is_linear or found[0].value == math.inf):
                if not (pending := [fit for fit in found if not any(fit is own for own in searched)]):
                    break
                searched.append(pending[0])
                for start in self._other_starts(pending[0], moving, len(searched) == 1):
                    if (trial := fit_from(start, _RANKING)).value < found[0].value + _DEPTH:
                        found = self._with(trial, found)
            return [fit_from(fit.nuisances) for fit in found] if searched else found

    def _other_starts(self, fit: Fit, moving: Sequence[int], at_random: bool) -> Iterator[Floats]:
        """The dips along each line, the mirror image of all the parameters, and some random points."""
        from scipy.special import kl_div

        here = fit.nuisances.copy()
        here[self.stand_in.column] = self.stand_in.origin + fit.strength
        for j in moving:
            values = np.union1d(self.line(j), here[j])
            rates = self.along(j, values, here)
            rates = np.where(self.model.clipped_bins, rates.clip(0), rates)
            heights = np.nan_to_num(kl_div(self.counts, rates).sum(axis=1), nan=np.inf, posinf=np.inf)
            walled = np.pad(heights, 1, constant_values=np.inf)
            dips = np.flatnonzero((heights < walled[:-2]) & (heights <= walled[2:]) & (values != here[j]))
            for value in values[dips[heights[dips].argsort()][:_ON_A_LINE]]:
                yield np.where(np.arange(len(here)) == j, value, here)
        if len(moving) > 1 or (moving and len(self.columns) > 1):
            starts = np.tile(here, (1 + _RANDOM * at_random, 1))
            starts[0, moving] *= -1
            spreads = self.spreads_of_free(here)[moving]
            starts[1:, moving] = spreads * self._rng.standard_normal((len(starts) - 1, len(moving)))
            bounds = self.model.bounds.T
            yield from (2 * starts.clip(*bounds) - starts).clip(*bounds)

    def _with(self, trial: Fit, found: Sequence[Fit]) -> list[Fit]:
        """Fits with no barrier between them are one minimum."""
        objective, gradient = self._objective(-math.inf, math.inf), np.empty(len(self._start) + 1)
        same = []
        for fit in found:
            middle = self._point((fit.strength + trial.strength) / 2, (fit.nuisances + trial.nuisances) / 2)
            height = deviance(self._layout, objective, self._work, middle, gradient)
            near = (np.abs(fit.nuisances - trial.nuisances) <= self.units / 4)[self.columns].all()
            if near or height <= max(fit.value, trial.value) + _BARRIER:
                same.append(fit)
        if any(fit.value < trial.value + _BARRIER for fit in same):
            return list(found)
        kept = sorted(
            [trial, *(f for f in found if not any(f is own for own in same))], key=lambda f: f.value
        )
        return [fit for fit in kept if fit.value < kept[0].value + _DEPTH]

    def blurred(self, nuisances: Floats, held: Sequence[int]) -> Frame:
        """Its `stretch` takes from changes of 2√rate what the other nuisances absorb, to first order."""
        model = self.model
        moving = np.setdiff1d(np.arange(len(nuisances)), held)
        free = np.isnan(model.prior_sds[moving])
        steps = np.where(
            free, 1e-3 * np.maximum(np.abs(nuisances), self.units)[moving], model.prior_sds[moving]
        )
        rows = np.tile(nuisances, (2, len(moving), 1))
        rows[:, np.arange(len(moving)), moving] += np.outer([0.5, -0.5], np.where(steps > 0, steps, 1e-3))
        above, below = np.nan_to_num(2 * np.sqrt(model.yields(rows.clip(*model.bounds.T))[1].clip(0)))
        slopes = above - below
        slopes[free] *= _LOOSE / np.maximum(np.linalg.norm(slopes[free], axis=1, keepdims=True), 1e-300)
        with serial_blas:
            return whiten(np.zeros(model.bins), np.ones(model.bins), slopes, weakest=1e-3)
