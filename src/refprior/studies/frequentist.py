"""Frequentist limits for one count, and the standard search procedure built on them.

Uncertain yields are averaged over their priors, so the count's distribution is the one that the
reference analysis uses. With known yields these are the textbook Poisson constructions.

Neyman, Phil. Trans. R. Soc. A 236, 333 (1937); Cousins and Highland, Nucl. Instrum. Meth. A 320, 331
(1992); for CLs, Read, J. Phys. G 28, 2693 (2002).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import ExactCounts
from refprior.engines.select import exact_counts_of
from refprior.errors import ComputationError, InputError
from refprior.inference.decision import DISCOVERY_CREDIBILITY
from refprior.inference.intervals import check_credibility
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value
from refprior.numerics.roots import bracketed_root
from refprior.studies.counts import CountDistribution

_ACCURACY = 1e-7


def classical_limit(model: Model, observed: Any, confidence: float = 0.95) -> Estimate | None:
    """Neyman's upper limit for one count; None when it excludes every strength, zero included."""
    check_credibility(confidence, "confidence")
    single, count = single_count(model, observed)
    return _strength_at(
        single, count, lambda s: _tails(single, count + 1, s)[0] - (1 - confidence), 1e-10 * (1 - confidence)
    )


def cls_limit(model: Model, observed: Any, confidence: float = 0.95) -> Estimate:
    """The strength at which CLs = P(N ≤ n | strength) / P(N ≤ n | 0) falls to ``1 − confidence``."""
    check_credibility(confidence, "confidence")
    single, count = single_count(model, observed)
    without_signal = _log_at_most(single, count, 0.0)
    limit = _strength_at(
        single,
        count,
        lambda s: _log_at_most(single, count, s) - without_signal - math.log1p(-confidence),
        1e-10,
    )
    assert limit is not None  # CLs is 1 at zero strength.
    return limit


def central_interval(model: Model, observed: Any, confidence: float) -> tuple[Estimate, Estimate] | None:
    """Neyman's central interval for one count; None when it is empty."""
    single, count = single_count(model, observed)
    high = classical_limit(model, observed, (1 + confidence) / 2)
    low = _strength_at(
        single, count, lambda s: (1 - confidence) / 2 - _tails(single, count, s)[1], 1e-10 * (1 - confidence)
    )
    return None if high is None else (low or Estimate(0.0), high)


@dataclass(frozen=True, repr=False)
class FrequentistSearch(Result):
    """The outcome of the standard search procedure.

    Attributes
    ----------
    interval
        A central interval after a discovery, and otherwise zero to the upper limit; None if empty.
    """

    discovery: bool
    p_value: Estimate
    z: Estimate
    interval: tuple[Estimate, Estimate] | None
    confidence: float

    def report(self) -> Report:
        kind = "central interval" if self.discovery else "upper limit"
        ends = self.interval and [format_number(end) for end in self.interval]
        shown = "empty" if not ends else f"[{', '.join(ends)}]" if self.discovery else ends[1]
        empty = " Every strength is excluded, even zero." * (not ends)
        return Report(
            "Standard frequentist search",
            [
                ("p-value", format_number(self.p_value, 4)),
                ("Z", format_number(self.z, 4)),
                (f"{format_credibility(self.confidence)} {kind}", shown),
            ],
            conclusion=("Discovery." if self.discovery else "No claim.") + empty,
        )

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        values = with_errors(p_value=self.p_value, z=self.z, interval=self.interval)
        return {"discovery": self.discovery, **values, "confidence": self.confidence}


def frequentist_search(
    model: Model,
    observed: Any,
    discovery_confidence: float = DISCOVERY_CREDIBILITY,
    interval_confidence: float = 0.68,
    limit_confidence: float = 0.95,
) -> FrequentistSearch:
    """The standard procedure for one count: a test, then an interval or a limit by its outcome.

    References
    ----------
    Demortier, "Search procedures in high energy physics", O-Bayes09.
    """
    check_credibility(discovery_confidence, "discovery_confidence")
    check_credibility(interval_confidence, "interval_confidence")
    check_credibility(limit_confidence, "limit_confidence")
    single, count = single_count(model, observed)
    log_p = single.log_background_tail(np.array([count]))
    discovery = log_p <= math.log1p(-discovery_confidence)
    if discovery:
        interval = central_interval(model, observed, interval_confidence)
    else:
        limit = classical_limit(model, observed, limit_confidence)
        interval = None if limit is None else (Estimate(0.0), limit)
    confidence = interval_confidence if discovery else limit_confidence
    return FrequentistSearch(discovery, *p_and_z(log_p), interval, confidence)


def p_and_z(log_p: Estimate) -> tuple[Estimate, Estimate]:
    """A one-sided p-value and its Gaussian significance."""
    return Estimate(math.exp(log_p), math.exp(log_p) * log_p.error), z_value(log_p)


def single_count(model: Model, observed: Any) -> tuple[ExactCounts, float]:
    """The distribution of the count, and the count, if the exact constructions apply to them."""
    if (single := exact_counts_of(model)) is None or single.bins > 1:
        raise InputError("the exact frequentist constructions are for a counting model of one bin")
    count = float(model.validate(observed)[0])
    if not count.is_integer():
        raise InputError(f"observed is {count:g}; the frequentist constructions need a whole count")
    return single, count


def _tails(single: ExactCounts, count: float, strength: float) -> tuple[float, float]:
    below, above = CountDistribution(single, np.array([strength])).tails(np.array([count]))
    return below.item(), above.item()


def _log_at_most(single: ExactCounts, count: float, strength: float) -> float:
    """Also far below the background, where the probability underflows: there the terms fall fast."""
    if (probability := _tails(single, count + 1, strength)[0]) > 1e-8:
        return math.log(probability)
    length = 256
    while True:
        logs = single.log_probability(np.arange(max(count - length, 0), count + 1), np.array([strength]))[0]
        if length >= count or logs[0] < logs[-1] - 40:
            return float(np.logaddexp.reduce(logs))
        length *= 8


def _strength_at(
    single: ExactCounts, count: float, falling: Callable[[float], float], tolerance: float
) -> Estimate | None:
    """The root of a function that falls with the strength; None if it starts below zero."""
    if falling(0.0) <= 0:
        return None
    signal, background = single.means[0, 0], single.means[0, 1:].sum()
    low, high = 0.0, (max(count - background, 0.0) + 2 * math.sqrt(count + 1)) / signal
    while falling(high) > 0:
        low, high = high, 2 * high
        if high * signal > 1e13:
            raise ComputationError("no strength is excluded: the signal's yield may be too close to zero")
    root = bracketed_root(falling, low, high, tolerance)
    return Estimate(root, _ACCURACY * high)
