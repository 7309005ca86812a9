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
    """The strength below which the posterior has the given credibility."""

    upper_limit: Estimate
    credibility: float
    posterior: Posterior
    alternatives: tuple[AlternativeLimit, ...] = ()

    def rows(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        row = f"{format_credibility(self.credibility)} upper limit", format_number(self.upper_limit)
        return [row, *(own.row() for own in self.alternatives)]

    def report(self) -> Report:
        return self.posterior.report_of("Upper limit", self.rows())

    def as_dict(self) -> dict[str, Any]:
        """The figures by name."""
        figures = with_errors(upper_limit=self.upper_limit)
        if self.alternatives:
            figures["alternatives"] = [own.as_dict() for own in self.alternatives]
        return {**figures, "credibility": self.credibility, **self.posterior.context()}


def limit_of(posterior: Posterior, credibility: float = 0.95) -> UpperLimit:
    """The upper limit, with the assumptions behind it."""
    limit = posterior.upper_limit(credibility)
    return UpperLimit(limit, credibility, posterior, alternative_limits(posterior, credibility))
