"""The five-step reference search procedure of Demortier, O-Bayes09."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import Loss
from refprior.errors import InputError
from refprior.inference.evidence import Significance, significance_of
from refprior.inference.intervals import Interval, IntervalKind, check_credibility
from refprior.inference.limits import UpperLimit
from refprior.inference.posteriors import Posterior
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value

Rule: TypeAlias = Literal["confirmed", "intrinsic", "calibrated"]

DISCOVERY_CREDIBILITY = 1 - 2.8e-7

GET_Z_PP = "name the control channels that measure the free parameters, or give them informative priors"


@dataclass(frozen=True)
class Decision:
    """What a rule makes of one data set.

    Attributes
    ----------
    z
        The least of the significances that the rule has read.
    untested, bounds
        What withholds a claim although ``z`` passes: the want of a background-only test, and the
        declared bounds on which the background-only fit leans.
    """

    z: float
    passes: bool
    untested: bool = False
    bounds: tuple[str, ...] = ()

    @property
    def discovery(self) -> bool:
        """Whether a discovery is claimed."""
        return self.passes and not self.untested and not self.bounds


def decide(post: Posterior, rule: Rule, z: float, threshold: float) -> Decision:
    """The decision of every search and study, given the rule's own figure: `intrinsic_z` or the calibrated Z.

    The background-only test and fit can be costly, so they are left out once a figure has failed.
    """
    untested = False
    if z > threshold and rule == "confirmed":
        z_pp = z_pp_of(post)
        z, untested = (z, True) if z_pp is None else (min(z, z_pp), False)
    if not z > threshold:
        return Decision(z, False)
    return Decision(z, True, untested, tuple(post.marginal.binding_bounds()))


@dataclass(frozen=True, repr=False)
class Search(Result):
    """A search's decision. Interval, limit and significances are given whatever it is.

    Attributes
    ----------
    discovery
        Whether ``rule`` claims a discovery at ``discovery_credibility``.
    verdict
        The decision in words. It says so when the talk's rule and the background-only significance differ.
    """

    discovery: bool
    verdict: str
    interval: Interval
    upper_limit: Estimate
    significance: Significance
    discovery_credibility: float
    limit_credibility: float
    posterior: Posterior
    rule: Rule

    def rows(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        limit = UpperLimit(self.upper_limit, self.limit_credibility, self.posterior)
        return [*self.interval.rows(), *limit.rows(), *self.significance.rows()]

    def report(self) -> Report:
        evidence = self.significance
        return self.posterior.report_of(
            "Search", self.rows(), evidence.loss, self.verdict, evidence.cautions()
        )

    def as_dict(self) -> dict[str, Any]:
        """The decision, figures and settings by name."""
        return {
            "discovery": self.discovery,
            "verdict": self.verdict,
            **self.interval.figures(),
            **with_errors(upper_limit=self.upper_limit),
            "discovery_rule": self.rule,
            "discovery_credibility": self.discovery_credibility,
            "interval_credibility": self.interval.credibility,
            "limit_credibility": self.limit_credibility,
            **self.significance.as_dict(),
        }


def check_rule(rule: str) -> None:
    """Refuse an unknown discovery rule."""
    if rule not in get_args(Rule):
        raise InputError(f"rule is {rule!r}; choose 'confirmed', 'intrinsic' or 'calibrated'")


def discovery_threshold(credibility: float) -> float:
    """The Z_BRC beyond which the intrinsic interval of this credibility leaves out the null."""
    check_credibility(credibility, "the discovery credibility")
    return float(z_value(Estimate(math.log1p(-credibility))))


def z_pp_of(post: Posterior) -> Estimate | None:
    """The background-only significance alone, where it is defined."""
    tail = post.marginal.background_tail()
    return None if tail is None else z_value(tail.log_p)


def intrinsic_z(post: Posterior, z_brc: Estimate | None) -> Estimate:
    """The figure that the talk's rule compares with its threshold."""
    return Estimate(-math.inf) if z_brc is None else min(z_brc, _data_z(post))


def _data_z(post: Posterior) -> Estimate:
    """A user's prior can rule out the null by itself, so there the likelihood ratio must agree."""
    if not post.engine.prior.is_users:
        return Estimate(math.inf)
    strengths = np.append(post.ppf([0.05, 0.25, 0.5, 0.75, 0.95]), np.array(post.model.null, float))
    logs = post.resolved.marginal.log_likelihood(strengths)
    return Estimate(math.sqrt(2 * max(logs[:-1].max() - logs[-1], 0.0)))


