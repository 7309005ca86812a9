"""Densities made of other densities: sums of normalised parts, and convolutions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from refprior.errors import ComputationError
from refprior.models.unbinned.window import Rule, Window
from refprior.numerics.arrays import Floats
from refprior.numerics.tables import stencils

Density: TypeAlias = Callable[[Floats, Floats], Floats]
"""Takes points by [point, axis] and nuisances by [draw, name]; gives values by [draw, point]."""

_TOLERANCE = 1e-5
_FEWEST_STEPS, _MOST_STEPS = 64, 2**16
_STENCIL = 6
_CHUNK = 2_000_000


def rule_for(density: Density, probes: Floats, window: Window, marks: Sequence[Floats]) -> Rule:
    """Quadrature that serves a density at each row of nuisances."""

    def integrands(points: Floats) -> Floats:
        return np.nan_to_num(np.fmax(density(points, probes), 0), posinf=0.0)

    divisions, tolerance = (32, 1e-10) if window.dimensions == 1 else (4, 1e-7)
    return Rule.over(window, divisions, marks).refined(integrands, tolerance)


def integral_by(rule: Rule, density: Density, values: Floats) -> Floats:
    """Integrals by [draw, 1]; NaN for a draw at which a rule twice as fine gives another."""
    rough, fine = (density(own.points, values) @ own.weights for own in (rule, rule.halved()))
    return np.where(np.abs(rough - fine) <= _TOLERANCE * fine, fine, np.nan)[:, None]


class Convolution:
    """``∫ first(y) second(x − y) dy``, as a sum over an even grid by FFT, interpolated to the points.

    ``y`` reaches beyond the window by half its width. The grid
    is halved until that changes nothing at the ``probes``. If no nuisance changes ``first``, it may be
    narrower than the grid, as its integral is shared between the nearest nodes.
    """

    def __init__(
        self,
        first: Density,
        second: Density,
        ends: tuple[float, float],
        probes: Floats,
        fixed_marks: Floats | None,
    ) -> None:
        self._first, self._second, (self._low, self._high) = first, second, ends
        reach = (self._high - self._low) / 2
        self._wide = Window((self._low - reach, self._high + reach), 1)
        self._fixed: Rule | None = None
        if fixed_marks is not None:
            self._fixed = rule_for(first, probes[:1], self._wide, [fixed_marks])
        self._lay_out(_FEWEST_STEPS, probes)
        while True:
            nodes = np.linspace(self._low, self._high, 2 * self._steps + 1)[:, None]
            rough = self(nodes, probes)
            self._lay_out(2 * self._steps, probes)
            fine = self(nodes, probes)
            if not (np.abs(rough - fine).max(axis=1) > 3 * _TOLERANCE * fine.max(axis=1)).any():
                return
            if self._steps >= _MOST_STEPS:
                raise ComputationError(
                    f"a convolution needs over {_MOST_STEPS} steps in its window; narrow the window, or give "
                    "the narrower shape first and fix its parameters"
                )

    def _lay_out(self, steps: int, probes: Floats) -> None:
        self._steps, self._step = steps, (self._high - self._low) / steps
        self._nodes: Any = self._low + self._step * np.arange(-steps // 2, steps + steps // 2 + 1)
        if self._fixed is not None:
            rule = Rule.over(self._wide, 1, [np.append(self._fixed.panels[0], self._nodes)])
            masses = np.nan_to_num(self._first(rule.points, probes[:1])[0], posinf=0.0) * rule.weights
            indices, shares = stencils(self._nodes, np.ascontiguousarray(rule.points[:, 0]), _STENCIL)
            self._masses: Any = np.bincount(
                indices.ravel(), (shares * masses[:, None]).ravel(), len(self._nodes)
            )

    def __call__(self, points: Floats, values: Floats) -> Floats:
        inside = np.ascontiguousarray(self._nodes[self._steps // 2 : -self._steps // 2])
        indices, shares = stencils(inside, np.ascontiguousarray(points[:, 0]), _STENCIL)
        step = max(1, _CHUNK // (8 * self._steps + indices.size))
        parts = (self._in_window(values[row : row + step]) for row in range(0, len(values), step))
        return np.asarray(np.vstack([(part[:, indices] * shares).sum(axis=2) for part in parts]).clip(0.0))

    def _in_window(self, values: Floats) -> Floats:
        """By [draw, node in the window]. What the transform wraps around falls outside it."""
        from scipy.fft import irfft, next_fast_len, rfft

        if self._fixed is None:
            masses = np.nan_to_num(self._first(self._nodes[:, None], values), posinf=0.0) * self._step
            masses[:, [0, -1]] /= 2
        else:
            masses = self._masses[None]
        reach = 3 * self._steps // 2
        offsets: Any = self._step * np.arange(-reach, reach + 1)
        size = next_fast_len(len(offsets), real=True)
        both = irfft(rfft(masses, size) * rfft(self._second(offsets[:, None], values), size), size)
        return np.asarray(both[:, 2 * self._steps : 3 * self._steps + 1])
