"""The priors of a workspace's parameters: each modifier's constraint, with the measurement's settings."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from refprior.errors import InputError
from refprior.io.histfactory.fields import numbers, only_keys, typed
from refprior.models.priors import Fixed, Free, GammaPrior, Normal, NuisancePrior

Family = Literal["normsys or histosys", "normfactor", "lumi", "shapefactor", "staterror", "shapesys"]

_UNIT_NORMAL = Normal()
_SETTINGS: dict[Family, tuple[str, ...]] = {
    "normsys or histosys": ("auxdata",),
    "normfactor": (),
    "shapefactor": (),
    "lumi": ("auxdata", "sigmas"),
    "staterror": ("auxdata", "sigmas"),
    "shapesys": ("auxdata", "factors"),
}


class BinRule(NamedTuple):
    """What XML can say of a per-bin modifier, and JSON can't.

    Attributes
    ----------
    poisson
        The constraint is Poisson, not normal.
    threshold
        The relative error below which a bin has no parameter.
    held, starts
        The bins that are constant, and the values given to single bins.
    """

    poisson: bool = False
    threshold: float = 0.0
    held: Collection[int] = ()
    starts: Mapping[int, float] = {}


@dataclass
class ParameterSet:
    """The parameters that modifiers of one name share.

    Attributes
    ----------
    names
        One name, or one for each bin.
    yields, variances
        For staterror and shapesys, the sums over their samples in each bin.
    """

    family: Family
    names: list[str]
    yields: list[float] = field(default_factory=list)
    variances: list[float] = field(default_factory=list)

    def priors(self, settings: dict[str, Any], rule: BinRule | None, place: str) -> dict[str, NuisancePrior]:
        """Each parameter's prior, given the measurement's entry for the set."""
        if not settings and self.family == "normsys or histosys":
            return {self.names[0]: _UNIT_NORMAL}
        size, rule = len(self.names), rule or BinRule(self.family == "shapesys")
        if max([0, *rule.held]) >= size:
            raise InputError(f"{place} has no bin {max(rule.held)}; bins are numbered from 0")
        only_keys(settings, ("name", "inits", "bounds", "fixed", *_SETTINGS[self.family]), place)
        given = {
            key: numbers(settings[key], size, f"{place}, {key}")
            for key in ("inits", *_SETTINGS[self.family])
            if key in settings
        }
        if self.family == "lumi" and not {"auxdata", "sigmas"} <= given.keys():
            raise InputError(f"{place} needs 'auxdata' and 'sigmas'; give the luminosity and its error")
        ranges = typed(settings.get("bounds", [None] * size), list, f"{place}, bounds")
        if len(ranges) != size:
            raise InputError(f"{place}, bounds has {len(ranges)} values; give {size}, each as [low, high]")
        fixed = typed(settings.get("fixed", False), bool, f"{place}, fixed")
        priors: dict[str, NuisancePrior] = {}
        for index, name in enumerate(self.names):
            own = {key: float(values[index]) for key, values in given.items()}
            default = 0.0 if self.family == "normsys or histosys" else 1.0
            start = own.get("inits", own["auxdata"] if self.family == "lumi" else default)
            start = rule.starts.get(index, start)
            if ranges[index] is None:
                # A fitting tool's default range is no evidence. Only a factor's sign is known.
                low, high = -math.inf if self.family == "normsys or histosys" else 0.0, math.inf
            else:
                low, high = map(float, numbers(ranges[index], 2, f"{place}, bounds"))
            if fixed or index in rule.held:
                priors[name] = Fixed(start)
            else:
                # pyhf holds a bin without an error, unless the measurement frees it.
                priors[name] = self._prior(index, own, rule, "fixed" in settings, start, low, high)
        return priors

    def _prior(
        self,
        index: int,
        own: dict[str, float],
        rule: BinRule,
        freed: bool,
        start: float,
        low: float,
        high: float,
    ) -> NuisancePrior:
        if self.family in ("normfactor", "shapefactor"):
            return Free(start, low, high)
        if self.family in ("normsys or histosys", "lumi"):
            sd = own.get("sigmas", 1.0)
            return Normal(own.get("auxdata", 0.0), sd, low, high) if sd else Fixed(start)
        relative = math.sqrt(self.variances[index]) / abs(self.yields[index]) if self.yields[index] else 0.0
        if not 1e-100 < relative < 1e100 or relative < rule.threshold:
            if not freed:
                return Fixed(start)
            relative = 1.0
        if not rule.poisson:
            return Normal(own.get("auxdata", 1.0), own.get("sigmas", relative), low, high)
        return GammaPrior(own.get("auxdata", relative**-2) + 1, own.get("factors", relative**-2), low, high)
