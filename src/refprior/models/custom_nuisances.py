"""The evidence-based priors on a user's nuisance parameters."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.gamma import Gamma
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.batch_newton import minimise

_ONE_SIGMA = 0.8413447460685429
_NARROW = 0.25


class NuisancePriors:
    """Independent proper priors, with coordinates in which every nuisance is unbounded.

    Arrays have one nuisance in each place of their last axis.
    """

    def __init__(self, priors: Mapping[str, Any]) -> None:
        self._priors = [as_distribution(prior, f"the prior on {name}") for name, prior in priors.items()]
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
        return _by_column([prior.ppf for prior in self._priors], probabilities)

    def values(self, positions: Floats) -> Floats:
        """The nuisances at these coordinates."""
        return _by_column([axis.value for axis in self._axes], positions)

    def positions(self, values: Floats) -> Floats:
        """The coordinates of these nuisances."""
        return np.clip(_by_column([axis.position for axis in self._axes], values), -1e300, 1e300)

    def log_density(self, positions: Floats) -> Floats:
        """The joint prior's log density in the coordinates."""
        total = np.zeros(positions.shape[:-1])
        with np.errstate(all="ignore"):
            for column, (prior, axis) in enumerate(zip(self._priors, self._axes, strict=True)):
                position = positions[..., column]
                total += prior.logpdf(axis.value(position)) + axis.log_slope(position)
        return np.where(total < np.inf, total, -np.inf)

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
        """The coordinates of highest density: a gamma prior's mean, or a log-normal's median."""
        start = self.positions(self.medians)
        if not start.size:
            return start
        found = minimise(lambda _, points: -self.log_density(points), start[None], self.widths, 1e-7)
        return np.asarray(found.points[0])


def as_distribution(prior: Any, name: str) -> Any:
    """A continuous distribution with ``logpdf``, ``ppf`` and ``support``."""
    if isinstance(prior, Gamma):
        if prior.mean.size != 1 or not prior.sd.all():
            raise InputError(f"{name} is {prior!r}; give one mean and a standard deviation above 0")
        return _GammaDistribution(prior.mean.item(), prior.sd.item())
    if hasattr(prior, "icdf") and not hasattr(prior, "ppf"):
        prior = _Renamed(prior)
    if not all(hasattr(prior, method) for method in ("logpdf", "ppf", "support")):
        raise InputError(
            f"{name} is {prior!r}; give a refprior.Gamma or a continuous distribution "
            "such as scipy.stats.norm(0, 1)"
        )
    try:
        low, high = prior.support()
    except TypeError:
        low = high = math.nan
    if np.ndim(low) or not low < high:
        raise InputError(f"{name} has missing or invalid parameters; give one distribution of one variable")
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


class _Renamed:
    """SciPy's newer distributions call the quantile function ``icdf``."""

    def __init__(self, distribution: Any) -> None:
        self.logpdf, self.ppf, self.support = distribution.logpdf, distribution.icdf, distribution.support


class _GammaDistribution:
    def __init__(self, mean: float, sd: float) -> None:
        self._shape, self._mean = (mean / sd) ** 2, mean

    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    def logpdf(self, values: Floats) -> Floats:
        shape, ratios = self._shape, values / self._mean
        constant = shape * (math.log(shape) - 1) - math.lgamma(shape) - math.log(self._mean)
        return np.asarray((shape - 1) * np.log(ratios) - shape * (ratios - 1) + constant)

    def cdf(self, values: Floats) -> Floats:
        from scipy.special import gammainc

        return np.asarray(gammainc(self._shape, np.maximum(values, 0) * self._shape / self._mean))

    def ppf(self, probabilities: Floats) -> Floats:
        from scipy.special import gammaincinv

        return np.asarray(
            np.maximum(gammaincinv(self._shape, probabilities) * self._mean / self._shape, 1e-300)
        )


def _by_column(functions: list[Any], array: Floats) -> Floats:
    result = np.empty(array.shape)
    for column, function in enumerate(functions):
        result[..., column] = function(array[..., column])
    return result
