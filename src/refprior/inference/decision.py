"""The five-step reference search procedure of Demortier, O-Bayes09."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from refprior.display.report import Report, Result, with_errors
from refprior.engines.protocol import BackgroundTail, Loss
from refprior.errors import InputError
from refprior.inference.evidence import Significance, significance_of, z_pp_of
from refprior.inference.intervals import Interval, IntervalKind, check_credibility
from refprior.inference.limits import UpperLimit
from refprior.inference.posteriors import Posterior
from refprior.inference.verdict import verdict_of
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value

Rule: TypeAlias = Literal["confirmed", "intrinsic", "calibrated"]

DISCOVERY_CREDIBILITY = 1 - 2.8e-7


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


def decide(
    post: Posterior,
    rule: Rule,
    z: float,
    threshold: float,
    read: Callable[[BackgroundTail | None], float | None] = z_pp_of,
) -> Decision:
    """The decision of every search and study, given the rule's own figure: `intrinsic_z` or the calibrated Z.

    The background-only test and fit can be costly, so they are left out once a figure has failed.
    ``read`` gives Z_PP, or any number on the same side of the threshold.
    """
    untested = False
    if z > threshold and rule == "confirmed":
        z_pp = read(post.marginal.background_tail())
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
        The decision, the significance and the strength in words. It names an excess that any measure shows.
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

    @property
    def lower_limit(self) -> Estimate | None:
        """The other end of a two-sided parameter's limits."""
        return self.limit.lower_limit

    @property
    def limit(self) -> UpperLimit:
        """The limits with their credibility."""
        return _limits(self.posterior, self.upper_limit, self.limit_credibility)

    def rows(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        evidence, strength = self.significance, [*self.limit.rows(), *self.interval.rows()]
        return [*evidence.background_rows(), *strength, *evidence.reference_rows()]

    def report(self) -> Report:
        evidence = self.significance
        report = self.posterior.report_of(
            "Search", self.rows(), evidence.loss, self.verdict, evidence.cautions()
        )
        return replace(report, conclusion_first=True)

    def as_dict(self) -> dict[str, Any]:
        """The decision, figures and settings by name."""
        return {
            "discovery": self.discovery,
            "verdict": self.verdict,
            **self.interval.figures(),
            **({} if self.lower_limit is None else with_errors(lower_limit=self.lower_limit)),
            **with_errors(upper_limit=self.upper_limit),
            "discovery_rule": self.rule,
            "discovery_credibility": self.discovery_credibility,
            "interval_credibility": self.interval.credibility,
            "limit_credibility": self.limit_credibility,
            **self.significance.as_dict(),
        }


def _limits(post: Posterior, upper: Estimate, credibility: float) -> UpperLimit:
    lower = post.lower_limit(credibility) if post.model.is_two_sided else None
    return UpperLimit(upper, credibility, post, lower_limit=lower)


def check_rule(rule: str) -> None:
    """Refuse an unknown discovery rule."""
    if rule not in get_args(Rule):
        raise InputError(f"rule is {rule!r}; choose 'confirmed', 'intrinsic' or 'calibrated'")


def discovery_threshold(credibility: float) -> float:
    """The Z_BRC beyond which the intrinsic interval of this credibility leaves out the null."""
    check_credibility(credibility, "the discovery credibility")
    return float(z_value(Estimate(math.log1p(-credibility))))


def intrinsic_z(post: Posterior, z_brc: Estimate | None) -> Estimate:
    """The figure that the intrinsic rule compares with its threshold."""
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
    needs = {"Z_BRC": evidence.z_brc}
    passes = evidence.z_brc is not None and evidence.z_brc > threshold
    z = intrinsic_z(post, evidence.z_brc if passes else None)
    if passes and not z > threshold:
        needs["the likelihood ratio's Z, which a user's prior can't raise,"] = z
    if rule == "confirmed":
        needs["Z_PP"] = evidence.z_pp
    discovery = decide(post, rule, z, threshold, lambda _: evidence.z_pp).discovery
    verdict = verdict_of(
        discovery, needs, threshold, evidence, interval, _limits(post, limit, limit_credibility)
    )
    return Search(
        discovery, verdict, interval, limit, evidence, discovery_credibility, limit_credibility, post, rule
    )
