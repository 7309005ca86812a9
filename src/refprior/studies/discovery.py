"""What an experiment expects from a real signal: significance, and the chance of a discovery."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, naming, titled, with_errors
from refprior.engines.protocol import Loss, Sampling
from refprior.engines.select import PriorLike
from refprior.engines.truncation import truncation_notes
from refprior.errors import ComputationError, InputError
from refprior.inference.decision import (
    DISCOVERY_CREDIBILITY,
    Rule,
)
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.roots import bracketed_root
from refprior.studies.count_sums import CountSum
from refprior.studies.ensembles import (
    Toys,
    ensemble_for,
    method_note,
)
from refprior.studies.expectations import BAND_LEVELS, BAND_NAMES
from refprior.studies.outcomes import Goal, Measure, Outcomes, format_probability
from refprior.studies.populations import (
    EnsembleName,
    experiments_for,
    null_of,
    true_strengths,
)
from refprior.studies.ranking import z_pp_quantile
from refprior.studies.rules import BOUNDED, UNREACHABLE, DiscoveryTest, bounds_notes, even_odds

_MOST_EVENTS = 1e11


@dataclass(frozen=True, repr=False)
class ExpectedSignificance(Result):
    """The significance of experiments with a real signal.

    Attributes
    ----------
    brc, z_brc, z_pp
        Quantiles at −2σ, −1σ, the median, +1σ and +2σ. ``z_pp`` is None where it is undefined.
    discovery_probability
        None if the rule needs Z_PP and the model has none, so that no data could give a claim.
    """

    strength: float
    brc: tuple[Estimate, ...]
    z_brc: tuple[Estimate, ...]
    z_pp: tuple[Estimate, ...] | None
    discovery_probability: Estimate | None
    notes: tuple[str, ...]
    parameter: str = ""

    def report(self) -> Report:
        columns = [self.brc, self.z_brc, self.z_pp or [None] * len(BAND_NAMES)]
        conclusion = "No discovery could be claimed, whatever the data."
        if self.discovery_probability is not None:
            conclusion = (
                f"The probability of a discovery is {format_probability(self.discovery_probability)}."
            )
        subject = "true value of" if self.parameter else "signal of strength"
        return Report(
            titled(f"Expected significance of a {subject} {self.strength:g}", self.parameter),
            [(name, *(format_number(c[i], 4) for c in columns)) for i, name in enumerate(BAND_NAMES)],
            header=("", "BRC", "Z_BRC", "Z_PP"),
            conclusion=conclusion,
            notes=self.notes,
        )

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        values = with_errors(
            expected_brc=self.brc,
            expected_z_brc=self.z_brc,
            expected_z_pp=self.z_pp,
            discovery_probability=self.discovery_probability,
        )
        return {**naming(self.parameter), "strength": self.strength, **values, "notes": self.notes}


@dataclass(frozen=True, repr=False)
class DiscoveryStrength(Result):
    """The true strength that is discovered with a given probability."""

    strength: Estimate
    probability: float
    notes: tuple[str, ...]
    parameter: str = ""

    def report(self) -> Report:
        label = f"discovered in {format_credibility(self.probability)} of experiments"
        subject = f"{self.parameter}: value above the null" if self.parameter else "Strength"
        return Report(
            f"{subject} needed for a discovery", [(label, format_number(self.strength))], notes=self.notes
        )

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        return {
            **naming(self.parameter),
            **with_errors(discovery_strength=self.strength),
            "probability": self.probability,
            "notes": self.notes,
        }


def expected_significance(
    model: Model,
    strength: float,
    observed: Any = None,
    prior: PriorLike = "method1",
    *,
    discovery_credibility: float = DISCOVERY_CREDIBILITY,
    loss: Loss | None = None,
    rule: Rule = "confirmed",
    ensemble: EnsembleName | None = None,
    blind: bool = False,
    toys: int | None = None,
    tolerance: float = 0.02,
    seed: int = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: Callable[[str, float], None] | None = None,
) -> ExpectedSignificance:
    """The distribution of the significance, and the chance of a discovery, for an injected signal.

    Toys run until the error of the discovery probability is below ``tolerance``. ``rule`` is as in
    `search`, and the other parameters as in `expected_limits`.
    """
    engine, population = experiments_for(model, prior, observed, ensemble, blind=blind, seed=seed)
    test = DiscoveryTest(engine, discovery_credibility, loss, rule)
    strengths = true_strengths(model, [strength])
    sampling = Sampling(tolerance, seed, workers, progress)
    if obstacle := test.obstacle(population, sampling):
        # The bands are still of use, and no toy need try the test again.
        test = replace(test, rule="intrinsic")
    test = test.prepared(observed, population, sampling, executor)

    def chance(outcomes: Outcomes) -> Estimate:
        return outcomes.chance(lambda values: (values[:, 0] > test.threshold) & (values[:, 4] == 0))

    def error(_: float, outcomes: Outcomes) -> float:
        # Where claims are withheld, the chance of passing still sets the number of toys for the bands.
        return max(chance(outcomes).error, outcomes.probability(outcomes.values[:, 0] > test.threshold).error)

    goal = Goal(error, [test.threshold], BAND_LEVELS, compared=1)
    data = ensemble_for(test.engine, population, toys, sampling, executor)
    (outcomes,) = data.outcomes(Measure(test.each), strengths, goal)
    brc, z_brc = (tuple(outcomes.quantile(level, k) for level in BAND_LEVELS) for k in (1, 2))
    z_pp = [z for level in BAND_LEVELS if (z := z_pp_quantile(data, outcomes, level, 3)) is not None]
    cut = truncation_notes(test.engine.prior, model.support)
    notes = (*[test.note()] * (not obstacle), population.description, method_note([outcomes]), *cut)
    defined = tuple(z_pp) if len(z_pp) == len(BAND_LEVELS) else None
    if obstacle:
        probability, reasons = None, [f"There is no probability of a discovery: {obstacle}."]
    else:
        probability, reasons = test.with_error(chance(outcomes)), bounds_notes(outcomes.values[:, 4])
    return ExpectedSignificance(
        float(strengths[0]), brc, z_brc, defined, probability, (*reasons, *notes), engine.model.parameter
    )


def discovery_strength(
    model: Model,
    observed: Any = None,
    probability: float = 0.5,
    prior: PriorLike = "method1",
    *,
    discovery_credibility: float = DISCOVERY_CREDIBILITY,
    loss: Loss | None = None,
    rule: Rule = "confirmed",
    ensemble: EnsembleName | None = None,
    blind: bool = False,
    toys: int | None = None,
    tolerance: float = 0.02,
    seed: int = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: Callable[[str, float], None] | None = None,
) -> DiscoveryStrength:
    """The strength above the null that is discovered with this probability.

    Toys run until its relative error is below ``tolerance``. The other parameters are as in
    `expected_significance`.
    """
    if not 0.05 <= probability <= 0.99:
        raise InputError(f"probability is {probability:g}; give a fraction from 0.05 to 0.99, such as 0.5")
    engine, population = experiments_for(model, prior, observed, ensemble, blind=blind, seed=seed)
    test = DiscoveryTest(engine, discovery_credibility, loss, rule)
    sampling = Sampling(tolerance, seed, workers, progress)
    if obstacle := test.obstacle(population, sampling):
        raise InputError(obstacle)
    test = test.prepared(observed, population, sampling, executor)
    data = ensemble_for(test.engine, population, toys, sampling, executor)
    if isinstance(data, Toys):
        strength, flags = _fitted_strength(test, data, probability)
        method = f"From {flags.size:,} toys at nearby strengths; the error is one standard deviation."
        notes = [method, *bounds_notes(flags)]
    else:
        strength, notes = _summed_strength(test, data, probability), ["Summed exactly over all counts."]
    notes += truncation_notes(test.engine.prior, model.support)
    return DiscoveryStrength(
        strength, probability, (test.note(), population.description, *notes), engine.model.parameter
    )


def _summed_strength(test: DiscoveryTest, counts: CountSum, probability: float) -> Estimate:
    known: dict[float, list[float]] = {}

    def margin(data: Floats, sampling: Sampling) -> list[float]:
        if data[0] not in known:
            known[data[0]] = test.margin(data, sampling)
        return known[data[0]]

    def surplus(strength: float) -> float:
        (outcomes,) = counts.outcomes(Measure(margin), np.array([strength]), Goal(lambda *_: 0.0, [0.0]))
        return outcomes.probability(outcomes.values[:, 0] > 0) - probability

    if surplus(0.0) >= 0:
        return Estimate(0.0)
    low, high = 0.0, 4 * test.engine.marginal(np.zeros(1), Sampling()).guess[1]
    while max(known) < _MOST_EVENTS:
        if surplus(high) >= 0:
            return Estimate(bracketed_root(surplus, low, high, 1e-9), 1e-7 * high)
        low, high = high, 2 * high
    raise ComputationError(UNREACHABLE)


def _fitted_strength(test: DiscoveryTest, toys: Toys, probability: float) -> tuple[Estimate, Floats]:
    """Fit the discovery probability, as a probit in ln strength, to toys near the answer.

    Also gives each toy's flag for a withheld claim.
    """
    null, high = null_of(test.engine.model), test.engine.model.support[1]
    target, scale = float(ndtri(probability)), even_odds(test, toys)
    positions: list[float] = []
    passed: list[bool] = []
    flags: list[float] = []
    centre, spread, error = 0.3 * target, 0.3, math.inf

    def add(done: int, size: int) -> float:
        nonlocal centre, spread, error
        # Small steps, each about the latest estimate, keep the toys where a straight line holds.
        for start in range(done, done + size, 64):
            offsets = np.linspace(-1, 1, 64)[np.arange(min(64, done + size - start)) * 27 % 64]
            excesses = np.minimum(scale * np.exp(centre + spread * offsets), 0.999 * (high - null))
            plan = [(null + float(excess), start + i) for i, excess in enumerate(excesses)]
            rows = toys.measure(test.margin, plan)
            passed.extend(margin > 0 and not flag for margin, flag in rows)
            flags.extend(flag for _, flag in rows)
            if np.mean(flags) > (1 - probability) / 2:
                # A bound holds back more toys as the signal grows, so the probability no longer just rises.
                raise InputError(BOUNDED)
            positions.extend(np.log(excesses / scale))
            centre, spread, error = _probit_root(
                np.array(positions), np.array(passed), target, centre, spread
            )
        return error

    toys.grow(add, 128)
    if not math.isfinite(error) or null + scale * math.exp(centre) > high:
        raise ComputationError(UNREACHABLE + ", or ask for more toys")
    excess = scale * math.exp(centre)
    error = math.hypot(error, 2 * test.error / test.threshold)
    return Estimate(null + excess, excess * error), np.array(flags)


def _probit_root(
    x: Floats, passed: Any, target: float, centre: float, spread: float
) -> tuple[float, float, float]:
    """Where the fitted probit reaches the target, the width of its rise, and the root's error."""
    design, signs = np.column_stack([np.ones_like(x), x - centre]), np.where(passed, 1.0, -1.0)
    # A weak prior keeps the fit finite when every toy has the same outcome.
    start, precision = np.array([target, 1 / spread]), np.diag([0.25, spread**2])
    line = start.copy()
    for _ in range(30):
        z = signs * (design @ line)
        mills = np.exp(-z * z / 2 - log_ndtr(z)) / math.sqrt(2 * math.pi)
        curvature = design.T @ (design * (mills * (mills + z))[:, None]) + precision
        line += np.linalg.solve(curvature, design.T @ (signs * mills) - precision @ (line - start))
    slope = max(float(line[1]), 0.5)
    shift = (target - float(line[0])) / slope
    gradient = np.array([1.0, shift]) / slope
    error = math.sqrt(gradient @ np.linalg.solve(curvature, gradient)) if abs(shift) < spread else math.inf
    return centre + min(max(shift, -1.0), 1.0), min(1 / slope, 1.0), error
