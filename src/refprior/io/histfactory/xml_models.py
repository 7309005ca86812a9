"""HistFactory's XML as a workspace's document, with the defaults of ROOT's hist2workspace."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.histfactory.parameters import BinRule
from refprior.io.histfactory.workspace import Choices, chosen_measurement
from refprior.io.histfactory.xml_files import Element, read_element, starting_folder
from refprior.io.histograms import RootFiles
from refprior.io.th1 import Histogram
from refprior.numerics.arrays import Floats


def read_xml(path: Path, choices: Choices) -> tuple[dict[str, Any], Choices]:
    """The document of one measurement, and the choices with what JSON can't say added."""
    top = read_element(path, "Combination")
    measurements = {element.word("Name"): element for element in reversed(top.each("Measurement"))}
    name, notes = chosen_measurement(list(reversed(measurements)), choices.measurement, str(path))
    measurement, inputs = measurements[name], [element.text for element in top.each("Input")]
    folder = starting_folder(path, inputs)
    if len({(folder / name).resolve() for name in inputs}) < len(inputs):
        raise InputError(f"{path}: an <Input> is given twice, which would count its data twice; keep one")
    with RootFiles(flatten=True) as files:
        converter = _Converter(folder, files, measurement)
        for each in inputs:
            converter.add_channel(read_element(folder / each, "Channel"))
    names = [name for element in measurement.each("POI") for name in element.text.split()]
    choices = choices.with_stated(names, measurement.place)
    strength = choices.poi if isinstance(choices.poi, str) else choices.stated[0]
    config = {"poi": strength, "parameters": converter.settings(strength)}
    document = {
        "channels": converter.channels,
        "observations": converter.observations,
        "measurements": [{"name": name, "config": config}],
    }
    return document, choices._replace(
        notes=(*notes, *files.notes()), rules=converter.rules, edges=converter.edges
    )


class _Location(NamedTuple):
    """The file and the folder in it, which an element hands down to its children."""

    file: str = ""
    folder: str = ""

    def within(self, element: Element, side: str = "") -> "_Location":
        given = element.attributes
        file = given.get(f"HistoFile{side}") or given.get("InputFile") or self.file
        return _Location(file, given.get(f"HistoPath{side}", self.folder))


