"""The posterior density and its gradient in unconstrained coordinates, for other kernels to call."""

import math

from refprior.models.template.layout import ROOT_SOFTNESS, Column, Layout, Map, Size, Work
from refprior.models.template.quantiles import quantile_at
from refprior.models.template.yields import evaluate, pull_back
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.lanes import section


@kernel
def exp_excess(z: float, exponential: float) -> float:
    """exp(z) − 1 − z, given exp(z), without cancellation."""
    if abs(z) < 0.01:
        return z * z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z / 720))))
    return exponential - 1.0 - z


@kernel
def softplus(z: float) -> tuple[float, float]:
    """ln(1 + exp(z)) and its derivative."""
    small = math.exp(-abs(z))
    return max(z, 0.0) + math.log1p(small), (1.0 if z > 0 else small) / (1 + small)


@kernel(allocates=False)
def constrain(layout: Layout, u: Floats, work: Floats) -> float:
    """Put the nuisances in the workspace, and return the log prior of ``u`` up to a constant."""
    index, priors = layout.index, layout.priors
    slots, map_slopes = section(work, index, Work.SLOTS), section(work, index, Work.MAP_SLOPES)
    prior_slopes = section(work, index, Work.PRIOR_SLOPES)
    log_prior = 0.0
    for j in range(index[Size.NUISANCES]):
        v, stretch, stretch_slope = u[j], 1.0, 0.0
        if v < priors[j, Column.LOW_EDGE] or v > priors[j, Column.HIGH_EDGE]:
            # The bound is approached as exp(-t - t²/2), which keeps the density smooth and its tails normal.
            above = v > priors[j, Column.HIGH_EDGE]
            edge = priors[j, Column.HIGH_EDGE] if above else priors[j, Column.LOW_EDGE]
            reach = priors[j, Column.SOFTNESS] if above else -priors[j, Column.SOFTNESS]
            t = (v - edge) / reach
            exponent = -t * (1.0 + 0.5 * t)
            remaining = math.exp(exponent)
            v, stretch = edge + reach * (1.0 - remaining), (1.0 + t) * remaining
            log_prior += math.log(1.0 + t) + exponent
            stretch_slope = (1.0 / (1.0 + t) - 1.0 - t) / reach
        origin, unit = priors[j, Column.ORIGIN], priors[j, Column.UNIT]
        first, second = priors[j, Column.FIRST], priors[j, Column.SECOND]
        if priors[j, Column.MAP] == Map.LINEAR.value:
            pull = v * (first if v > 0 else second)
            slots[j], map_slopes[j] = origin + unit * v, unit * stretch
            log_prior -= 0.5 * pull * v
        elif priors[j, Column.MAP] == Map.LOGARITHMIC.value:
            ratio = math.exp(unit * v)
            pull = unit * (first * (ratio - 1.0) - second)
            slots[j], map_slopes[j] = origin * ratio, origin * ratio * unit * stretch
            log_prior += second * unit * v - first * exp_excess(unit * v, ratio)
        elif priors[j, Column.MAP] == Map.CUBIC.value:
            softened, rise = softplus((1.0 + unit * v) / ROOT_SOFTNESS)
            root = ROOT_SOFTNESS * softened + 1e-100
            cube = root * root * root
            pull = -unit * ((3 * first * (1.0 - cube) - 1.0) * rise / root + (1.0 - rise) / ROOT_SOFTNESS)
            slots[j], map_slopes[j] = origin * cube, 3 * origin * root * root * rise * unit
            log_prior += (3 * first - 1.0) * math.log(root) - first * (cube - 1.0) + math.log(rise + 1e-300)
        elif priors[j, Column.MAP] == Map.TABULATED.value:
            pull = v
            slots[j], map_slopes[j] = quantile_at(priors, j, v)
            log_prior -= 0.5 * v * v
        else:
            member = 0.5 * math.erfc(-v / math.sqrt(2.0)) * unit
            pull = v
            slots[j], map_slopes[j] = math.floor(member) if member < unit else unit - 1.0, 0.0
            log_prior -= 0.5 * v * v
        prior_slopes[j] = stretch_slope - pull * stretch
    return log_prior


@kernel(allocates=False)
def forward(layout: Layout, u: Floats, work: Floats, signal: Floats, background: Floats) -> float:
    """Fill each bin's signal and background at ``u``, and return the log prior of ``u``."""
    log_prior = constrain(layout, u, work)
    evaluate(layout, work)
    totals, bins = section(work, layout.index, Work.TOTALS), layout.index[Size.BINS]
    for i in range(bins):
        signal[i], background[i] = totals[i], totals[bins + i]
    return log_prior


