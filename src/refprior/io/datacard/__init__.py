"""Datacards of the CMS Combine tool, counting, binned and parametric."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from refprior.errors import InputError
from refprior.io.cells import parse_number
from refprior.io.datacard.building import build
from refprior.io.datacard.parameters import Parameters
from refprior.io.datacard.parsing import is_datacard, parse_card
from refprior.io.datacard.shapes import ShapeFiles
from refprior.io.files import PathLike, read_text
from refprior.io.histograms import RootFiles
from refprior.io.roofit.choices import Choices
from refprior.models.template.model import TemplateModel

__all__ = ["is_datacard", "read_datacard", "read_datacards"]

_RESERVED_KEYWORDS = ("CHANNEL", "PROCESS", "SYSTEMATIC", "MASS")


def read_datacard(
    path: PathLike, *, mass: float | str | None = None, keywords: Mapping[str, str] | None = None
) -> tuple[Any, Any]:
    """Read one datacard. See `read_datacards`."""
    return read_datacards([path], mass=mass, keywords=keywords)


def read_datacards(
    paths: Sequence[PathLike],
    *,
    mass: float | str | None = None,
    keywords: Mapping[str, str] | None = None,
    texts: Sequence[str] = (),
    choices: Choices | None = None,
) -> tuple[Any, Any]:
    """Read datacards as one measurement, with their parameters shared by name.

    Parameters
    ----------
    mass
        The value of ``$MASS`` in the names of shapes, and of ``MH`` in formulas.
    keywords
        The values of further ``$WORD`` patterns, by word.
    texts
        The cards' contents, if they have been read already.
    choices
        What bears on the functions in RooWorkspaces.

    Returns
    -------
    model, observed
        ``observed`` is None if the cards have no ``observation`` line.
    """
    words = {word.removeprefix("$"): str(value) for word, value in (keywords or {}).items()}
    for word in words:
        if word in _RESERVED_KEYWORDS or not word:
            raise InputError(f"the keyword ${word} can't be set; use another word, or give a mass for $MASS")
    value = None if mass is None else parse_number(mass, "mass")
    if value is not None:
        words["MASS"] = repr(value).removesuffix(".0")
    deck, seen = [], set()
    for path, text in zip(map(Path, paths), texts or map(read_text, paths), strict=True):
        deck.append(parse_card(text, path))
        if path.resolve() in seen:
            raise InputError(
                f"{path}: the card is given twice, which would count its data twice; give it once"
            )
        seen.add(path.resolve())
    if not deck:
        raise InputError("no datacard is given; give at least one path")
    with RootFiles() as root_files:
        if any(card.may_use_workspaces for card in deck):
            from refprior.io.datacard import workspaces
            from refprior.io.datacard.workspace_shapes import WorkspaceShapes

            return workspaces.read(deck, value, WorkspaceShapes(words, root_files), choices or Choices())
        spec, observed = build(deck, Parameters(deck, value), ShapeFiles(words, root_files))
    model = TemplateModel(spec)
    return model, None if observed is None else model.validate(observed)
