"""The objects in RooWorkspaces that a card's lines point to."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.datacard.card import Card, Place
from refprior.io.datacard.shapes import ShapeFiles
from refprior.io.files import is_present
from refprior.io.histograms import RootFiles
from refprior.io.roofit import graph as nodes
from refprior.io.roofit.building.counts import Grid
from refprior.io.roofit.container import contents_of
from refprior.io.roofit.graph import Data, Graph, Lookup, Variable
from refprior.io.roofit.workspaces import read_workspace
from refprior.io.th1 import Histogram
from refprior.models.names import alternatives

_UNEQUAL_BINS = (
    "Morphed histograms have bins of unequal widths, whose contents are taken as numbers of events. Combine "
    "does the same with older versions of ROOT, but with 6.38 it takes them as densities."
)


class Stored(NamedTuple):
    """A data set or a pdf, and the line that names it."""

    graph: Graph
    name: str
    place: Place

    @property
    def data(self) -> Data | None:
        """None for a pdf."""
        return self.graph.data.get(self.name)

    @property
    def bins(self) -> Lookup | None:
        """The contents of a RooDataHist, or of a RooHistPdf that doesn't interpolate them."""
        if (data := self.data) is not None:
            if data.edges is None or data.weights is None or data.edges.keys() != data.columns.keys():
                return None
            return Lookup(tuple(data.edges), tuple(data.edges.values()), data.weights)
        node = self.graph.node(self.name)
        if (
            not isinstance(node, nodes.Histogram)
            or not isinstance(bins := node.contents, Lookup)
            or bins.order
        ):
            return None
        is_plain = all(
            isinstance(x, str) and isinstance(self.graph.node(x), Variable) for x in bins.arguments
        )
        return bins if is_plain else None


def grid_of_bins(bins: Lookup) -> Grid:
    """Those of a histogram in plain variables."""
    return Grid(dict(zip(map(str, bins.arguments), bins.edges, strict=True)))


class WorkspaceShapes(ShapeFiles):
    """Also finds ``WORKSPACE:OBJECT``. A histogram there is read as one in a plain ROOT file is."""

    def __init__(self, keywords: Mapping[str, str], root_files: RootFiles) -> None:
        super().__init__(keywords, root_files)
        self.notes: dict[str, None] = {}
        self._graphs: dict[tuple[Path, str], Graph] = {}
        self._names: dict[tuple[Path, str], list[str]] = {}

    def graph(self, path: Path, name: str) -> Graph | None:
        """A file's workspace; None if it has none of that name."""
        folder, _, leaf = name.strip("/").rpartition("/")
        if (path, folder) not in self._names:
            self._names[path, folder] = list(contents_of(path, folder).workspaces)
        if leaf in self._names[path, folder] and (path, name) not in self._graphs:
            self._graphs[path, name] = read_workspace(path, name, f"{path.name}:{name}")
        return self._graphs.get((path, name))

    def imported(self, place: Place, source: str) -> Graph:
        """The workspace ``FILE:NAME`` of a rateParam or an extArg."""
        file, _, name = source.removesuffix(":RecycleConflictNodes").rpartition(":")
        with place.located():
            # Combine looks for it from the folder in which it runs, which is often above the card's.
            beside = place.path.parent / Path(file).name
            is_moved = not (is_present(file) or is_present(place.path.parent / file)) and is_present(beside)
            path = self.path(place, beside.name if is_moved else file, {})
            if is_moved:
                self.notes[f"There is no {file}, so {beside.name} beside the card is read."] = None
            return self.graph(path, name) or read_workspace(path, name)

    def stored(self, card: Card, channel: str, process: str, variation: str = "") -> Stored | None:
        """The object of a process, if it is in a workspace. A missing nominal one is an error."""
        if (found := self.locate(card, channel, process, variation)) is None:
            return None
        place, path, name = found
        workspace, colon, own = name.partition(":")
        with place.located():
            if not colon or path.suffix.lower() == ".csv" or (graph := self.graph(path, workspace)) is None:
                return None
            if own in graph.data or own in graph.nodes:
                return Stored(graph, own, place)
            if variation:
                return None
            known = alternatives(own, [*graph.data, *graph.nodes])
            raise InputError(f"{graph.place} has no data set or pdf {own!r}; {known}")

    def nominal(self, card: Card, channel: str, process: str) -> Histogram | None:
        """None also for a pdf that is no histogram, whose yield is then a plain count."""
        if (stored := self.stored(card, channel, process)) is None:
            return super().nominal(card, channel, process)
        return _histogram(stored, card, channel, process)

    def varied(
        self, card: Card, channel: str, process: str, variation: str, needed_by: Place | None
    ) -> Histogram | None:
        if (nominal := self.stored(card, channel, process)) is None:
            return super().varied(card, channel, process, variation, needed_by)
        if (stored := self.stored(card, channel, process, variation)) is None:
            if needed_by is None:
                return None
            raise needed_by.error(
                f"{nominal.graph.place} has no {variation} for process {process} in bin {channel}; check the "
                "pattern with $SYSTEMATIC, or use lnN or shape?"
            )
        own, first = stored.bins, nominal.bins
        if own is None or first is None or (stored.data is None) != (nominal.data is None):
            raise stored.place.error(
                f"{nominal.name} can't be morphed to {stored.name}; make both RooDataHists or both "
                "RooHistPdfs, or make the nuisance a parameter of the pdf, with a 'param' line"
            )
        if not grid_of_bins(own).matches(grid_of_bins(first)):
            raise stored.place.error(f"{stored.name} and {nominal.name} have different bins; rebin one")
        if np.ptp(volumes := grid_of_bins(first).volumes) > 1e-6 * volumes.max():
            self.notes[_UNEQUAL_BINS] = None
        return _histogram(stored, card, channel, process)


def _histogram(stored: Stored, card: Card, channel: str, process: str) -> Histogram | None:
    """A pdf has no total of its own, and takes the card's rate."""
    data, bins = stored.data, stored.bins
    if data is not None and bins is None:
        raise stored.place.error(
            f"{stored.name} is a RooDataSet, which Combine would smooth into a pdf; give a RooDataHist or "
            "a pdf"
        )
    rate = card.columns[card.columns_of([channel], [process])[0]].rate
    if data is None and rate == -1:
        raise card.rate_place.error(
            f"the rate of process {process} in bin {channel} is -1, but a pdf has no total; give its yield, "
            f"or 1 if {stored.name}_norm is that"
        )
    if bins is None:
        return None
    values = bins.values.ravel()
    if data is None and values.sum() > 0:
        values = values * ((abs(rate) or 1.0) / values.sum())
    return Histogram(values, np.abs(values))
