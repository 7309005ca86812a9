"""Distributions, functions, histograms and standard shapes, all read as one kind of density."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.formulas import Formula, Term, names_in, substitute
from refprior.models.priors import Fixed, NuisancePrior, as_nuisance_prior
from refprior.models.priors.distribution import quantile_functions
from refprior.models.template.formula_rows import FormulaRows
from refprior.models.unbinned.composite import Convolution, Density, integral_by, rule_for
from refprior.models.unbinned.coordinates import central_value, coordinate_of
from refprior.models.unbinned.functions import UserFunction, describe, split_arguments
from refprior.models.unbinned.shapes import (
    ComputedShape,
    ConvolvedShape,
    MixedShape,
    MultipliedShape,
    SignedShape,
    StandardShape,
)
from refprior.models.unbinned.signed import SignedDensity
from refprior.models.unbinned.window import Window
from refprior.numerics.arrays import Floats

_PEAK_MARKS = np.array([-40, -8, -5, -3, -1.5, 0, 1.5, 3, 5, 8, 40])
_TAIL_MARKS = np.array([0, 1e-15, 3e-7, 1e-3, 0.07, 0.5])


class Scope:
    """The nuisances that a category's shapes and yields may refer to, and those they add.

    The priors in ``replaced`` take the place of those that are declared or given in place under these names.
    """

    def __init__(self, declared: Mapping[str, Any], replaced: Mapping[str, NuisancePrior]) -> None:
        if not isinstance(declared, Mapping):
            raise InputError(f"nuisances is {declared!r:.80}; give a dictionary of priors by name")
        self.declared = {
            str(name): replaced.get(str(name)) or as_nuisance_prior(value, f"nuisance {name!r}")
            for name, value in declared.items()
        }
        self.replaced = dict(replaced)
        self.used: dict[str, NuisancePrior] = {}

    def resolve(self, value: Any, label: str) -> str | float:
        """A nuisance's name or a known number. A prior becomes a nuisance named by ``label``."""
        if isinstance(value, str) and value not in self.declared:
            known = ", ".join(self.declared) or "none"
            raise InputError(
                f"{label} refers to {value!r}; give it a prior among the nuisances ({known:.200})"
            )
        name, prior = (
            (value, self.declared[value])
            if isinstance(value, str)
            else (label, self.replaced.get(label) or as_nuisance_prior(value, label))
        )
        if isinstance(prior, Fixed):
            return float(prior.value)
        self.used[name] = prior
        return name

    def resolve_term(self, value: Any, label: str) -> Term:
        """`resolve`, which also takes a parsed formula of nuisances."""
        if not isinstance(value, Formula):
            return self.resolve(value, label)
        return substitute(value, {name: self.resolve(name, label) for name in names_in(value)})

    def probes(self, names: Sequence[str]) -> Floats:
        """By [draw, name]: the centre, and each nuisance moved to either side of it."""
        draws = np.tile(self.centre(names), (1 + 2 * len(names), 1))
        for k, name in enumerate(names):
            draws[2 * k + 1 : 2 * k + 3, k] = coordinate_of(self.used[name], True).at_deviates(
                np.array([-3.0, 3.0])
            )
        return draws

    def centre(self, names: Sequence[str]) -> Floats:
        """The central values of some nuisances."""
        return np.array([central_value(self.used[name]) for name in names])

    def bind(self, function: Any, names: Sequence[str], label: str) -> tuple[UserFunction, tuple[str, ...]]:
        """A function with its known arguments filled in, and the nuisances that remain."""
        resolved = {name: self.resolve(name, label) for name in names}
        known = {name: value for name, value in resolved.items() if isinstance(value, float)}
        free = tuple(name for name in names if name not in known)
        return UserFunction(lambda *x, **v: function(*x, **v, **known), label, free, self.centre(free)), free


