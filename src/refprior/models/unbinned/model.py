"""Parametric shapes in one window, for events or for their counts in bins."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from refprior.errors import InputError
from refprior.models.formulas import Formula, fold, names_in, product, total
from refprior.models.gamma import Gamma
from refprior.models.priors import Fixed, NuisancePrior
from refprior.models.template.formula_rows import FormulaRows
from refprior.models.unbinned.asimov import WeightedEvents, expected_events
from refprior.models.unbinned.binned import BinnedChannel
from refprior.models.unbinned.binning import Binning
from refprior.models.unbinned.channel import Channel, Component, Events, Factor
from refprior.models.unbinned.coordinates import Logarithmic, coordinate_of
from refprior.models.unbinned.densities import Scope, as_shape, dimensions_of
from refprior.models.unbinned.functions import split_arguments
from refprior.models.unbinned.layout import LaidOutModel, Layout
from refprior.models.unbinned.shapes import MixedShape, uniform
from refprior.models.unbinned.sidebands import blind_ends, overlap, sideband_channel
from refprior.models.unbinned.window import Window
from refprior.models.unbinned.yields import default_bins, event_yields
from refprior.models.wording import Change
from refprior.models.yields import ChannelYields
from refprior.numerics.arrays import Floats


class EventProcess(NamedTuple):
    """A process in the forms that `UnbinnedModel` takes: its yield, its shape and the yield's factors."""

    name: str
    amount: Any
    shape: Any
    scales: Sequence[Any]
    signal: bool

    @property
    def is_formula(self) -> bool:
        """Whether its yield is a formula of named nuisances."""
        return all(isinstance(each, Formula | str | float | int) for each in (self.amount, *self.scales))


