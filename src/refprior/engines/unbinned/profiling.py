"""The least divergence, over the nuisances of one strength, from Asimov data of another."""

import numpy as np

from refprior.engines.unbinned.fisher import linearised
from refprior.errors import ComputationError
from refprior.models.unbinned.coordinates import Fitted
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats
from refprior.numerics.multistart import GLANCE, THOROUGH, multistart
from refprior.numerics.parallel import generator

_GAUSS_NEWTON_STEPS = 6
_MOST_ITERATIONS = 400
_MOST_VALUES = 30_000_000
_MOST_STARTS = 200
# Minima whose values differ by less than this share count as one.
_DISTINCT = 1e-3
_STEPS = np.array([-6, -4, -2.5, -1.5, -0.8, -0.3, 0.3, 0.8, 1.5, 2.5, 4, 6])


class Profiler:
    """Minimises over the nuisances at the positions ``free``, for pairs of strengths.

    Attributes
    ----------
    starts
        Natural coordinates by [start, nuisance]: the centre, and other places where a signal hides well,
        such as under a peak of the background. They are sought for the strengths ``trials``.
    """

    def __init__(self, layout: Layout, free: list[int], trials: Floats) -> None:
        self._layout, self._free, self._reach = layout, free, trials.max()
        self._cells = layout.central_cells
        self.starts = np.zeros((1, len(layout.names)))
        redrawn = np.isin(np.arange(len(layout.names)), np.intersect1d(layout.nonlinear_columns, free))
        strengths, others = np.append(0 * trials, trials), np.append(trials, 0 * trials)
        if lines := self._lines():
            hideouts = np.unique(self._hideouts(strengths, others, lines), axis=0)
            self.starts = np.vstack([self.starts, hideouts])
            # Two nuisances that each have a second minimum have one more together.
            if (forked := hideouts.any(axis=0)).sum() > 1:
                redrawn |= forked
        rng = generator(0)
        for strength, other in zip(strengths, others, strict=True) if redrawn.any() else ():
            self._search(strength, other, redrawn.astype(float), rng)

    def log_ratios(self, strengths: Floats, others: Floats) -> Floats:
        """ln(least divergence / divergence at the central nuisances)."""
        least = np.full(len(strengths), np.inf)
        for start in self.starts:
            least = np.minimum(
                least, self._minima(strengths, others, np.tile(start, (len(least), 1)), least)[0]
            )
        central = (np.outer(s, self._cells[0]) + self._cells[1] for s in (strengths, others))
        return np.asarray(np.log(least / np.maximum(_divergence(*central), 1e-300)))

    def _search(self, strength: float, other: float, sds: Floats, rng: np.random.Generator) -> None:
        """Add to the starts the minima of one pair that beat the centre's, and that no start leads to."""

        def descend(starts: Floats, rival: float) -> tuple[Floats, Floats]:
            pair = np.full(len(starts), strength), np.full(len(starts), other)
            return self._minima(*pair, starts, rival, strict=False)

        values, places = descend(self.starts.copy(), np.inf)
        central = values[0]

        def fit(starts: Floats) -> Floats | None:
            nonlocal values, places
            known, (found, ends) = len(values), descend(starts, central)
            for k in np.argsort(found):
                if found[k] < central and (np.abs(np.log(found[k] / values)) > _DISTINCT).all():
                    values, places = np.append(values, found[k]), np.vstack([places, ends[k]])
            self.starts = np.vstack([self.starts, places[known:]])
            if len(self.starts) > _MOST_STARTS:
                raise ComputationError(
                    "the profile loss has too many minima; use central or HPD intervals for this model"
                )
            return places if len(values) > known else None

        multistart(fit, places, 0 * sds, sds, THOROUGH, rng, GLANCE)

    def _lines(self) -> dict[int, Floats]:
        """Places to try for each nuisance that isn't a gamma yield, in which the divergence is convex."""
        layout, lines = self._layout, dict[int, Floats]()
        for channel, columns in zip(layout.channels, layout.columns, strict=True):
            for own in {*channel.factor_columns, *channel.probes}:
                if (column := int(columns[own])) in self._free:
                    axis, deviates = layout.coordinates[column], channel.probes.get(own, _STEPS)
                    places = deviates - axis.centre if isinstance(axis, Fitted) else axis.natural(deviates)
                    lines[column] = max(lines.get(column, _STEPS), np.union1d(places, _STEPS), key=len)
        return lines

    def _hideouts(self, strengths: Floats, others: Floats, lines: dict[int, Floats]) -> Floats:
        """The starts that beat the centre for some pair, from the valleys of lines through its minimum."""
        least, found = self._minima(strengths, others, np.tile(self.starts[0], (len(strengths), 1)))
        best = []
        for strength, other, value, point in zip(strengths, others, least, found, strict=True):
            scans = []
            for column, places in lines.items():
                # No place can win whose penalty alone exceeds the minimum.
                places = np.union1d(
                    places[self._layout.coordinates[column].penalty(places)[0] < value], point[column]
                )
                scans.append(np.tile(point, (len(places), 1)))
                scans[-1][:, column] = places
            heights = np.split(
                self._values(strength, other, np.vstack(scans)), np.cumsum([len(s) for s in scans])
            )
            valleys = []
            for scan, line in zip(scans, heights, strict=False):
                ends = np.concatenate([[np.inf], line, [np.inf]])
                valleys += list(scan[(line < ends[:-2]) & (line <= ends[2:]) & (scan != point).any(axis=1)])
            if valleys:
                pair = np.full(len(valleys), strength), np.full(len(valleys), other)
                values = self._minima(*pair, np.array(valleys), value)[0]
                if values.min() < 0.999 * value:
                    best.append(np.where((start := valleys[values.argmin()]) == point, 0, start))
        return np.reshape(best, (-1, len(self._layout.names)))

    def _values(self, strength: float, other: float, natural: Floats) -> Floats:
        layout, values = self._layout, []
        for part in np.array_split(natural, 1 + len(natural) * self._cells.size // 4_000_000):
            with np.errstate(all="ignore"):
                signal, background = layout.cell_rates(layout.values_at(part))
                values.append(
                    _divergence(strength * self._cells[0] + self._cells[1], other * signal + background)
                )
        totals: Floats = np.concatenate(values) + layout.penalty(natural)[0].sum(axis=1)
        return np.where(np.isnan(totals), np.inf, totals)

    def _minima(
        self,
        strengths: Floats,
        others: Floats,
        natural: Floats,
        rivals: Floats | float = np.inf,
        strict: bool = True,
    ) -> tuple[Floats, Floats]:
        """The nearest minima and their places, unless it is soon clear that they lie above their rivals."""
        rivals = np.broadcast_to(rivals, len(strengths))
        size = max(
            1, _MOST_VALUES // (len(self._free) ** 2 + 10 * max(c.cells for c in self._layout.channels))
        )
        parts = [slice(k, k + size) for k in range(0, len(strengths), size)]
        return np.concatenate(
            [self._descend(strengths[p], others[p], natural[p], rivals[p], strict) for p in parts]
        ), natural

    def _descend(
        self, strengths: Floats, others: Floats, natural: Floats, rivals: Floats, strict: bool
    ) -> Floats:
        """Moves ``natural`` downhill in place, by Gauss–Newton steps and then BFGS."""
        free, lengths, active = self._free, np.ones(len(strengths)), np.arange(len(strengths))
        least, gradients, hessians = self._expansion(strengths, others, natural)
        for iteration in range(_MOST_ITERATIONS):
            ridged = hessians[active] * (1 + 1e-11 * np.eye(len(free)))
            moves = -np.linalg.solve(ridged, gradients[active, :, None])[..., 0]
            gains = -(moves * gradients[active]).sum(axis=1)
            going = (gains > 1e-5 * least[active]) & (lengths[active] > 1e-5)
            going &= least[active] - 4 * gains < rivals[active]
            active, moves, gains = active[going], moves[going] * lengths[active[going], None], gains[going]
            if not active.size:
                break
            trials = natural[active]
            trials[:, free] += moves
            values, slopes, curvatures = self._expansion(strengths[active], others[active], trials)
            if iteration >= _GAUSS_NEWTON_STEPS:
                with np.errstate(over="ignore", invalid="ignore"):  # Only a rejected step overflows.
                    curvatures = _bfgs(hessians[active], moves, slopes - gradients[active])
            # The share of the first-order descent that came about places the parabola's minimum.
            achieved = (least[active] - values) / (lengths[active] * gains)
            factors = np.clip(0.5 / np.maximum(1 - achieved, 0.1), 0.2, 3)
            lengths[active] = np.minimum(lengths[active] * factors, 16)
            better = values < least[active]
            improved = active[better]
            natural[improved], least[improved] = trials[better], values[better]
            gradients[improved], hessians[improved] = slopes[better], curvatures[better]
        if strict and (np.maximum(strengths, others)[active] < self._reach).any():
            raise ComputationError(
                "the profile loss did not converge; use central or HPD intervals for this model"
            )
        return least

    def _expansion(self, strengths: Floats, others: Floats, natural: Floats) -> tuple[Floats, Floats, Floats]:
        """The divergence with the priors' penalty, its gradient, and a positive-definite Hessian."""
        layout, free = self._layout, self._free
        penalty, gradient, curvature = layout.penalty(natural)[..., free]
        values, hessian = penalty.sum(axis=1), np.maximum(curvature, 0.02)[..., None] * np.eye(len(free))
        with np.errstate(all="ignore"):
            for channel, (counts, _, places, slopes) in zip(
                layout.channels, linearised(layout, natural, others, free), strict=True
            ):
                signal, background = channel.central_rates
                targets = strengths[:, None] * signal + background
                values += _divergence(targets, counts)
                counts += 1e-290
                excess = (targets + 1e-290 - counts) / counts
                gradient[:, places] -= (slopes @ excess[..., None])[..., 0]
                weights = np.maximum(excess + 1, 1) / counts
                hessian[:, places[:, None], places] += (slopes * weights[:, None]) @ slopes.mT
            valid = (
                np.isfinite(values)
                & np.isfinite(hessian).all(axis=(1, 2))
                & np.isfinite(gradient).all(axis=1)
            )
            hessian[~valid], gradient[~valid] = np.eye(len(free)), 0
        return np.where(valid, np.maximum(values, 1e-300), np.inf), gradient, hessian


def _divergence(targets: Floats, counts: Floats) -> Floats:
    """Between Poisson counts with these means, summed over the last axis."""
    targets, counts = targets + 1e-290, counts + 1e-290
    excess = (targets - counts) / counts
    return np.asarray((targets * np.log1p(np.maximum(excess, -1 + 1e-16)) - counts * excess).sum(axis=-1))


def _bfgs(hessians: Floats, moves: Floats, changes: Floats) -> Floats:
    """The Hessians updated for these changes of the gradients; Powell's damping keeps them positive."""
    predicted = (hessians @ moves[..., None])[..., 0]
    expected, found = ((moves * vector).sum(axis=1, keepdims=True) for vector in (predicted, changes))
    share = 0.8 * expected / np.maximum(expected - found, 0.8 * expected)
    changes = share * changes + (1 - share) * predicted
    added = changes[:, :, None] * (changes / (moves * changes).sum(axis=1, keepdims=True))[:, None]
    return np.asarray(hessians + added - predicted[:, :, None] * (predicted / expected)[:, None])
