"""One category of events, or one bin: its yields and normalised shapes as functions of the nuisances."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from refprior.errors import ComputationError, InputError
from refprior.models.caches import Uncached
from refprior.models.priors import Free, GammaPrior, NuisancePrior
from refprior.models.unbinned.coordinates import Coordinate, coordinate_of
from refprior.models.unbinned.densities import Shape
from refprior.models.unbinned.functions import describe
from refprior.models.unbinned.window import ORDER, Integrands, Rule, Window
from refprior.numerics.arrays import Floats

PLAUSIBLE = 5.0
"""Within this many deviates a function must be valid. Beyond, an invalid value means zero density."""

FIRST_PROBES = np.array([-8, -4.99, -3, -1.5, 0, 1.5, 3, 4.99, 8])
_LEAST_OVERLAP = 0.85
_MOST_PROBES = 4000
# A total this far below its components is checked for its sign in finer cells.
_CLOSE = 0.05


class Events(NamedTuple):
    """Points by [event, axis], and how many times each was seen."""

    points: Floats
    counts: Floats


@dataclass(frozen=True)
class Factor:
    """A function of some nuisances, by draw, that multiplies a yield. A user's own is ``opaque``."""

    evaluate: Callable[[Floats], Floats]
    names: tuple[str, ...]
    opaque: bool = False


@dataclass(frozen=True)
class Component:
    """The signal or one background.

    Attributes
    ----------
    amount
        The yield before any factor: a known number, or the name of its own gamma nuisance.
    """

    name: str
    amount: float | str
    shape: Shape
    factors: Sequence[Factor] = ()


