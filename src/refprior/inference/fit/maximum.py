"""The maximum-likelihood fit, with its errors and the impacts of the nuisances.

Errors come from the Hessian, as Minuit's HESSE gives them to cabinetry, or from where the profile of
−2 ln L has risen by 1, as MINOS and Combine find them. An impact is the change of the best strength when
one nuisance is held an error away from its best value and all else is fitted again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refprior.engines.protocol import LocalMinima, Minimiser
from refprior.errors import ComputationError
from refprior.models.names import listed
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.estimate import Estimate

# The Hessian is taken over both of these shares of a width. On a corner of the likelihood they disagree.
_STEPS = (0.01, 0.04)
_AGREEMENT = 0.02
# A profile error has converged once √(−2 Δ ln L) is this close to 1.
_CLOSE = 3e-4
_MOST_ROUNDS, _MOST_RESTARTS = 40, 12
_LOWER = 1e-3
# Another minimum is shown if −2 ln L is at most this much higher there, which is three standard deviations.
_RIVAL = 9.0


class Impact(NamedTuple):
    """The change of the strength when a nuisance is higher, and when it is lower. None if that can't be."""

    up: Estimate | None
    down: Estimate | None


class FittedValue(NamedTuple):
    """A parameter's best value, with its errors upwards and downwards, which are both positive."""

    value: Estimate
    above: Estimate
    below: Estimate


class _LowerMinimumError(ComputationError):
    """A fit with some parameters held went below the best fit."""

    def __init__(self, point: Floats) -> None:
        super().__init__("the likelihood has a higher maximum than the one that was found")
        self.point = point


