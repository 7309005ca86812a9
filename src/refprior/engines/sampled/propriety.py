"""Whether the counts bound every free parameter that has no range.

A sampler need not notice an improper posterior, so the ways to infinity are sought in the model itself.
Each one found proves that the integral diverges at some strength, zero included.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refprior.errors import ImproperPosteriorError
from refprior.models.names import listed
from refprior.models.priors import Free
from refprior.models.template.model import TemplateModel
from refprior.models.template.monomials import Monomial, bin_monomials
from refprior.numerics.arrays import Floats

# The most that one logarithm may change for a unit change of another.
_STEEPEST = 16.0
_FAR, _FARTHER = 1e6, 1e10


class Propriety:
    """Finds what it can without the data, so that toys cost next to nothing."""

    def __init__(self, model: TemplateModel, flat: bool) -> None:
        self._model = model
        # A prior k^p has the density exp((p + 1) ln k) in ln k.
        self._rates = {
            name: 1 + prior.exponent(flat)
            for name, prior in zip(model.nuisance_names, model.priors, strict=True)
            if isinstance(prior, Free)
        }
        ranges = dict(zip(model.nuisance_names, model.bounds.tolist(), strict=True))
        self._ranges = {name: ranges[name] for name in self._rates}

    def check(self, counts: Floats, strength_is_held: bool) -> None:
        """Raise `ImproperPosteriorError` if these counts leave a way to infinity open.

        ``strength_is_held`` says that a proper prior, or another measurement, bounds the strength.
        """
        if way := self.open_way(counts, strength_is_held):
            raise _refusal(*way)

    def open_way(self, counts: Floats, strength_is_held: bool) -> tuple[list[str], bool] | None:
        """The parameters that move on the first such way, and whether the strength does too."""
        for line in self._lines:
            if not counts[line.emptied].any() and not (line.with_strength and strength_is_held):
                return line.names, line.with_strength
        for bins, products in self._products:
            if names := products.escape(counts[bins]):
                return names, False
        return None

    @cached_property
    def _lines(self) -> list["_Line"]:
        unbounded = [n for n, ends in self._ranges.items() if np.isinf(ends).any() and self._rates[n] >= 0]
        return list(_level_lines(self._model, unbounded)) if unbounded else []

    @cached_property
    def _products(self) -> list[tuple[list[int], "_Products"]]:
        if all(np.isfinite(self._ranges[name]).all() and rate > 0 for name, rate in self._rates.items()):
            return []
        backgrounds, signals = bin_monomials(self._model.spec)
        totals = [background | signal for background, signal in zip(backgrounds, signals, strict=True)]
        return [
            (bins, _Products([terms[i] for i in bins], self._rates, self._ranges))
            for terms in (backgrounds, totals)
            for bins in _linked(terms)
        ]


def _refusal(names: list[str], with_strength: bool) -> ImproperPosteriorError:
    if with_strength:
        cause = f"the counts can't tell the signal from a change of {listed(names)}"
    elif len(names) == 1:
        cause = f"no count of a background bounds {listed(names)}"
    else:
        cause = f"the counts don't bound {listed(names)} separately"
    return ImproperPosteriorError(
        f"the posterior is improper: {cause}, and no range does; state a range in the file, give a prior "
        f"(--nuisance-prior {names[0]}=...) or hold it (--freeze {names[0]})"
    )


class _Line(NamedTuple):
    """A straight way to infinity along which the expected counts settle, at zero in the ``emptied`` bins."""

    names: list[str]
    with_strength: bool
    emptied: NDArray[np.bool_]


def _level_lines(model: TemplateModel, names: list[str]) -> Iterator[_Line]:
    """Try each parameter alone, and the sums in which terms of opposite sign cancel."""
    # At the central values a factor of zero could hide what a parameter does.
    point = model.to_natural(model.start() + np.random.default_rng(0).uniform(0.1, 0.3, len(model.priors)))
    columns = [model.nuisance_names.index(name) for name in names]

    def backgrounds(steps: Floats) -> Floats:
        points = np.tile(point, (len(steps), 1))
        points[:, columns] += steps
        return model.yields(points)[1]

    signal, background = model.yields(point)
    slopes = np.vstack((backgrounds(np.eye(len(names))) - background, signal))
    ends = np.vstack((model.bounds[columns], model.support))
    sides = [(j, 1 if upper else -1) for j, upper in np.argwhere(np.isinf(ends[:-1]))]
    ways = [sign * np.eye(1, len(ends), j)[0] for j, sign in sides]
    if np.isfinite(slopes).all():
        ways += _cancellations(slopes, ends, sides)
    steps, floors = np.array(ways), np.where(model.clipped_bins, 0.0, -math.inf)
    with np.errstate(invalid="ignore"):
        near, far, farther = (
            np.maximum(backgrounds(length * steps[:, :-1]) + length * steps[:, -1:] * signal, floors)
            for length in (0.0, _FAR, _FARTHER)
        )
        rounding = 1e-9 * _FARTHER * np.abs(steps) @ np.abs(slopes)
        settled = np.abs(farther - far) <= 1e-3 * np.abs(far - near) + rounding
        level = (settled & np.isfinite(farther) & (far >= 0)).all(axis=1)
    for k in np.flatnonzero(level):
        moved = [name for name, step in zip(names, steps[k], strict=False) if step]
        yield _Line(moved, bool(steps[k, -1]), far[k] < 1e-3 * near[k])


def _cancellations(slopes: Floats, ends: Floats, sides: list[tuple[int, int]]) -> list[Floats]:
    """Steps within the ranges that change no bin, if the rows of ``slopes`` hold all the way."""
    if (slopes >= 0).all() and np.isfinite(ends[:, 0]).all():
        return []
    sizes = np.abs(slopes).max(axis=1)
    sizes[sizes == 0] = 1.0
    scaled = slopes / sizes[:, None]
    if np.linalg.matrix_rank(scaled, tol=1e-9) == len(scaled):
        return []
    from scipy.optimize import linprog

    found = []
    for strength in (0.0, math.inf):
        for j, sign in sides:
            bounds = np.where(np.isinf(ends), ends, 0.0)
            bounds[j], bounds[-1, 1] = sign, strength
            result = linprog(np.zeros(len(ends)), A_eq=scaled.T, b_eq=np.zeros(len(scaled.T)), bounds=bounds)
            if result.success:
                found.append(np.where(np.abs(result.x) > 1e-9, result.x, 0.0) / sizes)
    return found


def _linked(bins: list[frozenset[Monomial]]) -> Iterator[list[int]]:
    """The sets of bins that share factors. Each is a problem of its own."""
    factors = [{name for term in own for name, _ in term.powers} for own in bins]
    uses = defaultdict(list)
    for i, names in enumerate(factors):
        for name in names:
            uses[name].append(i)
    while uses:
        found: set[int] = set()
        pending = list(uses.pop(next(iter(uses))))
        while pending:
            if (i := pending.pop()) not in found:
                found.add(i)
                pending += [j for name in factors[i] for j in uses.pop(name, ())]
        yield sorted(found)


class _Products:
    """The ways on which some factors grow while others vanish.

    Let the factors' logarithms change at the rates d. A bin's total then changes at the rate m of its
    leading monomial, and the log density at the rate (p + 1)·d + Σ n·m if no m is positive. The posterior
    is improper unless that is negative for every d, which a mixed-integer linear programme decides.
    """

    def __init__(
        self, bins: list[frozenset[Monomial]], rates: dict[str, float], ranges: dict[str, list[float]]
    ) -> None:
        self._bins = bins
        terms = {term for own in bins for term in own}
        self._names = sorted({name for term in terms for name, _ in term.powers})
        self._rates = np.array([rates[name] for name in self._names])
        ends = np.reshape([ranges[name] for name in self._names], (-1, 2))
        self._limits = _STEEPEST * np.column_stack((-1.0 * (ends[:, 0] <= 0), np.isinf(ends).any(axis=1)))
        # A factor that has a term to itself can't grow, which settles nearly every real model.
        alone = {t.powers[0][0] for t in terms if len(t.powers) == 1 and t.powers[0][1] > 0}
        sides = [(j, 1) for j, name in enumerate(self._names) if self._limits[j, 1] and name not in alone]
        sides += [(j, -1) for j, rate in enumerate(self._rates) if self._limits[j, 0] and rate <= 0]
        # Events only close ways, so one that is closed without any is closed for all data.
        self._sides = [side for side in sides if self._way(np.zeros(len(bins)), *side) is not None]

    def escape(self, counts: Floats) -> list[str]:
        """The factors on a way along which the density does not fall; none if there is no such way."""
        for side in self._sides:
            if (way := self._way(counts, *side)) is not None:
                return [name for name, rate in zip(self._names, way, strict=True) if abs(rate) > 1e-6]
        return []

    def _way(self, counts: Floats, index: int, sign: int) -> Floats | None:
        from scipy.optimize import milp
        from scipy.sparse import coo_array

        groups: Counter[frozenset[Monomial]] = Counter()
        for own, count in zip(self._bins, counts.tolist(), strict=True):
            if any(term.positive for term in own):
                groups[own] += count
        size, column = len(self._names), {name: j for j, name in enumerate(self._names)}
        # The variables are d, each group's m, and a switch for each term that may lead its group.
        rows: list[tuple[dict[int, float], float, float]] = []
        width = size + len(groups)
        for m, own in enumerate(groups, size):
            switches = []
            for term in sorted(own):
                lag = {m: 1.0} | {column[name]: -power for name, power in term.powers}
                rows.append((lag, 0.0, math.inf))
                if term.positive:
                    most = _STEEPEST * sum(abs(power) for _, power in term.powers) + 1
                    rows.append((lag | {width: most}, -math.inf, most))
                    switches.append(width)
                    width += 1
            rows.append((dict.fromkeys(switches, 1.0), 1.0, 1.0))
        gains, bounds = np.zeros(width), np.tile([0.0, 1.0], (width, 1))
        # More events than this close no further way, and would magnify the solver's tolerance.
        most_events = _STEEPEST * np.abs(self._rates).sum() + 1
        gains[: size + len(groups)] = *self._rates, *np.minimum(list(groups.values()), most_events)
        bounds[:size], bounds[size : size + len(groups)] = self._limits, (-math.inf, 0.0)
        bounds[index] = sign
        values, *places = zip(
            *((value, i, j) for i, (row, *_) in enumerate(rows) for j, value in row.items()), strict=True
        )
        matrix = coo_array((values, np.array(places, np.int32)), (len(rows), width))
        result = milp(
            -gains,
            integrality=np.arange(width) >= size + len(groups),
            bounds=tuple(bounds.T),
            constraints=(matrix, *np.array([ends for _, *ends in rows]).T),
        )
        return np.asarray(result.x[:size]) if result.success and result.fun <= 1e-6 else None