class Channel(Uncached):
    """The signal, which comes first, and the backgrounds in one window.

    Nuisances are passed by [draw, name], in the order of ``names``. Where a remote draw makes a
    yield or a shape invalid, that draw's results are NaN. So are the yields and rates of a draw that is not
    `allowed`. The ``signed`` parameters may make a yield negative, as long as no cell's total is.
    """

    is_binned = False
    outer: "Channel | None" = None
    """For sidebands, the channel of the whole window, on whose rule their shares are integrated."""

    _given: tuple[Rule, dict[int, Floats]] | None = None

    def __init__(
        self, components: Sequence[Component], window: Window, priors: Mapping[str, NuisancePrior]
    ) -> None:
        self.components, self.window = tuple(components), window
        self.names, self.priors = tuple(priors), tuple(priors.values())
        shaping = {name for component in components for name in component.shape.names}
        self.coordinates = tuple(coordinate_of(prior, name in shaping) for name, prior in priors.items())
        self.centre = self.values_at(np.zeros((1, len(priors))))
        self.shape_columns = [self.columns(c.shape.names) for c in components]
        self._moving_columns = [self.columns(c.shape.moving_names) for c in components]
        own = [c.amount for c in components if isinstance(c.amount, str)]
        self.factor_columns = sorted(
            {k for c in components for f in c.factors for k in self.columns(f.names)}
        )
        self.walls = [
            (c.shape.clearance, self.columns(c.shape.names)) for c in components if c.shape.clearance
        ]
        walled = (k for _, columns in self.walls for k in columns)
        self.yield_columns = sorted({*self.columns(own), *self.factor_columns, *walled})
        self.gamma_shapes = np.array(
            [cast(GammaPrior, priors[str(c.amount)]).shape if c.amount in own else np.inf for c in components]
        )
        self.signed = {name for name, own in priors.items() if isinstance(own, Free) and own.allows_deficit}
        self.is_fixed = not self.factor_columns and not any(self.shape_columns)
        self.tolerance = (1e-10, 1e-8, 1e-5, 1e-4)[min(window.dimensions, 4) - 1]
        if any(self.shape_columns):
            self.tolerance = max(self.tolerance, 1e-7 if window.dimensions == 1 else 1e-6)
        for column in self.factor_columns:
            self.yields(self._varied(column, FIRST_PROBES))

    @property
    def prior_by_name(self) -> dict[str, NuisancePrior]:
        """The priors, as the constructor takes them."""
        return dict(zip(self.names, self.priors, strict=True))

    def columns(self, names: Sequence[str]) -> list[int]:
        """The positions of these nuisances."""
        return [self.names.index(name) for name in names]

    def values_at(self, natural: Floats) -> Floats:
        """The nuisances at natural coordinates."""
        return np.array([c.at(z) for c, z in zip(self.coordinates, natural.T, strict=True)]).T.reshape(
            natural.shape
        )

    def allowed(self, values: Floats) -> NDArray[np.bool_]:
        """For each draw, whether no polynomial or formula is negative anywhere in the window."""
        return self.clearance(values) > 0

    def clearance(self, values: Floats) -> Floats:
        """The least `Shape.clearance` by draw, which falls to zero at the edge of the `allowed` region."""
        least = np.ones(len(values))
        for wall, columns in self.walls:
            least = np.minimum(least, wall(values[:, columns]))
        return least

    def without_walls(self) -> "Channel":
        """This channel with the magnitudes of its shapes, for optimisers that step outside."""
        other = self.on(self.rule)
        other.walls = []
        return other

    def yields(self, values: Floats) -> Floats:
        """Expected events at unit strength, by [draw, component]."""
        yields = self.signed_yields(values)
        if self.signed and (short := np.flatnonzero((yields < 0).any(axis=1))).size:
            margins = self._margins(yields[short], values[short])
            # The lowest point may lie between two nodes of the rule.
            if (close := (margins >= 0) & (margins < _CLOSE)).any():
                margins[close] = self._fine._margins(yields[short[close]], values[short[close]])
            yields[short[~(margins >= 0)]] = np.nan
        return yields

    @functools.cached_property
    def _fine(self) -> "Channel":
        return self.finer().finer() if self.window.dimensions == 1 else self.finer()

    def _margins(self, yields: Floats, values: Floats) -> Floats:
        """By draw, the least ratio in any cell of the total to the sum of the components' magnitudes."""
        parts = [
            own[:, None] * cells for own, cells in zip(yields.T, self.densities(None, values), strict=True)
        ]
        return np.asarray((np.sum(parts, axis=0) / (np.abs(parts).sum(axis=0) + 1e-300)).min(axis=1))

    def signed_yields(self, values: Floats) -> Floats:
        """The same, also where a negative one outweighs the others in a cell."""
        yields = np.empty((len(values), len(self.components)))
        for k, component in enumerate(self.components):
            amount = component.amount
            yields[:, k] = values[:, self.names.index(amount)] if isinstance(amount, str) else amount
            for factor in component.factors:
                given = values[:, self.columns(factor.names)]
                result = factor.evaluate(given)[:, None]
                label = f"the yield of {component.name}"
                if not self.signed.isdisjoint(factor.names):
                    yields[:, k] *= np.sign(result[:, 0])
                    result = np.abs(result)
                yields[:, k] *= self._checked(result, label, np.empty((1, 0)), factor.names, given)[:, 0]
        if self.walls:
            yields[~self.allowed(values)] = np.nan
        return yields

    def densities(self, points: Floats | None, values: Floats) -> list[Floats]:
        """Each normalised shape by [draw, point], with one row if the draws don't change it.

        Without points, the probabilities of the rule's cells.
        """
        return [self._density(k, points, values) for k in range(len(self.components))]

    def _density(self, k: int, points: Floats | None, values: Floats) -> Floats:
        given = values[:, columns := self.shape_columns[k]]
        if (given == given[0]).all():
            given = given[:1]
        central = len(given) == 1 and (given == self.centre[:, columns]).all()
        if points is None:
            return (self._central_cells[k] if central else self._cells(k, given))[0]
        return self._raw(k, points, given) / (
            self._central_cells[k][1] if central else self._masses(k, given)
        )

    def backgrounds(self, values: Floats) -> Floats:
        """The second of the `rates` in the cells, without the cost of the signal's shape."""
        yields = self.yields(values)
        parts = (yields[:, k, None] * self._density(k, None, values) for k in range(1, len(self.components)))
        return np.asarray(sum(parts))

    def rates(self, points: Floats | None, values: Floats) -> tuple[Floats, Floats, Floats]:
        """The intensities of the signal at unit strength and of the background, and the `yields`."""
        yields, densities = self.yields(values), self.densities(points, values)
        background = yields[:, 1, None] * densities[1]
        for k in range(2, len(densities)):
            background += yields[:, k, None] * densities[k]
        return yields[:, :1] * densities[0], background, yields

    def cell_rates_beside(self, values: Floats, others: Sequence[Floats]) -> Floats:
        """The `rates` in the cells, by [these values and then each of the others, rate, draw, cell].

        A shape is evaluated anew only where its own nuisances differ.
        """
        known, rates = self.densities(None, values), []
        for own in (values, *others):
            parts = [
                yields[:, None]
                * (known[k] if np.array_equal(own[:, j], values[:, j]) else self._density(k, None, own))
                for k, (yields, j) in enumerate(zip(self.yields(own).T, self.shape_columns, strict=True))
            ]
            rates.append([parts[0], sum(parts[1:])])
        return np.array(rates)

    @functools.cached_property
    def central_rates(self) -> tuple[Floats, Floats]:
        """The signal at unit strength and the background in each cell, at the central nuisances."""
        return self.rates(None, self.centre)[:2]

    @property
    def cells(self) -> int:
        """How many cells there are."""
        return int(self.central_rates[0].size)

    @property
    def rule(self) -> Rule:
        """Quadrature that serves every shape, and the information, at any plausible nuisances."""
        return (self._given or self._survey)[0]

    @property
    def probes(self) -> dict[int, Floats]:
        """For each nuisance of a shape, deviates so close that neighbouring shapes overlap."""
        return (self._given or self._survey)[1]

    @property
    def marks(self) -> list[Floats]:
        """For each axis, places near which the `densities` change."""
        return self._shape_marks()

    def _shape_marks(self) -> list[Floats]:
        return [np.concatenate(axis) for axis in zip(*(c.shape.marks for c in self.components), strict=True)]

    def shape_probes(self, k: int) -> Floats:
        """Values of one shape's nuisances, by [draw, nuisance], that span their plausible ranges."""
        return self._probe_draws(k, self.probes)

    def shape_cells(self, k: int, given: Floats) -> Floats:
        """One shape's probabilities by [draw, cell], from the values of its own nuisances."""
        return self._cells(k, given)[0]

    def cell_counts(self, events: Events) -> Floats:
        """The number of events in each cell of the rule."""
        return np.bincount(self.rule.cells(events.points), events.counts, len(self.rule.weights)).astype(
            float
        )

    def log_combinatorial(self, events: Events) -> float:
        """The term of the log-likelihood that depends on the data alone."""
        return -math.lgamma(events.counts.sum() + 1)

    def finer(self) -> "Channel":
        """This channel with cells half as wide."""
        return self.on(self.rule.halved())

    def rougher(self) -> "Channel":
        """This channel with as few cells as give its informations to four digits."""
        return self.on(self.rule.coarsened(self._integrands(self.rule, self.probes), 1e-4))

    def cut(self, edges: Floats) -> "Channel":
        """This channel with no cell across these values of the first axis."""
        first, *others = (panels.ravel() for panels in self.rule.panels)
        return self.on(Rule.over(self.window, 1, [np.append(first, edges), *others]))

    def with_coordinates(self, coordinates: Sequence[Coordinate], wider: bool = False) -> "Channel":
        """This channel in other coordinates. Its rule stays, unless a shape's may reach ``wider``."""
        if tuple(coordinates) == self.coordinates:
            return self
        moved = any(coordinates[k] != self.coordinates[k] for own in self.shape_columns for k in own)
        other = copy.copy(self) if wider and moved else self.on(self.rule)
        other.coordinates = tuple(coordinates)
        other.centre = other.values_at(np.zeros_like(self.centre))
        return other

    def on(self, rule: Rule) -> "Channel":
        """This channel with another rule."""
        other = copy.copy(self)
        other._given = rule, self.probes
        return other

    def check_normalisation(self, values: Floats) -> None:
        """Raise unless the rule, made without data, also serves these nuisances."""
        if self.outer is not None:
            self.outer.check_normalisation(values)
        for k, columns in enumerate(self.shape_columns):
            if columns and (bad := np.flatnonzero(self._is_poorly_integrated(k, values))).size:
                shape = self.components[k].shape
                at = describe(np.empty(0), shape.names, values[bad[0], columns])
                raise ComputationError(
                    f"{shape.label} can't be integrated at {at}; if a nuisance moves a sharp edge, give the "
                    "shape as a function that returns a SciPy distribution, and otherwise centre the priors "
                    "near these values"
                )

    def is_poorly_integrated(self, values: Floats, at_events: bool = False) -> NDArray[np.bool_]:
        """For each draw, whether `check_normalisation` would find fault with it.

        The densities ``at_events`` need no cells for a shape whose integral has a closed form.
        """
        poor, needs_cells = np.zeros(len(values), bool), self.is_binned or self.signed or not at_events
        for k, columns in enumerate(self.shape_columns):
            if columns and (needs_cells or self.components[k].shape.integral is None):
                poor |= self._is_poorly_integrated(k, values)
        return poor

    @functools.cached_property
    def _halved_rule(self) -> Rule:
        return self.rule.halved()

    def _is_poorly_integrated(self, k: int, values: Floats) -> NDArray[np.bool_]:
        """For each draw of the nuisances, whether a rule twice as fine changes this shape's integral."""
        if self.components[k].shape.masses is not None:
            return np.zeros(len(values), bool)
        finer, given = self._halved_rule, values[:, self.shape_columns[k]]
        ratios = self._raw(k, finer.points, given) @ finer.weights / self._cells(k, given)[1][:, 0]
        return np.asarray(np.abs(ratios - 1) > 3e-4)

    def simulate(self, strength: float, values: Floats, rng: np.random.Generator) -> Floats:
        """Events by [event, axis], by rejection under a ceiling for each box of the rule."""
        yields = self._yields_to_simulate(strength, values)
        if not 0 <= yields.sum() <= 1e8:
            raise InputError(f"the model expects {yields.sum():g} events; it can simulate between 0 and 1e8")
        total = rng.poisson(yields.sum())

        def intensity(points: Floats | None) -> Floats:
            return np.asarray(yields @ np.vstack(self.densities(points, values[None])))

        panels = self.rule.panels
        boxes = [len(axis) for axis in panels]
        heights = (intensity(None) / self.rule.weights).reshape([n for size in boxes for n in (size, ORDER)])
        ceilings = 1.25 * heights.max(axis=tuple(range(1, heights.ndim, 2))).ravel()
        ends = np.stack(
            [p[i] for p, i in zip(panels, np.indices(boxes).reshape(len(boxes), -1), strict=True)], 1
        )
        widths = ends[..., 1] - ends[..., 0]
        kept = np.empty((0, len(boxes)))
        while len(kept) < total:
            chances = ceilings * widths.prod(axis=1)
            tries = min(int(1.1 * (total - len(kept)) * chances.sum() / yields.sum()) + 20, 2_000_000)
            box = rng.choice(len(chances), tries, p=chances / chances.sum())
            points = ends[box, :, 0] + widths[box] * rng.random((tries, len(boxes)))
            ratios = intensity(points) / ceilings[box]
            if ratios.max() > 1:
                np.maximum.at(ceilings, box, ceilings[box] * np.where(ratios > 1, 2 * ratios, 1))
                kept = kept[:0]
            else:
                kept = np.concatenate([kept, points[rng.random(tries) < ratios]])
        return kept[:total]

    def _yields_to_simulate(self, strength: float, values: Floats) -> Floats:
        if not self.allowed(values[None])[0] or (self.signed and np.isnan(self.yields(values[None])).any()):
            at = describe(np.empty(0), self.names, values)
            raise InputError(f"a shape is negative in the window at {at}, so no data can be simulated there")
        return np.asarray(
            self.yields(values[None])[0] * np.append(strength, np.ones(len(self.components) - 1))
        )

    @functools.cached_property
    def _central_cells(self) -> list[tuple[Floats, Floats]]:
        return [self._cells(k, self.centre[:, columns]) for k, columns in enumerate(self.shape_columns)]

    def _masses(self, k: int, given: Floats) -> Floats:
        """A shape's integrals by [draw, 1]. A closed form spares the quadrature."""
        integral = self.components[k].shape.integral
        if integral and ((exact := integral(self.window.ranges[0], given)) > 1e-200).all():
            return exact
        return self._cells(k, given)[1]

    def _cells(self, k: int, given: Floats) -> tuple[Floats, Floats]:
        shape = self.components[k].shape
        cells = self._unnormalised(k, given)
        sums = cells.sum(axis=1, keepdims=True)
        if (empty := sums[:, 0] < 1e-290).any():
            if (bad := np.flatnonzero(empty & self._plausible(shape.names, given))).size:
                at = f" at {describe(np.empty(0), shape.names, given[bad[0]])}" if shape.names else ""
                raise InputError(
                    f"{shape.label} is 0 throughout the window {self.window}{at}; "
                    "check its position and the units, and keep any prior on its position inside the window"
                )
            sums[empty] = np.nan
        if shape.integral is not None and not self.is_binned:
            exact = shape.integral(self.window.ranges[0], given) + 0 * sums
            return cells / sums, np.where(exact > 0, exact, sums)
        if shape.masses is None:
            return cells / sums, sums
        return cells / sums, shape.masses(self.window.ranges[0], given).sum(axis=1, keepdims=True) + 0 * sums

    def _unnormalised(self, k: int, given: Floats) -> Floats:
        """A shape's integrals by [draw, cell]."""
        return np.asarray(self._raw(k, self.rule.points, given) * self.rule.weights)

    def _raw(self, k: int, points: Floats, given: Floats) -> Floats:
        shape = self.components[k].shape
        if not len(points):
            return np.empty((len(given), 0))
        return self._checked(shape.evaluate(points, given), shape.label, points, shape.names, given)

    def _checked(
        self, result: Floats, label: str, points: Floats, names: Sequence[str], given: Floats
    ) -> Floats:
        if result.min() >= 0 and result.max() < np.inf:
            return result
        invalid = ~((result >= 0) & (result < np.inf))
        if (bad := np.argwhere(invalid & self._plausible(names, given)[:, None])).size:
            draw, point = bad[0]
            remedy = "; choose priors, such as a Gamma, that rule such values out" if names else ""
            raise InputError(
                f"{label} is {result[draw, point]:g} at {describe(points[point], names, given[draw])}; "
                f"it must be finite and not negative{remedy}"
            )
        return np.where(invalid.any(axis=1, keepdims=True), np.nan, result)

    def _plausible(self, names: Sequence[str], given: Floats) -> NDArray[np.bool_]:
        plausible = np.ones(len(given), bool)
        for column, values in zip(self.columns(names), given.T, strict=True):
            low, high = self._varied(column, np.array([-PLAUSIBLE, PLAUSIBLE]))[:, column]
            plausible &= (values >= low) & (values <= high)
        return plausible

    def _varied(self, column: int, deviates: Floats) -> Floats:
        values = np.repeat(self.centre, len(deviates), axis=0)
        values[:, column] = self.coordinates[column].at_deviates(deviates)
        return values

    @functools.cached_property
    def _survey(self) -> tuple[Rule, dict[int, Floats]]:
        return self._surveyed()

    def _surveyed(self) -> tuple[Rule, dict[int, Floats]]:
        shapes, dimensions = [c.shape for c in self.components], self.window.dimensions
        searching = any(shape.opaque for shape in shapes)
        divisions = (512, 24, 4, 1)[min(dimensions, 4) - 1] if searching else 2 if dimensions < 3 else 1
        rule = Rule.over(self.window, divisions, self._shape_marks())
        probes = {column: FIRST_PROBES for columns in self.shape_columns for column in columns}
        if probes or searching:
            rule = rule.refined(self._integrands(None, probes), self.tolerance)
        while self._add_probes(rule, probes):
            rule = rule.refined(self._integrands(None, probes), self.tolerance)
        integrands = self._integrands(rule, probes)
        rule = rule.refined(integrands, self.tolerance)
        return rule.coarsened(integrands, self.tolerance) if searching or probes else rule, probes

    def _integrands(self, rule: Rule | None, probes: dict[int, Floats]) -> Integrands:
        """The shapes at every probe; given a rule to normalise them, also the information."""
        draws = [self._probe_draws(k, probes) for k in range(len(self.components))]
        central = np.cumsum([0, *map(len, draws[:-1])])

        def shapes(points: Floats) -> Floats:
            return np.fmax(np.vstack([self._raw(k, points, given) for k, given in enumerate(draws)]), 0)

        if rule is None:
            return shapes
        masses = (
            np.array([self._raw(k, rule.points, d[:1]) @ rule.weights for k, d in enumerate(draws)]) + 1e-300
        )

        def with_information(points: Floats) -> Floats:
            values = shapes(points)
            signal, backgrounds = np.split(values[central] / masses, [1])
            mixed = np.multiply.outer([1e-4, 1e-2, 1, 1e2, 1e4], signal) + backgrounds + 1e-300
            return np.vstack([values, (signal * (signal / mixed)).reshape(-1, len(points))])

        return with_information

    def _probe_draws(self, k: int, probes: dict[int, Floats]) -> Floats:
        """The centre, each nuisance's probes, and the longest list again with each other one displaced."""
        columns = self._moving_columns[k]
        draws = [self.centre, *(self._varied(column, probes[column]) for column in columns)]
        widest = max(columns, key=lambda column: len(probes[column]), default=None)
        for column in columns:
            if widest is not None and column != widest and len(probes[widest]) > len(FIRST_PROBES):
                for value in self._varied(column, np.array([-3.0, 3.0]))[:, column]:
                    draws.append(self._varied(widest, probes[widest]))
                    draws[-1][:, column] = value
        values = np.vstack(draws)
        return values[self.allowed(values)][:, self.shape_columns[k]]

    def _add_probes(self, rule: Rule, probes: dict[int, Floats]) -> bool:
        added = False
        for k, columns in enumerate(self.shape_columns):
            for column in self._moving_columns[k]:
                deviates = probes[column]
                cells = self._raw(k, rule.points, self._varied(column, deviates)[:, columns]) * rule.weights
                with np.errstate(invalid="ignore"):
                    roots = np.sqrt(cells / cells.sum(axis=1, keepdims=True))
                apart = (np.einsum("pq,pq->p", roots[:-1], roots[1:]) < _LEAST_OVERLAP) & (
                    np.diff(deviates) > 1e-6
                )
                probes[column] = np.union1d(deviates, (deviates[:-1] + deviates[1:])[apart] / 2)
                added |= bool(apart.any())
                if len(probes[column]) > _MOST_PROBES:
                    raise ComputationError(
                        f"the prior of {self.names[column]} spans over {_MOST_PROBES // 2} widths of "
                        f"{self.components[k].shape.label}; narrow it, or scan its range in pieces"
                    )
        return added


class Bin(Channel):
    """A counting channel: one cell, in which all shapes are alike."""

    is_binned = True

    def __init__(self, amounts: Mapping[str, float | str], priors: Mapping[str, NuisancePrior]) -> None:
        flat = Shape("a bin", lambda points, _: np.ones((1, len(points))), (), [np.empty(0)])
        super().__init__(
            [Component(n, amount, flat) for n, amount in amounts.items()], Window((0, 1), 1), priors
        )

    def densities(self, points: Floats | None, values: Floats) -> list[Floats]:
        return [np.ones((1, 1 if points is None else len(points)))] * len(self.components)

    @property
    def probes(self) -> dict[int, Floats]:
        return {}

    def cell_counts(self, events: Events) -> Floats:
        return np.array([events.counts.sum()])

    def finer(self) -> Channel:
        return self

    def rougher(self) -> Channel:
        return self
