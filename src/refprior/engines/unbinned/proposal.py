"""A mixture of normal distributions that covers the nuisances' posterior at every strength.

Everything is in standard normal deviates, so the prior is the mixture's widest member and no
weight can exceed the likelihood by more than a constant factor.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.models.unbinned.coordinates import Coordinate, Fitted
from refprior.numerics.arrays import Floats

_TRIALS = np.array([2.0, 1.0, 0.5, 0.2, 0.05, 0.01, 0.001])
_PLAIN_PROBES = np.array([-6.0, -4, -2.5, -1.5, -0.7, 0.7, 1.5, 2.5, 4, 6])
_MOST_PEAKS = 24
_ROOMY = 0.05
"""A clearance from which a climb can start."""
_PRIOR_SHARE, _WIDE_SHARE = 0.03, 0.12


@dataclass(frozen=True)
class Peak:
    """A normal approximation to the nuisances' posterior.

    Attributes
    ----------
    log_mass
        The logarithm of the integral under it.
    strength, spread
        The strength there, and the standard deviation of its logarithm.
    narrowing
        How many times better the strength would be known if the nuisances were.
    """

    centre: Floats
    precision: Floats
    log_mass: float = 0.0
    strength: float = 0.0
    spread: float = 1.0
    narrowing: float = 1.0

    def distance(self, deviates: Floats) -> float:
        """The squared distance from the centre, in standard deviations."""
        return float((deviates - self.centre) @ self.precision @ (deviates - self.centre))


def climb(
    likelihood: EventLikelihood, start: Floats, strength: float, free: bool, steps: int = 60
) -> Peak | None:
    """The nearest maximum over the nuisances and, if ``free``, over the strength's logarithm.

    A climb that meets a wall, where a shape turns negative, could stick there far from the maximum. It is
    repeated with a logarithmic barrier that weakens to one event's weight (Fiacco and McCormick).
    """
    if not likelihood.layout.wall_columns:
        return _ascend(likelihood, start, strength, free, steps, 0.0)[0]
    start = _inside_walls(likelihood, start)
    peak, blocked = _ascend(likelihood, start, strength, free, steps, 0.0)
    if blocked and steps:
        for power in range(math.ceil(math.log10(likelihood.counts.sum() + 1)), -1, -1):
            if found := _ascend(likelihood, start, strength, free, steps, 10.0**power)[0]:
                peak, start, strength = found, found.centre, found.strength
    return peak


def _inside_walls(likelihood: EventLikelihood, start: Floats) -> Floats:
    """The start if it is allowed; otherwise an allowed point, if one is found."""
    from scipy.optimize import minimize

    places, point = np.searchsorted(likelihood.active, likelihood.layout.wall_columns), start.copy()

    def shortfall(deviates: Floats) -> float:
        point[places] = deviates
        return -min(float(likelihood.layout.clearance(likelihood.values(point[None]))[0]), _ROOMY)

    if shortfall(start[places]) >= 0:
        simplex = start[places] + 0.5 * np.eye(len(places) + 1, len(places), -1)
        options = {"initial_simplex": simplex, "xatol": np.inf, "fatol": 1e-6}
        point[places] = minimize(shortfall, start[places], method="Nelder-Mead", options=options).x
    return point


def _ascend(
    likelihood: EventLikelihood, start: Floats, strength: float, free: bool, steps: int, barrier: float
) -> tuple[Peak | None, bool]:
    """The summit, and whether a wall blocked the last step. The barrier acts as so many more events.

    The curvature is that of the events' scores, which is positive definite and costs no more than a gradient.
    """
    size, blocked = len(start), False
    counts = np.append(likelihood.counts, barrier) if barrier else likelihood.counts
    point, widths = np.append(start, [0.0] * free), np.full(size + free, 0.02)

    def evaluate(points: Floats) -> tuple[Floats, Floats]:
        strengths = strength * np.exp(points[:, size] if free else np.zeros(len(points)))
        terms = likelihood.terms(points[:, :size])
        logs = np.log(strengths[:, None] * terms.signal + terms.background + 1e-300)
        if barrier:
            clearance = likelihood.layout.clearance(likelihood.values(points[:, :size]))
            logs = np.column_stack([logs, np.log(np.maximum(clearance, 1e-300))])
        heights = logs @ counts - strengths * terms.signal_total - terms.background_total
        heights += points[:, size:].sum(axis=1) - 0.5 * np.square(points[:, :size]).sum(axis=1)
        return np.where(np.isnan(heights), -np.inf, heights), logs

    with np.errstate(over="ignore", invalid="ignore"):
        for step in itertools.count():
            shifts = np.diag(0.05 * widths)
            heights, logs = evaluate(np.vstack([point, point + shifts, point - shifts]))
            if not np.isfinite(heights).all():
                if not (barrier and np.isfinite(heights[0]) and step < steps):
                    return None, True
                widths = widths / 10
                continue
            ahead, behind = np.split(heights[1:], 2)
            slopes = (ahead - behind) / (0.1 * widths)
            scores = np.subtract(*np.split(logs[1:], 2)) / (0.1 * widths[:, None])
            precision = (scores * counts) @ scores.T + np.eye(len(point))
            bends = (2 * heights[0] - ahead - behind) / (0.05 * widths) ** 2
            precision += np.diag(np.maximum(bends - np.diag(precision), 0) + 1e-12 * np.diag(precision))
            move = np.linalg.solve(precision, slopes)
            resolved = (0.05 * widths < 0.5 * (widths := np.diag(precision) ** -0.5)).all()
            if step >= steps or (resolved and move @ slopes < 0.05):
                break
            trials = point + np.outer(_TRIALS, move / max(1, np.abs(move).max(initial=0) / 2))
            outcomes = evaluate(trials)[0]
            blocked = bool(np.isneginf(outcomes[_TRIALS <= 1]).any())
            if outcomes.max() > heights[0] + 1e-3:
                point = trials[outcomes.argmax()]
            elif resolved:
                break
    log_mass = heights[0] - (barrier and barrier * logs[0, -1]) - 0.5 * np.linalg.slogdet(precision)[1]
    if not free:
        return Peak(point, precision, log_mass, strength), blocked
    marginal = (
        precision[:size, :size]
        - np.outer(precision[size, :size], precision[size, :size]) / precision[size, size]
    )
    spread = math.sqrt(np.linalg.inv(precision)[size, size])
    narrowing = spread * math.sqrt(precision[size, size])
    return Peak(
        point[:size], marginal, log_mass, strength * math.exp(point[size]), spread, narrowing
    ), blocked


def find_peaks(likelihood: EventLikelihood, strength: float, free: bool) -> list[Peak]:
    """The posterior's peaks, the heaviest first, from fine scans along every nuisance."""
    origin = np.zeros(len(likelihood.active))
    first = climb(likelihood, origin, strength, free) or Peak(
        origin, np.eye(len(origin)), -math.inf, strength
    )
    scans, wide = _scans(likelihood, first.centre)
    if not scans:
        return [first]
    strengths = np.array([strength])
    if free:
        strengths = likelihood.event * np.geomspace(0.5, likelihood.counts.sum() + 2, 16)
        strengths = np.append(strengths, first.strength)
    points = np.vstack(scans)
    curves = likelihood.curves(points, strengths) + (np.log(strengths) if free else 0)
    heights = curves.max(axis=1) - 0.5 * np.square(points).sum(axis=1)
    summits = []
    for end, scan in zip(np.cumsum([len(scan) for scan in scans]), scans, strict=True):
        line = np.concatenate([[-np.inf], heights[end - len(scan) : end], [-np.inf]])
        summits += list(end - len(scan) + np.flatnonzero((line[1:-1] > line[:-2]) & (line[1:-1] >= line[2:])))
    # A probe may stand half a width from a peak, and so see only part of the gain over no signal.
    gain = heights.max() - curves[heights.argmax(), 0] + 0.5 * np.square(points[heights.argmax()]).sum()
    floor = heights.max() - 9 - 0.5 * min(gain, 1e300) if np.isfinite(heights.max()) else math.inf
    peaks, tried = [first], 0
    for index in sorted(summits, key=lambda index: -heights[index]):
        if heights[index] < floor or tried == _MOST_PEAKS:
            break
        if min(peak.distance(points[index]) for peak in peaks) > 1:
            tried += 1
            peak = climb(likelihood, points[index], strengths[curves[index].argmax()], free)
            peaks += [peak] if peak and min(other.distance(peak.centre) for other in peaks) > 1 else []
    peaks.sort(key=lambda peak: -peak.log_mass)
    peaks = [peak for peak in peaks if peak.log_mass >= peaks[0].log_mass - 30]
    if wide:
        # Without a signal its position is anywhere, while the other nuisances stay as well known.
        known = np.ones(len(origin))
        known[wide] = 0
        best = peaks[0]
        precision = best.precision * np.outer(known, known) + np.diag(1 - known)
        peaks.append(Peak(best.centre * known, precision, best.log_mass - 1, best.strength, best.spread))
    return peaks


