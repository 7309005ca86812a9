"""The Fisher information of the marginal model, by simulation.

The marginal score is the posterior mean of the conditional one. Adding the derivative of the log
joint density along any direction of the nuisances leaves that mean alone, and along the best
direction the sum Z hardly varies over the posterior. The information is then E[Z²], which needs no
toys, less a small posterior variance. Each toy's own nuisances are an exact draw from its
posterior, so a short Metropolis chain from there measures that variance without any burn-in.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refprior.engines.protocol import Sampling
from refprior.engines.tolerance import Outcome, run_to_tolerance
from refprior.engines.unbinned.fisher import central_information, sensitivity
from refprior.engines.unbinned.integral import BATCHES
from refprior.engines.unbinned.sampled import allowed_share
from refprior.engines.unbinned.sums import condense_cells, information_sums
from refprior.errors import ComputationError
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Curve, Floats, Integers
from refprior.numerics.axis import Unbounded
from refprior.numerics.importance import sobol_points
from refprior.numerics.jackknife import error_of, leave_one_out
from refprior.numerics.noisy_curve import NoisyCurve
from refprior.numerics.parallel import generator, ordered_map

_AXIS = Unbounded(0.0, math.inf)
_SPACING = 0.9
_MOST_TOYS = 2**17
_MOST_CELL_TOYS = 2**24
_LEAST_DRAWS = 256
"""For E[Z²], which costs far less than a toy."""
_STEP = 1e-5
_NEGLIGIBLE_SHARE = 5e-4
"""A tenth of the default tolerance."""


class MarginalInformation:
    """ln √information on a ladder of strengths, from a given number of toys on each rung.

    Rungs are kept, so that other data sets reuse them.
    """

    def __init__(self, layout: Layout) -> None:
        # The identity behind Z needs a prior without walls.
        share = allowed_share(layout, lambda u: layout.values_at(layout.natural(u)), len(layout.names))
        if (excluded := 1 - share) > _NEGLIGIBLE_SHARE:
            raise ComputationError(
                f"{excluded:.1%} of the priors' probability makes a shape negative, and Method 2 can't "
                "simulate priors that are cut there; use Method 1, narrower priors or a Bernstein polynomial"
            )
        self._layout = layout.rough
        self._cells = condense_cells(layout.central_cells)
        self.unit = sensitivity(self._cells, 1.0)
        self._width = self._layout.central_cells.shape[1]
        self._first_toys = BATCHES * (16 if self._width < 3000 else 2)
        self._highest_level = int(
            math.log2(min(_MOST_TOYS, _MOST_CELL_TOYS / self._width) / self._first_toys)
        )
        self._rungs: dict[tuple[int, int, int], Floats] = {}

    def run(self, attempt: Callable[[int], tuple[Outcome, float]], sampling: Sampling) -> Outcome:
        """Double the toys that ``attempt`` is given for each strength until its error is small enough."""
        return run_to_tolerance(
            lambda level: attempt(self._first_toys << level),
            sampling,
            "the Method 2 prior",
            "narrow the vaguest priors, or use Method 1",
            ceiling=lambda _: self._highest_level,
        )

    def curve(
        self, reach: float, toys: int, sampling: Sampling, least: float = math.inf
    ) -> NoisyCurve | None:
        """The prior up to the strength ``reach`` and down to ``least``; None if the toys are too few."""
        highest = math.ceil(math.log(min(reach, 1e10 / self._cells[0].sum()) / self.unit) / _SPACING)
        numbers = np.arange(-4, max(highest, 3) + 1)
        logs = self._rows(numbers, self._first_toys, sampling)
        while numbers[0] > -20 and _unfinished(numbers, logs[0], self._strength(numbers[0]) > least):
            numbers = np.append(numbers[0] - 1, numbers)
            logs = self._rows(numbers, self._first_toys, sampling)
        # A limit in a tail that falls slowly magnifies the prior's error.
        enough = sampling.tolerance / 3 * min(1, sum(self._layout.signal_scales.values()) or 1)
        noisy = ~(error_of(logs) < enough)
        if noisy.any():
            logs[:, noisy] = self._rows(numbers[noisy], toys, sampling)
        pole = -0.5 if self._power(numbers[0] - 30) < -0.4 else 0.0
        # Far above the background, the prior falls as a square root or, with an uncertain scale, faster.
        curve = NoisyCurve(
            _AXIS, _AXIS.position(self._strength(numbers)), logs, slopes=((pole, pole), (-1, -0.5))
        )
        return curve if np.isfinite(logs).all() else None

    def _rows(self, numbers: Integers, toys: int, sampling: Sampling) -> Floats:
        keys, progress = [(int(k), toys, sampling.seed) for k in numbers], sampling.progress
        missing = [key for key in keys if key not in self._rungs]
        computed = ordered_map(
            lambda key: self._simulate(*key),
            missing,
            sampling.workers,
            progress and (lambda done: progress("simulating the Method 2 prior", done)),
        )
        self._rungs.update(zip(missing, computed, strict=True))
        return np.array([self._rungs[key] for key in keys]).T

    def _strength(self, number: Any) -> Any:
        return self.unit * np.exp(_SPACING * number)

    def _power(self, number: int) -> float:
        """The power of the strength with which the conditional prior falls there."""
        yields = np.column_stack([self._strength(number + np.array([-0.5, 0.5])), np.ones(2)])
        below, above = information_sums(self._cells[None], yields[None])[0]
        return 0.5 * math.log(above / below) / _SPACING

    def _simulate(self, number: int, toys: int, seed: int) -> Floats:
        """ln √information from all toys and without each batch; NaN where the toys are too few."""
        from scipy.special import ndtri

        size = len(self._layout.names)
        many = ndtri(
            sobol_points(BATCHES, max(toys, _LEAST_DRAWS) // BATCHES, size, seed).reshape(-1, size)
        ).clip(-4.9, 4.9)
        many[~self._layout.allowed(self._layout.values_at(self._layout.natural(many)))] = 0
        deviates = many[:toys]
        chains = _Chains(self._layout, self._strength(number), generator(seed, 1, toys))
        expected = np.concatenate([chains.expected(part) for part in self._parts(many)])
        length = chains.length
        while True:
            scores = np.hstack([chains.run(part, length) for part in self._parts(deviates)])
            early, middle, late = scores[:3].mean(axis=0), scores[5:7].mean(axis=0), scores[7:].mean(axis=0)
            products, controls = early * (middle + late) / 2, scores[0] ** 2 - expected[:toys]
            drift = early * (middle - late)
            if drift.mean() < 3 * drift.std() / math.sqrt(toys) + 0.002 * products.mean():
                break
            if (length := 2 * length) > 16 * chains.length:
                raise ComputationError(
                    "the toys' posteriors for the Method 2 prior did not converge; use Method 1"
                )
        slope = np.clip(np.cov(products, controls)[0, 1] / (controls.var() + 1e-300), 0, 1)
        if products.mean() > 0.7 * np.square(scores[0]).mean():
            slope = 1.0  # The fitted slope would only add noise.
        kept = leave_one_out(BATCHES)
        terms = products - slope * scores[0] ** 2, slope * expected
        means = kept @ sum(term.reshape(-1, BATCHES).mean(axis=0) for term in terms) / kept.sum(axis=1)
        return np.asarray(0.5 * np.log(np.where(means > 0, means, np.nan)))

    def _parts(self, deviates: Floats) -> list[Floats]:
        return np.array_split(deviates, math.ceil(len(deviates) / max(2**20 / self._width, 128)))


def _unfinished(numbers: Integers, logs: Floats, wanted: bool) -> bool:
    """Whether the prior has yet to level off at the lowest rung, where it is wanted or holds enough mass.

    With little background it falls as a square root for many decades.
    """
    masses = np.nan_to_num(np.exp(_SPACING * numbers + logs - logs[-numbers[0]]), nan=1)
    slope = np.nan_to_num(abs(logs[2] - logs[0]) / (2 * _SPACING), nan=0.5)
    return bool(slope * masses[0] > 2e-3 or (wanted and slope > 0.02))


class _Chains:
    """Toys at one strength, with their events gathered in the cells of the rule."""

    def __init__(self, layout: Layout, strength: float, rng: np.random.Generator) -> None:
        self._layout, self._strength, self._rng = layout, strength, rng
        matrix = central_information(layout, strength)
        self._direction = -np.linalg.solve(matrix[:-1, :-1], matrix[:-1, -1]) * strength
        values, self._axes = np.linalg.eigh(matrix[:-1, :-1])
        constraints = np.maximum(values - 1, 1e-12)
        constrained = float((constraints / values).sum())
        self._steps = 2 / np.sqrt(constraints * max(constrained, 1))
        self.length = 1 + math.ceil(1.5 * constrained)

    def _counts(self, natural: Floats, factor: float = 1.0) -> Floats:
        signal, background = self._layout.cell_rates(self._layout.values_at(natural))
        return signal * (self._strength * factor) + background + 1e-290

    def _slopes(self, natural: Floats, counts: Floats) -> Floats:
        """The derivatives of the counts' logarithms along the direction."""
        nudge = _STEP / max(1, np.abs(self._direction).max())
        moved = self._counts(natural + nudge * self._direction, 1 + nudge)
        return np.asarray(np.nan_to_num(moved / counts - 1) / nudge)

    def expected(self, deviates: Floats) -> Floats:
        """E[Z²] given each row of nuisances."""
        counts = self._counts(natural := self._layout.natural(deviates))
        squares = (counts * self._slopes(natural, counts) ** 2).sum(
            axis=1
        ) + self._direction @ self._direction
        return np.asarray(squares / self._strength**2)

    def _toys(self, natural: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """Events and weights. Rare events may hold all the information, so half the toys get one more."""
        rng, events = self._rng, self._rng.poisson(counts).astype(float)
        signal = self._layout.cell_rates(self._layout.values_at(natural))[0]
        chances = signal * (signal / counts) + 1e-300 * counts
        chances /= chances.sum(axis=1, keepdims=True)
        cells = (chances.cumsum(axis=1) > rng.random((len(counts), 1))).argmax(axis=1)
        events[np.arange(len(counts)), cells] += rng.random(len(counts)) < 0.5
        return events, 2 / (1 + (chances * events / counts).sum(axis=1))

    def run(self, deviates: Floats, length: int) -> Floats:
        """Z by [every ``length`` steps, toy], times the root of the toy's weight."""
        rng, natural = self._rng, self._layout.natural(deviates)
        counts = self._counts(natural)
        events, weights = self._toys(natural, counts)
        scores = np.empty((9, len(deviates)))
        for stage in range(9):
            for _ in range(length if stage else 0):
                # These steps leave the prior invariant, and the longest are fresh draws from it.
                scales = rng.choice([0.3, 1.0, 1.0, 3.0, 30.0], (len(deviates), 1))
                steps = np.minimum(scales * self._steps, 1)
                moved = np.sqrt(1 - steps**2) * (deviates @ self._axes) + steps * rng.standard_normal(
                    deviates.shape
                )
                moved = moved @ self._axes.T
                trial = self._layout.natural(moved)
                proposed = self._counts(trial)
                gains = (events * np.log(proposed / counts) - (proposed - counts)).sum(axis=1)
                taken = np.log(rng.random(len(gains))) < gains
                deviates = np.where(taken[:, None], moved, deviates)
                natural[taken], counts[taken] = trial[taken], proposed[taken]
            pulls = self._layout.penalty(natural)[1] @ self._direction
            scores[stage] = ((events - counts) * self._slopes(natural, counts)).sum(axis=1) - pulls
        return scores * np.sqrt(weights) / self._strength


def log_prior_of(curve: NoisyCurve, row: int) -> Curve:
    """One row of `MarginalInformation.curve`, as a function of the strength."""
    return lambda strengths: curve(curve.axis.position(strengths), slice(row, row + 1))[0]
