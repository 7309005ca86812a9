"""Null and best fits of one data set at a time, for a model that is known only by its log-likelihood."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.batch_newton import Minima, minimise

# In −ln L. Roots above 0.1 are then good to the share within which they count as equal.
_TOLERANCE = 1e-4
# Each round of a search without derivatives narrows the strength's bracket fourfold.
_ZOOMS, _ZOOM = 10, np.linspace(-1, 1, 9)


class Simulator(Protocol):
    """A model whose nuisances are points in unbounded coordinates.

    Attributes
    ----------
    null, end, other_end
        The strength without a signal, and the ends of its range towards positive and negative sizes. The
        latter is the null itself unless that lies inside the range.
    centre, scales
        The priors' peaks and widths; for a free nuisance, its start and a step.
    drawn
        Which nuisances have priors to draw toys from.
    """

    null: float
    end: float
    other_end: float
    centre: Floats
    scales: Floats
    drawn: NDArray[np.bool_]

    def points(self, deviates: Floats) -> Floats:
        """The priors' quantiles, row by row."""

    def penalties(self, points: Floats) -> Floats:
        """The constraint terms of each row, which are zero at the centre."""

    def log_likelihoods(self, data: Any, strengths: Floats, points: Floats) -> Floats:
        """Row by row; minus infinity where the model is not valid."""

    def simulate(self, strength: float, point: Floats, rng: np.random.Generator) -> Any:
        """A data set, or None if the model is not valid there."""

    def key(self, data: Any) -> Hashable | None:
        """The same for equal data sets, if those are common."""

    def line(self, column: int, starts: Floats, ends: Floats) -> Floats:
        """Coordinates that cover one nuisance's prior, in even steps no longer than any of these."""


class Fit(NamedTuple):
    """A minimum of −ln L with the constraints. ``size`` is the strength's signed distance from the null."""

    value: float
    size: float
    point: Floats
    widths: Floats
    size_width: float = math.inf


class BlackBoxFits:
    """Fits by Newton's method, with differences for derivatives.

    Attributes
    ----------
    background
        The nuisances on which the data depend without a signal.
    unit
        The size of a signal that has a root of about one.
    signs
        Those that a size can have.
    widths
        The rough errors of the nuisances, which set the first steps.
    """

    def __init__(self, model: Simulator, background: NDArray[np.bool_], unit: float) -> None:
        self.model, self.background, self.unit, self.widths = model, background, unit, model.scales.copy()
        self.signs = np.array([1.0] if model.other_end == model.null else [1.0, -1.0])

    def values(self, data: Any, sizes: Floats, points: Floats) -> Floats:
        """−ln L with the constraints, row by row."""
        logs = self.model.log_likelihoods(data, strengths_at(self.model, sizes), points)
        return self.model.penalties(points) - logs

    def null(self, datasets: Sequence[Any], starts: Floats) -> Fit:
        """The lowest minimum from these starts, without a signal, of the mean over some data sets."""
        model, moving = self.model, self.background

        def whole(points: Floats) -> Floats:
            rows = np.tile(model.centre, (math.prod(points.shape[:-1]), 1))
            rows[:, moving] = points.reshape(len(rows), -1)
            return rows

        def objective(_: Integers, points: Floats) -> Floats:
            rows = whole(points)
            values = sum(self.values(data, np.zeros(len(rows)), rows) for data in datasets) / len(datasets)
            return np.reshape(values, points.shape[:2])

        if not moving.any():
            return Fit(objective(np.zeros(1, int), np.empty((1, 1, 0)))[0, 0], 0.0, model.centre, self.widths)
        found = minimise(
            objective, starts[:, moving], model.scales[moving], _TOLERANCE, widths=self.widths[moving]
        )
        lowest, widths = _lowest(found), self.widths.copy()
        widths[moving] = np.linalg.norm(found.factors[lowest], axis=1)
        return Fit(found.values[lowest], 0.0, whole(found.points[lowest])[0], widths)

    def best(self, data: Any, sizes: Floats, starts: Floats) -> Fit:
        """The lowest minimum from these rows of sizes and points."""

        def objective(_: Integers, points: Floats) -> Floats:
            rows = points.reshape(-1, points.shape[-1])
            return self.values(data, self._sizes(rows[:, 0]), rows[:, 1:]).reshape(points.shape[:2])

        places = sizes / self.unit if len(self.signs) > 1 else np.sqrt((sizes / self.unit + 1) ** 2 - 1)
        scales, widths = (
            np.append(max(1.0, abs(places).max() / 5), own) for own in (self.model.scales, self.widths)
        )
        found = minimise(objective, np.column_stack([places, starts]), scales, _TOLERANCE, widths=widths)
        lowest = _lowest(found)
        place, point, value = found.points[lowest, 0], found.points[lowest, 1:], found.values[lowest]
        # Where the likelihood jumps or has a corner, Newton's method stalls.
        for zoom in range(0 if found.converged[lowest] else _ZOOMS):
            trials = place + (abs(place) + 1) * _ZOOM / 4.0**zoom
            values = self.values(data, self._sizes(trials), np.tile(point, (len(trials), 1)))
            place, value = trials[values.argmin()], values.min()
        widths = np.linalg.norm(found.factors[lowest], axis=1)
        size, beside = self._sizes(place + np.array([0.0, np.copysign(widths[0], place)]))
        return Fit(value, float(size), point, widths[1:], abs(beside - size))

    def _sizes(self, places: Floats) -> Floats:
        """With one side a hyperbola, so that no signal is an ordinary minimum and a large one a line."""
        return np.asarray(self.unit * (places if len(self.signs) > 1 else np.hypot(places, 1) - 1))


def strengths_at(model: Simulator, sizes: Floats) -> Floats:
    """The strengths at these distances from the null, which bend so as to stay inside the range."""
    rooms = np.where(sizes < 0, model.other_end, model.end) - model.null
    with np.errstate(all="ignore"):
        bent = np.where(np.isinf(rooms), np.sign(rooms) * abs(sizes), rooms * np.tanh(abs(sizes / rooms)))
    return np.asarray(model.null + np.where(rooms == 0, 0.0, bent))


def root_of(null: Fit, best: Fit) -> float:
    """√q0."""
    return math.sqrt(2 * (null.value - best.value)) if best.value < null.value else 0.0


def _lowest(found: Minima) -> int:
    return int(np.nan_to_num(found.values, nan=np.inf, posinf=np.inf).argmin())
