"""RooWorkspace files, read without ROOT."""

import contextlib
import tempfile
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from refprior.errors import InputError
from refprior.io.files import PathLike
from refprior.io.roofit.classes import CLASSES
from refprior.io.roofit.combine_classes import COMBINE_CLASSES
from refprior.io.roofit.combine_templates import TEMPLATE_CLASSES
from refprior.io.roofit.container import contents_of, read_records
from refprior.io.roofit.graph import Configuration, Graph, Node, OnDemand, Product
from refprior.io.roofit.members import Members
from refprior.io.roofit.streams import DamageError, Stored, Stream, items_of, layouts_in
from refprior.io.roofit.variables import UnsupportedError, category_of, data_of, flags_of, variable_of
from refprior.models.names import alternatives, listed

Item = TypeVar("Item")

_CONVERTERS = {**CLASSES, **COMBINE_CLASSES, **TEMPLATE_CLASSES}
# In a damaged file any member may be of any type, or of any length.
_DAMAGE = (DamageError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def workspace_names(path: PathLike) -> list[str]:
    """The workspaces in a ROOT file's top directory."""
    return list(contents_of(Path(path)).workspaces)


def read_workspace(path: PathLike, name: str | None = None, place: str | None = None) -> Graph:
    """A workspace of a ROOT file, as ``name`` or ``folder/name``; by default, the only one.

    ``place`` is what messages call it, if not by its path.
    """
    folder, _, leaf = (name or "").strip("/").rpartition("/")
    contents = contents_of(Path(path), folder)
    names = list(contents.workspaces)
    if name is None and len(names) != 1:
        raise InputError(
            f"{path} holds the workspaces {listed(names)}; choose one with --workspace"
            if names
            else f"{path} holds no RooWorkspace at its top; name one in a folder with --workspace "
            "FOLDER/NAME, or give the datacard, XML or TOML model that uses the file"
        )
    if name is not None and leaf not in names:
        raise InputError(f"{path} has no workspace {name!r}; {alternatives(leaf, names)}")
    leaf = leaf or names[0]
    place = place or (f"{path}, workspace {leaf!r}" if len(names) > 1 else str(path))
    record, layouts = read_records(Path(path), contents.workspaces[leaf], contents.layouts)
    with _located(place):
        return _Workspace(
            Stream(record, "RooWorkspace", layouts_in(layouts)).top, contents.version, place
        ).graph


def read_live(workspace: Any, place: str) -> Graph:
    """A RooWorkspace of the running ROOT, which writes it to a file for that."""
    import ROOT

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "workspace.root"
        # The context gives the user's current directory back.
        with ROOT.TDirectory.TContext():
            file = ROOT.TFile(str(path), "recreate", "", 0)
            file.WriteTObject(workspace, "w")
            file.Close()
        return read_workspace(path, "w", place)


@contextlib.contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (InputError, UnsupportedError) as error:
        raise InputError(f"{place} can't be read: {error}") from None
    except _DAMAGE as error:
        reason = error if isinstance(error, DamageError) else "its members are not those of its class"
        raise InputError(f"{place} can't be read: {reason}; copy the file again, or write it anew") from None


class _Workspace:
    """Converts a stored workspace's objects as they are asked for."""

    def __init__(self, top: Stored, version: int, place: str) -> None:
        self._version, self._place = version, place
        self._nodes = _by_name(items_of(top["_allOwnedNodes"]))
        self._parts: dict[str, Node] = {}
        sets = {str(name): members for name, members in top["_namedSets"] or ()}
        self._sets = self._on_demand(sets, "set", lambda each: tuple(_by_name(items_of(each))))
        configurations = dict(_configurations(items_of(top["_genObjects"])))
        snapshots = {str(each["_name"]): each for each in items_of(top["_snapshots"])}
        self.graph = Graph(
            place,
            ChainMap(self._parts, self._on_demand(self._nodes, "", self._node)),  # type: ignore[arg-type]
            self._on_demand(_by_name(items_of(top["_dataList"])), "data set", data_of),
            self._on_demand(configurations, "ModelConfig", self._configuration),
            self._on_demand(self._nodes, "", flags_of),
            self._sets,
            self._on_demand(snapshots, "snapshot", _values),
        )

    def _on_demand(
        self, objects: Mapping[str, Stored], kind: str, convert: Callable[[Stored], Item]
    ) -> OnDemand[Item]:
        def located(name: str) -> Item:
            with _located(f"{self._place}: the {kind or objects[name].class_name} {name!r}"):
                return convert(objects[name])

        return OnDemand(list(objects), located)

    def _node(self, stored: Stored) -> Node:
        members = Members(stored, self._nodes, self._parts, self._version)
        members.require_full_range("_normRange", "it is normalised in")
        return _CONVERTERS.get(stored.class_name, Members.private)(members)

    def _configuration(self, stored: Stored) -> Configuration:
        def members(key: str) -> tuple[str, ...]:
            name = stored.get(f"f{key}Name")
            return self._sets[name] if name else ()

        if not (pdf := str(stored["fPdfName"] or "")):
            raise UnsupportedError("it names no pdf; call SetPdf before importing it")
        if constraints := members("ExtConstraints"):
            pdf = Members(stored, self._nodes, self._parts, self._version).part(Product((pdf, *constraints)))
        data, prior = (str(stored[key] or "") or None for key in ("fDataName", "fPriorPdfName"))
        sets = members("POI"), members("Observables"), members("GlobalObs"), members("ConditionalObs")
        return Configuration(pdf, data, *sets, prior)


def _configurations(objects: list[Stored]) -> Iterator[tuple[str, Stored]]:
    """An object that was imported under another name is wrapped."""
    for each in objects:
        inner = items_of(each["_list"]) if each.class_name == "RooTObjWrap" else [each]
        if inner and inner[0].class_name == "RooStats::ModelConfig":
            yield each.name, inner[0]


def _by_name(objects: list[Stored]) -> dict[str, Stored]:
    """Of two objects with one name, ROOT finds the first."""
    named: dict[str, Stored] = {}
    for each in objects:
        named.setdefault(each.name, each)
    return named


def _values(snapshot: Stored) -> dict[str, float]:
    readers = {"RooRealVar": variable_of, "RooCategory": category_of}
    return {
        each.name: float(readers[each.class_name](each).value)  # type: ignore[attr-defined]
        for each in items_of(snapshot)
        if each.class_name in readers
    }
