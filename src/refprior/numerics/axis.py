"""Maps from any interval to the whole real line, on which power laws become straight lines."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from refprior.numerics.arrays import Floats

_FARTHEST = 200.0
_COARSEST_GRAIN = 1e-4


class _Map:
    """The logarithm of the distance to one finite end, the logit between two, or an inverse sinh.

    ``below`` and ``above`` are the units of the distances to the ends; ``centre`` and ``width`` serve
    for the whole line.
    """

    def __init__(
        self, support: tuple[float, float], centre: float, width: float, below: float, above: float
    ) -> None:
        self.low, self.high = support
        self._bounded = (self.low > -math.inf, self.high < math.inf)
        self.centre, self._width, self._below, self._above = centre, width, below, above

    def to_x(self, u: Floats) -> Floats:
        """The original variable."""
        if self._bounded == (True, False):
            return self.low + self._below * np.exp(u)
        if self._bounded == (False, True):
            return self.high - self._above * np.exp(-u)
        if self._bounded == (False, False):
            return self.centre + self._width * np.sinh(u)
        logit = u + math.log(self._below / self._above)
        odds = np.exp(-np.abs(logit))
        distance = (self.high - self.low) * odds / (1 + odds)
        return np.asarray(np.where(logit < 0, self.low + distance, self.high - distance))

    def to_u(self, x: Floats) -> Floats:
        """The coordinate; infinite at and beyond the ends."""
        if self._bounded == (False, False):
            return np.arcsinh((x - self.centre) / self._width)
        with np.errstate(divide="ignore", over="ignore"):
            rise = np.log(np.maximum(x - self.low, 0) / self._below) if self._bounded[0] else 0.0
            fall = np.log(np.maximum(self.high - x, 0) / self._above) if self._bounded[1] else 0.0
        return np.asarray(rise - fall)

    def log_slope(self, u: Floats) -> Floats:
        """ln(dx/du)."""
        if self._bounded == (True, False):
            return u + math.log(self._below)
        if self._bounded == (False, True):
            return math.log(self._above) - u
        if self._bounded == (False, False):
            return np.logaddexp(u, -u) + math.log(0.5 * self._width)
        logit = u + math.log(self._below / self._above)
        return math.log(self.high - self.low) - np.logaddexp(0, logit) - np.logaddexp(0, -logit)


class Axis(_Map):
    """A coordinate u that is zero at the centre of a density.

    Attributes
    ----------
    reach
        The range of u in which x can be told from the ends, and is far from overflow.
    grains
        The rounding of x blurs u by ``grains[0] * exp(-u) + grains[1] * exp(u)``.
    unit
        The width given, in units of u.
    """

    def __init__(self, support: tuple[float, float], centre: float, width: float) -> None:
        low, high = support
        margin = min(0.5 * width, 0.25 * (high - low))
        centre = min(max(centre, low + margin), high - margin)
        super().__init__(support, centre, width, centre - low, high - centre)
        self.reach = (-_reach(low, self._below), _reach(high, self._above))
        self.grains = np.array([_grain(low, self._below), _grain(high, self._above)])
        self.unit = min(1.0, width * (1 / self._below + 1 / self._above) or 1.0)


@dataclass(frozen=True)
class Unbounded:
    """A coordinate that depends on the interval alone, so that tables on it serve any data.

    Attributes
    ----------
    scale
        For the whole real line only: the coordinate is asinh(value / scale). Without a scale it is
        the value itself.
    """

    low: float
    high: float
    scale: float | None = None

    @property
    def is_whole_line(self) -> bool:
        """Whether both ends are infinite."""
        return math.isinf(self.low) and math.isinf(self.high)

    @property
    def _map(self) -> _Map | None:
        if self.scale is None and self.is_whole_line:
            return None
        return _Map((self.low, self.high), 0.0, self.scale or 1.0, 1.0, 1.0)

    def position(self, values: ArrayLike) -> Floats:
        """The coordinate of each value; infinite at the ends."""
        x, own = np.asarray(values, float), self._map
        return x if own is None else own.to_u(x)

    def value(self, positions: ArrayLike) -> Floats:
        """The value at each coordinate, strictly between the ends."""
        u, own = np.asarray(positions, float), self._map
        if own is None:
            return u
        limit = 600 if self.is_whole_line else 700
        x = own.to_x(np.minimum(np.maximum(u, -limit), limit))
        inside = math.nextafter(self.low, math.inf), math.nextafter(self.high, -math.inf)
        return np.asarray(np.minimum(np.maximum(x, inside[0]), inside[1]))

    def log_slope(self, positions: ArrayLike) -> Floats:
        """ln(d value / d position)."""
        u, own = np.asarray(positions, float), self._map
        return np.zeros_like(u) if own is None else own.log_slope(u)

    def resolves(self, position: float) -> bool:
        """Whether the value there is far enough from the ends to keep seven digits of the distance."""
        x = float(self.value(position))
        return min(x - self.low, self.high - x) > max(1e-9 * abs(x), 1e-150) and abs(x) < 1e150


def _reach(end: float, distance: float) -> float:
    grain = _grain(end, distance)
    return min(_FARTHEST, max(3.0, math.log(_COARSEST_GRAIN / grain))) if grain else _FARTHEST


def _grain(end: float, distance: float) -> float:
    return 0.0 if math.isinf(end) else 5e-16 * abs(end) / distance
