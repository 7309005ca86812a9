"""Which configuration and data set of a file are meant."""

from collections.abc import Sequence

from refprior.errors import InputError
from refprior.io.roofit.graph import Configuration, Data, Graph, Pdf, Private, inputs_of
from refprior.models.names import alternatives, listed

# The names that hist2workspace, text2workspace and RooStats' tutorials use.
_USUAL_DATA = "obsData", "data_obs", "combData"
_USUAL_CONFIGURATION = "ModelConfig"
_COMBINE_MODEL = "model_s"


def choose(names: Sequence[str], kind: str, option: str, place: str) -> str:
    """The only name."""
    if not names:
        raise InputError(f"{place} has no {kind}; add one")
    if len(names) > 1:
        raise InputError(f"{place} has the {kind} {listed(names)}; choose one with {option}")
    return names[0]


def observed_data(names: Sequence[str]) -> list[str]:
    """Those that are not named as Asimov data, if there are any."""
    return [name for name in names if "asimov" not in name.casefold()] or list(names)


def configuration_of(graph: Graph, name: str | None) -> tuple[Configuration, list[str]]:
    """A ModelConfig, or a pdf by its name; and a note if the choice was not plain."""
    names = list(graph.configurations)
    if name is None and names:
        usual = [_USUAL_CONFIGURATION] if _USUAL_CONFIGURATION in names else names
        name = choose(usual, "ModelConfigs", "--config", graph.place)
        return graph.configurations[name], [f"Of {listed(names)}, {name!r} is used."] * (len(names) > 1)
    if name is not None and name in graph.configurations:
        return graph.configurations[name], []
    notes = []
    if name is None:
        tops = [_COMBINE_MODEL] if _COMBINE_MODEL in graph.nodes else _top_pdfs(graph)
        name = choose(tops, "pdfs", "--config", f"{graph.place} has no ModelConfig, and")
        notes.append(f"The workspace has no ModelConfig, so its pdf {name!r} is used.")
    if name not in graph.nodes or not _is_pdf(graph.nodes[name]):
        known = alternatives(name, names or _top_pdfs(graph))
        raise InputError(f"{graph.place} has no ModelConfig or pdf {name!r}; {known}")
    poi, observables, global_observables = (
        graph.sets.get(key, ()) for key in ("POI", "observables", "globalObservables")
    )
    return Configuration(name, None, poi or graph.sets.get("poi", ()), observables, global_observables), notes


def data_of(graph: Graph, configuration: Configuration, name: str | None) -> tuple[Data | None, list[str]]:
    """A data set, if there is any; and a note if there was a choice."""
    names = list(graph.data)
    notes = []
    if (name := name or configuration.data) is None:
        if not names:
            return None, []
        usual = [each for each in _USUAL_DATA if each in names] or observed_data(names)
        name = choose(usual, "data sets", "--data", graph.place)
        if len(names) > 1 or "asimov" in name.casefold():
            notes.append(f"The data are {name!r}, of {listed(names)}.")
    if name not in graph.data:
        raise InputError(f"{graph.place} has no data set {name!r}; {alternatives(name, names)}")
    return graph.data[name], notes


def _is_pdf(node: object) -> bool:
    return isinstance(node, Pdf) or (isinstance(node, Private) and node.is_pdf)


def _top_pdfs(graph: Graph) -> list[str]:
    """The pdfs that nothing uses. One that can't be read may be among them, so its fault is raised."""
    nodes = {name: graph.nodes[name] for name in list(graph.nodes)}
    used = {name for name in list(graph.nodes) for name in inputs_of(graph.nodes[name])}
    return [name for name, node in nodes.items() if name not in used and _is_pdf(node)]
