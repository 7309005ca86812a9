"""Background-only toys of a model that is known only by its simulator and its log-likelihood.

A tilt is the size of a signal, and then a change of each nuisance: the toy is simulated there, and weighted
by the ratio of the two likelihoods. If the signal's position is unknown, a tilt is the size alone. The signal
is then put at a random position, and the ratio is averaged over all of them, as in `scan`.
"""

import itertools
import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtri

from refprior.engines.null_test.black_box_fits import BlackBoxFits, Fit, Simulator, root_of, strengths_at
from refprior.engines.null_test.poisson import LEAST_ROOT
from refprior.engines.null_test.protocol import Tangents
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.estimate import Estimate
from refprior.numerics.multistart import GLANCE, random_starts
from refprior.numerics.parallel import generator

# Data sets with a signal: to find its size, to find its width at so many positions, and for the first tilts.
_SIZING_TOYS, _ANCHORS, _SEEDS = 16, 9, 16
# The root of the signal whose width is measured, and that each position is first tried with.
_CLEAR = 4.0
# Best fits start from the lowest of these multiples of the unit, or from so many peaks along the positions.
_SIZES, _MOST_PEAKS = np.array([0.3, 1.0, 2.5, 6.0, 15.0]), 3
# A prior that so few steps cover needs no scan.
_FEW_STEPS, _MOST_POSITIONS = 4, 2048
_MOST_SIZINGS, _MOST_RETREATS = 12, 30
# In a regular model a signal's error is its size over its root. Where a free scale makes it a quarter of
# that, as in a t-test of five values, toys were seen to miss a quarter of the tail.
_SHARPEST = 0.5
_DEVIATES = np.linspace(-8, 8, 65)
_MEMORY = 50_000_000


class _Grid(NamedTuple):
    """Points that differ in the signal's position, their places in the grid, and a clear signal's sizes."""

    points: Floats
    places: Integers
    sizes: Floats
    log_chances: Floats


