"""Kernels from the nuisances to each bin's signal and background, and back for the gradient."""

import math

from refprior.models.template.layout import Layout, Real, Reshape, Size, Whole, Work
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.compiled import kernel
from refprior.numerics.lanes import LANES, exp, load, section, spread, store, total

_SHAPE_FLOOR = 1e-9
# A root's slope at zero is taken here. Fits refuse a point of infinite slope, and zero is often the null.
_BESIDE_ZERO = 1e-24


@kernel(allocates=False)
def evaluate(layout: Layout, work: Floats) -> None:
    """Fill ``Work.TOTALS`` from the nuisances at the start of ``Work.SLOTS``."""
    index, reals = layout.index, layout.reals
    _run_formulas(index, reals, work)
    _add_terms(index, reals, work)
    _multiply_factors(index, reals, work)
    _reshape(index, reals, work)
    _sum_cells(index, reals, work)


@kernel(allocates=False)
def pull_back(layout: Layout, work: Floats) -> None:
    """After `evaluate`, fill ``Work.D_SLOTS`` from ``Work.D_TOTALS`` by the chain rule."""
    index, reals = layout.index, layout.reals
    _sum_cells_back(index, reals, work)
    _reshape_back(index, reals, work)
    _modifiers_back(index, reals, work)
    _run_formulas_back(index, work)


@kernel
def _step(operation: int, left: float, right: float) -> tuple[float, float, float]:
    """An operation, numbered as in `formulas.ARITIES`, and its derivatives by both arguments."""
    if operation == 0:
        return left * right, right, left
    if operation == 1:
        return left + right, 1.0, 1.0
    if operation == 2:
        return left - right, 1.0, -1.0
    if operation == 3:
        return left / right, 1.0 / right, -left / (right * right)
    if operation == 4:
        value, base = left**right, _BESIDE_ZERO if left == 0 and 0 <= right < 1 else left
        return value, right * base ** (right - 1.0), value * math.log(left) if left > 0 else 0.0
    if operation <= 6:
        return (left, 1.0, 0.0) if (left < right) == (operation == 5) else (right, 0.0, 1.0)
    if operation == 7:
        return math.exp(left), math.exp(left), 0.0
    if operation == 8:
        return math.log(left), 1.0 / left, 0.0
    if operation == 9:
        return math.sqrt(left), 0.5 / math.sqrt(_BESIDE_ZERO if left == 0 else left), 0.0
    if operation == 10:
        return abs(left), math.copysign(1.0, left), 0.0
    if operation <= 12:
        slope = 2.0 / math.sqrt(math.pi) * math.exp(-left * left)
        return (math.erf(left), slope, 0.0) if operation == 11 else (math.erfc(left), -slope, 0.0)
    if operation == 13:
        return math.sin(left), math.cos(left), 0.0
    if operation == 14:
        return math.cos(left), -math.sin(left), 0.0
    if operation == 15:
        return math.atan(left), 1.0 / (1.0 + left * left), 0.0
    if operation == 16:
        value = math.tanh(left)
        return value, 1.0 - value * value, 0.0
    if operation <= 18:
        return 1.0 if (left < right if operation == 17 else left == right) else 0.0, 0.0, 0.0
    if operation == 19:
        return (right, 0.0, 1.0) if left != 0 else (0.0, 0.0, 0.0)
    return left // 1.0, 0.0, 0.0


@kernel(allocates=False)
def _run_formulas(index: Integers, reals: Floats, work: Floats) -> None:
    slots, constants = section(work, index, Work.SLOTS), section(reals, index, Real.CONSTANTS)
    steps = section(index, index, Whole.STEPS)
    first = index[Size.NUISANCES]
    for k in range(index[Size.CONSTANTS]):
        slots[first + k] = constants[k]
    first += index[Size.CONSTANTS]
    for k in range(index[Size.STEPS]):
        operation, left, right = steps[3 * k], slots[steps[3 * k + 1]], slots[steps[3 * k + 2]]
        slots[first + k] = left * right if operation == 0 else _step(operation, left, right)[0]


@kernel(allocates=False)
def _run_formulas_back(index: Integers, work: Floats) -> None:
    slots, d_slots = section(work, index, Work.SLOTS), section(work, index, Work.D_SLOTS)
    steps = section(index, index, Whole.STEPS)
    first = index[Size.NUISANCES] + index[Size.CONSTANTS]
    for k in range(index[Size.STEPS] - 1, -1, -1):
        operation, left, right = steps[3 * k], steps[3 * k + 1], steps[3 * k + 2]
        weight, by_left, by_right = d_slots[first + k], slots[right], slots[left]
        if weight == 0:
            continue  # A branch that is not taken may have no value.
        if operation != 0:
            _, by_left, by_right = _step(operation, slots[left], slots[right])
        d_slots[left] += weight * by_left
        d_slots[right] += weight * by_right


