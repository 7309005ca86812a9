"""Sums over all counts: the marginal model's Fisher information and divergences.

A narrow distribution is summed term by term. A wide one gets adaptive Gauss rules for sums, whose
nodes fall between the integers, so the cost does not grow with the count.
"""

import math

import numpy as np

from refprior.engines.counting.bins import MEAN, SCALE, extent, scale_signal
from refprior.engines.counting.pair import MOST_NODES
from refprior.engines.counting.pmf import integrate_pmf, recur
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.elementary import log1p

_SIZE = 16
_LONGEST_INFORMATION = 30_000
_LONGEST_DIVERGENCE = 3000
_MOST_PANELS = 20_000
_IMPOSSIBLE = -1e300


def _gauss_rules_for_sums() -> Floats:
    """For runs of 16, 32, 64, ... integers: nodes as fractions of the run, weights, and two null rules."""
    inverse = 0.5 ** np.arange(4, 34)[:, None]
    k = np.arange(1, _SIZE)
    jacobi = np.zeros((len(inverse), _SIZE, _SIZE))
    jacobi[:, k, k - 1] = 0.5 * k * np.sqrt((1 - (k * inverse) ** 2) / (4 * k * k - 1))
    nodes, vectors = np.linalg.eigh(jacobi)
    return np.stack((nodes + 0.5, *(vectors[:, 0] * vectors[:, row] for row in (0, -1, -2))), axis=1)


def _bell_rules() -> Floats:
    """Nodes from zero outward and weights, padded with zeros: Gauss–Hermite and two trapezoid rules."""
    rules = np.zeros((3, 14, 2))
    nodes, weights = np.polynomial.hermite_e.hermegauss(8)
    rules[0, :4] = np.transpose([nodes, weights * np.exp(0.5 * nodes**2)])[4:]
    for rule, step, size in ((rules[1], 0.8, 9), (rules[2], 0.5, 14)):
        rule[:size, 0], rule[:size, 1] = step * np.arange(size), step
    return rules


_RULES, _BELL_RULES = _gauss_rules_for_sums(), _bell_rules()


@kernel
def _initial_panels(ranges: Floats, stack: Floats) -> int:
    """Cover every row's range with (start, length) panels that can't step over its peak or its edge."""
    start, count = np.inf, 0
    for row in range(len(ranges)):
        start = min(start, np.floor(ranges[row, 2]))
    while count < len(stack) // 2:
        length = np.inf
        for row in range(len(ranges)):
            mean, variance, low, high, edge = (
                ranges[row, 0],
                ranges[row, 1],
                ranges[row, 2],
                ranges[row, 3],
                ranges[row, 4],
            )
            if start <= high:
                near_edge = max(7 * math.sqrt(edge), 3 * (start - low), low - start)
                length = min(length, near_edge, 7 * math.sqrt(variance) + max(start - mean, low - start, 0.0))
        if length == np.inf:
            break
        stack[count, 0], stack[count, 1] = (
            start,
            2.0 ** np.floor(math.log2(max(length, _SIZE, 1e-12 * start))),
        )
        start += stack[count, 1]
        count += 1
    return count