class Minimum:
    """The best fit and its neighbourhood. Points have the strength first.

    Attributes
    ----------
    covariance
        The inverse Hessian. It is zero for parameters that are held, or that rest on a bound.
    irregular
        The parameters for which the Hessian gives no error: those on a bound or on a corner.
    rivals
        The strengths of other minima, each with its −2 Δ ln L.
    """

    def __init__(self, minimiser: Minimiser, starts: Floats, held: NDArray[np.bool_], rough: Floats) -> None:
        found = minimiser.best(starts, held, rough)
        held = held | np.equal(*minimiser.bounds)
        self.minimiser, self.held = minimiser, held
        self.value, self.error, self.point = (column[0] for column in found)
        rises = 2 * (found.values[1:] - self.value).clip(0)
        self.rivals = [(x, y) for x, y in zip(found.points[1:, 0], rises, strict=True) if y < _RIVAL]
        if self.value == math.inf:
            raise ComputationError("the likelihood is zero wherever it was tried")
        low, high = minimiser.bounds
        self._scales = (
            1 / np.sqrt(np.linalg.pinv(correlations_of(rough)).diagonal()) * np.sqrt(rough.diagonal())
        )
        room = np.minimum(self.point - low, high - self.point)
        self.on_bound = ~held & (room < 1e-3 * self._scales)
        inside = np.flatnonzero(~held & ~self.on_bound)
        steps = np.minimum(self._scales, room / (2 * _STEPS[1]))
        self.covariance, coarse = (self._inverse_hessian(inside, share * steps) for share in _STEPS)
        self.widths = np.sqrt(self.covariance.diagonal())
        self.width_errors = np.abs(np.sqrt(coarse.diagonal()) - self.widths)
        self.irregular = self.on_bound | (self.width_errors > _AGREEMENT * self.widths)
        # Further fits need a scale for every parameter.
        self._metric = coarse + np.diag(np.where(self.widths > 0, 0.0, self._scales**2))

    def _inverse_hessian(self, inside: Integers, steps: Floats) -> Floats:
        covariance = np.zeros((len(steps),) * 2)
        if not inside.size:
            return covariance
        moves, scales = np.diag(steps)[inside], np.outer(self._scales[inside], self._scales[inside])
        ahead, behind = (self.minimiser.gradients(self.point + s * moves, self._scales) for s in (1, -1))
        hessian = (ahead - behind)[:, inside] / (2 * steps[inside, None]) * scales
        if not np.isfinite(hessian).all():
            raise ComputationError("the likelihood ends right beside its maximum, which then has no errors")
        curvatures, directions = np.linalg.eigh(hessian + hessian.T)
        if not np.abs(curvatures).min() > 1e-7:
            raise ComputationError("the likelihood is flat along some direction, so it has no one maximum")
        # Differences across a corner can make a curvature negative. The two steps then disagree.
        covariance[np.ix_(inside, inside)] = 2 * (directions / np.abs(curvatures)) @ directions.T * scales
        return covariance

    def offset(self, excess: Any) -> Floats:
        """How far each parameter may be off if −ln L is too high by this much; by [..., parameter]."""
        return np.asarray(np.sqrt(2 * np.multiply.outer(excess, self._metric.diagonal() * ~self.held)))

    def moved(self, parameters: Integers, offsets: Floats, held: Any = False) -> LocalMinima:
        """The fits with each of these parameters held away from its best value, and others at theirs."""
        rows, holding = np.arange(len(parameters)), np.zeros((len(parameters), len(self.point)), bool)
        holding |= self.held | held
        holding[rows, parameters] = True
        plain = np.tile(self.point, (len(rows), 1))
        plain[rows, parameters] = (self.point[parameters] + offsets).clip(
            *self.minimiser.bounds[:, parameters]
        )
        slopes = self._metric[parameters] / self._metric.diagonal()[parameters, None]
        shifts = slopes * (plain - self.point)[rows, parameters, None] * (not np.any(held))
        # A start goes at most most of the way to a bound, where the likelihood is often zero.
        shifts = shifts.clip(*(0.9 * (self.minimiser.bounds - self.point)))
        found = self.minimiser.nearest(np.where(holding, plain, self.point + shifts), holding, self._metric)
        if (failed := found.values == math.inf).any():
            again = self.minimiser.nearest(plain[failed], holding[failed], self._metric)
            for column, values in zip(found, again, strict=True):
                column[failed] = values
        if found.values.min() < self.value - self.error - _LOWER:
            raise _LowerMinimumError(found.points[found.values.argmin()])
        return found

    def searched_at(self, point: Floats) -> LocalMinima:
        """The lowest minimum that a search from this point finds with its strength held."""
        return self.minimiser.best(point[None], np.append(True, self.held[1:]), self._metric)

    def profile_errors(self, parameters: Integers, held: Any = False) -> list[tuple[Estimate, Estimate]]:
        """How far above and below its best value each parameter's profile rises by 1, or meets a bound.

        The secant method on √(−2 Δ ln L), which is nearly linear, kept inside a bracket.
        """
        which, signs = np.repeat(parameters, 2), np.tile([1.0, -1.0], len(parameters))
        room = np.abs(self.minimiser.bounds[(signs > 0).astype(int), which] - self.point[which])
        trial = np.minimum(np.sqrt(self._metric.diagonal())[which], room)
        inner, last, last_root, errors = np.zeros((4, len(which)))
        outer, going = np.full(len(which), math.inf), np.flatnonzero(room > 0)
        for _ in range(_MOST_ROUNDS):
            if not going.size:
                found = list(map(Estimate, trial, errors))
                return list(zip(found[::2], found[1::2], strict=True))
            here, fits = trial[going], self.moved(which[going], (signs * trial)[going], held)
            roots = np.sqrt(2 * np.maximum(fits.values - self.value, 0.0))
            inner[going], outer[going] = np.where(roots < 1, [here, outer[going]], [inner[going], here])
            with np.errstate(all="ignore"):
                steps = (1 - roots) * (here - last[going]) / (roots - last_root[going])
            low, high, ended = inner[going], outer[going], (roots < 1) & (here >= room[going])
            close = (np.abs(roots - 1) < _CLOSE) | (high - low < _CLOSE * low)
            missed = np.minimum(np.abs(roots - 1) * here, high - low)
            errors[going] = np.where(ended, 0.0, missed + (np.nan_to_num(fits.errors) + self.error) * here)
            guess, beyond = here + steps, np.where(high < math.inf, (low + high) / 2, 4 * here)
            guess = np.where((low < guess) & (guess < np.minimum(high, 4 * here)), guess, beyond)
            last[going], last_root[going] = here, roots
            trial[going] = np.where(close | ended, here, np.minimum(guess, room[going]))
            going = going[~(close | ended)]
        raise ComputationError("the profile likelihood of a parameter never falls by the unit of an error")

    def impacts(self, offsets: Floats, offset_errors: Any = 0.0) -> tuple[Impact | None, ...]:
        """For offsets by [nuisance, up or down]. A nuisance whose offsets are NaN has none."""
        nuisances = np.flatnonzero(np.isfinite(offsets).all(axis=1) & ~self.held[1:])
        impacts: list[Impact | None] = [None] * len(offsets)
        if nuisances.size:
            fits = self.moved(np.repeat(nuisances + 1, 2), (offsets[nuisances] * [1, -1]).ravel())
            changes = fits.points[:, 0] - self.point[0]
            shares = (offset_errors / np.maximum(offsets, 1e-300))[nuisances].ravel()
            errors = self.offset(np.nan_to_num(fits.errors) + self.error)[:, 0] + np.abs(changes) * shares
            found = [
                Estimate(*pair) if v < math.inf else None
                for v, *pair in zip(fits.values, changes, errors, strict=True)
            ]
            for k, up, down in zip(nuisances, found[::2], found[1::2], strict=True):
                impacts[k] = Impact(up, down)
        return tuple(impacts)