def _scans(likelihood: EventLikelihood, centre: Floats) -> tuple[list[Floats], list[int]]:
    """Lines of points through the centre, and the signal's nuisances whose priors span many of its widths."""
    position = {column: k for k, column in enumerate(likelihood.active)}
    probes: dict[int, Floats] = {}
    groups = set()
    layout = likelihood.layout
    for channel, columns, events in zip(layout.channels, layout.columns, likelihood.data, strict=True):
        for own in channel.factor_columns:
            probes.setdefault(position[columns[own]], _PLAIN_PROBES)
        for own, deviates in channel.probes.items() if len(events.counts) else ():
            k = position[columns[own]]
            probes[k] = max(probes.get(k, _PLAIN_PROBES), deviates, key=len)
        if len(events.counts):
            groups.add(tuple(position[columns[own]] for own in channel.shape_columns[0]))
    wide = [k for k in set().union(*groups) if (np.abs(probes[k]) < 2).sum() > 6]

    def line(through: Floats, k: int) -> Floats:
        deviates = np.union1d(probes[k], through[k])
        points = np.tile(through, (len(deviates), 1))
        points[:, k] = deviates
        return points

    scans = [line(centre, k) for k in probes]
    for group in groups:
        if len(moving := sorted(set(group) & set(wide), key=lambda k: -len(probes[k]))) > 1:
            # A peak that is displaced along two nuisances lies on neither one's line.
            others = [probes[k][np.abs(probes[k]) < 3.5] for k in moving[1:]]
            thinning = math.ceil(
                (math.prod(map(len, others)) * len(probes[moving[0]]) / 40_000) ** (1 / len(others))
            )
            for offsets in itertools.product(*(axis[::thinning] for axis in others)):
                through = centre.copy()
                through[moving[1:]] = offsets
                scans.append(line(through, moving[0]))
    return scans, sorted(wide)


