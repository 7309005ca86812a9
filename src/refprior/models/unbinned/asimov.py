"""Asimov data for events: one weighted event at each node of a quadrature rule.

Their log-likelihood is the rule's sum for its own expectation, at any value of the parameters. So they
stand for bins of vanishing width, and the model that reads them stays unbinned.
"""

from dataclasses import dataclass

import numpy as np

from refprior.errors import InputError
from refprior.models.unbinned.channel import Channel
from refprior.models.unbinned.window import ORDER
from refprior.numerics.arrays import Floats

# The least number of panels in one dimension. A shape's own rule adds more where it changes quickly.
_PANELS = 30


@dataclass(frozen=True, eq=False)
class WeightedEvents:
    """Points by [event, axis], their weights, and the ends on the first axis of the cell that each fills."""

    points: Floats
    weights: Floats
    cells: Floats

    @property
    def are_counts(self) -> bool:
        """Whether they are the bins of observed data, and no expectation."""
        return bool(self.weights.size and not (self.weights % 1).any())

    def in_bins(self, edges: Floats) -> Floats:
        """The weight in each of some bins, given by [bin, low or high]. A cell's is spread evenly over it."""
        cells, members = np.unique(self.cells, axis=0, return_inverse=True)
        weights = np.bincount(members.ravel(), self.weights, len(cells))
        below = np.cumsum(weights)[:, None] - weights[:, None] * [1, 0]
        return (
            np.diff(np.interp(edges, cells.ravel(), below.ravel()))[:, 0] if len(cells) else 0 * edges[:, 0]
        )


def expected_events(channel: Channel, strength: float, values: Floats) -> WeightedEvents | Floats:
    """The expected counts of a binned channel, and otherwise weighted events."""
    if not channel.is_binned:
        ends = channel.window.ranges[0]
        even = np.linspace(ends[0, 0], ends[-1, 1], _PANELS + 1)
        channel = channel.cut(even) if channel.window.dimensions == 1 else channel.rougher()
    channel.check_normalisation(values[None])
    signal, background, _ = channel.rates(None, values[None])
    if np.isnan(counts := strength * signal[0] + background[0]).any():
        raise InputError("a shape or a yield is negative at these nuisances, so no data are expected there")
    if channel.is_binned:
        return np.asarray(counts)
    panels, shares = channel.rule.panels[0], np.polynomial.legendre.leggauss(ORDER)[1] / 2
    bounds = panels[:, :1] + np.diff(panels) * np.append(0, np.cumsum(shares))
    cells = np.column_stack([bounds[:, :-1].ravel(), bounds[:, 1:].ravel()])
    cells, kept = np.repeat(cells, len(counts) // len(cells), axis=0), counts > 0
    return WeightedEvents(channel.rule.points[kept], counts[kept], cells[kept])
