"""The posterior of one data set under a custom model, computed until it meets the tolerance."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from refprior.engines.custom.curves import BATCHES, Coverage, fit_curve
from refprior.engines.custom.nuisances import Conditionals
from refprior.engines.custom.peaks import Peak, Scan
from refprior.engines.custom.reference import Effort, Reference
from refprior.engines.custom.regularity import Regularity
from refprior.engines.custom.search import Survey, axis_for, peaks_of, seeds_on, weighted_peaks, within
from refprior.engines.protocol import Prior, Sampling
from refprior.engines.tolerance import HIGHEST_LEVEL, limit_error, run_to_tolerance
from refprior.errors import ComputationError, ImproperPosteriorError
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.density import Density
from refprior.numerics.importance import Proposal, WeightedDraws
from refprior.numerics.jackknife import error_of
from refprior.numerics.noisy_curve import NoisyCurve

REMEDY = "give a regular model its information, or give your own prior"
# These priors cost more at every level, and gain little from the highest ones.
_HIGHEST_FOR_JUMPS, _HIGHEST_CONSTRUCTIVE = 6, 8
_FIT_ACCURACY = 5e-5


@dataclass
class Solution:
    """The marginal likelihood and the prior at one level of effort. Curves are by [replica, strength]."""

    reference: Reference
    prior: Prior
    survey: Survey
    sampling: Sampling
    level: int
    tails: bool
    notes: tuple[str, ...] = ()
    highest_level: int = HIGHEST_LEVEL
    _memo: dict[float, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.model = model = self.reference.model
        self.support, self.peaks = self.survey.support, self.survey.peaks
        self.conditionals: Conditionals | None = None
        self._likelihood: NoisyCurve | None = None
        self._prior: NoisyCurve | None = None
        self._conditional: Callable[[float, WeightedDraws], Floats | None] | None = None
        if model.nuisance_names:
            self._marginalise()
        self.axis = axis_for(model.support, self.peaks[0])
        if self.prior.is_reference:
            self._simulate_prior()
        elif self.prior.is_users:
            self.peaks = weighted_peaks(lambda x: self.log_density(x)[0], self._range, self.peaks)
        self.sampled = self._likelihood is not None or self._prior is not None
        self.accuracy = _FIT_ACCURACY if self.sampled else max(1e-10, 3 * self.survey.noise())
        if self.prior.is_reference:
            self.accuracy = max(self.accuracy, model.information_accuracy)
        self.tail_index = self._check_tails()
        self.guess = self.peaks[0].strength, self.peaks[0].width
        self.landmarks = [p.strength + k * p.width for p in self.peaks[1:] for k in (-8, -2, 0, 2, 8)]
        self.landmarks = [x for x in self.landmarks if self._range[0] < x < self._range[1]]

    @property
    def _range(self) -> tuple[float, float]:
        return max(self.support[0], self.prior.support[0]), min(self.support[1], self.prior.support[1])

    def log_likelihood(self, strengths: Floats) -> Floats:
        """The marginal likelihood. There is one row if nothing is sampled."""
        if self._likelihood is not None:
            logs = self._likelihood(self._likelihood.axis.position(strengths))
            return np.where((strengths < self.support[0]) | (strengths > self.support[1]), -np.inf, logs)
        keys = strengths.tolist()
        if new := [key for key in keys if key not in self._memo]:
            self._memo.update(zip(new, self.survey.log_likelihood(np.array(new)).tolist(), strict=True))
        return np.array([[self._memo[key] for key in keys]])

    def log_density(self, strengths: Floats) -> Floats:
        """The posterior, up to a constant."""
        logs = self.log_likelihood(strengths)
        possible = logs[0] > -math.inf
        prior = np.zeros((1 if self._prior is None else BATCHES + 1, len(strengths)))
        if possible.any():
            prior[:, possible] = self._log_prior(strengths[possible])
        return np.asarray(logs + prior)

    def conditional_log_prior(self, strength: float, draws: WeightedDraws) -> Floats | None:
        """The part of the strength's prior that depends on the nuisances; None where it is beyond reach."""
        if self._conditional is None:
            return np.zeros(draws.log_weights.shape)
        logs = self._conditional(strength, draws)
        return None if logs is None else logs[0]

    def density(self) -> Density:
        """The normalised posterior from all the batches."""
        arguments = self._range, self.guess, self.accuracy, self.tail_index, self.landmarks
        return Density(lambda x: self.log_density(x)[0], *arguments)

    def error(self) -> float:
        """The error of the 95% limit, over the limit or over the 90% interval's length if that is less."""
        if not self.sampled:
            return 0.0
        density = self.density()
        low, limit = density.ppf(np.array([0.05, 0.95]))
        return float(
            limit_error(density, self.log_density) / (limit - low if low < 0 else min(limit - low, limit))
        )

    def _log_prior(self, strengths: Floats) -> Floats:
        if self._prior is not None:
            return self._prior(self.axis.position(strengths))
        if self.prior.log_density is not None:
            return self.prior.log_density(strengths)
        if self.prior.is_flat:
            return np.zeros(len(strengths))
        return exact_log_prior(self.reference, strengths)

    def _coverage(self, axis: Unbounded, depth: float, tail_depth: float, most_seeds: int) -> Coverage:
        depth = tail_depth if self.tails else depth
        seeds = seeds_on(axis, self.peaks[:4] + within(self.peaks, depth + 8)[4:])
        needed = [centre for centre, _ in seeds[: max(len(within(self.peaks, depth + 8)), 1)]]
        if self.tails and self.model.null is not None:
            needed.append(float(np.clip(axis.position(self.model.null), needed[0] - 14, needed[0] + 14)))
        return Coverage(seeds[:most_seeds], depth, self.sampling.tolerance / 3, (min(needed), max(needed)))

    def _marginalise(self) -> None:
        """Fit the marginal likelihood. Its draws are cheap, so they are made precise before any prior is."""
        summits = [mode.peak for mode in self.survey.landscape.modes]
        if self.prior.is_of_marginal_model and any(_differ(summits[0], peak) for peak in within(summits, 7)):
            # Each simulated data set is integrated around one peak only, which serves for mirror images.
            raise ComputationError(
                "the nuisances' posterior has separate peaks, which Method 2 cannot follow; use "
                "prior='method1', or an UnbinnedModel if they come from an unknown mass"
            )
        if summits and not self.model.dependent_names:
            # The climbs began at the first of the peaks for fixed nuisances, and may not reach the others.
            shift = summits[0].height - self.peaks[0].height
            others, self.peaks = [replace(p, height=p.height + shift) for p in self.peaks[1:]], []
            for peak in within(summits, 60) + others:
                if all(abs(peak.strength - p.strength) > 2 * min(p.width, peak.width) for p in self.peaks):
                    self.peaks.append(peak)
        if (log_prior := self.prior.log_density) is not None:
            combined = weighted_peaks(
                lambda x: self.survey.log_likelihood(x) + log_prior(x), self._range, self.peaks
            )
            self.peaks = self.peaks + combined[:3]
        quiet = replace(self.sampling, progress=None)
        fit = self._likelihood = run_to_tolerance(
            self._fit_likelihood, quiet, "the marginal likelihood", REMEDY, level=self.level
        )
        scan = Scan(lambda x: fit(fit.axis.position(x))[0], self.support, fit.axis.value(fit.nodes))
        peaks = peaks_of(scan, self.model)
        self.peaks = within(peaks, 60)

    def _fit_likelihood(self, level: int) -> tuple[NoisyCurve, float]:
        top, reliable = self.peaks[0], self.survey.reliable.ends
        draws = self.conditionals = Conditionals(
            self.survey.likelihood, self.survey.observed, level, self.sampling.seed, self.survey.landscape
        )
        # An edge that moves with the nuisances is no edge of the marginal likelihood.
        ends = list(self.model.support)
        for side, edge in enumerate(self.survey.support):
            beyond = edge + (2 * side - 1) * 1e-3 * min(top.width, abs(edge - ends[side]))
            if edge != ends[side] and draws.at(beyond).effective_fraction == 0:
                ends[side] = edge
        self.support = ends[0], ends[1]
        axis = axis_for(self.support, top)

        def log_mass(positions: Floats, logs: Floats) -> Floats:
            if self.prior.log_density is None:
                return logs + axis.log_slope(positions) * (1.0 if self.prior.is_flat else 0.5)
            prior = np.maximum(self.prior.log_density(axis.value(positions)), -1e6)
            return logs + axis.log_slope(positions) + prior

        coverage = self._coverage(axis, 20.0, 120.0, len(self.peaks))
        fit = fit_curve(
            lambda u: draws.log_marginal(float(axis.value(u))),
            axis,
            coverage,
            log_mass,
            lambda u: bool(reliable[0] <= axis.value(u) <= reliable[1]),
        )
        # A heavy tail of the strength must not draw attention from the bulk.
        distances = np.min([abs(fit.nodes - centre) for centre, _ in coverage.seeds], axis=0)
        shares = (
            log_mass(fit.nodes, fit.values[0])
            + np.log(np.gradient(fit.nodes))
            - np.maximum(distances - 2, 0) ** 2
        )
        self._shares = np.exp(shares - np.logaddexp.reduce(shares))
        spread = error_of(fit.values - (fit.values @ self._shares)[:, None])
        return fit, math.sqrt(self._shares @ spread**2) / 2

    def _region(self) -> Proposal | None:
        """The mean and spread of the nuisances over the whole posterior."""
        if self.conditionals is None or self._likelihood is None:
            return None
        parts = [self.conditionals.at(float(x)) for x in self._likelihood.axis.value(self._likelihood.nodes)]
        logs = [
            np.log(share * part.weights + 1e-300) for share, part in zip(self._shares, parts, strict=True)
        ]
        points = np.concatenate([part.points for part in parts], axis=1)
        return WeightedDraws(points, np.concatenate(logs, axis=1)).moments()

    def _simulate_prior(self) -> None:
        axis, coverage = self.axis, self._coverage(self.axis, 12.0, 30.0, min(len(within(self.peaks, 20)), 3))
        regularity = self.reference.regularity(axis, list(coverage.seeds), self.sampling.seed)
        if self.reference.is_exact:
            self.reference.check_rule(regularity)
            return

        def log_mass(positions: Floats, logs: Floats) -> Floats:
            # The prior is needed up to an edge of the likelihood, and no further.
            strengths = np.clip(axis.value(positions), *self.support)
            outside = 1e4 * (strengths != axis.value(positions))
            likelihood = np.maximum(self.log_likelihood(strengths)[0], -1e300)
            return np.asarray(likelihood + logs + axis.log_slope(positions) - outside)

        effort = Effort(self.sampling.seed, self.level, regularity)
        fitted = self.reference.fit(axis, coverage, effort, log_mass, self.conditionals, self._region())
        self._prior, self.notes, self._conditional = fitted.fit, fitted.notes, fitted.conditional
        if fitted.regularity == Regularity.JUMPING:
            self.highest_level = _HIGHEST_FOR_JUMPS
        elif self.reference.check_rule(fitted.regularity):
            self.highest_level = _HIGHEST_CONSTRUCTIVE

    def _check_tails(self) -> float:
        """Refuse an improper posterior, and give the power with which its upper tail falls."""
        axis, index = self.axis, math.inf
        centre = seeds_on(axis, self.peaks)[0][0]
        top = self.log_density(axis.value([centre]))[0, 0] + axis.log_slope(centre)
        for side, direction in enumerate((-1, 1)):
            distance = next((d for d in (34, 15) if axis.resolves(centre + direction * d)), None)
            if distance is None or self._range[side] != self.model.support[side]:
                continue
            positions = centre + direction * np.array([distance - 4.0, distance - 2.0, distance])
            logs = self.log_density(axis.value(positions))[0] + axis.log_slope(positions)
            if not np.isfinite(logs).all():
                continue
            before, slope = np.diff(logs) / 2
            if slope > -0.03 and not logs[-1] < top - 40:
                raise ImproperPosteriorError(
                    "the posterior is improper: its integral diverges as theta goes to "
                    f"{self.model.support[side]:g}; " + self._remedy()
                )
            if side and math.isinf(axis.high) and abs(slope - before) < 0.02 and slope > -15:
                index = round(1 - slope) if abs(slope - round(slope)) < 0.02 else 1 - slope
        return float(index)

    def _remedy(self) -> str:
        if not self.prior.is_reference:
            return "use a reference prior, or a proper one"
        if self.reference.conditional and self.model.compact_sets is not None:
            return "choose compact sets that share the model's invariance, or leave compact_sets out"
        return "the data do not bound theta there, so narrow the support or give a proper prior"


def _differ(one: Peak, other: Peak) -> bool:
    return abs(one.height - other.height) > 0.1 or abs(one.strength - other.strength) > 2 * one.width


def exact_log_prior(reference: Reference, strengths: Floats) -> Floats:
    """Jeffreys' prior from the user's information. On an end of the support it takes its limit."""
    axis = reference.section.axis
    on_end = np.isin(strengths, reference.model.support)
    inside = np.where(on_end, axis.value(np.clip(axis.position(strengths), -300, 300)), strengths)
    return reference.likelihood.log_jeffreys(inside, np.empty((len(strengths), 0)))
