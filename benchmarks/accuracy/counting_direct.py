"""Counting models by direct sums over each component's events, and by tensor rules over the yields.

A bin is an array of (mean, scale) rows with the signal first; a known yield has scale zero.
"""

import functools
import math

import brute_force
import mpmath
import numpy as np
from numba import njit
from scipy import linalg, special

compiled = njit(cache=True, error_model="numpy")
NODES, WEIGHTS = brute_force.NODES, brute_force.WEIGHTS

# A sum from 64 on is an integral from 63.5, and central differences there (Euler and Maclaurin).
FIRST_SMOOTH, LONGEST_EXACT = 64, 140
HEAD = np.append(np.ones(FIRST_SMOOTH), np.zeros(4))
for _order, _factor in ((1, 1 / 24), (3, -17 / 5760), (5, 367 / 967680), (7, -27859 / 464486400)):
    _first = FIRST_SMOOTH - (_order + 1) // 2
    HEAD[_first : _first + _order + 1] += _factor * np.diff(np.eye(_order + 1), _order)[:, 0]


@compiled
def _stirling_error(x):
    if x < 30:
        return math.lgamma(x + 1) - (x + 0.5) * math.log(x) + x - 0.5 * math.log(2 * math.pi)
    y = 1 / (x * x)
    return (1 / 12 - y * (1 / 360 - y * (1 / 1260 - y / 1680))) / x


@compiled
def _divergence(x, mean, excess):
    v = excess / (x + mean)
    if abs(v) > 0.03:
        return x * math.log(x / mean) - excess
    y = v * v
    return excess * v + 2 * x * v * y * (1 / 3 + y * (1 / 5 + y * (1 / 7 + y * (1 / 9 + y / 11))))


@compiled
def log_events(k, mean, scale):
    """The negative binomial or Poisson law of one component, in a form that keeps its digits."""
    if k == 0 or mean == 0:
        return -math.inf if k else -mean * (math.log1p(scale) / scale if scale else 1.0)
    excess = (k - mean) / (1 + scale)
    log = -_stirling_error(k) - _divergence(k, (mean + k * scale) / (1 + scale), excess)
    if scale == 0:
        return log - 0.5 * math.log(2 * math.pi * k)
    shape = mean / scale
    log += _stirling_error(shape + k) - _stirling_error(shape)
    log -= _divergence(shape, (shape + k) / (1 + scale), -excess)
    return log - 0.5 * math.log(2 * math.pi * k * (1 + k / shape))


@compiled
def _term(k, n, a, b):
    return log_events(k, a[0], a[1]) + log_events(n - k, b[0], b[1])


@compiled
def _rises(k, n, a, b):
    return (a[0] + a[1] * k) / (1 + a[1]) / (k + 1) > (b[0] + b[1] * (n - k - 1)) / (1 + b[1]) / (n - k)


@compiled
def _half_sum(n, a, b, peak):
    """Over the first component's events up to n / 2: the largest term's logarithm, the sum, and that of k."""
    edges = [FIRST_SMOOTH - 0.5]
    while edges[-1] < n / 2:
        low, high = edges[-1], min(4 * edges[-1], n / 2)
        top, rising = high, _rises(low, n, a, b)
        if rising != _rises(high, n, a, b):
            while high - low > 0.5 + 1e-14 * high:
                middle = 0.5 * (low + high)
                low, high = (middle, high) if _rises(middle, n, a, b) == rising else (low, middle)
            edges.append(low)
        edges.append(top)
    logs = [_term(k, n, a, b) for k in edges]
    head = [_term(float(k), n, a, b) for k in range(0, len(HEAD), 8)]
    peak = max(peak, max(logs), max(head))
    total = moment = 0.0
    for k in range(len(HEAD) if max(head) > peak - 60 else 0):
        term = HEAD[k] * math.exp(_term(float(k), n, a, b) - peak)
        total, moment = total + term, moment + term * k
    stack = [(edges[i], edges[i + 1], logs[i], logs[i + 1]) for i in range(len(edges) - 1)]
    while stack and peak > -1e9:
        low, high, left, right = stack.pop()
        depth, middle = peak - max(left, right), 0.5 * (low + high)
        if depth > 36 + math.log1p(high - low):
            continue
        if abs(left - right) > 12 + depth and high - low > 1e-12 * high:
            centre = _term(middle, n, a, b)
            stack.extend([(low, middle, left, centre), (middle, high, centre, right)])
            continue
        for j in range(len(NODES)):
            k = middle + (high - middle) * NODES[j]
            term = (high - middle) * WEIGHTS[j] * math.exp(_term(k, n, a, b) - peak)
            total, moment = total + term, moment + term * k
    return peak, total, moment


