"""One data set under every prior, loss and frequentist construction, side by side."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, naming, titled, with_errors
from refprior.engines.protocol import ExactCounts
from refprior.engines.select import PriorLike, engine_for
from refprior.errors import InputError, RefpriorError
from refprior.inference.evidence import Significance, significance_of
from refprior.inference.intervals import Interval, check_credibility
from refprior.inference.posteriors import Posterior, posterior
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate
from refprior.studies import frequentist
from refprior.studies.expectations import BAND_NAMES
from refprior.studies.hybrid import toy_cls_limit
from refprior.studies.limits import CLS_CAVEAT
from refprior.studies.populations import as_single_bin
from refprior.studies.unified import feldman_cousins

_NAMES = {
    "method1": "Method 1",
    "method2": "Method 2",
    "flat": "Flat",
    "method1_flat_normalisations": "Method 1, flat free normalisations",
    "flat_reference_normalisations": "Flat, 1/√k free normalisations",
    "cls": "CLs",
    "cls_asymptotic": "CLs, asymptotic",
    "classical": "Classical",
    "feldman_cousins": "Feldman–Cousins, upper end",
}


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """Upper limits on one data set.

    Attributes
    ----------
    limits
        By method: ``"method1"``, ``"method2"``, ``"flat"``, and those that the model allows of
        ``"method1_flat_normalisations"``, ``"flat_reference_normalisations"``, ``"cls"``,
        ``"cls_asymptotic"``, ``"classical"`` and ``"feldman_cousins"``.
    missing
        For each method that gives no limit, the reason.
    lower_limits
        For a two-sided parameter, those of the Bayesian methods.
    expected_cls
        The asymptotic CLs limit's expected quantiles, from −2σ to +2σ.
    """

    limits: dict[str, Estimate]
    missing: dict[str, str]
    expected_cls: tuple[Estimate, ...] | None
    credibility: float
    notes: tuple[str, ...]
    lower_limits: dict[str, Estimate] = field(default_factory=dict)
    parameter: str = ""

    @property
    def title(self) -> str:
        """What is compared."""
        side = "two-sided" if self.lower_limits else "upper"
        return titled(f"{format_credibility(self.credibility)} {side} limits", self.parameter)

    def report(self) -> Report:
        rows = [
            (name, *self._cells(key))
            for key, name in _NAMES.items()
            if key in self.limits or key in self.missing
        ]
        notes = [f"{_NAMES[key]} gives none: {reason}." for key, reason in self.missing.items()]
        if self.expected_cls:
            bands = (f"{n} {format_number(v, 4)}" for n, v in zip(BAND_NAMES, self.expected_cls, strict=True))
            notes.append(f"Expected asymptotic CLs limits: {', '.join(bands)}.")
        header = ("lower limit", "upper limit") if self.lower_limits else ("limit", "ratio to Method 1")
        return Report(self.title, rows, ("method", *header), notes=(*notes, *self.notes))

    def _cells(self, key: str) -> tuple[str, str]:
        limit, base = self.limits.get(key), self.limits.get("method1")
        if self.lower_limits:
            low, high = (
                "none" if end is None else format_number(end) for end in (self.lower_limits.get(key), limit)
            )
            return low, high
        if limit is None or not base or key == "method1":
            return "none" if limit is None else format_number(limit), ""
        ratio = Estimate(limit / base, abs(complex(limit.error / base, limit * base.error / base**2)))
        return format_number(limit), format_number(ratio, 4)

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        errors = {key: limit.error for key, limit in self.lower_limits.items()}
        return {
            **naming(self.parameter),
            **({"lower_limits": self.lower_limits, "lower_limits_error": errors} if errors else {}),
            "upper_limits": {**self.limits, **dict.fromkeys(self.missing)},
            "upper_limits_error": {key: limit.error for key, limit in self.limits.items()},
            "missing": self.missing,
            **with_errors(expected_cls=self.expected_cls),
            "credibility": self.credibility,
            "notes": self.notes,
        }

    def plot(self, path: Any = None) -> Any:
        """Draw the limits as bars; returns the Matplotlib figure."""
        from refprior.display.plots.studies import draw_limits

        names, starts = (
            [_NAMES[key] for key in self.limits],
            [self.lower_limits.get(key, 0.0) for key in self.limits],
        )
        return draw_limits(self.title, names, list(self.limits.values()), path, starts, self.parameter)


def compare(
    model: Model, observed: Any, credibility: float = 0.95, *, executor: Any = None, **sampling: Any
) -> Comparison:
    """The upper limit under Method 1, Method 2 and a flat prior, beside CLs.

    Free normalisations are also given each other's priors, and one count also gets the classical
    and Feldman–Cousins limits. A method that doesn't apply is listed with its reason. ``executor``
    takes the toys of CLs, where it needs them. Further keywords are those of `posterior`.
    """
    check_credibility(credibility)
    observed, notes, engine = model.validate(observed), [], engine_for(model, "flat")
    posteriors: dict[str, Posterior] = {}
    expected: list[Estimate] = []

    def bayesian(key: str, prior: str, power: float | None = None) -> Estimate:
        variant = model if power is None else model.with_free_power(power)
        posteriors[key] = posterior(variant, observed, prior, **sampling)
        return posteriors[key].upper_limit(credibility)

    def asymptotic() -> Estimate:
        limit, bands = engine.asymptotic_cls(observed, credibility)
        expected.extend(bands)
        notes.append(CLS_CAVEAT)
        return limit

    def from_toys() -> Estimate:
        post = posteriors.get("method1") or posterior(model, observed, "flat", **sampling)
        limit, toys = toy_cls_limit(post, credibility, executor)
        notes.append(f"CLs is from {toys}, with the ratio of marginal likelihoods as statistic.")
        return limit

    methods: dict[str, Callable[[], Estimate]] = {
        prior: partial(bayesian, prior, prior) for prior in ("method1", "method2", "flat")
    }
    if model.free_names and not model.parameters_of_interest:
        for key, power, prior in (
            ("method1_flat_normalisations", 0.0, "method1"),
            ("flat_reference_normalisations", -0.5, "flat"),
        ):
            methods[key] = partial(bayesian, key, prior, power)
    if single := as_single_bin(engine):
        methods["cls"] = partial(frequentist.cls_limit, model, observed, credibility)
        methods["cls_asymptotic"] = asymptotic
        methods["classical"] = partial(_classical, model, observed, credibility)
        methods["feldman_cousins"] = partial(_unified, single, observed, credibility)
        if single.sds.any():
            notes.append(
                "CLs and the classical limit average the yields over their priors; "
                "Feldman–Cousins ignores their errors."
            )
    elif model.is_two_sided:
        pass  # CLs is for a signal against none.
    elif model.as_bins():
        methods["cls_asymptotic"] = asymptotic
    else:
        methods["cls"] = from_toys

    limits, failures = {}, {}
    for key, method in methods.items():
        try:
            limits[key] = method()
        except RefpriorError as error:
            failures[key] = error
    if not limits.keys() & {"method1", "method2", "flat"}:
        raise failures["method1"]
    notes += next(iter(posteriors.values())).notes
    missing = {key: str(error).rstrip(".") for key, error in failures.items()}
    lower = {key: posteriors[key].lower_limit(credibility) for key in limits if model.is_two_sided}
    return Comparison(
        limits, missing, tuple(expected) or None, credibility, tuple(notes), lower, model.parameter
    )


def _classical(model: Model, observed: Any, confidence: float) -> Estimate:
    if (limit := frequentist.classical_limit(model, observed, confidence)) is None:
        raise InputError("its interval is empty, since the count is too low even for the background alone")
    return limit


def _unified(single: ExactCounts, observed: Any, confidence: float) -> Estimate:
    limit = feldman_cousins(observed[0], single.means[0, 1:].sum(), confidence)[1] / single.means[0, 0]
    return Estimate(limit, 1e-9 * limit)


@dataclass(frozen=True, repr=False)
class LossComparison(Result):
    """The significances and the intrinsic interval under each loss that the model offers."""

    significances: dict[str, Significance]
    intervals: dict[str, Interval]
    posterior: Posterior

    def report(self) -> Report:
        rows = [
            (loss, format_number(found.brc, 4), format_number(found.z_brc, 4), self.intervals[loss].text(4))
            for loss, found in self.significances.items()
        ]
        level = format_credibility(next(iter(self.intervals.values())).credibility)
        header = ("loss", "BRC", "Z_BRC", f"{level} intrinsic interval")
        return Report("The intrinsic losses compared", rows, header, notes=self.posterior.notes)

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        losses = {
            loss: {**found.figures(), **self.intervals[loss].figures()}
            for loss, found in self.significances.items()
        }
        return {"losses": losses, **self.posterior.context()}


def compare_losses(
    model: Model, observed: Any, credibility: float = 0.68, prior: PriorLike = "method1", **sampling: Any
) -> LossComparison:
    """The BRC and the intrinsic interval under each loss. Further keywords are those of `posterior`.

    References
    ----------
    Demortier, "Search procedures in high energy physics", O-Bayes09, open question 2.
    """
    post = posterior(model, observed, prior, **sampling)
    losses = post.marginal.losses
    intervals = {str(loss): post.interval(credibility, "intrinsic", loss) for loss in losses}
    return LossComparison({loss: significance_of(post, loss) for loss in losses}, intervals, post)
