"""HEPData's archives of workspaces and patches, read in memory."""

import posixpath
from typing import Any

from refprior.errors import InputError
from refprior.io.archives import members
from refprior.io.files import PathLike, parse_json
from refprior.io.histfactory.patches import Patchset, patchset_of
from refprior.models.names import listed


class Archive:
    """The JSON files of an archive, sorted into workspaces, patchsets and single patches."""

    def __init__(self, path: PathLike) -> None:
        self._path = str(path)
        self._files = dict(members(path, (".json",)))
        self._patches = [
            name for name, text in self._files.items() if text.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"["
        ]
        lists = set(self._patches)
        objects = [name for name in self._files if name not in lists]
        self._patchsets = [name for name in objects if b'"patches"' in self._files[name]]
        self._workspaces = [
            n for n in objects if n not in self._patchsets and b'"channels"' in self._files[n]
        ]

    def place(self, name: str) -> str:
        """How messages refer to a member."""
        return f"{self._path}: {name}"

    def document(self, name: str) -> Any:
        """A member's content."""
        return parse_json(self._files[name], self.place(name))

    def workspace(self, wanted: str | None) -> str:
        """The name of the only workspace, or of the one whose name is or contains ``wanted``."""
        return self._one(self._workspaces, wanted, "workspace", "--member")

    def patch(self, wanted: str, workspace: str) -> str | None:
        """The name of a patch or patchset, looked for beside the workspace first; None if there is none."""
        names = [name for name in self._patches + self._patchsets if f"/{name}".endswith(f"/{wanted}")]
        return self._one(_beside(names, workspace) or names, None, "patch", "--patch") if names else None

    def patchset(self, workspace: str, document: Any) -> Patchset:
        """The patchset made for a workspace, or else the one beside it, or the single patches beside it."""
        beside = _beside(self._patchsets, workspace)
        if not beside and (single := _beside(self._patches, workspace)):
            patches = {posixpath.basename(n)[:-5].removeprefix("patch."): self.document(n) for n in single}
            return Patchset(self._path, patches, dict.fromkeys(patches, ()))
        read = {
            name: patchset_of(self.document(name), self.place(name)) for name in beside or self._patchsets
        }
        fitting = [name for name, patchset in read.items() if patchset.fits(document)]
        return read[self._one(fitting or list(read), None, "patchset", "--patch or --patchset")]

    def _one(self, names: list[str], wanted: str | None, what: str, option: str) -> str:
        if not names:
            raise InputError(f"{self._path} holds no {what} in JSON; unpack it, and give the file inside")
        found = [name for name in names if name == wanted] or [
            name for name in names if (wanted or "") in name
        ]
        if len(found) != 1:
            raise InputError(f"{self._path}: name one {what} with {option}, from {listed(found or names)}")
        return found[0]


def _beside(names: list[str], other: str) -> list[str]:
    return [name for name in names if posixpath.dirname(name) == posixpath.dirname(other)]
