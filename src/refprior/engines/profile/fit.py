"""Maximum-likelihood fits, with the evidence-based priors read as auxiliary measurements."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refprior.engines.profile.batches import descend_rows
from refprior.engines.profile.descent import NEGLIGIBLE, Objective, Term, descend, deviance
from refprior.engines.protocol import Fit as Fit
from refprior.errors import ComputationError, InputError
from refprior.models.priors import GammaPrior, Normal
from refprior.models.template.kernels import natural_jacobian
from refprior.models.template.layout import Column, Map, Work
from refprior.models.template.model import TemplateModel
from refprior.models.template.quantiles import deviates_of, quantile_at
from refprior.numerics.arrays import Floats
from refprior.numerics.multistart import multistart
from refprior.numerics.parallel import generator, serial_blas
from refprior.numerics.whitening import Frame, whiten

_MOST_RUNS, _MOST_FRAMES = 40, 4
_KEPT_FRAME_RUNS = 2
# The rows of a batch whose mean stands for it.
_TYPICAL = 16
# Counts this large come from far out in an algebraic tail, where rounding keeps a fit from settling.
_REMOTE, _REMOTE_RUNS = 1e9, 3
# Beyond this many entries in the Jacobian, a new frame costs more than the steps it saves.
_LARGE = 20_000
# Random starts in a round of the search for lower minima, and the relative precision that ranks their fits.
_STARTS, _RANKING = 48, 1e-3
# Minima within the first of these of the lowest keep the search going, if their values differ by the second.
_RIVAL, _DISTINCT = 2.0, 0.1


class StandIn(NamedTuple):
    """A free nuisance of a model without a signal, whose distance from ``origin`` stands as the strength."""

    column: int
    origin: float


class Likelihood:
    """Counts and auxiliary measurements, to be fitted.

    Parameters
    ----------
    centres
        The nuisances' values that the auxiliary measurements favour; by default, those of the priors.
    rough
        Let the fits of a large model, or of enormous counts, stop sooner.
    stand_in
        It stays among the nuisances of starts and fits, but the strength overrides its value.
    """

    def __init__(
        self,
        model: TemplateModel,
        counts: Floats,
        centres: Floats | None = None,
        rough: bool = False,
        stand_in: StandIn | None = None,
    ) -> None:
        self.model, self.counts = model, np.array(counts, float)
        self._layout, self._work = model.layout(), model.workspace()
        self._terms = _terms(model, centres)
        self._axis, self._origin = stand_in or (-1, 0.0)
        self._least = -math.inf if stand_in else 0.0
        if stand_in:
            self._terms[: Term.HIGH + 1, -1] = 0.0
        self._logarithmic = self._terms[Term.COUNT] > 0
        self._tabulated = _tabulated(model)
        self._start = model.central_nuisances() if centres is None else centres
        self._frame: Frame | None = None
        self._rng = generator(0)
        self.large = model.bins * len(self._start) > _LARGE
        self._tolerance = 2e-6 if rough and self.large else 1e-7
        self._runs = _REMOTE_RUNS if rough and self.counts.max() > _REMOTE else _MOST_RUNS

    def fit(self, strength: float, start: Floats | None = None) -> Fit:
        """The best nuisances at one strength. The value is infinite if no start can give the counts."""
        return self._minimise(strength, strength, strength, start)

    def fit_each(self, strengths: Floats, starts: Floats) -> tuple[Floats, Floats]:
        """The values and nuisances of `fit`, for rows of starts.

        A frame costs several descents, so it is kept for as long as they settle in it.
        """
        points, values = self._point(strengths, starts), np.empty(len(starts))
        objective = self._objective(0.0, 0.0)
        for row, point in enumerate(points):
            objective.terms[:2, self._axis] = point[self._axis]
            before = math.inf
            for _ in range(_KEPT_FRAME_RUNS if self._frame else 0):
                assert self._frame is not None
                frame, tolerance = self._frame[1:], self._tolerance
                values[row], smooth = descend(self._layout, objective, self._work, point, *frame, tolerance)
                if values[row] < math.inf and (smooth or values[row] > (1 - tolerance) * before):
                    break
                before = values[row]
            else:
                fit = self.fit(strengths[row], self._nuisances(point))
                values[row], point[:] = fit.value, self._point(fit.strength, fit.nuisances)
                if fit.value < math.inf:
                    self._frame = self._whitened(objective, point, np.equal(*objective.terms[:2]))
        return values, self._nuisances(points)

    @cached_property
    def null_fit(self) -> Fit:
        """The best nuisances without signal."""
        return converged(self.explore(self.fit(0.0)))

    def best_fit(self) -> Fit:
        """The best strength that is not negative, with the best nuisances."""
        if not self.model.has_signal:
            return self.null_fit
        signal, background = self.model.yields(self._start)
        excess = np.sqrt(self.counts + 1) + np.abs(self.counts - background)
        guess = np.min(excess[signal > 0] / signal[signal > 0], initial=math.inf)
        null = self.null_fit
        # The likelihood may have several minima, so start on both sides.
        fits = [null, self._minimise(0.0, 0.0, math.inf, null.nuisances)]
        fits += [self._minimise(guess, 0.0, math.inf, None)] if guess < math.inf else []
        best = lowest(fits)
        if best.value == math.inf:
            bad = np.flatnonzero((self.counts > 0) & ~(background + np.nan_to_num(guess * signal) > 0))
            raise InputError(
                f"{self.model.bin_name(bad[0]) if bad.size else 'a bin'} has events but no positive expected "
                "count near the nominal prediction; check its yields"
            )
        return converged(self._search(best, 0.0, math.inf, _STARTS))

    def explore(self, fit: Fit, starts: int = _STARTS) -> Fit:
        """The lowest minimum at the fit's strength, by `multistart`; the fit itself if that is the one."""
        return self._search(fit, fit.strength, fit.strength, starts)

    def _search(self, fit: Fit, low: float, high: float, starts: int) -> Fit:
        if fit.value == math.inf:
            return fit
        rivals = [fit]

        def improve(points: Floats) -> Floats | None:
            nonlocal fit, rivals
            known = len(rivals)
            points[:, self._axis], trials = fit.strength + self._origin, []
            # Draws beyond a bound are reflected, since the likelihood is often zero on it.
            for point in (2 * points.clip(*objective.terms[:2]) - points).clip(*objective.terms[:2]):
                # Most starts lead back to a known minimum, and need no frame of their own to get there.
                value = descend(self._layout, objective, self._work, point, *frame[1:], _RANKING)[0]
                if value < fit.value - _RANKING or min(abs(value - r.value) for r in rivals) > _DISTINCT / 2:
                    strength = float(self._strength(point))
                    trials.append(self._minimise(strength, low, high, self._nuisances(point), _RANKING))
            for trial in sorted(trials, key=lambda trial: trial.value):
                if trial.value < fit.value - fit.error - _RANKING:
                    fit = self._minimise(trial.strength, low, high, trial.nuisances)
                    rivals.append(fit)
                elif trial.value < fit.value + _RIVAL and all(
                    abs(trial.value - rival.value) > _DISTINCT + trial.error for rival in rivals
                ):
                    rivals.append(trial)
            if len(rivals) == known:
                return None
            rivals = [rival for rival in rivals if rival.value < fit.value + _RIVAL]
            return np.array([self._point(rival.strength, rival.nuisances) for rival in rivals])

        here, centre = (self._point(fit.strength, nuisances) for nuisances in (fit.nuisances, self._start))
        sizes = self.spreads_of_free(here[:-1])
        sds = np.append(np.where(np.isnan(self.model.prior_sds), sizes, self.model.prior_sds), 0.0)
        sds[self._logarithmic] = np.maximum(self._terms[Term.COUNT, self._logarithmic], 1.0) ** -0.5
        sds[self._tabulated] = 1.0
        sds[self._axis] = 0.0
        objective = self._objective(low, high)
        frame = self._whitened(objective, here, np.equal(*objective.terms[:2]))
        multistart(improve, here[None], centre, sds, starts, self._rng)
        return fit

    def spreads_of_free(self, nuisances: Floats) -> Floats:
        """Those of random starts. A free parameter has no prior to draw from, so its size sets the scale."""
        return np.maximum(np.abs(nuisances), np.abs(self._start)) * (not self.model.is_linear_in_free())

    def refit(
        self,
        counts: Floats,
        starts: Floats,
        strengths: Floats | None,
        tolerance: float,
        held: bool = False,
        held_columns: Sequence[int] = (),
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Local fits of rows of other counts: their values, strengths, nuisances and expected counts.

        They start from rows of nuisances and of strengths, which may be ``held``; without strengths there is
        no signal. The nuisances in ``held_columns`` keep their starts. All share the frame of a typical row,
        and those for which it is too poor go on with frames of their own.
        """
        ends, bins = (0.0, 0.0) if strengths is None else (self._least, math.inf), self.model.bins
        points = self._point(np.zeros(len(starts)) if strengths is None else strengths, starts)
        counts, points = np.array(counts, float, order="C"), np.ascontiguousarray(points)
        found, terms = np.empty((len(points), 2 + bins)), self._objective(*ends).terms
        fixed = np.equal(*terms[:2])
        fixed[self._axis] |= held
        fixed[list(held_columns)] = True
        pending = [np.arange(len(points))] if len(points) else []
        for _ in range(_MOST_FRAMES):
            for rows in pending:
                own, results = points[rows], found[rows]
                typical = Objective(counts[rows[:_TYPICAL]].mean(axis=0), terms)
                frame = self._whitened(typical, own[:_TYPICAL].mean(axis=0), fixed)
                descend_rows(
                    self._layout, terms, self._work, counts[rows], own, *frame[1:], tolerance, results
                )
                points[rows], found[rows] = own, results
            pending = list(np.flatnonzero(found[:, 1] > max(10 * tolerance, _RANKING))[:, None])
        return found[:, 0], self._strength(points), self._nuisances(points), found[:, 2:]

    def strength_error(self, fit: Fit) -> float:
        """The strength's standard error from the information at a fit."""
        objective, point = self._objective(-math.inf, math.inf), self._point(fit.strength, fit.nuisances)
        frame = self._whitened(objective, point)
        return math.sqrt(frame.solve(np.eye(1, len(point), self._axis % len(point))[0])[self._axis])

    def _objective(self, low: float, high: float) -> Objective:
        terms = self._terms.copy()
        ends = terms[: Term.HIGH + 1, self._axis]
        ends[:] = np.clip([self._origin + low, self._origin + high], *ends)
        return Objective(self.counts, terms)

    def _point(self, strength: Floats | float, nuisances: Floats) -> Floats:
        """The variables of the descent. Rows of nuisances, each with its strength, give rows."""
        point = np.concatenate((nuisances, np.asarray(strength)[..., None]), axis=-1)
        point[..., self._axis] = self._origin + strength
        columns, logarithmic = point.reshape(-1, point.shape[-1]).T, self._logarithmic
        centres = self._terms[Term.CENTRE, logarithmic, None]
        columns[logarithmic] = np.log(np.maximum(columns[logarithmic] / centres, 1e-200))
        for j in self._tabulated:
            columns[j] = deviates_of(self._layout.priors, j, columns[j].copy())
        return np.asarray(np.clip(point, self._terms[Term.LOW], self._terms[Term.HIGH]))

    def _strength(self, point: Floats) -> Floats:
        return np.asarray(point[..., self._axis] - self._origin)

    def _nuisances(self, point: Floats) -> Floats:
        values, logarithmic = point.copy(), self._logarithmic
        values[..., logarithmic] = self._terms[Term.CENTRE, logarithmic] * np.exp(point[..., logarithmic])
        for j in self._tabulated:
            for row in np.atleast_2d(values):
                row[j] = quantile_at(self._layout.priors, j, row[j])[0]
        return values[..., :-1]

    def _minimise(
        self, strength: float, low: float, high: float, start: Floats | None, tolerance: float = 0.0
    ) -> Fit:
        tolerance = max(tolerance, self._tolerance)
        objective, gradient = self._objective(low, high), np.empty(len(self._start) + 1)
        for nuisances in self._starts(start):
            point = self._point(strength, nuisances)
            if (value := deviance(self._layout, objective, self._work, point, gradient)) < math.inf:
                break
        else:
            return Fit(math.inf, 0.0, strength, self._start)
        reuse = self.large and low == high
        frame, gain = self._frame if reuse else None, math.inf
        for run in range(self._runs):
            frame = frame or self._whitened(objective, point)
            self._frame = frame if reuse else self._frame
            reached, smooth = descend(self._layout, objective, self._work, point, *frame[1:], tolerance)
            gain, value = value - reached, reached
            same_bounds = np.array_equal(frame.scale == 0, self._held(objective, point))
            gain = 0.0 if smooth and same_bounds else gain
            if gain <= 10 * tolerance * (value + NEGLIGIBLE) and (same_bounds or run > 0):
                break
            frame = frame if reuse and same_bounds and run == 0 else None
        error = 10 * max(gain, tolerance * value)
        return Fit(value, error, float(self._strength(point)), self._nuisances(point))

    def _starts(self, start: Floats | None) -> Iterator[Floats]:
        yield from () if start is None else (start,)
        yield self._start
        rng, sds = np.random.default_rng(0), np.nan_to_num(self.model.prior_sds, nan=1.0)
        for _ in range(20):
            yield self._start + sds * rng.standard_normal(len(sds))

    def _held(self, objective: Objective, point: Floats) -> NDArray[np.bool_]:
        """The variables that a bound holds. Leaves the workspace at this point."""
        gradient, (low, high) = np.zeros(len(point)), objective.terms[:2]
        deviance(self._layout, objective, self._work, point, gradient)
        return np.asarray(point == np.where(gradient > 0, low, high))

    def _whitened(self, objective: Objective, point: Floats, fixed: NDArray[np.bool_] | None = None) -> Frame:
        """The Gauss–Newton frame of the variables that aren't ``fixed``; by default, held by a bound."""
        held, index, work, terms = self._held(objective, point), self._layout.index, self._work, self._terms
        held = held if fixed is None else fixed
        signal, background = work[index[Work.TOTALS] :][: 2 * self.model.bins].reshape(2, -1)
        jacobian = np.empty((self.model.bins, len(point)))
        natural_jacobian(self._layout, work, point[-1], jacobian)
        jacobian[:, :-1] *= work[index[Work.MAP_SLOPES] :][: len(point) - 1]
        jacobian[:, -1] = signal
        counts = objective.counts
        means = np.maximum(np.abs(point[-1] * signal + background), 1e-4 * counts) + (counts == 0)
        jacobian *= (np.sqrt(np.maximum(counts, means)) / means)[:, None] * ~held
        jacobian.clip(-1e60, 1e60, out=jacobian)
        diagonal = terms[Term.PRECISION_ABOVE] + terms[Term.SLOPE] ** 2
        diagonal += terms[Term.COUNT] * np.exp(np.maximum(point, 0) * self._logarithmic)
        # Parameters without a constraint get a slight one, which the steps then correct.
        slight = 1e-6 * np.einsum("ij,ij->j", jacobian, jacobian)
        slight = np.where(slight > 1e-200, slight, np.maximum(np.abs(point), 1.0) ** -2)
        with serial_blas:
            frame = whiten(point, np.where(diagonal > 0, diagonal, slight), jacobian)
        # In a large model, applying the weak directions costs more than learning them.
        kept = frame.shrink < (-0.3 if self.large else 0.0)
        return Frame(point, frame.scale * ~held, frame.basis[kept], frame.shrink[kept])


def lowest(fits: Iterable[Fit]) -> Fit:
    """The best of some fits."""
    return min(fits, key=lambda fit: fit.value)


def converged(fit: Fit) -> Fit:
    """The fit; raises `ComputationError` if its value is not good to a part in a thousand."""
    if fit.error > 1e-3 * (1 + fit.value):
        raise ComputationError(
            f"the fit at strength {fit.strength:.4g} did not converge; look for free parameters that the "
            "data can't tell apart, and freeze one of them"
        )
    return fit


def _terms(model: TemplateModel, centres: Floats | None) -> Floats:
    terms = np.zeros((len(Term), len(model.priors) + 1))
    terms[:2, :-1], terms[:2, -1] = model.bounds.T, (-math.inf, math.inf)
    terms[Term.CENTRE, :-1] = model.central_nuisances() if centres is None else centres
    for j, prior in enumerate(model.priors):
        centre = terms[Term.CENTRE, j]
        if isinstance(prior, Normal):
            terms[Term.CENTRE, j] = prior.mean if centres is None else centre
            terms[Term.PRECISION_ABOVE, j] = prior.sd**-2
            terms[Term.PRECISION_BELOW, j] = (prior.sd_below or prior.sd) ** -2
        elif isinstance(prior, GammaPrior) and centre > 0:
            terms[Term.COUNT, j] = prior.rate * centre
            terms[Term.LOW, j] = math.log(prior.low / centre) if prior.low > 0 else -math.inf
            terms[Term.HIGH, j] = math.log(prior.high / centre)
        elif isinstance(prior, GammaPrior):
            terms[Term.SLOPE, j] = prior.rate
    for k in _tabulated(model):
        centre = deviates_of(model.layout().priors, k, terms[Term.CENTRE, k : k + 1])[0]
        terms[: Term.COUNT, k] = -math.inf, math.inf, centre, 1.0, 1.0
    return terms


def _tabulated(model: TemplateModel) -> list[int]:
    kinds = model.layout().priors[: len(model.priors), Column.MAP]
    return list(np.flatnonzero(kinds == Map.TABULATED).tolist())
