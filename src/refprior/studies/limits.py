"""An observed limit and the expected ones, as one result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from refprior.display.findings import details_of
from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, with_errors
from refprior.engines.protocol import PRIOR_TITLES
from refprior.engines.select import PriorLike, as_model, as_prior, engine_for
from refprior.errors import InputError
from refprior.inference.limits import UpperLimit, limit_of
from refprior.inference.posteriors import Posterior, posterior
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate
from refprior.numerics.progress import Job

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from refprior.display.plots.figures import Destination
    from refprior.studies.expectations import ExpectedLimits

CLS_CAVEAT = "Asymptotic CLs profiles the nuisances, and is unreliable with only a few events."
BAND_NAMES = ("−2σ", "−1σ", "median", "+1σ", "+2σ")

_SHARE_OF_BANDS = 0.9


@dataclass(frozen=True)
class ClsLimits:
    """The asymptotic CLs limit, and those expected of the background-only fit from −2σ to +2σ.

    A two-sided parameter has the same below its null, as ``lower``.
    """

    observed: Estimate
    expected: Sequence[Estimate]
    confidence: float
    lower: ClsLimits | None = None

    def rows(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        rows = []
        for side, own in {"lower ": self.lower, "upper " * bool(self.lower): self}.items():
            labels = [f"{format_credibility(self.confidence)} CLs {side}limit"]
            labels += [f"CLs {side}expected, {band}" for band in BAND_NAMES]
            values = (own.observed, *own.expected) if own else ()
            rows += [(label, _limit_text(value)) for label, value in zip(labels, values, strict=False)]
        return rows

    def as_dict(self) -> dict[str, Any]:
        """The figures by name."""
        figures = with_errors(cls_limit=self.observed, cls_expected_limits=list(self.expected))
        if lower := self.lower:
            figures |= with_errors(
                cls_lower_limit=lower.observed, cls_expected_lower_limits=list(lower.expected)
            )
        return {**figures, "notes": [CLS_CAVEAT]}


def _limit_text(limit: Estimate) -> str:
    """Only the end of a range has no error."""
    return format_number(limit, 4) + " (the end of the range, so nothing is excluded)" * (not limit.error)


@dataclass(frozen=True)
class Limits:
    """Any part may be absent: the observed limit in a blind analysis, the others unless asked for."""

    observed: UpperLimit | None
    expected: ExpectedLimits | None
    prior: str
    cls: ClsLimits | None = None

    def report(self) -> Report:
        """The observed limit above the expected ones, and then those of CLs."""
        report = self._bayesian()
        if self.cls is None:
            return report
        return replace(report, rows=[*report.rows, *self.cls.rows()], notes=[CLS_CAVEAT, *report.notes])

    def _bayesian(self) -> Report:
        reports = [part.report() for part in (self.observed, self.expected) if part is not None]
        if self.observed is None:
            return replace(reports[0], title=f"{reports[0].title} ({PRIOR_TITLES[self.prior]})")
        if self.expected is None:
            return reports[0]
        first, second = reports
        bands = [
            (f"Expected{',' * (not self.expected.lower_limits)} {name}", value) for name, value in second.rows
        ]
        return replace(first, rows=[*first.rows, *bands], notes=[*second.notes, *first.notes])

    def plot(self, path: Destination = None) -> Figure:
        """Draw the posterior and its limit, above the expected limits and those of CLs."""
        from refprior.display.plots.posteriors import Band
        from refprior.inference.views import plot_limit

        if (limit := self.observed) is None:
            raise InputError("a blind analysis has no posterior to draw")
        bands = [Band("Bayesian", limit.upper_limit, self.expected.limits if self.expected else ())]
        if limit.lower_limit is not None:
            bands.append(
                Band("Bayesian", limit.lower_limit, self.expected.lower_limits if self.expected else ())
            )
        bands += [
            Band("CLs", own.observed, own.expected) for own in (self.cls, self.cls and self.cls.lower) if own
        ]
        return plot_limit(
            limit.posterior, path, limit.credibility, bands if self.expected or self.cls else ()
        )

    def as_dict(self) -> dict[str, Any]:
        """The keys of all parts; the observed limit is null in a blind analysis."""
        figures: dict[str, Any] = {"upper_limit": None, "upper_limit_error": None, "prior": self.prior}
        for part in (self.observed, self.expected, self.cls):
            figures |= {} if part is None else part.as_dict()
        notes = list(self.report().notes)
        return {**figures, **details_of(notes), "notes": notes}


def is_blind(expected: dict[str, Any] | None) -> bool:
    """Whether the counts of the signal regions must stay unread."""
    return bool(expected and expected["blind"])


def check_cls(cls: bool, expected: dict[str, Any] | None) -> None:
    """Refuse CLs in a blind analysis."""
    if cls and is_blind(expected):
        raise InputError(
            "CLs and its expected limits come from fits to all the counts, which a blind analysis must not "
            "read; leave --cls (cls=True) out, or use --asimov in place of --blind"
        )


def cls_limits_of(model: Model, observed: Any, confidence: float) -> ClsLimits:
    """The limits that pyhf and Combine's AsymptoticLimits give."""
    engine = engine_for(model, "flat")
    data, lower = engine.model.validate(observed), None
    upper = engine.asymptotic_cls(data, confidence)
    if engine.model.is_two_sided:
        lower = ClsLimits(*engine.asymptotic_lower_cls(data, confidence), confidence)
    return ClsLimits(*upper, confidence, lower)


def limits_of(
    model: Model,
    observed: Any,
    prior: PriorLike,
    credibility: float,
    expected: dict[str, Any] | None,
    executor: Any = None,
    cls: bool = False,
    posterior_of: Callable[[Model, Any], Posterior] | None = None,
    **sampling: Any,
) -> Limits:
    """The observed limit, and the bands if ``expected`` holds the keywords of `expected_limits`."""
    check_cls(cls, expected)
    if len(as_model(model).parameters_of_interest) > 1 and model.null is None and not is_blind(expected):
        # Such as a mass beside a rate. It still has its observed limits.
        expected, cls = None, False
    # CLs comes first, since it is quick and some models refuse it.
    profiled = cls_limits_of(model, observed, credibility) if cls else None
    bands = limit = None
    job = Job(sampling.get("progress"))
    if expected is not None:
        from refprior.studies.expectations import expected_limits
        from refprior.studies.outcomes import MEDIAN_TOLERANCE

        looser = {**sampling, "tolerance": min(MEDIAN_TOLERANCE * sampling["tolerance"], 0.5)}
        looser["progress"] = job.step(_SHARE_OF_BANDS)
        bands = expected_limits(model, observed, credibility, prior, executor=executor, **(looser | expected))
    # The bands of a model with a blind window are for the whole range, but its data are only the sidebands.
    if not (is_blind(expected) or (expected is not None and as_model(model).is_blinded)):
        sampling["progress"] = job.step(1.0)
        found = (
            posterior_of(model, observed) if posterior_of else posterior(model, observed, prior, **sampling)
        )
        limit = limit_of(found, credibility)
    return Limits(limit, bands, as_prior(prior).name, profiled)
