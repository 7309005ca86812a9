"""The Bayesian reference criterion and the other measures of significance of Demortier, O-Bayes09."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refprior.display.numbers import format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import IMITATED, BackgroundTail, Departure, Loss
from refprior.engines.select import PriorLike
from refprior.inference.posteriors import Posterior, posterior, tested_null
from refprior.inference.summaries import Summaries
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value

_SCALE = ((math.log(1000), "decisive"), (math.log(100), "strong"), (math.log(10), "mild"))
_DEPARTURES = {
    "excess": "an excess",
    "deficit": "a deficit",
    "deviation": "partly an excess, partly a deficit",
}
# Z_HPD is withheld once the prior lowers the null's log density by this much, and by this share of what the
# data do. Below that it raises Z_HPD by an eighth at most.
_PRIOR_DROP, _PRIOR_SHARE = 0.5, 0.25


@dataclass(frozen=True, repr=False)
class Significance(Result):
    """Evidence against the null strength. A measure that has no value is None.

    Attributes
    ----------
    brc
        The posterior expected intrinsic loss of the null.
    d1, d2
        The same with one direction of the divergence: from the strength, and from the null.
    z_brc, z_hpd
        From the probability outside the widest intrinsic or HPD region that leaves out the null. Z_HPD
        has no value if ``prior_shuns_null``, as the reference prior of a rate in c² does, whatever the data.
    z_pp
        From the prior-predictive p-value of ``statistic``. If it has no value, ``z_pp_refusal`` says why.
    z_profile
        The asymptotic significance √q0 of the profile likelihood ratio; zero if the best fit has no signal.
    binding_bounds
        The declared bounds on which the background-only fit sits. No discovery may rest on one.
    is_two_sided
        Whether Z_PP counts outcomes on both sides of the null. It is then zero for a p-value above a half.
    departure
        Whether the best fit is an "excess" over the null, a "deficit", or a "deviation" with some of each.
    """

    brc: Estimate
    d1: Estimate
    d2: Estimate
    z_brc: Estimate | None
    z_hpd: Estimate | None
    z_pp: Estimate | None
    statistic: str | None
    loss: Loss
    posterior: Posterior
    binding_bounds: tuple[str, ...] = ()
    z_profile: Estimate | None = None
    z_pp_refusal: str | None = None
    is_two_sided: bool = False
    departure: Departure = "excess"
    prior_shuns_null: bool = False

    @property
    def scale(self) -> str:
        """The evidence in words: "no", "mild", "strong" or "decisive"."""
        return next((word for threshold, word in _SCALE if self.brc >= threshold), "no")

    def background_rows(self) -> list[tuple[str, str]]:
        """The background-only significances, which are what a physicist means by the word."""
        z_pp = format_number(self.z_pp, 4)
        if self.z_pp == -math.inf:
            z_pp += " (no outcome is less like a signal)"
        elif self.z_pp is not None and self.is_two_sided:
            z_pp += f" (the null's tail of {self.statistic}, on both sides)"
        elif self.z_pp is not None:
            z_pp += f" (background-only tail of {self.statistic})"
        z_profile = format_number(self.z_profile, 4)
        if self.z_profile and (self.is_two_sided or self.departure != "excess"):
            z_profile += f" ({_DEPARTURES[self.departure]})"
        return [("Significance Z_PP", z_pp), ("Asymptotic Z_profile", z_profile)]

    def reference_rows(self) -> list[tuple[str, str]]:
        """The measures that come from the posterior."""
        brc = f"Bayesian reference criterion: {self.scale} evidence against the null"
        uncalibrated = "a posterior tail, not a calibrated significance"
        z_brc = "the null has the least loss" if self.z_brc is None else uncalibrated
        z_hpd = "the posterior peaks at the null" if self.z_hpd is None else uncalibrated
        z_hpd = "the prior itself is low at the null" if self.prior_shuns_null else z_hpd
        return [
            ("BRC", f"{format_number(self.brc, 4)} ({brc})"),
            ("d1, d2", f"{format_number(self.d1, 4)}, {format_number(self.d2, 4)} (its two directed forms)"),
            ("Z_BRC", f"{format_number(self.z_brc, 4)} ({z_brc})"),
            ("Z_HPD", f"{format_number(self.z_hpd, 4)} ({z_hpd})"),
        ]

    def rows(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        return [*self.background_rows(), *self.reference_rows()]

    def cautions(self) -> list[str]:
        """What a reader must know about this result's Z values."""
        notes = [] if self.z_pp_refusal is None else [f"Z_PP has no value: {self.z_pp_refusal}."]
        if self.binding_bounds:
            notes.append(
                f"The background-only fit sits on a declared bound ({', '.join(self.binding_bounds)}), "
                "which may itself cause an excess. Widen it before you quote these significances."
            )
        return notes

    def report(self) -> Report:
        return self.posterior.report_of("Significance", self.rows(), self.loss, notes=self.cautions())

    def figures(self) -> dict[str, Any]:
        """The measures by name."""
        names = ("z_pp", "z_profile", "brc", "d1", "d2", "z_brc", "z_hpd")
        figures = with_errors(**{name: getattr(self, name) for name in names})
        words = {"evidence": self.scale, "statistic": self.statistic, "z_pp_refusal": self.z_pp_refusal}
        if self.is_two_sided or self.departure != "excess":
            words["departure"] = self.departure if self.z_profile else None
        return {**figures, **words, "loss": self.loss}

    def as_dict(self) -> dict[str, Any]:
        """The figures and settings by name."""
        context = self.posterior.context()
        return {**self.figures(), **context, "notes": [*self.cautions(), *context["notes"]]}