@kernel(allocates=False)
def backward(layout: Layout, work: Floats, d_signal: Floats, d_background: Floats, gradient: Floats) -> None:
    """After `forward`, fill the gradient of the log prior plus a function with these derivatives."""
    index = layout.index
    d_totals, bins = section(work, index, Work.D_TOTALS), index[Size.BINS]
    for i in range(bins):
        d_totals[i], d_totals[bins + i] = d_signal[i], d_background[i]
    pull_back(layout, work)
    d_slots, map_slopes = section(work, index, Work.D_SLOTS), section(work, index, Work.MAP_SLOPES)
    prior_slopes = section(work, index, Work.PRIOR_SLOPES)
    for j in range(index[Size.NUISANCES]):
        gradient[j] = prior_slopes[j] + d_slots[j] * map_slopes[j]


@kernel(allocates=False)
def bin_gradient(
    layout: Layout, work: Floats, number: int, d_signal: float, d_background: float, gradient: Floats
) -> None:
    """After `forward`, fill the gradient of a function of one bin's yields, which has these derivatives."""
    index = layout.index
    d_totals, bins = section(work, index, Work.D_TOTALS), index[Size.BINS]
    for i in range(2 * bins):
        d_totals[i] = 0.0
    d_totals[number], d_totals[bins + number] = d_signal, d_background
    pull_back(layout, work)
    d_slots, map_slopes = section(work, index, Work.D_SLOTS), section(work, index, Work.MAP_SLOPES)
    for j in range(index[Size.NUISANCES]):
        gradient[j] = d_slots[j] * map_slopes[j]


@kernel
def poisson_term(count: float, mean: float) -> float:
    """−ln p(count | mean), measured from its least value. Both are positive."""
    excess = (mean - count) / count
    if abs(excess) < 1e-3:
        return count * excess * excess * (1 / 2 - excess * (1 / 3 - excess * (1 / 4 - excess / 5)))
    return mean - count - count * math.log(mean / count)


@kernel(allocates=False)
def natural_jacobian(layout: Layout, work: Floats, strength: float, out: Floats) -> None:
    """After `evaluate`, fill the first columns of ``out[bin]`` with the expected count's derivatives."""
    index = layout.index
    d_totals, d_slots = section(work, index, Work.D_TOTALS), section(work, index, Work.D_SLOTS)
    bins = index[Size.BINS]
    for i in range(2 * bins):
        d_totals[i] = 0.0
    for i in range(bins):
        d_totals[i], d_totals[bins + i] = strength, 1.0
        pull_back(layout, work)
        d_totals[i] = d_totals[bins + i] = 0.0
        for j in range(index[Size.NUISANCES]):
            out[i, j] = d_slots[j]


@kernel
def jacobian(
    layout: Layout, u: Floats, work: Floats, strength: float, out: Floats, curvature: Floats
) -> None:
    """Fill the expected counts' derivatives by [bin, coordinate], and minus the log prior's second ones.

    The curvature is never negative. It is zero where a prior is flat or a power law.
    """
    index, step = layout.index, 1e-4
    prior_slopes = section(work, index, Work.PRIOR_SLOPES)
    shifted = u.copy()
    for j in range(len(u)):
        shifted[j] += step
    constrain(layout, shifted, work)
    for j in range(len(u)):
        curvature[j] = prior_slopes[j]
    constrain(layout, u, work)
    for j in range(len(u)):
        curvature[j] = max((prior_slopes[j] - curvature[j]) / step, 0.0)
    evaluate(layout, work)
    for i in range(index[Size.BINS]):
        bin_gradient(layout, work, i, strength, 1.0, out[i])


@kernel
def constrain_rows(layout: Layout, rows: Floats, work: Floats, out: Floats) -> None:
    """Fill each row of ``out`` with the nuisances at that row of coordinates."""
    slots = section(work, layout.index, Work.SLOTS)
    for row in range(len(rows)):
        constrain(layout, rows[row], work)
        for j in range(rows.shape[1]):
            out[row, j] = slots[j]


@kernel
def yield_rows(layout: Layout, rows: Floats, work: Floats, out: Floats) -> None:
    """Fill each row of ``out`` with the signals and then the backgrounds at that row of nuisances."""
    slots, totals = section(work, layout.index, Work.SLOTS), section(work, layout.index, Work.TOTALS)
    for row in range(len(rows)):
        for j in range(rows.shape[1]):
            slots[j] = rows[row, j]
        evaluate(layout, work)
        for i in range(out.shape[1]):
            out[row, i] = totals[i]