@kernel
def _wide_rule(yields: Floats, strengths: Floats, nodes: Floats) -> tuple[Floats, float]:
    """Rows of a weight and ln p(count | each strength); and the information on ln of the last strength."""
    rows = len(strengths)
    parts, ranges = np.empty((rows, len(yields), 2)), np.empty((rows, 5))
    for row in range(rows):
        scale_signal(yields, strengths[row], parts[row])
        ranges[row, 0], ranges[row, 1], ranges[row, 2], ranges[row, 3], ranges[row, 4] = extent(parts[row])
    stack, table = np.empty((2048 + 64 * rows, 2)), np.empty((16 * _SIZE, 1 + rows))
    depth, used, information = _initial_panels(ranges, stack), 0, 0.0
    # A lone strength is a call for its information, which a little probability at an edge can dominate.
    relevance = ranges[0, 1] / max(parts[0, 0, MEAN] ** 2, 1e-300) if rows == 1 else 0.0
    tolerance = 2e-10 if rows == 1 else 1e-8
    while depth:
        depth -= 1
        start, length = stack[depth, 0], stack[depth, 1]
        if used + _SIZE > len(table):
            larger = np.empty((2 * len(table), 1 + rows))
            for j in range(used):
                for column in range(1 + rows):
                    larger[j, column] = table[j, column]
            table = larger
        rule = _RULES[min(int(math.log2(length) + 0.5) - 4, len(_RULES) - 1)]
        resolved, heaviest, roughest, own = True, 0.0, 0.0, 0.0
        for row in range(rows):
            mass = own = odd = even = log_odd = log_even = 0.0
            for j in range(_SIZE):
                count = start + (j if length == _SIZE else length * rule[0, j] - 0.5)
                log_p, score = integrate_pmf(count, parts[row], nodes)
                table[used + j, 0] = length * rule[1, j]
                table[used + j, 1 + row] = log_p = _IMPOSSIBLE if log_p == -np.inf else log_p
                p = length * math.exp(log_p)
                own += rule[1, j] * p * score * score
                p *= 1 + relevance * score * score
                mass, odd, even = mass + rule[1, j] * p, odd + rule[2, j] * p, even + rule[3, j] * p
                log_odd, log_even = log_odd + rule[2, j] * log_p, log_even + rule[3, j] * log_p
            # A Gauss rule's error is about the square of its null rules' relative size.
            resolved &= (abs(odd) + abs(even)) ** 2 < tolerance * mass * max(mass, 0.01) + 1e-24
            heaviest, roughest = (
                max(heaviest, mass),
                max(roughest, (abs(log_odd) + abs(log_even)) / (30 + abs(log_p))),
            )
        if (
            length == _SIZE
            or math.isnan(own)
            or (resolved and (roughest < 1e-6 or roughest * heaviest < 1e-11))
        ):
            used, information = used + _SIZE, information + own
        elif used > _SIZE * _MOST_PANELS or length < 1e-13 * start:
            return table[:0], math.nan
        else:
            stack[depth, 1] = stack[depth + 1, 1] = 0.5 * length
            stack[depth + 1, 0] = start + 0.5 * length
            depth += 2
    return table[:used], information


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
def bin_information(yields: Floats, strengths: Floats, parts: Floats, sums: Floats, nodes: Floats) -> float:
    """One bin's marginal Fisher information on ln of the one strength given. The rest is scratch space."""
    scale_signal(yields, strengths[0], parts)
    mean, variance, _, high, _ = extent(parts)
    if high < (_LONGEST_INFORMATION if mean * mean < 8 * variance else _LONGEST_INFORMATION / 6):
        return recur(parts, -1, strengths[:0], sums)[1]
    if mean * mean > 1e14 * variance:
        return float(parts[0, MEAN] ** 2 / variance)
    information = _bell_information(parts, mean, variance, nodes)
    return information if information >= 0 else _wide_rule(yields, strengths, nodes)[1]


@kernel
def log_informations(yields: Floats, strengths: Floats) -> Floats:
    """ln of the marginal model's Fisher information on the strength, which independent bins add up."""
    logs, nodes = np.empty(len(strengths)), np.empty((MOST_NODES, 3))
    parts, sums = np.empty((yields.shape[1], 2)), np.empty((yields.shape[1], 3))
    for s in range(len(strengths)):
        total = 0.0
        for i in range(len(yields)):
            total += bin_information(yields[i], strengths[s : s + 1], parts, sums, nodes)
        logs[s] = math.log(total) - 2 * math.log(strengths[s])
    return logs


@kernel
def _bin_table(yields: Floats, strengths: Floats, largest: float) -> Floats:
    """The weights of a rule over one bin's counts, and below them ln p(count | each strength)."""
    parts, sums = np.empty((len(yields), 2)), np.empty((len(yields), 3))
    scale_signal(yields, largest, parts)
    high = extent(parts)[3]
    if high >= _LONGEST_DIVERGENCE:
        return _wide_rule(yields, strengths, np.empty((MOST_NODES, 3)))[0].T
    table = np.empty((1 + len(strengths), int(high) + 1))
    for n in range(table.shape[1]):
        table[0, n] = 1.0
    for row in range(len(strengths)):
        scale_signal(yields, strengths[row], parts)
        recur(parts, int(high), table[1 + row], sums)
    return table


def marginal_divergences(yields: Floats, strengths: Floats, proxies: Floats) -> tuple[Floats, Floats]:
    """KL(strength ‖ proxy) and KL(proxy ‖ strength) of the marginal model, summed over bins."""
    values, index = np.unique(np.concatenate((strengths, proxies, [0.0])), return_inverse=True)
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
    impossible = table[1:] <= _IMPOSSIBLE
    logs = np.where(impossible, 0.0, table[1:])
    probabilities = np.where(impossible, 0.0, table[0] * np.exp(logs))
    masses = probabilities.sum(axis=1)
    if not np.abs(masses - bins).max() < 1e-7 * bins:
        raise ComputationError("the sum over counts did not converge, so the marginal loss is out of reach")
    cross = probabilities @ logs.T
    # The masses cancel the rule's error to first order where two distributions are close.
    divergences = np.maximum(cross.diagonal()[:, None] - cross + (masses - masses[:, None]), 0)
    if impossible.any():
        divergences[~impossible @ impossible.T] = math.inf
    return np.asarray(divergences)
