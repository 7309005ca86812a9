"""A polynomial in the nuisances through noisy values at a few design points."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refprior.engines.custom.curves import BATCHES
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.importance import Proposal, WeightedDraws, uniform_points
from refprior.numerics.jackknife import leave_one_out

_STEEP = 1.2


@dataclass(frozen=True)
class Design:
    """Points spread over a region. A replica leaves some out, so misfit and noise both show as error."""

    region: Proposal
    standard: Floats

    @property
    def degree(self) -> int:
        """The highest degree that has two points for each coefficient."""
        count, size = self.standard.shape
        return max(d for d in range(1, 5) if d == 1 or 2 * math.comb(size + d, d) <= count)

    @property
    def points(self) -> Floats:
        """The points, one in each row."""
        return self.region.points(self.standard)

    def predict(self, values: Floats, points: Floats) -> Floats:
        """The fit to values by [point] or [replica, point], by [replica, ...]; linear outside the design.

        Values that are NaN are left out.
        """
        kept = np.tile(leave_one_out(BATCHES), values.shape[-1] // BATCHES) * np.isfinite(values)
        values = np.nan_to_num(values)
        coefficients = (
            np.linalg.pinv(kept[..., None] * self._terms(self.standard)) @ (kept * values)[..., None]
        )
        return np.moveaxis(self._terms(self.region.standardise(points)) @ coefficients[..., 0].T, -1, 0)

    def _terms(self, standard: Floats) -> Floats:
        reach, axes = abs(self.standard).max(), range(standard.shape[-1])
        held = np.clip(standard, -reach, reach)
        products = [
            held[..., chosen].prod(axis=-1)
            for degree in range(2, self.degree + 1)
            for chosen in itertools.combinations_with_replacement(axes, degree)
        ]
        return np.stack([np.ones(standard.shape[:-1]), *np.moveaxis(standard, -1, 0), *products], axis=-1)


def design_over(region: Proposal, level: int, seed: int) -> Design:
    """Evenly spread points that reach beyond the region."""
    from scipy.special import ndtri

    size = len(region.centre)
    standard = 1.25 * ndtri(0.01 + 0.98 * uniform_points(1, _count(size, level), size, seed)[0])
    return Design(region, standard)


def surface_among(
    draws: WeightedDraws, level: int, evaluate: Callable[[Floats, int], Floats]
) -> Floats | None:
    """A costly log function at all the draws, by [replica, batch, draw], fitted to its values at a few.

    The fit is scaled to keep the weighted mean of the function despite a misfit. ``evaluate(point, key)``
    gives the value by replica, or NaN; the result is None if that happens often.
    """
    points, weights = draws.points.reshape(draws.weights.size, -1), draws.weights.ravel()
    count, region = _count(points.shape[1], level), draws.moments()
    standard = region.standardise(points)
    picks, sampled = _pick(standard, weights, count), weights
    logs = np.array([evaluate(points[pick], key) for key, pick in enumerate(picks)]).T
    known = np.isfinite(logs[0])
    if known.mean() < 0.8:
        return None
    if np.ptp(logs[0, known]) > _STEEP:
        # The mean then comes from draws that the weights alone seldom pick, so as many more follow a plane.
        terms = np.insert(standard, 0, 1.0, axis=1)
        plane = terms @ np.linalg.lstsq(terms[picks[known]], logs[0, known])[0]
        tilted = weights * np.exp(np.minimum(plane - logs[0, known].max(), 4))
        sampled = weights + tilted / tilted.sum()
        more = _pick(standard, tilted / tilted.sum(), count)
        values = np.array([evaluate(points[pick], count + key) for key, pick in enumerate(more)]).T
        picks, logs = np.append(picks, more), np.hstack([logs, values])
        region = WeightedDraws(points[None], np.log(sampled + 1e-300)[None]).moments()
        known = np.isfinite(logs[0])
    design, low, high = Design(region, region.standardise(points[picks])), np.nanmin(logs), np.nanmax(logs)
    fitted = np.clip(design.predict(logs, points), 2 * low - high, high + min(high - low, 0.5))
    kept = np.tile(leave_one_out(BATCHES), len(picks) // BATCHES) * (weights[picks] / sampled[picks])
    sums = [(kept * np.exp(part - high))[:, known].sum(axis=1) for part in (logs, fitted[:, picks])]
    return np.reshape(fitted + np.log(sums[0] / sums[1])[:, None], (-1, *draws.log_weights.shape))


def _pick(standard: Floats, weights: Floats, count: int) -> Integers:
    """Rows in proportion to their weights. Sorting along a spiral spreads them over every direction."""
    sector = np.floor(np.arctan2(standard[:, -1], standard[:, 0]) * math.sqrt(count) / math.tau)
    order = np.lexsort([np.linalg.norm(standard, axis=1), sector])
    return order[np.searchsorted(np.cumsum(weights[order]), (np.arange(count) + 0.5) / count)]


def _count(size: int, level: int) -> int:
    return int(BATCHES * math.ceil(2 * (size + 1) / BATCHES) * 2 ** (level - level // 3))