@compiled
def pair_sums(counts, signals, background):
    """ln p(count) of two components, and the signal's mean events. Counts up to 140 must be whole."""
    results, b = np.empty((2, len(counts))), (background[0], background[1])
    for i, n in enumerate(counts):
        a = (signals[i, 0], signals[i, 1])
        if a[0] == 0 or b[0] == 0:
            results[0, i], results[1, i] = _term(n if a[0] else 0.0, n, a, b), n if a[0] else 0.0
        elif n <= LONGEST_EXACT:
            logs = np.array([_term(float(k), n, a, b) for k in range(int(n) + 1)])
            terms = np.exp(logs - logs.max())
            results[0, i] = logs.max() + math.log(terms.sum())
            results[1, i] = (terms * np.arange(n + 1)).sum() / terms.sum()
        else:
            first, own, moment = _half_sum(n, a, b, -math.inf)
            peak, other, rest = _half_sum(n, b, a, first)
            shrink = math.exp(first - peak)
            total = max(shrink * own + other, 1e-300)
            results[0, i] = peak + math.log(total)
            results[1, i] = (shrink * moment + (n * other - rest)) / total
    return results


@compiled
def _log_series(mean, scale, exposure, size):
    """ln E[x^k exp(-exposure x)] / k! for each k."""
    logs = np.empty(size)
    logs[0] = log_events(0.0, exposure * mean, exposure * scale)
    for k in range(1, size):
        logs[k] = logs[k - 1] + math.log((mean + (k - 1) * scale) / (1 + exposure * scale) / k)
    return logs


@compiled
def _log_dot(first, second, n):
    top = -math.inf
    for k in range(n + 1):
        top = max(top, first[k] + second[n - k])
    total = 0.0
    for k in range(n + 1):
        if first[k] + second[n - k] > top - 40:
            total += math.exp(first[k] + second[n - k] - top)
    return top + math.log(total)


@compiled
def log_background(parts, exposure, size):
    """`_log_series` of the sum of the backgrounds. At unit exposure it is ln p(k)."""
    logs = _log_series(parts[1, 0], parts[1, 1], exposure, size)
    for mean, scale in parts[2:]:
        other = _log_series(mean, scale, exposure, size)
        logs = np.array([_log_dot(logs, other, n) for n in range(size)])
    return logs


@compiled
def _short_sums(count, parts, strengths):
    """A power between the integers is λ^(m-s) = ∫ t^(s-1) λ^m exp(-tλ) dt / Γ(s), which leaves whole ones."""
    whole = count == int(count)
    m = int(count) if whole else math.floor(count) + 3
    typical = m + 1 + (parts[1:, 0] / (1 + parts[1:, 1])).sum()
    log_times = np.array([-math.inf]) if whole else np.arange(-13 - math.log(typical), 400, 0.25)
    backgrounds = [log_background(parts, 1 + math.exp(log_times[0]), m + 1)]
    results, base = np.empty(len(strengths)), _log_series(parts[0, 0], parts[0, 1], 0.0, m + 1)
    signal = np.empty(m + 1)
    for i, strength in enumerate(strengths):
        total = -math.inf
        for j, log_time in enumerate(log_times):
            exposure = 1 + math.exp(log_time)
            if j == len(backgrounds):
                backgrounds.append(log_background(parts, exposure, m + 1))
            mean, scale = exposure * strength * parts[0, 0], exposure * strength * parts[0, 1]
            none, each = log_events(0.0, mean, scale), math.log(strength / (1 + scale))
            for k in range(m + 1):
                signal[k] = base[k] + none + (k * each if k else 0.0)
            term = _log_dot(signal, backgrounds[j], m) + (0.0 if whole else (m - count) * log_time)
            total = np.logaddexp(total, term)
            if term < total - 30:
                break
        results[i] = total
    if whole:
        return results
    return results + (math.log(0.25) + math.lgamma(m + 1) - math.lgamma(count + 1) - math.lgamma(m - count))


def log_likelihood(parts, count, strengths):
    """ln p(count | strength). Above 140 events several backgrounds cost the square of the count."""
    if not parts[1:, 0].any() or (count > LONGEST_EXACT and len(parts) == 2):
        if count > 0:
            return pair_sums(np.full(len(strengths), count), np.outer(strengths, parts[0]), parts[1])[0]
        (mean, scale), logs = parts[0], special.xlogy(count, strengths)
        return logs - (
            strengths * mean if not scale else (mean / scale + count) * np.log1p(strengths * scale)
        )
    return _short_sums(count, parts, strengths)


