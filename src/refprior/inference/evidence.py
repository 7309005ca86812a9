"""The Bayesian reference criterion and the other measures of significance of Demortier, O-Bayes09."""

import math
from dataclasses import dataclass
from typing import Any

from refprior.display.numbers import format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import IMITATED, BackgroundTail, Loss
from refprior.engines.select import PriorLike
from refprior.inference.posteriors import Posterior, posterior, tested_null
from refprior.inference.summaries import Summaries
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value

_SCALE = ((math.log(1000), "decisive"), (math.log(100), "strong"), (math.log(10), "mild"))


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
        From the probability outside the widest intrinsic or HPD region that leaves out the null.
    z_pp
        From the prior-predictive p-value of ``statistic``. If it has no value, ``z_pp_refusal`` says why.
    z_profile
        The asymptotic significance √q0 of the profile likelihood ratio; zero if the best fit has no signal.
    binding_bounds
        The declared bounds on which the background-only fit sits. No discovery may rest on one.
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

    @property
    def scale(self) -> str:
        """The evidence in words: "no", "mild", "strong" or "decisive"."""
        return next((word for threshold, word in _SCALE if self.brc >= threshold), "no")

    def background_rows(self) -> list[tuple[str, str]]:
        """The background-only significances, which are what a physicist means by the word."""
        z_pp = format_number(self.z_pp, 4)
        if self.z_pp == -math.inf:
            z_pp += " (no outcome is less like a signal)"
        elif self.z_pp is not None:
            z_pp += f" (background-only tail of {self.statistic})"
        return [("Significance Z_PP", z_pp), ("Asymptotic Z_profile", format_number(self.z_profile, 4))]

    def reference_rows(self) -> list[tuple[str, str]]:
        """The measures that come from the posterior."""
        brc = f"Bayesian reference criterion: {self.scale} evidence against the null"
        uncalibrated = "a posterior tail, not a calibrated significance"
        z_brc = "the null has the least loss" if self.z_brc is None else uncalibrated
        z_hpd = "the posterior peaks at the null" if self.z_hpd is None else uncalibrated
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
    return Significance(
        brc, d1, d2, z_brc, z_hpd, z_pp, statistic, chosen, post, bounds, root, refusal_of(tail)
    )


def z_pp_of(tail: BackgroundTail | None) -> Estimate | None:
    """The background-only significance, where it has a value."""
    return None if tail is None or tail.refusal else z_value(tail.log_p)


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
