"""The density of the nuisances at one strength: its mode, its shape, and draws from it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from refprior.engines.sampled import kernels
from refprior.errors import ImproperPosteriorError, InputError
from refprior.models.template.kernels import jacobian
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Free
from refprior.numerics.arrays import Floats
from refprior.numerics.hmc import CLIFF, Dice, Moves
from refprior.numerics.whitening import Frame, shifted, whiten

# A climb that gains less than this started in a frame that was good enough to trust its end.
_SHORT_CLIMB = 6.0
# The posterior width of ln k above which a free normalisation counts as weakly held.
_WEAKLY_HELD = 0.2
_LEAPS = 6
_SLICES = 3
_SHRINKS = 9
# The entries of all the Jacobians that are averaged.
_SURVEYED = 1_000_000
_LONGEST_REACH = 8.0
# A direction this much wider than the frame is worth slicing along.
_WIDE = 1.4


@dataclass(frozen=True)
class Peak:
    """The mode of a `Target`, and the normal density that approximates it.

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


class Gait(NamedTuple):
    """How chains move: in which coordinates, by what step, and how far in units of the frame.

    ``hop`` is the way to a second mode, and ``lines`` are stretches to slice-sample along, in the target's
    coordinates.
    """

    frame: Frame
    step: float = 0.8
    reach: float = 1.0
    hop: Floats | None = None
    lines: Floats | None = None

    @property
    def strained(self) -> bool:
        """Whether the step is so small that the density can't be close to normal."""
        return self.step < 0.4 or self.reach > 1


class Run(NamedTuple):
    """Whitened draws by [chain, draw], with each bin's signal and then its background in ``yields``."""

    points: Floats
    log_densities: Floats
    yields: Floats
    gait: Gait
    evaluations: int
    divergences: int


