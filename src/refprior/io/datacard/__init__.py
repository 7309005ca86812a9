"""Datacards of the CMS Combine tool, counting and binned."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from refprior.errors import InputError
from refprior.io.cells import parse_number
from refprior.io.datacard.building import build
from refprior.io.datacard.parsing import is_datacard, parse_card
from refprior.io.datacard.shapes import ShapeFiles
from refprior.io.files import PathLike, read_text
from refprior.io.histograms import RootFiles
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats

__all__ = ["is_datacard", "read_datacard", "read_datacards"]

_RESERVED_KEYWORDS = ("CHANNEL", "PROCESS", "SYSTEMATIC", "MASS")


def read_datacard(
    path: PathLike, *, mass: float | str | None = None, keywords: Mapping[str, str] | None = None
) -> tuple[TemplateModel, Floats | None]:
    """Read one datacard. See `read_datacards`."""
    return read_datacards([path], mass=mass, keywords=keywords)


def read_datacards(
    paths: Sequence[PathLike],
    *,
    mass: float | str | None = None,
    keywords: Mapping[str, str] | None = None,
    texts: Sequence[str] = (),
) -> tuple[TemplateModel, Floats | None]:
    """Read datacards as one measurement, with their parameters shared by name.

    Parameters
    ----------
    mass
        The value of ``$MASS`` in the names of shapes, and of ``MH`` in formulas.
    keywords
        The values of further ``$WORD`` patterns, by word.
    texts
        The cards' contents, if they have been read already.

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
        spec, observed = build(deck, value, ShapeFiles(words, root_files))
    model = TemplateModel(spec)
    return model, None if observed is None else model.validate(observed)
