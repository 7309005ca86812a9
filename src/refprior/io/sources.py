"""Tell what kind of input a file or an object is."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from refprior.errors import InputError
from refprior.io import files
from refprior.io.columns import HEADER_NAMES
from refprior.io.grids import grid_of_document, grid_of_sheet
from refprior.io.sheets import TextSheet
from refprior.io.tables import Table

Kind: TypeAlias = Literal[
    "table", "workspace", "datacard", "HEPData record", "unbinned model", "RooFit model"
]

_UNREADABLE = dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods", ".numbers"), "save the spreadsheet as CSV")
_UNREADABLE |= dict.fromkeys((".gz", ".bz2", ".xz"), "unpack it, and give the file or folder inside")


@dataclass(frozen=True)
class Source:
    """An input, with whatever was parsed to recognise it, or else its path."""

    kind: Kind
    name: str
    content: Any


def identify(given: Any) -> Source:
    """Recognise a path by its suffix and content, and a dictionary or list by its keys."""
    if isinstance(given, Source):
        return given
    if isinstance(given, Table):
        return Source("table", given.source, given)
    if isinstance(given, Mapping | list):
        return _document(given, "the input")
    if getattr(type(given), "__cpp_name__", None) == "RooWorkspace" and given:
        from refprior.io.roofit.workspaces import read_live

        name = f"the RooWorkspace {given.GetName()!r}"
        return Source("RooFit model", name, read_live(given, name))
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"cannot load a {type(given).__name__}; give a path, a dictionary, a pyhf.Workspace "
            "or a RooWorkspace"
        )
    path, name = Path(given), str(given)
    suffix = path.suffix.lower()
    if not files.is_present(name):
        raise InputError(f"{name or 'an empty name'}: no such file; check the path")
    if path.name.lower().endswith(files.ARCHIVE_SUFFIXES):
        from refprior.io.hepdata import is_record_archive

        if is_record_archive(_rereadable(path)):
            return _record(path)
    if path.name.lower().endswith((".xml", *files.ARCHIVE_SUFFIXES)):
        return Source("workspace", name, path)
    if suffix == ".root":
        return Source("RooFit model", name, _rereadable(path))
    if path.name.lower().endswith(".txt.gz"):
        from refprior.io.datacard import is_datacard

        if is_datacard(text := files.decode(files.read_gzipped(name), name)):
            return Source("datacard", name, text)
    if suffix in _UNREADABLE:
        raise InputError(f"{name}: {suffix} files cannot be read; {_UNREADABLE[suffix]}")
    if path.is_dir() or path.name.lower() == "submission.yaml":
        return _record(path)
    if suffix in (".yaml", ".yml"):
        documents = files.read_yaml_documents(name)
        if len(documents) == 1:
            return _document(documents[0], name)
        if any(isinstance(d, dict) and d.keys() & {"dependent_variables", "data_file"} for d in documents):
            return _record(_rereadable(path))
        raise InputError(f"{name}: the file holds {len(documents)} YAML documents; give exactly one")
    if suffix == ".toml":
        document = files.read_toml(name)
        if {"window", "categories"} & set(map(str.casefold, document)):
            return Source("unbinned model", name, _rereadable(path))
        return _document(document, name)
    text = files.read_text(name)
    if suffix == ".json" or (suffix not in (".csv", ".tsv") and text.lstrip().startswith(("{", "["))):
        return _document(files.parse_json(text, name), name)
    if suffix not in (".csv", ".tsv"):
        from refprior.io.datacard import is_datacard

        if is_datacard(text):
            return Source("datacard", name, text)
    return Source("table", name, grid_of_sheet(TextSheet(text, name, HEADER_NAMES)))


def _record(path: Path) -> Source:
    from refprior.io.hepdata import read_record

    return Source("HEPData record", str(path), read_record(path))


def _rereadable(path: Path) -> Path:
    if not path.is_file():
        raise InputError(
            f"{path}: this kind of input is read twice, which a pipe does not allow; save it to a file"
        )
    return path


def _document(document: Any, name: str) -> Source:
    first = document[0] if isinstance(document, list) and document else document
    keys = set(first) if isinstance(first, Mapping) else set()
    if {"op", "path"} <= keys or "patches" in keys:
        raise InputError(f"{name} holds patches; give the workspace first, then --patch {name}")
    if "dependent_variables" in keys:
        raise InputError(f"{name} is one table of a HEPData record; give the record's submission.yaml")
    if "distributions" in keys and keys & {"metadata", "likelihoods", "analyses", "domains"}:
        return Source("RooFit model", name, document)
    if "channels" in keys and (keys & {"measurements", "observations", "version"} or _has_samples(first)):
        return Source("workspace", name, document)
    return Source("table", name, grid_of_document(document, name))


def _has_samples(document: Mapping[str, Any]) -> bool:
    channels = document["channels"]
    return isinstance(channels, list) and any(isinstance(c, Mapping) and "samples" in c for c in channels)