def extent(parts, strength):
    """A count above which there is less than about 1e-15."""
    means, scales = np.concatenate((strength * parts[:1], parts[1:])).T
    return means.sum() + 9 * math.sqrt(means @ (1 + scales)) + 36 * scales.max() + 25


class Convolution:
    """One bin's whole distribution at many strengths, as a matrix product."""

    def __init__(self, parts, largest):
        self._signal, size = parts[0], int(extent(parts, largest))
        self._null = log_background(parts, 1.0, size)
        self._matrix = np.triu(linalg.toeplitz(np.exp(self._null) * (self._null > -350)))
        self._base, self._events = _log_series(*parts[0], 0.0, size), np.arange(size)

    def _signals(self, strengths):
        means, scales = np.outer(self._signal, strengths)[..., None]
        logs = self._base + special.xlogy(self._events, strengths[:, None] / (1 + scales))
        logs -= means * np.log1p(scales + 1e-300) / (scales + 1e-300) if self._signal[1] else means
        return logs, np.exp(logs) * (logs > -350), (self._events - means) / (1 + scales)

    def logs(self, strengths):
        """ln p by [strength, count]. Below 1e-150 it is only a lower bound, unless the strength is zero."""
        logs, signals, _ = self._signals(strengths)
        with np.errstate(divide="ignore"):
            least = np.maximum(logs + self._null[0], logs[:, :1] + self._null)
            return np.maximum(np.log(signals @ self._matrix), least)

    def information(self, strengths):
        """On ln strength."""
        _, signals, scores = self._signals(strengths)
        return (((signals * scores) @ self._matrix) ** 2 / (signals @ self._matrix + 1e-300)).sum(axis=1)


def divergences(first, second):
    """KL(row of first ‖ row of second), from two tables of ln p."""
    p, finite = np.exp(first), [np.maximum(logs, -1e100) for logs in (first, second)]
    return np.maximum((p * finite[0]).sum(axis=1)[:, None] - p @ finite[1].T, 0)


def _sum_over_counts(parts, strengths, term):
    """Σ term(ln p, score) over every count, for two components and a few strengths; and its error."""

    def terms(counts):
        flat, rows = counts.ravel(), []
        for signal in np.outer(strengths, parts[0]):
            logs, events = pair_sums(flat, np.tile(signal, (len(flat), 1)), parts[1])
            rows.append((logs, (events - signal[0]) / (1 + signal[1])))
        return term(*np.moveaxis(rows, 1, 0)).reshape(counts.shape)

    start = 3 * FIRST_SMOOTH
    head = terms(np.arange(start + 4.0)) @ np.append(np.ones(start - FIRST_SMOOTH), HEAD)
    top = max(2 * start, 1.5 * max(extent(parts, strength) for strength in strengths))
    marks = [np.geomspace(start - 0.5, top, 2 + int(math.log(top / start) / 1.5))]
    for strength in strengths:
        means, scales = np.array([strength * parts[0], parts[1]]).T
        marks.append([extent(parts, strength)])
        for mean, variance in (
            *zip(means, means * (1 + scales), strict=True),
            (means.sum(), means @ (1 + scales)),
        ):
            marks.append(mean + math.sqrt(variance) * np.array([-9, -3, 3, 9]))

    def errors(spans, values):
        halves = brute_force.nodes_of(spans)[1]
        return 0.01 * halves * brute_force.roughness(values), head + halves @ values @ WEIGHTS

    def is_rough(spans, values):
        each, total = errors(spans, values)
        return each > 1e-10 * abs(total) * (1 + len(spans) / 20) ** 4

    each, total = errors(
        *brute_force.refine(terms, np.unique(np.clip(np.concatenate(marks), start - 0.5, top)), is_rough)
    )
    return total, each.sum() + 1e-10 * total


def wide_information(parts, strength):
    """One bin's information on ln strength, at any size."""
    return _sum_over_counts(parts, [strength], lambda logs, scores: np.exp(logs[0]) * scores[0] ** 2)


def wide_divergence(parts, strength, proxy):
    """KL(strength ‖ proxy), at any size."""

    def term(logs, _):
        return np.exp(logs[0]) * (logs[0] - logs[1] - 1) + np.exp(logs[1])

    return _sum_over_counts(parts, [strength, proxy], term)


