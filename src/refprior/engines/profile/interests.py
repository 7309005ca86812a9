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
from refprior.engines.profile.fit import Fit, Likelihood, StandIn, converged
from refprior.errors import InputError
from refprior.models.interests import InterestModel
from refprior.models.priors import Free
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import serial_blas
from refprior.numerics.whitening import Frame, whiten

# A line's points on each side of the standard value, in units, and their number across a finite range.
_OFFSETS, _EVEN = np.geomspace(1e-2, 1e5, 113), 97
# Minima this far above the lowest have no weight in a posterior. At most so many start further searches.
_DEPTH, _MOST_SEARCHED = 25.0, 8
# The starts that one line gives, and the random ones.
_ON_A_LINE, _RANDOM, _STARTS = 4, 8, 48
# The relative precision that ranks minima, and the least barrier between two of them.
_RANKING, _BARRIER = 1e-5, 1e-3
# A path halves its coarse steps so many times, and ends so many standard deviations from the null.
_SPLITS, _REACH = 16, 16.0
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


class InterestLikelihood(Likelihood):
    """The strength is the distance of the model's `parameter` from its standard value.

    Parameters
    ----------
    whole
        The model to fit, if it is not `fitted_whole` for that parameter.

    Attributes
    ----------
    columns
        The place of each parameter of interest among the nuisances of `model`.
    range
        Of the strength.
    """

    def __init__(self, model: InterestModel, counts: Floats, whole: TemplateModel | None = None) -> None:
        whole = whole or fitted_whole(model, [model.parameter])
        self.columns = [whole.nuisance_names.index(name) for name in model.parameters_of_interest]
        self._standard = whole.central_nuisances()
        self._standard[self.columns] = model.standard_values
        column = whole.nuisance_names.index(model.parameter)
        self.stand_in = StandIn(column, float(self._standard[column]))
        super().__init__(whole, counts, stand_in=self.stand_in)
        self.range = model.support[0] - self.stand_in.origin, model.support[1] - self.stand_in.origin

    def rates(self, strengths: Floats, nuisances: Floats) -> Floats:
        """The totals by [strength, bin], which may be negative."""
        return self.along(self.stand_in.column, self.stand_in.origin + strengths, nuisances)

    def along(self, column: int, values: Floats, nuisances: Floats) -> Floats:
        """The same for values of any one nuisance."""
        rows = np.tile(nuisances, (len(values), 1))
        rows[:, column] = values
        return self.model.yields(rows)[1]

    @cached_property
    def units(self) -> Floats:
        """By nuisance, the least step of each parameter of interest that changes the counts by about 1σ."""
        units, steps = np.zeros(len(self._start)), np.outer(4.0 ** np.arange(-40, 41), [-1, 1]).ravel()
        for j in self.columns:
            values = (self._standard[j] + np.append(0.0, steps)).clip(*self.model.bounds[j])
            # The others are at their starts, since a product of couplings vanishes at the null.
            with np.errstate(all="ignore"):
                roots = 2 * np.sqrt(self.along(j, values, self._start).clip(0))
                felt = np.linalg.norm(roots[1:] - roots[0], axis=1) > 1
            units[j] = min(abs(steps[felt.argmax()]) if felt.any() else 1.0, np.ptp(self.model.bounds[j]))
        return units

    def line(self, column: int) -> Floats:
        """Rising values that cover a parameter of interest's range, in steps that suit any scale."""
        low, high = self.model.bounds[column]
        values = self._standard[column] + self.units[column] * np.concatenate((-_OFFSETS, [0.0], _OFFSETS))
        even = np.linspace(low, high, _EVEN) if math.isfinite(high - low) else np.empty(0)
        return np.unique(np.append(values, even).clip(low, high))

    def path(self, nuisances: Floats, frame: Frame, side: int, size: int) -> Floats:
        """So many strengths on one side of zero, in even steps of the rates that `blurred` leaves.

        The steps lengthen with the distance from the null, and shorten again if the rates come back to it.
        """
        column, origin = self.stand_in
        strengths = side * (self.line(column) - origin)
        strengths = np.union1d(0.0, strengths[strengths > 0])
        for last in [False] * _SPLITS + [True]:
            rates = np.nan_to_num(self.rates(side * strengths, nuisances)).clip(0, 1e100)
            places = frame.stretch(2 * (np.sqrt(rates) - np.sqrt(rates[0])))
            sizes = np.linalg.norm(places, axis=1)
            steps = np.linalg.norm(np.diff(places, axis=0), axis=1)
            nearest = np.maximum((sizes[1:] + sizes[:-1] - steps) / 2, 0.0)
            # Between two points the rates may swing through those of the null and out again.
            nearest[1:-1][(sizes[1:-2] <= sizes[:-3]) & (sizes[2:-1] <= sizes[3:])] = 0.0
            lengths = np.minimum(steps / (2 + nearest), 2.0) * (nearest < _REACH)
            if last or not (coarse := np.flatnonzero(lengths > 0.3)).size:
                break
            strengths = np.union1d(strengths, (strengths[coarse] + strengths[coarse + 1]) / 2)
        arcs = np.append(0.0, np.cumsum(lengths))
        # Rates that level off reach their end only at infinity.
        wanted = np.linspace(0, (1 - 1e-3) * arcs[-1], size + 1)[1:]
        return np.asarray(side * np.interp(wanted, arcs, strengths))

    @cached_property
    def is_linear(self) -> bool:
        """Whether the rates are linear in the parameters of interest, which then have one minimum."""
        return self.model.is_linear_in_free(10 * self.units)

    @cached_property
    def is_even(self) -> bool:
        """Whether the rates depend only on the strength's size, as they do for c², and it has both signs."""
        steps = np.where(self.units > 0, self.units, np.nan_to_num(self.model.prior_sds))
        generic = (self._start + 0.5 * steps * np.cos(np.arange(1, len(steps) + 1))).clip(
            *self.model.bounds.T
        )
        sizes = self.units[self.stand_in.column] * np.array([0.01, 0.7, 3.1])
        below, above = self.rates(-sizes, generic), self.rates(sizes, generic)
        return self.range[0] < 0 < self.range[1] and np.allclose(below, above, rtol=1e-12, atol=0)

    @property
    def distinct_range(self) -> tuple[float, float]:
        """The `range`, or its longer side if that gives all the rates."""
        low, high = self.range
        return self.range if not self.is_even else (0.0, high) if high >= -low else (low, 0.0)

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
        return converged(self.explore(self._minima(0.0, 0.0)[0]))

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
