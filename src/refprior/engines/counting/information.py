"""The marginal model's Fisher information: term by term if the counts are few, otherwise by a rule."""

import math

import numpy as np

from refprior.engines.counting.bins import MEAN, SCALE, extent, scale_signal
from refprior.engines.counting.count_rule import count_rule
from refprior.engines.counting.pair import MOST_NODES
from refprior.engines.counting.pmf import integrate_pmf, recur
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.elementary import log1p

_LONGEST_SUM = 30_000


def _bell_rules() -> Floats:
    """Nodes from zero outward and weights, padded with zeros: Gauss–Hermite and two trapezoid rules."""
    rules = np.zeros((3, 14, 2))
    nodes, weights = np.polynomial.hermite_e.hermegauss(8)
    rules[0, :4] = np.transpose([nodes, weights * np.exp(0.5 * nodes**2)])[4:]
    for rule, step, size in ((rules[1], 0.8, 9), (rules[2], 0.5, 14)):
        rule[:size, 0], rule[:size, 1] = step * np.arange(size), step
    return rules


_BELL_RULES = _bell_rules()


@kernel
def _bell_information(parts: Floats, mean: float, variance: float, nodes: Floats) -> float:
    """The information of a wide distribution far from zero; NaN if the rule fails its checks.

    In the signed root of its tilt's divergence the distribution is a Gaussian times a slow factor,
    so a few nodes integrate it.
    """
    # The shortest rule doesn't reach far enough to see the edge that a wide component makes.
    first = int(mean < 2e4)
    for k in range(len(parts)):
        first |= parts[k, MEAN] < 16 * parts[k, SCALE]
    for rule in range(first, len(_BELL_RULES)):
        mass = response = information = outermost = 0.0
        for direction in (1.0, -1.0):
            tilt, root, pace = 0.0, 0.0, variance**-0.5
            for j in range(int(direction < 0 and rule > 0), _BELL_RULES.shape[1]):
                node, step = direction * _BELL_RULES[rule, j, 0], _BELL_RULES[rule, j, 1]
                if step == 0:
                    break
                move, root, count, spread = (node - root) * pace, node, mean, variance
                for _ in range(30 if root else 0):
                    tilt += move
                    rise, cumulant, count, spread = math.expm1(tilt), 0.0, 0.0, 0.0
                    for k in range(len(parts)):
                        scale = parts[k, SCALE]
                        tilted = (1 + rise) / (1 - scale * rise)
                        cumulant -= parts[k, MEAN] * (log1p(-scale * rise) / scale if scale else -rise)
                        count += parts[k, MEAN] * tilted
                        spread += parts[k, MEAN] * tilted * (1 + scale * tilted)
                    reached = direction * math.sqrt(2 * (tilt * count - cumulant))
                    pace = reached / (tilt * spread)
                    move = (root - reached) * pace
                    if not abs(root - reached) > 1e-11 + 2e-15 * mean / math.sqrt(variance):
                        break
                if not (count > 40 and pace > 0):
                    return math.nan
                log_p, score = integrate_pmf(count, parts, nodes)
                weight = step * pace * spread * math.exp(log_p)
                mass, information = mass + weight, information + weight * score * score
                response += weight * score * (count - mean) / parts[0, MEAN]
            outermost += weight * score * score
        if rule and outermost > 2e-7 * information:
            break  # The score grows toward an edge, which may hold much of the information.
        # Two sums whose values are known, and whose terms resemble the information's.
        if 10 * abs(mass - 1) + abs(response - 1) < (1e-8 if mean < 2e4 or not rule else 3e-8):
            return information
    return math.nan


@kernel
def _bin_information(yields: Floats, strengths: Floats, parts: Floats, sums: Floats, nodes: Floats) -> float:
    """One bin's marginal Fisher information on ln of the one strength given. The rest is scratch space."""
    scale_signal(yields, strengths[0], parts)
    mean, variance, _, high, _ = extent(parts)
    if high < (_LONGEST_SUM if mean * mean < 8 * variance else _LONGEST_SUM / 6):
        return recur(parts, -1, strengths[:0], sums)[1]
    if mean * mean > 1e14 * variance:
        return float(parts[0, MEAN] ** 2 / variance)
    information = _bell_information(parts, mean, variance, nodes)
    return information if information >= 0 else count_rule(yields, strengths, nodes)[1]


@kernel
def log_informations(yields: Floats, strengths: Floats) -> Floats:
    """ln of the marginal model's Fisher information on the strength, which independent bins add up."""
    logs, nodes = np.empty(len(strengths)), np.empty((MOST_NODES, 3))
    parts, sums = np.empty((yields.shape[1], 2)), np.empty((yields.shape[1], 3))
    for s in range(len(strengths)):
        total = 0.0
        for i in range(len(yields)):
            total += _bin_information(yields[i], strengths[s : s + 1], parts, sums, nodes)
        logs[s] = math.log(total) - 2 * math.log(strengths[s])
    return logs
