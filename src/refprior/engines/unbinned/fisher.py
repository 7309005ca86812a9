"""Fisher information of the expected events, in the strength and the nuisances' natural coordinates."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

import numpy as np

from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats, Integers

STEP = 1e-6
"""In natural coordinates, for derivatives."""
_AT_ONCE = 100_000


def linearised(
    layout: Layout, natural: Floats, strengths: Floats, free: Sequence[int], points: Sequence[Floats] = ()
) -> Iterator[tuple[Floats, Floats, Integers, Floats]]:
    """For each channel: expected counts and the signal by [problem, cell], the places in ``free`` of its
    nuisances, and the counts' derivatives by [problem, nuisance, cell].

    With ``points`` for each channel, the intensities there take the place of the counts.
    """
    values, shifted = layout.values_at(natural), layout.values_at(natural + STEP)
    place = {column: k for k, column in enumerate(free)}
    for channel, columns, at in zip_longest(layout.channels, layout.columns, points):
        own = values[:, columns]
        scales = np.ones((len(own), len(channel.components)))
        scales[:, 0] = strengths
        yields, densities = channel.yields(own), channel.densities(at, own)
        counts = _mixed(yields * scales, densities)
        varied = [k for k, column in enumerate(columns) if column in place]
        slopes = np.empty((len(own), len(varied), counts.shape[1]))
        shaping = np.isin(varied, list(chain(*channel.shape_columns)))
        # Several nuisances move in each call, since for a few problems the calls cost more than the sums.
        step = max(1, _AT_ONCE // max(counts.size, 1))
        for shaped, group in ((False, np.flatnonzero(~shaping)), (True, np.flatnonzero(shaping))):
            for rows in (group[start : start + step] for start in range(0, len(group), step)):
                moved, ks = np.repeat(own[None], 1 + len(rows), axis=0), np.take(varied, rows)
                moved[1 + np.arange(len(rows)), :, ks] = shifted[:, columns[ks]].T
                # A shape is computed once for all the draws that equal the first.
                moved = moved[int(len(own) > 1) :].reshape(-1, own.shape[1])
                changed = channel.yields(moved).reshape(-1, *yields.shape)[-len(rows) :] * scales
                if shaped:
                    parts = [
                        d if len(d) == 1 else d[-len(rows) * len(own) :] for d in channel.densities(at, moved)
                    ]
                    found = (
                        _mixed(changed.reshape(-1, yields.shape[1]), parts).reshape(-1, *counts.shape)
                        - counts
                    )
                else:
                    found = _mixed(changed - yields * scales, densities)
                slopes[:, rows] = found.swapaxes(0, 1)
        places = np.array([place[columns[k]] for k in varied], np.int64)
        yield counts, yields[:, :1] * densities[0], places, np.nan_to_num(slopes / STEP, copy=False)


def _mixed(yields: Floats, densities: Sequence[Floats]) -> Floats:
    if all(len(density) == 1 for density in densities):
        return yields @ np.vstack(densities)
    return np.asarray(sum(yields[..., k, None] * density for k, density in enumerate(densities)))


def central_information(layout: Layout, strength: float) -> Floats:
    """The information matrix at the central nuisances, priors included. The strength comes last."""
    size = len(layout.names)
    matrix = np.diag(np.append(np.ones(size), 0.0))
    for counts, signal, places, slopes in linearised(
        layout, np.zeros((1, size)), np.array([strength]), range(size)
    ):
        rows, where = np.vstack([slopes[0], signal]), np.append(places, size)
        matrix[np.ix_(where, where)] += rows / (counts + 1e-300) @ rows.T
    return matrix


def conditional_divergences(cells: Floats, strengths: Floats, others: Floats) -> Floats:
    """KL(strength ‖ other) by [strength, other], for counts ``strength * cells[0] + cells[1]``."""
    (signal, background), bare = cells[:, cells[1] != 0], cells[0, cells[1] == 0].sum()
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        logs = [np.log1p(np.minimum(np.outer(s, signal / background), 1e300)) for s in (strengths, others)]
        counts = np.outer(strengths, signal) + background
        divergences = (counts * logs[0]).sum(axis=1, keepdims=True) - counts @ logs[1].T
        if bare > 0:
            ratios = np.log(strengths[:, None] / others)
            divergences += bare * np.where(strengths[:, None] > 0, strengths[:, None] * ratios, 0)
    divergences += cells[0].sum() * (others - strengths[:, None])
    return np.where(strengths[:, None] == others, 0.0, np.maximum(divergences, 0))


def sensitivity(cells: Floats, divergence: float) -> float:
    """The strength from which no signal has this conditional divergence, to a few percent."""
    strengths = np.exp(np.arange(0, 24, 0.1)) * divergence / cells[0].sum()
    reached = conditional_divergences(cells, np.zeros(1), strengths)[0] >= divergence
    return float(strengths[reached.argmax() if reached.any() else -1])