@dataclass(frozen=True)
class Shape:
    """An unnormalised density.

    Attributes
    ----------
    evaluate
        Takes points by [point, axis] and nuisances by [draw, name]; gives values by [draw, point].
    marks
        For each axis, places near which the density changes.
    opaque
        Whether it may have narrow features away from the marks.
    masses
        Takes ends by [range, low or high] and nuisances; gives its integrals by [draw, range]. None if
        they need quadrature.
    clearance
        Positive for the draws at which the density is nowhere negative. None if no draw may make it so.
    integral
        Like ``masses``, but summed over the ranges, and good only relative to the whole peak. NaN where
        rounding spoils it.
    normalised
        ``evaluate`` over the ``integral`` in the window, where one pass gives both.
    mixing
        The nuisances that only change the shares of its parts, and too little to need probes of their own.
    smooth
        Whether its form shows that no nuisance moves an edge or a step.
    """

    label: str
    evaluate: Callable[[Floats, Floats], Floats]
    names: tuple[str, ...]
    marks: Sequence[Floats]
    opaque: bool = False
    masses: Callable[[Floats, Floats], Floats] | None = None
    clearance: Callable[[Floats], Floats] | None = None
    integral: Callable[[Floats, Floats], Floats] | None = None
    normalised: Density | None = None
    mixing: frozenset[str] = frozenset()
    smooth: bool = False

    @property
    def moving_names(self) -> list[str]:
        """The nuisances that may move its features."""
        return [name for name in self.names if name not in self.mixing]


def dimensions_of(shape: Any, scope: Scope) -> int | None:
    """How many coordinates a shape has; None for a function that leaves it open."""
    if (histogram := as_histogram(shape)) is not None:
        return histogram[0].ndim
    if isinstance(shape, list | tuple):
        return len(shape)
    if isinstance(shape, StandardShape | SignedShape | MultipliedShape | ConvolvedShape):
        return 1
    if isinstance(shape, ComputedShape):
        return len(shape.marks)
    if isinstance(shape, MixedShape):
        return dimensions_of(shape.parts[0], scope)
    if hasattr(shape, "pdf"):
        return int(getattr(shape, "dim", getattr(shape, "d", 1)))
    coordinates, names = split_arguments(shape, scope.declared)
    if callable(shape) and not coordinates:
        centre = {name: central_value(scope.declared[name]) for name in names}
        return dimensions_of(_distribution(shape(**centre), "a shape without coordinates"), scope)
    return None


def as_shape(shape: Any, label: str, scope: Scope, window: Window) -> Shape:
    """Read anything that `UnbinnedModel` takes as a shape."""
    if (own := dimensions_of(shape, scope)) not in (None, window.dimensions):
        raise InputError(f"{label} has {own} dimensions but the events have {window.dimensions}")
    if (histogram := as_histogram(shape)) is not None:
        return _from_histogram(*histogram, label, window)
    if isinstance(shape, list | tuple):
        return _from_factors(shape, label, scope, window)
    if isinstance(shape, StandardShape):
        return _from_standard(shape, label, scope, window)
    if isinstance(shape, SignedShape):
        return _from_signed(shape, label, scope, window)
    if isinstance(shape, ComputedShape):
        return _from_computed(shape, label, scope)
    if isinstance(shape, MixedShape):
        return _from_mixed(shape, label, scope, window)
    if isinstance(shape, MultipliedShape):
        return _from_multiplied(shape, label, scope, window)
    if isinstance(shape, ConvolvedShape):
        return _from_convolved(shape, label, scope, window)
    if hasattr(shape, "pdf"):
        return _from_distribution(shape, label, window)
    if callable(shape):
        return _from_function(shape, label, scope, window)
    raise InputError(
        f"{label} is {shape!r:.80}; give a continuous SciPy distribution, a function, a histogram "
        "or one of refprior.shapes"
    )