def yield_rule(parts, count, strength, fineness):
    """Posterior weights, signals and backgrounds of a tensor trapezoid rule; None if it is too large."""
    axes = []
    for mean, scale in np.concatenate((strength * parts[:1], parts[1:])):
        if not scale:
            axes.append((np.array([mean]), np.zeros(1)))
            continue
        # Given the count, a yield lies between the gamma laws that give it none of the events and all.
        shape, unit = mean / scale, scale / (1 + scale)
        low, high = special.gammaincinv(shape, 1e-14) + 1e-100, special.gammainccinv(shape + count + 1, 1e-14)
        step = 1 / (fineness * math.sqrt(shape + count + 6))
        t = (
            np.arange(math.log(low), math.log(high), step)
            if shape > 3
            else np.arange(-11, math.log(high), step)
        )
        fall = 0.0 if shape > 3 else np.exp(-t - 6)
        logs = t - fall - math.log(shape)  # About the mode, or a large shape would round the weights away.
        axes.append((unit * shape * np.exp(logs), shape * (logs - np.expm1(logs)) + np.log1p(fall)))
    if math.prod(len(values) for values, _ in axes) > 1.5e6:
        return None
    signal = axes[0][0][:, None]
    background = functools.reduce(np.add.outer, [values for values, _ in axes[1:]]).ravel()
    logs = functools.reduce(np.add.outer, [logs for _, logs in axes]).reshape(len(signal), -1)
    logs += count * np.log(signal + background)
    rows, columns = np.nonzero(logs > logs.max() - 40)
    weights = np.exp(logs[rows, columns] - logs.max())
    return weights / weights.sum(), signal[rows, 0], background[columns]


_STEP, _SIZE, _STENCIL = 0.25, 280, 10


@compiled
def _onto_lattice(weights, logs):
    """Weights on a lattice in the logarithm that average any smooth function as these do."""
    lattice = np.zeros(_SIZE)
    for weight, log in zip(weights, logs):  # noqa: B905 (Numba has no strict zip)
        position = min(max(log / _STEP + 200, _STENCIL), _SIZE - _STENCIL) + 1e-13
        first = int(position) - _STENCIL // 2 + 1
        for j in range(_STENCIL):
            weight *= (position - first - j) / max(j, 1)
        for j in range(_STENCIL):
            lattice[first + j] -= weight / (position - first - j)
            weight *= (j + 1 - _STENCIL) / (j + 1)
    return lattice


def mean_root_information(rules):
    """E √Σ signal² / mean, from the distribution of the sum, which is built up one bin at a time."""
    terms = [(weights, signal**2 / (signal + background)) for weights, signal, background in rules]
    unit = sum(weights @ values for weights, values in terms)
    logs, total = _STEP * (np.arange(_SIZE) - 200), None
    for weights, values in terms:
        own = _onto_lattice(weights, np.log(values / unit + 1e-300))
        if total is not None:
            a, b = (np.flatnonzero(np.abs(lattice) > 1e-18) for lattice in (total, own))
            own = _onto_lattice(
                np.outer(total[a], own[b]).ravel(), np.logaddexp.outer(logs[a], logs[b]).ravel()
            )
        total = own
    return math.sqrt(unit) * (total @ np.exp(0.5 * logs))


def count_tails(mean, scale, count):
    """P(N < count) and P(N ≥ count) for one background."""
    if scale:
        arguments = count, mean / scale, scale / (1 + scale)
        if scale > 1:
            return (f(mean / scale, count, 1 / (1 + scale)) for f in (special.betainc, special.betaincc))
        return special.betaincc(*arguments), special.betainc(*arguments)
    if count < 1e4:
        return special.gammaincc(count, mean), special.gammainc(count, mean)
    # SciPy's series stop too early in the tails of large counts.
    with mpmath.workdps(30):
        sign, width = (
            (1, mean / max(mean - count, mean**0.5))
            if count < mean
            else (-1, mean / max(count - mean, mean**0.5))
        )
        ends = [max(0, mean + sign * k * width) for k in (0, 3, 10, 50)]
        scale = (count - 1) * mpmath.log(mean) - mean
        small = mpmath.quad(
            lambda x: mpmath.exp((count - 1) * mpmath.log(x) - x - scale),
            sorted(ends),
            method="gauss-legendre",
            maxdegree=4,
        )
        small = float(small * mpmath.exp(scale - mpmath.loggamma(count)))
    return (small, 1 - small)[::sign]


def summed_tails(parts, count):
    """P(N < count) and the rest for a bin with several backgrounds, in positive terms."""
    below, above, needed = np.eye(1, count)[0], 0.0, count - np.arange(count)
    for mean, scale in parts[1:][parts[1:, 0] > 0]:
        tails = (
            special.betainc(needed, mean / scale, scale / (1 + scale))
            if scale
            else special.gammainc(needed, mean)
        )
        above += below @ tails
        below = np.convolve(below, np.exp(_log_series(mean, scale, 1.0, count)))[:count]
    return below.sum(), above
