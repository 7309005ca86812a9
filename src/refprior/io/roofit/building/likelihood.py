"""A workspace's whole likelihood, as channels and priors."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from refprior.errors import InputError
from refprior.io.roofit.building.assembly import Measurement, assemble, averaged, joined, priors_of
from refprior.io.roofit.building.constraints import count_of, decorrelated, prior_from, product_of
from refprior.io.roofit.building.context import Context
from refprior.io.roofit.building.counts import count_samples, grid_of, is_flat_in_bins, samples_of
from refprior.io.roofit.building.events import Category as EventCategory
from refprior.io.roofit.building.events import category, processes_of
from refprior.io.roofit.building.functions import Functions
from refprior.io.roofit.building.pdfs import Pdfs, axes_of, scaled
from refprior.io.roofit.choices import Choices
from refprior.io.roofit.graph import (
    Category,
    Configuration,
    Data,
    Density,
    Graph,
    Product,
    Simultaneous,
    Standard,
    Uniform,
    Variable,
    inputs_of,
)
from refprior.models import priors
from refprior.models.algebra import NotLinearError
from refprior.models.formulas import Term, apply, names_in, operands
from refprior.models.interests import InterestModel
from refprior.models.names import alternatives, listed
from refprior.models.template.spec import Channel, Sample, Spec
from refprior.numerics.arrays import Floats

_MOST_CHANNELS = 10_000


def build(
    graph: Graph,
    configuration: Configuration,
    data: Data | None,
    poi: tuple[str, ...] | None = None,
    choices: Choices | None = None,
) -> Measurement:
    """The model of a configuration, and its data if there are any.

    ``poi`` replaces the file's parameters of interest, as far as the model has them. It is None unless the
    user's options bear on those.
    """
    chosen = choices or Choices()
    names, notes = _interests(graph, configuration, poi, chosen)
    strength = names[0] if len(names) == 1 else ""

    def with_states(states: Mapping[str, int]) -> Measurement:
        context = Context(chosen, strength, states)
        context.notes |= dict.fromkeys([*graph.notes, *notes])
        measurement = _Likelihood(graph, configuration, data, context).measurement()
        if strength in context.priors:
            raise NotLinearError  # It keeps its constraint as its prior.
        return measurement

    try:
        if strength:
            with contextlib.suppress(NotLinearError):
                model, observed = averaged(with_states)
                return model if poi is None else model.with_parameter_name(strength), observed
        chosen, strength = replace(chosen, interests=(*chosen.interests, *names)), ""
        whole, observed = averaged(with_states)
        return InterestModel(whole, dict.fromkeys(names)) if names else whole, observed
    except RecursionError:
        raise InputError(
            f"{graph.place}: the pdfs or functions lie too deep in each other; simplify them"
        ) from None


def _interests(
    graph: Graph, configuration: Configuration, poi: tuple[str, ...] | None, choices: Choices
) -> tuple[list[str], list[str]]:
    """The parameters of interest, and a note on any others that the file names."""
    used = graph.used_by(configuration.pdf)
    variables = {name: node for name in used if isinstance(node := graph.node(name), Variable)}
    stated = configuration.parameters_of_interest
    free = [n for n in stated if n in variables and not variables[n].constant and not choices.freezes(n)]
    names = [name for name in poi or () if name in variables] or (list(stated) if len(stated) == 1 else free)
    if not names and poi is None:
        varied = [n for n, v in variables.items() if not v.constant and n not in configuration.observables]
        problem = "holds every" if stated else "names no"
        raise InputError(
            f"{graph.place} {problem} parameter of interest; give one with --poi: {listed(stated or varied)}"
        )
    if names and (name := names[0]) not in variables:
        raise InputError(
            f"{graph.place}: the model has no parameter {name!r}; {alternatives(name, list(variables))}"
        )
    others = [name for name in free if name not in names]
    return names, [f"The file's other parameters of interest are nuisances: {listed(others)}."] * bool(others)


def window_of(observables: Mapping[str, Variable], axes: Sequence[str], place: str) -> dict[str, Variable]:
    """The observables of a channel, in the order of the data's."""
    window = {name: variable for name, variable in observables.items() if name in axes}
    for name, variable in window.items():
        if not -math.inf < variable.low < variable.high < math.inf:
            raise InputError(
                f"{place}: the observable {name} has no finite range to be normalised in; give it one"
            )
    return window


