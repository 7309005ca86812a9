"""Read a HistFactory workspace with one signal, or with a whole grid of them."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refprior.errors import InputError
from refprior.io.files import ARCHIVE_SUFFIXES, read_json
from refprior.io.histfactory.patches import Patchset, apply_patch, patchset_of
from refprior.io.histfactory.workspace import Choices, build
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats

if TYPE_CHECKING:
    from refprior.io.histfactory.archive import Archive


def read_histfactory(
    source: Any,
    patch: Any = None,
    patch_name: str | None = None,
    measurement: str | None = None,
    poi: str | tuple[str, ...] | None = None,
    accept_digest: bool = False,
    member: str | None = None,
    name: str | None = None,
) -> tuple[TemplateModel, Floats]:
    """A workspace's model and counts.

    Parameters
    ----------
    source
        The path of a JSON file, a top-level XML file or an archive; a dictionary; or a `pyhf.Workspace`.
    patch
        A JSON patch or a patchset: a path, a name inside the archive, or the document itself.
        A list of them applies in order.
    patch_name
        The patch to take from the patchset, which is the archive's own if ``patch`` is not given.
    measurement
        By default, the first.
    poi
        The normfactor that is the strength, in place of the measurement's; or see `Choices`.
    accept_digest
        Use a patchset that was made for another workspace.
    member
        The workspace inside an archive, by any part of its name.
    name
        What messages call a source that is not a path.
    """
    opened = _open(source, member, name, Choices(measurement, poi))
    several = isinstance(patch, list | tuple) and not any(isinstance(p, Mapping) and "op" in p for p in patch)
    given = [opened.patch(item) for item in (patch if several else [] if patch is None else [patch])]
    if patch_name is not None and not any(isinstance(item, Patchset) for item, _ in given):
        if given:
            raise InputError(f"{given[0][1]} is a single patch, not a patchset; leave --patch-name out")
        given = [(opened.own_patchset(), "")]
    document, notes = opened.document, opened.choices.notes
    for item, _ in given:
        notes += item.check(document, opened.place, accept_digest) if isinstance(item, Patchset) else ()
    for item, place in given:
        if isinstance(item, Patchset):
            chosen = item.choose(patch_name)
            item, place = item.patches[chosen], f"{item.place}, patch {chosen!r}"
        document = apply_patch(document, item, place)
    place = opened.place + " (patched)" * bool(given)
    return build(document, place, opened.choices._replace(notes=notes), bool(given))


@dataclass(frozen=True)
class PatchGrid:
    """A workspace with every signal of a patchset.

    Attributes
    ----------
    names
        The patches' names, in the file's order.
    labels, values
        The names of the signals' coordinates, such as masses, and their values by patch.
    """

    names: tuple[str, ...]
    labels: tuple[str, ...]
    values: Mapping[str, tuple[Any, ...]]
    _workspace: Any
    _patchset: Patchset
    _place: str
    _choices: Choices

    def load(self, name: str) -> tuple[TemplateModel, Floats]:
        """The model and counts with one patch applied."""
        place = f"{self._patchset.place}, patch {name!r}"
        operations = self._patchset.patches[self._patchset.choose(name)]
        document = apply_patch(self._workspace, operations, place)
        return build(document, f"{self._place} with patch {name!r}", self._choices, patched=True)

    def __repr__(self) -> str:
        return f"PatchGrid({self._place}, {len(self.names)} patches)"


def read_patchset(
    source: Any,
    patchset: Any = None,
    measurement: str | None = None,
    poi: str | tuple[str, ...] | None = None,
    accept_digest: bool = False,
    member: str | None = None,
    name: str | None = None,
) -> PatchGrid:
    """A workspace and a patchset, by default the archive's own. The rest is as in `read_histfactory`."""
    opened = _open(source, member, name, Choices(measurement, poi))
    grid, place = (opened.own_patchset(), "") if patchset is None else opened.patch(patchset)
    if not isinstance(grid, Patchset):
        raise InputError(f"{place} is a single patch; give a patchset, which holds one for each signal")
    notes = opened.choices.notes + grid.check(opened.document, opened.place, accept_digest)
    choices = opened.choices._replace(notes=notes)
    return PatchGrid(
        tuple(grid.patches), grid.labels, grid.values, opened.document, grid, opened.place, choices
    )


@dataclass(frozen=True)
class _Opened:
    """Our own copy of a workspace's document, and where its patches may be."""

    document: Any
    place: str
    choices: Choices
    archive: "Archive | None" = None
    member: str = ""

    def own_patchset(self) -> Patchset:
        if self.archive is None:
            raise InputError(f"{self.place} holds no patches; give the patchset's file as well")
        return self.archive.patchset(self.member, self.document)

    def patch(self, given: Any) -> tuple[Any, str]:
        """A list of operations or a `Patchset`, and its name for messages."""
        if not isinstance(given, str | os.PathLike):
            # Besides plain documents, a jsonpatch.JsonPatch or pyhf.patchset.Patch.
            document, place = _copied(getattr(given, "patch", given), "the patch"), "the patch"
        elif (
            self.archive
            and not Path(given).exists()
            and (inside := self.archive.patch(str(given), self.member))
        ):
            document, place = self.archive.document(inside), self.archive.place(inside)
        else:
            document, place = read_json(given), str(given)
        if isinstance(document, dict) and "channels" in document:
            raise InputError(f"{place} is a workspace, not a patch; give the workspace first")
        return patchset_of(document, place) if isinstance(document, dict) else document, place


def _open(source: Any, member: str | None, name: str | None, choices: Choices) -> _Opened:
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path is not None and path.name.lower().endswith(ARCHIVE_SUFFIXES):
        from refprior.io.histfactory.archive import Archive

        archive = Archive(path)
        member = archive.workspace(member)
        return _Opened(archive.document(member), archive.place(member), choices, archive, member)
    place = str(path or name or "the workspace")
    if member is not None:
        raise InputError(f"{place} is not an archive; leave --member out")
    if path is None:
        return _Opened(_copied(source, place), place, choices)
    if path.suffix.lower() != ".xml":
        return _Opened(read_json(path), place, choices)
    from refprior.io.histfactory.xml_models import read_xml

    document, choices = read_xml(path, choices)
    return _Opened(document, place, choices)


def _copied(document: Any, place: str) -> Any:
    """A copy in JSON's own types, which turns NumPy's arrays and numbers into Python's."""
    try:
        return json.loads(json.dumps(document, default=lambda value: value.tolist()))
    except (TypeError, AttributeError, ValueError, RecursionError):
        raise InputError(
            f"{place} is not a JSON document; give dictionaries, lists, text and numbers"
        ) from None
