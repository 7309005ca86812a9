"""The constructive definition of the reference prior, for models that Jeffreys' rule does not fit."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refprior.engines.custom.curves import BATCHES
from refprior.engines.custom.regularity import Regularity
from refprior.engines.custom.trials import Section, Stream
from refprior.numerics.arrays import Floats
from refprior.numerics.jackknife import leave_one_out, with_bias

_NEGLIGIBLE_DROP = 9.0
_FARTHEST = 5.0
_RULES = {size: np.polynomial.legendre.leggauss(size) for size in (3, 7)}


def log_constructive(
    section: Section, strength: float, level: int, stream: Stream, regularity: Regularity
) -> Floats | None:
    """E[ln posterior density at the true strength] for many replications, up to a constant.

    Within a fixed support, minus the posterior's entropy has the same limit and far less noise, so it
    stands in for the logarithm. The starting prior h is flat on the section's axis. The values for k and
    k/2 replications are extrapolated in 1/k, and a third of that correction is counted as an error.
    """
    position = float(section.axis.position(strength))
    reaches = section.reaches(position, stream)
    if np.isnan(reaches).all():
        return None
    replications, repeats = 8 * 2 ** ((level + 1) // 3), 2 ** (level - (level + 1) // 3)
    reach = math.inf if section.axis.is_whole_line else _FARTHEST
    limits = position - reach, position + reach
    widths, unbounded = np.empty((BATCHES * repeats, 2)), 0
    for index, pair in enumerate(widths):
        datasets = section.simulate(position, range(index * replications, (index + 1) * replications), stream)
        for column, used in enumerate((datasets, datasets[: replications // 2])):
            start = 4 * np.nanmin(reaches) / len(used)
            _, masses, logs, _ = _local_rule(section, used, position, start, limits)
            pair[column] = masses.sum() if logs.size else math.inf
            if logs.size and regularity != Regularity.MOVING:
                pair[column] *= np.exp(-np.average(logs, weights=masses))
        # So few replications may leave the strength unbounded, far from the limit that is wanted.
        unbounded += pair[0] > reach / 2
        if unbounded > max(0.1 * len(widths), 2) or not np.isfinite(pair).all():
            return None
    kept = leave_one_out(BATCHES)
    means = -np.log(widths).reshape(repeats, BATCHES, 2).mean(axis=0)
    full, half = (kept @ means / kept.sum(axis=1, keepdims=True)).T
    return with_bias(2 * full - half, (full[0] - half[0]) / 3) - section.axis.log_slope(position)


def local_integral(
    section: Section,
    datasets: list[Any],
    position: float,
    start: float,
    weight: Callable[[Floats], Floats],
    limits: tuple[float, float],
) -> tuple[float, tuple[float, float]]:
    """The integral of the joint likelihood over its peak, relative to its value at the position.

    Also returns the range integrated over. The integral is infinite if the likelihood never falls.
    """
    positions, masses, _, ends = _local_rule(section, datasets, position, start, limits)
    return float(masses @ weight(positions)) if masses.size else math.inf, ends


def _local_rule(
    section: Section, datasets: list[Any], position: float, start: float, limits: tuple[float, float]
) -> tuple[Floats, Floats, Floats, tuple[float, float]]:
    """Nodes over the peak, their masses and log-likelihoods, and the range; no nodes if it never falls."""
    own = float(section.own_logs(datasets, position).sum())
    sides, ends = [], []
    for direction, limit in zip((-1, 1), limits, strict=True):
        offset, drop = _extent(section, datasets, position, direction * start, own, limit - position)
        if math.isnan(offset):
            return np.empty(0), np.empty(0), np.empty(0), limits
        nodes, weights = _RULES[3 if abs(drop) < 1.5 else 7]
        positions = position + offset * (nodes + 1) / 2
        logs = section.logs(datasets, positions).sum(axis=0) - own
        sides.append([positions, abs(offset) / 2 * weights * np.exp(logs), np.maximum(logs, -1e3)])
        ends.append(position + offset)
    positions, masses, logs = np.hstack(sides)
    return positions, masses, logs, (ends[0], ends[1])


def _extent(
    section: Section, datasets: list[Any], position: float, offset: float, own: float, limit: float
) -> tuple[float, float]:
    """The offset of the support's edge, or of the point where the likelihood is negligible."""
    inside, outside = 0.0, math.inf
    for _ in range(60):
        offset = min(offset, limit, key=abs)
        logs = section.logs(datasets, [position + offset])[:, 0]
        if at_edge := bool(np.isinf(logs).any()):
            # Each bisection needs one data set only, and most of the others are then satisfied.
            for index in np.flatnonzero(np.isinf(logs)):
                offset = _edge(section, datasets[index], position, inside, offset)
            logs = section.logs(datasets, [position + offset])[:, 0]
        drop = own - float(logs.sum())
        if drop > 2 * _NEGLIGIBLE_DROP and abs(offset) > 1.05 * abs(inside):
            outside = offset
        elif at_edge or drop > _NEGLIGIBLE_DROP or offset == limit:
            return offset, drop
        else:
            inside = offset
        growth = min(max(1.4 * _NEGLIGIBLE_DROP / drop, 1.5), 4) if drop > 0 else 2
        offset = (inside + outside) / 2 if math.isfinite(outside) else offset * growth
        if not section.axis.resolves(position + min(offset, limit, key=abs)):
            break
    return math.nan, math.nan


def _edge(section: Section, data: Any, position: float, inside: float, outside: float) -> float:
    model, axis = section.likelihood.model, section.axis
    assert section.nuisances is not None
    named, (low, high) = model.named(section.nuisances), axis.value(position + np.array([inside, outside]))
    with np.errstate(all="ignore"):
        if model.checked_logpdf(data, high, named) > -math.inf:
            return outside
        for _ in range(12):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if model.checked_logpdf(data, middle, named) > -math.inf else (low, middle)
            )
    return float(axis.position(low)) - position
