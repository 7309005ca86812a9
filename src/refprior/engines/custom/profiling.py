"""The fits behind a custom model's profile loss, in which simulated data sets stand for Asimov data."""

from collections.abc import Mapping

import numpy as np

from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.trials import Trial
from refprior.engines.profile.continuation import AsimovFits
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.axis import Unbounded
from refprior.numerics.batch_newton import minimise

# A flat prior's coordinate is a logarithm near each end. From deeper than this no fit finds its way back.
_DEEPEST_START = 4.0


class SimulatedFits(AsimovFits):
    """The points are the coordinates of the nuisances, as offsets from their priors' peaks.

    Parameters
    ----------
    trials
        By strength, data sets and their weights. A strength that has none is only ever an estimate.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        axis: Unbounded,
        strengths: Floats,
        trials: Mapping[float, tuple[Trial, Floats]],
    ) -> None:
        self._likelihood, self._strengths, self._trials = likelihood, strengths, trials
        # The priors at an end of the support are their limits there.
        inside = axis.value(np.clip(axis.position(strengths), -200, 200))
        self._priors = [likelihood.model.priors_at(strength) for strength in inside]
        self._peaks = np.array([prior.peak for prior in self._priors])
        self._tops = np.array([prior.log_constraints(prior.peak) for prior in self._priors])
        middle = self._priors[len(strengths) // 2]
        self.centre, self.spreads, model = 0 * middle.widths, middle.widths, likelihood.model
        self.widths = np.where(np.isin(model.nuisance_names, list(model.free)), np.inf, middle.widths)
        self._depths = np.where(middle.flat_ends, _DEEPEST_START, np.inf) * [[-1], [1]]

    def fit(
        self, strengths: Floats, estimates: Floats, starts: Floats, rivals: Floats
    ) -> tuple[Floats, Floats]:
        values, points = np.full(len(starts), np.inf), starts.clip(*self._depths)
        for strength in self._trials.keys() & set(strengths.tolist()):
            own = strengths == strength
            values[own], points[own] = self._fit(
                strength, self._strengths.searchsorted(estimates[own]), points[own]
            )
        return values, points

    def nuisances(self, columns: Integers, points: Floats) -> tuple[Floats, Floats]:
        """The nuisances and their constraint terms, for points by [column of the table, point, nuisance]."""
        priors, tops, positions = self._priors, self._tops, self._peaks[columns, None] + points
        if not self._likelihood.model.dependent_names:
            return priors[0].values(positions), tops[0] - priors[0].log_constraints(positions)
        pairs = [
            (priors[k].values(own), tops[k] - priors[k].log_constraints(own))
            for k, own in zip(columns, positions, strict=True)
        ]
        return np.array([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs])

    def _fit(self, strength: float, columns: Integers, starts: Floats) -> tuple[Floats, Floats]:
        trial, weights = self._trials[strength]

        def divergences(problems: Integers, points: Floats) -> Floats:
            rows, penalties = self.nuisances(columns[problems], points)
            estimates = self._strengths[columns[problems]].repeat(points.shape[1])
            logs = self._likelihood.table(
                trial.datasets, estimates, rows.reshape(len(estimates), -1), strict=False
            )
            with np.errstate(invalid="ignore", over="ignore"):
                values = penalties + (weights[0] @ (trial.logs[:, 1:2] - logs)).reshape(penalties.shape)
            return np.where(np.isfinite(values), values, np.inf)

        found = minimise(divergences, starts, self.spreads)
        return found.values, found.points
