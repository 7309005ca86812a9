"""Whether the centres of the data's bins can stand for them.

RooFit evaluates a pdf at the centres, but normalises it by its integral. Where the two disagree, the
likelihood has a slope in the strength even without a signal, which grows as the root of the number of events.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from refprior.io.roofit.graph import Data, Variable
from refprior.models.unbinned.channel import Channel
from refprior.models.unbinned.composite import rule_for
from refprior.numerics.arrays import Floats

# In standard deviations.
_HARMLESS_BIAS = 0.1


class Bins(NamedTuple):
    """Counts in one dimension, and whether the file asks for its pdfs to be ``integrated`` over them."""

    edges: Floats
    counts: Floats
    integrated: bool = False

    def are_wide(self, channel: Channel) -> bool:
        """Whether taking the centres would bias a fit of this channel."""
        return self._signal_bias(channel) + self._background_bias() > _HARMLESS_BIAS

    def _signal_bias(self, channel: Channel) -> float:
        """The mean score over the root of the information, with each nuisance also moved by its width."""
        shape, columns = channel.components[0].shape, channel.shape_columns[0]
        moves = np.eye(len(channel.names))[channel.columns(shape.moving_names)]
        values = np.vstack([channel.centre, channel.values_at(np.vstack([moves, -moves]))])[:, columns]
        rule = rule_for(shape.evaluate, values, channel.window, shape.marks)
        with np.errstate(all="ignore"):
            shares = shape.evaluate((self.edges[1:, None] + self.edges[:-1, None]) / 2, values)
            shares = (
                shares * np.diff(self.edges) / (shape.evaluate(rule.points, values) @ rule.weights)[:, None]
            )
            biases = abs(shares.sum(axis=1) - 1) / np.sqrt(shares**2 @ (1 / np.maximum(self.counts, 1)))
        return float(np.nan_to_num(biases).max())

    def _background_bias(self) -> float:
        """The events that the centres miss, over the root of their number.

        A bin across which ln(density) changes by d loses d²/24 of its events, and has a χ² of about
        events × d²/2 against its neighbour. So the data give the loss, whatever the function and its start.
        """
        widths, pairs = np.diff(self.edges), self.counts[1:] + self.counts[:-1]
        shares, filled = widths[1:] / (widths[1:] + widths[:-1]), pairs > 0
        squares = (self.counts[1:] - shares * pairs)[filled] ** 2 / (pairs * shares * (1 - shares))[filled]
        noise = len(squares) + 4 * math.sqrt(2 * len(squares))
        return max(float(squares.sum()) - noise, 0.0) / 12 / math.sqrt(max(self.counts.sum(), 1))


def bins_of(data: Data, window: Mapping[str, Variable], integrated: bool) -> Bins | None:
    """Those of a histogram, or of weighted rows at their variable's centres.

    Counts that aren't whole are Asimov data, which RooFit itself makes at the centres.
    """
    (axis, variable), *others = window.items()
    if others or data.weights is None or not (data.edges or variable.bins):
        return None
    if (data.weights % 1).any() and not integrated:
        return None
    edges = data.edges[axis] if data.edges and axis in data.edges else variable.bin_edges()
    values, centres = data.columns[axis], (edges[1:] + edges[:-1]) / 2
    bins, slack = np.searchsorted(edges[1:-1], values), 1e-3 * np.diff(edges).min()
    offsets = [*(values - centres[bins]), edges[0] - variable.low, edges[-1] - variable.high]
    if np.abs(offsets).max() > slack:
        return None
    return Bins(edges, np.bincount(bins, data.weights, len(centres)).astype(float), integrated)
