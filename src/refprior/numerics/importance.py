"""Integrals over a few dimensions by adaptive importance sampling with quasi-random points."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.diagnostics import RELIABLE_K, pareto_k
from refprior.numerics.jackknife import log_means
from refprior.numerics.parallel import generator

_ROUNDS = 25
_GOOD_FRACTION = 0.3


@dataclass(frozen=True)
class Proposal:
    """Independent Student's t variables, multiplied by ``factor`` and moved to ``centre``."""

    centre: Floats
    factor: Floats

    def points(self, standard: Floats) -> Floats:
        """The images of standard points."""
        return self.centre + standard @ self.factor.T

    def standardise(self, points: Floats) -> Floats:
        """The inverse of `points`."""
        return np.asarray((points - self.centre) @ np.linalg.inv(self.factor).T)

    def log_density(self, points: Floats) -> Floats:
        """The normalised log density."""
        return log_standard_density(self.standardise(points)) - float(np.linalg.slogdet(self.factor)[1])


@dataclass(frozen=True)
class Histogram:
    """A proposal that is constant within the cells of a grid over some coordinates.

    Attributes
    ----------
    masses
        The probability of each cell, in C order.
    others
        The proposal for the remaining coordinates.
    """

    columns: Integers
    edges: list[Floats]
    masses: Floats
    others: Proposal = field(default_factory=lambda: Proposal(np.empty(0), np.empty((0, 0))))

    @classmethod
    def of_mixture(cls, columns: Integers, edges: list[Floats], logs: list[Floats]) -> "Histogram":
        """Equal shares of several unnormalised log densities, each with a value for every cell."""
        volumes = functools.reduce(np.multiply.outer, map(np.diff, edges)).ravel()
        masses = [np.exp(own - own.max()) * volumes for own in logs]
        return cls(columns, edges, np.mean([own / own.sum() for own in masses], axis=0))

    def beside(self, peak: Proposal) -> "Histogram":
        """With the other coordinates spread as they are in a peak, and a little more."""
        factor = np.delete(peak.factor, self.columns, axis=0)
        root = 1.3 * np.linalg.cholesky(factor @ factor.T)
        return replace(self, others=Proposal(np.delete(peak.centre, self.columns), root))

    def points(self, standard: Floats) -> Floats:
        """The images of standard points. The first coordinate picks the cell, and a place in it."""
        from scipy.special import stdtr

        count, sums = len(self.columns), np.append(0, np.cumsum(self.masses))
        uniform = stdtr(_freedom(standard.shape[-1]), standard[..., :count])
        cells = np.minimum(np.searchsorted(sums, uniform[..., 0], "right"), len(self.masses)) - 1
        uniform[..., 0] = (uniform[..., 0] - sums[cells]) / self.masses[cells]
        indices = np.unravel_index(cells, [len(own) - 1 for own in self.edges])
        points = np.empty(standard.shape)
        for k, (own, index) in enumerate(zip(self.edges, indices, strict=True)):
            points[..., self.columns[k]] = own[index] + uniform[..., k] * (own[index + 1] - own[index])
        rest = np.delete(np.arange(standard.shape[-1]), self.columns)
        points[..., rest] = self.others.points(standard[..., count:])
        return points

    def log_density(self, points: Floats) -> Floats:
        """The normalised log density."""
        standard = self.others.standardise(np.delete(points, self.columns, axis=-1))
        logs = log_standard_density(standard, points.shape[-1]) - np.linalg.slogdet(self.others.factor)[1]
        cells = np.zeros(points.shape[:-1], int)
        for column, own in zip(self.columns, self.edges, strict=True):
            index = np.searchsorted(own, points[..., column], "right") - 1
            inside = np.clip(index, 0, len(own) - 2)
            logs = np.where(index == inside, logs - np.log(own[inside + 1] - own[inside]), -np.inf)
            cells = cells * (len(own) - 1) + inside
        with np.errstate(divide="ignore"):
            return np.asarray(logs + np.log(self.masses[cells]))


@dataclass(frozen=True)
class WeightedDraws:
    """Points by [batch, draw, coordinate]. The mean weight of any batch estimates the integral."""

    points: Floats
    log_weights: Floats

    @property
    def weights(self) -> Floats:
        """The weights, scaled to sum to one."""
        weights = np.exp(self.log_weights - self.log_weights.max())
        return np.asarray(weights / weights.sum())

    @property
    def effective(self) -> float:
        """The effective sample size, (Σw)² / Σw² (Kish)."""
        return self.effective_fraction * self.log_weights.size

    @property
    def effective_fraction(self) -> float:
        """The effective sample size over the number of draws."""
        if not np.isfinite(self.log_weights.max()):
            return 0.0
        return float(1 / (self.weights**2).sum() / self.log_weights.size)

    def moments(self) -> Proposal:
        """The weighted mean, and a Cholesky factor of the covariance."""
        weights, points = self.weights.ravel(), self.points.reshape(-1, self.points.shape[-1])
        mean = weights @ points
        covariance = (points - mean).T * weights @ (points - mean)
        covariance += np.diag(1e-12 * np.diag(covariance) + 1e-300)
        return Proposal(mean, np.linalg.cholesky(covariance).astype(float))

    def log_integral(self, log_factors: Floats | float = 0.0) -> Floats:
        """ln ∫ target × factor from all the batches, and then with each left out in turn.

        ``log_factors`` is by [batch, draw], or has a leading axis like that of the result.
        """
        terms = self.log_weights + log_factors
        return log_means(terms.reshape(-1, *self.log_weights.shape))


def resample(weights: Floats, size: int, rng: np.random.Generator) -> Integers:
    """Independent indices, in proportion to these weights."""
    sums = np.cumsum(weights)
    return np.asarray(sums.searchsorted(sums[-1] * rng.random(size), "right").clip(max=len(sums) - 1))


