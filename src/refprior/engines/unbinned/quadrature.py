"""Gamma yields of fixed shapes, integrated out without sampling.

When every yield of a channel is uncertain, their common scale has a gamma posterior and is
integrated analytically. The rest is a trapezoid rule in the logarithms of the yields, centred on
the mode and stretched towards the tails, which converges geometrically.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from refprior.engines.unbinned.integral import Integral, stratified
from refprior.engines.unbinned.likelihood import EventLikelihood
from refprior.engines.unbinned.sums import condense_cells, information_sums, log_sums, share_moments
from refprior.errors import ComputationError
from refprior.models.unbinned.channel import Channel
from refprior.models.unbinned.layout import Layout
from refprior.numerics.arrays import Curve, Floats, Integers
from refprior.numerics.root_mean import Terms, mean_root
from refprior.numerics.smooth import SmoothCurve

_STRETCH = 3.0
# By dimension: how well the rule must agree with that of twice the step, which about squares its error.
_AGREEMENT = (1.0, 3e-6, 1e-4, 3e-3)
_ACCURACY = (1e-9, 1e-9, 1e-7, 2e-5)
_ROOT_ACCURACY = 1e-8  # That of `mean_root`.
_MOST_NODES = 500_000


def has_quadrature(layout: Layout, most: int = 3) -> bool:
    """Whether the shapes are fixed, and each channel needs a rule of so few dimensions and no long tails."""
    if not layout.is_fixed:
        return False
    for channel, means in zip(layout.channels, layout.central_yields, strict=True):
        shapes = np.sort(channel.gamma_shapes[means > 0])
        dimension = np.isfinite(shapes).sum() - np.isfinite(shapes).all()
        if dimension > most or (dimension == 3 and shapes[0] < 4) or (dimension == 2 and shapes[1] < 2):
            return False
    return True


class _Nodes(NamedTuple):
    """For some strengths: ln p(events), and the information with its weights by [strength, node]."""

    rows: Integers
    log_likelihood: Floats
    weights: Floats
    information: Floats


class _Yields:
    """One channel's yields given its events; without events, under their priors."""

    def __init__(self, channel: Channel, means: Floats, events: tuple[Floats, Floats] | None) -> None:
        self._channel, self._means, self._observed = channel, means, events is not None
        alphas = np.where(means > 0, channel.gamma_shapes, np.inf)
        # The vaguest yield comes first: its long tail then lies along an axis of the rule.
        self._free = np.argsort(alphas)[: np.isfinite(alphas).sum()]
        self._alphas = alphas[self._free]
        self._radial = 0 < len(self._free) == (means > 0).sum()
        # Its factor exp(−strength × yield) stays outside the rule, whose nodes its rounding could drown.
        self.known_signal = float(means[0]) if self._observed and 0 not in self._free else 0.0
        self.dimension = len(self._free) - self._radial
        self._shapes, self._counts = events or (np.empty((len(means), 0)), np.empty(0))
        self.count = float(self._counts.sum())
        self.scale_shape = self.count + self._alphas.sum() if self._radial else math.inf

    @functools.cached_property
    def _cells(self) -> Floats:
        cells = np.vstack(self._channel.densities(None, self._channel.centre))
        return condense_cells(cells) if len(cells) == 2 and cells.shape[1] > 600 else cells

    def nodes(self, strengths: Floats, informed: bool) -> Iterator[_Nodes]:
        """Rules that between them cover every strength."""
        means = np.tile(self._means, (len(strengths), 1))
        means[:, 0] *= strengths
        modes, factors = self._modes(means)
        pending = [(np.arange(len(strengths)), 0.5, 6.0)]
        while pending:
            rows, step, reach = pending.pop()
            offsets, log_widths, coarse, rim = _lattice(self.dimension, step, reach)
            if len(rows) > 1 and len(rows) * len(offsets) > _MOST_NODES:
                pending += [(half, step, reach) for half in np.array_split(rows, 2)]
                continue
            logs = modes[rows, None] + offsets @ factors[rows].mT
            heights, information = self._integrand(means[rows], logs, informed)
            heights += log_widths
            peaks = heights.max(axis=1, keepdims=True)
            possible = peaks > -np.inf
            weights = np.exp(np.where(possible, heights, 0) - np.where(possible, peaks, 0))
            terms = np.array([weights, weights * np.sqrt(information)][: 1 + informed])
            totals = terms.sum(axis=2)
            allowed = np.where(possible[:, 0], _AGREEMENT[self.dimension] * totals, np.inf)
            short = (terms @ rim > 0.1 * _AGREEMENT[self.dimension] * allowed).any(axis=0)
            rough = (np.abs(terms @ coarse - totals) > allowed).any(axis=0) & ~short
            if (done := ~short & ~rough).any():
                volumes = np.log(np.diagonal(factors[rows], axis1=1, axis2=2)).sum(axis=1)
                likelihood = peaks[:, 0] + np.log(totals[0]) + volumes
                yield _Nodes(
                    rows[done], likelihood[done], (weights / totals[0, :, None])[done], information[done]
                )
            pending += [(rows[short], step, reach + 3)] if short.any() else []
            pending += [(rows[rough], step / 2, reach)] if rough.any() else []

    def _modes(self, means: Floats) -> tuple[Floats, Floats]:
        """The most probable ln(yield / mean), and a triangular factor of the covariance."""
        free, alphas, dimension = self._free, self._alphas, self.dimension
        rates = alphas + self._observed * means[:, free]
        ratios, yields = (alphas + self.count / 2) / rates, means.copy()
        curvatures = np.zeros((len(means), len(free), len(free)))
        for iteration in range(200 if dimension else 0):
            yields[:, free] = means[:, free] * ratios
            moments = share_moments(self._shapes, self._counts, yields)[:, free]
            pulls = alphas + np.maximum(moments.sum(axis=2), 0)
            if iteration < 2:
                ratios = pulls / rates
                continue
            curvatures = moments[:, :, free] + np.diag(alphas)
            slopes = pulls - rates * ratios
            steps = np.linalg.solve(curvatures, slopes[..., None])[..., 0]
            ratios = ratios * (1 + steps / np.maximum(1, -1.1 * steps.min(axis=1, keepdims=True)))
            if (steps * slopes).sum(axis=1).max() < 0.05:
                break
        precisions = curvatures[:, :dimension, :dimension]
        if self._radial and dimension:
            coupling = curvatures.sum(axis=2, keepdims=True)[:, :dimension]
            precisions = precisions - coupling * coupling.mT / curvatures.sum(axis=(1, 2), keepdims=True)
        factors = np.zeros((len(means), len(free), dimension))
        if dimension:
            # However vague a prior is, the likelihood changes within one unit of the logarithm.
            factors[:, :dimension] = np.linalg.inv(np.linalg.cholesky(precisions + np.eye(dimension))).mT
        return np.log(ratios), factors

    def _integrand(self, means: Floats, logs: Floats, informed: bool) -> tuple[Floats, Floats]:
        """ln(prior × likelihood) and the information, at ln(yield / mean) by [strength, node, yield].

        The known yields' factor, exp(−yield), is left out.
        """
        if self._radial:
            # The integral over the common scale is a constant times the integrand's maximum along it.
            logs = logs - logs.max(axis=2, keepdims=True)
            rates = self._alphas + self._observed * means[:, self._free]
            logs += np.log(self.scale_shape / (np.exp(logs) @ rates[:, :, None]))
        logs = np.minimum(logs, 200)
        ratios = np.ones((*logs.shape[:2], len(self._means)))
        ratios[..., self._free] = np.exp(logs)
        yields = means[:, None] * ratios
        mixtures = yields.reshape(1, -1, len(self._means))
        heights = (logs - np.expm1(logs)) @ self._alphas
        if self._observed:
            sums = log_sums(self._shapes[None], self._counts, mixtures).reshape(heights.shape)
            heights += np.nan_to_num(sums, nan=-np.inf, neginf=-np.inf) - yields[..., self._free].sum(axis=2)
        if not informed:
            return heights, np.zeros_like(heights)
        sums = information_sums(self._cells[None], mixtures).reshape(heights.shape)
        return heights, np.square(self._means[0] * ratios[..., 0] * np.sqrt(np.minimum(np.abs(sums), 1e200)))