@dataclass(frozen=True, eq=False)
class MaximumLikelihood:
    """The maximum-likelihood fit. The tuples follow the fit's ``names``.

    Attributes
    ----------
    strength
        With the errors of its profile likelihood; None in a background-only fit.
    pulls, constraints
        The shift from the nominal value, and the mean of the two errors, over the error before the fit.
        None for a parameter with a flat prior.
    impacts, prefit_impacts
        For shifts by the errors after and before the fit. Both are empty in a background-only fit.
    """

    strength: FittedValue | None
    parameters: tuple[FittedValue, ...]
    pulls: tuple[Estimate | None, ...]
    constraints: tuple[Estimate | None, ...]
    impacts: tuple[Impact | None, ...]
    prefit_impacts: tuple[Impact | None, ...]
    notes: tuple[str, ...]
    minimum: Minimum

    def frozen_errors(self, nuisances: Sequence[int]) -> tuple[Estimate, Estimate]:
        """The strength's profile errors with the nuisances at these positions held at their best values."""
        assert self.strength is not None
        if not nuisances:
            return self.strength[1:]
        held = np.isin(np.arange(len(self.minimum.point)) - 1, nuisances)
        return self.minimum.profile_errors(np.zeros(1, np.int64), held)[0]

    @cached_property
    def correlations(self) -> Floats:
        """From the Hessian, with the strength first unless the fit is background-only."""
        first = int(self.strength is None)
        return correlations_of(self.minimum.covariance)[first:, first:]


class Settings(NamedTuple):
    """The choices of a maximum-likelihood fit: profile errors for all, and a bound on the strength.

    ``starts`` is the number of posterior draws from which it sets out.
    """

    minos: bool = False
    lowest_strength: float = -math.inf
    starts: int = 4