def search_of(
    post: Posterior,
    discovery_credibility: float = DISCOVERY_CREDIBILITY,
    interval_credibility: float = 0.68,
    limit_credibility: float = 0.95,
    loss: Loss | None = None,
    rule: Literal["confirmed", "intrinsic"] = "confirmed",
) -> Search:
    """The search procedure, from a posterior, by one of the rules that need no toys."""
    threshold = discovery_threshold(discovery_credibility)
    check_credibility(interval_credibility, "the interval's credibility")
    check_credibility(limit_credibility, "the limit's credibility")
    evidence = significance_of(post, loss)
    kind: IntervalKind = "intrinsic" if post.resolved.tells_apart(loss) else "central"
    interval, limit = (
        post.interval(interval_credibility, kind, loss),
        post.upper_limit(limit_credibility),
    )
    passes = evidence.z_brc is not None and evidence.z_brc > threshold
    z = intrinsic_z(post, evidence.z_brc if passes else None)
    intrinsic, decision = z > threshold, decide(post, rule, z, threshold)
    discovery = decision.discovery
    if discovery:
        outcome = f"the strength lies in {interval.text()} with {format_credibility(interval_credibility)}"
    else:
        outcome = f"the strength is below {format_number(limit)} with {format_credibility(limit_credibility)}"
    verdict = _verdict(decision, intrinsic, evidence, threshold, f"{outcome} credibility.")
    if passes and not intrinsic:
        verdict += " Z_BRC passes the threshold, but through the user's prior: the likelihood ratio does not."
    verdict += bounds_advice(evidence.binding_bounds)
    if kind == "central":
        verdict += " The nuisances can mimic any signal, so these figures rest on the priors alone."
    deciding: dict[str, Any] = {"Z_BRC": evidence.z_brc}
    if rule == "confirmed":
        deciding["Z_PP"] = evidence.z_pp
    if not evidence.binding_bounds and None not in deciding.values():
        verdict += _close_call(deciding, threshold)
    return Search(
        discovery, verdict, interval, limit, evidence, discovery_credibility, limit_credibility, post, rule
    )


def bounds_advice(bounds: Sequence[str]) -> str:
    """The sentence that a verdict gains when the background-only fit leans on declared bounds."""
    return (
        f" The background-only fit leans on a declared bound ({', '.join(bounds)}), and no discovery may "
        "rest on one: widen it, and search again."
    ) * bool(bounds)


def _verdict(
    decision: Decision, intrinsic: bool, evidence: Significance, threshold: float, outcome: str
) -> str:
    discovery, rule = decision.discovery, f"Z_BRC is {format_number(evidence.z_brc, 3)}"
    if decision.untested:
        return (
            f"Large excess, but no discovery claim, because the background-only test is missing: {rule} and "
            f"passes the {threshold:.3g}σ threshold, but it is no calibrated significance, and Z_PP has no "
            f"value here. To get Z_PP, {GET_Z_PP}. As it stands, {outcome}"
        )
    if decision.bounds:
        return (
            f"Large excess, but no discovery claim, because it may come from a parameter's range: {outcome}"
        )
    sentence = f"{'Discovery' if discovery else 'No discovery claim'}: {outcome}"
    # Without proper priors there is no Z_PP, and Z_HPD is the nearest thing to it.
    name, excess = ("Z_HPD", evidence.z_hpd) if evidence.z_pp is None else ("Z_PP", evidence.z_pp)
    if excess is not None:
        kind = "background-only significance" if name == "Z_PP" else "significance"
        seen = f"the {kind} {name} is {format_number(excess, 3)}"
        if intrinsic and not decision.passes:
            sentence = (
                f"No discovery claim: {seen}, short of the {threshold:.3g}σ threshold, although the "
                f"reference rule alone, which is liberal when the background is uncertain, passes ({rule}); "
                f"{outcome}"
            )
        elif not discovery and excess > threshold:
            sentence = (
                f"Large excess, but no discovery claim: {seen} and passes the {threshold:.3g}σ threshold, "
                f"while the reference rule, which is conservative when the signal yield is uncertain, "
                f"does not ({rule}); {outcome}"
            )
        elif discovery and excess <= threshold:
            sentence = (
                f"Discovery by the reference rule alone ({rule}), while {seen}, "
                f"short of the {threshold:.3g}σ threshold: {outcome}"
            )
        elif not discovery and excess > 3:
            sentence += f" There is an excess: {seen}."
    if discovery and evidence.z_pp is None:
        sentence += " No background-only significance confirms it, because Z_PP has no value here."
    elif evidence.z_pp is None and excess is not None and excess > 3:
        sentence += f" The background-only test is missing; to get Z_PP, {GET_Z_PP}."
    if discovery and evidence.scale == "no":
        sentence += f" The BRC itself is only {format_number(evidence.brc, 3)}, which is no evidence."
    return sentence


def _close_call(deciding: dict[str, Estimate], threshold: float) -> str:
    """A caution if the decision could change within the errors of the figures that make it."""
    if any(z < threshold - 2 * z.error for z in deciding.values()):
        return ""
    close = [f"{n} is {format_number(z, 3)}" for n, z in deciding.items() if z < threshold + 2 * z.error]
    return f" The decision is within the numerical error ({', '.join(close)}); lower the tolerance." * bool(
        close
    )
