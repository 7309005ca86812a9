"""The rules that turn a data set into a region, as measures for a coverage study.

A measure gives 1 for a discovery, −1 for a withheld claim or else 0, and then the ends of the
region's pieces.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from refprior.engines.protocol import Engine, Loss, Sampling
from refprior.errors import InputError
from refprior.inference.decision import Rule
from refprior.inference.intervals import check_credibility
from refprior.inference.posteriors import Posterior
from refprior.numerics.arrays import Floats
from refprior.studies import frequentist
from refprior.studies.outcomes import Measure, ToyPosterior
from refprior.studies.quantiles import limit_levels, quantile_measure
from refprior.studies.rules import DiscoveryTest, withheld
from refprior.studies.unified import feldman_cousins

Kind: TypeAlias = Literal[
    "upper",
    "central",
    "hpd",
    "intrinsic",
    "search",
    "classical",
    "cls",
    "feldman-cousins",
    "frequentist-search",
]
EMPTY = (-math.inf, -math.inf)
NAMES = {
    "upper": "upper limit",
    "central": "central interval",
    "hpd": "HPD interval",
    "intrinsic": "intrinsic interval",
    "search": "reference search procedure",
    "classical": "classical upper limit",
    "cls": "CLs limit",
    "feldman-cousins": "Feldman–Cousins interval",
    "frequentist-search": "standard frequentist search procedure",
}


@dataclass(frozen=True)
class Procedure:
    """A kind of region with its credibilities. A search quotes its limit at ``credibility``."""

    kind: Kind
    credibility: float
    discovery_credibility: float
    interval_credibility: float
    loss: Loss | None
    rule: Rule

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise InputError(f"kind is {self.kind!r}; choose one of {', '.join(get_args(Kind))}")
        for name in ("credibility", "discovery_credibility", "interval_credibility"):
            check_credibility(getattr(self, name), name)

    @property
    def tests(self) -> bool:
        """Whether the region depends on a test for discovery."""
        return self.kind.endswith("search")

    def measure(self, engine: Engine, test: DiscoveryTest | None) -> Measure:
        """The procedure, applied with this engine's model and prior, and a reference search with its test."""
        if self.kind in ("upper", "central"):
            tail = (1 - self.credibility) / 2
            levels = (
                limit_levels(engine.model, self.credibility) if self.kind == "upper" else [tail, 1 - tail]
            )
            return _untested(quantile_measure(engine, levels))
        if self.kind in ("hpd", "intrinsic"):
            return _untested(
                Measure(lambda data, sampling: self._interval(ToyPosterior(engine, data, sampling)))
            )
        if test is not None:
            return Measure(lambda data, sampling: self._search(test, ToyPosterior(engine, data, sampling)))
        frequentist.single_count(engine.model, 0)
        return Measure(lambda data, sampling: self._frequentist(engine.model, data))

    def _interval(self, post: Posterior) -> list[float]:
        credibility = self.interval_credibility if self.tests else self.credibility
        pieces = post.interval(credibility, "hpd" if self.kind == "hpd" else "intrinsic", self.loss).pieces
        return [end for piece in pieces for end in piece]

    def _search(self, test: DiscoveryTest, post: Posterior) -> list[float]:
        if (decision := test.decision(post)).discovery:
            return [1.0, *self._interval(post)]
        low = post.lower_limit(self.credibility) if post.model.is_two_sided else post.model.support[0]
        return [-withheld(decision), low, post.upper_limit(self.credibility)]

    def _frequentist(self, model: Any, data: Floats) -> list[float]:
        if self.kind == "frequentist-search":
            levels = self.discovery_credibility, self.interval_credibility, self.credibility
            found = frequentist.frequentist_search(model, data, *levels)
            return [float(found.discovery), *(found.interval or EMPTY)]
        if self.kind == "feldman-cousins":
            signal, background = model.means[0, 0], model.means[0, 1:].sum()
            return [0.0, *(end / signal for end in feldman_cousins(data[0], background, self.credibility))]
        rule = frequentist.cls_limit if self.kind == "cls" else frequentist.classical_limit
        limit = rule(model, data, self.credibility)
        return [0.0, *(EMPTY if limit is None else (0.0, limit))]


def _untested(ends: Measure) -> Measure:
    def each(data: Any, sampling: Sampling) -> list[float]:
        return [0.0, *ends.each(data, sampling)]

    def together(datasets: Sequence[Any]) -> tuple[Floats, Floats]:
        assert ends.together
        values, errors = ends.together(datasets)
        return np.insert(values, 0, 0.0, axis=1), np.insert(errors, 0, 0.0, axis=1)

    return Measure(each, ends.together and together)


def covers(values: Floats, strength: float) -> Any:
    """Which of a measure's regions hold the strength."""
    return ((values[:, 1::2] <= strength) & (strength <= values[:, 2::2])).any(axis=1)