@kernel(reorder=True)
def _rounded_abs(x: float, inverse_width: float) -> tuple[float, float]:
    """|x| with its corner rounded off within the width, and its slope."""
    t = min(max(x * inverse_width, -1.0), 1.0)
    square = t * t
    sign = t * (1.875 + square * (0.375 * square - 1.25))
    return x * sign, sign + 1.875 * t * (1.0 - square) * (1.0 - square)


@kernel(allocates=False)
def _add_terms(index: Integers, reals: Floats, work: Floats) -> None:
    slots, targets = section(work, index, Work.SLOTS), section(work, index, Work.TARGETS)
    base, inverse_widths = section(reals, index, Real.BASE), section(reals, index, Real.INVERSE_WIDTHS)
    odd, even = section(reals, index, Real.ODD), section(reals, index, Real.EVEN)
    columns, rows = section(index, index, Whole.ADDITIVE), section(index, index, Whole.ADDITIVE_ROWS)
    for row in range(0, index[Size.TARGETS], LANES):
        store(targets, row, load(base, row))
    for k in range(index[Size.ADDITIVE]):
        x = slots[columns[3 * k]]
        if inverse_widths[k] == 0:
            for block in range(columns[3 * k + 1], columns[3 * k + 2]):
                store(targets, rows[block], load(targets, rows[block]) + x * load(odd, LANES * block))
            continue
        size = _rounded_abs(x, inverse_widths[k])[0]
        for block in range(columns[3 * k + 1], columns[3 * k + 2]):
            term = x * load(odd, LANES * block) + size * load(even, LANES * block)
            store(targets, rows[block], load(targets, rows[block]) + term)


@kernel(allocates=False)
def _multiply_factors(index: Integers, reals: Floats, work: Floats) -> None:
    """HistFactory's code 4 multiplies within ±1 and adds to the logarithm beyond."""
    slots, logs = section(work, index, Work.SLOTS), section(work, index, Work.TARGETS)
    factors, log_slopes = section(work, index, Work.UNSCALED), section(work, index, Work.LOG_SLOPES)
    columns, rows = section(index, index, Whole.POLYNOMIAL), section(index, index, Whole.POLYNOMIAL_ROWS)
    coefficients = section(reals, index, Real.COEFFICIENTS)
    for row in range(0, index[Size.FACTORS], LANES):
        store(factors, row, spread(1.0))
    for k in range(index[Size.POLYNOMIAL]):
        x = slots[columns[3 * k]]
        if abs(x) >= 1:
            slopes = section(reals, index, Real.LOG_UP if x > 0 else Real.LOG_DOWN)
            for block in range(columns[3 * k + 1], columns[3 * k + 2]):
                store(logs, rows[block], load(logs, rows[block]) + x * load(slopes, LANES * block))
            continue
        for block in range(columns[3 * k + 1], columns[3 * k + 2]):
            slope = load(coefficients, LANES * (6 * block + 5))
            value = slope * x + load(coefficients, LANES * (6 * block + 4))
            for order in range(3, -1, -1):
                slope = slope * x + value
                value = value * x + load(coefficients, LANES * (6 * block + order))
            slope = slope * x + value
            # A factor of exactly zero would make its logarithm's slope infinite.
            value = value * x + 1.0 + 1e-100
            store(factors, rows[block], load(factors, rows[block]) * value)
            store(log_slopes, LANES * block, slope / value)
    for row in range(0, index[Size.FACTORS], LANES):
        store(factors, row, load(factors, row) * exp(load(logs, row)))


