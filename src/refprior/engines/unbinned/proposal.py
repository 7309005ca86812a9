"""A mixture of normal distributions that covers the nuisances' posterior at every strength.

Everything is in standard normal deviates. The prior is one of the mixture's members, so no
weight can exceed the likelihood by more than a constant factor.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from refprior.engines.unbinned.ascent import Peak, climb, climb_all
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.bent_normal import BentNormal
from refprior.numerics.boxed_normal import BoxedNormal
from refprior.numerics.multistart import GLANCE, THOROUGH, multistart
from refprior.numerics.parallel import generator

_PLAIN_PROBES = np.array([-6.0, -4, -2.5, -1.5, -0.7, 0.7, 1.5, 2.5, 4, 6])
_MOST_CLIMBS, _MOST_PEAKS = 24, 300
# A peak matters unless its log mass is this far below the highest, and is forgotten at the second depth.
_NEGLIGIBLE, _FORGOTTEN = 12.0, 30.0
# A point belongs to a peak if the log density there is less than this above the peak's approximation.
_EXPLAINED = 2.0
_PRIOR_SHARE, _WIDE_SHARE = 0.03, 0.12
# The likelihood may rise into a prior's tail, so the wide members exceed the prior's variance. Over the root
# of the dimension, this excess costs about the same share of their draws in any dimension.
_BEYOND_PRIOR = 2.5


def find_peaks(likelihood: EventLikelihood, strength: float, free: bool) -> list[Peak]:
    """The posterior's peaks, the heaviest first.

    No climb leads to a narrow signal from afar, so each nuisance is first scanned. Where peaks can lie off
    those lines, `multistart` then finds them.
    """
    if (strength, free) not in likelihood.searches:
        likelihood.searches[strength, free] = _search(likelihood, strength, free)
    return list(likelihood.searches[strength, free])


def _search(likelihood: EventLikelihood, strength: float, free: bool) -> list[Peak]:
    origin = np.zeros(len(likelihood.active))
    first = climb(likelihood, origin, strength, free) or Peak(
        origin, np.eye(len(origin)), -math.inf, strength
    )
    scans, wide = _scans(likelihood, first.centre)
    if not scans:
        return [first]
    peaks, forked = _along_scans(likelihood, first, scans, strength, free)
    redrawn = np.isin(likelihood.active, likelihood.layout.nonlinear_columns)
    # Two nuisances that each have a second peak have one more together.
    redrawn[list(forked if len(forked) > 1 else forked - set(wide))] = True
    peaks = _with_others(likelihood, peaks, redrawn, free)
    if wide:
        # Without a signal its position is anywhere, while the other nuisances stay as well known.
        known = np.ones(len(origin))
        known[wide] = 0
        best = peaks[0]
        precision = best.precision * np.outer(known, known) + np.diag(1 - known)
        peaks.append(Peak(best.centre * known, precision, best.log_mass - 1, best.strength, best.spread))
    return peaks


def with_null_peaks(likelihood: EventLikelihood, peaks: list[Peak]) -> list[Peak]:
    """Also the peaks without a signal, if there are several: a strong signal can leave no trace of one."""
    if len(peaks) == 1 and not likelihood.layout.nonlinear_columns:
        return peaks
    if likelihood.layout.nonlinear_columns or not _scans(likelihood, peaks[0].centre)[1]:
        nulls = _within(find_peaks(likelihood, 0.0, free=False), _NEGLIGIBLE)
        if len(nulls) > 1 or len(peaks) > 1 or peaks[0].distance(nulls[0].centre) > 2 * _NEGLIGIBLE:
            top, lift = peaks[0], peaks[0].log_mass - nulls[0].log_mass - 2
            peaks = peaks + [replace(p, log_mass=p.log_mass + lift, strength=top.strength) for p in nulls]
    return peaks


def _within(peaks: Sequence[Peak], depth: float) -> list[Peak]:
    """The peaks whose log mass is at most so far below the greatest, the heaviest first."""
    ranked = sorted(peaks, key=lambda peak: -peak.log_mass)
    return [peak for peak in ranked if peak.log_mass >= ranked[0].log_mass - depth]


def _with_others(
    likelihood: EventLikelihood, peaks: list[Peak], redrawn: NDArray[np.bool_], free: bool
) -> list[Peak]:
    """These peaks and those that climbs reach when the ``redrawn`` nuisances start anywhere."""
    peaks = _within(peaks, _FORGOTTEN)

    def is_new(peak: Peak) -> bool:
        return peak.log_mass > peaks[0].log_mass - _FORGOTTEN and all(
            peak.height > other.height - 0.5 * other.distance(peak.centre) + _EXPLAINED for other in peaks
        )

    def centres() -> Floats:
        return np.array([peak.centre for peak in _within(peaks, _NEGLIGIBLE)])

    def fit(starts: Floats) -> Floats | None:
        nonlocal peaks
        ends, progress = climb_all(likelihood, starts, peaks[0].strength, free, peaks), False
        for end in sorted(ends, key=lambda end: -end.height):
            if is_new(end) and (peak := climb(likelihood, end.centre, end.strength, free)) and is_new(peak):
                peaks = _within([*peaks, peak], _FORGOTTEN)
                progress |= peak.log_mass > peaks[0].log_mass - _NEGLIGIBLE
        if len(centres()) > _MOST_PEAKS:
            raise ComputationError(
                f"the nuisances' posterior has more than {_MOST_PEAKS} peaks; freeze some nuisances, or "
                "narrow their priors"
            )
        return centres() if progress else None

    sds = redrawn.astype(float)
    multistart(fit, centres(), 0 * sds, sds, THOROUGH, generator(0), GLANCE)
    return peaks


def _along_scans(
    likelihood: EventLikelihood, first: Peak, scans: list[tuple[int, Floats]], strength: float, free: bool
) -> tuple[list[Peak], set[int]]:
    """The peaks that the scans' summits lead to, and the nuisances whose scans showed a further one."""
    strengths = np.array([strength])
    if free:
        strengths = likelihood.event * np.geomspace(0.5, likelihood.counts.sum() + 2, 16)
        strengths = np.append(strengths, first.strength)
    points, lengths = np.vstack([scan for _, scan in scans]), [len(scan) for _, scan in scans]
    owners = np.repeat([k for k, _ in scans], lengths)
    curves = likelihood.curves(points, strengths) + (np.log(strengths) if free else 0)
    heights = curves.max(axis=1) - 0.5 * np.square(points).sum(axis=1)
    summits = []
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        line = np.concatenate([[-np.inf], heights[end - length : end], [-np.inf]])
        summits += list(end - length + np.flatnonzero((line[1:-1] > line[:-2]) & (line[1:-1] >= line[2:])))
    # A probe may stand half a width from a peak, and so see only part of the gain over no signal.
    gain = heights.max() - curves[heights.argmax(), 0] + 0.5 * np.square(points[heights.argmax()]).sum()
    floor = heights.max() - 9 - 0.5 * min(gain, 1e300) if np.isfinite(heights.max()) else math.inf
    peaks, forked, tried = [first], set[int](), 0
    for index in sorted(summits, key=lambda index: -heights[index]):
        if heights[index] < floor or tried == _MOST_CLIMBS:
            break
        if min(peak.distance(points[index]) for peak in peaks) > 1:
            tried += 1
            peak = climb(likelihood, points[index], strengths[curves[index].argmax()], free)
            if peak and min(other.distance(peak.centre) for other in peaks) > 1:
                peaks.append(peak)
                forked.add(int(owners[index]))
    return peaks, forked