def maximum_likelihood(
    minimiser: Minimiser, names: tuple[str, ...], constraints: Floats, draws: Floats, settings: Settings
) -> MaximumLikelihood:
    """Start from rows of posterior draws, whose strength is constant in a background-only fit."""
    held = np.append(np.ptp(draws[:, 0]) == 0, np.zeros(len(names), bool))
    widths = np.maximum(draws.std(axis=0), 1e-12 * np.abs(draws).max(axis=0)) + (np.ptp(draws, axis=0) == 0)
    scores = (draws - draws.mean(axis=0)) / widths
    rough = (scores.T @ scores / len(draws) * (1 - 1e-4) + np.diag(1e-4 + held)) * np.outer(widths, widths)
    starts = np.vstack([np.median(draws, axis=0), draws[:: len(draws) // settings.starts]])

    def above(least: float, notes: tuple[str, ...] = ()) -> MaximumLikelihood:
        minimiser.bounds[0, 0] = least
        points = starts.clip(*minimiser.bounds)
        for _ in range(_MOST_RESTARTS):
            minimum = Minimum(minimiser, points, held, rough)
            if minimum.point[0] < 0 and minimiser.touches_zero(minimum.point):
                raise ComputationError("the best fit expects no events where the signal would be")
            try:
                return _described(minimum, names, constraints, settings.minos, notes)
            except _LowerMinimumError as lower:
                points = lower.point[None]
        raise ComputationError("the likelihood has too many maxima to tell which is the highest")

    least = minimiser.bounds[0, 0] if held[0] else max(minimiser.bounds[0, 0], settings.lowest_strength)
    try:
        return above(least)
    except ComputationError as error:
        if held[0] or least >= 0 or draws[:, 0].min() < 0:
            raise
        return above(0.0, (f"The fit keeps the strength from going negative, because otherwise {error}.",))


def _described(
    minimum: Minimum, names: tuple[str, ...], constraints: Floats, minos: bool, notes: tuple[str, ...]
) -> MaximumLikelihood:
    has_strength = not minimum.held[0]
    errors = [(error, error) for error in map(Estimate, minimum.widths, minimum.width_errors)]
    profiled = np.flatnonzero((minimum.irregular | minos | (np.arange(len(errors)) == 0)) & ~minimum.held)
    for k, pair in zip(profiled, minimum.profile_errors(profiled), strict=True):
        errors[k] = pair
    values = map(Estimate, minimum.point, minimum.offset(minimum.error))
    strength, *parameters = (FittedValue(value, *pair) for value, pair in zip(values, errors, strict=True))
    pulls, ratios = [], []
    widths = np.where(minimum.held[1:], math.nan, constraints[1])
    for (value, above, below), centre, width in zip(parameters, constraints[0], widths, strict=True):
        pulls.append(Estimate((value - centre) / width, value.error / width) if width > 0 else None)
        mean = Estimate((above + below) / (2 * width), (above.error + below.error) / (2 * width))
        ratios.append(mean if width > 0 else None)
    after = before = tuple[Impact | None, ...]()
    if has_strength and names:
        after = minimum.impacts(
            np.array(errors[1:]), np.array([[e.error for e in two] for two in errors[1:]])
        )
        before = minimum.impacts(np.column_stack([constraints[1]] * 2))
    if has_strength and minimum.on_bound[0]:
        notes += (f"The best strength rests on its bound at {strength.value:g}, which hides its impacts.",)
    if rivals := [f"{x:.4g} (−2 Δ ln L = {rise:.2f})" for x, rise in minimum.rivals]:
        notes += (
            f"The likelihood also peaks at {' and at '.join(rivals)}. The errors and impacts are measured "
            f"from the peak at {strength.value:.4g}, and the profile shows every peak.",
        )
    if idle := [name for name, held in zip(names, minimum.held[1:], strict=True) if held]:
        notes += (f"Each fit takes its best alternative, as in Combine. These get no error: {listed(idle)}.",)
    if bounded := [name for name, rests in zip(names, minimum.on_bound[1:], strict=True) if rests]:
        notes += (f"At the maximum of the likelihood, these rest on a bound: {listed(bounded)}.",)
    if not minos and (rough := [names[k - 1] for k in profiled if k]):
        notes += (f"The Hessian gives no error for {listed(rough)}, so the profile likelihood does.",)
    return MaximumLikelihood(
        strength if has_strength else None,
        tuple(parameters),
        tuple(pulls),
        tuple(ratios),
        after,
        before,
        notes,
        minimum,
    )


def correlations_of(covariance: Floats) -> Floats:
    """A parameter without a width is correlated with no other."""
    widths = np.sqrt(covariance.diagonal())
    scaled = covariance / np.maximum(np.outer(widths, widths), 1e-300)
    return np.where(np.eye(len(widths), dtype=bool), 1.0, scaled)