@functools.lru_cache(maxsize=32)
def _lattice(dimension: int, step: float, reach: float) -> tuple[Floats, Floats, Floats, Floats]:
    """Stretched nodes, their log weights, the factors that give the rule of twice the step, and the rim."""
    if not dimension:
        return np.empty((1, 0)), np.zeros(1), np.ones(1), np.zeros(1)
    count = round(reach / step)
    if (2 * count + 1) ** dimension > 4 * _MOST_NODES or reach > 90:
        raise ComputationError(
            "the integral over the yields did not converge; check their priors against the events"
        )
    indices = np.indices((2 * count + 1,) * dimension).reshape(dimension, -1).T - count
    radii = np.linalg.norm(indices, axis=1)
    indices, radii = indices[radii <= count], radii[radii <= count]
    angles = indices * (step / _STRETCH)
    coarse = (indices % 2 == 0).all(axis=1) * 2.0**dimension
    return (
        _STRETCH * np.sinh(angles),
        np.log(step * np.cosh(angles)).sum(axis=1),
        coarse,
        (radii > count - 1).astype(float),
    )


class Quadrature(Integral):
    """Independent channels with their gamma yields integrated out; under the priors if there are no data."""

    def __init__(self, layout: Layout, likelihood: EventLikelihood | None) -> None:
        events = likelihood.fixed if likelihood else [None] * len(layout.channels)
        self._channels = [
            _Yields(*row) for row in zip(layout.channels, layout.central_yields, events, strict=True)
        ]
        self._known_signal = sum(channel.known_signal for channel in self._channels)
        count = sum(channel.count for channel in self._channels)
        shapes = max(channel.tolerance for channel in layout.channels) * 3
        rules = _ACCURACY[max(channel.dimension for channel in self._channels)]
        self.accuracy = max(rules, shapes, 2e-14 * count, _ROOT_ACCURACY * (len(self._channels) > 1))

    def log_likelihood(self, strengths: Floats) -> Floats:
        return self._integrate(strengths, informed=False)[0] + self._log_known(strengths)

    def tabulated_log_likelihood(self, scale: float, tolerance: float) -> Curve:
        """`log_likelihood`, for a caller that wants thousands of values, most of them below ``scale``."""
        table = SmoothCurve(lambda s: self._integrate(s, informed=False)[0], scale, 0.0, tolerance)

        def log_likelihood(strengths: Floats) -> Floats:
            logs, inside = np.empty(len(strengths)), (strengths > 0) & (strengths < 1e50 * scale)
            logs[inside] = table(strengths[inside]) + self._log_known(strengths[inside])
            logs[~inside] = self.log_likelihood(strengths[~inside])
            return logs

        return log_likelihood

    def _log_known(self, strengths: Floats) -> Floats:
        return -self._known_signal * np.minimum(strengths, 1e280)

    def log_weighted(self, strengths: Floats) -> Floats:
        logs, rules = self._integrate(strengths, informed=True)
        return logs + self._log_known(strengths) + self._log_mean_root(rules, len(strengths))

    def log_root_information(self, strengths: Floats) -> Floats:
        return self._log_mean_root(self._integrate(strengths, informed=True)[1], len(strengths))

    def root_distribution(self, strength: float) -> tuple[Floats, Floats]:
        roots, weights = np.zeros(1), np.ones(1)
        rules = self._integrate(np.array([strength]), informed=True)[1]
        for channel, (nodes,) in zip(self._channels, rules, strict=True):
            own, chances = stratified(np.sqrt(nodes.information[0]), nodes.weights[0])
            scales, shares = _roots_of_gamma(channel.scale_shape)
            own, chances = stratified(np.outer(own, scales), np.outer(chances, shares))
            roots, weights = stratified(np.hypot.outer(roots, own), np.outer(weights, chances))
        return roots / (weights @ roots), weights

    def _log_mean_root(self, rules: list[list[_Nodes]], size: int) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self._mean_root(rules, size))

    def _integrate(self, strengths: Floats, informed: bool) -> tuple[Floats, list[list[_Nodes]]]:
        logs, rules = np.zeros(len(strengths)), []
        with np.errstate(over="ignore", under="ignore"):
            for channel in self._channels:
                rules.append(
                    list(channel.nodes(np.minimum(strengths, 1e280), informed)) if len(strengths) else []
                )
                for nodes in rules[-1]:
                    logs[nodes.rows] += nodes.log_likelihood
        return logs, rules

    def _mean_root(self, rules: list[list[_Nodes]], size: int) -> Floats:
        """The mean square root of the channels' summed information."""
        starts = np.cumsum([0, *(max((n.weights.shape[1] for n in rule), default=0) for rule in rules)])
        values, weights = np.zeros((2, size, starts[-1]))
        for start, rule in zip(starts, rules, strict=False):
            for nodes in rule:
                own = nodes.rows, slice(start, start + nodes.weights.shape[1])
                values[own], weights[own] = nodes.information, nodes.weights
        shapes = np.minimum([channel.scale_shape for channel in self._channels], 1e15)
        if len(rules) == 1:
            return np.asarray((weights * np.sqrt(values)).sum(axis=1) * _mean_root_of_gamma(shapes[0]))
        pairs = zip(np.where(weights > 0, values, 0) + 1e-300, weights, strict=True)
        return np.array([mean_root(Terms(*pair, starts, shapes)) for pair in pairs])


@functools.lru_cache(maxsize=32)
def _roots_of_gamma(shape: float) -> tuple[Floats, Floats]:
    """Values of the root of a gamma variable of mean 1, and their weights."""
    from scipy.special import gammaincinv, ndtr

    if shape > 1e4:
        return np.ones(1), np.ones(1)
    deviates = np.linspace(-5, 5, 41)
    return np.sqrt(gammaincinv(shape, ndtr(deviates)) / shape), np.exp(-0.5 * deviates**2)


def _mean_root_of_gamma(shape: float) -> float:
    if shape > 1e4:
        return 1 - 1 / (8 * shape)
    return math.exp(math.lgamma(shape + 0.5) - math.lgamma(shape)) / math.sqrt(shape)
