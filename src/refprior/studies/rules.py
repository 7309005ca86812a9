"""The discovery rules, as tests that a study applies to each of its data sets."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from refprior.display.numbers import format_number
from refprior.engines.protocol import Engine, Loss, Sampling
from refprior.errors import ComputationError, InputError
from refprior.inference.decision import Decision, Rule, check_rule, decide, discovery_threshold, intrinsic_z
from refprior.inference.evidence import brc_of, refusal_of, z_brc_of
from refprior.inference.intervals import check_credibility
from refprior.inference.posteriors import Posterior
from refprior.inference.toys import MOST_TOYS, TOY_TOLERANCE
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.studies.ensembles import Toys
from refprior.studies.outcomes import ToyPosterior
from refprior.studies.populations import (
    Population,
    as_single_bin,
    null_of,
    population_for,
)
from refprior.studies.ranking import Bracket, bracket_of, rank_of
from refprior.studies.rare import both_sides, rare_probability, rare_quantile

UNREACHABLE = (
    "no strength within the model's range is discovered that often; lower the probability or the threshold"
)
UNTESTED = (
    "the default rule never claims a discovery for this model, because Z_PP has no value ({}); the intrinsic "
    "rule needs none, but is no 5σ test"
)
BOUNDED = (
    "in many toys with a large excess the background-only fit leans on a declared bound, and no discovery "
    "may rest on one; widen the ranges of the free parameters"
)
_MOST_STEPS = 40
# Of the ln p at which the calibrated rule's BRC is set: about 0.025 in Z at 5σ.
_CRITICAL_TOLERANCE = 0.13


@dataclass(frozen=True)
class DiscoveryTest:
    """A discovery rule: the significance that it reads, and the value that it needs.

    Attributes
    ----------
    critical
        The BRC that the calibrated rule needs, beyond one bin.
    bracket
        The ranks outside which the default rule knows the outcome of the background-only test.
    """

    engine: Engine
    credibility: float
    loss: Loss | None
    rule: Rule
    critical: Estimate | None = None
    bracket: Bracket = Bracket()  # noqa: RUF009 (it is immutable)

    def __post_init__(self) -> None:
        check_credibility(self.credibility, "discovery_credibility")
        check_rule(self.rule)
        null_of(self.engine.model)

    def obstacle(self, population: Population, sampling: Sampling) -> str | None:
        """Why no data could give a claim: the rule needs Z_PP, and a toy without a signal has none."""
        if self.rule != "confirmed" or as_single_bin(self.engine):
            return None
        data = Toys(self.engine, population, None, sampling).dataset(null_of(self.engine.model), 0)
        refusal = refusal_of(self.engine.null_test(data).tail(Sampling(TOY_TOLERANCE, sampling.seed, 1)))
        return refusal and UNTESTED.format(refusal)

    def prepared(
        self, observed: Any, truth: Population, sampling: Sampling, executor: Any
    ) -> "DiscoveryTest":
        """The test, ready for use. Toys find the default rule's bracket, or the calibrated rule's BRC."""
        if self.rule == "intrinsic" or as_single_bin(self.engine):
            return self
        if self.rule == "confirmed":
            toys = Toys(self.engine, truth, None, sampling, executor)
            return replace(self, bracket=bracket_of(toys, self.threshold))
        population = population_for(self.engine, observed, seed=sampling.seed)
        if population.name == "postfit":
            raise InputError(
                "the calibrated rule would refit the free parameters to every toy, which needs toys within "
                "toys; name the control channels that measure them, or use another rule"
            )
        # Its own seed keeps these toys apart from the study's.
        own = replace(sampling, tolerance=_CRITICAL_TOLERANCE, seed=sampling.seed + 2**32)
        toys, log_p = Toys(self.engine, population, None, own, executor), math.log1p(-self.credibility)
        critical, _ = rare_quantile(toys, partial(brc_of, loss=self.loss), log_p, _typical(self, toys))
        return replace(self, critical=critical)

    @property
    def error(self) -> float:
        """That of the deciding significance near the threshold, from the toys of `prepared`."""
        return 0.0 if self.critical is None else self.threshold * self.critical.error / (2 * self.critical)

    def with_error(self, probability: Estimate) -> Estimate:
        """A probability that depends on the decision, with `error` added for a significance of width 1."""
        density = math.exp(-0.5 * float(ndtri(min(max(probability, 0.0), 1.0))) ** 2) / math.sqrt(2 * math.pi)
        return Estimate(probability, math.hypot(probability.error, density * self.error))

    @property
    def threshold(self) -> float:
        """The Z that claims a discovery."""
        return discovery_threshold(self.credibility)

    def decision(self, post: Posterior) -> Decision:
        """What a search by this rule would decide."""
        if self.rule == "calibrated":
            return decide(post, self.rule, self._calibrated(post), self.threshold)
        z = intrinsic_z(post, z_brc_of(post, self.loss))
        return decide(post, self.rule, z, self.threshold, self.bracket.z_pp)

    def _calibrated(self, post: Posterior) -> float:
        if self.critical is not None:
            # Right at the threshold, and about right nearby. A tie is no discovery, whatever the rounding.
            return self.threshold * math.sqrt(brc_of(post, self.loss) / self.critical) * (1 - 1e-7)
        # In one bin this is exact. Otherwise it only guides the search for the critical BRC.
        rank = rank_of(post.marginal.background_tail())
        return z_brc_of(post, self.loss) if math.isnan(rank) else rank

    def passed(self, post: Posterior) -> bool:
        """Whether the rule claims a discovery."""
        return self.decision(post).discovery

    def margin(self, data: Any, sampling: Sampling) -> list[float]:
        """By how much a data set's significance exceeds the threshold, then 1 if the claim is withheld."""
        decision = self.decision(ToyPosterior(self.engine, data, sampling))
        return [decision.z - self.threshold, withheld(decision)]

    def each(self, data: Any, sampling: Sampling) -> list[float]:
        """The significance that decides, the BRC, Z_BRC and the rank, then 1 if the claim is withheld."""
        post = ToyPosterior(self.engine, data, sampling).resolved
        decision, rank = self.decision(post), rank_of(post.marginal.background_tail())
        figures = brc_of(post, self.loss), z_brc_of(post, self.loss), rank
        return [decision.z, *figures, withheld(decision)]

    def note(self) -> str:
        """The rule as a sentence."""
        reads = "the calibrated BRC's Z" if self.rule == "calibrated" else "Z_BRC"
        reads += " and Z_PP" * (self.rule == "confirmed")
        if self.rule != "calibrated" and self.engine.prior.is_users:
            reads += " and, under a user's prior, the likelihood ratio's Z"
        if self.critical is not None:
            reads = f"a BRC above {format_number(self.critical)}, which puts its calibrated Z"
        return f"A discovery by the {self.rule} rule needs {reads} above {self.threshold:.3g}."