def triangular(factors: Floats) -> Floats:
    """Factors of the same shapes, whose draws move smoothly as a shape changes. Eigenvectors do not."""
    upper = np.asarray(np.linalg.qr(factors.mT, mode="r"))
    return np.asarray(upper.mT * np.sign(np.diagonal(upper, axis1=-2, axis2=-1))[..., None, :])


def has_heavy_tail(weights: Floats) -> bool:
    """Whether these weights fail the Pareto k̂ check, so that their spread understates their mean's error.

    The check ignores scale, so weights pass whose variance is less than their mean's square.
    """
    with np.errstate(divide="ignore"):
        return bool(weights.std() > weights.mean() and pareto_k(np.log(weights)) > RELIABLE_K)


def importance_sample(
    log_target: Callable[[Floats], Floats], proposal: Proposal, fallback: Proposal, standard: Floats
) -> WeightedDraws:
    """Draws weighted to a target on rows of points, after adapting the proposal if it fits badly.

    Parameters
    ----------
    fallback
        A wide proposal that takes a ninth of the draws, so that a missed peak shows in the weights.
    standard
        From `standard_points`. Using the same ones for related targets makes the errors cancel.
    """
    spare = standard[:, : standard.shape[1] // 8]
    best = None
    for _ in range(_ROUNDS):
        points = np.concatenate([proposal.points(standard), fallback.points(spare)], axis=1)
        mixture = np.logaddexp(proposal.log_density(points) + math.log(8), fallback.log_density(points))
        target = log_target(points.reshape(-1, points.shape[-1])).reshape(mixture.shape)
        draws = WeightedDraws(points, target - mixture + math.log(9))
        fraction = draws.effective_fraction
        if best is not None and fraction > 0.05 and fraction < 1.2 * best.effective_fraction:
            return max(best, draws, key=lambda candidate: candidate.effective_fraction)
        if best is None or fraction > best.effective_fraction:
            best = draws
        needed = 5 * (points.shape[-1] + 1)
        if np.isfinite(target).sum() < 2 * needed or (fraction > _GOOD_FRACTION and _covers(proposal, draws)):
            break
        while draws.effective_fraction * target.size < needed:
            draws = WeightedDraws(points, 0.7 * draws.log_weights)
        proposal = draws.moments()
    assert best is not None
    return best


def _covers(proposal: Proposal, draws: WeightedDraws) -> bool:
    """Whether the proposal is wide enough. One fitted to the curvature at a cusp is not.

    Its weights are then skewed, though many draws are effective, and the batches understate the error. For
    normal distributions the weights have a variance only if the target is less than √2 times as wide.
    """
    return bool(np.linalg.norm(np.linalg.solve(proposal.factor, draws.moments().factor), 2) < math.sqrt(2))


def mixture_sample(
    log_target: Callable[[Floats], Floats],
    members: Sequence[tuple[float, Proposal | Histogram]],
    standard: Floats,
) -> WeightedDraws:
    """Draws weighted to a target with several peaks, from each proposal's share of the standard points."""
    sizes = [max(standard.shape[1] >> round(-math.log2(share)), 2) for share, _ in members]
    parts = [(size, proposal) for size, (_, proposal) in zip(sizes, members, strict=True)]
    points = np.concatenate([proposal.points(standard[:, :size]) for size, proposal in parts], axis=1)
    mixture = np.logaddexp.reduce(
        [proposal.log_density(points) + math.log(size / sum(sizes)) for size, proposal in parts]
    )
    target = log_target(points.reshape(-1, points.shape[-1]))
    return WeightedDraws(points, target.reshape(mixture.shape) - mixture)


def sobol_points(batches: int, draws: int, dimension: int, seed: int, key: int = 0) -> Floats:
    """Scrambled Sobol' points by [draw, batch, coordinate]. More draws extend fewer.

    Each batch has its own random digital shift, which makes the batches' means unbiased and uncorrelated
    (L'Ecuyer and Lemieux, "Recent advances in randomized quasi-Monte Carlo methods", 2002).
    """
    from scipy.stats import qmc

    rng = generator(seed, key)
    shifts = rng.integers(2**30, size=(batches, dimension))
    points = qmc.Sobol(dimension, rng=rng).random_base2((draws - 1).bit_length())[:draws]
    return np.asarray((((points * 2**30).astype(np.int64)[:, None] ^ shifts) + 0.5) / 2**30)


@functools.lru_cache(maxsize=32)
def uniform_points(batches: int, draws: int, dimension: int, seed: int) -> Floats:
    """`sobol_points` by [batch, draw, coordinate], kept for callers that ask for the same ones again."""
    return np.ascontiguousarray(sobol_points(batches, draws, dimension, seed).swapaxes(0, 1))


@functools.lru_cache(maxsize=32)
def standard_points(batches: int, draws: int, dimension: int, seed: int) -> Floats:
    """`uniform_points` as Student's t variables. ``draws`` should be a power of two."""
    from scipy.special import stdtrit

    return np.asarray(stdtrit(_freedom(dimension), uniform_points(batches, draws, dimension, seed)))


def log_standard_density(standard: Floats, dimension: int | None = None) -> Floats:
    """The density that `standard_points` follow, or some coordinates of those of a higher dimension."""
    freedom = _freedom(dimension or standard.shape[-1])
    constant = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) - math.log(freedom * math.pi) / 2
    return np.asarray((constant - (freedom + 1) / 2 * np.log1p(standard**2 / freedom)).sum(axis=-1))


def _freedom(dimension: int) -> float:
    # Heavy tails cost efficiency in every dimension.
    return 4.0 + dimension
