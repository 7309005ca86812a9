"""The priors of a custom model's nuisances together, in the coordinates that its engine uses."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.errors import InputError
from refprior.models.priors import Choice, Fixed, Free, Normal, NuisancePrior, as_nuisance_prior
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.batch_newton import minimise

_ONE_SIGMA = 0.8413447460685429
_NARROW = 0.25


class NuisancePriors:
    """Independent priors, with coordinates in which every nuisance is unbounded.

    Arrays have one nuisance in each place of their last axis. In place of the quantiles of a free
    nuisance, searches are given some whose median is its start.
    """

    def __init__(self, priors: Mapping[str, Any]) -> None:
        self._priors = [_continuous(prior, f"the prior on {name}") for name, prior in priors.items()]
        self._axes: list[Unbounded | _Softplus] = [
            Unbounded(*map(float, prior.support())) for prior in self._priors
        ]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is cached, so that using a model does not change its pickle."""
        return {"_priors": self._priors, "_axes": self._axes}

    @functools.cached_property
    def straightened(self) -> "NuisancePriors":
        """The same priors, with the narrow positive ones in coordinates that are linear in their bulk.

        Data that measure a sum of such nuisances well then confine them to a straight ridge.
        """
        other = object.__new__(NuisancePriors)
        other._priors = self._priors
        other._axes = [
            _Softplus(median / 16) if axis == Unbounded(0.0, math.inf) and width < _NARROW else axis
            for axis, median, width in zip(self._axes, self.medians, self.widths, strict=True)
        ]
        return other

    def quantiles(self, probabilities: Floats) -> Floats:
        """The values below which the priors hold these probabilities."""
        return _by_column([_inverse(prior) for prior in self._priors], probabilities)

    def at_deviates(self, deviates: Floats) -> Floats:
        """The `quantiles` of standard normal deviates, which stay precise in both tails."""
        return _by_column([_at_deviates(prior) for prior in self._priors], deviates)

    def values(self, positions: Floats) -> Floats:
        """The nuisances at these coordinates."""
        return _by_column([axis.value for axis in self._axes], positions)

    def positions(self, values: Floats) -> Floats:
        """The coordinates of these nuisances."""
        return np.clip(_by_column([axis.position for axis in self._axes], values), -1e300, 1e300)

    def log_density(self, positions: Floats) -> Floats:
        """The joint prior's log density in the coordinates."""
        return self._log_density(positions, with_flat=True)

    def log_constraints(self, positions: Floats) -> Floats:
        """The same without the flat priors, for which nothing was measured."""
        return self._log_density(positions, with_flat=False)

    def _log_density(self, positions: Floats, with_flat: bool) -> Floats:
        total = np.zeros(positions.shape[:-1])
        with np.errstate(all="ignore"):
            for column, (prior, axis) in enumerate(zip(self._priors, self._axes, strict=True)):
                if with_flat or not prior.is_flat:
                    position = positions[..., column]
                    total += prior.logpdf(axis.value(position)) + axis.log_slope(position)
        return np.where(total < np.inf, total, -np.inf)

    @property
    def flat(self) -> NDArray[np.bool_]:
        """Which priors state only a range."""
        return np.array([prior.is_flat for prior in self._priors], bool)

    @property
    def flat_ends(self) -> NDArray[np.bool_]:
        """By [low or high, nuisance], whether a flat prior has a finite end there."""
        return np.array([np.isfinite(prior.support()) & prior.is_flat for prior in self._priors]).T

    @functools.cached_property
    def medians(self) -> Floats:
        """The median of each nuisance."""
        return self.quantiles(np.full(len(self._priors), 0.5))

    @functools.cached_property
    def widths(self) -> Floats:
        """Half the central 68% range of each coordinate."""
        ends = np.outer([1 - _ONE_SIGMA, _ONE_SIGMA], np.ones(len(self._priors)))
        low, high = self.positions(self.quantiles(ends))
        return np.asarray((high - low) / 2)

    @functools.cached_property
    def peak(self) -> Floats:
        """The coordinates of highest density: a gamma prior's mean, a log-normal's median, a free start."""
        start = self.positions(self.medians)
        if not start.size:
            return start
        found = minimise(lambda _, points: -self.log_constraints(points), start[None], self.widths, 1e-7)
        starts = self.positions(np.array([prior.nominal for prior in self._priors]))
        free = np.array([not prior.is_proper for prior in self._priors])
        return np.where(free & (np.abs(starts) < 1e300), starts, found.points[0])


def _at_deviates(prior: NuisancePrior) -> Callable[[Floats], Floats]:
    if not isinstance(prior, Free):
        return prior.at_deviates
    near = prior.on_finite_range()
    return lambda deviates: near.at_deviates(near.deviate_of(prior.nominal) + deviates)


def _inverse(prior: NuisancePrior) -> Any:
    if not isinstance(prior, Free):
        return prior.ppf
    return lambda probabilities: _at_deviates(prior)(Normal().ppf(probabilities))


def _continuous(given: Any, name: str) -> NuisancePrior:
    if isinstance(prior := as_nuisance_prior(given, name), Fixed | Choice):
        raise InputError(f"{name} is {given!r}; give a continuous distribution")
    return prior


@dataclass(frozen=True)
class _Softplus:
    """A coordinate that is linear well above ``scale``, and logarithmic below it."""

    scale: float

    def position(self, values: Floats) -> Floats:
        ratios = np.maximum(values / self.scale, 1e-300)
        return np.asarray(ratios + np.log(-np.expm1(-ratios)))

    def value(self, positions: Floats) -> Floats:
        return np.asarray(np.maximum(self.scale * np.logaddexp(0, positions), 1e-300))

    def log_slope(self, positions: Floats) -> Floats:
        return np.asarray(math.log(self.scale) - np.logaddexp(0, -positions))


def _by_column(functions: list[Any], array: Floats) -> Floats:
    result = np.empty(array.shape)
    for column, function in enumerate(functions):
        result[..., column] = function(array[..., column])
    return result
