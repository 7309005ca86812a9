"""The density of the nuisances at one strength: its mode, its shape, and draws from it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from refprior.engines.sampled import kernels
from refprior.errors import ComputationError, ImproperPosteriorError, InputError
from refprior.models.priors import Free
from refprior.models.template.kernels import jacobian
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.hmc import CLIFF, Moves, adapted_step, scratch_for, variates_for
from refprior.numerics.manifold import Ridge, ridge_variates, workspace_for
from refprior.numerics.mixture import Mixture, mixture_of
from refprior.numerics.whitening import Frame, whiten

# A climb that gains less than this started in a frame that was good enough to trust its end.
_SHORT_CLIMB = 6.0
# The posterior width of ln k above which a free normalisation counts as weakly held.
_WEAKLY_HELD = 0.2
_ITERATIONS = 40
# How much more than predicted a mode may gain at another strength. More costs only time.
_GENEROSITY = 1.5
# The entries of all the Jacobians that are averaged.
_AVERAGED = 1_000_000
_LONGEST_REACH = 8.0
# Of a straight trajectory. Where others follow a ridge, those make the long moves.
_MOST_STEPS, _MOST_STEPS_ON_RIDGE = 100, 6
# Stan's default. Steps that settle for less fail at a ring's sharpest bends, which then cut it into arcs.
_RIDGE_ACCEPTANCE = 0.8
# A direction this much wider than the frame is worth slicing along.
_WIDE = 1.4
# A mode with fewer draws than this keeps its frame.
_FEWEST_TO_LEARN = 20


@dataclass(frozen=True)
class Peak:
    """A mode of a `Target`, and the normal density that approximates it.

    Attributes
    ----------
    precision
        The curvature in the strength when the nuisances follow it.
    tangent
        The rate at which they follow it.
    influence
        The weights of the counts in the locally best estimate of the strength, times ``precision``.
    """

    frame: Frame
    strength: float
    log_density: float
    log_volume: float
    signal: Floats
    background: Floats
    precision: float
    tangent: Floats
    influence: Floats

    @property
    def log_mass(self) -> float:
        """Laplace's approximation to the logarithm of the mode's integral, up to a constant."""
        return self.log_density + self.log_volume


class Tuning(NamedTuple):
    """How chains move; see `Moves`. The ``metric`` starts as the normal approximation to the ``modes``."""

    modes: Mixture
    metric: Mixture
    step: float = 0.8
    reach: float = 1.0
    lines: Floats | None = None
    ridge: Ridge | None = None

    @property
    def longest_step(self) -> float:
        """Of straight trajectories, or of those along the ridge."""
        return max(self.step, self.ridge.step) if self.ridge else self.step

    @property
    def strained(self) -> bool:
        """Whether the step is so small that the density can't be close to normal."""
        return self.step < 0.4 or self.reach > 1 or self.ridge is not None


class Run(NamedTuple):
    """Draws by [chain, draw], with each bin's signal and then its background in ``yields``."""

    positions: Floats
    log_densities: Floats
    yields: Floats
    tuning: Tuning
    evaluations: int
    divergences: int


class Summit(NamedTuple):
    """The strength at which a mode is highest, its gain in log density there, and a generous such gain."""

    strength: float
    gain: float
    most: float


