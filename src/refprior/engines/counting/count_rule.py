"""A rule for sums over all of a wide distribution's counts.

Its nodes are those of Gauss rules for sums, and fall between the integers, so the cost does not grow
with the count.
"""

import math

import numpy as np

from refprior.engines.counting.bins import MEAN, extent, scale_signal
from refprior.engines.counting.pmf import integrate_pmf
from refprior.numerics.arrays import Floats
from refprior.numerics.chebyshev import NODES, ORDER, fit_panel, panel_value
from refprior.numerics.compiled import kernel
from refprior.numerics.growth import doubled

IMPOSSIBLE = -1e300
_SIZE = 16
_MOST_PANELS = 20_000
_FEWEST_TO_FIT = 24
_LOW, _HIGH, _NEXT_WIDTH = ORDER + 1, ORDER + 2, ORDER + 3


def _gauss_rules_for_sums() -> Floats:
    """For runs of 16, 32, 64, ... integers: nodes as fractions of the run, weights, and two null rules."""
    inverse = 0.5 ** np.arange(4, 34)[:, None]
    k = np.arange(1, _SIZE)
    jacobi = np.zeros((len(inverse), _SIZE, _SIZE))
    jacobi[:, k, k - 1] = 0.5 * k * np.sqrt((1 - (k * inverse) ** 2) / (4 * k * k - 1))
    nodes, vectors = np.linalg.eigh(jacobi)
    return np.stack((nodes + 0.5, *(vectors[:, 0] * vectors[:, row] for row in (0, -1, -2))), axis=1)


_RULES = _gauss_rules_for_sums()


@kernel
def _initial_panels(ranges: Floats, stack: Floats) -> int:
    """Cover every row's range with (start, length) panels that can't step over its peak or its edge."""
    start, count = np.inf, 0
    for row in range(len(ranges)):
        start = min(start, np.floor(ranges[row, 2]))
    while count < len(stack) // 2:
        length = np.inf
        for row in range(len(ranges)):
            mean, variance, low, high, edge = ranges[row]
            if start <= high:
                near_edge = max(7 * math.sqrt(edge), 3 * (start - low), low - start)
                length = min(length, near_edge, 7 * math.sqrt(variance) + max(start - mean, low - start, 0.0))
        if length == np.inf:
            break
        stack[count, 0] = start
        stack[count, 1] = 2.0 ** np.floor(math.log2(max(length, _SIZE, 1e-12 * start)))
        start += stack[count, 1]
        count += 1
    return count


@kernel
def _cover(parts: Floats, start: float, length: float, fit: Floats, nodes: Floats) -> bool:
    """Whether ``fit``, a polynomial for ln p(count), serves this panel. It is renewed as panels descend."""
    top = start + length - 1
    if fit[_LOW] <= start and top <= fit[_HIGH]:
        return True
    width, values = min(max(fit[_NEXT_WIDTH], 2 * length), top), np.empty(ORDER + 1)
    while width >= 2 * length:
        for j in range(ORDER + 1):
            values[j] = integrate_pmf(top - 0.5 * width * (1 - NODES[j]), parts, nodes)[0]
        first, last = abs(values[0]), abs(values[ORDER])
        # Rounding at the larger end blurs the whole polynomial, though its last terms may not show it.
        error = (fit_panel(values, fit) + 2e-15 * max(first, last)) / (1e-9 + 1e-11 * min(first, last))
        if error < 1:
            fit[_LOW], fit[_HIGH], fit[_NEXT_WIDTH] = top - width, top, width * (3 if error < 0.1 else 1)
            return True
        width *= 0.4
    fit[_LOW], fit[_NEXT_WIDTH] = np.inf, 0.0
    return False


@kernel
def count_rule(yields: Floats, strengths: Floats, nodes: Floats) -> tuple[Floats, float]:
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
    # Where each strength has a sharp edge of its own, most panels are far shorter than the others need.
    fitting, fits = rows > 8 and depth > _FEWEST_TO_FIT, np.empty((rows, _NEXT_WIDTH + 1))
    for row in range(rows):
        fits[row, _LOW], fits[row, _NEXT_WIDTH] = np.inf, 0.0
    while depth:
        depth -= 1
        start, length = stack[depth, 0], stack[depth, 1]
        if used + _SIZE > len(table):
            table = doubled(table, used)
        rule = _RULES[min(int(math.log2(length) + 0.5) - 4, len(_RULES) - 1)]
        resolved, heaviest, roughest, own = True, 0.0, 0.0, 0.0
        for row in range(rows):
            mass = own = odd = even = log_odd = log_even = 0.0
            fit = fits[row]
            fitted = fitting and _cover(parts[row], start, length, fit, nodes)
            for j in range(_SIZE):
                count = start + (j if length == _SIZE else length * rule[0, j] - 0.5)
                if fitted:
                    position = 2 * (count - fit[_LOW]) / (fit[_HIGH] - fit[_LOW]) - 1
                    log_p, score = panel_value(fit, position), 0.0
                else:
                    log_p, score = integrate_pmf(count, parts[row], nodes)
                table[used + j, 0] = length * rule[1, j]
                table[used + j, 1 + row] = log_p = IMPOSSIBLE if log_p == -np.inf else log_p
                p = length * math.exp(log_p)
                own += rule[1, j] * p * score * score
                p *= 1 + relevance * score * score
                mass, odd, even = mass + rule[1, j] * p, odd + rule[2, j] * p, even + rule[3, j] * p
                log_odd, log_even = log_odd + rule[2, j] * log_p, log_even + rule[3, j] * log_p
            # A Gauss rule's error is about the square of its null rules' relative size.
            resolved &= (abs(odd) + abs(even)) ** 2 < tolerance * mass * max(mass, 0.01) + 1e-24
            heaviest = max(heaviest, mass)
            roughest = max(roughest, (abs(log_odd) + abs(log_even)) / (30 + abs(log_p)))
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
