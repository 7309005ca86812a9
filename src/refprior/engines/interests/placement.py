"""Where the rungs of one parameter of interest go, judged by Laplace's approximation at each mode.

Each summit starts a piece, which grows outward until the density has dropped far enough, its range ends, or
it meets another piece. A wall is a value beyond which an expected count is negative for all nuisances.
"""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from refprior.engines.interests.target import InterestTarget
from refprior.engines.protocol import Sampling
from refprior.engines.sampled.modes import Modes
from refprior.engines.sampled.placement import DOWN, UP
from refprior.engines.sampled.rung import Rung
from refprior.engines.sampled.shelves import ShelfScan
from refprior.engines.sampled.target import Peak
from refprior.errors import ComputationError, InputError
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.multistart import THOROUGH
from refprior.numerics.parallel import generator

_FEWEST_SITES, _MOST_SITES = 6, 400
# In widths: how far inside an end its site lies, since the density may vanish or diverge on it.
_INSIDE = 1e-8
# In widths. A density that is still high this far out has no end.
_REACH = 1e9
# Interpolation rings where the spacing grows faster.
_GROWTH = 1.7
# A mode with less than this share of a rung doesn't set the spacing, and needs no new draws when it is found.
_LEADING, _SLIGHT = 0.05, 1e-4
_SIGNS = {DOWN: -1.0, UP: 1.0}


@dataclass(frozen=True)
class Site:
    """A value with its modes. ``starts`` is the largest round of random starts that found nothing new."""

    modes: Modes
    height: float
    starts: int = 0
    rung: Rung | None = None

    @property
    def value(self) -> float:
        return self.modes.target.strength

    @property
    def precision(self) -> float:
        """The curvature in the parameter of the narrowest leading mode."""
        least = self.modes.best.log_mass + math.log(_LEADING)
        return max(peak.precision for peak in self.modes.weighty if peak.log_mass >= least)


@dataclass
class Piece:
    """Sites in ascending order. The lists hold a figure for each side, `DOWN` and `UP`.

    Attributes
    ----------
    centre, width
        Of the summit that it began at.
    ends
        Of the range, or walls.
    steps
        The last steps outward.
    """

    sites: list[Site]
    centre: float
    width: float
    ends: list[float]
    steps: list[float]

    def last(self, side: int) -> float:
        """The farthest value that a site may have."""
        if math.isinf(end := self.ends[side]):
            return self.centre + _SIGNS[side] * _REACH * self.width
        return end - _SIGNS[side] * max(_INSIDE * self.width, 1e-12 * abs(end))

    def is_open(self, side: int) -> bool:
        """Whether there is room for another site."""
        return _SIGNS[side] * (self.last(side) - self.sites[side].value) > _INSIDE * self.width