def significance(
    model: Model, observed: Any, prior: PriorLike = "method1", loss: Loss | None = None, **sampling: Any
) -> Significance:
    """The evidence against no signal. Further keywords are those of `posterior`."""
    return significance_of(posterior(model, observed, prior, **sampling), loss)


def significance_of(post: Posterior, loss: Loss | None = None) -> Significance:
    """Every measure of significance, from a posterior."""
    tested_null(post.model)
    post, chosen = post.resolved, post.choose_loss(loss)

    def measures(summaries: Summaries) -> list[tuple[float, float]]:
        expected = summaries.loss(chosen)
        means = expected.at_null(), expected.directed_at_null(0), expected.directed_at_null(1)
        return [*((mean, mean.error) for mean in means), summaries.log_p_brc(chosen), summaries.log_p_hpd()]

    brc, d1, d2, *tails = post.measure(measures)
    z_brc, z_hpd = (z_value(log_p) if log_p < 0 else None for log_p in tails)
    tail = post.marginal.background_tail()
    z_pp, root = z_pp_of(tail), tail.root if tail else None
    statistic = tail.statistic if tail and z_pp is not None else None
    bounds = tuple(post.marginal.binding_bounds())
    found = Significance(
        brc, d1, d2, z_brc, z_hpd, z_pp, statistic, chosen, post, bounds, root, refusal_of(tail)
    )
    if z_hpd is not None and _prior_shuns_null(post):
        found = replace(found, z_hpd=None, prior_shuns_null=True)
    return replace(found, is_two_sided=tail.is_two_sided, departure=tail.departure) if tail else found


def _prior_shuns_null(post: Posterior) -> bool:
    """Whether the reference prior is what makes the density low at the null. A strength's never does."""
    if not (post.engine.prior.is_reference and (post.model.parameter or post.model.is_two_sided)):
        return False
    points = np.array([post.mode(), tested_null(post.model)])
    with np.errstate(invalid="ignore"):
        whole, data = (-np.diff(f(points))[0] for f in (post.logpdf, post.marginal.log_likelihood))
        return bool(whole - data > max(_PRIOR_DROP, _PRIOR_SHARE * data))


def z_pp_of(tail: BackgroundTail | None) -> Estimate | None:
    """The background-only significance, where it has a value."""
    if tail is None or tail.refusal:
        return None
    z = z_value(tail.log_p)
    # A negative number would be read as a deficit, when it means that the data agree with the null.
    return Estimate(0.0, max(z + z.error, 0.0)) if tail.is_two_sided and z < 0 else z


def refusal_of(tail: BackgroundTail | None) -> str | None:
    """Why Z_PP has no value, if it has none."""
    return IMITATED if tail is None else tail.refusal


def brc_of(post: Posterior, loss: Loss | None = None) -> Estimate:
    """The Bayesian reference criterion alone."""
    tested_null(post.model)
    chosen = post.choose_loss(loss)
    return post.measure(lambda s: [(brc := s.loss(chosen).at_null(), brc.error)])[0]


def z_brc_of(post: Posterior, loss: Loss | None = None) -> Estimate:
    """Z_BRC alone, which decides a search; minus infinity if the null has the least loss."""
    tested_null(post.model)
    chosen = post.choose_loss(loss)
    return z_value(post.resolved.measure(lambda s: [s.log_p_brc(chosen)])[0])