def _distribution(value: Any, label: str) -> Any:
    if not hasattr(value, "pdf"):
        raise InputError(
            f"{label} returned {value!r:.60}; return a SciPy distribution, or take x as an argument"
        )
    return value


def _pdf(distribution: Any, coordinates: Sequence[Floats]) -> Any:
    if len(coordinates) == 1:
        return distribution.pdf(coordinates[0])
    # A kernel density estimate takes its points as columns.
    return distribution.pdf(np.stack(coordinates, axis=0 if hasattr(distribution, "dataset") else -1))


def _no_marks(window: Window) -> list[Floats]:
    return [np.empty(0)] * window.dimensions


def _from_distribution(distribution: Any, label: str, window: Window) -> Shape:
    function = UserFunction(lambda *x: _pdf(distribution, x), label, (), np.empty(0))
    if hasattr(distribution, "cov") and window.dimensions > 1:
        peaks = zip(distribution.mean, np.sqrt(np.diag(distribution.cov)), strict=True)
        return Shape(label, function, (), [mean + sd * _PEAK_MARKS for mean, sd in peaks])
    if not hasattr(distribution, "ppf") and not hasattr(distribution, "icdf"):
        return Shape(label, function, (), _no_marks(window), opaque=True)
    if hasattr(distribution, "dist") and distribution.dist.name in ("norm", "expon", "uniform"):
        marks = [inverse(_TAIL_MARKS) for inverse in quantile_functions(distribution)]
        return Shape(label, lambda points, _: distribution.pdf(points.T), (), [np.ravel(marks)])
    try:
        with np.errstate(all="ignore"):
            marks = [quantile_functions(distribution)[0](np.array([0, 0.001, 0.1, 0.5, 0.9, 0.999, 1]))]
    except TypeError as error:
        raise InputError(
            f"{label} has no quantiles ({error}); give the distribution its parameters"
        ) from None
    return Shape(label, function, (), marks, opaque=True)


def _from_function(function: Any, label: str, scope: Scope, window: Window) -> Shape:
    coordinates, names = split_arguments(function, scope.declared)
    density, masses = function, None
    if not coordinates:

        def density(*x: Floats, **values: Floats) -> Any:
            return _pdf(function(**values), x)

        if window.dimensions == 1:
            masses = _exact_masses(function, names, label, scope)
    elif len(coordinates) == 1 < window.dimensions:

        def density(*x: Floats, **values: Floats) -> Any:
            return function(np.stack(x, axis=-1), **values)

    elif len(coordinates) != window.dimensions:
        raise InputError(
            f"{label} takes {', '.join(coordinates)}, but the events have {window.dimensions} "
            "coordinate(s); give each further argument a prior in nuisances"
        )
    return Shape(label, *scope.bind(density, names, label), _no_marks(window), True, masses)


def _exact_masses(factory: Any, names: Sequence[str], label: str, scope: Scope) -> UserFunction | None:
    """From the distribution's own tails, which also serves when a nuisance moves a sharp edge."""
    if not hasattr(factory(**{name: central_value(scope.declared[name]) for name in names}), "sf"):
        return None

    def between(low: Floats, high: Floats, **values: Floats) -> Any:
        distribution = factory(**values)
        below, above = distribution.cdf(low), distribution.sf(low)
        return np.where(below < above, distribution.cdf(high) - below, above - distribution.sf(high))

    return scope.bind(between, names, label)[0]


def _resolved(
    parameters: Mapping[str, Any], label: str, scope: Scope
) -> tuple[tuple[str, ...], Callable[[Floats], dict[str, Any]]]:
    """The nuisances among the parameters, and a function from their draws to every parameter's values."""
    resolved = {key: scope.resolve_term(value, f"{label}.{key}") for key, value in parameters.items()}
    names = names_in(*resolved.values())
    formulas = {key: term for key, term in resolved.items() if isinstance(term, Formula)}
    rows = FormulaRows(list(formulas.values()), names)

    columns = {key: names.index(term) for key, term in resolved.items() if isinstance(term, str)}

    def arguments(values: Floats) -> dict[str, Any]:
        given: dict[str, Any] = dict(resolved)
        for key, column in columns.items():
            given[key] = values[:, column, None]
        for key, row in zip(formulas, rows(values), strict=True):
            given[key] = row[:, None]
        return given

    return names, arguments


