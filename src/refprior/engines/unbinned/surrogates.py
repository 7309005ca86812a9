"""Thousands of background-only toys of an unbinned model, each with a rough limit.

As for the background-only test, toys are Poisson counts at the nodes of a quadrature rule. The rough
likelihood is expanded about each toy's true nuisances, along the one direction in which they imitate the
signal best. Nodes of similar purity are pooled.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from refprior.engines.protocol import Prior, Rough
from refprior.engines.unbinned.toys import FINE_SHARE, refined
from refprior.models.unbinned.asimov import WeightedEvents
from refprior.models.unbinned.joint import JointModel
from refprior.models.unbinned.model import UnbinnedModel
from refprior.numerics.arrays import Floats
from refprior.numerics.grid_quantiles import grid_quantiles

_POOLS, _STRENGTHS = 12, 28
_SIGNAL_DRAWS = 200
# Above this many background events under the signal, no single event matters and fewer nodes serve.
_MANY_EVENTS, _COARSE_SHARE = 30.0, 0.15
_AT_ONCE = 100_000
_STEP = 1e-5


class EventSurrogates:
    """`NodeToys`, for experiments whose nuisances are like these draws."""

    def __init__(self, model: UnbinnedModel | JointModel, prior: Prior, draws: Floats) -> None:
        self._model, self._prior, layout = model, prior, model.layout
        self._layout = layout.with_channels(
            [own if own.is_binned else own.rougher() for own in layout.channels]
        )
        signal, background = (own.mean(axis=0) for own in self._layout.cell_rates(draws[:_SIGNAL_DRAWS]))
        many = signal.sum() ** 2 > _MANY_EVENTS * np.sum(signal**2 / (background + 1e-300))
        self._layout = refined(self._layout, _COARSE_SHARE if many else FINE_SHARE)
        signal, background = (own.mean(axis=0) for own in self._layout.cell_rates(draws[:_SIGNAL_DRAWS]))
        self._signal, self._centre = signal, np.median(draws, axis=0)
        self._responses, self._pulls, self._stiffness = self._imitation(signal, background)
        order = np.argsort(background / (signal + 1e-300))
        ranks = np.empty(len(signal), np.int64)
        # The pools get smaller toward the least pure, whose many events would drown the others.
        shares = np.cumsum(signal[order]) / signal.sum()
        ranks[order] = np.searchsorted(np.sin(np.linspace(0, math.pi / 2, _POOLS + 1)[1:] * 0.99), shares)
        self._pools = (
            ranks[:, None] == np.unique(ranks[ranks < _POOLS] if ranks.min() < _POOLS else ranks)
        ) * 1.0

    def _imitation(self, signal: Floats, background: Floats) -> tuple[Floats, Floats, float]:
        """Along that direction: each node's relative change, and the slope and curvature of the priors."""
        priors = self._layout.priors
        widths = np.array([math.inf if own.is_flat else own.moments()[1] for own in priors])
        steps = _STEP * (np.abs(self._centre) + np.where(widths < math.inf, widths, 1e-3))
        with np.errstate(all="ignore"):
            rates = self._layout.cell_rates(self._centre + np.vstack([0 * steps, np.diag(steps)]))[1]
            slopes = np.nan_to_num(rates[1:] / rates[0] - 1, posinf=0.0) / steps[:, None]
        precisions = np.nan_to_num(widths**-2.0)
        information = (slopes * background) @ slopes.T + np.diag(precisions)
        units = np.sqrt(information.diagonal()) + 1e-300
        scaled = information / units / units[:, None] + 1e-10 * np.eye(len(units))
        direction = np.linalg.solve(scaled, slopes @ signal / units) / units
        return direction @ slopes, precisions * direction, float(precisions @ direction**2)

    @property
    def size(self) -> int:
        return len(self._signal)

    def simulate(
        self, credibility: float, nuisances: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Rough]:
        counts, sums = np.empty((len(nuisances), self.size)), []
        responses, pools, layout = self._responses, self._pools, self._layout
        step = 1 + _AT_ONCE // self.size
        for rows in (slice(start, start + step) for start in range(0, len(nuisances), step)):
            pairs = zip(layout.channels, layout.columns, strict=True)
            means = np.hstack([own.backgrounds(nuisances[rows][:, columns]) for own, columns in pairs])
            counts[rows] = seen = rng.poisson(means)
            slopes = (seen - means) @ responses - (nuisances[rows] - layout.centre) @ self._pulls
            curvatures = means @ responses**2 + self._stiffness + 1e-300
            weighted = seen @ (pools * responses[:, None])
            sums.append((seen @ pools, means @ pools + 1e-300, weighted, slopes, curvatures))
        seen, means, weighted, slopes, curvatures = map(np.concatenate, zip(*sums, strict=True))
        signal = self._signal @ pools

        def limits(tops: Floats) -> Floats:
            # Even steps in the root of the strength remove a reference prior's pole at zero.
            roots = np.linspace(1e-4, 1, _STRENGTHS)
            logs = np.empty((len(tops), _STRENGTHS))
            for k, strengths in enumerate(np.outer(roots**2, tops)):
                totals = strengths[:, None] * signal + means
                ratios = means / totals
                gains = (slopes + np.einsum("tp,tp->t", weighted, ratios - 1)) ** 2 / (2 * curvatures)
                logs[:, k] = gains - np.einsum("tp,tp->t", seen, np.log(ratios)) - strengths * signal.sum()
                if self._prior.is_reference:
                    logs[:, k] += np.log((1 / totals) @ signal**2) / 2
                elif self._prior.log_density:
                    logs[:, k] += self._prior.log_density(strengths)
            density = np.exp(logs - logs.max(axis=1, keepdims=True)) * roots
            return np.asarray(tops * grid_quantiles(roots, density, np.array([credibility]))[:, 0] ** 2)

        information = (1 / (means + 1)) @ signal**2
        kept = np.maximum(1 - (self._signal @ responses) ** 2 / curvatures / information, 0.02)
        tops = (12 + 2 * math.log1p(-credibility) ** 2 / 9) / signal.sum() + 7.5 / np.sqrt(information * kept)
        return counts, Rough(limits(tops), np.abs(slopes) / np.sqrt(curvatures))

    def data(self, counts: Floats) -> Any:
        channels = self._layout.channels
        parts = np.split(counts, np.cumsum([own.cells for own in channels]))

        def each_channel() -> Iterator[Any]:
            for channel, own in zip(channels, parts, strict=False):
                points = channel.rule.points[own > 0] if not channel.is_binned else None
                yield own if points is None else WeightedEvents(points, own[own > 0], points[:, [0, 0]])

        return _nested(self._model, each_channel())


def _nested(model: Any, channels: Iterator[Any]) -> Any:
    if isinstance(model, JointModel):
        return tuple(_nested(part, channels) for part in model.parts.values())
    return next(channels)
