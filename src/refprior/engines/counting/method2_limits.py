"""One-bin Method 2 limits in compiled code, for batches. Whatever they can't vouch for comes back as NaN."""

import math

import numpy as np

from refprior.engines.counting.bins import MEAN, SCALE
from refprior.engines.counting.information import log_informations
from refprior.engines.counting.pmf import log_likelihoods
from refprior.numerics.arrays import Floats
from refprior.numerics.chebyshev import NODES, ORDER, fit_panel, piecewise_value
from refprior.numerics.compiled import kernel
from refprior.numerics.masses import integrate, quantiles

_MOST_PANELS = 64
_SHARPEST_BEND = 4000.0  # Beyond this a peak is too narrow for the cells that `integrate` gives a panel.


@kernel
def method2_limits(yields: Floats, counts: Floats, log_tail: float, tops: Floats) -> Floats:
    """Each bin's limit and its error, integrating in ln(1 + strength / offset) up to a negligible top."""
    limits = np.empty((len(counts), 2))
    decays, target = np.empty(2), np.empty(1)
    decays[0] = decays[1] = math.inf
    for i in range(len(counts)):
        limits[i, 0] = limits[i, 1] = math.nan
        offset = 0.0
        for k in range(1, yields.shape[1]):
            offset += yields[i, k, MEAN] / (yields[i, 0, MEAN] + yields[i, 0, SCALE])
        top = math.log1p(tops[i] / offset)
        if not top < 25:
            continue
        prior_edges, prior = _fit(yields[i : i + 1], counts[:0], offset, top, decays, np.empty((0, 0)))
        if not len(prior):
            continue
        edges, coefficients = _fit(yields[i : i + 1], counts[i : i + 1], offset, top, prior_edges, prior)
        if not len(coefficients):
            continue
        cuts, _, above = integrate(edges, coefficients, decays)
        target[0] = log_tail + math.log(above[0])
        point = quantiles(edges, coefficients, decays, cuts, above, 1, target)[0]
        shift = 1e-8 * math.exp(target[0] - piecewise_value(edges, coefficients, point))
        limits[i, 0], limits[i, 1] = offset * math.expm1(point), offset * math.exp(point) * shift
    return limits


@kernel
def _fit(
    yields: Floats, counts: Floats, offset: float, top: float, prior_edges: Floats, prior: Floats
) -> tuple[Floats, Floats]:
    """Panels for the log prior or, given those, the log posterior less its peak; none if they fail."""
    edges, coefficients = np.empty(_MOST_PANELS + 1), np.empty((_MOST_PANELS, ORDER + 1))
    points, strengths = np.empty(ORDER + 1), np.empty(ORDER + 1)
    edges[0], used, peak, sharp = 0.0, 0, -math.inf, -math.inf
    width = top / np.ceil(top / (0.8 if len(prior) else 2.2))
    for _ in range(_MOST_PANELS):
        edges[used + 1] = edges[used] + width if edges[used] + 1.1 * width < top else top
        for j in range(ORDER + 1):
            points[j] = edges[used] + 0.5 * (edges[used + 1] - edges[used]) * (NODES[j] + 1)
            strengths[j] = offset * max(math.expm1(points[j]), 1e-30)
        values = (
            log_likelihoods(yields, counts, strengths) if len(prior) else log_informations(yields, strengths)
        )
        highest, bend = -math.inf, 0.0
        for j in range(ORDER + 1):
            values[j] = (
                values[j] + piecewise_value(prior_edges, prior, points[j])
                if len(prior)
                else 0.5 * values[j] + points[j]
            )
            highest = max(highest, values[j])
        if not fit_panel(values, coefficients[used]) < 3e-9 + 1e-14 * abs(highest):
            width *= 0.5
            continue
        for k in range(2, ORDER + 1):
            bend += k * k * (k * k - 1) / 3 * abs(coefficients[used, k])
        sharp = max(sharp, highest) if bend > _SHARPEST_BEND else sharp
        used, peak, width = used + 1, max(peak, highest), 1.2 * width
        if edges[used] == top:
            if sharp > peak - 40:
                break
            for panel in range(used if len(prior) else 0):
                coefficients[panel, 0] -= peak
            return edges[: used + 1], coefficients[:used]
    return edges[:0], coefficients[:0]