def _from_signed(shape: SignedShape, label: str, scope: Scope, window: Window) -> Shape:
    names, arguments = _resolved(shape.parameters, label, scope)
    low, high = window.ranges[0][0, 0], window.ranges[0][-1, 1]
    density = SignedDensity(
        lambda x, values: shape.formula(x, low, high, *arguments(values).values()), window.ranges[0]
    )
    if density.clearance(centre := scope.centre(names)[None])[0] <= 0:
        remedy = "centre the priors on values that keep it positive" if names else "check its parameters"
        raise InputError(
            f"{label} is negative at {describe(density.lowest(centre)[1], names, centre[0])}; {remedy}"
        )
    wall = density.clearance if names and shape.signed else None
    return Shape(label, density, names, [np.array(shape.marks, float)], shape.opaque, None, wall)


def _from_standard(shape: StandardShape, label: str, scope: Scope, window: Window) -> Shape:
    names, arguments = _resolved(shape.parameters, label, scope)
    low, high = window.ranges[0][0, 0], window.ranges[0][-1, 1]

    def valid(values: Floats) -> Iterable[Any]:
        given = arguments(values)
        given.update({key: np.where(given[key] > 0, given[key], np.nan) for key in shape.positive})
        return given.values()

    def density(points: Floats, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.atleast_2d(shape.formula(points[:, 0], low, high, *valid(values)))

    def area(ranges: Floats, given: Iterable[Any]) -> Floats:
        assert shape.integral
        return np.atleast_2d(sum(shape.integral(*ends, *given) for ends in ranges.tolist()))

    def integral(ranges: Floats, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return area(ranges, valid(values))

    def normalised(points: Floats, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            given = valid(values)
            return np.asarray(shape.formula(points[:, 0], low, high, *given) / area(window.ranges[0], given))

    centre = {key: np.asarray(value).item() for key, value in arguments(scope.centre(names)[None]).items()}
    for key in shape.positive:
        if centre[key] <= 0:
            raise InputError(f"{label}.{key} is {centre[key]:g}; give a number above zero")
    if shape.peaked:
        position, width, *_ = centre.values()
        marks = [position + width * _PEAK_MARKS]
        plain = Shape(label, density, names, marks, smooth=True)
        return replace(plain, integral=integral, normalised=normalised) if shape.integral else plain
    return Shape(label, density, names, _no_marks(window), smooth=True)


def _from_computed(shape: ComputedShape, label: str, scope: Scope) -> Shape:
    names, arguments = _resolved(shape.parameters, label, scope)

    def density(points: Floats, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            found = shape.function(points, *arguments(values).values())
        return np.broadcast_to(found, (len(values), len(points)))

    return Shape(label, density, names, shape.marks, shape.opaque)


def _on(names: Sequence[str], part: Shape) -> Density:
    """A part's density as a function of all these nuisances. It has one row if it depends on none."""
    columns = [names.index(name) for name in part.names]

    def density(points: Floats, values: Floats) -> Floats:
        own = values[:, columns]
        # Surveys and derivatives move one nuisance at a time, which leaves most parts as they were.
        moved = (own != own[:1]).any(axis=1)
        if 2 * moved.sum() > len(own):
            return part.evaluate(points, own)
        found = part.evaluate(points, np.vstack([own[:1], own[moved]]))
        return found[moved.cumsum() * moved] if columns else found

    return density


def _common_wall(names: Sequence[str], parts: Sequence[Shape]) -> Callable[[Floats], Floats] | None:
    walls = [(part.clearance, [names.index(name) for name in part.names]) for part in parts if part.clearance]

    def clearance(values: Floats) -> Floats:
        return np.asarray(np.min([wall(values[:, own]) for wall, own in walls], axis=0))

    return clearance if walls else None


def _normalised(part: Shape, scope: Scope, window: Window) -> Shape:
    probes = scope.probes(part.names)
    if part.integral:
        integral = functools.partial(part.integral, window.ranges[0])
    else:
        integral = functools.partial(
            integral_by, rule_for(part.evaluate, probes, window, part.marks), part.evaluate
        )
    if not (central := integral(probes[:1])) > 0:
        raise InputError(
            f"{part.label} is 0 throughout the window {window}; check its position and the units"
        )

    def density(points: Floats, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return part.evaluate(points, values) / (integral(values) if part.names else central)

    return replace(part, evaluate=part.normalised if part.normalised and part.names else density)


def _from_mixed(shape: MixedShape, label: str, scope: Scope, window: Window) -> Shape:
    parts = [
        _normalised(as_shape(part, f"{label}[{k}]", scope, window), scope, window)
        for k, part in enumerate(shape.parts)
    ]
    own, weights = _resolved({f"weight {k}": w for k, w in enumerate(shape.weights)}, label, scope)
    names = names_in(*own, *(name for part in parts for name in part.names))
    densities = [_on(names, part) for part in parts]

    def shares(values: Floats) -> Floats:
        return np.hstack(np.broadcast_arrays(*map(np.atleast_2d, weights(values[:, : len(own)]).values())))

    def density(points: Floats, values: Floats) -> Floats:
        pairs = zip(shares(values).T, densities, strict=True)
        return np.asarray(
            np.maximum(sum(share[:, None] * part(points, values) for share, part in pairs), 0.0)
        )

    def integral(ranges: Floats, values: Floats) -> Floats:
        given = shares(values)
        is_known = np.array_equal(ranges, window.ranges[0]) & (given.min(axis=1, keepdims=True) >= 0)
        return np.where(is_known, given.sum(axis=1, keepdims=True), np.nan)

    # A rule that serves the parts in some shares serves them in any that are alike.
    probed = shares(scope.probes(own))
    alike = ((probed > probed[0] / 4) & (probed < 4 * probed[0]))[1:].all(axis=1).reshape(-1, 2).all(axis=1)
    mixing = set(itertools.compress(own, alike)).union(*(set(part.mixing) - set(own) for part in parts))
    return replace(
        _joined(label, density, names, parts),
        integral=integral if window.dimensions == 1 else None,
        mixing=frozenset(mixing.difference(*(part.moving_names for part in parts))),
    )


def _from_multiplied(shape: MultipliedShape, label: str, scope: Scope, window: Window) -> Shape:
    parts = [as_shape(part, f"{label}[{k}]", scope, window) for k, part in enumerate(shape.parts)]
    names = names_in(*(name for part in parts for name in part.names))
    densities = [_on(names, part) for part in parts]

    def density(points: Floats, values: Floats) -> Floats:
        return functools.reduce(np.multiply, (part(points, values) for part in densities))

    return _joined(label, density, names, parts)


def _joined(label: str, density: Density, names: tuple[str, ...], parts: Sequence[Shape]) -> Shape:
    marks = [np.concatenate(axis) for axis in zip(*(part.marks for part in parts), strict=True)]
    opaque, smooth = any(p.opaque for p in parts), all(p.smooth or not p.names for p in parts)
    return Shape(label, density, names, marks, opaque, None, _common_wall(names, parts), smooth=smooth)


def _from_convolved(shape: ConvolvedShape, label: str, scope: Scope, window: Window) -> Shape:
    low, high = window.ranges[0][0, 0], window.ranges[0][-1, 1]
    first = as_shape(shape.first, f"{label}[0]", scope, window)
    second = as_shape(shape.second, f"{label}[1]", scope, Window((low - high, high - low), 1))
    names = names_in(*first.names, *second.names)
    fixed_marks = None if first.names else first.marks[0]
    smeared = Convolution(
        _on(names, first), _on(names, second), (low, high), scope.probes(names), fixed_marks
    )
    return Shape(label, smeared, names, _no_marks(window), True, None, _common_wall(names, [first, second]))


def _from_factors(factors: Sequence[Any], label: str, scope: Scope, window: Window) -> Shape:
    parts = [
        as_shape(factor, f"{label}[{axis}]", scope, Window(ranges, 1))
        for axis, (factor, ranges) in enumerate(zip(factors, window.ranges, strict=True))
    ]
    names = names_in(*(name for part in parts for name in part.names))
    densities = [_on(names, part) for part in parts]

    def density(points: Floats, values: Floats) -> Floats:
        product = np.ones((1, 1))
        for axis, part in enumerate(densities):
            factor = part(points[:, axis, None], values)
            product = product * np.where(factor < 0, np.nan, factor)
        return product

    marks, opaque = [part.marks[0] for part in parts], any(part.opaque for part in parts)
    return Shape(label, density, names, marks, opaque, None, _common_wall(names, parts))


def as_histogram(value: Any) -> tuple[Floats, list[Floats]] | None:
    """The contents and edges of a UHI histogram, or of what NumPy's histogram functions return."""
    if hasattr(value, "axes") and callable(getattr(value, "values", None)):
        bins = [np.array([axis[i] for i in range(len(axis))], float) for axis in value.axes]
        return np.asarray(value.values(), float), [np.append(ends[:, 0], ends[-1, 1]) for ends in bins]
    if not isinstance(value, list | tuple) or len(value) < 2:
        return None
    try:
        contents = np.asarray(value[0], float)
        given = value[1] if contents.ndim > 1 and len(value) == 2 else value[1:]
        return (contents, [np.asarray(edges, float) for edges in given]) if contents.ndim else None
    except (TypeError, ValueError):
        return None


def _from_histogram(contents: Floats, edges: list[Floats], label: str, window: Window) -> Shape:
    if [e.shape for e in edges] != [(size + 1,) for size in contents.shape] or not all(
        np.isfinite(e).all() and (np.diff(e) > 0).all() for e in edges
    ):
        raise InputError(
            f"{label} has {contents.shape} bins; give rising edges, one more than bins on each axis"
        )
    if (bad := np.argwhere(~((contents >= 0) & (contents < np.inf)))).size:
        raise InputError(
            f"{label} holds {contents[tuple(bad[0])]:g} in bin {', '.join(map(str, bad[0] + 1))}; "
            "give finite contents that are not negative"
        )
    volumes = functools.reduce(np.multiply.outer, map(np.diff, edges))
    filled = volumes[contents > 0]
    if abs((contents * volumes).sum() - 1) < 1e-9 and np.ptp(filled) > 1e-6 * filled.max():
        raise InputError(
            f"{label} has uneven bins and an area of 1, so it seems to hold densities; multiply each by its "
            "bin's size. If they are counts, multiply them all by 10"
        )
    heights = contents / volumes
    for ends, ranges in zip(edges, window.ranges, strict=True):
        slack = 1e-6 * np.diff(ends).min()
        if ends[0] > ranges[0, 0] + slack or ends[-1] < ranges[-1, 1] - slack:
            raise InputError(
                f"{label} covers [{ends[0]:g}, {ends[-1]:g}] but the window is {window}; "
                "narrow the window or extend the histogram"
            )

    def density(points: Floats, _: Floats) -> Floats:
        bins = [np.searchsorted(e[1:-1], x, side="right") for e, x in zip(edges, points.T, strict=True)]
        return np.asarray(heights[tuple(bins)][None])

    return Shape(label, density, (), edges)
