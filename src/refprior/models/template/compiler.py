"""From a `Spec` to the flat arrays of its `Layout`, leaving out every term that has no effect."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from refprior.errors import InputError
from refprior.models.formulas import ARITIES
from refprior.models.priors import Choice, Fixed
from refprior.models.template.layout import Real, Reshape, Size, Whole, Work, pack, padded
from refprior.models.template.spec import (
    BinScale,
    Channel,
    Ensemble,
    Formula,
    LogNormal,
    Modifier,
    Morph,
    PooledError,
    Sample,
    Scale,
    Shift,
    Spec,
)
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.lanes import LANES

# Stands for a factor of zero, whose logarithm is needed.
_VANISHING = 1e-200


def channel_size(channel: Channel) -> int:
    """The number of bins, which all samples must agree on."""
    sizes = {np.size(sample.nominal) for sample in channel.samples}
    sizes |= set() if channel.labels is None else {len(channel.labels)}
    if len(sizes) != 1 or 0 in sizes or not channel.samples:
        raise InputError(
            f"channel {channel.name!r} has {len(channel.samples)} samples with {sorted(sizes)} bins; "
            "give it at least one sample, and all of them the same bins"
        )
    return sizes.pop()


def compile_spec(spec: Spec, nuisances: Sequence[str]) -> tuple[Integers, Floats]:
    """The index and the reals of a `Layout` whose nuisances come in this order."""
    return _Compiler(spec, nuisances).packed()


class _Slots:
    """Numbers the nuisances, the constants and the formulas' steps, computing each step once."""

    def __init__(self, spec: Spec, nuisances: Sequence[str]) -> None:
        self.priors = spec.parameters
        self.nuisances = len(nuisances)
        self._named = {name: slot for slot, name in enumerate(nuisances)}
        self.constants = {1.0: self.nuisances}
        self.one = self.nuisances
        # Steps follow the constants, whose number isn't known yet: they count down from -2 until `final`.
        self.steps: dict[tuple[int, int, int], int] = {}
        # By identity, as formulas share their parts. Holding each formula keeps its identity its own.
        self._formulas: dict[int, tuple[Formula, int]] = {}

    def of(self, term: Formula | str | float) -> int:
        if isinstance(term, str):
            if term in self._named:
                return self._named[term]
            if not isinstance(prior := self.priors.get(term), Fixed):
                raise InputError(f"parameter {term!r} has no prior; give it one")
            term = prior.value
        if not isinstance(term, Formula):
            return self.constants.setdefault(float(term), self.nuisances + len(self.constants))
        if ARITIES.get(term.operation) != len(term.arguments):
            raise InputError(f"a formula can't apply {term.operation!r} to {len(term.arguments)} arguments")
        if id(term) not in self._formulas:
            left, right, *_ = *map(self.of, term.arguments), self.one
            self._formulas[id(term)] = term, self._step(list(ARITIES).index(term.operation), left, right)
        return self._formulas[id(term)][1]

    def product(self, slots: Sequence[int]) -> int:
        factors = sorted(slot for slot in slots if slot != self.one) or [self.one]
        return functools.reduce(functools.partial(self._step, 0), factors)

    def final(self, slots: ArrayLike) -> Integers:
        numbers = np.asarray(slots, np.int64)
        return np.where(numbers < -1, self.nuisances + len(self.constants) - 2 - numbers, numbers)

    def _step(self, operation: int, left: int, right: int) -> int:
        return self.steps.setdefault((operation, left, right), -2 - len(self.steps))


class _Blocks(NamedTuple):
    """A sparse matrix by column, in blocks of rows."""

    columns: Integers
    ranges: Integers
    rows: Integers
    values: Floats


