"""Several parameters of interest together."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Unpack

import numpy as np
from matplotlib.axes import Axes

from refprior.display.numbers import format_credibility
from refprior.display.plots.figures import Destination
from refprior.display.plots.regions import Layers, draw_corner, draw_regions
from refprior.display.plots.rows import Series, draw_rows
from refprior.display.plots.style import BLUE, RED, YELLOW, Look
from refprior.errors import InputError
from refprior.inference.intervals import IntervalKind
from refprior.inference.joint import JointPosterior
from refprior.inference.regions import Region, RegionKind

CREDIBILITIES = (0.68, 0.95)
_MOST_IN_CORNER = 8


def regions(
    joint: JointPosterior,
    path: Destination = None,
    *,
    x: str | None = None,
    y: str | None = None,
    kind: RegionKind | None = None,
    standard: Mapping[str, float] | None = None,
    credibilities: Sequence[float] = CREDIBILITIES,
    **look: Unpack[Look],
) -> Axes:
    """The credible regions of two parameters, with their estimate and the standard model.

    The standard model is at the nulls, unless ``standard`` gives other values, as for Higgs strengths of 1.
    It is a line if only one of the two has such a value.
    """
    found = _regions(joint, *joint.pair(x, y), kind, credibilities)
    label, point = _standard(joint, found[0].names, standard)
    marks = {label: point, found[0].estimate_name: found[0].estimate}
    return draw_regions(found[0].names, _layers(found), marks, _title(joint), path, look)


def corner(
    joint: JointPosterior,
    path: Destination = None,
    *,
    names: Sequence[str] = (),
    kind: RegionKind = "hpd",
    standard: Mapping[str, float] | None = None,
    credibilities: Sequence[float] = CREDIBILITIES,
    **look: Unpack[Look],
) -> Axes:
    """The posterior of each parameter, and the regions of each pair; by default for the first eight."""
    shown = [joint[name].model.parameter for name in dict.fromkeys(names or joint.names[:_MOST_IN_CORNER])]
    if len(shown) < 2:
        raise InputError("a corner plot needs two parameters or more")
    curves = {}
    for name in shown:
        density = joint[name].density
        low, high = density.ppf(np.array([0.001, 0.999]))
        values = np.linspace(
            max(1.1 * low - 0.1 * high, density.axis.low), min(1.1 * high - 0.1 * low, density.axis.high), 300
        )
        curves[name] = values, np.exp(density.logpdf(values).clip(max=300))
    layers = {
        (i, j): _layers(_regions(joint, shown[i], shown[j], kind, credibilities))
        for i, j in combinations(range(len(shown)), 2)
    }
    return draw_corner(curves, layers, _standard(joint, shown, standard), _title(joint), path, look)


def intervals(
    joint: JointPosterior,
    path: Destination = None,
    *,
    kind: IntervalKind | None = None,
    standard: Mapping[str, float] | None = None,
    **look: Unpack[Look],
) -> Axes:
    """The 68% and 95% intervals of every parameter in one row each, with the standard model."""
    series = []
    for credibility, colour in zip(CREDIBILITIES[::-1], (YELLOW, BLUE), strict=True):
        found = list(joint.intervals(credibility, kind).values())
        # Each further piece of an interval is one more series, without a label.
        for k in range(max(len(own.pieces) for own in found)):
            spans = np.array([own.pieces[k] if k < len(own.pieces) else (np.nan, np.nan) for own in found])
            series.append(
                Series("" if k else f"{format_credibility(credibility)} interval", colour, spans=spans)
            )
    estimates = [
        own.estimate if kind else joint[name].median() for name, own in zip(joint, found, strict=True)
    ]
    series.append(Series(found[0].rows()[1][0] if kind else "Median", "k", np.array(estimates)))
    label, point = _standard(joint, joint.names, standard)
    if not np.isnan(point).all():
        series.append(Series(label, RED, np.array(point), marker="|"))
    return draw_rows(joint.names, series, f"Value ({_title(joint)})", path, None, look)


def _regions(
    joint: JointPosterior, x: str, y: str, kind: RegionKind | None, credibilities: Sequence[float]
) -> list[Region]:
    if not len(credibilities):
        raise InputError("credibilities is empty; give fractions such as (0.68, 0.95)")
    return [joint.region(x, y, credibility, kind) for credibility in sorted(credibilities)]


def _standard(
    joint: JointPosterior, names: Sequence[str], given: Mapping[str, float] | None
) -> tuple[str, list[float]]:
    """The label and the values, which are NaN for a parameter without a null.

    A null at the end of its range is the absence of a signal, which the standard model need not be.
    """
    nulls = {name: null for name in names if (null := joint[name].model.null) is not None}
    values = nulls | {joint[name].model.parameter: float(x) for name, x in (given or {}).items()}
    is_standard = given or all(joint[name].model.is_two_sided for name in nulls)
    return "Standard model" if is_standard else "Null", [values.get(name, np.nan) for name in names]


def _layers(found: Sequence[Region]) -> Layers:
    return {region.title: region.edges for region in found}


def _title(joint: JointPosterior) -> str:
    title = joint.engine.prior.title
    return title[0].upper() + title[1:] + ", pseudo-data" * (not joint.model.has_real_data)
