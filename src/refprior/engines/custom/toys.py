"""A custom model as the background-only test sees it."""

import math
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import expit

from refprior.engines.custom.free import JointFit, with_wide_ranges_free
from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.peaks import Peak
from refprior.engines.custom.search import Survey, axis_for
from refprior.engines.null_test.black_box import BlackBoxEnsemble
from refprior.engines.null_test.black_box_fits import strengths_at
from refprior.engines.null_test.point import Format, PointTest
from refprior.engines.null_test.sampler import simulated_tail
from refprior.engines.protocol import BackgroundTail, Sampling
from refprior.errors import InputError
from refprior.models.datasets import as_counts
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.parallel import generator

# A grid over a nuisance reaches this many deviates, beyond which its prior holds 6e-5.
_REACH = 4.0
_MOST_PEAKS, _CHECKED = 8, 150


def custom_test(survey: Survey) -> PointTest:
    """The test of the null, against strengths on both sides of it if it lies inside their range."""
    model = survey.likelihood.model
    modes = survey.landscape.modes if model.nuisance_names and not model.dependent_names else []
    top = modes[0].peak if modes else survey.peaks[0]

    def ensemble() -> BlackBoxEnsemble:
        return _checked(_ensemble(survey, top))

    def tail(sampling: Sampling) -> BackgroundTail:
        with np.errstate(all="ignore"):
            return simulated_tail(ensemble(), sampling)

    return PointTest(ensemble, Format(), tail)


def _ensemble(survey: Survey, top: Peak) -> BlackBoxEnsemble:
    """The background-only experiments of a model with a null, given the highest peak of the data."""
    observed, given = survey.observed, survey.likelihood.model
    likelihood = with_wide_ranges_free(survey.likelihood)
    assert given.null is not None
    if likelihood.model.free:
        likelihood = JointFit(likelihood, observed, top.strength).centred(posterior=True)
    null = float(survey.reliable.clip(np.array(given.null)))
    # Tilts must stay among the values that allow data, or the deficits' share of the tail would be missed.
    low, high = survey.support if given.is_regular else given.support
    upward = given.null == low or (given.null < high and top.strength > null)
    model = _CustomSimulator(
        likelihood, axis_for(given.support, top), null, *((high, low) if upward else (low, high))
    )
    sizes, points = [abs(top.strength - null)], [model.centre]
    if given.nuisance_names and not given.dependent_names:
        sampling = given.sampling_priors_at(top.strength)
        for mode in survey.landscape.modes[:_MOST_PEAKS]:
            sizes.append(max((mode.peak.strength - null) * (1 if upward else -1), 0.0))
            points.append(model.priors.positions(sampling.values(mode.nuisances)))
    with np.errstate(all="ignore"):
        return BlackBoxEnsemble(model, observed, np.array(sizes), np.array(points), top.width)


def _checked(ensemble: BlackBoxEnsemble) -> BlackBoxEnsemble:
    """The toys' weights are right only if ``sample`` draws from ``logpdf``.

    Then ratio / (1 + ratio) under the null has the same mean as 1 / (1 + ratio) under a signal.
    """
    model, rng, sides = ensemble.model, generator(0), []
    strengths = strengths_at(model, np.array([0.0, 3 * ensemble.fits.unit]))
    points = ensemble.truths(np.zeros((2, ensemble.drawn.sum())))
    for sign, strength in zip((1, -1), strengths, strict=True):
        toys = (model.simulate(strength, points[0], rng) for _ in range(_CHECKED))
        logs = [model.log_likelihoods(toy, strengths, points) for toy in toys if toy is not None]
        sides.append(expit(sign * np.diff(np.maximum(np.reshape(logs, (-1, 2)), -1e300))))
    if all(map(len, sides)):
        variance = sum((side.var() + 0.03) / len(side) for side in sides)
        if abs(sides[0].mean() - sides[1].mean()) > 6 * math.sqrt(variance):
            raise InputError(
                "logpdf does not describe the data that sample draws, with and without a signal; check that "
                "the two agree"
            )
    return ensemble


class _CustomSimulator:
    """A `Simulator`. Points are the priors' coordinates, or deviates if a prior depends on the strength."""

    def __init__(
        self, likelihood: Likelihood, axis: Unbounded, null: float, end: float, other_end: float
    ) -> None:
        self._likelihood, self._model, self._axis = likelihood, likelihood.model, axis
        self.null, self.end, self._dependent = null, end, bool(likelihood.model.dependent_names)
        self.other_end = null if other_end == self._model.null else other_end
        self.priors = priors = self._model.priors_at(self._inside(null))
        self.drawn = np.array([name not in self._model.free for name in self._model.nuisance_names], bool)
        ones = np.ones(len(self.drawn))
        self.centre, self.scales = (0 * ones, ones) if self._dependent else (priors.peak, priors.widths)
        self._top = 0.0 if self._dependent else float(priors.log_constraints(priors.peak))

    def points(self, deviates: Floats) -> Floats:
        return deviates if self._dependent else self.priors.positions(self.priors.at_deviates(deviates))

    def penalties(self, points: Floats) -> Floats:
        if self._dependent:
            return np.asarray(np.square(points[:, ~self.priors.flat]).sum(axis=1) / 2)
        return self._top - self.priors.log_constraints(points)

    def log_likelihoods(self, data: Any, strengths: Floats, points: Floats) -> Floats:
        logs = self._likelihood(data, strengths, self._values(strengths, points), strict=False)
        return np.where(np.isnan(logs), -np.inf, logs)

    def simulate(self, strength: float, point: Floats, rng: np.random.Generator) -> Any:
        try:
            return self._model.simulate(strength, self._values(np.array([strength]), point[None])[0], rng)
        except InputError:
            # Tilted toys reach nuisances that no prior would. At the centre, though, it is the model's fault.
            if strength == self.null and np.array_equal(point, self.centre):
                raise
            return None

    def key(self, data: Any) -> Hashable | None:
        return as_counts(data)

    def line(self, column: int, starts: Floats, ends: Floats) -> Floats:
        def along(coordinates: Floats) -> Floats:
            points = np.tile(self.centre, (len(coordinates), 1))
            points[:, column] = coordinates
            return points

        def values(coordinates: Floats) -> Floats:
            return self._values(np.full(len(coordinates), self.null), along(coordinates))[:, column]

        # The steps are even in the nuisance itself, as a peak's width is.
        table = self.points(np.outer(np.linspace(-_REACH, _REACH, 801), np.ones(len(self.centre))))[:, column]
        known, step = values(table), np.sort(values(ends) - values(starts))[1]
        count = min(math.ceil(np.ptp(known) / max(step, 1e-300)), 10**6)
        places = known[0] + np.ptp(known) * (np.arange(count) + 0.5) / count
        return np.asarray(np.interp(places, known, table))

    def _values(self, strengths: Floats, points: Floats) -> Floats:
        if not self._dependent:
            return self.priors.values(points)
        values = np.full(points.shape, np.nan)
        for strength in np.unique(strengths):
            own = strengths == strength
            with suppress(InputError):
                values[own] = self._model.priors_at(self._inside(strength)).at_deviates(points[own])
        return values

    def _inside(self, strength: float) -> float:
        """Priors that depend on the strength take their limits on an end of the support."""
        if strength not in self._model.support:
            return strength
        return float(self._axis.value(np.clip(self._axis.position(strength), -200, 200)))
