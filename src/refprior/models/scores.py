"""Scores by finite differences. Their products sum to the Fisher information."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

Mask: TypeAlias = NDArray[np.bool_]

_TOYS = 24
# In standard deviations of a prior.
_STEP = 1e-5


class Scores(NamedTuple):
    """The derivatives of a log-likelihood without a signal.

    Each nuisance is measured in standard deviations of its prior.

    Attributes
    ----------
    flat, free
        Which nuisances have flat priors, and which have none.
    at
        Given where each flat prior's nuisance lies, as a fraction of its probability: rows whose
        products sum to the information. They have a column for each nuisance, and then the strength's.
    """

    flat: Mask
    free: Mask
    at: Callable[[Floats], Floats]


def poisson_scores(signal: Floats, backgrounds: Floats) -> Floats:
    """From backgrounds by [draw, cell]: those at a point, and then with each nuisance moved by a step."""
    slopes = (backgrounds[1:] - backgrounds[0]) * (backgrounds[0] > 0) / _STEP
    return np.asarray((np.vstack([slopes, signal]) / np.sqrt(np.maximum(backgrounds[0], 1e-30))).T)


def stepped(point: Floats, steps: Floats | float) -> Floats:
    """The point, and then the point with each coordinate alone moved by a small part of its step."""
    return np.asarray(point + _STEP * steps * np.eye(point.size + 1, point.size, -1))


def stepped_deviates(flat: Mask, place: Floats) -> Floats:
    """The same in standard normal deviates, with the nuisances that aren't flat at their medians."""
    from scipy.special import ndtri

    deviates, steps = np.zeros(flat.size), np.ones(flat.size)
    deviates[flat] = ndtri(place)
    steps[flat] = np.exp(deviates[flat] ** 2 / 2) * math.sqrt(2 * math.pi / 12)
    return stepped(deviates, steps)


def side_by_side(first: Scores, second: Scores) -> Scores:
    """Two measurements that share only the strength."""

    def scores(place: Floats) -> Floats:
        from scipy.linalg import block_diag

        split = np.count_nonzero(first.flat)
        upper, lower = first.at(place[:split]), second.at(place[split:])
        return np.column_stack([block_diag(upper[:, :-1], lower[:, :-1]), [*upper[:, -1], *lower[:, -1]]])

    return Scores(np.append(first.flat, second.flat), np.append(first.free, second.free), scores)


def simulated_scores(
    quantiles: Callable[[Floats], Floats],
    simulate: Callable[[float, Floats, np.random.Generator], Any],
    log_likelihood: Callable[[Any, float, Floats], float],
    null: float,
    support: tuple[float, float],
    size: int,
) -> Scores:
    """Those of simulated data sets. A prior may be flat in the nuisance or in its logarithm."""
    levels = quantiles(np.outer(np.linspace(0.01, 0.99, 6), np.ones(size)))
    with np.errstate(all="ignore"):
        gaps = np.diff([levels, np.log(levels)], axis=1)
        flat = np.isclose(gaps, gaps[:, :1], rtol=1e-6, atol=0).all(axis=1).any(axis=0)

    def scores(place: Floats) -> Floats:
        from scipy.special import ndtr

        points, rng = quantiles(ndtr(stepped_deviates(flat, place))), generator(0)
        toys = [simulate(null, points[0], rng) for _ in range(_TOYS + 4 * size)]
        logs = np.array([[log_likelihood(toy, null, point) for point in points] for toy in toys])

        def rises(step: float) -> Floats:
            return np.asarray([log_likelihood(toy, null + step, points[0]) for toy in toys] - logs[:, 0])

        # The strength has no known unit, so its step grows from a tiny one until the likelihood responds.
        low, high = support
        room = high - null if null < high else low - null
        step = math.copysign(max(1e-12 * abs(null), 1e-60), room)
        while not np.abs(rise := rises(step)).max() > 1e-5 and 100 * abs(step) < min(abs(room), 1e60):
            step *= 100 if rise.any() else min(1e6, abs(room / step) / 2)
        return np.column_stack([(logs[:, 1:] - logs[:, :1]) / _STEP, rise]) / math.sqrt(len(toys))

    return Scores(flat, np.zeros_like(flat), scores)
