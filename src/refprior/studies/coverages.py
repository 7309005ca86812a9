"""How often a limit, an interval or a whole search procedure holds the true strength."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refprior.display.numbers import format_credibility
from refprior.display.report import Report, Result, naming, titled, value_in_words, with_errors
from refprior.engines.protocol import Engine, Loss, Sampling
from refprior.engines.select import PriorLike
from refprior.engines.truncation import truncation_notes
from refprior.errors import InputError
from refprior.inference.decision import DISCOVERY_CREDIBILITY, Rule
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.studies.ensembles import Toys, ensemble_for, method_note
from refprior.studies.outcomes import Goal, Outcomes, format_probability
from refprior.studies.populations import (
    EnsembleName,
    Population,
    experiments_for,
    for_coverage,
    true_strengths,
)
from refprior.studies.procedures import NAMES, Kind, Procedure, covers
from refprior.studies.quantiles import quantile_measure
from refprior.studies.rules import DiscoveryTest, bounds_notes, false_discovery_rate


@dataclass(frozen=True, repr=False)
class Coverage(Result):
    """A procedure's behaviour at each true strength.

    Attributes
    ----------
    empty
        The probability that the region is empty.
    discovery
        For a search procedure, the probability that it claims a discovery.
    false_discovery_rate
        That probability when there is no signal.
    """

    procedure: Procedure
    strength: tuple[float, ...]
    coverage: tuple[Estimate, ...]
    empty: tuple[Estimate, ...]
    discovery: tuple[Estimate, ...] | None
    false_discovery_rate: Estimate | None
    notes: tuple[str, ...]
    parameter: str = ""
    is_two_sided: bool = False

    @property
    def title(self) -> str:
        """What was studied."""
        level = "" if self.procedure.tests else f"{format_credibility(self.procedure.credibility)} "
        both = self.is_two_sided and self.procedure.kind == "upper"
        name = "two-sided limits" if both else NAMES[self.procedure.kind]
        return titled(f"Coverage of the {level}{name}", self.parameter)

    def report(self) -> Report:
        columns = {
            "coverage": self.coverage,
            "discovery": self.discovery,
            "empty": any(self.empty) and self.empty,
        }
        shown = {name: column for name, column in columns.items() if column}
        rows = [
            (f"{strength:g}", *(format_probability(column[i]) for column in shown.values()))
            for i, strength in enumerate(self.strength)
        ]
        lowest = int(np.argmin(self.coverage))
        conclusion = (
            f"The lowest coverage among these is {format_probability(self.coverage[lowest])}, "
            f"at {value_in_words(self.parameter, self.strength[lowest])}."
        ) * (len(rows) > 1)
        if self.false_discovery_rate is not None:
            conclusion += f" The false-discovery rate is {format_probability(self.false_discovery_rate, 3)}."
        return Report(
            self.title,
            rows,
            ("true value" if self.parameter else "strength", *shown),
            conclusion.strip(),
            self.notes,
        )

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON's keys and values."""
        values = with_errors(
            coverage=self.coverage,
            empty_probability=self.empty,
            discovery_probability=self.discovery,
            false_discovery_rate=self.false_discovery_rate,
        )
        procedure = {"kind": self.procedure.kind, "credibility": self.procedure.credibility}
        return {
            **naming(self.parameter),
            "strength": self.strength,
            **values,
            **procedure,
            "notes": self.notes,
        }

    def plot(self, path: Any = None) -> Any:
        """Draw the coverage against the true strength; returns the Matplotlib figure."""
        from refprior.display.plots.studies import draw_coverage

        nominal = [self.procedure.credibility, *[self.procedure.interval_credibility] * self.procedure.tests]
        return draw_coverage(
            self.title, f"True {self.parameter or 'strength'}", self.strength, self.coverage, nominal, path
        )


