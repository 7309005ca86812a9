"""The marginal model's divergences: term by term if the counts are few, otherwise by a rule."""

import math

import numpy as np

from refprior.engines.counting.bins import extent, scale_signal
from refprior.engines.counting.count_rule import IMPOSSIBLE, count_rule
from refprior.engines.counting.pair import MOST_NODES
from refprior.engines.counting.pmf import recur
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel

_LONGEST_SUM = 3000


@kernel
def _bin_table(yields: Floats, strengths: Floats, largest: float) -> Floats:
    """The weights of a rule over one bin's counts, and below them ln p(count | each strength)."""
    parts, sums = np.empty((len(yields), 2)), np.empty((len(yields), 3))
    scale_signal(yields, largest, parts)
    high = extent(parts)[3]
    if high >= _LONGEST_SUM:
        return count_rule(yields, strengths, np.empty((MOST_NODES, 3)))[0].T
    table = np.empty((1 + len(strengths), int(high) + 1))
    for n in range(table.shape[1]):
        table[0, n] = 1.0
    for row in range(len(strengths)):
        scale_signal(yields, strengths[row], parts)
        recur(parts, int(high), table[1 + row], sums)
    return table


def marginal_divergences(yields: Floats, strengths: Floats, estimates: Floats) -> tuple[Floats, Floats]:
    """KL(strength ‖ estimate) and KL(estimate ‖ strength) of the marginal model, summed over bins."""
    values, index = np.unique(np.concatenate((strengths, estimates, [0.0])), return_inverse=True)
    divergences = np.zeros((len(values), len(values)))
    tables, size = [], 0
    for i, one in enumerate(yields):
        tables.append(_bin_table(one, values, values[-1]))
        size += tables[-1].size
        if size > 200_000 or i == len(yields) - 1:
            divergences += _divergences_of(np.concatenate(tables, axis=1), len(tables))
            tables, size = [], 0
    rows, columns = index[: len(strengths), None], index[len(strengths) : -1]
    return divergences[rows, columns], divergences[columns, rows]


def _divergences_of(table: Floats, bins: int) -> Floats:
    logs = table[1:]
    # Subnormal numbers would slow the exponential and the product many times over.
    probabilities = np.exp(logs, where=logs > -600, out=np.zeros_like(logs))
    probabilities *= table[0]
    impossible = logs <= IMPOSSIBLE
    logs[impossible] = 0.0
    masses = probabilities.sum(axis=1)
    if not np.abs(masses - bins).max() < 1e-7 * bins:
        raise ComputationError("the sum over counts did not converge, so the marginal loss is out of reach")
    cross = probabilities @ logs.T
    # The masses cancel the rule's error to first order where two distributions are close.
    divergences = np.maximum(cross.diagonal()[:, None] - cross + (masses - masses[:, None]), 0)
    if impossible.any():
        divergences[(~impossible).astype(np.float32) @ impossible.T.astype(np.float32) > 0] = math.inf
    return np.asarray(divergences)