@dataclass(frozen=True)
class Target:
    """The nuisances' prior times ``mean ** counts * exp(-exposure * mean)`` in every bin.

    Zero counts and exposure leave a bin out. The signal is absent from the bins outside ``reach``.
    Coordinates are the model's, but for ``bends``: rows of an index and an offset for `kernels.bend`.
    If ``profiled``, the strength takes its best value at every point, and ``strength`` is only a guess.
    """

    model: TemplateModel
    flat: bool
    counts: Floats
    strength: float = 0.0
    exposure: Floats | float = 1.0
    reach: Floats | float = 1.0
    bends: Floats = field(default_factory=lambda: np.empty((0, 2)))
    profiled: bool = False

    def at(self, strength: float) -> "Target":
        """The same at another strength."""
        return replace(self, strength=strength, profiled=False)

    @property
    def node(self) -> float:
        """Its place on the ladder's axis."""
        return math.log(self.strength)

    def visible(self, position: Floats, signal: Floats) -> Floats:
        """The rate at which each expected count changes with the strength."""
        return signal * self.reach

    def information(self, positions: Floats, yields: Floats) -> Floats:
        """The conditional Fisher information on the strength, for rows of coordinates and their yields."""
        return kernels.information(yields, self.strength)

    def straightened(self, *peaks: Peak) -> "Target":
        """The same, with the free normalisations that any of these modes barely holds moving as their roots.

        In its logarithm such a factor has a long tail toward zero, which makes a funnel with the others.
        """
        bends = []
        widths = np.array([peak.frame.widths for peak in peaks])
        for j, prior in enumerate(self.model.priors):
            if isinstance(prior, Free) and self.model.bounds[j, 0] == 0 and widths[:, j].max() > _WEAKLY_HELD:
                logs = [peak.frame.centre[j] for peak in peaks] + 2 * np.log(
                    0.5 * np.minimum(widths[:, j], 1.0)
                )
                bends.append((j, np.median(logs)))
        return replace(self, bends=np.array(bends, float)) if bends else self

    def natural(self, positions: Floats) -> Floats:
        """The nuisances at coordinates that run along the last axis."""
        positions = positions.copy()
        for j, offset in self.bends:
            positions[..., int(j)] = offset + 2 * np.log(np.logaddexp(0.0, positions[..., int(j)]))
        return self.model.to_natural(positions)

    def coordinates(self, nuisances: Floats) -> Floats:
        """The inverse of `natural`."""
        return self._bent(self.model.to_unconstrained(nuisances))

    def _bent(self, positions: Floats) -> Floats:
        for j, offset in self.bends:
            roots = np.exp(np.minimum(0.5 * (positions[..., int(j)] - offset), 50.0))
            positions[..., int(j)] = roots + np.log(-np.expm1(-roots))
        return positions

    def _arguments(self, cliff: float = math.inf) -> tuple[Any, ...]:
        terms = np.empty((4, self.counts.size))
        terms[0], terms[1], terms[2] = self.counts, self.exposure, self.strength * self.reach
        terms[3] = self.model.clipped_bins
        scratch = np.empty(3 * len(self.model.priors) + 2 * self.counts.size)
        layout, work = self.model.layout(self.flat), self.model.workspace()
        return layout, work, terms, cliff, self.profiled, self.bends, scratch

    def evaluate(self, positions: Floats, gradients: Floats | None = None) -> tuple[Floats, Floats]:
        """The log density and the yields at each row of coordinates. Fills the gradients if given."""
        values, yields = np.empty(len(positions)), np.empty((len(positions), 2 * self.counts.size))
        gradients = np.empty((len(positions), 0)) if gradients is None else gradients
        kernels.evaluate(self._arguments(), np.ascontiguousarray(positions, float), values, gradients, yields)
        return values, yields

    def sample(
        self, tuning: Tuning, positions: Floats, warm_up: int, draws: int, rng: np.random.Generator
    ) -> Run:
        """Advance the chains in ``positions``, and return the draws that follow the warm-up."""
        lines = np.empty((0, 0)) if tuning.lines is None else np.ascontiguousarray(tuning.lines)
        discrete = np.asarray(self.model.discrete, np.int64)
        ridge, chains, length = tuning.ridge, len(positions), warm_up + draws
        most_steps = _MOST_STEPS_ON_RIDGE if ridge else _MOST_STEPS
        moves = Moves(tuning.metric, tuning.step, tuning.reach, tuning.modes, lines, discrete, most_steps)
        arguments, variates = self._arguments(CLIFF), variates_for(moves, chains, length, rng)
        values, yields = np.empty((chains, length)), np.empty((chains, length, 2 * self.counts.size))
        scratch = scratch_for(moves, chains, yields.shape[2])
        # The two kinds of trajectory alternate here, so that models without a ridge never compile the second.
        spans, evaluations, divergences = (
            [(k, k + 1) for k in range(length)] if ridge else [(0, length)],
            0,
            0,
        )
        if ridge:
            along, work = ridge_variates(ridge, chains, length, rng), workspace_for(ridge, yields.shape[2])
            acceptances = np.empty(chains)
        for first, end in spans:
            if ridge:
                cost = kernels.follow(
                    arguments, ridge, along[first], scratch.moving, work, positions, acceptances
                )
                evaluations += cost * (first >= warm_up)
                for chain in range(chains if 0 < first < warm_up else 0):
                    surplus = acceptances[chain] - _RIDGE_ACCEPTANCE
                    ridge = ridge._replace(step=adapted_step(ridge.step, surplus, first * chains + chain))
            step, spent, diverged = kernels.sample(
                arguments, moves, variates, scratch, positions, (first, end), warm_up, values, yields
            )
            moves, evaluations, divergences = (
                moves._replace(step=step),
                evaluations + spent,
                divergences + diverged,
            )
        kept = variates.momenta[:, warm_up:], values[:, warm_up:], yields[:, warm_up:]
        return Run(*kept, tuning._replace(step=moves.step, ridge=ridge), evaluations, divergences)

    def learn(self, tuning: Tuning, positions: Floats) -> Tuning:
        """The tuning for a density that bends, from draws of it in rows.

        The curvature, averaged over a mode's draws, is stiff in every direction that a ridge turns to. The
        density is then wider than the frame along the ridge, so the trajectories grow to match.
        """
        frames, nearest = tuning.metric.frames, tuning.metric.squared_distances(positions).argmin(axis=1)
        sizes, everywhere = np.bincount(nearest), positions
        for k in np.flatnonzero(sizes >= min(_FEWEST_TO_LEARN, sizes.max())):
            own = positions[nearest == k]
            frames[k] = self.averaged_frame(own, stiffening=self._stiffening(own))
        frame, positions = frames[sizes.argmax()], positions[nearest == sizes.argmax()]
        points = frame.locate(positions[:: math.ceil(len(positions) / 400)])
        _, lengths, axes = np.linalg.svd(points, full_matrices=False)
        widest, lines = lengths[0] / (math.sqrt(len(points)) + math.sqrt(points.shape[1])), tuning.lines
        if widest > _WIDE and not self.model.discrete.size:
            line = frame.place(7 * widest * axes[:1]) - frame.centre
            lines = line if lines is None else np.vstack((lines, line))
        reach = min(max(1.8 * widest - 1.2, 1.0), _LONGEST_REACH, max(30 * tuning.step, 1.0))
        metric = mixture_of(frames, np.log(tuning.metric.weights))
        ridge = tuning.ridge and tuning.ridge._replace(
            frame=self.averaged_frame(everywhere, tuning.ridge.indices)
        )
        return tuning._replace(
            metric=metric, step=1.5 * tuning.step, reach=float(reach), lines=lines, ridge=ridge
        )

    def _stiffening(self, positions: Floats) -> Floats:
        """Each nuisance's curvature from bins that bend with it, and that the draws misfit on average.

        Where same-side variations raise a yield that the data won't have, this narrows them all.
        """
        positions = positions[:: math.ceil(len(positions) / 100)]
        means = self.means(*np.split(self.evaluate(positions)[1], 2, axis=1))
        # The logarithm of a yield that comes near zero bends without bound.
        steady = means.min(axis=0) > 0.05 * np.abs(means).mean(axis=0)
        misfits = steady * (self.counts - self.exposure * means).mean(axis=0)
        gradients = np.zeros((2, *positions.shape))
        for sign, out in zip((1, -1), gradients, strict=True):
            replace(self, counts=np.maximum(sign * misfits, 0.0), exposure=0.0).evaluate(positions, out)
        offsets = positions - positions.mean(axis=0)
        slopes = ((gradients[1] - gradients[0]) * offsets).sum(axis=0)
        return np.asarray(slopes / np.maximum((offsets**2).sum(axis=0), 1e-12))

    def _linearised(self, positions: Floats) -> tuple[Floats, list[tuple[Floats, Floats, Floats]]]:
        """The yields and the `_curvature` at as many of these rows as are affordable."""
        count = min(max(_AVERAGED // (self.counts.size * positions.shape[1] + 1), 3), 10)
        chosen = positions[:: math.ceil(len(positions) / count)]
        yields = self.evaluate(chosen)[1]
        return yields, [self._curvature(x, *y.reshape(2, -1)) for x, y in zip(chosen, yields, strict=True)]

    def log_mean_gradients(self, positions: Floats) -> Floats:
        """By [bin, coordinate], the gradient of ln(expected count), averaged over some of these rows."""
        yields, parts = self._linearised(positions)
        means = np.maximum(self.means(*np.split(yields, 2, axis=1)), 0.0).sum(axis=0)
        return np.asarray(sum(part[0] for part in parts) / np.where(means > 0, means, np.inf)[:, None])

    def averaged_frame(
        self, positions: Floats, without: Integers | tuple[()] = (), stiffening: Floats | float = 0.0
    ) -> Frame:
        """The frame of the curvature's mean over some of these rows, less that of the bins ``without``."""
        parts = self._linearised(positions)[1]
        kept = np.isin(np.arange(self.counts.size), without, invert=True)
        factor = np.vstack([slopes * np.sqrt(weights * kept)[:, None] for slopes, weights, _ in parts])
        centre = positions.mean(axis=0)
        centre[self.model.discrete] = 0.0
        diagonal = np.mean([part[2] for part in parts], axis=0)
        diagonal = np.maximum(diagonal + stiffening, 0.5 * diagonal)
        return whiten(centre, diagonal, factor / math.sqrt(len(parts)), weakest=0.15)

    def peak(self, near: Peak | None = None, reuse: bool = False, start: Floats | None = None) -> Peak:
        """Find a mode, starting from that of a similar target, or from ``start`` in its frame.

        With ``reuse``, the other's shape is kept if the expected counts are much the same.
        """
        frame = self._start() if near is None else self._carried(near)
        if start is not None:
            frame = frame._replace(centre=start)
        peak = None
        for _ in range(30):
            (centre,), ((before,), (value,)), (yields,) = self.ascend(frame, frame.centre[None])
            if value == -math.inf:
                frame = self._start()
                continue
            signal, background = yields.reshape(2, -1)
            if reuse and near is not None:
                old, new = self.means(near.signal, near.background), self.means(signal, background)
                if (np.abs(new - old) <= 0.3 * np.minimum(new, old) + 0.5).all():
                    frame = frame._replace(centre=centre)
                    return replace(near, frame=frame, log_density=value, signal=signal, background=background)
            peak, reuse = self.describe(centre, value, signal, background), False
            if value - before < _SHORT_CLIMB:
                break
            frame = peak.frame
        if peak is None:
            raise ComputationError(
                "every search for a mode ended where the counts are impossible; keep the free parameters "
                "away from the poles of their formulas with --range"
            )
        return peak

    def _carried(self, near: Peak) -> Frame:
        """The other's frame, moved along its tangent if that helps. A poor start can end in a lesser mode."""
        frame = near.frame
        if not 0 < near.strength != self.strength > 0:
            return frame
        lengths = [
            0.0,
            self.strength - near.strength,
            near.strength * math.log(self.strength / near.strength),
        ]
        centres = frame.centre + np.outer(lengths, near.tangent)
        return frame._replace(centre=centres[np.argmax(self.evaluate(centres)[0])])

    def ascend(
        self, frame: Frame, starts: Floats, iterations: int = _ITERATIONS, known: float = 0.0
    ) -> tuple[Floats, Floats, Floats]:
        """Climb from each row. Returns the ends, the log densities before and after, and the yields."""
        points = np.ascontiguousarray(frame.locate(starts))
        values, yields = np.empty((2, len(starts))), np.empty((len(starts), 2 * self.counts.size))
        kernels.ascend(self._arguments(), frame, points, iterations, known, values, yields)
        return frame.place(points), values, yields

    def score(self, peak: Peak) -> float:
        """The rate at which a mode's log density changes with the strength."""
        means = self.means(peak.signal, peak.background)
        visible = self.visible(peak.frame.centre, peak.signal)
        return float(visible @ ((self.counts - means) / np.where(means > 0, means, np.inf)))

    def summit(self, peak: Peak) -> Summit:
        """One step of Newton's method in the strength, with the nuisances following."""
        means, score = self.means(peak.signal, peak.background), self.score(peak)
        used = (peak.signal * self.reach != 0) & (means > 0)
        counts, means = self.counts[used], means[used]
        step = max(score / (peak.precision + 1e-300), -self.strength)
        gain = step * (score - 0.5 * step * peak.precision)
        # A parabola understates the deviance of a large excess, and the gain by about as much.
        deviance = np.sum(means - counts + counts * np.log(np.maximum(counts, 1e-3) / means))
        understated = deviance / (np.sum((means - counts) ** 2 / (means + counts)) + 1e-9)
        return Summit(self.strength + step, gain, _GENEROSITY * max(understated, 1.0) * gain)

    def deviance(self, peak: Peak) -> float:
        """The most that the log-likelihood could gain on that at the mode."""
        means = np.maximum(self.means(peak.signal, peak.background), 1e-300)
        return float(
            (means - self.counts).sum() - self.counts @ np.log(means / np.maximum(self.counts, 1e-3))
        )

    def means(self, signal: Floats, background: Floats) -> Floats:
        """The expected counts."""
        return self.strength * self.reach * signal + background

    def _curvature(
        self, position: Floats, signal: Floats, background: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The expected counts' Jacobian, the curvature in each of them, and the prior's in each nuisance."""
        means = np.maximum(self.means(signal, background), 0.0)
        # Half-way between the curvatures of a bin that moves linearly and one that moves by factors.
        weights = (
            0.5 * (self.counts + self.exposure * means) / (means + np.where(self.counts, 1e-50, 0.25)) ** 2
        )
        slopes, curvatures = np.empty((means.size, position.size)), np.empty(position.size)
        model, unbent, rates = self.model, position.copy(), np.ones(position.size)
        for j, offset in self.bends:
            unbent[int(j)], rates[int(j)], _ = kernels.bend(position[int(j)], offset)
        jacobian(model.layout(self.flat), unbent, model.workspace(), self.strength, slopes, curvatures)
        slopes *= rates
        curvatures *= rates**2
        measured = weights @ slopes**2
        if not np.isfinite(curvatures + measured).all() or (
            model.free_names and np.abs(self.natural(position)).max() > 1e100
        ):
            raise self._runaway(self.natural(position))
        # In a tail that is exponential there is no curvature, yet no great width either. A coordinate on the
        # whole line may have any unit, so only the data can give it a width.
        unbounded = np.isinf(model.bounds).all(axis=1) & (measured > 0)
        return slopes, weights, np.maximum(curvatures, 0.1 * np.where(unbounded, np.minimum(measured, 1), 1))

    def describe(self, centre: Floats, value: float, signal: Floats, background: Floats) -> Peak:
        """The normal approximation about a point with this log density and these yields."""
        strength = self.strength
        if self.profiled:
            strengths = np.full(signal.size, strength) * self.reach
            strength *= kernels.best_multiple(np.append(signal, background), self.counts, strengths)
        own = self.at(strength) if self.profiled else self
        slopes, weights, diagonal = own._curvature(centre, signal, background)
        factor = slopes * np.sqrt(weights)[:, None]
        if self.profiled and strength > 1e-5 * self.strength:
            # What a change of the strength can make up for doesn't hold the nuisances.
            along = np.sqrt(weights) * signal * self.reach
            factor -= np.outer(along, along @ factor / (along @ along + 1e-300))
        frame = whiten(centre, diagonal, factor)
        visible = self.visible(centre, signal)
        tangent = -frame.solve((weights * visible) @ slopes)
        unexplained = visible + slopes @ tangent
        precision = float(weights @ unexplained**2 + diagonal @ tangent**2)
        return Peak(
            frame,
            strength,
            value,
            frame.log_volume,
            signal,
            background,
            precision,
            tangent,
            weights * unexplained,
        )

    def likelihood_change(self, yields: Floats, strengths: Floats) -> Floats:
        """By [strength, row of yields], the gain in log-likelihood on moving to that strength."""
        clipped = self.model.clipped_bins.astype(float)
        return kernels.log_likelihood_change(yields, self.counts, clipped, self.strength, strengths)

    def _runaway(self, centre: Floats) -> ImproperPosteriorError:
        name = self.model.nuisance_names[int(np.argmax(np.abs(centre)))]
        return ImproperPosteriorError(
            f"the posterior is improper: nothing constrains {name}; freeze it or give it a prior"
        )

    def _start(self) -> Frame:
        """A frame at a point where the density is not zero."""
        start = self._bent(self.model.start())
        points = np.zeros((1, start.size))
        values, yields = self.evaluate(start + points)
        if values[0] == -math.inf:
            means = self.means(*yields.reshape(2, -1))
            spreads = np.linspace(0.3, 3, 2000)[:, None]
            points = spreads * np.random.default_rng(0).standard_normal((spreads.size, start.size))
            values, yields = self.evaluate(start + points)
            if values.max() == -math.inf:
                index = int(np.argmax((means < 0) | ((means == 0) & (self.counts > 0))))
                raise InputError(
                    f"{self.model.bin_name(index)}: observed is {self.counts[index]:g} but {means[index]:g} "
                    f"are expected at strength {self.strength:g}; give the bin a background or leave it out"
                )
        best = int(np.argmax(values))
        signal, background = yields[best].reshape(2, -1)
        return self.describe(start + points[best], values[best], signal, background).frame
