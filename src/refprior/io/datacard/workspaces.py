"""The channels and the parameters of cards that use RooWorkspaces."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from refprior.errors import InputError
from refprior.io.datacard.building import build, check_observation
from refprior.io.datacard.card import Card, Row
from refprior.io.datacard.parameters import Parameters
from refprior.io.datacard.samples import SampleBuilder
from refprior.io.datacard.workspace_shapes import Stored, WorkspaceShapes, grid_of_bins
from refprior.io.roofit.building.assembly import Measurement, assemble, averaged, priors_of
from refprior.io.roofit.building.context import Context
from refprior.io.roofit.building.counts import Grid, grid_of, is_flat_in_bins, samples_of, with_factor
from refprior.io.roofit.building.events import Category, Process, category, processes_of, stepped
from refprior.io.roofit.building.functions import Functions, factor_of
from refprior.io.roofit.building.likelihood import observables_of, window_of
from refprior.io.roofit.building.pdfs import Pdfs, Piece, axes_of, scaled
from refprior.io.roofit.choices import Choices
from refprior.io.roofit.graph import Data, Extended, Graph, Interpolation, Variable, Variation
from refprior.io.roofit.lowering import as_term
from refprior.models.formulas import Term, apply, names_in, product
from refprior.models.priors import Fixed, Normal, NuisancePrior
from refprior.models.template.spec import Channel, LogNormal, Morph, Sample, Scale
from refprior.numerics.arrays import Floats

# Combine keeps a param without a range within so many widths. Beyond them a shape may have no meaning.
_PARAM_WIDTHS = 4
_SHAPE_FLOOR = 1e-9
_HISTOGRAM_AXIS = "CMS_th1x"


def read(deck: Sequence[Card], mass: float | None, files: WorkspaceShapes, choices: Choices) -> Measurement:
    """The model of all the cards, and their data if they give them."""

    def with_states(states: Mapping[str, int]) -> Measurement:
        parameters, context = Parameters(deck, mass), Context(choices, None, states)
        workspaces = Workspaces(deck, mass, files, parameters, context)
        spec, counts = build(deck, parameters, files, workspaces)
        return assemble(spec, counts, workspaces.categories, context.indices)

    try:
        return averaged(with_states)
    except RecursionError:
        raise InputError(
            f"{deck[0].path}: the workspaces' functions are too large or deep; simplify them"
        ) from None


class Workspaces:
    """Joins the workspaces' variables to the cards' parameters by name, as text2workspace.py does."""

    def __init__(
        self,
        deck: Sequence[Card],
        mass: float | None,
        files: WorkspaceShapes,
        parameters: Parameters,
        context: Context,
    ) -> None:
        self.categories: list[Category] = []
        self._deck, self._mass, self._files, self._parameters, self._context = (
            deck,
            mass,
            files,
            parameters,
            context,
        )
        self._pdfs: dict[object, tuple[Functions, Pdfs]] = {}
        self._windows: dict[str, tuple[float, float]] = {}
        self._imports = {name: source for card in reversed(deck) for name, source in card.imports.items()}
        self._renamed = {old: new for card in deck for old, new in card.renamed.items()}
        self._discrete = {name for card in deck for name in card.discrete}
        self._frozen = {name for card in deck for name in card.frozen}
        kinds = [(variable.name, variable.kind) for card in deck for variable in card.variables]
        stated = {row.name for card in deck for row in card.rows} | {
            n for n, kind in kinds if kind != "flatParam"
        }
        self._only_flat = {name for name, _ in kinds} - stated
        found = (files.stored(card, *column[:2]) for card in deck for column in card.columns if column.rate)
        pdfs = [stored for stored in found if stored and stored.data is None]
        self._norms = Counter(f"{stored.name}_norm" for stored in pdfs if self._free_norm(stored))
        context.priors, context.declared, context.is_averaged = (
            parameters.priors,
            self._declared,
            self._is_averaged,
        )
        parameters.imported = self._imported
        if mass is not None and context.choices.names("MH") and "MH" not in parameters.priors:
            parameters.priors["MH"], parameters.starts["MH"] = Fixed(mass), mass
        # Combine meets the yields' variables first, and the first of a name holds for all.
        for stored in pdfs:
            if (norm := f"{stored.name}_norm") in stored.graph.nodes and not isinstance(
                stored.graph.node(norm), Variable
            ):
                self._meet(stored.graph, norm)

    def _meet(self, graph: Graph, name: str) -> None:
        for each in graph.used_by(name):
            if (
                isinstance(node := graph.node(each), Variable)
                and each != "MH"
                and not self._parameters.defines(each)
            ):
                self._context.parameter(each, node, graph.place)

    def _is_averaged(self, index: str, constant: bool) -> bool:
        return index not in self._frozen and (
            index in self._discrete or ("pdfindex" in index and not constant)
        )

    def _declared(self, name: str, graph: object) -> Term | None:
        assert isinstance(graph, Graph)
        parameters, name = self._parameters, self._renamed.get(name, name)
        if name == "r":
            raise InputError(f"{graph.place} has a parameter r, which is the signal strength; rename it")
        if self._norms[name] > 1:
            raise InputError(
                f"{graph.place}: {name} is the free yield of several processes, and an input; rename one"
            )
        if name in self._only_flat:
            parameters.priors.pop(name, None)
        if name == "MH" and name not in parameters.priors and isinstance(node := graph.node(name), Variable):
            if self._mass is None:
                raise InputError(
                    f"{graph.place} depends on MH, which is {node.value:g} there; give a mass (--mass)"
                )
            if not node.constant:
                self._context.note(f"MH is held at {self._mass:g}, though it is free in the workspace.")
            return self._mass
        if name in self._imports and not parameters.defines(name):
            return None if self._files.imported(*self._imports[name]) is graph else self._imported(name)
        return parameters.term(name, self._deck[0].rate_place) if parameters.defines(name) else None

    def _imported(self, name: str) -> Term | None:
        if name not in self._imports:
            return None
        place, source = self._imports[name]
        graph = self._files.imported(place, source)
        with place.located():
            term = self._of(graph, {})[0].named(name)
        for each in names_in(term):
            if each not in self._parameters.starts:
                self._parameters.starts[each] = self._context.variables[each].value
        return term

    def _of(self, graph: Graph, observables: Mapping[str, Variable]) -> tuple[Functions, Pdfs]:
        key = graph, tuple((name, variable.low, variable.high) for name, variable in observables.items())
        if key not in self._pdfs:
            functions = Functions(graph, self._context, observables, {})
            self._pdfs[key] = functions, Pdfs(functions)
        return self._pdfs[key]

    def covers(self, card: Card, channel: str) -> bool:
        """Whether any process of a channel, or its data, is in a workspace."""
        columns = (card.columns[k] for k in card.columns_of([channel], card.processes))
        processes = [
            *(column.process for column in columns if column.rate),
            *["data_obs"] * bool(card.observations),
        ]
        return any(self._files.stored(card, channel, process) for process in processes)

    def add(
        self, card: Card, index: int, label: str, rows: Mapping[int, Sequence[Row]]
    ) -> tuple[Channel, Floats | None] | None:
        """A channel of counts, from the rows by column. One of events joins the `categories` instead."""
        name = card.channels[index]
        if rule := card.statistics.get(name):
            raise rule.place.error(
                f"autoMCStats needs TH1 histograms, but bin {name} uses a RooWorkspace; remove it"
            )
        data, observables = self._data(card, name)
        if card.observations:
            weights = (
                np.ones(len(next(iter(data.columns.values())))) if data.weights is None else data.weights
            )
            check_observation(card, index, weights)
        processes = [self._process(card, k, own, data, observables) for k, own in rows.items()]
        grids = [shape for _, shape in processes if isinstance(shape, Grid)]
        pieces = [piece for _, shape in processes if not isinstance(shape, Grid) for piece in shape]
        axes = [*axes_of(pieces), *(axis for grid in grids for axis in grid.edges)]
        window, observed = (
            window_of(observables, axes, f"{card.path}, bin {name}"),
            data if card.observations else None,
        )
        if all(map(is_flat_in_bins, pieces)):
            if grids:
                window = {axis: window[axis] for axis in (*grids[0].edges, *window)}
            grid = grid_of(pieces, window, grids)
            if all(map(grid.matches, grids)):
                samples = [each for process in processes for each in self._samples(*process, grid)]
                counts = None if observed is None else grid.counts(observed, f"{card.path}, bin {name}")
                return Channel(label, samples, edges=grid.ends), counts
        found = [
            (each, sample.signal)
            for sample, shape in processes
            for each in self._events(sample, shape, window)
        ]
        self.categories.append(category(label, window, found, observed, self._context))
        return None

    def _data(self, card: Card, channel: str) -> tuple[Data, dict[str, Variable]]:
        """A channel's data, which also say what its observables are."""
        if (stored := self._files.stored(card, channel, "data_obs")) is None:
            data = self._histogram_data(card, channel)
            return data, observables_of(Graph("", {}), data)
        if (rows := stored.data) is None or not (observables := observables_of(stored.graph, rows)):
            raise stored.place.error(f"{stored.name} is no data set; give a RooDataSet or a RooDataHist")
        for name, (_, *ends) in ((name, variable[:3]) for name, variable in observables.items()):
            if self._windows.setdefault(name, (ends[0], ends[1])) != tuple(ends):
                self._context.note(
                    f"Each channel keeps its own range of {name}. Combine would give all the first."
                )
        return rows, observables

    def _histogram_data(self, card: Card, channel: str) -> Data:
        histogram, found = (
            self._files.nominal(card, channel, "data_obs"),
            self._files.locate(card, channel, "data_obs"),
        )
        if histogram is None or found is None:
            raise card.rate_place.error(
                f"bin {channel} has shapes in a workspace but its data have none; give them"
            )
        axis = found[2].partition(":")[2] if histogram.edges is not None else ""
        edges = np.arange(len(histogram.values) + 1.0)
        if axis and histogram.edges is not None:
            edges = np.append(histogram.edges[:, 0], histogram.edges[-1, 1])
        grid = Grid({axis or _HISTOGRAM_AXIS: edges})
        return Data(grid.centres, histogram.values, grid.edges)

    def _process(
        self, card: Card, index: int, rows: Sequence[Row], data: Data, observables: Mapping[str, Variable]
    ) -> tuple[Sample, Grid | list[Piece]]:
        """A histogram with its bins; or a pdf's rate as a plain count, with the pdf."""
        column, stored = card.columns[index], self._files.stored(card, *card.columns[index][:2])
        sample = SampleBuilder(card, index, self._parameters, self._files).build(rows).sample
        if stored is None:
            grid = Grid(data.edges or {})
            if (
                not self._files.locate(card, *column[:2])
                or not data.edges
                or grid.size != np.size(sample.nominal)
            ):
                raise card.rate_place.error(
                    f"{column} is not in a workspace as others there are, and lacks the data's bins; give "
                    "it a pdf"
                )
            return sample, grid
        functions, pdfs = self._of(stored.graph, observables)
        with stored.place.located():
            norm = (
                1.0
                if stored.data is not None
                else self._norm(stored, functions, column.is_signal, *column[:2])
            )
            if (bins := stored.bins) is not None:
                if absent := [axis for axis in bins.arguments if axis not in observables]:
                    raise InputError(
                        f"{stored.name} is in {absent[0]}, which the data of bin {column.channel} lack"
                    )
                return with_factor(sample, norm, self._context), grid_of_bins(bins)
            if isinstance(stored.graph.node(stored.name), Extended):
                raise InputError(
                    f"{stored.name} is a RooExtendPdf; give its pdf, and its yield as that name's _norm"
                )
            return sample, scaled(pdfs.shape(stored.name), norm)

    @staticmethod
    def _free_norm(stored: Stored) -> Variable | None:
        name = f"{stored.name}_norm"
        node = stored.graph.node(name) if stored.data is None and name in stored.graph.nodes else None
        return node if isinstance(node, Variable) and not node.constant else None

    def _norm(self, stored: Stored, functions: Functions, signal: bool, channel: str, process: str) -> Term:
        """Combine renames a ``_norm`` for its process and channel, so no two share a variable."""
        name, parameters = f"{stored.name}_norm", self._parameters
        if name not in stored.graph.nodes:
            return 1.0
        if not isinstance(node := stored.graph.node(name), Variable):
            if axes := functions.axes(term := functions.named(name)):
                raise functions.error(name, f"depends on the observable {axes[0]}, so it is no yield")
            return term
        own = f"shape{'Sig' if signal else 'Bkg'}_{process}_{channel}__norm"
        parameters.declared.pop(name, None)
        if parameters.defines(own):
            return own
        if parameters.defines(name) and name not in self._only_flat:
            raise InputError(f"the card declares {name}, but Combine calls the yield {own}; use that name")
        if node.constant and not self._context.choices.names(name):
            return (
                self._context.parameter(own, node, stored.graph.place)
                if self._context.choices.names(own)
                else float(node.value)
            )
        if self._norms[name] <= 1:
            return functions.named(name)
        while own in self._context.variables:  # Several cards have this channel.
            own += "_"
        self._frozen |= {own} if name in self._frozen else set()
        return self._context.parameter(own, node, stored.graph.place)

    def _samples(self, sample: Sample, shape: Grid | list[Piece], grid: Grid) -> list[Sample]:
        if isinstance(shape, Grid):
            return [sample]
        pieces = scaled(shape, float(np.sum(sample.nominal)))
        return [
            replace(
                own,
                name=sample.name if len(pieces) == 1 else f"{sample.name} {k}",
                modifiers=[*own.modifiers, *sample.modifiers],
                signal=sample.signal,
            )
            for k, piece in enumerate(pieces, start=1)
            for own in samples_of(piece, grid, self._context)
        ]

    def _events(
        self, sample: Sample, shape: Grid | list[Piece], window: Mapping[str, Variable]
    ) -> list[Process]:
        factors = [m.factor for m in sample.modifiers if isinstance(m, Scale)]
        factors += [factor_of(m, m.parameter) for m in sample.modifiers if isinstance(m, LogNormal)]  # type: ignore[misc]
        rate = product([float(np.sum(sample.nominal)), *factors])
        if not isinstance(shape, Grid):
            found = [
                each
                for piece in scaled(shape, rate)
                for each, _ in processes_of(piece, window, self._context)
            ]
            return [
                each._replace(name=sample.name if len(found) == 1 else f"{sample.name} {each.name}")
                for each in found
            ]
        if list(shape.edges) != list(window):
            raise InputError(
                f"the histogram of {sample.name} is not in {', '.join(window)}, in that order; remake it"
            )
        return [stepped(sample.name, rate, shape, _morphed_contents(sample), self._context, window)]

    def priors(self, channels: Sequence[Channel]) -> dict[str, NuisancePrior]:
        """Those of all the parameters that the channels and the categories use."""
        context, priors = self._context, self._parameters.priors
        shaping = set(names_in(*context.shapes))
        for variable in (
            v for card in self._deck for v in card.variables if v.kind == "param" and v.name in shaping
        ):
            if isinstance(prior := priors[variable.name], Normal) and np.isinf(prior.support()).all():
                below, above = (_PARAM_WIDTHS * width for width in variable.widths)
                priors[variable.name] = replace(prior, low=prior.mean - below, high=prior.mean + above)
        found = priors_of(channels, self.categories, context)
        found |= {n: Fixed(found[n].nominal) for n in self._frozen & found.keys() if n not in priors}
        self._parameters.notes += [*context.notes, *self._files.notes]
        for name in [*self._imports, *context.states, *context.indices, *(self._discrete & self._frozen)]:
            self._parameters.declared.pop(name, None)
        return found


