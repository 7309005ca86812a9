"""An HS3 likelihood of histfactory_dist, rewritten as the JSON workspace that it stands for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.io.histfactory.fields import member, number, numbers, only_keys, typed
from refprior.io.histfactory.parameters import BinRule
from refprior.io.histfactory.workspace import Choices
from refprior.io.roofit.graph import Standard, Variable
from refprior.io.roofit.hs3.document import Document, binned
from refprior.io.roofit.hs3.models import binned_data
from refprior.io.roofit.hs3.types import Entry
from refprior.models.formulas import Term
from refprior.models.names import alternatives
from refprior.numerics.arrays import Floats

_KINDS = "normfactor", "normsys", "histosys", "staterror", "shapesys", "shapefactor"
_CONSTRAINT_KEYS = "constraint", "constraint_name", "constraint_type"
_MODIFIER_KEYS = "name", "type", "parameter", "parameters", "data", "interpolation", *_CONSTRAINT_KEYS
_GAUSSIAN = "Gauss", "Gaussian"
_FAR = 1e99
_RELATIVE = "The values of a shapesys are read as relative errors, as ROOT writes them."


def is_histfactory(document: Document) -> bool:
    """Whether any distribution of the likelihood is a HistFactory channel."""
    entries = (document.parts["distributions"][name] for name in document.likelihood.distributions)
    return any(entry.get("type") == "histfactory_dist" for entry in entries)


def workspace_of(document: Document, poi: tuple[str, ...] | None) -> tuple[dict[str, Any], Choices]:
    """The workspace, and what its format can't say."""
    choices = Choices(poi=poi).with_stated(document.parameters_of_interest, document.place)
    if "prior" in document.analysis:
        raise InputError(
            f"{document.place}: a HistFactory analysis's prior can't be read; use --nuisance-prior"
        )
    writer, channels, observations = _Writer(document), [], []
    for name, data in zip(document.likelihood.distributions, document.likelihood.data, strict=True):
        entry, place = document.parts["distributions"][name], f"{document.place}, distribution {name!r}"
        if entry.get("type") != "histfactory_dist" or isinstance(data, float) or data.get("type") != "binned":
            raise InputError(
                f"{place}: with a histfactory_dist, every distribution must be one, and have binned data; "
                "give the RooWorkspace instead"
            )
        counts = binned_data(data, f"{document.place}, data {data['name']!r}")[1].ravel().tolist()
        channels.append(writer.channel(name, entry, counts, place))
        observations.append({"name": name, "data": counts})
    if unused := [name for name in document.likelihood.constraints if name not in writer.constraints]:
        raise InputError(
            f"{document.place}: no modifier has the constraint {unused[0]!r}; give the RooWorkspace"
        )
    config = {"poi": choices.stated[0], "parameters": list(writer.settings.values())}
    workspace = {"channels": channels, "observations": observations}
    choices = choices._replace(
        notes=tuple(dict.fromkeys(document.notes)), rules=writer.rules, edges=writer.edges
    )
    return workspace | {"measurements": [{"name": "analysis", "config": config}]}, choices


def _require_contents(sides: dict[str, Any], nominal: list[float], place: str) -> None:
    """The standard's text makes a histosys of shifts, but every program writes the varied contents."""
    varied = np.array([numbers(own, len(nominal), place) for own in sides.values()], float)
    if np.abs(varied).sum() < np.abs(varied - nominal).sum():
        raise InputError(
            f"{place} is nearer to zero than to the sample, so it seems to hold shifts; give the varied "
            "contents, as ROOT does"
        )