class UnbinnedModel(LaidOutModel):
    """Events with the intensity ``strength * signal * signal_shape + background * background_shape``.

    Yields count the events inside the window, and the shapes are normalised there.

    Parameters
    ----------
    signal
        The yield for unit strength: a `Gamma`, one of `refprior.priors`, a known number, a nuisance's name,
        or a function whose arguments are named after nuisances.
    background
        The same; or several components, as a dictionary by name or a list.
    window
        ``(low, high)``, or a list of such ranges with gaps between them. In several dimensions,
        one of these for each axis.
    signal_shape
        A SciPy distribution; one of `refprior.shapes`; a histogram (UHI, or as NumPy returns it);
        a function ``f(x, ...)`` whose further arguments are named after nuisances; a function of
        nuisances alone that returns a distribution; or a list of these, one factor for each axis.
    background_shape
        The same, for each component in the form that ``background`` has.
    nuisances
        Priors by name: a `Gamma`, one of `refprior.priors`, a SciPy distribution, or a number to fix one.
        In a `JointModel`, categories share the nuisances that they name alike.
    scales
        For ``"signal"`` or a background's name, a nuisance's name, a function of nuisances or a
        list of these, which multiply that yield.
    dimensions
        The number of coordinates of an event. Needed only if every shape is a function of one array
        of points.
    bins
        For binned data in one dimension: the edges, a histogram that has them, or a number of equal bins.
        The data are then counts or a histogram, Poisson in the shapes' integrals over the bins.
    notes
        Sentences to show with every result.
    groups
        Named sets of nuisances, which can then be frozen or ranked together.

    Attributes
    ----------
    blinded
        The ends of the blind window, if there is one. ``channel`` is then that of the sidebands.
    processes, label
        The processes that can be scaled, some of which a reader may have merged; and the channel's name.
    """

    blinded: tuple[float, float] | None = None
    label = ""

    def __init__(
        self,
        signal: Any,
        background: Any,
        window: Any,
        signal_shape: Any,
        background_shape: Any,
        *,
        nuisances: Mapping[str, Any] | None = None,
        scales: Mapping[str, Any] | None = None,
        dimensions: int | None = None,
        bins: Any = None,
        notes: Sequence[str] = (),
        groups: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._groups = dict(groups or {})
        scope = Scope({} if nuisances is None else nuisances, {})
        given = [("signal", signal, signal_shape), *_backgrounds(background, background_shape)]
        self.component_names = tuple(name for name, _, _ in given)
        if self.component_names.count("signal") > 1:
            raise InputError("a background is named 'signal'; rename it")
        if unknown := set(scales or {}) - set(self.component_names):
            raise InputError(
                f"scales names {min(unknown)!r}; the yields are {', '.join(self.component_names)}"
            )
        self.window = Window(
            window, dimensions or _dimensions([shape for _, _, shape in given], window, scope)
        )
        if bins is not None:
            self.window = Binning(self.window, bins)
        self._given, self._scales = _snapshot(given), _snapshot(dict(scales or {}))
        self.processes = [_process(n, size, shape, self._scales.get(n, ())) for n, size, shape in self._given]
        self._build(scope)
        if unused := [
            n for n, p in scope.declared.items() if n not in scope.used and not isinstance(p, Fixed)
        ]:
            raise InputError(
                f"no shape or yield uses the nuisance {unused[0]!r}; check its name or remove it"
            )
        self.notes = tuple(notes)

    def _build(self, scope: Scope) -> None:
        components = []
        for name, amount, shape in self._given:
            label = f"{name}_shape" if name in ("signal", "background") else f"the shape of {name}"
            own, factors = _yield(name, amount, self._scales.get(name, ()), scope)
            components.append(Component(name, own, as_shape(shape, label, scope, self.window), factors))
        self.shared_names, self._scope = frozenset(scope.declared), scope
        self.channel = self._whole = (
            BinnedChannel(components, self.window, scope.used)
            if isinstance(self.window, Binning)
            else Channel(components, self.window, scope.used)
        )
        self._lay_out()

    def _lay_out(self) -> None:
        self.channel = sideband_channel(self._whole, *self.blinded) if self.blinded else self._whole
        self.layout = Layout([self.channel], [self.channel.names])

    @property
    def parameters(self) -> Mapping[str, NuisancePrior]:
        return self._scope.declared | self._scope.replaced | self._scope.used

    @property
    def groups(self) -> Mapping[str, Sequence[str]]:
        return self._groups

    def with_parameters(self, changes: Mapping[str, NuisancePrior]) -> Self:
        for name, prior in changes.items():
            prior.check(f"parameter {name!r}")
        other = copy.copy(self)
        other._build(Scope(self._scope.declared, self._scope.replaced | dict(changes)))
        return other

    def with_processes(
        self, processes: Sequence[EventProcess], priors: Mapping[str, NuisancePrior], without: str = ""
    ) -> Self:
        """The model of these processes, with further nuisances and ``without`` one that is now unused."""
        signals = [own for own in processes if own.signal]
        if len(signals) != 1:
            weights = [product([own.amount, *own.scales]) for own in signals]
            flat = [uniform()] * self.window.dimensions if self.window.dimensions > 1 else uniform()
            shape = MixedShape([own.shape for own in signals], weights) if signals else flat
            signals = [
                EventProcess("signals" if signals else "no signal", 1.0, shape, [total(weights)], True)
            ]
        other = copy.copy(self)
        other.processes, other._given, other._scales, other.parameter = list(processes), [], {}, without
        for k, own in enumerate([*signals, *(own for own in processes if not own.signal)]):
            name = f"{own.name} {k}" if own.name in other._scales else own.name
            amount = (
                own.amount * math.prod(s for s in own.scales if isinstance(s, float))
                if own.is_formula
                else None
            )
            other._given.append((name, own.amount if amount is None else amount, own.shape))
            other._scales[name] = [s for s in own.scales if amount is None or not isinstance(s, float)]
        other.component_names = tuple(other._scales)
        declared, replaced = (
            {name: prior for name, prior in own.items() if name != without}
            for own in (self._scope.declared, self._scope.replaced)
        )
        other._build(Scope(declared | dict(priors), replaced))
        return other

    @property
    def names_outside_terms(self) -> set[str]:
        """The nuisances of the shapes, of the user's functions, and those that are yields by themselves."""
        given = (s for own in self.processes for s in own.scales if callable(s) and not hasattr(s, "pdf"))
        names = {name for scale in given for name in split_arguments(scale, self._scope.declared)[1]}
        names |= self._scope.used.keys() - self._scope.declared.keys()
        return names | {name for component in self._whole.components for name in component.shape.names}

    def blind(self, low: float, high: float) -> Self:
        if self.blinded:
            raise InputError("the model has a blind window already; give one that covers all that is hidden")
        if (ends := overlap(self.window, *blind_ends(low, high))) is None:
            raise InputError(f"the blind window from {low:g} to {high:g} lies outside {self.window}; move it")
        other = self.without_tallies().with_notes(_blind_note(*ends))
        other.blinded = ends
        other._lay_out()
        return other

    @property
    def is_blinded(self) -> bool:
        return self.blinded is not None

    @property
    def has_only_sidebands(self) -> bool:
        return self.is_blinded

    def meets(self, low: float, high: float) -> bool:
        return overlap(self.window, *blind_ends(low, high)) is not None

    def unblinded(self) -> Self:
        if self.blinded is None:
            return self
        other = copy.copy(self)
        other.blinded, other.notes = None, tuple(n for n in self.notes if n != _blind_note(*self.blinded))
        other._lay_out()
        return other

    def expected_data(self, strength: float, nuisances: Floats) -> Any:
        """The expected counts; or events at the nodes of a fine quadrature rule, weighted to match."""
        return expected_events(self.channel, strength, np.asarray(nuisances, float))

    def select(self, events: Any) -> Floats:
        """The events that lie inside the window; for a model with bins, their counts."""
        points = self._points(events)
        inside = points[self.window.holds(points)]
        if isinstance(self.window, Binning):
            return np.asarray(self.validate(self._whole.cell_counts(Events(inside, np.ones(len(inside))))))
        return self._own_form(inside[self._visible(inside)])

    def validate(self, observed: Any) -> Any:
        """The events, all inside the window: one value each, or by [event, axis]. Or the bins' counts.

        Those in a blind window are dropped.
        """
        if isinstance(binning := self.channel.window, Binning) and isinstance(self.window, Binning):
            if (
                self.blinded
                and isinstance(observed, np.ndarray | list)
                and len(observed) != len(binning.bins)
            ):
                return self.window.counts(observed)[self._visible(self.window.bins.mean(1, keepdims=True))]
            return binning.counts(observed)
        if isinstance(observed, WeightedEvents):
            visible = self._visible(self._inside(self._points(observed.points)))
            return WeightedEvents(
                observed.points[visible], observed.weights[visible], observed.cells[visible]
            )
        points = self._points(observed)
        return self._own_form(self._inside(points[self._visible(points)]))

    def _visible(self, points: Floats) -> NDArray[np.bool_]:
        low, high = self.blinded or (np.inf, np.inf)
        return (points[:, 0] < low) | (points[:, 0] > high)

    def _inside(self, points: Floats) -> Floats:
        if (outside := np.flatnonzero(~self.window.holds(points))).size:
            raise InputError(
                f"{outside.size} of the {len(points)} events lie outside the window {self.window}, the first "
                f"at {self._own_form(points)[outside[0]]} (event {outside[0] + 1}); "
                "check the units, or pass model.select(events) to leave them out"
            )
        return points

    def events(self, observed: Any) -> list[Events]:
        if isinstance(self.channel, BinnedChannel):
            return [self.channel.events(self.validate(observed))]
        if isinstance(observed, WeightedEvents):
            return [Events(observed.points, observed.weights)]
        return [Events(observed.reshape(-1, self.window.dimensions), np.ones(len(observed)))]

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> Floats:
        """A Poisson number of events, or a count for each bin."""
        data = self.channel.simulate(strength, np.asarray(nuisances, float), rng)
        return data if self.channel.is_binned else self._own_form(data)

    def channel_yields(self, observed: Any, values: Floats, bins: Any) -> list[ChannelYields]:
        data = None if observed is None else self.validate(observed)
        events = data if data is None or isinstance(data, WeightedEvents) else self.events(data)[0]
        bins = bins.get("") if isinstance(bins, Mapping) else bins
        wanted = default_bins(1) if bins is None else bins
        return [event_yields(self._whole, events, values, wanted, self.blinded)]

    def _own_form(self, points: Floats) -> Floats:
        return points[:, 0] if self.window.dimensions == 1 else points

    def _points(self, events: Any) -> Floats:
        dimensions = self.window.dimensions
        form = (
            "a list of the events' values" if dimensions == 1 else f"one row of {dimensions} values an event"
        )
        try:
            points = np.array(events, float)
        except (TypeError, ValueError):
            raise InputError(f"observed is {events!r:.80}; give {form}") from None
        if points.ndim == 0:
            raise InputError(f"observed is {events!r:.80}; an unbinned model takes {form}, not their number")
        if points.ndim == 1 and (dimensions == 1 or not points.size):
            points = points.reshape(-1, dimensions)
        if points.shape[1:] != (dimensions,):
            raise InputError(f"observed has shape {points.shape}; give {form}")
        if not np.isfinite(points).all():
            event, axis = np.argwhere(~np.isfinite(points))[0]
            raise InputError(f"event {event + 1} is {points[event, axis]}; give finite values")
        return points

    def __repr__(self) -> str:
        return f"UnbinnedModel({', '.join(self.component_names)} in {self.window})"


def _blind_note(low: float, high: float) -> str:
    return Change(f"Blinded from {low:.10g} to {high:.10g}: only the data in the sidebands are read.")


def _snapshot(value: Any) -> Any:
    """A copy of what the caller could still change, since the model is built anew when a prior is."""
    if type(value) in (list, tuple):
        return type(value)(map(_snapshot, value))
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    return copy.deepcopy(value) if isinstance(value, np.ndarray) or hasattr(value, "axes") else value


def _backgrounds(yields: Any, shapes: Any) -> list[tuple[str, Any, Any]]:
    if isinstance(yields, Mapping):
        if not yields or not isinstance(shapes, Mapping) or set(shapes) != set(yields):
            raise InputError(
                f"background has the components {list(yields)}; give background_shape the same keys"
            )
        return [(str(name), value, shapes[name]) for name, value in yields.items()]
    if isinstance(yields, Gamma) and yields.mean.ndim:
        yields = [Gamma(mean, sd) for mean, sd in zip(yields.mean, yields.sd, strict=True)]
    if isinstance(yields, list | tuple):
        if not yields or not isinstance(shapes, list | tuple) or len(shapes) != len(yields):
            raise InputError(
                f"background has {len(yields)} components; give background_shape a list of as many"
            )
        return [
            (f"background {k}", *pair) for k, pair in enumerate(zip(yields, shapes, strict=True), start=1)
        ]
    return [("background", yields, shapes)]


def _dimensions(shapes: Sequence[Any], window: Any, scope: Scope) -> int:
    """A list of ranges is one axis with gaps, unless the shapes have that many axes."""
    for shape in shapes:
        if (dimensions := dimensions_of(shape, scope)) is not None:
            return dimensions
    most = max(len(split_arguments(shape, scope.declared)[0]) for shape in shapes)
    listed = isinstance(window, list | tuple) and not any(map(np.isscalar, window))
    return most if listed and len(window) == most else 1


def _process(name: str, amount: Any, shape: Any, scales: Any) -> EventProcess:
    scales = (
        list(scales) if isinstance(scales, list | tuple) and not isinstance(scales, Formula) else [scales]
    )
    if isinstance(amount, str | Formula) or callable(amount) or hasattr(amount, "pdf"):
        amount, scales = 1.0, [amount, *scales]
    return EventProcess(name, amount, shape, scales, name == "signal")


def _yield(name: str, amount: Any, scales: Any, scope: Scope) -> tuple[float | str, list[Factor]]:
    _, amount, _, scales, _ = _process(name, amount, None, scales)
    if name in scope.declared and isinstance(amount, Gamma | NuisancePrior):
        raise InputError(f"a nuisance and a yield are both named {name!r}; rename the nuisance")
    own = scope.resolve(amount, name)
    if not isinstance(own, str) and own < 0:
        raise InputError(f"{name} is {own:g}; give a yield that is not negative")
    factors = [_factor(name, number, scale, scope) for number, scale in enumerate(scales, start=1)]
    if isinstance(own, str) and not isinstance(coordinate_of(scope.used[own]), Logarithmic):
        # The engine integrates a gamma yield in closed form. Any other is one more factor.
        return 1.0, [Factor(lambda values: values[:, 0], (own,)), *factors]
    return own, factors


def _factor(name: str, number: int, scale: Any, scope: Scope) -> Factor:
    label = f"the yield of {name}"
    if callable(scale) and not hasattr(scale, "pdf"):
        others, names = split_arguments(scale, scope.declared)
        if others:
            raise InputError(f"{label} takes {', '.join(others)}; give each argument a prior in nuisances")
        function, names = scope.bind(scale, names, label)
        return Factor(lambda values: function(np.empty((1, 0)), values)[:, 0], names, opaque=True)
    value = scope.resolve_term(scale, label if isinstance(scale, str | Formula) else f"{name} scale {number}")
    if isinstance(value, Formula):
        rows = FormulaRows([value], names := names_in(value))
        # Sums and products of log-normal factors make no modes of their own.
        opaque = fold(value, lambda leaf: isinstance(leaf, str) or leaf < 0, _is_opaque)
        return Factor(lambda values: rows(values)[0], names, opaque)
    if isinstance(value, str):
        return Factor(lambda values: values[:, 0], (value,))
    return Factor(lambda values: np.full(len(values), value), ())


def _is_opaque(formula: Formula, *parts: bool) -> bool:
    return any(parts) if formula.operation in ("+", "*") else formula.operation != "exp"
