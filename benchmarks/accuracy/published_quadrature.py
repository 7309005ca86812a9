"""Exact results for one signal bin whose background's nuisances are measured in control regions.

The nuisances are standard normal, and fall into groups that share no control region. Each group is summed
on a dense grid. The groups' effects on the signal bin add if they are morphs, and multiply otherwise.
"""

import itertools
import math

import numpy as np
from published_oracle import QUANTILES
from published_target import deviance_residuals
from scipy import optimize, special

from refprior.models.template.spec import Morph

_REACH, _FIRST_STEP, _DEPTH = 13.0, 0.125, 80.0


def _groups(model):
    """Pairs of the positions of some nuisances and of the control bins that they move."""
    groups = []
    for place, channel in enumerate(model.spec.channels[1:], start=1):
        columns = {model.nuisance_names.index(m.parameter) for s in channel.samples for m in s.modifiers}
        joined = [group for group in groups if group[0] & columns]
        groups = [group for group in groups if group not in joined]
        groups.append((columns.union(*(g[0] for g in joined)), {place}.union(*(g[1] for g in joined))))
    return [(sorted(columns), sorted(bins)) for columns, bins in groups]


def _grid(model, counts, columns, bins, fineness):
    """A group's grid, the signal bin's background on it, and minus the log density given the controls."""

    def evaluate(points):
        nuisances = np.zeros((len(points), len(model.priors)))
        nuisances[:, columns] = points
        background = model.yields(nuisances)[1]
        return background[:, 0], deviance_residuals(counts[bins], background[:, bins])

    corners = np.array(list(itertools.product((-0.5, 0.5), repeat=len(columns))))
    axis, step = np.arange(_FIRST_STEP / 2 - _REACH, _REACH, _FIRST_STEP), _FIRST_STEP
    points = np.array(list(itertools.product(axis, repeat=len(columns))))
    # Halve the cells, and drop those that can hold no weight, until the residuals change little in any.
    while True:
        background, residuals = evaluate(points)
        changes = np.max([np.abs(evaluate(points + step * c)[1] - residuals) for c in corners], axis=0)
        squares = (points**2).sum(axis=1)
        costs = 0.5 * (squares + (residuals**2).sum(axis=1))
        least = 0.5 * (squares + ((np.abs(residuals) - 1.5 * changes).clip(0) ** 2).sum(axis=1))
        if changes[least < costs.min() + 15].max() * fineness < 1 and step * fineness < 0.05:
            return points, background, costs
        step /= 2
        points = (points[least < costs.min() + _DEPTH, None] + step * corners).reshape(-1, len(columns))


def _condensed(values, weights, cells):
    """Fewer points with the same distribution: the weighted mean in each of many narrow cells."""
    values, weights = values[kept := weights > math.exp(-_DEPTH)], weights[kept]
    places = ((np.arcsinh(values) - np.arcsinh(values.min())) * cells).astype(int)
    totals = np.bincount(places, weights)
    return np.bincount(places, weights * values)[totals > 0] / totals[totals > 0], totals[totals > 0]


def _cheapest(values, costs, cells):
    """The position of the least cost in each of many narrow cells of the values."""
    order = np.flatnonzero(costs < costs.min() + _DEPTH)
    order = order[np.argsort(costs[order])]
    return order[np.unique((np.arcsinh(values[order]) * cells).astype(int), return_index=True)[1]]


