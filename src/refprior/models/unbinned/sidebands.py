"""The channel that is left when a window of the first axis is blinded.

A component's rate in the sidebands is its whole yield, times the share of its shape that lies there, times
the shape normalised there. So every nuisance keeps its meaning, and its prior.
"""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.unbinned.binned import BinnedChannel
from refprior.models.unbinned.binning import Binning
from refprior.models.unbinned.channel import Channel, Component, Factor
from refprior.models.unbinned.densities import Shape
from refprior.models.unbinned.window import Window
from refprior.numerics.arrays import Floats

# A component with less than this share in the sidebands, wherever its nuisances lie, is absent from them.
_ABSENT = 1e-10


def blind_ends(low: Any, high: Any) -> tuple[float, float]:
    """The checked ends of a blind window."""
    try:
        ends = float(low), float(high)
    except (TypeError, ValueError):
        ends = np.nan, np.nan
    if not ends[0] < ends[1]:
        raise InputError(f"the blind window is from {low!r} to {high!r}; give two numbers, the lower first")
    return ends


def overlap(window: Window, low: float, high: float) -> tuple[float, float] | None:
    """The blind window, widened to whole bins if there are any; None if it misses the model's window."""
    cells = window.bins if isinstance(window, Binning) else window.ranges[0]
    if not (touched := cells[(cells[:, 1] > low) & (cells[:, 0] < high)]).size:
        return None
    return (float(touched[0, 0]), float(touched[-1, 1])) if isinstance(window, Binning) else (low, high)


def sideband_channel(whole: Channel, low: float, high: float) -> Channel:
    """The same components and nuisances, outside a window that `overlap` gave."""
    first, *others = whole.window.ranges
    pieces = np.vstack([first.clip(max=low), first.clip(min=high)])
    if not (ranges := pieces[pieces[:, 0] < pieces[:, 1]]).size:
        raise InputError(f"the blind window covers all of {whole.window}; leave sidebands to fit")
    window, priors = Window([ranges, *others] if others else ranges, 1 + len(others)), whole.prior_by_name
    if isinstance(whole.window, Binning):
        cut, places = whole, whole.window.bins.mean(axis=1)
    else:
        cut = (whole if others else whole.finer()).cut(np.array([low, high]))
        places = cut.rule.points[:, 0]
    outside = ((places < low) | (places > high)).astype(float)
    components = [_in_sidebands(cut, k, outside, ranges) for k in range(len(whole.components))]
    channel = (
        BinnedChannel(components, Binning(window, np.unique(whole.window.bins)), priors)
        if isinstance(whole.window, Binning)
        else Channel(components, window, priors)
    )
    channel.outer = cut
    return channel


def _in_sidebands(whole: Channel, k: int, outside: Floats, ranges: Floats) -> Component:
    component = whole.components[k]
    share = functools.partial(_share, whole, k, outside, ranges)
    if (probed := np.nan_to_num(share(whole.shape_probes(k)))).max() < _ABSENT:
        marks = [np.empty(0)] * whole.window.dimensions
        flat = Shape(component.shape.label, lambda points, _: np.ones((1, len(points))), (), marks)
        return replace(component, shape=flat, factors=[*component.factors, _constant(0.0)])
    names = tuple(component.shape.names)
    return replace(
        component, factors=[*component.factors, Factor(share, names) if names else _constant(probed[0])]
    )


def _share(whole: Channel, k: int, outside: Floats, ranges: Floats, given: Floats) -> Floats:
    """By draw of the shape's nuisances."""
    if (masses := whole.components[k].shape.masses) is not None:
        with np.errstate(invalid="ignore"):
            inner, outer = (masses(own, given).sum(axis=1) for own in (ranges, whole.window.ranges[0]))
            return np.broadcast_to(np.maximum(inner / outer, 0.0), len(given))
    return np.broadcast_to(whole.shape_cells(k, given) @ outside, len(given))


def _constant(value: float) -> Factor:
    return Factor(lambda values: np.full(len(values), value), ())
