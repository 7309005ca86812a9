"""HistFactory's XML files as trees of checked elements."""

import os
from pathlib import Path
from xml.etree import ElementTree

from refprior.errors import InputError
from refprior.io.cells import parse_number
from refprior.io.files import MOST_MARKUP_BYTES, read_text

_HISTOGRAM = "InputFile HistoPath HistoName"
# Each element's attributes and children. Those that only steer hist2workspace's output are among them.
_GRAMMAR = {
    "Combination": ("OutputFilePrefix Mode", "Input Measurement"),
    "Input": ("", ""),
    "Measurement": (
        "Name Lumi LumiRelErr BinLow BinHigh Mode ExportOnly",
        "POI ParamSetting ConstraintTerm Asimov",
    ),
    "POI": ("", ""),
    "ParamSetting": ("Val Const", ""),
    "ConstraintTerm": ("Type RelativeUncertainty", ""),
    "Asimov": ("Name FixParams", ""),
    "Channel": (f"Name {_HISTOGRAM}", "Data StatErrorConfig Sample"),
    "Data": (f"Name {_HISTOGRAM}", ""),
    "StatErrorConfig": ("RelErrorThreshold ConstraintType", ""),
    "Sample": (
        f"Name NormalizeByTheory {_HISTOGRAM}",
        "StatError HistoSys OverallSys ShapeSys NormFactor ShapeFactor",
    ),
    "StatError": (f"Activate HistoFile {_HISTOGRAM}", ""),
    "HistoSys": (
        "Name InputFile HistoFileHigh HistoPathHigh HistoNameHigh HistoFileLow HistoPathLow HistoNameLow",
        "",
    ),
    "OverallSys": ("Name High Low", ""),
    "ShapeSys": (f"Name ConstraintType {_HISTOGRAM}", ""),
    "NormFactor": ("Name Val High Low Const", ""),
    "ShapeFactor": (f"Name Const {_HISTOGRAM}", ""),
}


class Element:
    """An element with only the attributes and children that the format has, in any letter case.

    Attributes
    ----------
    place
        How messages refer to it.
    """

    def __init__(self, given: ElementTree.Element, tags: str, within: str) -> None:
        self.tag = _spelt(given.tag, tags, f"{within}: the element <{given.tag}>")
        attributes, children = _GRAMMAR[self.tag]
        name = next((f" {value!r}" for key, value in given.items() if key.lower() == "name"), "")
        self.place = f"{within}, {self.tag}{name}"
        self.text = (given.text or "").strip()
        self.attributes: dict[str, str] = {}
        for key, value in given.items():
            key = _spelt(key, attributes, f"{self.place}: the attribute {key}")
            if key in self.attributes:
                raise InputError(f"{self.place}: {key} is given twice; keep one")
            self.attributes[key] = value.strip()
        self.children = [Element(child, children, self.place) for child in given]

    def each(self, tag: str) -> list["Element"]:
        """The children of one kind."""
        return [child for child in self.children if child.tag == tag]

    def word(self, key: str, default: str = "") -> str:
        """An attribute, which is required unless it has a default."""
        if not (value := self.attributes.get(key, default)):
            raise InputError(f"{self.place} has no {key}; add it")
        return value

    def number(self, key: str, default: str = "") -> float:
        """An attribute that is a finite number."""
        return parse_number(self.word(key, default), f"{self.place}, {key}")

    def flag(self, key: str, default: str = "False") -> bool:
        """An attribute that is True or False."""
        value = self.word(key, default)
        return _spelt(value, "True False", f"{self.place}: {key}={value!r}") == "True"

    def is_poisson(self, default: str) -> bool:
        """Whether its ConstraintType is Poisson, not Gaussian."""
        value = self.word("ConstraintType", default)
        kind = _spelt(value, "Gaussian Gauss Poisson Pois", f"{self.place}: ConstraintType={value!r}")
        return kind.startswith("Pois")


def _spelt(given: str, choices: str, what: str) -> str:
    for choice in choices.split():
        if choice.lower() == given.lower():
            return choice
    remedy = f"use {', '.join(choices.split())}" if choices else "remove it"
    raise InputError(f"{what} is not supported here; {remedy}")


def read_element(path: Path, tag: str) -> Element:
    """The top element of a file. The DTD that it names is not opened."""
    text = read_text(path, MOST_MARKUP_BYTES)
    if "<!ENTITY" in text or "<!ATTLIST" in text:
        raise InputError(f"{path}: XML entities and attribute defaults are not supported; write them out")
    try:
        top = ElementTree.fromstring(text.replace("\N{NO-BREAK SPACE}", " "))
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not valid XML ({error}); correct it, with straight quotes") from None
    if top.tag.lower() != tag.lower():
        raise InputError(f"{path} starts with <{top.tag}>; here a file that starts with <{tag}> is needed")
    return Element(top, tag, str(path))


def starting_folder(path: Path, inputs: list[str]) -> Path:
    """Where hist2workspace would be run: the nearest folder from which the channels' files are found."""
    for folder in (*path.resolve().parents, Path.cwd()):
        if inputs and all(os.path.isfile(folder / name) for name in inputs):  # noqa: PTH113
            return folder
    raise InputError(
        f"{path}: its <Input> files ({', '.join(inputs) or 'none':.300}) are not found from its own folder, "
        "those above it or the current one; run from the folder that their paths start in"
    )
