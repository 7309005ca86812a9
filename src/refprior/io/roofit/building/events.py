"""Pdfs with parametric shapes, as unbinned models.

RooFit and Combine take binned data as weighted events at the bins' centres, and so does this, unless the
bins are so wide that it would fake or hide a signal.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.roofit.building.binning import Bins, bins_of
from refprior.io.roofit.building.context import Context
from refprior.io.roofit.building.counts import Grid, contents_of, grid_of, is_flat_in_bins
from refprior.io.roofit.building.densities import Curve, Shaped, formula_in
from refprior.io.roofit.building.pdfs import Composite, Piece
from refprior.io.roofit.graph import Data, Variable
from refprior.models.algebra import NotLinearError, common_factor, exponent_of, split
from refprior.models.formulas import Formula, Term, apply, evaluate, names_in, operands, product, total
from refprior.models.priors import NuisancePrior
from refprior.models.unbinned import shapes
from refprior.models.unbinned.asimov import WeightedEvents
from refprior.models.unbinned.channel import PLAUSIBLE
from refprior.models.unbinned.composite import rule_for
from refprior.models.unbinned.coordinates import coordinate_of
from refprior.models.unbinned.model import EventProcess, UnbinnedModel
from refprior.models.unbinned.window import Window


class Process(NamedTuple):
    """A yield and a shape, and the parameters of that shape."""

    name: str
    rate: Term
    shape: Any
    names: tuple[str, ...] = ()


class Category(NamedTuple):
    """One channel of events, before its parameters have their priors."""

    name: str
    window: Mapping[str, Variable]
    signal: Process
    backgrounds: Sequence[Process]
    observed: Any
    bins: Bins | None = None
    processes: Sequence[tuple[Process, bool]] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Its parameters."""
        return names_in(
            *(term for each in (self.signal, *self.backgrounds) for term in (each.rate, *each.names))
        )

    def measurement(self, priors: Mapping[str, NuisancePrior], **more: Any) -> tuple[UnbinnedModel, Any]:
        """The `model` and its data, in bins if their centres don't stand for them."""
        if self.bins is not None and self.bins.integrated:
            return self.model(priors, bins=self.bins.edges, **more), self.bins.counts
        model = self.model(priors, **more)
        if self.bins is not None and self.bins.are_wide(model.channel):
            note = (
                f"The bins of {self.name} are wide, so its shapes are integrated over them. RooFit takes the "
                "bins' centres unless it is given IntegrateBins, which biases its fits."
            )
            return self.model(priors, bins=self.bins.edges, **more).with_notes(note), self.bins.counts
        if isinstance(self.observed, WeightedEvents) and np.diff(self.observed.cells).any():
            model = model.with_notes("Shapes are evaluated at the centres of the data's bins, as in RooFit.")
        return model, self.observed

    def model(self, priors: Mapping[str, NuisancePrior], **more: Any) -> UnbinnedModel:
        """The model, with the priors of its own parameters and of any that are held."""
        backgrounds, processes = self.backgrounds, self.processes
        # RooFit lets a yield be negative, as that of a spurious signal is, if the sum is not.
        if len(backgrounds) > 1 and any(_can_be_negative(each.rate, priors) for each in backgrounds):
            backgrounds = [_mixed(backgrounds)._replace(name="background")]
            processes = [*(own for own in processes if own[1]), (backgrounds[0], False)]
        factors = {each.name: _factors(each.rate) for each in (self.signal, *backgrounds)}
        ends = [(variable.low, variable.high) for variable in self.window.values()]
        model = UnbinnedModel(
            factors["signal"][0],
            {each.name: factors[each.name][0] for each in backgrounds},
            ends if len(ends) > 1 else ends[0],
            self.signal.shape,
            {each.name: each.shape for each in backgrounds},
            nuisances=priors,
            scales={name: scales for name, (_, scales) in factors.items()},
            dimensions=len(ends),
            **more,
        )
        # Those that are merged here can still be scaled one by one.
        apart = [(each, signal, *_factors(each.rate)) for each, signal in processes]
        model.processes = [EventProcess(p.name, size, p.shape, scales, s) for p, s, size, scales in apart]
        model.label = self.name
        return model


def _can_be_negative(rate: Term, priors: Mapping[str, NuisancePrior]) -> bool:
    """Whether any plausible value of one parameter makes it so, with the others at their centres."""
    coordinates = {name: coordinate_of(priors[name]) for name in names_in(rate)}
    moves = np.multiply.outer(np.eye(len(coordinates)), np.linspace(-PLAUSIBLE, PLAUSIBLE, 11))
    values = {n: c.at_deviates(row.ravel()) for (n, c), row in zip(coordinates.items(), moves, strict=True)}
    return bool(np.any(evaluate(rate, values) < 0))