@kernel(allocates=False)
def _modifiers_back(index: Integers, reals: Floats, work: Floats) -> None:
    slots, d_slots = section(work, index, Work.SLOTS), section(work, index, Work.D_SLOTS)
    d_targets = section(work, index, Work.D_TARGETS)
    columns, rows = section(index, index, Whole.POLYNOMIAL), section(index, index, Whole.POLYNOMIAL_ROWS)
    within, up = section(work, index, Work.LOG_SLOPES), section(reals, index, Real.LOG_UP)
    down = section(reals, index, Real.LOG_DOWN)
    for k in range(index[Size.POLYNOMIAL]):
        x = slots[columns[3 * k]]
        slopes = up if x >= 1 else down if x <= -1 else within
        weight = spread(0.0)
        for block in range(columns[3 * k + 1], columns[3 * k + 2]):
            weight = weight + load(d_targets, rows[block]) * load(slopes, LANES * block)
        d_slots[columns[3 * k]] += total(weight)

    columns, rows = section(index, index, Whole.ADDITIVE), section(index, index, Whole.ADDITIVE_ROWS)
    odd, even = section(reals, index, Real.ODD), section(reals, index, Real.EVEN)
    inverse_widths = section(reals, index, Real.INVERSE_WIDTHS)
    for k in range(index[Size.ADDITIVE]):
        weight = spread(0.0)
        if inverse_widths[k] == 0:
            for block in range(columns[3 * k + 1], columns[3 * k + 2]):
                weight = weight + load(d_targets, rows[block]) * load(odd, LANES * block)
        else:
            even_weight = spread(0.0)
            for block in range(columns[3 * k + 1], columns[3 * k + 2]):
                d_target = load(d_targets, rows[block])
                weight = weight + d_target * load(odd, LANES * block)
                even_weight = even_weight + d_target * load(even, LANES * block)
            weight = weight + even_weight * _rounded_abs(slots[columns[3 * k]], inverse_widths[k])[1]
        d_slots[columns[3 * k]] += total(weight)


@kernel(reorder=True, allocates=False)
def _reshape(index: Integers, reals: Floats, work: Floats) -> None:
    slots, cells = section(work, index, Work.SLOTS), section(work, index, Work.TARGETS)
    slopes, samples = section(work, index, Work.CELL_SLOPES), section(index, index, Whole.SAMPLES)
    ensembles, members = section(index, index, Whole.ENSEMBLES), section(reals, index, Real.MEMBERS)
    for k in range(index[Size.ENSEMBLES]):
        first, end = samples[4 * ensembles[3 * k]], samples[4 * ensembles[3 * k] + 1]
        offset = ensembles[3 * k + 2] + int(slots[ensembles[3 * k + 1]]) * (end - first) - first
        for cell in range(first, end):
            cells[cell] += members[offset + cell]

    reshaped, areas = section(index, index, Whole.RESHAPED), section(reals, index, Real.AREAS)
    nominal, curvatures = section(reals, index, Real.NOMINAL), section(reals, index, Real.CURVATURES)
    for k in range(index[Size.RESHAPED]):
        first, end, flags = (
            samples[4 * reshaped[2 * k]],
            samples[4 * reshaped[2 * k] + 1],
            reshaped[2 * k + 1],
        )
        least = _SHAPE_FLOOR * areas[k] if flags & Reshape.RENORMALISE else -math.inf
        area = 0.0
        for cell in range(first, end):
            value, slope = cells[cell], 1.0
            if flags & Reshape.EXPONENTIATE:
                value = slope = nominal[cell] * math.exp(value)
            elif flags & Reshape.CURVE:
                slope = 1.0 + 2.0 * curvatures[cell] * value
                value = nominal[cell] + value * (1.0 + curvatures[cell] * value)
            cells[cell], slopes[cell] = (least, 0.0) if value < least else (value, slope)
            area += cells[cell]
        if flags & Reshape.RENORMALISE:
            ratio = areas[k] / area
            for cell in range(first, end):
                cells[cell] *= ratio
                slopes[cell] *= ratio


@kernel(reorder=True, allocates=False)
def _reshape_back(index: Integers, reals: Floats, work: Floats) -> None:
    cells, d_cells = section(work, index, Work.TARGETS), section(work, index, Work.D_TARGETS)
    slopes, samples = section(work, index, Work.CELL_SLOPES), section(index, index, Whole.SAMPLES)
    reshaped, areas = section(index, index, Whole.RESHAPED), section(reals, index, Real.AREAS)
    for k in range(index[Size.RESHAPED]):
        first, end = samples[4 * reshaped[2 * k]], samples[4 * reshaped[2 * k] + 1]
        mean = 0.0
        if reshaped[2 * k + 1] & Reshape.RENORMALISE:
            for cell in range(first, end):
                mean += d_cells[cell] * cells[cell]
            mean /= areas[k]
        for cell in range(first, end):
            d_cells[cell] = (d_cells[cell] - mean) * slopes[cell]