def observables_of(graph: Graph, data: Data) -> dict[str, Variable]:
    """The real variables that data hold. A histogram brings its own ranges."""
    found = {}
    for name in data.columns:
        if data.edges and name in data.edges:
            edges = data.edges[name]
            found[name] = Variable(
                float(edges[0]), float(edges[0]), float(edges[-1]), False, len(edges) - 1, edges
            )
        elif name in graph.nodes and isinstance(node := graph.node(name), Variable):
            found[name] = node
    return found


class _Likelihood:
    def __init__(
        self, graph: Graph, configuration: Configuration, data: Data | None, context: Context
    ) -> None:
        self._graph, self._configuration, self._data, self._context = graph, configuration, data, context
        names = configuration.observables if data is None else tuple(data.columns)
        if not names:
            raise InputError(f"{graph.place} has no data, and names no observables; import a data set")
        # A pdf is normalised in its own variable's range, whatever the data's bins.
        self._observables = {
            n: v for n in names if n in graph.nodes and isinstance(v := graph.node(n), Variable)
        }
        self._of_data = set(names)
        for name in graph.used_by(configuration.pdf):
            if name in configuration.conditional_observables:
                raise InputError(f"{graph.place}: the model is conditional on {name}, which is not supported")
            if name in configuration.observables and name not in names:
                raise InputError(f"{graph.place}: the data lack the observable {name}; choose other data")
            if self._of_data.intersection(inputs_of(graph.node(name))):
                self._of_data.add(name)
        used = set(graph.used_by(configuration.pdf, *filter(None, [configuration.prior])))
        if idle := [name for name in configuration.global_observables if name not in used]:
            context.note(
                f"The pdf has no term for the global observables {listed(idle, 5)}, so they constrain "
                "nothing."
            )
        globals_ = {n: graph.node(n) for n in configuration.global_observables if n in graph.nodes}
        self._known: dict[str, Term] = {
            n: float(v.value) for n, v in globals_.items() if isinstance(v, Variable) and n not in names
        }
        self._known = {n: value for n, value in self._known.items() if not context.choices.names(n)}
        self._known |= {} if data is None else data.global_observables
        self._decorrelated = self._decorrelate()
        self._functions = Functions(graph, context, self._observables, self._known)
        self._pdfs = Pdfs(self._functions)
        self._constraints: dict[str, Functions] = {}
        self._channels: dict[str, tuple[Channel, Floats | None]] = {}
        self._categories: list[EventCategory] = []
        self._visits = 0

    def _decorrelate(self) -> set[str]:
        """The multivariate normal constraints, whose parameters become sums of independent ones."""
        found, waiting, seen = set[str](), [self._configuration.pdf], set[str]()
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            match node := self._graph.node(name):
                case Product(pdfs):
                    waiting += pdfs
                case Simultaneous(_, by_state):
                    waiting += by_state.values()
                case Density() if name not in self._of_data:
                    terms = decorrelated(name, node, Functions(self._graph, self._context, {}, self._known))
                    if terms and terms.keys() <= self._graph.nodes.keys():
                        self._known |= terms
                        found.add(name)
        return found

    def measurement(self) -> Measurement:
        context = self._context
        self._add(self._configuration.pdf, "", self._data)
        self._add_prior()
        for name, functions in self._constraints.items():
            if name not in self._decorrelated:
                self._constrain(name, functions)
        channels = [channel for channel, _ in self._channels.values()]
        if not channels and not self._categories:
            raise InputError(
                f"{self._graph.place}: {self._configuration.pdf!r} depends on none of the data's variables"
            )
        parameters = priors_of(channels, self._categories, context)
        spec = Spec(
            channels,
            parameters,
            notes=list(context.notes),
            strength_names=[context.strength] if context.strength else [],
        )
        return assemble(
            spec, joined([counts for _, counts in self._channels.values()]), self._categories, context.indices
        )

    def _factors(self, name: str) -> list[str]:
        """A pdf's factors, however they are nested. RooFit takes each once."""
        found: dict[str, None] = {}
        waiting, seen = [name], set()
        while waiting:
            if (each := waiting.pop()) not in seen:
                seen.add(each)
                if isinstance(node := self._graph.node(each), Product):
                    waiting += reversed(self._pdfs.factors(each, node))
                else:
                    found[each] = None
        return list(found)

    def _add(self, pdf: str, label: str, data: Data | None) -> None:
        """One state of any categories, with its rows of the data."""
        if (visits := self._visits + 1) > _MOST_CHANNELS:
            raise InputError(f"{self._graph.place} has over {_MOST_CHANNELS} channels; merge some")
        self._visits, factors = visits, self._factors(pdf)
        self._constraints |= {name: self._functions for name in factors if name not in self._of_data}
        nodes = {name: self._graph.node(name) for name in factors if name in self._of_data}
        counted = {
            n: node for n, node in nodes.items() if isinstance(node, Standard) and node.family == "poisson"
        }
        if switches := [name for name, node in nodes.items() if isinstance(node, Simultaneous)]:
            if len(nodes) > 1:
                raise self._functions.error(pdf, "multiplies a simultaneous pdf by another pdf of the data")
            self._add_states(switches[0], label, data)
        elif counted:
            self._add_counts(pdf, counted, [name for name in nodes if name not in counted], label, data)
        elif nodes:
            self._add_events(pdf, list(nodes), label or pdf, data)

    def _add_states(self, name: str, label: str, data: Data | None) -> None:
        node = self._graph.node(name)
        assert isinstance(node, Simultaneous)
        index = self._graph.node(node.category)
        if not isinstance(index, Category) or not set(node.pdfs) <= set(index.states):
            raise self._functions.error(name, f"has pdfs for states that {node.category} doesn't have")
        if node.category not in self._of_data:
            raise self._functions.error(name, f"is divided by {node.category}, which the data lack")
        for state, number in index.states.items():
            rows = None if data is None else _rows(data, data.columns[node.category] == number)
            if state in node.pdfs:
                self._add(node.pdfs[state], f"{label} {state}".strip(), rows)
            elif rows is not None and _size(rows):
                self._context.note(
                    f"{name} has no pdf for {state}, so its events are left out, as in RooFit."
                )

    def _add_counts(
        self, pdf: str, counted: Mapping[str, Standard], others: Sequence[str], label: str, data: Data | None
    ) -> None:
        """Each row of the data repeats the measurement."""
        rows = np.ones(1) if data is None else _weights(data)
        for name, node in counted.items():
            x, mean = self._functions.term(node.x), self._functions.term(node.parameters["mean"])
            if not isinstance(x, str) or x not in self._observables or self._functions.axes(mean):
                raise self._functions.error(name, "is not the Poisson pdf of one plain observable")
            count = None if data is None else float(rows @ [count_of(node, each) for each in data.columns[x]])
            if rows.sum():
                self._add_count(
                    name if name not in self._channels else f"{name} {label}",
                    node,
                    self._functions,
                    count,
                    rows.sum(),
                )
        varied = [name for name in others if self._is_varied(name)]
        if any(map(self._pdfs.is_extended, others)) or (varied and (data is None or list(rows) != [1])):
            raise self._functions.error(
                pdf, "multiplies Poisson counts by a pdf of events; make them channels of a simultaneous pdf"
            )
        if varied and data is not None:
            row = {name: float(column[0]) for name, column in data.columns.items()}
            self._constraints |= dict.fromkeys(
                varied, Functions(self._graph, self._context, {}, self._known | row)
            )

    def _is_varied(self, pdf: str) -> bool:
        """Whether a pdf has any parameter."""
        variables = (n for n in self._graph.used_by(pdf) if isinstance(self._graph.node(n), Variable))
        return any(name not in self._observables for name in names_in(*map(self._functions.named, variables)))

    def _add_count(
        self, name: str, node: Standard, functions: Functions, count: float | None, repeats: float
    ) -> None:
        terms = operands(functions.term(node.parameters["mean"]), "+")
        labelled = [
            (self._pdfs.label(t, f"term {k}"), apply("*", float(repeats), t)) for k, t in enumerate(terms, 1)
        ]
        samples = count_samples(labelled, self._context)
        self._add_channel(
            Channel(name, samples or [Sample("nothing", [0.0])]), None if count is None else np.array([count])
        )

    def _add_channel(self, channel: Channel, counts: Floats | None) -> None:
        names = [sample.name for sample in channel.samples]
        samples = [
            replace(sample, name=f"{sample.name} {k + 1}") if names.count(sample.name) > 1 else sample
            for k, sample in enumerate(channel.samples)
        ]
        if channel.name in self._channels:
            raise InputError(f"{self._graph.place} has two channels called {channel.name!r}; rename one")
        self._channels[channel.name] = replace(channel, samples=samples), counts

    def _add_events(self, pdf: str, factors: Sequence[str], label: str, data: Data | None) -> None:
        extended, context, place = any(map(self._pdfs.is_extended, factors)), self._context, self._graph.place
        pieces = self._pdfs.product(pdf, factors, extended)
        if not extended:
            if data is None:
                raise self._functions.error(pdf, "is not extended, so it needs data for its number of events")
            pieces = scaled(pieces, _size(data))
            context.note(f"{pdf} is not extended, so its total is held at the observed one.")
        if not (window := window_of(self._observables, axes_of(pieces), place)):
            raise self._functions.error(pdf, "is the same for all data; check its constants")
        if all(map(is_flat_in_bins, pieces)):
            grid = grid_of(pieces, window)
            named = (piece._replace(name=piece.name.removesuffix(f"_{label}")) for piece in pieces)
            samples = [sample for piece in named for sample in samples_of(piece, grid, context)]
            clip = any(isinstance(node, Density) and node.clipped for node in map(self._graph.node, factors))
            channel = Channel(
                label, samples or [Sample("nothing", np.zeros(grid.size))], clip=clip, edges=grid.ends
            )
            self._add_channel(channel, None if data is None else grid.counts(data, place))
        else:
            processes = [process for piece in pieces for process in processes_of(piece, window, context)]
            self._categories.append(category(label, window, processes, data, context))

    def _add_prior(self) -> None:
        """The file's prior for the strength gives way to ours. Those of nuisances count."""
        for name in self._factors(self._configuration.prior) if self._configuration.prior else ():
            if {self._context.strength, *self._context.choices.interests}.isdisjoint(
                self._graph.used_by(name)
            ):
                self._constraints[name] = self._functions
                continue
            if not isinstance(self._graph.node(name), Uniform):
                others = [n for n in self._graph.used_by(name) if isinstance(self._graph.node(n), Variable)]
                if len(names_in(*map(self._functions.named, others))) > 1:
                    raise self._functions.error(
                        name, "is a joint prior of the strength and nuisances; factorise it"
                    )
            self._context.note(f"The file's prior {name} is not used; --prior chooses that of the strength.")

    def _constrain(self, name: str, functions: Functions) -> None:
        context, node = self._context, self._graph.node(name)
        variables = [
            each for each in self._graph.used_by(name) if isinstance(self._graph.node(each), Variable)
        ]
        free = names_in(*map(functions.named, variables))
        if all(context.variables[each].constant and each != context.strength for each in free):
            return
        if isinstance(node, Uniform):
            for each in (each for each in free if each != context.strength):
                low, high = context.variables[each][1:3]
                if math.isfinite(high - low) and not context.variables[each].constant:
                    self._set_prior(name, each, priors.Uniform(low, high))
        elif isinstance(node, Standard) and (found := prior_from(node, functions)):
            self._set_prior(name, *found)
        elif (
            isinstance(node, Standard)
            and node.family == "poisson"
            and isinstance(x := functions.term(node.x), float)
        ):
            self._add_count(name, node, functions, count_of(node, x), 1.0)
        else:
            raise functions.error(
                name,
                f"constrains {listed(free)} in a way that is not supported; give each nuisance its own "
                "Gaussian, bifurcated Gaussian, Poisson, gamma, log-normal or uniform constraint",
            )

    def _set_prior(self, constraint: str, name: str, prior: priors.NuisancePrior) -> None:
        prior.check(f"{self._graph.place}: {constraint!r}")
        known = self._context.priors.get(name)
        if (both := prior if known is None else product_of(known, prior)) is None:
            raise self._functions.error(
                constraint, f"is a second constraint of another kind on {name}; keep one"
            )
        self._context.priors[name] = both


def _weights(data: Data) -> Floats:
    return np.ones(len(next(iter(data.columns.values())))) if data.weights is None else data.weights


def _size(data: Data) -> float:
    return float(_weights(data).sum())


def _rows(data: Data, chosen: np.ndarray) -> Data:
    columns = {name: column[chosen] for name, column in data.columns.items()}
    return Data(columns, None if data.weights is None else data.weights[chosen], data.edges)