def _morphed_contents(sample: Sample) -> list[Term]:
    """Each bin of a histogram as a formula of its `Morph` terms, before it is renormalised."""
    nominal, morphs = np.ravel(sample.nominal), [m for m in sample.modifiers if isinstance(m, Morph)]
    if not morphs:
        return list(np.maximum(nominal, 0.0).tolist())
    sides = np.array([[np.ravel(m.down), np.ravel(m.up)] for m in morphs])
    if sample.logarithmic:
        moves = np.log(np.divide(sides, nominal, out=np.ones_like(sides), where=(sides > 0) & (nominal > 0)))
    else:
        moves = sides - nominal
    parameters = [apply("*", m.scale / m.width, m.parameter) for m in morphs]
    moves *= np.array([m.width for m in morphs])[:, None, None]
    contents = []
    for start, own in zip(nominal.tolist(), moves.transpose(2, 0, 1).tolist(), strict=True):
        variations = (
            Variation(t, down, up, "polynomial")
            for t, (down, up) in zip(parameters, own, strict=True)
            if down or up
        )
        shift = as_term(Interpolation(0.0, tuple(variations)))
        moved = apply("*", start, apply("exp", shift)) if sample.logarithmic else apply("+", start, shift)
        contents.append(apply("max", moved, _SHAPE_FLOOR * float(nominal.sum())))
    return contents
