"""Parametric shapes fitted to binned data: Poisson counts whose means are the shapes' integrals over bins.

The integrals are composite Gauss–Legendre sums, with no panel across an edge. Each is refined to a
tolerance relative to its own bin, so that the tail of a steep spectrum is as exact as its head.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from refprior.models.priors import NuisancePrior
from refprior.models.unbinned.binning import Binning
from refprior.models.unbinned.channel import Channel, Component, Events
from refprior.models.unbinned.window import Integrands, Rule
from refprior.numerics.arrays import Floats

_CHUNK = 100_000
# A bias of the expected counts with this χ² moves no result by more than 0.003 standard deviations.
_HARMLESS_CHI_SQUARE = 1e-5


class BinnedChannel(Channel):
    """A channel whose cells are the data's bins. Its events lie at the bins' centres, with the bins' counts.

    Within a bin every density is flat, so that the extended likelihood of those events is the Poisson one.
    """

    is_binned = True
    window: Binning

    def __init__(
        self, components: Sequence[Component], window: Binning, priors: Mapping[str, NuisancePrior]
    ) -> None:
        super().__init__(components, window, priors)
        self._widths = np.diff(window.bins)[:, 0]
        # This changes the χ² of 1e10 events by 1e-6.
        self.tolerance = min(self.tolerance, 1e-8)

    def events(self, counts: Floats) -> Events:
        """The data in the form that engines take."""
        return Events(self.window.bins[counts > 0].mean(axis=1, keepdims=True), counts[counts > 0])

    def densities(self, points: Floats | None, values: Floats) -> list[Floats]:
        probabilities = super().densities(None, values)
        if points is None:
            return probabilities
        bins = self.window.index(points[:, 0])
        return [own[:, bins] / self._widths[bins] for own in probabilities]

    @property
    def marks(self) -> list[Floats]:
        return [np.unique(self.window.bins)]

    def cell_counts(self, events: Events) -> Floats:
        bins = self.window.index(events.points[:, 0])
        return np.bincount(bins, events.counts, len(self._widths)).astype(float)

    def log_combinatorial(self, events: Events) -> float:
        from scipy.special import gammaln

        counts = self.cell_counts(events)
        return float(counts @ np.log(self._widths) - gammaln(counts + 1).sum())

    def finer(self) -> Channel:
        return self

    def rougher(self) -> Channel:
        """This channel with as few nodes as give its bins to five digits."""
        return self.on(self.rule.thinned(self._integrated(self.probes), 1e-5, self.window.bins[1:, 0]))

    def _is_poorly_integrated(self, k: int, values: Floats) -> NDArray[np.bool_]:
        given, events = values[:, self.shape_columns[k]], max(self.yields(values).sum(axis=1).max(), 100.0)
        used, better = (self._integrals(k, given, rule) for rule in (self.rule, self.rule.halved()))
        used, better = (own / own.sum(axis=1, keepdims=True) for own in (used, better))
        chi_squares = events * (np.square(used - better) / (used + better + 1e-300)).sum(axis=1) * 2
        return np.asarray(chi_squares > _HARMLESS_CHI_SQUARE)

    def simulate(self, strength: float, values: Floats, rng: np.random.Generator) -> Floats:
        """One count for each bin."""
        means = self._yields_to_simulate(strength, values) @ np.vstack(self.densities(None, values[None]))
        return rng.poisson(means).astype(float)

    def _unnormalised(self, k: int, given: Floats) -> Floats:
        return self._integrals(k, given, self.rule)

    def _integrals(self, k: int, given: Floats, rule: Rule) -> Floats:
        """A shape's integrals by [draw, bin]."""
        if (masses := self.components[k].shape.masses) is not None:
            return np.maximum(masses(self.window.bins, given), 0)
        starts = np.searchsorted(rule.points[:, 0], self.window.bins[:, 0])
        step = max(1, _CHUNK // len(rule.weights))
        parts = (self._raw(k, rule.points, given[row : row + step]) for row in range(0, len(given), step))
        return np.vstack([np.add.reduceat(part * rule.weights, starts, axis=1) for part in parts])

    def _integrated(self, probes: dict[int, Floats]) -> Integrands:
        """The shapes that need quadrature, at every probe."""
        draws = {
            k: self._probe_draws(k, probes)
            for k, component in enumerate(self.components)
            if component.shape.masses is None
        }
        return lambda points: np.fmax(
            np.vstack([np.ones(len(points)), *(self._raw(k, points, given) for k, given in draws.items())]), 0
        )

    def _surveyed(self) -> tuple[Rule, dict[int, Floats]]:
        rule, probes = super()._surveyed()
        integrands, cuts = self._integrated(probes), self.window.bins[1:, 0]
        rule = Rule.over(self.window, 1, [np.append(rule.panels[0], cuts)])
        rule = rule.refined_in_bins(integrands, self.tolerance, cuts)
        # Fixed shapes are integrated only once, so they can afford an error far below the tolerance.
        return rule.thinned(integrands, self.tolerance, cuts) if probes else rule.halved(), probes