class BlackBoxEnsemble:
    """An `Ensemble` from a `Simulator`.

    Parameters
    ----------
    sizes, points
        Rows where the observed data's posterior has peaks.
    width
        The rough error of the strength.
    """

    allowed = Estimate(1.0)

    def __init__(self, model: Simulator, observed: Any, sizes: Floats, points: Floats, width: float) -> None:
        self.model, self._known, rng = model, dict[Hashable, tuple[Fit, Fit]](), generator(0)
        self.fits = fits = BlackBoxFits(model, _background(model, observed, sizes[0] + width, rng), width)
        self.drawn = model.drawn & fits.background
        null = self.searched_null(observed, np.vstack([model.centre, points]), GLANCE, rng)
        self._centre = np.where(self.drawn, model.centre, null.point)
        if null.value < math.inf:
            fits.widths = np.minimum(null.widths, model.scales)
        fits.unit = self._size_for(_CLEAR, self._centre, width, rng) / _CLEAR
        self.grid, self._peak = self._positions(rng), sizes[0]
        best = min(self.best(observed, null), fits.best(observed, sizes, points), key=lambda fit: fit.value)
        null = min(null, fits.null([observed], best.point[None]), key=lambda fit: fit.value)
        if (key := model.key(observed)) is not None:
            self._known[key] = null, best
        self.observed = root if (root := root_of(null, best)) >= LEAST_ROOT else self.order(observed)

    def truths(self, deviates: Floats) -> Floats:
        """The points of toys. Nuisances that are not drawn stay at the null fit."""
        whole = np.zeros((len(deviates), len(self.drawn)))
        whole[:, self.drawn] = deviates
        return np.where(self.drawn, self.model.points(whole), self._centre)

    def both(self, data: Any, truth: Floats, threshold: float) -> tuple[Fit, Fit]:
        """A toy's null and best fits."""
        if (key := self.model.key(data)) in self._known:
            return self._known[key]
        null = self.fits.null([data], truth[None])
        best = self.best(data, null)
        # A null fit that stops in the wrong minimum looks like a signal.
        if (
            root_of(null, best) > threshold
            and (abs(best.point - null.point) > 2 * null.widths)[self.drawn].any()
        ):
            null = min(null, self.fits.null([data], best.point[None]), key=lambda fit: fit.value)
        if key is not None:
            self._known[key] = null, best
        return null, best

    def best(self, data: Any, null: Fit) -> Fit:
        """From the best of some sizes, or from the highest peaks along the positions."""
        if (grid := self.grid) is None:
            sizes = np.append(np.outer(self.fits.signs, self.fits.unit * _SIZES), self._peak)
            points = np.tile(null.point, (len(sizes), 1))
            chosen = [int(self.fits.values(data, sizes, points).argmin())]
        else:
            sizes, sides = np.outer(self.fits.signs, grid.sizes).ravel(), (len(self.fits.signs), 1)
            points = np.tile(np.where(self.fits.background, null.point, grid.points), sides)
            places = np.tile(grid.places, sides)
            values, chosen = self.fits.values(data, sizes, points), []
            # A signal of the wrong size misjudges a peak by up to about this much.
            highest = values.min() + _CLEAR
            while len(chosen) < _MOST_PEAKS and (not chosen or values.min() < highest):
                chosen.append(int(values.argmin()))
                values[(abs(places - places[chosen[-1]]) <= 2).all(axis=1)] = np.inf
        return self.fits.best(data, sizes[chosen], points[chosen])

    def searched_null(self, data: Any, known: Floats, starts: int, rng: np.random.Generator) -> Fit:
        """The null fit from these points and from so many random ones."""
        if (spreads := self.model.scales * self.fits.background).any():
            known = np.vstack([known, random_starts(known, self.model.centre, spreads, starts, rng)])
        return self.fits.null([data], known)

    def order(self, data: Any) -> float:
        """The statistic of data that favour no signal: one fixed likelihood ratio, mapped below zero."""
        strengths, points = self._fixed_pair
        signal, background = np.maximum(self.model.log_likelihoods(data, strengths, points), -1e6)
        return float((ratio := (signal - background) / 2 + 1) - math.hypot(ratio, 1)) / 2

    @cached_property
    def _fixed_pair(self) -> tuple[Floats, Floats]:
        """A small signal, and the background that imitates it best."""
        rng = generator(0, 1)
        strengths = strengths_at(self.model, np.array([2 * self.fits.unit, 0.0]))
        toys = [self.model.simulate(strengths[0], self._centre, rng) for _ in range(4 * _SIZING_TOYS)]
        return strengths, np.array([self._centre, self.fits.null(toys, self._centre[None]).point])

    def _size_for(self, root: float, point: Floats, size: float, rng: np.random.Generator) -> float:
        """About the size that would have this root if the nuisances were known."""
        model, points = self.model, np.tile(point, (2, 1))
        for _ in range(12):
            strengths = strengths_at(model, np.array([size, 0.0]))
            toys = [model.simulate(strengths[0], point, rng) for _ in range(_SIZING_TOYS)]
            logs = np.array(
                [model.log_likelihoods(toy, strengths, points) for toy in toys if toy is not None]
            )
            ratios = np.minimum(logs[:, 0] - logs[:, 1], root**2) if len(logs) else root**2
            factor = root / math.sqrt(2 * max(float(np.mean(ratios)), 0.01))
            if 0.85 < factor < 1.15 or size > 3 * abs(model.end - model.null):
                break
            # Ratios that were cut say only that the size is too large.
            size *= 0.25 if factor < 0.72 else min(factor, 8.0)
        return size

    def _positions(self, rng: np.random.Generator) -> _Grid | None:
        """A grid over those nuisances of the signal alone that a clear signal would measure well."""
        model, fits = self.model, self.fits
        if not (own := np.flatnonzero(~fits.background).tolist()):
            return None
        levels = np.tile(ndtri((np.arange(_ANCHORS) + 0.5) / _ANCHORS), (len(model.centre), 1))
        anchors = np.where(fits.background, self._centre, model.points(rng.permuted(levels, axis=1).T))
        sizes = np.array([self._size_for(_CLEAR, point, _CLEAR * fits.unit, rng) for point in anchors])
        steps = np.tile(model.scales * 10, (_ANCHORS, 1))
        for k, strength in enumerate(strengths_at(model, 2 * sizes)):
            if (data := model.simulate(strength, anchors[k], rng)) is not None:
                # A peak of root r is located to √2/r of its width, so these steps are about 0.7 widths.
                steps[k] = _CLEAR * fits.best(data, 2 * sizes[[k]], anchors[[k]]).widths
        lines = {
            j: model.line(j, anchors[:, j] - steps[:, j] / 2, anchors[:, j] + steps[:, j] / 2) for j in own
        }
        if not (lines := {j: line for j, line in lines.items() if len(line) > _FEW_STEPS}):
            return None
        if (count := math.prod(map(len, lines.values()))) > _MOST_POSITIONS:
            raise ComputationError(
                f"the priors of the signal's nuisances allow {count} separate signals, too many for "
                "background-only toys; narrow them, or scan their ranges in pieces"
            )
        columns, points = list(lines), np.tile(self._centre, (count, 1))
        points[:, columns] = list(itertools.product(*lines.values()))
        fits.widths[columns] = np.minimum(steps.min(axis=0) / _CLEAR, model.scales)[columns]
        nearest = (
            np.square((points[:, None] - anchors) / model.scales)[..., columns].sum(axis=2).argmin(axis=1)
        )
        places = np.indices([len(line) for line in lines.values()]).reshape(len(lines), -1).T
        logs = -model.penalties(points) / 2
        return _Grid(points, places, sizes[nearest], logs - logsumexp(logs))

    def seeds(self, root: float, rng: np.random.Generator) -> Tangents | None:
        """From the fits of data sets whose signals have about this root, on each side of the null."""
        # The positive side comes last, so that it sets the size of a scan's signals.
        sides = [own for sign in self.fits.signs[::-1] if (own := self._seeds(root, sign, rng))]
        if not sides:
            return None
        tangents = Tangents(*map(np.concatenate, zip(*sides, strict=True)))
        step = np.median(abs(tangents.tilts[:, 0]))
        self.metric = np.append(1 / step, [] if self.grid else 1 / self.fits.widths)
        return tangents

    def _seeds(self, root: float, sign: float, rng: np.random.Generator) -> Tangents | None:
        """Free nuisances are moved too, until the null fits of these data return them to where they are held.

        Otherwise a free width, which a signal inflates, would give tangents for another scale.
        """
        held = ~self.model.drawn & self.fits.background & (self.grid is None)
        size, moves = root * (self.fits.unit if self.grid is None else 1 / _CLEAR), np.zeros(len(held))
        for step in range(_MOST_SIZINGS):
            for _ in range(_MOST_RETREATS):
                tilts = np.tile(np.append(sign * size, [] if self.grid else moves), (_SEEDS, 1))
                toys = self.simulate(np.zeros((_SEEDS, self.drawn.sum())), tilts, rng)
                if toys.data(np.zeros(1, int))[0] is not None:
                    break
                # A deficit this deep allows no data, which is no reason to give up its side of the tail.
                size, moves = 0.8 * size, 0.8 * moves
            roots = np.nan_to_num(toys.statistics(np.arange(_SEEDS), 1.0), nan=0.0, posinf=0.0).clip(0)
            self._scan_size, factor = np.array([size, root]) / max(np.median(roots), 0.5)
            if not (rows := np.flatnonzero(roots > max(roots.max() / 2, LEAST_ROOT))).size:
                return None
            nulls, bests = zip(*toys.fits(rows), strict=True)
            misses = (np.median([null.point for null in nulls], axis=0) - self._centre) * held
            if 0.8 < factor < 1.25 and (abs(misses) <= self.fits.widths).all():
                break
            size, moves = size * min(factor ** (1 + step / 4), 4.0), moves - misses / 2
        if held.any() and np.median([best.size_width for best in bests]) < _SHARPEST * size * factor / root:
            raise ComputationError(
                "the data measure a free nuisance so poorly that a few tilted toys can't cover the ways in "
                "which it imitates a signal; give it a prior"
            )
        return toys.tangents(rows)

    def tangents(self, fits: list[tuple[Fit, Fit]]) -> Tangents:
        """From the null and best fits of some data sets."""
        shape = len(fits), len(self.drawn)
        nulls, bests = (np.reshape([pair[k].point for pair in fits], shape) for k in (0, 1))
        roots = np.array([max(root_of(*pair), 1.0) for pair in fits])[:, None]
        deviates, sizes = self._deviates(nulls), np.reshape([best.size for _, best in fits], roots.shape)
        if self.grid:
            return Tangents(deviates, 0 * deviates, np.copysign(self._scan_size, sizes))
        slopes = (deviates - self._deviates(bests)) / roots
        # A flat prior costs a fit nothing up to its end, where its deviate and its coordinate are infinite.
        slopes /= np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True) / 1.5, 1.0)
        reach = np.where(self.model.drawn, 1.5 * self.model.scales, np.inf)
        moves = ((bests - nulls) / roots).clip(-reach, reach)
        return Tangents(deviates, slopes, np.hstack([sizes / roots, moves]))

    def at_best_fit(self) -> None:
        """A simulator does not tell how far a change of the parameters moves the background."""

    def secants(self, deviates: Floats, tilts: Floats) -> None:
        """They would take a simulation for each nuisance."""

    def _deviates(self, points: Floats) -> Floats:
        table = self.truths(np.repeat(_DEVIATES[:, None], self.drawn.sum(), axis=1))
        columns = [np.interp(points[:, j], table[:, j], _DEVIATES) for j in np.flatnonzero(self.drawn)]
        return np.reshape(columns, (self.drawn.sum(), len(points))).T

    def tilted(self, truth: Floats, tilts: Floats) -> tuple[Floats, Floats]:
        """The strengths and the points that rows of tilts lead to: one for each, or one for each position."""
        sizes = tilts[:, 0]
        if self.grid is None:
            return strengths_at(self.model, sizes), truth + tilts[:, 1:]
        points = np.where(self.fits.background, truth, self.grid.points)
        return strengths_at(self.model, np.outer(sizes, self.grid.sizes).ravel()), np.tile(
            points, (len(sizes), 1)
        )

    def simulate(self, deviates: Floats, tilts: Floats, rng: np.random.Generator) -> "_Toys":
        return _Toys(self, self.truths(deviates), tilts, rng)

    def given(self, data: Sequence[Any], rng: np.random.Generator) -> "_Toys":
        return _Toys(self, np.tile(self._centre, (len(data), 1)), np.empty((len(data), 0)), rng, data)


