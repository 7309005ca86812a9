"""An observed limit and the expected ones, as one result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from refprior.display.report import Report
from refprior.engines.protocol import PRIOR_TITLES
from refprior.engines.select import PriorLike, as_prior
from refprior.inference.limits import UpperLimit, limit_of
from refprior.inference.posteriors import posterior
from refprior.models.protocol import Model

if TYPE_CHECKING:
    from refprior.studies.expectations import ExpectedLimits


@dataclass(frozen=True)
class Limits:
    """Either part may be absent: the observed limit in a blind analysis, the others unless asked for."""

    observed: UpperLimit | None
    expected: ExpectedLimits | None
    prior: str

    def report(self) -> Report:
        """The observed limit above the expected ones."""
        reports = [part.report() for part in (self.observed, self.expected) if part is not None]
        if self.observed is None:
            return replace(reports[0], title=f"{reports[0].title} ({PRIOR_TITLES[self.prior]})")
        if self.expected is None:
            return reports[0]
        first, second = reports
        bands = [(f"Expected, {name}", value) for name, value in second.rows]
        return replace(first, rows=[*first.rows, *bands], notes=[*second.notes, *first.notes])

    def as_dict(self) -> dict[str, Any]:
        """The keys of both parts; the observed limit is null in a blind analysis."""
        figures: dict[str, Any] = {"upper_limit": None, "upper_limit_error": None, "prior": self.prior}
        for part in (self.observed, self.expected):
            figures |= {} if part is None else part.as_dict()
        return {**figures, "notes": list(self.report().notes)}


def is_blind(expected: dict[str, Any] | None) -> bool:
    """Whether the counts of the signal regions must stay unread."""
    return bool(expected and expected["blind"])


def limits_of(
    model: Model,
    observed: Any,
    prior: PriorLike,
    credibility: float,
    expected: dict[str, Any] | None,
    executor: Any = None,
    **sampling: Any,
) -> Limits:
    """The observed limit, and the bands if ``expected`` holds the keywords of `expected_limits`."""
    bands = limit = None
    if expected is not None:
        from refprior.studies.expectations import expected_limits
        from refprior.studies.outcomes import MEDIAN_TOLERANCE

        looser = {**sampling, "tolerance": min(MEDIAN_TOLERANCE * sampling["tolerance"], 0.5)}
        bands = expected_limits(model, observed, credibility, prior, executor=executor, **(looser | expected))
    if not is_blind(expected):
        limit = limit_of(posterior(model, observed, prior, **sampling), credibility)
    return Limits(limit, bands, as_prior(prior).name)
