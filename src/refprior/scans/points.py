"""One analysis among many: a point of a scan, or a row of a table."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from refprior.errors import InputError, RefpriorError, as_own
from refprior.inference.verdict import NO_CLAIM
from refprior.numerics.estimate import Estimate


@dataclass(frozen=True)
class Point:
    """One signal point's results, or the reason for having none.

    Attributes
    ----------
    values
        Its coordinates, such as masses, by label.
    figures
        The JSON keys of ``limit``, and of ``significance`` if that was asked for. Numbers that have
        an error are of type `Estimate`. Empty if the point failed.
    digest
        Of the model, the data and the settings that gave these figures.
    """

    name: str
    values: Mapping[str, Any] = field(default_factory=dict)
    figures: Mapping[str, Any] = field(default_factory=dict)
    failure: RefpriorError | None = None
    digest: str | None = None

    @property
    def upper_limit(self) -> Estimate | None:
        """The observed limit on the strength; None if the point failed or is blind."""
        return self.figures.get("upper_limit")

    @property
    def lower_limit(self) -> Estimate | None:
        """The other observed limit of a two-sided parameter."""
        return self.figures.get("lower_limit")

    @property
    def is_two_sided(self) -> bool:
        """Whether its limits, observed or expected, are the two ends of an interval."""
        return "lower_limit" in self.figures or "expected_lower_limits" in self.figures

    def of(self, name: str) -> "Point":
        """The results for one of several parameters of interest."""
        figures = self.figures.get("pois", {self.figures.get("parameter"): self.figures}).get(name)
        if self.failure or figures is not None:
            return replace(self, figures=figures or {})
        return replace(self, figures={}, failure=InputError(f"there is no result for {name}"))

    @property
    def expected_limits(self) -> list[Estimate] | None:
        """The limits expected without a signal, from −2σ to +2σ, if they were asked for."""
        return self.figures.get("expected_limits")

    @property
    def mean_shift(self) -> Mapping[str, Any] | None:
        """If the nuisances move the yields' prior means enough to matter to the limit: which, and how."""
        return self.figures.get("mean_shift")

    @property
    def measure(self) -> str | None:
        """The first of Z_PP, Z_profile and Z_HPD that has a value. Older scans have no Z_profile."""
        names = ("Z_PP", "Z_profile", "Z_HPD")
        return next((name for name in names if self.figures.get(name.lower()) is not None), None)

    @property
    def excess(self) -> float:
        """The local significance by that `measure`, or minus infinity."""
        return self.figures[self.measure.lower()] if self.measure else -math.inf

    @property
    def notable(self) -> bool:
        """Whether its search claims a discovery, or finds an excess by any measure."""
        return not self.figures.get("verdict", NO_CLAIM).startswith(NO_CLAIM)

    def outcome(self) -> dict[str, Any]:
        """The figures, or the failure under the key ``error``."""
        return {"error": str(self.failure)} if self.failure else dict(self.figures)

    def as_dict(self) -> dict[str, Any]:
        """The point as JSON's keys and values."""
        return {"name": self.name, "values": dict(self.values), **self.outcome(), "digest": self.digest}


def parameter_of(points: Sequence[Point]) -> str:
    """The name of the points' one parameter of interest; empty for a plain strength."""
    return str(next((point.figures["parameter"] for point in points if "parameter" in point.figures), ""))


def attempt(name: str, values: Mapping[str, Any], analyse: Callable[[], Mapping[str, Any]]) -> Point:
    """Run one analysis, so that its failure doesn't lose the others."""
    try:
        return Point(name, values, analyse())
    except Exception as error:
        return Point(name, values, failure=as_own(error))