def _blocks(columns: Integers, rows: Integers, values: Floats) -> _Blocks:
    """Gather entries, each with several ``values``, into [value, block, lane]. Repeats add up."""
    kept = values.any(axis=0)
    columns, rows, values = columns[kept], rows[kept], values[:, kept]
    stride = rows.max(initial=0) // LANES + 1
    keys, blocks = np.unique(columns * stride + rows // LANES, return_inverse=True)
    places = blocks * LANES + rows % LANES
    dense = np.array([np.bincount(places, value, len(keys) * LANES) for value in values], float)
    used, starts, lengths = np.unique(keys // stride, return_index=True, return_counts=True)
    ranges = np.column_stack([starts, starts + lengths])
    return _Blocks(used, ranges, keys % stride * LANES, dense.reshape(len(values), len(keys), LANES))


def code4_coefficients(up: Floats, down: Floats) -> Floats:
    """The coefficients of x to x⁶ that meet up**x and down**-x at ±1 with two derivatives, and the logs."""
    logs = np.log([up, down])
    ends = np.array([up, down]) * logs ** np.arange(3)[:, None, None]
    ends[0] -= 1
    even, odd = (ends[:, 0] + ends[:, 1]) / 2, (ends[:, 0] - ends[:, 1]) / 2
    coefficients = np.empty((8, len(up)))
    coefficients[0:6:2] = np.array([[15, -7, 1], [-10, 10, -2], [3, -3, 1]]) / 8 @ odd
    coefficients[1:6:2] = np.array([[24, -9, 1], [-24, 14, -2], [8, -5, 1]]) / 8 @ even
    coefficients[6:] = logs[0], -logs[1]
    return coefficients


class _Compiler:
    def __init__(self, spec: Spec, nuisances: Sequence[str]) -> None:
        self.slots = _Slots(spec, nuisances)
        sizes = [channel_size(channel) for channel in spec.channels]
        self.bins = sum(sizes)
        self.clipped = np.repeat([channel.clip for channel in spec.channels], sizes)
        starts = itertools.accumulate(sizes, initial=0)
        placed = [(s, c, start) for c, start in zip(spec.channels, starts, strict=False) for s in c.samples]
        # Samples with as many factors tend to have the same ones, so this order fills the blocks.
        placed.sort(key=lambda item: (sum(type(m) is LogNormal for m in item[0].modifiers), item[0].name))
        self.factors = padded(len(placed))
        self.targets = self.factors + padded(sum(np.size(sample.nominal) for sample, _, _ in placed))
        self.base, self.nominal, self.floors, self.curvatures = np.zeros((4, self.targets))
        self.cell_slots = np.full(self.targets, -1)
        self.samples: list[tuple[int, int, int, int]] = []
        self.reshaped: list[tuple[int, int]] = []
        self.areas: list[float] = []
        self.ensembles: list[tuple[int, int, int]] = []
        self.members: list[Floats] = []
        self.pools: dict[tuple[int, int], list[tuple[int, float]]] = defaultdict(list)
        self.additive: dict[tuple[int, float], int] = {}
        self.terms: list[tuple[Integers, Integers, Floats]] = []
        self.log_terms: list[tuple[int, int, float, float, float]] = []
        self.polynomial: dict[tuple[int, int], int] = {}
        self.polynomial_terms: list[tuple[int, int, float, float]] = []
        self.idle = {name for name, prior in spec.parameters.items() if prior == Fixed(0.0)}
        for sample, channel, start in placed:
            try:
                self._add_sample(sample, start if sample.signal else self.bins + start)
            except InputError as error:
                raise InputError(f"channel {channel.name!r}, sample {sample.name!r}: {error}") from None

    def _add_sample(self, sample: Sample, first_total: int) -> None:
        number, first = len(self.samples), self.samples[-1][1] if self.samples else self.factors
        nominal = _finite(np.ravel(sample.nominal), (np.size(sample.nominal),), "the nominal yields")
        cells = slice(first, first + len(nominal))
        kinds: dict[type, list[Any]] = defaultdict(list)
        for modifier in sample.modifiers:
            if not isinstance(modifier, Modifier):
                raise InputError(f"{modifier!r} is not a modifier")
            if not (isinstance(modifier, LogNormal | Morph | Shift) and modifier.parameter in self.idle):
                kinds[type(modifier)].append(modifier)

        scale = self.slots.product([self.slots.of(modifier.factor) for modifier in kinds[Scale]])
        self.samples.append((first, cells.stop, first_total, scale))
        self._add_factors(kinds[LogNormal], number)
        self._add_terms(kinds[Morph], kinds[Shift], nominal, first, sample.logarithmic)
        self._add_per_bin(kinds[BinScale], kinds[PooledError], number)

        flags = Reshape.EXPONENTIATE if sample.logarithmic else 0
        if sample.curvature is not None:
            self.curvatures[cells] = _finite(sample.curvature, nominal.shape, "the curvature")
            flags |= Reshape.CURVE
        if len(kinds[Ensemble]) + flags.bit_count() > 1:
            raise InputError("give at most one of an ensemble, a curvature and logarithmic morphing")
        for ensemble in kinds[Ensemble]:
            self._add_ensemble(ensemble, number, len(nominal))
        self.base[cells] = 0.0 if flags or kinds[Ensemble] else nominal
        self.nominal[cells] = nominal
        self.floors[cells] = np.where((nominal >= 0) & sample.floor, 0.0, -np.inf)
        if sample.renormalise and nominal.sum() > 0 and (kinds[Morph] or kinds[Shift] or nominal.min() < 0):
            flags |= Reshape.RENORMALISE
        if flags:
            self.reshaped.append((number, flags))
            self.areas.append(nominal.sum())

    def _column(self, parameter: str, inverse_width: float) -> int:
        return self.additive.setdefault((self.slots.of(parameter), inverse_width), len(self.additive))

    def _add_factors(self, factors: Sequence[LogNormal], number: int) -> None:
        seen: dict[int, int] = defaultdict(int)
        for parameter, up, down, rule, scale in factors:
            if not (0 <= up < np.inf and 0 <= down < np.inf):
                raise InputError(f"{parameter!r} has the factors {up:g} and {down:g}; give positive numbers")
            up, down = up or _VANISHING, down or _VANISHING
            if rule == "combine":
                self.log_terms.append((self._column(parameter, 2 * abs(scale)), number, up, down, scale))
                continue
            slot = self.slots.of(parameter if scale == 1 else Formula("*", (parameter, scale)))
            # Polynomials multiply, so a parameter that comes twice needs a second column.
            seen[slot] += 1
            column = self.polynomial.setdefault((slot, seen[slot]), len(self.polynomial))
            self.polynomial_terms.append((column, number, up, down))

    def _add_terms(
        self, morphs: Sequence[Morph], shifts: Sequence[Shift], nominal: Floats, first: int, logarithmic: bool
    ) -> None:
        if morphs:
            moves = _table([(m.parameter, side) for m in morphs for side in (m.up, m.down)], len(nominal))
            if logarithmic:
                positive = (moves > 0) & (nominal > 0)
                moves = np.log(np.divide(moves, nominal, out=np.ones_like(moves), where=positive))
            else:
                moves -= nominal
            if bad := [m for m in morphs if not m.width > 0]:
                raise InputError(f"{bad[0].parameter!r} has width {bad[0].width:g}; give a positive number")
            columns = [self._column(m.parameter, abs(m.scale) / m.width) for m in morphs]
            values = _odd_and_even(moves[0::2], moves[1::2], np.array([[m.scale] for m in morphs]))
            self._add_entries(columns, first, values)
        if shifts:
            slopes = _table(shifts, len(nominal))
            self._add_entries(
                [self._column(s.parameter, 0) for s in shifts], first, np.array([slopes, 0 * slopes])
            )

    def _add_entries(self, columns: Sequence[int], first: int, values: Floats) -> None:
        which, bins = np.nonzero(values.any(axis=0))
        self.terms.append((np.array(columns)[which], first + bins, values[:, which, bins]))

    def _add_per_bin(self, scales: Sequence[BinScale], pooled: Sequence[PooledError], number: int) -> None:
        first, end, first_total, _ = self.samples[number]
        if any(
            len(names) != end - first
            for names in [m.parameters for m in scales] + [m.parameters for m in pooled]
        ):
            raise InputError(f"a modifier's parameters don't match the {end - first} bins; give one for each")
        for cell, names in enumerate(zip(*(scale.parameters for scale in scales), strict=True), first):
            slot = self.slots.product([self.slots.of(name) for name in names if name is not None])
            self.cell_slots[cell] = -1 if slot == self.slots.one else slot
        for parameters, errors in pooled:
            variances = _finite(errors, (end - first,), "the pooled errors") ** 2
            for total, (name, variance) in enumerate(zip(parameters, variances, strict=True), first_total):
                if name is not None and name not in self.idle and variance > 0:
                    if (self.slots.of(name), (total + self.bins) % (2 * self.bins)) in self.pools:
                        raise InputError(
                            f"{name!r} pools signal and background errors, which is not linear in the "
                            "strength; give each its own parameter"
                        )
                    self.pools[self.slots.of(name), total].append((number, variance))

    def _add_ensemble(self, ensemble: Ensemble, number: int, bins: int) -> None:
        slot, size = self.slots.of(ensemble.parameter), len(np.atleast_1d(ensemble.yields))
        prior = self.slots.priors[ensemble.parameter]
        if prior != Choice(size) and not (isinstance(prior, Fixed) and prior.value in range(size)):
            raise InputError(f"{ensemble.parameter!r} must pick one of the ensemble's {size} members")
        self.ensembles.append((number, slot, sum(members.size for members in self.members)))
        self.members.append(_finite(ensemble.yields, (size, bins), "the ensemble").ravel())

    def _additive_blocks(self) -> _Blocks:
        columns, rows, up, down, scales = np.reshape(self.log_terms, (-1, 5)).T
        values = _odd_and_even(np.log(up), np.log(down), scales)
        # A symmetric factor is given as 1/up, which leaves a rounding error.
        values[1, np.abs(values[1]) < 4e-16] = 0.0
        terms = [*self.terms, (columns.astype(np.int64), rows.astype(np.int64), values)]
        return _blocks(*(np.concatenate(part, axis=-1) for part in zip(*terms, strict=True)))

    def packed(self) -> tuple[Integers, Floats]:
        slots, additive = self.slots, self._additive_blocks()
        additive_slots, inverse_widths = np.reshape(list(self.additive), (-1, 2))[additive.columns].T
        asymmetric = np.logical_or.reduceat(additive.values[1].any(axis=1), additive.ranges[:, 0])
        columns, rows, up, down = np.reshape(self.polynomial_terms, (-1, 4)).T
        polynomial = _blocks(columns.astype(np.int64), rows.astype(np.int64), code4_coefficients(up, down))
        polynomial_slots = np.reshape(list(self.polynomial), (-1, 2))[polynomial.columns, 0]
        ends = np.cumsum([0, *map(len, self.pools.values())])
        pool_samples, variances = np.reshape([m for pool in self.pools.values() for m in pool], (-1, 2)).T
        samples, steps = np.array(self.samples), np.reshape(list(slots.steps), (-1, 3))
        all_slots = slots.nuisances + len(slots.constants) + len(steps)
        sizes = {
            Size.BINS: self.bins,
            Size.NUISANCES: slots.nuisances,
            Size.CONSTANTS: len(slots.constants),
            Size.STEPS: len(steps),
            Size.SAMPLES: len(samples),
            Size.FACTORS: self.factors,
            Size.TARGETS: self.targets,
            Size.ADDITIVE: len(additive.columns),
            Size.POLYNOMIAL: len(polynomial.columns),
            Size.RESHAPED: len(self.reshaped),
            Size.ENSEMBLES: len(self.ensembles),
            Size.POOLS: len(self.pools),
        }
        wholes: dict[Whole, ArrayLike] = {
            Whole.STEPS: slots.final(steps),
            Whole.SAMPLES: slots.final(samples),
            Whole.CELL_SLOTS: slots.final(self.cell_slots),
            Whole.ADDITIVE: np.column_stack([additive_slots, additive.ranges]),
            Whole.ADDITIVE_ROWS: additive.rows,
            Whole.POLYNOMIAL: np.column_stack([slots.final(polynomial_slots), polynomial.ranges]),
            Whole.POLYNOMIAL_ROWS: polynomial.rows,
            Whole.RESHAPED: self.reshaped,
            Whole.ENSEMBLES: self.ensembles,
            Whole.POOLS: np.column_stack([np.reshape(list(self.pools), (-1, 2)), ends[:-1], ends[1:]]),
            Whole.POOL_SAMPLES: pool_samples,
            Whole.CLIPPED: self.clipped,
        }
        reals: dict[Real, ArrayLike] = {
            Real.CONSTANTS: list(slots.constants),
            Real.BASE: self.base,
            Real.NOMINAL: self.nominal,
            Real.FLOORS: self.floors,
            Real.CURVATURES: self.curvatures,
            Real.AREAS: self.areas,
            Real.INVERSE_WIDTHS: inverse_widths * asymmetric,
            Real.ODD: additive.values[0],
            Real.EVEN: additive.values[1],
            Real.COEFFICIENTS: polynomial.values[:6].transpose(1, 0, 2),
            Real.LOG_UP: polynomial.values[6],
            Real.LOG_DOWN: polynomial.values[7],
            Real.MEMBERS: np.concatenate([[], *self.members]),
            Real.POOL_VARIANCES: variances,
        }
        work = {
            **dict.fromkeys((Work.SLOTS, Work.D_SLOTS), all_slots),
            **dict.fromkeys((Work.TARGETS, Work.D_TARGETS, Work.CELL_SLOPES), self.targets),
            **dict.fromkeys((Work.UNSCALED, Work.FACTORS, Work.D_FACTORS), self.factors),
            **dict.fromkeys((Work.TOTALS, Work.D_TOTALS), 2 * self.bins),
            **dict.fromkeys((Work.MAP_SLOPES, Work.PRIOR_SLOPES), slots.nuisances),
            Work.LOG_SLOPES: LANES * len(polynomial.rows),
            Work.POOL_WIDTHS: len(self.pools),
        }
        return pack(sizes, wholes, reals, work)


def _odd_and_even(up: Floats, down: Floats, scales: Floats) -> Floats:
    """The coefficients of x and of the rounded |x|, for moves that are ``up`` and ``down`` at ±1/scale."""
    return np.array([(up - down) / 2 * scales, (up + down) / 2 * np.abs(scales)])


def _finite(values: Any, shape: tuple[int, ...], what: str) -> Floats:
    try:
        numbers = np.array(values, float).reshape(shape)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be {' by '.join(map(str, shape))} numbers") from None
    if not np.isfinite(numbers).all():
        raise InputError(f"{what} must be finite, but one value is {numbers[~np.isfinite(numbers)][0]}")
    return numbers


def _table(rows: Sequence[tuple[str, ArrayLike]], bins: int) -> Floats:
    """Named rows as one array; only a failure takes the slow way that finds its name."""
    try:
        return _finite([row for _, row in rows], (len(rows), bins), "")
    except InputError:
        return np.array([_finite(row, (bins,), f"the yields of {name!r}") for name, row in rows])