class Placement:
    """The pieces of one ladder, in ascending order.

    Parameters
    ----------
    known
        The logarithm of the part of the prior that depends on this parameter alone.
    """

    def __init__(
        self,
        summits: Modes,
        held: int,
        support: tuple[float, float],
        null: float | None,
        known: Curve,
        sampling: Sampling,
    ) -> None:
        assert isinstance(summits.target, InterestTarget)
        self._joint, self._held, self._summits = summits.target, held, summits
        self._support, self._null, self._known, self._sampling = support, null, known, sampling
        self._scale = float(self._joint.sensitivity.scales[held])
        self._spacing = min(1.15 * (sampling.tolerance / 0.01) ** 0.12, 1.5)
        self._pending = sorted(summits.peaks, key=lambda peak: -peak.log_mass)
        self.pieces: list[Piece] = []
        self._made = 0
        self._shelves: ShelfScan | None = None

    def copy(self) -> Self:
        """Pieces that can change without changing these."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _pending=list(self._pending), pieces=[])
        for piece in self.pieces:
            sites = [replace(site, rung=site.rung and site.rung.copy()) for site in piece.sites]
            other.pieces.append(replace(piece, sites=sites, ends=list(piece.ends), steps=list(piece.steps)))
        return other

    @property
    def sites(self) -> list[Site]:
        """Those of all pieces."""
        return [site for piece in self.pieces for site in piece.sites]

    def cover(self, drop: float) -> None:
        """Start a piece at each summit that is within this drop, and follow it down as far."""
        while self._pending and self._pending[0].log_mass > self._summits.best.log_mass - drop - 4:
            summit = self._pending.pop(0)
            column = self._joint.sensitivity.columns[self._held]
            value = float(self._joint.natural(summit.frame.centre)[column])
            if any(piece.sites[DOWN].value <= value <= piece.sites[UP].value for piece in self.pieces):
                index = int(np.argmin([abs(site.value - value) for site in self.sites]))
                own = self.sites[index].modes
                assert isinstance(own.target, InterestTarget)
                self._spread(index, own.joined([own.target.peak_from(summit)]))
                continue
            self._begin(summit, value)
            for side in (DOWN, UP):
                self.extend(self._nearest(value), side, drop)
        for piece in self.pieces:
            while len(piece.sites) < _FEWEST_SITES:
                widest = int(np.argmax(np.diff([site.value for site in piece.sites])))
                self.split(piece, widest, 0.5 * (piece.sites[widest].value + piece.sites[widest + 1].value))

    def _nearest(self, value: float) -> Piece:
        return min(self.pieces, key=lambda piece: min(abs(site.value - value) for site in piece.sites))

    def _begin(self, summit: Peak, value: float) -> None:
        low, high = self._support
        margin = min(1e-6 * self._scale, (high - low) / 4)
        target = self._joint.holding(self._held, min(max(value, low + margin), high - margin))
        site = self._site(Modes(target, [target.peak_from(summit)]))
        # A quadratic has no curvature at its bottom, so the width is checked one step away.
        frame, column = summit.frame, self._joint.sensitivity.columns[self._held]
        reach = abs(self._joint.natural(frame.centre + frame.widths)[column] - value)
        width = min((site.precision + 1e-300) ** -0.5, max(30 * self._scale, 3 * reach), (high - low) / 4)
        for sign in (-1, 1):
            if low < site.value + sign * width < high:
                width = abs(self._step_from(site, sign * width, 1.0).value - site.value)
        if self._null is not None and low < self._null < high and abs(self._null - site.value) < 0.5 * width:
            with contextlib.suppress(InputError):
                site = self._site(site.modes.carried(target.at(self._null)))
        self.pieces.append(
            Piece([site], site.value, width, [low, high], [self._spacing * width / _GROWTH] * 2)
        )
        self.pieces.sort(key=lambda piece: piece.sites[0].value)

    def _site(self, modes: Modes, starts: int = 0) -> Site:
        height = np.logaddexp.reduce(modes.log_masses) + self._known(np.array([modes.target.strength]))[0]
        return Site(modes, max(float(height), -1e300), starts)

    def drop(self, piece: Piece, side: int) -> float:
        """About how far the probability near a piece's last site is below that near the highest one."""
        top = max(site.height + math.log(own.width) for own in self.pieces for site in own.sites)
        return top - piece.sites[side].height - math.log(piece.steps[side])

    def extend(self, piece: Piece, side: int, drop: float, most: int = 40) -> None:
        """Add at least one site on a side, if there is room, and go on until the drop is this large."""
        sign = _SIGNS[side]
        for _ in range(most):
            edge, fallen = piece.sites[side], max(self.drop(piece, side), 0.0)
            stride = self._spacing * math.sqrt(1 + (min(fallen, 1e6) / 8) ** 1.5)
            step = min(stride / math.sqrt(edge.precision + 1e-300), _GROWTH * piece.steps[side])
            self._find_wall(piece, side, 2.5 * step)
            if not piece.is_open(side):
                return
            place = self.pieces.index(piece) + int(sign)
            other = self.pieces[place] if 0 <= place < len(self.pieces) else None
            meeting = other.sites[-1 - side].value if other else None
            stops = [x for x in (piece.last(side), self._null, meeting) if x is not None]
            stop = min(
                (x for x in stops if sign * (x - edge.value) > _INSIDE * piece.width), key=lambda x: sign * x
            )
            room = sign * (stop - edge.value)
            if other and stop == meeting and room < 1.3 * step:
                return self._merge(*((piece, other) if side == UP else (other, piece)))
            wanted = room if room < 1.3 * step else min(step, room / 2)
            site = self._step_from(edge, sign * wanted, stride, stop if wanted == room else None)
            taken = abs(site.value - edge.value)
            piece.steps[side] = step if taken > 0.99 * wanted else taken
            piece.sites.insert(len(piece.sites) * (side == UP), site)
            self._check_size()
            if self.drop(piece, side) >= drop:
                return

    def _step_from(self, edge: Site, step: float, stride: float, exactly: float | None = None) -> Site:
        """The site a step away, or nearer if the likelihood turns sharply or vanishes on the way."""
        value, tries = edge.value + step if exactly is None else exactly, 0
        while True:
            target, tries = edge.modes.target.at(value), tries + 1
            try:
                peak = target.peak(edge.modes.best)
            except InputError:
                if tries > 30:
                    raise
                value = 0.5 * (value + edge.value)
                continue
            excess = abs(value - edge.value) * math.sqrt(peak.precision) / (_GROWTH * stride)
            if excess < 1 or tries > 4:
                return self._site(edge.modes.carried(target, peak))
            value = edge.value + (value - edge.value) * min(max(excess**-0.5, 0.1), 0.6)

    def _merge(self, lower: Piece, upper: Piece) -> None:
        """The facing sites exchange their modes, since the pieces may have followed different ones."""
        index = self.sites.index(lower.sites[UP])
        best = max(lower, upper, key=lambda piece: max(site.height for site in piece.sites))
        lower.sites += upper.sites
        lower.centre, lower.width = best.centre, best.width
        lower.ends[UP], lower.steps[UP] = upper.ends[UP], upper.steps[UP]
        self.pieces.remove(upper)
        for own, other in ((index, index + 1), (index + 1, index)):
            modes = self.sites[own].modes
            self._spread(own, modes.joined([modes.target.peak(p) for p in self.sites[other].modes.peaks]))

    def _find_wall(self, piece: Piece, side: int, reach: float) -> None:
        """End the piece where, within reach, a count turns negative wherever the nuisances are."""
        edge = piece.sites[side]
        target, frame = edge.modes.target, edge.modes.best.frame
        assert isinstance(target, InterestTarget)
        column = target.sensitivity.columns[self._held]

        def possible(rows: Floats, values: Floats | float) -> np.ndarray:
            rows[:, column] = values
            return np.asarray(
                (target.sensitivity.counts(rows) >= np.where(target.model.clipped_bins, -np.inf, 0)).all(
                    axis=1
                )
            )

        values = edge.value + _SIGNS[side] * min(reach, abs(piece.last(side) - edge.value)) * np.linspace(
            0, 1, 17
        )
        ahead = possible(np.tile(target.natural(frame.centre), (values.size, 1)), values)
        if ahead.all():
            return
        rows = target.natural(frame.place(generator(0).standard_normal((64, frame.centre.size))))
        inside, outside = edge.value, float(values[np.argmin(ahead)])
        if possible(rows, outside).any():
            return
        for _ in range(60):
            middle = 0.5 * (inside + outside)
            inside, outside = (middle, outside) if possible(rows, middle).any() else (inside, middle)
        # Where the nuisances move the wall, it is only a steep fall of the density.
        if possible(rows, inside - _SIGNS[side] * _INSIDE * piece.width / 2).mean() > 0.2:
            piece.ends[side] = inside

    def split(self, piece: Piece, index: int, value: float) -> None:
        """Add a site between one and the next."""
        near, far = sorted(piece.sites[index : index + 2], key=lambda site: -site.height)
        target = near.modes.target.at(value)
        modes = near.modes.carried(target)
        if len(far.modes.peaks) > 1 or len(modes.peaks) > 1:
            modes = modes.joined([target.peak(peak) for peak in far.modes.peaks])
        piece.sites.insert(index + 1, self._site(modes))
        self._check_size()

    def divide(self, cell: int, value: float) -> bool:
        """Put a site above the one with this index, or narrow the gap to the next piece, if it can."""
        for piece, following in zip(self.pieces, [*self.pieces[1:], None], strict=True):
            if cell < len(piece.sites) - 1:
                if not piece.sites[cell].value < value < piece.sites[cell + 1].value:
                    return False
                self.split(piece, cell, value)
                return True
            if cell == len(piece.sites) - 1 and following and piece.is_open(UP) and following.is_open(DOWN):
                self.extend(piece, UP, 0.0)
                return True
            if (cell := cell - len(piece.sites)) < 0:
                break
        return False

    def _check_size(self) -> None:
        if len(self.sites) > _MOST_SITES:
            raise ComputationError("the sampler could not follow the posterior over the parameter's range")

    def rungs(self, tails: bool) -> list[Rung]:
        """Search for modes, at every third site or for the tails at each, and give every site its rung."""
        count = len(self.sites)
        share = THOROUGH // 3 if tails else max(2 * THOROUGH // count, 12)
        for index in range(count):
            near = self.sites[max(index - 2, 0) : index + 3]
            if self.sites[index].starts < share if tails else not any(site.starts for site in near):
                self._made += 1
                modes = self.sites[index].modes.searched(share, generator(self._sampling.seed, 7, self._made))
                self._put(index, replace(self.sites[index], starts=share))
                self._spread(index, modes)
        for index, site in enumerate(self.sites):
            if site.rung is None:
                target, self._made = site.modes.target, self._made + 1
                self._shelves = self._shelves or ShelfScan(target, site.modes.best)
                lines = self._shelves.lines(target, site.modes.best, self._sampling.tolerance)
                stream = self._sampling.seed, 8, self._held, self._made
                assert isinstance(target, InterestTarget)
                lines = lines._replace(shelves=np.vstack((lines.shelves, target.wall_lines(site.modes.best))))
                rung = Rung(site.modes.with_target(target.unpadded()), stream, lines)
                self._put(index, replace(site, rung=rung))
        return [site.rung for site in self.sites if site.rung]

    def _put(self, index: int, site: Site) -> None:
        for piece in self.pieces:
            if 0 <= index < len(piece.sites):
                piece.sites[index] = site
            index -= len(piece.sites)

    def _spread(self, index: int, modes: Modes) -> None:
        """Give a site its new modes, and follow them along the ladder for as long as they are new."""
        found = self._update(index, modes)
        for side in (range(index - 1, -1, -1), range(index + 1, len(self.sites))):
            new = found
            for other in side:
                if new:
                    own = self.sites[other].modes
                    new = self._update(other, own.joined([own.target.peak(peak) for peak in new]))

    def _update(self, index: int, modes: Modes) -> list[Peak]:
        """Give a site its new modes and return those it lacked. Draws that ignored them are void."""
        site = self.sites[index]
        if new := modes.beyond(site.modes):
            slight = max(peak.log_mass for peak in new) < modes.best.log_mass + math.log(_SLIGHT)
            self._put(index, replace(self._site(modes, site.starts), rung=site.rung if slight else None))
        return new