def _factors(rate: Term) -> tuple[float, list[Term]]:
    """A yield as a number and other factors, with its log-normal ones gathered in one."""
    size, exponents, others = 1.0, [], list[Term]()
    for factor in operands(rate, "*"):
        if isinstance(factor, float):
            size *= factor
        elif (exponent := exponent_of(factor)) is not None:
            exponents.append(exponent)
        else:
            others.append(factor)
    if size < 0 and others:
        size, others = -size, [product([-1.0, *others])]
    return size, [*others, *([apply("exp", total(exponents))] if exponents else [])]


def category(
    name: str,
    window: Mapping[str, Variable],
    processes: Sequence[tuple[Process, bool]],
    data: Data | None,
    context: Context,
) -> Category:
    """A channel from its processes, each with whether it is a signal."""
    flat = [shapes.uniform()] * len(window) if len(window) > 1 else shapes.uniform()
    context.rates += [process.rate for process, _ in processes]
    signals, backgrounds = (
        _merged([p for p, signal in processes if signal == wanted]) for wanted in (True, False)
    )
    signal = _mixed(signals) if signals else Process("", 0.0, flat)
    taken = {"signal"}
    for k, each in enumerate(backgrounds):
        backgrounds[k] = each._replace(name=f"{each.name} {k + 1}" if each.name in taken else each.name)
        taken.add(backgrounds[k].name)
    observed = None if data is None else _events(data, window, name)
    bins = None if data is None else bins_of(data, window, context.integrates_bins)
    if context.integrates_bins and bins is None:
        raise InputError(
            f"a pdf of {name} is integrated over bins, so give its data as a histogram of one variable"
        )
    context.integrates_bins = False
    return Category(
        name,
        window,
        signal._replace(name="signal"),
        backgrounds or [Process("background", 0.0, flat)],
        observed,
        bins,
        processes,
    )


def _merged(processes: Sequence[Process]) -> list[Process]:
    """Those with one shape as one."""
    groups: list[list[Process]] = []
    for process in processes:
        alike = (group for group in groups if _same(group[0].shape, process.shape))
        if (group := next(alike, None)) is None:
            groups.append(group := [])
        group.append(process)
    merged = []
    for group in groups:
        common, rest = common_factor([process.rate for process in group])
        name = " + ".join(dict.fromkeys(process.name for process in group))
        merged.append(group[0]._replace(name=name, rate=apply("*", common, total(rest))))
    return merged


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, shapes.ConvolvedShape) and isinstance(second, shapes.ConvolvedShape):
        return _same(first.first, second.first) and _same(first.second, second.second)
    if isinstance(first, shapes.SignedShape) and isinstance(second, shapes.SignedShape):
        formulas = (getattr(shape.formula, "args", shape.formula) for shape in (first, second))
        return bool(next(formulas) == next(formulas) and first.parameters == second.parameters)
    return first is second or (isinstance(first, shapes.StandardShape) and first == second)


def _mixed(processes: Sequence[Process]) -> Process:
    if len(processes) == 1:
        return processes[0]
    common, weights = common_factor([process.rate for process in processes])
    shape = shapes.MixedShape([process.shape for process in processes], weights)
    names = names_in(*weights, *(name for process in processes for name in process.names))
    return Process("", apply("*", common, total(weights)), shape, names)


def processes_of(
    piece: Piece, window: Mapping[str, Variable], context: Context
) -> list[tuple[Process, bool]]:
    """A piece's background and its signal, where it has them, each with whether it is the signal."""
    process = _process(piece, window, context)
    if context.strength in process.names:
        raise NotLinearError
    rates = split(process.rate, context.strength)
    if any(isinstance(factor, float) and factor < 0 for factor in operands(rates[1], "*")):
        raise NotLinearError  # As a fraction of a fixed total, it takes events from this piece.
    return [(process._replace(rate=rate), bool(signal)) for signal, rate in enumerate(rates) if rate]


def _process(piece: Piece, window: Mapping[str, Variable], context: Context) -> Process:
    if not piece.normalised:
        piece = _normalised(piece, window)
    if is_flat_in_bins(piece):
        grid = grid_of([piece], window)
        return stepped(piece.name, piece.weight, grid, contents_of(piece, grid), context, window)
    by_axes = {factor.axes: _shape(factor, window, context) for factor in piece.factors}
    names = names_in(*(name for _, own in by_axes.values() for name in own))
    if len(window) == 1 or list(by_axes) == [tuple(window)]:
        return Process(piece.name, piece.weight, next(iter(by_axes.values()))[0], names)
    if len(piece.factors) == 1 and isinstance(curve := piece.factors[0], Curve):
        return Process(
            piece.name, piece.weight, _shape(curve._replace(axes=tuple(window)), window, context)[0], names
        )
    if any(len(axes) > 1 for axes in by_axes):
        raise InputError(
            f"{piece.name!r} has a factor in some but not all of {', '.join(window)}; write one formula"
        )
    shape = [by_axes.get((axis,), (shapes.uniform(),))[0] for axis in window]
    return Process(piece.name, piece.weight, shape, names)


