"""JSON patches, and the patchsets that hold one for each signal."""

import contextlib
import copy
import hashlib
import json
from dataclasses import dataclass
from typing import Any

from refprior.errors import InputError
from refprior.io.histfactory.fields import member, typed
from refprior.models.names import alternatives, listed

MOST_COPIED_BYTES = 64 * 2**20
_DIGESTS = ("sha256", "md5")


def apply_patch(document: Any, operations: Any, place: str) -> Any:
    """The patched document. The arguments stay as they are, and share their unchanged parts with it."""
    import jsonpatch

    copied = 0
    for position, operation in enumerate(typed(operations, list, place), start=1):
        where = f"{place}, operation {position}"
        kind, path = member(operation, "op", str, where), member(operation, "path", str, where)
        try:
            if kind == "copy":
                source = jsonpatch.JsonPointer(member(operation, "from", str, where)).resolve(document)
                if (copied := copied + len(json.dumps(source))) > MOST_COPIED_BYTES:
                    raise InputError(f"{where}: the patch copies more than {MOST_COPIED_BYTES >> 20} MiB")
            # A move shifts the positions in its own path.
            parents = jsonpatch.JsonPointer(path).parts[:-1]
            document = copy.deepcopy(document) if kind == "move" else _with_own_path(document, parents)
            document = jsonpatch.apply_patch(document, [operation], in_place=True)
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, *_MISFITS) as error:
            reason = str(error) if len(str(error)) < 100 else "the workspace has no such place or value"
            raise InputError(
                f"{where}: can't {kind} at {path!r} ({reason}); check that the patch is for this workspace"
            ) from None
    return document


_MISFITS = (TypeError, LookupError, AttributeError, RecursionError)


def _with_own_path(node: Any, parts: list[str]) -> Any:
    """A copy in which only the containers along a path are new. Faults in the path are left to the patch."""
    node = copy.copy(node)
    if parts:
        with contextlib.suppress(LookupError, TypeError, ValueError):
            key = int(parts[0]) if isinstance(node, list) else parts[0]
            node[key] = _with_own_path(node[key], parts[1:])
    return node


@dataclass(frozen=True)
class Patchset:
    """Patches by name, with the signal's coordinates ``values`` under ``labels``."""

    place: str
    patches: dict[str, Any]
    values: dict[str, tuple[Any, ...]]
    labels: tuple[str, ...] = ()
    digests: tuple[tuple[str, str], ...] = ()

    def fits(self, workspace: Any) -> bool:
        """Whether the patchset was made for exactly this workspace."""
        text = json.dumps(workspace, sort_keys=True, ensure_ascii=False).encode(errors="surrogatepass")
        return all(
            hashlib.new(kind, text, usedforsecurity=False).hexdigest() == h for kind, h in self.digests
        )

    def check(self, workspace: Any, name: str, accept_digest: bool) -> tuple[str, ...]:
        """Refuse a workspace with another digest, or return a note if that is accepted."""
        if self.fits(workspace):
            return ()
        if not accept_digest:
            raise InputError(
                f"{self.place}: its digest does not match {name}, so it was made for another workspace or "
                "another version; use that one, or pass --accept-digest (accept_digest=True in Python)"
            )
        return ("The patchset's digest does not match the workspace; it was applied on request.",)

    def choose(self, name: str | None) -> str:
        """The name of the patch to use; a lone patch needs none."""
        names = list(self.patches)
        if name is None and len(names) > 1:
            raise InputError(
                f"{self.place} holds {len(names)} patches; choose from {listed(names)} (--patch-name)"
            )
        if name is not None and name not in self.patches:
            raise InputError(f"{self.place} has no patch {name!r}; {alternatives(name, names)}")
        return names[0] if name is None else name


def patchset_of(document: Any, place: str) -> Patchset:
    """Read a patchset's document."""
    entries, metadata = member(document, "patches", list, place), member(document, "metadata", dict, place)
    labels = tuple(map(str, typed(metadata.get("labels", []), list, f"{place}, labels")))
    digests = member(metadata, "digests", dict, f"{place}, metadata")
    if not digests or not set(digests) <= set(_DIGESTS):
        raise InputError(f"{place}, digests: give a sha256 or md5 digest of the workspace")
    if not entries:
        raise InputError(f"{place} holds no patches")
    patches, values = {}, {}
    for position, entry in enumerate(entries, start=1):
        where = f"{place}, patch {position}"
        own = member(entry, "metadata", dict, where)
        if (name := member(own, "name", str, where)) in patches:
            raise InputError(f"{where}: the name {name!r} is given twice; rename one")
        patches[name] = member(entry, "patch", list, where)
        values[name] = tuple(typed(own.get("values", []), list, f"{where}, values"))
        if len(values[name]) != len(labels):
            raise InputError(f"{where} has {len(values[name])} values but there are {len(labels)} labels")
    return Patchset(place, patches, values, labels, tuple((k, str(h).lower()) for k, h in digests.items()))