class _Converter:
    def __init__(self, folder: Path, files: RootFiles, measurement: Element) -> None:
        self.channels: list[dict[str, Any]] = []
        self.observations: list[dict[str, Any]] = []
        self.rules: dict[str, BinRule] = {}
        self.edges: dict[str, Floats | None] = {}
        self._folder, self._files, self._measurement = folder, files, measurement
        self._settings: dict[str, dict[str, Any]] = {}
        self._marked_constant: dict[str, Element] = {}
        self._luminosity = measurement.number("Lumi", "1")
        if self._luminosity <= 0:
            raise InputError(f"{measurement.place} has Lumi={self._luminosity:g}; give a positive one")

    def add_channel(self, channel: Element) -> None:
        name, location = channel.word("Name"), _Location().within(channel)
        if not (data := channel.each("Data")):
            raise InputError(f"{channel.place} has no <Data>; add the observed counts")
        histogram = self._histogram(data[0], location, None)
        counts, self.edges[name] = histogram.values, histogram.edges
        config = next(iter(channel.each("StatErrorConfig")[-1:]), None)
        self.rules[f"staterror_{name}"] = BinRule(
            config is None or config.is_poisson("Poisson"),
            config.number("RelErrorThreshold", "0.05") if config else 0.05,
        )
        samples = [self._sample(sample, name, location, counts.size) for sample in channel.each("Sample")]
        self.channels.append({"name": name, "samples": samples})
        self.observations.append({"name": name, "data": counts.tolist()})

    def settings(self, strength: str) -> list[dict[str, Any]]:
        """The measurement's parameters, once every channel is added."""
        for term in self._measurement.each("ConstraintTerm"):
            if term.word("Type").lower() != "gaussian":
                raise InputError(
                    f"{term.place}: the {term.word('Type')} constraint on {term.text} is not supported; "
                    "remove it, and give a prior with --nuisance-prior, or choose another --measurement"
                )
        for setting in self._measurement.each("ParamSetting"):
            value = setting.number("Val") if "Val" in setting.attributes else None
            for name in setting.text.split():
                self._set(name, value, setting.flag("Const"))
        for name, element in self._marked_constant.items():
            if name != strength and not self._settings[name].get("fixed"):
                raise InputError(
                    f'{element.place} has Const="True", which ROOT ignores or rejects; remove it to leave '
                    f'{name} free, or add <ParamSetting Const="True">{name}</ParamSetting> to the '
                    "<Measurement> to hold it"
                )
        return [{"name": name, **own} for name, own in self._settings.items()]

    def _set(self, name: str, value: float | None, fixed: bool) -> None:
        """``name`` is the parameter's name in ROOT."""
        found = re.fullmatch(r"gamma_(.+)_bin_(\d+)", name)
        if found and (owner := re.sub("^stat_", "staterror_", found[1])) in self.rules:
            rule, index = self.rules[owner], int(found[2])
            starts = rule.starts if value is None else {**rule.starts, index: value}
            self.rules[owner] = rule._replace(starts=starts, held={*rule.held, index} if fixed else rule.held)
            return
        if name == "Lumi":
            if "lumi" not in self._settings:
                return
            name, value = "lumi", value and value / self._luminosity
        own = self._settings.setdefault(name if name in self._settings else name.removeprefix("alpha_"), {})
        own |= {} if value is None else {"inits": [value]}
        own |= {"fixed": True} if fixed else {}

    def _histogram(
        self, element: Element, location: _Location, bins: int | None, side: str = ""
    ) -> Histogram:
        file, folder = location.within(element, side)
        path, name = self._folder / file, posixpath.join(folder, element.word(f"HistoName{side}"))
        if not os.path.isfile(path):  # noqa: PTH113
            raise InputError(f"{element.place}: there is no file {path}; check its InputFile")
        try:
            histogram = self._files.find(path, name)
        except InputError as error:
            raise InputError(f"{element.place}: {error}") from None
        if histogram is None:
            raise InputError(f"{element.place}: {path} has no histogram {name}; check its path and name")
        if bins not in (None, histogram.values.size):
            raise InputError(
                f"{element.place}: {name} has {histogram.values.size} bins but the data have {bins}; rebin it"
            )
        return histogram

    def _sample(self, sample: Element, channel: str, location: _Location, bins: int) -> dict[str, Any]:
        nominal = self._histogram(sample, location, bins)
        modifiers: dict[tuple[str, str], Any] = {}
        # The nominal luminosity scales every sample; its error, only those normalised by theory.
        if sample.flag("NormalizeByTheory", "True"):
            error = self._measurement.number("LumiRelErr", "0.1")
            self._settings["lumi"] = {"auxdata": [1.0], "sigmas": [error]}
            modifiers["lumi", "lumi"] = None
        for element in sample.children:
            if element.tag != "StatError" or element.flag("Activate"):
                name = f"staterror_{channel}" if element.tag == "StatError" else element.word("Name")
                kind, data = self._modifier(element, name, nominal, location.within(sample))
                if (name, kind) in modifiers:
                    raise InputError(f"{element.place} is given twice in the sample; keep one")
                modifiers[name, kind] = data
        return {
            "name": sample.word("Name"),
            "data": self._scaled(nominal.values),
            "modifiers": [{"name": n, "type": kind, "data": data} for (n, kind), data in modifiers.items()],
        }

    def _scaled(self, values: Floats) -> Any:
        return [self._luminosity * value for value in values.tolist()]

    def _modifier(self, element: Element, name: str, nominal: Histogram, where: _Location) -> tuple[str, Any]:
        def values(side: str = "") -> Floats:
            return self._histogram(element, where, nominal.values.size, side).values

        match element.tag:
            case "OverallSys":
                return "normsys", {"hi": element.number("High"), "lo": element.number("Low")}
            case "HistoSys":
                return "histosys", {
                    "hi_data": self._scaled(values("High")),
                    "lo_data": self._scaled(values("Low")),
                }
            case "NormFactor":
                bounds = [element.number("Low"), element.number("High")]
                self._declare(element, name, {"inits": [element.number("Val")], "bounds": [bounds]})
                if element.flag("Const"):
                    self._marked_constant[name] = element
                return "normfactor", None
            case "ShapeFactor":
                self.rules[name] = BinRule()
                starts = {"inits": values().tolist()} if element.attributes.get("HistoName") else {}
                self._declare(element, name, starts | {"fixed": element.flag("Const")})
                return "shapefactor", None
            case "ShapeSys":
                self.rules[name] = BinRule(element.is_poisson("Gaussian"))
                return "shapesys", self._scaled(values() * nominal.values)
        if not element.attributes.get("HistoName"):
            with np.errstate(invalid="ignore"):
                return "staterror", self._scaled(np.sqrt(nominal.variances))
        if element.attributes.get("HistoPath") == "":
            del element.attributes["HistoPath"]  # Here alone, ROOT takes an empty path for the sample's.
        return "staterror", self._scaled(values() * nominal.values)

    def _declare(self, element: Element, name: str, own: dict[str, Any]) -> None:
        if self._settings.setdefault(name, own) != own:
            raise InputError(f"{element.place} has another value or range elsewhere; make them agree")
