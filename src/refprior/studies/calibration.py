"""The BRC as a p-value: how often an experiment with no signal gives a BRC as large."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from refprior.display.numbers import format_number
from refprior.display.report import Report, Result, naming, titled, with_errors
from refprior.engines.protocol import Loss
from refprior.engines.select import PriorLike
from refprior.inference.decision import (
    DISCOVERY_CREDIBILITY,
    Rule,
    Search,
    check_rule,
    decide,
    discovery_threshold,
    search_of,
)
from refprior.inference.evidence import brc_of
from refprior.inference.posteriors import Posterior, posterior
from refprior.inference.verdict import verdict_of
from refprior.models.datasets import as_counts
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate
from refprior.studies.ensembles import Toys
from refprior.studies.frequentist import p_and_z
from refprior.studies.populations import EnsembleName, as_single_bin, null_of, population_for
from refprior.studies.rare import WeightDiagnostics, both_sides, rare_probability

_Z_TOLERANCE = 0.05


@dataclass(frozen=True, repr=False)
class Calibration(Result):
    """The probability of a BRC at least as large as the observed one when there is no signal.

    Attributes
    ----------
    weights
        The importance sampler's diagnostics; None for an exact sum.
    """

    brc: Estimate
    p_value: Estimate
    z: Estimate
    ensemble: EnsembleName
    weights: WeightDiagnostics | None
    notes: tuple[str, ...]
    parameter: str = ""

    def rows(self) -> list[tuple[str, str]]:
        """The p-value and its Z, as rows of a report."""
        return [
            ("Calibrated p-value", format_number(self.p_value, 4)),
            ("Calibrated Z", format_number(self.z, 4)),
        ]

    def report(self) -> Report:
        return Report(
            titled("Calibrated BRC", self.parameter),
            [("BRC", format_number(self.brc, 4)), *self.rows()],
            notes=self.notes,
        )

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        return {
            **naming(self.parameter),
            **with_errors(brc=self.brc, p_calibrated=self.p_value, z_calibrated=self.z),
            "ensemble": self.ensemble,
            "weights": self.weights and vars(self.weights),
            "notes": self.notes,
        }


def calibrate(
    model: Model,
    observed: Any,
    prior: PriorLike = "method1",
    loss: Loss | None = None,
    *,
    ensemble: EnsembleName | None = None,
    toys: int | None = None,
    tolerance: float = _Z_TOLERANCE,
    seed: int = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: Callable[[str, float], None] | None = None,
) -> Calibration:
    """The background-only probability of a BRC as large as the one observed, and its Z.

    Parameters
    ----------
    ensemble
        Where the experiments' nuisances come from, as in `expected_limits`.
    toys
        A fixed number of toys. By default one bin is summed exactly, and other models are
        importance-sampled until the error of Z is below ``tolerance``.

    References
    ----------
    Demortier, "Search procedures in high energy physics", O-Bayes09, open question 3.
    """
    post = posterior(model, observed, prior=prior, seed=seed, workers=workers, progress=progress)
    return calibration_of(post, loss, ensemble=ensemble, toys=toys, tolerance=tolerance, executor=executor)


def calibration_of(
    post: Posterior,
    loss: Loss | None = None,
    *,
    ensemble: EnsembleName | None = None,
    toys: int | None = None,
    tolerance: float = _Z_TOLERANCE,
    executor: Any = None,
) -> Calibration:
    """`calibrate` for a posterior already computed."""
    null_of(post.model)
    population = population_for(post.engine, post.observed, ensemble, seed=post.sampling.seed)
    brc, notes = brc_of(post, loss), [population.description]
    if population.name == "postfit":
        notes.append(
            "The background-only fit absorbs part of any excess and the toys repeat it, so this p-value is "
            "conservative, and very much so when systematic errors dominate. "
            "Where free parameters force this ensemble, name the control channels."
        )
    if toys is None and population.single_bin:
        log_p = population.single_bin.log_background_tail(post.observed)
        exact = "In one bin the BRC rises with the count, so its calibrated p-value is exactly the count's."
        return Calibration(brc, *p_and_z(log_p), population.name, None, (exact, *(notes if ensemble else ())))

    counts = as_counts(post.observed)

    def as_large(toy: Posterior) -> bool:
        # A tie counts, and a sampled BRC's noise must not break it.
        same = counts is not None and as_counts(toy.observed) == counts
        return same or brc_of(toy, loss) >= brc * (1 - 1e-7)

    def error(log_p: Estimate) -> float:
        z = p_and_z(log_p)[1]
        return z.error if z > 0 else log_p.error / 2

    # Only toys with about the observed BRC are in doubt, and those lie where its table of the loss is best.
    engine = post.engine.with_loss_near(post.observed)
    sampler = Toys(engine, population, toys, replace(post.sampling, tolerance=tolerance), executor)
    log_p, weights = rare_probability(sampler, as_large, both_sides(post, float(post.median())), error)
    # ln p falls about in proportion to the BRC.
    log_p = Estimate(log_p, math.hypot(log_p.error, log_p * brc.error / brc if brc else 0.0))
    return Calibration(
        brc, *p_and_z(log_p), population.name, weights, (*notes, weights.note()), post.model.parameter
    )


@dataclass(frozen=True, repr=False)
class CalibratedSearch(Search):
    """A `Search` with the calibrated BRC, if it was computed."""

    calibration: Calibration | None

    def rows(self) -> list[tuple[str, str]]:
        return super().rows() + (self.calibration.rows() if self.calibration else [])

    def report(self) -> Report:
        plain = super().report()
        return replace(plain, notes=[*plain.notes, *(self.calibration.notes if self.calibration else ())])

    def as_dict(self) -> dict[str, Any]:
        found = self.calibration
        values = with_errors(p_calibrated=found and found.p_value, z_calibrated=found and found.z)
        return {**super().as_dict(), **values}


def calibrated_search(
    post: Posterior,
    discovery_credibility: float = DISCOVERY_CREDIBILITY,
    interval_credibility: float = 0.68,
    limit_credibility: float = 0.95,
    loss: Loss | None = None,
    calibrate: bool | None = None,
    rule: Rule = "confirmed",
    toys: int | None = None,
    executor: Any = None,
) -> CalibratedSearch:
    """The reference search procedure on a posterior, with the calibrated BRC.

    Parameters
    ----------
    calibrate
        Whether to calibrate the BRC; by default only for one bin, where it costs nothing.
    rule
        As in `search`.
    """
    check_rule(rule)
    levels = discovery_credibility, interval_credibility, limit_credibility
    plain = search_of(post, *levels, loss, "intrinsic" if rule == "calibrated" else rule)
    if calibrate is None:
        calibrate = toys is not None or as_single_bin(post.engine) is not None
    found = (
        calibration_of(post, loss, toys=toys, executor=executor)
        if calibrate or rule == "calibrated"
        else None
    )
    values = {field.name: getattr(plain, field.name) for field in fields(plain)}
    values["rule"] = rule
    if found and rule == "calibrated":
        threshold = discovery_threshold(discovery_credibility)
        discovery = decide(post, rule, found.z, threshold).discovery
        needs = {"the calibrated Z": found.z}
        verdict = verdict_of(discovery, needs, threshold, plain.significance, plain.interval, plain.limit)
        if plain.discovery != discovery:
            verdict += f" The intrinsic rule {'would' if plain.discovery else 'would not'} claim a discovery."
        values |= {"discovery": discovery, "verdict": verdict}
    return CalibratedSearch(**values, calibration=found)
