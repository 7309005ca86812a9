"""The marginal density at the rungs of a ladder, by bridge sampling (Meng and Wong, Stat. Sin. 6, 831).

The error comes from the delta method: each ratio is a mean of its draws' influences, whose variance is
divided by their effective number.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from refprior.engines.sampled import kernels
from refprior.engines.sampled.rung import CHAINS, Rung
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.bridge import bridge
from refprior.numerics.diagnostics import mean_ess

Root: TypeAlias = Callable[[float, Floats], Floats]
"""Method 1's conditional prior, from the strength and the information at each draw."""

# Reweighting toward zero strength is trusted while it keeps this share of the draws.
_KEPT = 0.3
_DESCENT = 24.0


class Noise(NamedTuple):
    """One rung's share of the error.

    Attributes
    ----------
    steps
        The steps that its draws affect, as indices into the flattened `Bridges.steps`.
    covariance
        Its contribution to their covariance.
    by_chain
        The same from the spread between its chains alone, which is noisy but misses no slow drift.
    series
        Each draw's influence on the density, by [chain, draw].
    effective
        The effective number of draws.
    """

    steps: Integers
    covariance: Floats
    by_chain: Floats
    series: Floats
    effective: float


class Bridges:
    """Joins neighbouring rungs by bridge sampling, and reweights the lowest one down to zero strength.

    Attributes
    ----------
    nodes
        Each rung's `Target.node`. The first ``below`` are reached by reweighting, and the rest are rungs.
    steps
        The change from each node to the next, by [curve, step]. The last curve is the log-likelihood.
        Under Method 1 it follows the posterior's curve, which has the conditional prior as well.
    overlaps
        Between each rung and the next.
    """

    def __init__(self, rungs: Sequence[Rung], root: Root | None, descend: bool, force: bool = False) -> None:
        self._root = root
        self.nodes = np.array([rung.target.node for rung in rungs])
        influences: list[list[Floats]] = [[] for _ in rungs]
        steps, self.below = [], 0
        if descend and (descent := self._descend(rungs[0], self.nodes[1] - self.nodes[0], force)):
            nodes, changes, influence = descent
            self.nodes, self.below = np.concatenate((nodes, self.nodes)), nodes.size
            steps, influences[0] = list(changes), list(influence)
        self.overlaps = np.empty(len(rungs) - 1)
        for index, (lower, upper) in enumerate(pairwise(rungs)):
            lower.link_to(upper)
            sides = zip(self._side(lower, upper), self._side(upper, lower), strict=True)
            bridges = [bridge(*forward, *backward) for forward, backward in sides]
            steps.append(np.array([b.log_ratio for b in bridges]))
            influences[index].append(np.array([b.first for b in bridges]))
            influences[index + 1].append(np.array([b.second for b in bridges]))
            self.overlaps[index] = bridges[0].overlap
        self.steps = np.array(steps).T
        firsts = [0, *range(self.below, self.below + len(rungs) - 1)]
        self.noises = [self._noise(*parts) for parts in zip(influences, firsts, strict=True)]

    def _side(self, own: Rung, other: Rung) -> list[tuple[Floats, Floats]]:
        """For each curve, the logarithm of the other's density over its own, and the draws' weights."""
        values, information = own.seen_by(other)
        gains = (values - own.log_densities).ravel()
        sides = [(gains, np.ones(gains.size))]
        if self._root:
            weights = self._root(own.strength, own.information.ravel())
            sides.insert(
                0, (gains + np.log(self._root(other.strength, information.ravel()) / weights), weights)
            )
        return sides

    def _descend(self, rung: Rung, gap: float, force: bool) -> tuple[Floats, Floats, Floats] | None:
        """Counts are linear in the strength, so a draw's yields give its likelihood at every other."""
        yields = rung.yields()
        depths = [0.0]
        while depths[-1] < _DESCENT:
            gap = min(1.25 * gap, 0.5 + 0.25 * depths[-1], 1.5)
            depths.append(depths[-1] + gap)
        nodes = math.log(rung.strength) - np.array(depths[::-1])
        strengths = np.exp(nodes)
        logs = rung.target.likelihood_change(yields, strengths)[:, None]
        if self._root:
            roots = [self._root(s, kernels.information(yields, s)) for s in strengths.tolist()]
            logs = np.concatenate((logs + np.log(roots)[:, None], logs), axis=1)
        logs = np.maximum(np.nan_to_num(logs, nan=-math.inf), logs[-1:].min() - 1e6)
        peaks = logs.max(axis=2, keepdims=True)
        weights = np.exp(logs - peaks)
        means = weights.mean(axis=2, keepdims=True)
        weights /= means
        if not force and np.mean(weights[0, -1] ** 2) > 1 / _KEPT:
            return None
        return nodes[:-1], np.diff((peaks + np.log(means))[..., 0], axis=0), np.diff(weights, axis=0)

    def _noise(self, influences: list[Floats], first: int) -> Noise:
        by_step = np.nan_to_num(np.array(influences))
        count, curves, draws = by_step.shape
        series = by_step[:, 0].sum(axis=0).reshape(CHAINS, -1)
        # What moves the step from below moves the step above too, and with the opposite sign.
        if count > 1:
            series = (by_step[-1, 0] - by_step[:-1, 0].sum(axis=0)).reshape(CHAINS, -1)
        effective = mean_ess(series) if np.ptp(series) > 1e-9 else float(draws)
        rows = by_step.reshape(count * curves, draws)
        steps = (first + np.arange(count)[:, None] + self.steps.shape[1] * np.arange(curves)).ravel()
        covariance = rows @ rows.T / (draws * min(effective, draws))
        means = rows.reshape(len(rows), CHAINS, -1).mean(axis=2)
        return Noise(steps, covariance, means @ means.T / (CHAINS * (CHAINS - 1)), series, effective)

    def cross_check(self, functional: Floats) -> None:
        """Scale the errors up if, over all rungs together, the chains differ by more in this functional."""
        rows = np.atleast_2d(functional)
        ratio = self.variances(rows, True).sum() / max(self.variances(rows).sum(), 1e-300)
        if ratio > 1:
            self.noises = [noise._replace(covariance=ratio * noise.covariance) for noise in self.noises]

    def values(self) -> Floats:
        """The curves at the nodes, up to a constant."""
        values = np.zeros((len(self.steps), self.nodes.size))
        np.cumsum(self.steps, axis=1, out=values[:, 1:])
        return values

    def variances(self, functionals: Floats, by_chain: bool = False) -> Floats:
        """By [functional, rung], for weights on the first curve's nodes that add up to zero."""
        on_steps = np.zeros((len(functionals), self.steps.size))
        on_steps[:, : self.steps.shape[1]] = -np.cumsum(functionals, axis=1)[:, :-1]
        parts = [(on_steps[:, n.steps], n.by_chain if by_chain else n.covariance) for n in self.noises]
        return np.maximum(
            [(weights @ covariance * weights).sum(axis=1) for weights, covariance in parts], 0
        ).T

    def sources(self, anchor: int, importance: Floats, most: int) -> Floats:
        """Independent one-sigma changes of the curves, by [source, curve, node], that leave one node fixed.

        They are the principal components of the nodes' correlations, weighted by ``importance``.
        """
        covariance = np.zeros((self.steps.size, self.steps.size))
        for noise in self.noises:
            covariance[np.ix_(noise.steps, noise.steps)] += noise.covariance
        curves, size = len(self.steps), self.nodes.size
        sums = np.tri(size, size - 1, -1)
        sums = np.kron(np.eye(curves), sums - sums[anchor])
        covariance = sums @ covariance @ sums.T
        importance = importance / np.sqrt(np.maximum(np.diag(covariance)[:size], 1e-12))
        variances, vectors = np.linalg.eigh(covariance[:size, :size] * np.outer(importance, importance))
        kept = np.flatnonzero(variances > max(2e-3 * variances[-1], 1e-4))[::-1][:most]
        directions = vectors[:, kept] * importance[:, None] / np.sqrt(variances[kept])
        return np.reshape((covariance[:, :size] @ directions).T, (kept.size, curves, size))
