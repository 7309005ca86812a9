"""Users' functions of events and nuisances, called on whole arrays where they allow it."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.numerics.arrays import Floats


def split_arguments(function: Any, nuisances: Collection[str]) -> tuple[list[str], tuple[str, ...]]:
    """The required arguments that come before the nuisances or name none, and the nuisances."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ["x"], ()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not named and parameters:
        return ["x"], ()
    others = [p.name for p in named if p.name not in nuisances and p.default is p.empty]
    return others, tuple(p.name for p in named if p.name in nuisances)


def describe(point: Floats, names: Sequence[str], values: Floats) -> str:
    """A function's arguments, for messages."""
    place = [f"x={point[0]:.10g}"] if len(point) == 1 else [f"x={point.tolist()}"] if len(point) else []
    return ", ".join([*place, *(f"{name}={value:.10g}" for name, value in zip(names, values, strict=True))])


class UserFunction:
    """Evaluates ``function(*coordinates, **nuisances)`` by [draw, point].

    The first call finds out whether the function takes arrays of points and of nuisances, and checks
    that it then gives what it gives for one point at a time.
    """

    def __init__(
        self, function: Callable[..., Any], label: str, names: Sequence[str], centre: Floats
    ) -> None:
        self._function, self._label, self._names, self._centre = function, label, names, centre
        self._evaluate: Callable[[Floats, Floats], Floats] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_evaluate": None}

    def __call__(self, points: Floats, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if self._evaluate is None:
                self._evaluate = self._choose(points[np.linspace(0, len(points) - 1, 5).astype(int)])
            return self._evaluate(points, values)

    def _choose(self, points: Floats) -> Callable[[Floats, Floats], Floats]:
        values = self._centre * np.array([[1.0], [1 + 1e-6]]) + np.array([[0.0], [1e-300]])
        try:
            self._call(points.T, values[0].tolist())
        except Exception:
            return self._each_point
        expected = np.hstack([self._each_draw(point[None], values) for point in points])
        together = self._each_draw(points, values)
        if not np.allclose(together, expected, rtol=1e-6, atol=0, equal_nan=True):
            k = int(np.argmin(np.isclose(together[0], expected[0], rtol=1e-6, atol=0, equal_nan=True)))
            arguments = describe(points[k], self._names, values[0])
            raise InputError(
                f"{self._label} gives {expected[0, k]:g} for {arguments} alone "
                f"but {together[0, k]:g} in an array of {len(points)} points; return one value for each point"
            )
        try:
            if np.allclose(self._all(points, values), together, rtol=1e-12, atol=0, equal_nan=True):
                return self._all
        except Exception:
            pass  # It takes one value of each nuisance at a time.
        return self._each_draw

    def _call(self, coordinates: Any, values: Any) -> Any:
        return self._function(*coordinates, **dict(zip(self._names, values, strict=True)))

    def _all(self, points: Floats, values: Floats) -> Floats:
        try:
            result = np.asarray(self._call(points.T, values.T[:, :, None]), float)
            return np.broadcast_to(result, (len(values), len(points)))
        except (ValueError, ArithmeticError):
            return self._each_draw(points, values)

    def _each_draw(self, points: Floats, values: Floats) -> Floats:
        return np.array([self._checked(points, points.T, row) for row in values])

    def _each_point(self, points: Floats, values: Floats) -> Floats:
        return np.array([[self._checked(p[None], p.tolist(), row)[0] for p in points] for row in values])

    def _checked(self, points: Floats, coordinates: Any, values: Floats) -> Floats:
        try:
            result = self._call(coordinates, values)
        except (ValueError, ArithmeticError):
            return np.full(len(points), np.nan)  # As NumPy's functions answer outside their domain.
        except Exception as error:
            arguments = describe(points[0], self._names, values)
            raise InputError(f"{self._label} raised {error!r} for {arguments}") from error
        array = np.asarray(result)
        if array.dtype.kind not in "fiub" or array.shape not in ((), (len(points),)):
            found = f"an array of shape {array.shape}" if array.dtype.kind in "fiub" else f"{result!r:.60}"
            many = f" and {len(points) - 1} more points" if len(points) > 1 and points.size else ""
            raise InputError(
                f"{self._label} returned {found} for {describe(points[0], self._names, values)}{many}; "
                f"return one number{' for each point' if points.size else ''}"
            )
        return np.broadcast_to(array.astype(float, copy=False), len(points))
