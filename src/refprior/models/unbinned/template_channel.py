"""A workspace or datacard as one channel beside events, so that the two can share nuisances."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from refprior.models.template.modifiers import parameters_of
from refprior.models.unbinned.channel import FIRST_PROBES, PLAUSIBLE, Channel, Component, Events, Factor
from refprior.models.unbinned.densities import Shape
from refprior.models.unbinned.window import Rule, Window
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

if TYPE_CHECKING:
    from refprior.models.template.model import TemplateModel

# If no yield is negative in so many draws, the prior probability of one is below 1e-3 (at 98%).
_CHECKED_DRAWS = 4000


class TemplateChannel(Channel):
    """Its cells are the bins, and an event's coordinate is its bin's index.

    The components are the whole signal and the whole background. Check `obstacle` before use.
    """

    is_binned = True

    def __init__(self, template: "TemplateModel") -> None:
        self.template = template
        samples = [sample for channel in template.spec.channels for sample in channel.samples]
        flat = Shape("the bins", lambda points, _: np.ones((1, len(points))), (), [np.empty(0)])
        components = []
        for k, name in enumerate(("signal", "background")):
            used = {
                n
                for sample in samples
                if sample.signal == (k == 0)
                for m in sample.modifiers
                for n in parameters_of(m)
            }
            names = tuple(n for n in template.nuisance_names if n in used)
            factor = Factor(functools.partial(self._total, k, names), names, opaque=True)
            components.append(Component(name, 1.0, flat, [factor] if names else []))
        priors = dict(zip(template.nuisance_names, template.priors, strict=True))
        super().__init__(components, Window((0, template.bins), 1), priors)
        self.shape_columns = [self.columns(c.factors[0].names) if c.factors else [] for c in components]

    def obstacle(self) -> str | None:
        """Why the engine of events, whose rates are smooth and never negative, can't take these bins."""
        if self.template.discrete.size:
            return "it picks from an ensemble of predictions"
        size = len(self.names)
        axes = np.kron([[-PLAUSIBLE], [PLAUSIBLE]], np.eye(size))
        deviates = np.vstack([axes, generator(0).standard_normal((_CHECKED_DRAWS, size))])
        values = [own.at_deviates(column) for own, column in zip(self.coordinates, deviates.T, strict=True)]
        invalid = ~(np.array(self.template.yields(np.transpose(values))) >= 0)
        if (bad := np.flatnonzero(invalid.any(axis=(0, 1)))).size:
            return f"its priors let a yield turn negative in {self.template.bin_name(bad[0])}"
        return None

    def rates(self, points: Floats | None, values: Floats) -> tuple[Floats, Floats, Floats]:
        both = self._by_bin(values)
        signal, background = both if points is None else both[..., points[:, 0].astype(int)]
        return signal, background, both.sum(axis=2).T

    def cell_rates_beside(self, values: Floats, others: Sequence[Floats]) -> Floats:
        return np.array([self._by_bin(own) for own in (values, *others)])

    def yields(self, values: Floats) -> Floats:
        return np.asarray(self._by_bin(values).sum(axis=2).T)

    def densities(self, points: Floats | None, values: Floats) -> list[Floats]:
        *rates, yields = self.rates(points, values)
        return [rate / np.maximum(yields[:, [k]], 1e-300) for k, rate in enumerate(rates)]

    def cell_counts(self, events: Events) -> Floats:
        return np.bincount(events.points[:, 0].astype(int), events.counts, self.template.bins).astype(float)

    def log_combinatorial(self, events: Events) -> float:
        from scipy.special import gammaln

        return -float(gammaln(events.counts + 1).sum())

    def finer(self) -> Channel:
        return self

    def rougher(self) -> Channel:
        return self

    def check_normalisation(self, values: Floats) -> None:
        """The bins' yields are exact."""

    def _by_bin(self, values: Floats) -> Floats:
        """By [signal or background, draw, bin]. A remote draw that makes one negative is NaN, or clipped."""
        both = np.array(self.template.yields(values))
        if not (both >= 0).all():
            both[(both < 0) & self.template.clipped_bins] = 0.0
            both[:, ~(both >= 0).all(axis=(0, 2))] = np.nan
        return both

    def _total(self, component: int, names: tuple[str, ...], given: Floats) -> Floats:
        values = np.repeat(self.centre, len(given), axis=0)
        values[:, self.columns(names)] = given
        return self.yields(values)[:, component]

    def _surveyed(self) -> tuple[Rule, dict[int, Floats]]:
        return Rule.over(self.window, 1, [np.empty(0)]), dict.fromkeys(self.factor_columns, FIRST_PROBES)