class _Toys:
    """Data sets can be large, so each is simulated anew from its own seed if they would fill the memory."""

    def __init__(
        self,
        ensemble: BlackBoxEnsemble,
        truths: Floats,
        tilts: Floats,
        rng: np.random.Generator,
        data: Sequence[Any] = (),
    ) -> None:
        self._ensemble, self._truths, self._tilts, self._rng = ensemble, truths, _rounded(tilts), rng
        self._seed, self._kept, self._bytes = int(rng.integers(2**62)), dict(enumerate(data)), 0
        self._fits, self._log_ratios = dict[int, tuple[Fit, Fit]](), dict[bytes, Floats]()
        self._nulls = np.empty(len(truths))

    def _data(self, row: int) -> Any:
        if row in self._kept:
            return self._kept[row]
        ensemble, rng = self._ensemble, generator(self._seed, row)
        strengths, points = ensemble.tilted(self._truths[row], self._tilts[[row]])
        place = rng.choice(len(points), p=np.exp(ensemble.grid.log_chances)) if ensemble.grid else 0
        data = ensemble.model.simulate(strengths[place], points[place], rng)
        self._bytes += getattr(data, "nbytes", 0)
        if self._bytes < _MEMORY:
            self._kept[row] = data
        return data

    def data(self, rows: Integers) -> list[Any]:
        return [self._data(row) for row in rows.tolist()]

    def log_ratios(self, tilts: Floats) -> Floats:
        ensemble, model, tilts = self._ensemble, self._ensemble.model, _rounded(tilts)
        new = {tilt.tobytes(): tilt for tilt in tilts if tilt.tobytes() not in self._log_ratios}
        chances = ensemble.grid.log_chances if ensemble.grid else np.zeros(1)
        ratios, rows = np.zeros((len(self._truths), len(new))), np.array(list(new.values()))
        for row, truth in enumerate(self._truths if new else ()):
            if (data := self._data(row)) is None:
                self._nulls[row] = -np.inf
                continue
            strengths, points = ensemble.tilted(truth, rows)
            logs = model.log_likelihoods(data, np.append(model.null, strengths), np.vstack([truth, points]))
            self._nulls[row] = logs[0]
            if logs[0] > -np.inf:
                ratios[row] = np.logaddexp.reduce(logs[1:].reshape(len(rows), -1) + chances, axis=1) - logs[0]
        self._log_ratios.update(zip(new, ratios.T, strict=True))
        return np.transpose([self._log_ratios[tilt.tobytes()] for tilt in tilts])

    def statistics(self, rows: Integers, threshold: float) -> Floats:
        statistics, ensemble = np.full(len(rows), np.nan), self._ensemble
        for k, row in enumerate(rows.tolist()):
            # Data that the background can't give count for nothing.
            if (data := self._data(row)) is None or (self._log_ratios and self._nulls[row] == -np.inf):
                continue
            statistics[k] = ensemble.order(data) if threshold < 0 else -1.0
            if statistics[k] < threshold:
                self._fits[row] = ensemble.both(data, self._truths[row], threshold)
                if (root := root_of(*self._fits[row])) >= LEAST_ROOT:
                    statistics[k] = root
        return statistics

    def confirmed(self, rows: Integers) -> Floats:
        for row in rows.tolist():
            null, best = self._fits[row]
            known = np.array([null.point, best.point])
            self._fits[row] = (
                self._ensemble.searched_null(self._data(row), known, GLANCE // 2, self._rng),
                best,
            )
        return np.array([root_of(*self._fits[row]) for row in rows.tolist()])

    def fits(self, rows: Integers) -> list[tuple[Fit, Fit]]:
        return [self._fits[row] for row in rows.tolist()]

    def tangents(self, rows: Integers) -> Tangents:
        return self._ensemble.tangents(self.fits(rows))


def _rounded(tilts: Floats) -> Floats:
    """To single precision, so that tilts which differ only by rounding share their likelihoods."""
    return tilts.astype(np.float32).astype(float)


def _background(model: Simulator, observed: Any, size: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Whether each nuisance changes the likelihood without a signal, for the data or for some toys."""
    count, strength = len(model.centre), strengths_at(model, np.array([size]))[0]
    found = np.zeros(count, bool)
    toys = [model.simulate(own, model.centre, rng) for own in (model.null, strength) * 2]
    for data in (data for data in (observed, *toys) if data is not None):
        base = model.centre + 0.3 * model.scales * rng.standard_normal(count)
        for step in (-1.5, 1.5):
            points = base + step * model.scales * np.eye(count + 1, count, -1)
            logs = model.log_likelihoods(data, np.full(count + 1, model.null), points)
            found |= ~np.isclose(logs[1:], logs[0], rtol=1e-13, atol=1e-9)
    return found