@dataclass(frozen=True)
class Target:
    """The nuisances' prior times ``mean ** counts * exp(-exposure * mean)`` in every bin.

    Zero counts and exposure leave a bin out. The signal is absent from the bins outside ``reach``.
    Coordinates are the model's, but for ``bends``: rows of an index and an offset for `kernels.bend`.
    """

    model: TemplateModel
    flat: bool
    counts: Floats
    strength: float = 0.0
    exposure: Floats | float = 1.0
    reach: Floats | float = 1.0
    bends: Floats = field(default_factory=lambda: np.empty((0, 2)))

    def at(self, strength: float) -> "Target":
        """The same at another strength."""
        return replace(self, strength=strength)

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

    def _problem(self, frame: Frame, cliff: float = math.inf) -> tuple[Any, ...]:
        terms = np.empty((4, self.counts.size))
        terms[0], terms[1], terms[2] = self.counts, self.exposure, self.strength * self.reach
        terms[3] = self.model.clipped_bins
        scratch = np.empty(4 * frame.centre.size + 2 * self.counts.size)
        return self.model.layout(self.flat), self.model.workspace(), terms, cliff, self.bends, *frame, scratch

    def evaluate(
        self, frame: Frame, points: Floats, gradients: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The log density, without the frame's volume, and the yields at each row of whitened points."""
        values, yields = np.empty(len(points)), np.empty((len(points), 2 * self.counts.size))
        gradients = np.empty((len(points), 0)) if gradients is None else gradients
        kernels.evaluate(self._problem(frame), np.ascontiguousarray(points, float), values, gradients, yields)
        return values, yields

    def evaluate_at(self, positions: Floats) -> tuple[Floats, Floats]:
        """The same at rows of the target's own coordinates."""
        return self.evaluate(shifted(np.zeros(positions.shape[1])), positions)

    def sample(self, gait: Gait, states: Floats, warm_up: int, draws: int, rng: np.random.Generator) -> Run:
        """Advance the chains in ``states``, and return the draws that follow the warm-up."""
        frame = gait.frame
        shape, discrete = (len(states), warm_up + draws), np.asarray(self.model.discrete, np.int64)
        points = rng.standard_normal((*shape, frame.centre.size))
        leaps = rng.standard_normal((*shape, _LEAPS if discrete.size else 0, discrete.size + 1))
        if discrete.size:
            leaps[..., -1] = -rng.standard_exponential(leaps.shape[:-1])
        values, yields = np.empty(shape), np.empty((*shape, 2 * self.counts.size))
        uniforms = rng.random((*shape, 5))
        hop = np.empty(0) if gait.hop is None else frame.locate(frame.centre + gait.hop)
        lines = np.empty((0, 0)) if gait.lines is None else frame.locate(frame.centre + gait.lines)
        cuts = rng.random((*shape, min(len(lines), _SLICES), 3 + _SHRINKS))
        moves = Moves(gait.step, gait.reach, hop, lines, discrete)
        step, *tally = kernels.sample(
            self._problem(frame, CLIFF),
            moves,
            Dice(points, uniforms, cuts, leaps),
            states,
            warm_up,
            values,
            yields,
        )
        kept = points[:, warm_up:], values[:, warm_up:], yields[:, warm_up:]
        return Run(*kept, gait._replace(step=step), *tally)

    def learn(self, gait: Gait, positions: Floats) -> Gait:
        """A gait for a density that bends, from draws of it in rows.

        The curvature, averaged over the draws, is stiff in every direction that a ridge turns to. The
        density is then wider than the frame along the ridge, so the trajectories grow to match.
        """
        count = min(max(_SURVEYED // (self.counts.size * positions.shape[1] + 1), 3), 10)
        chosen = positions[:: math.ceil(len(positions) / count)]
        yields = self.evaluate_at(chosen)[1]
        parts = [self._curvature(x, *y.reshape(2, -1)) for x, y in zip(chosen, yields, strict=True)]
        factor = np.vstack([slopes * np.sqrt(weights / len(parts))[:, None] for slopes, weights, _ in parts])
        centre = positions.mean(axis=0)
        centre[self.model.discrete] = 0.0
        frame = whiten(centre, np.mean([part[2] for part in parts], axis=0), factor, weakest=0.15)
        points = frame.locate(positions[:: math.ceil(len(positions) / 400)])
        _, sizes, axes = np.linalg.svd(points, full_matrices=False)
        widest, lines = sizes[0] / (math.sqrt(len(points)) + math.sqrt(centre.size)), gait.lines
        if widest > _WIDE and not self.model.discrete.size:
            ridge = frame.place(7 * widest * axes[:1]) - centre
            lines = ridge if lines is None else np.vstack((lines, ridge))
        reach = min(max(1.8 * widest - 1.2, 1.0), _LONGEST_REACH, max(30 * gait.step, 1.0))
        return Gait(frame, 1.5 * gait.step, float(reach), gait.hop, lines)

    def peak(self, near: Peak | None = None, reuse: bool = False, start: Floats | None = None) -> Peak:
        """Find the mode, starting from that of a similar target, or from ``start`` in its frame.

        With ``reuse``, the other's shape is kept if the expected counts are much the same.
        """
        frame = self._start() if near is None else self._carried(near)
        if start is not None:
            frame = frame._replace(centre=start)
        for _ in range(30):
            point = np.zeros(frame.centre.size)
            before, value, yields = self.ascend(frame, point)
            if value == -math.inf:
                frame = self._start()
                continue
            centre, (signal, background) = frame.place(point), yields.reshape(2, -1)
            if reuse and near is not None:
                old, new = self._means(near.signal, near.background), self._means(signal, background)
                if (np.abs(new - old) <= 0.3 * np.minimum(new, old) + 0.5).all():
                    frame = frame._replace(centre=centre)
                    return replace(near, frame=frame, log_density=value, signal=signal, background=background)
            peak, reuse = self.describe(centre, value, signal, background), False
            if value - before < _SHORT_CLIMB:
                break
            frame = peak.frame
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
        return frame._replace(centre=centres[np.argmax(self.evaluate_at(centres)[0])])

    def ascend(self, frame: Frame, point: Floats) -> tuple[float, float, Floats]:
        """Move a whitened point to a mode. Returns the log density before and after, and the yields."""
        yields = np.empty(2 * self.counts.size)
        return *kernels.ascend(self._problem(frame), point, yields), yields

    def deviance(self, peak: Peak) -> float:
        """The most that the log-likelihood could gain on that at the mode."""
        means = np.maximum(self._means(peak.signal, peak.background), 1e-300)
        return float(
            (means - self.counts).sum() - self.counts @ np.log(means / np.maximum(self.counts, 1e-3))
        )

    def _means(self, signal: Floats, background: Floats) -> Floats:
        return self.strength * self.reach * signal + background

    def _curvature(
        self, position: Floats, signal: Floats, background: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The expected counts' Jacobian, the curvature in each of them, and the prior's in each nuisance."""
        means = np.maximum(self._means(signal, background), 0.0)
        # Half-way between the curvatures of a bin that moves linearly and one that moves by factors.
        weights = 0.5 * (self.counts + self.exposure * means) / (means + 0.25 * (self.counts == 0)) ** 2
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
        return (
            slopes,
            weights,
            np.maximum(curvatures, np.where(measured > 0, np.minimum(0.1, 0.1 * measured), 0.1)),
        )

    def describe(self, centre: Floats, value: float, signal: Floats, background: Floats) -> Peak:
        """The normal approximation about a point with this log density and these yields."""
        slopes, weights, diagonal = self._curvature(centre, signal, background)
        frame = whiten(centre, diagonal, slopes * np.sqrt(weights)[:, None])
        visible = signal * self.reach
        tangent = -frame.solve((weights * visible) @ slopes)
        unexplained = visible + slopes @ tangent
        precision = float(weights @ unexplained**2 + diagonal @ tangent**2)
        return Peak(
            frame,
            self.strength,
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
        start = self.model.start()
        for j, offset in self.bends:
            root = math.exp(min(0.5 * (start[int(j)] - offset), 50.0))
            start[int(j)] = root + math.log(-math.expm1(-root))
        plain = shifted(start)
        points = np.zeros((1, start.size))
        values, yields = self.evaluate(plain, points)
        if values[0] == -math.inf:
            means = self._means(*yields.reshape(2, -1))
            spreads = np.linspace(0.3, 3, 2000)[:, None]
            points = spreads * np.random.default_rng(0).standard_normal((spreads.size, start.size))
            values, yields = self.evaluate(plain, points)
            if values.max() == -math.inf:
                index = int(np.argmax((means < 0) | ((means == 0) & (self.counts > 0))))
                raise InputError(
                    f"{self.model.bin_name(index)}: observed is {self.counts[index]:g} but {means[index]:g} "
                    f"are expected at strength {self.strength:g}; give the bin a background or leave it out"
                )
        best = int(np.argmax(values))
        signal, background = yields[best].reshape(2, -1)
        return self.describe(start + points[best], values[best], signal, background).frame