def fitted_priors(likelihood: EventLikelihood, with_signal: bool) -> tuple[dict[int, Coordinate], Floats]:
    """For each flat prior that the events improve on, by position, a normal one at the best fit; and
    the matrix of their correlations.

    With a signal it keeps the prior's width, and so leaves the nuisance free. Without, it is the posterior.
    """
    priors, coordinates = likelihood.layout.priors, likelihood.layout.coordinates
    if not any(priors[column].is_flat for column in likelihood.active):
        return {}, np.eye(0)
    peak = find_peaks(likelihood, likelihood.guess()[0] * with_signal, free=with_signal)[0]
    covariance = np.linalg.inv(peak.precision)
    widths = np.sqrt(np.diag(covariance))
    fitted: dict[int, Coordinate] = {
        column: Fitted(coordinates[column].prior, centre, 1.0 if with_signal else width)
        for column, centre, width in zip(likelihood.active, peak.centre, widths, strict=True)
        if priors[column].is_flat and width < 0.99
    }
    chosen = np.isin(likelihood.active, list(fitted))
    return fitted, (covariance / np.outer(widths, widths))[np.ix_(chosen, chosen)]


class Mixture:
    """Each peak a little widened, each much widened, and the prior."""

    def __init__(self, peaks: Sequence[Peak], shares: Floats) -> None:
        self.peaks, self.shares = list(peaks), shares / shares.sum()
        size = len(peaks[0].centre)
        centres, roots = [], []
        for peak in peaks:
            values, vectors = np.linalg.eigh(peak.precision)
            for widening in (1.3, 6.0):
                centres.append(peak.centre)
                roots.append(vectors * np.sqrt(1 + np.maximum(values - 1, 0) / widening))
        self._centres, self._roots = np.array([*centres, np.zeros(size)]), np.array([*roots, np.eye(size)])
        # Where the events say little, draws from the prior are not wasted, and they spare us the rare large
        # weights that make the batches' scatter understate the error.
        overlap = math.exp(np.linalg.slogdet(self._roots[0])[1] / -2)
        prior, wide = _PRIOR_SHARE + 0.25 * overlap, _WIDE_SHARE + 0.1 * overlap
        self._weights = np.append(np.outer(self.shares, [1 - prior - wide, wide]), prior)

    def draw(self, uniform: Floats) -> Floats:
        """Deviates from points of the unit cube, whose first coordinate picks the member."""
        from scipy.special import ndtri

        members = np.searchsorted(np.cumsum(self._weights)[:-1], uniform[:, 0])
        deviates = ndtri(uniform[:, 1:])
        for member in np.unique(members):
            root = self._roots[member]
            deviates[members == member] = self._centres[member] + deviates[members == member] @ np.linalg.inv(
                root
            )
        return np.asarray(deviates)

    def weigh(self, deviates: Floats) -> tuple[Floats, Floats]:
        """ln(prior / mixture) for each draw, and each peak's responsibility by [draw, peak]."""
        logs = np.empty((len(deviates), len(self._weights)))
        for member, (centre, root) in enumerate(zip(self._centres, self._roots, strict=True)):
            logs[:, member] = -0.5 * np.square((deviates - centre) @ root).sum(axis=1)
        logs += np.log(self._weights) + np.linalg.slogdet(self._roots)[1]
        total = np.logaddexp.reduce(logs, axis=1)
        parts = np.exp(logs[:, :-1] - total[:, None])
        return -0.5 * np.square(deviates).sum(axis=1) - total, parts[:, ::2] + parts[:, 1::2]
