"""The prior-predictive p-value of no signal, by importance sampling.

The statistic is fixed before the data are seen. It sums over events the logarithm of the likelihood
ratio for a signal that would just give evidence, less the part that the background's nuisances can
mimic. If the signal's position is not known, it averages the ratio over the position's prior, so the
p-value is a global one. A background's nuisance that is free or has a flat prior is first measured by the
events, so that the p-value does not depend on the prior's range.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from refprior.engines.protocol import BackgroundTail
from refprior.engines.unbinned.fisher import linearised, sensitivity
from refprior.engines.unbinned.sampled import allowed_share, quasi_random
from refprior.engines.unbinned.sums import condense_cells
from refprior.errors import ComputationError
from refprior.models.unbinned.channel import Events
from refprior.models.unbinned.coordinates import Coordinate
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.multistart import GLANCE, multistart
from refprior.numerics.parallel import generator

_Z_ERROR = 0.02
_MOST_TOYS = 400_000
# Beyond Z = 20 the saddle-point approximation serves, with a wide error.
_SADDLE_POINT = 200.0
# A saddle matters unless its rate is this far above the least.
_NEGLIGIBLE = 8.0


class _Saddle(NamedTuple):
    """A tilt for each position and a shift of the nuisances that make the data typical.

    The ``rate`` is minus the logarithm of that way's probability.
    """

    tilts: Floats
    shift: Floats
    rate: float

    @property
    def is_upper(self) -> bool:
        return len(self.tilts) > 1 or bool(self.tilts[0] >= 0)


class Statistic:
    """The statistic of one model, on cells fine enough that gathering events in them loses nothing.

    Parameters
    ----------
    fitted, correlations
        The distributions that toys take in place of flat priors, and the correlations between them.
    """

    def __init__(
        self, layout: Layout, fitted: Mapping[int, Coordinate], correlations: Floats | None = None
    ) -> None:
        from scipy.special import ndtri

        layout = layout.with_coordinates(fitted)
        strength = sensitivity(condense_cells(layout.central_cells), 4.5)
        for _ in range(3):
            cells = sum(channel.cells * 2**channel.window.dimensions for channel in layout.channels)
            layout = layout.with_channels([c.finer() for c in layout.channels]) if cells < 2000 else layout
        self._layout, size = layout, len(layout.names)
        self._free = _background_columns(layout)
        self._nonlinear = np.isin(self._free, layout.nonlinear_columns)
        self._mixing = _mixing(self._free, list(fitted), correlations)
        self._allowed = allowed_share(layout, self._values, len(self._free))
        self._unwalled = layout.with_channels([c.without_walls() if c.walls else c for c in layout.channels])
        widths = _unknown_positions(layout)
        natural = np.zeros((1, size))
        if widths:
            count = 2 ** min(9, math.ceil(math.log2(4 * math.prod(widths.values()))))
            natural = np.zeros((count, size))
            natural[:, list(widths)] = ndtri(quasi_random(count, len(widths), 0, 0)[:, 0])
            natural = layout.natural(natural) * np.isin(np.arange(size), list(widths))
        background = self._background = layout.central_cells[1]
        signals = np.nan_to_num(layout.cell_rates(layout.values_at(natural))[0])
        self._slopes = np.zeros((len(self._free), len(background)))
        start = 0
        for counts, _, places, slopes in linearised(layout, np.zeros((1, size)), np.zeros(1), self._free):
            self._slopes[places, start : (start := start + counts.shape[1])] = slopes[0]
        relative = self._slopes / (background + 1e-300)
        weights = np.log1p(np.minimum(strength * signals / (background + 1e-300), 1e12)) * (background > 0)
        # No prior holds a free parameter, so all that it can mimic is taken out. The ridge is for rounding.
        information = relative @ self._slopes.T
        held = [1.0 if layout.priors[k].is_proper else 1e-9 for k in self._free]
        precision = information + np.diag(held)
        self._weights = weights - np.linalg.solve(precision, self._slopes @ weights.T).T @ relative
        self._offsets = np.expm1(self._weights) @ background
        self.name = "the events' summed log-likelihood ratios for a just detectable signal" + (
            f", averaged over the prior of {', '.join(layout.names[k] for k in widths):.200}"
            if widths
            else ""
        )
        if fitted:
            self.name += (
                f", with {', '.join(layout.names[k] for k in fitted):.200} as measured without a signal"
            )

    def of(self, data: Sequence[Events]) -> float:
        """The statistic's value for some events."""
        counts = [
            channel.cell_counts(events) for channel, events in zip(self._layout.channels, data, strict=True)
        ]
        return float(self._statistic(np.concatenate(counts)[None] @ self._weights.T)[0])

    def tail(self, data: Sequence[Events], seed: int) -> BackgroundTail:
        """The probability under background alone of a statistic at least as large as the data's."""
        for channel, events, yields in zip(
            self._layout.channels, data, self._layout.central_yields, strict=True
        ):
            settled = not any(channel.shape_columns[1:]) or not yields[1:].any()
            if settled and (channel.rates(events.points, channel.centre)[1] == 0).any():
                return BackgroundTail(Estimate(-math.inf), self.name)
        if not self._background.any():
            return BackgroundTail(Estimate(0.0), self.name)
        if not self._allowed.error < _Z_ERROR * self._allowed:
            raise ComputationError(
                "too few draws from the priors leave the shapes positive for background-only toys; "
                "narrow the priors of the polynomial's or formula's parameters"
            )
        observed = self.of(data)
        saddles = self._saddles(observed)
        (tilts, _, rate), upper = saddles[0], saddles[0].is_upper
        if upper and rate > _SADDLE_POINT:
            log_p = -rate - 0.5 * math.log(4 * math.pi * rate)
            return BackgroundTail(Estimate(log_p, 2 + (0.01 if len(tilts) == 1 else 0.1) * rate), self.name)
        rng, logs = generator(seed, 2), np.empty(0)
        size = min(2000, max(100, 2_000_000 // len(self._background)))
        while len(logs) < _MOST_TOYS:
            statistics, log_weights = self._toys(saddles, size, rng)
            beyond = (statistics >= observed - 1e-9 * (1 + abs(observed))) == upper
            logs = np.append(logs, np.where(beyond, log_weights, -np.inf))
            if logs.max() == -np.inf:
                if not upper and len(logs) >= 2000:
                    return BackgroundTail(Estimate(0.0), self.name)
                continue
            terms = np.exp(logs - logs.max())
            log_p, error = (
                float(logs.max() + math.log(terms.mean())),
                float(terms.std() / terms.mean() / math.sqrt(len(logs))),
            )
            error = math.hypot(error, self._allowed.error / self._allowed)
            if not upper and log_p < 0:
                log_p, error = math.log1p(-math.exp(log_p)), error / math.expm1(-max(log_p, -700))
            if upper and (log_p > -1 / len(logs) or np.isfinite(logs).all()):
                log_p, error = -1 / len(logs), 1 / len(logs)
            slope = max(math.sqrt(-2 * log_p), 0.8) if log_p < -0.7 else -2 * log_p
            # Far beyond any threshold, and far below none, a rougher Z serves.
            enough = error < _Z_ERROR * slope * max(1, slope / 8) or (log_p > -0.1 and len(logs) >= 20_000)
            if enough and terms.sum() ** 2 > 50 * (terms @ terms):
                return BackgroundTail(Estimate(log_p, error), self.name)
        raise ComputationError(f"the background-only p-value did not converge in {_MOST_TOYS} toys")

    def _statistic(self, sums: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(sums - self._offsets, axis=1))

    def _values(self, deviates: Floats) -> Floats:
        values = np.repeat(self._layout.centre, len(deviates), axis=0)
        for column, row in zip(self._free, self._mixing @ deviates.T, strict=True):
            values[:, column] = self._layout.coordinates[column].at_deviates(row)
        return values

    def _backgrounds(self, deviates: Floats) -> Floats:
        return np.nan_to_num(self._unwalled.cell_rates(self._values(deviates))[1])

    def _saddles(self, observed: float) -> list[_Saddle]:
        """The ways to reach the observed value that matter, the most probable first."""
        saddles = [self._saddle(observed, np.zeros(len(self._free)))]

        def fit(starts: Floats) -> Floats | None:
            nonlocal saddles
            known = saddles
            for found in sorted((self._saddle(observed, start) for start in starts), key=lambda s: s.rate):
                apart = all(np.linalg.norm(found.shift - other.shift) > 1 for other in saddles)
                if (
                    apart
                    and found.is_upper == known[0].is_upper
                    and found.rate < saddles[0].rate + _NEGLIGIBLE
                ):
                    saddles = sorted([*saddles, found], key=lambda s: s.rate)
            return None if saddles is known else np.array([saddle.shift for saddle in saddles])

        if saddles[0].rate > 0:
            sds = self._nonlinear.astype(float)
            multistart(fit, saddles[0].shift[None], 0 * sds, sds, GLANCE, generator(0))
        return saddles

    def _saddle(self, observed: float, start: Floats) -> _Saddle:
        from scipy.optimize import minimize

        typical = int(np.argsort(self._offsets)[len(self._offsets) // 2])
        weights, target = self._weights[typical], observed + self._offsets[typical]
        size = len(self._free)

        def rate(shift: Floats) -> tuple[float, Floats]:
            backgrounds = self._backgrounds(np.vstack([shift, shift + 1e-6 * np.eye(size)]))
            tilt = _tilts(weights[None], backgrounds[:1], np.array([target]))[0]
            growths = backgrounds @ np.expm1(tilt * weights)
            return tilt * target - growths[0] + shift @ shift / 2, shift - (growths[1:] - growths[0]) / 1e-6

        def clearance(shift: Floats) -> float:
            return float(self._layout.clearance(self._values(shift[None]))[0])

        shift = start
        if size:
            options = {"maxiter": 60, "gtol": 0.02}
            shift = minimize(rate, shift, jac=True, bounds=[(-500, 500)] * size, options=options).x
            if clearance(shift) <= 0:
                wall = {"type": "ineq", "fun": lambda shift: clearance(shift) - 1e-6}
                shift = minimize(rate, 0 * shift, jac=True, method="SLSQP", constraints=wall, tol=1e-3).x
        tilts = _tilts(self._weights, self._backgrounds(shift[None]), observed + self._offsets)
        if len(tilts) > 1 and tilts[typical] < 0:
            return _Saddle(np.maximum(tilts, 0), np.zeros(size), math.inf if start.any() else 0.0)
        least = float(np.nan_to_num(rate(shift)[0], nan=math.inf))
        return _Saddle(tilts if len(tilts) == 1 else np.maximum(tilts, 0), shift, least)

    def _toys(self, saddles: list[_Saddle], size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Statistics and log weights, from a mixture of the saddles. Some toys are tilted or shifted less."""
        # A tilt suits only nuisances near its saddle, unless the background is about linear in them.
        levels = np.array([1.0, 1.0, 0.0 if self._nonlinear.any() else 1.0, 0.5])
        tilts, shifts, rates = map(np.array, zip(*saddles, strict=True))
        shares = np.exp((rates[0] - rates) / 2)
        shares /= shares.sum()
        ways = rng.choice(len(saddles), size, p=shares) if len(saddles) > 1 else np.zeros(size, int)
        deviates = rng.standard_normal((size, shifts.shape[1])) + rng.choice(levels, (size, 1)) * shifts[ways]
        backgrounds = self._backgrounds(deviates)
        members = rng.integers(tilts.shape[1], size=size)
        exponents = (tilts[ways, members] * rng.choice(levels, size))[:, None] * self._weights[members]
        sums = rng.poisson(backgrounds * np.exp(exponents)) @ self._weights.T
        densities = []
        for (tilt, shift, _), share in zip(saddles, shares, strict=True):
            tilted, shifted = [], []
            for level, times in zip(*np.unique(levels, return_counts=True), strict=True):
                ratios = level * tilt * sums - backgrounds @ np.expm1(level * tilt[:, None] * self._weights).T
                tilted.append(np.logaddexp.reduce(ratios, axis=1) + math.log(times / len(levels) / len(tilt)))
                ratios = level * deviates @ shift - 0.5 * level**2 * shift @ shift
                shifted.append(ratios + math.log(times / len(levels)))
            densities.append(np.logaddexp.reduce(tilted) + np.logaddexp.reduce(shifted) + math.log(share))
        log_weights = -np.logaddexp.reduce(densities) - math.log(self._allowed)
        log_weights[~self._layout.allowed(self._values(deviates))] = -np.inf
        return self._statistic(sums), log_weights


def _tilts(weights: Floats, backgrounds: Floats, targets: Floats) -> Floats:
    """For each row, the τ at which Σ background × exp(τ weight) × weight reaches its target."""
    limit = 60 / (np.abs(weights).max(axis=1) + 1e-12)
    low, high = np.full(len(targets), -1.0) * limit, np.full(len(targets), 1.0) * limit
    for _ in range(26):
        middle = (low + high) / 2
        above = (backgrounds * weights * np.exp(middle[:, None] * weights)).sum(axis=1) > targets
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return np.asarray((low + high) / 2)


def _mixing(drawn: list[int], fitted: list[int], correlations: Floats | None) -> Floats:
    """The matrix that gives the drawn nuisances' deviates the correlations of those that are fitted."""
    mixing = np.eye(len(drawn))
    if correlations is not None:
        here, there = np.isin(drawn, fitted), np.isin(fitted, drawn)
        values, vectors = np.linalg.eigh(correlations[np.ix_(there, there)])
        mixing[np.ix_(here, here)] = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    return mixing


def _background_columns(layout: Layout) -> list[int]:
    found = set(layout.wall_columns)  # A wall in the signal's shape cuts the joint prior too.
    for channel, columns in zip(layout.channels, layout.columns, strict=True):
        for component in channel.components[1:]:
            own = [component.amount] if isinstance(component.amount, str) else []
            names = [*own, *component.shape.names, *(name for f in component.factors for name in f.names)]
            found.update(columns[channel.columns(names)].tolist())
    return sorted(found)


def _unknown_positions(layout: Layout) -> dict[int, int]:
    """The nuisances that move the signal by more than its width, and over about how many widths."""
    widths: dict[int, int] = {}
    for channel, columns in zip(layout.channels, layout.columns, strict=True):
        for own in channel.shape_columns[0]:
            if (count := int((np.abs(channel.probes[own]) < 2).sum())) > 3:
                widths[int(columns[own])] = max(count, widths.get(int(columns[own]), 0))
    return widths
