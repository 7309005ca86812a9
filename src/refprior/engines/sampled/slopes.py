"""The slope of the marginal likelihood at one rung, for data sets that resemble the rung's own.

With Z(σ) = ∫ p(data | σ, φ) π(φ) dφ, the slope d ln Z / d ln σ is the posterior mean of the log density's
derivative (path sampling: Gelman and Meng, Stat. Sci. 13, 163). The mean stays the same, and its noise falls,
if the nuisances drift with the strength along any field whose divergence is added (a zero-variance control
variate: Mira, Solgi and Imparato, Stat. Comput. 23, 653).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refprior.engines.sampled.bridging import Root
from refprior.engines.sampled.rung import CHAINS, Rung
from refprior.engines.sampled.target import Target
from refprior.numerics.arrays import Floats
from refprior.numerics.diagnostics import mean_ess

_KEPT_DRAWS = 400
_TINY_STEP = 1e-5
# In ln(strength), and in the spread of the log density's change.
_LONGEST_STEP, _STEP_CHANGE = 0.04, 0.2
_WALL = 10.0
# The variance of the logarithms of importance weights, beyond which their effect is extrapolated.
_WIDEST_TILT = 1.0
_CHUNK = 256
# The rung's own draws overstate a slope's variance for counts that are far from its own.
_MOST_GROWTH = 3.0


class Draws(NamedTuple):
    """Draws of the nuisances for some counts at one strength, one in each row.

    Attributes
    ----------
    log_weights
        They are not zero where the draws were made at another strength.
    slopes, roots
        Each draw's estimate of the slope, and its weight under the conditional prior.
    log_means, mean_slopes
        By [draw, bin]: what a count adds to the log density, and to the slope.
    """

    log_weights: Floats
    slopes: Floats
    roots: Floats
    log_means: Floats
    mean_slopes: Floats

    def averages(self) -> tuple[float, float]:
        """The slope, and the logarithm of the mean root without its leading bias."""
        weights = np.exp(self.log_weights - self.log_weights.max())
        weights /= weights.sum()
        root = weights @ self.roots
        return float(weights @ self.slopes), math.log(root) + 0.5 * weights**2 @ (self.roots / root - 1) ** 2

    def tilt(self, excess: Floats) -> tuple[Floats, Floats]:
        """For rows of further counts: the share of the way that reweighting can go, and its weights."""
        centred = (self.log_means - self.log_means.mean(axis=0)).astype(np.float32)
        logs = excess.astype(np.float32) @ centred.T
        variances = np.einsum("ij,ij->i", logs, logs) / len(centred)
        shares = np.sqrt(_WIDEST_TILT / np.maximum(variances, _WIDEST_TILT))
        logs *= shares[:, None]
        logs += (self.log_weights - self.log_weights.max()).astype(np.float32)
        return shares, np.exp(logs, out=logs)

    def predicted(self, excess: Floats) -> Floats:
        """The slope, the logarithm of the mean root and the share, for each row of further counts."""
        columns = np.column_stack((np.ones(self.roots.size), self.roots / self.roots.max(), self.slopes))
        columns = np.hstack((columns, self.mean_slopes)).astype(np.float32)
        plain = np.exp(self.log_weights - self.log_weights.max()) @ columns
        found = np.empty((3, len(excess)))
        for first in range(0, len(excess), _CHUNK):
            rows = excess[first : first + _CHUNK]
            shares, weights = self.tilt(rows)
            before, after = (
                np.array(
                    [
                        (sums[..., 2] + (rows * sums[..., 3:]).sum(axis=1)) / sums[..., 0],
                        np.log(np.broadcast_to(sums[..., 1] / sums[..., 0], len(rows)) + 1e-30),
                    ]
                )
                for sums in (plain, weights @ columns)
            )
            found[:, first : first + _CHUNK] = *(before + (after - before) / shares), shares
        found[1] += math.log(self.roots.max())
        return found


class Slope:
    """One rung's draws, and short chains from them for other counts.

    Attributes
    ----------
    cost
        Evaluations of the density for each draw.
    memory
        The longest autocorrelation time seen.
    """

    def __init__(self, rung: Rung, root: Root | None) -> None:
        self.target, self._root, self._tuning, self.cost = rung.target, root, rung.tuning, rung.cost
        chains = rung.positions().reshape(CHAINS, rung.length, -1)
        chains = chains[:, :: max(CHAINS * rung.length // _KEPT_DRAWS, 1)]
        self._positions = np.concatenate(chains)
        metric = rung.tuning.metric
        self._frame = metric.frames[int(metric.weights.argmax())]
        self._fit_drift(rung.peak.tangent)
        self.draws, self._yields = self._measured(self.target, self._positions)
        self._response = self._frame.solve(self.target.log_mean_gradients(self._positions))
        series = [rung.log_densities, *[rung.labels] * rung.multimodal]
        times = [values.size / mean_ess(values) for values in series if np.ptp(values)]
        slopes = self.draws.slopes.reshape(CHAINS, -1)
        own = rung.log_densities.size / mean_ess(slopes) if np.ptp(slopes) else 1.0
        self._own_memory, self.memory = max(own, 1.0), max([own, *times])

    def variance(self, counts: Floats) -> float:
        """Of one draw's slope for these counts, allowing for the chains' correlation."""
        slopes = self.draws.slopes + self.draws.mean_slopes @ (counts - self.target.counts)
        return float(min(slopes.var(), _MOST_GROWTH * self.draws.slopes.var())) * self._own_memory

    def _fit_drift(self, tangent: Floats) -> None:
        """The best mixture of the mode's own drift, and of those that the derivative's gradient asks for."""
        target, positions, frame = self.target, self._positions, self._frame
        gradients, further = np.zeros((2, *positions.shape))
        values = target.evaluate(positions, gradients)[0]
        changes = target.at(target.strength * (1 + _TINY_STEP)).evaluate(positions, further)[0] - values
        usable = np.isfinite(changes)
        scores, gradients, pulls = (a[usable] for a in (changes / _TINY_STEP, gradients, further - gradients))
        self._moving = np.ones(positions.shape[1])
        self._moving[target.model.discrete] = 0.0
        self._centre = positions.mean(axis=0)
        offsets = positions[usable] - self._centre
        rates = (pulls * offsets).sum(axis=0) / np.maximum((offsets**2).sum(axis=0), 1e-300)
        rates *= 0.5 * self._moving / _TINY_STEP
        shifts = self._moving * [target.strength * tangent, frame.solve(pulls.mean(axis=0)) / _TINY_STEP]
        divergence = rates @ frame.widths**2
        growth = (gradients * self._moving * frame.solve(rates * offsets)).sum(axis=1) + divergence
        controls = np.column_stack((gradients @ shifts.T, growth))
        centred = controls - controls.mean(axis=0)
        amounts = -np.linalg.lstsq(centred, scores, rcond=1e-4)[0]
        self._shift, self._rates = amounts[:2] @ shifts, amounts[2] * rates
        self._divergence = amounts[2] * divergence
        slopes = scores + controls @ amounts
        self._typical = float(np.median(slopes))
        self._step = _STEP_CHANGE / max(slopes.std(), _STEP_CHANGE / _LONGEST_STEP)

    def _measured(
        self, target: Target, positions: Floats, guess: float | None = None
    ) -> tuple[Draws, Floats]:
        """Central differences. Barker's function of each change counts what crosses a wall."""
        step, guess = self._step, self._typical if guess is None else guess
        drift = self._shift + self._moving * self._frame.solve(self._rates * (positions - self._centre))
        values, yields = target.evaluate(positions)
        changes, logs = [], []
        for length in (step, -step):
            moved = target.at(target.strength * math.exp(length))
            found, others = moved.evaluate(positions + length * drift)
            changes.append(found - values + length * (self._divergence - guess))
            logs.append(_log_means(moved, others))
        slopes = guess + (np.tanh(changes[0] / 2) - np.tanh(changes[1] / 2)) / step
        free = np.minimum(*changes)[:, None] > -_WALL
        mean_slopes = np.where(free, (logs[0] - logs[1]) / (2 * step), 0.0)
        roots = self._roots(target, positions, yields)
        return Draws(np.zeros(len(slopes)), slopes, roots, _log_means(target, yields), mean_slopes), yields

    def _roots(self, target: Target, positions: Floats, yields: Floats) -> Floats:
        if self._root is None:
            return np.ones(len(yields))
        return self._root(target.strength, target.information(positions, yields))

    def lowered(self, strengths: Floats, own: tuple[Target, Floats] | None = None) -> list[Draws]:
        """The rung's draws, or these yields of another target, reweighted to lower strengths."""
        target, yields = own or (self.target, self._yields)
        signal, found = yields[:, : target.counts.size], []
        for strength, gains in zip(strengths, target.likelihood_change(yields, strengths), strict=True):
            lower = target.at(strength)
            means = strength * signal + yields[:, target.counts.size :]
            shares = np.divide(strength * signal, means, out=np.zeros(means.shape), where=means > 0)
            slopes = (shares * (target.counts - means)).sum(axis=1)
            gains, roots = np.maximum(gains, -1e30), self._roots(lower, self._positions, yields)
            found.append(Draws(gains, slopes, roots, _log_means(lower, yields), shares))
        return found

    def sampled(
        self, counts: Floats, guess: float, length: int, rng: np.random.Generator, offset: Floats | None
    ) -> tuple[Draws, tuple[Target, Floats], Floats]:
        """Draws for counts whose slope is about ``guess``; their target and yields; the last one's offset.

        The chain starts from a draw that is resampled toward those counts and moved the rest of the way, or
        at the ``offset`` from the rung's centre with which it left the rung below.
        """
        target, excess = replace(self.target, counts=counts), counts - self.target.counts
        (share,), (weights,) = self.draws.tilt(excess[None])
        ends = np.cumsum(weights, dtype=float)
        start = self._positions[np.searchsorted(ends, rng.random() * ends[-1])]
        shift = self._moving * (excess @ self._response)
        starts = start + np.outer([0.0, 1 - share], shift)
        if offset is not None:
            starts = np.vstack((starts, np.where(self._moving, self._centre + offset, start)))
        state = starts[[int(target.evaluate(starts)[0].argmax())]]
        tuning = self._tuning._replace(
            modes=self._tuning.modes._replace(centres=self._tuning.modes.centres + shift),
            metric=self._tuning.metric._replace(centres=self._tuning.metric.centres + shift),
        )
        warm_up = math.ceil(1 + (2.5 - share if offset is None else 1.5) * self.memory)
        (positions,) = target.sample(tuning, state, warm_up, length, rng).positions
        draws, yields = self._measured(target, positions, guess)
        return draws, (target, yields), positions[-1] - self._centre


def _log_means(target: Target, yields: Floats) -> Floats:
    bins = target.counts.size
    return np.log(np.maximum(target.means(yields[:, :bins], yields[:, bins:]), 1e-12))