def coverage(
    model: Model,
    strengths: ArrayLike | None = None,
    kind: Kind = "upper",
    credibility: float = 0.95,
    prior: PriorLike = "method1",
    *,
    observed: Any = None,
    ensemble: EnsembleName | None = None,
    nuisances: Mapping[str, float] | None = None,
    blind: bool = False,
    discovery_credibility: float = DISCOVERY_CREDIBILITY,
    interval_credibility: float = 0.68,
    loss: Loss | None = None,
    rule: Rule = "confirmed",
    toys: int | None = None,
    tolerance: float = 0.01,
    seed: int = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: Callable[[str, float], None] | None = None,
) -> Coverage:
    """The probability that a procedure's region holds the true strength.

    Parameters
    ----------
    strengths
        The true strengths; by default a range that suits the experiment's sensitivity.
    kind
        ``"upper"``, ``"central"``, ``"hpd"`` or ``"intrinsic"``; or ``"search"``, the whole procedure,
        which quotes an interval after a discovery and a limit otherwise. For one bin also
        ``"classical"``, ``"cls"``, ``"feldman-cousins"`` and ``"frequentist-search"``.
    ensemble
        By default the coverage is averaged over the nuisances' priors. See `expected_limits`.
    nuisances
        True values by name for the ``"fixed"`` ensemble; the rest keep their central values.
    toys
        A fixed number of toys at each strength. By default one bin is summed exactly, and other
        models run until each coverage's error is below ``tolerance``.
    """
    procedure = Procedure(kind, credibility, discovery_credibility, interval_credibility, loss, rule)
    sampling = Sampling(tolerance, seed, workers, progress)
    engine, given_controls = experiments_for(
        model, prior, observed, ensemble, blind=blind, nuisances=nuisances, seed=seed
    )
    population = for_coverage(given_controls, seed)
    test = None
    if kind == "search":
        test = DiscoveryTest(engine, discovery_credibility, loss, rule)
        if obstacle := test.obstacle(population, sampling):
            raise InputError(obstacle)
        test = test.prepared(observed, population, sampling, executor)
    measure = procedure.measure(engine, test)
    data = ensemble_for(engine, population, toys, sampling, executor)
    exact = not isinstance(data, Toys)
    if strengths is None:
        strengths = _default_strengths(engine, population, sampling, 21 if exact else 4, procedure.tests)
    truths = true_strengths(model, strengths)

    def covered(strength: float, outcomes: Outcomes) -> Estimate:
        found = outcomes.chance(lambda values: covers(values, strength))
        return test.with_error(found) if test else found

    def claimed(outcomes: Outcomes) -> Estimate:
        found = outcomes.probability(outcomes.values[:, 0] > 0)
        return test.with_error(found) if test else found

    # One cut parts empty regions from the rest, and one parts discoveries.
    goal = Goal(lambda *at: covered(*at).error, [*truths, -np.finfo(float).max, *[0.5] * procedure.tests])
    results = data.outcomes(measure, np.append(truths, [0.0] * (exact and procedure.tests)), goal)
    notes, rate = [population.description, method_note(results)], None
    if procedure.tests and exact:
        rate = claimed(results.pop())
    elif test and isinstance(data, Toys):
        rate, note = false_discovery_rate(test, Toys(engine, given_controls, toys, sampling, executor))
        notes.append(f"False-discovery rate: {note}")
        notes += bounds_notes(np.concatenate([outcomes.values[:, 0] < 0 for outcomes in results]))
    if test:
        notes.append(test.note())
    if procedure.tests:
        side = "two-sided" if engine.model.is_two_sided else "upper"
        notes.append(
            f"A discovery is quoted with a {format_credibility(interval_credibility)} interval, and "
            f"anything else with a {format_credibility(credibility)} {side} limit."
        )
    if kind == "feldman-cousins":
        notes.append("The Feldman–Cousins construction takes the yields as known.")
    return Coverage(
        procedure,
        tuple(truths.tolist()),
        tuple(map(covered, truths, results)),
        tuple(o.probability(o.values[:, 2] == -math.inf) for o in results),
        tuple(map(claimed, results)) if procedure.tests else None,
        rate,
        (*notes, *truncation_notes(engine.prior, model.support)),
        engine.model.parameter,
        engine.model.is_two_sided,
    )


def _default_strengths(
    engine: Engine, population: Population, sampling: Sampling, points: int, to_discovery: bool
) -> Floats:
    """Round numbers from the null to a few times the expected limit."""
    model = engine.model
    if model.null is None:
        raise InputError("the model has no null value to start from; give the true strengths")
    toys = Toys(engine, population, None, sampling)
    limits = toys.measure(quantile_measure(engine, [0.95]).each, [(model.null, i) for i in range(5)])
    reach = max(float(np.median(limits)) - model.null, toys.width(model.null)) * (12 if to_discovery else 4)
    step = float(f"{min(reach, model.support[1] - model.null) / (points + 1):.1g}")
    strengths = model.null + step * (np.arange(points) + (points < 10))
    strengths = np.union1d(2 * model.null - strengths[::2], strengths) if model.is_two_sided else strengths
    return np.asarray(strengths[(strengths >= model.support[0]) & (strengths <= model.support[1])])