class _Writer:
    """Rewrites channels, and gathers the settings of their parameters."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.settings: dict[str, dict[str, Any]] = {}
        self.rules: dict[str, BinRule] = {}
        self.edges: dict[str, Floats | None] = {}
        self.constraints: set[str] = set()
        self._bins: dict[str, tuple[str, int]] = {}

    def channel(self, name: str, entry: dict[str, Any], counts: list[float], place: str) -> dict[str, Any]:
        only_keys(entry, ("name", "type", "axes", "samples", "statError"), place)
        first, *others = binned({"axes": entry.get("axes"), "contents": counts}, place)[0].values()
        self.edges[name] = None if others else np.column_stack([first[:-1], first[1:]])
        rule = typed(entry.get("statError", {}), dict, f"{place}, statError")
        only_keys(rule, ("constraint", "relThreshold"), f"{place}, statError")
        samples = []
        for position, sample in enumerate(member(entry, "samples", list, place), start=1):
            label = typed(typed(sample, dict, place).get("name", f"sample {position}"), str, place)
            own = f"{place}, sample {label!r}"
            only_keys(sample, ("name", "data", "modifiers"), own)
            data = member(sample, "data", dict, own)
            nominal = numbers(member(data, "contents", list, own), len(counts), f"{own}, contents")
            given = typed(sample.get("modifiers", []), list, f"{own}, modifiers")
            modifiers = [self._modifier(each, name, data, rule, own) for each in given]
            samples.append({"name": label, "data": nominal, "modifiers": modifiers})
        return {"name": name, "samples": samples}

    def _modifier(
        self, entry: Any, channel: str, sample: dict[str, Any], rule: dict[str, Any], place: str
    ) -> dict[str, Any]:
        kind = member(entry, "type", str, f"{place}, a modifier")
        label = typed(entry.get("name", entry.get("parameter", kind)), str, f"{place}, a modifier's name")
        place = f"{place}, {kind:.40} {label!r}"
        if kind not in _KINDS:
            raise InputError(f"{place} can't be read; give the RooWorkspace, or {alternatives(kind, _KINDS)}")
        only_keys(entry, _MODIFIER_KEYS, place)
        if entry.get("interpolation", 4) not in (4, "poly6" if kind == "histosys" else 5):
            raise InputError(f"{place} has an interpolation other than ROOT's default; give the RooWorkspace")
        given = [typed(entry[key], str, f"{place}, {key}") for key in _CONSTRAINT_KEYS if key in entry]
        constraint = given[0] if given else None
        if kind in _KINDS[3:]:
            stem = f"gamma_stat_{channel.removeprefix('model_')}" if kind == "staterror" else label
            self._per_bin(stem, entry, len(sample["contents"]), constraint, rule, place)
            return {"name": stem, **self._errors(kind, entry, sample, constraint, place)}
        usual = f"alpha_{label}" if kind != "normfactor" and label not in self.document.variables else label
        name = typed(entry.get("parameter", usual), str, f"{place}, parameter")
        if name in self.document.parts["functions"]:
            raise InputError(f"{place}: its parameter is a function; give the RooWorkspace")
        settings = self._constraint(name, kind, constraint, place)
        self._set(name, self._ranges([name], 1.0 if kind == "normfactor" else 0.0) | settings, place)
        if kind == "normfactor":
            return {"name": name, "type": "lumi" if settings else kind, "data": None}
        data = member(entry, "data", dict, place)
        if kind == "histosys":
            sides = {side: member(data, side, dict, place) for side in ("hi", "lo")}
            data = {f"{side}_data": member(own, "contents", list, place) for side, own in sides.items()}
            _require_contents(data, sample["contents"], place)
        return {"name": name, "type": kind, "data": data}

    def _set(self, name: str, settings: dict[str, Any], place: str) -> None:
        if self.settings.setdefault(name, {"name": name} | settings) != {"name": name} | settings:
            raise InputError(f"{place}: {name!r} has another constraint or range elsewhere; give it one")

    def _ranges(self, names: Sequence[str], usual: float) -> dict[str, Any]:
        variables = [self.document.variables.get(name, Variable(usual, -np.inf, np.inf)) for name in names]
        # A factor without a range is not negative.
        bounds = [
            None if v.high - v.low == np.inf and v.low == -v.high else [max(v.low, -_FAR), min(v.high, _FAR)]
            for v in variables
        ]
        fixed = {"fixed": True} if all(v.constant for v in variables) else {}
        return {"inits": [v.value for v in variables], "bounds": bounds, **fixed}

    def _constraint(self, name: str, kind: str, constraint: str | None, place: str) -> dict[str, Any]:
        """The settings that make a normfactor's constraint, or move that of a normsys or histosys."""
        distributions = self.document.parts["distributions"]
        if kind != "normfactor" and constraint in (None, *_GAUSSIAN):
            return {"auxdata": [0.0]}
        if constraint is None:
            return {}
        pdf = (
            Entry(distributions[constraint], self.document, {}, place).node(True)
            if constraint in distributions
            else None
        )
        if isinstance(pdf, Standard) and pdf.family == "gaussian":
            others = [term for term in (pdf.x, pdf.parameters["mean"]) if term != name]
            centre, width = (
                self._constant(term)
                for term in (others[0] if len(others) == 1 else name, pdf.parameters["sigma"])
            )
            if len(others) == 1 and centre is not None and width and (kind == "normfactor" or width == 1):
                self.constraints.add(constraint)
                return {"auxdata": [centre]} | ({"sigmas": [width]} if kind == "normfactor" else {})
        raise InputError(
            f"{place}: its constraint {constraint!r} is not the usual Gaussian; give the RooWorkspace"
        )

    def _constant(self, term: Term) -> float | None:
        if isinstance(term, float):
            return term
        variable = self.document.variables.get(term) if isinstance(term, str) else None
        return variable.value if variable and variable.constant else None

    def _per_bin(
        self,
        stem: str,
        entry: dict[str, Any],
        bins: int,
        constraint: str | None,
        rule: dict[str, Any],
        place: str,
    ) -> None:
        prefix = stem if entry["type"] == "staterror" else f"gamma_{stem}"
        names = typed(entry.get("parameters", [f"{prefix}_bin_{k}" for k in range(bins)]), list, place)
        if len(names) != bins:
            raise InputError(f"{place} has {len(names)} parameters for {bins} bins; give one for each")
        for index, name in enumerate(names):
            if self._bins.setdefault(typed(name, str, f"{place}, parameters"), (stem, index)) != (
                stem,
                index,
            ):
                raise InputError(
                    f"{place} shares {name!r} with another bin or modifier; give the RooWorkspace"
                )
            self._bins.setdefault(f"{stem} {index}", (name, index))
            if self._bins[f"{stem} {index}"][0] != name:
                raise InputError(f"{place} has other parameters elsewhere; give the two different names")
        rule = rule if entry["type"] == "staterror" else {}
        if (constraint := constraint or rule.get("constraint", "Poisson")) not in (
            "Poisson",
            "Const",
            *_GAUSSIAN,
        ):
            raise InputError(f"{place} has the constraint {constraint!r:.60}; give Poisson or Gauss")
        variables = self.document.variables
        held = [k for k, name in enumerate(names) if name in variables and variables[name].constant]
        threshold = number(rule.get("relThreshold", 0), f"{place}, relThreshold")
        if self.rules.setdefault(stem, own := BinRule(constraint == "Poisson", threshold, held)) != own:
            raise InputError(f"{place} has another constraint in another sample; give it one")
        self._set(stem, self._ranges(names, 1.0), place)

    def _errors(
        self, kind: str, entry: dict[str, Any], sample: dict[str, Any], constraint: str | None, place: str
    ) -> dict[str, Any]:
        if kind == "shapefactor" or (kind == "shapesys" and constraint == "Const"):
            return {"type": "shapefactor", "data": None}
        if kind == "staterror":
            return {"type": kind, "data": member(sample, "errors", list, f"{place}: the sample's data")}
        given = member(member(entry, "data", dict, place), "vals", list, f"{place}, data")
        relative = numbers(given, len(sample["contents"]), f"{place}, vals")
        self.document.notes.append(_RELATIVE)
        return {"type": kind, "data": np.abs(np.multiply(relative, sample["contents"])).tolist()}
