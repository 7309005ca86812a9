"""Read a whole RooFit model: a RooWorkspace, in a file or live, or an HS3 document."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from refprior.errors import InputError
from refprior.io.roofit.building import build
from refprior.io.roofit.choices import Choices
from refprior.io.roofit.graph import (
    Density,
    Expression,
    Extended,
    Graph,
    Interpolation,
    Product,
    Simultaneous,
    Standard,
    Sum,
    inputs_of,
)
from refprior.io.roofit.selection import configuration_of, data_of
from refprior.io.roofit.workspaces import read_workspace
from refprior.models.formulas import fold
from refprior.models.interests import InterestModel

_ABRUPT = {"<", "==", "if", "floor", "min", "max", "abs"}


def read_roofit(
    content: Any,
    place: str,
    choices: Choices,
    *,
    workspace: str | None,
    config: str | None,
    data: str | None,
    poi: tuple[str, ...] | None,
) -> tuple[Any, Any]:
    """The model and its data, from a ROOT file's path, a graph or an HS3 document."""
    if isinstance(content, Path):
        graph = read_workspace(content, workspace)
    elif workspace is not None:
        raise InputError(
            f"--workspace chooses among those of a ROOT file, but {place} is not one; leave it out"
        )
    elif isinstance(content, Graph):
        graph = content
    else:
        from refprior.io.histfactory.workspace import build as build_histfactory
        from refprior.io.roofit.hs3 import document, histfactory, models

        analysis = document.Document(content, place, config, data)
        if histfactory.is_histfactory(analysis):
            rewritten, settings = histfactory.workspace_of(analysis, poi)
            return build_histfactory(rewritten, place, settings, patched=False)
        graph, config, data = models.graph_of(analysis), None, None
    configuration, first_notes = configuration_of(graph, config)
    rows, second_notes = data_of(graph, configuration, data)
    graph = replace(graph, notes=(*graph.notes, *first_notes, *second_notes))
    model, observed = build(graph, configuration, rows, poi, choices)
    if isinstance(model, InterestModel):
        model.is_smooth = all(_is_smooth(graph, configuration.pdf, name) for name in model.nulls)
    return model, observed


def _is_smooth(graph: Graph, pdf: str, parameter: str) -> bool:
    """Whether the form of everything that depends on a parameter shows that it moves no edge or step."""
    moved = {parameter}
    for name in graph.used_by(pdf):
        if moved.isdisjoint(inputs_of(node := graph.node(name))):
            continue
        moved.add(name)
        if isinstance(node, Expression | Density):
            plain = fold(
                node.term, lambda _: True, lambda f, *parts: all(parts) and f.operation not in _ABRUPT
            )
        elif isinstance(node, Standard):
            plain = node.family != "gamma"
        else:
            plain = isinstance(node, Sum | Product | Extended | Simultaneous | Interpolation)
        if not plain:
            return False
    return True