@kernel(allocates=False)
def _sum_cells(index: Integers, reals: Floats, work: Floats) -> None:
    slots, cells = section(work, index, Work.SLOTS), section(work, index, Work.TARGETS)
    unscaled, factors = section(work, index, Work.UNSCALED), section(work, index, Work.FACTORS)
    samples, cell_slots = section(index, index, Whole.SAMPLES), section(index, index, Whole.CELL_SLOTS)
    totals, floors = section(work, index, Work.TOTALS), section(reals, index, Real.FLOORS)
    for row in range(0, 2 * index[Size.BINS], LANES):
        store(totals, row, spread(0.0))
    for k in range(index[Size.SAMPLES]):
        # As in ROOT, code 4's polynomial may overshoot to zero but can't change a sample's sign.
        unscaled[k] = 0.0 if unscaled[k] < 0 else unscaled[k]
        factors[k] = factor = unscaled[k] * slots[samples[4 * k + 3]]
        offset = samples[4 * k + 2] - samples[4 * k]
        for cell in range(samples[4 * k], samples[4 * k + 1]):
            value = (floors[cell] if cells[cell] < floors[cell] else cells[cell]) * factor
            if cell_slots[cell] >= 0:
                value *= slots[cell_slots[cell]]
            totals[offset + cell] += value

    pools, pool_samples = section(index, index, Whole.POOLS), section(index, index, Whole.POOL_SAMPLES)
    variances, widths = section(reals, index, Real.POOL_VARIANCES), section(work, index, Work.POOL_WIDTHS)
    for k in range(index[Size.POOLS]):
        variance = 0.0
        for member in range(pools[4 * k + 2], pools[4 * k + 3]):
            variance += variances[member] * factors[pool_samples[member]] * factors[pool_samples[member]]
        widths[k] = math.sqrt(variance)
        totals[pools[4 * k + 1]] += slots[pools[4 * k]] * widths[k]


@kernel(allocates=False)
def _sum_cells_back(index: Integers, reals: Floats, work: Floats) -> None:
    slots, d_slots = section(work, index, Work.SLOTS), section(work, index, Work.D_SLOTS)
    factors, d_factors = section(work, index, Work.FACTORS), section(work, index, Work.D_FACTORS)
    cells, d_targets = section(work, index, Work.TARGETS), section(work, index, Work.D_TARGETS)
    d_totals = section(work, index, Work.D_TOTALS)
    for row in range(0, index[Size.NUISANCES] + index[Size.CONSTANTS] + index[Size.STEPS], LANES):
        store(d_slots, row, spread(0.0))
    for row in range(0, index[Size.FACTORS], LANES):
        store(d_factors, row, spread(0.0))
        store(d_targets, row, spread(0.0))
    store(d_targets, index[Size.TARGETS] - LANES, spread(0.0))

    pools, pool_samples = section(index, index, Whole.POOLS), section(index, index, Whole.POOL_SAMPLES)
    variances, widths = section(reals, index, Real.POOL_VARIANCES), section(work, index, Work.POOL_WIDTHS)
    for k in range(index[Size.POOLS]):
        weight = d_totals[pools[4 * k + 1]]
        if widths[k] > 0 and weight != 0:
            d_slots[pools[4 * k]] += weight * widths[k]
            weight *= slots[pools[4 * k]] / widths[k]
            for member in range(pools[4 * k + 2], pools[4 * k + 3]):
                d_factors[pool_samples[member]] += weight * variances[member] * factors[pool_samples[member]]

    samples, cell_slots = section(index, index, Whole.SAMPLES), section(index, index, Whole.CELL_SLOTS)
    unscaled, floors = section(work, index, Work.UNSCALED), section(reals, index, Real.FLOORS)
    for k in range(index[Size.SAMPLES]):
        factor, d_factor, offset = factors[k], d_factors[k], samples[4 * k + 2] - samples[4 * k]
        for cell in range(samples[4 * k], samples[4 * k + 1]):
            slot, floored = cell_slots[cell], cells[cell] < floors[cell]
            own = slots[slot] if slot >= 0 else 1.0
            # A floor is zero, so a floored cell depends on nothing.
            value, weight = cells[cell], 0.0 if floored else d_totals[offset + cell]
            if slot >= 0:
                d_slots[slot] += weight * value * factor
            d_factor += weight * own * value
            d_targets[cell] = weight * own * factor
        d_targets[k] = d_factor * factor
        if samples[4 * k + 3] != index[Size.NUISANCES]:
            d_slots[samples[4 * k + 3]] += d_factor * unscaled[k]