def _scans(likelihood: EventLikelihood, centre: Floats) -> tuple[list[tuple[int, Floats]], list[int]]:
    """Nuisances with lines along them, and the signal's nuisances whose priors span many of its widths."""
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

    def line(through: Floats, k: int) -> tuple[int, Floats]:
        deviates = np.union1d(probes[k], through[k])
        points = np.tile(through, (len(deviates), 1))
        points[:, k] = deviates
        return k, points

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


class Mixture:
    """Each peak a little widened, each much widened, and the prior."""

    def __init__(self, peaks: Sequence[Peak], shares: Floats) -> None:
        self.peaks, self.shares = list(peaks), shares / shares.sum()
        size = len(peaks[0].centre)
        centres, roots = list[Floats](), list[Floats]()
        self._ridges: dict[int, BentNormal | BoxedNormal] = {}
        for peak in peaks:
            values, vectors = np.linalg.eigh(peak.precision)
            for widening, least in ((1.3, 1.0), (6.0, 1 / (1 + _BEYOND_PRIOR / math.sqrt(size or 1)))):
                if peak.ridge:
                    self._ridges[len(centres)] = peak.ridge.tempered(widening)
                centres.append(peak.centre)
                roots.append(vectors * np.sqrt(least + np.maximum(values - 1, 0) / widening))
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
            own = members == member
            if ridge := self._ridges.get(member):
                deviates[own] = ridge.draw(uniform[own, 1:])
            else:
                deviates[own] = self._centres[member] + deviates[own] @ np.linalg.inv(self._roots[member])
        return np.asarray(deviates)

    def weigh(self, deviates: Floats) -> tuple[Floats, Floats]:
        """ln(prior / mixture) for each draw, and each peak's responsibility by [draw, peak]."""
        logs = np.empty((len(deviates), len(self._weights)))
        for member, (centre, root) in enumerate(zip(self._centres, self._roots, strict=True)):
            logs[:, member] = -0.5 * np.square((deviates - centre) @ root).sum(axis=1)
        logs += np.linalg.slogdet(self._roots)[1]
        for member, ridge in self._ridges.items():
            logs[:, member] = ridge.log_density(deviates)
        logs += np.log(self._weights)
        total = np.logaddexp.reduce(logs, axis=1)
        parts = np.exp(logs[:, :-1] - total[:, None])
        return -0.5 * np.square(deviates).sum(axis=1) - total, parts[:, ::2] + parts[:, 1::2]