def stepped(
    name: str,
    rate: Term,
    grid: Grid,
    contents: Sequence[Term],
    context: Context,
    window: Mapping[str, Variable],
) -> Process:
    """A process whose probability in each bin is proportional to its content."""
    for axis, edges in grid.edges.items():
        slack = 0.01 * np.diff(edges).min()
        if edges[0] > window[axis].low + slack or edges[-1] < window[axis].high - slack:
            raise InputError(f"the histogram of {name} doesn't cover the data's range of {axis}; extend it")
    context.rates += contents
    heights = [apply("/", *pair) for pair in zip(contents, grid.volumes.tolist(), strict=True)]
    return Process(name, rate, shapes.steps(list(grid.edges.values()), heights), names_in(*heights))


def _normalised(piece: Piece, window: Mapping[str, Variable]) -> Piece:
    """The same piece with its integral as its weight."""
    (curve,) = piece.factors
    assert isinstance(curve, Curve)
    factors = operands(curve.term, "*")
    weight = product([piece.weight, *(factor for factor in factors if not curve.functions.axes(factor))])
    curve = curve._replace(term=product(factor for factor in factors if curve.functions.axes(factor)))
    piece = Piece(piece.name, weight, (curve,))
    if is_flat_in_bins(piece):
        return piece._replace(weight=apply("*", weight, total(contents_of(piece, grid_of([piece], window)))))
    term = curve.functions.without_tables(curve.term)
    if varied := [name for name in names_in(term) if name not in window]:
        raise InputError(
            f"the yield of {piece.name!r} is an integral that depends on {varied[0]}; give it a yield of "
            "its own"
        )

    def density(points: Any, _: Any) -> Any:
        return np.atleast_2d(evaluate(term, dict(zip(window, points.T, strict=True))))

    ends = [(variable.low, variable.high) for variable in window.values()]
    marks = list(grid_of([piece], window).edges.values())
    rule = rule_for(density, np.empty((1, 0)), Window(ends, len(ends)), marks)
    return piece._replace(weight=apply("*", weight, float(density(rule.points, None)[0] @ rule.weights)))


def _shape(
    factor: Curve | Shaped | Composite, window: Mapping[str, Variable], context: Context
) -> tuple[Any, tuple[str, ...]]:
    """A factor's shape, and its parameters."""
    if isinstance(factor, Composite):
        own = {axis: window[axis] for axis in factor.axes}
        parts = [_mixed([_process(piece, own, context) for piece in pieces]) for pieces in factor.parts]
        context.shapes += [piece.weight for pieces in factor.parts for piece in pieces]
        given = [part.shape for part in parts]
        shape = shapes.ConvolvedShape(*given) if factor.convolved else shapes.MultipliedShape(given)
        return shape, names_in(*(name for part in parts for name in part.names))
    if isinstance(factor, Shaped):
        context.shapes += factor.terms
        return factor.shape, names_in(*factor.terms)
    functions = factor.functions
    term, marks = functions.without_tables(factor.term), functions.edges(*names_in(factor.term))
    context.shapes.append(term)
    names = tuple(name for name in names_in(term) if name not in window)
    if len(factor.axes) > 1:
        return formula_in(term, factor.axes, marks), names
    if not isinstance(term, Formula | str):
        return shapes.uniform(), names
    (axis,) = factor.axes
    signed = not context.is_never_negative(term, {axis: window[axis].low})
    return shapes.of_term(term, axis, signed, list(marks.get(axis, ()))), names


def _events(data: Data, window: Mapping[str, Variable], name: str) -> Any:
    points = np.column_stack([data.columns[axis] for axis in window])
    if data.weights is None or (data.edges is None and (data.weights == 1).all()):
        return points
    if not (data.weights >= 0).all():
        raise InputError(f"the data of {name} have a negative weight; give counts")
    first = next(iter(window))
    cells = points[:, [0, 0]]
    if data.edges and first in data.edges:
        edges = data.edges[first]
        bins = np.searchsorted(edges[1:-1], points[:, 0], side="right")
        cells = np.column_stack([edges[bins], edges[bins + 1]])
    kept = data.weights > 0
    return WeightedEvents(points[kept], data.weights[kept], cells[kept])
