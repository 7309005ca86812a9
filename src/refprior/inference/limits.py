"""An upper limit as a result."""

from dataclasses import dataclass
from typing import Any

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, with_errors
from refprior.inference.averaging import AlternativeLimit, alternative_limits
from refprior.inference.posteriors import Posterior
from refprior.numerics.estimate import Estimate


@dataclass(frozen=True, repr=False)
class UpperLimit(Result):
    """The strength below which the posterior has the given credibility.

    A two-sided parameter has a ``lower_limit`` too, and that credibility lies between the two.
    """

    upper_limit: Estimate
    credibility: float
    posterior: Posterior
    alternatives: tuple[AlternativeLimit, ...] = ()
    lower_limit: Estimate | None = None

    def rows(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        level, ends = (
            format_credibility(self.credibility),
            {"lower": self.lower_limit, "upper": self.upper_limit},
        )
        rows = [
            (f"{level} {side} limit", format_number(end)) for side, end in ends.items() if end is not None
        ]
        return [*rows, *(own.row() for own in self.alternatives)]

    def report(self) -> Report:
        return self.posterior.report_of(
            "Upper limit" if self.lower_limit is None else "Two-sided limits", self.rows()
        )

    def as_dict(self) -> dict[str, Any]:
        """The figures by name."""
        figures = with_errors(upper_limit=self.upper_limit)
        if self.lower_limit is not None:
            figures = with_errors(lower_limit=self.lower_limit) | figures
        if self.alternatives:
            figures["alternatives"] = [own.as_dict() for own in self.alternatives]
        return {**figures, "credibility": self.credibility, **self.posterior.context()}


def limit_of(posterior: Posterior, credibility: float = 0.95) -> UpperLimit:
    """The upper limit, with the assumptions behind it."""
    limit = posterior.upper_limit(credibility)
    lower = posterior.lower_limit(credibility) if posterior.model.is_two_sided else None
    return UpperLimit(limit, credibility, posterior, alternative_limits(posterior, credibility), lower)
