"""The reference prior of a custom model: the right rule at each strength, and its fit."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from refprior.engines.custom.constructive import log_constructive
from refprior.engines.custom.curves import BATCHES, Coverage, fit_curve, lattice_step
from refprior.engines.custom.fisher import log_jeffreys
from refprior.engines.custom.jumps import log_jump_prior
from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.normalisation import log_normalisations, trace_profile
from refprior.engines.custom.nuisances import Conditionals
from refprior.engines.custom.regularity import Regularity, check_simulator, classify
from refprior.engines.custom.surfaces import design_over, surface_among
from refprior.engines.custom.trials import MovingSupportError, Section, Stream
from refprior.engines.protocol import Prior
from refprior.errors import InputError
from refprior.models.datasets import numbers_in
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.importance import Proposal, WeightedDraws
from refprior.numerics.noisy_curve import NoisyCurve

_SMALL_DATA = 20_000


@dataclass(frozen=True)
class Effort:
    """What a simulated value depends on besides the parameters. Each level doubles the work."""

    seed: int
    level: int
    regularity: Regularity


@dataclass(frozen=True)
class FittedPrior:
    """The logarithm of the prior, or under Method 1 of its mean over the nuisances, and how it came about.

    Attributes
    ----------
    conditional
        Under Method 1, the logarithm at one strength and weighted draws of the nuisances, by [replica,
        batch, draw]; None where it is beyond reach.
    """

    fit: NoisyCurve
    regularity: Regularity
    notes: tuple[str, ...]
    conditional: Callable[[float, WeightedDraws], Floats | None] | None = None


class Reference:
    """Computes reference priors for one model and method, and keeps what does not depend on the data."""

    def __init__(self, likelihood: Likelihood, prior: Prior) -> None:
        self.likelihood, self.model = likelihood, likelihood.model
        self.conditional = prior.is_conditional and bool(self.model.nuisance_names)
        self.section = Section(likelihood, None if self.model.nuisance_names else np.empty(0))
        self._analytic = self.model.information is not None and (
            self.conditional or not self.model.nuisance_names
        )
        self._regularities: dict[tuple[float, int], Regularity] = {}
        self._values: dict[tuple[float, Effort], Floats | None] = {}

    @property
    def is_exact(self) -> bool:
        """Whether the user's information is the whole answer."""
        return self._analytic and not self.conditional

    def regularity(self, axis: Unbounded, seeds: list[tuple[float, float]], seed: int) -> Regularity:
        """The worst behaviour found near the first few seeds."""
        if self.model.is_regular:
            return Regularity.SMOOTH
        found = []
        for centre, width in seeds[:3]:
            step = min(4 * lattice_step(width), 1.0)
            strength = float(axis.value(step * (math.floor(centre / step) + 0.45)))
            if (strength, seed) not in self._regularities:
                position = float(self.section.axis.position(strength))
                regularity = classify(self.section, position, Stream(seed))
                if regularity < Regularity.JUMPING:
                    check_simulator(self.section, position, Stream(seed))
                self._regularities[strength, seed] = regularity
            found.append(self._regularities[strength, seed])
        return max(found)

    def check_rule(self, regularity: Regularity) -> bool:
        """Whether the constructive definition is needed; raises if the model or method rules it out."""
        if regularity < Regularity.JUMPING and not self.model.constructive:
            return False
        reason = _REASONS.get(regularity, _ASKED)
        if self.model.information is not None:
            raise InputError(f"{reason}, so Jeffreys' rule does not apply; leave out information=")
        if self.model.nuisance_names and not self.conditional:
            raise InputError(
                f"{reason}, and Method 2 with nuisances needs a regular model; use prior='method1', "
                "or integrate the nuisances out in logpdf and sample"
            )
        return True

    def fit(
        self,
        axis: Unbounded,
        coverage: Coverage,
        effort: Effort,
        log_mass: Callable[[Floats, Floats], Floats],
        conditionals: Conditionals | None,
        region: Proposal | None,
    ) -> FittedPrior:
        """Fit the prior. Method 1 needs the nuisances' draws, and the region that they fill."""
        constructive = self.check_rule(effort.regularity)
        notes = [
            f"The prior follows the constructive definition, since {_REASONS.get(effort.regularity, _ASKED)}."
        ]
        notes, affordable = notes if constructive else [], self.affordable(axis, coverage.seeds[0][0])
        # A prior varies more slowly than the posterior. With jumps, common random numbers hardly help,
        # so close nodes would put noise across it.
        widening = 64 if effort.regularity == Regularity.JUMPING else 2
        wide = replace(coverage, seeds=[(at, widening * width) for at, width in coverage.seeds], gentle=True)
        try:
            if not self.conditional:
                fit = fit_curve(
                    lambda u: self.value(float(axis.value(u)), effort), axis, wide, log_mass, affordable
                )
                return FittedPrior(fit, effort.regularity, tuple(notes))
            assert conditionals is not None and region is not None
            normalisation, note = self._normalisation(axis, coverage.seeds[0][0], region, effort, affordable)
            conditional = functools.partial(self._at_draws, normalisation, effort)
            fit = fit_curve(
                lambda u: _mean_prior(float(axis.value(u)), conditionals, conditional),
                axis,
                wide,
                log_mass,
                (lambda position: True) if self._analytic else affordable,
            )
            return FittedPrior(fit, effort.regularity, (*notes, *filter(None, [note])), conditional)
        except MovingSupportError:
            return self.fit(
                axis, coverage, replace(effort, regularity=Regularity.MOVING), log_mass, conditionals, region
            )

    def value(self, strength: float, effort: Effort) -> Floats | None:
        """The log prior of a model without nuisances, or of the marginal model."""
        if (strength, effort) not in self._values:
            self._values[strength, effort] = self._simulate(self.section, strength, effort, 1, 0)
        return self._values[strength, effort]

    def affordable(self, axis: Unbounded, centre: float) -> Callable[[float], bool]:
        """A test of positions, for models whose data sets grow without bound with the strength."""

        def size(position: float) -> int:
            own = float(self.section.axis.position(axis.value(position)))
            return numbers_in(self.section.simulate(own, range(1), Stream(0))).size

        most = max(_SMALL_DATA, 4 * size(centre))
        return lambda position: size(position) <= most

    def _simulate(
        self, section: Section, strength: float, effort: Effort, extra: int, key: int
    ) -> Floats | None:
        stream, repeats = Stream(effort.seed, key), 2 ** (effort.level + extra)
        if effort.regularity == Regularity.JUMPING:
            return log_jump_prior(section, strength, 4 * repeats, stream)
        if self.check_rule(effort.regularity):
            return log_constructive(section, strength, effort.level, stream, effort.regularity)
        return log_jeffreys(section, strength, repeats, stream, effort.regularity)

    def _conditional(self, strength: float, row: Floats, effort: Effort, key: int) -> Floats:
        """The conditional prior at one design point, by replica; NaN where it is beyond reach."""
        if self._analytic:
            return self.likelihood.log_jeffreys(np.array([strength]), row[None]).repeat(BATCHES + 1)
        section = Section(self.likelihood, row)
        if self.check_rule(effort.regularity) and effort.regularity != Regularity.JUMPING:
            # Its noise is large, and cancels only if the design points share their random numbers.
            values = self._simulate(section, strength, replace(effort, level=effort.level // 2), 0, 0)
        else:
            # Each point has random numbers of its own, so leaving points out already shows the noise.
            values = self._simulate(section, strength, replace(effort, level=effort.level // 3), 0, key)
            values = None if values is None else values[:1].repeat(BATCHES + 1)
        return np.full(BATCHES + 1, math.nan) if values is None else values

    def _at_draws(
        self, normalisation: Callable[[Floats], Floats], effort: Effort, strength: float, draws: WeightedDraws
    ) -> Floats | None:
        priors = self.model.sampling_priors_at(strength)
        if self._analytic:
            logs, used = np.zeros(draws.log_weights.shape), draws.weights > 1e-15
            rows = priors.values(draws.points[used])
            logs[used] = self.likelihood.log_jeffreys(np.full(len(rows), strength), rows)
        else:
            surface = surface_among(
                draws,
                effort.level,
                lambda point, key: self._conditional(strength, priors.values(point), effort, key),
            )
            if surface is None:
                return None
            logs = surface
        return np.asarray(logs - normalisation(draws.points))

    def _normalisation(
        self,
        axis: Unbounded,
        centre: float,
        region: Proposal,
        effort: Effort,
        affordable: Callable[[float], bool],
    ) -> tuple[Callable[[Floats], Floats], str]:
        """ln of the conditional prior's normalising constant at points of the nuisances, and a note on it."""
        if self.model.has_joint_information:
            return lambda points: np.zeros((BATCHES + 1, 1, 1)), ""
        priors = self.model.sampling_priors_at(self.model.typical)

        def follow(row: Floats, key: int) -> Callable[[float], float]:
            def log_prior(strength: float) -> float:
                within_reach = self._analytic or affordable(float(axis.position(strength)))
                return float(self._conditional(strength, row, effort, key)[0]) if within_reach else math.nan

            return log_prior

        proper = trace_profile(follow(priors.values(region.centre), 0), axis, centre).is_proper
        if not proper and self.model.compact_sets is None:
            note = (
                "The conditional prior is improper, and is used as it stands; compact_sets= can change that."
            )
            return lambda points: np.zeros((BATCHES + 1, 1, 1)), note
        design = design_over(region, effort.level + 2 * self._analytic, effort.seed)
        rows = priors.values(design.points)
        profiles = [trace_profile(follow(row, key), axis, centre) for key, row in enumerate(rows)]
        logs = log_normalisations(self.model, axis, profiles, rows)
        how = "for each value of the nuisances" if proper else "through the given compact sets"
        return lambda points: design.predict(logs, points), f"The conditional prior is normalised {how}."


def _mean_prior(
    strength: float, conditionals: Conditionals, conditional: Callable[[float, WeightedDraws], Floats | None]
) -> Floats | None:
    """Method 1: draws from the flat-prior posterior, weighted by the conditional prior."""
    if (total := conditionals.log_marginal(strength)) is None:
        return None
    draws = conditionals.at(strength)
    logs = conditional(strength, draws)
    return None if logs is None else np.asarray(draws.log_integral(logs) - total)


_ASKED = "constructive=True was given"
_REASONS = {
    Regularity.JUMPING: "the density jumps at a place that moves with theta",
    Regularity.MOVING: "the support of the data moves with theta",
}
