"""Summaries of one marginal density, each as a value and its deterministic error."""

import math
from functools import cached_property

import numpy as np

from refprior.engines.protocol import Engine, Loss, Marginal, Prior
from refprior.errors import InputError
from refprior.inference.loss import ExpectedLoss
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Axis
from refprior.numerics.density import Density, overlap
from refprior.numerics.level_sets import LevelSets


class Summaries:
    """What `Posterior` computes for the marginal itself and again for each of its replicas."""

    def __init__(self, marginal: Marginal, engine: Engine) -> None:
        self.marginal, self.null = marginal, engine.model.null
        support = overlap(engine.model.support, engine.prior.support, marginal.support)
        if not support[0] < support[1]:
            raise InputError("the prior is zero for every strength that the model allows")
        landmarks = marginal.landmarks
        if engine.prior.log_density is not None:
            landmarks = (*landmarks, *_prior_peaks(engine.prior, Axis(support, *marginal.guess)))
        self.density = Density(
            marginal.log_density, support, marginal.guess, marginal.accuracy, marginal.tail_index, landmarks
        )
        self._losses: dict[Loss, ExpectedLoss] = {}

    def loss(self, loss: Loss) -> ExpectedLoss:
        """The expected loss."""
        if loss not in self._losses:
            self._losses[loss] = ExpectedLoss(self.density, self.marginal, loss, self.null)
        return self._losses[loss]

    @cached_property
    def _highest_density(self) -> LevelSets:
        density, axis = self.density, self.density.axis
        points, logs = density.quadrature()
        points, distinct = np.unique(points, return_index=True)
        depths, values = logs.max() - logs[distinct], axis.log_slope(points) - logs[distinct]
        # Beyond a depth of 14 there is little mass, but the density may rise again toward an end.
        top = int(depths.argmin())
        outward = np.maximum.accumulate(values[top::-1])[:0:-1], np.maximum.accumulate(values[top:])
        rising = (depths < 25) & (values < np.concatenate(outward) - 0.01)
        first, last = np.flatnonzero((depths < 14) | rising)[[0, -1]]
        # One node further on each side shows whether the density ends in a jump.
        kept = slice(max(first - 1, 0), last + 2)
        points, depths, values = points[kept], depths[kept], values[kept]

        def exact(u: Floats) -> Floats:
            return -density.logpdf(axis.to_x(u))

        values[depths > 9] = exact(points[depths > 9])  # The fit is rough there.
        values[depths > 1e200] = math.inf
        return LevelSets(density, points, values, exact, 1e-7, (density.error, 0.0), cheap=True)

    def mode(self) -> tuple[float, float]:
        """The strength of highest density."""
        if self.null == self.density.axis.low and self._null_height() == math.inf:
            return self.density.axis.low, 0.0
        return self._highest_density.lowest()

    def interval(self, credibility: float, kind: str, loss: Loss) -> list[tuple[float, float]]:
        """The estimate that goes with an interval, and then the ends of its pieces."""
        if kind == "central":
            tail = 0.5 * (1 - credibility)
            return [
                self.density.quantile(0.5),
                self.density.quantile(tail, 0),
                self.density.quantile(tail, 1),
            ]
        levels = self._highest_density if kind == "hpd" else self.loss(loss).levels
        region = levels.holding(credibility)
        estimate = self.mode() if kind == "hpd" else levels.lowest()
        return [estimate, *zip(region.ends.tolist(), region.errors.tolist(), strict=True)]

    def _null_height(self) -> float:
        return float(self.density.logpdf(np.array([self.null], float))[0])

    def log_p_hpd(self) -> tuple[float, float]:
        """ln of the probability outside the widest HPD region that leaves out the null; 0 if none does."""
        assert self.null is not None
        height = self._null_height()
        if height == -math.inf:
            return -math.inf, 0.0
        if self.mode()[0] == self.null or height == math.inf:
            return 0.0, 0.0
        return self._highest_density.through(self.null, -height, may_turn=True)[2:]

    def log_p_brc(self, loss: Loss) -> tuple[float, float]:
        """The same for intrinsic regions."""
        assert self.null is not None
        expected = self.loss(loss)
        if expected.flat:
            return 0.0, 0.0
        if (criterion := expected.at_null()) == math.inf:
            return -math.inf, 0.0
        return expected.levels.through(self.null, float(criterion))[2:]


def _prior_peaks(prior: Prior, axis: Axis) -> list[float]:
    """A user's prior is cheap, and may hide a peak between the nodes that the likelihood needs."""
    assert prior.log_density is not None
    offsets = np.sinh(np.linspace(-1, 1, 8001) * math.asinh(20 / axis.unit)) * axis.unit
    points = axis.to_x(np.unique(np.clip(offsets, *axis.reach)))
    logs = prior.log_density(points)
    peaks = np.flatnonzero((logs[1:-1] > logs[:-2] + 1e-6) & (logs[1:-1] >= logs[2:])) + 1
    return [float(point) for point in points[peaks[np.argsort(-logs[peaks])[:50]]]]