class _Sums:
    """The grids of one fineness. The signal bin is the model's first."""

    def __init__(self, model, counts, flat, fineness):
        self.model, self.counts, self.fineness = model, counts, fineness
        self.shape = counts[0] + (1.0 if flat else 0.5)
        (self.signal, *_), self.nominal = model.yields(np.zeros(len(model.priors)))
        self.additive = any(isinstance(m, Morph) for s in model.spec.channels[0].samples for m in s.modifiers)
        self.cells = 30 * fineness * math.sqrt(self.nominal[0])
        background, weights = self.nominal[:1], np.ones(1)
        for columns, bins in _groups(model):
            _, values, costs = _grid(model, counts, columns, bins, fineness)
            values, shares = _condensed(values, special.softmax(-costs), self.cells)
            joint = self._joined(background, values)
            background, weights = _condensed(joint, np.outer(weights, shares).ravel(), self.cells)
        self.background, self.weights = background.clip(0), weights

    def _joined(self, background, values):
        """The background with a further group's effect, for every pair."""
        if self.additive:
            return np.add.outer(background, values - self.nominal[0]).ravel()
        return np.outer(background, values / self.nominal[0]).ravel()

    def tail(self, strength):
        """The posterior probability above a strength."""
        above, whole = (
            special.gammaincc(self.shape, x * self.signal + self.background) for x in (strength, 0)
        )
        return (self.weights @ above) / (self.weights @ whole)

    def strength_below(self, tail):
        top = (self.shape + 10 * math.sqrt(self.shape) + 30) / self.signal
        return optimize.brentq(lambda x: self.tail(x) - tail, 0, top)

    def log_evidence(self, strength):
        means = strength * self.signal + self.background
        return special.logsumexp(special.xlogy(self.counts[0], means) - means, b=self.weights)

    def z_profile(self):
        """√q0. A signal takes up any excess in the first bin. Fits start from the best point of the grid."""
        background, costs, points = self._candidates(self.counts)
        misses = deviance_residuals(self.counts[:1], background.clip(1e-300)[:, None])[:, 0]

        def lowest(with_signal):
            def residuals(x):
                means = self.model.expected_counts(0.0, [x])[0]
                means[0] = max(means[0], with_signal * self.counts[0])
                return np.append(deviance_residuals(self.counts, means[None]), x)

            start = points[np.argmin(costs + misses**2 / 2 * (background > with_signal * self.counts[0]))]
            return optimize.least_squares(residuals, start, method="lm", x_scale=1.0).cost

        return math.sqrt(2 * max(lowest(False) - lowest(True), 0.0))

    def _candidates(self, counts):
        """For each background in the signal bin: the nuisances that best fit these control counts."""
        background, costs, points = self.nominal[:1], np.zeros(1), np.zeros((1, len(self.model.priors)))
        for columns, bins in _groups(self.model):
            own, values, own_costs = _grid(self.model, counts, columns, bins, self.fineness)
            best = _cheapest(values, own_costs, self.cells / 4)
            background = self._joined(background, values[best])
            costs = np.add.outer(costs, own_costs[best]).ravel()
            kept = _cheapest(background, costs, self.cells / 4)
            background, costs, points = background[kept], costs[kept], points[kept // len(best)]
            points[:, columns] = own[best[kept % len(best)]]
        return background, costs, points

    def brc(self):
        """The posterior mean of the profile loss. Each fit starts from the best point of the whole grid."""
        background, costs, points = self._candidates(self.nominal)

        def divergence(source, strength):
            asimov = self.model.expected_counts(source, 0 * points[0])
            misses = deviance_residuals(asimov[:1], (strength * self.signal + background)[:, None])[:, 0]
            return optimize.least_squares(
                lambda x: np.append(deviance_residuals(asimov, self.model.expected_counts(strength, [x])), x),
                points[np.argmin(costs + misses**2 / 2)],
                method="lm",
                x_scale=1.0,
            ).cost

        top, count = self.strength_below(1e-6), 40 * self.fineness
        nodes, edges = top * np.linspace(0, 1, count) ** 1.5, top * np.linspace(0, 1, 10 * count) ** 1.5
        middles, masses = (edges[1:] + edges[:-1]) / 2, -np.diff([self.tail(x) for x in edges])
        roots = np.sqrt([(divergence(x, 0.0), divergence(0.0, x)) for x in nodes]).T
        losses = np.min([np.interp(middles, nodes, root) for root in roots], axis=0) ** 2
        # A loss beyond the grid's depth may have a lower minimum that the grid lacks.
        return masses @ losses if masses @ (losses - _DEPTH).clip(0) < 1e-3 else math.nan

    def figures(self, strength):
        found = {name: self.strength_below(1 - level) for name, level in QUANTILES.items()}
        found["ln B"] = self.log_evidence(strength) - self.log_evidence(0.0)
        return found | {"Z_profile": self.z_profile(), "BRC": self.brc()}


def results(model, counts, flat, strength):
    """The figures by name, and the strength above which "ln tail" lies.

    A figure is its value and, as its error, its change from a grid half as fine; or None if undecided.
    """
    grids = [_Sums(model, counts, flat, fineness) for fineness in (1, 2)]
    far = float(f"{grids[1].strength_below(1e-6):.4g}")
    rough, fine = (grid.figures(strength) | {"ln tail": math.log(grid.tail(far))} for grid in grids)
    # A spike that lies within one cell on both grids is condensed alike, which the change doesn't show.
    errors = {name: float(abs(x - rough[name]) + 1e-4 * (1 + abs(x))) for name, x in fine.items()}
    return {
        name: (float(x), errors[name]) if errors[name] < math.inf else None for name, x in fine.items()
    }, far