def withheld(decision: Decision) -> float:
    """1 if the significances pass but there is no claim, and otherwise 0."""
    return float(decision.passes and not decision.discovery)


def bounds_notes(flags: Floats) -> list[str]:
    """What a study says if the claim was withheld in the toys with these flags set."""
    count = np.count_nonzero(flags)
    note = (
        f"In {count:,} of {flags.size:,} toys the significance passes but there is no claim, because the "
        "background-only fit leans on a declared bound, or Z_PP has no value; widen the ranges of the free "
        "parameters."
    )
    return [note] if count else []


def even_odds(test: DiscoveryTest, toys: Toys) -> float:
    """Roughly how far above the null a strength is discovered half the time."""
    null, high = null_of(test.engine.model), test.engine.model.support[1]
    room = 0.999 * (high - null)
    excess = min(test.threshold * toys.width(null), room / 2)
    for step in range(_MOST_STEPS):
        plan = [(null + excess, MOST_TOYS + 16 * step + i) for i in range(12)]
        margins, flags = np.transpose(toys.measure(test.margin, plan))
        z = test.threshold + float(np.median(margins))
        factor = min(max((test.threshold / max(z, 0.1)) ** 1.5, 0.3), 3.0)
        if abs(math.log(factor)) < 0.1 + 0.02 * step:
            if 2 * flags.sum() > np.count_nonzero(margins > 0):
                raise InputError(BOUNDED)
            return min(excess * factor, room)
        if excess == room and factor > 1:
            break
        excess = min(excess * factor, room)
    raise ComputationError(UNREACHABLE)


def false_discovery_rate(test: DiscoveryTest, toys: Toys) -> tuple[Estimate, str]:
    """The probability of a discovery without a signal, to about 20%, and a note on the weights."""
    sampler = Toys(test.engine, toys.population, None, replace(toys.sampling, tolerance=0.2), toys.executor)
    log_p, weights = rare_probability(sampler, test.passed, _typical(test, toys), lambda log: log.error)
    error = math.hypot(log_p.error, test.threshold * test.error)
    return Estimate(math.exp(log_p), math.exp(log_p) * error), weights.note()


def _typical(test: DiscoveryTest, toys: Toys) -> list[float]:
    """On each side of the null, a strength that is discovered about half the time."""
    strength = null_of(test.engine.model) + even_odds(test, toys)
    post = ToyPosterior(
        test.engine, toys.dataset(strength, 0), replace(toys.sampling, tolerance=TOY_TOLERANCE)
    )
    return both_sides(post, strength)
